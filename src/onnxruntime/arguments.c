/* From the values that ONNX Runtime gives a group to the tensors that a call takes. */
#include "onnxruntime/group.h"

#include <string.h>

static bool has_shape(const port *input, const argument *given) {
  for (int axis = 0; input->type.rank == given->type.rank && axis < input->type.rank; axis++)
    if (input->type.shape[axis].number != given->tensor.shape[axis]) return false;
  return input->type.rank == given->type.rank;
}

int list_tensors(job *work, const port *input, const argument *given, df_tensor *tensors) {
  if (!input->elements) {
    *tensors = given->tensor;
    return 1;
  }
  int64_t *shapes = SCRATCH(work, int64_t, 2 * input->element_count);
  if (!shapes || !has_shape(input, given)) return -1;
  int count = 0;
  for (int i = 0; i < input->element_count; i++) {
    size element = input->elements[i];
    int64_t *shape = &shapes[2 * i];
    if (!element.text && element.number == given->elements[i]) continue;
    if (!element.text || __builtin_add_overflow(given->elements[i], element.number, shape) || *shape < 0) return -1;
    tensors[count++] = (df_tensor){.device = given->tensor.device, .dtype = DF_U8, .rank = 2, .shape = shape};
  }
  return count;
}

static void read_elements(job *work, df_context *context, df_device *holder, void *stream, argument *given) {
  int64_t count = 1;
  for (int axis = 0; axis < given->tensor.rank; axis++) count *= given->tensor.shape[axis];
  union {
    int64_t wide[MOST_ELEMENTS];
    int32_t narrow[MOST_ELEMENTS];
    uint8_t flags[MOST_ELEMENTS];
  } read;
  if (!count || count > MOST_ELEMENTS) return;
  df_dtype dtype = given->tensor.dtype;
  size_t bytes = (size_t)count * df_dtype_size(dtype);
  if (holder)
    df_device_read(context, holder, &read, given->tensor.data, bytes, stream);
  else
    memcpy(&read, given->tensor.data, bytes);
  given->elements = job_check(work, context) ? SCRATCH(work, int64_t, count) : NULL;
  given->element_count = given->elements ? (int)count : 0;
  for (int i = 0; i < given->element_count; i++)
    given->elements[i] = dtype == DF_I64 ? read.wide[i] : dtype == DF_I32 ? read.narrow[i] : read.flags[i];
}

bool is_on(const target *on, const OrtValue *tensor) {
  return gpu_holding(ort.Value_GetMemoryDevice(tensor)) == on->memory;
}

/* What one of its own nodes computed ONNX Runtime leaves in host memory, even after the MemcpyFromHost that it adds. */
static void fetch_argument(job *work, const target *on, const port *input, const OrtValue *tensor, void *stream,
                           argument *given) {
  bool is_here = is_on(on, tensor);
  size_t bytes = 0;
  if ((is_here && !input->elements) || !ORT(work, GetTensorSizeInBytes, tensor, &bytes)) return;
  df_context *context = df_context_new(NULL);
  if (input->elements) read_elements(work, context, is_here ? on->device : NULL, stream, given);
  if (!is_here && (given->copy = gpu_take(work, on->memory, bytes))) {
    df_device_write(context, on->device, given->copy, given->tensor.data, bytes, stream);
    given->tensor.data = given->copy;
  }
  job_check(work, context);
  df_context_free(context);
}

argument read_argument(job *work, const target *on, const port *input, OrtKernelContext *kernel, void *stream) {
  const OrtValue *tensor = NULL;
  const void *data = NULL;
  if (ORT(work, KernelContext_GetInput, kernel, input->position, &tensor) && !tensor)
    job_fail(work, CODE_INVALID_ARGUMENT, "the input '%s' has no value", input->name);
  argument given = {.type = read_tensor_type(work, tensor)};
  if (given.type.rank > DF_MAX_RANK)
    job_fail(work, CODE_FAIL, "the input '%s' has a rank past the limit of %d", input->name, DF_MAX_RANK);
  int64_t *shape = SCRATCH(work, int64_t, given.type.rank);
  if (!ORT(work, GetTensorData, tensor, &data)) return given;
  for (int axis = 0; axis < given.type.rank; axis++) shape[axis] = given.type.shape[axis].number;
  given.tensor = (df_tensor){.data = (void *)data,
                             .device = df_device_describe(on->device)->ordinal,
                             .dtype = dtype_of(given.type.element),
                             .rank = given.type.rank,
                             .shape = shape};
  fetch_argument(work, on, input, tensor, stream, &given);
  return given;
}
