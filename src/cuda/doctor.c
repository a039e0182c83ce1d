/* What was found of CUDA, in words. Each part is tried apart from the others, and its failure becomes its line. */
#include "base/context.h"
#include "cuda/device.h"

#include <inttypes.h>

/* Ends a part's line. Returns whether the part was found. */
static bool end_line(df_text *text, df_env *trial) {
  bool found = !df_failed(trial);
  df_text_printf(text, "%s\n", trial->message);
  df_env_clear(trial);
  return found;
}

static bool report_gpus(df_text *text, df_env *trial, const df_driver *cuda) {
  int count = 0;
  bool any = false;
  cuda->cuDeviceGetCount(&count);
  for (int ordinal = 0; ordinal == 0 || ordinal < count; ordinal++) {
    df_device gpu = {0};
    df_text_printf(text, "GPU %d:  ", ordinal);
    if (!df_device_query(trial, &gpu, cuda, ordinal))
      df_text_printf(text, "%s, sm_%d, %d multiprocessors, %" PRIu64 " MiB", gpu.name, gpu.info.architecture,
                     gpu.info.multiprocessors, gpu.info.memory_bytes >> 20);
    any |= end_line(text, trial);
  }
  return any;
}

static bool report_libraries(df_text *text, df_env *trial, const char *path) {
  int major = 0, minor = 0;
  df_text_put(text, "NVRTC:  ");
  const df_nvrtc *nvrtc = df_load_nvrtc(trial, path);
  if (nvrtc && !nvrtc->nvrtcVersion(&major, &minor))
    df_text_printf(text, "%d.%d, %s", major, minor, df_library_file(nvrtc));
  end_line(text, trial);
  df_text_put(text, "cuBLAS: ");
  const df_cublas *cublas = df_load_cublas(trial, path);
  if (cublas && !cublas->cublasGetProperty(DF_MAJOR_VERSION, &major) &&
      !cublas->cublasGetProperty(DF_MINOR_VERSION, &minor))
    df_text_printf(text, "%d.%d, %s", major, minor, df_library_file(cublas));
  end_line(text, trial);
  df_text_put(text, "cuDNN:  ");
  const df_cudnn *cudnn = df_load_cudnn(trial, path);
  size_t version = cudnn ? cudnn->cudnnGetVersion() : 0;
  if (cudnn) df_text_printf(text, "%zu.%zu, %s", version / 10000, version / 100 % 100, df_library_file(cudnn));
  end_line(text, trial);
  return nvrtc && cublas; /* only convolutions need cuDNN */
}

static bool report_cuda(df_text *text, const char *path) {
  df_env trial;
  df_env_init(&trial, &text->env->allocator);
  int version = 0;
  df_text_put(text, "driver: ");
  const df_driver *cuda = df_load_driver(&trial);
  if (cuda && DF_CUDA(&trial, cuda, cuDriverGetVersion, &version))
    df_text_printf(text, "CUDA %d.%d, %s", version / 1000, version % 1000 / 10, df_library_file(cuda));
  end_line(text, &trial);
  if (!cuda) {
    df_text_put(text, "GPU:    none\n"
                      "NVRTC:  not looked for without a driver; it comes with the CUDA Toolkit, 12 or 13\n"
                      "cuBLAS: not looked for without a driver; it comes with the CUDA Toolkit, 12 or 13\n"
                      "cuDNN:  not looked for without a driver; convolutions need version 9\n");
    return false;
  }
  bool has_gpu = report_gpus(text, &trial, cuda);
  return report_libraries(text, &trial, path) && has_gpu;
}

static void report_cache(df_text *text, const df_device_options *options) {
  df_text folder = {.env = text->env};
  df_cache_folder(&folder, options);
  df_cache cache = {folder.length ? folder.bytes : NULL, df_cache_limit(options)};
  const char *fault = df_cache_fault(&cache);
  df_text_put(text, "cache:  ");
  if (cache.folder) df_text_printf(text, "%s, ", cache.folder);
  if (fault)
    df_text_printf(text, "not used: %s\n", fault);
  else
    df_text_printf(text, "up to %" PRIu64 " MiB\n", cache.most_bytes >> 20);
  df_text_free(&folder);
}

char *df_doctor(df_context *context, const df_device_options *given, bool *complete) {
  df_device_options options;
  if (complete) *complete = false;
  if (!context || DF_READ_SIZED(&context->env, df_device_options, &options, given)) return NULL;
  df_text text = {.env = &context->env};
  bool found = report_cuda(&text, options.library_path);
  report_cache(&text, &options);
  if (complete) *complete = found;
  return df_text_take(&text);
}
