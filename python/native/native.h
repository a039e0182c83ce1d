/* The part of the Python package that runs at every call: it takes tensors by DLPack or by address, and runs an
 * executable on them. All else reaches the library, which is linked in here, through ctypes. */
#pragma once

#define Py_LIMITED_API 0x030A0000
#include <Python.h>

#include <dimfuse/runtime.h>

enum { WORKSPACE_ALIGNMENT = 256 };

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

static inline char *aligned_workspace(char *memory) {
  return memory ? memory + -(uintptr_t)memory % WORKSPACE_ALIGNMENT : NULL;
}

/* ---- leases.c */

lease *take_lease(runner *self);
/* Returns None, or NULL after a failure of Python's, or else of the lease's context. */
PyObject *return_lease(runner *self, lease *s);
void free_lease(lease *s);
/* Raises the exception for a status, and returns false. */
bool refuse(runner *self, df_status status, const char *message);
void wait_for_run(runner *self, lease *s, df_status status, void *stream);

/* ---- tensors.c */

/* Borrows from the capsule without consuming it, so the capsule still frees its tensor. */
bool read_capsule(PyObject *capsule, bool written, df_tensor *tensor);
/* Reads a tuple into the lease's tensors from `first` on. A host scalar is bytes, in its own type. An output may be
 * the address of a tensor that was made as the library asked. */
bool read_tuple(runner *self, lease *s, PyObject *tuple, int first, int count);
bool read_workspace(runner *self, PyObject *capsule, unsigned long long bytes, df_tensor *workspace);
bool read_output(runner *self, PyObject *capsule, const df_tensor *wanted, df_tensor *output);
PyObject *tuple_of(int count, const int64_t *numbers);

/* ---- Runner's methods, in bound.c and supplied.c. _native.pyi describes them. */

PyObject *runner_launch(PyObject *object, PyObject *const *arguments, Py_ssize_t count);
PyObject *runner_call(PyObject *object, PyObject *arguments);
PyObject *runner_execute(PyObject *object, PyObject *arguments);
PyObject *runner_step(PyObject *object, PyObject *arguments);
PyObject *runner_new_room(PyObject *object, PyObject *arguments);
