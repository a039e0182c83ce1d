/* The code of a plan, for a host that compiles and launches kernels itself, or a person who wants to read them.
 *
 * Make an executable and bind a call as runtime.h describes; with an offline device that needs no CUDA. The call is
 * then a list of commands, to be run in order on one stream. */
#ifndef DIMFUSE_CODE_H
#define DIMFUSE_CODE_H

#include <dimfuse/runtime.h>
#include <dimfuse/tensor_map.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A GPU that is only described, with the limits of its architecture (90 for sm_90; 0 means that). `multiprocessors`
 * may be 0, for a typical count. Its ordinal is 0. Its executables may have opaque ops, and their calls cannot run. */
DF_API df_device *df_device_new_offline(df_context *context, int architecture, int multiprocessors);

typedef enum df_region {
  DF_REGION_NONE,      /* not an address: `offset` is a number */
  DF_REGION_INPUT,     /* input `index` */
  DF_REGION_OUTPUT,    /* output `index` */
  DF_REGION_WORKSPACE, /* df_call_workspace_bytes, aligned to 256 */
  DF_REGION_CONSTANTS, /* df_call_constants, aligned to 256 */
  DF_REGION_FAULT,     /* 32 bits, zeroed by the host, that a gather index out of range sets to 1 */
  DF_REGION_SCALAR     /* not an address: the value of the host scalar that is input `index` */
} df_region;

/* A kernel's argument: the address `offset` bytes into a region, or a value. This struct never grows. */
typedef struct df_operand {
  df_region region;
  int index;
  int bytes; /* that the argument takes */
  int64_t offset;
} df_operand;

typedef enum df_command_kind {
  DF_COMMAND_KERNEL,
  DF_COMMAND_MATMUL, /* its operands are a, b and c of `product` */
  DF_COMMAND_OPAQUE  /* the host's op, "convolution" or "read_size"; its operands are inputs, then outputs */
} df_command_kind;

/* c[i] = a[i] b[i], of m by k and k by n, for each i below `batch`. Matrices are row-major, or column-major where
 * transposed. Strides are in elements. Where k is 0, c is dense and is to be zeroed.
 *
 * It accumulates, or has an epilogue, only with the executable's `native_commands`. With an epilogue its operands are
 * a, b, the bias and c. */
typedef struct df_product {
  df_dtype dtype;
  int64_t batch, m, n, k;
  bool transposed[2];       /* of a and b */
  int64_t leading[3];       /* between the rows of a, b and c, or the columns of a transposed one */
  int64_t batch_strides[3]; /* 0 repeats a matrix */
  df_epilogue epilogue;
  int64_t bias_stride; /* between the biases of a batch */
  bool accumulates;    /* c[i] += a[i] b[i], rounded once */
} df_product;

typedef struct df_command {
  df_command_kind kind;
  int step;   /* of the plan; the first one, where sibling products are merged */
  bool setup; /* it runs once, before the first call, and writes to the constants; these commands come first */
  int operand_count;
  const df_operand *operands;

  /* A kernel. Grids, blocks and clusters extend along x alone. Dynamic shared memory past 48 KB in all, and clusters of
   * more than 8 blocks, need their function attributes. */
  const char *kernel;  /* its extern "C" name */
  const char *variant; /* one line of words that says which of its group's kernels was chosen */
  uint32_t blocks, threads, cluster_blocks, shared_bytes;

  const df_product *product;
  const df_opaque_call *opaque; /* but for its addresses and stream */

  /* Only with the executable's `native_commands`: whether a kernel needs a cooperative launch; and, unless it is NULL,
   * one map for each operand that is one. A kernel that has maps is compiled for sm_90a. */
  bool cooperative;
  const df_tensor_map *maps;
} df_command;

/* Chooses kernels for a bound call, and returns the number of commands, or -1 on failure. The CPU has none. The choice
 * depends on each tensor's address modulo 16. `outputs` is as for df_call_run, or NULL with a count of 0 for aligned
 * ones. A step with nothing to do at these sizes has no command. */
DF_API int df_call_choose(df_call *call, int count, const df_tensor *outputs);

/* One of those commands. It is the call's, and lasts until the call next binds, chooses, prepares or runs. */
DF_API const df_command *df_call_command(df_call *call, int index);

/* A kernel command's CUDA text, which NVRTC or nvcc compiles alone with -std=c++17, and without fast math. The same
 * work gives the same text, in any plan. It is the caller's, for df_string_free. */
DF_API char *df_call_source(df_call *call, int index);

/* For a person: how a bound call's fused step is walked, and its first `most` candidates for aligned tensors, each with
 * its time by the cost model. The words may change. It is the caller's, for df_string_free. */
DF_API char *df_call_explain(df_call *call, int step, int most);

/* The size of the constants region, whatever the sizes. Unless `host_memory` is NULL, writes there what the region must
 * hold before the set-up commands run. -1 on failure. */
DF_API int64_t df_call_constants(df_call *call, void *host_memory);

/* Hands `write` a .cu file for each group of a bound call, then manifest.json, which says how to launch them. Names are
 * plain file names, of dimfuse's own making. If `write` returns anything but DF_OK, this ends with DF_ERROR_HOST. */
DF_API df_status df_call_emit(df_call *call,
                              df_status (*write)(void *user, const char *name, const char *bytes, size_t length),
                              void *user);

#ifdef __cplusplus
}
#endif
#endif
