/* The constants of the cost model, for model.c alone. bench/fit.py fits them all together to the times of candidates,
 * and rewrites this file; docs/performance.md has the method. So each is what explains those times best, which is not
 * always what the hardware's manual says. Rates are for one multiprocessor, and work is in a thread's instructions. */
#pragma once

#ifndef DF_FITTED
#define DF_FITTED static const double
#endif

DF_FITTED LAUNCH_MICROSECONDS = 1.57;

/* ---- Memory */

DF_FITTED LOAD_COST = 1.08; /* of a byte, where the peak rate is 1 */
DF_FITTED STORE_COST = 1.21;
DF_FITTED GAP_COST = 0.869;         /* of a sector that is not needed, in a burst that is */
DF_FITTED SPLIT_BURST_LOAD = 0.399; /* of a byte that a block leaves to another, in its bursts or its lines */
DF_FITTED SPLIT_BURST_STORE = 0.876;
DF_FITTED SPLIT_LINE_LOAD = 0.107;
DF_FITTED SPLIT_LINE_STORE = 0.0985;
DF_FITTED WARM_SHARE = 0.0503;  /* of the L2 cache, that a kernel leaves for the next */
DF_FITTED REUSED_SHARE = 0.197; /* and a pass for the next */

/* ---- The L2 cache */

DF_FITTED CACHE_BYTES_PER_CYCLE = 140;
DF_FITTED PORT_BYTES_PER_CYCLE = 135; /* where only a few multiprocessors ask */
DF_FITTED STORED_SECTOR_BYTES = 10.7; /* what the store of a whole sector counts as, */
DF_FITTED PARTIAL_STORE_BYTES = 129;  /* that of a part of one, */
DF_FITTED EDGE_BYTES = 200;           /* and the end of a staged run that lies inside a vector */
DF_FITTED REQUEST_BYTES = 92.6;       /* for each line that is asked for, beside its sectors */
DF_FITTED L1_BYTES = 236000;          /* a tensor much smaller than this stays in the L1 cache */
DF_FITTED PARTIALS_COST = 1.73;

/* ---- Cycles of the pipe that serves the L1 cache and shared memory, for a warp */

DF_FITTED VECTOR_TURNS = 0.85; /* for each 128 bytes that it moves, */
DF_FITTED LOAD_LINE_TURNS = 1; /* and each line that those lie in */
DF_FITTED STORE_LINE_TURNS = 5.21;
DF_FITTED STAGED_TURNS = 0.746;
DF_FITTED CONFLICT_TURNS = 1.12;
DF_FITTED EDGE_TURNS = 2;
DF_FITTED CELL_TURNS = 1.64;
DF_FITTED MERGE_TURNS = 0.0932;
DF_FITTED SPILL_TURNS = 19.4;

/* ---- Instructions */

DF_FITTED INSTRUCTIONS_PER_CYCLE = 132;
DF_FITTED THREAD_WORK = 14.9;
DF_FITTED SLOT_WORK = 0.299;
DF_FITTED RING_WORK = 7.65; /* more, for a slot in a ring */
DF_FITTED MASK_WORK = 3.07;
DF_FITTED ROW_WORK = 1.98; /* these two scale the counts of lower/passes.c and of the schedules */
DF_FITTED MERGE_WORK = 1.89;
DF_FITTED STATE_MERGE_WORK = 2.85; /* more, where a state has several words */
DF_FITTED FOLD_WORK = 253;
DF_FITTED COLLECT_WORK = 6.39;
DF_FITTED ACCESS_WORK = 6.4;
DF_FITTED QUOTIENT_WORK = 1.21;
DF_FITTED GUARD_WORK = 3.42;
DF_FITTED SCATTERED_WORK = 6;
DF_FITTED RUN_WORK = 11.6;
DF_FITTED WINDOW_WORK = 73.5;
DF_FITTED RAGGED_LOAD_WORK = 5.47;
DF_FITTED RAGGED_STORE_WORK = 7.66;
DF_FITTED STAGED_WORK = 1.3;
DF_FITTED COPY_WORK = 7;  /* of a staged vector, */
DF_FITTED EDGE_WORK = 7;  /* and of an element at the end of a run */
DF_FITTED BOX_WORK = 30;  /* to start a comb, */
DF_FITTED SIDE_WORK = 22; /* and more for each side of its box */

/* ---- Waiting */

DF_FITTED BLOCK_CYCLES = 83.8;
DF_FITTED MEMORY_CYCLES = 335;
DF_FITTED PAGE_CYCLES = 7.21;  /* for each page that a block touches */
DF_FITTED CACHED_WAIT = 0.569; /* these four are parts of a wait for memory */
DF_FITTED SWEEP_WAIT = 0.203;
DF_FITTED RING_WAIT = 0.167;
DF_FITTED COLLECT_WAIT = 0.503;
DF_FITTED DEPENDENT_CYCLES = 1.04; /* from one instruction of a thread to its next */
DF_FITTED WARP_CYCLES = 0.196;     /* more, for each of its block's warps on the same scheduler */
DF_FITTED BLOCK_BYTES_PER_CYCLE = 124;
DF_FITTED SHUFFLE_CYCLES = 3.3;
DF_FITTED BARRIER_CYCLES = 34;
DF_FITTED STAGING_CYCLES = 233;
DF_FITTED CLUSTER_CYCLES = 1210;
DF_FITTED PEER_CYCLES = 42.8; /* for each block of a cluster */
DF_FITTED GRID_CYCLES = 8140;
DF_FITTED GRID_PART_CYCLES = 1410;

/* ---- The whole */

DF_FITTED CLUSTERED_COST = 0.105; /* the multiprocessors that large clusters leave idle, for each that they use */
DF_FITTED TAIL_SHARE = 2.12;      /* of the room in the last wave of blocks, that is lost */
DF_FITTED RAMP_SHARE = 0.175;     /* of one block's time, that nothing overlaps; */
DF_FITTED EXPOSED_SHARE = 0.403;  /* and of the time in which it merges */
DF_FITTED OVERLAP_POWER = 5.34;   /* of the norm that joins the busy parts, */
DF_FITTED WAITING_POWER = 1.65;   /* and of that which adds the waiting */

/* ---- Registers */

DF_FITTED BASE_REGISTERS = 16.5;
DF_FITTED FOLD_REGISTERS = 3.24;
DF_FITTED BOX_REGISTERS = 0.0226;
DF_FITTED ROUND_REGISTERS = 4.38;
DF_FITTED RAGGED_REGISTERS = 4.45;
DF_FITTED PACK_REGISTERS = 0.0199; /* these two are for each element; the others are for each word */
DF_FITTED SWEEP_REGISTERS = 0.926;
DF_FITTED HELD_REGISTERS = 0.917;
DF_FITTED CELL_REGISTERS = 2.78;
DF_FITTED HANDED_REGISTERS = 0.366;
DF_FITTED STATE_REGISTERS = 0.803;
DF_FITTED ROW_REGISTERS = 0.518;
DF_FITTED LOOSE_REGISTERS = 1.47;
DF_FITTED STAGED_REGISTERS = 0.385;
