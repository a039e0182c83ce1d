/* The team schedule, for reductions and scans: the kept axes are a flat row and the others a flat column, each in the
 * order of one tensor's memory. Packs lie along whichever of the two has that tensor's innermost axis. */
#include "kernels/schedules/schedule.h"

#include "base/checked.h"
#include "kernels/choose/tuning.h"
#include "kernels/cuda/device.h"

df_candidate df_team_candidate(const df_offers *offers, const df_schedule *schedule, const df_axis_list *axes,
                               int widest) {
  const df_nest *nest = offers->nest;
  const df_order *order = df_order_flat(nest, axes, false);
  if (!order) return (df_candidate){0};
  df_packing_limits limits = {.widest = widest, .outer = axes->count && nest->axes[axes->at[0]].kept, .may_peel = true};
  int64_t states = (nest->program->multiplies ? DF_PRODUCT_STATE_BYTES : DF_STATE_BYTES_IN_PACK) /
                   df_max64(1, nest->program->largest_state_bytes);
  if (limits.outer) limits.widest = (int)df_min64(widest, df_power_of_two_below(states));
  df_packing packing = df_choose_packing(nest, order, limits);
  if (!packing.accesses) return (df_candidate){0};
  df_candidate c = df_candidate_for(offers, schedule, order, packing);
  int longest_head = packing.head_per_row ? packing.width - 1 : packing.head;
  c.packs = packing.outer ? nest->columns : df_ceil_div(nest->columns + longest_head, packing.width);
  c.partial_rows = nest->rows;
  c.tiling.blocked = nest->program->scan && packing.outer;
  return c;
}

int64_t df_team_items(const df_candidate *c) {
  return c->tiling.outer ? df_ceil_div(c->packing.head + c->nest->rows, c->tiling.width) : c->nest->rows;
}

static void arrange(df_candidate *c, int64_t threads) {
  threads = df_max64(threads, c->across);
  if (c->nest->program->scan) c->tiling.split = DF_SPLIT_KERNELS; /* for the room that it may come to need */
  df_form_teams(c, threads / c->across, c->across, df_max64(threads, DF_SMALLEST_BLOCK));
  c->tiling.split = DF_SPLIT_NONE;
  c->tiles = df_ceil_div(df_team_items(c), c->tiling.block / c->lanes);
}

/* Wide teams suit the memory. Narrow ones hold longer columns, and give more blocks. */
static void offer_outer(df_offers *offers, df_candidate c, const df_nest_access *lead) {
  int64_t pack_bytes = (int64_t)c.tiling.width * (lead ? lead->element_bytes : 4);
  int64_t widest = df_min64(df_power_of_two_above(df_team_items(&c)), DF_WARP);
  int64_t narrowest = c.nest->program->pass_count > 1 || c.nest->program->scan ? DF_NARROWEST_TILE : DF_LINE_BYTES;
  int before = offers->count;
  for (c.across = widest; c.across; c.across /= 2) {
    if (c.across * pack_bytes < narrowest && offers->count > before) break;
    df_offer_holdings(offers, &c, arrange);
  }
}

static const char *offer(df_offers *offers) {
  const df_program *program = offers->nest->program;
  if (offers->closing) return "it does not close as it goes";
  if (program->is_map) return "there is nothing to reduce";
  for (int i = 0; i < offers->leads.count; i++) {
    if (df_multiplies(program)) {
      df_offer_products(offers, &offers->leads.axes[i], arrange);
      continue;
    }
    df_candidate c = df_team_candidate(offers, &df_team_schedule, &offers->leads.axes[i], DF_VECTOR_SIZE);
    if (c.order && c.tiling.outer)
      offer_outer(offers, c, offers->leads.accesses[i]);
    else if (c.order)
      df_offer_holdings(offers, &c, arrange);
  }
  return NULL;
}

void df_bind_team(df_binding *b) {
  const df_candidate *c = b->candidate;
  df_bind_index(b, "rows", c->nest->rows);
  df_bind_index(b, "columns", c->nest->columns);
  if (c->tiling.ragged) df_bind_small(b, "head", c->packing.head);
  if (c->tiling.ragged && !c->tiling.outer) df_bind_small(b, "head_per_row", c->packing.head_per_row);
  df_bind_holding(b);
}

static void write(df_source_writer *w) {
  df_line(w, "const Team<Tiling> team(loop);");
  df_declare_peers(w, "team.BLOCK_ITEMS * Tiling::STATES");
  df_write_early_loads(w);
  df_write_row_start(w);
  df_write_holding(w);
  df_write_passes(w, NULL);
}

const df_schedule df_team_schedule = {"team", offer, df_bind_team, write,
                                      (const char *const[]){df_device_peers, df_device_threads, df_device_team, NULL}};
