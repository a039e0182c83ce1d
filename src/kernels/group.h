/* A family from the inside: the programs that a group was lowered to, and the shape of a variant. */
#pragma once

#include "kernels/family.h"
#include "kernels/lower/program.h"
#include "shape/formulas.h"

/* Memory that the programs load or store. */
typedef struct df_tensor_use {
  int buffer; /* of the plan, or -1 for a row's result that is saved in scratch memory for a closing program */
  df_dtype dtype;
  bool written;
  df_dim length;   /* only while the group is being lowered */
  int length_slot; /* among the formulas */
} df_tensor_use;

typedef enum df_parameter_kind {
  DF_PARAMETER_TENSOR, /* these two of tensor `number` */
  DF_PARAMETER_LENGTH,
  DF_PARAMETER_SIZE, /* these three of formula slot `number` */
  DF_PARAMETER_MULTIPLIER,
  DF_PARAMETER_SHIFT,
  DF_PARAMETER_SCALAR, /* the graph's input `number` */
  DF_PARAMETER_FAULT,
  DF_PARAMETER_CHUNK, /* the rest describe the loop of program `number` */
  DF_PARAMETER_PIECES,
  DF_PARAMETER_HEAD_PER_ROW,
  DF_PARAMETER_HEAD,
  DF_PARAMETER_STAGED,
  DF_PARAMETER_PARTIALS,
  DF_PARAMETER_PITCH,
} df_parameter_kind;

/* Something that a kernel may take. Which of them it does take depends on the variant. */
typedef struct df_parameter {
  df_parameter_kind kind;
  int number;
  df_dtype dtype;    /* of a scalar */
  unsigned programs; /* bit p: program p uses it */
  const char *text;  /* a size's expression */
} df_parameter;

/* Well above what the planner's limits on a group lead to. Choosing a variant has arrays of these sizes on its stack.
 */
enum {
  DF_MOST_PROGRAMS = 1 + DF_GROUP_MOST_REDUCTIONS,
  DF_MOST_TENSORS = 128,
  DF_MOST_CLASSED = 300,
  DF_MOST_INSTRUCTIONS = 4096,
};

/* Program 0 is the group's own loop. A map may have a second program, which does the same work turned. A closed group
 * has one more for each count of closing results: there rows and columns change places, and the results of program 0
 * are loaded from scratch memory. */
struct df_family {
  df_env env; /* a copy, for its allocator */
  df_arena arena;
  df_step_kind kind;
  int program_count;
  df_program programs[DF_MOST_PROGRAMS];
  int swept; /* the closing program that a sweep can take into program 0, or 0 */
  DF_LIST(df_tensor_use) tensors;
  DF_LIST(df_parameter) parameters;
  df_formulas formulas;
};

/* Fills in the programs and tensors, in `arena` and `scope`, which must last until their dims have been compiled. */
void df_lower_step(df_family *family, const df_plan *plan, const df_step *step, df_scope *scope, df_arena *arena);

/* ---- Variants */

typedef enum df_schedule {
  DF_SCHEDULE_NONE, /* the program does not run */
  DF_SCHEDULE_MAP,
  DF_SCHEDULE_TURNED,
  DF_SCHEDULE_TEAM,
  DF_SCHEDULE_SWEEP,
  DF_SCHEDULE_COLLECT, /* the last kernel of a team alone, over the partial results of a sweep */
  DF_SCHEDULE_SCAN,
} df_schedule;

/* Where a team keeps its inputs between passes. */
typedef enum df_holding {
  DF_HOLD_REGISTERS,
  DF_HOLD_SHARED,
  DF_HOLD_OVERFLOWING, /* in shared memory as far as that goes, reloading the rest */
  DF_HOLD_RELOAD,
  DF_HOLD_TILE, /* in shared memory, as are the results: see device/tile.cuh */
} df_holding;

/* How the blocks that share a row meet. */
typedef enum df_split { DF_SPLIT_NONE, DF_SPLIT_CLUSTER, DF_SPLIT_KERNELS } df_split;

/* How the elements of a pack lie in a tensor. A quotient or a guard is a splat, or goes lane by lane. */
typedef enum df_access_class {
  DF_ACCESS_LANES,  /* an offset for each */
  DF_ACCESS_RUN,    /* side by side */
  DF_ACCESS_VECTOR, /* side by side, and aligned */
  DF_ACCESS_SPLAT,  /* all are one */
  DF_ACCESS_TURNED, /* a vector down the columns */
  DF_ACCESS_WINDOW, /* a run that is cut from two vectors */
  DF_ACCESS_TILE,   /* through shared memory, with the whole block's rows */
  DF_ACCESS_PAIRS,  /* picked from a vector, as the last three flags say */

  DF_ACCESS_CLASS = 7,
  DF_ACCESS_HELD = 8,      /* loaded ahead of the pass, for all slots */
  DF_ACCESS_TWICE = 16,    /* each element is in two lanes */
  DF_ACCESS_SKIPPING = 32, /* every other element is left out */
  DF_ACCESS_ODD = 64,      /* and the first is one of those */
} df_access_class;

/* The template arguments of one program's schedule; device/team.cuh says what they mean. */
typedef struct df_form {
  uint16_t block, lanes;
  uint8_t across, width, slots;
  uint8_t schedule, holding, split;
  uint8_t collecting_across; /* of a kernel that only collects partial results */
  bool down, ragged;
  bool bounded;  /* a load that is not ragged needs its tensor's length */
  bool hands_on; /* keeps the values that are `handed_on` */
} df_form;

typedef struct df_key {
  df_form forms[DF_MOST_PROGRAMS];
  uint8_t classes[DF_MOST_CLASSED];
  uint16_t index_bits;
} df_key;

_Static_assert(sizeof(df_key) <= sizeof(df_variant), "a variant is a key");

static inline df_access_class df_class_of(const df_key *key, const df_instruction *instruction) {
  return instruction->access < 0 ? DF_ACCESS_LANES : key->classes[instruction->access] & DF_ACCESS_CLASS;
}

static inline bool df_is_held(const df_key *key, const df_instruction *instruction) {
  return instruction->kind == DF_CODE_LOAD && key->classes[instruction->access] & DF_ACCESS_HELD;
}

static inline bool df_is_in_tile(const df_key *key, const df_instruction *instruction) {
  return df_class_of(key, instruction) == DF_ACCESS_TILE;
}

static inline bool df_is_staged(const df_form *form) {
  return form->holding == DF_HOLD_SHARED || form->holding == DF_HOLD_OVERFLOWING;
}

/* What the choice and the text must agree on. */
bool df_variant_takes(const df_family *family, const df_key *key, const df_parameter *parameter);
int df_kernel_count(const df_program *program, const df_form *form);
void df_kernel_name(char name[32], const df_key *key, int program, int kernel);

/* Whether a kernel has no pass of its own, and so runs with one block for all the pieces of a row. */
bool df_only_collects(const df_program *program, const df_form *form, int kernel);

/* The stages that have a pass over the columns: the first so many. */
int df_pass_count(const df_program *program);

/* No less than the size of the states of the reductions that `stage` accumulates, for one row. */
int df_state_bytes(const df_program *program, int stage);
int df_largest_state_bytes(const df_program *program);
