/* Objects of CUDA's that a call holds, but must not destroy. A host may drop a size or free a call at any moment, even
 * while it captures a stream, and destroying a graph or a library's handle would spoil that capture. So the device
 * takes them back: to lend them again, or to destroy them when that is safe. */
#pragma once

#include "cuda/device.h"

typedef struct df_resource_kind {
  void *(*make)(df_env *env, const df_device *device); /* NULL for a kind that is never lent again */
  void (*destroy)(df_device *device, void *handle);
} df_resource_kind;

typedef struct df_resource {
  const df_resource_kind *kind;
  void *handle;
  struct df_resource *next;
} df_resource;

/* An idle one of that kind, or else a new one, within a chore. Where the kind has no `make`, the caller sets `handle`.
 * NULL on failure. */
df_resource *df_resource_take(df_env *env, df_device *device, const df_resource_kind *kind);

/* Calls nothing of CUDA's. `resource` may be NULL. */
void df_resource_give_back(df_device *device, df_resource *resource);

/* Destroys those that will not be lent again; with `all`, the others too. */
void df_resources_destroy(df_device *device, bool all);
