/* The rows of the table, and what they share. */
#pragma once

#include "libraries/library.h"

extern const df_library df_product_row, df_biased_product_row, df_convolution_row, df_put_row, df_argsort_row,
    df_search_row, df_size_row, df_seed_row, df_host_row;

/* Scratch memory past this is refused by the memory plan. Sums of a few such need no check. */
#define DF_HUGE_BYTES (INT64_C(1) << 61)

/* The text of device/. */
extern const char df_device_elements[], df_device_sort[], df_device_put[], df_device_convolve[], df_device_depthwise[],
    df_device_seed[], df_device_finish[];

/* Every argument of those kernels takes 8 bytes. */
static inline df_operand df_number_operand(int64_t number) { return (df_operand){DF_REGION_NONE, 0, 8, number}; }

/* How elements.cuh knows a type. */
df_operand df_type_operand(df_dtype dtype);

/* A launch of one of those kernels with a thread for each of `items`, as far as the grid allows. */
df_task df_kernel_task(const df_job *job, int kernel, int64_t items, int operand_count, const df_operand *operands);

/* A task that a host which launches for itself sees as an opaque op of that name. `attributes` is freed. */
df_task df_described_task(const df_job *job, const df_library *library, df_text *attributes);

static inline void df_add_task(const df_job *job, df_task task) { (void)DF_PUSH(job->arena, job->tasks, task); }

/* ---- product.c */

/* The products of a job and its siblings: `count` that are alike, and whose results lie `result_stride` bytes apart. */
typedef struct df_products {
  df_product each;
  int count;
  int64_t result_stride;
} df_products;

df_products df_products_of(const df_job *job);
void df_list_products(const df_job *job, const df_products *all);

/* Takes a handle for the session, unless it has one. */
void df_open_cublas(df_session *session);
int df_cublas_type(df_dtype dtype);
int df_cublas_compute_type(df_dtype dtype, bool allow_tf32);

/* A call to cuBLAS on the job's first two tensors and its last, with the second and the last at those offsets. */
void df_add_product(const df_job *job, df_product product, int64_t weight_offset, int64_t result_offset);

/* ---- cudnn.c */

/* A convolution as cuDNN takes it, with two spatial axes or three. Equal bytes are equal work. */
typedef struct df_cudnn_problem {
  int64_t dtype, rank, transposed;
  int64_t shapes[3]
                [DF_MOST_SPATIAL_AXES + 2]; /* of x, the weight and the result; channels second, but last in memory */
  int64_t alignments[3];
  int64_t strides[DF_MOST_SPATIAL_AXES], dilations[DF_MOST_SPATIAL_AXES], padding[DF_MOST_SPATIAL_AXES];
} df_cudnn_problem;

/* A plan that needs no more scratch memory than that. NULL, which may be no failure, where cuDNN has none to offer. */
df_resource *df_cudnn_plan(df_session *session, const df_cudnn_problem *problem, size_t scratch_bytes);

/* `prepared` is that resource's handle, and the tensors are x, the weight and the result. */
void df_cudnn_execute(df_session *session, const void *prepared, const df_tensor *tensors);
