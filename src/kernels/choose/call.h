/* One call's sizes and addresses, and what they say about a program's accesses. */
#pragma once

#include "kernels/group.h"

typedef struct df_call_sizes {
  const df_family *family;
  const df_target *target;
  int64_t *slots;                         /* of the family's formulas */
  uint8_t misalignments[DF_MOST_TENSORS]; /* each tensor's address modulo 16 */
} df_call_sizes;

static inline int64_t df_size_of(const df_call_sizes *call, const df_program *program, df_code size) {
  const df_instruction *at = df_code_at(program, size);
  return at->slot < 0 ? at->number.integer : call->slots[at->slot];
}

static inline int64_t df_length_of(const df_call_sizes *call, int64_t tensor) {
  return call->slots[call->family->tensors.items[tensor].length_slot];
}

/* The numbers that go with a df_form: the run-time arguments of a schedule, and its grid. */
typedef struct df_extent {
  int64_t rows, columns;
  int64_t items; /* rows, or packs of them */
  int64_t packs; /* to reduce in a row, at most */
  int64_t chunk, pieces, staged, pitch;
  int64_t teams; /* blocks, or clusters, over the rows */
  int head_per_row, head;
  int64_t shared_bytes;
} df_extent;

/* ---- access.c */

typedef struct df_packing_limits {
  int widest;
  bool may_peel;
} df_packing_limits;

/* Whether the bulk of a program's memory is contiguous down the columns, not along the rows. Stores count for more. */
bool df_runs_down(const df_call_sizes *call, const df_program *program, const df_extent *extent);

/* Picks the width of a pack and the peeling that cost least, for packs that lie as `form` says. Sets them in `form` and
 * `extent`, and the program's classes in `key`. Returns the cost of an element. */
double df_choose_packing(const df_call_sizes *call, const df_program *program, df_packing_limits limits, df_form *form,
                         df_extent *extent, df_key *key);

/* Whether a load takes a good share of its elements from memory, not from a cache. */
bool df_is_streamed(const df_call_sizes *call, const df_instruction *load, const df_extent *extent);

/* Whether an access runs through its tensor row after row, with no gap and no guard. */
bool df_is_dense(const df_call_sizes *call, const df_program *program, const df_instruction *access,
                 const df_extent *extent);

/* Whether an access usually touches another element in the next row. */
bool df_steps_down(const df_call_sizes *call, const df_program *program, const df_instruction *access);

/* Whether each step along a row moves all accesses by a multiple of `line` bytes, or keeps them within one. */
bool df_is_line_aligned(const df_call_sizes *call, const df_program *program, int line);

/* The largest magnitude that the program's index arithmetic has to get right. */
double df_index_reach(const df_call_sizes *call, const df_program *program, const df_extent *extent);

/* ---- schedule.c */

/* Fills in the forms and classes of `key`, and an extent for each program. `most_pieces` limits each one's partial
 * results. */
void df_choose_schedules(const df_call_sizes *call, const int64_t *most_pieces, df_key *key, df_extent *extents);
