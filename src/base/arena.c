#include "base/arena.h"

#include <limits.h>
#include <stdalign.h>
#include <string.h>

/* Under AddressSanitizer every allocation is a block of its own, so that an overrun is seen and each one can fail. */
#ifdef __SANITIZE_ADDRESS__
enum { SMALLEST_BLOCK = 0, LARGEST_BLOCK = 0 };
#else
enum { SMALLEST_BLOCK = 2048, LARGEST_BLOCK = 1 << 20 };
#endif

struct df_arena_block {
  struct df_arena_block *older;
  alignas(max_align_t) char bytes[];
};

static char *add_block(df_arena *arena, size_t bytes) {
  struct df_arena_block *block = df_allocate_unset(arena->env, 1, sizeof *block + bytes);
  if (!block) return NULL;
  block->older = arena->blocks;
  arena->blocks = block;
  arena->total += bytes;
  return block->bytes;
}

void *df_arena_unset(df_arena *arena, size_t count, size_t size) {
  size_t bytes;
  if (__builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX) return df_allocate(arena->env, count, size);
  size_t padded = (bytes / alignof(max_align_t) + (bytes % alignof(max_align_t) || !bytes)) * alignof(max_align_t);
  if (padded > arena->left) {
    size_t block = SMALLEST_BLOCK + arena->total / 2;
    if (block > LARGEST_BLOCK) block = LARGEST_BLOCK;
    if (padded > block / 2) return add_block(arena, bytes);
    char *fresh = add_block(arena, block);
    if (!fresh) return NULL;
    arena->next = fresh;
    arena->left = block;
  }
  arena->next += padded;
  arena->left -= padded;
  return arena->next - padded;
}

void *df_arena_allocate(df_arena *arena, size_t count, size_t size) {
  void *memory = df_arena_unset(arena, count, size);
  return memory ? memset(memory, 0, count * size) : NULL;
}

void *df_arena_copy(df_arena *arena, const void *items, size_t count, size_t size) {
  void *copy = df_arena_unset(arena, count, size);
  return copy && count ? memcpy(copy, items, count * size) : copy;
}

char *df_arena_string(df_arena *arena, const char *text, size_t length) {
  char *copy = df_arena_allocate(arena, length + 1, 1);
  return copy && length ? memcpy(copy, text, length) : copy;
}

void df_arena_free(df_arena *arena) {
  for (struct df_arena_block *block = arena->blocks, *older; block; block = older) {
    older = block->older;
    df_release(arena->env, block);
  }
  *arena = (df_arena){.env = arena->env};
}

bool df_list_reserve(df_arena *arena, void *items_address, int count, int *capacity, size_t size) {
  if (count < *capacity) return true;
  if (count > INT_MAX / 2) return !df_fail(arena->env, DF_ERROR_LIMIT, "a list has too many items");
  int larger = count ? 2 * count : 4;
  void *old, *items = df_arena_unset(arena, (size_t)larger, size);
  if (!items) return false;
  memcpy(&old, items_address, sizeof old);
  if (count) memcpy(items, old, (size_t)count * size);
  memcpy(items_address, &items, sizeof items);
  *capacity = larger;
  return true;
}
