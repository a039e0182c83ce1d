/* Padding that ends within a pack makes each load under it scalar. Yet the elements often come from a padded product by
 * way of a slice, so that whole packs are there to be read. The work is then done at the padded length, and the filling
 * selected afterwards. */
#include "graph/products.h"

#include <string.h>

enum { MOST_VISITS = 128 };

typedef struct widener {
  df_graph *graph;
  int64_t length, wanted; /* of the last axis */
  int visits;
  bool undoes_slice;
} widener;

static bool has_room(const widener *w, df_value slice) {
  int64_t start, length;
  return slice->as.slice.step == 1 && df_dim_is_constant(slice->as.slice.start, &start) &&
         df_dim_is_constant(slice->operands[0]->shape[slice->rank - 1], &length) && length - start >= w->wanted;
}

/* How many of its first operands have to be widened with it; -1 where that is not enough. */
static int widened_operands(widener *w, df_value x) {
  int last = x->rank - 1;
  df_value operand = x->operand_count ? x->operands[0] : NULL;
  switch (x->kind) {
  case DF_NODE_IOTA: return 0;
  case DF_NODE_ELEMENTWISE: return df_is_host_op(x) ? -1 : x->operand_count;
  case DF_NODE_RESHAPE: return operand->rank && df_dim_is(operand->shape[operand->rank - 1], w->length) ? 1 : -1;
  case DF_NODE_PAD: return x->as.pad.axis == last ? -1 : 1;
  case DF_NODE_BROADCAST:
    if (!operand->rank || df_dim_is(operand->shape[operand->rank - 1], 1)) return 0;
    return df_dim_is(operand->shape[operand->rank - 1], w->length) ? 1 : -1;
  case DF_NODE_SLICE:
    if (x->as.slice.axis != last) return 1;
    w->undoes_slice |= has_room(w, x);
    return has_room(w, x) ? 0 : -1;
  default: return -1;
  }
}

/* x with a longer last axis, whose further elements are anything; or NULL. The visits bound the depth. */
static df_value widened(widener *w, df_value x) {
  if (!x->rank) return x;
  int count = ++w->visits > MOST_VISITS ? -1 : widened_operands(w, x);
  if (count < 0) return NULL;
  df_dim shape[DF_MAX_RANK];
  df_value operands[DF_MOST_ARITY] = {0};
  memcpy(shape, x->shape, (size_t)x->rank * sizeof *shape);
  shape[x->rank - 1] = df_number_dim(w->graph, w->wanted);
  for (int i = 0; i < x->operand_count; i++)
    if (!(operands[i] = i < count ? widened(w, x->operands[i]) : x->operands[i])) return NULL;
  if (x->origin) w->graph->origin = x->origin;
  if (x->kind == DF_NODE_BROADCAST) return df_build_broadcast(w->graph, operands[0], x->rank, shape);
  struct df_node node = *x;
  node.shape = shape;
  node.operands = operands;
  node.contents = NULL;
  return df_node_build(w->graph, &node);
}

df_value df_pad_by_widening(df_graph *graph, df_value pad) {
  if (!pad || pad->kind != DF_NODE_PAD || pad->as.pad.axis != pad->rank - 1 || !df_dim_is(pad->as.pad.before, 0))
    return pad;
  df_value x = pad->operands[0];
  df_dim length = x->shape[x->rank - 1], wanted = pad->shape[x->rank - 1];
  widener w = {graph, 0, 0, 0, false};
  if (!df_dim_is_constant(length, &w.length) || !df_dim_is_constant(wanted, &w.wanted) || w.length < 2) return pad;
  const df_origin *origin = graph->origin;
  df_value wide = widened(&w, x);
  graph->origin = origin;
  if (!wide || !w.undoes_slice) return pad;
  df_value is_inside = df_binary(graph, DF_OP_LT, df_iota(graph, wanted), df_dim_as_value(graph, length));
  return df_where(graph, is_inside, wide, pad->operands[1]);
}
