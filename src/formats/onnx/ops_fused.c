/* The activations, norms and products that ONNX Runtime's optimisers fuse, taken apart again. */
#include "formats/onnx/quantization.h"

#include <string.h>

/* ---- Activations */

/* `variant` is true for the form with tanh. */
static df_value gelu(onnx_call *call) {
  df_graph *g = call->graph;
  df_value x = call->operands[0], biased = df_onnx_add_to(g, df_widen(g, x), df_onnx_optional(call, 1));
  return df_convert(g, df_gelu(g, biased, call->op->variant), x->dtype);
}

static df_value quick_gelu(onnx_call *call) {
  df_graph *g = call->graph;
  df_value x = df_widen(g, call->operands[0]);
  df_value share = df_unary(g, DF_OP_SIGMOID, df_onnx_with(g, DF_OP_MUL, x, df_onnx_real(call, "alpha", 1.702F)));
  return df_convert(g, df_mul(g, x, share), call->operands[0]->dtype);
}

static df_value split_gelu(onnx_call *call) {
  df_graph *g = call->graph;
  df_value x = df_onnx_add_to(g, df_widen(g, call->operands[0]), call->operands[1]);
  df_value halves = df_onnx_split_axis(g, x, -1, df_onnx_number(call, 2));
  df_value gate = df_gelu(g, df_take(g, halves, df_integer(g, DF_I64, 1), -2), false);
  return df_convert(g, df_mul(g, df_take(g, halves, df_integer(g, DF_I64, 0), -2), gate), call->operands[0]->dtype);
}

static df_value add_both(onnx_call *call) {
  return df_onnx_add_to(call->graph, df_onnx_add_to(call->graph, call->operands[0], call->operands[1]),
                        call->operands[2]);
}

/* ---- Gates */

/* x + y * gate. With a weight, the gate is the sigmoid of a projection. */
static df_value gated_add(onnx_call *call) {
  df_graph *g = call->graph;
  df_value gate = call->operands[2], weight = df_onnx_optional(call, 3);
  if (weight) gate = df_unary(g, DF_OP_SIGMOID, df_matmul(g, gate, weight));
  return df_onnx_add_to(g, call->operands[0], df_mul(g, call->operands[1], gate));
}

/* The decay and the rate of a linear attention. */
static df_value attention_gates(onnx_call *call) {
  df_graph *g = call->graph;
  df_value a = call->operands[0], biased = df_onnx_add_to(g, df_widen(g, a), call->operands[1]);
  if (df_onnx_wants(call, 1))
    call->results[1] = df_unary(g, DF_OP_SIGMOID, df_onnx_operand(call, 3, "'b'", 0, DF_MAX_RANK));
  return df_convert(g, df_mul(g, df_onnx_delegate(call, "Softplus", 1, &biased), call->operands[2]), a->dtype);
}

/* Each run of the last axis that is as long as the weight has a norm of its own. */
static df_value gated_norm(onnx_call *call) {
  df_graph *g = call->graph;
  df_value x = df_onnx_operand(call, 0, "the input", 1, DF_MAX_RANK - 1);
  df_value weight = df_onnx_operand(call, 1, "the scale", 1, 1), gate = df_widen(g, call->operands[2]);
  if (!x || !weight || !df_graph_require(g, weight->shape[0], DF_GE, df_onnx_number(call, 1), "the scale is empty"))
    return NULL;
  df_type runs = df_onnx_type_of(x);
  runs.shape[x->rank - 1] = df_dim_floordiv(call->scope, df_onnx_size(x, -1), weight->shape[0]);
  runs.shape[x->rank] = weight->shape[0];
  df_value norms = df_rms_norm(g, df_reshape(g, df_widen(g, x), x->rank + 1, runs.shape), 1, (int[]){-1},
                               df_widen(g, weight), df_onnx_real(call, "epsilon", 1e-5F));
  gate = df_onnx_choice(call, "activation", "silu swish sigmoid") == 2 ? df_unary(g, DF_OP_SIGMOID, gate)
                                                                       : df_silu(g, gate);
  norms = df_reshape(g, norms, x->rank, x->shape);
  return df_convert(g, df_mul(g, norms, df_broadcast(g, gate, x->rank, x->shape)), x->dtype);
}

/* ---- Norms */

static df_value normed(const onnx_call *call, df_value x, df_value weight, df_value bias) {
  return df_layer_norm(call->graph, x, 1, (int[]){-1}, weight, bias, df_onnx_real(call, "epsilon", 1e-12F));
}

static df_value simplified_norm(onnx_call *call) {
  df_graph *g = call->graph;
  df_value x = df_widen(g, call->operands[0]);
  if (x && df_onnx_wants(call, 1)) {
    uint32_t axes = df_onnx_axes_from(df_onnx_axis(call, df_onnx_integer(call, "axis", -1), x->rank), x->rank).set;
    call->results[1] = df_inverse_root_mean_square(g, x, axes, df_onnx_real(call, "epsilon", 1e-5F));
  }
  return df_onnx_delegate(call, "RMSNormalization", 2, call->operands);
}

/* A norm of input + skip + bias. `variant` is true for the simplified one, which has no mean and no beta. */
static df_value skip_norm(onnx_call *call) {
  df_graph *g = call->graph;
  df_value x = df_onnx_operand(call, 0, "the input", 1, DF_MAX_RANK), weight = call->operands[2];
  if (!x) return NULL;
  bool simplified = call->op->variant;
  df_value sum = df_onnx_add_to(g, df_widen(g, x), call->operands[1]);
  sum = df_onnx_add_to(g, sum, df_onnx_optional(call, simplified ? 3 : 4));
  double epsilon = df_onnx_real(call, "epsilon", 1e-12F);
  uint32_t last = 1U << (x->rank - 1);
  if (df_onnx_wants(call, 1) || df_onnx_wants(call, 2)) {
    df_normalized parts = df_normalize(g, sum, last, epsilon);
    df_onnx_give(call, 1, parts.mean);
    df_onnx_give(call, 2, simplified ? df_inverse_root_mean_square(g, sum, last, epsilon) : parts.inverse_deviation);
  }
  df_onnx_give(call, 3, df_convert(g, sum, x->dtype));
  df_value result = simplified ? df_rms_norm(g, sum, 1, (int[]){-1}, weight, epsilon)
                               : normed(call, sum, weight, df_onnx_optional(call, 3));
  return df_convert(g, result, x->dtype);
}

enum { IDS, SEGMENT_IDS, WORDS, PLACES, SEGMENTS, GAMMA, BETA, MASK, PLACE_IDS };

/* Rows of one of the tables, or all of gamma or beta. `variant` is true where these five are codes: their scales then
 * follow the mask, and their zero points follow those. */
static df_value embedding(const onnx_call *call, int index, df_value ids) {
  df_graph *g = call->graph;
  df_value x = df_onnx_operand(call, index, "an embedding or a weight", ids ? 2 : 1, ids ? 2 : 1);
  if (ids) x = df_take(g, x, ids, 0);
  if (!call->op->variant) return df_widen(g, x);
  int scale = MASK + 1 + index - WORDS;
  return df_onnx_dequantized(g, x, df_onnx_operand(call, scale, "a scale", 0, 1), df_onnx_optional(call, scale + 5));
}

static df_value embedded_norm(onnx_call *call) {
  df_graph *g = call->graph;
  df_value ids = df_onnx_operand(call, IDS, "'input_ids'", 2, 2), segment_ids = df_onnx_optional(call, SEGMENT_IDS);
  df_value mask = df_onnx_optional(call, MASK),
           place_ids = call->op->variant ? NULL : df_onnx_optional(call, PLACE_IDS);
  df_value sum = embedding(call, WORDS, ids);
  if (!sum) return NULL;
  df_dtype dtype = call->op->variant ? DF_F32 : call->operands[WORDS]->dtype;
  sum = df_onnx_add_to(g, sum, embedding(call, PLACES, place_ids ? place_ids : df_iota(g, ids->shape[1])));
  if (segment_ids) sum = df_onnx_add_to(g, sum, embedding(call, SEGMENTS, segment_ids));
  df_value count =
      mask ? df_reduce_over(g, DF_SUM, df_cast(g, df_onnx_with(g, DF_OP_EQ, mask, 1), DF_I32), DF_AXIS(1), false)
           : df_broadcast(g, df_integer(g, DF_I32, 0), 1, ids->shape);
  df_onnx_give(call, 1, count);
  df_onnx_give(call, 2, df_convert(g, sum, dtype));
  df_value gamma = embedding(call, GAMMA, NULL), beta = embedding(call, BETA, NULL);
  return df_convert(g, normed(call, sum, gamma, beta), dtype);
}

/* With a skip, which may have only the batch and the channels, and a bias, it takes the norm of the sum. */
static df_value group_norm(onnx_call *call) {
  df_graph *g = call->graph;
  df_value given = df_onnx_operand(call, 0, "the input", 4, 4), skip = df_onnx_optional(call, 3);
  if (!given) return NULL;
  int channels = df_onnx_integer(call, "channels_last", 1) ? 3 : 1;
  if (skip && skip->rank == 2)
    skip = df_unsqueeze(g, skip, channels == 3 ? DF_AXIS(1) | DF_AXIS(2) : DF_AXIS(2) | DF_AXIS(3));
  df_value x = df_onnx_add_to(g, df_widen(g, given), skip);
  x = df_onnx_add_to(g, x, df_onnx_along(g, df_onnx_optional(call, 4), channels, 4));
  df_onnx_give(call, 1, df_convert(g, x, given->dtype));
  x = df_group_norm(g, df_onnx_move_axis(g, x, channels, 1), df_onnx_number(call, df_onnx_count(call, "groups")),
                    call->operands[1], call->operands[2], df_onnx_real(call, "epsilon", 1e-5F));
  x = df_onnx_move_axis(g, x, 1, channels);
  return df_convert(g, df_onnx_integer(call, "activation", 0) ? df_silu(g, x) : x, given->dtype);
}

/* ---- Products and convolutions */

static df_value turned_factor(const onnx_call *call, int index) {
  df_value x = call->operands[index];
  bool turns = x->rank > 1 && df_onnx_integer(call, index ? "transB" : "transA", 0);
  if (df_onnx_integer(call, index ? "transBatchB" : "transBatchA", 0)) x = df_onnx_move_axis(call->graph, x, 0, -2);
  return turns ? df_swap_axes(call->graph, x, -1, -2) : x;
}

static df_value fused_matmul(onnx_call *call) {
  df_graph *g = call->graph;
  df_dtype dtype = call->operands[0]->dtype;
  double alpha = df_onnx_real(call, "alpha", 1), ahead = df_scale_ahead(dtype, alpha);
  df_value a = df_onnx_with(g, DF_OP_MUL, turned_factor(call, 0), ahead);
  df_value product = df_widen(g, df_matmul(g, a, turned_factor(call, 1)));
  return df_convert(g, df_onnx_with(g, DF_OP_MUL, product, alpha / ahead), dtype);
}

static df_value matmul_and_gelu(onnx_call *call) {
  df_graph *g = call->graph;
  df_value product = df_widen(g, df_matmul(g, call->operands[0], call->operands[1]));
  return df_convert(g, df_gelu(g, df_onnx_add_to(g, product, df_onnx_optional(call, 2)), true),
                    call->operands[0]->dtype);
}

static bool has_activation(const onnx_call *call, const char *name) {
  const onnx_attribute *given = df_onnx_attribute(call, "activation", ONNX_TEXT);
  size_t length = given ? given->text.len : 0;
  return length == strlen(name) && (!length || !memcmp(given->text.data, name, length));
}

static df_value clamp(df_graph *g, df_value x, double low, double high) {
  return df_onnx_with(g, DF_OP_MIN, df_onnx_with(g, DF_OP_MAX, x, low), high);
}

/* The activation that the node names, with its two parameters. */
static df_value activated(onnx_call *call, df_value given, double first, double second) {
  df_graph *g = call->graph;
  df_value x = df_widen(g, given), line = df_onnx_with(g, DF_OP_MUL, x, first);
  if (has_activation(call, "Relu"))
    x = df_onnx_with(g, DF_OP_MAX, x, 0);
  else if (has_activation(call, "Tanh"))
    x = df_unary(g, DF_OP_TANH, x);
  else if (has_activation(call, "Sigmoid"))
    x = df_unary(g, DF_OP_SIGMOID, x);
  else if (has_activation(call, "LeakyRelu"))
    x = df_where(g, df_onnx_with(g, DF_OP_LT, x, 0), line, x);
  else if (has_activation(call, "HardSigmoid"))
    x = clamp(g, df_onnx_with(g, DF_OP_ADD, line, second), 0, 1);
  else if (has_activation(call, "Clip"))
    x = clamp(g, x, first, second);
  else if (!has_activation(call, ""))
    return df_onnx_leave(call, given, "dimfuse does not know its activation");
  return df_convert(g, x, df_value_dtype(given));
}

static df_value fused_gemm(onnx_call *call) {
  return activated(call, df_onnx_delegate(call, "Gemm", call->operand_count, call->operands),
                   df_onnx_real(call, "activation_alpha", 0), df_onnx_real(call, "activation_beta", 0));
}

static df_value fused_convolution(onnx_call *call) {
  df_value operands[] = {call->operands[0], call->operands[1], df_onnx_optional(call, 2)};
  df_value sum = df_onnx_add_to(call->graph, df_onnx_delegate(call, "Conv", 3, operands), df_onnx_optional(call, 3));
  const onnx_attribute *given = df_onnx_attribute(call, "activation_params", ONNX_REALS);
  size_t count = given ? given->n_reals : 0;
  return activated(call, sum, count > 0 ? given->reals[0] : 0, count > 1 ? given->reals[1] : 0);
}

/* The standard op that is named after "Nhwc", on operands whose channels come last. */
static df_value with_channels_last(onnx_call *call) {
  df_value operands[3] = {NULL, NULL, df_onnx_optional(call, 2)};
  for (int i = 0; i < call->operand_count && i < 2; i++)
    operands[i] = df_onnx_move_axis(call->graph, call->operands[i], -1, 1);
  return df_onnx_move_axis(call->graph, df_onnx_delegate(call, call->node->op + strlen("Nhwc"), 3, operands), 1, -1);
}

/* PyTorch's unfold: the elements of each window become the last axis. */
static df_value unfold(onnx_call *call) {
  df_value x = call->operands[0];
  int axis = df_onnx_axis(call, df_onnx_integer(call, "dim", -1), x->rank);
  df_dim size = df_onnx_number(call, df_onnx_count(call, "size"));
  return df_onnx_move_axis(call->graph, df_window(call->graph, x, axis, size, df_onnx_integer(call, "step", 1), 1),
                           axis + 1, -1);
}

/* The standard op of the same name. */
static df_value standard(onnx_call *call) {
  return df_onnx_delegate(call, call->node->op, call->operand_count, call->operands);
}

const onnx_op df_onnx_fused_ops[] = {
    {"SimplifiedLayerNormalization", simplified_norm, 2, 2, 0, ONNX_GIVES_LAST},
    {"com.microsoft.BiasAdd", add_both, 3, 3, 0, ONNX_GIVES_COMMON},
    {"com.microsoft.BiasGelu", gelu, 2, 2, false, ONNX_GIVES_COMMON},
    {"com.microsoft.BiasSplitGelu", split_gelu, 2, 2, 0, ONNX_GIVES_COMMON},
    {"com.microsoft.EmbedLayerNormalization", embedded_norm, 1, 9, false, ONNX_GIVES_OTHER},
    {"com.microsoft.FastGelu", gelu, 1, 2, true, ONNX_GIVES_COMMON},
    {"com.microsoft.FusedConv", fused_convolution, 2, 4, 0, ONNX_GIVES_COMMON},
    {"com.microsoft.FusedGemm", fused_gemm, 2, 3, 0, ONNX_GIVES_COMMON},
    {"com.microsoft.FusedMatMul", fused_matmul, 2, 2, 0, ONNX_GIVES_COMMON},
    {"com.microsoft.GatedAdd", gated_add, 3, 4, 0, ONNX_GIVES_COMMON},
    {"com.microsoft.GatedRMSNorm", gated_norm, 3, 3, 0, ONNX_GIVES_COMMON},
    {"com.microsoft.GatherND", standard, 2, 2, 0, 0},
    {"com.microsoft.Gelu", gelu, 1, 1, false, 0},
    {"com.microsoft.GemmFastGelu", matmul_and_gelu, 2, 3, 0, ONNX_GIVES_COMMON},
    {"com.microsoft.GroupNorm", group_norm, 3, 3, 0, 0},
    {"com.microsoft.LinearAttentionGate", attention_gates, 3, 4, 0, 0},
    {"com.microsoft.NhwcConv", with_channels_last, 2, 3, 0, ONNX_GIVES_COMMON},
    {"com.microsoft.NhwcMaxPool", with_channels_last, 1, 1, 0, 0},
    {"com.microsoft.QEmbedLayerNormalization", embedded_norm, 1, 18, true, ONNX_GIVES_OTHER},
    {"com.microsoft.QuickGelu", quick_gelu, 1, 1, 0, 0},
    {"com.microsoft.SimplifiedLayerNormalization", simplified_norm, 2, 2, 0, ONNX_GIVES_LAST},
    {"com.microsoft.SkipGroupNorm", group_norm, 4, 5, 0, 0},
    {"com.microsoft.SkipLayerNormalization", skip_norm, 3, 5, false, 0},
    {"com.microsoft.SkipSimplifiedLayerNormalization", skip_norm, 3, 4, true, 0},
    {"com.microsoft.TransposeMatMul", fused_matmul, 2, 2, 0, ONNX_GIVES_COMMON},
    {"com.microsoft.Trilu", standard, 1, 2, 0, 0},
    {"com.microsoft.UnfoldTensor", unfold, 1, 1, 0, 0},
    {0},
};
