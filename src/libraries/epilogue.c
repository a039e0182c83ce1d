/* A product with a bias, and perhaps GELU, by cuBLASLt. Where its rows are not aligned, a kernel fills the result with
 * the bias, and a plain product adds to that. No algorithm is chosen by timing, so the bits repeat. */
#include "libraries/rows.h"

#include "base/checked.h"

#include <string.h>

enum { A, B, BIAS, C, TENSOR_COUNT };
enum { TAKE_SUMS = 1, TAKE_BIAS = 2, APPLY_GELU = 4, MEND_OVERFLOW = 8 }; /* df_finish_product's work: see finish.cuh */
enum {
  PACK = 4,               /* elements that a thread of df_finish_product takes at once */
  MOST_SIDE = 65535 * 32, /* past which the cuBLASLt of CUDA 12.0 overflows its grid */
  MOST_BATCH = 65535,
  BUSY_ELEMENTS = 2 * 256 * 128, /* of the result for each multiprocessor: two of the largest tiles */
  FEWEST_ROUNDED_ROWS = 16,
  MOST_ROUNDED_ROWS = 2048, /* past which a product outlasts the choosing of its algorithm */
};

/* That is all that a call knows of an address, and what the fast algorithms need. */
static bool is_aligned(const df_job *job, int tensor) {
  return !((uintptr_t)job->tensors[tensor].data % DF_VECTOR_SIZE);
}

static bool suits_cublaslt(const df_job *job, const df_product *p) {
  int64_t vector = DF_VECTOR_SIZE / (int64_t)df_dtype_size(p->dtype);
  bool suits = p->n % vector == 0 && p->batch <= MOST_BATCH && df_max64(p->m, df_max64(p->n, p->k)) <= MOST_SIDE;
  for (int i = 0; i < 3; i++)
    suits &= p->leading[i] % vector == 0 && p->leading[i] <= INT32_MAX && p->batch_strides[i] % vector == 0;
  for (int i = 0; i < TENSOR_COUNT; i++) suits &= is_aligned(job, i);
  return suits;
}

static df_operand moved(const df_job *job, int tensor, int64_t bytes) {
  df_operand operand = job->command.operands[tensor];
  operand.offset += bytes;
  return operand;
}

/* One that fills the GPU has no use for split sums. Given a workspace, cuBLASLt would keep a count of its tiles there,
 * and clearing that costs 5 us. */
static bool needs_workspace(const df_job *job, const df_product *p) {
  double elements = (double)p->batch * (double)p->m * (double)p->n;
  return !df_dtype_is_half(p->dtype) || elements < (double)BUSY_ELEMENTS * job->target->multiprocessors;
}

static void add_whole(const df_job *job, const df_products *all, int sibling) {
  df_product product = all->each;
  product.epilogue = job->node->as.epilogue;
  if (all->count < job->siblings) product.bias_stride = job->bias_stride / (int64_t)df_dtype_size(product.dtype);
  df_operand operands[] = {moved(job, A, 0), moved(job, B, sibling * job->weight_stride),
                           moved(job, BIAS, sibling * job->bias_stride), moved(job, C, sibling * all->result_stride)};
  df_task task = {.command = job->command,
                  .library = &df_biased_product_row,
                  .tensors = job->tensors,
                  .scratch = job->scratch,
                  .scratch_bytes = needs_workspace(job, &product) ? job->scratch_bytes : 0};
  task.command.kind = DF_COMMAND_MATMUL;
  task.command.operands = df_arena_copy(job->arena, operands, TENSOR_COUNT, sizeof *operands);
  task.command.product = df_arena_copy(job->arena, &product, 1, sizeof product);
  df_add_task(job, task);
}

static void add_finish(const df_job *job, const df_products *all, int sibling, int work) {
  const df_product *p = &all->each;
  int64_t count = df_element_count(&job->tensors[C]), columns = p->n;
  bool packed = columns % PACK == 0 && columns <= INT32_MAX && is_aligned(job, BIAS) && is_aligned(job, C);
  df_operand operands[] = {moved(job, C, sibling * all->result_stride),
                           moved(job, BIAS, sibling * job->bias_stride),
                           df_number_operand(count / columns),
                           df_number_operand(columns),
                           df_type_operand(job->node->dtype),
                           df_number_operand(work),
                           df_number_operand(packed),
                           moved(job, A, 0),
                           moved(job, B, sibling * job->weight_stride),
                           df_number_operand(p->m),
                           df_number_operand(p->k),
                           df_number_operand(p->batch_strides[0]),
                           df_number_operand(p->transposed[0] ? 1 : p->leading[0]),
                           df_number_operand(p->transposed[0] ? p->leading[0] : 1),
                           df_number_operand(p->transposed[1] ? 1 : p->leading[1]),
                           df_number_operand(p->transposed[1] ? p->leading[1] : 1)};
  df_add_task(job, df_kernel_task(job, DF_FINISH_PRODUCT, packed ? count / PACK : count, DF_COUNT(operands), operands));
}

static void finish_each(const df_job *job, const df_products *all, int work) {
  for (int i = 0; i < job->siblings; i++) add_finish(job, all, i, work);
}

static void list(const df_job *job) {
  df_products all = df_products_of(job);
  int gelu = job->node->as.epilogue == DF_EPILOGUE_BIAS_GELU ? APPLY_GELU : 0;
  if (!all.count) return;
  if (!all.each.k) {
    finish_each(job, &all, TAKE_BIAS | gelu);
  } else if (!job->epilogues) { /* the host knows only plain products */
    df_list_products(job, &all);
    finish_each(job, &all, TAKE_SUMS | TAKE_BIAS | gelu | (all.each.dtype == DF_F16 ? MEND_OVERFLOW : 0));
  } else if (suits_cublaslt(job, &all.each)) {
    for (int i = 0; i < all.count; i++) add_whole(job, &all, i);
  } else {
    finish_each(job, &all, TAKE_BIAS);
    all.each.accumulates = true;
    df_list_products(job, &all);
    if (gelu) finish_each(job, &all, TAKE_SUMS | gelu);
  }
}

static int64_t scratch_bytes(const df_job *job) { return df_product_row.scratch_bytes(job); }

/* ---- Running. cuBLASLt is column-major, so it is asked for the transpose: c' = b' a'. */

typedef struct plan {
  const df_cublas *cublas;
  df_lt_operation *operation;
  df_lt_layout *layouts[3]; /* of a, b and c */
  df_lt_choice choice;
} plan;

static void destroy_layouts(const df_cublas *cublas, df_lt_layout *layouts[3]) {
  for (int i = 0; i < 3; i++)
    if (layouts[i]) cublas->cublasLtMatrixLayoutDestroy(layouts[i]);
}

static void destroy_plan(df_device *device, void *handle) {
  plan *self = handle;
  if (!self) return;
  if (self->operation) self->cublas->cublasLtMatmulDescDestroy(self->operation);
  destroy_layouts(self->cublas, self->layouts);
  df_release(&device->env, self);
}

#define CALL(function, ...) DF_CALL_CUBLAS(session->env, session->cublas, function, __VA_ARGS__)
#define SET(Kind, on, name, Type, value)                                                                               \
  (void)CALL(cublasLt##Kind##SetAttribute, on, name, &(Type){value}, sizeof(Type))

static void describe_matrices(df_session *session, df_lt_layout *layouts[3], const df_product *p) {
  const int64_t sides[3][2] = {{p->k, p->m}, {p->n, p->k}, {p->n, p->m}};
  for (int i = 0; i < DF_COUNT(sides); i++) {
    bool turned = i < 2 && p->transposed[i];
    (void)CALL(cublasLtMatrixLayoutCreate, &layouts[i], df_cublas_type(p->dtype), (uint64_t)sides[i][turned],
               (uint64_t)sides[i][!turned], p->leading[i]);
    if (p->batch == 1) continue;
    SET(MatrixLayout, layouts[i], DF_CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, int32_t, (int32_t)p->batch);
    SET(MatrixLayout, layouts[i], DF_CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t, p->batch_strides[i]);
  }
}

/* The choice goes by the alignment of the bias's address, so it is given one with the least that a run's may have. */
static void describe_operation(df_session *session, plan *self, const df_product *p) {
  (void)CALL(cublasLtMatmulDescCreate, &self->operation, df_cublas_compute_type(p->dtype, session->options->allow_tf32),
             DF_CUDA_R_32F);
  df_lt_operation *on = self->operation;
  SET(MatmulDesc, on, DF_CUBLASLT_MATMUL_DESC_TRANSA, int32_t, p->transposed[1] ? DF_CUBLAS_OP_T : DF_CUBLAS_OP_N);
  SET(MatmulDesc, on, DF_CUBLASLT_MATMUL_DESC_TRANSB, int32_t, p->transposed[0] ? DF_CUBLAS_OP_T : DF_CUBLAS_OP_N);
  SET(MatmulDesc, on, DF_CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t,
      p->epilogue == DF_EPILOGUE_BIAS ? DF_CUBLASLT_EPILOGUE_BIAS : DF_CUBLASLT_EPILOGUE_GELU_BIAS);
  SET(MatmulDesc, on, DF_CUBLASLT_MATMUL_DESC_BIAS_POINTER, uintptr_t, DF_VECTOR_SIZE);
  SET(MatmulDesc, on, DF_CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE, int64_t, p->bias_stride);
}

/* Returns whether there is an algorithm for those layouts. Split sums stay in f32. */
static bool ask(df_session *session, plan *self, df_lt_layout *layouts[3], size_t scratch_bytes) {
  df_lt_preference *wishes = NULL;
  if (!CALL(cublasLtMatmulPreferenceCreate, &wishes)) return false;
  SET(MatmulPreference, wishes, DF_CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t, scratch_bytes);
  SET(MatmulPreference, wishes, DF_CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t,
      DF_CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  for (int name = DF_CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES; name <= DF_CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES;
       name++)
    SET(MatmulPreference, wishes, name, uint32_t, DF_VECTOR_SIZE);
  int count = 0;
  (void)CALL(cublasLtMatmulAlgoGetHeuristic, session->handles[DF_CUBLAS]->handle, self->operation, layouts[1],
             layouts[0], layouts[2], layouts[2], wishes, 1, &self->choice, &count);
  session->cublas->cublasLtMatmulPreferenceDestroy(wishes);
  return count && !df_failed(session->env);
}

/* cuBLASLt is slow to choose for sizes that it has not seen, and remembers the others. So it is asked about one count
 * of rows for each eighth of an octave, in steps of 16 at least. */
static df_product with_rounded_rows(df_product p) {
  if (p.m <= FEWEST_ROUNDED_ROWS || p.m > MOST_ROUNDED_ROWS || p.transposed[0] || (p.batch > 1 && p.batch_strides[0]))
    return p;
  int64_t step = FEWEST_ROUNDED_ROWS;
  while (16 * step <= p.m) step *= 2;
  p.m = (p.m + step - 1) / step * step;
  p.batch_strides[2] = p.batch > 1 ? p.m * p.leading[2] : 0;
  return p;
}

static bool suits_own_sizes(df_session *session, const plan *self, size_t scratch_bytes) {
  df_lt_choice checked;
  return !session->cublas->cublasLtMatmulAlgoCheck(session->handles[DF_CUBLAS]->handle, self->operation,
                                                   self->layouts[1], self->layouts[0], self->layouts[2],
                                                   self->layouts[2], &self->choice.algorithm, &checked) &&
         checked.workspace_bytes <= scratch_bytes;
}

static void choose(df_session *session, plan *self, const df_product *product, size_t scratch_bytes) {
  df_product rounded = with_rounded_rows(*product);
  df_lt_layout *layouts[3] = {NULL};
  if (rounded.m != product->m) describe_matrices(session, layouts, &rounded);
  bool found =
      layouts[0] && ask(session, self, layouts, scratch_bytes) && suits_own_sizes(session, self, scratch_bytes);
  destroy_layouts(session->cublas, layouts);
  if (!found && !ask(session, self, self->layouts, scratch_bytes))
    df_fail(session->env, DF_ERROR_DEVICE, "cuBLASLt has no algorithm for a product with a bias");
}

static void prepare(df_session *session, df_tasks *tasks, int index) {
  static const df_resource_kind kind = {NULL, destroy_plan};
  df_task *task = &tasks->items[index];
  for (const df_task *earlier = tasks->items; earlier < task && !task->prepared; earlier++)
    if (earlier->library == task->library && earlier->owned &&
        df_products_are_alike(earlier->command.product, task->command.product))
      task->prepared = earlier->prepared;
  if (task->prepared) return;
  df_open_cublas(session);
  df_resource *owned = df_failed(session->env) ? NULL : df_resource_take(session->env, session->device, &kind);
  if (!owned) return;
  plan *made = owned->handle = df_device_allocate_host(session->env, session->device, sizeof *made);
  if (made) {
    made->cublas = session->cublas;
    describe_matrices(session, made->layouts, task->command.product);
    describe_operation(session, made, task->command.product);
    choose(session, made, task->command.product, task->scratch_bytes);
  }
  if (df_failed(session->env)) {
    df_resource_give_back(session->device, owned);
    return;
  }
  task->owned = owned;
  task->prepared = made;
}

static void launch(df_session *session, const df_task *task) {
  static const float one = 1, zero = 0;
  const plan *self = task->prepared;
  const df_tensor *tensors = task->tensors;
  SET(MatmulDesc, self->operation, DF_CUBLASLT_MATMUL_DESC_BIAS_POINTER, void *, tensors[BIAS].data);
  (void)CALL(cublasLtMatmul, session->handles[DF_CUBLAS]->handle, self->operation, &one, tensors[B].data,
             self->layouts[1], tensors[A].data, self->layouts[0], &zero, tensors[C].data, self->layouts[2],
             tensors[C].data, self->layouts[2], &self->choice.algorithm, task->scratch_bytes ? session->scratch : NULL,
             task->scratch_bytes, session->stream);
}

const df_library df_biased_product_row = {.scratch_bytes = scratch_bytes,
                                          .list = list,
                                          .prepare = prepare,
                                          .launch = launch,
                                          .takes_strides = true,
                                          .has_kernels = true,
                                          .goes_by_layout = true};
