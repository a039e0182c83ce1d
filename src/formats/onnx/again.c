/* Reading a graph's model again: with tensors in place of defaults, with less taken on trust, or with answers. */
#include "base/context.h"
#include "formats/assumptions.h"
#include "formats/onnx/import.h"

#include <string.h>

const df_named_value *df_graph_default(const df_graph *graph, int index) {
  const onnx_reading *reading = df_onnx_reading_of(graph);
  return reading && index >= 0 && index < reading->defaults.count ? &reading->defaults.items[index] : NULL;
}

/* Also carries over what was assumed since the graph was read. */
static df_graph *read_again(df_graph *graph, onnx_reading wanted) {
  df_graph *again = df_failed(graph->env) ? NULL : df_onnx_read(graph->context, wanted);
  for (int i = graph->outcomes.constraint_count; again && i < df_scope_constraint_count(graph->scope); i++) {
    const char *text = df_condition_text(graph->scope, df_scope_constraint(graph->scope, i));
    df_assume(again->scope, df_condition_parse(again->scope, text));
  }
  if (!df_failed(graph->env)) return again;
  df_graph_free(again);
  return NULL;
}

df_graph *df_graph_with_inputs(df_graph *graph, int count, const char *const *names) {
  const onnx_reading *reading = df_onnx_reading_of(graph);
  if (!graph) return NULL;
  if (!reading) df_fail(graph->env, DF_ERROR_ARGUMENT, "only a graph that was read from ONNX has defaults");
  if (!reading || !df_accept_strings(graph->env, "given input", count, names)) return NULL;
  onnx_reading wanted = *reading;
  wanted.options.given_inputs = names;
  wanted.options.given_input_count = count;
  return read_again(graph, wanted);
}

df_graph *df_graph_for_proofs(df_graph *graph) {
  const onnx_reading *reading = df_onnx_reading_of(graph);
  if (!reading || !(reading->trusted & ONNX_TRUST_ANNOTATED_SIZES)) return graph ? df_graph_retain(graph) : NULL;
  onnx_reading wanted = *reading;
  wanted.trust &= ~(unsigned)ONNX_TRUST_ANNOTATED_SIZES;
  return read_again(graph, wanted);
}

void df_onnx_take_real_sizes(onnx_importer *importer) {
  df_graph *graph = importer->graph;
  const df_rereading *how = &importer->reading->rereading;
  for (int i = 0; i < how->answer_count && !df_failed(graph->env); i++) {
    if (how->answers[i].question < DF_REPLY_SIZES) continue;
    df_value input = graph->inputs.items[how->answers[i].question - DF_REPLY_SIZES]->value;
    int64_t sizes[DF_MAX_RANK];
    memcpy(sizes, how->answers[i].elements, sizeof sizes);
    for (int axis = 0; axis < input->rank; axis++)
      df_graph_require(graph, input->shape[axis], DF_EQ, df_dim_constant(graph->scope, sizes[axis]), "an input's size");
  }
}

/* What the host assumed of a formula's symbols could not be checked once the formula is only a name. */
static df_graph *with_assumptions(df_graph *graph, const df_load_options *options, const df_rereading *how) {
  if (!graph || graph->outcomes.question) return graph;
  df_assume_all(graph, options);
  df_assume_all(graph, &(df_load_options){.assumption_count = how->assumption_count, .assumptions = how->assumptions});
  if (!df_failed(graph->env)) return graph;
  df_graph_free(graph);
  return NULL;
}

df_graph *df_onnx_read_again(const df_graph *graph, df_context *context, const df_rereading *how) {
  onnx_reading wanted = *df_onnx_reading_of(graph);
  wanted.model = df_onnx_decode_again(&context->env, wanted.model);
  wanted.rereading = *how;
  bool has_plain_names = how->answer_count && how->answers[0].question == DF_REPLY_PLAIN_NAMES;
  if (has_plain_names) wanted.trust &= ~(unsigned)ONNX_TRUST_FORMULAS;
  df_graph *again = wanted.model ? df_onnx_read(context, wanted) : NULL;
  df_onnx_free(wanted.model);
  return has_plain_names ? with_assumptions(again, &wanted.options, how) : again;
}
