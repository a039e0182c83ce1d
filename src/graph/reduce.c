/* Shape rules of the ops that combine elements: reductions, scans and matrix products. */
#include "graph/node.h"

#include <string.h>

static bool accept_reduction(df_graph *graph, df_reduction kind, df_dtype dtype, uint32_t axes) {
  if ((unsigned)kind > DF_ARGMIN) return df_graph_fail(graph, DF_ERROR_ARGUMENT, "%d is not a reduction", (int)kind);
  const char *name = df_reduction_names[kind];
  bool takes = true;
  if (kind == DF_SUM || kind == DF_PRODUCT) takes = dtype != DF_BOOL;
  if (kind == DF_MEAN) takes = df_dtype_is_real(dtype);
  if (kind == DF_ANY || kind == DF_ALL) takes = dtype == DF_BOOL;
  if (!takes) return df_graph_fail(graph, DF_ERROR_SHAPE, "%s does not take %s", name, df_dtype_name(dtype));
  return kind < DF_ARGMAX || __builtin_popcount(axes) == 1 ||
         df_graph_fail(graph, DF_ERROR_SHAPE, "%s takes exactly one axis", name);
}

df_value df_reduce_over(df_graph *graph, df_reduction kind, df_value x, uint32_t axes, bool keep) {
  if (!df_accept(graph, 1, &x) || !accept_reduction(graph, kind, x->dtype, axes)) return NULL;
  if (axes >> x->rank) return df_graph_fail(graph, DF_ERROR_SHAPE, "an axis is out of range for rank %d", x->rank);
  if (x->dtype == DF_BOOL && (kind == DF_MAX || kind == DF_MIN)) kind = kind == DF_MAX ? DF_ANY : DF_ALL;
  df_dim shape[DF_MAX_RANK];
  struct df_node node = df_node_over(DF_NODE_REDUCE, &x, 0, shape);
  for (int i = 0; i < x->rank; i++)
    if (!df_has_axis(axes, i)) shape[node.rank++] = x->shape[i];
  if (kind >= DF_ARGMAX) node.dtype = DF_I64;
  node.as.reduce.kind = kind;
  node.as.reduce.axes = axes;
  return df_unsqueeze(graph, df_node_build(graph, &node), keep ? axes : 0);
}

df_value df_reduce(df_graph *graph, df_reduction kind, df_value x, int axis_count, const int *axes, bool keep) {
  uint32_t set;
  if (!df_accept(graph, 1, &x) || !df_axis_set(graph, x->rank, axis_count, axes, &set)) return NULL;
  return df_reduce_over(graph, kind, x, set, keep);
}

df_value df_last_extreme(df_graph *graph, df_reduction kind, df_value x, int axis, bool keep) {
  if (!df_accept(graph, 1, &x) || (axis = df_axis(graph, axis, x->rank)) < 0) return NULL;
  df_dim one = df_number_dim(graph, 1);
  df_dim last = df_dim_sub(graph->scope, df_dim_max(graph->scope, x->shape[axis], one), one);
  df_value from_end = df_reduce_over(graph, kind, df_flip(graph, x, axis), 1U << axis, keep);
  return df_sub(graph, df_dim_as_value(graph, last), from_end);
}

df_value df_cumsum(df_graph *graph, df_value x, int axis, bool exclusive, bool reverse) {
  if (!df_accept(graph, 1, &x) || (axis = df_axis(graph, axis, x->rank)) < 0) return NULL;
  if (x->dtype == DF_BOOL) return df_graph_fail(graph, DF_ERROR_SHAPE, "cumsum does not take bool");
  if (reverse) x = df_flip(graph, x, axis);
  if (exclusive)
    x = df_pad(graph, x, axis, df_number_dim(graph, 1), df_number_dim(graph, -1), df_real_like(graph, x, 0));
  if (!x) return NULL;
  struct df_node node = df_node_over(DF_NODE_SCAN, &x, x->rank, x->shape);
  node.as.axis = axis;
  df_value sums = df_node_build(graph, &node);
  return reverse ? df_flip(graph, sums, axis) : sums;
}

static df_value with_batch(df_graph *graph, df_value x, int rank, df_dim *shape) {
  memcpy(shape + rank - 2, x->shape + x->rank - 2, 2 * sizeof(df_dim));
  return df_build_broadcast(graph, x, rank, shape);
}

/* Both have at least two axes, and their inner sizes agree. */
static df_value multiply_matrices(df_graph *graph, df_value a, df_value b) {
  df_dim shape[DF_MAX_RANK];
  int rank = a->rank - 2;
  memcpy(shape, a->shape, (size_t)rank * sizeof(df_dim));
  if (!df_broadcast_shapes(graph, &rank, shape, b->rank - 2, b->shape)) return NULL;
  rank += 2;
  if (!df_dtype_is_real(a->dtype)) {
    df_value terms = df_mul(graph, df_unsqueeze(graph, a, 1U << a->rank), df_unsqueeze(graph, b, 1U << (b->rank - 2)));
    return df_reduce_over(graph, DF_SUM, terms, 1U << (rank - 1), false);
  }
  bool shared = true;
  for (int i = 0; i < b->rank - 2; i++) shared &= df_dim_is(b->shape[i], 1);
  df_value operands[2];
  operands[1] = shared ? df_build_reshape(graph, b, 2, b->shape + b->rank - 2) : with_batch(graph, b, rank, shape);
  operands[0] = with_batch(graph, a, rank, shape);
  if (df_failed(graph->env)) return NULL;
  shape[rank - 1] = b->shape[b->rank - 1];
  struct df_node node = df_node_over(DF_NODE_MATMUL, operands, rank, shape);
  node.operand_count = 2;
  return df_node_build(graph, &node);
}

df_value df_matmul(df_graph *graph, df_value a, df_value b) {
  if (!df_accept(graph, 2, (df_value[]){a, b})) return NULL;
  if (a->rank == 0 || b->rank == 0 || a->dtype != b->dtype || a->dtype == DF_BOOL ||
      !df_constrain(graph, a->shape[a->rank - 1], DF_EQ, b->shape[b->rank == 1 ? 0 : b->rank - 2]))
    return df_graph_fail(graph, DF_ERROR_SHAPE, "cannot multiply %s%s by %s%s as matrices", df_dtype_name(a->dtype),
                         df_show_shape(graph, a->rank, a->shape), df_dtype_name(b->dtype),
                         df_show_shape(graph, b->rank, b->shape));
  df_value left = df_unsqueeze(graph, a, a->rank == 1 ? 1 : 0), right = df_unsqueeze(graph, b, b->rank == 1 ? 2 : 0);
  df_value product = left && right ? multiply_matrices(graph, left, right) : NULL;
  if (!product) return NULL;
  uint32_t added = (a->rank == 1 ? 1U : 0) | (b->rank == 1 ? 2U : 0);
  return df_squeeze(graph, product, added << (product->rank - 2));
}
