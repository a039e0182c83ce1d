/* min, max and broadcast, each of which is one of its operands. All three are associative and commutative, so a nest
 * of one kind is a set: it is flattened, thinned out, sorted, and built again as a balanced tree. */
#include "base/checked.h"
#include "shape/scope.h"

enum { MOST_PAIRS_COMPARED = 64, MOST_TERMS_OPENED = 8 };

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

/* ---- Choices within sums. `rest + k*min(a, b)` is itself a choice, between `rest + k*a` and `rest + k*b`. */

static bool is_choice_term(const df_term *term) {
  return term->degree == 1 && (term->atoms[0]->kind == DF_ATOM_MIN || term->atoms[0]->kind == DF_ATOM_MAX);
}

static df_atom_kind kind_of_sum(const df_term *term) {
  return (term->atoms[0]->kind == DF_ATOM_MIN) == (term->coefficient > 0) ? DF_ATOM_MIN : DF_ATOM_MAX;
}

/* The sum with `value` for the atom of one of its terms. NULL, with no failure, on overflow. */
static df_dim with_value(df_scope *scope, df_dim sum, const df_term *term, df_poly value) {
  df_poly change = df_poly_sub(&scope->scratch, value, term->atoms[0]->dim);
  df_poly result = df_poly_combine(&scope->scratch, 1, sum, term->coefficient, change);
  return result ? df_intern(scope, result) : NULL;
}

/* Beside 512, the operand `min(P, 512) + S` of a min is `P + S`, since its other case never wins. */
static df_dim without_losing_case(df_scope *scope, df_atom_kind kind, df_dim operand, df_dim rival) {
  if (operand->depth < 2 || operand->term_count > MOST_TERMS_OPENED) return NULL;
  DF_EACH_TERM(term, operand) {
    if (!is_choice_term(term) || kind_of_sum(term) != kind) continue;
    df_dim cases[] = {with_value(scope, operand, term, term->atoms[0]->a),
                      with_value(scope, operand, term, term->atoms[0]->b)};
    for (int i = 0; i < 2 && cases[0] && cases[1]; i++)
      if (prevails(scope, kind, rival, cases[i])) return cases[1 - i];
  }
  return NULL;
}

/* Drops one losing case from an operand in `list`. False if there is none. */
static bool drop_losing_case(df_scope *scope, df_atom_kind kind, operands *list, const operands *rivals) {
  for (int i = 0; i < list->count; i++)
    for (int j = 0; j < rivals->count; j++) {
      df_dim simpler = without_losing_case(scope, kind, list->items[i], rivals->items[j]);
      if (!simpler) continue;
      list->items[i] = simpler;
      return true;
    }
  return false;
}

static df_dim choose_among(df_scope *scope, df_atom_kind kind, const operands *list) {
  df_dim result = df_rewrite(scope, list->items[0]);
  for (int i = 1; i < list->count; i++) result = df_make_atom(scope, kind, result, df_rewrite(scope, list->items[i]));
  return result;
}

/* Whether a term of the sum, other than the constant and `term`, has cancelled in one of its cases. */
static bool has_cancelled(df_dim sum, const df_term *term, df_dim one_case) {
  DF_EACH_TERM(before, sum) {
    bool is_kept = before == term || !before->degree;
    DF_EACH_TERM(after, one_case) is_kept |= !df_monomial_order(before, after);
    if (!is_kept) return true;
  }
  return false;
}

/* `S - max(S - 512, 0)` as `min(S, 512)`. Where nothing cancels, the sum is better kept for as long as its terms may
 * cancel later. */
static df_dim as_one_choice(df_scope *scope, df_dim sum, const df_term *term, bool is_final) {
  df_dim a = with_value(scope, sum, term, term->atoms[0]->a), b = with_value(scope, sum, term, term->atoms[0]->b);
  if (!a || !b || (!is_final && !has_cancelled(sum, term, a) && !has_cancelled(sum, term, b))) return NULL;
  return df_make_atom(scope, kind_of_sum(term), df_rewrite(scope, a), df_rewrite(scope, b));
}

/* Two choices whose operands differ by as much turn at the same place, so one can be written with the other:
 * `max(S - 512, 0)` is `S - min(S, 512)`. */
static df_dim in_terms_of(df_scope *scope, df_dim sum, const df_term *term, const df_atom *other) {
  df_arena *arena = &scope->scratch;
  const df_atom *atom = term->atoms[0];
  df_poly gap = df_poly_sub(arena, atom->a, atom->b), other_gap = df_poly_sub(arena, other->a, other->b);
  bool is_mirrored = df_poly_is(df_poly_add(arena, gap, other_gap), 0);
  if (!is_mirrored && !df_poly_is(df_poly_sub(arena, gap, other_gap), 0)) return NULL;
  df_poly moved = df_poly_sub(arena, other->dim, is_mirrored ? other->b : other->a);
  return with_value(scope, sum, term,
                    atom->kind == other->kind ? df_poly_add(arena, atom->a, moved)
                                              : df_poly_sub(arena, atom->b, moved));
}

df_dim df_shorten_choices(df_scope *scope, df_dim dim, bool is_final) {
  if (!dim || dim->term_count < 2 || dim->term_count > MOST_TERMS_OPENED) return dim;
  DF_EACH_TERM(term, dim) {
    if (!is_choice_term(term)) continue;
    DF_EACH_TERM(other, dim) {
      if (!is_choice_term(other)) continue;
      df_dim equal =
          other == term ? as_one_choice(scope, dim, term, is_final) : in_terms_of(scope, dim, term, other->atoms[0]);
      if (equal && equal->size < dim->size) return df_shorten_choices(scope, equal, is_final);
    }
  }
  return dim;
}

/* ---- Nests */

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
  bool compares = kind != DF_ATOM_BROADCAST && left.count * right.count <= MOST_PAIRS_COMPARED;
  if (compares && left.count + right.count > 2) {
    thin_out(scope, kind, &right, &left);
    thin_out(scope, kind, &left, &right);
  }
  if (compares && (drop_losing_case(scope, kind, &left, &right) || drop_losing_case(scope, kind, &right, &left))) {
    a = choose_among(scope, kind, &left);
    return df_make_atom(scope, kind, a, choose_among(scope, kind, &right));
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
