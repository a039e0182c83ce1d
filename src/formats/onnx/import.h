/* The state of one import, and what its parts ask of each other. */
#pragma once

#include "formats/onnx/model.h"
#include "graph/build.h"

#include <dimfuse/formats.h>

enum {
  ONNX_OLDEST_OPSET = 7,
  ONNX_NEWEST_OPSET = 29,
  ONNX_MOST_DEPTH = 32,        /* of subgraphs and function calls within each other */
  ONNX_MOST_ATTRIBUTES = 1024, /* of one node or function */
};

/* Why a value of strings, 8-bit floats or the like is the host's to make. */
#define ONNX_FOREIGN_TYPE "dimfuse does not compute with its type"

/* What a file says and nothing in ONNX makes true. */
enum {
  ONNX_TRUST_FORMULAS = 1,        /* that an input's dim named `past + seq` is that sum */
  ONNX_TRUST_ANNOTATED_TYPES = 2, /* the element type and rank that it notes for the result of an unknown op */
  ONNX_TRUST_ANNOTATED_SIZES = 4,
  ONNX_TRUST_ANNOTATIONS = ONNX_TRUST_ANNOTATED_TYPES | ONNX_TRUST_ANNOTATED_SIZES,
  ONNX_TRUST_ALL = ONNX_TRUST_FORMULAS | ONNX_TRUST_ANNOTATIONS,
};

/* How a model is read. A graph keeps its own, so that the model can be read again in another way. */
typedef struct onnx_reading {
  onnx_model *model;
  df_load_options options;
  unsigned trust;
  df_rereading rereading; /* what it points to lasts only as long as the import */

  /* What came of it. */
  unsigned trusted;                 /* the part of `trust` that was called for */
  DF_LIST(df_named_value) defaults; /* the inputs that their initializers stand for */
} onnx_reading;

typedef struct onnx_importer {
  df_graph *graph;
  df_env *env;
  onnx_model *model;
  onnx_reading *reading;
  df_arena arena;     /* lasts for the import */
  df_table ops;       /* onnx_op, by name */
  df_table functions; /* onnx_function, by domain, name and overload */
  df_table tensors;   /* the value of each tensor read so far, by its address */
  df_table sizes;     /* the dim that each dim_param stands for */
  df_table notes;     /* onnx_note, by value */
  DF_LIST(df_named_value) branch_names;
  uint32_t random_count; /* of the random ops so far that have no seed */
  int64_t position;      /* in the main graph, of the node being imported or the one that holds it */
  int64_t inlining_left; /* bytes of the bodies of functions and subgraphs */

  /* For trial.c. */
  const struct onnx_importer *outer; /* of a subgraph that is only tried; else NULL */
  df_table mirrors;                  /* the stand-in for each value of an outer one */

  /* For decisions.c. */
  df_value undecided; /* the first operand whose values the op being built wanted, and could not have */
  df_table answers;   /* the constant that stands for each value that was asked for */
  uint64_t last_question;
  df_value asked; /* where the reading stopped at a question */
} onnx_importer;

/* The names that one list of nodes sees: the main graph, a branch of an If, or a function's body. */
typedef struct onnx_frame {
  onnx_importer *importer;
  const struct onnx_frame *outer; /* of a branch, whose names it sees too */
  const struct onnx_call *caller; /* within a function, the node that calls it; else NULL */
  const onnx_function *function;
  int64_t opset; /* of the default domain; 0 for none */
  int depth;
  bool is_repeated; /* it lies within a loop, so that its names stand for no one value */
  df_table values, annotations;
} onnx_frame;

/* Makes a graph of the model, and gives up the caller's reference to that. */
df_graph *df_onnx_import(df_context *context, onnx_model *model, const df_load_options *options);

/* Makes a graph, with less trust than is wanted if that proves misplaced. The context is the model's. */
df_graph *df_onnx_read(df_context *context, onnx_reading wanted);

/* Makes the inputs' sizes those that the replies give, if they give any. */
void df_onnx_take_real_sizes(onnx_importer *importer);

/* As df_outcomes has it. */
df_graph *df_onnx_read_again(const df_graph *graph, df_context *context, const df_rereading *how);

/* NULL for a graph that did not come from ONNX. */
const onnx_reading *df_onnx_reading_of(const df_graph *graph);

/* Whether the reading has that trust. If so, notes that it was called for. */
static inline bool df_onnx_trusts(const onnx_importer *importer, unsigned trust) {
  importer->reading->trusted |= importer->reading->trust & trust;
  return importer->reading->trust & trust;
}

/* ---- structure.c */

/* Whether the domain is ONNX's own, the default one. */
bool df_onnx_is_standard(const char *domain);

/* Enters the model's functions in the importer's table. */
void df_onnx_declare_functions(onnx_importer *importer);

/* The highest version of the default domain among `opsets`, or `otherwise`. Fails for one that is too old or too new.
 */
int64_t df_onnx_opset(df_env *env, size_t count, DfOnnx__Opset *const *opsets, int64_t otherwise);

void df_onnx_define(onnx_frame *frame, const char *name, df_value value);

/* A graph's initializers and then its nodes, in a frame that has its inputs. */
void df_onnx_import_body(onnx_frame *frame, const onnx_graph *body);

/* The value of one of a body's outputs. */
df_value df_onnx_output(const onnx_frame *frame, const char *name);

/* ---- types.c */

/* Adds the main graph's inputs to the graph, but for those that have an initializer and are not given. */
void df_onnx_declare_inputs(onnx_importer *importer, const onnx_graph *body);

/* Lists those others in the reading, once they have their values. */
void df_onnx_list_defaults(onnx_importer *importer, const onnx_graph *body);

/* Fills in what `type` lacks, its element type or its whole shape, from the file's note on that value. */
void df_onnx_use_annotation(const onnx_frame *frame, const char *name, df_type *type);

/* ---- tensors.c */

df_value df_onnx_tensor(onnx_importer *importer, const onnx_tensor *tensor);
df_value df_onnx_sparse(onnx_importer *importer, const onnx_sparse *sparse);

/* ---- room.c */

/* As df_load_options.cache_room says, for a graph that nothing has used yet. */
void df_onnx_give_room(df_graph *graph, int64_t room);
