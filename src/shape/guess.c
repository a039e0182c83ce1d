/* Simplifying by guess and proof. No rule turns `S // 2 + (S + 1) // 2` into `S`. But a shorter equal dim is nearly
 * always one of the parts plus a number, and one sample says which number. */
#include "base/checked.h"
#include "shape/formulas.h"
#include "shape/prover.h"

enum { MOST_TERMS_PAIRED = 6 };

static const df_budget SAMPLING = {.steps = 100000, .facts = 256, .samples = 12, .size = DF_MOST_ROUTINE_SIZE};

typedef struct guessing {
  df_scope *scope;
  df_arena *arena;
  const int64_t *sample; /* values that meet the facts, by symbol number */
} guessing;

static const int64_t *find_sample(df_scope *scope, df_arena *arena, df_dim dim) {
  df_atoms atoms = {.arena = arena};
  df_atoms_add(&atoms, dim);
  df_witness witness;
  if (df_satisfy(scope, df_make_constant(scope, true), &atoms, SAMPLING, &witness) != DF_SATISFIED) return NULL;
  int64_t *sample = DF_NEW(arena, int64_t, dim->newest + 1);
  for (int i = 0; sample && i < witness.count; i++)
    if (witness.symbols[i]->symbol <= dim->newest) sample[witness.symbols[i]->symbol] = witness.values[i];
  return sample;
}

static bool value_at_sample(const guessing *guess, df_dim dim, int64_t *value) {
  df_formulas formulas = {.arena = guess->arena};
  return df_formulas_value(&formulas, df_formulas_add(&formulas, dim), guess->sample, value);
}

/* `factor * part` plus some number, where that is proved equal to `best` and is shorter; else `best`. */
static df_dim try_part(const guessing *guess, df_dim best, int64_t factor, df_dim part) {
  df_poly scaled = part && part->size < best->size ? df_poly_affine(guess->arena, factor, part, 0) : NULL;
  df_poly gap = df_poly_sub(guess->arena, best, scaled);
  int64_t offset;
  if (!gap || !value_at_sample(guess, df_intern(guess->scope, gap), &offset)) return best;
  df_poly shifted = df_poly_affine(guess->arena, 1, scaled, offset);
  df_dim candidate = shifted ? df_intern(guess->scope, shifted) : NULL;
  bool is_better = candidate && candidate->size < best->size && df_proves_deeply(guess->scope, best, DF_EQ, candidate);
  return is_better ? candidate : best;
}

/* NULL for an atom that is no quotient. */
static df_dim remainder_of(const guessing *guess, const df_atom *atom) {
  if (atom->kind != DF_ATOM_FLOORDIV) return NULL;
  df_poly remainder = df_poly_sub(guess->arena, atom->a, df_poly_mul(guess->arena, atom->b, atom->dim));
  return remainder ? df_intern(guess->scope, remainder) : NULL;
}

static df_dim try_parts(const guessing *guess, df_dim dim) {
  df_atoms atoms = {.arena = guess->arena};
  df_atoms_add(&atoms, dim);
  int64_t gcd = df_poly_gcd(dim);
  df_dim best = try_part(guess, dim, 1, df_intern_number(guess->scope, 0));
  for (int i = 0; i < atoms.list.count; i++) {
    const df_atom *atom = atoms.list.items[i];
    const df_dim parts[] = {atom->dim, atom->a, atom->b, remainder_of(guess, atom)};
    for (int k = 0; k < DF_COUNT(parts); k++) {
      best = try_part(guess, best, gcd, parts[k]);
      best = try_part(guess, best, -gcd, parts[k]);
    }
  }
  return best;
}

/* The sum with a shorter form of some of its terms, or NULL. */
static df_dim try_terms(const guessing *guess, df_dim sum, df_poly terms) {
  df_dim some = terms && terms->term_count < sum->term_count ? df_intern(guess->scope, terms) : NULL;
  df_dim shorter = some && some->depth > 1 ? try_parts(guess, some) : some;
  if (shorter == some) return NULL;
  df_poly result = df_poly_add(guess->arena, df_poly_sub(guess->arena, sum, some), shorter);
  df_dim dim = result ? df_intern(guess->scope, result) : NULL;
  return dim && dim->size < sum->size ? dim : NULL;
}

static df_dim try_terms_and_pairs(const guessing *guess, df_dim dim) {
  int count = df_poly_varying(dim);
  for (int i = 0; i < count && count <= MOST_TERMS_PAIRED; i++)
    for (int j = i; j < count; j++) {
      df_poly terms = df_poly_of_term(guess->arena, dim->terms[i]);
      if (j > i) terms = df_poly_add(guess->arena, terms, df_poly_of_term(guess->arena, dim->terms[j]));
      df_dim shorter = try_terms(guess, dim, terms);
      if (shorter) return try_terms_and_pairs(guess, shorter);
    }
  return dim;
}

/* `2*(H // 4)` is `H // 2` where 4 divides H. */
static df_dim cancel_coefficients(const guessing *guess, df_dim dim) {
  df_scope *scope = guess->scope;
  df_poly result = dim;
  DF_EACH_TERM(term, dim) {
    const df_atom *atom = term->degree == 1 ? term->atoms[0] : NULL;
    int64_t divisor = atom && atom->kind == DF_ATOM_FLOORDIV && !atom->b->depth ? df_poly_offset(atom->b) : 1;
    int64_t common = df_gcd(term->coefficient, divisor);
    if (!atom || common == 1) continue;
    df_dim coarser = df_make_atom(scope, DF_ATOM_FLOORDIV, atom->a, df_intern_number(scope, divisor / common));
    df_dim multiple = df_intern(scope, df_poly_affine(guess->arena, common, atom->dim, 0));
    if (coarser && multiple && coarser->size <= multiple->size && df_proves_deeply(scope, coarser, DF_EQ, multiple))
      result = df_poly_combine(guess->arena, 1, result, term->coefficient / common,
                               df_poly_sub(guess->arena, coarser, multiple));
  }
  return result ? df_intern(scope, result) : dim;
}

df_dim df_guess_shorter(df_scope *scope, df_dim dim) {
  dim = df_shorten_choices(scope, dim, true);
  if (!dim || dim->depth < 2) return dim;
  df_arena arena = {.env = scope->env};
  guessing guess = {scope, &arena, find_sample(scope, &arena, dim)};
  if (guess.sample) dim = try_terms_and_pairs(&guess, try_parts(&guess, dim));
  dim = cancel_coefficients(&guess, dim);
  df_arena_free(&arena);
  return dim;
}
