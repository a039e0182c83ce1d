/* Runs a grid, one cluster at a time, with a fiber for each thread. Each warp, and each block, runs as far ahead of the
 * others as it can, in an order drawn from a fixed seed. Taking turns would hide memory that is reused with no barrier.
 */
#include "cluster.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SHARED_ALIGNMENT = 128, MARGIN_BYTES = 1024 };

gpu_cluster cluster;

static uint32_t seed;

/* An order of `count` things: a walk from a random one, forwards or backwards. */
typedef struct order {
  unsigned count, first, step;
} order;

static order draw_order(unsigned count) {
  seed = seed * 1664525 + 1013904223;
  return (order){count, (seed >> 8) % count, seed >> 31 ? 1 : count - 1};
}

static unsigned nth(order self, unsigned n) { return (unsigned)((self.first + (uint64_t)n * self.step) % self.count); }

__attribute__((format(printf, 2, 0))) static void report(const gpu_thread *thread, const char *format,
                                                         va_list arguments) {
  char what[2 * WHY_BYTES];
  vsnprintf(what, sizeof what, format, arguments);
  if (!cluster.has_failed)
    emulator_complain(0, "%s<<<%u, %u>>>: block %u, thread %td %s", cluster.launch->kernel->name,
                      cluster.launch->blocks, cluster.launch->threads, machine.block.x, thread - cluster.block->threads,
                      what);
  cluster.has_failed = true;
}

__attribute__((format(printf, 2, 3))) static void fail(const gpu_thread *thread, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  report(thread, format, arguments);
  va_end(arguments);
}

void thread_wait(thread_state state) {
  cluster.thread->state = state;
  fiber_switch(&cluster.thread->fiber, &cluster.scheduler);
}

void thread_fault(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  report(cluster.thread, format, arguments);
  va_end(arguments);
  for (;;) thread_wait(EXITED);
}

static void thread_main(void) {
  cluster.launch->kernel->run(cluster.arguments);
  if (cluster.thread->is_early) thread_fault("starts early, and ends without waiting for earlier kernels");
  thread_wait(EXITED);
}

static bool can_run(const gpu_thread *thread) {
  uint64_t cluster_threads = (uint64_t)cluster.launch->threads * cluster.launch->cluster_blocks;
  switch (thread->state) {
  case READY: return true;
  case AT_CLUSTER_BARRIER: return cluster.arrivals >= thread->cluster_waits * cluster_threads;
  case AT_MAILBOX: return thread->awaited_box->round % 2 != thread->awaited_parity;
  default: return false;
  }
}

static void resume(gpu_thread *thread) {
  if (!thread->stack) fiber_init(&thread->fiber, thread->stack = fiber_take_stack(), thread_main);
  cluster.thread = thread;
  machine.thread.x = (unsigned)(thread - cluster.block->threads);
  fiber_switch(&cluster.scheduler, &thread->fiber);
  if (thread->state != EXITED) return;
  fiber_give_stack(thread->stack);
  thread->stack = NULL;
  cluster.block->exited_count++;
}

/* Lets `count` threads go on, if all of them wait in that state, which must then be at one place in the source. */
static bool release(gpu_thread *threads, unsigned count, thread_state state) {
  for (unsigned i = 0; i < count; i++)
    if (threads[i].state != state) return false;
  for (unsigned i = 0; i < count; i++) {
    if (threads[i].line != threads[0].line)
      fail(&threads[i], "waits at line %d, for threads that wait at line %d", threads[i].line, threads[0].line);
    threads[i].state = READY;
  }
  return true;
}

static void exchange_words(gpu_thread *lanes) {
  unsigned words[WARP_LANES];
  for (int i = 0; i < WARP_LANES; i++) words[i] = lanes[i].shuffled_word;
  for (int i = 0; i < WARP_LANES; i++) lanes[i].shuffled_word = words[lanes[i].shuffled_lane];
}

/* This and the next two return whether any thread ran. */
static bool run_warp(gpu_thread *lanes, unsigned count) {
  bool is_backwards = draw_order(WARP_LANES).step != 1, has_run = false;
  for (;;) {
    for (unsigned i = 0; i < count && !cluster.has_failed; i++) {
      gpu_thread *thread = &lanes[is_backwards ? count - 1 - i : i];
      for (; can_run(thread); has_run = true) resume(thread);
    }
    if (count < WARP_LANES || cluster.has_failed || !release(lanes, count, AT_SHUFFLE)) return has_run;
    exchange_words(lanes);
  }
}

static bool run_warps(gpu_block *block) {
  unsigned threads = cluster.launch->threads;
  order warps = draw_order((threads + WARP_LANES - 1) / WARP_LANES);
  bool has_run = false;
  for (unsigned i = 0; i < warps.count; i++) {
    unsigned first = nth(warps, i) * WARP_LANES;
    has_run |= run_warp(block->threads + first, threads - first < WARP_LANES ? threads - first : WARP_LANES);
  }
  return has_run;
}

static size_t static_shared_bytes(void) {
  return (size_t)(cluster.launch->kernel->shared_end - cluster.launch->kernel->shared_start);
}

static void select_block(gpu_block *block) {
  cluster.block = block;
  machine.block.x = cluster.first_block + (unsigned)(block - cluster.blocks);
  machine.dynamic_shared = block->dynamic_shared;
}

static bool run_block(gpu_block *block) {
  select_block(block);
  memcpy(cluster.launch->kernel->shared_start, block->static_shared, static_shared_bytes());
  bool has_run = false;
  while (block->exited_count < cluster.launch->threads && run_warps(block)) {
    has_run = true;
    release(block->threads, cluster.launch->threads, AT_BARRIER);
  }
  memcpy(block->static_shared, cluster.launch->kernel->shared_start, static_shared_bytes());
  return has_run;
}

static void start_block(gpu_block *block) {
  block->exited_count = 0;
  memset(block->static_shared, POISON, static_shared_bytes());
  memset(block->dynamic_shared - MARGIN_BYTES, POISON, cluster.launch->shared_bytes + 2 * MARGIN_BYTES);
  for (gpu_thread *thread = block->threads; thread < block->threads + cluster.launch->threads; thread++) {
    thread->state = READY;
    thread->is_early = cluster.launch->starts_early;
    thread->cluster_arrivals = thread->cluster_waits = thread->copy_count = 0;
  }
}

static bool is_untouched(const char *margin) {
  return (unsigned char)margin[0] == POISON && memcmp(margin, margin + 1, MARGIN_BYTES - 1) == 0;
}

/* Nothing can run any more, so a thread that has not exited waits for ever. */
static void end_block(gpu_block *block) {
  static const char *const causes[] = {
      [AT_SHUFFLE] = "a shuffle that not all of its warp comes to",
      [AT_BARRIER] = "a barrier that not all of its block comes to",
      [AT_CLUSTER_BARRIER] = "a barrier that not all of its cluster comes to",
      [AT_MAILBOX] = "a round of a mailbox that is never complete",
  };
  select_block(block);
  for (gpu_thread *thread = block->threads; thread < block->threads + cluster.launch->threads; thread++) {
    if (!thread->stack) continue;
    if (thread->state != READY) fail(thread, "hangs at %s (line %d or later)", causes[thread->state], thread->line);
    fiber_give_stack(thread->stack);
    thread->stack = NULL;
  }
  if (!end_matrix_work()) fail(block->threads, "or another ends with a copy or a product under way");
  if (!is_untouched(block->dynamic_shared - MARGIN_BYTES) ||
      !is_untouched(block->dynamic_shared + cluster.launch->shared_bytes))
    fail(block->threads, "or another writes outside the %u bytes of dynamic shared memory",
         cluster.launch->shared_bytes);
}

static void run_cluster(void) {
  unsigned count = cluster.launch->cluster_blocks;
  cluster.arrivals = 0;
  for (unsigned i = 0; i < count; i++) start_block(&cluster.blocks[i]);
  for (bool has_run = true; has_run;) {
    has_run = false;
    order blocks = draw_order(count);
    for (unsigned i = 0; i < count; i++) has_run |= run_block(&cluster.blocks[nth(blocks, i)]);
  }
  for (unsigned i = 0; i < count; i++) end_block(&cluster.blocks[i]);
  count_cluster();
}

static char *allocate_shared(size_t bytes) {
  void *memory;
  if (posix_memalign(&memory, SHARED_ALIGNMENT, bytes + 1) != 0) abort();
  return memory;
}

int emulator_run_grid(const emulated_launch *launch, void **arguments) {
  cluster.launch = launch;
  cluster.arguments = arguments;
  cluster.has_failed = false;
  cluster.series += !launch->starts_early;
  *launch->kernel->machine = &machine;
  machine.block_size = (emulated_index){launch->threads, 1, 1};
  machine.grid_size = (emulated_index){launch->blocks, launch->layers, 1};
  seed = launch->blocks * 2654435761u + launch->threads;
  gpu_block *end = cluster.blocks + launch->cluster_blocks;
  for (gpu_block *block = cluster.blocks; block < end; block++) {
    block->static_shared = allocate_shared(static_shared_bytes());
    block->dynamic_shared = allocate_shared(launch->shared_bytes + 2 * MARGIN_BYTES) + MARGIN_BYTES;
  }
  unsigned in_layer = launch->blocks / launch->cluster_blocks;
  order clusters = draw_order(in_layer * launch->layers);
  for (unsigned i = 0; i < clusters.count && !cluster.has_failed; i++) {
    cluster.first_block = nth(clusters, i) % in_layer * launch->cluster_blocks;
    machine.block.y = nth(clusters, i) / in_layer;
    run_cluster();
  }
  for (gpu_block *block = cluster.blocks; block < end; block++) {
    free(block->static_shared);
    free(block->dynamic_shared - MARGIN_BYTES);
  }
  return cluster.has_failed ? LAUNCH_FAILED : 0;
}
