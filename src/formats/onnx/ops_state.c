/* Ops that carry a state from one call of a generating model to the next. */
#include "formats/onnx/parts.h"

/* Each batch's update is written into the cache at a place of its own. */
static df_value update_cache(onnx_call *call) {
  df_graph *g = call->graph;
  df_value cache = df_onnx_operand(call, 0, "the cache", 2, DF_MAX_RANK), starts = df_onnx_optional(call, 2);
  df_value update = cache ? df_onnx_operand(call, 1, "the update", cache->rank, cache->rank) : NULL;
  if (!update) return NULL;
  int axis = df_onnx_axis(call, df_onnx_integer(call, "axis", -2), cache->rank);
  if (!axis) return ONNX_REFUSE(call, "the axis of TensorScatter cannot be that of the batch");
  for (int i = 0; i < cache->rank; i++)
    df_graph_require(g, update->shape[i], i == axis ? DF_LE : DF_EQ, cache->shape[i], "the update does not fit");
  df_value at = df_onnx_positions(g, cache->shape[axis], axis, cache->rank),
           count = df_dim_as_value(g, update->shape[axis]);
  if (starts) at = df_sub(g, at, df_onnx_along(g, df_convert(g, starts, DF_I64), 0, cache->rank));
  if (df_onnx_choice(call, "mode", "linear circular"))
    at = df_binary(g, DF_OP_MOD, at, df_dim_as_value(g, cache->shape[axis]));
  df_value is_new = df_binary(g, DF_OP_AND, df_onnx_with(g, DF_OP_GE, at, 0), df_binary(g, DF_OP_LT, at, count));

  /* One more element, so that an empty update has one to point at. */
  update = df_pad(g, update, axis, df_onnx_number(call, 0), df_onnx_number(call, 1), df_real_like(g, update, 0));
  at = df_broadcast(g, df_where(g, is_new, at, count), cache->rank, cache->shape);
  return df_where(g, is_new, df_gather(g, update, at, axis), cache);
}

/* How many places a causal convolution looks back. */
static df_dim history_of(const onnx_call *call, df_value weight) {
  df_dim gaps = df_dim_sub(call->scope, df_onnx_size(weight, -1), df_onnx_number(call, 1));
  return df_dim_mul(call->scope, gaps, df_onnx_number(call, df_onnx_count_or_one(call, "dilation")));
}

/* A depthwise convolution along the last axis, of a few terms for each result. */
static df_value causal_convolution(onnx_call *call) {
  df_graph *g = call->graph;
  df_value x = df_onnx_operand(call, 0, "the input", 3, 3), weight = df_onnx_operand(call, 1, "the weight", 3, 3);
  int64_t dilation = df_onnx_count_or_one(call, "dilation");
  if (df_onnx_failed(call)) return NULL;
  df_dim zero = df_onnx_number(call, 0), one = df_onnx_number(call, 1), size = weight->shape[2], length = x->shape[2];
  df_dim history = history_of(call, weight);
  df_value past = df_onnx_optional(call, 3), nothing = df_real_like(g, x, 0);
  if (past && df_onnx_has_rank(call, past, "the past", 3, 3))
    df_graph_require(g, past->shape[2], DF_EQ, history, "the past does not fit the kernel");
  df_value all = past ? df_concat(g, 2, (df_value[]){past, x}, 2) : df_pad(g, x, 2, history, zero, nothing);
  df_onnx_give(call, 1, df_onnx_part(g, all, 2, length, history));

  /* One more element, so that there is a window even in an empty input. */
  df_value windows = df_window(g, df_pad(g, all, 2, zero, one, nothing), 2, size, 1, dilation);
  weight = df_reshape(g, df_widen(g, weight), ONNX_SHAPE(x->shape[1], one, size));
  df_value terms = df_mul(g, df_widen(g, df_onnx_part(g, windows, 2, zero, length)), weight);
  df_value sum = df_reduce_over(g, DF_SUM, terms, DF_AXIS(3), false);
  sum = df_onnx_add_to(g, sum, df_onnx_along(g, df_onnx_optional(call, 2), 1, 3));
  return df_convert(g, df_onnx_choice(call, "activation", "none silu swish") ? df_silu(g, sum) : sum, x->dtype);
}

static df_dim size_or(const onnx_call *call, const char *attribute, df_dim otherwise) {
  return df_onnx_integer(call, attribute, 0) ? df_onnx_number(call, df_onnx_count(call, attribute)) : otherwise;
}

/* ONNX Runtime's form. It runs where it says no more than the standard one, and else it only has its shapes. */
static df_value extended_causal_convolution(onnx_call *call) {
  df_value x = df_onnx_operand(call, 0, "the input", 3, DF_MAX_RANK);
  df_value weight = df_onnx_operand(call, 1, "the weight", 3, DF_MAX_RANK);
  if (!x || !weight) return NULL;
  bool is_last = df_onnx_integer(call, "channels_last", 0);
  bool turns_state = df_onnx_integer(call, "state_channels_last", -1) == !is_last;
  df_dim window = size_or(call, "state_window", NULL), kept = size_or(call, "state_length", NULL);
  df_dim channels = size_or(call, "input_channels", NULL), updates = size_or(call, "state_update_capacity", NULL);
  if (x->rank == 3 && !is_last && !turns_state && !window && !kept && !channels && !updates)
    return causal_convolution(call);

  df_type types[] = {df_onnx_type_of(x), df_onnx_type_of(x), {x->dtype, 3, {x->shape[0], updates, weight->shape[0]}}};
  if (channels) types[0].shape[x->rank - 1] = types[1].shape[x->rank - 1] = channels;
  int along = turns_state ? 1 + is_last : is_last ? 1 : x->rank - 1;
  types[1].shape[along] = kept ? kept : history_of(call, weight);
  if (turns_state) types[1].shape[3 - along] = weight->shape[0];
  if (window) df_onnx_insert_axis(call, &types[1], 0, window);
  call->reason = "it is more than a convolution along the last of three axes";
  return df_onnx_opaque(call, DF_COUNT(types), types);
}

const onnx_op df_onnx_state_ops[] = {
    {"CausalConvWithState", causal_convolution, 2, 4, 0, ONNX_GIVES_COMMON},
    {"TensorScatter", update_cache, 2, 3, 0, 0},
    {"com.microsoft.CausalConvWithState", extended_causal_convolution, 2, 4, 0, ONNX_GIVES_COMMON},
    {0},
};
