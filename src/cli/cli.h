/* What the commands share. Each command is one file that defines a `cli_command`, listed in main.c. Like any host, the
 * command line uses the public headers alone. */
#pragma once

#include <dimfuse/graph.h>

#include <stdio.h>

#define CLI_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))
#define CLI_COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

typedef enum cli_exit { CLI_YES, CLI_NO, CLI_ERROR } cli_exit;

/* One call of a command: its arguments, its memory, its first failure and the files that it has written. */
typedef struct cli_call {
  const struct cli_command *command;
  df_context *context;
  const char *operand; /* the one argument that is not an option, or NULL */
  int setting_count;
  struct cli_setting *settings;
  struct cli_block *blocks;
  struct cli_output *outputs;
  char *failure;
} cli_call;

/* ---- Commands and their options: options.c */

typedef struct cli_option {
  const char *name;     /* "emit", for --emit */
  const char *argument; /* "DIR", or NULL for a flag */
  const char *help;
  char letter;  /* 'o' for -o, or 0 */
  bool repeats; /* may be given many times */
} cli_option;

typedef struct cli_command {
  const char *name;
  const char *usage;       /* what follows the name, such as "GRAPH [--json]" */
  const char *summary;     /* one line, for the list of commands */
  const char *description; /* paragraphs for --help, in lines of at most 80 columns, with a last newline */
  const char *operand;     /* "GRAPH", or NULL where there is none */
  bool operand_is_optional;
  bool takes_graph;          /* and so --assume, --set and --dims */
  const cli_option *options; /* ends with a row of zeros */
  /* A failure in `cli` or its context gives CLI_ERROR and is printed, whatever this returns. */
  cli_exit (*run)(cli_call *cli);
} cli_command;

extern const cli_command cli_prove, cli_simplify, cli_bounds, cli_shapes, cli_fuse, cli_run, cli_bench, cli_compile,
    cli_doctor;

/* Reads what follows the command's name, which is argv[0]. False after a failure, or after printing help. */
bool cli_parse(cli_call *cli, int argc, char **argv);

bool cli_flag(const cli_call *cli, const char *name);

/* The option's argument, or NULL. For one that repeats, `cli_nth_value` counts from 0 and gives NULL past the last. */
const char *cli_value(const cli_call *cli, const char *name);
const char *cli_nth_value(const cli_call *cli, const char *name, int n);

/* The option's argument as a whole number from `least` to `most`, or `otherwise` where it is not given. */
int64_t cli_number(cli_call *cli, const char *name, int64_t least, int64_t most, int64_t otherwise);
int64_t cli_nth_number(cli_call *cli, const char *name, int n, int64_t least, int64_t most, int64_t otherwise);

/* ---- Failure and memory: cli.c */

/* Keeps the message unless there has been a failure already. Returns CLI_ERROR. */
cli_exit cli_fail(cli_call *cli, const char *format, ...) CLI_PRINTF(2);

/* The same as an expression that is false, for functions that return whether they succeeded. */
#define cli_refuse(...) (cli_fail(__VA_ARGS__), false)

/* Puts a place, such as "claims.txt:3: ", before the message of a failure. Does nothing without one. */
cli_exit cli_fail_within(cli_call *cli, const char *format, ...) CLI_PRINTF(2);

/* Whether there has been a failure, here or in the context. */
bool cli_failed(const cli_call *cli);

/* Memory that lasts until the command ends, or NULL after a failure. `cli_allocate` zeroes it. */
void *cli_allocate(cli_call *cli, size_t count, size_t size);
char *cli_format(cli_call *cli, const char *format, ...) CLI_PRINTF(2);

/* A user's name in double quotes, with control characters escaped; "" when memory runs out. */
const char *cli_quote(cli_call *cli, const char *name);

/* Counts the kernels as they compile, on standard error, and leaves that line empty at the end. */
void cli_show_progress(void *user, int done, int total);

/* Prints the failure, if any, and frees everything. Returns the process's exit status. */
cli_exit cli_finish(cli_call *cli, cli_exit status);

/* ---- Files: files.c */

/* A whole file, followed by a 0 byte that `length` does not count; NULL after a failure. "-" is standard input. */
char *cli_read_file(cli_call *cli, const char *path, size_t *length);

/* Outputs are written under temporary names, and take their own only if the command ends without a failure. */
bool cli_write_file(cli_call *cli, const char *path, const void *bytes, size_t length);

/* The same for a writer of its own: a stream, which the caller must not close, or NULL after a failure. */
FILE *cli_create_file(cli_call *cli, const char *path);

/* Removes a file if the command ends without a failure. */
void cli_remove_file(cli_call *cli, const char *path);

/* Makes a folder and its parents. Those that were new are removed again if the command fails. */
bool cli_create_folder(cli_call *cli, const char *path);

/* Closes the streams, to learn before printing a result whether all was written. False after any failure. */
bool cli_close_outputs(cli_call *cli);

/* Publishes the outputs, or after a failure removes them. cli_finish calls it. */
void cli_settle_outputs(cli_call *cli);

/* From now on a signal that stops the process first removes the outputs. A reader of standard output that leaves
 * early, as `head` does, is no failure. */
void cli_handle_signals(void);

/* ---- Graphs: graph.c */

/* Loads a graph and applies --assume and --set. It is the caller's to free; NULL after a failure. */
df_graph *cli_load_graph(cli_call *cli, const char *path);

/* What --dims gives, by symbol number, with -1 where it says nothing. NULL after a failure. */
int64_t *cli_given_sizes(cli_call *cli, df_graph *graph);

/* The same where it may give ranges, as S=1..512: returns their starts, and fills `most` with their ends. */
int64_t *cli_given_ranges(cli_call *cli, df_graph *graph, int64_t *most);

/* Replaces each -1 by a small size that the constraints allow, as far as one is found. */
void cli_complete_sizes(cli_call *cli, df_graph *graph, int64_t *sizes);
