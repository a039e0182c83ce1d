/* The clean-up pass: the nodes that matter, built again under all the facts that are known by now. */
#include "graph/products.h"

bool *df_graph_needed(df_env *env, const df_graph *graph) {
  bool *needed = df_allocate(env, (size_t)graph->nodes.count, sizeof *needed);
  if (!needed) return NULL;
  for (int i = 0; i < graph->inputs.count; i++) needed[graph->inputs.items[i]->value->id] = true;
  for (int i = 0; i < graph->outputs.count; i++) needed[graph->outputs.items[i]->value->id] = true;
  for (int id = graph->nodes.count - 1; id >= 0; id--) {
    df_value node = graph->nodes.items[id];
    int results = node->kind == DF_NODE_OPAQUE ? node->as.opaque->result_count : -1;
    if (results == 0 || df_is_library_op(node, DF_LIBRARY_READ_SIZE)) needed[id] = true;
    if (!needed[id]) continue;
    for (int i = 0; i < node->operand_count; i++) needed[node->operands[i]->id] = true;
    for (int i = 1; i <= results; i++) needed[id + i] = true;
  }
  return needed;
}

static void simplify(df_graph *graph, df_dim *dim) {
  if (*dim) *dim = df_dim_simplify(graph->scope, *dim);
}

/* `rebuilt` maps the ids of the old graph to the values of the new. */
static void rebuild(df_graph *graph, df_value old, df_value *operands, df_value *rebuilt) {
  df_dim shape[DF_MAX_RANK];
  struct df_node node = *old;
  node.shape = shape;
  node.operands = operands;
  node.contents = NULL;
  for (int i = 0; i < old->operand_count; i++) operands[i] = rebuilt[old->operands[i]->id];
  for (int i = 0; i < old->rank; i++) shape[i] = df_dim_simplify(graph->scope, old->shape[i]);
  switch (old->kind) {
  case DF_NODE_INPUT:
    simplify(graph, &node.as.input.dim);
    rebuilt[old->id] = df_build_input(graph, old->graph->inputs.items[old->as.input.index]->name, node);
    return;
  case DF_NODE_BROADCAST: rebuilt[old->id] = df_build_broadcast(graph, operands[0], old->rank, shape); return;
  case DF_NODE_OPAQUE:
    df_build_opaque(graph, old->as.opaque, old->operand_count, operands, &rebuilt[old->id + 1]);
    return;
  case DF_NODE_RESULT: return;
  case DF_NODE_LIBRARY: rebuilt[old->id] = df_node_add(graph, &node); return;
  case DF_NODE_DIM: simplify(graph, &node.as.dim); break;
  case DF_NODE_SLICE: simplify(graph, &node.as.slice.start); break;
  case DF_NODE_PAD: simplify(graph, &node.as.pad.before); break;
  default: break;
  }
  rebuilt[old->id] = df_node_build(graph, &node);
}

void df_graph_drop_unused(df_graph *graph) {
  bool *needed = df_graph_needed(graph->env, graph);
  if (!needed) return;
  int count = 0;
  for (int id = 0; id < graph->nodes.count; id++) {
    struct df_node *node = (struct df_node *)graph->nodes.items[id];
    node->id = needed[id] ? count : -1;
    if (needed[id]) graph->nodes.items[count++] = node;
  }
  graph->nodes.count = count;
  df_release(graph->env, needed);
}

/* What is built in another way, by the ids of the old graph. */
typedef struct changes {
  const uint32_t *first_axes;
  const bool *fixed;                   /* whether it is computed from constants alone */
  const df_finished_product *finished; /* or NULL */
} changes;

static const bool *find_fixed(df_arena *arena, const df_graph *graph) {
  bool *fixed = DF_NEW(arena, bool, graph->nodes.count);
  for (int id = 0; fixed && id < graph->nodes.count; id++) {
    df_value node = graph->nodes.items[id];
    fixed[id] = node->kind == DF_NODE_CONSTANT ||
                (node->operand_count && node->kind <= DF_NODE_MATMUL && df_constant_count(node) >= 0);
    for (int i = 0; i < node->operand_count; i++) fixed[id] &= fixed[node->operands[i]->id];
  }
  return fixed;
}

/* It is built once for each node that it replaces, which gives it their origins. */
static df_value rebuild_product(df_graph *clean, const df_finished_product *whole, const bool *fixed,
                                const df_value *rebuilt) {
  const df_value *operands = whole->product->operands;
  df_value product = NULL;
  for (int i = 0; !i || i < whole->replaced.count; i++) {
    if (whole->replaced.count) clean->origin = whole->replaced.items[i]->origin;
    product = df_aligned_product(clean, rebuilt[operands[0]->id], rebuilt[operands[1]->id], fixed[operands[1]->id],
                                 whole->bias ? rebuilt[whole->bias->id] : NULL, whole->epilogue);
  }
  return product;
}

/* A scatter into copies of one number takes only the number, so that they are never stored. */
static df_value rebuild_put(df_graph *clean, df_value old, const df_value *rebuilt) {
  df_value operands[] = {rebuilt[old->operands[0]->id], rebuilt[old->operands[1]->id], rebuilt[old->operands[2]->id]};
  df_value x = operands[0];
  if (x->kind == DF_NODE_BROADCAST && !x->operands[0]->rank) operands[0] = x->operands[0];
  return df_build_library(clean, old->as.library, DF_COUNT(operands), operands, x->dtype, x->rank, x->shape);
}

static void copy_graph(df_graph *clean, const df_graph *graph, const bool *needed, const changes *change,
                       df_value *operands, df_value *rebuilt) {
  const uint32_t *first_axes = change->first_axes;
  for (int id = 0; id < graph->nodes.count && !df_failed(clean->env); id++) {
    df_value old = graph->nodes.items[id];
    clean->origin = old->origin;
    if (first_axes[id])
      rebuilt[id] = df_reduce_in_two_steps(clean, old->as.reduce.kind, rebuilt[old->operands[0]->id],
                                           old->as.reduce.axes, first_axes[id]);
    else if (needed[id] && old->kind == DF_NODE_MATMUL)
      rebuilt[id] = rebuild_product(clean, &(df_finished_product){.product = old}, change->fixed, rebuilt);
    else if (needed[id] && df_is_library_op(old, DF_LIBRARY_PUT))
      rebuilt[id] = rebuild_put(clean, old, rebuilt);
    else if (needed[id])
      rebuild(clean, old, operands, rebuilt);
    if (needed[id] && old->kind == DF_NODE_PAD) rebuilt[id] = df_pad_by_widening(clean, rebuilt[id]);
    if (change->finished && change->finished[id].product && !df_failed(clean->env))
      rebuilt[id] = df_build_reshape(clean, rebuild_product(clean, &change->finished[id], change->fixed, rebuilt),
                                     old->rank, rebuilt[id]->shape);
  }
  clean->origin = NULL;
  for (int i = 0; i < graph->outputs.count; i++) {
    const df_named_value *output = graph->outputs.items[i];
    df_output(clean, output->name, rebuilt[output->value->id], output->strides);
  }
  df_graph_drop_unused(clean); /* folding leaves some */
  for (int i = 0; i < graph->names.count; i++) {
    df_value value = rebuilt[graph->names.items[i]->value->id];
    if (value && value->id >= 0) df_graph_name(clean, graph->names.items[i]->name, value);
  }
}

df_graph *df_graph_clean(df_graph *graph, df_scope *scope, bool epilogues) {
  df_graph *clean = df_graph_ready(graph) ? df_graph_new_in(graph->analysis) : NULL;
  if (!clean) return NULL;
  clean->scope = scope;
  clean->original = df_graph_retain(graph);
  clean->source_count = graph->source_count;
  int most_operands = 0;
  for (int id = 0; id < graph->nodes.count; id++)
    if (graph->nodes.items[id]->operand_count > most_operands) most_operands = graph->nodes.items[id]->operand_count;

  df_arena scratch = {.env = graph->env};
  df_value *operands = DF_NEW(&scratch, df_value, most_operands);
  df_value *rebuilt = DF_NEW(&scratch, df_value, graph->nodes.count + 1);
  bool *needed = df_graph_needed(graph->env, graph);
  changes change = {.first_axes = needed ? df_graph_first_axes(&scratch, graph, needed) : NULL};
  change.fixed = find_fixed(&scratch, graph);
  if (epilogues && !df_failed(graph->env)) change.finished = df_graph_epilogues(&scratch, graph, needed, change.fixed);
  if (!df_failed(graph->env)) copy_graph(clean, graph, needed, &change, operands, rebuilt);
  df_release(graph->env, needed);
  df_arena_free(&scratch);
  if (!df_failed(graph->env)) return clean;
  df_graph_free(clean);
  return NULL;
}
