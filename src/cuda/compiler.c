/* Each worker of a build takes the next module, longest text first, and holds its lock while it compiles and loads it.
 * So two builds that want one module compile it once. */
#include "cuda/compiler.h"

#include "base/checked.h"

#include <errno.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

/* NVRTC recurses deeply. With a stack of our own it need not raise the whole process's limit. */
enum { MOST_WORKERS = 32, WORKER_STACK_BYTES = 64 << 20, MOST_ARCHITECTURES = 128 };

typedef struct worker {
  df_build *build;
  pthread_t thread;
  df_env env;
} worker;

struct df_build {
  df_device *device;
  const df_saved_kernels *saved;

  pthread_mutex_t lock; /* held while these are set */
  const df_nvrtc *nvrtc;
  int version; /* NVRTC's: 1204 for 12.4 */
  bool as_ptx; /* NVRTC does not know the GPU, so the driver finishes the work */
  char architecture_option[48];
  int option_count;
  const char *options[8];

  int module_count;
  df_module **modules;
  atomic_int next;
  atomic_bool abandoned;
  sem_t finished; /* posted once for each module */
  struct sigaction interrupt;
  int worker_count;
  worker workers[];
};

static df_kernel_key key_of(const df_device *device, const df_text *source) {
  XXH128_hash_t hash = XXH3_128bits(source->bytes, source->length);
  return (df_kernel_key){device->target.architecture, 0, {hash.high64, hash.low64}};
}

/* A driver loads what its own CUDA compiled, or an earlier one. */
static const char *saved_image(const df_device *device, const df_saved_kernels *saved, df_kernel_key key) {
  const char *image = NULL;
  for (key.cuda = device->cuda_major; saved && !image && key.cuda >= DF_OLDEST_CUDA; key.cuda--)
    image = df_table_find(&saved->images, &key, sizeof key);
  return image;
}

bool df_is_saved(const df_device *device, const df_saved_kernels *saved, const df_text *source) {
  return saved_image(device, saved, key_of(device, source));
}

static df_module *add_module(df_device *device, const df_text *source, int kernel_count, const df_launch *launches) {
  df_module *module = DF_NEW(&device->arena, df_module, 1);
  if (!module) return NULL;
  module->source = df_arena_string(&device->arena, source->bytes, source->length);
  module->source_length = source->length;
  module->kernel_count = kernel_count;
  module->launches = df_arena_copy(&device->arena, launches, (size_t)kernel_count, sizeof *launches);
  module->kernels = DF_NEW(&device->arena, df_cu_function, kernel_count);
  pthread_mutex_init(&module->lock, NULL);
  module->older = device->modules;
  device->modules = module;
  return df_failed(&device->env) ? NULL : module;
}

df_module *df_module_find(df_env *env, df_device *device, const df_text *source, int kernel_count,
                          const df_launch *launches) {
  if (df_failed(env)) return NULL;
  df_kernel_key key = key_of(device, source);
  pthread_mutex_lock(&device->lock);
  df_module *module = df_table_find(&device->modules_by_source, &key, sizeof key);
  if (!module && (module = add_module(device, source, kernel_count, launches))) {
    module->key = key;
    df_table_set(&device->modules_by_source, &device->arena, &key, sizeof key, module);
  }
  df_fail_from(env, &device->env);
  pthread_mutex_unlock(&device->lock);
  return df_failed(env) ? NULL : module;
}

void df_modules_unload(df_device *device) {
  for (df_module *module = device->modules; module; module = module->older) {
    if (module->ready && device->cuda) device->cuda->cuModuleUnload(module->handle);
    df_release(&device->env, module->image);
    pthread_mutex_destroy(&module->lock);
  }
}

static bool nvrtc_succeeded(df_env *env, const df_nvrtc *nvrtc, int status) {
  if (status == 0) return true;
  df_fail(env, status == DF_NVRTC_ERROR_OUT_OF_MEMORY ? DF_ERROR_MEMORY : DF_ERROR_DEVICE, "NVRTC failed: %s",
          nvrtc->nvrtcGetErrorString(status));
  return false;
}

/* ---- Starting NVRTC */

/* The defaults are kept for numbers: no fast math, and subnormals. An option that NVRTC does not know is an error. */
static void choose_options(df_env *env, df_build *build) {
  const df_nvrtc *nvrtc = build->nvrtc;
  int major = 0, minor = 0, count = 0, known[MOST_ARCHITECTURES], nearest = 0;
  int wanted = build->device->target.architecture;
  if (!nvrtc_succeeded(env, nvrtc, nvrtc->nvrtcVersion(&major, &minor)) ||
      !nvrtc_succeeded(env, nvrtc, nvrtc->nvrtcGetNumSupportedArchs(&count)) ||
      (count <= MOST_ARCHITECTURES && !nvrtc_succeeded(env, nvrtc, nvrtc->nvrtcGetSupportedArchs(known))))
    return;
  for (int i = 0; i < count && count <= MOST_ARCHITECTURES; i++)
    if (known[i] <= wanted && known[i] > nearest) nearest = known[i];
  if (!nearest) {
    df_fail(env, DF_ERROR_DEVICE, "NVRTC %d.%d cannot compile for sm_%d", major, minor, wanted);
    return;
  }
  build->version = 100 * major + minor;
  build->as_ptx = nearest != wanted;
  snprintf(build->architecture_option, sizeof build->architecture_option, "--gpu-architecture=%s_%d%s",
           build->as_ptx ? "compute" : "sm", nearest, wanted == 90 && !build->as_ptx ? "a" : ""); /* has wgmma */
  build->options[build->option_count++] = build->architecture_option;
  build->options[build->option_count++] = "--std=c++17";
  if (build->version >= 1204) {
    build->options[build->option_count++] = "--minimal";
    build->options[build->option_count++] = "--modify-stack-limit=false";
  }
  if (build->version >= 1209) build->options[build->option_count++] = "--no-cache";
}

/* The first worker that has to compile does this for all. */
static bool start_nvrtc(df_env *env, df_build *build) {
  pthread_mutex_lock(&build->lock);
  if (!build->option_count && (build->nvrtc = df_load_nvrtc(env, build->device->library_path)))
    choose_options(env, build);
  pthread_mutex_unlock(&build->lock);
  if (build->saved)
    df_fail_within(env,
                   "the saved model, from dimfuse %s, lacks a kernel that dimfuse %s needs on sm_%d with CUDA %d: ",
                   build->saved->release, DF_VERSION, build->device->target.architecture, build->device->cuda_major);
  return !df_failed(env);
}

/* 12.0 lacks st.async, by which the blocks of a cluster write to each other. */
static bool can_compile(df_env *env, const df_build *build, const df_module *module) {
  for (int i = 0; i < module->kernel_count && build->version < 1201; i++) {
    if (module->launches[i].cluster_blocks <= 1 && !module->launches[i].cooperative) continue;
    build->device->lacks_clusters = true;
    return !df_fail(env, DF_ERROR_DEVICE, "NVRTC 12.0 cannot compile a kernel with clusters; install a later one");
  }
  return true;
}

/* ---- One module */

static void fail_with_log(df_env *env, const df_nvrtc *nvrtc, df_nvrtc_program program, int status) {
  size_t bytes = 0;
  char *log = nvrtc->nvrtcGetProgramLogSize(program, &bytes) ? NULL : df_allocate(env, bytes + 1, 1);
  if (log && !nvrtc->nvrtcGetProgramLog(program, log) && *log && status != DF_NVRTC_ERROR_OUT_OF_MEMORY)
    df_fail(env, DF_ERROR_DEVICE, "NVRTC could not compile a kernel: %s", log);
  nvrtc_succeeded(env, nvrtc, status);
  df_release(env, log);
}

/* The image is for df_release, even after a failure. */
static char *compile(df_env *env, df_build *build, const df_module *module, size_t *bytes) {
  if (!start_nvrtc(env, build) || !can_compile(env, build, module)) return NULL;
  const df_nvrtc *nvrtc = build->nvrtc;
  df_nvrtc_program program;
  if (!nvrtc_succeeded(env, nvrtc, nvrtc->nvrtcCreateProgram(&program, module->source, "dimfuse.cu", 0, NULL, NULL)))
    return NULL;
  char *image = NULL;
  int status = nvrtc->nvrtcCompileProgram(program, build->option_count, build->options);
  if (status)
    fail_with_log(env, nvrtc, program, status);
  else if (nvrtc_succeeded(env, nvrtc,
                           (build->as_ptx ? nvrtc->nvrtcGetPTXSize : nvrtc->nvrtcGetCUBINSize)(program, bytes)))
    image = df_allocate(env, *bytes, 1);
  if (image) nvrtc_succeeded(env, nvrtc, (build->as_ptx ? nvrtc->nvrtcGetPTX : nvrtc->nvrtcGetCUBIN)(program, image));
  nvrtc->nvrtcDestroyProgram(&program);
  return image;
}

/* The key says what can load an image, and not what made it, which only loading NVRTC could tell. */
static char *find_image(df_env *env, df_build *build, const df_module *module) {
  const df_device *device = build->device;
  df_text key = {.env = env};
  df_text_printf(&key, "dimfuse %s, CUDA %d, %s, sm_%d\n", DF_VERSION, device->cuda_major, device->name,
                 device->target.architecture);
  df_text_append(&key, module->source, module->source_length);
  char *image = df_cache_read(env, &build->device->cache, &key);
  size_t bytes = 0;
  if (!image && !df_failed(env) && (image = compile(env, build, module, &bytes)))
    df_cache_write(env, &build->device->cache, &key, image, bytes);
  df_text_free(&key);
  return image;
}

/* Allows whatever any launch of the kernel may ask for. */
static bool set_attributes(df_env *env, const df_device *device, df_cu_function kernel, const df_launch *launch) {
  const df_driver *cuda = device->cuda;
  int static_bytes = 0, carveout = launch->carveout;
  if (!carveout && launch->shared_bytes) carveout = DF_CU_SHAREDMEM_CARVEOUT_MAX_SHARED;
  return DF_CUDA(env, cuda, cuFuncGetAttribute, &static_bytes, DF_CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, kernel) &&
         DF_CUDA(env, cuda, cuFuncSetAttribute, kernel, DF_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                 device->target.block_shared_bytes - static_bytes) &&
         (!carveout || DF_CUDA(env, cuda, cuFuncSetAttribute, kernel,
                               DF_CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, carveout)) &&
         (device->target.cluster_blocks <= DF_PORTABLE_CLUSTER ||
          DF_CUDA(env, cuda, cuFuncSetAttribute, kernel, DF_CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1));
}

static void keep_image(df_env *env, df_build *build, df_module *module) {
  module->image = compile(env, build, module, &module->image_bytes);
  module->key.cuda = build->version / 100;
  module->ready = !df_failed(env);
}

static void load_module(df_env *env, df_build *build, df_module *module) {
  const df_device *device = build->device;
  const char *saved = saved_image(device, build->saved, module->key);
  char *image = saved ? NULL : find_image(env, build, module);
  df_chore chore = df_chore_begin(env, device);
  if (DF_CUDA(env, device->cuda, cuModuleLoadData, &module->handle, saved ? saved : image)) {
    for (int i = 0; i < module->kernel_count; i++)
      if (DF_CUDA(env, device->cuda, cuModuleGetFunction, &module->kernels[i], module->handle,
                  module->launches[i].kernel))
        set_attributes(env, device, module->kernels[i], &module->launches[i]);
    if (df_failed(env)) device->cuda->cuModuleUnload(module->handle);
  }
  module->ready = !df_failed(env);
  df_chore_end(device, chore);
  df_release(env, image);
}

/* ---- Many at once */

static void *work(void *argument) {
  worker *self = argument;
  df_build *build = self->build;
  for (int i; (i = atomic_fetch_add(&build->next, 1)) < build->module_count; sem_post(&build->finished)) {
    if (build->abandoned) continue;
    df_module *module = build->modules[i];
    pthread_mutex_lock(&module->lock);
    if (!module->ready) (build->device->cuda ? load_module : keep_image)(&self->env, build, module);
    pthread_mutex_unlock(&module->lock);
    if (df_failed(&self->env)) build->abandoned = true;
  }
  return NULL;
}

static int longest_first(const void *a, const void *b) {
  const df_module *x = *(df_module *const *)a, *y = *(df_module *const *)b;
  if (x->source_length != y->source_length) return x->source_length > y->source_length ? -1 : 1;
  return ((uintptr_t)x > (uintptr_t)y) - ((uintptr_t)x < (uintptr_t)y);
}

/* Leaves each module that is not ready once, at the front, and returns their count. */
static int keep_distinct_work(int count, df_module **modules) {
  if (count) qsort(modules, (size_t)count, sizeof *modules, longest_first);
  int kept = 0;
  for (int i = 0; i < count; i++)
    if (!modules[i]->ready && (!kept || modules[kept - 1] != modules[i])) modules[kept++] = modules[i];
  return kept;
}

static int workers_for(int module_count) {
  cpu_set_t allowed;
  int processors = sched_getaffinity(0, sizeof allowed, &allowed) ? MOST_WORKERS : CPU_COUNT(&allowed);
  return (int)df_min64(df_min64(processors, MOST_WORKERS), module_count);
}

static void start_workers(df_env *env, df_build *build, int count) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, WORKER_STACK_BYTES);
  for (; build->worker_count < count; build->worker_count++) {
    worker *next = &build->workers[build->worker_count];
    next->build = build;
    df_env_init(&next->env, &env->allocator);
    if (pthread_create(&next->thread, &attributes, work, next)) break;
  }
  pthread_attr_destroy(&attributes);
  if (!build->worker_count) df_fail(env, DF_ERROR_MEMORY, "no thread could be started to compile kernels");
}

static void free_build(const df_env *env, df_build *build) {
  pthread_mutex_destroy(&build->lock);
  sem_destroy(&build->finished);
  df_release(env, build);
}

df_build *df_build_start(df_env *env, df_device *device, int count, df_module **modules,
                         const df_saved_kernels *saved) {
  if (df_failed(env) || !(count = keep_distinct_work(count, modules))) return NULL;
  int worker_count = workers_for(count);
  df_build *build = df_allocate(env, 1, sizeof *build + (size_t)worker_count * sizeof(worker));
  if (!build) return NULL;
  build->device = device;
  build->saved = saved;
  build->module_count = count;
  build->modules = modules;
  sem_init(&build->finished, 0, 0);
  sigaction(SIGINT, NULL, &build->interrupt);
  pthread_mutex_init(&build->lock, NULL);
  start_workers(env, build, worker_count);
  if (!df_failed(env)) return build;
  free_build(env, build);
  return NULL;
}

/* NVRTC puts the host's handler back, but with other flags. */
static void restore_interrupt(const struct sigaction *before) {
  struct sigaction now;
  if (!sigaction(SIGINT, NULL, &now) && now.sa_handler == before->sa_handler) sigaction(SIGINT, before, NULL);
}

df_status df_build_finish(df_env *env, df_build *build, void (*progress)(void *user, int done, int total), void *user) {
  if (!build) return env->status;
  if (df_failed(env)) build->abandoned = true;
  for (int done = 0; done <= build->module_count; done++) {
    while (done && sem_wait(&build->finished) && errno == EINTR) continue;
    if (progress) progress(user, done, build->module_count);
  }
  for (int i = 0; i < build->worker_count; i++) {
    pthread_join(build->workers[i].thread, NULL);
    df_fail_from(env, &build->workers[i].env);
  }
  restore_interrupt(&build->interrupt);
  free_build(env, build);
  return env->status;
}
