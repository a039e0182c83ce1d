/* The shape rules, lent to a host that has an analysis and no graph. Each builds the op in a graph of its own, on
 * inputs of the operands' shapes, and reads the result's. So no rule is written twice. */
#include "graph/build.h"

#include <dimfuse/shape.h>

#include <stdio.h>

static df_value stand_in(df_graph *graph, int rank, const df_dim *shape) {
  char name[16];
  (void)snprintf(name, sizeof name, "x%d", df_graph_input_count(graph));
  return df_input(graph, name, DF_F32, rank, shape, NULL);
}

static df_value operand(df_graph *graph, uint64_t value) {
  df_analysis *analysis = df_graph_analysis(graph);
  df_dim shape[DF_MAX_RANK];
  int rank = df_analysis_rank(analysis, value);
  if (graph && rank < 0) df_graph_fail(graph, DF_ERROR_ARGUMENT, "value %llu has no shape", (unsigned long long)value);
  for (int axis = 0; axis < rank; axis++) shape[axis] = df_analysis_dim(analysis, value, axis);
  return stand_in(graph, rank, shape);
}

/* Frees the graph. `shape` is NULL after a failure. */
static df_status conclude(df_analysis *analysis, df_graph *graph, uint64_t result, int rank, const df_dim *shape) {
  df_status status = df_analysis_set_shape(analysis, result, rank, shape);
  df_graph_free(graph);
  return status;
}

static df_status conclude_as(df_analysis *analysis, df_graph *graph, uint64_t result, df_value value) {
  return conclude(analysis, graph, result, df_value_rank(value), df_value_shape(value));
}

df_status df_analysis_reshape(df_analysis *analysis, uint64_t result, uint64_t value, int rank, const df_dim *shape) {
  df_graph *graph = df_graph_new_in(analysis);
  return conclude_as(analysis, graph, result, df_reshape(graph, operand(graph, value), rank, shape));
}

df_status df_analysis_broadcast(df_analysis *analysis, uint64_t result, uint64_t a, uint64_t b) {
  df_graph *graph = df_graph_new_in(analysis);
  df_value first = operand(graph, a);
  return conclude_as(analysis, graph, result, df_add(graph, first, operand(graph, b)));
}

df_status df_analysis_slice(df_analysis *analysis, uint64_t result, uint64_t value, int axis, df_dim start, df_dim end,
                            int64_t step) {
  df_graph *graph = df_graph_new_in(analysis);
  return conclude_as(analysis, graph, result, df_slice(graph, operand(graph, value), axis, start, end, step));
}

df_status df_analysis_window(df_analysis *analysis, uint64_t result, uint64_t value, int axis, df_dim size,
                             int64_t stride, int64_t dilation, df_dim before, df_dim after) {
  df_graph *graph = df_graph_new_in(analysis);
  df_value x = operand(graph, value);
  axis = x ? df_axis(graph, axis, x->rank) : -1;
  df_value line = axis < 0 ? NULL : stand_in(graph, 1, &x->shape[axis]);
  df_value padded = df_pad(graph, line, 0, before, after, df_real(graph, DF_F32, 0));
  df_value windows = df_window(graph, padded, 0, size, stride, dilation);
  if (!x || !windows) return conclude_as(analysis, graph, result, NULL);
  df_dim shape[DF_MAX_RANK];
  for (int i = 0; i < x->rank; i++) shape[i] = i == axis ? windows->shape[0] : x->shape[i];
  return conclude(analysis, graph, result, x->rank, shape);
}
