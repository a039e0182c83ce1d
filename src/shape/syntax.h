/* What the parts of the parser share. It has no tokens: each rule reads from the reader's place. Failure is sticky, so
 * a rule may read on after one; nothing matches any more, and loops end.
 *
 *   scan.c       signs, words, numbers and names
 *   phrases.c    arithmetic and logic on what has been read
 *   functions.c  the functions, in the spellings of dimfuse, SymPy, PyTorch and JAX
 *   parse.c      the grammar */
#pragma once

#include "shape/parse.h"

enum { DF_LONGEST_QUOTED = 40 }; /* bytes of the user's text that a message repeats */

typedef struct df_parser {
  df_scope *scope;
  df_dim_reader *reader;
  df_question *question; /* collects premises; may be NULL */
  int nesting;
  bool in_condition;
  size_t most_bytes;
} df_parser;

/* The value of some text: a condition, or a number. Exporters write `floor(a/b)`, so a number is a ratio of two dims
 * until something needs a whole one. The denominator is NULL for a whole number, and all three after a failure. */
typedef struct df_phrase {
  df_dim numerator, denominator;
  df_condition condition;
  const char *at;
} df_phrase;

static const df_phrase DF_NO_PHRASE = {0};

static inline df_phrase df_whole_phrase(df_dim dim) { return (df_phrase){.numerator = dim}; }
static inline df_phrase df_truth_phrase(df_condition condition) { return (df_phrase){.condition = condition}; }
static inline bool df_parse_failed(const df_parser *p) { return df_failed(p->scope->env); }

/* ---- scan.c */

/* Skips spaces, and gives the place of what follows. */
const char *df_scan_next(df_parser *p);

/* Takes punctuation or a whole word, or another spelling of it, such as `&` for `and`. */
bool df_scan_take(df_parser *p, const char *token);
void df_scan_expect(df_parser *p, const char *token, const char *described);

void df_scan_fail(df_parser *p, const char *at, df_status status, const char *format, ...) DF_PRINTF(4);
void df_scan_fail_expecting(df_parser *p, const char *expected);

int64_t df_scan_integer(df_parser *p, int sign);

/* An integer or a decimal, where a digit comes next. */
df_phrase df_scan_number(df_parser *p);

/* The name of a graph's value, bare or in quotes. */
void df_scan_value_name(df_parser *p, df_text *name);

/* The length of a name from PyTorch's guards, such as L['x'].size()[0], or 0. */
size_t df_guard_name_length(const char *text);

/* ---- phrases.c */

void df_add_premise(df_parser *p, df_condition condition, const char *at);

/* Notes where an operation is defined, since simplifying may hide it. */
void df_require_defined(df_parser *p, df_atom_kind kind, df_dim a, df_dim b, const char *at);

/* Each is NULL, with a failure at the phrase, where that is of another kind. */
df_dim df_phrase_whole(df_parser *p, df_phrase x);
df_condition df_phrase_condition(df_parser *p, df_phrase x);

typedef df_dim df_dim_operation(df_scope *scope, df_dim a, df_dim b);

/* Applies df_dim_add, df_dim_sub, df_dim_min or df_dim_max. */
df_phrase df_phrase_combine(df_parser *p, df_dim_operation *operation, df_phrase a, df_phrase b);
df_phrase df_phrase_multiply(df_parser *p, df_phrase a, df_phrase b);
df_phrase df_phrase_divide(df_parser *p, df_phrase a, df_phrase b, const char *at);
df_phrase df_phrase_negate(df_parser *p, df_phrase x);
df_phrase df_phrase_power(df_parser *p, df_phrase base, df_phrase exponent);

/* Applies df_dim_floordiv or another division, to whole numbers. */
df_phrase df_phrase_quotient(df_parser *p, df_dim_operation *operation, df_phrase a, df_phrase b, const char *at);

/* Makes a ratio whole by one of those divisions. */
df_phrase df_phrase_round(df_parser *p, df_dim_operation *operation, df_phrase x);

df_phrase df_phrase_compare(df_parser *p, df_phrase a, df_comparison comparison, df_phrase b);
df_phrase df_phrase_join(df_parser *p, df_condition_kind kind, df_phrase a, df_phrase b);
df_phrase df_phrase_not(df_parser *p, df_phrase x);
df_phrase df_phrase_choose(df_parser *p, df_phrase condition, df_phrase a, df_phrase b);

/* ---- functions.c */

enum { DF_MOST_ARGUMENTS = 3 };

typedef struct df_function {
  const char *names; /* separated by spaces */
  int arity;
  bool folds; /* it takes more than two arguments too, from the left */
  df_phrase (*apply)(df_parser *p, const df_phrase *arguments, int variant);
  int variant;
} df_function;

/* NULL where there is none. */
const df_function *df_function_named(const char *name, size_t length);
