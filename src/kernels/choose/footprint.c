#include "kernels/choose/footprint.h"

#include <math.h>
#include <stdlib.h>

static void take_digits(df_reach *reach, const df_digits *digits, double count) {
  for (int i = 0; i < digits->count && count > 1; i++) {
    double extent = (double)digits->at[i].extent;
    reach->of[digits->at[i].axis] *= count < extent ? count : extent;
    count /= extent;
  }
}

df_reach df_reach_of(const df_order *order, double rows, double columns) {
  df_reach reach;
  for (int axis = 0; axis < DF_MOST_AXES; axis++) reach.of[axis] = 1;
  take_digits(&reach, &order->of[DF_ROW], rows);
  take_digits(&reach, &order->of[DF_COLUMN], columns);
  return reach;
}

df_reach df_reach_of_nest(const df_nest *nest) {
  df_reach reach = {0};
  for (int axis = 0; axis < nest->rank; axis++) reach.of[axis] = (double)nest->axes[axis].extent;
  return reach;
}

double df_volume(const df_nest *nest, const df_reach *reach) {
  double volume = 1;
  for (int axis = 0; axis < nest->rank; axis++) volume *= reach->of[axis];
  return volume;
}

/* The innermost axes make a run, for as long as they leave no whole granule out. The others repeat it. */
double df_footprint(const df_nest *nest, const df_nest_access *access, const df_reach *reach, int granule) {
  double run = access->element_bytes, runs = 1;
  uint64_t starts = (uint64_t)access->start | (uint64_t)granule; /* its lowest bit divides the start of every run */
  for (int i = 0; i < access->moving_count; i++) {
    int axis = access->moving[i];
    int64_t step = llabs(df_stride_of(access, axis)) * access->element_bytes;
    double count = reach->of[axis];
    if (runs == 1 && count > 1 && (double)step < run + granule) {
      run += (count - 1) * (double)step;
      if (count < (double)nest->axes[axis].extent) starts |= (uint64_t)step * (uint64_t)count;
    } else {
      runs *= count;
      starts |= (uint64_t)step;
    }
  }
  double alignment = (double)(starts & -starts);
  return runs * (ceil(run / alignment) * alignment + granule - alignment);
}

double df_pages(const df_nest_access *access, const df_reach *reach, double page_bytes) {
  double pages = 1;
  for (int i = 0; i < access->moving_count; i++) {
    double step = fabs((double)df_stride_of(access, access->moving[i])) * access->element_bytes;
    pages += (reach->of[access->moving[i]] - 1) * fmin(pages, step / page_bytes);
  }
  return pages;
}
