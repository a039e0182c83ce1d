/* The ways in: a path, .df text, or the bytes of a model. */
#include "base/context.h"
#include "formats/df/read.h"
#include "formats/dfx/saved.h"
#include "formats/onnx/import.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

/* Protocol buffers hold no more, so larger models keep their weights in external data. */
enum { MOST_FILE_BYTES = INT32_MAX };

static bool accept_call(df_context *context, const void *source, const df_load_options *given,
                        df_load_options *options) {
  if (!context) return false;
  df_env *env = &context->env;
  if (!source) df_fail(env, DF_ERROR_ARGUMENT, "there is nothing to load: a path, text or bytes are NULL");
  if (DF_READ_SIZED(env, df_load_options, options, given)) return false;
  df_accept_strings(env, "assumption", options->assumption_count, options->assumptions);
  df_accept_strings(env, "given input", options->given_input_count, options->given_inputs);
  df_accept_strings(env, "pin", options->pin_count, options->pins);
  df_accept_strings(env, "host op", options->host_op_count, options->host_ops);
  if (options->cache_room < 0) df_fail(env, DF_ERROR_ARGUMENT, "a cache's room cannot be negative");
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

df_graph *df_graph_parse(df_context *context, const char *text, const df_load_options *given) {
  df_load_options options;
  return accept_call(context, text, given, &options) ? df_read_df(context, NULL, text, strlen(text), &options) : NULL;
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
  void *copy = df_allocate(&context->env, length, 1);
  onnx_model *model = copy ? df_onnx_decode(&context->env, memcpy(copy, bytes, length), length) : NULL;
  if (model) model->folder = resolve(model, folder);
  return df_onnx_import(context, model, &options);
}

static void note_folders(onnx_model *model, const char *path) {
  char *given = df_arena_string(&model->arena, path, strlen(path)), *real = resolve(model, path);
  model->folder = given ? resolve(model, dirname(given)) : NULL;
  model->linked_folder = real ? dirname(real) : NULL;
}

/* ---- Files */

/* A file is read, not mapped: weights stay in its bytes, and the user may write over it while the graph lives. */
static df_text read_file(df_env *env, int descriptor) {
  df_text file = {.env = env};
  struct stat status;
  if (descriptor < 0 || fstat(descriptor, &status)) {
    fail_to_read(env);
  } else if (accept_size(env, (uint64_t)status.st_size)) {
    file.bytes = df_allocate(env, (size_t)status.st_size + 1, 1);
    file.capacity = (size_t)status.st_size + 1;
  }
  char chunk[1 << 14];
  for (ssize_t count = 1; count && accept_size(env, file.length);) {
    count = read(descriptor, chunk, sizeof chunk);
    if (count > 0) df_text_append(&file, chunk, (size_t)count);
    if (count < 0 && errno != EINTR) fail_to_read(env);
  }
  return file;
}

static bool ends_with(const char *path, const char *ending) {
  return strlen(path) >= strlen(ending) && !strcasecmp(path + strlen(path) - strlen(ending), ending);
}

/* A model has a control character among its first bytes, and text has none. */
static bool is_text(const char *path, const df_text *file) {
  if (ends_with(path, ".df")) return true;
  if (ends_with(path, ".onnx") || !file->length || df_onnx_impostor(file->bytes, file->length)) return false;
  for (size_t i = 0; i < file->length && i < 64; i++)
    if ((unsigned char)file->bytes[i] < '\t') return false;
  return true;
}

static bool is_saved(const char *path, int descriptor) {
  char start[16];
  ssize_t length = pread(descriptor, start, sizeof start, 0);
  return ends_with(path, ".dfx") || (length > 0 && df_is_archive(start, (size_t)length));
}

df_graph *df_graph_load(df_context *context, const char *path, const df_load_options *given) {
  df_load_options options;
  if (!accept_call(context, path, given, &options)) return NULL;
  df_env *env = &context->env;
  int descriptor = open(path, O_RDONLY | O_CLOEXEC);
  if (descriptor >= 0 && is_saved(path, descriptor)) {
    df_graph *graph = df_dfx_load(context, descriptor, &options);
    close(descriptor);
    df_fail_within(env, "%s: ", path);
    return graph;
  }
  df_text file = read_file(env, descriptor);
  if (descriptor >= 0) close(descriptor);
  if (!df_failed(env) && is_text(path, &file)) {
    df_graph *graph = df_read_df(context, path, file.bytes, file.length, &options);
    df_text_free(&file);
    return graph;
  }
  onnx_model *model = df_onnx_decode(env, file.bytes, file.length);
  if (model) note_folders(model, path);
  df_graph *graph = df_onnx_import(context, model, &options);
  df_fail_within(env, "%s: ", path);
  return graph;
}
