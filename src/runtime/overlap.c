/* Kernels take it that nothing else refers to what they write, so an output that shares memory with another tensor, or
 * with the workspace, would give wrong numbers. The tensors are put in order of address, and swept once. */
#include "runtime/call.h"

#include "base/checked.h"

#include <math.h>

/* A tensor with gaps may share its range with another and yet no element, so only its first element counts. */
uint64_t df_solid_bytes(const df_tensor *tensor) {
  if (df_tensor_is_empty(tensor)) return 0;
  int64_t count = 1, last = 0, reach;
  bool forwards = true;
  for (int axis = 0; axis < tensor->rank; axis++) {
    count *= tensor->shape[axis];
    forwards = forwards && df_checked_mul(tensor->shape[axis] - 1, tensor->strides[axis], &reach) &&
               (reach > 0 || tensor->shape[axis] == 1) && df_checked_add(last, reach, &last);
  }
  return (uint64_t)(forwards && last == count - 1 ? count : 1) * df_dtype_size(tensor->dtype);
}

bool df_overlaps_itself(const df_tensor *tensor) {
  double count = 1, span = 1;
  bool repeats = false;
  for (int axis = 0; axis < tensor->rank; axis++) {
    count *= (double)tensor->shape[axis];
    span += (double)(tensor->shape[axis] - 1) * fabs((double)tensor->strides[axis]);
    repeats |= tensor->shape[axis] > 1 && !tensor->strides[axis];
  }
  return count > 0 && (repeats || span < count);
}

/* Shell's sort: unlike qsort it never allocates, and it is quick on the order that the last run left. */
static void sort_by_address(int *order, int count, const uint64_t *addresses) {
  for (int gap = count; gap > 1;) {
    gap = gap / 3 + 1;
    for (int i = gap; i < count; i++) {
      int moving = order[i], at = i;
      for (; at >= gap && addresses[order[at - gap]] > addresses[moving]; at -= gap) order[at] = order[at - gap];
      order[at] = moving;
    }
  }
}

static const char *title_of(const df_signature *signature, int index) {
  return index < signature->port_count ? signature->ports[index].title : "the workspace";
}

df_status df_call_check_overlap(df_call *call) {
  const df_signature *signature = &call->executable->signature;
  int count = signature->port_count + 1; /* the workspace's value follows the ports' */
  sort_by_address(call->by_address, count, call->values);
  struct {
    uint64_t end;
    int index;
  } furthest[2] = {{0}}; /* of the tensors so far that are read, and that are written */
  for (int i = 0; i < count; i++) {
    int index = call->by_address[i];
    uint64_t start = call->values[index], bytes = call->bound->solid_bytes[index];
    bool written = index >= signature->input_count;
    for (int other = !written; bytes && other < 2; other++)
      if (start < furthest[other].end)
        return df_fail(call->env, DF_ERROR_ARGUMENT, "%s overlaps %s", title_of(signature, index),
                       title_of(signature, furthest[other].index));
    if (!bytes || start + bytes <= furthest[written].end) continue;
    furthest[written].end = start + bytes;
    furthest[written].index = index;
  }
  return DF_OK;
}
