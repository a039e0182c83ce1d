/* From a decoded model to a graph: inputs, the user's assumptions, the body, outputs. */
#include "formats/assumptions.h"
#include "formats/onnx/call.h"

#include <string.h>

/* Inlined functions may add up to this much, so that a small file cannot expand without end. */
enum { MOST_INLINED_BYTES = 1 << 26, INLINED_BYTES_PER_DECODED_BYTE = 4 };

static void declare_ops(onnx_importer *importer) {
  const onnx_op *const tables[] = {df_onnx_elementwise_ops, df_onnx_reduction_ops, df_onnx_layout_ops,
                                   df_onnx_indexing_ops,    df_onnx_product_ops,   df_onnx_host_ops};
  for (int i = 0; i < DF_COUNT(tables); i++)
    for (const onnx_op *op = tables[i]; op->name; op++)
      df_table_set(&importer->ops, &importer->arena, op->name, strlen(op->name), op);
}

static void import_main_graph(onnx_importer *importer, const df_load_options *options) {
  const DfOnnx__Model *root = importer->model->root;
  const onnx_graph *body = root->graph[0];
  df_graph *graph = importer->graph;
  if (!root->n_opsets) df_fail(importer->env, DF_ERROR_FORMAT, "the model names no opset; it may be truncated");
  onnx_frame frame = {.importer = importer, .opset = df_onnx_opset(importer->env, root->n_opsets, root->opsets, 0)};
  declare_ops(importer);
  df_onnx_declare_functions(importer);
  df_onnx_declare_inputs(importer, body);
  df_assume_where_known(graph, options);
  df_onnx_import_body(&frame, body);
  for (size_t i = 0; i < body->n_outputs && !df_failed(importer->env); i++)
    df_output(graph, body->outputs[i]->name, df_onnx_output(&frame, body->outputs[i]->name), NULL);
  for (int i = 0; i < importer->branch_names.count; i++) { /* branches may repeat each other's names */
    df_named_value named = importer->branch_names.items[i];
    if (!df_graph_find(graph, named.name)) df_graph_name(graph, named.name, named.value);
  }
  df_assume_all(graph, options);
}

/* `annotated` says whether to use the file's annotations, and then whether any was used. */
static df_graph *attempt(df_context *context, onnx_model *model, const df_load_options *options, bool *annotated) {
  df_graph *graph = df_graph_new(context);
  if (!graph) return NULL;
  onnx_importer importer = {
      .graph = graph,
      .env = graph->env,
      .model = model,
      .arena = {.env = graph->env},
      .inlining_left = MOST_INLINED_BYTES + INLINED_BYTES_PER_DECODED_BYTE * (int64_t)model->arena.total,
      .use_annotations = *annotated,
  };
  graph->loading = true;
  import_main_graph(&importer, options);
  graph->loading = false;
  graph->origin = NULL;
  *annotated = importer.used_annotations;
  df_arena_free(&importer.arena);
  if (!df_failed(graph->env)) return graph;
  df_graph_free(graph);
  return NULL;
}

static void release_model(df_env *env, void *model) {
  (void)env;
  df_onnx_free(model);
}

df_graph *df_onnx_import(df_context *context, onnx_model *model, const df_load_options *options) {
  if (!model) return NULL;
  model->find_data = options->find_data;
  model->user = options->user;
  bool annotated = true;
  df_graph *graph = attempt(context, model, options, &annotated);
  if (!graph && annotated && df_context_status(context) != DF_ERROR_MEMORY) { /* an annotation may have been wrong */
    df_context_clear(context);
    annotated = false;
    graph = attempt(context, model, options, &annotated);
  }
  if (!graph) {
    df_onnx_free(model);
  } else if (!df_graph_own(graph, model, release_model)) {
    df_graph_free(graph);
    return NULL;
  }
  return graph;
}

const onnx_model *df_onnx_model_of(const df_graph *graph) {
  for (int i = 0; i < graph->owned.count; i++)
    if (graph->owned.items[i].release == release_model) return graph->owned.items[i].object;
  return NULL;
}
