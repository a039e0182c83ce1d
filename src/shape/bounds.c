/* The bounds of a dim. The quick tier's range is a start, and each end is then moved in for as long as the deep tier
 * proves that nothing lies beyond it. */
#include "base/checked.h"
#include "shape/prover.h"

/* A bound takes some tens of questions, so each has a tenth of a claim's steps. */
static const df_budget BOUNDING = {.steps = 400000, .facts = 8192, .samples = 16, .size = DF_MOST_PRINTED_SIZE};

static bool is_at_most(df_scope *scope, df_dim dim, int64_t limit) {
  if (!df_scope_enter(scope)) return false;
  return df_is_impossible(scope, df_make_comparison(scope, dim, DF_GT, df_intern_number(scope, limit)), BOUNDING);
}

/* Small limits go first, since a proof with a huge one may overflow. */
static int64_t some_upper_bound(df_scope *scope, df_dim dim, df_range known) {
  static const int64_t limits[] = {0, 1 << 6, 1 << 12, 1 << 20, (int64_t)1 << 32, (int64_t)1 << 46, (int64_t)1 << 61};
  for (int i = 0; i < DF_COUNT(limits) && limits[i] < known.high; i++)
    if (limits[i] >= known.low && is_at_most(scope, dim, limits[i])) return limits[i];
  return known.high;
}

static bool lowers(df_scope *scope, df_dim dim, df_range *range, int64_t step) {
  int64_t lower;
  if (!df_checked_sub(range->high, step, &lower) || lower < range->low || lower == INT64_MIN) return false;
  if (!is_at_most(scope, dim, lower)) return false;
  range->high = lower;
  return true;
}

/* The step doubles until it goes too far, and is then halved. */
static int64_t upper_bound(df_scope *scope, df_dim dim) {
  df_range range = df_poly_range(scope, dim);
  if (range.high == INT64_MAX) range.high = some_upper_bound(scope, dim, range);
  if (range.high == INT64_MAX || range.high == INT64_MIN) return range.high;
  int64_t step = 1;
  while (lowers(scope, dim, &range, step) && step <= INT64_MAX / 2) step *= 2;
  while ((step /= 2)) lowers(scope, dim, &range, step);
  return range.high;
}

df_range df_tight_range(df_scope *scope, df_dim dim) {
  dim = df_rewrite(scope, dim);
  df_range range = df_poly_range(scope, dim);
  if (!dim || !dim->depth) return range;
  range.high = upper_bound(scope, dim);
  df_poly negated = df_poly_affine(&scope->scratch, -1, dim, 0);
  int64_t below = negated ? upper_bound(scope, df_intern(scope, negated)) : INT64_MAX;
  if (below != INT64_MAX && below != INT64_MIN) range.low = df_max64(range.low, -below);
  /* An end that has left 64 bits the wrong way is still a bound, and must not read as none. */
  return (df_range){df_min64(range.low, INT64_MAX - 1), df_max64(range.high, INT64_MIN + 1)};
}

df_status df_dim_bounds(df_scope *scope, df_dim dim, int64_t *low, int64_t *high) {
  if (!df_scope_enter_dims(scope, dim, dim)) return df_scope_status(scope);
  df_atoms atoms = {.arena = &scope->scratch};
  df_atoms_add(&atoms, dim);
  df_scope *where = df_scope_where_defined(scope, &atoms);
  if (!where) return df_fail(scope->env, DF_ERROR_SHAPE, "the dim is not defined at any sizes that the facts allow");
  df_range range = df_tight_range(where, dim);
  df_scope_release(where);
  if (low) *low = range.low;
  if (high) *high = range.high;
  return df_scope_status(scope);
}
