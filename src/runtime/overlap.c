/* Kernels take it that nothing else refers to what they write, so an output that shares memory with another tensor,
 * with the workspace or with itself would give wrong numbers, but for what reuse.c has proved. The tensors are put in
 * order of address, and swept once. Only where two spans meet is the exact question asked: whether some element of one
 * has a byte of the other. That is a linear equation in bounded indices. */
#include "runtime/call.h"

#include "base/checked.h"

/* The question is hard in general. Views that come of slicing and transposing take a few steps. */
enum { MOST_OVERLAP_STEPS = 1 << 22, MOST_TERMS = 2 * DF_MAX_RANK + 1 };

/* Adds `step` times any number from 0 to `most`. */
typedef struct term {
  uint64_t step, most;
} term;

typedef struct equation {
  int count;
  term terms[MOST_TERMS];         /* the largest step first */
  uint64_t reach[MOST_TERMS + 1]; /* of the terms from each on */
  int steps_left;
} equation;

static uint64_t magnitude(int64_t number) { return number < 0 ? -(uint64_t)number : (uint64_t)number; }

static uint64_t common_divisor(uint64_t a, uint64_t b) {
  while (b) {
    uint64_t rest = a % b;
    a = b;
    b = rest;
  }
  return a;
}

static void add_term(equation *e, uint64_t step, uint64_t most) {
  if (!step || !most) return;
  int at = e->count++;
  for (; at && e->terms[at - 1].step < step; at--) e->terms[at] = e->terms[at - 1];
  e->terms[at] = (term){step, most};
}

/* A term that fills the gaps of a larger one takes it in, as the axes of a dense tensor do. */
static void merge_terms(equation *e) {
  for (int small = e->count - 1; small > 0; small--) {
    term *filler = &e->terms[small];
    for (int large = small - 1; large >= 0 && filler->most; large--) {
      uint64_t ratio = e->terms[large].step / filler->step;
      if (e->terms[large].step % filler->step || filler->most < ratio - 1) continue;
      filler->most += ratio * e->terms[large].most;
      e->terms[large].most = 0;
    }
  }
  int kept = 0;
  for (int i = 0; i < e->count; i++)
    if (e->terms[i].most) e->terms[kept++] = e->terms[i];
  e->count = kept;
}

/* Whether the terms from `first` on can add up to `total`. Also true once the steps have run out. */
static bool search(equation *e, int first, uint64_t total) {
  if (total > e->reach[first]) return false;
  if (!total || --e->steps_left < 0) return true;
  uint64_t divisor = 0;
  for (int i = first; i < e->count; i++) { /* the smaller terms must make up what the larger ones cannot */
    divisor = common_divisor(e->terms[i].step, divisor);
    if (total % divisor > e->reach[i + 1]) return false;
  }
  term largest = e->terms[first];
  uint64_t rest = e->reach[first + 1], least = total > rest ? (total - rest - 1) / largest.step + 1 : 0;
  for (uint64_t times = least; times <= largest.most && times <= total / largest.step; times++)
    if (search(e, first + 1, total - times * largest.step)) return true;
  return false;
}

static df_overlap solve(equation *e, uint64_t total) {
  merge_terms(e);
  e->reach[e->count] = 0;
  for (int i = e->count - 1; i >= 0; i--) e->reach[i] = e->reach[i + 1] + e->terms[i].step * e->terms[i].most;
  e->steps_left = MOST_OVERLAP_STEPS;
  if (!search(e, 0, total)) return DF_APART;
  return e->steps_left < 0 ? DF_TOO_TANGLED : DF_OVERLAPS;
}

bool df_span_of(const df_tensor *tensor, df_span *span) {
  *span = (df_span){0};
  if (df_tensor_is_empty(tensor)) return true;
  int64_t size = (int64_t)df_dtype_size(tensor->dtype), bytes = size, reach;
  for (int axis = 0; axis < tensor->rank; axis++) {
    if (!df_checked_mul(tensor->shape[axis] - 1, tensor->strides[axis], &reach) ||
        !df_checked_mul(reach, reach < 0 ? -size : size, &reach) || !df_checked_add(bytes, reach, &bytes))
      return false;
    if (tensor->strides[axis] < 0) span->below += (uint64_t)reach;
  }
  span->bytes = (uint64_t)bytes;
  return true;
}

/* Two elements meet if their indices first differ along some axis, and the smaller strides make up for that. */
df_overlap df_overlap_with_itself(const df_tensor *tensor) {
  if (df_tensor_is_empty(tensor)) return DF_APART;
  equation axes = {0};
  for (int axis = 0; axis < tensor->rank; axis++) {
    if (tensor->shape[axis] > 1 && !tensor->strides[axis]) return DF_OVERLAPS;
    add_term(&axes, magnitude(tensor->strides[axis]), (uint64_t)tensor->shape[axis] - 1);
  }
  uint64_t smaller_reach = 0;
  for (int i = axes.count - 1; i >= 0; smaller_reach += axes.terms[i].step * axes.terms[i].most, i--) {
    if (axes.terms[i].step > smaller_reach) continue;
    equation e = {0};
    add_term(&e, axes.terms[i].step, axes.terms[i].most - 1);
    for (int j = i + 1; j < axes.count; j++) add_term(&e, axes.terms[j].step, 2 * axes.terms[j].most);
    df_overlap answer = solve(&e, smaller_reach - axes.terms[i].step);
    if (answer != DF_APART) return answer;
  }
  return DF_APART;
}

/* Counts up from the lowest byte of `a`, and down from the highest of `b`. */
df_overlap df_overlap_between(const df_tensor *a, const df_tensor *b) {
  df_span a_span, b_span;
  if (!df_span_of(a, &a_span) || !df_span_of(b, &b_span)) return DF_TOO_TANGLED;
  uint64_t a_start = (uintptr_t)a->data - a_span.below, b_start = (uintptr_t)b->data - b_span.below;
  if (!a_span.bytes || !b_span.bytes || b_start + b_span.bytes <= a_start) return DF_APART;
  equation e = {0};
  add_term(&e, 1, df_dtype_size(a->dtype) - 1 + df_dtype_size(b->dtype) - 1);
  for (int i = 0; i < 2; i++) {
    const df_tensor *tensor = i ? b : a;
    for (int axis = 0; axis < tensor->rank; axis++)
      add_term(&e, magnitude(tensor->strides[axis]) * df_dtype_size(tensor->dtype), (uint64_t)tensor->shape[axis] - 1);
  }
  return solve(&e, b_start + b_span.bytes - 1 - a_start);
}

/* ---- A call's tensors */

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

static df_tensor tensor_of(const df_call *call, int index) {
  static const int64_t dense = 1;
  df_tensor tensor = {.dtype = DF_U8, .rank = 1, .shape = &call->bound->workspace.bytes, .strides = &dense};
  if (index < call->executable->signature.port_count) tensor = call->bound->tensors[index];
  tensor.data = (void *)(uintptr_t)call->values[index];
  return tensor;
}

/* The ports are in order, and the second is written. */
static bool is_reuse(const df_call *call, int first, int second) {
  const df_signature *signature = &call->executable->signature;
  return first < signature->input_count && second < signature->port_count &&
         call->values[first] == call->values[second];
}

/* Holds the tensor at a position against those that start before it. */
static df_status check_exactly(const df_call *call, int position) {
  const df_signature *signature = &call->executable->signature;
  int index = call->by_address[position];
  df_tensor tensor = tensor_of(call, index);
  for (int i = position - 1; i >= 0 && call->ends[i] > call->starts[index]; i--) {
    int other = call->by_address[i], first = (int)df_min64(index, other), second = (int)df_max64(index, other);
    uint64_t bytes = call->bound->spans[other].bytes;
    if (!bytes || call->starts[other] + bytes <= call->starts[index] || second < signature->input_count) continue;
    if (is_reuse(call, first, second)) {
      if (df_plan_may_reuse(call->executable, second - signature->input_count, first)) continue;
      return df_fail(call->env, DF_ERROR_ARGUMENT, "%s overlaps %s, which may still be read once it is written",
                     title_of(signature, second), title_of(signature, first));
    }
    df_tensor earlier = tensor_of(call, other);
    df_overlap answer = df_overlap_between(&earlier, &tensor);
    if (answer == DF_OVERLAPS)
      return df_fail(call->env, DF_ERROR_ARGUMENT, "%s overlaps %s", title_of(signature, index),
                     title_of(signature, other));
    if (answer == DF_TOO_TANGLED)
      return df_fail(call->env, DF_ERROR_LIMIT, "%s lies among the elements of %s, and %d steps do not show them apart",
                     title_of(signature, index), title_of(signature, other), MOST_OVERLAP_STEPS);
  }
  return DF_OK;
}

df_status df_call_check_overlap(df_call *call) {
  const df_signature *signature = &call->executable->signature;
  const df_span *spans = call->bound->spans;
  int count = signature->port_count + 1; /* the workspace's value follows the ports' */
  for (int i = 0; i < count; i++) call->starts[i] = call->values[i] - spans[i].below;
  sort_by_address(call->by_address, count, call->starts);
  uint64_t any_end = 0, written_end = 0; /* of the tensors so far */
  for (int i = 0; i < count; i++) {
    int index = call->by_address[i];
    call->ends[i] = any_end;
    if (!spans[index].bytes) continue;
    uint64_t start = call->starts[index], end = start + spans[index].bytes;
    bool written = index >= signature->input_count;
    if (start < (written ? any_end : written_end) && check_exactly(call, i)) return call->env->status;
    if (end > any_end) call->ends[i] = any_end = end;
    if (end > written_end && written) written_end = end;
  }
  return DF_OK;
}
