/* Questions and assumptions, as dim.h offers them: the quick tier first, then the deep one, with answers remembered.
 * Facts are only ever added, so a proof stays good, and a failure stays until the next fact. */
#include "shape/prover.h"

/* Shape inference and planning ask at every node, and a person asks once. */
static const df_budget ROUTINE = {.steps = 100000, .facts = 32, .samples = 12, .size = DF_MOST_ROUTINE_SIZE};
static const df_budget THOROUGH = {.steps = 4000000, .facts = 8192, .samples = 32, .size = DF_MOST_PRINTED_SIZE};

bool df_is_impossible(df_scope *scope, df_condition condition, df_budget budget) {
  df_arena arena = {.env = scope->env};
  df_outcome outcome = df_satisfy(scope, condition, &(df_atoms){.arena = &arena}, budget, NULL);
  df_arena_free(&arena);
  df_forgive_limit(scope);
  return outcome == DF_IMPOSSIBLE;
}

static bool is_impossible(df_scope *scope, df_condition condition) {
  return df_is_impossible(scope, condition, ROUTINE);
}

static bool proves(df_scope *scope, df_dim a, df_comparison comparison, df_dim b, bool deeply) {
  if (a == b || (!a->depth && !b->depth)) return df_numbers_compare(df_poly_offset(a), comparison, df_poly_offset(b));
  df_memo *memo = df_memo_for(scope, (deeply ? DF_MEMO_DEEP : DF_MEMO_QUICK) + (int)comparison, a, b);
  if (!memo || memo->holds || df_memo_is_current(scope, memo)) return memo && memo->holds;
  df_dim left = df_rewrite(scope, a), right = df_rewrite(scope, b);
  df_poly difference = df_poly_sub(&scope->scratch, left, right);
  bool holds = df_has_sign(scope, difference, comparison);
  if (!holds && deeply && difference && !df_poly_is_number(difference) && !df_failed(scope->env))
    holds = is_impossible(scope, df_make_negation(scope, df_make_comparison(scope, left, comparison, right)));
  memo->holds = holds && !df_failed(scope->env);
  df_memo_keep(scope, memo);
  return memo->holds;
}

bool df_proves_deeply(df_scope *scope, df_dim a, df_comparison comparison, df_dim b) {
  return a && b && proves(scope, a, comparison, b, true);
}

bool df_proves_quickly(df_scope *scope, df_dim a, df_comparison comparison, df_dim b) {
  return df_scope_enter_comparison(scope, a, comparison, b) && proves(scope, a, comparison, b, false);
}

bool df_proves(df_scope *scope, df_dim a, df_comparison comparison, df_dim b) {
  return df_scope_enter_comparison(scope, a, comparison, b) && proves(scope, a, comparison, b, true);
}

static df_outcome satisfy_covering(df_scope *scope, df_condition condition, const df_atoms *covered, df_budget budget,
                                   df_witness *witness) {
  df_atoms atoms = {.arena = covered->arena};
  for (int i = 0; i < covered->list.count; i++)
    if (covered->list.items[i]->kind == DF_ATOM_SYMBOL) df_atoms_add(&atoms, covered->list.items[i]->dim);
  df_outcome outcome = df_satisfy(scope, condition, &atoms, budget, witness);
  df_forgive_limit(scope);
  return outcome;
}

bool df_is_contradictory(df_scope *scope, const df_atoms *covered) {
  df_condition anything = df_make_sign(scope, df_intern_number(scope, 0), DF_EQ);
  df_budget budget = {ROUTINE.steps, THOROUGH.facts, ROUTINE.samples, THOROUGH.size};
  return satisfy_covering(scope, anything, covered, budget, NULL) == DF_IMPOSSIBLE;
}

df_truth df_judge(df_scope *scope, df_condition condition, const df_atoms *covered, df_witness *true_at,
                  df_witness *false_at) {
  df_condition normal = df_normal_form(scope, condition);
  if (df_forgive_limit(scope)) return DF_UNKNOWN;
  if (df_condition_is(normal, true)) return DF_ALWAYS;
  if (df_condition_is(normal, false)) return DF_NEVER;
  df_outcome against = satisfy_covering(scope, df_make_negation(scope, normal), covered, THOROUGH, false_at);
  if (against == DF_IMPOSSIBLE) return DF_ALWAYS;
  df_outcome in_favour = satisfy_covering(scope, normal, covered, THOROUGH, true_at);
  if (in_favour == DF_IMPOSSIBLE) return DF_NEVER;
  return against == DF_SATISFIED && in_favour == DF_SATISFIED ? DF_SOMETIMES : DF_UNKNOWN;
}

static df_condition domain_of(df_scope *scope, const df_atom *atom) {
  bool is_partial = atom->kind == DF_ATOM_BROADCAST || (atom->kind == DF_ATOM_FLOORDIV && atom->b->depth);
  return is_partial ? df_make_domain(scope, atom->kind, atom->a, atom->b) : NULL;
}

df_scope *df_scope_where_defined(df_scope *scope, const df_atoms *atoms) {
  df_scope *where = df_scope_new_in(scope, scope->env);
  bool possible = where != NULL;
  for (int i = 0; possible && i < atoms->list.count; i++)
    possible = df_learn(where, domain_of(where, atoms->list.items[i]));
  if (possible && !df_failed(scope->env)) return where;
  df_scope_release(where);
  return NULL;
}

static df_truth judge_where_defined(df_scope *scope, df_condition condition) {
  df_arena arena = {.env = scope->env};
  df_atoms atoms = {.arena = &arena};
  df_atoms_add_condition(&atoms, condition);
  df_scope *where = df_scope_where_defined(scope, &atoms);
  df_witness true_at, false_at;
  df_truth truth = where ? df_judge(where, condition, &atoms, &true_at, &false_at) : DF_UNKNOWN;
  df_scope_release(where);
  df_arena_free(&arena);
  return df_forgive_limit(scope) || df_failed(scope->env) ? DF_UNKNOWN : truth;
}

df_truth df_prove(df_scope *scope, df_condition condition) {
  if (!df_scope_enter_conditions(scope, condition, condition)) return DF_UNKNOWN;
  df_memo *memo = df_memo_for(scope, DF_MEMO_TRUTH, condition, NULL);
  if (!memo) return DF_UNKNOWN;
  if (memo->truth != DF_ALWAYS && memo->truth != DF_NEVER && !df_memo_is_current(scope, memo)) {
    memo->truth = judge_where_defined(scope, condition);
    df_memo_keep(scope, memo);
  }
  return memo->truth;
}

static void refuse(df_scope *scope, df_status status, df_condition condition, const char *reason) {
  df_text text = {.env = scope->env};
  df_condition_print(&text, condition);
  df_fail(scope->env, status, "%.500s %s", df_text_string(&text), reason);
  df_text_free(&text);
}

static void refuse_contradiction(df_scope *scope, df_condition condition) {
  refuse(scope, DF_ERROR_SHAPE, condition,
         df_scope_constraint_count(scope) ? "cannot hold, given the other constraints" : "cannot hold");
}

/* Constraints such as `2*(H // 4) == H // 2` and `2*(H // 2) == H` may together say that a number divides a symbol. */
static void learn_period(df_scope *scope, int symbol) {
  df_residues residues;
  if (!df_find_residues(scope, symbol, &residues) || !residues.allowed[0]) return;
  int64_t divisor = residues.modulus;
  for (int i = 1; i < residues.modulus; i++)
    if (residues.allowed[i]) divisor = df_gcd(divisor, i);
  for (int i = 0; i < residues.exception_count; i++) divisor = df_gcd(divisor, residues.exceptions[i]);
  if (divisor > 1) df_learn_divisor(scope, df_symbol_numbered(scope, symbol)->dim, divisor);
}

/* A fact that only the deep tier finds implied is no new constraint, but the quick tier can still learn from it. */
static void add_constraint(df_scope *scope, df_condition condition) {
  df_memo *memo = condition && !df_failed(scope->env) ? df_memo_for(scope, DF_MEMO_ASSUMED, condition, NULL) : NULL;
  if (!memo || memo->holds) return;
  df_condition normal = df_normal_form(scope, condition);
  if (df_condition_is(normal, false))
    refuse_contradiction(scope, condition);
  else if (normal && !df_condition_is(normal, true)) {
    bool is_new = !is_impossible(scope, df_make_negation(scope, normal));
    if (is_new && scope->frozen) refuse(scope, DF_ERROR_ARGUMENT, condition, "cannot be added to a plan");
    if (is_new && !df_failed(scope->env))
      (void)DF_PUSH(&scope->arena, &scope->constraints, (df_constraint){.condition = condition});
    if (!scope->frozen && !df_learn(scope, normal)) refuse_contradiction(scope, condition);
    if (is_new && !df_failed(scope->env) && df_is_periodic(condition)) learn_period(scope, condition->newest);
  }
  memo->holds = !df_failed(scope->env);
}

bool df_require_of_calls(df_scope *scope, df_condition condition) {
  if (!df_scope_enter_conditions(scope, condition, condition)) return false;
  df_memo *memo = df_memo_for(scope, DF_MEMO_ASSUMED, condition, NULL);
  if (!memo || memo->holds) return memo != NULL;
  df_condition normal = df_normal_form(scope, condition);
  if (!normal || df_condition_is(normal, false)) return false;
  df_constraint check = {condition, .only_checked = true};
  return memo->holds = df_condition_is(normal, true) || DF_PUSH(&scope->arena, &scope->constraints, check);
}

df_status df_assume(df_scope *scope, df_condition condition) {
  if (!df_scope_enter_conditions(scope, condition, condition) || df_condition_is(condition, true))
    return df_scope_status(scope);
  if (condition->in_f32) {
    if (!df_require_of_calls(scope, condition)) refuse_contradiction(scope, condition);
    return df_scope_status(scope);
  }
  if (df_symbol_declared_by(condition)) df_declare_symbol(scope, df_symbol_declared_by(condition));
  const df_memo *memo = df_memo_for(scope, DF_MEMO_ASSUMED, condition, NULL);
  if (!memo || memo->holds) return df_scope_status(scope);
  df_condition normal = df_normal_form(scope, condition);
  if (normal && !df_condition_is(normal, true) && is_impossible(scope, normal)) refuse_contradiction(scope, condition);
  df_atoms atoms = {.arena = &scope->scratch};
  df_atoms_add_condition(&atoms, condition);
  for (int i = 0; i < atoms.list.count; i++) {
    df_memo *defined = atoms.list.items[i]->a ? df_memo_for(scope, DF_MEMO_DEFINED, atoms.list.items[i], NULL) : NULL;
    if (!defined || defined->holds) continue;
    add_constraint(scope, domain_of(scope, atoms.list.items[i]));
    defined->holds = !df_failed(scope->env);
  }
  add_constraint(scope, condition);
  return df_scope_status(scope);
}
