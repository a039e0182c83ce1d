/* What choosing, explaining and emitting a variant share. */
#pragma once

#include "kernels/ranking.h"

/* A way's kernels, as a variant's bytes, and how to launch them. */
typedef struct df_bound_way {
  df_text variant;
  DF_LIST(df_launch) launches;
  DF_LIST(df_argument) arguments;
  uint64_t geometry;
  int map_count;
  df_tensor_map maps[DF_MOST_TENSOR_MAPS];
} df_bound_way;

/* Fills `formulas` and gives them to the call. Sizes that no kernel could index are a failure. */
bool df_evaluate_family(df_call_numbers *call, const int64_t *symbols, int64_t *formulas);

/* False on failure, and also where a kernel would have too many parameters. */
bool df_bind_way(const df_call_numbers *call, const df_way *way, df_bound_way *bound);

/* `number` is its place among its variant's kernels. */
void df_name_kernel(char name[DF_KERNEL_NAME_BYTES], const df_kernel *kernel, int number);
