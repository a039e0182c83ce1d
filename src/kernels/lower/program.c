/* Adding instructions to a program. */
#include "kernels/lower/program.h"

static void derive(const df_program *program, df_instruction *instruction) {
  instruction->stage = 0;
  for (int i = 0; i < DF_COUNT(instruction->operands); i++) {
    const df_instruction *operand = df_code_at(program, instruction->operands[i]);
    instruction->varies |= operand->varies;
    if (operand->stage > instruction->stage) instruction->stage = operand->stage;
  }
  if (instruction->kind == DF_CODE_REDUCE) {
    instruction->varies = DF_BY_ROW;
    instruction->stage++;
  }
}

df_code df_program_add(df_program *program, df_instruction instruction) {
  if (df_failed(program->arena->env)) return 0;
  if (!program->code.count && !DF_PUSH(program->arena, &program->code, (df_instruction){0})) return 0;
  derive(program, &instruction);
  const size_t identity = offsetof(df_instruction, nonnegative); /* no padding lies before it */
  const df_code *known = df_table_find(&program->interned, &instruction, identity);
  if (known) return *known;
  df_code code = program->code.count;
  const df_code *kept = df_arena_copy(program->arena, &code, 1, sizeof code);
  if (!kept || !DF_PUSH(program->arena, &program->code, instruction)) return 0;
  return df_table_set(&program->interned, program->arena, &instruction, identity, kept) ? code : 0;
}

int df_pass_of(const df_instruction *instruction) {
  if (instruction->kind == DF_CODE_REDUCE) return instruction->stage - 1;
  return df_is_effect(instruction) && instruction->varies & DF_BY_COLUMN ? instruction->stage : -1;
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
  bool rounded = from->kind == DF_CODE_LOAD || (from->kind == DF_CODE_COMPUTE && from->op == DF_OP_CAST);
  if (dtype == DF_F32 && df_dtype_is_half(from->dtype)) return value;
  if (dtype == from->dtype && (rounded || !df_dtype_is_half(dtype))) return value;
  return df_program_compute(program, DF_OP_CAST, dtype, value, 0, 0);
}

df_code df_program_both(df_program *program, df_code a, df_code b) {
  if (!a || !b) return a ? a : b;
  return df_program_compute(program, DF_OP_AND, DF_BOOL, a, b, 0);
}
