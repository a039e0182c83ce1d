/* Sums about a centre that an earlier pass finds: the squares about a mean, and the exponentials below a maximum. A
 * state of several words gathers each about a centre of its own that moves, in that earlier pass, and is moved to the
 * true centre afterwards. That saves a pass, which counts where the row has to be read again for each. */
#include "kernels/lower/program.h"

static const df_instruction *operand_of(const df_program *program, const df_instruction *it, int operand) {
  return df_code_at(program, it->operands[operand]);
}

/* Over all columns. */
static bool is_reduction(const df_instruction *it, df_reduction reduction) {
  return it->kind == DF_CODE_REDUCE && it->op == (int)reduction && !it->operands[1] && df_is_single(it);
}

static bool is_reduction_of(const df_instruction *it, df_reduction reduction, df_code value) {
  return is_reduction(it, reduction) && it->operands[0] == value;
}

/* The state that can stand for a sum, or 0. Sets `difference` to the x - centre in its term. */
static int state_for(const df_program *program, const df_instruction *sum, const df_instruction **difference) {
  const df_instruction *term = operand_of(program, sum, 0);
  *difference = operand_of(program, term, 0);
  if (!is_reduction(sum, DF_SUM) || !df_computes(*difference, DF_OP_SUB)) return 0;
  df_code x = (*difference)->operands[0];
  const df_instruction *centre = operand_of(program, *difference, 1);
  if (df_computes(term, DF_OP_EXP) && is_reduction_of(centre, DF_MAX, x)) return DF_EXPONENTIALS;
  bool is_square = df_computes(term, DF_OP_MUL) && term->operands[0] == term->operands[1];
  bool is_mean = df_computes(centre, DF_OP_DIV) && is_reduction_of(operand_of(program, centre, 0), DF_SUM, x) &&
                 !operand_of(program, centre, 1)->varies;
  return is_square && is_mean ? DF_MOMENTS : 0;
}

bool df_program_merge_passes(const df_program *program, df_program *merged) {
  *merged = (df_program){.arena = program->arena};
  df_code *copies = DF_NEW(program->arena, df_code, program->code.count);
  if (!copies) return false;
  bool found = false;
  DF_EACH_INSTRUCTION(program, it) {
    df_instruction copy = df_instruction_copy(it, copies);
    const df_instruction *difference;
    int state = state_for(program, it, &difference);
    if (state) {
      found = true;
      copy.op = state;
      copy.operands[0] = copies[difference->operands[0]];
      df_code gathered = df_program_add(merged, copy), centre = copies[difference->operands[1]];
      copy = (df_instruction){.kind = DF_CODE_ABOUT, .dtype = it->dtype, .operands = {gathered, centre}};
    }
    copies[df_code_of(program, it)] = df_program_add(merged, copy);
  }
  merged->rows = copies[program->rows];
  merged->columns = copies[program->columns];
  return found;
}
