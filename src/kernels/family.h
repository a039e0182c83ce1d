/* What the rest of the library sees of the kernels. A group is lowered once, to a family. Each call chooses one variant
 * of the family from the real sizes and addresses, and each variant is emitted as CUDA text when it is first needed. */
#pragma once

#include "base/text.h"
#include "fusion/plan.h"

#include <dimfuse/tensor_map.h>

/* Never changes once it is made, so any thread may choose and emit. */
typedef struct df_family df_family;

/* Lowers a fused step. It only reads the plan, and the family does not refer to it afterwards. `products`
 * may be NULL. It has the families of earlier products of few rows, by their fingerprints, which must outlive this one.
 */
df_family *df_family_new(df_env *env, const df_plan *plan, int step, const df_table *products);
void df_family_free(df_family *family);

/* The plan's buffer that is one of the family's tensors; -1 for one in scratch memory. */
int df_family_tensor_count(const df_family *family);
int df_family_buffer(const df_family *family, int tensor);

/* Whether the family gives the same results where the plan's buffer `written` starts at the address of `read`. */
bool df_family_may_overwrite(const df_family *family, int written, int read);

/* Two words, which are equal for families that make the same choice at every call, as a model's equal layers do. */
const uint64_t *df_family_fingerprint(const df_family *family);

/* Appends its tensors, routes and programs. */
void df_family_print(df_text *text, const df_family *family);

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
  int cache_bytes;    /* of the L2 cache */
  int memory_speed;   /* peak bytes in a multiprocessor's cycle, for the whole chip */
  int cooperates;     /* whether a launch may be cooperative, so that all of its blocks can wait for each other */
  int has_maps;       /* whether an argument may be a tensor map */
  int allows_tf32;
  /* For tests and benchmarks: the place in the ranking, modulo its length, to take instead of the first; or
   * DF_GENERAL_PLACE. */
  unsigned place;
} df_target;

enum { DF_GENERAL_PLACE = 1 << 30 }; /* takes the variant that is right at any size */
enum { DF_MOST_ARGUMENTS = 512, DF_KERNEL_NAME_BYTES = 29 };

/* Equal bytes give equal text. They are aligned for any type, and may be copied. */
typedef struct df_variant {
  const void *bytes;
  size_t length;
} df_variant;

typedef enum df_argument_kind {
  DF_ARGUMENT_NUMBER,  /* `number`, in `bytes` bytes */
  DF_ARGUMENT_TENSOR,  /* the address of the family's tensor `number` */
  DF_ARGUMENT_SCRATCH, /* the address `number` bytes into the step's scratch memory, which is aligned to 256 */
  DF_ARGUMENT_FAULT,   /* the address of a 32-bit flag, which a gather index out of range sets to 1; NULL traps */
  DF_ARGUMENT_SCALAR,  /* the host scalar that is the graph's input `number`, in its own type, of `bytes` bytes */
} df_argument_kind;

typedef struct df_argument {
  df_argument_kind kind;
  int bytes;
  int64_t number;
} df_argument;

/* Grids, blocks and clusters extend along x alone, but for a batch's grid. */
typedef struct df_launch {
  char kernel[DF_KERNEL_NAME_BYTES]; /* its name in the variant's text */
  bool cooperative;
  bool
      awaits; /* it may start early: it calls await_earlier_kernels first, and has no READ_ONLY load but of constants */
  uint8_t carveout; /* the percentage of shared memory that it prefers to the L1 cache; 0 for no wish */
  uint32_t blocks, threads, cluster_blocks, shared_bytes;
  int first_argument, argument_count; /* among its choice's */
} df_launch;

enum { DF_MOST_TENSOR_MAPS = 3 };

/* A variant always has the same launches, in order. Where there is nothing to do it has none. */
typedef struct df_choice {
  df_variant variant;
  int launch_count;
  const df_launch *launches;
  const df_argument *arguments;
  size_t scratch_bytes;      /* enough for the choice at any other addresses too, and with no cooperative launch */
  uint64_t geometry;         /* see df_hash_geometry */
  const df_tensor_map *maps; /* one for each argument of DF_TENSOR_MAP_BYTES; or NULL */
} df_choice;

static inline int df_argument_count(const df_choice *choice) {
  const df_launch *last = choice->launch_count ? &choice->launches[choice->launch_count - 1] : NULL;
  return last ? last->first_argument + last->argument_count : 0;
}

/* Makes choices, and remembers a bounded number of them and of the regions of sizes that they lie in. */
typedef struct df_chooser {
  const int64_t *symbols;
  df_arena arena, older_arena, region_arena;
  df_table choices, older_choices, regions;
  /* Unless NULL, says which variants are at hand, compiled. Of a family whose general variant is, only those are
   * chosen. */
  bool (*has_kernel)(df_env *env, const void *user, df_variant variant);
  const void *user;
} df_chooser;

static inline df_chooser df_chooser_new(df_env *env) { return (df_chooser){.arena.env = env, .region_arena.env = env}; }
void df_chooser_free(df_chooser *chooser);

/* Sets the sizes, by symbol number, for the choices that follow. Earlier choices may be freed. */
void df_chooser_aim(df_chooser *chooser, const int64_t *symbols);

/* A pure function of the sizes, the target and each address modulo 16. `addresses` is indexed by the plan's buffers, or
 * is NULL for aligned ones. NULL on failure, as for sizes that overflow. */
const df_choice *df_choose(df_chooser *chooser, const df_family *family, const df_target *target,
                           const uintptr_t *addresses);

/* A choice, in the arena and at no size in particular, of the one variant that is right at any size. A launch of that
 * variant which has nothing to do has no blocks. NULL on failure. */
const df_choice *df_choose_general(df_arena *arena, const df_family *family, const df_target *target);

/* Appends the nest, a line for each of the first `most` candidates with its time by the model, and why schedules
 * decline. Returns the length of the ranking. */
int df_explain_choice(df_text *text, const df_family *family, const df_target *target, const int64_t *symbols,
                      int most);

/* Appends a whole translation unit, for NVRTC or nvcc with -std=c++17. It holds no name of a value, so that the same
 * work in two layers gives the same text. */
void df_variant_emit(df_text *text, df_variant variant);

/* Appends the bytes of a variant that does the work of this one on many sets of tensors, one for each y of its grid.
 * Its first parameter is a table of DF_BATCH_ADDRESSES, with a row for each set, which replaces the parameters that are
 * tensors. The variant has one kernel, and is not a chain's. */
enum { DF_BATCH_ADDRESSES = 448 };
void df_variant_batch(df_text *bytes, df_variant variant);

/* Appends one line of words, such as "team inner registers lanes=32 slots=4 width=8 index=32 access=vector,splat". */
void df_variant_describe(df_text *text, df_variant variant);
