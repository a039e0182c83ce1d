/* The sweep schedule, for a group that closes with reductions over its rows: resident teams take row after row, and
 * each thread keeps the states of its columns. device/sweep.cuh has the rest. */
#include "kernels/schedules/schedule.h"

#include "base/checked.h"
#include "kernels/choose/model.h"
#include "kernels/choose/tuning.h"
#include "kernels/cuda/device.h"

/* A slot has its loads, those of the next row, and its columns' states. */
static int words_in_slot(df_candidate *c, int state_words) {
  for (int i = 0; i < c->nest->access_count; i++)
    if (c->packing.accesses[i].held && df_moves_with_rows(c, &c->nest->accesses[i]))
      c->held_words += df_pack_words(c, i);
  return c->held_words + state_words;
}

/* All blocks are resident at once. Clusters of more than two leave some multiprocessors of each group unused. */
static void offer_grid(df_offers *offers, df_candidate c, int resident) {
  const df_target *target = c.nest->call->target;
  int64_t usable = target->multiprocessors * (c.pieces > 2 ? DF_CLUSTERED_PERCENT : 100) / 100;
  int64_t block_items = c.tiling.block / c.lanes, alike = c.packing.head_per_row ? c.tiling.width : 1;
  int64_t most_tiles = df_max64(alike, usable * resident / c.pieces / alike * alike);
  c.tiles = df_min64(most_tiles, df_round_up(df_ceil_div(df_team_items(&c), block_items), alike));
  c.repeats = df_ceil_div(df_team_items(&c), c.tiles * block_items);
  c.partial_pieces = c.tiles;
  c.tiling.resident = (uint8_t)resident;
  df_offer(offers, c);
}

static void offer_teams(df_offers *offers, df_candidate c, int64_t across) {
  const df_target *target = c.nest->call->target;
  int64_t block = df_min64(DF_BLOCK_THREADS, target->block_threads);
  int state_bytes = df_state_bytes(c.nest->program, DF_CLOSING), states = c.tiling.outer ? 1 : c.tiling.width;
  int most_slots = DF_SWEEP_WORDS / words_in_slot(&c, states * state_bytes / 4);
  c.partial_rows = c.nest->columns;
  c.partial_bytes = state_bytes;
  c.tiling.repeats = true;
  int64_t last = 0;
  for (int64_t slots = df_min64(most_slots, DF_SWEEP_SLOTS); slots > 0; slots /= 2) {
    int64_t lanes = df_min64(df_power_of_two_above(df_ceil_div(c.packs, slots)), block / across);
    int64_t pieces = df_ceil_div(c.packs, lanes * slots);
    if (lanes * pieces == last || pieces > DF_SWEEP_CLUSTER_BLOCKS || (last && pieces > 1)) continue;
    last = lanes * pieces;
    df_candidate sized = c;
    df_form_teams(&sized, lanes, across, block);
    sized.static_bytes += block / 2 * states * state_bytes;
    df_cut_for_cluster(&sized, pieces);
    sized.tiling.slots = (uint8_t)df_ceil_div(sized.chunk, lanes);
    int fitting = (int)df_min64(df_estimate_resident(&sized), DF_STREAMING_THREADS / block);
    for (int resident = fitting; resident > 0 && resident >= fitting - 1; resident--)
      offer_grid(offers, sized, resident);
  }
}

static const char *offer(df_offers *offers) {
  if (!offers->closing) return "nothing closes the group";
  for (int i = 0; i < offers->leads.count; i++) {
    df_candidate c = df_team_candidate(offers, &df_sweep_schedule, &offers->leads.axes[i], DF_VECTOR_SIZE);
    if (!c.order || !df_hold_all(&c)) break;
    int64_t widest = c.tiling.outer ? df_min64(df_power_of_two_above(df_team_items(&c)), DF_WARP) : 1;
    for (int64_t across = widest; across && across * DF_MOST_SLOTS >= widest; across /= 2)
      offer_teams(offers, c, across);
  }
  return offers->count ? NULL : "the states of a row's columns do not fit in the registers of a cluster";
}

static void bind(df_binding *b) {
  df_bind_team(b);
  df_bind_index(b, "tiles", b->candidate->tiles);
}

static bool moves_with_rows(const df_instruction *load) { return load->varies & DF_BY_ROW; }
static bool is_shared_by_rows(const df_instruction *load) { return !moves_with_rows(load); }

static bool is_rows_own(const df_instruction *it) {
  return it->kind == DF_CODE_LOAD && !it->depth && !(it->varies & DF_BY_COLUMN);
}

static void write_prefetch(df_source_writer *w, const df_code_set *ahead) {
  df_code_set own = {0};
  df_declare_slots(w, ahead, "next");
  DF_EACH_CODE(w, code) {
    own.has[code] = is_rows_own(df_written(w, code));
    if (own.has[code]) df_line(w, "%P next%d;", code, code);
  }
  df_in_scope outer = df_open(w, "const auto prefetch = [&](const Team<Tiling> &team) {");
  df_write_place(w, "team.whole()", DF_BY_ROW);
  df_write_targets(w, &own);
  DF_EACH_CODE(w, code)
    if (own.has[code]) df_line(w, "next%d = x%d;", code, code);
  df_write_fetch(w, ahead, "next", "0", DF_BY_ROW | DF_BY_COLUMN);
  df_close(w, &outer, ";");
}

/* Loads that all rows share are made once. The others, and the row's own values, are made a row ahead. */
static void write(df_source_writer *w) {
  df_code_set held = df_held_loads(w, NULL), ahead = df_held_loads(w, moves_with_rows);
  df_code_set shared = df_held_loads(w, is_shared_by_rows);
  df_line(w, "auto team = first_row<Tiling>(loop);");
  df_declare_peers(w, "team.BLOCK_ITEMS * Tiling::STATES");
  df_line(w, "Each<Kernel%dClosing, %d> closed[%d];", w->number, w->tiling->outer ? 1 : w->tiling->width,
          w->tiling->slots);
  df_declare_slots(w, &held, "held");
  df_write_fetch(w, &shared, "held", "0", DF_BY_COLUMN);
  write_prefetch(w, &ahead);
  df_line(w, "prefetch(team);");
  if (w->tiling->split == DF_SPLIT_CLUSTER) df_line(w, "peers.meet();");

  df_line(w, "#pragma unroll 1");
  df_in_scope outer = df_open(w, "for (; goes_on(team); team = next_row(team)) {");
  DF_EACH_CODE(w, code) {
    if (ahead.has[code]) df_line(w, "FOR(slot, %d) held%d[slot] = next%d[slot];", w->tiling->slots, code, code);
    if (!is_rows_own(df_written(w, code))) continue;
    df_line(w, "const auto x%d = next%d;", code, code);
    w->scope.has[code] |= DF_HAS_ALL;
  }
  df_line(w, "prefetch(next_row(team));");
  df_line(w, "start_loads_now();");
  df_write_row_start(w);
  df_write_passes(w, NULL);
  df_close(w, &outer, "");
  df_line(w, "FOR(slot, %d) close_columns(team, slot, closed[slot]);", w->tiling->slots);
}

const df_schedule df_sweep_schedule = {
    "sweep", offer, bind, write,
    (const char *const[]){df_device_peers, df_device_threads, df_device_team, df_device_sweep, NULL}};
