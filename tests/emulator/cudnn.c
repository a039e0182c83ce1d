/* The stand-in for libcudnn: the backend API, as far as a bare convolution and its gradient need it.
 *
 * Its heuristic ranks first the engines that a careful caller must pass over. If one of those is run, it complains.
 * Like the real one it has nothing for some problems: here, those with a dilation of 3. */
#include "internal.h"

#include <stdlib.h>
#include <string.h>

enum { BAD_PARAM = DF_CUDNN_STATUS_BAD_PARAM, INTERNAL_ERROR = 4000, EXECUTION_FAILED = 5000 };
enum {
  MOST_ATTRIBUTES = 8,
  MOST_AXES = 5,
  NO_NOTE = -1,
  DOWN_CONVERTS = 1,
  ROUNDS_SUMS = 2,
  FFT = 3,
  NONDETERMINISTIC = 4
};

static const struct {
  int note, behaviour;
  int64_t scratch_bytes;
  bool is_sound;
} engines[] = {{NONDETERMINISTIC, NO_NOTE, 0, false},
               {DOWN_CONVERTS, NO_NOTE, 0, false},
               {FFT, NO_NOTE, 0, false},
               {NO_NOTE, DF_CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION, 0, false},
               {NO_NOTE, NO_NOTE, INT64_C(1) << 50, false},
               {ROUNDS_SUMS, NO_NOTE, 4096, true},
               {DF_CUDNN_NUMERICAL_NOTE_TENSOR_CORE, NO_NOTE, 4096, true},
               {DF_CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP, NO_NOTE, 4096, true}};

typedef struct attribute {
  int name;
  int64_t count, items[MOST_AXES];
} attribute;

typedef struct descriptor {
  int kind, engine, attribute_count;
  bool is_final;
  attribute attributes[MOST_ATTRIBUTES];
} descriptor;

struct cudnnContext {
  df_cu_context context;
  df_cu_stream stream;
};

static const attribute *find(const descriptor *in, int name) {
  for (int i = 0; i < in->attribute_count; i++)
    if (in->attributes[i].name == name) return &in->attributes[i];
  emulator_complain(0, "a descriptor of cuDNN's lacks attribute %d", name);
  abort();
}

static int64_t number(const descriptor *in, int name) { return find(in, name)->items[0]; }
static const descriptor *part(const descriptor *in, int name) { return (const descriptor *)number(in, name); }

/* ---- The work. `image` is the side that the window slides over, and `map` the other. */

typedef struct tensor {
  char *data;
  int64_t id, alignment, shape[MOST_AXES], strides[MOST_AXES];
} tensor;

typedef struct convolution {
  tensor image, weight, map;
  int rank, type;
  bool is_backward;
  int64_t strides[MOST_AXES], dilations[MOST_AXES], padding[MOST_AXES];
} convolution;

static tensor read_tensor(const descriptor *from) {
  tensor read = {.id = number(from, DF_CUDNN_ATTR_TENSOR_UNIQUE_ID),
                 .alignment = number(from, DF_CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)};
  memcpy(read.shape, find(from, DF_CUDNN_ATTR_TENSOR_DIMENSIONS)->items, sizeof read.shape);
  memcpy(read.strides, find(from, DF_CUDNN_ATTR_TENSOR_STRIDES)->items, sizeof read.strides);
  return read;
}

static convolution read_operation(const descriptor *operation) {
  bool back = operation->kind == DF_CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR;
#define PART(backward, forward)                                                                                        \
  part(operation, back ? DF_CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_##backward                                       \
                       : DF_CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_##forward)
  const descriptor *window = PART(CONV_DESC, CONV_DESC), *weight = PART(W, W);
  convolution read = {read_tensor(PART(DX, X)), read_tensor(weight), read_tensor(PART(DY, Y)), .is_backward = back};
  read.rank = (int)find(weight, DF_CUDNN_ATTR_TENSOR_DIMENSIONS)->count;
  switch (number(weight, DF_CUDNN_ATTR_TENSOR_DATA_TYPE)) {
  case DF_CUDNN_DATA_HALF: read.type = DF_CUDA_R_16F; break;
  case DF_CUDNN_DATA_BFLOAT16: read.type = DF_CUDA_R_16BF; break;
  case DF_CUDNN_DATA_FLOAT: read.type = DF_CUDA_R_32F; break;
  default: read.type = DF_CUDA_R_64F;
  }
  for (int axis = 2; axis < read.rank; axis++) {
    read.strides[axis] = find(window, DF_CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES)->items[axis - 2];
    read.dilations[axis] = find(window, DF_CUDNN_ATTR_CONVOLUTION_DILATIONS)->items[axis - 2];
    read.padding[axis] = find(window, DF_CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS)->items[axis - 2];
  }
  return read;
}

static bool sizes_agree(const convolution *c) {
  bool agree = c->rank >= 4 && c->image.shape[0] == c->map.shape[0] && c->map.shape[1] == c->weight.shape[0] &&
               c->image.shape[1] % c->weight.shape[1] == 0;
  for (int axis = 2; axis < c->rank; axis++) {
    int64_t room = c->image.shape[axis] + 2 * c->padding[axis] - (c->weight.shape[axis] - 1) * c->dilations[axis] - 1;
    agree &= room >= 0 && c->map.shape[axis] == room / c->strides[axis] + 1;
  }
  return agree;
}

static int64_t count_from(const convolution *c, const tensor *of, int first) {
  int64_t count = 1;
  for (int axis = first; axis < c->rank; axis++) count *= of->shape[axis];
  return count;
}

/* Adds the products of one place of the map with one tap. The arrays are those of the image, the weight and the map. */
static void add_products(const convolution *c, int64_t place, int64_t tap, double *const wide[3]) {
  int64_t at_image = 0, at_weight = 0, at_map = 0;
  for (int axis = c->rank - 1; axis >= 2; place /= c->map.shape[axis], tap /= c->weight.shape[axis], axis--) {
    int64_t on_map = place % c->map.shape[axis], on_weight = tap % c->weight.shape[axis];
    int64_t on_image = on_map * c->strides[axis] + on_weight * c->dilations[axis] - c->padding[axis];
    if (on_image < 0 || on_image >= c->image.shape[axis]) return;
    at_image += on_image * c->image.strides[axis];
    at_weight += on_weight * c->weight.strides[axis];
    at_map += on_map * c->map.strides[axis];
  }
  int64_t width = c->weight.shape[1], filters_per_group = c->map.shape[1] / (c->image.shape[1] / width);
  for (int64_t k = 0; k < c->map.shape[1]; k++) {
    double *image = wide[0] + place * c->image.strides[0] + at_image + k / filters_per_group * width;
    double *weight = wide[1] + k * c->weight.strides[0] + at_weight,
           *map = wide[2] + place * c->map.strides[0] + at_map + k;
    double sum = 0;
    for (int64_t i = 0; c->is_backward && i < width; i++) image[i] += *map * weight[i];
    for (int64_t i = 0; !c->is_backward && i < width; i++) sum += image[i] * weight[i];
    *map += sum;
  }
}

static int run_convolution(void *work) {
  const convolution *c = work;
  const tensor *tensors[] = {&c->image, &c->weight, &c->map};
  int written = c->is_backward ? 0 : 2;
  int64_t size = emulator_real_bytes(c->type);
  for (int i = 0; i < 3; i++) {
    char why[WHY_BYTES] = "memory that is misaligned, or whose channels are not last";
    if ((uintptr_t)tensors[i]->data % (uintptr_t)tensors[i]->alignment || tensors[i]->strides[1] != 1 ||
        !emulator_access(tensors[i]->data, (size_t)(count_from(c, tensors[i], 0) * size), why))
      return emulator_complain(LAUNCH_FAILED, "a convolution takes %s", why);
  }
  double *wide[3];
  for (int i = 0; i < 3; i++) {
    if (!(wide[i] = calloc((size_t)count_from(c, tensors[i], 0), sizeof(double)))) abort();
    for (int64_t j = 0; i != written && j < count_from(c, tensors[i], 0); j++)
      wide[i][j] = emulator_load_real(c->type, tensors[i]->data + j * size);
  }
  for (int64_t place = 0; place < c->map.shape[0] * count_from(c, &c->map, 2); place++)
    for (int64_t tap = 0; tap < count_from(c, &c->weight, 2); tap++) add_products(c, place, tap, wide);
  for (int64_t j = 0; j < count_from(c, tensors[written], 0); j++)
    emulator_store_real(c->type, tensors[written]->data + j * size, wide[written][j]);
  for (int i = 0; i < 3; i++) free(wide[i]);
  return 0;
}

static convolution work_of_graph(const descriptor *graph) {
  return read_operation(part(graph, DF_CUDNN_ATTR_OPERATIONGRAPH_OPS));
}

int cudnnBackendExecute(df_cudnn_handle handle, df_cudnn_descriptor plan, df_cudnn_descriptor pack) {
  ENTER(EXECUTION_FAILED);
  if (emulator_context(__func__) != handle->context || !((descriptor *)plan)->is_final ||
      !((descriptor *)pack)->is_final)
    return emulator_complain(BAD_PARAM, "a plan is run unfinished, or in another context");
  const descriptor *configuration = part(plan, DF_CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
  char why[WHY_BYTES] = "";
  if (!engines[configuration->engine].is_sound ||
      !emulator_access((void *)number(pack, DF_CUDNN_ATTR_VARIANT_PACK_WORKSPACE),
                       (size_t)engines[configuration->engine].scratch_bytes, why))
    return emulator_complain(EXECUTION_FAILED, "engine %d should not have been chosen %s", configuration->engine, why);
  if (engines[configuration->engine].note == DF_CUDNN_NUMERICAL_NOTE_TENSOR_CORE) emulator_tensor_core_runs++;
  if (engines[configuration->engine].note == ROUNDS_SUMS) emulator_rounded_sum_runs++;
  convolution work = work_of_graph(part(configuration, DF_CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH));
  tensor *tensors[] = {&work.image, &work.weight, &work.map};
  for (int i = 0; i < 3 * 3; i++)
    if (find(pack, DF_CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS)->items[i % 3] == tensors[i / 3]->id)
      tensors[i / 3]->data = (char *)find(pack, DF_CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS)->items[i % 3];
  return emulator_submit(handle->stream, run_convolution, &work, sizeof work) ? EXECUTION_FAILED : 0;
}

/* ---- Descriptors */

int cudnnBackendCreateDescriptor(int kind, df_cudnn_descriptor *made) {
  ENTER(DF_CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED);
  descriptor *self = *made = emulator_object_new(sizeof *self);
  self->kind = kind;
  return 0;
}

int cudnnBackendDestroyDescriptor(df_cudnn_descriptor self) {
  ENTER_TO_FREE();
  emulator_object_free(self);
  return 0;
}

int cudnnBackendSetAttribute(df_cudnn_descriptor on, int name, int type, int64_t count, const void *items) {
  ENTER(INTERNAL_ERROR);
  descriptor *self = on;
  bool is_narrow = type == DF_CUDNN_TYPE_DATA_TYPE || type == DF_CUDNN_TYPE_CONVOLUTION_MODE ||
                   type == DF_CUDNN_TYPE_HEUR_MODE || type == DF_CUDNN_TYPE_FLOAT;
  if (self->is_final || count > MOST_AXES || self->attribute_count == MOST_ATTRIBUTES ||
      (type == DF_CUDNN_TYPE_BACKEND_DESCRIPTOR && !(*(descriptor *const *)items)->is_final))
    return emulator_complain(INTERNAL_ERROR, "attribute %d cannot be set so", name);
  attribute *added = &self->attributes[self->attribute_count++];
  *added = (attribute){name, count, {0}};
  memcpy(added->items, items, (size_t)count * (is_narrow ? 4 : 8));
  return 0;
}

int cudnnBackendFinalize(df_cudnn_descriptor finished) {
  ENTER(INTERNAL_ERROR);
  descriptor *self = finished;
  if (self->kind == DF_CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR) {
    convolution work = work_of_graph(self);
    if (!sizes_agree(&work)) return emulator_complain(INTERNAL_ERROR, "a convolution's sizes do not agree");
  }
  if (self->kind == DF_CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
    const descriptor *configuration = part(self, DF_CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
    convolution work = work_of_graph(part(configuration, DF_CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH));
    if (work.dilations[work.rank - 1] == 3) return DF_CUDNN_STATUS_NOT_SUPPORTED;
    self->engine = configuration->engine;
  }
  self->is_final = true;
  return 0;
}

static int64_t give_note(int note, int *items) {
  *items = note;
  return note != NO_NOTE;
}

int cudnnBackendGetAttribute(df_cudnn_descriptor from, int name, int type, int64_t room, int64_t *count, void *items) {
  (void)type;
  ENTER(INTERNAL_ERROR);
  const descriptor *self = from;
  descriptor **given = items;
  if (!self->is_final) return emulator_complain(INTERNAL_ERROR, "attribute %d is asked for too early", name);
  *count = 1;
  switch (name) {
  case DF_CUDNN_ATTR_ENGINEHEUR_RESULTS:
    *count = COUNT(engines);
    for (int i = 0; i < room && i < *count; i++)
      *given[i] = (descriptor){given[i]->kind, i, 1, true, {*find(self, DF_CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH)}};
    return 0;
  case DF_CUDNN_ATTR_ENGINECFG_ENGINE: **given = (descriptor){.engine = self->engine, .is_final = true}; return 0;
  case DF_CUDNN_ATTR_ENGINE_NUMERICAL_NOTE: *count = give_note(engines[self->engine].note, items); return 0;
  case DF_CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE: *count = give_note(engines[self->engine].behaviour, items); return 0;
  case DF_CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE: *(int64_t *)items = engines[self->engine].scratch_bytes; return 0;
  default: return emulator_complain(INTERNAL_ERROR, "attribute %d is not emulated", name);
  }
}

/* ---- Handles */

size_t cudnnGetVersion(void) { return 99900; }

const char *cudnnGetErrorString(int status) {
  (void)status;
  return "the emulator refused the call";
}

void cudnnGetLastErrorString(char *message, size_t room) { memset(message, 0, room); }

int cudnnCreate(df_cudnn_handle *handle) {
  ENTER(DF_CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED);
  df_cu_context context = emulator_context(__func__);
  if (!context || emulator_breaks_capture(__func__, false)) return INTERNAL_ERROR;
  *handle = emulator_object_new(sizeof **handle);
  (*handle)->context = context;
  return 0;
}

int cudnnDestroy(df_cudnn_handle handle) {
  ENTER_TO_FREE();
  emulator_breaks_capture(__func__, true); /* it waits for the device */
  emulator_object_free(handle);
  return 0;
}

int cudnnSetStream(df_cudnn_handle handle, df_cu_stream stream) {
  ENTER(INTERNAL_ERROR);
  handle->stream = stream;
  return 0;
}
