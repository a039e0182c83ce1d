/* All that a list of tasks needs before its first run. While the kernels compile on other threads, this one loads
 * cuBLAS and copies the constants to the device. */
#include "runtime/call.h"

typedef DF_LIST(df_module *) module_list;

static void list_modules(df_call *call, const df_task_list *list, df_arena *arena, module_list *modules) {
  for (int i = 0; list && i < list->tasks.count && !df_failed(call->env); i++) {
    const df_task *task = &list->tasks.items[i];
    df_known_variant *known = task->variant;
    if (!known || task->launch) continue;
    df_module *module = known->module;
    if (!module) {
      df_text source = {.env = call->env};
      df_family_emit(&source, call->executable->steps[task->command.step].family, &known->variant);
      module = df_module_find(call->env, call->executable->device, &source, known->launch_count, known->launches);
      df_text_free(&source);
      if (!module) return;
      known->module = module;
    }
    if (!module->ready) (void)DF_PUSH(arena, modules, module);
  }
}

static void take_kernels(df_task_list *list) {
  for (int i = 0; list && i < list->tasks.count; i++) {
    df_task *task = &list->tasks.items[i];
    if (task->variant) task->kernel = atomic_load(&task->variant->module)->kernels[task->launch];
  }
}

static void *make_cublas(df_env *env, const df_device *device) {
  const df_cublas *cublas = df_load_cublas(env, device->library_path);
  df_cublas_handle handle;
  if (!cublas || !DF_CUBLAS(env, cublas, cublasCreate_v2, &handle)) return NULL;
  if (DF_CUBLAS(env, cublas, cublasSetMathMode, handle, DF_CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION))
    return handle;
  cublas->cublasDestroy_v2(handle);
  return NULL;
}

static void destroy_cublas(df_device *device, void *handle) {
  df_load_cublas(&device->env, NULL)->cublasDestroy_v2(handle);
}

static void open_cublas(df_call *call) {
  static const df_resource_kind kind = {make_cublas, destroy_cublas};
  df_device *device = call->executable->device;
  if (call->products || !(call->products = df_resource_take(call->env, device, &kind))) return;
  call->cublas = df_load_cublas(call->env, device->library_path);
}

static void copy_constants(df_call *call, void *stream) {
  df_executable *executable = call->executable;
  const df_plan *plan = executable->plan;
  if (!executable->constants)
    executable->constants = df_device_allocate(call->context, executable->device, (size_t)executable->constant_bytes);
  for (int b = 0; b < plan->buffer_count && !df_failed(call->env); b++) {
    size_t bytes = df_constant_bytes(&plan->buffers[b]);
    const void *data = bytes ? df_constant_data(call->env, plan->buffers[b].value) : NULL;
    if (data)
      (void)DF_CUDA(call->env, executable->device->cuda, cuMemcpyHtoDAsync_v2,
                    (uintptr_t)executable->constants + (uint64_t)executable->homes[b].offset, data, bytes, stream);
  }
}

/* `setup` is NULL where the constants are made already. This thread works on a stream of its own and waits for it, so
 * what it makes is there for any other. */
static void load(df_call *call, df_task_list *list, df_task_list *setup) {
  df_env *env = call->env;
  df_executable *executable = call->executable;
  const df_driver *cuda = executable->device->cuda;
  bool needs_flag = !executable->options.trap_bad_index && (list->has_gathers || (setup && setup->has_gathers));
  df_arena arena = {.env = env};
  module_list modules = {0};
  list_modules(call, list, &arena, &modules);
  list_modules(call, setup, &arena, &modules);
  df_build *build = df_build_start(env, executable->device, modules.count, modules.items);

  df_cu_stream stream = NULL;
  if (setup && !DF_CUDA(env, cuda, cuStreamCreate, &stream, DF_CU_STREAM_NON_BLOCKING)) stream = NULL;
  if (list->has_products || (setup && setup->has_products)) open_cublas(call);
  if (needs_flag) df_call_open_flag(call);
  if (setup) copy_constants(call, stream);
  *call->regions[DF_REGION_CONSTANTS] = (uintptr_t)executable->constants;

  if (!df_build_finish(env, build, executable->options.progress, executable->options.user)) {
    take_kernels(list);
    take_kernels(setup);
    if (setup) df_call_launch(call, setup, stream);
  }
  if (stream) {
    df_driver_succeeded(env, cuda, cuda->cuStreamSynchronize(stream), "cuStreamSynchronize");
    cuda->cuStreamDestroy_v2(stream);
  }
  df_arena_free(&arena);
}

df_status df_call_load(df_call *call, df_task_list *list) {
  df_executable *executable = call->executable;
  df_chore chore = df_chore_begin(call->env, executable->device);
  bool locked = executable->constant_bytes && !executable->has_constants;
  if (locked) pthread_mutex_lock(&executable->lock);
  df_task_list *setup = locked && !executable->has_constants ? df_call_setup_tasks(call) : NULL;
  if (setup) {
    load(call, list, setup);
    executable->has_constants = !df_failed(call->env);
  }
  if (locked) pthread_mutex_unlock(&executable->lock);
  if (!setup && !df_failed(call->env)) load(call, list, NULL);
  df_chore_end(executable->device, chore);
  list->loaded = !df_failed(call->env);
  return call->env->status;
}
