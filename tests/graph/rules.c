/* A host that has only an analysis borrows the shape rules, and replaces shapes. */
#include "graph/helpers.h"
#include "shape/fixture.h"

#include <stdio.h>

enum { X, Y, RESULT };

static df_dim dim(fixture f, const char *text) { return df_dim_parse(f.scope, text); }

static fixture with_operands(void) {
  fixture f = fixture_new(NULL);
  df_analysis_set_shape(f.analysis, X, 3, (df_dim[]){dim(f, "B"), dim(f, "S"), dim(f, "H")});
  df_analysis_set_shape(f.analysis, Y, 2, (df_dim[]){dim(f, "T"), dim(f, "1")});
  return f;
}

/* The result's sizes, then the constraints. */
static const char *outcome(df_analysis *analysis) {
  static char text[256];
  df_scope *scope = df_analysis_scope(analysis);
  int length = text[0] = 0;
  for (int i = 0; i < df_analysis_rank(analysis, RESULT); i++)
    length += sprintf(text + length, "%s%s", i ? ", " : "", df_dim_text(scope, df_analysis_dim(analysis, RESULT, i)));
  for (int i = 0; i < df_scope_constraint_count(scope); i++)
    length += sprintf(text + length, "; %s", df_condition_text(scope, df_scope_constraint(scope, i)));
  return text;
}

TEST_EACH(a_rule_states_the_result_and_its_constraints, 4) {
  static const char *const expected[] = {"B*S, H // 64, 64; B*S >= 1; H % 64 == 0",
                                         "B, broadcast(S, T), H; S == T or S == 1 or T == 1", "B, min(S, 512), H",
                                         "B, S, (H + 1) // 2; H >= 1"};
  fixture f = with_operands();
  if (_i == 0) df_analysis_reshape(f.analysis, RESULT, X, 3, (df_dim[]){dim(f, "B*S"), dim(f, "-1"), dim(f, "64")});
  if (_i == 1) df_analysis_broadcast(f.analysis, RESULT, X, Y);
  if (_i == 2) df_analysis_slice(f.analysis, RESULT, X, 1, dim(f, "-512"), df_dim_constant(f.scope, INT64_MAX), 1);
  if (_i == 3) df_analysis_window(f.analysis, RESULT, X, -1, dim(f, "3"), 2, 1, dim(f, "1"), dim(f, "1"));
  EXPECT(df_context_message(f.context), "");
  EXPECT(outcome(f.analysis), expected[_i]);
  fixture_free(f);
}

TEST(a_rule_says_what_is_wrong) {
  fixture f = with_operands();
  ck_assert_int_eq(df_analysis_broadcast(f.analysis, RESULT, X, 7), DF_ERROR_ARGUMENT);
  ASSERT_FAILED(f, DF_ERROR_ARGUMENT, "value 7 has no shape");
  df_analysis_window(f.analysis, RESULT, Y, 1, dim(f, "3"), 1, 1, dim(f, "0"), dim(f, "0"));
  ASSERT_FAILED(f, DF_ERROR_SHAPE, "a window is larger than its axis");
  df_analysis_window(f.analysis, RESULT, Y, 2, dim(f, "3"), 1, 1, dim(f, "0"), dim(f, "0"));
  ASSERT_FAILED(f, DF_ERROR_SHAPE, "axis 2 is out of range");
  ck_assert(df_analysis_broadcast(NULL, RESULT, X, Y) == DF_ERROR_ARGUMENT && df_analysis_rank(f.analysis, RESULT) < 0);
  fixture_free(f);
}

TEST(a_forgotten_shape_is_replaced_with_no_new_fact_and_a_clone_keeps_the_old) {
  fixture f = with_operands();
  df_analysis_set_shape(f.analysis, RESULT, 1, (df_dim[]){dim(f, "H")});
  df_analysis_set_contents(f.analysis, RESULT, 1, (df_dim[]){dim(f, "S")});
  df_analysis *clone = df_analysis_clone(f.analysis);
  ck_assert_int_eq(df_analysis_forget(f.analysis, RESULT), DF_OK);
  ck_assert(df_analysis_rank(f.analysis, RESULT) == -1 && df_analysis_contents_count(f.analysis, RESULT) == -1);
  df_analysis_set_shape(f.analysis, RESULT, 1, (df_dim[]){dim(f, "(H + 1) // 2")});
  assume(df_analysis_scope(clone), "H == 8");
  EXPECT(outcome(f.analysis), "(H + 1) // 2");
  fixture_free(f);
  EXPECT(outcome(clone), "8; H == 8");
  ck_assert_int_eq(df_analysis_contents_count(clone, RESULT), 1);
  df_analysis_free(clone);
}
