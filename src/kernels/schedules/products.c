/* A team's candidates for a product of few rows. Its weights are read once, and are often so few that a kernel is over
 * in a few waits for memory. So it pays to have them all on their way at once, in registers, however many passes there
 * are; and to cut a sum among a cluster, which needs no second kernel. Where a kernel starts early, its constant
 * weights arrive while the kernels before it work, so it has to leave those room, and must not crowd out their loads.
 */
#include "kernels/schedules/schedule.h"

#include "base/checked.h"
#include "kernels/choose/model.h"
#include "kernels/choose/tuning.h"

#include <math.h>

/* Codes take as long to unpack as to read, so memory should not wait for that. Along the sum it gains nothing. */
static bool may_look_ahead(const df_candidate *c) {
  const df_nest_access *weights = c->nest->heaviest_load;
  return weights && weights->element_bytes == 1 && c->tiling.outer && !c->tiling.ragged && !df_suits_the_cache(c->nest);
}

/* Moves the weights to shared memory, where they would take too many of the registers. */
static void park_if_heavy(df_candidate *c, int64_t slots) {
  const df_target *target = c->nest->call->target;
  double register_bytes = 4.0 * target->multiprocessor_registers * target->multiprocessors;
  if (100 * df_early_bytes(c->nest) <= DF_UNPARKED_PERCENT * register_bytes) return;
  for (int i = 0; i < c->nest->access_count; i++) {
    if (!df_can_park(c, i)) continue;
    c->tiling.fetching = DF_FETCH_PARKED;
    c->held_words -= DF_VECTOR_SIZE / 4;
    c->shared_bytes += slots * c->tiling.block * DF_VECTOR_SIZE;
  }
}

static int pace_of(const df_candidate *c, int64_t slots) {
  double wanted = (double)DF_PACED_BYTES * c->nest->call->target->multiprocessors, bytes = df_early_bytes(c->nest);
  return bytes < 2 * wanted || slots == 1 ? 0 : (int)fmax(1, rint(wanted / bytes * (double)slots));
}

/* Returns whether a thread has room for so many slots. */
static bool offer_one_round(df_offers *offers, df_candidate c, int64_t slots) {
  if (slots > DF_PRODUCT_SLOTS) return false;
  if (df_loads_early(c.nest)) {
    park_if_heavy(&c, slots);
    c.tiling.pace = (uint8_t)pace_of(&c, slots);
  }
  if (slots > 1 && slots * c.held_words > DF_PRODUCT_WORDS) return false;
  c.tiling.holding = DF_HOLD_REGISTERS;
  c.tiling.slots = (uint8_t)slots;
  df_offer(offers, c);
  return true;
}

/* Its threads take a piece in one round where their registers hold it, and otherwise in as many as it takes. */
static void offer_piece(df_offers *offers, df_candidate c, int64_t pieces) {
  df_cut_for_cluster(&c, pieces);
  int64_t slots = df_max64(1, df_ceil_div(c.chunk, c.lanes));
  bool is_fixed = df_code_at(c.nest->program, c.nest->program->columns)->entry < 0;
  if (pieces > 1 && ((pieces - 1) * c.chunk >= c.packs || 2 * c.chunk <= c.lanes)) return;
  if (!is_fixed) slots = df_power_of_two_above(slots); /* so that few sizes need a kernel of their own */
  if (offer_one_round(offers, c, slots) && slots <= DF_USUAL_SLOTS) return;
  c.tiling.holding = DF_HOLD_NOTHING;
  c.tiling.in_parts = slots * (c.tiling.outer ? 1 : c.tiling.width) > DF_SHORT_SUM;
  int64_t most = df_power_of_two_below(df_clamp(DF_MOST_HELD_WORDS / c.held_words, 1, DF_MOST_SLOTS));
  for (int64_t each = most; each && 2 * each >= most; each /= 2) {
    c.tiling.slots = (uint8_t)each;
    c.rounds = df_ceil_div(c.chunk, c.lanes * each);
    for (int ahead = 0; c.rounds > 1 && ahead <= may_look_ahead(&c); ahead++) {
      c.tiling.fetching = ahead ? DF_FETCH_AHEAD : DF_FETCH_PLAINLY;
      if (ahead && df_estimate_registers(&c) > DF_AHEAD_REGISTERS) break;
      (pieces > 1 ? df_offer : df_offer_rounds)(offers, c);
    }
  }
}

static void offer_teams(df_offers *offers, const df_candidate *base, df_arranger *arrange) {
  const df_target *target = offers->nest->call->target;
  int64_t most_pieces = df_min64(target->cluster_blocks, DF_PRODUCT_CLUSTER_BLOCKS);
  int64_t fewest = base->packs * base->across > DF_SMALLEST_BLOCK / 2 ? DF_WARP / 2 : base->across;
  if (base->tiling.outer) fewest = df_min64(DF_SMALLEST_BLOCK, df_power_of_two_below(base->packs) * base->across);
  for (int64_t threads = df_max64(fewest, base->across); threads <= DF_WIDE_BLOCK; threads *= 2) {
    df_candidate c = *base;
    arrange(&c, threads);
    if (c.lanes >= 2 * c.packs && c.lanes > 1) return;
    for (int64_t pieces = 1; pieces <= most_pieces; pieces *= 2)
      if (pieces == 1 || (threads >= DF_SMALLEST_BLOCK &&
                          c.tiles * pieces * threads <= 2L * DF_STREAMING_THREADS * target->multiprocessors))
        offer_piece(offers, c, pieces);
  }
}

static void offer_width(df_offers *offers, df_candidate c, df_arranger *arrange) {
  if (!df_hold(&c, DF_HOLD_NOTHING)) return;
  const df_nest_access *weights = c.nest->heaviest_load;
  int64_t pack_bytes = weights ? 4L * df_max64(1, df_pack_words(&c, (int)(weights - c.nest->accesses))) : 4;
  if (weights && df_is_continued(&c, (int)(weights - c.nest->accesses)))
    pack_bytes = (int64_t)c.tiling.width * weights->element_bytes;
  int before = offers->count,
      narrowest = may_look_ahead(&c) || df_loads_early(c.nest) ? DF_LINE_BYTES : DF_LINE_BYTES / 2;
  c.across = c.tiling.outer ? df_min64(df_power_of_two_above(df_team_items(&c)), DF_WARP) : 1;
  for (; c.across && (c.across * pack_bytes >= narrowest || offers->count == before); c.across /= 2)
    offer_teams(offers, &c, arrange);
}

/* Many states in a thread leave it open whether the widest pack is the best. */
void df_offer_products(df_offers *offers, const df_axis_list *axes, df_arranger *arrange) {
  df_candidate c = df_team_candidate(offers, &df_team_schedule, axes, DF_VECTOR_SIZE);
  if (!c.order) return;
  offer_width(offers, c, arrange);
  int state_bytes = df_states_in_pack(&c.tiling) * c.nest->program->largest_state_bytes;
  if (state_bytes <= DF_STATE_BYTES_IN_PACK || c.tiling.width < 4) return;
  c = df_team_candidate(offers, &df_team_schedule, axes, c.tiling.width / 2);
  if (c.order) offer_width(offers, c, arrange);
}
