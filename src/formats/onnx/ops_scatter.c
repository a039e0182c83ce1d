/* Scatters, and the selections that rest on a sort or a search. */
#include "formats/onnx/parts.h"
#include "formats/onnx/window.h"

/* ---- Scatters */

static df_value combine(df_graph *graph, df_value x, df_value indices, df_value updates, int axis, df_combination how) {
  return axis < 0 ? df_put(graph, x, indices, updates, how) : df_scatter(graph, x, indices, updates, axis, how);
}

static df_value ones_like(df_graph *graph, df_value x, df_dtype dtype) {
  return df_broadcast(graph, df_integer(graph, dtype, 1), x->rank, x->shape);
}

/* By the call's reduction: along an axis, or for -1 by rows. An element's own value counts in its mean. */
static df_value scatter(const onnx_call *call, df_value x, df_value indices, df_value updates, int axis) {
  df_graph *g = call->graph;
  int how = df_onnx_choice(call, "reduction", "none add mul max min mean");
  if (how <= DF_COMBINE_MIN || df_onnx_failed(call)) return combine(g, x, indices, updates, axis, (df_combination)how);
  df_dtype wide = df_dtype_is_real(x->dtype) ? DF_F64 : x->dtype == DF_U64 ? DF_U64 : DF_I64;
  df_value sums = combine(g, df_convert(g, x, wide), indices, df_convert(g, updates, wide), axis, DF_COMBINE_SUM);
  df_value counts = combine(g, ones_like(g, x, wide), indices, ones_like(g, updates, wide), axis, DF_COMBINE_SUM);
  return df_convert(g, df_binary(g, wide == DF_F64 ? DF_OP_DIV : DF_OP_FLOORDIV, sums, counts), x->dtype);
}

static df_value scatter_elements(onnx_call *call) {
  df_value *in = call->operands;
  if (df_onnx_first_unknown(call) >= 0) return df_onnx_opaque_like(call, in[0]->dtype);
  int axis = df_onnx_axis(call, df_onnx_integer(call, "axis", 0), in[0]->rank);
  return scatter(call, in[0], in[1], in[2], axis);
}

/* The last axis of the indices holds a coordinate for each of the first axes of x. */
static df_value scatter_nd(onnx_call *call) {
  df_graph *g = call->graph;
  df_value x = call->operands[0], indices = call->operands[1];
  if (df_onnx_first_unknown(call) >= 0) return df_onnx_opaque_like(call, x->dtype);
  if (!df_onnx_has_rank(call, indices, "the indices", 1, DF_MAX_RANK)) return NULL;
  int last = indices->rank - 1;
  int64_t depth;
  if (!df_dim_is_constant(df_dim_simplify(call->scope, indices->shape[last]), &depth)) {
    depth = x->rank + last - call->operands[2]->rank;
    df_graph_require(g, indices->shape[last], DF_EQ, df_onnx_number(call, depth), "the indices do not fit the updates");
  }
  if (depth < 0 || depth > x->rank || (!depth && x->rank == DF_MAX_RANK))
    return ONNX_REFUSE(call, "the indices have %lld coordinates, for a rank of %d", (long long)depth, x->rank);
  df_value coordinates[DF_MAX_RANK];
  for (int i = 0; i < depth; i++)
    coordinates[i] =
        df_squeeze(g, df_narrow(g, indices, last, df_onnx_number(call, i), df_onnx_number(call, 1), 1), DF_AXIS(last));
  df_value rows = depth == 1 ? coordinates[0] : df_flat_position(g, (int)depth, coordinates, x->shape);
  df_dim shape[DF_MAX_RANK] = {df_dim_product(call->scope, (int)depth, x->shape)};
  for (int axis = (int)depth; axis < x->rank; axis++) shape[1 + axis - depth] = x->shape[axis];
  df_value result = scatter(call, df_reshape(g, x, 1 + x->rank - (int)depth, shape),
                            df_broadcast(g, rows, last, indices->shape), call->operands[2], -1);
  return df_reshape(g, result, x->rank, x->shape);
}

/* Each element goes to the position, in the whole result, that a MaxPool took it from. */
static df_value max_unpool(onnx_call *call) {
  df_graph *g = call->graph;
  df_value x = call->operands[0];
  if (!df_onnx_has_rank(call, x, "the input", 3, DF_MAX_RANK)) return NULL;
  onnx_list stated = df_onnx_list(call, 2, NULL);
  if (!stated.known) return df_onnx_opaque_of_rank(call, x->rank);
  if (stated.given && stated.count != x->rank)
    return ONNX_REFUSE(call, "the output's shape should have %d sizes", x->rank);
  df_type type = df_onnx_type_of(x);
  for (int axis = 2; axis < x->rank; axis++) {
    onnx_window w = df_onnx_window(call, axis - 2, NULL);
    df_dim places = df_dim_sub(call->scope, x->shape[axis], df_onnx_number(call, 1));
    df_dim whole = df_dim_add(call->scope, df_dim_mul(call->scope, places, df_onnx_number(call, w.stride)), w.span);
    type.shape[axis] = df_dim_sub(call->scope, whole, df_dim_add(call->scope, w.before, w.after));
  }
  for (int axis = 0; axis < stated.count; axis++) type.shape[axis] = stated.items[axis];
  df_value zeros =
      df_broadcast(g, df_real_like(g, x, 0), 1, (df_dim[]){df_dim_product(call->scope, x->rank, type.shape)});
  return df_reshape(g, df_put(g, zeros, call->operands[1], x, DF_REPLACE), x->rank, type.shape);
}

/* ---- Selections */

static df_value top_k(onnx_call *call) {
  df_value x = call->operands[0];
  int axis = df_onnx_axis(call, df_onnx_integer(call, "axis", -1), x->rank);
  df_dim stated = df_onnx_number(call, df_onnx_integer(call, "k", -1)); /* before opset 10 */
  onnx_list k = call->opset < 10 ? (onnx_list){true, true, 1, &stated} : df_onnx_list(call, 1, NULL);
  if (k.known && k.count != 1) return ONNX_REFUSE(call, "k should be one number");
  if (!k.known) {
    df_type types[] = {df_onnx_type_of(x), df_onnx_type_of(x)};
    types[0].shape[axis] = types[1].shape[axis] = df_dim_fresh(call->scope, call->op->name);
    types[1].dtype = DF_I64;
    return df_onnx_opaque(call, 2, types);
  }
  df_graph_require(call->graph, k.items[0], DF_LE, x->shape[axis], "k is more than the axis holds");
  df_value positions = df_argsort(call->graph, x, axis, df_onnx_integer(call, "largest", 1), k.items[0]);
  if (call->result_count > 1) call->results[1] = positions;
  return df_gather(call->graph, x, positions, axis);
}

static df_value non_zero(onnx_call *call) {
  df_value x = call->operands[0];
  if (!df_onnx_is_for_host(call)) return df_nonzero(call->graph, x);
  return df_onnx_opaque(call, 1, &(df_type){DF_I64, 2, {df_onnx_number(call, x->rank), NULL}});
}

static df_value compress(onnx_call *call) {
  df_graph *g = call->graph;
  df_value x = call->operands[0], condition = call->operands[1];
  if (!df_onnx_has_rank(call, condition, "the condition", 1, 1)) return NULL;
  if (!df_onnx_attribute(call, "axis", ONNX_INTEGER))
    x = df_reshape(g, x, 1, (df_dim[]){df_dim_product(call->scope, x->rank, x->shape)});
  if (!x) return NULL;
  int axis = df_onnx_axis(call, df_onnx_integer(call, "axis", 0), x->rank);
  df_type type = df_onnx_type_of(x);
  type.shape[axis] = NULL;
  if (df_onnx_is_for_host(call)) return df_onnx_opaque(call, 1, &type);
  condition = df_slice(g, condition, 0, df_onnx_number(call, 0), x->shape[axis], 1);
  return df_take(g, x, df_squeeze(g, df_nonzero(g, condition), DF_AXIS(0)), axis);
}

const onnx_op df_onnx_scatter_ops[] = {
    {"Compress", compress, 2, 2, 0, 0},
    {"MaxUnpool", max_unpool, 2, 3, 0, 0},
    {"NonZero", non_zero, 1, 1, 0, ONNX_GIVES_I64},
    {"Scatter", scatter_elements, 3, 3, 0, ONNX_TAKES_UNKNOWN},
    {"ScatterElements", scatter_elements, 3, 3, 0, ONNX_TAKES_UNKNOWN},
    {"ScatterND", scatter_nd, 3, 3, 0, ONNX_TAKES_UNKNOWN},
    {"TopK", top_k, 1, 2, 0, 0},
    {0},
};
