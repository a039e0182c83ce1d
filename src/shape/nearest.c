/* What to say of sizes that break a constraint: which one, the node that needs it, and the nearest sizes that work.
 *
 * Those are found one symbol at a time. Each keeps its value if the constraints allow that, and otherwise moves to the
 * bound of its allowed values on one side. The symbols of broken constraints go last, so that they are the ones to
 * move.
 */
#include "shape/formulas.h"
#include "shape/scope.h"

#include <inttypes.h>
#include <string.h>

enum { MOST_SYMBOLS_FIXED = 256 };

typedef struct inquest {
  df_scope *scope; /* of its own */
  df_arena *arena;
  const int64_t *sizes;
  df_atoms constrained, blamed; /* of all constraints, and of the broken ones */
} inquest;

/* A condition about a size that is not known yet is not broken. */
static bool is_broken(const inquest *in, df_condition condition, const int64_t *sizes) {
  df_arena arena = {.env = in->arena->env};
  df_atoms atoms = {.arena = &arena};
  df_atoms_add_condition(&atoms, condition);
  bool is_known = true;
  for (int i = 0; i < atoms.list.count; i++)
    is_known &= atoms.list.items[i]->a || sizes[atoms.list.items[i]->symbol] >= 0;
  df_formulas formulas = {.arena = &arena};
  int entry = is_known ? df_formulas_add_condition(&formulas, condition) : -1;
  int64_t holds;
  bool broken = df_formulas_value(&formulas, entry, sizes, &holds) && !holds;
  df_arena_free(&arena);
  return broken;
}

/* ---- The nearest sizes */

/* False where the facts rule it out. */
static bool try_assuming(df_scope *scope, df_dim symbol, df_comparison comparison, int64_t value) {
  df_status status = df_assume(scope, df_condition_compare(scope, symbol, comparison, df_dim_constant(scope, value)));
  if (scope && status != DF_ERROR_MEMORY) df_env_clear(scope->env);
  return status == DF_OK;
}

/* The allowed value that is next to `value` on one side, or 0. A size of 0 is no advice. */
static int64_t next_value(df_scope *scope, df_dim symbol, int64_t value, bool below) {
  df_scope *side = df_scope_new(scope);
  int64_t low = 0, high = 0;
  if (try_assuming(side, symbol, below ? DF_LT : DF_GT, value)) df_dim_bounds(side, symbol, &low, &high);
  df_scope_free(side);
  return below ? high : low;
}

static bool fix_symbol(df_scope *scope, df_dim symbol, int64_t *value, bool prefers_below) {
  if (try_assuming(scope, symbol, DF_EQ, *value)) return true;
  int64_t next = next_value(scope, symbol, *value, prefers_below);
  *value = next > 0 ? next : next_value(scope, symbol, *value, !prefers_below);
  return try_assuming(scope, symbol, DF_EQ, *value);
}

/* NULL where none are found. */
static const int64_t *find_nearest(const inquest *in, bool prefers_below) {
  int64_t *sizes = df_arena_copy(in->arena, in->sizes, (size_t)df_scope_symbol_count(in->scope), sizeof *sizes);
  df_scope *trial = df_scope_new(in->scope);
  bool found = sizes && trial;
  for (int blamed = 0, fixed = 0; blamed <= 1; blamed++)
    for (int i = 0; found && i < in->constrained.list.count; i++) {
      const df_atom *atom = in->constrained.list.items[i];
      bool is_blamed = df_table_find(&in->blamed.seen, &atom, sizeof(df_atom *)) != NULL;
      if (atom->a || sizes[atom->symbol] < 0 || is_blamed != blamed) continue;
      found = fixed++ < MOST_SYMBOLS_FIXED && fix_symbol(trial, atom->dim, &sizes[atom->symbol], prefers_below);
    }
  df_scope_free(trial);
  for (int i = 0; found && i < df_scope_constraint_count(in->scope); i++)
    found = !is_broken(in, df_constraint_numbered(in->scope, i)->condition, sizes);
  return found ? sizes : NULL;
}

static void print_changes(df_text *text, const inquest *in, const char *lead, const int64_t *sizes) {
  for (int i = 0; sizes && i < df_scope_symbol_count(in->scope); i++) {
    if (sizes[i] == in->sizes[i]) continue;
    df_text_printf(text, "%s%s=%" PRId64, lead, df_symbol_numbered(in->scope, i)->name, sizes[i]);
    lead = ",";
  }
}

static void print_nearest(df_text *text, const inquest *in) {
  const int64_t *below = find_nearest(in, true), *above = find_nearest(in, false);
  size_t bytes = (size_t)df_scope_symbol_count(in->scope) * sizeof *below;
  print_changes(text, in, "; the nearest sizes that work are ", below ? below : above);
  if (below && above && memcmp(below, above, bytes) != 0) print_changes(text, in, " and ", above);
}

/* ---- The message */

/* The plain form of a broken constraint. Where several were merged, the node is one whose own constraint is broken. */
static df_requirement plain_form(const inquest *in, const df_constraint *broken) {
  int count;
  const df_requirement *const *requirements = df_scope_requirements(in->scope, &count);
  for (int i = 0; i < count; i++) {
    df_condition condition = requirements[i]->condition;
    if (condition->newest != broken->condition->newest || !is_broken(in, condition, in->sizes)) continue;
    return (df_requirement){condition, df_is_periodic(broken->condition) ? broken->node : requirements[i]->node};
  }
  return (df_requirement){broken->condition, broken->node};
}

static void print_breach(df_text *text, const inquest *in, df_requirement broken, df_symbol_note *note,
                         const void *user) {
  df_text_put(text, "the sizes break the constraint ");
  df_condition_print(text, broken.condition);
  df_atoms atoms = {.arena = in->arena};
  df_atoms_add_condition(&atoms, broken.condition);
  for (int i = 0, listed = 0; i < atoms.list.count; i++) {
    const df_atom *atom = atoms.list.items[i];
    if (atom->a) continue;
    df_text_printf(text, "%s %s is %" PRId64, listed++ ? "," : ", where", atom->name, in->sizes[atom->symbol]);
    if (note) note(user, text, atom->symbol);
  }
  if (!broken.node) return;
  df_text_put(text, "; node ");
  df_text_quote(text, broken.node);
  df_text_put(text, " needs it");
}

df_status df_check_sizes(df_env *env, const df_scope *scope, const int64_t *sizes, df_symbol_note *note,
                         const void *user) {
  df_arena arena = {.env = env};
  inquest in = {df_scope_new_in(scope, env), &arena, sizes, {.arena = &arena}, {.arena = &arena}};
  const df_constraint *first = NULL;
  for (int i = 0; in.scope && i < df_scope_constraint_count(scope); i++) {
    const df_constraint *constraint = df_constraint_numbered(scope, i);
    df_atoms_add_condition(&in.constrained, constraint->condition);
    if (!is_broken(&in, constraint->condition, sizes)) continue;
    df_atoms_add_condition(&in.blamed, constraint->condition);
    if (!first) first = constraint;
  }
  df_text text = {.env = env};
  if (first) print_breach(&text, &in, plain_form(&in, first), note, user);
  if (first && !df_failed(env)) print_nearest(&text, &in);
  if (first) df_fail(env, DF_ERROR_SHAPE, "%s", df_text_string(&text));
  df_text_free(&text);
  df_scope_free(in.scope);
  df_arena_free(&arena);
  return env->status;
}
