/* The types and shapes of a graph's named values, and its constraints: as a table, and as JSON. */
#include "graph/ir.h"

#include <dimfuse/formats.h>

#include <string.h>

enum { WIDEST_NAME_COLUMN = 56 };

static df_dim size_of(const df_graph *graph, df_value value, int axis) {
  return df_dim_simplify(graph->scope, value->shape[axis]);
}

/* ---- Text */

static bool is_plain(const char *name) {
  for (; *name; name++)
    if (*name <= ' ' || *name > '~' || *name == '"') return false;
  return true;
}

static void write_row(df_text *text, const df_graph *graph, const df_named_value *named, int width) {
  df_value value = named->value;
  df_text_put(text, "  ");
  size_t start = text->length;
  (is_plain(named->name) ? df_text_put : df_text_quote)(text, named->name);
  size_t written = text->length - start;
  df_text_printf(text, "%*s  %s", written < (size_t)width ? width - (int)written : 0, "", df_dtype_name(value->dtype));
  df_dim shape[DF_MAX_RANK];
  for (int i = 0; i < value->rank; i++) shape[i] = size_of(graph, value, i);
  if (value->rank == DF_UNKNOWN_RANK)
    df_text_put(text, "[...]");
  else if (!df_failed(graph->env))
    df_shape_print(text, value->rank, shape);
  df_text_put(text, "\n");
}

static void write_section(df_text *text, const df_graph *graph, const char *title, int count,
                          const df_named_value *const *rows) {
  size_t width = 0;
  for (int i = 0; i < count; i++)
    if (strlen(rows[i]->name) > width && strlen(rows[i]->name) <= WIDEST_NAME_COLUMN) width = strlen(rows[i]->name);
  if (count) df_text_printf(text, "%s:\n", title);
  for (int i = 0; i < count; i++) write_row(text, graph, rows[i], (int)width);
}

/* The named values that are neither inputs nor outputs. */
static void write_inner_values(df_text *text, const df_graph *graph) {
  df_arena arena = {.env = graph->env};
  df_table border = {0};
  for (int i = 0; i < graph->inputs.count + graph->outputs.count; i++) {
    const df_named_value *named =
        i < graph->inputs.count ? graph->inputs.items[i] : graph->outputs.items[i - graph->inputs.count];
    df_table_set(&border, &arena, named->name, strlen(named->name), named);
  }
  DF_LIST(const df_named_value *) inner = {0};
  for (int i = 0; i < graph->names.count; i++) {
    const df_named_value *named = graph->names.items[i];
    if (!df_table_find(&border, named->name, strlen(named->name))) (void)DF_PUSH(&arena, &inner, named);
  }
  write_section(text, graph, "values", inner.count, inner.items);
  df_arena_free(&arena);
}

char *df_shapes_text(df_graph *graph) {
  if (!graph) return NULL;
  df_text text = {.env = graph->env};
  write_section(&text, graph, "inputs", graph->inputs.count, graph->inputs.items);
  write_inner_values(&text, graph);
  write_section(&text, graph, "outputs", graph->outputs.count, graph->outputs.items);
  int count = df_scope_constraint_count(graph->scope);
  df_text_put(&text, count ? "constraints:\n" : "constraints: none\n");
  for (int i = 0; i < count && !df_failed(graph->env); i++) {
    df_text_put(&text, "  ");
    df_condition_print(&text, df_scope_constraint(graph->scope, i));
    df_text_put(&text, "\n");
  }
  return df_text_take(&text);
}

/* ---- JSON. Dims and conditions print with nothing that needs escaping. */

static void write_json_value(df_text *text, const df_graph *graph, df_value value) {
  df_text_printf(text, "{\"dtype\": \"%s\", \"shape\": %s", df_dtype_name(value->dtype),
                 value->rank == DF_UNKNOWN_RANK ? "null" : "[");
  for (int i = 0; i < value->rank; i++) {
    df_dim size = size_of(graph, value, i);
    if (!size) return;
    const char *quote = df_dim_is_constant(size, NULL) ? "" : "\"";
    df_text_put(text, i ? ", " : "");
    df_text_put(text, quote);
    df_dim_print(text, size);
    df_text_put(text, quote);
  }
  df_text_put(text, value->rank == DF_UNKNOWN_RANK ? "}" : "]}");
}

static void write_json_names(df_text *text, const char *key, int count, const df_named_value *const *values) {
  df_text_printf(text, "  \"%s\": [", key);
  for (int i = 0; i < count; i++) {
    df_text_put(text, i ? ", " : "");
    df_text_quote(text, values[i]->name);
  }
  df_text_put(text, "],\n");
}

char *df_shapes_json(df_graph *graph) {
  if (!graph) return NULL;
  df_text text = {.env = graph->env};
  df_text_put(&text, "{\n  \"version\": 1,\n");
  write_json_names(&text, "inputs", graph->inputs.count, graph->inputs.items);
  write_json_names(&text, "outputs", graph->outputs.count, graph->outputs.items);
  df_text_put(&text, "  \"values\": {");
  for (int i = 0; i < graph->names.count; i++) {
    df_text_put(&text, i ? ",\n    " : "\n    ");
    df_text_quote(&text, graph->names.items[i]->name);
    df_text_put(&text, ": ");
    write_json_value(&text, graph, graph->names.items[i]->value);
  }
  df_text_put(&text, "\n  },\n  \"constraints\": [");
  int count = df_scope_constraint_count(graph->scope);
  for (int i = 0; i < count && !df_failed(graph->env); i++) {
    df_text_put(&text, i ? ",\n    \"" : "\n    \"");
    df_condition_print(&text, df_scope_constraint(graph->scope, i));
    df_text_put(&text, "\"");
  }
  df_text_put(&text, count ? "\n  ]\n}\n" : "]\n}\n");
  return df_text_take(&text);
}
