/* What the planner's files on chains share. plan.h says what a chain is. */
#pragma once

#include "fusion/planner.h"

typedef struct df_planned_chain {
  df_chain *chain;
  df_uses uses;                                /* what it computes, and what it loads beside its matrices */
  df_operand_layout layouts[DF_RESULT_MATRIX]; /* of their sources; set by the layout pass */
} df_planned_chain;

/* Whether a value's last two axes are the chain's queries and keys. */
static inline bool df_spans_scores(df_scope *scope, const df_chain *chain, df_value value) {
  return value->rank >= 2 && df_same_dim(scope, value->shape[value->rank - 2], df_chain_queries(chain)) &&
         df_same_dim(scope, value->shape[value->rank - 1], df_chain_keys(chain));
}

/* chain.c. The first gives `chain` to each result, and marks the inner nodes. The second makes a result's group. */
void df_find_chains(df_planner *planner);
void df_add_chain(df_planner *planner, df_value result);

/* chain_operands.c: given the nodes from the first product on, finds the chain's matrices and its result, and lists all
 * that it computes and loads. There are none, and the planner has the reason, where that is too much for one kernel. */
df_uses df_find_chain_operands(df_planner *planner, df_chain *chain, int member_count, const df_value *members);

/* operands.c: finds where its matrices lie, and stores what it loads. */
void df_lay_out_chain(df_planner *planner, df_planned_chain *planned);
