/* The bounds on which candidates are offered. Within them the model decides, so most only save the time of ranking ones
 * that never win. A seed is a case of bench/wild.py, and bench/candidates.py times all of a case's candidates. The
 * device's own limits come from df_target. */
#pragma once

/* A later schedule or route has to win by this much. So near the floor it need not be asked, and sizes that are alike
 * share a variant. */
static const double DF_LATER_FACTOR = 1.01;
static const double DF_LATER_MICROSECONDS = 0.4;

enum {
  /* ---- Blocks */
  DF_BLOCK_THREADS = 256,
  DF_SMALLEST_BLOCK = 128,         /* smaller teams share a block */
  DF_WIDE_BLOCK = 512,             /* for few rows, as in add_rmsnorm at 32x4096 */
  DF_WIDEST_BLOCK = 1024,          /* where one block's row fills a multiprocessor */
  DF_RESERVED_SHARED_BYTES = 1024, /* that the driver takes for each block */
  DF_STATE_BYTES_IN_PACK = 128,    /* of a thread's rows: eight means with their variances, as in seed 1030 */
  DF_CLUSTERED_PERCENT = 87,       /* of the multiprocessors, that resident clusters of over two blocks can use */

  /* ---- Slots. A thread needs about 64 bytes in flight to hide the latency of memory in a team, and 16 in a map. */
  DF_MAP_WORDS = 4,
  DF_LONG_MAP_WORK = 100, /* instructions for an element, from which a small map may give each one a thread */
  DF_TEAM_WORDS = 16,
  DF_MOST_SLOTS = 8,       /* more only compiles longer */
  DF_USUAL_SLOTS = 4,      /* for a group with more words in a slot too, up to the next limit */
  DF_MOST_HELD_WORDS = 48, /* past this, occupancy falls faster than loads in flight rise */

  /* ---- Handing values on in registers pays from so many instructions for each element. */
  DF_REPEATED_WORK = 10,
  DF_HANDED_ON_WORDS = 40, /* five slots of eight halves, as for a peeled row of 257 */

  /* ---- Shifted packs. Four loads of a word beat a shifted pack, and eight of a half lose. */
  DF_LEAST_SHIFTED_WIDTH = 8,
  DF_LEAST_SHIFTED_LENGTH = 1024, /* elements in the tensor, whose ends are loaded one by one as well */

  /* ---- Shared memory */
  DF_CHUNK_ALIGNMENT = 8,    /* packs, so that each piece of a cluster starts on a cache line if its row does */
  DF_RING_AHEAD = 4,         /* as Ring::AHEAD in device/loop.cuh */
  DF_RING_ROUNDS = 7,        /* that fit in a ring, where it has a choice of slots */
  DF_RING_SLOTS = 4,         /* with one, a third of the instructions of seed 71's first pass are the ring's own */
  DF_OVERFLOW_PERCENT = 250, /* of what a cluster holds; a longer row takes a grid, or a kernel for each pass */

  /* ---- Rounds that hold nothing */
  DF_STREAMING_THREADS = 1024, /* on a multiprocessor: enough for the speed of memory, as in sum_first */
  DF_STREAMING_WAVES = 3,      /* of blocks, where one would leave many multiprocessors idle */
  DF_STREAMING_TEAMS = 3,      /* widths of team that are tried */
  DF_STREAMING_ROUNDS = 8,     /* with more, and few rows, no narrower team is tried */

  /* ---- What one thread adds up, which bounds the rounding error: rounds that are summed apart, or a ring's terms */
  DF_LONGEST_SUM = 1024,
  DF_LONGEST_RING_SUM = 4096,

  /* ---- Tiles */
  DF_NARROWEST_TILE = 32,  /* bytes across: one sector, with which seed 1007 is quickest */
  DF_WIDEST_TILE = 512,    /* and what a warp loads at once */
  DF_TILE_ELEMENTS = 4096, /* that are staged: 16 for each thread, as in add_transposed; twice that is tried too */

  /* ---- Products of few rows */
  DF_PRODUCT_WORDS = 96, /* that a thread loads ahead: 19 slots of a weight and a term, as for a sum of 4,864 */
  DF_PRODUCT_SLOTS = 20,
  DF_PRODUCT_STATE_BYTES = 256, /* of a thread's outputs */
  DF_PRODUCT_CLUSTER_BLOCKS = 8,
  DF_STREAMING_CARVEOUT = 58, /* percent; f16 weights of 4,096 x 14,336 take 29.5 us with it, and 32.1 with 100 */
  DF_AHEAD_REGISTERS = 128,   /* with two rounds of loads; more would leave too few warps to unpack codes */
  DF_SHORT_SUM = 256,         /* terms in one thread, which need not be summed in parts */

  /* ---- Products whose weights load while earlier kernels run, as in a token of bench/decode.py. Loads queue in each
   * multiprocessor, so a flood of them holds up the kernel that is working: 19.4 us a layer, against 16.2 at a pace. */
  DF_FEWEST_OVERLAPPING_STEPS = 6, /* as DF_FEWEST_GRAPH_TASKS in the runtime */
  DF_PACED_BYTES = 14 << 10,       /* on their way to a multiprocessor */
  DF_PARKED_PERCENT = 65,          /* of shared memory, that they may take */
  DF_UNPARKED_PERCENT = 40,        /* of the registers, that weights may take; neighbours need the rest */

  /* ---- Sweeps */
  DF_SWEEP_WORDS = 160, /* this row, the next and the columns' states; 144 take about 210 of the 255 registers */
  DF_SWEEP_SLOTS = 5,   /* for rmsnorm_backward at a width of 5120 */
  DF_SWEEP_CLUSTER_BLOCKS = 8,

  DF_PARTS_AT_ONCE = 8, /* that a thread reads from other blocks, as in device/peers.cuh */

  /* ---- Instructions for a word of a state that goes through shared memory */
  DF_GATHER_WORK = 12,
  DF_FOLD_WORK = 12,

  /* ---- Costs by which a pack's width is chosen, roughly in instructions and cycles of the L1 cache */
  DF_COST_PACK = 8,
  DF_COST_RAGGED = 4,
  DF_COST_ACCESS = 4,
  DF_COST_QUOTIENT = 3,
  DF_COST_SECTOR = 24,       /* an element that has a sector to itself */
  DF_COST_PARTIAL_STORE = 8, /* a factor over loads: parts of sectors go all the way to the L2 cache */
};
