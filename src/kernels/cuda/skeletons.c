#include "kernels/cuda/skeletons.h"

#include <stdio.h>

typedef struct code_set {
  bool has[DF_MOST_INSTRUCTIONS];
} code_set;

/* What one kernel does. */
typedef struct work {
  df_writer *w;
  code_set own;    /* its stores and accumulations */
  code_set needed; /* those, and all that they use */
} work;

#define EACH_CODE(w, each) for (df_code each = 1; (each) < (w)->program->code.count; (each)++)

static const df_instruction *at(const df_writer *w, df_code code) { return df_code_at(w->program, code); }
static const char *boolean(bool value) { return value ? "true" : "false"; }

/* `targets` and what they use, as far as the results of other reductions. */
static code_set closure(const df_writer *w, const code_set *targets) {
  code_set all = *targets;
  for (df_code code = w->program->code.count - 1; code > 0; code--) {
    if (!all.has[code] || (at(w, code)->kind == DF_CODE_REDUCE && !targets->has[code])) continue;
    for (int k = 0; k < DF_COUNT(at(w, code)->operands); k++) all.has[at(w, code)->operands[k]] = true;
  }
  return all;
}

static code_set pass_targets(const work *k, int stage) {
  code_set targets = {0};
  EACH_CODE(k->w, code) targets.has[code] = k->own.has[code] && df_pass_of(at(k->w, code)) == stage;
  return targets;
}

/* ---- Work that is the same in all columns */

/* Computes, once for the row, what this stage makes available to the passes and to later stages. */
static void write_row_values(const work *k, int stage) {
  df_writer *w = k->w;
  code_set kept = {0};
  EACH_CODE(w, user) {
    const df_instruction *it = at(w, user);
    if (!(it->kind == DF_CODE_REDUCE ? k->own : k->needed).has[user]) continue;
    if (!(it->varies & DF_BY_COLUMN) && it->stage == stage && !k->own.has[user]) continue;
    for (int i = 0; i < DF_COUNT(it->operands); i++) {
      df_code code = it->operands[i];
      const df_instruction *value = at(w, code);
      if (code && !(value->varies & DF_BY_COLUMN) && value->stage == stage && value->kind != DF_CODE_REDUCE)
        kept.has[code] = w->uniform[code] || (value->dtype && value->kind != DF_CODE_NEGATIVE);
    }
  }
  df_write_targets(w, kept.has);
}

static void write_row_stores(const work *k) {
  df_writer *w = k->w;
  code_set stores = {0};
  bool any = false;
  EACH_CODE(w, code) any |= stores.has[code] = k->own.has[code] && df_pass_of(at(w, code)) < 0;
  if (!any) return;
  df_scope_state outer = df_open(w, "if (const auto at = team.leader(); at.live) {");
  df_write_targets(w, stores.has);
  df_close(w, &outer, "");
}

/* ---- Held loads, and passes over them */

static code_set held_loads(const df_writer *w, const code_set *among) {
  code_set held = {0};
  EACH_CODE(w, code) held.has[code] = among->has[code] && df_is_held(w->key, at(w, code));
  return held;
}

static void declare_slots(df_writer *w, const code_set *loads, const char *array) {
  EACH_CODE(w, code)
    if (loads->has[code]) df_line(w, "%P %s%d[%d];", code, array, code, w->form->slots);
}

/* Opens a loop over a thread's slots, in which `at` is the result of `lanes`. */
static df_scope_state open_slots(df_writer *w, const char *lanes) {
  df_scope_state outer = df_open(w, "FOR(slot, %d) {", w->form->slots);
  df_line(w, "const auto at = %s;", lanes);
  return outer;
}

/* Starts all loads of all slots before any is used. */
static void write_fetch(df_writer *w, const code_set *loads, const char *array, const char *lanes) {
  bool any = false;
  EACH_CODE(w, code) any |= loads->has[code];
  if (!any) return;
  df_scope_state outer = open_slots(w, lanes);
  EACH_CODE(w, code) {
    if (!loads->has[code]) continue;
    df_write_load(w, code);
    df_line(w, "%s%d[slot] = x%d;", array, code, code);
  }
  df_close(w, &outer, "");
}

static void bind_held(df_writer *w, const code_set *targets, bool staged) {
  code_set needed = closure(w, targets);
  EACH_CODE(w, code) {
    if (!needed.has[code] || at(w, code)->kind != DF_CODE_LOAD) continue;
    if (df_class_of(w->key, at(w, code)) == DF_ACCESS_TURNED)
      df_line(w, "const Turned<%E, %d> x%d = {held%d, slot};", code, w->form->width, code, code);
    else if (df_is_held(w->key, at(w, code)))
      df_line(w, staged ? "const auto x%d = staged%d.read(slot);" : "const auto &x%d = held%d[slot];", code, code);
    else
      continue;
    w->scope.has[code] |= DF_HAS_ALL;
  }
}

static bool is_kept(const df_writer *w, df_code code) {
  bool holds = w->form->holding == DF_HOLD_REGISTERS || df_is_staged(w->form);
  bool wanted = at(w, code)->kept || (at(w, code)->handed_on && w->form->hands_on);
  return wanted && !w->uniform[code] && holds && w->form->schedule == DF_SCHEDULE_TEAM;
}

/* Where a pass finds what was loaded ahead of it. Values are kept between passes in the last two. */
typedef enum source { FROM_ROUND, FROM_REGISTERS, FROM_SHARED } source;

/* The rest of a loop over slots, which this closes. */
static void write_pass(df_writer *w, code_set targets, int stage, source from, const df_scope_state *outer) {
  if (from != FROM_SHARED) df_line(w, "if (!at.live) continue;");
  bind_held(w, &targets, from == FROM_SHARED);
  EACH_CODE(w, code) {
    if (from == FROM_ROUND || !is_kept(w, code)) continue;
    targets.has[code] = stage == df_first_pass(at(w, code));
    if (stage <= df_first_pass(at(w, code))) continue;
    df_line(w, from == FROM_SHARED ? "const auto x%d = staged%d.read(slot);" : "const auto &x%d = held%d[slot];", code,
            code);
    w->scope.has[code] |= DF_HAS_ALL;
  }
  df_write_targets(w, targets.has);
  EACH_CODE(w, code)
    if (from != FROM_ROUND && is_kept(w, code) && targets.has[code])
      df_line(w,
              from == FROM_SHARED ? "staged%d.write(slot, pack<float, %d>(x%d));"
                                  : "held%d[slot] = pack<float, %d>(x%d);",
              code, w->form->width, code);
  df_close(w, outer, "");
}

static void write_held_pass(df_writer *w, const code_set *targets, const char *lanes) {
  df_scope_state outer = open_slots(w, lanes);
  write_pass(w, *targets, 0, FROM_ROUND, &outer);
}

/* Opens a loop that loads what `targets` need, some slots at a time: from slot `first` on or, where that is NULL, all
 * of them backwards. */
static df_scope_state open_rounds(df_writer *w, const code_set *targets, const char *first) {
  code_set needed = closure(w, targets), held = held_loads(w, &needed);
  char last[32];
  snprintf(last, sizeof last, "team.last_round(%d)", w->form->slots);
  df_line(w, "#pragma unroll 1");
  df_scope_state outer = df_open(w, "for (Index round = %s; round < team.slots(); round %s= %d) {",
                                 first ? first : last, first ? "+" : "-", w->form->slots);
  declare_slots(w, &held, "held");
  write_fetch(w, &held, "held", "team.lanes(round + slot)");
  return outer;
}

/* Opens a loop over the slots in shared memory. It has no test inside, so that unrolling can batch its loads. */
static df_scope_state open_staged_slots(df_writer *w, int unroll) {
  df_line(w, "#pragma unroll %d", unroll);
  df_scope_state outer = df_open(w, "for (u32 slot = 0; slot < filled; slot++) {");
  df_line(w, "const auto at = team.lanes(slot, true);");
  return outer;
}

static void write_staging(const work *k) {
  df_writer *w = k->w;
  code_set held = held_loads(w, &k->needed);
  EACH_CODE(w, code)
    if (held.has[code])
      df_line(w, "const Staged<%E, %d, %d> staged%d(shared, staged_slots%d);", code, w->form->width, w->form->block,
              code, w->index);
  EACH_CODE(w, code)
    if (is_kept(w, code))
      df_line(w, "const Staged<float, %d, %d> staged%d(shared, staged_slots%d);", w->form->width, w->form->block, code,
              w->index);
  df_line(w, "const u32 filled = team.filled_slots(staged_slots%d);", w->index);
  df_scope_state outer = open_staged_slots(w, w->form->slots);
  EACH_CODE(w, code)
    if (held.has[code]) df_write_staging(w, code);
  df_close(w, &outer, "");
}

/* ---- Maps */

static void write_map(const work *k) {
  df_writer *w = k->w;
  const df_form *form = w->form;
  code_set held = held_loads(w, &k->needed);
  df_line(w, "const Map<%d, %s, %d, %d> map(%F, %s);", form->width, boolean(form->ragged), form->slots, form->block,
          w->program->columns, form->ragged ? "head0" : "0");
  df_line(w, "const auto at = map.whole();");
  write_row_values(k, 0);
  declare_slots(w, &held, "held");
  write_fetch(w, &held, "held", "map.lanes(slot)");
  write_held_pass(w, &k->own, "map.lanes(slot)");
}

static void write_turned_map(const work *k) {
  df_writer *w = k->w;
  const df_form *form = w->form;
  code_set along = held_loads(w, &k->needed), down = {0};
  EACH_CODE(w, code) {
    down.has[code] = k->needed.has[code] && at(w, code)->kind == DF_CODE_LOAD &&
                     df_class_of(w->key, at(w, code)) == DF_ACCESS_TURNED;
    along.has[code] &= !down.has[code];
  }
  df_line(w, "const Squares<%d, %d, %d, %d> map(%F, %F);", form->width, form->slots, form->across, form->block,
          w->program->rows, w->program->columns);
  declare_slots(w, &down, "held");
  declare_slots(w, &along, "held");
  write_fetch(w, &down, "held", "map.downwards(slot)");
  write_fetch(w, &along, "held", "map.lanes(slot)");
  write_held_pass(w, &k->own, "map.lanes(slot)");
}

/* ---- Teams */

static int state_lanes(const df_form *form) { return form->down ? form->width : 1; }

static void declare_team(df_writer *w, bool collects) {
  const df_form *form = w->form;
  int across = collects ? form->collecting_across : form->across, lanes = collects ? form->block / across : form->lanes;
  char pieces[16] = "1", head_per_row[24] = "0", head[16] = "0";
  if (form->split && !collects) snprintf(pieces, sizeof pieces, "pieces%d", w->index);
  if (form->ragged) snprintf(head, sizeof head, "head%d", w->index);
  if (form->ragged && !form->down) snprintf(head_per_row, sizeof head_per_row, "head_per_row%d", w->index);
  df_line(w, "Team<%d, %s, %s, %d, %d, %d> team({%F, %F, chunk%d, %s, %s, %s});", form->width, boolean(form->ragged),
          boolean(form->down), lanes, across, form->block, w->program->rows, w->program->columns, w->index, pieces,
          head_per_row, head);
  if (form->split == DF_SPLIT_CLUSTER || df_is_staged(form) || form->holding == DF_HOLD_TILE)
    df_line(w, "Shared shared;");
  if (form->split == DF_SPLIT_CLUSTER)
    df_line(w, "Cluster<decltype(team), %d, %d> cluster(shared, team);", form->across,
            df_largest_state_bytes(w->program) * state_lanes(form));
}

static void declare_partials(df_writer *w, int program) {
  df_line(w, "Partials partials = {partials%d, pitch%d, pieces%d};", program, program, program);
}

static void write_team_pass(const work *k, int stage) {
  df_writer *w = k->w;
  code_set targets = pass_targets(k, stage);
  df_holding holding = w->form->holding;
  if (holding == DF_HOLD_REGISTERS) {
    df_scope_state outer = open_slots(w, "team.lanes(slot)");
    write_pass(w, targets, stage, FROM_REGISTERS, &outer);
  }
  if (holding == DF_HOLD_RELOAD || holding == DF_HOLD_OVERFLOWING) {
    char first[24] = "0";
    if (holding == DF_HOLD_OVERFLOWING) snprintf(first, sizeof first, "staged_slots%d", w->index);
    /* Passes take turns in direction, so that each starts on what the cache still holds. */
    bool backwards = holding == DF_HOLD_RELOAD && (df_pass_count(w->program) - stage) % 2 == 0;
    bool in_parts = holding == DF_HOLD_RELOAD && stage < w->program->last_stage; /* which keeps long sums accurate */
    df_scope_state outer = open_rounds(w, &targets, backwards ? NULL : first);
    if (in_parts) df_line(w, "decltype(stage%d) part;", stage);
    write_held_pass(w, &targets, "team.lanes(round + slot)");
    if (in_parts) df_line(w, "stage%d.merge(part);", stage);
    df_close(w, &outer, "");
  }
  if (df_is_staged(w->form) || holding == DF_HOLD_TILE) {
    if (stage == 0) df_line(w, "await_copies();");
    if (stage == 0 && holding == DF_HOLD_TILE) df_line(w, "__syncthreads();");
    df_scope_state outer = open_staged_slots(w, w->form->width > 1 ? 2 : w->form->slots);
    write_pass(w, targets, stage, FROM_SHARED, &outer);
  }
}

/* Stages before `first` were reduced by earlier kernels. Stage `last`, if it has reductions, is left to the next. */
static void write_stages(const work *k, int first, int last) {
  df_writer *w = k->w;
  for (int stage = 0; stage <= last; stage++) {
    bool reduces = stage < w->program->last_stage;
    df_line(w, "");
    if (stage) write_row_values(k, stage);
    if (reduces) df_line(w, "Each<Loop%dStage%d, %d> stage%d;", w->index, stage, state_lanes(w->form), stage);
    if (stage < first) {
      df_line(w, "team.collect(stage%d, partials);", stage);
      continue;
    }
    if (stage < df_pass_count(w->program)) write_team_pass(k, stage);
    if (!reduces) continue;
    df_line(w, "team.reduce%s(stage%d);", w->form->schedule == DF_SCHEDULE_SWEEP ? "<2>" : "", stage);
    if (w->form->split == DF_SPLIT_CLUSTER) df_line(w, "cluster.exchange(stage%d);", stage);
    if (w->form->split == DF_SPLIT_KERNELS) df_line(w, "team.publish(stage%d, partials);", stage);
  }
  write_row_stores(k);
}

static void write_team(const work *k, int first, int last) {
  df_writer *w = k->w;
  declare_team(w, w->form->split == DF_SPLIT_KERNELS && first == df_pass_count(w->program));
  if (w->form->split == DF_SPLIT_KERNELS) declare_partials(w, w->index);
  df_line(w, "const auto at = team.whole();");
  write_row_values(k, 0);
  if (df_is_staged(w->form)) write_staging(k);
  if (w->form->holding == DF_HOLD_TILE) {
    EACH_CODE(w, code)
      if (k->needed.has[code] && df_is_in_tile(w->key, at(w, code))) df_write_tile(w, code);
    df_line(w, "const u32 filled = team.filled_slots(~0u);");
  }
  if (w->form->holding == DF_HOLD_REGISTERS) {
    code_set held = held_loads(w, &k->needed);
    declare_slots(w, &held, "held");
    EACH_CODE(w, code)
      if (is_kept(w, code)) df_line(w, "Pack<float, %d> held%d[%d];", w->form->width, code, w->form->slots);
    write_fetch(w, &held, "held", "team.lanes(slot)");
  }
  if (w->form->split == DF_SPLIT_CLUSTER) df_line(w, "cluster.meet();");
  write_stages(k, first, last);
  if (w->form->holding != DF_HOLD_TILE) return;
  df_line(w, "__syncthreads();");
  EACH_CODE(w, code)
    if (k->own.has[code] && df_is_in_tile(w->key, at(w, code))) df_line(w, "tile%d.flush();", code);
}

/* ---- Sweeps */

/* Loads that all rows share are made once. The others, and the row's own values, are made a row ahead. */
static void write_sweep(const work *k) {
  df_writer *w = k->w;
  code_set held = held_loads(w, &k->needed), shared = {0}, ahead = {0}, scalars = {0};
  EACH_CODE(w, code) {
    const df_instruction *it = at(w, code);
    (it->varies & DF_BY_ROW ? &ahead : &shared)->has[code] = held.has[code];
    scalars.has[code] = k->needed.has[code] && it->kind == DF_CODE_LOAD && !it->stage && !(it->varies & DF_BY_COLUMN);
  }
  declare_team(w, false);
  declare_partials(w, w->family->swept);
  df_line(w, "Each<Loop%dStage0, %d> closed[%d];", w->family->swept, w->form->width, w->form->slots);
  declare_slots(w, &held, "held");
  declare_slots(w, &ahead, "next");
  EACH_CODE(w, code)
    if (scalars.has[code]) df_line(w, "%P next%d;", code, code);
  write_fetch(w, &shared, "held", "team.lanes(slot)");

  df_scope_state outer = df_open(w, "const auto prefetch = [&](decltype(team) team) {");
  df_line(w, "const auto at = team.whole();");
  df_write_targets(w, scalars.has);
  EACH_CODE(w, code)
    if (scalars.has[code]) df_line(w, "next%d = x%d;", code, code);
  write_fetch(w, &ahead, "next", "team.lanes(slot)");
  df_close(w, &outer, ";");
  df_line(w, "prefetch(team);");
  if (w->form->split == DF_SPLIT_CLUSTER) df_line(w, "cluster.meet();");

  df_line(w, "#pragma unroll 1");
  outer = df_open(w, "for (; goes_on(team); team = next_row(team)) {");
  EACH_CODE(w, code) {
    if (ahead.has[code]) df_line(w, "FOR(slot, %d) held%d[slot] = next%d[slot];", w->form->slots, code, code);
    if (!scalars.has[code]) continue;
    df_line(w, "const auto x%d = next%d;", code, code);
    w->scope.has[code] |= DF_HAS_ALL;
  }
  df_line(w, "prefetch(next_row(team));");
  df_line(w, "const auto at = team.whole();");
  write_row_values(k, 0);
  write_stages(k, 0, w->program->last_stage);
  df_close(w, &outer, "");
  df_line(w, "FOR(slot, %d) close_columns(team, slot, closed[slot], partials);", w->form->slots);
}

/* ---- Scans */

static void write_scan(const work *k) {
  df_writer *w = k->w;
  df_code scan = 0;
  EACH_CODE(w, code)
    if (at(w, code)->kind == DF_CODE_SCAN) scan = code;
  code_set summands = {0};
  summands.has[scan] = true;
  if (!scan) return; /* the value is empty at every size */
  declare_team(w, false);
  df_line(w, "const auto at = team.whole();");
  write_row_values(k, 0);
  df_line(w, "Each<Loop0Stage0, %d> carried;", state_lanes(w->form));
  if (w->form->split) {
    df_line(w, "Partials earlier = {partials0, pitch0, team.piece};");
    df_line(w, "team.collect(carried, earlier);");
  }
  df_scope_state rounds = open_rounds(w, &k->own, "0"), slots = open_slots(w, "team.lanes(round + slot)");
  df_line(w, "if (round + slot >= team.slots()) break;");
  bind_held(w, &k->own, false);
  df_write_targets(w, summands.has);
  df_line(w, "scan_%s(team, x%d, carried);", w->form->down ? "down" : "along", scan);
  df_write_targets(w, k->own.has);
  df_close(w, &slots, "");
  df_close(w, &rounds, "");
}

/* A sweep runs the closing reductions, and saves a row's results only where another closing program is left. */
static bool is_left_out(const df_writer *w, const df_instruction *it) {
  bool sweeps = w->form->schedule == DF_SCHEDULE_SWEEP;
  if (it->kind == DF_CODE_CLOSE) return !sweeps;
  return sweeps && w->family->program_count == 2 && it->kind == DF_CODE_STORE &&
         w->family->tensors.items[it->number.integer].buffer < 0;
}

void df_write_body(df_writer *w, int kernel) {
  int first = 0, last = w->program->last_stage;
  if (w->form->split == DF_SPLIT_KERNELS || w->form->schedule == DF_SCHEDULE_SCAN)
    first = last -= df_kernel_count(w->program, w->form) - 1 - kernel;
  work k = {.w = w};
  EACH_CODE(w, code) {
    const df_instruction *it = at(w, code);
    int stage = df_pass_of(it) < 0 ? w->program->last_stage : df_pass_of(it);
    k.own.has[code] =
        (df_is_effect(it) || it->kind == DF_CODE_REDUCE) && stage >= first && stage <= last && !is_left_out(w, it);
  }
  k.needed = closure(w, &k.own);
  /* The kernel that finds the totals of a scan's pieces is a team's. */
  switch (last < w->program->last_stage ? DF_SCHEDULE_TEAM : w->form->schedule) {
  case DF_SCHEDULE_MAP: write_map(&k); break;
  case DF_SCHEDULE_TURNED: write_turned_map(&k); break;
  case DF_SCHEDULE_SWEEP: write_sweep(&k); break;
  case DF_SCHEDULE_SCAN: write_scan(&k); break;
  default: write_team(&k, first, last);
  }
}
