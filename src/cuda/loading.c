/* Finding and loading the CUDA libraries. These are the library's only mutable globals. A failure is not remembered,
 * since a later caller may know another folder. */
#include "cuda/loading.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { CUDNN_MAJOR = 9 };

#define NAME_OF(Result, name, parameters) #name,
static const char *const driver_names[] = {DF_DRIVER_FUNCTIONS(NAME_OF) NULL};
static const char *const nvrtc_names[] = {DF_NVRTC_FUNCTIONS(NAME_OF) NULL};
static const char *const cublas_names[] = {DF_CUBLAS_FUNCTIONS(NAME_OF) NULL};
static const char *const cudnn_names[] = {DF_CUDNN_FUNCTIONS(NAME_OF) NULL};

typedef struct library {
  const char *title, *stem, *package;
  const char *const *names;
  void *table; /* a function pointer for each name, in order */
  pthread_mutex_t lock;
  bool loaded;
} library;

static df_driver driver_table;
static df_nvrtc nvrtc_table;
static df_cublas cublas_table;
static df_cudnn cudnn_table;
static library driver = {"the NVIDIA driver", "libcuda", "", driver_names, &driver_table, PTHREAD_MUTEX_INITIALIZER, 0};
static library nvrtc = {"NVRTC", "libnvrtc", "cuda-nvrtc", nvrtc_names, &nvrtc_table, PTHREAD_MUTEX_INITIALIZER, 0};
static library cublas = {"cuBLAS", "libcublas", "cublas", cublas_names, &cublas_table, PTHREAD_MUTEX_INITIALIZER, 0};
static library cudnn = {"cuDNN", "libcudnn", "cudnn", cudnn_names, &cudnn_table, PTHREAD_MUTEX_INITIALIZER, 0};

bool df_driver_succeeded(df_env *env, const df_driver *cuda, int status, const char *what) {
  if (status == 0) return true;
  const char *text = NULL;
  cuda->cuGetErrorString(status, &text);
  df_fail(env, status == DF_CUDA_ERROR_OUT_OF_MEMORY ? DF_ERROR_MEMORY : DF_ERROR_DEVICE,
          "%s failed: %s (CUDA error %d)", what, text ? text : "unknown error", status);
  return false;
}

bool df_cublas_succeeded(df_env *env, const df_cublas *table, int status, const char *what) {
  if (status == 0) return true;
  df_fail(env, status == DF_CUBLAS_STATUS_ALLOC_FAILED ? DF_ERROR_MEMORY : DF_ERROR_DEVICE, "%s failed: %s", what,
          table->cublasGetStatusString(status));
  return false;
}

bool df_cudnn_succeeded(df_env *env, const df_cudnn *table, int status, const char *what) {
  if (status == 0) return true;
  char cause[256] = "";
  table->cudnnGetLastErrorString(cause, sizeof cause);
  bool is_memory = status == DF_CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
                   status == DF_CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
  df_fail(env, is_memory ? DF_ERROR_MEMORY : DF_ERROR_DEVICE, "cuDNN: %s failed: %s %s", what,
          table->cudnnGetErrorString(status), cause);
  return false;
}

const char *df_library_file(const void *table) {
  void *function;
  memcpy(&function, table, sizeof function);
  Dl_info found;
  return dladdr(function, &found) ? found.dli_fname : "";
}

static bool bind_functions(df_env *env, const library *wanted, void *handle) {
  for (int i = 0; wanted->names[i]; i++) {
    void *function = dlsym(handle, wanted->names[i]);
    if (!function) {
      df_fail(env, DF_ERROR_DEVICE, "%s lacks %s: dimfuse needs CUDA %d or later", wanted->title, wanted->names[i],
              DF_OLDEST_CUDA);
      return false;
    }
    memcpy((char *)wanted->table + i * sizeof function, &function, sizeof function);
  }
  return true;
}

static bool open_driver(df_env *env) {
  void *handle = dlopen("libcuda.so.1", RTLD_LAZY);
  if (!handle) {
    df_fail(env, DF_ERROR_DEVICE, "no GPU: libcuda.so.1 was not found; install the NVIDIA driver, 525 or later");
    return false;
  }
  if (!bind_functions(env, &driver, handle)) return false;
#define BIND_IF_THERE(Result, name, parameters) *(void **)&driver_table.name = dlsym(handle, #name);
  DF_NEWER_DRIVER_FUNCTIONS(BIND_IF_THERE)
  int status = driver_table.cuInit(0), version = 0;
  if (!df_driver_succeeded(env, &driver_table, status, "cuInit")) df_fail_within(env, "no GPU: ");
  if (DF_CUDA(env, &driver_table, cuDriverGetVersion, &version) && version < DF_OLDEST_CUDA * 1000)
    df_fail(env, DF_ERROR_DEVICE, "the NVIDIA driver is for CUDA %d.%d; install driver 525 or later", version / 1000,
            version % 1000 / 10);
  return !df_failed(env);
}

const df_driver *df_load_driver(df_env *env) {
  pthread_mutex_lock(&driver.lock);
  bool loaded = driver.loaded = driver.loaded || open_driver(env);
  pthread_mutex_unlock(&driver.lock);
  return loaded ? &driver_table : NULL;
}

typedef struct versions {
  int oldest, newest;
} versions;

/* The newest that there is. A folder of no length is the system's search path. */
static void *open_in(const char *folder, int length, const library *wanted, versions range, int flags) {
  for (int major = range.newest; major >= range.oldest; major--) {
    char file[PATH_MAX];
    snprintf(file, sizeof file, "%.*s%s%s.so.%d", length, folder, length ? "/" : "", wanted->stem, major);
    void *handle = dlopen(file, RTLD_LAZY | flags);
    if (handle) return handle;
  }
  return NULL;
}

static void *open_on_path(const char *path, const library *wanted, versions range) {
  void *handle = NULL;
  while (path && *path && !handle) {
    int length = (int)strcspn(path, ":");
    if (length) handle = open_in(path, length, wanted, range, 0);
    path += length + (path[length] == ':');
  }
  return handle;
}

/* A copy that the host has loaded wins, then the host's folders, the system's, and the toolkit's usual home. */
static void *search(const library *wanted, const char *path, versions range) {
  const char *home = secure_getenv("CUDA_HOME");
  char toolkit[PATH_MAX];
  snprintf(toolkit, sizeof toolkit, "%s/lib64", home && *home ? home : "/usr/local/cuda");
  void *handle = open_in("", 0, wanted, range, RTLD_NOLOAD);
  if (!handle) handle = open_on_path(path, wanted, range);
  if (!handle) handle = open_in("", 0, wanted, range, 0);
  return handle ? handle : open_on_path(toolkit, wanted, range);
}

/* The newest CUDA that both the driver and we know. 0 on failure. */
static int newest_cuda(df_env *env) {
  const df_driver *cuda = df_load_driver(env);
  int version = 0;
  if (!cuda || !DF_CUDA(env, cuda, cuDriverGetVersion, &version)) return 0;
  return version / 1000 < DF_NEWEST_CUDA ? version / 1000 : DF_NEWEST_CUDA;
}

static bool open_toolkit_library(df_env *env, const library *wanted, const char *path, int newest) {
  void *handle = newest ? search(wanted, path, (versions){DF_OLDEST_CUDA, newest}) : NULL;
  if (handle) return bind_functions(env, wanted, handle);
  df_fail(env, DF_ERROR_DEVICE,
          "%s.so.%d was not found; install the CUDA Toolkit %d, or the Python package nvidia-%s%s, and put the "
          "library's folder on LD_LIBRARY_PATH",
          wanted->stem, newest, newest, wanted->package, newest == DF_OLDEST_CUDA ? "-cu12" : "");
  return false;
}

/* Of the file that holds one of our tables, with its last slash. */
static int folder_length(const char *file) {
  const char *slash = strrchr(file, '/');
  return slash ? (int)(slash + 1 - file) : 0;
}

/* NVRTC looks for its builtins by name alone, which misses the ones beside a copy that was loaded by its path. */
static bool open_nvrtc(df_env *env, const char *path) {
  df_env trial; /* with no GPU it can still compile for one */
  df_env_init(&trial, &env->allocator);
  bool has_driver = df_load_driver(&trial);
  if (!open_toolkit_library(env, &nvrtc, path, has_driver ? newest_cuda(env) : DF_NEWEST_CUDA)) return false;
  int major = 0, minor = 0;
  nvrtc_table.nvrtcVersion(&major, &minor);
  const char *file = df_library_file(&nvrtc_table);
  char builtins[PATH_MAX];
  snprintf(builtins, sizeof builtins, "%.*slibnvrtc-builtins.so.%d.%d", folder_length(file), file, major, minor);
  dlopen(builtins, RTLD_LAZY);
  return true;
}

const df_nvrtc *df_load_nvrtc(df_env *env, const char *path) {
  pthread_mutex_lock(&nvrtc.lock);
  bool loaded = nvrtc.loaded = nvrtc.loaded || open_nvrtc(env, path);
  pthread_mutex_unlock(&nvrtc.lock);
  return loaded ? &nvrtc_table : NULL;
}

const df_cublas *df_load_cublas(df_env *env, const char *path) {
  pthread_mutex_lock(&cublas.lock);
  bool loaded = cublas.loaded = cublas.loaded || open_toolkit_library(env, &cublas, path, newest_cuda(env));
  pthread_mutex_unlock(&cublas.lock);
  return loaded ? &cublas_table : NULL;
}

/* pip gives each of NVIDIA's packages a folder, side by side. */
static void *open_cudnn_beside_nvrtc(const df_env *env, const char *path) {
  df_env trial;
  df_env_init(&trial, &env->allocator);
  if (!df_load_nvrtc(&trial, path)) return NULL;
  const char *file = df_library_file(&nvrtc_table);
  char folder[PATH_MAX];
  snprintf(folder, sizeof folder, "%.*s../../cudnn/lib", folder_length(file), file);
  return open_on_path(folder, &cudnn, (versions){CUDNN_MAJOR, CUDNN_MAJOR});
}

/* The library loads its parts as it needs them, and aborts if one is missing. */
static bool open_cudnn(df_env *env, const char *path) {
  static const char *const parts[] = {"graph", "heuristic", "engines_precompiled", "engines_runtime_compiled"};
  int newest = newest_cuda(env);
  void *handle = newest ? search(&cudnn, path, (versions){CUDNN_MAJOR, CUDNN_MAJOR}) : NULL;
  if (newest && !handle) handle = open_cudnn_beside_nvrtc(env, path);
  char missing[PATH_MAX] = "libcudnn.so.9";
  bool is_whole = handle && bind_functions(env, &cudnn, handle);
  for (int i = 0; is_whole && i < DF_COUNT(parts); i++) {
    const char *file = df_library_file(&cudnn_table);
    snprintf(missing, sizeof missing, "%.*slibcudnn_%s.so.%d", folder_length(file), file, parts[i], CUDNN_MAJOR);
    is_whole = access(missing, R_OK) == 0;
  }
  if (!is_whole)
    df_fail(
        env, DF_ERROR_DEVICE,
        "%s was not found; convolutions need cuDNN %d: install it, or the Python package nvidia-cudnn-cu%d, and put "
        "the library's folder on LD_LIBRARY_PATH",
        missing, CUDNN_MAJOR, newest);
  return is_whole;
}

const df_cudnn *df_load_cudnn(df_env *env, const char *path) {
  pthread_mutex_lock(&cudnn.lock);
  bool loaded = cudnn.loaded = cudnn.loaded || open_cudnn(env, path);
  pthread_mutex_unlock(&cudnn.lock);
  return loaded ? &cudnn_table : NULL;
}
