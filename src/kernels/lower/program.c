/* Adding instructions to a program. */
#include "kernels/lower/program.h"

static void derive(const df_program *program, df_instruction *instruction) {
  instruction->depth = 0;
  for (int i = 0; i < DF_COUNT(instruction->operands); i++) {
    const df_instruction *operand = df_code_at(program, instruction->operands[i]);
    instruction->varies |= operand->varies;
    if (operand->depth > instruction->depth) instruction->depth = operand->depth;
  }
  if (instruction->kind == DF_CODE_REDUCE) {
    instruction->varies = DF_BY_ROW;
    instruction->depth++;
  }
}

df_code df_program_append(df_program *program, df_instruction instruction) {
  if (df_failed(program->arena->env)) return 0;
  if (!program->code.count && !DF_PUSH(program->arena, &program->code, (df_instruction){0})) return 0;
  derive(program, &instruction);
  return DF_PUSH(program->arena, &program->code, instruction) ? program->code.count - 1 : 0;
}

df_code df_program_add(df_program *program, df_instruction instruction) {
  if (df_failed(program->arena->env)) return 0;
  derive(program, &instruction);
  const size_t identity = offsetof(df_instruction, nonnegative);
  const df_code *known = df_table_find(&program->interned, &instruction, identity);
  if (known) return *known;
  df_code code = df_program_append(program, instruction);
  const df_code *kept = code ? df_arena_copy(program->arena, &code, 1, sizeof code) : NULL;
  return kept && df_table_set(&program->interned, program->arena, &instruction, identity, kept) ? code : 0;
}

df_instruction df_instruction_copy(const df_instruction *instruction, const df_code *copies) {
  df_instruction copy = *instruction;
  for (int k = 0; k < DF_COUNT(copy.operands); k++) copy.operands[k] = copies[instruction->operands[k]];
  bool varies_by_itself = df_is_effect(&copy) || copy.kind == DF_CODE_SCAN || !instruction->operands[0];
  if (!varies_by_itself || copy.kind == DF_CODE_TERM) copy.varies = 0;
  copy.passes = 0;
  return copy;
}

int df_pass_of(const df_instruction *instruction) {
  if (instruction->kind == DF_CODE_REDUCE) return instruction->depth - 1;
  return df_is_effect(instruction) && instruction->varies & DF_BY_COLUMN ? instruction->depth : -1;
}

df_code df_program_literal(df_program *program, df_dtype dtype, df_number number) {
  return df_program_add(program, (df_instruction){.kind = DF_CODE_LITERAL, .dtype = dtype, .number = number});
}

df_code df_program_compute(df_program *program, df_op op, df_dtype dtype, df_code a, df_code b, df_code c) {
  return df_program_add(program,
                        (df_instruction){.kind = DF_CODE_COMPUTE, .op = op, .dtype = dtype, .operands = {a, b, c}});
}

df_code df_program_convert(df_program *program, df_code value, df_dtype dtype) {
  const df_instruction *from = df_code_at(program, value);
  bool rounded = from->kind == DF_CODE_LOAD || df_computes(from, DF_OP_CAST);
  if (dtype == DF_F32 && df_dtype_is_half(from->dtype)) return value;
  if (dtype == from->dtype && (rounded || !df_dtype_is_half(dtype))) return value;
  return df_program_compute(program, DF_OP_CAST, dtype, value, 0, 0);
}

df_code df_program_both(df_program *program, df_code a, df_code b) {
  if (!a || !b) return a ? a : b;
  return df_program_compute(program, DF_OP_AND, DF_BOOL, a, b, 0);
}
