/* Constraints that repeat. A dim of one symbol, made of sums and of quotients by numbers, grows by the same amount over
 * each period. So a comparison whose sides grow alike depends only on the symbol's residue, and any other has one truth
 * from some value on. Trying the values up to there, and one period more, tells all. */
#include "base/checked.h"
#include "shape/scope.h"

#include <math.h>

enum { LARGEST_SIZE = 64 }; /* of the dims that are tried */

/* 0 stands for no period, or one that is too long. */
static int64_t common_period(int64_t a, int64_t b) {
  int64_t multiple = a && b ? a / df_gcd(a, b) * b : 0;
  return multiple <= DF_LONGEST_PERIOD ? multiple : 0;
}

static int64_t period_of(df_dim dim, int symbol) {
  int64_t period = 1;
  DF_EACH_TERM(term, dim) {
    if (term->degree > 1) return 0;
    const df_atom *atom = term->degree ? term->atoms[0] : NULL;
    if (!atom || atom->symbol == symbol) continue;
    int64_t divisor = atom->kind == DF_ATOM_FLOORDIV && !atom->b->depth ? df_poly_offset(atom->b) : 0;
    if (divisor < 1 || divisor > DF_LONGEST_PERIOD) return 0;
    period = common_period(period, divisor * period_of(atom->a, symbol));
  }
  return period;
}

/* Clears `fits` on overflow. */
static int64_t value_at(df_dim dim, int64_t x, bool *fits) {
  int64_t sum = 0;
  DF_EACH_TERM(term, dim) {
    const df_atom *atom = term->degree ? term->atoms[0] : NULL;
    int64_t factor = atom ? x : 1;
    if (atom && atom->a) factor = df_floor_div(value_at(atom->a, x, fits), atom->b->terms->coefficient);
    *fits &= df_checked_mul(factor, term->coefficient, &factor) && df_checked_add(sum, factor, &sum);
  }
  return sum;
}

static int64_t gap_at(df_condition comparison, int64_t x, bool *fits) {
  int64_t gap;
  *fits &= df_checked_sub(value_at(comparison->a, x, fits), value_at(comparison->b, x, fits), &gap);
  return gap;
}

static bool holds_at(df_condition condition, int64_t x, bool *fits) {
  if (condition->a) return df_numbers_compare(gap_at(condition, x, fits), condition->comparison, 0);
  bool left = holds_at(condition->left, x, fits), right = holds_at(condition->right, x, fits);
  return condition->kind == DF_CONDITION_AND ? left && right : left || right;
}

/* Conditions repeat with `period` from `start` on. A period of 0 says that they do not, or that it is too long. */
typedef struct rhythm {
  int64_t period, start;
} rhythm;

static rhythm together(rhythm a, rhythm b) {
  return (rhythm){common_period(a.period, b.period), df_max64(a.start, b.start)};
}

static rhythm rhythm_of(df_condition condition, int symbol) {
  static const rhythm none = {0};
  if (condition->in_f32) return none;
  if (!condition->a) return together(rhythm_of(condition->left, symbol), rhythm_of(condition->right, symbol));
  if (condition->a->size > LARGEST_SIZE || condition->b->size > LARGEST_SIZE) return none;
  int64_t period = common_period(period_of(condition->a, symbol), period_of(condition->b, symbol)), growth;
  bool fits = true;
  if (!period || !df_checked_sub(gap_at(condition, period, &fits), gap_at(condition, 0, &fits), &growth)) return none;
  if (!growth || !fits) return fits ? (rhythm){period, 0} : none;
  double widest = 0;
  for (int64_t x = 0; x < period; x++) widest = fmax(widest, fabs((double)gap_at(condition, x, &fits)));
  double start = (floor(widest / fabs((double)growth)) + 2) * (double)period;
  return fits && start <= DF_LONGEST_PERIOD ? (rhythm){1, (int64_t)start} : none;
}

bool df_is_periodic(df_condition condition) {
  return condition->newest >= 0 && rhythm_of(condition, condition->newest).period > 1;
}

static bool repeats_after(const df_residues *residues, int length) {
  for (int i = length; i < residues->modulus; i++)
    if (residues->allowed[i] != residues->allowed[i - length]) return false;
  return residues->modulus % length == 0;
}

/* NULL for a constraint that does not repeat in the symbol. */
static df_condition periodic_constraint(const df_scope *scope, int index, int symbol) {
  df_condition condition = df_constraint_numbered(scope, index)->condition;
  return condition->newest == symbol && df_is_periodic(condition) ? condition : NULL;
}

/* `is_refused` covers the values up to the start, and one period more. */
static bool read_residues(const bool *is_refused, rhythm all, df_residues *residues) {
  residues->modulus = (int)all.period;
  for (int64_t x = all.start; x < all.start + all.period; x++) residues->allowed[x % all.period] = !is_refused[x];
  int shortest = 1;
  while (!repeats_after(residues, shortest)) shortest++;
  residues->modulus = shortest;
  residues->count = residues->exception_count = 0;
  for (int x = 0; x < shortest; x++) residues->count += residues->allowed[x];
  for (int x = 0; x < all.start; x++) {
    if (is_refused[x] != residues->allowed[x % shortest]) continue;
    if (is_refused[x] || residues->exception_count == DF_COUNT(residues->exceptions)) return false;
    residues->exceptions[residues->exception_count++] = x;
  }
  return true;
}

bool df_find_residues(const df_scope *scope, int symbol, df_residues *residues) {
  rhythm all = {1, 0};
  for (int i = 0; i < df_scope_constraint_count(scope); i++) {
    df_condition condition = periodic_constraint(scope, i, symbol);
    if (condition) all = together(all, rhythm_of(condition, symbol));
  }
  if (!all.period || (all.start && df_symbol_numbered(scope, symbol)->is_signed)) return false;
  bool is_refused[2 * DF_LONGEST_PERIOD] = {0}, fits = true;
  for (int i = 0; i < df_scope_constraint_count(scope); i++) {
    df_condition condition = periodic_constraint(scope, i, symbol);
    for (int64_t x = 0; condition && x < all.start + all.period; x++) is_refused[x] |= !holds_at(condition, x, &fits);
  }
  return fits && read_residues(is_refused, all, residues);
}
