/* Classing each access from this call's numbers.
 *
 * The program's indices are interpreted over one pack. For each we follow its slope, the step from one element to the
 * next, and what is known of its value at the first element modulo a power of two. That settles, with real sizes, what
 * no proof can with symbols: that a stride is 1, a broadcast is stretched, or a row is a whole number of vectors. */
#include "kernels/choose/packing.h"

#include "base/checked.h"
#include "kernels/choose/tuning.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { IRREGULAR = INT32_MIN };

/* At the first element an index is per_step * u + constant, modulo `known`. Where packs lie along the column u is the
 * row, and the other way round. */
typedef struct motion {
  int32_t slope;
  uint8_t per_step, constant, known;
  bool paired; /* the slope is from one pair of elements to the next, and the two in a pair are equal */
  uint8_t pack_quotients, element_quotients;
} motion;

static const motion UNIFORM = {.known = 1}, UNRELATED = {.slope = IRREGULAR, .known = 1};

static bool is_run(motion index) { return index.slope == 1 && !index.paired; }

static bool is_aligned(motion index, int modulus) {
  return index.known >= modulus && index.per_step % modulus == 0 && index.constant % modulus == 0;
}

static motion constant_motion(int64_t number) { return (motion){.constant = (uint8_t)number, .known = DF_VECTOR_SIZE}; }

static motion term_motion(motion sum, motion index, int64_t size) {
  if (size == 0) return sum;
  int64_t slope = IRREGULAR;
  bool agree = sum.paired == index.paired || !sum.slope || !index.slope;
  bool is_small = index.slope == 0 || (size <= INT32_MAX && size >= -INT32_MAX);
  if (agree && sum.slope != IRREGULAR && index.slope != IRREGULAR && is_small) slope = sum.slope + index.slope * size;
  uint8_t factor = (uint8_t)size, twos = factor % DF_VECTOR_SIZE ? factor & -factor : DF_VECTOR_SIZE;
  return (motion){.slope = llabs(slope) <= INT32_MAX ? (int32_t)slope : IRREGULAR,
                  .per_step = (uint8_t)(sum.per_step + index.per_step * factor),
                  .constant = (uint8_t)(sum.constant + index.constant * factor),
                  .known = (uint8_t)df_min64(sum.known, (int64_t)index.known * twos),
                  .paired = slope && (sum.paired || index.paired),
                  .pack_quotients = (uint8_t)df_min64(sum.pack_quotients + index.pack_quotients, DF_MOST_AXES),
                  .element_quotients =
                      (uint8_t)df_min64(sum.element_quotients + index.element_quotients, DF_MOST_AXES)};
}

/* Whether no multiple of `step` falls after a pack's first element and up to its last. */
static bool stays_between_multiples(motion index, int64_t step, int width) {
  if (index.slope == 0) return true;
  return index.slope != IRREGULAR && (width == 1 || (is_run(index) && step % width == 0 && is_aligned(index, width)));
}

static motion sign_motion(motion index, int width) {
  return stays_between_multiples(index, 0, width) ? UNIFORM : UNRELATED;
}

/* A quotient is counted where it changes from one of a thread's packs to the next. */
static motion quotient_motion(motion index, int64_t divisor, int width, bool is_counted) {
  if (divisor <= 1) return index;
  if (divisor == 2 && width > 2 && index.slope && stays_between_multiples(index, 0, width))
    return (motion){.slope = 1, .known = (uint8_t)(width / 2), .paired = true};
  motion quotient = stays_between_multiples(index, divisor, width) ? UNIFORM : UNRELATED;
  *(quotient.slope ? &quotient.element_quotients : &quotient.pack_quotients) = is_counted;
  return quotient;
}

static motion variable_motion(const df_packing *packing, df_variable variable) {
  if (variable == DF_ROW_TILE || variable == DF_COLUMN_TILE) return UNIFORM;
  if ((variable == DF_ROW) != packing->outer) return (motion){.per_step = 1, .known = DF_VECTOR_SIZE};
  return (motion){.slope = 1,
                  .per_step = (uint8_t)-packing->head_per_row,
                  .constant = (uint8_t)-packing->head,
                  .known = (uint8_t)packing->width};
}

static motion digit_motion(const df_packing *packing, const df_order *order, df_variable variable, int digits) {
  int64_t divisor = 1;
  for (int i = 0; i < digits; i++) divisor *= order->of[variable].at[i].extent;
  return quotient_motion(variable_motion(packing, variable), divisor, packing->width, variable == DF_COLUMN);
}

static motion affine_motion(const df_packing *packing, const df_order *order, const df_affine *index) {
  motion sum = constant_motion(index->constant);
  for (df_variable variable = 0; variable < DF_VARIABLE_COUNT; variable++)
    for (int digit = 0; digit < order->of[variable].count; digit++) {
      int64_t coefficient = df_coefficient(index, &order->of[variable], digit);
      if (coefficient) sum = term_motion(sum, digit_motion(packing, order, variable, digit), coefficient);
    }
  return sum;
}

bool df_quotient_is_uniform(const df_packing *packing, const df_order *order, df_variable variable, int digits) {
  return !digit_motion(packing, order, variable, digits).slope;
}

bool df_affine_is_uniform(const df_packing *packing, const df_order *order, const df_affine *index, bool as_guard) {
  motion moving = affine_motion(packing, order, index);
  return !(as_guard ? sign_motion(moving, packing->width) : moving).slope;
}

/* ---- One packing */

typedef struct search {
  const df_nest *nest;
  const df_order *order;
  const df_digits *along; /* the variable that the packs lie along */
  motion *of;             /* by instruction */
  df_access_choice *accesses;
} search;

static motion motion_of(const search *s, const df_packing *packing, const df_instruction *it) {
  const df_nest *nest = s->nest;
  const df_nest_value *value = &nest->values[df_code_of(nest->program, it)];
  const motion *of = s->of;
  const df_code *operands = it->operands;
  if (value->is_affine) return value->is_whole ? affine_motion(packing, s->order, &value->index) : UNRELATED;
  switch (it->kind) {
  case DF_CODE_SIZE: return constant_motion(df_size_of(nest->call, nest->program, df_code_of(nest->program, it)));
  case DF_CODE_TERM:
    return term_motion(of[operands[0]], of[operands[1]], df_size_of(nest->call, nest->program, operands[2]));
  case DF_CODE_QUOTIENT:
    return quotient_motion(of[operands[0]], df_size_of(nest->call, nest->program, operands[1]), packing->width,
                           it->varies & DF_BY_COLUMN);
  case DF_CODE_NEGATIVE: return sign_motion(of[operands[0]], packing->width);
  case DF_CODE_REDUCE: /* a product's norm is the same for all its outputs */
    if (packing->outer && !nest->program->multiplies) return UNRELATED;
    return packing->outer && (of[operands[0]].slope || of[operands[1]].slope || of[operands[2]].slope) ? UNRELATED
                                                                                                       : UNIFORM;
  case DF_CODE_SCAN: return UNRELATED;
  default: return of[operands[0]].slope || of[operands[1]].slope || of[operands[2]].slope ? UNRELATED : UNIFORM;
  }
}

static void follow(const search *s, const df_packing *packing) {
  const df_program *program = s->nest->program;
  s->of[0] = constant_motion(0);
  DF_EACH_INSTRUCTION(program, it) s->of[df_code_of(program, it)] = motion_of(s, packing, it);
}

static int misaligned_elements(const search *s, const df_nest_access *access) {
  return s->nest->call->misalignments[access->instruction->number.integer] / access->element_bytes;
}

/* An access's offset, counted from a 16-byte boundary. */
static motion address_of(const search *s, const df_nest_access *access) {
  motion offset = s->of[access->instruction->operands[0]];
  offset.constant += misaligned_elements(s, access);
  return offset;
}

static int vector_elements(const df_nest_access *access, int width) {
  return (int)df_min64(width, DF_VECTOR_SIZE / access->element_bytes);
}

/* Interleaved halves, as a rotary embedding has them, are picked from vectors. Each of those must lie all inside the
 * tensor or all outside it, since it is loaded whatever the guard says. Returns the DF_PAIRS flags, or 0. */
static int pairs_of(const search *s, const df_nest_access *load, int width) {
  motion offset = s->of[load->instruction->operands[0]];
  bool skips = offset.slope == 2;
  if (width <= 2 || !(skips || (offset.paired && offset.slope == 1))) return 0;
  if (df_before_of(s->nest->call, load->instruction->number.integer)) return 0;
  int vector = vector_elements(load, width * (skips ? 2 : 1) / (offset.paired ? 2 : 1));
  bool odd = skips && offset.constant % 2;
  offset.constant -= odd;
  if (!is_aligned(offset, vector) || df_length_of(s->nest->call, load->instruction->number.integer) % vector ||
      misaligned_elements(s, load) % vector)
    return 0;
  return (offset.paired ? DF_PAIRS_TWICE : 0) | (skips ? DF_PAIRS_SKIPPING : 0) | (odd ? DF_PAIRS_ODD : 0);
}

/* Whether a load with a third operand can go into the registers of that. Earlier accesses have their classes. */
static bool continues_vector(const search *s, const df_packing *packing, const df_nest_access *load) {
  const df_nest_access *earlier = s->nest->accesses;
  while (earlier->instruction != df_code_at(s->nest->program, load->instruction->operands[2])) earlier++;
  motion address = address_of(s, load);
  return s->accesses[earlier - s->nest->accesses].class == DF_ACCESS_VECTOR && !packing->ragged && is_run(address) &&
         is_aligned(address, vector_elements(load, packing->width));
}

static df_access_class class_of(const search *s, const df_packing *packing, const df_nest_access *access) {
  motion address = address_of(s, access);
  if (!packing->outer && !df_is_in_pass(access)) return DF_ACCESS_SPLAT;
  if (df_is_load(access) && access->instruction->operands[2] && !continues_vector(s, packing, access))
    return DF_ACCESS_SCATTERED;
  if (df_is_load(access) && !access->instruction->operands[2] && pairs_of(s, access, packing->width))
    return DF_ACCESS_PAIRS;
  if (s->of[access->instruction->operands[1]].slope) return DF_ACCESS_SCATTERED;
  if (address.slope == 0 && df_is_load(access)) return DF_ACCESS_SPLAT;
  if (packing->width == 1) return DF_ACCESS_VECTOR;
  if (!is_run(address)) return DF_ACCESS_SCATTERED;
  return is_aligned(address, vector_elements(access, packing->width)) ? DF_ACCESS_VECTOR : DF_ACCESS_RUN;
}

/* Elements from one of a pack's to the next, where no digit carries. */
static int64_t usual_slope(const search *s, const df_nest_access *access) {
  return s->along->count ? df_stride_of(access, s->along->at[0].axis) * s->along->at[0].step : 0;
}

static double access_cost(const search *s, const df_nest_access *access, df_access_choice choice, int width) {
  int64_t slope = usual_slope(s, access);
  double quotients = DF_COST_QUOTIENT * (choice.pack_quotients + choice.element_quotients * width);
  if (choice.class == DF_ACCESS_SPLAT || choice.class == DF_ACCESS_PAIRS) return DF_COST_ACCESS + quotients;
  /* What one instruction of a warp spans: each thread is a whole pack from the next. Past a vector, that weighs more.
   */
  bool has_own_sectors = llabs(slope) >= DF_SECTOR_BYTES / access->element_bytes;
  double vectors = slope ? width * access->element_bytes / (double)DF_VECTOR_SIZE : 0;
  double spread = has_own_sectors ? DF_COST_SECTOR : 2 * vectors * fmax(1, vectors);
  if (choice.class == DF_ACCESS_VECTOR) return DF_COST_ACCESS + quotients + (has_own_sectors ? spread : 0);
  if (!df_is_load(access)) spread *= DF_COST_PARTIAL_STORE;
  if (choice.class == DF_ACCESS_RUN) return DF_COST_ACCESS + quotients + width * (1 + spread);
  return quotients + width * (DF_COST_ACCESS + spread);
}

static void find_raggedness(const search *s, df_packing *packing) {
  packing->masked = false;
  for (int axis = 0; axis < s->nest->rank; axis++) {
    if (!(s->order->overhanging >> axis & 1)) continue;
    df_affine past_end = df_past_end(s->nest, axis);
    packing->masked |= !df_affine_is_uniform(packing, s->order, &past_end, true);
  }
  packing->ragged = packing->masked || packing->head || packing->head_per_row || s->along->total % packing->width;
}

/* Classes the accesses, and returns the cost of an element. */
static double try_packing(const search *s, df_packing *packing) {
  const df_nest *nest = s->nest;
  follow(s, packing);
  find_raggedness(s, packing);
  double cost = DF_COST_PACK + (packing->ragged ? DF_COST_RAGGED + packing->width : 0);
  unsigned column_axes = df_axes_in(&s->order->of[DF_COLUMN]) | df_axes_in(&s->order->of[DF_COLUMN_TILE]);
  for (int i = 0; i < nest->access_count; i++) {
    const df_nest_access *access = &nest->accesses[i];
    motion offset = s->of[access->instruction->operands[0]];
    df_access_choice *choice = &s->accesses[i];
    *choice = (df_access_choice){.class = class_of(s, packing, access),
                                 .pack_quotients = offset.pack_quotients,
                                 .element_quotients = offset.element_quotients};
    if (choice->class == DF_ACCESS_PAIRS) choice->pairs = (uint8_t)pairs_of(s, access, packing->width);
    double share = access->axes & column_axes ? 1 : 1 / fmax(1, (double)nest->columns);
    cost += share * access_cost(s, access, *choice, packing->width);
  }
  /* Elements that hang over the ends cost as much as the others. */
  double length = fmax(1, (double)s->along->total);
  return cost / packing->width * (packing->ragged ? (length + packing->width) / length : 1);
}

/* ---- Choosing one */

/* The largest load, or store, that runs along the packs. */
static const df_nest_access *find_anchor(const search *s, df_instruction_kind kind) {
  const df_nest_access *anchor = NULL;
  for (const df_nest_access *it = s->nest->accesses; it < s->nest->accesses + s->nest->access_count; it++)
    if (it->instruction->kind == kind && df_is_in_pass(it) && usual_slope(s, it) == 1 &&
        (!anchor || it->bytes > anchor->bytes))
      anchor = it;
  return anchor;
}

/* Peels so that `anchor` is aligned, if some peeling does that. `s->of` holds the motions with none. */
static df_packing peel_for(const search *s, df_packing packing, const df_nest_access *anchor) {
  if (!anchor) return packing;
  motion address = address_of(s, anchor);
  int modulus = vector_elements(anchor, packing.width);
  if (!is_run(address) || address.known < modulus || (packing.outer && address.per_step % modulus)) return packing;
  packing.head_per_row = address.per_step % modulus;
  packing.head = address.constant % modulus;
  return packing;
}

/* Bytes count only where there is nothing else. */
int df_natural_width(const df_nest *nest) {
  int narrowest = DF_VECTOR_SIZE + 1;
  bool any_bytes = false;
  for (const df_nest_access *access = nest->accesses; access < nest->accesses + nest->access_count; access++) {
    if (!df_is_in_pass(access) || !access->moving_count) continue;
    any_bytes |= access->element_bytes == 1;
    if (access->element_bytes > 1 && access->element_bytes < narrowest) narrowest = access->element_bytes;
  }
  if (nest->program->multiplies && nest->heaviest_load && nest->heaviest_load->element_bytes == 1)
    return DF_VECTOR_SIZE;
  if (narrowest <= DF_VECTOR_SIZE) return DF_VECTOR_SIZE / narrowest;
  return any_bytes ? DF_VECTOR_SIZE : 4;
}

/* Leaves the search as trying the packing does. */
static df_packing cheapest_packing(const search *s, df_packing_limits limits) {
  const df_nest_access *store = find_anchor(s, DF_CODE_STORE), *load = find_anchor(s, DF_CODE_LOAD);
  df_packing best = {.width = 1, .outer = limits.outer};
  double least = INFINITY;
  bool is_last = false;
  int only = s->nest->only_width;
  for (int width = (int)df_min64(only ? only : df_natural_width(s->nest), limits.widest);
       width && (!only || least == INFINITY) && least * width > DF_COST_PACK + DF_COST_ACCESS; width /= 2) {
    df_packing plain = {.width = width, .outer = limits.outer};
    double cost = try_packing(s, &plain);
    df_packing tries[] = {plain, peel_for(s, plain, store), peel_for(s, plain, load)};
    for (int i = 0; i < (limits.may_peel && s->nest->columns ? DF_COUNT(tries) : 1); i++) {
      if (i && tries[i].head == tries[i - 1].head && tries[i].head_per_row == tries[i - 1].head_per_row) continue;
      if (i) cost = try_packing(s, &tries[i]);
      is_last = cost < least;
      if (!is_last) continue;
      least = cost;
      best = tries[i];
    }
  }
  if (!is_last) try_packing(s, &best);
  return best;
}

df_packing df_choose_packing(const df_nest *nest, const df_order *order, df_packing_limits limits) {
  df_arena *arena = nest->call->arena;
  int count = nest->program->code.count;
  search s = {nest, order, NULL, DF_NEW(arena, motion, count), DF_NEW(arena, df_access_choice, nest->access_count)};
  bool *uniform = DF_NEW(arena, bool, count);
  if (df_failed(arena->env)) return (df_packing){0};
  s.along = &order->of[limits.outer ? DF_ROW : DF_COLUMN];
  df_packing packing = {.width = limits.widest, .outer = limits.outer};
  if (limits.exact)
    try_packing(&s, &packing);
  else
    packing = cheapest_packing(&s, limits);
  for (int code = 0; code < count; code++) uniform[code] = !s.of[code].slope;
  packing.accesses = s.accesses;
  packing.uniform = uniform;
  return packing;
}
