/* Matrix products, by cuBLAS, which takes one batch, and matrices with one unit stride. */
#include "libraries/rows.h"

#include "base/checked.h"

#include <string.h>

typedef struct run {
  int64_t size, stride;
} run;

/* The axes from `first` up to `end` as one. False where their strides do not allow it. */
static bool join_axes(const df_tensor *tensor, int first, int end, run *joined) {
  *joined = (run){1, 0};
  for (int axis = end - 1; axis >= first; axis--) {
    run next = {tensor->shape[axis], tensor->strides[axis]};
    int64_t span;
    if (next.size == 1) continue;
    if (joined->size == 1)
      *joined = next;
    else if (!df_checked_mul(joined->size, joined->stride, &span) || span != next.stride ||
             !df_checked_mul(joined->size, next.size, &joined->size))
      return false;
  }
  return true;
}

static bool orient(run rows, run columns, bool *transposed, int64_t *leading) {
  bool by_rows = (columns.size == 1 || columns.stride == 1) && (rows.size == 1 || rows.stride >= columns.size);
  run outer = by_rows ? rows : columns, inner = by_rows ? columns : rows;
  *transposed = !by_rows;
  *leading = outer.size == 1 ? inner.size : outer.stride;
  return (inner.size == 1 || inner.stride == 1) && *leading >= inner.size;
}

/* With `as_rows`, a's batch axes join its rows, which makes one large product of many small ones. */
static bool describe(const df_tensor *a, const df_tensor *b, bool as_rows, df_product *product) {
  int batch_axes = as_rows ? 0 : a->rank - 2;
  run a_batch, a_rows, a_columns, b_batch, b_rows, b_columns;
  if (!join_axes(a, 0, batch_axes, &a_batch) || !join_axes(a, batch_axes, a->rank - 1, &a_rows) ||
      !join_axes(a, a->rank - 1, a->rank, &a_columns) || !join_axes(b, 0, b->rank - 2, &b_batch) ||
      !join_axes(b, b->rank - 2, b->rank - 1, &b_rows) || !join_axes(b, b->rank - 1, b->rank, &b_columns) ||
      (as_rows && b_batch.stride))
    return false;
  product->batch = a_batch.size;
  product->m = a_rows.size;
  product->leading[2] = product->n;
  product->batch_strides[0] = a_batch.stride;
  product->batch_strides[1] = b_batch.stride;
  product->batch_strides[2] = product->m * product->n;
  return orient(a_rows, a_columns, &product->transposed[0], &product->leading[0]) &&
         orient(b_rows, b_columns, &product->transposed[1], &product->leading[1]);
}

/* Its `batch` is 0 where there is nothing to do. */
static df_product product_of(const df_job *job) {
  const df_tensor *a = &job->tensors[0], *b = &job->tensors[1], *c = &job->tensors[job->node->operand_count];
  df_product product = {.dtype = c->dtype, .n = c->shape[c->rank - 1], .k = a->shape[a->rank - 1]};
  if (!df_element_count(c)) return product;
  if (product.k == 0) {
    product.batch = 1;
    product.m = df_element_count(c) / product.n;
    product.leading[2] = product.n;
  } else if (!describe(a, b, true, &product) && !describe(a, b, false, &product)) {
    df_fail(job->arena->env, DF_ERROR_UNSUPPORTED, "a matrix product's operands have strides that cuBLAS cannot take");
  }
  return product;
}

/* cuBLAS gives the same bits on every run only with a workspace of the caller's, of the size that its manual advises.
 */
static int64_t scratch_bytes(const df_job *job) { return (job->target->architecture >= 90 ? 32 : 4) << 20; }

void df_add_product(const df_job *job, df_product product, int64_t weight_offset, int64_t result_offset) {
  int result = job->node->operand_count;
  const df_operand *given = job->command.operands;
  df_operand operands[] = {given[0], given[1], given[result]};
  operands[1].offset += weight_offset;
  operands[2].offset += result_offset;
  df_tensor tensors[] = {job->tensors[0], job->tensors[1], job->tensors[result]};
  df_task task = {.command = job->command,
                  .library = &df_product_row,
                  .tensors = df_arena_copy(job->arena, tensors, DF_COUNT(tensors), sizeof *tensors),
                  .scratch = job->scratch,
                  .scratch_bytes = job->scratch_bytes};
  task.command.kind = DF_COMMAND_MATMUL;
  task.command.operand_count = DF_COUNT(operands);
  task.command.operands = df_arena_copy(job->arena, operands, DF_COUNT(operands), sizeof *operands);
  task.command.product = df_arena_copy(job->arena, &product, 1, sizeof product);
  df_add_task(job, task);
}

/* Siblings are one batch, unless each is a batch already. */
df_products df_products_of(const df_job *job) {
  df_product product = product_of(job);
  int64_t size = (int64_t)df_dtype_size(product.dtype);
  int64_t result_stride = df_aligned(product.batch * product.m * product.n * size);
  if (job->siblings == 1 || product.batch != 1 || !product.k)
    return (df_products){product, product.batch ? job->siblings : 0, result_stride};
  product.batch = job->siblings;
  product.batch_strides[0] = 0;
  product.batch_strides[1] = job->weight_stride / size;
  product.batch_strides[2] = result_stride / size;
  return (df_products){product, 1, result_stride};
}

void df_list_products(const df_job *job, const df_products *all) {
  for (int i = 0; i < all->count; i++) df_add_product(job, all->each, i * job->weight_stride, i * all->result_stride);
}

static void list(const df_job *job) {
  df_products all = df_products_of(job);
  df_list_products(job, &all);
}

/* ---- Running */

bool df_products_are_alike(const df_product *p, const df_product *q) {
  return p->dtype == q->dtype && p->batch == q->batch && p->m == q->m && p->n == q->n && p->k == q->k &&
         p->epilogue == q->epilogue && p->bias_stride == q->bias_stride && p->accumulates == q->accumulates &&
         !memcmp(p->transposed, q->transposed, sizeof p->transposed) &&
         !memcmp(p->leading, q->leading, sizeof p->leading) &&
         !memcmp(p->batch_strides, q->batch_strides, sizeof p->batch_strides);
}

static void *make_handle(df_env *env, const df_device *device) {
  const df_cublas *cublas = df_load_cublas(env, device->library_path);
  df_cublas_handle handle;
  if (!cublas || !DF_CALL_CUBLAS(env, cublas, cublasCreate_v2, &handle)) return NULL;
  if (DF_CALL_CUBLAS(env, cublas, cublasSetMathMode, handle, DF_CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION))
    return handle;
  cublas->cublasDestroy_v2(handle);
  return NULL;
}

static void destroy_handle(df_device *device, void *handle) {
  df_load_cublas(&device->env, NULL)->cublasDestroy_v2(handle);
}

void df_open_cublas(df_session *session) {
  static const df_resource_kind kind = {make_handle, destroy_handle};
  if (session->handles[DF_CUBLAS]) return;
  if ((session->handles[DF_CUBLAS] = df_resource_take(session->env, session->device, &kind)))
    session->cublas = df_load_cublas(session->env, session->device->library_path);
}

static void prepare(df_session *session, df_tasks *tasks, int index) {
  if (tasks->items[index].command.product->k) df_open_cublas(session);
}

int df_cublas_type(df_dtype dtype) {
  if (dtype == DF_F16) return DF_CUDA_R_16F;
  if (dtype == DF_BF16) return DF_CUDA_R_16BF;
  return dtype == DF_F32 ? DF_CUDA_R_32F : DF_CUDA_R_64F;
}

int df_cublas_compute_type(df_dtype dtype, bool allow_tf32) {
  if (dtype == DF_F64) return DF_CUBLAS_COMPUTE_64F;
  return dtype == DF_F32 && allow_tf32 ? DF_CUBLAS_COMPUTE_32F_FAST_TF32 : DF_CUBLAS_COMPUTE_32F;
}

/* Setting the stream resets the workspace, so it comes first. */
static void aim(df_session *session, df_cublas_handle handle, size_t bytes) {
  struct df_aim *last = &session->aims[DF_CUBLAS];
  if (!last->is_set) (void)DF_CALL_CUBLAS(session->env, session->cublas, cublasSetStream_v2, handle, session->stream);
  if (last->scratch != session->scratch)
    (void)DF_CALL_CUBLAS(session->env, session->cublas, cublasSetWorkspace_v2, handle, session->scratch, bytes);
  *last = (struct df_aim){true, session->scratch};
}

/* cuBLAS is column-major, so it is asked for the transpose: c' = b' a'. */
static void launch(df_session *session, const df_task *task) {
  static const float single[] = {1, 0};
  static const double wide[] = {1, 0};
  const df_product *p = task->command.product;
  void *a = task->tensors[0].data, *b = task->tensors[1].data, *c = task->tensors[2].data;
  if (p->k == 0) {
    (void)DF_CUDA(session->env, session->device->cuda, cuMemsetD8Async, (uintptr_t)c, 0,
                  (size_t)(p->m * p->n) * df_dtype_size(p->dtype), session->stream);
    return;
  }
  const void *one = p->dtype == DF_F64 ? (const void *)&wide[0] : &single[0];
  const void *zero = p->dtype == DF_F64 ? (const void *)&wide[1] : &single[1];
  int type = df_cublas_type(p->dtype), a_op = p->transposed[0] ? DF_CUBLAS_OP_T : DF_CUBLAS_OP_N,
      b_op = p->transposed[1] ? DF_CUBLAS_OP_T : DF_CUBLAS_OP_N;
  df_cublas_handle handle = session->handles[DF_CUBLAS]->handle;
  aim(session, handle, task->scratch_bytes);
  (void)DF_CALL_CUBLAS(session->env, session->cublas, cublasGemmStridedBatchedEx_64, handle, b_op, a_op, p->n, p->m,
                       p->k, one, b, type, p->leading[1], p->batch_strides[1], a, type, p->leading[0],
                       p->batch_strides[0], p->accumulates ? one : zero, c, type, p->leading[2], p->batch_strides[2],
                       p->batch, df_cublas_compute_type(p->dtype, session->options->allow_tf32),
                       DF_CUBLAS_GEMM_DEFAULT);
}

const df_library df_product_row = {.scratch_bytes = scratch_bytes,
                                   .list = list,
                                   .prepare = prepare,
                                   .launch = launch,
                                   .takes_strides = true,
                                   .goes_by_layout = true};
