/* Tensor graphs: building them, and reading their shapes.
 *
 * A builder checks its operands, infers the result's shape, records in the graph's scope what the sizes must meet, and
 * returns a value, which lives as long as its graph. It returns NULL on failure, and while the context holds one, so a
 * chain of builders needs one check. Equal work gives the same value. Arrays and strings are copied.
 *
 * An axis may be negative, to count from the end. Types are never promoted: cast first. Half-precision values are
 * computed in f32, and rounded where they are stored, cast, compared or made whole. Threads: as for the graph's
 * context. */
#ifndef DIMFUSE_GRAPH_H
#define DIMFUSE_GRAPH_H

#include <dimfuse/dim.h>

#ifdef __cplusplus
extern "C" {
#endif

#define DF_UNKNOWN_RANK (-1)

struct df_analysis;
typedef struct df_graph df_graph;
typedef const struct df_node *df_value;

/* An empty graph, with an analysis of its own or in the caller's (shape.h), which it keeps alive. */
DF_API df_graph *df_graph_new(df_context *context);
DF_API df_graph *df_graph_new_in(struct df_analysis *analysis);
DF_API void df_graph_free(df_graph *graph);

/* A copy, for df_graph_free, in a clone of the analysis: neither sees the values and facts that the other gains. Dims
 * are good in both, but values are not, so find the copy's by name. Constants are shared, not copied. */
DF_API df_graph *df_graph_clone(df_graph *graph);

/* Both are the graph's. The scope is where its dims are made and its constraints kept. For proofs about an
 * ONNX model, see df_graph_for_proofs. */
DF_API struct df_analysis *df_graph_analysis(const df_graph *graph);
DF_API df_scope *df_graph_scope(const df_graph *graph);

/* As df_assume in the graph's scope. But once the graph has an output, a symbol that no shape or op has is taken to be
 * misspelt where the condition says nothing of the graph's sizes by it, as `hiden == 768` does and `N == 2*M` does not:
 * the call fails with DF_ERROR_ARGUMENT, and assumes nothing. `M >= 0` alone names M on purpose. */
DF_API df_status df_graph_assume(df_graph *graph, df_condition condition);

/* Says which of the host's nodes the next values come from. Plans and messages speak of them by `name`, which may be
 * NULL, and give back `id`. A value that is made before the first such call has the id -1, and no step lists it. */
DF_API df_status df_graph_origin(df_graph *graph, const char *name, int64_t id);

/* ---- Inputs, outputs and names. A name is any text but "", and stands for one value; a value may have several. */

/* `strides` count elements, and are NULL for dense row-major. Only opaque ops take an input of DF_NO_DTYPE or
 * DF_UNKNOWN_RANK. */
DF_API df_value df_input(df_graph *graph, const char *name, df_dtype dtype, int rank, const df_dim *shape,
                         const df_dim *strides);

/* A number of rank 0 that the caller passes by value, from the host. */
DF_API df_value df_input_scalar(df_graph *graph, const char *name, df_dtype dtype);

/* An i64 scalar that equals `dim`. It binds a symbol that no tensor's size gives. */
DF_API df_value df_input_dim(df_graph *graph, const char *name, df_dim dim);

/* Adds an output, and gives the value that name. It may be an input, or another output too. `strides` are as for
 * df_input. */
DF_API df_status df_output(df_graph *graph, const char *name, df_value value, const df_dim *strides);

/* Gives a value a name, by which df_graph_find, claims and reports know it. */
DF_API df_status df_graph_name(df_graph *graph, const char *name, df_value value);

/* The value of that name, or NULL, which is no failure. */
DF_API df_value df_graph_find(const df_graph *graph, const char *name);

/* The graph's, and may gain fields at its end. */
typedef struct df_named_value {
  const char *name;
  df_value value;
  const df_dim *strides; /* as an input or output declares them, or NULL */
  bool by_value;         /* an input that is a host scalar */
  df_dim dim;            /* what that scalar equals, or NULL */
} df_named_value;

/* The inputs, the outputs, and all names, each in the order of making. An index out of range gives NULL. */
DF_API int df_graph_input_count(const df_graph *graph);
DF_API int df_graph_output_count(const df_graph *graph);
DF_API int df_graph_value_count(const df_graph *graph);
DF_API const df_named_value *df_graph_input(const df_graph *graph, int index);
DF_API const df_named_value *df_graph_output(const df_graph *graph, int index);
DF_API const df_named_value *df_graph_value(const df_graph *graph, int index);

/* For NULL these give DF_NO_DTYPE, DF_UNKNOWN_RANK and NULL. The shape is as it was inferred; df_dim_simplify applies
 * the facts that came later. */
DF_API df_dtype df_value_dtype(df_value value);
DF_API int df_value_rank(df_value value);
DF_API const df_dim *df_value_shape(df_value value);

/* One element, in row-major order, of an integer or bool value of at most 64 that sizes alone decide, such as a shape.
 * NULL, which is no failure, where it is not known or there is none. */
DF_API df_dim df_value_element(df_value value, int index);

/* ---- Values from nothing */

/* `data` is dense and row-major. */
DF_API df_value df_constant(df_graph *graph, df_dtype dtype, int rank, const int64_t *shape, const void *data);

/* A constant of rank 0 and any type: the number, as a cast would convert it. */
DF_API df_value df_real(df_graph *graph, df_dtype dtype, double number);
DF_API df_value df_integer(df_graph *graph, df_dtype dtype, int64_t number);

/* A dim as an i64 of rank 0. */
DF_API df_value df_dim_as_value(df_graph *graph, df_dim dim);

/* 0, 1, ..., length - 1, as i64. */
DF_API df_value df_iota(df_graph *graph, df_dim length);

/* ---- Elementwise ops. Operands broadcast as numpy's do; two symbolic sizes may do so at run time. */

/* `op` is a name from docs/df.md, such as "exp", "add", "lt" or "where". */
DF_API df_value df_elementwise(df_graph *graph, const char *op, int count, const df_value *operands);
DF_API df_value df_add(df_graph *graph, df_value a, df_value b);
DF_API df_value df_sub(df_graph *graph, df_value a, df_value b);
DF_API df_value df_mul(df_graph *graph, df_value a, df_value b);
DF_API df_value df_div(df_graph *graph, df_value a, df_value b);
DF_API df_value df_cast(df_graph *graph, df_value x, df_dtype dtype);

/* ---- Layout */

/* One size may be the constant -1, for whatever is left. */
DF_API df_value df_reshape(df_graph *graph, df_value x, int rank, const df_dim *shape);

/* The result's axis i is the axis axes[i] of x. `rank` is that of x. */
DF_API df_value df_transpose(df_graph *graph, df_value x, int rank, const int *axes);

/* To exactly that shape. Each size of x is the one that it lines up with, or 1. */
DF_API df_value df_broadcast(df_graph *graph, df_value x, int rank, const df_dim *shape);

/* x[start:end:step] along one axis, as in Python: a negative bound counts from the end, and both are clamped. The
 * constants INT64_MIN and INT64_MAX leave an end open. */
DF_API df_value df_slice(df_graph *graph, df_value x, int axis, df_dim start, df_dim end, int64_t step);

/* The `length` elements at start, start + step, ... Nothing is clamped: that they exist becomes a constraint. */
DF_API df_value df_narrow(df_graph *graph, df_value x, int axis, df_dim start, df_dim length, int64_t step);

/* Sliding windows: `axis` becomes two, the places and then the `size` elements of each window. Element k of place i is
 * that of x at i * stride + k * dilation. That there is room for one window becomes a constraint. */
DF_API df_value df_window(df_graph *graph, df_value x, int axis, df_dim size, int64_t stride, int64_t dilation);

/* A negative amount crops. `fill` has rank 0. */
DF_API df_value df_pad(df_graph *graph, df_value x, int axis, df_dim before, df_dim after, df_value fill);

DF_API df_value df_concat(df_graph *graph, int count, const df_value *parts, int axis);

/* In both, a negative index counts from the end, and one that is still out of range gives 0 and is reported by the run.
 * df_gather is torch.gather: the result has the shape of `indices`, which is no larger than x on the other axes.
 * df_take is numpy.take: the axes of `indices` stand in place of `axis`. */
DF_API df_value df_gather(df_graph *graph, df_value x, df_value indices, int axis);
DF_API df_value df_take(df_graph *graph, df_value x, df_value indices, int axis);

/* ---- Reductions and products */

typedef enum df_reduction {
  DF_SUM,
  DF_MEAN,
  DF_PRODUCT,
  DF_MAX,
  DF_MIN,
  DF_ANY,
  DF_ALL,
  DF_ARGMAX,
  DF_ARGMIN
} df_reduction;

/* Over exactly the axes listed; `keep` leaves each with size 1. The result has the type of x, which is real for a mean
 * and bool for `any` and `all`. Argmax and argmin take one axis, and give the first position, as i64. */
DF_API df_value df_reduce(df_graph *graph, df_reduction kind, df_value x, int axis_count, const int *axes, bool keep);

/* The running sum. An exclusive one leaves out each element's own; a reverse one starts from the end. */
DF_API df_value df_cumsum(df_graph *graph, df_value x, int axis, bool exclusive, bool reverse);

/* As numpy.matmul. */
DF_API df_value df_matmul(df_graph *graph, df_value a, df_value b);

/* Work after a product that a plan has given to the product's own step: see df_product. */
typedef enum df_epilogue {
  DF_EPILOGUE_NONE,
  DF_EPILOGUE_BIAS,     /* adds a vector of n elements to each row */
  DF_EPILOGUE_BIAS_GELU /* then applies GELU, in its tanh form */
} df_epilogue;

/* ---- Compositions of the above, on reals. Each works in at least f32, and gives the type of x. A weight or a bias has
 * any real type, and may be NULL. */

DF_API df_value df_softmax(df_graph *graph, df_value x, int axis_count, const int *axes);
DF_API df_value df_log_softmax(df_graph *graph, df_value x, int axis_count, const int *axes);
DF_API df_value df_logsumexp(df_graph *graph, df_value x, int axis_count, const int *axes, bool keep);

/* Divides by the count less `correction`. */
DF_API df_value df_variance(df_graph *graph, df_value x, int axis_count, const int *axes, double correction, bool keep);

/* Weight and bias broadcast against x. */
DF_API df_value df_layer_norm(df_graph *graph, df_value x, int axis_count, const int *axes, df_value weight,
                              df_value bias, double epsilon);
DF_API df_value df_rms_norm(df_graph *graph, df_value x, int axis_count, const int *axes, df_value weight,
                            double epsilon);

/* x is [N, C, ...], and weight and bias are [C]. */
DF_API df_value df_group_norm(df_graph *graph, df_value x, df_dim groups, df_value weight, df_value bias,
                              double epsilon);

/* `approximate` picks the form with tanh. */
DF_API df_value df_gelu(df_graph *graph, df_value x, bool approximate);
DF_API df_value df_silu(df_graph *graph, df_value x);

/* Turns pairs along the last axis: neighbours if `interleaved`, else one from each half. `cosines` and `sines`
 * broadcast against x with that axis halved. */
DF_API df_value df_rotary(df_graph *graph, df_value x, df_value cosines, df_value sines, bool interleaved);

/* softmax(query key' * scale + mask) value, over [..., heads, length, size]. Key and value may have fewer heads. A bool
 * mask is true where a query may look; it may be NULL. A scale of 0 means 1 / sqrt(size). `causal` hides key j from
 * query i where j > i. */
DF_API df_value df_attention(df_graph *graph, df_value query, df_value key, df_value value, df_value mask, double scale,
                             bool causal);

/* ---- Library ops. Each is a step of its own, and gives the same bits on every run. */

/* Each array has an item for each spatial axis, and may be NULL. */
typedef struct df_convolution_options {
  size_t size;
  const int64_t *strides, *dilations; /* 1 by default */
  const df_dim *before, *after; /* zeros around x; where transposed, what is cut from the result. Of either sign */
  int64_t groups;               /* 0 means 1 */
  bool transposed;
  bool channels_last; /* x, the weight and the result each have their axis 1 last */
} df_convolution_options;

/* x [N, C, ...], with one to three spatial axes, by a weight [K, C / groups, ...] of its real type, gives [N, K, ...].
 * Transposed, x has K channels and the result C. `bias` has a real for each of the result's channels. It and `options`
 * may be NULL. */
DF_API df_value df_convolution(df_graph *graph, df_value x, df_value weight, df_value bias,
                               const df_convolution_options *options);

typedef enum df_combination {
  DF_REPLACE,
  DF_COMBINE_SUM,
  DF_COMBINE_PRODUCT,
  DF_COMBINE_MAX,
  DF_COMBINE_MIN
} df_combination;

/* Both give x with the updates combined into it in row-major order, though a long sum is taken in parts. df_scatter
 * undoes df_gather: `updates` has the shape of `indices`. df_put undoes df_take along axis 0. Indices are as for those,
 * and an update whose index is out of range is left out and reported. */
DF_API df_value df_scatter(df_graph *graph, df_value x, df_value indices, df_value updates, int axis,
                           df_combination how);
DF_API df_value df_put(df_graph *graph, df_value x, df_value indices, df_value updates, df_combination how);

/* The first `length` positions along the axis in the order of its elements, as i64; NULL for all. Equal elements keep
 * their order, and NaN is the largest. df_gather then gives the top k. */
DF_API df_value df_argsort(df_graph *graph, df_value x, int axis, bool descending, df_dim length);

/* An integer of one element as a size: a new symbol named after `hint`, unless sizes alone decide it. A run waits for
 * the value, and fails if it is negative: see df_call_execute. */
DF_API df_dim df_read_size(df_graph *graph, df_value value, const char *hint);

/* The indices of the elements that are not 0, in row-major order, as i64 [rank, count]. The count is such a size. */
DF_API df_value df_nonzero(df_graph *graph, df_value x);

/* ---- The host's own ops */

/* An elementwise op on reals of one type, which it gives too. */
typedef struct df_elementwise_op {
  size_t size;
  const char *name;
  int arity; /* 1 to 3 */
  /* An expression in CUDA C++ over the operands a, b and c, which are doubles for f64 and otherwise floats. It must
   * depend on nothing else, and be safe for any numbers: it may be computed again, or on elements that are not used. */
  const char *cuda;
  /* The same for the reference evaluator, on any thread that runs it, for as long as a plan lasts. If it returns
   * anything but DF_OK, the run ends with DF_ERROR_HOST. */
  df_status (*evaluate)(void *user, const double *operands, double *result);
  void *user;
} df_elementwise_op;

/* It broadcasts and fuses as dimfuse's own do. Text that does not compile fails df_executable_new for a GPU, with the
 * op's name. A graph that has such an op cannot be written as text. */
DF_API df_value df_host_elementwise(df_graph *graph, const df_elementwise_op *op, const df_value *operands);

/* `dtype` may be DF_NO_DTYPE and `rank` DF_UNKNOWN_RANK. A size that depends on data is a df_dim_fresh. This
 * struct never grows. */
typedef struct df_type {
  df_dtype dtype;
  int rank;
  df_dim shape[DF_MAX_RANK];
} df_type;

/* Fills in `results`, and may assume conditions in `scope`. It is called once, by df_opaque, which fails with
 * DF_ERROR_HOST if it returns anything but DF_OK. */
typedef df_status df_shape_rule(void *user, df_scope *scope, int operand_count, const df_value *operands,
                                int result_count, df_type *results);

typedef struct df_opaque_op {
  size_t size;
  const char *name;
  const char *attributes; /* any text that the host wants back, or NULL */
  int result_count;       /* an op with no results is kept for its effect; any other, only if it is used */
  const df_type *types;   /* of the results; NULL leaves them unknown */
  df_shape_rule *rule;    /* may then change them; NULL for none */
  void *user;             /* for the rule, and for the host when it runs the op */
  const char *reason;     /* why the op is left to the host, for messages and reports; or NULL */
  /* For each operand and each result, its axes in the order that they have in memory, outermost first: {0, 2, 3, 1} is
   * channels-last. NULL, for a list or within one, is row-major. Types and the rule have the axes as the graph does.
   * When the op runs, each tensor is dense and has its axes in this order, and these two are NULL. */
  const int *const *operand_layouts, *const *result_layouts;
} df_opaque_op;

/* Adds work that only the host can do, and puts its values in `results`. It is never merged with an equal op. */
DF_API df_status df_opaque(df_graph *graph, const df_opaque_op *op, int operand_count, const df_value *operands,
                           df_value *results);

#ifdef __cplusplus
}
#endif
#endif
