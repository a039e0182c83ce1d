/* Where a product, a chain or an opaque op finds its operands: in a view of what is stored anyway, if the step can take
 * its strides, and else in a copy. */
#include "fusion/chain.h"

/* views[0] is the operand, and each is a view of the next. */
struct operand {
  df_value user;
  const df_chain_matrix *matrix; /* where the user is a chain, whose source the operand is; else NULL */
  int count;
  df_value views[DF_MOST_VIEWS + 1];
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
    if (df_is_given(planner, value)) df_first_store(planner, value);
    int tried = 0;
    for (df_store *store = df_state(planner, value)->stores; store && tried++ < DF_MOST_VIEWS; store = store->next) {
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
  if (state->stores || (state->inner_axis >= 0 && state->inner_axis != df_last_long_axis(source))) return NULL;
  df_dim strides[DF_MAX_RANK];
  df_dense_strides(planner->scope, source, NULL, strides);
  return can_view(planner, of, depth, strides, true, place) ? df_first_store(planner, source) : NULL;
}

/* Stores a transposed value in the order that its user wants, so that its other users can load the same copy. */
static df_store *turned_source(df_planner *planner, const struct operand *of, df_strided *place) {
  df_value operand = of->views[0], source = operand->kind == DF_NODE_TRANSPOSE ? operand->operands[0] : NULL;
  if (of->user->kind == DF_NODE_MATMUL || !source || df_state(planner, source)->stores) return NULL;
  df_store *store = df_add_temporary(planner, source, operand->as.permutation);
  *place = (df_strided){.offset = df_dim_constant(planner->scope, 0)};
  df_dense_strides(planner->scope, operand, NULL, place->strides);
  return store;
}

/* A copy for the user. A product takes transposed matrices too, so their elements can stay in the order they have. */
static df_store *copy_for(df_planner *planner, const struct operand *of) {
  df_value user = of->user, operand = of->views[0];
  int rows = operand->rank - 2, last = operand->rank - 1, order[DF_MAX_RANK] = {0};
  if (of->matrix) {
    int width = of->matrix->width_axis;
    if (width < 0 || width == last) return df_add_temporary(planner, operand, NULL);
    for (int i = 0; i <= last; i++) order[i] = i == last ? width : i + (i >= width);
    return df_add_temporary(planner, operand, order);
  }
  if (user->kind != DF_NODE_MATMUL || df_state(planner, operand)->inner_axis != rows ||
      df_last_long_axis(operand) == rows)
    return df_add_temporary(planner, operand, NULL);
  int columns_at = user->operands[1]->rank == 2 ? 0 : rows; /* outermost, where the batch merges with the rows */
  for (int i = 0; i < operand->rank; i++) order[i] = i == columns_at ? rows + 1 : i - (i > columns_at);
  return df_add_temporary(planner, operand, order);
}

static df_operand_layout lay_out_operand(df_planner *planner, struct operand of) {
  for (df_value view = of.views[0]; of.count <= DF_MOST_VIEWS && df_is_view(view) && !df_state(planner, view)->chain;)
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

void df_lay_out_operands(df_planner *planner, df_value user) {
  df_operand_layout *layouts = DF_NEW(&planner->scratch, df_operand_layout, user->operand_count);
  df_state(planner, user)->operands = layouts;
  for (int i = 0; i < user->operand_count && !df_failed(planner->env); i++)
    layouts[i] = lay_out_operand(planner, (struct operand){user, NULL, 1, {user->operands[i]}});
}

void df_lay_out_chain(df_planner *planner, df_planned_chain *planned) {
  const df_chain *chain = planned->chain;
  for (int i = 0; i < DF_RESULT_MATRIX && !df_failed(planner->env); i++) {
    const df_chain_matrix *matrix = &chain->matrices[i];
    planned->layouts[i] = lay_out_operand(planner, (struct operand){chain->first, matrix, 1, {matrix->source}});
  }
  for (int i = 0; i < planned->uses.count; i++)
    if (planned->uses.items[i].loaded) df_first_store(planner, planned->uses.items[i].value);
}
