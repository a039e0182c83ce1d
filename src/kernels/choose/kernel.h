/* A kernel: a candidate's program with its indices written for the candidate's order, and all that depends on sizes
 * made a parameter. It holds no size, so it serves every call that comes to the same kernel, and is all that the text
 * needs. */
#pragma once

#include "kernels/choose/candidate.h"

typedef enum df_parameter_role {
  DF_FOR_INDEX, /* an instruction stands for it */
  DF_FOR_LOOP,  /* a field of the device's Loop, by the same name */
  DF_FOR_READING,
  DF_FOR_WRITING,
} df_parameter_role;

/* None of these structs has padding, since variants compare their bytes. */
typedef struct df_parameter {
  const char *type, *name;
  int suffix; /* follows the name, unless it is -1 */
  df_parameter_role role;
} df_parameter;

/* A df_staging as instructions, to be evaluated at the tile's corner. A `left` is the steps from there to the axis's
 * end, or 0 for an axis that is not tiled. */
typedef struct df_box {
  df_code access, corner, needed, bytes;
  df_code run_step, run_extent, run_left, vectors, combs, length;
  int side_count, skewed_side;
  struct {
    df_code extent, left, stride, pitch;
  } sides[DF_MOST_SIDES];
} df_box;

typedef struct df_kernel_head {
  const struct df_schedule *schedule;
  df_tiling tiling;
  df_code row_inside, column_inside; /* guards for the tiles that hang over an end; the second may vary by row too */
  int parameter_count, instruction_count, box_count;
  int16_t state_bytes; /* as the candidate counted them */
  uint8_t index_bits;
  bool is_batched; /* see df_variant_batch */
} df_kernel_head;

_Static_assert(sizeof(df_kernel_head) == 56 && sizeof(df_parameter) == 24, "no padding");

typedef struct df_kernel {
  df_kernel_head head;
  DF_LIST(df_parameter) parameters;
  DF_LIST(df_box) boxes;
  df_program program;
} df_kernel;

/* A kernel in the making, and its arguments at this call. */
typedef struct df_binding {
  const df_candidate *candidate;
  df_arena *arena;
  const int64_t *saved_at; /* by tensor: its place in scratch memory */
  df_kernel kernel;
  DF_LIST(df_argument) arguments;
  bool moves_loads;                                       /* some are DF_USE_READ_ONLY */
  df_code *copies;                                        /* by the instruction of the nest's program */
  df_code variables[DF_VARIABLE_COUNT][2 * DF_MOST_AXES]; /* and their quotients, by digit */
} df_binding;

/* Makes the part of the candidate's program that its kernel runs. The schedule then adds what it needs itself. */
void df_bind_program(df_binding *b, int index_bits);

/* The partial results that the candidate publishes or collects, `offset` bytes into scratch memory. */
void df_bind_partials(df_binding *b, int64_t offset);

/* ---- parameters.c */

/* Returns its number. */
int df_bind_parameter(df_binding *b, df_parameter parameter, df_argument argument);

/* The tensor of a load or a store; and the host scalar or the fault flag that an instruction names, if any. */
void df_bind_tensor(df_binding *b, const df_call_numbers *call, const df_instruction *access, bool needs_length);
void df_bind_what_it_names(df_binding *b, const df_instruction *it);

/* An instruction for a number: in the text, or a parameter of one of the types below. A size is either. */
df_code df_bind_literal(df_binding *b, int64_t value);
df_code df_bind_number(df_binding *b, const char *name, int64_t value);
df_code df_bind_small_number(df_binding *b, const char *name, int64_t value);
df_code df_bind_count_number(df_binding *b, const char *name, int64_t value);
df_code df_bind_divisor(df_binding *b, int64_t value);
df_code df_bind_size(df_binding *b, const df_call_numbers *call, const df_program *program, df_code size);

/* A field of the Loop: as wide as an index, of 32 bits, or a Count, which a small number can be divided by quickly. */
void df_bind_index(df_binding *b, const char *name, int64_t value);
void df_bind_small(df_binding *b, const char *name, int64_t value);
void df_bind_count(df_binding *b, const char *name, int64_t value);

/* ---- As bytes */

/* Appends the kernel to a variant's bytes; and reads one from there, returning what follows it. */
void df_kernel_save(df_text *bytes, const df_kernel *kernel);
const char *df_kernel_load(const char *bytes, df_kernel *kernel);

const char *df_element_type(df_dtype dtype);
