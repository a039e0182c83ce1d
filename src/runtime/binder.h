/* From one call's tensors to the values of its symbols, and the checks on both. Nothing here allocates unless it fails.
 */
#pragma once

#include "runtime/signature.h"

/* Arrays are by symbol number, and hold DF_NO_VALUE where a symbol has none. */
typedef struct df_binder {
  df_env *env;
  const df_signature *signature;
  int64_t *given; /* by df_call_set_symbol */
  int64_t *symbols;
  const df_clue **sources; /* of each symbol's value; NULL for one that was given */
  int64_t *clue_entries;
  bool guessed; /* a symbol was taken from a stride that does not matter */
} df_binder;

bool df_binder_init(df_binder *binder, df_arena *arena, const df_signature *signature);

/* Checks what does not depend on sizes: the count, and each tensor's device, type and rank. The tensors are the inputs
 * or the outputs. */
df_status df_binder_check_kinds(const df_binder *binder, bool outputs, int count, const df_tensor *tensors);

/* Fills in `symbols`, with 0 for those that the plan does not need. `inputs` may be NULL. A symbol that stands only in
 * strides that do not matter takes its value from the ones that the caller gave, or else from dense ones. With
 * `defers`, one that a step gives may stay unknown. */
df_status df_binder_solve(df_binder *binder, const df_tensor *inputs, bool guess_dense, bool defers);

/* Gives such a symbol its value; and then, those that follow from it theirs. */
void df_binder_learn(df_binder *binder, int symbol, int64_t value);
df_status df_binder_follow(df_binder *binder);

bool df_binder_knows(const df_binder *binder, const df_symbol_list *symbols);

/* `entries` are the executable's formulas at `symbols`. A constraint on an unknown symbol waits. */
df_status df_binder_check_constraints(const df_binder *binder, const int64_t *entries);

/* Checks the sizes, strides and address of a port's tensor. */
df_status df_binder_check_tensor(const df_binder *binder, const df_port *port, const int64_t *entries,
                                 const df_tensor *given, const df_tensor *expected);
