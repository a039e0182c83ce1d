/* The functions of the language of dims, under the names that dimfuse, Python, SymPy, PyTorch and JAX print. Each is
 * given its arguments, and one that has several forms a `variant` from its row. */
#include "shape/syntax.h"

#include <string.h>

static df_phrase number(df_parser *p, int64_t value) { return df_whole_phrase(df_dim_constant(p->scope, value)); }

/* ---- Division */

/* To the nearest, and from halfway to the even one, as Python's round. */
static df_dim nearest_quotient(df_scope *scope, df_dim a, df_dim b) {
  df_dim twice_b = df_dim_add(scope, b, b), raised = df_dim_add(scope, df_dim_add(scope, a, a), b);
  df_dim rest = df_dim_mod(scope, raised, df_dim_add(scope, twice_b, twice_b));
  df_dim went_up_to_odd = df_dim_indicator(scope, df_condition_compare(scope, rest, DF_EQ, twice_b));
  return df_dim_sub(scope, df_dim_floordiv(scope, raised, twice_b), went_up_to_odd);
}

enum { DOWN, UP, TOWARD_ZERO, NEAREST, REMAINDER };
static df_dim_operation *const divisions[] = {df_dim_floordiv, df_dim_ceildiv, df_dim_truncdiv, nearest_quotient,
                                              df_dim_mod};

static df_phrase quotient(df_parser *p, const df_phrase *x, int division) {
  return df_phrase_quotient(p, divisions[division], x[0], x[1], x[1].at);
}

static df_phrase rounded(df_parser *p, const df_phrase *x, int division) {
  return df_phrase_round(p, divisions[division], x[0]);
}

static df_phrase ratio(df_parser *p, const df_phrase *x, int variant) {
  (void)variant;
  return df_phrase_divide(p, x[0], x[1], x[1].at);
}

/* (x // divisor) % modulus */
static df_phrase digit(df_parser *p, const df_phrase *x, int variant) {
  (void)variant;
  return df_phrase_quotient(p, df_dim_mod, quotient(p, x, DOWN), x[2], x[2].at);
}

static df_phrase shift(df_parser *p, const df_phrase *x, int is_left) {
  df_phrase scale = df_phrase_power(p, number(p, 2), x[1]);
  scale.at = x[1].at;
  scale.numerator = df_phrase_whole(p, scale);
  return is_left ? df_phrase_multiply(p, x[0], scale) : df_phrase_quotient(p, df_dim_floordiv, x[0], scale, x[1].at);
}

/* ---- Other numbers */

static df_phrase extreme(df_parser *p, const df_phrase *x, int kind) {
  return df_phrase_combine(p, kind == DF_ATOM_MIN ? df_dim_min : df_dim_max, x[0], x[1]);
}

enum { ITSELF, MAGNITUDE, POSITIVE_PART, SIGN };

static df_phrase of_one(df_parser *p, const df_phrase *x, int variant) {
  if (variant == ITSELF) return x[0];
  if (variant == MAGNITUDE) return df_phrase_combine(p, df_dim_max, x[0], df_phrase_negate(p, x[0]));
  if (variant == POSITIVE_PART) return df_phrase_combine(p, df_dim_max, x[0], number(p, 0));
  df_phrase at_most_one = df_phrase_combine(p, df_dim_min, df_whole_phrase(df_phrase_whole(p, x[0])), number(p, 1));
  return df_phrase_combine(p, df_dim_max, at_most_one, number(p, -1));
}

static df_phrase broadcast(df_parser *p, const df_phrase *x, int variant) {
  (void)variant;
  df_dim a = df_phrase_whole(p, x[0]), b = df_phrase_whole(p, x[1]);
  df_require_defined(p, DF_ATOM_BROADCAST, a, b, x[1].at);
  return df_whole_phrase(df_dim_broadcast(p->scope, a, b));
}

static df_phrase power(df_parser *p, const df_phrase *x, int variant) {
  (void)variant;
  return df_phrase_power(p, x[0], x[1]);
}

static df_phrase choice(df_parser *p, const df_phrase *x, int variant) {
  (void)variant;
  return df_phrase_choose(p, x[0], x[1], x[2]);
}

/* ---- Conditions */

static df_phrase comparison(df_parser *p, const df_phrase *x, int variant) {
  return df_phrase_compare(p, x[0], (df_comparison)variant, x[1]);
}

enum { AND, OR, NOT, IMPLIES, XOR };

static df_phrase logic(df_parser *p, const df_phrase *x, int variant) {
  if (variant == NOT) return df_phrase_not(p, x[0]);
  if (variant == IMPLIES) return df_phrase_join(p, DF_CONDITION_OR, df_phrase_not(p, x[0]), x[1]);
  if (variant != XOR) return df_phrase_join(p, variant == AND ? DF_CONDITION_AND : DF_CONDITION_OR, x[0], x[1]);
  df_phrase either = logic(p, x, OR);
  return df_phrase_join(p, DF_CONDITION_AND, either, df_phrase_not(p, logic(p, x, AND)));
}

static df_phrase fits_f32(df_parser *p, const df_phrase *x, int variant) {
  (void)variant;
  return df_truth_phrase(df_condition_fits_f32(p->scope, df_phrase_whole(p, x[0])));
}

static const df_function functions[] = {
    {"min Min sym_min", 2, true, extreme, DF_ATOM_MIN},
    {"max Max sym_max", 2, true, extreme, DF_ATOM_MAX},
    {"broadcast", 2, true, broadcast, 0},
    {"ceildiv CeilDiv", 2, false, quotient, UP},
    {"floordiv FloorDiv CleanDiv", 2, false, quotient, DOWN},
    {"mod Mod PythonMod", 2, false, quotient, REMAINDER},
    {"floor FloorToInt", 1, false, rounded, DOWN},
    {"ceil ceiling CeilToInt", 1, false, rounded, UP},
    {"int trunc sym_int TruncToInt TruncToFloat", 1, false, rounded, TOWARD_ZERO},
    {"round RoundToInt", 1, false, rounded, NEAREST},
    {"IntTrueDiv FloatTrueDiv Rational", 2, false, ratio, 0},
    {"ModularIndexing", 3, false, digit, 0},
    {"LShift", 2, false, shift, true},
    {"RShift", 2, false, shift, false},
    {"pow Pow PowByNatural FloatPow", 2, false, power, 0},
    {"float sym_float ToFloat Identity", 1, false, of_one, ITSELF},
    {"abs Abs", 1, false, of_one, MAGNITUDE},
    {"non_negative", 1, false, of_one, POSITIVE_PART},
    {"sign", 1, false, of_one, SIGN},
    {"Where ITE sym_ite", 3, false, choice, 0},
    {"Eq", 2, false, comparison, DF_EQ},
    {"Ne", 2, false, comparison, DF_NE},
    {"Lt", 2, false, comparison, DF_LT},
    {"Le", 2, false, comparison, DF_LE},
    {"Gt", 2, false, comparison, DF_GT},
    {"Ge", 2, false, comparison, DF_GE},
    {"And", 2, true, logic, AND},
    {"Or", 2, true, logic, OR},
    {"Not sym_not", 1, false, logic, NOT},
    {"Implies", 2, false, logic, IMPLIES},
    {"Xor", 2, true, logic, XOR},
    {"fits_f32", 1, false, fits_f32, 0},
};

const df_function *df_function_named(const char *name, size_t length) {
  for (int i = 0; i < DF_COUNT(functions); i++)
    for (const char *word = functions[i].names; *word; word += *word == ' ') {
      size_t word_length = strcspn(word, " ");
      if (word_length == length && memcmp(word, name, length) == 0) return &functions[i];
      word += word_length;
    }
  return NULL;
}
