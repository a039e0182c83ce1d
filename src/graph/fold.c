/* Folding: what a node becomes instead, when that is plain to see. Operands are folded already, so each rule looks one
 * node down. A rule gives NULL where it does not apply. None changes a value, but for the last bits of a power. */
#include "base/checked.h"
#include "graph/node.h"

#include <math.h>

static bool same_shape(df_graph *graph, df_value a, df_value b) {
  bool same = a->rank == b->rank;
  for (int i = 0; same && i < a->rank; i++) same = df_same_dim(graph->scope, a->shape[i], b->shape[i]);
  return same;
}

df_value df_build_reshape(df_graph *graph, df_value x, int rank, const df_dim *shape) {
  if (!x) return NULL;
  struct df_node node = df_node_over(DF_NODE_RESHAPE, &x, rank, shape);
  return df_node_build(graph, &node);
}

df_value df_build_broadcast(df_graph *graph, df_value x, int rank, const df_dim *shape) {
  if (!x || df_failed(graph->env)) return NULL;
  if (x->kind == DF_NODE_BROADCAST) x = x->operands[0];
  struct df_node node = df_node_over(DF_NODE_BROADCAST, &x, rank, shape);
  int added = rank - x->rank;
  bool grows = false;
  for (int i = 0; i < added; i++) grows |= !df_dim_is(shape[i], 1);
  for (int i = 0; i < x->rank; i++) {
    if (df_same_dim(graph->scope, x->shape[i], shape[added + i])) continue;
    grows = true;
    bool one = df_same_dim(graph->scope, x->shape[i], df_number_dim(graph, 1));
    *(one ? &node.as.broadcast.stretched : &node.as.broadcast.undecided) |= 1U << i;
  }
  return grows ? df_node_build(graph, &node) : df_build_reshape(graph, x, rank, shape);
}

/* The value of rank 0 that fills x, or NULL. */
static df_value scalar_within(df_graph *graph, df_value x) {
  df_number number;
  if (x->rank == 0) return x;
  if ((x->kind == DF_NODE_RESHAPE || x->kind == DF_NODE_BROADCAST) && x->operands[0]->rank == 0) return x->operands[0];
  return df_uniform_number(x, &number) ? df_build_numbers(graph, x->dtype, 0, NULL, &number) : NULL;
}

static df_value spread(df_graph *graph, df_value x, df_value node) {
  return !x || x->rank == node->rank ? x : df_build_broadcast(graph, x, node->rank, node->shape);
}

/* ---- Layout */

/* Moving copies of one number about changes nothing. */
static df_value fold_uniform(df_graph *graph, df_value node) {
  df_value scalar = node->operands[0]->rank ? scalar_within(graph, node->operands[0]) : NULL;
  return spread(graph, scalar, node);
}

static df_value fold_reshape(df_graph *graph, df_value node) {
  df_value x = node->operands[0];
  if (same_shape(graph, x, node)) return x;
  if (x->kind == DF_NODE_RESHAPE) return df_build_reshape(graph, x->operands[0], node->rank, node->shape);
  return x->kind == DF_NODE_BROADCAST ? fold_uniform(graph, node) : NULL;
}

static df_value fold_transpose(df_graph *graph, df_value node) {
  df_value x = node->operands[0];
  bool in_order = true;
  for (int i = 0, last = -1; i < node->rank; i++) {
    if (df_dim_is(node->shape[i], 1)) continue;
    in_order &= node->as.permutation[i] > last;
    last = node->as.permutation[i];
  }
  if (in_order) return df_build_reshape(graph, x, node->rank, node->shape);
  if (x->kind != DF_NODE_TRANSPOSE) return fold_uniform(graph, node);
  int permutation[DF_MAX_RANK];
  for (int i = 0; i < node->rank; i++) permutation[i] = x->as.permutation[node->as.permutation[i]];
  struct df_node both = df_node_over(DF_NODE_TRANSPOSE, x->operands, node->rank, node->shape);
  both.as.permutation = permutation;
  return df_node_build(graph, &both);
}

static df_value fold_slice(df_graph *graph, df_value node) {
  enum { LARGEST_MERGED_STEP = 1 << 20 };
  df_value x = node->operands[0];
  int axis = node->as.slice.axis;
  int64_t step = node->as.slice.step;
  struct df_node simpler = *node;
  if (step != 1 && df_dim_is(node->shape[axis], 1)) {
    simpler.as.slice.step = 1;
    return df_node_build(graph, &simpler);
  }
  if (step == 1 && df_same_dim(graph->scope, x->shape[axis], node->shape[axis])) return x;
  if (x->kind != DF_NODE_SLICE || x->as.slice.axis != axis ||
      !df_checked_mul(step, x->as.slice.step, &simpler.as.slice.step) || simpler.as.slice.step > LARGEST_MERGED_STEP ||
      simpler.as.slice.step < -LARGEST_MERGED_STEP)
    return fold_uniform(graph, node);
  df_dim skipped = df_dim_mul(graph->scope, node->as.slice.start, df_number_dim(graph, x->as.slice.step));
  simpler.as.slice.start = df_dim_add(graph->scope, x->as.slice.start, skipped);
  simpler.operands = x->operands;
  return df_node_build(graph, &simpler);
}

/* Windows that take each element once, in order, are a reshape, through which rows can pass. */
static df_value fold_window(df_graph *graph, df_value node) {
  df_value x = node->operands[0];
  int axis = node->as.window.axis;
  df_dim places = node->shape[axis], size = node->shape[axis + 1];
  bool abut = df_dim_is(places, 1) || df_dim_is(size, node->as.window.stride);
  bool solid = df_dim_is(size, 1) || node->as.window.dilation == 1;
  if (abut && solid && df_same_dim(graph->scope, df_dim_mul(graph->scope, places, size), x->shape[axis]))
    return df_build_reshape(graph, x, node->rank, node->shape);
  return fold_uniform(graph, node);
}

static df_value fold_concat(df_graph *graph, df_value node) {
  df_value parts[DF_MOST_CONCAT_OPERANDS] = {node->operands[0]};
  struct df_node shorter = *node;
  shorter.operands = parts;
  shorter.operand_count = 0;
  for (int i = 0; i < node->operand_count; i++)
    if (!df_dim_is(node->operands[i]->shape[node->as.axis], 0)) parts[shorter.operand_count++] = node->operands[i];
  if (shorter.operand_count <= 1) return parts[0];
  return shorter.operand_count < node->operand_count ? df_node_build(graph, &shorter) : NULL;
}

static df_value fold_reduce(df_graph *graph, df_value node) {
  df_value x = node->operands[0];
  for (int i = 0; i < x->rank; i++)
    if (df_has_axis(node->as.reduce.axes, i) && !df_dim_is(x->shape[i], 1)) return NULL;
  if (node->as.reduce.kind >= DF_ARGMAX) return spread(graph, df_integer(graph, DF_I64, 0), node);
  return df_build_reshape(graph, x, node->rank, node->shape);
}

/* ---- Elementwise */

/* Whether x is sure to hold only numbers of its own type, and no f32 that waits to be rounded. */
static bool is_rounded(df_value x) {
  enum { FARTHEST = 8 };
  for (int i = 0; i < FARTHEST && x->kind >= DF_NODE_RESHAPE && x->kind <= DF_NODE_SLICE; i++) x = x->operands[0];
  if (x->kind == DF_NODE_ELEMENTWISE && x->as.op == DF_OP_CAST) return true;
  return !df_dtype_is_half(x->dtype) || x->kind == DF_NODE_INPUT || x->kind == DF_NODE_CONSTANT ||
         x->kind >= DF_NODE_MATMUL;
}

static df_value build_op(df_graph *graph, df_value like, df_op op, df_value a, df_value b) {
  struct df_node node = *like;
  node.as.op = op;
  node.operands = (df_value[]){a, b};
  node.operand_count = df_ops[op].arity;
  return df_node_build(graph, &node);
}

static df_value fold_cast(df_graph *graph, df_value node) {
  df_value x = node->operands[0];
  if (x->dtype == node->dtype && is_rounded(x)) return x;
  if (x->kind != DF_NODE_ELEMENTWISE || x->as.op != DF_OP_CAST) return NULL;
  df_value narrow = x->operands[0];
  bool widened = df_dtype_is_real(narrow->dtype) && x->dtype >= DF_F32 && x->dtype > narrow->dtype;
  return widened ? build_op(graph, node, DF_OP_CAST, narrow, NULL) : NULL;
}

static bool is_number(df_value x, double wanted) {
  df_number number;
  if (!df_uniform_number(x, &number)) return false;
  if (df_dtype_is_real(x->dtype)) return number.real == wanted && !signbit(number.real) == !signbit(wanted);
  return (double)number.integer == wanted;
}

static df_value fold_power(df_graph *graph, df_value node) {
  df_value x = node->operands[0], exponent = node->operands[1];
  if (is_number(exponent, 1)) return x;
  if (is_number(exponent, 2)) return build_op(graph, node, DF_OP_MUL, x, x);
  return is_number(exponent, 3) ? build_op(graph, node, DF_OP_MUL, build_op(graph, node, DF_OP_MUL, x, x), x) : NULL;
}

static df_value fold_identity(df_value node, double identity) {
  if (is_number(node->operands[1], identity)) return node->operands[0];
  return is_number(node->operands[0], identity) ? node->operands[1] : NULL;
}

static df_value fold_algebra(df_graph *graph, df_value node) {
  const df_value *operands = node->operands;
  df_number condition;
  switch (node->as.op) {
  case DF_OP_CAST: return fold_cast(graph, node);
  case DF_OP_POW: return fold_power(graph, node);
  case DF_OP_WHERE:
    return df_uniform_number(operands[0], &condition) ? spread(graph, operands[condition.integer ? 1 : 2], node) : NULL;
  case DF_OP_ADD: return fold_identity(node, -0.0); /* adding +0 would turn -0 into it */
  case DF_OP_MUL: return fold_identity(node, 1);
  case DF_OP_AND: return node->dtype == DF_BOOL ? fold_identity(node, 1) : NULL;
  case DF_OP_OR: return fold_identity(node, 0);
  case DF_OP_SUB: return is_number(operands[1], 0) ? operands[0] : NULL;
  case DF_OP_DIV: return is_number(operands[1], 1) ? operands[0] : NULL;
  default: return NULL;
  }
}

/* An operand that is one number throughout is used as a scalar, and work on scalars alone is done once. */
static df_value fold_elementwise(df_graph *graph, df_value node) {
  df_value operands[DF_MOST_ARITY];
  struct df_node simpler = *node;
  simpler.operands = operands;
  bool changed = false, all_scalars = true;
  for (int i = 0; i < node->operand_count; i++) {
    df_value scalar = scalar_within(graph, node->operands[i]);
    operands[i] = scalar ? scalar : node->operands[i];
    changed |= operands[i] != node->operands[i];
    all_scalars &= scalar != NULL;
  }
  if (all_scalars) simpler.rank = 0;
  if (!changed && simpler.rank == node->rank) return fold_algebra(graph, node);
  return spread(graph, df_node_build(graph, &simpler), node);
}

static df_value fold(df_graph *graph, df_value node) {
  switch (node->kind) {
  case DF_NODE_ELEMENTWISE: return fold_elementwise(graph, node);
  case DF_NODE_RESHAPE: return fold_reshape(graph, node);
  case DF_NODE_TRANSPOSE: return fold_transpose(graph, node);
  case DF_NODE_BROADCAST: return fold_uniform(graph, node);
  case DF_NODE_WINDOW: return fold_window(graph, node);
  case DF_NODE_SLICE: return fold_slice(graph, node);
  case DF_NODE_PAD: return same_shape(graph, node->operands[0], node) ? node->operands[0] : NULL;
  case DF_NODE_CONCAT: return fold_concat(graph, node);
  case DF_NODE_REDUCE: return fold_reduce(graph, node);
  default: return NULL;
  }
}

/* ---- Small values */

/* A value whose contents are numbers is a constant, and a single i64 is a dim: the work behind them then dies. */
static df_value fold_contents(df_graph *graph, df_value node) {
  if (node->kind == DF_NODE_CONSTANT || node->kind == DF_NODE_IOTA || node->kind == DF_NODE_BROADCAST) return NULL;
  df_number numbers[DF_MOST_CONTENTS];
  int64_t count = df_constant_count(node), known = 0;
  while (known < count && node->contents[known] && df_dim_is_constant(node->contents[known], &numbers[known].integer))
    known++;
  if (known == count) return df_build_numbers(graph, node->dtype, node->rank, node->shape, numbers);
  bool is_dim = node->kind == DF_NODE_DIM || (node->kind == DF_NODE_RESHAPE && node->operands[0]->kind == DF_NODE_DIM);
  if (count != 1 || node->dtype != DF_I64 || is_dim) return NULL;
  return df_build_reshape(graph, df_dim_as_value(graph, node->contents[0]), node->rank, node->shape);
}

df_value df_node_build(df_graph *graph, const struct df_node *node) {
  if (df_failed(graph->env)) return NULL;
  df_value folded = fold(graph, node);
  if (df_failed(graph->env)) return NULL;
  if (folded) return folded;

  df_number numbers[DF_MOST_CONTENTS];
  if (!df_is_host_op(node) && df_fold_numbers(node, numbers))
    return df_build_numbers(graph, node->dtype, node->rank, node->shape, numbers);
  df_dim contents[DF_MOST_CONTENTS];
  struct df_node followed = *node;
  followed.contents = df_follow_contents(graph, node, contents) ? contents : NULL;
  folded = followed.contents ? fold_contents(graph, &followed) : NULL;
  return folded ? folded : df_node_add(graph, &followed);
}
