#include "kernels/choose/staging.h"

#include "base/checked.h"

#include <math.h>

enum {
  BANKS = 32,
  MOST_PADDING = 8,     /* vectors, after which the banks repeat */
  LEAST_HEAVY_PART = 8, /* a store of a row's results is staged from this fraction of the largest access */
};

static int vector_elements(const df_nest_access *access) { return DF_VECTOR_SIZE / access->element_bytes; }

bool df_can_stage(const df_nest *nest, const df_nest_access *access) {
  const df_instruction *it = access->instruction;
  if (!access->offset->is_affine || !access->moving_count || df_stride_of(access, access->moving[0]) != 1) return false;
  if (nest->values[df_code_of(nest->program, it)].locates) return false; /* other loads start before it would arrive */
  if (df_is_load(access) && df_before_of(nest->call, it->number.integer)) return false;
  if (df_is_load(access)) return df_is_in_pass(access) && !it->depth && access->density > 0.125;
  const df_nest_access *load = df_nest_heaviest(nest, DF_CODE_LOAD);
  return !it->operands[1] && (df_is_in_pass(access) || !load || LEAST_HEAVY_PART * access->bytes >= load->bytes);
}

bool df_shapes_tiles(const df_nest *nest, const df_nest_access *access) {
  return (access->is_streamed || !df_is_load(access)) && df_can_stage(nest, access);
}

/* ---- Growing a tile */

/* The axis that would lengthen an access's runs, or -1. Sets how many elements they have. */
static int next_axis_of(const df_nest *nest, const df_nest_access *access, const df_tile *tile, int64_t *run) {
  *run = 1;
  for (int i = 0; i < access->moving_count; i++) {
    int axis = access->moving[i];
    if (df_stride_of(access, axis) != *run) break;
    *run *= tile->extents[axis];
    if (tile->extents[axis] < nest->axes[axis].extent) return axis;
  }
  return -1;
}

/* Whether all runs start on a vector, given where the tile's run ends. */
static bool is_aligned(const df_nest *nest, const df_nest_access *access, int run_axes, int64_t run, int64_t extent) {
  int64_t starts = access->start / access->element_bytes;
  if (extent < nest->axes[access->moving[run_axes - 1]].extent) starts |= run;
  for (int i = run_axes; i < access->moving_count; i++) starts |= df_stride_of(access, access->moving[i]);
  return starts % vector_elements(access) == 0;
}

/* Whether runs of so many elements, one after the other, meet inside a sector. */
static bool shares_sectors(const df_nest_access *access, int64_t run) {
  int64_t ends = access->start;
  for (int i = 0; i < access->moving_count; i++)
    if (df_stride_of(access, access->moving[i]) > run)
      ends |= df_stride_of(access, access->moving[i]) * access->element_bytes;
  return ends % DF_SECTOR_BYTES;
}

/* A store's run loses more than a load's at each such end. */
static double worth_of_run(const df_nest_access *access, int64_t run) {
  return (double)run * access->element_bytes / (!df_is_load(access) && shares_sectors(access, run) ? 2 : 1);
}

int df_axis_of_shared_sectors(const df_nest *nest, const df_tile *tile) {
  const df_nest_access *store = df_nest_heaviest(nest, DF_CODE_STORE);
  int64_t run;
  int axis = store ? next_axis_of(nest, store, tile, &run) : -1;
  return axis >= 0 && shares_sectors(store, run) ? axis : -1;
}

int64_t df_count_along(const df_nest *nest, const df_tile *tile, bool rows) {
  int64_t count = 1;
  for (int axis = 0; axis < nest->rank; axis++)
    if (df_is_row(tile, axis) == rows) count *= tile->extents[axis];
  return count;
}

/* Doubles an axis, or takes all of it where little would be left over. */
static bool widen(const df_nest *nest, df_tile *tile, int axis, int64_t elements) {
  int64_t rows = df_count_along(nest, tile, true), whole = nest->axes[axis].extent;
  int64_t room = elements / (rows * df_count_along(nest, tile, false) / tile->extents[axis]);
  if (df_is_row(tile, axis)) room = df_min64(room, tile->most_rows / (rows / tile->extents[axis]));
  int64_t doubled = 2 * tile->extents[axis];
  if (whole <= room && 2 * whole <= 3 * doubled)
    tile->extents[axis] = whole;
  else if (doubled <= room)
    tile->extents[axis] = doubled;
  else
    return false;
  return true;
}

double df_grow_tile(const df_nest *nest, const df_nest_access *lead, const df_axis_list *axes, int64_t elements,
                    df_tile *tile) {
  bool is_map = nest->program->is_map;
  unsigned stuck = nest->program->pass_count > 1 ? ~tile->row_axes : 0; /* a held row is whole, or a cluster's piece */
  for (;;) {
    int chosen = -1;
    bool is_leads = false;
    double shortest = INFINITY, limited = INFINITY;
    for (const df_nest_access *access = nest->accesses; access < nest->accesses + nest->access_count; access++) {
      int64_t run;
      int axis = df_shapes_tiles(nest, access) ? next_axis_of(nest, access, tile, &run) : -1;
      if (axis < 0) continue;
      double worth = worth_of_run(access, run) - (access == lead ? 0.5 : 0);
      limited = fmin(limited, worth);
      if (stuck >> axis & 1 || worth >= shortest) continue;
      shortest = worth;
      chosen = axis;
      is_leads = access == lead;
    }
    for (int i = 0; chosen < 0 && i < axes->count; i++)
      if (!(stuck >> axes->at[i] & 1) && tile->extents[axes->at[i]] < nest->axes[axes->at[i]].extent)
        chosen = axes->at[i];
    if (chosen < 0) return limited;
    if (is_map && is_leads && tile->extents[chosen] == 1) tile->row_axes |= 1U << chosen;
    if (!widen(nest, tile, chosen, elements)) stuck |= 1U << chosen;
  }
}

/* ---- Laying one out */

static int64_t offset_along(const df_digits *digits, const df_affine *offset, uint32_t position) {
  int64_t sum = 0;
  for (int i = 0; i < digits->count; i++) {
    uint32_t extent = (uint32_t)digits->at[i].extent, outer = i + 1 < digits->count ? position / extent : 0;
    sum += (position - outer * extent) * offset->strides[digits->at[i].axis];
    position = outer;
  }
  return sum;
}

/* The most words that the first warp's first access asks of one bank. */
static int count_conflicts(const df_candidate *c, const df_staging *staging) {
  const df_nest_access *access = &c->nest->accesses[staging->access];
  const df_tiling *t = &c->tiling;
  int64_t words[BANKS][DF_WARP];
  int counts[BANKS] = {0}, most = 1;
  for (uint32_t thread = 0; thread < DF_WARP; thread++) {
    uint32_t threads = (uint32_t)t->lanes * t->across, lane = thread % threads / t->across;
    uint32_t item = thread / threads * t->across + thread % t->across, pack = t->blocked ? lane * t->slots : lane;
    int64_t offset = offset_along(&c->order->of[DF_ROW], &staging->offset, item * (t->outer ? t->width : 1)) +
                     offset_along(&c->order->of[DF_COLUMN], &staging->offset, pack * (t->outer ? 1 : t->width));
    if (staging->skewed_side >= 0) offset += (int64_t)(t->outer ? item : pack) * vector_elements(access);
    int64_t word = offset * access->element_bytes / 4, *asked = words[word % BANKS];
    int *count = &counts[word % BANKS], known = 0;
    while (known < *count && asked[known] != word) known++;
    if (known == *count) asked[(*count)++] = word;
    if (*count > most) most = *count;
  }
  return most;
}

/* Each side's pitch is its stride in the tensor, modulo a vector. Runs that are not aligned stay a vector apart. */
static void place_sides(const df_candidate *c, df_staging *staging, int64_t run_span, int padding) {
  const df_nest_access *access = &c->nest->accesses[staging->access];
  int64_t vector = vector_elements(access), span = run_span;
  for (int i = 0; i < staging->side_count; i++) {
    int axis = staging->sides[i];
    int64_t pitch = span + ((df_stride_of(access, axis) - span) & (vector - 1)) + (i ? 0 : padding * vector);
    staging->offset.strides[axis] = pitch;
    span = pitch * c->tile_extents[axis];
    if (i == staging->skewed_side) span += df_ceil_div(c->tile_extents[axis], c->tiling.width) * vector;
  }
  staging->bytes = (span + 2 * vector) * access->element_bytes;
  staging->conflicts = count_conflicts(c, staging);
}

static bool find_sides(const df_candidate *c, int run_axes, df_staging *staging) {
  const df_nest_access *access = &c->nest->accesses[staging->access];
  const df_digits *along = &c->order->of[c->tiling.outer ? DF_ROW : DF_COLUMN];
  for (int i = run_axes; i < access->moving_count; i++) {
    int axis = access->moving[i];
    if (c->tile_extents[axis] == 1) continue;
    if (staging->side_count == DF_MOST_SIDES) return false;
    if (c->tiling.width > 1 && along->count == 1 && along->at[0].axis == axis)
      staging->skewed_side = staging->side_count;
    staging->sides[staging->side_count++] = axis;
    staging->runs *= c->tile_extents[axis];
  }
  return true;
}

/* Along the longest side, with as many combs as give each thread one. A comb's runs all have one alignment and skew. */
static void choose_combs(const df_candidate *c, df_staging *staging) {
  const df_nest_access *access = &c->nest->accesses[staging->access];
  staging->period = staging->combs = 1;
  if (!staging->side_count) return;
  for (int i = 1; i < staging->side_count; i++)
    if (c->tile_extents[staging->sides[i]] > c->tile_extents[staging->sides[staging->combed_side]])
      staging->combed_side = i;
  int axis = staging->sides[staging->combed_side];
  int64_t vector = vector_elements(access), stride = df_stride_of(access, axis) | vector;
  int64_t unit = vector / (stride & -stride), others = staging->runs / c->tile_extents[axis];
  if (staging->combed_side == staging->skewed_side) unit = df_max64(unit, c->tiling.width);
  int64_t filling = c->tiling.block / (staging->vectors * others) / unit * unit;
  staging->period = df_min64(c->tile_extents[axis], df_max64(unit, filling));
  staging->combs = staging->period * others;
}

bool df_lay_out_staging(const df_candidate *c, int index, df_staging *staging) {
  const df_nest_access *access = &c->nest->accesses[index];
  *staging = (df_staging){.access = index, .skewed_side = -1, .runs = 1};
  int run_axes = 0;
  int64_t run = 1;
  for (bool goes_on = true; goes_on && run_axes < access->moving_count; run_axes++) {
    int axis = access->moving[run_axes];
    if (df_stride_of(access, axis) != run || c->tile_extents[axis] == 1) break;
    staging->run_axis = axis;
    staging->offset.strides[axis] = staging->run_step = run;
    run *= c->tile_extents[axis];
    goes_on = c->tile_extents[axis] == c->nest->axes[axis].extent;
  }
  if (!run_axes || !find_sides(c, run_axes, staging)) return false;

  int64_t vector = vector_elements(access);
  bool aligned = is_aligned(c->nest, access, run_axes, run, c->tile_extents[staging->run_axis]);
  staging->vectors = df_ceil_div(aligned ? run : run + vector - 1, vector);
  int64_t run_span = aligned ? staging->vectors * vector : run + vector - 1;
  place_sides(c, staging, run_span, 0);
  int fewest = (int)df_max64(1, access->element_bytes / 4);
  for (int padding = 1; staging->side_count && staging->conflicts > fewest && padding < MOST_PADDING; padding++) {
    if (padding > 1 && padding * vector > run_span / 2) break;
    df_staging padded = *staging;
    place_sides(c, &padded, run_span, padding);
    if (padded.conflicts < staging->conflicts) *staging = padded;
  }
  choose_combs(c, staging);
  return true;
}
