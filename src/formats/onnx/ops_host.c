/* Shape rules for ops that the host runs: convolution, Einsum and others. */
#include "formats/onnx/window.h"

#include <string.h>

/* ---- Sliding windows */

static df_dim count_places(const onnx_call *call, df_dim size, onnx_window w) {
  df_scope *scope = call->scope;
  df_dim stride = df_onnx_number(call, w.stride);
  if (w.same) return df_dim_ceildiv(scope, size, stride);
  df_dim slack = df_dim_add(scope, df_dim_sub(scope, w.after, w.span), stride);
  df_dim room = df_dim_add(scope, df_dim_add(scope, size, w.before), slack);
  df_graph_require(call->graph, room, DF_GE, stride, "the window is larger than the padded input");
  return df_dim_floordiv(scope, room, stride);
}

static df_dim transposed_size(const onnx_call *call, int index, onnx_window w) {
  df_scope *scope = call->scope;
  int count = call->operands[0]->rank - 2;
  df_dim size = call->operands[0]->shape[index + 2], stride = df_onnx_number(call, w.stride);
  const onnx_attribute *stated = df_onnx_attribute(call, "output_shape", ONNX_INTEGERS);
  int leading = stated && stated->n_integers == (size_t)count + 2 ? 2 : 0;
  if (stated) return df_onnx_number(call, df_onnx_setting(call, "output_shape", leading + index, leading + count, 0));
  df_dim spread = df_dim_mul(scope, df_dim_sub(scope, size, df_onnx_number(call, 1)), stride);
  df_dim last =
      df_dim_add(scope, w.span, df_onnx_number(call, df_onnx_setting(call, "output_padding", index, count, 0)));
  if (w.same) return df_dim_add(scope, spread, df_dim_min(scope, last, stride)); /* the padding only ever crops */
  return df_dim_sub(scope, df_dim_add(scope, spread, last), df_dim_add(scope, w.before, w.after));
}

/* `variant` is true for ConvTranspose. The weight alone gives the rank and the channels, so what follows can fuse even
 * where nothing is known of the input. */
static df_value convolution(onnx_call *call) {
  df_value x = call->operands[0], weight = call->operands[1];
  bool transposed = call->op->variant;
  if (weight->rank == DF_UNKNOWN_RANK) return df_onnx_opaque_of_rank(call, x->rank);
  if (!df_onnx_has_rank(call, weight, "the weight", 3, DF_MAX_RANK)) return NULL;
  df_dim grouped = df_dim_mul(call->scope, weight->shape[1], df_onnx_number(call, df_onnx_integer(call, "group", 1)));
  df_type type = {df_onnx_result_dtype(call), weight->rank, {NULL, transposed ? grouped : weight->shape[0]}};
  if (x->rank == DF_UNKNOWN_RANK) return df_onnx_opaque(call, 1, &type);
  if (!df_onnx_has_rank(call, x, "the input", weight->rank, weight->rank)) return NULL;
  df_graph_require(call->graph, x->shape[1], DF_EQ, transposed ? weight->shape[0] : grouped,
                   "the input's channels are not the weight's");
  type.shape[0] = x->shape[0];
  for (int i = 0; i < x->rank - 2; i++) {
    onnx_window w = df_onnx_window(call, i, weight);
    type.shape[i + 2] = transposed ? transposed_size(call, i, w) : count_places(call, x->shape[i + 2], w);
  }
  return df_onnx_opaque(call, 1, &type);
}

static df_value with_positions(onnx_call *call, df_type type) {
  df_type types[] = {type, type};
  types[1].dtype = DF_I64;
  return df_onnx_opaque(call, 2, types);
}

/* ---- Einsum */

enum { MOST_EQUATION_BYTES = 4096 };

typedef struct labels {
  df_dim sizes[128];
  int uses[128];
  df_type ellipsis; /* the axes that "..." stands for */
} labels;

/* The equation without spaces, and with each "..." as one dot. */
static char *read_equation(const onnx_call *call) {
  const onnx_attribute *given = df_onnx_attribute(call, "equation", ONNX_TEXT);
  ProtobufCBinaryData text = given ? given->text : (ProtobufCBinaryData){0};
  if (text.len > MOST_EQUATION_BYTES)
    df_graph_fail(call->graph, DF_ERROR_LIMIT, "its equation is longer than %d bytes", MOST_EQUATION_BYTES);
  if (df_onnx_failed(call)) return NULL;
  char *equation = DF_NEW(&call->frame->importer->arena, char, text.len + 1), *end = equation;
  for (size_t i = 0; equation && i < text.len; i++) {
    if (text.data[i] == ' ') continue;
    *end++ = (char)text.data[i];
    if (text.len - i >= 3 && !memcmp(text.data + i, "...", 3)) i += 2;
  }
  return equation;
}

static bool is_label(char letter) { return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z'); }

/* Reads one operand's labels, and returns what follows them; NULL where they do not fit it. */
static const char *read_term(const onnx_call *call, const char *term, df_value x, labels *all) {
  size_t length = strcspn(term, ",-");
  const char *dot = memchr(term, '.', length);
  if (dot ? length > (size_t)x->rank + 1 : length != (size_t)x->rank) return NULL;
  int axis = 0, hidden = x->rank + 1 - (int)length;
  df_type type = df_onnx_type_of(x);
  for (const char *at = term; at < term + length; at++) {
    if (at == dot) {
      df_broadcast_shapes(call->graph, &all->ellipsis.rank, all->ellipsis.shape, hidden, type.shape + axis);
      axis += hidden;
      continue;
    }
    if (!is_label(*at)) return NULL;
    df_type size = {.rank = all->uses[(int)*at]++ > 0, .shape = {all->sizes[(int)*at]}};
    df_broadcast_shapes(call->graph, &size.rank, size.shape, 1, &type.shape[axis++]);
    all->sizes[(int)*at] = size.shape[0];
  }
  return term + length;
}

static bool add_labelled_axes(const labels *all, char label, df_type *type) {
  int count = label == '.' ? all->ellipsis.rank : 1;
  if (type->rank + count > DF_MAX_RANK || (label != '.' && !(is_label(label) && all->uses[(int)label]))) return false;
  for (int i = 0; i < count; i++)
    type->shape[type->rank++] = label == '.' ? all->ellipsis.shape[i] : all->sizes[(int)label];
  return true;
}

/* Without an arrow, the result has the ellipsis and then the labels that are used once, in order. */
static df_value einsum(onnx_call *call) {
  labels all = {0};
  const char *at = read_equation(call);
  for (int i = 0; at && i < call->operand_count; i++)
    at = i == 0 || *at++ == ',' ? read_term(call, at, call->operands[i], &all) : NULL;
  df_type type = {.dtype = call->operands[0]->dtype};
  bool fits = at && (*at ? !strncmp(at, "->", 2) : add_labelled_axes(&all, '.', &type));
  for (int label = 'A'; fits && !*at && label <= 'z'; label++)
    if (all.uses[label] == 1) fits = add_labelled_axes(&all, (char)label, &type);
  for (size_t i = 2; fits && *at && at[i]; i++) fits = add_labelled_axes(&all, at[i], &type);
  return fits ? df_onnx_opaque(call, 1, &type) : ONNX_REFUSE(call, "the equation of Einsum does not fit its inputs");
}

/* ---- Selections */

static df_value top_k(onnx_call *call) {
  df_type type = df_onnx_type_of(call->operands[0]);
  int axis = df_onnx_axis(call, df_onnx_integer(call, "axis", -1), type.rank);
  onnx_list given = df_onnx_list(call, 1, NULL);
  df_dim k = given.known && given.count == 1 ? given.items[0] : NULL;
  if (k) df_graph_require(call->graph, k, DF_LE, type.shape[axis], "k is more than the axis holds");
  type.shape[axis] = k ? k : df_dim_fresh(call->scope, call->op->name);
  return with_positions(call, type);
}

static df_value non_zero(onnx_call *call) {
  return df_onnx_opaque(call, 1, &(df_type){DF_I64, 2, {df_onnx_number(call, call->operands[0]->rank), NULL}});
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

/* ---- Ops that keep the shape of their first operand */

static df_value same_type(onnx_call *call) { return df_onnx_opaque_like(call, call->operands[0]->dtype); }

static df_value random_like(onnx_call *call) {
  return df_onnx_opaque_like(call, df_onnx_element(call, "dtype", call->operands[0]->dtype));
}

static df_value quantize(onnx_call *call) {
  df_value zero_point = df_onnx_optional(call, 2);
  return df_onnx_opaque_like(call, df_onnx_element(call, "output_dtype", zero_point ? zero_point->dtype : DF_U8));
}

static df_value dequantize(onnx_call *call) {
  return df_onnx_opaque_like(call, df_onnx_element(call, "output_dtype", call->operands[1]->dtype));
}

const onnx_op df_onnx_host_ops[] = {
    {"Acos", same_type, 1, 1, 0, ONNX_HOST},
    {"Acosh", same_type, 1, 1, 0, ONNX_HOST},
    {"Asin", same_type, 1, 1, 0, ONNX_HOST},
    {"Asinh", same_type, 1, 1, 0, ONNX_HOST},
    {"Atan", same_type, 1, 1, 0, ONNX_HOST},
    {"Atanh", same_type, 1, 1, 0, ONNX_HOST},
    {"Conv", convolution, 2, 3, false, ONNX_HOST | ONNX_GIVES_COMMON | ONNX_TAKES_UNKNOWN},
    {"ConvTranspose", convolution, 2, 3, true, ONNX_HOST | ONNX_GIVES_COMMON | ONNX_TAKES_UNKNOWN},
    {"Cosh", same_type, 1, 1, 0, ONNX_HOST},
    {"DequantizeLinear", dequantize, 2, 3, 0, ONNX_HOST | ONNX_TAKES_UNKNOWN},
    {"Einsum", einsum, 1, ONNX_MANY, 0, ONNX_HOST | ONNX_GIVES_COMMON},
    {"GRU", recurrent, 3, 6, 0, ONNX_HOST},
    {"LSTM", recurrent, 3, 8, 0, ONNX_HOST},
    {"NonZero", non_zero, 1, 1, 0, ONNX_HOST | ONNX_GIVES_I64},
    {"QuantizeLinear", quantize, 2, 3, 0, ONNX_HOST | ONNX_TAKES_UNKNOWN},
    {"RNN", recurrent, 3, 6, 0, ONNX_HOST},
    {"RandomNormalLike", random_like, 1, 1, 0, ONNX_HOST | ONNX_TAKES_UNKNOWN},
    {"RandomUniformLike", random_like, 1, 1, 0, ONNX_HOST | ONNX_TAKES_UNKNOWN},
    {"ScatterElements", same_type, 3, 3, 0, ONNX_HOST | ONNX_TAKES_UNKNOWN},
    {"ScatterND", same_type, 3, 3, 0, ONNX_HOST | ONNX_TAKES_UNKNOWN},
    {"Sinh", same_type, 1, 1, 0, ONNX_HOST},
    {"Tan", same_type, 1, 1, 0, ONNX_HOST},
    {"TopK", top_k, 2, 2, 0, ONNX_HOST},
    {0},
};
