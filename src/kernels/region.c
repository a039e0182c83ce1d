/* A region has each symbol within half an octave, and each size that a kernel uses equally aligned. */
#include "kernels/region.h"

#include "base/checked.h"

#include <string.h>

enum {
  LARGE_BYTES = 96 << 10, /* for each multiprocessor: 13 MB, or about 6 us, on an H100 */
};

bool df_has_long_loop(const df_call_numbers *call) {
  for (int i = 0; i < call->family->programs.count; i++) {
    const df_program *program = &call->family->programs.items[i].program;
    double rows = (double)df_size_of(call, program, program->rows);
    if (rows * (double)df_size_of(call, program, program->columns) >
        (double)LARGE_BYTES * call->target->multiprocessors)
      return true;
  }
  return false;
}

/* A loop may be long over small tensors. */
static bool is_large(const df_call_numbers *call) {
  const df_tensor_uses *tensors = &call->family->tensors;
  double bytes = 0;
  for (int i = 0; i < tensors->count; i++)
    if (tensors->items[i].buffer >= 0)
      bytes += (double)df_length_of(call, i) * (double)df_dtype_size(tensors->items[i].dtype);
  return bytes > (double)LARGE_BYTES * call->target->multiprocessors || df_has_long_loop(call);
}

/* In elements of the narrowest type. */
static int64_t longest_vector(const df_family *family) {
  int64_t narrowest = DF_VECTOR_SIZE;
  for (int i = 0; i < family->tensors.count; i++)
    narrowest = df_min64(narrowest, (int64_t)df_dtype_size(family->tensors.items[i].dtype));
  return DF_VECTOR_SIZE / narrowest;
}

/* The smallest sizes make kernels of their own. Of the others only the sign and the alignment count. */
static int64_t class_of(int64_t size, int64_t vector) {
  if (size >= -2 && size <= 2) return size;
  uint64_t bits = (uint64_t)size | (uint64_t)vector;
  return (size < 0 ? -4 : 4) * (int64_t)(bits & -bits);
}

static bool is_alike(const df_call_numbers *call, int64_t *formulas, int64_t vector) {
  const df_family *family = call->family;
  if (!df_formulas_evaluate(&family->formulas, NULL, formulas)) return false;
  for (const int *entry = family->sizes.items; entry < family->sizes.items + family->sizes.count; entry++)
    if (class_of(formulas[*entry], vector) != class_of(call->formulas[*entry], vector)) return false;
  return true;
}

/* Moves a symbol to the first value from the middle of its half octave that leaves the sizes alike, if one is near. */
static void move_symbol(const df_call_numbers *call, int64_t *formulas, int entry, int64_t vector) {
  int64_t given = formulas[entry], width = INT64_C(1) << (62 - __builtin_clzll((uint64_t)given - 1));
  int64_t first = (given - 1) / width * width + 1;
  for (int64_t i = 0; i < df_min64(width, vector); i++) {
    formulas[entry] = first + (width / 2 + i) % width;
    if (is_alike(call, formulas, vector)) return;
  }
  formulas[entry] = given;
  df_formulas_evaluate(&call->family->formulas, NULL, formulas);
}

bool df_find_region(const df_call_numbers *call, int64_t *formulas) {
  const df_formulas *program = &call->family->formulas;
  int64_t vector = longest_vector(call->family);
  bool has_others = false;
  if (is_large(call) && !call->family->carries) return false;
  memcpy(formulas, call->formulas, (size_t)program->steps.count * sizeof *formulas);
  for (int entry = 0; entry < program->steps.count; entry++) {
    if (!df_formulas_is_symbol(program, entry) || formulas[entry] <= DF_MOST_EXACT_SYMBOL) continue;
    if (formulas[entry] > INT32_MAX) return false;
    move_symbol(call, formulas, entry, vector);
    has_others = true;
  }
  return has_others;
}
