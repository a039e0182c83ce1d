/* The constraints as a person would write them. Ops record them as they meet them, so a stack of convolutions leaves
 * `height // 4 >= 2` and then `height // 8 >= 2`, where a reader wants `height >= 16`. Skip connections leave
 * equalities of quotients, which mean `height % 8 == 0`. */
#include "base/checked.h"
#include "shape/scope.h"

enum { MOST_RESIDUES_LISTED = 2 };

/* ---- Bounds */

/* `atom >= limit`, or `atom <= limit`. */
typedef struct bound {
  const df_atom *atom;
  int64_t is_upper, limit;
} bound;

/* Whether the atom is a min or a max with a number that has no bearing on the bound, as in `max(S - 2, 0) >= 1`. */
static bool has_idle_number(const bound *b) {
  int64_t number;
  if ((b->atom->kind != DF_ATOM_MIN && b->atom->kind != DF_ATOM_MAX) || !df_dim_is_constant(b->atom->b, &number))
    return false;
  bool number_meets_it = b->is_upper ? number <= b->limit : number >= b->limit;
  bool both_must_meet_it = (b->atom->kind == DF_ATOM_MAX) == (bool)b->is_upper;
  return number_meets_it == both_must_meet_it;
}

/* Moves to the limit all that is done to one atom of `dim`. False if there is more than one, or on overflow. */
static bool isolate(df_dim dim, bound *b) {
  for (;;) {
    int64_t divisor, offset = dim->term_count == 2 ? dim->terms[1].coefficient : 0;
    bool one_atom =
        (dim->term_count == 1 || (dim->term_count == 2 && !dim->terms[1].degree)) && dim->terms->degree == 1;
    if (!one_atom || !df_checked_sub(b->limit, offset, &b->limit)) return false;
    int64_t factor = dim->terms->coefficient;
    if (factor < 0) {
      if (!df_checked_sub(0, factor, &factor) || !df_checked_sub(0, b->limit, &b->limit)) return false;
      b->is_upper = !b->is_upper;
    }
    b->limit = (b->is_upper ? df_floor_div : df_ceil_div)(b->limit, factor);
    b->atom = dim->terms->atoms[0];
    dim = b->atom->a;
    if (has_idle_number(b)) continue;
    if (b->atom->kind != DF_ATOM_FLOORDIV || !df_dim_is_constant(b->atom->b, &divisor) || divisor < 1) return true;
    if (!df_checked_mul(b->limit, divisor, &b->limit) ||
        !df_checked_add(b->limit, b->is_upper * (divisor - 1), &b->limit))
      return false;
  }
}

static bool as_bound(df_condition condition, bound *b) {
  if (condition->kind != DF_CONDITION_COMPARE || condition->comparison < DF_LT) return false;
  bool swapped = !df_dim_is_constant(condition->b, &b->limit);
  if (swapped && !df_dim_is_constant(condition->a, &b->limit)) return false;
  bool strict = condition->comparison == DF_LT || condition->comparison == DF_GT;
  b->is_upper = (condition->comparison <= DF_LE) != swapped;
  return df_checked_add(b->limit, strict * (b->is_upper ? -1 : 1), &b->limit) &&
         isolate(swapped ? condition->b : condition->a, b);
}

/* ---- The list */

typedef struct listing {
  df_scope *scope;
  df_arena *arena;
  df_table tightest;   /* the requirement that bounds an atom from one side */
  df_table remainders; /* by symbol: the requirement that stands for its periodic constraints */
} listing;

typedef struct entry {
  df_requirement requirement;
  int64_t limit; /* of a bound */
} entry;

static entry *add_entry(listing *list, df_condition condition, const char *node) {
  df_scope *scope = list->scope;
  entry *added = df_arena_copy(&scope->arena, &(entry){.requirement = {condition, node}}, 1, sizeof *added);
  return condition && added && DF_PUSH(&scope->arena, &scope->requirements, &added->requirement) ? added : NULL;
}

/* A tighter bound takes the place of the one before. One that is about its atom alone stays as it was written. */
static void add_bound(listing *list, bound b, df_condition condition, const char *node) {
  df_scope *scope = list->scope;
  if (condition->a != b.atom->dim)
    condition = df_make_comparison(scope, b.atom->dim, b.is_upper ? DF_LE : DF_GE, df_intern_number(scope, b.limit));
  entry *rival = df_table_find(&list->tightest, &b, offsetof(bound, limit));
  if (rival && (b.is_upper ? rival->limit <= b.limit : rival->limit >= b.limit)) return;
  if (!rival && (rival = add_entry(list, condition, node)))
    df_table_set(&list->tightest, list->arena, &b, offsetof(bound, limit), rival);
  if (rival) *rival = (entry){{condition, node}, b.limit};
}

static void add_plain(listing *list, df_condition condition, const char *node);

/* `16*A*B >= 1` is `A >= 1` and `B >= 1`, where the facts say that neither is negative. */
static bool add_positive_factors(listing *list, df_condition condition, const char *node) {
  df_scope *scope = list->scope;
  if (!condition->a || condition->comparison != DF_GE || condition->b->depth || condition->a->term_count != 1)
    return false;
  const df_term *product = condition->a->terms;
  int64_t least = df_poly_offset(condition->b);
  if (product->degree < 2 || least < 1 || least > product->coefficient) return false;
  for (int i = 0; i < product->degree; i++)
    if (!df_has_sign(scope, product->atoms[i]->dim, DF_GT)) return false;
  for (int i = 0; i < product->degree; i++)
    add_plain(list, df_make_comparison(scope, product->atoms[i]->dim, DF_GE, df_intern_number(scope, 1)), node);
  return true;
}

/* NULL where too many residues would be listed. The remainder is made bare, since the facts would simplify it away. */
static df_condition as_remainder(df_scope *scope, df_dim symbol, const df_residues *residues) {
  bool lists_others = residues->count > 1 && residues->count == residues->modulus - 1;
  if (residues->modulus == 1 || (!lists_others && residues->count > MOST_RESIDUES_LISTED)) return NULL;
  df_dim quotient = df_intern_bare_atom(scope, DF_ATOM_FLOORDIV, symbol, df_intern_number(scope, residues->modulus));
  df_dim remainder = df_intern(scope, df_poly_combine(&scope->scratch, 1, symbol, -residues->modulus, quotient));
  df_condition cases = NULL;
  for (int x = 0; x < residues->modulus; x++) {
    if (residues->allowed[x] == lists_others) continue;
    df_condition one = df_make_comparison(scope, remainder, lists_others ? DF_NE : DF_EQ, df_intern_number(scope, x));
    cases = cases ? df_make_join(scope, DF_CONDITION_OR, cases, one) : one;
  }
  df_range range = df_poly_range(scope, symbol);
  for (int i = 0; i < residues->exception_count; i++) {
    int x = residues->exceptions[i];
    if (x < range.low || x > range.high) continue;
    cases = df_make_join(scope, DF_CONDITION_OR, cases,
                         df_make_comparison(scope, symbol, DF_EQ, df_intern_number(scope, x)));
  }
  return cases;
}

/* One requirement stands for all the periodic constraints on a symbol. */
static bool add_remainder(listing *list, int symbol, const char *node) {
  if (df_table_find(&list->remainders, &symbol, sizeof symbol)) return true;
  df_residues residues;
  df_dim dim = df_symbol_numbered(list->scope, symbol)->dim;
  df_condition remainder =
      df_find_residues(list->scope, symbol, &residues) ? as_remainder(list->scope, dim, &residues) : NULL;
  entry *added = remainder ? add_entry(list, remainder, node) : NULL;
  return added && df_table_set(&list->remainders, list->arena, &symbol, sizeof symbol, added);
}

static void add_plain(listing *list, df_condition condition, const char *node) {
  bound b;
  if (!condition || add_positive_factors(list, condition, node)) return;
  if (as_bound(condition, &b))
    add_bound(list, b, condition, node);
  else
    add_entry(list, condition, node);
}

const df_requirement *const *df_scope_requirements(df_scope *scope, int *count) {
  static const df_requirement *const none[1];
  if (count) *count = 0;
  if (!df_scope_enter(scope)) return NULL;
  if (scope->required_constraints != df_scope_constraint_count(scope)) {
    listing list = {scope, .arena = &scope->scratch};
    scope->requirements.count = scope->requirements.capacity = 0; /* an earlier list stays as it was */
    for (int i = 0; i < df_scope_constraint_count(scope) && !df_failed(scope->env); i++) {
      const df_constraint *constraint = df_constraint_numbered(scope, i);
      if (!df_is_periodic(constraint->condition) ||
          !add_remainder(&list, constraint->condition->newest, constraint->node))
        add_plain(&list, constraint->condition, constraint->node);
    }
    scope->required_constraints = df_failed(scope->env) ? -1 : df_scope_constraint_count(scope);
  }
  if (df_failed(scope->env)) return NULL;
  if (count) *count = scope->requirements.count;
  return scope->requirements.count ? scope->requirements.items : none;
}
