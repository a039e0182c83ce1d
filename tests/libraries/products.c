/* Products with an epilogue, and padded ones. Each is held against the same sums written out, which no pass changes. */
#include "runtime/rig.h"

#include "fusion/plan.h"
#include "runtime/call.h"
#include "support/trial.h"

#include <math.h>
#include <stdio.h>

#define WRITTEN_OUT "sum(reshape(f32(x), [M, -1, 1]) * f32(w), axes=[1])"

/* Output 0 is what is tried, and output 1 the truth, in f32. */
static void assert_as_written_out(cli_tensors inputs, cli_tensors outputs) {
  (void)inputs;
  const cli_tensor *got = &outputs.items[0], *want = &outputs.items[1];
  double error = 0, size = 0;
  for (size_t i = 0; i < (size_t)want->count; i++) {
    double truth = df_number_load(DF_F32, (const char *)want->data + 4 * i).real;
    double miss = df_number_load(got->dtype, (const char *)got->data + df_dtype_size(got->dtype) * i).real - truth;
    error += miss * miss;
    size += truth * truth;
  }
  double tolerance = got->dtype == DF_F32 ? 1e-6 : got->dtype == DF_F16 ? 1e-3 : 8e-3;
  ck_assert_msg(sqrt(error) <= tolerance * sqrt(size), "an error of %g in %g", sqrt(error), sqrt(size));
}

static const struct {
  const char *dims;
  bool misaligned;
  int by_cublaslt, finishes;
} sizes[] = {
    {"M=70,K=16,N=24", false, 1, 0}, {"M=70,K=15,N=24", false, 0, 1}, {"M=70,K=16,N=23", false, 0, 1},
    {"M=70,K=16,N=24", true, 0, 1},  {"M=70,K=0,N=24", false, 0, 1},  {"M=0,K=16,N=24", false, 0, 0},
};

TEST_EACH(a_bias_is_added_by_cublaslt_where_rows_are_aligned, 3 * DF_COUNT(sizes)) {
  const char *type = (const char *[]){"f16", "bf16", "f32"}[_i % 3];
  char text[512];
  snprintf(text, sizeof text,
           "input x: %s[M, K], t: %s[N, K], b: %s[N]; w = transpose(t, [1, 0]); output got = x @ w + b\n"
           "output want = sum(reshape(f32(x), [M, K, 1]) * f32(w), axes=[1]) + f32(b)",
           type, type, type);
  trial_result result = TRIAL(text, sizes[_i / 3].dims, .misaligned = sizes[_i / 3].misaligned,
                              .tolerance = _i % 3 == 2 ? 0 : 0.05, .inspect = assert_as_written_out);
  ck_assert_int_eq(emulator_calls("cublasLtMatmul"), sizes[_i / 3].by_cublaslt);
  ck_assert_int_eq(strstr(result.variants, "finish_product") != NULL, sizes[_i / 3].finishes);
}

/* The first and third layers are twins. The second differs only in its epilogue. */
TEST_EACH(equal_layers_keep_their_own_biases_and_epilogues, 2) {
  TRIAL("input x: f16[M, 8], z: f16[M, 8], w: f16[8, 8], a: f16[8], b: f16[8], c: f16[8]\n"
        "output p = x @ w + a, q = gelu(z @ w + b, approximate=true), r = (x * z) @ w + c",
        "M=20", .misaligned = _i);
  ck_assert_int_eq(emulator_calls("cublasLtMatmul"), _i ? 0 : 3);
}

static df_epilogue first_epilogue(const char *text) {
  rig r = rig_open(text, OFFLINE, NULL);
  int step = 0;
  while (r.plan->steps[step].kind != DF_STEP_MATMUL) step++;
  df_epilogue epilogue = r.plan->steps[step].nodes[0]->as.epilogue;
  rig_close(&r);
  return epilogue;
}

static const struct {
  const char *between;
  df_epilogue in_f16, in_f32;
} layers[] = {
    {"h = s", DF_EPILOGUE_BIAS, DF_EPILOGUE_BIAS},
    {"h = gelu(s, approximate=true)", DF_EPILOGUE_BIAS_GELU, DF_EPILOGUE_NONE},
    {"h = 0.5 * s * (1 + tanh(0.7978845608 * (s + 0.044715 * pow(s, 3))))", DF_EPILOGUE_BIAS_GELU, DF_EPILOGUE_NONE},
    {"h = s * 0.5 * (tanh(s * 0.7978845608 * (1 + 0.044715 * s * s)) + 1)", DF_EPILOGUE_BIAS_GELU, DF_EPILOGUE_NONE},
    {"h = 0.5 * s * (1 + tanh(0.7978845608 * (s + 0.045 * pow(s, 3))))", DF_EPILOGUE_BIAS, DF_EPILOGUE_NONE},
    {"h = s * sigmoid(1.702 * s)", DF_EPILOGUE_BIAS, DF_EPILOGUE_NONE},
    {"h = gelu(s)", DF_EPILOGUE_BIAS, DF_EPILOGUE_NONE},
    {"h = gelu(s, approximate=true) * 2", DF_EPILOGUE_BIAS, DF_EPILOGUE_NONE},
    {"h = min(gelu(s, approximate=true), 1000)", DF_EPILOGUE_BIAS, DF_EPILOGUE_NONE},
    {"h = gelu(s, approximate=true); output s", DF_EPILOGUE_BIAS, DF_EPILOGUE_NONE},
    {"h = s; output m = max(s, axes=[0])", DF_EPILOGUE_BIAS, DF_EPILOGUE_NONE},
    {"h = s; output p", DF_EPILOGUE_NONE, DF_EPILOGUE_NONE},
};

TEST_EACH(an_epilogue_is_taken_where_it_saves_a_kernel_or_an_overflow, DF_COUNT(layers)) {
  char text[512];
  snprintf(text, sizeof text,
           "input x: f16[M, 16], w: f16[16, 24], b: f16[24], v: f16[24, 8]; p = x @ w; s = p + b; %s; output y = h @ v",
           layers[_i].between);
  ck_assert_int_eq(first_epilogue(text), layers[_i].in_f16);
  snprintf(text, sizeof text,
           "input x: f32[M, 16], w: f32[16, 24], b: f32[24], v: f32[24, 8]; p = x @ w; s = p + b; %s; output y = h @ v",
           layers[_i].between);
  ck_assert_int_eq(first_epilogue(text), layers[_i].in_f32);
}

/* The products come to 72,000, which f16 lacks, and the bias is -30,000. */
static void fill_to_overflow(cli_tensors inputs) {
  double values[] = {1200.0 / (double)inputs.items[0].shape[1], 60, -30000};
  for (int t = 0; t < DF_COUNT(values); t++)
    for (size_t i = 0; i < (size_t)inputs.items[t].count; i++)
      df_number_store(DF_F16, (char *)inputs.items[t].data + 2 * i, (df_number){.real = values[t]});
}

static void assert_sums_are_right(cli_tensors inputs, cli_tensors outputs) {
  (void)inputs;
  for (size_t i = 0; i < (size_t)outputs.items[0].count; i++)
    ck_assert_double_eq_tol(df_number_load(DF_F16, (const char *)outputs.items[0].data + 2 * i).real, 42000, 32);
}

TEST_EACH(a_bias_is_added_before_f16_overflows, 12) {
  char text[256];
  int columns = _i / 3 % 2 ? 8 : 7;
  snprintf(text, sizeof text, "input x: f16[M, K], w: f16[K, %d], b: f16[%d]; output y = %s", columns, columns,
           _i / 6 ? "abs(x @ w + b)" : "x @ w + b");
  TRIAL(text, ((const char *[]){"M=1,K=12", "M=70,K=12", "M=70,K=16"})[_i % 3], .edit = fill_to_overflow,
        .inspect = assert_sums_are_right);
}

TEST(only_a_row_that_is_in_memory_is_a_bias) {
  ck_assert(!first_epilogue("input x: f16[8, 8], w: f16[8, 8], b: f16[8, 1]; output y = x @ w + b"));
  ck_assert(!first_epilogue("input x: f16[M, 8], w: f16[8, 8], b: f16[8]; output y = x @ w + exp(b)"));
  ck_assert(!first_epilogue("input x: f16[M, 8], w: f16[8, 8], b: f16[N]; output y = x @ w + b"));
  ck_assert(!first_epilogue("input x: f16[M, 8], w: f16[8, 16], b: f16[8]; output y = reshape(x @ w, [-1, 8]) + b"));
  ck_assert(
      first_epilogue("input x: f16[4*M, 8], w: f16[8, 8], b: f16[1, 8]; output y = b + reshape(x @ w, [M, 4, 8])"));
}

TEST_EACH(gelu_is_the_same_by_either_way, 2) {
  TRIAL("input x: f16[M, 16], w: f16[16, 24], b: f16[24], v: f16[24, 8]\n"
        "output got = gelu(x @ w + b, approximate=true) @ v\n"
        "h = gelu(" WRITTEN_OUT " + f32(b), approximate=true)\n"
        "output want = sum(reshape(h, [M, 24, 1]) * f32(v), axes=[1])",
        "M=70", .misaligned = _i, .tolerance = 0.02, .inspect = assert_as_written_out);
  ck_assert_int_eq(emulator_calls("cublasLtMatmul"), !_i);
}

/* Three products of one operand, whose biases are those of `seeds`, and then products of those. */
static const int all_seeds[][3] = {{0, 1, 2}, {1, 1, 1}, {0, 1, 0}}, *seeds = all_seeds[0];
static void build_siblings(df_graph *graph) {
  df_scope *scope = df_graph_scope(graph);
  df_value x = df_input(graph, "x", DF_F32, 2, (df_dim[]){df_dim_symbol(scope, "M"), df_dim_constant(scope, 8)}, NULL);
  for (int i = 0; i < 3; i++) {
    df_value sum = df_add(graph, df_matmul(graph, x, small_constant(graph, DF_F32, 8, 12, i)),
                          small_constant(graph, DF_F32, 1, 12, seeds[i]));
    df_output(graph, (const char *[]){"q", "k", "v"}[i], df_matmul(graph, sum, small_constant(graph, DF_F32, 12, 4, 4)),
              NULL);
  }
}

static const char *consent(void *user, const df_merge *merge) {
  (void)user;
  (void)merge;
  return NULL;
}

TEST_EACH(siblings_with_biases_are_one_batch_where_those_lie_evenly, 3) {
  seeds = all_seeds[_i];
  rig gpu = rig_build(build_siblings, 0, NULL), cpu = {.context = df_context_new(NULL)};
  build_siblings(cpu.graph = df_graph_new(cpu.context));
  cpu.plan = df_plan_new(cpu.graph, &(df_plan_options){.size = sizeof(df_plan_options), .policy = consent});
  rig_complete(&cpu, DF_CPU, NULL);
  ck_assert_int_gt(df_plan_step_count(cpu.plan), df_plan_step_count(gpu.plan)); /* a host's policy keeps the maps */
  ck_assert(rig_digest(&gpu, "M=70", NULL) == rig_digest(&cpu, "M=70", NULL));
  ck_assert_int_eq(emulator_calls("cublasLtMatmul"), _i == 2 ? 3 : 1);
  ck_assert_int_eq(emulator_calls("cublasLtMatmulAlgoGetHeuristic"), 1);
  rig_close(&gpu);
  rig_close(&cpu);
  ck_assert_int_eq(emulator_live_objects(), 0);
}

/* On the tensors of the call's last run. */
static void launch_as_a_host(const rig *r) {
  df_task_list *commands = df_call_tasks(r->call, DF_WHOLE_GRID, false);
  df_chore chore = df_chore_begin(r->call->env, r->device);
  ck_assert(!df_call_load(r->call, commands) && !df_call_launch(r->call, commands, NULL));
  df_chore_end(r->device, chore);
}

TEST(a_host_gets_plain_products_unless_it_asks) {
  rig r = rig_build(build_siblings, 0, NULL);
  double digest = rig_digest(&r, "M=70", NULL);
  ck_assert_int_eq(rig_count_commands(&r, "M=70", DF_COMMAND_KERNEL), 3);
  for (int i = 0; i < df_call_choose(r.call, 0, NULL); i++) {
    const df_command *command = df_call_command(r.call, i);
    ck_assert(!command->product || (!command->product->epilogue && command->operand_count == 3));
  }
  tensors t;
  tensors_make(&r, "M=70", 0, &t);
  tensors_run(&r, &t, NULL);
  launch_as_a_host(&r);
  ck_assert_int_eq(emulator_kernels_run(), 3);
  ck_assert(tensors_digest(&r, &t, NULL) == digest);
  tensors_free(&r, &t);
  rig_close(&r);

  r = rig_build(build_siblings, OFFLINE,
                &(df_executable_options){sizeof(df_executable_options), .native_commands = true});
  ck_assert_int_eq(rig_count_commands(&r, "M=70", DF_COMMAND_KERNEL), 0);
  const df_command *first = df_call_command(r.call, 0);
  ck_assert(first->operand_count == 4 && first->product->epilogue == DF_EPILOGUE_BIAS && first->product->bias_stride);
  rig_close(&r);
}

static const char *const overflowing[] = {
    "input x: f16[M, 12], w: f16[12, 8], b: f16[8]; output y = x @ w + b",
    "input x: f16[M, 12], w: f16[12, 7], b: f16[7]; output y = x @ w + b",
    "input x: f16[12, M], w: f16[8, 12], b: f16[8]; output y = transpose(x) @ transpose(w) + b",
    "input x: f16[2, M, 12] strides [16 * M + 8, 16, 1], w: f16[12, 8], b: f16[8]; output y = x @ w + b",
    "input x: f16[M, 12], w: f16[12, 8], b: f16[8]; output y = gelu(x @ w + b, approximate=true)",
    "input x: f16[M, 12] strides [13, 1], w: f16[12, 8] strides [9, 1], b: f16[8]; output y = x @ w + b",
    "input x: f16[2, 12, M], w: f16[12, 8], b: f16[8]; output y = transpose(x, [0, 2, 1]) @ w + b",
};

/* The products lie on both sides of 65,504, the largest f16, and the bias is -30,000. */
TEST_EACH(a_bias_brings_a_hosts_product_back_from_overflow, DF_COUNT(overflowing)) {
  enum { MOST = 1024 };
  rig r = rig_open(overflowing[_i], 0, &by_cublas);
  tensors t;
  tensors_make(&r, "M=20", 0, &t);
  uint16_t numbers[MOST], native[MOST];
  for (int input = 0; input < 3; input++) {
    const df_tensor *tensor = &t.inputs[input];
    int64_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++) count += (tensor->shape[axis] - 1) * tensor->strides[axis];
    for (int i = 0; i < count; i++)
      df_number_store(DF_F16, &numbers[i],
                      (df_number){.real = (double[]){20 + i % 17, 150 + 4 * (i % 23), -30000}[input]});
    df_device_write(r.context, r.device, tensor->data, numbers, 2 * (size_t)count, NULL);
  }
  size_t count = (size_t)df_element_count(&t.outputs[0]);
  tensors_run(&r, &t, NULL);
  df_device_read(r.context, r.device, native, t.outputs[0].data, 2 * count, NULL);
  launch_as_a_host(&r);
  df_device_read(r.context, r.device, numbers, t.outputs[0].data, 2 * count, NULL);
  size_t overflows = 0;
  for (size_t i = 0; i < count; i++) {
    double expected = df_number_load(DF_F16, &native[i]).real;
    ck_assert_double_eq_tol(df_number_load(DF_F16, &numbers[i]).real, expected, 33);
    overflows += expected + 30000 > 65600;
  }
  ck_assert(overflows > 0 && overflows < count);
  tensors_free(&r, &t);
  rig_close(&r);
}

/* Sibling i has weights of about 240 + 20 i and a bias of about -30,000, and x is about 20. */
static int sibling_columns;
static void build_overflowing_siblings(df_graph *graph) {
  enum { TERMS = 12, MOST = TERMS * 8 };
  df_scope *scope = df_graph_scope(graph);
  df_dim shape[] = {df_dim_constant(scope, 2), df_dim_symbol(scope, "M"), df_dim_constant(scope, TERMS)};
  df_value x = df_input(graph, "x", DF_F16, 3, shape, NULL);
  for (int i = 0; i < 3; i++) {
    uint16_t weights[MOST], bias[MOST];
    for (int j = 0; j < MOST; j++) {
      df_number_store(DF_F16, &weights[j], (df_number){.real = 240 + 20 * i + 4 * (j % 23)});
      df_number_store(DF_F16, &bias[j], (df_number){.real = -30000 - 1024 * i - 64 * j});
    }
    df_value product = df_matmul(graph, x, df_constant(graph, DF_F16, 2, (int64_t[]){TERMS, sibling_columns}, weights));
    df_value sum = df_add(graph, product, df_constant(graph, DF_F16, 1, (int64_t[]){sibling_columns}, bias));
    df_output(graph, (const char *[]){"q", "k", "v"}[i], df_mul(graph, sum, df_real(graph, DF_F16, 0.5)), NULL);
  }
}

TEST_EACH(each_sibling_is_brought_back_from_overflow_by_its_own_weights, 2) {
  enum { ROWS = 2 * 20, TERMS = 12 };
  sibling_columns = 7 + _i;
  rig r = rig_build(build_overflowing_siblings, 0, &by_cublas);
  ck_assert_int_eq(rig_count_commands(&r, "M=20", DF_COMMAND_MATMUL), 1);
  tensors t;
  tensors_make(&r, "M=20", 0, &t);
  uint16_t numbers[ROWS * TERMS];
  for (int j = 0; j < ROWS * TERMS; j++) df_number_store(DF_F16, &numbers[j], (df_number){.real = 16 + j % 11});
  df_device_write(r.context, r.device, t.inputs[0].data, numbers, sizeof numbers, NULL);
  tensors_run(&r, &t, NULL);
  launch_as_a_host(&r);
  for (int i = 0; i < 3; i++) {
    df_device_read(r.context, r.device, numbers, t.outputs[i].data, 2 * ROWS * (size_t)sibling_columns, NULL);
    for (int j = 0; j < ROWS * sibling_columns; j++) {
      int row = j / sibling_columns, column = j % sibling_columns, sum = -30000 - 1024 * i - 64 * column;
      for (int k = 0; k < TERMS; k++)
        sum += (16 + (row * TERMS + k) % 11) * (240 + 20 * i + 4 * ((k * sibling_columns + column) % 23));
      ck_assert_double_eq_tol(df_number_load(DF_F16, &numbers[j]).real, 0.5 * sum, 17);
    }
  }
  tensors_free(&r, &t);
  rig_close(&r);
}

TEST_EACH(a_half_product_that_fills_the_gpu_has_no_workspace, 4) {
  rig r = rig_open(_i / 2 ? "input x: f32[M, 8], w: f32[8, 1024], b: f32[1024]; output y = x @ w + b"
                          : "input x: f16[M, 8], w: f16[8, 1024], b: f16[1024]; output y = x @ w + b",
                   OFFLINE, NULL);
  rig_bind_symbols(&r, _i % 2 ? "M=16384" : "M=1024");
  ck_assert_int_eq(df_call_tasks(r.call, DF_WHOLE_GRID, true)->tasks.items[0].scratch_bytes == 0, _i == 1);
  rig_close(&r);
}

TEST(a_product_runs_with_no_workspace) {
  TRIAL("input x: f16[M, 8], w: f16[8, 512], b: f16[512]; output y = x @ w + b", "M=520", .gpu = "few");
  ck_assert_int_eq(emulator_calls("cublasLtMatmul"), 1);
}

TEST(a_failure_of_cublaslt_leaves_nothing_behind) {
  const char *const functions[] = {"cublasLtMatmulDescCreate", "cublasLtMatrixLayoutCreate",
                                   "cublasLtMatmulPreferenceSetAttribute", "cublasLtMatmulAlgoGetHeuristic",
                                   "cublasLtMatmul"};
  for (int i = 0; i < DF_COUNT(functions); i++) {
    rig r = rig_build(build_siblings, 0, NULL);
    emulator_fail(functions[i], 1);
    rig_digest(&r, "M=70", NULL);
    ck_assert(strstr(df_context_message(r.context), functions[i]));
    df_context_clear(r.context);
    rig_digest(&r, "M=70", NULL);
    ASSERT_CLEAR(&r);
    rig_close(&r);
    ck_assert_int_eq(emulator_live_objects(), 0);
  }
}

/* ---- Padding */

static const struct {
  const char *operands, *dims;
  int64_t m, n, k;
} odd[] = {
    {"input x: f16[M, 264], w: f16[264, 259]", "M=70", 70, 264, 264},
    {"input x: bf16[M, 259], t: bf16[264, 259]; w = transpose(t, [1, 0])", "M=70", 70, 264, 264},
    {"input t: f16[K, 257], w: f16[K, 258]; x = transpose(t, [1, 0]); assume M == 257", "K=3", 264, 264, 3},
    {"input x: f32[M, 264], w: f32[264, 259]", "M=70", 70, 259, 264},
    {"input x: f16[M, 128], w: f16[128, 1001]", "M=70", 70, 1001, 128},
    {"input x: f16[M, 264], w: f16[264, N]", "M=70,N=259", 70, 259, 264},
};

TEST_EACH(a_large_product_is_padded_where_a_size_is_odd, DF_COUNT(odd)) {
  char text[512];
  snprintf(text, sizeof text, "%s; output got = x @ w; output want = " WRITTEN_OUT, odd[_i].operands);
  TRIAL(text, odd[_i].dims, .inspect = assert_as_written_out);
  rig r = rig_open(text, OFFLINE, NULL);
  ck_assert_int_eq(rig_count_commands(&r, odd[_i].dims, DF_COMMAND_MATMUL), 1);
  int index = 0;
  while (!df_call_command(r.call, index)->product) index++;
  const df_product *product = df_call_command(r.call, index)->product;
  ck_assert(product->m == odd[_i].m && product->n == odd[_i].n && product->k == odd[_i].k);
  rig_close(&r);
}

static void build_vocabulary(df_graph *graph) {
  df_scope *scope = df_graph_scope(graph);
  df_value x =
      df_input(graph, "x", DF_F32, 2, (df_dim[]){df_dim_symbol(scope, "M"), df_dim_constant(scope, 128)}, NULL);
  df_value table = df_cast(graph, small_constant(graph, DF_F32, 521, 128, 0), DF_F16);
  df_value logits = df_matmul(graph, df_cast(graph, x, DF_F16), df_transpose(graph, table, 2, (int[]){1, 0}));
  df_output(graph, "y", df_softmax(graph, logits, 1, (int[]){1}), NULL);
}

TEST(a_constant_is_padded_once_and_the_reader_slices) {
  rig r = rig_build(build_vocabulary, OFFLINE, NULL);
  ck_assert_int_eq(r.plan->step_count - r.plan->setup_count, 3);
  ck_assert(df_dim_is(r.plan->steps[r.plan->step_count - 2].nodes[0]->shape[1], 528));
  rig_close(&r);
}

TEST(work_between_a_slice_and_a_pad_still_loads_whole_packs) {
  const char *text =
      "input x: f16[M, 264], s: f32[M, 1], t: i64[M, 1]; inside = f32(narrow(x, 1, 0, 259))\n"
      "v = where(iota(259) == t, 1 / inside, exp(inside - s))\n"
      "output got = pad(f16(v), 1, 0, 5, 2); output want = concat([v, broadcast(f32(2), [M, 5])], axis=1)";
  TRIAL(text, "M=9", .inspect = assert_as_written_out);
  char alone[512];
  snprintf(alone, sizeof alone, "%.*s", (int)(strstr(text, "; output want") - text), text);
  ck_assert_int_eq(TRIAL(alone, "M=9").loads[0], 9 * 264 / 8);
}
