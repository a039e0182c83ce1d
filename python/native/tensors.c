/* Reads and checks the tensors that Python hands over as DLPack capsules. */
#include "native.h"

#include <dlpack/dlpack.h>

/* What DLPack gained after 0.6, which is the header that Debian has. */
enum { DLPACK_BOOL = 6, DLPACK_READ_ONLY = 1, DLPACK_IS_COPIED = 2 };
typedef struct {
  uint32_t major, minor;
  void *manager, *deleter;
  uint64_t flags;
  DLTensor tensor;
} versioned_tensor;

static df_dtype dtype_of(DLDataType type) {
  static const df_dtype by_size[][4] = {[kDLInt] = {DF_I8, DF_I16, DF_I32, DF_I64},
                                        [kDLUInt] = {DF_U8, DF_U16, DF_U32, DF_U64},
                                        [kDLFloat] = {DF_NO_DTYPE, DF_F16, DF_F32, DF_F64},
                                        [kDLBfloat] = {DF_NO_DTYPE, DF_BF16}};
  if (type.lanes == 1 && type.code == DLPACK_BOOL) return DF_BOOL;
  for (int size = 0; size < 4 && type.lanes == 1 && type.code <= kDLBfloat; size++)
    if (type.bits == 8 << size) return by_size[type.code][size];
  return DF_NO_DTYPE;
}

bool read_capsule(PyObject *capsule, bool written, df_tensor *tensor) {
  const DLTensor *from = NULL;
  if (PyCapsule_IsValid(capsule, "dltensor_versioned")) {
    const versioned_tensor *managed = PyCapsule_GetPointer(capsule, "dltensor_versioned");
    if (managed->major != 1) return PyErr_Format(PyExc_BufferError, "DLPack %u is not supported", managed->major);
    if (written && (managed->flags & DLPACK_READ_ONLY))
      return PyErr_Format(PyExc_BufferError, "an output is read-only");
    if (written && (managed->flags & DLPACK_IS_COPIED))
      return PyErr_Format(PyExc_BufferError, "an output was exported as a copy, so what is written would be lost");
    from = &managed->tensor;
  } else {
    const DLManagedTensor *managed = PyCapsule_GetPointer(capsule, "dltensor");
    if (!managed) return false;
    from = &managed->dl_tensor;
  }
  DLDeviceType place = from->device.device_type;
  bool on_gpu = place == kDLCUDA || place == kDLCUDAManaged;
  if (!on_gpu && place != kDLCPU && place != kDLCUDAHost)
    return PyErr_Format(PyExc_BufferError, "a tensor is on DLPack's device type %d, not the CPU or CUDA", (int)place);
  *tensor = (df_tensor){.data = from->data ? (char *)from->data + from->byte_offset : NULL,
                        .device = on_gpu ? from->device.device_id : DF_CPU,
                        .dtype = dtype_of(from->dtype),
                        .rank = from->ndim,
                        .shape = from->shape,
                        .strides = from->strides};
  return true;
}

bool read_tuple(runner *self, lease *s, PyObject *tuple, int first, int count) {
  if (PyTuple_Size(tuple) != count)
    return PyErr_Format(PyExc_TypeError, "expected %d %s", count, first < self->input_count ? "inputs" : "outputs");
  for (int i = first; i < first + count; i++) {
    PyObject *item = PyTuple_GetItem(tuple, i - first);
    s->tensors[i] = self->declared[i];
    if (item == Py_None) continue; /* the last step's output feeds it */
    if (i >= self->input_count && PyLong_CheckExact(item)) {
      s->tensors[i].data = PyLong_AsVoidPtr(item);
      continue;
    }
    if (self->by_value[i]) s->tensors[i].data = PyBytes_AsString(item);
    if (self->by_value[i] ? !s->tensors[i].data : !read_capsule(item, i >= self->input_count, &s->tensors[i]))
      return false;
  }
  return true;
}

/* The workspace may come from the user's `empty`, and the library sees only its address. */
bool read_workspace(runner *self, PyObject *capsule, unsigned long long bytes, df_tensor *workspace) {
  if (!read_capsule(capsule, true, workspace)) return false;
  if (workspace->device != self->ordinal)
    return refuse(self, DF_ERROR_ARGUMENT, "the workspace is not on the executable's device");
  bool dense = workspace->rank == 1 && (!workspace->strides || workspace->strides[0] == 1);
  if (dense && workspace->dtype == DF_U8 && (unsigned long long)workspace->shape[0] >= bytes) return true;
  return refuse(self, DF_ERROR_ARGUMENT,
                "`empty` did not give the dense u8 tensor that was asked for, as the workspace");
}

static bool has_layout(const df_tensor *given, const df_tensor *wanted) {
  if (given->dtype != wanted->dtype || given->rank != wanted->rank) return false;
  bool same_strides = true, is_empty = false;
  int64_t dense = 1;
  for (int axis = given->rank - 1; axis >= 0; axis--) {
    int64_t size = wanted->shape[axis], stride = given->strides ? given->strides[axis] : dense;
    if (given->shape[axis] != size) return false;
    is_empty |= size == 0;
    same_strides &= size == 1 || stride == wanted->strides[axis];
    dense = (int64_t)((uint64_t)dense * (uint64_t)size);
  }
  return same_strides || is_empty;
}

/* The library sees only the address of an output that it asks for. */
bool read_output(runner *self, PyObject *capsule, const df_tensor *wanted, df_tensor *output) {
  if (!read_capsule(capsule, true, output)) return false;
  if (output->device != self->ordinal)
    return refuse(self, DF_ERROR_ARGUMENT, "an output is not on the executable's device");
  return has_layout(output, wanted) ||
         refuse(self, DF_ERROR_SHAPE, "an output does not have the type, sizes and strides that these inputs give it");
}

PyObject *tuple_of(int count, const int64_t *numbers) {
  PyObject *tuple = PyTuple_New(count);
  for (int i = 0; tuple && i < count; i++) {
    PyObject *number = PyLong_FromLongLong(numbers[i]);
    if (!number || PyTuple_SetItem(tuple, i, number) < 0) Py_CLEAR(tuple);
  }
  return tuple;
}
