/* Queueing tasks on a stream. This is all that a warm call does after its checks. */
#include "runtime/call.h"

#include <string.h>

static void encode_map(const df_call *call, df_cu_tensor_map *encoded, const df_tensor_map *map, uint64_t address) {
  static const unsigned steps[] = {1, 1, 1};
  (void)DF_CUDA(call->env, call->executable->device->cuda, cuTensorMapEncodeTiled, encoded,
                DF_CU_TENSOR_MAP_DATA_TYPE_UINT16, 3, (void *)(uintptr_t)address, map->sizes, map->strides, map->box,
                steps, DF_CU_TENSOR_MAP_INTERLEAVE_NONE, DF_CU_TENSOR_MAP_SWIZZLE_128B,
                DF_CU_TENSOR_MAP_L2_PROMOTION_L2_128B, DF_CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

void df_kernel_call_init(df_kernel_call *launch, const df_call *call, const df_task *task, void *stream) {
  const df_command *command = &task->command;
  for (int i = 0, map = 0; i < command->operand_count; i++) {
    launch->values[i] = df_operand_value(call, &command->operands[i]);
    launch->arguments[i] = &launch->values[i];
    if (command->operands[i].bytes != DF_TENSOR_MAP_BYTES) continue;
    encode_map(call, &launch->maps[map], &command->maps[map], launch->values[i]);
    launch->arguments[i] = &launch->maps[map++];
  }
  df_cu_launch_attribute *next = launch->attributes;
  if (command->cooperative)
    *next++ = (df_cu_launch_attribute){DF_CU_LAUNCH_ATTRIBUTE_COOPERATIVE, {.cooperative = 1}};
  else if (command->cluster_blocks > 1)
    *next++ = (df_cu_launch_attribute){DF_CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                       {.cluster = {command->cluster_blocks, 1, 1}}};
  if (task->starts_early)
    *next++ = (df_cu_launch_attribute){DF_CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, {.starts_early = 1}};
  launch->config = (df_cu_launch_config){.grid = {command->blocks, 1, 1},
                                         .block = {command->threads, 1, 1},
                                         .shared_bytes = command->shared_bytes,
                                         .stream = stream,
                                         .attributes = launch->attributes,
                                         .attribute_count = (unsigned)(next - launch->attributes)};
}

static void launch_kernel(const df_call *call, const df_task *task, void *stream) {
  const df_command *command = &task->command;
  const df_driver *cuda = call->executable->device->cuda;
  df_kernel_call launch;
  df_kernel_call_init(&launch, call, task, stream);
  if (launch.config.attribute_count)
    (void)DF_CUDA(call->env, cuda, cuLaunchKernelEx, &launch.config, task->kernel, launch.arguments, NULL);
  else
    (void)DF_CUDA(call->env, cuda, cuLaunchKernel, task->kernel, command->blocks, 1, 1, command->threads, 1, 1,
                  command->shared_bytes, stream, launch.arguments, NULL);
}

static void launch_library(df_call *call, const df_task *task) {
  for (int i = 0; i < task->command.operand_count; i++)
    task->tensors[i].data = (void *)(uintptr_t)df_operand_value(call, &task->command.operands[i]);
  call->session.scratch = (void *)(uintptr_t)df_operand_value(call, &task->scratch);
  task->library->launch(&call->session, task);
}

df_status df_call_launch(df_call *call, const df_task_list *list, void *stream) {
  const df_driver *cuda = call->executable->device->cuda;
  df_cu_address spare = 0;
  if (list->spare_bytes && !DF_CUDA(call->env, cuda, cuMemAllocAsync, &spare, list->spare_bytes, stream))
    return call->env->status;
  *call->regions[DF_REGION_SPARE] = spare;
  call->session.stream = stream;
  memset(call->session.aims, 0, sizeof call->session.aims);
  for (int i = 0; i < list->tasks.count && !df_failed(call->env); i++) {
    const df_task *task = &list->tasks.items[i];
    if (task->library)
      launch_library(call, task);
    else
      launch_kernel(call, task, stream);
    if (df_failed(call->env)) df_fail_within(call->env, "step %d: ", task->command.step);
  }
  if (spare) cuda->cuMemFreeAsync(spare, stream);
  *call->regions[DF_REGION_SPARE] = 0;
  return call->env->status;
}
