/* The contract between a compiled module and the emulator that runs it. Both C and C++ read it, with no other header.
 */
#pragma once

typedef struct emulated_index {
  unsigned x, y, z;
} emulated_index;

typedef enum emulated_space { EMULATED_LOAD, EMULATED_STORE, EMULATED_SHARED } emulated_space;

/* The running thread's view of the GPU. Each function is the one of that name in src/kernels/cuda/device/ptx.cuh. */
typedef struct emulated_machine {
  emulated_index thread, block, block_size, grid_size;
  char *dynamic_shared;
  int is_counting;
  void (*count)(emulated_space space, const void *address, int bytes); /* NULL for an access that is off */
  void *(*check_shared)(void *address, int bytes);
  void (*load)(int bytes, const void *from, unsigned *to);
  void (*note_read_only)(const void *from, int bytes);
  void (*await_earlier_kernels)(void);
  void (*store)(int bytes, void *to, const unsigned *from);
  void (*copy_async)(int bytes, void *to, const void *from);
  void (*await_copies)(void);
  void (*close_batch)(void);
  void (*await_batches)(unsigned left);
  void (*grid_barrier)(void);
  void (*trap)(void);
  void (*barrier)(int line);
  unsigned (*shuffle)(unsigned word, unsigned lane, int line);
  void (*cluster_arrive)(void);
  void (*cluster_wait)(void);
  void (*mailbox_open)(void *box);
  void (*mailbox_expect)(void *box, unsigned bytes);
  void (*mailbox_send)(void *box, unsigned peer, unsigned *to, unsigned word);
  void (*mailbox_wait)(void *box, unsigned parity);
  float (*widen_f16)(unsigned short bits);
  unsigned (*narrow_f16)(float low, float high);
} emulated_machine;

/* A module exports one for each kernel, as emulated_NAME. */
typedef struct emulated_kernel {
  const char *name;
  void (*run)(void **arguments);
  const int *argument_bytes; /* ends with 0 */
  int most_threads;          /* by its launch bounds */
  const emulated_machine **machine;
  char *shared_start, *shared_end; /* the static shared memory of the whole module */
} emulated_kernel;
