/* What the rest of the library sees of the kernels. A group is lowered once, to a family. Each call chooses one variant
 * of the family from the real sizes and addresses, and each variant is emitted as CUDA text when it is first needed. */
#pragma once

#include "base/text.h"
#include "fusion/plan.h"

/* Never changes once it is made, so any thread may choose and emit. */
typedef struct df_family df_family;

/* Lowers a map, reduce or scan step. It only reads the plan, and the family does not refer to it afterwards. */
df_family *df_family_new(df_env *env, const df_plan *plan, int step);
void df_family_free(df_family *family);

/* All that the choice of a variant knows of the device. */
typedef struct df_target {
  int architecture; /* 90 for sm_90 */
  int multiprocessors;
  int block_threads;      /* the most in a block, 128 at least */
  int block_shared_bytes; /* the most that a block can ask for */
  int multiprocessor_shared_bytes;
  int multiprocessor_registers;
  int cluster_blocks; /* the most in a cluster; 1 without clusters */
  int grid_blocks;    /* the most along x; indices past it take 64 bits */
} df_target;

enum { DF_VARIANT_BYTES = 576, DF_MOST_ARGUMENTS = 512, DF_MOST_LAUNCHES = 2 * DF_GROUP_MOST_REDUCTIONS + 4 };

/* Equal bytes give equal text. */
typedef struct df_variant {
  uint8_t bytes[DF_VARIANT_BYTES];
} df_variant;

typedef enum df_argument_kind {
  DF_ARGUMENT_NUMBER,  /* `number`, in `bytes` bytes */
  DF_ARGUMENT_BUFFER,  /* the address of the plan's buffer `number` */
  DF_ARGUMENT_SCRATCH, /* the address `number` bytes into the step's scratch memory, which is aligned to 256 */
  DF_ARGUMENT_FAULT,   /* the address of a 32-bit flag, which a gather index out of range sets to 1; NULL traps */
  DF_ARGUMENT_SCALAR,  /* the host scalar that is the graph's input `number`, in its own type, of `bytes` bytes */
} df_argument_kind;

typedef struct df_argument {
  df_argument_kind kind;
  int bytes;
  int64_t number;
} df_argument;

/* Grids, blocks and clusters extend along x alone. */
typedef struct df_launch {
  char kernel[32]; /* its name in the variant's text */
  uint32_t blocks, threads, cluster_blocks, shared_bytes;
} df_launch;

/* A variant always has the same launches, in order, unless there is nothing to do: then it has none. All take the same
 * arguments. */
typedef struct df_choice {
  df_variant variant;
  int launch_count, argument_count;
  df_launch launches[DF_MOST_LAUNCHES];
  df_argument arguments[DF_MOST_ARGUMENTS];
} df_choice;

/* `symbols` is indexed by symbol number, and `addresses` by the plan's buffers; only
 * each address modulo 16 matters. The scratch size holds for any addresses. Sizes that overflow are a failure. */
df_status df_family_scratch(df_env *env, const df_family *family, const df_target *target, const int64_t *symbols,
                            size_t *bytes);
df_status df_family_choose(df_env *env, const df_family *family, const df_target *target, const int64_t *symbols,
                           const uintptr_t *addresses, df_choice *choice);

/* Appends a whole translation unit, for NVRTC or nvcc with -std=c++17. It holds no name of a value, so that the same
 * work in two layers gives the same text. */
void df_family_emit(df_text *text, const df_family *family, const df_variant *variant);

/* Appends one line of words, such as "team registers rows lanes=32 slots=4 width=8 index=32 access=vector,splat". */
void df_family_describe(df_text *text, const df_family *family, const df_variant *variant);
