/* What a chain takes from memory, and where its result goes: its matrices, seen through their views, and the values
 * that its scores depend on. A mask or a bias is computed in the chain where that is cheaper than loading it. */
#include "fusion/chain.h"

enum {
  MOST_NODES = DF_GROUP_MOST_NODES / 2,
  MOST_LOADS = 12,
  MOST_SHARED_WORK = 12, /* for each score, on what several heads could load from one table */
};

typedef struct gatherer {
  df_planner *planner;
  df_chain *chain;
  int stamp, loads;
  DF_LIST(df_use) uses;
} gatherer;

static bool is_listed(const gatherer *g, df_value value) { return df_state(g->planner, value)->member == g->stamp; }

static void list(gatherer *g, df_value value, bool loaded) {
  if (is_listed(g, value)) return;
  df_state(g->planner, value)->member = g->stamp;
  g->loads += loaded;
  (void)DF_PUSH(&g->planner->scratch, &g->uses, (df_use){.value = value, .loaded = loaded});
}

static bool can_look_into(const gatherer *g, df_value value) {
  return df_is_trivial(value) && !df_state(g->planner, value)->chain;
}

/* ---- Masks and biases */

typedef struct survey {
  int nodes, work; /* the second, of the nodes that have an element for each query and key */
  bool reads_data, reads_by_key, gathers_scores;
} survey;

static void survey_cone(const gatherer *g, df_value value, survey *found) {
  if (df_is_immediate(value) || found->nodes++ > MOST_NODES) return;
  bool has_keys = value->rank && !df_dim_is(value->shape[value->rank - 1], 1);
  if (!can_look_into(g, value)) {
    found->reads_data = true;
    found->reads_by_key |= has_keys;
    return;
  }
  bool spans = df_spans_scores(g->planner->scope, g->chain, value);
  found->work += spans ? df_work_of(value) : 0;
  found->gathers_scores |= spans && value->kind == DF_NODE_GATHER;
  found->reads_by_key |= value->kind == DF_NODE_GATHER; /* its shape says nothing of what it is reshaped to */
  for (int i = 0; i < value->operand_count; i++) {
    survey below = {.nodes = found->nodes};
    survey_cone(g, value->operands[i], &below);
    found->nodes = below.nodes;
    found->work += spans ? below.work : 0;
    found->reads_data |= below.reads_data;
    found->gathers_scores |= below.gathers_scores && !df_expands(value); /* a shared one is stored by itself */
    found->reads_by_key |= has_keys && below.reads_by_key;
  }
}

static bool widens(df_value node) {
  return node->kind == DF_NODE_ELEMENTWISE && node->as.op == DF_OP_CAST &&
         df_dtype_size(node->dtype) > df_dtype_size(node->operands[0]->dtype);
}

/* `is_shared` is set below a broadcast. Work on each key's data that all queries share is done once, beforehand.
 * So is a gather for each score: a chain has too few warps to hide its latency. */
static bool is_computed(const gatherer *g, df_value value, bool is_shared) {
  if (df_is_immediate(value)) return true;
  if (!can_look_into(g, value)) return false;
  if (df_is_view(value) || widens(value)) return true;
  survey found = {0};
  survey_cone(g, value, &found);
  if (found.gathers_scores || !is_shared) return !found.gathers_scores;
  if (found.nodes > MOST_NODES) return false;
  if (df_spans_scores(g->planner->scope, g->chain, value)) return found.work <= MOST_SHARED_WORK;
  return !found.reads_data || (!found.reads_by_key && found.nodes <= 2 * MOST_SHARED_WORK);
}

static void take(gatherer *g, df_value value, bool is_shared) {
  if (is_listed(g, value) || g->uses.count > MOST_NODES) return;
  bool computes = is_computed(g, value, is_shared);
  list(g, value, !computes);
  for (int i = 0; computes && i < value->operand_count; i++)
    take(g, value->operands[i], is_shared || df_expands(value) || !value->operands[i]->rank);
}

/* ---- Matrices */

enum { NO_AXIS = -1, LOST = -2 }; /* the first stands for an axis of size 1 */

/* Which axis of a view's operand an axis of the view is, element for element. */
static int axis_below(df_scope *scope, df_value view, int axis) {
  df_value x = view->operands[0];
  if (axis == NO_AXIS || df_dim_is(view->shape[axis], 1)) return NO_AXIS;
  if (view->kind == DF_NODE_TRANSPOSE) return view->as.permutation[axis];
  if (view->kind == DF_NODE_BROADCAST) {
    axis += x->rank - view->rank;
    return axis < 0 || (view->as.broadcast.stretched | view->as.broadcast.undecided) >> axis & 1 ? LOST : axis;
  }
  df_dim after = df_dim_product(scope, view->rank - axis - 1, view->shape + axis + 1);
  for (int below = x->rank - 1; view->kind == DF_NODE_RESHAPE && below >= 0; below--)
    if (df_same_dim(scope, x->shape[below], view->shape[axis]) &&
        df_same_dim(scope, df_dim_product(scope, x->rank - below - 1, x->shape + below + 1), after))
      return below;
  return LOST;
}

/* Whether a node scales by a scalar, which the chain can do to its scores instead, or casts to or from f32 for that. */
static bool only_scales(const gatherer *g, df_value node) {
  if (node->kind != DF_NODE_ELEMENTWISE || df_state(g->planner, node)->users > 1) return false;
  df_dtype type = g->chain->first->dtype, from = node->operands[0]->dtype;
  switch (node->as.op) {
  case DF_OP_CAST: return (from == type || from == DF_F32) && (node->dtype == type || node->dtype == DF_F32);
  case DF_OP_MUL: return !node->operands[0]->rank || !node->operands[1]->rank;
  case DF_OP_DIV: return !node->operands[1]->rank;
  default: return false;
  }
}

/* The source is the last on the way down that has the product's type. */
static void find_matrix(gatherer *g, df_chain_matrix *matrix, df_value value, bool is_transposed, bool may_scale) {
  df_scope *scope = g->planner->scope;
  df_chain_matrix at = {value, value, .row_axis = value->rank - 2 + is_transposed};
  at.width_axis = value->rank - 1 - is_transposed;
  *matrix = at;
  for (int views = 0; views < DF_MOST_VIEWS && can_look_into(g, at.source); views++) {
    if (df_is_view(at.source)) {
      at.row_axis = axis_below(scope, at.source, at.row_axis);
      at.width_axis = axis_below(scope, at.source, at.width_axis);
      if (at.row_axis == LOST || at.width_axis == LOST) break;
    } else if (!may_scale || !only_scales(g, at.source)) {
      break;
    }
    at.source = df_chain_below(at.source);
    if (at.source->dtype == value->dtype) *matrix = at;
  }
  for (df_value node = value; node != matrix->source; node = df_chain_below(node)) {
    if (node->operand_count == 2) take(g, node->operands[df_chain_below(node) == node->operands[0]], true);
    if (!df_is_view(node)) list(g, node, false);
  }
}

/* How many matrices in a row of the batch are one and the same, as where heads share their keys. */
static df_dim count_sharing(df_scope *scope, const df_chain *chain, const df_chain_matrix *matrix) {
  df_dim count = df_dim_constant(scope, 1);
  if (matrix->value->rank == 2) return df_chain_batch(scope, chain);
  for (df_value node = matrix->value; node != matrix->source; node = df_chain_below(node)) {
    df_value x = df_chain_below(node);
    int batch_axes = node->rank - 2;
    if (batch_axes < 0 || x->rank < 2) break;
    for (int axis = 0; node->kind == DF_NODE_TRANSPOSE && axis < batch_axes; axis++)
      if (node->as.permutation[axis] != axis) return count;
    if (df_dim_product(scope, 2, node->shape + batch_axes) != df_dim_product(scope, 2, x->shape + x->rank - 2)) break;
    if (node->kind != DF_NODE_BROADCAST) continue;
    for (int axis = batch_axes - 1, from = x->rank - 3; axis >= 0; axis--, from--) {
      if (from >= 0 && !df_dim_is(x->shape[from], 1)) break;
      count = df_dim_mul(scope, count, node->shape[axis]);
    }
    break;
  }
  return count;
}

/* Where the product's only reader wants its rows in another order, as when heads are put side by side, that is the
 * result. */
static void find_result(gatherer *g) {
  df_chain *chain = g->chain;
  df_value second = chain->second, node = second, views[DF_MOST_VIEWS];
  df_chain_matrix matrix = {second, second, .row_axis = second->rank - 2, .width_axis = second->rank - 1};
  chain->matrices[DF_RESULT_MATRIX] = matrix;
  chain->result = second;
  for (int count = 0; count < DF_MOST_VIEWS && df_state(g->planner, node)->users == 1;) {
    df_value view = views[count++] = df_state(g->planner, node)->last_user;
    if (!view || (view->kind != DF_NODE_RESHAPE && view->kind != DF_NODE_TRANSPOSE) || view->rank < 2) return;
    if (view->kind == DF_NODE_RESHAPE) {
      if (axis_below(g->planner->scope, view, view->rank - 1) != node->rank - 1 ||
          !df_same_dim(g->planner->scope, view->shape[view->rank - 2], node->shape[node->rank - 2]))
        return;
      node = view;
      continue;
    }
    matrix.source = view;
    for (int axis = 0; axis < view->rank; axis++) {
      if (view->as.permutation[axis] == view->rank - 2) matrix.row_axis = axis;
      if (view->as.permutation[axis] == view->rank - 1) matrix.width_axis = axis;
    }
    if (matrix.width_axis != view->rank - 1 || !df_sized_together(g->planner, view, second)) return;
    while (count) list(g, views[--count], false);
    chain->matrices[DF_RESULT_MATRIX] = matrix;
    chain->result = view;
    return;
  }
}

df_uses df_find_chain_operands(df_planner *planner, df_chain *chain, int member_count, const df_value *members) {
  gatherer g = {planner, chain, .stamp = ++planner->stamp};
  for (int i = 0; i < member_count; i++) list(&g, members[i], false);
  list(&g, chain->second, false);
  for (int i = 0; i < member_count; i++)
    for (int k = 0; members[i] != chain->first && k < members[i]->operand_count; k++)
      take(&g, members[i]->operands[k], !df_spans_scores(planner->scope, chain, members[i]->operands[k]));

  df_chain_matrix *matrices = chain->matrices;
  find_matrix(&g, &matrices[DF_QUERY_MATRIX], chain->first->operands[0], false, true);
  find_matrix(&g, &matrices[DF_KEY_MATRIX], chain->first->operands[1], true, true);
  find_matrix(&g, &matrices[DF_VALUE_MATRIX], chain->second->operands[1], false, false);
  find_result(&g);
  chain->sharing = count_sharing(planner->scope, chain, &matrices[DF_KEY_MATRIX]);
  if (chain->sharing != count_sharing(planner->scope, chain, &matrices[DF_VALUE_MATRIX]))
    chain->sharing = df_dim_constant(planner->scope, 1);
  planner->cone.fits = g.uses.count <= MOST_NODES && g.loads <= MOST_LOADS;
  return df_limits_consent(planner) && !df_failed(planner->env) ? (df_uses){g.uses.count, g.uses.items} : (df_uses){0};
}
