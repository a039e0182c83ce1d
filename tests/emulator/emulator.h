/* What a test can ask of the emulated GPUs. The stand-ins for NVIDIA's libraries compile generated CUDA
 * text with the host's C++ compiler and run it at once, in the calling thread. A kernel that breaks a rule of the real
 * machine gets a line on stderr, and its launch fails.
 *
 * The environment, which only the emulator reads:
 *   EMULATED_GPUS         the GPUs by ordinal, from the table in devices.c: all unless it is set, and "" for none
 *   EMULATED_FAULT        as emulator_fail does, such as "cuMemAlloc_v2:3"
 *   EMULATED_HOST_MEMORY  if set, kernels may also use memory that cuMemAlloc did not give, unchecked
 *   EMULATED_NVRTC        the version that NVRTC gives, such as "12.0"
 *   EMULATED_RECORD       a folder that gets the text of every module that is loaded
 *   EMULATED_FLAGS        more flags for the C++ compiler, such as "-g -O0" for gdb */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The ordinal of the GPU of that name, or -1. */
int emulator_ordinal(const char *name);

/* A green context of that GPU, whose streams allow clusters of only so many blocks. Push it, to make streams in it.
 * There is one for each GPU. */
void *emulator_green_context(int ordinal, int cluster_blocks);

/* How often an entry point, such as "cuLaunchKernel", has been called; for NULL, all of them together. */
int emulator_calls(const char *function);

/* How many kernels have run, alone or in a graph. */
int emulator_kernels_run(void);

/* How many of those were allowed to start before the one ahead had ended. */
extern int emulator_early_starts;

/* The rows of the row-major product that cuBLASLt was last asked to choose an algorithm for. */
extern int emulator_last_asked_rows;

/* How many convolutions cuDNN has run on tensor cores, where f32 is TF32. */
extern int emulator_tensor_core_runs;

/* How many it has run on an engine that is marked as rounding its partial sums. */
extern int emulator_rounded_sum_runs;

/* Allocations, modules, streams, events, graphs, programs, handles and context references that are not yet freed. */
int emulator_live_objects(void);

/* Makes the nth call from now of an entry point fail, counting from 1; 0 takes that back. NULL stands for any entry
 * point but those that free. */
void emulator_fail(const char *function, int nth);

/* Whether that call has come. */
bool emulator_failed(void);

/* Narrows the allocation around `start`, so that an access outside these bytes is a fault. */
void emulator_confine(const void *start, size_t bytes);

/* What kernels have done to one allocation. An access is one thread's load or store, of any width. */
typedef struct emulator_traffic {
  int64_t loads, loaded_bytes, stores, stored_bytes;
  int64_t stored_in_series; /* the emulator's own */
} emulator_traffic;

emulator_traffic emulator_traffic_at(const void *address);

/* What the warps of all kernels do between these two calls. A warp's load or store counts each 32-byte sector that it
 * touches. Of shared memory only the staged accesses count, each with the turns that it takes past the fewest. */
typedef struct emulator_counters {
  int64_t loaded_sectors, stored_sectors, shared_accesses, bank_conflicts;
} emulator_counters;

void emulator_start_counting(void);
emulator_counters emulator_stop_counting(void);
