/* Graphs from files and text, and reports on them. Failure, threads and ownership are as context.h describes.
 * A node's id, in a plan, is its position from 0 among an ONNX model's nodes or a .df file's definitions.
 * Each string that is returned is the caller's, for df_string_free, and is NULL on failure. */
#ifndef DIMFUSE_FORMATS_H
#define DIMFUSE_FORMATS_H

#include <dimfuse/fusion.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Wherever these are taken, NULL means that every field is zero. */
typedef struct df_load_options {
  size_t size;
  /* Conditions on the inputs' sizes, in the language of df_condition_parse. In an ONNX model they hold from the first
   * node on, so they can decide a rank or an `If`. One that names a symbol which the graph lacks is an error. */
  const char *const *assumptions;
  int assumption_count;
  /* For a host that has a model's external data in memory, in place of files: gives what is at `location` and sets
   * `length`, or returns NULL. It may be called, and the bytes must last, as long as the graph lives. */
  const void *(*find_data)(void *user, const char *location, size_t *length);
  void *user;
  /* Names of an ONNX model's inputs that have a default, an initializer, and are to be inputs all the same. Any other
   * such input is a constant. */
  const char *const *given_inputs;
  int given_input_count;
  /* Each is NAME=VALUE, and makes that input a constant: a number, true, false, or a list such as [1, 2]. */
  const char *const *pins;
  int pin_count;
  /* Names of ONNX ops, such as "Conv", that are to be opaque, for the host to run, although dimfuse could. */
  const char *const *host_ops;
  int host_op_count;
  /* Unless it is 0, an ONNX model's caches have room to grow to this length, in place. A cache is an output that is an
   * input with more after it, along any axis but the first. Both get the strides of a dense tensor of that length. */
  int64_t cache_room;
} df_load_options;

/* Reads an ONNX model, a saved one (see saved.h), or .df text if the path ends in ".df" or the content is text. The
 * graph is the caller's, for df_graph_free. A saved model is mapped, and so is external data when it is first needed:
 * neither may change while the graph lives. A failure's message starts with the path. */
DF_API df_graph *df_graph_load(df_context *context, const char *path, const df_load_options *options);

/* The same for .df text. */
DF_API df_graph *df_graph_parse(df_context *context, const char *text, const df_load_options *options);

/* The same for the bytes of an ONNX model, which are copied. Its external data is looked for in `folder`; where that
 * is NULL, it cannot be read. */
DF_API df_graph *df_graph_from_onnx(df_context *context, const void *bytes, size_t length, const char *folder,
                                    const df_load_options *options);

/* An input of an ONNX model that its default stands for in this graph, or NULL for an index out of range. */
DF_API const df_named_value *df_graph_default(const df_graph *graph, int index);

/* A new graph of the same ONNX model, the caller's, with these `given_inputs` and otherwise the same options. */
DF_API df_graph *df_graph_with_inputs(df_graph *graph, int count, const char *const *names);

/* The graph to judge claims in, which is the caller's to free. Where sizes came from an ONNX file's annotations, which
 * may be false, it is a new graph with a new symbol for each of those. Otherwise it is the same graph. */
DF_API df_graph *df_graph_for_proofs(df_graph *graph);

/* The graph as .df text. */
DF_API char *df_graph_text(df_graph *graph);

/* The type and shape of each named value, and the constraints on the inputs' sizes: for a person, and as JSON. */
DF_API char *df_shapes_text(df_graph *graph);
DF_API char *df_shapes_json(df_graph *graph);

/* The same, with each shape's numbers beside it. `dims` is as in df_report_options. Fails with DF_ERROR_SHAPE where
 * those break a constraint. */
DF_API char *df_shapes_text_at(df_graph *graph, const int64_t *dims);
DF_API char *df_shapes_json_at(df_graph *graph, const int64_t *dims);

/* The bytes of the ONNX model that the graph was read from, with each shape that is known annotated and all else kept.
 * Sets `length`. Fails with DF_ERROR_ARGUMENT for a graph that did not come from ONNX. */
DF_API char *df_shapes_onnx(df_graph *graph, size_t *length);

/* Wherever these are taken, NULL means that every field is zero. */
typedef struct df_report_options {
  size_t size;
  bool explain; /* adds the verdicts */
  /* The sizes at which the text counts bytes, as --dims gives them: one for each symbol of the graph's scope, by
   * number. -1 leaves that symbol as it is, and NULL all. */
  const int64_t *dims;
} df_report_options;

/* A plan for a person, as JSON, and for Graphviz. They leave out the set-up, and number the other steps from 0. Each
 * counts as a use of the plan's context. */
DF_API char *df_plan_text(df_plan *plan, const df_report_options *options);
DF_API char *df_plan_json(df_plan *plan, const df_report_options *options);
DF_API char *df_plan_dot(df_plan *plan, const df_report_options *options);

#ifdef __cplusplus
}
#endif
#endif
