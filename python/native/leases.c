/* Lends each running call a context and a df_call of its own, and turns their failures into exceptions. */
#include "native.h"

/* There is nobody left to raise it to, and another exception may be on its way. */
static void warn_of_bad_index(const char *message) {
  PyObject *type = NULL, *value = NULL, *traceback = NULL;
  PyErr_Fetch(&type, &value, &traceback);
  if (PyErr_WarnFormat(PyExc_RuntimeWarning, 1, "in a call of a dimfuse executable, %s", message) < 0)
    PyErr_WriteUnraisable(NULL);
  PyErr_Restore(type, value, traceback);
}

void free_lease(lease *s) {
  df_call_free(s->call);
  if (s->context && df_context_status(s->context) == DF_ERROR_INDEX) warn_of_bad_index(df_context_message(s->context));
  df_context_free(s->context);
  PyMem_Free(s->scalars);
  PyMem_Free(s);
}

lease *take_lease(runner *self) {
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

PyObject *return_lease(runner *self, lease *s) {
  df_status status = df_context_status(s->context);
  if (status != DF_OK && !PyErr_Occurred()) refuse(self, status, df_context_message(s->context));
  if (status != DF_OK) df_context_clear(s->context);
  s->busy = false;
  return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

bool refuse(runner *self, df_status status, const char *message) {
  Py_XDECREF(PyObject_CallFunction(self->fail, "iy", (int)status, message));
  return false;
}

/* A run that failed may have queued some of its work, but the lease's context then takes no more calls. */
void wait_for_run(runner *self, lease *s, df_status status, void *stream) {
  if (status == DF_OK) {
    df_call_check(s->call, stream);
    return;
  }
  df_context *context = df_context_new(NULL);
  df_device_synchronize(context, self->device, stream);
  df_context_free(context);
}
