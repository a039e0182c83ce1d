/* The dimfuse command: finds the subcommand and runs it. */
#include "cli/cli.h"

#include <string.h>

/* In the order of the help. */
static const cli_command *const commands[] = {&cli_prove, &cli_simplify, &cli_bounds,  &cli_shapes, &cli_fuse,
                                              &cli_run,   &cli_bench,    &cli_compile, &cli_doctor, NULL};

static void print_help(void) {
  puts("usage: dimfuse COMMAND [ARGUMENTS]\n\n"
       "Infers symbolic shapes, fuses tensor graphs, and runs them as CUDA kernels.\n\n"
       "commands:");
  for (const cli_command *const *command = commands; *command; command++)
    printf("  %-10s%s\n", (*command)->name, (*command)->summary);
  puts("\nA GRAPH is an ONNX model, a .df text file or a compiled .dfx file.\n"
       "'dimfuse COMMAND --help' gives a command's options, and 'dimfuse --version' the\n"
       "version. The exit status is 0 for success, 1 when the answer is no, and 2 for an\n"
       "error.");
}

static const cli_command *find_command(cli_call *cli, const char *name) {
  for (const cli_command *const *command = commands; *command; command++)
    if (strcmp(name, (*command)->name) == 0) return *command;
  const char *hint = strchr(name, '.') ? "a command comes before the file, as in 'dimfuse fuse GRAPH'; " : "";
  cli_fail(cli, "there is no command %s; %ssee 'dimfuse --help'", cli_quote(cli, name), hint);
  return NULL;
}

static cli_exit run_command(cli_call *cli, int argc, char **argv) {
  cli->command = find_command(cli, argv[0]);
  return cli->command && cli_parse(cli, argc, argv) ? cli->command->run(cli) : CLI_YES;
}

static cli_exit dispatch(cli_call *cli, int argc, char **argv) {
  if (argc < 2) return cli_fail(cli, "no command is given; see 'dimfuse --help'");
  const char *name = argv[1];
  bool wants_help = strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0;
  if (wants_help && argc > 2) return run_command(cli, 2, (char *[]){argv[2], "--help", NULL});
  if (wants_help)
    print_help();
  else if (strcmp(name, "--version") == 0)
    printf("dimfuse %s\n", df_version());
  else
    return run_command(cli, argc - 1, argv + 1);
  return CLI_YES;
}

int main(int argc, char **argv) {
  cli_handle_signals();
  cli_call cli = {.context = df_context_new(NULL)};
  cli_exit status = cli.context ? dispatch(&cli, argc, argv) : CLI_ERROR;
  return (int)cli_finish(&cli, status);
}
