/* Convolution. The node has its channels last, as tensor cores want them, and pads both ends alike. Transposes and pads
 * around it make up the difference. Between two convolutions the transposes cancel in the indices of one map. */
#include "graph/node.h"

#include "base/checked.h"

enum { MOST_STEP = 1 << 20 }; /* of a stride, a dilation or the padding that the node does itself */

static df_value move_channels(df_graph *graph, df_value x, bool to_last) {
  if (!x) return NULL;
  int axes[DF_MAX_RANK] = {0}, last = x->rank - 1;
  for (int i = 1; i <= last; i++) axes[i] = to_last ? i % last + 1 : (i + last - 2) % last + 1;
  return df_transpose(graph, x, x->rank, axes);
}

static bool accept_operands(df_graph *graph, df_value x, df_value weight, df_value bias) {
  if (!df_accept(graph, bias ? 3 : 2, (df_value[]){x, weight, bias})) return false;
  if (x->rank < 3 || weight->rank != x->rank || !df_dtype_is_real(x->dtype) || weight->dtype != x->dtype)
    return df_graph_fail(graph, DF_ERROR_SHAPE, "cannot convolve %s%s with %s%s", df_dtype_name(x->dtype),
                         df_show_shape(graph, x->rank, x->shape), df_dtype_name(weight->dtype),
                         df_show_shape(graph, weight->rank, weight->shape));
  if (bias && (bias->rank != 1 || !df_dtype_is_real(bias->dtype)))
    return df_graph_fail(graph, DF_ERROR_SHAPE, "a convolution's bias has one real for each channel");
  return x->rank - 2 <= DF_MOST_SPATIAL_AXES ||
         df_graph_fail(graph, DF_ERROR_LIMIT, "a convolution has at most %d spatial axes", DF_MOST_SPATIAL_AXES);
}

static int64_t accept_step(df_graph *graph, const int64_t *steps, int index, const char *what) {
  int64_t step = steps ? steps[index] : 1;
  if (step >= 1 && step <= MOST_STEP) return step;
  df_graph_fail(graph, step < 1 ? DF_ERROR_SHAPE : DF_ERROR_LIMIT,
                "a convolution's %s is %lld, and must be from 1 to %d", what, (long long)step, MOST_STEP);
  return 1;
}

/* The result's channels. Both have theirs last. */
static df_dim check_channels(df_graph *graph, df_value x, df_value weight, const df_library_work *work) {
  df_scope *scope = graph->scope;
  df_dim groups = df_number_dim(graph, work->groups), filters = weight->shape[0];
  df_dim channels = df_dim_mul(scope, weight->shape[weight->rank - 1], groups);
  df_graph_require(graph, x->shape[x->rank - 1], DF_EQ, work->transposed ? filters : channels,
                   "the input's channels are not the weight's");
  df_graph_require(graph, df_dim_mod(scope, filters, groups), DF_EQ, df_number_dim(graph, 0),
                   "the groups do not divide the weight's filters");
  return work->transposed ? channels : filters;
}

/* The size of the result along an axis, from that of x. */
static df_dim result_size(df_graph *graph, const df_library_work *work, int index, df_dim size, df_dim taps) {
  df_scope *scope = graph->scope;
  df_dim one = df_number_dim(graph, 1), stride = df_number_dim(graph, work->strides[index]);
  df_dim padding = df_number_dim(graph, 2 * work->padding[index]);
  df_graph_require(graph, taps, DF_GE, one, "the window is empty");
  df_dim reach = df_dim_mul(scope, df_dim_sub(scope, taps, one), df_number_dim(graph, work->dilations[index]));
  df_dim overhang = df_dim_sub(scope, df_dim_add(scope, reach, one), padding);
  if (work->transposed) return df_dim_add(scope, df_dim_mul(scope, df_dim_sub(scope, size, one), stride), overhang);
  df_dim room = df_dim_add(scope, df_dim_sub(scope, size, overhang), stride);
  df_graph_require(graph, room, DF_GE, stride, "the window is larger than the padded input");
  return df_dim_floordiv(scope, room, stride);
}

/* Moves what both ends have in common to the node. */
static int64_t share_padding(df_graph *graph, df_dim ends[2]) {
  int64_t before, after;
  if (!df_dim_is_constant(ends[0], &before) || !df_dim_is_constant(ends[1], &after)) return 0;
  int64_t shared = df_min64(df_max64(df_min64(before, after), 0), MOST_STEP);
  for (int i = 0; i < 2; i++) ends[i] = df_dim_sub(graph->scope, ends[i], df_number_dim(graph, shared));
  return shared;
}

static df_value convolve(df_graph *graph, df_value x, df_value weight, const df_convolution_options *options) {
  df_scope *scope = graph->scope;
  df_library_work work = {.op = DF_LIBRARY_CONVOLUTION, .transposed = options->transposed};
  work.groups = options->groups ? options->groups : 1;
  if (work.groups < 0) return df_graph_fail(graph, DF_ERROR_SHAPE, "a convolution's count of groups is negative");
  int count = x->rank - 2;
  df_value zero = df_real_like(graph, x, 0);
  df_dim ends[DF_MOST_SPATIAL_AXES][2] = {{0}}, shape[DF_MAX_RANK] = {x->shape[0]}, none = df_number_dim(graph, 0);
  shape[count + 1] = check_channels(graph, x, weight, &work);
  for (int i = 0; i < count && df_graph_ready(graph); i++) {
    work.strides[i] = accept_step(graph, options->strides, i, "stride");
    work.dilations[i] = accept_step(graph, options->dilations, i, "dilation");
    ends[i][0] = df_dim_simplify(scope, options->before ? options->before[i] : none);
    ends[i][1] = df_dim_simplify(scope, options->after ? options->after[i] : none);
    work.padding[i] = share_padding(graph, ends[i]);
    if (!work.transposed && !(x = df_pad(graph, x, i + 1, ends[i][0], ends[i][1], zero))) return NULL;
    shape[i + 1] = result_size(graph, &work, i, x->shape[i + 1], weight->shape[i + 1]);
  }
  if (!df_graph_ready(graph) || !df_accept_shape(graph, x->rank, shape, shape)) return NULL;
  df_value result = df_build_library(graph, &work, 2, (df_value[]){x, weight}, x->dtype, x->rank, shape);
  for (int i = 0; work.transposed && i < count; i++)
    result =
        df_pad(graph, result, i + 1, df_dim_sub(scope, none, ends[i][0]), df_dim_sub(scope, none, ends[i][1]), zero);
  return result;
}

df_value df_convolution(df_graph *graph, df_value x, df_value weight, df_value bias,
                        const df_convolution_options *given) {
  df_convolution_options options;
  if (!accept_operands(graph, x, weight, bias) || DF_READ_SIZED(graph->env, df_convolution_options, &options, given))
    return NULL;
  if (!options.channels_last) {
    x = move_channels(graph, x, true);
    weight = move_channels(graph, weight, true);
  }
  df_value result = x && weight ? convolve(graph, x, weight, &options) : NULL;
  if (result && bias) {
    df_graph_require(graph, bias->shape[0], DF_EQ, result->shape[result->rank - 1], "the bias does not fit the result");
    result = df_add(graph, result, df_convert(graph, bias, result->dtype));
  }
  return options.channels_last ? result : move_channels(graph, result, false);
}
