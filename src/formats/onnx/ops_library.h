/* What other files of ops need of ops_library.c. */
#pragma once

#include "formats/onnx/call.h"

/* The exact i32 convolution of 8-bit integers, less their zero points, with the call's attributes. x is the call's
 * first operand. Either zero point may be NULL, and the weight's may have an element for each filter. */
df_value df_onnx_integer_convolution(onnx_call *call, df_value x_zero, df_value weight, df_value weight_zero);
