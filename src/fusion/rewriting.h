/* What few_rows.c and factors.c share: a graph being copied, and its new nodes.
 *
 * Those are added as they are described, since folding would make constants that the general plan has no buffer for.
 * Each is NULL after a failure. */
#pragma once

#include "fusion/planner.h"
#include "graph/node.h"

typedef struct rewriter {
  const df_plan *general;
  df_graph *graph;
  df_arena arena;
  df_value *copies;  /* by the id of an old node */
  int *product_uses; /* likewise: how often it is the left operand of a product that is rewritten, perhaps reshaped */
  DF_LIST(df_hint) hints;
} rewriter;

typedef struct shape {
  int rank;
  df_dim sizes[3];
} shape;

static inline df_dim last_size(df_value value) { return value->rank > 0 ? value->shape[value->rank - 1] : NULL; }

static inline bool feeds_only_products(const rewriter *r, df_value old) {
  return r->product_uses[old->id] == r->general->use_counts[old->id];
}

static inline df_value hint(rewriter *r, df_hint given) {
  if (given.value) (void)DF_PUSH(&r->arena, &r->hints, given);
  return given.value;
}

static inline df_value reshaped(rewriter *r, df_value x, int rank, const df_dim *sizes) {
  if (!x) return NULL;
  struct df_node node = df_node_over(DF_NODE_RESHAPE, &x, rank, sizes);
  return df_node_add(r->graph, &node);
}

/* x has the elements of `from`, each of whose sizes is 1 or that of `to`. */
static inline df_value stretched(rewriter *r, df_value x, shape from, shape to) {
  if (!(x = reshaped(r, x, from.rank, from.sizes))) return NULL;
  struct df_node node = df_node_over(DF_NODE_BROADCAST, &x, to.rank, to.sizes);
  for (int axis = 0; axis < to.rank; axis++)
    node.as.broadcast.stretched |= (uint32_t)(from.sizes[axis] != to.sizes[axis]) << axis;
  return node.as.broadcast.stretched ? df_node_add(r->graph, &node) : x;
}

/* `b` may be NULL. */
static inline df_value applied(rewriter *r, df_op op, df_dtype dtype, df_value a, df_value b) {
  if (df_failed(r->graph->env)) return NULL;
  struct df_node node = df_node_over(DF_NODE_ELEMENTWISE, (df_value[]){a, b}, a->rank, a->shape);
  node.dtype = dtype;
  node.operand_count = b ? 2 : 1;
  node.as.op = op;
  return df_node_add(r->graph, &node);
}

static inline df_value converted(rewriter *r, df_value x, df_dtype dtype) {
  return !x || x->dtype == dtype ? x : applied(r, DF_OP_CAST, dtype, x, NULL);
}

/* An old node over new operands, and with `as` in another shape. */
static inline df_value copy_over(rewriter *r, df_value old, const df_value *operands, const shape *as) {
  if (df_failed(r->graph->env)) return NULL;
  struct df_node node = *old;
  node.operands = operands;
  node.contents = NULL;
  if (df_is_view(old)) node.dtype = operands[0]->dtype;
  if (as) node.rank = as->rank;
  if (as) node.shape = as->sizes;
  if (as && old->kind == DF_NODE_REDUCE) node.as.reduce.axes = 1U << 2;
  return df_node_add(r->graph, &node);
}

static inline df_value sliced(rewriter *r, df_value x, int axis, df_dim start, const df_dim *sizes) {
  if (df_failed(r->graph->env)) return NULL;
  struct df_node node = df_node_over(DF_NODE_SLICE, &x, x->rank, sizes);
  node.as.slice.axis = axis;
  node.as.slice.start = start;
  node.as.slice.step = 1;
  return df_node_add(r->graph, &node);
}

/* ---- factors.c. `terms` is [M, N, K]. */

/* An old left operand, as terms. */
df_value df_left_factor(rewriter *r, df_value old, shape terms);

/* An old right operand, [K, N]; perhaps in f32, and made from what it is packed in. */
df_value df_weights_of(rewriter *r, df_value old);
