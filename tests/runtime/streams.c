/* The host's streams and captures, and our own graphs. */
#include "rig.h"

#include "emulator/internal.h"
#include "runtime/call.h"

#include <stdio.h>
#include <stdlib.h>

enum { GLOBAL_MODE };

static const df_executable_options capturing = {.size = sizeof capturing, .allow_capture = true};

/* Six kernels or more, and no product. */
static const char kernels_alone[] = "input x: f32[B, N]; input s: scalar f32\n"
                                    "a = cumsum(cumsum(cumsum(x, axis=0), axis=1), axis=0)\n"
                                    "b = cumsum(cumsum(a, axis=1), axis=0)\n"
                                    "y = (b - max(b, axes=[1], keep=true)) * s; output y";

static const char row_sums[] = "input x: f32[B, N]; y = x - sum(x, axes=[1], keep=true); output y";

static int largest_chosen_cluster(const rig *r) {
  uint32_t largest = 0;
  for (int i = df_call_choose(r->call, 0, NULL) - 1; i >= 0; i--)
    if (df_call_command(r->call, i)->cluster_blocks > largest) largest = df_call_command(r->call, i)->cluster_blocks;
  return (int)largest;
}

static bool chooses_cluster_of_four(const rig *r) { return largest_chosen_cluster(r) == 4; }

/* Has a step take its best candidate with which a call at these sizes is as wanted. */
static void take_candidate(const rig *r, int step, const char *dims, bool (*is_wanted)(const rig *trying)) {
  enum { MOST_PLACES = 200 };
  for (unsigned *place = &r->executable->steps[step].place;; ++*place) {
    rig trying = rig_share(r);
    rig_bind_symbols(&trying, dims);
    bool found = is_wanted(&trying);
    rig_close(&trying);
    if (found) return;
    ck_assert_uint_lt(*place, MOST_PLACES);
  }
}

static void take_clusters(const rig *r, const char *dims) {
  take_candidate(r, df_plan_step_count(r->plan) - 1, dims, chooses_cluster_of_four);
}

static df_cu_stream begin_capture(const rig *r) {
  df_cu_stream stream = NULL;
  ck_assert(df_device_enter(NULL, r->device));
  ck_assert(!cuStreamCreate(&stream, DF_CU_STREAM_NON_BLOCKING) && !cuStreamBeginCapture_v2(stream, GLOBAL_MODE));
  return stream;
}

/* Asserts that the capture is whole, and runs it. */
static void end_capture(const rig *r, df_cu_stream stream) {
  df_cu_graph graph;
  df_cu_graph_exec launchable;
  ck_assert(!cuStreamEndCapture(stream, &graph) && !cuGraphInstantiateWithFlags(&launchable, graph, 0));
  ck_assert(!cuGraphLaunch(launchable, stream));
  ck_assert(!cuGraphExecDestroy(launchable) && !cuGraphDestroy(graph) && !cuStreamDestroy_v2(stream));
  df_device_leave(r->device, true);
}

static void run_thrice(const rig *r, const char *dims) {
  tensors t;
  tensors_make(r, dims, 0, &t);
  for (int i = 0; i < 3; i++) tensors_run(r, &t, NULL);
  tensors_free(r, &t);
  ASSERT_CLEAR(r);
}

TEST(a_prepared_call_can_be_captured) {
  rig r = rig_build(build_layer, 0, NULL), cpu = rig_build(build_layer, DF_CPU, NULL);
  tensors t;
  tensors_make(&r, "B=2,S=5", 0, &t);
  df_call_bind(r.call, t.input_count, t.inputs);
  ck_assert_int_eq(df_call_prepare(r.call, t.output_count, t.outputs), DF_OK);
  int before = emulator_kernels_run(), waits = emulator_calls("cuStreamSynchronize");
  df_cu_stream stream = begin_capture(&r);
  for (int i = 0; i < 5; i++) tensors_run(&r, &t, stream);
  ASSERT_CLEAR(&r);
  ck_assert(emulator_kernels_run() == before && emulator_calls("cuStreamSynchronize") == waits);
  end_capture(&r, stream);
  ck_assert(digests_agree(tensors_digest(&r, &t, NULL), rig_digest(&cpu, "B=2,S=5", NULL)));
  tensors_free(&r, &t);
  close_both(&r, &cpu);
}

TEST_EACH(each_replay_has_a_new_seed_unless_one_is_given, 2) {
  df_executable_options options = {.size = sizeof options, .random_seed = _i ? 7 : 0};
  char text[sizeof kernels_alone + 32];
  snprintf(text, sizeof text, "%s; output z = random_seed()", kernels_alone);
  rig r = rig_open(text, 0, &options);
  tensors t;
  tensors_make(&r, "B=2,N=5", 0, &t);
  uint64_t seeds[6];
  for (int i = 0; i < DF_COUNT(seeds); i++) {
    tensors_run(&r, &t, NULL);
    df_device_read(r.context, r.device, &seeds[i], t.outputs[1].data, sizeof *seeds, NULL);
    for (int j = 0; j < i; j++) ck_assert(_i ? seeds[i] == 7 : seeds[i] != seeds[j]);
  }
  ASSERT_CLEAR(&r);
  ck_assert_int_eq(emulator_calls("cuGraphLaunch"), 4);
  tensors_free(&r, &t);
  rig_close(&r);
}

static const struct {
  bool has_products, no_replay, allow_capture, is_replayed;
} recurring[] = {
    {false, false, false, true}, {false, true, true, false}, {true, false, false, false}, {true, false, true, true}};

TEST_EACH(a_call_that_recurs_is_replayed_and_captured_only_if_allowed, DF_COUNT(recurring)) {
  df_executable_options options = {
      .size = sizeof options, .no_replay = recurring[_i].no_replay, .allow_capture = recurring[_i].allow_capture};
  bool has_products = recurring[_i].has_products, is_replayed = recurring[_i].is_replayed;
  rig r = has_products ? rig_build(build_layer, 0, &options) : rig_open(kernels_alone, 0, &options);
  tensors t;
  tensors_make(&r, has_products ? "B=2,S=5" : "B=2,N=5", 0, &t);
  double first = 0;
  /* A captured graph holds the scalar, as it does addresses. One of our own kernels is given the new one. */
  for (int scale = 1; scale <= DF_RECENT_ADDRESSES + 2; scale++) {
    float value = (float)scale;
    t.inputs[1].data = &value;
    for (int i = 0; i < 5; i++) {
      df_device_write(r.context, r.device, t.outputs[0].data, (float[4]){7, 7, 7, 7}, 16, NULL);
      tensors_run(&r, &t, NULL);
      double digest = tensors_digest(&r, &t, NULL);
      if (!first) first = digest;
      ck_assert(digests_agree(digest, scale * first));
    }
    ck_assert_int_eq(emulator_calls("cuGraphLaunch"), !is_replayed ? 0 : has_products ? 3 * scale : 5 * scale - 2);
    ck_assert_int_eq(emulator_calls("cuStreamBeginCapture_v2"), is_replayed && has_products ? scale : 0);
  }
  ASSERT_CLEAR(&r);
  ck_assert_int_eq(emulator_calls("cuGraphExecDestroy"), is_replayed && has_products ? 2 : 0);
  tensors_free(&r, &t);
  rig_close(&r);
  ck_assert_int_eq(emulator_live_objects(), 0);
}

static double digest_at(const rig *r, int columns, void *stream) {
  char dims[32];
  snprintf(dims, sizeof dims, "B=2,N=%d", columns);
  return rig_digest(r, dims, stream);
}

/* The sizes come to other kernels too. Only from sm_90 do they start early. */
TEST_EACH(one_graph_serves_new_sizes_and_addresses, 2) {
  int ordinal = emulator_ordinal(_i ? "sm75" : "h100");
  rig r = rig_open(kernels_alone, ordinal, NULL);
  rig plain = rig_open(kernels_alone, ordinal,
                       &(df_executable_options){.size = sizeof(df_executable_options), .no_replay = true});
  for (int columns = 5; columns < 13; columns++) {
    int early = emulator_early_starts, kernels = emulator_kernels_run();
    double digest = digest_at(&r, columns, NULL);
    ck_assert_int_eq(emulator_early_starts - early, _i ? 0 : emulator_kernels_run() - kernels - 1);
    ck_assert(digest == digest_at(&plain, columns, NULL));
  }
  ASSERT_CLEAR(&r);
  ck_assert(emulator_calls("cuGraphInstantiateWithFlags") == 1 && emulator_calls("cuGraphLaunch") == 6);
  close_both(&r, &plain);
}

TEST(a_prepared_range_has_its_graph_from_the_first_run) {
  rig r = rig_open(kernels_alone, 0, NULL), cpu = rig_open(kernels_alone, DF_CPU, NULL);
  df_size_range ranges[] = {{"B", 2, 2}, {"N", 5, 7}};
  for (int i = 0; i < 2; i++) ck_assert_int_eq(df_call_prepare_range(r.call, 2, ranges, NULL, NULL), DF_OK);
  ck_assert(emulator_calls("cuGraphInstantiateWithFlags") == 1 && !emulator_calls("cuGraphLaunch"));
  void *stream = df_stream_new(r.context, r.device);
  for (int columns = 5; columns <= 7; columns++)
    ck_assert(digests_agree(digest_at(&r, columns, stream), digest_at(&cpu, columns, NULL)));
  ck_assert(emulator_calls("cuGraphInstantiateWithFlags") == 1 && emulator_calls("cuGraphLaunch") == 3);
  df_stream_free(r.device, stream);
  close_both(&r, &cpu);
}

/* The products have the same sizes at each N, and the last one writes an output. */
TEST_EACH(products_that_stay_as_they_are_join_the_graph_if_capture_is_allowed, 2) {
  const char *text = "input x: f32[8, N]; input w: f32[9, 9]\n"
                     "a = w[:8] - max(x, axis=1, keep=true); b = (a @ w + 1) @ w; output y = (b - 2) @ w";
  df_executable_options options = {.size = sizeof options, .allow_capture = _i, .most_fused_rows = -1};
  rig r = rig_open(text, 0, &options), cpu = rig_open(text, DF_CPU, NULL);
  tensors t[6];
  for (int i = 0; i < DF_COUNT(t); i++) {
    char dims[32];
    snprintf(dims, sizeof dims, "N=%d", 3 + 2 * i);
    tensors_make(&r, dims, 0, &t[i]);
    tensors sharing = t[i];
    sharing.workspace = t[0].workspace;
    int products = emulator_calls("cuGraphExecChildGraphNodeSetParams");
    ck_assert(!tensors_run(&r, &sharing, NULL) && tensors_digest(&r, &sharing, NULL) == rig_digest(&cpu, dims, NULL));
    ck_assert_int_eq(emulator_calls("cuGraphExecChildGraphNodeSetParams") - products, _i && i > 2 ? 3 : 0);
  }
  ck_assert(emulator_calls("cuGraphLaunch") == (_i ? 4 : 0) && emulator_calls("cuGraphInstantiateWithFlags") == _i);
  tensors sharing = t[5];
  sharing.workspace = t[0].workspace;
  sharing.inputs[0] = t[0].inputs[0];
  sharing.inputs[0].shape = (int64_t[]){8, 2};
  sharing.inputs[0].strides = NULL;
  df_call_set_symbol(r.call, "N", -1);
  int captures = emulator_calls("cuStreamBeginCapture_v2");
  ck_assert(!tensors_run(&r, &sharing, NULL) && emulator_calls("cuStreamBeginCapture_v2") == captures);
  ck_assert_int_eq(emulator_calls("cuGraphLaunch"), _i ? 5 : 0);
  for (int i = 0; i < DF_COUNT(t); i++) tensors_free(&r, &t[i]);
  close_both(&r, &cpu);
}

TEST(only_the_nodes_that_differ_are_set) {
  rig r = rig_open(kernels_alone, 0, NULL);
  tensors t;
  tensors_make(&r, "B=2,N=5", 0, &t);
  for (int i = 0; i < 4; i++) tensors_run(&r, &t, NULL);
  double before = tensors_digest(&r, &t, NULL);
  ck_assert_int_eq(emulator_calls("cuGraphExecKernelNodeSetParams_v2"), 0);
  t.inputs[1].data = &(float){4};
  tensors_run(&r, &t, NULL);
  ck_assert(emulator_calls("cuGraphExecKernelNodeSetParams_v2") == 1 && tensors_digest(&r, &t, NULL) == 2 * before);

  emulator_fail("cuGraphExecKernelNodeSetParams_v2", 1);
  t.inputs[1].data = &(float){8};
  for (int i = 0; i < 2; i++) ck_assert(!tensors_run(&r, &t, NULL) && tensors_digest(&r, &t, NULL) == 4 * before);
  ck_assert(emulator_failed() && emulator_calls("cuGraphLaunch") == 3);
  tensors_free(&r, &t);
  rig_close(&r);
  ck_assert_int_eq(emulator_live_objects(), 0);
}

TEST(each_stream_has_a_graph_and_a_capture_gets_plain_launches) {
  rig r = rig_open(kernels_alone, 0, NULL), cpu = rig_open(kernels_alone, DF_CPU, NULL);
  void *streams[] = {df_stream_new(r.context, r.device), df_stream_new(r.context, r.device)};
  for (int i = 0; i < 8; i++)
    ck_assert(digests_agree(digest_at(&r, 5 + i % 3 * 2, streams[i % 2]), digest_at(&cpu, 5 + i % 3 * 2, NULL)));
  ck_assert(emulator_calls("cuGraphInstantiateWithFlags") == 2 && emulator_calls("cuGraphLaunch") == 4);

  tensors captured, live;
  tensors_make(&r, "B=2,N=5", 0, &captured);
  tensors_make(&r, "B=2,N=7", 0, &live);
  df_call_set_symbol(r.call, "N", -1);
  df_cu_stream stream = begin_capture(&r);
  for (int i = 0; i < 3; i++) ck_assert(!tensors_run(&r, &captured, stream) && !tensors_run(&r, &live, streams[0]));
  int early = emulator_early_starts;
  end_capture(&r, stream);
  ck_assert_int_gt(emulator_early_starts, early);
  ck_assert(digests_agree(tensors_digest(&r, &captured, NULL), digest_at(&cpu, 5, NULL)));
  ck_assert(digests_agree(tensors_digest(&r, &live, NULL), digest_at(&cpu, 7, NULL)));
  tensors_free(&r, &captured);
  tensors_free(&r, &live);
  for (int i = 0; i < 2; i++) df_stream_free(r.device, streams[i]);
  close_both(&r, &cpu);
}

TEST_EACH(a_call_survives_the_loss_of_its_sequence, 4) {
  rig r = rig_open(kernels_alone, 0, NULL);
  emulator_fail((const char *[]){"cuGraphCreate", "cuGraphAddKernelNode_v2", "cuGraphAddDependencies_v2",
                                 "cuGraphInstantiateWithFlags"}[_i],
                1);
  double first = digest_at(&r, 5, NULL);
  for (int i = 0; i < 3; i++) ck_assert(digest_at(&r, 5, NULL) == first);
  ASSERT_CLEAR(&r);
  ck_assert(emulator_failed() && !emulator_calls("cuGraphLaunch"));
  rig_close(&r);
  ck_assert_int_eq(emulator_live_objects(), 0);
}

TEST(a_replayed_kernel_keeps_its_clusters) {
  rig r = rig_open(kernels_alone, emulator_ordinal("few"), NULL);
  take_clusters(&r, "B=1,N=6000");
  tensors t;
  tensors_make(&r, "B=1,N=6000", 0, &t);
  double digests[3];
  for (int i = 0; i < 3; i++) {
    tensors_run(&r, &t, NULL);
    digests[i] = tensors_digest(&r, &t, NULL);
  }
  ASSERT_CLEAR(&r);
  ck_assert(digests[2] == digests[0] && emulator_calls("cuGraphKernelNodeSetAttribute") &&
            emulator_calls("cuGraphLaunch"));
  tensors_free(&r, &t);
  rig_close(&r);
}

TEST(a_call_survives_the_loss_of_its_own_capture) {
  rig r = rig_build(build_layer, 0, &capturing);
  emulator_fail("cuStreamEndCapture", 1);
  run_thrice(&r, "B=2,S=5");
  ck_assert(emulator_failed() && emulator_calls("cublasGemmStridedBatchedEx_64") == 4 * 3);
  rig_close(&r);
}

TEST(dropping_a_size_leaves_the_hosts_capture_whole) {
  rig r = rig_build(build_layer, 0, &capturing);
  tensors t;
  tensors_make(&r, "B=2,S=9", 0, &t);
  tensors_run(&r, &t, NULL);
  double expected = tensors_digest(&r, &t, NULL);
  for (int i = 0; i < DF_RECENT_SIZES; i++) {
    char dims[32];
    snprintf(dims, sizeof dims, "B=2,S=%d", 11 + 2 * i);
    run_thrice(&r, dims);
  }
  df_call_set_symbol(r.call, "S", -1);
  df_cu_stream stream = begin_capture(&r);
  tensors_run(&r, &t, stream);
  ck_assert_int_eq(emulator_calls("cuGraphExecDestroy"), 0);
  end_capture(&r, stream);
  tensors_run(&r, &t, NULL);
  ck_assert(emulator_calls("cuGraphExecDestroy") == 2 && tensors_digest(&r, &t, NULL) == expected);
  tensors_free(&r, &t);
  rig_close(&r);
  ck_assert_int_eq(emulator_live_objects(), 0);
}

TEST(freeing_an_executable_leaves_the_hosts_capture_whole) {
  rig r = rig_build(build_layer, 0, &capturing);
  run_thrice(&r, "B=2,S=5");
  df_cu_stream stream = begin_capture(&r);
  df_call_free(r.call);
  df_executable_free(r.executable);
  r.call = NULL;
  r.executable = NULL;
  end_capture(&r, stream);
  rig_close(&r);
  ck_assert_int_eq(emulator_live_objects(), 0);
}

TEST(a_first_run_leaves_a_capture_of_another_stream_whole) {
  rig r = rig_open("input x: f32[N]; input i: i64[M]; output y = take(x, i, axis=0)", 0, NULL);
  tensors t;
  tensors_make(&r, "N=4,M=9", 0, &t);
  df_cu_stream captured = begin_capture(&r), other;
  ck_assert(!cuStreamCreate(&other, DF_CU_STREAM_NON_BLOCKING) && !tensors_run(&r, &t, other) &&
            !cuStreamDestroy_v2(other));
  end_capture(&r, captured);
  tensors_free(&r, &t);
  rig_close(&r);
}

/* On a stream of the green context, and on the default stream while that context is current. */
TEST_EACH(a_green_context_gets_clusters_that_it_allows, 4) {
  int ordinal = emulator_ordinal("few");
  rig gpu = rig_open(row_sums, ordinal, NULL), cpu = rig_open(row_sums, DF_CPU, NULL);
  const char *dims = "B=1,N=6000";
  take_clusters(&gpu, dims);
  double expected = rig_digest(&cpu, dims, NULL);
  ck_assert(digests_agree(rig_digest(&gpu, dims, NULL), expected) && largest_chosen_cluster(&gpu) == 4);
  df_cu_stream stream = NULL;
  ck_assert(!cuCtxPushCurrent_v2(emulator_green_context(ordinal, 1 + _i / 2)));
  if (_i % 2) ck_assert(!cuStreamCreate(&stream, DF_CU_STREAM_NON_BLOCKING) && !cuCtxPopCurrent_v2(NULL));
  int clustered = emulator_calls("cuLaunchKernelEx");
  for (int i = 0; i < 2; i++) ck_assert(digests_agree(rig_digest(&gpu, dims, stream), expected));
  ASSERT_CLEAR(&gpu);
  if (_i < 2) ck_assert_int_eq(emulator_calls("cuLaunchKernelEx"), clustered);
  ck_assert(!(stream ? cuStreamDestroy_v2(stream) : cuCtxPopCurrent_v2(NULL)));
  close_both(&gpu, &cpu);
}

TEST(nvrtc_12_0_gets_no_kernel_with_clusters) {
  setenv("EMULATED_NVRTC", "12.0", 1);
  setenv("DIMFUSE_CACHE", "", 1);
  rig gpu = rig_open(row_sums, emulator_ordinal("few"), NULL), cpu = rig_open(row_sums, DF_CPU, NULL);
  take_clusters(&gpu, "B=1,N=6000");
  assert_same_as(&gpu, &cpu, "B=1,N=6000");
  ck_assert(emulator_calls("cuLaunchKernelEx") == 0 && emulator_calls("nvrtcCompileProgram") == 1);
  ck_assert_int_gt(largest_chosen_cluster(&gpu), 1);
  close_both(&gpu, &cpu);
}

static const char *const long_softmax = "input x: f32[B, N]; y = softmax(x); output z = y * sum(y[:, :9])";

static bool chooses_cooperative(const rig *r) {
  bool any = false;
  for (int i = df_call_choose(r->call, 0, NULL) - 1; i >= 0; i--) any |= df_call_command(r->call, i)->cooperative;
  return any;
}

/* The emulator refuses such a launch in a green context, and a grid's barrier in any other launch. */
TEST(a_cooperative_launch_is_only_for_our_own_runs_on_a_whole_gpu) {
  int ordinal = emulator_ordinal("few");
  df_executable_options options = {.size = sizeof options, .native_commands = true};
  rig gpu = rig_open(long_softmax, ordinal, &options), cpu = rig_open(long_softmax, DF_CPU, NULL);
  const char *dims = "B=1,N=70000";
  take_candidate(&gpu, 0, dims, chooses_cooperative);
  double expected = rig_digest(&cpu, dims, NULL);
  ck_assert(digests_agree(rig_digest(&gpu, dims, NULL), expected) && chooses_cooperative(&gpu));
  run_thrice(&gpu, dims);

  gpu.executable->options.native_commands = false;
  ck_assert(!chooses_cooperative(&gpu));
  for (int i = df_call_choose(gpu.call, 0, NULL) - 1; i >= 0; i--) {
    const df_command *command = df_call_command(gpu.call, i);
    for (int k = 0; k < command->operand_count; k++) ck_assert_int_ne(command->operands[k].region, DF_REGION_SPARE);
  }

  ck_assert(!cuCtxPushCurrent_v2(emulator_green_context(ordinal, 4)));
  ck_assert(digests_agree(rig_digest(&gpu, dims, NULL), expected) && !cuCtxPopCurrent_v2(NULL));
  ASSERT_CLEAR(&gpu);
  close_both(&gpu, &cpu);
}

/* Two plain products are alike, and so are two with a bias. */
TEST(a_prepared_range_runs_each_kind_of_product_once_at_each_size) {
  rig r = rig_open("input x: f16[M, 8], w: f16[8, 8], v: f16[8, 8], b: f16[8], c: f16[8]\n"
                   "output y = ((x @ w @ v) @ w + b) @ v + c",
                   0, &by_cublas);
  ck_assert_int_eq(df_call_prepare_range(r.call, 1, &(df_size_range){"M", 20, 22}, NULL, NULL), DF_OK);
  ck_assert_int_eq(emulator_calls("cublasGemmStridedBatchedEx_64"), 3);
  ck_assert_int_eq(emulator_calls("cublasLtMatmul"), 3);
  rig_close(&r);
}
