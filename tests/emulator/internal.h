/* What the emulator's files share. One lock guards all of its state, except while the C++ compiler runs. */
#pragma once

#include "cuda/cudnn.h"
#include "emulator.h"
#include "machine.h"

#define DECLARE(Result, name, parameters) Result name parameters;
DF_DRIVER_FUNCTIONS(DECLARE)
DF_NEWER_DRIVER_FUNCTIONS(DECLARE)
DF_NVRTC_FUNCTIONS(DECLARE)
DF_CUBLAS_FUNCTIONS(DECLARE)
DF_CUDNN_FUNCTIONS(DECLARE)

#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

/* The driver's statuses. */
enum {
  INVALID_VALUE = 1,
  OUT_OF_MEMORY = 2,
  NOT_INITIALIZED = 3,
  NO_DEVICE = 100,
  INVALID_DEVICE = 101,
  INVALID_IMAGE = 200,
  INVALID_CONTEXT = 201,
  NO_BINARY_FOR_GPU = 209,
  INVALID_HANDLE = 400,
  ILLEGAL_STATE = 401,
  NOT_FOUND = 500,
  LAUNCH_FAILED = 719,
  CAPTURE_UNSUPPORTED = 900,
  CAPTURE_INVALIDATED = 901,
  INVALID_CLUSTER_SIZE = 912,
  UNKNOWN_ERROR = 999
};

#define MEMORY_BYTES ((size_t)4 << 30) /* of each GPU */
enum { POISON = 0xff };                /* fills new memory: a NaN of every width */

/* ---- calls.c */

/* Starts an entry point: counts it and holds the lock until it returns, which it does now if it is the one to fail. */
#define ENTER(failure)                                                                                                 \
  ENTER_TO_FREE();                                                                                                     \
  if (emulator_is_to_fail(__func__)) return failure
#define ENTER_TO_FREE() LOCK_AS(__func__)
#define LOCK() LOCK_AS(NULL)
#define LOCK_AS(function) __attribute__((cleanup(emulator_unlock), unused)) int locked = emulator_lock(function)

int emulator_lock(const char *function);
void emulator_unlock(const int *locked);
bool emulator_is_to_fail(const char *function);

/* Prints what a caller did wrong, and returns `status`. */
int emulator_complain(int status, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Zeroed memory behind a handle, which counts as a live object until it is freed. */
void *emulator_object_new(size_t bytes);
void emulator_object_free(void *object);

extern int emulator_live, emulator_kernels;

/* ---- devices.c */

typedef struct emulated_gpu {
  const char *name;
  int architecture, multiprocessors, block_threads, block_shared_bytes, multiprocessor_shared_bytes;
  int multiprocessor_registers, cluster_blocks, grid_blocks, l2_bytes;
  int memory_speed; /* bytes in a cycle */
} emulated_gpu;

struct CUctx_st {
  const emulated_gpu *gpu;
  int references, ordinal, cluster_blocks;
  df_cu_context primary; /* itself, unless it is green */
};

/* The calling thread's context, or NULL. */
df_cu_context emulator_current(void);

/* The primary context behind that, or NULL after a complaint. */
df_cu_context emulator_context(const char *function);
#define NEED_CONTEXT()                                                                                                 \
  df_cu_context context = emulator_context(__func__);                                                                  \
  if (!context) return INVALID_CONTEXT

/* ---- memory.c */

/* Where an access may be made, the counters that it goes to. Otherwise NULL, and `why` says what it missed. */
enum { WHY_BYTES = 160 };
emulator_traffic *emulator_access(const void *address, size_t bytes, char why[WHY_BYTES]);

/* ---- reals.c: `type` is such as DF_CUDA_R_32F */

int64_t emulator_real_bytes(int type);
double emulator_load_real(int type, const void *from);
void emulator_store_real(int type, void *to, double value);

/* ---- streams.c */

/* Runs work now, or keeps a copy of its `bytes` for a graph if the stream is being captured. */
int emulator_submit(df_cu_stream stream, int (*run)(void *work), void *work, size_t bytes);

/* The context that a stream's work runs in. */
df_cu_context emulator_stream_context(df_cu_stream stream);

/* Appends work to a graph, and returns the node's copy of it. Nodes form one chain: `after` must be the last, or else
 * NULL, and then a later node needs emulator_link_node. If not, this gives NULL, and that false. */
void *emulator_add_node(df_cu_graph graph, const void *after, int (*run)(void *work), const void *work, size_t bytes);
bool emulator_link_node(df_cu_graph graph, const void *after, const void *node);

/* The work that an executable graph has for a node of its graph. NULL if it has none, or the graph is destroyed. */
void *emulator_launchable_node(df_cu_graph_exec exec, const void *node);

/* For a call that a capture forbids: whether it breaks one, on this thread or another, by the rules of the capture's
 * mode and the thread's. One that waits for the device breaks any, `even_relaxed`. */
bool emulator_breaks_capture(const char *function, bool even_relaxed);

/* ---- compiler.c; these need no lock */

/* What stands for a cubin is this line, then the source. */
#define IMAGE_HEADING "// emulated cubin for sm_"

/* The path of the shared object for a source, compiled unless it is cached; or NULL, with the compiler's words in
 * `log`. Both are for free. */
char *emulator_compile(const char *source, char **log);

/* The bytes of those of an object's zeroed variables whose names have the one word and not the other. */
int emulator_variable_bytes(const char *object, const char *with, const char *without);

/* Keeps the source in $EMULATED_RECORD, if that is set. */
void emulator_record(const char *source, int architecture);

/* ---- grid.c */

typedef struct emulated_launch {
  const emulated_kernel *kernel;
  unsigned blocks, threads, cluster_blocks, shared_bytes;
  unsigned layers;     /* the grid's extent along y */
  bool is_cooperative; /* it runs as one cluster of all its blocks */
  bool starts_early;   /* by dependent launch */
} emulated_launch;

int emulator_run_grid(const emulated_launch *launch, void **arguments);
