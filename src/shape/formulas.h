/* Dims and conditions compiled to a flat program, which gives their values from the symbols' with no allocation.
 * A finished program does not refer to its scope, and any number of threads may evaluate it. */
#pragma once

#include "base/table.h"
#include "base/text.h"
#include "shape/dim.h"

/* Start one as `df_formulas formulas = {.arena = arena}`. */
typedef struct df_formulas {
  df_arena *arena;
  DF_LIST(struct df_formula_step) steps; /* step i fills entry i */
  df_table entries;
} df_formulas;

/* The entry that will hold the value: for a condition, 1 or 0. Equal parts are computed once. -1 on failure. */
int df_formulas_add(df_formulas *formulas, df_dim dim);
int df_formulas_add_condition(df_formulas *formulas, df_condition condition);

/* Fills `entries`, one for each step, from `symbols`, indexed by symbol number. A division by 0 gives 0, and
 * `broadcast(a, b)` is b where a is 1, else a. False if a value overflows 64 bits. Where `symbols` is NULL, each
 * symbol keeps the value that its entry has. */
bool df_formulas_evaluate(const df_formulas *formulas, const int64_t *symbols, int64_t *entries);

/* The same for one entry of a program that runs once, in the program's arena. False also for an entry of -1. */
bool df_formulas_value(const df_formulas *formulas, int entry, const int64_t *symbols, int64_t *value);

bool df_formulas_is_symbol(const df_formulas *formulas, int entry);

/* Sets, for each entry, whether it is computed from the entry `from`, or is that one. */
void df_formulas_trace(const df_formulas *formulas, int from, bool *depends);

/* Appends text that is equal for equal programs. */
void df_formulas_print(df_text *text, const df_formulas *formulas);
