#include "kernels/lower/values.h"

#include <stdlib.h>
#include <string.h>

bool df_is_surely_empty(int rank, const df_dim *shape) {
  for (int axis = 0; axis < rank; axis++)
    if (df_dim_is(shape[axis], 0)) return true;
  return false;
}

static df_dim number(const df_lowering *lowering, int64_t value) { return df_dim_constant(lowering->scope, value); }

static df_code zero(df_lowering *lowering, df_dtype dtype) {
  return df_program_literal(lowering->program, dtype, (df_number){0});
}

static df_code choose(df_lowering *lowering, df_dtype dtype, df_code condition, df_code then, df_code otherwise) {
  return condition ? df_program_compute(lowering->program, DF_OP_WHERE, dtype, condition, then, otherwise) : then;
}

static df_code index_as_value(df_lowering *lowering, df_dim index) {
  df_code code = df_index_code(&lowering->indexer, index);
  return df_program_add(lowering->program,
                        (df_instruction){.kind = DF_CODE_FROM_INDEX, .dtype = DF_I64, .operands = {code}});
}

/* ---- Memory */

int df_lower_tensor(df_lowering *lowering, int buffer) {
  df_tensor_uses *tensors = lowering->tensors;
  for (int i = 0; i < tensors->count; i++)
    if (tensors->items[i].buffer == buffer) return i;
  const df_buffer *from = &lowering->plan->buffers[buffer];
  df_tensor_use tensor = {.buffer = buffer, .dtype = from->value->dtype, .length = from->length};
  tensor.is_constant = from->kind == DF_BUFFER_CONSTANT || from->kind == DF_BUFFER_FOLDED;
  if (!df_dim_is(from->before, 0)) tensor.before = from->before;
  return DF_PUSH(lowering->program->arena, tensors, tensor) ? tensors->count - 1 : 0;
}

df_code df_lower_offset(df_lowering *lowering, const df_place *place, int rank, const df_dim *index) {
  df_dim offset = place->offset;
  for (int axis = 0; axis < rank; axis++)
    offset = df_dim_add(lowering->scope, offset, df_dim_mul(lowering->scope, index[axis], place->strides[axis]));
  return df_index_code(&lowering->indexer, offset);
}

static df_code load(df_lowering *lowering, df_value value, const df_dim *index, df_code guard) {
  const df_place *place = lowering->plan->places[value->id];
  if (!place) {
    df_fail(df_scope_env(lowering->scope), DF_ERROR_UNSUPPORTED, "the plan neither computes nor stores a '%s'",
            df_node_op_name(value));
    return 0;
  }
  df_instruction instruction = {.kind = DF_CODE_LOAD, .dtype = value->dtype};
  instruction.number.integer = df_lower_tensor(lowering, place->buffer);
  instruction.operands[0] = df_lower_offset(lowering, place, value->rank, index);
  /* With a stride of 0 the load may move out of a loop that is empty, and so is the tensor then. */
  df_dim none = number(lowering, 0);
  for (int axis = 0; axis < value->rank; axis++)
    if (place->strides[axis] == none && !df_proves_quickly(lowering->scope, value->shape[axis], DF_GT, none))
      guard = df_program_both(lowering->program, guard, df_index_below(&lowering->indexer, none, value->shape[axis]));
  instruction.operands[1] = guard;
  return df_program_add(lowering->program, instruction);
}

/* ---- Primitives. Each may change `index`, which is its own copy. */

/* A value has the same bits at every use. So one that several steps, programs or indices compute keeps its plain form.
 */
static void note_computation(df_lowering *lowering, df_value node, df_code code) {
  struct computation {
    df_program *program;
    df_code code;
  } now = {lowering->program, code};
  df_arena *arena = now.program->arena;
  const struct computation *first = df_table_find(&lowering->computed, &node->id, sizeof node->id);
  if (lowering->plan->step_counts[node->id] > 1) now.program->code.items[code].repeated = true;
  if (!first)
    df_table_set(&lowering->computed, arena, &node->id, sizeof node->id, df_arena_copy(arena, &now, 1, sizeof now));
  else if (first->program != now.program || first->code != code)
    first->program->code.items[first->code].repeated = now.program->code.items[code].repeated = true;
}

static bool is_literal(const df_program *program, df_code code, double number) {
  return df_code_at(program, code)->kind == DF_CODE_LITERAL && df_code_at(program, code)->number.real == number;
}

/* CUDA text to use in place of the table's for a function of reals, or NULL. */
static const char *special_form(const df_lowering *lowering, df_value node, const df_code *operands) {
  bool precise = lowering->plan->precise[node->id];
  switch (node->as.op) {
  case DF_OP_HOST: return node->as.host->cuda;
  case DF_OP_POW:
    if (is_literal(lowering->program, operands[1], 0.5)) return "sqrt(as_root_base($0))";
    if (is_literal(lowering->program, operands[1], -0.5))
      return precise ? "precise_rsqrt(as_root_base($0))" : "rsqrt(as_root_base($0))";
    return precise || node->dtype == DF_F64 ? "precise_pow($0, $1)" : NULL;
  case DF_OP_EXP2: return precise ? "precise_exp2($0)" : NULL;
  case DF_OP_LOG: return precise ? "precise_log($0)" : NULL;
  case DF_OP_LOG2: return precise ? "precise_log2($0)" : NULL;
  case DF_OP_LOG10: return precise ? "precise_log10($0)" : NULL;
  case DF_OP_RSQRT: return precise ? "precise_rsqrt($0)" : NULL;
  default: return NULL;
  }
}

static df_code elementwise(df_lowering *lowering, df_value node, const df_dim *index, df_code guard) {
  df_instruction instruction = {.kind = DF_CODE_COMPUTE, .op = (int)node->as.op, .dtype = node->dtype};
  for (int i = 0; i < node->operand_count; i++)
    instruction.operands[i] = df_lower_value(lowering, node->operands[i], index, guard);
  if (node->as.op == DF_OP_CAST) return df_program_convert(lowering->program, instruction.operands[0], node->dtype);
  if (df_dtype_is_real(node->dtype)) instruction.text = special_form(lowering, node, instruction.operands);
  if (instruction.text) instruction.op = DF_OP_TEXT;
  df_code code = df_program_add(lowering->program, instruction);
  if (code) note_computation(lowering, node, code);
  return code;
}

static void index_below_broadcast(df_lowering *lowering, df_value node, const df_dim *outer, df_dim *index) {
  df_scope *scope = lowering->scope;
  df_value operand = node->operands[0];
  for (int axis = 0; axis < operand->rank; axis++) {
    index[axis] =
        node->as.broadcast.stretched >> axis & 1 ? number(lowering, 0) : outer[axis + node->rank - operand->rank];
    if (node->as.broadcast.undecided >> axis & 1) {
      df_dim last =
          df_dim_max(scope, df_dim_sub(scope, operand->shape[axis], number(lowering, 1)), number(lowering, 0));
      index[axis] = df_dim_mul(scope, index[axis], df_dim_min(scope, last, number(lowering, 1)));
    }
  }
}

static void index_below_window(df_lowering *lowering, df_value node, df_dim *index) {
  df_scope *scope = lowering->scope;
  int axis = node->as.window.axis;
  df_dim start = df_dim_mul(scope, index[axis], number(lowering, node->as.window.stride));
  index[axis] =
      df_dim_add(scope, start, df_dim_mul(scope, index[axis + 1], number(lowering, node->as.window.dilation)));
  for (int later = axis + 1; later < node->rank - 1; later++) index[later] = index[later + 1];
}

void df_index_below_view(df_lowering *lowering, df_value view, df_dim *index) {
  df_value operand = view->operands[0];
  df_dim outer[DF_MAX_RANK];
  memcpy(outer, index, (size_t)view->rank * sizeof(df_dim));
  switch (view->kind) {
  case DF_NODE_RESHAPE:
    df_index_reshape(&lowering->indexer, view->rank, view->shape, outer, operand->rank, operand->shape, index);
    break;
  case DF_NODE_TRANSPOSE:
    for (int axis = 0; axis < view->rank; axis++) index[view->as.permutation[axis]] = outer[axis];
    break;
  case DF_NODE_BROADCAST: index_below_broadcast(lowering, view, outer, index); break;
  case DF_NODE_WINDOW: index_below_window(lowering, view, index); break;
  default: {
    df_dim *at = &index[view->as.slice.axis];
    df_dim steps = df_dim_mul(lowering->scope, *at, number(lowering, view->as.slice.step));
    *at = df_dim_add(lowering->scope, view->as.slice.start, steps);
  }
  }
}

static df_code view(df_lowering *lowering, df_value node, df_dim *index, df_code guard) {
  df_value operand = node->operands[0];
  if (df_is_surely_empty(operand->rank, operand->shape)) return zero(lowering, node->dtype);
  df_index_below_view(lowering, node, index);
  return df_lower_value(lowering, operand, index, guard);
}

/* The part of a pad or a concat that `part` fills from `start` on, or else `otherwise`, which may be none. */
static df_code piece(df_lowering *lowering, df_value node, df_value part, int axis, df_dim start, const df_dim *index,
                     df_code guard, df_code otherwise) {
  df_dim end = df_dim_add(lowering->scope, start, part->shape[axis]), inner[DF_MAX_RANK];
  df_code from = start == number(lowering, 0) ? 0 : df_index_from(&lowering->indexer, index[axis], start);
  df_code below = end == node->shape[axis] ? 0 : df_index_below(&lowering->indexer, index[axis], end);
  df_code inside = df_program_both(lowering->program, from, below);
  memcpy(inner, index, (size_t)node->rank * sizeof(df_dim));
  inner[axis] = df_dim_sub(lowering->scope, index[axis], start);
  df_code value = df_lower_value(lowering, part, inner, df_program_both(lowering->program, guard, inside));
  df_instruction load = *df_code_at(lowering->program, value);
  const df_instruction *other = df_code_at(lowering->program, otherwise);
  if (lowering->program->multiplies && inside && load.kind == DF_CODE_LOAD && load.operands[1] == inside &&
      !load.operands[2] && other->kind == DF_CODE_LOAD && other->dtype == load.dtype) {
    load.operands[2] = otherwise; /* so the weights of several products take the registers of one */
    return df_program_add(lowering->program, load);
  }
  return otherwise ? choose(lowering, node->dtype, inside, value, otherwise) : value;
}

static df_code pad(df_lowering *lowering, df_value node, const df_dim *index, df_code guard) {
  df_code filling = df_lower_value(lowering, node->operands[1], index, guard);
  return piece(lowering, node, node->operands[0], node->as.pad.axis, node->as.pad.before, index, guard, filling);
}

static df_code concat(df_lowering *lowering, df_value node, const df_dim *index, df_code guard) {
  df_dim start = number(lowering, 0);
  df_code value = 0;
  for (int i = 0; i < node->operand_count; i++) {
    value = piece(lowering, node, node->operands[i], node->as.axis, start, index, guard, value);
    start = df_dim_add(lowering->scope, start, node->operands[i]->shape[node->as.axis]);
  }
  return value;
}

static df_code gather(df_lowering *lowering, df_value node, df_dim *index, df_code guard) {
  df_program *program = lowering->program;
  df_value data = node->operands[0], indices = node->operands[1];
  df_code size = index_as_value(lowering, data->shape[node->as.axis]), first = zero(lowering, DF_I64);
  df_code at = df_program_convert(program, df_lower_value(lowering, indices, index, guard), DF_I64);
  if (df_dtype_is_signed(indices->dtype))
    at = choose(lowering, DF_I64, df_program_compute(program, DF_OP_LT, DF_BOOL, at, first, 0),
                df_program_compute(program, DF_OP_ADD, DF_I64, at, size, 0), at);
  df_code valid = df_program_compute(program, DF_OP_LT, DF_BOOL, df_program_convert(program, at, DF_U64),
                                     df_program_convert(program, size, DF_U64), 0);
  df_instruction checked = {.kind = DF_CODE_TO_INDEX, .nonnegative = true};
  checked.operands[0] = choose(lowering, DF_I64, valid, at, first);
  checked.operands[1] = df_code_at(program, size)->operands[0];
  index[node->as.axis] = df_index_variable(&lowering->indexer, df_program_add(program, checked));

  df_code value = df_lower_value(lowering, data, index, df_program_both(program, guard, valid));
  df_instruction report = {.kind = DF_CODE_REPORT, .dtype = node->dtype};
  report.operands[0] = choose(lowering, node->dtype, valid, value, zero(lowering, node->dtype));
  report.operands[1] = df_program_both(program, guard, df_program_compute(program, DF_OP_NOT, DF_BOOL, valid, 0, 0));
  return df_program_add(program, report);
}

/* The planner has seen to it that any use of a reduction is for the row being computed, and any of a scan or of a
 * chain's first product for the element. */
static df_code compute(df_lowering *lowering, df_value node, df_dim *index, df_code guard) {
  for (int i = 0; i < lowering->known_count; i++)
    if (lowering->known[i] == node) return lowering->results[i];
  if (df_is_view(node)) return view(lowering, node, index, guard);
  switch (node->kind) {
  case DF_NODE_ELEMENTWISE: return elementwise(lowering, node, index, guard);
  case DF_NODE_PAD: return pad(lowering, node, index, guard);
  case DF_NODE_CONCAT: return concat(lowering, node, index, guard);
  case DF_NODE_GATHER: return gather(lowering, node, index, guard);
  case DF_NODE_REDUCE:
  case DF_NODE_SCAN:
    df_fail(df_scope_env(lowering->scope), DF_ERROR_UNSUPPORTED, "the plan has no root for a '%s'",
            df_node_op_name(node));
    return 0;
  default: return load(lowering, node, index, guard);
  }
}

/* ---- Any value */

static bool is_in_group(const df_step *step, df_value value) {
  return step->node_count && bsearch(&value, step->nodes, (size_t)step->node_count, sizeof(df_value), df_compare_nodes);
}

static df_code lower_anew(df_lowering *lowering, df_value value, df_dim *index, df_code guard) {
  df_program *program = lowering->program;
  if (df_is_surely_empty(value->rank, value->shape)) return zero(lowering, value->dtype);
  if (value->kind == DF_NODE_DIM) return index_as_value(lowering, value->as.dim);
  if (value->kind == DF_NODE_IOTA) return index_as_value(lowering, index[0]);
  if (value->kind == DF_NODE_CONSTANT && df_constant_count(value) == 1)
    return df_program_literal(program, value->dtype, df_number_load(value->dtype, value->as.constant.data));
  if (value->kind == DF_NODE_INPUT && value->as.input.by_value)
    return df_program_add(
        program,
        (df_instruction){.kind = DF_CODE_SCALAR, .dtype = value->dtype, .number.integer = value->as.input.index});
  if (!is_in_group(lowering->step, value)) return load(lowering, value, index, guard);
  df_code code = compute(lowering, value, index, guard);
  if (lowering->plan->rounded[value->id]) code = df_program_convert(program, code, value->dtype);
  /* The uses of a view, or of a cast that changes nothing, are uses of the instruction under it. */
  if (code && lowering->plan->use_counts[value->id] > 1) program->code.items[code].used_widely = true;
  return code;
}

static bool has_one_element(df_lowering *lowering, df_value value) {
  for (int axis = 0; axis < value->rank; axis++)
    if (value->shape[axis] != number(lowering, 1)) return false;
  return true;
}

df_code df_lower_value(df_lowering *lowering, df_value value, const df_dim *index, df_code guard) {
  if (df_failed(df_scope_env(lowering->scope))) return 0;
  struct use {
    int value;
    df_code guard;
    df_dim index[DF_MAX_RANK];
  } use = {value->id, guard, {0}}, scratch;
  size_t index_bytes = (size_t)value->rank * sizeof(df_dim), key_bytes = offsetof(struct use, index) + index_bytes;
  memcpy(use.index, index, index_bytes);
  /* A lone element is always there, so all that use it share one computation, whatever their own guards. */
  if (has_one_element(lowering, value)) {
    use.guard = 0;
    for (int axis = 0; axis < value->rank; axis++) use.index[axis] = number(lowering, 0);
  }
  const df_code *known = df_table_find(&lowering->memo, &use, key_bytes);
  if (known) return *known;
  scratch = use;
  df_code code = lower_anew(lowering, value, scratch.index, use.guard);
  df_arena *arena = lowering->program->arena;
  df_table_set(&lowering->memo, arena, &use, key_bytes, df_arena_copy(arena, &code, 1, sizeof code));
  return code;
}
