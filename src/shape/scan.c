/* The small rules of the language of dims: spaces, signs, words, numbers and names. */
#include "base/checked.h"
#include "shape/syntax.h"

#include <stdio.h>
#include <string.h>

static bool is_digit(char c) { return c >= '0' && c <= '9'; }
static bool starts_with(const char *text, const char *start) { return strncmp(text, start, strlen(start)) == 0; }

/* Text that is copied from a page has the no-break, thin, narrow and zero-width spaces too. */
static size_t space_length(const char *at) {
  static const char *const spaces[] = {"\u00a0", "\u2009", "\u202f", "\u200b"};
  for (int i = 0; *at & 0x80 && i < DF_COUNT(spaces); i++)
    if (starts_with(at, spaces[i])) return strlen(spaces[i]);
  return *at == ' ' || *at == '\t';
}

const char *df_scan_next(df_parser *p) {
  for (size_t length; (length = space_length(p->reader->at));) p->reader->at += length;
  return p->reader->at;
}

/* The length of another spelling of `token` at `at`, or 0. */
static size_t other_spelling(const char *at, const char *token) {
  static const char *const spellings[][2] = {{"≤", "<="},   {"⩽", "<="},  {"≥", ">="},  {"⩾", ">="},  {"≠", "!="},
                                             {"×", "*"},    {"·", "*"},   {"⋅", "*"},   {"−", "-"},   {"–", "-"},
                                             {"÷", "/"},    {"∧", "and"}, {"∨", "or"},  {"¬", "not"}, {"~", "not"},
                                             {"&&", "and"}, {"&", "and"}, {"||", "or"}, {"|", "or"},  {"!", "not"}};
  if (!(*at & 0x80) && (!*at || !strchr("&|~!", *at))) return 0;
  for (int i = 0; i < DF_COUNT(spellings); i++)
    if (starts_with(at, spellings[i][0]) && strcmp(token, spellings[i][1]) == 0) return strlen(spellings[i][0]);
  return 0;
}

bool df_scan_take(df_parser *p, const char *token) {
  if (df_parse_failed(p)) return false;
  const char *at = df_scan_next(p);
  size_t length = *at == *token && starts_with(at, token) ? strlen(token) : other_spelling(at, token);
  if (length && df_identifier_length(at) > length) return false;
  p->reader->at += length;
  return length > 0;
}

void df_scan_expect(df_parser *p, const char *token, const char *described) {
  if (!df_scan_take(p, token)) df_scan_fail_expecting(p, described);
}

/* ---- Failures */

void df_scan_fail(df_parser *p, const char *at, df_status status, const char *format, ...) {
  if (df_parse_failed(p)) return;
  char cause[DF_MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(cause, sizeof cause, format, arguments);
  va_end(arguments);
  if (at) p->reader->at = at;
  df_fail(p->scope->env, status, "%s", cause);
}

/* Names the character at `at`, which is not printable ASCII. */
static void describe_character(df_text *text, const char *at) {
  int length = 1;
  while (*at & 0x80 && length < 4 && (at[length] & 0xc0) == 0x80) length++;
  char character[5] = "";
  memcpy(character, at, (size_t)length);
  if (length == 1 && *at & 0x80) {
    df_text_printf(text, "the byte 0x%02x, which is not UTF-8", (unsigned char)*at);
    return;
  }
  df_text_put(text, "the character ");
  df_text_quote(text, character);
  if (*at & 0x80) df_text_put(text, "; names and numbers are ASCII");
}

void df_scan_fail_expecting(df_parser *p, const char *expected) {
  if (df_parse_failed(p)) return;
  const char *at = df_scan_next(p);
  int length = (int)df_min64((int64_t)df_identifier_length(at), DF_LONGEST_QUOTED);
  df_text found = {.env = p->scope->env};
  if (!*at || *at == '\n' || *at == '\r') {
    df_text_put(&found, "but the line ends");
  } else if (*at < ' ' || *at > '~') {
    df_text_put(&found, "not ");
    describe_character(&found, at);
  } else {
    df_text_printf(&found, "not '%.*s'", length ? length : 1, at);
    if (at[0] == '=' && at[1] != '=') df_text_put(&found, ": equality is written ==");
  }
  df_scan_fail(p, at, DF_ERROR_FORMAT, "expected %s, %s", expected, df_text_string(&found));
  df_text_free(&found);
}

/* ---- Numbers */

/* integer = digit+ */
int64_t df_scan_integer(df_parser *p, int sign) {
  const char *at = df_scan_next(p);
  int64_t value = 0;
  if (!is_digit(*at)) df_scan_fail_expecting(p, "a whole number");
  for (; !df_parse_failed(p) && is_digit(*p->reader->at); p->reader->at += !df_parse_failed(p))
    if (!df_checked_mul(value, 10, &value) || !df_checked_add(value, (int64_t)sign * (*p->reader->at - '0'), &value))
      df_scan_fail(p, at, DF_ERROR_LIMIT, "the number does not fit in 64 bits");
  return value;
}

static size_t count_digits(const char *at) { return strspn(at, "0123456789"); }

/* The digits after a decimal's point, less the last zeros, are appended to its integer. Gives the power of ten. */
static int64_t scan_decimals(df_parser *p, const char *start, int64_t *digits) {
  const char *at = ++p->reader->at;
  size_t count = count_digits(at);
  p->reader->at += count;
  while (count && at[count - 1] == '0') count--;
  for (size_t i = 0; i < count; i++)
    if (!df_checked_mul(*digits, 10, digits) || !df_checked_add(*digits, at[i] - '0', digits))
      df_scan_fail(p, start, DF_ERROR_LIMIT, "the number has more digits than fit in 64 bits");
  return -(int64_t)count;
}

static int64_t scan_exponent(df_parser *p) {
  enum { LARGEST = 1000 };
  const char *at = p->reader->at;
  if (df_parse_failed(p) || (*at != 'e' && *at != 'E')) return 0;
  const char *digits = at + 1 + (at[1] == '-' || at[1] == '+');
  if (!is_digit(*digits)) return 0;
  p->reader->at = digits;
  return df_min64(df_scan_integer(p, 1), LARGEST) * (at[1] == '-' ? -1 : 1);
}

/* number = integer ["." digit*] [("e" | "E") ["+" | "-"] integer]
 * The program that printed a decimal computed with the nearest float, so only one that is a float is taken. */
df_phrase df_scan_number(df_parser *p) {
  const char *at = df_scan_next(p);
  int64_t top = df_scan_integer(p, 1), bottom = 1;
  int64_t power = !df_parse_failed(p) && *p->reader->at == '.' ? scan_decimals(p, at, &top) : 0;
  bool fits = true, is_binary = true;
  for (power += scan_exponent(p); power > 0; power--) fits &= df_checked_mul(top, 10, &top);
  for (; power < 0 && top && is_binary; power++) {
    is_binary = top % 5 == 0;
    top /= 5;
    bottom *= 2;
  }
  if (!fits) df_scan_fail(p, at, DF_ERROR_LIMIT, "the number does not fit in 64 bits");
  if (!is_binary)
    df_scan_fail(p, at, DF_ERROR_FORMAT, "%.*s is rounded as a float: write the fraction that is meant, such as 1/10",
                 (int)df_min64(p->reader->at - at, DF_LONGEST_QUOTED), at);
  int64_t common = df_gcd(top, bottom);
  return (df_phrase){.numerator = df_dim_constant(p->scope, top / common),
                     .denominator = bottom > common ? df_dim_constant(p->scope, bottom / common) : NULL};
}

/* ---- Names */

/* name = identifier | a string in double or single quotes, where a backslash takes the next character as it is */
void df_scan_value_name(df_parser *p, df_text *name) {
  const char *at = df_scan_next(p);
  size_t length = df_identifier_length(at);
  df_text_append(name, at, length);
  p->reader->at += length;
  if (length) return;
  if (*at != '"' && *at != '\'') {
    df_scan_fail_expecting(p, "a value's name");
    return;
  }
  const char *end = at + 1;
  for (; *end && *end != *at; end++) {
    bool is_escape = *end == '\\' && end[1];
    end += is_escape;
    df_text_append(name, is_escape && *end == 'n' ? "\n" : is_escape && *end == 't' ? "\t" : end, 1);
  }
  if (*end)
    p->reader->at = end + 1;
  else
    df_scan_fail(p, at, DF_ERROR_FORMAT, "the name has no closing quote");
}

/* step = "." identifier | "['" identifier "']" | "[" digit* "]" | "(" digit* ")" */
static size_t step_length(const char *at) {
  if (*at == '.') return df_identifier_length(at + 1) ? 1 + df_identifier_length(at + 1) : 0;
  if (starts_with(at, "['")) {
    size_t key = df_identifier_length(at + 2);
    return starts_with(at + 2 + key, "']") ? key + 4 : 0;
  }
  if (*at != '[' && *at != '(') return 0;
  size_t digits = count_digits(at + 1);
  return at[1 + digits] == (*at == '[' ? ']' : ')') ? digits + 2 : 0;
}

/* guard name = ("L" | "G") "['" identifier "']" step* */
size_t df_guard_name_length(const char *text) {
  if ((*text != 'L' && *text != 'G') || !starts_with(text + 1, "['") || !step_length(text + 1)) return 0;
  size_t length = 1;
  for (size_t step; (step = step_length(text + length));) length += step;
  return length;
}
