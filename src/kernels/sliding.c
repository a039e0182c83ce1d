/* Why a slid kernel is right. Each offset is linear in the symbol, at each point of the loop, and so is what a kernel
 * computes for it. They agree at two values, where threads have the same points, and so they agree at all. Vectors stay
 * aligned since each step moves whole ones, and indices keep their width since no tensor is longer than at `far`. */
#include "kernels/sliding.h"

#include "base/checked.h"
#include "kernels/region.h"

#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

enum {
  NEAREST_FAR = 256,
  FAR_FACTOR = 16,
  MOST_VALUE_FALL = 1 << 20, /* well within the room that 32-bit indices are left */
};

/* What a size goes into. */
enum { IN_OFFSET = 1, IN_VALUE = 2, IN_LENGTH = 4 };

/* How an index follows from the symbol. */
enum { FIXED, SHIFTED, SCALED };

/* `moving` is by entry, and `motions` by instruction. */
static bool only_slides(const df_program *program, const bool *moving, uint8_t *motions) {
  motions[0] = FIXED;
  DF_EACH_INSTRUCTION(program, it) {
    uint8_t first = motions[it->operands[0]], *own = &motions[df_code_of(program, it)];
    *own = it->entry >= 0 && moving[it->entry] ? SHIFTED : FIXED;
    if (motions[it->operands[1]]) return false;
    if (it->kind == DF_CODE_TERM)
      *own = motions[it->operands[2]] ? SCALED : first;
    else if (motions[it->operands[2]] ||
             (first && !df_is_access(it) && (it->kind != DF_CODE_FROM_INDEX || first == SCALED)))
      return false;
  }
  return !motions[program->rows] && !motions[program->columns];
}

/* `uses` is by instruction. */
static void find_uses(df_family *family, const df_program *program, uint8_t *uses) {
  memset(uses, 0, (size_t)program->code.count);
  for (df_code code = program->code.count - 1; code > 0; code--) {
    const df_instruction *it = df_code_at(program, code);
    uses[it->operands[0]] |= df_is_access(it) ? IN_OFFSET : it->kind == DF_CODE_FROM_INDEX ? IN_VALUE : uses[code];
    uses[it->operands[2]] |= uses[code];
    if (it->entry >= 0) family->size_uses[it->entry] |= uses[code];
  }
}

void df_find_sliding(df_family *family, df_arena *scratch) {
  bool *moving = DF_NEW(scratch, bool, family->formulas.steps.count);
  uint8_t *by_instruction = DF_NEW(scratch, uint8_t, DF_MOST_INSTRUCTIONS + 1);
  family->size_uses = DF_NEW(&family->arena, uint8_t, family->formulas.steps.count);
  if (df_failed(&family->env) || !family->route_count) return;
  for (int i = 0; i < family->programs.count; i++)
    find_uses(family, &family->programs.items[i].program, by_instruction);
  for (int i = 0; i < family->tensors.count; i++) family->size_uses[family->tensors.items[i].length_entry] |= IN_LENGTH;
  for (int entry = 0; entry < family->formulas.steps.count; entry++) {
    bool is_sliding = df_formulas_is_symbol(&family->formulas, entry);
    if (is_sliding) df_formulas_trace(&family->formulas, entry, moving);
    for (int i = 0; is_sliding && i < family->programs.count; i++)
      is_sliding = only_slides(&family->programs.items[i].program, moving, by_instruction);
    if (is_sliding) (void)DF_PUSH(&family->arena, &family->sliding, entry);
  }
}

static bool is_on_line(unsigned uses, int64_t size, int64_t far, int64_t near, int64_t steps) {
  int64_t slope, fall, expected;
  if (!df_checked_sub(far, near, &slope) || !df_checked_mul(slope, steps, &fall) ||
      !df_checked_sub(far, fall, &expected))
    return false;
  if (uses & (IN_OFFSET | IN_LENGTH) && slope % DF_VECTOR_SIZE) return false;
  if (uses & IN_VALUE && (fall > MOST_VALUE_FALL || fall < -MOST_VALUE_FALL)) return false;
  return size == expected && (slope >= 0 || !(uses & IN_LENGTH));
}

/* Where another symbol is the likelier to change, each of its values would cost two choices. */
static bool is_largest(const df_call_numbers *call, int entry) {
  for (int other = 0; other < call->family->formulas.steps.count; other++)
    if (df_formulas_is_symbol(&call->family->formulas, other) &&
        call->formulas[other] > df_max64(call->formulas[entry], DF_MOST_EXACT_SYMBOL))
      return false;
  return true;
}

static bool slides_by(const df_call_numbers *call, int entry, int64_t *far, int64_t *near, int64_t *steps) {
  const df_family *family = call->family;
  int64_t value = call->formulas[entry];
  if (value < 0 || value > INT32_MAX || !is_largest(call, entry)) return false;
  memcpy(far, call->formulas, (size_t)family->formulas.steps.count * sizeof *far);
  memcpy(near, call->formulas, (size_t)family->formulas.steps.count * sizeof *near);
  for (far[entry] = NEAREST_FAR; far[entry] < value;) far[entry] *= FAR_FACTOR;
  near[entry] = far[entry] - 1;
  *steps = far[entry] - value;
  if (!df_formulas_evaluate(&family->formulas, NULL, far) || !df_formulas_evaluate(&family->formulas, NULL, near))
    return false;
  for (const int *size = family->sizes.items; size < family->sizes.items + family->sizes.count; size++)
    if (!is_on_line(family->size_uses[*size], call->formulas[*size], far[*size], near[*size], *steps)) return false;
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
  int count = df_argument_count(far);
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
