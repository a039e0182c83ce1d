/* Convolutions: plain, transposed, and of integers. */
#include "formats/onnx/quantization.h"
#include "formats/onnx/window.h"

/* Turns a window's padding into what is cut from each end of a transposed convolution's whole result. */
static void crop_transposed(const onnx_call *call, int index, df_dim size, onnx_window *window) {
  df_scope *scope = call->scope;
  int count = call->operands[0]->rank - 2;
  df_dim zero = df_onnx_number(call, 0), one = df_onnx_number(call, 1), stride = df_onnx_number(call, window->stride);
  df_dim added = df_onnx_number(call, df_onnx_setting(call, "output_padding", index, count, 0));
  const onnx_attribute *stated = df_onnx_attribute(call, "output_shape", ONNX_INTEGERS);
  if (stated || window->same) {
    int leading = stated && stated->n_integers == (size_t)count + 2 ? 2 : 0;
    df_dim last = df_dim_add(scope, window->span, added),
           excess = df_dim_max(scope, df_dim_sub(scope, last, stride), zero);
    if (stated)
      excess =
          df_dim_sub(scope, df_dim_add(scope, df_dim_mul(scope, df_dim_sub(scope, size, one), stride), last),
                     df_onnx_number(call, df_onnx_setting(call, "output_shape", leading + index, leading + count, 0)));
    bool upper = df_onnx_choice(call, "auto_pad", "NOTSET SAME_UPPER SAME_LOWER VALID") == ONNX_SAME_UPPER;
    window->before =
        (upper ? df_dim_floordiv : df_dim_ceildiv)(scope, df_dim_max(scope, excess, zero), df_onnx_number(call, 2));
    window->after = df_dim_sub(scope, excess, window->before);
  }
  window->after = df_dim_sub(scope, window->after, added);
}

static df_value convolve(const onnx_call *call, df_value x, df_value weight, df_value bias, bool transposed) {
  int64_t strides[DF_MOST_SPATIAL_AXES], dilations[DF_MOST_SPATIAL_AXES];
  df_dim before[DF_MOST_SPATIAL_AXES], after[DF_MOST_SPATIAL_AXES];
  if (!df_onnx_has_rank(call, weight, "the weight", 3, DF_MOST_SPATIAL_AXES + 2) ||
      !df_onnx_has_rank(call, x, "the input", weight->rank, weight->rank))
    return NULL;
  for (int i = 0; i < x->rank - 2; i++) {
    onnx_window window = df_onnx_window(call, i, weight);
    if (transposed) crop_transposed(call, i, x->shape[i + 2], &window);
    const onnx_attribute *stated = df_onnx_attribute(call, "kernel_shape", ONNX_INTEGERS);
    if (stated && stated->n_integers)
      df_graph_require(call->graph, window.size, DF_EQ,
                       df_onnx_number(call, df_onnx_setting(call, "kernel_shape", i, x->rank - 2, 1)),
                       "the attribute 'kernel_shape' is not the weight's");
    strides[i] = window.stride;
    dilations[i] = window.dilation;
    before[i] = window.before;
    after[i] = window.after;
  }
  df_convolution_options options = {
      sizeof options, strides, dilations, before, after, df_onnx_integer(call, "group", 1), transposed, false};
  if (options.groups < 1) return ONNX_REFUSE(call, "the attribute 'group' should be at least 1");
  df_graph *g = call->graph;
  if (df_onnx_headroom(call, bias, 1) == 1) return df_convolution(g, x, weight, bias, &options);
  /* The sums are rounded before the bias is added, so all is halved until then. */
  df_value half = df_real(g, DF_F16, 0.5);
  return df_div(g, df_convolution(g, x, df_mul(g, weight, half), df_mul(g, bias, half), &options), half);
}

/* The weight alone gives the rank and the channels, so what follows can fuse even where nothing is known of the input.
 */
static df_value unknown_convolution(onnx_call *call, bool transposed) {
  df_value x = call->operands[0], weight = call->operands[1];
  if (weight->rank < 3) return df_onnx_opaque_of_rank(call, x->rank);
  df_dim grouped = df_dim_mul(call->scope, weight->shape[1], df_onnx_number(call, df_onnx_integer(call, "group", 1)));
  df_dim batch = x->rank == weight->rank ? x->shape[0] : NULL;
  return df_onnx_opaque(
      call, 1, &(df_type){df_onnx_result_dtype(call), weight->rank, {batch, transposed ? grouped : weight->shape[0]}});
}

/* `variant` is true for ConvTranspose. */
static df_value convolution(onnx_call *call) {
  bool has_too_many_axes = call->operands[1]->rank > DF_MOST_SPATIAL_AXES + 2;
  if (has_too_many_axes) call->reason = "it has more than three spatial axes";
  if (has_too_many_axes || df_onnx_first_unknown(call) >= 0) return unknown_convolution(call, call->op->variant);
  return convolve(call, call->operands[0], call->operands[1], df_onnx_optional(call, 2), call->op->variant);
}

static df_value centred(const onnx_call *call, df_value x, df_value zero_point, df_dtype real) {
  df_graph *g = call->graph;
  if (df_dtype_size(x->dtype) != 1 || !df_dtype_is_integer(x->dtype))
    return ONNX_REFUSE(call, "%s takes 8-bit integers, not %s", call->node->op, df_dtype_name(x->dtype));
  if (!zero_point) return df_convert(g, x, real);
  df_dim shape[DF_MAX_RANK] = {df_onnx_number(call, -1)};
  for (int axis = 1; axis < x->rank; axis++) shape[axis] = df_onnx_number(call, 1);
  return df_sub(g, df_convert(g, x, real), df_reshape(g, df_convert(g, zero_point, real), x->rank, shape));
}

/* The weight's zero point may have an element for each filter. */
static df_value integer_convolution(onnx_call *call) {
  df_graph *g = call->graph;
  df_value weight = df_onnx_operand(call, 1, "the weight", 3, DF_MOST_SPATIAL_AXES + 2);
  if (!weight) return NULL;
  df_dtype real = df_onnx_exact_real(g, df_dim_product(call->scope, weight->rank - 1, weight->shape + 1));
  df_value x = centred(call, call->operands[0], df_onnx_optional(call, 2), real);
  weight = centred(call, weight, df_onnx_optional(call, 3), real);
  if (df_onnx_failed(call)) return NULL;
  return df_onnx_wrapped(g, convolve(call, x, weight, NULL, false));
}

const onnx_op df_onnx_convolution_ops[] = {
    {"Conv", convolution, 2, 3, false, ONNX_GIVES_COMMON | ONNX_TAKES_UNKNOWN},
    {"ConvInteger", integer_convolution, 2, 4, 0, 0},
    {"ConvTranspose", convolution, 2, 3, true, ONNX_GIVES_COMMON | ONNX_TAKES_UNKNOWN},
    {0},
};
