/* What the linear part cannot see: the product of two rows is not negative either. There are too many products to add
 * them all, so each round adds a few that rule out the current solution, those with the fewest new monomials first. */
#include "base/checked.h"
#include "shape/prover.h"

enum { MOST_NEW_MONOMIALS = 2, PRODUCTS_A_ROUND = 4, STEPS_A_TERM = 12 };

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

bool df_add_products(df_problem *problem, df_rows *rows, int most_degree, const df_relaxation *relaxation,
                     const int64_t *values) {
  df_arena trials = {.env = problem->arena->env};
  struct {
    df_poly a, b;
  } chosen[PRODUCTS_A_ROUND];
  int count = 0, best = -1;
  for (int i = 0; i < rows->count && problem->steps > 0; i++)
    for (int k = 0; k <= i; k++) {
      df_poly a = rows->items[i], b = rows->items[k];
      if (df_poly_degree(a) + df_poly_degree(b) > most_degree || a->term_count + b->term_count > 32) continue;
      problem->steps -= STEPS_A_TERM * a->term_count * b->term_count;
      df_poly product = df_poly_mul(&trials, a, b);
      int rank = product ? rank_product(product, relaxation, values) : -1;
      if (rank >= 0 && (!count || rank < best)) count = 0, best = rank;
      if (rank < 0 || rank != best || count == PRODUCTS_A_ROUND) continue;
      chosen[count].a = a;
      chosen[count++].b = b;
    }
  df_arena_free(&trials);
  for (int i = 0; i < count; i++) {
    df_poly product = df_poly_mul(problem->arena, chosen[i].a, chosen[i].b);
    if (!product || !DF_PUSH(problem->arena, rows, product)) return false;
  }
  return count > 0;
}
