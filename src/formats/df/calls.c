/* The functions of .df text. A row of the table gives one its parameters; elementwise ops and casts need no row. */
#include "base/checked.h"
#include "formats/df/syntax.h"

#include <string.h>

typedef enum parameter_kind { VALUE, VALUES, AXES, INTEGER, REAL, TRUTH, DIM, DIMS } parameter_kind;

typedef struct parameter {
  const char *name;
  parameter_kind kind;
  bool optional;
  double otherwise; /* for a number that is left out */
} parameter;

typedef struct argument {
  int variant; /* of the function, for a builder that serves several */
  bool given;
  int count; /* of a list */
  df_operand operand;
  df_value value; /* the operand, with the first argument's type if it had none */
  union {
    const df_value *values;
    int axes[DF_MAX_RANK];
    df_dim dims[DF_MAX_RANK];
    df_dim dim;
    int64_t integer;
    double real;
    bool truth;
  };
} argument;

enum { MOST_PARAMETERS = 10 };

typedef struct function {
  const char *name;
  df_value (*build)(df_graph *graph, const argument *a);
  int variant;
  parameter parameters[MOST_PARAMETERS];
} function;

/* ---- Builders */

/* The axes that were given, or else the last one, or all. */
static argument axes_or(const argument *given, df_value x, bool all) {
  argument axes = {.count = all ? df_value_rank(x) : 1};
  for (int i = 0; i < axes.count; i++) axes.axes[i] = -1 - i;
  return given->given ? *given : axes;
}

static df_value reduce(df_graph *graph, const argument *a) {
  argument axes = axes_or(&a[1], a[0].value, true);
  return df_reduce(graph, (df_reduction)a->variant, a[0].value, axes.count, axes.axes, a[2].truth);
}

/* `max` and `min` with one operand; with two they are elementwise. */
static df_value extreme(df_graph *graph, const argument *a) { return reduce(graph, (argument[]){a[0], a[2], a[3]}); }

static df_value position(df_graph *graph, const argument *a) {
  argument axes = axes_or(&a[1], a[0].value, false);
  if (a[3].truth) return df_last_extreme(graph, (df_reduction)a->variant, a[0].value, axes.axes[0], a[2].truth);
  return df_reduce(graph, (df_reduction)a->variant, a[0].value, axes.count, axes.axes, a[2].truth);
}

static df_value softmax(df_graph *graph, const argument *a) {
  argument axes = axes_or(&a[1], a[0].value, false);
  return (a->variant ? df_log_softmax : df_softmax)(graph, a[0].value, axes.count, axes.axes);
}

static df_value logsumexp(df_graph *graph, const argument *a) {
  argument axes = axes_or(&a[1], a[0].value, true);
  return df_logsumexp(graph, a[0].value, axes.count, axes.axes, a[2].truth);
}

static df_value variance(df_graph *graph, const argument *a) {
  argument axes = axes_or(&a[1], a[0].value, true);
  return df_variance(graph, a[0].value, axes.count, axes.axes, a[3].real, a[2].truth);
}

static df_value layer_norm(df_graph *graph, const argument *a) {
  argument axes = axes_or(&a[3], a[0].value, false);
  return df_layer_norm(graph, a[0].value, axes.count, axes.axes, a[1].value, a[2].value, a[4].real);
}

static df_value rms_norm(df_graph *graph, const argument *a) {
  argument axes = axes_or(&a[2], a[0].value, false);
  return df_rms_norm(graph, a[0].value, axes.count, axes.axes, a[1].value, a[3].real);
}

static df_value pad(df_graph *graph, const argument *a) {
  df_dim zero = df_dim_constant(graph->scope, 0);
  df_value fill = a[4].given ? a[4].value : df_real_like(graph, a[0].value, 0);
  return df_pad(graph, a[0].value, a[1].axes[0], a[2].given ? a[2].dim : zero, a[3].given ? a[3].dim : zero, fill);
}

/* A list with a dim for each spatial axis, or NULL where it is left out. `numbers` may be NULL. */
static const df_dim *for_each_axis(df_graph *graph, const argument *list, df_value x, int64_t *numbers) {
  if (!list->given) return NULL;
  bool fits = list->count == df_value_rank(x) - 2;
  for (int i = 0; fits && numbers && i < list->count; i++) fits = df_dim_is_constant(list->dims[i], &numbers[i]);
  if (!fits) df_graph_fail(graph, DF_ERROR_SHAPE, "a convolution's lists have a number for each spatial axis");
  return list->dims;
}

static df_value convolution(df_graph *graph, const argument *a) {
  df_value x = a[0].value;
  int64_t strides[DF_MAX_RANK], dilations[DF_MAX_RANK];
  df_convolution_options options = {.size = sizeof options,
                                    .strides = for_each_axis(graph, &a[3], x, strides) ? strides : NULL,
                                    .before = for_each_axis(graph, &a[4], x, NULL),
                                    .after = for_each_axis(graph, &a[a[5].given ? 5 : 4], x, NULL),
                                    .dilations = for_each_axis(graph, &a[6], x, dilations) ? dilations : NULL,
                                    .groups = a[7].integer,
                                    .transposed = a[8].truth,
                                    .channels_last = a[9].truth};
  return df_convolution(graph, x, a[1].value, a[2].value, &options);
}

#define BUILDER(name, call)                                                                                            \
  static df_value name(df_graph *graph, const argument *a) { return call; }

/* clang-format off */
BUILDER(iota, df_iota(graph, a[0].dim))
BUILDER(reshape, df_reshape(graph, a[0].value, a[1].count, a[1].dims))
BUILDER(broadcast, df_broadcast(graph, a[0].value, a[1].count, a[1].dims))
BUILDER(transpose, a[1].given ? df_transpose(graph, a[0].value, a[1].count, a[1].axes) : df_swap_axes(graph, a[0].value, -1, -2))
BUILDER(narrow, df_narrow(graph, a[0].value, a[1].axes[0], a[2].dim, a[3].dim, a[4].integer))
BUILDER(window, df_window(graph, a[0].value, a[1].axes[0], a[2].dim, a[3].integer, a[4].integer))
BUILDER(concat, df_concat(graph, a[0].count, a[0].values, a[1].axes[0]))
BUILDER(gather, df_gather(graph, a[0].value, a[1].value, a[2].axes[0]))
BUILDER(take, df_take(graph, a[0].value, a[1].value, a[2].axes[0]))
BUILDER(cumsum, df_cumsum(graph, a[0].value, a[1].axes[0], a[2].truth, a[3].truth))
BUILDER(matmul, df_matmul(graph, a[0].value, a[1].value))
BUILDER(scatter, df_scatter(graph, a[0].value, a[1].value, a[2].value, a[3].axes[0], (df_combination)a->variant))
BUILDER(put, df_put(graph, a[0].value, a[1].value, a[2].value, (df_combination)a->variant))
BUILDER(argsort, df_argsort(graph, a[0].value, a[1].given ? a[1].axes[0] : -1, a[2].truth, a[3].dim))
BUILDER(search_sorted, df_search_sorted(graph, a[0].value, a[1].value))
BUILDER(random_seed, ((void)a, df_random_seed(graph)))
BUILDER(nonzero, df_nonzero(graph, a[0].value))
BUILDER(read_size, df_read_size_into(graph, a[0].value, a[1].dim))
BUILDER(group_norm, df_group_norm(graph, a[0].value, a[1].dim, a[2].value, a[3].value, a[4].real))
BUILDER(gelu, df_gelu(graph, a[0].value, a[1].truth))
BUILDER(silu, df_silu(graph, a[0].value))
BUILDER(rotary, df_rotary(graph, a[0].value, a[1].value, a[2].value, a[3].truth))
BUILDER(attention, df_attention(graph, a[0].value, a[1].value, a[2].value, a[3].value, a[4].real, a[5].truth))

#define NEED(name, kind) {name, kind, false, 0}
#define MAYBE(name, kind) {name, kind, true, 0}
#define X NEED("x", VALUE)
#define AXIS NEED("axis", AXES)
#define REDUCED MAYBE("axes", AXES), MAYBE("keep", TRUTH)
#define UPDATED X, NEED("indices", VALUE), NEED("updates", VALUE)
#define EPSILON {"epsilon", REAL, true, 1e-5}

/* Released files depend on these rows. A parameter may be added only at the end, and only as an optional one. */
static const function functions[] = {
    {"iota",        iota,       0,          {NEED("length", DIM)}},
    {"reshape",     reshape,    0,          {X, NEED("shape", DIMS)}},
    {"broadcast",   broadcast,  0,          {X, NEED("shape", DIMS)}},
    {"transpose",   transpose,  0,          {X, MAYBE("axes", AXES)}},
    {"narrow",      narrow,     0,          {X, AXIS, NEED("start", DIM), NEED("length", DIM), {"step", INTEGER, true, 1}}},
    {"window",      window,     0,          {X, AXIS, NEED("size", DIM), {"stride", INTEGER, true, 1},
                                             {"dilation", INTEGER, true, 1}}},
    {"pad",         pad,        0,          {X, AXIS, MAYBE("before", DIM), MAYBE("after", DIM), MAYBE("fill", VALUE)}},
    {"concat",      concat,     0,          {NEED("parts", VALUES), AXIS}},
    {"gather",      gather,     0,          {X, NEED("indices", VALUE), AXIS}},
    {"take",        take,       0,          {X, NEED("indices", VALUE), AXIS}},
    {"sum",         reduce,     DF_SUM,     {X, REDUCED}},
    {"mean",        reduce,     DF_MEAN,    {X, REDUCED}},
    {"product",     reduce,     DF_PRODUCT, {X, REDUCED}},
    {"any",         reduce,     DF_ANY,     {X, REDUCED}},
    {"all",         reduce,     DF_ALL,     {X, REDUCED}},
    {"max",         extreme,    DF_MAX,     {X, MAYBE("y", VALUE), REDUCED}},
    {"min",         extreme,    DF_MIN,     {X, MAYBE("y", VALUE), REDUCED}},
    {"argmax",      position,   DF_ARGMAX,  {X, MAYBE("axis", AXES), MAYBE("keep", TRUTH), MAYBE("last", TRUTH)}},
    {"argmin",      position,   DF_ARGMIN,  {X, MAYBE("axis", AXES), MAYBE("keep", TRUTH), MAYBE("last", TRUTH)}},
    {"cumsum",      cumsum,     0,          {X, AXIS, MAYBE("exclusive", TRUTH), MAYBE("reverse", TRUTH)}},
    {"matmul",      matmul,     0,          {NEED("a", VALUE), NEED("b", VALUE)}},
    {"softmax",     softmax,    false,      {X, MAYBE("axes", AXES)}},
    {"log_softmax", softmax,    true,       {X, MAYBE("axes", AXES)}},
    {"logsumexp",   logsumexp,  0,          {X, REDUCED}},
    {"variance",    variance,   0,          {X, REDUCED, MAYBE("correction", REAL)}},
    {"layer_norm",  layer_norm, 0,          {X, MAYBE("weight", VALUE), MAYBE("bias", VALUE), MAYBE("axes", AXES), EPSILON}},
    {"rms_norm",    rms_norm,   0,          {X, MAYBE("weight", VALUE), MAYBE("axes", AXES), EPSILON}},
    {"group_norm",  group_norm, 0,          {X, NEED("groups", DIM), MAYBE("weight", VALUE), MAYBE("bias", VALUE), EPSILON}},
    {"gelu",        gelu,       0,          {X, MAYBE("approximate", TRUTH)}},
    {"silu",        silu,       0,          {X}},
    {"rotary",      rotary,     0,          {X, NEED("cosines", VALUE), NEED("sines", VALUE), MAYBE("interleaved", TRUTH)}},
    {"attention",   attention,  0,          {NEED("query", VALUE), NEED("key", VALUE), NEED("value", VALUE),
                                             MAYBE("mask", VALUE), MAYBE("scale", REAL), MAYBE("causal", TRUTH)}},
    {"convolution", convolution, 0,         {X, NEED("weight", VALUE), MAYBE("bias", VALUE), MAYBE("strides", DIMS),
                                             MAYBE("before", DIMS), MAYBE("after", DIMS), MAYBE("dilations", DIMS),
                                             MAYBE("groups", INTEGER), MAYBE("transposed", TRUTH),
                                             MAYBE("channels_last", TRUTH)}},
    {"scatter",         scatter,       DF_REPLACE,         {UPDATED, AXIS}},
    {"scatter_sum",     scatter,       DF_COMBINE_SUM,     {UPDATED, AXIS}},
    {"scatter_product", scatter,       DF_COMBINE_PRODUCT, {UPDATED, AXIS}},
    {"scatter_max",     scatter,       DF_COMBINE_MAX,     {UPDATED, AXIS}},
    {"scatter_min",     scatter,       DF_COMBINE_MIN,     {UPDATED, AXIS}},
    {"put",             put,           DF_REPLACE,         {UPDATED}},
    {"put_sum",         put,           DF_COMBINE_SUM,     {UPDATED}},
    {"put_product",     put,           DF_COMBINE_PRODUCT, {UPDATED}},
    {"put_max",         put,           DF_COMBINE_MAX,     {UPDATED}},
    {"put_min",         put,           DF_COMBINE_MIN,     {UPDATED}},
    {"argsort",         argsort,       0,                  {X, MAYBE("axis", AXES), MAYBE("descending", TRUTH), MAYBE("length", DIM)}},
    {"search_sorted",   search_sorted, 0,                  {NEED("sorted", VALUE), NEED("values", VALUE)}},
    {"nonzero",         nonzero,       0,                  {X}},
    {"read_size",       read_size,     0,                  {X, NEED("symbol", DIM)}},
    {"random_seed",     random_seed,   0,                  {{0}}},
};
/* clang-format on */

/* ---- Arguments */

static df_number read_literal(df_reader *reader, df_dtype dtype, const char *what) {
  const char *at = df_read_next(reader);
  df_operand number = df_read_expression(reader);
  bool fits =
      number.kind == DF_OPERAND_NUMBER && (number.dtype == dtype || (dtype == DF_F64 && number.dtype == DF_I64));
  if (!fits) df_read_fail(reader, at, "expected %s", what);
  return fits ? df_op_apply(DF_OP_CAST, number.dtype, dtype, &number.number) : (df_number){0};
}

static void read_axis(df_reader *reader, argument *a) {
  const char *at = df_read_next(reader);
  int64_t axis = read_literal(reader, DF_I64, "an axis").integer;
  if (a->count == DF_MAX_RANK || axis < -DF_MAX_RANK || axis >= DF_MAX_RANK)
    df_read_fail(reader, at, "a value has at most %d axes", DF_MAX_RANK);
  else
    a->axes[a->count++] = (int)axis;
}

static void read_values(df_reader *reader, argument *a) {
  DF_LIST(df_value) list = {0};
  while (df_read_item(reader, "[]", list.count)) {
    df_value value = df_operand_value(reader, df_read_expression(reader), DF_NO_DTYPE);
    (void)DF_PUSH(&reader->arena, &list, value);
  }
  a->values = list.items;
  a->count = list.count;
}

static void read_argument(df_reader *reader, const parameter *wanted, argument *a) {
  const char *at = df_read_next(reader);
  a->given = true;
  switch (wanted->kind) {
  case VALUE: a->operand = df_read_expression(reader); break;
  case VALUES: read_values(reader, a); break;
  case INTEGER: a->integer = read_literal(reader, DF_I64, "an integer").integer; break;
  case REAL: a->real = read_literal(reader, DF_F64, "a number").real; break;
  case TRUTH: a->truth = read_literal(reader, DF_BOOL, "true or false").integer; break;
  case DIM: a->dim = df_read_dim(reader, false); break;
  case DIMS: a->count = df_read_dims(reader, false, a->dims); break;
  case AXES:
    if (*at != '[') read_axis(reader, a);
    while (*at == '[' && df_read_item(reader, "[]", a->count)) read_axis(reader, a);
    if (a->count != 1 && strcmp(wanted->name, "axis") == 0) df_read_fail(reader, at, "expected one axis");
    break;
  }
}

static bool is_called(const parameter *wanted, const char *name) {
  if (wanted->kind == AXES) return strcmp(name, "axis") == 0 || strcmp(name, "axes") == 0;
  return strcmp(name, wanted->name) == 0;
}

static void fail_with_parameters(df_reader *reader, const char *at, const function *called, const char *cause) {
  df_text list = {.env = reader->env};
  for (int i = 0; i < MOST_PARAMETERS && called->parameters[i].name; i++)
    df_text_printf(&list, "%s%s", i ? ", " : "", called->parameters[i].name);
  df_read_fail(reader, at, "%s: %s takes (%s)", cause, called->name, df_text_string(&list));
  df_text_free(&list);
}

/* The index of the parameter that the next argument is for, which is `next` unless it is named. */
static int read_parameter(df_reader *reader, const function *called, int next) {
  const parameter *parameters = called->parameters;
  df_name name = df_read_name(reader);
  if (name.text && !name.quoted && df_read_sign(reader, "=")) {
    for (next = 0; next < MOST_PARAMETERS && parameters[next].name; next++)
      if (is_called(&parameters[next], name.text)) return next;
    fail_with_parameters(reader, name.at, called, "no such parameter");
    return 0;
  }
  reader->at = name.at;
  while (*name.at == '[' && next < MOST_PARAMETERS && parameters[next].kind == VALUE && parameters[next].optional)
    next++;
  if (next < MOST_PARAMETERS && parameters[next].name) return next;
  fail_with_parameters(reader, name.at, called, "too many arguments");
  return 0;
}

/* call = name "(" [name "="] argument, ... ")" */
static void read_arguments(df_reader *reader, const function *called, argument *arguments) {
  for (int i = 0, next = 0; df_read_item(reader, "()", i); i++, next++) {
    const char *at = df_read_next(reader);
    next = read_parameter(reader, called, next);
    if (arguments[next].given) df_read_fail(reader, at, "%s is given twice", called->parameters[next].name);
    if (!df_failed(reader->env)) read_argument(reader, &called->parameters[next], &arguments[next]);
  }
  for (int i = 0; i < MOST_PARAMETERS && called->parameters[i].name && !df_failed(reader->env); i++) {
    const parameter *wanted = &called->parameters[i];
    if (arguments[i].given) continue;
    if (!wanted->optional) df_read_fail(reader, reader->at - 1, "%s needs %s", called->name, wanted->name);
    if (wanted->kind == REAL) arguments[i].real = wanted->otherwise;
    if (wanted->kind == INTEGER) arguments[i].integer = (int64_t)wanted->otherwise;
  }
}

static df_operand read_function(df_reader *reader, const function *called) {
  argument *a = df_allocate(reader->env, MOST_PARAMETERS, sizeof *a); /* too large for a recursive rule's stack */
  df_operand result = {0};
  if (!a) return result;
  a->variant = called->variant;
  read_arguments(reader, called, a);
  if (called->build == extreme && a[1].given) {
    if (a[2].given || a[3].given) df_fail(reader->env, DF_ERROR_FORMAT, "%s takes two values, or axes", called->name);
    df_op op = called->variant == DF_MAX ? DF_OP_MAX : DF_OP_MIN;
    result = df_operands_apply(reader, op, (df_operand[]){a[0].operand, a[1].operand});
  } else {
    for (int i = 0; i < MOST_PARAMETERS; i++) {
      if (!a[i].given || called->parameters[i].kind != VALUE) continue;
      bool typed = i > 0 && strcmp(called->parameters[i].name, "indices") != 0;
      a[i].value = df_operand_value(reader, a[i].operand, typed ? df_value_dtype(a[0].value) : DF_NO_DTYPE);
    }
    if (!df_failed(reader->env)) result.value = called->build(reader->graph, a);
  }
  df_release(reader->env, a);
  return result;
}

/* ---- Calls with no row */

static void read_operands(df_reader *reader, df_name name, int arity, df_operand *operands) {
  int count = 0;
  for (; df_read_item(reader, "()", count); count++) {
    df_operand operand = df_read_expression(reader);
    if (count < arity) operands[count] = operand;
  }
  if (count != arity)
    df_read_fail(reader, name.at, "%s takes %d operand%s, not %d", name.text, arity, arity == 1 ? "" : "s", count);
}

/* "dim" "(" (dim | name "," axis) ")" */
static df_value read_dim_call(df_reader *reader) {
  const char *start = reader->at;
  df_read_expect(reader, "(");
  const char *inside = reader->at;
  df_name name = df_read_name(reader);
  df_value x = name.text && df_read_sign(reader, ",") ? df_read_lookup(reader, name) : NULL;
  df_dim dim = NULL;
  if (x) {
    argument a = {0};
    read_axis(reader, &a);
    int axis = df_axis(reader->graph, a.axes[0], x->rank);
    if (df_read_check(reader, start)) dim = x->shape[axis];
  } else {
    reader->at = inside;
    dim = df_read_dim(reader, false);
  }
  df_read_expect(reader, ")");
  return df_dim_as_value(reader->graph, dim);
}

/* "numel" "(" expression ")" */
static df_value read_numel(df_reader *reader, df_name name) {
  df_operand operand = {0};
  read_operands(reader, name, 1, &operand);
  df_value x = df_operand_value(reader, operand, DF_NO_DTYPE);
  if (x && x->rank == DF_UNKNOWN_RANK) df_read_fail(reader, name.at, "numel takes a value whose rank is known");
  if (!x || df_failed(reader->env)) return NULL;
  return df_dim_as_value(reader->graph, df_dim_product(reader->graph->scope, x->rank, x->shape));
}

static void read_elements(df_reader *reader, df_dtype dtype, df_text *data) {
  for (int i = 0; df_read_item(reader, "[]", i); i++) {
    const char *at = df_read_next(reader);
    df_operand number;
    char element[sizeof(df_number)];
    if (!df_read_number(reader, &number)) df_read_expected(reader, "a number");
    if (df_failed(reader->env)) return;
    df_number_store(dtype, element, df_operand_number(reader, number, dtype));
    df_text_append(data, element, df_dtype_size(dtype));
    df_read_check(reader, at);
  }
}

static void read_hexadecimal(df_reader *reader, df_text *data) {
  static const char digits[] = "0123456789abcdef";
  const char *at = df_read_next(reader), *text = df_read_string(reader);
  size_t length = text ? strspn(text, digits) : 0;
  if (!text || text[length] || length % 2) df_read_fail(reader, at, "expected pairs of the digits 0 to 9 and a to f");
  for (size_t i = 0; i + 1 < length; i += 2) {
    char byte = (char)((strchr(digits, text[i]) - digits) << 4 | (strchr(digits, text[i + 1]) - digits));
    df_text_append(data, &byte, 1);
  }
}

/* "constant" "(" type "," ("[" number, ... "]" | string) ")" */
static df_value read_constant(df_reader *reader) {
  df_read_expect(reader, "(");
  reader->brackets++;
  const char *at = df_read_next(reader);
  df_type type = df_read_type(reader);
  int64_t shape[DF_MAX_RANK], count = 1, size = (int64_t)df_dtype_size(type.dtype);
  bool fixed = size && type.rank != DF_UNKNOWN_RANK;
  for (int i = 0; fixed && i < type.rank; i++)
    fixed = df_dim_is_constant(type.shape[i], &shape[i]) && df_checked_mul(count, shape[i], &count);
  if (!fixed) df_read_fail(reader, at, "a constant needs a known type, and sizes that are numbers");
  df_read_expect(reader, ",");
  df_text data = {.env = reader->env};
  at = df_read_next(reader);
  if (*at == '"')
    read_hexadecimal(reader, &data);
  else
    read_elements(reader, type.dtype, &data);
  if (fixed && ((int64_t)data.length / size != count || (int64_t)data.length % size))
    df_read_fail(reader, at, "expected %lld elements, not %lld", (long long)count, (long long)data.length / size);
  df_read_expect(reader, ")");
  reader->brackets--;
  df_value constant = df_constant(reader->graph, type.dtype, type.rank, shape, data.bytes);
  df_text_free(&data);
  return constant;
}

static df_operand read_call(df_reader *reader, df_name name) {
  for (int i = 0; i < DF_COUNT(functions); i++)
    if (strcmp(name.text, functions[i].name) == 0) return read_function(reader, &functions[i]);
  if (strcmp(name.text, "dim") == 0) return (df_operand){.kind = DF_OPERAND_SIZE, .value = read_dim_call(reader)};
  if (strcmp(name.text, "numel") == 0) return (df_operand){.kind = DF_OPERAND_SIZE, .value = read_numel(reader, name)};
  if (strcmp(name.text, "constant") == 0) return (df_operand){.value = read_constant(reader)};

  df_operand operands[DF_MOST_ARITY] = {0};
  df_op op = df_op_named(name.text);
  df_dtype dtype = df_dtype_named(name.text);
  if (op != DF_OP_COUNT) {
    read_operands(reader, name, df_ops[op].arity, operands);
    return df_operands_apply(reader, op, operands);
  }
  if (dtype != DF_NO_DTYPE) {
    read_operands(reader, name, 1, operands);
    return (df_operand){.value = df_cast(reader->graph, df_operand_value(reader, operands[0], dtype), dtype)};
  }
  if (strcmp(name.text, "opaque") == 0) df_read_fail(reader, name.at, "an opaque op needs a statement of its own");
  df_read_fail(reader, name.at, "unknown op '%s'", name.text);
  return operands[0];
}

df_operand df_read_call(df_reader *reader, df_name name) {
  df_operand result = read_call(reader, name);
  df_read_check(reader, name.at);
  return result;
}
