/* Calls that ask for memory as they go: those whose sizes depend on data, and steps, which keep their state. */
#include "native.h"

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

static void *supplied_memory(const supplier *from, int output, const df_tensor *wanted) {
  int64_t bytes = output == DF_TEMPORARY ? wanted->shape[0] + WORKSPACE_ALIGNMENT : 0;
  PyObject *shape = bytes ? tuple_of(1, &bytes) : tuple_of(wanted->rank, wanted->shape);
  PyObject *capsule = PyObject_CallFunction(from->supply, "iNs", output, shape, df_dtype_name(wanted->dtype));
  df_tensor given = {0};
  bool fits = capsule && (bytes ? read_workspace(from->self, capsule, (unsigned long long)bytes, &given)
                                : read_output(from->self, capsule, wanted, &given));
  Py_XDECREF(capsule);
  if (!fits) return NULL;
  return bytes ? aligned_workspace(given.data) : given.data;
}

/* An exception stays on the calling thread, for `return_lease`. */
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

PyObject *runner_execute(PyObject *object, PyObject *arguments) {
  runner *self = (runner *)object;
  supplier from = {.self = self};
  unsigned long long stream = 0;
  PyObject *inputs = NULL, *must_wait = NULL;
  if (!PyArg_ParseTuple(arguments, "KO!OO", &stream, &PyTuple_Type, &inputs, &from.supply, &must_wait)) return NULL;
  lease *s = take_lease(self);
  if (!s) return NULL;
  if (read_tuple(self, s, inputs, 0, self->input_count)) execute(&from, s, must_wait, (void *)stream);
  return return_lease(self, s);
}

static bool take_block(supplier *from, PyObject *capsule) {
  df_tensor block = {0};
  if (capsule == Py_None) return true;
  if (!read_workspace(from->self, capsule, 0, &block)) return false;
  from->block = aligned_workspace(block.data);
  from->block_bytes = block.shape[0] - (from->block - (char *)block.data);
  return true;
}

static void feed_inputs(const supplier *from, lease *s, const carried *last) {
  for (int i = 0; i < from->self->output_count; i++, last++)
    if (last->dtype)
      s->tensors[from->targets[i]] = (df_tensor){
          last->data, from->self->ordinal, last->dtype, last->rank, last->shape, last->has_room ? last->strides : NULL};
}

PyObject *runner_step(PyObject *object, PyObject *arguments) {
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
  PyObject *done = s ? return_lease(self, s) : NULL;
  PyObject *result =
      done ? Py_BuildValue("OL", records, from.needed_bytes ? (long long)from.needed_bytes + WORKSPACE_ALIGNMENT : 0)
           : NULL;
  Py_XDECREF(done);
  Py_XDECREF(records);
  return result;
}

PyObject *runner_new_room(PyObject *object, PyObject *arguments) {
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
