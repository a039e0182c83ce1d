/* The second kernel of a reduction in pieces, or of a sweep: a team for each row merges its partial results, and stores
 * what follows from them. */
#include "kernels/schedules/schedule.h"

#include "base/checked.h"
#include "kernels/choose/tuning.h"
#include "kernels/cuda/device.h"

enum { PIECES_IN_FLIGHT = 4 }; /* as device/threads.cuh unrolls them */

/* Its rows count as the partial results do. */
static void set_order(df_offers *offers, const df_candidate *first) {
  const df_nest *nest = offers->closing ? offers->closing : offers->nest;
  const df_order *order = first->order;
  offers->collected_order = order;
  if (offers->closing) {
    df_leads leads = df_find_leads(nest);
    order = df_order_flat(nest, &leads.axes[0], false);
  }
  if (order) order = df_order_of_results(nest, order);
  df_packing packing = {0};
  if (order) packing = df_choose_packing(nest, order, (df_packing_limits){.widest = 1, .outer = true, .exact = true});
  offers->collector = df_candidate_for(offers, &df_collect_schedule, order, packing);
  offers->collector.nest = nest;
  offers->collector.tiling.collects = true;
  offers->collector.tiling.holding = DF_HOLD_REGISTERS;
}

df_candidate df_collector_for(df_offers *offers, const df_candidate *first) {
  const df_target *target = offers->nest->call->target;
  if (offers->collected_order != first->order) set_order(offers, first);
  df_candidate c = offers->collector;
  c.partial_rows = first->partial_rows;
  c.partial_pieces = first->partial_pieces;
  c.partial_bytes = first->partial_bytes;

  /* As many lanes as leave each a few pieces, but with enough rows across to read whole sectors where there are many.
   */
  int64_t block = df_min64(DF_BLOCK_THREADS, target->block_threads);
  int64_t least_across = c.partial_rows >= (int64_t)DF_MOST_SLOTS * target->multiprocessors ? DF_MOST_SLOTS : 1;
  int64_t lanes =
      df_min64(df_power_of_two_above(df_ceil_div(c.partial_pieces, PIECES_IN_FLIGHT)), block / least_across);
  do {
    df_form_teams(&c, lanes, df_min64(block / lanes, DF_WARP), block);
    lanes /= 2;
  } while (lanes && c.static_bytes > df_min64(target->block_shared_bytes / 2, 32L * 1024));
  c.tiles = df_ceil_div(c.partial_rows, c.block_rows);
  return c;
}

static void bind(df_binding *b) { df_bind_index(b, "rows", b->candidate->partial_rows); }

static void write(df_source_writer *w) {
  df_line(w, "const Team<Tiling> team(loop);");
  df_write_row_start(w);
  df_write_passes(w, NULL);
}

const df_schedule df_collect_schedule = {
    "collect", NULL, bind, write, (const char *const[]){df_device_peers, df_device_threads, df_device_team, NULL}};
