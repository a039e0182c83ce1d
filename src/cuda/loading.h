/* The CUDA libraries, each loaded on first use and kept for the life of the process. Any thread may ask. */
#pragma once

#include "base/env.h"
#include "cuda/cudnn.h"

enum { DF_OLDEST_CUDA = 12, DF_NEWEST_CUDA = 13 };

/* Each returns NULL on failure, with a message that says what to install. `path` is folders separated by colons, or
 * NULL. The driver is initialised, and has a GPU. Only NVRTC does without it. */
const df_driver *df_load_driver(df_env *env);
const df_nvrtc *df_load_nvrtc(df_env *env, const char *path);
const df_cublas *df_load_cublas(df_env *env, const char *path);
const df_cudnn *df_load_cudnn(df_env *env, const char *path);

/* The file that holds the function in the first slot of one of those tables. */
const char *df_library_file(const void *table);

/* Whether a status is success. If not, they record that `what` failed. */
bool df_driver_succeeded(df_env *env, const df_driver *driver, int status, const char *what);
bool df_cublas_succeeded(df_env *env, const df_cublas *cublas, int status, const char *what);
bool df_cudnn_succeeded(df_env *env, const df_cudnn *cudnn, int status, const char *what);

/* Each calls a library unless `env` has failed, so that calls can be chained. True on success. */
#define DF_CUDA(env, driver, function, ...)                                                                            \
  (!df_failed(env) && df_driver_succeeded(env, driver, (driver)->function(__VA_ARGS__), #function))
#define DF_CALL_CUBLAS(env, cublas, function, ...)                                                                     \
  (!df_failed(env) && df_cublas_succeeded(env, cublas, (cublas)->function(__VA_ARGS__), #function))
