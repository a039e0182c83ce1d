/* Constraints that repeat. A dim of one symbol, made of sums and of quotients by numbers, grows by the same amount over
 * each period. So a comparison whose sides grow alike depends only on the symbol's residue, and trying each tells all.
 */
#include "base/checked.h"
#include "shape/scope.h"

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

int df_period_of(df_condition condition) {
  if (!condition->a || condition->newest < 0 || condition->a->size > LARGEST_SIZE || condition->b->size > LARGEST_SIZE)
    return 0;
  int64_t period =
      common_period(period_of(condition->a, condition->newest), period_of(condition->b, condition->newest));
  bool fits = true;
  return period > 1 && gap_at(condition, 0, &fits) == gap_at(condition, period, &fits) && fits ? (int)period : 0;
}

static bool repeats_after(const df_residues *residues, int length) {
  for (int i = length; i < residues->modulus; i++)
    if (residues->allowed[i] != residues->allowed[i - length]) return false;
  return residues->modulus % length == 0;
}

bool df_find_residues(const df_scope *scope, int symbol, df_residues *residues) {
  bool fits = true;
  residues->modulus = 1;
  residues->allowed[0] = true;
  for (int i = 0; i < df_scope_constraint_count(scope); i++) {
    df_condition condition = df_constraint_numbered(scope, i)->condition;
    int period = condition->newest == symbol ? df_period_of(condition) : 0;
    if (!period) continue;
    int longer = (int)common_period(residues->modulus, period);
    if (!longer) return false;
    for (int x = longer - 1; x >= 0; x--)
      residues->allowed[x] = residues->allowed[x % residues->modulus] &&
                             df_numbers_compare(gap_at(condition, x, &fits), condition->comparison, 0);
    residues->modulus = longer;
  }
  int shortest = 1;
  while (!repeats_after(residues, shortest)) shortest++;
  residues->modulus = shortest;
  residues->count = 0;
  for (int x = 0; x < shortest; x++) residues->count += residues->allowed[x];
  return fits;
}
