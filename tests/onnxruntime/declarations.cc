/* Holds src/onnxruntime/declarations.h against ONNX Runtime's headers. It passes by compiling. */
#include <onnxruntime_c_api.h>
#include <type_traits>

#include "onnxruntime/declarations.h"

/* We write each enum as an int. All else must be the very same type. */
template <class T, bool = std::is_enum<T>::value> struct as_ours { using type = T; };
template <class T> struct as_ours<T, true> {
  static_assert(sizeof(T) == sizeof(int), "an enum is an int");
  using type = int;
};
template <class T> struct as_ours<T *, false> { using type = typename as_ours<T>::type *; };
template <class Result, class... Parameters> struct as_ours<Result(Parameters...), false> {
  using type = typename as_ours<Result>::type(typename as_ours<Parameters>::type...);
};
template <class Result, class... Parameters> struct as_ours<Result(Parameters...) noexcept, false>
    : as_ours<Result(Parameters...)> {};

#define SAME_CONSTANT(ours, theirs, value) static_assert(theirs == (value), #theirs);
ORT_CONSTANTS(SAME_CONSTANT)

#define SAME_ENTRY(offset, Result, name, parameters)                                                                   \
  static_assert(offsetof(Theirs, name) == (offset), #name);                                                            \
  static_assert(std::is_same<as_ours<decltype(Theirs::name)>::type, Result(*) parameters>::value, #name);

#define SAME_PLACE(place, Result, name, parameters) SAME_ENTRY((place) * sizeof(void *), Result, name, parameters)
struct functions {
  using Theirs = OrtApi;
  ORT_FUNCTIONS(SAME_PLACE)
  ORT_LATER_FUNCTIONS(SAME_PLACE)
};
struct provider_functions {
  using Theirs = OrtEpApi;
  ORT_PROVIDER_FUNCTIONS(SAME_PLACE)
};

/* Ours is at least as long, so that whatever else they read of it is null. */
#define SAME_FIELD(Result, name, parameters) SAME_ENTRY(offsetof(Ours, name), Result, name, parameters)
#define SAME_STRUCT(their_struct, our_struct, ENTRIES)                                                                 \
  struct our_struct##_check {                                                                                          \
    using Theirs = their_struct;                                                                                       \
    using Ours = our_struct;                                                                                           \
    static_assert(sizeof(Ours) >= sizeof(Theirs), #their_struct);                                                      \
    ENTRIES(SAME_FIELD)                                                                                                \
  };
SAME_STRUCT(OrtApiBase, ort_api_base, ORT_API_BASE)
SAME_STRUCT(OrtEpFactory, ort_factory, ORT_FACTORY)
SAME_STRUCT(OrtEp, ort_provider, ORT_PROVIDER)
SAME_STRUCT(OrtNodeComputeInfo, ort_computation, ORT_COMPUTATION)
SAME_STRUCT(OrtAllocator, ort_allocator, ORT_ALLOCATOR)
SAME_STRUCT(OrtDataTransferImpl, ort_transfer, ORT_TRANSFER)
SAME_STRUCT(OrtSyncStreamImpl, ort_stream, ORT_STREAM)
SAME_STRUCT(OrtSyncNotificationImpl, ort_notification, ORT_NOTIFICATION)

static_assert(sizeof(OrtNodeFusionOptions) == sizeof(ort_fusion_options), "the options of a fusion");
static_assert(offsetof(OrtNodeFusionOptions, drop_constant_initializers) ==
                  offsetof(ort_fusion_options, drop_constant_initializers),
              "the options of a fusion");
