#include "runtime/form.h"

#include "base/checked.h"
#include "graph/ir.h"

static const int *add_dims(df_formulas *formulas, int count, const df_dim *dims) {
  int *entries = DF_NEW(formulas->arena, int, count);
  for (int i = 0; entries && i < count; i++) entries[i] = df_formulas_add(formulas, dims[i]);
  return entries;
}

df_form df_form_new(df_formulas *formulas, df_value value, const df_dim *strides) {
  return (df_form){value->dtype, value->rank, add_dims(formulas, value->rank, value->shape),
                   strides ? add_dims(formulas, value->rank, strides) : NULL};
}

bool df_forms_equal(const df_form *a, const df_form *b) {
  bool equal = a->dtype == b->dtype && a->rank == b->rank && !a->strides == !b->strides;
  for (int axis = 0; equal && axis < a->rank; axis++)
    equal = a->shape[axis] == b->shape[axis] && (!a->strides || a->strides[axis] == b->strides[axis]);
  return equal;
}

bool df_form_is_empty(const df_form *form, const int64_t *entries) {
  for (int axis = 0; axis < form->rank; axis++)
    if (entries[form->shape[axis]] == 0) return true;
  return false;
}

bool df_form_evaluate(df_arena *arena, const df_form *form, const int64_t *entries, df_tensor *tensor) {
  int64_t *shape = DF_NEW(arena, int64_t, 2 * form->rank), dense = 1, bytes;
  if (!shape) return false;
  int64_t *strides = shape + form->rank;
  *tensor = (df_tensor){.dtype = form->dtype, .rank = form->rank, .shape = shape, .strides = strides};
  bool fits = true;
  for (int axis = form->rank - 1; axis >= 0; axis--) {
    shape[axis] = entries[form->shape[axis]];
    strides[axis] = form->strides ? entries[form->strides[axis]] : dense;
    if (shape[axis] < 0) return !df_fail(arena->env, DF_ERROR_SHAPE, "the size of axis %d would be negative", axis);
    fits = fits && df_checked_mul(dense, df_max64(shape[axis], 1), &dense);
  }
  if (fits && df_checked_mul(dense, (int64_t)df_dtype_size(form->dtype), &bytes)) return true;
  return !df_fail(arena->env, DF_ERROR_LIMIT, "its size in bytes overflows 64 bits");
}

int64_t df_dense_stride(const df_tensor *tensor, int axis) {
  uint64_t stride = 1;
  for (int inner = axis + 1; inner < tensor->rank; inner++) stride *= (uint64_t)df_max64(tensor->shape[inner], 1);
  return (int64_t)stride;
}
