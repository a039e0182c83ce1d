/* Shape rules for the long tail of standard ops, which the host runs. A size that is left NULL depends on data. */
#include "formats/onnx/parts.h"
#include "formats/onnx/window.h"

static df_value as_first(onnx_call *call) { return df_onnx_opaque_like(call, call->operands[0]->dtype); }

static df_value as_bools(onnx_call *call) { return df_onnx_opaque_like(call, DF_BOOL); }

/* False, once the node is opaque or has failed, unless each operand has a known rank. Types may be foreign. */
static bool has_ranks(onnx_call *call) {
  for (int i = 0; i < call->operand_count; i++)
    if (call->operands[i] && call->operands[i]->rank == DF_UNKNOWN_RANK) {
      df_onnx_opaque_of_rank(call, DF_UNKNOWN_RANK);
      return false;
    }
  return true;
}

static df_dim element_count(const onnx_call *call, df_value x) {
  return df_dim_product(call->scope, x->rank, x->shape);
}

/* ---- Selections */

static df_value unique(onnx_call *call) {
  df_value x = call->operands[0];
  if (!has_ranks(call)) return call->results[0];
  df_type type = {x->dtype, 1, {element_count(call, x)}};
  int axis = 0;
  if (df_onnx_attribute(call, "axis", ONNX_INTEGER)) {
    type = df_onnx_type_of(x);
    axis = df_onnx_axis(call, df_onnx_integer(call, "axis", 0), x->rank);
  }
  df_dim all = type.shape[axis], count = type.shape[axis] = df_onnx_data_size(call, all);
  df_graph_require(call->graph, count, DF_GE, df_dim_min(call->scope, all, df_onnx_number(call, 1)),
                   "nothing is unique");
  df_type each = {DF_I64, 1, {count}};
  return df_onnx_opaque(call, 4, (df_type[]){type, each, {DF_I64, 1, {all}}, each});
}

static df_value suppress_boxes(onnx_call *call) {
  df_scope *scope = call->scope;
  df_value scores = call->operands[1];
  df_dim most = NULL, zero = df_onnx_number(call, 0);
  if (scores->rank == 3) {
    df_dim limit = df_onnx_optional(call, 2) ? df_onnx_operand_dim(call, 2) : zero;
    int64_t number;
    if (df_dim_is_constant(limit, &number) && number >= INT32_MAX) limit = NULL;
    df_dim each = limit ? df_dim_min(scope, df_dim_max(scope, limit, zero), scores->shape[2]) : scores->shape[2];
    most = df_dim_mul(scope, df_dim_product(scope, 2, scores->shape), each);
  }
  return df_onnx_opaque(call, 1, &(df_type){DF_I64, 2, {df_onnx_data_size(call, most), df_onnx_number(call, 3)}});
}

static df_value multinomial(onnx_call *call) {
  df_value x = df_onnx_operand(call, 0, "the input", 2, 2);
  df_dim samples = df_onnx_number(call, df_onnx_integer(call, "sample_size", 1));
  return df_onnx_opaque(call, 1, &(df_type){df_onnx_element(call, "dtype", DF_I32), 2, {df_onnx_size(x, 0), samples}});
}

/* ---- Recurrent layers */

/* The sequence of states, and then the last ones. Each has an axis for the directions. */
static df_value recurrent(onnx_call *call) {
  df_value x = call->operands[0], weight = call->operands[2];
  if (!df_onnx_has_rank(call, x, "X", 3, 3) || !df_onnx_has_rank(call, weight, "R", 3, 3)) return NULL;
  df_dim directions = weight->shape[0], hidden = weight->shape[2];
  df_type all = {x->dtype, 4, {x->shape[0], directions, x->shape[1], hidden}};
  df_type last = {x->dtype, 3, {directions, x->shape[1], hidden}};
  if (df_onnx_integer(call, "layout", 0)) { /* the batch comes first */
    all = (df_type){x->dtype, 4, {x->shape[0], x->shape[1], directions, hidden}};
    last = (df_type){x->dtype, 3, {x->shape[0], directions, hidden}};
  }
  return df_onnx_opaque(call, 3, (df_type[]){all, last, last});
}

/* ---- Images */

static df_value pool_regions(onnx_call *call) {
  df_value x = df_onnx_operand(call, 0, "the input", 4, 4), regions = df_onnx_operand(call, 1, "the regions", 2, 2);
  df_type type = {df_value_dtype(x), 4, {df_onnx_size(regions, 0), df_onnx_size(x, 1)}};
  for (int i = 0; i < 2; i++) type.shape[2 + i] = df_onnx_number(call, df_onnx_setting(call, "pooled_shape", i, 2, 1));
  return df_onnx_opaque(call, 1, &type);
}

static df_value deformable_convolution(onnx_call *call) {
  df_value weight = df_onnx_operand(call, 1, "the weight", 3, DF_MAX_RANK);
  if (!weight || !df_onnx_has_rank(call, call->operands[2], "the offsets", weight->rank, weight->rank)) return NULL;
  df_type type = df_onnx_type_of(call->operands[2]);
  type.shape[1] = weight->shape[0];
  return df_onnx_opaque(call, 1, &type);
}

static df_value fold_columns(onnx_call *call) {
  df_value x = df_onnx_operand(call, 0, "the input", 3, 3);
  onnx_list image = df_onnx_list(call, 1, NULL), block = df_onnx_list(call, 2, NULL);
  if (!x || image.count < 0 || image.count > DF_MAX_RANK - 2) return df_onnx_opaque_of_rank(call, DF_UNKNOWN_RANK);
  df_type type = {x->dtype, 2 + image.count, {x->shape[0]}};
  if (block.known)
    type.shape[1] = df_dim_floordiv(call->scope, x->shape[1], df_dim_product(call->scope, block.count, block.items));
  for (int i = 0; image.items && i < image.count; i++) type.shape[2 + i] = image.items[i];
  return df_onnx_opaque(call, 1, &type);
}

static df_value decode_image(onnx_call *call) {
  df_dim channels = df_onnx_number(call, df_onnx_choice(call, "pixel_format", "RGB BGR Grayscale") == 2 ? 1 : 3);
  return df_onnx_opaque(call, 1, &(df_type){DF_U8, 3, {NULL, NULL, channels}});
}

/* ---- Numbers */

static df_value determinant(onnx_call *call) {
  df_value x = df_onnx_operand(call, 0, "the input", 2, DF_MAX_RANK);
  if (!x || !df_graph_require(call->graph, df_onnx_size(x, -1), DF_EQ, df_onnx_size(x, -2), "a matrix is not square"))
    return NULL;
  df_type type = df_onnx_type_of(x);
  type.rank -= 2;
  return df_onnx_opaque(call, 1, &type);
}

static df_value mel_weights(onnx_call *call) {
  df_dim length = df_onnx_operand_dim(call, 1), two = df_onnx_number(call, 2);
  df_dim bins = length ? df_dim_floordiv(call->scope, df_dim_add(call->scope, length, two), two) : NULL;
  df_dtype dtype = df_onnx_element(call, "output_datatype", DF_F32);
  return df_onnx_opaque(call, 1, &(df_type){dtype, 2, {bins, df_onnx_operand_dim(call, 0)}});
}

static df_value linear_attention(onnx_call *call) {
  df_scope *scope = call->scope;
  df_value query = df_onnx_operand(call, 0, "the query", 3, 3), value = df_onnx_operand(call, 2, "the value", 3, 3);
  df_value past = df_onnx_optional(call, 3);
  int64_t queries = df_onnx_count(call, "q_num_heads"), values = df_onnx_count(call, "kv_num_heads");
  if (df_onnx_integer(call, "v_num_heads", 0)) values = df_onnx_count(call, "v_num_heads");
  if (df_onnx_failed(call)) return NULL;
  df_dim batch = query->shape[0], length = query->shape[1], heads = df_onnx_number(call, values);
  df_dim rows = df_dim_floordiv(scope, query->shape[2], df_onnx_number(call, queries));
  df_dim columns = df_dim_floordiv(scope, value->shape[2], heads);
  df_dim width = df_dim_mul(scope, columns, df_onnx_number(call, queries > values ? queries : values));
  df_dtype state = past ? past->dtype : query->dtype;
  df_type types[] = {{query->dtype, 3, {batch, length, width}},
                     past ? df_onnx_type_of(past) : (df_type){state, 4, {batch, heads, rows, columns}},
                     {state, 5, {batch, length, heads, rows, columns}}};
  return df_onnx_opaque(call, DF_COUNT(types), types);
}

/* ---- Bits */

static df_value cast_bits(onnx_call *call) {
  return df_onnx_opaque_like(call, df_onnx_element(call, "to", DF_NO_DTYPE));
}

/* The bits that a group of codes takes. */
static int64_t group_bits(const onnx_call *call, int64_t group) {
  if (df_onnx_attribute(call, "bits", ONNX_INTEGER)) return df_onnx_count(call, "bits");
  uint64_t radix = (uint64_t)df_onnx_count(call, "radix"), combinations = 1;
  for (int64_t i = 0; i < group && radix > 1; i++)
    if (__builtin_mul_overflow(combinations, radix, &combinations)) radix = 0;
  if (radix < 2) ONNX_REFUSE(call, "a group of its codes does not take from 1 to 64 bits");
  return radix < 2 ? 1 : 64 - __builtin_clzll(combinations - 1);
}

static df_value pack(onnx_call *call) {
  df_scope *scope = call->scope;
  df_type type = df_onnx_type_of(call->operands[0]);
  df_dim *size = &type.shape[df_onnx_axis(call, df_onnx_integer(call, "axis", -1), type.rank)];
  int64_t group = df_onnx_count_or_one(call, "group_size");
  type.dtype = df_onnx_element(call, "output_type", DF_U8);
  df_dim groups = df_dim_ceildiv(scope, *size, df_onnx_number(call, group));
  df_dim bits = df_dim_mul(scope, groups, df_onnx_number(call, group_bits(call, group)));
  *size = df_dim_ceildiv(scope, bits, df_onnx_number(call, type.dtype == DF_U8 ? 8 : 32));
  return df_onnx_opaque(call, 1, &type);
}

static df_value unpack(onnx_call *call) {
  df_type type = df_onnx_type_of(call->operands[0]);
  type.dtype = DF_U8;
  type.shape[df_onnx_axis(call, df_onnx_integer(call, "axis", -1), type.rank)] = df_onnx_operand_dim(call, 1);
  return df_onnx_opaque(call, 1, &type);
}

static df_value decode_blocks(onnx_call *call) {
  onnx_list sizes = df_onnx_list(call, INT_MAX, "shape");
  df_type type = {df_onnx_element(call, "output_dtype", DF_F32), sizes.count, {0}};
  if (sizes.count > DF_MAX_RANK) return df_onnx_opaque_of_rank(call, sizes.count);
  for (int i = 0; i < type.rank; i++) type.shape[i] = sizes.items[i];
  return df_onnx_opaque(call, 1, &type);
}

/* ---- Text */

static df_value join_strings(onnx_call *call) {
  if (!has_ranks(call)) return call->results[0];
  df_type type = df_onnx_type_of(call->operands[0]);
  df_broadcast_shapes(call->graph, &type.rank, type.shape, call->operands[1]->rank, call->operands[1]->shape);
  return df_onnx_opaque(call, 1, &type);
}

/* It drops stop words, and leaves one empty string if none else. */
static df_value normalize_strings(onnx_call *call) {
  df_type type = df_onnx_type_of(call->operands[0]);
  df_dim *size = &type.shape[type.rank > 0 ? type.rank - 1 : 0];
  if (*size && df_onnx_attribute(call, "stopwords", ONNX_ANY_KIND))
    *size = df_onnx_data_size(call, df_dim_max(call->scope, *size, df_onnx_number(call, 1)));
  return df_onnx_opaque(call, 1, &type);
}

static df_value split_strings(onnx_call *call) {
  df_type types[] = {df_onnx_type_of(call->operands[0]), df_onnx_type_of(call->operands[0])};
  df_onnx_insert_axis(call, &types[0], -1, NULL);
  types[1].dtype = DF_I64;
  return df_onnx_opaque(call, 2, types);
}

static df_value count_ngrams(onnx_call *call) {
  const onnx_attribute *places = df_onnx_attribute(call, "ngram_indexes", ONNX_INTEGERS);
  int64_t last = -1;
  for (size_t i = 0; places && i < places->n_integers; i++)
    last = places->integers[i] > last ? places->integers[i] : last;
  df_type type = df_onnx_type_of(call->operands[0]);
  type.dtype = DF_F32;
  if (type.rank > 0)
    type.shape[type.rank - 1] = df_dim_add(call->scope, df_onnx_number(call, last), df_onnx_number(call, 1));
  return df_onnx_opaque(call, 1, &type);
}

const onnx_op df_onnx_host_ops[] = {
    {"BitCast", cast_bits, 1, 1, 0, ONNX_HOST | ONNX_TAKES_UNKNOWN},
    {"Col2Im", fold_columns, 3, 3, 0, ONNX_HOST},
    {"CumProd", as_first, 2, 2, 0, ONNX_HOST | ONNX_TAKES_UNKNOWN},
    {"DeformConv", deformable_convolution, 3, 5, 0, ONNX_HOST},
    {"DequantizePacked", decode_blocks, 1, 1, 0, ONNX_HOST | ONNX_TAKES_UNKNOWN},
    {"Det", determinant, 1, 1, 0, ONNX_HOST},
    {"GRU", recurrent, 3, 6, 0, ONNX_HOST},
    {"ImageDecoder", decode_image, 1, 1, 0, ONNX_HOST | ONNX_TAKES_UNKNOWN},
    {"LSTM", recurrent, 3, 8, 0, ONNX_HOST},
    {"LinearAttention", linear_attention, 3, 6, 0, ONNX_HOST},
    {"LogCumSumExp", as_first, 1, 1, 0, ONNX_HOST | ONNX_TAKES_UNKNOWN},
    {"MaxRoiPool", pool_regions, 2, 2, 0, ONNX_HOST},
    {"MelWeightMatrix", mel_weights, 5, 5, 0, ONNX_HOST | ONNX_TAKES_UNKNOWN},
    {"Multinomial", multinomial, 1, 1, 0, ONNX_HOST | ONNX_GIVES_OTHER},
    {"NonMaxSuppression", suppress_boxes, 2, 5, 0, ONNX_HOST | ONNX_TAKES_UNKNOWN},
    {"Pack", pack, 1, 1, 0, ONNX_HOST | ONNX_GIVES_OTHER},
    {"RNN", recurrent, 3, 6, 0, ONNX_HOST},
    {"RegexFullMatch", as_bools, 1, 1, 0, ONNX_HOST | ONNX_TAKES_UNKNOWN},
    {"StringConcat", join_strings, 2, 2, 0, ONNX_HOST | ONNX_TAKES_UNKNOWN},
    {"StringNormalizer", normalize_strings, 1, 1, 0, ONNX_HOST | ONNX_TAKES_UNKNOWN},
    {"StringSplit", split_strings, 1, 1, 0, ONNX_HOST | ONNX_TAKES_UNKNOWN},
    {"TfIdfVectorizer", count_ngrams, 1, 1, 0, ONNX_HOST | ONNX_TAKES_UNKNOWN},
    {"Unique", unique, 1, 1, 0, ONNX_HOST | ONNX_TAKES_UNKNOWN},
    {"Unpack", unpack, 2, 2, 0, ONNX_HOST | ONNX_GIVES_OTHER},
    {"com.microsoft.LinearAttention", linear_attention, 3, 6, 0, ONNX_HOST},
    {0},
};
