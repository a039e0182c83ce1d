/* The memory plan. Constants, and all that the set-up steps use, lie at fixed offsets in one block. Temporaries share
 * the workspace: at each new size the steps are walked once, and each block takes the first hole that fits. A block
 * is one temporary, or the results of sibling products, or temporaries that are each stored over the one before. */
#include "runtime/executable.h"

#include "base/checked.h"

#include <string.h>

/* Far more than any device has, and far enough below 2^63 that sums of two need no check. */
#define MOST_BYTES (INT64_C(1) << 60)

static int64_t limited(df_env *env, bool fits, int64_t bytes) {
  if (fits && bytes >= 0 && bytes <= MOST_BYTES) return bytes;
  df_fail(env, DF_ERROR_LIMIT, "the values between steps would take more than 2^60 bytes");
  return 0;
}

static int64_t aligned_bytes(df_env *env, int64_t count, int64_t size) {
  int64_t bytes;
  bool fits = df_checked_mul(count, size, &bytes);
  return df_aligned(limited(env, fits, bytes));
}

static int64_t buffer_bytes(df_env *env, const df_home *home, const int64_t *entries) {
  if (df_form_is_empty(&home->form, entries)) return 0;
  return aligned_bytes(env, entries[home->length], (int64_t)df_dtype_size(home->form.dtype));
}

static int64_t scratch_bytes(df_arena *arena, df_chooser *chooser, const df_executable *executable, int index,
                             const int64_t *entries) {
  const df_lowered_step *step = &executable->steps[index];
  df_target target = df_step_target(executable, index);
  size_t bytes = 0;
  if (executable->plan->steps[index].carries) return 0;
  if (step->family) {
    const df_choice *choice = df_choose(chooser, step->family, &target, NULL);
    bytes = choice ? choice->scratch_bytes : 0;
  } else if (step->library->scratch_bytes && step->siblings) {
    df_job job = df_step_job(arena, executable, index, entries);
    if (!df_failed(arena->env)) bytes = (size_t)step->library->scratch_bytes(&job);
  }
  return aligned_bytes(arena->env, (int64_t)bytes, 1);
}

/* ---- For all sizes */

static df_region region_of(const df_buffer *buffer) {
  if (buffer->kind == DF_BUFFER_INPUT) return DF_REGION_INPUT;
  if (buffer->kind == DF_BUFFER_OUTPUT) return DF_REGION_OUTPUT;
  return buffer->kind == DF_BUFFER_TEMPORARY ? DF_REGION_WORKSPACE : DF_REGION_CONSTANTS;
}

static int64_t take_constant_bytes(df_executable *executable, int64_t bytes) {
  int64_t offset = executable->constant_bytes;
  executable->constant_bytes = limited(executable->arena.env, true, offset + bytes);
  return offset;
}

static int64_t place_constant(df_executable *executable, int buffer) {
  df_home *home = &executable->homes[buffer];
  const df_buffer *planned = &executable->plan->buffers[buffer];
  if (home->region != DF_REGION_CONSTANTS || home->offset >= 0) return home->offset;
  int64_t length = 0;
  if (df_constant_count(planned->value) != 0 && !df_dim_is_constant(planned->length, &length))
    df_fail(executable->arena.env, DF_ERROR_UNSUPPORTED, "a constant's size depends on the inputs");
  int64_t bytes = aligned_bytes(executable->arena.env, length, (int64_t)df_dtype_size(planned->value->dtype));
  return home->offset = take_constant_bytes(executable, bytes);
}

/* Places that operand of each sibling side by side, and returns their stride. It is negative where they lie unevenly,
 * since one was placed before. */
static int64_t place_evenly(df_executable *executable, int first, int operand) {
  const df_lowered_step *steps = executable->steps;
  int64_t start = place_constant(executable, steps[first].accesses[operand].buffer);
  int64_t stride = place_constant(executable, steps[steps[first].next_sibling].accesses[operand].buffer) - start;
  bool even = true;
  for (int s = first, position = 0; s >= 0; s = steps[s].next_sibling, position++)
    even &= place_constant(executable, steps[s].accesses[operand].buffer) == start + position * stride;
  return even ? stride : -1;
}

/* Siblings stay apart unless their right operands, and their biases, lie evenly. */
static void merge_siblings(df_executable *executable, int first) {
  df_lowered_step *steps = executable->steps, *leading = &steps[first];
  df_value product = executable->plan->steps[first].nodes[0];
  leading->weight_stride = place_evenly(executable, first, 1);
  leading->bias_stride = product->as.epilogue ? place_evenly(executable, first, 2) : 0;
  bool even = leading->weight_stride > 0 && leading->bias_stride >= 0;

  int leader = leading->accesses[product->operand_count].buffer;
  df_home *block = &executable->homes[leader];
  for (int s = leading->next_sibling; even && s >= 0; s = steps[s].next_sibling) {
    df_home *member = &executable->homes[steps[s].accesses[product->operand_count].buffer];
    member->leader = leader;
    member->position = block->members++;
    member->members = steps[s].siblings = 0;
    if (member->last_step > block->last_step) block->last_step = member->last_step;
  }
  leading->siblings = block->members;
  for (int s = first, next; s >= 0; s = next) {
    next = steps[s].next_sibling;
    steps[s].next_sibling = -1;
  }
}

/* Whether a group may store a new temporary over one that it is the last to read. */
static bool may_succeed(const df_executable *executable, int step, int written, int read) {
  if (written < 0 || read < 0) return false;
  const df_home *next = &executable->homes[written], *old = &executable->homes[read];
  if (next->region != DF_REGION_WORKSPACE || old->region != DF_REGION_WORKSPACE) return false;
  const df_home *block = &executable->homes[old->leader];
  bool is_new = next->first_step == step && next->last_step > step && next->leader == written;
  bool is_spent = old->first_step < step && block->last_step == step && block->members == 1;
  return is_new && is_spent && next->length == old->length &&
         df_family_may_overwrite(executable->steps[step].family, written, read);
}

/* That halves the memory of an activation, and what the L2 cache has of the old value need never be written out. */
static void overwrite_spent_values(df_executable *executable, int step) {
  const df_family *family = executable->steps[step].family;
  int count = family ? df_family_tensor_count(family) : 0;
  for (int to = 0; to < count; to++)
    for (int from = 0; from < count; from++) {
      int written = df_family_buffer(family, to), read = df_family_buffer(family, from);
      if (!may_succeed(executable, step, written, read)) continue;
      df_home *next = &executable->homes[written];
      next->leader = executable->homes[read].leader;
      next->members = 0;
      executable->homes[next->leader].last_step = next->last_step;
    }
}

static void list_lifetimes(df_executable *executable) {
  for (int b = executable->plan->buffer_count - 1; b >= 0; b--) {
    df_home *home = &executable->homes[b];
    if (home->region != DF_REGION_WORKSPACE || !home->members) continue;
    df_lowered_step *first = &executable->steps[home->first_step], *last = &executable->steps[home->last_step];
    home->next_starting = first->first_starting;
    home->next_ending = last->first_ending;
    first->first_starting = last->first_ending = b;
  }
}

/* The set-up steps run one after another, and their sizes are numbers. */
static void measure_setup_scratch(df_executable *executable) {
  df_arena arena = {.env = executable->arena.env};
  int64_t *no_symbols = DF_NEW(&arena, int64_t, executable->signature.symbol_count);
  int64_t *entries = DF_NEW(&arena, int64_t, executable->formulas.steps.count);
  if (no_symbols && entries && !df_formulas_evaluate(&executable->formulas, no_symbols, entries))
    limited(arena.env, false, 0);
  df_chooser chooser = df_executable_chooser(arena.env, executable);
  df_chooser_aim(&chooser, no_symbols);
  for (int s = 0; s < executable->plan->setup_count && !df_failed(arena.env); s++)
    executable->setup_scratch_bytes =
        df_max64(executable->setup_scratch_bytes, scratch_bytes(&arena, &chooser, executable, s, entries));
  df_chooser_free(&chooser);
  df_arena_free(&arena);
}

df_status df_storage_plan(df_executable *executable) {
  const df_plan *plan = executable->plan;
  df_env *env = executable->arena.env;
  executable->homes = DF_NEW(&executable->arena, df_home, plan->buffer_count);
  for (int b = 0; b < plan->buffer_count && !df_failed(env); b++) {
    const df_buffer *buffer = &plan->buffers[b];
    df_home *home = &executable->homes[b];
    *home = (df_home){.region = region_of(buffer), .offset = -1, .leader = b, .members = 1};
    if (home->region == DF_REGION_INPUT || home->region == DF_REGION_OUTPUT) home->index = buffer->index;
    if (home->region == DF_REGION_CONSTANTS && executable->general)
      home->offset = executable->general->homes[buffer->index].offset;
    if (home->region != DF_REGION_WORKSPACE) continue;
    home->form = df_form_new(&executable->formulas, buffer->value, NULL);
    home->length = df_formulas_add(&executable->formulas, buffer->length);
    home->first_step = buffer->first_step;
    home->last_step = (int)df_max64(buffer->first_step, buffer->last_step);
  }
  if (df_failed(env)) return env->status;

  for (int s = 0; s < plan->step_count; s++) {
    df_lowered_step *step = &executable->steps[s];
    step->first_starting = step->first_ending = step->next_sibling = -1;
    step->siblings = 1;
  }
  if (plan->setup_count) measure_setup_scratch(executable);
  take_constant_bytes(executable, executable->setup_scratch_bytes);
  if (executable->draws_seed) executable->seed_offset = take_constant_bytes(executable, DF_DEVICE_ALIGNMENT);
  if (executable->general) {
    executable->constant_bytes = executable->general->constant_bytes;
    executable->seed_offset = executable->general->seed_offset;
  }
  df_products_find_siblings(executable);
  for (int s = 0; s < plan->step_count; s++)
    if (executable->steps[s].next_sibling >= 0) merge_siblings(executable, s);
  for (int b = 0; b < plan->buffer_count; b++) place_constant(executable, b);
  for (int s = plan->setup_count; s < plan->step_count; s++) overwrite_spent_values(executable, s);
  list_lifetimes(executable);
  return env->status;
}

/* ---- For one size */

typedef struct hole {
  int64_t start, end;
} hole;

/* The holes are in order, and none touches the next. The last never ends. */
typedef struct heap {
  df_env *env;
  hole *holes;
  int count;
  int64_t peak;
} heap;

static int64_t take(heap *h, int64_t bytes) {
  if (!bytes || df_failed(h->env)) return 0;
  hole *fit = h->holes;
  while (fit->end - fit->start < bytes) fit++;
  int64_t offset = fit->start;
  fit->start = limited(h->env, true, offset + bytes);
  h->peak = df_max64(h->peak, fit->start);
  if (fit->start == fit->end) memmove(fit, fit + 1, (size_t)(h->holes + --h->count - fit) * sizeof *fit);
  return offset;
}

static void give_back(heap *h, int64_t start, int64_t bytes) {
  if (!bytes || df_failed(h->env)) return;
  hole *after = h->holes;
  while (after->start < start) after++;
  bool joins_before = after > h->holes && after[-1].end == start, joins_after = after->start == start + bytes;
  if (joins_before && joins_after) {
    after[-1].end = after->end;
    memmove(after, after + 1, (size_t)(h->holes + --h->count - after) * sizeof *after);
  } else if (joins_before) {
    after[-1].end += bytes;
  } else if (joins_after) {
    after->start = start;
  } else {
    memmove(after + 1, after, (size_t)(h->holes + h->count++ - after) * sizeof *after);
    *after = (hole){start, start + bytes};
  }
}

static int64_t block_bytes(df_env *env, const df_home *leader, const int64_t *entries) {
  return aligned_bytes(env, buffer_bytes(env, leader, entries), leader->members);
}

df_status df_storage_lay_out(df_arena *arena, df_chooser *chooser, const df_executable *executable, int horizon,
                             const int64_t *entries, df_workspace *workspace) {
  df_env *env = arena->env;
  const df_plan *plan = executable->plan;
  const df_home *homes = executable->homes;
  int64_t *offsets = workspace->buffers = DF_NEW(arena, int64_t, plan->buffer_count);
  workspace->scratch = DF_NEW(arena, int64_t, plan->step_count);
  workspace->scratch_bytes = DF_NEW(arena, int64_t, plan->step_count);
  int64_t *taken = df_arena_unset(arena, (size_t)plan->buffer_count, sizeof *taken); /* bytes, by a block's leader */
  heap h = {env, df_allocate_unset(env, (size_t)plan->buffer_count + 2, sizeof(hole)), 1, 0};
  if (h.holes) h.holes[0] = (hole){0, INT64_MAX};
  for (int s = plan->setup_count; s < horizon && h.holes && !df_failed(env); s++) {
    for (int b = executable->steps[s].first_starting; b >= 0; b = homes[b].next_starting)
      offsets[b] = take(&h, taken[b] = block_bytes(env, &homes[b], entries));
    int twin = df_earlier_twin(executable, s, plan->setup_count);
    int64_t scratch = workspace->scratch_bytes[s] =
        twin >= 0 ? workspace->scratch_bytes[twin] : scratch_bytes(arena, chooser, executable, s, entries);
    workspace->scratch[s] = take(&h, scratch);
    give_back(&h, workspace->scratch[s], scratch);
    for (int b = executable->steps[s].first_ending; b >= 0; b = homes[b].next_ending)
      give_back(&h, offsets[b], taken[b]);
  }
  for (int b = 0; b < plan->buffer_count && !df_failed(env); b++)
    if (homes[b].leader != b && homes[homes[b].leader].first_step < horizon)
      offsets[b] = offsets[homes[b].leader] + homes[b].position * buffer_bytes(env, &homes[b], entries);
  df_release(env, h.holes);
  workspace->bytes = h.peak;
  return env->status;
}
