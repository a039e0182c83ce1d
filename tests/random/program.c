/* A list of statements as text, and as a graph. */
#include "random.h"

#include "base/checked.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *program_text(const program *code, const int64_t *sizes, bool outputs) {
  static char text[MOST_STATEMENTS * (3 * STATEMENT_BYTES + 64)];
  FILE *file = fmemopen(text, sizeof text, "w");
  for (int i = 0; i < SYMBOL_COUNT; i++)
    fprintf(file, "%s%c %s %lld", i ? ", " : "assume ", SYMBOLS[i],
            sizes ? "==" : ">=", sizes ? (long long)sizes[i] : 0);
  for (int i = 0; i < SYMBOL_COUNT; i++) fprintf(file, "\nuse_%c = dim(%c)", SYMBOLS[i], SYMBOLS[i]);
  for (int i = 0; i < code->count; i++) {
    const statement *line = &code->statements[i];
    if (line->kind == INPUT) fprintf(file, "\ninput v%d: %s%s", i, line->text, line->strides);
    if (line->kind == EXPRESSION) fprintf(file, "\nv%d = %s", i, line->text);
    if (line->kind == OPAQUE) fprintf(file, "\nv%d: %s = opaque(\"copy\", v%d)", i, line->text, line->copied);
    if (line->output && outputs) fprintf(file, "\noutput v%d%s", i, line->kind == INPUT ? "" : line->strides);
  }
  fputc('\n', file);
  fclose(file);
  return text;
}

df_graph *program_parse(df_context *context, const program *code) {
  return df_graph_parse(context, program_text(code, NULL, true), NULL);
}

df_value program_value(const df_graph *graph, int index) {
  char name[24];
  snprintf(name, sizeof name, "v%d", index);
  return df_graph_find(graph, name);
}

void write_type(char *text, df_graph *graph, df_dtype dtype, int rank, const df_dim *shape) {
  snprintf(text, STATEMENT_BYTES, "%s%s", df_dtype_name(dtype), df_show_shape(graph, rank, shape));
}

/* The printer may declare the symbols in another order. */
static void by_number(const df_graph *graph, const int64_t *sizes, int64_t *symbols) {
  for (int i = 0; i < SYMBOL_COUNT; i++)
    symbols[df_scope_find_symbol(graph->scope, (char[]){SYMBOLS[i], '\0'})] = sizes[i];
}

int64_t evaluate(df_graph *graph, df_dim dim, const int64_t *sizes) {
  int64_t symbols[SYMBOL_COUNT], value = -1;
  by_number(graph, sizes, symbols);
  if (df_dim_evaluate(graph->scope, dim, SYMBOL_COUNT, symbols, &value) != DF_OK) df_context_clear(graph->context);
  return value;
}

int64_t largest_value(df_graph *graph, const int64_t *sizes) {
  int64_t symbols[SYMBOL_COUNT], largest = 0;
  by_number(graph, sizes, symbols);
  for (int i = 0; i < df_scope_constraint_count(graph->scope); i++) {
    bool holds = false;
    df_condition_evaluate(graph->scope, df_scope_constraint(graph->scope, i), SYMBOL_COUNT, symbols, &holds);
    df_context_clear(graph->context);
    if (!holds) return -1;
  }
  for (int id = 0; id < graph->nodes.count; id++) {
    df_value node = graph->nodes.items[id];
    int64_t count = 1; /* an empty axis counts as one, so that the others stay modest too */
    for (int i = 0; i < node->rank; i++)
      if (!df_checked_mul(count, df_max64(evaluate(graph, node->shape[i], sizes), 1), &count)) return INT64_MAX;
    for (int i = 0; node->kind == DF_NODE_INPUT && node->as.input.strides && i < node->rank; i++)
      count = df_max64(count,
                       evaluate(graph, node->as.input.strides[i], sizes) * evaluate(graph, node->shape[i], sizes) / 4);
    largest = df_max64(largest, count);
  }
  return largest;
}

bool mentions(const statement *line, int index) {
  if (line->kind != EXPRESSION) return line->kind == OPAQUE && line->copied == index;
  for (const char *at = line->text; (at = strchr(at, 'v')); at++)
    if (isdigit(at[1]) && strtol(at + 1, NULL, 10) == index) return true;
  return false;
}

bool is_used(const program *code, int index) {
  for (int i = index + 1; i < code->count; i++)
    if (mentions(&code->statements[i], index)) return true;
  return false;
}

bool has_chain(df_graph *graph) {
  df_plan *plan = df_plan_new(graph, NULL);
  bool found = false;
  for (int step = 0; step < df_plan_step_count(plan); step++) found |= df_plan_step(plan, step)->kind == DF_STEP_CHAIN;
  df_plan_free(plan);
  return found;
}
