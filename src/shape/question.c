/* Questions in text: whether a claim holds, what a dim simplifies to, and its bounds. Each has a scope of its own. */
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
static bool learn_premises(df_scope *scope, const df_question *claim, const df_atoms *atoms, df_dim_reader *reader) {
  const df_premise *premises = claim->premises.items;
  int learned = 0, count = claim->premises.count;
  while (learned < count && df_learn(scope, premises[learned].condition)) learned++;
  if (learned == count && (!count || !df_is_contradictory(scope, atoms))) return !df_failed(scope->env);
  reader->at = premises[learned < count ? learned : count - 1].at;
  df_fail(scope->env, DF_ERROR_SHAPE,
          "the conditions contradict each other: no values meet them with every part defined");
  return false;
}

static bool covers(df_arena *arena, const df_witness *witness, df_condition condition) {
  df_atoms atoms = {.arena = arena};
  for (int i = 0; i < witness->count; i++) df_atoms_add(&atoms, witness->symbols[i]->dim);
  df_atoms_add_condition(&atoms, condition);
  for (int i = witness->count; i < atoms.list.count; i++)
    if (atoms.list.items[i]->kind == DF_ATOM_SYMBOL) return false;
  return true;
}

/* Holds the witnesses against the claim as it was read, with none of the prover's rewriting, and against the
 * constraints that the prover does not see. */
static bool are_witnesses(df_scope *scope, const df_question *claim, const df_witness *true_at,
                          const df_witness *false_at) {
  df_formulas formulas = {.arena = &scope->scratch};
  DF_LIST(int) premise_entries = {0};
  for (int i = 0; i < claim->premises.count; i++) {
    int premise = df_formulas_add_condition(&formulas, claim->premises.items[i].condition);
    (void)DF_PUSH(formulas.arena, &premise_entries, premise);
  }
  for (int i = 0; i < df_scope_constraint_count(scope); i++) {
    const df_constraint *constraint = df_constraint_numbered(scope, i);
    if (!constraint->only_checked || !covers(formulas.arena, true_at, constraint->condition)) continue;
    int premise = df_formulas_add_condition(&formulas, constraint->condition);
    (void)DF_PUSH(formulas.arena, &premise_entries, premise);
  }
  int entry = df_formulas_add_condition(&formulas, claim->condition);
  int64_t *symbols = DF_NEW(formulas.arena, int64_t, df_scope_symbol_count(scope));
  int64_t *entries = DF_NEW(formulas.arena, int64_t, formulas.steps.count);
  bool valid = symbols && entries && !df_failed(scope->env) && true_at->count == false_at->count;
  for (int expected = 0; valid && expected <= 1; expected++) {
    const df_witness *witness = expected ? true_at : false_at;
    for (int i = 0; i < witness->count; i++) symbols[witness->symbols[i]->symbol] = witness->values[i];
    valid = df_formulas_evaluate(&formulas, symbols, entries) && entries[entry] == expected;
    for (int i = 0; valid && i < premise_entries.count; i++) valid = entries[premise_entries.items[i]];
  }
  return valid;
}

static void print_witness(df_text *text, const char *lead, const df_witness *witness) {
  df_text_put(text, lead);
  for (int i = 0; i < witness->count; i++)
    df_text_printf(text, "%s%s=%" PRId64, i ? ", " : "", witness->symbols[i]->name, witness->values[i]);
}

/* Takes over the answer's text. The witnesses are empty unless the truth is DF_SOMETIMES. */
static df_answer *new_answer(df_text strings, df_truth truth, const df_witness *true_at, const df_witness *false_at) {
  df_env *env = strings.env;
  int count = true_at->count;
  df_text_append(&strings, "", 1);
  for (int i = 0; i < count; i++)
    df_text_append(&strings, true_at->symbols[i]->name, strlen(true_at->symbols[i]->name) + 1);

  size_t bytes = sizeof(owned_answer) + (size_t)count * (2 * sizeof(int64_t) + sizeof(char *)) + strings.length;
  owned_answer *owned = df_failed(env) ? NULL : df_allocate(env, 1, bytes);
  if (owned) {
    const char **names = (const char **)(owned->values + count + count);
    const char *string = memcpy(names + count, strings.bytes, strings.length);
    owned->answer =
        (df_answer){truth, string, count, names, owned->values, owned->values + count, INT64_MIN, INT64_MAX};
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

/* ---- The three kinds. `atoms` has all that the question mentions, and its premises are facts by now. */

typedef df_answer *answerer(df_scope *scope, const df_question *question, const df_atoms *atoms);

static df_answer *answer_claim(df_scope *scope, const df_question *claim, const df_atoms *atoms) {
  static const char *const words[] = {
      [DF_UNKNOWN] = "unknown", [DF_ALWAYS] = "always", [DF_NEVER] = "never", [DF_SOMETIMES] = "sometimes"};
  df_witness true_at = {0}, false_at = {0};
  df_truth truth = df_judge(scope, claim->condition, atoms, &true_at, &false_at);
  if (truth == DF_SOMETIMES && !are_witnesses(scope, claim, &true_at, &false_at)) truth = DF_UNKNOWN;
  if (truth != DF_SOMETIMES) true_at.count = 0;
  df_text text = {.env = scope->env};
  df_text_put(&text, words[truth]);
  if (true_at.count) print_witness(&text, ": true at ", &true_at);
  if (true_at.count) print_witness(&text, "; false at ", &false_at);
  return new_answer(text, truth, &true_at, &false_at);
}

static const df_witness NO_WITNESS = {0};

/* An equality may put a longer dim in the place of a symbol, so the dim as it was asked can be the simplest. */
static df_answer *answer_simplest(df_scope *scope, const df_question *question, const df_atoms *atoms) {
  (void)atoms;
  df_dim dim = df_dim_simplest(scope, question->dim);
  df_range range = dim ? df_tight_range(scope, dim) : (df_range){0, 1};
  if (range.low == range.high) dim = df_dim_constant(scope, range.low);
  df_text text = {.env = scope->env};
  df_dim_print(&text, dim && question->dim->size < dim->size ? question->dim : dim);
  return new_answer(text, DF_ALWAYS, &NO_WITNESS, &NO_WITNESS);
}

static df_answer *answer_bounds(df_scope *scope, const df_question *question, const df_atoms *atoms) {
  (void)atoms;
  df_range range = df_tight_range(scope, question->dim);
  df_text text = {.env = scope->env};
  if (range.low == INT64_MIN)
    df_text_put(&text, "-inf");
  else
    df_text_printf(&text, "%" PRId64, range.low);
  if (range.high == INT64_MAX)
    df_text_put(&text, " inf");
  else
    df_text_printf(&text, " %" PRId64, range.high);
  df_answer *answer = new_answer(text, DF_ALWAYS, &NO_WITNESS, &NO_WITNESS);
  if (!answer) return NULL;
  answer->low = range.low;
  answer->high = range.high;
  return answer;
}

static df_answer *read_and_answer(df_scope *scope, df_dim_reader *reader, answerer *answer, df_arena *arena) {
  const char *start = reader->at;
  df_question question = {0};
  if (!df_question_read(scope, reader, answer == answer_claim, &question)) return NULL;
  reader->at = start;
  df_atoms atoms = {.arena = arena};
  df_atoms_add_condition(&atoms, question.condition);
  df_atoms_add(&atoms, question.dim);
  for (int i = 0; i < question.premises.count; i++)
    df_atoms_add_condition(&atoms, question.premises.items[i].condition);
  for (int i = 0; i < scope->symbols.count; i++) df_atoms_add(&atoms, scope->symbols.items[i]->dim);
  return learn_premises(scope, &question, &atoms, reader) ? answer(scope, &question, &atoms) : NULL;
}

static df_answer *ask(df_scope *scope, df_dim_reader reader, answerer *kind) {
  if (scope && !reader.at) df_fail(scope->env, DF_ERROR_ARGUMENT, "the text is null");
  df_scope *own = df_scope_new(scope);
  if (!own) return NULL;
  const char *text = reader.at;
  df_arena arena = {.env = own->env};
  df_answer *answer = read_and_answer(own, &reader, kind, &arena);
  if (!answer) df_fail_at_column(own->env, text, reader.at);
  df_arena_free(&arena);
  df_scope_free(own);
  return answer;
}

df_answer *df_prove_claim(df_scope *scope, const char *claim, df_shape_lookup *lookup, void *user) {
  return ask(scope, (df_dim_reader){claim, lookup, .user = user}, answer_claim);
}

df_answer *df_ask_simplest(df_scope *scope, const char *question, df_shape_lookup *lookup, void *user) {
  return ask(scope, (df_dim_reader){question, lookup, .user = user}, answer_simplest);
}

df_answer *df_ask_bounds(df_scope *scope, const char *question, df_shape_lookup *lookup, void *user) {
  return ask(scope, (df_dim_reader){question, lookup, .user = user}, answer_bounds);
}

void df_answer_free(df_answer *answer) {
  const owned_answer *owned = (const owned_answer *)answer;
  if (owned) owned->allocator.release(owned->allocator.user, answer);
}
