/* Closed groups and scans. */
#include "kernels/expect.h"

static const char backward[] = "input dy: bf16[M, N]; input x: bf16[M, N]; input rstd: f32[M, 1]; input w: bf16[N]\n"
                               "unit = f32(x) * rstd; g = f32(dy) * f32(w)\n"
                               "dx = bf16((g - unit * mean(g * unit, axes=[1], keep=true)) * rstd)\n"
                               "dw = sum(f32(dy) * unit, axes=[0]); db = bf16(sum(f32(dy), axes=[0]))\n"
                               "output dx, dw, db";

TEST(a_sweep_reads_its_inputs_once) {
  trial_result result = FORCE("sweep", backward, "M=70,N=1000", .gpu = "sm75");
  ck_assert_int_eq(result.launches, 2);
  ck_assert_int_eq(result.loaded[0], 70 * 1000);
}

TEST(a_sweep_takes_many_short_or_misaligned_rows) {
  FORCE("sweep", backward, "M=1500,N=40");
  FORCE("sweep", backward, "M=33,N=136", .misaligned = true);
}

TEST(a_sweep_spreads_long_rows_over_a_cluster) { FORCE("sweep inner registers cluster", backward, "M=140,N=8200"); }

TEST(a_closed_group_that_cannot_sweep_reads_again) {
  FORCE(", then team", backward, "M=5,N=9000", .gpu = "sm75");
  FORCE(", then team", backward, "M=33,N=1001");
  TRIAL(backward, "M=0,N=16");
}

TEST(a_loss_closes_with_its_mean) {
  const char *text = "input x: f32[M, N]; p = log_softmax(x); loss = mean(-max(p, axes=[1])); output p, loss";
  TRIAL(text, "M=50,N=33");
}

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
