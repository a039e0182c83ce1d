/* Runs .df text on an emulated GPU and on the reference evaluator, as `dimfuse run --check` does, and fails the test
 * where they differ. Each tensor's memory is checked to the byte.
 *
 *   trial_result result = TRIAL("input x: f32[B, H]; y = softmax(x); output y", "B=3,H=700", .wanted = "shared");
 *   ck_assert_int_eq(result.loaded[0], 3 * 700); */
#pragma once

#include "cli/tensors/tensors.h"
#include "emulator/emulator.h"

enum { TRIAL_MOST_TENSORS = 16 };

typedef struct trial {
  const char *text;
  const char *dims; /* as --dims takes them */
  const char *gpu;  /* from tests/emulator/devices.c; NULL means "h100" */
  bool misaligned;  /* each tensor starts one element past an aligned address */
  bool specials;    /* about one real in 16 is NaN, an infinity, a zero or a tie */
  bool exact;       /* reals must be equal too */
  bool allow_tf32;
  double tolerance;  /* relative; 0 means that of --check */
  int integer_limit; /* integers are from 0 to below it; 0 means 100 */
  uint64_t seed;
  const char *wanted;               /* each step takes its best candidate that says this, and some step must have one */
  bool counts;                      /* fills in `counters` */
  df_status status;                 /* that both runs are to end with, such as DF_ERROR_INDEX */
  void (*edit)(cli_tensors inputs); /* may change the random inputs */
  void (*inspect)(cli_tensors inputs, cli_tensors outputs); /* sees what the GPU gave */
} trial;

typedef struct trial_result {
  char variants[2048]; /* a line for each launch: its variant's description, or "matmul" */
  int launches;
  /* By the graph's first inputs and outputs: the elements that kernels moved, and the accesses that it took. */
  int64_t loaded[TRIAL_MOST_TENSORS], loads[TRIAL_MOST_TENSORS];
  int64_t stored[TRIAL_MOST_TENSORS], stores[TRIAL_MOST_TENSORS];
  emulator_counters counters;
} trial_result;

trial_result trial_run(const trial *setting);

#define TRIAL(graph_text, ...) trial_run(&(trial){.text = (graph_text), .dims = __VA_ARGS__})
