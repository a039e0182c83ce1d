/* cuBLAS takes up to milliseconds to choose and load a kernel for sizes that it has not run, and remembers those that
 * it has. So as a range is prepared, each small product is run once, on memory that means nothing. */
#include "runtime/call.h"

#include <math.h>
#include <string.h>

enum {
  MOST_SIZES = 1024,
  STAGE_PART_BYTES = 32 << 20, /* for a product's operands, for its result and for its scratch memory */
};

/* No less than any of its operands spans, the bias included. */
static double most_bytes_of(const df_product *p) {
  const int64_t lines[] = {p->transposed[0] ? p->k : p->m, p->transposed[1] ? p->n : p->k, p->m};
  double elements = (double)p->bias_stride * (double)p->batch + (double)p->n;
  for (int i = 0; i < DF_COUNT(lines); i++)
    elements =
        fmax(elements, (double)p->batch_strides[i] * (double)(p->batch - 1) + (double)p->leading[i] * (double)lines[i]);
  return elements * (double)df_dtype_size(p->dtype);
}

static void rehearse(df_stage *stage, df_call *call, const df_task *task) {
  df_device *device = call->executable->device;
  if (task->scratch_bytes > STAGE_PART_BYTES || most_bytes_of(task->command.product) > STAGE_PART_BYTES) return;
  if (!stage->memory) {
    stage->memory = df_device_allocate(call->context, device, (size_t)3 * STAGE_PART_BYTES);
    if (!DF_CUDA(call->env, device->cuda, cuStreamCreate, &stage->stream, DF_CU_STREAM_NON_BLOCKING)) return;
  }
  int last = task->command.operand_count - 1;
  for (int i = 0; i <= last; i++) task->tensors[i].data = stage->memory + (i == last ? STAGE_PART_BYTES : 0);
  call->session.scratch = stage->memory + (size_t)2 * STAGE_PART_BYTES;
  call->session.stream = stage->stream;
  memset(call->session.aims, 0, sizeof call->session.aims);
  task->library->launch(&call->session, task);
}

void df_end_rehearsals(df_stage *stage, df_call *call) {
  df_device *device = call->executable->device;
  if (stage->stream) {
    df_chore chore = df_chore_begin(NULL, device);
    df_driver_succeeded(call->env, device->cuda, device->cuda->cuStreamSynchronize(stage->stream),
                        "cuStreamSynchronize");
    device->cuda->cuStreamDestroy_v2(stage->stream);
    df_chore_end(device, chore);
  }
  df_device_release(device, stage->memory);
}

static bool repeats_a_product(const df_task *first, const df_task *task) {
  while (first < task && (first->library != task->library || !first->command.product ||
                          !df_products_are_alike(first->command.product, task->command.product)))
    first++;
  return first < task;
}

void df_rehearse_products(df_stage *stage, df_call *call, df_task_list *list) {
  if (!list || !list->uses_libraries || stage->sizes++ >= MOST_SIZES) return;
  df_chore chore = df_chore_begin(call->env, call->executable->device);
  for (int i = 0; i < list->tasks.count && !df_failed(call->env); i++) {
    const df_task *task = &list->tasks.items[i];
    if (!task->command.product || !task->command.product->k || repeats_a_product(list->tasks.items, task)) continue;
    task->library->prepare(&call->session, &list->tasks, i);
    if (!df_failed(call->env)) rehearse(stage, call, task);
  }
  df_chore_end(call->executable->device, chore);
}
