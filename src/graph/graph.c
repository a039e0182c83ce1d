/* A graph's lifetime and its clones, and its border: inputs, outputs, names and origins. */
#include "base/context.h"
#include "graph/node.h"

#include <dimfuse/shape.h>

#include <string.h>

static df_context *context_of(df_env *env) { return (df_context *)((char *)env - offsetof(df_context, env)); }

df_graph *df_graph_new_in(df_analysis *analysis) {
  if (!analysis) return NULL;
  df_context *context = context_of(df_scope_env(df_analysis_scope(analysis)));
  df_graph *graph = df_allocate(&context->env, 1, sizeof *graph);
  if (!graph) return NULL;
  graph->context = df_context_retain(context);
  graph->env = graph->arena.env = &context->env;
  graph->analysis = df_analysis_retain(analysis);
  graph->scope = df_analysis_scope(analysis);
  graph->references = 1;
  return graph;
}

df_graph *df_graph_new(df_context *context) {
  df_analysis *analysis = df_analysis_new(context, DF_NO_PROGRAM);
  df_graph *graph = df_graph_new_in(analysis);
  df_analysis_free(analysis);
  return graph;
}

df_graph *df_graph_retain(df_graph *graph) {
  graph->references++;
  return graph;
}

static void release_cloned(df_env *env, void *graph) {
  (void)env;
  df_graph_free(graph);
}

/* A clone lists what the graph that it was cloned from owns, and then that graph. It releases only from there on. */
static void release_owned(df_graph *graph) {
  for (int i = graph->owned.count - 1; i >= 0; i--) {
    graph->owned.items[i].release(graph->env, graph->owned.items[i].object);
    if (graph->owned.items[i].release == release_cloned) break;
  }
}

void df_graph_free(df_graph *graph) {
  while (graph && --graph->references == 0) {
    df_graph *original = graph->original;
    df_context *context = graph->context;
    release_owned(graph);
    df_arena_free(&graph->arena);
    df_analysis_free(graph->analysis);
    df_release(&context->env, graph);
    df_context_free(context);
    graph = original;
  }
}

bool df_graph_own(df_graph *graph, void *object, void (*release)(df_env *env, void *object)) {
  if (DF_PUSH(&graph->arena, &graph->owned, (struct df_owned){object, release})) return true;
  release(graph->env, object);
  return false;
}

df_analysis *df_graph_analysis(const df_graph *graph) { return graph ? graph->analysis : NULL; }

df_scope *df_graph_scope(const df_graph *graph) { return graph ? graph->scope : NULL; }

const char *df_graph_string(df_graph *graph, const char *string) {
  return string ? df_arena_string(&graph->arena, string, strlen(string)) : NULL;
}

df_status df_graph_origin(df_graph *graph, const char *name, int64_t id) {
  if (!df_graph_ready(graph)) return df_graph_status(graph);
  df_source *source = DF_NEW(&graph->arena, df_source, 1);
  df_origin *origin = DF_NEW(&graph->arena, df_origin, 1);
  if (source && origin) {
    *source = (df_source){.name = df_graph_string(graph, name), .id = id, .index = graph->source_count++};
    origin->source = source;
    graph->origin = origin;
  }
  return df_graph_status(graph);
}

/* ---- Names */

df_value df_graph_find(const df_graph *graph, const char *name) {
  const df_named_value *named = graph && name ? df_table_find(&graph->by_name, name, strlen(name)) : NULL;
  return named ? named->value : NULL;
}

/* Whether the name is free, or already that of `value`. */
static bool accept_name(df_graph *graph, const char *name, df_value value) {
  if (!df_graph_ready(graph)) return false;
  if (!name || !*name) return df_graph_fail(graph, DF_ERROR_ARGUMENT, "a name is empty");
  df_value holder = df_graph_find(graph, name);
  return !holder || holder == value ||
         df_graph_fail(graph, DF_ERROR_ARGUMENT, "the name %s is given to two values", df_show_name(graph, name));
}

static const df_named_value *add_name(df_graph *graph, df_named_value entry) {
  entry.name = df_graph_string(graph, entry.name);
  const df_named_value *named = df_arena_copy(&graph->arena, &entry, 1, sizeof entry);
  if (df_failed(graph->env)) return NULL;
  if (df_graph_find(graph, entry.name)) return named;
  if (!DF_PUSH(&graph->arena, &graph->names, named)) return NULL;
  if (df_table_set(&graph->by_name, &graph->arena, entry.name, strlen(entry.name), named)) return named;
  graph->names.count--;
  return NULL;
}

df_status df_graph_name(df_graph *graph, const char *name, df_value value) {
  if (df_accept_any(graph, 1, &value) && accept_name(graph, name, value))
    add_name(graph, (df_named_value){.name = name, .value = value});
  return df_graph_status(graph);
}

int df_graph_input_count(const df_graph *graph) { return graph ? graph->inputs.count : 0; }
int df_graph_output_count(const df_graph *graph) { return graph ? graph->outputs.count : 0; }
int df_graph_value_count(const df_graph *graph) { return graph ? graph->names.count : 0; }

const df_named_value *df_graph_input(const df_graph *graph, int index) {
  return index >= 0 && index < df_graph_input_count(graph) ? graph->inputs.items[index] : NULL;
}

const df_named_value *df_graph_output(const df_graph *graph, int index) {
  return index >= 0 && index < df_graph_output_count(graph) ? graph->outputs.items[index] : NULL;
}

const df_named_value *df_graph_value(const df_graph *graph, int index) {
  return index >= 0 && index < df_graph_value_count(graph) ? graph->names.items[index] : NULL;
}

df_dtype df_value_dtype(df_value value) { return value ? value->dtype : DF_NO_DTYPE; }
int df_value_rank(df_value value) { return value ? value->rank : DF_UNKNOWN_RANK; }
const df_dim *df_value_shape(df_value value) { return value ? value->shape : NULL; }

/* ---- Inputs and outputs */

static const df_dim *copy_strides(df_graph *graph, int rank, const df_dim *strides) {
  df_dim *copy = strides && rank > 0 ? DF_NEW(&graph->arena, df_dim, rank) : NULL;
  for (int i = 0; copy && i < rank; i++) copy[i] = df_dim_simplify(graph->scope, strides[i]);
  return copy;
}

df_value df_build_input(df_graph *graph, const char *name, struct df_node node) {
  df_scope_use_symbols(graph->scope);
  node.as.input.index = graph->inputs.count;
  node.as.input.strides = copy_strides(graph, node.rank, node.as.input.strides);
  node.contents = node.as.input.dim ? &node.as.input.dim : NULL;
  df_value value = df_node_add(graph, &node);
  if (!value) return NULL;
  const df_named_value *named =
      add_name(graph, (df_named_value){name, value, node.as.input.strides, node.as.input.by_value, node.as.input.dim});
  return named && DF_PUSH(&graph->arena, &graph->inputs, named) ? value : NULL;
}

bool df_accept_type(df_graph *graph, df_dtype dtype, int rank, const df_dim *sizes, df_dim *shape) {
  return (dtype == DF_NO_DTYPE || df_accept_dtype(graph, dtype)) &&
         (rank == DF_UNKNOWN_RANK || df_accept_shape(graph, rank, sizes, shape));
}

df_value df_input(df_graph *graph, const char *name, df_dtype dtype, int rank, const df_dim *shape,
                  const df_dim *strides) {
  df_dim sizes[DF_MAX_RANK];
  if (!accept_name(graph, name, NULL) || !df_accept_type(graph, dtype, rank, shape, sizes)) return NULL;
  return df_build_input(
      graph, name,
      (struct df_node){
          .kind = DF_NODE_INPUT, .dtype = dtype, .rank = rank, .shape = sizes, .as.input.strides = strides});
}

df_value df_input_scalar(df_graph *graph, const char *name, df_dtype dtype) {
  if (!accept_name(graph, name, NULL) || !df_accept_dtype(graph, dtype)) return NULL;
  return df_build_input(graph, name,
                        (struct df_node){.kind = DF_NODE_INPUT, .dtype = dtype, .as.input.by_value = true});
}

df_value df_input_dim(df_graph *graph, const char *name, df_dim dim) {
  if (!accept_name(graph, name, NULL)) return NULL;
  dim = df_dim_simplify(graph->scope, dim);
  return df_build_input(
      graph, name,
      (struct df_node){.kind = DF_NODE_INPUT, .dtype = DF_I64, .as.input = {.by_value = true, .dim = dim}});
}

df_status df_output(df_graph *graph, const char *name, df_value value, const df_dim *strides) {
  if (!df_accept_any(graph, 1, &value) || !accept_name(graph, name, value)) return df_graph_status(graph);
  const df_named_value *named = add_name(
      graph, (df_named_value){.name = name, .value = value, .strides = copy_strides(graph, value->rank, strides)});
  if (named) (void)DF_PUSH(&graph->arena, &graph->outputs, named);
  df_scope_use_symbols(graph->scope);
  return df_graph_status(graph);
}

/* ---- Cloning. Each node keeps its id, so that is how a value's copy is found. */

static void borrow_owned(df_graph *clone, df_graph *graph) {
  int count = graph->owned.count;
  struct df_owned *owned = DF_NEW(&clone->arena, struct df_owned, count + 1);
  if (!owned) return;
  for (int i = 0; i < count; i++) owned[i] = graph->owned.items[i];
  owned[count] = (struct df_owned){df_graph_retain(graph), release_cloned};
  clone->owned.items = owned;
  clone->owned.count = clone->owned.capacity = count + 1;
}

static void clone_node(df_graph *clone, df_value original) {
  struct df_node node = *original;
  df_value *operands = DF_NEW(&clone->arena, df_value, node.operand_count);
  if (!operands) return;
  for (int i = 0; i < node.operand_count; i++) operands[i] = clone->nodes.items[node.operands[i]->id];
  node.operands = operands;
  clone->origin = node.origin;
  df_node_add(clone, &node);
}

static const df_named_value *clone_name(df_graph *clone, const df_named_value *original) {
  df_named_value named = *original;
  if (df_failed(clone->env)) return NULL;
  named.value = clone->nodes.items[named.value->id];
  return add_name(clone, named);
}

df_graph *df_graph_clone(df_graph *graph) {
  df_analysis *analysis = df_graph_ready(graph) ? df_analysis_clone(graph->analysis) : NULL;
  df_graph *clone = df_graph_new_in(analysis);
  df_analysis_free(analysis);
  if (!clone) return NULL;
  borrow_owned(clone, graph);
  for (int id = 0; id < graph->nodes.count && !df_failed(clone->env); id++) clone_node(clone, graph->nodes.items[id]);
  for (int i = 0; i < graph->names.count; i++) clone_name(clone, graph->names.items[i]);
  for (int i = 0; i < graph->inputs.count; i++)
    (void)DF_PUSH(&clone->arena, &clone->inputs, clone_name(clone, graph->inputs.items[i]));
  for (int i = 0; i < graph->outputs.count; i++)
    (void)DF_PUSH(&clone->arena, &clone->outputs, clone_name(clone, graph->outputs.items[i]));
  for (int i = 0; i < graph->pinned.count; i++) (void)DF_PUSH(&clone->arena, &clone->pinned, graph->pinned.items[i]);
  clone->outcomes = graph->outcomes;
  clone->kernels = graph->kernels;
  clone->origin = graph->origin;
  clone->source_count = graph->source_count;
  if (!df_failed(clone->env)) return clone;
  df_graph_free(clone);
  return NULL;
}
