/* A call from the inside. All that depends on sizes is worked out once for each recent size, and all that depends on
 * alignment once more within that. A warm run only adds offsets to addresses, and launches. */
#pragma once

#include "runtime/binder.h"
#include "runtime/executable.h"

enum {
  DF_RECENT_SIZES = 16,
  DF_RECENT_ALIGNMENTS = 4, /* for each size */
  DF_RECENT_ADDRESSES = 8,  /* for each alignment */
  DF_RECENT_SEQUENCES = 8,
  DF_FEWEST_GRAPH_TASKS = 6,    /* below this a graph launches no faster than its parts */
  DF_SIGHTINGS_TO_BUILD = 3,    /* a graph costs several runs' host time */
  DF_IN_PLACE = DF_VECTOR_SIZE, /* is added to the alignment of an output that grows where its input lies */
};

/* A set of addresses that has been seen, and the captured graph that replays the tasks on it once it has recurred. */
typedef struct df_replay {
  uint64_t *values; /* as a call's */
  uint64_t last_use;
  int sightings;
  df_resource *graph;
} df_replay;

/* A CUDA graph of kernel nodes in a row, for one stream. It serves every list of tasks that has its `pattern`. */
typedef struct df_sequence {
  uint64_t pattern[2];
  uint64_t workspace; /* where it has products; else 0 */
  bool has_stream;    /* one that is made ahead goes to the first that needs it */
  void *stream;
  uint64_t last_use;
  int sightings;
  df_resource *graph, *launchable;
  struct df_sequence_node *nodes;
  uint64_t list_number, *values; /* of the run that its nodes are now set for */
} df_sequence;

/* A cooperative launch counts as a cluster of this size, which is larger than any other and a power of two. */
enum { DF_WHOLE_GRID = 1024 };

typedef struct df_task_list {
  df_arena arena;
  uint8_t *alignments; /* by port; NULL for a list that is not in use */
  int cluster_limit;   /* that made some step choose again; otherwise DF_WHOLE_GRID */
  int first_step;
  bool is_native, minds_native; /* whether it may have epilogues and tensor maps, and whether that matters */
  df_tasks tasks;
  int largest_cluster;
  int whole_gpu_cluster; /* what the driver allows these kernels on a stream of the whole GPU; 0 until it is asked */
  size_t spare_bytes;    /* see DF_REGION_SPARE */
  bool may_fault, uses_libraries, needs_the_host;
  bool loaded;     /* all that its tasks need is on the device */
  uint64_t number; /* once loaded: one that no other list of its call has had */
  bool is_sequence, has_run;
  uint64_t pattern[2]; /* of a sequence: a hash of all about its launches that a graph's nodes cannot change */
  df_replay replays[DF_RECENT_ADDRESSES];
  df_cu_function batched; /* its one kernel's form for a batch; NULL until one is launched */
} df_task_list;

/* The memory that a tensor's elements lie in: it starts `below` bytes before the first. */
typedef struct df_span {
  uint64_t below, bytes;
} df_span;

typedef struct df_sizes {
  df_arena arena;
  const df_executable *executable;
  int64_t *symbols, *entries;
  /* The first step that gives a symbol which is unknown; else NULL, and the count of steps. Nothing that comes of that
   * step or later ones is worked out. */
  const df_sizer *sizer;
  int horizon;
  df_tensor *tensors; /* by port */
  df_span *spans;     /* by port, then for the workspace */
  df_workspace workspace;
  df_task_list lists[DF_RECENT_ALIGNMENTS];
  int next_list;
} df_sizes;

/* These follow the ports in a call's `values`. */
enum {
  DF_WORKSPACE_VALUE,
  DF_CONSTANTS_VALUE,
  DF_FAULT_VALUE,
  DF_SPARE_VALUE,
  DF_SEED_VALUE,
  DF_ZERO_VALUE,
  DF_OTHER_VALUES
};

/* Scratch memory that a step needs beyond the workspace, having chosen again for a stream with smaller clusters. It is
 * allocated in that stream's order. No host sees this region. */
#define DF_REGION_SPARE ((df_region)(DF_REGION_SCALAR + 1))

/* Not an address: the seed that a run's questions and its outcome share, or the options'; 0 for none. No host sees it.
 */
#define DF_REGION_SEED ((df_region)(DF_REGION_SCALAR + 2))

struct df_call {
  df_context *context;
  df_env *env;
  df_executable *general;    /* that it was made for */
  df_executable *executable; /* that runs at the bound sizes: that one, or its second for few rows */
  int64_t *few_rows_entries;
  df_arena arena;
  df_binder binder;
  df_chooser chooser;

  df_sizes *recent[DF_RECENT_SIZES]; /* the latest first */
  df_sizes *bound;                   /* or NULL */
  bool has_inputs;
  uint64_t *values;                      /* by port, a tensor's address or a host scalar's bits; then the others */
  uint64_t *regions[DF_REGION_SEED + 1]; /* each region's part of those */
  uint8_t *alignments;                   /* by port: its address modulo DF_VECTOR_SIZE, and perhaps DF_IN_PLACE */

  int *by_address;  /* the ports and the workspace, as the last run sorted them */
  uint64_t *starts; /* of their spans */
  uint64_t *ends;   /* by place in that order: the highest of the spans so far */

  df_task_list setup;
  df_task_list *chosen; /* by df_call_choose */
  df_sequence sequences[DF_RECENT_SEQUENCES];
  df_session session;
  df_outcome_list *outcomes;
  int first_step;               /* of the segment that runs next */
  bool *placed;                 /* by port: whether an output has its address */
  int64_t last_workspace_bytes; /* that a run in segments came to */
  atomic_uint *fault;           /* raised by a bad index: `flag` once a kernel needs one, and else `own_fault` */
  atomic_uint own_fault;
  df_resource *flag, *last_run; /* the second is an event, after the latest run that could raise the first */
  uint64_t clock;
};

static inline uint64_t df_operand_value(const df_call *call, const df_operand *operand) {
  return call->regions[operand->region][operand->index] + (uint64_t)operand->offset;
}

/* call.c: fails unless the call is bound and its context is clear. `call` may be NULL. */
df_status df_call_require_bound(df_call *call);

/* The same, unless it is also bound to inputs, on a device that can run. */
df_status df_call_require_runnable(df_call *call);

/* As df_call_bind. With `defers`, sizes that depend on data stay unknown. */
df_status df_call_bind_inputs(df_call *call, int count, const df_tensor *inputs, bool defers);

/* The sizes at the binder's symbols, which become the latest. NULL on failure. */
df_sizes *df_call_find_sizes(df_call *call);

df_status df_call_take_tensor(df_call *call, const df_sizes *sizes, int i, const df_tensor *tensor);
df_status df_call_take_workspace(df_call *call, void *workspace, size_t bytes);

/* Checks the outputs, and notes their addresses. */
df_status df_call_take_outputs(df_call *call, int count, const df_tensor *outputs);

/* few_rows.c: sets the call's `executable` to the one for the binder's symbols. */
df_status df_call_choose_plan(df_call *call);

/* overlap.c. Tensors have their strides spelt out. This is false where the span would pass 2^63 bytes. */
bool df_span_of(const df_tensor *tensor, df_span *span);

typedef enum df_overlap { DF_APART, DF_OVERLAPS, DF_TOO_TANGLED } df_overlap;

/* Whether two elements share a byte. The first needs a tensor that has a span. */
df_overlap df_overlap_with_itself(const df_tensor *tensor);
df_overlap df_overlap_between(const df_tensor *a, const df_tensor *b);

/* Fails where an output or the workspace shares memory with anything else. */
df_status df_call_check_overlap(df_call *call);

/* tasks.c: the bound call's tasks at its present addresses, and those of the set-up steps. NULL on failure. */
df_task_list *df_call_tasks(df_call *call, int cluster_limit, bool is_native);
df_task_list *df_call_setup_tasks(df_call *call);

/* One of a library step's tensors, at its present address. */
df_tensor df_call_step_tensor(const df_call *call, df_arena *arena, int step, int index);

/* Appends the text that holds a kernel's task. */
void df_task_source(df_text *text, const df_task *task);

/* Leaves the list empty and usable. */
void df_task_list_clear(df_device *device, df_task_list *list);

/* streams.c: loads the bound call's tasks as a stream allows them, and with `run` queues them there. */
df_status df_call_on_stream(df_call *call, bool run, void *stream);

/* Those tasks, loaded, with no cluster that the compiler or the stream refuses. It needs the GPU's context. NULL on
 * failure. */
df_task_list *df_call_tasks_for_stream(df_call *call, void *stream);

/* The largest cluster to ask for first. */
static inline int df_device_cluster_limit(const df_device *device) {
  return device->lacks_clusters ? 1 : DF_WHOLE_GRID;
}

/* Clears the failure of a build for that limit, and returns true, if it came of NVRTC being too old for clusters. */
bool df_retry_without_clusters(df_env *env, const df_device *device, int limit);

/* rehearsal.c: where products are run ahead of their first call. It starts as zeros. */
typedef struct df_stage {
  char *memory;
  df_cu_stream stream;
  int sizes; /* that have been rehearsed */
} df_stage;

/* The list may be NULL. */
void df_rehearse_products(df_stage *stage, df_call *call, df_task_list *list);
void df_end_rehearsals(df_stage *stage, df_call *call);

/* ranges.c: gathers the modules that many sizes need. Start it with its call, and its arena's environment. */
typedef struct df_wanted {
  df_call *call;
  df_arena arena;
  DF_LIST(df_module *) modules;
  df_table seen;
  bool only_few_rows; /* other sizes are passed over */
  /* On a GPU: sizes for each of the first patterns that were met. */
  int example_count;
  struct df_example {
    uint64_t pattern[2];
    const int64_t *symbols;
    bool in_place;
  } examples[DF_RECENT_SEQUENCES];
  df_stage stage;
} df_wanted;

/* Leaves the call bound to one of the sizes. A symbol that has no value otherwise takes `usual`, if that is one. */
df_status df_want_range(df_wanted *wanted, int count, const df_size_range *ranges, int64_t usual);

/* Enough to run at any size: each group's general variant, and the library's kernels. */
void df_want_any_size(df_wanted *wanted);

/* load.c: the module of a kernel's task, which may not be built yet. NULL on failure. */
df_module *df_call_module(df_call *call, const df_task *task);

/* Compiles the list's kernels and makes all else that it needs. */
df_status df_call_load(df_call *call, df_task_list *list);

/* launch.c: a kernel's task at the call's present addresses, as the driver takes it. It points into itself. */
typedef struct df_kernel_call {
  df_cu_launch_config config;
  df_cu_launch_attribute attributes[2]; /* for a cluster or a cooperative launch, if any; then for an early start */
  uint64_t values[DF_MOST_ARGUMENTS];   /* little-endian, so a narrower argument reads its own bytes */
  void *arguments[DF_MOST_ARGUMENTS];
  df_cu_tensor_map maps[DF_MOST_TENSOR_MAPS];
} df_kernel_call;

void df_kernel_call_init(df_kernel_call *launch, const df_call *call, const df_task *task, void *stream);

/* Queues the tasks one by one. This and df_call_replay need the GPU's context. */
df_status df_call_launch(df_call *call, const df_task_list *list, void *stream);

/* replay.c: queues them as one CUDA graph once they have recurred, and until then as above. */
bool df_call_may_replay(const df_call *call, const df_task_list *list);
df_status df_call_replay(df_call *call, df_task_list *list, void *stream);
extern const df_resource_kind df_launchable_graph;

/* sequences.c: the same for a list of our kernels, and perhaps products, whose sizes and addresses need not recur. */
df_status df_call_replay_sequence(df_call *call, const df_task_list *list, void *stream);
void df_call_drop_sequences(df_call *call);

/* Makes the graph of a loaded list now, if it is to have one. The call loses its addresses. */
void df_call_prepare_sequence(df_call *call, const df_task_list *list);

/* Gives a list its number; and one that can be a sequence, its pattern and its early starts. */
void df_call_link_tasks(df_call *call, df_task_list *list);

/* faults.c: gives the call a flag that kernels can raise, within a chore. */
void df_call_open_flag(df_call *call);

/* If the flag is raised, lowers it and fails with a message that ends in `when`. */
df_status df_call_report_fault(df_call *call, const char *when);
df_status df_call_report_earlier_fault(df_call *call);

/* Waits for the last run that could raise the flag, and reports it. */
void df_call_close_flag(df_call *call);

/* segments.c: one run of df_call_execute. */
typedef struct df_execution {
  df_call *call;
  df_allocator_of_tensors *allocate;
  void *user, *stream;
  df_arena arena;
  void *workspace;
  int64_t workspace_bytes, used_bytes;
  df_tensor *held; /* the results of the opaque op at the last horizon, not yet in their places; or NULL */
} df_execution;

df_status df_call_execute_plan(df_call *call, int count, const df_tensor *inputs, df_allocator_of_tensors *allocate,
                               void *user, void *stream);

/* Asks for the outputs that are written before the horizon, or for all. */
void df_execution_place_outputs(df_execution *run, bool all);

/* Does the step at the horizon, on those operands, and binds the call to the sizes that it gives. */
void df_execution_learn(df_execution *run, const df_tensor *operands);

/* cpu.c: runs a bound call on the reference evaluator. Where `run` is NULL, its outputs are taken already. */
df_status df_call_evaluate(df_call *call, df_execution *run);
