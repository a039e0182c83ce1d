/* Variants and rankings in words. */
#include "kernels/chain/chain.h"

#include <inttypes.h>

static void describe_tiling(df_text *text, const df_kernel_head *head, bool has_rows) {
  static const char *const holdings[] = {[DF_HOLD_REGISTERS] = " registers",
                                         [DF_HOLD_SHARED] = " shared",
                                         [DF_HOLD_OVERFLOWING] = " overflowing",
                                         [DF_HOLD_NOTHING] = " rounds"};
  static const char *const splits[] = {[DF_SPLIT_NONE] = "",
                                       [DF_SPLIT_CLUSTER] = " cluster",
                                       [DF_SPLIT_GRID] = " grid",
                                       [DF_SPLIT_KERNELS] = " pieces",
                                       [DF_SPLIT_APART] = ""};
  const df_tiling *t = &head->tiling;
  if (has_rows) df_text_printf(text, "%s%s%s", t->outer ? " outer" : " inner", holdings[t->holding], splits[t->split]);
  if (head->schedule != &df_map_schedule) df_text_printf(text, " block=%d", t->block);
  if (head->schedule != &df_map_schedule && t->lanes) df_text_printf(text, " lanes=%d", t->lanes);
  if (t->across > 1) df_text_printf(text, " across=%d", t->across);
  df_text_printf(text, " slots=%d width=%d", t->slots, t->width);
  if (t->fetching) df_text_put(text, t->fetching == DF_FETCH_AHEAD ? " ahead" : " parked");
  if (t->pace) df_text_printf(text, " pace=%d", t->pace);
  if (t->ragged) df_text_put(text, " ragged");
  if (t->repeats && head->schedule == &df_tile_schedule) df_text_put(text, " repeats");
}

static void describe_kernel(df_text *text, const df_kernel *kernel) {
  const df_program *program = &kernel->program;
  df_text_put(text, kernel->head.schedule->name);
  if (kernel->head.schedule == &df_collect_schedule) return;
  df_text_put(text, program->scan ? " scan" : program->has_one_pass_state ? " online" : "");
  describe_tiling(text, &kernel->head, program->reducing_passes || program->scan);
  df_text_printf(text, " index=%d", kernel->head.index_bits);
  const char *separator = " access=";
  DF_EACH_INSTRUCTION(program, it) {
    if (!df_is_access(it)) continue;
    bool is_left_in_cache = kernel->head.tiling.holding == DF_HOLD_SHARED && it->kind == DF_CODE_LOAD && !it->held &&
                            it->varies & DF_BY_COLUMN && it->passes & (it->passes - 1);
    df_text_printf(text, "%s%s%s", separator, df_access_class_name(it->access), is_left_in_cache ? "(reloaded)" : "");
    separator = ",";
  }
}

void df_variant_describe(df_text *text, df_variant variant) {
  if (df_is_chain_variant(variant)) {
    df_chain_describe(text, variant);
    return;
  }
  if (!variant.length) df_text_put(text, "nothing");
  for (const char *bytes = variant.bytes; variant.length && bytes < (const char *)variant.bytes + variant.length;) {
    df_kernel kernel;
    if (bytes != variant.bytes) df_text_put(text, ", then ");
    bytes = df_kernel_load(bytes, &kernel);
    describe_kernel(text, &kernel);
  }
}

/* ---- A ranking */

static const char *bound_of(const df_estimate *e) {
  static const char *const names[] = {"memory", "the L2 cache", "the L1 cache", "instructions", "latency"};
  const double cycles[] = {e->memory, e->cache, e->pipe, e->issue, e->latency};
  int worst = 0;
  for (int i = 1; i < DF_COUNT(cycles); i++)
    if (cycles[i] > cycles[worst]) worst = i;
  return names[worst];
}

static void explain_grid(df_text *text, const df_candidate *c) {
  const df_digits *of = c->order->of;
  df_text_printf(text, "%" PRId64 " x %" PRId64 " blocks", c->tiles, c->pieces);
  if (c->schedule == &df_fold_schedule) df_text_printf(text, " of %" PRId64 " rows", of[DF_ROW].total);
  if (c->schedule == &df_tile_schedule)
    df_text_printf(text, " of %" PRId64 " x %" PRId64, of[DF_ROW].total, of[DF_COLUMN].total);
  df_text_printf(text, ", %d resident, bound by %s", c->estimate.resident, bound_of(&c->estimate));
}

static void explain_way(df_text *text, const df_call_numbers *call, const df_way *way) {
  df_bound_way bound = {.variant.env = text->env};
  df_text_printf(text, "%10.1f us  ", way->microseconds);
  if (df_bind_way(call, way, &bound))
    df_variant_describe(text, (df_variant){bound.variant.bytes, bound.variant.length});
  for (int i = 0; i < way->count; i++) {
    df_text_put(text, i ? "; " : " (");
    explain_grid(text, way->candidates[i]);
  }
  df_text_put(text, way->count ? ")\n" : "\n");
  df_text_free(&bound.variant);
}

/* Those for the first program of the best way's route, and of a sweep. */
static void explain_refusals(df_text *text, const df_ranking *ranking) {
  for (int i = 0; i < ranking->refusals.count; i++) {
    const df_refusal *refusal = &ranking->refusals.items[i];
    bool is_best = refusal->route == ranking->ways.items[0].route && refusal->program == 0;
    bool is_sweeps = refusal->schedule == df_sweep_schedule.name;
    bool closes = ranking->ways.items[0]
                      .candidates[0]
                      ->nest->call->family->programs.items[refusal->route->programs[0]]
                      .collector >= 0;
    if (is_sweeps ? closes : is_best) df_text_printf(text, "    %s declines: %s\n", refusal->schedule, refusal->reason);
  }
}

static int explain_ways(df_text *text, const df_call_numbers *call, int most) {
  df_ranking ranking = df_rank(call, INT64_MAX, true);
  int count = df_failed(text->env) ? 0 : ranking.ways.count;
  if (count && ranking.ways.items[0].count) {
    df_text_put(text, "nest ");
    df_nest_print(text, ranking.ways.items[0].candidates[0]->nest);
    df_text_printf(text, ", %d candidate%s\n", count, count == 1 ? "" : "s");
    for (int i = 0; i < count && i < most; i++) explain_way(text, call, &ranking.ways.items[i]);
    explain_refusals(text, &ranking);
  } else {
    df_text_put(text, "nothing to do\n");
  }
  return count;
}

int df_explain_choice(df_text *text, const df_family *family, const df_target *target, const int64_t *symbols,
                      int most) {
  df_arena arena = {.env = text->env};
  df_call_numbers call = {&arena, family, target, .misalignments = DF_NEW(&arena, uint8_t, family->tensors.count)};
  int64_t *formulas = DF_NEW(&arena, int64_t, family->formulas.steps.count);
  bool has_sizes = !df_failed(text->env) && df_evaluate_family(&call, symbols, formulas);
  int count = has_sizes ? (family->is_chain ? df_chain_explain : explain_ways)(text, &call, most) : 0;
  df_arena_free(&arena);
  return count;
}
