/* How a bad index is heard of. A kernel raises a flag that lies in the host's memory, so each run can look at it for
 * nothing, and fails if an earlier one has raised it. What no run has seen, the call reports as it is freed. */
#include "runtime/call.h"

static void *make_flag(df_env *env, const df_device *device) {
  void *flag = NULL; /* every GPU that we support reaches it by the same address */
  return DF_CUDA(env, device->cuda, cuMemHostAlloc, &flag, sizeof(atomic_uint),
                 DF_CU_MEMHOSTALLOC_PORTABLE | DF_CU_MEMHOSTALLOC_DEVICEMAP)
             ? flag
             : NULL;
}

static void *make_event(df_env *env, const df_device *device) {
  df_cu_event event = NULL;
  return DF_CUDA(env, device->cuda, cuEventCreate, &event, DF_CU_EVENT_DISABLE_TIMING) ? event : NULL;
}

static void destroy_flag(df_device *device, void *flag) { device->cuda->cuMemFreeHost(flag); }
static void destroy_event(df_device *device, void *event) { device->cuda->cuEventDestroy_v2(event); }

static const df_resource_kind flag_kind = {make_flag, destroy_flag}, event_kind = {make_event, destroy_event};

void df_call_open_flag(df_call *call) {
  df_device *device = call->executable->device;
  if (!call->last_run) call->last_run = df_resource_take(call->env, device, &event_kind);
  if (call->flag || !(call->flag = df_resource_take(call->env, device, &flag_kind))) return;
  call->fault = call->flag->handle;
  *call->fault = 0;
  *call->regions[DF_REGION_FAULT] = (uintptr_t)call->fault;
}

df_status df_call_report_fault(df_call *call, const char *when) {
  if (df_failed(call->env) || !*call->fault) return call->env->status;
  *call->fault = 0;
  return df_fail(call->env, DF_ERROR_INDEX, "a scatter or gather index %s", when);
}

df_status df_call_report_earlier_fault(df_call *call) {
  return df_call_report_fault(call,
                              "was out of range in an earlier run, which went on without it; this run was not started");
}

void df_call_close_flag(df_call *call) {
  df_device *device = call->executable->device;
  if (call->last_run) {
    df_chore chore = df_chore_begin(NULL, device);
    device->cuda->cuEventSynchronize(call->last_run->handle);
    df_chore_end(device, chore);
  }
  df_call_report_fault(call, "was out of range in one of the last runs of a call that is now freed");
  df_resource_give_back(device, call->flag);
  df_resource_give_back(device, call->last_run);
}

df_status df_call_check(df_call *call, void *stream) {
  if (!call) return DF_ERROR_ARGUMENT;
  df_device_synchronize(call->context, call->executable->device, stream);
  for (int i = 0; call->outcomes && i < call->outcomes->count; i++)
    df_call_report_fault(call->outcomes->items[i].call, "is out of range");
  return df_call_report_fault(call, "is out of range");
}
