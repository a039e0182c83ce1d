/* cuBLAS is several times slower on half-precision rows that are not a multiple of 16 bytes. So a large product gets
 * operands that are padded with zeros, and its result is sliced. The padding is done by the operand's producer, or once
 * for a constant, and the slice by whoever reads the result. */
#include "graph/products.h"

#include "base/checked.h"

#include <string.h>

enum {
  VECTOR_ELEMENTS = DF_VECTOR_SIZE / 2,
  /* Each operand may need a copy, which costs about as much as the slow kernel loses on a side of 64. */
  LEAST_SIDE = 128,
  LEAST_COMPUTED_SIDE = 257, /* where neither is constant: anything narrower may be attention, which is fused */
  LEAST_WORK = 1 << 28,      /* multiplications; fewer take no longer than the copies' launches */
  LARGE = 1 << 12,           /* what a symbolic size is taken to be */
};

static int64_t size_or_large(df_dim size) {
  int64_t number;
  return df_dim_is_constant(size, &number) ? number : LARGE;
}

static int64_t lacking(df_dim size) {
  return (VECTOR_ELEMENTS - size_or_large(size) % VECTOR_ELEMENTS) % VECTOR_ELEMENTS;
}

static bool is_by_columns(df_value x) {
  if (x->kind == DF_NODE_INPUT) return x->as.input.strides && df_dim_is(x->as.input.strides[x->rank - 2], 1);
  return x->kind == DF_NODE_TRANSPOSE && x->as.permutation[x->rank - 2] == x->rank - 1;
}

static bool pays(df_value a, df_value b, bool b_is_fixed) {
  if (!df_dtype_is_half(a->dtype) || (b->rank > 2 && (a->kind == DF_NODE_BROADCAST || b->kind == DF_NODE_BROADCAST)))
    return false; /* it would be copied for each of the batch */
  double batch = 1;
  for (int axis = 0; axis < a->rank - 2; axis++) batch *= (double)size_or_large(a->shape[axis]);
  double m = (double)size_or_large(a->shape[a->rank - 2]);
  int64_t k = size_or_large(a->shape[a->rank - 1]), n = size_or_large(b->shape[b->rank - 1]);
  return (b->rank == 2 ? batch * m : m) >= LEAST_SIDE &&
         df_min64(k, n) >= (b_is_fixed ? LEAST_SIDE : LEAST_COMPUTED_SIDE) &&
         batch * m * (double)k * (double)n >= LEAST_WORK;
}

static df_value grown(df_graph *graph, df_value x, int axis, int64_t more) {
  if (!x || !more) return x;
  df_value zero = df_real_like(graph, x, 0);
  return df_pad_by_widening(graph, df_pad(graph, x, axis, df_number_dim(graph, 0), df_number_dim(graph, more), zero));
}

static df_value cut(df_graph *graph, df_value x, int axis, int64_t more, df_dim size) {
  return more ? df_narrow(graph, x, axis, df_number_dim(graph, 0), size, 1) : x;
}

df_value df_aligned_product(df_graph *graph, df_value a, df_value b, bool b_is_fixed, df_value bias,
                            df_epilogue epilogue) {
  if (df_failed(graph->env)) return NULL;
  int rank = a->rank;
  df_dim m = a->shape[rank - 2], k = a->shape[rank - 1], n = b->shape[b->rank - 1];
  int64_t more_m = 0, more_k = 0, more_n = 0;
  if (pays(a, b, b_is_fixed)) { /* only the sizes that lie along rows in memory */
    if (is_by_columns(a)) more_m = lacking(m);
    if (k == b->shape[b->rank - 2] && (!is_by_columns(a) || is_by_columns(b))) more_k = lacking(k);
    more_n = lacking(n);
  }
  df_value operands[] = {grown(graph, grown(graph, a, -2, more_m), -1, more_k),
                         grown(graph, grown(graph, b, -2, more_k), -1, more_n),
                         bias ? grown(graph, df_build_reshape(graph, bias, 1, &n), -1, more_n) : NULL};
  if (df_failed(graph->env)) return NULL;
  df_dim shape[DF_MAX_RANK];
  memcpy(shape, operands[0]->shape, (size_t)rank * sizeof *shape);
  shape[rank - 1] = operands[1]->shape[b->rank - 1];
  struct df_node node = df_node_over(DF_NODE_MATMUL, operands, rank, shape);
  node.operand_count = bias ? 3 : 2;
  node.as.epilogue = epilogue;
  return cut(graph, cut(graph, df_node_build(graph, &node), -2, more_m, m), -1, more_n, n);
}
