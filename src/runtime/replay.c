/* Many small launches cost the host more than they cost the GPU. So a list of tasks that keeps running on the same
 * addresses becomes a CUDA graph, which is then launched as one. A graph holds its addresses and host scalars, so those
 * are its key; a host that never repeats them never pays for one.
 *
 * Our own kernels are added to a graph as nodes. A library's can only be captured, and while any stream is captured no
 * thread may wait for the device. So that is done only where the host allows it. */
#include "runtime/call.h"

#include <string.h>

enum {
  FEWEST_TASKS = 6,       /* below this a graph launches no faster than its parts */
  SIGHTINGS_TO_BUILD = 3, /* a graph costs several runs' host time */
};

static void destroy_graph(df_device *device, void *graph) { device->cuda->cuGraphExecDestroy(graph); }
static const df_resource_kind graph_kind = {NULL, destroy_graph};

/* The record of the call's present addresses, which takes the place of the stalest if it is new. */
static df_replay *sight(df_call *call, df_task_list *list) {
  size_t bytes = (size_t)(call->executable->signature.port_count + DF_OTHER_VALUES) * sizeof *call->values;
  df_replay *stalest = list->replays;
  for (df_replay *replay = list->replays; replay < list->replays + DF_RECENT_ADDRESSES; replay++) {
    if (!memcmp(replay->values, call->values, bytes)) return replay;
    if (replay->last_use < stalest->last_use) stalest = replay;
  }
  df_resource_give_back(call->executable->device, stalest->graph);
  *stalest = (df_replay){.values = memcpy(stalest->values, call->values, bytes)};
  return stalest;
}

/* Returns the new node, which follows `previous` unless that is NULL. */
static df_cu_graph_node add_node(const df_call *call, df_cu_graph graph, df_cu_graph_node previous,
                                 const df_task *task) {
  const df_driver *cuda = call->executable->device->cuda;
  df_kernel_call launch;
  df_kernel_call_init(&launch, call, task, NULL);
  df_cu_kernel_node parameters = {.function = task->kernel,
                                  .grid = {task->command.blocks, 1, 1},
                                  .block = {task->command.threads, 1, 1},
                                  .shared_bytes = task->command.shared_bytes,
                                  .arguments = launch.arguments};
  df_cu_graph_node node = NULL;
  if (DF_CUDA(call->env, cuda, cuGraphAddKernelNode_v2, &node, graph, previous ? &previous : NULL, previous != NULL,
              &parameters) &&
      launch.config.attribute_count)
    (void)DF_CUDA(call->env, cuda, cuGraphKernelNodeSetAttribute, node, launch.attribute.id, &launch.attribute.value);
  return node;
}

static df_cu_graph_exec chain_kernels(const df_call *call, const df_task_list *list) {
  const df_driver *cuda = call->executable->device->cuda;
  df_cu_graph graph = NULL;
  df_cu_graph_node last = NULL;
  df_cu_graph_exec launchable = NULL;
  if (!DF_CUDA(call->env, cuda, cuGraphCreate, &graph, 0)) return NULL;
  for (int i = 0; i < list->tasks.count; i++) last = add_node(call, graph, last, &list->tasks.items[i]);
  if (!DF_CUDA(call->env, cuda, cuGraphInstantiateWithFlags, &launchable, graph, 0)) launchable = NULL;
  cuda->cuGraphDestroy(graph);
  return launchable;
}

typedef struct capture {
  df_call *call;
  const df_task_list *list;
} capture;

static void queue_tasks(void *user, void *stream) {
  const capture *captured = user;
  df_call_launch(captured->call, captured->list, stream);
}

/* A graph only saves time, so a failure to make one is not the call's. */
static df_resource *try_to_build(df_call *call, const df_task_list *list) {
  df_device *device = call->executable->device;
  df_chore chore = df_chore_begin(call->env, device);
  df_resource *graph = df_resource_take(call->env, device, &graph_kind);
  if (graph)
    graph->handle = list->uses_libraries ? df_device_capture(call->env, device, queue_tasks, &(capture){call, list})
                                         : chain_kernels(call, list);
  df_chore_end(device, chore);
  if (!df_failed(call->env)) return graph;
  df_env_clear(call->env);
  df_resource_give_back(device, graph);
  return NULL;
}

bool df_call_may_replay(const df_call *call, const df_task_list *list) {
  const df_executable_options *options = &call->executable->options;
  return list->tasks.count >= FEWEST_TASKS && !list->needs_the_host && !list->spare_bytes && !options->no_replay &&
         (!list->uses_libraries || options->allow_capture);
}

df_status df_call_replay(df_call *call, df_task_list *list, void *stream) {
  df_replay *replay = sight(call, list);
  replay->last_use = ++call->clock;
  if (replay->sightings < SIGHTINGS_TO_BUILD && ++replay->sightings == SIGHTINGS_TO_BUILD)
    replay->graph = try_to_build(call, list);
  if (!replay->graph) return df_call_launch(call, list, stream);
  (void)DF_CUDA(call->env, call->executable->device->cuda, cuGraphLaunch, replay->graph->handle, stream);
  return call->env->status;
}
