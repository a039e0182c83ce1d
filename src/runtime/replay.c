/* Many small launches cost the host more than they cost the GPU. So a list of tasks that keeps running on the same
 * addresses is captured as a CUDA graph, which is then launched as one. A graph holds its addresses and host scalars,
 * so those are its key; a host that never repeats them never pays for a capture. */
#include "runtime/call.h"

#include <string.h>

enum {
  FEWEST_TASKS = 6,         /* below this a graph launches no faster than its parts */
  SIGHTINGS_TO_CAPTURE = 3, /* a capture costs several runs' host time */
};

/* The record of the call's present addresses, which takes the place of the stalest if it is new. */
static df_replay *sight(df_call *call, df_task_list *list) {
  size_t bytes = (size_t)(call->executable->signature.port_count + DF_OTHER_VALUES) * sizeof *call->values;
  df_replay *stalest = list->replays;
  for (df_replay *replay = list->replays; replay < list->replays + DF_RECENT_ADDRESSES; replay++) {
    if (!memcmp(replay->values, call->values, bytes)) return replay;
    if (replay->last_use < stalest->last_use) stalest = replay;
  }
  if (stalest->graph) call->executable->device->cuda->cuGraphExecDestroy(stalest->graph);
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

df_status df_call_replay(df_call *call, df_task_list *list, void *stream) {
  const df_device *device = call->executable->device;
  if (list->tasks.count < FEWEST_TASKS || list->has_opaque || call->executable->options.no_replay)
    return df_call_launch(call, list, stream);
  int capturing = DF_CU_STREAM_CAPTURE_STATUS_NONE;
  if (!DF_CUDA(call->env, device->cuda, cuStreamIsCapturing, stream, &capturing)) return call->env->status;
  if (capturing != DF_CU_STREAM_CAPTURE_STATUS_NONE) return df_call_launch(call, list, stream);

  df_replay *replay = sight(call, list);
  replay->last_use = ++call->clock;
  if (!replay->graph && ++replay->sightings < SIGHTINGS_TO_CAPTURE) return df_call_launch(call, list, stream);
  if (!replay->graph) replay->graph = df_device_capture(call->env, device, queue_tasks, &(capture){call, list});
  (void)DF_CUDA(call->env, device->cuda, cuGraphLaunch, replay->graph, stream);
  return call->env->status;
}
