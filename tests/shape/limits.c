/* Overflow, the limits, large inputs below them, and memory running out. */
#include "shape/dim.h"
#include "shape/fixture.h"
#include "support/scarce.h"

#include <stdlib.h>

/* `before` so many times with its number for any %d, then `middle`, then `after` so many times. */
static const struct {
  const char *before, *middle, *after;
  int times;
  const char *message;
} excessive[] = {
    {"", "9223372036854775808 > 0", "", 0, "column 1: the number does not fit"},
    {"", "4611686018427387904 * 2 * S > 0", "", 0, "overflows 64 bits"},
    {"", "-9223372036854775808 // -1 > 0", "", 0, "overflows 64 bits"},
    {"", "S ** 65 > 0", "", 0, "the exponent is too large"},
    {"S * ", "S > 0", "", DF_MOST_DEGREE, "64 factors"},
    {"s%d + ", "S > 0", "", DF_MOST_TERMS, "2048 terms"},
    {"(s%d + 1) * ", "S > 0", "", 40, "2048 terms"},
    {"(", "S", ")", 1000000, "nests more than 1000 deep"},
    {"(", "S > 0", ")", 1000000, "nests more than 1000 deep"},
    {"-", "S > 0", "", 1000000, "nests more than 1000 deep"},
    {"min(s%d, 2 * ", "S", ")", DF_MOST_DIM_DEPTH, "nests more than 200 deep"},
    {"S == %d or ", "S > 0", "", 100000, "nests more than 1000 deep"},
};

TEST_EACH(a_claim_past_a_limit_is_refused, DF_COUNT(excessive)) {
  fixture f = fixture_new(NULL);
  df_text text = {.env = df_scope_env(f.scope)};
  for (int i = 0; i < excessive[_i].times; i++) df_text_printf(&text, excessive[_i].before, i);
  df_text_put(&text, excessive[_i].middle);
  for (int i = 0; i < excessive[_i].times; i++) df_text_put(&text, excessive[_i].after);
  ck_assert_ptr_null(df_prove_claim(f.scope, df_text_string(&text), NULL, NULL));
  ASSERT_FAILED(f, DF_ERROR_LIMIT, excessive[_i].message);
  df_text_free(&text);
  fixture_free(f);
}

TEST(a_proof_that_overflows_is_only_a_failed_proof) {
  fixture f = fixture_new(NULL);
  df_dim least = df_dim_constant(f.scope, INT64_MIN), most = df_dim_constant(f.scope, INT64_MAX);
  df_dim s = df_dim_parse(f.scope, "S - 2");
  ck_assert(!df_proves(f.scope, s, DF_LE, most) && !df_proves(f.scope, s, DF_LT, least));
  ck_assert_int_ne(prove(f.scope, "S - 2 <= 9223372036854775807"), DF_NEVER);
  ck_assert_int_ne(prove(f.scope, "S * S * S != 9223372036854775807 * T + 4611686018427387904"), DF_NEVER);
  ck_assert_int_eq(df_context_status(f.context), DF_OK);
  fixture_free(f);
}

TEST(a_dim_that_doubles_at_each_level_is_cheap_until_it_is_printed) {
  fixture f = fixture_new(NULL);
  df_dim index = df_dim_symbol(f.scope, "i"), h = df_dim_symbol(f.scope, "H"), w = df_dim_symbol(f.scope, "W");
  for (int i = 0; i < 100; i++)
    index = df_dim_add(f.scope, df_dim_floordiv(f.scope, index, h), df_dim_floordiv(f.scope, index, w));
  int64_t value;
  assume(f.scope, "W <= H");
  ck_assert(df_dim_evaluate(f.scope, df_dim_simplify(f.scope, index), 3, (int64_t[]){7, 2, 2}, &value) == DF_OK &&
            value == 6);
  ck_assert_ptr_null(df_dim_text(f.scope, index));
  ASSERT_FAILED(f, DF_ERROR_LIMIT, "when written out");
  fixture_free(f);
}

TEST(scopes_nest_only_so_deep) {
  fixture f = fixture_new(NULL);
  int depth = -1;
  for (df_scope *scope = f.scope, *child; scope; scope = child, depth++) {
    child = df_scope_new(scope);
    df_scope_free(scope);
  }
  ck_assert_int_eq(depth, DF_MOST_SCOPE_DEPTH);
  ASSERT_FAILED(f, DF_ERROR_LIMIT, "scopes nest");
  fixture_free(f);
}

enum { MANY = 1000 };

static df_dim *many_symbols(df_scope *scope) {
  static df_dim symbols[MANY];
  for (int i = 0; i < MANY; i++) symbols[i] = df_dim_fresh(scope, "s");
  return symbols;
}

TEST(a_thousand_symbols_add_up) {
  fixture f = fixture_new(NULL);
  df_dim *s = many_symbols(f.scope), sum = s[0], largest = s[0];
  for (int i = 1; i < MANY; i++) {
    df_assume(f.scope, df_condition_compare(f.scope, s[i], DF_LE, df_dim_constant(f.scope, 512)));
    sum = df_dim_simplify(f.scope, df_dim_add(f.scope, sum, s[i]));
  }
  for (int i = 1; i < MANY; i++) largest = df_dim_max(f.scope, largest, s[i]);
  ck_assert(df_proves(f.scope, s[500], DF_LE, sum) && !df_proves(f.scope, sum, DF_LE, s[500]));
  ck_assert_ptr_eq(df_dim_parse(f.scope, df_dim_text(f.scope, sum)), sum);
  ck_assert_ptr_eq(df_dim_parse(f.scope, df_dim_text(f.scope, largest)), largest);
  fixture_free(f);
}

TEST_EACH(a_thousand_symbols_become_one_in_either_order, 2) {
  fixture f = fixture_new(NULL);
  df_dim *s = many_symbols(f.scope);
  assume(f.scope, "s_1000 % 8 == 0");
  for (int n = 1; n < MANY; n++) {
    int i = _i ? n : MANY - n;
    df_assume(f.scope, df_condition_compare(f.scope, s[i], DF_EQ, s[i - 1]));
  }
  ck_assert_ptr_eq(df_dim_simplify(f.scope, s[MANY - 1]), s[0]);
  ck_assert_int_eq(prove(f.scope, "s_500 % 4 == 0"), DF_ALWAYS);
  ck_assert_int_eq(df_scope_constraint_count(f.scope), MANY);
  fixture_free(f);
}

TEST(a_thousand_symbols_broadcast_together) {
  fixture f = fixture_new(NULL);
  df_dim *s = many_symbols(f.scope), size = s[0];
  for (int i = 1; i < MANY; i++) {
    df_assume(f.scope, df_condition_broadcastable(f.scope, size, s[i]));
    size = df_dim_simplify(f.scope, df_dim_broadcast(f.scope, size, s[i]));
  }
  ck_assert_ptr_eq(df_dim_broadcast(f.scope, size, s[77]), size);
  ck_assert_int_eq(df_scope_constraint_count(f.scope), MANY - 1);
  ck_assert_int_eq(df_context_status(f.context), DF_OK);
  fixture_free(f);
}

/* True where every answer is right. */
static bool use_everything(fixture f) {
  df_dim shape[] = {df_dim_try_parse(f.scope, "past + S"), df_dim_parse(f.scope, "floor(E/8) * 8 + min(T, 4) % 3")};
  df_analysis_set_shape(f.analysis, 1, 2, shape);
  assume(f.scope, "E % 8 == 0 and T == past + S and past >= 4");
  df_value_dim *axis = df_value_dim_new(f.analysis, 1, 1);
  const char *text = df_dim_text(f.scope, df_value_dim_size(axis));
  df_value_dim_free(axis);
  bool right = text && strcmp(text, "E + 1") == 0 && prove(f.scope, "broadcast(E, S) % 8 == 0") == DF_ALWAYS;
  const char *claims[] = {"M // K <= N // K given M <= N", "S // 1000 == S // 1001"};
  for (int i = 0; i < DF_COUNT(claims); i++) {
    df_answer *answer = df_prove_claim(f.scope, claims[i], NULL, NULL);
    right &= answer && answer->truth == (i ? DF_SOMETIMES : DF_ALWAYS);
    df_answer_free(answer);
  }
  return right && df_dim_fresh(f.scope, "S");
}

TEST(each_allocation_may_fail) {
  for (int n = 0, failed = true; failed; n++) {
    scarce.countdown = n + 1;
    fixture f = fixture_new(&scarce_allocator);
    bool right = use_everything(f);
    failed = scarce.countdown <= 0;
    if (failed ? f.context && df_context_status(f.context) != DF_ERROR_MEMORY : !right)
      ck_abort_msg("allocation %d: %s", n, df_context_message(f.context));
    df_context_clear(f.context);
    if (f.analysis && (prove(f.scope, "E % 16 == 0") != DF_SOMETIMES || prove(f.scope, "T > S + 4") != DF_SOMETIMES) &&
        failed)
      ck_abort_msg("allocation %d left the scope wrong", n);
    fixture_free(f);
    if (scarce.live) ck_abort_msg("allocation %d leaks", n);
  }
}
