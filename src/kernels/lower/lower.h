/* From a fused group to programs. */
#pragma once

#include "fusion/plan.h"
#include "kernels/lower/program.h"

/* Memory that the programs load or store. */
typedef struct df_tensor_use {
  int buffer; /* of the plan, or -1 for a value of each row that one program saves in scratch memory for another */
  df_dtype dtype;
  bool written, is_constant;      /* the second: no run writes it */
  df_dim length, before;          /* as a buffer has them, while the group is being lowered; the second may be NULL */
  int length_entry, before_entry; /* among the formulas; the second is -1 where no stride can be negative */
} df_tensor_use;

typedef DF_LIST(df_tensor_use) df_tensor_uses;

static inline const char *df_tensor_role(const df_tensor_use *tensor) {
  if (tensor->buffer < 0) return "saved";
  return tensor->written ? "out" : "in";
}

/* A closed group has a program beside its main one for each count of closing results. There rows and columns change
 * places, and the results of the main program are loaded from scratch memory. */
typedef struct df_lowered {
  df_tensor_uses tensors;
  df_program main;
  int closing_count;
  df_program closings[DF_GROUP_MOST_REDUCTIONS];
  int swept; /* the closing program whose reductions the main one has too, as DF_CODE_CLOSE; or -1 */
} df_lowered;

/* ---- lower.c. `arena` and `scope` must last until the programs' dims have been compiled. */

void df_lower_step(df_lowered *lowered, const df_plan *plan, const df_step *step, df_scope *scope, df_arena *arena);

/* Sibling maps of several sizes share the loop of the largest, in which each thread goes through the code of all. This
 * gives the roots of each size a program of their own. Returns how many: 0 if that would be one, or over `most`. */
int df_lower_by_size(df_lowered *lowered, const df_plan *plan, const df_step *step, df_scope *scope, int most,
                     df_program *programs);

/* The points of a product's loop that become one, so that what they have in common is loaded and computed once. */
typedef struct df_jam {
  int rows;    /* of the left operand */
  int outputs; /* neighbouring columns of the result */
  int terms;   /* neighbours in a sum */
} df_jam;

/* The main program of a lowered step again, jammed. False where the step's sizes or roots do not allow that. It is
 * right only at calls where `rows` divides the left operand's. */
bool df_lower_jammed(df_lowered *lowered, const df_plan *plan, const df_step *step, df_scope *scope, df_jam jam,
                     df_program *program);

/* ---- split.c. The copies are in `arena`. */

/* A copy without the closing reductions, or with them and perhaps without saving anything. */
df_program df_program_unclosed(const df_program *program, df_arena *arena);
df_program df_program_closed(const df_program *program, const df_tensor_uses *tensors, bool saves, df_arena *arena);

/* Gives each pass a program of its own. What one finds out about a row, it saves in new tensors for the others. */
void df_program_split(const df_program *program, df_tensor_uses *tensors, df_arena *arena, df_program *passes);
