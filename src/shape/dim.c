/* Arithmetic on dims, as dim.h offers it: each function checks its arguments and hands on. */
#include "shape/scope.h"

#include <inttypes.h>

df_dim df_dim_constant(df_scope *scope, int64_t value) {
  return df_scope_enter(scope) ? df_intern_number(scope, value) : NULL;
}

bool df_dim_is_constant(df_dim dim, int64_t *value) {
  if (!dim || !df_poly_is_number(dim)) return false;
  if (value) *value = df_poly_offset(dim);
  return true;
}

df_dim df_dim_add(df_scope *scope, df_dim a, df_dim b) {
  return df_scope_enter_dims(scope, a, b) ? df_intern(scope, df_poly_add(&scope->scratch, a, b)) : NULL;
}

df_dim df_dim_sub(df_scope *scope, df_dim a, df_dim b) {
  return df_scope_enter_dims(scope, a, b) ? df_intern(scope, df_poly_sub(&scope->scratch, a, b)) : NULL;
}

df_dim df_dim_mul(df_scope *scope, df_dim a, df_dim b) {
  if (!df_scope_enter_dims(scope, a, b)) return NULL;
  if (df_poly_is(a, 1) || df_poly_is(b, 1)) return df_poly_is(a, 1) ? b : a;
  df_memo *memo = df_memo_for(scope, DF_MEMO_PRODUCT, a, b);
  if (memo && !memo->dim) memo->dim = df_intern(scope, df_poly_mul(&scope->scratch, a, b));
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
