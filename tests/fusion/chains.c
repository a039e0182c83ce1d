/* Which products are chained, and why others are not. Each plan is simulated. */
#include "plans.h"

#include <string.h>

#define INPUTS "input q: f16[B, S, D]; input k: f16[B, T, D]; input v: f16[B, T, E]; s = q @ transpose(k, [0, 2, 1])\n"

TEST(work_within_a_row_joins_two_products) {
  expect_steps(INPUTS "output y = softmax(s / 8) @ v", NULL, "chain");
  expect_steps(INPUTS "output y = transpose(softmax(s) @ v, [1, 0, 2])", NULL, "chain");
  expect_steps(INPUTS "output y = sigmoid(s) @ v", "D <= 128 && E <= 128", "chain");
  expect_steps(INPUTS "p = softmax(s); output y = where(isnan(p), 0, p) @ v", NULL, "chain");
  expect_steps("input q: f32[S, D]; input k: f32[T, D]; output y = softmax(q @ transpose(k)) @ k", NULL, "chain");
}

TEST(one_chain_may_feed_another) {
  expect_steps(INPUTS "a = softmax(s) @ k; output y = softmax(a @ transpose(k, [0, 2, 1])) @ v, a", NULL,
               "chain chain");
}

TEST(a_mask_is_computed_in_the_chain_unless_a_table_is_cheaper) {
  expect_steps(INPUTS "input n: i64[B, 1, 1]; output y = softmax(where(iota(T) < n, s, -inf)) @ v", NULL, "chain");
  expect_steps(INPUTS "input m: i64[B, 1, T]; output y = softmax(s + (1 - f16(m)) * -1e4) @ v", NULL, "map chain");
  expect_steps(INPUTS "output y = softmax(s + f16(sin(f32(reshape(iota(S), [S, 1]) - iota(T))))) @ v", NULL,
               "map chain");
  expect_steps(INPUTS "input r: f16[B, S, 9]; input at: i64[B, S, T]; output y = softmax(s + gather(r, at, 2) / 3) @ v",
               NULL, "map chain");
  expect_steps(INPUTS "input m: bool[N, 1]; seen = reshape(take(m, iota(B * T) * 3, 0), [B, 1, T])\n"
                      "output y = softmax(where(seen, s, -inf)) @ v",
               NULL, "map chain");
}

TEST_EACH(a_refusal_has_its_verdict, 10) {
  static const struct {
    const char *text, *reason, *assumption;
  } cases[] = {
      {INPUTS "p = softmax(s); output y = p @ v, p", "needed elsewhere", NULL},
      {INPUTS "output y = softmax(s) @ v, z = sum(s)", "needed elsewhere", NULL},
      {INPUTS "output y = softmax(s, axes=[1]) @ v", "more ways", NULL},
      {INPUTS "p = softmax(s); output y = (p * p) @ v", "more ways", NULL},
      {INPUTS "output y = (softmax(s) + 1) @ v", "more ways", NULL},
      {INPUTS "e = exp(f32(s) - f32(bf16(max(f32(s), axes=[2], keep=true)))); output y = f16(e) @ v", "more ways",
       NULL},
      {INPUTS "input g: f32[T]; output y = f16(softmax(f32(s)) * g) @ v", "range of f16", NULL},
      {INPUTS "output y = softmax(f32(s)) @ f32(v)", "not both", NULL},
      {INPUTS "output y = softmax(s) @ concat([v, broadcast(f16(1), [B, T, 257])], axis=2)", "wider than 256", NULL},
      {"input x: f32[M, K]; input w: f32[K, K]; output y = softmax(x @ w) @ w", "wider than 256", "K <= 256"}};
  df_plan *plan = plan_of(cases[_i].text, NULL);
  const df_verdict *verdict = refusal_of(plan);
  ck_assert_ptr_nonnull(strstr(verdict->reason, cases[_i].reason));
  ck_assert_pstr_eq(verdict->assumption, cases[_i].assumption);
  df_plan_free(plan);
}

static const char *refuse_all(void *user, const df_merge *merge) {
  (void)user, (void)merge;
  return "no";
}

TEST(a_host_may_refuse_a_chain) {
  df_plan *plan = plan_of(INPUTS "output y = softmax(s) @ v", NULL);
  df_plan *refused = df_plan_new(plan->graph->original, &(df_plan_options){sizeof(df_plan_options), refuse_all, NULL});
  ck_assert_ptr_null(strstr(kinds_of(refused), "chain"));
  df_plan_free(refused);
  df_plan_free(plan);
}
