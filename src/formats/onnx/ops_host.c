/* Shape rules for ops that the host runs: convolution, pooling, resizing, Einsum and others. */
#include "formats/onnx/call.h"

#include <math.h>
#include <string.h>

/* ---- Sliding windows */

typedef enum padding { PADDING_GIVEN, PADDING_SAME_UPPER, PADDING_SAME_LOWER, PADDING_NONE } padding;

/* A window along one spatial axis. */
typedef struct window {
  bool same; /* padded so that only the stride changes the size */
  df_dim span, stride, before, after;
} window;

/* Item `index` of an attribute that has `count`, none below `least`. That is also the default. */
static df_dim setting(const onnx_call *call, const char *name, int index, int count, int64_t least) {
  const onnx_attribute *list = df_onnx_attribute(call, name, ONNX_INTEGERS);
  if (!list || !list->n_integers) return df_onnx_number(call, least);
  if (list->n_integers == (size_t)count && list->integers[index] >= least)
    return df_onnx_number(call, list->integers[index]);
  ONNX_REFUSE(call, "the attribute '%s' should have %d numbers, each at least %d", name, count, (int)least);
  return NULL;
}

/* `weight` gives the kernel's size, or where it is NULL an attribute does. */
static window read_window(const onnx_call *call, int index, df_value weight) {
  df_scope *scope = call->scope;
  int count = call->operands[0]->rank - 2;
  padding mode = df_onnx_choice(call, "auto_pad", "NOTSET SAME_UPPER SAME_LOWER VALID");
  df_dim zero = df_onnx_number(call, 0), one = df_onnx_number(call, 1);
  df_dim kernel = weight ? weight->shape[index + 2] : setting(call, "kernel_shape", index, count, 1);
  df_dim reach = df_dim_mul(scope, df_dim_sub(scope, kernel, one), setting(call, "dilations", index, count, 1));
  return (window){
      .same = mode == PADDING_SAME_UPPER || mode == PADDING_SAME_LOWER,
      .span = df_dim_add(scope, reach, one),
      .stride = setting(call, "strides", index, count, 1),
      .before = mode == PADDING_GIVEN ? setting(call, "pads", index, 2 * count, 0) : zero,
      .after = mode == PADDING_GIVEN ? setting(call, "pads", count + index, 2 * count, 0) : zero,
  };
}

/* How many places a window takes. With `overhang` the last may pass the end, unless it would start in the padding. */
static df_dim count_places(const onnx_call *call, df_dim size, window w, bool overhang) {
  df_scope *scope = call->scope;
  if (w.same) return df_dim_ceildiv(scope, size, w.stride);
  df_dim slack = df_dim_add(scope, df_dim_sub(scope, w.after, w.span), w.stride);
  if (overhang) slack = df_dim_min(scope, slack, df_onnx_number(call, 0));
  df_dim room = df_dim_add(scope, df_dim_add(scope, size, w.before), slack);
  df_dim one = df_onnx_number(call, 1);
  df_graph_require(call->graph, room, DF_GE, overhang ? one : w.stride, "the window is larger than the padded input");
  return (overhang ? df_dim_ceildiv : df_dim_floordiv)(scope, room, w.stride);
}

static df_dim transposed_size(const onnx_call *call, int index, window w) {
  df_scope *scope = call->scope;
  int count = call->operands[0]->rank - 2;
  df_dim size = call->operands[0]->shape[index + 2];
  const onnx_attribute *stated = df_onnx_attribute(call, "output_shape", ONNX_INTEGERS);
  int leading = stated && stated->n_integers == (size_t)count + 2 ? 2 : 0;
  if (stated) return setting(call, "output_shape", leading + index, leading + count, 0);
  df_dim spread = df_dim_mul(scope, df_dim_sub(scope, size, df_onnx_number(call, 1)), w.stride);
  df_dim last = df_dim_add(scope, w.span, setting(call, "output_padding", index, count, 0));
  if (w.same) last = df_dim_min(scope, last, w.stride); /* the padding only ever crops */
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
    window w = read_window(call, i, weight);
    type.shape[i + 2] = transposed ? transposed_size(call, i, w) : count_places(call, x->shape[i + 2], w, false);
  }
  return df_onnx_opaque(call, 1, &type);
}

static df_value with_positions(onnx_call *call, df_type type) {
  df_type types[] = {type, type};
  types[1].dtype = DF_I64;
  return df_onnx_opaque(call, 2, types);
}

static df_value pool(onnx_call *call) {
  df_value x = call->operands[0];
  if (!df_onnx_attribute(call, "kernel_shape", ONNX_INTEGERS))
    return ONNX_REFUSE(call, "%s needs the attribute 'kernel_shape'", call->op->name);
  if (!df_onnx_has_rank(call, x, "the input", 3, DF_MAX_RANK)) return NULL;
  df_type type = df_onnx_type_of(x);
  bool overhang = df_onnx_integer(call, "ceil_mode", 0);
  for (int i = 0; i < x->rank - 2; i++)
    type.shape[i + 2] = count_places(call, x->shape[i + 2], read_window(call, i, NULL), overhang);
  return with_positions(call, type);
}

/* ---- Resize */

/* floor(size * scale), with the product rounded to f32 as runtimes have it. A symbolic size needs a simple fraction
 * that the scale is not below by enough to change that; else NULL. */
static df_dim scale_size(const onnx_call *call, df_dim size, double scale) {
  enum { MOST_DENOMINATOR = 256 };
  int64_t number;
  if (!(scale > 0 && scale < INT32_MAX)) return NULL;
  if (df_dim_is_constant(size, &number) && number < INT32_MAX)
    return df_onnx_number(call, (int64_t)((float)number * (float)scale));
  for (int denominator = 1; denominator <= MOST_DENOMINATOR; denominator++) {
    double numerator = round(scale * denominator), fraction = numerator / denominator;
    if ((float)fraction != scale || scale < fraction * (1 - 0x1p-25)) continue;
    return df_dim_floordiv(call->scope, df_dim_mul(call->scope, size, df_onnx_number(call, (int64_t)numerator)),
                           df_onnx_number(call, denominator));
  }
  return NULL;
}

/* Each size at the one scale that makes them all fit within the targets, or all cover them, rounded to nearest. */
static void keep_aspect(const onnx_call *call, const onnx_axes *axes, const df_dim *targets, bool cover,
                        df_type *type) {
  df_scope *scope = call->scope;
  const df_dim *shape = call->operands[0]->shape;
  df_dim two = df_onnx_number(call, 2);
  for (int i = 0; i < axes->count; i++)
    df_graph_require(call->graph, shape[axes->items[i]], DF_GE, df_onnx_number(call, 1), "an empty axis has no aspect");
  for (int i = 0; i < axes->count; i++) {
    df_dim best = targets[i];
    for (int j = 0; j < axes->count; j++) {
      if (j == i) continue;
      df_dim other = shape[axes->items[j]];
      df_dim twice = df_dim_mul(scope, two, df_dim_mul(scope, shape[axes->items[i]], targets[j]));
      df_dim size = df_dim_floordiv(scope, df_dim_add(scope, twice, other), df_dim_mul(scope, two, other));
      best = (cover ? df_dim_max : df_dim_min)(scope, best, size);
    }
    type->shape[axes->items[i]] = best;
  }
}

static df_value resize(onnx_call *call) {
  df_value x = call->operands[0], scales = df_onnx_optional(call, 2);
  df_type type = df_onnx_type_of(x);
  onnx_list sizes = df_onnx_list(call, 3, NULL);
  onnx_axes axes;
  if (!df_onnx_axes(call, df_onnx_list(call, INT_MAX, "axes"), x->rank, &axes)) return NULL;
  if (!axes.count) axes = df_onnx_axes_from(0, x->rank);
  int64_t count = sizes.count ? sizes.count : (scales ? df_constant_count(scales) : 0);
  if (count >= 0 && count != axes.count)
    return ONNX_REFUSE(call, "Resize needs a scale or a size for each of %d axes", axes.count);
  int policy = df_onnx_choice(call, "keep_aspect_ratio_policy", "stretch not_larger not_smaller");
  bool crops =
      df_onnx_choice(call, "coordinate_transformation_mode",
                     "half_pixel tf_crop_and_resize half_pixel_symmetric pytorch_half_pixel align_corners "
                     "asymmetric tf_half_pixel_for_nn") == 1; /* runtimes differ on what that does to a scale */
  for (int i = 0; i < axes.count; i++) {
    df_dim *size = &type.shape[axes.items[i]];
    double scale;
    if (sizes.count)
      *size = sizes.items && !policy ? sizes.items[i] : NULL;
    else
      *size = !crops && df_onnx_known_real(call, scales, i, &scale) ? scale_size(call, *size, scale) : NULL;
  }
  if (sizes.count && sizes.known && policy) keep_aspect(call, &axes, sizes.items, policy == 2, &type);
  return df_onnx_opaque(call, 1, &type);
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
    {"AveragePool", pool, 1, 1, 0, ONNX_HOST},
    {"Conv", convolution, 2, 3, false, ONNX_HOST | ONNX_GIVES_COMMON | ONNX_TAKES_UNKNOWN},
    {"ConvTranspose", convolution, 2, 3, true, ONNX_HOST | ONNX_GIVES_COMMON | ONNX_TAKES_UNKNOWN},
    {"Cosh", same_type, 1, 1, 0, ONNX_HOST},
    {"DequantizeLinear", dequantize, 2, 3, 0, ONNX_HOST | ONNX_TAKES_UNKNOWN},
    {"Einsum", einsum, 1, ONNX_MANY, 0, ONNX_HOST | ONNX_GIVES_COMMON},
    {"GRU", recurrent, 3, 6, 0, ONNX_HOST},
    {"LRN", same_type, 1, 1, 0, ONNX_HOST},
    {"LSTM", recurrent, 3, 8, 0, ONNX_HOST},
    {"MaxPool", pool, 1, 1, 0, ONNX_HOST},
    {"NonZero", non_zero, 1, 1, 0, ONNX_HOST | ONNX_GIVES_I64},
    {"QuantizeLinear", quantize, 2, 3, 0, ONNX_HOST | ONNX_TAKES_UNKNOWN},
    {"RNN", recurrent, 3, 6, 0, ONNX_HOST},
    {"RandomNormalLike", random_like, 1, 1, 0, ONNX_HOST | ONNX_TAKES_UNKNOWN},
    {"RandomUniformLike", random_like, 1, 1, 0, ONNX_HOST | ONNX_TAKES_UNKNOWN},
    {"Resize", resize, 1, 4, 0, ONNX_HOST},
    {"ScatterElements", same_type, 3, 3, 0, ONNX_HOST | ONNX_TAKES_UNKNOWN},
    {"ScatterND", same_type, 3, 3, 0, ONNX_HOST | ONNX_TAKES_UNKNOWN},
    {"Sinh", same_type, 1, 1, 0, ONNX_HOST},
    {"Tan", same_type, 1, 1, 0, ONNX_HOST},
    {"TopK", top_k, 2, 2, 0, ONNX_HOST},
    {0},
};
