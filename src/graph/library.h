/* What a DF_NODE_LIBRARY computes. Such an op is never fused: it takes dense operands from memory, and writes one dense
 * result. src/reference/library.c gives each its meaning, and src/libraries runs it on a GPU. */
#pragma once

#include <dimfuse/graph.h>

enum { DF_MOST_SPATIAL_AXES = 3 };

typedef enum df_library_op {
  /* x [N, spatial..., C] by a weight [K, taps..., C / groups], of one real type, gives [N, spatial..., K]. Transposed,
   * it is the gradient of that: x has K channels, and the result C. */
  DF_LIBRARY_CONVOLUTION,
  /* x [R, ...], integer indices [N] and updates [N, ...]: x, with each update combined in turn into the row that its
   * index names. Indices are as a gather's. Unless it replaces, the type is f32, f64, i64 or u64. In a plan, an x of
   * rank 0 stands for copies of itself. */
  DF_LIBRARY_PUT,
  /* The first positions along the last axis in the order of its elements, as i64. Equal ones keep their order, and NaN
   * is the largest. */
  DF_LIBRARY_ARGSORT,
  /* An ascending i64 [N], and i64 values of any shape: for each, by bisection, how many of the first are no larger. */
  DF_LIBRARY_SEARCH_SORTED,
  /* Gives a symbol the value of an i64 of rank 0. Its own result is empty, and it is kept whether that is used or not.
   */
  DF_LIBRARY_READ_SIZE,
  /* Takes nothing, and gives a u64 of rank 0 that is another at each run. */
  DF_LIBRARY_RANDOM_SEED,
  DF_LIBRARY_OP_COUNT
} df_library_op;

/* Nodes are told apart by these bytes, so it has no padding, and what an op does not use is 0. */
typedef struct df_library_work {
  df_library_op op;
  df_combination combination;
  int32_t descending, transposed;
  int64_t groups;
  int64_t strides[DF_MOST_SPATIAL_AXES], dilations[DF_MOST_SPATIAL_AXES];
  int64_t padding[DF_MOST_SPATIAL_AXES]; /* at both ends: of x, or where it is transposed of the result */
  df_dim symbol;
} df_library_work;

/* What .df calls it. */
const char *df_library_work_name(const df_library_work *work);

/* For a size that was known before it was read, with the symbol's name, what was read, and what was known. */
#define DF_WRONG_SIZE_FORMAT "the data make %s %lld, but it must be %lld"
