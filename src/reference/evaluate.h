/* The reference evaluator: the unfused graph on the CPU, one node at a time. It is the oracle for the kernels, and
 * shares no indexing code with them. Half-precision values are held in f32, and sums run in double. */
#pragma once

#include "graph/ir.h"

/* Host memory, which need not be aligned. A host scalar's `data` points to the number. */
typedef struct df_reference_tensor {
  void *data;
  const int64_t *strides; /* in elements; NULL for dense row-major */
  const int64_t *shape;   /* set for an opaque op's tensors; not read otherwise */
} df_reference_tensor;

typedef struct df_reference_call {
  const int64_t *symbols;             /* by symbol number; the caller has checked the constraints */
  const df_reference_tensor *inputs;  /* one for each of the graph's */
  const df_reference_tensor *outputs; /* likewise; written last, so they may share memory with inputs */
  /* By node id: the half values to round before they are used, as a plan does with those that it stores. Outputs, and
   * the operands and results of products, library ops and opaque ops, are rounded anyway. May be NULL. */
  const bool *rounded;
  /* Runs an opaque node on dense tensors. Where it is NULL such a node is a failure, before any work is done. */
  df_status (*run_opaque)(void *user, df_value node, const df_reference_tensor *operands,
                          const df_reference_tensor *results);
  /* Where sizes depend on data; both may be NULL. The first is called with the operands of each node that reads a size,
   * and of each opaque one before its results get memory. It returns whether it has changed `symbols`. The second may
   * fill in `outputs`, just before they are written. A failure goes to the environment. */
  bool (*learn_sizes)(void *user, df_value node, const df_reference_tensor *operands);
  void (*place_outputs)(void *user);
  void *user;
  uint64_t random_seed; /* 0 for a new one */
} df_reference_call;

/* Only reads the graph, so threads may share one. A gather index out of range gives DF_ERROR_INDEX, once the outputs
 * are written. */
df_status df_reference_run(df_env *env, const df_graph *graph, const df_reference_call *call);
