/* Queueing tasks on a stream. This is all that a warm call does after its checks. */
#include "runtime/call.h"

void df_kernel_call_init(df_kernel_call *launch, const df_call *call, const df_task *task, void *stream) {
  const df_command *command = &task->command;
  for (int i = 0; i < command->operand_count; i++) {
    launch->values[i] = df_operand_value(call, &command->operands[i]);
    launch->arguments[i] = &launch->values[i];
  }
  launch->cluster =
      (df_cu_launch_attribute){DF_CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, {.cluster = {command->cluster_blocks, 1, 1}}};
  launch->config = (df_cu_launch_config){.grid = {command->blocks, 1, 1},
                                         .block = {command->threads, 1, 1},
                                         .shared_bytes = command->shared_bytes,
                                         .stream = stream,
                                         .attributes = &launch->cluster,
                                         .attribute_count = command->cluster_blocks > 1};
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

static int cublas_type(df_dtype dtype) {
  if (dtype == DF_F16) return DF_CUDA_R_16F;
  if (dtype == DF_BF16) return DF_CUDA_R_16BF;
  return dtype == DF_F32 ? DF_CUDA_R_32F : DF_CUDA_R_64F;
}

static int compute_type(df_dtype dtype, bool allow_tf32) {
  if (dtype == DF_F64) return DF_CUBLAS_COMPUTE_64F;
  return dtype == DF_F32 && allow_tf32 ? DF_CUBLAS_COMPUTE_32F_FAST_TF32 : DF_CUBLAS_COMPUTE_32F;
}

/* cuBLAS is column-major, so it is asked for the transpose: c' = b' a'. */
static void launch_product(const df_call *call, const df_command *command, void *stream) {
  static const float single[] = {1, 0};
  static const double wide[] = {1, 0};
  const df_product *p = command->product;
  void *at[3];
  for (int i = 0; i < 3; i++) at[i] = (void *)(uintptr_t)df_operand_value(call, &command->operands[i]);
  if (p->k == 0) {
    (void)DF_CUDA(call->env, call->executable->device->cuda, cuMemsetD8Async, (uintptr_t)at[2], 0,
                  (size_t)(p->m * p->n) * df_dtype_size(p->dtype), stream);
    return;
  }
  const void *one = p->dtype == DF_F64 ? (const void *)&wide[0] : &single[0];
  const void *zero = p->dtype == DF_F64 ? (const void *)&wide[1] : &single[1];
  int type = cublas_type(p->dtype), a_op = p->transposed[0] ? DF_CUBLAS_OP_T : DF_CUBLAS_OP_N,
      b_op = p->transposed[1] ? DF_CUBLAS_OP_T : DF_CUBLAS_OP_N;
  (void)DF_CUBLAS(call->env, call->cublas, cublasGemmStridedBatchedEx_64, call->products->handle, b_op, a_op, p->n,
                  p->m, p->k, one, at[1], type, p->leading[1], p->batch_strides[1], at[0], type, p->leading[0],
                  p->batch_strides[0], zero, at[2], type, p->leading[2], p->batch_strides[2], p->batch,
                  compute_type(p->dtype, call->executable->options.allow_tf32), DF_CUBLAS_GEMM_DEFAULT);
}

/* Setting the stream resets the workspace, so it comes first. */
static void aim_cublas(const df_call *call, bool setup, void *stream) {
  const df_executable *executable = call->executable;
  void *workspace = (void *)(uintptr_t)*call->regions[setup ? DF_REGION_CONSTANTS : DF_REGION_WORKSPACE];
  size_t bytes = (size_t)(setup ? executable->setup_product_bytes : executable->product_bytes);
  if (DF_CUBLAS(call->env, call->cublas, cublasSetStream_v2, call->products->handle, stream))
    (void)DF_CUBLAS(call->env, call->cublas, cublasSetWorkspace_v2, call->products->handle, workspace, bytes);
}

df_status df_call_host(const df_call *call, const df_opaque_call *op) {
  const df_executable_options *options = &call->executable->options;
  if (options->run_opaque(options->user, op) == DF_OK) return call->env->status;
  if (df_failed(call->env)) return call->env->status;
  df_text name = {.env = call->env};
  df_text_quote(&name, op->op->name);
  df_fail(call->env, DF_ERROR_HOST, "the host failed to run op %s", df_text_string(&name));
  df_text_free(&name);
  return call->env->status;
}

static void launch_opaque(const df_call *call, const df_task *task, void *stream) {
  for (int i = 0; i < task->command.operand_count; i++)
    task->tensors[i].data = (void *)(uintptr_t)df_operand_value(call, &task->command.operands[i]);
  task->opaque->stream = stream;
  df_call_host(call, task->opaque);
}

df_status df_call_launch(df_call *call, const df_task_list *list, void *stream) {
  const df_driver *cuda = call->executable->device->cuda;
  df_cu_address spare = 0;
  if (list->spare_bytes && !DF_CUDA(call->env, cuda, cuMemAllocAsync, &spare, list->spare_bytes, stream))
    return call->env->status;
  *call->regions[DF_REGION_SPARE] = spare;
  if (list->has_products) aim_cublas(call, list == &call->setup, stream);
  for (int i = 0; i < list->tasks.count && !df_failed(call->env); i++) {
    const df_task *task = &list->tasks.items[i];
    switch (task->command.kind) {
    case DF_COMMAND_KERNEL: launch_kernel(call, task, stream); break;
    case DF_COMMAND_MATMUL: launch_product(call, &task->command, stream); break;
    case DF_COMMAND_OPAQUE: launch_opaque(call, task, stream); break;
    }
    if (df_failed(call->env)) df_fail_within(call->env, "step %d: ", task->command.step);
  }
  if (spare) cuda->cuMemFreeAsync(spare, stream);
  *call->regions[DF_REGION_SPARE] = 0;
  return call->env->status;
}
