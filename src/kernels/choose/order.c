#include "kernels/choose/order.h"

#include "base/checked.h"

#include <stdlib.h>
#include <string.h>

/* An axis along which the access does not move comes after all along which it does. */
static int64_t distance(const df_nest_access *access, int axis) {
  int64_t stride = access ? llabs(df_stride_of(access, axis)) : 0;
  return stride ? stride : INT64_MAX;
}

static bool is_inside(const df_nest *nest, const df_nest_access *lead, const df_nest_access *other, int a, int b) {
  if (distance(lead, a) != distance(lead, b)) return distance(lead, a) < distance(lead, b);
  if (distance(other, a) != distance(other, b)) return distance(other, a) < distance(other, b);
  if (nest->axes[a].kept != nest->axes[b].kept) return nest->axes[b].kept;
  return nest->axes[a].weight < nest->axes[b].weight;
}

/* The axes of one sort trade places until their weights rise. */
static void restore_order(const df_nest *nest, df_axis_list *list, bool kept) {
  for (int i = 0; i < list->count; i++)
    for (int j = i + 1; j < list->count; j++) {
      int inner = list->at[i], outer = list->at[j];
      const df_nest_axis *a = &nest->axes[inner], *b = &nest->axes[outer];
      if (a->kept != kept || b->kept != kept || a->weight < b->weight) continue;
      list->at[i] = outer;
      list->at[j] = inner;
    }
}

static df_axis_list in_memory_order(const df_nest *nest, const df_nest_access *lead, const df_nest_access *other) {
  df_axis_list list = {0};
  for (int axis = 0; axis < nest->rank; axis++) {
    int at = list.count++;
    for (; at && is_inside(nest, lead, other, axis, list.at[at - 1]); at--) list.at[at] = list.at[at - 1];
    list.at[at] = axis;
  }
  if (nest->in_order & DF_BY_ROW) restore_order(nest, &list, true);
  if (nest->in_order & DF_BY_COLUMN) restore_order(nest, &list, false);
  return list;
}

df_leads df_find_leads(const df_nest *nest) {
  const df_nest_access *load = df_nest_heaviest(nest, DF_CODE_LOAD), *store = df_nest_heaviest(nest, DF_CODE_STORE);
  df_leads leads = {0};
  if (store) {
    leads.accesses[0] = store;
    leads.axes[leads.count++] = in_memory_order(nest, store, load);
  }
  df_axis_list by_load = in_memory_order(nest, load, store);
  if (!store || (load && load->is_streamed && memcmp(&by_load, &leads.axes[0], sizeof by_load) != 0)) {
    leads.accesses[leads.count] = load;
    leads.axes[leads.count++] = by_load;
  }
  return leads;
}

df_order *df_order_new(const df_nest *nest) {
  df_order *order = DF_NEW(nest->call->arena, df_order, 1);
  for (int variable = 0; order && variable < DF_VARIABLE_COUNT; variable++) order->of[variable].total = 1;
  return order;
}

static void add_digit(df_digits *digits, df_digit digit) {
  if (digit.extent == 1) return;
  digits->at[digits->count++] = digit;
  if (!df_checked_mul(digits->total, digit.extent, &digits->total)) digits->total = INT64_MAX;
}

void df_order_add(df_order *order, const df_nest *nest, int axis, df_variable variable) {
  add_digit(&order->of[variable], (df_digit){axis, nest->axes[axis].extent, 1});
}

void df_order_add_tiled(df_order *order, const df_nest *nest, int axis, int64_t extent, df_variable within,
                        df_variable between) {
  add_digit(&order->of[within], (df_digit){axis, extent, 1});
  add_digit(&order->of[between], (df_digit){axis, df_ceil_div(nest->axes[axis].extent, extent), extent});
  if (nest->axes[axis].extent % extent) order->overhanging |= 1U << axis;
}

const df_order *df_order_flat(const df_nest *nest, const df_axis_list *axes, bool as_one_row) {
  df_order *order = df_order_new(nest);
  for (int i = 0; order && i < axes->count; i++)
    df_order_add(order, nest, axes->at[i], nest->axes[axes->at[i]].kept && !as_one_row ? DF_ROW : DF_COLUMN);
  return order;
}

const df_order *df_order_of_results(const df_nest *nest, const df_order *order) {
  df_order *results = df_order_new(nest);
  const df_digits *sources[] = {&order->of[DF_ROW], &order->of[DF_ROW_TILE]};
  for (int i = 0; results && i < DF_COUNT(sources); i++)
    for (const df_digit *digit = sources[i]->at; digit < sources[i]->at + sources[i]->count; digit++) {
      if (!nest->axes[digit->axis].kept) continue;
      add_digit(&results->of[DF_ROW], *digit);
      results->overhanging |= order->overhanging & 1U << digit->axis;
    }
  return results;
}

void df_order_put_first(df_digits *digits, int axis) {
  for (int i = digits->count - 1; i > 0; i--) {
    if (digits->at[i].axis != axis) continue;
    df_digit moved = digits->at[i];
    digits->at[i] = digits->at[i - 1];
    digits->at[i - 1] = moved;
  }
}

unsigned df_axes_in(const df_digits *digits) {
  unsigned axes = 0;
  for (int i = 0; i < digits->count; i++) axes |= 1U << digits->at[i].axis;
  return axes;
}

static uint64_t stride_of_digit(const df_affine *index, const df_digit *digit) {
  return (uint64_t)index->strides[digit->axis] * (uint64_t)digit->step;
}

int64_t df_coefficient(const df_affine *index, const df_digits *digits, int digit) {
  const df_digit *own = &digits->at[digit];
  uint64_t carried = digit ? stride_of_digit(index, own - 1) * (uint64_t)own[-1].extent : 0;
  return (int64_t)(stride_of_digit(index, own) - carried);
}

df_affine df_past_end(const df_nest *nest, int axis) {
  df_affine index = {.constant = -nest->axes[axis].extent};
  index.strides[axis] = 1;
  return index;
}
