/* Opening devices, and their contexts. */
#include "cuda/device.h"

#include "base/context.h"
#include "cuda/compiler.h"
#include "cuda/resources.h"

#include <stdio.h>
#include <string.h>

enum {
  OLDEST_ARCHITECTURE = 75,
  DEFAULT_ARCHITECTURE = 90,
  LARGE_CLUSTER = 16,
  /* A cluster lies within one of a chip's 8 groups of multiprocessors. With more than this many, one group has 16. */
  TOO_FEW_FOR_LARGE_CLUSTER = 8 * (LARGE_CLUSTER - 1),
  RESERVED_SHARED_BYTES = 1024, /* of each block's, from sm_80 on */
};

/* For offline devices. An architecture without a row takes the one before it. */
static const struct {
  int architecture, multiprocessors, shared_kilobytes, cache_megabytes, memory_speed;
} typical_gpus[] = {{75, 40, 64, 4, 200},    {80, 108, 164, 40, 1100}, {86, 84, 100, 6, 550},
                    {89, 128, 100, 72, 400}, {90, 132, 228, 50, 1693}, {100, 148, 228, 126, 3900},
                    {120, 170, 100, 96, 745}};

df_status df_fail_from(df_env *env, df_env *from) {
  if (df_failed(from)) df_fail(env, from->status, "%s", from->message);
  df_env_clear(from);
  return env->status;
}

void *df_device_allocate_host(df_env *env, const df_device *device, size_t bytes) {
  df_env own;
  df_env_init(&own, &device->env.allocator);
  void *memory = df_failed(env) ? NULL : df_allocate(&own, bytes, 1);
  df_fail_from(env, &own);
  return memory;
}

/* What to try first. The driver has the last word, once there is a kernel and a stream to ask it about. */
static int cluster_blocks(bool has_clusters, int architecture, int multiprocessors) {
  if (!has_clusters) return 1;
  if (architecture < 110 && multiprocessors > TOO_FEW_FOR_LARGE_CLUSTER) return LARGE_CLUSTER;
  int blocks = DF_PORTABLE_CLUSTER;
  while (blocks > 1 && blocks > multiprocessors) blocks /= 2;
  return blocks;
}

static df_status check_architecture(df_env *env, const df_device *device) {
  if (device->target.architecture >= OLDEST_ARCHITECTURE) return env->status;
  return df_fail(env, DF_ERROR_DEVICE, "%s is sm_%d, and dimfuse needs sm_%d or later", device->name,
                 device->target.architecture, OLDEST_ARCHITECTURE);
}

static int attribute(df_env *env, const df_device *device, int which) {
  int value = 0;
  return DF_CUDA(env, device->cuda, cuDeviceGetAttribute, &value, which, device->handle) ? value : 0;
}

/* Memory moves data on both edges of its clock. */
static int memory_speed(df_env *env, const df_device *device) {
  int64_t bus_bits = attribute(env, device, DF_CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH);
  int64_t bytes = 2 * bus_bits * attribute(env, device, DF_CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) / 8;
  int cycles = attribute(env, device, DF_CU_DEVICE_ATTRIBUTE_CLOCK_RATE);
  return cycles && bytes >= cycles ? (int)(bytes / cycles) : typical_gpus[0].memory_speed;
}

df_status df_device_query(df_env *env, df_device *device, const df_driver *cuda, int ordinal) {
  int count = 0;
  size_t memory_bytes = 0;
  if (DF_CUDA(env, cuda, cuDeviceGetCount, &count) && ordinal >= count)
    df_fail(env, DF_ERROR_DEVICE, "no GPU %d: the driver finds %d", ordinal, count);
  if (!DF_CUDA(env, cuda, cuDeviceGet, &device->handle, ordinal) ||
      !DF_CUDA(env, cuda, cuDeviceGetName, device->name, sizeof device->name - 1, device->handle) ||
      !DF_CUDA(env, cuda, cuDeviceTotalMem_v2, &memory_bytes, device->handle))
    return env->status;
  int version = 0;
  (void)DF_CUDA(env, cuda, cuDriverGetVersion, &version);
  device->cuda = cuda;
  device->cuda_major = version / 1000;
  int architecture = 10 * attribute(env, device, DF_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                     attribute(env, device, DF_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  int multiprocessors = attribute(env, device, DF_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  bool has_clusters = attribute(env, device, DF_CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH);
  device->target = (df_target){
      .architecture = architecture,
      .multiprocessors = multiprocessors,
      .block_threads = attribute(env, device, DF_CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK),
      .block_shared_bytes = attribute(env, device, DF_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
      .multiprocessor_shared_bytes =
          attribute(env, device, DF_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
      .multiprocessor_registers = attribute(env, device, DF_CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR),
      .cluster_blocks = cluster_blocks(has_clusters, architecture, multiprocessors),
      .grid_blocks = attribute(env, device, DF_CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X),
      .cache_bytes = attribute(env, device, DF_CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE),
      .memory_speed = memory_speed(env, device),
      .cooperates = attribute(env, device, DF_CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH),
  };
  uint64_t l2_bytes = (uint64_t)device->target.cache_bytes;
  device->info = (df_device_info){ordinal, device->name, architecture, multiprocessors, memory_bytes, l2_bytes};
  return check_architecture(env, device);
}

static df_device *blank_device(df_context *context) {
  df_device *device = context && !df_failed(&context->env) ? df_allocate(&context->env, 1, sizeof *device) : NULL;
  if (!device) return NULL;
  atomic_init(&device->references, 1);
  pthread_mutex_init(&device->lock, NULL);
  df_env_init(&device->env, &context->env.allocator);
  device->arena.env = &device->env;
  device->info.name = device->name;
  return device;
}

static df_device *unless_failed(const df_env *env, df_device *device) {
  if (!df_failed(env)) return device;
  df_device_free(device);
  return NULL;
}

static void open_gpu(df_env *env, df_device *device, int ordinal, const df_device_options *options) {
  df_text folder = {.env = env};
  df_cache_folder(&folder, options);
  if (folder.length) device->cache.folder = df_arena_string(&device->arena, folder.bytes, folder.length);
  device->cache.most_bytes = df_cache_limit(options);
  df_text_free(&folder);
  const char *path = options->library_path;
  if (path) device->library_path = df_arena_string(&device->arena, path, strlen(path));
  if (df_fail_from(env, &device->env)) return;

  const df_driver *cuda = df_load_driver(env);
  df_cu_context primary = NULL;
  if (cuda && !df_device_query(env, device, cuda, ordinal) &&
      DF_CUDA(env, cuda, cuDevicePrimaryCtxRetain, &primary, device->handle))
    device->context = primary;
}

int df_device_count(df_context *context) {
  if (!context || df_failed(&context->env)) return 0;
  const df_driver *cuda = df_load_driver(&context->env);
  int count = 0;
  if (!cuda || !DF_CUDA(&context->env, cuda, cuDeviceGetCount, &count)) return 0;
  if (!count) df_fail(&context->env, DF_ERROR_DEVICE, "no GPU: the driver finds none");
  return count;
}

df_device *df_device_new(df_context *context, int ordinal, const df_device_options *given) {
  df_device *device = blank_device(context);
  if (!device) return NULL;
  df_env *env = &context->env;
  df_device_options options;
  if (ordinal < DF_CPU) df_fail(env, DF_ERROR_ARGUMENT, "device %d is neither a GPU's ordinal nor DF_CPU", ordinal);
  if (DF_READ_SIZED(env, df_device_options, &options, given)) return unless_failed(env, device);
  if (ordinal == DF_CPU) {
    device->info.ordinal = DF_CPU;
    snprintf(device->name, sizeof device->name, "the reference evaluator");
  } else {
    open_gpu(env, device, ordinal, &options);
  }
  return unless_failed(env, device);
}

df_device *df_device_new_offline(df_context *context, int architecture, int multiprocessors) {
  df_device *device = blank_device(context);
  if (!device) return NULL;
  if (!architecture) architecture = DEFAULT_ARCHITECTURE;
  int row = DF_COUNT(typical_gpus) - 1;
  while (row > 0 && typical_gpus[row].architecture > architecture) row--;
  if (multiprocessors < 0) df_fail(&context->env, DF_ERROR_ARGUMENT, "the count of multiprocessors is negative");
  if (!multiprocessors) multiprocessors = typical_gpus[row].multiprocessors;
  int shared_bytes = typical_gpus[row].shared_kilobytes * 1024;
  device->target = (df_target){
      .architecture = architecture,
      .multiprocessors = multiprocessors,
      .block_threads = 1024,
      .block_shared_bytes = shared_bytes - (architecture >= 80 ? RESERVED_SHARED_BYTES : 0),
      .multiprocessor_shared_bytes = shared_bytes,
      .multiprocessor_registers = 65536,
      .cluster_blocks = cluster_blocks(architecture >= 90, architecture, multiprocessors),
      .grid_blocks = INT32_MAX,
      .cache_bytes = typical_gpus[row].cache_megabytes << 20,
      .memory_speed = typical_gpus[row].memory_speed,
      .cooperates = true,
  };
  device->cuda_major = DF_NEWEST_CUDA;
  device->info.architecture = architecture;
  device->info.multiprocessors = multiprocessors;
  snprintf(device->name, sizeof device->name, "the offline GPU");
  check_architecture(&context->env, device);
  return unless_failed(&context->env, device);
}

df_device *df_device_retain(df_device *device) {
  atomic_fetch_add(&device->references, 1);
  return device;
}

void df_device_free(df_device *device) {
  if (!device || atomic_fetch_sub(&device->references, 1) > 1) return;
  if (device->context) {
    df_chore chore = df_chore_begin(NULL, device);
    df_resources_destroy(device, true);
    df_modules_unload(device);
    df_chore_end(device, chore);
    device->cuda->cuDevicePrimaryCtxRelease_v2(device->handle);
  } else {
    df_modules_unload(device);
  }
  df_arena_free(&device->arena);
  pthread_mutex_destroy(&device->lock);
  df_release(&device->env, device);
}

const df_device_info *df_device_describe(const df_device *device) { return device ? &device->info : NULL; }

df_status df_device_require_online(df_env *env, const df_device *device) {
  if (device->cuda || df_device_is_cpu(device)) return env->status;
  return df_fail(env, DF_ERROR_ARGUMENT, "an offline device has no memory, and runs nothing");
}

static bool is_in_green_context(const df_device *device) {
  const df_driver *cuda = device->cuda;
  df_cu_green_context green = NULL;
  int handle = -1;
  return cuda->cuStreamGetGreenCtx && !cuda->cuStreamGetGreenCtx(NULL, &green) && green &&
         !cuda->cuCtxGetDevice(&handle) && handle == device->handle;
}

static bool enter(df_env *env, const df_device *device, bool keeps_green) {
  df_cu_context current = NULL;
  if (!device->cuda || (!device->cuda->cuCtxGetCurrent(&current) && current == device->context)) return false;
  if (current && keeps_green && is_in_green_context(device)) return false;
  int status = device->cuda->cuCtxPushCurrent_v2(device->context);
  if (env) df_driver_succeeded(env, device->cuda, status, "cuCtxPushCurrent");
  return status == 0;
}

bool df_device_enter(df_env *env, const df_device *device) { return enter(env, device, true); }

void df_device_leave(const df_device *device, bool entered) {
  df_cu_context popped;
  if (entered) device->cuda->cuCtxPopCurrent_v2(&popped);
}

df_chore df_chore_begin(df_env *env, const df_device *device) {
  df_chore chore = {enter(env, device, false), DF_CU_STREAM_CAPTURE_MODE_RELAXED};
  if (device->cuda) device->cuda->cuThreadExchangeStreamCaptureMode(&chore.capture_mode);
  return chore;
}

void df_chore_end(const df_device *device, df_chore chore) {
  if (device->cuda) device->cuda->cuThreadExchangeStreamCaptureMode(&chore.capture_mode);
  df_device_leave(device, chore.entered);
}

df_cu_graph df_device_record(df_env *env, const df_device *device, void (*queue)(void *user, void *stream),
                             void *user) {
  const df_driver *cuda = device->cuda;
  df_cu_stream stream = NULL;
  df_cu_graph graph = NULL;
  if (!DF_CUDA(env, cuda, cuStreamCreate, &stream, DF_CU_STREAM_NON_BLOCKING)) return NULL;
  if (DF_CUDA(env, cuda, cuStreamBeginCapture_v2, stream, DF_CU_STREAM_CAPTURE_MODE_RELAXED)) {
    queue(user, stream);
    df_driver_succeeded(env, cuda, cuda->cuStreamEndCapture(stream, &graph), "cuStreamEndCapture");
  }
  cuda->cuStreamDestroy_v2(stream);
  if (!df_failed(env)) return graph;
  if (graph) cuda->cuGraphDestroy(graph);
  return NULL;
}

df_cu_graph_exec df_device_capture(df_env *env, const df_device *device, void (*queue)(void *user, void *stream),
                                   void *user) {
  df_cu_graph graph = df_device_record(env, device, queue, user);
  df_cu_graph_exec launchable = NULL;
  if (!DF_CUDA(env, device->cuda, cuGraphInstantiateWithFlags, &launchable, graph, 0)) launchable = NULL;
  if (graph) device->cuda->cuGraphDestroy(graph);
  return launchable;
}
