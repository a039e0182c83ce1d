/* Ops on quantised tensors. Products and convolutions sum integers exactly, and are scaled afterwards. Each other op
 * works on the reals that the codes stand for. */
#include "formats/onnx/quantization.h"

#include <string.h>

/* `index` is that of the result's scale, which its zero point follows. With none, the result has the type `otherwise`.
 */
static df_value requantized(const onnx_call *call, df_value steps, int index, df_dtype otherwise) {
  df_value zero_point = df_onnx_optional(call, index + 1);
  if (zero_point) zero_point = df_reshape(call->graph, zero_point, 0, NULL);
  return df_onnx_saturated(call->graph, steps, zero_point, zero_point ? zero_point->dtype : otherwise);
}

static df_value one_scale(const onnx_call *call, int index) {
  df_graph *g = call->graph;
  return df_convert(g, df_reshape(g, df_onnx_operand(call, index, "a scale", 0, DF_MAX_RANK), 0, NULL), DF_F32);
}

/* ---- Products */

static df_value integer_matmul(onnx_call *call) {
  return df_onnx_integer_product(call->graph, call->operands[0], df_onnx_optional(call, 2), call->operands[1],
                                 df_onnx_optional(call, 3));
}

/* The scale of a product's sums, in f32. */
static df_value both_scales(df_graph *g, df_value of_rows, df_value of_columns) {
  return df_mul(g, df_convert(g, df_onnx_by_rows(g, of_rows), DF_F32), df_convert(g, of_columns, DF_F32));
}

static df_value scaled_sums(df_graph *g, df_value sums, df_value scale) {
  return df_onnx_dequantized(g, sums, scale, NULL);
}

static df_value quantized_matmul(onnx_call *call) {
  df_graph *g = call->graph;
  df_value *in = call->operands, sums = df_onnx_integer_product(g, in[0], in[2], in[3], in[5]);
  df_value scale = df_div(g, both_scales(g, in[1], in[4]), one_scale(call, 6));
  return requantized(call, scaled_sums(g, sums, scale), 6, DF_U8);
}

static df_value quantized_gemm(onnx_call *call) {
  df_graph *g = call->graph;
  df_value *in = call->operands, a = df_onnx_operand(call, 0, "A", 2, 2), b = df_onnx_operand(call, 3, "B", 2, 2);
  if (df_onnx_integer(call, "transA", 0)) a = df_swap_axes(g, a, 0, 1);
  if (df_onnx_integer(call, "transB", 0)) b = df_swap_axes(g, b, 0, 1);
  df_value sums = df_onnx_add_to(g, df_onnx_integer_product(g, a, in[2], b, in[5]), df_onnx_optional(call, 6));
  df_value scale = df_onnx_with(g, DF_OP_MUL, both_scales(g, in[1], in[4]), df_onnx_real(call, "alpha", 1));
  if (!df_onnx_optional(call, 7)) return scaled_sums(g, sums, scale);
  return requantized(call, scaled_sums(g, sums, df_div(g, scale, one_scale(call, 7))), 7, in[0]->dtype);
}

static df_value matmul_to_reals(onnx_call *call) {
  df_graph *g = call->graph;
  df_value *in = call->operands;
  df_value sums = df_onnx_integer_product(g, in[0], df_onnx_optional(call, 4), in[1], df_onnx_optional(call, 5));
  df_value result = df_onnx_add_to(g, scaled_sums(g, sums, both_scales(g, in[2], in[3])), df_onnx_optional(call, 6));
  return df_convert(g, result, in[2]->dtype);
}

static df_value matmul_of_reals(onnx_call *call) {
  df_graph *g = call->graph;
  onnx_quantized a = df_onnx_quantize_to_fit(g, call->operands[0]);
  df_value sums = df_onnx_integer_product(g, a.codes, a.zero_point, call->operands[1], df_onnx_optional(call, 3));
  return df_onnx_add_to(g, scaled_sums(g, sums, both_scales(g, a.scale, call->operands[2])), df_onnx_optional(call, 4));
}

/* ---- Convolutions */

static bool has_channels_last(const onnx_call *call) { return df_onnx_integer(call, "channels_last", 0); }

static df_value quantized_convolution(onnx_call *call) {
  df_graph *g = call->graph;
  df_value *in = call->operands, x = has_channels_last(call) ? df_onnx_move_axis(g, in[0], -1, 1) : in[0];
  df_value sums = df_onnx_delegate(call, "ConvInteger", 4, (df_value[]){x, in[3], in[2], in[5]});
  if (!sums) return NULL;
  sums = df_onnx_add_to(g, sums, df_onnx_along(g, df_onnx_optional(call, 8), 1, sums->rank));
  df_value scale = df_div(g, both_scales(g, one_scale(call, 1), in[4]), one_scale(call, 6));
  df_value result = requantized(call, scaled_sums(g, sums, df_onnx_along(g, scale, 1, df_value_rank(sums))), 6, DF_U8);
  return has_channels_last(call) ? df_onnx_move_axis(g, result, 1, -1) : result;
}

/* ---- Other ops, whose tensors each come as three operands: codes, scale and zero point */

static df_value reals_of(const onnx_call *call, int index) {
  df_graph *g = call->graph;
  df_value zero_point = df_onnx_optional(call, index + 2);
  if (zero_point) zero_point = df_reshape(g, zero_point, 0, NULL);
  return df_onnx_dequantized(g, df_onnx_operand(call, index, "its codes", 0, DF_MAX_RANK), one_scale(call, index + 1),
                             zero_point);
}

static df_value codes_of(const onnx_call *call, df_value reals, int index, df_value like) {
  return requantized(call, df_div(call->graph, reals, one_scale(call, index)), index, df_value_dtype(like));
}

static df_value one_zero(const onnx_call *call, int index) {
  df_graph *g = call->graph;
  df_value given = df_onnx_optional(call, index);
  return given ? df_convert(g, df_reshape(g, given, 0, NULL), DF_F32) : df_real(g, DF_F32, 0);
}

/* Scales are often in simple ratios, so that many results are halves. These round as ONNX Runtime's do, since they are
 * computed in the same order. `variant` is the primitive. */
static df_value quantized_arithmetic(onnx_call *call) {
  df_graph *g = call->graph;
  df_value codes[2], scales[2], zeros[2], scale = one_scale(call, 6), result;
  for (int i = 0; i < 2; i++) {
    codes[i] = df_convert(g, df_onnx_operand(call, 3 * i, "its codes", 0, DF_MAX_RANK), DF_F32);
    scales[i] = one_scale(call, 3 * i + 1);
    zeros[i] = one_zero(call, 3 * i + 2);
  }
  if (call->op->variant == DF_OP_MUL) {
    result = df_mul(g, df_sub(g, codes[0], zeros[0]), df_sub(g, codes[1], zeros[1]));
    result = df_add(g, df_mul(g, result, df_div(g, df_mul(g, scales[0], scales[1]), scale)), one_zero(call, 7));
  } else {
    for (int i = 0; i < 2; i++) scales[i] = df_div(g, scales[i], scale);
    result = df_sub(g, one_zero(call, 7), df_add(g, df_mul(g, scales[0], zeros[0]), df_mul(g, scales[1], zeros[1])));
    for (int i = 1; i >= 0; i--) result = df_add(g, df_mul(g, codes[i], scales[i]), result);
  }
  return df_onnx_saturated(g, result, NULL, call->operands[0]->dtype);
}

/* The standard op of one operand that is named after "QLinear". */
static df_value quantized_op(onnx_call *call) {
  df_graph *g = call->graph;
  df_value reals = reals_of(call, 0);
  if (has_channels_last(call)) reals = df_onnx_move_axis(g, reals, -1, 1);
  onnx_call as_then = *call;
  as_then.opset = df_onnx_integer(call, "opset", 13);
  df_value result = df_onnx_delegate(&as_then, call->node->op + strlen("QLinear"), 1, &reals);
  if (has_channels_last(call)) result = df_onnx_move_axis(g, result, 1, -1);
  return codes_of(call, result, 3, call->operands[0]);
}

static df_value quantized_where(onnx_call *call) {
  df_value chosen = df_where(call->graph, call->operands[0], reals_of(call, 1), reals_of(call, 4));
  return codes_of(call, chosen, 7, call->operands[1]);
}

static df_value quantized_concat(onnx_call *call) {
  int count = call->operand_count / 3;
  df_value *parts = DF_NEW(&call->frame->importer->arena, df_value, count);
  for (int i = 0; parts && i < count; i++) parts[i] = reals_of(call, 2 + 3 * i);
  return codes_of(call, df_onnx_delegate(call, "Concat", count, parts), 0, call->operands[2]);
}

const onnx_op df_onnx_integer_ops[] = {
    {"MatMulInteger", integer_matmul, 2, 4, 0, ONNX_GIVES_OTHER},
    {"QLinearConv", quantized_convolution, 8, 9, 0, ONNX_GIVES_OTHER},
    {"QLinearMatMul", quantized_matmul, 8, 8, 0, ONNX_GIVES_LAST},
    {"com.microsoft.DynamicQuantizeMatMul", matmul_of_reals, 3, 5, 0, 0},
    {"com.microsoft.MatMulIntegerToFloat", matmul_to_reals, 4, 7, 0, ONNX_GIVES_OTHER},
    {"com.microsoft.QGemm", quantized_gemm, 6, 9, 0, ONNX_GIVES_OTHER},
    {"com.microsoft.QLinearAdd", quantized_arithmetic, 2, 8, DF_OP_ADD, 0},
    {"com.microsoft.QLinearAveragePool", quantized_op, 2, 5, 0, 0},
    {"com.microsoft.QLinearConcat", quantized_concat, 5, ONNX_MANY, 0, ONNX_GIVES_LAST},
    {"com.microsoft.QLinearConv", quantized_convolution, 8, 9, 0, ONNX_GIVES_OTHER},
    {"com.microsoft.QLinearGlobalAveragePool", quantized_op, 2, 5, 0, 0},
    {"com.microsoft.QLinearLeakyRelu", quantized_op, 2, 5, 0, 0},
    {"com.microsoft.QLinearMul", quantized_arithmetic, 2, 8, DF_OP_MUL, 0},
    {"com.microsoft.QLinearReduceMean", quantized_op, 2, 5, 0, 0},
    {"com.microsoft.QLinearSigmoid", quantized_op, 2, 5, 0, 0},
    {"com.microsoft.QLinearSoftmax", quantized_op, 2, 5, 0, 0},
    {"com.microsoft.QLinearWhere", quantized_where, 9, 9, 0, ONNX_GIVES_LAST},
    {0},
};
