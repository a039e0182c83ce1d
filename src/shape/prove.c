/* Questions and assumptions, as dim.h offers them. */
#include "shape/prover.h"

static bool proves_quickly(df_scope *scope, df_dim a, df_comparison comparison, df_dim b) {
  if (a == b || (!a->depth && !b->depth)) return df_numbers_compare(df_poly_offset(a), comparison, df_poly_offset(b));
  df_memo *memo = df_memo_for(scope, DF_MEMO_QUICK + (int)comparison, a, b);
  if (memo && !memo->holds && !df_memo_is_current(scope, memo)) {
    a = df_rewrite(scope, a);
    memo->holds = df_has_sign(scope, df_poly_sub(&scope->scratch, a, df_rewrite(scope, b)), comparison);
    df_memo_keep(scope, memo);
  }
  return memo && memo->holds;
}

bool df_proves_deeply(df_scope *scope, df_dim a, df_comparison comparison, df_dim b) {
  return a && b && proves_quickly(scope, a, comparison, b);
}

bool df_proves_quickly(df_scope *scope, df_dim a, df_comparison comparison, df_dim b) {
  return df_scope_enter_comparison(scope, a, comparison, b) && proves_quickly(scope, a, comparison, b);
}

bool df_proves(df_scope *scope, df_dim a, df_comparison comparison, df_dim b) {
  return df_scope_enter_comparison(scope, a, comparison, b) && df_proves_deeply(scope, a, comparison, b);
}

df_truth df_prove(df_scope *scope, df_condition condition) {
  if (!df_scope_enter_conditions(scope, condition, condition)) return DF_UNKNOWN;
  df_condition normal = df_normal_form(scope, condition);
  return df_condition_is(normal, true) ? DF_ALWAYS : df_condition_is(normal, false) ? DF_NEVER : DF_UNKNOWN;
}

static void refuse(df_scope *scope, df_status status, df_condition condition, const char *reason) {
  df_text text = {.env = scope->env};
  df_condition_print(&text, condition);
  df_fail(scope->env, status, "%.500s %s", df_text_string(&text), reason);
  df_text_free(&text);
}

static void add_constraint(df_scope *scope, df_condition condition) {
  df_memo *memo = condition && !df_failed(scope->env) ? df_memo_for(scope, DF_MEMO_ASSUMED, condition, NULL) : NULL;
  if (!memo || memo->holds) return;
  df_condition normal = df_normal_form(scope, condition);
  if (df_condition_is(normal, true))
    memo->holds = true;
  else if (df_condition_is(normal, false))
    refuse(scope, DF_ERROR_SHAPE, condition, "cannot hold");
  else if (scope->frozen)
    refuse(scope, DF_ERROR_ARGUMENT, condition, "cannot be assumed: planning has frozen the scope");
  else if (DF_PUSH(&scope->arena, &scope->constraints, condition) && !df_learn(scope, normal))
    refuse(scope, DF_ERROR_SHAPE, condition, "cannot hold");
  memo->holds = !df_failed(scope->env);
}

df_status df_assume(df_scope *scope, df_condition condition) {
  if (!df_scope_enter_conditions(scope, condition, condition)) return df_scope_status(scope);
  df_atoms atoms = {.arena = &scope->scratch};
  df_atoms_add_condition(&atoms, condition);
  for (int i = 0; i < atoms.list.count; i++) {
    const df_atom *atom = atoms.list.items[i];
    if (atom->a) add_constraint(scope, df_make_domain(scope, atom->kind, atom->a, atom->b));
  }
  add_constraint(scope, condition);
  return df_scope_status(scope);
}
