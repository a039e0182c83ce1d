/* A call from the inside. All that depends on sizes is worked out once for each recent size, and all that depends on
 * alignment once more within that. A warm run only adds offsets to addresses, and launches. */
#pragma once

#include "runtime/binder.h"
#include "runtime/executable.h"

enum {
  DF_RECENT_SIZES = 16,
  DF_RECENT_ALIGNMENTS = 4, /* for each size */
  DF_RECENT_ADDRESSES = 8,  /* for each alignment */
  DF_VECTOR_BYTES = 16,     /* addresses matter to the choice of kernels modulo this */
};

/* A command, with what running it takes. */
typedef struct df_task {
  df_command command;
  df_known_variant *variant; /* of a kernel, which is its launch number `launch` */
  int launch;
  df_cu_function kernel;
  df_opaque_call *opaque;
  df_tensor *tensors; /* the opaque op's */
} df_task;

/* A set of addresses that has been seen, and the CUDA graph that replays the tasks on it once it has recurred. */
typedef struct df_replay {
  uint64_t *values; /* as a call's */
  uint64_t last_use;
  int sightings;
  df_cu_graph_exec graph;
} df_replay;

typedef struct df_task_list {
  df_arena arena;
  uint8_t *alignments; /* by port; NULL for a list that is not in use */
  DF_LIST(df_task) tasks;
  bool has_products, has_gathers, has_opaque;
  bool loaded; /* all that its tasks need is on the device */
  df_replay replays[DF_RECENT_ADDRESSES];
} df_task_list;

typedef struct df_sizes {
  df_arena arena;
  int64_t *symbols, *slots;
  df_tensor *tensors;    /* by port */
  uint64_t *solid_bytes; /* by port, then for the workspace: see df_solid_bytes */
  df_workspace workspace;
  df_task_list lists[DF_RECENT_ALIGNMENTS];
  int next_list;
} df_sizes;

/* These follow the ports in a call's `values`. */
enum { DF_WORKSPACE_VALUE, DF_CONSTANTS_VALUE, DF_FAULT_VALUE, DF_ZERO_VALUE, DF_OTHER_VALUES };

struct df_call {
  df_context *context;
  df_env *env;
  df_executable *executable;
  df_arena arena;
  df_binder binder;

  df_sizes *recent[DF_RECENT_SIZES]; /* the latest first */
  df_sizes *bound;                   /* or NULL */
  bool has_inputs;
  uint64_t *values;                        /* by port, a tensor's address or a host scalar's bits; then the others */
  uint64_t *regions[DF_REGION_SCALAR + 1]; /* each region's part of those */
  uint8_t *alignments;                     /* by port */

  int *by_address; /* the ports and the workspace, as the last run sorted them */

  df_task_list setup;
  df_task_list *chosen; /* by df_call_choose */
  df_cublas_handle products;
  const df_cublas *cublas;
  void *fault;  /* the flag on a GPU, where a task needs one */
  bool faulted; /* the CPU's */
  uint64_t clock;
};

static inline uint64_t df_operand_value(const df_call *call, const df_operand *operand) {
  return call->regions[operand->region][operand->index] + (uint64_t)operand->offset;
}

/* call.c: fails unless the call is bound and its context is clear. `call` may be NULL. */
df_status df_call_require_bound(df_call *call);

/* Checks the outputs, and notes their addresses. */
df_status df_call_take_outputs(df_call *call, int count, const df_tensor *outputs);

/* overlap.c: how many bytes from its first on are sure to be a tensor's own. */
uint64_t df_solid_bytes(const df_tensor *tensor);

/* Whether two of its elements are sure to have one address. */
bool df_overlaps_itself(const df_tensor *tensor);

/* Fails where an output or the workspace is seen to share memory with anything else. */
df_status df_call_check_overlap(df_call *call);

/* tasks.c: the bound call's tasks at its present addresses, and those of the set-up steps. NULL on failure. */
df_task_list *df_call_tasks(df_call *call);
df_task_list *df_call_setup_tasks(df_call *call);

/* Leaves the list empty and usable. */
void df_task_list_clear(const df_device *device, df_task_list *list);

/* load.c: compiles the list's kernels and makes all else that it needs. This and the next two need the GPU's context.
 */
df_status df_call_load(df_call *call, df_task_list *list);

/* launch.c: queues the tasks one by one. */
df_status df_call_launch(df_call *call, const df_task_list *list, void *stream);

/* replay.c: queues them as one CUDA graph where that pays, and else as above. */
df_status df_call_replay(df_call *call, df_task_list *list, void *stream);

/* cpu.c: runs a bound call, whose outputs are taken, on the reference evaluator. */
df_status df_call_evaluate(df_call *call);

/* launch.c: hands an op to the host. */
df_status df_call_host(const df_call *call, const df_opaque_call *op);
