#include "support/scarce.h"

#include <stdlib.h>

scarce_memory scarce;

static void *allocate(void *user, size_t bytes) {
  (void)user;
  scarce.made++;
  scarce.asked_bytes += bytes;
  if (atomic_fetch_sub(&scarce.countdown, 1) == 1) return NULL;
  scarce.live++;
  return malloc(bytes);
}

static void release(void *user, void *memory) {
  (void)user;
  scarce.live--;
  free(memory);
}

const df_allocator scarce_allocator = {sizeof scarce_allocator, allocate, release, NULL};

df_context *scarce_context(void) { return df_context_new(&scarce_allocator); }
