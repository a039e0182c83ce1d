/* Floor division in its simplest form. Each rule holds wherever the divisor is not 0, and uses the quick tier alone.
 *
 * What is left as an atom has no factor in common with its divisor and no multiple of it, except for one that keeps
 * the dividend from being negative. */
#include "base/checked.h"
#include "shape/scope.h"

/* Each rule makes the operands smaller in some way, and this bounds the chain of them. */
enum { MOST_RULES = 24, MOST_FACTORS_TRIED = 8 };

typedef struct fraction {
  df_scope *scope;
  df_arena *arena;
  df_poly a, b;
  int rules; /* applied so far */
} fraction;

/* A rule gives the quotient, or NULL where it does not apply. */
static df_poly simplest(const fraction *f);

static df_poly divide(const fraction *from, df_poly a, df_poly b) {
  return a && b ? simplest(&(fraction){from->scope, from->arena, a, b, from->rules + 1}) : NULL;
}

static df_poly as_atom(const fraction *f, df_poly a) {
  return a ? df_intern_atom(f->scope, DF_ATOM_FLOORDIV, df_intern(f->scope, a), df_intern(f->scope, f->b)) : NULL;
}

static df_poly plus(const fraction *f, df_poly poly, int64_t offset) {
  return df_poly_affine(f->arena, 1, poly, offset);
}
static df_poly negated(const fraction *f, df_poly poly) { return df_poly_affine(f->arena, -1, poly, 0); }

static df_poly common_factor(df_arena *arena, df_poly a, df_poly b) {
  df_poly of_a = df_common_factor(arena, a->term_count, a->terms),
          of_b = df_common_factor(arena, b->term_count, b->terms);
  return of_a && of_b ? df_common_factor(arena, 2, (df_term[]){of_a->terms[0], of_b->terms[0]}) : NULL;
}

/* The sum that is left of `p` without its common factor, as `P + 1` is of `64*P + 64`. NULL for a single term. */
static df_poly sum_factor(df_arena *arena, df_poly p) {
  return p->term_count > 1 ? df_poly_exact_quotient(arena, p, df_common_factor(arena, p->term_count, p->terms)) : NULL;
}

/* (g*a) // (g*b) is a // b */
static df_poly cancel(const fraction *f) {
  df_poly factor = common_factor(f->arena, f->a, f->b);
  if (df_poly_is(factor, 1)) factor = sum_factor(f->arena, f->b);
  df_poly a = df_poly_exact_quotient(f->arena, f->a, factor);
  return a ? divide(f, a, df_poly_exact_quotient(f->arena, f->b, factor)) : NULL;
}

/* The one number that `a // b` can be, for b above 0. */
static df_poly only_value(const fraction *f, df_poly a, df_poly b) {
  int64_t number = df_poly_is_number(b) ? df_poly_offset(b) : 0;
  if (number > 0) {
    df_range range = df_poly_range(f->scope, a);
    int64_t low = df_floor_div(range.low, number), high = df_floor_div(range.high, number);
    if (low == high && range.low != INT64_MIN && range.high != INT64_MAX) return df_poly_number(f->arena, low);
  }
  bool is_small =
      df_poly_is(a, 0) || (df_has_sign(f->scope, df_poly_sub(f->arena, b, a), DF_GT) && df_is_nonnegative(f->scope, a));
  return is_small ? df_poly_number(f->arena, 0) : NULL;
}

/* (g*u + v) // (g*m) is (u + v // g) // m, which is simpler where v // g is a number. */
static df_poly drop_below(const fraction *f, df_poly g) {
  if (!g || df_poly_is(g, 1)) return NULL;
  df_poly m = df_poly_exact_quotient(f->arena, f->b, g);
  if (!m || df_poly_is(m, 1) || df_poly_range(f->scope, m).low < 0) return NULL;
  df_division parts = df_poly_divide(f->arena, f->a, g);
  if (!parts.quotient || !parts.quotient->term_count) return NULL;
  return divide(f, df_poly_add(f->arena, parts.quotient, only_value(f, parts.remainder, g)), m);
}

static df_poly drop_low_digits(const fraction *f) {
  int varying = df_poly_varying(f->a);
  df_poly result = drop_below(f, sum_factor(f->arena, f->b));
  for (int i = 0; !result && i < varying && i < MOST_FACTORS_TRIED; i++) {
    df_poly term = df_poly_of_term(f->arena, f->a->terms[i]);
    if (term) result = drop_below(f, common_factor(f->arena, term, f->b));
  }
  if (result || varying < 2) return result;
  df_poly all = df_common_factor(f->arena, varying, f->a->terms);
  return all ? drop_below(f, common_factor(f->arena, all, f->b)) : NULL;
}

/* (x // d + c) // b is (x + c*d) // (d*b) */
static df_poly merge_nested(const fraction *f) {
  const df_term *first = f->a->terms;
  if (df_poly_varying(f->a) != 1 || first->degree != 1 || first->coefficient != 1) return NULL;
  const df_atom *inner = first->atoms[0];
  if (inner->kind != DF_ATOM_FLOORDIV) return NULL;
  df_poly a = df_poly_combine(f->arena, 1, inner->a, df_poly_offset(f->a), inner->b);
  return divide(f, a, df_poly_mul(f->arena, inner->b, f->b));
}

/* (max(x, 0) + 2) // 3 is (x + 2) // 3 where x is at least -2: the division may hide the choice. */
static df_poly hide_choice(const fraction *f) {
  const df_term *first = f->a->terms;
  if (df_poly_varying(f->a) != 1 || first->degree != 1 || first->coefficient != 1) return NULL;
  const df_atom *choice = first->atoms[0];
  bool is_choice = choice->kind == DF_ATOM_MIN || choice->kind == DF_ATOM_MAX;
  if (!is_choice || !df_poly_is_number(choice->b) || !df_poly_is_number(f->b)) return NULL;
  df_poly varying = plus(f, choice->a, df_poly_offset(f->a));
  df_poly limit = divide(f, plus(f, choice->b, df_poly_offset(f->a)), f->b);
  df_poly beyond = df_poly_sub(f->arena, varying, df_poly_mul(f->arena, limit, f->b));
  bool is_hidden = choice->kind == DF_ATOM_MAX ? df_has_sign(f->scope, beyond, DF_GE)
                                               : df_has_sign(f->scope, df_poly_sub(f->arena, beyond, f->b), DF_LT);
  return is_hidden ? divide(f, varying, f->b) : NULL;
}

/* -a // b is -((a + b - 1) // b) */
static df_poly flip_negative(const fraction *f) {
  for (int i = 0; i < df_poly_varying(f->a); i++)
    if (f->a->terms[i].coefficient > 0) return NULL;
  if (df_poly_is_number(f->a)) return NULL;
  return negated(f, divide(f, plus(f, df_poly_sub(f->arena, f->b, f->a), -1), f->b));
}

static bool is_known_divisor(df_scope *scope, const df_atom *atom, df_poly divisor) {
  for (const df_link *link = df_knowledge_of(scope, atom)->divisors; link; link = link->next)
    if (df_poly_exact_quotient(&scope->scratch, link->item, divisor)) return true;
  return false;
}

bool df_is_exact(df_scope *scope, const df_atom *quotient) {
  if (!scope->has_equalities) return false;
  const df_atom *dividend = df_poly_atom(quotient->a);
  return df_knowledge_of(scope, quotient)->exact || (dividend && is_known_divisor(scope, dividend, quotient->b));
}

/* (u*x + rest) // (g*d) is (u/g) * (x // d) + rest // (g*d), where g divides u and the facts say that d divides x. */
static df_poly pull_known_multiple(const fraction *f) {
  if (!f->scope->has_equalities || df_poly_atom(f->a)) return NULL;
  DF_EACH_TERM(term, f->a)
    for (int i = 0; i < term->degree; i++) {
      const df_atom *x = term->atoms[i];
      if (!df_knowledge_of(f->scope, x)->divisors) continue;
      df_poly whole = df_poly_of_term(f->arena, *term), u = df_poly_exact_quotient(f->arena, whole, x->dim);
      df_poly g = u ? common_factor(f->arena, u, f->b) : NULL, d = df_poly_exact_quotient(f->arena, f->b, g);
      if (!d || !is_known_divisor(f->scope, x, d)) continue;
      df_poly pulled = df_poly_mul(f->arena, df_poly_exact_quotient(f->arena, u, g), divide(f, x->dim, d));
      return df_poly_add(f->arena, pulled, divide(f, df_poly_sub(f->arena, f->a, whole), f->b));
    }
  return NULL;
}

/* Splits off the multiples of b, and of a number b brings the constant below it. */
static df_division pull_multiples(const fraction *f) {
  df_division parts = df_poly_divide(f->arena, f->a, f->b);
  if (!parts.remainder || parts.remainder->term_count >= f->a->term_count)
    parts = (df_division){df_poly_number(f->arena, 0), f->a};
  int64_t number = df_poly_is_number(f->b) ? df_poly_offset(f->b) : 0;
  if (number <= 0) return parts;
  df_poly carry = df_poly_number(f->arena, df_floor_div(df_poly_offset(parts.remainder), number));
  df_poly remainder = df_poly_sub(f->arena, parts.remainder, df_poly_mul(f->arena, carry, f->b));
  return remainder ? (df_division){df_poly_add(f->arena, parts.quotient, carry), remainder} : parts;
}

/* The rules for a dividend with no multiple of the divisor left in it. */
static df_poly simplify_remainder(const fraction *f, bool is_positive) {
  if (!f->a->term_count) return f->a;
  df_poly result = cancel(f);
  if (!result) result = pull_known_multiple(f);
  if (result || !is_positive) return result;
  result = only_value(f, f->a, f->b);
  if (!result) result = flip_negative(f);
  if (!result) result = drop_low_digits(f);
  if (!result) result = hide_choice(f);
  return result ? result : merge_nested(f);
}

static df_poly simplest(const fraction *f) {
  if (!f->a->term_count || !f->b->term_count) return df_poly_number(f->arena, 0);
  int64_t number = df_poly_is_number(f->b) ? df_poly_offset(f->b) : 0;
  if (number == -1) return negated(f, f->a);
  if (number && df_poly_is_number(f->a)) return df_poly_number(f->arena, df_floor_div(df_poly_offset(f->a), number));
  if (f->rules > MOST_RULES || df_failed(f->scope->env)) return NULL;

  bool is_positive = df_is_nonnegative(f->scope, f->b);
  df_poly result = NULL;
  if (!is_positive && df_has_sign(f->scope, f->b, DF_LE)) result = divide(f, negated(f, f->a), negated(f, f->b));
  if (result) return result;

  df_division parts = pull_multiples(f);
  result = simplify_remainder(&(fraction){f->scope, f->arena, parts.remainder, f->b, f->rules}, is_positive);
  if (!result && is_positive && !df_is_nonnegative(f->scope, parts.remainder)) {
    /* The divisor is at least 1 here, so it covers a remainder of -1 even where the facts do not say so. Dividing
     * the result again must give the same atom. */
    df_poly raised = df_poly_add(f->arena, parts.remainder, f->b);
    bool comes_back =
        raised && df_poly_is(pull_multiples(&(fraction){f->scope, f->arena, raised, f->b, 0}).quotient, 1);
    if (comes_back && (df_is_nonnegative(f->scope, plus(f, parts.remainder, 1)) || df_is_nonnegative(f->scope, raised)))
      result = plus(f, as_atom(f, raised), -1);
    else if (df_is_nonnegative(f->scope, f->a))
      return as_atom(f, f->a);
  }
  return df_poly_add(f->arena, parts.quotient, result ? result : as_atom(f, parts.remainder));
}

df_dim df_make_floordiv(df_scope *scope, df_dim a, df_dim b) {
  df_poly result = simplest(&(fraction){scope, &scope->scratch, a, b, 0});
  if (df_failed(scope->env)) return NULL;
  /* Where the rules overflow, the plain atom still stands for the quotient. */
  return result || df_poly_is(b, -1) ? df_intern(scope, result) : df_intern_atom(scope, DF_ATOM_FLOORDIV, a, b);
}
