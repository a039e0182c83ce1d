/* The arguments that every command with a graph shares: the file, --assume and --dims. */
#include "cli.h"

#include <dimfuse/formats.h>

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

df_graph *cli_load_graph(cli_call *cli, const char *path) {
  const char **assumptions = cli_allocate(cli, (size_t)cli->setting_count + 1, sizeof *assumptions);
  if (!assumptions) return NULL;
  int count = 0;
  while ((assumptions[count] = cli_nth_value(cli, "assume", count))) count++;
  df_load_options options = {.size = sizeof options, .assumptions = assumptions, .assumption_count = count};
  return df_graph_load(cli->context, path, &options);
}

static const char *skip_spaces(const char *text) { return text + strspn(text, " \t"); }

/* size: NAME "=" NUMBER ("," | end). Returns where the next one starts, or NULL for text that is no size. */
static const char *read_size(cli_call *cli, const char *text, cli_size *size) {
  text = skip_spaces(text);
  int length = (int)strcspn(text, "=, \t");
  const char *equals = skip_spaces(text + length);
  if (length == 0 || *equals != '=' || !isdigit((unsigned char)*skip_spaces(equals + 1))) return NULL;
  char *end;
  errno = 0;
  size->value = strtoll(equals + 1, &end, 10);
  if (errno) return NULL;
  size->symbol = cli_format(cli, "%.*s", length, text);
  const char *next = skip_spaces(end);
  if (*next == ',') return next + 1;
  return *next ? NULL : next;
}

int cli_read_dims(cli_call *cli, df_graph *graph, cli_size **sizes) {
  (void)graph;
  size_t most = 0;
  const char *text;
  for (int n = 0; (text = cli_nth_value(cli, "dims", n)); n++) most += strlen(text);
  *sizes = cli_allocate(cli, most, sizeof **sizes);
  int count = 0;
  for (int n = 0; (text = cli_nth_value(cli, "dims", n)); n++)
    for (const char *at = text; *at && !cli_failed(cli); count++) {
      at = read_size(cli, at, &(*sizes)[count]);
      if (at) continue;
      cli_fail(cli, "--dims takes sizes from 0 up, such as B=8,S=512, not %s", cli_quote(cli, text));
      break;
    }
  return cli_failed(cli) ? 0 : count;
}
