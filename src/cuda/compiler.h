/* From CUDA text to kernels that can be launched. A device has one module for each distinct text. */
#pragma once

#include "cuda/device.h"
#include "graph/saved_kernels.h"

typedef struct df_module {
  const char *source;
  size_t source_length;
  df_kernel_key key; /* whose `cuda` is set with `image` */
  int kernel_count;
  const df_launch *launches; /* as they were when the module was first asked for */

  pthread_mutex_t lock; /* held while it is built */
  atomic_bool ready;    /* whether the next two are set; or for an offline device, the two after those */
  df_cu_module handle;
  df_cu_function *kernels;
  char *image;
  size_t image_bytes;
  struct df_module *older;
} df_module;

/* The module of that text, which is added, but not built, if it is new. */
df_module *df_module_find(df_env *env, df_device *device, const df_text *source, int kernel_count,
                          const df_launch *launches);

/* Whether `saved`, which may be NULL, has that text compiled for the device. */
bool df_is_saved(const df_device *device, const df_saved_kernels *saved, const df_text *source);

/* Modules being built on other threads, from saved kernels, from the cache or by NVRTC, which is loaded only then. */
typedef struct df_build df_build;

/* The list may repeat a module. It is reordered, and must last until df_build_finish. NULL where nothing needs doing,
 * and on failure. `saved` may be NULL. */
df_build *df_build_start(df_env *env, df_device *device, int count, df_module **modules, const df_saved_kernels *saved);

/* Waits for a build and frees it. Either of `build` and `progress` may be NULL. */
df_status df_build_finish(df_env *env, df_build *build, void (*progress)(void *user, int done, int total), void *user);

/* For a device that is being freed. Needs its context, if it has one. */
void df_modules_unload(df_device *device);
