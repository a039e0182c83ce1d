/* A graph's lifetime, and its border: inputs, outputs, names, origins and the host's own ops. */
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

static df_status status_of(const df_graph *graph) { return graph ? graph->env->status : DF_ERROR_ARGUMENT; }

static const char *copy_string(df_graph *graph, const char *string) {
  return string ? df_arena_string(&graph->arena, string, strlen(string)) : NULL;
}

df_status df_graph_origin(df_graph *graph, const char *name, int64_t id) {
  if (!df_graph_ready(graph)) return status_of(graph);
  df_source *source = DF_NEW(&graph->arena, df_source, 1);
  df_origin *origin = DF_NEW(&graph->arena, df_origin, 1);
  if (source && origin) {
    *source = (df_source){.name = copy_string(graph, name), .id = id, .index = graph->source_count++};
    origin->source = source;
    graph->origin = origin;
  }
  return status_of(graph);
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
  entry.name = copy_string(graph, entry.name);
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
  return status_of(graph);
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

static bool accept_type(df_graph *graph, df_dtype dtype, int rank, const df_dim *sizes, df_dim *shape) {
  return (dtype == DF_NO_DTYPE || df_accept_dtype(graph, dtype)) &&
         (rank == DF_UNKNOWN_RANK || df_accept_shape(graph, rank, sizes, shape));
}

df_value df_input(df_graph *graph, const char *name, df_dtype dtype, int rank, const df_dim *shape,
                  const df_dim *strides) {
  df_dim sizes[DF_MAX_RANK];
  if (!accept_name(graph, name, NULL) || !accept_type(graph, dtype, rank, shape, sizes)) return NULL;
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
  if (!df_accept_any(graph, 1, &value) || !accept_name(graph, name, value)) return status_of(graph);
  const df_named_value *named = add_name(
      graph, (df_named_value){.name = name, .value = value, .strides = copy_strides(graph, value->rank, strides)});
  if (named) (void)DF_PUSH(&graph->arena, &graph->outputs, named);
  df_scope_use_symbols(graph->scope);
  return status_of(graph);
}

/* ---- Opaque ops */

bool df_build_opaque(df_graph *graph, const df_opaque_op *op, int count, const df_value *operands, df_value *results) {
  df_value work = df_node_add(
      graph, &(struct df_node){.kind = DF_NODE_OPAQUE, .operand_count = count, .operands = operands, .as.opaque = op});
  for (int i = 0; work && i < op->result_count; i++) {
    const df_type *type = &op->types[i];
    df_dim shape[DF_MAX_RANK];
    for (int axis = 0; axis < type->rank; axis++) shape[axis] = df_dim_simplify(graph->scope, type->shape[axis]);
    struct df_node result = df_node_over(DF_NODE_RESULT, &work, type->rank, shape);
    result.dtype = type->dtype;
    result.as.result_index = i;
    results[i] = df_node_add(graph, &result);
  }
  if (work && df_failed(graph->env)) graph->nodes.count = work->id; /* never leave it without its results */
  return !df_failed(graph->env);
}

static void apply_rule(df_graph *graph, const df_opaque_op *op, int count, const df_value *operands, df_type *types) {
  for (int i = 0; i < op->result_count; i++) types[i] = op->types ? op->types[i] : (df_type){.rank = DF_UNKNOWN_RANK};
  int constraints = df_scope_constraint_count(graph->scope);
  if (op->rule && op->rule(op->user, graph->scope, count, operands, op->result_count, types) != DF_OK)
    df_graph_fail(graph, DF_ERROR_HOST, "the shape rule of %s failed", df_show_name(graph, op->name));
  df_scope_use_symbols(graph->scope);
  if (graph->origin) df_scope_attribute(graph->scope, constraints, graph->origin->source->name);
  for (int i = 0; i < op->result_count; i++)
    accept_type(graph, types[i].dtype, types[i].rank, types[i].shape, types[i].shape);
}

/* ---- An op's layouts are transposes around it, which fusion takes up in the work on either side. */

static const int *layout_at(const int *const *layouts, int index) { return layouts ? layouts[index] : NULL; }

/* Puts a type's axes in a layout's order, and finds the order that undoes that. */
static void lay_out_type(df_graph *graph, df_type *type, const int *layout, int *undoing) {
  df_type given = *type;
  uint32_t seen = 0;
  for (int i = 0; i < given.rank; i++) {
    int axis = layout[i] < 0 ? layout[i] + given.rank : layout[i];
    if (axis < 0 || axis >= given.rank) break;
    seen |= 1U << axis;
    type->shape[i] = given.shape[axis];
    undoing[axis] = i;
  }
  if (given.rank == DF_UNKNOWN_RANK || seen != (1U << given.rank) - 1)
    df_graph_fail(graph, DF_ERROR_ARGUMENT, "a result's layout must list each axis once, of a rank that is known");
}

static bool build_laid_out(df_graph *graph, df_opaque_op *op, df_type *types, int count, const df_value *operands,
                           df_value *results) {
  const int *const *taken = op->operand_layouts, *const *given = op->result_layouts;
  op->operand_layouts = op->result_layouts = NULL;
  if (!taken && !given) return df_build_opaque(graph, op, count, operands, results);
  df_value *turned = DF_NEW(&graph->arena, df_value, count);
  int *undoing = DF_NEW(&graph->arena, int, (size_t)op->result_count *DF_MAX_RANK);
  for (int i = 0; i < count && !df_failed(graph->env); i++)
    turned[i] = layout_at(taken, i) ? df_transpose(graph, operands[i], operands[i]->rank, taken[i]) : operands[i];
  for (int i = 0; i < op->result_count && !df_failed(graph->env); i++)
    if (layout_at(given, i)) lay_out_type(graph, &types[i], given[i], undoing + i * DF_MAX_RANK);
  if (df_failed(graph->env) || !df_build_opaque(graph, op, count, turned, results)) return false;
  for (int i = 0; i < op->result_count; i++)
    if (layout_at(given, i)) results[i] = df_transpose(graph, results[i], types[i].rank, undoing + i * DF_MAX_RANK);
  return !df_failed(graph->env);
}

df_status df_opaque(df_graph *graph, const df_opaque_op *given, int operand_count, const df_value *operands,
                    df_value *results) {
  df_env unheard = {0}; /* without a graph, the results are still cleared */
  df_opaque_op whole, *op = &whole;
  DF_READ_SIZED(graph ? graph->env : &unheard, df_opaque_op, op, given);
  if (df_accept_any(graph, operand_count, operands)) /* they may be where the results go */
    operands = df_arena_copy(&graph->arena, operands, (size_t)operand_count, sizeof(df_value));
  for (int i = 0; results && i < op->result_count; i++) results[i] = NULL;
  if (status_of(graph)) return status_of(graph);
  if (!op->name || op->result_count < 0 || (op->result_count && !results)) {
    df_graph_fail(graph, DF_ERROR_ARGUMENT, "an opaque op needs a name, and room for its results");
    return status_of(graph);
  }
  df_opaque_op *copy = df_arena_copy(&graph->arena, op, 1, sizeof *op);
  df_type *types = DF_NEW(&graph->arena, df_type, op->result_count);
  if (!copy || !types) return status_of(graph);
  copy->size = sizeof *copy;
  copy->name = copy_string(graph, op->name);
  copy->attributes = copy_string(graph, op->attributes);
  copy->reason = copy_string(graph, op->reason);
  copy->types = types;
  apply_rule(graph, op, operand_count, operands, types);
  if (!build_laid_out(graph, copy, types, operand_count, operands, results))
    for (int i = 0; i < op->result_count; i++) results[i] = NULL;
  return status_of(graph);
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
