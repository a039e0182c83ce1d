/* The nest: a program's loop as one call sees it.
 *
 * Lowering gives a flat row and a flat column, and writes each axis of a tensor as a digit of those, with quotients.
 * With the call's numbers most of those quotients are exact: cutting the flat index there turns them into axes, and
 * every offset into a sum of strides. Neighbours that all indices walk as one are joined again. What is left is the
 * fewest axes that describe the call, in no order, whatever reshapes and transposes the graph took to get there. */
#pragma once

#include "kernels/routes.h"

enum { DF_MOST_AXES = 8, DF_SECTOR_BYTES = 32, DF_LINE_BYTES = 128, DF_WARP = 32 };

/* What one choice is made from. */
typedef struct df_call_numbers {
  df_arena *arena; /* for the time of the choice */
  const df_family *family;
  const df_target *target;
  const int64_t *formulas;      /* by entry */
  const uint8_t *misalignments; /* each tensor's address modulo 16 */
  bool flat; /* leaves each loop as it was lowered, whose kernel is sure to have room for its parameters */
} df_call_numbers;

typedef struct df_nest_axis {
  int64_t extent;
  int64_t weight; /* of one step, in the flat row or column */
  bool kept;      /* part of the row */
} df_nest_axis;

/* constant + the sum of each axis's index times its stride. */
typedef struct df_affine {
  int64_t constant, strides[DF_MOST_AXES];
} df_affine;

/* What is known of an instruction. */
typedef struct df_nest_value {
  df_affine index; /* where it is not affine: how it usually moves */
  bool is_affine;
  bool is_whole; /* an affine index that is used as it is, and not only towards another */
  bool locates;  /* the offset or the guard of an access depends on it */
  unsigned axes; /* bit a: it depends on axis a */
  double truth;  /* of a guard: about how much of the nest passes it */
} df_nest_value;

typedef struct df_nest_access {
  const df_instruction *instruction;
  const df_nest_value *offset;
  unsigned axes; /* on which its offset or its guard depends */
  int element_bytes;
  int moving_count, moving[DF_MOST_AXES]; /* the axes along which it moves, from the smallest stride */
  int64_t start;                          /* bytes from an aligned address to its first element, modulo a line */
  double density;                         /* the part of the nest where its guard holds */
  double bytes;                           /* of the distinct elements that it touches */
  bool is_streamed;                       /* few of its elements are used twice, so a cache cannot serve it */
} df_nest_access;

typedef struct df_nest {
  const df_call_numbers *call;
  const df_program *program;
  int64_t rows, columns;
  int rank;
  df_nest_axis axes[DF_MOST_AXES]; /* none has the extent 1 */
  unsigned in_order;               /* DF_BY_ROW, DF_BY_COLUMN: those axes must keep the order of their weights */
  uint64_t joins;        /* the pairs of axes that were joined, in order: three bits for each axis, after a 1 */
  df_nest_value *values; /* by instruction */
  int access_count;
  df_nest_access *accesses; /* in the program's order */
  const df_nest_access *heaviest_load, *heaviest_store;
  int only_width; /* of a pack, where that is settled already; else 0 */
} df_nest;

/* NULL on failure. */
const df_nest *df_nest_new(const df_call_numbers *call, const df_program *program, unsigned in_order);

/* The largest magnitude that the program's index arithmetic has to get right. */
double df_nest_reach(const df_nest *nest);

/* "[4096 kept, 12 reduced]", from the outermost axis of the access that moves most. */
void df_nest_print(df_text *text, const df_nest *nest);

/* The accesses in the passes that move most bytes: a load, and a store. Either may be NULL. */
static inline const df_nest_access *df_nest_heaviest(const df_nest *nest, df_instruction_kind kind) {
  return kind == DF_CODE_LOAD ? nest->heaviest_load : nest->heaviest_store;
}

static inline int64_t df_size_of(const df_call_numbers *call, const df_program *program, df_code size) {
  const df_instruction *it = df_code_at(program, size);
  return it->entry < 0 ? it->number.integer : call->formulas[it->entry];
}

static inline int64_t df_length_of(const df_call_numbers *call, int64_t tensor) {
  return call->formulas[call->family->tensors.items[tensor].length_entry];
}

/* The elements at negative offsets. A load that goes by the tensor's length, and not by its guard, would miss them. */
static inline int64_t df_before_of(const df_call_numbers *call, int64_t tensor) {
  int entry = call->family->tensors.items[tensor].before_entry;
  return entry < 0 ? 0 : call->formulas[entry];
}

static inline int64_t df_stride_of(const df_nest_access *access, int axis) {
  return access->offset->index.strides[axis];
}

static inline bool df_is_load(const df_nest_access *access) { return access->instruction->kind == DF_CODE_LOAD; }

/* Whether it is made for each column, and not once for a row. */
static inline bool df_is_in_pass(const df_nest_access *access) { return access->instruction->varies & DF_BY_COLUMN; }
