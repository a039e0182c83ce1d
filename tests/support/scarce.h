/* Host memory that runs out when a test says so. */
#pragma once

#include <dimfuse/context.h>

#include <stdatomic.h>

typedef struct scarce_memory {
  atomic_int countdown; /* the allocation that takes it from 1 to 0 fails */
  atomic_int live, made;
  atomic_size_t asked_bytes; /* by all allocations so far */
} scarce_memory;

extern scarce_memory scarce;
extern const df_allocator scarce_allocator;

df_context *scarce_context(void);
