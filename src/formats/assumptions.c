/* Applying the user's assumptions. A misspelt symbol would make a new one and decide nothing, so it is an error. */
#include "formats/assumptions.h"

#include "graph/symbols.h"

static void assume(df_graph *graph, const char *text, bool insist) {
  int count = df_scope_symbol_count(graph->scope);
  df_scope *trial = df_scope_new(graph->scope);
  bool parsed = df_condition_parse(trial, text), known = parsed && df_scope_symbol_count(trial) == count;
  if (parsed && !known && insist) df_fail_on_symbol(graph, df_dim_text(trial, df_scope_symbol(trial, count)));
  df_scope_free(trial);
  if (known) df_assume(graph->scope, df_condition_parse(graph->scope, text));
  df_fail_within(graph->env, "assuming '%.200s': ", text);
}

static void assume_each(df_graph *graph, const df_load_options *options, bool insist) {
  df_scope_use_symbols(graph->scope);
  for (int i = 0; options && i < options->assumption_count && !df_failed(graph->env); i++)
    assume(graph, options->assumptions[i], insist);
}

void df_assume_where_known(df_graph *graph, const df_load_options *options) { assume_each(graph, options, false); }
void df_assume_all(df_graph *graph, const df_load_options *options) { assume_each(graph, options, true); }
