/* Sizes choose between cuBLAS and fused products, through every way of running a call. */
#include "rig.h"

#include "support/trial.h"

#include <stdio.h>
#include <stdlib.h>

static const char two_layers[] = "input x: f32[T, 8], a: f32[8, 12], b: f32[12, 8]\n"
                                 "h = x - max(x, axes=[1], keep=true); output y = x + max(h @ a, 0) @ b";

TEST(rows_choose_the_plan_and_one_call_takes_both) {
  rig gpu = rig_open(two_layers, 0, NULL), cpu = rig_open(two_layers, DF_CPU, NULL);
  ck_assert(digests_agree(rig_execute(&gpu, "T=1"), rig_execute(&cpu, "T=1")));
  static const char *const sizes[] = {"T=1", "T=9", "T=0", "T=2", "T=9", "T=1"};
  for (int i = 0; i < DF_COUNT(sizes); i++) assert_same_as(&gpu, &cpu, sizes[i]);
  ck_assert(rig_count_commands(&gpu, "T=1", DF_COMMAND_MATMUL) == 0 &&
            rig_count_commands(&gpu, "T=1", DF_COMMAND_KERNEL) == 2);
  ck_assert_int_eq(rig_count_commands(&gpu, "T=9", DF_COMMAND_MATMUL), 2);
  close_both(&gpu, &cpu);
}

TEST(an_empty_norm_leaves_a_product_zero) {
  TRIAL("input x: f16[T, K], w: f16[K, 16]; output y = rms_norm(x) @ w", "T=1,K=0", .exact = true);
}

TEST(a_norm_keeps_huge_terms_finite) {
  TRIAL("input x: bf16[T, 64], w: bf16[64, 16]; output y = rms_norm(abs(x) * 1e17) @ (abs(w) * 1e22)", "T=1");
}

TEST(large_weights_go_to_cublas_sooner) {
  rig r = rig_open("input x: f16[T, K], w: f16[K, K]; output y = x @ w", OFFLINE, NULL);
  ck_assert_int_eq(rig_count_commands(&r, "T=3,K=512", DF_COMMAND_MATMUL), 0);
  ck_assert_int_eq(rig_count_commands(&r, "T=3,K=16384", DF_COMMAND_MATMUL), 1);
  ck_assert_int_eq(rig_count_commands(&r, "T=1,K=16384", DF_COMMAND_MATMUL), 0);
  rig_close(&r);
}

TEST_EACH(a_host_may_set_the_most_rows, 2) {
  df_executable_options options = {.size = sizeof options, .most_fused_rows = _i ? 9 : -1};
  rig r = rig_open(two_layers, OFFLINE, &options);
  ck_assert_int_eq(rig_count_commands(&r, _i ? "T=9" : "T=1", DF_COMMAND_MATMUL), _i ? 0 : 2);
  ck_assert_int_eq(rig_count_commands(&r, "T=10", DF_COMMAND_MATMUL), 2);
  rig_close(&r);
}

static const char *consent(void *user, const df_merge *merge) {
  (void)user, (void)merge;
  return NULL;
}

TEST(nothing_is_merged_that_a_policy_was_not_asked_about) {
  rig r = rig_parse(two_layers);
  r.plan = df_plan_new(r.graph, &(df_plan_options){sizeof(df_plan_options), consent, NULL});
  rig_complete(&r, OFFLINE, NULL);
  ck_assert_int_eq(rig_count_commands(&r, "T=1", DF_COMMAND_MATMUL), 2);
  rig_close(&r);
}

TEST(commands_name_the_steps_of_the_hosts_plan) {
  rig r = rig_open(two_layers, OFFLINE, NULL);
  rig_bind_symbols(&r, "T=1");
  ck_assert_int_eq(df_call_choose(r.call, 0, NULL), 2);
  int first = df_call_command(r.call, 0)->step, second = df_call_command(r.call, 1)->step;
  ck_assert(first < second && df_plan_step(r.plan, first)->kind == DF_STEP_MATMUL &&
            df_plan_step(r.plan, second)->kind == DF_STEP_MATMUL);
  char *ranking = df_call_explain(r.call, second, 1);
  ck_assert(ranking && strstr(ranking, "12 reduced"));
  df_string_free(r.context, ranking);
  rig_close(&r);
}

/* Whichever plan runs first does the set-up for both. */
TEST_EACH(both_plans_share_the_constants, 2) {
  rig gpu = rig_build(build_layer, 0, NULL), cpu = rig_build(build_layer, DF_CPU, NULL);
  int64_t bytes = df_call_constants(gpu.call, NULL);
  assert_same_as(&gpu, &cpu, _i ? "B=1,S=2" : "B=2,S=5");
  tensors t;
  tensors_make(&gpu, _i ? "B=2,S=5" : "B=1,S=2", 0, &t);
  int copies = emulator_calls("cuMemcpyHtoDAsync_v2");
  tensors_run(&gpu, &t, NULL);
  ck_assert_int_eq(emulator_calls("cuMemcpyHtoDAsync_v2"), copies);
  ck_assert(digests_agree(tensors_digest(&gpu, &t, NULL), rig_digest(&cpu, _i ? "B=2,S=5" : "B=1,S=2", NULL)));
  ck_assert_int_eq(df_call_constants(gpu.call, NULL), bytes);
  tensors_free(&gpu, &t);
  close_both(&gpu, &cpu);
}

/* One folded value is a single number, one lies transposed, and one is an output. */
TEST(folded_values_of_every_form_are_borrowed) {
  const char *text = "input x: f32[T, 9]; c = f32(reshape(iota(81) * 7 % 5, [9, 9])); w = abs(transpose(c @ c) - 30)\n"
                     "output y = (x * max(c)) @ w + sum(c, axes=[0]), w";
  rig gpu = rig_open(text, 0, NULL), cpu = rig_open(text, DF_CPU, NULL);
  assert_same_as(&gpu, &cpu, "T=2");
  ck_assert_int_eq(rig_count_commands(&gpu, "T=2", DF_COMMAND_MATMUL), 0);
  close_both(&gpu, &cpu);
}

TEST(a_product_whose_rows_depend_on_data_stays_with_cublas) {
  const char *text = "input x: f32[T, 6], w: f32[6, 6], table: f32[6, 6]\n"
                     "h = x @ w; i = nonzero(h[0] > 0)[0]; output y = take(table, i, 0) @ w + h[0]";
  rig gpu = rig_open(text, 0, NULL), cpu = rig_open(text, DF_CPU, NULL);
  for (int rows = 1; rows < 10; rows += 8) {
    char dims[16];
    snprintf(dims, sizeof dims, "T=%d", rows);
    int before = emulator_calls("cublasGemmStridedBatchedEx_64");
    ck_assert(digests_agree(rig_execute(&gpu, dims), rig_execute(&cpu, dims)));
    ASSERT_CLEAR(&gpu);
    ck_assert_int_eq(emulator_calls("cublasGemmStridedBatchedEx_64") - before, rows == 1 ? 1 : 2);
  }
  close_both(&gpu, &cpu);
}

TEST(a_prepared_range_covers_both_plans) {
  setenv("DIMFUSE_CACHE", "", 1);
  rig gpu = rig_open(two_layers, 0, NULL), cpu = rig_open(two_layers, DF_CPU, NULL);
  df_call_prepare_range(gpu.call, 1, &(df_size_range){"T", 1, 10}, NULL, NULL);
  int compiles = emulator_calls("nvrtcCreateProgram");
  assert_same_as(&gpu, &cpu, "T=1");
  assert_same_as(&gpu, &cpu, "T=10");
  ck_assert_int_eq(emulator_calls("nvrtcCreateProgram"), compiles);
  close_both(&gpu, &cpu);
}

/* cuBLAS has read all of x when the sum is stored. A fused product has not. */
TEST_EACH(an_output_reuses_an_input_only_if_both_plans_allow_it, 2) {
  rig r = rig_open("input x: f32[T, 8], w: f32[8, 8]; output y = x + x @ w", OFFLINE, _i ? &by_cublas : NULL);
  ck_assert_int_eq(df_executable_may_reuse(r.executable, 0, 0), _i);
  rig_close(&r);
}

TEST(a_product_keeps_the_epilogue_that_cublas_would_give_it) {
  trial_result result = TRIAL("input x: f16[T, 16], a: f16[16, 32], b: f16[32], c: f16[32, 8], d: f16[8]\n"
                              "output y = gelu(x @ a + b, true) @ c + d",
                              "T=2");
  ck_assert(result.launches == 2 && !strstr(result.variants, "matmul"));
}

/* Three layers of 2048 x 2048 codes of 4 bits. All the weights are made before the first product. */
static void build_quantised_layers(df_graph *graph) {
  enum { LAYERS = 3, SIDE = 2048 };
  static uint8_t bytes[SIDE * SIDE / 2];
  df_scope *scope = df_graph_scope(graph);
  df_dim side = df_dim_constant(scope, SIDE);
  df_value x = df_input(graph, "x", DF_F32, 2, (df_dim[]){df_dim_symbol(scope, "T"), side}, NULL), weights[LAYERS];
  df_value shifts = df_constant(graph, DF_U8, 1, (int64_t[]){2}, (uint8_t[]){0, 4});
  for (int layer = 0; layer < LAYERS; layer++) {
    for (size_t i = 0; i < sizeof bytes; i++) bytes[i] = (uint8_t)((i + (size_t)layer) * 2654435761U >> 13);
    df_value codes = df_constant(graph, DF_U8, 2, (int64_t[]){sizeof bytes, 1}, bytes);
    codes = df_elementwise(graph, "shr", 2, (df_value[]){codes, shifts});
    codes = df_elementwise(graph, "and", 2, (df_value[]){codes, df_integer(graph, DF_U8, 15)});
    weights[layer] = df_reshape(graph, df_sub(graph, df_cast(graph, codes, DF_F32), df_real(graph, DF_F32, 8)), 2,
                                (df_dim[]){side, side});
  }
  for (int layer = 0; layer < LAYERS; layer++) x = df_matmul(graph, x, weights[layer]);
  df_output(graph, "y", x, NULL);
}

TEST(large_weights_of_few_bits_stay_packed_and_are_unpacked_one_at_a_time) {
  rig r = rig_build(build_quantised_layers, OFFLINE, NULL);
  ck_assert_int_lt(df_call_constants(r.call, NULL), 7 << 20);
  ck_assert_int_eq(rig_count_commands(&r, "T=8", DF_COMMAND_MATMUL), 0);
  ck_assert_int_eq(rig_count_commands(&r, "T=9", DF_COMMAND_MATMUL), 3);
  ck_assert_int_lt(df_call_workspace_bytes(r.call), (32 + 17) << 20); /* with cuBLAS's own */
  rig_close(&r);
}

TEST(the_last_layer_of_a_deep_model_fuses_its_norm_as_the_first_does) {
  enum { LAYERS = 60 };
  char text[4096], *end = text + sprintf(text, "input x0: f16[T, 8], w: f16[8, 8]\n");
  for (int i = 0; i < LAYERS; i++) end += sprintf(end, "x%d = x%d + rms_norm(x%d) @ w\n", i + 1, i, i);
  sprintf(end, "output x%d", LAYERS);
  rig r = rig_open(text, OFFLINE, NULL);
  ck_assert_int_eq(rig_count_commands(&r, "T=1", DF_COMMAND_KERNEL), LAYERS);
  rig_close(&r);
}
