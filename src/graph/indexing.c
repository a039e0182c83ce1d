/* Shape rules of the ops that choose or add elements along one axis: slice, window, pad, concat and gather. */
#include "graph/node.h"

#include <math.h>
#include <string.h>

/* No axis is this long, so a bound past it is an open end, and a step past it takes one element. */
static const int64_t ENDLESS = (int64_t)1 << 48;

static bool accept_axis(df_graph *graph, df_value x, int *axis) {
  return df_accept(graph, 1, &x) && (*axis = df_axis(graph, *axis, x->rank)) >= 0;
}

static df_dim *resized(df_value x, int axis, df_dim size, df_dim *shape) {
  memcpy(shape, x->shape, (size_t)x->rank * sizeof(df_dim));
  shape[axis] = size;
  return shape;
}

static df_dim plus(df_graph *graph, df_dim dim, int64_t number) {
  return df_dim_add(graph->scope, dim, df_number_dim(graph, number));
}

static df_dim smaller(df_graph *graph, df_dim a, df_dim b) {
  if (df_proves(graph->scope, a, DF_LE, b)) return a;
  return df_proves(graph->scope, b, DF_LE, a) ? b : df_dim_min(graph->scope, a, b);
}

static df_dim at_least(df_graph *graph, df_dim a, int64_t least) {
  df_dim b = df_number_dim(graph, least);
  if (df_proves(graph->scope, a, DF_GE, b)) return a;
  return df_proves(graph->scope, b, DF_GE, a) ? b : df_dim_max(graph->scope, a, b);
}

/* ---- Slices */

/* The operand through which an axis comes whole or thinned out, with that axis; or NULL. */
static df_value source_of_axis(df_value x, int *axis) {
  if (x->kind == DF_NODE_TRANSPOSE) *axis = x->as.permutation[*axis];
  if (x->kind == DF_NODE_TRANSPOSE || x->kind == DF_NODE_SLICE) return x->operands[0];
  for (int i = 0; x->kind == DF_NODE_ELEMENTWISE && i < x->operand_count; i++)
    if (x->operands[i]->rank) return x->operands[i];
  return NULL;
}

/* Whether this step, on top of those of earlier slices, passes the end of any real tensor. The slice then takes one
 * element at most, and needs no step, whose product with the others would overflow an index. */
static bool passes_every_end(df_value x, int axis, int64_t step) {
  enum { FARTHEST = 1024 };
  double reach = fabs((double)step);
  for (int i = 0; i < x->rank; i++) {
    int64_t size;
    if (i != axis && df_dim_is_constant(x->shape[i], &size)) reach *= (double)size;
  }
  for (int i = 0; x && i < FARTHEST; i++, x = source_of_axis(x, &axis))
    if (x->kind == DF_NODE_SLICE && x->as.slice.axis == axis) reach *= fabs((double)x->as.slice.step);
  return reach >= (double)ENDLESS;
}

static df_value build_slice(df_graph *graph, df_value x, int axis, df_dim start, df_dim length, int64_t step) {
  df_dim shape[DF_MAX_RANK];
  if (!x) return NULL;
  if (step != 1 && step != -1 && passes_every_end(x, axis, step)) step = 1;
  struct df_node node = df_node_over(DF_NODE_SLICE, &x, x->rank, resized(x, axis, length, shape));
  node.as.slice.axis = axis;
  node.as.slice.start = start;
  node.as.slice.step = step;
  return df_node_build(graph, &node);
}

/* A bound as a position from the front. An open end is one step outside the axis. */
static df_dim position_of(df_graph *graph, df_dim bound, df_dim size) {
  df_scope *scope = graph->scope;
  df_dim zero = df_number_dim(graph, 0);
  int64_t number;
  if (df_dim_is_constant(bound, &number) && (number >= ENDLESS || number <= -ENDLESS))
    return number > 0 ? size : df_number_dim(graph, -1);
  bound = df_dim_simplify(scope, bound);
  df_dim is_negative = smaller(graph, at_least(graph, df_dim_sub(scope, zero, bound), 0), df_number_dim(graph, 1));
  return df_dim_add(scope, bound, df_dim_mul(scope, is_negative, size));
}

df_value df_slice(df_graph *graph, df_value x, int axis, df_dim start, df_dim end, int64_t step) {
  if (!accept_axis(graph, x, &axis)) return NULL;
  if (step == 0) return df_graph_fail(graph, DF_ERROR_SHAPE, "a slice's step is 0");
  df_scope *scope = graph->scope;
  df_dim size = df_dim_simplify(scope, x->shape[axis]), span, length;
  start = position_of(graph, start, size);
  end = position_of(graph, end, size);
  if (step > 0) {
    start = at_least(graph, start, 0);
    span = at_least(graph, df_dim_sub(scope, smaller(graph, end, size), start), 0);
  } else {
    start = smaller(graph, start, plus(graph, size, -1));
    span = at_least(graph, df_dim_sub(scope, start, at_least(graph, end, -1)), 0);
  }
  if (step >= ENDLESS || step <= -ENDLESS)
    return build_slice(graph, x, axis, start, smaller(graph, span, df_number_dim(graph, 1)), 1);
  if (df_same_dim(graph->scope, span, size)) span = size;
  length = df_dim_ceildiv(scope, span, df_number_dim(graph, step < 0 ? -step : step));
  return build_slice(graph, x, axis, start, df_dim_simplify(scope, length), step);
}

/* Records `low <= high`, for as long as there is an element to take. */
static bool bounded_unless_empty(df_graph *graph, df_dim length, df_dim low, df_dim high) {
  df_scope *scope = graph->scope;
  df_dim zero = df_number_dim(graph, 0);
  if (df_proves(scope, low, DF_LE, high)) return true;
  df_condition empty = df_condition_compare(scope, length, DF_EQ, zero);
  df_condition bounded = df_condition_compare(scope, low, DF_LE, high);
  df_condition filled = df_condition_compare(scope, length, DF_NE, zero);
  if (df_prove(scope, df_condition_or(scope, filled, bounded)) == DF_ALWAYS)
    return df_constrain(graph, low, DF_LE, high);
  return df_constrain_either(graph, empty, bounded);
}

df_value df_narrow(df_graph *graph, df_value x, int axis, df_dim start, df_dim length, int64_t step) {
  if (!accept_axis(graph, x, &axis) || !df_accept_shape(graph, 1, &length, &length)) return NULL;
  if (step == 0 || step >= ENDLESS || step <= -ENDLESS)
    return df_graph_fail(graph, DF_ERROR_SHAPE, "a slice cannot have a step of %lld", (long long)step);
  df_scope *scope = graph->scope;
  start = df_dim_simplify(scope, start);
  df_dim last = df_dim_add(scope, start, df_dim_mul(scope, plus(graph, length, -1), df_number_dim(graph, step)));
  if (bounded_unless_empty(graph, length, df_number_dim(graph, 0), step > 0 ? start : last) &&
      bounded_unless_empty(graph, length, plus(graph, step > 0 ? last : start, 1), x->shape[axis]))
    return build_slice(graph, x, axis, start, length, step);
  return df_graph_fail(graph, DF_ERROR_SHAPE, "positions %s to %s are out of range for axis %d of %s",
                       df_show_dim(graph, start), df_show_dim(graph, last), axis,
                       df_show_shape(graph, x->rank, x->shape));
}

df_value df_flip(df_graph *graph, df_value x, int axis) {
  if (!accept_axis(graph, x, &axis)) return NULL;
  return build_slice(graph, x, axis, plus(graph, x->shape[axis], -1), x->shape[axis], -1);
}

/* ---- Windows */

df_value df_window(df_graph *graph, df_value x, int axis, df_dim size, int64_t stride, int64_t dilation) {
  if (!accept_axis(graph, x, &axis) || !df_accept_rank(graph, x->rank + 1, x->shape)) return NULL;
  if (stride < 1 || stride >= ENDLESS || dilation < 1 || dilation >= ENDLESS)
    return df_graph_fail(graph, DF_ERROR_SHAPE, "a window cannot have a stride of %lld and a dilation of %lld",
                         (long long)stride, (long long)dilation);
  df_scope *scope = graph->scope;
  size = df_dim_simplify(scope, size);
  df_dim span = plus(graph, df_dim_mul(scope, plus(graph, size, -1), df_number_dim(graph, dilation)), 1);
  if (!df_graph_require(graph, size, DF_GE, df_number_dim(graph, 1), "a window is empty") ||
      !df_graph_require(graph, x->shape[axis], DF_GE, span, "a window is larger than its axis"))
    return NULL;
  df_dim room = plus(graph, df_dim_sub(scope, x->shape[axis], span), stride), shape[DF_MAX_RANK];
  for (int i = 0; i < x->rank; i++) shape[i + (i > axis)] = x->shape[i];
  shape[axis] = df_dim_simplify(scope, df_dim_floordiv(scope, room, df_number_dim(graph, stride)));
  shape[axis + 1] = size;
  struct df_node node = df_node_over(DF_NODE_WINDOW, &x, x->rank + 1, shape);
  node.as.window.axis = axis;
  node.as.window.stride = stride;
  node.as.window.dilation = dilation;
  return df_node_build(graph, &node);
}

/* ---- Pad and concat */

df_value df_pad(df_graph *graph, df_value x, int axis, df_dim before, df_dim after, df_value fill) {
  if (!accept_axis(graph, x, &axis) || !df_accept(graph, 1, &fill)) return NULL;
  if (fill->rank != 0 || fill->dtype != x->dtype)
    return df_graph_fail(graph, DF_ERROR_SHAPE, "a pad's filling is %s%s, not %s[]", df_dtype_name(fill->dtype),
                         df_show_shape(graph, fill->rank, fill->shape), df_dtype_name(x->dtype));
  df_scope *scope = graph->scope;
  df_dim size = df_dim_simplify(scope, df_dim_add(scope, x->shape[axis], df_dim_add(scope, before, after)));
  if (!df_graph_require(graph, size, DF_GE, df_number_dim(graph, 0), "a pad crops more than there is")) return NULL;

  /* Padding first and cropping after is right even where one side crops into the other's padding. */
  df_dim shape[DF_MAX_RANK], front = at_least(graph, df_dim_simplify(scope, before), 0);
  df_dim padded = df_dim_add(scope, x->shape[axis], df_dim_add(scope, front, at_least(graph, after, 0)));
  const df_value operands[] = {x, fill};
  struct df_node node =
      df_node_over(DF_NODE_PAD, operands, x->rank, resized(x, axis, df_dim_simplify(scope, padded), shape));
  node.operand_count = 2;
  node.as.pad.axis = axis;
  node.as.pad.before = front;
  return build_slice(graph, df_node_build(graph, &node), axis, df_dim_sub(scope, front, before), size, 1);
}

/* Each level of the tree divides the count by DF_MOST_CONCAT_OPERANDS. */
static df_value build_concat(df_graph *graph, int count, const df_value *parts, int axis) {
  if (count == 1) return parts[0];
  df_value operands[DF_MOST_CONCAT_OPERANDS];
  df_dim shape[DF_MAX_RANK], size = df_number_dim(graph, 0);
  int each = 1, operand_count = 0;
  while ((count - 1) / each >= DF_MOST_CONCAT_OPERANDS) each *= DF_MOST_CONCAT_OPERANDS;
  for (int left = count; left > 0; left -= each) {
    df_value part = build_concat(graph, left < each ? left : each, parts + count - left, axis);
    if (!part) return NULL;
    operands[operand_count++] = part;
    size = df_dim_add(graph->scope, size, part->shape[axis]);
  }
  struct df_node node = df_node_over(DF_NODE_CONCAT, operands, parts[0]->rank, resized(parts[0], axis, size, shape));
  for (int i = 0; i < node.rank; i++) shape[i] = df_dim_simplify(graph->scope, shape[i]);
  node.operand_count = operand_count;
  node.as.axis = axis;
  return df_node_build(graph, &node);
}

df_value df_concat(df_graph *graph, int count, const df_value *parts, int axis) {
  if (!df_accept(graph, count, parts)) return NULL;
  if (count == 0) return df_graph_fail(graph, DF_ERROR_ARGUMENT, "a concat needs an operand");
  df_value first = parts[0];
  if (!accept_axis(graph, first, &axis)) return NULL;
  for (int i = 1; i < count; i++) {
    df_value part = parts[i];
    bool fits = part->rank == first->rank && part->dtype == first->dtype;
    for (int j = 0; fits && j < first->rank; j++)
      fits = j == axis || df_constrain(graph, first->shape[j], DF_EQ, part->shape[j]);
    if (!fits)
      return df_graph_fail(graph, DF_ERROR_SHAPE, "cannot concat %s%s with %s%s along axis %d",
                           df_dtype_name(first->dtype), df_show_shape(graph, first->rank, first->shape),
                           df_dtype_name(part->dtype), df_show_shape(graph, part->rank, part->shape), axis);
  }
  return build_concat(graph, count, parts, axis);
}

/* ---- Gathers */

static bool accept_indices(df_graph *graph, df_value indices) {
  return df_accept(graph, 1, &indices) &&
         (df_dtype_is_integer(indices->dtype) ||
          df_graph_fail(graph, DF_ERROR_SHAPE, "indices are %s, not integers", df_dtype_name(indices->dtype)));
}

static df_value build_gather(df_graph *graph, df_value x, df_value indices, int axis) {
  if (!x || !indices) return NULL;
  const df_value operands[] = {x, indices};
  struct df_node node = df_node_over(DF_NODE_GATHER, operands, indices->rank, indices->shape);
  node.operand_count = 2;
  node.as.axis = axis;
  return df_node_build(graph, &node);
}

df_value df_gather(df_graph *graph, df_value x, df_value indices, int axis) {
  if (!accept_axis(graph, x, &axis) || !accept_indices(graph, indices)) return NULL;
  bool fits = indices->rank == x->rank;
  for (int i = 0; fits && i < x->rank; i++)
    fits = i == axis || df_constrain(graph, indices->shape[i], DF_LE, x->shape[i]);
  if (!fits)
    return df_graph_fail(graph, DF_ERROR_SHAPE, "cannot gather from %s at indices of shape %s along axis %d",
                         df_show_shape(graph, x->rank, x->shape), df_show_shape(graph, indices->rank, indices->shape),
                         axis);
  for (int i = 0; i < indices->rank; i++)
    if (i != axis) x = build_slice(graph, x, i, df_number_dim(graph, 0), indices->shape[i], 1);
  return build_gather(graph, x, indices, axis);
}

static df_dim single_dim(df_value value) {
  return value->contents && df_constant_count(value) == 1 ? value->contents[0] : NULL;
}

/* The first position, where the indices are one known number or count up from one. Otherwise NULL. */
static df_dim first_of_run(df_graph *graph, df_value indices, df_dim size) {
  df_dim zero = df_number_dim(graph, 0), first = single_dim(indices);
  if (first && df_proves(graph->scope, first, DF_LT, zero)) return df_dim_add(graph->scope, first, size);
  if (indices->kind == DF_NODE_RESHAPE) indices = indices->operands[0];
  if (indices->kind == DF_NODE_IOTA) return zero;
  for (int i = 0; indices->kind == DF_NODE_ELEMENTWISE && indices->as.op == DF_OP_ADD && i < 2; i++)
    if (!first && indices->operands[i]->kind == DF_NODE_IOTA) first = single_dim(indices->operands[1 - i]);
  return first && df_proves(graph->scope, first, DF_GE, zero) ? first : NULL;
}

df_value df_take(df_graph *graph, df_value x, df_value indices, int axis) {
  if (!accept_axis(graph, x, &axis) || !accept_indices(graph, indices)) return NULL;
  df_dim shape[DF_MAX_RANK];
  int rank = x->rank - 1 + indices->rank, after = x->rank - 1 - axis;
  if (!df_accept_rank(graph, rank, x->shape)) return NULL;
  for (int i = 0; i < rank; i++)
    shape[i] = i < axis ? x->shape[i] : i < rank - after ? indices->shape[i - axis] : x->shape[i - rank + x->rank];

  df_dim first = first_of_run(graph, indices, x->shape[axis]);
  if (first) {
    df_dim length = df_dim_product(graph->scope, indices->rank, indices->shape);
    return df_build_reshape(graph, df_narrow(graph, x, axis, first, length, 1), rank, shape);
  }
  if (indices->rank == 0)
    return df_build_reshape(graph, df_take(graph, x, df_unsqueeze(graph, indices, 1), axis), rank, shape);

  /* The last axis of the indices stands for `axis`, and x is repeated along their others. */
  int last = axis + indices->rank - 1;
  df_dim repeated[DF_MAX_RANK];
  memcpy(repeated, shape, (size_t)rank * sizeof(df_dim));
  repeated[last] = x->shape[axis];
  x = df_unsqueeze(graph, x, (1U << last) - (1U << axis));
  indices = df_unsqueeze(graph, indices, ((1U << after) - 1) << indices->rank);
  return build_gather(graph, df_build_broadcast(graph, x, rank, repeated),
                      df_build_broadcast(graph, indices, rank, shape), last);
}
