/* Dims and conditions as a flat program, and evaluating one dim or condition through it. */
#include "shape/formulas.h"

#include "base/checked.h"
#include "shape/scope.h"

typedef enum step_kind { NUMBER, SYMBOL, ADD, MULTIPLY, DIVIDE, LEAST, GREATEST, BROADCAST, COMPARE } step_kind;

struct df_formula_step {
  step_kind opcode;
  int a, b;      /* entries */
  int64_t value; /* a number, a symbol's number or a comparison */
};

/* `entries` maps steps and handles alike to entries, each stored as its number plus 1. */
static int find(const df_formulas *formulas, const void *key, size_t length) {
  return (int)(intptr_t)df_table_find(&formulas->entries, key, length) - 1;
}

static int remember(df_formulas *formulas, const void *key, size_t length, int entry) {
  void *value = (void *)(intptr_t)(entry + 1);
  return entry >= 0 && df_table_set(&formulas->entries, formulas->arena, key, length, value) ? entry : -1;
}

static int emit(df_formulas *formulas, step_kind opcode, int a, int b, int64_t value) {
  if (a < 0 || b < 0) return -1;
  int64_t key[] = {opcode, a, b, value};
  int entry = find(formulas, key, sizeof key);
  if (entry >= 0) return entry;
  if (!DF_PUSH(formulas->arena, &formulas->steps, (struct df_formula_step){opcode, a, b, value})) return -1;
  return remember(formulas, key, sizeof key, formulas->steps.count - 1);
}

static int add_atom(df_formulas *formulas, const df_atom *atom) {
  static const step_kind opcodes[] = {
      [DF_ATOM_FLOORDIV] = DIVIDE, [DF_ATOM_MIN] = LEAST, [DF_ATOM_MAX] = GREATEST, [DF_ATOM_BROADCAST] = BROADCAST};
  if (atom->kind == DF_ATOM_SYMBOL) return emit(formulas, SYMBOL, 0, 0, atom->symbol);
  int a = df_formulas_add(formulas, atom->a);
  return a < 0 ? -1 : emit(formulas, opcodes[atom->kind], a, df_formulas_add(formulas, atom->b), 0);
}

static int add_term(df_formulas *formulas, const df_term *term) {
  if (!term->degree) return emit(formulas, NUMBER, 0, 0, term->coefficient);
  int entry = add_atom(formulas, term->atoms[0]);
  for (int i = 1; entry >= 0 && i < term->degree; i++)
    entry = emit(formulas, MULTIPLY, entry, add_atom(formulas, term->atoms[i]), 0);
  return term->coefficient == 1 ? entry
                                : emit(formulas, MULTIPLY, entry, emit(formulas, NUMBER, 0, 0, term->coefficient), 0);
}

int df_formulas_add(df_formulas *formulas, df_dim dim) {
  if (!dim) return -1;
  if (!dim->term_count) return emit(formulas, NUMBER, 0, 0, 0);
  int entry = find(formulas, &dim, sizeof(df_dim));
  if (entry >= 0) return entry;
  entry = add_term(formulas, dim->terms);
  for (int i = 1; entry >= 0 && i < dim->term_count; i++)
    entry = emit(formulas, ADD, entry, add_term(formulas, &dim->terms[i]), 0);
  return remember(formulas, &dim, sizeof(df_dim), entry);
}

int df_formulas_add_condition(df_formulas *formulas, df_condition condition) {
  if (!condition) return -1;
  if (condition->kind == DF_CONDITION_COMPARE) {
    int a = df_formulas_add(formulas, condition->a);
    return emit(formulas, COMPARE, a, df_formulas_add(formulas, condition->b), condition->comparison);
  }
  int left = df_formulas_add_condition(formulas, condition->left);
  int right = df_formulas_add_condition(formulas, condition->right);
  return emit(formulas, condition->kind == DF_CONDITION_AND ? LEAST : GREATEST, left, right, 0);
}

bool df_formulas_evaluate(const df_formulas *formulas, const int64_t *symbols, int64_t *entries) {
  bool fits = true;
  for (int i = 0; i < formulas->steps.count; i++) {
    const struct df_formula_step *step = &formulas->steps.items[i];
    if (step->opcode <= SYMBOL) {
      if (step->opcode == NUMBER || symbols) entries[i] = step->opcode == SYMBOL ? symbols[step->value] : step->value;
      continue;
    }
    int64_t a = entries[step->a], b = entries[step->b];
    switch (step->opcode) {
    case ADD: fits &= df_checked_add(a, b, &entries[i]); break;
    case MULTIPLY: fits &= df_checked_mul(a, b, &entries[i]); break;
    case DIVIDE:
      if (b == -1 || b == 0)
        fits &= df_checked_mul(a, b, &entries[i]);
      else
        entries[i] = df_floor_div(a, b);
      break;
    case LEAST: entries[i] = df_min64(a, b); break;
    case GREATEST: entries[i] = df_max64(a, b); break;
    case BROADCAST: entries[i] = a == 1 ? b : a; break;
    default: entries[i] = df_numbers_compare(a, (df_comparison)step->value, b);
    }
  }
  return fits;
}

bool df_formulas_value(const df_formulas *formulas, int entry, const int64_t *symbols, int64_t *value) {
  int64_t *entries = entry < 0 ? NULL : DF_NEW(formulas->arena, int64_t, formulas->steps.count);
  if (!entries || !df_formulas_evaluate(formulas, symbols, entries)) return false;
  *value = entries[entry];
  return true;
}

bool df_formulas_is_symbol(const df_formulas *formulas, int entry) {
  return formulas->steps.items[entry].opcode == SYMBOL;
}

void df_formulas_trace(const df_formulas *formulas, int from, bool *depends) {
  for (int i = 0; i < formulas->steps.count; i++) {
    const struct df_formula_step *step = &formulas->steps.items[i];
    depends[i] = i == from || (step->opcode > SYMBOL && (depends[step->a] || depends[step->b]));
  }
}

void df_formulas_print(df_text *text, const df_formulas *formulas) {
  for (int i = 0; i < formulas->steps.count; i++) {
    const struct df_formula_step *step = &formulas->steps.items[i];
    df_text_printf(text, "%d %d %d %lld\n", step->opcode, step->a, step->b, (long long)step->value);
  }
}

/* Evaluates a program once, with the checks that a caller from outside needs. */
static df_status evaluate_checked(df_scope *scope, const df_formulas *formulas, int count, const int64_t *symbols,
                                  int64_t *entries) {
  const struct df_formula_step *steps = formulas->steps.items;
  for (int i = 0; i < formulas->steps.count; i++) {
    const df_atom *symbol = steps[i].opcode == SYMBOL ? df_symbol_numbered(scope, (int)steps[i].value) : NULL;
    if (symbol && (!symbols || symbol->symbol >= count || (symbols[symbol->symbol] < 0 && !symbol->is_signed)))
      return df_fail(scope->env, DF_ERROR_ARGUMENT, "the symbol %s needs a value%s", symbol->name,
                     symbol->is_signed ? "" : " from 0 up");
  }
  if (!df_formulas_evaluate(formulas, symbols, entries))
    return df_fail(scope->env, DF_ERROR_LIMIT, "a dim overflows 64 bits");
  for (int i = 0; i < formulas->steps.count; i++) {
    long long a = entries[steps[i].a], b = entries[steps[i].b];
    if (steps[i].opcode == DIVIDE && !b) return df_fail(scope->env, DF_ERROR_SHAPE, "division by zero");
    if (steps[i].opcode == BROADCAST && a != b && a != 1 && b != 1)
      return df_fail(scope->env, DF_ERROR_SHAPE, "cannot broadcast %lld with %lld", a, b);
  }
  return DF_OK;
}

df_status df_dim_evaluate(df_scope *scope, df_dim dim, int count, const int64_t *symbols, int64_t *value) {
  if (!df_scope_enter_dims(scope, dim, dim)) return df_scope_status(scope);
  df_formulas formulas = {.arena = &scope->scratch};
  int entry = df_formulas_add(&formulas, dim);
  int64_t *entries = entry < 0 ? NULL : DF_NEW(formulas.arena, int64_t, formulas.steps.count);
  if (entries && !evaluate_checked(scope, &formulas, count, symbols, entries) && value) *value = entries[entry];
  return df_scope_status(scope);
}

df_status df_condition_evaluate(df_scope *scope, df_condition condition, int count, const int64_t *symbols,
                                bool *holds) {
  if (!df_scope_enter_conditions(scope, condition, condition)) return df_scope_status(scope);
  df_formulas formulas = {.arena = &scope->scratch};
  int entry = df_formulas_add_condition(&formulas, condition);
  int64_t *entries = entry < 0 ? NULL : DF_NEW(formulas.arena, int64_t, formulas.steps.count);
  if (entries && !evaluate_checked(scope, &formulas, count, symbols, entries) && holds) *holds = entries[entry];
  return df_scope_status(scope);
}
