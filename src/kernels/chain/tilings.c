/* The tilings that a chain's kernels can have at a call, ranked by a model of their cycles. */
#include "kernels/chain/chain.h"

#include "base/checked.h"

#include <math.h>

enum {
  WARP = 32,
  SPARE_BYTES = 16, /* after each row of a tile that warps stage */
  MOST_PIECES = 64,
  LEAST_PIECE_KEYS = 32,
  MOST_PIECE_ROWS = 128,         /* for each multiprocessor */
  RING_SPARE_BYTES = 1024 + 512, /* for alignment and barriers */
};

/* Cycles of a multiprocessor, fitted to the candidates' times on an H200. */
static const double CYCLES_IN_A_MICROSECOND = 1755, LAUNCH = 770, MERGE = 2660, MERGED_BYTE = 0.003;
static const struct {
  double start, item, tile;     /* of a block */
  double key, stored_column;    /* the latency for each key of a tile; of a warpgroup, for each column of its result */
  double product, score, extra; /* of a warpgroup, for each key: by width, and by instruction beyond the softmax */
} WARPGROUPS = {3290, 1390, 480, 2.15, 4.64, 0.0215, 2.7, 1.15};
static const struct {
  double item, shared_rows, tile; /* latencies */
  double staged_byte, stored_column, step;
  double score, extra, score_latency; /* of a fragment, for each key */
} WARPS = {3370, 740, 410, 0.034, 2.2, 37, 0.12, 0.47, 5.8};
/* Of a fragment, for each key and unit of width: without tensor cores, and with them. */
static const double PRODUCT[] = {0.225, 0.0039}, PRODUCT_LATENCY[] = {0.2, 0.069};
static const double UNALIGNED_STAGING = 4; /* times as much */

typedef struct effort {
  double work, loads; /* instructions, and elements */
} effort;

typedef struct ranker {
  const df_chain_problem *problem;
  const df_target *target;
  df_chain_ranking *ranking;
  df_chain_tiling common;
  effort full, edge; /* for each score of a full tile, and of any other */
} ranker;

/* Kernels are compiled for so many widths, and pad the others. */
static uint16_t bucket_of(int64_t width) {
  static const uint16_t buckets[] = {32, 48, 64, 80, 96, 128, 192, DF_CHAIN_MOST_WIDTH};
  int i = 0;
  while (i + 1 < DF_COUNT(buckets) && buckets[i] < width) i++;
  return buckets[i];
}

/* ---- The model */

static double items_of(const df_chain_candidate *c) {
  return (double)c->groups * (double)c->blocks * (double)c->slices * (double)c->pieces;
}

typedef struct load {
  double items, tiles; /* of the busiest multiprocessor, and of each item */
} load;

/* A mask with bounds is taken to be causal. Its items differ, so that enough of them even out. */
static load load_of(const ranker *r, const df_chain_candidate *c) {
  const df_chain_problem *p = r->problem;
  const df_chain_tiling *t = &c->tiling;
  int64_t keys = (int64_t)t->keys * t->key_warps;
  double items = items_of(c) / r->target->multiprocessors;
  load s = {ceil(items), (double)df_ceil_div(df_ceil_div(p->keys, keys), c->pieces)};
  if (!t->bounded || !p->parts[DF_GIVES_EMPTY] || c->blocks == 1 || items <= 1) return s;
  double mean_keys = (double)p->keys - (double)(df_min64(p->queries, p->keys) - t->rows) / 2;
  return (load){items > 2 ? items : s.items, fmin(s.tiles, (mean_keys / (double)keys + 0.5) / (double)c->pieces)};
}

static double cycles_by_warpgroups(const ranker *r, const df_chain_candidate *c) {
  const df_chain_tiling *t = &c->tiling;
  load s = load_of(r, c);
  double groups = t->rows / 64.0;
  double key = WARPGROUPS.product * (t->width + t->value_width) + WARPGROUPS.score + WARPGROUPS.extra * r->full.work;
  double tile = WARPGROUPS.tile + t->keys * (groups * key + WARPGROUPS.key);
  double item = WARPGROUPS.item + s.tiles * tile + groups * t->value_width * WARPGROUPS.stored_column;
  return WARPGROUPS.start + s.items * item;
}

static int64_t resident_blocks(const ranker *r, const df_chain_candidate *c) {
  const df_chain_tiling *t = &c->tiling;
  int64_t registers = df_min64(255, 56 + t->fragments * (t->keys + t->value_width) * 5 / 8);
  return df_max64(1, df_min64(r->target->multiprocessor_shared_bytes / (c->shared_bytes + 1024),
                              r->target->multiprocessor_registers / (registers * t->block)));
}

static double cycles_by_warps(const ranker *r, const df_chain_candidate *c) {
  const df_chain_tiling *t = &c->tiling;
  load s = load_of(r, c);
  double bytes = (double)df_dtype_size(t->staged), warps = (double)t->block / WARP, keys = t->fragments * t->keys;
  double widths = (t->wide ? (double)df_ceil_div(r->problem->width, t->width) * t->width : t->width) + t->value_width;
  double passes = t->tensor_cores ? bytes / 2 : 1;

  double key = PRODUCT[t->tensor_cores] * widths * passes + WARPS.score + WARPS.extra * r->full.work;
  double staging = WARPS.staged_byte * t->keys * t->key_warps * widths * bytes * (t->aligned ? 1 : UNALIGNED_STAGING);
  double stores = WARPS.stored_column * warps * t->fragments * t->value_width;
  double busy = s.items * (s.tiles * (warps * (keys * key + WARPS.step) + staging) + stores);

  double tile_wait = WARPS.tile + keys * (PRODUCT_LATENCY[t->tensor_cores] * widths * passes + WARPS.score_latency);
  double item_wait = WARPS.item + (t->key_warps > 1) * WARPS.shared_rows + s.tiles * tile_wait;
  return hypot(busy, ceil(s.items / (double)resident_blocks(r, c)) * item_wait);
}

static int64_t bytes_of_piece(const ranker *r) {
  return r->problem->batch * r->problem->queries * (r->common.value_width + 2) * (int64_t)sizeof(float);
}

/* The kernel's own cycles and memory's join in a soft maximum. */
static double microseconds_of(const ranker *r, const df_chain_candidate *c) {
  const df_chain_problem *p = r->problem;
  double rows = (double)p->batch * ((double)p->queries + (double)p->keys / (double)df_max64(1, p->sharing));
  double memory =
      rows * (double)(p->width + p->value_width) * (double)df_dtype_size(p->dtype) / r->target->memory_speed;
  double own = (c->tiling.by_warpgroups ? cycles_by_warpgroups : cycles_by_warps)(r, c);
  double merge = c->pieces > 1 ? MERGE + MERGED_BYTE * (double)(c->pieces * bytes_of_piece(r)) : 0;
  return (LAUNCH + sqrt(hypot(own * own, memory * memory)) + merge) / CYCLES_IN_A_MICROSECOND;
}

/* For each score, to compute one of the parts. */
static effort effort_of(const df_chain_problem *problem, int part) {
  const df_program *program = problem->program;
  bool *is_needed = problem->parts[part] ? DF_NEW(problem->call->arena, bool, program->code.count) : NULL;
  effort total = {0};
  if (is_needed) is_needed[problem->parts[part]->operands[0]] = true;
  for (df_code code = program->code.count - 1; is_needed && code > 0; code--) {
    const df_instruction *it = df_code_at(program, code);
    unsigned on = problem->dependences[code];
    if (!is_needed[code]) continue;
    for (int k = 0; k < DF_COUNT(it->operands); k++) is_needed[it->operands[k]] = true;
    bool computes = it->kind == DF_CODE_COMPUTE && it->operands[0];
    bool is_costly = computes && it->op != DF_OP_TEXT && df_ops[it->op].traits & DF_COSTLY;
    double share = on & DF_ON_PRODUCT || (on & DF_ON_KEY && on & DF_ON_QUERY) ? 1 : on & DF_ON_KEY ? 0.5 : 0;
    total.work += share * (it->kind == DF_CODE_LOAD ? 4 : is_costly ? 12 : computes);
    total.loads += it->kind == DF_CODE_LOAD ? share : 0;
  }
  return total;
}

/* ---- Candidates */

static unsigned parts_present(const df_chain_problem *p, unsigned dependence) {
  unsigned present = 0;
  for (int part = DF_GIVES_SCALE; part < DF_CHAIN_PART_COUNT; part++)
    if (p->parts[part] && (!dependence || p->dependences[p->parts[part]->operands[0]] & dependence))
      present |= 1U << part;
  return present;
}

/* No bound holds where integers wrap, and no test of a key where rows of several matrices are folded together. What is
 * known of a full tile takes all the tests for being full. */
static unsigned omitted_parts(const df_chain_problem *p, bool has_bounds, bool folded) {
  const unsigned of_keys = 1 << DF_GIVES_EMPTY_KEY | 1 << DF_GIVES_FULL_KEY;
  const unsigned of_spans = 1 << DF_GIVES_EMPTY | 1 << DF_GIVES_FULL,
                 of_full = 1 << DF_GIVES_FULL | 1 << DF_GIVES_FULL_KEY;
  unsigned omitted = parts_present(p, 0) & (has_bounds ? 0 : of_keys | of_spans);
  if (folded) omitted |= parts_present(p, DF_ON_BATCH) & of_keys;
  return omitted & of_full ? omitted | of_full | 1 << DF_GIVES_SCALE | 1 << DF_GIVES_FULL_SCORE : omitted;
}

static df_chain_candidate candidate_for(const ranker *r, df_chain_tiling tiling) {
  const df_chain_problem *p = r->problem;
  int64_t heads = tiling.folded ? p->sharing : 1;
  unsigned omitted = omitted_parts(p, tiling.bounded, tiling.folded);
  tiling.bounded = (parts_present(p, 0) & ~omitted) >> DF_GIVES_EMPTY;
  return (df_chain_candidate){.tiling = tiling,
                              .omitted = omitted,
                              .groups = p->batch / heads,
                              .blocks = df_ceil_div(heads * p->queries, tiling.rows),
                              .slices = df_ceil_div(p->value_width, tiling.value_width),
                              .pieces = 1};
}

static void offer(ranker *r, df_chain_candidate c) {
  df_chain_ranking *ranking = r->ranking;
  const df_target *target = r->target;
  if (c.shared_bytes > target->block_shared_bytes || c.tiling.block > target->block_threads ||
      (!c.tiling.wide && items_of(&c) > target->grid_blocks))
    return;
  c.microseconds = microseconds_of(r, &c);
  int at = ranking->count++;
  for (; at && ranking->candidates[at - 1].microseconds > c.microseconds; at--)
    ranking->candidates[at] = ranking->candidates[at - 1];
  ranking->candidates[at] = c;
}

static df_chain_candidate by_warps(const ranker *r, df_chain_tiling t, int fragments, int keys, int key_warps,
                                   int stages) {
  int64_t bytes = (int64_t)df_dtype_size(t.staged), warps = key_warps > 1 ? key_warps : 4;
  t.block = (uint16_t)(WARP * warps);
  t.rows = (uint16_t)(warps / key_warps * 16 * fragments);
  t.fragments = (uint8_t)fragments;
  t.keys = (uint16_t)keys;
  t.key_warps = (uint8_t)key_warps;
  t.stages = (uint8_t)stages;
  df_chain_candidate c = candidate_for(r, t);
  int64_t pitch = t.width * bytes + SPARE_BYTES, value_pitch = t.value_width * bytes + SPARE_BYTES;
  c.shared_bytes = t.rows * pitch + (int64_t)stages * keys * key_warps * (pitch + value_pitch);
  if (key_warps > 1) c.shared_bytes = df_max64(c.shared_bytes, warps * 16 * (t.value_width + 2) * 4);
  return c;
}

/* Where there are too few items to fill the GPU, it is also offered with its keys in pieces. */
static void offer_with_pieces(ranker *r, df_chain_candidate c, int64_t resident) {
  offer(r, c);
  int64_t most = df_ceil_div(r->problem->keys, c.tiling.keys * df_max64(2, c.tiling.key_warps));
  c.pieces = df_min64(resident * r->target->multiprocessors / (c.groups * c.blocks), most);
  c.pieces = df_min64(c.pieces, r->ranking->scratch_bytes / bytes_of_piece(r));
  c.tiling.split = true;
  if (c.pieces > 1) offer(r, c);
}

/* It depends on the sizes alone. All pieces together have no more rows than keep the GPU busy. */
static int64_t most_scratch_bytes(const ranker *r) {
  int64_t rows = r->problem->batch * r->problem->queries;
  int64_t pieces = df_min64(df_min64(MOST_PIECES, df_ceil_div(r->problem->keys, LEAST_PIECE_KEYS)),
                            (int64_t)r->target->multiprocessors * MOST_PIECE_ROWS / rows);
  return pieces > 1 && rows <= r->target->grid_blocks ? pieces * bytes_of_piece(r) : 0;
}

/* The warps share their rows. One kernel serves with and without pieces. */
static void offer_few_rows(ranker *r, df_chain_tiling t) {
  bool is_narrow = (size_t)(t.width + t.value_width) * df_dtype_size(t.staged) <= 256;
  t.split = true;
  for (int warps = 4; warps <= 8; warps *= 2) {
    df_chain_candidate c = by_warps(r, t, 1, is_narrow ? 32 : 16, warps, 3);
    if (c.shared_bytes > r->target->block_shared_bytes) c = by_warps(r, t, 1, 16, warps, 2);
    offer_with_pieces(r, c, 8 / warps);
  }
  df_chain_candidate small = by_warps(r, t, 1, 16, 2, 2); /* with a block for each tile, only their latency counts */
  small.pieces = df_ceil_div(r->problem->keys, 2L * 16);
  if (small.pieces > 1 && small.pieces * bytes_of_piece(r) <= r->ranking->scratch_bytes &&
      items_of(&small) <= r->target->multiprocessors)
    offer(r, small);
}

/* A lane's accumulators are half of the keys and of the value width, for each fragment. */
static void offer_warps(ranker *r, df_chain_tiling t) {
  int keys = t.tensor_cores && t.width * df_dtype_size(t.staged) <= 256 && t.value_width <= 128 ? 64 : 32;
  offer_with_pieces(r, by_warps(r, t, 1, keys, 1, 2), 2);
  if (t.value_width <= 128) offer(r, by_warps(r, t, 2, t.value_width <= 64 ? keys : 32, 1, 2));
  if (!t.tensor_cores && t.value_width <= 128) offer(r, by_warps(r, t, 2, 16, 1, 2)); /* two blocks fit at any width */
  if (!t.tensor_cores || t.value_width > 128) offer(r, by_warps(r, t, 1, 16, 1, 2));
  offer_few_rows(r, t);
}

static int64_t panel_bytes(int rows, int width) { return df_ceil_div(width, 64) * rows * 128; }

/* A thread has 232, 160 or 112 registers, by the count of warpgroups. */
static bool offer_warpgroups(ranker *r, int groups, int keys) {
  static const int registers[] = {[2] = 232, [3] = 160, [4] = 112};
  df_chain_tiling t = r->common;
  double others = (r->edge.work > 8 ? 44 : 30) + (r->edge.loads > 0) * 2 + r->full.loads * keys / 2;
  bool is_smallest = groups == 2 && keys == 64;
  if (!is_smallest && t.value_width / 2.0 + keys * 0.75 + others > registers[groups]) return false;
  t.by_warpgroups = true;
  t.block = (uint16_t)(128 * (groups + 1));
  t.rows = (uint16_t)(64 * groups);
  t.keys = (uint16_t)keys;
  t.fragments = t.key_warps = 1;
  int64_t queries = panel_bytes(t.rows, t.width), stage = panel_bytes(keys, t.width) + panel_bytes(keys, t.value_width);
  int64_t room = r->target->block_shared_bytes - RING_SPARE_BYTES;
  t.query_stages = 2 * queries + 2 * stage <= room ? 2 : 1;
  t.stages = (uint8_t)df_max64(2, df_min64(4, (room - t.query_stages * queries) / stage));
  df_chain_candidate c = candidate_for(r, t);
  c.shared_bytes = RING_SPARE_BYTES + t.query_stages * queries + t.stages * stage;
  if (groups == 2)
    offer_with_pieces(r, c, 1);
  else
    offer(r, c);
  return c.shared_bytes <= r->target->block_shared_bytes;
}

/* A tensor map takes no empty axis and no stride that is not positive. */
static bool suits_warpgroups(const ranker *r) {
  const df_chain_problem *p = r->problem;
  bool suits = r->target->architecture == 90 && r->target->has_maps && df_dtype_is_half(p->dtype) && p->is_aligned &&
               p->is_narrow && p->keys && p->width;
  for (int i = 0; i < DF_RESULT_MATRIX; i++)
    suits &= p->strides[i] > 0 && !df_before_of(p->call, p->parts[DF_GIVES_START + i]->number.integer);
  return suits;
}

static df_chain_tiling common_tiling(const df_chain_problem *p, const df_target *target) {
  df_chain_tiling t = {.dtype = (uint8_t)p->dtype, .width = bucket_of(p->width)};
  t.value_width = bucket_of(p->value_width);
  t.tensor_cores = p->dtype == DF_F16 ? target->architecture >= 75
                                      : target->architecture >= 80 && (p->dtype == DF_BF16 || target->allows_tf32);
  t.staged = t.tensor_cores ? t.dtype : DF_F32;
  t.aligned = p->is_aligned && t.staged == t.dtype;
  t.bounded = !p->wraps;
  return t;
}

static df_chain_candidate wide_candidate(const ranker *r, df_chain_tiling t, int value_width) {
  t.wide = true;
  t.width = 64;
  t.value_width = (uint16_t)value_width;
  return by_warps(r, t, 1, t.tensor_cores && value_width <= 128 ? 64 : 32, 1, 1);
}

/* It takes no TF32, so that a saved model has it whatever the options are. */
static df_chain_candidate general_candidate(const ranker *r) {
  df_chain_tiling t = {.dtype = r->common.dtype, .staged = r->common.staged};
  t.tensor_cores = df_dtype_is_half(t.staged);
  df_chain_candidate c = wide_candidate(r, t, 64);
  c.is_general = true;
  c.microseconds = microseconds_of(r, &c);
  return c;
}

void df_rank_chain(const df_chain_problem *problem, df_chain_ranking *ranking) {
  const df_target *target = problem->call->target;
  ranker r = {problem,
              target,
              ranking,
              common_tiling(problem, target),
              effort_of(problem, DF_GIVES_FULL_SCORE),
              effort_of(problem, DF_GIVES_SCORE)};
  effort weighing = effort_of(problem, DF_GIVES_WEIGHT);
  r.full = (effort){r.full.work + weighing.work, r.full.loads + weighing.loads};
  ranking->count = 0;
  ranking->scratch_bytes = 0;
  bool fits = problem->width <= DF_CHAIN_MOST_WIDTH && problem->value_width <= DF_CHAIN_MOST_WIDTH;
  if (fits && df_chain_has_work(problem)) {
    df_chain_tiling t = r.common;
    ranking->scratch_bytes = most_scratch_bytes(&r);
    t.folded = problem->sharing > 1 && problem->queries < 64;
    offer_warps(&r, t);
    if (suits_warpgroups(&r)) {
      if (!offer_warpgroups(&r, 2, 128) && !offer_warpgroups(&r, 2, 80)) offer_warpgroups(&r, 2, 64);
      offer_warpgroups(&r, 3, 128);
      offer_warpgroups(&r, 3, 80);
      offer_warpgroups(&r, 4, 64);
    }
  }
  if (!ranking->count && df_chain_has_work(problem))
    offer(&r, wide_candidate(&r, r.common, r.common.tensor_cores ? 256 : 128));
  ranking->candidates[ranking->count++] = general_candidate(&r);
}
