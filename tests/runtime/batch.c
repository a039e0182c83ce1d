/* Many runs of one call. Each batch is held against the same runs in turn, on a copy of one block of memory. */
#include "rig.h"

#include <stdlib.h>

enum { MOST_RUNS = 200, POOL_FLOATS = 1 << 16, STRIDE = 64 };

/* Where a run's tensor starts in the block, in floats. */
typedef int placing(int run, int port);

static int apart(int run, int port) { return (run * 4 + port) * STRIDE; }
static int in_place(int run, int port) { return apart(run, port == 3 ? 0 : port); }
static int some_misaligned(int run, int port) { return apart(run, port) + (run / 3 == 1); }
static int sharing_an_input(int run, int port) { return apart(port == 1 ? 0 : run, port); }
static int reading_the_last_result(int run, int port) { return run && !port ? apart(run - 1, 3) : apart(run, port); }
static int writing_the_last_input(int run, int port) { return run && port == 3 ? apart(run - 1, 1) : apart(run, port); }
static int side_by_side(int run, int port) { return port * STRIDE + run; }
static int with_scalars_side_by_side(int run, int port) { return port == 1 ? STRIDE + run : apart(run, port); }
static int writing_one_output(int run, int port) { return apart(port == 3 ? 0 : run, port) + 4 * (port == 3) * run; }

#define INPUTS "input a: f32[M, N]; input b: f32[M, N]; input rate: scalar f32; "
#define STEP INPUTS "output y = a - rate * b"

static const struct {
  const char *text;
  placing *place;
  int runs, kernels;
} cases[] = {
    {STEP, apart, 0, 0},
    {STEP, apart, 1, 1},
    {STEP, apart, 9, 1},
    {STEP, apart, MOST_RUNS, 2},
    {STEP, in_place, 9, 1},
    {STEP, some_misaligned, 9, 3},
    {STEP, sharing_an_input, 9, 1},
    {STEP, reading_the_last_result, 4, 4},
    {STEP, writing_the_last_input, 4, 4},
    {STEP, writing_one_output, 4, 4},
    {"input a: f32[M, N]; input b: f32[]; input rate: scalar f32; output y = a * b + rate", with_scalars_side_by_side,
     9, 1},
    {"input a: f32[]; input b: f32[]; input rate: scalar f32; output y = a * b + rate", side_by_side, 9, 1},
    {INPUTS "output y = softmax(a) * rate + b", in_place, 5, 1},
    {INPUTS "output y = sum(a * b, axis=0) * rate", apart, 5, 1},
    {INPUTS "output y = softmax(a) * rate + softmax(b, axis=0)", apart, 3, 6},
};

static float *results(const rig *r, int index, bool as_batch) {
  static void *addresses[MOST_RUNS][4];
  float *numbers = malloc(POOL_FLOATS * sizeof *numbers);
  for (int i = 0; i < POOL_FLOATS; i++) numbers[i] = (float)(i * 7 % 13) / 4;
  float *pool = df_device_allocate(r->context, r->device, POOL_FLOATS * sizeof *pool);
  df_device_write(r->context, r->device, pool, numbers, POOL_FLOATS * sizeof *pool, NULL);
  tensors t;
  tensors_make(r, strstr(cases[index].text, "[M, N]") ? "M=4,N=12" : "", 0, &t);
  df_call_bind(r->call, t.input_count, t.inputs);
  for (int run = 0; run < cases[index].runs; run++) {
    for (int port = 0; port < 4; port++) addresses[run][port] = port == 2 ? NULL : pool + cases[index].place(run, port);
    tensors moved = t;
    moved.inputs[0].data = addresses[run][0];
    moved.inputs[1].data = addresses[run][1];
    moved.outputs[0].data = addresses[run][3];
    if (!as_batch) tensors_run(r, &moved, NULL);
  }
  if (as_batch) df_call_run_batch(r->call, cases[index].runs, addresses[0], t.workspace, t.workspace_bytes, NULL);
  df_device_read(r->context, r->device, numbers, pool, POOL_FLOATS * sizeof *pool, NULL);
  ASSERT_CLEAR(r);
  df_device_release(r->device, pool);
  tensors_free(r, &t);
  return numbers;
}

TEST_EACH(a_batch_gives_what_its_runs_do_in_turn, 2 * DF_COUNT(cases)) {
  int index = _i / 2, on_cpu = _i % 2;
  rig r = rig_open(cases[index].text, on_cpu ? DF_CPU : 0, NULL);
  float *got = results(&r, index, true);
  if (!on_cpu) ck_assert_int_eq(emulator_kernels_run(), cases[index].kernels);
  float *expected = results(&r, index, false);
  ck_assert_mem_eq(got, expected, POOL_FLOATS * sizeof *got);
  free(got);
  free(expected);
  rig_close(&r);
}

TEST(a_bad_batch_is_refused) {
  rig r = rig_open(STEP, 0, NULL);
  df_call_run_batch(r.call, 0, NULL, NULL, 0, NULL);
  ASSERT_FAILED(&r, DF_ERROR_ARGUMENT, "not bound");
  tensors t;
  tensors_make(&r, "M=4,N=12", 0, &t);
  df_call_bind(r.call, t.input_count, t.inputs);
  df_call_run_batch(r.call, 1, NULL, NULL, 0, NULL);
  ASSERT_FAILED(&r, DF_ERROR_ARGUMENT, "addresses are null");
  float *a = t.inputs[0].data, *b = t.inputs[1].data, *y = t.outputs[0].data;
  df_call_run_batch(r.call, 2, (void *[]){a, b, NULL, y, a, NULL, NULL, y}, NULL, 0, NULL);
  ASSERT_FAILED(&r, DF_ERROR_ARGUMENT, "run 1: input \"b\" has a null address");
  df_call_run_batch(r.call, 1, (void *[]){a, b, NULL, a + 1}, NULL, 0, NULL);
  ASSERT_FAILED(&r, DF_ERROR_ARGUMENT, "overlaps");
  ck_assert_int_eq(emulator_kernels_run(), 0);
  tensors_free(&r, &t);
  rig_close(&r);
}
