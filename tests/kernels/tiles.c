/* The tile schedule: accesses that are staged through shared memory. */
#include "kernels/expect.h"

static const char *const types[] = {"bool", "f16", "f32", "i64"};

TEST_EACH(a_transpose_of_odd_sizes_is_right_in_each_width_of_element, 4) {
  char text[100];
  snprintf(text, sizeof text, "input x: %s[M, N]; y = transpose(x); output y", types[_i]);
  trial_result result = FORCE("tile *access=staged,staged", text, "M=131,N=77", .misaligned = _i % 2, .exact = true);
  ck_assert_int_eq(result.stored[0], 131 * 77);
}

TEST(a_transpose_touches_each_sector_once_and_has_no_conflicts) {
  emulator_counters counters =
      FORCE("tile", "input x: f32[M, N]; y = transpose(x); output y", "M=128,N=192", .counts = true).counters;
  ck_assert_int_eq(counters.loaded_sectors, 128 * 192 * 4 / 32);
  ck_assert_int_eq(counters.stored_sectors, 128 * 192 * 4 / 32);
  ck_assert(counters.shared_accesses > 0 && counters.bank_conflicts == 0);
}

TEST(a_tile_hangs_over_several_axes) {
  FORCE("tile", "input x: f16[A, B, C, D]; y = transpose(x, [3, 1, 0, 2]); output y", "A=19,B=3,C=5,D=67");
}

TEST(a_staged_store_leaves_the_gaps_of_its_output) {
  const char *text = "input x: f16[M, N]; y = x + 1; output y strides [1, M + 3]";
  ck_assert_int_eq(FORCE("tile *access=*,staged", text, "M=45,N=70").stored[0], 45 * 70);
}

TEST(a_staged_load_keeps_its_guard) {
  const char *text = "input x: f32[M, N]; y = pad(transpose(x), axis=1, before=70, after=3, fill=7); output y";
  FORCE("tile *access=staged", text, "M=61,N=99", .exact = true);
}

TEST(a_team_takes_very_short_rows_in_turn) {
  const char *text = "input x: f16[M, N]; input w: f16[N]; y = layer_norm(x, w); output y";
  FORCE("tile *repeats", text, "M=3001,N=3");
}

static const char dot[] = "input x: f32[M, N]; input y: f32[N, M]; p = x * transpose(y)\n"
                          "s = sum(p, axes=[1]); a = argmax(p, axis=1); output s, a";

TEST(a_long_row_is_reduced_tile_by_tile) {
  FORCE("tile *rounds block", dot, "M=67,N=301");
  FORCE("tile *rounds pieces", dot, "M=67,N=301", .specials = true);
}

TEST(a_row_that_is_stored_across_is_held_by_a_cluster) {
  const char *text = "input x: f32[M, N]; y = transpose(softmax(x)); output y";
  ck_assert_int_eq(FORCE("tile *cluster", text, "M=37,N=2000").launches, 1);
}

TEST(results_that_are_a_large_part_of_the_bytes_are_staged_too) {
  const char *text = "input x: f32[M, N, K]; y = transpose(sum(x, axes=[2])); output y";
  FORCE("tile *access=staged,staged", text, "M=70,N=45,K=3");
}
