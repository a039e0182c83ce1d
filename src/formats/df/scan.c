/* The small rules of .df text: signs, names, numbers, dims and types. */
#include "formats/df/syntax.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Not <ctype.h>, which depends on the host's locale. */
static bool is_digit(char c) { return c >= '0' && c <= '9'; }
static bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }

static size_t word_length(const char *text) {
  size_t length = 0;
  while (is_letter(text[length]) || is_digit(text[length])) length++;
  return length;
}

bool df_read_check(df_reader *reader, const char *at) {
  if (df_failed(reader->env) && !reader->failed_at) reader->failed_at = at;
  return !df_failed(reader->env);
}

void df_read_fail(df_reader *reader, const char *at, const char *format, ...) {
  char cause[DF_MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(cause, sizeof cause, format, arguments);
  va_end(arguments);
  df_fail(reader->env, DF_ERROR_FORMAT, "%s", cause);
  df_read_check(reader, at);
}

void df_read_expected(df_reader *reader, const char *what) {
  const char *at = df_read_next(reader), *instead = "";
  if (*at == '\0') instead = ", but the text ends";
  if (*at & 0x80) instead = ", but this character is not ASCII: retype it, or put a name that has it in double quotes";
  if (*at == '.' && is_letter(at[1])) instead = "; a value has no methods: write sum(x) for x.sum()";
  if (strncmp(at, "and ", 4) == 0 || strncmp(at, "or ", 3) == 0) instead = "; values are joined by & and |";
  df_read_fail(reader, at, "expected %s%s", what, instead);
}

const char *df_read_next(df_reader *reader) {
  for (;;) {
    reader->at += strspn(reader->at, reader->brackets ? " \t\r\n" : " \t");
    if (*reader->at != '#') return reader->at;
    reader->at += strcspn(reader->at, "\r\n");
  }
}

bool df_read_sign(df_reader *reader, const char *sign) {
  const char *at = df_read_next(reader);
  if (df_failed(reader->env) || *at != *sign || strncmp(at, sign, strlen(sign)) != 0) return false;
  if (strcmp(sign, "=") == 0 && at[1] == '=') return false;
  reader->at += strlen(sign);
  return true;
}

bool df_read_word(df_reader *reader, const char *word) {
  return word_length(df_read_next(reader)) == strlen(word) && df_read_sign(reader, word);
}

void df_read_expect(df_reader *reader, const char *sign) {
  char what[8];
  if (df_read_sign(reader, sign)) return;
  (void)snprintf(what, sizeof what, "'%s'", sign);
  df_read_expected(reader, what);
}

bool df_read_item(df_reader *reader, const char *brackets, int index) {
  if (index == 0) {
    df_read_expect(reader, (char[]){brackets[0], '\0'});
    reader->brackets++;
  }
  bool separated = index == 0 || df_read_sign(reader, ",");
  if (df_read_sign(reader, brackets + 1)) {
    reader->brackets--;
    return false;
  }
  if (!separated) df_read_expected(reader, brackets[1] == ')' ? "',' or ')'" : "',' or ']'");
  return !df_failed(reader->env);
}

/* ---- Names and strings, whose escapes are JSON's */

/* The number in `\uXXXX`, or -1. */
static long code_unit(const char *at) {
  char digits[5] = "";
  if (at[0] != '\\' || at[1] != 'u') return -1;
  for (int i = 0; i < 4 && at[2 + i]; i++) digits[i] = at[2 + i];
  return strspn(digits, "0123456789abcdefABCDEF") == 4 ? strtol(digits, NULL, 16) : -1;
}

static void put_utf8(df_text *text, long code) {
  int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  static const int leads[] = {0, 0xC0, 0xE0, 0xF0};
  char bytes[4] = {(char)(leads[more] | code >> 6 * more)};
  for (int i = 1; i <= more; i++) bytes[i] = (char)(0x80 | (code >> 6 * (more - i) & 0x3F));
  df_text_append(text, bytes, (size_t)more + 1);
}

static void read_escape(df_reader *reader, df_text *text) {
  static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
  const char *at = reader->at, *letter = at[1] ? strchr(letters, at[1]) : NULL;
  long code = letter ? meanings[letter - letters] : code_unit(at);
  long low = code >= 0xD800 && code < 0xDC00 ? code_unit(at + 6) : -1;
  bool pair = low >= 0xDC00 && low < 0xE000;
  if (pair) code = 0x10000 + ((code - 0xD800) << 10) + (low - 0xDC00);
  if (code <= 0 || (code >= 0xD800 && code < 0xE000)) {
    df_read_fail(reader, at, "this escape stands for no character of a name");
    return;
  }
  put_utf8(text, code);
  reader->at += letter ? 2 : pair ? 12 : 6;
}

const char *df_read_string(df_reader *reader) {
  const char *start = df_read_next(reader);
  if (!df_read_sign(reader, "\"")) df_read_expected(reader, "text in double quotes");
  df_text text = {.env = reader->env};
  while (!df_failed(reader->env) && *reader->at != '"') {
    size_t plain = strcspn(reader->at, "\"\\\r\n");
    df_text_append(&text, reader->at, plain);
    reader->at += plain;
    if (*reader->at == '\\')
      read_escape(reader, &text);
    else if (*reader->at != '"')
      df_read_fail(reader, start, "this quote is never closed");
  }
  const char *string = df_arena_string(&reader->arena, df_text_string(&text), text.length);
  df_text_free(&text);
  return df_read_sign(reader, "\"") ? string : NULL;
}

df_name df_read_name(df_reader *reader) {
  df_name name = {.at = df_read_next(reader), .quoted = *reader->at == '"'};
  if (df_failed(reader->env)) return name;
  if (name.quoted) {
    name.text = df_read_string(reader);
  } else if (is_letter(*name.at) || (*name.at == '$' && word_length(name.at + 1))) {
    size_t length = 1 + word_length(name.at + 1);
    name.text = df_arena_string(&reader->arena, name.at, length);
    reader->at += length;
  }
  return name;
}

/* ---- Numbers */

static const struct {
  const char *word;
  df_operand number;
} named_numbers[] = {
    {"true", {DF_OPERAND_NUMBER, NULL, DF_BOOL, {.integer = 1}}},
    {"false", {DF_OPERAND_NUMBER, NULL, DF_BOOL, {.integer = 0}}},
    {"inf", {DF_OPERAND_NUMBER, NULL, DF_F64, {.real = INFINITY}}},
    {"nan", {DF_OPERAND_NUMBER, NULL, DF_F64, {.real = NAN}}},
};

bool df_is_plain_name(const char *text) {
  for (int i = 0; i < DF_COUNT(named_numbers); i++)
    if (strcmp(text, named_numbers[i].word) == 0) return false;
  return is_letter(*text) && !text[word_length(text)];
}

static bool read_magnitude(df_reader *reader, df_operand *number) {
  for (int i = 0; i < DF_COUNT(named_numbers); i++)
    if (df_read_word(reader, named_numbers[i].word)) {
      *number = named_numbers[i].number;
      return true;
    }
  const char *at = df_read_next(reader);
  size_t digits = strspn(at, "0123456789");
  if (df_failed(reader->env) || (!digits && !(at[0] == '.' && is_digit(at[1])))) return false;
  char *end;
  *number = (df_operand){.kind = DF_OPERAND_NUMBER, .dtype = DF_F64};
  if (at[digits] && strchr(".eE", at[digits])) {
    number->number.real = df_parse_real(at, &end);
    if (isinf(number->number.real)) df_read_fail(reader, at, "this number is too large for f64");
  } else {
    errno = 0;
    number->number.integer = (int64_t)strtoull(at, &end, 10);
    number->dtype = number->number.integer < 0 ? DF_U64 : DF_I64;
    if (errno) df_read_fail(reader, at, "this integer does not fit in 64 bits");
  }
  if (word_length(end) || *end == '.') df_read_fail(reader, at, "this is not a number");
  reader->at = end;
  return true;
}

bool df_read_number(df_reader *reader, df_operand *number) {
  const char *at = df_read_next(reader);
  bool negative = df_read_sign(reader, "-");
  if (!read_magnitude(reader, number)) {
    reader->at = at;
    return false;
  }
  if (negative) *number = df_operands_apply(reader, DF_OP_NEG, number);
  return df_read_check(reader, at);
}

/* ---- Dims and types */

static int find_shape(void *user, const char *name, df_dim *shape) {
  df_value value = df_graph_find(((df_reader *)user)->graph, name);
  int rank = df_value_rank(value);
  for (int i = 0; i < rank; i++) shape[i] = value->shape[i];
  return rank;
}

df_dim df_read_dim(df_reader *reader, bool declares) {
  df_scope *scope = reader->graph->scope;
  const char *start = df_read_next(reader);
  if (df_failed(reader->env)) return NULL;
  int known = df_scope_symbol_count(scope);
  df_dim_reader dims = {start, find_shape, reader, .prefers_names = true};
  df_dim dim = df_dim_read(scope, &dims);
  reader->at = dims.at;
  if (df_read_check(reader, dims.at) && !declares && df_scope_symbol_count(scope) > known) {
    const char *name = df_dim_text(scope, df_scope_symbol(scope, known));
    if (name) df_read_fail(reader, start, "unknown symbol '%s': no input or assumption has it", name);
  }
  return df_failed(reader->env) ? NULL : dim;
}

df_condition df_read_condition(df_reader *reader) {
  df_dim_reader dims = {df_read_next(reader), find_shape, reader, .prefers_names = true};
  df_condition condition = df_condition_read(reader->graph->scope, &dims);
  reader->at = dims.at;
  return df_read_check(reader, dims.at) ? condition : NULL;
}

/* dims = "[" dim, ... "]" */
int df_read_dims(df_reader *reader, bool declares, df_dim *dims) {
  int count = 0;
  while (df_read_item(reader, "[]", count)) {
    if (count == DF_MAX_RANK) df_fail(reader->env, DF_ERROR_LIMIT, "the rank is past the limit of %d", DF_MAX_RANK);
    if (df_read_check(reader, reader->at)) dims[count++] = df_read_dim(reader, declares);
  }
  return count;
}

/* type = dtype (dims | "[...]") */
df_type df_read_type(df_reader *reader) {
  df_name name = df_read_name(reader);
  df_type type = {.dtype = df_dtype_named(name.text), .rank = DF_UNKNOWN_RANK};
  if (!name.text || name.quoted || strcmp(name.text, df_dtype_name(type.dtype)) != 0)
    df_read_fail(reader, name.at, "expected a type: bool, i8 to i64, u8 to u64, f16, bf16, f32 or f64");
  if (!df_read_sign(reader, "[...]")) type.rank = df_read_dims(reader, true, type.shape);
  return type;
}
