/* All that a list of tasks needs before its first run. While other threads compile the kernels and copy the constants
 * to the device, this one prepares the libraries. */
#include "runtime/call.h"

typedef DF_LIST(df_module *) module_list;

df_module *df_call_module(df_call *call, const df_task *task) {
  df_device *device = call->executable->device;
  df_known_variant *known = task->variant;
  _Atomic(df_module *) *kept = known ? &known->module : &call->general->library_module;
  if (*kept) return *kept;
  df_text source = {.env = call->env};
  df_task_source(&source, task);
  df_module *module = known ? df_module_find(call->env, device, &source, known->launch_count, known->launches)
                            : df_module_find(call->env, device, &source, DF_LIBRARY_KERNEL_COUNT, df_library_kernels);
  df_text_free(&source);
  if (module) *kept = module;
  return module;
}

/* Starts to build what the kernels of these lists lack. Either may be NULL. */
static df_build *start_build(df_call *call, df_task_list *const lists[2], df_arena *arena) {
  module_list modules = {0};
  for (int which = 0; which < 2; which++) {
    for (int i = 0; lists[which] && i < lists[which]->tasks.count && !df_failed(call->env); i++) {
      const df_task *task = &lists[which]->tasks.items[i];
      df_module *module = task->library ? NULL : df_call_module(call, task);
      if (module && !module->ready) (void)DF_PUSH(arena, &modules, module);
    }
  }
  return df_build_start(call->env, call->executable->device, modules.count, modules.items,
                        df_executable_kernels(call->executable));
}

static void take_kernels(df_call *call, df_task_list *list) {
  for (int i = 0; list && i < list->tasks.count; i++) {
    df_task *task = &list->tasks.items[i];
    if (!task->library) task->kernel = df_call_module(call, task)->kernels[task->launch];
  }
}

static void prepare_tasks(df_call *call, df_task_list *list) {
  if (list && list->may_fault && !call->executable->options.trap_bad_index) df_call_open_flag(call);
  for (int i = 0; list && i < list->tasks.count && !df_failed(call->env); i++) {
    const df_library *library = list->tasks.items[i].library;
    if (library && library->prepare) library->prepare(&call->session, &list->tasks, i);
  }
}

typedef struct copier {
  const df_executable *executable;
  void *stream;
  df_env env;
  pthread_t thread;
} copier;

/* The constants' files were opened with the executable, so this only reads. */
static void *copy_constants(void *user) {
  copier *self = user;
  const df_executable *executable = self->executable;
  const df_plan *plan = executable->plan;
  const df_driver *cuda = executable->device->cuda;
  df_chore chore = df_chore_begin(&self->env, executable->device);
  if (executable->draws_seed)
    (void)DF_CUDA(&self->env, cuda, cuMemcpyHtoDAsync_v2,
                  (uintptr_t)executable->constants + (uint64_t)executable->seed_offset, &executable->first_seed,
                  sizeof executable->first_seed, self->stream);
  for (int b = 0; b < plan->buffer_count && !df_failed(&self->env); b++) {
    size_t bytes = df_constant_bytes(&plan->buffers[b]);
    const void *data = bytes ? df_constant_data(&self->env, plan->buffers[b].value) : NULL;
    if (data)
      (void)DF_CUDA(&self->env, cuda, cuMemcpyHtoDAsync_v2,
                    (uintptr_t)executable->constants + (uint64_t)executable->homes[b].offset, data, bytes,
                    self->stream);
  }
  df_chore_end(executable->device, chore);
  return NULL;
}

/* Returns whether its thread has started. */
static bool start_copying(df_call *call, copier *self) {
  df_executable *executable = call->general;
  if (!executable->constants)
    executable->constants = df_device_allocate(call->context, executable->device, (size_t)executable->constant_bytes);
  df_env_init(&self->env, &call->env->allocator);
  if (!df_failed(call->env) && pthread_create(&self->thread, NULL, copy_constants, self))
    df_fail(call->env, DF_ERROR_MEMORY, "no thread could be started to copy the constants");
  return !df_failed(call->env);
}

/* `setup` is NULL where the constants are made already. This thread works on a stream of its own and waits for it, so
 * what it makes is there for any other. */
static void load(df_call *call, df_task_list *list, df_task_list *setup) {
  df_env *env = call->env;
  df_executable *executable = call->general;
  const df_driver *cuda = executable->device->cuda;
  df_task_list *const lists[] = {list, setup};
  df_arena arena = {.env = env};
  df_build *build = start_build(call, lists, &arena);

  df_cu_stream stream = NULL;
  if (setup && !DF_CUDA(env, cuda, cuStreamCreate, &stream, DF_CU_STREAM_NON_BLOCKING)) stream = NULL;
  copier copying = {.executable = executable, .stream = stream};
  bool copies = setup && start_copying(call, &copying);
  prepare_tasks(call, list);
  prepare_tasks(call, setup);
  if (copies) {
    pthread_join(copying.thread, NULL);
    df_fail_from(env, &copying.env);
  }
  *call->regions[DF_REGION_CONSTANTS] = (uintptr_t)executable->constants;

  const df_executable_options *options = &executable->options;
  df_build_finish(env, build, options->progress, options->user);
  build = start_build(call, lists, &arena); /* for a task that a library has handed back */
  if (!df_build_finish(env, build, options->progress, options->user)) {
    take_kernels(call, list);
    take_kernels(call, setup);
    if (setup) df_call_launch(call, setup, stream);
  }
  if (stream) {
    df_driver_succeeded(env, cuda, cuda->cuStreamSynchronize(stream), "cuStreamSynchronize");
    cuda->cuStreamDestroy_v2(stream);
  }
  df_arena_free(&arena);
}

df_status df_call_load(df_call *call, df_task_list *list) {
  df_executable *executable = call->general;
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
  if (list->loaded) df_call_link_tasks(call, list);
  return call->env->status;
}
