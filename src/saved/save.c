/* Saving a model. The kernels are made for the graph as it reads back, so they are those that a later load asks for. */
#include <dimfuse/saved.h>

#include "base/context.h"
#include "formats/dfx/saved.h"
#include "runtime/call.h"

typedef struct saver {
  df_context *context;
  df_save_options options;
  void *user;
  df_arena arena;
  df_members members;
  df_plan *plan;
} saver;

/* GPU 0 as it is, if it has the architecture or that is 0; otherwise a typical one. */
static df_device *describe_gpu(const saver *s, int architecture) {
  df_env trial;
  df_env_init(&trial, &s->context->env.allocator);
  df_device present = {0};
  const df_driver *cuda = df_load_driver(&trial);
  bool suits = cuda && !df_device_query(&trial, &present, cuda, 0) &&
               (!architecture || architecture == present.target.architecture);
  df_device *device = df_device_new_offline(s->context, suits ? present.target.architecture : architecture, 0);
  if (device && suits) device->target = present.target;
  if (device) device->library_path = s->options.library_path;
  return device;
}

/* With no ranges, no size has to be found at all. */
static void want_usual_sizes(const saver *s, df_call *call, df_wanted *wanted) {
  static const int64_t usual_sizes[] = {32, 64, 256, 1};
  for (int i = 0; i < DF_COUNT(usual_sizes); i++) {
    df_env_clear(call->env);
    df_want_range(wanted, s->options.range_count, s->options.ranges, usual_sizes[i]);
    if (call->env->status != DF_ERROR_SHAPE) return;
  }
  if (!s->options.range_count) df_env_clear(call->env);
}

/* A symbol with no range may well be 1, as a decoder's batch and length are. */
static void want_few_rows(const saver *s, df_call *call, df_wanted *wanted) {
  wanted->only_few_rows = true;
  if (call->general->few_rows.steps.count && !call->general->few_rows.second)
    df_want_range(wanted, s->options.range_count, s->options.ranges, 1);
  if (call->env->status == DF_ERROR_SHAPE) df_env_clear(call->env);
}

static void add_kernels(saver *s, int architecture) {
  df_env *env = &s->context->env;
  df_device *device = describe_gpu(s, architecture);
  df_executable *executable = df_executable_new(s->plan, device, NULL);
  df_call *call = df_call_new(s->context, executable);
  df_wanted wanted = {.call = call, .arena.env = env};
  if (call && !df_failed(env)) want_usual_sizes(s, call, &wanted);
  if (call && !df_failed(env)) want_few_rows(s, call, &wanted);
  if (call && !df_failed(env)) df_want_any_size(&wanted);
  df_build_finish(env, df_build_start(env, device, wanted.modules.count, wanted.modules.items, NULL),
                  s->options.progress, s->user);
  for (df_module *module = df_failed(env) ? NULL : device->modules; module; module = module->older)
    df_dfx_add_kernel(&s->arena, &s->members, module->key, module->image, module->image_bytes);
  df_arena_free(&wanted.arena);
  df_call_free(call);
  df_executable_free(executable);
  df_device_free(device);
}

static bool is_repeated(const int *architectures, int index) {
  for (int i = 0; i < index; i++)
    if (architectures[i] == architectures[index]) return true;
  return false;
}

static void check_request(df_env *env, const df_graph *graph, const df_save_options *options, bool writes) {
  if (!writes) df_fail(env, DF_ERROR_ARGUMENT, "the function that writes is null");
  if (options->architecture_count > 0 && !options->architectures)
    df_fail(env, DF_ERROR_ARGUMENT, "the array of architectures is null");
  for (int i = 0; i < options->architecture_count && !df_failed(env); i++)
    if (options->architectures[i] < 1 || options->architectures[i] > 999)
      df_fail(env, DF_ERROR_ARGUMENT, "%d is not an architecture, such as 90 for sm_90", options->architectures[i]);
  if (graph->outcomes.question)
    df_fail(env, DF_ERROR_UNSUPPORTED,
            "data decides which plan runs, so its kernels are not known; pin the input that decides, or assume enough "
            "of the sizes");
}

df_status df_graph_save(df_graph *graph, const df_save_options *options,
                        df_status (*write)(void *user, const char *bytes, size_t length), void *user) {
  if (!graph) return DF_ERROR_ARGUMENT;
  df_env *env = graph->env;
  saver s = {.context = graph->context, .user = user, .arena.env = env};
  if (!DF_READ_SIZED(env, df_save_options, &s.options, options)) check_request(env, graph, &s.options, write);
  if (!df_failed(env)) s.members = df_dfx_members_of(&s.arena, graph);
  df_graph *again = df_dfx_read(s.context, &s.members, &(df_load_options){0});
  if (again) again->kernels = NULL;
  s.plan = df_plan_new(again, NULL);
  if (s.options.architecture_count <= 0 && !df_failed(env)) add_kernels(&s, 0);
  for (int i = 0; i < s.options.architecture_count && !df_failed(env); i++)
    if (!is_repeated(s.options.architectures, i)) add_kernels(&s, s.options.architectures[i]);
  df_plan_free(s.plan);
  df_graph_free(again);
  df_archive_write(env, &s.members, write, user);
  df_arena_free(&s.arena);
  return env->status;
}
