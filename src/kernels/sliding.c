/* Why a slid kernel is right. Each offset is linear in the symbol, at each point of the loop, and so is what a kernel
 * computes for it. They agree at two values, where threads have the same points, and so they agree at all. Vectors stay
 * aligned since each step moves whole ones, and indices keep their width since no tensor is longer than at `far`. */
#include "kernels/sliding.h"

#include "base/checked.h"
#include "kernels/region.h"

#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

enum { NEAREST_FAR = 256, FAR_FACTOR = 16 };

/* `moving` is by entry, and `slides` by instruction. */
static bool only_slides(const df_program *program, const bool *moving, bool *slides) {
  slides[0] = false;
  DF_EACH_INSTRUCTION(program, it) {
    const df_code *operands = it->operands;
    bool first = slides[operands[0]], second = slides[operands[1]], third = slides[operands[2]];
    bool is_term = it->kind == DF_CODE_TERM;
    if (second || (!is_term && (third || (first && !df_is_access(it))))) return false;
    slides[df_code_of(program, it)] = it->entry >= 0 ? moving[it->entry] : is_term && (first || third);
  }
  return !slides[program->rows] && !slides[program->columns];
}

void df_find_sliding(df_family *family, df_arena *scratch) {
  bool *moving = DF_NEW(scratch, bool, family->formulas.steps.count);
  bool *slides = DF_NEW(scratch, bool, DF_MOST_INSTRUCTIONS + 1);
  for (int entry = 0; moving && slides && entry < family->formulas.steps.count; entry++) {
    bool is_sliding = df_formulas_is_symbol(&family->formulas, entry);
    if (is_sliding) df_formulas_trace(&family->formulas, entry, moving);
    for (int i = 0; is_sliding && i < family->programs.count; i++)
      is_sliding = only_slides(&family->programs.items[i].program, moving, slides);
    if (is_sliding) (void)DF_PUSH(&family->arena, &family->sliding, entry);
  }
}

static bool is_on_line(int64_t size, int64_t far, int64_t near, int64_t steps) {
  int64_t slope, fall, expected;
  return df_checked_sub(far, near, &slope) && slope >= 0 && slope % DF_VECTOR_SIZE == 0 &&
         df_checked_mul(slope, steps, &fall) && df_checked_sub(far, fall, &expected) && size == expected;
}

static bool slides_by(const df_call_numbers *call, int entry, int64_t *far, int64_t *near, int64_t *steps) {
  const df_family *family = call->family;
  int64_t value = call->formulas[entry];
  if (value < 0 || value > INT32_MAX) return false;
  memcpy(far, call->formulas, (size_t)family->formulas.steps.count * sizeof *far);
  memcpy(near, call->formulas, (size_t)family->formulas.steps.count * sizeof *near);
  for (far[entry] = NEAREST_FAR; far[entry] < value;) far[entry] *= FAR_FACTOR;
  near[entry] = far[entry] - 1;
  *steps = far[entry] - value;
  if (!df_formulas_evaluate(&family->formulas, NULL, far) || !df_formulas_evaluate(&family->formulas, NULL, near))
    return false;
  for (const int *size = family->sizes.items; size < family->sizes.items + family->sizes.count; size++)
    if (!is_on_line(call->formulas[*size], far[*size], near[*size], *steps)) return false;
  for (int i = 0; i < family->tensors.count; i++) {
    int before = family->tensors.items[i].before_entry;
    if (before >= 0 && (call->formulas[before] || far[before] || near[before])) return false;
  }
  return true;
}

/* A long loop is chosen for at its own strides, which may let its axes join. */
bool df_find_slide(const df_call_numbers *call, int64_t *far, int64_t *near, int64_t *steps) {
  if (df_has_long_loop(call)) return false;
  for (int i = 0; i < call->family->sliding.count; i++)
    if (slides_by(call, call->family->sliding.items[i], far, near, steps)) return true;
  return false;
}

static uint64_t mix(uint64_t hash, int64_t a, int64_t b, int64_t c) {
  return XXH3_64bits_withSeed((int64_t[]){a, b, c}, 3 * sizeof a, hash) | 1;
}

/* How a staged access lies in shared memory also follows from its strides. */
uint64_t df_hash_geometry(uint64_t hash, const df_candidate *c) {
  if (!hash || c->staged_count || !c->nest->call->family->sliding.count) return 0;
  const df_nest *nest = c->nest;
  hash = mix(hash, (int64_t)nest->joins, c->packing.head, c->packing.head_per_row);
  hash = mix(mix(mix(hash, c->tiles, c->pieces, c->chunk), c->lanes, c->across, c->repeats), c->rounds, c->shared_slots,
             c->packs);
  for (int axis = 0; axis < nest->rank; axis++)
    hash = mix(hash, nest->axes[axis].extent, nest->axes[axis].weight, c->tile_extents[axis]);
  for (df_variable variable = 0; variable < DF_VARIABLE_COUNT; variable++)
    for (const df_digit *digit = c->order->of[variable].at;
         digit < c->order->of[variable].at + c->order->of[variable].count; digit++)
      hash = mix(hash, variable * DF_MOST_AXES + digit->axis, digit->extent, digit->step);
  return hash;
}

const df_choice *df_slide(df_arena *arena, const df_choice *far, const df_choice *near, int64_t steps) {
  if (!far || !near || !far->geometry || far->geometry != near->geometry || !far->launch_count ||
      far->variant.length != near->variant.length || far->scratch_bytes != near->scratch_bytes ||
      (far->variant.bytes != near->variant.bytes &&
       memcmp(far->variant.bytes, near->variant.bytes, far->variant.length) != 0))
    return NULL;
  const df_launch *last = &far->launches[far->launch_count - 1];
  int count = last->first_argument + last->argument_count;
  df_argument *arguments = df_arena_copy(arena, far->arguments, (size_t)count, sizeof *arguments);
  df_choice *slid = df_arena_copy(arena, far, 1, sizeof *far);
  if (!arguments || !slid) return NULL;
  for (int i = 0; i < count; i++) {
    uint64_t number = (uint64_t)arguments[i].number; /* it wraps, as the kernel's indices do */
    arguments[i].number = (int64_t)(number - (uint64_t)steps * (number - (uint64_t)near->arguments[i].number));
  }
  slid->arguments = arguments;
  return slid;
}
