/* Matrix products, attention, and the rotary embedding that goes with it. */
#include "formats/onnx/parts.h"

#include <math.h>

static df_value matmul(onnx_call *call) { return df_matmul(call->graph, call->operands[0], call->operands[1]); }

static df_value scaled(df_graph *g, df_value x, df_dtype working, double factor) {
  x = df_convert(g, x, working);
  return factor == 1 ? x : df_mul(g, x, df_real(g, working, factor));
}

static df_value gemm(onnx_call *call) {
  df_graph *g = call->graph;
  df_value a = call->operands[0], b = call->operands[1], c = df_onnx_optional(call, 2);
  bool batched = call->opset >= 29;
  if (!df_onnx_has_rank(call, a, "A", batched ? 1 : 2, batched ? DF_MAX_RANK : 2) ||
      !df_onnx_has_rank(call, b, "B", 2, 2))
    return NULL;
  if (df_onnx_integer(call, "transA", 0) && a->rank > 1) a = df_swap_axes(g, a, a->rank - 2, a->rank - 1);
  if (df_onnx_integer(call, "transB", 0)) b = df_swap_axes(g, b, 0, 1);
  double alpha = df_onnx_real(call, "alpha", 1), beta = df_onnx_real(call, "beta", 1);
  df_dtype dtype = df_value_dtype(a);
  double room = df_onnx_headroom(call, c, beta);
  bool widens = room > 2; /* so small a factor would lose A's small elements */
  double ahead = widens ? 1 : df_scale_ahead(dtype, alpha / room);
  df_value product = df_matmul(g, scaled(g, a, widens ? DF_F32 : dtype, ahead), widens ? df_convert(g, b, DF_F32) : b);
  if (!product) return NULL;
  alpha /= ahead;
  df_dtype working = product->dtype;
  if (alpha != 1 || beta != 1) working = !df_dtype_is_real(working) || working == DF_F64 ? DF_F64 : DF_F32;
  df_value result = scaled(g, product, working, alpha);
  if (c && beta != 0)
    result = df_add(g, result, df_broadcast(g, scaled(g, c, working, beta), product->rank, product->shape));
  return df_convert(g, result, dtype);
}

/* [batch, length, heads * size] as [batch, length, heads, size], with the heads from that attribute. */
static df_value split_heads(const onnx_call *call, df_value x, const char *attribute) {
  return df_onnx_split_axis(call->graph, x, 2, df_onnx_number(call, df_onnx_count(call, attribute)));
}

/* ---- RotaryEmbedding */

/* Cosines or sines as [batch, length, pairs], with an axis of size 1 put in for the heads. */
static df_value angles(const onnx_call *call, df_value table, df_dim pairs, int heads_axis) {
  df_graph *g = call->graph;
  df_value positions = df_onnx_optional(call, 3);
  if (positions) table = df_take(g, table, positions, 0);
  if (!df_onnx_has_rank(call, table, "the table of angles, once indexed,", 3, 3)) return NULL;
  return df_unsqueeze(g, df_narrow(g, table, 2, df_onnx_number(call, 0), pairs, 1), DF_AXIS(heads_axis));
}

static df_value rotary_embedding(onnx_call *call) {
  df_graph *g = call->graph;
  df_value x = call->operands[0];
  if (!df_onnx_has_rank(call, x, "the input", 3, 4)) return NULL;
  df_value heads = x->rank == 3 ? split_heads(call, x, "num_heads") : x;
  if (!heads) return NULL;
  int heads_axis = x->rank == 3 ? 2 : 1;
  int64_t part = df_onnx_integer(call, "rotary_embedding_dim", 0);
  df_dim size = heads->shape[3], turned = part ? df_onnx_number(call, part) : size;
  df_dim pairs = df_dim_floordiv(call->scope, turned, df_onnx_number(call, 2));
  df_value result = df_rotary(
      g, df_narrow(g, heads, 3, df_onnx_number(call, 0), turned, 1), angles(call, call->operands[1], pairs, heads_axis),
      angles(call, call->operands[2], pairs, heads_axis), df_onnx_integer(call, "interleaved", 0));
  if (turned != size) {
    df_value rest = df_narrow(g, heads, 3, turned, df_dim_sub(call->scope, size, turned), 1);
    result = df_concat(g, 2, (df_value[]){result, rest}, 3);
  }
  return df_reshape(g, result, x->rank, x->shape);
}

/* ---- Attention */

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, KEY_COUNTS };

/* That operand as [batch, heads, length, size], after its past if it has one. */
static df_value by_heads(const onnx_call *call, int index, const char *attribute, df_value past) {
  df_graph *g = call->graph;
  df_value x = call->operands[index];
  if (!df_onnx_has_rank(call, x, (const char *[]){"Q", "K", "V"}[index], 3, 4)) return NULL;
  if (x->rank == 3) x = df_swap_axes(g, split_heads(call, x, attribute), 1, 2);
  return past ? df_concat(g, 2, (df_value[]){past, x}, 2) : x;
}

static df_value hidden(df_graph *g, df_value mask) {
  return df_real_like(g, mask, df_value_dtype(mask) == DF_BOOL ? 0 : -INFINITY);
}

/* The node's own mask. From opset 24 one that is too short hides the keys past its end. */
static df_value given_mask(const onnx_call *call, df_dim keys) {
  df_graph *g = call->graph;
  df_value mask = df_onnx_optional(call, MASK);
  if (!mask) return NULL;
  if (mask->dtype != DF_BOOL) mask = df_convert(g, mask, call->operands[QUERY]->dtype);
  if (!mask || !mask->rank || call->opset < 24) return mask;
  df_dim length = mask->shape[mask->rank - 1];
  df_graph_require(g, length, DF_LE, keys, "the mask is longer than the keys");
  return df_pad(g, mask, mask->rank - 1, df_onnx_number(call, 0), df_dim_sub(call->scope, keys, length),
                hidden(g, mask));
}

/* Hides the keys where `left comparison right` does not hold. `mask` may be NULL. */
static df_value restrict_mask(df_graph *g, df_value mask, df_value left, df_op comparison, df_value right) {
  df_value visible = df_binary(g, comparison, left, right);
  return mask ? df_where(g, visible, mask, hidden(g, mask)) : visible;
}

/* The given mask, with the causal rule, the window and each batch's count of keys. Queries are placed after the past,
 * or else so that the last is level with the last key that counts. */
static df_value whole_mask(const onnx_call *call, df_dim queries, df_dim keys) {
  df_graph *g = call->graph;
  df_value mask = given_mask(call, keys), past = df_onnx_optional(call, PAST_KEY);
  df_value counts = df_onnx_optional(call, KEY_COUNTS);
  df_value key = df_iota(g, keys), query = df_unsqueeze(g, df_iota(g, queries), DF_AXIS(1));
  if (counts) {
    if (!df_onnx_has_rank(call, counts, "'nonpad_kv_seqlen'", 1, 1)) return NULL;
    counts = df_unsqueeze(g, counts, df_onnx_axes_from(1, 4).set);
    mask = restrict_mask(g, mask, key, DF_OP_LT, counts);
  }
  if (past)
    query = df_add(g, query, df_dim_as_value(g, past->shape[2]));
  else if (counts)
    query = df_add(g, query, df_sub(g, counts, df_dim_as_value(g, queries)));
  int64_t left = df_onnx_integer(call, "left_window_size", -1), right = df_onnx_integer(call, "right_window_size", -1);
  if (df_onnx_integer(call, "is_causal", 0)) right = 0;
  if (left >= 0) mask = restrict_mask(g, mask, df_sub(g, query, key), DF_OP_LE, df_integer(g, DF_I64, left));
  if (right >= 0) mask = restrict_mask(g, mask, df_sub(g, key, query), DF_OP_LE, df_integer(g, DF_I64, right));
  return mask;
}

static df_value attention(onnx_call *call) {
  df_graph *g = call->graph;
  df_value query = by_heads(call, QUERY, "q_num_heads", NULL);
  df_value key = by_heads(call, KEY, "kv_num_heads", df_onnx_optional(call, PAST_KEY));
  df_value value = by_heads(call, VALUE, "kv_num_heads", df_onnx_optional(call, PAST_VALUE));
  int64_t stage = df_onnx_integer(call, "qk_matmul_output_mode", 0);
  if (stage < 0 || stage > 3) ONNX_REFUSE(call, "the attribute 'qk_matmul_output_mode' should be from 0 to 3");
  if (df_onnx_failed(call)) return NULL;
  df_attention_options options = {
      .mask = whole_mask(call, query->shape[2], key->shape[2]),
      .scale = df_onnx_real(call, "scale", 0),
      .cap = fmax(df_onnx_real(call, "softcap", 0), 0),
      .in_f64 = df_onnx_element(call, "softmax_precision", DF_F32) == DF_F64,
      .zero_masked = true,
  };
  df_dtype dtype = query->dtype;
  if (df_onnx_real(call, "scale", 1) == 0) query = scaled(g, query, dtype, 0);
  df_attended stages = df_attend(g, query, key, value, &options);
  df_value others[] = {key, value, (df_value[]){stages.scores, stages.capped, stages.masked, stages.weights}[stage]};
  for (int i = 0; i < DF_COUNT(others); i++)
    if (df_onnx_wants(call, i + 1)) call->results[i + 1] = others[i];
  if (!stages.result || call->operands[QUERY]->rank == 4) return stages.result;
  const df_dim *shape = stages.result->shape;
  return df_reshape(g, df_swap_axes(g, stages.result, 1, 2), 3,
                    (df_dim[]){shape[0], shape[2], df_dim_mul(call->scope, shape[1], shape[3])});
}

/* Each row is multiplied by every group's weights, in one product, and the chosen results are picked from that. */
static df_value grouped_matmul(onnx_call *call) {
  df_graph *g = call->graph;
  df_value x = df_onnx_operand(call, 0, "the input", 2, 2), weights = df_onnx_operand(call, 1, "the weights", 3, 3);
  df_value groups = df_onnx_operand(call, 2, "the indices", 2, 2), bias = df_onnx_optional(call, 3);
  if (df_onnx_integer(call, "transB", 0)) weights = df_swap_axes(g, weights, 1, 2);
  df_value all = df_onnx_add_to(g, df_swap_axes(g, df_matmul(g, x, weights), 0, 1), bias);
  if (!all || !df_graph_require(g, groups->shape[0], DF_EQ, x->shape[0], "each row needs its groups")) return NULL;
  groups =
      df_broadcast(g, df_unsqueeze(g, groups, DF_AXIS(2)), ONNX_SHAPE(x->shape[0], groups->shape[1], all->shape[2]));
  return df_gather(g, all, groups, 1);
}

const onnx_op df_onnx_product_ops[] = {
    {"Attention", attention, 3, 7, 0, 0},
    {"Gemm", gemm, 2, 3, 0, ONNX_GIVES_COMMON},
    {"GroupedMatMul", grouped_matmul, 3, 4, 0, 0},
    {"MatMul", matmul, 2, 2, 0, ONNX_GIVES_COMMON},
    {"RotaryEmbedding", rotary_embedding, 3, 4, 0, 0},
    {0},
};
