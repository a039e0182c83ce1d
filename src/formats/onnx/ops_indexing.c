/* Ops that cut, join, pad and pick elements. */
#include "formats/onnx/parts.h"

/* The operand's type, with the sizes of `axes` depending on data. */
static df_value opaque_along(onnx_call *call, uint32_t axes) {
  df_type type = df_onnx_type_of(call->operands[0]);
  for (int axis = 0; axis < type.rank; axis++)
    if (axes >> axis & 1) type.shape[axis] = NULL;
  return df_onnx_opaque(call, 1, &type);
}

static df_value concat(onnx_call *call) {
  if (!df_onnx_attribute(call, "axis", ONNX_INTEGER)) return ONNX_REFUSE(call, "Concat needs the attribute 'axis'");
  int axis = df_onnx_axis(call, df_onnx_integer(call, "axis", 0), call->operands[0]->rank);
  return df_concat(call->graph, call->operand_count, call->operands, axis);
}

static df_value opaque_split(onnx_call *call, int axis) {
  df_type *types = DF_NEW(&call->frame->importer->arena, df_type, call->result_count);
  for (int i = 0; types && i < call->result_count; i++) {
    types[i] = df_onnx_type_of(call->operands[0]);
    types[i].shape[axis] = NULL;
  }
  return df_onnx_opaque(call, call->result_count, types);
}

/* Equal parts, but that from opset 18 the last may be shorter. */
static onnx_list equal_lengths(const onnx_call *call, df_dim size) {
  df_scope *scope = call->scope;
  int count = call->result_count;
  df_dim *lengths = DF_NEW(&call->frame->importer->arena, df_dim, count);
  if (!lengths) return (onnx_list){0};
  lengths[0] = (call->opset >= 18 ? df_dim_ceildiv : df_dim_floordiv)(scope, size, df_onnx_number(call, count));
  for (int i = 1; i < count; i++) lengths[i] = lengths[0];
  if (call->opset >= 18) {
    df_dim others = df_dim_mul(scope, lengths[0], df_onnx_number(call, count - 1));
    df_graph_require(call->graph, others, DF_LE, size, "the axis is too short for that many parts");
    lengths[count - 1] = df_dim_sub(scope, size, others);
  }
  return (onnx_list){true, true, count, lengths};
}

static df_value split(onnx_call *call) {
  df_value x = call->operands[0];
  int axis = df_onnx_axis(call, df_onnx_integer(call, "axis", 0), x->rank), count = call->result_count;
  onnx_list lengths = df_onnx_list(call, 1, "split");
  int64_t parts = lengths.count > 0 ? lengths.count : df_onnx_integer(call, "num_outputs", count);
  if (parts != count) ONNX_REFUSE(call, "it has %d outputs, for %lld parts", count, (long long)parts);
  if (df_onnx_failed(call)) return NULL;
  if (!lengths.count) lengths = equal_lengths(call, x->shape[axis]);
  if (!lengths.known) return opaque_split(call, axis);
  df_dim start = df_onnx_number(call, 0), total = start;
  for (int i = 0; i < count; i++) total = df_dim_add(call->scope, total, lengths.items[i]);
  df_graph_require(call->graph, x->shape[axis], DF_EQ, total, "the parts do not add up to the whole");
  for (int i = 0; i < count; i++) {
    call->results[i] = df_narrow(call->graph, x, axis, start, lengths.items[i], 1);
    start = df_dim_add(call->scope, start, lengths.items[i]);
  }
  return call->results[0];
}

/* ---- Slice */

/* Exporters mark an open end with the largest number of a type, or one near it. */
static df_dim open_if_huge(const onnx_call *call, df_dim bound) {
  int64_t number;
  if (!df_dim_is_constant(bound, &number)) return bound;
  if (number == INT32_MAX || number > INT64_MAX / 2) return df_onnx_number(call, INT64_MAX);
  return number == INT32_MIN || number < INT64_MIN / 2 ? df_onnx_number(call, INT64_MIN) : bound;
}

/* Going backwards from before the first element, Python takes nothing, and ONNX starts at that element. */
static df_dim backward_start(const onnx_call *call, df_dim start, df_dim size) {
  df_dim zero = df_onnx_number(call, 0);
  int64_t number;
  if (!df_dim_is_constant(start, &number)) return df_dim_max(call->scope, start, df_dim_sub(call->scope, zero, size));
  if (number >= -1) return start;
  return number == INT64_MIN ? zero : df_dim_max(call->scope, df_dim_add(call->scope, size, start), zero);
}

static df_value slice(onnx_call *call) {
  df_value x = call->operands[0], result = x;
  onnx_list starts = df_onnx_list(call, 1, "starts"), ends = df_onnx_list(call, 2, "ends");
  onnx_list listed = df_onnx_list(call, 3, "axes"), steps = df_onnx_list(call, 4, NULL);
  if (!starts.given || !ends.given) return ONNX_REFUSE(call, "Slice needs starts and ends");
  onnx_axes axes;
  if (starts.count < 0 || !df_onnx_axes(call, listed, x->rank, &axes)) return opaque_along(call, UINT32_MAX);
  if (!listed.given && starts.count <= x->rank) axes = df_onnx_axes_from(0, starts.count);
  if (starts.count != axes.count || (ends.known && ends.count != axes.count) ||
      (steps.given && steps.known && steps.count != axes.count))
    return ONNX_REFUSE(call, "its starts, ends, axes and steps differ in number");
  if (!starts.known || !ends.known) return opaque_along(call, axes.set);
  for (int i = 0; i < axes.count; i++) {
    int64_t step = 1;
    if (steps.given && !df_onnx_list_number(call, steps, i, &step)) return opaque_along(call, axes.set);
    df_dim start = open_if_huge(call, starts.items[i]);
    if (step < 0) start = backward_start(call, start, x->shape[axes.items[i]]);
    result = df_slice(call->graph, result, axes.items[i], start, open_if_huge(call, ends.items[i]), step);
  }
  return result;
}

/* ---- Pad */

typedef enum pad_mode { PAD_CONSTANT, PAD_REFLECT, PAD_EDGE, PAD_WRAP } pad_mode;

/* For each element of a padded axis, the element that it repeats. */
static df_value repeated_positions(const onnx_call *call, pad_mode mode, df_dim size, df_dim before, df_dim after) {
  df_graph *g = call->graph;
  df_scope *scope = call->scope;
  df_dim one = df_onnx_number(call, 1), last = df_dim_sub(scope, size, one);
  df_value at = df_iota(g, df_dim_add(scope, size, df_dim_add(scope, before, after)));
  at = df_sub(g, at, df_dim_as_value(g, before));
  if (mode == PAD_WRAP) return df_binary(g, DF_OP_MOD, at, df_dim_as_value(g, size));
  if (mode == PAD_EDGE)
    return df_binary(g, DF_OP_MAX, df_binary(g, DF_OP_MIN, at, df_dim_as_value(g, last)), df_integer(g, DF_I64, 0));
  df_value period = df_dim_as_value(g, df_dim_max(scope, df_dim_add(scope, last, last), one));
  bool reflects_once = df_proves(scope, before, DF_LE, last) && df_proves(scope, after, DF_LE, last);
  at = reflects_once ? df_unary(g, DF_OP_ABS, at) : df_binary(g, DF_OP_MOD, at, period);
  return df_binary(g, DF_OP_MIN, at, df_sub(g, period, at));
}

/* A negative amount crops, and what is repeated is what that leaves. */
static df_value pad_by_repeating(const onnx_call *call, pad_mode mode, df_value x, int axis, df_dim before,
                                 df_dim after) {
  df_graph *g = call->graph;
  df_scope *scope = call->scope;
  df_dim zero = df_onnx_number(call, 0);
  x = df_pad(g, x, axis, df_dim_min(scope, before, zero), df_dim_min(scope, after, zero), df_real_like(g, x, 0));
  before = df_dim_max(scope, before, zero);
  after = df_dim_max(scope, after, zero);
  if (!x || (before == zero && after == zero)) return x;
  return df_take(g, x, repeated_positions(call, mode, x->shape[axis], before, after), axis);
}

static df_value pad(onnx_call *call) {
  df_graph *g = call->graph;
  df_value x = call->operands[0], fill = df_onnx_optional(call, 2);
  pad_mode mode = df_onnx_choice(call, "mode", "constant reflect edge wrap");
  onnx_list amounts = df_onnx_list(call, 1, "pads"), listed = df_onnx_list(call, 3, NULL);
  onnx_axes axes;
  if (!df_onnx_axes(call, listed, x->rank, &axes)) return opaque_along(call, UINT32_MAX);
  if (!listed.given) axes = df_onnx_axes_from(0, x->rank);
  if (!amounts.known) return opaque_along(call, axes.set);
  if (amounts.count != 2 * axes.count) return ONNX_REFUSE(call, "%d pads for %d axes", amounts.count, axes.count);
  fill = fill && df_constant_count(fill) != 0 ? df_reshape(g, fill, 0, NULL)
                                              : df_real_like(g, x, df_onnx_real(call, "value", 0));
  for (int i = 0; i < axes.count; i++) {
    df_dim before = amounts.items[i], after = amounts.items[axes.count + i];
    x = mode == PAD_CONSTANT ? df_pad(g, x, axes.items[i], before, after, fill)
                             : pad_by_repeating(call, mode, x, axes.items[i], before, after);
  }
  return x;
}

/* An odd element is cropped from the end, and padded there. */
static df_value crop_or_pad(onnx_call *call) {
  df_scope *scope = call->scope;
  df_value x = call->operands[0];
  onnx_list sizes = df_onnx_list(call, 1, NULL), listed = df_onnx_list(call, INT_MAX, "axes");
  onnx_axes axes = df_onnx_axes_from(0, x->rank);
  if (listed.given && !df_onnx_axes(call, listed, x->rank, &axes)) return NULL;
  if (!sizes.known) return opaque_along(call, axes.set);
  if (sizes.count != axes.count) return ONNX_REFUSE(call, "%d sizes for %d axes", sizes.count, axes.count);
  df_dim zero = df_onnx_number(call, 0), two = df_onnx_number(call, 2);
  for (int i = 0; x && i < axes.count; i++) {
    df_dim gain = df_dim_sub(scope, sizes.items[i], x->shape[axes.items[i]]);
    df_dim before = df_dim_add(scope, df_dim_floordiv(scope, df_dim_max(scope, gain, zero), two),
                               df_dim_ceildiv(scope, df_dim_min(scope, gain, zero), two));
    x = df_pad(call->graph, x, axes.items[i], before, df_dim_sub(scope, gain, before), df_real_like(call->graph, x, 0));
  }
  return x;
}

/* ---- Gathers */

/* Reverses the first so many steps of each batch. */
static df_value reverse_starts(onnx_call *call) {
  df_graph *g = call->graph;
  df_value x = df_onnx_operand(call, 0, "the input", 2, DF_MAX_RANK);
  int time = df_onnx_axis(call, df_onnx_integer(call, "time_axis", 0), 2);
  if (!x) return NULL;
  df_value at = df_onnx_positions(g, x->shape[time], time, x->rank);
  df_value length = df_onnx_along(g, df_convert(g, call->operands[1], DF_I64), !time, x->rank);
  df_value mirrored = df_sub(g, df_onnx_with(g, DF_OP_SUB, length, 1), at);
  at = df_where(g, df_binary(g, DF_OP_LT, at, length), mirrored, at);
  return df_gather(g, x, df_broadcast(g, at, x->rank, x->shape), time);
}

/* `variant` is true for GatherElements. */
static df_value gather(onnx_call *call) {
  df_value x = call->operands[0];
  int axis = df_onnx_axis(call, df_onnx_integer(call, "axis", 0), x->rank);
  return (call->op->variant ? df_gather : df_take)(call->graph, x, call->operands[1], axis);
}

/* An i64 index, with a negative one counted from the end. */
static df_value from_front(df_graph *g, df_value index, df_value size) {
  return df_where(g, df_binary(g, DF_OP_LT, index, df_integer(g, DF_I64, 0)), df_add(g, index, size), index);
}

/* The indexed axes become one. A coordinate that is out of range makes the whole index so. */
static df_value gather_nd(onnx_call *call) {
  df_graph *g = call->graph;
  df_value x = call->operands[0], indices = call->operands[1];
  int64_t batch = df_onnx_integer(call, "batch_dims", 0), width;
  if (!df_onnx_has_rank(call, indices, "'indices'", 1, DF_MAX_RANK)) return NULL;
  int last = indices->rank - 1;
  if (!df_dim_is_constant(df_dim_simplify(call->scope, indices->shape[last]), &width)) {
    call->reason = "the last size of its indices is not a number";
    return df_onnx_opaque_of_rank(call, DF_UNKNOWN_RANK);
  }
  if (batch < 0 || batch > last || width < 1 || width > x->rank - batch)
    return ONNX_REFUSE(call, "its indices and 'batch_dims' do not fit data of rank %d", x->rank);
  int indexed = (int)(batch + width);
  df_value zero = df_integer(g, DF_I64, 0), flat = zero, valid = df_integer(g, DF_BOOL, 1);
  for (int axis = 0; axis < indexed; axis++) {
    df_value size = df_dim_as_value(g, x->shape[axis]), at;
    if (axis < batch) {
      df_graph_require(g, x->shape[axis], DF_EQ, indices->shape[axis], "data and indices differ in a batch axis");
      at = df_onnx_positions(g, indices->shape[axis], axis, last);
    } else {
      at = df_narrow(g, indices, last, df_onnx_number(call, axis - batch), df_onnx_number(call, 1), 1);
      at = df_convert(g, df_squeeze(g, at, DF_AXIS(last)), DF_I64);
      if (indexed == 1) return df_take(g, x, at, 0);
      at = from_front(g, at, size);
      df_value within = df_binary(g, DF_OP_AND, df_binary(g, DF_OP_GE, at, zero), df_binary(g, DF_OP_LT, at, size));
      valid = df_binary(g, DF_OP_AND, valid, within);
    }
    flat = axis ? df_add(g, df_mul(g, flat, size), at) : at;
  }
  df_type joined = df_onnx_type_of(x);
  df_dim *shape = &joined.shape[indexed - 1];
  *shape = df_dim_product(call->scope, indexed, x->shape);
  flat = df_where(g, valid, flat, df_dim_as_value(g, *shape));
  return df_take(g, df_reshape(g, x, x->rank - indexed + 1, shape), flat, 0);
}

/* ---- Patterns */

/* For each element of the last two axes of x, how far it is above the diagonal. */
static df_value diagonals(df_graph *g, df_value x) {
  return df_sub(g, df_iota(g, x->shape[x->rank - 1]), df_onnx_positions(g, x->shape[x->rank - 2], 0, 2));
}

static df_value triangle(onnx_call *call) {
  df_graph *g = call->graph;
  df_value x = call->operands[0], diagonal = df_onnx_optional(call, 1);
  if (!df_onnx_has_rank(call, x, "the input", 2, DF_MAX_RANK)) return NULL;
  diagonal = diagonal ? df_convert(g, df_reshape(g, diagonal, 0, NULL), DF_I64) : df_integer(g, DF_I64, 0);
  df_value kept = df_binary(g, df_onnx_integer(call, "upper", 1) ? DF_OP_GE : DF_OP_LE, diagonals(g, x), diagonal);
  return df_where(g, kept, x, df_real_like(g, x, 0));
}

static df_value eye(onnx_call *call) {
  df_graph *g = call->graph;
  df_value x = call->operands[0];
  if (!df_onnx_has_rank(call, x, "the input", 2, 2)) return NULL;
  df_dtype dtype = df_onnx_element(call, "dtype", x->dtype);
  if (dtype == DF_NO_DTYPE) return df_onnx_opaque_like(call, dtype);
  df_value diagonal = df_integer(g, DF_I64, df_onnx_integer(call, "k", 0));
  return df_cast(g, df_binary(g, DF_OP_EQ, diagonals(g, x), diagonal), dtype);
}

/* Indices and depth may be reals. An index that is out of range marks no class. */
static df_value one_hot(onnx_call *call) {
  df_graph *g = call->graph;
  df_value indices = call->operands[0], values = call->operands[2];
  int rank = indices->rank + 1, axis = df_onnx_axis(call, df_onnx_integer(call, "axis", -1), rank);
  df_value depth = df_convert(g, df_reshape(g, call->operands[1], 0, NULL), DF_I64);
  const df_dim *count = df_contents(g, depth);
  if (!count) count = df_contents(g, df_onnx_decide(call, depth));
  if (!count) return df_onnx_opaque_of_rank(call, rank);
  df_value at = df_unsqueeze(g, df_convert(g, indices, DF_I64), DF_AXIS(axis));
  if (call->opset >= 11) at = from_front(g, at, depth);
  df_value marked = df_binary(g, DF_OP_EQ, at, df_onnx_positions(g, *count, axis, rank));
  df_value off = df_take(g, values, df_integer(g, DF_I64, 0), 0), on = df_take(g, values, df_integer(g, DF_I64, 1), 0);
  return df_where(g, marked, on, off);
}

const onnx_op df_onnx_indexing_ops[] = {
    {"CenterCropPad", crop_or_pad, 2, 2, 0, 0},
    {"Concat", concat, 1, ONNX_MANY, 0, ONNX_GIVES_COMMON},
    {"EyeLike", eye, 1, 1, 0, 0},
    {"Gather", gather, 2, 2, false, 0},
    {"GatherElements", gather, 2, 2, true, 0},
    {"GatherND", gather_nd, 2, 2, 0, 0},
    {"OneHot", one_hot, 3, 3, 0, ONNX_GIVES_LAST},
    {"Pad", pad, 1, 4, 0, 0},
    {"ReverseSequence", reverse_starts, 2, 2, 0, 0},
    {"Slice", slice, 1, 5, 0, 0},
    {"Split", split, 1, 2, 0, 0},
    {"Trilu", triangle, 1, 2, 0, 0},
    {0},
};
