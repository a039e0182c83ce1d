/* Shape rules for the ops of ONNX Runtime's tools that the host runs. A size that is left NULL depends on data. */
#include "formats/onnx/parts.h"

/* The type of that operand; nothing is known of one that is left out. */
static df_type type_at(const onnx_call *call, int index) {
  df_value x = df_onnx_optional(call, index);
  return x ? df_onnx_type_of(x) : (df_type){.rank = DF_UNKNOWN_RANK};
}

static df_type with_last(df_type type, df_dim size) {
  if (type.rank > 0) type.shape[type.rank - 1] = size;
  return type;
}

/* NULL where the operand is left out, or lacks that axis. */
static df_dim size_at(const onnx_call *call, int index, int axis) {
  int rank = df_value_rank(df_onnx_optional(call, index));
  return axis < rank && axis >= -rank && rank > 0 ? df_onnx_size(call->operands[index], axis) : NULL;
}

static df_dim divided(const onnx_call *call, df_dim size, int64_t by) {
  return size ? df_dim_floordiv(call->scope, size, df_onnx_number(call, by)) : NULL;
}

static df_dim times(const onnx_call *call, df_dim a, df_dim b) { return a && b ? df_dim_mul(call->scope, a, b) : NULL; }

/* The first result is like the first operand, and the next two like the operands from `variant` on: its caches. */
static df_value keeps_shapes(onnx_call *call) {
  int first = call->op->variant;
  return df_onnx_opaque(call, first ? 3 : 1,
                        (df_type[]){type_at(call, 0), type_at(call, first), type_at(call, first + 1)});
}

/* ---- Products */

static df_value has_n_columns(onnx_call *call) {
  df_dim columns = df_onnx_number(call, df_onnx_count(call, df_onnx_integer(call, "transB", 1) ? "N" : "K"));
  df_type type = with_last(type_at(call, 0), columns);
  return df_onnx_opaque(call, 1, &type);
}

static df_value has_rows_of_weight(onnx_call *call) {
  df_type type = with_last(type_at(call, 0), size_at(call, 1, 0));
  return df_onnx_opaque(call, 1, &type);
}

static df_value ordered_matmul(onnx_call *call) {
  df_type type = with_last(type_at(call, 0), size_at(call, 2, -1));
  return df_onnx_opaque(call, 1, &type);
}

static df_value quantized_lstm(onnx_call *call) {
  df_dim directions = size_at(call, 1, 0), batch = size_at(call, 0, 1);
  df_dim hidden = df_onnx_number(call, df_onnx_count(call, "hidden_size"));
  df_type last = {DF_F32, 3, {directions, batch, hidden}};
  return df_onnx_opaque(call, 3,
                        (df_type[]){{DF_F32, 4, {size_at(call, 0, 0), directions, batch, hidden}}, last, last});
}

/* ---- Attention */

/* The result is as wide as the values, whose weights follow those of the queries and the keys. */
static df_value projects_and_attends(onnx_call *call) {
  onnx_list widths = df_onnx_list(call, INT_MAX, "qkv_hidden_sizes");
  df_dim width = widths.count == 3 ? widths.items[2] : divided(call, size_at(call, 1, -1), 3);
  return df_onnx_opaque(call, 2, (df_type[]){with_last(type_at(call, 0), width), type_at(call, 4)});
}

/* The queries may be packed with the keys and the values. The caches are the next two operands. */
static df_value attends_in_groups(onnx_call *call) {
  int64_t heads = df_onnx_count(call, "num_heads"), shared = df_onnx_count(call, "kv_num_heads");
  df_dim size = divided(call, size_at(call, 0, -1), df_onnx_optional(call, 1) ? heads : heads + 2 * shared);
  if (df_onnx_integer(call, "v_head_size", 0) > 0) size = df_onnx_number(call, df_onnx_count(call, "v_head_size"));
  df_type result = with_last(type_at(call, 0), times(call, size, df_onnx_number(call, heads)));
  return df_onnx_opaque(call, 3, (df_type[]){result, type_at(call, 3), type_at(call, 4)});
}

static df_value packed_heads(onnx_call *call) {
  df_dim width =
      df_onnx_optional(call, 2) ? size_at(call, 2, 1) : times(call, size_at(call, 0, 1), size_at(call, 0, 3));
  return df_onnx_opaque(call, 1, &(df_type){call->operands[0]->dtype, 2, {size_at(call, 0, 0), width}});
}

/* Without keys, the queries are packed with them and the values. */
static df_value masked_decoding(onnx_call *call) {
  df_type result = with_last(type_at(call, 0), divided(call, size_at(call, 0, -1), df_onnx_optional(call, 1) ? 1 : 3));
  df_type scores = {
      result.dtype,
      4,
      {size_at(call, 0, 0), df_onnx_number(call, df_onnx_count(call, "num_heads")), df_onnx_number(call, 1)}};
  return df_onnx_opaque(call, 4, (df_type[]){result, type_at(call, 5), type_at(call, 6), scores});
}

static df_value decoder_attention(onnx_call *call) {
  int64_t heads = df_onnx_count(call, "num_heads");
  df_type cache = {
      call->operands[0]->dtype, 4, {size_at(call, 0, 1), df_onnx_number(call, heads), df_onnx_data_size(call, NULL)}};
  cache.shape[3] = divided(call, size_at(call, 0, 2), heads);
  return df_onnx_opaque(call, 3, (df_type[]){type_at(call, 0), cache, cache});
}

static df_value position_bias(onnx_call *call) {
  df_type type = {call->operands[0]->dtype, 4, {df_onnx_number(call, 1), size_at(call, 0, 1)}};
  for (int i = 1; i <= 2; i++) type.shape[1 + i] = df_onnx_operand_dim(call, i);
  return df_onnx_opaque(call, 1, &type);
}

static df_value gated_position_bias(onnx_call *call) {
  df_type type = type_at(call, 2);
  type.shape[0] = size_at(call, df_onnx_optional(call, 6) ? 6 : 0, 0);
  return df_onnx_opaque(call, 1, &type);
}

static df_value rotate_both(onnx_call *call) {
  return df_onnx_opaque(call, 2, (df_type[]){type_at(call, 1), type_at(call, 3)});
}

static df_value remove_padding(onnx_call *call) {
  df_dim batch = size_at(call, 0, 0), length = size_at(call, 0, 1), one = df_onnx_number(call, 1);
  df_type types[] = {
      {call->operands[0]->dtype, 2, {df_onnx_data_size(call, times(call, batch, length)), size_at(call, 0, 2)}},
      {DF_I32, 2, {batch, length}},
      {DF_I32, 1, {batch ? df_dim_add(call->scope, batch, one) : NULL}},
      {DF_I32, 1, {one}}};
  return df_onnx_opaque(call, DF_COUNT(types), types);
}

static df_value restore_padding(onnx_call *call) {
  df_type type = {call->operands[0]->dtype, 3, {size_at(call, 1, 0), size_at(call, 1, 1), size_at(call, 0, 1)}};
  return df_onnx_opaque(call, 1, &type);
}

/* ---- States */

static df_value packed_convolution(onnx_call *call) {
  df_dim capacity = df_onnx_number(call, df_onnx_integer(call, "state_update_capacity", 0));
  df_type updates = {call->operands[0]->dtype, 3, {size_at(call, 4, 0), capacity, size_at(call, 0, 1)}};
  return df_onnx_opaque(call, 3, (df_type[]){type_at(call, 0), type_at(call, 4), updates});
}

/* The state is [batch, heads, value size, key size]. Without values, the queries are packed with them and the keys. */
static df_value delta_net(onnx_call *call) {
  enum { QUERY, KEY, VALUE, ENDS, STATE = 6 };
  df_type result = type_at(call, VALUE), state = type_at(call, STATE);
  if (!df_onnx_optional(call, VALUE)) {
    result = with_last(type_at(call, QUERY), size_at(call, STATE, 1));
    df_onnx_insert_axis(call, &result, -1, size_at(call, STATE, 2));
  }
  if (!df_onnx_optional(call, STATE)) {
    df_dim ends = size_at(call, ENDS, 0);
    df_dim batch = ends ? df_dim_sub(call->scope, ends, df_onnx_number(call, 1)) : size_at(call, QUERY, -4);
    state = (df_type){DF_F32, 4, {batch, size_at(call, VALUE, -2), size_at(call, VALUE, -1), size_at(call, KEY, -1)}};
  }
  return df_onnx_opaque(call, 3, (df_type[]){result, state, {DF_F32, 2, {state.shape[0]}}});
}

/* ---- Generation */

/* A path through a matrix of costs, which takes a step down, across or both. */
static df_value warp_time(onnx_call *call) {
  df_dim rows = size_at(call, 0, -2), columns = size_at(call, 0, -1);
  df_dim length = df_onnx_data_size(call, rows && columns ? df_dim_add(call->scope, rows, columns) : NULL);
  return df_onnx_opaque(call, 1, &(df_type){DF_I32, 2, {df_onnx_number(call, 2), length}});
}

static df_value search_greedily(onnx_call *call) {
  df_type sequences = {DF_I32, 2, {size_at(call, 0, 0), df_onnx_operand_dim(call, 1)}};
  return df_onnx_opaque(call, 2, (df_type[]){sequences, {DF_F32, 2, {sequences.shape[0]}}});
}

static df_value search_beams(onnx_call *call) {
  df_dim batch = size_at(call, 0, 0), kept = df_onnx_operand_dim(call, 4);
  df_dtype real = df_onnx_optional(call, 5) ? call->operands[5]->dtype : DF_F32;
  if (!kept) kept = df_onnx_data_size(call, NULL);
  df_type types[] = {{DF_I32, 3, {batch, kept, df_onnx_operand_dim(call, 1)}},
                     {real, 2, {batch, kept}},
                     {real, 4, {NULL, batch, df_onnx_operand_dim(call, 3)}},
                     {DF_F32, 5, {batch, kept}},
                     {real, 1, {batch}}};
  return df_onnx_opaque(call, DF_COUNT(types), types);
}

enum { RULE = ONNX_HOST | ONNX_TAKES_UNKNOWN };

const onnx_op df_onnx_host_microsoft_ops[] = {
    {"com.microsoft.BeamSearch", search_beams, 2, ONNX_ANY, 0, RULE},
    {"com.microsoft.BiasSoftmax", keeps_shapes, 1, ONNX_ANY, 0, RULE},
    {"com.microsoft.DecoderAttention", decoder_attention, 1, ONNX_ANY, 0, RULE},
    {"com.microsoft.DecoderMaskedMultiHeadAttention", masked_decoding, 1, ONNX_ANY, 0, RULE},
    {"com.microsoft.DecoderMaskedSelfAttention", projects_and_attends, 2, ONNX_ANY, 0, RULE},
    {"com.microsoft.DynamicQuantizeLSTM", quantized_lstm, 3, ONNX_ANY, 0, RULE},
    {"com.microsoft.DynamicTimeWarping", warp_time, 1, 1, 0, RULE},
    {"com.microsoft.GatedDeltaNet", delta_net, 1, ONNX_ANY, 0, RULE},
    {"com.microsoft.GatedRelativePositionBias", gated_position_bias, 3, ONNX_ANY, 0, RULE},
    {"com.microsoft.GemmaRotaryEmbedding", rotate_both, 5, ONNX_ANY, 0, RULE},
    {"com.microsoft.GreedySearch", search_greedily, 2, ONNX_ANY, 0, RULE},
    {"com.microsoft.LongformerAttention", keeps_shapes, 1, ONNX_ANY, 0, RULE},
    {"com.microsoft.MRotaryEmbedding", keeps_shapes, 1, ONNX_ANY, 0, RULE},
    {"com.microsoft.MatMulBlockQuantizedFp4Weight", has_rows_of_weight, 2, ONNX_ANY, 0, RULE},
    {"com.microsoft.MatMulBlockQuantizedFp8Weight", has_rows_of_weight, 2, ONNX_ANY, 0, RULE},
    {"com.microsoft.MatMulBnb4", has_n_columns, 1, ONNX_ANY, 0, RULE},
    {"com.microsoft.MoE", keeps_shapes, 1, ONNX_ANY, 0, RULE},
    {"com.microsoft.PackedAttention", projects_and_attends, 2, ONNX_ANY, 0, RULE},
    {"com.microsoft.PackedMultiHeadAttention", packed_heads, 1, ONNX_ANY, 0, RULE},
    {"com.microsoft.PagedAttention", attends_in_groups, 1, ONNX_ANY, 0, RULE},
    {"com.microsoft.QMoE", keeps_shapes, 1, ONNX_ANY, 0, RULE},
    {"com.microsoft.QOrderedAttention", keeps_shapes, 1, ONNX_ANY, 0, RULE},
    {"com.microsoft.QOrderedGelu", keeps_shapes, 1, ONNX_ANY, 0, RULE},
    {"com.microsoft.QOrderedLayerNormalization", keeps_shapes, 1, ONNX_ANY, 0, RULE},
    {"com.microsoft.QOrderedMatMul", ordered_matmul, 3, ONNX_ANY, 0, RULE},
    {"com.microsoft.RelativePositionBias", position_bias, 3, ONNX_ANY, 0, RULE},
    {"com.microsoft.RemovePadding", remove_padding, 1, ONNX_ANY, 0, RULE},
    {"com.microsoft.RestorePadding", restore_padding, 2, ONNX_ANY, 0, RULE},
    {"com.microsoft.Sampling", search_greedily, 2, ONNX_ANY, 0, RULE},
    {"com.microsoft.SparseAttention", attends_in_groups, 1, ONNX_ANY, 0, RULE},
    {"com.microsoft.VarlenCausalConvWithState", packed_convolution, 1, ONNX_ANY, 0, RULE},
    {"com.microsoft.WhisperBeamSearch", search_beams, 2, ONNX_ANY, 0, RULE},
    {0},
};
