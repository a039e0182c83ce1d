/* A call's commands and their text, for hosts that launch them themselves. */
#include "runtime/call.h"

#include <string.h>

int df_call_choose(df_call *call, int count, const df_tensor *outputs) {
  if (df_call_require_bound(call)) return -1;
  const df_signature *signature = &call->executable->signature;
  call->chosen = NULL;
  if (!count && !outputs)
    memset(call->alignments + signature->input_count, 0, (size_t)(signature->port_count - signature->input_count));
  else if (df_call_take_outputs(call, count, outputs))
    return -1;
  if (df_device_is_cpu(call->executable->device)) return 0;
  const df_executable *executable = call->executable;
  int cluster_limit = executable->options.native_commands ? DF_WHOLE_GRID : executable->device->target.cluster_blocks;
  if (df_call_setup_tasks(call)) call->chosen = df_call_tasks(call, cluster_limit, executable->options.native_commands);
  return call->chosen ? call->setup.tasks.count + call->chosen->tasks.count : -1;
}

static const df_task *chosen_task(df_call *call, int index) {
  if (df_call_require_bound(call)) return NULL;
  int setup_count = call->setup.tasks.count;
  if (!call->chosen)
    df_fail(call->env, DF_ERROR_ARGUMENT, "the call has no commands until df_call_choose gives it some");
  else if (index < 0 || index >= setup_count + call->chosen->tasks.count)
    df_fail(call->env, DF_ERROR_ARGUMENT, "the call has no command %d", index);
  else
    return index < setup_count ? &call->setup.tasks.items[index] : &call->chosen->tasks.items[index - setup_count];
  return NULL;
}

const df_command *df_call_command(df_call *call, int index) {
  const df_task *task = chosen_task(call, index);
  return task ? &task->command : NULL;
}

char *df_call_source(df_call *call, int index) {
  const df_task *task = chosen_task(call, index);
  if (!task) return NULL;
  df_text source = {.env = call->env};
  if (!task->library)
    df_task_source(&source, task);
  else
    df_fail(call->env, DF_ERROR_ARGUMENT, "command %d is not a kernel", index);
  return df_text_take(&source);
}

char *df_call_explain(df_call *call, int step, int most) {
  if (df_call_require_bound(call)) return NULL;
  const df_executable *executable = call->executable;
  df_text text = {.env = call->env};
  int own = 0;
  while (own < call->bound->horizon && df_public_step(executable->plan, own) != step) own++;
  if (own == call->bound->horizon || df_device_is_cpu(executable->device) || !executable->steps[own].family) {
    df_fail(call->env, DF_ERROR_ARGUMENT, "the call has no kernels to choose among for step %d", step);
    return NULL;
  }
  df_target target = df_step_target(executable, own);
  df_explain_choice(&text, executable->steps[own].family, &target, call->bound->symbols, most);
  return df_text_take(&text);
}

int64_t df_call_constants(df_call *call, void *host_memory) {
  if (!call || df_failed(call->env)) return -1;
  df_executable *executable = call->general;
  if (!host_memory || !executable->constant_bytes) return executable->constant_bytes;
  memset(host_memory, 0, (size_t)executable->constant_bytes);
  if (executable->draws_seed)
    memcpy((char *)host_memory + executable->seed_offset, &executable->first_seed, sizeof executable->first_seed);
  pthread_mutex_lock(&executable->lock); /* for an offline device, files may yet have to be opened */
  for (int b = 0; b < executable->plan->buffer_count && !df_failed(call->env); b++) {
    const df_buffer *buffer = &executable->plan->buffers[b];
    size_t bytes = df_constant_bytes(buffer);
    const void *data = bytes ? df_constant_data(call->env, buffer->value) : NULL;
    if (data) memcpy((char *)host_memory + executable->homes[b].offset, data, bytes);
  }
  pthread_mutex_unlock(&executable->lock);
  return df_failed(call->env) ? -1 : executable->constant_bytes;
}
