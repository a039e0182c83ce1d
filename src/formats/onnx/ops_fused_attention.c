/* ONNX Runtime's attentions and rotary embedding, as its CPU kernels compute them. Within this file queries, keys and
 * values are [batch, heads, length, size]. */
#include "formats/onnx/quantization.h"

#include <math.h>

static df_value by_heads(df_graph *g, df_value x, df_dim heads) {
  return df_swap_axes(g, df_onnx_split_axis(g, x, 2, heads), 1, 2);
}

static df_value joined_heads(df_graph *g, df_value x) { return df_onnx_join_axes(g, df_swap_axes(g, x, 1, 2), 2); }

static df_value item(df_graph *g, df_value x, int axis, int index) {
  return df_take(g, x, df_integer(g, DF_I64, index), axis);
}

static df_value after(df_graph *g, df_value past, df_value x) {
  return past ? df_concat(g, 2, (df_value[]){past, x}, 2) : x;
}

static df_value both(df_graph *g, df_value a, df_value b) { return df_binary(g, DF_OP_AND, a, b); }

/* ---- Rotary embeddings */

/* Turns the first `turned` of each head's elements. `places` is [batch or 1, length], and indexes the two tables. */
static df_value rotated(df_graph *g, df_value x, df_value places, df_value const *tables, df_dim turned,
                        bool interleaved) {
  df_dim zero = df_dim_constant(g->scope, 0), pairs = df_dim_floordiv(g->scope, turned, df_dim_constant(g->scope, 2));
  df_value angles[2], parts[2];
  for (int i = 0; i < 2; i++)
    angles[i] = df_unsqueeze(g, df_take(g, df_onnx_part(g, tables[i], 1, zero, pairs), places, 0), DF_AXIS(1));
  parts[0] = df_rotary(g, df_onnx_part(g, x, 3, zero, turned), angles[0], angles[1], interleaved);
  parts[1] = df_onnx_part(g, x, 3, turned, df_dim_sub(g->scope, df_onnx_size(x, 3), turned));
  return df_concat(g, 2, parts, 3);
}

static df_value rotary_embedding(onnx_call *call) {
  df_graph *g = call->graph;
  df_value given = df_onnx_operand(call, 0, "the input", 3, 4), places = df_onnx_operand(call, 1, "positions", 0, 2);
  df_value tables[] = {df_onnx_operand(call, 2, "cosines", 2, 2), df_onnx_operand(call, 3, "sines", 2, 2)};
  if (df_onnx_failed(call)) return NULL;
  if (df_onnx_integer(call, "is_packed_batching", 0)) return df_onnx_leave(call, given, "its batch is packed");
  int64_t heads = df_onnx_integer(call, "num_heads", 0), part = df_onnx_integer(call, "rotary_embedding_dim", 0);
  df_dim width = df_dim_mul(call->scope, tables[0]->shape[1], df_onnx_number(call, 2));
  df_value x = given;
  if (x->rank == 3)
    x = by_heads(g, x, heads > 0 ? df_onnx_number(call, heads) : df_dim_floordiv(call->scope, x->shape[2], width));
  if (places->rank < 2) /* it is that of the first token */
    places = df_add(g, df_reshape(g, df_convert(g, places, DF_I64), 0, NULL),
                    df_unsqueeze(g, df_iota(g, df_onnx_size(x, 2)), DF_AXIS(0)));
  x = rotated(g, x, places, tables, part ? df_onnx_number(call, part) : df_onnx_size(x, 3),
              df_onnx_integer(call, "interleaved", 0));
  return given->rank == 3 ? joined_heads(g, x) : x;
}

/* ---- Attention, QAttention and MultiHeadAttention */

typedef struct attention {
  df_value query, key, value;
  df_value past_key, past_value, padding, bias; /* or NULL */
  const char *trouble;                          /* why only a host can run it, or NULL */
} attention;

/* Which keys the padding leaves in sight: from a mask of them, or from each batch's end and perhaps its start. */
static df_value unpadded(df_graph *g, attention *parts) {
  df_value padding = parts->padding;
  df_dim batch = parts->query->shape[0], zero = df_dim_constant(g->scope, 0);
  if (padding->rank == 2 || padding->rank == 3)
    return df_unsqueeze(g, df_onnx_with(g, DF_OP_GT, padding, 0),
                        padding->rank == 2 ? DF_AXIS(1) | DF_AXIS(2) : DF_AXIS(1));
  bool has_starts = padding->rank == 1 && padding->shape[0] == df_dim_add(g->scope, batch, batch);
  if (padding->rank != 1 || !(has_starts || df_same_dim(g->scope, padding->shape[0], batch))) {
    parts->trouble = "its mask is of a form that dimfuse does not know";
    return df_integer(g, DF_BOOL, 1);
  }
  df_value keys = df_iota(g, df_onnx_size(parts->key, 2)), limits = df_convert(g, padding, DF_I64);
  df_value seen = df_binary(g, DF_OP_LT, keys, df_onnx_along(g, df_onnx_part(g, limits, 0, zero, batch), 0, 4));
  if (!has_starts) return seen;
  return both(g, seen, df_binary(g, DF_OP_GE, keys, df_onnx_along(g, df_onnx_part(g, limits, 0, batch, batch), 0, 4)));
}

/* Padding only lowers a score, by `mask_filter_value`, so a row that is all padding still has weights. */
static df_attended attend(const onnx_call *call, attention *parts) {
  df_graph *g = call->graph;
  df_dim past = parts->past_key ? df_onnx_size(parts->past_key, 2) : df_onnx_number(call, 0);
  parts->key = after(g, parts->past_key, parts->key);
  parts->value = after(g, parts->past_value, parts->value);
  df_value zero = df_real_like(g, df_widen(g, parts->query), 0), mask = parts->bias ? df_widen(g, parts->bias) : NULL;
  if (df_onnx_failed(call)) return (df_attended){0};
  if (parts->padding) {
    df_value lowered = df_real_like(g, zero, df_onnx_real(call, "mask_filter_value", -10000));
    lowered = df_where(g, unpadded(g, parts), zero, lowered);
    mask = mask ? df_add(g, mask, lowered) : lowered;
  }
  if (df_onnx_integer(call, "unidirectional", 0)) {
    df_value last = df_add(g, df_onnx_positions(g, parts->query->shape[2], 0, 2), df_dim_as_value(g, past));
    df_value seen = df_binary(g, DF_OP_LE, df_iota(g, parts->key->shape[2]), last);
    mask = mask ? df_where(g, seen, mask, df_real_like(g, zero, -INFINITY)) : seen;
  }
  df_attention_options options = {.mask = mask, .scale = df_onnx_real(call, "scale", 0)};
  return df_attend(g, parts->query, parts->key, parts->value, &options);
}

/* Attention on queries, keys and values that lie side by side in `all`. The past and the present hold keys and then
 * values, along a first axis. */
static df_value attend_to_self(onnx_call *call, df_value all, df_value past, attention parts) {
  df_graph *g = call->graph;
  df_dim heads = df_onnx_number(call, df_onnx_count(call, "num_heads")), start = df_onnx_number(call, 0);
  onnx_list widths = df_onnx_list(call, INT_MAX, "qkv_hidden_sizes");
  if (widths.count && widths.count != 3) return ONNX_REFUSE(call, "'qkv_hidden_sizes' should have 3 numbers");
  df_value *each[] = {&parts.query, &parts.key, &parts.value};
  for (int i = 0; i < 3; i++) {
    df_dim width =
        widths.count ? widths.items[i] : df_dim_floordiv(call->scope, df_onnx_size(all, 2), df_onnx_number(call, 3));
    *each[i] = by_heads(g, df_onnx_part(g, all, 2, start, width), heads);
    start = df_dim_add(call->scope, start, width);
  }
  df_graph_require(g, start, DF_EQ, df_onnx_size(all, 2), "the weights do not hold queries, keys and values");
  bool shares = past && df_onnx_integer(call, "past_present_share_buffer", 0);
  if (shares) {
    df_onnx_give(call, 1, past);
    return df_onnx_leave(call, joined_heads(g, parts.value), "its past and present share a buffer");
  }
  if (past && df_onnx_has_rank(call, past, "the past", 5, 5)) {
    parts.past_key = item(g, past, 0, 0);
    parts.past_value = item(g, past, 0, 1);
  }
  if (df_onnx_integer(call, "do_rotary", 0)) parts.trouble = "it has a rotary embedding of its own";
  df_value result = joined_heads(g, attend(call, &parts).result);
  if (df_onnx_wants(call, 1))
    call->results[1] = df_concat(
        g, 2, (df_value[]){df_unsqueeze(g, parts.key, DF_AXIS(0)), df_unsqueeze(g, parts.value, DF_AXIS(0))}, 0);
  return parts.trouble ? df_onnx_leave(call, result, parts.trouble) : result;
}

static df_value projected_attention(onnx_call *call) {
  df_graph *g = call->graph;
  df_value all = df_matmul(g, df_onnx_operand(call, 0, "the input", 3, 3), df_onnx_operand(call, 1, "weights", 2, 2));
  return attend_to_self(call, df_onnx_add_to(g, all, df_onnx_optional(call, 2)), df_onnx_optional(call, 4),
                        (attention){.padding = df_onnx_optional(call, 3), .bias = df_onnx_optional(call, 5)});
}

static df_value quantized_attention(onnx_call *call) {
  df_graph *g = call->graph;
  df_value *in = call->operands, x = df_onnx_operand(call, 0, "the input", 3, 3);
  df_value sums = df_onnx_integer_product(g, x, df_onnx_optional(call, 6), df_onnx_operand(call, 1, "weights", 2, 2),
                                          df_onnx_optional(call, 7));
  df_value all = df_onnx_add_to(g, df_onnx_dequantized(g, sums, df_mul(g, in[3], in[4]), NULL), in[2]);
  return attend_to_self(call, df_convert(g, all, in[2]->dtype), df_onnx_optional(call, 8),
                        (attention){.padding = df_onnx_optional(call, 5)});
}

/* Queries, keys and values come one by one, or packed along the fourth of five axes. */
static void find_heads(const onnx_call *call, attention *parts) {
  df_graph *g = call->graph;
  df_dim heads = df_onnx_number(call, df_onnx_count(call, "num_heads")), start = df_onnx_number(call, 0);
  df_value *each[] = {&parts->query, &parts->key, &parts->value}, bias = df_onnx_optional(call, 3);
  int packed = call->operands[0]->rank == 5 ? 0 : df_value_rank(df_onnx_optional(call, 1)) == 5 ? 1 : 3;
  for (int i = 0; i < 3; i++) {
    df_value x = i >= packed
                     ? df_onnx_join_axes(g, item(g, call->operands[packed], 3, i - packed), 2)
                     : df_onnx_operand(call, i, (const char *[]){"a query", "a key", "a value"}[i], 3, i ? 4 : 3);
    if (df_value_rank(x) == 3) {
      if (bias) x = df_onnx_add_to(g, x, df_onnx_part(g, bias, 0, start, x->shape[2]));
      start = df_dim_add(call->scope, start, df_onnx_size(x, 2));
      x = by_heads(g, x, heads);
    }
    *each[i] = x;
  }
}

static df_value multi_head_attention(onnx_call *call) {
  df_graph *g = call->graph;
  attention parts = {.padding = df_onnx_optional(call, 4), .bias = df_onnx_optional(call, 5)};
  find_heads(call, &parts);
  if (df_onnx_optional(call, 6)) {
    parts.past_key = df_onnx_operand(call, 6, "the past keys", 4, 4);
    parts.past_value = df_onnx_operand(call, 7, "the past values", 4, 4);
  }
  if (parts.past_key && df_onnx_optional(call, 8)) {
    parts =
        (attention){parts.query, parts.past_key, parts.past_value, .trouble = "its past and present share a buffer"};
  }
  df_attended stages = attend(call, &parts);
  df_onnx_give(call, 1, parts.key);
  df_onnx_give(call, 2, parts.value);
  if (!parts.trouble) df_onnx_give(call, 3, stages.masked);
  df_value result = joined_heads(g, stages.result);
  return parts.trouble ? df_onnx_leave(call, result, parts.trouble) : result;
}

/* ---- GroupQueryAttention. Each batch has a past of its own length, within a cache that may be longer. */

enum {
  QUERY,
  KEY,
  VALUE,
  PAST_KEY,
  PAST_VALUE,
  LAST_KEYS,
  TOTAL,
  COSINES,
  SINES,
  PLACES,
  BIAS,
  SINK,
  KEY_SCALE,
  VALUE_SCALE,
  QUERY_NORM,
  KEY_NORM,
  QUERY_COUNTS
};

static void find_groups(const onnx_call *call, df_value *each) {
  df_graph *g = call->graph;
  int64_t shared = df_onnx_count(call, "kv_num_heads"), heads[] = {df_onnx_count(call, "num_heads"), shared, shared};
  df_value query = df_onnx_operand(call, QUERY, "a query", 3, 3);
  df_value all = df_onnx_optional(call, KEY) ? NULL : by_heads(g, query, df_onnx_number(call, heads[0] + 2 * shared));
  for (int i = 0; i < 3; i++) {
    df_dim count = df_onnx_number(call, heads[i]), start = df_onnx_number(call, i ? heads[0] + (i - 1) * shared : 0);
    each[i] = all ? df_onnx_part(g, all, 1, start, count)
                  : by_heads(g, df_onnx_operand(call, i, "keys and values", 3, 3), count);
    df_value weight = i == VALUE ? NULL : df_onnx_optional(call, QUERY_NORM + i);
    double epsilon =
        df_onnx_real(call, i ? "k_norm_epsilon" : "q_norm_epsilon", df_onnx_real(call, "qk_norm_epsilon", 1e-6F));
    if (weight) each[i] = df_rms_norm(g, each[i], 1, (int[]){-1}, weight, epsilon);
  }
}

/* A cache of that length: each batch's past up to its `start`, then `fresh`, then zeros. */
static df_value appended(df_graph *g, df_value past, df_value fresh, df_value start, df_dim length) {
  if (!fresh) return NULL;
  df_dim zero = df_dim_constant(g->scope, 0);
  df_value nothing = df_real_like(g, fresh, 0), at = df_sub(g, df_onnx_positions(g, length, 2, 4), start);
  df_value count = df_dim_as_value(g, fresh->shape[2]), is_past = df_onnx_with(g, DF_OP_LT, at, 0);
  at = df_binary(g, DF_OP_MIN, df_onnx_with(g, DF_OP_MAX, at, 0), count);
  at = df_broadcast(g, at, ONNX_SHAPE(fresh->shape[0], fresh->shape[1], length, fresh->shape[3]));
  df_value rest = df_gather(g, df_pad(g, fresh, 2, zero, df_dim_constant(g->scope, 1), nothing), at, 2);
  if (!past) return rest;
  for (int axis = 0; axis < 4; axis++)
    if (axis != 2) df_graph_require(g, past->shape[axis], DF_EQ, fresh->shape[axis], "the past does not fit the keys");
  return df_where(g, is_past, df_pad(g, past, 2, zero, df_dim_sub(g->scope, length, past->shape[2]), nothing), rest);
}

/* `places` are the queries', and `counts` say how many keys each batch has. */
static df_attention_options group_options(const onnx_call *call, df_value places, df_value counts, df_dim length) {
  df_graph *g = call->graph;
  df_value keys = df_iota(g, length), seen = df_binary(g, DF_OP_LT, keys, counts), bias = df_onnx_optional(call, BIAS);
  int64_t window = df_onnx_integer(call, "local_window_size", -1);
  if (df_onnx_integer(call, "causal", 1)) seen = both(g, seen, df_binary(g, DF_OP_LE, keys, places));
  if (window >= 0) seen = both(g, seen, df_binary(g, DF_OP_LT, df_sub(g, places, keys), df_integer(g, DF_I64, window)));
  if (bias && df_onnx_has_rank(call, bias, "the bias", 4, 4)) {
    bias = df_pad(g, bias, 3, df_onnx_number(call, 0), df_dim_sub(call->scope, length, bias->shape[3]),
                  df_real_like(g, bias, 0));
    seen = df_where(g, seen, bias, df_real_like(g, bias, -INFINITY));
  }
  df_value sink = df_onnx_along(g, df_onnx_optional(call, SINK), 1, 4);
  if (!sink && df_onnx_integer(call, "smooth_softmax", -1) == 1) sink = df_real(g, DF_F32, 0);
  return (df_attention_options){.mask = seen,
                                .sink = sink,
                                .scale = df_onnx_real(call, "scale", 0),
                                .cap = fmax(df_onnx_real(call, "softcap", 0), 0),
                                .zero_masked = true};
}

static bool slides(const onnx_call *call) { return df_onnx_integer(call, "sliding_window_cache", 0); }

/* How many of the first `count` keys a sliding cache has dropped. When it is full, it drops all that the window has
 * passed. */
static df_value dropped(const onnx_call *call, df_value count, df_dim capacity) {
  df_graph *g = call->graph;
  df_dim window = df_onnx_number(call, df_onnx_count(call, "local_window_size"));
  df_graph_require(g, capacity, DF_GE, window, "the cache is shorter than the window");
  df_value slack = df_dim_as_value(g, df_dim_sub(call->scope, capacity, window));
  df_value excess = df_onnx_with(g, DF_OP_MAX, df_sub(g, count, df_dim_as_value(g, capacity)), 0);
  df_value step = df_onnx_with(g, DF_OP_ADD, slack, 1);
  return df_mul(g, df_div(g, df_add(g, excess, slack), step), step);
}

/* `length` places of a cache from `first` on. Those past its end are zeros. */
static df_value slid(df_graph *g, df_value cache, df_value first, df_dim length) {
  if (!cache) return NULL;
  df_value padded =
      df_pad(g, cache, 2, df_dim_constant(g->scope, 0), df_dim_constant(g->scope, 1), df_real_like(g, cache, 0));
  df_value at = df_binary(g, DF_OP_MIN, df_add(g, first, df_onnx_positions(g, length, 2, 4)),
                          df_dim_as_value(g, cache->shape[2]));
  return df_gather(g, padded,
                   df_broadcast(g, at, ONNX_SHAPE(cache->shape[0], cache->shape[1], length, cache->shape[3])), 2);
}

static const char *trouble_with_groups(const onnx_call *call, df_value fresh, df_value past) {
  if (past && past->dtype != fresh->dtype) return "its cache is quantised";
  if (slides(call) && df_onnx_optional(call, BIAS)) return "its cache slides, and it has a bias";
  if (df_onnx_optional(call, QUERY_COUNTS)) return "its queries are padded";
  if (df_onnx_wants(call, 3)) return "it gives its scores";
  return NULL;
}

static df_value leave_groups(onnx_call *call, const df_value *each, df_dim length) {
  df_value joined = joined_heads(call->graph, each[QUERY]);
  if (!joined) return NULL;
  df_type types[3] = {df_onnx_type_of(joined)};
  if (slides(call)) length = df_onnx_size(df_onnx_optional(call, PAST_KEY), 2);
  if (!length) length = df_onnx_data_size(call, NULL);
  for (int i = KEY; i <= VALUE; i++) {
    df_value past = df_onnx_optional(call, PAST_KEY + i - KEY);
    types[i] = df_onnx_type_of(past ? past : each[i]);
    types[i].shape[2] = length;
  }
  return df_onnx_opaque(call, DF_COUNT(types), types);
}

static df_value group_query_attention(onnx_call *call) {
  df_graph *g = call->graph;
  df_value each[3], past[2] = {NULL, NULL}, counts = df_onnx_operand(call, LAST_KEYS, "'seqlens_k'", 0, 2);
  find_groups(call, each);
  for (int i = 0; i < 2 && (df_onnx_optional(call, PAST_KEY) || slides(call)); i++)
    past[i] = df_onnx_operand(call, PAST_KEY + i, "the past", 4, 4);
  df_dim total = df_onnx_operand_dim(call, TOTAL);
  if (df_onnx_failed(call)) return NULL;
  df_dim length = total && past[0] ? df_dim_max(call->scope, total, past[0]->shape[2]) : total;
  call->reason = trouble_with_groups(call, each[KEY], past[0]);
  if (call->reason || !total) return leave_groups(call, each, length);

  df_dim batch = each[QUERY]->shape[0], queries = each[QUERY]->shape[2];
  counts = df_onnx_with(g, DF_OP_ADD, df_convert(g, df_reshape(g, counts, 1, &batch), DF_I64), 1);
  counts = df_onnx_along(g, counts, 0, 4);
  df_value is_prompt = df_binary(g, DF_OP_EQ, df_dim_as_value(g, queries), df_dim_as_value(g, total));
  df_value start = df_where(g, is_prompt, df_integer(g, DF_I64, 0),
                            df_sub(g, counts, df_dim_as_value(g, df_onnx_size(each[KEY], 2))));
  df_value places = df_add(g, start, df_onnx_positions(g, queries, 2, 4));
  if (df_onnx_integer(call, "do_rotary", 0)) {
    df_value tables[] = {df_onnx_operand(call, COSINES, "cosines", 2, 2), df_onnx_operand(call, SINES, "sines", 2, 2)};
    df_value turns = df_squeeze(g, places, DF_AXIS(1) | DF_AXIS(3)), given = df_onnx_optional(call, PLACES);
    if (given && df_onnx_has_rank(call, given, "positions", 2, 2)) {
      df_value from_first = df_add(g, item(g, item(g, df_convert(g, given, DF_I64), 0, 0), 0, 0), df_iota(g, queries));
      turns = df_where(g, is_prompt, from_first, df_convert(g, given, DF_I64));
    }
    df_dim turned = df_dim_mul(call->scope, df_onnx_size(tables[0], 1), df_onnx_number(call, 2));
    for (int i = QUERY; i <= KEY; i++)
      each[i] = rotated(g, each[i], turns, tables, turned, df_onnx_integer(call, "rotary_interleaved", 0));
  }
  df_value shift = NULL;
  if (past[0] && slides(call)) { /* places then count from the first that the past holds */
    df_value first = dropped(call, start, past[0]->shape[2]);
    shift = df_sub(g, dropped(call, counts, past[0]->shape[2]), first);
    length = df_dim_add(call->scope, past[0]->shape[2], df_onnx_size(each[KEY], 2));
    start = df_sub(g, start, first);
    places = df_sub(g, places, first);
    counts = df_sub(g, counts, first);
  }
  for (int i = KEY; i <= VALUE; i++) {
    each[i] = appended(g, past[i - KEY], each[i], start, length);
    df_onnx_give(call, i, shift ? slid(g, each[i], shift, past[0]->shape[2]) : each[i]);
  }
  df_attention_options options = group_options(call, places, counts, length);
  return joined_heads(g, df_attend(g, each[QUERY], each[KEY], each[VALUE], &options).result);
}

const onnx_op df_onnx_fused_attention_ops[] = {
    {"com.microsoft.Attention", projected_attention, 2, 7, 0, 0},
    {"com.microsoft.GroupQueryAttention", group_query_attention, 1, 17, 0, 0},
    {"com.microsoft.MultiHeadAttention", multi_head_attention, 1, 10, 0, 0},
    {"com.microsoft.QAttention", quantized_attention, 5, 9, 0, ONNX_GIVES_OTHER},
    {"com.microsoft.RotaryEmbedding", rotary_embedding, 4, 4, 0, 0},
    {0},
};
