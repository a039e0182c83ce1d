/* Dim expressions from the inside: polynomials over atoms. There is no atom for a remainder: `a % b` is
 * `a - b * (a // b)`, so splitting an index into digits and joining them again cancels with no proof. */
#pragma once

#include "base/table.h"
#include "base/text.h"

#include <dimfuse/dim.h>

/* The limits of docs/limits.md. */
enum {
  DF_MOST_TERMS = 2048,
  DF_MOST_DEGREE = 64,
  DF_MOST_DIM_DEPTH = 200,
  DF_MOST_NESTING = 1000, /* of parentheses and signs in text, and of `and` and `or` in a condition */
  DF_MOST_COMPARISONS = 4096,
  DF_MOST_PRINTED_SIZE = 1 << 20,
  DF_LONGEST_WRITTEN_OUT = 512, /* parts of a dim in a report, past which it is abbreviated */
  DF_MOST_PARSE_BYTES = 256 << 20,
  DF_MOST_SCOPE_DEPTH = 1000
};

typedef enum df_atom_kind {
  DF_ATOM_SYMBOL,
  DF_ATOM_FLOORDIV,
  DF_ATOM_MIN,
  DF_ATOM_MAX,
  DF_ATOM_BROADCAST
} df_atom_kind;

/* Interned, like dims. */
typedef struct df_atom {
  df_atom_kind kind;
  int symbol;       /* a symbol's number: from 0 in order of making, and a child scope's follow its parent's */
  const char *name; /* a symbol's name */
  df_dim a, b;      /* the operands of any other kind */
  df_dim dim;       /* this atom alone, as a dim */
  int newest;       /* the highest number of a symbol within */
  int depth, size;  /* as a dim's */
  bool fresh;       /* a symbol from df_dim_fresh */
  bool is_signed;   /* a symbol that may be negative */
} df_atom;

typedef struct df_term {
  int64_t coefficient;         /* never 0 */
  int degree;                  /* 0 for the constant term */
  const df_atom *const *atoms; /* `degree` of them, in a fixed order; a power repeats its atom */
} df_term;

struct df_dim_node {
  const df_scope *scope;
  int term_count;       /* 0 for the number 0 */
  const df_term *terms; /* highest degree first, so a constant term is last */
  int depth;            /* of atoms within atoms: 0 for a number, 1 for a polynomial in symbols */
  int newest;           /* the highest number of a symbol within, or -1 */
  int size;             /* atoms and terms when written out in full; saturates */
};

typedef enum df_condition_kind { DF_CONDITION_COMPARE, DF_CONDITION_AND, DF_CONDITION_OR } df_condition_kind;

/* Interned, and kept as it was written. */
struct df_condition_node {
  const df_scope *scope;
  df_condition_kind kind;
  df_comparison comparison;
  df_dim a, b;              /* of a comparison */
  df_condition left, right; /* of the others */
  df_dim in_f32;            /* where they spell out `fits_f32(in_f32)`, which is how they print; else NULL */
  int depth, size;          /* of joins within joins; comparisons when written out in full */
  int newest;               /* the highest number of a symbol within, or -1 */
};

static inline bool df_dim_is(df_dim dim, int64_t number) {
  int64_t value;
  return df_dim_is_constant(dim, &value) && value == number;
}

/* Whether two dims are proved equal. */
static inline bool df_same_dim(df_scope *scope, df_dim a, df_dim b) { return a == b || df_proves(scope, a, DF_EQ, b); }

/* A child scope that takes memory from `env` and reports there. Children of a frozen scope may be made, used and freed
 * on any thread, while the frozen scope's owner goes on using it. */
df_scope *df_scope_new_in(const df_scope *parent, df_env *env);
df_env *df_scope_env(const df_scope *scope);

/* Distinct atoms, each after those within it. Start one as `df_atoms atoms = {.arena = arena}`. */
typedef struct df_atoms {
  df_arena *arena;
  DF_LIST(const df_atom *) list;
  df_table seen;
} df_atoms;
void df_atoms_add(df_atoms *atoms, df_dim dim);
void df_atoms_add_condition(df_atoms *atoms, df_condition condition);

/* A frozen scope with the symbols and facts that an outermost one has now, for df_scope_free. It accepts that scope's
 * dims, and nothing that is assumed there later reaches it. It lists only the constraints that bear on `used`, directly
 * or through others. */
df_scope *df_scope_snapshot(df_scope *origin, const df_atoms *used);

/* Names the node that needs the constraints from number `first` on. `node` is copied, and may be NULL. */
void df_scope_attribute(df_scope *scope, int first, const char *node);

/* A symbol is stray, and so perhaps misspelt, where only the text of conditions has named it, or where it is newer than
 * every shape. Whatever states a shape calls df_scope_use_symbols. To assume `symbol >= 0` names it on purpose. */
bool df_symbol_is_stray(const df_scope *scope, const df_atom *symbol);
const df_atom *df_symbol_declared_by(df_condition condition); /* or NULL */
bool df_symbol_is_only_assumed(const df_scope *scope, int number);
void df_scope_use_symbols(df_scope *scope);

/* Lists a condition among the constraints, for each call to check, and draws nothing from it. That suits one which
 * holds at all but huge sizes, and would only slow proofs down. False, with no failure, where it cannot hold. */
bool df_require_of_calls(df_scope *scope, df_condition condition);

/* That an f32 holds the dim exactly. It is false past 2^48. */
df_condition df_condition_fits_f32(df_scope *scope, df_dim dim);

/* 1 where the condition holds, else 0. */
df_dim df_dim_indicator(df_scope *scope, df_condition condition);

/* A dim of the same sign, less the factors that are known to be positive. */
df_dim df_dim_without_positive_factors(df_scope *scope, df_dim dim);

/* 1 or -1, for a dim that is not 0. */
df_dim df_dim_nonzero_sign(df_scope *scope, df_dim dim);

/* The quotient rounded towards 0, as in C. */
df_dim df_dim_truncdiv(df_scope *scope, df_dim a, df_dim b);

/* As df_dim_simplify, and then it searches for a shorter equal dim. It is for a person to read: the normal form suits
 * further arithmetic better. */
df_dim df_dim_simplest(df_scope *scope, df_dim dim);

/* `dim` with `value` in place of `symbol`, at any depth. */
df_dim df_dim_substitute(df_scope *scope, df_dim dim, df_dim symbol, df_dim value);

/* As df_dim_simplify, with the quick tier alone. Sums and products do not apply equalities; this does. */
df_dim df_dim_simplify_quickly(df_scope *scope, df_dim dim);

/* As df_proves, with the quick tier alone. */
bool df_proves_quickly(df_scope *scope, df_dim a, df_comparison comparison, df_dim b);

/* Reading from the middle of a NUL-terminated text. A read skips spaces and tabs, takes as much as can belong to a dim
 * or a condition, and leaves `at` on what follows. After a failure `at` is the place, which the message lacks. */
typedef struct df_dim_reader {
  const char *at;
  df_shape_lookup *lookup; /* may be NULL */
  void *user;
  bool prefers_names; /* `True`, `False` and the `not` of `not - 1` are symbols, as stored text needs */
} df_dim_reader;
df_dim df_dim_read(df_scope *scope, df_dim_reader *reader);
df_condition df_condition_read(df_scope *scope, df_dim_reader *reader);

/* As df_dim_parse, but text that is not a dim gives NULL with no failure and no new symbol. */
df_dim df_dim_try_parse(df_scope *scope, const char *text);

void df_dim_print(df_text *text, df_dim dim);
void df_condition_print(df_text *text, df_condition condition);

typedef struct df_abbreviation {
  const char *name, *meaning;
} df_abbreviation;

/* Names for the long parts of dims. A dim that uses an earlier one twice doubles in length when it is written out, and
 * with these it does not. Start one as `df_abbreviations names = {.scope = scope, .arena = arena}`. */
typedef struct df_abbreviations {
  const df_scope *scope; /* whose symbols' names are avoided */
  df_arena *arena;
  df_table by_atom;
  int next_number;
  DF_LIST(df_abbreviation) list; /* each after those that it uses */
} df_abbreviations;

/* As df_dim_print, but a dim too long to read is printed with names, which are added as they are needed. */
void df_dim_print_briefly(df_text *text, df_dim dim, df_abbreviations *names);
void df_condition_print_briefly(df_text *text, df_condition condition, df_abbreviations *names);

/* "[B, S, 64]" */
void df_shape_print(df_text *text, int rank, const df_dim *shape);

/* Adds to a message where a symbol's value came from. */
typedef void df_symbol_note(const void *user, df_text *text, int symbol);

/* Fails, in `env`, where sizes break a constraint: with the node that needs it, and the nearest sizes that work.
 * `sizes` has one for each symbol, negative where it is not known. `note` may be NULL. Any thread may check a frozen
 * scope. */
df_status df_check_sizes(df_env *env, const df_scope *scope, const int64_t *sizes, df_symbol_note *note,
                         const void *user);
