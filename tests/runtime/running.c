/* Runs on the emulated GPUs, held against the CPU. */
#include "rig.h"

#include "emulator/internal.h"
#include "runtime/call.h"

#include <stdio.h>

TEST_EACH(a_layer_agrees_with_the_cpu, 2) {
  rig gpu = rig_build(build_layer, emulator_ordinal(_i ? "small75" : "h100"), NULL);
  rig cpu = rig_build(build_layer, DF_CPU, NULL);
  const char *sizes[] = {"B=2,S=5", "B=0,S=5", "B=1,S=1", "B=3,S=0", "B=2,S=7"};
  for (int i = 0; i < DF_COUNT(sizes); i++) assert_same_as(&gpu, &cpu, sizes[i]);
  df_cu_context current;
  ck_assert(!cuCtxGetCurrent(&current) && !current);
  close_both(&gpu, &cpu);
}

TEST(sibling_products_are_one_batch) {
  rig r = rig_build(build_layer, OFFLINE, NULL);
  int planned = 0;
  for (int i = 0; i < df_plan_step_count(r.plan); i++) planned += df_plan_step(r.plan, i)->kind == DF_STEP_MATMUL;
  ck_assert_int_eq(planned, 5);
  ck_assert_int_eq(rig_count_commands(&r, "B=2,S=5", DF_COMMAND_MATMUL), 3);
  int first = 0;
  while (df_call_command(r.call, first)->kind != DF_COMMAND_MATMUL) first++;
  const df_product *product = df_call_command(r.call, first)->product;
  ck_assert(product->batch == 3 && product->m == 10 && product->batch_strides[0] == 0);
  rig_close(&r);
}

/* Three layers share weights: the second in the same order as the first, and the third in another. */
static void build_shared_weights(df_graph *graph) {
  df_scope *scope = df_graph_scope(graph);
  df_value x = df_input(graph, "x", DF_F64, 2, (df_dim[]){df_dim_symbol(scope, "B"), df_dim_constant(scope, 4)}, NULL);
  df_value weights[3];
  for (int i = 0; i < 3; i++) weights[i] = small_constant(graph, DF_F64, 4, 4, i);
  for (int layer = 0; layer < 3; layer++) {
    df_value a = df_matmul(graph, x, weights[0]), b = df_matmul(graph, x, weights[layer < 2 ? 1 : 2]);
    df_value c = df_matmul(graph, x, weights[layer < 2 ? 2 : 1]);
    x = df_sub(graph, df_add(graph, a, df_add(graph, b, b)), c);
  }
  df_output(graph, "y", x, NULL);
}

TEST(siblings_merge_only_where_their_weights_lie_evenly) {
  rig gpu = rig_build(build_shared_weights, 0, &by_cublas), cpu = rig_build(build_shared_weights, DF_CPU, NULL);
  ck_assert_int_eq(rig_count_commands(&gpu, "B=3", DF_COMMAND_MATMUL), 1 + 1 + 3);
  assert_same_as(&gpu, &cpu, "B=3");
  close_both(&gpu, &cpu);
}

static void build_batched_siblings(df_graph *graph) {
  df_scope *scope = df_graph_scope(graph);
  df_dim shape[] = {df_dim_symbol(scope, "B"), df_dim_constant(scope, 4), df_dim_symbol(scope, "M")};
  df_value x = df_transpose(graph, df_input(graph, "x", DF_F32, 3, shape, NULL), 3, (int[]){0, 2, 1});
  df_value a = df_matmul(graph, x, small_constant(graph, DF_F32, 4, 6, 0));
  df_output(graph, "y", df_sub(graph, a, df_matmul(graph, x, small_constant(graph, DF_F32, 4, 6, 1))), NULL);
}

TEST(siblings_that_are_batches_already) {
  rig gpu = rig_build(build_batched_siblings, 0, &by_cublas), cpu = rig_build(build_batched_siblings, DF_CPU, NULL);
  assert_same_as(&gpu, &cpu, "B=3,M=5");
  assert_same_as(&gpu, &cpu, "B=1,M=5");
  close_both(&gpu, &cpu);
}

static const char *const products[] = {
    "input a: f32[B, M, K]; input b: f32[B, K, N]; c = a @ b; output c",
    "input a: f16[B, K, M]; input b: f16[B, N, K]; c = transpose(a, [0, 2, 1]) @ transpose(b, [0, 2, 1]); output c",
    "input a: bf16[B, M, K]; input b: bf16[N, K]; c = a @ transpose(b, [1, 0]); output c",
    "input a: f64[M, B, K]; input b: f64[K, N]; c = transpose(a, [1, 0, 2]) @ b; output c",
    "input a: f32[M, K + 2]; input b: f32[B, K + 1, N]; c = a[:, 2:] @ b[:, 1:]; output c",
};

TEST_EACH(products_at_every_mix_of_0_1_and_more, 2 * DF_COUNT(products)) {
  rig gpu = rig_open(products[_i / 2], emulator_ordinal("small75"), _i % 2 ? NULL : &by_cublas);
  rig cpu = rig_open(products[_i / 2], DF_CPU, NULL);
  for (int mix = 0; mix < 81; mix++) {
    int b = mix % 3, m = mix / 3 % 3, n = mix / 9 % 3, k = mix / 27;
    char dims[64];
    snprintf(dims, sizeof dims, "B=%d,M=%d,N=%d,K=%d", b, m < 2 ? m : 3, n < 2 ? n : 5, k < 2 ? k : 7);
    assert_same_as(&gpu, &cpu, dims);
  }
  close_both(&gpu, &cpu);
}

static const struct {
  const char *between;
  int temporaries;
} successions[] = {
    {"g = abs(h)", 1},
    {"g = h - max(h, axes=[1], keep=true)", 1},
    {"g = h + transpose(h, [1, 0])", 2},
    {"g = concat([h[1:], h[:1]], axis=0) * 2", 2},
    {"g = abs(h); output z = g @ h", 2},
};

TEST_EACH(a_group_stores_over_a_temporary_that_it_has_spent, DF_COUNT(successions)) {
  char text[256];
  snprintf(text, sizeof text, "input x: f32[N, N]; h = x @ x; %s; output y = g @ x", successions[_i].between);
  rig gpu = rig_open(text, 0, &by_cublas), cpu = rig_open(text, DF_CPU, NULL);
  ck_assert(rig_digest(&gpu, "N=37", NULL) == rig_digest(&cpu, "N=37", NULL));
  rig_bind_symbols(&gpu, "N=4096");
  ck_assert_uint_eq(df_call_workspace_bytes(gpu.call) >> 26, successions[_i].temporaries); /* of 64 MiB each */
  close_both(&gpu, &cpu);
}

TEST(temporaries_share_the_workspace) {
  char text[2048] = "input h0: f32[N, N]\n";
  for (int i = 1; i <= 20; i++) snprintf(strchr(text, 0), 64, "h%d = h%d @ h0\n", i, i - 1);
  snprintf(strchr(text, 0), 64, "output h20");
  rig r = rig_open(text, OFFLINE, NULL);
  rig_bind_symbols(&r, "N=1024");
  ck_assert_uint_eq(df_call_workspace_bytes(r.call), (size_t)(32 + 2 * 4) << 20);
  rig_bind_symbols(&r, "N=1000000000");
  ASSERT_FAILED(&r, DF_ERROR_LIMIT, "2^60");
  rig_close(&r);
}

/* Products of two sizes, each from random earlier ones, so that lifetimes overlap in every way. */
static void build_tangle(df_graph *graph) {
  df_scope *scope = df_graph_scope(graph);
  df_dim sizes[] = {df_dim_symbol(scope, "M"), df_dim_symbol(scope, "N")};
  df_value values[2][2][32];
  int counts[2][2] = {{1, 1}, {1, 1}};
  for (int i = 0; i < 4; i++)
    values[i / 2][i % 2][0] =
        df_input(graph, (char[]){(char)('a' + i), 0}, DF_F64, 2, (df_dim[]){sizes[i / 2], sizes[i % 2]}, NULL);
  df_value total = df_real(graph, DF_F64, 0);
  for (unsigned state = 1, step = 0; step < 30; step++) {
    state = state * 1664525 + 1013904223;
    unsigned m = state >> 8 & 1, k = state >> 9 & 1, n = state >> 10 & 1;
    df_value product = df_matmul(graph, values[m][k][(state >> 16) % (unsigned)counts[m][k]], values[k][n][0]);
    values[m][n][counts[m][n]++] = product;
    if (step % 3 == 2) total = df_add(graph, total, df_reduce(graph, DF_MAX, product, 2, (int[]){0, 1}, false));
  }
  df_output(graph, "total", total, NULL);
}

TEST(temporaries_never_overlap_while_in_use) {
  rig r = rig_build(build_tangle, OFFLINE, NULL);
  rig_bind_symbols(&r, "M=8,N=40");
  const df_plan *plan = r.plan;
  const int64_t *offsets = r.call->bound->workspace.buffers;
  int overlaps_in_time = 0;
  for (int a = 0; a < plan->buffer_count; a++) {
    const df_buffer *x = &plan->buffers[a];
    if (x->kind != DF_BUFFER_TEMPORARY) continue;
    int64_t end = offsets[a] + 8 * r.call->bound->entries[r.executable->homes[a].length];
    ck_assert(offsets[a] >= 0 && end <= (int64_t)df_call_workspace_bytes(r.call));
    for (int b = 0; b < plan->buffer_count; b++) {
      const df_buffer *y = &plan->buffers[b];
      if (a == b || y->kind != x->kind || x->last_step < y->first_step || y->last_step < x->first_step) continue;
      overlaps_in_time++;
      ck_assert(offsets[b] < offsets[a] || offsets[b] >= end);
    }
  }
  ck_assert_int_gt(overlaps_in_time, 20);
  rig_close(&r);
}

static const char row_sums[] = "input x: f32[B, N]; y = x - sum(x, axes=[1], keep=true); output y";

TEST(each_alignment_has_its_own_kernels) {
  rig gpu = rig_open("input x: i16[N]; y = x * x; output y", 0, NULL);
  double expected = rig_digest(&gpu, "N=64", NULL);
  for (size_t i = 0; i < 2 * DF_RECENT_ALIGNMENTS + 2; i++) {
    tensors t;
    tensors_make(&gpu, "N=64", 2 * i % 12, &t);
    tensors_run(&gpu, &t, NULL);
    ck_assert_double_eq(tensors_digest(&gpu, &t, NULL), expected);
    tensors_free(&gpu, &t);
  }
  ASSERT_CLEAR(&gpu);
  rig_close(&gpu);
}

TEST(long_rows_take_clusters_and_scratch_memory) {
  rig gpu = rig_open(row_sums, emulator_ordinal("small"), NULL), cpu = rig_open(row_sums, DF_CPU, NULL);
  assert_same_as(&gpu, &cpu, "B=2,N=6000");
  assert_same_as(&gpu, &cpu, "B=1,N=100000");
  close_both(&gpu, &cpu);
}

TEST(all_is_checked_before_anything_is_launched) {
  rig r = rig_build(build_layer, 0, NULL);
  tensors t;
  tensors_make(&r, "B=2,S=5", 0, &t);
  df_call_run(r.call, 1, t.outputs, t.workspace, t.workspace_bytes, NULL);
  ASSERT_FAILED(&r, DF_ERROR_ARGUMENT, "bound to symbols, not to inputs");
  df_call_bind(r.call, t.input_count, t.inputs);
  df_call_run(r.call, 1, t.outputs, t.workspace, t.workspace_bytes - 1, NULL);
  ASSERT_FAILED(&r, DF_ERROR_ARGUMENT, "but the call needs");
  df_call_run(r.call, 1, t.outputs, NULL, t.workspace_bytes, NULL);
  ASSERT_FAILED(&r, DF_ERROR_ARGUMENT, "the workspace has 0 bytes");
  df_call_run(r.call, 1, t.outputs, (char *)t.workspace + 16, t.workspace_bytes, NULL);
  ASSERT_FAILED(&r, DF_ERROR_ARGUMENT, "not aligned to 256");
  df_call_run(r.call, 0, NULL, t.workspace, t.workspace_bytes, NULL);
  ASSERT_FAILED(&r, DF_ERROR_ARGUMENT, "the graph has 1 output,");
  df_tensor inside = t.outputs[0];
  inside.data = (char *)t.workspace + 256;
  df_call_run(r.call, 1, &inside, t.workspace, t.workspace_bytes, NULL);
  ASSERT_FAILED(&r, DF_ERROR_ARGUMENT, "overlaps the workspace");
  df_tensor narrow = t.outputs[0];
  narrow.shape = (int64_t[]){2, 4, 8};
  df_call_run(r.call, 1, &narrow, t.workspace, t.workspace_bytes, NULL);
  ASSERT_FAILED(&r, DF_ERROR_SHAPE, "output \"y\": axis 1 is 4");
  ck_assert_int_eq(emulator_kernels_run() + emulator_calls("cublasGemmStridedBatchedEx_64"), 0);
  tensors_free(&r, &t);
  rig_close(&r);
}

/* Set-up with a product, and a sum long enough to need scratch memory. */
static void build_long_setup(df_graph *graph) {
  df_value product =
      df_matmul(graph, small_constant(graph, DF_F32, 200, 2, 0), small_constant(graph, DF_F32, 2, 300, 1));
  df_value x = df_input(graph, "x", DF_F32, 1, (df_dim[]){df_dim_symbol(df_graph_scope(graph), "N")}, NULL);
  df_output(graph, "y", df_add(graph, x, df_reduce(graph, DF_SUM, product, 2, (int[]){0, 1}, false)), NULL);
}

TEST(set_up_runs_once_and_takes_no_workspace) {
  rig gpu = rig_build(build_long_setup, emulator_ordinal("small75"), NULL),
      cpu = rig_build(build_long_setup, DF_CPU, NULL);
  assert_same_as(&gpu, &cpu, "N=3");
  rig other = rig_share(&gpu);
  assert_same_as(&other, &cpu, "N=5");
  ck_assert(emulator_calls("cublasGemmStridedBatchedEx_64") == 1 && df_call_workspace_bytes(other.call) == 0);
  rig_close(&other);
  close_both(&gpu, &cpu);
}

TEST_EACH(a_bad_index_is_reported_once_by_a_check_a_run_or_the_end, 2) {
  rig r = rig_open("input x: f32[N]; input i: i64[M]; y = take(x, i, axis=0); output y", _i ? DF_CPU : 0, NULL);
  double good = rig_digest(&r, "N=4,M=50", NULL);
  ck_assert_int_eq(df_call_check(r.call, NULL), DF_OK);
  rig_digest(&r, "N=2,M=50", NULL);
  ASSERT_CLEAR(&r);
  df_call_check(r.call, NULL);
  ASSERT_FAILED(&r, DF_ERROR_INDEX, "is out of range");
  ck_assert_int_eq(df_call_check(r.call, NULL), DF_OK);

  rig_digest(&r, "N=2,M=50", NULL);
  rig_digest(&r, "N=4,M=50", NULL);
  ASSERT_FAILED(&r, DF_ERROR_INDEX, "in an earlier run");
  ck_assert_double_eq(rig_digest(&r, "N=4,M=50", NULL), good);

  rig_digest(&r, "N=2,M=50", NULL);
  df_call_free(r.call);
  ASSERT_FAILED(&r, DF_ERROR_INDEX, "now freed");
  r.call = df_call_new(r.context, r.executable);
  ck_assert_double_eq(rig_digest(&r, "N=4,M=50", NULL), good);
  rig_close(&r);
}

/* ---- Opaque ops */

static const char with_opaque[] = "input x: f32[M, N]; y: f32[N, M] = opaque(\"Copy\", transpose(x + x, [1, 0]))\n"
                                  "z = y * y; output z";

static df_status copy_op(void *user, const df_opaque_call *op) {
  const rig *r = user;
  const df_tensor *x = op->inputs;
  ck_assert(!strcmp(op->op->name, "Copy") && op->input_count == 1 && op->output_count == 1);
  ck_assert(x->rank == 2 && x->strides[0] == x->shape[1] && x->device == df_device_describe(r->device)->ordinal);
  if (x->shape[0] == 13) return DF_ERROR_UNSUPPORTED;
  return df_device_copy(r->context, r->device, op->outputs->data, x->data, 4 * (size_t)(x->shape[0] * x->shape[1]),
                        op->stream);
}

TEST_EACH(opaque_ops_come_back_to_the_host, 2) {
  rig r, plain = rig_open("input x: f32[M, N]; y = transpose(x + x, [1, 0]); z = y * y; output z", DF_CPU, NULL);
  r = rig_open(with_opaque, _i ? DF_CPU : 0,
               &(df_executable_options){.size = sizeof(df_executable_options), .run_opaque = copy_op, .user = &r});
  assert_same_as(&r, &plain, "M=3,N=5");
  rig_digest(&r, "M=3,N=13", NULL);
  ASSERT_FAILED(&r, DF_ERROR_HOST, "failed to run op \"Copy\"");
  ck_assert_ptr_null(df_executable_new(r.plan, r.device, NULL));
  ASSERT_FAILED(&r, DF_ERROR_UNSUPPORTED, "op \"Copy\" is one that only a host can run");
  close_both(&r, &plain);
}

/* ---- Compiling */

static void note_progress(void *user, int done, int total) {
  int *last = user;
  ck_assert_int_eq(done, last[0] == last[1] ? 0 : last[0] + 1);
  last[0] = done;
  last[1] = total;
}

TEST(equal_text_is_compiled_once_for_a_device) {
  int progress[2] = {0};
  df_executable_options options = {.size = sizeof options, .progress = note_progress, .user = progress};
  rig r =
      rig_open("input x: f32[N, N]; y = abs(abs(abs(x @ x) @ x) @ x) @ x; z = sum(y, axes=[1]); output z", 0, &options);
  ck_assert_int_eq(rig_count_commands(&r, "N=9", DF_COMMAND_KERNEL), 4);
  double first = rig_digest(&r, "N=9", NULL);
  ck_assert(progress[0] == 2 && progress[1] == 2 && emulator_calls("cuModuleLoadData") == 2);
  df_call_free(r.call);
  df_executable_free(r.executable);
  r.call = NULL;
  r.executable = NULL;
  rig_complete(&r, 0, NULL);
  ck_assert_double_eq(rig_digest(&r, "N=9", NULL), first);
  ck_assert_int_eq(emulator_calls("cuModuleLoadData"), 2);
  rig_close(&r);
}
