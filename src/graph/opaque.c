/* Opaque ops: work for the host, with a rule for its shapes and perhaps layouts of its own. */
#include "graph/node.h"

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
    df_accept_type(graph, types[i].dtype, types[i].rank, types[i].shape, types[i].shape);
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
  if (df_graph_status(graph)) return df_graph_status(graph);
  if (!op->name || op->result_count < 0 || (op->result_count && !results)) {
    df_graph_fail(graph, DF_ERROR_ARGUMENT, "an opaque op needs a name, and room for its results");
    return df_graph_status(graph);
  }
  df_opaque_op *copy = df_arena_copy(&graph->arena, op, 1, sizeof *op);
  df_type *types = DF_NEW(&graph->arena, df_type, op->result_count);
  if (!copy || !types) return df_graph_status(graph);
  copy->size = sizeof *copy;
  copy->name = df_graph_string(graph, op->name);
  copy->attributes = df_graph_string(graph, op->attributes);
  copy->reason = df_graph_string(graph, op->reason);
  copy->types = types;
  apply_rule(graph, op, operand_count, operands, types);
  if (!build_laid_out(graph, copy, types, operand_count, operands, results))
    for (int i = 0; i < op->result_count; i++) results[i] = NULL;
  return df_graph_status(graph);
}
