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

/* The group of one stage. Give its model's inputs their shapes, and then plan it. */
group *group_new(job *work, const target *on, const source *from, int stage);

/* Makes the first version, and returns it unless the job has failed. */
const version *group_plan(job *work, group *planned);

/* Frees those after it too. */
void group_free(group *freed);

/* ---- partition.c: the groups that a graph's nodes are to form, each of which has been offered to ONNX Runtime. */
group *partition(job *work, const target *on, const OrtGraph *graph, OrtEpGraphSupportInfo *offers);
