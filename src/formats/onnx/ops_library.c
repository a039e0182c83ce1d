/* Ops that rest on the library ops: convolutions, scatters, and selections. */
#include "formats/onnx/ops_library.h"

#include "formats/onnx/parts.h"
#include "formats/onnx/window.h"

/* ---- Convolution */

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

/* Reals are exact on integers, in any order of adding, as long as no sum outgrows their significand. */
df_value df_onnx_integer_convolution(onnx_call *call, df_value x_zero, df_value weight, df_value weight_zero) {
  enum { MOST_F32_TERMS = (1 << 24) / (255 * 255) };
  df_graph *g = call->graph;
  if (!df_onnx_has_rank(call, weight, "the weight", 3, DF_MOST_SPATIAL_AXES + 2)) return NULL;
  df_dim terms = df_dim_product(call->scope, weight->rank - 1, weight->shape + 1);
  df_dtype real = df_proves(call->scope, terms, DF_LE, df_onnx_number(call, MOST_F32_TERMS)) ? DF_F32 : DF_F64;
  df_value x = centred(call, call->operands[0], x_zero, real);
  weight = centred(call, weight, weight_zero, real);
  if (df_onnx_failed(call)) return NULL;
  df_value sums = convolve(call, x, weight, NULL, false);
  return df_convert(g, real == DF_F64 ? df_convert(g, sums, DF_I64) : sums, DF_I32); /* so that it wraps */
}

static df_value integer_convolution(onnx_call *call) {
  return df_onnx_integer_convolution(call, df_onnx_optional(call, 2), call->operands[1], df_onnx_optional(call, 3));
}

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
        df_squeeze(g, df_narrow(g, indices, last, df_onnx_number(call, i), df_onnx_number(call, 1), 1), 1U << last);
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
  return df_take(g, x, df_squeeze(g, df_nonzero(g, condition), 1), axis);
}

const onnx_op df_onnx_library_ops[] = {
    {"Compress", compress, 2, 2, 0, 0},
    {"Conv", convolution, 2, 3, false, ONNX_GIVES_COMMON | ONNX_TAKES_UNKNOWN},
    {"ConvInteger", integer_convolution, 2, 4, 0, 0},
    {"ConvTranspose", convolution, 2, 3, true, ONNX_GIVES_COMMON | ONNX_TAKES_UNKNOWN},
    {"MaxUnpool", max_unpool, 2, 3, 0, 0},
    {"NonZero", non_zero, 1, 1, 0, ONNX_GIVES_I64},
    {"Scatter", scatter_elements, 3, 3, 0, ONNX_TAKES_UNKNOWN},
    {"ScatterElements", scatter_elements, 3, 3, 0, ONNX_TAKES_UNKNOWN},
    {"ScatterND", scatter_nd, 3, 3, 0, ONNX_TAKES_UNKNOWN},
    {"TopK", top_k, 1, 2, 0, 0},
    {0},
};
