/* What Resize and GridSample share. A sample at a real position is a weighted sum of the elements around it, its taps.
 */
#pragma once

#include "formats/onnx/call.h"

/* Each mode's number is how far its weights reach on either side. */
typedef enum onnx_interpolation { ONNX_NEAREST, ONNX_LINEAR, ONNX_CUBIC } onnx_interpolation;

/* The weight of a tap at a distance of either sign. `a` is the coefficient of Keys's cubic. */
df_value df_onnx_tap_weight(df_graph *g, onnx_interpolation mode, df_value distance, double a);

/* A whole real position as an index, moved to the nearest end of the axis if it is outside. */
df_value df_onnx_clamped(df_graph *g, df_value position, df_dim length);

/* Whether a real position lies from 0 to length - 1. */
df_value df_onnx_is_inside(df_graph *g, df_value position, df_dim length);

/* x * factor + term */
df_value df_onnx_affine(df_graph *g, df_value x, double factor, double term);

static inline df_value df_onnx_dim_like(df_graph *g, df_value x, df_dim dim) {
  return df_convert(g, df_dim_as_value(g, dim), df_value_dtype(x));
}
