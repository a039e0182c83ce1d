/* Arithmetic on polynomials over atoms, in any arena. A dim is a polynomial that has been interned.
 *
 * A result is NULL when an operand is, when a coefficient overflows, when a limit of dim.h is passed, or when memory
 * runs out. Only the last is recorded as a failure, so a proof can just give up. Results share their operands' memory.
 */
#pragma once

#include "base/arena.h"
#include "shape/dim.h"

/* Only its terms are set. */
typedef const struct df_dim_node *df_poly;

#define DF_EACH_TERM(term, poly)                                                                                       \
  for (const df_term *term = (poly)->terms, *term##_end = term + (poly)->term_count; term < term##_end; term++)

/* Total orders, below 0 where `a` is first. An atom follows all those within it, and newer symbols follow older. */
int df_atom_order(const df_atom *a, const df_atom *b);
int df_monomial_order(const df_term *a, const df_term *b);
int df_poly_order(df_poly a, df_poly b);

/* Never negative. 1 in place of 2^63, which does not fit. */
int64_t df_gcd(int64_t a, int64_t b);

static inline bool df_poly_is_number(df_poly p) { return !p->term_count || !p->terms[0].degree; }
static inline int df_poly_degree(df_poly p) { return p->term_count ? p->terms[0].degree : 0; }

/* How many terms are not the constant one, and the value of that one. */
static inline int df_poly_varying(df_poly p) {
  return p->term_count - (p->term_count && !p->terms[p->term_count - 1].degree);
}
static inline int64_t df_poly_offset(df_poly p) {
  return df_poly_varying(p) < p->term_count ? p->terms[p->term_count - 1].coefficient : 0;
}
static inline bool df_poly_is(df_poly p, int64_t value) {
  return p && df_poly_is_number(p) && df_poly_offset(p) == value;
}

/* The atom that the polynomial is, or NULL. */
const df_atom *df_poly_atom(df_poly p);

/* The atom that is last in order, or NULL for a number. */
const df_atom *df_poly_last_atom(df_poly p);

/* The gcd of the coefficients, the constant left out. 0 for a number. */
int64_t df_poly_gcd(df_poly p);

df_poly df_poly_number(df_arena *arena, int64_t value);
df_poly df_poly_of_term(df_arena *arena, df_term term);

/* j*a + k*b */
df_poly df_poly_combine(df_arena *arena, int64_t j, df_poly a, int64_t k, df_poly b);
static inline df_poly df_poly_add(df_arena *arena, df_poly a, df_poly b) { return df_poly_combine(arena, 1, a, 1, b); }
static inline df_poly df_poly_sub(df_arena *arena, df_poly a, df_poly b) { return df_poly_combine(arena, 1, a, -1, b); }

/* k*p + offset */
df_poly df_poly_affine(df_arena *arena, int64_t k, df_poly p, int64_t offset);
df_poly df_poly_mul(df_arena *arena, df_poly a, df_poly b);

/* Divides each coefficient by a positive number, rounding down. */
df_poly df_poly_shrink(df_arena *arena, df_poly p, int64_t divisor);

/* The greatest term that divides each of `count` terms, of which there is at least one. */
df_poly df_common_factor(df_arena *arena, int count, const df_term *terms);

/* a == quotient * b + remainder, where b's first term divides no term of the remainder. Both are NULL on failure. */
typedef struct df_division {
  df_poly quotient, remainder;
} df_division;
df_division df_poly_divide(df_arena *arena, df_poly a, df_poly b);

/* a / b, or NULL where that leaves a remainder. */
df_poly df_poly_exact_quotient(df_arena *arena, df_poly a, df_poly b);

/* `p` with `value` for each factor that is `atom`. Does not look within other atoms. */
df_poly df_poly_replace(df_arena *arena, df_poly p, const df_atom *atom, df_poly value);
