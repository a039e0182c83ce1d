/* The elements of small values, as numbers or as dims. This is what dissolves an exporter's arithmetic on shapes.
 *
 * Each node follows what is exact at every size. More is tried only on demand, when a value is to decide a shape: that
 * may open a file, or record that a divisor is not 0, or that a size passes through i32 or f32 unharmed. */
#include "base/checked.h"
#include "graph/node.h"
#include "graph/symbols.h"

#include <math.h>

enum {
  MOST_DEMANDED = 1 << 16, /* elements of one value */
  STEPS_PER_ELEMENT = 256, /* nodes visited on demand, which also bounds the depth */
  MOST_FRACTION_BITS = 12, /* of a real constant, after the point */
};
static const int64_t LARGEST_COEFFICIENT = (int64_t)1
                                           << 32; /* past it, the work is likelier a hash that is meant to wrap */
/* Up to these, every integer is exact, and rounding a quotient cannot take it to a whole number. */
static const int64_t EXACT_IN_F32 = 1 << 24, EXACT_IN_F64 = (int64_t)1 << 53;

typedef struct element {
  df_value value; /* NULL if it is not known */
  int64_t index;
} element;

typedef struct inquiry {
  df_graph *graph;
  df_scope *scope;
  bool demanded;
  int steps_left;
} inquiry;

static int64_t number_of(df_dim dim) {
  int64_t number;
  return dim && df_dim_is_constant(dim, &number) ? number : INT64_MIN;
}

static int64_t size_of(df_value value, int axis) { return number_of(value->shape[axis]); }

/* ---- Where a layout op takes an element from */

static void unflatten(df_value value, int64_t index, int64_t *position) {
  for (int i = value->rank - 1; i >= 0; i--) {
    position[i] = index % size_of(value, i);
    index /= size_of(value, i);
  }
}

static element element_at(df_value value, const int64_t *position) {
  if (df_constant_count(value) < 0) return (element){0};
  int64_t index = 0;
  for (int i = 0; i < value->rank; i++) {
    if (position[i] < 0 || position[i] >= size_of(value, i)) return (element){0};
    index = index * size_of(value, i) + position[i];
  }
  return (element){value, index};
}

/* `chosen` is a gather's index. The node has a constant shape. */
static element source_of(df_value node, int64_t index, int64_t chosen) {
  df_value x = node->operands[0];
  int64_t at[DF_MAX_RANK] = {0}, from[DF_MAX_RANK] = {0}, start;
  if (df_constant_count(x) < 0) return (element){0};
  unflatten(node, index, at);
  switch (node->kind) {
  case DF_NODE_RESHAPE: return (element){x, index};
  case DF_NODE_TRANSPOSE:
    for (int i = 0; i < x->rank; i++) from[node->as.permutation[i]] = at[i];
    return element_at(x, from);
  case DF_NODE_BROADCAST:
    for (int i = 0; i < x->rank; i++) from[i] = size_of(x, i) == 1 ? 0 : at[node->rank - x->rank + i];
    return element_at(x, from);
  case DF_NODE_WINDOW: {
    int axis = node->as.window.axis;
    for (int i = 0; i < x->rank; i++) from[i] = at[i + (i > axis)];
    from[axis] = at[axis] * node->as.window.stride + at[axis + 1] * node->as.window.dilation;
    return element_at(x, from);
  }
  case DF_NODE_SLICE:
    if (!df_dim_is_constant(node->as.slice.start, &start)) return (element){0};
    at[node->as.slice.axis] = start + at[node->as.slice.axis] * node->as.slice.step;
    return element_at(x, at);
  case DF_NODE_PAD: {
    if (!df_dim_is_constant(node->as.pad.before, &start)) return (element){0};
    at[node->as.pad.axis] -= start;
    element inside = element_at(x, at);
    return inside.value ? inside : (element){node->operands[1], 0};
  }
  case DF_NODE_CONCAT:
    for (int i = 0; i < node->operand_count && df_constant_count(node->operands[i]) >= 0; i++) {
      if (at[node->as.axis] < size_of(node->operands[i], node->as.axis)) return element_at(node->operands[i], at);
      at[node->as.axis] -= size_of(node->operands[i], node->as.axis);
    }
    return (element){0};
  case DF_NODE_GATHER:
    at[node->as.axis] = chosen < 0 && node->operands[1]->dtype != DF_U64 ? chosen + size_of(x, node->as.axis) : chosen;
    return element_at(x, at);
  default: return (element){0};
  }
}

static bool is_layout(df_value node) { return node->kind >= DF_NODE_RESHAPE && node->kind <= DF_NODE_GATHER; }

static element operand_of(df_value node, int operand, int64_t index) {
  return (element){node->operands[operand], node->operands[operand]->rank ? index : 0};
}

/* ---- Numbers */

static df_number load(df_value constant, const void *data, int64_t index) {
  return df_number_load(constant->dtype, (const char *)data + (size_t)index * df_dtype_size(constant->dtype));
}

static bool known_number(element at, df_number *number) {
  if (!at.value || df_uniform_number(at.value, number)) return at.value != NULL;
  if (at.value->kind != DF_NODE_CONSTANT || !at.value->as.constant.data) return false;
  *number = load(at.value, at.value->as.constant.data, at.index);
  return true;
}

static bool fold_number(df_value node, int64_t index, df_number *number) {
  df_number operands[DF_MOST_ARITY] = {{0}};
  if (node->kind == DF_NODE_GATHER && !known_number(operand_of(node, 1, index), operands)) return false;
  if (is_layout(node)) return known_number(source_of(node, index, operands[0].integer), number);
  for (int i = 0; i < node->operand_count; i++)
    if (!known_number(operand_of(node, i, index), &operands[i])) return false;
  *number = df_op_apply(node->as.op, node->operands[node->operand_count - 1]->dtype, node->dtype, operands);
  /* A constant cannot hold a half value that is yet to be rounded. */
  return !df_dtype_is_half(node->dtype) || df_op_apply(DF_OP_CAST, DF_F32, node->dtype, number).real == number->real;
}

bool df_fold_numbers(const struct df_node *node, df_number *numbers) {
  if (node->kind != DF_NODE_ELEMENTWISE && (!is_layout(node) || node->kind == DF_NODE_BROADCAST)) return false;
  int64_t count = df_constant_count(node);
  if (count < 1 || count > DF_MOST_CONTENTS) return false;
  for (int64_t i = 0; i < count; i++)
    if (!fold_number(node, i, &numbers[i])) return false;
  return true;
}

/* ---- Dims. NULL is a dim that is not known, and must not reach the functions of src/shape. */

static df_dim dim_at(inquiry *reader, element at);

static df_dim number(inquiry *reader, int64_t value) { return df_dim_constant(reader->scope, value); }

static bool proves(inquiry *reader, df_dim a, df_comparison comparison, int64_t b) {
  return df_proves(reader->scope, a, comparison, number(reader, b));
}

static bool ensure(inquiry *reader, df_dim a, df_comparison comparison, int64_t b) {
  if (!reader->demanded) return proves(reader, a, comparison, b);
  return df_constrain(reader->graph, a, comparison, number(reader, b));
}

/* The dim, if the type holds it without wrapping. */
static df_dim within(inquiry *reader, df_dtype dtype, df_dim dim) {
  if (!dim || dtype == DF_I64 || dtype == DF_BOOL) return dim;
  int bits = 8 * (int)df_dtype_size(dtype) - df_dtype_is_signed(dtype);
  if (!ensure(reader, dim, DF_GE, df_dtype_is_signed(dtype) ? -((int64_t)1 << bits) : 0)) return NULL;
  return dtype == DF_U64 || ensure(reader, dim, DF_LT, (int64_t)1 << bits) ? dim : NULL;
}

/* 1 where the dim is above 0, else 0. */
static df_dim is_positive(inquiry *reader, df_dim dim) {
  if (proves(reader, dim, DF_GT, 0)) return number(reader, 1);
  if (proves(reader, dim, DF_LE, 0)) return number(reader, 0);
  if (!reader->demanded) return NULL;
  return df_dim_min(reader->scope, df_dim_max(reader->scope, dim, number(reader, 0)), number(reader, 1));
}

static df_dim negated(inquiry *reader, df_dim dim) { return df_dim_sub(reader->scope, number(reader, 0), dim); }

static df_dim inverted(inquiry *reader, df_dim truth) {
  return truth ? df_dim_sub(reader->scope, number(reader, 1), truth) : NULL;
}

static df_dim is_nonzero(inquiry *reader, df_dim dim) {
  if (proves(reader, dim, DF_NE, 0)) return number(reader, 1);
  df_dim above = is_positive(reader, dim), below = is_positive(reader, negated(reader, dim));
  return above && below ? df_dim_add(reader->scope, above, below) : NULL;
}

static bool ensure_nonzero(inquiry *reader, df_dim dim) {
  if (proves(reader, dim, DF_GE, 0)) return ensure(reader, dim, DF_GT, 0);
  return proves(reader, dim, DF_LE, 0) ? ensure(reader, dim, DF_LT, 0) : ensure(reader, dim, DF_NE, 0);
}

static df_dim divide(inquiry *reader, df_op op, df_dim a, df_dim b) {
  df_scope *scope = reader->scope;
  if (!ensure_nonzero(reader, b)) return NULL;
  df_dim quotient = (op == DF_OP_FLOORDIV || op == DF_OP_MOD ? df_dim_floordiv : df_dim_truncdiv)(scope, a, b);
  return op == DF_OP_FLOORDIV || op == DF_OP_DIV ? quotient : df_dim_sub(scope, a, df_dim_mul(scope, quotient, b));
}

static df_dim compare(inquiry *reader, df_op op, df_dim difference) {
  switch (op) {
  case DF_OP_EQ: return inverted(reader, is_nonzero(reader, difference));
  case DF_OP_NE: return is_nonzero(reader, difference);
  case DF_OP_GT: return is_positive(reader, difference);
  case DF_OP_LE: return inverted(reader, is_positive(reader, difference));
  case DF_OP_LT: return is_positive(reader, negated(reader, difference));
  default: return inverted(reader, is_positive(reader, negated(reader, difference)));
  }
}

/* For an op of one operand, b is a. */
static df_dim combine(inquiry *reader, df_op op, df_dtype dtype, df_dim a, df_dim b) {
  df_scope *scope = reader->scope;
  bool truths = dtype == DF_BOOL;
  switch (op) {
  case DF_OP_FLOOR:
  case DF_OP_CEIL:
  case DF_OP_ROUND:
  case DF_OP_TRUNC: return a;
  case DF_OP_NEG: return negated(reader, a);
  case DF_OP_ABS: return df_dim_max(scope, a, negated(reader, a));
  case DF_OP_NOT: return truths ? inverted(reader, a) : NULL;
  case DF_OP_ADD: return df_dim_add(scope, a, b);
  case DF_OP_SUB: return df_dim_sub(scope, a, b);
  case DF_OP_MUL: return df_dim_mul(scope, a, b);
  case DF_OP_MIN: return df_dim_min(scope, a, b);
  case DF_OP_MAX: return df_dim_max(scope, a, b);
  case DF_OP_AND: return truths ? df_dim_min(scope, a, b) : NULL;
  case DF_OP_OR: return truths ? df_dim_max(scope, a, b) : NULL;
  case DF_OP_XOR: return truths ? is_nonzero(reader, df_dim_sub(scope, a, b)) : NULL;
  case DF_OP_DIV:
  case DF_OP_FLOORDIV:
  case DF_OP_FMOD:
  case DF_OP_MOD: return divide(reader, op, a, b);
  default: return op >= DF_OP_EQ && op <= DF_OP_GE ? compare(reader, op, df_dim_sub(scope, a, b)) : NULL;
  }
}

/* ---- Reals that hold sizes. They are followed as exact fractions, and each call checks that no rounding matters. */

typedef struct fraction {
  df_dim top, bottom; /* `top` is NULL where it is not known; `bottom` is above 0, and a power of 2 unless `rounded` */
  bool rounded;       /* the real is only near the fraction, so all that can follow is to make it whole */
} fraction;

static fraction fraction_at(inquiry *reader, element at);

static df_dim magnitude_of(inquiry *reader, df_dim dim) {
  return proves(reader, dim, DF_GE, 0) ? dim : df_dim_max(reader->scope, dim, negated(reader, dim));
}

/* The greatest power of 2 that divides each coefficient. It goes into a real's exponent, and needs none of its bits. */
static int64_t twos_in(df_dim dim) {
  uint64_t bits = (uint64_t)1 << 62;
  for (int i = 0; dim && i < dim->term_count; i++) bits |= (uint64_t)dim->terms[i].coefficient;
  return (int64_t)(bits & -bits);
}

static df_dim shrunk(inquiry *reader, df_dim dim, int64_t factor) {
  return df_dim_floordiv(reader->scope, dim, number(reader, factor));
}

static bool is_held(inquiry *reader, df_dtype dtype, fraction x) {
  df_dim odd = shrunk(reader, x.top, twos_in(x.top));
  if (dtype == DF_F64) return ensure(reader, magnitude_of(reader, odd), DF_LE, EXACT_IN_F64);
  return proves(reader, magnitude_of(reader, odd), DF_LE, EXACT_IN_F32) ||
         df_constrain_calls(reader->graph, df_condition_fits_f32(reader->scope, odd));
}

/* A quotient is rounded by less than one part in 2^24. That is harmless where it is whole, or further than that from
 * being so. */
static bool is_rounded_safely(inquiry *reader, df_dtype dtype, fraction x) {
  df_scope *scope = reader->scope;
  df_dim size = magnitude_of(reader, x.top);
  if (dtype == DF_F64) return ensure(reader, size, DF_LE, EXACT_IN_F64);
  if (proves(reader, size, DF_LE, EXACT_IN_F32)) return true;
  df_dim rest = df_dim_mod(scope, x.top, x.bottom), margin = df_dim_min(scope, rest, df_dim_sub(scope, x.bottom, rest));
  df_condition is_whole = df_condition_compare(scope, rest, DF_EQ, number(reader, 0));
  df_condition is_far =
      df_condition_compare(scope, size, DF_LE, df_dim_mul(scope, margin, number(reader, EXACT_IN_F32)));
  return df_constrain_calls(reader->graph, df_condition_or(scope, is_whole, is_far));
}

/* The result of an op, if the type holds it well enough. */
static fraction checked(inquiry *reader, df_value node, fraction x) {
  df_op op = node->as.op;
  bool is_safe;
  if (!x.top || !x.bottom || df_failed(reader->graph->env))
    is_safe = false;
  else if (op == DF_OP_CAST && x.rounded) /* a second rounding */
    is_safe = node->dtype == DF_F64 || ensure(reader, magnitude_of(reader, x.top), DF_LE, EXACT_IN_F32 / 2);
  else if (op == DF_OP_CAST || op == DF_OP_ADD || op == DF_OP_SUB || op == DF_OP_MUL)
    is_safe = is_held(reader, node->dtype, x);
  else
    is_safe = !x.rounded || is_rounded_safely(reader, node->dtype, x);
  return is_safe ? x : (fraction){0};
}

static fraction constant_fraction(inquiry *reader, element at) {
  const void *data = df_constant_data(reader->graph->env, at.value);
  double real = data ? load(at.value, data, at.index).real : NAN;
  for (int bottom = 1; bottom <= 1 << MOST_FRACTION_BITS; bottom *= 2) {
    double top = real * bottom;
    if (top == floor(top) && fabs(top) <= (double)LARGEST_COEFFICIENT)
      return (fraction){number(reader, (int64_t)top), number(reader, bottom), false};
  }
  return (fraction){0};
}

/* A whole quotient of two exact reals has no more bits than its dividend, so it is exact too. */
static fraction quotient_of(inquiry *reader, df_dim top, df_dim bottom) {
  df_scope *scope = reader->scope;
  int64_t common = df_min64(twos_in(top), twos_in(bottom));
  bottom = shrunk(reader, bottom, common);
  if (!ensure_nonzero(reader, bottom)) return (fraction){0};
  top = df_dim_mul(scope, shrunk(reader, top, common), df_dim_nonzero_sign(scope, bottom));
  bottom = proves(reader, bottom, DF_LE, 0) ? negated(reader, bottom) : magnitude_of(reader, bottom);
  if (proves(reader, df_dim_mod(scope, top, bottom), DF_EQ, 0))
    return (fraction){df_dim_floordiv(scope, top, bottom), number(reader, 1), false};
  return (fraction){top, bottom, number_of(bottom) != twos_in(bottom)};
}

static fraction combine_fractions(inquiry *reader, df_op op, fraction a, fraction b) {
  df_scope *scope = reader->scope;
  df_dim one = number(reader, 1);
  if (op == DF_OP_FLOOR) return (fraction){df_dim_floordiv(scope, a.top, a.bottom), one, false};
  if (op == DF_OP_CEIL) return (fraction){df_dim_ceildiv(scope, a.top, a.bottom), one, false};
  if (op == DF_OP_TRUNC) return (fraction){df_dim_truncdiv(scope, a.top, a.bottom), one, false};
  if (a.rounded || b.rounded) return (fraction){0};
  df_dim left = df_dim_mul(scope, a.top, b.bottom), right = df_dim_mul(scope, b.top, a.bottom);
  df_dim bottom = df_dim_mul(scope, a.bottom, b.bottom);
  switch (op) {
  case DF_OP_NEG: return (fraction){negated(reader, a.top), a.bottom, false};
  case DF_OP_MUL: return (fraction){df_dim_mul(scope, a.top, b.top), bottom, false};
  case DF_OP_DIV: return quotient_of(reader, left, right);
  case DF_OP_ADD:
  case DF_OP_SUB:
  case DF_OP_MIN:
  case DF_OP_MAX: return (fraction){combine(reader, op, DF_I64, left, right), bottom, false};
  default: return (fraction){0};
  }
}

static element follow_layout(inquiry *reader, element at) {
  if (at.value->kind != DF_NODE_GATHER) return source_of(at.value, at.index, 0);
  int64_t chosen = number_of(dim_at(reader, operand_of(at.value, 1, at.index)));
  return chosen == INT64_MIN ? (element){0} : source_of(at.value, at.index, chosen);
}

static bool take_step(inquiry *reader, element at) {
  return reader->demanded && reader->steps_left-- > 0 && df_constant_count(at.value) >= 0 &&
         !df_failed(reader->graph->env);
}

/* Whether it takes the least or the most with a number that no size comes near, as a Clip with one bound does. */
static bool is_idle_bound(df_value node) {
  df_number bound;
  if (node->operand_count != 2 || !df_uniform_number(node->operands[1], &bound)) return false;
  return (node->as.op == DF_OP_MIN && bound.real >= 0x1p64) || (node->as.op == DF_OP_MAX && bound.real <= -0x1p64);
}

static fraction fraction_at(inquiry *reader, element at) {
  df_value node = at.value;
  if (!node || !take_step(reader, at)) return (fraction){0};
  if (!df_dtype_is_real(node->dtype)) return (fraction){dim_at(reader, at), number(reader, 1), false};
  if (node->kind == DF_NODE_CONSTANT) return constant_fraction(reader, at);
  if (is_layout(node)) return fraction_at(reader, follow_layout(reader, at));
  if (node->kind != DF_NODE_ELEMENTWISE || node->operand_count > 2 || df_dtype_is_half(node->dtype))
    return (fraction){0};
  fraction a = fraction_at(reader, operand_of(node, 0, at.index));
  if (is_idle_bound(node)) return a;
  fraction b = a.top && node->operand_count == 2 ? fraction_at(reader, operand_of(node, 1, at.index)) : a;
  if (!b.top) return (fraction){0};
  return checked(reader, node, node->as.op == DF_OP_CAST ? a : combine_fractions(reader, node->as.op, a, b));
}

/* ---- Nodes */

/* Whether a truth is `a > b` or `a >= b`. */
static bool says_larger(inquiry *reader, df_dim truth, df_dim a, df_dim b) {
  df_dim gap = df_dim_sub(reader->scope, a, b);
  df_dim above = compare(reader, DF_OP_GT, gap), at_least = compare(reader, DF_OP_GE, gap);
  return (above && df_same_dim(reader->scope, truth, above)) ||
         (at_least && df_same_dim(reader->scope, truth, at_least));
}

static df_dim chosen_dim(inquiry *reader, df_value node, int64_t index) {
  df_dim condition = dim_at(reader, operand_of(node, 0, index));
  if (!condition) return NULL;
  if (df_dim_is_constant(condition, NULL)) return dim_at(reader, operand_of(node, number_of(condition) ? 1 : 2, index));
  df_dim a = dim_at(reader, operand_of(node, 1, index)), b = dim_at(reader, operand_of(node, 2, index));
  if (!a || !b) return NULL;
  if (says_larger(reader, condition, a, b)) return df_dim_max(reader->scope, a, b);
  if (says_larger(reader, condition, b, a)) return df_dim_min(reader->scope, a, b);
  return df_dim_add(reader->scope, b, df_dim_mul(reader->scope, condition, df_dim_sub(reader->scope, a, b)));
}

static df_dim elementwise_dim(inquiry *reader, df_value node, int64_t index) {
  df_op op = node->as.op;
  df_dtype given = node->operands[0]->dtype;
  if (op == DF_OP_WHERE) return chosen_dim(reader, node, index);
  if (df_dtype_is_real(given)) {
    if (op != DF_OP_CAST || node->dtype == DF_BOOL) return NULL;
    fraction real = fraction_at(reader, operand_of(node, 0, index));
    return real.top ? within(reader, node->dtype, df_dim_truncdiv(reader->scope, real.top, real.bottom)) : NULL;
  }
  df_dim a = dim_at(reader, operand_of(node, 0, index));
  df_dim b = a && node->operand_count == 2 ? dim_at(reader, operand_of(node, 1, index)) : a;
  df_number numbers[2];
  if (!b) return NULL;
  if (df_dim_is_constant(a, &numbers[0].integer) && df_dim_is_constant(b, &numbers[1].integer))
    return within(reader, node->dtype, number(reader, df_op_apply(op, given, node->dtype, numbers).integer));
  if (op == DF_OP_CAST) return node->dtype == DF_BOOL ? is_nonzero(reader, a) : within(reader, node->dtype, a);
  return within(reader, node->dtype, combine(reader, op, given, a, b));
}

/* A reduction or a scan of a small value: each of its elements that belongs to this one is taken in. */
static df_dim total_dim(inquiry *reader, df_value node, int64_t index) {
  static const df_op ops[] = {[DF_SUM] = DF_OP_ADD, [DF_PRODUCT] = DF_OP_MUL, [DF_MAX] = DF_OP_MAX,
                              [DF_MIN] = DF_OP_MIN, [DF_ANY] = DF_OP_MAX,     [DF_ALL] = DF_OP_MIN};
  df_value x = node->operands[0];
  bool scan = node->kind == DF_NODE_SCAN;
  df_reduction kind = scan ? DF_SUM : node->as.reduce.kind;
  int64_t count = df_constant_count(x), at[DF_MAX_RANK] = {0}, from[DF_MAX_RANK];
  if (count < 0 || count > DF_MOST_CONTENTS || kind >= DF_ARGMAX) return NULL;
  unflatten(node, index, at);
  df_dim total = count == 0 && kind <= DF_PRODUCT ? number(reader, kind == DF_PRODUCT) : NULL;
  for (int64_t i = 0; i < count; i++) {
    unflatten(x, i, from);
    bool belongs = true;
    for (int axis = 0, kept = 0; axis < x->rank; axis++)
      if (scan)
        belongs &= axis == node->as.axis ? from[axis] <= at[axis] : from[axis] == at[axis];
      else if (!df_has_axis(node->as.reduce.axes, axis))
        belongs &= from[axis] == at[kept++];
    if (!belongs) continue;
    df_dim term = dim_at(reader, (element){x, i});
    if (!term) return NULL;
    total = total ? combine(reader, ops[kind], x->dtype, total, term) : term;
  }
  return within(reader, node->dtype, total);
}

static df_dim constant_dim(inquiry *reader, df_value node, int64_t index) {
  const void *data = reader->demanded ? df_constant_data(reader->graph->env, node) : node->as.constant.data;
  if (!data) return NULL;
  int64_t integer = load(node, data, index).integer;
  return integer < 0 && node->dtype == DF_U64 ? NULL : number(reader, integer);
}

static df_dim work_out(inquiry *reader, element at) {
  df_value node = at.value;
  switch (node->kind) {
  case DF_NODE_CONSTANT: return constant_dim(reader, node, at.index);
  case DF_NODE_DIM: return node->as.dim;
  case DF_NODE_IOTA: return number(reader, at.index);
  case DF_NODE_ELEMENTWISE: return elementwise_dim(reader, node, at.index);
  case DF_NODE_REDUCE:
  case DF_NODE_SCAN: return total_dim(reader, node, at.index);
  default: return is_layout(node) ? dim_at(reader, follow_layout(reader, at)) : NULL;
  }
}

static df_dim dim_at(inquiry *reader, element at) {
  if (!at.value) return NULL;
  if (at.value->contents && at.value->contents[at.index]) return at.value->contents[at.index];
  return take_step(reader, at) ? work_out(reader, at) : NULL;
}

/* Arithmetic that outgrows a dim is still a valid graph, so it only leaves the element unknown. */
static df_dim settle(inquiry *reader, df_dim dim) {
  if (dim) dim = df_dim_simplify(reader->scope, dim);
  for (int i = 0; dim && dim->depth && i < dim->term_count; i++)
    if (dim->terms[i].coefficient > LARGEST_COEFFICIENT || dim->terms[i].coefficient < -LARGEST_COEFFICIENT) dim = NULL;
  if (reader->graph->env->status != DF_ERROR_LIMIT) return dim;
  df_env_clear(reader->graph->env);
  return NULL;
}

static bool has_dims(df_value value) { return value->dtype == DF_BOOL || df_dtype_is_integer(value->dtype); }

bool df_follow_contents(df_graph *graph, const struct df_node *node, df_dim *contents) {
  int64_t count = has_dims(node) ? df_constant_count(node) : 0;
  if (count > DF_MOST_CONTENTS) return false;
  inquiry reader = {.graph = graph, .scope = graph->scope};
  bool any = false;
  for (int64_t i = 0; i < count; i++) {
    contents[i] = settle(&reader, work_out(&reader, (element){node, i}));
    any |= contents[i] != NULL;
  }
  return any && !df_failed(graph->env);
}

const df_dim *df_contents(df_graph *graph, df_value value) {
  if (!df_graph_ready(graph) || !value || !has_dims(value)) return NULL;
  int64_t count = df_constant_count(value);
  df_dim *contents = count >= 0 && count <= MOST_DEMANDED ? DF_NEW(&graph->arena, df_dim, count) : NULL;
  for (int64_t i = 0; contents && i < count; i++) {
    inquiry reader = {graph, graph->scope, true, STEPS_PER_ELEMENT};
    contents[i] = settle(&reader, dim_at(&reader, (element){value, i}));
    if (!contents[i]) return NULL;
  }
  if (contents && count <= DF_MOST_CONTENTS) ((struct df_node *)value)->contents = contents;
  return contents;
}

df_dim df_value_element(df_value value, int index) {
  int64_t count = value && value->rank != DF_UNKNOWN_RANK ? df_constant_count(value) : -1;
  if (index < 0 || index >= count || count > DF_MOST_CONTENTS) return NULL;
  const df_dim *contents = df_contents(value->graph, value);
  if (!contents) contents = value->contents;
  return contents ? contents[index] : NULL;
}
