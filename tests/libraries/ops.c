/* Library ops: their meaning on a few numbers, and the GPU's results against the reference evaluator's. */
#include "runtime/rig.h"

#include "fusion/plan.h"
#include "support/draw.h"
#include "support/trial.h"

#include <stdio.h>
#include <string.h>

/* Each graph has no input, and gives true. */
static const char *const truths[] = {
    "x = constant(f32[1, 1, 4], [1, 2, 3, 4]); w = constant(f32[1, 1, 2], [1, 10])\n"
    "got = convolution(x, w, constant(f32[1], [100]), strides=[2], before=[1], after=[2])\n"
    "want = constant(f32[1, 1, 3], [110, 132, 104])",
    "x = constant(f32[1, 1, 2], [1, 2]); w = constant(f32[1, 1, 3], [1, 10, 100])\n"
    "got = convolution(x, w, strides=[2], before=[1], after=[-1], transposed=true)\n"
    "want = constant(f32[1, 1, 5], [10, 102, 20, 200, 0])",
    "got = put(constant(i8[3], [1, 2, 3]), constant(i32[3], [2, -3, 2]), constant(i8[3], [7, 8, 9]))\n"
    "want = constant(i8[3], [8, 2, 9])",
    "got = scatter_sum(constant(f16[2, 2], [1, 2, 3, 4]), constant(i64[2, 2], [1, 1, 0, -2]), "
    "constant(f16[2, 2], [10, 20, 30, 40]), axis=1); want = constant(f16[2, 2], [1, 32, 73, 4])",
    "got = argsort(constant(f32[6], [0, nan, -0.0, inf, -1, 0]), descending=true)\n"
    "want = constant(i64[6], [1, 3, 0, 2, 5, 4])",
    "got = nonzero(constant(f32[2, 3], [0, nan, 0, 5, -0.0, 1])); want = constant(i64[2, 3], [0, 1, 1, 1, 0, 2])",
};

static void assert_true(cli_tensors inputs, cli_tensors outputs) {
  (void)inputs;
  ck_assert(outputs.items->data[0]);
}

static const char *truth(int number) {
  static char text[512];
  snprintf(text, sizeof text, "%s\noutput same = all(got == want)", truths[number]);
  return text;
}

TEST_EACH(ops_mean_what_the_manual_says, DF_COUNT(truths)) {
  TRIAL(truth(_i), "", .gpu = "small75", .inspect = assert_true);
}

static const struct {
  const char *text, *dims;
} convolutions[] = {
    {"input x: f16[B, 4, H, W], w: f16[6, 2, 3, 2], b: f16[6]\n"
     "output y = convolution(x, w, b, strides=[2, 1], before=[1, 0], after=[2, 0], dilations=[1, 2], groups=2)",
     "B=2,H=7,W=5"},
    {"input x: f32[B, 4, L], w: f32[4, 3, 3]; output y = convolution(x, w, strides=[2], before=[1], groups=2, "
     "transposed=true)",
     "B=2,L=5"},
    {"input x: f64[B, D, 3, 4, 2], w: f64[3, 2, 2, 3, 2]; output y = convolution(x, w, channels_last=true)", "B=1,D=4"},
    {"input x: bf16[B, L, C], w: bf16[2, 3, C]; output y = convolution(x, w, before=[2], channels_last=true)",
     "B=2,L=0,C=3"},
    {"input x: bf16[B, L, C], w: bf16[2, 3, C]; output y = convolution(x, w, before=[2], channels_last=true)",
     "B=2,L=4,C=0"},
    {"input x: bf16[B, L, C], w: bf16[2, 3, C]; output y = convolution(x, w, before=[2], channels_last=true)",
     "B=0,L=4,C=3"},
};

TEST_EACH(convolutions_agree_with_the_reference, DF_COUNT(convolutions)) {
  TRIAL(convolutions[_i].text, convolutions[_i].dims, .gpu = "small75", .misaligned = _i == 2);
  ck_assert_int_eq(emulator_calls("cudnnBackendExecute"), _i < 3);
  ck_assert_int_eq(emulator_tensor_core_runs, _i == 0 || _i == 2);
  ck_assert_int_eq(emulator_live_objects(), 0);
}

TEST_EACH(only_a_first_layer_in_half_precision_may_round_its_sums, 4) {
  char text[160];
  snprintf(text, sizeof text,
           "input x: %s[1, 9, 9, C], w: %s[2, T, T, C]; output y = convolution(x, w, channels_last=true)",
           _i == 1 ? "f32" : "f16", _i == 1 ? "f32" : "f16");
  TRIAL(text, _i == 2 ? "C=8,T=3" : _i == 3 ? "C=3,T=9" : "C=3,T=7", .gpu = "small75");
  ck_assert_int_eq(emulator_rounded_sum_runs, _i == 0);
}

static const char *const depthwise[] = {
    "input x: f16[2, 12, H, 11], w: f16[12, 1, 7, 7]; output y = convolution(x, w, before=[3, 3], after=[3, 3], "
    "groups=12)",
    "input x: bf16[3, H, 17, 4], w: bf16[4, 3, 2, 1]\n"
    "output y = convolution(x, w, strides=[2, 1], dilations=[2, 1], before=[2, 0], after=[2, 0], groups=4, "
    "channels_last=true)",
    "input x: f32[2, 8, 5 * H], w: f32[8, 1, 19]; output y = convolution(x, w, before=[18], after=[18], groups=8)",
    "input x: f16[1, 128, H, 20], w: f16[128, 1, 3, 3]\n"
    "output y = convolution(x, w, strides=[2, 2], before=[1, 1], after=[1, 1], groups=128)",
    "input x: f32[2, 4, 20 * H], w: f32[4, 1, 28]; output y = convolution(x, w, strides=[3], after=[4], groups=4)",
    "input x: f32[2, 4, H, 30], w: f32[4, 1, 1, 3]\n"
    "output y = convolution(x, w, strides=[1, 2], dilations=[1, 3], before=[1, 4], after=[1, 4], groups=4)",
    "input x: bf16[2, 4, 9 * H], w: bf16[4, 1, 2]; output y = convolution(x, w, strides=[5], groups=4)",
};

TEST_EACH(depthwise_convolutions_have_a_kernel_of_their_own, DF_COUNT(depthwise)) {
  TRIAL(depthwise[_i], "H=5", .gpu = "small75");
  ck_assert_int_eq(emulator_calls("cudnnCreate"), 0);
}

static int between(uint64_t *state, int least, int most) { return least + below(state, most - least + 1); }

/* It must reach only the windows that hold it. */
static void plant_nan(cli_tensors inputs) { memset(inputs.items->data + 4, 0xff, 4); }

TEST(so_do_random_ones) {
  for (uint64_t seed = 0; seed < 60; seed++) {
    uint64_t state = seed;
    int sizes[2], taps[2], strides[2], dilations[2], padding[2];
    for (int i = 0; i < 2; i++) {
      taps[i] = between(&state, 1, i ? 20 : 3);
      strides[i] = between(&state, 1, 3);
      dilations[i] = between(&state, 2, 6) / 2;
      padding[i] = between(&state, 0, 4);
      sizes[i] = (taps[i] - 1) * dilations[i] + between(&state, 1, i ? 40 : 5);
    }
    int channels = (int[]){4, 12, 136}[between(&state, 0, 2)];
    const char *type = (const char *[]){"f16", "bf16", "f32"}[seed % 3];
    char text[320];
    snprintf(text, sizeof text,
             "input x: %s[2, %d, %d, %d], w: %s[%d, %d, %d, 1]; output y = convolution(x, w, strides=[%d, %d], "
             "dilations=[%d, %d], before=[%d, %d], after=[%d, %d], groups=%d, channels_last=true)",
             type, sizes[0], sizes[1], channels, type, channels, taps[0], taps[1], strides[0], strides[1], dilations[0],
             dilations[1], padding[0], padding[1], padding[0], padding[1], channels);
    ck_assert_ptr_nonnull(
        strstr(TRIAL(text, "", .gpu = "small75", .seed = seed, .edit = plant_nan).variants, "depthwise"));
  }
}

TEST(a_convolution_of_one_tap_is_a_product) {
  TRIAL("input x: f16[2, 6, H, 3], w: f16[5, 6, 1, 1]; output y = convolution(x, w)", "H=5", .gpu = "small75");
  ck_assert_int_eq(emulator_calls("cublasGemmStridedBatchedEx_64"), 1);
  ck_assert_int_eq(emulator_calls("cudnnCreate"), 0);
}

TEST_EACH(what_cudnn_declines_runs_on_a_kernel_of_our_own, 2) {
  char text[256];
  snprintf(text, sizeof text,
           "input x: f16[2, H, 9, 4], w: f16[4, 2, 3, %s]\n"
           "output y = convolution(x, w, strides=[2, 3], before=[1, 2], dilations=[2, 3], groups=2, "
           "channels_last=true, transposed=%s)",
           _i ? "3" : "2", _i ? "true" : "false");
  TRIAL(text, "H=5", .gpu = "small75");
  ck_assert(emulator_calls("cudnnBackendExecute") == 0 && emulator_kernels_run() == 1);
}

static void build_residual_blocks(df_graph *graph) {
  df_scope *scope = df_graph_scope(graph);
  df_dim one = df_dim_constant(scope, 1), three = df_dim_constant(scope, 3), four = df_dim_constant(scope, 4);
  df_value x = df_input(graph, "x", DF_F32, 4,
                        (df_dim[]){df_dim_symbol(scope, "B"), four, df_dim_symbol(scope, "H"), three}, NULL);
  df_convolution_options same = {.size = sizeof same, .before = (df_dim[]){one, one}, .after = (df_dim[]){one, one}};
  for (int i = 0; i < 4; i++) {
    df_value weight =
        df_reshape(graph, small_constant(graph, DF_F32, 4, 36, i), 4, (df_dim[]){four, four, three, three});
    df_value y = df_convolution(graph, x, weight, NULL, &same);
    x = df_elementwise(graph, "min", 2, (df_value[]){i ? df_add(graph, x, y) : y, df_real(graph, DF_F32, 5)});
  }
  df_output(graph, "y", x, NULL);
}

TEST(channels_stay_last_from_one_convolution_to_the_next) {
  rig gpu = rig_build(build_residual_blocks, emulator_ordinal("small75"), NULL),
      cpu = rig_build(build_residual_blocks, DF_CPU, NULL);
  ck_assert_int_eq(rig_count_commands(&gpu, "B=2,H=5", DF_COMMAND_KERNEL), 1 + 4);
  assert_same_as(&gpu, &cpu, "B=2,H=5");
  int between = 0; /* maps whose buffers all have the layout of a convolution's result */
  for (const df_step *step = gpu.plan->steps + gpu.plan->setup_count; step < gpu.plan->steps + gpu.plan->step_count;
       step++)
    between += step->root_count == 1 && df_dim_is(step->roots->place.strides[1], 1);
  ck_assert_int_eq(between, 3);
  ck_assert_int_eq(emulator_calls("cudnnBackendExecute"), 4);
  int descriptors = emulator_calls("cudnnBackendFinalize");
  rig_digest(&gpu, "B=2,H=5", NULL);
  ck_assert_int_eq(emulator_calls("cudnnBackendFinalize"), descriptors + 4); /* only the addresses are new */
  ck_assert_int_lt(descriptors, 4 + 2 * 9);                                  /* and equal layers share a plan */
  close_both(&gpu, &cpu);
}

static const char *const sort_types[] = {"f32", "f16", "bf16", "f64", "i8", "u64", "bool"};

TEST_EACH(rows_are_sorted_stably_at_any_length, DF_COUNT(sort_types)) {
  static const char *const sizes[] = {"B=70,N=5,K=2", "B=2,N=700,K=700", "B=1,N=1300,K=3",
                                      "B=2,N=1,K=1",  "B=2,N=9,K=0",     "B=1,N=513,K=300"};
  char text[160];
  snprintf(text, sizeof text, "input x: %s[B, N], k: dim(K); output y = argsort(x, descending=%s, length=K)",
           sort_types[_i], _i % 2 ? "true" : "false");
  for (int i = 0; i < DF_COUNT(sizes); i++)
    TRIAL(text, sizes[i], .gpu = "small75", .specials = true, .misaligned = true);
}

static const char *const puts_of_rows[] = {"put f16",     "put u8",      "put_sum f32", "put_product i64",
                                           "put_max f64", "put_min i64", "put_max u64"};

TEST_EACH(updates_are_combined_in_their_order, DF_COUNT(puts_of_rows)) {
  static const char *const sizes[] = {"R=20,N=600,W=3", "R=25,N=4,W=1", "R=20,N=0,W=2", "R=20,N=3,W=0"};
  char text[160];
  const char *type = strchr(puts_of_rows[_i], ' ');
  snprintf(text, sizeof text, "input x:%s[R, W], i: i32[N], u:%s[N, W]; output y = %.*s(x, i, u)", type, type,
           (int)(type - puts_of_rows[_i]), puts_of_rows[_i]);
  for (int i = 0; i < DF_COUNT(sizes); i++)
    TRIAL(text, sizes[i], .gpu = "small75", .integer_limit = 20, .exact = true, .specials = _i == 4);
}

TEST(a_scatter_of_repeated_indices_moves_whole_rows) {
  const char *text = "input x: f32[R, 8], i: i64[N], u: f32[N, 8]\n"
                     "output y = scatter_sum(x, broadcast(i[:, None], [N, 8]), u, axis=0)";
  ck_assert_int_eq(TRIAL(text, "R=9,N=30", .gpu = "small75", .integer_limit = 9, .exact = true).launches, 3);
}

TEST_EACH(many_updates_of_one_row_are_summed_in_parts, 3) {
  const char *dims = _i ? "R=4,N=1000,W=8" : "R=4,N=1000,W=3";
  const char *text = "input x: i32[R, W], i: i32[N], u: i32[N, W]; output y = put_sum(f32(x), i, f32(u))";
  TRIAL(text, dims, .gpu = "small75", .integer_limit = 3, .exact = true);
  TRIAL("input x: f32[R, W], i: i32[N], u: f32[N, W]; output y = put_sum(x, i, u)", dims, .gpu = "small75",
        .integer_limit = 3, .misaligned = _i == 2, .tolerance = 1e-3);
}

TEST_EACH(rows_are_replaced_by_whole_packs, 2) {
  trial_result result = TRIAL("input x: f16[R, 8], i: i32[N], u: f16[N, 8]; output y = put(x, i, u)", "R=20,N=30",
                              .gpu = "small75", .integer_limit = 20, .exact = true, .misaligned = _i);
  ck_assert(strstr(result.variants, _i ? "put_rows" : "put_packs"));
}

TEST_EACH(a_scatter_into_one_number_never_stores_its_copies, 2) {
  char text[160];
  snprintf(text, sizeof text, "input i: i32[N], u: f32[N, 4]; output y = %s(broadcast(f32(1.5), [900, 4]), i, u)",
           _i ? "put_sum" : "put_max");
  TRIAL(text, "N=30", .gpu = "small75", .integer_limit = 9, .exact = true);
  rig r = rig_open(text, OFFLINE, NULL);
  ck_assert_int_lt(df_call_constants(r.call, NULL), 900);
  ck_assert_int_eq(r.plan->step_count - r.plan->setup_count, 1);
  rig_close(&r);
}

TEST_EACH(an_update_out_of_range_is_reported, 2) {
  const char *text = _i ? "input x: f32[R, 2], i: i64[3, 2], u: f32[3, 2]; output y = scatter(x, i, u, axis=1)"
                        : "input x: f32[R], i: i64[3], u: f32[3]; output y = put(x, i, u)";
  TRIAL(text, "R=3", .gpu = "small75", .integer_limit = 50, .status = DF_ERROR_INDEX);
}

TEST_EACH(library_ops_print_as_text_that_reads_back, DF_COUNT(truths)) {
  df_context *context = df_context_new(NULL);
  df_graph *graph = df_graph_parse(context, truth(_i), NULL);
  char *printed = df_graph_text(graph);
  ck_assert_msg(printed, "%s", df_context_message(context));
  TRIAL(printed, "", .gpu = "small75", .inspect = assert_true);
  df_string_free(context, printed);
  df_graph_free(graph);
  df_context_free(context);
}
