#include "reference/array.h"

#include "base/checked.h"

#include <stdalign.h>
#include <string.h>

struct df_array_memory {
  int references;
  alignas(max_align_t) char bytes[];
};

int64_t df_array_count(const df_array *array) {
  int64_t count = 1;
  for (int i = 0; i < array->rank; i++)
    if (!df_checked_mul(count, array->shape[i], &count)) count = INT64_MAX;
  return count;
}

void df_array_make_dense(df_array *array) {
  uint64_t stride = 1; /* wraps only where the array is empty or too large to allocate */
  for (int i = array->rank - 1; i >= 0; i--) {
    array->strides[i] = (int64_t)stride;
    stride *= (uint64_t)array->shape[i];
  }
  array->offset = 0;
}

bool df_array_is_dense(const df_array *array) {
  df_array dense = *array;
  df_array_make_dense(&dense);
  for (int i = 0; i < array->rank; i++)
    if (array->shape[i] != 1 && array->strides[i] != dense.strides[i]) return false;
  return true;
}

bool df_array_allocate(df_env *env, df_array *array) {
  int64_t bytes;
  if (!df_checked_mul(df_array_count(array), (int64_t)df_dtype_size(array->dtype), &bytes)) bytes = INT64_MAX;
  df_array_make_dense(array);
  array->memory = df_allocate(env, 1, sizeof *array->memory + (size_t)bytes);
  if (!array->memory) return false;
  array->memory->references = 1;
  array->data = array->memory->bytes;
  return true;
}

df_array df_array_share(const df_array *array) {
  if (array->memory) array->memory->references++;
  return *array;
}

void df_array_drop(df_env *env, df_array *array) {
  if (array->memory && --array->memory->references == 0) df_release(env, array->memory);
  array->memory = NULL;
}

void df_cursor_offsets(df_cursor *cursor, int count, int64_t *offsets) {
  const df_array *array = cursor->array;
  int last = array->rank - 1;
  int64_t stride = last < 0 ? 0 : array->strides[last];
  for (int done = 0; done < count;) {
    int64_t room = last < 0 ? count : array->shape[last] - cursor->position[last];
    int64_t start = array->offset + cursor->offset;
    int run = 0;
    for (; run < room && done < count; run++) offsets[done++] = start + run * stride;
    for (int axis = last, steps = run; axis >= 0; axis--, steps = 1) {
      cursor->offset += steps * array->strides[axis];
      cursor->position[axis] += steps;
      if (cursor->position[axis] < array->shape[axis]) break;
      cursor->offset -= array->strides[axis] * array->shape[axis];
      cursor->position[axis] = 0;
    }
  }
}

/* Nearly all the time goes on f32, so both directions spare it the general conversion. */
df_number df_array_load(const df_array *array, int64_t offset) {
  if (array->dtype != DF_F32)
    return df_number_load(array->dtype, array->data + offset * (int64_t)df_dtype_size(array->dtype));
  float real;
  memcpy(&real, array->data + offset * (int64_t)sizeof real, sizeof real);
  return (df_number){.real = real};
}

void df_array_store(const df_array *array, int64_t offset, df_number number) {
  if (array->dtype == DF_F32)
    memcpy(array->data + offset * (int64_t)sizeof(float), &(float){(float)number.real}, sizeof(float));
  else
    df_number_store(array->dtype, array->data + offset * (int64_t)df_dtype_size(array->dtype), number);
}

void df_cursor_read(df_cursor *cursor, int count, df_number *numbers) {
  int64_t offsets[DF_BLOCK];
  df_cursor_offsets(cursor, count, offsets);
  for (int i = 0; i < count; i++) numbers[i] = df_array_load(cursor->array, offsets[i]);
}

void df_cursor_write(df_cursor *cursor, int count, const df_number *numbers) {
  int64_t offsets[DF_BLOCK];
  df_cursor_offsets(cursor, count, offsets);
  for (int i = 0; i < count; i++) df_array_store(cursor->array, offsets[i], numbers[i]);
}

void df_array_copy(const df_array *from, const df_array *to) {
  df_cursor source = {.array = from}, target = {.array = to};
  df_number numbers[DF_BLOCK];
  for (int64_t left = df_array_count(to); left > 0; left -= DF_BLOCK) {
    df_cursor_read(&source, df_block_length(left), numbers);
    df_cursor_write(&target, df_block_length(left), numbers);
  }
}

df_array df_array_converted(df_env *env, const df_array *from, df_dtype dtype) {
  df_array copy = *from;
  copy.dtype = dtype;
  copy.data = NULL;
  if (df_array_allocate(env, &copy)) df_array_copy(from, &copy);
  return copy;
}
