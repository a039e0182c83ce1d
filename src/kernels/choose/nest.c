/* Finding a call's nest. nest.h has the idea. */
#include "kernels/choose/nest.h"

#include "base/checked.h"
#include "shape/polynomial.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum {
  GATHERED_STEP = 4099,  /* what an index that is data is taken to move by: far, and with no alignment */
  MOST_STREAMED_USES = 4 /* of one element, by an access that still counts as streamed */
};

static const int64_t LARGEST_INDEX = INT64_C(1) << 58; /* leaves room to add a few, and to count bytes */

static bool is_empty(const df_nest *nest) { return nest->rows <= 0 || nest->columns <= 0; }

/* ---- Affine indices */

static bool add_product(int64_t *sum, int64_t a, int64_t b) {
  int64_t product;
  return df_checked_mul(a, b, &product) && df_checked_add(*sum, product, sum) && -LARGEST_INDEX < *sum &&
         *sum < LARGEST_INDEX;
}

/* False where the index, at some point of the nest, would be too large to reason about. */
static bool add_scaled(const df_nest *nest, df_affine *sum, const df_affine *index, int64_t factor) {
  bool fits = add_product(&sum->constant, index->constant, factor);
  for (int axis = 0; axis < nest->rank; axis++) {
    int64_t span = 0;
    fits = fits && add_product(&sum->strides[axis], index->strides[axis], factor) &&
           add_product(&span, sum->strides[axis], nest->axes[axis].extent);
  }
  return fits;
}

/* Cuts an axis after `extent` steps. The outer part is a new axis. */
static void cut_axis(df_nest *nest, int axis, int64_t extent, df_code known) {
  df_nest_axis *inner = &nest->axes[axis];
  int outer = nest->rank++;
  nest->axes[outer] = (df_nest_axis){inner->extent / extent, inner->weight * extent, inner->kept};
  inner->extent = extent;
  for (df_nest_value *value = nest->values; value < nest->values + known; value++)
    if (value->is_affine) value->index.strides[outer] = value->index.strides[axis] * extent;
}

/* A quotient is affine where, once some axes are cut, the remainders never add up to a carry. */
static bool divide(df_nest *nest, df_code code, const df_affine *numerator, int64_t divisor) {
  if (divisor <= 0 || is_empty(nest)) return false;
  int64_t cuts[DF_MOST_AXES] = {0}, constant = df_floor_div(numerator->constant, divisor);
  int64_t least = numerator->constant - constant * divisor, most = least;
  int rank = nest->rank, cut_count = 0;
  for (int axis = 0; axis < rank; axis++) {
    int64_t rest = numerator->strides[axis] % divisor, extent = nest->axes[axis].extent;
    int64_t period = divisor / df_gcd(divisor, rest);
    if (rest && period < extent && extent % period == 0) {
      extent = cuts[axis] = period;
      cut_count++;
    }
    *(rest < 0 ? &least : &most) += rest * (extent - 1);
  }
  if (least < 0 || most >= divisor || rank + cut_count > DF_MOST_AXES) return false;
  for (int axis = 0; axis < rank; axis++)
    if (cuts[axis]) cut_axis(nest, axis, cuts[axis], code);
  df_affine *quotient = &nest->values[code].index;
  quotient->constant = constant;
  for (int axis = 0; axis < nest->rank; axis++) quotient->strides[axis] = numerator->strides[axis] / divisor;
  return true;
}

static bool find_affine(df_nest *nest, df_code code) {
  const df_instruction *it = df_code_at(nest->program, code);
  const df_nest_value *first = &nest->values[it->operands[0]], *second = &nest->values[it->operands[1]];
  df_affine *index = &nest->values[code].index;
  switch (it->kind) {
  case DF_CODE_SIZE: return add_product(&index->constant, df_size_of(nest->call, nest->program, code), 1);
  case DF_CODE_ROW:
  case DF_CODE_COLUMN:
    for (int axis = 0; axis < nest->rank; axis++)
      if (nest->axes[axis].kept == (it->kind == DF_CODE_ROW)) index->strides[axis] = nest->axes[axis].weight;
    return true;
  case DF_CODE_TERM: {
    int64_t size = df_size_of(nest->call, nest->program, it->operands[2]);
    if (nest->call->flat || !first->is_affine || (size && !second->is_affine)) return false;
    *index = first->index;
    return !size || add_scaled(nest, index, &second->index, size);
  }
  case DF_CODE_QUOTIENT:
    return !nest->call->flat && first->is_affine &&
           divide(nest, code, &first->index, df_size_of(nest->call, nest->program, it->operands[1]));
  default: return false;
  }
}

/* ---- Joining axes */

static bool walk_as_one(const df_nest *nest, int inner, int outer) {
  const df_nest_axis *a = &nest->axes[inner], *b = &nest->axes[outer];
  if (inner == outer || a->kept != b->kept) return false;
  if (nest->in_order & (a->kept ? DF_BY_ROW : DF_BY_COLUMN) && b->weight != a->weight * a->extent) return false;
  for (const df_nest_value *value = nest->values; value < nest->values + nest->program->code.count; value++)
    if (value->is_whole && value->index.strides[outer] != value->index.strides[inner] * a->extent) return false;
  return true;
}

static void drop_axis(df_nest *nest, int axis) {
  int last = --nest->rank;
  nest->axes[axis] = nest->axes[last];
  for (df_nest_value *value = nest->values; value < nest->values + nest->program->code.count; value++) {
    value->index.strides[axis] = value->index.strides[last];
    value->index.strides[last] = 0;
  }
}

static bool join_two_axes(df_nest *nest) {
  for (int inner = 0; inner < nest->rank; inner++)
    for (int outer = 0; outer < nest->rank; outer++) {
      if (!walk_as_one(nest, inner, outer)) continue;
      nest->axes[inner].extent *= nest->axes[outer].extent;
      nest->joins = nest->joins << 7 | 1 << 6 | (unsigned)inner << 3 | (unsigned)outer;
      drop_axis(nest, outer);
      return true;
    }
  return false;
}

/* ---- All else is estimated */

static void estimate_index(const df_nest *nest, const df_instruction *it, df_nest_value *value) {
  const df_affine *first = &nest->values[it->operands[0]].index, *second = &nest->values[it->operands[1]].index;
  df_affine *index = &value->index;
  *index = (df_affine){0};
  if (it->kind == DF_CODE_TERM) {
    *index = *first;
    if (add_scaled(nest, index, second, df_size_of(nest->call, nest->program, it->operands[2]))) return;
    *index = (df_affine){0};
  } else if (it->kind == DF_CODE_QUOTIENT) {
    int64_t divisor = df_max64(1, df_size_of(nest->call, nest->program, it->operands[1]));
    for (int axis = 0; axis < nest->rank; axis++) index->strides[axis] = first->strides[axis] / divisor;
    return;
  }
  /* Gathered indices spread over their range, so many in a short one are neighbours. */
  int64_t range = it->kind == DF_CODE_TO_INDEX ? second->constant : INT64_MAX;
  for (int axis = 0; axis < nest->rank; axis++)
    if (value->axes >> axis & 1)
      index->strides[axis] = df_min64(GATHERED_STEP, df_max64(1, range / df_max64(1, nest->axes[axis].extent)));
}

static double truth_of(const df_nest *nest, const df_instruction *it) {
  const df_nest_value *first = &nest->values[it->operands[0]], *second = &nest->values[it->operands[1]];
  if (df_computes(it, DF_OP_NOT)) return 1 - first->truth;
  if (df_computes(it, DF_OP_AND)) return first->truth * second->truth;
  if (it->kind != DF_CODE_NEGATIVE) return 1;
  if (!first->is_affine) return 0.5;
  double least = (double)first->index.constant, most = least;
  for (int axis = 0; axis < nest->rank; axis++) {
    double span = (double)first->index.strides[axis] * (double)(nest->axes[axis].extent - 1);
    *(span < 0 ? &least : &most) += span;
  }
  return fmin(1, fmax(0, -least / fmax(1, most - least + 1)));
}

static void estimate(df_nest *nest, const df_instruction *it) {
  df_nest_value *value = &nest->values[df_code_of(nest->program, it)];
  for (int axis = 0; axis < nest->rank; axis++) {
    bool gives_row = it->kind == DF_CODE_REDUCE && nest->axes[axis].kept;
    if (gives_row || it->kind == DF_CODE_SCAN || (value->is_affine && value->index.strides[axis]))
      value->axes |= 1U << axis;
  }
  for (int k = 0; k < DF_COUNT(it->operands) && !value->is_affine && it->kind != DF_CODE_REDUCE; k++)
    value->axes |= nest->values[it->operands[k]].axes;
  if (!value->is_affine && it->dtype == DF_NO_DTYPE) estimate_index(nest, it, value);
  value->truth = truth_of(nest, it);
}

static double span_of(const df_nest *nest, const df_instruction *access) {
  int64_t tensor = access->number.integer;
  return (double)df_before_of(nest->call, tensor) + (double)df_length_of(nest->call, tensor);
}

static df_nest_access describe_access(const df_nest *nest, const df_instruction *it) {
  const df_nest_value *offset = &nest->values[it->operands[0]], *guard = &nest->values[it->operands[1]];
  df_nest_access access = {.instruction = it, .offset = offset, .axes = offset->axes | guard->axes};
  access.element_bytes = (int)df_dtype_size(it->dtype);
  access.density = guard->truth;
  access.start = (offset->index.constant * access.element_bytes + nest->call->misalignments[it->number.integer]) &
                 (DF_LINE_BYTES - 1);
  double elements = 1;
  for (int axis = 0; axis < nest->rank; axis++) {
    int64_t stride = llabs(offset->index.strides[axis]);
    if (!stride) continue;
    elements *= (double)nest->axes[axis].extent;
    int at = access.moving_count++;
    for (; at && llabs(offset->index.strides[access.moving[at - 1]]) > stride; at--)
      access.moving[at] = access.moving[at - 1];
    access.moving[at] = axis;
  }
  access.is_streamed = MOST_STREAMED_USES * elements >= (double)nest->rows * (double)nest->columns;
  elements = fmin(elements * access.density, span_of(nest, it));
  access.bytes = fmax(elements, 0) * access.element_bytes;
  return access;
}

static void mark_what_locates(const df_nest *nest) {
  for (df_code code = nest->program->code.count - 1; code > 0; code--) {
    const df_instruction *it = df_code_at(nest->program, code);
    int operands = df_is_access(it) ? 2 : nest->values[code].locates ? DF_COUNT(it->operands) : 0;
    for (int k = 0; k < operands; k++) nest->values[it->operands[k]].locates = true;
  }
}

static void add_access(df_nest *nest, const df_instruction *it) {
  df_nest_access *access = &nest->accesses[nest->access_count++];
  *access = describe_access(nest, it);
  const df_nest_access **heaviest = df_is_load(access) ? &nest->heaviest_load : &nest->heaviest_store;
  if (df_is_in_pass(access) && (!*heaviest || access->bytes > (*heaviest)->bytes)) *heaviest = access;
}

const df_nest *df_nest_new(const df_call_numbers *call, const df_program *program, unsigned in_order) {
  df_nest *nest = DF_NEW(call->arena, df_nest, 1);
  df_nest_value *values = df_arena_unset(call->arena, (size_t)program->code.count, sizeof *values);
  if (!nest || !values) return NULL;
  *nest = (df_nest){.call = call, .program = program, .rank = 2, .in_order = in_order, .values = values};
  nest->rows = df_max64(0, df_size_of(call, program, program->rows));
  nest->columns = df_max64(0, df_size_of(call, program, program->columns));
  nest->axes[0] = (df_nest_axis){nest->rows, 1, true};
  nest->axes[1] = (df_nest_axis){nest->columns, 1, false};

  values[0] = (df_nest_value){.is_affine = true, .truth = 1};
  static const df_nest_value unknown;
  int access_count = 0;
  DF_EACH_INSTRUCTION(program, it) {
    df_code code = df_code_of(program, it);
    values[code] = unknown;
    values[code].is_affine = find_affine(nest, code);
    access_count += df_is_access(it);
    for (int k = 0; k < DF_COUNT(it->operands) && !values[code].is_affine; k++)
      values[it->operands[k]].is_whole = it->operands[k] && values[it->operands[k]].is_affine;
  }
  for (int axis = nest->rank - 1; axis >= 0; axis--)
    if (nest->axes[axis].extent == 1) drop_axis(nest, axis);
  while (join_two_axes(nest)) continue;
  mark_what_locates(nest);

  if (!(nest->accesses = df_arena_unset(call->arena, (size_t)access_count, sizeof *nest->accesses))) return NULL;
  DF_EACH_INSTRUCTION(program, it) {
    estimate(nest, it);
    if (df_is_access(it)) add_access(nest, it);
  }
  return nest;
}

void df_nest_print(df_text *text, const df_nest *nest) {
  const df_nest_access *lead = df_nest_heaviest(nest, DF_CODE_LOAD);
  bool has_rows = nest->program->reducing_passes || nest->program->scan;
  unsigned printed = 0;
  df_text_put(text, "[");
  for (int count = 0; count < nest->rank; count++) {
    int next = -1;
    for (int axis = 0; axis < nest->rank; axis++)
      if (!(printed >> axis & 1) &&
          (next < 0 || (lead && llabs(df_stride_of(lead, axis)) > llabs(df_stride_of(lead, next)))))
        next = axis;
    const char *role = nest->axes[next].kept ? " kept" : nest->program->scan ? " scanned" : " reduced";
    df_text_printf(text, "%s%" PRId64 "%s", count ? ", " : "", nest->axes[next].extent, has_rows ? role : "");
    printed |= 1U << next;
  }
  df_text_put(text, "]");
}

/* ---- The width of an index */

typedef struct interval {
  double low, high;
} interval;

static interval scale(interval a, double by) {
  return (interval){fmin(a.low * by, a.high * by), fmax(a.low * by, a.high * by)};
}

static interval interval_of_affine(const df_nest *nest, const df_affine *index) {
  interval all = {(double)index->constant, (double)index->constant};
  for (int axis = 0; axis < nest->rank; axis++) {
    interval part = scale((interval){0, (double)nest->axes[axis].extent}, (double)index->strides[axis]);
    all = (interval){all.low + part.low, all.high + part.high};
  }
  return all;
}

static interval interval_of(const df_nest *nest, const df_instruction *it, const interval *known) {
  const df_nest_value *value = &nest->values[df_code_of(nest->program, it)];
  interval a = known[it->operands[0]], b = known[it->operands[1]], term = scale(b, known[it->operands[2]].low);
  if (it->kind == DF_CODE_SIZE) {
    double size = (double)df_size_of(nest->call, nest->program, df_code_of(nest->program, it));
    return (interval){size, size};
  }
  if (value->is_affine) return interval_of_affine(nest, &value->index);
  switch (it->kind) {
  case DF_CODE_TERM: return (interval){a.low + term.low, a.high + term.high};
  case DF_CODE_QUOTIENT: return (interval){floor(a.low / fmax(b.low, 1)), a.high / fmax(b.low, 1)};
  case DF_CODE_TO_INDEX: return (interval){0, b.high};
  default: return (interval){0, 0};
  }
}

/* Sums may wrap, so only what is divided, compared or turned into a value counts, and the tensors' lengths. */
double df_nest_reach(const df_nest *nest) {
  const df_program *program = nest->program;
  interval *known = df_arena_unset(nest->call->arena, (size_t)program->code.count, sizeof *known);
  double reach = fmax((double)nest->rows, (double)nest->columns);
  if (!known) return reach;
  known[0] = (interval){0, 0};
  DF_EACH_INSTRUCTION(program, it) {
    df_code code = df_code_of(program, it);
    interval a = known[it->operands[0]], b = known[it->operands[1]];
    known[code] = interval_of(nest, it, known);
    bool divides = it->kind == DF_CODE_QUOTIENT && !nest->values[code].is_affine;
    if (divides || it->kind == DF_CODE_NEGATIVE || it->kind == DF_CODE_FROM_INDEX)
      reach = fmax(reach, fmax(fmax(-a.low, a.high), b.high));
    if (df_is_access(it)) reach = fmax(reach, span_of(nest, it));
  }
  return reach;
}
