/* The shapes of one program's values, and questions about them.
 *
 * An analysis knows nothing of ops: a host keeps its own IR, names its programs and values by numbers of its choosing,
 * and states shapes and facts. A negative axis counts from the end. A question that returns a bool is true only where
 * that is proved, and false on failure, such as a value without a shape or an axis out of range. */
#ifndef DIMFUSE_SHAPE_H
#define DIMFUSE_SHAPE_H

#include <dimfuse/dim.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct df_analysis df_analysis;

/* The id of a program that is unlike any other, itself included. */
#define DF_NO_PROGRAM UINT64_MAX

/* A reference to the context's analysis of a program, which is made if there is none. It lasts until its last
 * reference is freed. Different programs share no symbols or facts. */
DF_API df_analysis *df_analysis_new(df_context *context, uint64_t program);

/* One more reference, for df_analysis_free. */
DF_API df_analysis *df_analysis_retain(df_analysis *analysis);
DF_API void df_analysis_free(df_analysis *analysis);

/* A copy of no program, for df_analysis_free, with the same symbols, facts and shapes. Neither sees what the other
 * gains afterwards. The dims made so far are good in both. */
DF_API df_analysis *df_analysis_clone(df_analysis *analysis);

/* The program's outermost scope, owned by the analysis. */
DF_API df_scope *df_analysis_scope(df_analysis *analysis);

/* States a value's shape. For a value that has one already, assumes that the two are equal: to replace it, forget
 * it first. */
DF_API df_status df_analysis_set_shape(df_analysis *analysis, uint64_t value, int rank, const df_dim *shape);

/* Takes away a value's shape and contents, if it has any. The facts stay, since other shapes may rest on them. */
DF_API df_status df_analysis_forget(df_analysis *analysis, uint64_t value);

/* Shape rules. Each states the shape of `result` from its operands', and assumes what the op needs of the sizes. They
 * are those of df_reshape, an elementwise op and df_slice in graph.h. */
DF_API df_status df_analysis_reshape(df_analysis *analysis, uint64_t result, uint64_t value, int rank,
                                     const df_dim *shape);
DF_API df_status df_analysis_broadcast(df_analysis *analysis, uint64_t result, uint64_t a, uint64_t b);
DF_API df_status df_analysis_slice(df_analysis *analysis, uint64_t result, uint64_t value, int axis, df_dim start,
                                   df_dim end, int64_t step);

/* The same for one axis of a convolution or a pool. It is padded `before` and `after`, and its size becomes the number
 * of places that a window of `size` elements takes, as in df_window. */
DF_API df_status df_analysis_window(df_analysis *analysis, uint64_t result, uint64_t value, int axis, df_dim size,
                                    int64_t stride, int64_t dilation, df_dim before, df_dim after);

/* -1 for a value without a shape, which is not a failure. */
DF_API int df_analysis_rank(df_analysis *analysis, uint64_t value);

/* The size of one axis, simplified under the facts that hold now. */
DF_API df_dim df_analysis_dim(df_analysis *analysis, uint64_t value, int axis);

/* The product of the sizes of `count` axes, and of all axes. */
DF_API df_dim df_analysis_product(df_analysis *analysis, uint64_t value, int count, const int *axes);
DF_API df_dim df_analysis_numel(df_analysis *analysis, uint64_t value);

/* States the elements of a small integer tensor, in row-major order. For a value that has them already, assumes that
 * the two are equal. */
DF_API df_status df_analysis_set_contents(df_analysis *analysis, uint64_t value, int count, const df_dim *elements);

/* -1 for a value without contents, which is not a failure. */
DF_API int df_analysis_contents_count(df_analysis *analysis, uint64_t value);
DF_API df_dim df_analysis_element(df_analysis *analysis, uint64_t value, int index);

/* Whether two axes' sizes compare so: DF_EQ for equal, DF_LE for at most. For other questions, give df_analysis_dim
 * to df_proves. */
DF_API bool df_analysis_compare(df_analysis *analysis, uint64_t a, int a_axis, df_comparison comparison, uint64_t b,
                                int b_axis);
DF_API bool df_analysis_greater_than_one(df_analysis *analysis, uint64_t value, int axis);
DF_API bool df_analysis_products_equal(df_analysis *analysis, uint64_t a, int a_count, const int *a_axes, uint64_t b,
                                       int b_count, const int *b_axes);
DF_API bool df_analysis_numels_equal(df_analysis *analysis, uint64_t a, uint64_t b);
DF_API bool df_analysis_shapes_equal(df_analysis *analysis, uint64_t a, uint64_t b);

/* Whether the two shapes, lined up at their last axes, broadcast at every size that the facts allow. */
DF_API bool df_analysis_broadcastable(df_analysis *analysis, uint64_t a, uint64_t b);

/* One axis of one value. It does not keep its analysis alive: once that is gone, a call through it fails with
 * DF_ERROR_EXPIRED, and it can still be freed. */
typedef struct df_value_dim df_value_dim;

DF_API df_value_dim *df_value_dim_new(df_analysis *analysis, uint64_t value, int axis);
DF_API void df_value_dim_free(df_value_dim *value_dim);

/* As df_analysis_dim. */
DF_API df_dim df_value_dim_size(const df_value_dim *value_dim);

/* As df_analysis_compare, for two value dims of one analysis. */
DF_API bool df_value_dim_compare(const df_value_dim *a, df_comparison comparison, const df_value_dim *b);

#ifdef __cplusplus
}
#endif
#endif
