/* Fourier transforms, and the windows that go with them. A transform is a product with a table of sines and cosines,
 * which for the short frames of audio is quick, and fuses with what is around it. */
#include "formats/onnx/parts.h"

#include <math.h>

/* The table has the square of this many elements. */
enum { LONGEST_TRANSFORM = 4096 };

typedef struct transform {
  df_dim length, results;
  bool inverse, to_reals; /* the second is the inverse of a one-sided transform */
} transform;

/* The matrix from `terms` numbers of `parts` reals each to the results, which have two reals each or one. */
static df_value basis(const onnx_call *call, transform how, df_dim terms, int64_t parts) {
  df_graph *g = call->graph;
  df_value length = df_dim_as_value(g, how.length), term = df_onnx_positions(g, terms, 0, 4);
  df_value turns = df_binary(g, DF_OP_MOD, df_mul(g, term, df_onnx_positions(g, how.results, 2, 4)), length);
  df_value count = df_cast(g, length, DF_F64);
  df_value angle =
      df_onnx_with(g, DF_OP_MUL, df_div(g, df_cast(g, turns, DF_F64), count), (how.inverse ? 2 : -2) * M_PI);

  /* (a + ib)(c + is) is (ac - bs) + i(as + bc). */
  df_value from = df_onnx_positions(g, df_onnx_number(call, parts), 1, 4);
  df_value to = df_iota(g, df_onnx_number(call, how.to_reals ? 1 : 2));
  df_value sines = df_mul(g, df_unary(g, DF_OP_SIN, angle), df_cast(g, df_sub(g, to, from), DF_F64));
  df_value table = df_where(g, df_binary(g, DF_OP_EQ, from, to), df_unary(g, DF_OP_COS, angle), sines);
  if (how.to_reals) { /* each term stands for its conjugate too, unless it is its own */
    df_value is_own = df_onnx_with(g, DF_OP_EQ, df_binary(g, DF_OP_MOD, df_add(g, term, term), length), 0);
    table = df_where(g, is_own, table, df_add(g, table, table));
  }
  if (how.inverse) table = df_div(g, table, count);
  return df_onnx_join_axes(g, df_onnx_join_axes(g, table, 2), 0);
}

/* How many of a transform's results are kept. Those of reals are symmetric, so one side tells all. */
static df_dim bins(const onnx_call *call, df_dim length, bool one_sided) {
  df_dim half = df_dim_floordiv(call->scope, length, df_onnx_number(call, 2));
  return one_sided ? df_dim_add(call->scope, half, df_onnx_number(call, 1)) : length;
}

/* Transforms x, of [..., terms, 1 or 2], or leaves a long one to the host. The result's `axis` holds what was found. */
static df_value transformed(onnx_call *call, df_value x, transform how, int axis) {
  df_graph *g = call->graph;
  df_scope *scope = call->scope;
  int64_t parts = 0;
  df_graph_require(g, how.length, DF_GE, df_onnx_number(call, 1), "a transform is empty");
  if (!x || df_onnx_failed(call)) return NULL;
  bool is_known = df_dim_is_constant(df_dim_simplify(scope, df_onnx_size(x, -1)), &parts);
  if (is_known && parts != 1 && parts != 2) return ONNX_REFUSE(call, "the last size of a signal should be 1 or 2");
  df_type type = df_onnx_type_of(x);
  type.shape[x->rank - 2] = how.results;
  type.shape[x->rank - 1] = df_onnx_number(call, how.to_reals ? 1 : 2);
  if (!is_known || !df_proves(scope, how.length, DF_LE, df_onnx_number(call, LONGEST_TRANSFORM))) {
    df_value result = df_broadcast(g, df_real_like(g, x, 0), type.rank, type.shape);
    return df_onnx_leave(call, df_onnx_move_axis(g, result, -2, axis),
                         is_known ? "its length may be more than 4096" : "its signal may be real or complex");
  }
  df_dim terms = df_dim_min(scope, df_onnx_size(x, -2), bins(call, how.length, how.to_reals));
  x = df_widen(g, df_onnx_join_axes(g, df_onnx_part(g, x, -2, df_onnx_number(call, 0), terms), -2));
  x = df_matmul(g, x, df_convert(g, basis(call, how, terms, parts), df_value_dtype(x)));
  return df_onnx_move_axis(g, df_reshape(g, df_convert(g, x, type.dtype), type.rank, type.shape), -2, axis);
}

static df_value fourier(onnx_call *call) {
  df_value x = df_onnx_operand(call, 0, "the signal", 2, DF_MAX_RANK);
  if (!x) return NULL;
  bool one_sided = df_onnx_integer(call, "onesided", 0), inverse = df_onnx_integer(call, "inverse", 0);
  transform how = {df_onnx_operand_dim(call, 1), .inverse = inverse, .to_reals = inverse && one_sided};
  int64_t given = df_onnx_integer(call, "axis", call->opset < 20 ? 1 : -2);
  df_type type = {x->dtype, x->rank, {0}};
  type.shape[x->rank - 1] = df_onnx_number(call, how.to_reals ? 1 : 2);
  if (df_onnx_optional(call, 2) && !df_dim_is_constant(df_onnx_operand_dim(call, 2), &given))
    return df_onnx_opaque(call, 1, &type);
  int axis = df_onnx_axis(call, given, x->rank);
  if (axis == x->rank - 1) return ONNX_REFUSE(call, "the last axis holds the parts of complex numbers");
  if (!how.length && df_onnx_optional(call, 1)) {
    for (int i = 0; i < x->rank - 1; i++) type.shape[i] = i == axis ? NULL : x->shape[i];
    return df_onnx_opaque(call, 1, &type);
  }
  df_dim last = df_dim_sub(call->scope, x->shape[axis], df_onnx_number(call, 1));
  if (!how.length) how.length = how.to_reals ? df_dim_add(call->scope, last, last) : x->shape[axis];
  how.results = bins(call, how.length, one_sided && !inverse);
  return transformed(call, df_onnx_move_axis(call->graph, x, axis, -2), how, axis);
}

static df_value short_time_fourier(onnx_call *call) {
  df_graph *g = call->graph;
  df_value x = df_onnx_operand(call, 0, "the signal", 2, 3), window = df_onnx_optional(call, 2);
  if (x && x->rank == 2) x = df_unsqueeze(g, x, DF_AXIS(2));
  if (window) df_onnx_has_rank(call, window, "the window", 1, 1);
  if (df_onnx_failed(call)) return NULL;
  df_dim length = window ? window->shape[0] : df_onnx_optional(call, 3) ? df_onnx_operand_dim(call, 3) : x->shape[1];
  transform how = {length, length ? bins(call, length, df_onnx_integer(call, "onesided", 1)) : NULL, false, false};
  int64_t step;
  if (!length || !df_dim_is_constant(df_onnx_operand_dim(call, 1), &step))
    return df_onnx_opaque(call, 1, &(df_type){x->dtype, 4, {x->shape[0], NULL, how.results, df_onnx_number(call, 2)}});
  df_value frames = df_window(g, x, 1, length, step, 1);
  return transformed(call, window ? df_mul(g, frames, df_onnx_along(g, window, 2, 4)) : frames, how, 2);
}

/* ---- Windows */

enum { BLACKMAN, HAMMING, HANN };

static df_value cosine_window(onnx_call *call) {
  double weights[][3] = {[BLACKMAN] = {0.42, -0.5, 0.08}, [HAMMING] = {25. / 46, -21. / 46}, [HANN] = {0.5, -0.5}};
  if (call->opset >= 29) {
    weights[HAMMING][0] = df_onnx_real(call, "alpha", 0.54F);
    weights[HAMMING][1] = -df_onnx_real(call, "beta", 0.46F);
  }
  df_graph *g = call->graph;
  df_dtype dtype = df_onnx_element(call, "output_datatype", DF_F32);
  df_dim size = df_onnx_operand_dim(call, 0);
  if (!size) return df_onnx_opaque(call, 1, &(df_type){dtype, 1, {NULL}});
  df_value period = df_cast(g, df_dim_as_value(g, size), DF_F64), sum = df_real(g, DF_F64, 0);
  if (!df_onnx_integer(call, "periodic", 1)) period = df_onnx_with(g, DF_OP_SUB, period, 1);
  df_value share = df_div(g, df_cast(g, df_iota(g, size), DF_F64), period);
  for (int i = 0; i < 3; i++) {
    df_value wave = df_unary(g, DF_OP_COS, df_onnx_with(g, DF_OP_MUL, share, 2 * M_PI * i));
    sum = df_add(g, sum, df_onnx_with(g, DF_OP_MUL, wave, weights[call->op->variant][i]));
  }
  return df_convert(g, sum, dtype);
}

const onnx_op df_onnx_signal_ops[] = {
    {"BlackmanWindow", cosine_window, 1, 1, BLACKMAN, ONNX_TAKES_UNKNOWN},
    {"DFT", fourier, 1, 3, 0, 0},
    {"HammingWindow", cosine_window, 1, 1, HAMMING, ONNX_TAKES_UNKNOWN},
    {"HannWindow", cosine_window, 1, 1, HANN, ONNX_TAKES_UNKNOWN},
    {"STFT", short_time_fourier, 2, 4, 0, 0},
    {0},
};
