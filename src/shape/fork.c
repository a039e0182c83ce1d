/* Forks: scopes that start with a copy of another's symbols and facts, and then go their own way. A plan keeps a frozen
 * one, and a clone of an analysis has one that can still learn.
 *
 * Dims are not copied. A fork looks for them in its parent, as a child does, so every handle stays good. */
#include "base/context.h"
#include "base/sets.h"
#include "shape/scope.h"

#include <string.h>

static df_scope *copy_facts(df_scope *origin) {
  df_scope *fork = df_scope_new(origin);
  if (!fork) return NULL;
  fork->is_fork = true;
  fork->first_symbol = fork->first_constraint = 0;
  fork->shared_symbols = origin->symbols.count;
  fork->symbols_in_use = origin->symbols_in_use;
  for (int i = 0; i < origin->symbols.count; i++) {
    const df_atom *symbol = origin->symbols.items[i];
    (void)DF_PUSH(&fork->arena, &fork->symbols, symbol);
    df_table_set(&fork->names, &fork->arena, symbol->name, strlen(symbol->name), symbol);
  }
  for (int i = 0; i < origin->known.count; i++) {
    df_knowledge *knowledge = df_knowledge_edit(fork, origin->known.items[i]);
    if (knowledge) *knowledge = *df_knowledge_of(origin, origin->known.items[i]);
  }
  return fork;
}

static df_scope *finish(df_scope *fork) {
  if (!fork || !df_failed(fork->env)) return fork;
  df_scope_release(fork);
  return NULL;
}

df_scope *df_scope_fork(df_scope *origin) {
  df_scope *fork = copy_facts(origin);
  if (fork) fork->context = df_context_retain(origin->context);
  for (int i = 0; fork && i < origin->constraints.count; i++)
    (void)DF_PUSH(&fork->arena, &fork->constraints, origin->constraints.items[i]);
  return finish(fork);
}

/* ---- Which symbols the constraints tie together, as sets of their numbers. The newest symbol within a dim or a
 * condition stands for all of them. */

static void tie(int *sets, int a, int b) {
  if (a >= 0 && b >= 0) df_sets_join(sets, a, b);
}

static void tie_dim(int *sets, int symbol, df_dim dim) {
  if (!dim) return;
  DF_EACH_TERM(term, dim)
    for (int i = 0; i < term->degree; i++) tie(sets, symbol, term->atoms[i]->newest);
}

static void tie_condition(int *sets, int symbol, df_condition condition) {
  if (!condition) return;
  tie_dim(sets, symbol, condition->a);
  tie_dim(sets, symbol, condition->b);
  tie_condition(sets, symbol, condition->left);
  tie_condition(sets, symbol, condition->right);
}

/* The program's other functions have constraints too, on sizes that a call of this one does not give. */
static void keep_related_constraints(df_scope *fork, const df_scope *origin, const df_atoms *used) {
  int all_used = origin->symbols.count; /* one more number, which stands for the symbols of `used` */
  int *sets = df_sets_new(used->arena, all_used + 1);
  if (!sets) return;
  for (int i = 0; i < used->list.count; i++) tie(sets, all_used, used->list.items[i]->newest);
  df_atoms atoms = {.arena = used->arena};
  for (int i = 0; i < origin->constraints.count; i++) {
    df_condition condition = origin->constraints.items[i].condition;
    tie_condition(sets, condition->newest, condition);
    df_atoms_add_condition(&atoms, condition);
  }
  for (int i = 0; i < atoms.list.count; i++) {
    tie_dim(sets, atoms.list.items[i]->newest, atoms.list.items[i]->a);
    tie_dim(sets, atoms.list.items[i]->newest, atoms.list.items[i]->b);
  }
  for (int i = 0; i < origin->constraints.count; i++) {
    int symbol = origin->constraints.items[i].condition->newest;
    if (symbol < 0 || df_in_same_set(sets, symbol, all_used))
      (void)DF_PUSH(&fork->arena, &fork->constraints, origin->constraints.items[i]);
  }
}

df_scope *df_scope_snapshot(df_scope *origin, const df_atoms *used) {
  df_scope *fork = copy_facts(origin);
  if (!fork) return NULL;
  keep_related_constraints(fork, origin, used);
  fork->frozen = true;
  for (df_scope *above = fork; above && !above->is_shared; above = above->parent) above->is_shared = true;
  return finish(fork);
}
