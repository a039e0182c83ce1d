#include "formats/onnx/interpolation.h"

df_value df_onnx_affine(df_graph *g, df_value x, double factor, double term) {
  return df_sub(g, df_mul(g, x, df_real_like(g, x, factor)), df_real_like(g, x, 0 - term));
}

df_value df_onnx_tap_weight(df_graph *g, onnx_interpolation mode, df_value distance, double a) {
  df_value d = df_unary(g, DF_OP_ABS, distance), zero = df_real_like(g, d, 0), one = df_real_like(g, d, 1);
  df_value to_one = df_sub(g, one, d);
  if (mode == ONNX_LINEAR) return df_binary(g, DF_OP_MAX, to_one, zero);
  df_value to_two = df_binary(g, DF_OP_MAX, df_add(g, to_one, one), zero);
  df_value near = df_add(g, df_mul(g, df_onnx_affine(g, d, a + 2, -(a + 3)), df_mul(g, d, d)), one);
  df_value far = df_mul(g, df_onnx_affine(g, to_one, -a, 0), df_mul(g, to_two, to_two));
  return df_where(g, df_binary(g, DF_OP_LT, d, one), near, far);
}

static df_dim last_of(df_graph *g, df_dim length) { return df_dim_sub(g->scope, length, df_dim_constant(g->scope, 1)); }

df_value df_onnx_clamped(df_graph *g, df_value position, df_dim length) {
  df_value index = df_binary(g, DF_OP_MIN, df_cast(g, position, DF_I64), df_dim_as_value(g, last_of(g, length)));
  return df_binary(g, DF_OP_MAX, index, df_integer(g, DF_I64, 0));
}

df_value df_onnx_is_inside(df_graph *g, df_value position, df_dim length) {
  return df_binary(g, DF_OP_AND, df_binary(g, DF_OP_GE, position, df_real_like(g, position, 0)),
                   df_binary(g, DF_OP_LE, position, df_onnx_dim_like(g, position, last_of(g, length))));
}
