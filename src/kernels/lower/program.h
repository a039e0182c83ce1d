/* A program is the scalar code of one loop over rows and columns, in SSA form, operands before their users.
 * Instructions are interned, which is what loads each element once, whatever path through the graph leads to it. */
#pragma once

#include "base/table.h"
#include "base/text.h"
#include "graph/ir.h"

/* The position of an instruction. 0 is none: a missing operand, a guard that is always true, or a failure. */
typedef int df_code;

typedef enum df_instruction_kind {
  DF_CODE_NONE,
  /* Indices. Their arithmetic wraps. */
  DF_CODE_SIZE, /* `dim`, which the host evaluates */
  DF_CODE_ROW,
  DF_CODE_COLUMN,
  DF_CODE_ROW_TILE, /* these two are only in a kernel whose rows or columns count within a tile */
  DF_CODE_COLUMN_TILE,
  DF_CODE_TERM,     /* (sum or none, index, size): sum + index * size */
  DF_CODE_QUOTIENT, /* (index, size): rounded down */
  DF_CODE_TO_INDEX, /* (i64 value, size): the value is at least 0, and below the size or 0 */
  /* Values */
  DF_CODE_NEGATIVE,   /* (index): whether it is below 0 */
  DF_CODE_FROM_INDEX, /* (index): as an i64 */
  DF_CODE_LITERAL,    /* `number` */
  DF_CODE_SCALAR,     /* the host scalar that is input `number` */
  DF_CODE_COMPUTE,    /* `op` or, if that is DF_OP_TEXT, the CUDA text in `text` */
  DF_CODE_ABOUT,      /* (a one-pass state, centre): the sum that the state stands for, taken about the centre */
  DF_CODE_REPORT,     /* (value, bool): the value; raises the fault flag where the bool is true */
  DF_CODE_LOAD,       /* (offset, guard): from tensor `number`; where the guard is false anything, or a third operand */
  DF_CODE_REDUCE,     /* (value, guard, factor or position or none): `op` over the columns, for root `number` */
  DF_CODE_SCAN,       /* (value): its running sum over the columns */
  /* Effects, which are what the program is for */
  DF_CODE_STORE, /* (offset, guard, value): to tensor `number` */
  DF_CODE_CLOSE, /* as a reduction, but over the rows, for root `number`; only a sweep runs it */
  DF_CODE_GIVE,  /* (value): to a chain's schedule, as the part that `op` names; see chain/chain.h */
} df_instruction_kind;

/* An op beside those of the table, whose instruction has its CUDA text. */
enum { DF_OP_TEXT = DF_OP_COUNT };

/* Reductions beside the graph's own. Each is a state of several words, which only DF_CODE_ABOUT reads. */
enum {
  DF_MOMENTS = DF_ARGMIN + 1, /* for the sum of (x - centre)^2 */
  DF_EXPONENTIALS,            /* for the sum of exp(x - centre) */
};

enum { DF_BY_ROW = 1, DF_BY_COLUMN = 2 };

/* How the elements of a pack lie in a tensor. */
typedef enum df_access_class {
  DF_ACCESS_SCATTERED, /* an offset for each */
  DF_ACCESS_RUN,       /* side by side */
  DF_ACCESS_VECTOR,    /* side by side, and aligned */
  DF_ACCESS_SPLAT,     /* all are one */
  DF_ACCESS_SHIFTED,   /* a run that is cut from two vectors */
  DF_ACCESS_PAIRS,     /* picked from vectors, as the flags below say */
  DF_ACCESS_STAGED,    /* in shared memory, where the block's tile of the tensor lies in its own order */
} df_access_class;

/* As device/ptx.cuh has them. The last three are of weights, which the cache need not keep either. */
typedef enum df_memory_use {
  DF_USE_PLAIN,
  DF_USE_LAST,       /* the cache need not keep these bytes */
  DF_USE_READ_ONLY,  /* a load that the compiler may move above stores */
  DF_USE_EARLY,      /* a load of a constant, made before the wait for earlier kernels */
  DF_USE_PARKED,     /* one that is copied to shared memory then */
  DF_USE_PREFETCHED, /* one whose bytes are brought to the L2 cache then */
} df_memory_use;

enum {
  DF_PAIRS_TWICE = 1,    /* each element is taken twice */
  DF_PAIRS_SKIPPING = 2, /* every other element is left out */
  DF_PAIRS_ODD = 4,      /* and the first is one of those */
};

/* Whether pairs are held as they were loaded. Those of bytes are 4-bit codes, of which there are many. */
static inline bool df_stays_paired(unsigned pairs, int element_bytes) {
  return pairs == DF_PAIRS_TWICE && element_bytes == 1;
}

/* It has no padding, since both interning and variants compare its bytes. */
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

  /* What follows from that. */
  bool nonnegative;
  bool used_widely; /* a product that the graph does not use in just one sum */
  bool repeated;    /* its node is computed elsewhere too, and must get the same bits */
  bool handed_on;   /* the last value of its first pass that later ones use, which a team may keep in registers */
  bool kept;        /* a costly value of the first pass, which a team that holds its row keeps for the later ones */

  /* What a variant settles. */
  bool uniform;   /* the same for all elements of a pack */
  bool held;      /* a load that is made for all of a thread's slots, ahead of the pass */
  bool in_order;  /* a reduction that each thread feeds at rising positions */
  uint8_t use;    /* a df_memory_use */
  uint8_t access; /* a df_access_class */
  union {
    uint8_t pairs; /* of a load in pairs: DF_PAIRS_ bits */
    bool scaled;   /* of a sum: operand 1 is no guard, but a factor of all a pack's terms */
  };

  uint8_t depth;   /* the passes that must end before it is known */
  unsigned passes; /* bit p: pass p needs it */
  int entry; /* of a size: its place among the family's formulas or a kernel's parameters, or -1 where it is `number` */
} df_instruction;

_Static_assert(sizeof(df_instruction) == 72, "an instruction has no padding");

/* Which values of one pass a later pass finds waiting. It computes the others again. */
typedef enum df_reuse { DF_REUSE_NONE, DF_REUSE_KEPT, DF_REUSE_HANDED_ON, DF_REUSE_COUNT } df_reuse;

typedef struct df_program {
  df_arena *arena;
  DF_LIST(df_instruction) code;
  df_table interned;
  df_code rows, columns; /* sizes */

  /* Set by passes.c. Work is in instructions, and leaves out indices and accesses. */
  int pass_count;      /* over the columns */
  int reducing_passes; /* the first so many accumulate reductions */
  df_code scan;        /* or 0 */
  bool is_map;         /* nothing in it tells rows from columns */
  bool has_one_pass_state;
  bool multiplies; /* from its making: it has a product of few rows */
  double element_work[DF_REUSE_COUNT], row_work;
  int row_values;                       /* uses, by the passes, of what is known once for a row */
  int closing_bytes;                    /* of the states of one column */
  int state_bytes, largest_state_bytes; /* of all passes together, and of any one */
} df_program;

enum { DF_MOST_INSTRUCTIONS = 4096 }; /* well above what the planner's limits on a group lead to */

#define DF_EACH_INSTRUCTION(program, each)                                                                             \
  for (const df_instruction *each = (program)->code.items + 1; (each) < (program)->code.items + (program)->code.count; \
       (each)++)

static inline const df_instruction *df_code_at(const df_program *program, df_code code) {
  static const df_instruction none = {0};
  return code ? &program->code.items[code] : &none;
}

static inline df_code df_code_of(const df_program *program, const df_instruction *instruction) {
  return (df_code)(instruction - program->code.items);
}

static inline bool df_multiplies(const df_program *program) { return program->multiplies && program->reducing_passes; }

static inline bool df_computes(const df_instruction *instruction, df_op op) {
  return instruction->kind == DF_CODE_COMPUTE && instruction->op == (int)op;
}

/* Whether it is computed in f32. */
static inline bool df_is_single(const df_instruction *instruction) {
  return instruction->dtype == DF_F32 || df_dtype_is_half(instruction->dtype);
}

static inline bool df_is_effect(const df_instruction *instruction) { return instruction->kind >= DF_CODE_STORE; }

static inline bool df_is_access(const df_instruction *instruction) {
  return instruction->kind == DF_CODE_LOAD || instruction->kind == DF_CODE_STORE;
}

static inline bool df_is_accumulation(const df_instruction *instruction) {
  return instruction->kind == DF_CODE_REDUCE || instruction->kind == DF_CODE_CLOSE;
}

static inline bool df_finds_position(const df_instruction *instruction) {
  return instruction->kind == DF_CODE_REDUCE && (instruction->op == DF_ARGMAX || instruction->op == DF_ARGMIN);
}

static inline bool df_is_one_pass_state(const df_instruction *instruction) {
  return instruction->kind == DF_CODE_REDUCE && (instruction->op == DF_MOMENTS || instruction->op == DF_EXPONENTIALS);
}

static inline int df_first_pass(const df_instruction *instruction) {
  return __builtin_ffs((int)instruction->passes) - 1;
}

/* ---- program.c */

/* The pass that does this instruction's own work, or -1 if it is there only for its users or needs no pass. */
int df_pass_of(const df_instruction *instruction);

/* The first finds an equal instruction where there is one, and the second does not look. */
df_code df_program_add(df_program *program, df_instruction instruction);
df_code df_program_append(df_program *program, df_instruction instruction);

df_code df_program_literal(df_program *program, df_dtype dtype, df_number number);
df_code df_program_compute(df_program *program, df_op op, df_dtype dtype, df_code a, df_code b, df_code c);
df_code df_program_convert(df_program *program, df_code value, df_dtype dtype);

/* Both guards at once. */
df_code df_program_both(df_program *program, df_code a, df_code b);

/* An instruction for another program, where `copies` has its operands. What follows from them is found anew. */
df_instruction df_instruction_copy(const df_instruction *instruction, const df_code *copies);

/* ---- rewrite.c */

/* A copy, in `arena`, of what the effects need, with cheaper forms for what is accurate enough in them. */
df_program df_program_rewrite(const df_program *program, df_arena *arena);

/* ---- codes.c */

/* Adds a cheaper form, with the same value, of an instruction that makes a real of a small integer. Else 0. */
df_code df_program_decode(df_program *program, const df_instruction *it);

/* Whether it is such a form. */
bool df_is_decoded(const df_instruction *it);

/* ---- factoring.c */

/* A copy of a product's program, in the same arena, with common factors taken out of its sums. */
df_program df_program_factor(const df_program *program);

/* ---- one_pass.c */

/* Makes a copy in which a variance is found with its mean, and a softmax's sum with its maximum. That is right only
 * where there are columns. False if the program has neither. */
bool df_program_merge_passes(const df_program *program, df_program *merged);

/* ---- passes.c */

/* Each does what the one before it does, and more: the program's counts of passes; each instruction's `passes`; the
 * work, the sizes of states, `kept` and `handed_on`. */
void df_program_count_passes(df_program *program);
void df_program_find_passes(df_program *program);
void df_program_mark_passes(df_program *program);

/* In instructions, for one element. */
double df_work_of_instruction(const df_instruction *it);

/* No less than the size of the states that a pass accumulates, for one row; for DF_CLOSING, for one column. */
enum { DF_CLOSING = -1 };
int df_state_bytes(const df_program *program, int pass);

/* ---- print.c */

/* A line for each instruction, such as "%7 = f32 add %5 %6". A size is $ and its entry. */
void df_program_print(df_text *text, const df_program *program);
const char *df_access_class_name(df_access_class class);
