/* A tensor's layout for all sizes, as entries of an executable's formulas. */
#pragma once

#include "shape/formulas.h"

#include <dimfuse/runtime.h>

typedef struct df_form {
  df_dtype dtype;
  int rank;
  const int *shape, *strides; /* `strides` is NULL for dense row-major */
} df_form;

/* A failure is left in the formulas' environment. */
df_form df_form_new(df_formulas *formulas, df_value value, const df_dim *strides);

bool df_forms_equal(const df_form *a, const df_form *b);
bool df_form_is_empty(const df_form *form, const int64_t *entries);

/* The form at one size, with its strides spelt out. Fails where its bytes cannot be counted in 64 bits. */
bool df_form_evaluate(df_arena *arena, const df_form *form, const int64_t *entries, df_tensor *tensor);

static inline bool df_tensor_is_empty(const df_tensor *tensor) {
  for (int axis = 0; axis < tensor->rank; axis++)
    if (tensor->shape[axis] == 0) return true;
  return false;
}

/* The stride of an axis in dense row-major order. It wraps on overflow. */
int64_t df_dense_stride(const df_tensor *tensor, int axis);
