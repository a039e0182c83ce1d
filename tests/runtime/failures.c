/* Each host allocation, and each call to CUDA, fails in turn. The failure is reported, nothing leaks, and the same
 * objects then give the right result. */
#include "rig.h"

#include "support/scarce.h"

#include <stdlib.h>

static df_status discard(void *user, const char *name, const char *bytes, size_t length) {
  (void)user, (void)name, (void)bytes, (void)length;
  return DF_OK;
}

static double expected_digest(rig cpu, const char *dims) {
  double digest = rig_digest(&cpu, dims, NULL);
  rig_close(&cpu);
  return digest;
}

static const char formula[] = "assume N >= 1; input x: f32[B, N]; input w: f32[N, N + K]\n"
                              "y = (x - max(x, axes=[1], keep=true)) @ w; output y";

static double load_plan_emit_run(rig *r, int ordinal, const df_executable_options *options) {
  if (!r->graph) r->graph = df_graph_parse(r->context, formula, NULL);
  rig_complete(r, ordinal, options);
  rig_bind_symbols(r, "B=2,N=3,K=1");
  if (ordinal != DF_CPU) df_call_emit(r->call, discard, NULL);
  return rig_digest(r, "B=2,N=3,K=1", NULL);
}

/* Returns whether the failure came. */
static bool assert_out_of_memory(const rig *r) {
  bool came = scarce.countdown <= 0;
  scarce.countdown = 0;
  if (came) ASSERT_FAILED(r, DF_ERROR_MEMORY, "out of memory");
  ASSERT_CLEAR(r);
  return came;
}

/* With cuBLAS, on the CPU, and with a plan for few rows, of whose many allocations some fail. */
TEST_EACH(memory_runs_out_from_load_to_run, 3) {
  const df_executable_options *options = _i ? NULL : &by_cublas;
  int ordinal = _i == 1 ? DF_CPU : emulator_ordinal("small75"), nth = 1;
  double expected = expected_digest(rig_open(formula, DF_CPU, NULL), "B=2,N=3,K=1");
  for (bool came = true; came; nth += _i == 2 ? 7 : 1) {
    rig r = {.context = scarce_context()};
    scarce.countdown = nth;
    load_plan_emit_run(&r, ordinal, options);
    came = assert_out_of_memory(&r);
    double digest = load_plan_emit_run(&r, ordinal, options);
    ASSERT_CLEAR(&r);
    ck_assert(digests_agree(digest, expected));
    rig_close(&r);
    ck_assert_msg(scarce.live == 0 && emulator_live_objects() == 0, "a leak when allocation %d fails", nth);
  }
  ck_assert_int_gt(nth, 20);
}

static const df_executable_options replaying = {.size = sizeof replaying, .allow_capture = true};

/* Often enough to be replayed. Where that alone fails, the call goes on without a graph. */
static double run_layer(rig *r) {
  rig_complete(r, emulator_ordinal("small75"), &replaying);
  tensors t;
  tensors_make(r, "B=2,S=5", 0, &t);
  for (int i = 0; i < 3; i++) tensors_run(r, &t, NULL);
  df_call_check(r->call, NULL);
  double digest = tensors_digest(r, &t, NULL);
  tensors_free(r, &t);
  return digest;
}

static void free_call_and_device(rig *r) {
  df_call_free(r->call);
  df_executable_free(r->executable);
  df_device_free(r->device);
  *r = (rig){r->context, .graph = r->graph, .plan = r->plan};
  ck_assert_int_eq(emulator_live_objects(), 0);
}

TEST(memory_runs_out_in_the_first_runs_of_a_layer) {
  double expected = expected_digest(rig_build(build_layer, DF_CPU, NULL), "B=2,S=5");
  rig r = {.context = scarce_context()};
  build_layer(r.graph = df_graph_new(r.context));
  bool came = true;
  for (int nth = 1; came; nth++) {
    rig_complete(&r, emulator_ordinal("small75"), &replaying);
    int replays = emulator_calls("cuGraphLaunch");
    scarce.countdown = nth;
    bool is_right = digests_agree(run_layer(&r), expected);
    if (is_right && emulator_calls("cuGraphLaunch") == replays) scarce.countdown = 1;
    came = assert_out_of_memory(&r) || emulator_calls("cuGraphLaunch") == replays;
    ck_assert(digests_agree(run_layer(&r), expected));
    free_call_and_device(&r);
    nth += nth / 32; /* most are in writing the kernels' text, which the test above covers one by one */
  }
  rig_close(&r);
  ck_assert_int_eq(scarce.live, 0);
}

TEST(a_warm_call_allocates_nothing) {
  rig r = {.context = scarce_context()};
  build_layer(r.graph = df_graph_new(r.context));
  rig_complete(&r, 0, NULL);
  tensors sizes[2];
  for (int i = 0; i < 2; i++) tensors_make(&r, i ? "B=2,S=5" : "B=2,S=7", 0, &sizes[i]);
  df_call_set_symbol(r.call, "S", -1);
  for (int i = 0; i < 2; i++) tensors_run(&r, &sizes[i], NULL);
  int before = scarce.made, device_before = emulator_calls("cuMemAlloc_v2") + emulator_calls("cuStreamSynchronize");
  for (int i = 0; i < 10; i++) tensors_run(&r, &sizes[i % 2], NULL);
  ASSERT_CLEAR(&r);
  ck_assert_int_eq(scarce.made, before);
  ck_assert_int_eq(emulator_calls("cuMemAlloc_v2") + emulator_calls("cuStreamSynchronize"), device_before);
  for (int i = 0; i < 2; i++) tensors_free(&r, &sizes[i]);
  rig_close(&r);
}

TEST(each_call_to_cuda_fails) {
  double expected = expected_digest(rig_build(build_layer, DF_CPU, NULL), "B=2,S=5");
  setenv("DIMFUSE_CACHE", "", 1);
  rig r = {.context = scarce_context()};
  build_layer(r.graph = df_graph_new(r.context));
  run_layer(&r); /* loads the libraries, which happens once */
  free_call_and_device(&r);
  int nth = 1;
  for (bool came = true; came; nth++) {
    int replays = emulator_calls("cuGraphLaunch");
    emulator_fail(NULL, nth);
    bool lost_graph = digests_agree(run_layer(&r), expected) && emulator_calls("cuGraphLaunch") == replays;
    came = emulator_failed();
    emulator_fail(NULL, 0);
    df_status status = df_context_status(r.context);
    ck_assert_msg(came && !lost_graph ? status == DF_ERROR_DEVICE || status == DF_ERROR_MEMORY : !status,
                  "call %d: status %d", nth, status);
    df_context_clear(r.context);
    double digest = run_layer(&r);
    ASSERT_CLEAR(&r);
    ck_assert_msg(digests_agree(digest, expected), "after call %d failed", nth);
    free_call_and_device(&r);
  }
  ck_assert_int_gt(nth, 100);
  rig_close(&r);
  ck_assert_int_eq(scarce.live, 0);
}

static const char library_ops[] = "input x: f32[1, 2, N], w: f32[2, 2, 3]; y = convolution(x, w, before=[1])[0, 0]\n"
                                  "i = nonzero(y > 0)[0]; output z = put_sum(y, i, take(y, argsort(take(y, i, 0)), 0))";

/* On the GPU, on the CPU, and with CUDA's calls failing in place of the host's allocations. */
TEST_EACH(library_ops_and_segments_survive_any_failure, 3) {
  int ordinal = _i == 1 ? DF_CPU : emulator_ordinal("small75"), nth = 1;
  rig r = {.context = scarce_context()};
  r.graph = df_graph_parse(r.context, library_ops, NULL);
  rig_complete(&r, ordinal, NULL);
  double expected = rig_execute(&r, "N=9");
  for (bool came = true; came; nth += 1 + nth / 64) {
    df_call_free(r.call);
    r.call = df_call_new(r.context, r.executable);
    if (_i == 2) emulator_fail(NULL, nth);
    if (_i != 2) scarce.countdown = nth;
    rig_execute(&r, "N=9");
    came = _i == 2 ? emulator_failed() : assert_out_of_memory(&r);
    ck_assert_msg(_i != 2 || came == (df_context_status(r.context) != DF_OK), "call %d", nth);
    emulator_fail(NULL, 0);
    df_context_clear(r.context);
    ck_assert_double_eq(rig_execute(&r, "N=9"), expected);
  }
  ck_assert_int_gt(nth, 20);
  rig_close(&r);
  ck_assert(scarce.live == 0 && emulator_live_objects() == 0);
}

TEST_EACH(a_failure_names_its_cause, 4) {
  static const struct {
    const char *function, *words;
    df_status status;
  } cases[] = {{"cuMemAlloc_v2", "bytes on the GPU", DF_ERROR_MEMORY},
               {"nvrtcCompileProgram", "NVRTC", DF_ERROR_DEVICE},
               {"cuLaunchKernel", "step 0: cuLaunchKernel failed", DF_ERROR_DEVICE},
               {"cublasGemmStridedBatchedEx_64", "step 1: cublasGemm", DF_ERROR_DEVICE}};
  setenv("DIMFUSE_CACHE", "", 1);
  rig r = rig_open(formula, emulator_ordinal("small75"), &by_cublas);
  emulator_fail(cases[_i].function, 1);
  rig_digest(&r, "B=2,N=3,K=1", NULL);
  ASSERT_FAILED(&r, cases[_i].status, cases[_i].words);
  rig_close(&r);
}
