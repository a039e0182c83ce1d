/* Which outputs may lie in the memory of which inputs: where the input's last step comes before the output's first, or
 * is the same fused group, and that loads each element before it stores it. An output that
 * grows may also lie over the input that it starts with, whose elements then stay as they are. */
#include "runtime/executable.h"

static void find_in_step(df_executable *executable, int output, int step) {
  const df_plan *plan = executable->plan;
  const df_family *family = executable->steps[step].family;
  df_reuse_record *record = &executable->reuses[executable->signature.input_count + plan->buffers[output].index];
  for (int tensor = 0; family && tensor < df_family_tensor_count(family); tensor++) {
    int input = df_family_buffer(family, tensor);
    if (input >= 0 && plan->buffers[input].kind == DF_BUFFER_INPUT && plan->buffers[input].last_step == step &&
        df_family_may_overwrite(family, output, input))
      (void)DF_PUSH(&executable->arena, &record->inputs, plan->buffers[input].index);
  }
}

static void find_growth(df_executable *executable, const df_root *root) {
  const df_plan *plan = executable->plan;
  const df_place *from = plan->places[root->value->id];
  for (int axis = 0; axis < root->value->rank; axis++)
    if (from->strides[axis] != root->place.strides[axis]) return;
  df_reuse_record *record =
      &executable->reuses[executable->signature.input_count + plan->buffers[root->place.buffer].index];
  record->grows = DF_PUSH(&executable->arena, &record->inputs, root->value->as.input.index);
}

bool df_grows_in_place(const df_executable *executable, int port, const uint64_t *addresses) {
  const df_reuse_record *record = executable->reuses ? &executable->reuses[port] : NULL;
  return record && record->grows && addresses[port] == addresses[record->inputs.items[0]];
}

void df_find_reuses(df_executable *executable) {
  const df_plan *plan = executable->plan;
  executable->reuses = DF_NEW(&executable->arena, df_reuse_record, executable->signature.port_count);
  for (const df_step *step = plan->steps; executable->reuses && step < plan->steps + plan->step_count; step++)
    for (int i = 0; step->carries && i < step->root_count; i++) find_growth(executable, &step->roots[i]);
  for (int b = 0; b < plan->buffer_count && !df_failed(executable->arena.env); b++) {
    const df_buffer *buffer = &plan->buffers[b];
    if (buffer->kind == DF_BUFFER_INPUT) executable->reuses[buffer->index].step = buffer->last_step;
    if (buffer->kind != DF_BUFFER_OUTPUT) continue;
    executable->reuses[executable->signature.input_count + buffer->index].step = buffer->first_step;
    find_in_step(executable, b, buffer->first_step);
  }
}

bool df_plan_may_reuse(const df_executable *executable, int output, int input) {
  if (executable->branches) return false;
  const df_signature *signature = &executable->signature;
  if (input < 0 || input >= signature->input_count || signature->ports[input].by_value || output < 0 ||
      output >= signature->port_count - signature->input_count)
    return false;
  if (df_device_is_cpu(executable->device)) return true;
  const df_reuse_record *record = &executable->reuses[signature->input_count + output];
  for (int i = 0; i < record->inputs.count; i++)
    if (record->inputs.items[i] == input) return true;
  return executable->reuses[input].step < record->step;
}

/* It has to hold at any sizes, so also where there are few rows. */
bool df_executable_may_reuse(const df_executable *executable, int output, int input) {
  if (!executable || !df_plan_may_reuse(executable, output, input)) return false;
  if (!executable->few_rows.steps.count) return true;
  df_env env;
  df_env_init(&env, &executable->allocator);
  const df_executable *second = df_executable_for_few_rows(&env, (df_executable *)executable);
  return !df_failed(&env) && df_plan_may_reuse(second, output, input);
}
