/* Some of a graph's nodes as an ONNX model of their own. Its inputs are declared last, at each import, so that one
 * model can be imported for other ranks and sizes than those that were foreseen. */
#pragma once

#include "onnxruntime/source.h"

enum { MOST_ELEMENTS = 64 }; /* of a tensor of sizes */

/* A symbol is never negative. So an element that may be is given as one that is greater by this much. */
#define SIGNED_BIAS ((int64_t)1 << 31)

/* An input or an output. An input that holds sizes, such as a Shape that another group computed, has `elements`. It is
 * read on the host, and each element that is not a number reaches the model as the first size of an empty input. That
 * element's `number` is then its bias, and its `text` includes the bias. */
typedef struct port {
  const char *name;
  tensor_type type;
  int element_count;
  size *elements;
  size_t position;       /* among the inputs or the outputs of ONNX Runtime's fused node */
  const value *original; /* while the source lasts */
} port;

typedef struct model {
  arena memory;
  wire opsets, body; /* fields of the model, and of its graph */
  int input_count, output_count;
  port *inputs, *outputs;
  struct weight *weights; /* the constants that are too large to be in the body */
  size_t weight_count;
} model;

enum { EVERY_PHASE = -2 };

/* The model of one phase, which owns copies of all that it needs. Its inputs have no shapes yet.
 *
 * EVERY_PHASE gives the survey, which borrows from the source. It has the declared types, and every value is an output,
 * so that no node is dropped unseen. */
void write_model(job *work, model *written, const source *from, int phase);

/* `inputs` stand for the model's own. The model must outlive the graph, and not move. Failures of the import stay in
 * the context. */
df_graph *import_model(job *work, df_context *context, const model *imported, const port *inputs);

/* The node that a context's failure blames, or NULL. A node's id in a plan is likewise its place in its model. */
node *blamed_node(const source *from, const df_context *context);

/* ---- inputs.c */

/* How many of a value's first elements are known as dims. */
int known_elements(df_value inferred);

/* Gives the inputs of a phase's model their shapes and elements. A failure may stay in the survey's context. */
void declare_inputs(job *work, df_graph *survey, model *nodes);
