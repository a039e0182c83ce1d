/* The general variant of a family: one text that is right at every size and alignment, for where no other is at hand.
 * It is a team for each row of the loop as it was lowered, which takes single elements round by round.
 *
 * Its candidates are made at made-up sizes that have no special property, and only then given the call's own. So no
 * number of the call's has a say in the text. */
#include "kernels/general.h"

#include "base/checked.h"
#include "kernels/choose/tuning.h"

enum {
  MADE_UP_SIZE = 4099,
  MOST_ROUNDS = 1 << 16, /* of one thread's sum, which would lose accuracy past that */
};

df_call_numbers df_made_up_call(const df_call_numbers *call) {
  df_call_numbers made_up = *call;
  int64_t *formulas = DF_NEW(call->arena, int64_t, call->family->formulas.steps.count);
  for (int i = 0; formulas && i < call->family->formulas.steps.count; i++) formulas[i] = MADE_UP_SIZE;
  made_up.formulas = formulas;
  made_up.misalignments = DF_NEW(call->arena, uint8_t, call->family->tensors.count);
  made_up.flat = true;
  return made_up;
}

static bool make_candidate(const df_call_numbers *made_up, const df_program *program, df_candidate *c) {
  const df_nest *nest = df_nest_new(made_up, program, DF_BY_COLUMN);
  const df_order *order = nest ? df_order_flat(nest, &(df_axis_list){nest->rank, {0, 1}}, false) : NULL;
  if (!order) return false;
  df_packing packing = df_choose_packing(nest, order, (df_packing_limits){.widest = 1, .exact = true});
  *c = df_candidate_for(&(df_offers){.nest = nest}, &df_team_schedule, order, packing);
  if (!packing.accesses || !df_hold(c, DF_HOLD_NOTHING)) return false;
  df_form_teams(c, DF_SMALLEST_BLOCK, 1, DF_SMALLEST_BLOCK);
  c->tiling.slots = (uint8_t)df_clamp(DF_MOST_HELD_WORDS / c->held_words, 1, DF_USUAL_SLOTS);
  c->tiling.last_use = false;
  c->tiling.in_parts = df_has_inexact_state(program);
  c->tiling.interleaved = program->is_map;
  c->tiling.split = program->is_map ? DF_SPLIT_APART : DF_SPLIT_NONE;
  return true;
}

/* One with nothing to do keeps its place in the text, and has no blocks. */
static bool resize(df_candidate *c, const df_call_numbers *call) {
  df_nest *nest = df_arena_copy(call->arena, c->nest, 1, sizeof *nest);
  if (!nest) return false;
  nest->call = call;
  nest->rows = df_max64(0, df_size_of(call, nest->program, nest->program->rows));
  nest->columns = df_max64(0, df_size_of(call, nest->program, nest->program->columns));
  c->nest = nest;
  c->tiles = df_has_work(nest) ? nest->rows : 0;
  c->chunk = c->packs = nest->columns;
  c->rounds = df_ceil_div(c->packs, c->lanes * c->tiling.slots);
  if (!nest->program->is_map) return c->tiles <= call->target->grid_blocks && (!c->tiles || c->rounds <= MOST_ROUNDS);
  c->chunk = c->lanes * c->tiling.slots;
  c->pieces = df_clamp(call->target->grid_blocks / df_max64(c->tiles, 1), 1, c->rounds);
  c->rounds = df_ceil_div(c->rounds, c->pieces);
  return c->tiles <= call->target->grid_blocks;
}

df_way df_general_way(const df_call_numbers *call) {
  df_call_numbers made_up = df_made_up_call(call);
  df_way way = {.route = df_plainest_route(call->family), .is_general = true};
  df_candidate *candidates = DF_NEW(call->arena, df_candidate, way.route->count);
  for (; way.count < way.route->count; way.count++) {
    df_candidate *c = &candidates[way.count];
    const df_program *program = &call->family->programs.items[way.route->programs[way.count]].program;
    if (df_failed(call->arena->env) || !make_candidate(&made_up, program, c) || !resize(c, call)) return (df_way){0};
    way.candidates[way.count] = c;
  }
  int64_t saved_at[DF_MOST_TENSORS];
  way.scratch_bytes = df_lay_out_saved(call, way.route, saved_at);
  return way;
}
