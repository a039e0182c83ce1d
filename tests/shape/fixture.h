/* A context with one analysis, and shorthand for text. */
#pragma once

#include "support/test.h"

#include <dimfuse/shape.h>
#include <string.h>

typedef struct fixture {
  df_context *context;
  df_analysis *analysis;
  df_scope *scope;
} fixture;

static inline fixture fixture_new(const df_allocator *allocator) {
  df_context *context = df_context_new(allocator);
  df_analysis *analysis = df_analysis_new(context, 0);
  return (fixture){context, analysis, df_analysis_scope(analysis)};
}

static inline void fixture_free(fixture f) {
  df_context_free(f.context);
  df_analysis_free(f.analysis);
}

static inline df_status assume(df_scope *scope, const char *text) {
  return df_assume(scope, df_condition_parse(scope, text));
}
static inline df_truth prove(df_scope *scope, const char *text) {
  return df_prove(scope, df_condition_parse(scope, text));
}

/* Checks the kept failure, and clears it. */
#define ASSERT_FAILED(f, status, words)                                                                                \
  do {                                                                                                                 \
    ck_assert_msg(df_context_status((f).context) == (status) && strstr(df_context_message((f).context), words),        \
                  "status %d: %s", df_context_status((f).context), df_context_message((f).context));                   \
    df_context_clear((f).context);                                                                                     \
  } while (0)
