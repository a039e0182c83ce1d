/* The arithmetic that the quantised ops share. In each, a zero point may be NULL, for 0. */
#pragma once

#include "formats/onnx/parts.h"

/* (x - zero_point) * scale, in at least f32. The three broadcast. */
df_value df_onnx_dequantized(df_graph *g, df_value x, df_value scale, df_value zero_point);

/* x, kept between two codes. NaN becomes the lowest, as in ONNX Runtime: its quantiser gives a mask of -inf an infinite
 * scale, and relies on that. */
df_value df_onnx_clamp_code(df_graph *g, df_value x, double lowest, double highest);

/* The nearest integer of `dtype` to steps + zero_point. Halves go to an even count of steps. */
df_value df_onnx_saturated(df_graph *g, df_value steps, df_value zero_point, df_dtype dtype);

/* A scale or a zero point with one number for each block of `block` along an axis, spread to `size` there. */
df_value df_onnx_spread_blocks(df_graph *g, df_value factors, int axis, int64_t block, df_dim size);

typedef struct onnx_quantized {
  df_value codes, scale, zero_point;
} onnx_quantized;

/* As DynamicQuantizeLinear: u8 codes that span the numbers of x, and 0. */
onnx_quantized df_onnx_quantize_to_fit(df_graph *g, df_value x);

/* Products are fast only on reals, whose sums of whole numbers are exact, in any order, below 2^24 or 2^53. The first
 * gives the narrowest type that holds a sum of so many products of bytes, and the second makes such sums i32. */
df_dtype df_onnx_exact_real(df_graph *g, df_dim terms);
df_value df_onnx_wrapped(df_graph *g, df_value sums);

/* (a - a_zero) @ (b - b_zero), exactly, as i32. A zero point that is a list goes with a's rows or b's columns. */
df_value df_onnx_integer_product(df_graph *g, df_value a, df_value a_zero, df_value b, df_value b_zero);

/* A scale or zero point of a product's left factor, as it broadcasts against that. */
df_value df_onnx_by_rows(df_graph *g, df_value factors);
