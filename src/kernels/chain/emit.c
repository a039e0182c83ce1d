/* A chain's variant as CUDA text, and in words. */
#include "kernels/chain/chain.h"

#include "kernels/cuda/device.h"
#include "kernels/emit.h"

#include <inttypes.h>

typedef struct writer {
  df_source_writer source;
  const df_chain_tiling *tiling;
  df_code parts[DF_CHAIN_PART_COUNT]; /* the values that are given; 0 for none */
  const uint8_t *dependences;
} writer;

static void write_tiling(writer *w) {
  const df_chain_tiling *t = w->tiling;
  df_source_writer *s = &w->source;
  const df_code *parts = w->parts;
  df_line(s, "typedef %s Element;\n", df_element_type(t->dtype));
  df_in_scope outer = df_open(s, "struct Tiling {");
  df_line(s, "typedef ::Element Element;");
  df_line(s, "typedef %s Staged;", df_element_type(t->staged));
  df_line(s, "static constexpr int BLOCK = %d, ROWS = %d, KEYS = %d, WIDTH = %d, VALUE_WIDTH = %d;", t->block, t->rows,
          t->keys, t->width, t->value_width);
  df_line(s, "static constexpr int FRAGMENTS = %d, KEY_WARPS = %d, STAGES = %d, QUERY_STAGES = %d;", t->fragments,
          t->key_warps, t->stages, t->query_stages);
  df_line(s, "static constexpr bool TENSOR_CORES = %s, WIDE = %s, ALIGNED = %s, FOLDED = %s, PAIRED = %s;",
          df_boolean(t->tensor_cores), df_boolean(t->wide), df_boolean(t->aligned), df_boolean(t->folded),
          df_boolean(t->paired));
  df_line(s, "static constexpr bool SOFTMAX = %s, SCALES = %s, WEIGHS = %s, SPLIT = %s;",
          df_boolean(parts[DF_GIVES_SOFTMAX]), df_boolean(parts[DF_GIVES_SCALE]), df_boolean(parts[DF_GIVES_WEIGHT]),
          df_boolean(t->split));
  df_line(s, "static constexpr bool BOUNDED = %s, BOUNDED_BY_BATCH = %s, BOUNDED_BY_KEYS = %s;", df_boolean(t->bounded),
          df_boolean((w->dependences[parts[DF_GIVES_EMPTY]] | w->dependences[parts[DF_GIVES_FULL]]) & DF_ON_BATCH),
          df_boolean(parts[DF_GIVES_EMPTY_KEY] || parts[DF_GIVES_FULL_KEY]));
  df_close(s, &outer, ";\n");
}

/* ---- The rule */

/* Opens a function, and brings so many parts into its scope. */
static df_in_scope open_function(writer *w, const char *opening, int first_part, int count) {
  df_in_scope outer = df_open(&w->source, "%s", opening);
  for (int part = first_part; part < first_part + count; part++) df_write_first(&w->source, w->parts[part]);
  return outer;
}

/* Writes the loads of a value that depend on no more than `on`, so that the loops inside do not repeat them. */
static void write_loads(writer *w, df_code value, unsigned on) {
  on |= DF_ON_KEY_DATA;
  df_code_set needed = {0}, loads = {0};
  needed.has[value] = true;
  for (df_code code = value; code > 0; code--) {
    const df_instruction *it = df_written(&w->source, code);
    for (int k = 0; needed.has[code] && k < DF_COUNT(it->operands); k++) needed.has[it->operands[k]] = true;
    loads.has[code] = needed.has[code] && it->kind == DF_CODE_LOAD && !(w->dependences[code] & ~on);
  }
  df_write_targets(&w->source, &loads);
}

static void write_over_tile(writer *w, const char *name, df_code value, bool is_inside) {
  df_source_writer *s = &w->source;
  unsigned shared = w->tiling->folded ? 0 : DF_ON_BATCH;
  df_in_scope function = df_open(s, "auto %s = [&](const Lane<Tiling> &lane, float *tile) INLINED {", name);
  if (value) {
    df_line(s, "At at = lane.rows[0];");
    write_loads(w, value, shared);
    df_in_scope pairs = df_open(s, "FOR(pair, Lane<Tiling>::PAIRS) {");
    if (!is_inside) df_line(s, "if (lane.ends_before(pair)) break;");
    df_line(s, "lane.move_to_pair(at, pair, /* is_inside */ %s);", df_boolean(is_inside));
    write_loads(w, value, shared | DF_ON_KEY);
    df_in_scope rows = df_open(s, "FOR(r, 2) {");
    df_line(s, "lane.move_to_row(at, r);");
    df_line(s, "float *value = tile + 4 * pair + 2 * r;");
    df_code_set targets = {0};
    targets.has[value] = true;
    df_write_targets(s, &targets);
    df_line(s, "FOR(j, 2) value[j] = %J;", value);
    df_close(s, &rows, "");
    df_close(s, &pairs, "");
  }
  df_close(s, &function, ";");
}

static void write_key_bounds(writer *w) {
  df_source_writer *s = &w->source;
  df_code empty = w->parts[DF_GIVES_EMPTY_KEY], full = w->parts[DF_GIVES_FULL_KEY];
  df_code_set targets = {0};
  targets.has[empty] = targets.has[full] = true;
  df_in_scope outer = df_open(s, "auto key_bounds = [&](At at) INLINED {");
  df_write_targets(s, &targets);
  df_line(s, "Masking pair = {true, true};");
  df_line(s, empty ? "FOR(j, 2) pair.empty &= !at.owns(j) || %J;" : "pair.empty = false;", empty);
  df_line(s, "FOR(j, 2) pair.full &= !at.owns(j) || %J;", full);
  df_line(s, "return pair;");
  df_close(s, &outer, ";");
}

static void write_starts(writer *w) {
  const df_code *starts = w->parts + DF_GIVES_START;
  df_in_scope outer = open_function(w, "auto starts = [&](At at) {", DF_GIVES_START, DF_MATRIX_COUNT);
  df_line(&w->source, "return Starts{%F, %F, %F, %F};", starts[0], starts[1], starts[2], starts[3]);
  df_close(&w->source, &outer, ";");
}

/* Where a matrix starts is arithmetic on indices, so it is known while earlier kernels run. */
static void write_prefetch(writer *w) {
  df_in_scope outer = df_open(&w->source, "{");
  df_line(&w->source, "let_next_kernel_start();");
  write_starts(w);
  df_line(&w->source, "prefetch_first_tile<Tiling>(chain, starts);");
  df_close(&w->source, &outer, "");
}

static void write_rule(writer *w) {
  df_source_writer *s = &w->source;
  const df_code *parts = w->parts;
  df_line(s, "const At at = {0, 0, true, At::ALL};");
  DF_EACH_CODE(s, code) /* what is the same everywhere is computed once */
    if (!w->dependences[code] && !df_is_effect(df_written(s, code))) df_write_first(s, code);
  write_starts(w);
  df_in_scope outer = open_function(w, "auto bounds = [&](At at, Span span) {", DF_GIVES_EMPTY, 2);
  df_line(s, parts[DF_GIVES_EMPTY] ? "return Masking{%F, %F};" : "return Masking{!%F, %F};", parts[DF_GIVES_EMPTY],
          parts[DF_GIVES_FULL]);
  df_close(s, &outer, ";");
  write_key_bounds(w);
  df_code full_score = parts[DF_GIVES_FULL_SCORE] ? parts[DF_GIVES_FULL_SCORE] : parts[DF_GIVES_SCORE];
  write_over_tile(w, "score", parts[DF_GIVES_SCORE], false);
  write_over_tile(w, "full_score", parts[DF_GIVES_SCALE] ? 0 : full_score, true);
  write_over_tile(w, "weigh", parts[DF_GIVES_WEIGHT], false);
  open_function(w, "auto finish = [&](At at, float largest, float sum) -> float {", DF_GIVES_FACTOR, 1);
  df_line(s, "return %F;", parts[DF_GIVES_FACTOR]);
  df_close(s, &outer, ";");
  df_line(s, "const auto rule = rule_of(%F, starts, bounds, key_bounds, score, full_score, weigh, finish);",
          parts[DF_GIVES_SCALE]);
}

/* Left to itself, ptxas spills these to fit more blocks: those with no tensor cores, and narrow ones that only scale.
 */
static bool is_tight(const writer *w) {
  const df_chain_tiling *t = w->tiling;
  return !t->tensor_cores || (t->key_warps == 1 && t->value_width <= 32 && w->parts[DF_GIVES_SCALE]);
}

static void write_kernel(writer *w, const char *name, int threads, bool prefetches, const char *call) {
  df_source_writer *s = &w->source;
  df_text_printf(s->text, "extern \"C\" __global__ void __launch_bounds__(%d%s) %s(", threads,
                 w->tiling->by_warpgroups || is_tight(w) ? ", 1" : "", name);
  df_write_parameters(s->text, s->kernel);
  df_in_scope outer = df_open(s, ") {");
  df_text_put(s->text, "  const Chain<Element> chain = {");
  for (int i = 0, fields = 0; i < s->kernel->parameters.count; i++) {
    const df_parameter *parameter = &s->kernel->parameters.items[i];
    if (parameter->role != DF_FOR_LOOP) continue;
    df_text_printf(s->text, "%s%s", fields++ % 6 ? " " : "\n      ", parameter->name);
    df_text_printf(s->text, parameter->suffix < 0 ? "," : "%d,", parameter->suffix);
  }
  df_text_put(s->text, "\n  };\n");
  df_line(s, "typedef Spot<Tiling> At;");
  if (prefetches) write_prefetch(w);
  df_line(s, "await_earlier_kernels();");
  write_rule(w);
  df_line(s, "%s;", call);
  df_close(s, &outer, "\n");
}

void df_chain_emit(df_text *text, df_variant variant) {
  const df_chain_tiling *t = variant.bytes;
  df_kernel kernel;
  df_kernel_load((const char *)(t + 1), &kernel);
  df_arena arena = {.env = text->env};
  writer w = {{text, &kernel, &kernel.program, &kernel.head.tiling, .number = 0},
              t,
              .dependences = df_chain_dependences(&arena, &kernel.program)};
  DF_EACH_INSTRUCTION(&kernel.program, it)
    if (it->kind == DF_CODE_GIVE) w.parts[it->op] = it->operands[0];
  if (w.dependences) {
    df_write_common_headers(text, kernel.head.index_bits);
    df_text_printf(text, "%s\n%s\n%s\n// ---- The group: ", df_device_matrix_ptx, df_device_chain,
                   t->by_warpgroups ? df_device_chain_warpgroups : df_device_chain_warps);
    df_chain_describe(text, variant);
    df_text_put(text, "\n\n");
    write_tiling(&w);
    write_kernel(&w, "df_chain", t->block, t->key_warps > 1,
                 t->by_warpgroups ? "run_warpgroups<Tiling>(chain, rule, query_map, key_map, value_map)"
                                  : "run_warps<Tiling>(chain, rule)");
    if (t->split) write_kernel(&w, "df_chain_merge", 32, false, "merge_pieces<Tiling>(chain, rule)");
  }
  df_arena_free(&arena);
}

/* ---- In words */

static void describe_tiling(df_text *text, const df_chain_tiling *t) {
  df_text_printf(text, "chain %s%s rows=%d keys=%d", t->by_warpgroups ? "warpgroups" : "warps",
                 t->tensor_cores ? "" : " plain", t->rows, t->keys);
  if (t->key_warps > 1) df_text_printf(text, "x%d", t->key_warps);
  df_text_printf(text, " widths=%d,%d stages=%d%s%s%s%s%s", t->width, t->value_width, t->stages, t->wide ? " wide" : "",
                 t->aligned ? "" : " unaligned", t->folded ? " folded" : "", t->bounded ? " bounded" : "",
                 t->split ? " split" : "");
}

void df_chain_describe(df_text *text, df_variant variant) {
  const df_chain_tiling *t = variant.bytes;
  df_kernel kernel;
  df_kernel_load((const char *)(t + 1), &kernel);
  describe_tiling(text, t);
  df_text_printf(text, " index=%d", kernel.head.index_bits);
  const char *separator = " access=";
  DF_EACH_INSTRUCTION(&kernel.program, it) {
    if (it->kind != DF_CODE_LOAD) continue;
    df_text_printf(text, "%s%s", separator, df_access_class_name(it->uniform ? DF_ACCESS_SPLAT : it->access));
    separator = ",";
  }
}

int df_chain_explain(df_text *text, const df_call_numbers *call, int most) {
  df_chain_problem p;
  df_chain_ranking ranking;
  if (!df_chain_problem_init(&p, call) || !df_chain_has_work(&p)) {
    df_text_put(text, "nothing to do\n");
    return 0;
  }
  df_rank_chain(&p, &ranking);
  df_text_printf(text, "chain of %" PRId64 " x %" PRId64 " queries by %" PRId64 " keys, %d candidates\n", p.batch,
                 p.queries, p.keys, ranking.count);
  for (const df_chain_candidate *c = ranking.candidates; c < ranking.candidates + ranking.count && most--; c++) {
    df_text_printf(text, "%10.1f us  ", c->microseconds);
    describe_tiling(text, &c->tiling);
    df_text_printf(text, " (%" PRId64 " x %" PRId64 " items)\n", c->groups * c->blocks * c->slices, c->pieces);
  }
  return ranking.count;
}
