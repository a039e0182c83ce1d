/* Questions with their answers: other programs' spellings, signed symbols, simplest forms and bounds. */
#include "base/env.h"
#include "shape/fixture.h"

typedef df_answer *asker(df_scope *scope, const char *question, df_shape_lookup *lookup, void *user);

/* The answer, or the failure's message, starts with `row[1]`; where `is_whole`, it is that. */
static void expect(asker *ask, const char *const *row, bool is_whole) {
  fixture f = fixture_new(NULL);
  df_answer *answer = ask(f.scope, row[0], NULL, NULL);
  const char *text = answer ? answer->text : df_context_message(f.context);
  ck_assert_msg(strncmp(text, row[1], strlen(row[1]) + is_whole) == 0, "%s: %s", row[0], text);
  df_answer_free(answer);
  fixture_free(f);
}

static const char *const claims[][2] = {
    /* SymPy */
    {"Eq(floor(n/2) + ceiling(n/2), n)", "always"},
    {"(n > 2) & Ne(Mod(n, 2), 0) | ~(n > 2) | Eq(Mod(n, 2), 0)", "always"},
    {"Implies(n > 4, Abs(2 - n) > 2) & Not(False) & Or(n < 0, False, True)", "always"},
    {"(n > 1) ^ (n > 2) given n == 2", "always"},
    {"n/2 + 1/2 > floor(n/2)", "always"},
    {"n/(k - 3) <= 0 given k < 3", "always"},
    {"Max(1, n/2) >= n/2 and n*k**(-1) == n/k", "always"},
    {"Eq(Piecewise((n, n < 4), (4, n < 8), (n - 4, True)), Min(n, Max(4, n - 4)))", "always"},
    {"sign(n - 3)*(n - 3) == Abs(n - 3)", "always"},
    {"Piecewise((n//k, k > 0), (0, True)) >= 0", "column 12: a branch that divides by a symbol"},
    /* PyTorch */
    {"CleanDiv(3*A, A + B) != 0 given Mod(3*A, A + B) == 0, A > 0", "always"},
    {"Eq(CeilToInt(IntTrueDiv(s0, 4)), ((s0 + 3)//4))", "always"},
    {"TruncToInt(0.5*ToFloat(s0 - 9)) == -2 given 4 <= s0 <= 5", "always"},
    {"TruncToInt(FloatTrueDiv(7.0, ToFloat(k - 2))) == -3 given k == 0", "always"},
    {"RoundToInt(5/2) == 2 and round(7/2) == 4 and round(5/(0 - 2)) == -2 and round(8/3) == 3", "always"},
    {"ModularIndexing(i, 4, 8) < 8 and PowByNatural(i, 2) == i*i and (i << 3) >> 1 == 4*i", "always"},
    {"math.floor(L['x'].size()[0] / 2) <= L['x'].size()[0]", "always"},
    {"L['n'] >= 0", "sometimes: true at L['n']=0; false at L['n']=-1"},
    {"not (s0 == 1) and (1 if s0 > 1 else 0) == 1 given s0 >= 2", "always"},
    {"1.25e2 == 125 and 2.50000000000000*s0 >= 2*s0", "always"},
    {"IsNonOverlappingAndDenseIndicator(s0, 1) == 1", "column 1: there is no function 'IsNonOverlappingAndDenseIndic"},
    {"s0 // 5 - 1 <= 9223372036854775807 given s0 <= 2147483647", "always"},
    /* JAX */
    {"2*floordiv(b, 2) + mod(b, 2) == b and b^2 >= b and non_negative(b - 3) >= 0", "always"},
    /* From a page */
    {"2\u00a0× S − 1 ≠ 0 ∧ ¬(S ≥ 9) given 1 ≤ S ≤ 8", "always"},
    {"S ≈ 2", "column 3: expected a comparison (== != < <= > >=), not the character \"≈\""},
    /* No word is reserved */
    {"not + signed == signed + not given not >= 1", "always"},
    {"not >= 0 and signed >= 0 and not + 1 > 0 given signed > 1", "always"},
    /* Signed symbols */
    {"2*u >= u given signed u", "sometimes: true at u=0; false at u=-1"},
    {"max(u, 0) == u given u >= -5, signed u", "sometimes"},
    {"u*u >= 0 and u % 3 >= 0 and u // 2 <= max(u, -1) given signed u", "always"},
    {"u < 0 given signed u, u == -n - 1", "always"},
    {"u >= 0 given signed u, u == n - 1", "sometimes"},
    {"u // v <= 0 given signed u, signed v, u < 0, v < 0, u > v", "always"},
};

TEST_EACH(a_claim_has_its_answer, DF_COUNT(claims)) { expect(df_prove_claim, claims[_i], false); }

static const char *const simplest[][2] = {
    {"(S // 8) * 8 given S % 8 == 0", "S"},
    {"(i * H + j) // H given j < H", "i"},
    {"min(min(P + S, 512) + S, 512)", "min(P + 2*S, 512)"},
    {"S - max(S - 512, 0)", "min(S, 512)"},
    {"max(S - 512, 0) + min(S, 512)", "S"},
    {"min(S + 1, T + 1) - 1", "min(S, T)"},
    {"(S + 1) // 2 - S // 2", "S % 2"},
    {"min(A, B) + max(A, B)", "A + B"},
    {"T + 2*(S // 2) + 2*((S + 1) // 2)", "T + 2*S"},
    {"(max(N - 1, 0) + 2) // 3", "(N + 1) // 3"},
    {"2*(H // 4) given H % 4 == 0", "H // 2"},
    {"ceildiv(S, 64) given 1 <= S <= 64", "1"},
    {"N * (N + 1) % 2", "0"},
    {"T given T == P + S", "T"},
    {"max(u, 0) given signed u", "max(u, 0)"},
    {"S > 2", "column 1: expected a dim, not a condition"},
};

TEST_EACH(a_dim_has_its_simplest_form, DF_COUNT(simplest)) { expect(df_ask_simplest, simplest[_i], true); }

static const char *const bounds[][2] = {
    {"ceildiv(S, 64) * 64 - S", "0 63"},
    {"B * S given 1 <= B <= 8, S <= 512", "0 4096"},
    {"(H + 1) // 2 given H >= 7", "4 inf"},
    {"A - B", "-inf inf"},
    {"-S", "-inf 0"},
    {"A * B given A + B <= 10", "0 25"},
    {"S given S % 8 == 3, 100 <= S <= 1000", "107 995"},
    {"X % K given K <= 7", "0 6"},
    {"u * u - 4 * u given signed u", "-4 inf"},
    {"S % 35184372088832", "0 35184372088831"},
};

TEST_EACH(a_dim_has_its_bounds, DF_COUNT(bounds)) { expect(df_ask_bounds, bounds[_i], true); }

TEST(a_handle_is_bounded_where_it_is_defined) {
  fixture f = fixture_new(NULL);
  assume(f.scope, "K <= 7");
  int64_t low, high;
  ck_assert_int_eq(df_dim_bounds(f.scope, df_dim_parse(f.scope, "K - X % K"), &low, &high), DF_OK);
  ck_assert(low == 1 && high == 7 && prove(f.scope, "K == 0") == DF_SOMETIMES);
  fixture_free(f);
}

TEST(a_name_has_one_sign) {
  fixture f = fixture_new(NULL);
  df_dim u = df_dim_signed_symbol(f.scope, "u");
  int64_t value;
  ck_assert(df_dim_symbol(f.scope, "u") == u && !df_dim_evaluate(f.scope, u, 1, (int64_t[]){-3}, &value) &&
            value == -3);
  df_dim_symbol(f.scope, "n");
  ck_assert_ptr_null(df_dim_signed_symbol(f.scope, "n"));
  ASSERT_FAILED(f, DF_ERROR_ARGUMENT, "n cannot be signed");
  fixture_free(f);
}

static int64_t value_by_parts(df_scope *scope, df_dim dim, const int64_t *symbols) {
  df_parts parts;
  ck_assert_int_eq(df_dim_parts(scope, dim, &parts), DF_OK);
  if (!parts.a) return parts.kind == DF_PART_NUMBER ? parts.value : symbols[parts.value];
  int64_t a = value_by_parts(scope, parts.a, symbols), b = value_by_parts(scope, parts.b, symbols);
  switch (parts.kind) {
  case DF_PART_ADD: return a + b;
  case DF_PART_MUL: return a * b;
  case DF_PART_FLOORDIV: return a / b;
  case DF_PART_MIN: return a < b ? a : b;
  case DF_PART_MAX: return a > b ? a : b;
  default: return a == 1 ? b : a;
  }
}

TEST(a_host_can_walk_a_dim_and_a_condition) {
  fixture f = fixture_new(NULL);
  df_dim dim = df_dim_parse(f.scope, "3*A*A*B - A % 4 + min(A, 9) * max(B, C) + broadcast(C, B) - 7");
  ck_assert_int_eq(value_by_parts(f.scope, dim, (int64_t[]){11, 5, 1}), 3 * 11 * 11 * 5 - 3 + 9 * 5 + 5 - 7);
  df_parts either, first;
  df_condition_parts(f.scope, df_condition_parse(f.scope, "A < 2 or B == C"), &either);
  ck_assert_int_eq(df_condition_parts(f.scope, either.left, &first), DF_OK);
  ck_assert(either.kind == DF_PART_OR && first.kind == DF_PART_COMPARE && first.value == DF_LT);
  ck_assert_str_eq(df_dim_text(f.scope, first.a), "A");
  fixture_free(f);
}
