/* An entry is one file, named by its key's hash: a header, the image, then the whole key. It is written under another
 * name and renamed, and checked in full when it is read. Entries are spread over subfolders, each with an equal share
 * of the limit, so that keeping to the limit costs a write little. */
#include "cuda/cache.h"

#include "base/arena.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

enum { DEFAULT_LIMIT = 1 << 30, SUBFOLDERS = 16, HASH_DIGITS = 16, NAME_BYTES = 32, FORMAT = 1 };

typedef struct header {
  uint64_t format, image_bytes, image_hash;
} header;

void df_cache_folder(df_text *text, const df_device_options *options) {
  const char *named = options->cache_folder ? options->cache_folder : secure_getenv("DIMFUSE_CACHE");
  const char *caches = secure_getenv("XDG_CACHE_HOME"), *home = secure_getenv("HOME");
  if (named)
    df_text_put(text, named);
  else if (caches && caches[0] == '/')
    df_text_printf(text, "%s/dimfuse", caches);
  else if (home && home[0] == '/')
    df_text_printf(text, "%s/.cache/dimfuse", home);
}

uint64_t df_cache_limit(const df_device_options *options) {
  return options->cache_bytes ? options->cache_bytes : DEFAULT_LIMIT;
}

static void make_folders(const char *folder) {
  char path[PATH_MAX];
  for (size_t end = 1, length = strlen(folder); end <= length; end++) {
    if (end < length && folder[end] != '/') continue;
    snprintf(path, sizeof path, "%.*s", (int)end, folder);
    mkdir(path, 0700);
  }
}

const char *df_cache_fault(const df_cache *cache) {
  if (!cache->folder) return "it is turned off";
  if (strlen(cache->folder) > PATH_MAX - 2 * NAME_BYTES) return "its name is too long";
  struct stat status;
  if (stat(cache->folder, &status)) make_folders(cache->folder);
  if (stat(cache->folder, &status) || !S_ISDIR(status.st_mode)) return "the folder cannot be made";
  if (status.st_uid != geteuid()) return "the folder is another user's";
  return status.st_mode & (S_IWGRP | S_IWOTH) ? "other users can write to the folder" : NULL;
}

/* Returns the length of the subfolder's path. */
static int entry_path(char path[PATH_MAX], const df_cache *cache, const df_text *key) {
  uint64_t hash = XXH3_64bits(key->bytes, key->length);
  return snprintf(path, PATH_MAX, "%s/%x/%016" PRIx64, cache->folder, (unsigned)(hash % SUBFOLDERS), hash) -
         HASH_DIGITS - 1;
}

static char *read_entry(df_env *env, int file, uint64_t most_bytes, const df_text *key) {
  struct stat status;
  header head;
  if (fstat(file, &status) || !S_ISREG(status.st_mode) || status.st_uid != geteuid() ||
      read(file, &head, sizeof head) != sizeof head || head.format != FORMAT || head.image_bytes > most_bytes ||
      (uint64_t)status.st_size != sizeof head + head.image_bytes + key->length)
    return NULL;
  size_t bytes = head.image_bytes + key->length;
  char *image = df_allocate(env, bytes, 1);
  if (image && read(file, image, bytes) == (ssize_t)bytes &&
      !memcmp(image + head.image_bytes, key->bytes, key->length) &&
      XXH3_64bits(image, head.image_bytes) == head.image_hash)
    return image;
  df_release(env, image);
  return NULL;
}

char *df_cache_read(df_env *env, const df_cache *cache, const df_text *key) {
  if (df_failed(env) || df_cache_fault(cache)) return NULL;
  char path[PATH_MAX];
  entry_path(path, cache, key);
  int file = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
  if (file < 0) return NULL;
  char *image = read_entry(env, file, cache->most_bytes, key);
  if (image) futimens(file, NULL); /* the time of its last use */
  close(file);
  return image;
}

typedef struct entry {
  char name[NAME_BYTES];
  struct timespec used;
  uint64_t bytes;
} entry;

static int newest_first(const void *a, const void *b) {
  struct timespec x = ((const entry *)a)->used, y = ((const entry *)b)->used;
  return x.tv_sec != y.tv_sec ? (x.tv_sec < y.tv_sec) - (x.tv_sec > y.tv_sec)
                              : (x.tv_nsec < y.tv_nsec) - (x.tv_nsec > y.tv_nsec);
}

/* An entry, or what a writer that was killed left of one. Nothing else is ever removed. */
static bool is_ours(const char *name) {
  if (strspn(name, "0123456789abcdef") != HASH_DIGITS) return false;
  return !name[HASH_DIGITS] || (!strncmp(name + HASH_DIGITS, ".part", 5) && strlen(name) < NAME_BYTES);
}

static void trim(df_env *env, const char *subfolder, uint64_t most_bytes) {
  DIR *listing = opendir(subfolder);
  if (!listing) return;
  df_arena arena = {.env = env};
  DF_LIST(entry) entries = {0};
  for (struct dirent *item; (item = readdir(listing));) {
    struct stat status;
    if (!is_ours(item->d_name) || fstatat(dirfd(listing), item->d_name, &status, AT_SYMLINK_NOFOLLOW)) continue;
    entry found = {.used = status.st_mtim, .bytes = (uint64_t)status.st_size};
    memcpy(found.name, item->d_name, strlen(item->d_name));
    if (!DF_PUSH(&arena, &entries, found)) break;
  }
  if (entries.count) qsort(entries.items, (size_t)entries.count, sizeof(entry), newest_first);
  uint64_t total = 0;
  for (int i = 0; i < entries.count; i++) {
    total += entries.items[i].bytes;
    if (total > most_bytes) unlinkat(dirfd(listing), entries.items[i].name, 0);
  }
  df_arena_free(&arena);
  closedir(listing);
}

void df_cache_write(df_env *env, const df_cache *cache, const df_text *key, const char *image, size_t image_bytes) {
  if (df_failed(env) || df_cache_fault(cache)) return;
  char path[PATH_MAX], subfolder[PATH_MAX], draft[PATH_MAX + NAME_BYTES];
  snprintf(subfolder, sizeof subfolder, "%.*s", entry_path(path, cache, key), path);
  snprintf(draft, sizeof draft, "%s.partXXXXXX", path);
  mkdir(subfolder, 0700);
  int file = mkostemp(draft, O_CLOEXEC);
  if (file < 0) return;
  header head = {FORMAT, image_bytes, XXH3_64bits(image, image_bytes)};
  struct iovec parts[] = {{&head, sizeof head}, {(char *)image, image_bytes}, {key->bytes, key->length}};
  bool whole = writev(file, parts, DF_COUNT(parts)) == (ssize_t)(sizeof head + image_bytes + key->length);
  if (close(file) || !whole || rename(draft, path)) unlink(draft);
  trim(env, subfolder, cache->most_bytes / SUBFOLDERS);
}
