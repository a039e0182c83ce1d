/* Small pieces that many ops are made of. Each carries failure, as the builders do. */
#pragma once

#include "formats/onnx/call.h"

/* A rank and its sizes, as two arguments: `df_reshape(g, x, ONNX_SHAPE(batch, length))`. */
#define ONNX_SHAPE(...) DF_COUNT(((df_dim[]){__VA_ARGS__})), ((df_dim[]){__VA_ARGS__})

/* One size of a value that has that axis, which may count from the end. NULL for no value. */
static inline df_dim df_onnx_size(df_value x, int axis) {
  return x ? x->shape[axis < 0 ? axis + x->rank : axis] : NULL;
}

/* Sets one of the results after the first, if the node has a use for it. */
static inline void df_onnx_give(onnx_call *call, int index, df_value result) {
  if (df_onnx_wants(call, index)) call->results[index] = result;
}

/* ---- Reading the node */

/* An attribute that must be there, and from 1 to INT32_MAX. After a failure it is 1. */
int64_t df_onnx_count(const onnx_call *call, const char *name);

/* The same for one that may be left out, and is then 1. */
int64_t df_onnx_count_or_one(const onnx_call *call, const char *name);

/* That operand, which the op cannot do without, if its rank is from `least` to `most`. Otherwise a failure. */
df_value df_onnx_operand(const onnx_call *call, int index, const char *role, int least, int most);

/* An operand of one integer, as a dim. NULL where it is left out, or depends on data. */
df_dim df_onnx_operand_dim(const onnx_call *call, int index);

/* ---- Building */

/* 0, 1, 2, ... along one axis, to broadcast against a value of that rank. */
df_value df_onnx_positions(df_graph *g, df_dim size, int axis, int rank);

/* A value of at most one axis, turned to lie along `axis` of a value of that rank. */
df_value df_onnx_along(df_graph *g, df_value x, int axis, int rank);

/* x with a number of its own type as the second operand. */
df_value df_onnx_with(df_graph *g, df_op op, df_value x, double number);

/* x + addend, where that is not NULL, in the type and the shape of x. */
df_value df_onnx_add_to(df_graph *g, df_value x, df_value addend);

/* The `length` elements from `start` on. */
df_value df_onnx_part(df_graph *g, df_value x, int axis, df_dim start, df_dim length);

/* x with one axis split into `count` equal parts, which become the axis before it. */
df_value df_onnx_split_axis(df_graph *g, df_value x, int axis, df_dim count);

/* x with `axis` and the next made one. */
df_value df_onnx_join_axes(df_graph *g, df_value x, int axis);

df_value df_onnx_move_axis(df_graph *g, df_value x, int from, int to);

/* How many times past the range of f16 a product may lie, for beta * C to bring it back. What is within the product's
 * own rounding, as a layer's bias is, does not count. */
double df_onnx_headroom(const onnx_call *call, df_value c, double beta);

/* The first result of the standard op `name`, with these operands and the node's own attributes. */
df_value df_onnx_delegate(const onnx_call *call, const char *name, int count, df_value *operands);

/* ---- Leaving the op to the host */

/* These leave a type of unknown rank as it is. `axis` is the new one's, and may count from the end. */
void df_onnx_insert_axis(const onnx_call *call, df_type *type, int64_t axis, df_dim size);
void df_onnx_drop_axis(df_type *type, int axis);

/* A new symbol for a size that depends on data, and is at most `most` unless that is NULL. */
df_dim df_onnx_data_size(const onnx_call *call, df_dim most);

/* Makes the node opaque for that reason, with the types of the results that it has been given so far. */
df_value df_onnx_leave(onnx_call *call, df_value first_result, const char *reason);
