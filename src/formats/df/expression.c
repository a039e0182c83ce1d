/* Expressions of .df text: operators with Python's precedence, subscripts, and how a number gets its type. */
#include "formats/df/syntax.h"

#include <math.h>
#include <string.h>

/* A sign comes before any that it starts with. */
const df_operator df_operators[] = {
    {"==", DF_OP_EQ, DF_COMPARISON_PRECEDENCE},
    {"!=", DF_OP_NE, DF_COMPARISON_PRECEDENCE},
    {"<=", DF_OP_LE, DF_COMPARISON_PRECEDENCE},
    {">=", DF_OP_GE, DF_COMPARISON_PRECEDENCE},
    {"<", DF_OP_LT, DF_COMPARISON_PRECEDENCE},
    {">", DF_OP_GT, DF_COMPARISON_PRECEDENCE},
    {"|", DF_OP_OR, 2},
    {"^", DF_OP_XOR, 3},
    {"&", DF_OP_AND, 4},
    {"+", DF_OP_ADD, 5},
    {"-", DF_OP_SUB, 5},
    {"**", DF_OP_POW, DF_POWER_PRECEDENCE},
    {"*", DF_OP_MUL, 6},
    {"//", DF_OP_FLOORDIV, 6},
    {"/", DF_OP_DIV, 6},
    {"%", DF_OP_MOD, 6},
    {"@", DF_OP_COUNT, 6},
    {0},
};

/* ---- Types of numbers */

/* A real may be rounded, but not to 0 or to an infinity. An integer must stay as it is. */
static bool survives(df_operand operand, df_dtype dtype, df_number number) {
  if (df_dtype_is_real(dtype)) {
    double real = df_op_apply(DF_OP_CAST, operand.dtype, DF_F64, &operand.number).real;
    return (real == 0) == (number.real == 0) && !isinf(real) == !isinf(number.real);
  }
  bool negative = df_dtype_is_signed(operand.dtype) && operand.number.integer < 0;
  return number.integer == operand.number.integer && negative == (df_dtype_is_signed(dtype) && number.integer < 0);
}

df_number df_operand_number(df_reader *reader, df_operand operand, df_dtype dtype) {
  df_number number = df_op_apply(DF_OP_CAST, operand.dtype, dtype, &operand.number);
  if (operand.dtype == DF_F64 && !df_dtype_is_real(dtype))
    df_fail(reader->env, DF_ERROR_SHAPE, "a real number cannot be %s", df_dtype_name(dtype));
  else if (!survives(operand, dtype, number))
    df_fail(reader->env, DF_ERROR_SHAPE, "this number does not fit in %s", df_dtype_name(dtype));
  return number;
}

df_value df_operand_value(df_reader *reader, df_operand operand, df_dtype dtype) {
  if (df_failed(reader->env)) return NULL;
  if (operand.kind == DF_OPERAND_VALUE) return operand.value;
  if (operand.kind == DF_OPERAND_SIZE) return df_convert(reader->graph, operand.value, dtype ? dtype : DF_I64);
  if (!dtype) dtype = operand.dtype == DF_F64 ? DF_F32 : operand.dtype;
  df_number number = df_operand_number(reader, operand, dtype);
  return df_dtype_is_real(dtype) ? df_real(reader->graph, dtype, number.real)
                                 : df_integer(reader->graph, dtype, number.integer);
}

static bool wants_reals(df_op op) { return op == DF_OP_DIV || !(df_ops[op].traits & DF_TAKES_INTEGERS); }

static bool is_natural(df_operand operand) {
  return operand.kind == DF_OPERAND_NUMBER && operand.dtype == DF_I64 && operand.number.integer >= 0;
}

static df_operand calculate(df_op op, df_dtype dtype, const df_operand *operands) {
  df_number numbers[DF_MOST_ARITY];
  for (int i = 0; i < df_ops[op].arity; i++)
    numbers[i] = df_op_apply(DF_OP_CAST, operands[i].dtype, dtype, &operands[i].number);
  df_dtype given = df_ops[op].traits & DF_GIVES_BOOL ? DF_BOOL : dtype;
  return (df_operand){.kind = DF_OPERAND_NUMBER, .dtype = given, .number = df_op_apply(op, dtype, given, numbers)};
}

/* Arithmetic on numbers alone gives a number, which has no type yet either. A whole one that would wrap is a real. */
static bool apply_to_numbers(df_op op, const df_operand *operands, df_operand *result) {
  const df_op_info *info = &df_ops[op];
  bool real = wants_reals(op) || (op == DF_OP_POW && !is_natural(operands[1]));
  for (int i = 0; i < info->arity; i++) {
    bool smallest = op == DF_OP_NEG && operands[i].dtype == DF_U64 && operands[i].number.integer == INT64_MIN;
    if (operands[i].kind != DF_OPERAND_NUMBER || operands[i].dtype == DF_BOOL) return false;
    if (operands[i].dtype == DF_U64 && !smallest) return false;
    real |= operands[i].dtype == DF_F64;
  }
  if (op == DF_OP_WHERE || (real && !(info->traits & DF_TAKES_REALS))) return false;
  *result = calculate(op, real ? DF_F64 : DF_I64, operands);
  if (!real && (op == DF_OP_ADD || op == DF_OP_SUB || op == DF_OP_MUL || op == DF_OP_POW)) {
    df_operand rounded = calculate(op, DF_F64, operands);
    if (fabs(rounded.number.real - (double)result->number.integer) > 0x1p62) *result = rounded;
  }
  return true;
}

/* The type that numbers and sizes take among these operands, or DF_NO_DTYPE where all are whole. */
static df_dtype type_to_take(df_op op, int count, const df_operand *operands) {
  bool inverts = op == DF_OP_POW && operands[1].kind == DF_OPERAND_NUMBER && !is_natural(operands[1]);
  df_dtype dtype = wants_reals(op) || inverts ? DF_F32 : DF_NO_DTYPE;
  for (int i = 0; i < count; i++)
    if (operands[i].dtype == DF_F64) dtype = DF_F32;
  for (int i = 0; i < count; i++)
    if (operands[i].kind == DF_OPERAND_VALUE) dtype = operands[i].value->dtype;
  return dtype;
}

/* The type of the work where a size meets a value of `dtype`, in which it may not fit. */
static df_dtype type_for_size(df_dtype dtype) {
  if (df_dtype_is_real(dtype)) return df_dtype_is_half(dtype) ? DF_F32 : dtype;
  return dtype == DF_NO_DTYPE || dtype == DF_BOOL || dtype == DF_U64 ? dtype : DF_I64;
}

/* Whole arithmetic on sizes gives a size. An exponent that is a size may be negative, so that power gives none. */
df_operand df_operands_apply(df_reader *reader, df_op op, const df_operand *operands) {
  df_graph *graph = reader->graph;
  df_operand result = {0};
  if (df_failed(reader->env) || apply_to_numbers(op, operands, &result)) return result;
  int count = df_ops[op].arity, first = op == DF_OP_WHERE;
  df_dtype dtype = type_to_take(op, count - first, operands + first);
  bool has_size = false;
  for (int i = first; i < count; i++) has_size |= operands[i].kind == DF_OPERAND_SIZE;
  df_dtype working = has_size ? type_for_size(dtype) : dtype;
  df_value values[DF_MOST_ARITY];
  for (int i = 0; i < count; i++) {
    values[i] = df_operand_value(reader, operands[i], i < first ? DF_BOOL : working);
    if (i >= first && working != dtype) values[i] = df_convert(graph, values[i], working);
  }
  result.value = df_apply(graph, op, values);
  if (df_ops[op].traits & DF_GIVES_BOOL) return result;
  if (working != dtype) result.value = df_convert(graph, result.value, dtype);
  if (has_size && !dtype && !first && (op != DF_OP_POW || is_natural(operands[1]))) result.kind = DF_OPERAND_SIZE;
  return result;
}

/* ---- Subscripts */

typedef struct subscript {
  enum { RANGE, POSITION, NEW_AXIS, ELLIPSIS } kind;
  const char *at;
  df_dim start, end;
  int64_t step;
} subscript;

static df_dim read_bound(df_reader *reader) {
  return strchr(":,]", *df_read_next(reader)) ? NULL : df_read_dim(reader, false);
}

/* subscript = "..." | "None" | dim | [dim] ":" [dim] [":" [integer]] */
static subscript read_subscript(df_reader *reader) {
  subscript item = {.kind = RANGE, .at = df_read_next(reader), .step = 1};
  if (df_read_sign(reader, "...")) return (subscript){.kind = ELLIPSIS, .at = item.at};
  if (df_read_word(reader, "None")) return (subscript){.kind = NEW_AXIS, .at = item.at};
  item.start = read_bound(reader);
  if (!df_read_sign(reader, ":")) {
    if (!item.start) df_read_expected(reader, "a position or a range");
    item.kind = POSITION;
    return item;
  }
  item.end = read_bound(reader);
  df_dim step = df_read_sign(reader, ":") ? read_bound(reader) : NULL;
  if (step && !df_dim_is_constant(step, &item.step)) df_read_fail(reader, item.at, "a slice's step must be a number");
  if (!item.start) item.start = df_dim_constant(reader->graph->scope, item.step > 0 ? 0 : INT64_MAX);
  if (!item.end) item.end = df_dim_constant(reader->graph->scope, item.step > 0 ? INT64_MAX : INT64_MIN);
  return item;
}

static df_value read_subscripts(df_reader *reader, df_value x) {
  df_graph *graph = reader->graph;
  subscript items[2 * DF_MAX_RANK + 1];
  int count = 0, unnamed_axes = df_value_rank(x), ellipses = 0;
  for (; df_read_item(reader, "[]", count); count++) {
    subscript item = read_subscript(reader);
    unnamed_axes -= item.kind <= POSITION;
    ellipses += item.kind == ELLIPSIS;
    if (unnamed_axes < 0 || ellipses > 1 || count == DF_COUNT(items)) {
      df_read_fail(reader, item.at, "too many subscripts");
      return NULL;
    }
    items[count] = item;
  }
  for (int i = 0, axis = 0; i < count; i++) {
    const subscript *item = &items[i];
    switch (item->kind) {
    case RANGE: x = df_slice(graph, x, axis++, item->start, item->end, item->step); break;
    case POSITION: x = df_take(graph, x, df_dim_as_value(graph, item->start), axis); break;
    case NEW_AXIS: x = df_unsqueeze(graph, x, 1U << axis++); break;
    case ELLIPSIS: axis += unnamed_axes; break;
    }
    if (!df_read_check(reader, item->at)) return NULL;
  }
  return x;
}

/* ---- Operators */

df_value df_read_lookup(df_reader *reader, df_name name) {
  if (df_is_temporary(name)) return df_table_find(&reader->temporaries, name.text, strlen(name.text));
  return df_graph_find(reader->graph, name.text);
}

static df_table *untyped_names(df_reader *reader, df_name name) { return &reader->untyped[df_is_temporary(name)]; }

void df_read_keep_untyped(df_reader *reader, df_name name, df_operand operand) {
  if (operand.kind == DF_OPERAND_VALUE || df_failed(reader->env)) return;
  const df_operand *kept = df_arena_copy(&reader->arena, &operand, 1, sizeof operand);
  if (kept) df_table_set(untyped_names(reader, name), &reader->arena, name.text, strlen(name.text), kept);
}

/* primary = number | "(" expression ")" | call | name */
static df_operand read_primary(df_reader *reader) {
  df_operand operand = {0};
  if (df_read_number(reader, &operand)) return operand;
  if (df_read_sign(reader, "(")) {
    reader->brackets++;
    operand = df_read_expression(reader);
    df_read_expect(reader, ")");
    reader->brackets--;
    return operand;
  }
  df_name name = df_read_name(reader);
  if (!name.text) {
    df_read_expected(reader, "a value");
    return operand;
  }
  if (!name.quoted && *df_read_next(reader) == '(') return df_read_call(reader, name);
  const df_operand *untyped = df_table_find(untyped_names(reader, name), name.text, strlen(name.text));
  if (untyped) return *untyped;
  operand.value = df_read_lookup(reader, name);
  if (operand.value) return operand;
  df_scope *scope = reader->graph->scope;
  int symbol = name.quoted ? -1 : df_scope_find_symbol(scope, name.text);
  if (symbol >= 0)
    return (df_operand){.kind = DF_OPERAND_SIZE,
                        .value = df_dim_as_value(reader->graph, df_dim_symbol(scope, name.text))};
  bool is_pythons = !name.quoted && (strcmp(name.text, "True") == 0 || strcmp(name.text, "False") == 0);
  df_read_fail(reader, name.at, "%s is not defined%s", df_show_name(reader->graph, name.text),
               is_pythons ? ": write true or false" : "");
  return operand;
}

static df_operand read_binary(df_reader *reader, int least_precedence);

/* unary = ("-" | "~") unary | primary {"[" subscript, ... "]"} */
static df_operand read_unary(df_reader *reader) {
  const char *at = df_read_next(reader);
  df_operand operand;
  if (df_read_sign(reader, "-") || df_read_sign(reader, "~")) {
    operand = read_binary(reader, DF_UNARY_PRECEDENCE);
    operand = df_operands_apply(reader, *at == '-' ? DF_OP_NEG : DF_OP_NOT, &operand);
  } else {
    operand = read_primary(reader);
  }
  while (df_read_check(reader, at) && *df_read_next(reader) == '[')
    operand = (df_operand){.value = read_subscripts(reader, df_operand_value(reader, operand, DF_NO_DTYPE))};
  return operand;
}

static const df_operator *read_operator(df_reader *reader, int least_precedence) {
  const char *at = df_read_next(reader);
  for (const df_operator *found = df_operators; found->sign; found++) {
    if (*at != found->sign[0] || !df_read_sign(reader, found->sign)) continue;
    if (found->precedence >= least_precedence) return found;
    break;
  }
  reader->at = at;
  return NULL;
}

/* binary = unary {operator binary} */
static df_operand read_binary(df_reader *reader, int least_precedence) {
  if (++reader->nesting > DF_MOST_TEXT_NESTING)
    df_fail(reader->env, DF_ERROR_LIMIT, "expressions nest more than %d deep", DF_MOST_TEXT_NESTING);
  df_operand sides[2] = {0};
  if (df_read_check(reader, reader->at)) sides[0] = read_unary(reader);
  bool compared = false;
  for (const df_operator *found; (found = read_operator(reader, least_precedence));) {
    const char *at = reader->at - strlen(found->sign);
    if (compared) df_read_fail(reader, at, "comparisons do not chain: write (a < b) & (b < c)");
    compared = found->precedence == DF_COMPARISON_PRECEDENCE;
    sides[1] = read_binary(reader, found->op == DF_OP_POW ? DF_UNARY_PRECEDENCE : found->precedence + 1);
    if (found->op == DF_OP_COUNT)
      sides[0] = (df_operand){.value = df_matmul(reader->graph, df_operand_value(reader, sides[0], DF_NO_DTYPE),
                                                 df_operand_value(reader, sides[1], DF_NO_DTYPE))};
    else
      sides[0] = df_operands_apply(reader, found->op, sides);
    df_read_check(reader, at);
  }
  reader->nesting--;
  return sides[0];
}

df_operand df_read_expression(df_reader *reader) { return read_binary(reader, 0); }
