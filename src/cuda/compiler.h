/* From CUDA text to kernels that can be launched. A device has one module for each distinct text. */
#pragma once

#include "cuda/device.h"

typedef struct df_module {
  const char *source;
  size_t source_length;
  int kernel_count;
  const df_launch *launches; /* as they were when the module was first asked for */

  pthread_mutex_t lock; /* held while it is built */
  atomic_bool ready;    /* whether the next two are set */
  df_cu_module handle;
  df_cu_function *kernels;
  struct df_module *older;
} df_module;

/* The module of that text, which is added, but not built, if it is new. */
df_module *df_module_find(df_env *env, df_device *device, const df_text *source, int kernel_count,
                          const df_launch *launches);

/* Whether the NVRTC that is found can compile a kernel with clusters. */
bool df_compiles_clusters(df_env *env, const df_device *device);

/* Modules being built on other threads, from the cache or by NVRTC. */
typedef struct df_build df_build;

/* The list may repeat a module. It is reordered, and must last until df_build_finish. NULL where nothing needs doing,
 * and on failure. */
df_build *df_build_start(df_env *env, df_device *device, int count, df_module **modules);

/* Waits for a build and frees it. Either of `build` and `progress` may be NULL. */
df_status df_build_finish(df_env *env, df_build *build, void (*progress)(void *user, int done, int total), void *user);

/* For a device that is being freed. Needs its context. */
void df_modules_unload(df_device *device);
