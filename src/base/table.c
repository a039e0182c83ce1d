/* The one user of uthash, which is told here to allocate from the arena and never to exit. */
#include "base/table.h"

#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define HASH_NONFATAL_OOM 1
#define HASH_FUNCTION(key, length, hash) ((hash) = (unsigned)XXH3_64bits(key, length))
#define uthash_malloc(bytes) df_arena_allocate(arena, 1, bytes)
#define uthash_free(memory, bytes) ((void)0)
#include <uthash.h>

struct df_table_entry {
  UT_hash_handle hh;
  const void *value;
  char key[];
};

static struct df_table_entry *find_entry(const df_table *table, const void *key, size_t length) {
  struct df_table_entry *entry;
  HASH_FIND(hh, table->entries, key, length, entry);
  return entry;
}

void *df_table_find(const df_table *table, const void *key, size_t length) {
  struct df_table_entry *entry = find_entry(table, key, length);
  return entry ? (void *)entry->value : NULL;
}

/* uthash waits for a chain of ten before it grows, and in a large table each link is a cache miss. */
static bool keep_chains_short(UT_hash_table *buckets, df_arena *arena) {
  int out_of_memory = 0;
  if (buckets->num_items >= buckets->num_buckets) HASH_EXPAND_BUCKETS(hh, buckets, out_of_memory);
  return !out_of_memory;
}

bool df_table_set(df_table *table, df_arena *arena, const void *key, size_t length, const void *value) {
  struct df_table_entry *entry = find_entry(table, key, length);
  if (!entry) {
    if (table->entries && !keep_chains_short(table->entries->hh.tbl, arena)) return false;
    entry = df_arena_allocate(arena, 1, sizeof *entry + length);
    if (!entry) return false;
    memcpy(entry->key, key, length);
    HASH_ADD_KEYPTR(hh, table->entries, entry->key, length, entry);
  }
  entry->value = value;
  return entry->hh.tbl != NULL;
}
