/* dimfuse compile: saves a graph, its weights and its kernels as one file. */
#include "cli/cli.h"

#include <dimfuse/saved.h>

#include <errno.h>
#include <string.h>
#include <unistd.h>

typedef struct saving {
  cli_call *cli;
  const char *path;
  FILE *file;
} saving;

static df_status write_bytes(void *user, const char *bytes, size_t length) {
  const saving *self = user;
  if (fwrite(bytes, 1, length, self->file) == length) return DF_OK;
  cli_fail(self->cli, "cannot write %s: %s", self->path, strerror(errno));
  return DF_ERROR_IO;
}

static void take_ranges(cli_call *cli, df_graph *graph, df_save_options *options) {
  df_scope *scope = df_graph_scope(graph);
  int64_t *most = cli_allocate(cli, (size_t)df_scope_symbol_count(scope), sizeof *most);
  const int64_t *least = most ? cli_given_ranges(cli, graph, most) : NULL;
  df_size_range *ranges = cli_allocate(cli, (size_t)df_scope_symbol_count(scope), sizeof *ranges);
  for (int i = 0; least && ranges && i < df_scope_symbol_count(scope); i++)
    if (least[i] >= 0)
      ranges[options->range_count++] =
          (df_size_range){df_dim_text(scope, df_scope_symbol(scope, i)), least[i], most[i]};
  options->ranges = ranges;
}

static void take_architectures(cli_call *cli, df_save_options *options) {
  int *architectures = cli_allocate(cli, (size_t)cli->setting_count, sizeof *architectures);
  for (int n = 0; architectures && cli_nth_value(cli, "arch", n); n++)
    architectures[options->architecture_count++] = (int)cli_nth_number(cli, "arch", n, 75, 999, 90);
  options->architectures = architectures;
}

static cli_exit compile(cli_call *cli) {
  saving self = {cli, cli_value(cli, "output"), NULL};
  if (!self.path) return cli_fail(cli, "compile needs -o FILE.dfx; see 'dimfuse compile --help'");
  df_save_options options = {.size = sizeof options, .progress = isatty(STDERR_FILENO) ? cli_show_progress : NULL};
  take_architectures(cli, &options);
  df_graph *graph = cli_load_graph(cli, cli->operand);
  if (graph) take_ranges(cli, graph, &options);
  if (!cli_failed(cli)) self.file = cli_create_file(cli, self.path);
  if (self.file && df_graph_save(graph, &options, write_bytes, &self) != DF_ERROR_HOST)
    cli_fail_within(cli, "%s: ", cli->operand);
  if (cli_failed(cli) && options.progress) cli_show_progress(NULL, 0, 0);
  df_graph_free(graph);
  return CLI_YES;
}

const cli_command cli_compile = {
    .name = "compile",
    .usage = "GRAPH -o FILE.dfx [--dims B=1,S=1..512] [--arch N]",
    .summary = "save a graph with its kernels, to run with no compiler",
    .description = "Saves GRAPH, its weights and its kernels in one file, which every command takes\n"
                   "as a graph. It needs NVRTC, but no GPU.\n\n"
                   "The file runs at any size with no NVRTC. It is fast at the sizes and ranges that\n"
                   "--dims names, as in B=1,S=1..512; a symbol that is left out is taken to be small.\n"
                   "On another kind of GPU, or in another release, it is compiled again as it runs.\n\n"
                   "The file holds code, and is to be trusted as a program is.\n",
    .operand = "GRAPH",
    .takes_graph = true,
    .options = (const cli_option[]){{"output", "FILE", "the file to write", 'o', false},
                                    {"arch", "N", "for sm_N; by default GPU 0, or else 90", 0, true},
                                    {0}},
    .run = compile,
};
