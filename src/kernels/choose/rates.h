/* The constants of the cost model, for model.c alone. bench/fit.py fits them all together to the times of candidates,
 * and rewrites this file; docs/performance.md has the method. So each is what explains those times best, which is not
 * always what the hardware's manual says. Rates are for one multiprocessor, and work is in a thread's instructions. */
#pragma once

#ifndef DF_FITTED
#define DF_FITTED static const double
#endif

DF_FITTED LAUNCH_MICROSECONDS = 1.65;

/* ---- Memory */

DF_FITTED LOAD_COST = 1.08; /* of a byte, where the peak rate is 1 */
DF_FITTED STORE_COST = 1.19;
DF_FITTED GAP_COST = 0.854;         /* of a sector that is not needed, in a burst that is */
DF_FITTED SPLIT_BURST_LOAD = 0.246; /* of a byte that a block leaves to another, in its bursts or its lines */
DF_FITTED SPLIT_BURST_STORE = 1.23;
DF_FITTED SPLIT_LINE_LOAD = 0.159;
DF_FITTED SPLIT_LINE_STORE = 0.0674;
DF_FITTED WARM_SHARE = 0.037;   /* of the L2 cache, that a kernel leaves for the next */
DF_FITTED REUSED_SHARE = 0.202; /* and a pass for the next */

/* ---- The L2 cache */

DF_FITTED CACHE_BYTES_PER_CYCLE = 140;
DF_FITTED PORT_BYTES_PER_CYCLE = 135; /* where only a few multiprocessors ask */
DF_FITTED STORED_SECTOR_BYTES = 7.55; /* what the store of a whole sector counts as, */
DF_FITTED PARTIAL_STORE_BYTES = 170;  /* that of a part of one, */
DF_FITTED EDGE_BYTES = 481;           /* and the end of a staged run that lies inside a vector */
DF_FITTED REQUEST_BYTES = 230;        /* for each line that is asked for, beside its sectors */
DF_FITTED L1_BYTES = 2.27e+06;        /* a tensor much smaller than this stays in the L1 cache */
DF_FITTED L1_SHRINKING = 10.7;        /* by how much more than 1 it is divided, where shared memory is full */
DF_FITTED PARTIALS_COST = 1.54;

/* ---- Cycles of the pipe that serves the L1 cache and shared memory, for a warp */

DF_FITTED VECTOR_TURNS = 0.406;  /* for each 128 bytes that it moves, */
DF_FITTED LOAD_LINE_TURNS = 0.5; /* and each line that those lie in */
DF_FITTED STORE_LINE_TURNS = 5.31;
DF_FITTED STAGED_TURNS = 0.308;
DF_FITTED CONFLICT_TURNS = 0.782;
DF_FITTED EDGE_TURNS = 5.5;
DF_FITTED CELL_TURNS = 1.33;
DF_FITTED MERGE_TURNS = 0.0865;
DF_FITTED SPILL_TURNS = 20.7;

/* ---- Instructions */

DF_FITTED INSTRUCTIONS_PER_CYCLE = 141;
DF_FITTED THREAD_WORK = 9.74;
DF_FITTED SLOT_WORK = 0.146;
DF_FITTED RING_WORK = 4.12; /* more, for a slot in a ring */
DF_FITTED CELL_WORK = 7.59;
DF_FITTED MASK_WORK = 2.24;
DF_FITTED ROW_WORK = 1.92; /* these two scale the counts of lower/passes.c and of the schedules */
DF_FITTED MERGE_WORK = 2.99;
DF_FITTED STATE_MERGE_WORK = 1.76; /* more, where a state has several words */
DF_FITTED FOLD_WORK = 218;
DF_FITTED COLLECT_WORK = 7.28;
DF_FITTED ACCESS_WORK = 9.42;
DF_FITTED QUOTIENT_WORK = 0.795;
DF_FITTED GUARD_WORK = 1.87;
DF_FITTED SCATTERED_WORK = 10;
DF_FITTED RUN_WORK = 9.75;
DF_FITTED SHIFTED_WORK = 93.6;
DF_FITTED RAGGED_LOAD_WORK = 8.38;
DF_FITTED RAGGED_STORE_WORK = 6.19;
DF_FITTED STAGED_WORK = 2.11;
DF_FITTED COPY_WORK = 20.8; /* of a staged vector, */
DF_FITTED EDGE_WORK = 10.1; /* and of an element at the end of a run */
DF_FITTED BOX_WORK = 9.82;  /* to start a comb, */
DF_FITTED SIDE_WORK = 98.8; /* and more for each side of its box */

/* ---- Waiting */

DF_FITTED BLOCK_CYCLES = 37.3;
DF_FITTED MEMORY_CYCLES = 293;
DF_FITTED PAGE_CYCLES = 6.14;  /* for each page that a block touches */
DF_FITTED CACHED_WAIT = 0.557; /* these six are parts of a wait for memory */
DF_FITTED SWEEP_WAIT = 0.142;
DF_FITTED TURN_WAIT = 5.94;
DF_FITTED CELL_WAIT = 2.39;
DF_FITTED RING_WAIT = 0.277;
DF_FITTED COLLECT_WAIT = 0.534;
DF_FITTED DEPENDENT_CYCLES = 1.03; /* from one instruction of a thread to its next */
DF_FITTED WARP_CYCLES = 0.0652;    /* more, for each of its block's warps on the same scheduler */
DF_FITTED BLOCK_BYTES_PER_CYCLE = 171;
DF_FITTED SHUFFLE_CYCLES = 2.57;
DF_FITTED BARRIER_CYCLES = 24.9;
DF_FITTED STAGING_CYCLES = 288;
DF_FITTED CLUSTER_CYCLES = 502;
DF_FITTED PEER_CYCLES = 98.5; /* for each block of a cluster */
DF_FITTED GRID_CYCLES = 9670;
DF_FITTED GRID_PART_CYCLES = 1630;
DF_FITTED GRID_BYTE_CYCLES = 0.000115; /* since each block reads the parts of all */

/* ---- The whole */

DF_FITTED CLUSTERED_COST = 0.0393; /* the multiprocessors that large clusters leave idle, for each that they use */
DF_FITTED TAIL_SHARE = 2.01;       /* of the room in the last wave of blocks, that is lost */
DF_FITTED RAMP_SHARE = 0.267;      /* of one block's time, that nothing overlaps; */
DF_FITTED EXPOSED_SHARE = 0.318;   /* and of the time in which it merges */
DF_FITTED OVERLAP_POWER = 5.97;    /* of the norm that joins the busy parts, */
DF_FITTED WAITING_POWER = 1.54;    /* and of that which adds the waiting */

/* ---- Registers */

DF_FITTED BASE_REGISTERS = 17.5;
DF_FITTED FOLD_REGISTERS = 2.23;
DF_FITTED ROUND_REGISTERS = 6.14;
DF_FITTED RAGGED_REGISTERS = 2.81;
DF_FITTED PACK_REGISTERS = 0.294; /* these two are for each element; the others are for each word */
DF_FITTED SWEEP_REGISTERS = 1.4;
DF_FITTED HELD_REGISTERS = 0.704;
DF_FITTED CELL_REGISTERS = 2.13;
DF_FITTED HANDED_REGISTERS = 0.375;
DF_FITTED STATE_REGISTERS = 0.722;
DF_FITTED ROW_REGISTERS = 0.634;
DF_FITTED LOOSE_REGISTERS = 1.72;
DF_FITTED STAGED_REGISTERS = 0.301;
