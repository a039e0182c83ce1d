/* A hash table from bytes to a pointer, living in an arena. A zeroed table is empty, and needs no freeing.
 * Keys are compared as bytes: a struct used as a key must have no padding, or be zeroed with memset first. */
#pragma once

#include "base/arena.h"

typedef struct df_table {
  struct df_table_entry *entries;
} df_table;

/* The value under a key, or NULL. Changes nothing, so threads may share a table that nobody writes. */
void *df_table_find(const df_table *table, const void *key, size_t length);

/* Sets the value under a key, which is copied. False when memory runs out; the table is then unchanged. */
bool df_table_set(df_table *table, df_arena *arena, const void *key, size_t length, const void *value);
