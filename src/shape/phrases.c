/* Arithmetic and logic on what the parser has read. Ratios are exact. */
#include "shape/syntax.h"

void df_add_premise(df_parser *p, df_condition condition, const char *at) {
  if (p->question && condition && !df_condition_is(condition, true))
    (void)DF_PUSH(&p->scope->arena, &p->question->premises, (df_premise){condition, at});
}

void df_require_defined(df_parser *p, df_atom_kind kind, df_dim a, df_dim b, const char *at) {
  if (df_parse_failed(p)) return;
  if (kind == DF_ATOM_FLOORDIV && df_poly_is(b, 0))
    df_scan_fail(p, at, DF_ERROR_SHAPE, "division by zero");
  else if (p->question && (kind == DF_ATOM_BROADCAST || b->depth))
    df_add_premise(p, df_make_domain(p->scope, kind, a, b), at);
}

/* ---- Kinds */

static bool is_number(df_parser *p, df_phrase x) {
  if (x.condition) df_scan_fail(p, x.at, DF_ERROR_FORMAT, "expected a dim, not a condition");
  return !df_parse_failed(p);
}

/* The same number, with no denominator where that divides. */
static df_phrase reduced(df_parser *p, df_phrase x) {
  df_poly exact = x.denominator ? df_poly_exact_quotient(&p->scope->scratch, x.numerator, x.denominator) : NULL;
  return exact ? (df_phrase){.numerator = df_intern(p->scope, exact), .at = x.at} : x;
}

df_dim df_phrase_whole(df_parser *p, df_phrase x) {
  if (is_number(p, x) && (x = reduced(p, x)).denominator)
    df_scan_fail(p, x.at, DF_ERROR_FORMAT, "'/' may leave a fraction here: write '//', floor(a/b) or ceiling(a/b)");
  return df_parse_failed(p) ? NULL : x.numerator;
}

df_condition df_phrase_condition(df_parser *p, df_phrase x) {
  if (!x.condition) df_scan_fail(p, x.at, DF_ERROR_FORMAT, "expected a condition, not a dim");
  return df_parse_failed(p) ? NULL : x.condition;
}

/* ---- Ratios */

/* NULL stands for 1. */
static df_dim times(df_parser *p, df_dim a, df_dim b) { return !a || !b ? (a ? a : b) : df_dim_mul(p->scope, a, b); }

static df_phrase with_positive_denominator(df_parser *p, df_phrase x) {
  if (!x.denominator || df_parse_failed(p)) return x;
  df_dim sign = df_dim_nonzero_sign(p->scope, x.denominator);
  return (df_phrase){times(p, x.numerator, sign), times(p, x.denominator, sign), .at = x.at};
}

/* Brings two numbers to one denominator, which is positive where `ordered`. False on failure. */
static bool align(df_parser *p, df_phrase *a, df_phrase *b, bool ordered) {
  if (!is_number(p, *a) || !is_number(p, *b)) return false;
  if (ordered) *a = with_positive_denominator(p, *a);
  if (ordered) *b = with_positive_denominator(p, *b);
  if (a->denominator != b->denominator) {
    a->numerator = times(p, a->numerator, b->denominator);
    b->numerator = times(p, b->numerator, a->denominator);
    a->denominator = b->denominator = times(p, a->denominator, b->denominator);
  }
  return !df_parse_failed(p);
}

df_phrase df_phrase_combine(df_parser *p, df_dim_operation *operation, df_phrase a, df_phrase b) {
  if (!align(p, &a, &b, operation == df_dim_min || operation == df_dim_max)) return DF_NO_PHRASE;
  return (df_phrase){operation(p->scope, a.numerator, b.numerator), a.denominator, .at = a.at};
}

df_phrase df_phrase_negate(df_parser *p, df_phrase x) {
  return df_phrase_combine(p, df_dim_sub, df_whole_phrase(df_dim_constant(p->scope, 0)), x);
}

df_phrase df_phrase_multiply(df_parser *p, df_phrase a, df_phrase b) {
  if (!is_number(p, a) || !is_number(p, b)) return DF_NO_PHRASE;
  return (df_phrase){times(p, a.numerator, b.numerator), times(p, a.denominator, b.denominator), .at = a.at};
}

df_phrase df_phrase_divide(df_parser *p, df_phrase a, df_phrase b, const char *at) {
  if (!is_number(p, a) || !is_number(p, b)) return DF_NO_PHRASE;
  df_require_defined(p, DF_ATOM_FLOORDIV, a.numerator, b.numerator, at);
  return (df_phrase){times(p, a.numerator, b.denominator), times(p, a.denominator, b.numerator), .at = a.at};
}

df_phrase df_phrase_power(df_parser *p, df_phrase base, df_phrase exponent) {
  int64_t count = 0;
  if (is_number(p, base) && !df_dim_is_constant(df_phrase_whole(p, exponent), &count))
    df_scan_fail(p, exponent.at, DF_ERROR_FORMAT, "an exponent must be a whole number, with no symbol");
  if (count > DF_MOST_DEGREE || count < -DF_MOST_DEGREE)
    df_scan_fail(p, exponent.at, DF_ERROR_LIMIT, "the exponent is too large");
  df_phrase result = {df_dim_constant(p->scope, 1), .at = base.at};
  for (; count > 0 && !df_parse_failed(p); count--) result = df_phrase_multiply(p, result, base);
  for (; count < 0 && !df_parse_failed(p); count++) result = df_phrase_divide(p, result, base, exponent.at);
  return result;
}

df_phrase df_phrase_quotient(df_parser *p, df_dim_operation *operation, df_phrase a, df_phrase b, const char *at) {
  df_dim dividend = df_phrase_whole(p, a), divisor = df_phrase_whole(p, b);
  df_require_defined(p, DF_ATOM_FLOORDIV, dividend, divisor, at);
  return (df_phrase){operation(p->scope, dividend, divisor), .at = a.at};
}

df_phrase df_phrase_round(df_parser *p, df_dim_operation *operation, df_phrase x) {
  if (!is_number(p, x)) return DF_NO_PHRASE;
  return x.denominator ? df_whole_phrase(operation(p->scope, x.numerator, x.denominator)) : x;
}

/* ---- Conditions */

df_phrase df_phrase_compare(df_parser *p, df_phrase a, df_comparison comparison, df_phrase b) {
  if (!is_number(p, a) || !is_number(p, b)) return DF_NO_PHRASE;
  a = reduced(p, a);
  b = reduced(p, b);
  /* Multiplying through forgets that a denominator is not 0, and only a question has premises to keep that. */
  if (!p->question && a.denominator && a.denominator->depth) df_phrase_whole(p, a);
  if (!p->question && b.denominator && b.denominator->depth) df_phrase_whole(p, b);
  if (!align(p, &a, &b, comparison >= DF_LT)) return DF_NO_PHRASE;
  return (df_phrase){.condition = df_condition_compare(p->scope, a.numerator, comparison, b.numerator), .at = a.at};
}

df_phrase df_phrase_join(df_parser *p, df_condition_kind kind, df_phrase a, df_phrase b) {
  df_condition left = df_phrase_condition(p, a), right = df_phrase_condition(p, b);
  return (df_phrase){
      .condition = (kind == DF_CONDITION_AND ? df_condition_and : df_condition_or)(p->scope, left, right), .at = a.at};
}

df_phrase df_phrase_not(df_parser *p, df_phrase x) {
  return df_truth_phrase(df_condition_not(p->scope, df_phrase_condition(p, x)));
}

/* Whether reading from `at` on has left a premise. */
static bool has_premise_from(const df_parser *p, const char *at) {
  const df_question *question = p->question;
  return question && at && question->premises.count && question->premises.items[question->premises.count - 1].at >= at;
}

df_phrase df_phrase_choose(df_parser *p, df_phrase condition, df_phrase a, df_phrase b) {
  /* A premise would rule out the very sizes at which the other branch is taken. */
  if (has_premise_from(p, a.at))
    df_scan_fail(p, a.at, DF_ERROR_UNSUPPORTED, "a branch that divides by a symbol, or broadcasts, cannot be read");
  if (a.condition) {
    df_phrase first = df_phrase_join(p, DF_CONDITION_AND, condition, a);
    return df_phrase_join(p, DF_CONDITION_OR, first,
                          df_phrase_join(p, DF_CONDITION_AND, df_phrase_not(p, condition), b));
  }
  df_phrase taken = df_whole_phrase(df_dim_indicator(p->scope, df_phrase_condition(p, condition)));
  df_phrase change = df_phrase_multiply(p, taken, df_phrase_combine(p, df_dim_sub, a, b));
  return df_phrase_combine(p, df_dim_add, b, change);
}
