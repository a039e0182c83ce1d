/* A model from ONNX is saved as it came, with how it was read. Any other graph is saved as .df text. */
#include "formats/dfx/saved.h"

#include "formats/onnx/import.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void add(df_arena *arena, df_members *members, const void *bytes, size_t length, const char *format, ...)
    DF_PRINTF(5);

static void add(df_arena *arena, df_members *members, const void *bytes, size_t length, const char *format, ...) {
  df_member member = {.bytes = bytes, .length = length};
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(member.name, sizeof member.name, format, arguments);
  va_end(arguments);
  if (!df_failed(arena->env)) (void)DF_PUSH(arena, members, member);
}

static void put_strings(df_text *text, int count, const char *const *strings) {
  for (int i = 0; i < count; i++) df_text_append(text, strings[i], strlen(strings[i]) + 1);
}

/* Frees the text. */
static void add_text(df_arena *arena, df_members *members, const char *name, df_text *text) {
  if (text->length) add(arena, members, df_arena_copy(arena, text->bytes, text->length, 1), text->length, "%s", name);
  df_text_free(text);
}

static void add_strings(df_arena *arena, df_members *members, const char *name, int count, const char *const *strings) {
  df_text text = {.env = arena->env};
  put_strings(&text, count, strings);
  add_text(arena, members, name, &text);
}

/* Those that it was read with, and those that were made since. */
static void add_assumptions(df_arena *arena, df_members *members, df_graph *graph, const df_load_options *options) {
  df_text text = {.env = arena->env};
  put_strings(&text, options->assumption_count, options->assumptions);
  for (int i = graph->outcomes.constraint_count; i < df_scope_constraint_count(graph->scope); i++) {
    const char *condition = df_condition_text(graph->scope, df_scope_constraint(graph->scope, i));
    if (condition) put_strings(&text, 1, &condition);
  }
  add_text(arena, members, DF_DFX_ASSUMPTIONS, &text);
}

/* Opening the constants makes the model note each file that they are in. */
static void add_data(df_arena *arena, df_members *members, df_graph *graph, onnx_model *model) {
  for (int id = 0; id < graph->nodes.count && !df_failed(arena->env); id++)
    if (graph->nodes.items[id]->kind == DF_NODE_CONSTANT) df_constant_data(arena->env, graph->nodes.items[id]);
  df_text locations = {.env = arena->env};
  for (int i = 0; i < model->opened.count; i++) {
    const onnx_data_file *file = &model->opened.items[i];
    put_strings(&locations, 1, &file->location);
    add(arena, members, file->bytes, file->length, DF_DFX_DATA, i);
  }
  add_text(arena, members, DF_DFX_LOCATIONS, &locations);
}

df_members df_dfx_members_of(df_arena *arena, df_graph *graph) {
  const onnx_reading *reading = df_onnx_reading_of(graph);
  df_members members = {0};
  if (!reading || graph->outcomes.input_count != graph->inputs.count ||
      graph->outcomes.output_count != graph->outputs.count) {
    char *text = df_graph_text(graph);
    add_text(arena, &members, DF_DFX_TEXT, &(df_text){arena->env, text, text ? strlen(text) : 0, 0});
    return members;
  }
  const df_load_options *options = &reading->options;
  add(arena, &members, reading->model->bytes.data, reading->model->bytes.len, DF_DFX_ONNX);
  add_assumptions(arena, &members, graph, options);
  add_strings(arena, &members, DF_DFX_INPUTS, options->given_input_count, options->given_inputs);
  add_strings(arena, &members, DF_DFX_PINS, options->pin_count, options->pins);
  add_strings(arena, &members, DF_DFX_HOST_OPS, options->host_op_count, options->host_ops);
  df_text room = {.env = arena->env};
  if (options->cache_room) df_text_printf(&room, "%" PRId64 "%c", options->cache_room, 0);
  add_text(arena, &members, DF_DFX_CACHE_ROOM, &room);
  add_data(arena, &members, graph, reading->model);
  return members;
}

void df_dfx_add_kernel(df_arena *arena, df_members *members, df_kernel_key key, const char *image, size_t bytes) {
  add(arena, members, df_arena_copy(arena, image, bytes, 1), bytes, "kernels/sm_%d/cuda_%d/%016" PRIx64 "%016" PRIx64,
      key.architecture, key.cuda, key.source[0], key.source[1]);
}
