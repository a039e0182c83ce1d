/* Calls whose inputs decide all sizes: they are bound, given their outputs and workspace, and then run. */
#include "native.h"

/* The workspace of a bound call, with room to align it. */
static unsigned long long bytes_to_ask(lease *s) {
  size_t bytes = df_call_workspace_bytes(s->call);
  return bytes ? bytes + WORKSPACE_ALIGNMENT : 0;
}

/* Runs a bound call whose outputs are set, on `memory` of bytes_to_ask. */
static void run_bound(runner *self, lease *s, char *memory, void *stream, bool wait) {
  PyThreadState *thread = PyEval_SaveThread();
  df_status status = df_call_run(s->call, self->output_count, s->tensors + self->input_count, aligned_workspace(memory),
                                 df_call_workspace_bytes(s->call), stream);
  if (wait) wait_for_run(self, s, status, stream);
  PyEval_RestoreThread(thread);
}

/* ---- Calls on addresses */

/* As run_bound, for each row of tensors among the arguments. */
static void run_batch(runner *self, lease *s, PyObject *const *arguments, int rows, char *memory, void *stream) {
  size_t tensor_count = (size_t)self->input_count + (size_t)self->output_count;
  void **addresses = PyMem_Calloc((size_t)rows * tensor_count, sizeof *addresses);
  if (!addresses) PyErr_NoMemory();
  for (size_t i = 0; addresses && i < (size_t)rows * tensor_count; i++)
    if (!self->by_value[i % tensor_count]) addresses[i] = PyLong_AsVoidPtr(arguments[i]);
  if (!PyErr_Occurred()) {
    PyThreadState *thread = PyEval_SaveThread();
    df_call_run_batch(s->call, rows, addresses, aligned_workspace(memory), df_call_workspace_bytes(s->call), stream);
    PyEval_RestoreThread(thread);
  }
  PyMem_Free(addresses);
}

PyObject *runner_launch(PyObject *object, PyObject *const *arguments, Py_ssize_t count) {
  runner *self = (runner *)object;
  int tensor_count = self->input_count + self->output_count;
  int rows = tensor_count ? (int)((count - 2) / tensor_count) : 1;
  if (rows < 1 || count != 2 + (Py_ssize_t)rows * tensor_count)
    return PyErr_Format(PyExc_TypeError, "launch takes 2 arguments and %d for each run, not %zd", tensor_count, count);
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
  if (PyErr_Occurred() || df_call_bind(s->call, self->input_count, s->tensors) != DF_OK) return return_lease(self, s);
  unsigned long long bytes = bytes_to_ask(s);
  PyObject *memory = bytes ? PyObject_CallFunction(arguments[1], "K", bytes) : NULL;
  df_tensor workspace = {0};
  bool ready = !bytes || (memory && read_capsule(memory, true, &workspace));
  if (ready && rows == 1) run_bound(self, s, workspace.data, stream, self->ordinal == DF_CPU);
  if (ready && rows > 1) run_batch(self, s, arguments + 2, rows, workspace.data, stream);
  Py_XDECREF(memory);
  return return_lease(self, s);
}

/* ---- Calls on capsules */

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

PyObject *runner_call(PyObject *object, PyObject *arguments) {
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
  return return_lease(self, s);
}
