/* What all schedules do with a candidate: start it, check it against the device, time it and enter it. */
#include "kernels/schedules/schedule.h"

#include "base/checked.h"
#include "kernels/choose/model.h"
#include "kernels/choose/tuning.h"

#include <math.h>

enum { MOST_STATIC_SHARED = 48 * 1024 };

/* Where the cache has only the end of what the step before wrote. Any other map is up to 9% slower for it. */
static bool reads_end_first(const df_nest *nest) { return nest->call->family->follows && df_share_of_cache(nest) > 1; }

df_candidate df_candidate_for(const df_offers *offers, const df_schedule *schedule, const df_order *order,
                              df_packing packing) {
  df_candidate c = {.schedule = schedule, .nest = offers->nest, .order = order, .packing = packing};
  c.tiling = (df_tiling){.block = 1, .lanes = 1, .across = 1, .slots = 1, .holding = DF_HOLD_NOTHING};
  c.tiling.width = (uint8_t)packing.width;
  c.tiling.outer = packing.outer;
  c.tiling.ragged = packing.ragged;
  c.tiling.masked = packing.masked;
  c.tiling.last_use = offers->nest->program->is_map && (offers->follows || reads_end_first(offers->nest));
  c.tiling.multiplies = offers->nest->program->multiplies;
  c.follows = offers->follows;
  c.lanes = c.across = c.tiles = c.pieces = c.rounds = c.repeats = 1;
  return c;
}

static int steps_between(int64_t from, int64_t to) { return to > from ? __builtin_ctzll((uint64_t)(to / from)) : 0; }

/* As Threads::reduce_once, where each shuffle halves a thread's states. */
static void merge_once(df_candidate *c, int shuffles, int64_t warps) {
  double states = df_states_in_pack(&c->tiling), merges = (double)(c->block_rows * warps) / c->tiling.block;
  c->static_bytes += c->block_rows * c->nest->program->state_bytes;
  c->merge_work = (shuffles ? 4 - 4 / (double)(1 << shuffles) : 0) + (DF_GATHER_WORK + 2 * fmax(merges, 4)) / states;
  c->merge_steps += fmax(merges, 4);
  c->merge_barriers = 2;
}

void df_form_teams(df_candidate *c, int64_t lanes, int64_t across, int64_t block) {
  const df_program *program = c->nest->program;
  df_tiling *t = &c->tiling;
  t->lanes = (uint16_t)(c->lanes = lanes);
  t->across = (uint16_t)(c->across = across);
  t->block = (uint16_t)block;
  c->block_rows = block / lanes * df_states_in_pack(t);

  /* A team's threads merge by shuffles within a warp, and its warps through buffers of shared memory. */
  int64_t warps = lanes * across / DF_WARP;
  int shuffles = steps_between(across, df_min64(lanes * across, DF_WARP));
  c->static_bytes = 0;
  c->merge_work = 2 * shuffles;
  c->merge_steps = shuffles;
  c->merge_barriers = 0;
  if (warps <= 1) return;
  int64_t states = program->scan && !t->blocked ? t->slots : df_states_in_pack(t);
  int64_t buffers = program->scan ? 2 + (t->split == DF_SPLIT_KERNELS) : t->repeats && states == 1 ? 2 : 1;
  c->static_bytes = buffers * program->state_bytes * states * across * (block / DF_WARP) + 16L * program->pass_count;
  if (!program->scan && states > 1) {
    merge_once(c, shuffles, warps);
    return;
  }
  if (states > 1) c->static_bytes += c->block_rows * program->state_bytes;
  int64_t span = df_min64(warps * across, DF_WARP);
  int64_t looks = program->scan ? warps : warps * across / span + steps_between(across, span);
  c->merge_work += 2 + 2 * (double)looks;
  c->merge_steps += (double)looks;
  c->merge_barriers = 1;
}

int df_pack_words(const df_candidate *c, int access) {
  int elements = c->packing.accesses[access].class == DF_ACCESS_SPLAT ? 1 : c->tiling.width;
  if (df_is_continued(c, access)) return 0;
  if (df_stays_paired(c->packing.accesses[access].pairs, c->nest->accesses[access].element_bytes)) elements /= 2;
  return (int)df_ceil_div((int64_t)elements * c->nest->accesses[access].element_bytes, 4);
}

static bool fits_device(const df_candidate *c) {
  const df_target *target = c->nest->call->target;
  int64_t blocks;
  return c->tiling.block <= target->block_threads && c->static_bytes <= MOST_STATIC_SHARED &&
         c->static_bytes + c->shared_bytes + DF_LINE_BYTES <= target->block_shared_bytes &&
         (c->tiling.split != DF_SPLIT_CLUSTER || c->pieces <= target->cluster_blocks) &&
         df_checked_mul(c->tiles, c->pieces, &blocks) && blocks <= target->grid_blocks;
}

/* A scan's first kernel finds the total of each piece, and its second is the same again, but starts from those. */
static df_candidate second_kernel(df_offers *offers, df_candidate *first) {
  if (!first->nest->program->scan) return df_collector_for(offers, first);
  df_candidate second = *first;
  second.tiling.collects = true;
  second.tiling.resident = 0;
  return second;
}

static bool add_second_kernel(df_offers *offers, df_candidate *c) {
  if (!offers->closing) {
    c->partial_pieces = c->pieces;
    c->partial_bytes = c->nest->program->state_bytes;
  }
  if (!df_checked_mul(c->partial_bytes, c->partial_rows, &c->partial_bytes) ||
      !df_checked_mul(c->partial_bytes, c->partial_pieces, &c->partial_bytes) ||
      c->partial_bytes > offers->most_partial_bytes)
    return false;
  df_candidate second = second_kernel(offers, c);
  if (df_failed(c->nest->call->arena->env) || !fits_device(&second)) return false;
  second.follows = false;
  second.estimate = df_estimate_kernel(&second);
  c->next = df_arena_copy(c->nest->call->arena, &second, 1, sizeof second);
  return c->next;
}

static bool is_like(const df_tiling *a, const df_tiling *b) {
  return a->block == b->block && a->lanes == b->lanes && a->across == b->across && a->holding == b->holding &&
         a->split == b->split && a->fetching == b->fetching && a->outer == b->outer;
}

static double ratio(int64_t a, int64_t b) { return (double)(df_max64(a, b) + 1) / (double)(df_min64(a, b) + 1); }

/* It costs far less than the model. Tiles and folds differ in more than it can tell. */
static double distance(const df_candidate *c, const df_likeness *like) {
  const df_tiling *a = &c->tiling, *b = &like->tiling;
  return ratio(a->slots, b->slots) * ratio(a->width, b->width) * ratio(a->resident, b->resident) *
         ratio(c->tiles, like->tiles) * ratio(c->pieces, like->pieces) * ratio(c->across, like->across) *
         ratio(c->repeats, like->repeats);
}

bool df_appraise(df_offers *offers, df_candidate *c) {
  c->next = NULL;
  if (offers->like && !is_like(&c->tiling, &offers->like->tiling)) return false;
  if (df_failed(c->nest->call->arena->env) || !fits_device(c) || c->partial_bytes > offers->most_partial_bytes)
    return false;
  if ((c->tiling.split == DF_SPLIT_KERNELS || offers->closing) && !add_second_kernel(offers, c)) return false;
  if (offers->like && !c->staged_count && c->tiling.lanes) {
    c->microseconds = distance(c, offers->like);
    return true;
  }
  c->estimate = df_estimate_kernel(c);
  c->microseconds = c->estimate.microseconds + (c->next ? c->next->estimate.microseconds : 0);
  if (offers->is_later) c->microseconds = DF_LATER_FACTOR * c->microseconds + DF_LATER_MICROSECONDS;
  /* One thread's sum loses accuracy with its length, so a long one is the last resort. */
  if (c->rounds * c->repeats > DF_LONGEST_SUM && !c->nest->program->scan && !offers->closing) c->microseconds *= 2;
  return true;
}

void df_enter(df_offers *offers, const df_candidate *c) {
  df_arena *arena = c->nest->call->arena;
  bool is_best = !offers->best || c->microseconds < offers->best->microseconds;
  offers->count++;
  const df_candidate *kept = is_best || offers->keeps_all ? df_arena_copy(arena, c, 1, sizeof *c) : NULL;
  if (kept && is_best) offers->best = kept;
  if (kept && offers->keeps_all) (void)DF_PUSH(arena, &offers->all, kept);
}

void df_offer(df_offers *offers, df_candidate c) {
  if (df_appraise(offers, &c)) df_enter(offers, &c);
}
