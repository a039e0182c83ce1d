#include "formats/onnx/parts.h"

#include <math.h>

enum { LARGEST_F16 = 65504, LARGEST_F16_ROUNDING = 16 };

int64_t df_onnx_count(const onnx_call *call, const char *name) {
  int64_t count = df_onnx_integer(call, name, 0);
  if (count >= 1 && count <= INT32_MAX) return count;
  ONNX_REFUSE(call, "%s needs the attribute '%s', from 1 to %d", call->node->op, name, INT32_MAX);
  return 1;
}

int64_t df_onnx_count_or_one(const onnx_call *call, const char *name) {
  return df_onnx_attribute(call, name, ONNX_INTEGER) ? df_onnx_count(call, name) : 1;
}

df_value df_onnx_operand(const onnx_call *call, int index, const char *role, int least, int most) {
  df_value x = df_onnx_optional(call, index);
  if (!x) return ONNX_REFUSE(call, "%s cannot do without %s", call->node->op, role);
  return df_onnx_has_rank(call, x, role, least, most) ? x : NULL;
}

df_dim df_onnx_operand_dim(const onnx_call *call, int index) {
  onnx_list list = df_onnx_list(call, index, NULL);
  if (list.given && list.count >= 0 && list.count != 1)
    ONNX_REFUSE(call, "input %d of %s should be one number, not %d", index, call->node->op, list.count);
  return list.known && list.count == 1 ? list.items[0] : NULL;
}

df_value df_onnx_along(df_graph *g, df_value x, int axis, int rank) {
  if (!x || !x->rank) return x;
  if (x->rank > 1) return df_graph_fail(g, DF_ERROR_SHAPE, "%s is not a list", df_show_shape(g, x->rank, x->shape));
  return df_unsqueeze(g, x, ((1U << (rank - axis)) - 1) & ~1U);
}

df_value df_onnx_positions(df_graph *g, df_dim size, int axis, int rank) {
  return df_onnx_along(g, df_iota(g, size), axis, rank);
}

df_value df_onnx_with(df_graph *g, df_op op, df_value x, double number) {
  return df_binary(g, op, x, df_real_like(g, x, number));
}

df_value df_onnx_add_to(df_graph *g, df_value x, df_value addend) {
  if (!x || !addend) return x;
  return df_add(g, x, df_broadcast(g, df_convert(g, addend, x->dtype), x->rank, x->shape));
}

df_value df_onnx_part(df_graph *g, df_value x, int axis, df_dim start, df_dim length) {
  return df_narrow(g, x, axis, start, length, 1);
}

df_value df_onnx_split_axis(df_graph *g, df_value x, int axis, df_dim count) {
  if (!x || (axis = df_axis(g, axis, x->rank)) < 0) return NULL;
  df_dim shape[DF_MAX_RANK + 1], each = df_dim_floordiv(g->scope, x->shape[axis], count);
  if (!df_graph_require(g, x->shape[axis], DF_EQ, df_dim_mul(g->scope, count, each), "an axis has no equal parts"))
    return NULL;
  for (int i = 0; i < x->rank; i++) shape[i + (i > axis)] = x->shape[i];
  shape[axis] = count;
  shape[axis + 1] = each;
  return df_reshape(g, x, x->rank + 1, shape);
}

df_value df_onnx_join_axes(df_graph *g, df_value x, int axis) {
  if (!x || (axis = df_axis(g, axis < 0 ? axis + 1 : axis, x->rank - 1)) < 0) return NULL;
  df_dim shape[DF_MAX_RANK];
  for (int i = 0; i < x->rank; i++) shape[i - (i > axis)] = x->shape[i];
  shape[axis] = df_dim_mul(g->scope, x->shape[axis], x->shape[axis + 1]);
  return df_reshape(g, x, x->rank - 1, shape);
}

df_value df_onnx_move_axis(df_graph *g, df_value x, int from, int to) {
  if (!x || (from = df_axis(g, from, x->rank)) < 0 || (to = df_axis(g, to, x->rank)) < 0) return NULL;
  int order[DF_MAX_RANK];
  for (int i = 0, other = 0; i < x->rank; i++) {
    other += i != to && other == from;
    order[i] = i == to ? from : other++;
  }
  return df_transpose(g, x, x->rank, order);
}

/* The most that an element of an f16 value can be. Only a constant tells, through views and casts. */
static double largest_element(const onnx_call *call, df_value x) {
  while (x->kind == DF_NODE_RESHAPE || x->kind == DF_NODE_BROADCAST || x->kind == DF_NODE_SLICE ||
         (x->kind == DF_NODE_ELEMENTWISE && x->as.op == DF_OP_CAST && df_dtype_is_real(x->dtype)))
    x = x->operands[0];
  if (x->kind != DF_NODE_CONSTANT || !df_dtype_is_real(x->dtype) || df_onnx_failed(call)) return LARGEST_F16;
  df_env *env = call->graph->env;
  const char *data = df_constant_data(env, x);
  if (env->status != DF_ERROR_MEMORY) df_env_clear(env); /* shapes and plans need no external data */
  double most = data ? 0 : LARGEST_F16;
  for (int64_t i = 0, count = data ? df_constant_count(x) : 0; i < count; i++)
    most = fmax(most, fabs(df_number_load(x->dtype, data + (size_t)i * df_dtype_size(x->dtype)).real));
  return fmin(most, LARGEST_F16);
}

double df_onnx_headroom(const onnx_call *call, df_value c, double beta) {
  double reach = c && c->dtype == DF_F16 && beta != 0 ? fabs(beta) * largest_element(call, c) : 0;
  return reach > LARGEST_F16_ROUNDING ? 1 + reach / LARGEST_F16 : 1;
}

df_value df_onnx_delegate(const onnx_call *call, const char *name, int count, df_value *operands) {
  if (df_onnx_failed(call)) return NULL;
  df_value result = NULL;
  onnx_node node = *call->node;
  node.op = (char *)name;
  node.domain = "";
  onnx_call other = *call;
  other.node = &node;
  other.op = df_onnx_op_named(call->frame->importer, "", name);
  other.operands = operands;
  other.operand_count = count;
  other.capture_count = 0;
  other.results = &result;
  other.result_count = 1;
  while (other.operand_count && !operands[other.operand_count - 1]) other.operand_count--;
  df_onnx_build(&other);
  return result;
}

void df_onnx_insert_axis(const onnx_call *call, df_type *type, int64_t axis, df_dim size) {
  if (type->rank == DF_MAX_RANK)
    df_graph_fail(call->graph, DF_ERROR_LIMIT, "a result's rank is past the limit of %d", DF_MAX_RANK);
  if (type->rank == DF_MAX_RANK || type->rank == DF_UNKNOWN_RANK) return;
  int at = df_onnx_axis(call, axis, ++type->rank);
  for (int i = type->rank - 1; i > at; i--) type->shape[i] = type->shape[i - 1];
  type->shape[at] = size;
}

void df_onnx_drop_axis(df_type *type, int axis) {
  if (type->rank > 0) type->rank--;
  for (int i = axis; i < type->rank; i++) type->shape[i] = type->shape[i + 1];
}

df_dim df_onnx_data_size(const onnx_call *call, df_dim most) {
  df_dim size = df_dim_fresh(call->scope, call->node->op);
  if (most) df_graph_require(call->graph, size, DF_LE, most, "a size is negative");
  return size;
}

df_value df_onnx_leave(onnx_call *call, df_value first_result, const char *reason) {
  df_type *types = first_result ? DF_NEW(&call->frame->importer->arena, df_type, call->result_count) : NULL;
  if (!types) return NULL;
  call->results[0] = first_result;
  for (int i = 0; i < call->result_count; i++)
    types[i] = call->results[i] ? df_onnx_type_of(call->results[i]) : (df_type){.rank = DF_UNKNOWN_RANK};
  call->reason = reason;
  return df_onnx_opaque(call, call->result_count, types);
}
