/* The text that schedules share: fetching a thread's slots, and passing over them. It names the schedule's object
 * `team`, and the Loop `loop`. */
#pragma once

#include "kernels/cuda/statements.h"

/* Declares `at` as the result of an expression, less what hangs over the ends that `directions` names. */
void df_write_place(df_source_writer *w, const char *expression, unsigned directions);

/* Declares `at` for the whole row, and computes what is known of it before any pass. */
void df_write_row_start(df_source_writer *w);

/* The loads that are made ahead, of those that pass `test`, which may be NULL. */
df_code_set df_held_loads(const df_source_writer *w, bool (*test)(const df_instruction *load));

/* Declares an array of packs for each load, such as `held7`; and starts all loads of all slots before any is used. */
void df_declare_slots(df_source_writer *w, const df_code_set *loads, const char *array);
void df_write_fetch(df_source_writer *w, const df_code_set *loads, const char *array, const char *round,
                    unsigned directions);

/* Declares `peers`, the blocks that this one shares its rows with. `rows` is the text of how many rows a block has
 * results for. */
void df_declare_peers(df_source_writer *w, const char *rows);

/* Starts to load what the kernel holds, in registers or in shared memory, and then meets its cluster. */
void df_write_holding(df_source_writer *w);

/* The loads of constants that come before the wait for earlier kernels, and that wait; or nothing, if it has none. */
bool df_has_early_loads(const df_source_writer *w);
void df_write_early_loads(df_source_writer *w);

/* What a schedule does in each round of a kernel that holds nothing, in place of a plain fetch and of nothing. */
typedef struct df_round_hooks {
  void (*fetch)(df_source_writer *w);
  void (*finish)(df_source_writer *w);
} df_round_hooks;

/* All passes with their reductions, and the stores of the row's results. `hooks` may be NULL. */
void df_write_passes(df_source_writer *w, const df_round_hooks *hooks);
