/* A bound call as files: the text of each group, and a manifest of its commands. docs/c-api.md gives the format. */
#include "runtime/call.h"

#include <inttypes.h>
#include <stdio.h>

/* A constant without a name is written out, as is any of up to this many bytes. The others are the model's to give. */
enum { MOST_INLINE_BYTES = 256, FILE_NAME_BYTES = 32 };

static const char *const region_names[] = {"number", "input", "output", "workspace", "constants", "fault", "scalar"};

/* Set-up steps are numbered apart, so that the others have the numbers that the plan's reports give them. */
static int step_number(const df_call *call, const df_command *command) {
  return command->step - (command->setup ? 0 : call->general->plan->setup_count);
}

static const char *file_name(char name[FILE_NAME_BYTES], const df_call *call, const df_command *command) {
  snprintf(name, FILE_NAME_BYTES, "%s_%d.cu", command->setup ? "setup" : "step", step_number(call, command));
  return name;
}

static void print_numbers(df_text *text, const char *key, int count, const int64_t *numbers) {
  df_text_printf(text, ", \"%s\": [", key);
  for (int i = 0; i < count; i++) df_text_printf(text, "%s%" PRId64, i ? ", " : "", numbers[i]);
  df_text_put(text, "]");
}

static void print_layout(df_text *text, const df_tensor *tensor) {
  df_text_printf(text, "\"dtype\": \"%s\"", df_dtype_name(tensor->dtype));
  print_numbers(text, "shape", tensor->rank, tensor->shape);
  print_numbers(text, "strides", tensor->rank, tensor->strides);
}

static void print_ports(df_text *text, const df_call *call, const char *key, int first, int end) {
  df_text_printf(text, ",\n  \"%s\": [", key);
  for (int i = first; i < end; i++) {
    const df_port *port = &call->executable->signature.ports[i];
    df_text_printf(text, "%s\n    {\"name\": ", i > first ? "," : "");
    df_text_quote(text, port->declared->name);
    df_text_put(text, port->by_value ? ", \"scalar\": true, " : ", ");
    print_layout(text, &call->bound->tensors[i]);
    df_text_put(text, "}");
  }
  df_text_put(text, "\n  ]");
}

static void print_constant(df_text *text, const df_buffer *buffer, int64_t offset, const char *name) {
  size_t bytes = df_constant_bytes(buffer);
  df_text_printf(text, "\n    {\"offset\": %" PRId64 ", \"bytes\": %zu, \"dtype\": \"%s\"", offset, bytes,
                 df_dtype_name(buffer->value->dtype));
  if (name) {
    df_text_put(text, ", \"name\": ");
    df_text_quote(text, name);
  }
  bool is_small = bytes <= MOST_INLINE_BYTES && buffer->value->as.constant.data;
  const uint8_t *data = !name || is_small ? df_constant_data(text->env, buffer->value) : NULL;
  if (data) df_text_put(text, ", \"hex\": \"");
  for (size_t i = 0; data && i < bytes; i++)
    df_text_append(text, (char[]){"0123456789abcdef"[data[i] >> 4], "0123456789abcdef"[data[i] & 15]}, 2);
  df_text_put(text, data ? "\"}" : "}");
}

static void print_constants(df_text *text, df_executable *executable) {
  const df_plan *plan = executable->plan;
  const df_graph *graph = plan->graph;
  const char **names = df_allocate(text->env, (size_t)graph->nodes.count, sizeof *names);
  if (!names) return;
  for (int i = graph->names.count - 1; i >= 0; i--)
    names[graph->names.items[i]->value->id] = graph->names.items[i]->name;
  df_text_printf(text, ",\n  \"constant_bytes\": %" PRId64 ",\n  \"constants\": [", executable->constant_bytes);
  if (executable->draws_seed)
    df_text_printf(text,
                   "\n    {\"offset\": %" PRId64 ", \"bytes\": 8, \"dtype\": \"u64\", \"name\": \"random_seed\", "
                   "\"hex\": \"%016" PRIx64 "\"}",
                   executable->seed_offset, executable->first_seed);
  pthread_mutex_lock(&executable->lock);
  for (int b = 0, printed = executable->draws_seed; b < plan->buffer_count; b++) {
    if (!df_constant_bytes(&plan->buffers[b])) continue;
    if (printed++) df_text_put(text, ",");
    print_constant(text, &plan->buffers[b], executable->homes[b].offset, names[plan->buffers[b].value->id]);
  }
  pthread_mutex_unlock(&executable->lock);
  df_text_put(text, "\n  ]");
  df_release(text->env, names);
}

static void print_operand(df_text *text, const df_operand *operand) {
  df_region region = operand->region;
  df_text_printf(text, "{\"kind\": \"%s\"", region_names[region]);
  if (region == DF_REGION_INPUT || region == DF_REGION_OUTPUT || region == DF_REGION_SCALAR)
    df_text_printf(text, ", \"index\": %d", operand->index);
  if (region != DF_REGION_SCALAR)
    df_text_printf(text, ", \"%s\": %" PRId64, region == DF_REGION_NONE ? "value" : "offset", operand->offset);
  if (region == DF_REGION_NONE || region == DF_REGION_SCALAR) df_text_printf(text, ", \"bytes\": %d", operand->bytes);
}

static void print_kernel(df_text *text, const df_call *call, const df_command *command) {
  char name[FILE_NAME_BYTES];
  df_text_printf(text,
                 "\"kernel\", \"file\": \"%s\", \"kernel\": \"%s\", \"variant\": ", file_name(name, call, command),
                 command->kernel);
  df_text_quote(text, command->variant);
  df_text_printf(text,
                 ",\n     \"blocks\": %" PRIu32 ", \"threads\": %" PRIu32 ", \"cluster_blocks\": %" PRIu32
                 ", \"shared_bytes\": %" PRIu32,
                 command->blocks, command->threads, command->cluster_blocks, command->shared_bytes);
  if (command->cooperative) df_text_put(text, ", \"cooperative\": true");
}

static void print_product(df_text *text, const df_product *product) {
  df_text_printf(text,
                 "\"matmul\", \"dtype\": \"%s\", \"batch\": %" PRId64 ", \"m\": %" PRId64 ", \"n\": %" PRId64
                 ", \"k\": %" PRId64 ",\n     \"transposed\": [%s, %s]",
                 df_dtype_name(product->dtype), product->batch, product->m, product->n, product->k,
                 product->transposed[0] ? "true" : "false", product->transposed[1] ? "true" : "false");
  print_numbers(text, "leading", 3, product->leading);
  print_numbers(text, "batch_strides", 3, product->batch_strides);
  if (product->accumulates) df_text_printf(text, ", \"accumulates\": true");
  if (product->epilogue)
    df_text_printf(text, ", \"epilogue\": \"%s\", \"bias_stride\": %" PRId64,
                   product->epilogue == DF_EPILOGUE_BIAS ? "bias" : "bias_gelu", product->bias_stride);
}

static void print_opaque(df_text *text, const df_opaque_call *op) {
  df_text_put(text, "\"opaque\", \"op\": ");
  df_text_quote(text, op->op->name);
  df_text_printf(text, ", \"id\": %" PRId64 ", \"input_count\": %d", op->id, op->input_count);
  if (!op->op->attributes) return;
  df_text_put(text, ", \"attributes\": ");
  df_text_quote(text, op->op->attributes);
}

static void print_commands(df_text *text, const df_call *call, const char *key, const df_task_list *list) {
  df_text_printf(text, ",\n  \"%s\": [", key);
  for (int i = 0; i < list->tasks.count; i++) {
    const df_task *task = &list->tasks.items[i];
    const df_command *command = &task->command;
    df_text_printf(text, "%s\n    {\"step\": %d, \"kind\": ", i ? "," : "", step_number(call, command));
    switch (command->kind) {
    case DF_COMMAND_KERNEL: print_kernel(text, call, command); break;
    case DF_COMMAND_MATMUL: print_product(text, command->product); break;
    case DF_COMMAND_OPAQUE: print_opaque(text, command->opaque); break;
    }
    df_text_put(text, ", \"operands\": [");
    for (int j = 0; j < command->operand_count; j++) {
      df_text_put(text, j ? ",\n       " : "\n       ");
      print_operand(text, &command->operands[j]);
      if (command->opaque) df_text_put(text, ", ");
      if (command->opaque) print_layout(text, &task->tensors[j]);
      df_text_put(text, "}");
    }
    df_text_put(text, "]}");
  }
  df_text_put(text, "\n  ]");
}

static void print_manifest(df_text *text, const df_call *call) {
  const df_signature *signature = &call->executable->signature;
  df_text_printf(text, "{\n  \"version\": 1,\n  \"architecture\": %d,\n  \"dims\": {",
                 call->executable->device->target.architecture);
  for (int i = 0; i < signature->needed.count; i++) {
    df_text_put(text, i ? ", " : "");
    df_text_quote(text, signature->needed.items[i]->name);
    df_text_printf(text, ": %" PRId64, call->bound->symbols[signature->needed.items[i]->symbol]);
  }
  df_text_put(text, "}");
  print_ports(text, call, "inputs", 0, signature->input_count);
  print_ports(text, call, "outputs", signature->input_count, signature->port_count);
  df_text_printf(text, ",\n  \"workspace_bytes\": %" PRId64, call->bound->workspace.bytes);
  print_constants(text, call->general);
  print_commands(text, call, "setup", &call->setup);
  print_commands(text, call, "commands", call->chosen);
  df_text_put(text, "\n}\n");
}

typedef df_status writer(void *user, const char *name, const char *bytes, size_t length);

/* Frees the text. */
static void hand_over(df_text *text, const char *name, writer *write, void *user) {
  if (!df_failed(text->env) && write(user, name, df_text_string(text), text->length) != DF_OK)
    df_fail(text->env, DF_ERROR_HOST, "the host failed to write %s", name);
  df_text_free(text);
}

static void write_sources(const df_call *call, const df_task_list *list, writer *write, void *user) {
  for (int i = 0; i < list->tasks.count && !df_failed(call->env); i++) {
    const df_task *task = &list->tasks.items[i];
    if (task->library || (i && task[-1].command.step == task->command.step)) continue;
    char name[FILE_NAME_BYTES];
    df_text source = {.env = call->env};
    df_task_source(&source, task);
    hand_over(&source, file_name(name, call, &task->command), write, user);
  }
}

df_status df_call_emit(df_call *call, writer *write, void *user) {
  if (!call) return DF_ERROR_ARGUMENT;
  if (!write) return df_fail(call->env, DF_ERROR_ARGUMENT, "the function that writes files is null");
  if (df_device_is_cpu(call->executable->device)) return df_fail(call->env, DF_ERROR_ARGUMENT, "the CPU has no code");
  if (df_call_choose(call, 0, NULL) < 0) return call->env->status;
  write_sources(call, &call->setup, write, user);
  write_sources(call, call->chosen, write, user);
  df_text manifest = {.env = call->env};
  print_manifest(&manifest, call);
  hand_over(&manifest, "manifest.json", write, user);
  return call->env->status;
}
