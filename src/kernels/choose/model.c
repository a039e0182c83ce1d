/* A kernel is bound by one of five things: bytes from memory, sectors through the L2 cache, turns of the pipe that
 * serves the L1 cache and shared memory, issued instructions, or the time that a block waits with too few others beside
 * it. Each is counted in cycles, and a smooth maximum joins them, since no two overlap perfectly. rates.h has the
 * rates. */
#include "kernels/choose/model.h"

#include "base/checked.h"
#include "kernels/choose/footprint.h"
#include "kernels/choose/rates.h"
#include "kernels/choose/tuning.h"

#include <math.h>

enum { CYCLES_PER_MICROSECOND = 1980, BURST_BYTES = 64, PAGE_BYTES = 2 << 20 };
enum { SPARED_REGISTERS = 8 }; /* that the compiler saves without spilling, where it has to */
/* Of products of few rows, which bench/fit.py has no cases of. They are set by hand, from bench/candidates.c on an
 * H200. */
static const double PRODUCT_REGISTERS = 16, PRODUCT_HELD_REGISTERS = 1.2;
static const double PRODUCT_AHEAD_SHARE = 0.3;    /* of the waiting, that is left where it looks ahead */
static const double PRODUCT_EARLY_SHARE = 0.6;    /* of the time, that is left where its weights arrive early */
static const double PRODUCT_BLOCK_COST = 1.2;     /* for each doubling of such a block */
static const double PRODUCT_SLOT_COST = 0.01;     /* for each slot that it has across the sum */
static const double PRODUCT_THREAD_COST = 1.5e-4; /* or along the sum, for each thread on a multiprocessor */
static const double PRODUCT_CLUSTER_COST = 1.02;  /* on memory's time; twice for a large one that unpacks codes */
static const double PRODUCT_ROUND_CYCLES = 300; /* for each round after the first, of a kernel that is over in a few */
static const double PRODUCT_RUN_BYTES = 8;      /* that each run of a block's weights costs beyond its own */

enum { MOST_REGISTERS = 255, MOST_RESIDENT_THREADS = 2048, MOST_RESIDENT_BLOCKS = 32 };

/* What a kernel does in all. */
typedef struct totals {
  double loaded_bytes, stored_bytes, wasted_bytes; /* in memory */
  double cache_bytes;
  double turns;        /* of the pipe, one for each line or conflict of a warp's access */
  double instructions; /* of threads */
  double pages;        /* of one block */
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

static double registers_for_accesses(const df_candidate *c) {
  const df_tiling *t = &c->tiling;
  double words = 0;
  for (int i = 0; i < c->nest->access_count; i++) {
    df_access_class class = c->packing.accesses[i].class;
    if (!df_moves_with_slots(c, &c->nest->accesses[i])) continue;
    if (class == DF_ACCESS_SCATTERED || class == DF_ACCESS_RUN || class == DF_ACCESS_SHIFTED)
      words += LOOSE_REGISTERS * t->width;
    if (class == DF_ACCESS_STAGED) words += STAGED_REGISTERS * t->slots * (t->width - 1);
  }
  bool is_in_cells = t->holding == DF_HOLD_SHARED || t->holding == DF_HOLD_OVERFLOWING;
  return words + c->held_words * (is_in_cells ? CELL_REGISTERS : HELD_REGISTERS * t->slots);
}

/* A norm's sums are the same for all the outputs in a pack, and the compiler keeps them once. */
static double registers_for_product(const df_candidate *c) {
  const df_program *program = c->nest->program;
  const df_tiling *t = &c->tiling;
  double words = df_states_in_pack(t) * program->largest_state_bytes / 4.0;
  if (t->outer && program->pass_count == 1)
    DF_EACH_INSTRUCTION(program, it)
      if (it->kind == DF_CODE_REDUCE && c->packing.uniform[it->operands[0]] && c->packing.uniform[it->operands[2]])
        words -= t->width;
  double held = c->held_words * t->slots * (t->fetching == DF_FETCH_AHEAD ? 2 : 1);
  return PRODUCT_REGISTERS + PRODUCT_HELD_REGISTERS * held + words * (t->in_parts ? 2 : 1);
}

double df_estimate_registers(const df_candidate *c) {
  const df_program *program = c->nest->program;
  const df_tiling *t = &c->tiling;
  if (program->multiplies) return registers_for_product(c);
  double words = BASE_REGISTERS + PACK_REGISTERS * t->width + registers_for_accesses(c);
  words += FOLD_REGISTERS * !t->lanes + RAGGED_REGISTERS * t->ragged;
  if (t->repeats || t->holding == DF_HOLD_NOTHING || t->holding == DF_HOLD_OVERFLOWING) words += ROUND_REGISTERS;
  if (t->reuse == DF_REUSE_HANDED_ON || program->scan) words += HANDED_REGISTERS * t->slots * t->width;
  double state_words = program->largest_state_bytes / 4.0 * (t->in_parts ? 2 : 1);
  words += df_states_in_pack(t) * (STATE_REGISTERS * state_words + ROW_REGISTERS * program->row_values);
  if (!program->closing_bytes) return words;
  return words + t->slots * ((t->outer ? 1 : t->width) * program->closing_bytes / 4.0 + SWEEP_REGISTERS * t->width);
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

int df_estimate_resident(const df_candidate *c) { return resident_blocks(c, (int)df_estimate_registers(c)); }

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
  double quotients = QUOTIENT_WORK * (choice.pack_quotients + choice.element_quotients * t->width);
  double vectors = ceil((double)t->width * access->element_bytes / DF_VECTOR_SIZE);
  double ragged = !t->ragged ? 0 : df_is_load(access) ? RAGGED_LOAD_WORK : RAGGED_STORE_WORK;
  double guard = access->instruction->operands[1] ? GUARD_WORK : 0;
  *touches = t->width;
  switch (choice.class) {
  case DF_ACCESS_SCATTERED: return quotients + t->width * (SCATTERED_WORK + guard);
  case DF_ACCESS_RUN: return quotients + ACCESS_WORK + guard + t->width * RUN_WORK;
  case DF_ACCESS_STAGED: return t->width * STAGED_WORK + guard * t->width;
  case DF_ACCESS_SPLAT: *touches = 1; return quotients + ACCESS_WORK + guard;
  case DF_ACCESS_SHIFTED: *touches = 2; return quotients + SHIFTED_WORK;
  default: *touches = vectors; return quotients + ACCESS_WORK + guard + ragged + vectors;
  }
}

/* The part of a piece that each pass has to load. */
static double reloaded_part(const model *m, df_access_choice choice) {
  const df_candidate *c = m->c;
  if (!choice.held || c->tiling.holding == DF_HOLD_NOTHING) return 1;
  return c->tiling.holding == DF_HOLD_OVERFLOWING ? fmax(0, 1 - (double)c->shared_slots / m->steps) : 0;
}

/* Passes take turns in direction, so a later one finds the end of what all resident blocks read in the cache. */
static double missed_part(const model *m, double reloaded_bytes) {
  const df_target *target = m->c->nest->call->target;
  double at_once = reloaded_bytes * fmin(1, (double)target->multiprocessors * m->resident / m->blocks);
  return fmax(0, 1 - REUSED_SHARE * target->cache_bytes / fmax(1, at_once));
}

/* A block that takes part of a burst or a line relies on another to take the rest while the cache still has it. */
static void count_memory(model *m, const df_nest_access *access, double times) {
  const df_nest *nest = m->c->nest;
  double bursts = df_footprint(nest, access, &m->nest, BURST_BYTES) * access->density;
  double sectors = df_footprint(nest, access, &m->nest, DF_SECTOR_BYTES) * access->density;
  bool loads = df_is_load(access);
  *(loads ? &m->sum.loaded_bytes : &m->sum.stored_bytes) += (sectors + GAP_COST * (bursts - sectors)) * times;
  if (!access->is_streamed && loads) return;
  m->sum.pages += df_pages(access, &m->block, PAGE_BYTES);
  double boxes = df_volume(nest, &m->nest) / df_volume(nest, &m->block) * access->density;
  if (!df_is_in_pass(access)) boxes = (double)m->c->tiles * (m->c->staged_count ? 1 : (double)m->c->repeats);
  double split_bursts = fmax(0, boxes * df_footprint(nest, access, &m->block, BURST_BYTES) - bursts);
  double split_lines = fmax(0, boxes * df_footprint(nest, access, &m->block, DF_LINE_BYTES) - bursts);
  m->sum.wasted_bytes += times * (loads ? SPLIT_BURST_LOAD * split_bursts + SPLIT_LINE_LOAD * split_lines
                                        : SPLIT_BURST_STORE * split_bursts + SPLIT_LINE_STORE * split_lines);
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
  double starts = tiles * fmax(c->tiling.block, (double)(staging->combs * staging->vectors));
  m->sum.instructions += vectors * COPY_WORK + starts * (BOX_WORK + SIDE_WORK * staging->side_count);
  m->sum.turns += elements / DF_WARP * (STAGED_TURNS + CONFLICT_TURNS * (staging->conflicts - 1));
  m->sum.turns += VECTOR_TURNS * vectors * DF_VECTOR_SIZE / DF_LINE_BYTES;
  m->sum.turns += lines * (df_is_load(access) ? LOAD_LINE_TURNS : STORE_LINE_TURNS);
  m->sum.cache_bytes +=
      sectors * (df_is_load(access) ? 1 : STORED_SECTOR_BYTES / DF_SECTOR_BYTES) + lines * REQUEST_BYTES;
  if (df_is_load(access)) return;
  double bytes = tiles * df_footprint(c->nest, access, &m->block, 1);
  double edges = (tiles * df_footprint(c->nest, access, &m->block, DF_VECTOR_SIZE) - bytes) / (DF_VECTOR_SIZE / 2.0);
  m->sum.cache_bytes += EDGE_BYTES * edges + PARTIAL_STORE_BYTES * (sectors - bytes) / (DF_SECTOR_BYTES / 2.0);
  m->sum.turns += EDGE_TURNS * edges;
  double edge_threads = edges > 0 ? 2.0 * DF_VECTOR_SIZE / access->element_bytes : 0;
  m->sum.instructions +=
      tiles * edge_threads * ((double)staging->runs * EDGE_WORK + (double)staging->combs * SIDE_WORK);
}

/* The L1 cache has what shared memory leaves. */
static double l1_bytes(const model *m) {
  double taken = m->resident * (double)(m->c->shared_bytes + m->c->static_bytes);
  return L1_BYTES / (1 + L1_SHRINKING * taken / m->c->nest->call->target->multiprocessor_shared_bytes);
}

/* Loads go through the L1 cache, which serves a block's second look at a sector. Each store goes on to the L2 cache. */
static void count_direct(model *m, const df_nest_access *access, df_access_class class, double packs, double touches) {
  const df_nest *nest = m->c->nest;
  double warps = packs / DF_WARP * (class == DF_ACCESS_SCATTERED ? 1 : access->density);
  double apart = df_footprint(nest, access, &m->pack, DF_LINE_BYTES) / DF_LINE_BYTES >= 2 ? touches : 1;
  double lines = df_footprint(nest, access, &m->warp, DF_LINE_BYTES) / DF_LINE_BYTES * m->warp_spread / apart;
  double bytes = (double)m->c->tiling.width * access->element_bytes / touches;
  double least = class == DF_ACCESS_SPLAT ? 1 : fmax(1, bytes * DF_WARP / DF_LINE_BYTES);
  lines = fmin(DF_WARP, lines);
  m->sum.turns +=
      warps * touches *
      (VECTOR_TURNS * least + (df_is_load(access) ? LOAD_LINE_TURNS : STORE_LINE_TURNS) * fmax(0, lines - least));
  if (df_is_load(access)) {
    double boxes = packs * m->c->tiling.width / df_volume(nest, &m->block);
    if (!df_moves_with_slots(m->c, access)) boxes = m->blocks * (double)m->c->repeats;
    double sectors = boxes * df_footprint(nest, access, &m->block, DF_SECTOR_BYTES) * access->density;
    double requests = boxes * df_footprint(nest, access, &m->block, DF_LINE_BYTES) / DF_LINE_BYTES * access->density;
    m->sum.cache_bytes += (sectors + REQUEST_BYTES * requests) * fmin(1, access->bytes / l1_bytes(m));
    return;
  }
  double sectors = df_footprint(nest, access, &m->warp, DF_SECTOR_BYTES) / DF_SECTOR_BYTES * m->warp_spread / apart;
  if (!df_is_in_pass(access)) warps /= fmax(1, (double)m->c->lanes * (double)m->c->across / DF_WARP);
  sectors = warps * touches * fmin(DF_WARP, sectors);
  double partial = fmax(0, sectors - access->bytes / DF_SECTOR_BYTES);
  if (m->c->tiling.ragged && !m->c->tiling.outer && m->c->packing.head_per_row)
    partial += (double)nest->rows * m->c->tiling.width;
  m->sum.cache_bytes += fmax(0, sectors - partial) * STORED_SECTOR_BYTES + partial * PARTIAL_STORE_BYTES;
  m->sum.cache_bytes += warps * touches * lines * REQUEST_BYTES;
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
  /* Only whole vectors reach a cell without the thread. */
  bool is_in_cells = c->tiling.holding == DF_HOLD_SHARED || c->tiling.holding == DF_HOLD_OVERFLOWING;
  if (is_in_cells && choice.held && (choice.class != DF_ACCESS_VECTOR || c->tiling.width * access->element_bytes < 4))
    m->sum.waits += CELL_WAIT * m->steps / c->tiling.slots * (1 + reloads);
  /* What is not loaded ahead is waited for where it is used, from a cache. */
  if (in_slots && df_is_load(access) && !choice.held && choice.class != DF_ACCESS_STAGED)
    m->sum.waits +=
        CACHED_WAIT * m->steps * (1 + later_passes) / (c->tiling.holding == DF_HOLD_OVERFLOWING ? c->tiling.slots : 1);
}

/* ---- The whole kernel */

/* For one pack of a product, much of whose work is the same throughout that. A code's shifts and masks are folded away.
 */
static double work_of_terms(const df_candidate *c) {
  const df_program *program = c->nest->program;
  double work = 0;
  DF_EACH_INSTRUCTION(program, it) {
    bool is_folded = it->kind == DF_CODE_COMPUTE && !df_dtype_is_real(it->dtype) && it->op != DF_OP_AND;
    if ((!(it->varies & DF_BY_COLUMN) && it->kind != DF_CODE_REDUCE) || is_folded ||
        (it->kind == DF_CODE_LOAD && it->operands[2]))
      continue;
    const bool *uniform = c->packing.uniform;
    bool is_uniform = it->kind == DF_CODE_REDUCE
                          ? c->tiling.outer && uniform[it->operands[0]] && uniform[it->operands[2]]
                          : uniform[df_code_of(program, it)];
    if (df_is_scaled_by_pack(c, it)) work -= c->tiling.width - 1;
    work += df_work_of_instruction(it) * __builtin_popcount(it->passes) * (is_uniform ? 1 : c->tiling.width);
  }
  return work;
}

/* A tile's staged loads all start at once, and the others only in their row's turn. */
static bool loads_in_each_turn(const df_candidate *c) {
  for (int i = 0; c->staged_count && i < c->nest->access_count; i++) {
    const df_nest_access *access = &c->nest->accesses[i];
    if (df_is_load(access) && access->is_streamed && c->packing.accesses[i].class != DF_ACCESS_STAGED) return true;
  }
  return false;
}

static void count_passes(model *m) {
  const df_candidate *c = m->c;
  const df_program *program = c->nest->program;
  const df_tiling *t = &c->tiling;
  double slot_work = program->pass_count * (SLOT_WORK + (t->ragged ? MASK_WORK * t->width : 0));
  if (c->order->overhanging) slot_work += program->pass_count * GUARD_WORK * (t->masked ? t->width : 1);
  if (t->holding == DF_HOLD_OVERFLOWING) {
    slot_work += program->pass_count * RING_WORK;
    m->sum.waits += RING_WAIT * (double)c->rounds * program->pass_count;
  }
  slot_work += program->multiplies ? work_of_terms(c) : t->width * program->element_work[t->reuse];
  m->sum.instructions += m->threads * m->steps * slot_work;
  if (t->holding == DF_HOLD_SHARED || t->holding == DF_HOLD_OVERFLOWING) {
    double touches = m->threads * m->steps * (program->pass_count + 1);
    m->sum.instructions += CELL_WORK * touches * ceil(c->held_words / 4.0);
    m->sum.turns += CELL_TURNS * touches * c->held_words / DF_WARP;
  }
  double rounds = t->holding == DF_HOLD_NOTHING ? m->steps / t->slots * program->pass_count : 0;
  m->sum.waits += t->holding == DF_HOLD_NOTHING ? rounds : 1;
  if (loads_in_each_turn(c)) m->sum.waits += TURN_WAIT * (double)(c->repeats - 1);
  if (program->closing_bytes) m->sum.waits += SWEEP_WAIT * (double)c->repeats;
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
  double each_merge = MERGE_WORK + (program->largest_state_bytes > 8 ? STATE_MERGE_WORK : 0);
  double row_work = (double)c->repeats * df_states_in_pack(t) * program->row_work;
  m->sum.instructions +=
      m->threads * (THREAD_WORK + (t->lanes ? 0 : FOLD_WORK) + each_merge * merges + ROW_WORK * row_work);
  m->sum.turns += m->threads / DF_WARP * merges * MERGE_TURNS;
  double exchanges = t->split == DF_SPLIT_CLUSTER ? CLUSTER_CYCLES + PEER_CYCLES * (double)c->pieces : 0;
  if (t->split == DF_SPLIT_GRID)
    exchanges = GRID_CYCLES + GRID_PART_CYCLES * ceil(c->peer_parts / DF_PARTS_AT_ONCE) +
                GRID_BYTE_CYCLES * (double)c->partial_bytes * (double)c->pieces;
  double barriers = c->staged_count ? STAGING_CYCLES * (double)c->rounds : 0;
  return times * (program->scan ? 1 : program->reducing_passes) *
             (SHUFFLE_CYCLES * c->merge_steps + BARRIER_CYCLES * c->merge_barriers + exchanges) +
         barriers;
}

static void count_partials(model *m) {
  const df_candidate *c = m->c;
  m->sum.cache_bytes += (double)c->partial_bytes * PARTIALS_COST;
  if (!c->tiling.collects) return;
  double each = (double)df_ceil_div(c->partial_pieces, c->lanes) * (c->nest->program->scan ? 0.5 : 1);
  m->sum.waits += COLLECT_WAIT * ceil(each / DF_PARTS_AT_ONCE);
  m->sum.instructions += m->threads * each * df_states_in_pack(&c->tiling) * COLLECT_WORK;
}

/* Those slots of one pass that a thread goes through. A warp skips one that none of its threads fills. */
static double count_steps(const df_candidate *c) {
  const df_tiling *t = &c->tiling;
  if (t->holding == DF_HOLD_SHARED) return (double)(c->repeats * c->shared_slots);
  if (c->rounds > 1 || t->width == 1) return (double)c->repeats * (double)c->rounds * t->slots;
  int64_t filled = df_ceil_div(c->packs, c->lanes * (c->staged_count ? 1 : c->pieces));
  return (double)(c->repeats * df_min64(t->slots, filled));
}

/* Of two kernels, the first has the passes and the second the rows' results; but a scan's second passes again. */
static bool makes_access(const df_candidate *c, const df_nest_access *access) {
  bool scans = c->nest->program->scan;
  if (c->tiling.collects) return scans || !df_is_in_pass(access);
  return !c->next || (df_is_in_pass(access) && (!scans || df_is_load(access)));
}

static void count_work(model *m) {
  const df_candidate *c = m->c;
  for (int i = 0; i < c->nest->access_count; i++)
    if (makes_access(c, &c->nest->accesses[i])) count_access(m, &c->nest->accesses[i], c->packing.accesses[i]);
  for (int i = 0; i < c->staged_count; i++)
    if (makes_access(c, &c->nest->accesses[c->stagings[i].access])) count_staging(m, &c->stagings[i]);
  if (!c->tiling.collects || c->nest->program->scan) count_passes(m);
  count_partials(m);
}

static double memory_cycles(const df_target *target, double loaded, double stored, bool follows) {
  loaded = fmax(0, loaded - (follows ? WARM_SHARE * target->cache_bytes : 0));
  return (loaded * LOAD_COST + stored * STORE_COST) / target->memory_speed;
}

/* One block's time, if it had a multiprocessor to itself. */
static double block_cycles(const model *m, double merging) {
  double instruction_cycles = DEPENDENT_CYCLES + WARP_CYCLES * m->c->tiling.block / (4.0 * DF_WARP);
  return BLOCK_CYCLES + m->sum.waits * (MEMORY_CYCLES + PAGE_CYCLES * m->sum.pages) + merging +
         m->sum.instructions / m->threads * instruction_cycles + m->sum.cache_bytes / m->blocks / BLOCK_BYTES_PER_CYCLE;
}

static double count_waves(const model *m, double blocks_in_each) {
  double waves = blocks_in_each / m->resident;
  return waves <= 1 ? 1 : waves + TAIL_SHARE * (ceil(waves) - waves);
}

static double smooth_maximum(const df_estimate *e) {
  double busy = pow(e->memory, OVERLAP_POWER) + pow(e->cache, OVERLAP_POWER) + pow(e->pipe, OVERLAP_POWER) +
                pow(e->issue, OVERLAP_POWER);
  return pow(pow(busy, WAITING_POWER / OVERLAP_POWER) + pow(e->latency, WAITING_POWER), 1 / WAITING_POWER);
}

/* A product's blocks are few and long, so it shows where clusters leave some for a last wave, which then has the memory
 * to itself. And weights that lie across the sum are read in short runs. */
static void correct_for_product(const model *m, double alone, df_estimate *e) {
  const df_candidate *c = m->c;
  const df_nest_access *weights = c->nest->heaviest_load;
  double room = (double)c->nest->call->target->multiprocessors * m->resident;
  if (c->tiling.split == DF_SPLIT_CLUSTER && c->pieces > 2) room *= DF_CLUSTERED_PERCENT / 100.0;
  double waves = m->blocks / room;
  e->latency = fmax(e->latency, ceil(waves) * alone) * (c->tiling.fetching == DF_FETCH_AHEAD ? PRODUCT_AHEAD_SHARE : 1);
  if (c->tiling.split == DF_SPLIT_CLUSTER) e->memory *= PRODUCT_CLUSTER_COST;
  if (c->tiling.fetching == DF_FETCH_AHEAD && c->pieces > 4) e->memory *= PRODUCT_CLUSTER_COST;
  if (!c->tiling.outer || !weights) return;
  if (df_suits_the_cache(c->nest)) e->latency += PRODUCT_ROUND_CYCLES * (double)(c->rounds - 1);
  double runs = 1 + PRODUCT_RUN_BYTES / ((double)c->across * c->tiling.width * weights->element_bytes);
  e->memory *= runs;
  e->issue *= runs;
  e->latency *= runs;
}

/* Weights that arrive early are not waited for, and small blocks find room sooner among those of other kernels. */
static double crowding_of(const df_candidate *c) {
  if (c->tiling.holding != DF_HOLD_REGISTERS || !df_loads_early(c->nest)) return 1;
  double doublings = log2(fmax(1, (double)c->tiling.block / DF_SMALLEST_BLOCK));
  double threads = (double)c->tiles * (double)c->pieces * c->tiling.block / c->nest->call->target->multiprocessors;
  double own = c->tiling.outer ? PRODUCT_SLOT_COST * c->tiling.slots : PRODUCT_THREAD_COST * threads;
  return PRODUCT_EARLY_SHARE * pow(PRODUCT_BLOCK_COST, doublings) * (1 + own);
}

df_estimate df_estimate_kernel(const df_candidate *c) {
  const df_target *target = c->nest->call->target;
  int registers = (int)df_estimate_registers(c);
  model m = {.c = c, .resident = resident_blocks(c, registers), .blocks = (double)c->tiles * (double)c->pieces};
  m.threads = m.blocks * c->tiling.block;
  m.steps = count_steps(c);
  find_boxes(&m);
  count_work(&m);
  double merging = count_merging(&m), spilled = fmax(0, registers - most_registers(c) - SPARED_REGISTERS);
  m.sum.turns += m.threads / DF_WARP * spilled * SPILL_TURNS * (double)(c->rounds * c->repeats);

  /* The multiprocessor with most blocks ends last. */
  bool leaves_some_idle = c->tiling.split == DF_SPLIT_CLUSTER && c->pieces > 2L * m.resident;
  double blocks_in_each = m.blocks / target->multiprocessors * (leaves_some_idle ? 1 + CLUSTERED_COST : 1);
  double busiest = ceil(blocks_in_each) / m.blocks, alone = block_cycles(&m, merging);
  df_estimate e = {.resident = m.resident};
  e.memory = memory_cycles(target, m.sum.loaded_bytes, m.sum.stored_bytes, c->follows) +
             m.sum.wasted_bytes / target->memory_speed;
  e.cache =
      m.sum.cache_bytes * fmax(1 / (CACHE_BYTES_PER_CYCLE * target->multiprocessors), busiest / PORT_BYTES_PER_CYCLE);
  e.pipe = m.sum.turns * busiest;
  e.issue = m.sum.instructions * busiest / INSTRUCTIONS_PER_CYCLE;
  e.latency = count_waves(&m, blocks_in_each) * alone;
  if (c->nest->program->multiplies) correct_for_product(&m, alone, &e);
  double overlapping = c->nest->program->closing_bytes ? (double)c->repeats : 1; /* a sweep loads a row ahead */
  double cycles = smooth_maximum(&e) + (RAMP_SHARE * alone + EXPOSED_SHARE * merging) / overlapping;
  if (c->nest->program->multiplies) cycles *= crowding_of(c);
  e.microseconds = LAUNCH_MICROSECONDS + cycles / CYCLES_PER_MICROSECOND;
  return e;
}

double df_least_time(const df_nest *nest, bool follows) {
  double loaded = 0, stored = 0;
  for (const df_nest_access *access = nest->accesses; access < nest->accesses + nest->access_count; access++)
    *(df_is_load(access) ? &loaded : &stored) += access->bytes;
  double cycles = memory_cycles(nest->call->target, loaded, stored, follows);
  return LAUNCH_MICROSECONDS + fmax(cycles, BLOCK_CYCLES + MEMORY_CYCLES) / CYCLES_PER_MICROSECOND;
}
