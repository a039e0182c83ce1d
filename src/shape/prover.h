/* The deep tier of proof. Every question is whether some values satisfy a condition: a claim always holds where
 * nothing satisfies its negation.
 *
 *   problem.c   gathers the facts that bear on the condition, and tries small and boundary values
 *   search.c    substitutes equalities and splits cases, led by what the linear part allows
 *   products.c  adds what products of the inequalities say
 *   omega.c     decides linear inequalities over the integers */
#pragma once

#include "shape/scope.h"

typedef enum df_outcome { DF_GAVE_UP, DF_SATISFIED, DF_IMPOSSIBLE } df_outcome;

/* A larger dim is left to the quick tier, unless someone asks for a verdict on it. */
enum { DF_MOST_ROUTINE_SIZE = 128 };

/* How far a question is pursued. A step is about one coefficient worked on. */
typedef struct df_budget {
  int steps, facts, samples;
  int size; /* of the largest dim that is looked at */
} df_budget;

/* Values for some of a scope's symbols. */
typedef struct df_witness {
  int count;
  const df_atom **symbols; /* in order of number */
  int64_t *values;
} df_witness;

/* Whether the facts and `condition` can hold with every part defined. `atoms` may start with symbols that a witness
 * must cover, and its arena takes the work and the witness. With no `witness` asked for, facts past the budget's limit
 * are ignored, so only DF_IMPOSSIBLE is certain. */
df_outcome df_satisfy(df_scope *scope, df_condition condition, df_atoms *atoms, df_budget budget, df_witness *witness);

/* Judges a condition whose parts the facts say are defined, at full budget. For DF_SOMETIMES the witnesses, which cover
 * the symbols of `covered`, are in its arena. */
df_truth df_judge(df_scope *scope, df_condition condition, const df_atoms *covered, df_witness *true_at,
                  df_witness *false_at);

/* Whether the facts about the symbols of `covered` are found to contradict each other. */
bool df_is_contradictory(df_scope *scope, const df_atoms *covered);

/* Whether `a comparison b` is proved by either tier, remembered. */
bool df_proves_deeply(df_scope *scope, df_dim a, df_comparison comparison, df_dim b);

/* Whether nothing satisfies the condition, within a budget. */
bool df_is_impossible(df_scope *scope, df_condition condition, df_budget budget);

/* A child scope in which every one of `atoms` is taken to be defined. NULL on failure, or where they cannot all be. */
df_scope *df_scope_where_defined(df_scope *scope, const df_atoms *atoms);

/* guess.c: a shorter dim that is proved equal, or the same one. */
df_dim df_guess_shorter(df_scope *scope, df_dim dim);

/* bounds.c: the tightest range that is proved, for a dim whose parts the facts say are defined. */
df_range df_tight_range(df_scope *scope, df_dim dim);

/* An atom of the question, as a plain variable. */
typedef struct df_variable {
  df_atom atom; /* a symbol whose number is the variable's index */
  const df_atom *source;
  df_poly a, b;        /* the source's operands, in variables before this one */
  df_poly replacement; /* of a symbol, or NULL */
  df_range range;
  bool has_natural_divisor; /* a quotient by something that is never negative */
} df_variable;

/* Its conditions are in variables, and not interned. Each comparison is `a == 0`, `a != 0` or `a >= 0`. */
typedef struct df_problem {
  df_arena *arena;
  int steps; /* that are left */
  int count;
  df_variable *variables;
  DF_LIST(df_condition) conditions;
  int64_t *values; /* of the variables, as last tried */
} df_problem;

df_condition df_problem_sign(df_problem *problem, df_poly poly, df_comparison comparison);
df_condition df_problem_join(df_problem *problem, df_condition_kind kind, df_condition left, df_condition right);

/* At values of the variables. Each is false on overflow. */
bool df_term_value(const df_term *term, const int64_t *values, int64_t *value);
bool df_poly_value(df_poly poly, const int64_t *values, int64_t *value);
bool df_holds_at(df_condition condition, const int64_t *values);

/* Computes the other variables from the symbols among `values`, and says whether that solves the problem. */
bool df_problem_check(df_problem *problem);

df_outcome df_search(df_problem *problem);

/* Polynomials that are not negative. */
typedef DF_LIST(df_poly) df_rows;

/* A solution of the rows in which each monomial is free to take any integer, whatever its factors are. */
typedef struct df_relaxation {
  int count;
  df_term *monomials; /* in order, with coefficient 1 */
  int64_t *values;
} df_relaxation;

df_outcome df_solve_linear(df_problem *problem, const df_rows *rows, df_relaxation *solution);

/* The index of a term's monomial, or -1. */
int df_relaxation_find(const df_relaxation *relaxation, const df_term *term);

/* Adds some products of two rows that the relaxation, with its variables at `values`, breaks. False if there are none.
 */
bool df_add_products(df_problem *problem, df_rows *rows, int most_degree, const df_relaxation *relaxation,
                     const int64_t *values);
