/* The map schedules, and each class of access. */
#include "kernels/expect.h"

static const char add[] = "input x: f16[M, N]; input y: f16[M, N]; z = x + y; output z";

TEST(dense_operands_merge_into_one_row_of_vectors) {
  trial_result result = EXPECT("map *width=8 index=32 access=vector,vector,vector", add, "M=200,N=13");
  ck_assert_int_eq(result.loads[0], 200 * 13 / 8);
}

TEST(an_odd_count_keeps_its_vectors) {
  EXPECT("width=8 ragged index=32 access=vector,vector,vector", add, "M=201,N=13");
}

TEST(misaligned_tensors_are_peeled) {
  EXPECT("width=8 ragged index=32 access=vector,vector,vector", add, "M=200,N=13", .misaligned = true);
}

TEST(an_empty_map_launches_nothing) { ck_assert_int_eq(TRIAL(add, "M=0,N=13").launches, 0); }

TEST(each_operand_is_classed_on_its_own) {
  const char *text = "input x: f32[M, N]; input row: f32[N]; input column: f32[M, 1]; z = x * row + column; output z";
  FORCE("map *access=vector,vector,splat,vector", text, "M=30,N=40");
  FORCE("width=4 index=32 access=vector,scattered,scattered,vector", text, "M=40,N=49");
}

TEST(an_undecided_broadcast_is_a_stride) {
  const char *text = "input x: f32[A, B]; input y: f32[C, D]; z = x - y; output z";
  EXPECT("access=vector,vector,vector", text, "A=6,B=10,C=6,D=10");
  FORCE("access=vector,splat,vector", text, "A=1,B=12,C=6,D=1");
  TRIAL(text, "A=1,B=1,C=0,D=3");
}

TEST(a_shifted_operand_is_a_run) {
  EXPECT("access=run,vector,vector", "input x: f32[N + 1]; z = x[1:] - x[:-1]; output z", "N=400");
}

static const char transposed[] = "input x: bf16[M, N]; input y: bf16[N, M]; z = x + transpose(y); output z";

TEST(a_transposed_operand_goes_through_shared_memory) {
  trial_result result = FORCE("access=vector,staged,vector", transposed, "M=136,N=152");
  ck_assert_int_eq(result.loads[1], 136 * 152 / 8);
  FORCE("staged", transposed, "M=37,N=51");
}

TEST(the_transposed_axis_need_not_be_the_last_but_one) {
  FORCE("access=staged,vector", "input x: f32[N, H, W, C]; y = transpose(x, [0, 3, 1, 2]); output y",
        "N=2,H=3,W=4,C=20");
}

TEST(rotary_halves_are_vectors) {
  const char *text = "input q: bf16[S, 2 * D]; input c: f32[S, 2 * D]\n"
                     "y = bf16(concat([-f32(q)[:, D:], f32(q)[:, :D]], axis=1) * c); output y";
  ck_assert_int_eq(EXPECT("access=vector,vector,vector,vector", text, "S=9,D=16").loaded[0], 9 * 32);
  TRIAL(text, "S=9,D=5");
}

TEST(interleaved_pairs_are_picked_from_vectors) {
  const char *text = "input q: bf16[S, 2 * D]; input c: f32[S, D]; input s: f32[S, D]\n"
                     "y = rotary(q, c, s, interleaved=true); output y";
  EXPECT("width=8 index=32 access=pairs,pairs,pairs,pairs,pairs,pairs,pairs,pairs,vector", text, "S=9,D=16");
  TRIAL(text, "S=9,D=16", .misaligned = true);
  TRIAL(text, "S=9,D=5");
}

TEST(every_other_element_is_picked_from_vectors) {
  const char *text = "input x: u8[N]; y = pad(x[1::2], axis=0, before=16, after=3); output y";
  EXPECT("access=pairs,vector", text, "N=992");
  FORCE("map *access=scattered,vector", text, "N=993");
}

TEST(padding_loads_nothing) {
  const char *text =
      "input x: f32[M, N]; y = pad(pad(x, axis=1, before=3, after=2, fill=7), axis=0, before=1); output y";
  ck_assert_int_eq(TRIAL(text, "M=5,N=11").loaded[0], 55);
  TRIAL(text, "M=5,N=0");
}

TEST(reversed_and_stepped_slices_reshape) {
  TRIAL("input x: i32[M, N]; y = reshape(x[::-1, 1::2], [-1]); output y", "M=7,N=9");
}

TEST(a_position_that_is_reshuffled_many_times_stays_small) {
  char text[2000] = "input v0: f32[M, N]\n";
  for (int i = 1; i <= 12; i++)
    snprintf(text + strlen(text), sizeof text - strlen(text), "v%d = reshape(transpose(v%d), [M, N])%s\n", i, i - 1,
             i == 12 ? "; output v12" : "");
  ck_assert_int_eq(TRIAL(text, "M=101,N=97").launches, 1);
}

TEST(siblings_of_different_sizes_share_a_launch) {
  const char *text = "input x: f32[M, N]; y = exp(x); z = -x[1:, :]; output y, z";
  ck_assert_int_eq(TRIAL(text, "M=7,N=12").launches, 1);
  TRIAL(text, "M=1,N=5");
}

TEST(siblings_may_take_a_kernel_for_each_size) {
  const char *text =
      "input x: f16[M, N], t: f16[K]; y = x * 2; z = sin(t) + cos(t) * tanh(t); w = -x[1:, :]; output y, z, w";
  ck_assert_int_eq(TRIAL(text, "M=7,N=16,K=5", .wanted = "then map").launches, 3);
  ck_assert_int_eq(TRIAL(text, "M=1,N=16,K=5", .wanted = "then map").launches, 2);
}

TEST(a_small_map_with_much_work_gives_each_element_a_thread) {
  const char *text = "input x: f32[N]; y = sin(x) * cos(x) + tanh(x) / exp(x) + erf(x) * sin(x * 3); output y";
  EXPECT("slots=1 width=1", text, "N=768");
  EXPECT("width=4", text, "N=65536");
}

static const char embedding[] = "input table: f16[V, H]; input ids: i64[S]; y = take(table, ids, axis=0); output y";

TEST(an_embedding_loads_its_rows_as_vectors) { EXPECT("access=splat,vector,vector", embedding, "V=100,H=24,S=9"); }

TEST(an_index_out_of_range_reads_nothing_and_is_reported) {
  TRIAL(embedding, "V=3,H=24,S=9", .status = DF_ERROR_INDEX);
  TRIAL(embedding, "V=0,H=5,S=9", .status = DF_ERROR_INDEX);
}

TEST(indices_widen_past_the_limit_of_the_device) {
  EXPECT("index=64", "input x: f32[M, N]; input b: f32[N]; z = x + b; output z", "M=200,N=101", .gpu = "small");
}

TEST(indices_widen_for_an_expression_larger_than_any_tensor) {
  EXPECT("index=64", "input x: f32[N]; y = reshape(broadcast(x, [N, N]), [-1])[::97]; output y", "N=200",
         .gpu = "small");
}

TEST(an_output_with_gaps_is_stored_element_by_element) {
  FORCE("vector,scattered",
        "input x: bf16[N]; input y: bf16[N]; a = x + y; b = x - y; c = x * y; d = x > y\n"
        "output a, b, c; output d strides [2]",
        "N=64");
}

TEST(an_index_is_divided_by_a_size_of_no_known_sign) {
  TRIAL("input x: f32[M, N - M]; input b: f32[N - M]; input m: f32[N]; y = x + b; output y", "M=5,N=12");
  TRIAL("input x: f32[A, B * C - D * E]; input b: f32[B * C - D * E]; input m: f32[B, C, D, E]; y = x + b; output y",
        "A=5,B=3,C=4,D=1,E=5");
}

TEST(elements_before_the_first_are_loaded_too) {
  TRIAL("input x: f32[M, N] strides [-N, 1]; y = x[:, ::2] + 1; output y", "M=31,N=208", .exact = true);
  TRIAL("input x: f16[M, N] strides [1, -M]; y = x[::2] + 1; output y strides [-1, M]", "M=208,N=31", .exact = true);
  TRIAL("input x: f16[M, N] strides [-N, 1]; y = softmax(x); output y", "M=31,N=1001");
  FORCE("tile", "input x: f32[M, N] strides [-N, 1]; y = transpose(x); output y strides [-M, 1]", "M=131,N=208");
  EXPECT("index=64", "input x: f32[M, N] strides [-9000, 1]; y = x + 1; output y", "M=3,N=5", .gpu = "small");
}
