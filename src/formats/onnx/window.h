/* The attributes of a sliding window, which pools and convolutions share. */
#pragma once

#include "formats/onnx/call.h"

typedef enum onnx_padding { ONNX_PADS_GIVEN, ONNX_SAME_UPPER, ONNX_SAME_LOWER, ONNX_NO_PADS } onnx_padding;

/* A window along one spatial axis of the first operand. */
typedef struct onnx_window {
  bool same;         /* padded so that only the stride changes the size */
  df_dim size, span; /* its elements, and the distance from the first to just past the last */
  int64_t stride, dilation;
  df_dim before, after; /* the padding, whether it is given or follows from `auto_pad` */
} onnx_window;

/* Item `index` of an attribute that has `count`, none below `least`. That is also the default. */
int64_t df_onnx_setting(const onnx_call *call, const char *name, int index, int count, int64_t least);

/* `index` counts the spatial axes. `weight` gives the window's size, or where it is NULL an attribute does. */
onnx_window df_onnx_window(const onnx_call *call, int index, df_value weight);
