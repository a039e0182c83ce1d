/* Making a candidate's kernel. kernel.h says what that is. */
#include "kernels/choose/kernel.h"

#include "base/checked.h"
#include "kernels/choose/tuning.h"
#include "kernels/schedules/schedule.h"

#include <string.h>

/* ---- Indices */

static df_code append(df_binding *b, df_instruction instruction) {
  return df_program_append(&b->kernel.program, instruction);
}

static bool is_uniform(const df_binding *b, df_code code) {
  return !code || df_code_at(&b->kernel.program, code)->uniform;
}

/* A variable's quotient by the product of its first so many digits. */
static df_code variable_over(df_binding *b, df_variable variable, int digits) {
  static const df_instruction_kind kinds[] = {[DF_ROW] = DF_CODE_ROW,
                                              [DF_COLUMN] = DF_CODE_COLUMN,
                                              [DF_ROW_TILE] = DF_CODE_ROW_TILE,
                                              [DF_COLUMN_TILE] = DF_CODE_COLUMN_TILE};
  const df_candidate *c = b->candidate;
  df_code *known = &b->variables[variable][digits];
  if (*known) return *known;
  df_instruction it = {.kind = kinds[variable], .nonnegative = true};
  it.varies = variable == DF_ROW || variable == DF_ROW_TILE ? DF_BY_ROW : DF_BY_COLUMN;
  it.uniform = df_quotient_is_uniform(&c->packing, c->order, variable, digits);
  if (digits) {
    int64_t product = 1;
    for (int i = 0; i < digits; i++) product *= c->order->of[variable].at[i].extent;
    it.kind = DF_CODE_QUOTIENT;
    it.operands[0] = variable_over(b, variable, 0);
    it.operands[1] = product == 2 ? df_bind_literal(b, 2) : df_bind_divisor(b, product);
  }
  return *known = append(b, it);
}

static df_code add_term(df_binding *b, df_code sum, df_code index, df_code size, bool uniform) {
  return append(b, (df_instruction){.kind = DF_CODE_TERM, .operands = {sum, index, size}, .uniform = uniform});
}

static df_code add_terms(df_binding *b, df_code sum, const df_affine *index, df_variable variable) {
  const df_digits *digits = &b->candidate->order->of[variable];
  for (int digit = digits->count - 1; digit >= 0; digit--) {
    int64_t coefficient = df_coefficient(index, digits, digit);
    if (!coefficient) continue;
    df_code part = variable_over(b, variable, digit);
    df_code size = coefficient == 1 ? df_bind_literal(b, 1) : df_bind_number(b, "stride", coefficient);
    sum = add_term(b, sum, part, size, is_uniform(b, sum) && is_uniform(b, part));
  }
  return sum;
}

/* Where the loop has no more than one row, or column, an index goes on varying by it. So the kernel for one row is that
 * for many, and a load stays inside a loop that may be empty. */
static df_code keep_varying(df_binding *b, df_code sum, df_variable variable, unsigned varies) {
  const df_nest *nest = b->candidate->nest;
  unsigned direction = variable == DF_ROW ? DF_BY_ROW : DF_BY_COLUMN;
  bool is_lost = varies & direction & ~df_code_at(&b->kernel.program, sum)->varies;
  if (!is_lost || (variable == DF_ROW ? nest->rows : nest->columns) > 1) return sum;
  df_code part = variable_over(b, variable, 0);
  return add_term(b, sum, part, df_bind_number(b, "stride", 0), is_uniform(b, sum));
}

/* What varies least comes first, so that its sum is computed outside the loops. */
static df_code affine(df_binding *b, const df_affine *index, unsigned varies) {
  df_code sum = index->constant ? df_bind_number(b, "start", index->constant) : 0;
  sum = add_terms(b, add_terms(b, sum, index, DF_ROW_TILE), index, DF_ROW);
  sum = keep_varying(b, sum, DF_ROW, varies);
  sum = add_terms(b, add_terms(b, sum, index, DF_COLUMN_TILE), index, DF_COLUMN);
  sum = keep_varying(b, sum, DF_COLUMN, varies);
  return sum ? sum : df_bind_literal(b, 0);
}

static df_code is_negative(df_binding *b, const df_affine *index) {
  df_instruction test = {.kind = DF_CODE_NEGATIVE, .dtype = DF_BOOL, .operands = {affine(b, index, 0)}};
  test.uniform = df_affine_is_uniform(&b->candidate->packing, b->candidate->order, index, true);
  return append(b, test);
}

static df_code logical(df_binding *b, df_op op, df_code first, df_code second) {
  if (op == DF_OP_AND && (!first || !second)) return first ? first : second;
  df_instruction it = {.kind = DF_CODE_COMPUTE, .op = op, .dtype = DF_BOOL, .operands = {first, second}};
  it.uniform = is_uniform(b, first) && is_uniform(b, second);
  return append(b, it);
}

static void bind_overhangs(df_binding *b) {
  const df_candidate *c = b->candidate;
  df_kernel_head *head = &b->kernel.head;
  for (int axis = 0; axis < c->nest->rank; axis++) {
    if (!(c->order->overhanging >> axis & 1)) continue;
    df_affine past_end = df_past_end(c->nest, axis);
    df_code inside = is_negative(b, &past_end);
    bool by_column = df_code_at(&b->kernel.program, inside)->varies & DF_BY_COLUMN;
    df_code *guard = by_column ? &head->column_inside : &head->row_inside;
    *guard = logical(b, DF_OP_AND, *guard, inside);
  }
}

/* ---- Staged accesses */

/* At a tile's corner: whether the guard may be `truth` anywhere in the tile. 0 where that cannot be ruled out. */
static df_code may_be(df_binding *b, df_code guard, bool truth) {
  const df_nest *nest = b->candidate->nest;
  const df_instruction *it = df_code_at(nest->program, guard);
  if (df_computes(it, DF_OP_NOT)) return may_be(b, it->operands[0], !truth);
  if (df_computes(it, DF_OP_AND) && truth) {
    df_code first = may_be(b, it->operands[0], true);
    return logical(b, DF_OP_AND, first, may_be(b, it->operands[1], true));
  }
  if (it->kind != DF_CODE_NEGATIVE || !nest->values[it->operands[0]].is_affine) return 0;
  df_affine extreme = nest->values[it->operands[0]].index;
  for (int axis = 0; axis < nest->rank; axis++)
    if ((extreme.strides[axis] < 0) == truth)
      extreme.constant += extreme.strides[axis] * (b->candidate->tile_extents[axis] - 1);
  df_code negative = is_negative(b, &extreme);
  return truth ? negative : logical(b, DF_OP_NOT, negative, 0);
}

static df_code steps_left(df_binding *b, int axis) {
  df_affine left = {.constant = b->candidate->nest->axes[axis].extent};
  left.strides[axis] = -1;
  return b->candidate->order->overhanging >> axis & 1 ? affine(b, &left, 0) : 0;
}

/* An index that device/tile.cuh has a name for. */
static df_code named_index(df_binding *b, const char *text, unsigned varies, bool uniform) {
  df_instruction it = {.kind = DF_CODE_COMPUTE, .op = DF_OP_TEXT, .text = text, .varies = varies, .uniform = uniform};
  it.nonnegative = true;
  return append(b, it);
}

/* Adds the bytes of so many steps. Those of neighbouring elements are a literal. */
static df_code add_bytes(df_binding *b, df_code sum, df_code steps, int64_t elements, int element_bytes) {
  if (!elements) return sum;
  df_code size =
      elements == 1 ? df_bind_literal(b, element_bytes) : df_bind_number(b, "pitch", elements * element_bytes);
  return add_term(b, sum, steps, size, is_uniform(b, sum) && is_uniform(b, steps));
}

static df_code add_skew(df_binding *b, df_code sum, df_code position) {
  df_instruction pack = {.kind = DF_CODE_QUOTIENT, .nonnegative = true, .uniform = true};
  pack.operands[0] = position;
  pack.operands[1] = df_bind_literal(b, b->candidate->tiling.width);
  df_code packs = append(b, pack);
  return add_term(b, sum, packs, df_bind_literal(b, DF_VECTOR_SIZE), is_uniform(b, sum));
}

/* In bytes from the box's origin. The thread's own part comes first. What its slot and its element add is a constant,
 * or a multiple of one pitch, and the literals come last, since a load or a store adds one for nothing. */
static df_code shared_offset(df_binding *b, const df_staging *staging, int bytes) {
  const df_tiling *t = &b->candidate->tiling;
  const df_digits *of = b->candidate->order->of;
  int64_t steps[] = {[DF_ROW] = 0, [DF_COLUMN] = 0};
  df_code firsts[] = {
      [DF_ROW] = named_index(b, "at.row", DF_BY_ROW, true), [DF_COLUMN] = named_index(b, "team.first_column", 0, true)};
  df_code sum = 0, slot = named_index(b, "at.column - team.first_column", DF_BY_COLUMN, true);
  df_variable along = t->outer ? DF_ROW : DF_COLUMN;
  for (df_variable variable = DF_ROW; variable <= DF_COLUMN; variable++) {
    if (of[variable].count) steps[variable] = df_coefficient(&staging->offset, &of[variable], 0);
    sum = add_bytes(b, sum, firsts[variable], steps[variable], bytes);
  }
  if (staging->skewed_side >= 0) sum = add_skew(b, sum, firsts[along]);
  for (df_variable variable = DF_ROW; variable <= DF_COLUMN; variable++)
    for (int digit = 1; digit < of[variable].count; digit++) {
      int64_t coefficient = df_coefficient(&staging->offset, &of[variable], digit);
      if (coefficient) sum = add_bytes(b, sum, variable_over(b, variable, digit), coefficient, bytes);
    }
  if (steps[DF_COLUMN] != 1) sum = add_bytes(b, sum, slot, steps[DF_COLUMN], bytes);
  if (t->width > 1) sum = add_bytes(b, sum, named_index(b, "j", 0, false), steps[along], bytes);
  if (steps[DF_COLUMN] == 1) sum = add_bytes(b, sum, slot, 1, bytes);
  if (staging->skewed_side >= 0 && !t->outer) sum = add_skew(b, sum, slot);
  return sum ? sum : df_bind_literal(b, 0);
}

static void bind_box(df_binding *b, const df_staging *staging, df_code code) {
  const df_candidate *c = b->candidate;
  const df_nest_access *access = &c->nest->accesses[staging->access];
  df_box box = {.access = code, .side_count = staging->side_count, .skewed_side = -1};
  box.corner = affine(b, &access->offset->index, 0);
  box.needed = may_be(b, access->instruction->operands[1], true);
  box.bytes = df_bind_small_number(b, "box_bytes", staging->bytes);
  box.run_step = df_bind_small_number(b, "run_step", staging->run_step);
  box.run_extent = df_bind_number(b, "run_extent", c->tile_extents[staging->run_axis]);
  box.run_left = steps_left(b, staging->run_axis);
  box.vectors = df_bind_count_number(b, "vectors", staging->vectors);
  box.combs = df_bind_small_number(b, "combs", staging->combs);
  for (int i = 0; i < staging->side_count; i++) {
    int place = (staging->combed_side + i) % staging->side_count, axis = staging->sides[place];
    if (place == staging->skewed_side) box.skewed_side = i;
    if (i == 0) box.length = df_bind_small_number(b, "side_length", c->tile_extents[axis]);
    box.sides[i].extent = df_bind_count_number(b, "extent", i ? c->tile_extents[axis] : staging->period);
    box.sides[i].left = steps_left(b, axis);
    box.sides[i].stride = df_bind_number(b, "stride", df_stride_of(access, axis));
    box.sides[i].pitch = df_bind_small_number(b, "pitch", staging->offset.strides[axis]);
  }
  (void)DF_PUSH(b->arena, &b->kernel.boxes, box);
}

/* ---- The program */

static df_code copy(df_binding *b, df_code code);

static df_instruction with_operands(df_binding *b, const df_instruction *it, int first_operand) {
  for (int k = first_operand; k < DF_COUNT(it->operands); k++) copy(b, it->operands[k]);
  df_instruction result = df_instruction_copy(it, b->copies);
  result.uniform = b->candidate->packing.uniform[df_code_of(b->candidate->nest->program, it)];
  result.nonnegative = it->nonnegative;
  return result;
}

/* Whether a load would otherwise wait behind the stores of an earlier slot. One whose element is also stored, in
 * another tensor, never counts: that tensor may lie in the same memory. */
static bool gains_by_moving(const df_candidate *c, const df_instruction *load) {
  bool has_later_slots = c->tiling.slots > 1 || c->tiling.holding == DF_HOLD_SHARED, follows_store = false;
  if (load->kind != DF_CODE_LOAD || !(load->varies & DF_BY_COLUMN) || !has_later_slots) return false;
  for (int i = 0; i < c->nest->access_count; i++) {
    const df_instruction *store = c->nest->accesses[i].instruction;
    if (store->kind != DF_CODE_STORE) continue;
    if (store->operands[0] == load->operands[0]) return false;
    follows_store |= df_pass_of(store) >= 0 && load->passes >> df_pass_of(store) & 1;
  }
  return follows_store;
}

/* Whether an instruction is known before any other kernel has ended. The depth of this recursion is within the
 * limit on a group's instructions. */
static bool is_known_early(const df_nest *nest, const df_instruction *it) {
  if (it->kind == DF_CODE_LOAD && !nest->call->family->tensors.items[it->number.integer].is_constant) return false;
  bool is_known = it->kind != DF_CODE_REDUCE && it->kind != DF_CODE_REPORT && it->kind != DF_CODE_TO_INDEX;
  for (int k = 0; is_known && k < DF_COUNT(it->operands) && !nest->values[df_code_of(nest->program, it)].is_affine; k++)
    is_known = !it->operands[k] || is_known_early(nest, df_code_at(nest->program, it->operands[k]));
  return is_known;
}

double df_early_bytes(const df_nest *nest) {
  double bytes = 0;
  for (const df_nest_access *it = nest->accesses; it < nest->accesses + nest->access_count; it++)
    if (df_is_load(it) && is_known_early(nest, it->instruction)) bytes += it->bytes;
  return bytes;
}

bool df_loads_early(const df_nest *nest) {
  const df_target *target = nest->call->target;
  double bytes = df_overlaps_others(nest) ? df_early_bytes(nest) : 0;
  return bytes > 0 &&
         100 * bytes <= (double)DF_PARKED_PERCENT * target->multiprocessor_shared_bytes * target->multiprocessors;
}

bool df_can_park(const df_candidate *c, int access) {
  const df_nest_access *load = &c->nest->accesses[access];
  df_access_choice choice = c->packing.accesses[access];
  return choice.held && choice.class == DF_ACCESS_VECTOR && !c->tiling.ragged && load->is_streamed &&
         c->tiling.width * load->element_bytes == DF_VECTOR_SIZE && !load->instruction->operands[1] &&
         !df_is_continued(c, access) && is_known_early(c->nest, load->instruction);
}

/* Weights that a product takes in several rounds, if the cache can hold them all until then. */
static bool is_worth_prefetching(const df_candidate *c, int index) {
  const df_nest *nest = c->nest;
  df_access_class class = c->packing.accesses[index].class;
  if (!nest->program->multiplies || c->tiling.holding != DF_HOLD_NOTHING || c->tiling.ragged || c->tiling.width == 1)
    return false;
  return df_suits_the_cache(nest) && nest->accesses[index].is_streamed && df_is_load(&nest->accesses[index]) &&
         (class == DF_ACCESS_VECTOR || (class == DF_ACCESS_PAIRS && !nest->accesses[index].instruction->operands[1]));
}

/* Whether a schedule that calls df_write_early_loads can start this load, or a prefetch of it, before the wait. */
static bool may_preload(const df_candidate *c, int index) {
  const df_nest_access *access = &c->nest->accesses[index];
  df_access_class class = c->packing.accesses[index].class;
  bool is_able = c->schedule == &df_map_schedule ||
                 (c->schedule == &df_team_schedule && c->tiling.multiplies && !df_is_in_pass(access) && !c->next);
  return df_overlaps_others(c->nest) && is_able && df_is_load(access) && !c->tiling.ragged &&
         (class == DF_ACCESS_VECTOR || class == DF_ACCESS_SPLAT) && is_known_early(c->nest, access->instruction);
}

static df_memory_use use_of(const df_candidate *c, int index) {
  df_access_choice choice = c->packing.accesses[index];
  const df_nest_access *access = &c->nest->accesses[index];
  if (c->tiling.fetching == DF_FETCH_PARKED && df_can_park(c, index)) return DF_USE_PARKED;
  if (choice.held && c->tiling.holding == DF_HOLD_REGISTERS && c->nest->program->multiplies &&
      is_known_early(c->nest, access->instruction))
    return DF_USE_EARLY;
  if (is_worth_prefetching(c, index) && is_known_early(c->nest, access->instruction)) return DF_USE_PREFETCHED;
  if (may_preload(c, index)) return choice.held && df_is_in_pass(access) ? DF_USE_EARLY : DF_USE_PREFETCHED;
  bool spares_cache = c->tiling.last_use || (c->tiling.multiplies && df_is_load(access));
  if (spares_cache && access->is_streamed && choice.class == DF_ACCESS_VECTOR) return DF_USE_LAST;
  bool is_made_ahead = choice.held || choice.class == DF_ACCESS_STAGED;
  return !is_made_ahead && gains_by_moving(c, access->instruction) ? DF_USE_READ_ONLY : DF_USE_PLAIN;
}

static df_code copy_access(df_binding *b, const df_instruction *it) {
  const df_candidate *c = b->candidate;
  int index = 0;
  while (c->nest->accesses[index].instruction != it) index++;
  df_access_choice choice = c->packing.accesses[index];
  const df_staging *staging = c->stagings;
  while (choice.class == DF_ACCESS_STAGED && staging->access != index) staging++;

  df_instruction access = with_operands(b, it, choice.class == DF_ACCESS_STAGED ? 2 : 0);
  if (choice.class == DF_ACCESS_STAGED) {
    access.operands[0] = shared_offset(b, staging, c->nest->accesses[index].element_bytes);
    access.operands[1] = 0;
    access.varies = df_is_in_pass(&c->nest->accesses[index]) ? DF_BY_ROW | DF_BY_COLUMN : DF_BY_ROW;
  }
  access.access = choice.class;
  access.pairs = choice.pairs;
  access.held = choice.held && !df_is_continued(c, index);
  access.use = use_of(c, index);
  b->moves_loads |= access.use == DF_USE_READ_ONLY;
  bool may_overrun = choice.class == DF_ACCESS_SHIFTED || choice.class == DF_ACCESS_PAIRS ||
                     choice.class == DF_ACCESS_STAGED || (choice.class == DF_ACCESS_VECTOR && c->tiling.ragged);
  df_bind_tensor(b, c->nest->call, it, it->kind == DF_CODE_LOAD && may_overrun);
  df_code code = append(b, access);
  if (choice.class == DF_ACCESS_STAGED) bind_box(b, staging, code);
  return code;
}

/* Whether each thread meets its elements at rising positions. */
static bool meets_in_order(const df_candidate *c) {
  int reduced_axes = 0;
  for (int axis = 0; axis < c->nest->rank; axis++) reduced_axes += !c->nest->axes[axis].kept;
  bool walks_forwards = c->nest->program->pass_count == 1 || c->tiling.holding == DF_HOLD_REGISTERS ||
                        c->tiling.holding == DF_HOLD_SHARED;
  return reduced_axes <= 1 && walks_forwards;
}

/* A kernel that collects a reduction needs only the type of what was reduced. */
static df_code copy_reduction(df_binding *b, const df_instruction *it) {
  const df_candidate *c = b->candidate;
  df_instruction factored = *it;
  if (!c->tiling.collects && df_is_scaled_by_pack(c, it)) {
    const df_code *weight = df_code_at(c->nest->program, it->operands[2])->operands;
    factored.operands[1] = weight[1];
    factored.operands[2] = weight[0];
    for (int k = 0; k < DF_COUNT(it->operands); k++) copy(b, factored.operands[k]);
    factored = df_instruction_copy(&factored, b->copies);
    factored.uniform = true;
    factored.scaled = true;
    return append(b, factored);
  }
  df_instruction reduction = with_operands(b, it, c->tiling.collects ? DF_COUNT(it->operands) : 0);
  reduction.in_order = df_finds_position(it) && meets_in_order(c);
  if (c->tiling.collects) {
    df_instruction typed = {.kind = DF_CODE_LITERAL, .dtype = df_code_at(c->nest->program, it->operands[0])->dtype};
    typed.uniform = true;
    memset(reduction.operands, 0, sizeof reduction.operands);
    reduction.operands[0] = append(b, typed);
  }
  return append(b, reduction);
}

/* Whether a product's index counts 0, 1, 0, 1 along each pack, as that of a code within its byte does. */
static bool is_parity(const df_candidate *c, const df_affine *index) {
  const df_digits *along = &c->order->of[c->packing.outer ? DF_ROW : DF_COLUMN];
  if (!c->nest->program->multiplies || c->packing.width < 2 || c->packing.head || c->packing.head_per_row ||
      !along->count || along->at[0].extent != 2)
    return false;
  df_affine parity = {0};
  parity.strides[along->at[0].axis] = 1;
  return !memcmp(index, &parity, sizeof parity);
}

static df_code copy_anew(df_binding *b, const df_instruction *it) {
  const df_nest *nest = b->candidate->nest;
  df_code code = df_code_of(nest->program, it);
  if (it->kind == DF_CODE_SIZE) return df_bind_size(b, nest->call, nest->program, code);
  if (nest->values[code].is_affine && is_parity(b->candidate, &nest->values[code].index))
    return named_index(b, "$J % 2", it->varies, false);
  if (nest->values[code].is_affine) return affine(b, &nest->values[code].index, it->varies);
  if (df_is_access(it)) return copy_access(b, it);
  if (it->kind == DF_CODE_REDUCE) return copy_reduction(b, it);
  if (it->kind == DF_CODE_QUOTIENT && df_code_at(nest->program, it->operands[1])->entry >= 0) {
    copy(b, it->operands[0]);
    df_instruction quotient = with_operands(b, it, DF_COUNT(it->operands));
    quotient.operands[1] = df_bind_divisor(b, df_size_of(nest->call, nest->program, it->operands[1]));
    quotient.nonnegative = df_code_at(nest->program, it->operands[0])->nonnegative;
    return append(b, quotient);
  }
  df_bind_what_it_names(b, it);
  return append(b, with_operands(b, it, 0));
}

/* The depth of this recursion is within the limit on a group's instructions. */
static df_code copy(df_binding *b, df_code code) {
  if (!code || b->copies[code] || df_failed(b->arena->env)) return b->copies[code];
  return b->copies[code] = copy_anew(b, df_code_at(b->candidate->nest->program, code));
}

void df_bind_partials(df_binding *b, int64_t offset) {
  df_bind_parameter(b, (df_parameter){"char *", "partials", -1, DF_FOR_LOOP},
                    (df_argument){DF_ARGUMENT_SCRATCH, 8, offset});
  df_bind_index(b, "partial_rows", b->candidate->partial_rows);
  df_bind_small(b, "partial_pieces", b->candidate->partial_pieces);
}

/* Where a scan is cut into pieces, the first kernel finds each one's total. */
static void bind_total_of_scan(df_binding *b) {
  const df_instruction *scan = df_code_at(b->candidate->nest->program, b->candidate->nest->program->scan);
  df_instruction total = {.kind = DF_CODE_REDUCE, .op = DF_SUM, .dtype = scan->dtype};
  total.operands[0] = copy(b, scan->operands[0]);
  append(b, total);
}

/* A first kernel does the pass, and a second what follows from its results. Both list the reductions in one order. */
static bool is_run_here(const df_candidate *c, const df_instruction *it) {
  const df_program *program = c->nest->program;
  if (!df_is_effect(it) && it->kind != DF_CODE_REDUCE) return false;
  if (program->scan) return !c->next;
  if (it->kind == DF_CODE_REDUCE) return true;
  bool is_in_pass = it->varies & DF_BY_COLUMN;
  return c->tiling.collects ? !is_in_pass : is_in_pass || c->tiling.split != DF_SPLIT_KERNELS;
}

void df_bind_program(df_binding *b, int index_bits) {
  const df_candidate *c = b->candidate;
  const df_program *program = c->nest->program;
  df_kernel *kernel = &b->kernel;
  kernel->head = (df_kernel_head){.schedule = c->schedule, .tiling = c->tiling, .index_bits = (uint8_t)index_bits};
  kernel->head.state_bytes = (int16_t)program->largest_state_bytes;
  kernel->program.arena = b->arena;
  DF_MAKE_ROOM(b->arena, &kernel->program.code, 2 * program->code.count);
  DF_MAKE_ROOM(b->arena, &kernel->parameters, program->code.count);
  DF_MAKE_ROOM(b->arena, &b->arguments, program->code.count);
  if (!(b->copies = DF_NEW(b->arena, df_code, program->code.count))) return;
  DF_EACH_INSTRUCTION(program, it)
    if (is_run_here(c, it)) copy(b, df_code_of(program, it));
  if (program->scan && c->next) bind_total_of_scan(b);
  bind_overhangs(b);
  for (int i = 1; i < kernel->program.code.count; i++) {
    df_instruction *it = &kernel->program.code.items[i];
    if (it->varies & DF_BY_COLUMN) continue;
    it->held = it->kept = it->handed_on = false; /* in this order it is known once for the row */
  }
  df_program_find_passes(&kernel->program);
}

/* ---- As bytes: the head, the instructions, the parameters, the boxes, and zeros up to a multiple of 8 */

static size_t padding_after(const df_kernel_head *head) { return (size_t)head->box_count * sizeof(df_box) % 8; }

static void save_items(df_text *bytes, const void *items, int count, size_t size) {
  if (count) df_text_append(bytes, items, (size_t)count * size);
}

void df_kernel_save(df_text *bytes, const df_kernel *kernel) {
  static const char zeros[8];
  df_kernel_head head = kernel->head;
  head.instruction_count = kernel->program.code.count;
  head.parameter_count = kernel->parameters.count;
  head.box_count = kernel->boxes.count;
  save_items(bytes, &head, 1, sizeof head);
  save_items(bytes, kernel->program.code.items, head.instruction_count, sizeof(df_instruction));
  save_items(bytes, kernel->parameters.items, head.parameter_count, sizeof(df_parameter));
  save_items(bytes, kernel->boxes.items, head.box_count, sizeof(df_box));
  df_text_append(bytes, zeros, padding_after(&head));
}

const char *df_kernel_load(const char *bytes, df_kernel *kernel) {
  *kernel = (df_kernel){.head = *(const df_kernel_head *)bytes};
  df_program *program = &kernel->program;
  program->code.count = kernel->head.instruction_count;
  kernel->parameters.count = kernel->head.parameter_count;
  kernel->boxes.count = kernel->head.box_count;
  program->code.items = (df_instruction *)(bytes + sizeof kernel->head);
  kernel->parameters.items = (df_parameter *)(program->code.items + program->code.count);
  kernel->boxes.items = (df_box *)(kernel->parameters.items + kernel->parameters.count);
  df_program_count_passes(program);
  return (const char *)(kernel->boxes.items + kernel->boxes.count) + padding_after(&kernel->head);
}
