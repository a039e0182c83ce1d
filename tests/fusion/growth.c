/* Outputs that are an input with something new after it. Each plan is simulated. */
#include "plans.h"

#define INPUTS "input k: f32[B, P, 3]; input v: f32[B, P, 3]; input x: f32[B, L, 3]; input w: f32[3, 3]\n"

static void expect_carries(const char *text, const char *kinds, int carried) {
  df_plan *plan = plan_of(text, NULL);
  ck_assert_str_eq(kinds_of(plan), kinds);
  for (int i = plan->setup_count; i < plan->step_count; i++)
    ck_assert_int_eq(plan->steps[i].carries ? plan->steps[i].root_count : 0, i == plan->setup_count ? carried : 0);
  df_plan_free(plan);
}

TEST(the_caches_of_all_layers_are_carried_first_and_together) {
  expect_carries(INPUTS "a = concat([k, -(x @ w)], axis=1); y = x @ transpose(a, [0, 2, 1]) @ a\n"
                        "b = concat([v, y @ w], axis=1); output a, b, z = sum(b, axis=1)",
                 "map matmul map chain matmul map reduce", 2);
}

TEST(the_new_part_may_come_of_a_reduction_and_be_used_elsewhere) {
  expect_carries(INPUTS "n = softmax(x @ w); a = concat([k, n], axis=1); output a, y = n @ w, z = n[:, :, 1:] @ w[1:]",
                 "map matmul reduce matmul matmul", 1);
  expect_carries(INPUTS "n = softmax(x @ w); a = concat([k, n], axis=1); output a, n, again = a, y = a * 2",
                 "map matmul reduce map", 1);
}

TEST(a_plain_concat_stays_one_kernel) {
  expect_carries(INPUTS "output a = concat([k, x], axis=1)", "map", 0);
  expect_carries(INPUTS "output a = concat([x, x @ w], axis=1)", "matmul map", 0);
  expect_carries(INPUTS "output a = concat([x @ w, k], axis=1)", "matmul map", 0);
}
