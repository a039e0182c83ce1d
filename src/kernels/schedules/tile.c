/* The tile schedule, for accesses that no one order of the nest suits: transposes, and short rows that are not whole
 * vectors. A block takes a box of the nest, and stages those accesses through shared memory. It serves maps, reductions
 * and scans alike. choose/staging.c finds the box, and device/tile.cuh moves it. */
#include "kernels/schedules/schedule.h"

#include "base/checked.h"
#include "kernels/choose/staging.h"
#include "kernels/choose/tuning.h"
#include "kernels/cuda/device.h"

#include <math.h>
#include <string.h>

enum { MOST_THREAD_ELEMENTS = 32, MOST_EXACT_SLOTS = 16, MOST_TILE_VECTORS = 1 << 15 /* a Count's limit */ };

/* What a family of candidates has in common. */
typedef struct proposal {
  df_offers *offers;
  const df_nest_access *lead; /* whose memory the packs follow */
  const df_axis_list *axes;
  int width; /* above 1, an access that the packs suit is made directly */
  bool outer;
  int64_t block;
  int64_t pieces; /* of a cluster */
  df_tile tile;
} proposal;

static bool is_map(const df_nest *nest) { return nest->program->is_map; }

/* Whether a row's columns are more than one tile, which a block takes in rounds or shares with others. */
static bool has_column_tiles(const df_nest *nest, const df_tile *tile) {
  return !is_map(nest) && df_count_along(nest, tile, false) < nest->columns;
}

/* ---- From a tile to candidates */

static const df_order *order_for(const proposal *p, const df_tile *tile) {
  const df_nest *nest = p->offers->nest;
  df_order *order = df_order_new(nest);
  for (int i = 0; order && i < p->axes->count; i++) {
    int axis = p->axes->at[i];
    df_variable between = df_is_row(tile, axis) || is_map(nest) ? DF_ROW_TILE : DF_COLUMN_TILE;
    df_order_add_tiled(order, nest, axis, tile->extents[axis], df_is_row(tile, axis) ? DF_ROW : DF_COLUMN, between);
  }
  /* The parts of a sector must reach the L2 cache close in time, or each costs a read of memory, as in seed 86. */
  if (order) df_order_put_first(&order->of[DF_ROW_TILE], df_axis_of_shared_sectors(nest, tile));
  return order;
}

/* Widens the outermost axis that the tile cuts, in one direction, until the threads have no room for more. */
static void stretch(const proposal *p, df_tile *tile, bool rows, int64_t room) {
  const df_nest *nest = p->offers->nest;
  for (int i = p->axes->count - 1; i >= 0; i--) {
    int axis = p->axes->at[i];
    int64_t *extent = &tile->extents[axis], whole = nest->axes[axis].extent;
    if (df_is_row(tile, axis) != rows || *extent == 1 || *extent == whole) continue;
    int64_t most = room / (df_count_along(nest, tile, rows) / *extent),
            unit = df_min64(*extent & -*extent, DF_VECTOR_SIZE);
    *extent = most >= whole ? whole : df_max64(*extent, most / unit * unit);
    return;
  }
}

static bool is_direct(const proposal *p, const df_candidate *c, int index) {
  const df_nest_access *access = &c->nest->accesses[index];
  df_access_class class = c->packing.accesses[index].class;
  if (!df_can_stage(c->nest, access) || (df_is_load(access) && !df_moves_with_slots(c, access))) return true;
  /* A small tensor is worth staging only where a warp would pick from many of its runs. */
  bool spans_tile =
      access->axes & df_axes_in(&c->order->of[DF_ROW]) && access->axes & df_axes_in(&c->order->of[DF_COLUMN]);
  if (!df_shapes_tiles(c->nest, access) && !spans_tile) return true;
  return p->width > 1 && (class == DF_ACCESS_VECTOR || (class == DF_ACCESS_SPLAT && df_is_load(access)));
}

/* Marks the accesses to stage, and returns their count; or 0 where there are too many, or the lead is not direct. */
static int mark_staged(const proposal *p, df_candidate *c) {
  const df_nest *nest = c->nest;
  df_access_choice *choices =
      df_arena_copy(nest->call->arena, c->packing.accesses, (size_t)nest->access_count, sizeof *choices);
  int count = 0;
  for (int i = 0; choices && i < nest->access_count; i++) {
    if (is_direct(p, c, i)) continue;
    if (++count > DF_MOST_STAGED || (p->width > 1 && &nest->accesses[i] == p->lead)) return 0;
    choices[i] = (df_access_choice){.class = DF_ACCESS_STAGED};
  }
  if (choices) c->packing.accesses = choices;
  return count;
}

static bool lay_out(df_candidate *c) {
  df_staging *stagings = DF_NEW(c->nest->call->arena, df_staging, c->staged_count), *next = stagings;
  c->stagings = stagings;
  for (int i = 0; stagings && i < c->nest->access_count; i++) {
    if (c->packing.accesses[i].class != DF_ACCESS_STAGED) continue;
    if (!df_lay_out_staging(c, i, next) || next->vectors * next->runs > MOST_TILE_VECTORS) return false;
    c->shared_bytes += df_round_up(next++->bytes, DF_LINE_BYTES);
  }
  return stagings;
}

/* Cuts the column tiles into about so many pieces, and offers the best of the ways to place a warp's threads. */
static void offer_pieces(const proposal *p, df_candidate base, int64_t pieces) {
  int64_t column_tiles = base.order->of[DF_COLUMN_TILE].total, block_items = p->block / base.lanes;
  int64_t chunk = df_ceil_div(column_tiles, df_clamp(pieces, 1, column_tiles));
  if (pieces > 1 && chunk == column_tiles) return;
  base.pieces = df_ceil_div(column_tiles, chunk);
  if (base.pieces > 1) base.tiling.split = p->pieces > 1 ? DF_SPLIT_CLUSTER : DF_SPLIT_KERNELS;
  df_candidate best = {.microseconds = INFINITY};
  static const int acrosses[] = {1, 4, 8, DF_WARP};
  for (int i = 0; i < DF_COUNT(acrosses); i++) {
    df_candidate c = base;
    int64_t across = df_min64(acrosses[i], block_items);
    if (i && (acrosses[i - 1] >= block_items || c.lanes == 1)) break;
    df_form_teams(&c, c.lanes, across, p->block);
    if (c.tiling.split == DF_SPLIT_CLUSTER) df_cut_for_cluster(&c, c.pieces);
    c.rounds = c.chunk = chunk;
    if (lay_out(&c) && df_appraise(p->offers, &c) && c.microseconds < best.microseconds) best = c;
  }
  if (best.order) df_enter(p->offers, &best);
}

static bool is_blocked(const proposal *p) { return p->offers->nest->program->scan && (p->outer || p->width == 1); }

/* A few counts, so that few sizes need a kernel of their own. */
static int64_t count_sure_slots(const df_candidate *c) {
  int64_t slots = c->tiling.slots, sure = c->tiling.blocked ? c->packs - (c->lanes - 1) * slots : c->packs / c->lanes;
  if (sure >= slots - 2) return df_clamp(sure, 0, slots);
  return 3 * sure >= 2 * slots ? 2 * slots / 3 : 0;
}

static void offer_slots(const proposal *p, int64_t lanes, int64_t slots) {
  const df_nest *nest = p->offers->nest;
  int64_t pack_rows = p->outer ? p->width : 1, pack_columns = p->outer ? 1 : p->width;
  bool in_one_tile = !has_column_tiles(nest, &p->tile);
  df_tile tile = p->tile;
  int64_t turn_rows = p->block / lanes * pack_rows, repeats = df_ceil_div(df_count_along(nest, &tile, true), turn_rows);
  if (repeats > 1 && !in_one_tile) return;
  stretch(p, &tile, true, repeats * turn_rows);
  if (p->pieces == 1) stretch(p, &tile, false, slots * lanes * pack_columns);

  const df_order *order = order_for(p, &tile);
  if (!order || order->of[p->outer ? DF_ROW : DF_COLUMN].total % p->width) return;
  df_packing packing =
      df_choose_packing(nest, order, (df_packing_limits){.widest = p->width, .outer = p->outer, .exact = true});
  if (!packing.accesses || packing.ragged) return;
  df_candidate c = df_candidate_for(p->offers, &df_tile_schedule, order, packing);
  memcpy(c.tile_extents, tile.extents, sizeof c.tile_extents);
  bool is_held = !has_column_tiles(nest, &tile) || p->pieces > 1;
  if (!(c.staged_count = mark_staged(p, &c)) || !df_hold(&c, is_held ? DF_HOLD_REGISTERS : DF_HOLD_NOTHING)) return;
  if (is_held && (repeats > 1 || nest->program->pass_count == 1) && !df_hold_all(&c)) return;
  if (slots * c.held_words > 2L * DF_MOST_HELD_WORDS) return;

  c.lanes = lanes;
  c.repeats = repeats;
  c.packs = order->of[DF_COLUMN].total / pack_columns;
  c.tiles = order->of[DF_ROW_TILE].total;
  c.tiling.slots = (uint8_t)slots;
  c.tiling.blocked = is_blocked(p);
  c.tiling.repeats = repeats > 1;
  c.tiling.reuse = is_held ? df_reuse_in_registers(&c) : DF_REUSE_NONE;
  c.tiling.in_parts = !is_held && nest->program->reducing_passes && !p->outer;
  c.tiling.sure_slots = (uint8_t)count_sure_slots(&c);
  if (!df_checked_mul(c.tiles, order->of[DF_ROW].total, &c.partial_rows)) return;
  if (is_held) {
    offer_pieces(p, c, order->of[DF_COLUMN_TILE].total);
    return;
  }
  int64_t capacity = (int64_t)nest->call->target->multiprocessors * DF_STREAMING_THREADS / p->block;
  offer_pieces(p, c, 1);
  if (2 * c.tiles <= capacity) offer_pieces(p, c, capacity / c.tiles);
}

/* An empty slot costs as much as a full one, so only large counts are rounded. Where a thread's slots are neighbours,
 * an odd count spreads the lanes over the banks. */
static void offer_threads(const proposal *p, int64_t lanes, int64_t packs) {
  int64_t slots = df_ceil_div(packs, lanes);
  offer_slots(p, lanes, slots > MOST_EXACT_SLOTS && !is_blocked(p) ? df_round_up(slots, 2) : slots);
  if (is_blocked(p) && lanes > 1 && slots % 2 == 0) offer_slots(p, lanes, slots + 1);
}

/* The teams that leave a thread nearly as many elements as it can hold, or half that; or that a tile has rows for. */
static void offer_tile(const proposal *p) {
  const df_nest *nest = p->offers->nest;
  int64_t items = df_ceil_div(df_count_along(nest, &p->tile, true), p->outer ? p->width : 1);
  int64_t packs = df_ceil_div(df_count_along(nest, &p->tile, false), p->outer ? 1 : p->width);
  int64_t most_slots = df_max64(MOST_THREAD_ELEMENTS / p->width, DF_MOST_SLOTS);
  int64_t fewest = df_power_of_two_above(df_ceil_div(packs, most_slots));
  int64_t filling = df_clamp(p->block / df_power_of_two_above(items), 1, df_power_of_two_above(packs));
  if (packs == 1 && is_map(nest)) return;
  for (int64_t lanes = df_max64(fewest, filling); lanes <= df_min64(df_max64(2 * fewest, filling), p->block);
       lanes *= 2)
    if (lanes <= df_max64(fewest, filling) || packs >= DF_USUAL_SLOTS * lanes) offer_threads(p, lanes, packs);
}

/* ---- Tiles to try */

/* One element; or for a row that is short or must be held, the part of it that one of the cluster's blocks takes. */
static bool start_tile(proposal *p, int64_t elements) {
  const df_nest *nest = p->offers->nest;
  int outermost = -1;
  bool is_short = !is_map(nest) && nest->columns <= MOST_THREAD_ELEMENTS,
       is_whole = is_short || nest->program->pass_count > 1;
  /* A row that takes rounds keeps its threads throughout. */
  p->tile = (df_tile){.most_rows = is_map(nest) || is_whole ? elements : p->block * (p->outer ? p->width : 1)};
  for (int i = 0; i < p->axes->count; i++) {
    int axis = p->axes->at[i];
    bool is_kept = !is_map(nest) && nest->axes[axis].kept, is_held = !is_kept && is_whole;
    p->tile.row_axes |= (unsigned)is_kept << axis;
    p->tile.extents[axis] = is_held ? nest->axes[axis].extent : 1;
    if (is_held && nest->axes[axis].extent >= p->pieces) outermost = axis;
  }
  if (p->pieces > 1 && outermost < 0) return false;
  if (p->pieces > 1) {
    int64_t *extent = &p->tile.extents[outermost];
    *extent = df_ceil_div(*extent, p->pieces);
    if (*extent > DF_VECTOR_SIZE) *extent = df_round_up(*extent, DF_VECTOR_SIZE / 2);
  }
  return df_count_along(nest, &p->tile, false) <= elements;
}

static int64_t staged_element_bytes(const df_nest *nest) {
  int64_t bytes = 0;
  for (const df_nest_access *access = nest->accesses; access < nest->accesses + nest->access_count; access++)
    if (df_shapes_tiles(nest, access)) bytes += access->element_bytes;
  return bytes;
}

/* A held row takes more blocks only for as long as that lengthens runs that are too short. */
static void offer_sizes(proposal p) {
  const df_nest *nest = p.offers->nest;
  const df_target *target = nest->call->target;
  int64_t most = df_power_of_two_below(target->block_shared_bytes * 3 / 4 / df_max64(1, staged_element_bytes(nest)));
  int64_t usual = df_min64((int64_t)DF_TILE_ELEMENTS * (p.width > 1 ? 2 : 1), most / 2);
  int64_t most_pieces = nest->program->pass_count > 1 ? target->cluster_blocks : 1;
  p.block = df_min64(DF_BLOCK_THREADS, target->block_threads);
  for (p.pieces = 1; p.pieces <= most_pieces; p.pieces *= 2) {
    double shortest = 0;
    if (p.pieces == 1 && df_is_held_online(nest->program)) continue;
    for (int64_t elements = usual; elements <= df_min64(4 * usual, most) && elements; elements *= 2) {
      bool is_wide = elements > 2 * usual;
      if ((is_wide && (shortest >= DF_LINE_BYTES || most_pieces == 1)) || (p.pieces > 1 && elements == usual)) continue;
      proposal sized = p;
      sized.block = is_wide ? 2 * p.block : p.block;
      if (!start_tile(&sized, elements)) continue;
      shortest = df_grow_tile(nest, p.lead, p.axes, elements, &sized.tile);
      if (shortest < DF_SECTOR_BYTES - 1 && nest->program->pass_count > 1) continue;
      offer_tile(&sized);
      sized.block /= 2; /* so that each thread does more for what its start costs */
      if (sized.block >= DF_SMALLEST_BLOCK && p.pieces == 1) offer_tile(&sized);
    }
    if (shortest >= DF_LINE_BYTES - 1) break;
  }
}

/* A scan's tile has to be a stretch of its columns. */
static bool has_one_column_axis(const df_nest *nest) {
  int count = 0;
  for (int axis = 0; axis < nest->rank; axis++) count += !nest->axes[axis].kept;
  return count <= 1;
}

/* The widest pack that is a vector of the lead wherever it lies along its innermost axis. */
static int direct_width(const df_nest *nest, const df_nest_access *lead) {
  uint64_t starts = (uint64_t)(lead->start / lead->element_bytes) | (uint64_t)df_natural_width(nest);
  starts |= (uint64_t)nest->axes[lead->moving[0]].extent;
  for (int i = 1; i < lead->moving_count; i++) starts |= (uint64_t)df_stride_of(lead, lead->moving[i]);
  return (int)df_min64((int64_t)(starts & -starts), DF_MOST_SLOTS);
}

static const char *offer(df_offers *offers) {
  const df_nest *nest = offers->nest;
  if (offers->closing) return "it does not close as it goes";
  if (!nest->columns || nest->rank < 2) return "there are not two axes to tile";
  if (nest->program->scan && !has_one_column_axis(nest)) return "the scan runs over several axes";
  if (!is_map(nest) && !nest->program->reducing_passes && !nest->program->scan) return "there is nothing to reduce";
  if (!staged_element_bytes(nest)) return "no large access has runs to copy";
  int before = offers->count;
  for (int i = 0; i < offers->leads.count; i++) {
    proposal p = {offers, offers->leads.accesses[i], &offers->leads.axes[i], .width = 1};
    if (!p.lead) continue;
    if (i == 0) offer_sizes(p);
    if (!df_shapes_tiles(nest, p.lead) || (p.width = direct_width(nest, p.lead)) == 1) continue;
    p.outer = is_map(nest) || nest->axes[p.lead->moving[0]].kept;
    offer_sizes(p);
  }
  return offers->count > before ? NULL : "no tile that fits a block has an access to stage";
}

/* ---- The kernel */

static void bind(df_binding *b) {
  const df_candidate *c = b->candidate;
  df_bind_index(b, "rows", c->order->of[DF_ROW].total);
  df_bind_index(b, "columns", c->order->of[DF_COLUMN].total);
  if (c->tiling.repeats) df_bind_small(b, "repeats", c->repeats);
  if (c->tiling.split != DF_SPLIT_NONE) df_bind_small(b, "pieces", c->pieces);
  if (c->order->of[DF_COLUMN_TILE].total == 1) return;
  df_bind_index(b, "column_tiles", c->order->of[DF_COLUMN_TILE].total);
  df_bind_index(b, "chunk", c->chunk);
}

#define EACH_BOX(w, box)                                                                                               \
  for (const df_box *box = (w)->kernel->boxes.items; (box) < (w)->kernel->boxes.items + (w)->kernel->boxes.count;      \
       (box)++)

/* Declares `box7_at(round)`, which gives that round's Box. */
static void declare_box(df_source_writer *w, const df_box *box) {
  df_code code = box->access;
  df_line(w, "const u32 memory%d = shared_address(shared.take(%F));", code, box->bytes);
  df_in_scope outer = df_open(w, "const auto box%d_at = [&](Index round) {", code);
  df_line(w, "const auto at = team.corner(round);");
  df_code needs[] = {box->corner, box->needed, box->run_left};
  for (int i = 0; i < DF_COUNT(needs); i++) df_write_first(w, needs[i]);
  df_line(w, "Box<%E, Tiling, /* SIDES */ %d, /* SKEWED */ %d> box(%M, %F, memory%d);", code, box->side_count,
          box->skewed_side, code, box->corner, code);
  df_line(w, "box.run = %F * u32(smaller(%F, %F));", box->run_step, box->run_extent,
          box->run_left ? box->run_left : box->run_extent);
  df_line(w, "box.vectors = %F;", box->vectors);
  df_line(w, box->needed ? "box.combs = %F * %F;" : "box.combs = %F;", box->combs, box->needed);
  if (box->side_count) df_line(w, "box.length = %F;", box->length);
  for (int i = 0; i < box->side_count; i++) {
    df_write_first(w, box->sides[i].left);
    if (box->sides[i].left)
      df_line(w, "box.sides[%d] = {%F, %F, %F, %F};", i, box->sides[i].extent, box->sides[i].left, box->sides[i].stride,
              box->sides[i].pitch);
    else
      df_line(w, "box.sides[%d] = {%F, ~Index(0), %F, %F};", i, box->sides[i].extent, box->sides[i].stride,
              box->sides[i].pitch);
  }
  df_line(w, "return box;");
  df_close(w, &outer, ";");
}

static bool is_staged(const df_instruction *load) { return load->access == DF_ACCESS_STAGED; }
static bool is_unstaged(const df_instruction *load) { return !is_staged(load); }
static bool is_shared_by_rows(const df_instruction *load) { return !(load->varies & DF_BY_ROW); }
static bool moves_with_rows(const df_instruction *load) { return load->varies & DF_BY_ROW; }

static void write_fills(df_source_writer *w, const char *round) {
  EACH_BOX(w, box) {
    const df_instruction *load = df_written(w, box->access);
    if (load->kind == DF_CODE_LOAD)
      df_line(w, "box%d_at(%s).fill(length%d);", box->access, round, (int)load->number.integer);
  }
}

/* Brings into scope the boxes of one round, or those of the rows' results. */
static void name_boxes(df_source_writer *w, const char *round, bool in_pass) {
  EACH_BOX(w, box)
    if (in_pass == !!(df_written(w, box->access)->varies & DF_BY_COLUMN))
      df_line(w, "const auto box%d = box%d_at(%s);", box->access, box->access, round);
}

static void write_flushes(df_source_writer *w, bool in_passes, bool of_results) {
  bool has_waited = false;
  EACH_BOX(w, box) {
    const df_instruction *store = df_written(w, box->access);
    bool in_pass = store->varies & DF_BY_COLUMN;
    if (store->kind != DF_CODE_STORE || !(in_pass ? in_passes : of_results)) continue;
    if (!has_waited) df_line(w, "__syncthreads();");
    has_waited = true;
    df_line(w, in_pass ? "box%d.flush();" : "if (team.piece == 0) box%d.flush();", box->access);
  }
}

static void write_fetch(df_source_writer *w, bool (*test)(const df_instruction *), const char *round,
                        unsigned directions) {
  df_code_set loads = df_held_loads(w, test);
  df_write_fetch(w, &loads, "held", round, directions);
}

static void write_awaiting(df_source_writer *w) {
  df_line(w, "await_copies();");
  df_line(w, "__syncthreads();");
}

/* Once a round's loads are in registers, the next round's are started. */
static void fetch_round(df_source_writer *w) {
  name_boxes(w, "round", true);
  write_fetch(w, is_unstaged, "round", DF_BY_ROW | DF_BY_COLUMN);
  write_awaiting(w);
  write_fetch(w, is_staged, "round", DF_BY_ROW | DF_BY_COLUMN);
  df_line(w, "__syncthreads();");
  df_in_scope outer = df_open(w, "if (round + 1 < team.rounds()) {");
  write_fills(w, "round + 1");
  df_close(w, &outer, "");
}

static void finish_round(df_source_writer *w) { write_flushes(w, true, false); }

static void write_one_tile(df_source_writer *w) {
  df_code_set held = df_held_loads(w, NULL);
  name_boxes(w, "0", true);
  df_declare_slots(w, &held, "held");
  if (!w->tiling->repeats) {
    df_write_row_start(w);
    write_fetch(w, is_unstaged, "0", DF_BY_ROW | DF_BY_COLUMN);
    if (w->tiling->split == DF_SPLIT_CLUSTER) df_line(w, "peers.meet();");
    write_awaiting(w);
    write_fetch(w, is_staged, "0", DF_BY_ROW | DF_BY_COLUMN);
    df_write_passes(w, NULL);
    return;
  }
  write_fetch(w, is_shared_by_rows, "0", DF_BY_COLUMN);
  write_awaiting(w);
  df_line(w, "#pragma unroll 1");
  df_in_scope outer = df_open(w, "for (; team.turn < loop.repeats; team.turn++) {");
  df_write_row_start(w);
  write_fetch(w, moves_with_rows, "0", DF_BY_ROW | DF_BY_COLUMN);
  df_write_passes(w, NULL);
  df_close(w, &outer, "");
}

static void write(df_source_writer *w) {
  df_line(w, "Tile<Tiling> team(loop);");
  df_declare_peers(w, "team.BLOCK_ITEMS * Tiling::STATES");
  EACH_BOX(w, box) declare_box(w, box);
  write_fills(w, "0");
  name_boxes(w, "0", false);
  bool in_rounds = w->tiling->holding == DF_HOLD_NOTHING;
  if (in_rounds) {
    df_write_row_start(w);
    df_write_passes(w, &(df_round_hooks){fetch_round, finish_round});
  } else {
    write_one_tile(w);
  }
  write_flushes(w, !in_rounds, true);
}

const df_schedule df_tile_schedule = {"tile", offer, bind, write,
                                      (const char *const[]){df_device_peers, df_device_threads, df_device_tile, NULL}};
