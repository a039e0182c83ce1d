/* Depth 4, execution. One executable runs at two sizes, on the GPU if there is one, and calls the host back for an op
 * of the host's own. A host that uses CUDA passes its own pointers and stream in place of df_device_allocate and NULL.
 */
#include <dimfuse/dimfuse.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_ELEMENTS = 8 };

typedef struct host {
  df_context *context;
  df_device *device;
} host;

static int ascending(const void *a, const void *b) {
  return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

static df_status run_sort(void *user, const df_opaque_call *op) {
  const host *self = user;
  float numbers[MOST_ELEMENTS];
  size_t count = (size_t)op->inputs[0].shape[0], bytes = count * sizeof(float);
  if (df_device_read(self->context, self->device, numbers, op->inputs[0].data, bytes, op->stream)) return DF_ERROR_HOST;
  qsort(numbers, count, sizeof(float), ascending);
  return df_device_write(self->context, self->device, op->outputs[0].data, numbers, bytes, op->stream);
}

/* Returns the last element of the result. */
static float run(const host *self, df_call *call, int64_t count, const float *numbers) {
  df_context *context = self->context;
  df_device *device = self->device;
  size_t bytes = (size_t)count * sizeof(float);
  df_tensor x = {
      df_device_allocate(context, device, bytes), df_device_describe(device)->ordinal, DF_F32, 1, &count, NULL};
  df_device_write(context, device, x.data, numbers, bytes, NULL);

  float result[MOST_ELEMENTS] = {0};
  if (df_call_bind(call, 1, &x) == DF_OK) {
    df_tensor y = *df_call_output(call, 0);
    y.data = df_device_allocate(context, device, (size_t)y.shape[0] * sizeof(float));
    size_t workspace_bytes = df_call_workspace_bytes(call);
    void *workspace = df_device_allocate(context, device, workspace_bytes);
    df_call_prepare(call, 1, &y); /* optional: after it, the run compiles and allocates nothing */
    df_call_run(call, 1, &y, workspace, workspace_bytes, NULL);
    df_device_read(context, device, result, y.data, bytes, NULL);
    df_device_release(device, workspace);
    df_device_release(device, y.data);
  }
  df_device_release(device, x.data);
  for (int i = 0; i < count; i++) printf("%g%c", result[i], i + 1 < count ? ' ' : '\n');
  return result[count - 1];
}

int main(void) {
  df_context *context = df_context_new(NULL);
  host self = {context, df_device_new(context, 0, NULL)};
  if (df_context_status(context) == DF_ERROR_DEVICE) {
    df_context_clear(context);
    self.device = df_device_new(context, DF_CPU, NULL);
  }
  df_graph *graph = df_graph_parse(context,
                                   "input x: f32[N]\n"
                                   "sorted: f32[N] = opaque(\"Sort\", x * x)\n"
                                   "y = sorted - min(sorted, axes=[0], keep=true)\n"
                                   "output y\n",
                                   NULL);
  df_plan *plan = df_plan_new(graph, NULL);
  df_executable_options options = {.size = sizeof options, .run_opaque = run_sort, .user = &self};
  df_executable *executable = df_executable_new(plan, self.device, &options);
  df_call *call = df_call_new(context, executable);

  bool right =
      call && run(&self, call, 3, (float[]){3, -1, 2}) == 8 && run(&self, call, 5, (float[]){4, -5, 2, 0, 1}) == 25;
  if (df_context_status(context)) fprintf(stderr, "%s\n", df_context_message(context));
  df_call_free(call);
  df_executable_free(executable);
  df_plan_free(plan);
  df_graph_free(graph);
  df_device_free(self.device);
  df_context_free(context);
  return !right;
}
