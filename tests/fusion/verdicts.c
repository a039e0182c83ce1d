/* The verdict table of docs/fusion.md, row by row, and the other ways in which a merge is refused. */
#include "plans.h"

#include <string.h>

static void expect_fused(const char *text, const char *assumption, const char *words) {
  df_plan *plan = plan_of(text, assumption);
  ck_assert_str_eq(kinds_of(plan), "reduce");
  ck_assert_msg(fused_because(plan, words), "no verdict says %s", words);
  df_plan_free(plan);
}

/* Where the refusal names an assumption, that must turn it. */
static void expect_refused(const char *text, const char *policy, const char *words, const char *assumption) {
  df_plan *plan = plan_of(text, NULL);
  const df_verdict *verdict = refusal_of(plan);
  ck_assert_str_eq(verdict->policy, policy);
  ck_assert_msg(strstr(verdict->reason, words), "%s", verdict->reason);
  ck_assert_pstr_eq(verdict->assumption, assumption);
  ck_assert_int_lt(verdict->upstream_step, verdict->downstream_step);
  if (assumption) expect_steps(text, assumption, "reduce");
  df_plan_free(plan);
}

#define RMS "input x: f32[B, S, H]; y = x * rsqrt(mean(x * x, axes=[2], keep=true));"
#define SUM "input x: f32[B, H]; s = sum(x, axes=[1]);"
#define SCALED "input x: f32[B, K]; input y: f32[B, M]; z = sum(x, axes=[1], keep=true) * y; output z"

TEST(a_norm_fuses_by_a) {
  expect_fused(RMS "output y", NULL,
               "by rule A: the group keeps [B, S] and reduces [H], and the value's other axes are [H]");
  expect_fused(RMS "z = exp(reshape(y, [B * S, H])); output z", NULL, "by rule A");
}

TEST(group_norm_fuses_by_a_on_products) {
  expect_fused("input x: f32[N, C, H, W]; g = reshape(x, [N, 2, -1])\n"
               "y = reshape(g - mean(g, axes=[2], keep=true), [N, C, H, W]) * x; output y",
               NULL, "by rule A");
  expect_fused("input x: f32[N, H * W]; input y: f32[N, H, W]\n"
               "z = y * reshape(sum(x, axes=[1]), [N, 1, 1]); output z",
               NULL, "by rule A, on products");
}

TEST(work_on_the_result_fuses_by_b) {
  expect_fused(SUM "y = s / 3; output y", NULL, "by rule B");
  expect_fused(SUM "y = (s / 3)[1:]; output y", NULL, "by rule B");
  expect_fused(SUM "y = s[::-2][1:] / 3; output y", NULL, "by rule B");
  expect_fused("input x: f32[B, H, W]; input w: f32[H]; y = reshape(sum(x, axes=[1, 2]), [B, 1]) * w; output y", NULL,
               "fake reduce axes [H]");
}

#define POOL(x, size) "p = max(window(pad(" x ", 1, 1, 1), 1, " #size ", stride=2), axes=[2]); output y = p * 2"

TEST(pooling_fuses_with_what_is_around_it_unless_windows_would_repeat_costly_work) {
  expect_steps("input x: f32[B, W], b: f32[B, 1];" POOL("max(x + b, 0)", 3), NULL, "reduce");
  expect_steps("input x: f32[B, W];" POOL("sin(x)", 2), NULL, "reduce");
  expect_refused("input x: f32[B, W];" POOL("sin(x)", 3), "cost", "for each window that holds it", NULL);
}

TEST(windows_pass_within_a_row_and_not_across_rows) {
  expect_fused(RMS "output z = window(y, 2, 2, dilation=3)", "H == 6", "by rule");
  expect_refused(SUM "output z = window(s, 0, 2)", "relative judge", "its window along axis 0 moves elements", NULL);
}

TEST(unrelated_extents_need_an_assumption) {
  expect_refused(SCALED, "relative judge", "the loop needs M == K, fitting in the rows needs B*M <= B", "M == K");
  expect_steps(SCALED, NULL, "reduce map");
  expect_steps(SCALED, "2*M == K + K", "reduce");
  expect_steps(SCALED, "M <= 1", "reduce");
  df_plan *plan = plan_of(SCALED, "M == K + 1");
  ck_assert_str_eq(kinds_of(plan), "reduce map");
  ck_assert_ptr_null(refusal_of(plan)->assumption);
  df_plan_free(plan);
}

TEST(another_rows_result_is_refused) {
  expect_refused(SUM "y = s[1:] - s[:-1]; output y", "relative judge", "reads another row's result", NULL);
  expect_refused(SUM "y = pad(s, axis=0, before=1); output y", "relative judge", "pad along axis 0", NULL);
  expect_refused(SUM "y = concat([s, s], axis=0); output y", "relative judge", "concat along axis 0", NULL);
  expect_refused(SUM "input i: i64[B]; y = gather(s, i, axis=0); output y", "relative judge", "gather along", NULL);
  expect_refused("input x: f32[N, N]; y = x - max(x, axes=[1], keep=true); z = y + transpose(y, [1, 0]); output z",
                 "relative judge", "reads another row's result", NULL);
}

TEST(a_reduction_of_the_kept_axes_closes_the_group) {
  df_plan *plan = plan_of(SUM "y = max(s, axes=[0]); output y", NULL);
  ck_assert(plan->step_count == 1 && plan->steps[0].roots[1].kind == DF_ROOT_CLOSE);
  ck_assert(fused_because(plan, "closes the group"));
  df_plan_free(plan);
  expect_steps(SUM "y = s / max(s, axes=[0]); output y", NULL, "reduce map");
  expect_refused(SUM "m = f16(max(s, axes=[0])); y = s / f32(m); output m, y", "topology", "when the group ends", NULL);
  expect_refused(SUM "y = argmax(s, axis=0); output y", "relative judge", "reduces neither", NULL);
}

TEST(a_closing_result_is_no_rows_own_though_the_sizes_match) {
  expect_refused("input x: f32[N, N]; m = max(x, axes=[1], keep=true)\n"
                 "y = reshape(m, [N]) * sum(x - m, axes=[0]); output y",
                 "relative judge", "sum that closes the group", NULL);
}

TEST(a_store_across_the_rows_fuses) {
  expect_fused("input x: f32[N, N]; y = x - sum(x, axes=[1]); output y", NULL, "by rule A");
  expect_fused("input x: f32[B, K]; input y: f32[K, B]; z = y - sum(x, axes=[1]); output z", NULL, "by rule A");
}

TEST(one_row_does_not_do_the_work_of_all) {
  expect_refused("assume B >= 1;" SUM "y = x * s[:1]; output y", "cost", "a few rows", NULL);
}

TEST(a_second_reduction_needs_the_same_rows_and_extent) {
  expect_refused("input x: f32[B, K]; input y: f32[B, M]\n"
                 "z = max(sum(x, axes=[1], keep=true) * y, axes=[1]); output z",
                 "relative judge", "only if M == K", "M == K");
  expect_refused(RMS "z = sum(y, axes=[1]); output z", "relative judge", "neither just the rows [B, S]", NULL);
}

TEST(a_broadcast_that_may_stretch_the_rows_is_refused) {
  expect_refused("input x: f32[A, H]; input y: f32[B, H]; z = softmax(x) + y; output z", "relative judge",
                 "may stretch it at run time", "A == B");
  expect_steps("input x: f32[B, H]; input y: f32[A, H]; z = softmax(x + y); output z", NULL, "reduce");
}

TEST(a_reshape_that_must_split_names_the_divisibility) {
  expect_refused("input x: f32[N, C, L]; g = reshape(x, [N, 2, -1])\n"
                 "y = reshape(g - mean(g, axes=[2], keep=true), [N, C, L])[:, :, ::-1]; output y",
                 "relative judge", "not proved to split", "C % 2 == 0");
}

TEST(a_cycle_through_a_product_is_refused) {
  const char *text = "input x: f32[B, H]; input w: f32[H, H]; y = softmax(x); z = y + y @ w; output z";
  expect_refused(text, "topology", "waits for the group", NULL);
  expect_steps(text, NULL, "reduce matmul map");
  expect_steps("input x: f32[B, H]; input w: f32[H, H]; z = softmax(x) + x @ w; output z", NULL, "matmul reduce");
}

TEST(siblings_share_a_loop_or_an_input) {
  expect_fused("input x: f32[B, H]; m = mean(x, axes=[1]); v = mean(x * x, axes=[1]) - m * m; output v", NULL,
               "siblings");
  expect_fused("input x: f32[B, H]; input y: f32[B, H]; a = softmax(x); b = rms_norm(y); output a, b", NULL,
               "siblings");
  expect_fused("input x: f32[B, H]; a = sum(x, axes=[0]); b = sum(x, axes=[1]); output a, b", NULL, "closes");
  expect_fused("input x: f32[B, H]; a = exp(x); b = sum(x, axes=[1]); output a, b", NULL,
               "reads what the reduction does");
  expect_steps("input x: f32[A]; input y: f16[B, C]; a = exp(x); b = -y; output a, b", NULL, "map");
  expect_steps("input x: f32[A, B]; input y: f32[A, C]; a = softmax(x); b = softmax(y); output a, b", NULL,
               "reduce reduce");
}

TEST(a_large_map_that_transposes_joins_only_its_own_shape) {
  expect_refused("input x: f32[A, B], y: f32[C]; a = transpose(x, [1, 0]); b = -y; output a, b", "cost", "transposes",
                 NULL);
  expect_steps("input x: f32[A, B], y: f32[B, A]; a = transpose(x, [1, 0]); b = -y; output a, b", NULL, "map");
  expect_steps("input x: f32[8, 9], y: f32[C]; a = transpose(x, [1, 0]); b = -y; output a, b", NULL, "map");
}

TEST(a_scan_takes_in_its_producers_and_the_stores_that_follow) {
  expect_steps("input x: f32[B, H]; y = cumsum(exp(x) * 2, axis=1); output y", NULL, "scan");
  expect_steps("input x: f32[B, H]; y = -cumsum(softmax(x), axis=1); output y", NULL, "reduce scan");
}

TEST(only_stores_in_place_follow_a_scan) {
  expect_steps("input x: f32[B, H]; y = max(cumsum(x, axis=1), axes=[1]); output y", NULL, "scan reduce");
  expect_steps("input x: f32[B, H]; y = exp(cumsum(x, axis=1)[:, ::-1]); output y", NULL, "scan map");
}

TEST(siblings_that_read_the_same_elements_say_why_they_stay_apart) {
  expect_refused("input x: f32[A, B, C]; a = max(x, axes=[0]); b = max(x, axes=[1]); output a, b", "relative judge",
                 "one keeps [B, C] and the other [A, C]", NULL);
}
