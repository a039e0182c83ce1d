#include "runtime/view.h"

#include "base/checked.h"
#include "graph/ir.h"

static const int *add_dims(df_formulas *formulas, int count, const df_dim *dims) {
  int *slots = DF_NEW(formulas->arena, int, count);
  for (int i = 0; slots && i < count; i++) slots[i] = df_formulas_add(formulas, dims[i]);
  return slots;
}

df_view df_view_init(df_formulas *formulas, df_value value, const df_dim *strides) {
  return (df_view){value->dtype, value->rank, add_dims(formulas, value->rank, value->shape),
                   strides ? add_dims(formulas, value->rank, strides) : NULL};
}

bool df_view_is_empty(const df_view *view, const int64_t *slots) {
  for (int axis = 0; axis < view->rank; axis++)
    if (slots[view->shape[axis]] == 0) return true;
  return false;
}

bool df_view_evaluate(df_arena *arena, const df_view *view, const int64_t *slots, df_tensor *tensor) {
  int64_t *shape = DF_NEW(arena, int64_t, 2 * view->rank), dense = 1, bytes;
  if (!shape) return false;
  int64_t *strides = shape + view->rank;
  *tensor = (df_tensor){.dtype = view->dtype, .rank = view->rank, .shape = shape, .strides = strides};
  bool fits = true;
  for (int axis = view->rank - 1; axis >= 0; axis--) {
    shape[axis] = slots[view->shape[axis]];
    strides[axis] = view->strides ? slots[view->strides[axis]] : dense;
    if (shape[axis] < 0) return !df_fail(arena->env, DF_ERROR_SHAPE, "the size of axis %d would be negative", axis);
    fits = fits && df_checked_mul(dense, df_max64(shape[axis], 1), &dense);
  }
  if (fits && df_checked_mul(dense, (int64_t)df_dtype_size(view->dtype), &bytes)) return true;
  return !df_fail(arena->env, DF_ERROR_LIMIT, "its size in bytes overflows 64 bits");
}

int64_t df_dense_stride(const df_tensor *tensor, int axis) {
  uint64_t stride = 1;
  for (int inner = axis + 1; inner < tensor->rank; inner++) stride *= (uint64_t)df_max64(tensor->shape[inner], 1);
  return (int64_t)stride;
}
