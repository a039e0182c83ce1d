/* The part of the Python package that runs at every call: it takes tensors by DLPack or by address, and runs an
 * executable on them. All else reaches the library, which is linked in here, through ctypes. */
#define Py_LIMITED_API 0x030A0000
#include <Python.h>

#include <dimfuse/runtime.h>
#include <dlpack/dlpack.h>

enum { WORKSPACE_ALIGNMENT = 256 };

/* What DLPack gained after 0.6, which is the header that Debian has. */
enum { DLPACK_BOOL = 6, DLPACK_READ_ONLY = 1, DLPACK_IS_COPIED = 2 };
typedef struct {
  uint32_t major, minor;
  void *manager, *deleter;
  uint64_t flags;
  DLTensor tensor;
} versioned_tensor;

typedef union {
  double real;
  int64_t integer;
} scalar;

/* What one call needs for itself while other threads run. */
typedef struct lease {
  struct lease *next;
  bool busy;
  df_context *context;
  df_call *call;
  scalar *scalars;
  df_tensor tensors[]; /* the inputs, then the outputs */
} lease;

typedef struct {
  PyObject ob_base;
  df_executable *executable;
  df_device *device;
  PyObject *fail; /* raises the exception for a status and a message */
  int ordinal, input_count, output_count;
  df_tensor *declared; /* each input and output, without data or sizes */
  bool *by_value;
  lease *leases; /* guarded by the interpreter's lock */
} runner;

/* ---- DLPack */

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

/* Borrows from the capsule without consuming it, so the capsule still frees its tensor. */
static bool read_capsule(PyObject *capsule, bool written, df_tensor *tensor) {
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

/* ---- Slots */

/* There is nobody left to raise it to, and another exception may be on its way. */
static void warn_of_bad_index(const char *message) {
  PyObject *type = NULL, *value = NULL, *traceback = NULL;
  PyErr_Fetch(&type, &value, &traceback);
  if (PyErr_WarnFormat(PyExc_RuntimeWarning, 1, "in a call of a dimfuse executable, %s", message) < 0)
    PyErr_WriteUnraisable(NULL);
  PyErr_Restore(type, value, traceback);
}

static void free_lease(lease *s) {
  df_call_free(s->call);
  if (s->context && df_context_status(s->context) == DF_ERROR_INDEX) warn_of_bad_index(df_context_message(s->context));
  df_context_free(s->context);
  PyMem_Free(s->scalars);
  PyMem_Free(s);
}

static lease *take_lease(runner *self) {
  lease *s = self->leases;
  while (s && s->busy) s = s->next;
  if (!s) {
    s = PyMem_Calloc(1, sizeof *s + sizeof(df_tensor) * (size_t)(self->input_count + self->output_count));
    if (!s) return (lease *)PyErr_NoMemory();
    s->scalars = PyMem_Calloc((size_t)self->input_count, sizeof(scalar));
    s->context = df_context_new(NULL);
    s->call = df_call_new(s->context, self->executable);
    if (!s->scalars || !s->call) {
      free_lease(s);
      return (lease *)PyErr_NoMemory();
    }
    s->next = self->leases;
    self->leases = s;
  }
  s->busy = true;
  return s;
}

/* Gives the lease back. Returns None, or NULL after a failure of Python's, or else of the lease's context. */
static PyObject *finish(runner *self, lease *s) {
  df_status status = df_context_status(s->context);
  if (status != DF_OK && !PyErr_Occurred())
    Py_XDECREF(PyObject_CallFunction(self->fail, "iy", (int)status, df_context_message(s->context)));
  if (status != DF_OK) df_context_clear(s->context);
  s->busy = false;
  return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

/* The workspace of a bound call, with room to align it. */
static unsigned long long bytes_to_ask(lease *s) {
  size_t bytes = df_call_workspace_bytes(s->call);
  return bytes ? bytes + WORKSPACE_ALIGNMENT : 0;
}

/* A run that failed may have queued some of its work, but the lease's context then takes no more calls. */
static void wait_for_run(runner *self, lease *s, df_status status, void *stream) {
  if (status == DF_OK) {
    df_call_check(s->call, stream);
    return;
  }
  df_context *context = df_context_new(NULL);
  df_device_synchronize(context, self->device, stream);
  df_context_free(context);
}

static char *aligned(char *memory) { return memory ? memory + -(uintptr_t)memory % WORKSPACE_ALIGNMENT : NULL; }

/* Runs a bound call whose outputs are set, on `memory` of bytes_to_ask. */
static void run_bound(runner *self, lease *s, char *memory, void *stream, bool wait) {
  PyThreadState *thread = PyEval_SaveThread();
  df_status status = df_call_run(s->call, self->output_count, s->tensors + self->input_count, aligned(memory),
                                 df_call_workspace_bytes(s->call), stream);
  if (wait) wait_for_run(self, s, status, stream);
  PyEval_RestoreThread(thread);
}

/* ---- Calls on addresses */

static PyObject *runner_launch(PyObject *object, PyObject *const *arguments, Py_ssize_t count) {
  runner *self = (runner *)object;
  int tensor_count = self->input_count + self->output_count;
  if (count != 2 + tensor_count)
    return PyErr_Format(PyExc_TypeError, "launch takes %d arguments, not %zd", 2 + tensor_count, count);
  lease *s = take_lease(self);
  if (!s) return NULL;
  void *stream = PyLong_AsVoidPtr(arguments[0]);
  for (int i = 0; i < tensor_count; i++) {
    PyObject *argument = arguments[2 + i];
    df_tensor *tensor = &s->tensors[i];
    *tensor = self->declared[i];
    tensor->data = self->by_value[i] ? &s->scalars[i] : PyLong_AsVoidPtr(argument);
    if (self->by_value[i] && tensor->dtype == DF_F64)
      s->scalars[i].real = PyFloat_AsDouble(argument);
    else if (self->by_value[i])
      s->scalars[i].integer = PyLong_AsLongLong(argument);
  }
  if (PyErr_Occurred() || df_call_bind(s->call, self->input_count, s->tensors) != DF_OK) return finish(self, s);
  unsigned long long bytes = bytes_to_ask(s);
  PyObject *memory = bytes ? PyObject_CallFunction(arguments[1], "K", bytes) : NULL;
  df_tensor workspace = {0};
  if (!bytes || (memory && read_capsule(memory, true, &workspace)))
    run_bound(self, s, workspace.data, stream, self->ordinal == DF_CPU);
  Py_XDECREF(memory);
  return finish(self, s);
}

/* ---- Calls on capsules */

/* Reads a tuple into the lease's tensors from `first` on. A host scalar is bytes, in its own type. An output may be
 * the address of a tensor that was made as the library asked. */
static bool read_tuple(runner *self, lease *s, PyObject *tuple, int first, int count) {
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

static PyObject *tuple_of(int count, const int64_t *numbers) {
  PyObject *tuple = PyTuple_New(count);
  for (int i = 0; tuple && i < count; i++) {
    PyObject *number = PyLong_FromLongLong(numbers[i]);
    if (!number || PyTuple_SetItem(tuple, i, number) < 0) Py_CLEAR(tuple);
  }
  return tuple;
}

static bool are_alike(const df_tensor *a, const df_tensor *b) {
  return a->dtype == b->dtype && a->rank == b->rank && !memcmp(a->shape, b->shape, (size_t)a->rank * sizeof *a->shape);
}

/* The shape and type of each output of a bound call. Neighbours that are alike, as caches are, share one. */
static PyObject *describe_outputs(runner *self, lease *s) {
  PyObject *all = PyTuple_New(self->output_count), *one = NULL;
  for (int i = 0; all && i < self->output_count; i++) {
    const df_tensor *output = df_call_output(s->call, i);
    one = i && are_alike(output, df_call_output(s->call, i - 1))
              ? Py_NewRef(one)
              : Py_BuildValue("Ns", tuple_of(output->rank, output->shape), df_dtype_name(output->dtype));
    if (!one || PyTuple_SetItem(all, i, one) < 0) Py_CLEAR(all);
  }
  return all;
}

static bool refuse(runner *self, df_status status, const char *message) {
  Py_XDECREF(PyObject_CallFunction(self->fail, "iy", (int)status, message));
  return false;
}

/* The workspace may come from the user's `empty`, and the library sees only its address. */
static bool read_workspace(runner *self, PyObject *capsule, unsigned long long bytes, df_tensor *workspace) {
  if (!read_capsule(capsule, true, workspace)) return false;
  if (workspace->device != self->ordinal)
    return refuse(self, DF_ERROR_ARGUMENT, "the workspace is not on the executable's device");
  bool dense = workspace->rank == 1 && (!workspace->strides || workspace->strides[0] == 1);
  if (dense && workspace->dtype == DF_U8 && (unsigned long long)workspace->shape[0] >= bytes) return true;
  return refuse(self, DF_ERROR_ARGUMENT,
                "`empty` did not give the dense u8 tensor that was asked for, as the workspace");
}

/* Has Python provide the outputs and the workspace of a bound call, then runs or prepares it. */
static void provide_and_run(runner *self, lease *s, PyObject *provide, void *stream, bool only_prepare) {
  unsigned long long bytes = only_prepare ? 0 : bytes_to_ask(s);
  PyObject *provided = PyObject_CallFunction(provide, "NK", describe_outputs(self, s), bytes);
  PyObject *outputs = NULL, *memory = NULL;
  df_tensor workspace = {0};
  int wait = 0;
  bool ready = provided && PyArg_ParseTuple(provided, "O!Op", &PyTuple_Type, &outputs, &memory, &wait) &&
               read_tuple(self, s, outputs, self->input_count, self->output_count) &&
               (!bytes || read_workspace(self, memory, bytes, &workspace));
  if (ready && only_prepare) {
    PyThreadState *thread = PyEval_SaveThread();
    df_call_prepare(s->call, self->output_count, s->tensors + self->input_count);
    PyEval_RestoreThread(thread);
  } else if (ready) {
    run_bound(self, s, workspace.data, stream, wait);
  }
  Py_XDECREF(provided);
}

static PyObject *runner_call(PyObject *object, PyObject *arguments) {
  runner *self = (runner *)object;
  unsigned long long stream = 0;
  PyObject *inputs = NULL, *provide = NULL;
  int only_prepare = 0;
  if (!PyArg_ParseTuple(arguments, "KO!Op", &stream, &PyTuple_Type, &inputs, &provide, &only_prepare)) return NULL;
  lease *s = take_lease(self);
  if (!s) return NULL;
  if (read_tuple(self, s, inputs, 0, self->input_count) &&
      df_call_bind(s->call, self->input_count, s->tensors) == DF_OK)
    provide_and_run(self, s, provide, (void *)stream, only_prepare);
  return finish(self, s);
}

/* ---- Calls that ask for memory as they go: those whose sizes depend on data, and steps, which keep their state */

/* An output that feeds an input of the next step. It is dense, or else lies at the start of its `room`, which is. */
typedef struct {
  void *data;
  df_dtype dtype; /* DF_NO_DTYPE where there is none yet */
  int rank, has_room;
  int64_t shape[DF_MAX_RANK], room[DF_MAX_RANK], strides[DF_MAX_RANK];
} carried;

typedef struct {
  runner *self;
  PyObject *supply;
  /* Of a step, by output: the input that it feeds or -1, and its record. NULL for any other call. */
  const int *targets;
  carried *records;
  char *block;
  int64_t block_bytes, needed_bytes;
} supplier;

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
static bool read_output(runner *self, PyObject *capsule, const df_tensor *wanted, df_tensor *output) {
  if (!read_capsule(capsule, true, output)) return false;
  if (output->device != self->ordinal)
    return refuse(self, DF_ERROR_ARGUMENT, "an output is not on the executable's device");
  return has_layout(output, wanted) ||
         refuse(self, DF_ERROR_SHAPE, "an output does not have the type, sizes and strides that these inputs give it");
}

static void *supplied_memory(const supplier *from, int output, const df_tensor *wanted) {
  int64_t bytes = output == DF_TEMPORARY ? wanted->shape[0] + WORKSPACE_ALIGNMENT : 0;
  PyObject *shape = bytes ? tuple_of(1, &bytes) : tuple_of(wanted->rank, wanted->shape);
  PyObject *capsule = PyObject_CallFunction(from->supply, "iNs", output, shape, df_dtype_name(wanted->dtype));
  df_tensor given = {0};
  bool fits = capsule && (bytes ? read_workspace(from->self, capsule, (unsigned long long)bytes, &given)
                                : read_output(from->self, capsule, wanted, &given));
  Py_XDECREF(capsule);
  if (!fits) return NULL;
  return bytes ? aligned(given.data) : given.data;
}

/* An exception stays on the calling thread, for `finish`. */
static void *ask_python(const supplier *from, int output, const df_tensor *wanted) {
  PyGILState_STATE state = PyGILState_Ensure();
  void *memory = PyErr_Occurred() ? NULL : supplied_memory(from, output, wanted);
  PyGILState_Release(state);
  return memory;
}

static void *grow_in_place(const supplier *from, carried *record, const df_tensor *wanted) {
  bool fits = true;
  for (int axis = 0; axis < wanted->rank; axis++) {
    fits &= wanted->shape[axis] <= record->room[axis];
    record->shape[axis] = wanted->shape[axis];
  }
  if (fits) return record->data;
  PyGILState_STATE state = PyGILState_Ensure();
  refuse(from->self, DF_ERROR_SHAPE, "a cache has outgrown the room that its strides give it");
  PyGILState_Release(state);
  return NULL;
}

static void *allocate_tensor(void *user, int output, const df_tensor *wanted) {
  supplier *from = user;
  if (!from->targets || output == DF_TEMPORARY || from->targets[output] < 0) return ask_python(from, output, wanted);
  carried *record = &from->records[output];
  if (record->has_room) return grow_in_place(from, record, wanted);
  *record = (carried){.dtype = wanted->dtype, .rank = wanted->rank};
  int64_t start = from->needed_bytes, bytes = (int64_t)df_dtype_size(wanted->dtype);
  for (int axis = 0; axis < wanted->rank; axis++) bytes *= record->shape[axis] = wanted->shape[axis];
  from->needed_bytes += (bytes / WORKSPACE_ALIGNMENT + 1) * WORKSPACE_ALIGNMENT;
  return record->data =
             from->needed_bytes <= from->block_bytes ? from->block + start : ask_python(from, output, wanted);
}

/* Runs on the lease's inputs. */
static void execute(supplier *from, lease *s, PyObject *must_wait, void *stream) {
  runner *self = from->self;
  PyThreadState *thread = PyEval_SaveThread();
  df_status status = df_call_execute(s->call, self->input_count, s->tensors, allocate_tensor, from, stream);
  PyEval_RestoreThread(thread);
  PyObject *answer = status == DF_OK && !PyErr_Occurred() ? PyObject_CallNoArgs(must_wait) : NULL;
  bool wait = !answer || PyObject_IsTrue(answer);
  Py_XDECREF(answer);
  thread = PyEval_SaveThread();
  if (wait) wait_for_run(self, s, status, stream);
  PyEval_RestoreThread(thread);
}

static PyObject *runner_execute(PyObject *object, PyObject *arguments) {
  runner *self = (runner *)object;
  supplier from = {.self = self};
  unsigned long long stream = 0;
  PyObject *inputs = NULL, *must_wait = NULL;
  if (!PyArg_ParseTuple(arguments, "KO!OO", &stream, &PyTuple_Type, &inputs, &from.supply, &must_wait)) return NULL;
  lease *s = take_lease(self);
  if (!s) return NULL;
  if (read_tuple(self, s, inputs, 0, self->input_count)) execute(&from, s, must_wait, (void *)stream);
  return finish(self, s);
}

static bool take_block(supplier *from, PyObject *capsule) {
  df_tensor block = {0};
  if (capsule == Py_None) return true;
  if (!read_workspace(from->self, capsule, 0, &block)) return false;
  from->block = aligned(block.data);
  from->block_bytes = block.shape[0] - (from->block - (char *)block.data);
  return true;
}

static void feed_inputs(const supplier *from, lease *s, const carried *last) {
  for (int i = 0; i < from->self->output_count; i++, last++)
    if (last->dtype)
      s->tensors[from->targets[i]] = (df_tensor){
          last->data, from->self->ordinal, last->dtype, last->rank, last->shape, last->has_room ? last->strides : NULL};
}

static PyObject *runner_step(PyObject *object, PyObject *arguments) {
  runner *self = (runner *)object;
  supplier from = {.self = self};
  unsigned long long stream = 0;
  PyObject *inputs = NULL, *must_wait = NULL, *targets = NULL, *last = NULL, *block = NULL;
  if (!PyArg_ParseTuple(arguments, "KO!OOSSO", &stream, &PyTuple_Type, &inputs, &from.supply, &must_wait, &targets,
                        &last, &block))
    return NULL;
  Py_ssize_t bytes = self->output_count * (Py_ssize_t)sizeof(carried);
  if (PyBytes_Size(last) != bytes) return PyErr_Format(PyExc_TypeError, "expected a record for each output");
  PyObject *records = take_block(&from, block) ? PyBytes_FromStringAndSize(PyBytes_AsString(last), bytes) : NULL;
  lease *s = records ? take_lease(self) : NULL;
  if (s && read_tuple(self, s, inputs, 0, self->input_count)) {
    from.targets = (const int *)PyBytes_AsString(targets);
    from.records = (carried *)PyBytes_AsString(records);
    feed_inputs(&from, s, (const carried *)PyBytes_AsString(last));
    execute(&from, s, must_wait, (void *)stream);
  }
  PyObject *done = s ? finish(self, s) : NULL;
  PyObject *result =
      done ? Py_BuildValue("OL", records, from.needed_bytes ? (long long)from.needed_bytes + WORKSPACE_ALIGNMENT : 0)
           : NULL;
  Py_XDECREF(done);
  Py_XDECREF(records);
  return result;
}

static PyObject *runner_new_room(PyObject *object, PyObject *arguments) {
  runner *self = (runner *)object;
  PyObject *capsule = NULL;
  int output = 0, axis = 0;
  long long length = 0;
  df_tensor room = {0};
  if (!PyArg_ParseTuple(arguments, "iOiL", &output, &capsule, &axis, &length) || !read_capsule(capsule, true, &room))
    return NULL;
  df_tensor wanted = self->declared[self->input_count + output];
  carried record = {room.data, wanted.dtype, wanted.rank, .has_room = true};
  int64_t stride = 1;
  for (int i = room.rank == wanted.rank ? room.rank - 1 : -1; i >= 0; stride *= room.shape[i--]) {
    record.shape[i] = i == axis ? length : room.shape[i];
    record.room[i] = room.shape[i];
    record.strides[i] = stride;
  }
  wanted.shape = record.room;
  wanted.strides = record.strides;
  return read_output(self, capsule, &wanted, &room) ? PyBytes_FromStringAndSize((char *)&record, sizeof record) : NULL;
}

static void show_progress(void *user, int done, int total) {
  (void)user;
  fputs("\r\033[K", stderr);
  if (done < total) fprintf(stderr, "compiling kernels: %d of %d", done, total);
}

/* ---- Preparing and checking */

/* On a lease, which later calls then take. */
static PyObject *runner_prepare_range(PyObject *object, PyObject *arguments) {
  runner *self = (runner *)object;
  unsigned long long ranges = 0;
  int count = 0, shows = 0;
  lease *s = PyArg_ParseTuple(arguments, "iKp", &count, &ranges, &shows) ? take_lease(self) : NULL;
  if (!s) return NULL;
  PyThreadState *thread = PyEval_SaveThread();
  df_call_prepare_range(s->call, count, (const df_size_range *)ranges, shows ? show_progress : NULL, NULL);
  PyEval_RestoreThread(thread);
  return finish(self, s);
}

static PyObject *runner_check(PyObject *object, PyObject *stream_object) {
  runner *self = (runner *)object;
  void *stream = PyLong_AsVoidPtr(stream_object);
  for (lease *s = self->leases; s && !PyErr_Occurred(); s = s->next) {
    if (s->busy) continue;
    s->busy = true;
    PyThreadState *thread = PyEval_SaveThread();
    df_call_check(s->call, stream);
    PyEval_RestoreThread(thread);
    Py_XDECREF(finish(self, s));
  }
  return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

/* ---- The type and the module */

static void runner_free(PyObject *object) {
  runner *self = (runner *)object;
  while (self->leases) {
    lease *s = self->leases;
    self->leases = s->next;
    free_lease(s);
  }
  df_executable_free(self->executable);
  PyMem_Free(self->declared);
  PyMem_Free(self->by_value);
  Py_XDECREF(self->fail);
  PyTypeObject *type = Py_TYPE(object);
  PyObject_Free(object);
  Py_DECREF(type);
}

static PyObject *runner_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
  (void)keywords;
  unsigned long long executable = 0, device = 0, graph_address = 0;
  int ordinal = 0, input_count = 0, output_count = 0;
  PyObject *fail = NULL;
  if (!PyArg_ParseTuple(arguments, "KKKiiiO", &executable, &device, &graph_address, &input_count, &output_count,
                        &ordinal, &fail))
    return NULL;
  runner *self = (runner *)PyType_GenericAlloc(type, 0);
  if (!self) return NULL;
  self->executable = (df_executable *)executable;
  self->device = (df_device *)device;
  self->fail = Py_NewRef(fail);
  self->ordinal = ordinal;
  self->input_count = input_count;
  self->output_count = output_count;
  int count = input_count + output_count;
  self->declared = PyMem_Calloc((size_t)count, sizeof(df_tensor));
  self->by_value = PyMem_Calloc((size_t)count, sizeof(bool));
  if (!self->declared || !self->by_value) {
    Py_DECREF(self);
    return PyErr_NoMemory();
  }
  const df_graph *graph = (const df_graph *)graph_address;
  for (int i = 0; i < count; i++) {
    const df_named_value *named = i < input_count ? df_graph_input(graph, i) : df_graph_output(graph, i - input_count);
    self->by_value[i] = i < input_count && named->by_value;
    self->declared[i] = (df_tensor){.device = self->by_value[i] ? DF_CPU : ordinal,
                                    .dtype = df_value_dtype(named->value),
                                    .rank = df_value_rank(named->value)};
  }
  return (PyObject *)self;
}

/* ---- Callbacks for the library. In Python they would swallow a KeyboardInterrupt. */

typedef struct {
  int descriptor, error;
} open_file;

static df_status write_file(void *user, const char *bytes, size_t length) {
  open_file *file = user;
  for (size_t done = 0; done < length && !file->error;) {
    ssize_t count = write(file->descriptor, bytes + done, length - done);
    if (count >= 0)
      done += (size_t)count;
    else if (errno != EINTR)
      file->error = errno;
  }
  return file->error ? DF_ERROR_IO : DF_OK;
}

PyMODINIT_FUNC PyInit__native(void); /* NOLINT(bugprone-reserved-identifier) */

PyMODINIT_FUNC PyInit__native(void) { /* NOLINT(bugprone-reserved-identifier) */
  static PyMethodDef methods[] = {{"launch", (PyCFunction)(void (*)(void))runner_launch, METH_FASTCALL, NULL},
                                  {"call", runner_call, METH_VARARGS, NULL},
                                  {"execute", runner_execute, METH_VARARGS, NULL},
                                  {"step", runner_step, METH_VARARGS, NULL},
                                  {"new_room", runner_new_room, METH_VARARGS, NULL},
                                  {"prepare_range", runner_prepare_range, METH_VARARGS, NULL},
                                  {"check", runner_check, METH_O, NULL},
                                  {0}};
  static PyType_Slot slots[] = {{Py_tp_new, runner_new}, {Py_tp_dealloc, runner_free}, {Py_tp_methods, methods}, {0}};
  static PyType_Spec spec = {"dimfuse._native.Runner", sizeof(runner), 0, Py_TPFLAGS_DEFAULT, slots};
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "dimfuse._native", .m_size = -1};
  PyObject *module = PyModule_Create(&definition);
  PyObject *type = module ? PyType_FromSpec(&spec) : NULL;
  if (!type || PyModule_AddObjectRef(module, "Runner", type) < 0 ||
      PyModule_AddIntConstant(module, "SHOW_PROGRESS", (long)show_progress) < 0 ||
      PyModule_AddIntConstant(module, "WRITE", (long)write_file) < 0)
    Py_CLEAR(module);
  Py_XDECREF(type);
  return module;
}
