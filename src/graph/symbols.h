/* A graph's symbols, and the assumptions about them. */
#pragma once

#include "graph/ir.h"

/* Records that the graph has no symbol of that name, and lists those that it has. */
void df_fail_on_symbol(df_graph *graph, const char *name);

/* False, with a failure, where the constraints have a misspelt symbol, or would with `next`, which may be NULL. */
bool df_graph_check_spelling(df_graph *graph, df_condition next);

/* False, with a failure, where the scope has a signed symbol. Calls and .df text have only sizes. */
bool df_graph_check_unsigned(df_graph *graph);

/* Gives a cleaned graph a snapshot of its scope, which it owns, in place of the analysis's. NULL on failure. */
df_scope *df_graph_freeze(df_graph *graph);
