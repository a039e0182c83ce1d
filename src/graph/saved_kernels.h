/* The compiled kernels that came with a graph from its .dfx file. They never change, so any thread may look. */
#pragma once

#include "base/table.h"

/* It has no padding. */
typedef struct df_kernel_key {
  int architecture;   /* 90 for sm_90 */
  int cuda;           /* the major version that compiled it, which a driver must have too */
  uint64_t source[2]; /* the hash of its text */
} df_kernel_key;

typedef struct df_saved_kernels {
  char release[32]; /* of dimfuse, that made them */
  df_table images;  /* cubins or PTX, by df_kernel_key */
} df_saved_kernels;
