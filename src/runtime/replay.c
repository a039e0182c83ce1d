/* Many small launches cost the host more than they cost the GPU, and a CUDA graph launches as one. A library's commands
 * can only be captured into a graph, which then holds its sizes, addresses and host scalars. So those are its key, and
 * a host that never repeats them never pays for one. While any stream is captured no thread may wait for the device, so
 * this is done only where the host allows it. sequences.c has kernels of our own, and sizes that are new. */
#include "runtime/call.h"

#include <string.h>

static void destroy_graph(df_device *device, void *graph) { device->cuda->cuGraphExecDestroy(graph); }
const df_resource_kind df_launchable_graph = {NULL, destroy_graph};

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
  df_resource *graph = df_resource_take(call->env, device, &df_launchable_graph);
  if (graph) graph->handle = df_device_capture(call->env, device, queue_tasks, &(capture){call, list});
  df_chore_end(device, chore);
  if (!df_failed(call->env)) return graph;
  df_env_clear(call->env);
  df_resource_give_back(device, graph);
  return NULL;
}

bool df_call_may_replay(const df_call *call, const df_task_list *list) {
  const df_executable_options *options = &call->executable->options;
  return list->tasks.count >= DF_FEWEST_GRAPH_TASKS && !list->needs_the_host && !list->spare_bytes &&
         !options->no_replay && (!list->uses_libraries || options->allow_capture);
}

df_status df_call_replay(df_call *call, df_task_list *list, void *stream) {
  if (!list->uses_libraries) return df_call_replay_sequence(call, list, stream);
  df_replay *replay = sight(call, list);
  bool is_new = !list->has_run;
  list->has_run = true;
  replay->last_use = ++call->clock;
  if (replay->sightings < DF_SIGHTINGS_TO_BUILD && ++replay->sightings == DF_SIGHTINGS_TO_BUILD)
    replay->graph = try_to_build(call, list);
  if (is_new && list->is_sequence) return df_call_replay_sequence(call, list, stream);
  if (!replay->graph) return df_call_launch(call, list, stream);
  (void)DF_CUDA(call->env, call->executable->device->cuda, cuGraphLaunch, replay->graph->handle, stream);
  return call->env->status;
}
