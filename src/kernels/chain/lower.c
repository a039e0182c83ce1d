/* Lowering a chain to the values that its schedule asks for. */
#include "kernels/chain/chain.h"
#include "kernels/lower/values.h"

#include <math.h>

const char df_chain_element[] = "value[j]";

typedef struct lowerer {
  df_lowering lowering;
  df_program *program;
  const df_chain *chain;
  df_dim batch, query, key;
  df_code element;
} lowerer;

static void give(lowerer *l, int part, df_code value, df_dtype dtype, int tensor) {
  df_instruction it = {.kind = DF_CODE_GIVE, .op = part, .dtype = dtype, .number.integer = tensor, .operands = {value}};
  df_program_add(l->program, it);
}

static void give_size(lowerer *l, int part, df_dim size) {
  give(l, part, df_index_code(&l->lowering.indexer, size), DF_NO_DTYPE, 0);
}

static df_code real(lowerer *l, double value) {
  return df_program_literal(l->program, DF_F32, (df_number){.real = value});
}

static df_code apply(lowerer *l, df_op op, df_code a, df_code b) {
  return df_program_compute(l->program, op, DF_F32, a, b, 0);
}

/* A value that the schedule has under that name. */
static df_code named(lowerer *l, const char *text, unsigned varies) {
  df_instruction it = {.kind = DF_CODE_COMPUTE, .op = DF_OP_TEXT, .text = text, .dtype = DF_F32, .varies = varies};
  return df_program_add(l->program, it);
}

static void stand_in(lowerer *l, df_value node, df_code code) {
  l->lowering.known[l->lowering.known_count] = node;
  l->lowering.results[l->lowering.known_count++] = code;
}

static void index_in(lowerer *l, df_value value, df_dim row, df_dim column, df_dim *index) {
  if (value->rank < 2) return;
  df_index_split(l->lowering.scope, l->batch, value->rank - 2, value->shape, index);
  index[value->rank - 2] = row;
  index[value->rank - 1] = column;
}

/* Of a scalar, or of a value that has an element for each query and key. */
static df_code lower(lowerer *l, df_value value) {
  df_dim index[DF_MAX_RANK];
  index_in(l, value, l->query, l->key, index);
  return df_lower_value(&l->lowering, value, index, 0);
}

/* ---- Matrices */

static df_dim stride_along(lowerer *l, const df_chain_matrix *matrix, int axis) {
  bool counts = axis >= 0 && !df_dim_is(matrix->source->shape[axis], 1);
  return counts ? matrix->place.strides[axis] : df_dim_constant(l->lowering.scope, 0);
}

static void give_matrix(lowerer *l, int which, const df_dim *corner) {
  const df_chain_matrix *matrix = &l->chain->matrices[which];
  int tensor = df_lower_tensor(&l->lowering, matrix->place.buffer);
  df_code start = df_lower_offset(&l->lowering, &matrix->place, matrix->source->rank, corner);
  give(l, DF_GIVES_START + which, start, DF_NO_DTYPE, tensor);
  give_size(l, DF_GIVES_STRIDE + which, stride_along(l, matrix, matrix->row_axis));
  if (which == DF_RESULT_MATRIX && !df_failed(l->program->arena->env))
    l->lowering.tensors->items[tensor].written = true;
}

/* Returns the product, times what the operand's source is scaled by. */
static df_code lower_operand(lowerer *l, int which, df_code product) {
  const df_chain_matrix *matrix = &l->chain->matrices[which];
  df_dim zero = df_dim_constant(l->lowering.scope, 0), index[DF_MAX_RANK];
  index_in(l, matrix->value, zero, zero, index);
  for (df_value node = matrix->value; node != matrix->source; node = df_chain_below(node)) {
    if (df_is_view(node))
      df_index_below_view(&l->lowering, node, index);
    else if (node->operand_count == 2)
      product = apply(l, node->as.op, product, lower(l, node->operands[df_chain_below(node) == node->operands[0]]));
  }
  give_matrix(l, which, index);
  return product;
}

static void lower_result(lowerer *l) {
  const df_chain_matrix *matrix = &l->chain->matrices[DF_RESULT_MATRIX];
  df_value result = matrix->source;
  bool is_turned = result->kind == DF_NODE_TRANSPOSE;
  df_dim zero = df_dim_constant(l->lowering.scope, 0), inner[DF_MAX_RANK] = {0}, index[DF_MAX_RANK];
  index_in(l, is_turned ? result->operands[0] : result, zero, zero, inner);
  for (int axis = 0; axis < result->rank; axis++) index[axis] = inner[is_turned ? result->as.permutation[axis] : axis];
  give_matrix(l, DF_RESULT_MATRIX, index);
  give_size(l, DF_GIVES_STEP, stride_along(l, matrix, matrix->width_axis));
}

/* ---- Scores and weights */

/* What the element is multiplied by, in a value that is only that; else 0. */
static df_code scale_in(lowerer *l, df_code code) {
  if (code == l->element) return real(l, 1);
  df_instruction it = *df_code_at(l->program, code);
  for (int side = 0; side < (df_computes(&it, DF_OP_MUL) ? 2 : df_computes(&it, DF_OP_DIV)); side++) {
    df_code factor = it.operands[!side];
    df_code below = df_code_at(l->program, factor)->varies ? 0 : scale_in(l, it.operands[side]);
    if (below) return apply(l, (df_op)it.op, below, factor);
  }
  return 0;
}

static void lower_scores(lowerer *l) {
  const df_chain *chain = l->chain;
  df_code score = lower(l, chain->powers ? chain->largest->operands[0] : chain->second->operands[0]);
  df_chain_masks masks = df_bound_masks(l->program, score, chain->powers ? -INFINITY : 0);
  df_code scale = chain->powers ? scale_in(l, masks.full_value) : 0;
  give(l, DF_GIVES_SCORE, score, chain->second->dtype, 0);
  if (scale)
    give(l, DF_GIVES_SCALE, scale, DF_F32, 0);
  else
    give(l, DF_GIVES_FULL_SCORE, masks.full_value, chain->second->dtype, 0);
  const df_code tests[] = {masks.empty, masks.full, masks.empty_key, masks.full_key};
  for (int i = 0; i < DF_COUNT(tests); i++)
    if (tests[i]) give(l, DF_GIVES_EMPTY + i, tests[i], DF_BOOL, 0);
}

/* A weight is the schedule's power, times a factor for its element, times one for its row. Returns the last. */
static df_code lower_weights(lowerer *l) {
  const df_chain *chain = l->chain;
  df_code largest = named(l, "largest", DF_BY_ROW), weight = l->element;
  stand_in(l, chain->largest, largest);
  df_code factor = apply(l, DF_OP_EXP, apply(l, DF_OP_SUB, largest, lower(l, chain->shift)), 0);
  if (chain->total) stand_in(l, chain->total, apply(l, DF_OP_MUL, named(l, "sum", DF_BY_ROW), factor));
  if (chain->nan_test) {
    df_code share = apply(l, DF_OP_DIV, factor, lower(l, chain->divisor));
    stand_in(l, chain->nan_test, df_program_compute(l->program, DF_OP_ISNAN, DF_BOOL, share, 0, 0));
  }
  for (int i = 0; i < chain->weight_count; i++) {
    df_value node = chain->weights[i], below = i ? chain->weights[i - 1] : chain->powers;
    if (node->operand_count == 2) {
      df_code side = lower(l, node->operands[node->operands[0] == below]);
      df_code *scaled = df_code_at(l->program, side)->varies & DF_BY_COLUMN ? &weight : &factor;
      *scaled = apply(l, node->as.op, *scaled, side);
    } else if (node->operand_count == 3) {
      bool keeps = node->operands[1] == below;
      df_code guard = lower(l, node->operands[0]), zero = real(l, 0);
      factor = df_program_compute(l->program, DF_OP_WHERE, DF_F32, guard, keeps ? factor : zero, keeps ? zero : factor);
    }
  }
  give_size(l, DF_GIVES_SOFTMAX, df_dim_constant(l->lowering.scope, 1));
  if (weight != l->element) give(l, DF_GIVES_WEIGHT, weight, chain->second->dtype, 0);
  return factor;
}

static df_dim variable(lowerer *l, df_instruction_kind kind, unsigned varies) {
  df_code code = df_program_add(l->program, (df_instruction){.kind = kind, .varies = varies, .nonnegative = true});
  return df_index_variable(&l->lowering.indexer, code);
}

void df_lower_chain(df_lowered *lowered, const df_plan *plan, const df_step *step, df_scope *scope, df_arena *arena) {
  *lowered = (df_lowered){.main.arena = arena, .swept = -1};
  const df_chain *chain = step->chain;
  df_program *program = &lowered->main;
  lowerer l = {{&lowered->tensors, plan, step, scope, program, .indexer = {scope, program, .first_symbol = 0}},
               .program = program,
               .chain = chain};
  df_indexer *indexer = &l.lowering.indexer;
  program->rows = df_index_code(indexer, df_chain_queries(chain));
  program->columns = df_index_code(indexer, df_chain_keys(chain));
  l.batch = variable(&l, DF_CODE_ROW_TILE, DF_BY_ROW);
  l.query = variable(&l, DF_CODE_ROW, DF_BY_ROW);
  l.key = variable(&l, DF_CODE_COLUMN, DF_BY_COLUMN);
  l.element = named(&l, df_chain_element, DF_BY_ROW | DF_BY_COLUMN);
  give_size(&l, DF_GIVES_BATCH, df_chain_batch(scope, chain));
  give_size(&l, DF_GIVES_SHARING, chain->sharing);
  give_size(&l, DF_GIVES_WIDTH, df_chain_width(chain));
  give_size(&l, DF_GIVES_VALUE_WIDTH, df_chain_value_width(chain));

  stand_in(&l, chain->first, lower_operand(&l, DF_KEY_MATRIX, lower_operand(&l, DF_QUERY_MATRIX, l.element)));
  lower_operand(&l, DF_VALUE_MATRIX, 0);
  lower_result(&l);
  if (df_failed(arena->env)) return;
  lower_scores(&l);
  df_code factor = chain->powers ? lower_weights(&l) : real(&l, 1);
  df_code has_keys = df_index_below(indexer, df_dim_constant(scope, 0), df_chain_keys(chain));
  give(&l, DF_GIVES_FACTOR, df_program_compute(program, DF_OP_WHERE, DF_F32, has_keys, factor, real(&l, 0)), DF_F32, 0);
}
