/* From a decoded model to a graph: inputs, the user's assumptions, the body, outputs. */
#include "base/context.h"
#include "formats/assumptions.h"
#include "formats/onnx/call.h"
#include "formats/pins.h"

#include <string.h>

/* Inlined functions and subgraphs may add up to this much, so that a small file cannot expand without end. */
enum { MOST_INLINED_BYTES = 1 << 26, INLINED_BYTES_PER_FILE_BYTE = 4 };

static void import_main_graph(onnx_importer *importer, const df_load_options *options) {
  const DfOnnx__Model *root = importer->model->root;
  const onnx_graph *body = root->graph[0];
  df_graph *graph = importer->graph;
  if (!root->n_opsets) df_fail(importer->env, DF_ERROR_FORMAT, "the model names no opset; it may be truncated");
  onnx_frame frame = {.importer = importer, .opset = df_onnx_opset(importer->env, root->n_opsets, root->opsets, 0)};
  df_onnx_declare_ops(importer);
  df_onnx_declare_functions(importer);
  df_onnx_declare_inputs(importer, body);
  df_onnx_take_real_sizes(importer);
  df_check_pins(graph, options);
  df_assume_where_known(graph, options);
  const df_rereading *how = &importer->reading->rereading;
  df_assume_where_known(graph,
                        &(df_load_options){.assumption_count = how->assumption_count, .assumptions = how->assumptions});
  df_onnx_import_body(&frame, body);
  if (importer->asked) {
    df_env_clear(importer->env);
    if (options->cache_room)
      df_fail(importer->env, DF_ERROR_UNSUPPORTED,
              "data decides which plan runs, so its caches cannot have room; pin the input that decides");
    df_output(graph, "\tquestion", importer->asked, NULL);
    return;
  }
  df_onnx_list_defaults(importer, body);
  for (size_t i = 0; i < body->n_outputs && !df_failed(importer->env); i++)
    df_output(graph, body->outputs[i]->name, df_onnx_output(&frame, body->outputs[i]->name), NULL);
  if (options->cache_room) df_onnx_give_room(graph, options->cache_room);
  for (int i = 0; i < importer->branch_names.count; i++) { /* branches may repeat each other's names */
    df_named_value named = importer->branch_names.items[i];
    if (!df_graph_find(graph, named.name)) df_graph_name(graph, named.name, named.value);
  }
  if (!how->asks) df_assume_all(graph, options); /* an outcome has the same symbols only in its inputs */
}

/* ---- What a graph keeps of its reading */

static void release_reading(df_env *env, void *reading) {
  (void)env;
  df_onnx_free(((onnx_reading *)reading)->model);
}

const onnx_reading *df_onnx_reading_of(const df_graph *graph) {
  for (int i = 0; graph && i < graph->owned.count; i++)
    if (graph->owned.items[i].release == release_reading) return graph->owned.items[i].object;
  return NULL;
}

static const char *const *copy_strings(df_arena *arena, int count, const char *const *strings) {
  const char **copy = DF_NEW(arena, const char *, count > 0 ? count : 0);
  for (int i = 0; copy && i < count; i++) copy[i] = df_arena_string(arena, strings[i], strlen(strings[i]));
  return copy;
}

static onnx_reading *keep_reading(df_graph *graph, const onnx_reading *wanted) {
  onnx_reading *reading = DF_NEW(&graph->arena, onnx_reading, 1);
  if (!reading) return NULL;
  *reading = (onnx_reading){.model = df_onnx_retain(wanted->model),
                            .options = wanted->options,
                            .trust = wanted->trust,
                            .rereading = wanted->rereading};
  df_load_options *options = &reading->options;
  options->assumptions = copy_strings(&graph->arena, options->assumption_count, options->assumptions);
  options->given_inputs = copy_strings(&graph->arena, options->given_input_count, options->given_inputs);
  options->pins = copy_strings(&graph->arena, options->pin_count, options->pins);
  options->host_ops = copy_strings(&graph->arena, options->host_op_count, options->host_ops);
  return df_graph_own(graph, reading, release_reading) && !df_failed(graph->env) ? reading : NULL;
}

/* ---- Attempts. Names of dims and annotations may be false, so a model is read again where they lead to trouble. */

/* Sets `used` to the part of the trust that the model called for, also on failure. */
static df_graph *attempt(df_context *context, const onnx_reading *wanted, unsigned *used) {
  df_graph *graph = df_graph_new(context);
  onnx_reading *reading = graph ? keep_reading(graph, wanted) : NULL;
  if (reading) {
    onnx_importer importer = {
        .graph = graph,
        .env = graph->env,
        .model = reading->model,
        .reading = reading,
        .arena = {.env = graph->env},
        .inlining_left = MOST_INLINED_BYTES + INLINED_BYTES_PER_FILE_BYTE * (int64_t)reading->model->bytes.len,
    };
    graph->kernels = reading->model->kernels;
    graph->loading = true;
    import_main_graph(&importer, &reading->options);
    graph->loading = false;
    graph->origin = NULL;
    graph->outcomes = (df_outcomes){graph->outcomes.question,
                                    df_onnx_read_again,
                                    graph->inputs.count,
                                    graph->outputs.count,
                                    df_scope_constraint_count(graph->scope),
                                    reading->trusted & ONNX_TRUST_FORMULAS};
    df_arena_free(&importer.arena);
  }
  *used = reading ? reading->trusted : 0;
  if (graph && !df_failed(graph->env)) return graph;
  df_graph_free(graph);
  return NULL;
}

static bool equates_symbols(df_condition condition) {
  if (condition->kind != DF_CONDITION_COMPARE)
    return equates_symbols(condition->left) || equates_symbols(condition->right);
  return condition->comparison == DF_EQ && !df_dim_is_constant(condition->a, NULL) &&
         !df_dim_is_constant(condition->b, NULL);
}

/* Whether a constraint of the graph ties symbols to each other, and `other`, which may be NULL, has none like it. */
static bool ties_more_symbols(df_graph *graph, df_graph *other) {
  df_arena arena = {.env = graph->env};
  df_table texts = {0};
  bool found = false;
  for (int i = 0; other && i < df_scope_constraint_count(other->scope); i++) {
    const char *text = df_condition_text(other->scope, df_scope_constraint(other->scope, i));
    if (text) df_table_set(&texts, &arena, text, strlen(text), text);
  }
  for (int i = 0; !found && i < df_scope_constraint_count(graph->scope); i++) {
    df_condition constraint = df_scope_constraint(graph->scope, i);
    const char *text = equates_symbols(constraint) ? df_condition_text(graph->scope, constraint) : NULL;
    found = text && !df_table_find(&texts, text, strlen(text));
  }
  df_arena_free(&arena);
  return found;
}

/* A mask that is named `past + 1` and holds `past + seq` gives itself away, by the constraint that the two are equal.
 */
static df_graph *with_true_formulas(df_graph *graph, onnx_reading wanted) {
  df_context *context = graph->context;
  unsigned used;
  wanted.trust &= ~(unsigned)ONNX_TRUST_FORMULAS;
  df_graph *plain = ties_more_symbols(graph, NULL) ? attempt(context, &wanted, &used) : NULL;
  bool are_false = plain && ties_more_symbols(graph, plain);
  df_graph_free(are_false ? graph : plain);
  if (are_false) graph = plain;
  if (df_context_status(context) != DF_ERROR_MEMORY) {
    df_context_clear(context);
    return graph;
  }
  df_graph_free(graph);
  return NULL;
}

df_graph *df_onnx_read(df_context *context, onnx_reading wanted) {
  unsigned used;
  df_graph *graph = attempt(context, &wanted, &used);
  while (!graph && used && df_context_status(context) != DF_ERROR_MEMORY) {
    df_env first = context->env;
    df_context_clear(context);
    wanted.trust &= ~(used & ONNX_TRUST_ANNOTATIONS ? ONNX_TRUST_ANNOTATIONS : used);
    graph = attempt(context, &wanted, &used);
    if (!graph && df_context_status(context) == DF_ERROR_ARGUMENT) context->env = first; /* it lost a symbol */
  }
  return graph && used & ONNX_TRUST_FORMULAS ? with_true_formulas(graph, wanted) : graph;
}

df_graph *df_onnx_import(df_context *context, onnx_model *model, const df_load_options *options) {
  if (!model) return NULL;
  model->find_data = options->find_data;
  model->user = options->user;
  df_graph *graph = df_onnx_read(context, (onnx_reading){.model = model, .options = *options, .trust = ONNX_TRUST_ALL});
  df_onnx_free(model);
  return graph;
}
