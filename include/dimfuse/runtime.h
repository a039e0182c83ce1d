/* Running a plan: on a GPU, or on the CPU by the reference evaluator.
 *
 *   df_device *device = df_device_new(context, 0, NULL);
 *   df_executable *executable = df_executable_new(plan, device, NULL);
 *   df_call *call = df_call_new(context, executable);
 *   df_call_bind(call, input_count, inputs);     then allocate df_call_output and df_call_workspace_bytes
 *   df_call_run(call, output_count, outputs, workspace, workspace_bytes, stream);
 *
 * Threads. Any number of threads may share a device and an executable. Each brings a context of its own, which takes
 * its failures, and makes its own calls from that. Freeing the last of an executable and its calls lets go of the plan,
 * and so counts as a use of the plan's context.
 *
 * CUDA. A stream is a CUstream or cudaStream_t of the GPU's primary context or of one of its green contexts, or NULL
 * for the legacy default stream; the CPU ignores it. That context need not be current, and whichever is current stays
 * so. No function but df_device_time, and the last use of a device, disturbs a capture on any thread unless it is
 * allowed to.
 */
#ifndef DIMFUSE_RUNTIME_H
#define DIMFUSE_RUNTIME_H

#include <dimfuse/fusion.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Devices */

/* A device is named by its CUDA ordinal, from 0, or by this. */
enum { DF_CPU = -1 };

typedef struct df_device df_device;

typedef struct df_device_options {
  size_t size;
  /* Folders in which to look for NVRTC, cuBLAS and cuDNN before the system's, separated by colons. */
  const char *library_path;
  /* Where compiled kernels are kept; "" for nowhere. NULL means $DIMFUSE_CACHE, else $XDG_CACHE_HOME/dimfuse, else
   * ~/.cache/dimfuse. */
  const char *cache_folder;
  uint64_t cache_bytes; /* past this the kernels used longest ago go; 0 means 1 GiB */
} df_device_options;

/* How many GPUs the driver finds, opening none. With none, gives 0 and fails as df_device_new would. */
DF_API int df_device_count(df_context *context);

/* Opens a GPU, or DF_CPU. `options` may be NULL. Where there is no such GPU, fails with DF_ERROR_DEVICE and says what
 * to install. NVRTC, cuBLAS and cuDNN are loaded when first needed. A device keeps every kernel that it compiles, for
 * all its executables, so open one for each GPU and keep it. */
DF_API df_device *df_device_new(df_context *context, int ordinal, const df_device_options *options);
DF_API void df_device_free(df_device *device);

typedef struct df_device_info {
  int ordinal;
  const char *name;
  int architecture; /* 90 for sm_90; this and the rest are 0 for the CPU */
  int multiprocessors;
  uint64_t memory_bytes, l2_bytes;
} df_device_info;

/* Owned by the device. NULL for a NULL device. */
DF_API const df_device_info *df_device_describe(const df_device *device);

/* A line for each of the driver, NVRTC, cuBLAS, cuDNN, the GPUs and the cache: what was found, or what to install.
 * `complete`, unless NULL, is set to whether plans can run on a GPU, convolutions apart. The text is the caller's, for
 * df_string_free. */
DF_API char *df_doctor(df_context *context, const df_device_options *options, bool *complete);

/* The rest of this part is for hosts that do not use CUDA themselves. */

/* Memory aligned to 256 bytes on a GPU; never NULL for 0 bytes. Release it before the device is freed. */
DF_API void *df_device_allocate(df_context *context, df_device *device, size_t bytes);
DF_API void df_device_release(df_device *device, void *memory);

/* A stream whose work waits for that of the legacy default stream. It is NULL for the CPU, and on failure. Free it
 * before the device. */
DF_API void *df_stream_new(df_context *context, df_device *device);
DF_API void df_stream_free(df_device *device, void *stream);

/* Copy from and to host memory after the stream's work so far, and wait until that is done. */
DF_API df_status df_device_write(df_context *context, df_device *device, void *to, const void *from_host, size_t bytes,
                                 void *stream);
DF_API df_status df_device_read(df_context *context, df_device *device, void *to_host, const void *from, size_t bytes,
                                void *stream);

/* Queues a copy within the device, by a plain streaming kernel: the yardstick for memory speed. Both addresses are
 * multiples of 16. */
DF_API df_status df_device_copy(df_context *context, df_device *device, void *to, const void *from, size_t bytes,
                                void *stream);

/* Waits for the stream's work so far. */
DF_API df_status df_device_synchronize(df_context *context, df_device *device, void *stream);

/* Sets `seconds` to the median time on the device, over `repeats` runs, of what `work` queues on the stream that it is
 * given. On a GPU `work` is called twice, to warm up and to be captured, so the host's time does not count. */
DF_API df_status df_device_time(df_context *context, df_device *device, df_status (*work)(void *user, void *stream),
                                void *user, int repeats, double *seconds);

/* ---- Tensors */

/* A view of memory that is someone else's. This struct never grows. */
typedef struct df_tensor {
  void *data; /* the first element, aligned to its own size; anything where there are no elements */
  int device; /* an ordinal, or DF_CPU, which a host scalar always has */
  df_dtype dtype;
  int rank;
  /* NULL vouches that the sizes and strides are those that the graph declares, and so gives no symbol. */
  const int64_t *shape;
  /* In elements; NULL for dense row-major. Those of an axis of size 1, and of an empty tensor, do not matter. */
  const int64_t *strides;
} df_tensor;

/* ---- Executables */

typedef struct df_executable df_executable;

/* An opaque op for the host to run. Its tensors are dense and on the device. All of it lasts until the callback ends.
 */
typedef struct df_opaque_call {
  const df_opaque_op *op; /* with the name, attributes and `user` that df_opaque was given */
  int64_t id;             /* of the host's node, from df_graph_origin; -1 without one */
  int input_count, output_count;
  const df_tensor *inputs, *outputs;
  void *stream; /* on which to queue the work */
  void *state;  /* dimfuse's own */
} df_opaque_call;

/* Under df_call_execute, a size of a result that depends on data is -1, and that result has no memory. The callback
 * then gives its whole shape, and gets it back with memory. NULL on failure, and for a shape that it cannot have. */
DF_API const df_tensor *df_opaque_output(const df_opaque_call *call, int index, const int64_t *shape);

typedef struct df_executable_options {
  size_t size;
  bool allow_tf32; /* in f32 matrix products and convolutions */
  bool no_replay;  /* never launch a call as a CUDA graph, whose making allocates */
  /* A gather index out of range stops the kernel, and with it the CUDA context, in place of setting a flag. On the CPU
   * it fails the run. */
  bool trap_bad_index;
  /* Both are called on the thread that runs or prepares a call, with `user`. If `run_opaque` returns anything but
   * DF_OK, the run ends with DF_ERROR_HOST. `progress` is called as kernels compile, from done == 0 to done == total.
   */
  df_status (*run_opaque)(void *user, const df_opaque_call *call);
  void (*progress)(void *user, int done, int total);
  void *user;
  /* A call that recurs may be replayed even where it uses cuBLAS or cuDNN, which takes a stream capture. Set it only if
   * no other thread waits for the whole device meanwhile: CUDA would fail that wait. */
  bool allow_capture;
  /* df_call_choose gives the very commands that df_call_run takes. Those may need a cooperative launch, take tensor
   * maps, or be products that accumulate or have an epilogue. */
  bool native_commands;
  /* df_call_execute refuses sizes that break what an ONNX Reshape presumed, so results have the graph's own shapes. */
  bool hold_shapes;
  /* Unless it is 0, every run draws its random numbers from this seed, and so the same ones, on any device. */
  uint64_t random_seed;
  /* Matrix products are fused reductions at calls where none has more rows than this. With 0 their sizes decide, and
   * with -1 they are always cuBLAS's. */
  int64_t most_fused_rows;
} df_executable_options;

/* Lowers a plan for a device, for all sizes. Kernels are compiled, and constants copied to the device, when a call
 * first needs them. `options` may be NULL. Failures go to the plan's context: DF_ERROR_UNSUPPORTED counts the
 * opaque ops, where there is no `run_opaque`. */
DF_API df_executable *df_executable_new(df_plan *plan, df_device *device, const df_executable_options *options);
DF_API void df_executable_free(df_executable *executable);

/* Whether data decides any of its sizes, or which plan runs. If so, run it by df_call_execute. */
DF_API bool df_executable_reads_data(const df_executable *executable);

/* Whether that output may be given the address of that input, at every size: so `a += b` needs no second tensor. It may
 * where nothing needs an element of the input once the output's is written there. On the CPU, which writes its outputs
 * last, any may; and where data decides which plan runs, none. False for NULL, and for an index out of range. */
DF_API bool df_executable_may_reuse(const df_executable *executable, int output, int input);

/* ---- Calls */

/* One thread's use of an executable. Keep it: it remembers its recent sizes, and with those it allocates nothing, takes
 * no lock and never waits for the device. Free it only when its work on the device is done. If a gather
 * index was out of range and that is not yet reported, freeing leaves DF_ERROR_INDEX in the call's context. */
typedef struct df_call df_call;

DF_API df_call *df_call_new(df_context *context, df_executable *executable);
DF_API void df_call_free(df_call *call);

/* Gives a symbol its value for every later bind; -1 takes the value away. It is needed where no input's sizes or
 * strides give the symbol, and otherwise must agree with them. */
DF_API df_status df_call_set_symbol(df_call *call, const char *name, int64_t value);

/* Takes the inputs, in the graph's order: finds the symbols from their sizes and strides, and checks every constraint.
 * A wrong count or device is DF_ERROR_ARGUMENT; a wrong type, rank, size or stride is DF_ERROR_SHAPE. The array is not
 * kept, and host scalars are read now. */
DF_API df_status df_call_bind(df_call *call, int count, const df_tensor *inputs);

/* Binds with no inputs, from df_call_set_symbol alone, to learn what they would be. Such a call cannot run. */
DF_API df_status df_call_bind_symbols(df_call *call);

/* Once bound, the tensors that the call takes and gives, with strides, and with `data` NULL. They are the call's, and
 * last until it binds again. */
DF_API const df_tensor *df_call_input(df_call *call, int index);
DF_API const df_tensor *df_call_output(df_call *call, int index);

/* Once bound, the device memory that a run needs besides, which may be none. */
DF_API size_t df_call_workspace_bytes(df_call *call);

/* Queues the work on the stream. Each output is as df_call_output describes it, and overlaps no other tensor but
 * as df_executable_may_reuse allows. The workspace is aligned to 256 bytes, and is in use until the work is done. All
 * is checked before anything is launched. A bound call may run any number of times. If an earlier run has met a gather
 * index out of range by now, this one reports it, with DF_ERROR_INDEX, and queues nothing. */
DF_API df_status df_call_run(df_call *call, int count, const df_tensor *outputs, void *workspace,
                             size_t workspace_bytes, void *stream);

/* Runs a bound call `count` times, as if in turn, on other tensors of the same layouts: an optimizer's step on each of
 * its parameters, say. `addresses` has a row for each run, with the graph's inputs and then its outputs. The entries of
 * host scalars are ignored. Where the graph is one kernel and needs no workspace, runs that are independent share a
 * launch. A row that is refused ends the batch, and earlier ones may have been queued. The call is left bound to the
 * inputs of the last row. */
DF_API df_status df_call_run_batch(df_call *call, int count, void *const *addresses, void *workspace,
                                   size_t workspace_bytes, void *stream);

enum { DF_TEMPORARY = -1 };

/* Gives memory for a tensor, or NULL if there is none; an empty one needs none. It is asked once for each output, with
 * its index. It may be asked any number of times for DF_TEMPORARY: bytes that are aligned to 256, and in use until the
 * work is done. `tensor` lasts until it returns. */
typedef void *df_allocator_of_tensors(void *user, int output, const df_tensor *tensor);

/* Binds and runs in one, and asks for memory as its size becomes known. It serves any executable. One that reads data
 * waits for the stream each time that it does, cannot be captured, and may fail after some of its work is queued. */
DF_API df_status df_call_execute(df_call *call, int count, const df_tensor *inputs, df_allocator_of_tensors *allocate,
                                 void *user, void *stream);

/* Does all that df_call_run would compile, load and allocate, without running. The call can then be captured in a CUDA
 * graph with these sizes, and addresses that are the same modulo 16. The graph needs the call to stay alive. */
DF_API df_status df_call_prepare(df_call *call, int count, const df_tensor *outputs);

/* A symbol's values from `least` to `most`, both included. This struct never grows. */
typedef struct df_size_range {
  const char *symbol;
  int64_t least, most;
} df_size_range;

/* Compiles, in parallel, the kernels that aligned tensors need at those sizes, and copies the constants to the device.
 * This call also keeps what it has ranked, and the CUDA graphs that it would make for those sizes.
 * Any other symbol needs df_call_set_symbol, or must follow from these. Sizes that break a constraint are left out,
 * unless all do. Up to 16,384 sets of sizes are all tried; of more, a sample is, and a rare size may still compile when
 * it comes. It changes no choice, and leaves the call unbound. `progress` may be NULL, and is as an executable's. */
DF_API df_status df_call_prepare_range(df_call *call, int count, const df_size_range *ranges,
                                       void (*progress)(void *user, int done, int total), void *user);

/* Waits for the stream. Fails with DF_ERROR_INDEX if a gather index was out of range in any run of this call, and
 * that is not yet reported. */
DF_API df_status df_call_check(df_call *call, void *stream);

#ifdef __cplusplus
}
#endif
#endif
