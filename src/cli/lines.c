#include "cli/lines.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { MOST_BYTES = 1 << 30 };

static bool check_length(cli_call *cli, const cli_lines *reader, size_t bytes) {
  return bytes < MOST_BYTES || cli_refuse(cli, "%s: the text is past the limit of 1 GiB", reader->path);
}

static bool make_room(cli_call *cli, cli_lines *reader, size_t length) {
  if (length < reader->capacity) return true;
  char *larger = realloc(reader->line, reader->capacity = 2 * length + 256);
  if (larger) reader->line = larger;
  return larger || cli_refuse(cli, "out of memory");
}

bool cli_read_line(cli_call *cli, cli_lines *reader) {
  size_t length = 0;
  if (reader->is_endless) reader->bytes = 0;
  int c = getc(reader->stream);
  if (c == '\n' && reader->after_return) c = getc(reader->stream);
  for (; c != EOF && c != '\n' && c != '\r'; c = getc(reader->stream)) {
    if (!c) return cli_refuse(cli, "%s: holds a 0 byte, so it is not UTF-8 text", reader->path);
    if (!check_length(cli, reader, reader->bytes++) || !make_room(cli, reader, length)) return false;
    reader->line[length++] = (char)c;
  }
  if (ferror(reader->stream)) return cli_refuse(cli, "%s: cannot read: %s", reader->path, strerror(errno));
  if (!check_length(cli, reader, reader->bytes++) || !make_room(cli, reader, length)) return false;
  reader->line[length] = '\0';
  reader->after_return = c == '\r';
  return c != EOF || length;
}

cli_lines cli_open_lines(cli_call *cli, const char *path, bool is_endless) {
  cli_lines reader = {path, strcmp(path, "-") == 0 ? stdin : fopen(path, "rb"), .is_endless = is_endless};
  struct stat file;
  if (!reader.stream)
    cli_fail(cli, "%s: cannot read: %s", path, strerror(errno));
  else if (!is_endless && fstat(fileno(reader.stream), &file) == 0)
    check_length(cli, &reader, (size_t)file.st_size);
  return reader;
}

void cli_close_lines(cli_lines *reader) {
  free(reader->line);
  if (reader->stream && reader->stream != stdin) fclose(reader->stream);
}
