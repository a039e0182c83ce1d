/* A command's memory and its first failure, and how a command ends. */
#include "cli/cli.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

struct cli_block {
  struct cli_block *next;
  max_align_t bytes[];
};

static char out_of_memory[] = "out of memory";

bool cli_failed(const cli_call *cli) { return cli->failure || df_context_status(cli->context) != DF_OK; }

static const char *failure_message(const cli_call *cli) {
  return cli->failure ? cli->failure : df_context_message(cli->context);
}

static void *run_out_of_memory(cli_call *cli) {
  if (!cli_failed(cli)) cli->failure = out_of_memory;
  return NULL;
}

void *cli_allocate(cli_call *cli, size_t count, size_t size) {
  size_t bytes;
  struct cli_block *block = NULL;
  if (!__builtin_mul_overflow(count, size, &bytes) && bytes < PTRDIFF_MAX / 2) block = calloc(1, sizeof *block + bytes);
  if (!block) return run_out_of_memory(cli);
  block->next = cli->blocks;
  cli->blocks = block;
  return block->bytes;
}

__attribute__((format(printf, 2, 0))) static char *format_list(cli_call *cli, const char *format, va_list arguments) {
  char *formatted;
  int length = vasprintf(&formatted, format, arguments);
  if (length < 0) return run_out_of_memory(cli);
  char *text = cli_allocate(cli, (size_t)length + 1, 1);
  if (text) memcpy(text, formatted, (size_t)length);
  free(formatted);
  return text;
}

char *cli_format(cli_call *cli, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  char *text = format_list(cli, format, arguments);
  va_end(arguments);
  return text;
}

cli_exit cli_fail(cli_call *cli, const char *format, ...) {
  if (cli_failed(cli)) return CLI_ERROR;
  va_list arguments;
  va_start(arguments, format);
  char *message = format_list(cli, format, arguments);
  va_end(arguments);
  if (message) cli->failure = message;
  return CLI_ERROR;
}

cli_exit cli_fail_within(cli_call *cli, const char *format, ...) {
  if (!cli_failed(cli)) return CLI_YES;
  va_list arguments;
  va_start(arguments, format);
  char *place = format_list(cli, format, arguments);
  va_end(arguments);
  char *message = place ? cli_format(cli, "%s%s", place, failure_message(cli)) : NULL;
  if (message) cli->failure = message;
  return CLI_ERROR;
}

/* How many bytes at `text` are one control character, of ASCII or of UTF-8's C1 range. */
static int control_length(const unsigned char *text) {
  if (text[0] < ' ' || text[0] == 0x7f) return 1;
  return text[0] == 0xc2 && text[1] >= 0x80 && text[1] < 0xa0 ? 2 : 0;
}

const char *cli_quote(cli_call *cli, const char *name) {
  char *quoted = cli_allocate(cli, strlen(name) + 1, sizeof "\\u0000"), *end = quoted;
  if (!quoted) return "";
  *end++ = '"';
  for (const unsigned char *at = (const unsigned char *)name; *at; at++) {
    int control = control_length(at);
    if (control) {
      at += control - 1;
      end += sprintf(end, "\\u%04x", *at);
      continue;
    }
    if (*at == '"' || *at == '\\') *end++ = '\\';
    *end++ = (char)*at;
  }
  *end = '"';
  return quoted;
}

/* A message may hold a path or an argument as it was typed, which must not drive the terminal. */
static void print_failure(const char *message) {
  fputs("dimfuse: ", stderr);
  for (const unsigned char *at = (const unsigned char *)message; *at; at++) {
    int control = *at == '\n' || *at == '\t' ? 0 : control_length(at);
    fputc(control ? '?' : *at, stderr);
    if (control) at += control - 1;
  }
  fputc('\n', stderr);
}

void cli_show_progress(void *user, int done, int total) {
  (void)user;
  fputs("\r\033[K", stderr);
  if (done < total) fprintf(stderr, "compiling kernels: %d of %d", done, total);
}

cli_exit cli_finish(cli_call *cli, cli_exit status) {
  cli_settle_outputs(cli);
  if (cli_failed(cli)) {
    print_failure(cli->context ? failure_message(cli) : out_of_memory);
    status = CLI_ERROR;
  }
  df_context_free(cli->context);
  for (struct cli_block *block = cli->blocks, *next; block; block = next) {
    next = block->next;
    free(block);
  }
  return status;
}
