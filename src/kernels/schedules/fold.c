/* The fold schedule: a thread's packs lie across whatever axes are innermost in memory, reduced ones too. That gives
 * whole vectors where a kept axis is thin (8 rows of 5 are 5 vectors), or has a short reduced one inside it, as a batch
 * norm over small planes does. What varies along those axes alone is computed once. device/fold.cuh has the rest. */
#include "kernels/schedules/schedule.h"

#include "base/checked.h"
#include "kernels/choose/tuning.h"
#include "kernels/cuda/device.h"

#include <math.h>

/* The axes that a tile's rows take in, from the innermost. The last may be taken in part. */
typedef struct span {
  int count;
  int64_t last_extent, elements;
} span;

static bool is_kept(const df_nest *nest, int axis) { return nest->program->reducing_passes && nest->axes[axis].kept; }

/* How many of the axes are reduced ones, then kept ones, then reduced ones. Sets the position of the first kept one. */
static int count_foldable(const df_nest *nest, const df_axis_list *axes, int *first_kept) {
  int count = 0;
  while (count < axes->count && !is_kept(nest, axes->at[count])) count++;
  *first_kept = count < axes->count ? count : 0;
  while (count < axes->count && is_kept(nest, axes->at[count])) count++;
  while (count < axes->count && !is_kept(nest, axes->at[count])) count++;
  return count;
}

/* The multiple of `unit` near `wanted` that leaves least of an axis's last tile empty. */
static int64_t tile_extent_near(int64_t extent, int64_t wanted, int64_t unit) {
  int64_t best = 0;
  double least = INFINITY;
  wanted = df_round_up(df_max64(wanted, 1), unit);
  for (int64_t tile = wanted; tile <= wanted + wanted / 4 && tile <= extent; tile += unit) {
    double covered = (double)df_round_up(extent, tile) * (1 + 0.1 * (double)(tile - wanted) / (double)wanted);
    if (covered >= least) continue;
    least = covered;
    best = tile;
  }
  return best;
}

/* A span of whole packs, of about `wanted` elements if the kept axes reach so far. Past them it takes only what makes
 * the packs whole, since a team's lanes go on from there. `count` is 0 if there is none within `most` elements. */
static span find_span(const df_nest *nest, const df_axis_list *axes, int width, int64_t wanted, int64_t most) {
  int first_kept, foldable = count_foldable(nest, axes, &first_kept);
  int64_t inner = 1;
  for (int i = 0; i < foldable; i++) {
    int64_t extent = nest->axes[axes->at[i]].extent, unit = width / df_min64(width, inner & -inner);
    bool is_wanted = is_kept(nest, axes->at[i]) || (!nest->program->reducing_passes && i == 0);
    int64_t tile = i < first_kept ? 0 : tile_extent_near(extent, is_wanted ? wanted / inner : 1, unit);
    bool fits_whole = extent <= most / inner, may_go_on = i + 1 < foldable;
    bool is_better_whole = is_wanted ? 2 * extent <= 3 * wanted / inner : tile && extent % tile && may_go_on;
    if (tile && tile < extent && tile <= most / inner && !(fits_whole && is_better_whole))
      return (span){i + 1, tile, inner * tile};
    if (!fits_whole) break;
    inner *= extent;
    bool wants_more = may_go_on && (i < first_kept || (is_kept(nest, axes->at[i + 1]) && 2 * inner <= wanted));
    if (inner % width == 0 && !wants_more) return (span){i + 1, extent, inner};
  }
  return (span){0};
}

static const df_order *order_for(const df_nest *nest, const df_axis_list *axes, span rows) {
  df_order *order = df_order_new(nest);
  for (int i = 0; order && i < axes->count; i++) {
    int axis = axes->at[i];
    /* With nothing to merge, the rest of a long axis is tiles, so that a thread stays where it is along that. */
    bool counts_tiles = is_kept(nest, axis) || (!nest->program->reducing_passes && i == 0 && axes->count > 1);
    df_variable beyond = counts_tiles ? DF_ROW_TILE : DF_COLUMN;
    if (i + 1 < rows.count)
      df_order_add(order, nest, axis, DF_ROW);
    else if (i + 1 == rows.count)
      df_order_add_tiled(order, nest, axis, rows.last_extent, DF_ROW, beyond);
    else
      df_order_add(order, nest, axis, beyond);
  }
  return order;
}

/* The elements of a span that are inside its kept axes, and those axes' own. */
static void measure_span(const df_candidate *c, int64_t *inner, int64_t *kept) {
  const df_digits *digits = &c->order->of[DF_ROW];
  *inner = *kept = 1;
  for (const df_digit *digit = digits->at; digit < digits->at + digits->count; digit++) {
    if (is_kept(c->nest, digit->axis))
      *kept *= digit->extent;
    else if (*kept == 1)
      *inner *= digit->extent;
  }
}

static int64_t sharers_of(const df_candidate *c) {
  return df_clamp(df_power_of_two_below(c->tiling.block / c->block_rows), 1, DF_WARP);
}

static void arrange(df_candidate *c, int64_t threads) {
  df_tiling *t = &c->tiling;
  int state_bytes = c->nest->program->largest_state_bytes;
  t->block = (uint16_t)df_max64(threads, DF_SMALLEST_BLOCK);
  c->lanes = t->block / c->across;
  c->shared_bytes = df_round_up((int64_t)t->block * t->width * state_bytes, DF_LINE_BYTES) +
                    df_round_up(c->block_rows * state_bytes, DF_LINE_BYTES);
  double shuffles = log2((double)sharers_of(c));
  c->merge_work = DF_FOLD_WORK + 3 * shuffles / t->width;
  c->merge_steps = shuffles + t->width;
  c->merge_barriers = 2;
}

static void offer_span(df_offers *offers, const df_axis_list *axes, span rows, int width) {
  const df_nest *nest = offers->nest;
  const df_order *order = order_for(nest, axes, rows);
  if (!order) return;
  df_packing packing =
      df_choose_packing(nest, order, (df_packing_limits){.widest = width, .outer = true, .exact = true});
  if (!packing.accesses) return;
  df_candidate c = df_candidate_for(offers, &df_fold_schedule, order, packing);
  int64_t inner;
  measure_span(&c, &inner, &c.block_rows);
  c.tiling.lanes = c.tiling.across = 0;
  c.across = rows.elements / width;
  c.packs = order->of[DF_COLUMN].total;
  c.tiles = order->of[DF_ROW_TILE].total;
  if (df_checked_mul(c.tiles, c.block_rows, &c.partial_rows) && c.packs < INT64_MAX)
    df_offer_holdings(offers, &c, arrange);
}

/* The widest pack that the lead's runs are whole numbers of, wherever they start. */
static int aligned_width(const df_nest *nest, const df_nest_access *lead, const df_axis_list *axes) {
  int first_kept, foldable = count_foldable(nest, axes, &first_kept), contiguous = 0;
  int64_t run = 1;
  uint64_t starts = (uint64_t)(lead->start / lead->element_bytes) | (uint64_t)df_natural_width(nest);
  for (; contiguous < foldable && df_stride_of(lead, axes->at[contiguous]) == run; contiguous++)
    run *= nest->axes[axes->at[contiguous]].extent;
  for (int i = contiguous; i < axes->count; i++) starts |= (uint64_t)df_stride_of(lead, axes->at[i]);
  int64_t states = DF_STATE_BYTES_IN_PACK / df_max64(1, nest->program->largest_state_bytes);
  return contiguous ? (int)df_min64((int64_t)(starts & -starts), df_power_of_two_below(states)) : 1;
}

static bool offer_for_lead(df_offers *offers, const df_nest_access *lead, const df_axis_list *axes) {
  const df_nest *nest = offers->nest;
  int width = aligned_width(nest, lead, axes), before = offers->count;
  int64_t most = df_min64(DF_BLOCK_THREADS, nest->call->target->block_threads) * width, last = 0;
  int64_t narrowest = nest->program->pass_count > 1 ? 2 * DF_NARROWEST_TILE : DF_WIDEST_TILE;
  for (int64_t bytes = narrowest; bytes <= 2L * DF_WIDEST_TILE; bytes *= 2) {
    span rows = find_span(nest, axes, width, bytes / lead->element_bytes, most);
    if (rows.count && rows.elements != last && rows.elements > 1) offer_span(offers, axes, rows, width);
    last = rows.elements;
  }
  return offers->count > before;
}

static const char *offer(df_offers *offers) {
  const df_nest *nest = offers->nest;
  if (offers->closing) return "it does not close as it goes";
  if (nest->program->scan) return "a scan cannot take its columns out of order";
  if (!nest->program->is_map && !nest->program->reducing_passes) return "there is nothing to reduce";
  if (!nest->columns || nest->rank < 2) return "there are not two axes to fold";
  bool any = false;
  for (int i = 0; i < offers->leads.count; i++)
    if (offers->leads.accesses[i]) any |= offer_for_lead(offers, offers->leads.accesses[i], &offers->leads.axes[i]);
  return any ? NULL : "the innermost axes are too long for one block";
}

static void bind(df_binding *b) {
  const df_candidate *c = b->candidate;
  int64_t inner, kept;
  measure_span(c, &inner, &kept);
  df_bind_index(b, "columns", c->packs);
  df_bind_index(b, "tiles", c->tiles);
  df_bind_count(b, "lanes", c->lanes);
  df_bind_count(b, "across", c->across);
  df_bind_holding(b);
  if (!c->nest->program->reducing_passes) return;
  df_bind_count(b, "inner", inner);
  df_bind_count(b, "kept", kept);
  df_bind_small(b, "sharers", sharers_of(c));
}

static void write(df_source_writer *w) {
  df_line(w, "const Fold<Tiling> team(loop, shared);");
  df_declare_peers(w, "loop.kept.value");
  df_write_row_start(w);
  df_write_holding(w);
  df_write_passes(w, NULL);
}

const df_schedule df_fold_schedule = {"fold", offer, bind, write,
                                      (const char *const[]){df_device_peers, df_device_fold, NULL}};
