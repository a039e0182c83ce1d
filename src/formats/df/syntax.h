/* What the parts of the .df reader, and its writer, share. The reader has no tokens: each rule reads from `at`, as the
 * reader of dims does. Failure is sticky, so a rule may read on after one; nothing matches any more, and loops end. */
#pragma once

#include "graph/build.h"

enum { DF_TEXT_VERSION = 1, DF_MOST_TEXT_NESTING = 200 };

typedef struct df_reader {
  df_graph *graph;
  const struct df_load_options *options;
  df_env *env;
  df_arena arena;       /* for the whole file */
  df_table temporaries; /* values by their $ name */
  df_table untyped[2];  /* the operands that are numbers or sizes: by their name, and by their $ name */
  const char *at;
  const char *failed_at;
  int brackets; /* that are open: inside them, a line's end is a space */
  int nesting;
} df_reader;

/* A number has no type until it meets a value. Nor has a size, which is a symbol or whole arithmetic on symbols. */
typedef struct df_operand {
  enum { DF_OPERAND_VALUE, DF_OPERAND_SIZE, DF_OPERAND_NUMBER } kind;
  df_value value;
  df_dtype dtype; /* of a number: bool, i64, u64 or f64 */
  df_number number;
} df_operand;

typedef struct df_name {
  const char *text; /* NULL where there was no name */
  const char *at;
  bool quoted;
} df_name;

/* ---- Words (df_scan.c) */

void df_read_fail(df_reader *reader, const char *at, const char *format, ...) DF_PRINTF(3);
void df_read_expected(df_reader *reader, const char *what);

/* Whether there is no failure. One that has no place yet is put at `at`. */
bool df_read_check(df_reader *reader, const char *at);

/* Skips spaces and comments, and gives the place of what follows. */
const char *df_read_next(df_reader *reader);

/* Each takes the sign or the word, if that comes next. */
bool df_read_sign(df_reader *reader, const char *sign);
bool df_read_word(df_reader *reader, const char *word);
void df_read_expect(df_reader *reader, const char *sign);

/* Walks `[a, b]` or `(a, b)`: `for (int i = 0; df_read_item(reader, "[]", i); i++)`. A last comma is allowed. */
bool df_read_item(df_reader *reader, const char *brackets, int index);

/* A word, a $ name or a quoted one, if that comes next. */
df_name df_read_name(df_reader *reader);
static inline bool df_is_temporary(df_name name) { return !name.quoted && name.text[0] == '$'; }
const char *df_read_string(df_reader *reader);

/* A literal with its sign, if one comes next. */
bool df_read_number(df_reader *reader, df_operand *number);

/* Whether the text can be written with no quotes. */
bool df_is_plain_name(const char *text);

/* Only where a type or an assumption `declares` them may symbols be new. */
df_dim df_read_dim(df_reader *reader, bool declares);
df_condition df_read_condition(df_reader *reader);
int df_read_dims(df_reader *reader, bool declares, df_dim *dims);
df_type df_read_type(df_reader *reader);

/* ---- Expressions (df_expression.c) */

typedef struct df_operator {
  const char *sign;
  df_op op; /* DF_OP_COUNT for a matrix product */
  int precedence;
} df_operator;

enum { DF_COMPARISON_PRECEDENCE = 1, DF_UNARY_PRECEDENCE = 7, DF_POWER_PRECEDENCE };

/* The binary ones, ending with a NULL sign. */
extern const df_operator df_operators[];

df_operand df_read_expression(df_reader *reader);

/* NULL, which is no failure, where the name has no value. */
df_value df_read_lookup(df_reader *reader, df_name name);

/* Lets a name go on standing for a number or a size, so that naming one changes no expression's meaning. */
void df_read_keep_untyped(df_reader *reader, df_name name, df_operand operand);

/* A number as `dtype`, with a failure unless it fits. */
df_number df_operand_number(df_reader *reader, df_operand operand, df_dtype dtype);

/* A number or a size takes `dtype`; for DF_NO_DTYPE that is f32 or i64. A value stays as it is. */
df_value df_operand_value(df_reader *reader, df_operand operand, df_dtype dtype);
df_operand df_operands_apply(df_reader *reader, df_op op, const df_operand *operands);

/* ---- Calls (df_calls.c). The name has been read, and `(` comes next. */

df_operand df_read_call(df_reader *reader, df_name name);
