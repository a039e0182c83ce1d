/* What a call's numbers make of a chain's program: its sizes, its alignment, and how large its integers can be. */
#include "kernels/chain/chain.h"

#include "base/checked.h"

#include <math.h>
#include <stdlib.h>

uint8_t *df_chain_dependences(df_arena *arena, const df_program *program) {
  uint8_t *dependences = DF_NEW(arena, uint8_t, program->code.count);
  for (df_code code = 1; dependences && code < program->code.count; code++) {
    const df_instruction *it = df_code_at(program, code);
    unsigned on = it->kind == DF_CODE_ROW_TILE   ? DF_ON_BATCH
                  : it->kind == DF_CODE_ROW      ? DF_ON_QUERY
                  : it->kind == DF_CODE_COLUMN   ? DF_ON_KEY
                  : it->text == df_chain_element ? DF_ON_PRODUCT
                  : it->text && !it->operands[0] ? DF_ON_QUERY /* a row's result, or an end of a span */
                                                 : 0;
    for (int k = 0; k < DF_COUNT(it->operands); k++) on |= dependences[it->operands[k]];
    dependences[code] = (uint8_t)(it->kind == DF_CODE_LOAD && on & DF_ON_KEY ? on | DF_ON_KEY_DATA : on);
  }
  return dependences;
}

/* ---- Alignment */

static int64_t lowest_bit(int64_t n) { return n % DF_VECTOR_SIZE ? llabs(n) & -llabs(n) : DF_VECTOR_SIZE; }

/* The depth of this recursion is within the count of an index's terms. */
int64_t df_chain_multiple(const df_chain_problem *problem, df_code index) {
  const df_instruction *it = df_code_at(problem->program, index);
  switch (it->kind) {
  case DF_CODE_NONE: return DF_VECTOR_SIZE;
  case DF_CODE_SIZE: return lowest_bit(df_size_of(problem->call, problem->program, index));
  case DF_CODE_ROW_TILE: return problem->batch > 1 ? 1 : DF_VECTOR_SIZE;
  case DF_CODE_ROW: return problem->queries > 1 ? 1 : DF_VECTOR_SIZE;
  case DF_CODE_COLUMN: return 2;
  case DF_CODE_TERM:
    return df_min64(df_chain_multiple(problem, it->operands[0]),
                    df_chain_multiple(problem, it->operands[1]) * df_chain_multiple(problem, it->operands[2]));
  default: return 1;
  }
}

static int64_t given_size(const df_chain_problem *problem, int part) {
  return df_size_of(problem->call, problem->program, problem->parts[part]->operands[0]);
}

static bool is_aligned(const df_chain_problem *problem) {
  int64_t vector = DF_VECTOR_SIZE / (int64_t)df_dtype_size(problem->dtype);
  bool is =
      problem->width % vector == 0 && problem->value_width % vector == 0 && given_size(problem, DF_GIVES_STEP) == 1;
  for (int i = 0; i < DF_MATRIX_COUNT; i++) {
    const df_instruction *start = problem->parts[DF_GIVES_START + i];
    is &= !problem->call->misalignments[start->number.integer] && problem->strides[i] % vector == 0 &&
          df_chain_multiple(problem, start->operands[0]) % vector == 0;
  }
  return is;
}

/* ---- Magnitudes */

static double magnitude_of_arithmetic(const df_instruction *it, const double *magnitudes) {
  double x = magnitudes[it->operands[0]], y = magnitudes[it->operands[1]], z = magnitudes[it->operands[2]];
  if (it->op == DF_OP_WHERE) return y < 0 || z < 0 ? -1 : fmax(y, z);
  if (x < 0 || y < 0) return -1;
  switch (it->op) {
  case DF_OP_ADD:
  case DF_OP_SUB: return x + y;
  case DF_OP_MUL: return x * y;
  case DF_OP_CAST:
  case DF_OP_NEG:
  case DF_OP_ABS:
  case DF_OP_DIV:
  case DF_OP_FLOORDIV: return x;
  case DF_OP_MIN:
  case DF_OP_MAX:
  case DF_OP_MOD:
  case DF_OP_FMOD: return fmax(x, y);
  default: return -1;
  }
}

static double magnitude_of(const df_chain_problem *problem, df_code code, const double *magnitudes) {
  const df_instruction *it = df_code_at(problem->program, code);
  double x = magnitudes[it->operands[0]], y = magnitudes[it->operands[1]], z = magnitudes[it->operands[2]];
  if (it->dtype != DF_NO_DTYPE && it->dtype != DF_I64 && it->dtype != DF_I32) return -1;
  switch (it->kind) {
  case DF_CODE_SIZE: return fabs((double)df_size_of(problem->call, problem->program, code));
  case DF_CODE_ROW_TILE: return (double)problem->batch;
  case DF_CODE_ROW: return (double)problem->queries;
  case DF_CODE_COLUMN: return (double)problem->keys;
  case DF_CODE_TERM: return x + y * z;
  case DF_CODE_QUOTIENT: return ceil(x / fmax(y, 1));
  case DF_CODE_TO_INDEX: return y;
  case DF_CODE_FROM_INDEX: return x;
  case DF_CODE_LITERAL: return fabs((double)it->number.integer);
  case DF_CODE_COMPUTE:
    if (!it->dtype) return (double)df_max64(problem->queries, problem->keys); /* an end of a span, or a key */
    return magnitude_of_arithmetic(it, magnitudes);
  default: return -1;
  }
}

/* A little room is left for the rows and keys past the end of a tile. */
static void measure(df_chain_problem *problem, double *magnitudes) {
  const df_call_numbers *call = problem->call;
  const double most = call->target->grid_blocks * (63 / 64.0);
  double reach = fmax((double)problem->batch * (double)problem->queries, 4.0 * (double)problem->keys);
  for (int i = 0; i < call->family->tensors.count; i++)
    reach = fmax(reach, (double)df_length_of(call, i) + (double)df_before_of(call, i));
  DF_EACH_INSTRUCTION(problem->program, it) {
    df_code code = df_code_of(problem->program, it);
    double magnitude = magnitudes[code] = magnitude_of(problem, code, magnitudes);
    if (it->kind == DF_CODE_QUOTIENT || it->kind == DF_CODE_NEGATIVE || it->kind == DF_CODE_FROM_INDEX)
      reach = fmax(reach, magnitudes[it->operands[0]]);
    if (!it->dtype) continue;
    problem->wraps |= it->kind != DF_CODE_LITERAL && magnitude >= (it->dtype == DF_I32 ? 0x1p31 : 0x1p62);
    problem->has_wide_integers |= magnitude >= 0x1p31;
  }
  problem->is_narrow = reach <= most;
}

bool df_chain_problem_init(df_chain_problem *problem, const df_call_numbers *call) {
  const df_program *program = &call->family->programs.items[0].program;
  double *magnitudes = DF_NEW(call->arena, double, program->code.count);
  *problem = (df_chain_problem){.call = call, .program = program, .magnitudes = magnitudes};
  problem->dependences = df_chain_dependences(call->arena, program);
  if (df_failed(call->arena->env)) return false;
  DF_EACH_INSTRUCTION(program, it)
    if (it->kind == DF_CODE_GIVE) problem->parts[it->op] = it;
  problem->batch = given_size(problem, DF_GIVES_BATCH);
  problem->sharing = df_max64(given_size(problem, DF_GIVES_SHARING), 1);
  problem->queries = df_size_of(call, program, program->rows);
  problem->keys = df_size_of(call, program, program->columns);
  problem->width = given_size(problem, DF_GIVES_WIDTH);
  problem->value_width = given_size(problem, DF_GIVES_VALUE_WIDTH);
  problem->step = given_size(problem, DF_GIVES_STEP);
  for (int i = 0; i < DF_MATRIX_COUNT; i++) {
    int64_t rows = i == DF_KEY_MATRIX || i == DF_VALUE_MATRIX ? problem->keys : problem->queries;
    problem->strides[i] = rows > 1 ? given_size(problem, DF_GIVES_STRIDE + i) : DF_VECTOR_SIZE;
  }
  problem->dtype = problem->parts[DF_GIVES_SCORE]->dtype;
  problem->is_aligned = is_aligned(problem);
  measure(problem, magnitudes);
  return true;
}
