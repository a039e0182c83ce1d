/* The types and shapes of a graph's named values, and its constraints: as a table, and as JSON. */
#include "base/checked.h"
#include "graph/ir.h"

#include <dimfuse/formats.h>

#include <string.h>

enum { WIDEST_NAME_COLUMN = 56 };

static df_dim size_of(const df_graph *graph, df_value value, int axis) {
  return df_dim_simplify(graph->scope, value->shape[axis]);
}

/* ---- Constraints. Ops record them as they meet them, so a stack of convolutions leaves `height // 4 >= 2` and then
 * `height // 8 >= 2`. A reader wants `height >= 16`. */

/* `atom >= limit`, or `atom <= limit`. */
typedef struct bound {
  const df_atom *atom;
  int64_t is_upper, limit;
} bound;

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
    if (b->atom->kind != DF_ATOM_FLOORDIV || !df_dim_is_constant(b->atom->b, &divisor) || divisor < 1) return true;
    if (!df_checked_mul(b->limit, divisor, &b->limit) ||
        !df_checked_add(b->limit, b->is_upper * (divisor - 1), &b->limit))
      return false;
    dim = b->atom->a;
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

/* Bounds are solved for their atom, and only the tightest are kept. */
static void write_constraints(df_text *text, const df_graph *graph, const char *opening, const char *closing,
                              const char *separator) {
  df_scope *scope = graph->scope;
  df_arena arena = {.env = graph->env};
  df_table tightest = {0};
  int count = df_scope_constraint_count(scope), written = 0;
  bound *bounds = DF_NEW(&arena, bound, count);
  for (int i = 0; i < count && !df_failed(graph->env); i++) {
    bound *b = &bounds[i];
    if (!as_bound(df_scope_constraint(scope, i), b)) b->atom = NULL;
    const bound *rival = df_table_find(&tightest, b, offsetof(bound, limit));
    if (b->atom && (!rival || (b->is_upper ? b->limit < rival->limit : b->limit > rival->limit)))
      df_table_set(&tightest, &arena, b, offsetof(bound, limit), b);
  }
  for (int i = 0; i < count && !df_failed(graph->env); i++) {
    const bound *b = &bounds[i];
    df_condition condition = df_scope_constraint(scope, i);
    if (b->atom && df_table_find(&tightest, b, offsetof(bound, limit)) != b) continue;
    if (b->atom && condition->a != b->atom->dim)
      condition =
          df_condition_compare(scope, b->atom->dim, b->is_upper ? DF_LE : DF_GE, df_dim_constant(scope, b->limit));
    df_text_printf(text, "%s%s", written++ ? separator : "", opening);
    if (condition) df_condition_print(text, condition);
    df_text_put(text, closing);
  }
  df_arena_free(&arena);
}

/* ---- Text */

static void write_row(df_text *text, const df_graph *graph, const df_named_value *named, int width) {
  df_value value = named->value;
  df_text_put(text, "  ");
  size_t start = text->length;
  df_text_name(text, named->name);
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
  df_text_put(&text, df_scope_constraint_count(graph->scope) ? "constraints:\n" : "constraints: none\n");
  write_constraints(&text, graph, "  ", "\n", "");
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
  write_constraints(&text, graph, "\n    \"", "\"", ",");
  df_text_put(&text, df_scope_constraint_count(graph->scope) ? "\n  ]\n}\n" : "]\n}\n");
  return df_text_take(&text);
}
