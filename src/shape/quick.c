/* The quick tier of proof: ranges, and then bounds put in the place of atoms.
 *
 * To show that `k*x + rest` is not negative, where k is not, it is enough to show it for a lower bound of x. Atoms go
 * one at a time, the newest and outermost first, so `(i*H + j) // H < N` unwinds to the facts about i and j. */
#include "base/checked.h"
#include "shape/scope.h"

enum { MOST_STEPS = 40, MOST_BOUNDS_TRIED = 6 };

/* Ranges. An end that is no bound widens to 2^63, which stays out of range when multiplied by anything but 0. */

typedef __int128 wide;
static const wide ENDLESS = (wide)1 << 63;

static wide low_end(df_range range) { return range.low; }
static wide high_end(df_range range) { return range.high == INT64_MAX ? ENDLESS : range.high; }
static int64_t clamp(wide value) {
  return value < INT64_MIN ? INT64_MIN : value > INT64_MAX ? INT64_MAX : (int64_t)value;
}

static df_range add_ranges(df_range a, df_range b) {
  return (df_range){a.low == INT64_MIN || b.low == INT64_MIN ? INT64_MIN : clamp((wide)a.low + b.low),
                    a.high == INT64_MAX || b.high == INT64_MAX ? INT64_MAX : clamp((wide)a.high + b.high)};
}

static df_range multiply_ranges(df_range a, df_range b) {
  int64_t corners[] = {clamp(low_end(a) * low_end(b)), clamp(low_end(a) * high_end(b)), clamp(high_end(a) * low_end(b)),
                       clamp(high_end(a) * high_end(b))};
  return (df_range){df_min64(df_min64(corners[0], corners[1]), df_min64(corners[2], corners[3])),
                    df_max64(df_max64(corners[0], corners[1]), df_max64(corners[2], corners[3]))};
}

static df_range divide_ranges(df_range a, df_range b) {
  if (b.low < 0 || b.high < 1) return (df_range){INT64_MIN, INT64_MAX};
  b.low = df_max64(b.low, 1);
  df_range quotient = a;
  if (a.low >= 0)
    quotient.low = b.high == INT64_MAX ? 0 : a.low / b.high;
  else if (a.low != INT64_MIN)
    quotient.low = df_floor_div(a.low, b.low);
  if (a.high < 0)
    quotient.high = b.high == INT64_MAX ? -1 : df_floor_div(a.high, b.high);
  else if (a.high != INT64_MAX)
    quotient.high = a.high / b.low;
  return quotient;
}

static df_range range_from_operands(df_scope *scope, const df_atom *atom) {
  df_range a = df_poly_range(scope, atom->a), b = df_poly_range(scope, atom->b);
  /* Ranges miss that a remainder is not negative. The proof of it asks for ranges in turn, so it must not nest. */
  if (!scope->refining) {
    scope->refining = true;
    if (a.low < 0 && df_is_nonnegative(scope, atom->a)) a.low = 0;
    if (b.low < 0 && df_is_nonnegative(scope, atom->b)) b.low = 0;
    scope->refining = false;
  }
  if (atom->kind == DF_ATOM_FLOORDIV) return divide_ranges(a, b);
  bool takes_larger = atom->kind == DF_ATOM_MAX || (atom->kind == DF_ATOM_BROADCAST && a.low >= 1 && b.low >= 1);
  return (df_range){takes_larger ? df_max64(a.low, b.low) : df_min64(a.low, b.low),
                    atom->kind == DF_ATOM_MIN ? df_min64(a.high, b.high) : df_max64(a.high, b.high)};
}

static df_range atom_range(df_scope *scope, const df_atom *atom) {
  df_range known = df_knowledge_of(scope, atom)->range;
  df_memo *memo = atom->kind == DF_ATOM_SYMBOL ? NULL : df_memo_for(scope, DF_MEMO_RANGE, atom, NULL);
  if (!memo || df_failed(scope->env)) return known;
  if (!df_memo_is_current(scope, memo)) {
    df_range range = range_from_operands(scope, atom);
    memo->range = (df_range){df_max64(range.low, known.low), df_min64(range.high, known.high)};
    df_memo_keep(scope, memo);
  }
  return memo->range;
}

df_range df_poly_range(df_scope *scope, df_poly poly) {
  if (!poly) return (df_range){INT64_MIN, INT64_MAX};
  df_range sum = {0, 0};
  DF_EACH_TERM(term, poly) {
    df_range product = {term->coefficient, term->coefficient};
    for (int i = 0; i < term->degree; i++) product = multiply_ranges(product, atom_range(scope, term->atoms[i]));
    sum = add_ranges(sum, product);
  }
  return sum;
}

/* Bounds. */

typedef struct proof_attempt {
  df_scope *scope;
  df_arena *arena;
  int steps;
} proof_attempt;

/* The goal `sign * weight * atom + rest >= 0`, where the weight is not negative. */
typedef struct split_goal {
  df_poly poly, weight;
  const df_atom *atom;
  int sign;
} split_goal;

static bool nonnegative(proof_attempt *attempt, df_poly poly);

/* Tries a bound `sign * scale * atom + ... >= 0`. A scale that is not known to be positive must divide the weight. */
static bool follows_from(proof_attempt *attempt, const split_goal *goal, df_poly bound, df_poly scale,
                         bool is_positive) {
  df_arena *arena = attempt->arena;
  if (attempt->steps <= 0) return false;
  df_poly times = df_poly_is(scale, 1) ? goal->weight : df_poly_exact_quotient(arena, goal->weight, scale);
  if (times && (is_positive || df_poly_range(attempt->scope, times).low >= 0))
    return nonnegative(attempt, df_poly_sub(arena, goal->poly, df_poly_mul(arena, times, bound)));
  if (!is_positive) return false;
  /* Among integers, `goal >= 0` is `scale * (goal + 1) - 1 >= 0`. */
  df_poly scaled = df_poly_affine(arena, 1, df_poly_mul(arena, scale, df_poly_affine(arena, 1, goal->poly, 1)), -1);
  return nonnegative(attempt, df_poly_sub(arena, scaled, df_poly_mul(arena, goal->weight, bound)));
}

static bool holds_at(proof_attempt *attempt, const split_goal *goal, df_poly value) {
  df_arena *arena = attempt->arena;
  df_poly bound = df_poly_combine(arena, goal->sign, goal->atom->dim, -goal->sign, value);
  return follows_from(attempt, goal, bound, df_poly_number(arena, 1), true);
}

static bool follows_from_definition(proof_attempt *attempt, const split_goal *goal) {
  df_arena *arena = attempt->arena;
  const df_atom *atom = goal->atom;
  if (atom->kind == DF_ATOM_SYMBOL) return false;
  if (atom->kind == DF_ATOM_FLOORDIV) {
    if (df_poly_range(attempt->scope, atom->b).low < 0) return false;
    df_poly remainder = df_poly_sub(arena, atom->a, df_poly_mul(arena, atom->b, atom->dim));
    if (goal->sign < 0) return follows_from(attempt, goal, remainder, atom->b, true);
    df_poly most = df_is_exact(attempt->scope, atom) ? df_poly_number(arena, 0) : df_poly_affine(arena, 1, atom->b, -1);
    return follows_from(attempt, goal, df_poly_sub(arena, most, remainder), atom->b, true);
  }
  bool either_bounds = atom->kind == (goal->sign > 0 ? DF_ATOM_MAX : DF_ATOM_MIN);
  if (holds_at(attempt, goal, atom->a) == either_bounds) return either_bounds;
  return holds_at(attempt, goal, atom->b);
}

static bool follows_from_facts(proof_attempt *attempt, const split_goal *goal) {
  const df_link *link = df_knowledge_of(attempt->scope, goal->atom)->bounds;
  for (int tried = 0; link && tried < MOST_BOUNDS_TRIED; link = link->next, tried++) {
    df_poly cofactor = df_poly_divide(attempt->arena, link->item, goal->atom->dim).quotient;
    df_poly scale = df_poly_affine(attempt->arena, goal->sign, cofactor, 0);
    int64_t least = df_poly_range(attempt->scope, scale).low;
    if (least >= 0 && follows_from(attempt, goal, link->item, scale, least > 0)) return true;
  }
  df_range range = atom_range(attempt->scope, goal->atom);
  int64_t end = goal->sign > 0 ? range.low : range.high;
  return end != INT64_MIN && end != INT64_MAX && holds_at(attempt, goal, df_poly_number(attempt->arena, end));
}

static bool nonnegative(proof_attempt *attempt, df_poly poly) {
  if (!poly) return false;
  if (df_poly_is_number(poly)) return df_poly_offset(poly) >= 0;
  df_range range = df_poly_range(attempt->scope, poly);
  if (range.low >= 0) return true;
  if (range.high < 0 || attempt->steps-- <= 0) return false;
  split_goal goal = {df_poly_shrink(attempt->arena, poly, df_poly_gcd(poly)), .atom = df_poly_last_atom(poly),
                     .sign = 1};
  goal.weight = df_poly_divide(attempt->arena, goal.poly, goal.atom->dim).quotient;
  if (!nonnegative(attempt, goal.weight)) {
    goal.sign = -1;
    goal.weight = df_poly_affine(attempt->arena, -1, goal.weight, 0);
    if (!nonnegative(attempt, goal.weight)) return false;
  }
  return follows_from_definition(attempt, &goal) || follows_from_facts(attempt, &goal);
}

bool df_is_nonnegative(df_scope *scope, df_poly poly) {
  return nonnegative(&(proof_attempt){scope, &scope->scratch, MOST_STEPS}, poly) && !df_failed(scope->env);
}

bool df_has_sign(df_scope *scope, df_poly poly, df_comparison comparison) {
  if (!poly) return false;
  if (df_poly_is_number(poly)) return df_numbers_compare(df_poly_offset(poly), comparison, 0);
  if (comparison == DF_EQ) return df_has_sign(scope, poly, DF_LE) && df_has_sign(scope, poly, DF_GE);
  if (comparison == DF_NE)
    return df_poly_offset(poly) % df_poly_gcd(poly) || df_has_sign(scope, poly, DF_GT) ||
           df_has_sign(scope, poly, DF_LT);
  int sign = comparison == DF_GE || comparison == DF_GT ? 1 : -1, strict = comparison == DF_GT || comparison == DF_LT;
  return df_is_nonnegative(scope, df_poly_affine(&scope->scratch, sign, poly, -strict));
}
