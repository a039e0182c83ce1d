/* Many runs of one call on other tensors, as in an optimizer's step. A launch costs a few microseconds however little
 * it does, so independent runs of one kernel share a launch, whose blocks find their tensors in a table. */
#include "runtime/call.h"

#include <string.h>

enum { MOST_ARGUMENTS = 64 }; /* which fit beside the table in a launch's 4 KB */

typedef struct range {
  uint64_t start, end;
} range;

typedef struct ranges {
  int count;
  range items[DF_BATCH_ADDRESSES];
} ranges;

/* The runs that wait to be launched together. */
typedef struct batch {
  df_kernel_call first; /* the launch that the first would have alone */
  df_call *call;
  void *stream;
  df_task_list *list; /* which they all have */
  int run_count, address_count;
  uint64_t table[DF_BATCH_ADDRESSES];
  ranges read, written;
} batch;

static bool is_address(const df_operand *operand) {
  return operand->region != DF_REGION_NONE && operand->region != DF_REGION_SCALAR;
}

static bool is_one_group(const df_call *call) {
  const df_plan *plan = call->executable->plan;
  int last = plan->step_count - 1;
  return call->executable == call->general && call->executable->steps && last == plan->setup_count &&
         call->executable->steps[last].family && !plan->steps[last].chain;
}

/* A saved model may have no compiler to make the batched kernel. */
static bool can_share_launches(const df_call *call, const df_task_list *list) {
  const df_task *task = list->tasks.items;
  if (!is_one_group(call) || df_executable_kernels(call->executable) || call->bound->workspace.bytes) return false;
  if (list->tasks.count != 1 || list->largest_cluster > 1 || list->may_fault || list->spare_bytes) return false;
  return task->variant->launch_count == 1 && task->command.operand_count <= MOST_ARGUMENTS &&
         call->executable->signature.port_count <= DF_BATCH_ADDRESSES;
}

/* ---- Launching */

static void load_batched_kernel(df_call *call, df_task_list *list) {
  df_task task = list->tasks.items[0];
  df_text bytes = {.env = call->env};
  df_variant_batch(&bytes, task.variant->variant);
  df_choice choice = {.variant = {bytes.bytes, bytes.length}, .launch_count = 1, .launches = task.variant->launches};
  task.variant =
      df_failed(call->env) ? NULL : df_executable_variant(call->env, call->executable, task.command.step, &choice);
  df_text_free(&bytes);
  if (task.variant && !df_call_load(call, &(df_task_list){.tasks = {.items = &task, .count = 1}}))
    list->batched = task.kernel;
}

static void launch(batch *b) {
  df_call *call = b->call;
  const df_task *task = &b->list->tasks.items[0];
  void *arguments[1 + MOST_ARGUMENTS] = {b->table};
  for (int i = 0, count = 1; i < task->command.operand_count; i++)
    if (!is_address(&task->command.operands[i])) arguments[count++] = b->first.arguments[i];
  bool is_alone = b->run_count == 1;
  if (!is_alone && !b->list->batched) load_batched_kernel(call, b->list);
  b->first.config.grid[1] = (unsigned)b->run_count;
  if (!df_failed(call->env))
    (void)DF_CUDA(call->env, call->executable->device->cuda, cuLaunchKernelEx, &b->first.config,
                  is_alone ? task->kernel : b->list->batched, is_alone ? b->first.arguments : arguments, NULL);
  b->run_count = b->address_count = b->read.count = b->written.count = 0;
}

/* ---- Gathering */

static range range_of(const df_call *call, int port) {
  df_span span = call->bound->spans[port];
  return (range){call->values[port] - span.below, call->values[port] - span.below + span.bytes};
}

static bool meets(const ranges *earlier, range own) {
  bool does = false;
  for (int i = 0; i < earlier->count; i++)
    does |= own.start < earlier->items[i].end && earlier->items[i].start < own.end;
  return does;
}

/* Whether the call's present run can share the launch of those that wait. */
static bool can_join(const batch *b) {
  const df_call *call = b->call;
  const df_signature *signature = &call->executable->signature;
  if ((b->run_count + 1) * (b->address_count / b->run_count) > DF_BATCH_ADDRESSES ||
      (b->run_count + 1) * signature->port_count > DF_BATCH_ADDRESSES ||
      memcmp(b->list->alignments, call->alignments, (size_t)signature->port_count) != 0)
    return false;
  for (int port = 0; port < signature->port_count; port++) {
    range own = range_of(call, port);
    if (meets(&b->written, own) || (port >= signature->input_count && meets(&b->read, own))) return false;
  }
  return true;
}

static void join(batch *b) {
  const df_call *call = b->call;
  const df_signature *signature = &call->executable->signature;
  const df_task *task = &b->list->tasks.items[0];
  if (!b->run_count++) df_kernel_call_init(&b->first, call, task, b->stream);
  for (int i = 0; i < task->command.operand_count; i++)
    if (is_address(&task->command.operands[i]))
      b->table[b->address_count++] = df_operand_value(call, &task->command.operands[i]);
  for (int port = 0; port < signature->port_count; port++) {
    ranges *touched = port < signature->input_count ? &b->read : &b->written;
    if (call->bound->spans[port].bytes) touched->items[touched->count++] = range_of(call, port);
  }
}

static void add_run(batch *b) {
  if (b->run_count && !can_join(b)) launch(b);
  if (!b->run_count) b->list = df_failed(b->call->env) ? NULL : df_call_tasks_for_stream(b->call, b->stream);
  if (!b->list) return;
  if (can_share_launches(b->call, b->list))
    join(b);
  else
    df_call_on_stream(b->call, true, b->stream);
}

/* The scalars of neighbouring runs are often neighbours in one vector. A group moves no vector of a scalar, so it can
 * take them all for aligned. */
static df_status take_row(df_call *call, void *const *addresses) {
  const df_signature *signature = &call->executable->signature;
  for (int port = 0; port < signature->port_count; port++) {
    df_tensor tensor = call->bound->tensors[port];
    tensor.data = addresses[port];
    if (!signature->ports[port].by_value && df_call_take_tensor(call, call->bound, port, &tensor))
      return call->env->status;
    if (!tensor.rank && is_one_group(call)) call->alignments[port] = 0;
  }
  return df_call_check_overlap(call);
}

df_status df_call_run_batch(df_call *call, int count, void *const *addresses, void *workspace, size_t workspace_bytes,
                            void *stream) {
  df_status status = df_call_require_runnable(call);
  if (status) return status;
  if (count < 0 || (count && !addresses))
    return df_fail(call->env, DF_ERROR_ARGUMENT, "the batch's count is negative, or its addresses are null");
  if (df_call_take_workspace(call, workspace, workspace_bytes) || df_call_report_earlier_fault(call))
    return call->env->status;
  call->chosen = NULL;
  const df_device *device = call->executable->device;
  bool on_cpu = df_device_is_cpu(device), entered = !on_cpu && df_device_enter(call->env, device);
  batch b = {.call = call, .stream = stream};
  for (int run = 0; run < count && !df_failed(call->env); run++) {
    if (take_row(call, addresses + (size_t)run * (size_t)call->executable->signature.port_count))
      df_fail_within(call->env, "run %d: ", run);
    else if (on_cpu)
      df_call_evaluate(call, NULL);
    else
      add_run(&b);
  }
  if (b.run_count && !df_failed(call->env)) launch(&b);
  if (!on_cpu) df_device_leave(device, entered);
  return call->env->status;
}
