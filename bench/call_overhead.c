/* What a warm one-kernel call costs the host, beside a bare cuLaunchKernel of the same kernel and arguments.
 *
 *   ninja -C build bench/call_overhead && build/bench/call_overhead
 *
 * Each call binds and runs, on other addresses than the one before. The two take turns, in rounds short enough that the
 * driver's queue never fills. Exits with 1 if the difference is more than a microsecond. */
#include "runtime/call.h"

#include <dimfuse/formats.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { ROUNDS = 301, CALLS = 200, ROWS = 32, COLUMNS = 1024, BYTES = ROWS * COLUMNS * 2, SETS = 4 };

static const char graph_text[] = "input x: bf16[B, H]; input residual: bf16[B, H]; input weight: bf16[H]\n"
                                 "h = f32(x) + f32(residual)\n"
                                 "y = bf16(h * rsqrt(mean(h * h, axes=[-1], keep=true) + 1e-6) * f32(weight))\n"
                                 "output y\n";

static double microseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return 1e6 * (double)now.tv_sec + 1e-3 * (double)now.tv_nsec;
}

static void call_once(df_call *call, char *memory, void *stream) {
  static const int64_t shape[] = {ROWS, COLUMNS}, strides[] = {COLUMNS, 1};
  df_tensor inputs[] = {{memory, 0, DF_BF16, 2, shape, strides},
                        {memory + BYTES, 0, DF_BF16, 2, shape, strides},
                        {memory + 2 * BYTES, 0, DF_BF16, 1, shape + 1, strides + 1}};
  if (df_call_bind(call, DF_COUNT(inputs), inputs)) return;
  df_tensor output = *df_call_output(call, 0);
  output.data = memory + 3 * BYTES;
  df_call_run(call, 1, &output, NULL, df_call_workspace_bytes(call), stream);
}

static double time_calls(df_call *call, char *memory, void *stream) {
  double start = microseconds();
  for (int i = 0; i < CALLS; i++) call_once(call, memory + i % SETS * 4 * BYTES, stream);
  return (microseconds() - start) / CALLS;
}

static double time_bare_launches(df_call *call, void *stream) {
  const df_task *task = df_call_tasks(call, DF_WHOLE_GRID, true)->tasks.items;
  const df_command command = task->command;
  uint64_t values[DF_MOST_ARGUMENTS];
  void *arguments[DF_MOST_ARGUMENTS];
  for (int i = 0; i < command.operand_count; i++) {
    values[i] = df_operand_value(call, &command.operands[i]);
    arguments[i] = &values[i];
  }
  const df_driver *cuda = call->executable->device->cuda;
  double start = microseconds();
  for (int i = 0; i < CALLS; i++)
    cuda->cuLaunchKernel(task->kernel, command.blocks, 1, 1, command.threads, 1, 1, command.shared_bytes, stream,
                         arguments, NULL);
  return (microseconds() - start) / CALLS;
}

static int ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *samples) {
  qsort(samples, ROUNDS, sizeof *samples, ascending);
  return samples[ROUNDS / 2];
}

int main(void) {
  df_context *context = df_context_new(NULL);
  df_device *device = df_device_new(context, 0, NULL);
  df_call *call = df_call_new(
      context, df_executable_new(df_plan_new(df_graph_parse(context, graph_text, NULL), NULL), device, NULL));
  char *memory = df_device_allocate(context, device, SETS * 4 * BYTES);
  df_cu_stream stream = NULL;
  if (memory) {
    df_device_enter(call->env, device); /* as in any host that uses CUDA, the context is current */
    if (DF_CUDA(call->env, device->cuda, cuStreamCreate, &stream, DF_CU_STREAM_NON_BLOCKING))
      call_once(call, memory, stream);
  }
  double ours[ROUNDS], bare[ROUNDS];
  for (int i = 0; i < ROUNDS && !df_device_synchronize(context, device, stream); i++) {
    ours[i] = time_calls(call, memory, stream);
    if (!df_device_synchronize(context, device, stream)) bare[i] = time_bare_launches(call, stream);
  }
  if (df_context_status(context)) {
    fprintf(stderr, "%s\n", df_context_message(context));
    return 2;
  }
  double extra = median(ours) - median(bare);
  printf("%s, microseconds of host time for each call\nbare cuLaunchKernel  %.2f\nbind and run         %.2f\n"
         "difference           %.2f\n",
         df_device_describe(device)->name, median(bare), median(ours), extra);
  return extra > 1;
}
