/* How far a correct kernel may be from the reference, element by element. One fixed tolerance would either raise false
 * alarms, after a cancellation or at a floor, or hide faults. So each node gets a twin that carries the bound forward
 * from the real data: 0 while the arithmetic is exact, and infinite where a last bit could change everything. */
#include "random.h"

#include "graph/node.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

enum { FUNCTION_ULPS = 8 };

static df_graph *graph;
static df_value *bounds;
static bool has_halves, is_chained;

/* ---- Formulas, all in f64 */

static df_value real(double number) { return df_real(graph, DF_F64, number); }
static df_value wide(df_value x) { return df_convert(graph, x, DF_F64); }
static df_value of(df_op op, df_value a, df_value b) { return df_binary(graph, op, a, b); }
static df_value plus(df_value a, df_value b) { return a && b ? of(DF_OP_ADD, a, b) : a ? a : b; }
static df_value scaled(df_value a, double factor) { return of(DF_OP_MUL, a, real(factor)); }
static df_value absolute(df_value x) { return df_unary(graph, DF_OP_ABS, wide(x)); }
static df_value above(df_value x, double limit) { return of(DF_OP_GT, x, real(limit)); }
static df_value is_zero(df_value x) { return of(DF_OP_EQ, wide(x), real(0)); }
static df_value is_finite(df_value x) { return of(DF_OP_LT, absolute(x), real(INFINITY)); }
static df_value magnitude(df_value x) { return df_where(graph, is_finite(x), absolute(x), real(0)); }
static df_value unless(df_value condition, df_value bound) { return df_where(graph, condition, real(0), bound); }
static df_value anything_if(df_value condition) { return df_where(graph, condition, real(INFINITY), real(0)); }
static df_value or_anything(df_value bound) { return df_where(graph, is_finite(bound), bound, real(INFINITY)); }

static df_value bound_or_zero(df_value x) {
  return bounds[x->id] ? bounds[x->id] : df_broadcast(graph, real(0), x->rank, x->shape);
}

static df_value distance(df_value a, df_value b) {
  df_value both_nan = of(DF_OP_AND, of(DF_OP_NE, a, a), of(DF_OP_NE, b, b));
  return unless(of(DF_OP_OR, of(DF_OP_EQ, a, b), both_nan), or_anything(absolute(of(DF_OP_SUB, a, b))));
}

/* ---- Rounding */

typedef struct precision {
  double epsilon, smallest, largest;
} precision;

static precision precision_of(df_dtype dtype) {
  if (dtype == DF_F16) return (precision){0x1p-10, 0x1p-24, 65504};
  if (dtype == DF_BF16) return (precision){0x1p-7, 2 * FLT_MIN, 3e38};
  return dtype == DF_F32 ? (precision){FLT_EPSILON, 2 * FLT_MIN, 3e38} : (precision){DBL_EPSILON, 2 * DBL_MIN, 1e308};
}

static precision working_precision(df_value node) { return precision_of(node->dtype == DF_F64 ? DF_F64 : DF_F32); }

/* Of rounding a number that is within `bound` of x. */
static df_value rounding(precision type, double ulps, df_value x, df_value bound) {
  df_value reach = plus(magnitude(x), bound);
  return plus(plus(scaled(reach, ulps * type.epsilon), real(type.smallest)), anything_if(above(reach, type.largest)));
}

/* A half value may be rounded or not, as the plan stores it or not. */
static df_value with_half_rounding(df_value node, df_value bound) {
  if (!df_dtype_is_half(node->dtype)) return bound;
  df_value exact = distance(wide(df_cast(graph, node, node->dtype)), wide(node));
  if (!bound) return exact;
  return df_where(graph, is_zero(bound), exact, plus(bound, rounding(precision_of(node->dtype), 1, node, bound)));
}

/* ---- Elementwise */

/* The most that the result moves as its operands move within their bounds, where it is monotonic in each. */
static df_value spread(df_value node, df_value centre) {
  df_value most = NULL;
  for (int corner = 0; corner < 1 << node->operand_count; corner++) {
    df_value operands[DF_MOST_ARITY];
    for (int i = 0; i < node->operand_count; i++) {
      df_value bound = bounds[node->operands[i]->id];
      operands[i] = plus(wide(node->operands[i]), bound ? scaled(bound, corner >> i & 1 ? 1 : -1) : NULL);
    }
    df_value moved = distance(wide(df_apply(graph, node->as.op, operands)), centre);
    most = most ? of(DF_OP_MAX, most, moved) : moved;
  }
  return most;
}

/* Where the result jumps or has a pole nearby. The sign of a zero is not promised, so a pole at 0 counts. */
static df_value near_a_jump(df_value node, df_value total) {
  df_value a = wide(node->operands[0]), b = wide(node->operands[node->operand_count - 1]);
  switch (node->as.op) {
  case DF_OP_DIV: return of(DF_OP_LE, absolute(b), plus(scaled(bound_or_zero(node->operands[1]), 2), real(1e-30)));
  case DF_OP_TAN: return total ? of(DF_OP_LE, absolute(df_unary(graph, DF_OP_COS, a)), total) : NULL;
  case DF_OP_RSQRT:
  case DF_OP_POW: return of(DF_OP_LE, absolute(a), bound_or_zero(node->operands[0]));
  case DF_OP_FLOORDIV:
  case DF_OP_FMOD:
  case DF_OP_MOD: {
    df_value huge = above(absolute(of(DF_OP_DIV, a, b)), 0x1p20);
    return total ? of(DF_OP_OR, huge, above(total, 0)) : huge;
  }
  case DF_OP_EQ:
  case DF_OP_NE:
    return total ? of(DF_OP_AND, above(total, 0), of(DF_OP_LE, absolute(of(DF_OP_SUB, a, b)), total)) : NULL;
  default: return NULL;
  }
}

static df_value cast_bound(df_value node) {
  df_value x = node->operands[0], bound = bounds[x->id];
  if (!bound) return NULL;
  if (df_dtype_is_real(node->dtype))
    return unless(is_zero(bound), plus(bound, rounding(precision_of(node->dtype), 1, x, bound)));
  df_value low = df_unary(graph, DF_OP_TRUNC, of(DF_OP_SUB, wide(x), bound));
  df_value moved = above(distance(low, df_unary(graph, DF_OP_TRUNC, plus(wide(x), bound))), 0);
  if (node->dtype == DF_BOOL) moved = of(DF_OP_AND, above(bound, 0), of(DF_OP_LE, absolute(x), bound));
  return anything_if(of(DF_OP_OR, moved, above(bound, DBL_MAX)));
}

static df_value own_rounding(df_value node, df_value centre, df_value bound) {
  df_op op = node->as.op;
  precision type = working_precision(node);
  df_value overflow = anything_if(of(DF_OP_NE, is_finite(centre), is_finite(node)));
  if (df_ops[op].traits & DF_COSTLY && !(df_ops[op].traits & DF_STEPWISE)) {
    /* A function need only be as accurate as the type that is stored. */
    double ulps = has_halves && node->dtype != DF_F64 && op != DF_OP_DIV ? 0x1p-10 / type.epsilon : FUNCTION_ULPS;
    return plus(overflow, rounding(type, ulps, node, bound));
  }
  if (op != DF_OP_ADD && op != DF_OP_SUB && op != DF_OP_MUL && op != DF_OP_MOD) return NULL;
  df_value inexact = plus(distance(wide(df_cast(graph, centre, DF_F32)), centre), bound);
  return plus(overflow, unless(is_zero(inexact), rounding(type, 1, node, bound)));
}

static df_value elementwise_bound(df_value node) {
  const df_value *operands = node->operands;
  df_value total = NULL, widened[DF_MOST_ARITY];
  for (int i = 0; i < node->operand_count; i++) total = plus(total, bounds[operands[i]->id]);
  if (node->as.op == DF_OP_CAST) return cast_bound(node);
  if (node->as.op == DF_OP_WHERE)
    return total ? plus(df_where(graph, operands[0], bound_or_zero(operands[1]), bound_or_zero(operands[2])),
                        bounds[operands[0]->id])
                 : NULL;
  if (!df_dtype_is_real(operands[0]->dtype)) return total;

  for (int i = 0; i < node->operand_count; i++) widened[i] = wide(operands[i]);
  df_value centre = wide(df_apply(graph, node->as.op, widened)), jump = near_a_jump(node, total), bound = total;
  if (total && node->as.op != DF_OP_SIN && node->as.op != DF_OP_COS)
    bound = plus(spread(node, centre), anything_if(above(total, DBL_MAX)));
  if (jump) bound = plus(bound, anything_if(jump));
  if (node->dtype == DF_BOOL) return bound ? anything_if(above(bound, 0)) : NULL;
  return with_half_rounding(node, plus(bound, own_rounding(node, centre, bound)));
}

/* ---- Reductions */

static df_value over(df_reduction kind, df_value node, df_value x) {
  if (node->kind == DF_NODE_SCAN) return df_cumsum(graph, x, node->as.axis, false, false);
  return df_reduce_over(graph, kind, x, node->as.reduce.axes, false);
}

static double terms_of(df_value node) {
  int64_t count = 1, size;
  for (int i = 0; i < node->operands[0]->rank; i++)
    if (node->kind == DF_NODE_SCAN ? i == node->as.axis : df_has_axis(node->as.reduce.axes, i))
      count *= df_dim_is_constant(node->operands[0]->shape[i], &size) ? size : 1;
  return (double)count;
}

/* Multiples of 1/4 add up exactly in any order, while their sum is small. */
static df_value sum_bound(df_value node) {
  df_value x = node->operands[0], size = magnitude(x);
  df_value carried = over(DF_SUM, node, bound_or_zero(x)), total = over(DF_SUM, node, size);
  df_value ragged = plus(carried, over(DF_SUM, node, of(DF_OP_FMOD, size, real(0.25))));
  df_value exact = of(DF_OP_AND, is_zero(ragged), of(DF_OP_LT, total, real(0x1p21)));
  return plus(carried, unless(exact, rounding(working_precision(node), 8 + terms_of(node) / 32, total, carried)));
}

static df_value product_bound(df_value node) {
  df_value x = node->operands[0];
  df_value size = df_where(graph, is_zero(magnitude(x)), real(1), magnitude(x));
  df_value relative = over(DF_SUM, node, of(DF_OP_DIV, bound_or_zero(x), plus(magnitude(x), real(DBL_MIN))));
  df_value range = over(DF_SUM, node, absolute(df_unary(graph, DF_OP_LOG2, size)));
  df_value bound = plus(of(DF_OP_MUL, magnitude(node), scaled(relative, 2)),
                        rounding(working_precision(node), terms_of(node), node, NULL));
  return plus(or_anything(bound), anything_if(of(DF_OP_OR, above(relative, 0.1), above(range, 120))));
}

/* Certain unless another element could be the extreme. */
static df_value position_bound(df_value node) {
  df_value x = node->operands[0], bound = bounds[x->id];
  df_value signed_x = scaled(wide(x), node->as.reduce.kind == DF_ARGMAX ? 1 : -1);
  df_value least = df_reduce_over(graph, DF_MAX, of(DF_OP_SUB, signed_x, bound), node->as.reduce.axes, true);
  df_value rivals = over(DF_SUM, node, wide(of(DF_OP_GE, plus(signed_x, bound), least)));
  df_value worst = over(DF_MAX, node, bound);
  return anything_if(of(DF_OP_OR, of(DF_OP_AND, above(rivals, 1), above(worst, 0)), above(worst, DBL_MAX)));
}

static df_value reduction_bound(df_value node) {
  df_value x = node->operands[0], bound = bounds[x->id];
  df_reduction kind = node->kind == DF_NODE_SCAN ? DF_SUM : node->as.reduce.kind;
  if (kind >= DF_ARGMAX) return bound ? position_bound(node) : NULL;
  if (!df_dtype_is_real(x->dtype)) return bound ? over(DF_SUM, node, bound) : NULL;
  if (kind == DF_MAX || kind == DF_MIN) return bound ? of(DF_OP_MAX, over(DF_MAX, node, bound), real(0)) : NULL;
  bound = kind == DF_PRODUCT ? product_bound(node) : sum_bound(node);
  if (kind == DF_MEAN)
    bound = plus(scaled(bound, 1 / fmax(terms_of(node), 1)), rounding(working_precision(node), 2, node, NULL));
  return with_half_rounding(node, bound);
}

/* A chain does not multiply the values of masked keys, so 0 times what is not finite need not be NaN. */
static df_value masked_bound(df_value node) {
  df_value weights = node->operands[0], not_finite = df_unary(graph, DF_OP_NOT, is_finite(node->operands[1]));
  if (!is_chained || weights->kind == DF_NODE_INPUT) return NULL;
  return anything_if(above(df_matmul(graph, wide(is_zero(weights)), wide(not_finite)), 0));
}

static df_value matmul_bound(df_value node) {
  df_value a = node->operands[0], b = node->operands[1];
  int64_t depth = 1;
  df_dim_is_constant(a->shape[a->rank - 1], &depth);
  df_value plain = df_matmul(graph, magnitude(a), magnitude(b));
  df_value far = df_matmul(graph, plus(magnitude(a), bounds[a->id]), plus(magnitude(b), bounds[b->id]));
  df_value bound = or_anything(
      plus(absolute(of(DF_OP_SUB, far, plain)), rounding(working_precision(node), 8 + (double)depth / 8, far, NULL)));
  return plus(plus(bound, rounding(precision_of(node->dtype), 1, node, bound)), masked_bound(node));
}

/* ---- Library ops */

static df_value library_twin(df_value node, const df_library_work *work, const df_value *operands) {
  return df_build_library(graph, work, node->operand_count, operands, DF_F64, node->rank, node->shape);
}

/* cuDNN multiplies a weight by padding, and by the zeros that a transposed convolution puts between its inputs. So
 * where there are any, a weight that is not finite may give NaN. */
static df_value zeros_bound(df_value node) {
  const df_library_work *work = node->as.library;
  df_value weight = node->operands[1];
  bool has_zeros = work->transposed;
  for (int i = 0; i < DF_MOST_SPATIAL_AXES; i++) has_zeros |= work->padding[i] != 0;
  if (!has_zeros) return NULL;
  df_value all_finite = df_reduce_over(graph, DF_ALL, is_finite(weight), (1U << weight->rank) - 1, false);
  return unless(all_finite, real(INFINITY));
}

static df_value convolution_bound(df_value node) {
  df_value x = node->operands[0], weight = node->operands[1];
  df_value plain = library_twin(node, node->as.library, (df_value[]){magnitude(x), magnitude(weight)});
  df_value far =
      library_twin(node, node->as.library,
                   (df_value[]){plus(magnitude(x), bounds[x->id]), plus(magnitude(weight), bounds[weight->id])});
  double terms = (double)df_constant_count(weight);
  df_value bound = or_anything(
      plus(absolute(of(DF_OP_SUB, far, plain)), rounding(working_precision(node), 8 + terms / 8, far, NULL)));
  return plus(plus(bound, rounding(precision_of(node->dtype), 1, node, bound)), zeros_bound(node));
}

/* Both sides combine in one order, but for long sums, so only operands that differ make results differ. The indices
 * here are exact. */
static df_value put_bound(df_value node) {
  df_value x = node->operands[0], indices = node->operands[1], updates = node->operands[2];
  bool in_parts =
      node->as.library->combination == DF_COMBINE_SUM && node->dtype == DF_F32 && df_constant_count(indices) >= 64;
  if (!bounds[x->id] && !bounds[updates->id] && !in_parts) return NULL;
  df_library_work adding = {.op = DF_LIBRARY_PUT, .combination = DF_COMBINE_SUM};
  df_value bound = library_twin(node, &adding, (df_value[]){bound_or_zero(x), indices, bound_or_zero(updates)});
  if (node->as.library->combination != DF_COMBINE_SUM || !df_dtype_is_real(node->dtype)) return bound;
  df_value far = library_twin(node, &adding, (df_value[]){magnitude(x), indices, magnitude(updates)});
  return plus(bound, rounding(working_precision(node), (double)df_constant_count(indices), far, bound));
}

/* A row's order is certain where all its elements are. */
static df_value order_bound(df_value node) {
  df_value bound = bounds[node->operands[0]->id];
  return bound ? anything_if(above(df_reduce_over(graph, DF_MAX, bound, 1U << (node->rank - 1), true), 0)) : NULL;
}

static df_value library_bound(df_value node) {
  if (df_is_library_op(node, DF_LIBRARY_CONVOLUTION)) return convolution_bound(node);
  return df_is_library_op(node, DF_LIBRARY_PUT) ? put_bound(node) : order_bound(node);
}

/* ---- Layout: the bounds move as the elements do */

static df_value layout_bound(df_value node) {
  df_value operands[DF_MOST_CONCAT_OPERANDS];
  bool gather = node->kind == DF_NODE_GATHER, any = false;
  for (int i = 0; i < node->operand_count; i++) {
    any |= bounds[node->operands[i]->id] != NULL;
    operands[i] = gather && i == 1 ? node->operands[i] : bound_or_zero(node->operands[i]);
  }
  if (!any) return NULL;
  if (node->kind == DF_NODE_BROADCAST) return df_broadcast(graph, operands[0], node->rank, node->shape);
  struct df_node twin = *node;
  twin.dtype = DF_F64;
  twin.operands = operands;
  return plus(df_node_build(graph, &twin), gather ? bounds[node->operands[1]->id] : NULL);
}

static df_value bound_of(df_value node) {
  switch (node->kind) {
  case DF_NODE_ELEMENTWISE: return elementwise_bound(node);
  case DF_NODE_REDUCE:
  case DF_NODE_SCAN: return reduction_bound(node);
  case DF_NODE_MATMUL: return matmul_bound(node);
  case DF_NODE_LIBRARY: return library_bound(node);
  case DF_NODE_RESULT: {
    df_value bound = bounds[node->operands[0]->operands[0]->id];
    return bound && df_dtype_is_half(node->dtype) ? scaled(bound, 2) : bound;
  }
  default: return node->kind >= DF_NODE_RESHAPE && node->kind <= DF_NODE_GATHER ? layout_bound(node) : NULL;
  }
}

df_value *add_bounds(df_graph *bounded, bool chained) {
  graph = bounded;
  int count = graph->nodes.count;
  bounds = calloc((size_t)count + 1, sizeof(df_value));
  is_chained = chained;
  has_halves = false;
  for (int id = 0; id < count; id++) has_halves |= df_dtype_is_half(graph->nodes.items[id]->dtype);
  for (int id = 0; id < count; id++) {
    df_value node = graph->nodes.items[id], bound = bound_of(node);
    if (bound) bounds[id] = df_broadcast(graph, bound, node->rank, node->shape);
  }
  return bounds;
}
