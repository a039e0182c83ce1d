/* Symbolic strides: those of a view, and whether they suit an op that takes its operands as they lie. */
#include "fusion/planner.h"

#include <string.h>

/* Axes that step through memory as one. */
typedef struct run {
  df_dim extent, stride;
} run;

/* Merges the first `rank` axes into as few runs as their strides allow, from the innermost. */
static int find_runs(df_scope *scope, int rank, const df_dim *shape, const df_dim *strides, run *runs) {
  int count = 0;
  for (int axis = rank - 1; axis >= 0; axis--) {
    if (df_dim_is(shape[axis], 1)) continue;
    run *inner = count ? &runs[count - 1] : NULL;
    if (inner && df_same_dim(scope, strides[axis], df_dim_mul(scope, inner->stride, inner->extent)))
      inner->extent = df_dim_mul(scope, inner->extent, shape[axis]);
    else
      runs[count++] = (run){shape[axis], strides[axis]};
  }
  return count;
}

void df_dense_strides(df_scope *scope, df_value value, const int *order, df_dim *strides) {
  for (int i = value->rank - 1, inner = -1; i >= 0; i--) {
    int axis = order ? order[i] : i;
    strides[axis] = inner < 0 ? df_dim_constant(scope, 1) : df_dim_mul(scope, strides[inner], value->shape[inner]);
    inner = axis;
  }
}

bool df_strides_are_dense(df_scope *scope, df_value value, const df_dim *strides) {
  run runs[DF_MAX_RANK];
  int count = find_runs(scope, value->rank, value->shape, strides, runs);
  return !count || (count == 1 && df_dim_is(runs[0].stride, 1));
}

int df_unit_stride_axis(df_value value, const df_dim *strides) {
  int axis = value->rank - 1;
  while (axis >= 0 && (df_dim_is(value->shape[axis], 1) || !df_dim_is(strides[axis], 1))) axis--;
  return axis;
}

/* Each axis of the result must lie within one run of the operand. */
static bool follow_reshape(df_scope *scope, df_value view, const df_dim *before, df_dim *after) {
  run runs[DF_MAX_RANK];
  int count = find_runs(scope, view->operands[0]->rank, view->operands[0]->shape, before, runs), at = 0;
  df_dim one = df_dim_constant(scope, 1), covered = one;
  if (!count) runs[count++] = (run){one, one};
  for (int axis = view->rank - 1; axis >= 0; axis--) {
    after[axis] = df_dim_mul(scope, runs[at].stride, covered);
    covered = df_dim_mul(scope, covered, view->shape[axis]);
    if (at + 1 < count && df_same_dim(scope, covered, runs[at].extent)) {
      at++;
      covered = one;
    }
  }
  return at + 1 == count;
}

bool df_strides_follow(df_scope *scope, df_value view, df_strided *place) {
  df_dim before[DF_MAX_RANK], *after = place->strides;
  memcpy(before, after, sizeof before);
  switch (view->kind) {
  case DF_NODE_RESHAPE: return follow_reshape(scope, view, before, after);
  case DF_NODE_TRANSPOSE:
    for (int axis = 0; axis < view->rank; axis++) after[axis] = before[view->as.permutation[axis]];
    return true;
  case DF_NODE_BROADCAST:
    for (int axis = 0, from = view->operands[0]->rank - view->rank; axis < view->rank; axis++, from++)
      after[axis] = from < 0 || view->as.broadcast.stretched >> from & 1 ? df_dim_constant(scope, 0) : before[from];
    return !view->as.broadcast.undecided;
  case DF_NODE_WINDOW: {
    int axis = view->as.window.axis;
    for (int i = 0; i < view->rank; i++) after[i] = before[i - (i > axis)];
    after[axis] = df_dim_mul(scope, before[axis], df_dim_constant(scope, view->as.window.stride));
    after[axis + 1] = df_dim_mul(scope, before[axis], df_dim_constant(scope, view->as.window.dilation));
    place->regular = false;
    return true;
  }
  default: {
    int axis = view->as.slice.axis;
    place->offset = df_dim_add(scope, place->offset, df_dim_mul(scope, view->as.slice.start, before[axis]));
    after[axis] = df_dim_mul(scope, before[axis], df_dim_constant(scope, view->as.slice.step));
    return view->as.slice.step > 0;
  }
  }
}

static bool is_matrix(df_scope *scope, df_value value, const df_strided *place, int inner, int outer) {
  if (!df_dim_is(place->strides[inner], 1) && !df_dim_is(value->shape[inner], 1)) return false;
  if (df_dim_is(value->shape[outer], 1)) return true;
  return place->regular ? !df_dim_is(place->strides[outer], 0)
                        : df_proves(scope, place->strides[outer], DF_GE, value->shape[inner]);
}

bool df_strides_suit_product(df_scope *scope, df_value value, const df_strided *place) {
  run runs[DF_MAX_RANK];
  int rows = value->rank - 2, columns = value->rank - 1;
  return (is_matrix(scope, value, place, columns, rows) || is_matrix(scope, value, place, rows, columns)) &&
         find_runs(scope, rows, value->shape, place->strides, runs) <= 1;
}
