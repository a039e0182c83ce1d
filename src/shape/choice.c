/* min, max and broadcast, each of which is one of its operands. All three are associative and commutative, so a nest
 * of one kind is a set: it is flattened, thinned out, sorted, and built again as a balanced tree. */
#include "base/checked.h"
#include "shape/scope.h"

enum { MOST_PAIRS_COMPARED = 64 };

typedef DF_LIST(df_dim) operands;

/* max(max(a, b) + c, d) has the operands a + c, b + c and d. False where one of those overflows. */
static bool flatten(df_scope *scope, df_atom_kind kind, df_dim dim, int64_t offset, operands *list) {
  const df_term *first = dim->terms;
  bool is_nest = df_poly_varying(dim) == 1 && first->degree == 1 && first->coefficient == 1 &&
                 first->atoms[0]->kind == kind && (kind != DF_ATOM_BROADCAST || dim->term_count == 1);
  if (is_nest)
    return df_checked_add(offset, df_poly_offset(dim), &offset) &&
           flatten(scope, kind, first->atoms[0]->a, offset, list) &&
           flatten(scope, kind, first->atoms[0]->b, offset, list);
  df_poly shifted = df_poly_affine(&scope->scratch, 1, dim, offset);
  df_dim operand = shifted ? df_intern(scope, shifted) : NULL;
  return operand && DF_PUSH(&scope->scratch, list, operand);
}

/* Whether the choice between the two is `a` wherever it is defined. */
static bool prevails(df_scope *scope, df_atom_kind kind, df_dim a, df_dim b) {
  if (a == b) return true;
  if (kind == DF_ATOM_BROADCAST) return false;
  if (df_poly_is_number(a) && df_poly_is_number(b))
    return (df_poly_offset(a) < df_poly_offset(b)) == (kind == DF_ATOM_MIN);
  return df_has_sign(scope, df_poly_sub(&scope->scratch, a, b), kind == DF_ATOM_MIN ? DF_LE : DF_GE);
}

/* Removes from `list` each operand over which one of `others` prevails. */
static void thin_out(df_scope *scope, df_atom_kind kind, operands *list, const operands *others) {
  int kept = 0;
  for (int i = 0; i < list->count; i++) {
    bool needed = true;
    for (int j = 0; needed && j < others->count; j++) needed = !prevails(scope, kind, others->items[j], list->items[i]);
    if (needed) list->items[kept++] = list->items[i];
  }
  list->count = kept;
}

/* The first half is a power of two long, so that adding a newer operand leaves most of the tree as it was. */
static df_dim build(df_scope *scope, df_atom_kind kind, int count, const df_dim *dims) {
  if (count == 1) return dims[0];
  int half = 1;
  while (2 * half < count) half *= 2;
  df_dim first = build(scope, kind, half, dims);
  return df_intern_atom(scope, kind, first, build(scope, kind, count - half, dims + half));
}

/* The operand that a broadcast is, where the facts tell. One that is not 1 must be the result. */
static df_dim decided_broadcast(df_scope *scope, df_dim a, df_dim b) {
  if (df_poly_is(a, 1) || df_poly_is(b, 1)) return df_poly_is(a, 1) ? b : a;
  if (df_poly_is_number(a) || df_poly_is_number(b)) return df_poly_is_number(a) ? a : b;
  bool a_first = df_poly_order(a, b) < 0;
  df_dim in_order[] = {a_first ? a : b, a_first ? b : a};
  for (int i = 0; i < 2; i++)
    if (df_has_sign(scope, df_poly_affine(&scope->scratch, 1, in_order[i], -1), DF_NE)) return in_order[i];
  return NULL;
}

df_dim df_make_choice(df_scope *scope, df_atom_kind kind, df_dim a, df_dim b) {
  if (prevails(scope, kind, a, b)) return a;
  if (prevails(scope, kind, b, a)) return b;
  df_dim decided = kind == DF_ATOM_BROADCAST ? decided_broadcast(scope, a, b) : NULL;
  if (decided) return decided;

  operands left = {0}, right = {0};
  if (!flatten(scope, kind, a, 0, &left) || !flatten(scope, kind, b, 0, &right))
    return df_failed(scope->env) ? NULL : df_intern_atom(scope, kind, a, b);
  if (left.count + right.count > DF_MOST_TERMS) {
    df_fail(scope->env, DF_ERROR_LIMIT, "a min, max or broadcast has more than %d operands", DF_MOST_TERMS);
    return NULL;
  }
  if (kind != DF_ATOM_BROADCAST && left.count + right.count > 2 && left.count * right.count <= MOST_PAIRS_COMPARED) {
    thin_out(scope, kind, &right, &left);
    thin_out(scope, kind, &left, &right);
  }
  df_dim *merged = DF_NEW(&scope->scratch, df_dim, left.count + right.count);
  if (!merged) return NULL;
  int count = 0;
  for (int x = 0, y = 0; x < left.count || y < right.count;) {
    int order = x == left.count ? 1 : y == right.count ? -1 : df_poly_order(left.items[x], right.items[y]);
    merged[count++] = order <= 0 ? left.items[x] : right.items[y];
    x += order <= 0;
    y += order >= 0;
  }
  return build(scope, kind, count, merged);
}
