/* The CPU as a device: a bound call, handed to the reference evaluator. */
#include "reference/evaluate.h"
#include "runtime/call.h"

#include <string.h>

typedef struct evaluation {
  df_call *call;
  df_execution *run; /* or NULL */
  df_reference_tensor *ports;
} evaluation;

/* `count` of a node's operands and results, from `first` on. */
static df_tensor *host_tensors(df_arena *arena, df_value node, int first, int count, const df_reference_tensor *given) {
  df_tensor *tensors = DF_NEW(arena, df_tensor, count);
  int64_t *strides = DF_NEW(arena, int64_t, DF_MAX_RANK * count);
  for (int i = 0; tensors && strides && i < count; i++, strides += DF_MAX_RANK) {
    df_value value = df_operand_or_result(node, first + i);
    tensors[i] = (df_tensor){given[i].data, DF_CPU, value->dtype, value->rank, given[i].shape, strides};
    for (int axis = 0; axis < value->rank; axis++) strides[axis] = df_dense_stride(&tensors[i], axis);
  }
  return tensors;
}

static bool learn_sizes(void *user, df_value node, const df_reference_tensor *operands) {
  const evaluation *self = user;
  const df_sizer *sizer = self->call->bound->sizer;
  if (!sizer || self->call->executable->plan->steps[sizer->step].nodes[0] != node) return false;
  const df_tensor *tensors = host_tensors(&self->run->arena, node, 0, node->operand_count, operands);
  if (!df_failed(self->call->env)) df_execution_learn(self->run, tensors);
  return true;
}

/* An op that gave sizes has run already. */
static df_status run_opaque(void *user, df_value node, const df_reference_tensor *operands,
                            const df_reference_tensor *results) {
  const evaluation *self = user;
  df_env *env = self->call->env;
  int input_count = node->operand_count, output_count = node->as.opaque->result_count;
  if (self->run && self->run->held) {
    for (const df_tensor *held = self->run->held; held < self->run->held + output_count; held++, results++)
      if (held->data) memcpy(results->data, held->data, (size_t)df_element_count(held) * df_dtype_size(held->dtype));
    self->run->held = NULL;
    return DF_OK;
  }
  df_arena arena = {.env = env};
  df_opaque_call op = {.op = node->as.opaque,
                       .id = df_host_id(node),
                       .input_count = input_count,
                       .output_count = output_count,
                       .inputs = host_tensors(&arena, node, 0, input_count, operands),
                       .outputs = host_tensors(&arena, node, input_count, output_count, results),
                       .state = &(df_opaque_state){.env = env}};
  if (!df_failed(env)) df_run_on_host(env, &self->call->executable->options, &op);
  df_arena_free(&arena);
  return env->status;
}

static void note_ports(const evaluation *self, int first, int end) {
  df_call *call = self->call;
  for (int i = first; i < end; i++) {
    const df_tensor *bound = &call->bound->tensors[i];
    bool in_place = call->executable->signature.ports[i].by_value || df_tensor_is_empty(bound);
    void *data = in_place ? &call->values[i] : (void *)(uintptr_t)call->values[i];
    self->ports[i] = (df_reference_tensor){data, bound->strides, bound->shape};
  }
}

static void place_outputs(void *user) {
  const evaluation *self = user;
  const df_signature *signature = &self->call->executable->signature;
  if (self->run) df_execution_place_outputs(self->run, true);
  if (self->run && !df_failed(self->call->env)) df_call_check_overlap(self->call);
  note_ports(self, signature->input_count, signature->port_count);
}

df_status df_call_evaluate(df_call *call, df_execution *run) {
  const df_executable *executable = call->executable;
  const df_signature *signature = &executable->signature;
  evaluation self = {call, run, df_allocate(call->env, (size_t)signature->port_count, sizeof *self.ports)};
  if (!self.ports) return call->env->status;
  note_ports(&self, 0, signature->input_count);
  df_reference_call given = {.symbols = call->binder.symbols,
                             .inputs = self.ports,
                             .outputs = self.ports + signature->input_count,
                             .rounded = executable->plan->rounded,
                             .run_opaque = run_opaque,
                             .learn_sizes = learn_sizes,
                             .place_outputs = place_outputs,
                             .user = &self,
                             .random_seed = *call->regions[DF_REGION_SEED]};
  if (df_reference_run(call->env, executable->plan->graph, &given) == DF_ERROR_INDEX &&
      !executable->options.trap_bad_index) {
    df_env_clear(call->env); /* reported later, as on a GPU */
    *call->fault = 1;
  }
  df_release(call->env, self.ports);
  return call->env->status;
}
