/* Running a call on a stream: what that stream allows, and how the tasks are best queued there.
 *
 * Sizes are bound before any stream is known, so kernels are first chosen for the whole GPU. But a green context's
 * stream has only a part of it, which is too little for a cooperative launch, and may allow only smaller clusters. The
 * driver is asked, of each kernel that has clusters, and where it says no those steps choose again. */
#include "runtime/call.h"

#include "base/checked.h"

/* Some drivers fail for a green context's stream, and the others give another context. */
static bool has_whole_gpu(const df_device *device, void *stream) {
  df_cu_context context = NULL;
  return !device->cuda->cuStreamGetCtx(stream, &context) && context == device->context;
}

/* The largest cluster that the list may have there, or its own if that will do. The list is loaded. */
static int allowed_cluster(df_call *call, df_task_list *list, void *stream) {
  const df_device *device = call->executable->device;
  bool whole = has_whole_gpu(device, stream);
  if (whole && list->whole_gpu_cluster) return list->whole_gpu_cluster;
  int allowed = list->largest_cluster;
  for (int i = 0; i < list->tasks.count; i++) {
    const df_task *task = &list->tasks.items[i];
    if (task->command.cooperative && !whole) allowed = (int)df_min64(allowed, device->target.cluster_blocks);
    if (task->command.cluster_blocks <= 1) continue;
    df_kernel_call launch;
    df_kernel_call_init(&launch, call, task, stream);
    launch.config.attribute_count = 0;
    int most = 0;
    if (DF_CUDA(call->env, device->cuda, cuOccupancyMaxPotentialClusterSize, &most, task->kernel, &launch.config) &&
        most < (int)task->command.cluster_blocks)
      allowed = (int)df_min64(allowed, most);
  }
  if (whole && !df_failed(call->env)) list->whole_gpu_cluster = allowed;
  return allowed;
}

bool df_retry_without_clusters(df_env *env, const df_device *device, int limit) {
  bool retries = limit > 1 && device->lacks_clusters && env->status == DF_ERROR_DEVICE;
  if (retries) df_env_clear(env);
  return retries;
}

df_task_list *df_call_tasks_for_stream(df_call *call, void *stream) {
  df_device *device = call->executable->device;
  for (int limit = df_device_cluster_limit(device);;) {
    df_task_list *list = df_call_tasks(call, limit, true);
    if (!list) return NULL;
    int allowed = 1;
    if (!list->loaded && df_call_load(call, list))
      df_retry_without_clusters(call->env, device, list->largest_cluster);
    else if (list->largest_cluster > 1)
      allowed = allowed_cluster(call, list, stream);
    if (df_failed(call->env)) return NULL;
    if (allowed >= list->largest_cluster) return list;
    while (limit > 1 && limit > allowed) limit /= 2;
  }
}

/* A graph of ours would not keep to a part of the GPU, and cannot be launched into the host's capture. */
static void queue(df_call *call, df_task_list *list, void *stream) {
  df_device *device = call->executable->device;
  bool replays = df_call_may_replay(call, list), may_fault = list->may_fault && call->flag;
  int status = DF_CU_STREAM_CAPTURE_STATUS_NONE;
  bool asks = replays || may_fault || device->retired;
  if (asks && !DF_CUDA(call->env, device->cuda, cuStreamIsCapturing, stream, &status)) return;
  bool is_live = asks && status == DF_CU_STREAM_CAPTURE_STATUS_NONE;
  if (is_live && replays && has_whole_gpu(device, stream))
    df_call_replay(call, list, stream);
  else
    df_call_launch(call, list, stream);
  if (is_live && may_fault) (void)DF_CUDA(call->env, device->cuda, cuEventRecord, call->last_run->handle, stream);
  if (is_live && device->retired) df_resources_destroy(device, false);
}

df_status df_call_on_stream(df_call *call, bool run, void *stream) {
  const df_device *device = call->executable->device;
  bool entered = df_device_enter(call->env, device);
  df_task_list *list = df_call_tasks_for_stream(call, stream);
  if (list && run) queue(call, list, stream);
  df_device_leave(device, entered);
  return call->env->status;
}
