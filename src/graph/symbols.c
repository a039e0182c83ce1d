/* Assuming things of a graph's symbols, and finding the symbols that a plan depends on. */
#include "graph/symbols.h"

bool df_graph_check_unsigned(df_graph *graph) {
  for (int i = 0; i < df_scope_symbol_count(graph->scope); i++) {
    const df_atom *symbol = df_symbol_of(df_scope_symbol(graph->scope, i));
    if (symbol->is_signed)
      df_fail(graph->env, DF_ERROR_UNSUPPORTED, "%.200s is signed, and a graph's symbols are from 0 up", symbol->name);
  }
  return !df_failed(graph->env);
}

df_status df_graph_assume(df_graph *graph, df_condition condition) {
  if (!graph) return DF_ERROR_ARGUMENT;
  if (condition && df_symbol_declared_by(condition))
    df_scope_use_symbols(graph->scope);
  else if (graph->outputs.count && !df_graph_check_spelling(graph, condition))
    return graph->env->status;
  return df_assume(graph->scope, condition);
}

/* ---- Freezing */

static void add_dims(df_atoms *atoms, int count, const df_dim *dims) {
  for (int i = 0; dims && i < count; i++) df_atoms_add(atoms, dims[i]);
}

static void add_border(df_atoms *atoms, const df_named_value *named) {
  add_dims(atoms, named->value->rank, named->value->shape);
  add_dims(atoms, named->value->rank, named->strides);
  df_atoms_add(atoms, named->dim);
}

/* The inputs count as they were written, since a call is checked against those. */
static void add_graph(df_atoms *atoms, const df_graph *graph) {
  for (const df_graph *version = graph; version; version = version->original)
    for (int i = 0; i < version->inputs.count; i++) add_border(atoms, version->inputs.items[i]);
  for (int i = 0; i < graph->outputs.count; i++) add_border(atoms, graph->outputs.items[i]);
  for (int id = 0; id < graph->nodes.count; id++) {
    df_value node = graph->nodes.items[id];
    if (!node->operand_count || node->shape != node->operands[0]->shape) add_dims(atoms, node->rank, node->shape);
    if (node->kind == DF_NODE_DIM) df_atoms_add(atoms, node->as.dim);
    if (node->kind == DF_NODE_SLICE) df_atoms_add(atoms, node->as.slice.start);
    if (node->kind == DF_NODE_LIBRARY) df_atoms_add(atoms, node->as.library->symbol);
    if (node->kind == DF_NODE_PAD) df_atoms_add(atoms, node->as.pad.before);
  }
}

static void release_scope(df_env *env, void *scope) {
  (void)env;
  df_scope_free(scope);
}

df_scope *df_graph_take_scope(df_graph *graph, df_scope *scope) {
  if (!scope || !df_graph_own(graph, scope, release_scope)) return NULL;
  return graph->scope = scope;
}

df_scope *df_graph_freeze(df_graph *graph) {
  df_arena arena = {.env = graph->env};
  df_atoms used = {.arena = &arena};
  if (df_scope_constraint_count(graph->scope)) add_graph(&used, graph);
  df_scope *frozen = df_scope_snapshot(graph->scope, &used);
  df_arena_free(&arena);
  return df_graph_take_scope(graph, frozen);
}
