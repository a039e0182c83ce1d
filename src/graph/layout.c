/* Shape rules of the ops that keep every element: reshape, transpose and broadcast. */
#include "graph/node.h"

/* Replaces with 1 each size that both shapes have, so that [B, S, H] as [B, S, 12, 64] tells of H alone. */
static void cancel(df_graph *graph, int rank, df_dim *shape, int other_rank, df_dim *other) {
  for (int i = 0; i < rank; i++)
    for (int j = 0; j < other_rank; j++)
      if (shape[i] == other[j] && !df_dim_is(shape[i], 0)) shape[i] = other[j] = df_number_dim(graph, 1);
}

/* Records that the counts of elements agree. The size at `open`, unless that is -1, is whatever makes them. */
static bool match_counts(df_graph *graph, df_value x, int rank, df_dim *shape, int open) {
  df_scope *scope = graph->scope;
  df_dim have[DF_MAX_RANK], want[DF_MAX_RANK], zero = df_number_dim(graph, 0);
  for (int i = 0; open >= 0 && i < rank; i++)
    if (!df_constrain(graph, shape[i], DF_GT, zero)) return false;
  for (int i = 0; i < x->rank; i++) have[i] = df_dim_simplify(scope, x->shape[i]);
  for (int i = 0; i < rank; i++) want[i] = shape[i] = df_dim_simplify(scope, shape[i]);
  if (open < 0 && df_same_dim(graph->scope, df_dim_product(scope, x->rank, have), df_dim_product(scope, rank, want)))
    return true;
  cancel(graph, x->rank, have, rank, want);
  df_dim count = df_dim_product(scope, x->rank, have), wanted = df_dim_product(scope, rank, want);
  if (open < 0) return df_constrain(graph, count, DF_EQ, wanted);
  if (!df_constrain(graph, df_dim_mod(scope, count, wanted), DF_EQ, zero)) return false;
  shape[open] = df_dim_simplify(scope, df_dim_floordiv(scope, count, wanted));
  return true;
}

df_value df_reshape(df_graph *graph, df_value x, int rank, const df_dim *shape) {
  if (!df_accept(graph, 1, &x) || !df_accept_rank(graph, rank, shape)) return NULL;
  df_dim sizes[DF_MAX_RANK];
  int open = -1;
  for (int i = 0; i < rank; i++) {
    sizes[i] = shape[i];
    if (!df_dim_is(shape[i], -1)) continue;
    if (open >= 0) return df_graph_fail(graph, DF_ERROR_SHAPE, "a reshape may have only one size of -1");
    open = i;
    sizes[i] = df_number_dim(graph, 1);
  }
  if (!df_accept_shape(graph, rank, sizes, sizes)) return NULL;
  if (match_counts(graph, x, rank, sizes, open)) return df_build_reshape(graph, x, rank, sizes);
  return df_graph_fail(graph, DF_ERROR_SHAPE, "cannot reshape %s to %s", df_show_shape(graph, x->rank, x->shape),
                       df_show_shape(graph, rank, shape));
}

df_value df_reshape_copying(df_graph *graph, df_value x, int rank, const df_dim *shape) {
  if (!df_accept(graph, 1, &x) || !df_accept_rank(graph, rank, shape)) return NULL;
  df_scope *scope = graph->scope;
  df_dim sizes[DF_MAX_RANK], zero = df_number_dim(graph, 0);
  for (int i = 0; i < rank; i++) {
    sizes[i] = df_dim_simplify(scope, shape[i]);
    if (df_dim_is(sizes[i], 0) && i >= x->rank)
      return df_graph_fail(graph, DF_ERROR_SHAPE, "a size of 0 copies axis %d, which %s lacks", i,
                           df_show_shape(graph, x->rank, x->shape));
    if (df_dim_is(sizes[i], 0)) sizes[i] = x->shape[i];
    if (i >= x->rank || df_dim_is_constant(sizes[i], NULL) || df_same_dim(graph->scope, sizes[i], x->shape[i]))
      continue;
    if (df_proves(scope, sizes[i], DF_GT, zero)) continue;
    df_condition harmless = df_condition_or(scope, df_condition_compare(scope, sizes[i], DF_NE, zero),
                                            df_condition_compare(scope, x->shape[i], DF_EQ, zero));
    if (df_prove(scope, harmless) != DF_ALWAYS)
      df_graph_require(graph, sizes[i], DF_GT, zero, "a reshape's size would copy an axis");
  }
  return df_reshape(graph, x, rank, sizes);
}

df_value df_unsqueeze(df_graph *graph, df_value x, uint32_t axes) {
  df_dim shape[DF_MAX_RANK];
  if (!df_accept(graph, 1, &x)) return NULL;
  int rank = x->rank + __builtin_popcount(axes);
  if (!df_accept_rank(graph, rank, &axes)) return NULL;
  if (axes >> rank) return df_graph_fail(graph, DF_ERROR_SHAPE, "a new axis is out of range for rank %d", rank);
  for (int i = 0, old = 0; i < rank; i++) shape[i] = df_has_axis(axes, i) ? df_number_dim(graph, 1) : x->shape[old++];
  return df_build_reshape(graph, x, rank, shape);
}

df_value df_squeeze(df_graph *graph, df_value x, uint32_t axes) {
  if (!df_accept(graph, 1, &x)) return NULL;
  df_dim shape[DF_MAX_RANK];
  int rank = 0;
  for (int i = 0; i < x->rank; i++)
    if (df_has_axis(axes, i))
      df_graph_require(graph, x->shape[i], DF_EQ, df_number_dim(graph, 1), "cannot squeeze an axis");
    else
      shape[rank++] = x->shape[i];
  return df_build_reshape(graph, x, rank, shape);
}

df_value df_transpose(df_graph *graph, df_value x, int rank, const int *axes) {
  uint32_t listed;
  if (!df_accept(graph, 1, &x)) return NULL;
  if (rank != x->rank)
    return df_graph_fail(graph, DF_ERROR_SHAPE, "cannot transpose %s by %d axes",
                         df_show_shape(graph, x->rank, x->shape), rank);
  if (!df_axis_set(graph, rank, rank, axes, &listed)) return NULL;
  int order[DF_MAX_RANK];
  df_dim shape[DF_MAX_RANK];
  for (int i = 0; i < rank; i++) {
    order[i] = df_axis(graph, axes[i], rank);
    shape[i] = x->shape[order[i]];
  }
  struct df_node node = df_node_over(DF_NODE_TRANSPOSE, &x, rank, shape);
  node.as.permutation = order;
  return df_node_build(graph, &node);
}

df_value df_swap_axes(df_graph *graph, df_value x, int first, int second) {
  if (!df_accept(graph, 1, &x)) return NULL;
  first = df_axis(graph, first, x->rank);
  second = df_axis(graph, second, x->rank);
  int permutation[DF_MAX_RANK];
  for (int i = 0; i < x->rank; i++) permutation[i] = i == first ? second : i == second ? first : i;
  return df_transpose(graph, x, x->rank, permutation);
}

static bool stretches(df_graph *graph, df_dim size, df_dim target) {
  df_scope *scope = graph->scope;
  df_dim one = df_number_dim(graph, 1);
  if (size == one || df_same_dim(graph->scope, size, target)) return true;
  if (target == one || df_proves(scope, size, DF_NE, one)) return df_constrain(graph, size, DF_EQ, target);
  return df_constrain_either(graph, df_condition_compare(scope, size, DF_EQ, target),
                             df_condition_compare(scope, size, DF_EQ, one));
}

df_value df_broadcast(df_graph *graph, df_value x, int rank, const df_dim *shape) {
  df_dim sizes[DF_MAX_RANK];
  if (!df_accept(graph, 1, &x) || !df_accept_shape(graph, rank, shape, sizes)) return NULL;
  bool fits = x->rank <= rank;
  for (int i = 0; fits && i < x->rank; i++) fits = stretches(graph, x->shape[i], sizes[rank - x->rank + i]);
  if (fits) return df_build_broadcast(graph, x, rank, sizes);
  return df_graph_fail(graph, DF_ERROR_SHAPE, "cannot broadcast %s to %s", df_show_shape(graph, x->rank, x->shape),
                       df_show_shape(graph, rank, sizes));
}
