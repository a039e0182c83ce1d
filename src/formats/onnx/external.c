/* Tensors kept in files beside a model. Each file is mapped once, when first needed, and must be in the model's folder:
 * a model from a stranger should not be able to read anything else. */
#include "formats/onnx/model.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

struct onnx_mapping {
  struct onnx_mapping *next;
  char *bytes;
  int64_t size;
};

static bool climbs_out(const char *location) {
  if (location[0] == '/') return true;
  for (int depth = 0; *location; location += strspn(location, "/")) {
    size_t length = strcspn(location, "/");
    bool dots = length <= 2 && strspn(location, ".") == length;
    depth += !dots ? 1 : length == 2 ? -1 : 0;
    if (depth < 0) return true;
    location += length;
  }
  return false;
}

/* -1 unless the text is a whole number from 0 up. */
static int64_t read_size(const char *text) {
  char *end;
  errno = 0;
  int64_t size = strtoll(text, &end, 10);
  return errno || end == text || *end || size < 0 ? -1 : size;
}

bool df_onnx_locate(df_env *env, const onnx_tensor *tensor, int64_t length, onnx_extent *extent) {
  *extent = (onnx_extent){tensor->name, "", 0, length};
  int64_t stated = length;
  for (size_t i = 0; i < tensor->n_external; i++) {
    const DfOnnx__Entry *entry = tensor->external[i];
    if (!strcmp(entry->key, "location")) extent->location = entry->value;
    if (!strcmp(entry->key, "offset")) extent->offset = read_size(entry->value);
    if (!strcmp(entry->key, "length")) stated = read_size(entry->value);
  }
  if (!*extent->location)
    df_fail(env, DF_ERROR_FORMAT, "its external data has no location");
  else if (climbs_out(extent->location))
    df_fail(env, DF_ERROR_FORMAT, "its external data '%s' is outside the model's folder", extent->location);
  else if (extent->offset < 0 || stated < 0)
    df_fail(env, DF_ERROR_FORMAT, "the offset or length of its external data is not a number from 0 up");
  else if (stated < length)
    df_fail(env, DF_ERROR_FORMAT, "its external data is too short: %" PRId64 " bytes, where its shape needs %" PRId64,
            stated, length);
  return !df_failed(env);
}

static bool is_within(const char *path, const char *folder) {
  if (!folder) return false;
  size_t length = strlen(folder);
  return !strncmp(path, folder, length) && (path[length] == '/' || length == 1);
}

static void fail_to_read(df_env *env, const char *location) {
  char words[128];
  df_fail(env, DF_ERROR_IO, "cannot read its external data '%s': %s", location, strerror_r(errno, words, sizeof words));
}

static struct onnx_mapping *map_file(onnx_model *model, const char *path, const char *location) {
  df_env *env = model->arena.env;
  struct onnx_mapping *mapping = DF_NEW(&model->arena, struct onnx_mapping, 1);
  if (!mapping) return NULL;
  struct stat status;
  int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0 || fstat(file, &status)) {
    fail_to_read(env, location);
  } else if (!S_ISREG(status.st_mode)) {
    df_fail(env, DF_ERROR_IO, "its external data '%s' is not a regular file", location);
  } else if (status.st_size) {
    void *bytes = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, file, 0);
    if (bytes == MAP_FAILED) {
      fail_to_read(env, location);
    } else {
      *mapping = (struct onnx_mapping){model->mappings, bytes, status.st_size};
      model->mappings = mapping;
    }
  }
  if (file >= 0) close(file);
  return !df_failed(env) && df_table_set(&model->files, &model->arena, path, strlen(path), mapping) ? mapping : NULL;
}

/* Download caches link a model and its data alike into one store, so the linked model's folder counts as its own. */
static const struct onnx_mapping *find_mapping(onnx_model *model, const char *location) {
  df_env *env = model->arena.env;
  char joined[PATH_MAX], path[PATH_MAX];
  errno = ENAMETOOLONG;
  if (!model->folder) {
    df_fail(env, DF_ERROR_IO, "its external data '%s' cannot be read, since no folder was given", location);
  } else if (snprintf(joined, sizeof joined, "%s/%s", model->folder, location) >= PATH_MAX || !realpath(joined, path)) {
    fail_to_read(env, location);
  } else if (!is_within(path, model->folder) && !is_within(path, model->linked_folder)) {
    df_fail(env, DF_ERROR_FORMAT, "its external data '%s' is a link to outside the model's folder", location);
  } else {
    const struct onnx_mapping *mapping = df_table_find(&model->files, path, strlen(path));
    return mapping ? mapping : map_file(model, path, location);
  }
  return NULL;
}

static const struct onnx_mapping *ask_host(onnx_model *model, const char *location, struct onnx_mapping *answer) {
  size_t length = 0;
  const void *bytes = model->find_data(model->user, location, &length);
  *answer = (struct onnx_mapping){.bytes = (char *)bytes, .size = (int64_t)length};
  if (!bytes) df_fail(model->arena.env, DF_ERROR_HOST, "the host does not have its external data '%s'", location);
  return bytes ? answer : NULL;
}

static bool note_opened(onnx_model *model, const char *location, const struct onnx_mapping *mapping) {
  size_t length = strlen(location);
  if (df_table_find(&model->opened_locations, location, length)) return true;
  onnx_data_file file = {location, mapping->bytes, (size_t)mapping->size};
  if (!DF_PUSH(&model->arena, &model->opened, file)) return false;
  return df_table_set(&model->opened_locations, &model->arena, location, length, location);
}

const void *df_onnx_map(onnx_model *model, const onnx_extent *extent) {
  df_env *env = model->arena.env;
  if (df_failed(env)) return NULL;
  struct onnx_mapping answer;
  const struct onnx_mapping *mapping =
      model->find_data ? ask_host(model, extent->location, &answer) : find_mapping(model, extent->location);
  size_t magic = strlen(ONNX_LFS_POINTER);
  if (mapping && (size_t)mapping->size >= magic && !memcmp(mapping->bytes, ONNX_LFS_POINTER, magic))
    df_fail(env, DF_ERROR_FORMAT, "its external data '%s' is a Git LFS pointer; fetch the data with `git lfs pull`",
            extent->location);
  else if (mapping && extent->length <= mapping->size - extent->offset)
    return note_opened(model, extent->location, mapping) ? mapping->bytes + extent->offset : NULL;
  else if (mapping)
    df_fail(env, DF_ERROR_FORMAT,
            "its external data '%s' is too short: it has %" PRId64 " bytes, and %" PRId64
            " are needed from offset %" PRId64,
            extent->location, mapping->size, extent->length, extent->offset);
  df_fail_within(env, "tensor '%s': ", extent->tensor);
  return NULL;
}

void df_onnx_unmap(onnx_model *model) {
  for (struct onnx_mapping *mapping = model->mappings; mapping; mapping = mapping->next)
    munmap(mapping->bytes, (size_t)mapping->size);
}
