#include "reference/library.h"

#include "graph/ops.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* ---- Convolution */

/* The pixel of x, counted within its image, that a tap joins to a pixel of the result; or -1 for none. */
static int64_t source_pixel(const df_library_work *work, const df_array *x, const df_array *weight,
                            const df_array *result, int64_t pixel, int64_t tap) {
  int64_t source = 0, scale = 1;
  for (int axis = x->rank - 2; axis >= 1; axis--) {
    int64_t at = pixel % result->shape[axis], stride = work->strides[axis - 1];
    int64_t shift = tap % weight->shape[axis] * work->dilations[axis - 1] - work->padding[axis - 1];
    if (work->transposed && (at - shift) % stride) return -1;
    int64_t from = work->transposed ? (at - shift) / stride : at * stride + shift;
    if (from < 0 || from >= x->shape[axis]) return -1;
    source += from * scale;
    scale *= x->shape[axis];
    pixel /= result->shape[axis];
    tap /= weight->shape[axis];
  }
  return source;
}

static int64_t pixels_of(const df_array *array) {
  int64_t count = 1;
  for (int axis = 1; axis < array->rank - 1; axis++) count *= array->shape[axis];
  return count;
}

/* x and the weight hold doubles. Filter k of group g joins that group's channels to channel k, or the other way round.
 */
static void convolve_doubles(const df_library_work *work, const df_array *x, const df_array *weight, double *sums,
                             const df_array *result) {
  int last = x->rank - 1;
  int64_t filters = weight->shape[0], width = weight->shape[last], taps = pixels_of(weight), pixels = pixels_of(result);
  for (int64_t pixel = 0; pixel < result->shape[0] * pixels; pixel++) {
    memset(sums, 0, (size_t)result->shape[last] * sizeof *sums);
    for (int64_t tap = 0; tap < taps && df_array_count(x); tap++) {
      int64_t source = source_pixel(work, x, weight, result, pixel % pixels, tap);
      if (source < 0) continue;
      const double *given = (const double *)x->data + (pixel / pixels * pixels_of(x) + source) * x->shape[last];
      for (int64_t k = 0; k < filters; k++) {
        const double *filter = (const double *)weight->data + (k * taps + tap) * width;
        int64_t first = k / (filters / work->groups) * width;
        double dot = 0;
        for (int64_t c = 0; work->transposed && c < width; c++) sums[first + c] += given[k] * filter[c];
        for (int64_t c = 0; !work->transposed && c < width; c++) dot += given[first + c] * filter[c];
        if (!work->transposed) sums[k] += dot;
      }
    }
    for (int64_t c = 0; c < result->shape[last]; c++)
      df_array_store(result, pixel * result->shape[last] + c, (df_number){.real = sums[c]});
  }
}

static void convolve(df_env *env, const df_library_work *work, const df_array *operands, const df_array *result) {
  if (!df_array_count(result)) return;
  df_array wide[] = {df_array_converted(env, &operands[0], DF_F64), df_array_converted(env, &operands[1], DF_F64)};
  double *sums = df_allocate(env, (size_t)result->shape[result->rank - 1], sizeof *sums);
  if (!df_failed(env)) convolve_doubles(work, &wide[0], &wide[1], sums, result);
  df_release(env, sums);
  for (int i = 0; i < 2; i++) df_array_drop(env, &wide[i]);
}

/* ---- Scatters */

static bool put(const df_library_work *work, const df_array *operands, const df_array *result) {
  static const df_op ops[] = {[DF_COMBINE_SUM] = DF_OP_ADD,
                              [DF_COMBINE_PRODUCT] = DF_OP_MUL,
                              [DF_COMBINE_MAX] = DF_OP_MAX,
                              [DF_COMBINE_MIN] = DF_OP_MIN};
  const df_array *indices = &operands[1], *updates = &operands[2];
  if (operands[0].rank) df_array_copy(&operands[0], result);
  for (int64_t i = 0; !operands[0].rank && i < df_array_count(result); i++)
    df_array_store(result, i, df_array_load(operands, 0));
  int64_t rows = result->shape[0], width = result->strides[0];
  bool all_inside = true;
  for (int64_t i = 0; i < indices->shape[0]; i++) {
    int64_t row = df_array_load(indices, i).integer;
    if (row < 0 && indices->dtype != DF_U64) row += rows;
    bool inside = row >= 0 && row < rows;
    all_inside &= inside;
    for (int64_t j = 0; inside && j < width; j++) {
      df_number both[] = {df_array_load(result, row * width + j), df_array_load(updates, i * width + j)};
      df_array_store(result, row * width + j,
                     work->combination == DF_REPLACE
                         ? both[1]
                         : df_op_apply(ops[work->combination], result->dtype, result->dtype, both));
    }
  }
  return all_inside;
}

/* ---- Order */

typedef struct ranked {
  df_number number;
  int64_t position;
} ranked;

typedef struct ordering {
  df_dtype dtype;
  int direction;
} ordering;

static int compare_numbers(df_dtype dtype, df_number a, df_number b) {
  if (dtype == DF_U64) return ((uint64_t)a.integer > (uint64_t)b.integer) - ((uint64_t)a.integer < (uint64_t)b.integer);
  if (!df_dtype_is_real(dtype)) return (a.integer > b.integer) - (a.integer < b.integer);
  if (isnan(a.real) || isnan(b.real)) return !isnan(b.real) - !isnan(a.real);
  return (a.real > b.real) - (a.real < b.real);
}

static int compare_ranked(const void *first, const void *second, void *user) {
  const ranked *a = first, *b = second;
  const ordering *order = user;
  int sign = order->direction * compare_numbers(order->dtype, a->number, b->number);
  return sign ? sign : (a->position > b->position) - (a->position < b->position);
}

static void argsort(df_env *env, const df_library_work *work, const df_array *x, const df_array *result) {
  if (!df_array_count(result)) return;
  int64_t length = x->shape[x->rank - 1], kept = result->shape[x->rank - 1];
  ordering order = {x->dtype, work->descending ? -1 : 1};
  ranked *row = df_allocate(env, (size_t)length, sizeof *row);
  for (int64_t i = 0; row && i < df_array_count(result) / kept; i++) {
    for (int64_t j = 0; j < length; j++) row[j] = (ranked){df_array_load(x, i * length + j), j};
    qsort_r(row, (size_t)length, sizeof *row, compare_ranked, &order);
    for (int64_t j = 0; j < kept; j++) df_array_store(result, i * kept + j, (df_number){.integer = row[j].position});
  }
  df_release(env, row);
}

static void search_sorted(const df_array *sorted, const df_array *values, const df_array *result) {
  for (int64_t i = 0, count = df_array_count(result); i < count; i++) {
    int64_t low = 0, high = sorted->shape[0], value = df_array_load(values, i).integer;
    while (low < high) {
      int64_t middle = low + (high - low) / 2;
      if (df_array_load(sorted, middle).integer <= value)
        low = middle + 1;
      else
        high = middle;
    }
    df_array_store(result, i, (df_number){.integer = low});
  }
}

bool df_reference_library(df_env *env, const df_library_work *work, const df_array *operands, const df_array *result) {
  switch (work->op) {
  case DF_LIBRARY_CONVOLUTION: convolve(env, work, operands, result); break;
  case DF_LIBRARY_PUT: return put(work, operands, result);
  case DF_LIBRARY_ARGSORT: argsort(env, work, operands, result); break;
  case DF_LIBRARY_SEARCH_SORTED: search_sorted(&operands[0], &operands[1], result); break;
  default: break; /* the evaluator itself reads a size, and gives the seed */
  }
  return true;
}
