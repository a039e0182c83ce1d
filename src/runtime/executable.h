/* An executable from the inside: a plan with its groups lowered and its buffers given homes. Threads share it. Only the
 * steps' variants and the constants on the device are ever added. */
#pragma once

#include "cuda/compiler.h"
#include "libraries/library.h"
#include "runtime/outcomes.h"
#include "runtime/signature.h"

/* One variant of a step's family that some call has chosen. */
typedef struct df_known_variant {
  df_variant variant;
  const char *description;
  _Atomic(df_module *) module; /* NULL until it is first run */
  struct df_known_variant *older;
  int launch_count;
  _Alignas(8) df_launch launches[]; /* for their names */
} df_known_variant;

/* An operand or result of a step that has a row in the table of libraries. */
typedef struct df_access {
  df_form form;
  int buffer, offset; /* `offset` is an entry, in elements */
} df_access;

typedef struct df_lowered_step {
  int twin;                             /* the first step that does the same work, on other tensors; perhaps itself */
  df_family *family;                    /* of a fused group */
  const int *buffers;                   /* by its tensor, as df_family_buffer gives them */
  _Atomic(df_known_variant *) variants; /* of it and its later twins: a list that only grows, at its head */
  unsigned place;                       /* as a df_target has it; only tests and benchmarks set it */
  const df_library *library;            /* of any other step */
  const df_access *accesses;            /* its operands, then its results */
  int size;                             /* the entry of the symbol that it reads, if any */
  /* How many sibling products this step computes, itself included; 0 for one that an earlier step computes. Their right
   * operands lie `weight_stride` bytes apart, and their biases `bias_stride`. */
  int siblings, next_sibling;
  int64_t weight_stride, bias_stride;
  int first_starting, first_ending; /* lists of the workspace's blocks, by their leading buffer; -1 ends one */
} df_lowered_step;

/* Where a buffer lives. The results of merged products share one block of the workspace, at equal strides. */
typedef struct df_home {
  df_region region;
  int index;
  int64_t offset;                                                 /* in the constants; -1 until it is placed */
  df_form form;                                                   /* of the value that fills it */
  int length;                                                     /* an entry, in elements */
  int leader, position;                                           /* in a block */
  int members, first_step, last_step, next_starting, next_ending; /* of the block that it leads */
} df_home;

/* How long a port's memory is needed. */
typedef struct df_reuse_record {
  int step;            /* the last that reads an input, or the first that writes an output */
  bool grows;          /* an output that starts with the first of `inputs`, at the same strides */
  DF_LIST(int) inputs; /* of an output: those that it may lie over, though they are still needed at that step */
} df_reuse_record;

/* So many products of one size. The sizes are entries of a df_few_rows' formulas. */
typedef struct df_thin_products {
  int rows, weights, count;
  int free_rows; /* that are fused however large the weights are */
} df_thin_products;

/* The products that may have few rows, and the executable in which they are fused. */
typedef struct df_few_rows {
  DF_LIST(int) steps;
  DF_LIST(df_thin_products) sizes;
  df_formulas formulas;
  df_executable *second;           /* NULL until a call needs it */
  _Atomic(df_executable *) chosen; /* for few rows: that, or this one where that will not do */
} df_few_rows;

struct df_executable {
  atomic_int references;
  df_arena arena; /* in the environment of the plan's context, which no call touches */
  df_allocator allocator;
  df_plan *plan;
  df_device *device;
  df_executable_options options;
  df_formulas formulas;
  df_signature signature;

  df_plan *lender; /* for a model that was read again, the plan of its first reading; else NULL */
  /* Whether its graph has a question. Unless a host runs the ops that this leaves opaque, it has only outcomes, and
   * `refusal` says why it cannot be bound. */
  bool branches;
  const char *refusal;
  df_inheritance inheritance;
  df_outcome_list *outcomes;
  bool is_outcome; /* in another's list */
  bool draws_seed; /* its graph has a random seed */

  /* The CPU needs none of the rest. */
  df_few_rows few_rows;
  const df_executable *general; /* of the second executable for few rows: the first, whose constants it uses */
  df_lowered_step *steps;
  df_home *homes;          /* by buffer */
  df_reuse_record *reuses; /* by port */
  int64_t constant_bytes;
  int64_t seed_offset; /* of the seeds' counter, in the constants */
  uint64_t first_seed;
  _Atomic(df_module *) library_module; /* NULL until one of its kernels is first run */
  int64_t setup_scratch_bytes;         /* at the start of the constants */

  pthread_mutex_t lock; /* held while the constants are made, and over the outcomes */
  atomic_bool has_constants;
  void *constants;
};

/* The bytes of the graph's own that a buffer holds; 0 for any but a constant. */
static inline size_t df_constant_bytes(const df_buffer *buffer) {
  if (buffer->kind != DF_BUFFER_CONSTANT) return 0;
  return (size_t)df_constant_count(buffer->value) * df_dtype_size(buffer->value->dtype);
}

/* What a step's kernels are chosen for, unless a stream allows less. Set-up runs once, so it does without clusters and
 * cooperative launches. */
static inline df_target df_step_target(const df_executable *executable, int step) {
  df_target target = executable->device->target;
  if (step < executable->plan->setup_count) {
    target.cluster_blocks = 1;
    target.cooperates = false;
  }
  target.has_maps = true;
  target.allows_tf32 = executable->options.allow_tf32;
  target.place = executable->steps[step].place;
  return target;
}

/* The earlier step, from `first` on, whose choice this one can take over; or -1. */
static inline int df_earlier_twin(const df_executable *executable, int step, int first) {
  int twin = executable->steps[step].twin;
  return twin < step && twin >= first && executable->steps[twin].place == executable->steps[step].place ? twin : -1;
}

/* The kernels that its graph's file has, or NULL. */
static inline const df_saved_kernels *df_executable_kernels(const df_executable *executable) {
  return executable->plan->graph->original->kernels;
}

/* A chooser that keeps to those kernels, where they are enough. */
df_chooser df_executable_chooser(df_env *env, const df_executable *executable);

/* As df_executable_new, for exactly this plan. */
df_executable *df_executable_of_plan(df_plan *plan, df_device *device, const df_executable_options *options);

/* The second executable of `general`, for a plan that may be NULL. */
df_executable *df_executable_beside(const df_executable *general, df_plan *plan);

/* Whether its graph's file has each step's general variant. */
bool df_has_general_kernels(df_env *env, const df_executable *executable);

/* few_rows.c: lists the products that may have few rows. */
void df_find_few_rows(df_executable *executable);

/* What runs where those have few, made if need be; on failure, `general`. */
df_executable *df_executable_for_few_rows(df_env *env, df_executable *general);

/* The step's record of a choice's variant, which is added if it is new. NULL on failure. */
df_known_variant *df_executable_variant(df_env *env, const df_executable *executable, int step,
                                        const df_choice *choice);

/* One of a library step's tensors, and the whole step, at one size. Neither has addresses yet. */
df_tensor df_step_tensor(df_arena *arena, const df_executable *executable, int step, int index, const int64_t *entries);
df_job df_step_job(df_arena *arena, const df_executable *executable, int step, const int64_t *entries);

/* refusal.c: fails, counting them, where the plan has opaque ops that cannot run. */
df_status df_check_opaque_ops(df_env *env, const df_executable *executable);

/* Fails, naming the first, where the plan has convolutions for a GPU and there is no cuDNN. */
df_status df_check_cudnn(df_env *env, const df_executable *executable);

/* storage.c: gives each buffer its home, and merges the products whose operands can lie at equal strides. */
df_status df_storage_plan(df_executable *executable);

/* Where one size's temporaries and scratch memory lie. */
typedef struct df_workspace {
  int64_t bytes;
  int64_t *buffers, *scratch; /* offsets, by buffer and by step */
  int64_t *scratch_bytes;
} df_workspace;

/* For the steps before `horizon`. */
df_status df_storage_lay_out(df_arena *arena, df_chooser *chooser, const df_executable *executable, int horizon,
                             const int64_t *entries, df_workspace *workspace);

/* siblings.c: links each run of products that have one left operand and constant right operands of one layout. */
void df_products_find_siblings(df_executable *executable);

/* reuse.c: fills in `reuses`. */
void df_find_reuses(df_executable *executable);

/* Whether the port is an output that grows, and has its input's address. `addresses` is by port. */
bool df_grows_in_place(const df_executable *executable, int port, const uint64_t *addresses);

/* As df_executable_may_reuse, for this executable's own plan. */
bool df_plan_may_reuse(const df_executable *executable, int output, int input);

/* twins.c: gives each step its twin, once siblings are merged. */
void df_find_twins(df_executable *executable);

/* host_ops.c: on a GPU, fails for the first of a host's elementwise ops that does not compile. */
df_status df_check_host_ops(df_env *env, df_device *device, const df_graph *graph);
