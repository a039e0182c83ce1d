/* The stand-in for libcublas: one strided, batched matrix product, column-major, with cuBLAS's checks of arguments. */
#include "internal.h"

#include <stdlib.h>
#include <string.h>

enum { NOT_READY = 1, BAD_VALUE = 7, EXECUTION_FAILED = 13, INTERNAL_ERROR = 14, NOT_SUPPORTED = 15 };
enum { WORKSPACE_ALIGNMENT = 256 };

struct cublasContext {
  df_cu_context context;
  df_cu_stream stream;
};

/* As it is multiplied: the element at (row, column) of matrix i lies that many steps of each kind from `data`. */
typedef struct matrices {
  char *data;
  int type;
  int64_t rows, columns, row_step, column_step, batch_step;
} matrices;

typedef struct product {
  matrices a, b, c;
  double alpha, beta;
  int64_t batch;
} product;

static void *element(const matrices *self, int64_t i, int64_t row, int64_t column) {
  return self->data +
         (i * self->batch_step + row * self->row_step + column * self->column_step) * emulator_real_bytes(self->type);
}

static bool is_in_bounds(const matrices *self, int64_t batch, const char *name) {
  if (!self->rows || !self->columns) return true;
  char why[WHY_BYTES] = "misaligned memory";
  int64_t size = emulator_real_bytes(self->type);
  for (int64_t i = 0; i < batch; i++) {
    const char *first = element(self, i, 0, 0), *last = element(self, i, self->rows - 1, self->columns - 1);
    if ((uintptr_t)first % (uintptr_t)size || !emulator_access(first, (size_t)(last - first + size), why))
      return emulator_complain(false, "the matrix %s of a product takes %s", name, why);
  }
  return true;
}

static int run_product(void *work) {
  const product *self = work;
  const matrices *a = &self->a, *b = &self->b, *c = &self->c;
  if (!c->rows || !c->columns) return 0;
  if (!is_in_bounds(a, self->batch, "A") || !is_in_bounds(b, self->batch, "B") || !is_in_bounds(c, self->batch, "C"))
    return LAUNCH_FAILED;
  int64_t m = a->rows, k = a->columns;
  double *sums = malloc((size_t)(m * (k + 1)) * sizeof *sums), *wide_a = sums + m;
  if (!sums) abort();
  for (int64_t i = 0; i < self->batch; i++) {
    for (int64_t at = 0; at < m * k; at++) wide_a[at] = emulator_load_real(a->type, element(a, i, at % m, at / m));
    for (int64_t column = 0; column < c->columns; column++) {
      memset(sums, 0, (size_t)m * sizeof *sums);
      for (int64_t inner = 0; inner < k; inner++) {
        double factor = emulator_load_real(b->type, element(b, i, inner, column));
        for (int64_t row = 0; row < m; row++) sums[row] += wide_a[inner * m + row] * factor;
      }
      for (int64_t row = 0; row < m; row++) {
        void *to = element(c, i, row, column);
        emulator_store_real(c->type, to,
                            self->alpha * sums[row] + (self->beta ? self->beta * emulator_load_real(c->type, to) : 0));
      }
    }
  }
  free(sums);
  return 0;
}

static matrices describe(const void *data, int type, int op, int64_t rows, int64_t columns, int64_t leading,
                         int64_t stride) {
  bool is_plain = op == DF_CUBLAS_OP_N;
  return (matrices){(char *)data, type, rows, columns, is_plain ? 1 : leading, is_plain ? leading : 1, stride};
}

static bool is_too_short(int64_t leading, int64_t length) { return leading < 1 || leading < length; }

int cublasGemmStridedBatchedEx_64(df_cublas_handle handle, int a_op, int b_op, int64_t m, int64_t n, int64_t k,
                                  const void *alpha, const void *a, int a_type, int64_t a_leading, long long a_stride,
                                  const void *b, int b_type, int64_t b_leading, long long b_stride, const void *beta,
                                  void *c, int c_type, int64_t c_leading, long long c_stride, int64_t batch,
                                  int compute_type, int algorithm) {
  (void)algorithm;
  ENTER(EXECUTION_FAILED);
  if (emulator_context(__func__) != handle->context) return emulator_complain(NOT_READY, "a handle of another context");
  if (m < 0 || n < 0 || k < 0 || batch < 0 || is_too_short(a_leading, a_op == DF_CUBLAS_OP_N ? m : k) ||
      is_too_short(b_leading, b_op == DF_CUBLAS_OP_N ? k : n) || is_too_short(c_leading, m))
    return emulator_complain(BAD_VALUE, "a product of m=%ld n=%ld k=%ld has leading dimensions %ld, %ld and %ld", m, n,
                             k, a_leading, b_leading, c_leading);
  bool is_double = compute_type == DF_CUBLAS_COMPUTE_64F;
  if (a_type != b_type || (c_type != a_type && c_type != DF_CUDA_R_32F) || is_double != (a_type == DF_CUDA_R_64F) ||
      (compute_type == DF_CUBLAS_COMPUTE_32F_FAST_TF32 && a_type != DF_CUDA_R_32F))
    return emulator_complain(NOT_SUPPORTED, "a product's types do not go together");
  int scale_type = is_double ? DF_CUDA_R_64F : DF_CUDA_R_32F;
  product work = {describe(a, a_type, a_op, m, k, a_leading, a_stride),
                  describe(b, b_type, b_op, k, n, b_leading, b_stride),
                  describe(c, c_type, DF_CUBLAS_OP_N, m, n, c_leading, c_stride),
                  emulator_load_real(scale_type, alpha),
                  emulator_load_real(scale_type, beta),
                  batch};
  return emulator_submit(handle->stream, run_product, &work, sizeof work) ? EXECUTION_FAILED : 0;
}

int cublasGetProperty(int property, int *value) {
  ENTER(INTERNAL_ERROR);
  *value = property == DF_MAJOR_VERSION ? 13 : 0;
  return 0;
}

const char *cublasGetStatusString(int status) {
  return status == DF_CUBLAS_STATUS_ALLOC_FAILED ? "the resource allocation failed" : "the emulator refused the call";
}

int cublasCreate_v2(df_cublas_handle *handle) {
  ENTER(DF_CUBLAS_STATUS_ALLOC_FAILED);
  df_cu_context context = emulator_context(__func__);
  if (!context || emulator_breaks_capture(__func__, true)) return NOT_READY;
  *handle = emulator_object_new(sizeof **handle);
  (*handle)->context = context;
  return 0;
}

int cublasDestroy_v2(df_cublas_handle handle) {
  ENTER_TO_FREE();
  if (!handle) return emulator_complain(NOT_READY, "a null handle is destroyed");
  emulator_breaks_capture(__func__, true); /* it waits for the device */
  emulator_object_free(handle);
  return 0;
}

int cublasSetMathMode(df_cublas_handle handle, int mode) {
  (void)mode;
  ENTER(INTERNAL_ERROR);
  return handle ? 0 : NOT_READY;
}

int cublasSetStream_v2(df_cublas_handle handle, df_cu_stream stream) {
  ENTER(INTERNAL_ERROR);
  handle->stream = stream;
  return 0;
}

int cublasSetWorkspace_v2(df_cublas_handle handle, void *workspace, size_t bytes) {
  ENTER(INTERNAL_ERROR);
  char why[WHY_BYTES] = "misaligned memory";
  if ((uintptr_t)workspace % WORKSPACE_ALIGNMENT || (bytes && !emulator_access(workspace, bytes, why)))
    return emulator_complain(BAD_VALUE, "cuBLAS's workspace is %s", why);
  return handle ? 0 : NOT_READY;
}
