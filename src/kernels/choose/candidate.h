/* A candidate: one way to run a program at one call's sizes, as a kernel and perhaps a second that finishes its work.
 *
 * The threads of a block form teams. A team is `lanes` threads along the columns by `across` threads along the rows,
 * and each thread takes `slots` packs in a round. The blocks of a grid take tiles of rows, and pieces of their columns.
 */
#pragma once

#include "kernels/choose/packing.h"

/* Where a team keeps its inputs from one pass to the next. */
typedef enum df_holding {
  DF_HOLD_REGISTERS,   /* one round is the whole piece */
  DF_HOLD_SHARED,      /* each thread has cells of shared memory */
  DF_HOLD_OVERFLOWING, /* too few, which form a ring: each pass reloads what it has no room for */
  DF_HOLD_NOTHING,     /* each pass loads them, round by round */
} df_holding;

/* How the pieces of a row meet. */
typedef enum df_split {
  DF_SPLIT_NONE,
  DF_SPLIT_CLUSTER,
  DF_SPLIT_GRID,    /* in scratch memory, within one cooperative launch */
  DF_SPLIT_KERNELS, /* they publish partial results, for a second kernel to collect */
  DF_SPLIT_APART,   /* they need not meet */
} df_split;

/* How a product has its weights on their way before it needs them. */
typedef enum df_fetching {
  DF_FETCH_PLAINLY,
  DF_FETCH_AHEAD,  /* each round starts the loads of the next, into other registers */
  DF_FETCH_PARKED, /* constants wait in cells of shared memory, and only the rest in registers */
} df_fetching;

/* What a kernel is compiled for. It has no padding, since variants compare its bytes. */
typedef struct df_tiling {
  uint16_t block, lanes, across; /* the last two are 0 where they are arguments */
  uint8_t width, slots;
  uint8_t sure_slots; /* the first so many have a pack in every thread whose row exists */
  uint8_t resident;   /* blocks that must fit on a multiprocessor, or 0 to leave that to the compiler */
  uint8_t holding, split, reuse;
  bool outer, ragged, masked; /* as in a df_packing */
  bool blocked;               /* a thread's slots are neighbours; otherwise they are a team apart */
  bool interleaved;           /* the pieces take turns round by round; otherwise each has one stretch */
  bool repeats;               /* a team takes several of its tile's rows in turn */
  bool in_parts;              /* each round is summed apart, which keeps long sums accurate */
  bool last_use;              /* it starts at the end, which the kernel before left in the cache, and spares that */
  bool collects;              /* it starts from another kernel's partial results */
  bool multiplies;            /* as its program does */
  uint8_t fetching : 2;
  uint8_t pace : 6; /* the slots of weights that are on their way at once, before the wait; 0 for all */
} df_tiling;

_Static_assert(sizeof(df_tiling) == 24, "a tiling has no padding");

/* How one tile of a staged access lies in shared memory: as runs that are contiguous in the tensor, each as aligned as
 * it is there. Its sides are the other axes along which it moves. */
enum { DF_MOST_STAGED = 6, DF_MOST_SIDES = 4 };

typedef struct df_staging {
  int access;       /* of the nest */
  int run_axis;     /* the outermost in a run */
  int64_t run_step; /* elements in one step of that axis */
  int64_t vectors;  /* in a run, at most */
  int side_count, sides[DF_MOST_SIDES];
  int skewed_side;  /* along which the packs lie, so that each starts a vector further on; or -1 */
  df_affine offset; /* in shared memory */
  int64_t runs, bytes;
  int combed_side;       /* a thread moves the same place of every `period`th run along it */
  int64_t period, combs; /* so each place has this many threads */
  int conflicts;         /* the turns that a warp's access takes */
} df_staging;

/* Cycles that a kernel would take if only one thing bounded it, and what the model makes of them together. */
typedef struct df_estimate {
  double memory, cache, pipe, issue, latency;
  double microseconds;
  int resident;
} df_estimate;

typedef struct df_candidate {
  const struct df_schedule *schedule;
  const df_nest *nest;
  const df_order *order;
  df_packing packing;
  df_tiling tiling;

  int64_t lanes, across;
  int64_t packs;                /* to walk in a row, or in a tile's part of it */
  int64_t tiles, pieces;        /* the grid is their product */
  int64_t chunk;                /* packs, or column tiles, from the start of one piece to that of the next */
  int64_t rounds, shared_slots; /* of each thread, in one pass */
  int64_t repeats;              /* rows that a team takes in turn */
  int64_t tile_extents[DF_MOST_AXES];
  int staged_count;
  const df_staging *stagings;

  int held_words;                     /* in one slot */
  int64_t shared_bytes, static_bytes; /* dynamic, and static */
  int64_t block_rows;                 /* that a block has results for */
  int64_t partial_rows, partial_pieces, partial_bytes;
  double merge_work;                  /* instructions for one word of a state, in each pass */
  double merge_steps, merge_barriers; /* that follow each other in that */
  bool follows;                       /* it reads again what the kernel before it did */

  double peer_parts; /* that a thread reads in turn, in an exchange with other blocks */

  df_estimate estimate;
  double microseconds; /* with the next kernel's, and any margin */
  const struct df_candidate *next;
} df_candidate;

/* The states that a thread has: one for each row in its pack. */
static inline int df_states_in_pack(const df_tiling *tiling) { return tiling->outer ? tiling->width : 1; }

/* Whether an access is made anew for each of a thread's slots, and not once for its row. */
static inline bool df_moves_with_slots(const df_candidate *c, const df_nest_access *access) {
  const df_digits *of = c->order->of;
  if (!df_is_in_pass(access)) return false;
  if (!df_is_load(access) || c->nest->columns <= 1) return true;
  return access->axes & (df_axes_in(&of[DF_COLUMN]) | df_axes_in(&of[DF_COLUMN_TILE]));
}

static inline bool df_moves_with_rows(const df_candidate *c, const df_nest_access *access) {
  return access->axes & (df_axes_in(&c->order->of[DF_ROW]) | df_axes_in(&c->order->of[DF_ROW_TILE]));
}

/* Whether a later load goes into this one's registers. */
static inline bool df_is_continued(const df_candidate *c, int access) {
  const df_nest *nest = c->nest;
  df_code code = df_code_of(nest->program, nest->accesses[access].instruction);
  for (int i = access + 1; nest->program->multiplies && i < nest->access_count; i++)
    if (df_is_load(&nest->accesses[i]) && nest->accesses[i].instruction->operands[2] == code) return true;
  return false;
}

/* Whether its kernels will start while earlier ones run. */
static inline bool df_overlaps_others(const df_nest *nest) {
  return nest->call->family->overlaps && nest->call->target->architecture >= 90;
}

/* kernel.c: the bytes that can be loaded meanwhile, and whether the multiprocessors have room for them all. */
double df_early_bytes(const df_nest *nest);
bool df_loads_early(const df_nest *nest);

/* Whether an access is such a load, and can wait in shared memory. */
bool df_can_park(const df_candidate *c, int access);

/* Whether it is a sum of terms x * (code * scale), with one scale for a whole pack. */
static inline bool df_is_scaled_by_pack(const df_candidate *c, const df_instruction *sum) {
  const df_program *program = c->nest->program;
  const df_instruction *weight = df_code_at(program, sum->operands[2]);
  return program->multiplies && !c->tiling.outer && c->tiling.width > 1 && sum->kind == DF_CODE_REDUCE &&
         sum->op == DF_SUM && !sum->operands[1] && df_computes(weight, DF_OP_MUL) &&
         df_is_decoded(df_code_at(program, weight->operands[0])) && c->packing.uniform[weight->operands[1]];
}

/* All that a nest moves, over what the L2 cache holds. */
static inline double df_share_of_cache(const df_nest *nest) {
  double bytes = 0;
  for (int i = 0; i < nest->access_count; i++) bytes += nest->accesses[i].bytes;
  return bytes / nest->call->target->cache_bytes;
}

/* Whether the L2 cache can hold that, beside what its neighbours move. */
static inline bool df_suits_the_cache(const df_nest *nest) { return df_share_of_cache(nest) <= 0.4; }
