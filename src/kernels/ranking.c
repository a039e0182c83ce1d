#include "kernels/ranking.h"

#include "base/checked.h"
#include "kernels/choose/model.h"
#include "kernels/choose/tuning.h"

#include <math.h>
#include <stdlib.h>

enum { SCRATCH_ALIGNMENT = 256 };

/* From the plainest. A later one has to win by a margin, so it need not be asked where an earlier one is near the
 * floor.
 */
static const df_schedule *const schedules[] = {&df_sweep_schedule, &df_map_schedule, &df_team_schedule,
                                               &df_fold_schedule, &df_tile_schedule};

typedef struct ranker {
  const df_call_numbers *call;
  int64_t least_scratch_bytes, most_scratch_bytes;
  bool is_whole;
  const df_pick *pick; /* or NULL */
  df_ranking ranking;
  df_way best;
} ranker;

static double with_margin(double microseconds) { return DF_LATER_FACTOR * microseconds + DF_LATER_MICROSECONDS; }

static const df_family_program *program_of(const df_call_numbers *call, const df_route *route, int index) {
  return &call->family->programs.items[route->programs[index]];
}

int64_t df_lay_out_saved(const df_call_numbers *call, const df_route *route, int64_t *saved_at) {
  const df_tensor_uses *tensors = &call->family->tensors;
  int64_t end = 0;
  bool saves = false;
  for (int i = 0; i < tensors->count; i++) saves |= tensors->items[i].buffer < 0;
  for (int i = 0; saves && i < route->count; i++)
    DF_EACH_INSTRUCTION(&program_of(call, route, i)->program, it) {
      if (it->kind != DF_CODE_STORE || tensors->items[it->number.integer].buffer >= 0) continue;
      int64_t length = df_max64(0, df_length_of(call, it->number.integer));
      saved_at[it->number.integer] = end;
      end += df_round_up(length * (int64_t)df_dtype_size(it->dtype), SCRATCH_ALIGNMENT);
    }
  return end;
}

/* ---- One program */

/* A scan runs along its columns as they count. A sweep's results are stored as its columns count. So a product has
 * the two codes of a byte in one pack. */
static bool begin_offers(const ranker *r, const df_route *route, int index, df_offers *offers) {
  const df_family_program *from = program_of(r->call, route, index);
  bool sweeps = from->collector >= 0;
  *offers = (df_offers){.follows = index > 0 && !route->are_apart, .keeps_all = r->is_whole};
  unsigned in_order = sweeps || from->program.scan ? DF_BY_COLUMN : 0;
  offers->nest = df_nest_new(r->call, &from->program, from->program.multiplies ? DF_BY_ROW | DF_BY_COLUMN : in_order);
  if (sweeps)
    offers->closing = df_nest_new(r->call, &r->call->family->programs.items[from->collector].program, DF_BY_ROW);
  if (df_failed(r->call->arena->env)) return false;
  offers->leads = df_find_leads(offers->nest);
  return true;
}

bool df_has_work(const df_nest *nest) {
  DF_EACH_INSTRUCTION(nest->program, it)
    if (df_is_effect(it) && nest->rows > 0 && (nest->columns > 0 || !(it->varies & DF_BY_COLUMN))) return true;
  return false;
}

static void gather_like(const df_likeness *like, df_offers *offers) {
  df_nest *nest = (df_nest *)offers->nest; /* which is this ranker's own */
  df_leads *leads = &offers->leads;
  nest->only_width = like->tiling.width;
  if (like->leads == 2 && leads->count == 2) *leads = (df_leads){1, {leads->accesses[1]}, {leads->axes[1]}};
  if (like->leads == 1) leads->count = 1;
  offers->like = like;
  like->schedule->offer(offers);
}

static void gather(ranker *r, const df_route *route, int index, df_offers *offers) {
  double floor = with_margin(df_least_time(offers->nest, offers->follows));
  for (int i = 0; i < DF_COUNT(schedules); i++) {
    if (!r->is_whole && offers->best && offers->best->microseconds <= floor) return;
    if (!r->is_whole && offers->best && r->call->family->carries) return;
    if (df_multiplies(offers->nest->program) && schedules[i] != &df_team_schedule) continue;
    offers->is_later = offers->best;
    const char *reason = schedules[i]->offer(offers);
    if (reason && r->is_whole)
      (void)DF_PUSH(r->call->arena, &r->ranking.refusals, (df_refusal){route, index, schedules[i]->name, reason});
  }
}

/* ---- Routes */

const df_route *df_plainest_route(const df_family *family) {
  const df_route *route = family->routes;
  while (route->needs_columns) route++;
  return route;
}

/* Misaligned tensors may need more partial results than a way has room for. The plainest route can do without any, so
 * each way leaves room for that one. */
static int64_t fallback_bytes(const df_call_numbers *call) {
  int64_t saved_at[DF_MOST_TENSORS];
  return df_lay_out_saved(call, df_plainest_route(call->family), saved_at);
}

static int64_t plainest_rows(const df_call_numbers *call) {
  const df_program *program = &program_of(call, df_plainest_route(call->family), 0)->program;
  return df_size_of(call, program, program->rows);
}

static void total_up(const ranker *r, df_way *way, int64_t saved_bytes) {
  way->microseconds = 0;
  way->scratch_bytes = df_max64(saved_bytes, r->least_scratch_bytes);
  for (int i = 0; i < way->count; i++) {
    way->microseconds += way->candidates[i]->microseconds;
    way->scratch_bytes = df_max64(way->scratch_bytes, saved_bytes + way->candidates[i]->partial_bytes);
  }
  if (r->best.route && r->best.route != way->route && !way->route->jammed_rows)
    way->microseconds = with_margin(way->microseconds);
}

static void list_ways(ranker *r, const df_way *best, const df_offers *offers, int64_t saved_bytes) {
  (void)DF_PUSH(r->call->arena, &r->ranking.ways, *best);
  for (int i = 0; i < best->count; i++)
    for (int k = 0; k < offers[i].all.count; k++) {
      df_way way = *best;
      way.candidates[i] = offers[i].all.items[k];
      total_up(r, &way, saved_bytes);
      if (way.candidates[i] != best->candidates[i]) (void)DF_PUSH(r->call->arena, &r->ranking.ways, way);
    }
}

static void rank_route(ranker *r, const df_route *route) {
  int64_t saved_at[DF_MOST_TENSORS], saved_bytes = df_lay_out_saved(r->call, route, saved_at);
  df_offers *offers = DF_NEW(r->call->arena, df_offers, route->count);
  int indices[DF_COUNT(route->programs)];
  df_way way = {.route = route};
  double floor = 0;
  if (!offers || saved_bytes > r->most_scratch_bytes) return;
  for (int i = 0; i < route->count; i++) {
    df_offers *next = &offers[way.count];
    if (!begin_offers(r, route, i, next)) return;
    if (i == 0 && route->needs_columns && (!next->nest->rows || !next->nest->columns)) return;
    if (route->jammed_rows && next->nest->rows * route->jammed_rows != plainest_rows(r->call)) return;
    if (!df_has_work(next->nest)) continue;
    next->most_partial_bytes = r->most_scratch_bytes - saved_bytes;
    if (!r->pick) floor += df_least_time(next->nest, next->follows);
    if (!r->is_whole && r->best.route && !route->jammed_rows && with_margin(floor) >= r->best.microseconds) return;
    indices[way.count++] = i;
  }
  if (r->pick && r->pick->count != way.count) return;
  for (int i = 0; i < way.count; i++) {
    if (r->pick)
      gather_like(&r->pick->programs[i], &offers[i]);
    else
      gather(r, route, indices[i], &offers[i]);
    if (!(way.candidates[i] = offers[i].best)) return;
  }
  total_up(r, &way, saved_bytes);
  if (r->is_whole) list_ways(r, &way, offers, saved_bytes);
  if (!r->best.route || way.microseconds < r->best.microseconds) r->best = way;
}

/* Equal times stay in the order of their offers, as the search for the best alone has them. */
static void sort_ways(df_way *ways, int count) {
  for (int i = 1; i < count; i++) {
    df_way way = ways[i];
    int at = i;
    for (; at && ways[at - 1].microseconds > way.microseconds; at--) ways[at] = ways[at - 1];
    ways[at] = way;
  }
}

df_ranking df_rank(const df_call_numbers *call, int64_t most_scratch_bytes, bool is_whole) {
  ranker r = {.call = call, .most_scratch_bytes = most_scratch_bytes, .is_whole = is_whole};
  r.least_scratch_bytes = fallback_bytes(call);
  for (int i = 0; i < call->family->route_count && !df_failed(call->arena->env); i++)
    rank_route(&r, &call->family->routes[i]);
  if (is_whole)
    sort_ways(r.ranking.ways.items, r.ranking.ways.count);
  else if (r.best.route)
    (void)DF_PUSH(call->arena, &r.ranking.ways, r.best);
  return r.ranking;
}

/* ---- Picks */

static bool follows_axes(const df_order *order, const df_axis_list *axes) {
  for (const df_digits *digits = order->of; digits < order->of + DF_VARIABLE_COUNT; digits++) {
    int met = 0;
    for (int i = 0; i < axes->count && met < digits->count; i++) met += digits->at[met].axis == axes->at[i];
    if (met < digits->count) return false;
  }
  return true;
}

static df_likeness likeness_of(const df_candidate *c) {
  df_leads leads = df_find_leads(c->nest);
  unsigned followed = 0;
  for (int i = 0; i < leads.count; i++) followed |= (unsigned)follows_axes(c->order, &leads.axes[i]) << i;
  return (df_likeness){c->schedule, c->tiling, followed, c->tiles, c->pieces, c->across, c->repeats};
}

const df_pick *df_pick_of(df_arena *arena, const df_family *family, const df_way *way) {
  df_pick *pick = df_arena_allocate(arena, 1, sizeof *pick + (size_t)way->count * sizeof(df_likeness));
  if (!pick) return NULL;
  *pick = (df_pick){(int)(way->route - family->routes), way->count};
  for (int i = 0; i < way->count; i++) pick->programs[i] = likeness_of(way->candidates[i]);
  return pick;
}

df_way df_way_like(const df_call_numbers *call, const df_pick *pick, int64_t most_scratch_bytes) {
  ranker r = {.call = call, .most_scratch_bytes = most_scratch_bytes, .pick = pick};
  r.least_scratch_bytes = fallback_bytes(call);
  rank_route(&r, &call->family->routes[pick->route]);
  return r.best;
}
