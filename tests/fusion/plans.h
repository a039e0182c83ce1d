/* Plans from .df text, for the planner's tests. Each is simulated at some small sizes before a test sees it. */
#pragma once

#include "fusion/plan.h"
#include "support/test.h"

#include <dimfuse/formats.h>

/* `assumption` may be NULL. The plan is the caller's, and keeps its graph and context alive. */
df_plan *plan_of(const char *text, const char *assumption);

/* The kinds of the steps after the set-up, such as "reduce matmul map". Valid until the next call. */
const char *kinds_of(const df_plan *plan);

void expect_steps(const char *text, const char *assumption, const char *kinds);

/* The first refusal, which there must be. */
const df_verdict *refusal_of(const df_plan *plan);

/* Whether a verdict that fused has these words in its reason. */
bool fused_because(const df_plan *plan, const char *words);

/* Runs a plan as plan.h describes it, on hashes in place of numbers, and holds it against the graph. Returns what is
 * wrong, or NULL. Sets `ran` unless the sizes break a constraint or make a large tensor. */
const char *simulate(const df_plan *plan, const int64_t *symbols, bool *ran);

/* Simulates at seeded sizes, zeros and ones among them, and returns how many ran. */
int simulate_at_some_sizes(const df_plan *plan, uint64_t seed, int count, const char *label);

static inline uint64_t scramble(uint64_t a, uint64_t b) {
  uint64_t x = (a ^ a >> 29) * 0xBF58476D1CE4E5B9u + b + 0x9E3779B97F4A7C15u;
  x = (x ^ x >> 32) * 0x94D049BB133111EBu;
  return x ^ x >> 31;
}
