/* The reference evaluator's arrays: strided views of counted memory, read and written a block of numbers at a time. */
#pragma once

#include "base/dtype.h"
#include "base/env.h"

typedef struct df_array {
  df_dtype dtype;
  int rank;
  int64_t shape[DF_MAX_RANK], strides[DF_MAX_RANK];
  int64_t offset; /* in elements, as are the strides */
  char *data;
  struct df_array_memory *memory; /* NULL where the data is borrowed */
} df_array;

/* Gives an array, whose type and shape are set, dense strides; and then also zeroed memory of its own. */
void df_array_make_dense(df_array *array);
bool df_array_allocate(df_env *env, df_array *array);

/* Another reference to the same memory. Each is dropped once; dropping a borrowed or zeroed array does nothing. */
df_array df_array_share(const df_array *array);
void df_array_drop(df_env *env, df_array *array);

int64_t df_array_count(const df_array *array);
bool df_array_is_dense(const df_array *array);

/* Converts between the two types, which are both real or both not. The shapes are equal. */
void df_array_copy(const df_array *from, const df_array *to);

/* A dense copy in such a type. Its data is NULL on failure. */
df_array df_array_converted(df_env *env, const df_array *from, df_dtype dtype);

enum { DF_BLOCK = 256 };

/* Walks an array in row-major order. Start one as `df_cursor cursor = {.array = array}`. */
typedef struct df_cursor {
  const df_array *array;
  int64_t position[DF_MAX_RANK];
  int64_t offset;
} df_cursor;

/* Each moves over `count` elements, at most DF_BLOCK. An array of rank 0 repeats for ever. */
void df_cursor_offsets(df_cursor *cursor, int count, int64_t *offsets);
void df_cursor_read(df_cursor *cursor, int count, df_number *numbers);
void df_cursor_write(df_cursor *cursor, int count, const df_number *numbers);

static inline int df_block_length(int64_t left) { return left < DF_BLOCK ? (int)left : DF_BLOCK; }

/* The element at an offset that a cursor gave. */
df_number df_array_load(const df_array *array, int64_t offset);
void df_array_store(const df_array *array, int64_t offset, df_number number);
