#include "kernels/cuda/passes.h"

#include <stdio.h>

enum { EVERY_WAY = DF_BY_ROW | DF_BY_COLUMN, MOST_CACHED_BYTES = 64 };

/* Where a pass finds what was loaded ahead of it. Values are kept between passes in the last two. */
typedef enum source { FROM_ROUND, FROM_REGISTERS, FROM_CELLS } source;

/* `targets` and what they use, as far as what is already in scope and the results of other reductions. */
static df_code_set closure(const df_source_writer *w, const df_code_set *targets) {
  df_code_set all = *targets;
  for (df_code code = w->program->code.count - 1; code > 0; code--) {
    const df_instruction *it = df_written(w, code);
    if (!all.has[code] || (it->kind == DF_CODE_REDUCE && !targets->has[code])) continue;
    for (int k = 0; k < DF_COUNT(it->operands); k++) all.has[it->operands[k]] = true;
  }
  return all;
}

static df_code_set targets_of_pass(const df_source_writer *w, int pass) {
  df_code_set targets = {0};
  DF_EACH_CODE(w, code) {
    const df_instruction *it = df_written(w, code);
    targets.has[code] = (df_is_effect(it) || it->kind == DF_CODE_REDUCE) && df_pass_of(it) == pass;
  }
  return targets;
}

static bool is_empty(const df_source_writer *w, const df_code_set *set) {
  DF_EACH_CODE(w, code)
    if (set->has[code]) return false;
  return true;
}

void df_write_place(df_source_writer *w, const char *expression, unsigned directions) {
  df_code by_row = directions & DF_BY_ROW ? w->kernel->head.row_inside : 0;
  df_code by_column = directions & DF_BY_COLUMN ? w->kernel->head.column_inside : 0;
  df_line(w, "%sauto at = %s;", by_row || by_column ? "" : "const ", expression);
  if (by_row) df_write_narrowing(w, by_row);
  if (by_column) df_write_narrowing(w, by_column);
  if (by_column && df_is_tiled(w)) df_line(w, "at.counts = at.counts && %F;", by_column);
}

/* ---- Work that is the same in all columns */

/* Indices and guards that differ within a pack are cheaper to compute again than to keep. */
static bool is_worth_keeping(const df_instruction *value) {
  return value->uniform || (value->dtype != DF_NO_DTYPE && value->kind != DF_CODE_NEGATIVE);
}

/* Computes, once for the row, what becomes known at this depth and is used by a pass, a store or a later depth. */
static void write_row_values(df_source_writer *w, int depth) {
  df_code_set values = {0};
  DF_EACH_INSTRUCTION(w->program, user) {
    bool uses_later = user->varies & DF_BY_COLUMN || user->depth > depth || df_is_effect(user);
    if (!uses_later || (!user->passes && user->varies & DF_BY_COLUMN)) continue;
    for (int k = 0; k < DF_COUNT(user->operands); k++) {
      const df_instruction *value = df_written(w, user->operands[k]);
      if (user->operands[k] && !(value->varies & DF_BY_COLUMN) && value->depth == depth &&
          value->kind != DF_CODE_REDUCE)
        values.has[user->operands[k]] = is_worth_keeping(value);
    }
  }
  df_write_targets(w, &values);
}

void df_write_row_start(df_source_writer *w) {
  df_write_place(w, "team.whole()", DF_BY_ROW);
  write_row_values(w, 0);
}

static void write_row_stores(df_source_writer *w) {
  df_code_set stores = targets_of_pass(w, -1);
  if (is_empty(w, &stores)) return;
  df_in_scope outer = df_open(w, "if (team.leader().live) {");
  df_write_place(w, "team.leader()", DF_BY_ROW);
  df_write_targets(w, &stores);
  df_close(w, &outer, "");
}

/* ---- Loading ahead */

df_code_set df_held_loads(const df_source_writer *w, bool (*test)(const df_instruction *load)) {
  df_code_set held = {0};
  DF_EACH_CODE(w, code) held.has[code] = df_written(w, code)->held && (!test || test(df_written(w, code)));
  return held;
}

void df_declare_slots(df_source_writer *w, const df_code_set *loads, const char *array) {
  DF_EACH_CODE(w, code)
    if (loads->has[code]) df_line(w, "%P %s%d[%d];", code, array, code, w->tiling->slots);
}

static df_in_scope open_slots(df_source_writer *w, const char *round, unsigned directions) {
  char place[32];
  snprintf(place, sizeof place, "team.place(%s, slot)", round);
  df_in_scope outer = df_open(w, "FOR(slot, %d) {", w->tiling->slots);
  df_write_place(w, place, directions);
  return outer;
}

static void write_slot_loads(df_source_writer *w, const df_code_set *loads, const char *array) {
  DF_EACH_CODE(w, code) {
    if (!loads->has[code]) continue;
    df_write_load(w, code);
    df_line(w, "%s%d[slot] = x%d;", array, code, code);
  }
}

void df_write_fetch(df_source_writer *w, const df_code_set *loads, const char *array, const char *round,
                    unsigned directions) {
  if (is_empty(w, loads)) return;
  df_in_scope outer = open_slots(w, round, directions);
  write_slot_loads(w, loads, array);
  df_close(w, &outer, "");
}

/* The loop has no test of its own inside, so that unrolling can batch its loads. */
static df_in_scope open_cells(df_source_writer *w, int unroll) {
  df_line(w, "#pragma unroll %d", unroll);
  df_in_scope outer = df_open(w, "for (u32 cell = 0; cell < filled; cell++) {");
  df_write_place(w, "team.place(0, cell, /* is_filled */ true)", EVERY_WAY);
  return outer;
}

static bool is_reused(const df_source_writer *w, df_code code) {
  const df_instruction *it = df_written(w, code);
  df_reuse reuse = w->tiling->reuse;
  bool wanted = (it->kept && reuse != DF_REUSE_NONE) || (it->handed_on && reuse == DF_REUSE_HANDED_ON);
  return wanted && !it->uniform && it->passes & (it->passes - 1);
}

static void declare_cells(df_source_writer *w) {
  DF_EACH_CODE(w, code) {
    const df_instruction *it = df_written(w, code);
    if (it->held || is_reused(w, code))
      df_line(w, "const Cells<%s, %d, Tiling> cells%d(shared, loop.shared_slots);",
              it->held ? df_element_type(it->dtype) : "float", it->uniform ? 1 : w->tiling->width, code);
  }
}

static void write_copies(df_source_writer *w) {
  DF_EACH_CODE(w, code)
    if (df_written(w, code)->held) df_write_load_to_cells(w, code);
}

static void write_filling_of_cells(df_source_writer *w) {
  declare_cells(w);
  df_line(w, "const u32 filled = team.walk().filled_slots(loop.shared_slots);");
  df_in_scope outer = open_cells(w, w->tiling->slots);
  write_copies(w);
  df_close(w, &outer, "");
}

static df_in_scope open_slots_of_ring(df_source_writer *w) {
  df_in_scope outer = open_slots(w, "round", EVERY_WAY);
  df_line(w, "const u32 cell = first_cell + slot;");
  return outer;
}

static void write_start_of_ring(df_source_writer *w) {
  declare_cells(w);
  df_line(w, "Ring<Tiling> ring(loop);");
  df_in_scope outer = df_open(w, "const auto fill = [&](Index round, u32 first_cell) {"), slots = open_slots_of_ring(w);
  write_copies(w);
  df_close(w, &slots, "");
  df_close(w, &outer, ";");
  df_line(w, "ring.start(fill);");
}

void df_declare_peers(df_source_writer *w, const char *rows) {
  bool is_for_leader = w->tiling->multiplies && w->program->pass_count == 1 && !w->tiling->repeats;
  if (w->tiling->split == DF_SPLIT_CLUSTER)
    df_line(w, "%s peers(shared, loop.pieces, team.piece, %s * Tiling::STATE_BYTES);",
            is_for_leader ? "FirstOfCluster" : "Cluster", rows);
  else if (w->tiling->split == DF_SPLIT_GRID)
    df_line(w, "Grid peers(loop, team.tile, team.piece, %s * Tiling::STATE_BYTES);", rows);
  else if (w->program->reducing_passes)
    df_line(w, "Alone peers;");
}

static bool is_early(const df_instruction *load) { return load->use == DF_USE_EARLY; }
static bool is_parked(const df_instruction *load) { return load->use == DF_USE_PARKED; }
static bool is_late(const df_instruction *load) { return !is_early(load) && !is_parked(load); }

bool df_has_early_loads(const df_source_writer *w) {
  DF_EACH_INSTRUCTION(w->program, it)
    if ((it->held && !is_late(it)) || it->use == DF_USE_PREFETCHED) return true;
  return false;
}

static df_code_set prefetched_loads(const df_source_writer *w, bool by_column) {
  df_code_set loads = {0};
  DF_EACH_CODE(w, code) {
    const df_instruction *it = df_written(w, code);
    loads.has[code] = it->use == DF_USE_PREFETCHED && (bool)(it->varies & DF_BY_COLUMN) == by_column;
  }
  return loads;
}

static void write_prefetches(df_source_writer *w, const df_code_set *loads) {
  DF_EACH_CODE(w, code)
    if (loads->has[code]) df_write_prefetch(w, code);
}

static void write_row_prefetches(df_source_writer *w) {
  df_code_set loads = prefetched_loads(w, false);
  if (is_empty(w, &loads)) return;
  df_in_scope outer = df_open(w, "{");
  df_write_place(w, "team.whole()", DF_BY_ROW);
  write_prefetches(w, &loads);
  df_close(w, &outer, "");
}

static void write_column_prefetches(df_source_writer *w) {
  df_code_set loads = prefetched_loads(w, true);
  if (is_empty(w, &loads)) return;
  df_line(w, "#pragma unroll 1");
  df_in_scope rounds = df_open(w, "for (Index round = 0; round < loop.rounds; round++) {");
  df_in_scope slots = open_slots(w, "round", EVERY_WAY);
  write_prefetches(w, &loads);
  df_close(w, &slots, "");
  df_close(w, &rounds, "");
}

static void write_parking(df_source_writer *w) {
  df_code_set parked = df_held_loads(w, is_parked);
  DF_EACH_CODE(w, code)
    if (parked.has[code])
      df_line(w, "const Cells<%E, %d, Tiling> cells%d(shared, %d);", code, w->tiling->width, code, w->tiling->slots);
  df_in_scope outer = open_slots(w, "0", EVERY_WAY);
  df_line(w, "const u32 cell = slot;");
  DF_EACH_CODE(w, code)
    if (parked.has[code]) df_write_load_to_cells(w, code);
  if (w->tiling->pace) df_line(w, "close_batch();");
  if (w->tiling->pace) df_line(w, "await_batches<%d>();", w->tiling->pace - 1);
  df_close(w, &outer, "");
}

/* At a pace, a slot's loads are made to depend on an earlier slot's weights. */
static void write_early_fetch(df_source_writer *w, const df_code_set *loads) {
  df_code weights = 0;
  DF_EACH_CODE(w, code)
    if (loads->has[code] && df_written(w, code)->access == DF_ACCESS_VECTOR && !df_written(w, code)->uniform)
      weights = code;
  int pace = w->tiling->pace;
  if (!pace || !weights || w->tiling->fetching == DF_FETCH_PARKED) {
    df_write_fetch(w, loads, "held", "0", EVERY_WAY);
    return;
  }
  df_in_scope outer = df_open(w, "FOR(slot, %d) {", w->tiling->slots);
  df_line(w, "auto at = team.place(0, slot);");
  df_line(w, "if (slot >= %d) at.live = at.live && has_arrived(held%d[slot - %d]);", pace, weights, pace);
  write_slot_loads(w, loads, "held");
  df_close(w, &outer, "");
}

void df_write_early_loads(df_source_writer *w) {
  if (!df_has_early_loads(w)) return;
  df_code_set early = df_held_loads(w, is_early);
  df_line(w, "let_next_kernel_start();");
  df_declare_slots(w, &early, "held");
  write_early_fetch(w, &early);
  write_row_prefetches(w);
  write_column_prefetches(w);
  if (w->tiling->fetching == DF_FETCH_PARKED) write_parking(w);
  df_line(w, "await_earlier_kernels();");
}

/* Rounds start their loads in the first pass, which need not wait for the peers. */
static bool meets_late(const df_tiling *t) {
  return t->split == DF_SPLIT_CLUSTER && t->multiplies && t->holding == DF_HOLD_NOTHING;
}

void df_write_holding(df_source_writer *w) {
  df_code_set held = df_held_loads(w, is_late);
  if (w->tiling->holding == DF_HOLD_REGISTERS) {
    df_declare_slots(w, &held, "held");
    df_write_fetch(w, &held, "held", "0", EVERY_WAY);
  }
  if (w->tiling->holding == DF_HOLD_SHARED) write_filling_of_cells(w);
  if (w->tiling->holding == DF_HOLD_OVERFLOWING) write_start_of_ring(w);
  if (w->tiling->split == DF_SPLIT_CLUSTER && !meets_late(w->tiling)) df_line(w, "peers.meet();");
  if (w->tiling->fetching == DF_FETCH_PARKED) df_line(w, "await_copies();");
}

/* ---- One pass */

static void bind_pack(df_source_writer *w, df_code code, source from) {
  if (from == FROM_CELLS || is_parked(df_written(w, code)))
    df_line(w, "const auto x%d = cells%d.read(%s);", code, code, from == FROM_CELLS ? "cell" : "slot");
  else
    df_line(w, "const auto &x%d = held%d[slot];", code, code);
  w->scope.has[code] |= DF_HAS_ALL;
}

static void bind_held(df_source_writer *w, const df_code_set *targets, source from) {
  df_code_set needed = closure(w, targets);
  DF_EACH_CODE(w, code)
    if (needed.has[code] && df_written(w, code)->held) bind_pack(w, code, from);
}

/* The inside of a loop over slots. */
static void write_slot(df_source_writer *w, int pass, source from) {
  df_code_set targets = targets_of_pass(w, pass), reused = {0};
  const df_kernel_head *head = &w->kernel->head;
  bool may_be_empty = w->tiling->holding != DF_HOLD_SHARED || head->row_inside || head->column_inside;
  if (may_be_empty && df_skips_empty_slots(w->tiling)) df_line(w, "if (!at.live) continue;");
  bind_held(w, &targets, from);
  DF_EACH_CODE(w, code) {
    if (from == FROM_ROUND || !is_reused(w, code)) continue;
    int first = df_first_pass(df_written(w, code));
    if (pass > first) bind_pack(w, code, from);
    targets.has[code] = reused.has[code] = pass == first;
  }
  df_write_targets(w, &targets);
  const char *keeping =
      from == FROM_CELLS ? "cells%d.write(cell, pack<float, %d>(x%d));" : "held%d[slot] = pack<float, %d>(x%d);";
  DF_EACH_CODE(w, code)
    if (reused.has[code]) df_line(w, keeping, code, w->tiling->width, code);
}

/* All of a round's terms are found before any of its sums is. */
static void write_scan(df_source_writer *w, const char *round) {
  df_code scan = w->program->scan;
  df_code_set terms = {0}, stores = targets_of_pass(w, 0);
  terms.has[scan] = true;
  df_line(w, "%T running[%d][%d];", scan, w->tiling->slots, w->tiling->width);
  df_in_scope outer = open_slots(w, round, EVERY_WAY);
  bind_held(w, &terms, FROM_ROUND);
  df_write_targets(w, &terms);
  df_close(w, &outer, "");
  df_line(w, "scan_%s(team, %s, running, carried);", w->tiling->blocked ? "blocked" : "striped", round);

  outer = open_slots(w, round, EVERY_WAY);
  df_line(w, "if (!at.live) continue;");
  df_line(w, "const auto &x%d = running[slot];", scan);
  w->scope.has[scan] |= DF_HAS_ALL;
  bind_held(w, &stores, FROM_ROUND);
  df_write_targets(w, &stores);
  df_close(w, &outer, "");
}

static void write_slots(df_source_writer *w, int pass, const char *round, source from) {
  if (w->program->scan) {
    write_scan(w, round);
    return;
  }
  df_in_scope outer = open_slots(w, round, EVERY_WAY);
  write_slot(w, pass, from);
  df_close(w, &outer, "");
}

/* Passes that reload take turns in direction, so that each starts on what the cache still holds. */
static df_in_scope open_rounds(df_source_writer *w, int pass) {
  df_line(w, "#pragma unroll 1");
  if ((w->program->pass_count - pass) % 2 == 0)
    return df_open(w, "for (Index round = team.rounds() - 1; round < team.rounds(); round--) {");
  return df_open(w, "for (Index round = 0; round < team.rounds(); round++) {");
}

static void write_rounds(df_source_writer *w, int pass, const df_round_hooks *hooks) {
  df_code_set targets = targets_of_pass(w, pass), loads = closure(w, &targets);
  DF_EACH_CODE(w, code) loads.has[code] &= df_written(w, code)->held;
  bool in_parts = w->tiling->in_parts && pass < w->program->reducing_passes;
  bool looks_ahead = w->tiling->fetching == DF_FETCH_AHEAD && pass + 1 == w->program->pass_count;
  if (looks_ahead) {
    df_declare_slots(w, &loads, "next");
    df_write_fetch(w, &loads, "next", "0", EVERY_WAY);
  }
  df_in_scope outer = open_rounds(w, pass);
  df_declare_slots(w, &loads, "held");
  DF_EACH_CODE(w, code)
    if (looks_ahead && loads.has[code])
      df_line(w, "FOR(slot, %d) held%d[slot] = next%d[slot];", w->tiling->slots, code, code);
  if (hooks)
    hooks->fetch(w);
  else
    df_write_fetch(w, &loads, looks_ahead ? "next" : "held", looks_ahead ? "round + 1" : "round", EVERY_WAY);
  if (in_parts) df_line(w, "decltype(pass%d) part;", pass);
  write_slots(w, pass, "round", FROM_ROUND);
  if (in_parts) df_line(w, "pass%d.merge(part);", pass);
  if (hooks) hooks->finish(w);
  df_close(w, &outer, "");
}

static void write_pass_over_cells(df_source_writer *w, int pass) {
  if (pass == 0) df_line(w, "await_copies();");
  df_in_scope outer = open_cells(w, w->tiling->width > 1 ? 2 : w->tiling->slots);
  write_slot(w, pass, FROM_CELLS);
  df_close(w, &outer, "");
}

/* Few warps share a multiprocessor with a ring, so a round starts its loads from the cache together, where they are
 * few. */
static df_code_set cached_loads(const df_source_writer *w, int pass) {
  df_code_set loads = {0};
  int bytes = 0;
  DF_EACH_CODE(w, code) {
    const df_instruction *it = df_written(w, code);
    if (it->kind != DF_CODE_LOAD || it->held || it->depth || !(it->varies & DF_BY_COLUMN) || !(it->passes >> pass & 1))
      continue;
    bytes += w->tiling->slots * (it->uniform ? 1 : w->tiling->width) * (int)df_dtype_size(it->dtype);
    loads.has[code] = bytes <= MOST_CACHED_BYTES && it->access != DF_ACCESS_SHIFTED;
  }
  return loads;
}

static void write_pass_over_ring(df_source_writer *w, int pass) {
  df_code_set cached = cached_loads(w, pass);
  df_in_scope outer = df_open(w, "ring.pass<%d>(fill, [&](Index round, u32 first_cell) {", pass);
  df_declare_slots(w, &cached, "held");
  df_write_fetch(w, &cached, "held", "round", EVERY_WAY);
  df_in_scope slots = open_slots_of_ring(w);
  DF_EACH_CODE(w, code)
    if (cached.has[code]) bind_pack(w, code, FROM_ROUND);
  write_slot(w, pass, FROM_CELLS);
  df_close(w, &slots, "");
  df_close(w, &outer, ");");
}

static void write_pass(df_source_writer *w, int pass, const df_round_hooks *hooks) {
  switch (w->tiling->holding) {
  case DF_HOLD_REGISTERS: write_slots(w, pass, "0", FROM_REGISTERS); break;
  case DF_HOLD_SHARED: write_pass_over_cells(w, pass); break;
  case DF_HOLD_OVERFLOWING: write_pass_over_ring(w, pass); break;
  default: write_rounds(w, pass, hooks);
  }
}

/* ---- All passes */

/* A sum that is the same for all the rows of a pack was taken for the first. */
static void write_merging(df_source_writer *w, int pass, int states) {
  DF_EACH_INSTRUCTION(w->program, it)
    if (it->kind == DF_CODE_REDUCE && df_pass_of(it) == pass && it->uniform && states > 1)
      df_line(w, "FOR(j, %d) pass%d[j].r%d = pass%d[0].r%d;", states, pass, (int)it->number.integer, pass,
              (int)it->number.integer);
  if (pass == 0 && meets_late(w->tiling)) df_line(w, "peers.meet();");
  if (w->tiling->split == DF_SPLIT_KERNELS)
    df_line(w, "publish(team, at, pass%d);", pass);
  else
    df_line(w, "team.reduce(pass%d, peers);", pass);
}

/* One serves a whole pack where all its rows have the same result, but a second kernel may collect the last pass's. */
static int states_of_pass(const df_source_writer *w, int pass) {
  if (pass + 1 == w->program->reducing_passes) return df_states_in_pack(w->tiling);
  DF_EACH_INSTRUCTION(w->program, it)
    if (it->kind == DF_CODE_REDUCE && df_pass_of(it) == pass && !it->uniform) return df_states_in_pack(w->tiling);
  return 1;
}

void df_write_passes(df_source_writer *w, const df_round_hooks *hooks) {
  const df_program *program = w->program;
  int states = df_states_in_pack(w->tiling);
  DF_EACH_CODE(w, code)
    if (w->tiling->holding == DF_HOLD_REGISTERS && is_reused(w, code))
      df_line(w, "%s<float, %d> held%d[%d];", w->tiling->repeats ? "Pack" : "Unset",
              /* or it is live all round the loop */ w->tiling->width, code, w->tiling->slots);
  if (program->scan) df_line(w, "Each<Sum<%T>, %d> carried;", program->scan, states);
  if (program->scan && w->tiling->collects) df_line(w, "collect(team, at, carried, team.piece);");

  for (int pass = 0; pass < program->pass_count; pass++) {
    bool reduces = pass < program->reducing_passes;
    df_line(w, "");
    if (reduces) df_line(w, "Each<Kernel%dPass%d, %d> pass%d;", w->number, pass, states_of_pass(w, pass), pass);
    if (reduces && w->tiling->collects) {
      df_line(w, "collect(team, at, pass%d, loop.partial_pieces);", pass);
    } else {
      write_pass(w, pass, hooks);
      if (reduces) write_merging(w, pass, states_of_pass(w, pass));
    }
    bool is_for_leader = w->tiling->multiplies && pass + 1 == program->pass_count; /* its threads are many */
    if (reduces && !is_for_leader) write_row_values(w, pass + 1);
  }
  write_row_stores(w);
}
