/* The contract between a compiled module and the emulator that runs it. Both C and C++ read it, with no other header.
 */
#pragma once

typedef struct emulated_index {
  unsigned x, y, z;
} emulated_index;

typedef enum emulated_space { EMULATED_LOAD, EMULATED_STORE, EMULATED_SHARED } emulated_space;

typedef enum emulated_real { EMULATED_F16, EMULATED_BF16, EMULATED_TF32 } emulated_real;

/* A warpgroup's product, whose left operand is in the registers `a` or else has the descriptor `left`. */
typedef struct emulated_product {
  emulated_real type;
  int columns, adds;
  float *d;
  const unsigned *a;
  unsigned long long left, right;
} emulated_product;

/* As the machine below, for matrix_ptx.cuh. */
typedef struct emulated_matrix_unit {
  unsigned (*vote)(unsigned bit, int line);
  void (*load_matrices)(int transposed, unsigned *to, unsigned from, int line);
  void (*multiply)(emulated_real type, float *d, const unsigned *a, const unsigned *b, int line);
  void (*barrier_open)(unsigned at, unsigned count);
  void (*barrier_arrive)(unsigned at, unsigned expected_bytes);
  void (*barrier_wait)(unsigned at, unsigned parity, int line);
  void (*copy_box)(unsigned to, const void *map, const unsigned *corner, unsigned barrier);
  void (*open_products)(int line);
  void (*issue_product)(const emulated_product *product, int line);
  void (*close_products)(int line);
  void (*await_products)(unsigned left, int line);
} emulated_matrix_unit;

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
  const emulated_matrix_unit *matrix;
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
