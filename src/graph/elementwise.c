/* Elementwise ops: the types that they take, and how their operands broadcast. */
#include "graph/node.h"

#include <string.h>

/* The number c where `bounded` is min(size, c), else 0. */
static int64_t bound_of(df_graph *graph, df_dim bounded, df_dim size) {
  for (int i = 0; i < bounded->term_count; i++) {
    const df_term *term = &bounded->terms[i];
    if (term->coefficient != 1 || term->degree != 1 || term->atoms[0]->kind != DF_ATOM_MIN) continue;
    const df_atom *least = term->atoms[0];
    df_dim rest = df_dim_sub(graph->scope, bounded, least->dim);
    df_dim a = df_dim_add(graph->scope, least->a, rest), b = df_dim_add(graph->scope, least->b, rest);
    int64_t bound;
    if ((a == size && df_dim_is_constant(b, &bound)) || (b == size && df_dim_is_constant(a, &bound))) return bound;
  }
  return 0;
}

/* The size that two broadcast to, or NULL if they cannot. */
static df_dim broadcast_sizes(df_graph *graph, df_dim a, df_dim b) {
  df_scope *scope = graph->scope;
  if (a == b) return a;
  a = df_dim_simplify(scope, a);
  b = df_dim_simplify(scope, b);
  df_dim one = df_number_dim(graph, 1);
  if (df_failed(graph->env)) return NULL;
  if (a == one || b == one) return a == one ? b : a;
  if (df_same_dim(graph->scope, a, b)) return b->term_count < a->term_count || df_dim_is_constant(b, NULL) ? b : a;

  /* A table of positions, sliced to a length and used at that length, limits it. */
  int64_t bound_a = bound_of(graph, b, a), bound_b = bound_of(graph, a, b);
  if (bound_a > 1) return df_constrain(graph, a, DF_LE, df_number_dim(graph, bound_a)) ? a : NULL;
  if (bound_b > 1) return df_constrain(graph, b, DF_LE, df_number_dim(graph, bound_b)) ? b : NULL;

  bool a_stays = df_proves(scope, a, DF_NE, one), b_stays = df_proves(scope, b, DF_NE, one);
  if (a_stays && b_stays) return df_constrain(graph, a, DF_EQ, b) ? df_dim_simplify(scope, a) : NULL;
  if (!df_constrain_that(graph, df_condition_broadcastable(scope, a, b))) return NULL;
  return df_dim_simplify(scope, a_stays ? a : b_stays ? b : df_dim_broadcast(scope, a, b));
}

bool df_broadcast_shapes(df_graph *graph, int *rank, df_dim *shape, int other_rank, const df_dim *other) {
  if (!df_graph_ready(graph)) return false;
  df_dim result[DF_MAX_RANK];
  int result_rank = *rank > other_rank ? *rank : other_rank;
  for (int i = 0; i < result_rank; i++) {
    int mine = i - (result_rank - *rank), theirs = i - (result_rank - other_rank);
    result[i] = mine < 0     ? other[theirs]
                : theirs < 0 ? shape[mine]
                             : broadcast_sizes(graph, shape[mine], other[theirs]);
    if (!result[i])
      return df_graph_fail(graph, DF_ERROR_SHAPE, "cannot broadcast %s with %s: axis %d is %s and %s",
                           df_show_shape(graph, *rank, shape), df_show_shape(graph, other_rank, other), i,
                           df_show_dim(graph, shape[mine]), df_show_dim(graph, other[theirs]));
  }
  memcpy(shape, result, (size_t)result_rank * sizeof(df_dim));
  *rank = result_rank;
  return true;
}

static bool accept_types(df_graph *graph, df_op op, const df_value *operands) {
  const df_op_info *info = &df_ops[op];
  int first = op == DF_OP_WHERE;
  df_dtype dtype = operands[first]->dtype;
  if (first && operands[0]->dtype != DF_BOOL)
    return df_graph_fail(graph, DF_ERROR_SHAPE, "the condition of where is %s, not bool",
                         df_dtype_name(operands[0]->dtype));
  for (int i = first + 1; i < info->arity; i++)
    if (operands[i]->dtype != dtype)
      return df_graph_fail(graph, DF_ERROR_SHAPE, "%s takes operands of one type, not %s and %s", info->name,
                           df_dtype_name(dtype), df_dtype_name(operands[i]->dtype));
  unsigned needed = dtype == DF_BOOL ? DF_TAKES_BOOLS : df_dtype_is_real(dtype) ? DF_TAKES_REALS : DF_TAKES_INTEGERS;
  return info->traits & needed ||
         df_graph_fail(graph, DF_ERROR_SHAPE, "%s does not take %s", info->name, df_dtype_name(dtype));
}

df_value df_build_elementwise(df_graph *graph, struct df_node node) {
  const df_value *operands = node.operands;
  df_dim shape[DF_MAX_RANK];
  for (int i = 0; i < node.operand_count; i++)
    if (!df_broadcast_shapes(graph, &node.rank, shape, operands[i]->rank, operands[i]->shape)) return NULL;
  df_value fitted[DF_MOST_ARITY];
  for (int i = 0; i < node.operand_count; i++)
    fitted[i] = operands[i]->rank ? df_build_broadcast(graph, operands[i], node.rank, shape) : operands[i];
  node.kind = DF_NODE_ELEMENTWISE;
  node.shape = shape;
  node.operands = fitted;
  return df_node_build(graph, &node);
}

df_value df_apply(df_graph *graph, df_op op, const df_value *operands) {
  int count = df_ops[op].arity;
  if (!df_accept(graph, count, operands) || !accept_types(graph, op, operands)) return NULL;
  df_dtype dtype = df_ops[op].traits & DF_GIVES_BOOL ? DF_BOOL : operands[count - 1]->dtype;
  return df_build_elementwise(
      graph, (struct df_node){.dtype = dtype, .operand_count = count, .operands = operands, .as.op = op});
}

df_op df_op_named(const char *name) {
  for (int op = 0; op < DF_OP_COUNT; op++)
    if (op != DF_OP_CAST && strcmp(name, df_ops[op].name) == 0) return (df_op)op;
  return DF_OP_COUNT;
}

df_value df_elementwise(df_graph *graph, const char *op, int count, const df_value *operands) {
  if (!df_graph_ready(graph)) return NULL;
  df_op found = df_op_named(op ? op : "");
  if (found == DF_OP_COUNT)
    return df_graph_fail(graph, DF_ERROR_ARGUMENT, "unknown elementwise op %s", df_show_name(graph, op ? op : ""));
  if (count != df_ops[found].arity)
    return df_graph_fail(graph, DF_ERROR_ARGUMENT, "%s takes %d operands, not %d", op, df_ops[found].arity, count);
  return df_apply(graph, found, operands);
}

df_value df_unary(df_graph *graph, df_op op, df_value x) { return df_apply(graph, op, (df_value[DF_MOST_ARITY]){x}); }

df_value df_binary(df_graph *graph, df_op op, df_value a, df_value b) {
  return df_apply(graph, op, (df_value[DF_MOST_ARITY]){a, b});
}

df_value df_where(df_graph *graph, df_value condition, df_value a, df_value b) {
  return df_apply(graph, DF_OP_WHERE, (df_value[]){condition, a, b});
}

df_value df_add(df_graph *graph, df_value a, df_value b) { return df_binary(graph, DF_OP_ADD, a, b); }
df_value df_sub(df_graph *graph, df_value a, df_value b) { return df_binary(graph, DF_OP_SUB, a, b); }
df_value df_mul(df_graph *graph, df_value a, df_value b) { return df_binary(graph, DF_OP_MUL, a, b); }
df_value df_div(df_graph *graph, df_value a, df_value b) { return df_binary(graph, DF_OP_DIV, a, b); }

df_value df_cast(df_graph *graph, df_value x, df_dtype dtype) {
  if (!df_accept(graph, 1, &x) || !df_accept_dtype(graph, dtype)) return NULL;
  struct df_node node = df_node_over(DF_NODE_ELEMENTWISE, &x, x->rank, x->shape);
  node.dtype = dtype;
  node.as.op = DF_OP_CAST;
  return df_node_build(graph, &node);
}

df_value df_convert(df_graph *graph, df_value x, df_dtype dtype) {
  if (!df_accept(graph, 1, &x)) return NULL;
  return x->dtype == dtype ? x : df_cast(graph, x, dtype);
}

df_value df_widen(df_graph *graph, df_value x) {
  if (!df_accept(graph, 1, &x)) return NULL;
  return df_dtype_is_half(x->dtype) ? df_cast(graph, x, DF_F32) : x;
}
