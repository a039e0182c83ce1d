/* A claim in text, judged in a scope of its own, and its answer. */
#include "shape/formulas.h"
#include "shape/parse.h"
#include "shape/prover.h"

#include <inttypes.h>
#include <string.h>

/* One allocation: this, the witnesses' values and names, and then the strings. */
typedef struct owned_answer {
  df_answer answer;
  df_allocator allocator;
  int64_t values[];
} owned_answer;

/* A claim whose parts are nowhere all defined counts as a contradiction too. */
static bool learn_premises(df_scope *scope, const df_claim *claim, const df_atoms *atoms, df_dim_reader *reader) {
  const df_premise *premises = claim->premises.items;
  int learned = 0, count = claim->premises.count;
  while (learned < count && df_learn(scope, premises[learned].condition)) learned++;
  if (learned == count && (!count || !df_is_contradictory(scope, atoms))) return !df_failed(scope->env);
  reader->at = premises[learned < count ? learned : count - 1].at;
  df_fail(scope->env, DF_ERROR_SHAPE,
          "the conditions contradict each other: no values meet them with every part defined");
  return false;
}

/* Holds the witnesses against the claim as it was read, with none of the prover's rewriting. */
static bool are_witnesses(df_scope *scope, const df_claim *claim, const df_witness *true_at,
                          const df_witness *false_at) {
  df_formulas formulas = {.arena = &scope->scratch};
  int *premise_slots = DF_NEW(formulas.arena, int, claim->premises.count);
  for (int i = 0; premise_slots && i < claim->premises.count; i++)
    premise_slots[i] = df_formulas_add_condition(&formulas, claim->premises.items[i].condition);
  int slot = df_formulas_add_condition(&formulas, claim->condition);
  int64_t *symbols = DF_NEW(formulas.arena, int64_t, df_scope_symbol_count(scope));
  int64_t *slots = DF_NEW(formulas.arena, int64_t, formulas.steps.count);
  bool valid = premise_slots && symbols && slots && !df_failed(scope->env) && true_at->count == false_at->count;
  for (int expected = 0; valid && expected <= 1; expected++) {
    const df_witness *witness = expected ? true_at : false_at;
    for (int i = 0; i < witness->count; i++) symbols[witness->symbols[i]->symbol] = witness->values[i];
    valid = df_formulas_evaluate(&formulas, symbols, slots) && slots[slot] == expected;
    for (int i = 0; valid && i < claim->premises.count; i++) valid = slots[premise_slots[i]];
  }
  return valid;
}

static void print_witness(df_text *text, const char *lead, const df_witness *witness) {
  df_text_put(text, lead);
  for (int i = 0; i < witness->count; i++)
    df_text_printf(text, "%s%s=%" PRId64, i ? ", " : "", witness->symbols[i]->name, witness->values[i]);
}

static df_answer *new_answer(df_env *env, df_truth truth, const df_witness *true_at, const df_witness *false_at) {
  static const char *const words[] = {
      [DF_UNKNOWN] = "unknown", [DF_ALWAYS] = "always", [DF_NEVER] = "never", [DF_SOMETIMES] = "sometimes"};
  int count = truth == DF_SOMETIMES ? true_at->count : 0;
  df_text strings = {.env = env};
  df_text_put(&strings, words[truth]);
  if (count) print_witness(&strings, ": true at ", true_at);
  if (count) print_witness(&strings, "; false at ", false_at);
  df_text_append(&strings, "", 1);
  for (int i = 0; i < count; i++)
    df_text_append(&strings, true_at->symbols[i]->name, strlen(true_at->symbols[i]->name) + 1);

  size_t bytes = sizeof(owned_answer) + (size_t)count * (2 * sizeof(int64_t) + sizeof(char *)) + strings.length;
  owned_answer *owned = df_failed(env) ? NULL : df_allocate(env, 1, bytes);
  if (owned) {
    const char **names = (const char **)(owned->values + count + count);
    const char *string = memcpy(names + count, strings.bytes, strings.length);
    owned->answer = (df_answer){truth, string, count, names, owned->values, owned->values + count};
    owned->allocator = env->allocator;
    for (int i = 0; i < count; i++) {
      names[i] = string += strlen(string) + 1;
      owned->values[i] = true_at->values[i];
      owned->values[count + i] = false_at->values[i];
    }
  }
  df_text_free(&strings);
  return owned ? &owned->answer : NULL;
}

static df_answer *answer_claim(df_scope *scope, df_dim_reader *reader) {
  const char *start = reader->at;
  df_claim claim = {0};
  if (!df_claim_read(scope, reader, &claim)) return NULL;
  reader->at = start;
  df_atoms atoms = {.arena = &scope->scratch};
  df_atoms_add_condition(&atoms, claim.condition);
  for (int i = 0; i < claim.premises.count; i++) df_atoms_add_condition(&atoms, claim.premises.items[i].condition);
  for (int i = 0; i < scope->symbols.count; i++) df_atoms_add(&atoms, scope->symbols.items[i]->dim);
  if (!learn_premises(scope, &claim, &atoms, reader)) return NULL;

  df_witness true_at = {0}, false_at = {0};
  df_truth truth = df_judge(scope, claim.condition, &atoms, &true_at, &false_at);
  if (truth == DF_SOMETIMES && !are_witnesses(scope, &claim, &true_at, &false_at)) truth = DF_UNKNOWN;
  return new_answer(scope->env, truth, &true_at, &false_at);
}

df_answer *df_prove_claim(df_scope *scope, const char *claim, df_shape_lookup *lookup, void *user) {
  if (scope && !claim) df_fail(scope->env, DF_ERROR_ARGUMENT, "the claim is null");
  df_scope *own = df_scope_new(scope);
  if (!own) return NULL;
  df_dim_reader reader = {claim, lookup, user};
  df_answer *answer = answer_claim(own, &reader);
  if (!answer) df_fail_at_column(own->env, claim, reader.at);
  df_scope_free(own);
  return answer;
}

void df_answer_free(df_answer *answer) {
  const owned_answer *owned = (const owned_answer *)answer;
  if (owned) owned->allocator.release(owned->allocator.user, answer);
}
