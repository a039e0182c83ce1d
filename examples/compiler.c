/* A compiler with passes. It adds an elementwise op of its own, reads why two groups stayed apart, takes the assumption
 * that would join them, plans again, and runs the result. */
#include <dimfuse/runtime.h>
#include <math.h>
#include <stdio.h>

enum { TOTAL = 100, SQUASH }; /* the host's node ids */

/* The op, for a GPU and for the reference evaluator. */
static df_status squash(void *user, const double *operands, double *result) {
  (void)user;
  *result = operands[0] / (fabs(operands[0]) + fabs(operands[1]));
  return DF_OK;
}

static const df_elementwise_op squash_op = {
    .size = sizeof squash_op, .name = "squash", .arity = 2, .cuda = "a / (fabs(a) + fabs(b))", .evaluate = squash};

/* Nothing says that the rows of x and y are equally long. */
static void build(df_graph *graph) {
  df_scope *scope = df_graph_scope(graph);
  df_dim rows = df_dim_symbol(scope, "B");
  df_value x = df_input(graph, "x", DF_F32, 2, (df_dim[]){rows, df_dim_symbol(scope, "K")}, NULL);
  df_value y = df_input(graph, "y", DF_F32, 2, (df_dim[]){rows, df_dim_symbol(scope, "M")}, NULL);
  df_graph_origin(graph, "total", TOTAL);
  df_value total = df_reduce(graph, DF_SUM, x, 1, (int[]){1}, true);
  df_graph_origin(graph, "squash", SQUASH);
  df_output(graph, "z", df_host_elementwise(graph, &squash_op, (df_value[]){y, total}), NULL);
}

static void show(df_plan *plan, df_scope *scope) {
  for (int i = 0; i < df_plan_step_count(plan); i++) {
    const df_step_work *work = df_plan_step_work(plan, i);
    if (!work) return;
    printf("  %s: reads %d, writes %d, moves %s bytes\n", df_step_kind_name(df_plan_step(plan, i)->kind),
           work->input_count, work->output_count, df_dim_text(scope, work->bytes));
  }
}

/* A real host would take only those that it knows to hold. Every call checks them. */
static void take_assumptions(df_graph *graph, const df_plan *plan) {
  for (int i = 0; i < df_plan_verdict_count(plan); i++) {
    const df_verdict *verdict = df_plan_verdict(plan, i);
    if (verdict->fused || !verdict->assumption) continue;
    printf("refused: %s\nassuming %s\n", verdict->reason, verdict->assumption);
    df_graph_assume(graph, df_condition_parse(df_graph_scope(graph), verdict->assumption));
  }
}

/* The last element of z, or NaN on failure. */
static float run(df_context *context, df_plan *plan, int ordinal) {
  static const int64_t shape[] = {1, 4};
  float x[] = {1, 1, 1, 1}, y[] = {1, 2, 3, 4}, z[] = {NAN, NAN, NAN, NAN};
  df_device *device = df_device_new(context, ordinal, NULL);
  df_executable *executable = df_executable_new(plan, device, NULL);
  df_call *call = df_call_new(context, executable);
  df_tensor tensors[3];
  for (int i = 0; i < 3; i++)
    tensors[i] = (df_tensor){df_device_allocate(context, device, sizeof z), ordinal, DF_F32, 2, shape, NULL};
  df_device_write(context, device, tensors[0].data, x, sizeof x, NULL);
  df_device_write(context, device, tensors[1].data, y, sizeof y, NULL);
  df_call_bind(call, 2, tensors);
  df_call_run(call, 1, &tensors[2], NULL, 0, NULL); /* one kernel needs no workspace at this size */
  df_device_read(context, device, z, tensors[2].data, sizeof z, NULL);
  for (int i = 0; i < 3; i++) df_device_release(device, tensors[i].data);
  df_call_free(call);
  df_executable_free(executable);
  df_device_free(device);
  return z[3];
}

int main(void) {
  df_context *context = df_context_new(NULL);
  df_graph *graph = df_graph_new(context);
  build(graph);
  df_plan *first = df_plan_new(graph, NULL);
  show(first, df_graph_scope(graph));
  take_assumptions(graph, first);
  df_plan *second = df_plan_new(graph, NULL);
  show(second, df_graph_scope(graph));

  float on_cpu = run(context, second, DF_CPU), on_gpu = run(context, second, 0);
  printf("z[3] is %g on the CPU, and %g on the GPU\n", on_cpu, on_gpu);
  if (df_context_status(context)) fprintf(stderr, "%s\n", df_context_message(context));
  bool right = df_plan_step_count(first) == 2 && df_plan_step_count(second) == 1 && on_cpu == 0.5F && on_gpu == 0.5F;
  df_plan_free(first);
  df_plan_free(second);
  df_graph_free(graph);
  df_context_free(context);
  return !right;
}
