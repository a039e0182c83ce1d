/* What every builder does first: checking its arguments, recording constraints, and saying what is wrong. */
#include "graph/node.h"
#include "graph/symbols.h"

#include <stdio.h>

static const char *keep(df_graph *graph, df_text *text) {
  const char *kept = df_arena_string(&graph->arena, df_text_string(text), text->length);
  df_text_free(text);
  return kept ? kept : "";
}

const char *df_show_dim(df_graph *graph, df_dim dim) {
  df_text text = {.env = graph->env};
  if (dim) df_dim_print(&text, dim);
  return keep(graph, &text);
}

const char *df_show_shape(df_graph *graph, int rank, const df_dim *shape) {
  df_text text = {.env = graph->env};
  if (!df_failed(graph->env)) df_shape_print(&text, rank, shape);
  return keep(graph, &text);
}

const char *df_show_name(df_graph *graph, const char *name) {
  df_text text = {.env = graph->env};
  df_text_quote(&text, name);
  return keep(graph, &text);
}

df_value df_graph_fail(df_graph *graph, df_status status, const char *format, ...) {
  if (df_failed(graph->env)) return NULL;
  char cause[DF_MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(cause, sizeof cause, format, arguments);
  va_end(arguments);
  const df_source *source = graph->origin && !graph->loading ? graph->origin->source : NULL;
  if (!source)
    df_fail(graph->env, status, "%s", cause);
  else if (source->name)
    df_fail(graph->env, status, "node %s: %s", df_show_name(graph, source->name), cause);
  else
    df_fail(graph->env, status, "node %lld: %s", (long long)source->id, cause);
  return NULL;
}

bool df_graph_ready(const df_graph *graph) { return graph && !df_failed(graph->env); }

bool df_accept_any(df_graph *graph, int count, const df_value *values) {
  if (!df_graph_ready(graph)) return false;
  if (count < 0 || (count && !values)) return df_graph_fail(graph, DF_ERROR_ARGUMENT, "the operands are missing");
  for (int i = 0; i < count; i++) {
    if (!values[i]) return df_graph_fail(graph, DF_ERROR_ARGUMENT, "a value is NULL");
    if (values[i]->graph != graph) return df_graph_fail(graph, DF_ERROR_ARGUMENT, "a value belongs to another graph");
  }
  return true;
}

bool df_accept(df_graph *graph, int count, const df_value *values) {
  if (!df_accept_any(graph, count, values)) return false;
  for (int i = 0; i < count; i++)
    if (values[i]->rank == DF_UNKNOWN_RANK || values[i]->dtype == DF_NO_DTYPE)
      return df_graph_fail(graph, DF_ERROR_UNSUPPORTED, "only an opaque op can take a value of unknown %s",
                           values[i]->dtype == DF_NO_DTYPE ? "type" : "rank");
  return true;
}

bool df_accept_dtype(df_graph *graph, df_dtype dtype) {
  if (!df_graph_ready(graph)) return false;
  return df_dtype_size(dtype) || df_graph_fail(graph, DF_ERROR_ARGUMENT, "%d is not an element type", (int)dtype);
}

bool df_accept_rank(df_graph *graph, int rank, const void *items) {
  if (!df_graph_ready(graph)) return false;
  if (rank > DF_MAX_RANK)
    return df_graph_fail(graph, DF_ERROR_LIMIT, "a rank of %d is past the limit of %d", rank, DF_MAX_RANK);
  if (rank < 0) return df_graph_fail(graph, DF_ERROR_ARGUMENT, "a rank of %d is negative", rank);
  return !rank || items || df_graph_fail(graph, DF_ERROR_ARGUMENT, "a list of %d axes is NULL", rank);
}

bool df_accept_shape(df_graph *graph, int rank, const df_dim *sizes, df_dim *shape) {
  if (!df_accept_rank(graph, rank, sizes)) return false;
  for (int i = 0; i < rank; i++) {
    shape[i] = df_dim_simplify(graph->scope, sizes[i]);
    if (!shape[i]) return false;
    if (!df_constrain(graph, shape[i], DF_GE, df_number_dim(graph, 0)))
      return df_graph_fail(graph, DF_ERROR_SHAPE, "the size %s is negative", df_show_dim(graph, shape[i]));
  }
  return true;
}

/* Says that the node being built needs the constraints from number `first` on. */
static void attribute(df_graph *graph, int first) {
  df_scope_use_symbols(graph->scope);
  if (graph->origin) df_scope_attribute(graph->scope, first, graph->origin->source->name);
}

bool df_constrain_that(df_graph *graph, df_condition condition) {
  if (df_failed(graph->env)) return false;
  int first = df_scope_constraint_count(graph->scope);
  if (df_assume(graph->scope, condition) == DF_OK) attribute(graph, first);
  if (!df_failed(graph->env)) return true;
  if (condition && graph->env->status == DF_ERROR_SHAPE) df_env_clear(graph->env);
  return false;
}

bool df_constrain_calls(df_graph *graph, df_condition condition) {
  int first = df_scope_constraint_count(graph->scope);
  if (!df_require_of_calls(graph->scope, condition)) return false;
  attribute(graph, first);
  return !df_failed(graph->env);
}

/* Constraints are shown to people, so `0 <= S - 1` and `S > 0` are both kept as `S >= 1`, and `B * (H % 64) == 0`
 * as `H % 64 == 0` where B is positive. */
static df_condition plain_condition(df_scope *scope, df_dim a, df_comparison comparison, df_dim b) {
  static const df_comparison mirrored[] = {DF_EQ, DF_NE, DF_GT, DF_GE, DF_LT, DF_LE};
  if (!a || !b || df_dim_is_constant(a, NULL) == df_dim_is_constant(b, NULL))
    return df_condition_compare(scope, a, comparison, b);
  if (df_dim_is_constant(a, NULL)) return plain_condition(scope, b, mirrored[comparison], a);
  if (df_dim_is(b, 0)) a = df_dim_without_positive_factors(scope, a);
  if (!a) return NULL;
  const df_term *last = &a->terms[a->term_count - 1];
  df_dim offset = df_dim_constant(scope, last->degree ? 0 : last->coefficient);
  b = df_dim_add(scope, df_dim_sub(scope, b, offset), df_dim_constant(scope, comparison == DF_GT));
  return df_condition_compare(scope, df_dim_sub(scope, a, offset), comparison == DF_GT ? DF_GE : comparison, b);
}

bool df_constrain(df_graph *graph, df_dim a, df_comparison comparison, df_dim b) {
  if (a && a == b && comparison == DF_EQ) return true;
  return df_proves(graph->scope, a, comparison, b) ||
         df_constrain_that(graph, plain_condition(graph->scope, a, comparison, b));
}

bool df_constrain_either(df_graph *graph, df_condition first, df_condition second) {
  return df_constrain_that(graph, df_condition_or(graph->scope, first, second));
}

bool df_graph_require(df_graph *graph, df_dim a, df_comparison comparison, df_dim b, const char *what) {
  static const char *const signs[] = {"==", "!=", "<", "<=", ">", ">="};
  if (!df_graph_ready(graph)) return false;
  return df_constrain(graph, a, comparison, b) ||
         df_graph_fail(graph, DF_ERROR_SHAPE, "%s: %s %s %s cannot hold", what, df_show_dim(graph, a),
                       signs[comparison], df_show_dim(graph, b));
}

int df_axis(df_graph *graph, int axis, int rank) {
  if (axis >= -rank && axis < rank) return axis < 0 ? axis + rank : axis;
  df_graph_fail(graph, DF_ERROR_SHAPE, "axis %d is out of range for rank %d", axis, rank);
  return -1;
}

bool df_axis_set(df_graph *graph, int rank, int count, const int *list, uint32_t *axes) {
  *axes = 0;
  if (!df_accept_rank(graph, count, list)) return false;
  for (int i = 0; i < count; i++) {
    int axis = df_axis(graph, list[i], rank);
    if (axis < 0) return false;
    if (df_has_axis(*axes, axis)) return df_graph_fail(graph, DF_ERROR_SHAPE, "axis %d is listed twice", axis);
    *axes |= 1U << axis;
  }
  return true;
}
