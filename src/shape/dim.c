/* Arithmetic on dims, as dim.h offers it: each function checks its arguments and hands on. */
#include "shape/scope.h"

#include <inttypes.h>
#include <math.h>

df_dim df_dim_constant(df_scope *scope, int64_t value) {
  return df_scope_enter(scope) ? df_intern_number(scope, value) : NULL;
}

bool df_dim_is_constant(df_dim dim, int64_t *value) {
  if (!dim || !df_poly_is_number(dim)) return false;
  if (value) *value = df_poly_offset(dim);
  return true;
}

static double largest_coefficient(df_dim dim) {
  double largest = 0;
  DF_EACH_TERM(term, dim) largest = fmax(largest, fabs((double)term->coefficient));
  return largest;
}

/* Interns the result of arithmetic on a and b, or says which limit it has passed. */
static df_dim result_of(df_scope *scope, df_poly result, bool is_product, df_dim a, df_dim b) {
  if (result) return df_intern(scope, result);
  double x = largest_coefficient(a), y = largest_coefficient(b);
  int most_terms = is_product ? a->term_count * b->term_count : a->term_count + b->term_count;
  if (is_product && df_poly_degree(a) + df_poly_degree(b) > DF_MOST_DEGREE)
    df_fail(scope->env, DF_ERROR_LIMIT, "a term of a dim has more than %d factors", DF_MOST_DEGREE);
  else if (most_terms > DF_MOST_TERMS && (is_product ? x * y : x + y) < (double)INT64_MAX)
    df_fail(scope->env, DF_ERROR_LIMIT, "a dim has more than %d terms", DF_MOST_TERMS);
  return df_intern(scope, NULL);
}

df_dim df_dim_add(df_scope *scope, df_dim a, df_dim b) {
  return df_scope_enter_dims(scope, a, b) ? result_of(scope, df_poly_add(&scope->scratch, a, b), false, a, b) : NULL;
}

df_dim df_dim_sub(df_scope *scope, df_dim a, df_dim b) {
  return df_scope_enter_dims(scope, a, b) ? result_of(scope, df_poly_sub(&scope->scratch, a, b), false, a, b) : NULL;
}

df_dim df_dim_mul(df_scope *scope, df_dim a, df_dim b) {
  if (!df_scope_enter_dims(scope, a, b)) return NULL;
  if (df_poly_is(a, 1) || df_poly_is(b, 1)) return df_poly_is(a, 1) ? b : a;
  df_memo *memo = df_memo_for(scope, DF_MEMO_PRODUCT, a, b);
  if (memo && !memo->dim) memo->dim = result_of(scope, df_poly_mul(&scope->scratch, a, b), true, a, b);
  return memo ? memo->dim : NULL;
}

df_dim df_dim_product(df_scope *scope, int count, const df_dim *dims) {
  df_dim product = df_dim_constant(scope, 1);
  if (product && (count < 0 || (count && !dims))) {
    df_fail(scope->env, DF_ERROR_ARGUMENT, "a product's dims are null, or their count is negative");
    return NULL;
  }
  for (int i = 0; product && i < count; i++) product = df_dim_mul(scope, product, dims[i]);
  return product;
}

static df_dim apply(df_scope *scope, df_atom_kind kind, df_dim a, df_dim b) {
  if (!df_scope_enter_dims(scope, a, b)) return NULL;
  a = df_rewrite(scope, a);
  return df_make_atom(scope, kind, a, df_rewrite(scope, b));
}

df_dim df_dim_floordiv(df_scope *scope, df_dim a, df_dim b) { return apply(scope, DF_ATOM_FLOORDIV, a, b); }
df_dim df_dim_min(df_scope *scope, df_dim a, df_dim b) { return apply(scope, DF_ATOM_MIN, a, b); }
df_dim df_dim_max(df_scope *scope, df_dim a, df_dim b) { return apply(scope, DF_ATOM_MAX, a, b); }

df_dim df_dim_ceildiv(df_scope *scope, df_dim a, df_dim b) {
  df_dim zero = df_dim_constant(scope, 0);
  return df_dim_sub(scope, zero, df_dim_floordiv(scope, df_dim_sub(scope, zero, a), b));
}

df_dim df_dim_mod(df_scope *scope, df_dim a, df_dim b) {
  a = df_dim_simplify_quickly(scope, a);
  b = df_dim_simplify_quickly(scope, b);
  return df_dim_sub(scope, a, df_dim_mul(scope, b, df_dim_floordiv(scope, a, b)));
}

df_dim df_dim_without_positive_factors(df_scope *scope, df_dim dim) {
  return df_scope_enter_dims(scope, dim, dim) ? df_intern(scope, df_without_positive_factors(scope, dim)) : NULL;
}

df_dim df_dim_nonzero_sign(df_scope *scope, df_dim dim) {
  df_dim zero = df_dim_constant(scope, 0), one = df_dim_constant(scope, 1), minus_one = df_dim_constant(scope, -1);
  if (df_proves(scope, dim, DF_GE, zero)) return one;
  return df_proves(scope, dim, DF_LE, zero) ? minus_one : df_dim_max(scope, df_dim_min(scope, dim, one), minus_one);
}

df_dim df_dim_truncdiv(df_scope *scope, df_dim a, df_dim b) {
  df_dim zero = df_dim_constant(scope, 0), sign = df_dim_nonzero_sign(scope, b), quotient;
  b = df_dim_is_constant(sign, NULL) ? df_dim_mul(scope, sign, b) : df_dim_max(scope, b, df_dim_sub(scope, zero, b));
  if (df_proves(scope, a, DF_GE, zero))
    quotient = df_dim_floordiv(scope, a, b);
  else if (df_proves(scope, a, DF_LE, zero))
    quotient = df_dim_ceildiv(scope, a, b);
  else
    quotient = df_dim_add(scope, df_dim_floordiv(scope, df_dim_max(scope, a, zero), b),
                          df_dim_ceildiv(scope, df_dim_min(scope, a, zero), b));
  return df_dim_mul(scope, sign, quotient);
}

/* 1 where a > b, else 0. */
static df_dim exceeds(df_scope *scope, df_dim a, df_dim b) {
  df_dim excess = df_dim_max(scope, df_dim_sub(scope, a, b), df_dim_constant(scope, 0));
  return df_dim_min(scope, excess, df_dim_constant(scope, 1));
}

df_dim df_dim_indicator(df_scope *scope, df_condition condition) {
  if (!df_scope_enter_conditions(scope, condition, condition)) return NULL;
  if (condition->kind != DF_CONDITION_COMPARE) {
    df_dim left = df_dim_indicator(scope, condition->left), right = df_dim_indicator(scope, condition->right);
    return (condition->kind == DF_CONDITION_AND ? df_dim_min : df_dim_max)(scope, left, right);
  }
  df_dim a = condition->a, b = condition->b, one = df_dim_constant(scope, 1);
  switch (condition->comparison) {
  case DF_GT: return exceeds(scope, a, b);
  case DF_LT: return exceeds(scope, b, a);
  case DF_NE: return df_dim_add(scope, exceeds(scope, a, b), exceeds(scope, b, a));
  default: return df_dim_sub(scope, one, df_dim_indicator(scope, df_condition_not(scope, condition)));
  }
}

static void mark_defined(df_scope *scope, df_dim nest) {
  const df_atom *atom = df_poly_atom(nest);
  df_memo *defined = atom && atom->kind == DF_ATOM_BROADCAST ? df_memo_for(scope, DF_MEMO_DEFINED, atom, NULL) : NULL;
  if (!defined || defined->holds) return;
  defined->holds = true;
  mark_defined(scope, atom->a);
  mark_defined(scope, atom->b);
}

df_dim df_dim_broadcast(df_scope *scope, df_dim a, df_dim b) {
  int64_t x, y;
  if (!df_scope_enter_dims(scope, a, b)) return NULL;
  if (df_dim_is_constant(a, &x) && df_dim_is_constant(b, &y) && x != y && x != 1 && y != 1) {
    df_fail(scope->env, DF_ERROR_SHAPE, "cannot broadcast %" PRId64 " with %" PRId64, x, y);
    return NULL;
  }
  df_dim result = apply(scope, DF_ATOM_BROADCAST, a, b);
  /* A nest is regrouped, and its new groups need no constraints of their own. */
  const df_memo *assumed =
      result && result->depth > 2
          ? df_memo_for(scope, DF_MEMO_ASSUMED, df_make_domain(scope, DF_ATOM_BROADCAST, a, b), NULL)
          : NULL;
  if (assumed && assumed->holds) mark_defined(scope, result);
  return result;
}
