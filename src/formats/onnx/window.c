#include "formats/onnx/window.h"

int64_t df_onnx_setting(const onnx_call *call, const char *name, int index, int count, int64_t least) {
  const onnx_attribute *list = df_onnx_attribute(call, name, ONNX_INTEGERS);
  if (!list || !list->n_integers) return least;
  if (list->n_integers == (size_t)count && list->integers[index] >= least) return list->integers[index];
  ONNX_REFUSE(call, "the attribute '%s' should have %d numbers, each at least %d", name, count, (int)least);
  return least;
}

/* The least padding that gives ceil(length / stride) places. An odd element goes to the end, unless `lower`. */
static void pad_to_same(const onnx_call *call, df_dim length, bool lower, onnx_window *window) {
  df_scope *scope = call->scope;
  df_dim one = df_onnx_number(call, 1);
  df_dim past_last_place = df_dim_mod(scope, df_dim_sub(scope, length, one), df_onnx_number(call, window->stride));
  df_dim lacking = df_dim_sub(scope, df_dim_sub(scope, window->span, one), past_last_place);
  df_dim total = df_dim_simplify(scope, df_dim_max(scope, lacking, df_onnx_number(call, 0)));
  df_dim half = df_dim_floordiv(scope, lower ? df_dim_add(scope, total, one) : total, df_onnx_number(call, 2));
  window->before = df_dim_simplify(scope, half);
  window->after = df_dim_sub(scope, total, window->before);
}

onnx_window df_onnx_window(const onnx_call *call, int index, df_value weight) {
  df_scope *scope = call->scope;
  df_value x = call->operands[0];
  int count = x->rank - 2;
  onnx_padding mode = df_onnx_choice(call, "auto_pad", "NOTSET SAME_UPPER SAME_LOWER VALID");
  bool given = mode == ONNX_PADS_GIVEN;
  df_dim one = df_onnx_number(call, 1);
  onnx_window window = {
      .same = mode == ONNX_SAME_UPPER || mode == ONNX_SAME_LOWER,
      .size = weight ? weight->shape[index + 2]
                     : df_onnx_number(call, df_onnx_setting(call, "kernel_shape", index, count, 1)),
      .stride = df_onnx_setting(call, "strides", index, count, 1),
      .dilation = df_onnx_setting(call, "dilations", index, count, 1),
      .before = df_onnx_number(call, given ? df_onnx_setting(call, "pads", index, 2 * count, 0) : 0),
      .after = df_onnx_number(call, given ? df_onnx_setting(call, "pads", count + index, 2 * count, 0) : 0),
  };
  df_dim reach = df_dim_mul(scope, df_dim_sub(scope, window.size, one), df_onnx_number(call, window.dilation));
  window.span = df_dim_add(scope, reach, one);
  if (window.same) pad_to_same(call, x->shape[index + 2], mode == ONNX_SAME_LOWER, &window);
  return window;
}
