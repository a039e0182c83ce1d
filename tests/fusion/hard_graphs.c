/* Shapes of graph that make a careless planner quadratic, exponential or deep. The simulation holds each group against
 * its limits, and each is lowered, to show that those limits suffice. */
#include "kernels/family.h"
#include "plans.h"

#include <stdio.h>
#include <string.h>

enum { MOST_SYMBOLS = 1024 };

/* Plans `first`, then `line` for i from 1 to `count`, then `last`. In those two $ stands for i, and @ for i - 1. */
static df_plan *plan_repeated(const char *first, const char *line, int count, const char *last) {
  df_env env;
  df_env_init(&env, NULL);
  df_text text = {.env = &env};
  df_text_put(&text, first);
  for (int i = 1; i <= count + 1; i++)
    for (const char *at = i > count ? last : line; *at; at++) {
      if (*at == '$' || *at == '@')
        df_text_printf(&text, "%d", i - (*at == '@'));
      else
        df_text_append(&text, at, 1);
    }
  df_context *context = df_context_new(NULL);
  df_graph *graph = df_graph_parse(context, df_text_string(&text), NULL);
  df_plan *plan = df_plan_new(graph, NULL);
  ck_assert_msg(plan, "%s", df_context_message(context));
  int64_t symbols[MOST_SYMBOLS] = {2};
  for (int i = 1; i < MOST_SYMBOLS; i++) symbols[i] = 3;
  bool ran = false;
  ck_assert_pstr_eq(simulate(plan, symbols, &ran), NULL);
  ck_assert(ran);
  for (int i = 0; i < plan->step_count; i++)
    if (plan->steps[i].kind <= DF_STEP_SCAN) df_family_free(df_family_new(&env, plan, i, NULL));
  ck_assert_msg(!df_failed(&env), "%s", env.message);
  df_string_free(context, df_plan_text(plan, NULL));
  ck_assert_msg(!df_context_status(context), "%s", df_context_message(context));
  df_graph_free(graph);
  df_context_free(context);
  df_text_free(&text);
  return plan;
}

/* At most so many steps, and so many computations of a node on average. */
static void expect_within(df_plan *plan, int steps, double repeats) {
  int computed = 0;
  for (int i = 0; i < plan->step_count; i++) computed += plan->steps[i].node_count;
  ck_assert_int_le(plan->step_count, steps);
  ck_assert_int_le(computed, (int)(repeats * plan->graph->nodes.count));
  df_plan_free(plan);
}

#define V0 "input v0: f32[A, B]\n"

TEST(a_long_chain_is_cut_into_large_groups) {
  expect_within(plan_repeated(V0, "v$ = exp(v@)\n", 100000, "output v@"), 500, 1);
}

TEST(a_long_chain_of_views) {
  expect_within(plan_repeated(V0, "v$ = reshape(transpose(v@, [1, 0]), [A, B])\n", 5000, "output v@"), 200, 1);
}

TEST(a_value_with_many_users) {
  expect_within(plan_repeated(V0 "h = exp(v0)\n", "y$ = h + $; output y$\n", 10000, ""), 500, 1.1);
  expect_within(plan_repeated(V0 "h = softmax(v0)\n", "y$ = h + $; output y$\n", 10000, ""), 500, 1.2);
  expect_within(plan_repeated(V0, "y$ = sum(v0 + $, axes=[1]); output y$\n", 2000, ""), 200, 1.1);
}

TEST(a_sum_of_many_inputs_and_reductions) {
  expect_within(plan_repeated(V0, "input x$: f32[A, B]; v$ = v@ + x$\n", 1000, "output v@"), 30, 1);
  expect_within(plan_repeated(V0, "v$ = v@ + sum(v0 + $, axes=[1], keep=true)\n", 1000, "output v@"), 200, 1.5);
}

TEST(a_thousand_symbols_that_may_broadcast) {
  expect_within(plan_repeated(V0, "input x$: f32[S$]; v$ = v@ + x$\n", 1000, "y = softmax(v@); output y"), 40, 1);
}

TEST(a_long_concat) {
  expect_within(plan_repeated(V0 "y = concat([v0", ", exp(v0 + $)", 1000, "], axis=0); output y"), 80, 1.1);
}

TEST(a_concat_of_a_thousand_symbolic_sizes) {
  char last[8000] = "y = softmax(concat([v0";
  for (int i = 1; i <= 1000; i++) snprintf(last + strlen(last), sizeof last - strlen(last), ", x%d", i);
  snprintf(last + strlen(last), sizeof last - strlen(last), "], axis=1)); output y");
  expect_within(plan_repeated(V0, "input x$: f32[A, S$]\n", 1000, last), 80, 1.1);
}

TEST(a_ladder_of_diamonds) {
  expect_within(plan_repeated(V0, "v$ = exp(v@) + tanh(v@)\n", 10000, "output v@"), 150, 1);
  expect_within(plan_repeated("input v0: f32[A, A]\n", "v$ = v@ + transpose(v@, [1, 0])\n", 1000, "output v@"), 400, 1);
}

TEST(a_stencil_is_stored_every_few_rounds) {
  const char *round = "v$ = pad(v@, axis=1, before=1)[:, :B] + v@ + pad(v@, axis=1, after=1)[:, 1:]\n";
  expect_within(plan_repeated(V0, round, 2, "output v@"), 1, 1);
  expect_within(plan_repeated(V0, round, 1000, "output v@"), 400, 1.1);
}

TEST(stacked_norms_fill_their_groups) {
  expect_within(plan_repeated(V0, "v$ = v@ + rms_norm(v@)\n", 1200, "output v@"), 110, 2);
}

TEST(norms_along_alternate_axes_do_not_start_again_from_the_input) {
  expect_within(plan_repeated(V0, "u$ = v@ / sum(v@, axes=[0], keep=true); v$ = u$ / sum(u$, axes=[1], keep=true)\n",
                              500, "output v@"),
                1001, 6);
}

TEST(every_link_of_a_chain_is_an_output) {
  expect_within(plan_repeated(V0, "v$ = exp(v@); output v$\n", 3000, ""), 150, 1.1);
}

TEST(the_search_for_a_cycle_is_bounded) {
  df_plan *plan = plan_repeated("input x: f32[A, B]; input w: f32[B, B]; v0 = softmax(x)\n", "v$ = matmul(v@, w)\n",
                                1000, "y = v0 + v@; output y");
  ck_assert_str_eq(refusal_of(plan)->reason, "too many steps wait for the group to rule out a cycle");
  expect_within(plan, 1002, 1);
}

TEST(a_deep_residual_stream) {
  expect_within(plan_repeated(V0 "input w: f32[B, B]\n", "v$ = v@ + matmul(layer_norm(v@), w)\n", 2000, "output v@"),
                4001, 1.1);
}
