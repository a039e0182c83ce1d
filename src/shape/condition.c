/* Conditions: comparisons joined by `and` and `or`, kept as they were written, and their normal form. */
#include "base/checked.h"
#include "shape/scope.h"

bool df_numbers_compare(int64_t a, df_comparison comparison, int64_t b) {
  bool results[] = {
      [DF_EQ] = a == b, [DF_NE] = a != b, [DF_LT] = (a < b), [DF_LE] = a <= b, [DF_GT] = (a > b), [DF_GE] = a >= b};
  return results[comparison];
}

bool df_condition_is(df_condition condition, bool value) {
  return condition && condition->kind == DF_CONDITION_COMPARE && !condition->a->depth && !condition->b->depth &&
         df_numbers_compare(df_poly_offset(condition->a), condition->comparison, df_poly_offset(condition->b)) == value;
}

df_condition df_make_comparison(df_scope *scope, df_dim a, df_comparison comparison, df_dim b) {
  if (!a || !b) return NULL;
  return df_intern_condition(scope, (struct df_condition_node){.comparison = comparison, .a = a, .b = b, .size = 1});
}

df_condition df_make_sign(df_scope *scope, df_poly poly, df_comparison comparison) {
  df_dim dim = df_intern(scope, poly);
  return df_make_comparison(scope, dim, comparison, df_intern_number(scope, 0));
}

df_condition df_make_constant(df_scope *scope, bool value) {
  return df_make_sign(scope, df_intern_number(scope, 0), value ? DF_EQ : DF_NE);
}

df_condition df_make_join(df_scope *scope, df_condition_kind kind, df_condition left, df_condition right) {
  if (!left || !right) return NULL;
  struct df_condition_node join = {.kind = kind, .left = left, .right = right, .size = left->size + right->size};
  join.depth = 1 + (int)df_max64(left->depth, right->depth);
  if (join.depth <= DF_MOST_NESTING && join.size <= DF_MOST_COMPARISONS) return df_intern_condition(scope, join);
  df_fail(scope->env, DF_ERROR_LIMIT, "a condition has more than %d comparisons, or nests more than %d deep",
          DF_MOST_COMPARISONS, DF_MOST_NESTING);
  return NULL;
}

df_condition df_make_negation(df_scope *scope, df_condition condition) {
  static const df_comparison opposite[] = {
      [DF_EQ] = DF_NE, [DF_NE] = DF_EQ, [DF_LT] = DF_GE, [DF_LE] = DF_GT, [DF_GT] = DF_LE, [DF_GE] = DF_LT};
  if (!condition) return NULL;
  if (condition->kind == DF_CONDITION_COMPARE)
    return df_make_comparison(scope, condition->a, opposite[condition->comparison], condition->b);
  df_condition left = df_make_negation(scope, condition->left), right = df_make_negation(scope, condition->right);
  return df_make_join(scope, condition->kind == DF_CONDITION_AND ? DF_CONDITION_OR : DF_CONDITION_AND, left, right);
}

static df_condition make_broadcastable(df_scope *scope, df_dim a, df_dim b) {
  df_dim one = df_intern_number(scope, 1);
  if (a == b || a == one || b == one) return df_make_constant(scope, true);
  bool swap = df_poly_is_number(a) || (!df_poly_is_number(b) && df_poly_order(b, a) < 0);
  df_dim operands[] = {swap ? b : a, swap ? a : b};
  df_condition result = df_make_comparison(scope, operands[0], DF_EQ, operands[1]);
  for (int i = 0; i < 2; i++)
    if (!df_has_sign(scope, df_poly_affine(&scope->scratch, 1, operands[i], -1), DF_NE))
      result = df_make_join(scope, DF_CONDITION_OR, result, df_make_comparison(scope, operands[i], DF_EQ, one));
  return result;
}

df_condition df_make_domain(df_scope *scope, df_atom_kind kind, df_dim a, df_dim b) {
  if (!a || !b) return NULL;
  if (kind == DF_ATOM_BROADCAST) return make_broadcastable(scope, a, b);
  return kind == DF_ATOM_FLOORDIV ? df_make_sign(scope, b, DF_NE) : df_make_constant(scope, true);
}

df_poly df_without_positive_factors(df_scope *scope, df_poly poly) {
  if (!poly || df_poly_degree(poly) < 2 || df_poly_offset(poly)) return poly;
  df_poly factor = df_common_factor(&scope->scratch, poly->term_count, poly->terms);
  for (int i = 0; factor && i < df_poly_degree(factor); i++)
    if (df_has_sign(scope, factor->terms->atoms[i]->dim, DF_GT))
      poly = df_poly_exact_quotient(&scope->scratch, poly, factor->terms->atoms[i]->dim);
  return poly;
}

/* For sides whose difference overflows, as in `S - 1 <= 9223372036854775807`, which is how PyTorch ends a slice. */
static df_condition by_ranges(df_scope *scope, df_dim a, df_comparison comparison, df_dim b) {
  df_range left = df_poly_range(scope, a), right = df_poly_range(scope, b);
  int order = left.high < right.low ? -1 : right.high < left.low;
  return order ? df_make_constant(scope, df_numbers_compare(order, comparison, 0))
               : df_make_sign(scope, NULL, comparison);
}

static df_condition normal_comparison(df_scope *scope, df_condition condition) {
  df_arena *arena = &scope->scratch;
  df_comparison comparison = condition->comparison;
  df_dim a = df_rewrite(scope, condition->a), b = df_rewrite(scope, condition->b);
  if (!a || !b) return NULL;
  if (a == b || (!a->depth && !b->depth))
    return df_make_constant(scope, df_numbers_compare(df_poly_offset(a), comparison, df_poly_offset(b)));
  df_poly poly = comparison == DF_LT || comparison == DF_LE ? df_poly_sub(arena, b, a) : df_poly_sub(arena, a, b);
  poly = df_poly_affine(arena, 1, poly, comparison == DF_LT || comparison == DF_GT ? -1 : 0);
  if (comparison != DF_EQ && comparison != DF_NE) comparison = DF_GE;
  poly = df_without_positive_factors(scope, poly);
  if (!poly) return by_ranges(scope, a, condition->comparison, b);

  if (df_has_sign(scope, poly, comparison)) return df_make_constant(scope, true);
  if (df_has_sign(scope, poly, comparison == DF_GE ? DF_LT : comparison == DF_EQ ? DF_NE : DF_EQ))
    return df_make_constant(scope, false);
  if (df_failed(scope->env)) return NULL;
  poly = df_poly_shrink(arena, poly, df_poly_gcd(poly));
  if (poly && comparison != DF_GE && poly->terms->coefficient < 0) poly = df_poly_affine(arena, -1, poly, 0);
  return df_make_sign(scope, poly, comparison);
}

df_condition df_normal_form(df_scope *scope, df_condition condition) {
  if (!condition) return NULL;
  if (condition->kind == DF_CONDITION_COMPARE) return normal_comparison(scope, condition);
  bool deciding = condition->kind == DF_CONDITION_OR;
  df_condition left = df_normal_form(scope, condition->left);
  if (!left || df_condition_is(left, deciding)) return left;
  df_condition right = df_normal_form(scope, condition->right);
  if (!right || right == left || df_condition_is(right, deciding) || df_condition_is(left, !deciding)) return right;
  return df_condition_is(right, !deciding) ? left : df_make_join(scope, condition->kind, left, right);
}

df_condition df_condition_compare(df_scope *scope, df_dim a, df_comparison comparison, df_dim b) {
  return df_scope_enter_comparison(scope, a, comparison, b) ? df_make_comparison(scope, a, comparison, b) : NULL;
}

df_condition df_condition_and(df_scope *scope, df_condition a, df_condition b) {
  return df_scope_enter_conditions(scope, a, b) ? df_make_join(scope, DF_CONDITION_AND, a, b) : NULL;
}

df_condition df_condition_or(df_scope *scope, df_condition a, df_condition b) {
  return df_scope_enter_conditions(scope, a, b) ? df_make_join(scope, DF_CONDITION_OR, a, b) : NULL;
}

df_condition df_condition_broadcastable(df_scope *scope, df_dim a, df_dim b) {
  return df_scope_enter_dims(scope, a, b) ? make_broadcastable(scope, a, b) : NULL;
}

df_condition df_condition_not(df_scope *scope, df_condition condition) {
  return df_scope_enter_conditions(scope, condition, condition) ? df_make_negation(scope, condition) : NULL;
}

/* An f32 has 24 bits, so from 2^24 on it holds only the even numbers, from 2^25 on the multiples of 4, and so on. */
df_condition df_condition_fits_f32(df_scope *scope, df_dim dim) {
  enum { BITS = 24 };
  df_dim zero = df_dim_constant(scope, 0), magnitude = df_dim_max(scope, dim, df_dim_sub(scope, zero, dim));
  df_condition cases = df_condition_compare(scope, magnitude, DF_LE, df_dim_constant(scope, 1 << BITS));
  for (int64_t unit = 2; unit <= 1 << BITS; unit *= 2) {
    df_condition is_below = df_condition_compare(scope, magnitude, DF_LE, df_dim_constant(scope, unit << BITS));
    df_condition divides =
        df_condition_compare(scope, df_dim_mod(scope, dim, df_dim_constant(scope, unit)), DF_EQ, zero);
    cases = df_condition_or(scope, cases, df_condition_and(scope, is_below, divides));
  }
  if (!cases) return NULL;
  struct df_condition_node named = *cases;
  named.in_f32 = dim;
  return df_intern_condition(scope, named);
}
