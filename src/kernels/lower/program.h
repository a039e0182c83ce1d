/* A program is the scalar code of one loop over rows and columns, in SSA form, operands before their users.
 * Instructions are interned, which is what loads each element once, whatever path through the graph leads to it. */
#pragma once

#include "base/table.h"
#include "graph/ir.h"

/* The position of an instruction. 0 is none: a missing operand, a guard that is always true, or a failure. */
typedef int df_code;

typedef enum df_instruction_kind {
  DF_CODE_NONE,
  /* Indices. Their arithmetic wraps. */
  DF_CODE_SIZE, /* `dim`, which the host evaluates */
  DF_CODE_ROW,
  DF_CODE_COLUMN,
  DF_CODE_TERM,     /* (sum or none, index, size): sum + index * size */
  DF_CODE_QUOTIENT, /* (index, size): rounded down */
  DF_CODE_TO_INDEX, /* (i64 value, size): the value is at least 0, and below the size or 0 */
  /* Values */
  DF_CODE_NEGATIVE,   /* (index): whether it is below 0 */
  DF_CODE_FROM_INDEX, /* (index): as an i64 */
  DF_CODE_LITERAL,    /* `number` */
  DF_CODE_SCALAR,     /* the host scalar that is input `number` */
  DF_CODE_COMPUTE,    /* `op` or, if that is DF_OP_COUNT, the CUDA text in `text` */
  DF_CODE_REPORT,     /* (value, bool): the value; raises the fault flag where the bool is true */
  DF_CODE_LOAD,       /* (offset, guard): from tensor `number`; anything where the guard is false */
  DF_CODE_REDUCE,     /* (value, guard, factor or none): reduction `op` over the columns, for root `number` */
  DF_CODE_SCAN,       /* (value, its sum): its running sum over the columns */
  /* Effects, which are what the program is for */
  DF_CODE_STORE, /* (offset, guard, value): to tensor `number` */
  DF_CODE_CLOSE, /* as a reduction, but over the rows, for root `number`; only a sweep runs it */
} df_instruction_kind;

enum { DF_BY_ROW = 1, DF_BY_COLUMN = 2 };

typedef struct df_instruction {
  /* What it is; interning compares these. */
  df_dim dim; /* only while the group is being lowered */
  const char *text;
  df_number number;
  df_code operands[3];
  df_instruction_kind kind;
  df_dtype dtype; /* DF_NO_DTYPE for an index. A value of a half type is held in f32, rounded or not. */
  int op;
  unsigned varies; /* what it depends on; what its operands depend on is added */
  bool nonnegative;

  /* What follows from that. */
  bool used_widely; /* a product that the graph does not use in just one sum */
  bool repeated;    /* its node is computed elsewhere too, and must get the same bits */
  bool handed_on;   /* the last value of its first pass that later ones use, which a team may keep in registers */
  bool kept;        /* a costly value of the first pass, which a team that holds its row keeps for the later ones */
  int stage;        /* the rounds of reduction that must come before it */
  unsigned passes;  /* bit s: the pass over the columns in stage s needs it */
  int slot;         /* of a size: its place among the family's formulas, or -1 where it is `number` */
  int access;       /* its place among a variant's access classes, or -1 */
} df_instruction;

typedef struct df_program {
  df_arena *arena;
  DF_LIST(df_instruction) code;
  df_table interned;
  df_code rows, columns; /* sizes */
  int last_stage;
} df_program;

#define DF_EACH_INSTRUCTION(program, each)                                                                             \
  for (const df_instruction *each = (program)->code.items + 1; (each) < (program)->code.items + (program)->code.count; \
       (each)++)

static inline const df_instruction *df_code_at(const df_program *program, df_code code) {
  static const df_instruction none = {0};
  return code ? &program->code.items[code] : &none;
}

/* Whether it is computed in f32. */
static inline bool df_is_single(const df_instruction *instruction) {
  return instruction->dtype == DF_F32 || df_dtype_is_half(instruction->dtype);
}

static inline bool df_is_effect(const df_instruction *instruction) { return instruction->kind >= DF_CODE_STORE; }

static inline bool df_is_access(const df_instruction *instruction) {
  return instruction->kind == DF_CODE_LOAD || instruction->kind == DF_CODE_STORE;
}

static inline int df_first_pass(const df_instruction *instruction) {
  return __builtin_ffs((int)instruction->passes) - 1;
}

/* The stage whose pass over the columns does this instruction's own work, or -1 if it is there only for its users or
 * needs no pass. */
int df_pass_of(const df_instruction *instruction);

df_code df_program_add(df_program *program, df_instruction instruction);
df_code df_program_literal(df_program *program, df_dtype dtype, df_number number);
df_code df_program_compute(df_program *program, df_op op, df_dtype dtype, df_code a, df_code b, df_code c);
df_code df_program_convert(df_program *program, df_code value, df_dtype dtype);

/* Both guards at once. */
df_code df_program_both(df_program *program, df_code a, df_code b);

/* A copy, in `arena`, of what the effects need, with cheaper forms for what is accurate enough in them. */
df_program df_program_rewrite(const df_program *program, df_arena *arena);

/* Sets the program's `last_stage`, and each instruction's `passes`, `kept` and `handed_on`. */
void df_program_mark_passes(df_program *program);
