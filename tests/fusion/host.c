/* The planning API as a host meets it: its own ids, its own policy, misuse, and memory that runs out. */
#include "plans.h"

#include "support/scarce.h"

#include <stdlib.h>
#include <string.h>

enum { EXP = 10, NEG, SUM, DIV };

/* y = -exp(x) / sum(-exp(x)) */
static df_graph *host_graph(df_context *context) {
  df_graph *graph = df_graph_new(context);
  df_scope *scope = df_graph_scope(graph);
  df_value x = df_input(graph, "x", DF_F32, 2, (df_dim[]){df_dim_symbol(scope, "B"), df_dim_symbol(scope, "H")}, NULL);
  df_graph_origin(graph, NULL, EXP);
  x = df_elementwise(graph, "exp", 1, &x);
  df_graph_origin(graph, NULL, NEG);
  x = df_elementwise(graph, "neg", 1, &x);
  df_graph_origin(graph, NULL, SUM);
  df_value total = df_reduce(graph, DF_SUM, x, 1, (int[]){1}, true);
  df_graph_origin(graph, NULL, DIV);
  df_output(graph, "y", df_div(graph, x, total), NULL);
  return graph;
}

static bool has(df_node_ids nodes, int64_t id) {
  for (int i = 0; i < nodes.count; i++)
    if (nodes.ids[i] == id) return true;
  return false;
}

static const char *keep_apart(void *user, const df_merge *merge) {
  const int64_t *pair = user;
  bool meets = (has(merge->group, pair[0]) && has(merge->joining, pair[1])) ||
               (has(merge->group, pair[1]) && has(merge->joining, pair[0]));
  return meets ? "these two stay apart" : NULL;
}

TEST(steps_and_verdicts_come_back_under_the_hosts_ids) {
  df_context *context = df_context_new(NULL);
  df_graph *graph = host_graph(context);
  df_plan *plan = df_plan_new(graph, NULL), *again = df_plan_new(graph, NULL);
  df_graph_free(graph);
  df_context_free(context);
  df_plan_free(again);
  ck_assert(df_plan_step_count(plan) == 1 && df_plan_verdict_count(plan) == 1);
  ck_assert_int_eq(df_plan_step(plan, 0)->nodes.count, 4);
  ck_assert_mem_eq(df_plan_step(plan, 0)->nodes.ids, ((int64_t[]){EXP, NEG, SUM, DIV}), 4 * sizeof(int64_t));
  const df_verdict *verdict = df_plan_verdict(plan, 0);
  ck_assert(verdict->fused && verdict->upstream == SUM && verdict->downstream == DIV);
  ck_assert(!df_plan_step(plan, 1) && !df_plan_step(plan, -1) && !df_plan_verdict(plan, 1));
  df_plan_free(plan);
}

TEST(a_refused_reduction_is_in_its_own_step_alone) {
  df_plan *plan = plan_of("input x: f32[B, K], y: f32[B, M]; s = sum(x, 1, keep=true); z = s * y; output z", NULL);
  ck_assert_int_eq(df_plan_step_count(plan), 2);
  for (int i = 0; i < 2; i++)
    ck_assert(df_plan_step(plan, i)->nodes.count == 1 && has(df_plan_step(plan, i)->nodes, i));
  df_plan_free(plan);
}

TEST_EACH(a_hosts_policy_keeps_any_two_nodes_apart, 16) {
  int64_t pair[] = {EXP + _i / 4, EXP + _i % 4};
  df_context *context = df_context_new(NULL);
  df_graph *graph = host_graph(context);
  df_plan *plan = df_plan_new(graph, &(df_plan_options){sizeof(df_plan_options), keep_apart, pair});
  ck_assert_int_gt(simulate_at_some_sizes(plan, 0, 3, "the host's graph"), 0);
  ck_assert_int_eq(df_plan_step_count(plan), pair[0] == pair[1] ? 1 : 2);
  for (int i = 0; pair[0] != pair[1] && i < df_plan_step_count(plan); i++) {
    ck_assert(!has(df_plan_step(plan, i)->nodes, pair[0]) || !has(df_plan_step(plan, i)->nodes, pair[1]));
    ck_assert_str_eq(refusal_of(plan)->policy, "host");
    ck_assert_str_eq(refusal_of(plan)->reason, "these two stay apart");
  }
  df_plan_free(plan);
  df_graph_free(graph);
  df_context_free(context);
}

TEST(misuse_is_an_error) {
  ck_assert(!df_plan_new(NULL, NULL) && !df_plan_step_count(NULL) && !df_plan_verdict(NULL, 0) &&
            !df_plan_text(NULL, NULL));
  df_context *context = df_context_new(NULL);
  df_graph *empty = df_graph_new(context), *graph = host_graph(context);
  ck_assert(!df_plan_new(empty, NULL) && strstr(df_context_message(context), "no outputs"));
  df_context_clear(context);
  ck_assert(!df_plan_new(graph, &(df_plan_options){0}) && df_context_status(context) == DF_ERROR_ARGUMENT);
  df_graph_free(empty);
  df_graph_free(graph);
  df_context_free(context);
}

TEST(a_value_of_unknown_rank_is_planned_and_reported) {
  df_context *context = df_context_new(NULL);
  df_graph *graph = df_graph_new(context);
  df_value x = df_input(graph, "x", DF_NO_DTYPE, DF_UNKNOWN_RANK, NULL, NULL), y = NULL;
  df_opaque(graph, &(df_opaque_op){.size = sizeof(df_opaque_op), .name = "Op", .result_count = 1}, 1, &x, &y);
  df_output(graph, "y", y, NULL);
  df_output(graph, "again", y, NULL);
  df_plan *plan = df_plan_new(graph, NULL);
  ck_assert_str_eq(kinds_of(plan), "opaque map");
  df_string_free(context, df_plan_text(plan, NULL));
  df_string_free(context, df_plan_dot(plan, NULL));
  ck_assert_int_eq(df_context_status(context), DF_OK);
  df_plan_free(plan);
  df_graph_free(graph);
  df_context_free(context);
}

/* ---- Memory running out */

static const char *consent(void *user, const df_merge *merge) { return user || !merge ? "never" : NULL; }

TEST(each_allocation_may_fail) {
  const char *text =
      "input x: f32[B, H]; input w: f32[H, H]; input m: f32[B, M]; input g: f32[B, C, 2]\n"
      "p = softmax(x + sin(f32(iota(H)))); h = x + p; s = sum(h, axes=[1], keep=true); d = f16(sum(x, axes=[0]))\n"
      "y = h + (h / s)[:, ::-1] @ w; z = s * m; o: f32[N] = opaque(\"Op\", cumsum(z, axis=1))\n"
      "c = exp(constant(f32[2], [1, 2]))\n"
      "output y, o, d, x, c";
  for (int allowed = 0;; allowed++) {
    df_context *context = scarce_context();
    df_graph *graph = df_graph_parse(context, text, NULL);
    ck_assert_msg(graph, "%s", df_context_message(context));
    scarce.countdown = allowed + 1;
    df_plan *plan = df_plan_new(graph, &(df_plan_options){sizeof(df_plan_options), consent, NULL});
    df_report_options options = {sizeof options, true, NULL};
    char *reports[] = {df_plan_text(plan, NULL), df_plan_text(plan, &options), df_plan_json(plan, &options),
                       df_plan_dot(plan, &options)};
    bool failed = scarce.countdown <= 0;
    ck_assert_int_eq(df_context_status(context), failed ? DF_ERROR_MEMORY : DF_OK);
    ck_assert_int_eq(!reports[3], failed);
    for (int i = 0; i < DF_COUNT(reports); i++) df_string_free(context, reports[i]);
    df_plan_free(plan);
    scarce.countdown = 0;
    df_context_clear(context);
    plan = allowed % 8 ? NULL : df_plan_new(graph, NULL); /* the graph is still good */
    ck_assert_int_eq(df_context_status(context), DF_OK);
    df_plan_free(plan);
    df_graph_free(graph);
    df_context_free(context);
    ck_assert_int_eq(scarce.live, 0);
    if (!failed) break;
  }
}
