/* Device memory, streams, copies and timing, for hosts that do not use CUDA themselves. */
#include "base/checked.h"
#include "base/context.h"
#include "cuda/compiler.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

/* One vector for each thread, and then one thread for each byte that is left. */
static const char copy_source[] =
    "struct alignas(16) Bytes { unsigned words[4]; };\n"
    "extern \"C\" __global__ void df_copy(Bytes *to, const Bytes *from, unsigned long long bytes) {\n"
    "  unsigned long long vectors = bytes / 16, step = 1ull * gridDim.x * blockDim.x;\n"
    "  unsigned long long first = 1ull * blockIdx.x * blockDim.x + threadIdx.x;\n"
    "#pragma unroll 1\n"
    "  for (unsigned long long i = first; i < vectors; i += step) to[i] = from[i];\n"
    "  if (first < bytes % 16) ((char *)(to + vectors))[first] = ((const char *)(from + vectors))[first];\n"
    "}\n";
enum { COPY_THREADS = 256 };

/* The context's environment, or NULL where the work cannot go ahead. */
static df_env *begin(df_context *context, const df_device *device, bool addresses_given) {
  if (!context) return NULL;
  df_env *env = &context->env;
  if (!device)
    df_fail(env, DF_ERROR_ARGUMENT, "the device is null");
  else if (!addresses_given)
    df_fail(env, DF_ERROR_ARGUMENT, "an address is null");
  else if (!df_device_require_online(env, device))
    return env;
  return NULL;
}

void *df_device_allocate(df_context *context, df_device *device, size_t bytes) {
  df_env *env = begin(context, device, true);
  if (!env) return NULL;
  if (df_device_is_cpu(device)) return df_device_allocate_host(env, device, bytes);
  df_chore chore = df_chore_begin(env, device);
  df_cu_address address = 0;
  if (!DF_CUDA(env, device->cuda, cuMemAlloc_v2, &address, bytes ? bytes : 1))
    df_fail_within(env, "allocating %zu bytes on the GPU: ", bytes);
  df_chore_end(device, chore);
  return df_failed(env) ? NULL : (void *)(uintptr_t)address;
}

void df_device_release(df_device *device, void *memory) {
  if (!device || !memory) return;
  df_chore chore = df_chore_begin(NULL, device);
  if (device->cuda)
    device->cuda->cuMemFree_v2((uintptr_t)memory);
  else
    df_release(&device->env, memory);
  df_chore_end(device, chore);
}

void *df_stream_new(df_context *context, df_device *device) {
  df_env *env = begin(context, device, true);
  if (!env || !device->cuda) return NULL;
  bool entered = df_device_enter(env, device);
  df_cu_stream stream = NULL;
  if (!DF_CUDA(env, device->cuda, cuStreamCreate, &stream, 0)) stream = NULL;
  df_device_leave(device, entered);
  return stream;
}

void df_stream_free(df_device *device, void *stream) {
  if (!device || !device->cuda || !stream) return;
  bool entered = df_device_enter(NULL, device);
  device->cuda->cuStreamDestroy_v2(stream);
  df_device_leave(device, entered);
}

static df_status transfer(df_context *context, df_device *device, void *to, const void *from, size_t bytes,
                          bool to_host, void *stream) {
  df_env *env = begin(context, device, !bytes || (to && from));
  if (!env) return df_context_status(context);
  const df_driver *cuda = device->cuda;
  bool entered = df_device_enter(env, device);
  if (bytes && !cuda) memmove(to, from, bytes);
  if (cuda && (!bytes || (to_host ? DF_CUDA(env, cuda, cuMemcpyDtoHAsync_v2, to, (uintptr_t)from, bytes, stream)
                                  : DF_CUDA(env, cuda, cuMemcpyHtoDAsync_v2, (uintptr_t)to, from, bytes, stream))))
    (void)DF_CUDA(env, cuda, cuStreamSynchronize, stream);
  df_device_leave(device, entered);
  return env->status;
}

df_status df_device_write(df_context *context, df_device *device, void *to, const void *from_host, size_t bytes,
                          void *stream) {
  return transfer(context, device, to, from_host, bytes, false, stream);
}

df_status df_device_read(df_context *context, df_device *device, void *to_host, const void *from, size_t bytes,
                         void *stream) {
  return transfer(context, device, to_host, from, bytes, true, stream);
}

df_status df_device_synchronize(df_context *context, df_device *device, void *stream) {
  return transfer(context, device, NULL, NULL, 0, false, stream);
}

df_status df_device_copy(df_context *context, df_device *device, void *to, const void *from, size_t bytes,
                         void *stream) {
  df_env *env = begin(context, device, !bytes || (to && from));
  if (!env || !bytes) return df_context_status(context);
  if (df_device_is_cpu(device)) return transfer(context, device, to, from, bytes, false, stream);
  if (((uintptr_t)to | (uintptr_t)from) % DF_VECTOR_SIZE)
    return df_fail(env, DF_ERROR_ARGUMENT, "the addresses of a copy must be multiples of %d", DF_VECTOR_SIZE);
  const df_text source = {.bytes = (char *)copy_source, .length = sizeof copy_source - 1};
  df_module *module = df_module_find(env, device, &source, 1, &(df_launch){.kernel = "df_copy"});
  if (!module || df_build_finish(env, df_build_start(env, device, 1, &module, NULL), NULL, NULL)) return env->status;

  unsigned long long length = bytes;
  unsigned threads = (unsigned)df_min64(COPY_THREADS, device->target.block_threads);
  unsigned blocks = (unsigned)df_min64((int64_t)(bytes / DF_VECTOR_SIZE / threads) + 1, device->target.grid_blocks);
  void *arguments[] = {&to, &from, &length};
  bool entered = df_device_enter(env, device);
  (void)DF_CUDA(env, device->cuda, cuLaunchKernel, module->kernels[0], blocks, 1, 1, threads, 1, 1, 0, stream,
                arguments, NULL);
  df_device_leave(device, entered);
  return env->status;
}

/* ---- Timing */

typedef struct timed_work {
  df_env *env;
  df_status (*work)(void *user, void *stream);
  void *user;
} timed_work;

static void queue_work(void *user, void *stream) {
  const timed_work *timed = user;
  if (!df_failed(timed->env) && timed->work(timed->user, stream) != DF_OK)
    df_fail(timed->env, DF_ERROR_HOST, "the work to be timed failed");
}

static void time_on_cpu(timed_work *timed, int repeats, double *samples) {
  for (int i = 0; i < repeats; i++) {
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    queue_work(timed, NULL);
    clock_gettime(CLOCK_MONOTONIC, &end);
    samples[i] = (double)(end.tv_sec - start.tv_sec) + 1e-9 * (double)(end.tv_nsec - start.tv_nsec);
  }
}

/* An untimed launch goes before each timed one, so that the GPU is busy while the host queues the rest. */
static void time_on_gpu(timed_work *timed, const df_device *device, int repeats, double *samples) {
  df_env *env = timed->env;
  const df_driver *cuda = device->cuda;
  df_cu_event start = NULL, end = NULL;
  df_cu_graph_exec graph = NULL;
  queue_work(timed, NULL);
  if (DF_CUDA(env, cuda, cuStreamSynchronize, NULL) && DF_CUDA(env, cuda, cuEventCreate, &start, 0) &&
      DF_CUDA(env, cuda, cuEventCreate, &end, 0))
    graph = df_device_capture(env, device, queue_work, timed);
  for (int i = 0; i < repeats; i++) {
    float milliseconds;
    if (DF_CUDA(env, cuda, cuGraphLaunch, graph, NULL) && DF_CUDA(env, cuda, cuEventRecord, start, NULL) &&
        DF_CUDA(env, cuda, cuGraphLaunch, graph, NULL) && DF_CUDA(env, cuda, cuEventRecord, end, NULL) &&
        DF_CUDA(env, cuda, cuStreamSynchronize, NULL) &&
        DF_CUDA(env, cuda, cuEventElapsedTime, &milliseconds, start, end))
      samples[i] = 1e-3 * milliseconds;
  }
  if (graph) cuda->cuGraphExecDestroy(graph);
  if (start) cuda->cuEventDestroy_v2(start);
  if (end) cuda->cuEventDestroy_v2(end);
}

static int ascending(const void *a, const void *b) {
  double x = *(const double *)a, y = *(const double *)b;
  return (x > y) - (x < y);
}

df_status df_device_time(df_context *context, df_device *device, df_status (*work)(void *user, void *stream),
                         void *user, int repeats, double *seconds) {
  df_env *env = begin(context, device, work && seconds);
  if (!env) return df_context_status(context);
  if (repeats < 1) return df_fail(env, DF_ERROR_ARGUMENT, "timing needs at least one run, not %d", repeats);
  double *samples = df_allocate(env, (size_t)repeats, sizeof *samples);
  if (!samples) return env->status;
  timed_work timed = {env, work, user};
  bool entered = df_device_enter(env, device);
  if (device->cuda)
    time_on_gpu(&timed, device, repeats, samples);
  else
    time_on_cpu(&timed, repeats, samples);
  df_device_leave(device, entered);
  qsort(samples, (size_t)repeats, sizeof *samples, ascending);
  *seconds = samples[repeats / 2];
  df_release(env, samples);
  return env->status;
}
