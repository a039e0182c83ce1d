/* The IR: an array of nodes in SSA form, operands before their users. A node is its value. */
#pragma once

#include "base/arena.h"
#include "graph/ops.h"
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
  DF_NODE_SLICE,     /* along one axis, always within bounds */
  DF_NODE_PAD,       /* along one axis, never by a negative amount; operand 1, of rank 0, is the filling */
  DF_NODE_CONCAT,
  DF_NODE_GATHER, /* along one axis: see below */
  DF_NODE_REDUCE, /* the result lacks the reduced axes */
  DF_NODE_SCAN,   /* the inclusive running sum along one axis */
  DF_NODE_MATMUL, /* [..., M, K] by [..., K, N], of one real type and with equal batch axes, or by [K, N] */
  DF_NODE_OPAQUE, /* work for the host; it has no value of its own */
  DF_NODE_RESULT  /* one result of the opaque node that is its operand */
} df_node_kind;

/* A gather's operand 1 holds integer indices and has the result's shape. Operand 0 has that shape too, but for `axis`,
 * where it is read at the index. A negative index counts from the end. One that is still out of range gives 0 and is
 * reported.
 *
 * A reduction has its operand's type, except that argmax and argmin, which reduce one axis, give i64: the first
 * position of the extreme, or 0 where there is none. `any` and `all` take bools, and `mean` reals. */

enum { DF_UNKNOWN_RANK = -1, DF_MOST_CONCAT_OPERANDS = 16 }; /* a longer concat is built as a tree */

struct df_node {
  df_graph *graph;
  int id; /* its position in the graph */
  df_node_kind kind;
  df_dtype dtype;
  int rank;
  const df_dim *shape;
  int operand_count;
  const df_value *operands;
  const struct df_origin *origin; /* the source nodes that it came from */
  union {
    struct {
      int index;
      bool by_value;         /* a host scalar, of rank 0 */
      const df_dim *strides; /* in elements; NULL for dense row-major */
    } input;
    struct {
      const void *data;             /* dense and perhaps unaligned; never NULL for a single element */
      struct df_external *external; /* where to find the data when it is NULL */
    } constant;
    df_dim dim;
    df_op op;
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
      int axis;
      df_dim before;
    } pad;
    int axis; /* of a concat, gather or scan */
    struct {
      df_reduction kind;
      uint32_t axes; /* bit i is for the operand's axis i; not 0 */
    } reduce;
    const struct df_opaque *opaque;
    int result_index;
  } as;
};
