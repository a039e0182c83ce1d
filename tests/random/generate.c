/* Makes a graph one move at a time. A move proposes statements, and is taken back if they do not parse or cannot be
 * run. Most moves work on the newest value and look back to older ones, since fusion goes wrong where a reduction's
 * result meets its own operand by a crooked path. */
#include "random.h"

#include <stdio.h>
#include <string.h>

enum { HIGHEST_RANK = 5 };

typedef enum style {
  ANYTHING,
  CROOKED, /* a reduction, then layout ops over few distinct sizes: the planner's hardest case */
  PLAIN,   /* a norm, a scan or the like on tensors of any layout: what most schedules are for */
  STYLE_COUNT
} style;

typedef struct generator {
  uint64_t *state;
  program *code;
  df_context *context;
  df_graph *graph; /* of the statements before this move */
  df_dtype real;   /* the type that this graph favours */
  style style;
  int x;          /* the statement that the move works on, */
  df_value value; /* and its value */
} generator;

/* ---- Text, which lasts until the move ends */

static DF_PRINTF(2) const char *format(generator *maker, const char *pattern, ...) {
  char text[STATEMENT_BYTES];
  va_list arguments;
  va_start(arguments, pattern);
  vsnprintf(text, sizeof text, pattern, arguments);
  va_end(arguments);
  return df_arena_string(&maker->graph->arena, text, strlen(text));
}

static int add(generator *maker, int kind, const char *text) {
  statement *line = &maker->code->statements[maker->code->count];
  *line = (statement){.kind = kind};
  snprintf(line->text, sizeof line->text, "%s", text);
  return maker->code->count++;
}

#define DEFINE(maker, ...) add(maker, EXPRESSION, format(maker, __VA_ARGS__))

static const char *axes_text(generator *maker, uint32_t axes) {
  const char *list = "";
  for (int i = 0; axes >> i; i++)
    if (axes >> i & 1) list = format(maker, "%s%s%d", list, *list ? ", " : "", i);
  return format(maker, "[%s]", list);
}

static const char *size_text(generator *maker, int axis) {
  return df_show_dim(maker->graph, maker->value->shape[axis]);
}

static const char *as_type(generator *maker, int index, df_dtype dtype) {
  bool same = df_value_dtype(program_value(maker->graph, index)) == dtype;
  return same ? format(maker, "v%d", index) : format(maker, "%s(v%d)", df_dtype_name(dtype), index);
}

/* ---- Choices */

static df_dim number(generator *maker, int64_t value) { return df_dim_constant(maker->graph->scope, value); }

static df_dim any_size(generator *maker) {
  static const char *const sizes[] = {"A", "A", "A", "A", "B", "B", "B",  "B",  "B",     "C",     "C",     "C",
                                      "D", "1", "2", "3", "4", "8", "33", "64", "A * B", "2 * B", "4 * C", "A + 1"};
  static const char *const few[] = {"A", "A", "A", "A", "B", "B", "2", "2 * A", "A * B"};
  const char *size = maker->style == CROOKED ? ONE_OF(maker->state, few) : ONE_OF(maker->state, sizes);
  return df_dim_parse(maker->graph->scope, size);
}

static df_dtype any_type(generator *maker) {
  if (!one_in(maker->state, 4)) return one_in(maker->state, 4) ? DF_F32 : maker->real;
  return (df_dtype)(DF_BOOL + below(maker->state, DF_F64));
}

static df_dtype real_type(generator *maker) {
  return df_dtype_is_real(maker->value->dtype) ? maker->value->dtype : maker->real;
}

static df_dtype number_type(generator *maker) { return maker->value->dtype == DF_BOOL ? DF_I32 : maker->value->dtype; }

static int any_axis(generator *maker) { return below(maker->state, maker->value->rank); }

static uint32_t any_axes(generator *maker) {
  int rank = maker->value->rank;
  if (one_in(maker->state, 2)) return 1U << (rank - 1);
  return one_in(maker->state, 2) ? 1U << any_axis(maker) : 1 + (uint32_t)below(maker->state, (1 << rank) - 1);
}

/* Strides under which no two elements overlap, unless they are an input's. */
static void choose_strides(generator *maker, int rank, const df_dim *shape, statement *line) {
  static const char *const paddings[] = {"0", "0", "0", "1", "8", "P"};
  df_scope *scope = maker->graph->scope;
  df_dim strides[DF_MAX_RANK], next = number(maker, 1 + one_in(maker->state, 8));
  int order[DF_MAX_RANK];
  if (rank == 0 || below(maker->state, 5) >= (maker->style == PLAIN ? 3 : 2)) return;
  for (int i = 0; i < rank; i++) order[i] = i;
  if (!one_in(maker->state, 3)) shuffle(maker->state, rank, order);
  for (int i = rank - 1; i >= 0; i--) {
    strides[order[i]] = next;
    next = df_dim_mul(scope, next,
                      df_dim_add(scope, shape[order[i]], df_dim_parse(scope, ONE_OF(maker->state, paddings))));
  }
  if (line->kind == INPUT && one_in(maker->state, maker->style == PLAIN ? 12 : 3)) {
    df_dim stride = df_dim_parse(scope, one_in(maker->state, 4) ? "0" : "P");
    strides[below(maker->state, rank)] = stride;
  }
  if (one_in(maker->state, 6)) {
    df_dim *reversed = &strides[below(maker->state, rank)];
    *reversed = df_dim_mul(scope, *reversed, number(maker, -1));
  }
  snprintf(line->strides, sizeof line->strides, " strides %s", df_show_shape(maker->graph, rank, strides));
}

static int add_input(generator *maker, df_dtype dtype, int rank, const df_dim *shape) {
  int index = add(maker, INPUT, "");
  write_type(maker->code->statements[index].text, maker->graph, dtype, rank, shape);
  choose_strides(maker, rank, shape, &maker->code->statements[index]);
  return index;
}

static int add_fresh_input(generator *maker) {
  static const int ranks[] = {1, 2, 2, 2, 2, 3, 3, 3, 4};
  df_dim shape[DF_MAX_RANK];
  int rank = ONE_OF(maker->state, ranks), symbols[SYMBOL_COUNT - 1];
  if (maker->style != ANYTHING && rank < 3) rank += one_in(maker->state, rank);
  shuffle(maker->state, DF_COUNT(symbols), symbols);
  for (int i = 0; i < rank; i++)
    shape[i] = maker->style == PLAIN ? df_dim_symbol(maker->graph->scope, (char[]){SYMBOLS[symbols[i]], '\0'})
                                     : any_size(maker);
  return add_input(maker, any_type(maker), rank, shape);
}

/* An input with the shape of x, but for one axis, which may be -1. */
static int add_resized_input(generator *maker, df_dtype dtype, int axis) {
  df_dim shape[DF_MAX_RANK];
  for (int i = 0; i < maker->value->rank; i++) shape[i] = i == axis ? any_size(maker) : maker->value->shape[i];
  return add_input(maker, dtype, maker->value->rank, shape);
}

static const char *small_constant(generator *maker, df_dtype dtype, int64_t count) {
  const char *list = "";
  for (int i = 0; i < count; i++) list = format(maker, "%s%d,", list, below(maker->state, dtype == DF_BOOL ? 2 : 5));
  return format(maker, "constant(%s[%d], [%s])", df_dtype_name(dtype), (int)count, list);
}

/* Something of that type which broadcasts against x. */
static const char *new_partner(generator *maker, df_dtype dtype) {
  df_value x = maker->value;
  const char *name = df_dtype_name(dtype);
  int64_t last;
  int kind = below(maker->state, 12);
  if (kind == 0) return format(maker, "%s(%d)", name, dtype == DF_BOOL ? 1 : 2 + below(maker->state, 3));
  if (kind == 1) return format(maker, "v%d", add(maker, INPUT, format(maker, "scalar %s", name)));
  if (kind == 2) return format(maker, "%s(dim(%s))", name, df_show_dim(maker->graph, any_size(maker)));
  if (kind == 3 && x->rank) return format(maker, "%s(iota(%s) %% 7)", name, size_text(maker, x->rank - 1));
  if (kind == 4 && x->rank && df_dim_is_constant(x->shape[x->rank - 1], &last) && last <= 64)
    return format(maker, "v%d", add(maker, EXPRESSION, small_constant(maker, dtype, last)));
  df_dim shape[DF_MAX_RANK];
  int skipped = kind < 8 ? below(maker->state, x->rank + 1) : 0;
  for (int i = 0; i < x->rank; i++) {
    shape[i] = one_in(maker->state, 5) ? number(maker, 1) : x->shape[i];
    if (one_in(maker->state, x->shape[i] == number(maker, 1) ? 2 : 30)) shape[i] = any_size(maker);
  }
  return format(maker, "v%d", add_input(maker, dtype, x->rank - skipped, shape + skipped));
}

/* Lines the axes of an older value up with any axes of x of the same size, which need not be related to them. */
static const char *lined_up(generator *maker, int other, df_dtype dtype) {
  df_value x = maker->value, y = program_value(maker->graph, other);
  df_dim one = number(maker, 1), shape[DF_MAX_RANK];
  int order[DF_MAX_RANK], source[DF_MAX_RANK];
  const char *permutation = "";
  if (y->rank > x->rank) return NULL;
  for (int i = 0; i < x->rank; i++) shape[i] = one, source[i] = -1;
  shuffle(maker->state, x->rank, order);
  for (int axis = 0; axis < y->rank; axis++) {
    int i = 0;
    while (i < x->rank && (source[order[i]] >= 0 || x->shape[order[i]] != y->shape[axis])) i++;
    if (y->shape[axis] == one) permutation = format(maker, "%s%d, ", permutation, axis);
    if (y->shape[axis] == one) continue;
    if (i == x->rank) return NULL;
    source[order[i]] = axis;
    shape[order[i]] = y->shape[axis];
  }
  for (int i = 0; i < x->rank; i++)
    if (source[i] >= 0) permutation = format(maker, "%s%d, ", permutation, source[i]);
  return format(maker, "reshape(transpose(%s, [%s]), %s)", as_type(maker, other, dtype), permutation,
                df_show_shape(maker->graph, x->rank, shape));
}

static const char *partner(generator *maker, df_dtype dtype) {
  for (int attempt = 0; attempt < 3 && !one_in(maker->state, 5); attempt++) {
    int other = below(maker->state, maker->x + 1);
    const char *text = one_in(maker->state, 3) ? as_type(maker, other, dtype) : lined_up(maker, other, dtype);
    if (text) return text;
  }
  return new_partner(maker, dtype);
}

static const char *plain_op(generator *maker) {
  static const char *const ops[] = {"add", "add", "sub", "sub", "mul", "max", "min"};
  return ONE_OF(maker->state, ops);
}

static const char *plain_reduction(generator *maker, df_dtype dtype) {
  static const char *const kinds[] = {"mean", "sum", "sum", "sum", "max", "min"};
  const char *kind = ONE_OF(maker->state, kinds);
  return kind == kinds[0] && !df_dtype_is_real(dtype) ? "sum" : kind;
}

/* ---- Moves */

static void any_elementwise(generator *maker) {
  df_op op = (df_op)(DF_OP_WHERE + 1 + below(maker->state, DF_OP_COUNT - DF_OP_WHERE - 1));
  const df_op_info *info = &df_ops[op];
  df_dtype dtype = maker->value->dtype;
  unsigned needed = dtype == DF_BOOL ? DF_TAKES_BOOLS : df_dtype_is_real(dtype) ? DF_TAKES_REALS : DF_TAKES_INTEGERS;
  if (!(info->traits & needed)) dtype = info->traits & DF_TAKES_REALS ? maker->real : DF_I32;
  const char *other = info->arity == 2 ? format(maker, ", %s", partner(maker, dtype)) : "";
  DEFINE(maker, "%s(%s%s)", info->name, as_type(maker, maker->x, dtype), other);
}

static void arithmetic(generator *maker) {
  const char *other = partner(maker, number_type(maker));
  DEFINE(maker, "%s(%s, %s)", plain_op(maker), as_type(maker, maker->x, number_type(maker)), other);
}

/* Brings the newest value back to an older one, which may have another shape. */
static void look_back(generator *maker) {
  int newest = maker->x;
  maker->x = below(maker->state, newest + 1);
  maker->value = program_value(maker->graph, maker->x);
  df_dtype dtype = number_type(maker);
  const char *other = lined_up(maker, newest, dtype);
  if (!other || one_in(maker->state, 4)) other = as_type(maker, newest, dtype);
  DEFINE(maker, "%s(%s, %s)", plain_op(maker), as_type(maker, maker->x, dtype), other);
}

/* Meets another symbol along one axis, so that either side may turn out to be stretched. */
static void stretch(generator *maker) {
  df_dim shape[DF_MAX_RANK];
  int axis = any_axis(maker);
  for (int i = 0; i < maker->value->rank; i++) shape[i] = maker->value->shape[i];
  shape[axis] = df_dim_symbol(maker->graph->scope, "D");
  for (int i = 0; i < maker->value->rank; i++)
    if (shape[i] == number(maker, 1)) shape[i] = any_size(maker);
  int other = add_input(maker, number_type(maker), maker->value->rank, shape);
  DEFINE(maker, "add(%s, v%d)", as_type(maker, maker->x, number_type(maker)), other);
}

static void choose(generator *maker) {
  const char *limit = partner(maker, maker->value->dtype), *other = partner(maker, maker->value->dtype);
  DEFINE(maker, "where(v%d > %s, v%d, %s)", maker->x, limit, maker->x, other);
}

static void cast(generator *maker) { DEFINE(maker, "%s(v%d)", df_dtype_name(any_type(maker)), maker->x); }

static void reduce(generator *maker) {
  const char *keep = one_in(maker->state, 2) ? "true" : "false", *axes = axes_text(maker, any_axes(maker));
  df_dtype dtype = number_type(maker);
  const char *x = as_type(maker, maker->x, dtype);
  int kind = below(maker->state, 12), axis = any_axis(maker), low = one_in(maker->state, 2);
  if (kind < 2)
    DEFINE(maker, "%s(v%d, %d, %s, last=%s)", low ? "argmin" : "argmax", maker->x, axis, keep,
           one_in(maker->state, 4) ? "true" : "false");
  else if (kind == 2)
    DEFINE(maker, low ? "any(%s > 2, %s, %s)" : "all(%s != 2, %s, %s)", x, axes, keep);
  else if (kind == 3)
    DEFINE(maker, low ? "product(%s, %s, %s)" : "product(sign(%s * 2 + 1), %s, %s)", x, axes, keep);
  else
    DEFINE(maker, "%s(%s, %s, %s)", plain_reduction(maker, dtype), x, axes, keep);
}

/* A reduction used along its own row, as in a norm; at times closed by one over the rows, as in a norm's gradient. */
static void normalize(generator *maker) {
  df_dtype dtype = number_type(maker);
  const char *x = as_type(maker, maker->x, dtype);
  uint32_t axes = any_axes(maker), others = ((1U << maker->value->rank) - 1) & ~axes;
  int total = DEFINE(maker, "%s(%s, %s, keep=true)", plain_reduction(maker, dtype), x, axes_text(maker, axes));
  int result = DEFINE(maker, "%s(%s, v%d)", plain_op(maker), x, total);
  if (!one_in(maker->state, 3)) return;
  maker->code->statements[result].output = one_in(maker->state, 2);
  int closed = one_in(maker->state, 4) ? total : result;
  if (one_in(maker->state, 3)) others = (one_in(maker->state, 2) ? others : axes) | any_axes(maker); /* in two steps */
  if (__builtin_popcount(others) == 1 && one_in(maker->state, 3))
    DEFINE(maker, "argmax(v%d, %d)", closed, __builtin_ctz(others));
  else
    DEFINE(maker, "%s(v%d, %s)", plain_reduction(maker, dtype), closed, axes_text(maker, others));
}

static void composite(generator *maker) {
  static const char *const with_axes[] = {"softmax", "log_softmax", "logsumexp", "variance", "layer_norm", "rms_norm"};
  static const char *const others[] = {"gelu(%s)", "gelu(%s, true)", "silu(%s)", "group_norm(%s, 2)"};
  const char *x = as_type(maker, maker->x, real_type(maker)), *axes = axes_text(maker, any_axes(maker));
  if (one_in(maker->state, 4))
    DEFINE(maker, ONE_OF(maker->state, others), x);
  else
    DEFINE(maker, "%s(%s, axes=%s)", ONE_OF(maker->state, with_axes), x, axes);
}

static int split_size(generator *maker, df_dim size, df_dim *factors) {
  if (size->term_count != 1 || size->terms->degree > 3) return factors[0] = size, 1;
  int64_t coefficient = size->terms->coefficient, half = coefficient % 2 ? 1 : 2;
  int count = 0;
  for (; count < size->terms->degree; count++) factors[count] = size->terms->atoms[count]->dim;
  if (half > 1) factors[count++] = number(maker, half);
  if (coefficient / half != 1) factors[count++] = number(maker, coefficient / half);
  return count;
}

/* Breaks the sizes into factors and groups them anew, at times in another order. */
static void regroup(generator *maker) {
  df_dim factors[5 * HIGHEST_RANK], shape[DF_MAX_RANK] = {number(maker, 1)};
  int count = 0, rank = 1, order[DF_COUNT(factors)];
  for (int i = 0; i < maker->value->rank; i++) count += split_size(maker, maker->value->shape[i], factors + count);
  for (int i = 0; i < count; i++) order[i] = i;
  if (one_in(maker->state, 3)) shuffle(maker->state, count, order);
  for (int i = 0; i < count; i++) {
    while (rank < HIGHEST_RANK && one_in(maker->state, i && shape[rank - 1] != number(maker, 1) ? 2 : 8))
      shape[rank++] = number(maker, 1);
    shape[rank - 1] = df_dim_mul(maker->graph->scope, shape[rank - 1], factors[order[i]]);
  }
  if (one_in(maker->state, 8))
    DEFINE(maker, "reshape(v%d, [%s, 2, -1])", maker->x, size_text(maker, 0));
  else
    DEFINE(maker, "reshape(v%d, %s)", maker->x, df_show_shape(maker->graph, rank, shape));
}

static void reshape_back(generator *maker) {
  df_scope *scope = maker->graph->scope;
  df_dim count = df_dim_product(scope, maker->value->rank, maker->value->shape);
  for (int i = 0; i < maker->x; i++) {
    df_value older = program_value(maker->graph, i);
    if (older->shape == maker->value->shape || df_dim_product(scope, older->rank, older->shape) != count) continue;
    int back = DEFINE(maker, "reshape(v%d, %s)", maker->x, df_show_shape(maker->graph, older->rank, older->shape));
    if (one_in(maker->state, 2)) DEFINE(maker, "max(v%d, %s)", back, as_type(maker, i, maker->value->dtype));
    return;
  }
}

static void transpose(generator *maker) {
  int order[DF_MAX_RANK];
  const char *list = "";
  shuffle(maker->state, maker->value->rank, order);
  for (int i = 0; i < maker->value->rank; i++) list = format(maker, "%s%s%d", list, i ? ", " : "", order[i]);
  DEFINE(maker, "transpose(v%d, [%s])", maker->x, list);
}

static void broadcast(generator *maker) {
  df_dim shape[DF_MAX_RANK], wide[DF_MAX_RANK];
  int rank = maker->value->rank + 1, axis = below(maker->state, rank);
  for (int i = 0; i < rank; i++)
    wide[i] = shape[i] = i == axis ? number(maker, 1) : maker->value->shape[i - (i > axis)];
  wide[axis] = any_size(maker);
  DEFINE(maker, "broadcast(reshape(v%d, %s), %s)", maker->x, df_show_shape(maker->graph, rank, shape),
         df_show_shape(maker->graph, rank, wide));
}

static const char *subscripted(generator *maker, int axis, const char *range) {
  return format(maker, "v%d[%.*s%s]", maker->x, 3 * axis, ":, :, :, :, :, ", range);
}

static void slice(generator *maker) {
  static const char *const ranges[] = {"1:", ":-1", "1:-1", "::2", "1::2",    "::-1", "-2::-3", ":1", "-1:", ":3",
                                       "4:", "8:",  ":A",   "B:",  "C:C + 4", "-D:",  "0",      "-1", "::-1"};
  int axis = any_axis(maker);
  add(maker, EXPRESSION, subscripted(maker, axis, ONE_OF(maker->state, ranges)));
}

/* The same shape, read from elsewhere along an axis. */
static void shift(generator *maker) {
  int axis = any_axis(maker), kind = below(maker->state, 4);
  const char *front = subscripted(maker, axis, ":-1"), *back = subscripted(maker, axis, "1:");
  if (kind == 0) DEFINE(maker, "max(%s, %s)", front, back);
  if (kind == 1) DEFINE(maker, "concat([%s, %s], %d)", back, subscripted(maker, axis, ":1"), axis);
  if (kind == 2) DEFINE(maker, "pad(v%d, %d, 1, -1, fill=1)", maker->x, axis);
  if (kind == 3) add(maker, EXPRESSION, subscripted(maker, axis, "::-1"));
}

static void pad(generator *maker) {
  static const char *const amounts[] = {"0", "0", "1", "1", "2", "3", "4", "8", "-1", "C"};
  const char *before = ONE_OF(maker->state, amounts), *after = ONE_OF(maker->state, amounts);
  const char *fill = one_in(maker->state, 5)   ? format(maker, "max(v%d)", maker->x)
                     : one_in(maker->state, 2) ? "0"
                                               : "1";
  DEFINE(maker, "pad(v%d, %d, %s, %s, %s)", maker->x, any_axis(maker), before, after, fill);
}

/* Mostly reduced at once, as in pooling. */
static void window(generator *maker) {
  static const char *const sizes[] = {"1", "2", "2", "3", "3", "4", "C + 1"};
  int axis = any_axis(maker), stride = 1 + below(maker->state, 3), dilation = 1 + one_in(maker->state, 4);
  const char *size = ONE_OF(maker->state, sizes), *x = as_type(maker, maker->x, number_type(maker));
  if (!one_in(maker->state, 4)) x = format(maker, "pad(%s, %d, 1, %d * (%s) - 1)", x, axis, dilation, size);
  int windows = DEFINE(maker, "window(%s, %d, %s, %d, %d)", x, axis, size, stride, dilation);
  if (maker->value->rank == HIGHEST_RANK || !one_in(maker->state, 3))
    DEFINE(maker, "%s(v%d, [%d])", plain_reduction(maker, number_type(maker)), windows, axis + 1);
}

static void concat(generator *maker) {
  df_dtype dtype = maker->value->dtype;
  int axis = any_axis(maker);
  const char *list = format(maker, "v%d", maker->x);
  for (int parts = 1 + one_in(maker->state, 3); parts > 0; parts--) {
    const char *part = one_in(maker->state, 2)   ? as_type(maker, below(maker->state, maker->x + 1), dtype)
                       : one_in(maker->state, 2) ? subscripted(maker, axis, "::-2")
                                                 : format(maker, "v%d", add_resized_input(maker, dtype, axis));
    list = one_in(maker->state, 2) ? format(maker, "%s, %s", list, part) : format(maker, "%s, %s", part, list);
  }
  DEFINE(maker, "concat([%s], %d)", list, axis);
}

static void gather(generator *maker) {
  int axis = any_axis(maker), kind = below(maker->state, 5);
  const char *size = size_text(maker, axis);
  df_dim shape[2];
  for (int i = 0; i < 2; i++) shape[i] = any_size(maker);
  if (kind == 0) {
    DEFINE(maker, "gather(v%d, argmax(v%d, %d, true), %d)", maker->x, maker->x, axis, axis);
  } else if (kind == 1) {
    DEFINE(maker, "take(v%d, iota(%s) * 5 %% dim(%s), %d)", maker->x, size, size, axis);
  } else if (kind == 2) {
    int indices = add_resized_input(maker, DF_I32, axis);
    DEFINE(maker, "gather(v%d, i64(v%d) %% dim(%s) - dim(%s), %d)", maker->x, indices, size, size, axis);
  } else {
    int indices = add_input(maker, DF_I64, below(maker->state, 3), shape);
    const char *wrapped = one_in(maker->state, 3) ? "" : format(maker, " %% dim(%s)", size);
    DEFINE(maker, "take(v%d, v%d%s, %d)", maker->x, indices, wrapped, axis);
  }
}

static void scan(generator *maker) {
  static const char *const options[] = {"", "", "", ", exclusive=true", ", reverse=true"};
  int axis = any_axis(maker);
  DEFINE(maker, "cumsum(%s, %d%s)", as_type(maker, maker->x, number_type(maker)), axis, ONE_OF(maker->state, options));
}

static void matmul(generator *maker) {
  df_dtype dtype = one_in(maker->state, 6) ? number_type(maker) : real_type(maker);
  const char *x = as_type(maker, maker->x, dtype);
  int rank = maker->value->rank, batch = rank > 2 && one_in(maker->state, 2) ? rank - 2 : 0;
  df_dim shape[DF_MAX_RANK];
  for (int i = 0; i < batch; i++) shape[i] = one_in(maker->state, 4) ? number(maker, 1) : maker->value->shape[i];
  shape[batch] = maker->value->shape[rank - 1];
  shape[batch + 1] = any_size(maker);
  if (one_in(maker->state, 4))
    DEFINE(maker, "%s @ transpose(%s)", x, x);
  else
    DEFINE(maker, "%s @ v%d", x, add_input(maker, dtype, batch + 2, shape));
}

/* A matrix [rows, columns] of 4-bit or 8-bit codes, with a scale for each block of a row. */
static const char *unpacked_matrix(generator *maker, df_dtype dtype, int rows, int columns) {
  int block = columns % 16 || one_in(maker->state, 3) ? columns : 16, blocks = columns / block;
  bool is_nibbles = !one_in(maker->state, 3), is_signed = one_in(maker->state, 3);
  df_dim shape[] = {number(maker, rows), number(maker, columns / (1 + is_nibbles)), number(maker, 1)};
  const char *codes = format(maker, "v%d", add_input(maker, is_signed && !is_nibbles ? DF_I8 : DF_U8, 3, shape));
  if (is_nibbles) codes = format(maker, "and(shr(%s, u8(iota(2)) * 4), 15)", codes);
  if (is_nibbles && is_signed) codes = format(maker, "xor(i8(%s), 8) + -8", codes);
  codes = format(maker, "reshape(%s, [%d, %d, %d])", codes, rows, blocks, block);
  shape[1] = number(maker, blocks);
  const char *zero = one_in(maker->state, 2) ? "8" : format(maker, "i32(v%d)", add_input(maker, DF_U8, 3, shape));
  return format(maker, "reshape(%s(f32(i32(%s) - %s) * exp2(f32(v%d %% 3))), [%d, %d])", df_dtype_name(dtype), codes,
                zero, add_input(maker, DF_U8, 3, shape), rows, columns);
}

/* A layer of a decoder: a norm, one or two products in either layout, and what follows them. */
static void layer(generator *maker) {
  static const int widths[] = {2, 6, 16, 32, 48, 64};
  if (maker->code->count + 16 > MOST_STATEMENTS) return;
  df_dtype dtype = real_type(maker);
  int64_t depth = ONE_OF(maker->state, widths);
  int width = ONE_OF(maker->state, widths), x = maker->x, products[3];
  if (!df_dim_is_constant(maker->value->shape[maker->value->rank - 1], &depth) || depth % 2 || depth < 2 || depth > 64)
    x = add_input(maker, dtype, 2, (df_dim[]){any_size(maker), number(maker, depth = ONE_OF(maker->state, widths))});
  else
    x = DEFINE(maker, "%s(v%d)", df_dtype_name(dtype), x);
  int h = one_in(maker->state, 3) ? x : DEFINE(maker, one_in(maker->state, 2) ? "rms_norm(v%d)" : "layer_norm(v%d)", x);
  int count = 1 + below(maker->state, 3);
  bool gates = count == 2;
  for (int i = 0; i < count; i++) {
    bool is_turned = one_in(maker->state, 2);
    int rows = is_turned ? width : (int)depth, columns = is_turned ? (int)depth : width;
    const char *weights =
        one_in(maker->state, 3)
            ? unpacked_matrix(maker, dtype, rows, columns)
            : format(maker, "v%d", add_input(maker, dtype, 2, (df_dim[]){number(maker, rows), number(maker, columns)}));
    products[i] = DEFINE(maker, is_turned ? "v%d @ transpose(%s)" : "v%d @ %s", h, weights);
    maker->code->statements[products[i]].output = !gates;
    if (!gates && i + 1 < count) width = ONE_OF(maker->state, widths);
  }
  if (gates)
    DEFINE(maker, "silu(v%d) * v%d", products[0], products[1]);
  else if (width == depth)
    DEFINE(maker, "v%d + v%d", x, products[count - 1]);
}

/* Scores `s` in f32, under a mask of the positions `i` and `j` or of data. `shape` is theirs. */
static const char *masked(generator *maker, const char *s, int rank, const df_dim *shape) {
  static const char *const tests[] = {
      "j <= i", "j <= i + dim(P)", "abs(i - j) < 20", "j // 16 == i // 16", "(j < 2) | (j > i - 5)", "(i + j) % 3 > 0"};
  static const char *const fills[] = {"-inf", "-inf", "-1e30", "-3.4028234e38"};
  const char *test = "", *fill = ONE_OF(maker->state, fills);
  for (const char *letter = ONE_OF(maker->state, tests); *letter; letter++) {
    bool is_position = *letter == 'j' || (*letter == 'i' && letter[1] != 'm'); /* not that of "dim" */
    const char *size = df_show_dim(maker->graph, shape[rank - 1 - (*letter == 'i')]);
    test = !is_position     ? format(maker, "%s%c", test, *letter)
           : *letter == 'j' ? format(maker, "%siota(%s)", test, size)
                            : format(maker, "%sreshape(iota(%s), [%s, 1])", test, size, size);
  }
  int kind = below(maker->state, 8);
  df_dim data[DF_MAX_RANK];
  for (int i = 0; i < rank; i++) data[i] = one_in(maker->state, i + 1 < rank ? 2 : 8) ? number(maker, 1) : shape[i];
  if (kind == 0) return s;
  if (kind == 1) return format(maker, "%s + f32(v%d)", s, add_input(maker, maker->real, rank, data));
  if (kind < 4) test = format(maker, kind == 2 ? "v%d" : "v%d | (%s)", add_input(maker, DF_BOOL, rank, data), test);
  return one_in(maker->state, 2) ? format(maker, "where(%s, %s, %s)", test, s, fill)
                                 : format(maker, "%s + where(%s, 0.0, %s)", s, test, fill);
}

/* A product, work within its rows, and a product. */
static void attention(generator *maker) {
  static const df_dtype types[] = {DF_F16, DF_F16, DF_BF16, DF_F32};
  static const char *const widths[] = {"8", "8", "16", "24", "40", "3", "D"};
  static const char *const weights[] = {"softmax(v%d)", "softmax(v%d)", "softmax(tanh(v%d / 4) * 4)", "max(v%d, 0.0)"};
  if (maker->code->count + 12 > MOST_STATEMENTS) return;
  df_scope *scope = maker->graph->scope;
  df_dtype dtype = ONE_OF(maker->state, types);
  df_dim heads = number(maker, 1 + below(maker->state, 3)), width = df_dim_parse(scope, ONE_OF(maker->state, widths));
  df_dim shape[] = {heads, df_dim_symbol(scope, "A"), width}, queries = shape[1];
  const char *q = format(maker, "v%d", add_input(maker, dtype, 3, shape));
  if (one_in(maker->state, 3)) shape[0] = number(maker, 1);
  if (!one_in(maker->state, 3)) shape[1] = df_dim_symbol(scope, "B");
  int k = add_input(maker, dtype, 3, shape);
  if (one_in(maker->state, 3)) shape[2] = df_dim_parse(scope, ONE_OF(maker->state, widths));
  int v = add_input(maker, dtype, 3, shape);
  int s =
      DEFINE(maker, "f32((%s%s) @ transpose(v%d, [0, 2, 1])) * 0.125", q, one_in(maker->state, 3) ? " * 0.5" : "", k);
  s = add(maker, EXPRESSION, masked(maker, format(maker, "v%d", s), 3, (df_dim[]){heads, queries, shape[1]}));
  int p = add(maker, EXPRESSION, format(maker, ONE_OF(maker->state, weights), s));
  if (one_in(maker->state, 4)) p = DEFINE(maker, "where(isnan(v%d), 0.0, v%d)", p, p);
  int result = DEFINE(maker, "%s(v%d) @ v%d", df_dtype_name(dtype), p, v);
  if (one_in(maker->state, 3)) DEFINE(maker, "transpose(v%d, [1, 0, 2])", result);
}

/* Along the last axis, or the last two, with the others as the batch and the channels. */
static void convolution(generator *maker) {
  df_dtype dtype = real_type(maker);
  bool transposed = one_in(maker->state, 3), last = one_in(maker->state, 3);
  int rank = maker->value->rank, channels = last ? rank - 1 : 1;
  df_dim shape[DF_MAX_RANK];
  for (int i = 0; i < rank; i++) shape[i] = number(maker, 1 + below(maker->state, 3));
  shape[transposed ? 0 : channels] = maker->value->shape[channels];
  const char *lists[4] = {"", "", "", ""};
  for (int i = 0; i < 4 * (rank - 2); i++)
    lists[i % 4] = format(maker, "%s%d,", lists[i % 4],
                          i % 4 < 2 ? 1 + below(maker->state, 2) : below(maker->state, transposed ? 2 : 4));
  DEFINE(maker,
         "convolution(%s, v%d, strides=[%s], dilations=[%s], before=[%s], after=[%s], transposed=%s, channels_last=%s)",
         as_type(maker, maker->x, dtype), add_input(maker, dtype, rank, shape), lists[0], lists[1], lists[2], lists[3],
         transposed ? "true" : "false", last ? "true" : "false");
}

static void scatter(generator *maker) {
  static const char *const kinds[] = {"scatter", "scatter_sum", "scatter_max", "scatter_min"};
  int axis = any_axis(maker), indices = add_resized_input(maker, DF_I32, axis);
  const char *size = size_text(maker, axis);
  DEFINE(maker, "%s(v%d, i64(v%d) %% dim(%s) - dim(%s), %s(v%d %% 5), %d)", ONE_OF(maker->state, kinds), maker->x,
         indices, size, size, df_dtype_name(maker->value->dtype), indices, axis);
}

static void sort(generator *maker) {
  int axis = any_axis(maker);
  DEFINE(maker, "gather(v%d, argsort(v%d, %d, %s, min(%s, %d)), %d)", maker->x, maker->x, axis,
         one_in(maker->state, 2) ? "true" : "false", size_text(maker, axis), 1 + below(maker->state, 40), axis);
}

static void opaque(generator *maker) {
  statement *line = &maker->code->statements[add(maker, OPAQUE, "")];
  write_type(line->text, maker->graph, maker->value->dtype, maker->value->rank, maker->value->shape);
  line->copied = maker->x;
}

static void fresh(generator *maker) { add_fresh_input(maker); }

/* clang-format off */
static const struct {
  void (*make)(generator *maker);
  int weights[STYLE_COUNT];
  int least_rank;
} moves[] = {
    {any_elementwise, {12, 0, 1}, 0},  {arithmetic, {12, 1, 10}, 0},      {look_back, {14, 24, 3}, 0},
    {choose, {3, 0, 2}, 0},            {cast, {4, 0, 3}, 0},              {reduce, {12, 10, 10}, 1},
    {normalize, {10, 10, 12}, 1},      {composite, {4, 0, 16}, 1},        {regroup, {7, 10, 2}, 1},
    {reshape_back, {6, 8, 1}, 1},      {transpose, {8, 12, 8}, 2},        {broadcast, {3, 4, 0}, 0},
    {slice, {7, 7, 2}, 1},             {shift, {4, 6, 1}, 1},             {pad, {3, 2, 1}, 1},
    {concat, {4, 2, 2}, 1},            {gather, {4, 2, 1}, 1},            {scan, {2, 0, 10}, 1},
    {matmul, {2, 0, 0}, 1},            {opaque, {1, 0, 0}, 0},            {fresh, {1, 0, 0}, 0},
    {stretch, {6, 9, 0}, 1},           {window, {4, 4, 1}, 1},            {convolution, {4, 1, 0}, 3},
    {scatter, {2, 1, 0}, 1},           {sort, {1, 1, 0}, 1},             {layer, {4, 0, 3}, 1},
    {attention, {3, 0, 3}, 0},
};
/* clang-format on */

static void make_move(generator *maker) {
  int total = 0;
  for (int i = 0; i < DF_COUNT(moves); i++) total += moves[i].weights[maker->style];
  int count = maker->code->count, chosen = 0;
  maker->x = one_in(maker->state, 5) ? below(maker->state, count) : count - 1;
  maker->value = program_value(maker->graph, maker->x);
  for (int left = below(maker->state, total); (left -= moves[chosen].weights[maker->style]) >= 0;) chosen++;
  if (maker->style == CROOKED && count == 1)
    (one_in(maker->state, 2) ? reduce : normalize)(maker);
  else if (maker->value->rank >= moves[chosen].least_rank)
    moves[chosen].make(maker);
}

/* A move that ties sizes together is mostly taken back, so that most graphs run at any size. */
static bool keep_move(generator *maker) {
  static const int64_t fours[SYMBOL_COUNT] = {4, 4, 4, 4, 4};
  df_graph *graph = program_parse(maker->context, maker->code);
  df_context_clear(maker->context);
  int64_t largest = graph ? largest_value(graph, fours) : -1;
  bool kept = largest >= 0 && largest <= 1 << 13 &&
              program_value(graph, maker->code->count - 1)->rank <= HIGHEST_RANK &&
              (df_scope_constraint_count(graph->scope) == df_scope_constraint_count(maker->graph->scope) ||
               one_in(maker->state, 3));
  df_graph_free(kept ? maker->graph : graph);
  if (kept) maker->graph = graph;
  return kept;
}

static void choose_outputs(generator *maker) {
  for (int i = 0; i < maker->code->count; i++) {
    statement *line = &maker->code->statements[i];
    df_value value = program_value(maker->graph, i);
    line->output |= !is_used(maker->code, i) || one_in(maker->state, line->kind == INPUT ? 40 : 8);
    if (line->output && line->kind != INPUT) choose_strides(maker, value->rank, value->shape, line);
  }
}

void generate(program *code, uint64_t seed) {
  enum { MOST_ATTEMPTS = 60, STATEMENTS_PER_MOVE = 4 };
  static const df_dtype reals[] = {DF_F32, DF_F32, DF_F32, DF_F32, DF_F16, DF_BF16, DF_F64};
  uint64_t state = draw(&seed);
  generator maker = {.state = &state, .code = code, .context = df_context_new(NULL), .real = ONE_OF(&state, reals)};
  maker.style = one_in(&state, 2) ? PLAIN : one_in(&state, 2) ? CROOKED : ANYTHING;
  code->count = 0;
  code->fixed = seed % 5 == 0;
  code->reprinted = one_in(&state, 4);
  maker.graph = program_parse(maker.context, code);
  int wanted = maker.style == PLAIN ? 2 + below(&state, 3) : 3 + below(&state, one_in(&state, 8) ? 14 : 6);
  for (int attempt = 0; wanted && attempt < MOST_ATTEMPTS && code->count + STATEMENTS_PER_MOVE <= MOST_STATEMENTS;
       attempt++) {
    int before = code->count;
    (before ? make_move : fresh)(&maker);
    if (code->count > before && keep_move(&maker))
      wanted--;
    else
      code->count = before;
  }
  choose_outputs(&maker);
  df_graph_free(maker.graph);
  df_context_free(maker.context);
}
