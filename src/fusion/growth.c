/* Outputs that grow: an input with something new after it, as a decoder's cache is.
 *
 * Such a concat is never computed. Its input is *carried* over by a step that only copies, and that comes before all
 * other work; the new part is stored where it belongs by whoever computes it. So no layer's kernel walks the old part,
 * and a call that gives the output the input's address leaves the copy out. */
#include "fusion/planner.h"

/* Without declared strides, only what looks like a cache is worth a launch of its own. */
static bool grows(const df_planner *planner, df_value value, bool has_strides) {
  if (value->kind != DF_NODE_CONCAT || value->operand_count != 2 || planner->options.policy) return false;
  df_value old = value->operands[0], added = value->operands[1];
  const df_value_state *state = df_state(planner, value);
  if (old->kind != DF_NODE_INPUT || old == added || df_state(planner, added)->constant || state->sizers) return false;
  if (!has_strides)
    return state->level && value->as.axis < value->rank - 1 && !df_dim_is_constant(old->shape[value->as.axis], NULL) &&
           df_state(planner, old)->users == 1;
  const df_dim *before = df_state(planner, old)->stored->place.strides, *after = state->stores->place.strides;
  for (int axis = 0; axis < value->rank; axis++)
    if (before[axis] != after[axis]) return false;
  return true;
}

void df_lay_out_growth(df_planner *planner, const df_named_value *output) {
  df_value value = output->value;
  df_value_state *state = df_state(planner, value);
  if (!state->stores || state->stores->next || !grows(planner, value, output->strides)) return;
  df_value added = value->operands[1];
  df_place place = state->stores->place;
  place.offset = df_dim_mul(planner->scope, value->operands[0]->shape[value->as.axis], place.strides[value->as.axis]);
  state->added = df_store_at(planner, added, place);
}

void df_group_growth(df_planner *planner, df_value node) {
  df_value_state *state = df_state(planner, node);
  df_store *carried = DF_NEW(&planner->scratch, df_store, 1);
  if (!carried) return;
  *carried = (df_store){.value = node, .place = state->stores->place};
  df_draft draft;
  df_draft_start(&draft, 0);
  df_draft_add_root(&draft, (df_group_root){DF_ROOT_STORE, node->operands[0], NULL, carried});
  df_walk(planner, &draft);
  df_group *group = df_commit(planner, &draft);
  if (group) group->carries = true;
  state->stores->writer = state->added->writer;
  state->stored = state->stores;
  state->cut = true;
}
