/* Ops that are compositions of the primitives, written once for every front end. Nothing downstream knows them by
 * name. Each widens a half operand first, so that its constants are not rounded and its statistics cannot overflow. */
#include "graph/node.h"

#include <math.h>

static bool accept_reals(df_graph *graph, const char *op, df_value x) {
  return df_accept(graph, 1, &x) &&
         (df_dtype_is_real(x->dtype) ||
          df_graph_fail(graph, DF_ERROR_SHAPE, "%s does not take %s", op, df_dtype_name(x->dtype)));
}

static bool accept_axes(df_graph *graph, const char *op, df_value x, int count, const int *list, uint32_t *axes) {
  return accept_reals(graph, op, x) && df_axis_set(graph, x->rank, count, list, axes);
}

static df_value plus(df_graph *graph, df_value x, double number) {
  return df_add(graph, x, df_real_like(graph, x, number));
}

static df_value times(df_graph *graph, df_value x, double number) {
  return df_mul(graph, x, df_real_like(graph, x, number));
}

static df_value mean(df_graph *graph, df_value x, uint32_t axes) {
  return df_reduce_over(graph, DF_MEAN, x, axes, true);
}

/* ---- Softmax */

/* `sink`, unless it is NULL, takes a share that no element gets. */
static df_value softmax(df_graph *graph, df_value x, uint32_t axes, df_value sink, bool zero_masked) {
  df_value largest = df_reduce_over(graph, DF_MAX, x, axes, true);
  if (sink) largest = df_binary(graph, DF_OP_MAX, largest, sink);
  df_value powers = df_unary(graph, DF_OP_EXP, df_sub(graph, x, largest));
  df_value total = df_reduce_over(graph, DF_SUM, powers, axes, true);
  if (sink) total = df_add(graph, total, df_unary(graph, DF_OP_EXP, df_sub(graph, sink, largest)));
  df_value shares = df_div(graph, powers, total);
  if (!zero_masked) return shares;
  df_value masked = df_binary(graph, DF_OP_EQ, largest, df_real_like(graph, x, -INFINITY));
  return df_where(graph, masked, df_real_like(graph, x, 0), shares);
}

df_value df_softmax(df_graph *graph, df_value x, int axis_count, const int *axes) {
  uint32_t set;
  if (!accept_axes(graph, "softmax", x, axis_count, axes, &set)) return NULL;
  return df_convert(graph, softmax(graph, df_widen(graph, x), set, NULL, false), x->dtype);
}

static df_value log_of_total(df_graph *graph, df_value shifted, uint32_t axes) {
  return df_unary(graph, DF_OP_LOG, df_reduce_over(graph, DF_SUM, df_unary(graph, DF_OP_EXP, shifted), axes, true));
}

df_value df_log_softmax(df_graph *graph, df_value x, int axis_count, const int *axes) {
  uint32_t set;
  if (!accept_axes(graph, "log_softmax", x, axis_count, axes, &set)) return NULL;
  df_value wide = df_widen(graph, x);
  df_value shifted = df_sub(graph, wide, df_reduce_over(graph, DF_MAX, wide, set, true));
  return df_convert(graph, df_sub(graph, shifted, log_of_total(graph, shifted, set)), x->dtype);
}

df_value df_logsumexp(df_graph *graph, df_value x, int axis_count, const int *axes, bool keep) {
  uint32_t set;
  if (!accept_axes(graph, "logsumexp", x, axis_count, axes, &set)) return NULL;
  df_value wide = df_widen(graph, x);
  df_value largest = df_reduce_over(graph, DF_MAX, wide, set, true);
  df_value shift = df_where(graph, df_unary(graph, DF_OP_ISINF, largest), df_real_like(graph, wide, 0), largest);
  df_value result = df_add(graph, log_of_total(graph, df_sub(graph, wide, shift), set), shift);
  return df_squeeze(graph, df_convert(graph, result, x->dtype), keep ? 0 : set);
}

/* ---- Norms. A variance is taken about the mean, never as a difference of means, which cancels when the mean is large.
 */

df_value df_variance(df_graph *graph, df_value x, int axis_count, const int *axes, double correction, bool keep) {
  uint32_t set;
  if (!accept_axes(graph, "variance", x, axis_count, axes, &set)) return NULL;
  df_value wide = df_widen(graph, x);
  df_value centred = df_sub(graph, wide, mean(graph, wide, set));
  df_value result =
      df_reduce_over(graph, correction == 0 ? DF_MEAN : DF_SUM, df_mul(graph, centred, centred), set, keep);
  if (correction != 0) {
    df_dim count = df_number_dim(graph, 1);
    for (int i = 0; i < x->rank; i++)
      if (df_has_axis(set, i)) count = df_dim_mul(graph->scope, count, x->shape[i]);
    df_value freedom = plus(graph, df_cast(graph, df_dim_as_value(graph, count), df_value_dtype(wide)), -correction);
    result = df_div(graph, result, df_binary(graph, DF_OP_MAX, freedom, df_real_like(graph, wide, 0)));
  }
  return df_convert(graph, result, x->dtype);
}

df_value df_inverse_root_mean_square(df_graph *graph, df_value x, uint32_t axes, double epsilon) {
  return df_unary(graph, DF_OP_RSQRT, plus(graph, mean(graph, df_mul(graph, x, x), axes), epsilon));
}

df_normalized df_normalize(df_graph *graph, df_value x, uint32_t axes, double epsilon) {
  df_normalized parts;
  x = df_widen(graph, x);
  parts.mean = mean(graph, x, axes);
  df_value centred = df_sub(graph, x, parts.mean);
  parts.inverse_deviation = df_inverse_root_mean_square(graph, centred, axes, epsilon);
  parts.result = df_mul(graph, centred, parts.inverse_deviation);
  return parts;
}

/* A weight takes the shape of x and never changes it, so a symbolic size of x is never stretched. */
static df_value fitted(df_graph *graph, df_value weight, df_value x) {
  if (!x || !accept_reals(graph, "a norm's weight or bias", weight)) return NULL;
  return df_broadcast(graph, df_convert(graph, weight, x->dtype), x->rank, x->shape);
}

static df_value scale_and_shift(df_graph *graph, df_value x, df_value weight, df_value bias, df_dtype dtype) {
  if (weight) x = df_mul(graph, x, fitted(graph, weight, x));
  if (bias) x = df_add(graph, x, fitted(graph, bias, x));
  return df_convert(graph, x, dtype);
}

df_value df_layer_norm(df_graph *graph, df_value x, int axis_count, const int *axes, df_value weight, df_value bias,
                       double epsilon) {
  uint32_t set;
  if (!accept_axes(graph, "layer_norm", x, axis_count, axes, &set)) return NULL;
  return scale_and_shift(graph, df_normalize(graph, x, set, epsilon).result, weight, bias, x->dtype);
}

df_value df_rms_norm(df_graph *graph, df_value x, int axis_count, const int *axes, df_value weight, double epsilon) {
  uint32_t set;
  if (!accept_axes(graph, "rms_norm", x, axis_count, axes, &set)) return NULL;
  df_value wide = df_widen(graph, x);
  df_value normal = df_mul(graph, wide, df_inverse_root_mean_square(graph, wide, set, epsilon));
  return scale_and_shift(graph, normal, weight, NULL, x->dtype);
}

static df_value per_channel(df_graph *graph, df_value weight, df_value x) {
  if (!weight || !df_accept(graph, 1, &weight)) return NULL;
  if (weight->rank != 1) return df_graph_fail(graph, DF_ERROR_SHAPE, "a group norm's weight and bias have rank 1");
  return df_unsqueeze(graph, weight, (1U << (x->rank - 1)) - 2);
}

df_value df_group_norm(df_graph *graph, df_value x, df_dim groups, df_value weight, df_value bias, double epsilon) {
  if (!accept_reals(graph, "group_norm", x)) return NULL;
  if (x->rank < 2) return df_graph_fail(graph, DF_ERROR_SHAPE, "a group norm needs a batch axis and a channel axis");
  df_scope *scope = graph->scope;
  df_dim zero = df_number_dim(graph, 0);
  if (!df_graph_require(graph, groups, DF_GT, zero, "a group norm needs a group") ||
      !df_graph_require(graph, df_dim_mod(scope, x->shape[1], groups), DF_EQ, zero, "groups must divide the channels"))
    return NULL;
  const df_dim shape[] = {x->shape[0], groups, df_dim_floordiv(scope, x->shape[1], groups),
                          df_dim_product(scope, x->rank - 2, x->shape + 2)};
  df_value grouped = df_build_reshape(graph, x, DF_COUNT(shape), shape);
  df_value normal = df_build_reshape(graph, df_normalize(graph, grouped, 0xC, epsilon).result, x->rank, x->shape);
  weight = per_channel(graph, weight, x);
  bias = per_channel(graph, bias, x);
  return scale_and_shift(graph, normal, weight, bias, x->dtype);
}

/* ---- Activations */

df_value df_gelu(df_graph *graph, df_value x, bool approximate) {
  if (!accept_reals(graph, "gelu", x)) return NULL;
  df_value wide = df_widen(graph, x), share;
  if (approximate) { /* (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for negative u */
    double factor = 2 * sqrt(2 / M_PI);
    df_value slope = plus(graph, times(graph, df_mul(graph, wide, wide), factor * 0.044715), factor);
    share = df_unary(graph, DF_OP_SIGMOID, df_mul(graph, wide, slope));
  } else {
    share = times(graph, plus(graph, df_unary(graph, DF_OP_ERF, times(graph, wide, M_SQRT1_2)), 1), 0.5);
  }
  return df_convert(graph, df_mul(graph, wide, share), x->dtype);
}

df_value df_silu(df_graph *graph, df_value x) {
  if (!accept_reals(graph, "silu", x)) return NULL;
  df_value wide = df_widen(graph, x);
  return df_convert(graph, df_mul(graph, wide, df_unary(graph, DF_OP_SIGMOID, wide)), x->dtype);
}

/* ---- Attention */

df_value df_rotary(df_graph *graph, df_value x, df_value cosines, df_value sines, bool interleaved) {
  if (!accept_reals(graph, "rotary", x) || !accept_reals(graph, "rotary", cosines) ||
      !accept_reals(graph, "rotary", sines))
    return NULL;
  int axis = df_axis(graph, -1, x->rank);
  df_dim zero = df_number_dim(graph, 0), two = df_number_dim(graph, 2);
  if (axis < 0 || !df_graph_require(graph, df_dim_mod(graph->scope, x->shape[axis], two), DF_EQ, zero,
                                    "a rotary embedding turns pairs"))
    return NULL;
  df_dim half = df_dim_floordiv(graph->scope, x->shape[axis], two);
  int64_t step = interleaved ? 2 : 1;
  df_value wide = df_widen(graph, x);
  df_value first = df_narrow(graph, wide, axis, zero, half, step);
  df_value second = df_narrow(graph, wide, axis, interleaved ? df_number_dim(graph, 1) : half, half, step);
  if (!first) return NULL;
  cosines = df_broadcast(graph, df_convert(graph, cosines, first->dtype), first->rank, first->shape);
  sines = df_broadcast(graph, df_convert(graph, sines, first->dtype), first->rank, first->shape);
  df_value turned[2];
  turned[0] = df_mul(graph, first, cosines);
  turned[0] = df_sub(graph, turned[0], df_mul(graph, second, sines));
  turned[1] = df_mul(graph, second, cosines);
  turned[1] = df_add(graph, turned[1], df_mul(graph, first, sines));
  for (int i = 0; interleaved && i < 2; i++) turned[i] = df_unsqueeze(graph, turned[i], 1U << x->rank);
  df_value joined = df_build_reshape(graph, df_concat(graph, 2, turned, -1), x->rank, x->shape);
  return df_convert(graph, joined, x->dtype);
}

double df_scale_ahead(df_dtype dtype, double scale) {
  return dtype == DF_F16 && fabs(scale) < 1 && fabs(scale) >= 0x1p-14 ? ldexp(1, ilogb(scale)) : 1;
}

static df_value repeat_heads(df_graph *graph, df_value x, df_dim heads) {
  int axis = x->rank - 3;
  df_dim shape[DF_MAX_RANK];
  for (int i = 0; i <= x->rank; i++) shape[i] = i == axis + 1 ? df_number_dim(graph, 1) : x->shape[i - (i > axis)];
  df_value repeated = df_build_reshape(graph, x, x->rank + 1, shape);
  shape[axis + 1] = df_dim_floordiv(graph->scope, heads, x->shape[axis]);
  repeated = df_broadcast(graph, repeated, x->rank + 1, shape);
  for (int i = 0; i < x->rank; i++) shape[i] = i == axis ? heads : x->shape[i];
  return df_build_reshape(graph, repeated, x->rank, shape);
}

static bool may_chain(df_value matrix) {
  int64_t width;
  return matrix->dtype != DF_F64 &&
         !(df_dim_is_constant(matrix->shape[matrix->rank - 1], &width) && width > DF_CHAIN_MOST_WIDTH);
}

/* a @ b, where several heads of a may share each head of b. Repeating b costs nothing where the planner chains the
 * products. Else a's heads become more rows. */
static df_value multiply_heads(df_graph *graph, df_value a, df_value b, bool repeats) {
  if (!df_accept(graph, 2, (df_value[]){a, b})) return NULL;
  if (a->rank < 3 || b->rank < 3) return df_matmul(graph, a, b);
  df_scope *scope = graph->scope;
  df_dim heads = a->shape[a->rank - 3], rows = a->shape[a->rank - 2], shared = b->shape[b->rank - 3];
  df_dim shape[DF_MAX_RANK], zero = df_number_dim(graph, 0);
  if (df_same_dim(graph->scope, heads, shared) || df_dim_is(heads, 1)) return df_matmul(graph, a, b);
  if (!df_graph_require(graph, shared, DF_GT, zero, "attention needs a head") ||
      !df_graph_require(graph, df_dim_mod(scope, heads, shared), DF_EQ, zero,
                        "the key's heads must divide the query's"))
    return NULL;
  if (repeats && b->rank < DF_MAX_RANK) return df_matmul(graph, a, repeat_heads(graph, b, heads));
  for (int i = 0; i < a->rank; i++) shape[i] = a->shape[i];
  shape[a->rank - 3] = shared;
  shape[a->rank - 2] = df_dim_mul(scope, df_dim_floordiv(scope, heads, shared), rows);
  df_value product = df_matmul(graph, df_build_reshape(graph, a, a->rank, shape), b);
  if (!product) return NULL;
  for (int i = 0; i < product->rank; i++) shape[i] = product->shape[i];
  shape[product->rank - 3] = heads;
  shape[product->rank - 2] = rows;
  return df_build_reshape(graph, product, product->rank, shape);
}

static df_value mask_scores(df_graph *graph, df_value scores, const df_attention_options *options) {
  df_value mask = options->mask, hidden = df_real_like(graph, scores, -INFINITY);
  if (!hidden || (mask && !df_accept(graph, 1, &mask))) return NULL;
  const df_dim *lengths = scores->shape + scores->rank - 2;
  if (mask) {
    mask = df_broadcast(graph, mask->dtype == DF_BOOL ? mask : df_convert(graph, mask, scores->dtype), scores->rank,
                        scores->shape);
    scores = df_value_dtype(mask) == DF_BOOL ? df_where(graph, mask, scores, hidden) : df_add(graph, scores, mask);
  }
  if (!options->causal) return scores;
  df_value last_seen = df_unsqueeze(graph, df_iota(graph, lengths[0]), 2);
  return df_where(graph, df_binary(graph, DF_OP_LE, df_iota(graph, lengths[1]), last_seen), scores, hidden);
}

/* query key' * scale, in at least f32. */
static df_value score(df_graph *graph, df_value query, df_value key, double scale, bool repeats) {
  df_dim size = query->shape[query->rank - 1];
  int64_t number;
  key = df_swap_axes(graph, key, -1, -2);
  if (scale == 0 && df_dim_is_constant(size, &number)) scale = 1 / sqrt((double)number);
  if (scale != 0) {
    double ahead = df_scale_ahead(query->dtype, scale);
    return times(graph, df_widen(graph, multiply_heads(graph, times(graph, query, ahead), key, repeats)),
                 scale / ahead);
  }
  df_dtype wide = query->dtype == DF_F64 ? DF_F64 : DF_F32;
  df_value factor = df_unary(graph, DF_OP_RSQRT, df_cast(graph, df_dim_as_value(graph, size), wide));
  if (query->dtype != DF_F16) return df_mul(graph, df_widen(graph, multiply_heads(graph, query, key, repeats)), factor);
  query = df_cast(graph, df_mul(graph, df_widen(graph, query), factor), DF_F16);
  return df_widen(graph, multiply_heads(graph, query, key, repeats));
}

df_attended df_attend(df_graph *graph, df_value query, df_value key, df_value value,
                      const df_attention_options *options) {
  df_attended attended = {0};
  if (!accept_reals(graph, "attention", query) || !df_accept(graph, 2, (df_value[]){key, value})) return attended;
  if (query->rank < 2 || key->rank < 2 || value->rank < 2) {
    df_graph_fail(graph, DF_ERROR_SHAPE, "attention takes values with at least two axes");
    return attended;
  }
  bool repeats = may_chain(key) && may_chain(value) && !options->in_f64;
  df_value scores = score(graph, query, key, options->scale, repeats);
  if (options->in_f64) scores = df_convert(graph, scores, DF_F64);
  attended.scores = df_convert(graph, scores, query->dtype);
  if (options->cap != 0)
    scores = times(graph, df_unary(graph, DF_OP_TANH, times(graph, scores, 1 / options->cap)), options->cap);
  attended.capped = df_convert(graph, scores, query->dtype);
  scores = mask_scores(graph, scores, options);
  attended.masked = df_convert(graph, scores, query->dtype);
  if (!attended.masked) return attended;
  df_value sink = options->sink ? df_convert(graph, options->sink, scores->dtype) : NULL;
  df_value weights = softmax(graph, scores, 1U << (scores->rank - 1), sink, options->zero_masked);
  attended.weights = df_convert(graph, weights, query->dtype);
  attended.result = multiply_heads(graph, df_convert(graph, weights, value->dtype), value, repeats);
  attended.result = df_convert(graph, attended.result, query->dtype);
  return attended;
}

df_value df_attention(df_graph *graph, df_value query, df_value key, df_value value, df_value mask, double scale,
                      bool causal) {
  return df_attend(graph, query, key, value, &(df_attention_options){.mask = mask, .scale = scale, .causal = causal})
      .result;
}
