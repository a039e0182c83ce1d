/* One node being imported, as the function for its op sees it. Each file of ops ends with a table of them, which
 * tables.c lists.
 *
 * Everything here carries failure as the builders do, so an op's function checks only before it looks inside a value
 * that it has made. Its operands have a known type and rank, unless its row says otherwise. */
#pragma once

#include "formats/onnx/import.h"

#include <limits.h>

typedef struct onnx_call {
  const onnx_frame *frame;
  df_graph *graph;
  df_scope *scope;
  const onnx_node *node;
  const struct onnx_op *op; /* NULL for one that is not in the tables */
  int64_t opset;
  int operand_count, result_count;
  df_value *operands; /* NULL for one that is left out */
  df_value *results;
  int capture_count;  /* values that the node's subgraphs take from around it; they follow the operands */
  const char *reason; /* for leaving it to the host, unless that is an unknown operand or a shape that data decides */
} onnx_call;

enum {
  ONNX_MANY = INT_MAX,    /* operands, none of which is left out */
  ONNX_ANY = INT_MAX - 1, /* the same, but that those past the least may be */

  /* The result's type, for when the op is left to the host. With none of these it is the first operand's. */
  ONNX_GIVES_BOOL = 1,
  ONNX_GIVES_I64 = 2,
  ONNX_GIVES_LAST = 4,   /* the last operand's */
  ONNX_GIVES_COMMON = 8, /* that of all its operands, so any one tells it */
  ONNX_GIVES_OTHER = 64, /* none that the operands tell so simply */

  ONNX_TAKES_UNKNOWN = 16, /* its function is called also with operands of unknown type or rank */
  ONNX_HOST = 32,          /* it is always opaque, and its function is only a shape rule */
};

typedef struct onnx_op {
  const char *name; /* after its domain and a dot, unless that is the default one */
  /* Returns the first result, and sets any others in `results`. */
  df_value (*build)(onnx_call *call);
  int least, most; /* operands */
  int variant;     /* tells apart ops that share a function */
  unsigned traits;
} onnx_op;

/* Enters the ops of every table (tables.c) in the importer's. */
void df_onnx_declare_ops(onnx_importer *importer);

/* NULL for an op that is not in the tables. */
const onnx_op *df_onnx_op_named(const onnx_importer *importer, const char *domain, const char *name);

/* The graph in that attribute, which must have so many inputs and outputs, and an empty frame for it that sees the
 * names around the place where it is written. */
const onnx_graph *df_onnx_body(const onnx_call *call, const char *name, int inputs, int outputs, onnx_frame *frame);

/* Sets the call's results, from its op's function or as an opaque op. */
void df_onnx_build(onnx_call *call);

/* Records that the node is malformed. Always NULL. */
#define ONNX_REFUSE(call, ...) df_graph_fail((call)->graph, DF_ERROR_FORMAT, __VA_ARGS__)

static inline bool df_onnx_failed(const onnx_call *call) { return df_failed(call->graph->env); }

static inline df_value df_onnx_optional(const onnx_call *call, int index) {
  return index < call->operand_count ? call->operands[index] : NULL;
}

/* Whether it has a type and a rank, as the builders need. */
static inline bool df_onnx_is_known(df_value x) { return x->rank != DF_UNKNOWN_RANK && x->dtype != DF_NO_DTYPE; }

/* The index of the first operand that is not so, or -1. */
int df_onnx_first_unknown(const onnx_call *call);

/* Whether the node has a use for that result. */
static inline bool df_onnx_wants(const onnx_call *call, int index) {
  return index < call->result_count && *call->node->outputs[index];
}

static inline df_dim df_onnx_number(const onnx_call *call, int64_t number) {
  return df_dim_constant(call->scope, number);
}

/* Fails unless `least <= rank <= most`. `role` names the operand in the message. */
bool df_onnx_has_rank(const onnx_call *call, df_value x, const char *role, int least, int most);

/* ---- Attributes */

typedef enum onnx_kind {
  ONNX_ANY_KIND,
  ONNX_REAL,
  ONNX_INTEGER,
  ONNX_TEXT,
  ONNX_TENSOR,
  ONNX_GRAPH,
  ONNX_REALS,
  ONNX_INTEGERS,
  ONNX_TEXTS
} onnx_kind;

/* Follows a reference out through the calls of functions. NULL where nobody gives a value. */
const onnx_attribute *df_onnx_resolve(const onnx_call *call, const onnx_attribute *attribute);

/* The frame in which the value of that attribute is written. */
const onnx_frame *df_onnx_home(const onnx_call *call, const char *name);

/* NULL where the node has none of that name. One of another kind is a failure. */
const onnx_attribute *df_onnx_attribute(const onnx_call *call, const char *name, onnx_kind kind);
int64_t df_onnx_integer(const onnx_call *call, const char *name, int64_t otherwise);
double df_onnx_real(const onnx_call *call, const char *name, double otherwise);

/* An attribute that names an element type. DF_NO_DTYPE is for one that dimfuse does not compute with. */
df_dtype df_onnx_element(const onnx_call *call, const char *name, df_dtype otherwise);

/* Which of `words`, a list with spaces between, the attribute is. The first is the default. */
int df_onnx_choice(const onnx_call *call, const char *name, const char *words);

/* The axis from 0 up. After a failure it is 0. */
int df_onnx_axis(const onnx_call *call, int64_t axis, int rank);

/* ---- Lists that decide a shape. Opsets differ in whether one is an operand or an attribute. */

typedef struct onnx_list {
  bool given, known; /* one that is not known depends on data; one that is not given is known, and empty */
  int count;         /* -1 where even that is not known */
  const df_dim *items;
} onnx_list;

/* From that operand, or where it is left out from that attribute, which may be NULL. */
onnx_list df_onnx_list(const onnx_call *call, int operand, const char *attribute);

/* One item as a number. False for one that is symbolic. */
bool df_onnx_list_number(const onnx_call *call, onnx_list list, int index, int64_t *number);

/* One element of a value, if that is a real constant. */
bool df_onnx_known_real(const onnx_call *call, df_value value, int index, double *real);

typedef struct onnx_axes {
  int count;
  int items[DF_MAX_RANK];
  uint32_t set;
} onnx_axes;

/* The list as distinct axes of a value of that rank. False where they are not known, or on failure. */
bool df_onnx_axes(const onnx_call *call, onnx_list list, int rank, onnx_axes *axes);

/* Axes `first` and all after it. */
onnx_axes df_onnx_axes_from(int first, int rank);

/* ---- Values that data decides (decisions.c) */

/* Calls the op's function, with such operands read as sizes or answered where they can be. */
void df_onnx_build_deciding(onnx_call *call);

/* A constant with the elements that a small value has in this outcome. NULL where they are not known. */
df_value df_onnx_decide(const onnx_call *call, df_value value);

/* The length of a Range from its start, limit and step, as a size that is read. NULL where the host runs it. */
df_dim df_onnx_range_length(const onnx_call *call, const df_value bounds[3]);

/* Whether the host has asked to run ops of this kind. */
bool df_onnx_is_for_host(const onnx_call *call);

/* ---- Leaving the op to the host (opaque.c) */

df_type df_onnx_type_of(df_value x);

/* The first result's element type, by the op's traits. */
df_dtype df_onnx_result_dtype(const onnx_call *call);

/* Makes the node an opaque op, and returns its first result. The first `count` results have `types`, in which a NULL
 * size depends on data. Nothing is known of the others. */
df_value df_onnx_opaque(onnx_call *call, int count, const df_type *types);

/* The same, where the first result has the shape of the first operand. */
df_value df_onnx_opaque_like(onnx_call *call, df_dtype dtype);

/* The same, where only the first result's rank is known, or not even that. */
df_value df_onnx_opaque_of_rank(onnx_call *call, int rank);
