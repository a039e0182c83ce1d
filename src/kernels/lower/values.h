/* Lowering values: one function from a value and an index to scalar code, memoised on both. */
#pragma once

#include "kernels/lower/index.h"
#include "kernels/lower/lower.h"

typedef struct df_lowering {
  df_tensor_uses *tensors;
  const df_plan *plan;
  const df_step *step;
  df_scope *scope;
  df_program *program;
  df_indexer indexer;
  df_table memo;
  df_table computed; /* by node: the first instruction for it, in this program or in one that runs before it */
  /* Nodes that the schedule computes, with their results: the group's reductions for this row, or its scan or a chain's
   * first product for this element. */
  int known_count;
  df_value known[DF_GROUP_MOST_REDUCTIONS];
  df_code results[DF_GROUP_MOST_REDUCTIONS];
} df_lowering;

/* Where `guard` is false the index may be out of range: nothing is loaded there, and the result is anything. */
df_code df_lower_value(df_lowering *lowering, df_value value, const df_dim *index, df_code guard);

/* Turns an index of a view into that of its operand, which is not surely empty. */
void df_index_below_view(df_lowering *lowering, df_value view, df_dim *index);

/* The group's number for a buffer of the plan. */
int df_lower_tensor(df_lowering *lowering, int buffer);
df_code df_lower_offset(df_lowering *lowering, const df_place *place, int rank, const df_dim *index);

/* Whether one of the sizes is the number 0. */
bool df_is_surely_empty(int rank, const df_dim *shape);
