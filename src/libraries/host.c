/* The steps in which the host takes part: its own ops, and the reading of a size. Where a size is not yet known,
 * runtime/segments.c stops before its step. Here it is known, and the data must agree. */
#include "libraries/rows.h"

#include <inttypes.h>

df_status df_run_on_host(df_env *env, const df_executable_options *options, const df_opaque_call *op) {
  if (options->run_opaque(options->user, op) == DF_OK || df_failed(env)) return env->status;
  df_text name = {.env = env};
  df_text_quote(&name, op->op->name);
  df_fail(env, DF_ERROR_HOST, "the host failed to run op %s", df_text_string(&name));
  df_text_free(&name);
  return env->status;
}

static void list_op(const df_job *job) { df_add_task(job, df_described_task(job, &df_host_row, NULL)); }

static void launch_op(df_session *session, const df_task *task) {
  task->opaque->stream = session->stream;
  task->opaque->state = &(df_opaque_state){.env = session->env};
  df_run_on_host(session->env, session->options, task->opaque);
  task->opaque->state = NULL;
}

const df_library df_host_row = {.list = list_op, .launch = launch_op, .needs_the_host = true};

const df_tensor *df_opaque_output(const df_opaque_call *call, int index, const int64_t *shape) {
  const df_opaque_state *state = call ? call->state : NULL;
  if (!state) return NULL;
  if (index < 0 || index >= call->output_count || (!shape && call->outputs[index].rank)) {
    df_fail(state->env, DF_ERROR_ARGUMENT, "the op has no result %d, or its shape is null", index);
    return NULL;
  }
  const df_tensor *output = &call->outputs[index];
  bool is_open = false;
  for (int axis = 0; axis < output->rank; axis++) {
    is_open |= output->shape[axis] < 0;
    if (shape[axis] < 0 || (output->shape[axis] >= 0 && shape[axis] != output->shape[axis]))
      df_fail(state->env, DF_ERROR_SHAPE, "axis %d of the op's result %d cannot be %" PRId64, axis, index, shape[axis]);
  }
  if (is_open && !df_failed(state->env)) state->place(state->user, index, shape);
  return df_failed(state->env) ? NULL : output;
}

/* ---- A size */

typedef struct known_size {
  const char *name;
  int64_t value;
} known_size;

static void list_size(const df_job *job) {
  df_text attributes = {.env = job->arena->env};
  df_text_printf(&attributes, "{\"size\": %" PRId64 "}", job->size);
  df_task task = df_described_task(job, &df_size_row, &attributes);
  known_size size = {df_symbol_of(job->node->as.library->symbol)->name, job->size};
  task.details = df_arena_copy(job->arena, &size, 1, sizeof size);
  df_add_task(job, task);
}

static void check_size(df_session *session, const df_task *task) {
  const known_size *known = task->details;
  const df_driver *cuda = session->device->cuda;
  int64_t value = 0;
  if (DF_CUDA(session->env, cuda, cuMemcpyDtoHAsync_v2, &value, (uintptr_t)task->tensors->data, sizeof value,
              session->stream) &&
      DF_CUDA(session->env, cuda, cuStreamSynchronize, session->stream) && value != known->value)
    df_fail(session->env, DF_ERROR_SHAPE, DF_WRONG_SIZE_FORMAT, known->name, (long long)value, (long long)known->value);
}

const df_library df_size_row = {.list = list_size, .launch = check_size, .needs_the_host = true};
