#include "base/text.h"

#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool reserve(df_text *text, size_t more) {
  if (more < text->capacity - text->length) return true;
  size_t capacity = 2 * text->capacity + more + 64;
  char *bytes = df_allocate_unset(text->env, capacity, 1);
  if (!bytes) return false;
  bytes[text->length] = '\0';
  if (text->bytes) memcpy(bytes, text->bytes, text->length);
  df_release(text->env, text->bytes);
  text->bytes = bytes;
  text->capacity = capacity;
  return true;
}

void df_text_append(df_text *text, const char *bytes, size_t length) {
  if (!reserve(text, length)) return;
  if (length) memcpy(text->bytes + text->length, bytes, length);
  text->length += length;
  text->bytes[text->length] = '\0';
}

void df_text_put(df_text *text, const char *string) { df_text_append(text, string, strlen(string)); }

__attribute__((format(printf, 2, 0))) static void print_arguments(df_text *text, const char *format,
                                                                  va_list arguments) {
  char small[256];
  va_list again;
  va_copy(again, arguments);
  size_t length = (size_t)vsnprintf(small, sizeof small, format, arguments);
  if (length < sizeof small)
    df_text_append(text, small, length);
  else if (reserve(text, length))
    text->length += (size_t)vsnprintf(text->bytes + text->length, length + 1, format, again);
  va_end(again);
}

void df_text_printf(df_text *text, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  print_arguments(text, format, arguments);
  va_end(arguments);
}

/* The length of the UTF-8 sequence at `bytes`, or 0 where it is not one. */
static size_t decode(const unsigned char *bytes, uint32_t *code) {
  static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
  size_t length = bytes[0] < 0x80 ? 1 : bytes[0] < 0xc0 ? 0 : bytes[0] < 0xe0 ? 2 : bytes[0] < 0xf0 ? 3 : 4;
  *code = length > 1 ? bytes[0] & 0xffU >> length : bytes[0];
  for (size_t i = 1; i < length; i++) {
    if ((bytes[i] & 0xc0) != 0x80) return 0;
    *code = *code << 6 | (bytes[i] & 0x3f);
  }
  return *code < least[length] || *code > 0x10ffff || (*code >= 0xd800 && *code < 0xe000) ? 0 : length;
}

void df_text_quote(df_text *text, const char *string) {
  df_text_put(text, "\"");
  while (*string) {
    uint32_t code;
    size_t length = decode((const unsigned char *)string, &code);
    if (!length)
      df_text_put(text, "\\ufffd");
    else if (code == '"' || code == '\\' || code == '\n')
      df_text_printf(text, "\\%c", code == '\n' ? 'n' : *string);
    else if (code < 0x20 || (code >= 0x7f && code < 0xa0))
      df_text_printf(text, "\\u%04x", code);
    else
      df_text_append(text, string, length);
    string += length ? length : 1;
  }
  df_text_put(text, "\"");
}

static locale_t enter_c_locale(void) { return uselocale(newlocale(LC_ALL_MASK, "C", (locale_t)0)); }

static void leave_c_locale(locale_t previous) {
  locale_t ours = uselocale(previous);
  if (ours != previous) freelocale(ours);
}

void df_text_name(df_text *text, const char *name) {
  const char *at = name;
  while (*at > ' ' && *at <= '~' && *at != '"') at++;
  (*at ? df_text_quote : df_text_put)(text, name);
}

void df_text_real(df_text *text, double real, bool single) {
  char digits[32];
  locale_t previous = enter_c_locale();
  for (int precision = 6; precision <= 17; precision++) {
    snprintf(digits, sizeof digits, "%.*g", precision, real);
    if (single ? strtof(digits, NULL) == (float)real : strtod(digits, NULL) == real) break;
  }
  leave_c_locale(previous);
  df_text_printf(text, "%s%s", digits, strpbrk(digits, ".e") ? "" : ".0");
}

double df_parse_real(const char *string, char **end) {
  locale_t previous = enter_c_locale();
  double real = strtod(string, end);
  leave_c_locale(previous);
  return real;
}

char *df_text_take(df_text *text) {
  df_text_append(text, "", 0);
  char *string = df_failed(text->env) ? NULL : text->bytes;
  if (string) text->bytes = NULL;
  df_text_free(text);
  return string;
}

void df_text_free(df_text *text) {
  df_release(text->env, text->bytes);
  *text = (df_text){.env = text->env};
}
