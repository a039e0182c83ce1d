/* The kernels of a chain. It is lowered to one program, whose row is a query, whose column is a key, and whose tile of
 * rows is a matrix of the batch. The program stores nothing. It gives its schedule the values below, of which
 * device/chain.cuh makes a rule, and the schedule does the products and the softmax around them. */
#pragma once

#include "kernels/choice.h"

/* The `op` of a DF_CODE_GIVE. */
typedef enum df_chain_part {
  DF_GIVES_START,                                     /* one for each matrix, whose tensor is its `number` */
  DF_GIVES_STRIDE = DF_GIVES_START + DF_MATRIX_COUNT, /* between the rows of each */
  DF_GIVES_STEP = DF_GIVES_STRIDE + DF_MATRIX_COUNT,  /* between the result's columns */
  DF_GIVES_BATCH,
  DF_GIVES_SHARING,
  DF_GIVES_WIDTH,
  DF_GIVES_VALUE_WIDTH,
  DF_GIVES_SCORE,
  DF_GIVES_FACTOR,
  DF_GIVES_SOFTMAX, /* this and the later ones are only there where they apply */
  DF_GIVES_WEIGHT,
  DF_GIVES_SCALE,      /* where the score of a full tile is the product times this; */
  DF_GIVES_FULL_SCORE, /* or else */
  DF_GIVES_EMPTY,      /* of a span */
  DF_GIVES_FULL,
  DF_GIVES_EMPTY_KEY,
  DF_GIVES_FULL_KEY,
  DF_CHAIN_PART_COUNT
} df_chain_part;

/* What an instruction depends on, as bits. */
enum {
  DF_ON_BATCH = 1,
  DF_ON_QUERY = 2,
  DF_ON_KEY = 4,
  DF_ON_PRODUCT = 8,
  DF_ON_KEY_DATA = 16 /* a load that varies by key */
};

/* The text of the instruction that is the product, or in DF_GIVES_WEIGHT the power. */
extern const char df_chain_element[];

/* Each of these is a constant of the kernel's Tiling. It has no padding, since it starts a variant's bytes. */
typedef struct df_chain_tiling {
  const struct df_schedule *schedule; /* NULL, which tells it from a df_kernel_head */
  uint16_t block, rows, keys, width, value_width;
  uint8_t dtype, staged;
  uint8_t fragments, key_warps, stages, query_stages;
  bool by_warpgroups, tensor_cores, wide, aligned, folded, paired;
  bool bounded, split;
} df_chain_tiling;

_Static_assert(sizeof(df_chain_tiling) == 32, "no padding");

/* A chain at one call. */
typedef struct df_chain_problem {
  const df_call_numbers *call;
  const df_program *program;
  const df_instruction *parts[DF_CHAIN_PART_COUNT];
  const uint8_t *dependences; /* by instruction */
  int64_t batch, sharing, queries, keys, width, value_width, strides[DF_MATRIX_COUNT], step;
  df_dtype dtype;
  bool is_aligned; /* each row of each matrix, to 16 bytes at both ends */

  const double *magnitudes; /* by instruction: of an index, or of an integer made of indices alone; else -1 */
  bool wraps;               /* one of those integers may overflow, */
  bool has_wide_integers;   /* or need 64 bits */
  bool is_narrow;           /* 32 bits will do for indices */
} df_chain_problem;

typedef struct df_chain_candidate {
  df_chain_tiling tiling;
  bool is_general;
  unsigned omitted;                       /* a bit for each part that it cannot use */
  int64_t groups, blocks, slices, pieces; /* their product is its items */
  int64_t shared_bytes;
  double microseconds;
} df_chain_candidate;

enum { DF_MOST_CHAIN_CANDIDATES = 32 };

/* The quickest comes first, and the one that is right at any size last. */
typedef struct df_chain_ranking {
  int count;
  df_chain_candidate candidates[DF_MOST_CHAIN_CANDIDATES];
  int64_t scratch_bytes; /* enough for any of them, at any addresses */
} df_chain_ranking;

static inline bool df_is_chain_variant(df_variant variant) {
  return variant.length && !((const df_chain_tiling *)variant.bytes)->schedule;
}

static inline bool df_chain_has_work(const df_chain_problem *problem) {
  return problem->batch > 0 && problem->queries > 0 && problem->value_width > 0;
}

/* lower.c: as df_lower_step. */
void df_lower_chain(df_lowered *lowered, const df_plan *plan, const df_step *step, df_scope *scope, df_arena *arena);

/* masks.c: what can be known of a value in a whole tile. Each condition is 0 where nothing tells. */
typedef struct df_chain_masks {
  df_code empty, empty_key; /* it is `nothing` where the first holds for the tile's span, or the second for each key */
  df_code full, full_key;   /* where the first holds, and the second for each key, */
  df_code full_value;       /* it is this */
} df_chain_masks;

df_chain_masks df_bound_masks(df_program *program, df_code value, double nothing);

/* problem.c. Both results are in the arena; they are NULL or false on failure. */
uint8_t *df_chain_dependences(df_arena *arena, const df_program *program);
bool df_chain_problem_init(df_chain_problem *problem, const df_call_numbers *call);

/* A power of two, up to 16, that the index is a multiple of where the key is even. */
int64_t df_chain_multiple(const df_chain_problem *problem, df_code index);

/* tilings.c */
void df_rank_chain(const df_chain_problem *problem, df_chain_ranking *ranking);

/* bind.c: false on failure. */
bool df_bind_chain(const df_chain_problem *problem, const df_chain_candidate *candidate, df_bound_way *bound);

/* emit.c: as df_variant_emit, df_variant_describe and df_explain_choice. */
void df_chain_emit(df_text *text, df_variant variant);
void df_chain_describe(df_text *text, df_variant variant);
int df_chain_explain(df_text *text, const df_call_numbers *call, int most);
