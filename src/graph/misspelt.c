/* Finds a misspelt symbol in an assumption. It would be a new symbol, and the assumption would check nothing.
 *
 * A symbol that no shape has is stray, but it may be meant: `N == 2*M` says that N is even. So it counts as misspelt
 * only where the assumptions about it say nothing of the graph's sizes. Either none of them ties it to those, as with
 * `hiden == 768`, or one equality only defines it, as `hiden == 4*heads` does. */
#include "base/sets.h"
#include "graph/symbols.h"

enum { MOST_SYMBOLS_LISTED = 12 };

void df_fail_on_symbol(df_graph *graph, const char *name) {
  df_text known = {.env = graph->env};
  int listed = 0;
  for (int i = 0; i < df_scope_symbol_count(graph->scope) && listed <= MOST_SYMBOLS_LISTED; i++) {
    const df_atom *symbol = df_symbol_of(df_scope_symbol(graph->scope, i));
    if (df_symbol_is_stray(graph->scope, symbol)) continue;
    df_text_printf(&known, "%s%s", listed ? ", " : "", listed < MOST_SYMBOLS_LISTED ? symbol->name : "...");
    listed++;
  }
  df_fail(graph->env, DF_ERROR_ARGUMENT, "the graph has no symbol %s; it has %s", name,
          listed ? df_text_string(&known) : "none");
  df_text_free(&known);
}

/* What the assumptions say of one stray symbol. */
typedef struct mention {
  int count;          /* of the conditions that have it, where `a and b` is two */
  df_condition first; /* of those */
} mention;

typedef struct survey {
  df_scope *scope;
  df_arena arena;
  mention *mentions; /* by symbol, and then one that stands for all the symbols of shapes */
  int *tied;         /* by the same numbers: the sets of symbols that conditions tie together */
  int of_shapes;
} survey;

static void note_condition(survey *self, df_condition condition) {
  if (condition->kind == DF_CONDITION_AND) {
    note_condition(self, condition->left);
    note_condition(self, condition->right);
    return;
  }
  df_arena arena = {.env = self->arena.env};
  df_atoms atoms = {.arena = &arena};
  df_atoms_add_condition(&atoms, condition);
  for (int i = 0, previous = -1; i < atoms.list.count; i++) {
    const df_atom *atom = atoms.list.items[i];
    if (atom->kind != DF_ATOM_SYMBOL) continue;
    int symbol = df_symbol_is_stray(self->scope, atom) ? atom->symbol : self->of_shapes;
    if (!self->mentions[symbol].count++) self->mentions[symbol].first = condition;
    if (previous >= 0) df_sets_join(self->tied, previous, symbol);
    previous = symbol;
  }
  df_arena_free(&arena);
}

static bool subtracts(df_dim dim) {
  for (int i = 0; dim && i < dim->term_count; i++)
    if (dim->terms[i].coefficient < 0) return true;
  return false;
}

/* Whether a dim is free of the symbol and of any subtraction. Then the symbol can equal it at all sizes. */
static bool can_define(survey *self, df_dim dim, const df_atom *symbol) {
  df_atoms atoms = {.arena = &self->arena};
  df_atoms_add(&atoms, dim);
  for (int i = 0; i < atoms.list.count; i++) {
    const df_atom *atom = atoms.list.items[i];
    if (atom == symbol || subtracts(atom->a) || subtracts(atom->b)) return false;
  }
  return !subtracts(dim);
}

static bool is_misspelt(survey *self, const df_atom *symbol) {
  const mention *said = &self->mentions[symbol->symbol];
  if (!said->count) return false;
  if (!df_in_same_set(self->tied, symbol->symbol, self->of_shapes)) return true;
  df_condition only = said->first;
  if (said->count > 1 || only->kind != DF_CONDITION_COMPARE || only->comparison != DF_EQ) return false;
  df_dim definition = only->a == symbol->dim ? only->b : only->b == symbol->dim ? only->a : NULL;
  return definition && can_define(self, definition, symbol);
}

static bool has_stray_symbol(df_scope *scope) {
  for (int i = 0; i < df_scope_symbol_count(scope); i++)
    if (df_symbol_is_stray(scope, df_symbol_of(df_scope_symbol(scope, i)))) return true;
  return false;
}

bool df_graph_check_spelling(df_graph *graph, df_condition next) {
  df_scope *scope = graph->scope;
  if (df_failed(graph->env) || !has_stray_symbol(scope)) return !df_failed(graph->env);
  survey self = {.scope = scope, .arena.env = graph->env, .of_shapes = df_scope_symbol_count(scope)};
  self.mentions = DF_NEW(&self.arena, mention, self.of_shapes + 1);
  self.tied = df_sets_new(&self.arena, self.of_shapes + 1);
  for (int i = 0; !df_failed(graph->env) && i < df_scope_constraint_count(scope); i++)
    note_condition(&self, df_scope_constraint(scope, i));
  bool knows_next = next && next->newest < self.of_shapes; /* else df_assume fails */
  if (knows_next && !df_failed(graph->env)) note_condition(&self, next);

  for (int i = 0; i < self.of_shapes && !df_failed(graph->env); i++) {
    const df_atom *symbol = df_symbol_of(df_scope_symbol(scope, i));
    if (!is_misspelt(&self, symbol)) continue;
    const char *assumption = df_condition_text(scope, self.mentions[i].first);
    if (!assumption) break;
    df_fail_on_symbol(graph, symbol->name);
    df_fail_within(graph->env, "assuming '%.200s' checks nothing: ", assumption);
  }
  df_arena_free(&self.arena);
  return !df_failed(graph->env);
}
