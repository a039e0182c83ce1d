/* The map schedule, for a program with no reduction: all axes are one long row, in the order of one tensor's memory. */
#include "kernels/schedules/schedule.h"

#include "base/checked.h"
#include "kernels/choose/tuning.h"
#include "kernels/cuda/device.h"

static void offer_in_order(df_offers *offers, const df_axis_list *axes, int widest) {
  const df_nest *nest = offers->nest;
  const df_order *order = df_order_flat(nest, axes, true);
  if (!order || order->of[DF_COLUMN].total == INT64_MAX) return;
  df_packing packing = df_choose_packing(nest, order, (df_packing_limits){.widest = widest, .may_peel = true});
  df_candidate c = df_candidate_for(offers, &df_map_schedule, order, packing);
  if (!packing.accesses || !df_hold_all(&c)) return;
  c.tiling.block = (uint16_t)(c.lanes = df_min64(DF_BLOCK_THREADS, nest->call->target->block_threads));
  c.packs = df_ceil_div(packing.head + order->of[DF_COLUMN].total, packing.width);
  int widest_words = 1;
  for (int i = 0; i < nest->access_count; i++) widest_words = (int)df_max64(widest_words, df_pack_words(&c, i));

  /* The fewest slots that keep enough bytes in flight; and twice as many, for a thread that also has much to do. */
  int64_t fewest = widest == 1 ? 1 : df_clamp(DF_MAP_WORDS / widest_words, 1, DF_USUAL_SLOTS);
  for (int64_t slots = fewest; slots <= 2 * fewest; slots *= 2) {
    if (slots > fewest && slots * c.held_words > DF_MOST_HELD_WORDS) break;
    c.tiling.slots = (uint8_t)slots;
    c.tiles = df_ceil_div(c.packs, c.lanes * slots);
    df_offer(offers, c);
  }
}

/* Such a map takes as long as one thread's code does, as an optimizer's step over some biases shows. */
static bool is_small_and_long(const df_nest *nest) {
  return nest->program->element_work[DF_REUSE_NONE] >= DF_LONG_MAP_WORK &&
         (double)nest->rows * (double)nest->columns <= (double)nest->call->target->multiprocessors * DF_BLOCK_THREADS;
}

static const char *offer(df_offers *offers) {
  const df_program *program = offers->nest->program;
  if (!program->is_map) return "its threads would have to meet";
  for (int i = 0; i < offers->leads.count; i++) offer_in_order(offers, &offers->leads.axes[i], DF_VECTOR_SIZE);
  if (is_small_and_long(offers->nest)) offer_in_order(offers, &offers->leads.axes[0], 1);
  return NULL;
}

static void bind(df_binding *b) {
  const df_candidate *c = b->candidate;
  df_bind_index(b, "columns", c->order->of[DF_COLUMN].total);
  if (c->tiling.ragged) df_bind_small(b, "head", c->packing.head);
}

static void write(df_source_writer *w) {
  df_line(w, "const Map<Tiling> team(loop);");
  df_write_early_loads(w);
  df_write_row_start(w);
  df_write_holding(w);
  df_write_passes(w, NULL);
}

const df_schedule df_map_schedule = {"map", offer, bind, write, (const char *const[]){df_device_map, NULL}};
