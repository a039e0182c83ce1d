/* Ops that make constants and sizes, and ops that keep every element and change only where it stands. */
#include "base/checked.h"
#include "formats/onnx/call.h"

/* ---- Values from nothing */

static df_value constant(onnx_call *call) {
  df_graph *g = call->graph;
  onnx_importer *importer = call->frame->importer;
  const onnx_attribute *value = df_onnx_attribute(call, "value", ONNX_TENSOR);
  if (value) return df_onnx_tensor(importer, value->tensor[0]);
  value = df_onnx_attribute(call, "sparse_value", ONNX_ANY_KIND);
  if (value && value->n_sparse) return df_onnx_sparse(importer, value->sparse[0]);
  value = df_onnx_attribute(call, "value_float", ONNX_REAL);
  if (value) return df_real(g, DF_F32, value->real);
  value = df_onnx_attribute(call, "value_int", ONNX_INTEGER);
  if (value) return df_integer(g, DF_I64, value->integer);
  value = df_onnx_attribute(call, "value_floats", ONNX_REALS);
  if (value) return df_constant_borrowed(g, DF_F32, 1, (int64_t[]){(int64_t)value->n_reals}, value->reals);
  value = df_onnx_attribute(call, "value_ints", ONNX_INTEGERS);
  if (value) return df_constant_borrowed(g, DF_I64, 1, (int64_t[]){(int64_t)value->n_integers}, value->integers);
  value = df_onnx_attribute(call, "value_strings", ONNX_ANY_KIND);
  if (value)
    return df_onnx_opaque(call, 1, &(df_type){DF_NO_DTYPE, 1, {df_onnx_number(call, (int64_t)value->n_texts)}});
  if (df_onnx_attribute(call, "value_string", ONNX_TEXT)) return df_onnx_opaque(call, 1, &(df_type){0});
  return ONNX_REFUSE(call, "Constant has no value");
}

/* The type that an operand of sizes describes, with NULL for each that depends on data. False if any does. */
static bool read_shape(const onnx_call *call, int operand, df_dtype dtype, df_type *type) {
  onnx_list sizes = df_onnx_list(call, operand, NULL);
  *type = (df_type){.dtype = dtype, .rank = sizes.count <= DF_MAX_RANK ? sizes.count : DF_UNKNOWN_RANK};
  if (sizes.count > DF_MAX_RANK)
    df_graph_fail(call->graph, DF_ERROR_LIMIT, "a rank of %d is past the limit of %d", sizes.count, DF_MAX_RANK);
  for (int i = 0; sizes.items && i < type->rank; i++) type->shape[i] = sizes.items[i];
  return sizes.known && !df_onnx_failed(call);
}

static df_value constant_of_shape(onnx_call *call) {
  df_graph *g = call->graph;
  const onnx_attribute *value = df_onnx_attribute(call, "value", ONNX_TENSOR);
  df_value fill = value ? df_onnx_tensor(call->frame->importer, value->tensor[0]) : df_real(g, DF_F32, 0);
  df_type type;
  if (!read_shape(call, 0, df_value_dtype(fill), &type) || type.dtype == DF_NO_DTYPE)
    return df_onnx_opaque(call, 1, &type);
  return df_broadcast(g, df_reshape(g, fill, 0, NULL), type.rank, type.shape);
}

/* ceil((limit - start) / delta), or NULL where it depends on data. */
static df_dim range_length(const onnx_call *call, const df_value *bounds) {
  df_graph *g = call->graph;
  if (df_dtype_is_real(call->operands[0]->dtype)) {
    df_value steps =
        df_div(g, df_convert(g, df_sub(g, bounds[1], bounds[0]), DF_F64), df_convert(g, bounds[2], DF_F64));
    const df_dim *length = df_contents(g, df_cast(g, df_unary(g, DF_OP_CEIL, steps), DF_I64));
    return length ? *length : NULL;
  }
  df_dim sizes[3];
  for (int i = 0; i < 3; i++) {
    onnx_list list = df_onnx_list(call, i, NULL);
    if (!list.known || list.count != 1) return NULL;
    sizes[i] = list.items[0];
  }
  df_graph_require(g, sizes[2], DF_NE, df_onnx_number(call, 0), "the step of a range is 0");
  return df_dim_ceildiv(call->scope, df_dim_sub(call->scope, sizes[1], sizes[0]), sizes[2]);
}

static df_value range(onnx_call *call) {
  df_graph *g = call->graph;
  df_value bounds[3];
  for (int i = 0; i < 3; i++) bounds[i] = df_widen(g, df_reshape(g, call->operands[i], 0, NULL));
  df_dim length = range_length(call, bounds);
  if (!length) length = df_onnx_range_length(call, bounds);
  if (!length) return df_onnx_opaque_of_rank(call, 1);
  df_value counting = df_iota(g, df_dim_max(call->scope, length, df_onnx_number(call, 0)));
  df_value offsets = df_mul(g, df_convert(g, counting, df_value_dtype(bounds[0])), bounds[2]);
  return df_convert(g, df_add(g, offsets, bounds[0]), call->operands[0]->dtype);
}

/* ---- Sizes */

static int clamp_axis(int64_t axis, int rank) {
  return (int)df_max64(0, df_min64(axis < 0 ? axis + rank : axis, rank));
}

static df_value shape(onnx_call *call) {
  df_value x = call->operands[0];
  if (x->rank == DF_UNKNOWN_RANK) return df_onnx_opaque_of_rank(call, 1);
  int start = clamp_axis(df_onnx_integer(call, "start", 0), x->rank);
  int end = clamp_axis(df_onnx_integer(call, "end", x->rank), x->rank);
  df_type type = df_onnx_type_of(x);
  return df_dims_as_value(call->graph, end > start ? end - start : 0, type.shape + start);
}

static df_value size(onnx_call *call) {
  df_value x = call->operands[0];
  if (x->rank == DF_UNKNOWN_RANK) return df_onnx_opaque_of_rank(call, 0);
  return df_dim_as_value(call->graph, df_dim_product(call->scope, x->rank, x->shape));
}

/* ---- Reshapes */

/* Only the host can do it, but the sizes that the target states outright are known. */
static df_value opaque_reshape(onnx_call *call, df_type *type, bool copies) {
  df_value x = call->operands[0];
  df_dim zero = df_onnx_number(call, 0);
  for (int i = 0; i < type->rank; i++) {
    df_dim *size = &type->shape[i];
    if (copies && *size == zero)
      *size = i < x->rank ? x->shape[i] : NULL;
    else if (*size && !df_proves(call->scope, *size, DF_GE, zero))
      *size = NULL;
    else if (*size && copies)
      df_graph_require(call->graph, *size, DF_GT, zero, "a size of 0 would copy an axis");
  }
  return df_onnx_opaque(call, 1, type);
}

static df_value reshape(onnx_call *call) {
  df_value x = call->operands[0];
  bool copies = !df_onnx_integer(call, "allowzero", 0);
  df_type type;
  if (!read_shape(call, 1, x->dtype, &type) || !df_onnx_is_known(x)) return opaque_reshape(call, &type, copies);
  return (copies ? df_reshape_copying : df_reshape)(call->graph, x, type.rank, type.shape);
}

static df_value flatten(onnx_call *call) {
  df_type x = df_onnx_type_of(call->operands[0]);
  int64_t given = df_onnx_integer(call, "axis", 1);
  int axis = given == x.rank ? x.rank : df_onnx_axis(call, given, x.rank);
  df_dim halves[] = {df_dim_product(call->scope, axis, x.shape),
                     df_dim_product(call->scope, x.rank - axis, x.shape + axis)};
  return df_reshape(call->graph, call->operands[0], 2, halves);
}

/* Without a list it drops the axes of size 1, so its rank is known only if each size is known to be 1 or not. An empty
 * operand drops none, while an empty attribute counts as no list. */
static df_value squeeze(onnx_call *call) {
  df_value x = call->operands[0];
  onnx_list list = df_onnx_list(call, 1, "axes");
  onnx_axes axes;
  if (!df_onnx_axes(call, list, x->rank, &axes))
    return df_onnx_opaque_of_rank(call,
                                  list.count > 0 && list.count <= x->rank ? x->rank - list.count : DF_UNKNOWN_RANK);
  df_dim one = df_onnx_number(call, 1);
  for (int i = 0; !axes.count && !df_onnx_optional(call, 1) && i < x->rank; i++) {
    if (df_proves(call->scope, x->shape[i], DF_EQ, one)) {
      axes.set |= 1U << i;
    } else if (!df_proves(call->scope, x->shape[i], DF_NE, one)) {
      call->reason = "it lists no axes, and a size may or may not be 1";
      return df_onnx_opaque_of_rank(call, DF_UNKNOWN_RANK);
    }
  }
  return df_squeeze(call->graph, x, axes.set);
}

static df_value unsqueeze(onnx_call *call) {
  df_value x = call->operands[0];
  onnx_list list = df_onnx_list(call, 1, "axes");
  if (!list.given) return ONNX_REFUSE(call, "Unsqueeze needs axes");
  int rank = list.count < 0 ? DF_UNKNOWN_RANK : (int)df_min64((int64_t)x->rank + list.count, INT_MAX);
  onnx_axes axes;
  if (rank > DF_MAX_RANK || !df_onnx_axes(call, list, rank, &axes)) return df_onnx_opaque_of_rank(call, rank);
  return df_unsqueeze(call->graph, x, axes.set);
}

/* ---- Repeats and permutations */

/* Unlike a plain broadcast, a size of 1 in the target keeps the operand's. */
static df_value expand(onnx_call *call) {
  df_value x = call->operands[0];
  df_type type;
  if (!read_shape(call, 1, x->dtype, &type))
    return df_onnx_opaque_of_rank(call, type.rank == DF_UNKNOWN_RANK || type.rank > x->rank ? type.rank : x->rank);
  df_type result = df_onnx_type_of(x);
  for (int i = 0; i < type.rank; i++)
    df_graph_require(call->graph, type.shape[i], DF_GE, df_onnx_number(call, 0), "a size to expand to is negative");
  if (!df_broadcast_shapes(call->graph, &result.rank, result.shape, type.rank, type.shape)) return NULL;
  return df_broadcast(call->graph, x, result.rank, result.shape);
}

static df_value tile(onnx_call *call) {
  df_graph *g = call->graph;
  df_value x = call->operands[0];
  df_type type = df_onnx_type_of(x), repeats;
  if (!read_shape(call, 1, x->dtype, &repeats)) return df_onnx_opaque_of_rank(call, type.rank);
  if (repeats.rank != type.rank) return ONNX_REFUSE(call, "%d repeats for rank %d", repeats.rank, type.rank);
  for (int axis = 0; axis < type.rank; axis++) {
    if (repeats.shape[axis] == df_onnx_number(call, 1)) continue;
    x = df_unsqueeze(g, x, DF_AXIS(axis));
    if (!x) return NULL;
    df_type repeated = df_onnx_type_of(x);
    repeated.shape[axis] = repeats.shape[axis];
    type.shape[axis] = df_dim_mul(call->scope, type.shape[axis], repeats.shape[axis]);
    x = df_reshape(g, df_broadcast(g, x, repeated.rank, repeated.shape), type.rank, type.shape);
  }
  return x;
}

static df_value transpose(onnx_call *call) {
  df_value x = call->operands[0];
  const onnx_attribute *order = df_onnx_attribute(call, "perm", ONNX_INTEGERS);
  if (order && order->n_integers != (size_t)x->rank)
    return df_graph_fail(call->graph, DF_ERROR_SHAPE, "'perm' has %zu axes, for rank %d", order->n_integers, x->rank);
  int permutation[DF_MAX_RANK];
  for (int i = 0; i < x->rank; i++)
    permutation[i] = order ? df_onnx_axis(call, order->integers[i], x->rank) : x->rank - 1 - i;
  return df_transpose(call->graph, x, x->rank, permutation);
}

/* Both directions go between [N, C, H, b, W, b] and, by the mode, [N, b, b, C, H, W] or [N, C, b, b, H, W]. `variant`
 * is true for the direction to space. */
static df_value move_blocks(onnx_call *call) {
  static const int orders[2][2][6] = {{{0, 3, 5, 1, 2, 4}, {0, 1, 3, 5, 2, 4}},
                                      {{0, 3, 4, 1, 5, 2}, {0, 1, 4, 2, 5, 3}}};
  df_scope *scope = call->scope;
  df_value x = call->operands[0];
  bool to_space = call->op->variant;
  int mode = df_onnx_choice(call, "mode", "DCR CRD");
  int64_t block = df_onnx_integer(call, "blocksize", 0);
  if (block < 1) return ONNX_REFUSE(call, "the attribute 'blocksize' should be at least 1");
  if (!df_onnx_has_rank(call, x, "the input", 4, 4)) return NULL;
  df_dim b = df_onnx_number(call, block), area = df_dim_mul(scope, b, b), n = x->shape[0];
  df_dim c = to_space ? df_dim_floordiv(scope, x->shape[1], area) : x->shape[1];
  df_dim h = to_space ? x->shape[2] : df_dim_floordiv(scope, x->shape[2], b);
  df_dim w = to_space ? x->shape[3] : df_dim_floordiv(scope, x->shape[3], b);
  df_dim deep[] = {n, df_dim_mul(scope, c, area), h, w},
         flat[] = {n, c, df_dim_mul(scope, h, b), df_dim_mul(scope, w, b)};
  for (int i = 1; i < 4; i++)
    df_graph_require(call->graph, x->shape[i], DF_EQ, to_space ? deep[i] : flat[i], "blocks do not divide the input");
  df_dim deep_split[2][6] = {{n, b, b, c, h, w}, {n, c, b, b, h, w}}, flat_split[] = {n, c, h, b, w, b};
  x = df_reshape(call->graph, x, 6, to_space ? deep_split[mode] : flat_split);
  return df_reshape(call->graph, df_transpose(call->graph, x, 6, orders[to_space][mode]), 4, to_space ? flat : deep);
}

const onnx_op df_onnx_layout_ops[] = {
    {"Constant", constant, 0, 0, 0, 0},
    {"ConstantOfShape", constant_of_shape, 1, 1, 0, ONNX_TAKES_UNKNOWN},
    {"DepthToSpace", move_blocks, 1, 1, true, 0},
    {"Expand", expand, 2, 2, 0, 0},
    {"Flatten", flatten, 1, 1, 0, 0},
    {"Range", range, 3, 3, 0, 0},
    {"Reshape", reshape, 2, 2, 0, ONNX_TAKES_UNKNOWN},
    {"Shape", shape, 1, 1, 0, ONNX_TAKES_UNKNOWN | ONNX_GIVES_I64},
    {"Size", size, 1, 1, 0, ONNX_TAKES_UNKNOWN | ONNX_GIVES_I64},
    {"SpaceToDepth", move_blocks, 1, 1, false, 0},
    {"Squeeze", squeeze, 1, 2, 0, 0},
    {"Tile", tile, 2, 2, 0, 0},
    {"Transpose", transpose, 1, 1, 0, 0},
    {"Unsqueeze", unsqueeze, 1, 2, 0, 0},
    {0},
};
