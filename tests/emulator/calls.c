/* The lock, the count of calls and objects, and failures on request. */
#include "internal.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_FUNCTIONS = 128, NAME_BYTES = 64 };

int emulator_live, emulator_kernels, emulator_early_starts;
int emulator_last_asked_rows, emulator_tensor_core_runs, emulator_rounded_sum_runs;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct {
  const char *function; /* its __func__, which the address identifies */
  int count;
} calls[MOST_FUNCTIONS];

static struct {
  char function[NAME_BYTES]; /* "" for any */
  int calls_left;
  bool has_come;
} fault;

__attribute__((constructor)) static void read_fault(void) {
  const char *setting = getenv("EMULATED_FAULT"), *colon = setting ? strchr(setting, ':') : NULL;
  if (!colon) return;
  snprintf(fault.function, NAME_BYTES, "%.*s", (int)(colon - setting), setting);
  fault.calls_left = (int)strtol(colon + 1, NULL, 10);
}

int emulator_lock(const char *function) {
  pthread_mutex_lock(&lock);
  if (!function) return 0;
  int i = 0;
  while (calls[i].function && calls[i].function != function) i++;
  calls[i].function = function;
  return ++calls[i].count;
}

void emulator_unlock(const int *locked) {
  (void)locked;
  pthread_mutex_unlock(&lock);
}

bool emulator_is_to_fail(const char *function) {
  if (fault.calls_left <= 0 || (*fault.function && strcmp(function, fault.function) != 0)) return false;
  return fault.has_come = --fault.calls_left == 0;
}

void emulator_fail(const char *function, int nth) {
  LOCK();
  snprintf(fault.function, NAME_BYTES, "%s", function ? function : "");
  fault.calls_left = nth;
  fault.has_come = false;
}

bool emulator_failed(void) {
  LOCK();
  return fault.has_come;
}

int emulator_calls(const char *function) {
  LOCK();
  int count = 0;
  for (int i = 0; calls[i].function; i++)
    if (!function || strcmp(function, calls[i].function) == 0) count += calls[i].count;
  return count;
}

int emulator_kernels_run(void) {
  LOCK();
  return emulator_kernels;
}

int emulator_live_objects(void) {
  LOCK();
  return emulator_live;
}

void *emulator_object_new(size_t bytes) {
  void *object = calloc(1, bytes);
  if (!object) abort();
  emulator_live++;
  return object;
}

void emulator_object_free(void *object) {
  emulator_live -= object != NULL;
  free(object);
}

int emulator_complain(int status, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fputs("emulator: ", stderr);
  vfprintf(stderr, format, arguments);
  fputc('\n', stderr);
  va_end(arguments);
  return status;
}

int cuGetErrorString(int status, const char **text) {
  switch (status) {
  case 0: *text = "no error"; break;
  case INVALID_VALUE: *text = "invalid argument"; break;
  case OUT_OF_MEMORY: *text = "out of memory"; break;
  case NO_DEVICE: *text = "no CUDA-capable device is detected"; break;
  case INVALID_DEVICE: *text = "invalid device ordinal"; break;
  case LAUNCH_FAILED: *text = "unspecified launch failure"; break;
  case UNKNOWN_ERROR: *text = "unknown error"; break;
  default: *text = "the emulator refused the call"; break;
  }
  return 0;
}
