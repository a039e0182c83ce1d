/* Reductions, the running sum, softmax and the normalizations. */
#include "formats/onnx/parts.h"

#include <inttypes.h>

enum { L1 = DF_ARGMIN + 1, L2, LOG_SUM, LOG_SUM_EXP, SUM_SQUARE };

static df_value sum_of_squares(df_graph *g, df_value x, uint32_t axes, bool keep) {
  return df_reduce_over(g, DF_SUM, df_mul(g, x, x), axes, keep);
}

static df_value integer_mean(df_graph *g, df_value x, const onnx_axes *axes, bool keep) {
  df_dim count = df_dim_constant(g->scope, 1);
  for (int i = 0; i < axes->count; i++) count = df_dim_mul(g->scope, count, x->shape[axes->items[i]]);
  df_dtype wide = x->dtype == DF_U64 ? DF_U64 : DF_I64;
  df_value sum = df_reduce_over(g, DF_SUM, df_convert(g, x, wide), axes->set, keep);
  return df_div(g, sum, df_convert(g, df_dim_as_value(g, count), wide));
}

/* The result may be of a wider type than x. */
static df_value reduce_by(df_graph *g, int kind, df_value x, const onnx_axes *axes, bool keep) {
  bool real = df_dtype_is_real(x->dtype);
  if (kind == DF_MEAN && !real) return integer_mean(g, x, axes, keep);
  if (x->dtype == DF_BOOL && (kind == DF_MAX || kind == DF_MIN)) kind = kind == DF_MAX ? DF_ANY : DF_ALL;
  if (kind < L1) return df_reduce_over(g, kind, x, axes->set, keep);
  x = real || kind == L1 || kind == SUM_SQUARE ? df_widen(g, x) : df_cast(g, x, DF_F64);
  switch (kind) {
  case L1: return df_reduce_over(g, DF_SUM, df_unary(g, DF_OP_ABS, x), axes->set, keep);
  case L2: return df_unary(g, DF_OP_SQRT, sum_of_squares(g, x, axes->set, keep));
  case LOG_SUM: return df_unary(g, DF_OP_LOG, df_reduce_over(g, DF_SUM, x, axes->set, keep));
  case LOG_SUM_EXP: return df_logsumexp(g, x, axes->count, axes->items, keep);
  default: return sum_of_squares(g, x, axes->set, keep);
  }
}

static df_value reduce(onnx_call *call) {
  df_value x = call->operands[0];
  bool keep = df_onnx_integer(call, "keepdims", 1);
  onnx_list list = df_onnx_list(call, 1, "axes");
  onnx_axes axes;
  if (!df_onnx_axes(call, list, x->rank, &axes)) {
    bool counted = list.count > 0 && list.count <= x->rank;
    return df_onnx_opaque_of_rank(call, keep ? x->rank : (counted ? x->rank - list.count : DF_UNKNOWN_RANK));
  }
  if (!axes.count && !df_onnx_integer(call, "noop_with_empty_axes", 0)) axes = df_onnx_axes_from(0, x->rank);
  return df_convert(call->graph, reduce_by(call->graph, call->op->variant, x, &axes, keep), x->dtype);
}

static df_value global_pool(onnx_call *call) {
  df_value x = call->operands[0];
  if (!df_onnx_has_rank(call, x, "the input", 2, DF_MAX_RANK)) return NULL;
  return df_reduce_over(call->graph, call->op->variant, x, df_onnx_axes_from(2, x->rank).set, true);
}

static df_value extreme_position(onnx_call *call) {
  df_value x = call->operands[0];
  int axis = df_onnx_axis(call, df_onnx_integer(call, "axis", 0), x->rank);
  bool keep = df_onnx_integer(call, "keepdims", 1);
  if (df_onnx_failed(call)) return NULL;
  df_graph_require(call->graph, x->shape[axis], DF_GT, df_onnx_number(call, 0), "an empty axis has no extreme");
  if (df_onnx_integer(call, "select_last_index", 0))
    return df_last_extreme(call->graph, call->op->variant, x, axis, keep);
  return df_reduce(call->graph, call->op->variant, x, 1, &axis, keep);
}

static df_value running_sum(onnx_call *call) {
  df_graph *g = call->graph;
  df_value x = call->operands[0];
  bool exclusive = df_onnx_integer(call, "exclusive", 0), reverse = df_onnx_integer(call, "reverse", 0);
  onnx_list list = df_onnx_list(call, 1, NULL);
  onnx_axes axes;
  if (list.count != 1) return ONNX_REFUSE(call, "the axis of CumSum should be one number");
  if (df_onnx_axes(call, list, x->rank, &axes)) return df_cumsum(g, x, axes.items[0], exclusive, reverse);

  /* The axis is data, so it picks among the sums along every axis. */
  df_value picked = df_convert(g, df_reshape(g, call->operands[1], 0, NULL), DF_I64);
  picked = df_binary(g, DF_OP_MOD, picked, df_integer(g, DF_I64, x->rank));
  df_value result = df_cumsum(g, x, 0, exclusive, reverse);
  for (int axis = 1; axis < x->rank; axis++)
    result = df_where(g, df_binary(g, DF_OP_EQ, picked, df_integer(g, DF_I64, axis)),
                      df_cumsum(g, x, axis, exclusive, reverse), result);
  return result;
}

/* Before opset 13 it is over the axis and all that follow. `variant` asks for the logarithm. */
static df_value softmax(onnx_call *call) {
  df_value x = call->operands[0];
  bool flattens = call->opset < 13;
  int axis = df_onnx_axis(call, df_onnx_integer(call, "axis", flattens ? 1 : -1), x->rank);
  onnx_axes axes = df_onnx_axes_from(axis, flattens ? x->rank : axis + 1);
  return (call->op->variant ? df_log_softmax : df_softmax)(call->graph, x, axes.count, axes.items);
}

/* Before opset 13 it too is over the axis and all that follow. */
static df_value hardmax(onnx_call *call) {
  df_graph *g = call->graph;
  df_value given = call->operands[0], x = given;
  int axis = df_onnx_axis(call, df_onnx_integer(call, "axis", call->opset < 13 ? 1 : -1), x->rank);
  while (call->opset < 13 && x && x->rank > axis + 1) x = df_onnx_join_axes(g, x, axis);
  if (!x || df_onnx_failed(call)) return NULL;
  df_value first = df_reduce_over(g, DF_ARGMAX, x, DF_AXIS(axis), true);
  df_value marked = df_binary(g, DF_OP_EQ, df_onnx_positions(g, x->shape[axis], axis, x->rank), first);
  return df_reshape(g, df_cast(g, marked, x->dtype), given->rank, given->shape);
}

/* ---- Normalizations */

static double epsilon(const onnx_call *call) { return df_onnx_real(call, "epsilon", 1e-5F); }

static onnx_axes trailing_axes(const onnx_call *call) {
  int rank = call->operands[0]->rank;
  return df_onnx_axes_from(df_onnx_axis(call, df_onnx_integer(call, "axis", -1), rank), rank);
}

/* The first operand, in f64 if the node asks for its statistics in that. They are never in less than f32. */
static df_value stashed_input(const onnx_call *call) {
  df_value x = call->operands[0];
  return df_onnx_element(call, "stash_type", DF_F32) == DF_F64 ? df_convert(call->graph, x, DF_F64) : x;
}

static df_value layer_normalization(onnx_call *call) {
  df_graph *g = call->graph;
  df_value x = stashed_input(call);
  onnx_axes axes = trailing_axes(call);
  if (call->result_count > 1) {
    df_normalized parts = df_normalize(g, x, axes.set, epsilon(call));
    df_dtype stashed = df_onnx_element(call, "stash_type", DF_F32);
    if (df_onnx_wants(call, 1)) call->results[1] = df_convert(g, parts.mean, stashed);
    if (df_onnx_wants(call, 2)) call->results[2] = df_convert(g, parts.inverse_deviation, stashed);
  }
  x = df_layer_norm(g, x, axes.count, axes.items, call->operands[1], df_onnx_optional(call, 2), epsilon(call));
  return df_convert(g, x, call->operands[0]->dtype);
}

/* The result has the type of the weight. */
static df_value rms_normalization(onnx_call *call) {
  df_graph *g = call->graph;
  df_value x = stashed_input(call), weight = call->operands[1];
  onnx_axes axes = trailing_axes(call);
  if (df_value_dtype(x) != weight->dtype) x = df_widen(g, x);
  return df_convert(g, df_rms_norm(g, x, axes.count, axes.items, weight, epsilon(call)), weight->dtype);
}

/* Operand `index`, with one number for each channel of the first, shaped and typed to broadcast against `wide`. */
static df_value per_channel(const onnx_call *call, int index, df_value wide) {
  df_value x = call->operands[0];
  df_dim shape[DF_MAX_RANK];
  int rank = x->rank > 1 ? x->rank - 1 : 1;
  for (int i = 0; i < rank; i++) shape[i] = i == 0 && x->rank > 1 ? x->shape[1] : df_onnx_number(call, 1);
  bool is_spatial = df_onnx_integer(call, "spatial", 1); /* or else, in opset 7, it has one for each place too */
  df_value shaped = is_spatial ? df_reshape(call->graph, call->operands[index], rank, shape) : call->operands[index];
  return df_convert(call->graph, shaped, df_value_dtype(wide));
}

static df_value scale_channels(const onnx_call *call, df_value unit) {
  df_graph *g = call->graph;
  df_value result = df_add(g, df_mul(g, unit, per_channel(call, 1, unit)), per_channel(call, 2, unit));
  return df_convert(g, result, call->operands[0]->dtype);
}

static df_value instance_normalization(onnx_call *call) {
  df_value x = call->operands[0];
  if (!df_onnx_has_rank(call, x, "the input", 2, DF_MAX_RANK)) return NULL;
  return scale_channels(call, df_normalize(call->graph, x, df_onnx_axes_from(2, x->rank).set, epsilon(call)).result);
}

static df_value running_average(const onnx_call *call, df_value old, df_value current) {
  df_graph *g = call->graph;
  double momentum = df_onnx_real(call, "momentum", 0.9F);
  df_value kept = df_mul(g, df_convert(g, old, df_value_dtype(current)), df_real_like(g, current, momentum));
  return df_convert(g, df_add(g, kept, df_mul(g, current, df_real_like(g, current, 1 - momentum))), old->dtype);
}

static df_value batch_normalization_in_training(onnx_call *call) {
  df_graph *g = call->graph;
  df_value x = call->operands[0], wide = df_widen(g, x);
  onnx_axes axes = df_onnx_axes_from(2, x->rank);
  axes.items[axes.count++] = 0;
  axes.set |= 1;
  if (df_onnx_wants(call, 1))
    call->results[1] = running_average(call, call->operands[3], df_reduce_over(g, DF_MEAN, wide, axes.set, false));
  if (df_onnx_wants(call, 2))
    call->results[2] = running_average(call, call->operands[4], df_variance(g, wide, axes.count, axes.items, 0, false));
  return scale_channels(call, df_normalize(g, x, axes.set, epsilon(call)).result);
}

static df_value batch_normalization(onnx_call *call) {
  df_graph *g = call->graph;
  df_value x = call->operands[0];
  if (!df_onnx_has_rank(call, x, "the input", 1, DF_MAX_RANK)) return NULL;
  if (df_onnx_integer(call, "training_mode", 0)) return batch_normalization_in_training(call);
  if (call->opset < 14 && df_onnx_wants(call, 1)) { /* training, with saved statistics that the spec leaves open */
    call->reason = "it trains, in an opset before 14";
    df_type statistic = df_onnx_type_of(call->operands[3]);
    return df_onnx_opaque(call, 5, (df_type[]){df_onnx_type_of(x), statistic, statistic, statistic, statistic});
  }
  df_value wide = df_widen(g, x);
  df_value variance = df_add(g, per_channel(call, 4, wide), df_real_like(g, wide, epsilon(call)));
  df_value gain = df_div(g, per_channel(call, 1, wide), df_unary(g, DF_OP_SQRT, variance));
  df_value centred = df_sub(g, wide, per_channel(call, 3, wide));
  return df_convert(g, df_add(g, df_mul(g, centred, gain), per_channel(call, 2, wide)), x->dtype);
}

/* Before opset 21 the scale and the bias have one number for each group. */
static df_value spread_over_channels(const onnx_call *call, df_value factors, df_dim groups) {
  df_graph *g = call->graph;
  df_dim channels = call->operands[0]->shape[1];
  if (call->opset >= 21 || factors->rank != 1 || factors->shape[0] == channels) return factors;
  df_value column = df_reshape(g, factors, 2, (df_dim[]){groups, df_onnx_number(call, 1)});
  df_dim shape[] = {groups, df_dim_floordiv(call->scope, channels, groups)};
  return df_reshape(g, df_broadcast(g, column, 2, shape), 1, &channels);
}

static df_value group_normalization(onnx_call *call) {
  int64_t count = df_onnx_integer(call, "num_groups", 0);
  if (count < 1) return ONNX_REFUSE(call, "the attribute 'num_groups' should be at least 1");
  if (!df_onnx_has_rank(call, call->operands[0], "the input", 2, DF_MAX_RANK)) return NULL;
  df_dim groups = df_onnx_number(call, count);
  df_value weight = spread_over_channels(call, call->operands[1], groups);
  df_value bias = spread_over_channels(call, call->operands[2], groups);
  df_value result = df_group_norm(call->graph, stashed_input(call), groups, weight, bias, epsilon(call));
  return df_convert(call->graph, result, call->operands[0]->dtype);
}

static df_value standardize(onnx_call *call) {
  df_graph *g = call->graph;
  df_value x = df_widen(g, call->operands[0]);
  onnx_list listed = df_onnx_list(call, INT_MAX, "axes");
  onnx_axes axes = {3, {0, 2, 3}, DF_AXIS(0) | DF_AXIS(2) | DF_AXIS(3)};
  if (listed.given) df_onnx_axes(call, listed, df_value_rank(x), &axes);
  if (!axes.count) axes = df_onnx_axes_from(0, df_value_rank(x));
  df_value deviation = df_unary(g, DF_OP_SQRT, df_variance(g, x, axes.count, axes.items, 0, true));
  df_value centred = df_sub(g, x, df_reduce_over(g, DF_MEAN, x, axes.set, true));
  return df_convert(g, df_div(g, centred, df_onnx_with(g, DF_OP_ADD, deviation, df_onnx_real(call, "epsilon", 1e-9F))),
                    call->operands[0]->dtype);
}

static df_value lp_normalization(onnx_call *call) {
  df_graph *g = call->graph;
  df_value x = call->operands[0], wide = df_widen(g, x);
  int64_t p = df_onnx_integer(call, "p", 2);
  if (p != 1 && p != 2) return ONNX_REFUSE(call, "the attribute 'p' is %" PRId64 ", and should be 1 or 2", p);
  int axis = df_onnx_axis(call, df_onnx_integer(call, "axis", -1), x->rank);
  if (df_onnx_failed(call)) return NULL;
  onnx_axes axes = df_onnx_axes_from(axis, axis + 1);
  df_value norm = reduce_by(g, p == 1 ? L1 : L2, wide, &axes, true), zero = df_real_like(g, wide, 0);
  return df_convert(g, df_where(g, df_binary(g, DF_OP_EQ, norm, zero), zero, df_div(g, wide, norm)), x->dtype);
}

const onnx_op df_onnx_reduction_ops[] = {
    {"ArgMax", extreme_position, 1, 1, DF_ARGMAX, ONNX_GIVES_I64},
    {"ArgMin", extreme_position, 1, 1, DF_ARGMIN, ONNX_GIVES_I64},
    {"BatchNormalization", batch_normalization, 5, 5, 0, 0},
    {"CumSum", running_sum, 2, 2, 0, 0},
    {"GlobalAveragePool", global_pool, 1, 1, DF_MEAN, 0},
    {"GlobalMaxPool", global_pool, 1, 1, DF_MAX, 0},
    {"GroupNormalization", group_normalization, 3, 3, 0, ONNX_GIVES_COMMON},
    {"Hardmax", hardmax, 1, 1, 0, 0},
    {"InstanceNormalization", instance_normalization, 3, 3, 0, ONNX_GIVES_COMMON},
    {"LayerNormalization", layer_normalization, 2, 3, 0, ONNX_GIVES_COMMON},
    {"LogSoftmax", softmax, 1, 1, true, 0},
    {"LpNormalization", lp_normalization, 1, 1, 0, 0},
    {"MeanVarianceNormalization", standardize, 1, 1, 0, 0},
    {"RMSNormalization", rms_normalization, 2, 2, 0, ONNX_GIVES_LAST},
    {"ReduceL1", reduce, 1, 2, L1, 0},
    {"ReduceL2", reduce, 1, 2, L2, 0},
    {"ReduceLogSum", reduce, 1, 2, LOG_SUM, 0},
    {"ReduceLogSumExp", reduce, 1, 2, LOG_SUM_EXP, 0},
    {"ReduceMax", reduce, 1, 2, DF_MAX, 0},
    {"ReduceMean", reduce, 1, 2, DF_MEAN, 0},
    {"ReduceMin", reduce, 1, 2, DF_MIN, 0},
    {"ReduceProd", reduce, 1, 2, DF_PRODUCT, 0},
    {"ReduceSum", reduce, 1, 2, DF_SUM, 0},
    {"ReduceSumSquare", reduce, 1, 2, SUM_SQUARE, 0},
    {"Softmax", softmax, 1, 1, false, 0},
    {0},
};
