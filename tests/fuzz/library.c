/* Dim expressions and claims; and .df text, ONNX models and saved ones through to a plan and its reports. */
#include "fuzz.h"

#include "base/context.h"
#include "base/text.h"
#include "formats/dfx/saved.h"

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

static df_status append(void *user, const char *bytes, size_t length) {
  df_text_append(user, bytes, length);
  return DF_OK;
}

static void read_archive(const char *bytes, size_t length) {
  df_context *context = df_context_new(NULL), *keeper = df_context_retain(context);
  df_arena arena = {.env = &context->env};
  char release[32];
  df_members members = df_archive_read(&arena, bytes, length, release);
  exercise(context, df_dfx_read(context, &members, &(df_load_options){0}));
  df_arena_free(&arena);
  df_context_free(keeper);
}

/* Few mutations keep the checksums true. So bytes that are no archive are made into one: a member after each "\n@",
 * whose first line is its name. */
void fuzz_dfx(const uint8_t *bytes, size_t length) {
  const char *at = (const char *)bytes, *end = at + length;
  read_archive(at, length);
  df_env env;
  df_env_init(&env, NULL);
  df_arena arena = {.env = &env};
  df_members members = {0};
  for (const char *line; at < end && (line = memchr(at, '\n', (size_t)(end - at)));) {
    const char *next = memmem(line + 1, (size_t)(end - line - 1), "\n@", 2);
    df_member member = {.bytes = line + 1, .length = (size_t)((next ? next : end) - line - 1)};
    memcpy(member.name, at, (size_t)(line - at) % sizeof member.name);
    (void)DF_PUSH(&arena, &members, member);
    at = next ? next + 2 : end;
  }
  df_text archive = {.env = &env};
  df_archive_write(&env, &members, append, &archive);
  read_archive(archive.bytes, archive.length);
  df_text_free(&archive);
  df_arena_free(&arena);
}
