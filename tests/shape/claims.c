/* Claims of known truth, and the answers' form. */
#include "base/env.h"
#include "shape/fixture.h"

#include <stdio.h>

/* Each row of the file is a truth, a kind and a claim. */
TEST(the_known_claims_are_decided) {
  fixture f = fixture_new(NULL);
  FILE *file = fopen(SOURCE_ROOT "/bench/prover_claims.tsv", "r");
  ck_assert_ptr_nonnull(file);
  int count = 0, unknown = 0;
  for (char truth[16], claim[512]; fscanf(file, "%15s %*s %511[^\n]", truth, claim) == 2; count++) {
    df_answer *answer = df_prove_claim(f.scope, claim, NULL, NULL);
    ck_assert_msg(answer, "%s: %s", claim, df_context_message(f.context));
    ck_assert_msg(!answer->truth || !strncmp(answer->text, truth, strlen(truth)), "%s: %s", claim, answer->text);
    unknown += answer->truth == DF_UNKNOWN;
    df_answer_free(answer);
  }
  ck_assert(count > 600 && df_scope_symbol_count(f.scope) == 0);
  ck_assert_int_le(unknown, 1);
  fclose(file);
  fixture_free(f);
}

/* Each row is PyTorch's answer, a model and a question that its ShapeEnv was asked: see bench/prover_torch.py. */
TEST(what_pytorch_decides_is_decided_alike) {
  fixture f = fixture_new(NULL);
  FILE *file = fopen(SOURCE_ROOT "/bench/prover_torch.tsv", "r");
  ck_assert_ptr_nonnull(file);
  int theirs = 0, ours = 0;
  for (char truth[16], claim[8192]; fscanf(file, "%15s %*s %8191[^\n]", truth, claim) == 2;) {
    df_answer *answer = df_prove_claim(f.scope, claim, NULL, NULL);
    ck_assert_msg(answer, "%.200s: %s", claim, df_context_message(f.context));
    bool is_decided = strcmp(truth, "unknown") != 0;
    ck_assert_msg(!is_decided || !answer->truth || !strcmp(answer->text, truth), "%.200s: %.80s", claim, answer->text);
    theirs += is_decided;
    ours += is_decided && answer->truth;
    df_answer_free(answer);
  }
  ck_assert(theirs > 300 && 100 * ours >= 99 * theirs);
  fclose(file);
  fixture_free(f);
}

TEST(witnesses_cover_what_simplifying_hides) {
  fixture f = fixture_new(NULL);
  df_answer *answer = df_prove_claim(f.scope, "(X * K) // K == 0", NULL, NULL);
  fixture_free(f);
  ck_assert_str_eq(answer->text, "sometimes: true at X=0, K=1; false at X=1, K=1");
  ck_assert(answer->symbol_count == 2 && !strcmp(answer->symbols[1], "K") && answer->false_at[0] == 1);
  df_answer_free(answer);
}

static const char *const contradictory[][2] = {
    {"S > 0 given S > 4, S < 3", "column 20: the conditions contradict"},
    {"S > 0 given S % 4 == 0, S % 6 == 1", "the conditions contradict"},
    {"S // K > 0 given K == 0", "column 18: the conditions contradict"},
    {"S // (2 - 2) > 0", "column 3: division by zero"},
    {"broadcast(2, 3) > 0", "cannot broadcast 2 with 3"},
};

TEST_EACH(a_claim_about_no_values_is_an_error, DF_COUNT(contradictory)) {
  fixture f = fixture_new(NULL);
  ck_assert_ptr_null(df_prove_claim(f.scope, contradictory[_i][0], NULL, NULL));
  ASSERT_FAILED(f, DF_ERROR_SHAPE, contradictory[_i][1]);
  fixture_free(f);
}

static int find_shape(void *scope, const char *name, df_dim *shape) {
  shape[0] = df_dim_symbol(scope, "B");
  shape[1] = df_dim_symbol(scope, "S");
  return strcmp(name, "q") == 0 ? 2 : strcmp(name, "a/\"b\") ==") == 0 ? 1 : -1;
}

TEST(a_claim_can_name_values) {
  fixture f = fixture_new(NULL);
  assume(f.scope, "B <= S");
  df_answer *answer = df_prove_claim(f.scope, "(numel(q)) == dim(\"a/\\\"b\\\") ==\", 0) * dim('q', -1) and B <= S",
                                     find_shape, f.scope);
  ck_assert_msg(answer && answer->truth == DF_ALWAYS, "%s", df_context_message(f.context));
  df_answer_free(answer);
  const char *wrong[][2] = {{"dim(q, 2) > 0", "column 8: the value has rank 2"},
                            {"numel(k) > 0", "column 7: there is no value named \"k\""},
                            {"numel(\"q) > 0", "column 7: the name has no closing quote"},
                            {"numel(3) > 0", "column 7: expected a value's name"},
                            {"numel(q)", "column 9: expected a comparison"}};
  for (int i = 0; i < DF_COUNT(wrong); i++) {
    ck_assert_ptr_null(df_prove_claim(f.scope, wrong[i][0], find_shape, f.scope));
    ASSERT_FAILED(f, DF_ERROR_FORMAT, wrong[i][1]);
  }
  fixture_free(f);
}
