/* Polynomials as sorted arrays of terms. The order is graded and lexicographic, so multiplying by a term keeps it. */
#include "shape/polynomial.h"

#include "base/checked.h"

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

int df_atom_order(const df_atom *a, const df_atom *b) {
  if (a == b) return 0;
  if (a->newest != b->newest) return ORDER(a->newest, b->newest);
  if (a->depth != b->depth) return ORDER(a->depth, b->depth);
  if (a->kind != b->kind || a->kind == DF_ATOM_SYMBOL) return ORDER(a->kind, b->kind);
  int order = df_poly_order(a->a, b->a);
  return order ? order : df_poly_order(a->b, b->b);
}

int df_monomial_order(const df_term *a, const df_term *b) {
  int order = ORDER(b->degree, a->degree);
  for (int i = 0; !order && i < a->degree; i++) order = df_atom_order(a->atoms[i], b->atoms[i]);
  return order;
}

int df_poly_order(df_poly a, df_poly b) {
  if (a == b) return 0;
  for (int i = 0; i < a->term_count && i < b->term_count; i++) {
    int order = df_monomial_order(&a->terms[i], &b->terms[i]);
    if (!order) order = ORDER(a->terms[i].coefficient, b->terms[i].coefficient);
    if (order) return order;
  }
  return ORDER(b->term_count, a->term_count);
}

int64_t df_gcd(int64_t a, int64_t b) {
  uint64_t x = a < 0 ? -(uint64_t)a : (uint64_t)a, y = b < 0 ? -(uint64_t)b : (uint64_t)b;
  while (y && x != 1) {
    uint64_t rest = x % y;
    x = y;
    y = rest;
  }
  return x > INT64_MAX ? 1 : (int64_t)x;
}

const df_atom *df_poly_atom(df_poly p) {
  return p->term_count == 1 && p->terms->degree == 1 && p->terms->coefficient == 1 ? p->terms->atoms[0] : NULL;
}

const df_atom *df_poly_last_atom(df_poly p) {
  const df_atom *last = NULL;
  DF_EACH_TERM(term, p)
    if (term->degree && (!last || df_atom_order(last, term->atoms[term->degree - 1]) < 0))
      last = term->atoms[term->degree - 1];
  return last;
}

int64_t df_poly_gcd(df_poly p) {
  int64_t gcd = 0;
  for (int i = 0; i < df_poly_varying(p) && gcd != 1; i++) gcd = df_gcd(p->terms[i].coefficient, gcd);
  return gcd;
}

/* A polynomial under construction. */
typedef struct draft {
  struct df_dim_node node;
  df_term terms[];
} draft;

static draft *new_draft(df_arena *arena, int room) {
  draft *result = df_arena_allocate(arena, 1, sizeof *result + (size_t)room * sizeof(df_term));
  if (result) result->node.terms = result->terms;
  return result;
}

static void append(draft *result, df_term term) {
  if (term.coefficient) result->terms[result->node.term_count++] = term;
}

static df_poly finish(const draft *result) { return result->node.term_count <= DF_MOST_TERMS ? &result->node : NULL; }

df_poly df_poly_of_term(df_arena *arena, df_term term) {
  draft *result = new_draft(arena, 1);
  if (!result) return NULL;
  append(result, term);
  return finish(result);
}

df_poly df_poly_number(df_arena *arena, int64_t value) { return df_poly_of_term(arena, (df_term){value, 0, NULL}); }

df_poly df_poly_combine(df_arena *arena, int64_t j, df_poly a, int64_t k, df_poly b) {
  draft *result = a && b ? new_draft(arena, a->term_count + b->term_count) : NULL;
  if (!result) return NULL;
  for (int x = 0, y = 0; x < a->term_count || y < b->term_count;) {
    int order = x == a->term_count ? 1 : y == b->term_count ? -1 : df_monomial_order(&a->terms[x], &b->terms[y]);
    df_term term = order <= 0 ? a->terms[x] : b->terms[y];
    __int128 left = order <= 0 ? (__int128)j * a->terms[x++].coefficient : 0;
    __int128 right = order >= 0 ? (__int128)k * b->terms[y++].coefficient : 0;
    if (__builtin_add_overflow(left, right, &term.coefficient)) return NULL;
    append(result, term);
  }
  return finish(result);
}

df_poly df_poly_affine(df_arena *arena, int64_t k, df_poly p, int64_t offset) {
  static const df_term unit = {1, 0, NULL};
  static const struct df_dim_node one = {.term_count = 1, .terms = &unit};
  return k == 1 && !offset ? p : df_poly_combine(arena, k, p, offset, &one);
}

static bool multiply_terms(df_arena *arena, const df_term *a, const df_term *b, df_term *product) {
  *product = (df_term){0, a->degree + b->degree, a->degree ? a->atoms : b->atoms};
  if (product->degree > DF_MOST_DEGREE || !df_checked_mul(a->coefficient, b->coefficient, &product->coefficient))
    return false;
  if (!a->degree || !b->degree) return true;
  const df_atom **atoms = DF_NEW(arena, const df_atom *, product->degree);
  if (!atoms) return false;
  for (int i = 0, x = 0, y = 0; i < product->degree; i++) {
    bool from_a = y == b->degree || (x < a->degree && df_atom_order(a->atoms[x], b->atoms[y]) <= 0);
    atoms[i] = from_a ? a->atoms[x++] : b->atoms[y++];
  }
  product->atoms = atoms;
  return true;
}

/* The sum of `count` terms times `b`, by halves, so that each term of the product is merged few times. */
static df_poly multiply_span(df_arena *arena, int count, const df_term *terms, df_poly b) {
  if (count > 1) {
    df_poly first = multiply_span(arena, count / 2, terms, b);
    return first ? df_poly_add(arena, first, multiply_span(arena, count - count / 2, terms + count / 2, b)) : NULL;
  }
  draft *result = new_draft(arena, count * b->term_count);
  if (!result) return NULL;
  for (int i = 0; i < count * b->term_count; i++)
    if (!multiply_terms(arena, terms, &b->terms[i], &result->terms[result->node.term_count++])) return NULL;
  return finish(result);
}

df_poly df_poly_mul(df_arena *arena, df_poly a, df_poly b) {
  if (!a || !b || a->term_count * b->term_count > 16 * DF_MOST_TERMS) return NULL;
  if (a->term_count > b->term_count) return multiply_span(arena, b->term_count, b->terms, a);
  return multiply_span(arena, a->term_count, a->terms, b);
}

df_poly df_poly_shrink(df_arena *arena, df_poly p, int64_t divisor) {
  if (divisor == 1) return p;
  draft *result = p ? new_draft(arena, p->term_count) : NULL;
  if (!result) return NULL;
  DF_EACH_TERM(term, p) append(result, (df_term){df_floor_div(term->coefficient, divisor), term->degree, term->atoms});
  return finish(result);
}

/* Copies to `result` the atoms of `a` that `b` has too, or those that it lacks, and counts them. */
static int select_atoms(const df_term *a, const df_term *b, bool shared, const df_atom **result) {
  int count = 0;
  for (int x = 0, y = 0; x < a->degree; x++) {
    while (y < b->degree && df_atom_order(b->atoms[y], a->atoms[x]) < 0) y++;
    bool found = y < b->degree && !df_atom_order(b->atoms[y], a->atoms[x]);
    y += found;
    if (found == shared) result[count++] = a->atoms[x];
  }
  return count;
}

df_poly df_common_factor(df_arena *arena, int count, const df_term *terms) {
  const df_atom **atoms = df_arena_copy(arena, terms->atoms, (size_t)terms->degree, sizeof(df_atom *));
  if (!atoms) return NULL;
  df_term factor = {0, terms->degree, atoms};
  for (int i = 0; i < count; i++) {
    factor.coefficient = df_gcd(terms[i].coefficient, factor.coefficient);
    factor.degree = select_atoms(&factor, &terms[i], true, atoms);
  }
  return df_poly_of_term(arena, factor);
}

static bool divide_terms(df_arena *arena, const df_term *a, const df_term *b, df_term *quotient) {
  if (a->degree < b->degree || (b->coefficient == -1 ? a->coefficient == INT64_MIN : a->coefficient % b->coefficient))
    return false;
  *quotient = (df_term){a->coefficient / b->coefficient, a->degree - b->degree, a->atoms};
  if (!b->degree) return true;
  const df_atom *rest[DF_MOST_DEGREE];
  if (select_atoms(a, b, false, rest) != quotient->degree) return false;
  if (quotient->degree) quotient->atoms = df_arena_copy(arena, rest, (size_t)quotient->degree, sizeof(df_atom *));
  return quotient->atoms != NULL;
}

static df_division divide_by_term(df_arena *arena, df_poly a, const df_term *b) {
  draft *quotient = new_draft(arena, a->term_count), *remainder = new_draft(arena, a->term_count);
  if (!quotient || !remainder) return (df_division){0};
  DF_EACH_TERM(term, a) {
    df_term part;
    bool divides = divide_terms(arena, term, b, &part);
    append(divides ? quotient : remainder, divides ? part : *term);
  }
  return (df_division){finish(quotient), finish(remainder)};
}

df_division df_poly_divide(df_arena *arena, df_poly a, df_poly b) {
  if (!a || !b || !b->term_count) return (df_division){0};
  df_division step = divide_by_term(arena, a, b->terms);
  if (b->term_count == 1) return step;
  df_division total = {df_poly_number(arena, 0), a};
  for (int round = 0; round <= DF_MOST_DEGREE && step.quotient && total.quotient; round++) {
    if (!step.quotient->term_count) return total;
    /* Where only some of the terms divide, the first alone is sure to belong to the quotient. */
    df_poly part = df_poly_of_term(arena, step.quotient->terms[0]);
    total.quotient = df_poly_add(arena, total.quotient, part);
    total.remainder = df_poly_sub(arena, total.remainder, df_poly_mul(arena, part, b));
    if (!total.remainder) break;
    step = divide_by_term(arena, total.remainder, b->terms);
  }
  return (df_division){0};
}

df_poly df_poly_exact_quotient(df_arena *arena, df_poly a, df_poly b) {
  df_division division = df_poly_divide(arena, a, b);
  return df_poly_is(division.remainder, 0) ? division.quotient : NULL;
}

static bool has_factor(df_poly p, const df_atom *atom) {
  DF_EACH_TERM(term, p)
    for (int i = 0; i < term->degree; i++)
      if (term->atoms[i] == atom) return true;
  return false;
}

df_poly df_poly_replace(df_arena *arena, df_poly p, const df_atom *atom, df_poly value) {
  if (!p || !has_factor(p, atom)) return p;
  df_division split = divide_by_term(arena, p, atom->dim->terms);
  if (df_failed(arena->env)) return NULL;
  df_poly cofactor = df_poly_replace(arena, split.quotient, atom, value);
  return df_poly_add(arena, df_poly_mul(arena, cofactor, value), split.remainder);
}
