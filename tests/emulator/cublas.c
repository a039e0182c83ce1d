/* The stand-in for libcublas and libcublasLt: one strided, batched matrix product, column-major, with their checks of
 * arguments. */
#include "internal.h"

#include <math.h>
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
  matrices bias; /* one column; it has no rows where there is none */
  bool gelu;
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
  if (!is_in_bounds(a, self->batch, "A") || !is_in_bounds(b, self->batch, "B") || !is_in_bounds(c, self->batch, "C") ||
      !is_in_bounds(&self->bias, self->batch, "bias"))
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
        double x = self->alpha * sums[row] + (self->beta ? self->beta * emulator_load_real(c->type, to) : 0);
        if (self->bias.rows) x += emulator_load_real(c->type, element(&self->bias, i, row, 0));
        if (self->gelu) x *= (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
        emulator_store_real(c->type, to, x);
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
                  batch,
                  {0},
                  false};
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

/* ---- cuBLASLt. Each descriptor is its attributes, by name. */

enum { ATTRIBUTE_COUNT = 11, DEFAULT_ALIGNMENT = 256 };

struct df_lt_operation {
  int64_t attributes[ATTRIBUTE_COUNT];
  int compute_type;
};

struct df_lt_layout {
  int64_t attributes[ATTRIBUTE_COUNT];
  int type;
  int64_t rows, columns, leading;
};

struct df_lt_preference {
  int64_t attributes[ATTRIBUTE_COUNT];
};

static int set_attribute(int64_t *attributes, int name, bool is_wide, const void *value, size_t bytes) {
  if (name < 0 || name >= ATTRIBUTE_COUNT || bytes != (is_wide ? 8 : 4))
    return emulator_complain(BAD_VALUE, "cuBLASLt's attribute %d is given %zu bytes", name, bytes);
  attributes[name] = 0;
  memcpy(&attributes[name], value, bytes);
  return 0;
}

int cublasLtMatmulDescCreate(df_lt_operation **operation, int compute_type, int scale_type) {
  ENTER(DF_CUBLAS_STATUS_ALLOC_FAILED);
  if (scale_type != DF_CUDA_R_32F) return emulator_complain(NOT_SUPPORTED, "a product's factors are not f32");
  *operation = emulator_object_new(sizeof **operation);
  (*operation)->compute_type = compute_type;
  return 0;
}

int cublasLtMatmulDescSetAttribute(df_lt_operation *operation, int name, const void *value, size_t bytes) {
  ENTER(INTERNAL_ERROR);
  return set_attribute(operation->attributes, name, name >= DF_CUBLASLT_MATMUL_DESC_BIAS_POINTER, value, bytes);
}

int cublasLtMatmulDescDestroy(df_lt_operation *operation) {
  ENTER_TO_FREE();
  emulator_object_free(operation);
  return 0;
}

int cublasLtMatrixLayoutCreate(df_lt_layout **layout, int type, uint64_t rows, uint64_t columns, int64_t leading) {
  ENTER(DF_CUBLAS_STATUS_ALLOC_FAILED);
  if (is_too_short(leading, (int64_t)rows)) return emulator_complain(BAD_VALUE, "a matrix's columns overlap");
  *layout = emulator_object_new(sizeof **layout);
  **layout =
      (df_lt_layout){{[DF_CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT] = 1}, type, (int64_t)rows, (int64_t)columns, leading};
  return 0;
}

int cublasLtMatrixLayoutSetAttribute(df_lt_layout *layout, int name, const void *value, size_t bytes) {
  ENTER(INTERNAL_ERROR);
  return set_attribute(layout->attributes, name, name != DF_CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, value, bytes);
}

int cublasLtMatrixLayoutDestroy(df_lt_layout *layout) {
  ENTER_TO_FREE();
  emulator_object_free(layout);
  return 0;
}

int cublasLtMatmulPreferenceCreate(df_lt_preference **preference) {
  ENTER(DF_CUBLAS_STATUS_ALLOC_FAILED);
  *preference = emulator_object_new(sizeof **preference);
  for (int i = 0; i < 4; i++)
    (*preference)->attributes[DF_CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + i] = DEFAULT_ALIGNMENT;
  return 0;
}

int cublasLtMatmulPreferenceSetAttribute(df_lt_preference *preference, int name, const void *value, size_t bytes) {
  ENTER(INTERNAL_ERROR);
  return set_attribute(preference->attributes, name, name == DF_CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, value, bytes);
}

int cublasLtMatmulPreferenceDestroy(df_lt_preference *preference) {
  ENTER_TO_FREE();
  emulator_object_free(preference);
  return 0;
}

/* An algorithm takes all that it was promised: the alignments of A to D and of the bias, and the workspace. */
enum { BIAS_ALIGNMENT = 4, WORKSPACE_BYTES };

int cublasLtMatmulAlgoGetHeuristic(df_lt_handle handle, df_lt_operation *operation, df_lt_layout *a, df_lt_layout *b,
                                   df_lt_layout *c, df_lt_layout *d, df_lt_preference *preference, int room,
                                   df_lt_choice *choices, int *count) {
  ENTER(INTERNAL_ERROR);
  if (!handle || room < 1) return BAD_VALUE;
  if (a->type != b->type || a->type != c->type || a->type != d->type || a->type == DF_CUDA_R_64F ||
      (operation->compute_type == DF_CUBLAS_COMPUTE_32F_FAST_TF32 && a->type != DF_CUDA_R_32F))
    return emulator_complain(NOT_SUPPORTED, "a product's types do not go together");
  uint64_t bias = (uint64_t)operation->attributes[DF_CUBLASLT_MATMUL_DESC_BIAS_POINTER] | DEFAULT_ALIGNMENT;
  *choices =
      (df_lt_choice){.workspace_bytes = (size_t)preference->attributes[DF_CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES]};
  for (int i = 0; i < 4; i++)
    choices->algorithm.words[i] = (uint64_t)preference->attributes[DF_CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + i];
  choices->algorithm.words[BIAS_ALIGNMENT] = bias & -bias;
  choices->algorithm.words[WORKSPACE_BYTES] = choices->workspace_bytes;
  emulator_last_asked_rows = (int)d->columns;
  *count = 1;
  return 0;
}

static matrices laid_out(const void *data, const df_lt_layout *layout, int64_t op) {
  bool is_plain = op == DF_CUBLAS_OP_N;
  return describe(data, layout->type, (int)op, is_plain ? layout->rows : layout->columns,
                  is_plain ? layout->columns : layout->rows, layout->leading,
                  layout->attributes[DF_CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET]);
}

static bool is_aligned(const matrices *self, uint64_t alignment) {
  int64_t steps = (self->row_step > self->column_step ? self->row_step : self->column_step) | self->batch_step;
  return ((uintptr_t)self->data | (uint64_t)(steps * emulator_real_bytes(self->type))) % alignment == 0;
}

/* It never fails but to say that an algorithm does not suit, which here it says of 23 columns. */
int cublasLtMatmulAlgoCheck(df_lt_handle handle, df_lt_operation *operation, df_lt_layout *a, df_lt_layout *b,
                            df_lt_layout *c, df_lt_layout *d, const df_lt_algorithm *algorithm, df_lt_choice *result) {
  ENTER_TO_FREE();
  if (!handle || !operation || !a || !b || !c) return BAD_VALUE;
  result->workspace_bytes = algorithm->words[WORKSPACE_BYTES];
  return d->columns == 23 ? NOT_SUPPORTED : 0;
}

int cublasLtMatmul(df_lt_handle handle, df_lt_operation *operation, const void *alpha, const void *a,
                   df_lt_layout *a_layout, const void *b, df_lt_layout *b_layout, const void *beta, const void *c,
                   df_lt_layout *c_layout, void *d, df_lt_layout *d_layout, const df_lt_algorithm *algorithm,
                   void *workspace, size_t workspace_bytes, df_cu_stream stream) {
  ENTER(EXECUTION_FAILED);
  if (emulator_context(__func__) != ((df_cublas_handle)handle)->context)
    return emulator_complain(NOT_READY, "a handle of another context");
  const int64_t *asked = operation->attributes;
  int64_t epilogue = asked[DF_CUBLASLT_MATMUL_DESC_EPILOGUE];
  if (c != d || c_layout != d_layout ||
      (epilogue != DF_CUBLASLT_EPILOGUE_BIAS && epilogue != DF_CUBLASLT_EPILOGUE_GELU_BIAS))
    return emulator_complain(NOT_SUPPORTED, "cuBLASLt is emulated only in place, and with a bias");
  product work = {laid_out(a, a_layout, asked[DF_CUBLASLT_MATMUL_DESC_TRANSA]),
                  laid_out(b, b_layout, asked[DF_CUBLASLT_MATMUL_DESC_TRANSB]),
                  laid_out(d, d_layout, DF_CUBLAS_OP_N),
                  *(const float *)alpha,
                  *(const float *)beta,
                  d_layout->attributes[DF_CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT],
                  describe((void *)(uintptr_t)asked[DF_CUBLASLT_MATMUL_DESC_BIAS_POINTER], d_layout->type,
                           DF_CUBLAS_OP_N, d_layout->rows, 1, d_layout->rows,
                           asked[DF_CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE]),
                  epilogue == DF_CUBLASLT_EPILOGUE_GELU_BIAS};
  if (work.a.rows != work.c.rows || work.a.columns != work.b.rows || work.b.columns != work.c.columns ||
      a_layout->attributes[DF_CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT] != work.batch ||
      b_layout->attributes[DF_CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT] != work.batch)
    return emulator_complain(BAD_VALUE, "a product's sizes do not go together");
  const matrices *aligned[] = {&work.a, &work.b, &work.c, &work.c, &work.bias};
  for (int i = 0; i <= BIAS_ALIGNMENT; i++)
    if (!is_aligned(aligned[i], algorithm->words[i]))
      return emulator_complain(NOT_SUPPORTED, "a product's operand is less aligned than its algorithm was promised");
  char why[WHY_BYTES] = "misaligned or too small";
  if ((uintptr_t)workspace % WORKSPACE_ALIGNMENT || workspace_bytes < algorithm->words[WORKSPACE_BYTES] ||
      (workspace_bytes && !emulator_access(workspace, workspace_bytes, why)))
    return emulator_complain(BAD_VALUE, "cuBLASLt's workspace is %s", why);
  return emulator_submit(stream, run_product, &work, sizeof work) ? EXECUTION_FAILED : 0;
}
