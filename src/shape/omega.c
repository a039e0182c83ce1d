/* Linear inequalities over the integers, by Pugh's Omega test: Fourier-Motzkin elimination that divides each row by its
 * gcd and rounds, with a case split where the real solutions of what is left hide no whole one. */
#include "base/checked.h"
#include "shape/prover.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_MONOMIALS = 128, MOST_ROWS = 512, MOST_LEVELS = 400 };

/* A row is `width` numbers, the constant first, and says that their sum weighted by `values` is not negative. */
typedef struct elimination {
  df_arena arena;
  int *steps;
  int width, level;
  int64_t *values; /* the first is always 1 */
} elimination;

typedef struct matrix {
  int count;
  int64_t *cells;
} matrix;

/* A row whose value is at most `slack`, because of its opposite. */
typedef struct band {
  const int64_t *row;
  int64_t slack;
} band;

static df_outcome solve(elimination *e, matrix rows);

static int64_t *row_of(const elimination *e, matrix rows, int i) { return rows.cells + (size_t)i * (size_t)e->width; }

/* Its cells are NULL when the budget or memory has run out. */
static matrix new_matrix(elimination *e, int room) {
  *e->steps -= (room + 1) * e->width;
  return (matrix){0, *e->steps > 0 ? DF_NEW(&e->arena, int64_t, room * e->width) : NULL};
}

static int64_t *append(const elimination *e, matrix *rows, const int64_t *row) {
  return memcpy(row_of(e, *rows, rows->count++), row, (size_t)e->width * sizeof *row);
}

/* No cell is ever INT64_MIN, so any can be negated. */
static bool narrow(__int128 wide, int64_t *cell) {
  *cell = (int64_t)wide;
  return wide >= -INT64_MAX && wide <= INT64_MAX;
}

/* Divides by the gcd, and gives a hash that an opposite row has negated. False for a row with no variable. */
static bool tighten(const elimination *e, int64_t *row, uint64_t *hash) {
  int64_t gcd = 0;
  for (int j = 1; j < e->width && gcd != 1; j++)
    if (row[j]) gcd = df_gcd(row[j], gcd);
  for (int j = 0; gcd > 1 && j < e->width; j++) row[j] = row[j] ? df_floor_div(row[j], gcd) : 0;
  *hash = 0;
  for (int j = 1; j < e->width; j++) *hash = *hash * 0x9e3779b97f4a7c15U + (uint64_t)row[j];
  return gcd;
}

static bool is_multiple(const elimination *e, const int64_t *a, int sign, const int64_t *b) {
  for (int j = 1; j < e->width; j++)
    if (a[j] != sign * b[j]) return false;
  return true;
}

/* Tightens the rows, keeps the strongest of parallel ones, and finds the narrowest band. False on a contradiction. */
static bool tidy(elimination *e, matrix *rows, uint64_t *hashes, band *narrowest) {
  matrix kept = {0, rows->cells};
  *narrowest = (band){NULL, INT64_MAX};
  *e->steps -= rows->count * rows->count / 8;
  for (int i = 0; i < rows->count; i++) {
    int64_t *row = row_of(e, *rows, i), *same = NULL;
    uint64_t hash;
    if (!tighten(e, row, &hash)) {
      if (row[0] < 0) return false;
      continue;
    }
    for (int k = 0; k < kept.count; k++) {
      int64_t *other = row_of(e, kept, k), slack;
      if (hashes[k] == hash && is_multiple(e, row, 1, other)) same = other;
      if (hashes[k] != -hash || !is_multiple(e, row, -1, other) || !df_checked_add(row[0], other[0], &slack)) continue;
      if (slack < 0) return false;
      if (slack < narrowest->slack) *narrowest = (band){other, slack};
    }
    if (same)
      same[0] = df_min64(same[0], row[0]);
    else {
      hashes[kept.count] = hash;
      memmove(row_of(e, kept, kept.count++), row, (size_t)e->width * sizeof *row);
    }
  }
  *rows = kept;
  return true;
}

/* The value of a row without one column. */
static bool value_without(const elimination *e, const int64_t *row, int column, int64_t *value) {
  __int128 sum = 0;
  for (int j = 0; j < e->width; j++)
    if (j != column && __builtin_add_overflow(sum, (__int128)row[j] * e->values[j], &sum)) return false;
  return narrow(sum, value);
}

/* Shifts the variable with the least coefficient in the equality by multiples of the others, as Euclid would. Where
 * that coefficient is 1, this leaves the variable 0. */
static df_outcome solve_with_equality(elimination *e, matrix rows, const int64_t *equality) {
  int pivot = 0;
  for (int j = 1; j < e->width; j++)
    if (equality[j] && (!pivot || llabs(equality[j]) < llabs(equality[pivot]))) pivot = j;
  bool vanishes = llabs(equality[pivot]) == 1;
  int64_t *shift = new_matrix(e, 1).cells, offset;
  if (!shift) return DF_GAVE_UP;
  for (int j = 0; j < e->width; j++) shift[j] = j == pivot ? 0 : equality[j] / equality[pivot];
  *e->steps -= rows.count * e->width;
  for (int i = 0; i < rows.count; i++) {
    int64_t *row = row_of(e, rows, i);
    for (int j = 0; row[pivot] && j < e->width; j++)
      if (!narrow(row[j] - (__int128)row[pivot] * shift[j], &row[j])) return DF_GAVE_UP;
    if (vanishes) row[pivot] = 0;
  }
  df_outcome outcome = solve(e, rows);
  if (outcome != DF_SATISFIED) return outcome;
  bool fits = value_without(e, shift, pivot, &offset) &&
              df_checked_sub(vanishes ? 0 : e->values[pivot], offset, &e->values[pivot]);
  return fits ? DF_SATISFIED : DF_GAVE_UP;
}

/* The rows that bound one variable from below and from above, and their largest coefficients. */
typedef struct bounds {
  int column, lower, upper;
  int64_t largest_lower, largest_upper;
} bounds;

static bool is_exact(bounds b) { return b.largest_lower <= 1 || b.largest_upper <= 1; }

/* Prefers an elimination that loses nothing, then the one that makes fewest rows. Its column is 0 if none is left. */
static bounds choose_variable(const elimination *e, matrix rows) {
  bounds best = {0};
  int64_t best_cost = INT64_MAX;
  for (int j = 1; j < e->width; j++) {
    bounds b = {.column = j};
    for (int i = 0; i < rows.count; i++) {
      int64_t cell = row_of(e, rows, i)[j];
      b.lower += cell > 0;
      b.upper += cell < 0;
      b.largest_lower = df_max64(b.largest_lower, cell);
      b.largest_upper = df_max64(b.largest_upper, -cell);
    }
    int64_t cost = b.lower * b.upper - b.lower - b.upper + (is_exact(b) ? 0 : MOST_ROWS / 8);
    if (b.lower + b.upper && cost < best_cost) best = b, best_cost = cost;
  }
  return best;
}

/* Solves the rows that are left when each lower bound is set against each upper one. In the dark shadow the two are so
 * far apart that a whole number lies between. */
static df_outcome solve_shadow(elimination *e, matrix rows, bounds b, bool dark) {
  int room = rows.count - b.lower - b.upper + b.lower * b.upper;
  matrix shadow = room <= MOST_ROWS ? new_matrix(e, room) : (matrix){0};
  if (!shadow.cells) return DF_GAVE_UP;
  for (int i = 0; i < rows.count; i++) {
    const int64_t *lower = row_of(e, rows, i);
    if (!lower[b.column]) append(e, &shadow, lower);
    for (int k = 0; lower[b.column] > 0 && k < rows.count; k++) {
      const int64_t *upper = row_of(e, rows, k);
      if (upper[b.column] >= 0) continue;
      __int128 of_upper = lower[b.column], of_lower = -upper[b.column],
               gap = dark ? (of_upper - 1) * (of_lower - 1) : 0;
      int64_t *row = row_of(e, shadow, shadow.count++);
      for (int j = 0; j < e->width; j++)
        if (!narrow(of_lower * lower[j] - (j ? 0 : gap) + of_upper * upper[j], &row[j])) return DF_GAVE_UP;
    }
  }
  return solve(e, shadow);
}

/* Gives the variable the value nearest 0 that the others' values allow. False if there is none. */
static bool assign(elimination *e, matrix rows, int column) {
  df_range range = {INT64_MIN, INT64_MAX};
  for (int i = 0; i < rows.count; i++) {
    const int64_t *row = row_of(e, rows, i);
    int64_t rest;
    if (!row[column]) continue;
    if (!value_without(e, row, column, &rest)) return false;
    if (row[column] > 0)
      range.low = df_max64(range.low, df_ceil_div(-rest, row[column]));
    else
      range.high = df_min64(range.high, df_floor_div(-rest, row[column]));
  }
  e->values[column] = df_max64(range.low, df_min64(0, range.high));
  return range.low <= range.high;
}

/* Tries each value of a row from 0 to its slack. */
static df_outcome solve_band(elimination *e, matrix rows, band strip) {
  df_outcome outcome = DF_IMPOSSIBLE;
  for (int64_t value = 0; outcome == DF_IMPOSSIBLE && value <= strip.slack; value++) {
    matrix fixed = new_matrix(e, rows.count + 2);
    if (!fixed.cells) return DF_GAVE_UP;
    for (int i = 0; i < rows.count; i++) append(e, &fixed, row_of(e, rows, i));
    int64_t *at_least = append(e, &fixed, strip.row), *at_most = append(e, &fixed, strip.row);
    if (!narrow((__int128)at_least[0] - value, &at_least[0])) return DF_GAVE_UP;
    for (int j = 0; j < e->width; j++) at_most[j] = -at_least[j];
    outcome = solve(e, fixed);
  }
  return outcome;
}

/* A solution outside the dark shadow lies close to one of the bounds on either side. */
static df_outcome solve_splinters(elimination *e, matrix rows, bounds b, band narrowest) {
  int side = b.largest_lower <= b.largest_upper ? 1 : -1;
  int64_t opposite = side > 0 ? b.largest_upper : b.largest_lower;
  if (narrowest.slack / (side > 0 ? b.lower : b.upper) < df_min64(b.largest_lower, b.largest_upper))
    return solve_band(e, rows, narrowest);
  df_outcome outcome = DF_IMPOSSIBLE;
  for (int i = 0; outcome == DF_IMPOSSIBLE && i < rows.count; i++) {
    const int64_t *row = row_of(e, rows, i);
    int64_t coefficient = side * row[b.column];
    if (coefficient > 0)
      outcome = solve_band(e, rows, (band){row, coefficient - 1 - df_ceil_div(coefficient, opposite)});
  }
  return outcome;
}

static df_outcome eliminate(elimination *e, matrix rows, band narrowest) {
  bounds b = choose_variable(e, rows);
  if (!b.column) return DF_SATISFIED;
  df_outcome outcome = solve_shadow(e, rows, b, false);
  if (outcome != DF_SATISFIED || assign(e, rows, b.column)) return outcome;
  outcome = is_exact(b) ? DF_GAVE_UP : solve_shadow(e, rows, b, true);
  if (outcome == DF_SATISFIED && !assign(e, rows, b.column)) return DF_GAVE_UP;
  return outcome == DF_IMPOSSIBLE ? solve_splinters(e, rows, b, narrowest) : outcome;
}

/* Changes the rows. */
static df_outcome solve(elimination *e, matrix rows) {
  uint64_t *hashes = DF_NEW(&e->arena, uint64_t, rows.count);
  band narrowest;
  if (!hashes || e->level == MOST_LEVELS) return DF_GAVE_UP;
  if (!tidy(e, &rows, hashes, &narrowest)) return DF_IMPOSSIBLE;
  e->level++;
  df_outcome outcome = narrowest.slack ? eliminate(e, rows, narrowest) : solve_with_equality(e, rows, narrowest.row);
  e->level--;
  return outcome;
}

/* Where the monomial is, or would be put. */
static int position(const df_relaxation *relaxation, const df_term *term) {
  int low = 0;
  for (int high = relaxation->count; low < high;) {
    int middle = (low + high) / 2;
    if (df_monomial_order(&relaxation->monomials[middle], term) < 0)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

int df_relaxation_find(const df_relaxation *relaxation, const df_term *term) {
  int at = position(relaxation, term);
  return at < relaxation->count && !df_monomial_order(&relaxation->monomials[at], term) ? at : -1;
}

static bool list_monomials(df_problem *problem, const df_rows *rows, df_relaxation *solution) {
  df_term monomials[MOST_MONOMIALS];
  *solution = (df_relaxation){.monomials = monomials};
  for (int i = 0; i < rows->count; i++)
    DF_EACH_TERM(term, rows->items[i]) {
      if (!term->degree || df_relaxation_find(solution, term) >= 0) continue;
      if (solution->count == MOST_MONOMIALS) {
        solution->monomials = NULL;
        return false;
      }
      int at = position(solution, term);
      memmove(monomials + at + 1, monomials + at, (size_t)(solution->count++ - at) * sizeof *monomials);
      monomials[at] = (df_term){1, term->degree, term->atoms};
    }
  solution->monomials = df_arena_copy(problem->arena, monomials, (size_t)solution->count, sizeof *monomials);
  return solution->monomials != NULL;
}

df_outcome df_solve_linear(df_problem *problem, const df_rows *rows, df_relaxation *solution) {
  if (rows->count > MOST_ROWS || !list_monomials(problem, rows, solution)) return DF_GAVE_UP;
  elimination e = {{.env = problem->arena->env}, &problem->steps, .width = solution->count + 1};
  e.values = DF_NEW(problem->arena, int64_t, e.width);
  matrix cells = new_matrix(&e, rows->count);
  bool fits = e.values && cells.cells;
  for (; fits && cells.count < rows->count; cells.count++)
    DF_EACH_TERM(term, rows->items[cells.count])
      fits &=
          narrow(term->coefficient, &row_of(&e, cells, cells.count)[term->degree ? 1 + position(solution, term) : 0]);
  df_outcome outcome = DF_GAVE_UP;
  if (fits) {
    e.values[0] = 1;
    solution->values = e.values + 1;
    outcome = solve(&e, cells);
  }
  df_arena_free(&e.arena);
  return outcome;
}
