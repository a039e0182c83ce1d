/* The numbers behind the choice of a variant. The device's own limits come from df_target. */
#pragma once

/* ---- The model. Rates are for one multiprocessor. */

static const double DF_CYCLES_PER_MICROSECOND = 1800;
static const double DF_LAUNCH_MICROSECONDS = 1.5;

static const double DF_MEMORY_BYTES_PER_CYCLE = 12.7;
static const double DF_LOAD_COST = 0.97;
static const double DF_STORE_COST = 1.0;
static const double DF_SPLIT_BURST_LOAD = 0.3;
static const double DF_SPLIT_LINE_LOAD = 0.05;
static const double DF_SPLIT_BURST_STORE = 0.4;
static const double DF_SPLIT_LINE_STORE = 0.1;
static const double DF_WARM_SHARE = 0.35;
static const double DF_REUSED_SHARE = 0.3;

static const double DF_CACHE_BYTES_PER_CYCLE = 26;
static const double DF_PORT_BYTES_PER_CYCLE = 48;
static const double DF_PARTIAL_STORE_BYTES = 48;
static const double DF_L1_BYTES = 100000;
static const double DF_PARTIALS_COST = 2;

static const double DF_TURN_CYCLES = 1.0;
static const double DF_SPILL_TURNS = 3;

static const double DF_INSTRUCTIONS_PER_CYCLE = 110;
static const double DF_THREAD_WORK = 30;
static const double DF_SLOT_WORK = 2;
static const double DF_MASK_WORK = 0.7;
static const double DF_ELEMENT_WORK = 1;
static const double DF_ROW_WORK = 1;
static const double DF_MERGE_WORK = 1;
static const double DF_COLLECT_WORK = 6;
static const double DF_FOLD_WORK = 12;
static const double DF_ACCESS_WORK = 3;
static const double DF_QUOTIENT_WORK = 3.5;
static const double DF_GUARD_WORK = 2;
static const double DF_SCATTERED_WORK = 4;
static const double DF_RUN_WORK = 2;
static const double DF_WINDOW_WORK = 28;
static const double DF_RAGGED_LOAD_WORK = 5;
static const double DF_RAGGED_STORE_WORK = 8;
static const double DF_STAGED_WORK = 2;
static const double DF_COPY_WORK = 16;
static const double DF_SIDE_WORK = 4;
static const double DF_EDGE_WORK = 2;
static const double DF_BOX_WORK = 25;

static const double DF_BLOCK_CYCLES = 500;
static const double DF_MEMORY_CYCLES = 900;
static const double DF_CACHED_WAIT = 0.04;
static const double DF_COLLECT_WAIT = 0.5;
static const double DF_DEPENDENT_CYCLES = 2.5;
static const double DF_BLOCK_BYTES_PER_CYCLE = 60;
static const double DF_SHUFFLE_CYCLES = 30;
static const double DF_BARRIER_CYCLES = 100;
static const double DF_STAGING_CYCLES = 250;
static const double DF_CLUSTER_CYCLES = 900;
static const double DF_PEER_CYCLES = 40;
static const double DF_CLUSTERED_SHARE = 0.875;
static const double DF_TAIL_SHARE = 0.6;
static const double DF_RAMP_SHARE = 0.2;

static const double DF_BASE_REGISTERS = 18;
static const double DF_PACK_REGISTERS = 1;
static const double DF_HELD_REGISTERS = 1;
static const double DF_HANDED_REGISTERS = 0.7;
static const double DF_STATE_REGISTERS = 1;
static const double DF_ROW_REGISTERS = 0.8;
static const double DF_LOOSE_REGISTERS = 1;
static const double DF_SPARED_REGISTERS = 8;

/* ---- The ranking */

static const double DF_LATER_FACTOR = 1.01;
static const double DF_LATER_MICROSECONDS = 0.4;

enum {
  DF_RESERVED_SHARED_BYTES = 1024,
  DF_BLOCK_THREADS = 256,
  DF_SMALLEST_BLOCK = 128,
  DF_WIDE_BLOCK = 512,
  DF_WIDEST_BLOCK = 1024,
  DF_STATE_BYTES_IN_PACK = 128,

  DF_MAP_WORDS = 4,
  DF_TEAM_WORDS = 16,
  DF_MOST_SLOTS = 8,
  DF_USUAL_SLOTS = 4,
  DF_MOST_HELD_WORDS = 48,

  DF_REPEATED_WORK = 10,
  DF_HANDED_ON_WORDS = 40,

  DF_LEAST_WINDOW_WIDTH = 8,
  DF_LEAST_WINDOWED = 1024,

  DF_LEAST_SHARED_BYTES = 8 * 1024,
  DF_OVERFLOW_SLOTS = 2,
  DF_CHUNK_ALIGNMENT = 8,
  DF_OVERFLOW_PERCENT = 250,

  DF_STREAMING_THREADS = 1024,
  DF_STREAMING_WAVES = 3,
  DF_STREAMING_TEAMS = 3,
  DF_STREAMING_ROUNDS = 8,
  DF_NARROWEST_TILE = 32,
  DF_WIDEST_TILE = 512,
  DF_TILE_ELEMENTS = 4096,
  DF_LONGEST_SUM = 1024,

  DF_SWEEP_WORDS = 160,
  DF_SWEEP_SPARE_WORDS = 64,
  DF_SWEEP_SLOTS = 5,
  DF_SWEEP_BYTES = 32 * 1024,
  DF_SWEEP_CLUSTER_BLOCKS = 8,

  DF_COST_PACK = 8,
  DF_COST_RAGGED = 4,
  DF_COST_ACCESS = 4,
  DF_COST_QUOTIENT = 3,
  DF_COST_SECTOR = 24,
  DF_COST_PARTIAL_STORE = 8,
};
