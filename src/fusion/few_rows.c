/* Rewrites a plan's graph for few rows, and tells the planner what each new node is for.
 *
 * [M, K] by [K, N] becomes the sum over K of terms [M, N, K]. A norm of the left operand is repeated for each of the N
 * columns, so that it has the product's rows and shares its loop. What the norm starts from is stored, which makes it
 * the end of the product before. Weights that the general plan unpacks at its set-up are unpacked here as they are
 * read.
 *
 * Nodes are added as they are described. Folding would make constants that the general plan has no buffer for. */
#include "fusion/few_rows.h"

#include "fusion/planner.h"
#include "graph/node.h"

enum {
  MOST_NORM_NODES = 96,      /* as a tree counts them; a layer norm has about 40 */
  MOST_UNPACKING_NODES = 64, /* likewise */
  MOST_PACKED_PERCENT = 70,  /* of the bytes of the weights; 8-bit codes with their scales take up to 66 */
  MOST_COUNTED_ELEMENTS = 8, /* of a constant that is an iota in disguise */
};

typedef struct rewriter {
  const df_plan *general;
  df_graph *graph;
  df_arena arena;
  df_value *copies;  /* by the id of an old node */
  int *product_uses; /* likewise: how often it is the left operand of a product that is rewritten, perhaps reshaped */
  DF_LIST(df_hint) hints;
} rewriter;

static df_value hint(rewriter *r, df_value value, df_role role, const df_place *loan) {
  if (value) (void)DF_PUSH(&r->arena, &r->hints, (df_hint){value, role, loan});
  return value;
}

/* ---- New nodes. Each is NULL after a failure. */

typedef struct shape {
  int rank;
  df_dim sizes[3];
} shape;

static df_value reshaped(rewriter *r, df_value x, int rank, const df_dim *sizes) {
  if (!x) return NULL;
  struct df_node node = df_node_over(DF_NODE_RESHAPE, &x, rank, sizes);
  return df_node_add(r->graph, &node);
}

/* x has the elements of `from`, each of whose sizes is 1 or that of `to`. */
static df_value stretched(rewriter *r, df_value x, shape from, shape to) {
  if (!(x = reshaped(r, x, from.rank, from.sizes))) return NULL;
  struct df_node node = df_node_over(DF_NODE_BROADCAST, &x, to.rank, to.sizes);
  for (int axis = 0; axis < to.rank; axis++)
    node.as.broadcast.stretched |= (uint32_t)(from.sizes[axis] != to.sizes[axis]) << axis;
  return node.as.broadcast.stretched ? df_node_add(r->graph, &node) : x;
}

/* `b` may be NULL. */
static df_value applied(rewriter *r, df_op op, df_dtype dtype, df_value a, df_value b) {
  if (df_failed(r->graph->env)) return NULL;
  struct df_node node = df_node_over(DF_NODE_ELEMENTWISE, (df_value[]){a, b}, a->rank, a->shape);
  node.dtype = dtype;
  node.operand_count = b ? 2 : 1;
  node.as.op = op;
  return df_node_add(r->graph, &node);
}

static df_value converted(rewriter *r, df_value x, df_dtype dtype) {
  return !x || x->dtype == dtype ? x : applied(r, DF_OP_CAST, dtype, x, NULL);
}

/* An old node over new operands, and with `as` in another shape. */
static df_value copy_over(rewriter *r, df_value old, const df_value *operands, const shape *as) {
  if (df_failed(r->graph->env)) return NULL;
  struct df_node node = *old;
  node.operands = operands;
  node.contents = NULL;
  if (df_is_view(old)) node.dtype = operands[0]->dtype;
  if (as) node.rank = as->rank;
  if (as) node.shape = as->sizes;
  if (as && old->kind == DF_NODE_REDUCE) node.as.reduce.axes = 1U << 2;
  return df_node_add(r->graph, &node);
}

/* ---- The right operand */

/* Adds up the bytes that a value is made from, as far as `budget` nodes go. False unless that is by plain arithmetic.
 */
static bool count_packed_bytes(df_value value, int *budget, double *bytes, df_value *largest) {
  if (--*budget < 0 || df_constant_count(value) < 0) return false;
  if (df_is_immediate(value)) return true;
  if (value->kind == DF_NODE_CONSTANT || value->kind == DF_NODE_INPUT) {
    if (value != *largest) *bytes += (double)df_constant_count(value) * (double)df_dtype_size(value->dtype);
    if (!*largest || df_constant_count(value) > df_constant_count(*largest)) *largest = value;
    return true;
  }
  bool is_plain = df_is_view(value) || (value->kind == DF_NODE_ELEMENTWISE && df_work_of(value) == 1);
  for (int i = 0; is_plain && i < value->operand_count; i++)
    is_plain = count_packed_bytes(value->operands[i], budget, bytes, largest);
  return is_plain;
}

/* The value under the weights' views, if it is unpacked from integers; else NULL. */
static df_value unpacked_source(df_value weights) {
  for (int views = 0; df_is_view(weights) && views < MOST_UNPACKING_NODES; views++) weights = weights->operands[0];
  int budget = MOST_UNPACKING_NODES;
  double bytes = 0, whole = (double)df_constant_count(weights) * (double)df_dtype_size(weights->dtype);
  df_value largest = NULL;
  bool is_packed = count_packed_bytes(weights, &budget, &bytes, &largest) && 100 * bytes <= MOST_PACKED_PERCENT * whole;
  return is_packed && largest && df_dtype_is_integer(largest->dtype) ? weights : NULL;
}

/* A constant such as the shifts 0, 4 as arithmetic on an index, which a kernel's compiler can see through. Else NULL.
 */
static df_value counted(rewriter *r, df_value old) {
  int64_t count = df_constant_count(old), step = 0;
  if (old->kind != DF_NODE_CONSTANT || !old->as.constant.data || !df_dtype_is_integer(old->dtype) || count < 2 ||
      count > MOST_COUNTED_ELEMENTS)
    return NULL;
  for (int64_t i = 0; i < count; i++) {
    const char *element = (const char *)old->as.constant.data + (size_t)i * df_dtype_size(old->dtype);
    int64_t number = df_number_load(old->dtype, element).integer;
    if (i == 1) step = number;
    if (step < 0 || step > UINT8_MAX || number != i * step) return NULL;
  }
  df_dim length = df_number_dim(r->graph, count);
  if (!length) return NULL;
  df_value places =
      df_node_add(r->graph, &(struct df_node){.kind = DF_NODE_IOTA, .dtype = DF_I64, .rank = 1, .shape = &length});
  places = converted(r, places, old->dtype);
  return reshaped(r, applied(r, DF_OP_MUL, old->dtype, places, df_integer(r->graph, old->dtype, step)), old->rank,
                  old->shape);
}

/* The weights, from what they are packed in. `source` is not rounded to a half type, since it is never stored. */
static df_value unpacked(rewriter *r, df_value old, df_value source) {
  df_value operands[DF_MOST_ARITY] = {0}, places = counted(r, old);
  if (!old->operand_count) return places ? places : r->copies[old->id];
  for (int i = 0; i < old->operand_count; i++) operands[i] = unpacked(r, old->operands[i], source);
  bool rounds = old == source && old->as.op == DF_OP_CAST && df_dtype_is_half(old->dtype);
  return rounds && old->operands[0]->dtype == DF_F32 ? operands[0] : copy_over(r, old, operands, NULL);
}

static df_value right_factor(rewriter *r, df_value old, shape terms) {
  df_value source = unpacked_source(old), weights = source ? unpacked(r, old, source) : r->copies[old->id];
  if (!weights) return NULL;
  struct df_node turned = df_node_over(DF_NODE_TRANSPOSE, &weights, 2, terms.sizes + 1);
  turned.as.permutation = (const int[]){1, 0};
  shape one_row = {3, {df_number_dim(r->graph, 1), terms.sizes[1], terms.sizes[2]}};
  return hint(r, stretched(r, df_node_add(r->graph, &turned), one_row, terms), DF_ROLE_WEIGHTS, NULL);
}

/* ---- The left operand. An old value counts as [M, K], or as [M] where it is known once for a row. */

typedef struct prologue {
  rewriter *r;
  shape terms;
  df_value source; /* the old value that the norm starts from */
  int budget;
} prologue;

static df_dim last_size(df_value value) { return value->rank > 0 ? value->shape[value->rank - 1] : NULL; }

static bool reduces_each_row(df_value node, df_dim columns) {
  return node->kind == DF_NODE_REDUCE && node->as.reduce.axes == 1U << node->rank && node->as.reduce.kind < DF_ARGMAX &&
         last_size(node->operands[0]) == columns;
}

static bool repeats_along_rows(df_value node) {
  if (node->kind != DF_NODE_BROADCAST || node->operands[0]->rank < 1 || node->as.broadcast.undecided) return false;
  df_value operand = node->operands[0];
  for (int axis = 0; axis < node->rank - operand->rank; axis++)
    if (!df_dim_is(node->shape[axis], 1)) return false;
  return node->as.broadcast.stretched == 1U << (operand->rank - 1);
}

/* The operands of such a node have its rows. `by_column` says whether it has the columns too, and then whether they do.
 */
static bool keeps_rows(const prologue *p, df_value node, bool *by_column) {
  const df_place *place = p->r->general->places[node->id];
  if (place && p->r->general->buffers[place->buffer].kind == DF_BUFFER_FOLDED) return false;
  if (node->kind == DF_NODE_ELEMENTWISE) return node->rank > 0 || !*by_column;
  if (node->kind == DF_NODE_RESHAPE) return !*by_column || last_size(node->operands[0]) == p->terms.sizes[2];
  bool turns = *by_column ? repeats_along_rows(node) : reduces_each_row(node, p->terms.sizes[2]);
  *by_column ^= turns;
  return turns;
}

/* The latest reduction of its own rows that a value is made from, or NULL. */
static df_value find_norm(prologue *p, df_value value, bool by_column) {
  if (--p->budget < 0 || !keeps_rows(p, value, &by_column)) return NULL;
  if (value->kind == DF_NODE_REDUCE) return value;
  df_value latest = NULL;
  for (int i = 0; i < value->operand_count; i++) {
    df_value found = value->operands[i]->rank || !by_column ? find_norm(p, value->operands[i], by_column) : NULL;
    if (found && (!latest || found->id > latest->id)) latest = found;
  }
  return latest;
}

/* The one operand that a cheap op takes element by element, while any others are broadcast; or NULL. */
static df_value operand_in_step(const prologue *p, df_value node) {
  df_value found = NULL;
  if (node->kind == DF_NODE_BROADCAST || !keeps_rows(p, node, &(bool){true}) || df_work_of(node) > 1) return NULL;
  for (int i = 0; i < node->operand_count; i++) {
    df_value operand = node->operands[i];
    if (!operand->rank || operand->kind == DF_NODE_BROADCAST || operand == found) continue;
    if (found) return NULL;
    found = operand;
  }
  return found;
}

/* An old value as [M, N, K] or [M, N], with the reductions that it has of the source done for each of the N columns. */
static df_value spread(prologue *p, df_value old, bool by_column) {
  rewriter *r = p->r;
  shape to = p->terms, from = {3, {to.sizes[0], df_number_dim(r->graph, 1), to.sizes[2]}};
  shape results = {2, {to.sizes[0], to.sizes[1]}};
  if (!by_column) to.rank = from.rank = 2;
  bool operands_by_column = by_column;
  if (old->id <= p->source->id || --p->budget < 0 || !keeps_rows(p, old, &operands_by_column))
    return stretched(r, r->copies[old->id], from, to);
  df_value operands[DF_MOST_ARITY] = {0};
  for (int i = 0; i < old->operand_count; i++) {
    df_value operand = old->operands[i];
    bool is_scalar = old->kind == DF_NODE_ELEMENTWISE && !operand->rank && (old->rank || df_is_immediate(operand));
    operands[i] = is_scalar ? r->copies[operand->id] : spread(p, operand, operands_by_column);
  }
  if (old->kind == DF_NODE_RESHAPE) return operands[0];
  if (old->kind != DF_NODE_BROADCAST) return copy_over(r, old, operands, by_column ? &to : &results);
  return stretched(r, operands[0], (shape){3, {to.sizes[0], to.sizes[1], from.sizes[1]}}, to);
}

/* Has a value stored, or what it is a view of, unless that is in memory anyway. */
static void have_stored(rewriter *r, df_value old) {
  df_value viewed = old;
  for (int views = 0; df_is_view(viewed) && views < MOST_NORM_NODES; views++) {
    viewed = viewed->operands[0];
    if (old->kind == DF_NODE_RESHAPE || old->kind == DF_NODE_TRANSPOSE) old = viewed;
  }
  df_value copy = r->copies[viewed->id];
  if (df_is_trivial(copy) || df_is_loops_own(copy)) hint(r, r->copies[old->id], DF_ROLE_STORED, NULL);
}

static bool feeds_only_products(const rewriter *r, df_value old) {
  return r->product_uses[old->id] == r->general->use_counts[old->id];
}

/* A norm that something else needs is done once, and stored. */
static df_value left_factor(rewriter *r, df_value old, shape terms) {
  prologue p = {r, terms, old, MOST_NORM_NODES};
  df_value whole = old;
  while (whole->kind == DF_NODE_RESHAPE && feeds_only_products(r, whole)) whole = whole->operands[0];
  df_value norm = feeds_only_products(r, whole) ? find_norm(&p, old, true) : NULL;
  if (norm) p.source = norm->operands[0];
  for (df_value earlier; norm && p.budget-- > 0 && (earlier = operand_in_step(&p, p.source));) p.source = earlier;
  have_stored(r, p.source);
  p.budget = MOST_NORM_NODES;
  return spread(&p, old, true);
}

/* ---- The graph */

/* What cuBLASLt would do to the sums, [M, N]. */
static df_value finished(rewriter *r, df_value product, df_value total) {
  if (!total || !product->as.epilogue) return total;
  shape all = {2, {total->shape[0], total->shape[1]}}, one_row = {2, {df_number_dim(r->graph, 1), total->shape[1]}};
  df_value bias = converted(r, stretched(r, r->copies[product->operands[2]->id], one_row, all), total->dtype);
  total = applied(r, DF_OP_ADD, total->dtype, total, bias);
  return product->as.epilogue == DF_EPILOGUE_BIAS_GELU ? df_gelu(r->graph, total, true) : total;
}

static df_value as_sum(rewriter *r, df_value product) {
  df_value left = product->operands[0], right = product->operands[1];
  df_dim rows = df_dim_product(r->graph->scope, left->rank - 1, left->shape);
  if (!rows) return NULL;
  shape terms = {3, {rows, right->shape[1], last_size(left)}};
  df_dtype wide = product->dtype == DF_F64 ? DF_F64 : DF_F32;
  df_value first = converted(r, left_factor(r, left, terms), wide);
  df_value each = applied(r, DF_OP_MUL, wide, first, converted(r, right_factor(r, right, terms), wide));
  if (!each) return NULL;
  struct df_node sum = df_node_over(DF_NODE_REDUCE, &each, 2, terms.sizes);
  sum.as.reduce.kind = DF_SUM;
  sum.as.reduce.axes = 1U << 2;
  df_value total = hint(r, df_node_add(r->graph, &sum), DF_ROLE_PRODUCT, NULL);
  return reshaped(r, converted(r, finished(r, product, total), product->dtype), product->rank, product->shape);
}

/* What the general plan's set-up leaves in memory is a constant here, with no data. A constant of one element would be
 * taken for a literal, so that is cut from one of two. */
static df_value borrowed(rewriter *r, df_value old, const df_place *place) {
  struct df_node node = {.kind = DF_NODE_CONSTANT, .dtype = old->dtype, .rank = old->rank, .shape = old->shape};
  node.as.constant.external = DF_NEW(&r->graph->arena, df_external, 1);
  if (df_constant_count(old) != 1) return hint(r, df_node_add(r->graph, &node), DF_ROLE_BORROWED, place);
  df_dim one = df_number_dim(r->graph, 1), two = df_number_dim(r->graph, 2), zero = df_number_dim(r->graph, 0);
  df_place twice = {place->buffer, place->offset, df_arena_copy(&r->arena, &zero, 1, sizeof zero)};
  node.rank = 1;
  node.shape = &two;
  df_value pair =
      hint(r, df_node_add(r->graph, &node), DF_ROLE_BORROWED, df_arena_copy(&r->arena, &twice, 1, sizeof twice));
  if (!pair) return NULL;
  struct df_node first = df_node_over(DF_NODE_SLICE, &pair, 1, &one);
  first.as.slice.start = zero;
  first.as.slice.step = 1;
  return reshaped(r, df_node_add(r->graph, &first), old->rank, old->shape);
}

/* Its results too. */
static df_value copy_opaque(rewriter *r, df_value old, const df_value *operands) {
  int id = r->graph->nodes.count;
  bool is_built = df_build_opaque(r->graph, old->as.opaque, old->operand_count, operands, &r->copies[old->id + 1]);
  return is_built ? r->graph->nodes.items[id] : NULL;
}

static void copy_node(rewriter *r, df_value old, bool is_sum, df_value *operands) {
  const df_place *place = r->general->places[old->id];
  df_buffer_kind kind = place ? r->general->buffers[place->buffer].kind : DF_BUFFER_TEMPORARY;
  df_value *copy = &r->copies[old->id];
  for (int i = 0; i < old->operand_count; i++) operands[i] = r->copies[old->operands[i]->id];
  if (is_sum)
    *copy = as_sum(r, old);
  else if (kind == DF_BUFFER_FOLDED)
    *copy = borrowed(r, old, place);
  else if (old->kind == DF_NODE_INPUT)
    *copy = df_build_input(r->graph, old->graph->inputs.items[old->as.input.index]->name, *old);
  else if (old->kind == DF_NODE_OPAQUE)
    *copy = copy_opaque(r, old, operands);
  else if (old->kind != DF_NODE_RESULT)
    *copy = copy_over(r, old, operands, NULL);
  if (kind == DF_BUFFER_CONSTANT) hint(r, *copy, DF_ROLE_BORROWED, place);
}

static void rewrite(rewriter *r, int count, const int *steps) {
  const df_graph *old = r->general->graph;
  int most_operands = 0;
  bool *is_sum = DF_NEW(&r->arena, bool, old->nodes.count);
  r->copies = DF_NEW(&r->arena, df_value, old->nodes.count + 1);
  r->product_uses = DF_NEW(&r->arena, int, old->nodes.count);
  if (df_failed(r->arena.env)) return;
  for (int i = 0; i < count; i++) is_sum[r->general->steps[steps[i]].nodes[0]->id] = true;
  for (int id = old->nodes.count - 1; id >= 0; id--) {
    df_value node = old->nodes.items[id];
    if (is_sum[id] || (node->kind == DF_NODE_RESHAPE && feeds_only_products(r, node)))
      r->product_uses[node->operands[0]->id]++;
    if (node->operand_count > most_operands) most_operands = node->operand_count;
  }
  df_value *operands = DF_NEW(&r->arena, df_value, most_operands);
  for (int id = 0; id < old->nodes.count && !df_failed(r->arena.env); id++) {
    r->graph->origin = old->nodes.items[id]->origin;
    copy_node(r, old->nodes.items[id], is_sum[id], operands);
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

static void release_scope(df_env *env, void *scope) {
  (void)env;
  df_scope_free(scope);
}

df_plan *df_plan_for_few_rows(df_context *context, const df_plan *general, int count, const int *steps) {
  df_graph *graph = df_graph_new(context);
  if (!graph) return NULL;
  rewriter r = {general, graph, .arena.env = graph->env};
  df_scope *scope = df_scope_new_in(general->scope, graph->env);
  if (scope && df_graph_own(graph, scope, release_scope)) {
    graph->scope = scope;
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

bool df_has_packed_weights(const df_step *step) { return unpacked_source(step->nodes[0]->operands[1]); }
