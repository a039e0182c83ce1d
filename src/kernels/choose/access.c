/* Classing each access from this call's numbers.
 *
 * The program's indices are interpreted over one pack. For each we follow its slope, the step from a lane to the next,
 * and what is known of its value at lane 0 modulo a power of two. That settles, with real sizes, what no proof can with
 * symbols: that a stride is 1, a broadcast is stretched, or a row is a whole number of vectors. */
#include "base/checked.h"
#include "kernels/choose/call.h"
#include "kernels/choose/tuning.h"

#include <math.h>
#include <stdlib.h>

enum { VECTOR_BYTES = 16, SECTOR_BYTES = 32, IRREGULAR = INT32_MIN };

/* At lane 0 an index is per_step * u + constant, modulo `known`, where u runs along the other axis than the pack. */
typedef struct motion {
  int32_t slope;
  uint8_t per_step, constant, known;
  bool paired; /* the slope is from one pair of lanes to the next, and the two in a pair are equal */
} motion;

typedef struct packing {
  int width;
  bool down;
  int head_per_row, head;
} packing;

static const motion SAME_IN_ALL_LANES = {.known = 1}, UNRELATED = {.slope = IRREGULAR, .known = 1};

static bool is_run(motion index) { return index.slope == 1 && !index.paired; }

static bool is_aligned(motion index, int modulus) {
  return index.known >= modulus && index.per_step % modulus == 0 && index.constant % modulus == 0;
}

static motion term_motion(motion sum, motion index, int64_t size) {
  if (size == 0) return sum;
  int64_t slope = IRREGULAR;
  bool agree = sum.paired == index.paired || !sum.slope || !index.slope;
  if (agree && sum.slope != IRREGULAR && index.slope != IRREGULAR && (index.slope == 0 || llabs(size) <= INT32_MAX))
    slope = sum.slope + index.slope * size;
  uint8_t factor = (uint8_t)size, twos = factor % VECTOR_BYTES ? factor & -factor : VECTOR_BYTES;
  return (motion){llabs(slope) <= INT32_MAX ? (int32_t)slope : IRREGULAR,
                  (uint8_t)(sum.per_step + index.per_step * factor), (uint8_t)(sum.constant + index.constant * factor),
                  (uint8_t)df_min64(sum.known, (int64_t)index.known * twos), slope && (sum.paired || index.paired)};
}

/* Whether no multiple of `step` falls after a pack's first lane and up to its last. */
static bool stays_between_multiples(motion index, int64_t step, int width) {
  if (index.slope == 0) return true;
  return index.slope != IRREGULAR && (width == 1 || (is_run(index) && step % width == 0 && is_aligned(index, width)));
}

static motion motion_of(const df_call_sizes *call, const df_program *program, const df_instruction *at, packing pack,
                        const motion *of) {
  const df_code *operands = at->operands;
  switch (at->kind) {
  case DF_CODE_SIZE:
    return (motion){.constant = (uint8_t)df_size_of(call, program, (df_code)(at - program->code.items)),
                    .known = VECTOR_BYTES};
  case DF_CODE_ROW:
  case DF_CODE_COLUMN:
    if ((at->kind == DF_CODE_ROW) != pack.down) return (motion){.per_step = 1, .known = VECTOR_BYTES};
    return (motion){1, (uint8_t)-pack.head_per_row, (uint8_t)-pack.head, (uint8_t)pack.width, false};
  case DF_CODE_TERM: return term_motion(of[operands[0]], of[operands[1]], df_size_of(call, program, operands[2]));
  case DF_CODE_QUOTIENT: {
    int64_t divisor = df_size_of(call, program, operands[1]);
    if (divisor <= 1) return of[operands[0]];
    if (divisor == 2 && pack.width > 2 && stays_between_multiples(of[operands[0]], 0, pack.width) &&
        of[operands[0]].slope)
      return (motion){.slope = 1, .known = (uint8_t)(pack.width / 2), .paired = true};
    return stays_between_multiples(of[operands[0]], divisor, pack.width) ? SAME_IN_ALL_LANES : UNRELATED;
  }
  case DF_CODE_NEGATIVE: return stays_between_multiples(of[operands[0]], 0, pack.width) ? SAME_IN_ALL_LANES : UNRELATED;
  case DF_CODE_REDUCE: return pack.down ? UNRELATED : SAME_IN_ALL_LANES;
  case DF_CODE_SCAN: return UNRELATED;
  default:
    return of[operands[0]].slope || of[operands[1]].slope || of[operands[2]].slope ? UNRELATED : SAME_IN_ALL_LANES;
  }
}

static void follow(const df_call_sizes *call, const df_program *program, packing pack, motion *of) {
  of[0] = (motion){.known = VECTOR_BYTES};
  for (int i = 1; i < program->code.count; i++) of[i] = motion_of(call, program, &program->code.items[i], pack, of);
}

static int element_bytes(const df_instruction *access) { return (int)df_dtype_size(access->dtype); }

/* An access's offset, counted from a 16-byte boundary. */
static motion address_of(const df_call_sizes *call, const df_instruction *access, const motion *of) {
  motion offset = of[access->operands[0]];
  offset.constant += call->misalignments[access->number.integer] / element_bytes(access);
  return offset;
}

/* Interleaved halves, as a rotary embedding has them, are picked from vectors. Each of those must lie all inside the
 * tensor or all outside it, since it is loaded whatever the guard says. */
static df_access_class pairs_class(const df_call_sizes *call, const df_instruction *load, int width, motion offset) {
  bool skips = offset.slope == 2;
  if (width <= 2 || !(skips || (offset.paired && offset.slope == 1))) return DF_ACCESS_LANES;
  int vector = (int)df_min64(width << skips >> offset.paired, VECTOR_BYTES / element_bytes(load));
  int odd = skips && offset.constant % 2;
  offset.constant -= odd;
  if (!is_aligned(offset, vector) || df_length_of(call, load->number.integer) % vector ||
      call->misalignments[load->number.integer] / element_bytes(load) % vector)
    return DF_ACCESS_LANES;
  return DF_ACCESS_PAIRS | offset.paired * DF_ACCESS_TWICE | skips * DF_ACCESS_SKIPPING | odd * DF_ACCESS_ODD;
}

static df_access_class class_of(const df_call_sizes *call, const df_instruction *access, packing pack,
                                const motion *of) {
  motion address = address_of(call, access, of);
  bool loads = access->kind == DF_CODE_LOAD;
  if (!pack.down && !(access->varies & DF_BY_COLUMN)) return DF_ACCESS_SPLAT;
  df_access_class pairs = loads ? pairs_class(call, access, pack.width, of[access->operands[0]]) : DF_ACCESS_LANES;
  if (pairs || of[access->operands[1]].slope) return pairs;
  if (address.slope == 0 && loads) return DF_ACCESS_SPLAT;
  if (pack.width == 1) return DF_ACCESS_VECTOR;
  if (!is_run(address)) return DF_ACCESS_LANES;
  return is_aligned(address, (int)df_min64(pack.width, VECTOR_BYTES / element_bytes(access))) ? DF_ACCESS_VECTOR
                                                                                              : DF_ACCESS_RUN;
}

bool df_is_streamed(const df_call_sizes *call, const df_instruction *load, const df_extent *extent) {
  return 4.0 * (double)df_length_of(call, load->number.integer) >= (double)extent->rows * (double)extent->columns;
}

bool df_is_dense(const df_call_sizes *call, const df_program *program, const df_instruction *access,
                 const df_extent *extent) {
  int64_t by_row = 0, by_column = 0;
  const df_instruction *sum = df_code_at(program, access->operands[0]);
  for (; sum->kind == DF_CODE_TERM; sum = df_code_at(program, sum->operands[0])) {
    df_instruction_kind variable = df_code_at(program, sum->operands[1])->kind;
    int64_t stride = df_size_of(call, program, sum->operands[2]);
    if (variable == DF_CODE_ROW)
      by_row = stride;
    else if (variable == DF_CODE_COLUMN)
      by_column = stride;
    else if (stride || variable != DF_CODE_QUOTIENT)
      return false;
  }
  return sum->kind <= DF_CODE_SIZE && !access->operands[1] && by_row == extent->columns && by_column == 1;
}

bool df_steps_down(const df_call_sizes *call, const df_program *program, const df_instruction *access) {
  motion of[DF_MOST_INSTRUCTIONS];
  follow(call, program, (packing){.width = 1, .down = true}, of);
  return of[access->operands[0]].slope != 0;
}

bool df_is_line_aligned(const df_call_sizes *call, const df_program *program, int line) {
  motion of[DF_MOST_INSTRUCTIONS];
  follow(call, program, (packing){.width = 1}, of);
  DF_EACH_INSTRUCTION(program, at) {
    int64_t step = df_is_access(at) ? (int64_t)of[at->operands[0]].slope * element_bytes(at) : 0;
    if (step > line && step % line) return false;
  }
  return true;
}

bool df_runs_down(const df_call_sizes *call, const df_program *program, const df_extent *extent) {
  if (extent->rows <= 1 || extent->columns <= 1) return extent->rows > 1;
  motion of[DF_MOST_INSTRUCTIONS];
  double bytes[2] = {0};
  for (int down = 0; down < 2; down++) {
    follow(call, program, (packing){.width = 1, .down = down}, of);
    DF_EACH_INSTRUCTION(program, at)
      if (df_is_access(at) && at->varies & DF_BY_COLUMN && of[at->operands[0]].slope == 1)
        bytes[down] += (double)df_length_of(call, at->number.integer) * element_bytes(at) *
                       (at->kind == DF_CODE_STORE ? DF_COST_PARTIAL_STORE : 1);
  }
  return bytes[true] > bytes[false];
}

/* ---- Choosing a packing */

typedef struct search {
  const df_call_sizes *call;
  const df_program *program;
  const df_extent *extent;
  bool turned;
  motion nearby[DF_MOST_INSTRUCTIONS]; /* slopes from one element to the next, where no digit carries */
  motion of[DF_MOST_INSTRUCTIONS];
} search;

static double access_cost(const search *s, const df_instruction *access, df_access_class class, int width) {
  int32_t slope = s->nearby[access->operands[0]].slope;
  bool scattered = slope == IRREGULAR || llabs(slope) * element_bytes(access) >= SECTOR_BYTES;
  if (class == DF_ACCESS_SPLAT || class == DF_ACCESS_TURNED || class == DF_ACCESS_PAIRS) return DF_COST_ACCESS;
  /* What one instruction of a warp spans: each lane is a whole pack from the next. Past a vector, that weighs more. */
  double vectors = slope ? width * element_bytes(access) / (double)VECTOR_BYTES : 0;
  double spread = scattered ? DF_COST_SECTOR / (s->turned ? 2.0 : 1) : 2 * vectors * fmax(1, vectors);
  if (class == DF_ACCESS_VECTOR) return DF_COST_ACCESS + (scattered ? spread : 0);
  if (access->kind == DF_CODE_STORE) spread *= DF_COST_PARTIAL_STORE;
  return class == DF_ACCESS_RUN ? DF_COST_ACCESS + width * (1 + spread) : width * (DF_COST_ACCESS + spread);
}

static bool is_ragged(const df_extent *extent, packing pack) {
  return pack.head || pack.head_per_row || (pack.down ? extent->rows : extent->columns) % pack.width;
}

static void class_turned(search *s, int width, uint8_t *classes) {
  packing down = {.width = width, .down = true};
  if (width == 1 || s->extent->rows % width) return;
  follow(s->call, s->program, down, s->of);
  DF_EACH_INSTRUCTION(s->program, at) {
    if (at->kind != DF_CODE_LOAD || classes[at->access] != DF_ACCESS_LANES) continue;
    if (class_of(s->call, at, down, s->of) == DF_ACCESS_VECTOR) classes[at->access] = DF_ACCESS_TURNED;
  }
}

/* Sets the classes, and returns the cost of an element. */
static double try_packing(search *s, packing pack, uint8_t *classes) {
  const df_program *program = s->program;
  follow(s->call, program, pack, s->of);
  for (int i = 1; i < program->code.count; i++) {
    const df_instruction *at = &program->code.items[i];
    if (at->access < 0) continue;
    classes[at->access] = df_is_access(at) ? class_of(s->call, at, pack, s->of)
                          : s->of[i].slope ? DF_ACCESS_LANES
                                           : DF_ACCESS_SPLAT;
  }
  if (s->turned) class_turned(s, pack.width, classes);
  double cost = DF_COST_PACK + (is_ragged(s->extent, pack) ? DF_COST_RAGGED + pack.width : 0);
  DF_EACH_INSTRUCTION(program, at) {
    double share = at->varies & DF_BY_COLUMN ? 1 : 1 / fmax(1, (double)s->extent->columns);
    if (df_is_access(at)) cost += share * access_cost(s, at, classes[at->access] & DF_ACCESS_CLASS, pack.width);
    if (at->kind == DF_CODE_QUOTIENT && at->access >= 0)
      cost += share * DF_COST_QUOTIENT * (classes[at->access] == DF_ACCESS_SPLAT ? 1 : pack.width);
  }
  /* Lanes that hang over the ends cost as much as the others. */
  double length = fmax(1, (double)(pack.down ? s->extent->rows : s->extent->columns));
  return cost / pack.width * (is_ragged(s->extent, pack) ? (length + pack.width) / length : 1);
}

/* The largest load, or store, that runs along the packs. */
static const df_instruction *find_anchor(const search *s, df_instruction_kind kind) {
  const df_instruction *anchor = NULL;
  DF_EACH_INSTRUCTION(s->program, at)
    if (at->kind == kind && at->varies & DF_BY_COLUMN && s->nearby[at->operands[0]].slope == 1 &&
        (!anchor || df_length_of(s->call, at->number.integer) > df_length_of(s->call, anchor->number.integer)))
      anchor = at;
  return anchor;
}

/* Peels so that `anchor` is aligned, if some peeling does that. `s->of` holds the motions with none. */
static packing peel_for(const search *s, packing pack, const df_instruction *anchor) {
  if (!anchor) return pack;
  motion address = address_of(s->call, anchor, s->of);
  int modulus = (int)df_min64(pack.width, VECTOR_BYTES / element_bytes(anchor));
  if (!is_run(address) || address.known < modulus || (pack.down && address.per_step % modulus)) return pack;
  pack.head_per_row = address.per_step % modulus;
  pack.head = address.constant % modulus;
  return pack;
}

/* As wide as the narrowest type in bulk fills a vector; bytes count only where there is nothing else. */
static int natural_width(const search *s) {
  int narrowest = VECTOR_BYTES + 1;
  bool any_bytes = false;
  DF_EACH_INSTRUCTION(s->program, at) {
    if (!df_is_access(at) || !(at->varies & DF_BY_COLUMN) || !s->nearby[at->operands[0]].slope) continue;
    any_bytes |= element_bytes(at) == 1;
    if (element_bytes(at) > 1 && element_bytes(at) < narrowest) narrowest = element_bytes(at);
  }
  return narrowest <= VECTOR_BYTES ? VECTOR_BYTES / narrowest : any_bytes && !s->turned ? VECTOR_BYTES : 4;
}

double df_choose_packing(const df_call_sizes *call, const df_program *program, df_packing_limits limits, df_form *form,
                         df_extent *extent, df_key *key) {
  search s; /* its arrays are large, and filled before they are read */
  s.call = call, s.program = program, s.extent = extent, s.turned = form->schedule == DF_SCHEDULE_TURNED;
  packing best = {.width = 1, .down = form->down};
  follow(call, program, best, s.nearby);
  const df_instruction *store = find_anchor(&s, DF_CODE_STORE), *load = find_anchor(&s, DF_CODE_LOAD);
  double least = INFINITY;
  for (int width = (int)df_min64(natural_width(&s), limits.widest);
       width && least * width > DF_COST_PACK + DF_COST_ACCESS; width /= 2) {
    packing plain = {.width = width, .down = form->down};
    if (s.turned && is_ragged(extent, plain)) continue;
    follow(call, program, plain, s.of);
    packing candidates[] = {plain, peel_for(&s, plain, store), peel_for(&s, plain, load)};
    for (int i = 0; i < (limits.may_peel && extent->columns ? DF_COUNT(candidates) : 1); i++) {
      if (i && candidates[i].head == candidates[i - 1].head &&
          candidates[i].head_per_row == candidates[i - 1].head_per_row)
        continue;
      double cost = try_packing(&s, candidates[i], key->classes);
      if (cost < least) least = cost, best = candidates[i];
    }
  }
  form->width = (uint8_t)best.width;
  form->ragged = is_ragged(extent, best);
  extent->head_per_row = best.head_per_row;
  extent->head = best.head;
  least = try_packing(&s, best, key->classes);
  form->bounded = false;
  DF_EACH_INSTRUCTION(program, at) form->bounded |= df_class_of(key, at) == DF_ACCESS_PAIRS;
  return least;
}

/* ---- The width of an index */

typedef struct interval {
  double low, high;
} interval;

static interval scale(interval a, double by) {
  return (interval){fmin(a.low * by, a.high * by), fmax(a.low * by, a.high * by)};
}

/* Sums may wrap, so only what is divided, compared or turned into a value counts, and the tensors' lengths. */
double df_index_reach(const df_call_sizes *call, const df_program *program, const df_extent *extent) {
  interval of[DF_MOST_INSTRUCTIONS];
  of[0] = (interval){0, 0};
  double reach = fmax((double)extent->rows, (double)extent->columns);
  for (int i = 1; i < program->code.count; i++) {
    const df_instruction *at = &program->code.items[i];
    interval a = of[at->operands[0]], b = of[at->operands[1]], term = scale(b, of[at->operands[2]].low);
    switch (at->kind) {
    case DF_CODE_SIZE: of[i].low = of[i].high = (double)df_size_of(call, program, i); break;
    case DF_CODE_ROW: of[i] = (interval){0, (double)extent->rows}; break;
    case DF_CODE_COLUMN: of[i] = (interval){0, (double)extent->columns}; break;
    case DF_CODE_TERM: of[i] = (interval){a.low + term.low, a.high + term.high}; break;
    case DF_CODE_QUOTIENT: of[i] = (interval){floor(a.low / fmax(b.low, 1)), a.high / fmax(b.low, 1)}; break;
    case DF_CODE_TO_INDEX: of[i] = (interval){0, b.high}; break;
    default: of[i] = of[0];
    }
    if (at->kind == DF_CODE_QUOTIENT || at->kind == DF_CODE_NEGATIVE || at->kind == DF_CODE_FROM_INDEX)
      reach = fmax(reach, fmax(fmax(-a.low, a.high), b.high));
    if (df_is_access(at)) reach = fmax(reach, (double)df_length_of(call, at->number.integer));
  }
  return reach;
}
