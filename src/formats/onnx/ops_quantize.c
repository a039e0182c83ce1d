/* Ops that turn reals into codes and back, and weights and embeddings that are stored as blocks of codes. */
#include "formats/onnx/notes.h"
#include "formats/onnx/quantization.h"

static df_value readable(const onnx_call *call, int index) {
  return df_onnx_readable(call->frame->importer, df_onnx_optional(call, index));
}

static bool is_all_readable(const onnx_call *call) {
  for (int i = 0; i < call->operand_count; i++)
    if (call->operands[i] && !df_onnx_is_known(readable(call, i))) return false;
  return true;
}

/* A scale or a zero point, as it broadcasts against the first operand: one for all, along an axis, or by blocks. */
static df_value factors(const onnx_call *call, int index) {
  df_value x = call->operands[0], given = readable(call, index);
  int64_t block = df_onnx_integer(call, "block_size", 0);
  if (!given) return NULL;
  if (df_constant_count(given) == 1) return df_reshape(call->graph, given, 0, NULL);
  int axis = df_onnx_axis(call, df_onnx_integer(call, "axis", 1), x->rank);
  if (block < 0 || given->rank != (block ? x->rank : 1))
    ONNX_REFUSE(call, "a scale or zero point of rank %d does not fit 'block_size' and the input", given->rank);
  if (df_onnx_failed(call)) return NULL;
  if (block) return df_onnx_spread_blocks(call->graph, given, axis, block, x->shape[axis]);
  return df_onnx_along(call->graph, given, axis, x->rank);
}

static df_value dequantize(onnx_call *call) {
  df_dtype dtype = df_onnx_element(call, "output_dtype", call->operands[1]->dtype);
  if (!is_all_readable(call) || dtype == DF_NO_DTYPE) return df_onnx_opaque_like(call, dtype);
  df_value scale = factors(call, 1), zero_point = factors(call, 2);
  return df_convert(call->graph, df_onnx_dequantized(call->graph, readable(call, 0), scale, zero_point), dtype);
}

static df_value to_narrow(const onnx_call *call, df_value steps, const onnx_narrow_type *type) {
  df_graph *g = call->graph;
  if (type->wide != DF_F32) steps = df_unary(g, DF_OP_ROUND, steps);
  return df_onnx_saturate_narrow(g, df_onnx_add_to(g, df_widen(g, steps), factors(call, 2)), type);
}

static df_value quantize(onnx_call *call) {
  df_graph *g = call->graph;
  onnx_importer *importer = call->frame->importer;
  df_value zero_point = df_onnx_optional(call, 2), steps = NULL;
  df_dtype dtype = df_onnx_element(call, "output_dtype", zero_point ? zero_point->dtype : DF_U8);
  if (is_all_readable(call)) {
    df_dtype precision = df_onnx_element(call, "precision", readable(call, 1)->dtype);
    if (!df_dtype_is_real(precision)) precision = DF_F64;
    df_value x = df_convert(g, readable(call, 0), precision), scale = df_convert(g, factors(call, 1), precision);
    steps = x ? df_div(g, x, df_broadcast(g, scale, x->rank, x->shape)) : NULL;
  }
  if (steps && dtype != DF_NO_DTYPE) return df_onnx_saturated(g, steps, factors(call, 2), dtype);

  int64_t element_type = df_onnx_integer(call, "output_dtype", 0);
  if (!element_type) element_type = df_onnx_note_of(importer, zero_point)->element_type;
  const onnx_narrow_type *type = df_onnx_narrow_type(element_type);
  if (!type) return df_onnx_opaque_like(call, dtype);
  onnx_note note = {.kind = ONNX_NARROW, .element_type = (int)element_type};
  if (steps && (type->bits < 8 || df_onnx_integer(call, "saturate", 1))) note.wide = to_narrow(call, steps, type);
  return df_onnx_add_note(importer, df_onnx_opaque_like(call, dtype), note);
}

static df_value quantize_to_fit(onnx_call *call) {
  if (call->operands[0]->rank == DF_UNKNOWN_RANK || call->operands[0]->dtype != DF_F32) {
    df_type types[] = {df_onnx_type_of(call->operands[0]), {.dtype = DF_F32}, {.dtype = DF_U8}};
    types[0].dtype = DF_U8;
    return df_onnx_opaque(call, DF_COUNT(types), types);
  }
  onnx_quantized result = df_onnx_quantize_to_fit(call->graph, call->operands[0]);
  df_onnx_give(call, 1, result.scale);
  df_onnx_give(call, 2, result.zero_point);
  return result.codes;
}

/* ---- Blocks of codes, packed into bytes */

static int packed_bits(const onnx_call *call) {
  int64_t bits = df_onnx_integer(call, "bits", 4);
  return bits == 2 || bits == 4 || bits == 8 ? (int)bits : 0;
}

/* The weight as [N, K]. Each row is in blocks, which have a scale and a zero point each. */
static df_value block_weight(const onnx_call *call, df_dim rows, df_dim columns, int bits) {
  df_graph *g = call->graph;
  df_scope *scope = call->scope;
  int64_t block = df_onnx_count(call, "block_size");
  if (block % 8) return ONNX_REFUSE(call, "the attribute 'block_size' should be a multiple of 8");
  df_dim zero = df_onnx_number(call, 0), one = df_onnx_number(call, 1), open = df_onnx_number(call, -1);
  df_dim blocks = df_dim_ceildiv(scope, columns, df_onnx_number(call, block));
  df_value codes = df_reshape(g, call->operands[1], ONNX_SHAPE(rows, blocks, df_onnx_number(call, block * bits / 8)));
  df_value scales = df_reshape(g, call->operands[2], ONNX_SHAPE(rows, blocks, one));
  df_value zeros = df_onnx_optional(call, 3), groups = df_onnx_optional(call, 4);
  if (!zeros) {
    zeros = df_integer(g, DF_U8, 1 << (bits - 1));
  } else {
    zeros = df_reshape(g, zeros, ONNX_SHAPE(rows, open));
    if (df_value_dtype(zeros) == DF_U8) zeros = df_onnx_part(g, df_onnx_unpack_bits(g, zeros, bits), 1, zero, blocks);
    zeros = df_reshape(g, zeros, ONNX_SHAPE(rows, blocks, one));
  }
  codes = df_cast(g, df_onnx_unpack_bits(g, codes, bits), DF_F32);
  if (!groups)
    return df_onnx_part(g, df_onnx_join_axes(g, df_onnx_dequantized(g, codes, scales, zeros), 1), 1, zero, columns);

  groups = df_onnx_part(g, groups, 0, zero, columns); /* the block whose scale each column takes */
  codes = df_onnx_part(g, df_onnx_join_axes(g, codes, 1), 1, zero, columns);
  if (df_value_rank(zeros) > 0) zeros = df_take(g, df_onnx_join_axes(g, zeros, 1), groups, 1);
  return df_onnx_dequantized(g, codes, df_take(g, df_onnx_join_axes(g, scales, 1), groups, 1), zeros);
}

static df_value block_product(onnx_call *call) {
  df_graph *g = call->graph;
  df_value a = df_onnx_operand(call, 0, "A", 1, DF_MAX_RANK);
  df_dim rows = df_onnx_number(call, df_onnx_count(call, "N")),
         columns = df_onnx_number(call, df_onnx_count(call, "K"));
  if (df_onnx_failed(call)) return NULL;
  int bits = packed_bits(call);
  if (!bits || df_onnx_integer(call, "weight_prepacked", 0) || df_constant_count(call->operands[1]) == 0) {
    df_type type = df_onnx_type_of(a);
    type.shape[a->rank - 1] = rows;
    call->reason = "its weight is not plain codes of 2, 4 or 8 bits";
    return df_onnx_opaque(call, 1, &type);
  }
  df_value weight = df_convert(g, block_weight(call, rows, columns, bits), a->dtype);
  return df_onnx_add_to(g, df_matmul(g, a, df_swap_axes(g, weight, 0, 1)), df_onnx_optional(call, 5));
}

/* Scales or zero points, with one number for each code. */
static df_value for_each_code(const onnx_call *call, df_value factors, df_value codes, int axis) {
  df_graph *g = call->graph;
  if (!factors || !df_onnx_has_rank(call, factors, "a scale or zero point", codes->rank, codes->rank)) return NULL;
  int64_t block = df_onnx_integer(call, "block_size", 128);
  if (block > 0) factors = df_onnx_spread_blocks(g, factors, axis, block, codes->shape[axis]);
  return df_broadcast(g, factors, codes->rank, codes->shape);
}

/* Codes, scales and zero points are each looked up, so that the table is never made whole. */
static df_value block_lookup(onnx_call *call) {
  df_graph *g = call->graph;
  df_value codes = readable(call, 0), indices = call->operands[1], scales = call->operands[2],
           zeros = readable(call, 3);
  bool is_packed = call->operands[0]->dtype == DF_U8;
  int bits = is_packed ? packed_bits(call) : 8;
  if (!is_all_readable(call) || !bits) return df_onnx_opaque(call, 1, &(df_type){scales->dtype, DF_UNKNOWN_RANK, {0}});
  int rows = df_onnx_axis(call, df_onnx_integer(call, "gather_axis", 0), codes->rank);
  int blocks = df_onnx_axis(call, df_onnx_integer(call, "quantize_axis", 1), codes->rank);
  if (!df_onnx_has_rank(call, scales, "'scales'", codes->rank, codes->rank)) return NULL;
  codes = df_onnx_unpack_bits(g, codes, bits);
  if (zeros && is_packed)
    zeros = df_onnx_part(g, df_onnx_unpack_bits(g, zeros, bits), -1, df_onnx_number(call, 0), df_onnx_size(scales, -1));
  if (!codes) return NULL;

  /* An index that is out of range gives zeros, and is no fault. */
  df_value size = df_dim_as_value(g, codes->shape[rows]);
  indices = df_convert(g, indices, DF_I64);
  df_value inside = df_binary(g, DF_OP_AND, df_binary(g, DF_OP_LT, indices, size),
                              df_binary(g, DF_OP_GE, indices, df_unary(g, DF_OP_NEG, size)));
  indices = df_where(g, inside, indices, df_integer(g, DF_I64, 0));
  zeros = zeros ? df_take(g, for_each_code(call, zeros, codes, blocks), indices, rows)
                : df_integer(g, DF_U8, is_packed ? 1 << (bits - 1) : 0);
  df_value scale = df_take(g, for_each_code(call, scales, codes, blocks), indices, rows);
  df_value result =
      df_convert(g, df_onnx_dequantized(g, df_take(g, codes, indices, rows), scale, zeros), scales->dtype);
  if (!result) return NULL;
  inside = df_unsqueeze(g, inside, ((1U << (codes->rank - 1 - rows)) - 1) << indices->rank);
  return df_where(g, inside, result, df_real_like(g, result, 0));
}

const onnx_op df_onnx_quantize_ops[] = {
    {"DequantizeLinear", dequantize, 2, 3, 0, ONNX_TAKES_UNKNOWN},
    {"DynamicQuantizeLinear", quantize_to_fit, 1, 1, 0, ONNX_TAKES_UNKNOWN},
    {"QuantizeLinear", quantize, 2, 3, 0, ONNX_TAKES_UNKNOWN},
    {"com.microsoft.DequantizeLinear", dequantize, 2, 3, 0, ONNX_TAKES_UNKNOWN},
    {"com.microsoft.GatherBlockQuantized", block_lookup, 3, 4, 0, ONNX_TAKES_UNKNOWN},
    {"com.microsoft.MatMulNBits", block_product, 3, 6, 0, 0},
    {"com.microsoft.QuantizeLinear", quantize, 2, 3, 0, ONNX_TAKES_UNKNOWN},
    {0},
};
