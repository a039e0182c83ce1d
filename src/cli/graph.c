/* The arguments that every command with a graph shares: the file, --assume, --set, --cache-room and --dims. */
#include "cli/cli.h"

#include <dimfuse/formats.h>

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

static const char *const *list_values(cli_call *cli, const char *option, int *count) {
  const char **values = cli_allocate(cli, (size_t)cli->setting_count + 1, sizeof *values);
  while (values && (values[*count] = cli_nth_value(cli, option, *count))) ++*count;
  return values;
}

df_graph *cli_load_graph(cli_call *cli, const char *path) {
  df_load_options options = {.size = sizeof options};
  options.assumptions = list_values(cli, "assume", &options.assumption_count);
  options.pins = list_values(cli, "set", &options.pin_count);
  options.cache_room = cli_number(cli, "cache-room", 1, INT64_MAX, 0);
  if (cli_failed(cli)) return NULL;
  return df_graph_load(cli->context, path, &options);
}

static const char *skip_spaces(const char *text) { return text + strspn(text, " \t"); }

static void fail_on_symbol(cli_call *cli, df_scope *scope, const char *name) {
  enum { MOST_LISTED = 12 };
  const char *known = "none";
  for (int i = 0; known && i < df_scope_symbol_count(scope) && i <= MOST_LISTED; i++)
    known = cli_format(cli, "%s%s%s", i ? known : "", i ? ", " : "",
                       i < MOST_LISTED ? df_dim_text(scope, df_scope_symbol(scope, i)) : "...");
  if (known) cli_fail(cli, "--dims: the graph has no symbol %s; it has %s", cli_quote(cli, name), known);
}

/* Returns the symbol's number, or -1 after a failure. */
static int give_size(cli_call *cli, df_scope *scope, const char *name, int64_t size, int64_t *sizes) {
  int number = df_scope_find_symbol(scope, name);
  if (number < 0)
    fail_on_symbol(cli, scope, name);
  else if (sizes[number] >= 0)
    cli_fail(cli, "--dims gives %s twice", cli_quote(cli, name));
  else
    sizes[number] = size;
  return cli_failed(cli) ? -1 : number;
}

/* Returns what follows it, or NULL for text that is no number. */
static const char *read_number(const char *text, int64_t *number) {
  if (!isdigit((unsigned char)*skip_spaces(text))) return NULL;
  char *end;
  errno = 0;
  *number = strtoll(text, &end, 10);
  return errno ? NULL : skip_spaces(end);
}

/* size: NAME "=" NUMBER [".." NUMBER] ("," | end), with the second number only where there is `most`. Returns where the
 * next one starts, or NULL for text that is no size. */
static const char *read_size(cli_call *cli, df_scope *scope, const char *text, int64_t *sizes, int64_t *most) {
  text = skip_spaces(text);
  int length = (int)strcspn(text, "=, \t");
  const char *equals = skip_spaces(text + length);
  int64_t first = 0;
  const char *next = length && *equals == '=' ? read_number(equals + 1, &first) : NULL;
  int64_t last = first;
  if (next && most && !strncmp(next, "..", 2)) next = read_number(next + 2, &last);
  if (!next || (*next && *next != ',') || last < first) return NULL;
  const char *name = cli_format(cli, "%.*s", length, text);
  int number = name ? give_size(cli, scope, name, first, sizes) : -1;
  if (most && number >= 0) most[number] = last;
  return next + (*next == ',');
}

int64_t *cli_given_ranges(cli_call *cli, df_graph *graph, int64_t *most) {
  df_scope *scope = df_graph_scope(graph);
  int64_t *sizes = cli_allocate(cli, (size_t)df_scope_symbol_count(scope), sizeof *sizes);
  if (!sizes) return NULL;
  for (int i = 0; i < df_scope_symbol_count(scope); i++) sizes[i] = -1;
  const char *text;
  for (int n = 0; (text = cli_nth_value(cli, "dims", n)); n++) {
    const char *at = text;
    while (at && *at) at = read_size(cli, scope, at, sizes, most);
    if (!at)
      cli_fail(cli, "--dims takes sizes from 0 up, such as B=8,S=%s512, not %s", most ? "1.." : "",
               cli_quote(cli, text));
  }
  return cli_failed(cli) ? NULL : sizes;
}

int64_t *cli_given_sizes(cli_call *cli, df_graph *graph) { return cli_given_ranges(cli, graph, NULL); }

/* False where the constraints rule it out. */
static bool try_size(cli_call *cli, df_scope *scope, int number, int64_t size) {
  df_dim symbol = df_scope_symbol(scope, number), value = df_dim_constant(scope, size);
  df_status status = df_assume(scope, df_condition_compare(scope, symbol, DF_EQ, value));
  if (status != DF_ERROR_MEMORY) df_context_clear(cli->context);
  return status == DF_OK;
}

/* Whether `size` will do for every symbol that is left. That is the usual case, and needs no proof. */
static bool try_for_all(cli_call *cli, df_scope *scope, int64_t *sizes, int64_t size) {
  int count = df_scope_symbol_count(scope);
  int64_t *filled = cli_allocate(cli, (size_t)count, sizeof *filled);
  bool holds = filled;
  for (int i = 0; holds && i < count; i++) filled[i] = sizes[i] < 0 ? size : sizes[i];
  for (int i = 0; holds && i < df_scope_constraint_count(scope); i++)
    if (df_condition_evaluate(scope, df_scope_constraint(scope, i), count, filled, &holds)) holds = false;
  if (df_context_status(cli->context) != DF_ERROR_MEMORY) df_context_clear(cli->context);
  if (holds) memcpy(sizes, filled, (size_t)count * sizeof *sizes);
  return holds;
}

void cli_complete_sizes(cli_call *cli, df_graph *graph, int64_t *sizes) {
  static const int64_t candidates[] = {32, 64, 96, 128, 16, 8, 4, 2, 1, 256, 768, 1024, 4096, 65536, 3, 5, 7, 33, 0};
  if (cli_failed(cli) || try_for_all(cli, df_graph_scope(graph), sizes, candidates[0])) return;
  df_scope *scope = df_scope_new(df_graph_scope(graph));
  int count = df_scope_symbol_count(scope);
  for (int i = 0; i < count; i++)
    if (sizes[i] >= 0) try_size(cli, scope, i, sizes[i]);
  for (int i = 0; i < count; i++) {
    if (sizes[i] < 0) df_dim_is_constant(df_dim_simplify(scope, df_scope_symbol(scope, i)), &sizes[i]);
    for (int n = 0; n < CLI_COUNT(candidates) && sizes[i] < 0; n++)
      if (try_size(cli, scope, i, candidates[n])) sizes[i] = candidates[n];
    if (sizes[i] < 0) sizes[i] = candidates[0];
  }
  df_scope_free(scope);
}
