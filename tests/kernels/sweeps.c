/* Closed groups: the sweep schedule, and reductions in two steps. */
#include "base/dtype.h"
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

TEST(a_sweep_keeps_its_vectors_at_an_odd_width) {
  trial_result result = FORCE("sweep inner *width=8 ragged *access=*vector", backward, "M=133,N=1001", .gpu = "few");
  ck_assert_int_le(result.loads[0], 133 * (1001 / 8 + 2) + 16);
  FORCE("sweep inner *ragged", backward, "M=3,N=77", .misaligned = true);
}

TEST(a_sweep_runs_across_rows_that_are_neighbours_in_memory) {
  const char *text = "input x: f32[M, N]; y = x - mean(x, axes=[0], keep=true); s = sum(y * y, axes=[1]); output y, s";
  ck_assert_int_eq(FORCE("sweep outer", text, "M=21,N=3000", .gpu = "few").loaded[0], 21 * 3000);
  FORCE("sweep outer", text, "M=7,N=301", .gpu = "few", .misaligned = true);
}

/* The weight lies along one of the two reduced axes, so its gradient sums the rows and then the other. */
TEST(a_gradient_over_the_rows_and_some_columns_joins_the_sweep) {
  const char *text = "input x: f32[N, C, P]; u = x - mean(x, axes=[1, 2], keep=true)\n"
                     "dw = sum(u * x, axes=[0, 2]); output u, dw";
  ck_assert_int_eq(FORCE("sweep", text, "N=50,C=6,P=20", .gpu = "few").loaded[0], 50 * 6 * 20);
  TRIAL(text, "N=0,C=6,P=20");
}

TEST(a_reduction_over_the_columns_and_some_rows_reads_nothing_again) {
  const char *text =
      "input x: f16[N, C, P]; u = x - max(x, axes=[2], keep=true)\n"
      "s = sum(u, axes=[0, 2]); m = min(u, axes=[1, 2]); k = any(u < -3, axes=[0, 2]); output u, s, m, k";
  ck_assert_int_eq(FORCE("team inner registers", text, "N=5,C=6,P=200").loaded[0], 5 * 6 * 200);
  TRIAL(text, "N=3,C=2,P=0");
}

static void alternate_large(cli_tensors inputs) {
  for (int64_t i = 0; i < inputs.items->count; i++)
    df_number_store(DF_F16, inputs.items->data + 2 * i, (df_number){.real = i / 200 % 2 ? 1000 : -1000});
}

TEST(the_first_step_of_a_sum_of_halves_does_not_overflow) {
  TRIAL("input x: f16[N, C, P]; u = x - mean(x, axes=[2], keep=true); s = sum(u + x, axes=[1, 2]); output u, s",
        "N=3,C=4,P=200", .edit = alternate_large);
}

static void ones_and_twos(cli_tensors inputs) {
  for (int64_t i = 0; i < inputs.items->count; i++) ((float *)inputs.items->data)[i] = (float)(1 + (i % 11 < 4));
}

static void expect_the_mean(cli_tensors inputs, cli_tensors outputs) {
  int64_t count = inputs.items->count / outputs.items[1].count;
  for (int64_t row = 0; row < outputs.items[1].count; row++) {
    float sum = 0;
    for (int64_t i = 0; i < count; i++) sum += (float)cli_real_at(inputs.items, row * count + i);
    ck_assert(cli_real_at(&outputs.items[1], row) == sum / (float)count);
  }
}

TEST(a_mean_in_two_steps_is_rounded_once) {
  TRIAL("input x: f32[N, C, P]; u = x - max(x, axes=[2], keep=true); m = mean(x, axes=[1, 2]); output u, m",
        "N=40,C=5,P=7", .edit = ones_and_twos, .inspect = expect_the_mean);
}
