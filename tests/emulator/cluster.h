/* The launch that is running. grid.c decides which of its threads runs next, and instructions.c does what they ask. */
#pragma once

#include "fiber.h"
#include "internal.h"

enum { WARP_LANES = 32, MOST_THREADS = 1024, MOST_CLUSTER_BLOCKS = 264 /* in a cooperative launch */ };

typedef enum thread_state { READY, AT_SHUFFLE, AT_BARRIER, AT_CLUSTER_BARRIER, AT_MAILBOX, EXITED } thread_state;

/* An mbarrier. A round is complete when its arrivals have come, and the bytes that were expected. One that a cluster
 * sends to waits for a single arrival. */
typedef struct mailbox {
  int32_t bytes_owed;
  uint16_t open_mark;
  uint8_t arrivals, round;
} mailbox;

typedef struct pending_copy {
  void *to;
  const void *from;
  int bytes;
  unsigned batch;
} pending_copy;

typedef struct gpu_thread {
  fiber fiber;
  char *stack; /* NULL before it starts and after it exits */
  thread_state state;
  int line; /* of the shuffle or barrier that it waits at */
  unsigned shuffled_word, shuffled_lane;
  const mailbox *awaited_box;
  unsigned awaited_parity;
  bool is_early; /* it has yet to wait for earlier kernels, which may be running */
  unsigned cluster_arrivals, cluster_waits;
  int copy_count, copy_capacity;
  unsigned batches; /* of copies, that have been closed */
  pending_copy *copies;
} gpu_thread;

typedef struct gpu_block {
  gpu_thread threads[MOST_THREADS];
  unsigned exited_count;
  char *dynamic_shared;
  char *static_shared; /* kept here while another block runs */
} gpu_block;

typedef struct gpu_cluster {
  const emulated_launch *launch;
  void **arguments;
  gpu_block blocks[MOST_CLUSTER_BLOCKS];
  unsigned first_block;
  int64_t series;    /* counts the launches that waited for all earlier work */
  uint64_t arrivals; /* at the cluster's barrier, by all threads in all rounds */
  gpu_block *block;  /* those that are running */
  gpu_thread *thread;
  fiber scheduler;
  bool has_failed;
} gpu_cluster;

#pragma GCC visibility push(hidden)

extern gpu_cluster cluster;
extern emulated_machine machine;

/* Both are called by a running thread, and hand over to the scheduler. A fault ends the launch. */
void thread_wait(thread_state state);
_Noreturn void thread_fault(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* counters.c: notes what the running thread does; and adds that up, once its cluster has ended. */
void count_access(emulated_space space, const void *address, int bytes);
void count_cluster(void);

/* matrix.c. The function forgets a block's copies of boxes and its products, and says whether all were awaited. */
extern const emulated_matrix_unit matrix_unit;
bool end_matrix_work(void);

#pragma GCC visibility pop
