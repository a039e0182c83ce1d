/* Dims and conditions as binary trees, for hosts. A sum is cut in halves, so that a long one is not deep. */
#include "shape/scope.h"

static df_dim terms_of(df_scope *scope, int count, const df_term *terms) {
  return df_intern(scope, &(struct df_dim_node){.term_count = count, .terms = terms});
}

static df_parts parts_of_atom(const df_atom *atom) {
  static const df_part_kind kinds[] = {[DF_ATOM_FLOORDIV] = DF_PART_FLOORDIV,
                                       [DF_ATOM_MIN] = DF_PART_MIN,
                                       [DF_ATOM_MAX] = DF_PART_MAX,
                                       [DF_ATOM_BROADCAST] = DF_PART_BROADCAST};
  if (atom->kind != DF_ATOM_SYMBOL) return (df_parts){kinds[atom->kind], .a = atom->a, .b = atom->b};
  return (df_parts){atom->is_signed ? DF_PART_SIGNED_SYMBOL : DF_PART_SYMBOL, .value = atom->symbol};
}

static df_parts parts_of(df_scope *scope, df_dim dim) {
  const df_term *first = dim->terms;
  int half = dim->term_count / 2;
  if (df_poly_is_number(dim)) return (df_parts){DF_PART_NUMBER, .value = df_poly_offset(dim)};
  if (half)
    return (df_parts){DF_PART_ADD, .a = terms_of(scope, half, first),
                      .b = terms_of(scope, dim->term_count - half, first + half)};
  if (first->coefficient != 1)
    return (df_parts){DF_PART_MUL, .a = df_intern_number(scope, first->coefficient),
                      .b = terms_of(scope, 1, &(df_term){1, first->degree, first->atoms})};
  if (first->degree == 1) return parts_of_atom(first->atoms[0]);
  return (df_parts){DF_PART_MUL, .a = terms_of(scope, 1, &(df_term){1, first->degree - 1, first->atoms}),
                    .b = first->atoms[first->degree - 1]->dim};
}

static bool has_room(df_scope *scope, const df_parts *parts) {
  return parts || !df_fail(scope->env, DF_ERROR_ARGUMENT, "there is nowhere to put the parts");
}

df_status df_dim_parts(df_scope *scope, df_dim dim, df_parts *parts) {
  if (df_scope_enter_dims(scope, dim, dim) && has_room(scope, parts)) *parts = parts_of(scope, dim);
  return df_scope_status(scope);
}

df_status df_condition_parts(df_scope *scope, df_condition condition, df_parts *parts) {
  static const df_part_kind kinds[] = {
      [DF_CONDITION_COMPARE] = DF_PART_COMPARE, [DF_CONDITION_AND] = DF_PART_AND, [DF_CONDITION_OR] = DF_PART_OR};
  if (df_scope_enter_conditions(scope, condition, condition) && has_room(scope, parts))
    *parts = (df_parts){kinds[condition->kind], condition->comparison, condition->a,
                        condition->b,           condition->left,       condition->right};
  return df_scope_status(scope);
}
