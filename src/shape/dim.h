/* Dim expressions from the inside: polynomials over atoms. There is no atom for a remainder: `a % b` is
 * `a - b * (a // b)`, so splitting an index into digits and joining them again cancels with no proof. */
#pragma once

#include "base/text.h"

#include <dimfuse/dim.h>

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
} df_atom;

typedef struct df_term {
  int64_t coefficient;         /* never 0 */
  int degree;                  /* 0 for the constant term */
  const df_atom *const *atoms; /* `degree` of them, in a fixed order; a power repeats its atom */
} df_term;

struct df_dim_node {
  const df_scope *scope;
  int term_count; /* 0 for the number 0 */
  const df_term *terms;
};

/* A child scope that takes memory from `env` and reports there. It never writes to its ancestors, so children of a
 * frozen scope may be used on different threads. */
df_scope *df_scope_new_in(const df_scope *parent, df_env *env);
df_env *df_scope_env(const df_scope *scope);

/* The symbols that the scope sees, its ancestors' included. */
int df_scope_symbol_count(const df_scope *scope);

/* As df_proves, with the quick tier alone. */
bool df_proves_quickly(df_scope *scope, df_dim a, df_comparison comparison, df_dim b);

void df_dim_print(df_text *text, df_dim dim);

/* "[B, S, 64]" */
void df_shape_print(df_text *text, int rank, const df_dim *shape);
