/* Shape rules for ops that the host runs: Einsum and others. */
#include "formats/onnx/call.h"

#include <string.h>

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
    {"Cosh", same_type, 1, 1, 0, ONNX_HOST},
    {"DequantizeLinear", dequantize, 2, 3, 0, ONNX_HOST | ONNX_TAKES_UNKNOWN},
    {"Einsum", einsum, 1, ONNX_MANY, 0, ONNX_HOST | ONNX_GIVES_COMMON},
    {"GRU", recurrent, 3, 6, 0, ONNX_HOST},
    {"LSTM", recurrent, 3, 8, 0, ONNX_HOST},
    {"QuantizeLinear", quantize, 2, 3, 0, ONNX_HOST | ONNX_TAKES_UNKNOWN},
    {"RNN", recurrent, 3, 6, 0, ONNX_HOST},
    {"RandomNormalLike", random_like, 1, 1, 0, ONNX_HOST | ONNX_TAKES_UNKNOWN},
    {"RandomUniformLike", random_like, 1, 1, 0, ONNX_HOST | ONNX_TAKES_UNKNOWN},
    {"Sinh", same_type, 1, 1, 0, ONNX_HOST},
    {"Tan", same_type, 1, 1, 0, ONNX_HOST},
    {0},
};
