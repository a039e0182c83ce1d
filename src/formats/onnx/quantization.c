#include "formats/onnx/quantization.h"

#include <math.h>

/* x - zero_point, exactly: as i32, or as f32 where x is a narrow real. */
static df_value centred(df_graph *g, df_value x, df_value zero_point) {
  df_dtype dtype = df_dtype_is_real(df_value_dtype(x)) ? DF_F32 : DF_I32;
  x = df_convert(g, x, dtype);
  if (!x || !zero_point) return x;
  return df_sub(g, x, df_broadcast(g, df_convert(g, zero_point, dtype), x->rank, x->shape));
}

df_value df_onnx_dequantized(df_graph *g, df_value x, df_value scale, df_value zero_point) {
  scale = df_widen(g, scale);
  x = df_convert(g, centred(g, x, zero_point), df_value_dtype(scale));
  return x ? df_mul(g, x, df_broadcast(g, scale, x->rank, x->shape)) : NULL;
}

df_value df_onnx_clamp_code(df_graph *g, df_value x, double lowest, double highest) {
  df_value raised = df_where(g, df_onnx_with(g, DF_OP_GT, x, lowest), x, df_real_like(g, x, lowest));
  return df_onnx_with(g, DF_OP_MIN, raised, highest);
}

df_value df_onnx_saturated(df_graph *g, df_value steps, df_value zero_point, df_dtype dtype) {
  if (!df_dtype_is_integer(dtype) || df_dtype_size(dtype) > 4)
    return df_graph_fail(g, DF_ERROR_SHAPE, "cannot quantise to %s", df_dtype_name(dtype));
  double span = ldexp(1, 8 * (int)df_dtype_size(dtype)), lowest = df_dtype_is_signed(dtype) ? -span / 2 : 0;
  df_value x = df_onnx_add_to(g, df_widen(g, df_unary(g, DF_OP_ROUND, steps)), zero_point);
  return df_cast(g, df_onnx_clamp_code(g, x, lowest, lowest + span - 1), dtype);
}

df_value df_onnx_spread_blocks(df_graph *g, df_value factors, int axis, int64_t block, df_dim size) {
  df_dim length = df_dim_constant(g->scope, block);
  factors = df_unsqueeze(g, factors, DF_AXIS(axis + 1));
  if (!factors || !df_graph_require(g, factors->shape[axis], DF_EQ, df_dim_ceildiv(g->scope, size, length),
                                    "there is not one scale for each block"))
    return NULL;
  df_type spread = df_onnx_type_of(factors);
  spread.shape[axis + 1] = length;
  factors = df_onnx_join_axes(g, df_broadcast(g, factors, spread.rank, spread.shape), axis);
  return df_onnx_part(g, factors, axis, df_dim_constant(g->scope, 0), size);
}

onnx_quantized df_onnx_quantize_to_fit(df_graph *g, df_value x) {
  uint32_t all = df_onnx_axes_from(0, df_value_rank(x)).set;
  df_value low = df_onnx_with(g, DF_OP_MIN, df_reduce_over(g, DF_MIN, x, all, false), 0);
  df_value high = df_onnx_with(g, DF_OP_MAX, df_reduce_over(g, DF_MAX, x, all, false), 0);
  df_value scale = df_onnx_with(g, DF_OP_DIV, df_sub(g, high, low), 255);
  onnx_quantized result = {.scale = df_where(g, df_binary(g, DF_OP_EQ, high, low), df_real_like(g, x, 1), scale)};
  result.zero_point = df_onnx_saturated(g, df_div(g, df_unary(g, DF_OP_NEG, low), result.scale), NULL, DF_U8);
  result.codes = df_onnx_saturated(g, df_div(g, x, result.scale), result.zero_point, DF_U8);
  return result;
}

df_value df_onnx_by_rows(df_graph *g, df_value factors) {
  if (!factors || factors->rank != 1) return factors;
  return df_constant_count(factors) == 1 ? df_squeeze(g, factors, DF_AXIS(0)) : df_unsqueeze(g, factors, DF_AXIS(1));
}

df_dtype df_onnx_exact_real(df_graph *g, df_dim terms) {
  enum { MOST_F32_TERMS = (1 << 24) / (255 * 255) };
  return df_proves(g->scope, terms, DF_LE, df_dim_constant(g->scope, MOST_F32_TERMS)) ? DF_F32 : DF_F64;
}

/* A cast from a real saturates, so sums that may pass 32 bits go by way of i64. */
df_value df_onnx_wrapped(df_graph *g, df_value sums) {
  return df_cast(g, df_value_dtype(sums) == DF_F64 ? df_cast(g, sums, DF_I64) : sums, DF_I32);
}

df_value df_onnx_integer_product(df_graph *g, df_value a, df_value a_zero, df_value b, df_value b_zero) {
  if (!a || !b) return NULL;
  if (!a->rank || !df_dtype_is_integer(a->dtype) || !df_dtype_is_integer(b->dtype))
    return df_graph_fail(g, DF_ERROR_SHAPE, "a quantised product takes matrices of integers");
  bool are_bytes = df_dtype_size(a->dtype) == 1 && df_dtype_size(b->dtype) == 1;
  df_dtype real = are_bytes ? df_onnx_exact_real(g, df_onnx_size(a, -1)) : DF_F64;
  a = df_cast(g, centred(g, a, df_onnx_by_rows(g, a_zero)), real);
  b = df_cast(g, centred(g, b, b_zero), real);
  return df_onnx_wrapped(g, df_matmul(g, a, b));
}
