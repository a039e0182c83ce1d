/* Dims: their simplest forms, their text, and their values. */
#include "shape/fixture.h"
#include "shape/formulas.h"

/* An expression, the facts or NULL, and how it prints when made under them. */
static const char *const made[][3] = {
    {"64 + B*0 + (S + past) - 64", NULL, "S + past"},
    {"5 - M - 2*N", NULL, "5 - M - 2*N"},
    {"(a + b) * (a - b)", NULL, "a*a - b*b"},
    {"-(S // 2)", NULL, "-(S // 2)"},
    {"-7 // 2 + -7 % 2 + 7 // -2", NULL, "-7"},
    {"S - 9223372036854775807 - 1", NULL, "S + -9223372036854775808"},
    {"-9223372036854775808", NULL, "-9223372036854775808"},
    {"B * (S % 8)", NULL, "B*(S % 8)"},
    {"(X % 6) % 4", NULL, "(X % 6) % 4"},
    {"(X % 512) % 16", NULL, "X % 16"},
    {"ceildiv(S, 8)", NULL, "(S + 7) // 8"},
    {"ceildiv(S, K)", NULL, "(S + K - 1) // K"},
    {"(B * S * E) // (B * S * H)", NULL, "E // H"},
    {"(B * P + B * S) // (P + S)", NULL, "B"},
    {"(x // a) // b", NULL, "x // (a*b)"},
    {"(x // H) * H + x % H", NULL, "x"},
    {"(i * H + j) // H", NULL, "i + j // H"},
    {"(i * H + j) // H", "j < H", "i"},
    {"(i * (P + S) + j) % (P + S)", "j < P + S", "j"},
    {"(y * W + x) // (H * W)", "x < W", "y // H"},
    {"(8 * i + j) // 32", "j < 8", "i // 4"},
    {"(row // H) % B", "row < B * H", "row // H"},
    {"(i - j + 8) // 4", "j <= i + 5", "(i - j + 8) // 4"},
    {"(B * E) // H", "E % H == 0", "B*(E // H)"},
    {"max(max(max(S - 1, 0) - 1, 0) - 1, 0)", NULL, "max(S - 3, 0)"},
    {"min(c, min(b, min(a, b)))", NULL, "min(min(c, b), a)"},
    {"min(S, 512)", "S <= 128", "S"},
    {"min(min(S, 9223372036854775807) + 1, T)", NULL, "min(min(S, 9223372036854775807) + 1, T)"},
    {"broadcast(broadcast(A, B), A)", NULL, "broadcast(A, B)"},
    {"broadcast(A, B)", "B >= 2", "B"},
    /* As exporters write them. */
    {"floor((h - 1)/2) + 1", NULL, "(h + 1) // 2"},
    {"floor(h/2 - 1/2) + 1", NULL, "(h + 1) // 2"},
    {"ceiling(3*h/4)", NULL, "(3*h + 3) // 4"},
    {"Min(512, s0, s1) + Max(1, s0)", NULL, "max(s0, 1) + min(min(s0, s1), 512)"},
    {"Mod(s0, 8) - s1**2 + (6*s1)/3", NULL, "2*s1 + s0 % 8 - s1*s1"},
};

TEST_EACH(dims_are_made_in_their_simplest_form, DF_COUNT(made)) {
  fixture f = fixture_new(NULL);
  df_dim_parse(f.scope, made[_i][0]);
  if (made[_i][1]) assume(f.scope, made[_i][1]);
  df_dim dim = df_dim_parse(f.scope, made[_i][0]);
  ck_assert_pstr_eq(df_dim_text(f.scope, dim), made[_i][2]);
  ck_assert_ptr_eq(df_dim_parse(f.scope, made[_i][2]), dim);
  fixture_free(f);
}

/* Likewise, for a dim that is made before the facts. */
static const char *const simplified[][3] = {
    {"(S // 8) * 8", "S % 8 == 0", "S"},
    {"B * (S // 4) * 8", "S % 16 == 0", "2*B*S"},
    {"(S // 6) * 6", "S % 2 == 0 and S % 3 == 0", "S"},
    {"H * (E // H) * B", "E % H == 0", "E*B"},
    {"(i * H + j) // H", "j < H", "i"},
    {"(P + S) % 8", "P % 8 == 0 and S % 16 == 0", "0"},
    {"A + B + C", "C == B and B == A", "3*A"},
    {"T + P + S", "T == P + S", "2*P + 2*S"},
    {"E // H", "E == H * D", "D"},
    {"M - N", "M <= N and N <= M", "0"},
    {"S + T", "B * S == B * T and B != 0", "2*S"},
    {"broadcast(A, B) + B", "(A == B or A == 1 or B == 1) and A > 1 and B > 1", "2*A"},
    {"min(S, S * S)", "S >= 0", "S"},
};

TEST_EACH(simplifying_applies_later_facts, DF_COUNT(simplified)) {
  fixture f = fixture_new(NULL);
  df_dim dim = df_dim_parse(f.scope, simplified[_i][0]);
  ck_assert_int_eq(assume(f.scope, simplified[_i][1]), DF_OK);
  ck_assert_pstr_eq(df_dim_text(f.scope, df_dim_simplify(f.scope, dim)), simplified[_i][2]);
  fixture_free(f);
}

static const char *const misread[][2] = {
    {"", "column 1: expected a number, a name or '(', but the line ends"},
    {"B S", "column 3: expected an operator or the end, not 'S'"},
    {"(B + 1", "column 7: expected ')'"},
    {"B + \xc3\xa9", "column 5: expected a number, a name or '(', not the character \"\xc3\xa9\""},
    {"1 + sqrt(B)", "column 5: there is no function 'sqrt'"},
    {"min(B)", "column 6: expected ',' and a second argument"},
    {"B / 2", "column 1: '/' may leave a fraction"},
    {"B ** N", "column 6: an exponent must be a whole number"},
    {"B + \xff", "column 5: expected a number, a name or '(', not the byte 0xff, which is not UTF-8"},
    {"floor(0.1 * B)", "column 7: 0.1 is rounded as a float"},
    {"B ^ 2", "column 3: a dim has no exclusive or"},
    {"1 + (B > 2)", "column 5: expected a dim, not a condition"},
    {"Where(B, 1, 2)", "column 7: expected a condition, not a dim"},
    {"Where(B = 1, 1, 2)", "column 9: expected ',' and a second argument, not '=': equality is written =="},
    {"dim(x, 0)", "column 5: dim() and numel() name the values of a graph"},
};

TEST_EACH(a_syntax_error_gives_its_column, DF_COUNT(misread)) {
  fixture f = fixture_new(NULL);
  ck_assert_ptr_null(df_dim_try_parse(f.scope, misread[_i][0]));
  ck_assert(df_context_status(f.context) == DF_OK && df_scope_symbol_count(f.scope) == 0);
  ck_assert_ptr_null(df_dim_parse(f.scope, misread[_i][0]));
  ASSERT_FAILED(f, DF_ERROR_FORMAT, misread[_i][1]);
  fixture_free(f);
}

TEST(a_read_stops_where_the_dim_or_condition_does) {
  fixture f = fixture_new(NULL);
  df_dim_reader reader = {.at = "past + S, 64] 1 <= S <= 512\n+ 1"};
  ck_assert_ptr_eq(df_dim_read(f.scope, &reader), df_dim_try_parse(f.scope, "past + S"));
  ck_assert_int_eq(*reader.at, ',');
  reader.at += strlen(", 64]");
  ck_assert_str_eq(df_condition_text(f.scope, df_condition_read(f.scope, &reader)), "1 <= S and S <= 512");
  ck_assert_str_eq(reader.at, "\n+ 1");
  fixture_free(f);
}

TEST(a_fresh_symbol_has_a_name_of_its_own) {
  fixture f = fixture_new(NULL);
  const char *hints[] = {"row", "row", "row", "batch / size*/", "3d", "", NULL};
  const char *names[] = {"row", "row_2", "row_3", "batch_size_", "d3d", "d", "d_2"};
  for (int i = 0; i < DF_COUNT(hints); i++) {
    df_dim symbol = df_dim_fresh(f.scope, hints[i]);
    ck_assert_str_eq(df_dim_text(f.scope, symbol), names[i]);
    ck_assert(df_scope_symbol(f.scope, i) == symbol && df_scope_find_symbol(f.scope, names[i]) == i);
  }
  ck_assert_ptr_null(df_dim_symbol(f.scope, "a\nb"));
  ASSERT_FAILED(f, DF_ERROR_ARGUMENT, "\"a\\nb\"");
  ck_assert_ptr_null(df_scope_symbol(f.scope, 7));
  ASSERT_FAILED(f, DF_ERROR_ARGUMENT, "no symbol 7");
  fixture_free(f);
}

TEST(evaluating_refuses_what_is_undefined_or_too_large) {
  fixture f = fixture_new(NULL);
  df_dim dim = df_dim_parse(f.scope, "(A * A - 10) // B + broadcast(B, C)");
  int64_t value;
  ck_assert(df_dim_evaluate(f.scope, dim, 3, (int64_t[]){1, 4, 1}, &value) == DF_OK && value == 1);
  df_dim_evaluate(f.scope, dim, 3, (int64_t[]){1, 0, 0}, &value);
  ASSERT_FAILED(f, DF_ERROR_SHAPE, "division by zero");
  df_dim_evaluate(f.scope, dim, 3, (int64_t[]){1, 2, 3}, &value);
  ASSERT_FAILED(f, DF_ERROR_SHAPE, "cannot broadcast 2 with 3");
  df_dim_evaluate(f.scope, dim, 3, (int64_t[]){INT64_C(1) << 32, 1, 1}, &value);
  ASSERT_FAILED(f, DF_ERROR_LIMIT, "overflows");
  df_dim_evaluate(f.scope, dim, 2, (int64_t[]){1, 1}, &value);
  ASSERT_FAILED(f, DF_ERROR_ARGUMENT, "the symbol C needs a value");
  fixture_free(f);
}

TEST(substituting_reaches_within_atoms) {
  fixture f = fixture_new(NULL);
  df_dim dim = df_dim_parse(f.scope, "H + min(i // H, i) + i"), i = df_dim_symbol(f.scope, "i");
  ck_assert_ptr_eq(df_dim_substitute(f.scope, dim, i, df_dim_parse(f.scope, "2*H")),
                   df_dim_parse(f.scope, "3*H + min(2, 2*H)"));
  ck_assert_ptr_null(df_dim_substitute(f.scope, dim, dim, i));
  ASSERT_FAILED(f, DF_ERROR_ARGUMENT, "only a symbol");
  fixture_free(f);
}

TEST(a_shape_prints_in_brackets) {
  fixture f = fixture_new(NULL);
  df_text text = {.env = df_scope_env(f.scope)};
  df_shape_print(&text, 2, (df_dim[]){df_dim_parse(f.scope, "P + S"), df_dim_constant(f.scope, 64)});
  ck_assert_str_eq(df_text_string(&text), "[P + S, 64]");
  df_text_free(&text);
  fixture_free(f);
}
