/* Rewrites a plan's graph for few rows, and tells the planner what the new nodes are for. [M, K] by [K, N] becomes the
 * sum over K of terms [M, N, K], whose factors are made in factors.c. */
#include "fusion/few_rows.h"

#include "fusion/rewriting.h"

enum {
  MOST_SIBLINGS = 4,
  SIBLING_COLUMNS = 8, /* each has a multiple, so that no pack has columns of two */
  MOST_VIEWS = 8,      /* between a sibling's weights and their memory */
};

/* ---- Copies */

/* What the general plan's set-up leaves in memory is a constant here, with no data. A constant of one element would be
 * taken for a literal, so that is cut from one of two. */
static df_value borrowed(rewriter *r, df_value old, const df_place *place) {
  df_dim one = df_number_dim(r->graph, 1), two = df_number_dim(r->graph, 2), zero = df_number_dim(r->graph, 0);
  struct df_node node = {.kind = DF_NODE_CONSTANT, .dtype = old->dtype, .rank = old->rank, .shape = old->shape};
  node.as.constant.external = DF_NEW(&r->graph->arena, df_external, 1);
  bool is_single = df_constant_count(old) == 1;
  if (is_single) {
    df_place twice = {place->buffer, place->offset, df_arena_copy(&r->arena, &zero, 1, sizeof zero)};
    place = df_arena_copy(&r->arena, &twice, 1, sizeof twice);
    node.rank = 1;
    node.shape = &two;
  }
  df_value value = hint(r, (df_hint){df_node_add(r->graph, &node), DF_ROLE_BORROWED, .loan = place});
  return is_single ? reshaped(r, sliced(r, value, 0, zero, &one), old->rank, old->shape) : value;
}

/* Its results too. */
static df_value copy_opaque(rewriter *r, df_value old, const df_value *operands) {
  int id = r->graph->nodes.count;
  bool is_built = df_build_opaque(r->graph, old->as.opaque, old->operand_count, operands, &r->copies[old->id + 1]);
  return is_built ? r->graph->nodes.items[id] : NULL;
}

static df_buffer_kind memory_of(const df_plan *plan, df_value value) {
  return plan->places[value->id] ? plan->buffers[plan->places[value->id]->buffer].kind : DF_BUFFER_TEMPORARY;
}

/* `operands` is room for them. */
static void copy_node(rewriter *r, df_value old, df_value *operands) {
  const df_place *place = r->general->places[old->id];
  df_value *copy = &r->copies[old->id];
  if (memory_of(r->general, old) == DF_BUFFER_FOLDED) {
    *copy = borrowed(r, old, place);
    return;
  }
  for (int i = 0; i < old->operand_count; i++) operands[i] = r->copies[old->operands[i]->id];
  *copy = old->kind == DF_NODE_OPAQUE ? copy_opaque(r, old, operands) : copy_over(r, old, operands, NULL);
  if (memory_of(r->general, old) == DF_BUFFER_CONSTANT) hint(r, (df_hint){*copy, DF_ROLE_BORROWED, .loan = place});
}

/* ---- Products. Siblings of unequal widths, such as a query's and a key's, become one of their weights side by side.
 * Equal ones share a loop anyway. */

typedef struct siblings {
  int count;
  const df_step *steps[MOST_SIBLINGS];
} siblings;

static unsigned traits_of(const df_step *step) {
  bool is_by_column = df_dim_is(step->operand_places[1].strides[0], 1);
  return DF_MULTIPLIES | (is_by_column ? DF_WEIGHTS_BY_COLUMN : 0) |
         (df_has_packed_weights(step) ? DF_WEIGHTS_PACKED : 0);
}

/* Whether it is an input or a constant, or a view of one. */
static bool is_at_hand(const df_plan *plan, df_value value) {
  for (int views = 0; views < MOST_VIEWS && df_is_view(value) && memory_of(plan, value) != DF_BUFFER_FOLDED; views++)
    value = value->operands[0];
  return memory_of(plan, value) != DF_BUFFER_TEMPORARY && memory_of(plan, value) != DF_BUFFER_OUTPUT;
}

static bool may_have_siblings(const df_plan *plan, const df_step *step) {
  df_value product = step->nodes[0];
  int64_t columns;
  return df_dim_is_constant(last_size(product), &columns) && columns && columns % SIBLING_COLUMNS == 0 &&
         is_at_hand(plan, product->operands[1]) && !df_has_packed_weights(step);
}

static void add_sibling(const df_plan *plan, siblings *all, const df_step *step) {
  if (all->count < MOST_SIBLINGS && may_have_siblings(plan, step) &&
      (!all->count || traits_of(step) == traits_of(all->steps[0])))
    all->steps[all->count++] = step;
}

/* The products whose sums come with this one's. */
static siblings siblings_of(const siblings *of_operand, const df_step *step) {
  bool is_among = false, differ = false;
  for (int i = 0; i < of_operand->count; i++) {
    is_among |= of_operand->steps[i] == step;
    differ |= last_size(of_operand->steps[i]->nodes[0]) != last_size(step->nodes[0]);
  }
  return is_among && differ ? *of_operand : (siblings){1, {step}};
}

/* A later sibling's weights may not have been copied yet. */
static void copy_ahead(rewriter *r, df_value old) {
  df_value operand = NULL;
  if (r->copies[old->id]) return;
  if (df_is_view(old) && memory_of(r->general, old) != DF_BUFFER_FOLDED) copy_ahead(r, old->operands[0]);
  copy_node(r, old, &operand);
}

/* [N, K], where N is that of all. */
static df_value joined_weights(rewriter *r, const siblings *all) {
  df_value parts[MOST_SIBLINGS] = {0};
  df_dim sizes[] = {df_number_dim(r->graph, 0), NULL};
  for (int i = 0; i < all->count; i++) {
    df_value old = all->steps[i]->nodes[0]->operands[1];
    copy_ahead(r, old);
    df_value weights = df_weights_of(r, old);
    if (!weights) return NULL;
    struct df_node turned = df_node_over(DF_NODE_TRANSPOSE, &weights, 2, (df_dim[]){old->shape[1], old->shape[0]});
    turned.as.permutation = (const int[]){1, 0};
    parts[i] = df_node_add(r->graph, &turned);
    sizes[0] = df_dim_add(r->graph->scope, sizes[0], old->shape[1]);
    sizes[1] = old->shape[0];
  }
  if (all->count == 1 || df_failed(r->graph->env)) return parts[0];
  struct df_node joined = df_node_over(DF_NODE_CONCAT, parts, 2, sizes);
  joined.operand_count = all->count;
  return df_node_add(r->graph, &joined);
}

/* [M, N]. Each sibling makes them again, and finds the nodes of the first. */
static df_value sums_of(rewriter *r, const siblings *all) {
  df_value left = all->steps[0]->nodes[0]->operands[0], weights = joined_weights(r, all);
  df_dim rows = df_dim_product(r->graph->scope, left->rank - 1, left->shape), one = df_number_dim(r->graph, 1);
  if (df_failed(r->graph->env) || !weights) return NULL;
  shape terms = {3, {rows, weights->shape[0], last_size(left)}}, one_row = {3, {one, terms.sizes[1], terms.sizes[2]}};
  df_dtype wide = left->dtype == DF_F64 ? DF_F64 : DF_F32;
  df_value first = converted(r, df_left_factor(r, left, terms), wide);
  weights = hint(r, (df_hint){stretched(r, weights, one_row, terms), .role = DF_ROLE_WEIGHTS});
  df_value each = applied(r, DF_OP_MUL, wide, first, converted(r, weights, wide));
  if (!each) return NULL;
  struct df_node sum = df_node_over(DF_NODE_REDUCE, &each, 2, terms.sizes);
  sum.as.reduce.kind = DF_SUM;
  sum.as.reduce.axes = 1U << 2;
  return hint(r, (df_hint){df_node_add(r->graph, &sum), .products = traits_of(all->steps[0])});
}

/* What cuBLASLt would do to the sums, [M, N]. */
static df_value finished(rewriter *r, df_value product, df_value total) {
  if (!total || !product->as.epilogue) return total;
  shape all = {2, {total->shape[0], total->shape[1]}}, one_row = {2, {df_number_dim(r->graph, 1), total->shape[1]}};
  df_value bias = converted(r, stretched(r, r->copies[product->operands[2]->id], one_row, all), total->dtype);
  total = applied(r, DF_OP_ADD, total->dtype, total, bias);
  return product->as.epilogue == DF_EPILOGUE_BIAS_GELU ? df_gelu(r->graph, total, true) : total;
}

static df_value as_sum(rewriter *r, const df_step *step, siblings all) {
  df_value product = step->nodes[0], sums = sums_of(r, &all);
  df_dim start = df_number_dim(r->graph, 0);
  for (int i = 0; all.steps[i] != step; i++)
    start = df_dim_add(r->graph->scope, start, last_size(all.steps[i]->nodes[0]));
  if (sums && all.count > 1) sums = sliced(r, sums, 1, start, (df_dim[]){sums->shape[0], last_size(product)});
  return reshaped(r, converted(r, finished(r, product, sums), product->dtype), product->rank, product->shape);
}

/* ---- The graph */

/* Returns the most operands that a node has. */
static int count_product_uses(rewriter *r, const df_step *const *products) {
  const df_graph *old = r->general->graph;
  int most_operands = 0;
  for (int id = old->nodes.count - 1; id >= 0; id--) {
    df_value node = old->nodes.items[id];
    if (products[id] || (node->kind == DF_NODE_RESHAPE && feeds_only_products(r, node)))
      r->product_uses[node->operands[0]->id]++;
    if (node->operand_count > most_operands) most_operands = node->operand_count;
  }
  return most_operands;
}

static void rewrite(rewriter *r, int count, const int *steps) {
  const df_graph *old = r->general->graph;
  const df_step **products = DF_NEW(&r->arena, const df_step *, old->nodes.count);
  siblings *by_operand = DF_NEW(&r->arena, siblings, old->nodes.count);
  r->copies = DF_NEW(&r->arena, df_value, old->nodes.count + 1);
  r->product_uses = DF_NEW(&r->arena, int, old->nodes.count);
  if (df_failed(r->arena.env)) return;
  for (int i = 0; i < count; i++) {
    const df_step *step = &r->general->steps[steps[i]];
    products[step->nodes[0]->id] = step;
    add_sibling(r->general, &by_operand[step->nodes[0]->operands[0]->id], step);
  }
  df_value *operands = DF_NEW(&r->arena, df_value, count_product_uses(r, products));
  for (int i = 0; i < old->inputs.count; i++) {
    const df_named_value *input = old->inputs.items[i];
    r->copies[input->value->id] = df_build_input(r->graph, input->name, *input->value);
  }
  for (int id = 0; id < old->nodes.count && !df_failed(r->arena.env); id++) {
    df_value node = old->nodes.items[id];
    r->graph->origin = node->origin;
    if (products[id])
      r->copies[id] = as_sum(r, products[id], siblings_of(&by_operand[node->operands[0]->id], products[id]));
    else if (!r->copies[id])
      copy_node(r, node, operands);
  }
  for (int i = 0; i < old->outputs.count; i++) {
    const df_named_value *output = old->outputs.items[i];
    df_output(r->graph, output->name, r->copies[output->value->id], output->strides);
  }
  if (!df_failed(r->arena.env)) df_graph_drop_unused(r->graph);
}

/* ---- Hosts know only the general plan, so each step goes by the number of one of those. */

/* The node that does an old one's work, or NULL. */
static df_value counterpart(const rewriter *r, df_value old) {
  df_value copy = r->copies[old->id];
  while (old->kind == DF_NODE_MATMUL && copy->kind != DF_NODE_MATMUL && copy->kind != DF_NODE_REDUCE)
    copy = copy->operands[0];
  return copy->id >= 0 && !df_is_immediate(copy) ? copy : NULL;
}

/* The best of the free steps that compute a node of this one: a product's, or else the latest node's. Or -1. */
static int match_step(const df_plan *general, const df_step *step, const int *of_nodes, const bool *taken) {
  int found = -1;
  for (int i = 0; i < step->node_count; i++) {
    int s = of_nodes[step->nodes[i]->id] - 1;
    if (s >= 0 && !taken[s] && (found < 0 || general->steps[found].root_count)) found = s;
  }
  return found;
}

/* Leaves `general_steps` NULL where there are too few of those. */
static void match_steps(rewriter *r, df_plan *plan) {
  const df_plan *general = r->general;
  if (plan->step_count > general->step_count - general->setup_count) return;
  int *of_nodes = DF_NEW(&r->arena, int, plan->graph->nodes.count);
  int *matches = DF_NEW(&plan->arena, int, plan->step_count);
  bool *taken = DF_NEW(&r->arena, bool, general->step_count);
  if (!of_nodes || !matches || !taken) return;
  for (int s = general->step_count - 1; s >= general->setup_count; s--)
    for (int i = 0; i < general->steps[s].node_count; i++) {
      df_value copy = counterpart(r, general->steps[s].nodes[i]);
      if (copy) of_nodes[copy->id] = s + 1;
    }
  for (int s = 0; s < plan->step_count; s++)
    if ((matches[s] = match_step(general, &plan->steps[s], of_nodes, taken)) >= 0) taken[matches[s]] = true;
  for (int s = 0, spare = general->setup_count; s < plan->step_count; s++) {
    while (matches[s] < 0 && taken[spare]) spare++;
    if (matches[s] < 0) matches[s] = spare++;
  }
  plan->general_steps = matches;
}

df_plan *df_plan_for_few_rows(df_context *context, const df_plan *general, int count, const int *steps) {
  df_graph *graph = df_graph_new(context);
  if (!graph) return NULL;
  rewriter r = {general, graph, .arena.env = graph->env};
  if (df_graph_take_scope(graph, df_scope_new_in(general->scope, graph->env))) {
    graph->original = df_graph_retain(general->graph->original);
    graph->source_count = general->graph->source_count;
    rewrite(&r, count, steps);
  }
  df_plan *plan = df_failed(graph->env) ? NULL : df_plan_with_hints(graph, general, r.hints.count, r.hints.items);
  if (plan) match_steps(&r, plan);
  df_arena_free(&r.arena);
  if (df_failed(graph->env)) {
    df_plan_free(plan);
    plan = NULL;
  }
  df_graph_free(graph);
  return plan;
}

df_dim df_rows_of_product(df_scope *scope, const df_step *step) {
  if (step->kind != DF_STEP_MATMUL || step->nodes[0]->operands[1]->rank != 2) return NULL;
  df_value left = step->nodes[0]->operands[0];
  return df_dim_product(scope, left->rank - 1, left->shape);
}

bool df_has_packed_weights(const df_step *step) { return df_unpacked_source(step->nodes[0]->operands[1]); }
