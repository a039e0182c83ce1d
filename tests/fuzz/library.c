/* Dim expressions and claims; and .df text and ONNX models through to a plan and its reports. */
#include "fuzz.h"

#include <dimfuse/formats.h>
#include <dimfuse/fusion.h>
#include <dimfuse/shape.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void expect(df_context *context, bool holds, const char *what) {
  if (holds) return;
  fprintf(stderr, "expected that %s; the context says: %s\n", what, df_context_message(context));
  abort();
}

/* A call returns NULL if it fails and not otherwise, and a failure has a message. Clears it, and says if all is well.
 */
static bool succeeded(df_context *context, const void *result) {
  bool failed = df_context_status(context) != DF_OK;
  expect(context, failed == !result, "a result is NULL just where there is a failure");
  expect(context, !failed || *df_context_message(context), "a failure has a message");
  df_context_clear(context);
  return !failed;
}

void fuzz_dims(const uint8_t *bytes, size_t length) {
  char *text = strndup((const char *)bytes, length);
  df_context *context = df_context_new(NULL);
  df_analysis *analysis = df_analysis_new(context, DF_NO_PROGRAM);
  df_scope *scope = df_analysis_scope(analysis);
  df_answer *answer = df_prove_claim(scope, text, NULL, NULL);
  succeeded(context, answer);
  df_answer_free(answer);
  df_dim dim = df_dim_parse(scope, text);
  if (succeeded(context, dim)) {
    df_dim again = df_dim_parse(scope, df_dim_text(scope, dim));
    expect(context, again == dim || df_context_status(context) == DF_ERROR_LIMIT, "a dim reads back as itself");
    df_context_clear(context);
    succeeded(context, df_dim_simplify(scope, dim));
  }
  df_analysis_free(analysis);
  df_context_free(context);
  free(text);
}

static void drop(df_context *context, char *report) {
  succeeded(context, report);
  df_string_free(context, report);
}

/* Frees the graph and the context. */
static void exercise(df_context *context, df_graph *graph) {
  if (succeeded(context, graph)) {
    size_t length;
    drop(context, df_shapes_text(graph));
    drop(context, df_shapes_json(graph));
    drop(context, df_shapes_onnx(graph, &length));
    drop(context, df_graph_text(graph));
    df_report_options options = {.size = sizeof options, .explain = true};
    df_plan *plan = df_plan_new(graph, NULL);
    if (succeeded(context, plan)) {
      drop(context, df_plan_text(plan, &options));
      drop(context, df_plan_json(plan, &options));
      drop(context, df_plan_dot(plan, &options));
    }
    df_plan_free(plan);
  }
  df_graph_free(graph);
  df_context_free(context);
}

void fuzz_df(const uint8_t *bytes, size_t length) {
  char *text = strndup((const char *)bytes, length);
  df_context *context = df_context_new(NULL);
  exercise(context, df_graph_parse(context, text, NULL));
  free(text);
}

void fuzz_onnx(const uint8_t *bytes, size_t length) {
  df_context *context = df_context_new(NULL);
  exercise(context, df_graph_from_onnx(context, bytes, length, NULL, NULL));
}
