/* A misspelt symbol in an assumption is named, by whichever way it comes in. */
#include "graph/helpers.h"

#include <dimfuse/shape.h>
#include <stdio.h>

static const char *const misspelt[] = {"hiden == 768",
                                       "hiden == 4 * heads",
                                       "hidden == hiden",
                                       "hiden % 8 == 0",
                                       "1 <= hiden <= 4",
                                       "hiden == (heads + 1) // 2",
                                       "heads % 2 == 0 and hiden == 8"};

TEST_EACH(text_with_a_misspelt_symbol_opens_and_its_plan_names_it, DF_COUNT(misspelt)) {
  df_context *context = df_context_new(NULL);
  char text[128];
  snprintf(text, sizeof text, "assume %s\ninput x: f32[hidden, heads]; output y = x + 1", misspelt[_i]);
  df_graph *graph = df_graph_parse(context, text, NULL);
  ck_assert_ptr_nonnull(graph);
  ck_assert_ptr_null(df_plan_new(graph, NULL));
  EXPECT_PART(df_context_message(context), "' checks nothing: the graph has no symbol hiden; it has h");
  df_graph_free(graph);
  df_context_free(context);
}

static const char *const meant[] = {"N == 2*M",
                                    "N == M + 3",
                                    "M == N - 3",
                                    "N == M*K",
                                    "T == N + K and T <= 512",
                                    "C == 64 and N <= C",
                                    "N == 2*M and M == 3*J",
                                    "N <= M",
                                    "N <= 4 or M <= 4",
                                    "M == (N - 1) // 2"};

TEST_EACH(a_symbol_that_says_something_of_the_sizes_is_meant, 2 * DF_COUNT(meant)) {
  df_context *context = df_context_new(NULL);
  bool in_text = _i % 2;
  char text[128];
  snprintf(text, sizeof text, "assume %s\ninput x: f32[N, K]; output y = x + 1", in_text ? meant[_i / 2] : "N >= 0");
  df_graph *graph = df_graph_parse(context, text, NULL);
  if (!in_text) df_graph_assume(graph, df_condition_parse(df_graph_scope(graph), meant[_i / 2]));
  df_plan *plan = df_plan_new(graph, NULL);
  ck_assert_msg(plan, "%s", df_context_message(context));
  df_plan_free(plan);
  df_graph_free(graph);
  df_context_free(context);
}

TEST(a_symbol_that_an_op_uses_or_that_is_declared_is_not_misspelt) {
  EXPECT(type_of("input x: f32[N]; assume K == 3; y = x[:K] * 2"), "f32[min(N, 3)] if K == 3");
  EXPECT(type_of("input x: f32[N]; assume K == 3; y = x / K"), "f32[N] if K == 3");
  EXPECT(type_of("assume M >= 0, N == 2 * M; input x: f32[N]; y = -x"), "f32[2*M] if N == 2*M");
}

TEST_EACH(a_finished_graph_refuses_a_misspelt_symbol_and_is_unharmed, DF_COUNT(misspelt)) {
  df_context *context = df_context_new(NULL);
  df_graph *graph = df_graph_parse(context, "input x: f32[hidden, heads]; output y = x + 1", NULL);
  df_scope *scope = df_graph_scope(graph);
  if (_i % 2) df_dim_symbol(scope, "hiden");
  ck_assert_int_eq(df_graph_assume(graph, df_condition_parse(scope, misspelt[_i])), DF_ERROR_ARGUMENT);
  EXPECT_PART(df_context_message(context), "the graph has no symbol hiden; it has hidden, heads");
  df_context_clear(context);
  df_plan *plan = df_plan_new(graph, NULL);
  ck_assert(plan && !df_scope_constraint_count(scope));
  df_plan_free(plan);
  df_graph_assume(graph, df_condition_parse(scope, "hiden >= 0"));
  ck_assert_int_eq(df_graph_assume(graph, df_condition_parse(scope, misspelt[_i])), DF_OK);
  df_graph_free(graph);
  df_context_free(context);
}

TEST(planning_names_what_was_misspelt_while_building) {
  df_context *context = df_context_new(NULL);
  df_graph *graph = df_graph_new(context);
  df_scope *scope = df_graph_scope(graph);
  ck_assert_int_eq(df_graph_assume(graph, df_condition_parse(scope, "hidden % 8 == 0 and hiden == 768")), DF_OK);
  df_output(graph, "y", df_input(graph, "x", DF_F32, 1, (df_dim[]){df_dim_symbol(scope, "hidden")}, NULL), NULL);
  ck_assert_ptr_null(df_plan_new(graph, NULL));
  EXPECT_PART(df_context_message(context), "the graph has no symbol hiden; it has hidden");
  df_graph_free(graph);
  df_context_free(context);
}
