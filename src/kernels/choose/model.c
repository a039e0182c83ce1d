/* A kernel is bound by one of five things: bytes from memory, sectors through the L2 cache, turns of the pipe that
 * serves the L1 cache and shared memory, issued instructions, or the time that a block waits with too few others beside
 * it. Each is counted in cycles, and a smooth maximum joins them, since no two overlap perfectly. tuning.h has the
 * rates. */
#include "kernels/choose/model.h"

#include "base/checked.h"
#include "kernels/choose/footprint.h"
#include "kernels/choose/tuning.h"

#include <math.h>

enum { BURST_BYTES = 64, MOST_REGISTERS = 255, MOST_RESIDENT_THREADS = 2048, MOST_RESIDENT_BLOCKS = 32 };

/* What a kernel does in all. */
typedef struct totals {
  double loaded_bytes, stored_bytes, wasted_bytes; /* in memory */
  double cache_bytes;
  double turns;        /* of the pipe, one for each line or conflict of a warp's access */
  double instructions; /* of threads */
  double waits;        /* of one thread for memory, one after the other */
} totals;

/* The counts that all accesses share. */
typedef struct model {
  const df_candidate *c;
  int resident;
  double blocks, threads;
  double steps; /* slots that a thread goes through in one pass */
  df_reach nest, pack, warp, block;
  double warp_spread; /* how often `warp` is repeated in one access, at places far apart */
  totals sum;
} model;

/* ---- Occupancy */

static int count_row_values(const df_program *program) {
  int count = 0;
  DF_EACH_INSTRUCTION(program, it)
    for (int k = 0; it->varies & DF_BY_COLUMN && k < DF_COUNT(it->operands); k++) {
      const df_instruction *operand = df_code_at(program, it->operands[k]);
      count += operand->varies == DF_BY_ROW && operand->dtype != DF_NO_DTYPE;
    }
  return count;
}

int df_estimate_registers(const df_candidate *c) {
  const df_program *program = c->nest->program;
  const df_tiling *t = &c->tiling;
  bool is_in_registers = t->holding != DF_HOLD_SHARED;
  double words = DF_BASE_REGISTERS + DF_PACK_REGISTERS * t->width;
  words += DF_HELD_REGISTERS * c->held_words * (is_in_registers ? t->slots : 2);
  if (t->reuse == DF_REUSE_HANDED_ON || program->scan) words += DF_HANDED_REGISTERS * t->slots * t->width;
  double state_words = program->largest_state_bytes / 4.0 * (t->in_parts ? 2 : 1);
  words += df_states_in_pack(t) * (DF_STATE_REGISTERS * state_words + DF_ROW_REGISTERS * count_row_values(program));
  words += t->slots * (t->outer ? 1 : t->width) * df_state_bytes(program, DF_CLOSING) / 4.0;
  for (int i = 0; i < c->nest->access_count; i++) {
    df_access_class class = c->packing.accesses[i].class;
    bool is_loose = class == DF_ACCESS_SCATTERED || class == DF_ACCESS_RUN || class == DF_ACCESS_WINDOW;
    if (is_loose && df_moves_with_slots(c, &c->nest->accesses[i])) words += DF_LOOSE_REGISTERS * t->width;
  }
  return (int)words;
}

static int most_registers(const df_candidate *c) {
  int64_t threads = (int64_t)c->tiling.block * df_max64(1, c->tiling.resident);
  return (int)df_min64(MOST_REGISTERS, c->nest->call->target->multiprocessor_registers / threads);
}

static int resident_blocks(const df_candidate *c, int registers) {
  const df_target *target = c->nest->call->target;
  int64_t granted = df_ceil_div(df_min64(registers, most_registers(c)), 8) * 8;
  int64_t blocks = df_min64(MOST_RESIDENT_BLOCKS, MOST_RESIDENT_THREADS / c->tiling.block);
  blocks = df_min64(blocks, target->multiprocessor_registers / (granted * c->tiling.block));
  blocks = df_min64(blocks, target->multiprocessor_shared_bytes /
                                (c->shared_bytes + c->static_bytes + DF_RESERVED_SHARED_BYTES));
  return (int)df_max64(1, blocks);
}

int df_estimate_resident(const df_candidate *c) { return resident_blocks(c, df_estimate_registers(c)); }

double df_warm_bytes(const df_target *target) { return DF_WARM_SHARE * target->cache_bytes; }

/* ---- Accesses */

static void find_boxes(model *m) {
  const df_candidate *c = m->c;
  const df_tiling *t = &c->tiling;
  double across = (double)c->across, lanes = (double)c->lanes;
  double pack_rows = t->outer ? t->width : 1, pack_columns = t->outer ? 1 : t->width;
  double warp_lanes = fmax(1, fmin(lanes, DF_WARP / across)), block_items = floor(t->block / lanes);
  bool is_spread = t->blocked && t->slots > 1;
  double slots = t->holding == DF_HOLD_SHARED ? (double)c->shared_slots : t->slots;
  m->nest = df_reach_of_nest(c->nest);
  m->pack = df_reach_of(c->order, pack_rows, pack_columns);
  m->warp = df_reach_of(c->order, DF_WARP / warp_lanes * pack_rows, (is_spread ? 1 : warp_lanes) * pack_columns);
  m->warp_spread = is_spread ? warp_lanes : 1;
  double repeats = c->staged_count ? (double)c->repeats : 1;
  m->block = df_reach_of(c->order, block_items * pack_rows * repeats, lanes * slots * pack_columns);
}

/* Instructions for one pack, and how many of them touch memory. */
static double work_of_access(const model *m, const df_nest_access *access, df_access_choice choice, double *touches) {
  const df_tiling *t = &m->c->tiling;
  double quotients = DF_QUOTIENT_WORK * (choice.pack_quotients + choice.element_quotients * t->width);
  double vectors = ceil((double)t->width * access->element_bytes / DF_VECTOR_SIZE);
  double ragged = !t->ragged ? 0 : df_is_load(access) ? DF_RAGGED_LOAD_WORK : DF_RAGGED_STORE_WORK;
  double guard = access->instruction->operands[1] ? DF_GUARD_WORK : 0;
  *touches = t->width;
  switch (choice.class) {
  case DF_ACCESS_SCATTERED: return quotients + t->width * (DF_SCATTERED_WORK + guard);
  case DF_ACCESS_RUN: return quotients + DF_ACCESS_WORK + guard + t->width * DF_RUN_WORK;
  case DF_ACCESS_STAGED: return t->width * DF_STAGED_WORK + guard * t->width;
  case DF_ACCESS_SPLAT: *touches = 1; return quotients + DF_ACCESS_WORK + guard;
  case DF_ACCESS_WINDOW: *touches = 2; return quotients + DF_WINDOW_WORK;
  default: *touches = vectors; return quotients + DF_ACCESS_WORK + guard + ragged + vectors;
  }
}

/* The part of a piece that each pass has to load. */
static double reloaded_part(const model *m, df_access_choice choice) {
  const df_candidate *c = m->c;
  if (!choice.held || c->tiling.holding == DF_HOLD_NOTHING) return 1;
  return c->tiling.holding == DF_HOLD_OVERFLOWING ? 1 - (double)c->shared_slots / m->steps : 0;
}

/* Passes take turns in direction, so a later one finds the end of what all resident blocks read in the cache. */
static double missed_part(const model *m, double reloaded_bytes) {
  const df_target *target = m->c->nest->call->target;
  double at_once = reloaded_bytes * fmin(1, (double)target->multiprocessors * m->resident / m->blocks);
  return fmax(0, 1 - DF_REUSED_SHARE * target->cache_bytes / fmax(1, at_once));
}

/* A block that takes part of a burst or a line relies on another to take the rest while the cache still has it. */
static void count_memory(model *m, const df_nest_access *access, double times) {
  const df_nest *nest = m->c->nest;
  double bursts = df_footprint(nest, access, &m->nest, BURST_BYTES) * access->density;
  bool loads = df_is_load(access);
  *(loads ? &m->sum.loaded_bytes : &m->sum.stored_bytes) += bursts * times;
  if (!access->is_streamed && loads) return;
  double boxes = df_volume(nest, &m->nest) / df_volume(nest, &m->block) * access->density;
  if (!df_is_in_pass(access)) boxes = (double)m->c->tiles * (m->c->staged_count ? 1 : (double)m->c->repeats);
  double split_bursts = fmax(0, boxes * df_footprint(nest, access, &m->block, BURST_BYTES) - bursts);
  double split_lines = fmax(0, boxes * df_footprint(nest, access, &m->block, DF_LINE_BYTES) - bursts);
  m->sum.wasted_bytes += times * (loads ? DF_SPLIT_BURST_LOAD * split_bursts + DF_SPLIT_LINE_LOAD * split_lines
                                        : DF_SPLIT_BURST_STORE * split_bursts + DF_SPLIT_LINE_STORE * split_lines);
}

static void count_staging(model *m, const df_staging *staging) {
  const df_candidate *c = m->c;
  const df_nest_access *access = &c->nest->accesses[staging->access];
  bool is_in_pass = df_is_in_pass(access);
  double tiles = m->blocks * (is_in_pass ? (double)c->rounds : 1) * (access->density < 1 ? sqrt(access->density) : 1);
  double vectors = tiles * (double)(staging->runs * staging->vectors);
  double sectors = tiles * df_footprint(c->nest, access, &m->block, DF_SECTOR_BYTES);
  double lines = tiles * df_footprint(c->nest, access, &m->block, DF_LINE_BYTES) / DF_LINE_BYTES;
  double elements = m->threads * (is_in_pass ? m->steps : (double)c->repeats) * c->tiling.width;
  m->sum.instructions += vectors * (DF_COPY_WORK + DF_SIDE_WORK * staging->side_count) + m->threads * DF_BOX_WORK;
  m->sum.turns += elements / DF_WARP * staging->conflicts + vectors * DF_VECTOR_SIZE / DF_LINE_BYTES + lines;
  m->sum.cache_bytes += sectors;
  if (df_is_load(access)) return;
  double whole = tiles * df_footprint(c->nest, access, &m->block, DF_VECTOR_SIZE);
  double edge_elements = (whole - tiles * df_footprint(c->nest, access, &m->block, 1)) / access->element_bytes;
  m->sum.cache_bytes += DF_PARTIAL_STORE_BYTES * edge_elements;
  m->sum.turns += edge_elements;
  if (edge_elements > 0) m->sum.instructions += vectors * DF_EDGE_WORK * DF_VECTOR_SIZE / access->element_bytes;
}

/* Loads go through the L1 cache, which serves a block's second look at a sector. Each store goes on to the L2 cache. */
static void count_direct(model *m, const df_nest_access *access, df_access_class class, double packs, double touches) {
  const df_nest *nest = m->c->nest;
  double warps = packs / DF_WARP * (class == DF_ACCESS_SCATTERED ? 1 : access->density);
  double apart = df_footprint(nest, access, &m->pack, DF_LINE_BYTES) / DF_LINE_BYTES >= 2 ? touches : 1;
  double lines = df_footprint(nest, access, &m->warp, DF_LINE_BYTES) / DF_LINE_BYTES * m->warp_spread / apart;
  double bytes = (double)m->c->tiling.width * access->element_bytes / touches;
  double least = class == DF_ACCESS_SPLAT ? 1 : fmax(1, bytes * DF_WARP / DF_LINE_BYTES);
  m->sum.turns += warps * touches * fmax(least, fmin(DF_WARP, lines));
  if (df_is_load(access)) {
    double boxes = packs * m->c->tiling.width / df_volume(nest, &m->block);
    if (!df_moves_with_slots(m->c, access)) boxes = m->blocks * (double)m->c->repeats;
    double sectors = boxes * df_footprint(nest, access, &m->block, DF_SECTOR_BYTES) * access->density;
    m->sum.cache_bytes += sectors * fmin(1, access->bytes / DF_L1_BYTES);
    return;
  }
  double sectors = df_footprint(nest, access, &m->warp, DF_SECTOR_BYTES) / DF_SECTOR_BYTES * m->warp_spread / apart;
  if (!df_is_in_pass(access)) warps /= fmax(1, (double)m->c->lanes * (double)m->c->across / DF_WARP);
  sectors = warps * touches * fmin(DF_WARP, sectors);
  double partial = fmax(0, sectors - access->bytes / DF_SECTOR_BYTES);
  if (m->c->tiling.ragged && !m->c->tiling.outer && m->c->packing.head_per_row)
    partial += (double)nest->rows * m->c->tiling.width;
  m->sum.cache_bytes += (sectors - partial) * DF_SECTOR_BYTES + partial * DF_PARTIAL_STORE_BYTES;
}

static void count_access(model *m, const df_nest_access *access, df_access_choice choice) {
  const df_candidate *c = m->c;
  bool in_slots = df_moves_with_slots(c, access);
  int later_passes = in_slots && df_is_load(access) ? __builtin_popcount(access->instruction->passes) - 1 : 0;
  double reloads = later_passes * reloaded_part(m, choice);
  double packs = m->threads * (in_slots ? m->steps * (1 + reloads) : (double)c->repeats);
  if (choice.held && !df_moves_with_rows(c, access)) packs /= (double)c->repeats;
  double touches;
  m->sum.instructions += packs * work_of_access(m, access, choice, &touches);
  double missed = reloads > 0 ? missed_part(m, access->bytes * reloaded_part(m, choice)) : 0;
  count_memory(m, access, 1 + reloads * missed);
  if (choice.class != DF_ACCESS_STAGED) count_direct(m, access, choice.class, packs, touches);
  /* What is not loaded ahead is waited for where it is used, from a cache. */
  if (in_slots && df_is_load(access) && !choice.held && choice.class != DF_ACCESS_STAGED)
    m->sum.waits += DF_CACHED_WAIT * m->steps * (1 + later_passes);
}

/* ---- The whole kernel */

static void count_passes(model *m) {
  const df_candidate *c = m->c;
  const df_program *program = c->nest->program;
  const df_tiling *t = &c->tiling;
  double slot_work = program->pass_count * (DF_SLOT_WORK + (t->ragged ? DF_MASK_WORK * t->width : 0));
  if (c->order->overhanging) slot_work += program->pass_count * DF_GUARD_WORK * (t->masked ? t->width : 1);
  slot_work += DF_ELEMENT_WORK * t->width * program->element_work[t->reuse];
  m->sum.instructions += m->threads * m->steps * slot_work;
  if (t->holding == DF_HOLD_SHARED || t->holding == DF_HOLD_OVERFLOWING) {
    double touches = m->threads * (double)c->shared_slots * (program->pass_count + 1);
    m->sum.instructions += touches * ceil(c->held_words / 4.0);
    m->sum.turns += touches * c->held_words / DF_WARP;
  }
  bool reloads = t->holding == DF_HOLD_NOTHING || t->holding == DF_HOLD_OVERFLOWING;
  double rounds = reloads ? (m->steps - (double)c->shared_slots) / t->slots * program->pass_count : 0;
  m->sum.waits += rounds + (t->holding == DF_HOLD_NOTHING ? 0 : c->staged_count ? 1 : (double)c->repeats);
  if (t->in_parts) m->sum.instructions += m->threads * rounds * df_states_in_pack(t) * program->largest_state_bytes / 2;
}

/* Returns the cycles that a block spends waiting for its own threads and its peers. */
static double count_merging(model *m) {
  const df_candidate *c = m->c;
  const df_program *program = c->nest->program;
  const df_tiling *t = &c->tiling;
  double times = (double)(program->scan ? c->rounds * c->repeats : c->repeats);
  double states = program->scan && !t->blocked ? t->slots : df_states_in_pack(t);
  double merges = times * states * program->state_bytes / 4 * c->merge_work;
  double row_work = (double)c->repeats * df_states_in_pack(t) * program->row_work;
  m->sum.instructions += m->threads * (DF_THREAD_WORK + DF_MERGE_WORK * merges + DF_ROW_WORK * row_work);
  m->sum.turns += m->threads / DF_WARP * merges / 2;
  double exchanges = t->split == DF_SPLIT_CLUSTER ? DF_CLUSTER_CYCLES + DF_PEER_CYCLES * (double)c->pieces : 0;
  double barriers = c->staged_count ? DF_STAGING_CYCLES * (double)c->rounds : 0;
  return times * (program->scan ? 1 : program->reducing_passes) * (c->merge_latency + exchanges) + barriers;
}

static void count_partials(model *m) {
  const df_candidate *c = m->c;
  m->sum.cache_bytes += (double)c->partial_bytes * DF_PARTIALS_COST;
  if (!c->tiling.collects) return;
  double each = (double)df_ceil_div(c->partial_pieces, c->lanes) * (c->nest->program->scan ? 0.5 : 1);
  m->sum.waits += DF_COLLECT_WAIT * ceil(each / 4);
  m->sum.instructions += m->threads * each * df_states_in_pack(&c->tiling) * DF_COLLECT_WORK;
}

static double smooth_maximum(const double *cycles, int count) {
  double sum = 0;
  for (int i = 0; i < count; i++) sum += cycles[i] * cycles[i] * cycles[i] * cycles[i];
  return sqrt(sqrt(sum));
}

df_estimate df_estimate_kernel(const df_candidate *c, double warm_bytes) {
  const df_nest *nest = c->nest;
  const df_tiling *t = &c->tiling;
  df_estimate e = {.registers = df_estimate_registers(c)};
  model m = {.c = c, .resident = resident_blocks(c, e.registers), .blocks = (double)c->tiles * (double)c->pieces};
  m.threads = m.blocks * t->block;
  m.steps =
      (double)c->repeats * (t->holding == DF_HOLD_SHARED ? (double)c->shared_slots : (double)c->rounds * t->slots);
  if (c->rounds == 1 && t->holding != DF_HOLD_SHARED) /* a warp skips a slot that none of its threads fills */
    m.steps = (double)c->repeats *
              fmin(t->slots, ceil((double)c->packs / (double)(c->staged_count ? 1 : c->pieces) / (double)c->lanes));
  find_boxes(&m);
  bool only_collects = t->collects && !nest->program->scan;
  for (int i = 0; i < nest->access_count; i++) {
    const df_nest_access *access = &nest->accesses[i];
    bool is_first_kernels = df_is_in_pass(access) && (!nest->program->scan || df_is_load(access));
    if (only_collects ? !df_is_in_pass(access) : !c->next || is_first_kernels)
      count_access(&m, access, c->packing.accesses[i]);
  }
  for (int i = 0; i < c->staged_count; i++) count_staging(&m, &c->stagings[i]);
  if (!only_collects) count_passes(&m);
  double merging = count_merging(&m);
  count_partials(&m);
  double spilled = fmax(0, e.registers - most_registers(c) - DF_SPARED_REGISTERS);
  m.sum.turns += m.threads / DF_WARP * spilled * DF_SPILL_TURNS * (double)(c->rounds * c->repeats);

  /* The multiprocessor with most blocks ends last. Large clusters leave some without any. */
  double multiprocessors = nest->call->target->multiprocessors;
  double usable =
      multiprocessors * (t->split == DF_SPLIT_CLUSTER && c->pieces > 2 * m.resident ? DF_CLUSTERED_SHARE : 1);
  double load = m.blocks / usable, busiest = ceil(load) / m.blocks;
  double waves = load / m.resident;
  waves = waves <= 1 ? 1 : waves + DF_TAIL_SHARE * (ceil(waves) - waves);
  double bytes = fmax(0, m.sum.loaded_bytes - warm_bytes) * DF_LOAD_COST + m.sum.stored_bytes * DF_STORE_COST;
  double own_work = m.sum.instructions / m.threads * DF_DEPENDENT_CYCLES;
  double own_bytes = m.sum.cache_bytes / m.blocks / DF_BLOCK_BYTES_PER_CYCLE;
  double cycles[] = {
      (bytes + m.sum.wasted_bytes) / (DF_MEMORY_BYTES_PER_CYCLE * multiprocessors),
      m.sum.cache_bytes * fmax(1 / (DF_CACHE_BYTES_PER_CYCLE * multiprocessors), busiest / DF_PORT_BYTES_PER_CYCLE),
      m.sum.turns * busiest * DF_TURN_CYCLES,
      m.sum.instructions * busiest / DF_INSTRUCTIONS_PER_CYCLE,
      waves * (DF_BLOCK_CYCLES + m.sum.waits * DF_MEMORY_CYCLES + merging + own_work + own_bytes),
  };
  double total = smooth_maximum(cycles, DF_COUNT(cycles)) + DF_RAMP_SHARE * cycles[4] / waves;
  return (df_estimate){(float)cycles[0], (float)cycles[1],
                       (float)cycles[2], (float)cycles[3],
                       (float)cycles[4], (float)(DF_LAUNCH_MICROSECONDS + total / DF_CYCLES_PER_MICROSECOND),
                       e.registers,      m.resident};
}

double df_least_time(const df_nest *nest, double warm_bytes) {
  double loaded = 0, stored = 0;
  for (const df_nest_access *access = nest->accesses; access < nest->accesses + nest->access_count; access++)
    *(df_is_load(access) ? &loaded : &stored) += access->bytes;
  double bytes = fmax(0, loaded - warm_bytes) * DF_LOAD_COST + stored * DF_STORE_COST;
  double cycles = bytes / (DF_MEMORY_BYTES_PER_CYCLE * nest->call->target->multiprocessors);
  return DF_LAUNCH_MICROSECONDS + fmax(cycles, DF_BLOCK_CYCLES + DF_MEMORY_CYCLES) / DF_CYCLES_PER_MICROSECOND;
}
