/* What the linear part cannot see: the product of two rows is not negative either. There are too many products to add
 * them all, so each round adds a few that rule out the current solution, those with the fewest new monomials first. */
#include "base/checked.h"
#include "shape/prover.h"

enum { MOST_NEW_MONOMIALS = 2, MOST_FACTOR_TERMS = 32, PRODUCTS_A_ROUND = 4, STEPS_A_TERM = 12 };

/* Lower is better; -1 for a product that the relaxation satisfies, or that brings in too much. */
static int rank_product(df_poly product, const df_relaxation *relaxation, const int64_t *values) {
  int64_t sum = 0;
  int new_monomials = 0;
  DF_EACH_TERM(term, product) {
    int at = df_relaxation_find(relaxation, term);
    int64_t value;
    new_monomials += at < 0 && term->degree > 1;
    bool fits = at < 0 ? df_term_value(term, values, &value)
                       : df_checked_mul(term->coefficient, relaxation->values[at], &value);
    if (!fits || !df_checked_add(sum, value, &sum) || new_monomials > MOST_NEW_MONOMIALS) return -1;
  }
  return sum < 0 ? new_monomials * DF_MOST_DEGREE + df_poly_degree(product) : -1;
}

/* From a row that has the variable to itself; INT64_MIN if there is none. */
static int64_t lower_bound(const df_rows *rows, const df_atom *variable) {
  for (int i = 0; i < rows->count; i++) {
    df_poly row = rows->items[i];
    if (df_poly_varying(row) == 1 && row->terms->degree == 1 && row->terms->atoms[0] == variable &&
        row->terms->coefficient == 1)
      return df_poly_offset(row) == INT64_MIN ? INT64_MAX : -df_poly_offset(row);
  }
  return INT64_MIN;
}

/* A monomial of three factors is a product of two rows only if some row bounds two of them together. This adds such
 * rows to `factors`, for factors that are not negative. */
static void add_partial_products(df_arena *arena, const df_term *monomial, const df_rows *rows, df_rows *factors) {
  for (int skipped = 0; monomial->degree > 2 && skipped < monomial->degree; skipped++) {
    if (skipped && monomial->atoms[skipped] == monomial->atoms[skipped - 1]) continue;
    df_poly product = df_poly_number(arena, 1);
    int64_t least = 1;
    for (int i = 0; product && i < monomial->degree; i++) {
      if (i == skipped) continue;
      int64_t low = lower_bound(rows, monomial->atoms[i]);
      product =
          low >= 0 && df_checked_mul(least, low, &least) ? df_poly_mul(arena, product, monomial->atoms[i]->dim) : NULL;
    }
    product = product ? df_poly_affine(arena, 1, product, -least) : NULL;
    if (product) (void)DF_PUSH(arena, factors, product);
  }
}

/* The best products so far. */
typedef struct shortlist {
  df_arena trials;
  const df_relaxation *relaxation;
  const int64_t *values;
  int count, rank;
  df_poly factors[PRODUCTS_A_ROUND][2];
} shortlist;

static void consider(df_problem *problem, shortlist *best, df_poly a, df_poly b) {
  if (!a || !b || a->term_count + b->term_count > MOST_FACTOR_TERMS) return;
  problem->steps -= STEPS_A_TERM * a->term_count * b->term_count;
  df_poly product = df_poly_mul(&best->trials, a, b);
  int rank = product ? rank_product(product, best->relaxation, best->values) : -1;
  if (rank < 0 || (best->count && rank > best->rank)) return;
  if (rank < best->rank) best->count = 0;
  best->rank = rank;
  if (best->count == PRODUCTS_A_ROUND) return;
  best->factors[best->count][0] = a;
  best->factors[best->count++][1] = b;
}

bool df_add_products(df_problem *problem, df_rows *rows, int most_degree, const df_relaxation *relaxation,
                     const int64_t *values) {
  shortlist best = {{.env = problem->arena->env}, relaxation, .values = values};
  df_rows factors = {rows->items, rows->count, rows->count};
  for (const df_term *monomial = relaxation->monomials; monomial < relaxation->monomials + relaxation->count;
       monomial++) {
    add_partial_products(problem->arena, monomial, rows, &factors);
    if (monomial->degree != 2) continue;
    /* A square is not negative whatever its root is. */
    df_poly difference = df_poly_sub(problem->arena, monomial->atoms[0]->dim, monomial->atoms[1]->dim);
    consider(problem, &best, difference, difference);
  }
  for (int i = 0; i < factors.count && problem->steps > 0; i++)
    for (int k = 0; k <= i; k++)
      if (df_poly_degree(factors.items[i]) + df_poly_degree(factors.items[k]) <= most_degree)
        consider(problem, &best, factors.items[i], factors.items[k]);
  df_arena_free(&best.trials);
  for (int i = 0; i < best.count; i++) {
    df_poly product = df_poly_mul(problem->arena, best.factors[i][0], best.factors[i][1]);
    if (!product || !DF_PUSH(problem->arena, rows, product)) return false;
  }
  return best.count > 0;
}
