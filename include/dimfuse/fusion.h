/* Fusion plans: which nodes of a graph share a kernel, in what order the steps run, and why two groups stayed apart.
 *
 * A plan is made once, with sizes symbolic, and holds for every size that meets the graph's constraints. The same graph
 * gives the same plan on every run. A plan never changes, so any number of threads may read one. Whatever it hands out
 * lives as long as it does. */
#ifndef DIMFUSE_FUSION_H
#define DIMFUSE_FUSION_H

#include <dimfuse/graph.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct df_plan df_plan;

typedef enum df_step_kind {
  DF_STEP_MAP,     /* a fused group of elementwise and layout nodes */
  DF_STEP_REDUCE,  /* a fused group with reductions */
  DF_STEP_SCAN,    /* a running sum, fused with what feeds it */
  DF_STEP_MATMUL,  /* one matrix product, perhaps with the bias and the GELU after it */
  DF_STEP_OPAQUE,  /* one op that the host runs */
  DF_STEP_LIBRARY, /* one op that dimfuse runs whole: a convolution, a scatter, a sort, or the reading of a size */
  DF_STEP_CHAIN    /* a fused group of a product, work within its rows, and a product, such as attention */
} df_step_kind;

/* Source nodes, under the ids that df_graph_origin gave them. Each appears once, in the graph's order. This
 * struct never grows. */
typedef struct df_node_ids {
  int count;
  const int64_t *ids;
} df_node_ids;

/* A merge that the built-in policies have agreed to: `joining` would be computed in the same kernel as `group`.
 * Values that share an id are one node to the host, which is not asked about merging those. */
typedef struct df_merge {
  df_node_ids group, joining;
} df_merge;

/* A host's own policy. It returns NULL to consent, or its reason for refusing, which is copied. `merge` is valid
 * during the call only. The policy must not change the graph. */
typedef const char *df_policy(void *user, const df_merge *merge);

typedef struct df_plan_options {
  size_t size;
  df_policy *policy; /* may be NULL */
  void *user;
} df_plan_options;

/* Plans the work that the graph's outputs need. `options` may be NULL. Fails with DF_ERROR_ARGUMENT for a graph without
 * outputs.
 *
 * The graph and its analysis may then gain values, symbols and facts, and be planned again, also while other threads
 * run this plan. None of that reaches it. So to follow a verdict's `assumption`, give it to df_graph_assume and plan
 * again. An assumption with a misspelt symbol fails here, as it does there. */
DF_API df_plan *df_plan_new(df_graph *graph, const df_plan_options *options);
DF_API void df_plan_free(df_plan *plan);

/* The plan owns these two structs, and they may gain fields at their end. */

typedef struct df_step_info {
  df_step_kind kind;
  bool setup;        /* it depends on constants alone, and runs once, before the first call; these steps come first */
  df_node_ids nodes; /* a node that is computed again where it is needed is in several steps */
} df_step_info;

typedef struct df_verdict {
  bool fused;
  const char *policy; /* the one that decided: "topology", "relative judge", "cost" or "host" */
  int64_t upstream;   /* the node that the group is known by: its first reduction, where it has one */
  int64_t downstream; /* the node that asked to join it */
  int upstream_step;  /* the steps that hold those two */
  int downstream_step;
  const char *reason;     /* the axes, and the proof that held or failed */
  const char *assumption; /* for a refusal, a condition that would turn it; or NULL */
} df_verdict;

/* Steps are numbered from 0 in the order that they run. The counts are 0 for a NULL plan, and the others return NULL
 * for it or for an index out of range. */
DF_API int df_plan_step_count(const df_plan *plan);
DF_API const df_step_info *df_plan_step(const df_plan *plan, int index);
DF_API int df_plan_verdict_count(const df_plan *plan);
DF_API const df_verdict *df_plan_verdict(const df_plan *plan, int index);

/* A tensor in memory. This struct never grows. */
typedef struct df_work_tensor {
  int number;       /* the same in every step that reads or writes it */
  const char *name; /* the graph's, or NULL */
  int64_t id;       /* of the host's node that gives it, or -1 */
  df_dtype dtype;
  int rank;
  const df_dim *shape;
} df_work_tensor;

/* What a step does. The plan owns this, and it may gain fields at its end. Its dims are in the graph's scope. */
typedef struct df_step_work {
  int input_count, output_count;
  const df_work_tensor *inputs, *outputs; /* each once, and whole, though the step may touch only a part */
  /* A fused group's loop: the sizes of the axes that it keeps, and of those that it reduces or scans. Siblings of other
   * sizes may share it. */
  int kept_count, reduced_count;
  const df_dim *kept, *reduced;
  df_dim bytes;       /* that it loads and stores, as the reports count them; NULL where that is unknown or overflows */
  const char *op;     /* of a step that is not a fused group; else NULL */
  const char *reason; /* why an opaque op is left to the host, or NULL */
} df_step_work;

/* NULL for an index out of range, and on failure. Unlike the others, it counts as a use of the plan's context. */
DF_API const df_step_work *df_plan_step_work(df_plan *plan, int index);

/* The word that reports use, such as "reduce", in static storage. */
DF_API const char *df_step_kind_name(df_step_kind kind);

#ifdef __cplusplus
}
#endif
#endif
