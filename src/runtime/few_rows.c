/* Sizes choose between an executable and its second one, in which products of few rows are fused (fusion/few_rows.h).
 * That is made when a call first needs it. It has the same ports, and uses the first one's constants. */
#include "runtime/call.h"

#include "base/checked.h"
#include "base/context.h"
#include "fusion/few_rows.h"

/* Each row of a fused product costs its own instructions, and cuBLAS costs launches. bench/rows.py finds where they
 * cross. */
enum {
  MOST_ROWS = 8,
  MOST_PACKED_ROWS = 4,           /* however large the weights, where cuBLAS would read them unpacked */
  MOST_REPEATED_TERMS = 24 << 20, /* in the rows after the first, of the mean product */
};

static bool follows_from_inputs(df_arena *arena, const df_signature *signature, df_dim dim) {
  df_symbol_list symbols = {0};
  if (signature->sizers.count) df_symbols_of_dim(arena, &(df_table){0}, &symbols, dim);
  for (int i = 0; i < symbols.count; i++)
    if (signature->sources[symbols.items[i]->symbol] != DF_FROM_INPUTS) return false;
  return true;
}

/* Weights that the first plan unpacks at each call cost it more than any of these rows do. */
static int free_rows_of(const df_plan *plan, const df_step *step) {
  if (!df_has_packed_weights(step)) return 1;
  return plan->buffers[step->operand_places[1].buffer].kind == DF_BUFFER_TEMPORARY ? MOST_ROWS : MOST_PACKED_ROWS;
}

/* Products of equal sizes are counted together. */
static void add_product(df_executable *executable, int step, df_dim rows, df_dim weights) {
  df_few_rows *few = &executable->few_rows;
  df_thin_products added = {df_formulas_add(&few->formulas, rows), df_formulas_add(&few->formulas, weights), 1,
                            free_rows_of(executable->plan, &executable->plan->steps[step])};
  (void)DF_PUSH(&executable->arena, &few->steps, step);
  for (int i = 0; i < few->sizes.count; i++) {
    df_thin_products *known = &few->sizes.items[i];
    if (known->rows != added.rows || known->weights != added.weights || known->free_rows != added.free_rows) continue;
    known->count++;
    return;
  }
  (void)DF_PUSH(&executable->arena, &few->sizes, added);
}

void df_find_few_rows(df_executable *executable) {
  const df_plan *plan = executable->plan;
  df_arena *arena = executable->few_rows.formulas.arena = &executable->arena;
  int64_t asked = executable->options.most_fused_rows;
  if (plan->general || plan->has_policy || asked < 0) return;
  df_scope *scope = df_scope_new_in(plan->scope, arena->env);
  for (int s = plan->setup_count; s < plan->step_count && !df_failed(arena->env); s++) {
    df_dim rows = df_rows_of_product(scope, &plan->steps[s]);
    if (!rows || df_proves_quickly(scope, rows, DF_GT, df_dim_constant(scope, asked ? asked : MOST_ROWS))) continue;
    df_dim weights = df_dim_product(scope, 2, plan->steps[s].nodes[0]->operands[1]->shape);
    if (follows_from_inputs(arena, &executable->signature, rows) &&
        follows_from_inputs(arena, &executable->signature, weights) && !df_failed(arena->env))
      add_product(executable, s, rows, weights);
  }
  executable->few_rows.formulas.entries = (df_table){0}; /* its keys go with the scope */
  df_scope_free(scope);
}

static bool has_few_rows(const df_call *call) {
  const df_few_rows *few = &call->general->few_rows;
  int64_t asked = call->general->options.most_fused_rows, *entries = call->few_rows_entries;
  if (!few->steps.count || !df_formulas_evaluate(&few->formulas, call->binder.symbols, entries)) return false;
  double repeated = 0;
  for (const df_thin_products *it = few->sizes.items; it < few->sizes.items + few->sizes.count; it++) {
    int64_t rows = entries[it->rows];
    if (rows < 1 || !entries[it->weights] || rows > (asked ? asked : MOST_ROWS)) return false;
    repeated += (double)it->count * (double)df_max64(rows - it->free_rows, 0) * (double)entries[it->weights];
  }
  return asked || repeated <= (double)MOST_REPEATED_TERMS * few->steps.count;
}

/* In a context of its own, since any thread may come here. NULL on failure. */
static df_executable *make_second(df_env *env, df_executable *general) {
  df_context *context = df_context_new(&general->allocator);
  if (!context) {
    df_fail(env, DF_ERROR_MEMORY, "out of memory");
    return NULL;
  }
  df_plan *plan =
      df_plan_for_few_rows(context, general->plan, general->few_rows.steps.count, general->few_rows.steps.items);
  df_executable *second = df_executable_beside(general, plan);
  df_plan_free(plan);
  df_fail_from(env, &context->env);
  df_context_free(context);
  return second;
}

/* It must not have more steps. Nor must a saved model, made for other sizes, come to need a compiler for these. */
static bool will_do(df_env *env, const df_executable *general, const df_executable *second) {
  if (!second->plan->general_steps) return false;
  return !df_executable_kernels(general) || df_has_general_kernels(env, second) ||
         !df_has_general_kernels(env, general);
}

df_executable *df_executable_for_few_rows(df_env *env, df_executable *general) {
  df_few_rows *few = &general->few_rows;
  if (few->chosen) return few->chosen;
  pthread_mutex_lock(&general->lock);
  if (!few->second) few->second = make_second(env, general);
  df_executable *chosen = few->second && will_do(env, general, few->second) ? few->second : general;
  if (!df_failed(env)) few->chosen = chosen;
  pthread_mutex_unlock(&general->lock);
  return few->chosen ? few->chosen : general;
}

static void use_executable(df_call *call, df_executable *executable) {
  call->executable = executable;
  call->binder.signature = &executable->signature;
  call->first_step = executable->plan->setup_count;
}

df_status df_call_choose_plan(df_call *call) {
  use_executable(call, has_few_rows(call) ? df_executable_for_few_rows(call->env, call->general) : call->general);
  return call->env->status;
}
