/* The comparison behind --check, and behind the kernels' tests. */
#include "cli/tensors/tensors.h"
#include "support/test.h"

#include <dimfuse/formats.h>

#include <math.h>

static int64_t count_wrong(float got, float wanted, float neighbour) {
  cli_call cli = {.context = df_context_new(NULL)};
  cli_tensor a = {.dtype = DF_F32, .rank = 1, .shape = {2}, .count = 2}, b = a;
  a.data = (char *)(float[]){got, neighbour};
  b.data = (char *)(float[]){wanted, neighbour};
  int64_t count = cli_compare(&cli, &a, &b, (cli_tolerance){1e-3, 1e-6}).wrong_count;
  cli_finish(&cli, CLI_YES);
  return count;
}

TEST(an_error_is_measured_against_the_element_and_its_tensor) {
  ck_assert_int_eq(count_wrong(1.001f, 1, 1), 0);
  ck_assert_int_eq(count_wrong(1.003f, 1, 1), 1);
  ck_assert_int_eq(count_wrong(0.05f, 0, 100), 0);
  ck_assert_int_eq(count_wrong(0.05f, 0, 1), 1);
}

TEST(a_mask_excuses_nothing) {
  ck_assert_int_eq(count_wrong(2, 1, -3e38f), 1);
  ck_assert_int_eq(count_wrong(2, 1, -INFINITY), 1);
  ck_assert_int_eq(count_wrong(2, 1, NAN), 1);
}

TEST(what_is_not_finite_must_be_the_same) {
  ck_assert_int_eq(count_wrong(NAN, NAN, 1) + count_wrong(INFINITY, INFINITY, 1), 0);
  ck_assert_int_eq(count_wrong(NAN, 1, 1) + count_wrong(1, NAN, 1) + count_wrong(INFINITY, -INFINITY, 1), 3);
}

static double relative_tolerance(const char *text, int step_count) {
  df_context *context = df_context_new(NULL);
  df_graph *graph = df_graph_parse(context, text, NULL);
  ck_assert_msg(graph, "%s", df_context_message(context));
  double relative = cli_tolerance_for(graph, step_count, DF_F32).relative;
  df_graph_free(graph);
  df_context_free(context);
  return relative;
}

TEST(the_coarsest_type_on_the_way_counts) {
  ck_assert_double_eq(relative_tolerance("input x: bf16[N]; y = exp(f32(x)); output y", 1), 5e-5);
  ck_assert_double_eq(relative_tolerance("input x: f32[N]; h = bf16(exp(x)); y = f32(h); output y", 1), 1.6e-2);
  ck_assert_double_eq(relative_tolerance("input x: f16[N]; y = f32(x); output y", 4), 4e-3);
}
