/* All that dimfuse uses of the CUDA driver, NVRTC and cuBLAS, declared here so that building needs no toolkit.
 * Each row gives the result, the exported symbol and the parameters. A constant is NVIDIA's name behind DF_.
 * tests/cuda/declarations.cc holds all of it against the real headers. */
#pragma once

#include <stdalign.h>
#include <stddef.h>
#include <stdint.h>

typedef unsigned long long df_cu_address;
typedef struct CUctx_st *df_cu_context;
typedef struct CUmod_st *df_cu_module;
typedef struct CUfunc_st *df_cu_function;
typedef struct CUstream_st *df_cu_stream;
typedef struct CUevent_st *df_cu_event;
typedef struct CUgraph_st *df_cu_graph;
typedef struct CUgraphNode_st *df_cu_graph_node;
typedef struct CUgreenCtx_st *df_cu_green_context;
typedef struct CUgraphExec_st *df_cu_graph_exec;
typedef struct _nvrtcProgram *df_nvrtc_program; /* NOLINT: NVIDIA's name */
typedef struct cublasContext *df_cublas_handle;
typedef struct cublasLtContext *df_lt_handle; /* a handle of cuBLAS's is one too */
typedef struct df_lt_operation df_lt_operation;
typedef struct df_lt_layout df_lt_layout;
typedef struct df_lt_preference df_lt_preference;

typedef struct df_lt_algorithm {
  uint64_t words[8];
} df_lt_algorithm;

typedef struct df_lt_choice {
  df_lt_algorithm algorithm;
  size_t workspace_bytes;
  int status;
  float waves;
  int reserved[4];
} df_lt_choice;

typedef union df_cu_attribute_value {
  char bytes[64];
  uint64_t alignment;
  unsigned cluster[3];
  int cooperative, starts_early;
} df_cu_attribute_value;

typedef struct df_cu_launch_attribute {
  int id;
  df_cu_attribute_value value;
} df_cu_launch_attribute;

typedef struct df_cu_kernel_node {
  df_cu_function function;
  unsigned grid[3], block[3], shared_bytes;
  void **arguments, **extra;
  void *unused[2];
} df_cu_kernel_node;

typedef struct df_cu_graph_edge {
  unsigned char from_port, to_port, type, reserved[5];
} df_cu_graph_edge;

typedef struct df_cu_tensor_map {
  alignas(128) uint64_t opaque[16];
} df_cu_tensor_map;

typedef struct df_cu_launch_config {
  unsigned grid[3], block[3], shared_bytes;
  df_cu_stream stream;
  df_cu_launch_attribute *attributes;
  unsigned attribute_count;
} df_cu_launch_config;

/* clang-format off */
#define DF_CUDA_CONSTANTS(CONSTANT) \
  CONSTANT(CUDA_ERROR_OUT_OF_MEMORY, 2) \
  CONSTANT(CUDA_ERROR_NO_DEVICE, 100) \
  CONSTANT(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1) \
  CONSTANT(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, 5) \
  CONSTANT(CU_DEVICE_ATTRIBUTE_CLOCK_RATE, 13) \
  CONSTANT(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16) \
  CONSTANT(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, 36) \
  CONSTANT(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, 37) \
  CONSTANT(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 38) \
  CONSTANT(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75) \
  CONSTANT(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76) \
  CONSTANT(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, 81) \
  CONSTANT(CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR, 82) \
  CONSTANT(CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH, 95) \
  CONSTANT(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97) \
  CONSTANT(CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH, 120) \
  CONSTANT(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, 1) \
  CONSTANT(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8) \
  CONSTANT(CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, 9) \
  CONSTANT(CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 14) \
  CONSTANT(CU_SHAREDMEM_CARVEOUT_MAX_SHARED, 100) \
  CONSTANT(CU_LAUNCH_ATTRIBUTE_COOPERATIVE, 2) \
  CONSTANT(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, 4) \
  CONSTANT(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 6) \
  CONSTANT(CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC, 1) \
  CONSTANT(CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC, 1) \
  CONSTANT(CU_TENSOR_MAP_DATA_TYPE_UINT16, 1) \
  CONSTANT(CU_TENSOR_MAP_INTERLEAVE_NONE, 0) \
  CONSTANT(CU_TENSOR_MAP_SWIZZLE_128B, 3) \
  CONSTANT(CU_TENSOR_MAP_L2_PROMOTION_L2_128B, 2) \
  CONSTANT(CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE, 0) \
  CONSTANT(CU_MEMHOSTALLOC_PORTABLE, 1) \
  CONSTANT(CU_MEMHOSTALLOC_DEVICEMAP, 2) \
  CONSTANT(CU_EVENT_DISABLE_TIMING, 2) \
  CONSTANT(CU_STREAM_NON_BLOCKING, 1) \
  CONSTANT(CU_STREAM_CAPTURE_MODE_RELAXED, 2) \
  CONSTANT(CU_STREAM_CAPTURE_STATUS_NONE, 0) \
  CONSTANT(NVRTC_ERROR_OUT_OF_MEMORY, 1) \
  CONSTANT(CUBLAS_STATUS_ALLOC_FAILED, 3) \
  CONSTANT(CUBLAS_OP_N, 0) \
  CONSTANT(CUBLAS_OP_T, 1) \
  CONSTANT(CUBLAS_COMPUTE_32F, 68) \
  CONSTANT(CUBLAS_COMPUTE_64F, 70) \
  CONSTANT(CUBLAS_COMPUTE_32F_FAST_TF32, 77) \
  CONSTANT(CUBLAS_GEMM_DEFAULT, -1) \
  CONSTANT(CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION, 16) \
  CONSTANT(CUBLASLT_MATMUL_DESC_TRANSA, 3) \
  CONSTANT(CUBLASLT_MATMUL_DESC_TRANSB, 4) \
  CONSTANT(CUBLASLT_MATMUL_DESC_EPILOGUE, 7) \
  CONSTANT(CUBLASLT_MATMUL_DESC_BIAS_POINTER, 8) \
  CONSTANT(CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE, 10) \
  CONSTANT(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 5) \
  CONSTANT(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 6) \
  CONSTANT(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 1) \
  CONSTANT(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, 3) \
  CONSTANT(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 5) \
  CONSTANT(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 8) \
  CONSTANT(CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, 2) \
  CONSTANT(CUBLASLT_EPILOGUE_BIAS, 4) \
  CONSTANT(CUBLASLT_EPILOGUE_GELU_BIAS, 36) \
  CONSTANT(CUDA_R_32F, 0) \
  CONSTANT(CUDA_R_64F, 1) \
  CONSTANT(CUDA_R_16F, 2) \
  CONSTANT(CUDA_R_16BF, 14) \
  CONSTANT(MAJOR_VERSION, 0) \
  CONSTANT(MINOR_VERSION, 1)

/* libcuda.so.1. A status is an int, and 0 is success, in all three libraries. */
#define DF_DRIVER_FUNCTIONS(F) \
  F(int, cuInit, (unsigned flags)) \
  F(int, cuDriverGetVersion, (int *version)) \
  F(int, cuGetErrorString, (int status, const char **text)) \
  F(int, cuDeviceGetCount, (int *count)) \
  F(int, cuDeviceGet, (int *device, int ordinal)) \
  F(int, cuDeviceGetName, (char *name, int capacity, int device)) \
  F(int, cuDeviceGetAttribute, (int *value, int attribute, int device)) \
  F(int, cuDeviceTotalMem_v2, (size_t *bytes, int device)) \
  F(int, cuDevicePrimaryCtxRetain, (df_cu_context *context, int device)) \
  F(int, cuDevicePrimaryCtxRelease_v2, (int device)) \
  F(int, cuCtxGetCurrent, (df_cu_context *context)) \
  F(int, cuCtxGetDevice, (int *device)) \
  F(int, cuCtxPushCurrent_v2, (df_cu_context context)) \
  F(int, cuCtxPopCurrent_v2, (df_cu_context *context)) \
  F(int, cuMemAlloc_v2, (df_cu_address *address, size_t bytes)) \
  F(int, cuMemFree_v2, (df_cu_address address)) \
  F(int, cuMemAllocAsync, (df_cu_address *address, size_t bytes, df_cu_stream stream)) \
  F(int, cuMemFreeAsync, (df_cu_address address, df_cu_stream stream)) \
  F(int, cuMemHostAlloc, (void **memory, size_t bytes, unsigned flags)) \
  F(int, cuMemFreeHost, (void *memory)) \
  F(int, cuMemcpyHtoDAsync_v2, (df_cu_address to, const void *from, size_t bytes, df_cu_stream stream)) \
  F(int, cuMemcpyDtoHAsync_v2, (void *to, df_cu_address from, size_t bytes, df_cu_stream stream)) \
  F(int, cuMemcpyDtoDAsync_v2, (df_cu_address to, df_cu_address from, size_t bytes, df_cu_stream stream)) \
  F(int, cuMemsetD8Async, (df_cu_address to, unsigned char value, size_t bytes, df_cu_stream stream)) \
  F(int, cuModuleLoadData, (df_cu_module *module, const void *image)) \
  F(int, cuModuleUnload, (df_cu_module module)) \
  F(int, cuModuleGetFunction, (df_cu_function *function, df_cu_module module, const char *name)) \
  F(int, cuFuncGetAttribute, (int *value, int attribute, df_cu_function function)) \
  F(int, cuFuncSetAttribute, (df_cu_function function, int attribute, int value)) \
  F(int, cuLaunchKernel, (df_cu_function function, unsigned grid_x, unsigned grid_y, unsigned grid_z, \
                          unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes, \
                          df_cu_stream stream, void **arguments, void **extra)) \
  F(int, cuLaunchKernelEx, (const df_cu_launch_config *config, df_cu_function function, void **arguments, \
                            void **extra)) \
  F(int, cuTensorMapEncodeTiled, (df_cu_tensor_map *map, int type, unsigned rank, void *start, const uint64_t *sizes, \
                                  const uint64_t *strides, const unsigned *box, const unsigned *steps, int interleave, \
                                  int swizzle, int promotion, int fill)) \
  F(int, cuOccupancyMaxPotentialClusterSize, (int *blocks, df_cu_function function, \
                                              const df_cu_launch_config *config)) \
  F(int, cuStreamCreate, (df_cu_stream *stream, unsigned flags)) \
  F(int, cuStreamDestroy_v2, (df_cu_stream stream)) \
  F(int, cuStreamSynchronize, (df_cu_stream stream)) \
  F(int, cuStreamGetCtx, (df_cu_stream stream, df_cu_context *context)) \
  F(int, cuThreadExchangeStreamCaptureMode, (int *mode)) \
  F(int, cuStreamIsCapturing, (df_cu_stream stream, int *status)) \
  F(int, cuStreamBeginCapture_v2, (df_cu_stream stream, int mode)) \
  F(int, cuStreamEndCapture, (df_cu_stream stream, df_cu_graph *graph)) \
  F(int, cuGraphCreate, (df_cu_graph *graph, unsigned flags)) \
  F(int, cuGraphAddKernelNode_v2, (df_cu_graph_node *node, df_cu_graph graph, const df_cu_graph_node *after, \
                                   size_t after_count, const df_cu_kernel_node *parameters)) \
  F(int, cuGraphKernelNodeSetAttribute, (df_cu_graph_node node, int attribute, const df_cu_attribute_value *value)) \
  F(int, cuGraphInstantiateWithFlags, (df_cu_graph_exec *exec, df_cu_graph graph, unsigned long long flags)) \
  F(int, cuGraphExecKernelNodeSetParams_v2, (df_cu_graph_exec exec, df_cu_graph_node node, \
                                             const df_cu_kernel_node *parameters)) \
  F(int, cuGraphAddChildGraphNode, (df_cu_graph_node *node, df_cu_graph graph, const df_cu_graph_node *after, \
                                    size_t after_count, df_cu_graph child)) \
  F(int, cuGraphExecChildGraphNodeSetParams, (df_cu_graph_exec exec, df_cu_graph_node node, df_cu_graph child)) \
  F(int, cuGraphLaunch, (df_cu_graph_exec exec, df_cu_stream stream)) \
  F(int, cuGraphDestroy, (df_cu_graph graph)) \
  F(int, cuGraphExecDestroy, (df_cu_graph_exec exec)) \
  F(int, cuEventCreate, (df_cu_event *event, unsigned flags)) \
  F(int, cuEventRecord, (df_cu_event event, df_cu_stream stream)) \
  F(int, cuEventSynchronize, (df_cu_event event)) \
  F(int, cuEventElapsedTime, (float *milliseconds, df_cu_event start, df_cu_event end)) \
  F(int, cuEventDestroy_v2, (df_cu_event event))

/* NULL in an older driver: graphs have dependent launch from 12.3, and green contexts came with 12.4. */
#define DF_NEWER_DRIVER_FUNCTIONS(F) \
  F(int, cuGraphAddDependencies_v2, (df_cu_graph graph, const df_cu_graph_node *from, const df_cu_graph_node *to, \
                                     const df_cu_graph_edge *edges, size_t count)) \
  F(int, cuStreamGetGreenCtx, (df_cu_stream stream, df_cu_green_context *context))

/* libnvrtc.so.13 or .12 */
#define DF_NVRTC_FUNCTIONS(F) \
  F(int, nvrtcVersion, (int *major, int *minor)) \
  F(const char *, nvrtcGetErrorString, (int status)) \
  F(int, nvrtcGetNumSupportedArchs, (int *count)) \
  F(int, nvrtcGetSupportedArchs, (int *architectures)) \
  F(int, nvrtcCreateProgram, (df_nvrtc_program *program, const char *source, const char *name, int header_count, \
                              const char *const *headers, const char *const *header_names)) \
  F(int, nvrtcCompileProgram, (df_nvrtc_program program, int option_count, const char *const *options)) \
  F(int, nvrtcGetProgramLogSize, (df_nvrtc_program program, size_t *bytes)) \
  F(int, nvrtcGetProgramLog, (df_nvrtc_program program, char *log)) \
  F(int, nvrtcGetCUBINSize, (df_nvrtc_program program, size_t *bytes)) \
  F(int, nvrtcGetCUBIN, (df_nvrtc_program program, char *cubin)) \
  F(int, nvrtcGetPTXSize, (df_nvrtc_program program, size_t *bytes)) \
  F(int, nvrtcGetPTX, (df_nvrtc_program program, char *ptx)) \
  F(int, nvrtcDestroyProgram, (df_nvrtc_program *program))

/* libcublas.so.13 or .12, which brings libcublasLt with it */
#define DF_CUBLAS_FUNCTIONS(F) \
  F(int, cublasGetProperty, (int property, int *value)) \
  F(const char *, cublasGetStatusString, (int status)) \
  F(int, cublasCreate_v2, (df_cublas_handle *handle)) \
  F(int, cublasDestroy_v2, (df_cublas_handle handle)) \
  F(int, cublasSetMathMode, (df_cublas_handle handle, int mode)) \
  F(int, cublasSetStream_v2, (df_cublas_handle handle, df_cu_stream stream)) \
  F(int, cublasSetWorkspace_v2, (df_cublas_handle handle, void *workspace, size_t bytes)) \
  F(int, cublasGemmStridedBatchedEx_64, (df_cublas_handle handle, int a_op, int b_op, int64_t m, int64_t n, int64_t k, \
                                         const void *alpha, \
                                         const void *a, int a_type, int64_t a_leading, long long a_stride, \
                                         const void *b, int b_type, int64_t b_leading, long long b_stride, \
                                         const void *beta, \
                                         void *c, int c_type, int64_t c_leading, long long c_stride, \
                                         int64_t batch, int compute_type, int algorithm)) \
  F(int, cublasLtMatmulDescCreate, (df_lt_operation **operation, int compute_type, int scale_type)) \
  F(int, cublasLtMatmulDescSetAttribute, (df_lt_operation *operation, int name, const void *value, size_t bytes)) \
  F(int, cublasLtMatmulDescDestroy, (df_lt_operation *operation)) \
  F(int, cublasLtMatrixLayoutCreate, (df_lt_layout **layout, int type, uint64_t rows, uint64_t columns, \
                                      int64_t leading)) \
  F(int, cublasLtMatrixLayoutSetAttribute, (df_lt_layout *layout, int name, const void *value, size_t bytes)) \
  F(int, cublasLtMatrixLayoutDestroy, (df_lt_layout *layout)) \
  F(int, cublasLtMatmulPreferenceCreate, (df_lt_preference **preference)) \
  F(int, cublasLtMatmulPreferenceSetAttribute, (df_lt_preference *preference, int name, const void *value, \
                                                size_t bytes)) \
  F(int, cublasLtMatmulPreferenceDestroy, (df_lt_preference *preference)) \
  F(int, cublasLtMatmulAlgoGetHeuristic, (df_lt_handle handle, df_lt_operation *operation, df_lt_layout *a, \
                                          df_lt_layout *b, df_lt_layout *c, df_lt_layout *d, \
                                          df_lt_preference *preference, int room, df_lt_choice *choices, int *count)) \
  F(int, cublasLtMatmulAlgoCheck, (df_lt_handle handle, df_lt_operation *operation, df_lt_layout *a, df_lt_layout *b, \
                                   df_lt_layout *c, df_lt_layout *d, const df_lt_algorithm *algorithm, \
                                   df_lt_choice *result)) \
  F(int, cublasLtMatmul, (df_lt_handle handle, df_lt_operation *operation, const void *alpha, \
                          const void *a, df_lt_layout *a_layout, const void *b, df_lt_layout *b_layout, \
                          const void *beta, const void *c, df_lt_layout *c_layout, void *d, df_lt_layout *d_layout, \
                          const df_lt_algorithm *algorithm, void *workspace, size_t workspace_bytes, \
                          df_cu_stream stream))
/* clang-format on */

#define DF_CUDA_CONSTANT(name, value) DF_##name = (value),
enum { DF_CUDA_CONSTANTS(DF_CUDA_CONSTANT) };

#define DF_CUDA_POINTER(Result, name, parameters) Result(*name) parameters; /* NOLINT: a declarator */
typedef struct df_driver {
  DF_DRIVER_FUNCTIONS(DF_CUDA_POINTER)
  DF_NEWER_DRIVER_FUNCTIONS(DF_CUDA_POINTER)
} df_driver;

typedef struct df_nvrtc {
  DF_NVRTC_FUNCTIONS(DF_CUDA_POINTER)
} df_nvrtc;

typedef struct df_cublas {
  DF_CUBLAS_FUNCTIONS(DF_CUDA_POINTER)
} df_cublas;
