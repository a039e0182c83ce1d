/* Choosing each program's schedule and its bucket parameters: a pure function of the call's sizes and the device. */
#include "base/checked.h"
#include "kernels/choose/call.h"
#include "kernels/choose/tuning.h"

#include <math.h>

enum { WARP = 32, SHARED_ALIGNMENT = 128, MOST_STATIC_SHARED = 48 * 1024, RESERVED_SHARED = 1024 };

typedef struct chooser {
  const df_call_sizes *call;
  const df_target *target;
  const df_program *program;
  df_key *key;
  df_form *form;
  df_extent *extent;
  int64_t most_pieces;
} chooser;

static int64_t power_of_two_above(int64_t n) { return n <= 1 ? 1 : 2LL << (63 - __builtin_clzll((uint64_t)n - 1)); }
static int64_t power_of_two_below(int64_t n) { return power_of_two_above(n / 2 + 1); }
static int64_t clamp(int64_t n, int64_t least, int64_t most) { return df_max64(least, df_min64(n, most)); }
static int64_t round_up(int64_t n, int64_t step) { return df_ceil_div(n, step) * step; }
static int threads(const chooser *c, int wanted) { return (int)df_min64(wanted, c->target->block_threads); }

static chooser begin(const df_call_sizes *call, const int64_t *most_pieces, df_key *key, df_extent *extents, int index,
                     df_schedule schedule) {
  const df_program *program = &call->family->programs[index];
  key->forms[index] = (df_form){.schedule = schedule, .lanes = 1, .across = 1};
  extents[index] = (df_extent){.rows = df_size_of(call, program, program->rows),
                               .columns = df_size_of(call, program, program->columns),
                               .pieces = 1};
  return (chooser){call, call->target, program, key, &key->forms[index], &extents[index], most_pieces[index]};
}

static void cancel(const chooser *c) {
  *c->form = (df_form){0};
  DF_EACH_INSTRUCTION(c->program, at)
    if (at->access >= 0) c->key->classes[at->access] = 0;
}

/* ---- What is loaded ahead */

static int pack_words(const chooser *c, const df_instruction *load) {
  int elements = df_class_of(c->key, load) == DF_ACCESS_SPLAT ? 1 : c->form->width;
  return (int)df_ceil_div(elements * (int64_t)df_dtype_size(load->dtype), 4);
}

/* A single pass loads everything ahead. Between passes, a tensor that the cache holds is kept only in registers, and
 * only if several passes use it. */
static bool is_worth_holding(const chooser *c, const df_instruction *load, df_holding holding) {
  if (!(load->varies & DF_BY_COLUMN) || load->stage > 0 || !load->passes) return false;
  if (holding == DF_HOLD_RELOAD ||
      (df_is_streamed(c->call, load, c->extent) && df_class_of(c->key, load) != DF_ACCESS_SPLAT))
    return true;
  return holding == DF_HOLD_REGISTERS && load->passes & (load->passes - 1);
}

static void hold_none(const chooser *c) {
  DF_EACH_INSTRUCTION(c->program, at)
    if (at->kind == DF_CODE_LOAD) c->key->classes[at->access] &= ~DF_ACCESS_HELD;
}

/* Marks the loads to hold, as far as the registers go, and returns their words in one slot. */
static int hold(const chooser *c, df_holding holding) {
  int words = 0;
  hold_none(c);
  DF_EACH_INSTRUCTION(c->program, at) {
    if (at->kind != DF_CODE_LOAD) continue;
    if (!is_worth_holding(c, at, holding) || words + pack_words(c, at) > DF_MOST_HELD_WORDS) continue;
    c->key->classes[at->access] |= DF_ACCESS_HELD;
    words += pack_words(c, at);
  }
  DF_EACH_INSTRUCTION(c->program, at)
    if (at->kept && holding != DF_HOLD_RELOAD) words += c->form->width;
  return words ? words : 1;
}

static int slots_for(int words, int wanted_words) {
  int64_t wanted = clamp(wanted_words / words, DF_USUAL_SLOTS, DF_MOST_SLOTS);
  return (int)power_of_two_below(df_min64(wanted, DF_MOST_HELD_WORDS / words));
}

/* ---- Maps */

static int widest_pack_words(const chooser *c) {
  int most = 1;
  DF_EACH_INSTRUCTION(c->program, at)
    if (df_is_access(at) && pack_words(c, at) > most) most = pack_words(c, at);
  return most;
}

/* While a thread works out a function such as erf it has no load in flight, so it starts more of them. */
static bool is_costly(const chooser *c) {
  DF_EACH_INSTRUCTION(c->program, at)
    if (at->kind == DF_CODE_COMPUTE && at->op < DF_OP_COUNT && at->varies && df_ops[at->op].traits & DF_COSTLY)
      return c->form->width > 4;
  return false;
}

static void choose_map(const chooser *flat, const chooser *turned) {
  df_packing_limits limits = {.widest = INT8_MAX, .may_peel = true};
  double cost = df_choose_packing(flat->call, flat->program, limits, flat->form, flat->extent, flat->key);
  limits.may_peel = false;
  bool turns =
      turned && turned->extent->columns >= DF_LEAST_TURNED &&
      df_choose_packing(turned->call, turned->program, limits, turned->form, turned->extent, turned->key) < cost;
  if (turned) cancel(turns ? flat : turned);

  const chooser *c = turns ? turned : flat;
  df_form *form = c->form;
  df_extent *extent = c->extent;
  form->block = (uint16_t)threads(c, DF_BLOCK_THREADS);
  extent->packs = df_ceil_div(extent->head + extent->columns, form->width);
  if (turns) {
    form->slots = form->width > 1 ? form->width : DF_USUAL_SLOTS;
    form->across = (uint8_t)df_min64(power_of_two_above(extent->packs), form->width > 1 ? DF_TURNED_ACROSS : WARP);
    int64_t tile_rows = (int64_t)form->block / form->across * form->slots;
    extent->teams = df_ceil_div(extent->packs, form->across) * df_ceil_div(extent->rows, tile_rows);
  } else {
    form->slots = (uint8_t)clamp(DF_MAP_WORDS * (is_costly(c) ? 2 : 1) / widest_pack_words(c), 1, DF_USUAL_SLOTS);
    extent->teams = df_ceil_div(extent->packs, (int64_t)form->block * form->slots);
  }
  if (hold(c, DF_HOLD_RELOAD) * form->slots > 2 * DF_MOST_HELD_WORDS) hold_none(c);
}

/* ---- Teams */

static int64_t item_count(const chooser *c) {
  return c->form->down ? df_ceil_div(c->extent->head + c->extent->rows, c->form->width) : c->extent->rows;
}

static int state_lanes(const chooser *c) { return c->form->down ? c->form->width : 1; }

/* The buffers through which a block's warps reduce. */
static int64_t static_shared_bytes(const chooser *c, int64_t block) {
  int64_t bytes = 0;
  for (int stage = 0; stage < c->program->last_stage; stage++) bytes += df_state_bytes(c->program, stage);
  return bytes * state_lanes(c) * c->form->across * (block / WARP) + (int64_t)16 * c->program->last_stage;
}

static int64_t exchange_bytes(const chooser *c, int64_t pieces) {
  int64_t part = round_up((int64_t)c->form->across * state_lanes(c) * df_largest_state_bytes(c->program), 16);
  return pieces > 1 ? round_up(16 + 2 * pieces * part, SHARED_ALIGNMENT) : 0;
}

/* The most lanes in a block of up to `block` threads. A team within one warp needs no shared memory. */
static int64_t most_lanes(const chooser *c, int block) {
  int64_t room = df_min64(MOST_STATIC_SHARED, c->target->block_shared_bytes) / 2, team = threads(c, block);
  while (team > WARP && static_shared_bytes(c, df_max64(team, DF_SMALLEST_BLOCK)) > room) team /= 2;
  return team / c->form->across;
}

static bool fills_device(const chooser *c, double lanes) {
  return (double)item_count(c) * lanes >= (double)c->target->multiprocessors * DF_FILLING_THREADS;
}

static void set_team(const chooser *c, df_holding holding, int64_t lanes, int slots, df_split split, int64_t pieces) {
  df_form *form = c->form;
  df_extent *extent = c->extent;
  form->holding = holding;
  form->lanes = (uint16_t)lanes;
  form->slots = (uint8_t)slots;
  form->block = (uint16_t)df_max64(lanes * form->across, DF_SMALLEST_BLOCK);
  form->split = pieces > 1 ? split : DF_SPLIT_NONE;
  extent->pieces = pieces;
  extent->chunk = round_up(df_ceil_div(extent->packs, pieces), pieces > 1 && !form->down ? DF_CHUNK_ALIGNMENT : 1);
  extent->items = item_count(c);
  extent->teams = df_ceil_div(extent->items, form->block / lanes);
  /* A collector is one team. Where the states left no room for a team of a whole block, they leave none for that. */
  bool is_narrowed = form->block > lanes * form->across;
  if (form->split == DF_SPLIT_KERNELS && df_pass_count(c->program) == c->program->last_stage)
    form->collecting_across = (uint8_t)(pieces > lanes * DF_COLLECTED_PIECES || is_narrowed ? 1 : form->across);
}

/* Keeps nothing, so it is right at any size. With few rows, each is cut into pieces. */
static void choose_reload(const chooser *c) {
  df_extent *extent = c->extent;
  bool scans = c->form->schedule == DF_SCHEDULE_SCAN, alone = scans && c->form->down;
  int words = hold(c, DF_HOLD_RELOAD), slots = slots_for(words, alone ? DF_DOWN_WORDS : DF_TEAM_WORDS);
  int64_t most = alone ? 1 : most_lanes(c, DF_BLOCK_THREADS), rounds = c->form->down ? DF_DOWN_ROUNDS : 1;
  int64_t lanes = clamp(power_of_two_above(df_ceil_div(extent->packs, slots * rounds)), 1, most);
  while (lanes < df_min64(most, extent->packs) && !fills_device(c, (double)lanes / (double)rounds)) lanes *= 2;
  set_team(c, DF_HOLD_RELOAD, lanes, slots, DF_SPLIT_NONE, 1);
  int64_t least = lanes * slots * (scans ? DF_LEAST_SCAN_ROUNDS : DF_LEAST_SPLIT_ROUNDS);
  if (extent->packs < least || (scans && fills_device(c, (double)lanes))) return;
  int64_t blocks =
      (int64_t)c->target->multiprocessors * DF_STREAMING_BLOCKS * df_max64(1, DF_TEAM_WORDS / (slots * words));
  int64_t pieces = df_min64(blocks / extent->teams, extent->packs * DF_LEAST_PIECES / least);
  if (alone) pieces = df_min64(pieces, (int64_t)sqrt((double)extent->packs)); /* each adds up all those before it */
  pieces = df_max64(pieces, df_ceil_div(extent->packs, lanes * DF_LONGEST_SUM));
  set_team(c, DF_HOLD_RELOAD, lanes, slots, DF_SPLIT_KERNELS, df_min64(pieces, c->most_pieces));
}

static int repeated_instructions(const df_program *program) {
  int count = 0;
  DF_EACH_INSTRUCTION(program, at)
    if (at->kind == DF_CODE_COMPUTE && at->varies & DF_BY_COLUMN && at->passes)
      count += __builtin_popcount(at->passes) - 1;
  return count;
}

static bool choose_registers(const chooser *c) {
  int64_t packs = c->extent->packs;
  int words = hold(c, DF_HOLD_REGISTERS), slots = slots_for(words, c->form->down ? DF_DOWN_WORDS : DF_TEAM_WORDS);
  int64_t lanes = power_of_two_above(df_ceil_div(packs, slots));
  if (lanes > most_lanes(c, DF_BLOCK_THREADS)) return false;
  int64_t most = most_lanes(c, words <= DF_TEAM_WORDS ? DF_WIDE_BLOCK : DF_BLOCK_THREADS);
  for (; slots > 1 && lanes < df_min64(most, packs) && !fills_device(c, (double)lanes); slots /= 2) lanes *= 2;
  int64_t least = DF_LEAST_TEAM_BYTES / (4 * df_min64(widest_pack_words(c), 4) * c->form->across);
  for (; slots > 2 && lanes < least && lanes * 4 <= power_of_two_above(packs); slots /= 2) lanes *= 2;
  /* Peeled rows are bound by instructions, so one just past a power of two does not leave half its slots idle. */
  if (c->form->ragged && slots == DF_USUAL_SLOTS && lanes > DF_LEAST_HALVED_LANES && packs <= lanes / 2 * (slots + 1))
    lanes /= 2, slots++;
  if (slots == 1) hold(c, DF_HOLD_RELOAD); /* then only latency counts */
  set_team(c, DF_HOLD_REGISTERS, lanes, slots, DF_SPLIT_NONE, 1);
  c->form->hands_on = slots * c->form->width <= DF_HANDED_ON_WORDS &&
                      (c->form->ragged || repeated_instructions(c->program) >= DF_REPEATED_INSTRUCTIONS);
  return true;
}

/* Stages as much of a row as `most_bytes` in each block allow. Returns the row's length in percent of that. */
static int64_t stage(const chooser *c, int words, int64_t pieces, int block, int64_t most_bytes) {
  df_extent *extent = c->extent;
  int64_t lanes = most_lanes(c, block);
  set_team(c, DF_HOLD_SHARED, lanes, slots_for(words, DF_TEAM_WORDS), DF_SPLIT_CLUSTER, pieces);
  int64_t slot_bytes = (int64_t)c->form->block * words * 4, wanted = df_ceil_div(extent->chunk, lanes);
  int64_t room = most_bytes - static_shared_bytes(c, c->form->block) - exchange_bytes(c, pieces) - SHARED_ALIGNMENT;
  extent->staged = df_min64(wanted, room / slot_bytes);
  extent->shared_bytes = exchange_bytes(c, pieces) + extent->staged * slot_bytes;
  if (extent->staged < wanted) {
    c->form->holding = DF_HOLD_OVERFLOWING;
    c->form->slots = (uint8_t)df_min64(c->form->slots, DF_OVERFLOW_SLOTS);
  }
  return extent->staged > 0 && lanes * c->form->across >= DF_SMALLEST_BLOCK ? wanted * 100 / extent->staged : INT64_MAX;
}

static bool choose_shared(const chooser *c) {
  const df_target *target = c->target;
  int words = hold(c, DF_HOLD_SHARED);
  int64_t packs = c->extent->packs, bytes = df_min64(packs, INT32_MAX) * c->form->across * words * 4;
  int64_t share = df_min64(DF_STAGED_BYTES, target->multiprocessor_shared_bytes / 4);
  int64_t pieces = df_min64(power_of_two_above(df_ceil_div(bytes, share)), target->cluster_blocks);
  int64_t teams = df_ceil_div(item_count(c), c->form->across);
  while (pieces < target->cluster_blocks && teams <= target->multiprocessors / (2 * pieces) &&
         packs * c->form->across >= 2 * pieces * DF_BLOCK_THREADS)
    pieces *= 2;
  /* Where few blocks fit on a multiprocessor they are wider, if their registers allow. Down the columns they do not. */
  bool light = !c->form->down && words <= DF_LIGHT_WORDS && c->program->code.count <= DF_LIGHT_INSTRUCTIONS;
  int block = !c->form->down && bytes > pieces * DF_WIDE_BLOCK_BYTES && words <= DF_TEAM_WORDS ? DF_WIDE_BLOCK
                                                                                               : DF_BLOCK_THREADS;
  int64_t part =
      df_min64(target->multiprocessor_shared_bytes / DF_SHARING_BLOCKS - RESERVED_SHARED, target->block_shared_bytes);
  return stage(c, words, pieces, block, part) <= DF_SHARING_PERCENT ||
         stage(c, words, pieces, light ? DF_WIDEST_BLOCK : block, target->block_shared_bytes) <= DF_OVERFLOW_PERCENT;
}

/* A run is cut from two vectors where it is not packed for holding, and the tensor's ends are a small part of it. */
static void widen_runs(const chooser *c) {
  DF_EACH_INSTRUCTION(c->program, at) {
    if (at->kind != DF_CODE_LOAD || df_class_of(c->key, at) != DF_ACCESS_RUN || pack_words(c, at) != 4) continue;
    if (c->form->holding != DF_HOLD_RELOAD && (df_is_held(c->key, at) || !df_is_staged(c->form))) continue;
    if (c->form->width < DF_LEAST_WINDOW_WIDTH || df_length_of(c->call, at->number.integer) < DF_LEAST_WINDOWED)
      continue;
    c->key->classes[at->access] += DF_ACCESS_WINDOW - DF_ACCESS_RUN;
    c->form->bounded = true;
  }
}

static void choose_team_packing(const chooser *c, bool down, bool may_peel) {
  df_form *form = c->form;
  df_extent *extent = c->extent;
  int states = (int)df_max64(1, df_largest_state_bytes(c->program));
  int widest = down ? (int)power_of_two_below(DF_STATE_BYTES_IN_PACK / states) : INT8_MAX;
  form->down = down;
  df_choose_packing(c->call, c->program, (df_packing_limits){widest, may_peel}, form, extent, c->key);
  int longest_head = extent->head_per_row ? form->width - 1 : extent->head;
  extent->packs = down ? extent->columns : df_ceil_div(extent->columns + longest_head, form->width);
  extent->pitch = round_up(extent->rows + 32, 16);
  if (down) form->across = (uint8_t)df_min64(power_of_two_above(item_count(c)), WARP);
}

/* Wide tiles suit the memory, above all where they are not aligned to its lines. Narrow ones are held more easily, and
 * give more blocks. */
static void narrow_tile(const chooser *c, bool held) {
  int64_t pack_bytes = 4LL * widest_pack_words(c), held_bytes = 4LL * hold(c, DF_HOLD_SHARED), packs = c->extent->packs;
  int64_t most = df_is_line_aligned(c->call, c->program, DF_NARROW_TILE_BYTES) ? DF_STAGED_BYTES : DF_WIDE_TILE_BYTES;
  for (df_form *form = c->form; form->across * pack_bytes > DF_NARROW_TILE_BYTES; form->across /= 2) {
    bool too_large = held && packs > most / (form->across * held_bytes);
    bool is_cut = held ? packs > DF_STAGED_BYTES / (form->across * held_bytes)
                       : packs >= (int64_t)DF_BLOCK_THREADS * DF_LEAST_SPLIT_ROUNDS;
    if (!too_large && (is_cut || item_count(c) >= (int64_t)form->across * c->target->multiprocessors)) return;
  }
}

/* For short rows that are not whole vectors. An operand that the next row shares is loaded where it is used. */
static bool is_tiled(const chooser *c, const df_instruction *at) {
  return df_is_access(at) && at->varies & DF_BY_COLUMN &&
         (at->kind == DF_CODE_STORE || df_steps_down(c->call, c->program, at));
}

static bool choose_tile(const chooser *c) {
  df_extent *extent = c->extent;
  bool awkward = extent->head_per_row || widest_pack_words(c) == 1;
  if (c->program != c->call->family->programs || c->form->down || !awkward || extent->columns > DF_TILE_ROW_BYTES)
    return false;
  int64_t row_bytes = 0, tiles = 0, narrowest = 8, longest = DF_TILE_ROW_BYTES;
  DF_EACH_INSTRUCTION(c->program, at) {
    bool is_loaded_again = at->kind == DF_CODE_LOAD && at->varies & DF_BY_COLUMN && at->passes & (at->passes - 1);
    if (is_loaded_again && !is_tiled(c, at)) longest = DF_MASKED_TILE_ROW_BYTES;
    if (!is_tiled(c, at)) continue;
    if (!df_is_dense(c->call, c->program, at, extent)) return false;
    row_bytes += extent->columns * (int64_t)df_dtype_size(at->dtype);
    narrowest = clamp((int64_t)df_dtype_size(at->dtype), 2, narrowest);
    tiles++;
  }
  int64_t lanes = power_of_two_above(df_ceil_div(row_bytes, DF_TILE_THREAD_BYTES)),
          block = df_max64(lanes * WARP, DF_SMALLEST_BLOCK);
  int64_t bytes = block / lanes * row_bytes + tiles * (16 + SHARED_ALIGNMENT);
  int64_t states = block * df_largest_state_bytes(c->program) * c->program->last_stage;
  if (!row_bytes || extent->columns * narrowest > longest || block > threads(c, DF_BLOCK_THREADS) ||
      bytes + states > df_min64(DF_STAGED_BYTES, c->target->block_shared_bytes))
    return false;

  c->form->down = true;
  c->form->across = WARP;
  df_choose_packing(c->call, c->program, (df_packing_limits){.widest = 1}, c->form, extent, c->key);
  DF_EACH_INSTRUCTION(c->program, at)
    if (is_tiled(c, at)) c->key->classes[at->access] = DF_ACCESS_TILE;
  extent->packs = extent->columns;
  extent->shared_bytes = bytes;
  set_team(c, DF_HOLD_TILE, lanes, DF_MOST_SLOTS, DF_SPLIT_NONE, 1);
  return true;
}

static void choose_team(const chooser *c) {
  bool passes_again = df_pass_count(c->program) > 1;
  choose_team_packing(c, df_runs_down(c->call, c->program, c->extent), true);
  narrow_tile(c, passes_again);
  if (!passes_again || !(choose_tile(c) || choose_registers(c) || choose_shared(c))) {
    c->extent->shared_bytes = 0;
    choose_reload(c);
  }
  widen_runs(c);
}

/* Down the columns one thread walks a row, or a piece of one, which pays only where there are many. */
static void choose_scan(const chooser *c) {
  bool many = c->extent->rows >= df_min64(c->extent->columns, WARP);
  choose_team_packing(c, many && df_runs_down(c->call, c->program, c->extent), true);
  choose_reload(c);
}

/* ---- Sweeps */

static bool choose_sweep(const chooser *c, const chooser *closing) {
  const df_target *target = c->target;
  df_extent *extent = c->extent;
  if (!extent->rows || !extent->columns || df_runs_down(c->call, c->program, extent)) return false;
  choose_team_packing(c, false, false);
  /* A thread keeps its columns, so rows cannot be peeled; and unaligned stores cost more than a second read. */
  if (c->form->ragged) return false;
  int words = hold(c, DF_HOLD_RELOAD), state_words = c->form->width * df_state_bytes(closing->program, 0) / 4;
  int slot_words = words + state_words; /* and once more for what is loaded a row ahead */
  DF_EACH_INSTRUCTION(c->program, at)
    if (df_is_held(c->key, at) && at->varies & DF_BY_ROW) slot_words += pack_words(c, at);
  int slots = (int)df_min64(DF_SWEEP_WORDS / slot_words, DF_SWEEP_SLOTS), block = threads(c, DF_BLOCK_THREADS);
  if (!slots || 2 * block * state_words + 2 * static_shared_bytes(c, block) >
                    df_min64(MOST_STATIC_SHARED, target->block_shared_bytes) / 2)
    return false;
  int64_t lanes = df_min64(power_of_two_above(df_ceil_div(extent->packs, slots)), block);
  int64_t pieces = df_ceil_div(extent->packs, lanes * slots);
  if (pieces > df_min64(DF_SWEEP_CLUSTER_BLOCKS, target->cluster_blocks)) return false;
  set_team(c, DF_HOLD_REGISTERS, lanes, slots, DF_SPLIT_CLUSTER, pieces);
  c->form->slots = (uint8_t)df_ceil_div(extent->chunk, lanes);
  c->form->block = (uint16_t)block;
  extent->shared_bytes = exchange_bytes(c, pieces);

  /* All blocks are resident at once. Clusters of more than two leave some multiprocessors of each group unused. */
  int64_t resident =
      df_min64(target->multiprocessor_registers / block / (c->form->slots * slot_words + DF_SWEEP_SPARE_WORDS),
               DF_SWEEP_BYTES / (4 * block * c->form->slots * words));
  int64_t blocks = (pieces > 2 ? target->multiprocessors * 7 / 8 : target->multiprocessors) *
                   clamp(resident, 1, DF_STREAMING_BLOCKS);
  extent->teams = clamp(df_min64(blocks / pieces, df_ceil_div(extent->rows, block / lanes)), 1, closing->most_pieces);
  return true;
}

static void choose_collect(const chooser *c, int64_t pieces) {
  df_form *form = c->form;
  form->schedule = DF_SCHEDULE_COLLECT;
  form->down = true;
  df_choose_packing(c->call, c->program, (df_packing_limits){.widest = 1}, form, c->extent, c->key);
  c->extent->pitch = round_up(c->extent->rows + 32, 16);
  form->across = DF_NARROW_TILE_BYTES / 8;
  set_team(c, DF_HOLD_RELOAD, most_lanes(c, DF_BLOCK_THREADS), 1, DF_SPLIT_KERNELS, pieces);
  form->split = DF_SPLIT_KERNELS;
  form->collecting_across = form->across;
}

void df_choose_schedules(const df_call_sizes *call, const int64_t *most_pieces, df_key *key, df_extent *extents) {
  const df_family *family = call->family;
  df_schedule usual = family->kind == DF_STEP_MAP    ? DF_SCHEDULE_MAP
                      : family->kind == DF_STEP_SCAN ? DF_SCHEDULE_SCAN
                                                     : DF_SCHEDULE_TEAM;
  chooser choosers[DF_MOST_PROGRAMS] = {begin(call, most_pieces, key, extents, 0, usual)};
  for (int i = 1; i < family->program_count; i++)
    choosers[i] = begin(call, most_pieces, key, extents, i, usual == DF_SCHEDULE_MAP ? DF_SCHEDULE_TURNED : usual);
  if (family->swept && choose_sweep(choosers, &choosers[family->swept])) {
    key->forms[0].schedule = DF_SCHEDULE_SWEEP;
    choose_collect(&choosers[family->swept], extents[0].teams);
  }
  for (const chooser *c = choosers; c < choosers + family->program_count; c++) {
    df_schedule schedule = c->form->schedule;
    if (c->extent->rows <= 0 || (c->extent->columns <= 0 && usual != DF_SCHEDULE_TEAM))
      cancel(c);
    else if (schedule == DF_SCHEDULE_MAP)
      choose_map(c, family->program_count > 1 ? c + 1 : NULL);
    else if (schedule == DF_SCHEDULE_SCAN)
      choose_scan(c);
    else if (schedule == DF_SCHEDULE_TEAM)
      choose_team(c);
  }
}
