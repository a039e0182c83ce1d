/* Pools and LRN: each pads its input, takes windows of it, and reduces those. */
#include "formats/onnx/parts.h"
#include "formats/onnx/window.h"

#include <math.h>

enum { MOST_POOLED_AXES = (DF_MAX_RANK - 2) / 2 };

typedef struct pool {
  int count;      /* of spatial axes */
  bool overhangs; /* ceil_mode: the last window may pass the end, unless it would start in the padding */
  onnx_window windows[MOST_POOLED_AXES];
} pool;

/* What to put after an axis so that the windows which fit are those that the op has. */
static df_dim filling_after(const onnx_call *call, const pool *how, const onnx_window *window) {
  df_scope *scope = call->scope;
  df_dim most = df_dim_sub(scope, window->span, df_onnx_number(call, 1));
  if (window->same) return df_dim_sub(scope, most, window->before);
  if (!how->overhangs) return window->after;
  return df_dim_min(scope, df_dim_add(scope, window->after, df_onnx_number(call, window->stride - 1)), most);
}

static bool read_pool(const onnx_call *call, pool *how) {
  df_value x = call->operands[0];
  if (!df_onnx_attribute(call, "kernel_shape", ONNX_INTEGERS))
    ONNX_REFUSE(call, "%s needs the attribute 'kernel_shape'", call->op->name);
  if (!df_onnx_has_rank(call, x, "the input", 3, MOST_POOLED_AXES + 2)) return false;
  *how = (pool){.count = x->rank - 2, .overhangs = df_onnx_integer(call, "ceil_mode", 0)};
  for (int i = 0; i < how->count; i++) {
    onnx_window *window = &how->windows[i];
    *window = df_onnx_window(call, i, NULL);
    df_dim padding = df_dim_add(call->scope, window->before, filling_after(call, how, window));
    df_graph_require(call->graph, df_dim_add(call->scope, x->shape[i + 2], padding), DF_GE, window->span,
                     "the window is larger than the padded input");
  }
  return !df_onnx_failed(call);
}

/* Each of the last axes of x becomes its places and its window. */
static df_value windows_of(const onnx_call *call, const pool *how, df_value x, df_value fill) {
  for (int i = 0; i < how->count; i++) {
    const onnx_window *window = &how->windows[i];
    x = df_pad(call->graph, x, i - how->count, window->before, filling_after(call, how, window), fill);
  }
  for (int i = 0; i < how->count; i++) {
    const onnx_window *window = &how->windows[i];
    x = df_window(call->graph, x, i - how->count, window->size, window->stride, window->dilation);
  }
  return x;
}

/* The axes of the windows' elements, after the batch and the channels. */
static uint32_t window_axes(const pool *how) {
  uint32_t axes = 0;
  for (int i = 0; i < how->count; i++) axes |= 1U << (2 + 2 * i + 1);
  return axes;
}

static df_value sum_of_windows(const onnx_call *call, const pool *how, df_value x) {
  df_value windows = windows_of(call, how, x, df_real_like(call->graph, x, 0));
  return df_reduce_over(call->graph, DF_SUM, windows, window_axes(how), false);
}

static bool takes_reals(const onnx_call *call) {
  df_dtype dtype = call->operands[0]->dtype;
  return df_dtype_is_real(dtype) || ONNX_REFUSE(call, "%s takes reals, not %s", call->op->name, df_dtype_name(dtype));
}

/* ---- MaxPool */

static df_value least_like(df_graph *g, df_value x) {
  if (df_dtype_is_real(x->dtype)) return df_real_like(g, x, -INFINITY);
  uint64_t sign = (uint64_t)1 << (8 * df_dtype_size(x->dtype) - 1);
  return df_integer(g, x->dtype, df_dtype_is_signed(x->dtype) ? -(int64_t)(sign - 1) - 1 : 0);
}

/* 0, 1, 2, ... in row-major order over some axes of x. */
static df_value numbered(df_graph *g, df_value x, int first, int count) {
  return df_reshape(g, df_iota(g, df_dim_product(g->scope, count, x->shape + first)), count, x->shape + first);
}

static df_value as_column_major(df_graph *g, df_value x, df_value position) {
  df_value result = df_integer(g, DF_I64, 0);
  for (int axis = x->rank - 1; axis >= 2; axis--) {
    df_value size = df_dim_as_value(g, x->shape[axis]);
    result = df_add(g, df_mul(g, result, size), df_binary(g, DF_OP_FMOD, position, size));
    position = df_div(g, position, size);
  }
  return result;
}

/* Where in the whole input each window first has its maximum. Padding has no position, so it loses every tie. */
static df_value positions_of_maxima(const onnx_call *call, const pool *how, df_value windows) {
  df_graph *g = call->graph;
  df_value x = call->operands[0], nowhere = df_integer(g, DF_I64, INT64_MAX);
  df_value largest = df_reduce_over(g, DF_MAX, windows, window_axes(how), true);
  df_value wins = df_binary(g, DF_OP_OR, df_binary(g, DF_OP_EQ, windows, largest), df_unary(g, DF_OP_ISNAN, windows));
  df_value candidates = df_where(g, wins, windows_of(call, how, numbered(g, x, 2, how->count), nowhere), nowhere);
  df_value position = df_reduce_over(g, DF_MIN, candidates, window_axes(how), false);
  if (df_onnx_integer(call, "storage_order", 0)) position = as_column_major(g, x, position);
  df_value plane = df_unsqueeze(g, numbered(g, x, 0, 2), df_onnx_axes_from(2, x->rank).set);
  df_value plane_size = df_dim_as_value(g, df_dim_product(call->scope, how->count, x->shape + 2));
  return df_add(g, df_mul(g, plane, plane_size), position);
}

static df_value max_pool(onnx_call *call) {
  pool how;
  if (!read_pool(call, &how)) return NULL;
  df_value x = call->operands[0], windows = windows_of(call, &how, x, least_like(call->graph, x));
  if (df_onnx_wants(call, 1)) call->results[1] = positions_of_maxima(call, &how, windows);
  return df_reduce_over(call->graph, DF_MAX, windows, window_axes(&how), false);
}

/* ---- AveragePool */

/* For each place, how many of the window's elements lie before position `end` of the padded axis. */
static df_value elements_before(df_graph *g, const onnx_window *window, df_dim places, df_dim end) {
  df_value start = df_mul(g, df_iota(g, places), df_integer(g, DF_I64, window->stride));
  df_value distance = df_binary(g, DF_OP_MAX, df_sub(g, df_dim_as_value(g, end), start), df_integer(g, DF_I64, 0));
  df_value steps = df_div(g, df_add(g, distance, df_integer(g, DF_I64, window->dilation - 1)),
                          df_integer(g, DF_I64, window->dilation));
  return df_binary(g, DF_OP_MIN, steps, df_dim_as_value(g, window->size));
}

/* How many elements each window has along one axis. What overhangs the padding never counts. */
static df_value counted_elements(const onnx_call *call, const pool *how, int index, df_dim places) {
  df_graph *g = call->graph;
  const onnx_window *window = &how->windows[index];
  bool padded = !df_dim_is(window->before, 0) || !df_dim_is(window->after, 0);
  bool padding_counts = !padded || df_onnx_integer(call, "count_include_pad", 0);
  if (padding_counts && (!how->overhangs || window->same)) return df_dim_as_value(g, window->size);
  df_dim end = df_dim_add(call->scope, window->before, call->operands[0]->shape[index + 2]);
  df_value count = padding_counts ? elements_before(g, window, places, df_dim_add(call->scope, end, window->after))
                                  : df_sub(g, elements_before(g, window, places, end),
                                           elements_before(g, window, places, window->before));
  return df_unsqueeze(g, count, df_onnx_axes_from(1, how->count - index).set);
}

/* Without `pads`, ONNX's own tests count what overhangs as padding. With it they do not, and ONNX Runtime never does.
 */
static bool has_disputed_count(const onnx_call *call, const pool *how) {
  if (!how->overhangs || !df_onnx_integer(call, "count_include_pad", 0)) return false;
  if (df_onnx_attribute(call, "pads", ONNX_INTEGERS)) return false;
  for (int i = 0; i < how->count; i++) {
    const onnx_window *window = &how->windows[i];
    df_dim room = df_dim_sub(call->scope, call->operands[0]->shape[i + 2], window->span);
    df_dim left_over = df_dim_mod(call->scope, room, df_onnx_number(call, window->stride));
    if (!window->same && !df_same_dim(call->scope, left_over, df_onnx_number(call, 0))) return true;
  }
  return false;
}

static df_value average_pool(onnx_call *call) {
  df_graph *g = call->graph;
  pool how;
  if (!takes_reals(call) || !read_pool(call, &how)) return NULL;
  df_value x = call->operands[0], sum = sum_of_windows(call, &how, df_widen(g, x));
  if (!sum) return NULL;
  if (has_disputed_count(call, &how)) {
    df_type type = df_onnx_type_of(sum);
    type.dtype = x->dtype;
    call->reason = "runtimes differ on its divisor where it has ceil_mode and count_include_pad, but no pads";
    return df_onnx_opaque(call, 1, &type);
  }
  df_value count = df_real_like(g, sum, 1);
  for (int i = 0; i < how.count; i++)
    count = df_mul(g, count, df_convert(g, counted_elements(call, &how, i, sum->shape[i + 2]), sum->dtype));
  return df_convert(g, df_div(g, sum, count), x->dtype);
}

/* ---- Norms of windows */

/* `variant` is true for GlobalLpPool. */
static df_value lp_pool(onnx_call *call) {
  df_graph *g = call->graph;
  df_value x = call->operands[0];
  int64_t p = df_onnx_integer(call, "p", 2);
  if (!takes_reals(call)) return NULL;
  if (p < 1) return ONNX_REFUSE(call, "the attribute 'p' should be at least 1");
  df_value powers = df_onnx_with(g, DF_OP_POW, df_unary(g, DF_OP_ABS, df_widen(g, x)), (double)p), sum = NULL;
  pool how;
  if (call->op->variant && df_onnx_has_rank(call, x, "the input", 2, DF_MAX_RANK))
    sum = df_reduce_over(g, DF_SUM, powers, df_onnx_axes_from(2, x->rank).set, true);
  else if (!call->op->variant && read_pool(call, &how))
    sum = sum_of_windows(call, &how, powers);
  return df_convert(g, p == 2 ? df_unary(g, DF_OP_SQRT, sum) : df_onnx_with(g, DF_OP_POW, sum, 1 / (double)p),
                    x->dtype);
}

static df_value local_response(onnx_call *call) {
  df_graph *g = call->graph;
  int64_t size = df_onnx_integer(call, "size", 0);
  if (size < 1) return ONNX_REFUSE(call, "LRN needs the attribute 'size', of at least 1");
  if (!takes_reals(call) || !df_onnx_has_rank(call, call->operands[0], "the input", 2, DF_MAX_RANK - 1)) return NULL;
  df_value x = df_widen(g, call->operands[0]);
  df_value squares = df_pad(g, df_mul(g, x, x), 1, df_onnx_number(call, (size - 1) / 2), df_onnx_number(call, size / 2),
                            df_real_like(g, x, 0));
  df_value sum =
      df_reduce_over(g, DF_SUM, df_window(g, squares, 1, df_onnx_number(call, size), 1, 1), DF_AXIS(2), false);
  df_value scaled = df_mul(g, sum, df_real_like(g, x, df_onnx_real(call, "alpha", 1e-4F) / (double)size));
  df_value base = df_add(g, scaled, df_real_like(g, x, df_onnx_real(call, "bias", 1)));
  return df_convert(g, df_div(g, x, df_onnx_with(g, DF_OP_POW, base, df_onnx_real(call, "beta", 0.75))),
                    call->operands[0]->dtype);
}

/* clang-format off */
const onnx_op df_onnx_pooling_ops[] = {
    {"AveragePool", average_pool, 1, 1, 0, 0},
    {"GlobalLpPool", lp_pool, 1, 1, true, 0},
    {"LRN", local_response, 1, 1, 0, 0},
    {"LpPool", lp_pool, 1, 1, false, 0},
    {"MaxPool", max_pool, 1, 1, 0, 0},
    {0},
};
/* clang-format on */
