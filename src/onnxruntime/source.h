/* A graph of ONNX Runtime's, read once through its accessors, with what the plug-in decides about each part. All of it
 * is in a job's scratch memory, and its names and data are ONNX Runtime's. */
#pragma once

#include "onnxruntime/wire.h"

#include <dimfuse/graph.h>

typedef struct value {
  const char *name;
  tensor_type type;      /* as ONNX Runtime has it */
  struct node *producer; /* NULL for an input or a constant */
  bool is_output, is_constant;
  const void *data; /* of a constant */
  size_t length;

  df_value inferred;   /* in the survey */
  bool holds_sizes;    /* its elements are all known as dims */
  bool leaves_phase;   /* it is used outside its producer's phase */
  int first_use;       /* the earliest phase that needs it */
  const void *seen_by; /* the last model that listed it */
} value;

typedef struct value_list {
  size_t count;
  value **items;
} value_list;

typedef struct node {
  const OrtNode *handle;
  const char *name, *op;
  value_list inputs, outputs; /* less those that are left out; the inputs end with what its subgraphs capture */
  wire fields;                /* its NodeProto, but for the name */

  bool is_foreign;     /* the importer is not to look at it */
  const char *refusal; /* why it stays with ONNX Runtime, or NULL */
  int phase;           /* even for ours, odd for ONNX Runtime's; data flows only to the same phase or a later one */
  bool is_light;       /* it reads only constants and sizes */
} node;

typedef struct source {
  bool is_nested; /* within an If, a Loop or a Scan */
  wire opsets;    /* as fields of a model */
  size_t node_count;
  node *nodes; /* producers first */
} source;

source read_source(job *work, const OrtGraph *graph);

/* The names of a node's inputs or outputs. Sets `count`. */
const char **read_names(job *work, const OrtNode *handle, bool outputs, size_t *count);

/* A tensor's type and sizes. Its shape is in scratch memory. */
tensor_type read_tensor_type(job *work, const OrtValue *tensor);

/* DF_NO_DTYPE for an element type that dimfuse does not compute with. */
df_dtype dtype_of(int element);
