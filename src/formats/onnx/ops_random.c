/* Random tensors. Each element is a hash of the node's seed and of its own position, so it fuses with what uses it. A
 * node that has no seed takes the run's. */
#include "formats/onnx/parts.h"

#include <math.h>
#include <string.h>

enum { NORMAL, UNIFORM, BERNOULLI };

static df_value word(df_graph *g, uint64_t bits) { return df_constant(g, DF_U64, 0, NULL, &bits); }

static df_value with_high_bits(df_graph *g, df_value x, int shift) {
  return df_binary(g, DF_OP_XOR, x, df_binary(g, DF_OP_SHR, x, word(g, (uint64_t)shift)));
}

/* The finishing step of SplitMix64. */
static df_value mixed(df_graph *g, df_value x) {
  x = df_mul(g, with_high_bits(g, x, 30), word(g, 0xbf58476d1ce4e5b9));
  x = df_mul(g, with_high_bits(g, x, 27), word(g, 0x94d049bb133111eb));
  return with_high_bits(g, x, 31);
}

/* Nodes without a seed differ by their order. */
static df_value seed_of(const onnx_call *call) {
  df_graph *g = call->graph;
  const onnx_attribute *given = df_onnx_attribute(call, "seed", ONNX_REAL);
  uint32_t bits;
  if (!given) return df_add(g, df_random_seed(g), word(g, (uint64_t)++call->frame->importer->random_count << 32));
  memcpy(&bits, &given->real, sizeof bits);
  return word(g, 2 * (uint64_t)bits);
}

/* From 0 to below 1, in steps that `type` can hold. Each `stream` of a seed is independent. */
static df_value shares(df_graph *g, const df_type *type, df_value seed, int stream) {
  int digits = type->dtype == DF_F64 ? 53 : 24;
  df_value at = df_cast(g, df_iota(g, df_dim_product(g->scope, type->rank, type->shape)), DF_U64);
  df_value start = mixed(g, df_add(g, seed, word(g, (uint64_t)stream + 1)));
  df_value bits = mixed(g, df_add(g, start, df_mul(g, at, word(g, 0x9e3779b97f4a7c15))));
  df_value whole =
      df_cast(g, df_binary(g, DF_OP_SHR, bits, word(g, (uint64_t)(64 - digits))), digits > 24 ? DF_F64 : DF_F32);
  return df_reshape(g, df_onnx_with(g, DF_OP_MUL, whole, ldexp(1, -digits)), type->rank, type->shape);
}

static df_value draw(onnx_call *call, df_type type) {
  df_graph *g = call->graph;
  if (type.dtype == DF_NO_DTYPE || type.rank == DF_UNKNOWN_RANK) return df_onnx_opaque(call, 1, &type);
  df_value seed = seed_of(call);
  df_value x = shares(g, &type, seed, 0);
  if (call->op->variant == BERNOULLI)
    return df_cast(g, df_binary(g, DF_OP_LT, x, df_convert(g, call->operands[0], df_value_dtype(x))), type.dtype);
  double offset = df_onnx_real(call, "low", 0), scale = df_onnx_real(call, "high", 1) - offset;
  if (call->op->variant == NORMAL) { /* by Box and Muller */
    df_value log = df_unary(g, DF_OP_LOG1P, df_unary(g, DF_OP_NEG, x));
    df_value angle = df_onnx_with(g, DF_OP_MUL, shares(g, &type, seed, 1), 2 * M_PI);
    x = df_mul(g, df_unary(g, DF_OP_SQRT, df_onnx_with(g, DF_OP_MUL, log, -2)), df_unary(g, DF_OP_COS, angle));
    offset = df_onnx_real(call, "mean", 0);
    scale = df_onnx_real(call, "scale", 1);
  }
  return df_convert(g, df_onnx_with(g, DF_OP_ADD, df_onnx_with(g, DF_OP_MUL, x, scale), offset), type.dtype);
}

static df_value like_operand(onnx_call *call) {
  df_type type = df_onnx_type_of(call->operands[0]);
  type.dtype = df_onnx_element(call, "dtype", type.dtype);
  return draw(call, type);
}

static df_value of_shape(onnx_call *call) {
  onnx_list sizes = df_onnx_list(call, INT_MAX, "shape");
  df_type type = {.dtype = df_onnx_element(call, "dtype", DF_F32), .rank = sizes.count};
  if (!sizes.given || sizes.count > DF_MAX_RANK)
    return ONNX_REFUSE(call, "%s needs the attribute 'shape', of at most %d sizes", call->op->name, DF_MAX_RANK);
  for (int i = 0; i < type.rank; i++) type.shape[i] = sizes.items[i];
  return draw(call, type);
}

const onnx_op df_onnx_random_ops[] = {
    {"Bernoulli", like_operand, 1, 1, BERNOULLI, 0},
    {"RandomNormal", of_shape, 0, 0, NORMAL, 0},
    {"RandomNormalLike", like_operand, 1, 1, NORMAL, ONNX_TAKES_UNKNOWN},
    {"RandomUniform", of_shape, 0, 0, UNIFORM, 0},
    {"RandomUniformLike", like_operand, 1, 1, UNIFORM, ONNX_TAKES_UNKNOWN},
    {0},
};
