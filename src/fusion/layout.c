/* The layout pass: which values must be in memory whatever the groups are, and with what strides. Those are the
 * outputs, the operands of matrix products and opaque ops, and finished work on constants. */
#include "fusion/chain.h"

#include <limits.h>
#include <string.h>

enum { MOST_VIEWS = 16 }; /* in a row, that are looked through; past them a copy is made */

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

static df_store *add_temporary(df_planner *planner, df_value value, const int *order) {
  df_buffer_kind kind = df_state(planner, value)->constant ? DF_BUFFER_FOLDED : DF_BUFFER_TEMPORARY;
  return add_store(planner, value, kind, 0, NULL, order);
}

df_store *df_first_store(df_planner *planner, df_value value) {
  df_value_state *state = df_state(planner, value);
  if (state->stores) return state->stores;
  if (value->kind != DF_NODE_CONSTANT) return add_temporary(planner, value, NULL);
  return state->stored = add_store(planner, value, DF_BUFFER_CONSTANT, 0, NULL, NULL);
}

/* Whether it is in memory by its nature, with no root to store it. */
static bool is_given(const df_planner *planner, df_value value) {
  return value->kind == DF_NODE_CONSTANT || value->kind >= DF_NODE_MATMUL || df_state(planner, value)->chain ||
         (value->kind == DF_NODE_INPUT && !value->as.input.by_value);
}

df_store *df_store_at(df_planner *planner, df_value value, df_place place) {
  df_store *store = DF_NEW(&planner->scratch, df_store, 1);
  if (!store || (is_given(planner, value) && !df_first_store(planner, value))) return NULL;
  *store = (df_store){.value = value, .place = place};
  return link_store(planner, store);
}

/* ---- What is known of each value */

static int last_long_axis(df_value value) {
  int axis = value->rank - 1;
  while (axis >= 0 && df_dim_is(value->shape[axis], 1)) axis--;
  return axis;
}

/* An axis that is not the last stays the inner one where the reshape cuts right after it. */
static int inner_axis_of_reshape(df_scope *scope, df_value node, int inner) {
  df_value operand = node->operands[0];
  if (inner == last_long_axis(operand)) return last_long_axis(node);
  df_dim after = df_dim_product(scope, operand->rank - inner - 1, operand->shape + inner + 1);
  for (int axis = node->rank - 2; axis >= 0; axis--)
    if (!df_dim_is(node->shape[axis], 1) &&
        df_dim_product(scope, node->rank - axis - 1, node->shape + axis + 1) == after)
      return axis;
  return last_long_axis(node);
}

static int find_inner_axis(const df_planner *planner, df_value node) {
  if (node->kind == DF_NODE_INPUT && node->as.input.strides) return df_unit_stride_axis(node, node->as.input.strides);
  if (!df_is_trivial(node)) return last_long_axis(node);
  int inner = df_state(planner, node->operands[0])->inner_axis;
  if (node->kind == DF_NODE_ELEMENTWISE) {
    for (int i = 1; i < node->operand_count; i++)
      if (df_state(planner, node->operands[i])->inner_axis > inner)
        inner = df_state(planner, node->operands[i])->inner_axis;
    return inner;
  }
  if (node->kind == DF_NODE_GATHER) return last_long_axis(node);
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
  state->constant = !planner->plan->general && is_fixed(node);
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
  if (!state->constant && (state->stores || state->table_for || !df_is_trivial(node)))
    state->first_use = state->last_use = state->level;
  df_value repeated_by = df_expands(node) ? node : df_is_trivial(node) && !state->table_for ? state->repeated_by : NULL;
  for (int i = 0; i < node->operand_count; i++) {
    note_use(df_state(planner, node->operands[i]), state->first_use, state->last_use);
    if (repeated_by) df_state(planner, node->operands[i])->repeated_by = repeated_by;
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
  for (int views = 0; dense && source->kind == DF_NODE_RESHAPE && views < MOST_VIEWS; views++) {
    if (!df_sized_together(planner, value, source->operands[0])) break;
    source = source->operands[0];
  }
  if (dense && !df_state(planner, source)->stores) {
    add_store(planner, source, DF_BUFFER_OUTPUT, index, NULL, NULL);
  } else {
    if (is_given(planner, value)) df_first_store(planner, value);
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

/* ---- Operands of matrix products and opaque ops */

/* views[0] is the operand, and each is a view of the next. */
struct operand {
  df_value user;
  const df_chain_matrix *matrix; /* where the user is a chain, whose source the operand is; else NULL */
  int count;
  df_value views[MOST_VIEWS + 1];
};

static bool has_dense_rows(const df_chain_matrix *matrix, const df_dim *strides) {
  int axis = matrix->width_axis;
  return axis < 0 || df_dim_is(matrix->source->shape[axis], 1) || df_dim_is(strides[axis], 1);
}

/* Whether the operand is a view that its user can take, were `views[depth]` to have these strides. */
static bool can_view(df_planner *planner, const struct operand *of, int depth, const df_dim *strides, bool regular,
                     df_strided *place) {
  df_scope *scope = planner->scope;
  df_value operand = of->views[0];
  *place = (df_strided){.offset = df_dim_constant(scope, 0), .regular = regular};
  for (int axis = 0; axis < of->views[depth]->rank; axis++) place->strides[axis] = strides[axis];
  while (depth--)
    if (!df_strides_follow(scope, of->views[depth], place)) return false;
  if (of->matrix) return has_dense_rows(of->matrix, place->strides);
  return of->user->kind == DF_NODE_MATMUL && operand->rank > 1 ? df_strides_suit_product(scope, operand, place)
                                                               : df_strides_are_dense(scope, operand, place->strides);
}

static df_store *view_of_existing(df_planner *planner, const struct operand *of, df_strided *place) {
  for (int depth = 0; depth < of->count; depth++) {
    df_value value = of->views[depth];
    if (is_given(planner, value)) df_first_store(planner, value);
    int tried = 0;
    for (df_store *store = df_state(planner, value)->stores; store && tried++ < MOST_VIEWS; store = store->next) {
      bool regular = store->dense || planner->buffers.items[store->place.buffer].kind > DF_BUFFER_OUTPUT;
      if (!can_view(planner, of, depth, store->place.strides, regular, place)) continue;
      place->offset = df_dim_add(planner->scope, place->offset, store->place.offset);
      return store;
    }
  }
  return NULL;
}

/* Stores the value that the views are of, so that its users share one copy, and a broadcast is not written out. */
static df_store *view_of_source(df_planner *planner, const struct operand *of, df_strided *place) {
  int depth = 0;
  while (depth + 1 < of->count && of->views[depth]->kind != DF_NODE_SLICE) depth++;
  df_value source = of->views[depth];
  const df_value_state *state = df_state(planner, source);
  if (state->stores || (state->inner_axis >= 0 && state->inner_axis != last_long_axis(source))) return NULL;
  df_dim strides[DF_MAX_RANK];
  df_dense_strides(planner->scope, source, NULL, strides);
  return can_view(planner, of, depth, strides, true, place) ? df_first_store(planner, source) : NULL;
}

/* Stores a transposed value in the order that its user wants, so that its other users can load the same copy. */
static df_store *turned_source(df_planner *planner, const struct operand *of, df_strided *place) {
  df_value operand = of->views[0], source = operand->kind == DF_NODE_TRANSPOSE ? operand->operands[0] : NULL;
  if (of->user->kind == DF_NODE_MATMUL || !source || df_state(planner, source)->stores) return NULL;
  df_store *store = add_temporary(planner, source, operand->as.permutation);
  *place = (df_strided){.offset = df_dim_constant(planner->scope, 0)};
  df_dense_strides(planner->scope, operand, NULL, place->strides);
  return store;
}

/* A copy for the user. A product takes transposed matrices too, so their elements can stay in the order they have. */
static df_store *copy_for(df_planner *planner, const struct operand *of) {
  df_value user = of->user, operand = of->views[0];
  int rows = operand->rank - 2, last = operand->rank - 1, order[DF_MAX_RANK];
  if (of->matrix) {
    int width = of->matrix->width_axis;
    if (width < 0 || width == last) return add_temporary(planner, operand, NULL);
    for (int i = 0; i <= last; i++) order[i] = i == last ? width : i + (i >= width);
    return add_temporary(planner, operand, order);
  }
  if (user->kind != DF_NODE_MATMUL || df_state(planner, operand)->inner_axis != rows || last_long_axis(operand) == rows)
    return add_temporary(planner, operand, NULL);
  int columns_at = user->operands[1]->rank == 2 ? 0 : rows; /* outermost, where the batch merges with the rows */
  for (int i = 0; i < operand->rank; i++) order[i] = i == columns_at ? rows + 1 : i - (i > columns_at);
  return add_temporary(planner, operand, order);
}

static df_operand_layout lay_out_operand(df_planner *planner, struct operand of) {
  for (df_value view = of.views[0]; of.count <= MOST_VIEWS && df_is_view(view) && !df_state(planner, view)->chain;)
    view = of.views[of.count++] = view->operands[0];
  df_strided place;
  df_store *store = view_of_existing(planner, &of, &place);
  if (!store) store = view_of_source(planner, &of, &place);
  if (!store) store = turned_source(planner, &of, &place);
  if (!store)
    return (store = copy_for(planner, &of)) ? (df_operand_layout){store, store->place} : (df_operand_layout){0};
  size_t rank = (size_t)df_known_rank(of.views[0]);
  const df_dim *strides = df_arena_copy(&planner->plan->arena, place.strides, rank, sizeof *place.strides);
  return (df_operand_layout){store, {store->place.buffer, place.offset, strides}};
}

static void lay_out_operands(df_planner *planner, df_value user) {
  df_operand_layout *layouts = DF_NEW(&planner->scratch, df_operand_layout, user->operand_count);
  df_state(planner, user)->operands = layouts;
  for (int i = 0; i < user->operand_count && !df_failed(planner->env); i++)
    layouts[i] = lay_out_operand(planner, (struct operand){user, NULL, 1, {user->operands[i]}});
}

static void lay_out_chain(df_planner *planner, df_planned_chain *planned) {
  const df_chain *chain = planned->chain;
  for (int i = 0; i < DF_RESULT_MATRIX && !df_failed(planner->env); i++) {
    const df_chain_matrix *matrix = &chain->matrices[i];
    planned->layouts[i] = lay_out_operand(planner, (struct operand){chain->first, matrix, 1, {matrix->source}});
  }
  for (int i = 0; i < planned->uses.count; i++)
    if (planned->uses.items[i].loaded) df_first_store(planner, planned->uses.items[i].value);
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
  for (int i = 0; i < graph->nodes.count; i++) survey(planner, graph->nodes.items[i]);
  for (int i = 0; i < graph->outputs.count; i++) df_state(planner, graph->outputs.items[i]->value)->users++;
  df_find_chains(planner);
  for (int i = 0; i < graph->inputs.count; i++) {
    df_value input = graph->inputs.items[i]->value;
    if (is_given(planner, input))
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
      lay_out_chain(planner, planner->states[i].chain);
    else if (df_is_boundary(graph->nodes.items[i]) && !planner->states[i].inner)
      lay_out_operands(planner, graph->nodes.items[i]);
  }
  for (int i = graph->nodes.count - 1; i >= 0 && !df_failed(planner->env); i--)
    trace_uses(planner, graph->nodes.items[i]);
}
