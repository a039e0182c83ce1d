/* Walks over a dim: making it again under newer facts or with a symbol replaced, and listing its atoms. Dims share
 * their parts, so each walk visits an atom once. */
#include "shape/prover.h"

df_dim df_make_atom(df_scope *scope, df_atom_kind kind, df_dim a, df_dim b) {
  df_memo *memo = a && b && !df_failed(scope->env) ? df_memo_for(scope, kind, a, b) : NULL;
  if (!memo) return NULL;
  if (!df_memo_is_current(scope, memo)) {
    memo->dim = kind == DF_ATOM_FLOORDIV ? df_make_floordiv(scope, a, b) : df_make_choice(scope, kind, a, b);
    df_memo_keep(scope, memo);
  }
  return memo->dim;
}

typedef df_dim atom_map(df_scope *scope, const df_atom *atom, void *user);

static df_poly map_atoms(df_scope *scope, df_dim dim, atom_map *map, void *user) {
  df_poly result = dim;
  DF_EACH_TERM(term, dim) {
    df_dim images[DF_MOST_DEGREE];
    bool changed = false;
    for (int i = 0; i < term->degree; i++) {
      images[i] = map(scope, term->atoms[i], user);
      changed |= images[i] != term->atoms[i]->dim;
    }
    if (!changed) continue;
    df_poly product = df_poly_number(&scope->scratch, term->coefficient);
    for (int i = 0; i < term->degree; i++) product = df_poly_mul(&scope->scratch, product, images[i]);
    result = df_poly_sub(&scope->scratch, result, df_poly_of_term(&scope->scratch, *term));
    result = df_poly_add(&scope->scratch, result, product);
  }
  return result;
}

typedef bool exactness(df_scope *scope, const df_atom *quotient);

/* Turns one `d * (n // d)` into n, where d divides n. NULL where there is none. */
static df_poly contract_once(df_scope *scope, df_poly poly, exactness *is_exact) {
  df_arena *arena = &scope->scratch;
  DF_EACH_TERM(term, poly)
    for (int i = 0; i < term->degree; i++) {
      const df_atom *atom = term->atoms[i];
      if (atom->kind != DF_ATOM_FLOORDIV) continue;
      df_division parts = df_poly_divide(arena, poly, df_poly_mul(arena, atom->b, atom->dim));
      if (!parts.quotient || !parts.quotient->term_count || parts.remainder->term_count >= poly->term_count) continue;
      if (is_exact(scope, atom))
        return df_poly_add(arena, df_poly_mul(arena, parts.quotient, atom->a), parts.remainder);
    }
  return NULL;
}

static df_poly contract(df_scope *scope, df_poly poly, exactness *is_exact) {
  for (int round = 0; poly && round < DF_MOST_DEGREE; round++) {
    df_poly smaller = contract_once(scope, poly, is_exact);
    if (!smaller) break;
    poly = smaller;
  }
  return poly;
}

/* One tier's way to simplify. */
typedef struct tier_rules {
  int topic;
  atom_map *map;
  exactness *is_exact;
  df_dim (*shorten)(df_scope *scope, df_dim dim); /* may be NULL */
} tier_rules;

static df_dim rebuild(df_scope *scope, df_dim dim, const tier_rules *tier) {
  df_memo *memo = dim && !df_failed(scope->env) ? df_memo_for(scope, tier->topic, dim, NULL) : NULL;
  if (!memo) return NULL;
  if (!df_memo_is_current(scope, memo)) {
    df_poly result = map_atoms(scope, dim, tier->map, NULL);
    if (scope->has_equalities || tier->is_exact != df_is_exact) result = contract(scope, result, tier->is_exact);
    df_forgive_limit(scope);
    memo->dim = df_intern(scope, result ? result : dim); /* a form that overflows is not simpler */
    df_dim shorter = tier->shorten && memo->dim ? tier->shorten(scope, memo->dim) : NULL;
    if (!df_forgive_limit(scope) && shorter) memo->dim = shorter;
    df_memo_keep(scope, memo);
  }
  return df_failed(scope->env) ? NULL : memo->dim;
}

static df_dim rewrite_atom(df_scope *scope, const df_atom *atom, void *user) {
  (void)user;
  df_dim replacement = df_knowledge_of(scope, atom)->replacement;
  if (replacement || atom->kind == DF_ATOM_SYMBOL) return replacement ? replacement : atom->dim;
  df_dim a = df_rewrite(scope, atom->a);
  return df_make_atom(scope, atom->kind, a, df_rewrite(scope, atom->b));
}

df_dim df_rewrite(df_scope *scope, df_dim dim) {
  if (dim && (!dim->depth || (dim->depth == 1 && !scope->has_equalities))) return dim;
  return rebuild(scope, dim, &(tier_rules){DF_MEMO_REWRITE, rewrite_atom, df_is_exact, NULL});
}

static bool proves_exact(df_scope *scope, const df_atom *quotient) {
  df_poly product = df_poly_mul(&scope->scratch, quotient->b, quotient->dim);
  return product && df_proves_deeply(scope, quotient->a, DF_EQ, df_intern(scope, product));
}

static df_dim simplify(df_scope *scope, df_dim dim);

/* Asks the deep tier whether a choice is always the same operand, or a quotient always 0. */
static df_dim simplify_atom(df_scope *scope, const df_atom *atom, void *user) {
  (void)user;
  if (atom->kind == DF_ATOM_SYMBOL) return atom->dim;
  df_dim a = simplify(scope, atom->a), b = simplify(scope, atom->b), dim = df_make_atom(scope, atom->kind, a, b);
  if (!dim || !dim->depth) return dim;
  bool is_quotient = atom->kind == DF_ATOM_FLOORDIV;
  df_dim guesses[] = {is_quotient ? df_intern_number(scope, 0) : a, b};
  for (int i = 0; i < (is_quotient ? 1 : 2); i++)
    if (df_proves_deeply(scope, dim, DF_EQ, guesses[i])) return guesses[i];
  return dim;
}

static df_dim shorten_choices(df_scope *scope, df_dim dim) { return df_shorten_choices(scope, dim, false); }

static df_dim simplify(df_scope *scope, df_dim dim) {
  return dim && (dim->depth < 2 || dim->size > DF_MOST_ROUTINE_SIZE)
             ? dim
             : rebuild(scope, dim, &(tier_rules){DF_MEMO_SIMPLIFY, simplify_atom, proves_exact, shorten_choices});
}

df_dim df_dim_simplify_quickly(df_scope *scope, df_dim dim) {
  return df_scope_enter_dims(scope, dim, dim) ? df_rewrite(scope, dim) : NULL;
}

df_dim df_dim_simplify(df_scope *scope, df_dim dim) {
  return df_scope_enter_dims(scope, dim, dim) ? simplify(scope, df_rewrite(scope, dim)) : NULL;
}

static df_dim simplest(df_scope *scope, df_dim dim);

static df_dim simplest_atom(df_scope *scope, const df_atom *atom, void *user) {
  (void)user;
  if (atom->kind == DF_ATOM_SYMBOL) return atom->dim;
  df_dim a = simplest(scope, atom->a), b = simplest(scope, atom->b);
  df_dim remade = a == atom->a && b == atom->b ? NULL : simplify(scope, df_make_atom(scope, atom->kind, a, b));
  return remade && remade->size <= atom->dim->size ? remade : atom->dim;
}

static df_dim simplest(df_scope *scope, df_dim dim) {
  return dim && (!dim->depth || dim->size > DF_MOST_ROUTINE_SIZE)
             ? dim
             : rebuild(scope, dim, &(tier_rules){DF_MEMO_SIMPLEST, simplest_atom, proves_exact, df_guess_shorter});
}

df_dim df_dim_simplest(df_scope *scope, df_dim dim) {
  dim = df_dim_simplify(scope, dim);
  return dim && dim->depth > 1 ? simplest(scope, dim) : dim;
}

typedef struct substitution {
  const df_atom *symbol;
  df_dim value;
  df_table images;
} substitution;

static df_dim substitute_atom(df_scope *scope, const df_atom *atom, void *user) {
  substitution *change = user;
  if (atom == change->symbol) return change->value;
  if (atom->kind == DF_ATOM_SYMBOL || atom->newest < change->symbol->symbol) return atom->dim;
  df_dim image = df_table_find(&change->images, &atom, sizeof(df_atom *));
  if (image || df_failed(scope->env)) return image;
  df_dim a = df_rewrite(scope, df_intern(scope, map_atoms(scope, atom->a, substitute_atom, user)));
  df_dim b = df_rewrite(scope, df_intern(scope, map_atoms(scope, atom->b, substitute_atom, user)));
  image = df_make_atom(scope, atom->kind, a, b);
  return image && df_table_set(&change->images, &scope->scratch, &atom, sizeof(df_atom *), image) ? image : NULL;
}

df_dim df_dim_substitute(df_scope *scope, df_dim dim, df_dim symbol, df_dim value) {
  if (!df_scope_enter_dims(scope, dim, dim) || !df_scope_enter_dims(scope, symbol, value)) return NULL;
  substitution change = {df_poly_atom(symbol), value, {0}};
  if (change.symbol && change.symbol->kind == DF_ATOM_SYMBOL)
    return df_intern(scope, map_atoms(scope, dim, substitute_atom, &change));
  df_fail(scope->env, DF_ERROR_ARGUMENT, "only a symbol can be substituted for");
  return NULL;
}

void df_atoms_add(df_atoms *atoms, df_dim dim) {
  if (!dim) return;
  DF_EACH_TERM(term, dim)
    for (int i = 0; i < term->degree; i++) {
      const df_atom *atom = term->atoms[i];
      if (df_failed(atoms->arena->env) || df_table_find(&atoms->seen, &atom, sizeof(df_atom *))) continue;
      df_atoms_add(atoms, atom->a);
      df_atoms_add(atoms, atom->b);
      if (df_table_set(&atoms->seen, atoms->arena, &atom, sizeof(df_atom *), atom))
        (void)DF_PUSH(atoms->arena, &atoms->list, atom);
    }
}

void df_atoms_add_condition(df_atoms *atoms, df_condition condition) {
  if (!condition) return;
  df_atoms_add(atoms, condition->a);
  df_atoms_add(atoms, condition->b);
  df_atoms_add_condition(atoms, condition->left);
  df_atoms_add_condition(atoms, condition->right);
}
