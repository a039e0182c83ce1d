/* The module dimfuse._native: its type Runner, and two callbacks. */
#include "native.h"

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
  return return_lease(self, s);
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
    Py_XDECREF(return_lease(self, s));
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
