/* Reading text a line at a time, with any kind of line end. */
#pragma once

#include "cli/cli.h"

typedef struct cli_lines {
  const char *path;
  FILE *stream;
  bool is_endless; /* the limit on the text's length holds for each line, not for the whole */
  char *line;      /* the latest, without its end */
  size_t capacity;
  size_t bytes;      /* that count against the limit */
  bool after_return; /* the last line ended with '\r', so a '\n' now belongs to it */
} cli_lines;

/* "-" is standard input. Close it even after a failure. */
cli_lines cli_open_lines(cli_call *cli, const char *path, bool is_endless);
void cli_close_lines(cli_lines *reader);

/* Reads no further than the line's end, since the next may not be written until this one is answered. False at the end
 * of the file, and on failure. */
bool cli_read_line(cli_call *cli, cli_lines *reader);
