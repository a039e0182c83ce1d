/* The ways in: a path, .df text, or the bytes of a model. */
#include "base/context.h"
#include "formats/assumptions.h"
#include "formats/df/read.h"
#include "formats/onnx/import.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* Protocol buffers hold no more, so larger models keep their weights in external data. */
enum { MOST_FILE_BYTES = INT32_MAX };

static bool accept_call(df_context *context, const void *source, const df_load_options *given,
                        df_load_options *options) {
  if (!context) return false;
  df_env *env = &context->env;
  if (!source) df_fail(env, DF_ERROR_ARGUMENT, "there is nothing to load: a path, text or bytes are NULL");
  DF_READ_SIZED(env, df_load_options, options, given);
  for (int i = 0; !df_failed(env) && i < options->assumption_count; i++)
    if (!options->assumptions || !options->assumptions[i]) df_fail(env, DF_ERROR_ARGUMENT, "assumption %d is NULL", i);
  return source && !df_failed(env);
}

static bool accept_size(df_env *env, uint64_t size) {
  if (size > MOST_FILE_BYTES) df_fail(env, DF_ERROR_LIMIT, "it is past the limit of 2 GB for a graph file");
  return !df_failed(env);
}

static void fail_to_read(df_env *env) {
  char words[128];
  df_fail(env, DF_ERROR_IO, "cannot read it: %s", strerror_r(errno, words, sizeof words));
}

/* ---- Text */

/* `path` is for messages, and may be NULL. */
static df_graph *read_text(df_context *context, const char *path, const char *text, size_t length,
                           const df_load_options *options) {
  df_graph *graph = df_read_df(context, path, text, length);
  if (!graph) return NULL;
  df_assume_all(graph, options);
  if (!df_failed(&context->env)) return graph;
  if (path) df_fail_within(&context->env, "%s: ", path);
  df_graph_free(graph);
  return NULL;
}

df_graph *df_graph_parse(df_context *context, const char *text, const df_load_options *given) {
  df_load_options options;
  return accept_call(context, text, given, &options) ? read_text(context, NULL, text, strlen(text), &options) : NULL;
}

/* ---- ONNX */

/* The real path, kept with the model; NULL where there is none. */
static char *resolve(onnx_model *model, const char *path) {
  char real[PATH_MAX];
  return model && path && realpath(path, real) ? df_arena_string(&model->arena, real, strlen(real)) : NULL;
}

df_graph *df_graph_from_onnx(df_context *context, const void *bytes, size_t length, const char *folder,
                             const df_load_options *given) {
  df_load_options options;
  if (!accept_call(context, bytes, given, &options) || !accept_size(&context->env, length)) return NULL;
  onnx_model *model = df_onnx_decode(&context->env, bytes, length);
  if (model) model->folder = resolve(model, folder);
  return df_onnx_import(context, model, &options);
}

static void note_folders(onnx_model *model, const char *path) {
  char *given = df_arena_string(&model->arena, path, strlen(path)), *real = resolve(model, path);
  model->folder = given ? resolve(model, dirname(given)) : NULL;
  model->linked_folder = real ? dirname(real) : NULL;
}

/* ---- Files */

/* A regular file is mapped. Anything else, such as a pipe, is read into `copy`. */
typedef struct file_bytes {
  const char *bytes;
  size_t length;
  void *mapping;
  df_text copy;
} file_bytes;

static void read_stream(int descriptor, file_bytes *file) {
  df_env *env = file->copy.env;
  char chunk[1 << 14];
  for (ssize_t count = 1; count && accept_size(env, file->copy.length);) {
    count = read(descriptor, chunk, sizeof chunk);
    if (count > 0) df_text_append(&file->copy, chunk, (size_t)count);
    if (count < 0 && errno != EINTR) fail_to_read(env);
  }
  file->bytes = df_text_string(&file->copy);
  file->length = file->copy.length;
}

static file_bytes open_file(df_env *env, const char *path) {
  file_bytes file = {.bytes = "", .copy = {.env = env}};
  struct stat status;
  int descriptor = open(path, O_RDONLY | O_CLOEXEC);
  if (descriptor < 0 || fstat(descriptor, &status)) {
    fail_to_read(env);
  } else if (!S_ISREG(status.st_mode) || !status.st_size) {
    read_stream(descriptor, &file);
  } else if (accept_size(env, (uint64_t)status.st_size)) {
    void *mapping = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (mapping == MAP_FAILED)
      fail_to_read(env);
    else
      file = (file_bytes){mapping, (size_t)status.st_size, mapping, file.copy};
  }
  if (descriptor >= 0) close(descriptor);
  return file;
}

static void close_file(file_bytes *file) {
  if (file->mapping) munmap(file->mapping, file->length);
  df_text_free(&file->copy);
}

static bool ends_with(const char *path, const char *ending) {
  return strlen(path) >= strlen(ending) && !strcasecmp(path + strlen(path) - strlen(ending), ending);
}

/* A model has a control character among its first bytes, and text has none. */
static bool is_text(const char *path, const file_bytes *file) {
  if (ends_with(path, ".df")) return true;
  if (ends_with(path, ".onnx") || !file->length || df_onnx_impostor(file->bytes, file->length)) return false;
  for (size_t i = 0; i < file->length && i < 64; i++)
    if ((unsigned char)file->bytes[i] < '\t') return false;
  return true;
}

df_graph *df_graph_load(df_context *context, const char *path, const df_load_options *given) {
  df_load_options options;
  if (!accept_call(context, path, given, &options)) return NULL;
  df_env *env = &context->env;
  file_bytes file = open_file(env, path);
  if (!df_failed(env) && is_text(path, &file)) {
    df_graph *graph = read_text(context, path, file.bytes, file.length, &options);
    close_file(&file);
    return graph;
  }
  onnx_model *model = df_failed(env) ? NULL : df_onnx_decode(env, file.bytes, file.length);
  close_file(&file);
  if (model) note_folders(model, path);
  df_graph *graph = df_onnx_import(context, model, &options);
  df_fail_within(env, "%s: ", path);
  return graph;
}
