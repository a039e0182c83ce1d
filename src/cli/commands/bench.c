/* dimfuse bench: times a plan on the device, beside a plain copy of as many bytes.
 *
 * Runs take turns over several sets of buffers, so that none finds its inputs in the L2 cache. On a GPU they are
 * captured in one CUDA graph, so the host's time and the gaps between its launches do not count. */
#include "cli/runner.h"

#include <dimfuse/code.h>

#include <inttypes.h>
#include <jansson.h>

enum {
  CACHE_MULTIPLE = 3,   /* the sets together hold this many times the L2 cache */
  MOST_LAUNCHES = 4096, /* in one timed batch; it limits the sets of a tiny or a long plan */
  LEAST_RUNS = 8,       /* in one batch, to spread the cost of starting it */
  DEFAULT_REPEATS = 9,  /* batches, of which the median counts */
  RANDOM_PERIOD = 1000003,
  COPY_ALIGNMENT = 256
};

typedef struct benchmark {
  cli_runner *runner;
  int set_count, run_count, launch_count;
  cli_buffers *sets;
  const char **launches;
  int64_t bytes; /* of the inputs and outputs: the least that one run moves */
  char *copy_memory;
  size_t copy_bytes;
  double seconds, copy_seconds;
  bool exceeds_cache;
} benchmark;

static df_status queue_runs(void *user, void *stream) {
  const benchmark *self = user;
  df_status status = DF_OK;
  for (int i = 0; i < self->run_count && status == DF_OK; i++)
    status = cli_launch(self->runner, &self->sets[i % self->set_count], stream);
  return status;
}

static df_status queue_copies(void *user, void *stream) {
  const benchmark *self = user;
  df_status status = DF_OK;
  for (int i = 0; i < self->run_count && status == DF_OK; i++) {
    char *from = self->copy_memory + 2 * self->copy_bytes * (size_t)(i % self->set_count);
    status = df_device_copy(self->runner->cli->context, self->runner->device, from + self->copy_bytes, from,
                            self->copy_bytes, stream);
  }
  return status;
}

static double time_one(benchmark *self, df_status (*queue)(void *user, void *stream), int repeats) {
  double seconds = 0;
  if (!cli_failed(self->runner->cli))
    df_device_time(self->runner->cli->context, self->runner->device, queue, self, repeats, &seconds);
  return seconds / self->run_count;
}

/* A few words for each command of one run, less those that only set up constants. */
static void list_launches(benchmark *self, const cli_buffers *buffers) {
  cli_runner *runner = self->runner;
  if (runner->info->ordinal == DF_CPU) return;
  int count = df_call_choose(runner->call, buffers->output_count, buffers->tensors + buffers->input_count);
  if (count > 0) self->launches = cli_allocate(runner->cli, (size_t)count, sizeof *self->launches);
  for (int i = 0; i < count && !cli_failed(runner->cli); i++) {
    const df_command *command = df_call_command(runner->call, i);
    if (command->setup) continue;
    self->launches[self->launch_count++] =
        command->product
            ? "matmul"
            : cli_format(runner->cli, "%s", command->opaque ? command->opaque->op->name : command->variant);
  }
}

static void prepare_sets(benchmark *self, cli_tensors inputs, const cli_buffers *first) {
  cli_runner *runner = self->runner;
  for (int i = 0; i < first->input_count + first->output_count; i++) {
    const df_tensor *tensor = &first->tensors[i];
    size_t bytes = df_dtype_size(tensor->dtype);
    for (int axis = 0; axis < tensor->rank; axis++) bytes *= (size_t)tensor->shape[axis];
    self->bytes += (int64_t)(bytes < first->spans[i].bytes ? bytes : first->spans[i].bytes);
  }
  list_launches(self, first);
  int64_t cache_bytes = (int64_t)runner->info->l2_bytes,
          constant_bytes = cache_bytes ? df_call_constants(runner->call, NULL) : 0;
  int64_t wanted = self->bytes ? CACHE_MULTIPLE * cache_bytes / (self->bytes + constant_bytes) + 1 : 1;
  int most = MOST_LAUNCHES / (self->launch_count + 1) + 1;
  self->set_count = wanted < most ? (int)wanted : most;
  self->run_count = cache_bytes ? (LEAST_RUNS + self->set_count - 1) / self->set_count * self->set_count : 1;
  self->exceeds_cache = self->set_count * self->bytes + constant_bytes > cache_bytes;
  self->sets = cli_allocate(runner->cli, (size_t)self->set_count, sizeof *self->sets);
  if (self->sets) self->sets[0] = *first;
  for (int i = 1; i < self->set_count && !cli_failed(runner->cli); i++) cli_upload(runner, inputs, &self->sets[i]);
}

static void measure(benchmark *self, int repeats) {
  self->seconds = time_one(self, queue_runs, repeats);
  self->copy_bytes = (size_t)(self->bytes / 2 + COPY_ALIGNMENT - 1) / COPY_ALIGNMENT * COPY_ALIGNMENT;
  self->copy_memory = cli_runner_allocate(self->runner, 2 * self->copy_bytes * (size_t)self->set_count);
  self->copy_seconds = time_one(self, queue_copies, repeats);
}

static double divide(double a, double b) { return b > 0 ? a / b : 0; }
static double bandwidth(const benchmark *self) { return divide((double)self->bytes, self->seconds); }
static double copy_bandwidth(const benchmark *self) {
  return divide(2.0 * (double)self->copy_bytes, self->copy_seconds);
}

static void print_text(const benchmark *self, cli_tensors inputs) {
  enum { MOST_LISTED_KERNELS = 6 };
  cli_print_setting(self->runner, inputs);
  for (int i = 0; i < self->launch_count && self->launch_count <= MOST_LISTED_KERNELS; i++)
    printf("launch  %s\n", self->launches[i]);
  if (self->launch_count > MOST_LISTED_KERNELS)
    printf("launch  %d kernels and calls to libraries\n", self->launch_count);
  printf("bytes   %.6g MB of inputs and outputs, in %d set%s of buffers%s\n", 1e-6 * (double)self->bytes,
         self->set_count, self->set_count > 1 ? "s" : "", self->exceeds_cache ? "" : ", which all fit in the L2 cache");
  printf("time    %.2f us, %.1f GB/s\n", 1e6 * self->seconds, 1e-9 * bandwidth(self));
  printf("copy    %.2f us, %.1f GB/s\n", 1e6 * self->copy_seconds, 1e-9 * copy_bandwidth(self));
  printf("ratio   %.3f of the copy's bandwidth\n", divide(bandwidth(self), copy_bandwidth(self)));
}

static void print_json(const benchmark *self) {
  cli_runner *runner = self->runner;
  df_scope *scope = df_graph_scope(runner->graph);
  json_t *dims = json_object(), *launches = json_array();
  bool failed = false;
  for (int i = 0; i < df_scope_symbol_count(scope); i++)
    if (runner->sizes[i] >= 0)
      failed |=
          json_object_set_new(dims, df_dim_text(scope, df_scope_symbol(scope, i)), json_integer(runner->sizes[i]));
  for (int i = 0; i < self->launch_count; i++)
    failed |= json_array_append_new(launches, json_string(self->launches[i]));
  json_t *document =
      json_pack("{s:i, s:s, s:o, s:o, s:I, s:i, s:b, s:f, s:f, s:f, s:f, s:f}", "version", 1, "device",
                runner->info->name, "dims", dims, "launches", launches, "bytes", (json_int_t)self->bytes, "sets",
                self->set_count, "exceeds_cache", self->exceeds_cache, "seconds", self->seconds, "bytes_per_second",
                bandwidth(self), "copy_seconds", self->copy_seconds, "copy_bytes_per_second", copy_bandwidth(self),
                "ratio_to_copy", divide(bandwidth(self), copy_bandwidth(self)));
  if (!document || failed) cli_fail(runner->cli, "out of memory");
  if (!cli_failed(runner->cli) && json_dumpf(document, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(6)) == 0) puts("");
  json_decref(document);
}

static void bench_plan(cli_runner *runner) {
  cli_call *cli = runner->cli;
  int repeats = (int)cli_number(cli, "repeats", 1, INT32_MAX, DEFAULT_REPEATS);
  if (df_executable_reads_data(runner->executable)) {
    cli_fail(cli,
             "%s: data decides its sizes or its plan, so a run waits for the host and cannot be timed on the device",
             cli->operand);
    return;
  }
  cli_buffers first;
  cli_tensors inputs = cli_run_inputs(runner, RANDOM_PERIOD, &first);
  if (cli_failed(cli)) return;
  benchmark self = {.runner = runner};
  prepare_sets(&self, inputs, &first);
  if (!cli_failed(cli)) measure(&self, repeats);
  if (cli_fail_within(cli, "%s: ", cli->operand) == CLI_ERROR) return;
  if (cli_flag(cli, "json"))
    print_json(&self);
  else
    print_text(&self, inputs);
}

static cli_exit bench(cli_call *cli) {
  cli_runner runner;
  if (cli_start(cli, &runner)) bench_plan(&runner);
  cli_stop(&runner);
  return CLI_YES;
}

const cli_command cli_bench = {
    .name = "bench",
    .usage = "GRAPH [--dims B=8,S=512] [--json]",
    .summary = "time a graph on the device, beside a plain copy of as many bytes",
    .description = "Times a graph on the device, after a warm-up, over sets of buffers that together\n"
                   "exceed the L2 cache. Its bandwidth counts each input and output once, and is\n"
                   "compared with that of a plain copy, timed in the same way. Inputs are as for\n"
                   "'dimfuse run'.\n",
    .operand = "GRAPH",
    .takes_graph = true,
    .options = (const cli_option[]){CLI_RUNNER_OPTIONS,
                                    {"repeats", "N", "take the median of N batches; 9 by default", 0, false},
                                    {"json", NULL, "print JSON", 0, false},
                                    {0}},
    .run = bench,
};
