/* The CPU as a device: a bound call, handed to the reference evaluator. */
#include "reference/evaluate.h"
#include "runtime/call.h"

static df_tensor host_tensor(df_value value, const df_reference_tensor *tensor, int64_t strides[DF_MAX_RANK]) {
  df_tensor result = {tensor->data, DF_CPU, value->dtype, value->rank, tensor->shape, strides};
  for (int axis = 0; axis < value->rank; axis++) strides[axis] = df_dense_stride(&result, axis);
  return result;
}

static df_status run_opaque(void *user, df_value node, const df_reference_tensor *operands,
                            const df_reference_tensor *results) {
  const df_call *call = user;
  int input_count = node->operand_count, output_count = node->as.opaque->result_count;
  df_arena arena = {.env = call->env};
  df_tensor *tensors = DF_NEW(&arena, df_tensor, input_count + output_count);
  int64_t *strides = DF_NEW(&arena, int64_t, DF_MAX_RANK * (input_count + output_count));
  if (tensors && strides) {
    for (int i = 0; i < input_count + output_count; i++)
      tensors[i] = host_tensor(df_operand_or_result(node, i),
                               i < input_count ? &operands[i] : &results[i - input_count], strides + DF_MAX_RANK * i);
    df_call_host(call, &(df_opaque_call){node->as.opaque, df_host_id(node), input_count, output_count, tensors,
                                         tensors + input_count, NULL});
  }
  df_arena_free(&arena);
  return call->env->status;
}

df_status df_call_evaluate(df_call *call) {
  const df_executable *executable = call->executable;
  const df_signature *signature = &executable->signature;
  df_reference_tensor *tensors = df_allocate(call->env, (size_t)signature->port_count, sizeof *tensors);
  if (!tensors) return call->env->status;
  for (int i = 0; i < signature->port_count; i++) {
    const df_tensor *bound = &call->bound->tensors[i];
    bool in_place = signature->ports[i].by_value || df_tensor_is_empty(bound);
    void *data = in_place ? &call->values[i] : (void *)(uintptr_t)call->values[i];
    tensors[i] = (df_reference_tensor){data, bound->strides, bound->shape};
  }
  df_reference_call evaluation = {.symbols = call->bound->symbols,
                                  .inputs = tensors,
                                  .outputs = tensors + signature->input_count,
                                  .rounded = executable->plan->rounded,
                                  .run_opaque = run_opaque,
                                  .user = call};
  if (df_reference_run(call->env, executable->plan->graph, &evaluation) == DF_ERROR_INDEX &&
      !executable->options.trap_bad_index) {
    df_env_clear(call->env); /* reported later, as on a GPU */
    *call->fault = 1;
  }
  df_release(call->env, tensors);
  return call->env->status;
}
