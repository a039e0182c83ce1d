/* Every threshold in the choice of a variant, with what lies behind it. Times are from an H100; those of whole
 * workloads are in docs/performance.md. The device's own limits come from df_target. */
#pragma once

enum {
  /* ---- Blocks */
  DF_BLOCK_THREADS = 256,  /* maps, and teams up to this size */
  DF_SMALLEST_BLOCK = 128, /* smaller teams share a block */
  DF_WIDE_BLOCK = 512,     /* for few rows, and for two or three blocks in shared memory: 54 us against 57 */
  DF_WIDEST_BLOCK = 1024,  /* for one: 273 us against 289. It leaves 64 registers, so the group must be light. */
  DF_LIGHT_WORDS = 8,
  DF_LIGHT_INSTRUCTIONS = 80,
  DF_FILLING_THREADS = 256,     /* with fewer for each multiprocessor, rows are spread over more threads */
  DF_LEAST_TEAM_BYTES = 64,     /* side by side in one store; a softmax with 16 took 164 us against 90 */
  DF_STATE_BYTES_IN_PACK = 128, /* the reductions' states that a thread may hold for a pack of rows */

  /* ---- Slots. A thread needs about 64 bytes in flight to hide the latency of memory in a team, and 16 in a map. */
  DF_MAP_WORDS = 4,
  DF_TEAM_WORDS = 16,
  DF_DOWN_WORDS = 32,      /* down the columns, where each lane's state is reduced: 242 us against 258 */
  DF_MOST_SLOTS = 8,       /* more only compiles longer */
  DF_USUAL_SLOTS = 4,      /* for a group with more words in a slot too, up to the next limit */
  DF_MOST_HELD_WORDS = 48, /* past this, occupancy falls faster than loads in flight rise */

  /* ---- Instructions for each element, past which a value is kept between passes and not computed again */
  DF_RECOMPUTED_INSTRUCTIONS = 20,
  DF_COSTLY_INSTRUCTIONS = 12, /* what a function such as tanh counts for */
  DF_MOST_KEPT_VALUES = 2,
  DF_REPEATED_INSTRUCTIONS = 10, /* in all, for values in registers: 92 us against 112; at 6, 81 against 77 */
  DF_HANDED_ON_WORDS = 40,

  /* ---- Odd lengths */
  DF_TILE_ROW_BYTES = 320,       /* 65 halves take 102 us as a tile and 158 peeled; 197 take 109 and 97 */
  DF_MASKED_TILE_ROW_BYTES = 80, /* beside a mask, which a tile loads in each pass: 131 halves take 69 us and 50 */
  DF_TILE_THREAD_BYTES = 160,    /* with half that, 117 us against 102; with twice, 110 */
  DF_LEAST_HALVED_LANES = 4,     /* past this, five slots beat four for twice the lanes: 92 us against 114 */
  DF_LEAST_WINDOW_WIDTH = 8,     /* four loads of a word beat a window; eight of a half lose, 131 us against 95 */
  DF_LEAST_WINDOWED = 1024,      /* elements in the tensor, whose ends are loaded lane by lane as well */

  /* ---- Shared memory and clusters */
  DF_STAGED_BYTES = 44 * 1024,     /* a block's share of a row; five such blocks hide each other's barriers */
  DF_WIDE_BLOCK_BYTES = 55 * 1024, /* past this, fewer than four fit */
  DF_OVERFLOW_SLOTS = 2,           /* so that two wide blocks fit in the registers */
  DF_CHUNK_ALIGNMENT = 8,          /* in packs: staging aligned to 16 bytes, not 128, took 195 us against 176 */
  DF_SHARING_BLOCKS = 2,           /* on a multiprocessor, even if some of a row is then reloaded: 109 us against 129 */
  DF_SHARING_PERCENT = 150,        /* the longest such row, in percent of what is staged */
  DF_OVERFLOW_PERCENT = 250,       /* the same for one block; a longer row is cut between kernels */
  DF_NARROW_TILE_BYTES = 128,      /* columns are narrowed to no less than a cache line across */
  DF_WIDE_TILE_BYTES = 800 * 1024, /* and only to this in all where they straddle lines: 155 us, against 170 with twice
                                      that and 193 with half */

  /* ---- Reloading, in rounds of a thread's slots */
  DF_DOWN_ROUNDS = 8,        /* for each thread, before a column is shared between more of them */
  DF_STREAMING_BLOCKS = 4,   /* for each multiprocessor: 90 us, against 100 with 2 and 91 with 8 */
  DF_LEAST_SPLIT_ROUNDS = 8, /* in a row, below which one block is as quick as two kernels */
  DF_LEAST_SCAN_ROUNDS = 2,  /* the same for a scan, whose rounds wait for each other: 3.6 us against 9.7 */
  DF_LEAST_PIECES = 4,       /* of a row that is just so long */
  DF_COLLECTED_PIECES = 8,   /* for each thread of the second kernel, past which a whole block takes one pack */
  DF_LONGEST_SUM = 4096,     /* packs that one thread adds; bounds the rounding error */

  /* ---- Sweeps */
  DF_SWEEP_WORDS = 160,      /* this row, the next and the columns' states; 144 take 202 of the 255 registers */
  DF_SWEEP_SPARE_WORDS = 64, /* the other registers */
  DF_SWEEP_SLOTS = 5,
  DF_SWEEP_BYTES = 32 * 1024, /* in flight on a multiprocessor: 145 us, against 169 with half */
  DF_SWEEP_CLUSTER_BLOCKS = 8,

  /* ---- The turned map */
  DF_TURNED_ACROSS = 16, /* a warp then takes whole sectors both ways; 8 took 156 us against 143 */
  DF_LEAST_TURNED = 8,   /* columns */

  /* ---- Costs of a pack, roughly in issued instructions and cycles of the L1 cache */
  DF_COST_PACK = 8,
  DF_COST_RAGGED = 4,
  DF_COST_ACCESS = 4,
  DF_COST_QUOTIENT = 3,
  DF_COST_SECTOR = 24,       /* a lane that has a 32-byte sector to itself */
  DF_COST_PARTIAL_STORE = 8, /* a factor over loads: parts of sectors go all the way to the L2 cache */
};
