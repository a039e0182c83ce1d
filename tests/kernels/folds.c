/* The fold schedule: packs that lie across the innermost axes of memory, kept or reduced. */
#include "kernels/expect.h"

static const char batch_norm[] = "input x: f16[N, C, P]; input w: f16[C, 1]\n"
                                 "y = layer_norm(x, axes=[0, 2]) * w; output y";

TEST(a_thin_kept_axis_is_read_as_whole_vectors) {
  const char *text = "input x: bf16[M, N]; y = sum(f32(x), axes=[0]); output y";
  trial_result result = FORCE("fold *width=8 *access=vector", text, "M=1600,N=5");
  ck_assert_int_eq(result.loaded[0], 1600 * 5);
  ck_assert_int_eq(result.loads[0], 1600 * 5 / 8);
}

TEST(the_last_span_of_a_fold_may_hang_over) {
  const char *text = "input x: f32[M, N]; y = max(x, axes=[0]); z = sum(x, axes=[0]); output y, z";
  FORCE("fold outer rounds block", text, "M=1001,N=3", .specials = true);
  FORCE("fold outer rounds pieces", text, "M=9001,N=7");
}

TEST(small_planes_are_held_and_read_once) {
  trial_result result = FORCE("fold outer registers", batch_norm, "N=6,C=40,P=49");
  ck_assert_int_eq(result.loaded[0], 6 * 40 * 49);
  ck_assert_int_eq(result.loads[0], 6 * 40 * 49 / 8);
}

TEST(a_cluster_shares_the_planes_of_a_large_batch) {
  ck_assert_int_eq(FORCE("fold outer shared cluster", batch_norm, "N=150,C=8,P=49").loaded[0], 150 * 8 * 49);
}

TEST(channels_last_groups_fold) {
  const char *text = "input x: f16[N, 4 * D, P] strides [P * 4 * D, 1, 4 * D]; y = group_norm(x, 4)\n"
                     "output y strides [P * 4 * D, 1, 4 * D]";
  FORCE("fold outer *width=8 *access=vector,vector", text, "N=2,P=90,D=10");
}

TEST(a_fold_finds_the_first_of_equal_extremes) {
  const char *text = "input x: i8[M, N]; a = argmax(x, axis=0); b = argmin(x, axis=0); output a, b";
  FORCE("fold outer rounds block", text, "M=1003,N=3");
  FORCE("fold outer rounds pieces", text, "M=20000,N=5");
}

TEST(a_fold_narrows_its_packs_for_a_misaligned_tensor) { FORCE("fold", batch_norm, "N=5,C=7,P=9", .misaligned = true); }

TEST(a_map_that_folds_loads_what_its_rows_share_once) {
  const char *text = "input x: f32[M, N]; input b: f32[N]; y = x * exp(b); output y";
  ck_assert_int_lt(FORCE("fold", text, "M=4001,N=5").loaded[1], 4001 * 5 / 2);
}
