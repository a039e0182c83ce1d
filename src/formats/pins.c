#include "formats/pins.h"

#include "base/text.h"
#include "graph/build.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const char separators[] = " \t[],";

/* A name may hold "=", and a value does not. */
static bool pins(const char *pin, const char *name) {
  return strrchr(pin, '=') == pin + strnlen(pin, strlen(name)) && !strncmp(pin, name, strlen(name));
}

bool df_is_pinned(const df_load_options *options, const char *name) {
  for (int i = 0; i < options->pin_count; i++)
    if (pins(options->pins[i], name)) return true;
  return false;
}

/* Returns where the number ends, or NULL if there is none that the type holds. */
static const char *read_number(const char *text, df_dtype dtype, df_number *number) {
  size_t length = strcspn(text, separators);
  char *end = NULL, element[sizeof *number];
  errno = 0;
  if (df_dtype_is_real(dtype)) {
    number->real = df_parse_real(text, &end);
    return end == text + length ? end : NULL;
  }
  if (dtype == DF_BOOL && length >= 4 && (!strncasecmp(text, "true", length) || !strncasecmp(text, "false", length))) {
    number->integer = *text == 't' || *text == 'T';
    return text + length;
  }
  number->integer = dtype == DF_U64 && *text != '-' ? (int64_t)strtoull(text, &end, 10) : strtoll(text, &end, 10);
  df_number_store(dtype, element, *number);
  bool fits = df_number_load(dtype, element).integer == number->integer && (df_dtype_is_signed(dtype) || *text != '-');
  return fits && !errno && end == text + length ? end : NULL;
}

static df_value read_value(df_graph *graph, const char *text, const df_type *type) {
  df_text data = {.env = graph->env};
  int64_t count = 0;
  while (text && *(text += strspn(text, separators))) {
    df_number number = {0};
    char element[sizeof number];
    text = read_number(text, type->dtype, &number);
    df_number_store(type->dtype, element, number);
    df_text_append(&data, element, df_dtype_size(type->dtype));
    count++;
  }
  if (!text)
    df_graph_fail(graph, DF_ERROR_ARGUMENT, "its value is not a number of %s, or a list of them",
                  df_dtype_name(type->dtype));
  df_value flat = df_constant(graph, type->dtype, 1, &count, df_text_string(&data));
  df_text_free(&data);
  return type->rank == DF_UNKNOWN_RANK ? flat : df_reshape(graph, flat, type->rank, type->shape);
}

df_value df_pinned_input(df_graph *graph, const df_load_options *options, const char *name, const df_type *type) {
  df_value value = NULL;
  for (int i = 0; name && i < options->pin_count && !df_failed(graph->env); i++) {
    if (!pins(options->pins[i], name)) continue;
    if (value || type->dtype == DF_NO_DTYPE)
      df_graph_fail(graph, DF_ERROR_ARGUMENT, "%s", value ? "it is pinned twice" : "the input's type is unknown");
    else
      value = read_value(graph, options->pins[i] + strlen(name) + 1, type);
    df_fail_within(graph->env, "the pin '%.200s': ", options->pins[i]);
  }
  if (!value || df_graph_name(graph, name, value)) return NULL;
  return DF_PUSH(&graph->arena, &graph->pinned, df_arena_string(&graph->arena, name, strlen(name))) ? value : NULL;
}

void df_check_pins(df_graph *graph, const df_load_options *options) {
  for (int i = 0; i < options->pin_count && !df_failed(graph->env); i++) {
    bool is_taken = false;
    for (int j = 0; j < graph->pinned.count; j++) is_taken |= pins(options->pins[i], graph->pinned.items[j]);
    if (!is_taken)
      df_fail(graph->env, DF_ERROR_ARGUMENT, "the pin '%.200s' is not NAME=VALUE for an input of the graph",
              options->pins[i]);
  }
}
