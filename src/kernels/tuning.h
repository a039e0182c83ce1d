/* Every threshold in the choice of a variant, with what lies behind it. Times are from an H100; those of whole
 * workloads are in docs/performance.md. The device's own limits come from df_target. */
#pragma once

enum {
  /* ---- Blocks */
  DF_BLOCK_THREADS = 256,  /* maps, and teams up to this size */
  DF_SMALLEST_BLOCK = 128, /* smaller teams share a block */
  DF_WIDE_BLOCK = 512,     /* for few rows, and where shared memory lets only a few blocks in */
  DF_WIDEST_BLOCK = 1024,
  DF_LIGHT_WORDS = 8,
  DF_LIGHT_INSTRUCTIONS = 80,
  DF_FILLING_THREADS = 256,     /* with fewer for each multiprocessor, rows are spread over more threads */
  DF_STATE_BYTES_IN_PACK = 128, /* the reductions' states that a thread may hold for a pack of rows */

  /* ---- Slots. A thread needs about 64 bytes in flight to hide the latency of memory in a team, and 16 in a map. */
  DF_MAP_WORDS = 4,
  DF_TEAM_WORDS = 16,
  DF_DOWN_WORDS = 32,      /* down the columns, where a reduction costs a shuffle for each lane */
  DF_MOST_SLOTS = 8,       /* more only compiles longer */
  DF_USUAL_SLOTS = 4,      /* for a group with more words in a slot too, up to the next limit */
  DF_MOST_HELD_WORDS = 48, /* past this, occupancy falls faster than loads in flight rise */
  DF_LEAST_TEAM = 4,       /* threads on a short row: one alone writes half a sector at a time, and took 164 us */
  DF_BUSY_PERCENT = 75,    /* with fewer of a tile's threads inside the loop, each takes twice the slots */

  /* ---- Odd lengths */
  DF_TILE_PACKS_PER_WIDTH = 5,
  DF_TILE_ELEMENTS = 40, /* for each thread */
  DF_TILE_UNROLL = 4,
  DF_LEAST_WINDOW_WIDTH = 8,
  DF_LEAST_WINDOWED = 1024,

  /* ---- Shared memory and clusters */
  DF_STAGED_BYTES = 44 * 1024,     /* a block's share of a row; six such blocks hide each other's barriers */
  DF_WIDE_TILE_BYTES = 256 * 1024, /* held columns are narrowed to this */
  DF_NARROW_TILE_BYTES = 128,      /* but to no less than a cache line across */
  DF_CHUNK_ALIGNMENT = 8,          /* in packs: staging aligned to 16 bytes, not 128, took 195 us against 176 */
  DF_SHARING_BLOCKS = 2,
  DF_SHARING_PERCENT = 150,
  DF_OVERFLOW_PERCENT = 250, /* of a cluster's shared memory; a longer row is cut between kernels */

  /* ---- Pieces */
  DF_STREAMING_BLOCKS = 4,   /* for each multiprocessor */
  DF_LEAST_ROUNDS = 2,       /* of slots in a piece, to pay for the second kernel */
  DF_LEAST_SPLIT_ROUNDS = 8, /* of slots in a row, below which one block is as quick as two kernels */
  DF_COLLECTED_PIECES = 8,
  DF_LONGEST_SUM = 4096, /* packs that one thread adds in turn; bounds the rounding error */

  /* ---- Sweeps */
  DF_SWEEP_WORDS = 160,       /* this row, the next and the columns' states; 144 fit in 255 registers with no spill */
  DF_SWEEP_BYTES = 32 * 1024, /* in flight on a multiprocessor */
  DF_SWEEP_CLUSTER_BLOCKS = 8,

  /* ---- The turned map */
  DF_TURNED_ACROSS = 16, /* a warp then takes whole sectors both ways */
  DF_LEAST_TURNED = 8,   /* columns */

  /* ---- Costs of a pack, roughly in issued instructions and cycles of the L1 cache */
  DF_COST_PACK = 8,
  DF_COST_RAGGED = 4,
  DF_COST_ACCESS = 4,
  DF_COST_QUOTIENT = 3,
  DF_COST_SECTOR = 24, /* a lane that has a 32-byte sector to itself */
};
