/* Whole files in, and outputs that appear complete or not at all. */
#include "cli/cli.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_TEXT_BYTES = 1 << 30, FIRST_CAPACITY = 1 << 16 };

/* A file, a new folder, or a file to remove. The list has the latest first, so a folder comes after what it holds. */
struct cli_output {
  struct cli_output *next;
  const char *path;
  const char *temporary; /* NULL for a folder, and for a device or pipe, which is written in place */
  FILE *stream;          /* NULL once it is closed */
  bool is_folder, is_removal;
};

/* For the signal handlers: the call that has outputs to settle, and whether a pipe's reader has gone. */
static const cli_call *_Atomic writing_call;
static volatile sig_atomic_t pipe_is_broken;

char *cli_read_file(cli_call *cli, const char *path, size_t *length) {
  FILE *stream = strcmp(path, "-") == 0 ? stdin : fopen(path, "rb");
  if (!stream) {
    cli_fail(cli, "%s: cannot read: %s", path, strerror(errno));
    return NULL;
  }
  char *bytes = NULL;
  *length = 0;
  for (size_t capacity = FIRST_CAPACITY; !feof(stream) && !cli_failed(cli); capacity *= 2) {
    char *larger = cli_allocate(cli, capacity + 1, 1);
    if (!larger) break;
    bytes = bytes ? memcpy(larger, bytes, *length) : larger;
    *length += fread(bytes + *length, 1, capacity - *length, stream);
    if (ferror(stream)) cli_fail(cli, "%s: cannot read: %s", path, strerror(errno));
    if (*length >= MOST_TEXT_BYTES) cli_fail(cli, "%s: the file is past the limit of 1 GiB", path);
  }
  if (stream != stdin) fclose(stream);
  return cli_failed(cli) ? NULL : bytes;
}

static bool fail_to_write(cli_call *cli, const char *path) {
  return cli_refuse(cli, "%s: cannot write: %s", path, strerror(errno));
}

static struct cli_output *add_output(cli_call *cli, const char *path) {
  struct cli_output *output = cli_allocate(cli, 1, sizeof *output);
  if (!output || !(output->path = cli_format(cli, "%s", path))) return NULL;
  output->next = cli->outputs;
  writing_call = cli;
  return cli->outputs = output;
}

/* Opens a temporary file beside the one that the path leads to, with the mode that a plain write would leave. */
static FILE *open_temporary(cli_call *cli, struct cli_output *output, const struct stat *existing) {
  char *target = existing ? realpath(output->path, NULL) : NULL;
  const char *path = target ? cli_format(cli, "%s", target) : output->path;
  free(target);
  if (!path) return NULL;
  const char *slash = strrchr(path, '/');
  char *temporary = cli_format(cli, "%.*s.dimfuse-XXXXXX", slash ? (int)(slash + 1 - path) : 0, path);
  output->temporary = temporary; /* before the file exists, so that a signal cannot miss it */
  int descriptor = temporary ? mkstemp(temporary) : -1;
  if (descriptor < 0) {
    output->temporary = NULL;
    return NULL;
  }
  output->path = path;
  mode_t mask = umask(0);
  umask(mask);
  fchmod(descriptor, existing ? existing->st_mode & 0777 : 0666 & ~mask);
  return fdopen(descriptor, "w+b");
}

FILE *cli_create_file(cli_call *cli, const char *path) {
  struct cli_output *output = cli_failed(cli) ? NULL : add_output(cli, path);
  if (!output) return NULL;
  struct stat existing;
  bool exists = stat(path, &existing) == 0;
  bool in_place = exists && !S_ISREG(existing.st_mode);
  output->stream = in_place ? fopen(path, "wb") : open_temporary(cli, output, exists ? &existing : NULL);
  if (!output->stream) fail_to_write(cli, path);
  return output->stream;
}

static bool close_output(cli_call *cli, struct cli_output *output) {
  FILE *stream = output->stream;
  output->stream = NULL;
  if (!stream) return true;
  bool written = !ferror(stream);
  return (fclose(stream) == 0 && written) || fail_to_write(cli, output->path);
}

bool cli_write_file(cli_call *cli, const char *path, const void *bytes, size_t length) {
  FILE *stream = cli_create_file(cli, path);
  if (!stream) return false;
  fwrite(bytes, 1, length, stream);
  return close_output(cli, cli->outputs);
}

void cli_remove_file(cli_call *cli, const char *path) {
  struct cli_output *output = add_output(cli, path);
  if (output) output->is_removal = true;
}

bool cli_create_folder(cli_call *cli, const char *path) {
  for (const char *end = path; *end && !cli_failed(cli);) {
    end = strchrnul(end + 1, '/');
    const char *prefix = cli_format(cli, "%.*s", (int)(end - path), path);
    struct cli_output *output = prefix ? add_output(cli, prefix) : NULL;
    if (!output) return false;
    output->is_folder = mkdir(prefix, 0777) == 0;
    if (!output->is_folder && errno != EEXIST) cli_fail(cli, "%s: cannot make the folder: %s", prefix, strerror(errno));
  }
  struct stat status;
  if (stat(path, &status) != 0 || !S_ISDIR(status.st_mode)) cli_fail(cli, "%s is not a folder", cli_quote(cli, path));
  return !cli_failed(cli);
}

bool cli_close_outputs(cli_call *cli) {
  for (struct cli_output *output = cli->outputs; output; output = output->next) close_output(cli, output);
  return !cli_failed(cli);
}

static void remove_outputs(const cli_call *cli) {
  for (const struct cli_output *output = cli->outputs; output; output = output->next) {
    if (output->temporary) unlink(output->temporary);
    if (output->is_folder) rmdir(output->path);
  }
}

void cli_settle_outputs(cli_call *cli) {
  if ((fflush(stdout) != 0 || ferror(stdout)) && !pipe_is_broken)
    cli_fail(cli, "cannot write to standard output: %s", strerror(errno));
  cli_close_outputs(cli);
  for (const struct cli_output *output = cli->outputs; output && !cli_failed(cli); output = output->next)
    if (output->temporary && rename(output->temporary, output->path) != 0) fail_to_write(cli, output->path);
  for (const struct cli_output *output = cli->outputs; output && !cli_failed(cli); output = output->next)
    if (output->is_removal && unlink(output->path) != 0 && errno != ENOENT)
      cli_fail(cli, "%s: cannot remove: %s", output->path, strerror(errno));
  if (cli_failed(cli)) remove_outputs(cli);
  writing_call = NULL;
  cli->outputs = NULL;
}

/* ---- Signals */

static void note_broken_pipe(int number) {
  (void)number;
  pipe_is_broken = true;
}

static void stop(int number) {
  const cli_call *cli = writing_call;
  if (cli) remove_outputs(cli);
  signal(number, SIG_DFL);
  raise(number);
}

void cli_handle_signals(void) {
  static const int stopping[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};
  for (int i = 0; i < CLI_COUNT(stopping); i++)
    if (signal(stopping[i], stop) == SIG_IGN) signal(stopping[i], SIG_IGN); /* under nohup, one stays ignored */
  signal(SIGPIPE, note_broken_pipe);
  signal(SIGXFSZ, SIG_IGN); /* so that the write fails, with a message */
}
