/* Lowering a group: each root turns the loop's row and column into an index of its value, and becomes a reduction or a
 * store. */
#include "kernels/lower/values.h"

#include <stdlib.h>
#include <string.h>

/* Where the loop stands in a root's loop shape. */
typedef struct position {
  df_dim index[DF_MAX_RANK];
  df_code guard;
} position;

typedef struct loop {
  df_lowering lowering;
  df_lowered *lowered;
  df_dim row, column, columns; /* in the group's terms, also where a closing program has exchanged them */
  int copy, terms;             /* of a jammed loop: which of a point's rows this is, and the columns in one */
  int first_saved;             /* the tensor that holds the first reduction's results, in a closed group */
} loop;

static df_value shaped(const df_root *root) {
  return root->kind == DF_ROOT_STORE ? root->value : root->value->operands[0];
}

static df_dim root_columns(df_scope *scope, const df_root *root) {
  df_dim count = df_dim_constant(scope, 1);
  for (int i = 0; i < root->rank; i++)
    if (!root->axes[i].kept) count = df_dim_mul(scope, count, root->axes[i].extent);
  return count;
}

static bool is_surely_empty(const df_root *root) {
  for (int i = 0; i < root->rank; i++)
    if (df_is_surely_empty(1, &root->axes[i].extent)) return true;
  return df_is_surely_empty(shaped(root)->rank, shaped(root)->shape);
}

/* A store with one element in each row needs no pass over the columns. */
static bool needs_columns(df_scope *scope, const df_step *step, const df_root *root) {
  if (root->kind == DF_ROOT_CLOSE) return false;
  return root->kind != DF_ROOT_STORE || step->kind != DF_STEP_REDUCE ||
         root_columns(scope, root) != df_dim_constant(scope, 1);
}

static df_dim loop_columns(df_scope *scope, const df_step *step) {
  df_dim most = NULL;
  for (int i = 0; i < step->root_count; i++) {
    if (!needs_columns(scope, step, &step->roots[i])) continue;
    df_dim count = root_columns(scope, &step->roots[i]);
    most = most && most != count ? df_dim_max(scope, most, count) : count;
  }
  return most;
}

/* ---- From the loop to an index */

/* A loop shape's kept axes, or its others, as the digits of a flat index: outermost first. */
typedef struct digits {
  int count, axes[DF_MOST_LOOP_AXES];
  df_dim spans[DF_MOST_LOOP_AXES];
} digits;

static digits digits_of(const df_root *root, bool kept) {
  digits found = {0};
  for (int i = 0; i < root->rank; i++) {
    if (root->axes[i].kept != kept) continue;
    int at = found.count++;
    for (; at && root->axes[found.axes[at - 1]].order > root->axes[i].order; at--) found.axes[at] = found.axes[at - 1];
    found.axes[at] = i;
  }
  for (int i = 0; i < found.count; i++) {
    const df_loop_axis *axis = &root->axes[found.axes[i]];
    found.spans[i] = axis->span ? axis->span : axis->extent;
  }
  return found;
}

static void split_digits(loop *in, const df_root *root, bool kept, df_dim *index) {
  df_scope *scope = in->lowering.scope;
  digits order = digits_of(root, kept);
  df_dim values[DF_MOST_LOOP_AXES];
  df_index_split(scope, kept ? in->row : in->column, order.count, order.spans, values);
  for (int i = 0; i < order.count; i++) index[order.axes[i]] = values[i];
}

/* Turns a digit into the element of a sliced axis that belongs to it. Returns the guard for there being one. */
static df_code unslice(df_lowering *lowering, const df_loop_axis *axis, df_dim *digit) {
  df_scope *scope = lowering->scope;
  df_dim distance = axis->step > 0 ? df_dim_sub(scope, *digit, axis->start) : df_dim_sub(scope, axis->start, *digit);
  df_dim step = df_dim_constant(scope, llabs(axis->step)), one = df_dim_constant(scope, 1);
  *digit = df_dim_floordiv(scope, distance, step);
  df_code guard =
      df_program_both(lowering->program, df_index_from(&lowering->indexer, distance, df_dim_constant(scope, 0)),
                      df_index_below(&lowering->indexer, *digit, axis->extent));
  if (step == one) return guard;
  return df_program_both(lowering->program, guard,
                         df_index_below(&lowering->indexer, df_dim_mod(scope, distance, step), one));
}

static position locate(loop *in, const df_root *root, bool by_column) {
  df_lowering *lowering = &in->lowering;
  df_scope *scope = lowering->scope;
  df_dim extents[DF_MOST_LOOP_AXES], index[DF_MOST_LOOP_AXES], columns = root_columns(scope, root);
  position at = {0};
  split_digits(in, root, true, index);
  split_digits(in, root, false, index);
  if (by_column && columns != in->columns) at.guard = df_index_below(&lowering->indexer, in->column, columns);
  for (int i = 0; i < root->rank; i++) {
    extents[i] = root->axes[i].extent;
    if (root->axes[i].span)
      at.guard = df_program_both(lowering->program, at.guard, unslice(lowering, &root->axes[i], &index[i]));
  }
  df_index_reshape(&lowering->indexer, root->rank, extents, index, shaped(root)->rank, shaped(root)->shape, at.index);
  return at;
}

/* ---- Roots */

static void add_store(df_lowering *lowering, int tensor, df_code offset, df_code guard, df_code value, bool by_column) {
  if (df_failed(lowering->program->arena->env)) return;
  df_tensor_use *to = &lowering->tensors->items[tensor];
  to->written = true;
  df_program_add(lowering->program, (df_instruction){.kind = DF_CODE_STORE,
                                                     .dtype = to->dtype,
                                                     .number.integer = tensor,
                                                     .operands = {offset, guard, value},
                                                     .varies = by_column ? DF_BY_COLUMN : DF_BY_ROW});
}

static void store(loop *in, const df_root *root) {
  df_lowering *lowering = &in->lowering;
  if (is_surely_empty(root)) return;
  bool by_column = needs_columns(lowering->scope, lowering->step, root);
  position at = locate(in, root, by_column);
  df_code value = df_lower_value(lowering, root->value, at.index, at.guard);
  int tensor = df_lower_tensor(lowering, root->place.buffer);
  add_store(lowering, tensor, df_lower_offset(lowering, &root->place, root->value->rank, at.index), at.guard, value,
            by_column);
}

/* The sum of a jammed column's terms. */
static df_code add_terms(loop *in, const df_root *root) {
  df_lowering *lowering = &in->lowering;
  df_dim column = in->column, first = df_dim_mul(lowering->scope, column, df_dim_constant(lowering->scope, in->terms));
  df_code sum = 0;
  for (int i = 0; i < in->terms; i++) {
    in->column = df_dim_add(lowering->scope, first, df_dim_constant(lowering->scope, i));
    lowering->computed = (df_table){0};
    position at = locate(in, root, false);
    df_code term = df_lower_value(lowering, shaped(root), at.index, 0);
    sum = sum ? df_program_compute(lowering->program, DF_OP_ADD, root->value->dtype, term, sum, 0) : term;
  }
  in->column = column;
  return sum;
}

/* The same reduction for an earlier row of a jammed point, as a norm is for all its outputs; or 0. */
static df_code earlier_copy(const loop *in, const df_instruction *reduction) {
  DF_EACH_INSTRUCTION(in->lowering.program, it)
    if (it->kind == DF_CODE_REDUCE && it->op == reduction->op && it->dtype == reduction->dtype &&
        !memcmp(it->operands, reduction->operands, sizeof it->operands))
      return df_code_of(in->lowering.program, it);
  return 0;
}

/* A DF_CODE_REDUCE or a DF_CODE_CLOSE. A mean is only summed. */
static df_code accumulate(loop *in, const df_root *root, df_instruction_kind kind) {
  df_lowering *lowering = &in->lowering;
  df_reduction reduction = root->value->as.reduce.kind;
  df_instruction instruction = {.kind = kind, .dtype = root->value->dtype, .varies = DF_BY_COLUMN};
  instruction.op = reduction == DF_MEAN ? DF_SUM : (int)reduction;
  instruction.number.integer = root - lowering->step->roots + (ptrdiff_t)in->copy * lowering->step->root_count;
  if (is_surely_empty(root)) {
    instruction.operands[0] = df_program_literal(lowering->program, shaped(root)->dtype, (df_number){0});
    instruction.operands[1] = df_program_literal(lowering->program, DF_BOOL, (df_number){0});
  } else if (in->terms > 1) {
    instruction.operands[0] = add_terms(in, root);
  } else {
    position at = locate(in, root, true);
    instruction.operands[0] = df_lower_value(lowering, shaped(root), at.index, at.guard);
    instruction.operands[1] = at.guard;
  }
  if (df_finds_position(&instruction)) instruction.operands[2] = df_index_code(&lowering->indexer, in->column);
  df_code earlier = in->copy ? earlier_copy(in, &instruction) : 0;
  return earlier ? earlier : df_program_add(lowering->program, instruction);
}

static df_code reduce(loop *in, const df_root *root, df_dim count) {
  df_program *program = in->lowering.program;
  df_code total = accumulate(in, root, DF_CODE_REDUCE);
  if (root->value->as.reduce.kind != DF_MEAN) return total;
  df_instruction size = {.kind = DF_CODE_FROM_INDEX, .dtype = DF_I64};
  size.operands[0] = df_index_code(&in->lowering.indexer, count);
  df_code divisor =
      df_program_convert(program, df_program_add(program, size), root->value->dtype == DF_F64 ? DF_F64 : DF_F32);
  return df_program_compute(program, DF_OP_DIV, root->value->dtype, total, divisor, 0);
}

static df_code scan(loop *in, const df_root *root) {
  df_lowering *lowering = &in->lowering;
  if (is_surely_empty(root)) return df_program_literal(lowering->program, root->value->dtype, (df_number){0});
  position at = locate(in, root, true);
  df_instruction sums = {.kind = DF_CODE_SCAN, .dtype = root->value->dtype, .varies = DF_BY_ROW | DF_BY_COLUMN};
  sums.operands[0] = df_lower_value(lowering, shaped(root), at.index, at.guard);
  return df_program_add(lowering->program, sums);
}

/* ---- Programs */

static void begin(loop *in, df_program *program, df_dim rows, df_dim columns) {
  df_lowering *lowering = &in->lowering;
  *program = (df_program){.arena = lowering->program->arena, .multiplies = lowering->step->products};
  lowering->program = program;
  lowering->memo = (df_table){0};
  lowering->indexer = (df_indexer){.scope = lowering->scope, .program = program};
  program->rows = df_index_code(&lowering->indexer, rows);
  program->columns = df_index_code(&lowering->indexer, in->columns = columns);
  df_code row =
      df_program_add(program, (df_instruction){.kind = DF_CODE_ROW, .varies = DF_BY_ROW, .nonnegative = true});
  df_code column =
      df_program_add(program, (df_instruction){.kind = DF_CODE_COLUMN, .varies = DF_BY_COLUMN, .nonnegative = true});
  in->row = df_index_variable(&lowering->indexer, row);
  in->column = df_index_variable(&lowering->indexer, column);
}

static void store_all(loop *in) {
  const df_step *step = in->lowering.step;
  for (int i = 0; i < step->root_count; i++)
    if (step->roots[i].kind == DF_ROOT_STORE) store(in, &step->roots[i]);
}

/* In the graph's order, so that each finds the results that it uses. */
static void reduce_all(loop *in) {
  df_lowering *lowering = &in->lowering;
  const df_step *step = lowering->step;
  for (int node = 0; node < step->node_count; node++) {
    for (const df_root *root = step->roots; root < step->roots + step->root_count; root++) {
      if ((root->kind != DF_ROOT_REDUCE && root->kind != DF_ROOT_SCAN) || root->value != step->nodes[node]) continue;
      df_code result =
          root->kind == DF_ROOT_SCAN ? scan(in, root) : reduce(in, root, root_columns(lowering->scope, root));
      lowering->known[lowering->known_count] = root->value;
      lowering->results[lowering->known_count++] = result;
    }
  }
}

/* Stores each row's results for the closing programs, and adds the closing reductions that a sweep can run. */
static void prepare_closing(loop *in) {
  df_lowering *lowering = &in->lowering;
  const df_step *step = lowering->step;
  in->first_saved = lowering->tensors->count;
  for (int i = 0; i < lowering->known_count; i++) {
    df_dtype dtype = lowering->known[i]->dtype;
    df_tensor_use saved = {.buffer = -1, .dtype = df_dtype_is_half(dtype) ? DF_F32 : dtype, .length = step->rows};
    if (!DF_PUSH(lowering->program->arena, lowering->tensors, saved)) return;
    add_store(lowering, in->first_saved + i, df_index_code(&lowering->indexer, in->row), 0, lowering->results[i],
              false);
  }
  for (const df_root *root = step->roots; root < step->roots + step->root_count; root++)
    if (root->kind == DF_ROOT_CLOSE && root_columns(lowering->scope, root) == in->columns)
      accumulate(in, root, DF_CODE_CLOSE);
}

/* The program for the closing reductions that have `count` results. */
static void lower_closing(loop *in, df_program *program, df_dim count) {
  df_lowering *lowering = &in->lowering;
  const df_step *step = lowering->step;
  begin(in, program, count, step->rows);
  df_dim result = in->row;
  in->row = in->column;
  in->column = result;
  in->columns = count;
  for (int i = 0; i < lowering->known_count && !df_failed(program->arena->env); i++) {
    df_instruction saved = {.kind = DF_CODE_LOAD, .number.integer = in->first_saved + i};
    saved.dtype = lowering->tensors->items[in->first_saved + i].dtype;
    saved.operands[0] = df_index_code(&lowering->indexer, in->row);
    lowering->results[i] = df_program_add(program, saved);
  }
  for (const df_root *root = step->roots; root < step->roots + step->root_count; root++) {
    df_value value = root->value;
    if (root->kind != DF_ROOT_CLOSE || root_columns(lowering->scope, root) != count) continue;
    if (df_is_surely_empty(value->rank, value->shape)) continue;
    df_dim index[DF_MAX_RANK];
    df_index_split(lowering->scope, result, value->rank, value->shape, index);
    df_code total = reduce(in, root, step->rows), offset = df_lower_offset(lowering, &root->place, value->rank, index);
    total = df_program_convert(program, total, value->dtype);
    total = df_program_convert(program, total, lowering->plan->buffers[root->place.buffer].value->dtype);
    add_store(lowering, df_lower_tensor(lowering, root->place.buffer), offset, 0, total, false);
  }
}

static void lower_closings(loop *in) {
  df_lowered *lowered = in->lowered;
  const df_step *step = in->lowering.step;
  df_dim columns = in->columns, counts[DF_GROUP_MOST_REDUCTIONS] = {0};
  for (const df_root *root = step->roots; root < step->roots + step->root_count; root++) {
    if (root->kind != DF_ROOT_CLOSE) continue;
    if (!lowered->closing_count) prepare_closing(in);
    df_dim count = root_columns(in->lowering.scope, root);
    int closing = 0;
    while (closing < lowered->closing_count && counts[closing] != count) closing++;
    if (closing < lowered->closing_count) continue;
    if (count == columns) lowered->swept = closing;
    counts[lowered->closing_count++] = count;
    lower_closing(in, &lowered->closings[closing], count);
  }
}

void df_lower_step(df_lowered *lowered, const df_plan *plan, const df_step *step, df_scope *scope, df_arena *arena) {
  int reductions = 0;
  for (int i = 0; i < step->root_count; i++) reductions += step->roots[i].kind != DF_ROOT_STORE;
  if (reductions > DF_GROUP_MOST_REDUCTIONS) {
    df_fail(arena->env, DF_ERROR_LIMIT, "a group has more than %d reductions", DF_GROUP_MOST_REDUCTIONS);
    return;
  }
  *lowered = (df_lowered){.main.arena = arena, .swept = -1};
  loop in = {.lowered = lowered};
  in.lowering = (df_lowering){&lowered->tensors, plan, step, scope, .program = &lowered->main};
  df_dim rows = step->kind == DF_STEP_MAP ? df_dim_constant(scope, 1) : step->rows;
  begin(&in, &lowered->main, rows, loop_columns(scope, step));
  reduce_all(&in);
  store_all(&in);
  lower_closings(&in);
}

/* ---- Siblings apart */

static bool is_first_of_its_size(df_scope *scope, const df_step *step, const df_root *root) {
  const df_root *first = step->roots;
  while (root_columns(scope, first) != root_columns(scope, root)) first++;
  return first == root;
}

int df_lower_by_size(df_lowered *lowered, const df_plan *plan, const df_step *step, df_scope *scope, int most,
                     df_program *programs) {
  const df_root *end = step->roots + step->root_count;
  int count = 0;
  for (const df_root *root = step->roots; root < end; root++) count += is_first_of_its_size(scope, step, root);
  if (count < 2 || count > most) return 0;
  for (const df_root *first = step->roots; first < end; first++) {
    if (!is_first_of_its_size(scope, step, first)) continue;
    *programs = (df_program){.arena = lowered->main.arena};
    loop in = {{&lowered->tensors, plan, step, scope, .program = programs}, .lowered = lowered};
    begin(&in, programs++, df_dim_constant(scope, 1), root_columns(scope, first));
    for (const df_root *root = first; root < end; root++)
      if (root_columns(scope, root) == in.columns) store(&in, root);
  }
  return count;
}

/* ---- Jamming */

static bool is_multiple(df_dim size, int factor) {
  int64_t number;
  return factor == 1 || (df_dim_is_constant(size, &number) && number > 0 && number % factor == 0);
}

/* Whether the passes do nothing but add up all the columns. */
static bool only_sums(df_scope *scope, const df_step *step, df_dim columns) {
  for (const df_root *root = step->roots; root < step->roots + step->root_count; root++) {
    bool sums = root->kind == DF_ROOT_REDUCE && df_dtype_is_real(root->value->dtype) &&
                (root->value->as.reduce.kind == DF_SUM || root->value->as.reduce.kind == DF_MEAN);
    if (sums ? root_columns(scope, root) != columns : needs_columns(scope, step, root)) return false;
  }
  return true;
}

/* The rows are those of the left operand by the columns of the result, as each of the step's reductions has them. */
bool df_lower_jammed(df_lowered *lowered, const df_plan *plan, const df_step *step, df_scope *scope, df_jam jam,
                     df_program *program) {
  df_value sums = step->roots[0].value;
  if (step->roots[0].kind != DF_ROOT_REDUCE || sums->rank != 2) return false;
  df_dim outputs = sums->shape[1], columns = loop_columns(scope, step), rows = df_dim_constant(scope, jam.rows);
  if (!is_multiple(outputs, jam.outputs) || !is_multiple(columns, jam.terms) ||
      (df_dim_is_constant(sums->shape[0], NULL) && !is_multiple(sums->shape[0], jam.rows)) ||
      (jam.terms > 1 && !only_sums(scope, step, columns)))
    return false;
  *program = (df_program){.arena = lowered->main.arena};
  loop in = {{&lowered->tensors, plan, step, scope, .program = program}, lowered, .terms = jam.terms};
  df_dim together = df_dim_constant(scope, jam.outputs), groups = df_dim_floordiv(scope, outputs, together);
  begin(&in, program, df_dim_mul(scope, df_dim_floordiv(scope, sums->shape[0], rows), groups),
        df_dim_floordiv(scope, columns, df_dim_constant(scope, jam.terms)));
  df_dim skipped = df_dim_mul(scope, df_dim_floordiv(scope, in.row, groups), df_dim_constant(scope, jam.rows - 1));
  df_dim first = df_dim_add(scope, df_dim_mul(scope, in.row, together), df_dim_mul(scope, skipped, outputs));
  for (; in.copy < jam.rows * jam.outputs; in.copy++) {
    df_dim down = df_dim_mul(scope, outputs, df_dim_constant(scope, in.copy / jam.outputs));
    in.row = df_dim_add(scope, df_dim_add(scope, first, down), df_dim_constant(scope, in.copy % jam.outputs));
    in.lowering.known_count = 0;
    in.lowering.computed = (df_table){0};
    reduce_all(&in);
    store_all(&in);
  }
  return true;
}
