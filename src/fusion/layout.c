/* The layout pass: which values must be in memory whatever the groups are, and with what strides. Those are the
 * outputs, the operands of matrix products and opaque ops, and finished work on constants. */
#include "fusion/chain.h"

#include <limits.h>
#include <string.h>

/* ---- Stores */

/* Elements from the first to the farthest in a direction, which is 1 or -1. */
static df_dim reach(df_scope *scope, df_value value, const df_dim *strides, int direction) {
  df_dim zero = df_dim_constant(scope, 0), one = df_dim_constant(scope, 1), distance = zero;
  for (int axis = 0; axis < value->rank; axis++) {
    df_dim step = df_dim_max(scope, df_dim_mul(scope, strides[axis], df_dim_constant(scope, direction)), zero);
    distance = df_dim_add(scope, distance, df_dim_mul(scope, df_dim_sub(scope, value->shape[axis], one), step));
  }
  return distance;
}

/* The first stays first. */
static df_store *link_store(df_planner *planner, df_store *store) {
  df_value_state *state = df_state(planner, store->value);
  df_store **link = state->stores ? &state->stores->next : &state->stores;
  store->next = *link;
  return *link = store;
}

/* A store in a new buffer, with the strides that are `declared`, or else dense with its axes in `order`. */
static df_store *add_store(df_planner *planner, df_value value, df_buffer_kind kind, int index, const df_dim *declared,
                           const int *order) {
  df_scope *scope = planner->scope;
  int rank = df_known_rank(value);
  df_store *store = DF_NEW(&planner->scratch, df_store, 1);
  df_dim *strides = DF_NEW(&planner->plan->arena, df_dim, rank), length = df_dim_constant(scope, value->rank >= 0);
  df_dim before = df_dim_constant(scope, 0);
  if (!store || !strides) return NULL;
  if (declared && rank) {
    memcpy(strides, declared, (size_t)rank * sizeof *strides);
    length = df_dim_add(scope, reach(scope, value, strides, 1), df_dim_constant(scope, 1));
    before = reach(scope, value, strides, -1);
  } else if (rank) {
    df_dense_strides(scope, value, order, strides);
    length = df_dim_mul(scope, strides[order ? order[0] : 0], value->shape[order ? order[0] : 0]);
  }
  *store = (df_store){.value = value, .place = {planner->buffers.count, df_dim_constant(scope, 0), strides}};
  store->dense = declared ? df_strides_are_dense(scope, value, strides) : !order;
  if (!DF_PUSH(&planner->scratch, &planner->buffers, (df_buffer){kind, index, value, length, before, -1, -1}) ||
      df_failed(planner->env))
    return NULL;
  return link_store(planner, store);
}

df_store *df_add_temporary(df_planner *planner, df_value value, const int *order) {
  df_buffer_kind kind = df_state(planner, value)->constant ? DF_BUFFER_FOLDED : DF_BUFFER_TEMPORARY;
  return add_store(planner, value, kind, 0, NULL, order);
}

df_store *df_first_store(df_planner *planner, df_value value) {
  df_value_state *state = df_state(planner, value);
  if (state->stores) return state->stores;
  if (value->kind != DF_NODE_CONSTANT) return df_add_temporary(planner, value, NULL);
  return state->stored = add_store(planner, value, DF_BUFFER_CONSTANT, 0, NULL, NULL);
}

bool df_is_given(const df_planner *planner, df_value value) {
  return value->kind == DF_NODE_CONSTANT || value->kind >= DF_NODE_MATMUL || df_state(planner, value)->chain ||
         (value->kind == DF_NODE_INPUT && !value->as.input.by_value);
}

df_store *df_store_at(df_planner *planner, df_value value, df_place place) {
  df_store *store = DF_NEW(&planner->scratch, df_store, 1);
  if (!store || (df_is_given(planner, value) && !df_first_store(planner, value))) return NULL;
  *store = (df_store){.value = value, .place = place};
  return link_store(planner, store);
}

/* ---- What is known of each value */

int df_last_long_axis(df_value value) {
  int axis = value->rank - 1;
  while (axis >= 0 && df_dim_is(value->shape[axis], 1)) axis--;
  return axis;
}

/* An axis that is not the last stays the inner one where the reshape cuts right after it. */
static int inner_axis_of_reshape(df_scope *scope, df_value node, int inner) {
  df_value operand = node->operands[0];
  if (inner == df_last_long_axis(operand)) return df_last_long_axis(node);
  df_dim after = df_dim_product(scope, operand->rank - inner - 1, operand->shape + inner + 1);
  for (int axis = node->rank - 2; axis >= 0; axis--)
    if (!df_dim_is(node->shape[axis], 1) &&
        df_dim_product(scope, node->rank - axis - 1, node->shape + axis + 1) == after)
      return axis;
  return df_last_long_axis(node);
}

static int find_inner_axis(const df_planner *planner, df_value node) {
  if (node->kind == DF_NODE_INPUT && node->as.input.strides) return df_unit_stride_axis(node, node->as.input.strides);
  if (!df_is_trivial(node)) return df_last_long_axis(node);
  int inner = df_state(planner, node->operands[0])->inner_axis;
  if (node->kind == DF_NODE_ELEMENTWISE) {
    for (int i = 1; i < node->operand_count; i++)
      if (df_state(planner, node->operands[i])->inner_axis > inner)
        inner = df_state(planner, node->operands[i])->inner_axis;
    return inner;
  }
  if (node->kind == DF_NODE_GATHER) return df_last_long_axis(node);
  if (inner < 0 || df_expands(node)) return -1;
  if (node->kind == DF_NODE_RESHAPE) return inner_axis_of_reshape(planner->scope, node, inner);
  if (node->kind == DF_NODE_WINDOW && inner != node->as.window.axis) return inner + (inner > node->as.window.axis);
  if (node->kind == DF_NODE_WINDOW) return inner + (node->as.window.dilation <= node->as.window.stride);
  for (int axis = 0; node->kind == DF_NODE_TRANSPOSE && axis < node->rank; axis++)
    if (node->as.permutation[axis] == inner) return axis;
  return inner + node->rank - node->operands[0]->rank;
}

/* Whether a node gives the same elements at every call, if its operands do. */
static bool is_fixed(df_value node) {
  switch (node->kind) {
  case DF_NODE_INPUT:
  case DF_NODE_OPAQUE:
  case DF_NODE_RESULT: return false;
  case DF_NODE_LIBRARY:
    if (df_is_library_op(node, DF_LIBRARY_READ_SIZE) || df_is_library_op(node, DF_LIBRARY_RANDOM_SEED)) return false;
    break;
  case DF_NODE_DIM: return df_dim_is_constant(node->as.dim, NULL);
  case DF_NODE_SLICE:
    if (!df_dim_is_constant(node->as.slice.start, NULL)) return false;
    break;
  case DF_NODE_PAD:
    if (!df_dim_is_constant(node->as.pad.before, NULL)) return false;
    break;
  default: break;
  }
  for (int axis = 0; axis < node->rank; axis++)
    if (!df_dim_is_constant(node->shape[axis], NULL)) return false;
  return true;
}

static bool may_give_size(df_value node) {
  for (int axis = 0; node->kind == DF_NODE_RESULT && axis < node->rank; axis++)
    if (df_symbol_of(node->shape[axis])) return true;
  return df_is_library_op(node, DF_LIBRARY_READ_SIZE);
}

static void survey(df_planner *planner, df_value node) {
  df_value_state *state = df_state(planner, node);
  state->constant = !planner->plan->general && !state->unpacks && is_fixed(node);
  state->sizers = (node->id ? planner->states[node->id - 1].sizers : 0) + may_give_size(node);
  for (int i = 0; i < node->operand_count; i++) {
    df_value_state *operand = df_state(planner, node->operands[i]);
    operand->users++;
    operand->last_user = node;
    state->constant &= operand->constant;
    if (operand->level > state->level) state->level = operand->level;
  }
  state->level = state->constant ? -1 : state->level + (df_is_boundary(node) || state->products);
  state->inner_axis = find_inner_axis(planner, node);
  state->first_use = INT_MAX;
  state->last_use = -1;
}

static void note_use(df_value_state *state, int first, int last) {
  if (first < state->first_use) state->first_use = first;
  if (last > state->last_use) state->last_use = last;
}

/* Whether a table is better made of the node's operand: the node is no smaller, and costs next to nothing. */
static bool defers_table(df_value node, df_value table_for) {
  if (node->kind == DF_NODE_RESHAPE || node->kind == DF_NODE_WINDOW) return true;
  return (node->kind == DF_NODE_PAD || node->kind == DF_NODE_TRANSPOSE) && table_for->kind == DF_NODE_WINDOW;
}

static bool turns_operands(const df_value_state *state, df_value node) {
  if (state->stores || state->table_for) return false;
  if (node->kind == DF_NODE_TRANSPOSE) return node->as.permutation[node->rank - 1] != node->rank - 1 && !state->turned;
  return state->turned && node->kind == DF_NODE_ELEMENTWISE;
}

/* Passes the levels at which a node is needed on to its operands. On the way it finds the work on constants to fold,
 * and the tables that are better stored than computed under a broadcast or overlapping windows. */
static void trace_uses(df_planner *planner, df_value node) {
  df_value_state *state = df_state(planner, node);
  if (state->inner || state->chain) return;
  if (df_is_boundary(node) || (state->constant && (state->last_use < 0 || !df_is_trivial(node)))) return;
  if (state->constant && !df_is_view(node) && df_worth_folding(planner, node)) {
    state->cut = df_first_store(planner, node);
    state->table_for = NULL;
    return;
  }
  df_value repeater = state->table_for && defers_table(node, state->table_for) ? state->table_for : NULL;
  if ((df_expands(node) && !(state->roles & DF_ROLE_WEIGHTS)) || df_overlaps(node)) repeater = node;
  if (repeater && df_is_trivial(node->operands[0])) df_state(planner, node->operands[0])->table_for = repeater;
  /* Its users' efforts count a stored value as one load, so it has to be one. */
  if (state->stores && !state->table_for && df_is_trivial(node)) state->table_for = state->repeated_by;
  if (state->table_for && (defers_table(node, state->table_for) || !df_worth_tabulating(planner, node)))
    state->table_for = NULL;
  if (state->turned && !state->constant && df_worth_storing_to_turn(node)) state->cut = df_first_store(planner, node);
  if (!state->constant && (state->stores || state->table_for || !df_is_trivial(node)))
    state->first_use = state->last_use = state->level;
  df_value repeated_by = df_expands(node) ? node : df_is_trivial(node) && !state->table_for ? state->repeated_by : NULL;
  for (int i = 0; i < node->operand_count; i++) {
    note_use(df_state(planner, node->operands[i]), state->first_use, state->last_use);
    if (repeated_by) df_state(planner, node->operands[i])->repeated_by = repeated_by;
    df_state(planner, node->operands[i])->turned |= turns_operands(state, node);
  }
}

/* ---- Outputs */

/* Whether an output is a whole step's result, transposed, with the strides that this gives it. */
static bool is_turned_result(df_planner *planner, const df_named_value *output) {
  df_value value = output->value, result = value->kind == DF_NODE_TRANSPOSE ? value->operands[0] : NULL;
  if (!output->strides || !result || result->kind < DF_NODE_MATMUL || df_state(planner, value)->chain ||
      !df_sized_together(planner, value, result))
    return false;
  df_dim strides[DF_MAX_RANK];
  for (int axis = 0; axis < value->rank; axis++) strides[value->as.permutation[axis]] = output->strides[axis];
  return df_strides_are_dense(planner->scope, result, strides);
}

static void lay_out_output(df_planner *planner, int index) {
  const df_named_value *output = planner->graph->outputs.items[index];
  df_value value = output->value, source = value;
  bool dense = !output->strides || df_strides_are_dense(planner->scope, value, output->strides);

  if (is_turned_result(planner, output)) {
    source = value->operands[0];
    dense = true;
  }

  /* Whoever makes the elements of a dense output writes them there, in whatever shape. */
  for (int views = 0; dense && source->kind == DF_NODE_RESHAPE && views < DF_MOST_VIEWS; views++) {
    if (!df_sized_together(planner, value, source->operands[0])) break;
    source = source->operands[0];
  }
  if (dense && !df_state(planner, source)->stores) {
    add_store(planner, source, DF_BUFFER_OUTPUT, index, NULL, NULL);
  } else {
    bool takes_any_strides = df_state(planner, value)->chain;
    if (df_is_given(planner, value) && !takes_any_strides) df_first_store(planner, value);
    add_store(planner, value, DF_BUFFER_OUTPUT, index, output->strides, NULL);
  }
  if (!df_failed(planner->env)) df_lay_out_growth(planner, output);
}

/* The set-up cannot write an output, so an output that is constant is copied at each call. */
static void lay_out_constant_output(df_planner *planner, int index) {
  const df_named_value *output = planner->graph->outputs.items[index];
  df_value_state *state = df_state(planner, output->value);
  df_store *earlier = state->stores;
  state->stores = NULL;
  df_store *store = add_store(planner, output->value, DF_BUFFER_OUTPUT, index, output->strides, NULL);
  state->stores = earlier;
  if (store) (void)DF_PUSH(&planner->scratch, &planner->constant_outputs, store);
  note_use(state, 0, 0);
}

/* ---- Hints */

static void take_hints(df_planner *planner) {
  for (const df_hint *hint = planner->hints; hint < planner->hints + planner->hint_count; hint++) {
    df_value_state *state = hint->value->id < 0 ? NULL : df_state(planner, hint->value);
    if (state) state->roles |= hint->role;
    if (state) state->products |= hint->products;
    if (state && hint->loan && !state->stored)
      state->stored =
          add_store(planner, hint->value, DF_BUFFER_CONSTANT, hint->loan->buffer, hint->loan->strides, NULL);
  }
}

void df_lay_out(df_planner *planner) {
  const df_graph *graph = planner->graph;
  if (planner->hints) take_hints(planner);
  df_find_unpacking(planner);
  for (int i = 0; i < graph->nodes.count; i++) survey(planner, graph->nodes.items[i]);
  for (int i = 0; i < graph->outputs.count; i++) df_state(planner, graph->outputs.items[i]->value)->users++;
  df_find_chains(planner);
  for (int i = 0; i < graph->inputs.count; i++) {
    df_value input = graph->inputs.items[i]->value;
    if (df_is_given(planner, input))
      df_state(planner, input)->stored = add_store(planner, input, DF_BUFFER_INPUT, i, input->as.input.strides, NULL);
  }
  for (int i = 0; i < graph->outputs.count && !df_failed(planner->env); i++)
    (df_state(planner, graph->outputs.items[i]->value)->constant ? lay_out_constant_output : lay_out_output)(planner,
                                                                                                             i);
  for (int i = 0; i < graph->nodes.count && !df_failed(planner->env); i++)
    if (planner->states[i].roles & DF_ROLE_STORED && !planner->states[i].inner)
      planner->states[i].cut = df_first_store(planner, graph->nodes.items[i]);
  for (int i = 0; i < graph->nodes.count && !df_failed(planner->env); i++) {
    if (planner->states[i].chain)
      df_lay_out_chain(planner, planner->states[i].chain);
    else if (df_is_boundary(graph->nodes.items[i]) && !planner->states[i].inner)
      df_lay_out_operands(planner, graph->nodes.items[i]);
  }
  for (int i = graph->nodes.count - 1; i >= 0 && !df_failed(planner->env); i--)
    trace_uses(planner, graph->nodes.items[i]);
}
