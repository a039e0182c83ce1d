/* A plan from the inside: the steps in order, and the buffers between them. It never changes once it is made. */
#pragma once

#include "graph/ir.h"

#include <dimfuse/fusion.h>

/* ---- Sorts of node */

/* Computed wherever it is used, from nothing. */
static inline bool df_is_immediate(df_value value) {
  return value->kind == DF_NODE_DIM || value->kind == DF_NODE_IOTA ||
         (value->kind == DF_NODE_INPUT && value->as.input.by_value) ||
         (value->kind == DF_NODE_CONSTANT && df_constant_count(value) == 1);
}

/* Elementwise or layout. */
static inline bool df_is_trivial(df_value value) {
  return value->kind >= DF_NODE_ELEMENTWISE && value->kind <= DF_NODE_GATHER;
}

static inline bool df_is_boundary(df_value node) {
  return node->kind >= DF_NODE_MATMUL && node->kind <= DF_NODE_OPAQUE;
}

/* A value of unknown rank is planned as a scalar. Such a plan can be read, but not run. */
static inline int df_known_rank(df_value value) { return value->rank < 0 ? 0 : value->rank; }

/* ---- Storage */

typedef enum df_buffer_kind {
  DF_BUFFER_INPUT,
  DF_BUFFER_OUTPUT,
  DF_BUFFER_CONSTANT,  /* the data of a constant node */
  DF_BUFFER_FOLDED,    /* written once, by a set-up step; its length is a number */
  DF_BUFFER_TEMPORARY, /* in the workspace */
} df_buffer_kind;

/* No two buffers overlap while both are in use, except inputs, and no step reads a buffer that it writes. */
typedef struct df_buffer {
  df_buffer_kind kind;
  int index;      /* of the graph's input or output; for a constant of a plan for few rows, the general plan's buffer */
  df_value value; /* the value that fills it, which gives its type */
  df_dim length;  /* elements from its first to just past its last; anything where the value is empty */
  df_dim before;  /* and those that negative strides put before its first */
  int first_step, last_step;
} df_buffer;

/* Where a value's elements lie. A view has a place in another value's buffer. */
typedef struct df_place {
  int buffer;
  df_dim offset;         /* in elements, as are the strides */
  const df_dim *strides; /* one for each axis of the value */
} df_place;

/* ---- Fused groups
 *
 * A group is a loop over rows and columns: the rows are its kept axes, flattened, and the columns its reduced axes.
 * Its roots say what to compute there. Everything else follows from them through the index maps of the group's nodes.
 */

/* One axis of a root's loop shape. */
typedef struct df_loop_axis {
  df_dim extent;
  bool kept; /* part of the row index; otherwise part of the column index */
  int order; /* among the loop shape's axes of the same sort: 0 is the outermost digit of that index */
  /* For a kept axis that a slice has narrowed: the digit runs over `span`, and element i of the axis belongs to the
   * digit start + i * step. `span` is NULL where the digit is the element. */
  df_dim span, start;
  int64_t step;
} df_loop_axis;

typedef enum df_root_kind {
  DF_ROOT_STORE,  /* stores the value, which is a copy if it is not among the group's nodes */
  DF_ROOT_REDUCE, /* reduces over the columns; any use of its value in the group means this row's result */
  DF_ROOT_CLOSE,  /* reduces over the rows, and stores one result for each column; the group does not use it */
  DF_ROOT_SCAN,   /* sums along the columns; any use of its value in the group means this element's sum */
} df_root_kind;

/* The loop shape is a row-major reshape: of the value for a store, and of its operand for a reduction or a scan.
 *
 * The product of the kept axes' spans is the group's `rows`. The product of the other axes is the root's own count of
 * columns, and may differ between roots. A root with no such axis has one element in a row. Only a store's loop shape
 * has spans. For a closing reduction the column index is the result's row-major index, and it is no argmax or argmin;
 * where its buffer has another real type than its own, the result is cast to that as it is stored. */
typedef struct df_root {
  df_root_kind kind;
  df_value value;
  df_place place; /* where the value goes; a reduction or a scan has none, and is stored by a root of its own */
  int rank;       /* up to DF_MOST_LOOP_AXES */
  const df_loop_axis *axes;
} df_root;

static inline bool df_root_stores(const df_root *root) {
  return root->kind == DF_ROOT_STORE || root->kind == DF_ROOT_CLOSE;
}

/* What one group may hold, so that its kernel's parameters fit and it compiles quickly. Counts are of uses at distinct
 * indices, as lowering makes them. */
enum {
  DF_MOST_LOOP_AXES = 2 * DF_MAX_RANK,
  DF_GROUP_MOST_NODES = 400,
  DF_GROUP_MOST_ACCESSES = 48,   /* loads and stores */
  DF_GROUP_MOST_REDUCTIONS = 12, /* closing ones included */
  DF_GROUP_MOST_SIZES = 400, /* one for each dim node, host scalar and axis of an access; two for each axis of a root
                              * or a reshape, and for each window, slice, pad, gather and operand of a concat */
};

/* ---- Chains
 *
 * A chain is a product, work within each row of it, and a product of that. Its parts have attention's names, whatever
 * they compute: scores = f(queries keys'), weights = g(scores), result = weights values. The two products have as many
 * matrices, and each node between them holds those in row-major order. */

enum { DF_QUERY_MATRIX, DF_KEY_MATRIX, DF_VALUE_MATRIX, DF_RESULT_MATRIX, DF_MATRIX_COUNT };

/* An operand is a view of its source, and the queries and keys may also be scaled. The result's source is the second
 * product, or a transpose of a reshape of it. An operand's elements lie side by side along its width. */
typedef struct df_chain_matrix {
  df_value value, source;
  int row_axis, width_axis; /* of the source; -1 for one of size 1 that it lacks */
  df_place place;           /* of the source */
} df_chain_matrix;

typedef struct df_chain {
  df_value first, second, result;
  df_chain_matrix matrices[DF_MATRIX_COUNT];
  df_dim sharing; /* so many matrices in a row have the same keys and values */

  /* Of a softmax, and else NULL: powers = exp(scores - shift), where the shift comes of the largest score. */
  df_value largest, shift, powers;
  df_value total;             /* of the powers, or NULL */
  df_value nan_test, divisor; /* a test of the powers over a divisor that comes of that total; or NULL */
  int weight_count; /* the nodes that lead from the powers to the second product; each is linear in the one before */
  const df_value *weights;
} df_chain;

static inline df_dim df_chain_queries(const df_chain *chain) { return chain->second->shape[chain->second->rank - 2]; }

static inline df_dim df_chain_keys(const df_chain *chain) {
  return chain->second->operands[0]->shape[chain->second->rank - 1];
}

static inline df_dim df_chain_width(const df_chain *chain) {
  return chain->first->operands[0]->shape[chain->first->rank - 1];
}

static inline df_dim df_chain_value_width(const df_chain *chain) {
  return chain->second->shape[chain->second->rank - 1];
}

static inline df_dim df_chain_batch(df_scope *scope, const df_chain *chain) {
  return df_dim_product(scope, chain->second->rank - 2, chain->second->shape);
}

/* The next node on the way from an operand to its source. */
static inline df_value df_chain_below(df_value node) {
  return node->operands[node->operand_count == 2 && !node->operands[0]->rank];
}

/* ---- Steps */

/* What a group's products of few rows (few_rows.h) are like, as bits. */
enum {
  DF_MULTIPLIES = 1,
  DF_WEIGHTS_BY_COLUMN = 2, /* their memory runs along the summed axis */
  DF_WEIGHTS_PACKED = 4,
};

/* By kind:
 * - DF_STEP_MAP: stores alone, with one row: each loop shape is the value's shape, and no axis is kept.
 * - DF_STEP_REDUCE: at least one DF_ROOT_REDUCE, with stores and closing reductions.
 * - DF_STEP_SCAN: one DF_ROOT_SCAN, and stores.
 * - DF_STEP_CHAIN: its `chain`, and a root that stores the result.
 * - DF_STEP_MATMUL: one node, whose own place is dense. Its operands' places suit cuBLAS at every size. That is,
 * leaving out axes of size 1 and empty operands: the batch axes merge into one stride, which may be 0; one matrix axis
 * has stride 1; and the other's stride is at least the size of that one. Where the right operand has rank 2, the left's
 *   batch axes usually merge with its rows too. A bias is dense.
 * - DF_STEP_LIBRARY: one node. Its place is dense, and so are its operands'.
 * - DF_STEP_OPAQUE: the opaque node, then its results. The places of operands and results are dense. */
typedef struct df_step {
  df_step_kind kind;
  /* What the step computes, in the graph's order. It loads any other operand from its place. Dims, iotas, host scalars
   * and constants of one element are computed wherever they are used, listed here or not. */
  int node_count;
  const df_value *nodes;
  df_dim rows;
  int root_count;
  const df_root *roots;
  /* Of those last three kinds: where it finds each operand. This may be a view or a copy made for it, and
   * so differ from the plan's `places`. */
  const df_place *operand_places;
  const df_chain *chain;
  int load_count; /* what a fused group loads, each value once */
  const df_value *loads;
  int source_count; /* the nodes of the file or the host that it stands for */
  const df_source *const *sources;
  df_step_info info;
  bool carries;      /* a map that only copies inputs to the starts of outputs that grow: see growth.c */
  unsigned products; /* DF_MULTIPLIES and the others; or 0 */
} df_step;

typedef struct df_kept_verdict {
  df_verdict verdict;
  df_value upstream, downstream;
} df_kept_verdict;

struct df_plan {
  df_graph *graph;       /* that the nodes belong to: the cleaned copy of the caller's */
  const df_scope *scope; /* frozen */
  int buffer_count;
  const df_buffer *buffers;
  const df_place *const *places; /* by node id: where later steps find a value; NULL if it is never in memory */
  const bool *rounded;           /* by node id: whether a half value is rounded before every use */
  const bool *precise;           /* by node id: whether a function must be correctly rounded, as on the host */
  const int *use_counts;         /* by node id: how often a value is an operand or an output */
  const int *step_counts;        /* by node id: how many steps compute it */
  /* The first `setup_count` steps depend on constants alone. They run once, and are not shown as steps. */
  int step_count, setup_count;
  const df_step *steps;
  int verdict_count;
  const df_kept_verdict *verdicts;
  const df_step_work *work; /* by step; NULL until df_plan_step_work is first called */
  bool has_policy;          /* a host was asked about its merges */
  const df_plan *general;   /* of a plan for few rows (few_rows.h); else NULL */
  const int *general_steps; /* by step: the one of that plan which it stands for; NULL if it has more steps */
  df_arena arena;
  _Atomic int references;
};

/* The number by which hosts know a step. */
static inline int df_public_step(const df_plan *plan, int step) {
  return plan->general ? plan->general_steps[step] : step;
}

/* Undone by df_plan_free. */
df_plan *df_plan_retain(const df_plan *plan);
