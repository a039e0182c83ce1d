/* A group: the nodes that ONNX Runtime replaces by one of ours, and that run as one plan. */
#pragma once

#include "onnxruntime/memory.h"
#include "onnxruntime/model.h"

#include <pthread.h>

/* What a session's groups share. */
typedef struct target {
  const OrtLogger *logger;
  gpu *memory;
  df_device *device;
  df_executable_options options;
} target;

/* A group's model, planned for one declaration of its inputs. */
typedef struct version {
  struct version *next;
  arena memory;
  const port *inputs;
  df_context *context;
  df_plan *plan;
  df_executable *executable; /* NULL on failure, which is then in the context */
  struct runner *idle;
  int running;
} version;

typedef struct group {
  ort_computation entries;
  struct group *next;
  const target *on;
  model nodes;
  pthread_mutex_t lock; /* for the versions and their runners */
  version *versions;    /* first the one that was foreseen, which serves all sizes that the model declares */
} group;

/* The group of one phase. Give its model's inputs their shapes, and then plan it. */
group *group_new(job *work, const target *on, const source *from, int phase);

/* Makes the first version, and returns it unless the job has failed. */
const version *group_plan(job *work, group *planned);

/* Frees those after it too. */
void group_free(group *freed);

/* ---- arguments.c */

/* An input as it is at one run. */
typedef struct argument {
  tensor_type type;
  df_tensor tensor;
  void *copy;        /* from the pool, of one that came in host memory */
  int element_count; /* 0 unless it holds sizes */
  int64_t *elements;
} argument;

argument read_argument(job *work, const target *on, const port *input, OrtKernelContext *kernel, void *stream);

/* Lists the tensors that stand for an input. Returns how many, or -1 where it does not hold the expected sizes. */
int list_tensors(job *work, const port *input, const argument *given, df_tensor *tensors);

bool is_on(const target *on, const OrtValue *tensor);

/* ---- partition.c: the groups that a graph's nodes are to form, each of which has been offered to ONNX Runtime. */
group *partition(job *work, const target *on, const OrtGraph *graph, OrtEpGraphSupportInfo *offers);
