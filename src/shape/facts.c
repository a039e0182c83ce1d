/* Learning a fact: filing it under its symbols for the deep tier, and drawing from it what the quick tier can use,
 * which is ranges, bounds, known divisors and replacements. A replacement makes the facts about its symbol be learned
 * again, in their new form. */
#include "base/checked.h"
#include "shape/scope.h"

/* Longer sums are left to the deep tier; one fact starts only so many others. */
enum { MOST_BOUND_TERMS = 12, MOST_CONSEQUENCES = 4096, MOST_FACTS_REVISITED = 32 };

typedef struct learning {
  df_scope *scope;
  df_arena *arena;
  DF_LIST(df_condition) pending;
} learning;

static void queue(learning *lesson, df_condition fact) {
  if (fact) (void)DF_PUSH(lesson->arena, &lesson->pending, fact);
}

static void queue_sign(learning *lesson, df_poly poly, df_comparison comparison) {
  if (poly) queue(lesson, df_make_sign(lesson->scope, poly, comparison));
}

static void file_fact(learning *lesson, df_condition fact) {
  df_atoms atoms = {.arena = lesson->arena};
  df_atoms_add_condition(&atoms, fact);
  for (int i = 0; i < atoms.list.count; i++)
    if (atoms.list.items[i]->kind == DF_ATOM_SYMBOL) df_knowledge_file(lesson->scope, atoms.list.items[i], fact);
}

static void set_replacement(learning *lesson, const df_atom *atom, df_dim value) {
  df_scope *scope = lesson->scope;
  df_knowledge *knowledge = value ? df_knowledge_edit(scope, atom) : NULL;
  if (!knowledge) return;
  knowledge->replacement = value;
  scope->has_equalities = true;
  df_atoms atoms = {.arena = lesson->arena};
  df_atoms_add(&atoms, value);
  for (int i = 0; i < atoms.list.count; i++) {
    knowledge = atoms.list.items[i]->kind == DF_ATOM_SYMBOL ? df_knowledge_edit(scope, atoms.list.items[i]) : NULL;
    if (knowledge) df_link_push(&scope->arena, &knowledge->dependents, atom);
  }
}

static void replace_symbol(learning *lesson, const df_atom *symbol, df_dim value, df_condition equality) {
  df_scope *scope = lesson->scope;
  df_knowledge before = *df_knowledge_of(scope, symbol);
  /* Filed under this symbol alone, it stays out of the way of questions about the others. */
  df_knowledge_file(scope, symbol, equality);
  set_replacement(lesson, symbol, value);
  if (!symbol->is_signed) queue_sign(lesson, value, DF_GE);
  for (const df_link *link = before.facts; link; link = link->next) queue(lesson, link->item);
  for (const df_link *link = before.dependents; link; link = link->next) {
    df_dim stale = df_knowledge_of(scope, link->item)->replacement, current = df_rewrite(scope, stale);
    if (current != stale) set_replacement(lesson, link->item, current);
  }
}

/* What `atom` equals if `poly` is 0, where the atom is a term of its own and appears nowhere else. */
static df_poly solve_for(learning *lesson, df_poly poly, const df_term *term) {
  if (term->degree != 1 || (term->coefficient != 1 && term->coefficient != -1)) return NULL;
  df_poly value = df_poly_combine(lesson->arena, 1, term->atoms[0]->dim, -term->coefficient, poly);
  df_atoms atoms = {.arena = lesson->arena};
  df_atoms_add(&atoms, value);
  return df_table_find(&atoms.seen, term->atoms, sizeof(df_atom *)) ? NULL : value;
}

static bool has_negative_term(df_poly poly) {
  DF_EACH_TERM(term, poly)
    if (term->coefficient < 0) return true;
  return false;
}

/* The newest symbol goes. But `T == P + S` replaces T, however old, rather than make a difference of a named symbol. */
static bool eliminate_symbol(learning *lesson, df_condition equality) {
  df_poly poly = equality->a, best_value = NULL;
  const df_atom *best = NULL;
  for (int i = poly->term_count - 1; i >= 0 && i >= poly->term_count - MOST_BOUND_TERMS; i--) {
    df_poly value = solve_for(lesson, poly, &poly->terms[i]);
    if (!value || poly->terms[i].atoms[0]->kind != DF_ATOM_SYMBOL) continue;
    if (best && (best->fresh || !has_negative_term(best_value) || has_negative_term(value))) continue;
    best = poly->terms[i].atoms[0];
    best_value = value;
  }
  if (best) replace_symbol(lesson, best, df_intern(lesson->scope, best_value), equality);
  return best != NULL;
}

static void mark_exact(df_scope *scope, const df_atom *quotient) {
  df_knowledge *knowledge = df_knowledge_edit(scope, quotient);
  if (!knowledge) return;
  knowledge->exact = scope->has_equalities = true;
  const df_atom *dividend = df_poly_atom(quotient->a);
  knowledge = dividend ? df_knowledge_edit(scope, dividend) : NULL;
  if (knowledge) df_link_push(&scope->arena, &knowledge->divisors, quotient->b);
}

/* Recognises `n % d == 0`. */
static bool learn_divisor(learning *lesson, df_poly poly) {
  df_scope *scope = lesson->scope;
  const df_atom *quotient = df_poly_last_atom(poly);
  if (quotient->kind != DF_ATOM_FLOORDIV) return false;
  df_poly remainder = df_poly_sub(lesson->arena, quotient->a, df_poly_mul(lesson->arena, quotient->b, quotient->dim));
  df_poly ratio = df_poly_exact_quotient(lesson->arena, remainder, poly);
  if (ratio) mark_exact(scope, quotient);
  return ratio != NULL;
}

void df_learn_divisor(df_scope *scope, df_dim n, int64_t d) {
  df_dim quotient = df_intern_bare_atom(scope, DF_ATOM_FLOORDIV, n, df_intern_number(scope, d));
  if (!quotient || df_is_exact(scope, df_poly_atom(quotient))) return;
  df_learn(scope, df_make_sign(scope, df_poly_combine(&scope->scratch, 1, n, -d, quotient), DF_EQ));
  if (!df_is_exact(scope, df_poly_atom(quotient))) mark_exact(scope, df_poly_atom(quotient));
}

/* The quick tier would take the shorter equality for known, and so never substitute by it. */
static void cancel_factors(learning *lesson, df_dim zero) {
  df_dim current = df_rewrite(lesson->scope, zero);
  df_poly shorter = df_without_positive_factors(lesson->scope, current);
  df_condition equality = shorter && shorter != current ? df_make_sign(lesson->scope, shorter, DF_EQ) : NULL;
  if (equality) eliminate_symbol(lesson, equality);
}

static void narrow(learning *lesson, const df_atom *atom, df_range range) {
  df_scope *scope = lesson->scope;
  df_range known = df_poly_range(scope, atom->dim);
  df_knowledge *knowledge = range.low > known.low || range.high < known.high ? df_knowledge_edit(scope, atom) : NULL;
  if (!knowledge) return;
  range = (df_range){df_max64(range.low, known.low), df_min64(range.high, known.high)};
  if (range.low >= range.high && range.low != INT64_MAX && range.high != INT64_MIN) {
    /* Left unnarrowed, so that the equality is not taken for known already. An empty range contradicts itself. */
    queue_sign(lesson, df_poly_affine(lesson->arena, 1, atom->dim, -range.low), DF_EQ);
    if (range.low > range.high) queue_sign(lesson, df_poly_affine(lesson->arena, 1, atom->dim, -range.high), DF_EQ);
    return;
  }
  knowledge->range = range;
  /* `A == B or A == 1 or B == 1`, `A != 2` and `A*S == A*T` may say more now. */
  const df_link *link = knowledge->facts;
  for (int i = 0; link && i < MOST_FACTS_REVISITED; link = link->next, i++) {
    df_condition fact = link->item;
    if (fact->kind != DF_CONDITION_COMPARE || fact->comparison == DF_NE)
      queue(lesson, fact);
    else if (fact->comparison == DF_EQ && df_poly_degree(fact->a) > 1)
      cancel_factors(lesson, fact->a);
  }
}

/* From `c*x + rest >= 0`, a number that bounds x. */
static void narrow_term(learning *lesson, df_poly poly, const df_term *term) {
  df_poly rest = df_poly_sub(lesson->arena, poly, df_poly_of_term(lesson->arena, *term));
  int64_t most = df_poly_range(lesson->scope, rest).high, c = term->coefficient;
  if (most == INT64_MAX || most == INT64_MIN) return;
  narrow(lesson, term->atoms[0],
         c > 0 ? (df_range){df_ceil_div(-most, c), INT64_MAX} : (df_range){INT64_MIN, df_floor_div(-most, c)});
}

/* No factor of a product other than 0 is 0. */
static void learn_nonzero_factors(learning *lesson, df_poly product) {
  df_poly factor = product ? df_common_factor(lesson->arena, product->term_count, product->terms) : NULL;
  if (!factor || !df_poly_degree(factor) || df_poly_degree(product) < 2) return;
  for (int i = 0; i < factor->terms->degree; i++) queue_sign(lesson, factor->terms->atoms[i]->dim, DF_NE);
  queue_sign(lesson, df_poly_exact_quotient(lesson->arena, product, factor), DF_NE);
}

static void learn_bound(learning *lesson, df_dim bound) {
  df_scope *scope = lesson->scope;
  if (!bound || bound->term_count > MOST_BOUND_TERMS) return;
  bool is_range = df_poly_varying(bound) == 1 && df_poly_degree(bound) == 1;
  DF_EACH_TERM(term, bound) {
    if (term->degree == 1) narrow_term(lesson, bound, term);
    for (int i = 0; !is_range && i < term->degree; i++) {
      df_knowledge *knowledge = df_knowledge_edit(scope, term->atoms[i]);
      if (knowledge && (!knowledge->bounds || knowledge->bounds->item != bound))
        df_link_push(&scope->arena, &knowledge->bounds, bound);
    }
  }
  /* Where the rest is negative, the positive terms at the front make up for it. */
  struct df_dim_node head = {.terms = bound->terms};
  while (head.term_count < df_poly_varying(bound) && bound->terms[head.term_count].coefficient > 0) head.term_count++;
  if (head.term_count && df_poly_range(scope, df_poly_sub(lesson->arena, bound, &head)).high < 0)
    learn_nonzero_factors(lesson, &head);
}

static void learn_equality(learning *lesson, df_condition equality) {
  df_scope *scope = lesson->scope;
  df_dim dim = equality->a;
  if (eliminate_symbol(lesson, equality)) return;
  file_fact(lesson, equality);
  if (learn_divisor(lesson, dim)) return;
  const df_atom *last = df_poly_last_atom(dim);
  DF_EACH_TERM(term, dim) {
    df_poly value = term->degree && term->atoms[0] == last && last->a ? solve_for(lesson, dim, term) : NULL;
    if (value) set_replacement(lesson, last, df_intern(scope, value));
  }
  learn_bound(lesson, dim);
  df_poly negated = df_poly_affine(lesson->arena, -1, dim, 0);
  if (negated) learn_bound(lesson, df_intern(scope, negated));
}

/* The fact in a stronger form: `a != 0` where a is never negative, or `a >= 0` where it is never positive. */
static df_condition sharpened(df_scope *scope, df_condition fact) {
  if (fact->kind != DF_CONDITION_COMPARE || fact->comparison == DF_EQ) return NULL;
  if (df_has_sign(scope, fact->a, DF_LE))
    return df_make_sign(scope, fact->a, fact->comparison == DF_GE ? DF_EQ : DF_LT);
  return fact->comparison == DF_NE && df_has_sign(scope, fact->a, DF_GE) ? df_make_sign(scope, fact->a, DF_GT) : NULL;
}

static void learn_normal(learning *lesson, df_condition fact) {
  df_scope *scope = lesson->scope;
  if (fact->kind == DF_CONDITION_AND) {
    queue(lesson, fact->left);
    queue(lesson, fact->right);
    return;
  }
  df_condition stronger = sharpened(scope, fact);
  if (stronger) {
    queue(lesson, stronger);
    return;
  }
  df_memo *learned = df_memo_for(scope, DF_MEMO_FACT, fact, NULL);
  if (!learned || learned->holds) return;
  if (fact->kind == DF_CONDITION_COMPARE && fact->comparison == DF_EQ)
    learn_equality(lesson, fact);
  else
    file_fact(lesson, fact);
  if (fact->comparison == DF_GE) learn_bound(lesson, fact->a);
  if (fact->comparison == DF_NE) learn_nonzero_factors(lesson, fact->a);
  learned->holds = !df_failed(scope->env);
}

bool df_learn(df_scope *scope, df_condition fact) {
  learning lesson = {scope, &scope->scratch, {0}};
  queue(&lesson, fact);
  for (int i = 0; i < lesson.pending.count && !df_failed(scope->env); i++) {
    df_condition normal = df_normal_form(scope, lesson.pending.items[i]);
    if (df_condition_is(normal, false)) return false;
    if (!normal || df_condition_is(normal, true)) continue;
    if (i < MOST_CONSEQUENCES)
      learn_normal(&lesson, normal);
    else
      file_fact(&lesson, normal);
  }
  return true;
}
