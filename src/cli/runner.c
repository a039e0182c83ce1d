/* Moves tensors to a device and back, and runs a plan on them. */
#include "cli/runner.h"

#include <string.h>

struct cli_allocation {
  struct cli_allocation *next;
  void *memory;
};

static bool set_sizes(cli_runner *runner) {
  df_scope *scope = df_graph_scope(runner->graph);
  for (int i = 0; i < df_scope_symbol_count(scope) && !cli_failed(runner->cli); i++)
    df_call_set_symbol(runner->call, df_dim_text(scope, df_scope_symbol(scope, i)), runner->sizes[i]);
  return !cli_failed(runner->cli);
}

bool cli_runner_open(cli_runner *runner, df_device *device, const df_executable_options *options) {
  runner->device = device;
  if (cli_failed(runner->cli)) return false;
  runner->info = df_device_describe(device);
  runner->executable = df_executable_new(runner->plan, device, options);
  runner->call = df_call_new(runner->cli->context, runner->executable);
  return set_sizes(runner);
}

static void release_memory(cli_runner *runner) {
  for (; runner->allocations; runner->allocations = runner->allocations->next)
    df_device_release(runner->device, runner->allocations->memory);
}

void cli_runner_close(cli_runner *runner) {
  release_memory(runner);
  df_call_free(runner->call);
  df_executable_free(runner->executable);
  df_device_free(runner->device);
}

void *cli_runner_allocate(cli_runner *runner, size_t bytes) {
  struct cli_allocation *allocation = cli_allocate(runner->cli, 1, sizeof *allocation);
  if (cli_failed(runner->cli)) return NULL;
  *allocation =
      (struct cli_allocation){runner->allocations, df_device_allocate(runner->cli->context, runner->device, bytes)};
  runner->allocations = allocation;
  return allocation->memory;
}

/* ---- Buffers */

static bool is_dense(const df_tensor *tensor) {
  int64_t stride = 1;
  for (int axis = tensor->rank - 1; tensor->strides && axis >= 0; stride *= tensor->shape[axis--])
    if (tensor->shape[axis] > 1 && tensor->strides[axis] != stride) return false;
  return true;
}

/* Gives a tensor of `count` elements its memory. Strides may be negative, so its first element may lie anywhere. */
static bool place(cli_runner *runner, df_tensor *tensor, int64_t count, cli_span *span) {
  int64_t size = (int64_t)df_dtype_size(tensor->dtype), before = 0, elements = count;
  if (count && !is_dense(tensor)) {
    elements = 1;
    for (int axis = 0; axis < tensor->rank; axis++) {
      int64_t reach;
      if (__builtin_mul_overflow(tensor->strides[axis], tensor->shape[axis] - 1, &reach) || reach == INT64_MIN ||
          __builtin_add_overflow(elements, reach < 0 ? -reach : reach, &elements) || elements > INT64_MAX / 16)
        return cli_refuse(runner->cli, "the strides %s reach too far",
                          cli_list_text(runner->cli, tensor->rank, tensor->strides));
      if (reach < 0) before -= reach;
    }
  }
  int64_t offset = runner->misaligns ? size : 0;
  char *memory = cli_runner_allocate(runner, (size_t)(offset + elements * size));
  if (!memory) return false;
  *span = (cli_span){memory + offset, (size_t)(elements * size)};
  tensor->data = span->start + before * size;
  return true;
}

static const int64_t *declared_strides(cli_runner *runner, const df_named_value *input, int rank) {
  if (!input->strides || rank != df_value_rank(input->value)) return NULL;
  df_scope *scope = df_graph_scope(runner->graph);
  int64_t *strides = cli_allocate(runner->cli, (size_t)rank, sizeof *strides);
  for (int axis = 0; strides && axis < rank; axis++)
    df_dim_evaluate(scope, input->strides[axis], df_scope_symbol_count(scope), runner->sizes, &strides[axis]);
  return strides;
}

/* The bytes that a strided tensor's span is to hold. Where strides overlap, a file's elements must agree. */
static const char *lay_out(cli_call *cli, const cli_tensor *input, const df_tensor *tensor, cli_span span) {
  char *image = cli_allocate(cli, span.bytes, 1);
  cli_tensor again = *input;
  if (!image || !cli_allocate_tensor(cli, &again)) return NULL;
  char *first = image + ((char *)tensor->data - span.start);
  cli_scatter(input, first, tensor->strides);
  cli_gather(&again, first, tensor->strides);
  if (input->path && memcmp(again.data, input->data, cli_tensor_bytes(input)) != 0)
    cli_fail(cli, "%s: %s has different elements where its strides, %s, overlap", input->path,
             cli_quote(cli, input->name), cli_list_text(cli, tensor->rank, tensor->strides));
  return image;
}

static void upload_input(cli_runner *runner, int index, const cli_tensor *input, df_tensor *tensor, cli_span *span) {
  cli_call *cli = runner->cli;
  const df_named_value *declared = df_graph_input(runner->graph, index);
  *tensor = (df_tensor){input->data, DF_CPU, input->dtype, input->rank, input->shape, NULL};
  if (declared->by_value) return;
  tensor->device = runner->info->ordinal;
  tensor->strides = declared_strides(runner, declared, input->rank);
  if (!place(runner, tensor, input->count, span)) return;
  const char *image = is_dense(tensor) ? input->data : lay_out(cli, input, tensor, *span);
  if (!cli_failed(cli)) df_device_write(cli->context, runner->device, span->start, image, span->bytes, NULL);
}

/* The call's own description would not outlast its next bind. */
static void place_output(cli_runner *runner, const df_tensor *bound, df_tensor *tensor, cli_span *span) {
  int64_t(*layout)[DF_MAX_RANK] = cli_allocate(runner->cli, 2, sizeof *layout), count = 1;
  if (!bound || !layout) return;
  for (int axis = 0; axis < bound->rank; axis++) {
    count *= layout[0][axis] = bound->shape[axis];
    layout[1][axis] = bound->strides[axis];
  }
  *tensor = (df_tensor){NULL, bound->device, bound->dtype, bound->rank, layout[0], layout[1]};
  place(runner, tensor, count, span);
}

bool cli_upload(cli_runner *runner, cli_tensors inputs, cli_buffers *buffers) {
  cli_call *cli = runner->cli;
  int output_count = df_graph_output_count(runner->graph), count = inputs.count + output_count;
  df_tensor *tensors = cli_allocate(cli, (size_t)count, sizeof *tensors);
  cli_span *spans = cli_allocate(cli, (size_t)count, sizeof *spans);
  *buffers =
      (cli_buffers){inputs.count, output_count, tensors, spans, NULL, 0, df_executable_reads_data(runner->executable)};
  for (int i = 0; i < inputs.count && !cli_failed(cli); i++)
    upload_input(runner, i, &inputs.items[i], &tensors[i], &spans[i]);
  if (!buffers->is_unbound && !cli_failed(cli) && df_call_bind(runner->call, inputs.count, tensors) == DF_ERROR_SHAPE) {
    df_context_clear(cli->context); /* the model may take them all the same, and else the run fails likewise */
    buffers->is_unbound = true;
  }
  if (buffers->is_unbound || cli_failed(cli)) return !cli_failed(cli);
  for (int i = inputs.count; i < count; i++)
    place_output(runner, df_call_output(runner->call, i - inputs.count), &tensors[i], &spans[i]);
  buffers->workspace_bytes = df_call_workspace_bytes(runner->call);
  buffers->workspace = cli_runner_allocate(runner, buffers->workspace_bytes);
  return !cli_failed(cli);
}

typedef struct launch {
  cli_runner *runner;
  cli_buffers *buffers;
} launch;

static void *allocate_tensor(void *user, int output, const df_tensor *tensor) {
  const launch *self = user;
  if (output == DF_TEMPORARY) return cli_runner_allocate(self->runner, (size_t)tensor->shape[0]);
  int index = self->buffers->input_count + output;
  place_output(self->runner, tensor, &self->buffers->tensors[index], &self->buffers->spans[index]);
  return cli_failed(self->runner->cli) ? NULL : self->buffers->tensors[index].data;
}

df_status cli_launch(cli_runner *runner, cli_buffers *buffers, void *stream) {
  if (buffers->is_unbound)
    return df_call_execute(runner->call, buffers->input_count, buffers->tensors, allocate_tensor,
                           &(launch){runner, buffers}, stream);
  df_status status = df_call_bind(runner->call, buffers->input_count, buffers->tensors);
  if (status != DF_OK) return status;
  return df_call_run(runner->call, buffers->output_count, buffers->tensors + buffers->input_count, buffers->workspace,
                     buffers->workspace_bytes, stream);
}

df_status cli_launch_and_wait(cli_runner *runner, cli_buffers *buffers) {
  df_status status = cli_launch(runner, buffers, NULL);
  return status != DF_OK ? status : df_call_check(runner->call, NULL);
}

cli_tensors cli_download(cli_runner *runner, const cli_buffers *buffers) {
  cli_call *cli = runner->cli;
  cli_tensors outputs = cli_graph_outputs(cli, runner->graph);
  for (int i = 0; i < outputs.count && !cli_failed(cli); i++) {
    const df_tensor *tensor = &buffers->tensors[buffers->input_count + i];
    cli_span span = buffers->spans[buffers->input_count + i];
    cli_tensor *output = &outputs.items[i];
    output->dtype = tensor->dtype; /* the graph may not know it */
    if (!cli_shape_tensor(cli, output, tensor->rank, tensor->shape) || !cli_allocate_tensor(cli, output)) break;
    char *image = is_dense(tensor) ? output->data : cli_allocate(cli, span.bytes, 1);
    if (!image || df_device_read(cli->context, runner->device, image, span.start, span.bytes, NULL) != DF_OK) break;
    if (!is_dense(tensor)) cli_gather(output, image + ((char *)tensor->data - span.start), tensor->strides);
  }
  return outputs;
}

cli_tensors cli_evaluate(const cli_runner *runner, cli_tensors inputs) {
  cli_call *cli = runner->cli;
  cli_runner reference = {.cli = cli, .graph = runner->graph, .plan = runner->plan, .sizes = runner->sizes};
  cli_buffers buffers;
  cli_tensors outputs = {0};
  df_executable_options options = {.size = sizeof options, .random_seed = runner->random_seed};
  if (cli_runner_open(&reference, df_device_new(cli->context, DF_CPU, NULL), &options) &&
      cli_upload(&reference, inputs, &buffers) && cli_launch_and_wait(&reference, &buffers) == DF_OK)
    outputs = cli_download(&reference, &buffers);
  cli_runner_close(&reference);
  return outputs;
}

/* ---- Random inputs */

/* Where data decides the plan, no call can be bound beforehand. */
static const df_tensor *input_at_sizes(cli_runner *runner, int index, df_tensor *tensor, int64_t *shape) {
  if (!df_executable_reads_data(runner->executable)) return df_call_input(runner->call, index);
  df_scope *scope = df_graph_scope(runner->graph);
  const df_named_value *input = df_graph_input(runner->graph, index);
  df_value value = input->value;
  *tensor = (df_tensor){.rank = df_value_rank(value), .shape = shape};
  for (int axis = 0; axis < tensor->rank; axis++)
    df_dim_evaluate(scope, df_value_shape(value)[axis], df_scope_symbol_count(scope), runner->sizes, &shape[axis]);
  if (tensor->rank < 0)
    cli_fail(runner->cli, "input \"%s\" has an unknown rank, so no random one can be made", input->name);
  return cli_failed(runner->cli) ? NULL : tensor;
}

cli_tensors cli_random_inputs(cli_runner *runner, uint64_t seed, int integer_limit, int64_t period) {
  cli_call *cli = runner->cli;
  df_scope *scope = df_graph_scope(runner->graph);
  cli_tensors inputs = cli_graph_inputs(cli, runner->graph);
  if (set_sizes(runner) && !df_executable_reads_data(runner->executable)) df_call_bind_symbols(runner->call);
  for (int i = 0; i < inputs.count && !cli_failed(cli); i++) {
    int64_t shape[DF_MAX_RANK];
    const df_tensor *bound = input_at_sizes(runner, i, &(df_tensor){0}, shape);
    cli_tensor *input = &inputs.items[i];
    df_dim dim = df_graph_input(runner->graph, i)->dim;
    if (!bound || !cli_shape_tensor(cli, input, bound->rank, bound->shape) || !cli_allocate_tensor(cli, input)) break;
    if (dim)
      df_dim_evaluate(scope, dim, df_scope_symbol_count(scope), runner->sizes, (int64_t *)input->data);
    else
      cli_randomise(input, seed << 24 ^ (uint64_t)i, integer_limit, period);
  }
  return inputs;
}

cli_tensors cli_run_random_inputs(cli_runner *runner, uint64_t seed, int64_t period, cli_buffers *buffers) {
  static const int integer_limits[] = {100, 16, 2, 1};
  for (int attempt = 0;; attempt++) {
    cli_tensors inputs = cli_random_inputs(runner, seed, integer_limits[attempt], period);
    if (!cli_upload(runner, inputs, buffers) || cli_launch_and_wait(runner, buffers) != DF_ERROR_INDEX ||
        attempt + 1 == CLI_COUNT(integer_limits))
      return inputs;
    df_context_clear(runner->cli->context);
    release_memory(runner);
  }
}
