/* What is stored, where, and in what order. The simulation checks that cuBLAS can take each operand. */
#include "plans.h"

#include <string.h>

static int count_buffers(const df_plan *plan, df_buffer_kind kind) {
  int count = 0;
  for (int i = 0; i < plan->buffer_count; i++) count += plan->buffers[i].kind == kind;
  return count;
}

#define PRODUCT "input x: f32[B, S, H]; input w: f32[H, H];"

TEST(views_that_cublas_can_take_are_not_copied) {
  expect_steps(PRODUCT "y = x @ transpose(w, [1, 0]); output y", NULL, "matmul");
  expect_steps(PRODUCT "y = x @ transpose(x, [0, 2, 1]); output y", NULL, "matmul");
  expect_steps(PRODUCT "y = x[:, 1:, :] @ w; output y", NULL, "matmul");
  expect_steps(PRODUCT "y = reshape(reshape(x, [B * S, H]) @ w, [B, S, H]); output y", NULL, "matmul");
  expect_steps("input x: f32[M, K] strides [K + 1, 1]; input w: f32[K, N]; y = x @ w; output y", NULL, "matmul");
}

TEST(other_operands_are_copied) {
  expect_steps(PRODUCT "y = reshape(transpose(x, [1, 0, 2]), [S * B, H]) @ w; output y", NULL, "map matmul");
  expect_steps("input x: f32[M, K] strides [P, 1]; input w: f32[K, N]; y = x @ w; output y", "P * M >= K * M",
               "map matmul");
  expect_steps(PRODUCT "y = x[:, :, ::-1] @ w; output y", NULL, "map matmul");
  expect_steps(PRODUCT "y: f32[B] = opaque(\"Op\", transpose(w, [1, 0]), x); output y", NULL, "map opaque");
}

TEST(unfused_attention_writes_each_operand_once_in_the_order_that_it_has) {
  df_plan *plan =
      plan_of("input x: f32[B, S, 4]; input a: f32[4, 4]; input b: f32[4, 4]; input c: f32[4, 4]; input d: f32[4]\n"
              "q = transpose(reshape(x @ a + d, [B, S, 2, 2]), [0, 2, 1, 3])\n"
              "k = transpose(reshape(x @ b + d, [B, S, 2, 2]), [0, 2, 3, 1])\n"
              "p = softmax(q @ k); v = transpose(reshape(x @ c + d, [B, S, 2, 2]), [0, 2, 1, 3])\n"
              "y = p @ v; output y, p",
              NULL);
  ck_assert_str_eq(kinds_of(plan), "matmul matmul matmul map matmul reduce matmul");
  const df_step *epilogues = &plan->steps[3];
  ck_assert_int_eq(epilogues->root_count, 3);
  ck_assert_str_eq(df_dim_text(plan->graph->scope, epilogues->roots[1].place.strides[2]), "1");
  df_plan_free(plan);
}

TEST(a_broadcast_operand_is_not_written_out) {
  df_plan *plan = plan_of("input x: f32[B, M, K]; input w: f32[1, K, N]; y = x @ exp(w); output y", NULL);
  ck_assert_str_eq(kinds_of(plan), "map matmul");
  ck_assert_ptr_null(
      strchr(df_dim_text(plan->graph->scope, plan->buffers[plan->steps[0].roots[0].place.buffer].length), 'B'));
  df_plan_free(plan);
}

TEST(outputs_that_nothing_computes_are_copied) {
  expect_steps(PRODUCT "output x", NULL, "map");
  expect_steps(PRODUCT "y = x @ w; z = reshape(y, [B * S, H]); output y, z", NULL, "matmul map");
  expect_steps("y = iota(4); z = dim(3); output y, z", NULL, "map");
}

TEST(a_residual_stream_is_stored_unless_computing_it_reads_less) {
  df_plan *plan = plan_of(PRODUCT "input r: f32[B, S, H]; h = x + r; y = h + rms_norm(h) @ w; output y", NULL);
  ck_assert(plan->steps[0].root_count == 3 && plan->steps[2].load_count == 2);
  df_plan_free(plan);
  plan = plan_of("input x: f16[B, H]; input w: f32[H, H]; h = f32(x); y = h + rms_norm(h) @ w; output y", NULL);
  ck_assert_int_eq(plan->steps[0].root_count, 2);
  df_plan_free(plan);
}

TEST(work_on_constants_is_set_up) {
  df_plan *plan = plan_of("input x: f32[B, 2]; c = constant(f32[2, 2], [1, 2, 3, 4])\n"
                          "y = x @ softmax(c @ c) + exp(sum(c, axes=[0])); output y, c",
                          NULL);
  ck_assert_str_eq(kinds_of(plan), "matmul map");
  ck_assert(plan->setup_count > 0 && df_plan_step(plan, 0)->setup && count_buffers(plan, DF_BUFFER_FOLDED) >= 3);
  df_plan_free(plan);
}

TEST(a_stored_table_is_loaded_under_a_broadcast_of_cheap_work_on_it) {
  expect_steps("input x: f32[B, S]; c = f16(cos(f32(iota(S)))); y = x * f32(c); output y, c", NULL, "map map");
}

TEST(a_mask_from_indices_is_not_folded_but_a_table_of_sines_is_stored) {
  df_plan *plan =
      plan_of("input x: f32[B, 9, 9]; y = where(reshape(iota(9), [9, 1]) >= iota(9), x, 0); output y", NULL);
  ck_assert_int_eq(plan->step_count, 1);
  df_plan_free(plan);
  expect_steps("input x: f32[B, S]; y = x * sin(f32(iota(S))); output y", NULL, "map map");
}

TEST(a_gather_of_elements_is_stored_before_it_is_read_across) {
#define GATHER(size) "input x: f16[" size ", " size "], i: i64[" size ", " size "]; g = gather(x, i, axis=1) * 2; "
  expect_steps(GATHER("S") "output y = x + transpose(g, [1, 0])", NULL, "map map");
  expect_steps(GATHER("S") "output y = x + transpose(transpose(g, [1, 0]) + 1, [1, 0])", NULL, "map");
  expect_steps(GATHER("S") "output y = x + g", NULL, "map");
  expect_steps(GATHER("64") "output y = x + transpose(g, [1, 0])", NULL, "map");
}

TEST(a_mask_that_layers_share_is_converted_once) {
#define MASK "input x: f16[B, S, S]; input m: i64[B, 1, S]; k = (1 - f16(m)) * -1000; y = softmax(x + k);"
  expect_steps(MASK "output y", NULL, "reduce");
  expect_steps(MASK "z = softmax(y @ y + k); output z", NULL, "map reduce matmul reduce");
}

TEST(opaque_ops_keep_their_order) {
  df_plan *plan = plan_of(
      PRODUCT "a: f32[B] = opaque(\"First\", softmax(x)); b: f32[B] = opaque(\"Second\", w); output b, a", NULL);
  ck_assert_str_eq(kinds_of(plan), "reduce opaque opaque");
  ck_assert_str_eq(df_node_op_name(plan->steps[1].nodes[0]), "First");
  df_plan_free(plan);
}

TEST(a_size_from_data_is_used_after_the_op_that_gives_it) {
  expect_steps("input x: f32[B]; s = exp(x); i: i64[N] = opaque(\"NonZero\", s); y = iota(N); output i, y", NULL,
               "map opaque map");
}
