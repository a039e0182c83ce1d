/* Running sums, and the stores that follow them in their kernel. */
#include "kernels/expect.h"

#include <math.h>

TEST(a_scan_along_rows_carries_its_total) {
  const char *text = "input x: f32[M, N]; y = cumsum(x * x, axis=1); output y";
  FORCE("scan inner rounds", text, "M=3,N=9001");
  FORCE("scan inner *lanes=2 ", text, "M=600,N=20", .gpu = "small");
}

TEST(a_scan_runs_down_many_columns) {
  FORCE("scan outer rounds", "input x: i64[M, N]; y = cumsum(x, axis=0); output y", "M=11,N=70");
}

TEST(small_integers_wrap_in_a_scan) { TRIAL("input x: i8[N]; y = cumsum(x, axis=0, reverse=true); output y", "N=700"); }

TEST(few_long_rows_are_scanned_in_pieces) {
  const char *text = "input x: i32[M, N]; y = cumsum(x, axis=1); z = cumsum(x, axis=0); output y, z";
  FORCE("scan inner rounds pieces", text, "M=2,N=50001", .misaligned = true);
  FORCE("scan outer rounds pieces", text, "M=901,N=37");
}

TEST(stores_follow_a_scan_in_its_kernel) {
  const char *text = "input x: f16[M, N]; c = cumsum(f32(x), axis=1); y = f16(c * f32(x)); k = c > 1; output y, k";
  trial_result result = FORCE("scan inner rounds block", text, "M=5,N=2504");
  ck_assert_int_eq(result.launches, 1);
  ck_assert_int_eq(result.loaded[0], 5 * 2504);
}

TEST(stores_follow_the_second_kernel_of_a_scan_in_pieces) {
  const char *text = "input x: i32[M, N]; input b: i32[N]; y = cumsum(x, axis=1) % 7 + b; output y";
  trial_result result = FORCE("scan inner rounds pieces", text, "M=2,N=20001");
  ck_assert_int_eq(result.launches, 2);
  ck_assert_int_eq(result.stored[0], 2 * 20001);
}

TEST(an_exclusive_or_reversed_scan_is_followed_rightly) {
  TRIAL("input x: i32[M, N]; y = cumsum(x, axis=1, exclusive=true) * x; z = cumsum(x, axis=0, reverse=true) - x\n"
        "output y, z",
        "M=37,N=301");
}

TEST(short_rows_are_scanned_in_a_tile) {
  FORCE("tile scan *registers", "input x: i16[M, N]; y = cumsum(x, axis=1) - x; output y", "M=301,N=21");
}

TEST(a_scan_that_is_stored_across_goes_tile_by_tile) {
  const char *text = "input x: i32[M, N]; y = transpose(cumsum(x, axis=1) + 1); output y";
  FORCE("tile scan *rounds block", text, "M=67,N=301", .misaligned = true);
  FORCE("tile scan *rounds pieces", text, "M=67,N=301");
}

static void end_with_infinity(cli_tensors inputs) { ((float *)inputs.items->data)[inputs.items->count - 2] = INFINITY; }

TEST(an_infinity_spoils_no_sum_before_it) {
  const char *text = "input x: f32[N]; y = cumsum(x, axis=0); output y";
  FORCE("scan inner rounds pieces", text, "N=20001", .edit = end_with_infinity);
}
