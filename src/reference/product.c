/* Each element is summed in double, from its first term to its last. A strip of the right factor's columns is copied
 * out and serves every row, so that it stays in the processor's cache. */
#include "reference/product.h"

#include <math.h>

enum { STRIP = 8 };

typedef struct product {
  df_epilogue epilogue;
  const df_array *right, *bias, *result;
  int64_t depth, width;
  double *strip; /* `depth` rows of STRIP, with zeros past the last column */
} product;

static double finish(const product *self, int64_t column, double sum) {
  if (self->epilogue == DF_EPILOGUE_NONE) return sum;
  double x = sum + df_array_load(self->bias, self->bias->offset + column).real;
  if (self->epilogue == DF_EPILOGUE_BIAS) return x;
  return x / (1 + exp(-2 * sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
}

static void load_strip(const product *self, int64_t matrix, int64_t column) {
  for (int64_t k = 0; k < self->depth; k++) {
    int64_t first = self->right->offset + (matrix * self->depth + k) * self->width + column;
    for (int j = 0; j < STRIP; j++)
      self->strip[k * STRIP + j] = column + j < self->width ? df_array_load(self->right, first + j).real : 0;
  }
}

static void multiply_row(const product *self, const double *left, int64_t row, int64_t column) {
  double sums[STRIP] = {0};
  for (int64_t k = 0; k < self->depth; k++)
#pragma GCC unroll 8
    for (int j = 0; j < STRIP; j++) sums[j] += left[k] * self->strip[k * STRIP + j];
  for (int j = 0; j < STRIP && column + j < self->width; j++) {
    df_number element = {.real = finish(self, column + j, sums[j])};
    df_array_store(self->result, row * self->width + column + j, element);
  }
}

void df_reference_product(df_env *env, df_epilogue epilogue, const df_array *operands, const df_array *result) {
  if (!df_array_count(result)) return;
  df_array left = df_array_converted(env, &operands[0], DF_F64);
  product self = {epilogue,
                  &operands[1],
                  &operands[2],
                  result,
                  .depth = left.shape[left.rank - 1],
                  .width = result->shape[result->rank - 1]};
  self.strip = df_allocate(env, (size_t)self.depth, STRIP * sizeof *self.strip);
  int64_t rows = df_array_count(result) / self.width;
  int64_t height = self.right->rank == 2 ? rows : left.shape[left.rank - 2]; /* the rows that share a right factor */
  for (int64_t matrix = 0; matrix < rows / height && !df_failed(env); matrix++)
    for (int64_t column = 0; column < self.width; column += STRIP) {
      load_strip(&self, matrix, column);
      for (int64_t row = matrix * height; row < (matrix + 1) * height; row++)
        multiply_row(&self, (const double *)left.data + row * self.depth, row, column);
    }
  df_release(env, self.strip);
  df_array_drop(env, &left);
}
