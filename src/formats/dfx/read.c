/* From the members of a .dfx file to its graph. A member of an unknown name is left for a later release. */
#include "formats/dfx/saved.h"

#include "base/context.h"
#include "formats/df/read.h"
#include "formats/onnx/import.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

/* What the graph keeps. */
typedef struct contents {
  df_arena arena; /* holds this struct too */
  void *mapping;  /* or NULL */
  size_t mapped_bytes;
  df_table by_name, by_location; /* df_member */
  df_saved_kernels kernels;
} contents;

static contents *new_contents(df_env *env) {
  df_arena arena = {.env = env};
  contents *made = df_failed(env) ? NULL : DF_NEW(&arena, contents, 1);
  if (made) made->arena = arena;
  return made;
}

static void free_contents(df_env *env, void *object) {
  (void)env;
  contents *self = object;
  if (self->mapping) munmap(self->mapping, self->mapped_bytes);
  df_arena arena = self->arena;
  df_arena_free(&arena);
}

static const df_member *member_named(const contents *self, const char *name) {
  return df_table_find(&self->by_name, name, strlen(name));
}

/* The strings that a member lists, and then the caller's own. */
static void prepend_strings(contents *self, const char *name, const char *const **strings, int *count) {
  const df_member *member = member_named(self, name);
  if (!member || !member->length) return;
  if (member->bytes[member->length - 1]) {
    df_fail(self->arena.env, DF_ERROR_FORMAT, "the saved model is damaged: its list of %s does not end", name);
    return;
  }
  DF_LIST(const char *) all = {0};
  for (const char *at = member->bytes; at < member->bytes + member->length; at += strlen(at) + 1)
    if (!DF_PUSH(&self->arena, &all, at)) return;
  for (int i = 0; i < *count; i++) (void)DF_PUSH(&self->arena, &all, (*strings)[i]);
  *strings = all.items;
  *count = all.count;
}

/* name: "kernels/sm_" NUMBER "/cuda_" NUMBER "/" 32 hexadecimal digits */
static void note_kernel(contents *self, const df_member *member) {
  char architecture[4], cuda[4], halves[2][17];
  if (sscanf(member->name, "kernels/sm_%3[0-9]/cuda_%3[0-9]/%16[0-9a-f]%16[0-9a-f]", architecture, cuda, halves[0],
             halves[1]) != 4)
    return;
  df_kernel_key key = {(int)strtol(architecture, NULL, 10),
                       (int)strtol(cuda, NULL, 10),
                       {strtoull(halves[0], NULL, 16), strtoull(halves[1], NULL, 16)}};
  df_table_set(&self->kernels.images, &self->arena, &key, sizeof key, member->bytes);
}

static void index_members(contents *self, const df_members *members) {
  df_arena *arena = &self->arena;
  const df_member *kept = df_arena_copy(arena, members->items, (size_t)members->count, sizeof *kept);
  for (int i = 0; i < members->count && !df_failed(arena->env); i++) {
    df_table_set(&self->by_name, arena, kept[i].name, strlen(kept[i].name), &kept[i]);
    note_kernel(self, &kept[i]);
  }
  const char *const *locations = NULL;
  int count = 0;
  prepend_strings(self, DF_DFX_LOCATIONS, &locations, &count);
  for (int i = 0; i < count && !df_failed(arena->env); i++) {
    char name[DF_MEMBER_NAME_BYTES];
    snprintf(name, sizeof name, DF_DFX_DATA, i);
    const df_member *data = member_named(self, name);
    if (data)
      df_table_set(&self->by_location, arena, locations[i], strlen(locations[i]), data);
    else
      df_fail(arena->env, DF_ERROR_FORMAT, "the saved model is damaged: it has no %s", name);
  }
}

static const void *find_data(void *user, const char *location, size_t *length) {
  const contents *self = user;
  const df_member *data = df_table_find(&self->by_location, location, strlen(location));
  *length = data ? data->length : 0;
  return data ? data->bytes : NULL;
}

/* The model holds the contents, since it outlives a graph that is read again. */
static df_graph *read_onnx(df_context *context, contents *self, const df_member *member, df_load_options options) {
  onnx_model *model = df_onnx_decode_borrowed(&context->env, member->bytes, member->length);
  if (!model) {
    free_contents(&context->env, self);
    return NULL;
  }
  model->lender = self;
  model->release_lender = free_contents;
  model->kernels = &self->kernels;
  options.find_data = find_data;
  options.user = self;
  return df_onnx_import(context, model, &options);
}

static df_graph *read_text(df_context *context, contents *self, const df_member *member, df_load_options options) {
  df_text text = {.env = &context->env};
  if (member)
    df_text_append(&text, member->bytes, member->length);
  else
    df_fail(&context->env, DF_ERROR_FORMAT, "the saved model is damaged: it has no graph");
  df_graph *graph = df_failed(&context->env) ? NULL : df_read_df(context, NULL, text.bytes, text.length, &options);
  df_text_free(&text);
  if (!graph) {
    free_contents(&context->env, self);
    return NULL;
  }
  graph->kernels = &self->kernels;
  if (df_graph_own(graph, self, free_contents)) return graph;
  df_graph_free(graph);
  return NULL;
}

static int64_t saved_cache_room(contents *self) {
  const char *const *texts = NULL;
  int count = 0;
  prepend_strings(self, DF_DFX_CACHE_ROOM, &texts, &count);
  if (!count) return 0;
  char *end;
  int64_t room = strtoll(texts[0], &end, 10);
  if (room < 1 || *end)
    df_fail(self->arena.env, DF_ERROR_FORMAT, "the saved model is damaged: its cache_room is no length");
  return room;
}

/* Takes the contents, even on failure. */
static df_graph *read_graph(df_context *context, contents *self, const df_members *members, df_load_options options) {
  index_members(self, members);
  prepend_strings(self, DF_DFX_ASSUMPTIONS, &options.assumptions, &options.assumption_count);
  prepend_strings(self, DF_DFX_INPUTS, &options.given_inputs, &options.given_input_count);
  prepend_strings(self, DF_DFX_PINS, &options.pins, &options.pin_count);
  prepend_strings(self, DF_DFX_HOST_OPS, &options.host_ops, &options.host_op_count);
  if (!options.cache_room) options.cache_room = saved_cache_room(self);
  const df_member *model = member_named(self, DF_DFX_ONNX);
  return model ? read_onnx(context, self, model, options)
               : read_text(context, self, member_named(self, DF_DFX_TEXT), options);
}

df_graph *df_dfx_read(df_context *context, const df_members *members, const df_load_options *options) {
  contents *self = new_contents(&context->env);
  return self ? read_graph(context, self, members, *options) : NULL;
}

static void map_file(contents *self, int descriptor) {
  struct stat status;
  char words[128];
  bool is_known = !fstat(descriptor, &status);
  if (is_known && !S_ISREG(status.st_mode)) {
    df_fail(self->arena.env, DF_ERROR_IO, "a saved model is mapped into memory, so it must be a regular file");
    return;
  }
  if (is_known && !status.st_size) return;
  int flags = MAP_PRIVATE | MAP_POPULATE; /* all of it is about to be checked */
  void *mapping = is_known ? mmap(NULL, (size_t)status.st_size, PROT_READ, flags, descriptor, 0) : MAP_FAILED;
  if (mapping == MAP_FAILED) {
    df_fail(self->arena.env, DF_ERROR_IO, "cannot read it: %s", strerror_r(errno, words, sizeof words));
    return;
  }
  self->mapping = mapping;
  self->mapped_bytes = (size_t)status.st_size;
}

df_graph *df_dfx_load(df_context *context, int descriptor, const df_load_options *options) {
  contents *self = new_contents(&context->env);
  if (!self) return NULL;
  map_file(self, descriptor);
  df_members members = df_archive_read(&self->arena, self->mapping, self->mapped_bytes, self->kernels.release);
  return read_graph(context, self, &members, *options);
}
