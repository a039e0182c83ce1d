/* Facts, constraints, child scopes and snapshots. */
#include "shape/fixture.h"
#include "shape/scope.h"

#include <pthread.h>

static const char *constraint(df_scope *scope, int index) {
  return df_condition_text(scope, df_scope_constraint(scope, index));
}

TEST(constraints_are_kept_as_given_and_only_once) {
  fixture f = fixture_new(NULL);
  const char *facts[] = {"B2 == B", "B == B2", "S <= 512", "S < 1024", "S % 8 == 0", "(B * S) % 4 == 0", "E % H == 0"};
  const char *listed[] = {"B2 == B", "S <= 512", "S % 8 == 0", "H != 0", "E % H == 0"};
  for (int i = 0; i < DF_COUNT(facts); i++) ck_assert_int_eq(assume(f.scope, facts[i]), DF_OK);
  ck_assert_int_eq(df_scope_constraint_count(f.scope), DF_COUNT(listed));
  for (int i = 0; i < DF_COUNT(listed); i++) ck_assert_str_eq(constraint(f.scope, i), listed[i]);
  fixture_free(f);
}

TEST(sizes_that_must_broadcast_print_their_cases) {
  fixture f = fixture_new(NULL);
  df_dim a = df_dim_symbol(f.scope, "A"), b = df_dim_symbol(f.scope, "B");
  df_assume(f.scope, df_condition_broadcastable(f.scope, b, a));
  df_assume(f.scope, df_condition_broadcastable(f.scope, a, b));
  df_assume(f.scope, df_condition_broadcastable(f.scope, df_dim_broadcast(f.scope, a, b), a));
  df_assume(f.scope, df_condition_broadcastable(f.scope, df_dim_constant(f.scope, 8), b));
  ck_assert_int_eq(df_scope_constraint_count(f.scope), 2);
  ck_assert_str_eq(constraint(f.scope, 0), "A == B or A == 1 or B == 1");
  ck_assert_str_eq(constraint(f.scope, 1), "B == 8 or B == 1");
  fixture_free(f);
}

TEST(an_equality_keeps_the_older_symbol) {
  fixture f = fixture_new(NULL);
  df_dim s = df_dim_symbol(f.scope, "S"), later = df_dim_fresh(f.scope, "later");
  assume(f.scope, "later <= 9");
  assume(f.scope, "S == later + 1");
  ck_assert_ptr_eq(df_dim_simplify(f.scope, s), s);
  ck_assert_str_eq(df_dim_text(f.scope, df_dim_simplify(f.scope, later)), "S - 1");
  df_range range = df_poly_range(f.scope, s);
  ck_assert(range.low == 1 && range.high == 10);
  fixture_free(f);
}

TEST(a_contradiction_is_refused_and_leaves_no_trace) {
  fixture f = fixture_new(NULL);
  assume(f.scope, "S % 4 == 0");
  ck_assert_int_eq(assume(f.scope, "S % 6 == 1"), DF_ERROR_SHAPE);
  ASSERT_FAILED(f, DF_ERROR_SHAPE, "S % 6 == 1 cannot hold");
  ck_assert_int_eq(df_scope_constraint_count(f.scope), 1);
  ck_assert_int_eq(prove(f.scope, "S == 8"), DF_SOMETIMES);
  fixture_free(f);
}

TEST(a_division_does_not_make_its_divisor_a_fact) {
  fixture f = fixture_new(NULL);
  ck_assert_ptr_eq(df_dim_parse(f.scope, "(X * K) // K"), df_dim_parse(f.scope, "X"));
  ck_assert_int_eq(prove(f.scope, "X % K < K"), DF_ALWAYS);
  df_dim_simplify(f.scope, df_dim_parse(f.scope, "X // K"));
  ck_assert_int_eq(prove(f.scope, "K == 0"), DF_SOMETIMES);
  fixture_free(f);
}

TEST(a_failed_proof_is_tried_again_after_a_new_fact) {
  fixture f = fixture_new(NULL);
  df_dim m = df_dim_symbol(f.scope, "M"), k = df_dim_symbol(f.scope, "K");
  ck_assert(!df_proves(f.scope, m, DF_LE, k) && prove(f.scope, "M <= K") == DF_SOMETIMES);
  assume(f.scope, "M == 0 or M == K");
  ck_assert(df_proves(f.scope, m, DF_LE, k) && prove(f.scope, "M <= K") == DF_ALWAYS);
  ck_assert(!df_proves_quickly(f.scope, m, DF_EQ, k));
  assume(f.scope, "2*M == K + K");
  ck_assert(df_proves_quickly(f.scope, m, DF_EQ, k));
  fixture_free(f);
}

TEST(a_child_shares_handles_and_keeps_its_facts) {
  fixture f = fixture_new(NULL);
  df_dim half = df_dim_parse(f.scope, "N // 2");
  df_scope *child = df_scope_new(f.scope), *sibling = df_scope_new(f.scope);
  ck_assert_ptr_eq(df_dim_parse(child, "N // 2"), half);
  assume(child, "column < N // 2");
  ck_assert(prove(child, "N >= 2") == DF_ALWAYS && prove(f.scope, "N >= 2") == DF_SOMETIMES);
  ck_assert_int_eq(df_scope_find_symbol(f.scope, "column"), -1);
  ck_assert_ptr_null(df_dim_add(sibling, half, df_dim_symbol(child, "column")));
  ASSERT_FAILED(f, DF_ERROR_ARGUMENT, "belongs to another scope");

  assume(f.scope, "N < 2");
  ck_assert_ptr_null(df_dim_constant(child, 1));
  ASSERT_FAILED(f, DF_ERROR_EXPIRED, "an ancestor has gained");
  fixture_free(f);
  df_scope_free(child);
  df_scope_free(sibling);
}

TEST(null_handles_fail_without_harm) {
  fixture f = fixture_new(NULL);
  df_dim one = df_dim_constant(f.scope, 1);
  ck_assert(!df_dim_add(NULL, one, one) && !df_scope_new(NULL) && !df_prove_claim(NULL, "1 == 1", NULL, NULL));
  ck_assert(df_assume(NULL, NULL) == DF_ERROR_ARGUMENT && !df_dim_is_constant(NULL, NULL));
  ck_assert_ptr_null(df_dim_min(f.scope, one, NULL));
  ASSERT_FAILED(f, DF_ERROR_ARGUMENT, "a dim is null");
  ck_assert_int_eq(df_prove(f.scope, NULL), DF_UNKNOWN);
  ASSERT_FAILED(f, DF_ERROR_ARGUMENT, "a condition is null");
  ck_assert_ptr_null(df_dim_product(f.scope, 2, NULL));
  ASSERT_FAILED(f, DF_ERROR_ARGUMENT, "null");
  ck_assert_ptr_null(df_dim_parse(f.scope, NULL));
  ASSERT_FAILED(f, DF_ERROR_ARGUMENT, "null");
  df_scope_free(f.scope); /* which is the analysis's, and stays */
  ck_assert_str_eq(df_dim_text(f.scope, one), "1");
  fixture_free(f);
}

static df_scope *snapshot_for(df_scope *scope, const char *dim) {
  df_arena arena = {.env = scope->env};
  df_atoms used = {.arena = &arena};
  df_atoms_add(&used, df_dim_parse(scope, dim));
  df_scope *snapshot = df_scope_snapshot(scope, &used);
  df_arena_free(&arena);
  return snapshot;
}

TEST(a_snapshot_keeps_the_facts_of_its_time) {
  fixture f = fixture_new(NULL);
  assume(f.scope, "S % 8 == 0");
  df_scope *snapshot = snapshot_for(f.scope, "S");
  ck_assert_int_eq(assume(f.scope, "S <= 512 and U == S"), DF_OK);
  ck_assert_int_eq(prove(snapshot, "S <= 512"), DF_SOMETIMES);
  ck_assert_ptr_eq(df_dim_parse(snapshot, "S"), df_dim_parse(f.scope, "S"));
  ck_assert_ptr_null(df_dim_text(snapshot, df_dim_symbol(f.scope, "U")));
  ASSERT_FAILED(f, DF_ERROR_ARGUMENT, "belongs to another scope");
  assume(snapshot, "S <= 512");
  ASSERT_FAILED(f, DF_ERROR_ARGUMENT, "S <= 512 cannot be added to a plan");
  df_scope *child = df_scope_new(snapshot);
  fixture_free(f);
  ck_assert(assume(child, "T < S") == DF_OK && prove(child, "S >= 8") == DF_ALWAYS);
  df_scope_free(snapshot);
  df_scope_free(child);
}

TEST(a_snapshot_lists_the_constraints_that_bear_on_its_symbols) {
  fixture f = fixture_new(NULL);
  const char *facts[] = {"A % 8 == 0", "B <= 4", "min(C, D) >= 2", "D <= E // 2 + A", "F == B"};
  for (int i = 0; i < DF_COUNT(facts); i++) assume(f.scope, facts[i]);
  df_scope *snapshot = snapshot_for(f.scope, "C + 1");
  ck_assert_int_eq(df_scope_constraint_count(snapshot), 3);
  ck_assert_str_eq(constraint(snapshot, 0), "A % 8 == 0");
  df_scope_free(snapshot);
  fixture_free(f);
}

static void *lower_indices(void *frozen) {
  bool right = true;
  for (int i = 1; i <= 200; i++) {
    df_env env;
    df_env_init(&env, NULL);
    df_scope *scope = df_scope_new_in(frozen, &env);
    assume(scope, "j < H");
    df_dim h = df_dim_symbol(scope, "H"), row = df_dim_constant(scope, i);
    right &= df_dim_floordiv(scope, df_dim_add(scope, df_dim_mul(scope, row, h), df_dim_symbol(scope, "j")), h) == row;
    df_scope_free(scope);
  }
  return right ? frozen : NULL;
}

TEST(children_of_a_snapshot_work_on_threads_while_its_origin_learns) {
  fixture f = fixture_new(NULL);
  assume(f.scope, "H % 8 == 0");
  df_scope *snapshot = snapshot_for(f.scope, "H");
  pthread_t threads[4];
  for (int i = 0; i < DF_COUNT(threads); i++) pthread_create(&threads[i], NULL, lower_indices, snapshot);
  for (int i = 0; i < 200; i++) {
    df_dim multiple = df_dim_mul(f.scope, df_dim_symbol(f.scope, "H"), df_dim_constant(f.scope, i));
    df_assume(f.scope, df_condition_compare(f.scope, df_dim_fresh(f.scope, "j"), DF_EQ, multiple));
  }
  for (int i = 0; i < DF_COUNT(threads); i++) {
    void *result;
    pthread_join(threads[i], &result);
    ck_assert_ptr_nonnull(result);
  }
  df_scope_free(snapshot);
  fixture_free(f);
}
