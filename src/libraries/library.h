/* The steps that are not fused groups: products, the library ops of graph/library.h, and the host's own ops. Each has a
 * row in one table, which is all that the runtime knows of it. A row turns a step into tasks: calls to cuBLAS, cuDNN or
 * the host, or launches of the kernels in device/. */
#pragma once

#include "cuda/resources.h"

/* A command, with what running it takes. */
typedef struct df_task {
  df_command command;

  /* Of a kernel, which is number `launch` in its text: that of a group's variant, or where that is NULL of device/. */
  struct df_known_variant *variant;
  int launch;
  df_cu_function kernel;
  bool awaits;       /* as its df_launch says */
  bool starts_early; /* while the kernel before it runs */

  /* Of any other. The tensors are its operands', and get their addresses at each run. */
  const struct df_library *library;
  df_tensor *tensors;
  df_opaque_call *opaque;
  const void *details; /* the row's own */
  df_operand scratch;
  size_t scratch_bytes;
  void *prepared;     /* by the row; tasks that are alike share it */
  df_resource *owned; /* that holds it, in the first of those */
} df_task;

typedef DF_LIST(df_task) df_tasks;

/* A step at one size. Tensors are its operands, then its results. */
typedef struct df_job {
  df_arena *arena;
  const df_target *target;
  df_value node;
  df_tensor *tensors; /* `data` is the address modulo 16 */
  int64_t size;       /* of the symbol that it reads */
  /* A product may also compute its siblings, whose right operands lie `weight_stride` bytes apart, and their biases
   * `bias_stride`. */
  int siblings;
  int64_t weight_stride, bias_stride;

  /* These are not yet set when its scratch memory is measured. */
  df_command command; /* with its step, and its operands: one for each tensor */
  df_operand scratch;
  size_t scratch_bytes;
  df_operand seed_counter, given_seed; /* a u64 in the constants, and a number that is 0 for none */
  bool epilogues;                      /* a product's command may have one */
  df_tasks *tasks;
} df_job;

typedef enum df_vendor { DF_CUBLAS, DF_CUDNN, DF_VENDOR_COUNT } df_vendor;

/* One call's use of the libraries. */
typedef struct df_session {
  df_env *env;
  df_device *device;
  const df_executable_options *options;
  df_resource *handles[DF_VENDOR_COUNT];
  const df_cublas *cublas;
  const df_cudnn *cudnn;

  /* Of the task being launched. */
  void *stream, *scratch;
  /* What each handle was last given in this run of a list, which clears them. */
  struct df_aim {
    bool is_set;
    void *scratch;
  } aims[DF_VENDOR_COUNT];
} df_session;

/* Any function but `list` may be NULL. Failures go to the arena's environment, or the session's. */
typedef struct df_library {
  int64_t (*scratch_bytes)(const df_job *job);
  void (*list)(const df_job *job);
  /* Once, before a task's first run, within a chore. It may make the task a kernel's. */
  void (*prepare)(df_session *session, df_tasks *tasks, int index);
  void (*launch)(df_session *session, const df_task *task);
  bool takes_strides;  /* else its operands are dense */
  bool has_kernels;    /* of device/, at some sizes */
  bool goes_by_layout; /* its tasks follow from its epilogue and its tensors' types, layouts and alignments alone */
  bool needs_the_host; /* as it runs, so no graph can replay it */
} df_library;

/* Whether two products differ in nothing but their addresses. */
bool df_products_are_alike(const df_product *p, const df_product *q);

/* NULL for a node that fused groups compute. */
const df_library *df_library_of(df_value node);

/* What df_opaque_output works through. `place` is called for a result that has a size of -1. */
typedef struct df_opaque_state {
  df_env *env;
  void (*place)(void *user, int index, const int64_t *shape);
  void *user;
} df_opaque_state;

/* Hands an op to the host. */
df_status df_run_on_host(df_env *env, const df_executable_options *options, const df_opaque_call *op);

/* The kernels of device/, which are one module. */
enum {
  DF_SORT_TILES,
  DF_MERGE_RUNS,
  DF_PUT_ROWS,
  DF_FIND_ROWS,
  DF_PUT_PACKS,
  DF_SEARCH_SORTED,
  DF_CONVOLVE,
  DF_TURN_TAPS,
  DF_DEPTHWISE_F16,
  DF_DEPTHWISE_BF16,
  DF_DEPTHWISE_F32,
  DF_NEXT_SEED,
  DF_FINISH_PRODUCT,
  DF_LIBRARY_KERNEL_COUNT
};
extern const df_launch df_library_kernels[DF_LIBRARY_KERNEL_COUNT];
void df_library_source(df_text *text);

/* Of a node that has a row. An opaque op's results are the nodes right after it. */
static inline int df_tensor_count(df_value node) {
  return node->operand_count + (node->kind == DF_NODE_OPAQUE ? node->as.opaque->result_count : 1);
}

static inline df_value df_operand_or_result(df_value node, int index) {
  if (index < node->operand_count) return node->operands[index];
  return node->kind == DF_NODE_OPAQUE ? node->graph->nodes.items[node->id + 1 + index - node->operand_count] : node;
}

static inline int64_t df_aligned(int64_t bytes) {
  return (bytes + DF_DEVICE_ALIGNMENT - 1) / DF_DEVICE_ALIGNMENT * DF_DEVICE_ALIGNMENT;
}

/* Its bytes fit in 63 bits. */
static inline int64_t df_element_count(const df_tensor *tensor) {
  int64_t count = 1;
  for (int axis = 0; axis < tensor->rank; axis++) count *= tensor->shape[axis];
  return count;
}
