/* A row that several passes need is held in registers, in shared memory, across a cluster, or not at all. These are the
 * candidates for each, for any schedule whose threads walk a flat column. */
#include "kernels/schedules/schedule.h"

#include "base/checked.h"
#include "kernels/choose/model.h"
#include "kernels/choose/tuning.h"

#include <math.h>

/* ---- What is loaded ahead */

/* Each takes in those before it. A tensor that the cache holds is otherwise loaded where it is used. */
typedef enum held_loads { STREAMED_LOADS, LOADS_OF_SEVERAL_PASSES, ALL_LOADS } held_loads;

static bool is_among(const df_candidate *c, int index, held_loads which) {
  const df_nest_access *load = &c->nest->accesses[index];
  unsigned passes = load->instruction->passes;
  if (!df_is_load(load) || !df_moves_with_slots(c, load) || load->instruction->depth > 0 || !passes) return false;
  if (load->is_streamed && c->packing.accesses[index].class != DF_ACCESS_SPLAT) return true;
  return which == ALL_LOADS || (which == LOADS_OF_SEVERAL_PASSES && passes & (passes - 1));
}

/* A run is cut from two vectors where it is not packed for holding, and the tensor's ends are a small part of it. */
static bool suits_shifting(const df_candidate *c, int index, df_access_choice choice) {
  const df_nest_access *load = &c->nest->accesses[index];
  df_holding holding = c->tiling.holding;
  bool is_held_packed = holding != DF_HOLD_NOTHING && (choice.held || holding == DF_HOLD_REGISTERS);
  return df_is_load(load) && choice.class == DF_ACCESS_RUN && df_pack_words(c, index) == 4 && !is_held_packed &&
         c->tiling.width >= DF_LEAST_SHIFTED_WIDTH &&
         df_length_of(c->nest->call, load->instruction->number.integer) >= DF_LEAST_SHIFTED_LENGTH;
}

static int count_kept(const df_program *program) {
  int count = 0;
  DF_EACH_INSTRUCTION(program, it) count += it->kept;
  return count;
}

static bool hold(df_candidate *c, df_holding holding, held_loads which) {
  const df_nest *nest = c->nest;
  df_access_choice *choices =
      df_arena_copy(nest->call->arena, c->packing.accesses, (size_t)nest->access_count, sizeof *choices);
  if (!choices) return false;
  c->tiling.holding = holding;
  c->held_words = 0;
  for (int i = 0; i < nest->access_count; i++) {
    bool is_staged = choices[i].class == DF_ACCESS_STAGED;
    bool fits = is_staged || c->held_words + df_pack_words(c, i) <=
                                 (nest->program->multiplies ? DF_PRODUCT_WORDS : DF_MOST_HELD_WORDS);
    choices[i].held = fits && is_among(c, i, which);
    if (suits_shifting(c, i, choices[i])) choices[i].class = DF_ACCESS_SHIFTED;
    if (choices[i].held) c->held_words += df_pack_words(c, i);
  }
  c->packing.accesses = choices;
  if ((holding == DF_HOLD_REGISTERS || holding == DF_HOLD_SHARED) && which != ALL_LOADS) {
    c->tiling.reuse = DF_REUSE_KEPT;
    c->held_words += count_kept(nest->program) * c->tiling.width;
  }
  c->held_words = (int)df_max64(c->held_words, 1);
  return true;
}

bool df_hold(df_candidate *c, df_holding holding) {
  if (holding == DF_HOLD_NOTHING) return hold(c, holding, ALL_LOADS);
  return hold(c, holding, holding == DF_HOLD_REGISTERS ? LOADS_OF_SEVERAL_PASSES : STREAMED_LOADS);
}

bool df_hold_all(df_candidate *c) { return hold(c, DF_HOLD_REGISTERS, ALL_LOADS); }

static int slots_for(int words) {
  int64_t wanted = df_clamp(DF_TEAM_WORDS / words, DF_USUAL_SLOTS, DF_MOST_SLOTS);
  return (int)df_power_of_two_below(df_min64(wanted, DF_MOST_HELD_WORDS / words));
}

/* Counts what an exchange with its peers costs a block, and returns the bytes of two turns of all their parts. */
static int64_t count_exchange(df_candidate *c) {
  const df_program *program = c->nest->program;
  const df_tiling *t = &c->tiling;
  int states = df_states_in_pack(t);
  int64_t sharers = states > 1 || !t->lanes ? df_clamp(t->block / c->block_rows, 1, DF_WARP)
                                            : df_min64(c->lanes, df_max64(1, DF_WARP / c->across));
  double turns = states > 1 ? ceil((double)(c->block_rows * sharers) / t->block) : 1;
  c->peer_parts = turns * (double)df_ceil_div(c->pieces, sharers);
  c->merge_work += (4 * c->peer_parts + 4 * turns * log2((double)sharers)) / states;
  if (states > 1 && t->lanes && !c->static_bytes) c->static_bytes = (2 * c->block_rows + 4) * program->state_bytes;
  return 2 * c->pieces * df_round_up(c->block_rows * program->largest_state_bytes, DF_VECTOR_SIZE);
}

void df_cut_for_cluster(df_candidate *c, int64_t pieces) {
  c->pieces = pieces;
  c->chunk = df_ceil_div(c->packs, pieces);
  c->tiling.split = pieces > 1 ? DF_SPLIT_CLUSTER : DF_SPLIT_NONE;
  if (pieces == 1) return;
  if (!c->tiling.outer) c->chunk = df_round_up(c->chunk, DF_CHUNK_ALIGNMENT);
  c->shared_bytes += df_round_up(DF_VECTOR_SIZE + count_exchange(c), DF_LINE_BYTES);
}

/* ---- In registers */

df_reuse df_reuse_in_registers(const df_candidate *c) {
  const double *work = c->nest->program->element_work;
  bool is_bound_by_work = c->tiling.ragged || c->staged_count;
  bool pays = work[DF_REUSE_KEPT] - work[DF_REUSE_HANDED_ON] >= (is_bound_by_work ? 1 : DF_REPEATED_WORK);
  return pays && c->tiling.slots * c->tiling.width <= DF_HANDED_ON_WORDS ? DF_REUSE_HANDED_ON : DF_REUSE_KEPT;
}

/* Few counts, so that few sizes need a kernel of their own. A peeled row is often just past a power of two. */
static int64_t slots_to_hold(const df_candidate *c) {
  int64_t slots = df_max64(1, df_ceil_div(c->packs, c->lanes));
  return slots == DF_USUAL_SLOTS + 1 && c->tiling.ragged ? slots : df_power_of_two_above(slots);
}

static void offer_registers(df_offers *offers, const df_candidate *base, df_arranger *arrange) {
  df_candidate held = *base;
  if (!df_hold(&held, DF_HOLD_REGISTERS)) return;
  int64_t lanes = 0;
  for (int64_t threads = 1; threads <= DF_WIDE_BLOCK && lanes < base->packs; threads *= 2) {
    df_candidate c = held;
    arrange(&c, threads);
    if (c.lanes <= lanes) continue;
    lanes = c.lanes;
    int64_t slots = slots_to_hold(&c);
    if (slots > DF_MOST_SLOTS || (slots > 1 && slots * c.held_words > DF_MOST_HELD_WORDS)) continue;
    if (slots == 1) df_hold_all(&c); /* then only latency counts */
    c.tiling.slots = (uint8_t)slots;
    c.tiling.reuse = df_reuse_in_registers(&c);
    df_offer(offers, c);
  }
}

/* ---- In shared memory */

static int64_t slot_bytes(const df_candidate *c) { return (int64_t)c->tiling.block * c->held_words * 4; }

/* The slots that a block has room for, where so many blocks share a multiprocessor. */
static int64_t room_in_slots(const df_candidate *c, int resident) {
  const df_target *target = c->nest->call->target;
  int64_t bytes =
      df_min64(target->multiprocessor_shared_bytes / resident - DF_RESERVED_SHARED_BYTES, target->block_shared_bytes);
  return (bytes - c->static_bytes - c->shared_bytes - DF_LINE_BYTES) / slot_bytes(c);
}

/* Returns whether a whole piece fits. */
static bool offer_cells(df_offers *offers, df_candidate c, int64_t pieces, int resident) {
  df_cut_for_cluster(&c, pieces);
  c.tiling.slots = (uint8_t)slots_for(c.held_words);
  c.shared_slots = df_ceil_div(c.chunk, c.lanes);
  if (c.shared_slots > room_in_slots(&c, resident)) return false;
  c.rounds = df_ceil_div(c.shared_slots, c.tiling.slots);
  c.shared_bytes += c.shared_slots * slot_bytes(&c);
  if (pieces > 1 || !df_is_held_online(c.nest->program)) df_offer(offers, c);
  return true;
}

static void offer_shared(df_offers *offers, df_candidate held, df_arranger *arrange) {
  const df_target *target = offers->nest->call->target;
  double half = target->multiprocessor_shared_bytes / 2.0;
  int64_t narrowest = df_min64(DF_BLOCK_THREADS, target->block_threads);
  for (int64_t threads = narrowest; threads <= df_min64(DF_WIDEST_BLOCK, target->block_threads); threads *= 2) {
    df_candidate c = held;
    arrange(&c, threads);
    if (!c.lanes) continue;
    double row_bytes = (double)c.packs * (double)c.across * c.held_words * 4;
    for (int64_t pieces = 1; pieces <= target->cluster_blocks; pieces *= 2) {
      double bytes = row_bytes / (double)pieces, slots = (double)c.packs / (double)(pieces * c.lanes);
      bool is_last = 2 * pieces > target->cluster_blocks;
      bool fills_device = (double)c.tiles * (double)pieces > target->multiprocessors;
      /* Blocks are wide only where few of them fit, and have few slots only where the device has room to spare. */
      if (slots < (fills_device ? DF_USUAL_SLOTS : 1) || (!is_last && bytes > half)) continue;
      if (threads > narrowest && bytes * DF_WIDEST_BLOCK < half * (double)threads * 0.75) continue;
      bool fits_twice = threads < DF_WIDEST_BLOCK && offer_cells(offers, c, pieces, 2);
      if (!fits_twice && is_last) offer_cells(offers, c, pieces, 1);
    }
  }
}

/* ---- In a ring of shared memory, with what it has no room for in the cache or further */

/* The pieces take turns round by round. They are a cluster, or with `fills_grid` all the blocks that the device holds.
 */
static void offer_ring(df_offers *offers, df_candidate c, int resident, bool fills_grid) {
  const df_target *target = c.nest->call->target;
  df_tiling *t = &c.tiling;
  t->slots = (uint8_t)df_clamp(target->multiprocessor_shared_bytes / (DF_RING_ROUNDS * slot_bytes(&c) * resident), 1,
                               df_min64(slots_for(c.held_words), DF_RING_SLOTS));
  t->slots = (uint8_t)df_power_of_two_below(t->slots);
  int64_t all_rounds = df_ceil_div(c.packs, c.lanes * t->slots);
  int64_t pieces = fills_grid ? (int64_t)target->multiprocessors * resident / c.tiles : target->cluster_blocks;
  c.rounds = df_max64(df_ceil_div(all_rounds, df_max64(pieces, 1)), DF_RING_AHEAD);
  if (fills_grid) {
    c.pieces = df_ceil_div(all_rounds, c.rounds);
    if (c.pieces < 2) return;
    t->split = DF_SPLIT_GRID;
    c.partial_bytes = c.tiles * count_exchange(&c);
  } else {
    df_cut_for_cluster(&c, pieces);
  }
  t->interleaved = true;
  t->resident = (uint8_t)resident;
  c.chunk = c.lanes * t->slots;
  int64_t room = room_in_slots(&c, resident) / t->slots, terms = c.rounds * t->slots * (t->outer ? 1 : t->width);
  bool suits_cluster = room < c.rounds && c.rounds * 100 <= room * DF_OVERFLOW_PERCENT;
  if (room < DF_RING_AHEAD || terms > DF_LONGEST_RING_SUM || !(fills_grid || suits_cluster)) return;
  c.shared_slots = df_min64(room, c.rounds) * t->slots;
  c.shared_bytes += c.shared_slots * slot_bytes(&c);
  df_offer(offers, c);
}

static void offer_rings(df_offers *offers, const df_candidate *base, df_arranger *arrange) {
  const df_target *target = offers->nest->call->target;
  df_candidate held = *base;
  bool is_short =
      base->packs * base->across < (int64_t)DF_RING_AHEAD * 2 * df_min64(DF_BLOCK_THREADS, target->block_threads);
  if (is_short || !df_hold(&held, DF_HOLD_OVERFLOWING)) return;
  int64_t narrowest = df_min64(DF_BLOCK_THREADS, target->block_threads);
  for (int64_t threads = narrowest; threads <= df_min64(DF_WIDEST_BLOCK, target->block_threads); threads *= 2) {
    df_candidate c = held;
    arrange(&c, threads);
    for (int resident = 1; c.lanes && resident <= 2 && resident * threads <= DF_WIDEST_BLOCK; resident++) {
      if (resident * threads < 2 * narrowest && threads < target->block_threads) continue;
      if (target->cooperates) offer_ring(offers, c, resident, true);
      if (2 * c.tiles > target->multiprocessors || !target->cooperates) offer_ring(offers, c, resident, false);
    }
  }
}

/* ---- Not at all */

bool df_has_inexact_state(const df_program *program) {
  DF_EACH_INSTRUCTION(program, it)
    if (it->kind == DF_CODE_REDUCE && df_dtype_is_real(it->dtype) && it->op != DF_MAX && it->op != DF_MIN) return true;
  return false;
}

/* Pieces take turns round by round, which keeps all blocks near one place in memory. A scan's must be stretches. */
static void offer_pieces(df_offers *offers, df_candidate c, int64_t pieces) {
  const df_program *program = c.nest->program;
  int64_t all_rounds = c.rounds;
  c.rounds = df_ceil_div(all_rounds, df_clamp(pieces, 1, all_rounds));
  c.pieces = df_ceil_div(all_rounds, c.rounds);
  c.tiling.interleaved = !program->scan;
  c.tiling.split = program->is_map ? DF_SPLIT_APART : DF_SPLIT_KERNELS;
  c.chunk = c.lanes * c.tiling.slots * (c.tiling.interleaved ? 1 : c.rounds);
  if (c.pieces > 1 || c.tiling.split == DF_SPLIT_APART) df_offer(offers, c);
}

/* With few rows each is cut into pieces: enough to fill the device once, or to do so often enough that the last wave
 * matters little. */
void df_offer_rounds(df_offers *offers, df_candidate c) {
  const df_program *program = c.nest->program;
  c.chunk = c.packs;
  c.rounds = df_ceil_div(c.packs, c.lanes * c.tiling.slots);
  if (program->is_map) {
    offer_pieces(offers, c, c.rounds);
    if (c.rounds > DF_USUAL_SLOTS) offer_pieces(offers, c, c.rounds / DF_USUAL_SLOTS);
    return;
  }
  df_offer(offers, c);
  bool can_meet = program->pass_count == 1 && (program->reducing_passes || program->scan);
  if (!can_meet || c.rounds < 2 || c.tiling.block < df_min64(DF_BLOCK_THREADS, c.nest->call->target->block_threads))
    return;
  int64_t resident = df_min64(df_estimate_resident(&c), DF_STREAMING_THREADS / c.tiling.block);
  int64_t capacity = c.nest->call->target->multiprocessors * resident;
  int64_t least = program->scan ? 1 : df_ceil_div(c.rounds, DF_LONGEST_SUM), once = df_max64(capacity / c.tiles, least);
  c.tiling.resident = (uint8_t)resident;
  offer_pieces(offers, c, once);
  if (once < c.rounds && c.tiles * DF_STREAMING_WAVES * DF_STREAMING_WAVES > capacity &&
      c.tiles < DF_STREAMING_WAVES * capacity)
    offer_pieces(offers, c, df_max64(DF_STREAMING_WAVES * capacity / c.tiles, least + 1));
}

static void offer_reloading(df_offers *offers, const df_candidate *base, df_arranger *arrange) {
  const df_program *program = offers->nest->program;
  const df_target *target = offers->nest->call->target;
  df_candidate held = *base;
  if (!df_hold(&held, DF_HOLD_NOTHING)) return;
  held.tiling.slots = (uint8_t)slots_for(held.held_words);
  /* Each row of an outer pack would need a second large state, and its sum is shorter by the width anyway. */
  held.tiling.in_parts = df_has_inexact_state(program) && !(program->has_one_pass_state && held.tiling.outer);

  /* From the widest team down, to those that take a few rounds, or until one fits the device. */
  int64_t widest = df_min64(DF_BLOCK_THREADS, target->block_threads), lanes = 0;
  int before = offers->count, wanted = base->nest->program->pass_count > 1 ? 1 : DF_STREAMING_TEAMS;
  for (int64_t threads = widest, tried = 0; threads && (tried < wanted || offers->count == before); threads /= 2) {
    df_candidate c = held;
    arrange(&c, threads);
    if (!c.lanes || c.lanes == lanes || (c.lanes >= 2 * c.packs && c.lanes > 1 && threads > DF_SMALLEST_BLOCK))
      continue;
    lanes = c.lanes;
    bool is_idle = c.lanes > 1 && c.lanes * c.tiling.slots >= 2 * c.packs && c.tiles > target->multiprocessors;
    if (is_idle && c.tiling.lanes) continue;
    if (c.lanes >= 2 * c.packs && c.lanes > 1 && c.tiling.lanes) continue;
    df_offer_rounds(offers, c);
    tried += c.packs > c.lanes * c.tiling.slots / 2;
    if (c.packs > c.lanes * c.tiling.slots * DF_STREAMING_ROUNDS && c.tiles < target->multiprocessors) tried = wanted;
  }
}

void df_offer_holdings(df_offers *offers, const df_candidate *base, df_arranger *arrange) {
  if (base->nest->program->pass_count > 1) {
    if (!df_is_held_online(base->nest->program)) offer_registers(offers, base, arrange);
    df_candidate streamed = *base, all = *base;
    if (df_hold(&streamed, DF_HOLD_SHARED)) offer_shared(offers, streamed, arrange);
    if (hold(&all, DF_HOLD_SHARED, LOADS_OF_SEVERAL_PASSES) && all.held_words > streamed.held_words)
      offer_shared(offers, all, arrange);
    offer_rings(offers, base, arrange);
  }
  offer_reloading(offers, base, arrange);
}

void df_bind_holding(df_binding *b) {
  const df_candidate *c = b->candidate;
  df_holding holding = c->tiling.holding;
  if (c->tiling.split != DF_SPLIT_NONE) {
    df_bind_small(b, "pieces", c->pieces);
    df_bind_index(b, "chunk", c->chunk);
  }
  if (holding == DF_HOLD_NOTHING || holding == DF_HOLD_OVERFLOWING) df_bind_index(b, "rounds", c->rounds);
  if (holding == DF_HOLD_SHARED || holding == DF_HOLD_OVERFLOWING) df_bind_small(b, "shared_slots", c->shared_slots);
}
