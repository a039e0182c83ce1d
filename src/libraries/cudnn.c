/* A bare convolution by cuDNN's backend API. Everything there is a descriptor, which is made, set and finalized: the
 * tensors, the operation, a graph of it, the heuristic's ranking of engines, and the plan of the first that will do. No
 * engine is chosen by timing, so the bits repeat. */
#include "libraries/rows.h"

#include "base/checked.h"

enum { FIRST_ENGINES = 4, MOST_ENGINES = 64, MOST_NOTES = 32, MOST_IMAGE_CHANNELS = 4, MOST_FIRST_TAPS = 7 * 7 };

/* In the order of making. The first three are also the tensors' ids, less 1. */
enum { X, WEIGHT, RESULT, WINDOW, OPERATION, GRAPH, ENGINE, PLAN, PART_COUNT };

typedef struct plan {
  const df_cudnn *cudnn;
  df_cudnn_descriptor parts[PART_COUNT];
} plan;

/* Like the environment, it keeps the first failure, so that a run of calls needs one check. */
typedef struct maker {
  const df_cudnn *cudnn;
  int status;
} maker;

static df_cudnn_descriptor create(maker *m, int kind) {
  df_cudnn_descriptor made = NULL;
  if (!m->status) m->status = m->cudnn->cudnnBackendCreateDescriptor(kind, &made);
  return m->status ? NULL : made;
}

static void set(maker *m, df_cudnn_descriptor on, int name, int type, int64_t count, const void *items) {
  if (!m->status) m->status = m->cudnn->cudnnBackendSetAttribute(on, name, type, count, items);
}

static void set_numbers(maker *m, df_cudnn_descriptor on, int name, int64_t count, const int64_t *numbers) {
  set(m, on, name, DF_CUDNN_TYPE_INT64, count, numbers);
}

static void set_part(maker *m, df_cudnn_descriptor on, int name, df_cudnn_descriptor part) {
  set(m, on, name, DF_CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &part);
}

static void finalize(maker *m, df_cudnn_descriptor descriptor) {
  if (!m->status) m->status = m->cudnn->cudnnBackendFinalize(descriptor);
}

/* Returns how many items there are. */
static int64_t get(maker *m, df_cudnn_descriptor from, int name, int type, int64_t room, void *items) {
  int64_t count = 0;
  if (!m->status) m->status = m->cudnn->cudnnBackendGetAttribute(from, name, type, room, &count, items);
  return m->status ? 0 : count;
}

static void destroy(const df_cudnn *cudnn, df_cudnn_descriptor descriptor) {
  if (descriptor) cudnn->cudnnBackendDestroyDescriptor(descriptor);
}

/* Whether cuDNN only says that it does not do that. Each kind of status has a thousand numbers. */
static bool declines(int status) {
  return status / 1000 == DF_CUDNN_STATUS_NOT_SUPPORTED / 1000 || status / 1000 == DF_CUDNN_STATUS_BAD_PARAM / 1000;
}

/* ---- The problem */

static int type_of(int64_t dtype) {
  if (dtype == DF_F16) return DF_CUDNN_DATA_HALF;
  if (dtype == DF_BF16) return DF_CUDNN_DATA_BFLOAT16;
  return dtype == DF_F32 ? DF_CUDNN_DATA_FLOAT : DF_CUDNN_DATA_DOUBLE;
}

static df_cudnn_descriptor describe_tensor(maker *m, const df_cudnn_problem *problem, int which) {
  const int64_t *shape = problem->shapes[which];
  int64_t strides[DF_MOST_SPATIAL_AXES + 2] = {shape[1], 1};
  for (int64_t axis = problem->rank - 1; axis >= 2; axis--) {
    strides[axis] = strides[0];
    strides[0] *= shape[axis];
  }
  df_cudnn_descriptor tensor = create(m, DF_CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  set(m, tensor, DF_CUDNN_ATTR_TENSOR_DATA_TYPE, DF_CUDNN_TYPE_DATA_TYPE, 1, &(int){type_of(problem->dtype)});
  set_numbers(m, tensor, DF_CUDNN_ATTR_TENSOR_DIMENSIONS, problem->rank, shape);
  set_numbers(m, tensor, DF_CUDNN_ATTR_TENSOR_STRIDES, problem->rank, strides);
  set_numbers(m, tensor, DF_CUDNN_ATTR_TENSOR_UNIQUE_ID, 1, &(int64_t){which + 1});
  set_numbers(m, tensor, DF_CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, 1, &problem->alignments[which]);
  finalize(m, tensor);
  return tensor;
}

static df_cudnn_descriptor describe_window(maker *m, const df_cudnn_problem *problem) {
  int64_t axes = problem->rank - 2;
  int sums = type_of(problem->dtype == DF_F64 ? DF_F64 : DF_F32), mode = DF_CUDNN_CROSS_CORRELATION;
  df_cudnn_descriptor window = create(m, DF_CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
  set(m, window, DF_CUDNN_ATTR_CONVOLUTION_COMP_TYPE, DF_CUDNN_TYPE_DATA_TYPE, 1, &sums);
  set(m, window, DF_CUDNN_ATTR_CONVOLUTION_CONV_MODE, DF_CUDNN_TYPE_CONVOLUTION_MODE, 1, &mode);
  set_numbers(m, window, DF_CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, 1, &axes);
  set_numbers(m, window, DF_CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, axes, problem->padding);
  set_numbers(m, window, DF_CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, axes, problem->padding);
  set_numbers(m, window, DF_CUDNN_ATTR_CONVOLUTION_DILATIONS, axes, problem->dilations);
  set_numbers(m, window, DF_CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, axes, problem->strides);
  finalize(m, window);
  return window;
}

/* A transposed convolution is a plain one's gradient with respect to its data. */
static df_cudnn_descriptor describe_operation(maker *m, const df_cudnn_problem *problem,
                                              const df_cudnn_descriptor *parts) {
  static const struct {
    int kind, parts[WINDOW + 1], factors[2];
  } forms[] = {
      {DF_CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
       {DF_CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, DF_CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
        DF_CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, DF_CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC},
       {DF_CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, DF_CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA}},
      {DF_CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
       {DF_CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, DF_CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
        DF_CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, DF_CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC},
       {DF_CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA, DF_CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA}}};
  df_cudnn_descriptor operation = create(m, forms[problem->transposed].kind);
  for (int i = X; i <= WINDOW; i++) set_part(m, operation, forms[problem->transposed].parts[i], parts[i]);
  for (int i = 0; i < 2; i++) {
    int name = forms[problem->transposed].factors[i];
    if (problem->dtype == DF_F64)
      set(m, operation, name, DF_CUDNN_TYPE_DOUBLE, 1, &(double){!i});
    else
      set(m, operation, name, DF_CUDNN_TYPE_FLOAT, 1, &(float){(float)!i});
  }
  finalize(m, operation);
  return operation;
}

static void describe(maker *m, const df_cudnn_problem *problem, df_cudnn_handle handle, df_cudnn_descriptor *parts) {
  for (int i = X; i <= RESULT; i++) parts[i] = describe_tensor(m, problem, i);
  parts[WINDOW] = describe_window(m, problem);
  parts[OPERATION] = describe_operation(m, problem, parts);
  parts[GRAPH] = create(m, DF_CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  set_part(m, parts[GRAPH], DF_CUDNN_ATTR_OPERATIONGRAPH_OPS, parts[OPERATION]);
  set(m, parts[GRAPH], DF_CUDNN_ATTR_OPERATIONGRAPH_HANDLE, DF_CUDNN_TYPE_HANDLE, 1, &handle);
  finalize(m, parts[GRAPH]);
}

/* ---- The engine */

typedef struct demands {
  df_cudnn_handle handle;
  bool strict_f32, is_first_layer;
  size_t scratch_bytes;
} demands;

/* A half-precision layer over an image's few channels. cuDNN's engine for those is over twice as fast as its others. It
 * is marked as one that may round partial sums, but these sums are short, and its results are as close as the others'.
 */
static bool is_first_layer(const df_cudnn_problem *problem) {
  const int64_t *weight = problem->shapes[WEIGHT];
  return df_dtype_size((df_dtype)problem->dtype) == 2 && problem->rank == 4 && !problem->transposed &&
         problem->shapes[X][1] == weight[1] && weight[1] <= MOST_IMAGE_CHANNELS &&
         weight[2] * weight[3] <= MOST_FIRST_TAPS;
}

/* Transforms spread a NaN beyond its window and are not exact on integers. An engine that compiles takes seconds. */
static bool is_trusted(maker *m, df_cudnn_descriptor configuration, const demands *wanted) {
  int notes[MOST_NOTES];
  bool trusted = true;
  df_cudnn_descriptor engine = create(m, DF_CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  get(m, configuration, DF_CUDNN_ATTR_ENGINECFG_ENGINE, DF_CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &engine);
  int64_t count = get(m, engine, DF_CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, DF_CUDNN_TYPE_NUMERICAL_NOTE, MOST_NOTES, notes);
  for (int i = 0; i < df_min64(count, MOST_NOTES); i++)
    trusted &= notes[i] == DF_CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP ||
               (notes[i] == DF_CUDNN_NUMERICAL_NOTE_TENSOR_CORE && !wanted->strict_f32) ||
               (notes[i] == DF_CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION && wanted->is_first_layer);
  count = get(m, engine, DF_CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, DF_CUDNN_TYPE_BEHAVIOR_NOTE, MOST_NOTES, notes);
  for (int i = 0; i < df_min64(count, MOST_NOTES); i++)
    trusted &= notes[i] != DF_CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION;
  destroy(m->cudnn, engine);
  return trusted && !m->status;
}

/* NULL where that engine will not do. */
static df_cudnn_descriptor try_engine(maker *m, df_cudnn_descriptor configuration, const demands *wanted) {
  df_cudnn_descriptor made = NULL;
  int64_t bytes = 0;
  if (is_trusted(m, configuration, wanted)) {
    made = create(m, DF_CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    set_part(m, made, DF_CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration);
    set(m, made, DF_CUDNN_ATTR_EXECUTION_PLAN_HANDLE, DF_CUDNN_TYPE_HANDLE, 1, &wanted->handle);
    finalize(m, made);
    get(m, made, DF_CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, DF_CUDNN_TYPE_INT64, 1, &bytes);
  }
  if (!m->status && (size_t)bytes <= wanted->scratch_bytes) return made;
  destroy(m->cudnn, made);
  if (declines(m->status)) m->status = 0;
  return NULL;
}

static void choose_engine(maker *m, int mode, int room, const demands *wanted, df_cudnn_descriptor *parts) {
  df_cudnn_descriptor ranking = create(m, DF_CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR), ranked[MOST_ENGINES];
  set_part(m, ranking, DF_CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, parts[GRAPH]);
  set(m, ranking, DF_CUDNN_ATTR_ENGINEHEUR_MODE, DF_CUDNN_TYPE_HEUR_MODE, 1, &mode);
  finalize(m, ranking);
  for (int i = 0; i < room; i++) ranked[i] = create(m, DF_CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
  int64_t count = get(m, ranking, DF_CUDNN_ATTR_ENGINEHEUR_RESULTS, DF_CUDNN_TYPE_BACKEND_DESCRIPTOR, room, ranked);
  for (int i = 0; i < room; i++) {
    if (i < count && !parts[PLAN] && (parts[PLAN] = try_engine(m, ranked[i], wanted)))
      parts[ENGINE] = ranked[i];
    else
      destroy(m->cudnn, ranked[i]);
  }
  destroy(m->cudnn, ranking);
  if (declines(m->status)) m->status = 0;
}

/* ---- Handles and plans */

static void *make_handle(df_env *env, const df_device *device) {
  const df_cudnn *cudnn = df_load_cudnn(env, device->library_path);
  df_cudnn_handle handle = NULL;
  return cudnn && df_cudnn_succeeded(env, cudnn, cudnn->cudnnCreate(&handle), "cudnnCreate") ? handle : NULL;
}

static void destroy_handle(df_device *device, void *handle) { df_load_cudnn(&device->env, NULL)->cudnnDestroy(handle); }

static void destroy_plan(df_device *device, void *handle) {
  plan *self = handle;
  for (int i = PART_COUNT - 1; self && i >= 0; i--) destroy(self->cudnn, self->parts[i]);
  df_release(&device->env, self);
}

static const df_resource_kind handle_kind = {make_handle, destroy_handle}, plan_kind = {NULL, destroy_plan};

df_resource *df_cudnn_plan(df_session *session, const df_cudnn_problem *problem, size_t scratch_bytes) {
  df_env *env = session->env;
  df_device *device = session->device;
  if (!session->handles[DF_CUDNN] && !(session->handles[DF_CUDNN] = df_resource_take(env, device, &handle_kind)))
    return NULL;
  maker m = {session->cudnn = df_load_cudnn(env, device->library_path), 0};
  plan *made = df_device_allocate_host(env, device, sizeof *made);
  if (!made) return NULL;
  made->cudnn = m.cudnn;
  demands wanted = {session->handles[DF_CUDNN]->handle, problem->dtype == DF_F32 && !session->options->allow_tf32,
                    is_first_layer(problem), scratch_bytes};
  describe(&m, problem, wanted.handle, made->parts);
  static const int searches[][2] = {{DF_CUDNN_HEUR_MODE_A, FIRST_ENGINES}, /* each that is listed takes time */
                                    {DF_CUDNN_HEUR_MODE_A, MOST_ENGINES},
                                    {DF_CUDNN_HEUR_MODE_FALLBACK, MOST_ENGINES}};
  for (int i = 0; i < DF_COUNT(searches) && !m.status && !made->parts[PLAN]; i++)
    choose_engine(&m, searches[i][0], searches[i][1], &wanted, made->parts);
  if (!declines(m.status)) df_cudnn_succeeded(env, m.cudnn, m.status, "planning a convolution");
  df_resource *resource = made->parts[PLAN] ? df_resource_take(env, device, &plan_kind) : NULL;
  if (resource)
    resource->handle = made;
  else
    destroy_plan(device, made);
  return resource;
}

void df_cudnn_execute(df_session *session, const void *prepared, const df_tensor *tensors) {
  static const int64_t ids[] = {X + 1, WEIGHT + 1, RESULT + 1};
  void *addresses[] = {tensors[X].data, tensors[WEIGHT].data, tensors[RESULT].data};
  df_cudnn_handle handle = session->handles[DF_CUDNN]->handle;
  maker m = {session->cudnn, 0};
  if (!session->aims[DF_CUDNN].is_set) m.status = m.cudnn->cudnnSetStream(handle, session->stream);
  session->aims[DF_CUDNN].is_set = true;
  df_cudnn_descriptor pack = create(&m, DF_CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  set(&m, pack, DF_CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, DF_CUDNN_TYPE_VOID_PTR, 3, addresses);
  set_numbers(&m, pack, DF_CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, 3, ids);
  set(&m, pack, DF_CUDNN_ATTR_VARIANT_PACK_WORKSPACE, DF_CUDNN_TYPE_VOID_PTR, 1, &session->scratch);
  finalize(&m, pack);
  if (!m.status) m.status = m.cudnn->cudnnBackendExecute(handle, ((const plan *)prepared)->parts[PLAN], pack);
  df_cudnn_succeeded(session->env, m.cudnn, m.status, "running a convolution");
  destroy(m.cudnn, pack);
}
