/* A clone of a graph is the same work, and then goes its own way. */
#include "graph/helpers.h"
#include "support/scarce.h"

static const char layer[] = "input x: f32[B, H] strides [pitch, 1], n: dim; assume H % 2 == 0\n"
                            "w = constant(f32[2], [1, 2]); k: f32[K] = opaque(\"Pick\", x)\n"
                            "output y = softmax(reshape(x, [B, H // 2, 2]) * w), z = k * 2, x";

static void expect_text(df_context *context, df_graph *graph, const char *wanted) {
  char *text = df_graph_text(graph);
  ck_assert_msg(text, "%s", df_context_message(context));
  EXPECT(text, wanted);
  df_string_free(context, text);
}

TEST(a_clone_outlives_its_graph_and_sees_none_of_its_changes) {
  df_context *context = df_context_new(NULL);
  df_graph *graph = df_graph_parse(context, layer, NULL), *clone = df_graph_clone(graph);
  char *before = df_graph_text(graph);
  df_value x = df_graph_find(graph, "x");
  df_output(graph, "more", df_mul(graph, x, x), NULL);
  df_graph_assume(graph, df_condition_parse(df_graph_scope(graph), "B == 4"));
  df_graph_free(graph);
  df_graph *again = df_graph_clone(clone);
  expect_text(context, clone, before);

  df_scope *scope = df_graph_scope(clone);
  df_graph_assume(clone, df_condition_parse(scope, "B == 5"));
  df_output(clone, "q", df_iota(clone, df_dim_symbol(scope, "Q")), NULL);
  df_plan *plan = df_plan_new(clone, NULL);
  ck_assert_msg(plan, "%s", df_context_message(context));
  df_graph_free(clone);
  expect_text(context, again, before);
  df_plan_free(plan);
  df_graph_free(again);
  df_string_free(context, before);
  df_context_free(context);
}

TEST(cloning_and_reporting_fail_cleanly_when_memory_runs_out) {
  df_context *context = scarce_context();
  df_graph *graph = df_graph_parse(context, layer, NULL);
  for (int allowed = 0, done = false; !done; allowed += 1 + allowed / 16) {
    scarce.countdown = allowed + 1;
    df_graph *clone = df_graph_clone(graph);
    df_string_free(context, df_shapes_text_at(clone, (int64_t[]){2, 4, -1, -1, -1}));
    ck_assert_ptr_null(df_shapes_text_at(clone, (int64_t[]){2, 5, -1, -1, -1}));
    done = scarce.countdown > 0;
    ck_assert_int_eq(df_context_status(context), done ? DF_ERROR_SHAPE : DF_ERROR_MEMORY);
    df_graph_free(clone);
    df_context_clear(context);
  }
  df_graph_free(graph);
  df_context_free(context);
}
