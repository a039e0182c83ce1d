/* Builders that front ends need beyond the public ones. They carry failure in the same way. */
#pragma once

#include "graph/ir.h"

/* Records a failure of the node being built. Always NULL. */
df_value df_graph_fail(df_graph *graph, df_status status, const char *format, ...) DF_PRINTF(3);

/* For messages: never NULL, and the graph's. */
const char *df_show_dim(df_graph *graph, df_dim dim);
const char *df_show_shape(df_graph *graph, int rank, const df_dim *shape);
const char *df_show_name(df_graph *graph, const char *name);

/* Makes `a comparison b` a constraint unless it is known. False if it cannot hold: the message then starts with `what`.
 */
bool df_graph_require(df_graph *graph, df_dim a, df_comparison comparison, df_dim b, const char *what);

/* The set of that one axis. A set has a bit for each, so sets join by |. */
#define DF_AXIS(axis) (1U << (axis))

/* The axis from 0 up, or -1 with a failure. */
int df_axis(df_graph *graph, int axis, int rank);

/* ---- Constants. The data must outlive the graph: see df_graph_own. A single element is copied, or opened, at once. */

df_value df_constant_borrowed(df_graph *graph, df_dtype dtype, int rank, const int64_t *shape, const void *data);
df_value df_constant_external(df_graph *graph, df_dtype dtype, int rank, const int64_t *shape, df_external *external);

/* ---- Contents */

/* The dims as an i64 of rank 1, such as a value's shape. */
df_value df_dims_as_value(df_graph *graph, int count, const df_dim *dims);

/* The df_constant_count(value) elements of an integer or bool value, or NULL, which is no failure, unless all are
 * known. Owned by the graph. It also reads a constant of any size, and opens its file. */
const df_dim *df_contents(df_graph *graph, df_value value);

/* Whether every element of a value is the same known number: a constant of one element, however it was reshaped or
 * broadcast. Sets `number` if so. */
bool df_uniform_number(df_value value, df_number *number);

/* ---- Elementwise */

/* DF_OP_COUNT if there is none. A cast has no name, since it needs a type. */
df_op df_op_named(const char *name);

df_value df_apply(df_graph *graph, df_op op, const df_value *operands);
df_value df_unary(df_graph *graph, df_op op, df_value x);
df_value df_binary(df_graph *graph, df_op op, df_value a, df_value b);
df_value df_where(df_graph *graph, df_value condition, df_value a, df_value b);

/* A number of rank 0 with the type of x. */
df_value df_real_like(df_graph *graph, df_value x, double number);

/* As df_cast, but x itself where it has that type: a half value is not rounded. */
df_value df_convert(df_graph *graph, df_value x, df_dtype dtype);

/* x as f32 if it is a half, else x. */
df_value df_widen(df_graph *graph, df_value x);

/* ---- Layout */

/* Broadcasts `shape`, of `*rank` axes and room for DF_MAX_RANK, against another, in place, and records the constraints.
 */
bool df_broadcast_shapes(df_graph *graph, int *rank, df_dim *shape, int other_rank, const df_dim *other);

/* As df_reshape, but a size of 0 copies that axis of x. */
df_value df_reshape_copying(df_graph *graph, df_value x, int rank, const df_dim *shape);

/* Bit i of `axes` is for the result's axis i, which is new and has size 1. */
df_value df_unsqueeze(df_graph *graph, df_value x, uint32_t axes);

/* Bit i of `axes` is for the axis i of x, whose size must be 1. */
df_value df_squeeze(df_graph *graph, df_value x, uint32_t axes);

df_value df_swap_axes(df_graph *graph, df_value x, int first, int second);
df_value df_flip(df_graph *graph, df_value x, int axis);

/* ---- Reductions. In `axes`, bit i is for the axis i of x. */

/* False, with a failure, for an axis that is out of range or listed twice. */
bool df_axis_set(df_graph *graph, int rank, int count, const int *list, uint32_t *axes);
df_value df_reduce_over(df_graph *graph, df_reduction kind, df_value x, uint32_t axes, bool keep);

/* As DF_ARGMAX or DF_ARGMIN, but the last position of the extreme. */
df_value df_last_extreme(df_graph *graph, df_reduction kind, df_value x, int axis, bool keep);

/* ---- Library ops */

/* The row-major position that integer indices, which broadcast, name in axes of those sizes. A negative one counts from
 * the end. Where one is out of range, so is the position. */
df_value df_flat_position(df_graph *graph, int count, const df_value *indices, const df_dim *sizes);

/* The nodes of library.h themselves. */
df_value df_search_sorted(df_graph *graph, df_value sorted, df_value values);

/* A u64 that is another at each run. A graph has only one. */
df_value df_random_seed(df_graph *graph);
df_value df_read_size_into(df_graph *graph, df_value value, df_dim symbol);

/* ---- Parts of compositions */

/* Each is in at least f32. The statistics keep their axes. */
typedef struct df_normalized {
  df_value result, mean, inverse_deviation;
} df_normalized;

/* (x - mean) / sqrt(variance + epsilon) */
df_normalized df_normalize(df_graph *graph, df_value x, uint32_t axes, double epsilon);

/* 1 / sqrt(mean(x * x) + epsilon), with its axes kept */
df_value df_inverse_root_mean_square(df_graph *graph, df_value x, uint32_t axes, double epsilon);

/* A product of f16 matrices is rounded to f16, and may overflow where the same times `scale` does not. This is the part
 * of the scale to apply to a factor instead: a power of two, which changes no digit, or 1. */
double df_scale_ahead(df_dtype dtype, double scale);

typedef struct df_attention_options {
  df_value mask; /* or NULL */
  df_value sink; /* or NULL: one more score in each row, for a value of 0 */
  double scale;  /* or 0 */
  double cap;    /* if not 0, scores become cap * tanh(scores / cap) before they are masked */
  bool causal;
  bool in_f64;      /* the softmax is */
  bool zero_masked; /* a query that sees no key gives 0, not NaN */
} df_attention_options;

/* The values on the way, each with the query's type and heads. */
typedef struct df_attended {
  df_value scores, capped, masked, weights, result;
} df_attended;

df_attended df_attend(df_graph *graph, df_value query, df_value key, df_value value,
                      const df_attention_options *options);
