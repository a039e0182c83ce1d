/* One call from ONNX Runtime into the plug-in: its first failure, and memory that lasts as long as it does. Whatever is
 * given a job that has failed does nothing, so a pass checks once, at its end. */
#pragma once

#include "onnxruntime/declarations.h"

#include <dimfuse/context.h>

extern ort_functions ort;

/* ONNX Runtime's release, such as 12301 for 1.23.1, and those that mended what the plug-in must otherwise avoid. */
extern long ort_release;
enum {
  RELEASE_THAT_COPIES = 12301,      /* between a plug-in and the other providers */
  RELEASE_WITH_UNIQUE_NAMES = 12404 /* before it, the groups of two graphs of one session get the same names */
};

/* Fills in both. Fails for a release that is too old. */
OrtStatus *load_functions(const OrtApiBase *given);

/* Memory that is freed all at once. */
typedef struct arena {
  struct arena_block *blocks;
} arena;

void arena_free(arena *memory);

typedef struct job {
  OrtStatus *status;
  arena scratch;
  const OrtLogger *logger; /* or NULL */
} job;

/* Frees the scratch memory, and returns what ONNX Runtime is to be told. */
OrtStatus *job_end(job *work);

/* Calls one of ONNX Runtime's functions that return a status. True if the job is still well. */
#define ORT(work, function, ...) (!(work)->status && !((work)->status = ort.function(__VA_ARGS__)))

/* Each returns false. */
__attribute__((format(printf, 3, 4))) bool job_fail(job *work, int code, const char *format, ...);
bool job_fail_for_memory(job *work);

/* Makes a context's failure the job's, and clears it. A NULL context is one that could not be made. True if the job is
 * still well. */
bool job_check(job *work, df_context *context);

__attribute__((format(printf, 3, 4))) void job_log(job *work, int level, const char *format, ...);

/* Zeroed; NULL on failure, and never for a count of 0. */
void *job_allocate(job *work, arena *memory, size_t count, size_t size);
#define NEW(work, memory, Type, count) ((Type *)job_allocate(work, memory, (size_t)(count), sizeof(Type)))
#define SCRATCH(work, Type, count) NEW(work, &(work)->scratch, Type, count)

/* "" on failure. */
__attribute__((format(printf, 3, 4))) const char *job_print(job *work, arena *memory, const char *format, ...);
