/* Turns a condition and the facts near it into a problem over numbered variables, and tries likely values on it. Most
 * conditions that can hold do so at small values, which is far quicker to see than to search for. */
#include "base/checked.h"
#include "shape/prover.h"

#include <stdlib.h>

enum { MOST_LANDMARKS = 16 };

df_condition df_problem_sign(df_problem *problem, df_poly poly, df_comparison comparison) {
  struct df_condition_node node = {.comparison = comparison, .a = poly};
  return poly ? df_arena_copy(problem->arena, &node, 1, sizeof node) : NULL;
}

df_condition df_problem_join(df_problem *problem, df_condition_kind kind, df_condition left, df_condition right) {
  struct df_condition_node node = {.kind = kind, .left = left, .right = right};
  return left && right ? df_arena_copy(problem->arena, &node, 1, sizeof node) : NULL;
}

bool df_term_value(const df_term *term, const int64_t *values, int64_t *value) {
  bool fits = true;
  *value = term->coefficient;
  for (int i = 0; i < term->degree; i++) fits &= df_checked_mul(*value, values[term->atoms[i]->symbol], value);
  return fits;
}

bool df_poly_value(df_poly poly, const int64_t *values, int64_t *value) {
  int64_t sum = 0, part;
  DF_EACH_TERM(term, poly)
    if (!df_term_value(term, values, &part) || !df_checked_add(sum, part, &sum)) return false;
  *value = sum;
  return true;
}

bool df_holds_at(df_condition condition, const int64_t *values) {
  int64_t value;
  if (condition->kind == DF_CONDITION_COMPARE)
    return df_poly_value(condition->a, values, &value) && df_numbers_compare(value, condition->comparison, 0);
  bool deciding = condition->kind == DF_CONDITION_OR;
  return df_holds_at(condition->left, values) == deciding ? deciding : df_holds_at(condition->right, values);
}

/* False where a variable is undefined, or an unsigned symbol negative. */
static bool compute_variables(df_problem *problem) {
  bool valid = true;
  for (int i = 0; i < problem->count; i++) {
    const df_variable *variable = &problem->variables[i];
    df_atom_kind kind = variable->source->kind;
    int64_t a, b, *value = &problem->values[i];
    if (kind == DF_ATOM_SYMBOL)
      valid &= *value >= 0 || variable->source->is_signed;
    else if (!df_poly_value(variable->a, problem->values, &a) || !df_poly_value(variable->b, problem->values, &b))
      valid = false;
    else if (kind == DF_ATOM_FLOORDIV) {
      bool divides = b && (b != -1 || a != INT64_MIN);
      *value = divides ? df_floor_div(a, b) : 0;
      valid &= divides;
    } else if (kind == DF_ATOM_BROADCAST) {
      *value = a == 1 ? b : a;
      valid &= a == b || a == 1 || b == 1;
    } else
      *value = kind == DF_ATOM_MIN ? df_min64(a, b) : df_max64(a, b);
  }
  return valid;
}

bool df_problem_check(df_problem *problem) {
  bool holds = compute_variables(problem);
  for (int i = 0; holds && i < problem->conditions.count; i++)
    holds = df_holds_at(problem->conditions.items[i], problem->values);
  return holds;
}

/* Gathering. */

typedef DF_LIST(df_condition) conditions;

static bool is_within(df_condition normal, int size) {
  return normal->a ? normal->a->size <= size : is_within(normal->left, size) && is_within(normal->right, size);
}

/* Adds to one condition the facts that share a symbol with those so far, nearest first. False if some were left out. */
static bool gather_facts(df_scope *scope, df_atoms *atoms, df_budget budget, conditions *facts) {
  df_table seen = {0};
  int looked_at = 0;
  for (int i = 0; i < atoms->list.count; i++) {
    if (atoms->list.items[i]->kind != DF_ATOM_SYMBOL) continue;
    const df_knowledge *knowledge = df_knowledge_of(scope, atoms->list.items[i]);
    if (knowledge->replacement && knowledge->replacement->size <= budget.size)
      df_atoms_add(atoms, knowledge->replacement);
    for (const df_link *link = knowledge->facts; link; link = link->next) {
      if (df_table_find(&seen, &link->item, sizeof link->item)) continue;
      if (++looked_at > budget.facts || !df_table_set(&seen, atoms->arena, &link->item, sizeof link->item, link->item))
        return false;
      if (is_within(link->item, budget.size) && DF_PUSH(atoms->arena, facts, link->item))
        df_atoms_add_condition(atoms, link->item);
    }
  }
  return facts->count == looked_at + 1;
}

/* The variables are in the order of their atoms, so the terms stay sorted. NULL where an atom is not among them. */
static df_poly translate(df_problem *problem, const df_table *variables, df_poly poly) {
  struct df_dim_node *result = poly ? DF_NEW(problem->arena, struct df_dim_node, 1) : NULL;
  df_term *terms = result ? df_arena_copy(problem->arena, poly->terms, (size_t)poly->term_count, sizeof *terms) : NULL;
  if (!terms) return NULL;
  *result = (struct df_dim_node){.term_count = poly->term_count, .terms = terms};
  for (df_term *term = terms; term < terms + df_poly_varying(poly); term++) {
    const df_atom **atoms = DF_NEW(problem->arena, const df_atom *, term->degree);
    if (!atoms) return NULL;
    for (int i = 0; i < term->degree; i++) {
      const df_variable *variable = df_table_find(variables, &term->atoms[i], sizeof(df_atom *));
      if (!variable) return NULL;
      atoms[i] = &variable->atom;
    }
    term->atoms = atoms;
  }
  return result;
}

static df_condition translate_condition(df_problem *problem, const df_table *variables, df_condition normal) {
  if (normal->kind == DF_CONDITION_COMPARE)
    return df_problem_sign(problem, translate(problem, variables, normal->a), normal->comparison);
  df_condition left = translate_condition(problem, variables, normal->left);
  return df_problem_join(problem, normal->kind, left, translate_condition(problem, variables, normal->right));
}

static int compare_atoms(const void *a, const void *b) {
  return df_atom_order(*(const df_atom *const *)a, *(const df_atom *const *)b);
}

static bool make_variables(df_problem *problem, df_scope *scope, df_atoms *atoms) {
  const df_atom **sources = atoms->list.items;
  if (atoms->list.count) qsort(sources, (size_t)atoms->list.count, sizeof(df_atom *), compare_atoms);
  problem->variables = DF_NEW(problem->arena, df_variable, atoms->list.count);
  problem->values = DF_NEW(problem->arena, int64_t, atoms->list.count);
  if (!problem->variables || !problem->values) return false;
  for (int i = 0; i < atoms->list.count; i++) {
    /* A scope and its ancestor may each have made the same atom. */
    if (!i || df_atom_order(sources[i - 1], sources[i])) {
      int index = problem->count++;
      problem->variables[index] = (df_variable){{DF_ATOM_SYMBOL, index, .newest = index}, .source = sources[i]};
    }
    df_table_set(&atoms->seen, problem->arena, &sources[i], sizeof(df_atom *), &problem->variables[problem->count - 1]);
  }
  for (df_variable *variable = problem->variables; variable < problem->variables + problem->count; variable++) {
    const df_atom *source = variable->source;
    variable->atom.dim = translate(problem, &atoms->seen, source->dim);
    variable->a = translate(problem, &atoms->seen, source->a);
    variable->b = translate(problem, &atoms->seen, source->b);
    if (!source->a)
      variable->replacement = translate(problem, &atoms->seen, df_knowledge_of(scope, source)->replacement);
    variable->range = df_poly_range(scope, source->dim);
    variable->has_natural_divisor = source->kind == DF_ATOM_FLOORDIV && df_is_nonnegative(scope, source->b);
  }
  return !df_failed(scope->env);
}

/* Sampling. */

typedef struct sampling {
  df_problem *problem;
  uint64_t state;
  int64_t *strides; /* a number that is known to divide each symbol */
  bool *is_asked;   /* whether each variable is part of the first condition, rather than of facts alone */
  int landmark_count;
  int64_t landmarks[MOST_LANDMARKS]; /* numbers in the problem, near which an answer may turn */
} sampling;

static int64_t draw(sampling *sampler, int64_t count) {
  sampler->state = sampler->state * 6364136223846793005U + 1442695040888963407U;
  return (int64_t)((sampler->state >> 32) * (uint64_t)count >> 32);
}

static void note_landmark(sampling *sampler, df_poly poly) {
  int64_t offset = poly ? df_poly_offset(poly) : 0;
  if (offset != INT64_MIN && llabs(offset) > 4 && llabs(offset) < INT64_MAX && sampler->landmark_count < MOST_LANDMARKS)
    sampler->landmarks[sampler->landmark_count++] = llabs(offset);
}

/* 0, 1, -1, and then further out. */
static int64_t around_zero(sampling *sampler, int round) {
  return round < 3 ? (round == 2 ? -1 : round) : draw(sampler, 2 * round + 1) - round;
}

/* The first rounds give every symbol its least value, then 1. Later ones spread out, and one gives each its greatest.
 */
static int64_t choose_value(sampling *sampler, int index, int round) {
  df_range range = sampler->problem->variables[index].range;
  int64_t stride = sampler->strides[index], value;
  /* Many facts seldom all hold by chance, so in most rounds their other symbols stay small. */
  if (!sampler->is_asked[index] && round % 3 != 1) round = round % 3 == 0 && round;
  if (range.low < 0 && df_checked_mul(around_zero(sampler, round), stride, &value))
    return df_max64(range.low, df_min64(value, range.high));
  if (round == 7 && range.high != INT64_MAX) return range.high / stride * stride;
  int64_t multiple = round < 2 ? df_max64(df_ceil_div(range.low, stride), round) : df_ceil_div(range.low, stride);
  if (round >= 2 && !df_checked_add(multiple, draw(sampler, round / 2 + 2), &multiple)) return range.low;
  if (round >= 8 && !draw(sampler, 3)) {
    int pick = (int)draw(sampler, sampler->landmark_count + 1);
    if (pick < sampler->landmark_count)
      multiple = (sampler->landmarks[pick] - 1 + draw(sampler, 3)) / stride;
    else if (range.high != INT64_MAX)
      multiple = range.high / stride;
  }
  return df_checked_mul(multiple, stride, &value) ? df_max64(range.low, df_min64(value, range.high)) : range.low;
}

static void mark_asked(sampling *sampler, df_poly poly) {
  if (!poly) return;
  DF_EACH_TERM(term, poly)
    for (int i = 0; i < term->degree; i++) sampler->is_asked[term->atoms[i]->symbol] = true;
}

static void mark_condition(sampling *sampler, df_condition condition) {
  mark_asked(sampler, condition->a);
  if (condition->left) mark_condition(sampler, condition->left);
  if (condition->right) mark_condition(sampler, condition->right);
}

static bool try_samples(df_problem *problem, df_scope *scope, int rounds) {
  sampling sampler = {problem, .strides = DF_NEW(problem->arena, int64_t, problem->count)};
  sampler.is_asked = DF_NEW(problem->arena, bool, problem->count);
  if (!sampler.strides || !sampler.is_asked) return false;
  mark_condition(&sampler, problem->conditions.items[0]);
  bool has_replacements = false;
  for (int i = 0; i < problem->conditions.count; i++) note_landmark(&sampler, problem->conditions.items[i]->a);
  for (int i = problem->count - 1; i >= 0; i--) {
    if (sampler.is_asked[i]) mark_asked(&sampler, problem->variables[i].a);
    if (sampler.is_asked[i]) mark_asked(&sampler, problem->variables[i].b);
    const df_link *divisor = df_knowledge_of(scope, problem->variables[i].source)->divisors;
    sampler.strides[i] = divisor && df_poly_is_number(divisor->item) ? df_max64(df_poly_offset(divisor->item), 1) : 1;
    has_replacements |= problem->variables[i].replacement != NULL;
    note_landmark(&sampler, problem->variables[i].b);
  }
  for (int round = 0; round < rounds; round++) {
    for (int i = 0; i < problem->count; i++)
      if (!problem->variables[i].a) problem->values[i] = choose_value(&sampler, i, round);
    if (has_replacements) compute_variables(problem);
    for (int i = 0; has_replacements && i < problem->count; i++)
      if (problem->variables[i].replacement)
        df_poly_value(problem->variables[i].replacement, problem->values, &problem->values[i]);
    if (df_problem_check(problem)) return true;
  }
  return false;
}

static bool copy_witness(const df_problem *problem, df_witness *witness) {
  *witness = (df_witness){0, DF_NEW(problem->arena, const df_atom *, problem->count),
                          DF_NEW(problem->arena, int64_t, problem->count)};
  if (!witness->symbols || !witness->values) return false;
  for (int i = 0; i < problem->count; i++) {
    if (problem->variables[i].a) continue;
    witness->symbols[witness->count] = problem->variables[i].source;
    witness->values[witness->count++] = problem->values[i];
  }
  return true;
}

df_outcome df_satisfy(df_scope *scope, df_condition condition, df_atoms *atoms, df_budget budget, df_witness *witness) {
  df_condition normal = df_normal_form(scope, condition);
  if (df_condition_is(normal, false)) return DF_IMPOSSIBLE;
  conditions all = {0};
  if (!normal || !is_within(normal, budget.size) || !DF_PUSH(atoms->arena, &all, normal)) return DF_GAVE_UP;
  df_atoms_add_condition(atoms, normal);
  bool has_all_facts = gather_facts(scope, atoms, budget, &all);

  df_problem problem = {atoms->arena, .steps = budget.steps};
  if (df_failed(scope->env) || !make_variables(&problem, scope, atoms)) return DF_GAVE_UP;
  for (int i = 0; i < all.count; i++) {
    df_condition translated = translate_condition(&problem, &atoms->seen, all.items[i]);
    if (!translated || !DF_PUSH(problem.arena, &problem.conditions, translated)) return DF_GAVE_UP;
  }
  df_outcome outcome = try_samples(&problem, scope, budget.samples) ? DF_SATISFIED : df_search(&problem);
  if (outcome == DF_SATISFIED && witness && !(has_all_facts && copy_witness(&problem, witness))) return DF_GAVE_UP;
  return df_failed(scope->env) ? DF_GAVE_UP : outcome;
}
