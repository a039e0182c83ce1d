/* A growing string. A failed append is recorded in the environment, so writers check once, at the end. */
#pragma once

#include "base/env.h"

#include <stdarg.h>

/* Start one as `df_text text = {.env = env}`. */
typedef struct df_text {
  df_env *env;
  char *bytes;
  size_t length, capacity;
} df_text;

void df_text_append(df_text *text, const char *bytes, size_t length);
void df_text_put(df_text *text, const char *string);
void df_text_printf(df_text *text, const char *format, ...) DF_PRINTF(2);

/* A user's name as a JSON string, quotes included. Control characters are escaped and bytes that are not UTF-8 are
 * replaced, so it is also safe on a terminal and in a // comment. */
void df_text_quote(df_text *text, const char *string);

/* A user's name for a person: as it is where it is one plain word, and otherwise quoted. */
void df_text_name(df_text *text, const char *name);

/* The shortest digits that read back to a finite `real`, as a float if `single`, always with a point or an exponent.
 * Neither this nor df_parse_real, which is strtod, depends on the host's locale. */
void df_text_real(df_text *text, double real, bool single);
double df_parse_real(const char *string, char **end);

/* The text so far; never NULL. */
static inline const char *df_text_string(const df_text *text) { return text->bytes ? text->bytes : ""; }

/* Hands over the string, for df_release or df_string_free, and empties the text. NULL after any failure. */
char *df_text_take(df_text *text);
void df_text_free(df_text *text);
