/* The types and shapes of a graph's named values, and its constraints: as a table, and as JSON. */
#include "graph/ir.h"

#include <dimfuse/formats.h>

#include <string.h>

enum { WIDEST_NAME_COLUMN = 56 };

typedef struct shape_report {
  const df_graph *graph;
  df_text text;
  df_arena arena;
  df_abbreviations names;
  df_scope *at_dims; /* a scope in which the symbols have the sizes that were given; or NULL */
} shape_report;

static df_scope *scope_at(const df_graph *graph, const int64_t *dims) {
  df_scope *scope = df_check_sizes(graph->env, graph->scope, dims, NULL, NULL) ? NULL : df_scope_new(graph->scope);
  for (int i = 0; i < df_scope_symbol_count(scope); i++)
    if (dims[i] >= 0)
      df_assume(scope, df_condition_compare(scope, df_scope_symbol(scope, i), DF_EQ, df_dim_constant(scope, dims[i])));
  return scope;
}

static char *make_report(df_graph *graph, const int64_t *dims, void (*write)(shape_report *report)) {
  if (!graph) return NULL;
  shape_report report = {
      graph, {.env = graph->env}, {.env = graph->env}, .at_dims = dims ? scope_at(graph, dims) : NULL};
  report.names = (df_abbreviations){.scope = graph->scope, .arena = &report.arena};
  if (!df_failed(graph->env)) write(&report);
  df_scope_free(report.at_dims);
  df_arena_free(&report.arena);
  return df_text_take(&report.text);
}

/* ---- What both forms have. Dims and conditions print with nothing that JSON would escape. */

static void write_shape(shape_report *report, df_scope *scope, df_value value, const char *quote) {
  df_text_put(&report->text, "[");
  for (int i = 0; i < value->rank; i++) {
    df_dim size = df_dim_simplest(scope, value->shape[i]);
    const char *around = df_dim_is_constant(size, NULL) ? "" : quote;
    df_text_put(&report->text, i ? ", " : "");
    df_text_put(&report->text, around);
    df_dim_print_briefly(&report->text, size, &report->names);
    df_text_put(&report->text, around);
  }
  df_text_put(&report->text, "]");
}

/* Gives how many there are. */
static int write_constraints(shape_report *report, const char *opening, const char *closing, const char *separator) {
  int count;
  const df_requirement *const *requirements = df_scope_requirements(report->graph->scope, &count);
  for (int i = 0; i < count; i++) {
    df_text_printf(&report->text, "%s%s", i ? separator : "", opening);
    df_condition_print_briefly(&report->text, requirements[i]->condition, &report->names);
    df_text_put(&report->text, closing);
  }
  return count;
}

/* ---- Text */

static void write_row(shape_report *report, const df_named_value *named, int width) {
  df_text *text = &report->text;
  df_value value = named->value;
  df_text_put(text, "  ");
  size_t start = text->length;
  df_text_name(text, named->name);
  size_t written = text->length - start;
  df_text_printf(text, "%*s  %s", written < (size_t)width ? width - (int)written : 0, "", df_dtype_name(value->dtype));
  if (value->rank == DF_UNKNOWN_RANK)
    df_text_put(text, "[...]");
  else
    write_shape(report, report->graph->scope, value, "");
  if (report->at_dims && value->rank > 0 && df_constant_count(value) < 0) {
    df_text_put(text, " = ");
    write_shape(report, report->at_dims, value, "");
  }
  df_text_put(text, "\n");
}

static void write_section(shape_report *report, const char *title, int count, const df_named_value *const *rows) {
  size_t width = 0;
  for (int i = 0; i < count; i++)
    if (strlen(rows[i]->name) > width && strlen(rows[i]->name) <= WIDEST_NAME_COLUMN) width = strlen(rows[i]->name);
  if (count) df_text_printf(&report->text, "%s:\n", title);
  for (int i = 0; i < count; i++) write_row(report, rows[i], (int)width);
}

/* The named values that are neither inputs nor outputs. */
static void write_inner_values(shape_report *report) {
  const df_graph *graph = report->graph;
  df_table border = {0};
  for (int i = 0; i < graph->inputs.count + graph->outputs.count; i++) {
    const df_named_value *named =
        i < graph->inputs.count ? graph->inputs.items[i] : graph->outputs.items[i - graph->inputs.count];
    df_table_set(&border, &report->arena, named->name, strlen(named->name), named);
  }
  DF_LIST(const df_named_value *) inner = {0};
  for (int i = 0; i < graph->names.count; i++) {
    const df_named_value *named = graph->names.items[i];
    if (!df_table_find(&border, named->name, strlen(named->name))) (void)DF_PUSH(&report->arena, &inner, named);
  }
  write_section(report, "values", inner.count, inner.items);
}

static void write_text(shape_report *report) {
  const df_graph *graph = report->graph;
  write_section(report, "inputs", graph->inputs.count, graph->inputs.items);
  write_inner_values(report);
  write_section(report, "outputs", graph->outputs.count, graph->outputs.items);
  df_text_put(&report->text, "constraints:");
  df_text_put(&report->text, write_constraints(report, "\n  ", "", "") ? "\n" : " none\n");
  for (int i = 0; i < report->names.list.count; i++) {
    const df_abbreviation *each = &report->names.list.items[i];
    df_text_printf(&report->text, "%s  %s = %s\n", i ? "" : "where:\n", each->name, each->meaning);
  }
}

char *df_shapes_text(df_graph *graph) { return make_report(graph, NULL, write_text); }
char *df_shapes_text_at(df_graph *graph, const int64_t *dims) { return make_report(graph, dims, write_text); }

/* ---- JSON */

static void write_json_shape(shape_report *report, const char *key, df_scope *scope, df_value value) {
  df_text_printf(&report->text, ", \"%s\": ", key);
  if (value->rank == DF_UNKNOWN_RANK)
    df_text_put(&report->text, "null");
  else
    write_shape(report, scope, value, "\"");
}

static void write_json_value(shape_report *report, const df_named_value *named) {
  df_text_quote(&report->text, named->name);
  df_text_printf(&report->text, ": {\"dtype\": \"%s\"", df_dtype_name(named->value->dtype));
  write_json_shape(report, "shape", report->graph->scope, named->value);
  if (report->at_dims) write_json_shape(report, "sizes", report->at_dims, named->value);
  df_text_put(&report->text, "}");
}

static void write_json_names(df_text *text, const char *key, int count, const df_named_value *const *values) {
  df_text_printf(text, "  \"%s\": [", key);
  for (int i = 0; i < count; i++) {
    df_text_put(text, i ? ", " : "");
    df_text_quote(text, values[i]->name);
  }
  df_text_put(text, "],\n");
}

static void write_json(shape_report *report) {
  const df_graph *graph = report->graph;
  df_text *text = &report->text;
  df_text_put(text, "{\n  \"version\": 1,\n");
  write_json_names(text, "inputs", graph->inputs.count, graph->inputs.items);
  write_json_names(text, "outputs", graph->outputs.count, graph->outputs.items);
  df_text_put(text, "  \"values\": {");
  for (int i = 0; i < graph->names.count; i++) {
    df_text_put(text, i ? ",\n    " : "\n    ");
    write_json_value(report, graph->names.items[i]);
  }
  df_text_put(text, "\n  },\n  \"constraints\": [");
  df_text_put(text, write_constraints(report, "\n    \"", "\"", ",") ? "\n  ]" : "]");
  for (int i = 0; i < report->names.list.count; i++) {
    const df_abbreviation *each = &report->names.list.items[i];
    df_text_printf(text, ",%s\n    \"%s\": \"%s\"", i ? "" : "\n  \"where\": {", each->name, each->meaning);
  }
  df_text_put(text, report->names.list.count ? "\n  }\n}\n" : "\n}\n");
}

char *df_shapes_json(df_graph *graph) { return make_report(graph, NULL, write_json); }
char *df_shapes_json_at(df_graph *graph, const int64_t *dims) { return make_report(graph, dims, write_json); }
