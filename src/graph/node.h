/* What the files of src/graph share. A builder checks its arguments and works out the shape, then hands a description
 * of the node to df_node_build, which folds it and follows its contents. The clean-up pass enters at that second step.
 */
#pragma once

#include "graph/build.h"

static inline bool df_has_axis(uint32_t axes, int axis) { return axes >> axis & 1; }

static inline df_dim df_number_dim(df_graph *graph, int64_t number) { return df_dim_constant(graph->scope, number); }

/* ---- Checks (checks.c). Each is false, with a failure, unless the builder may go on. */

bool df_graph_ready(const df_graph *graph);
bool df_accept_any(df_graph *graph, int count, const df_value *values);

/* Also refuses an unknown type or rank. */
bool df_accept(df_graph *graph, int count, const df_value *values);
bool df_accept_dtype(df_graph *graph, df_dtype dtype);
bool df_accept_rank(df_graph *graph, int rank, const void *items);

/* Copies the sizes to `shape`, simplified, and records that none is negative. */
bool df_accept_shape(df_graph *graph, int rank, const df_dim *sizes, df_dim *shape);

/* As df_accept_dtype and df_accept_shape, but the type or the rank may be unknown. */
bool df_accept_type(df_graph *graph, df_dtype dtype, int rank, const df_dim *sizes, df_dim *shape);

static inline df_status df_graph_status(const df_graph *graph) {
  return graph ? graph->env->status : DF_ERROR_ARGUMENT;
}

/* A copy that the graph owns; NULL for NULL. */
const char *df_graph_string(df_graph *graph, const char *string);

/* Each makes a constraint, unless it is known. False where it cannot hold, for the caller to say why. */
bool df_constrain(df_graph *graph, df_dim a, df_comparison comparison, df_dim b);
bool df_constrain_that(df_graph *graph, df_condition condition);
bool df_constrain_either(df_graph *graph, df_condition first, df_condition second);
bool df_constrain_calls(df_graph *graph, df_condition condition); /* as df_require_of_calls */

/* ---- Making nodes */

df_value df_node_build(df_graph *graph, const struct df_node *node);

/* A node over one operand, of its type. `operand` must outlive the description. */
static inline struct df_node df_node_over(df_node_kind kind, const df_value *operand, int rank, const df_dim *shape) {
  return (struct df_node){
      .kind = kind, .dtype = (*operand)->dtype, .rank = rank, .shape = shape, .operand_count = 1, .operands = operand};
}

/* These two take the shape on trust. */
df_value df_build_reshape(df_graph *graph, df_value x, int rank, const df_dim *shape);
df_value df_build_broadcast(df_graph *graph, df_value x, int rank, const df_dim *shape);

/* A constant of at most DF_MOST_CONTENTS elements. */
df_value df_build_numbers(df_graph *graph, df_dtype dtype, int rank, const df_dim *shape, const df_number *numbers);

/* Adds an input as it is described, but for its index. */
df_value df_build_input(df_graph *graph, const char *name, struct df_node node);

/* Broadcasts the operands against each other, and builds the node, which needs only them, its type and its op. */
df_value df_build_elementwise(df_graph *graph, struct df_node node);

/* Adds a library op, with no check. */
df_value df_build_library(df_graph *graph, const df_library_work *work, int count, const df_value *operands,
                          df_dtype dtype, int rank, const df_dim *shape);

/* Adds an opaque node, whose description already lives in a graph, and its results. */
bool df_build_opaque(df_graph *graph, const df_opaque_op *op, int count, const df_value *operands, df_value *results);

/* ---- Small values (contents.c) */

/* The node's elements, where its operands are small constants. */
bool df_fold_numbers(const struct df_node *node, df_number *numbers);

/* Fills in what follows from the operands' contents with no new constraint. False if that is nothing. */
bool df_follow_contents(df_graph *graph, const struct df_node *node, df_dim *contents);

/* ---- factor.c */

/* By node id: the axes that a reduction had better take first, in a step of their own; or 0. NULL on failure. */
uint32_t *df_graph_first_axes(df_arena *arena, const df_graph *graph, const bool *needed);
df_value df_reduce_in_two_steps(df_graph *graph, df_reduction kind, df_value x, uint32_t axes, uint32_t first_axes);
