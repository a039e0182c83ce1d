/* What a kernel's thread asks of the machine: the functions of ptx.cuh, each with the checks that hardware implies. */
#include "cluster.h"

#include <fp16.h>
#include <stdlib.h>
#include <string.h>

enum { OPEN_MARK = 0xb0c5 };

static emulator_traffic *check_global(const char *verb, const void *address, int bytes) {
  char why[WHY_BYTES];
  emulator_traffic *traffic = emulator_access(address, (size_t)bytes, why);
  if (!traffic) thread_fault("%s %s", verb, why);
  if ((uintptr_t)address & (uintptr_t)(bytes - 1)) thread_fault("%s %d bytes at %p, misaligned", verb, bytes, address);
  return traffic;
}

/* For a load that need not follow the wait. */
static void note_read_only(const void *from, int bytes) {
  if (cluster.launch->starts_early && check_global("loads", from, bytes)->stored_in_series == cluster.series)
    thread_fault("may load %p while an earlier kernel still writes that allocation", from);
}

static void await_earlier_kernels(void) { cluster.thread->is_early = false; }

static void count_load(const void *from, int bytes) {
  emulator_traffic *traffic = check_global("loads", from, bytes);
  if (cluster.thread->is_early) note_read_only(from, bytes);
  traffic->loads++;
  traffic->loaded_bytes += bytes;
}

/* Each case is one move. */
static void copy_bytes(void *to, const void *from, int bytes) {
  switch (bytes) {
  case 1: memcpy(to, from, 1); break;
  case 2: memcpy(to, from, 2); break;
  case 4: memcpy(to, from, 4); break;
  case 8: memcpy(to, from, 8); break;
  default: memcpy(to, from, 16); break;
  }
}

static void load(int bytes, const void *from, unsigned *to) {
  count_load(from, bytes);
  to[0] = 0;
  copy_bytes(to, from, bytes);
}

static void store(int bytes, void *to, const unsigned *from) {
  emulator_traffic *traffic = check_global("stores", to, bytes);
  if (cluster.thread->is_early) thread_fault("stores before it has waited for earlier kernels");
  traffic->stored_in_series = cluster.series;
  traffic->stores++;
  traffic->stored_bytes += bytes;
  copy_bytes(to, from, bytes);
}

/* Where a block has what the running one has at this address of shared memory. */
static void *shared_of(gpu_block *block, void *address, int bytes) {
  const emulated_kernel *kernel = cluster.launch->kernel;
  char *at = address, *dynamic = cluster.block->dynamic_shared;
  if ((uintptr_t)at & (uintptr_t)(bytes - 1)) thread_fault("uses %d bytes of shared memory, misaligned", bytes);
  if (at >= dynamic && at + bytes <= dynamic + cluster.launch->shared_bytes)
    return block->dynamic_shared + (at - dynamic);
  if (at < kernel->shared_start || at + bytes > kernel->shared_end) thread_fault("takes %p for shared memory", address);
  return block == cluster.block ? at : block->static_shared + (at - kernel->shared_start);
}

static void *check_shared(void *address, int bytes) { return shared_of(cluster.block, address, bytes); }

/* The destination is garbage from the start of a copy until it is awaited. */
static void copy_async(int bytes, void *to, const void *from) {
  gpu_thread *thread = cluster.thread;
  count_load(from, bytes);
  memset(shared_of(cluster.block, to, bytes), POISON, (size_t)bytes);
  if (thread->copy_count == thread->copy_capacity) {
    thread->copy_capacity = 2 * thread->copy_capacity + 4;
    thread->copies = reallocarray(thread->copies, (size_t)thread->copy_capacity, sizeof *thread->copies);
    if (!thread->copies) abort();
  }
  thread->copies[thread->copy_count++] = (pending_copy){to, from, bytes, thread->batches};
}

static void trap(void) { thread_fault("traps"); }

static void close_batch(void) { cluster.thread->batches++; }

static void await_batches(unsigned left) {
  gpu_thread *thread = cluster.thread;
  int done = 0;
  for (; done < thread->copy_count && thread->batches - thread->copies[done].batch > left; done++)
    copy_bytes(thread->copies[done].to, thread->copies[done].from, thread->copies[done].bytes);
  thread->copy_count -= done;
  if (done) memmove(thread->copies, thread->copies + done, (size_t)thread->copy_count * sizeof *thread->copies);
}

static void await_copies(void) {
  close_batch();
  await_batches(0);
}

static void barrier(int line) {
  cluster.thread->line = line;
  thread_wait(AT_BARRIER);
}

static unsigned shuffle(unsigned word, unsigned lane, int line) {
  gpu_thread *thread = cluster.thread;
  thread->line = line;
  thread->shuffled_word = word;
  thread->shuffled_lane = lane % WARP_LANES;
  thread_wait(AT_SHUFFLE);
  return thread->shuffled_word;
}

static void cluster_arrive(void) {
  gpu_thread *thread = cluster.thread;
  if (thread->cluster_arrivals++ != thread->cluster_waits) thread_fault("arrives twice at the cluster's barrier");
  cluster.arrivals++;
}

static void cluster_wait(void) {
  gpu_thread *thread = cluster.thread;
  if (++thread->cluster_waits != thread->cluster_arrivals) thread_fault("waits for the cluster without arriving");
  thread_wait(AT_CLUSTER_BARRIER);
}

static void grid_barrier(void) {
  if (!cluster.launch->is_cooperative) thread_fault("waits for its grid, but the launch is not cooperative");
  cluster_arrive();
  cluster_wait();
}

static void mailbox_open(void *box) {
  *(mailbox *)shared_of(cluster.block, box, sizeof(mailbox)) = (mailbox){.open_mark = OPEN_MARK};
}

static mailbox *mailbox_of(gpu_block *block, void *address) {
  mailbox *box = shared_of(block, address, sizeof *box);
  if (box->open_mark != OPEN_MARK) thread_fault("uses a mailbox that is not open");
  return box;
}

static void mailbox_owe(mailbox *box, int bytes) {
  box->bytes_owed += bytes;
  if (!box->arrivals || box->bytes_owed) return;
  box->arrivals = 0;
  box->round++;
}

static void mailbox_expect(void *address, unsigned bytes) {
  mailbox *box = mailbox_of(cluster.block, address);
  if (box->arrivals) thread_fault("expects twice in one round of a mailbox");
  box->arrivals = 1;
  mailbox_owe(box, (int)bytes);
}

static void mailbox_send(void *box, unsigned peer, unsigned *to, unsigned word) {
  if (peer >= cluster.launch->cluster_blocks) thread_fault("sends to block %u of its cluster, which has none", peer);
  if (!cluster.thread->cluster_waits) thread_fault("sends before it has passed the cluster's barrier");
  gpu_block *block = &cluster.blocks[peer];
  if (block->exited_count == cluster.launch->threads) thread_fault("sends to block %u, which has exited", peer);
  *(unsigned *)shared_of(block, to, sizeof word) = word;
  mailbox_owe(mailbox_of(block, box), -(int)sizeof word);
}

static void mailbox_wait(void *box, unsigned parity) {
  if (parity > 1) thread_fault("waits for a mailbox's parity %u", parity);
  cluster.thread->awaited_box = mailbox_of(cluster.block, box);
  cluster.thread->awaited_parity = parity;
  thread_wait(AT_MAILBOX);
}

static float widen_f16(unsigned short bits) { return fp16_ieee_to_fp32_value(bits); }

static unsigned narrow_f16(float low, float high) {
  return fp16_ieee_from_fp32_value(low) | (unsigned)fp16_ieee_from_fp32_value(high) << 16;
}

emulated_machine machine = {
    .count = count_access,
    .check_shared = check_shared,
    .load = load,
    .note_read_only = note_read_only,
    .await_earlier_kernels = await_earlier_kernels,
    .store = store,
    .copy_async = copy_async,
    .await_copies = await_copies,
    .close_batch = close_batch,
    .await_batches = await_batches,
    .grid_barrier = grid_barrier,
    .trap = trap,
    .barrier = barrier,
    .shuffle = shuffle,
    .cluster_arrive = cluster_arrive,
    .cluster_wait = cluster_wait,
    .mailbox_open = mailbox_open,
    .mailbox_expect = mailbox_expect,
    .mailbox_send = mailbox_send,
    .mailbox_wait = mailbox_wait,
    .widen_f16 = widen_f16,
    .narrow_f16 = narrow_f16,
    .matrix = &matrix_unit,
};
