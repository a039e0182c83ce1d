/* ONNX Runtime's functions, and a job's failure, log and memory. */
#include "onnxruntime/job.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MESSAGE_BYTES = 2048 };

ort_functions ort;
long ort_release;

static long release_number(const char *text) {
  long number = 0;
  for (int part = 0; part < 3; part++) {
    char *end;
    number = 100 * number + strtol(text, &end, 10);
    text = end + (*end == '.');
  }
  return number;
}

OrtStatus *load_functions(const OrtApiBase *given) {
  typedef void (*const *table)(void);
  const ort_api_base *base = (const ort_api_base *)given;
  const char *release = base->GetVersionString();
  ort_release = release_number(release);
  long version = ort_release / 100 - 100; /* of the API */
  table functions = (table)base->GetApi(version < ORT_VERSION_OF_HAS_SHAPE ? version : ORT_VERSION_OF_HAS_SHAPE);
#define LOAD(place, Result, name, parameters) ort.name = (Result(*) parameters)functions[place];
  if (version < ORT_OLDEST_VERSION) {
    LOAD(0, OrtStatus *, CreateStatus, (int, const char *))
    job work = {0};
    job_fail(&work, CODE_FAIL, "ONNX Runtime is %s, and must be 1.%d or later", release, ORT_OLDEST_VERSION);
    return work.status;
  }
  ORT_FUNCTIONS(LOAD)
  if (version >= ORT_VERSION_OF_HAS_SHAPE) {
    ORT_LATER_FUNCTIONS(LOAD)
  }
  functions = (table)ort.GetEpApi();
  ORT_PROVIDER_FUNCTIONS(LOAD)
  return NULL;
}

/* ---- Failures and the log */

static void compose(char message[MESSAGE_BYTES], const char *format, va_list arguments) {
  char *rest = stpcpy(message, "dimfuse: ");
  vsnprintf(rest, (size_t)(message + MESSAGE_BYTES - rest), format, arguments);
}

bool job_fail(job *work, int code, const char *format, ...) {
  if (work->status) return false;
  char message[MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  compose(message, format, arguments);
  va_end(arguments);
  work->status = ort.CreateStatus(code, message);
  return false;
}

bool job_fail_for_memory(job *work) { return job_fail(work, CODE_FAIL, "out of memory"); }

/* Never ORT_EP_FAIL, on which ONNX Runtime's Python drops the provider and runs on the CPU. */
bool job_check(job *work, df_context *context) {
  if (!context) return job_fail_for_memory(work);
  df_status status = df_context_status(context);
  bool is_callers = status == DF_ERROR_SHAPE || status == DF_ERROR_INDEX;
  if (status) job_fail(work, is_callers ? CODE_INVALID_ARGUMENT : CODE_FAIL, "%s", df_context_message(context));
  df_context_clear(context);
  return !work->status;
}

void job_log(job *work, int level, const char *format, ...) {
  if (work->status || !work->logger) return;
  char message[MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  compose(message, format, arguments);
  va_end(arguments);
  work->status = ort.Logger_LogMessage(work->logger, level, message, "dimfuse", 0, "");
}

OrtStatus *job_end(job *work) {
  arena_free(&work->scratch);
  return work->status;
}

/* ---- Memory */

struct arena_block {
  struct arena_block *next;
  max_align_t bytes[];
};

void *job_allocate(job *work, arena *memory, size_t count, size_t size) {
  if (work->status) return NULL;
  size_t bytes;
  bool fits = !__builtin_mul_overflow(count, size, &bytes) && bytes < PTRDIFF_MAX / 2;
  struct arena_block *block = fits ? calloc(1, sizeof *block + bytes) : NULL;
  if (!block) {
    job_fail_for_memory(work);
    return NULL;
  }
  block->next = memory->blocks;
  memory->blocks = block;
  return block->bytes;
}

void arena_free(arena *memory) {
  while (memory->blocks) {
    struct arena_block *block = memory->blocks;
    memory->blocks = block->next;
    free(block);
  }
}

const char *job_print(job *work, arena *memory, const char *format, ...) {
  va_list arguments, again;
  va_start(arguments, format);
  va_copy(again, arguments);
  size_t bytes = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
  char *text = NEW(work, memory, char, bytes);
  if (text) vsnprintf(text, bytes, format, again);
  va_end(again);
  va_end(arguments);
  return text ? text : "";
}
