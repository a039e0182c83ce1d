/* The statements of .df text, and the place that goes with a failure. */
#include "formats/df/read.h"

#include "base/context.h"
#include "formats/assumptions.h"
#include "formats/df/syntax.h"
#include "formats/pins.h"

#include <string.h>

typedef struct target {
  df_name name;
  const char *type_at; /* NULL if it has no type */
  df_type type;
} target;

static df_name read_new_name(df_reader *reader) {
  df_name name = df_read_name(reader);
  if (!name.text)
    df_read_expected(reader, "a name");
  else if (!name.quoted && !df_is_temporary(name) && !df_is_plain_name(name.text))
    df_read_fail(reader, name.at, "%s is a number; as a name it goes in double quotes", name.text);
  else if (df_read_lookup(reader, name))
    df_read_fail(reader, name.at, "%s is already defined", df_show_name(reader->graph, name.text));
  return name;
}

static void define(df_reader *reader, df_name name, df_value value) {
  if (df_failed(reader->env)) return;
  if (df_is_temporary(name))
    df_table_set(&reader->temporaries, &reader->arena, name.text, strlen(name.text), value);
  else
    df_graph_name(reader->graph, name.text, value);
  df_read_check(reader, name.at);
}

static void require_public(df_reader *reader, df_name name) {
  if (name.text && df_is_temporary(name)) df_read_fail(reader, name.at, "an input or output cannot have a $ name");
}

/* strides = ["strides" dims] */
static const df_dim *read_strides(df_reader *reader, int rank, df_dim *strides) {
  if (!df_read_word(reader, "strides")) return NULL;
  const char *at = df_read_next(reader);
  if (df_read_dims(reader, true, strides) != rank) df_read_fail(reader, at, "expected one stride for each axis");
  return strides;
}

/* input = "input" name ":" (type strides | "scalar" dtype | "dim" ["(" dim ")"]) */
static void read_input(df_reader *reader) {
  df_graph *graph = reader->graph;
  df_name name = read_new_name(reader);
  require_public(reader, name);
  df_read_expect(reader, ":");
  if (df_read_word(reader, "scalar")) {
    df_name type = df_read_name(reader);
    if (!df_dtype_named(type.text)) df_read_fail(reader, type.at, "expected the scalar's type, such as f32");
    if (!df_pinned_input(graph, reader->options, name.text, &(df_type){.dtype = df_dtype_named(type.text)}))
      df_input_scalar(graph, name.text, df_dtype_named(type.text));
  } else if (df_read_word(reader, "dim")) {
    bool spelled = df_read_sign(reader, "(");
    df_dim dim = spelled ? df_read_dim(reader, true) : df_dim_symbol(graph->scope, name.text);
    if (spelled) df_read_expect(reader, ")");
    df_value value = df_pinned_input(graph, reader->options, name.text, &(df_type){.dtype = DF_I64});
    if (value) df_graph_require(graph, dim, DF_EQ, value->contents[0], "the pin does not fit");
    if (!value) value = df_input_dim(graph, name.text, dim);
    df_read_keep_untyped(reader, name, (df_operand){.kind = DF_OPERAND_SIZE, .value = value});
  } else {
    df_dim strides[DF_MAX_RANK];
    df_type type = df_read_type(reader);
    const df_dim *declared = read_strides(reader, type.rank, strides);
    if (!df_pinned_input(graph, reader->options, name.text, &type))
      df_input(graph, name.text, type.dtype, type.rank, type.shape, declared);
  }
  df_read_check(reader, name.at);
}

static void read_assumption(df_reader *reader) {
  const char *at = df_read_next(reader);
  df_assume(reader->graph->scope, df_read_condition(reader));
  df_read_check(reader, at);
}

static void begin_node(df_reader *reader, df_name name) {
  df_graph_origin(reader->graph, name.text, reader->graph->source_count);
}

/* The value of an expression that is to have this name, if there is one, and this type, if that is known. */
static df_value read_value(df_reader *reader, const df_name *name, df_dtype dtype) {
  const char *at = df_read_next(reader);
  df_operand operand = df_read_expression(reader);
  df_value value = df_operand_value(reader, operand, dtype);
  if (name && !dtype) df_read_keep_untyped(reader, *name, operand);
  return df_read_check(reader, at) ? value : NULL;
}

/* output = name ["=" expression] strides */
static void read_output(df_reader *reader) {
  df_name name = df_read_name(reader);
  require_public(reader, name);
  if (!name.text || df_read_sign(reader, "=")) {
    reader->at = name.at;
    name = read_new_name(reader);
    df_read_expect(reader, "=");
    begin_node(reader, name);
    define(reader, name, read_value(reader, &name, DF_NO_DTYPE));
  }
  if (df_failed(reader->env)) return;
  df_value value = df_read_lookup(reader, name);
  if (!value) df_read_fail(reader, name.at, "%s is not defined", df_show_name(reader->graph, name.text));
  df_dim strides[DF_MAX_RANK];
  df_output(reader->graph, name.text, value, read_strides(reader, df_value_rank(value), strides));
}

/* opaque = "opaque" "(" string, expression, ... ["," "attributes" "=" string] ")" */
static void read_opaque(df_reader *reader, int count, const target *targets) {
  df_type *types = DF_NEW(&reader->arena, df_type, count);
  df_value *results = DF_NEW(&reader->arena, df_value, count);
  df_opaque_op op = {.size = sizeof op, .result_count = count, .types = types};
  DF_LIST(df_value) operands = {0};
  const char *start = df_read_next(reader);
  for (int i = 0; df_read_item(reader, "()", i); i++) {
    const char *at = df_read_next(reader);
    if (i == 0) {
      op.name = df_read_string(reader);
    } else if (df_read_word(reader, "attributes") && df_read_sign(reader, "=")) {
      op.attributes = df_read_string(reader);
    } else {
      reader->at = at;
      df_value operand = read_value(reader, NULL, DF_NO_DTYPE);
      (void)DF_PUSH(&reader->arena, &operands, operand);
    }
  }
  if (!op.name) df_read_fail(reader, start, "an opaque op needs a name in double quotes");
  if (df_failed(reader->env)) return;
  for (int i = 0; i < count; i++) types[i] = targets[i].type;
  begin_node(reader, count ? targets[0].name : (df_name){.text = op.name});
  df_opaque(reader->graph, &op, operands.count, operands.items, results);
  df_read_check(reader, start);
  for (int i = 0; i < count; i++) define(reader, targets[i].name, results[i]);
}

/* Takes the word where it starts an opaque op, and is no value's name. */
static bool read_opaque_word(df_reader *reader) {
  const char *at = df_read_next(reader);
  if (df_read_word(reader, "opaque") && *df_read_next(reader) == '(') return true;
  reader->at = at;
  return false;
}

static void check_type(df_reader *reader, const target *typed, df_value value) {
  const df_type *type = &typed->type;
  if (!value || !typed->type_at) return;
  if ((type->dtype && type->dtype != value->dtype) || (type->rank != DF_UNKNOWN_RANK && type->rank != value->rank))
    df_fail(reader->env, DF_ERROR_SHAPE, "the value is %s%s", df_dtype_name(value->dtype),
            value->rank < 0 ? "[...]" : df_show_shape(reader->graph, value->rank, value->shape));
  for (int i = 0; i < type->rank && i < value->rank; i++)
    df_graph_require(reader->graph, value->shape[i], DF_EQ, type->shape[i], "the value has another shape");
  df_read_check(reader, typed->type_at);
}

static target read_target(df_reader *reader) {
  target result = {.name = read_new_name(reader), .type.rank = DF_UNKNOWN_RANK};
  if (!df_read_sign(reader, ":")) return result;
  result.type_at = df_read_next(reader);
  result.type = df_read_type(reader);
  return result;
}

/* definition = target "=" expression | target, ... "=" opaque
 * target = name [":" type] */
static void read_definition(df_reader *reader) {
  target first = read_target(reader);
  DF_LIST(target) targets = {&first, 1, 1};
  while (df_read_sign(reader, ",")) {
    target next = read_target(reader);
    (void)DF_PUSH(&reader->arena, &targets, next);
  }
  if (!df_read_sign(reader, "=")) df_read_expected(reader, first.type_at ? "'=', or 'input' before the name" : "'='");
  if (read_opaque_word(reader)) {
    read_opaque(reader, targets.count, targets.items);
    return;
  }
  if (targets.count > 1) df_read_fail(reader, targets.items[1].name.at, "only an opaque op has several results");
  begin_node(reader, first.name);
  df_value value = read_value(reader, &first.name, first.type.dtype);
  check_type(reader, &first, value);
  define(reader, first.name, value);
}

static void read_version(df_reader *reader) {
  const char *at = df_read_next(reader);
  df_operand version;
  if (!df_read_number(reader, &version) || version.dtype != DF_I64 || version.number.integer < 1)
    df_read_fail(reader, at, "expected a version, such as %d", DF_TEXT_VERSION);
  else if (version.number.integer > DF_TEXT_VERSION)
    df_fail(reader->env, DF_ERROR_UNSUPPORTED, "this text needs a newer dimfuse: %s reads up to version %d",
            df_version(), DF_TEXT_VERSION);
  df_read_check(reader, at);
}

/* No word is reserved: one that a definition goes on from is a name. So a new statement breaks no old file. */
static bool read_keyword(df_reader *reader, const char *word) {
  const char *at = df_read_next(reader);
  if (df_read_word(reader, word) && (!*df_read_next(reader) || !strchr("=:,", *reader->at))) return true;
  reader->at = at;
  return false;
}

static void read_each(df_reader *reader, void (*read)(df_reader *reader)) {
  do read(reader);
  while (df_read_sign(reader, ","));
}

static void read_statement(df_reader *reader) {
  if (read_keyword(reader, "input"))
    read_each(reader, read_input);
  else if (read_keyword(reader, "output"))
    read_each(reader, read_output);
  else if (read_keyword(reader, "assume"))
    read_each(reader, read_assumption);
  else if (read_keyword(reader, "version"))
    read_version(reader);
  else if (read_opaque_word(reader))
    read_opaque(reader, 0, NULL);
  else
    read_definition(reader);
}

static bool ends_statement(char c) { return c == '\n' || c == '\r' || c == ';'; }

static void read_statements(df_reader *reader) {
  bool any = false;
  while (df_read_check(reader, reader->at) && *df_read_next(reader)) {
    if (ends_statement(*reader->at)) {
      reader->at++;
      continue;
    }
    any = true;
    read_statement(reader);
    if (*df_read_next(reader) && !ends_statement(*reader->at)) df_read_expected(reader, "the end of the line");
  }
  if (!any) df_read_fail(reader, reader->at, "there is no graph here: the text has no statement");
}

/* ---- Failures */

static bool starts_character(char byte) { return (byte & 0xC0) != 0x80; }

/* Rewrites the message as "name:line:column: cause", with that part of the line and a caret. */
static void place_failure(df_env *env, const char *name, const char *text, const char *at) {
  enum { CONTEXT_BYTES = 70 };
  long line = 1, column = 1, indent = 0;
  const char *start = text;
  for (const char *c = text; c < at; c++)
    if (*c == '\n' || (*c == '\r' && c[1] != '\n')) line++, start = c + 1;
  for (const char *c = start; c < at; c++) column += starts_character(*c);
  if (at - start > CONTEXT_BYTES) start = at - CONTEXT_BYTES;
  while (start < at && !starts_character(*start)) start++;

  /* Only printable ASCII is shown, so that the caret lines up and the terminal is safe. */
  char shown[2 * CONTEXT_BYTES + 1];
  size_t length = 0;
  for (const char *c = start; *c && *c != '\n' && *c != '\r' && length < sizeof shown - 1; c++) {
    if (!starts_character(*c)) continue;
    shown[length++] = (char)(*c == '\t' ? ' ' : *c >= ' ' && *c <= '~' ? *c : '?');
    indent += c < at;
  }
  shown[length] = '\0';
  char cause[DF_MESSAGE_BYTES];
  memcpy(cause, env->message, sizeof cause);
  df_status status = env->status;
  df_env_clear(env);
  df_fail(env, status, "%s:%ld:%ld: %.500s\n  %s\n  %*s^", name, line, column, cause, shown, (int)indent, "");
}

static df_graph *read_graph(df_context *context, const char *path, const char *text, size_t length,
                            const df_load_options *options) {
  const char *name = path ? path : "<text>";
  df_graph *graph = df_graph_new(context);
  if (!graph) return NULL;
  df_reader reader = {.graph = graph, .options = options, .env = graph->env, .arena.env = graph->env};
  size_t mark = length >= 3 && memcmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
  const char *start = reader.at = df_arena_string(&reader.arena, text + mark, length - mark);
  if (start && strlen(start) < length - mark)
    df_fail(reader.env, DF_ERROR_FORMAT, "this is not UTF-8 text: it has a zero byte, as UTF-16 does");

  graph->loading = true;
  if (!df_failed(reader.env)) read_statements(&reader);
  graph->loading = false;
  graph->origin = NULL;

  if (reader.failed_at)
    place_failure(reader.env, name, start, reader.failed_at);
  else
    df_fail_within(reader.env, "%s: ", name);
  df_arena_free(&reader.arena);
  if (!df_failed(reader.env)) return graph;
  df_graph_free(graph);
  return NULL;
}

df_graph *df_read_df(df_context *context, const char *path, const char *text, size_t length,
                     const df_load_options *options) {
  df_graph *graph = read_graph(context, path, text, length, options);
  if (!graph) return NULL;
  if (options->cache_room)
    df_fail(&context->env, DF_ERROR_ARGUMENT, "cache_room is for ONNX models: in .df, declare the strides");
  df_check_pins(graph, options);
  df_assume_all(graph, options);
  if (!df_failed(&context->env)) return graph;
  if (path) df_fail_within(&context->env, "%s: ", path);
  df_graph_free(graph);
  return NULL;
}
