/* The search for a solution, or for a proof that there is none.
 *
 * Each variable that stands for an atom gets its definition: a quotient the bounds of its remainder, and a choice its
 * cases. A node of the search solves its inequalities as if they were linear, and then mends whatever that solution has
 * wrong. It splits an `or` that the solution breaks, or adds products of rows, or splits on the value of a factor. So
 * cases that do not matter are never opened. */
#include "base/checked.h"
#include "shape/prover.h"

#include <math.h>
#include <stdlib.h>

enum {
  MOST_VARIABLES = 128,
  MOST_OPEN_CASES = 128,
  MOST_GUESSES = 32,
  MOST_PRODUCT_ROUNDS = 6,
  MOST_MODULUS = 16,
  STEPS_A_TERM = 8
};

/* A variable's value before the change, in terms of the values after. */
typedef struct change {
  const df_atom *variable;
  df_poly value;
} change;

typedef struct node {
  df_rows rows;             /* after the changes; an equality is two of them */
  DF_LIST(change) changes;  /* oldest first */
  const df_link *undecided; /* conditions that need cases, before the changes */
  const df_link *guessed;   /* polynomials whose value was split on */
  int depth, guesses_left;
} node;

static df_outcome explore(df_problem *problem, node *at);

/* Leaving out a row that overflows is safe, since a solution is checked against the problem itself. */
static void add_row(df_problem *problem, node *at, df_poly row) {
  if (row) (void)DF_PUSH(problem->arena, &at->rows, row);
}

static void add_condition(df_problem *problem, node *at, df_condition condition) {
  if (!condition) return;
  if (condition->kind == DF_CONDITION_AND) {
    add_condition(problem, at, condition->left);
    add_condition(problem, at, condition->right);
  } else if (condition->kind == DF_CONDITION_OR || condition->comparison == DF_NE) {
    df_link_push(problem->arena, &at->undecided, condition);
  } else {
    df_poly row = condition->a;
    for (int i = 0; i < at->changes.count; i++)
      row = df_poly_replace(problem->arena, row, at->changes.items[i].variable, at->changes.items[i].value);
    add_row(problem, at, row);
    if (condition->comparison == DF_EQ) add_row(problem, at, df_poly_affine(problem->arena, -1, row, 0));
  }
}

/* Definitions. */

/* `sign * poly + offset >= 0` */
static df_condition at_least_zero(df_problem *problem, int sign, df_poly poly, int offset) {
  return df_problem_sign(problem, df_poly_affine(problem->arena, sign, poly, offset), DF_GE);
}

static df_condition both(df_problem *problem, df_condition a, df_condition b) {
  return df_problem_join(problem, DF_CONDITION_AND, a, b);
}

static df_condition either(df_problem *problem, df_condition a, df_condition b) {
  return df_problem_join(problem, DF_CONDITION_OR, a, b);
}

/* The remainder lies from 0 up to the divisor, for a divisor of one sign. */
static df_condition quotient_case(df_problem *problem, const df_variable *quotient, int sign) {
  df_arena *arena = problem->arena;
  df_poly remainder = df_poly_sub(arena, quotient->a, df_poly_mul(arena, quotient->b, quotient->atom.dim));
  df_condition below = at_least_zero(problem, sign, df_poly_sub(arena, quotient->b, remainder), -1);
  return both(problem, at_least_zero(problem, sign, quotient->b, -1),
              both(problem, at_least_zero(problem, sign, remainder, 0), below));
}

static df_condition definition(df_problem *problem, const df_variable *variable) {
  df_arena *arena = problem->arena;
  df_atom_kind kind = variable->source->kind;
  if (kind == DF_ATOM_FLOORDIV) {
    df_condition positive = quotient_case(problem, variable, 1);
    return variable->has_natural_divisor ? positive : either(problem, positive, quotient_case(problem, variable, -1));
  }
  df_poly above_a = df_poly_sub(arena, variable->atom.dim, variable->a),
          above_b = df_poly_sub(arena, variable->atom.dim, variable->b);
  df_condition is_a = df_problem_sign(problem, above_a, DF_EQ), is_b = df_problem_sign(problem, above_b, DF_EQ);
  if (kind == DF_ATOM_BROADCAST) {
    df_condition a_is_one = df_problem_sign(problem, df_poly_affine(arena, 1, variable->a, -1), DF_EQ);
    df_condition b_is_one = df_problem_sign(problem, df_poly_affine(arena, 1, variable->b, -1), DF_EQ);
    return either(problem, both(problem, is_a, either(problem, is_b, b_is_one)), both(problem, is_b, a_is_one));
  }
  int sign = kind == DF_ATOM_MAX ? 1 : -1;
  df_condition beyond =
      both(problem, at_least_zero(problem, sign, above_a, 0), at_least_zero(problem, sign, above_b, 0));
  return both(problem, beyond, either(problem, is_a, is_b));
}

/* Equalities. */

static bool has_same_slope(df_poly a, int sign, df_poly b) {
  if (df_poly_varying(a) != df_poly_varying(b)) return false;
  for (int i = 0; i < df_poly_varying(a); i++)
    if (a->terms[i].coefficient != (__int128)sign * b->terms[i].coefficient ||
        df_monomial_order(&a->terms[i], &b->terms[i]))
      return false;
  return true;
}

static void apply_change(df_problem *problem, node *at, const df_atom *variable, df_poly value) {
  if (!value || !DF_PUSH(problem->arena, &at->changes, (change){variable, value})) return;
  df_rows old = at->rows;
  at->rows.count = 0;
  for (int i = 0; i < old.count; i++) {
    df_poly row = df_poly_replace(problem->arena, old.items[i], variable, value);
    problem->steps -= STEPS_A_TERM * (row ? row->term_count : DF_MOST_TERMS);
    add_row(problem, at, row);
  }
}

static bool is_in_product(df_poly poly, const df_atom *variable) {
  DF_EACH_TERM(term, poly)
    for (int i = 0; term->degree > 1 && i < term->degree; i++)
      if (term->atoms[i] == variable) return true;
  return false;
}

/* How many linear rows a product in place of the variable would spoil. */
static int count_linear_uses(const node *at, const df_atom *variable) {
  int count = 0;
  for (int i = 0; i < at->rows.count; i++)
    DF_EACH_TERM(term, at->rows.items[i])
      count += df_poly_degree(at->rows.items[i]) == 1 && term->degree && term->atoms[0] == variable;
  return count;
}

/* Where no variable can go, the equality's first term goes from every other row. */
static bool reduce_rows(df_problem *problem, node *at, df_poly zero) {
  bool changed = false;
  for (int i = 0; i < at->rows.count; i++) {
    df_poly row = at->rows.items[i];
    if (df_poly_degree(row) < df_poly_degree(zero) || has_same_slope(row, 1, zero) || has_same_slope(row, -1, zero))
      continue;
    df_division parts = df_poly_divide(problem->arena, row, zero);
    problem->steps -= STEPS_A_TERM * row->term_count * zero->term_count;
    if (!parts.quotient || !parts.quotient->term_count) continue;
    at->rows.items[i] = parts.remainder;
    changed = true;
  }
  return changed;
}

/* Removes a variable by an equality, or brings a linear equality one step of Euclid's algorithm closer to that. */
static bool use_equality(df_problem *problem, node *at, df_poly zero) {
  const df_term *pivot = NULL;
  int least_harm = 0;
  DF_EACH_TERM(term, zero) {
    if (term->degree != 1 || term->coefficient == INT64_MIN || is_in_product(zero, term->atoms[0])) continue;
    int harm = df_poly_degree(zero) > 1 ? count_linear_uses(at, term->atoms[0]) : 0;
    int64_t larger_by = pivot ? llabs(term->coefficient) - llabs(pivot->coefficient) : -1;
    if (larger_by > 0 || (!larger_by && harm > least_harm)) continue;
    pivot = term;
    least_harm = harm;
  }
  if (!pivot || (llabs(pivot->coefficient) > 1 && df_poly_degree(zero) > 1)) return reduce_rows(problem, at, zero);
  df_arena *arena = problem->arena;
  df_poly variable = pivot->atoms[0]->dim;
  df_poly shift =
      df_poly_shrink(arena, df_poly_affine(arena, pivot->coefficient > 0 ? 1 : -1, zero, 0), llabs(pivot->coefficient));
  int before = at->changes.count;
  apply_change(problem, at, pivot->atoms[0],
               df_poly_combine(arena, llabs(pivot->coefficient) > 1 ? 2 : 1, variable, -1, shift));
  return at->changes.count > before;
}

/* Rounds each row by its gcd and keeps the strongest of parallel ones. False if one is a negative number. */
static bool tidy_rows(df_problem *problem, df_rows *rows) {
  int kept = 0;
  problem->steps -= rows->count * rows->count;
  for (int i = 0; i < rows->count; i++) {
    df_poly row = rows->items[i];
    if (df_poly_is_number(row) && df_poly_offset(row) < 0) return false;
    row = df_poly_is_number(row) ? NULL : df_poly_shrink(problem->arena, row, df_poly_gcd(row));
    int k = 0;
    while (row && k < kept && !has_same_slope(row, 1, rows->items[k])) k++;
    if (!row || (k < kept && df_poly_offset(rows->items[k]) <= df_poly_offset(row))) continue;
    rows->items[k] = row;
    kept += k == kept;
  }
  rows->count = kept;
  return true;
}

/* Linear equalities go first, since they raise no degree. */
static bool use_some_equality(df_problem *problem, node *at) {
  for (int linear = 1; linear >= 0; linear--)
    for (int i = 0; i < at->rows.count; i++) {
      df_poly row = at->rows.items[i];
      for (int k = 0; k < i && (df_poly_degree(row) == 1) == linear; k++)
        if (!((__int128)df_poly_offset(row) + df_poly_offset(at->rows.items[k])) &&
            has_same_slope(row, -1, at->rows.items[k]) && use_equality(problem, at, row))
          return true;
    }
  return false;
}

/* Cases. */

static bool open_case(df_problem *problem, const node *parent, node *child) {
  *child = *parent;
  child->depth++;
  child->changes.capacity = child->changes.count; /* so that it moves before it grows */
  child->rows.capacity = child->rows.count;
  child->rows.items = df_arena_copy(problem->arena, parent->rows.items, (size_t)parent->rows.count, sizeof(df_poly));
  return child->rows.items && problem->steps > 0 && child->depth < MOST_OPEN_CASES;
}

/* Impossible only if each case is. */
static df_outcome merge(df_outcome a, df_outcome b) { return a == DF_IMPOSSIBLE || b == DF_SATISFIED ? b : a; }

static df_outcome split_condition(df_problem *problem, const node *at, df_condition condition) {
  if (condition && condition->kind == DF_CONDITION_COMPARE && condition->comparison == DF_NE)
    condition =
        either(problem, at_least_zero(problem, 1, condition->a, -1), at_least_zero(problem, -1, condition->a, -1));
  if (condition && condition->kind == DF_CONDITION_OR) {
    df_outcome first = split_condition(problem, at, condition->left);
    return first == DF_SATISFIED ? first : merge(first, split_condition(problem, at, condition->right));
  }
  node child;
  if (!condition || !open_case(problem, at, &child)) return DF_GAVE_UP;
  add_condition(problem, &child, condition);
  return explore(problem, &child);
}

/* Takes from the undecided conditions the first that `values` break, or gives NULL. */
static df_condition take_broken(df_problem *problem, node *at, const int64_t *values) {
  const df_link *broken = at->undecided;
  while (broken && df_holds_at(broken->item, values)) broken = broken->next;
  if (!broken) return NULL;
  const df_link *rest = broken->next;
  for (const df_link *link = at->undecided; link != broken; link = link->next)
    df_link_push(problem->arena, &rest, link->item);
  at->undecided = rest;
  return broken->item;
}

/* Below the value, at it, or above it. Each case is a new row to multiply by, or a factor fewer. */
static df_outcome split_value(df_problem *problem, const node *at, df_poly factor, int64_t value) {
  df_arena *arena = problem->arena;
  df_poly above = df_poly_sub(arena, factor, df_poly_number(arena, value));
  df_outcome outcome = DF_IMPOSSIBLE;
  static const int sides[] = {0, -1, 1};
  for (int i = 0; i < DF_COUNT(sides) && outcome != DF_SATISFIED; i++) {
    node child;
    if (!open_case(problem, at, &child) || !df_link_push(arena, &child.guessed, factor)) return DF_GAVE_UP;
    child.guesses_left--;
    add_row(problem, &child, sides[i] ? df_poly_affine(arena, sides[i], above, -1) : above);
    if (!sides[i]) add_row(problem, &child, df_poly_affine(arena, -1, above, 0));
    outcome = merge(outcome, explore(problem, &child));
  }
  return outcome;
}

/* Writes the variable as `modulus * variable + residue`, for each residue. */
static df_outcome split_residue(df_problem *problem, const node *at, const df_atom *variable, int64_t modulus) {
  df_outcome outcome = DF_IMPOSSIBLE;
  for (int64_t residue = 0; residue < modulus && outcome != DF_SATISFIED; residue++) {
    node child;
    if (!open_case(problem, at, &child)) return DF_GAVE_UP;
    child.guesses_left--;
    apply_change(problem, &child, variable, df_poly_affine(problem->arena, modulus, variable->dim, residue));
    outcome = merge(outcome, explore(problem, &child));
  }
  return outcome;
}

/* For a product that is taken modulo a small number, as in `0 <= x*x - 4*q <= 1`, a factor of it. */
static const df_atom *find_modular_factor(const node *at, int64_t *modulus) {
  for (int i = 0; i < at->rows.count; i++) {
    df_poly row = at->rows.items[i];
    bool is_band = false;
    for (int k = 0; k < i && df_poly_degree(row) > 1; k++) is_band |= has_same_slope(row, -1, at->rows.items[k]);
    *modulus = 0;
    DF_EACH_TERM(term, row)
      if (is_band && term->degree == 1 && !is_in_product(row, term->atoms[0]) && df_gcd(term->coefficient, 0) > 1)
        *modulus = df_gcd(*modulus, term->coefficient);
    DF_EACH_TERM(term, row)
      if (*modulus > 1 && *modulus <= MOST_MODULUS && term->degree > 1 && term->coefficient % *modulus)
        return term->atoms[0];
  }
  return NULL;
}

static int times_guessed(const node *at, df_poly factor) {
  int count = 0;
  for (const df_link *link = at->guessed; link; link = link->next)
    count += has_same_slope(link->item, 1, factor) || has_same_slope(link->item, -1, factor);
  return count;
}

/* What multiplies a variable in a row, less its own common factor: `a*b - q` in `d*a*b - d*q + d - 1`. Its sign tells
 * most where little else is in the row. NULL if every one has been split on. */
static df_poly find_cofactor(df_problem *problem, const node *at, const df_atom *variable, int *fewest) {
  df_arena *arena = problem->arena;
  df_poly best = NULL;
  for (int i = 0; i < at->rows.count; i++) {
    df_division parts = df_poly_divide(arena, at->rows.items[i], variable->dim);
    problem->steps -= STEPS_A_TERM * at->rows.items[i]->term_count;
    if (!parts.quotient || parts.quotient->term_count < 2 || df_poly_varying(parts.remainder) >= *fewest) continue;
    df_poly factor = df_common_factor(arena, parts.quotient->term_count, parts.quotient->terms);
    df_poly cofactor = df_poly_exact_quotient(arena, parts.quotient, factor);
    if (!cofactor || times_guessed(at, cofactor)) continue;
    if (df_poly_varying(cofactor) < 2 && df_poly_degree(cofactor) < 2 && df_poly_varying(parts.remainder)) continue;
    best = cofactor;
    *fewest = df_poly_varying(parts.remainder);
  }
  return best;
}

/* Splits on a factor of a product that the relaxation has wrong: a cofactor, or else the variable least split on so far
 * and then the smallest. */
static df_outcome guess(df_problem *problem, const node *at, const df_relaxation *relaxation, const int64_t *values) {
  int64_t modulus, product, best_value = 0;
  const df_atom *modular = find_modular_factor(at, &modulus);
  if (modular) return split_residue(problem, at, modular, modulus);
  df_poly best = NULL, cofactor = NULL;
  int best_times = 0, fewest = DF_MOST_TERMS;
  for (int m = 0; m < relaxation->count; m++) {
    const df_term *monomial = &relaxation->monomials[m];
    if (df_term_value(monomial, values, &product) && product == relaxation->values[m]) continue;
    for (int i = 0; i < monomial->degree; i++) {
      const df_atom *factor = monomial->atoms[i];
      df_poly found = find_cofactor(problem, at, factor, &fewest);
      if (found) cofactor = found;
      int times = times_guessed(at, factor->dim);
      if (best && (times > best_times || (times == best_times && values[factor->symbol] >= best_value))) continue;
      best = factor->dim;
      best_times = times;
      /* Creeping up one value at a time would never reach a large product. */
      int64_t root =
          times ? (int64_t)(pow(fabs((double)relaxation->values[m]), 1.0 / monomial->degree) + 0.5) : INT64_MIN;
      best_value = df_max64(values[factor->symbol], root);
    }
  }
  if (cofactor) return split_value(problem, at, cofactor, 0);
  return best ? split_value(problem, at, best, best_value) : DF_GAVE_UP;
}

/* The variables' values in a relaxation: `current` after the changes, and `original` before them. */
static bool read_values(const df_problem *problem, const node *at, const df_relaxation *relaxation, int64_t *current,
                        int64_t *original) {
  for (int i = 0; i < problem->count; i++) {
    int column = df_relaxation_find(relaxation, problem->variables[i].atom.dim->terms);
    current[i] = original[i] = column < 0 ? 0 : relaxation->values[column];
  }
  for (int i = at->changes.count - 1; i >= 0; i--)
    if (!df_poly_value(at->changes.items[i].value, original, &original[at->changes.items[i].variable->symbol]))
      return false;
  return true;
}

/* Products stay with the node that needed them: its cases find their own, and so keep the linear part small. */
static df_outcome explore(df_problem *problem, node *at) {
  do {
    if (!tidy_rows(problem, &at->rows)) return DF_IMPOSSIBLE;
  } while (problem->steps > 0 && use_some_equality(problem, at));
  int degree = 0;
  for (int i = 0; i < at->rows.count; i++) degree = (int)df_max64(degree, df_poly_degree(at->rows.items[i]));

  int64_t *current = DF_NEW(problem->arena, int64_t, 2 * problem->count);
  if (!current) return DF_GAVE_UP;
  int64_t *original = current + problem->count;
  df_rows rows = {at->rows.items, at->rows.count, at->rows.count};
  df_relaxation relaxation = {0}, latest;
  for (int round = 0; round < MOST_PRODUCT_ROUNDS; round++) {
    df_outcome outcome = df_solve_linear(problem, &rows, &latest);
    if (outcome == DF_IMPOSSIBLE) return outcome;
    if (outcome == DF_GAVE_UP) break;
    relaxation = latest;
    if (!read_values(problem, at, &relaxation, current, original)) return DF_GAVE_UP;
    for (int i = 0; i < problem->count; i++) problem->values[i] = original[i];
    if (df_problem_check(problem)) return DF_SATISFIED;
    df_condition broken = take_broken(problem, at, original);
    if (broken) return split_condition(problem, at, broken);
    if (!df_add_products(problem, &rows, degree, &relaxation, current)) break;
  }
  if (!at->undecided) return at->guesses_left ? guess(problem, at, &relaxation, current) : DF_GAVE_UP;
  df_condition first = at->undecided->item;
  at->undecided = at->undecided->next;
  return split_condition(problem, at, first);
}

df_outcome df_search(df_problem *problem) {
  if (problem->count > MOST_VARIABLES) return DF_GAVE_UP;
  node root = {0};
  for (const df_variable *variable = problem->variables; variable < problem->variables + problem->count; variable++) {
    df_range range = variable->range;
    if (range.low != INT64_MIN)
      add_row(problem, &root, df_poly_affine(problem->arena, 1, variable->atom.dim, -range.low));
    if (range.high != INT64_MAX)
      add_row(problem, &root, df_poly_affine(problem->arena, -1, variable->atom.dim, range.high));
    if (variable->a) add_condition(problem, &root, definition(problem, variable));
    /* Products are bounded through their factors' bounds, so a symbol that has none may need a case for each sign. */
    if (variable->source->is_signed && range.low == INT64_MIN)
      add_condition(problem, &root,
                    either(problem, at_least_zero(problem, 1, variable->atom.dim, 0),
                           at_least_zero(problem, -1, variable->atom.dim, -1)));
  }
  for (int i = problem->conditions.count - 1; i >= 0; i--) add_condition(problem, &root, problem->conditions.items[i]);

  /* A split on a value can go on for ever, so the shallow ones are all tried first. */
  df_outcome outcome = DF_GAVE_UP;
  for (root.guesses_left = 1; outcome == DF_GAVE_UP && root.guesses_left <= MOST_GUESSES;
       root.guesses_left += 1 + root.guesses_left / 4) {
    node start;
    if (!open_case(problem, &root, &start)) break;
    outcome = explore(problem, &start);
  }
  return outcome;
}
