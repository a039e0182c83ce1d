/* Scopes: their lifetime, their symbols, and the tables that intern dims and remember results. */
#include "shape/scope.h"

#include "base/checked.h"
#include "base/context.h"

#include <limits.h>
#include <string.h>

enum { SCRATCH_BYTES = 64 << 10 };

static df_scope *new_scope(df_env *env) {
  df_scope *scope = df_allocate(env, 1, sizeof *scope);
  if (!scope) return NULL;
  scope->env = scope->arena.env = scope->scratch.env = env;
  scope->version = scope->quick_version = 1;
  scope->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  atomic_init(&scope->references, 1);
  return scope;
}

df_scope *df_scope_new_outermost(df_context *context) {
  df_scope *scope = new_scope(&context->env);
  if (scope) scope->context = df_context_retain(context);
  return scope;
}

df_scope *df_scope_new_in(const df_scope *parent, df_env *env) {
  if (!parent)
    df_fail(env, DF_ERROR_ARGUMENT, "the scope is null");
  else if (parent->depth == DF_MOST_SCOPE_DEPTH)
    df_fail(env, DF_ERROR_LIMIT, "scopes nest more than %d deep", DF_MOST_SCOPE_DEPTH);
  df_scope *scope = parent && !df_failed(env) ? new_scope(env) : NULL;
  if (!scope) return NULL;
  scope->parent = (df_scope *)parent;
  atomic_fetch_add(&scope->parent->references, 1);
  scope->depth = parent->depth + 1;
  scope->first_symbol = df_scope_symbol_count(parent);
  scope->first_constraint = df_scope_constraint_count(parent);
  scope->has_equalities = parent->has_equalities;
  return scope;
}

df_scope *df_scope_new(df_scope *parent) {
  return df_scope_enter(parent) ? df_scope_new_in(parent, parent->env) : NULL;
}

void df_scope_release(df_scope *scope) {
  while (scope && atomic_fetch_sub(&scope->references, 1) == 1) {
    df_scope *parent = scope->parent;
    df_context *context = scope->context;
    df_arena_free(&scope->arena);
    df_arena_free(&scope->scratch);
    pthread_mutex_destroy(&scope->lock);
    df_release(scope->env, scope);
    df_context_free(context);
    scope = parent;
  }
}

void df_scope_free(df_scope *scope) {
  if (scope && !scope->context) df_scope_release(scope); /* an outermost scope is its analysis's to free */
}

df_env *df_scope_env(const df_scope *scope) { return scope->env; }

/* Where a scope looks next for symbols and facts. */
static const df_scope *outer(const df_scope *scope) { return scope->is_fork ? NULL : scope->parent; }

/* What a fork's parent has made with its later symbols means nothing to the fork. */
static bool sees(const df_scope *scope, const df_scope *owner, int newest_symbol) {
  while (scope && scope != owner && !(scope->is_fork && newest_symbol >= scope->shared_symbols)) scope = scope->parent;
  return scope == owner;
}

bool df_scope_enter(df_scope *scope) {
  if (!scope || df_failed(scope->env)) return false;
  for (const df_scope *child = scope; outer(child); child = child->parent)
    if (child->first_symbol != df_scope_symbol_count(child->parent) ||
        child->first_constraint != df_scope_constraint_count(child->parent))
      return !df_fail(scope->env, DF_ERROR_EXPIRED, "the scope has expired: an ancestor has gained a symbol or a fact");
  if (scope->scratch.total > SCRATCH_BYTES) df_arena_free(&scope->scratch);
  return true;
}

static bool accepts(df_scope *scope, const df_scope *owner, int newest_symbol, const char *what) {
  if (owner && sees(scope, owner, newest_symbol)) return true;
  df_fail(scope->env, DF_ERROR_ARGUMENT, "a %s %s", what, owner ? "belongs to another scope" : "is null");
  return false;
}

bool df_scope_enter_dims(df_scope *scope, df_dim a, df_dim b) {
  return df_scope_enter(scope) && accepts(scope, a ? a->scope : NULL, a ? a->newest : 0, "dim") &&
         accepts(scope, b ? b->scope : NULL, b ? b->newest : 0, "dim");
}

bool df_scope_enter_comparison(df_scope *scope, df_dim a, df_comparison comparison, df_dim b) {
  if (!df_scope_enter_dims(scope, a, b)) return false;
  return (unsigned)comparison <= DF_GE ||
         !df_fail(scope->env, DF_ERROR_ARGUMENT, "%d is not a comparison", (int)comparison);
}

bool df_scope_enter_conditions(df_scope *scope, df_condition a, df_condition b) {
  return df_scope_enter(scope) && accepts(scope, a ? a->scope : NULL, a ? a->newest : 0, "condition") &&
         accepts(scope, b ? b->scope : NULL, b ? b->newest : 0, "condition");
}

bool df_forgive_limit(df_scope *scope) {
  bool is_limit = scope->env->status == DF_ERROR_LIMIT;
  if (is_limit) df_env_clear(scope->env);
  return is_limit;
}

/* Interning. A key is an array of words, whose first says what it describes. */

enum { KEY_DIM, KEY_ATOM, KEY_CONDITION };

static void *find_interned(df_scope *scope, const uintptr_t *key, int words) {
  void *found = df_table_find(&scope->interned, key, (size_t)words * sizeof *key);
  for (df_scope *above = scope->parent; above && !found; above = above->parent) {
    if (above->is_shared) pthread_mutex_lock(&above->lock);
    found = df_table_find(&above->interned, key, (size_t)words * sizeof *key);
    if (above->is_shared) pthread_mutex_unlock(&above->lock);
  }
  return found;
}

static bool add_interned(df_scope *scope, const uintptr_t *key, int words, const void *value) {
  if (scope->is_shared) pthread_mutex_lock(&scope->lock);
  bool added = df_table_set(&scope->interned, &scope->arena, key, (size_t)words * sizeof *key, value);
  if (scope->is_shared) pthread_mutex_unlock(&scope->lock);
  return added;
}

static int add_sizes(int a, int b) { return (int)df_min64((int64_t)a + b, INT_MAX); }

static df_dim copy_poly(df_scope *scope, df_poly poly, int atom_count) {
  size_t bytes = (size_t)poly->term_count * sizeof(df_term) + (size_t)atom_count * sizeof(df_atom *);
  struct df_dim_node *dim = df_arena_allocate(&scope->arena, 1, sizeof *dim + bytes);
  if (!dim) return NULL;
  df_term *terms = (df_term *)(dim + 1);
  const df_atom **atoms = (const df_atom **)(terms + poly->term_count);
  *dim = (struct df_dim_node){scope, poly->term_count, terms, .newest = -1, .size = poly->term_count};
  DF_EACH_TERM(term, poly) {
    *terms++ = (df_term){term->coefficient, term->degree, atoms};
    for (int i = 0; i < term->degree; i++) {
      const df_atom *atom = *atoms++ = term->atoms[i];
      if (atom->depth > dim->depth) dim->depth = atom->depth;
      if (atom->newest > dim->newest) dim->newest = atom->newest;
      dim->size = add_sizes(dim->size, atom->size);
    }
  }
  return dim;
}

df_dim df_intern(df_scope *scope, df_poly poly) {
  if (!poly) {
    df_fail(scope->env, DF_ERROR_LIMIT, "a dim overflows 64 bits");
    return NULL;
  }
  if (poly->scope) return poly;
  int atom_count = 0, words = 0;
  DF_EACH_TERM(term, poly) atom_count += term->degree;
  uintptr_t small[32];
  int room = 1 + 2 * poly->term_count + atom_count;
  uintptr_t *key = room <= DF_COUNT(small) ? small : DF_NEW(&scope->scratch, uintptr_t, room);
  if (!key) return NULL;
  key[words++] = KEY_DIM;
  DF_EACH_TERM(term, poly) {
    key[words++] = (uintptr_t)term->coefficient;
    key[words++] = (uintptr_t)term->degree;
    for (int i = 0; i < term->degree; i++) key[words++] = (uintptr_t)term->atoms[i];
  }
  df_dim dim = find_interned(scope, key, words);
  if (dim) return dim;
  dim = copy_poly(scope, poly, atom_count);
  return dim && add_interned(scope, key, words, dim) ? dim : NULL;
}

_Static_assert(sizeof(uintptr_t) == sizeof(int64_t), "a word of a key holds a coefficient");

df_dim df_intern_number(df_scope *scope, int64_t value) {
  return df_intern(scope, &(struct df_dim_node){.term_count = value != 0, .terms = &(df_term){value, 0, NULL}});
}

static const df_atom *new_atom(df_scope *scope, df_atom fields) {
  df_atom *atom = df_arena_copy(&scope->arena, &fields, 1, sizeof fields);
  if (!atom) return NULL;
  const df_atom *factor = atom;
  atom->dim = df_intern(scope, &(struct df_dim_node){.term_count = 1, .terms = &(df_term){1, 1, &factor}});
  return atom->dim ? atom : NULL;
}

df_dim df_intern_atom(df_scope *scope, df_atom_kind kind, df_dim a, df_dim b) {
  df_dim bare = df_intern_bare_atom(scope, kind, a, b);
  df_dim replacement = bare && scope->has_equalities ? df_knowledge_of(scope, df_poly_atom(bare))->replacement : NULL;
  return replacement ? replacement : bare;
}

df_dim df_intern_bare_atom(df_scope *scope, df_atom_kind kind, df_dim a, df_dim b) {
  if (!a || !b) return NULL;
  uintptr_t key[] = {KEY_ATOM, kind, (uintptr_t)a, (uintptr_t)b};
  const df_atom *atom = find_interned(scope, key, DF_COUNT(key));
  if (atom) return atom->dim;
  df_atom fields = {kind, -1, .a = a, .b = b, .newest = (int)df_max64(a->newest, b->newest)};
  fields.depth = 1 + (int)df_max64(a->depth, b->depth);
  fields.size = add_sizes(1, add_sizes(a->size, b->size));
  if (fields.depth > DF_MOST_DIM_DEPTH) {
    df_fail(scope->env, DF_ERROR_LIMIT, "a dim nests more than %d deep", DF_MOST_DIM_DEPTH);
    return NULL;
  }
  atom = new_atom(scope, fields);
  return atom && add_interned(scope, key, DF_COUNT(key), atom) ? atom->dim : NULL;
}

df_condition df_intern_condition(df_scope *scope, struct df_condition_node condition) {
  uintptr_t key[] = {KEY_CONDITION,
                     condition.kind,
                     condition.comparison,
                     (uintptr_t)condition.a,
                     (uintptr_t)condition.b,
                     (uintptr_t)condition.left,
                     (uintptr_t)condition.right,
                     (uintptr_t)condition.in_f32};
  df_condition found = find_interned(scope, key, DF_COUNT(key));
  if (found) return found;
  condition.scope = scope;
  condition.newest = (int)(condition.a ? df_max64(condition.a->newest, condition.b->newest)
                                       : df_max64(condition.left->newest, condition.right->newest));
  found = df_arena_copy(&scope->arena, &condition, 1, sizeof condition);
  return found && add_interned(scope, key, DF_COUNT(key), found) ? found : NULL;
}

/* Symbols and constraints. */

static bool is_digit(char c) { return c >= '0' && c <= '9'; }
static bool is_word(char c) { return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

size_t df_identifier_length(const char *text) {
  size_t length = 0;
  while (!is_digit(*text) && is_word(text[length])) length++;
  return length;
}

static const df_atom *find_symbol(const df_scope *scope, const char *name, size_t length) {
  const df_atom *symbol = NULL;
  for (; scope && !symbol; scope = outer(scope)) symbol = df_table_find(&scope->names, name, length);
  return symbol;
}

typedef enum symbol_kind { NAMED, FRESH, SIGNED } symbol_kind;

static df_dim new_symbol(df_scope *scope, const char *name, size_t length, symbol_kind kind) {
  if (scope->frozen) {
    df_fail(scope->env, DF_ERROR_ARGUMENT, "cannot add the symbol %.*s to a plan", (int)length, name);
    return NULL;
  }
  int number = df_scope_symbol_count(scope);
  const char *copy = df_arena_string(&scope->arena, name, length);
  const df_atom *symbol = new_atom(scope, (df_atom){DF_ATOM_SYMBOL, number, copy, .newest = number, .depth = 1,
                                                    .size = 1, .fresh = kind == FRESH, .is_signed = kind == SIGNED});
  if (!copy || !symbol || !DF_PUSH(&scope->arena, &scope->symbols, symbol)) return NULL;
  if (df_table_set(&scope->names, &scope->arena, name, length, symbol)) return symbol->dim;
  scope->symbols.count--;
  return NULL;
}

static df_knowledge *own_knowledge(df_scope *scope, const df_atom *atom);

void df_declare_symbol(df_scope *scope, const df_atom *symbol) {
  if (scope->frozen || !df_knowledge_of(scope, symbol)->only_in_conditions) return;
  df_knowledge *knowledge = own_knowledge(scope, symbol);
  if (knowledge) knowledge->only_in_conditions = false;
}

df_dim df_intern_symbol(df_scope *scope, const char *name, size_t length, bool in_condition) {
  const df_atom *symbol = find_symbol(scope, name, length);
  if (symbol && !in_condition) df_declare_symbol(scope, symbol);
  if (symbol) return df_failed(scope->env) ? NULL : symbol->dim;
  df_dim made = new_symbol(scope, name, length, NAMED);
  df_knowledge *knowledge = made && in_condition ? own_knowledge(scope, df_poly_atom(made)) : NULL;
  if (knowledge) knowledge->only_in_conditions = true;
  return df_failed(scope->env) ? NULL : made;
}

df_dim df_intern_signed_symbol(df_scope *scope, const char *name, size_t length) {
  const df_atom *symbol = find_symbol(scope, name, length);
  if (!symbol) return new_symbol(scope, name, length, SIGNED);
  if (symbol->is_signed) return symbol->dim;
  df_fail(scope->env, DF_ERROR_ARGUMENT, "%.200s cannot be signed: it is a symbol from 0 up already", symbol->name);
  return NULL;
}

void df_scope_use_symbols(df_scope *scope) {
  if (!scope->frozen) scope->symbols_in_use = df_scope_symbol_count(scope);
}

const df_atom *df_symbol_declared_by(df_condition condition) {
  bool is_sign = condition->a && condition->comparison == DF_GE && df_poly_is(condition->b, 0);
  const df_atom *atom = is_sign ? df_poly_atom(condition->a) : NULL;
  return atom && atom->kind == DF_ATOM_SYMBOL ? atom : NULL;
}

bool df_symbol_is_only_assumed(const df_scope *scope, int number) {
  return df_knowledge_of(scope, df_symbol_numbered(scope, number))->only_in_conditions;
}

bool df_symbol_is_stray(const df_scope *scope, const df_atom *symbol) {
  return !symbol->fresh &&
         (symbol->symbol >= scope->symbols_in_use || df_symbol_is_only_assumed(scope, symbol->symbol));
}

static bool accepts_name(df_scope *scope, const char *name) {
  if (!df_scope_enter(scope)) return false;
  if (name && *name && !name[df_identifier_length(name)]) return true;
  df_text quoted = {.env = scope->env};
  df_text_quote(&quoted, name ? name : "");
  df_fail(scope->env, DF_ERROR_ARGUMENT, "a symbol's name must be an identifier, not %s", df_text_string(&quoted));
  df_text_free(&quoted);
  return false;
}

df_dim df_dim_symbol(df_scope *scope, const char *name) {
  return accepts_name(scope, name) ? df_intern_symbol(scope, name, strlen(name), false) : NULL;
}

df_dim df_dim_signed_symbol(df_scope *scope, const char *name) {
  return accepts_name(scope, name) ? df_intern_signed_symbol(scope, name, strlen(name)) : NULL;
}

/* Numbers a name that is taken. Each stem remembers how far it got, so that many symbols of one hint cost little. */
static void make_unique(df_scope *scope, df_text *name) {
  if (!find_symbol(scope, name->bytes, name->length)) return;
  size_t stem = name->length;
  int *suffix = df_table_find(&scope->suffixes, name->bytes, stem);
  if (!suffix) {
    suffix = df_arena_copy(&scope->arena, &(int){2}, 1, sizeof(int));
    if (!suffix || !df_table_set(&scope->suffixes, &scope->arena, name->bytes, stem, suffix)) return;
  }
  while (!df_failed(scope->env) && find_symbol(scope, name->bytes, name->length)) {
    name->length = stem;
    df_text_printf(name, "_%d", (*suffix)++);
  }
}

df_dim df_dim_fresh(df_scope *scope, const char *hint) {
  if (!df_scope_enter(scope)) return NULL;
  df_text name = {.env = scope->env};
  if (!hint || !df_identifier_length(hint)) df_text_put(&name, "d");
  for (const char *at = hint; at && *at; at++)
    if (is_word(*at))
      df_text_append(&name, at, 1);
    else if (at == hint || is_word(at[-1]))
      df_text_put(&name, "_");
  if (!df_failed(scope->env)) make_unique(scope, &name);
  df_dim symbol = df_failed(scope->env) ? NULL : new_symbol(scope, name.bytes, name.length, FRESH);
  df_text_free(&name);
  return symbol;
}

int df_scope_symbol_count(const df_scope *scope) { return scope ? scope->first_symbol + scope->symbols.count : 0; }

int df_scope_constraint_count(const df_scope *scope) {
  return scope ? scope->first_constraint + scope->constraints.count : 0;
}

int df_scope_find_symbol(const df_scope *scope, const char *name) {
  const df_atom *symbol = name ? find_symbol(scope, name, strlen(name)) : NULL;
  return symbol ? symbol->symbol : -1;
}

const df_atom *df_symbol_numbered(const df_scope *scope, int number) {
  while (number < scope->first_symbol) scope = scope->parent;
  return scope->symbols.items[number - scope->first_symbol];
}

/* Listing changes nothing, so any thread may list a frozen scope. */
static bool is_listed(df_scope *scope, const char *what, int index, int count) {
  if (index >= 0 && index < count) return true;
  if (scope) df_fail(scope->env, DF_ERROR_ARGUMENT, "there is no %s %d: the scope has %d", what, index, count);
  return false;
}

df_dim df_scope_symbol(df_scope *scope, int number) {
  return is_listed(scope, "symbol", number, df_scope_symbol_count(scope)) ? df_symbol_numbered(scope, number)->dim
                                                                          : NULL;
}

const df_constraint *df_constraint_numbered(const df_scope *scope, int index) {
  while (index < scope->first_constraint) scope = scope->parent;
  return &scope->constraints.items[index - scope->first_constraint];
}

df_condition df_scope_constraint(df_scope *scope, int index) {
  if (!is_listed(scope, "constraint", index, df_scope_constraint_count(scope))) return NULL;
  return df_constraint_numbered(scope, index)->condition;
}

void df_scope_attribute(df_scope *scope, int first, const char *node) {
  if (!node || first == df_scope_constraint_count(scope)) return;
  node = df_arena_string(&scope->arena, node, strlen(node));
  for (int i = first - scope->first_constraint; i < scope->constraints.count; i++)
    scope->constraints.items[i].node = node;
}

/* Knowledge and memos. */

const df_knowledge *df_knowledge_of(const df_scope *scope, const df_atom *atom) {
  static const df_knowledge of_symbol = {.range = {0, INT64_MAX}}, of_other = {.range = {INT64_MIN, INT64_MAX}};
  for (; scope; scope = outer(scope)) {
    const df_knowledge *knowledge = df_table_find(&scope->knowledge, &atom, sizeof(df_atom *));
    if (knowledge) return knowledge;
  }
  return atom->kind == DF_ATOM_SYMBOL && !atom->is_signed ? &of_symbol : &of_other;
}

static df_knowledge *own_knowledge(df_scope *scope, const df_atom *atom) {
  scope->version++;
  df_knowledge *own = df_table_find(&scope->knowledge, &atom, sizeof(df_atom *));
  if (own) return own;
  own = df_arena_copy(&scope->arena, df_knowledge_of(scope, atom), 1, sizeof *own);
  if (!own || !DF_PUSH(&scope->arena, &scope->known, atom)) return NULL;
  return df_table_set(&scope->knowledge, &scope->arena, &atom, sizeof(df_atom *), own) ? own : NULL;
}

df_knowledge *df_knowledge_edit(df_scope *scope, const df_atom *atom) {
  df_knowledge *own = own_knowledge(scope, atom);
  scope->quick_version = scope->version;
  return own;
}

void df_knowledge_file(df_scope *scope, const df_atom *symbol, df_condition fact) {
  df_knowledge *own = own_knowledge(scope, symbol);
  if (own) df_link_push(&scope->arena, &own->facts, fact);
}

bool df_link_push(df_arena *arena, const df_link **list, const void *item) {
  const df_link *link = item ? df_arena_copy(arena, &(df_link){item, *list}, 1, sizeof *link) : NULL;
  if (link) *list = link;
  return link != NULL;
}

df_memo *df_memo_for(df_scope *scope, int topic, const void *a, const void *b) {
  uintptr_t key[] = {(uintptr_t)topic, (uintptr_t)a, (uintptr_t)b};
  df_memo *memo = df_table_find(&scope->memos, key, sizeof key);
  if (memo) return memo;
  memo = df_arena_copy(&scope->arena, &(df_memo){.is_deep = topic >= DF_MEMO_DEEP}, 1, sizeof *memo);
  return memo && df_table_set(&scope->memos, &scope->arena, key, sizeof key, memo) ? memo : NULL;
}
