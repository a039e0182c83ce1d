/* Holds src/cuda/declarations.h and cudnn.h against NVIDIA's headers. It passes by compiling. */
#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda.h>
#include <nvrtc.h>
#include <type_traits>

#include "cuda/cudnn.h"

/* We write each enum as an int, and have structs of our own for a launch. All else must be the very same type. */
template <class T, bool = std::is_enum<T>::value> struct as_ours { using type = T; };
template <class T> struct as_ours<T, true> {
  static_assert(sizeof(T) == sizeof(int), "an enum is an int");
  using type = int;
};
template <class T> struct as_ours<T *, false> { using type = typename as_ours<T>::type *; };
template <> struct as_ours<CUtensorMap, false> { using type = df_cu_tensor_map; };
template <> struct as_ours<const CUlaunchConfig, false> { using type = const df_cu_launch_config; };
template <> struct as_ours<const CUDA_KERNEL_NODE_PARAMS, false> { using type = const df_cu_kernel_node; };
template <> struct as_ours<const CUgraphEdgeData, false> { using type = const df_cu_graph_edge; };
template <> struct as_ours<const CUlaunchAttributeValue, false> { using type = const df_cu_attribute_value; };
template <> struct as_ours<cublasLtMatmulDescOpaque_t, false> { using type = df_lt_operation; };
template <> struct as_ours<cublasLtMatrixLayoutOpaque_t, false> { using type = df_lt_layout; };
template <> struct as_ours<cublasLtMatmulPreferenceOpaque_t, false> { using type = df_lt_preference; };
template <> struct as_ours<const cublasLtMatmulAlgo_t, false> { using type = const df_lt_algorithm; };
template <> struct as_ours<cublasLtMatmulHeuristicResult_t, false> { using type = df_lt_choice; };
template <class Result, class... Parameters> struct as_ours<Result(Parameters...), false> {
  using type = typename as_ours<Result>::type(typename as_ours<Parameters>::type...);
};

#define SAME_FUNCTION(Result, name, parameters)                                                                        \
  static_assert(std::is_same<as_ours<decltype(name)>::type, Result parameters>::value, #name);
DF_DRIVER_FUNCTIONS(SAME_FUNCTION)
DF_NEWER_DRIVER_FUNCTIONS(SAME_FUNCTION)
DF_NVRTC_FUNCTIONS(SAME_FUNCTION)
DF_CUBLAS_FUNCTIONS(SAME_FUNCTION)

/* A name that is a macro stands for a newer symbol, which we would miss. The exception needs CUDA 12.8. */
constexpr bool equal(const char *a, const char *b) { return *a == *b && (!*a || equal(a + 1, b + 1)); }
#define EXPANDED(name) #name
#define NEWEST_SYMBOL(Result, name, parameters)                                                                        \
  static_assert(equal(#name, EXPANDED(name)) || equal(#name, "cuEventElapsedTime"), #name);
DF_DRIVER_FUNCTIONS(NEWEST_SYMBOL)
DF_NVRTC_FUNCTIONS(NEWEST_SYMBOL)
DF_CUBLAS_FUNCTIONS(NEWEST_SYMBOL)

#define SAME_CONSTANT(name, value) static_assert(name == (value), #name);
DF_CUDA_CONSTANTS(SAME_CONSTANT)

#define SAME_FIELD(Theirs, theirs, Ours, ours) static_assert(offsetof(Theirs, theirs) == offsetof(Ours, ours), #ours);
static_assert(sizeof(CUlaunchConfig) == sizeof(df_cu_launch_config), "a launch");
SAME_FIELD(CUlaunchConfig, gridDimZ, df_cu_launch_config, grid[2])
SAME_FIELD(CUlaunchConfig, blockDimX, df_cu_launch_config, block)
SAME_FIELD(CUlaunchConfig, sharedMemBytes, df_cu_launch_config, shared_bytes)
SAME_FIELD(CUlaunchConfig, hStream, df_cu_launch_config, stream)
SAME_FIELD(CUlaunchConfig, attrs, df_cu_launch_config, attributes)
SAME_FIELD(CUlaunchConfig, numAttrs, df_cu_launch_config, attribute_count)
static_assert(sizeof(CUlaunchAttribute) == sizeof(df_cu_launch_attribute), "a launch's attribute");
SAME_FIELD(CUlaunchAttribute, value.clusterDim.x, df_cu_launch_attribute, value.cluster[0])
SAME_FIELD(CUlaunchAttribute, value.clusterDim.z, df_cu_launch_attribute, value.cluster[2])
static_assert(sizeof(CUDA_KERNEL_NODE_PARAMS) == sizeof(df_cu_kernel_node), "a kernel's node");
SAME_FIELD(CUDA_KERNEL_NODE_PARAMS, gridDimX, df_cu_kernel_node, grid)
SAME_FIELD(CUDA_KERNEL_NODE_PARAMS, blockDimX, df_cu_kernel_node, block)
SAME_FIELD(CUDA_KERNEL_NODE_PARAMS, sharedMemBytes, df_cu_kernel_node, shared_bytes)
SAME_FIELD(CUDA_KERNEL_NODE_PARAMS, kernelParams, df_cu_kernel_node, arguments)
static_assert(sizeof(CUtensorMap) == sizeof(df_cu_tensor_map), "a tensor map");
static_assert(sizeof(CUgraphEdgeData) == sizeof(df_cu_graph_edge), "a graph's edge");
SAME_FIELD(CUgraphEdgeData, from_port, df_cu_graph_edge, from_port)
SAME_FIELD(CUgraphEdgeData, type, df_cu_graph_edge, type)
static_assert(sizeof(cublasLtMatmulHeuristicResult_t) == sizeof(df_lt_choice), "cuBLASLt's choice");
SAME_FIELD(cublasLtMatmulHeuristicResult_t, workspaceSize, df_lt_choice, workspace_bytes)
SAME_FIELD(cublasLtMatmulHeuristicResult_t, state, df_lt_choice, status)

/* cuDNN is not part of the Toolkit. */
#if __has_include(<cudnn_graph.h>)
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#include <cudnn_graph.h>
DF_CUDNN_FUNCTIONS(SAME_FUNCTION)
DF_CUDNN_FUNCTIONS(NEWEST_SYMBOL)
DF_CUDNN_CONSTANTS(SAME_CONSTANT)
#endif
