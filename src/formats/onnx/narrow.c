/* Element types of fewer bits than dimfuse stores, and 8-bit floats: their codes, and the numbers that those mean. */
#include "formats/onnx/notes.h"
#include "formats/onnx/quantization.h"

#include <math.h>

enum { E4M3FN = 17, E4M3FNUZ, E5M2, E5M2FNUZ, UINT4, INT4, E2M1, UINT2 = 25, INT2 };

static const onnx_narrow_type types[] = {
    [E4M3FN] = {8, DF_F32, -448, 448, 3, 7},    [E4M3FNUZ] = {8, DF_F32, -240, 240, 3, 8},
    [E5M2] = {8, DF_F32, -57344, 57344, 2, 15}, [E5M2FNUZ] = {8, DF_F32, -57344, 57344, 2, 16},
    [UINT4] = {4, DF_U8, 0, 15, 0, 0},          [INT4] = {4, DF_I8, -8, 7, 0, 0},
    [E2M1] = {4, DF_F32, -6, 6, 1, 1},          [UINT2] = {2, DF_U8, 0, 3, 0, 0},
    [INT2] = {2, DF_I8, -2, 1, 0, 0},
};

const onnx_narrow_type *df_onnx_narrow_type(int64_t element_type) {
  return element_type >= 0 && element_type < DF_COUNT(types) && types[element_type].bits ? &types[element_type] : NULL;
}

df_value df_onnx_unpack_bits(df_graph *g, df_value bytes, int bits) {
  if (!bytes || bits == 8) return bytes;
  df_value places = df_cast(g, df_iota(g, df_dim_constant(g->scope, 8 / bits)), DF_U8);
  df_value shifts = df_onnx_with(g, DF_OP_MUL, places, bits);
  df_value shifted = df_binary(g, DF_OP_SHR, df_unsqueeze(g, bytes, DF_AXIS(bytes->rank)), shifts);
  return df_onnx_join_axes(g, df_onnx_with(g, DF_OP_AND, shifted, (1 << bits) - 1), -2);
}

static float real_of_code(int element_type, int code) {
  const onnx_narrow_type *type = &types[element_type];
  int sign_bit = 1 << (type->bits - 1), one = 1 << type->mantissa_bits;
  int exponent = code % sign_bit / one, mantissa = code % one;
  double size = ldexp(exponent ? one + mantissa : 2 * mantissa, exponent - type->bias - type->mantissa_bits);
  if (size > type->highest) size = element_type == E5M2 && !mantissa ? INFINITY : NAN;
  if (code == sign_bit && (element_type == E4M3FNUZ || element_type == E5M2FNUZ)) size = NAN;
  return (float)(code < sign_bit ? size : -size);
}

df_value df_onnx_decode_narrow(df_graph *g, df_value codes, int element_type) {
  const onnx_narrow_type *type = &types[element_type];
  if (type->wide == DF_U8) return codes;
  if (type->wide == DF_I8) {
    df_value raised = df_onnx_with(g, DF_OP_XOR, df_cast(g, codes, DF_I8), -type->lowest);
    return df_onnx_with(g, DF_OP_ADD, raised, type->lowest);
  }
  float table[256];
  for (int code = 0; code < 1 << type->bits; code++) table[code] = real_of_code(element_type, code);
  return df_take(g, df_constant(g, DF_F32, 1, (int64_t[]){(int64_t)1 << type->bits}, table), codes, 0);
}

df_value df_onnx_saturate_narrow(df_graph *g, df_value x, const onnx_narrow_type *type) {
  x = df_convert(g, x, DF_F32);
  if (type->wide != DF_F32)
    return df_cast(g, df_unary(g, DF_OP_ROUND, df_onnx_clamp_code(g, x, type->lowest, type->highest)), type->wide);
  x = df_onnx_with(g, DF_OP_MIN, df_onnx_with(g, DF_OP_MAX, x, type->lowest), type->highest);
  df_value exponent = df_unary(g, DF_OP_FLOOR, df_unary(g, DF_OP_LOG2, df_unary(g, DF_OP_ABS, x)));
  exponent = df_onnx_with(g, DF_OP_MAX, exponent, 1 - type->bias);
  df_value unit = df_unary(g, DF_OP_EXP2, df_onnx_with(g, DF_OP_SUB, exponent, type->mantissa_bits));
  return df_mul(g, df_unary(g, DF_OP_ROUND, df_div(g, x, unit)), unit);
}
