/* Each member is a header block, then its bytes up to a whole block. Two blocks of zeros end the archive. */
#include "formats/dfx/archive.h"

#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

enum { FORMAT = 1, BLOCK = 512, END_BYTES = 2 * BLOCK, MOST_OCTAL_BITS = 33, LARGE_SIZE = 0x80 };

static const char FIRST[] = "dimfuse", LAST[] = "checksums", zeros[END_BYTES];

typedef struct header {
  char name[DF_MEMBER_NAME_BYTES], mode[8], owner[8], group[8], size[12], time[12], checksum[8], kind, link[100];
  char magic[6], version[2], rest[247];
} header;

_Static_assert(sizeof(header) == BLOCK, "a header is a block");

static size_t padding_after(size_t length) { return -length % BLOCK; }

/* A size of 8 GiB or more is in binary, as GNU tar has it. Nothing in a header depends on who wrote it, or when. */
static header header_for(const char *name, uint64_t size) {
  header head = {.mode = "0000644", .owner = "0000000", .group = "0000000", .time = "00000000000", .kind = '0'};
  memcpy(head.name, name, strnlen(name, sizeof head.name - 1));
  memcpy(head.magic, "ustar", sizeof head.magic);
  memcpy(head.version, "00", sizeof head.version);
  if (size >> MOST_OCTAL_BITS) {
    head.size[0] = (char)LARGE_SIZE;
    for (int i = 0; i < 8; i++) head.size[sizeof head.size - 1 - i] = (char)(size >> 8 * i);
  } else {
    snprintf(head.size, sizeof head.size, "%011" PRIo64, size);
  }
  memset(head.checksum, ' ', sizeof head.checksum);
  unsigned sum = 0;
  for (size_t i = 0; i < sizeof head; i++) sum += ((const unsigned char *)&head)[i];
  snprintf(head.checksum, sizeof head.checksum - 1, "%06o", sum % 01000000);
  return head;
}

static void put_checksum(df_text *text, const df_member *member) {
  df_text_printf(text, "%016" PRIx64 "  %s\n", (uint64_t)XXH3_64bits(member->bytes, member->length), member->name);
}

/* ---- Writing */

typedef struct writer {
  df_env *env;
  df_archive_writer *write;
  void *user;
  df_text checksums;
} writer;

static void put(const writer *w, const void *bytes, size_t length) {
  if (length && !df_failed(w->env) && w->write(w->user, bytes, length) != DF_OK)
    df_fail(w->env, DF_ERROR_HOST, "the host could not write the saved model");
}

static void put_member(const writer *w, const char *name, const char *bytes, size_t length) {
  header head = header_for(name, length);
  put(w, &head, sizeof head);
  put(w, bytes, length);
  put(w, zeros, padding_after(length));
}

df_status df_archive_write(df_env *env, const df_members *members, df_archive_writer *write, void *user) {
  writer w = {env, write, user, {.env = env}};
  char greeting[64];
  df_member first = {.bytes = greeting};
  first.length = (size_t)snprintf(greeting, sizeof greeting, "format %d\nrelease %s\n", FORMAT, DF_VERSION);
  memcpy(first.name, FIRST, sizeof FIRST);
  for (int i = -1; i < members->count && !df_failed(env); i++) {
    const df_member *member = i < 0 ? &first : &members->items[i];
    put_member(&w, member->name, member->bytes, member->length);
    put_checksum(&w.checksums, member);
  }
  put_member(&w, LAST, w.checksums.bytes, w.checksums.length);
  put(&w, zeros, END_BYTES);
  df_text_free(&w.checksums);
  return env->status;
}

/* ---- Reading */

bool df_is_archive(const char *bytes, size_t length) {
  return length >= sizeof FIRST && !memcmp(bytes, FIRST, sizeof FIRST);
}

static uint64_t size_in(const header *head) {
  uint64_t size = 0;
  bool is_large = head->size[0] == (char)LARGE_SIZE;
  for (size_t i = is_large; i < sizeof head->size - !is_large; i++)
    size = is_large ? size << 8 | (unsigned char)head->size[i] : size << 3 | (head->size[i] & 7U);
  return size;
}

static bool is_plain(const char *name) {
  return *name && strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_./") == strlen(name);
}

static bool fail_as_cut(df_env *env, size_t length, const char *within) {
  df_fail(env, DF_ERROR_FORMAT, "the saved model is cut short: it ends after %zu bytes%s%s", length,
          *within ? ", within " : "", within);
  return false;
}

/* Moves `at` past the member. */
static bool read_member(df_env *env, const char *bytes, size_t length, size_t *at, df_member *member) {
  if (length - *at < BLOCK) return fail_as_cut(env, length, "");
  const header *head = (const header *)(bytes + *at);
  *member = (df_member){.bytes = bytes + *at + BLOCK, .length = size_in(head)};
  memcpy(member->name, head->name, sizeof member->name - 1);
  header expected = header_for(member->name, member->length);
  if (!is_plain(member->name) || memcmp(head, &expected, BLOCK) != 0)
    return !df_fail(env, DF_ERROR_FORMAT, "the saved model is damaged: the header at byte %zu is wrong", *at);
  size_t left = length - *at - BLOCK;
  if (member->length > left || padding_after(member->length) > left - member->length)
    return fail_as_cut(env, length, member->name);
  *at += BLOCK + member->length + padding_after(member->length);
  return true;
}

static void read_greeting(df_env *env, const df_member *first, char release[32]) {
  char text[BLOCK] = "", *end = text;
  memcpy(text, first->bytes, first->length < BLOCK ? first->length : BLOCK - 1);
  long format = strncmp(text, "format ", strlen("format ")) ? 0 : strtol(text + strlen("format "), &end, 10);
  if (format < 1 || sscanf(end, " release %31[0-9a-z.+-]", release) != 1)
    df_fail(env, DF_ERROR_FORMAT, "the saved model is damaged: it does not say its format");
  else if (format > FORMAT)
    df_fail(env, DF_ERROR_UNSUPPORTED,
            "the saved model has format %ld, from dimfuse %s; this is dimfuse %s, which reads up to format %d", format,
            release, DF_VERSION, FORMAT);
}

static void check_members(df_env *env, const df_members *members, const df_member *last) {
  df_text expected = {.env = env};
  for (int i = 0; i < members->count && !df_failed(env); i++) {
    size_t start = expected.length;
    put_checksum(&expected, &members->items[i]);
    if (!df_failed(env) && (expected.length > last->length ||
                            memcmp(expected.bytes + start, last->bytes + start, expected.length - start) != 0))
      df_fail(env, DF_ERROR_FORMAT, "the saved model is damaged: %s does not match its checksum",
              members->items[i].name);
  }
  if (expected.length < last->length) df_fail(env, DF_ERROR_FORMAT, "the saved model is damaged: a part is missing");
  df_text_free(&expected);
}

df_members df_archive_read(df_arena *arena, const char *bytes, size_t length, char release[32]) {
  df_env *env = arena->env;
  df_members members = {0};
  df_member member = {0};
  size_t at = 0;
  if (length && memcmp(bytes, FIRST, length < sizeof FIRST ? length : sizeof FIRST) != 0)
    df_fail(env, DF_ERROR_FORMAT, "this is not a saved model, or is a damaged one; 'dimfuse compile' makes one");
  while (!df_failed(env) && read_member(env, bytes, length, &at, &member) && strcmp(member.name, LAST) != 0) {
    if (!members.count) read_greeting(env, &member, release);
    (void)DF_PUSH(arena, &members, member);
  }
  if (length - at < END_BYTES) fail_as_cut(env, length, "");
  check_members(env, &members, &member);
  return df_failed(env) ? (df_members){0} : (df_members){members.items + 1, members.count - 1, members.count - 1};
}
