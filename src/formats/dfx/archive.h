/* The container of a .dfx file: a POSIX tar archive, whose first member names the format, and whose last has a checksum
 * of each of the others. */
#pragma once

#include "base/table.h"

#include <dimfuse/context.h>

enum { DF_MEMBER_NAME_BYTES = 100 };

typedef struct df_member {
  char name[DF_MEMBER_NAME_BYTES];
  const char *bytes;
  size_t length;
} df_member;

typedef DF_LIST(df_member) df_members;

/* Whether a file starts as one of these does. */
bool df_is_archive(const char *bytes, size_t length);

/* Checks all of an archive, and lists the members between the first and the last. They point into `bytes`. Sets
 * `release` to that which wrote it. */
df_members df_archive_read(df_arena *arena, const char *bytes, size_t length, char release[32]);

typedef df_status df_archive_writer(void *user, const char *bytes, size_t length);

/* Adds the first member and the last to these. A failure of `write` is DF_ERROR_HOST. */
df_status df_archive_write(df_env *env, const df_members *members, df_archive_writer *write, void *user);
