/* A misspelt symbol in an assumption is named, by whichever way it comes in. */
#include "graph/helpers.h"

#include <dimfuse/shape.h>
#include <stdio.h>

static const char *const misspelt[] = {"hiden == 768", "hiden == 4 * heads", "hidden == hiden", "hiden % 8 == 0",
                                       "hidden <= 4 or hiden <= 4"};

TEST_EACH(a_misspelt_symbol_in_text_is_named, DF_COUNT(misspelt)) {
  df_context *context = df_context_new(NULL);
  char text[128];
  snprintf(text, sizeof text, "assume %s\ninput x: f32[hidden, heads]; output y = x + 1", misspelt[_i]);
  ck_assert_ptr_null(df_graph_parse(context, text, NULL));
  EXPECT_PART(df_context_message(context), "1:8: the graph has no symbol hiden; it has h");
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
  EXPECT(df_context_message(context), "the graph has no symbol hiden; it has hidden, heads");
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
