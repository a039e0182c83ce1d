/* All that the plug-in uses of ONNX Runtime's C API, declared here so that building needs nothing of it. An enum is
 * written as an int. tests/onnxruntime/declarations.cc holds all of it against the real headers. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { ORT_OLDEST_VERSION = 23, ORT_VERSION_OF_HAS_SHAPE = 24 };

/* clang-format off */
#define ORT_HANDLES(H) \
  H(OrtAllocator) H(OrtApi) H(OrtApiBase) H(OrtDataTransferImpl) H(OrtEp) H(OrtEpApi) H(OrtEpDevice) H(OrtEpFactory) \
  H(OrtEpGraphSupportInfo) H(OrtGraph) H(OrtHardwareDevice) H(OrtKernelContext) H(OrtKeyValuePairs) H(OrtLogger) \
  H(OrtMemoryDevice) H(OrtMemoryInfo) H(OrtNode) H(OrtNodeComputeContext) H(OrtNodeComputeInfo) \
  H(OrtNodeFusionOptions) H(OrtOpAttr) H(OrtSessionOptions) H(OrtStatus) H(OrtSyncNotificationImpl) H(OrtSyncStream) \
  H(OrtSyncStreamImpl) H(OrtTensorTypeAndShapeInfo) H(OrtTypeInfo) H(OrtValue) H(OrtValueInfo)

/* Our name, theirs, and the value. */
#define ORT_CONSTANTS(C) \
  C(CODE_FAIL, ORT_FAIL, 1) \
  C(CODE_INVALID_ARGUMENT, ORT_INVALID_ARGUMENT, 2) \
  C(LOG_INFO, ORT_LOGGING_LEVEL_INFO, 1) \
  C(LOG_WARNING, ORT_LOGGING_LEVEL_WARNING, 2) \
  C(HARDWARE_CPU, OrtHardwareDeviceType_CPU, 0) \
  C(HARDWARE_GPU, OrtHardwareDeviceType_GPU, 1) \
  C(MEMORY_CPU, OrtMemoryInfoDeviceType_CPU, 0) \
  C(MEMORY_GPU, OrtMemoryInfoDeviceType_GPU, 1) \
  C(MEMORY_DEFAULT, OrtDeviceMemoryType_DEFAULT, 0) \
  C(PLAIN_ALLOCATOR, OrtDeviceAllocator, 0) \
  C(ATTRIBUTE_INTEGER, ORT_OP_ATTR_INT, 1) \
  C(ATTRIBUTE_INTEGERS, ORT_OP_ATTR_INTS, 2) \
  C(ATTRIBUTE_REAL, ORT_OP_ATTR_FLOAT, 3) \
  C(ATTRIBUTE_REALS, ORT_OP_ATTR_FLOATS, 4) \
  C(ATTRIBUTE_TEXT, ORT_OP_ATTR_STRING, 5) \
  C(ATTRIBUTE_TEXTS, ORT_OP_ATTR_STRINGS, 6) \
  C(ATTRIBUTE_GRAPH, ORT_OP_ATTR_GRAPH, 7) \
  C(ATTRIBUTE_TENSOR, ORT_OP_ATTR_TENSOR, 8) \
  C(ELEMENT_U8, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8, 2) \
  C(ELEMENT_I64, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64, 7) \
  C(ELEMENT_STRING, ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING, 8)

/* ---- What we call. OrtApi and OrtEpApi are arrays of functions, and a row starts with its place there. */

#define ORT_FUNCTIONS(F) \
  F(0, OrtStatus *, CreateStatus, (int code, const char *message)) \
  F(51, OrtStatus *, GetTensorMutableData, (OrtValue *, void **)) \
  F(55, OrtStatus *, CastTypeInfoToTensorInfo, (const OrtTypeInfo *, const OrtTensorTypeAndShapeInfo **)) \
  F(60, OrtStatus *, GetTensorElementType, (const OrtTensorTypeAndShapeInfo *, int *)) \
  F(61, OrtStatus *, GetDimensionsCount, (const OrtTensorTypeAndShapeInfo *, size_t *)) \
  F(62, OrtStatus *, GetDimensions, (const OrtTensorTypeAndShapeInfo *, int64_t *, size_t)) \
  F(63, OrtStatus *, GetSymbolicDimensions, (const OrtTensorTypeAndShapeInfo *, const char **, size_t)) \
  F(65, OrtStatus *, GetTensorTypeAndShape, (const OrtValue *, OrtTensorTypeAndShapeInfo **)) \
  F(90, OrtStatus *, KernelContext_GetInput, (const OrtKernelContext *, size_t, const OrtValue **)) \
  F(91, OrtStatus *, KernelContext_GetOutput, (OrtKernelContext *, size_t, const int64_t *, size_t, OrtValue **)) \
  F(93, void, ReleaseStatus, (OrtStatus *)) \
  F(96, void, ReleaseValue, (OrtValue *)) \
  F(99, void, ReleaseTensorTypeAndShapeInfo, (OrtTensorTypeAndShapeInfo *)) \
  F(193, OrtStatus *, KernelContext_GetGPUComputeStream, (const OrtKernelContext *, void **)) \
  F(247, OrtStatus *, Logger_LogMessage, (const OrtLogger *, int level, const char *message, const char *file, \
                                          int line, const char *function)) \
  F(272, OrtStatus *, ReadOpAttr, (const OrtOpAttr *, int kind, void *, size_t room, size_t *length)) \
  F(289, OrtStatus *, GetValueInfoName, (const OrtValueInfo *, const char **)) \
  F(290, OrtStatus *, GetValueInfoTypeInfo, (const OrtValueInfo *, const OrtTypeInfo **)) \
  F(295, void, CreateKeyValuePairs, (OrtKeyValuePairs **)) \
  F(296, void, AddKeyValuePair, (OrtKeyValuePairs *, const char *, const char *)) \
  F(297, const char *, GetKeyValue, (const OrtKeyValuePairs *, const char *)) \
  F(298, void, GetKeyValuePairs, (const OrtKeyValuePairs *, const char *const **, const char *const **, size_t *)) \
  F(300, void, ReleaseKeyValuePairs, (OrtKeyValuePairs *)) \
  F(307, int, HardwareDevice_Type, (const OrtHardwareDevice *)) \
  F(308, uint32_t, HardwareDevice_VendorId, (const OrtHardwareDevice *)) \
  F(317, const OrtEpApi *, GetEpApi, (void)) \
  F(318, OrtStatus *, GetTensorSizeInBytes, (const OrtValue *, size_t *)) \
  F(320, OrtStatus *, CreateMemoryInfo_V2, (const char *name, int device_type, uint32_t vendor, int32_t ordinal, \
                                            int memory_type, size_t alignment, int allocator_type, OrtMemoryInfo **)) \
  F(326, OrtStatus *, ValueInfo_GetInitializerValue, (const OrtValueInfo *, const OrtValue **)) \
  F(331, OrtStatus *, ValueInfo_IsConstantInitializer, (const OrtValueInfo *, bool *)) \
  F(332, OrtStatus *, ValueInfo_IsFromOuterScope, (const OrtValueInfo *, bool *)) \
  F(336, OrtStatus *, Graph_GetNumOperatorSets, (const OrtGraph *, size_t *)) \
  F(337, OrtStatus *, Graph_GetOperatorSets, (const OrtGraph *, const char **, int64_t *, size_t)) \
  F(338, OrtStatus *, Graph_GetNumInputs, (const OrtGraph *, size_t *)) \
  F(339, OrtStatus *, Graph_GetInputs, (const OrtGraph *, const OrtValueInfo **, size_t)) \
  F(340, OrtStatus *, Graph_GetNumOutputs, (const OrtGraph *, size_t *)) \
  F(341, OrtStatus *, Graph_GetOutputs, (const OrtGraph *, const OrtValueInfo **, size_t)) \
  F(342, OrtStatus *, Graph_GetNumInitializers, (const OrtGraph *, size_t *)) \
  F(343, OrtStatus *, Graph_GetInitializers, (const OrtGraph *, const OrtValueInfo **, size_t)) \
  F(344, OrtStatus *, Graph_GetNumNodes, (const OrtGraph *, size_t *)) \
  F(345, OrtStatus *, Graph_GetNodes, (const OrtGraph *, const OrtNode **, size_t)) \
  F(346, OrtStatus *, Graph_GetParentNode, (const OrtGraph *, const OrtNode **)) \
  F(349, OrtStatus *, Node_GetName, (const OrtNode *, const char **)) \
  F(350, OrtStatus *, Node_GetOperatorType, (const OrtNode *, const char **)) \
  F(351, OrtStatus *, Node_GetDomain, (const OrtNode *, const char **)) \
  F(353, OrtStatus *, Node_GetNumInputs, (const OrtNode *, size_t *)) \
  F(354, OrtStatus *, Node_GetInputs, (const OrtNode *, const OrtValueInfo **, size_t)) \
  F(355, OrtStatus *, Node_GetNumOutputs, (const OrtNode *, size_t *)) \
  F(356, OrtStatus *, Node_GetOutputs, (const OrtNode *, const OrtValueInfo **, size_t)) \
  F(357, OrtStatus *, Node_GetNumImplicitInputs, (const OrtNode *, size_t *)) \
  F(358, OrtStatus *, Node_GetImplicitInputs, (const OrtNode *, const OrtValueInfo **, size_t)) \
  F(359, OrtStatus *, Node_GetNumAttributes, (const OrtNode *, size_t *)) \
  F(360, OrtStatus *, Node_GetAttributes, (const OrtNode *, const OrtOpAttr **, size_t)) \
  F(362, OrtStatus *, OpAttr_GetTensorAttributeAsOrtValue, (const OrtOpAttr *, OrtValue **)) \
  F(363, OrtStatus *, OpAttr_GetType, (const OrtOpAttr *, int *)) \
  F(364, OrtStatus *, OpAttr_GetName, (const OrtOpAttr *, const char **)) \
  F(365, OrtStatus *, Node_GetNumSubgraphs, (const OrtNode *, size_t *)) \
  F(366, OrtStatus *, Node_GetSubgraphs, (const OrtNode *, const OrtGraph **, size_t, const char **names)) \
  F(368, OrtStatus *, Node_GetEpName, (const OrtNode *, const char **)) \
  F(378, OrtStatus *, GetTensorData, (const OrtValue *, const void **)) \
  F(379, OrtStatus *, GetSessionOptionsConfigEntries, (const OrtSessionOptions *, OrtKeyValuePairs **)) \
  F(384, void *, SyncStream_GetHandle, (OrtSyncStream *))

/* From ORT_VERSION_OF_HAS_SHAPE on. */
#define ORT_LATER_FUNCTIONS(F) \
  F(390, bool, TensorTypeAndShape_HasShape, (const OrtTensorTypeAndShapeInfo *))

#define ORT_PROVIDER_FUNCTIONS(F) \
  F(0, OrtStatus *, CreateEpDevice, (OrtEpFactory *, const OrtHardwareDevice *, const OrtKeyValuePairs *metadata, \
                                     const OrtKeyValuePairs *options, OrtEpDevice **)) \
  F(2, OrtStatus *, EpGraphSupportInfo_AddNodesToFuse, (OrtEpGraphSupportInfo *, const OrtNode *const *, size_t, \
                                                        const OrtNodeFusionOptions *)) \
  F(5, OrtStatus *, EpDevice_AddAllocatorInfo, (OrtEpDevice *, const OrtMemoryInfo *)) \
  F(6, const OrtMemoryDevice *, MemoryInfo_GetMemoryDevice, (const OrtMemoryInfo *)) \
  F(7, const OrtMemoryDevice *, Value_GetMemoryDevice, (const OrtValue *)) \
  F(8, bool, MemoryDevice_AreEqual, (const OrtMemoryDevice *, const OrtMemoryDevice *)) \
  F(9, int, MemoryDevice_GetDeviceType, (const OrtMemoryDevice *))

#define ORT_API_BASE(F) \
  F(const OrtApi *, GetApi, (uint32_t version)) \
  F(const char *, GetVersionString, (void))

/* ---- What we implement. Each of these structs starts with the version that it follows, and then has these entries.
 * Those that are optional and unused are a count of null pointers. */

#define ORT_FACTORY(F) \
  F(const char *, GetName, (const OrtEpFactory *)) \
  F(const char *, GetVendor, (const OrtEpFactory *)) \
  F(OrtStatus *, GetSupportedDevices, (OrtEpFactory *, const OrtHardwareDevice *const *, size_t, OrtEpDevice **, \
                                       size_t, size_t *)) \
  F(OrtStatus *, CreateEp, (OrtEpFactory *, const OrtHardwareDevice *const *, const OrtKeyValuePairs *const *, size_t, \
                            const OrtSessionOptions *, const OrtLogger *, OrtEp **)) \
  F(void, ReleaseEp, (OrtEpFactory *, OrtEp *)) \
  F(uint32_t, GetVendorId, (const OrtEpFactory *)) \
  F(const char *, GetVersion, (const OrtEpFactory *)) \
  F(OrtStatus *, ValidateCompiledModelCompatibilityInfo, (OrtEpFactory *, const OrtHardwareDevice *const *, size_t, \
                                                          const char *, int *)) \
  F(OrtStatus *, CreateAllocator, (OrtEpFactory *, const OrtMemoryInfo *, const OrtKeyValuePairs *, OrtAllocator **)) \
  F(void, ReleaseAllocator, (OrtEpFactory *, OrtAllocator *)) \
  F(OrtStatus *, CreateDataTransfer, (OrtEpFactory *, OrtDataTransferImpl **)) \
  F(bool, IsStreamAware, (const OrtEpFactory *)) \
  F(OrtStatus *, CreateSyncStreamForDevice, (OrtEpFactory *, const OrtMemoryDevice *, const OrtKeyValuePairs *, \
                                             OrtSyncStreamImpl **))

#define ORT_PROVIDER(F) \
  F(const char *, GetName, (const OrtEp *)) \
  F(OrtStatus *, GetCapability, (OrtEp *, const OrtGraph *, OrtEpGraphSupportInfo *)) \
  F(OrtStatus *, Compile, (OrtEp *, const OrtGraph **, const OrtNode **, size_t, OrtNodeComputeInfo **, OrtNode **)) \
  F(void, ReleaseNodeComputeInfos, (OrtEp *, OrtNodeComputeInfo **, size_t))

#define ORT_COMPUTATION(F) \
  F(OrtStatus *, CreateState, (OrtNodeComputeInfo *, OrtNodeComputeContext *, void **)) \
  F(OrtStatus *, Compute, (OrtNodeComputeInfo *, void *, OrtKernelContext *)) \
  F(void, ReleaseState, (OrtNodeComputeInfo *, void *))

#define ORT_ALLOCATOR(F) \
  F(void *, Alloc, (OrtAllocator *, size_t)) \
  F(void, Free, (OrtAllocator *, void *)) \
  F(const OrtMemoryInfo *, Info, (const OrtAllocator *)) \
  F(void *, Reserve, (OrtAllocator *, size_t))

#define ORT_TRANSFER(F) \
  F(void, Release, (OrtDataTransferImpl *)) \
  F(bool, CanCopy, (const OrtDataTransferImpl *, const OrtMemoryDevice *, const OrtMemoryDevice *)) \
  F(OrtStatus *, CopyTensors, (OrtDataTransferImpl *, const OrtValue **, OrtValue **, OrtSyncStream **, size_t))

#define ORT_STREAM(F) \
  F(void, Release, (OrtSyncStreamImpl *)) \
  F(void *, GetHandle, (OrtSyncStreamImpl *)) \
  F(OrtStatus *, CreateNotification, (OrtSyncStreamImpl *, OrtSyncNotificationImpl **)) \
  F(OrtStatus *, Flush, (OrtSyncStreamImpl *)) \
  F(OrtStatus *, OnSessionRunEnd, (OrtSyncStreamImpl *))

#define ORT_NOTIFICATION(F) \
  F(void, Release, (OrtSyncNotificationImpl *)) \
  F(OrtStatus *, Activate, (OrtSyncNotificationImpl *)) \
  F(OrtStatus *, WaitOnDevice, (OrtSyncNotificationImpl *, OrtSyncStream *)) \
  F(OrtStatus *, WaitOnHost, (OrtSyncNotificationImpl *))

#define ORT_HANDLE(Name) typedef struct Name Name;
#define ORT_CONSTANT(ours, theirs, value) ours = (value),
#define ORT_ENTRY(Result, name, parameters) Result (*name) parameters; /* NOLINT: a declarator */
#define ORT_PLACED_ENTRY(place, Result, name, parameters) ORT_ENTRY(Result, name, parameters)

ORT_HANDLES(ORT_HANDLE)
enum { ORT_CONSTANTS(ORT_CONSTANT) };

typedef struct ort_functions {
  ORT_FUNCTIONS(ORT_PLACED_ENTRY)
  ORT_LATER_FUNCTIONS(ORT_PLACED_ENTRY)
  ORT_PROVIDER_FUNCTIONS(ORT_PLACED_ENTRY)
} ort_functions;

typedef struct ort_api_base { ORT_API_BASE(ORT_ENTRY) } ort_api_base;
typedef struct ort_factory { uint32_t version; ORT_FACTORY(ORT_ENTRY) void *unused[8]; } ort_factory;
typedef struct ort_provider { uint32_t version; ORT_PROVIDER(ORT_ENTRY) void *unused[16]; } ort_provider;
typedef struct ort_computation { uint32_t version; ORT_COMPUTATION(ORT_ENTRY) } ort_computation;
typedef struct ort_allocator { uint32_t version; ORT_ALLOCATOR(ORT_ENTRY) void *unused[4]; } ort_allocator;
typedef struct ort_transfer { uint32_t version; ORT_TRANSFER(ORT_ENTRY) } ort_transfer;
typedef struct ort_stream { uint32_t version; ORT_STREAM(ORT_ENTRY) } ort_stream;
typedef struct ort_notification { uint32_t version; ORT_NOTIFICATION(ORT_ENTRY) } ort_notification;
typedef struct ort_fusion_options { uint32_t version; bool drop_constant_initializers; } ort_fusion_options;
/* clang-format on */
