/* What `run` and `bench` share: a plan on a device, its inputs, and its buffers there. */
#pragma once

#include "cli/tensors/tensors.h"

#include <dimfuse/runtime.h>

typedef struct cli_runner {
  cli_call *cli;
  df_graph *graph;
  df_plan *plan;
  int64_t *sizes; /* by symbol number; -1 for those that the inputs are to give */
  bool misaligns; /* each tensor starts one element past an aligned address */
  /* The rest is the runner's own. */
  cli_tensors given; /* what --inputs has for the inputs, and for those with a default */
  df_device *device;
  const df_device_info *info;
  df_executable *executable;
  df_call *call;
  struct cli_allocation *allocations;
  const char *device_note; /* why it is not a GPU, or NULL */
  uint64_t random_seed;    /* of the graph's random ops, which the reference evaluator shares */
} cli_runner;

/* The device memory that a tensor's elements span. */
typedef struct cli_span {
  char *start;
  size_t bytes;
} cli_span;

/* All that one run takes. The graph's inputs come first in both arrays, then its outputs. */
typedef struct cli_buffers {
  int input_count, output_count;
  df_tensor *tensors;
  cli_span *spans;
  void *workspace;
  size_t workspace_bytes;
  bool is_unbound; /* the run itself finds the sizes, and asks for the outputs and the workspace */
} cli_buffers;

/* ---- runner.c */

/* Takes a runner with its first fields set, and a device, which it frees when it is closed; that may be NULL, after a
 * failure. Closing releases all the runner's buffers, and leaves its graph and plan. */
bool cli_runner_open(cli_runner *runner, df_device *device, const df_executable_options *options);
void cli_runner_close(cli_runner *runner);

/* Device memory that lasts until the runner is closed. */
void *cli_runner_allocate(cli_runner *runner, size_t bytes);

/* Copies the inputs to new buffers, with the strides that the graph declares, binds them, and allocates the rest. Where
 * data decides sizes, each run allocates the rest instead. */
bool cli_upload(cli_runner *runner, cli_tensors inputs, cli_buffers *buffers);

/* Queues one run. */
df_status cli_launch(cli_runner *runner, cli_buffers *buffers, void *stream);

/* Runs on the default stream and waits. A gather index out of range is DF_ERROR_INDEX. */
df_status cli_launch_and_wait(cli_runner *runner, cli_buffers *buffers);

cli_tensors cli_download(cli_runner *runner, const cli_buffers *buffers);

/* The reference evaluator's outputs for the same plan. */
cli_tensors cli_evaluate(const cli_runner *runner, cli_tensors inputs);

/* Seeded inputs at the runner's sizes, which must all be set. Past `period` elements a tensor repeats. */
cli_tensors cli_random_inputs(cli_runner *runner, uint64_t seed, int integer_limit, int64_t period);

/* Uploads and runs random inputs, with smaller integers each time that one is out of range as a gather index. */
cli_tensors cli_run_random_inputs(cli_runner *runner, uint64_t seed, int64_t period, cli_buffers *buffers);

/* ---- strides.c */

/* Sets the runner's sizes for the symbols of the strides that the graph declares for these tensors. */
bool cli_settle_strides(cli_runner *runner, cli_tensors inputs);

/* ---- start.c */

/* The options that cli_start and cli_run_inputs read. */
/* clang-format off */
#define CLI_RUNNER_OPTIONS \
  {"inputs", "FILE", ".npz, .safetensors or NAME=FILE.npy", 0, true}, \
  {"device", "DEVICE", "auto (the default), cuda, cuda:N or cpu", 0, false}, \
  {"seed", "N", "for random inputs (0 by default) and random ops", 0, false}, \
  {"allow-tf32", NULL, "allow TF32 in f32 products and convolutions", 0, false}, \
  {"any-sizes", NULL, "take sizes that break what a Reshape presumed", 0, false}, \
  {"misalign", NULL, "start each tensor one element off alignment", 0, false}
/* clang-format on */

/* Loads and plans the command's graph, and opens its device. cli_stop undoes it, also after a failure. */
bool cli_start(cli_call *cli, cli_runner *runner);
void cli_stop(cli_runner *runner);

/* Reads --inputs, or makes random ones, and runs them once. */
cli_tensors cli_run_inputs(cli_runner *runner, int64_t period, cli_buffers *buffers);

/* Prints the device and the inputs. */
void cli_print_setting(const cli_runner *runner, cli_tensors inputs);

/* Such as `x: f32[2, 3]`. */
const char *cli_tensor_text(cli_call *cli, const cli_tensor *tensor);
