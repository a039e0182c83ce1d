/* Rows that are held in a ring of shared memory, by a cluster or by a whole grid. */
#include "kernels/expect.h"

static const char *const softmax = "input x: f16[M, N]; input b: f16[N]; y = softmax(x + b); output y";
static const char *const down =
    "input x: bf16[M, N]; input w: bf16[M, 1]; m = mean(f32(x), [0], true); c = f32(x) - m\n"
    "y = bf16(c * rsqrt(mean(c * c, [0], true) + 1e-5) * f32(w)); output y, m";

TEST(a_grid_reads_what_fits_in_its_shared_memory_once) {
  trial_result result =
      FORCE("team inner overflowing grid", "input x: f32[M, N]; output y = softmax(x)", "M=2,N=60001", .gpu = "few");
  ck_assert_int_eq(result.launches, 1);
  ck_assert_int_lt(result.loaded[0], 2 * 60001 + 16);
}

TEST(a_grid_may_have_tens_of_thousands_of_threads) {
  FORCE("inner overflowing grid", "input x: f32[M, N]; output y = softmax(x)", "M=1,N=900000", .gpu = "h100");
}

TEST(a_grid_reads_again_only_what_does_not_fit) {
  trial_result result = FORCE("team online inner overflowing grid", "input x: f32[M, N]; output y = softmax(x)",
                              "M=1,N=300000", .gpu = "few");
  ck_assert_int_gt(result.loaded[0], 300000);
  ck_assert_int_lt(result.loaded[0], 300000 * 3 / 2);
}

TEST(three_passes_take_turns_in_direction) {
  FORCE("team inner overflowing grid", softmax, "M=2,N=330003", .gpu = "few", .misaligned = true);
  FORCE("team inner overflowing grid", softmax, "M=9,N=20000", .gpu = "sm75");
}

TEST(a_grid_holds_columns) {
  FORCE("team online outer overflowing grid", down, "M=9001,N=72", .gpu = "few");
  FORCE("team outer overflowing grid", down, "M=2500,N=24", .gpu = "few");
  FORCE("fold online outer overflowing grid", down, "M=120003,N=5", .gpu = "few");
}

TEST(a_grid_merges_positions) {
  const char *text = "input x: i32[M, N]; at = argmax(x, axis=0); y = i64(x) - at; output y";
  FORCE("overflowing grid", text, "M=9000,N=8", .gpu = "few");
}
