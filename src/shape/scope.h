/* A scope from the inside, and what the files of this folder share.
 *
 * Working polynomials live in the scope's scratch arena, which df_scope_enter empties from time to time. So the
 * functions here never call one of dim.h, all of which enter. Unless it says otherwise, a function here that returns a
 * pointer returns NULL on failure, and takes NULL for a dim, polynomial or condition that failed. */
#pragma once

#include "base/table.h"
#include "shape/polynomial.h"

#include <pthread.h>
#include <stdatomic.h>

/* The values that something can take, ends included. INT64_MIN and INT64_MAX stand for no bound. */
typedef struct df_range {
  int64_t low, high;
} df_range;

/* A list that shares its tail, so that a child scope can extend its parent's. */
typedef struct df_link {
  const void *item;
  const struct df_link *next;
} df_link;

/* What the facts say of one atom. */
typedef struct df_knowledge {
  df_range range;
  df_dim replacement; /* an equal dim, to be used in its place */

  bool exact;                /* a quotient with no remainder */
  const df_link *bounds;     /* dims that are never negative, with this atom as a factor of some term */
  const df_link *divisors;   /* dims that divide it */
  const df_link *facts;      /* conditions that mention a symbol */
  const df_link *dependents; /* atoms whose replacement mentions a symbol */
  bool only_in_conditions;   /* a symbol that nothing but the text of conditions has named */
} df_knowledge;

/* A condition that sizes must meet. */
typedef struct df_constraint {
  df_condition condition;
  const char *node;  /* the name of the node that needs it, or NULL */
  bool only_checked; /* see df_require_of_calls */
} df_constraint;

struct df_scope {
  df_scope *parent;
  df_env *env;
  df_context *context; /* retained by an outermost scope */
  atomic_int references;
  int depth;
  df_arena arena, scratch;

  /* A fork has a copy of its parent's symbols and facts, and shares only the dims: see fork.c. */
  bool is_fork;
  bool frozen;          /* a fork that takes no new symbol or fact */
  int shared_symbols;   /* how many the parent had when it was forked */
  bool is_shared;       /* other threads may look in `interned`, through a frozen scope */
  pthread_mutex_t lock; /* guards `interned` from then on */
  df_table interned;

  DF_LIST(const df_atom *) symbols;
  DF_LIST(df_constraint) constraints;
  int symbols_in_use;                 /* how many there were when a shape was last stated */
  int first_symbol, first_constraint; /* how many the ancestors had when this scope was made */
  df_table names;                     /* to symbols */
  df_table suffixes;                  /* from a hint to the next number to try after it */

  df_table knowledge;
  DF_LIST(const df_atom *) known; /* its keys */
  bool has_equalities;            /* some atom has a replacement or is exact, here or in an ancestor */
  unsigned version;               /* changes with the knowledge */
  unsigned quick_version;         /* the version when the quick tier last learned something */
  df_table memos;
  DF_LIST(const df_requirement *) requirements; /* as last listed */
  int required_constraints;                     /* how many there were then */
  bool refining;                                /* see atom_range in quick.c */
};

/* scope.c */

df_scope *df_scope_new_outermost(df_context *context);
void df_scope_release(df_scope *scope);
static inline df_status df_scope_status(const df_scope *scope) {
  return scope ? scope->env->status : DF_ERROR_ARGUMENT;
}

/* Each opens a call from outside. False, with the failure recorded, unless the scope and its arguments can be used. */
bool df_scope_enter(df_scope *scope);
bool df_scope_enter_dims(df_scope *scope, df_dim a, df_dim b);
bool df_scope_enter_comparison(df_scope *scope, df_dim a, df_comparison comparison, df_dim b);
bool df_scope_enter_conditions(df_scope *scope, df_condition a, df_condition b);

/* Clears a failure that is only a limit or an overflow, for work that can do without its result. True if it did. */
bool df_forgive_limit(df_scope *scope);

/* Records DF_ERROR_LIMIT for a NULL polynomial, unless there is a failure already. */
df_dim df_intern(df_scope *scope, df_poly poly);
df_dim df_intern_number(df_scope *scope, int64_t value);

/* The atom as a dim, or its replacement. */
df_dim df_intern_atom(df_scope *scope, df_atom_kind kind, df_dim a, df_dim b);
/* The atom itself, whatever the facts say. */
df_dim df_intern_bare_atom(df_scope *scope, df_atom_kind kind, df_dim a, df_dim b);
df_condition df_intern_condition(df_scope *scope, struct df_condition_node condition);
df_dim df_intern_symbol(df_scope *scope, const char *name, size_t length, bool in_condition);
df_dim df_intern_signed_symbol(df_scope *scope, const char *name, size_t length);
const df_constraint *df_constraint_numbered(const df_scope *scope, int index);
const df_atom *df_symbol_numbered(const df_scope *scope, int number);

/* How many characters at the start of `text` are an identifier. */
size_t df_identifier_length(const char *text);

/* Never NULL. */
const df_knowledge *df_knowledge_of(const df_scope *scope, const df_atom *atom);

/* This scope's own record, to be changed. */
df_knowledge *df_knowledge_edit(df_scope *scope, const df_atom *atom);

/* Adds to a symbol's facts, which leaves what the quick tier remembers current. */
void df_knowledge_file(df_scope *scope, const df_atom *symbol, df_condition fact);
bool df_link_push(df_arena *arena, const df_link **list, const void *item);

/* Notes that a symbol is meant, and is no misspelling: see df_symbol_is_stray. */
void df_declare_symbol(df_scope *scope, const df_atom *symbol);

/* Results are remembered by topic and operands. The first topics are the atom kinds. */
enum {
  DF_MEMO_PRODUCT = DF_ATOM_BROADCAST + 1,
  DF_MEMO_RANGE,
  DF_MEMO_REWRITE,
  DF_MEMO_FACT,
  DF_MEMO_ASSUMED,
  DF_MEMO_DEFINED,
  DF_MEMO_TEXT,
  DF_MEMO_QUICK,                            /* plus the comparison */
  DF_MEMO_DEEP = DF_MEMO_QUICK + DF_GE + 1, /* likewise; from here on, the topics are the deep tier's */
  DF_MEMO_SIMPLIFY = DF_MEMO_DEEP + DF_GE + 1,
  DF_MEMO_SIMPLEST,
  DF_MEMO_TRUTH
};

typedef struct df_memo {
  unsigned version; /* the scope's, when it was filled; 0 before that */
  bool is_deep;
  union {
    df_dim dim;
    df_range range;
    bool holds;
    df_truth truth;
    const char *text;
  };
} df_memo;

/* Found or made. */
df_memo *df_memo_for(df_scope *scope, int topic, const void *a, const void *b);
static inline bool df_memo_is_current(const df_scope *scope, const df_memo *memo) {
  return memo->version >= (memo->is_deep ? scope->version : scope->quick_version);
}

/* Marks a memo as filled, unless the work behind it failed. */
static inline void df_memo_keep(const df_scope *scope, df_memo *memo) {
  memo->version = df_failed(scope->env) ? 0 : scope->version;
}

/* fork.c */

/* An outermost scope that starts with the symbols and facts of `origin`, which is outermost too. */
df_scope *df_scope_fork(df_scope *origin);

/* division.c and choice.c: atoms in their simplest form, from operands that are rewritten already. */

df_dim df_make_floordiv(df_scope *scope, df_dim a, df_dim b);
df_dim df_make_choice(df_scope *scope, df_atom_kind kind, df_dim a, df_dim b);

/* A shorter form of a sum that has a min or a max among its terms, or the same one. `is_final` says that no
 * more arithmetic will be done on it. */
df_dim df_shorten_choices(df_scope *scope, df_dim dim, bool is_final);

/* Whether the facts say, with no search, that a floor division leaves no remainder. */
bool df_is_exact(df_scope *scope, const df_atom *quotient);

/* rewrite.c */

/* Either of the two above, remembered. */
df_dim df_make_atom(df_scope *scope, df_atom_kind kind, df_dim a, df_dim b);

/* The simplest form that the quick tier finds. */
df_dim df_rewrite(df_scope *scope, df_dim dim);

/* quick.c: none of these rewrites its operands. */

df_range df_poly_range(df_scope *scope, df_poly poly);
bool df_is_nonnegative(df_scope *scope, df_poly poly);

/* Whether `poly comparison 0` is proved. */
bool df_has_sign(df_scope *scope, df_poly poly, df_comparison comparison);

/* condition.c */

df_condition df_make_comparison(df_scope *scope, df_dim a, df_comparison comparison, df_dim b);
df_condition df_make_constant(df_scope *scope, bool value);
df_condition df_make_join(df_scope *scope, df_condition_kind kind, df_condition left, df_condition right);
df_condition df_make_negation(df_scope *scope, df_condition condition);

/* `poly comparison 0` */
df_condition df_make_sign(df_scope *scope, df_poly poly, df_comparison comparison);

/* The condition under which an operation of that kind is defined. */
df_condition df_make_domain(df_scope *scope, df_atom_kind kind, df_dim a, df_dim b);

/* `B*S - B*T` has the sign of `S - T` where B is positive. */
df_poly df_without_positive_factors(df_scope *scope, df_poly poly);

/* An equivalent in which each comparison is `a == 0`, `a != 0` or `a >= 0`, rewritten and with no common divisor, and
 * none is decided by the quick tier. Failing that, `0 == 0` or `0 != 0`. */
df_condition df_normal_form(df_scope *scope, df_condition condition);

/* Whether a condition compares two numbers, and comes out so. */
bool df_condition_is(df_condition condition, bool value);
bool df_numbers_compare(int64_t a, df_comparison comparison, int64_t b);

/* facts.c */

/* Adds a fact whose parts are known to be defined, without listing it as a constraint. False where the quick tier finds
 * a contradiction, which is not recorded as a failure. */
bool df_learn(df_scope *scope, df_condition fact);

/* Learns that `n % d == 0`, for a number d, even where the quick tier can prove it already. */
void df_learn_divisor(df_scope *scope, df_dim n, int64_t d);

/* residues.c */

enum { DF_LONGEST_PERIOD = 4096 };

/* The values of a symbol that meet the constraints which repeat in it: those where `allowed[value % modulus]`, and
 * a few small exceptions. */
typedef struct df_residues {
  int modulus, count; /* the shortest period, and how many are allowed */
  bool allowed[DF_LONGEST_PERIOD];
  int exception_count, exceptions[4];
} df_residues;

/* Whether a condition has one symbol and repeats in it, as `2*(H // 4) == H // 2 or H == 1` does. */
bool df_is_periodic(df_condition condition);

/* False where they have no common period that is short enough, or too many exceptions. */
bool df_find_residues(const df_scope *scope, int symbol, df_residues *residues);
