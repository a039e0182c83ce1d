/* Sizes that depend on data. The steps run as far as the first that gives a symbol which is not yet known: the horizon.
 * Its value is read, the sizes are worked out again, and the next segment runs.
 *
 * Memory is asked of the host as its size becomes known. The memory plan walks the steps in order, so what it has
 * placed before a horizon stays where it is; a workspace that has become too small is copied to a larger one. */
#include "runtime/call.h"

#include "base/checked.h"

#include <inttypes.h>

static void *ask_for(df_execution *run, int output, const df_tensor *tensor) {
  df_env *env = run->call->env;
  void *memory = df_failed(env) ? NULL : run->allocate(run->user, output, tensor);
  if (!memory && !df_tensor_is_empty(tensor))
    df_fail(env, DF_ERROR_MEMORY, "the host has no memory for %s", output < 0 ? "a workspace" : "an output");
  return df_failed(env) ? NULL : memory;
}

static void *ask_for_bytes(df_execution *run, int64_t bytes) {
  int ordinal = run->call->executable->device->info.ordinal;
  return bytes ? ask_for(run, DF_TEMPORARY, &(df_tensor){NULL, ordinal, DF_U8, 1, &bytes, &(int64_t){1}}) : NULL;
}

void df_execution_place_outputs(df_execution *run, bool all) {
  df_call *call = run->call;
  const df_signature *signature = &call->executable->signature;
  for (int port = signature->input_count; port < signature->port_count && !df_failed(call->env); port++) {
    if (call->placed[port] || (!all && signature->ports[port].first_step >= call->bound->horizon)) continue;
    df_tensor tensor = call->bound->tensors[port];
    tensor.data = ask_for(run, port - signature->input_count, &tensor);
    call->placed[port] = !df_failed(call->env) && !df_call_take_tensor(call, call->bound, port, &tensor);
  }
}

/* ---- Learning a size */

static void rebind(df_call *call) {
  if (!df_failed(call->env) && !df_binder_follow(&call->binder)) call->bound = df_call_find_sizes(call);
}

static void learn_size(df_execution *run, df_value node, const df_tensor *value) {
  df_call *call = run->call;
  const df_atom *symbol = df_symbol_of(node->as.library->symbol);
  int64_t size = 0;
  if (df_device_read(call->context, call->executable->device, &size, value->data, sizeof size, run->stream)) return;
  if (size < 0) df_fail(call->env, DF_ERROR_SHAPE, "the data make the size %s %" PRId64, symbol->name, size);
  df_binder_learn(&call->binder, symbol->symbol, size);
  rebind(call);
}

/* Gives an opaque op's result its shape, and memory in which it waits for its place. */
static void hold_result(void *user, int index, const int64_t *shape) {
  df_execution *run = user;
  df_tensor *result = &run->held[index];
  int64_t *layout = DF_NEW(&run->arena, int64_t, 2 * result->rank), bytes = (int64_t)df_dtype_size(result->dtype);
  if (!layout) return;
  bool is_known = true;
  for (int axis = 0; axis < result->rank; axis++) {
    is_known &= (layout[axis] = shape[axis]) >= 0;
    if (!df_checked_mul(bytes, df_max64(shape[axis], 0), &bytes))
      df_fail(run->call->env, DF_ERROR_LIMIT, "the size in bytes of an op's result overflows 64 bits");
  }
  result->shape = layout;
  result->strides = layout + result->rank;
  for (int axis = 0; axis < result->rank; axis++) layout[result->rank + axis] = df_dense_stride(result, axis);
  if (is_known) result->data = ask_for_bytes(run, bytes);
}

static void describe_results(df_execution *run, df_value node, const df_sizer *sizer) {
  df_call *call = run->call;
  run->held = DF_NEW(&run->arena, df_tensor, node->as.opaque->result_count);
  for (int i = 0; i < node->as.opaque->result_count && !df_failed(call->env); i++) {
    const df_sized_form *result = &sizer->results[i];
    int64_t shape[DF_MAX_RANK];
    for (int axis = 0; axis < result->form.rank; axis++)
      shape[axis] =
          df_binder_knows(&call->binder, &result->symbols[axis]) ? call->bound->entries[result->form.shape[axis]] : -1;
    run->held[i] = (df_tensor){
        .device = call->executable->device->info.ordinal, .dtype = result->form.dtype, .rank = result->form.rank};
    hold_result(run, i, shape);
  }
}

static void check_results(df_execution *run, df_value node, const df_sizer *sizer) {
  df_call *call = run->call;
  for (int i = 0; i < node->as.opaque->result_count && !df_failed(call->env); i++) {
    for (int axis = 0; axis < run->held[i].rank; axis++) {
      int64_t expected = call->bound->entries[sizer->results[i].form.shape[axis]];
      if (run->held[i].shape[axis] != expected)
        df_fail(call->env, DF_ERROR_SHAPE, "axis %d of result %d is %" PRId64 ", but must be %" PRId64, axis, i,
                run->held[i].shape[axis], expected);
    }
  }
}

static void learn_from_host(df_execution *run, df_value node, const df_sizer *sizer, const df_tensor *operands) {
  df_call *call = run->call;
  const df_opaque_op *op = node->as.opaque;
  describe_results(run, node, sizer);
  df_opaque_state state = {call->env, hold_result, run};
  df_opaque_call given = {op,       df_host_id(node), node->operand_count, op->result_count,
                          operands, run->held,        run->stream,         &state};
  bool entered = df_device_enter(call->env, call->executable->device);
  if (!df_failed(call->env)) df_run_on_host(call->env, &call->executable->options, &given);
  df_device_leave(call->executable->device, entered);
  for (int i = 0; i < op->result_count && !df_failed(call->env); i++) {
    for (int axis = 0; axis < run->held[i].rank; axis++) {
      const df_atom *symbol = df_symbol_of(op->types[i].shape[axis]);
      if (run->held[i].shape[axis] < 0)
        df_fail(call->env, DF_ERROR_HOST, "the host did not give result %d its shape, by df_opaque_output", i);
      else if (symbol && call->binder.symbols[symbol->symbol] == DF_NO_VALUE)
        df_binder_learn(&call->binder, symbol->symbol, run->held[i].shape[axis]);
    }
  }
  rebind(call);
  check_results(run, node, sizer);
}

void df_execution_learn(df_execution *run, const df_tensor *operands) {
  df_call *call = run->call;
  const df_sizer *sizer = call->bound->sizer;
  df_value node = call->executable->plan->steps[sizer->step].nodes[0];
  run->held = NULL;
  if (node->kind == DF_NODE_OPAQUE)
    learn_from_host(run, node, sizer, operands);
  else
    learn_size(run, node, operands);
  if (!df_failed(call->env)) return;
  df_text name = {.env = call->env};
  df_text_quote(&name, node->origin && node->origin->source->name ? node->origin->source->name : df_node_op_name(node));
  df_fail_within(call->env, "node %s: ", df_text_string(&name));
  df_text_free(&name);
}

/* ---- On a GPU */

static void copy(df_execution *run, void *to, const void *from, int64_t bytes) {
  df_call *call = run->call;
  df_device *device = call->executable->device;
  bool entered = df_device_enter(call->env, device);
  if (bytes)
    (void)DF_CUDA(call->env, device->cuda, cuMemcpyDtoDAsync_v2, (uintptr_t)to, (uintptr_t)from, (size_t)bytes,
                  run->stream);
  df_device_leave(device, entered);
}

/* Where more segments follow, it starts as large as it last came to be, and then at least doubles. */
static void grow_workspace(df_execution *run) {
  df_call *call = run->call;
  int64_t needed = call->bound->workspace.bytes;
  if (needed > run->workspace_bytes) {
    int64_t bytes =
        call->bound->sizer ? df_max64(needed, df_max64(2 * run->workspace_bytes, call->last_workspace_bytes)) : needed;
    void *larger = ask_for_bytes(run, bytes);
    copy(run, larger, run->workspace, run->used_bytes);
    run->workspace = larger;
    run->workspace_bytes = bytes;
  }
  run->used_bytes = needed;
  if (!df_failed(call->env)) df_call_take_workspace(call, run->workspace, (size_t)run->workspace_bytes);
}

static void settle_results(df_execution *run, int step) {
  df_value node = run->call->executable->plan->steps[step].nodes[0];
  for (int i = node->operand_count; run->held && i < df_tensor_count(node) && !df_failed(run->call->env); i++) {
    const df_tensor *held = &run->held[i - node->operand_count];
    copy(run, df_call_step_tensor(run->call, &run->arena, step, i).data, held->data,
         df_element_count(held) * (int64_t)df_dtype_size(held->dtype));
  }
}

static void run_segments(df_execution *run) {
  df_call *call = run->call;
  while (!df_failed(call->env)) {
    df_execution_place_outputs(run, !call->bound->sizer);
    grow_workspace(run);
    if (df_failed(call->env) || df_call_check_overlap(call)) return;
    if (run->held) settle_results(run, call->first_step - 1);
    if (df_failed(call->env) || df_call_on_stream(call, true, run->stream) || !call->bound->sizer) break;

    int step = call->bound->horizon, count = call->executable->plan->steps[step].nodes[0]->operand_count;
    df_tensor *operands = DF_NEW(&run->arena, df_tensor, count);
    for (int i = 0; operands && i < count; i++) operands[i] = df_call_step_tensor(call, &run->arena, step, i);
    if (!df_failed(call->env)) df_execution_learn(run, operands);
    call->first_step = step + 1;
  }
  call->last_workspace_bytes = run->used_bytes;
}

df_status df_call_execute_plan(df_call *call, int count, const df_tensor *inputs, df_allocator_of_tensors *allocate,
                               void *user, void *stream) {
  df_device *device = call->executable->device;
  if (df_failed(call->env)) return call->env->status;
  if (df_call_bind_inputs(call, count, inputs, true))
    return df_call_execute_unbound(call, count, inputs, allocate, user, stream);
  if (df_device_require_online(call->env, device) || df_call_report_earlier_fault(call)) return call->env->status;
  df_execution run = {.call = call, .allocate = allocate, .user = user, .stream = stream, .arena.env = call->env};
  if (df_device_is_cpu(device))
    df_call_evaluate(call, &run);
  else
    run_segments(&run);
  df_arena_free(&run.arena);
  call->first_step = call->executable->plan->setup_count;
  if (df_failed(call->env)) call->bound = NULL;
  return call->env->status;
}
