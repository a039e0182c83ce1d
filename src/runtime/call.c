/* The life of a call: binding sizes, then running. */
#include "runtime/call.h"

#include "base/context.h"

#include <inttypes.h>
#include <string.h>

df_call *df_call_new(df_context *context, df_executable *executable) {
  if (!context) return NULL;
  df_env *env = &context->env;
  if (!executable) df_fail(env, DF_ERROR_ARGUMENT, "the executable is null");
  df_call *call = executable && !df_failed(env) ? df_allocate(env, 1, sizeof *call) : NULL;
  if (!call) return NULL;
  atomic_fetch_add(&executable->references, 1);
  call->context = df_context_retain(context);
  call->general = call->executable = executable;
  call->fault = &call->own_fault;
  call->session = (df_session){.env = env, .device = executable->device, .options = &executable->options};
  call->first_step = executable->plan->setup_count;
  call->env = call->arena.env = call->setup.arena.env = env;
  call->chooser = df_executable_chooser(env, executable);
  const df_signature *signature = &executable->signature;
  call->values = DF_NEW(&call->arena, uint64_t, signature->port_count + DF_OTHER_VALUES);
  call->alignments = DF_NEW(&call->arena, uint8_t, signature->port_count);
  call->placed = DF_NEW(&call->arena, bool, signature->port_count);
  call->by_address = DF_NEW(&call->arena, int, signature->port_count + 1);
  call->starts = DF_NEW(&call->arena, uint64_t, signature->port_count + 1);
  call->ends = DF_NEW(&call->arena, uint64_t, signature->port_count + 1);
  call->few_rows_entries = DF_NEW(&call->arena, int64_t, executable->few_rows.formulas.steps.count);
  if (!df_binder_init(&call->binder, &call->arena, signature)) {
    df_call_free(call);
    return NULL;
  }
  for (int i = 0; i <= signature->port_count; i++) call->by_address[i] = i;
  uint64_t *others = call->values + signature->port_count;
  call->regions[DF_REGION_INPUT] = call->regions[DF_REGION_SCALAR] = call->values;
  call->regions[DF_REGION_OUTPUT] = call->values + signature->input_count;
  call->regions[DF_REGION_WORKSPACE] = others + DF_WORKSPACE_VALUE;
  call->regions[DF_REGION_CONSTANTS] = others + DF_CONSTANTS_VALUE;
  call->regions[DF_REGION_FAULT] = others + DF_FAULT_VALUE;
  call->regions[DF_REGION_SPARE] = others + DF_SPARE_VALUE;
  call->regions[DF_REGION_SEED] = others + DF_SEED_VALUE;
  others[DF_SEED_VALUE] = executable->options.random_seed;
  call->regions[DF_REGION_NONE] = others + DF_ZERO_VALUE;
  return call;
}

static void free_sizes(const df_call *call, df_sizes *sizes) {
  if (!sizes) return;
  for (int i = 0; i < DF_RECENT_ALIGNMENTS; i++) df_task_list_clear(call->executable->device, &sizes->lists[i]);
  df_arena_free(&sizes->arena);
  df_release(call->env, sizes);
}

void df_call_free(df_call *call) {
  if (!call) return;
  df_device *device = call->executable->device;
  for (int i = 0; i < DF_RECENT_SIZES; i++) free_sizes(call, call->recent[i]);
  df_task_list_clear(device, &call->setup);
  df_call_drop_sequences(call);
  df_chooser_free(&call->chooser);
  df_outcome_list_free(call->env, call->outcomes);
  for (int i = 0; i < DF_VENDOR_COUNT; i++) df_resource_give_back(device, call->session.handles[i]);
  df_call_close_flag(call);
  df_executable_free(call->general);
  df_arena_free(&call->arena);
  df_context *context = call->context;
  df_release(call->env, call);
  df_context_free(context);
}

/* ---- Binding */

df_status df_call_set_symbol(df_call *call, const char *name, int64_t value) {
  if (!call) return DF_ERROR_ARGUMENT;
  if (!name) return df_fail(call->env, DF_ERROR_ARGUMENT, "the symbol's name is null");
  int symbol = df_scope_find_symbol(call->executable->plan->scope, name);
  if (symbol < 0) {
    df_text quoted = {.env = call->env};
    df_text_quote(&quoted, name);
    df_fail(call->env, DF_ERROR_ARGUMENT, "the graph has no symbol %s", df_text_string(&quoted));
    df_text_free(&quoted);
  } else if (value < DF_NO_VALUE) {
    df_fail(call->env, DF_ERROR_ARGUMENT, "symbol %s cannot be %" PRId64 ": a symbol is 0 or more", name, value);
  } else if (symbol < call->executable->signature.symbol_count) {
    call->binder.given[symbol] = value;
  }
  return call->env->status;
}

static df_status check_own_strides(df_env *env, const df_port *port, const df_tensor *output) {
  df_overlap answer = df_overlap_with_itself(output);
  if (answer == DF_OVERLAPS)
    return df_fail(env, DF_ERROR_SHAPE, "%s: its strides give several elements one address", port->title);
  if (answer == DF_TOO_TANGLED)
    return df_fail(env, DF_ERROR_LIMIT, "%s: its strides are too tangled to show its elements apart", port->title);
  return DF_OK;
}

static void find_horizon(const df_call *call, df_sizes *sizes) {
  const df_signature *signature = &call->executable->signature;
  for (int i = 0; i < signature->sizers.count && !sizes->sizer; i++)
    if (!df_binder_knows(&call->binder, &signature->sizers.items[i].symbols))
      sizes->sizer = &signature->sizers.items[i];
  sizes->horizon = sizes->sizer ? sizes->sizer->step : call->executable->plan->step_count;
}

static df_status evaluate_sizes(df_call *call, df_sizes *sizes) {
  const df_executable *executable = sizes->executable = call->executable;
  const df_signature *signature = &executable->signature;
  df_env *env = sizes->arena.env = call->env;
  for (int i = 0; i < DF_RECENT_ALIGNMENTS; i++) sizes->lists[i].arena.env = env;
  sizes->symbols = df_arena_copy(&sizes->arena, call->binder.symbols, (size_t)signature->symbol_count, sizeof(int64_t));
  sizes->entries = DF_NEW(&sizes->arena, int64_t, executable->formulas.steps.count);
  sizes->tensors = DF_NEW(&sizes->arena, df_tensor, signature->port_count);
  sizes->spans = DF_NEW(&sizes->arena, df_span, signature->port_count + 1);
  if (df_failed(env)) return env->status;
  if (!df_formulas_evaluate(&executable->formulas, sizes->symbols, sizes->entries))
    return df_fail(env, DF_ERROR_LIMIT, "with these sizes, a size in the graph overflows 64 bits");
  if (df_binder_check_constraints(&call->binder, sizes->entries)) return env->status;
  find_horizon(call, sizes);
  for (int i = 0; i < signature->port_count; i++) {
    const df_port *port = &signature->ports[i];
    if (port->first_step >= sizes->horizon) continue;
    if (port->repeats && port[-1].first_step < sizes->horizon) {
      sizes->tensors[i] = sizes->tensors[i - 1];
      sizes->spans[i] = sizes->spans[i - 1];
      continue;
    }
    if (!df_form_evaluate(&sizes->arena, &port->form, sizes->entries, &sizes->tensors[i]))
      return df_fail_within(env, "%s: ", port->title);
    if (!port->by_value && !df_span_of(&sizes->tensors[i], &sizes->spans[i]))
      return df_fail(env, DF_ERROR_LIMIT, "%s: the bytes that its strides span overflow 64 bits", port->title);
    if (i >= signature->input_count && port->form.strides && check_own_strides(env, port, &sizes->tensors[i]))
      return env->status;
    sizes->tensors[i].device = port->device;
  }
  df_chooser_aim(&call->chooser, sizes->symbols);
  if (!df_device_is_cpu(executable->device))
    df_storage_lay_out(&sizes->arena, &call->chooser, executable, sizes->horizon, sizes->entries, &sizes->workspace);
  sizes->spans[signature->port_count].bytes = (uint64_t)sizes->workspace.bytes;
  return env->status;
}

df_sizes *df_call_find_sizes(df_call *call) {
  size_t bytes = (size_t)call->executable->signature.symbol_count * sizeof(int64_t);
  df_sizes **recent = call->recent, *sizes;
  int age = 0;
  while (
      age < DF_RECENT_SIZES && recent[age] &&
      (recent[age]->executable != call->executable || memcmp(recent[age]->symbols, call->binder.symbols, bytes) != 0))
    age++;
  if (age < DF_RECENT_SIZES && recent[age]) {
    sizes = recent[age];
  } else {
    sizes = df_allocate(call->env, 1, sizeof *sizes);
    if (!sizes || evaluate_sizes(call, sizes)) {
      free_sizes(call, sizes);
      return NULL;
    }
    if (age == DF_RECENT_SIZES) free_sizes(call, recent[--age]);
  }
  for (; age > 0; age--) recent[age] = recent[age - 1];
  return recent[0] = sizes;
}

static df_sizes *solve(df_call *call, const df_tensor *inputs, bool guess_dense, bool defers) {
  bool fails = df_binder_solve(&call->binder, inputs, guess_dense, defers) || df_call_choose_plan(call);
  return fails ? NULL : df_call_find_sizes(call);
}

static df_sizes *bind_sizes(df_call *call, const df_tensor *inputs, bool defers) {
  df_sizes *sizes = solve(call, inputs, false, defers);
  if (sizes || !inputs || !call->binder.guessed || call->env->status == DF_ERROR_MEMORY) return sizes;
  df_env_clear(call->env); /* a stride that does not matter may have broken a constraint */
  return solve(call, inputs, true, defers);
}

df_status df_call_take_tensor(df_call *call, const df_sizes *sizes, int i, const df_tensor *tensor) {
  const df_port *port = &call->executable->signature.ports[i];
  if (df_binder_check_tensor(&call->binder, port, sizes->entries, tensor, &sizes->tensors[i])) return call->env->status;
  uint64_t address = df_tensor_is_empty(&sizes->tensors[i]) ? 0 : (uintptr_t)tensor->data;
  call->values[i] = port->by_value ? 0 : address;
  call->alignments[i] = (uint8_t)(call->values[i] % DF_VECTOR_SIZE);
  if (call->has_inputs && df_grows_in_place(call->executable, i, call->values)) call->alignments[i] |= DF_IN_PLACE;
  if (port->by_value) memcpy(&call->values[i], tensor->data, df_dtype_size(tensor->dtype));
  return DF_OK;
}

static df_status take_tensors(df_call *call, const df_sizes *sizes, int first, int count, const df_tensor *tensors) {
  for (int i = 0; i < count && !df_call_take_tensor(call, sizes, first + i, &tensors[i]); i++) continue;
  return call->env->status;
}

static df_status unbind(df_call *call) {
  if (!call) return DF_ERROR_ARGUMENT;
  call->bound = NULL;
  call->chosen = NULL;
  if (call->general->refusal)
    df_fail(call->env, DF_ERROR_UNSUPPORTED, "data decides which plan runs, so only df_call_execute can run it: %s",
            call->general->refusal);
  return call->env->status;
}

df_status df_call_bind_inputs(df_call *call, int count, const df_tensor *inputs, bool defers) {
  df_status status = unbind(call);
  if (status || df_binder_check_kinds(&call->binder, false, count, inputs)) return status ? status : call->env->status;
  df_sizes *sizes = bind_sizes(call, inputs, defers);
  if (sizes && !take_tensors(call, sizes, 0, count, inputs)) call->bound = sizes;
  call->has_inputs = true;
  if (defers) memset(call->placed, 0, (size_t)call->executable->signature.port_count);
  return call->env->status;
}

df_status df_call_bind(df_call *call, int count, const df_tensor *inputs) {
  return df_call_bind_inputs(call, count, inputs, false);
}

df_status df_call_bind_symbols(df_call *call) {
  df_status status = unbind(call);
  if (status) return status;
  call->bound = bind_sizes(call, NULL, false);
  call->has_inputs = false;
  memset(call->alignments, 0, (size_t)call->executable->signature.port_count);
  return call->env->status;
}

df_status df_call_require_bound(df_call *call) {
  if (!call) return DF_ERROR_ARGUMENT;
  return call->bound ? call->env->status : df_fail(call->env, DF_ERROR_ARGUMENT, "the call is not bound to any inputs");
}

static const df_tensor *port_tensor(df_call *call, bool output, int index) {
  if (df_call_require_bound(call)) return NULL;
  const df_signature *signature = &call->executable->signature;
  int first = output ? signature->input_count : 0, end = output ? signature->port_count : signature->input_count;
  if (index >= 0 && index < end - first) return &call->bound->tensors[first + index];
  df_fail(call->env, DF_ERROR_ARGUMENT, "the graph has no %s %d", output ? "output" : "input", index);
  return NULL;
}

const df_tensor *df_call_input(df_call *call, int index) { return port_tensor(call, false, index); }
const df_tensor *df_call_output(df_call *call, int index) { return port_tensor(call, true, index); }

size_t df_call_workspace_bytes(df_call *call) {
  return df_call_require_bound(call) ? 0 : (size_t)call->bound->workspace.bytes;
}

/* ---- Running */

df_status df_call_take_outputs(df_call *call, int count, const df_tensor *outputs) {
  call->chosen = NULL;
  if (df_binder_check_kinds(&call->binder, true, count, outputs)) return call->env->status;
  return take_tensors(call, call->bound, call->executable->signature.input_count, count, outputs);
}

df_status df_call_require_runnable(df_call *call) {
  df_status status = df_call_require_bound(call);
  if (status) return status;
  if (!call->has_inputs) return df_fail(call->env, DF_ERROR_ARGUMENT, "the call is bound to symbols, not to inputs");
  return df_device_require_online(call->env, call->executable->device);
}

static df_status start_run(df_call *call, int count, const df_tensor *outputs) {
  df_status status = df_call_require_runnable(call);
  return status ? status : df_call_take_outputs(call, count, outputs);
}

df_status df_call_take_workspace(df_call *call, void *workspace, size_t bytes) {
  size_t needed = (size_t)call->bound->workspace.bytes;
  *call->regions[DF_REGION_WORKSPACE] = needed ? (uintptr_t)workspace : 0;
  if (!needed) return DF_OK;
  if (!workspace || bytes < needed)
    return df_fail(call->env, DF_ERROR_ARGUMENT, "the workspace has %zu bytes, but the call needs %zu",
                   workspace ? bytes : 0, needed);
  if ((uintptr_t)workspace % DF_DEVICE_ALIGNMENT)
    return df_fail(call->env, DF_ERROR_ARGUMENT, "the workspace is not aligned to %d bytes", DF_DEVICE_ALIGNMENT);
  return DF_OK;
}

df_status df_call_run(df_call *call, int count, const df_tensor *outputs, void *workspace, size_t workspace_bytes,
                      void *stream) {
  df_status status = start_run(call, count, outputs);
  if (status) return status;
  if (df_call_take_workspace(call, workspace, workspace_bytes) || df_call_check_overlap(call) ||
      df_call_report_earlier_fault(call))
    return call->env->status;
  return df_device_is_cpu(call->executable->device) ? df_call_evaluate(call, NULL)
                                                    : df_call_on_stream(call, true, stream);
}

df_status df_call_prepare(df_call *call, int count, const df_tensor *outputs) {
  df_status status = start_run(call, count, outputs);
  return status || df_device_is_cpu(call->executable->device) ? status : df_call_on_stream(call, false, NULL);
}

df_status df_call_execute(df_call *call, int count, const df_tensor *inputs, df_allocator_of_tensors *allocate,
                          void *user, void *stream) {
  if (!call) return DF_ERROR_ARGUMENT;
  if (!allocate) return df_fail(call->env, DF_ERROR_ARGUMENT, "the function that allocates is null");
  return (call->general->branches ? df_call_execute_outcome : df_call_execute_plan)(call, count, inputs, allocate, user,
                                                                                    stream);
}
