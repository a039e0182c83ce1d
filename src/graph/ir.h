/* The IR: an array of nodes in SSA form, operands before their users. A node is its value. */
#pragma once

#include "base/table.h"
#include "graph/library.h"
#include "graph/ops.h"
#include "graph/outcomes.h"
#include "shape/dim.h"

#include <dimfuse/graph.h>

typedef enum df_node_kind {
  DF_NODE_INPUT,
  DF_NODE_CONSTANT,
  DF_NODE_DIM,         /* a dim as an i64 of rank 0 */
  DF_NODE_IOTA,        /* 0, 1, 2, ... as i64, of rank 1 */
  DF_NODE_ELEMENTWISE, /* each operand has the result's shape, or rank 0 */
  DF_NODE_RESHAPE,     /* the same elements in row-major order */
  DF_NODE_TRANSPOSE,
  DF_NODE_BROADCAST, /* the operand's axes line up with the result's last ones */
  DF_NODE_WINDOW,    /* one axis becomes two: the places of a sliding window, and its elements */
  DF_NODE_SLICE,     /* along one axis, always within bounds */
  DF_NODE_PAD,       /* along one axis, never by a negative amount; operand 1, of rank 0, is the filling */
  DF_NODE_CONCAT,
  DF_NODE_GATHER,  /* along one axis: see below */
  DF_NODE_REDUCE,  /* the result lacks the reduced axes */
  DF_NODE_SCAN,    /* the inclusive running sum along one axis */
  DF_NODE_MATMUL,  /* [..., M, K] by [..., K, N], of one real type and with equal batch axes, or by [K, N] */
  DF_NODE_LIBRARY, /* see library.h */
  DF_NODE_OPAQUE,  /* work for the host; it has no value of its own */
  DF_NODE_RESULT   /* one result of the opaque node that is its operand */
} df_node_kind;

/* A gather's operand 1 holds integer indices and has the result's shape. Operand 0 has that shape too, but for `axis`,
 * where it is read at the index. A negative index counts from the end. One that is still out of range gives 0 and is
 * reported.
 *
 * A reduction has its operand's type, except that argmax and argmin, which reduce one axis, give i64: the first
 * position of the extreme, or 0 where there is none. `any` and `all` take bools, and `mean` reals. */

enum {
  DF_MOST_CONCAT_OPERANDS = 16, /* a longer concat is built as a tree */
  DF_MOST_CONTENTS = 64,        /* elements of a value whose contents are followed */
  DF_CHAIN_MOST_WIDTH = 256,    /* of the outer matrices of two products, that one kernel holds at once */
  DF_MOST_ARITY = 3,
  DF_MOST_NODES = 1 << 24,
};

/* A node of the file or of the host. */
typedef struct df_source {
  const char *name; /* or NULL */
  int64_t id;
  int index; /* in the order of making, below the graph's `source_count` */
} df_source;

/* A node's sources, latest first and none twice in a row. There are several where equal work was merged. */
typedef struct df_origin {
  const df_source *source;
  const struct df_origin *next;
} df_origin;

/* Data that stays in a file until it is needed. Its maker embeds this in a struct of its own. */
typedef struct df_external {
  /* The whole data, valid while the graph lives, or NULL with a failure in `env`. May be called again. */
  const void *(*open)(struct df_external *external, df_env *env);
} df_external;

/* A df_elementwise_op at one type. */
typedef struct df_host_op {
  const char *name;
  const char *type; /* in CUDA, of its operands */
  const char *cuda; /* as in ops.h */
  df_status (*evaluate)(void *user, const double *operands, double *result);
  void *user;
} df_host_op;

struct df_node {
  df_graph *graph;
  int id; /* its position in the graph */
  df_node_kind kind;
  df_dtype dtype;
  int rank;
  const df_dim *shape;
  int operand_count;
  const df_value *operands;
  const df_origin *origin; /* the source nodes that it came from, or NULL */
  /* For a small integer or bool value of constant shape: its elements as dims, row-major. NULL where they are not
   * known, and so is any one that is not. The node computes the same numbers, so only builders need look. */
  const df_dim *contents;
  union {
    struct {
      int index;
      bool by_value;         /* a host scalar, of rank 0 */
      const df_dim *strides; /* in elements; NULL for dense row-major */
      df_dim dim;            /* what a host scalar equals, or NULL */
    } input;
    struct {
      const void *data;      /* dense and perhaps unaligned; never NULL for a single element */
      df_external *external; /* where to find the data when it is NULL */
    } constant;
    df_dim dim;
    struct {
      df_op op;
      const df_host_op *host; /* where that is DF_OP_HOST */
    };
    const int *permutation; /* the result's axis i is the operand's axis permutation[i] */
    struct {
      /* Bit i is for the operand's axis i. Stretched: its size is 1. Undecided: 1 or the result's, known at run time.
       */
      uint32_t stretched, undecided;
    } broadcast;
    struct {
      int axis;
      df_dim start; /* the result's element i is the operand's start + i * step */
      int64_t step; /* not 0 */
    } slice;
    struct {
      int axis;                 /* the result's element i, k of this axis and the next is the operand's */
      int64_t stride, dilation; /* i * stride + k * dilation; both are at least 1 */
    } window;
    struct {
      int axis;
      df_dim before;
    } pad;
    int axis; /* of a concat, gather or scan */
    struct {
      df_reduction kind;
      uint32_t axes; /* bit i is for the operand's axis i; not 0 */
    } reduce;
    df_epilogue epilogue; /* of a product; with any but none, operand 2 is its bias, [N] */
    const df_library_work *library;
    const df_opaque_op *opaque; /* `types` is never NULL; its results are the nodes right after it, in order */
    int result_index;
  } as;
};

/* The id that the host gave a node, or -1. */
static inline int64_t df_host_id(df_value node) { return node->origin ? node->origin->source->id : -1; }

/* Only a change of offset and strides, if any will do. */
static inline bool df_is_view(df_value value) { return value->kind >= DF_NODE_RESHAPE && value->kind <= DF_NODE_SLICE; }

static inline bool df_is_op(df_value node, df_op op) { return node->kind == DF_NODE_ELEMENTWISE && node->as.op == op; }

static inline bool df_is_host_op(df_value node) {
  return node->kind == DF_NODE_ELEMENTWISE && node->as.op == DF_OP_HOST;
}

/* As df_op_apply_each, for such a node. */
df_status df_host_op_apply_each(df_env *env, df_value node, int count, const df_number *const *operands,
                                df_number *results);

static inline bool df_is_library_op(df_value node, df_library_op op) {
  return node->kind == DF_NODE_LIBRARY && node->as.library->op == op;
}

/* The symbol that a dim is, or NULL. */
static inline const df_atom *df_symbol_of(df_dim dim) {
  const df_term *term = dim->terms;
  bool is_atom = dim->term_count == 1 && term->coefficient == 1 && term->degree == 1;
  return is_atom && term->atoms[0]->kind == DF_ATOM_SYMBOL ? term->atoms[0] : NULL;
}

/* The graph's order, for qsort and bsearch on an array of values. */
static inline int df_compare_nodes(const void *a, const void *b) {
  return (*(const df_value *)a)->id - (*(const df_value *)b)->id;
}

struct df_owned {
  void *object;
  void (*release)(df_env *env, void *object);
};

struct df_graph {
  df_context *context;
  df_env *env; /* the context's */
  struct df_analysis *analysis;
  df_scope *scope;
  df_arena arena;
  _Atomic int references;
  df_graph *original; /* that this one was cleaned from, or NULL */

  DF_LIST(df_value) nodes;
  DF_LIST(const df_named_value *) inputs, outputs, names;
  df_table by_name;  /* df_named_value */
  df_table interned; /* nodes, by what they compute */
  df_table host_ops; /* df_host_op, by its definition */
  DF_LIST(struct df_owned) owned;
  DF_LIST(const char *) pinned; /* the names of constants that were inputs in its file */
  df_outcomes outcomes;
  const struct df_saved_kernels *kernels; /* that its file has; or NULL */

  const df_origin *origin; /* of the nodes being built */
  int source_count;
  bool loading; /* a file's reader adds the place to each failure, so builders do not name the source node */
};

/* Undone by df_graph_free. */
df_graph *df_graph_retain(df_graph *graph);

/* Calls `release` when the graph goes, or at once if this fails. */
bool df_graph_own(df_graph *graph, void *object, void (*release)(df_env *env, void *object));

/* Makes `scope`, which may be NULL, the graph's own, to be freed with it. Returns it, or NULL on failure. */
df_scope *df_graph_take_scope(df_graph *graph, df_scope *scope);

/* The clean-up pass, which the planner starts with: a new graph, the caller's, with the same inputs and outputs in the
 * same order. It has only the nodes that they need, rebuilt under the facts that hold now, so dims are simplified and
 * broadcasts decided. Nodes keep their origins, and those that survive their names. It keeps `graph` alive, and makes
 * its dims in `scope`: the graph's own, or a child of it that the caller frees afterwards.
 *
 * Large products are padded, and with `epilogues` a product takes over the work after it where that saves a kernel. A
 * scatter's x may have rank 0. No other graph has such nodes, and a graph that has one cannot be written out. */
df_graph *df_graph_clean(df_graph *graph, df_scope *scope, bool epilogues);

/* By node id: the inputs, the outputs, opaque ops with no result, readings of sizes, and all that these need. For
 * df_release. */
bool *df_graph_needed(df_env *env, const df_graph *graph);

/* Takes out all other nodes, whose ids become -1. */
void df_graph_drop_unused(df_graph *graph);

/* Appends a node as it is described, with no check or folding, unless there is an equal one. Arrays are copied. */
df_value df_node_add(df_graph *graph, const struct df_node *node);

/* A constant's elements, opening their file if need be. NULL on failure. */
const void *df_constant_data(df_env *env, df_value constant);

/* The count of elements where every size is a number, else -1. */
int64_t df_constant_count(df_value value);

/* "add", "sum", "reshape": what .df calls the node. For an opaque node, the op's name. */
const char *df_node_op_name(df_value node);
extern const char *const df_reduction_names[DF_ARGMIN + 1];
