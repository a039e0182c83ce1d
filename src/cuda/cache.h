/* Compiled kernels on disk, shared by any number of threads and processes. The cache is only ever a saving: whatever
 * is wrong with its files or its folder is a miss, and the one failure is host memory running out. */
#pragma once

#include "base/text.h"

#include <dimfuse/runtime.h>

typedef struct df_cache {
  const char *folder; /* NULL for no cache */
  uint64_t most_bytes;
} df_cache;

/* Appends the folder that the options and the environment name, or nothing. */
void df_cache_folder(df_text *text, const df_device_options *options);
uint64_t df_cache_limit(const df_device_options *options);

/* Makes the folder if need be. Returns NULL if it can be trusted, else the reason why not. */
const char *df_cache_fault(const df_cache *cache);

/* What was stored under the key, for df_release, or NULL. */
char *df_cache_read(df_env *env, const df_cache *cache, const df_text *key);
void df_cache_write(df_env *env, const df_cache *cache, const df_text *key, const char *image, size_t image_bytes);
