/* A device from the inside. Apart from its kernels and resources, it never changes once it is open. */
#pragma once

#include "base/table.h"
#include "cuda/cache.h"
#include "cuda/loading.h"
#include "kernels/family.h"

#include <dimfuse/code.h>
#include <pthread.h>
#include <stdatomic.h>

enum { DF_DEVICE_ALIGNMENT = 256, DF_PORTABLE_CLUSTER = 8 };

struct df_device {
  atomic_int references;
  df_device_info info;
  char name[128];
  df_target target;
  const char *library_path;
  df_cache cache;

  const df_driver *cuda; /* NULL for the CPU, and for an offline GPU */
  int handle;
  df_cu_context context; /* the primary one */
  int cuda_major;        /* the driver's; for an offline GPU, any */

  atomic_bool lacks_clusters;            /* NVRTC has turned out too old for them */
  _Atomic(struct df_resource *) retired; /* to be destroyed */

  pthread_mutex_t lock; /* over the rest */
  df_env env;
  df_arena arena;
  df_table modules_by_source;
  struct df_module *modules;
  struct df_resource *idle;
};

static inline bool df_device_is_cpu(const df_device *device) { return device->info.ordinal == DF_CPU; }

/* Undone by df_device_free. */
df_device *df_device_retain(df_device *device);

/* Fills in all that describes a GPU, without making a context on it. */
df_status df_device_query(df_env *env, df_device *device, const df_driver *cuda, int ordinal);

/* Fails for an offline device. */
df_status df_device_require_online(df_env *env, const df_device *device);

/* Makes a GPU's context current on this thread, and returns what df_device_leave needs in order to undo that. A green
 * context of that GPU stays current, since the default stream is then its own. `env` may be NULL, where a failure could
 * not be reported. */
bool df_device_enter(df_env *env, const df_device *device);
void df_device_leave(const df_device *device, bool entered);

/* A chore is work that belongs to no stream of the host's: allocating, freeing, loading. It is done in the primary
 * context. By default CUDA forbids it while any thread captures, and spoils that capture; within these two it does not.
 */
typedef struct df_chore {
  bool entered;
  int capture_mode;
} df_chore;

df_chore df_chore_begin(df_env *env, const df_device *device);
void df_chore_end(const df_device *device, df_chore chore);

/* Records what `queue` puts on a stream as a graph that can be launched. NULL on failure. Needs the context.
 * Meanwhile another thread that waits for the device fails, and so does this: it is only for a host that asks. */
df_cu_graph_exec df_device_capture(df_env *env, const df_device *device, void (*queue)(void *user, void *stream),
                                   void *user);

/* The same, but leaves the graph as it was captured, for cuGraphDestroy. */
df_cu_graph df_device_record(df_env *env, const df_device *device, void (*queue)(void *user, void *stream), void *user);

/* Zeroed host memory that may outlive `env`, for df_release in the device's own. Any thread may ask. */
void *df_device_allocate_host(df_env *env, const df_device *device, size_t bytes);

/* Moves a failure, if there is one, to another environment. */
df_status df_fail_from(df_env *env, df_env *from);
