/* The losses. Scores are [batch, classes, ...], and the targets lack the classes. */
#include "formats/onnx/parts.h"

enum { MEAN, SUM, NONE };

/* `variant` is true where the scores are logits, whose log-softmax is the second result. */
static df_value likelihood_loss(onnx_call *call) {
  df_graph *g = call->graph;
  df_value scores = df_onnx_operand(call, 0, "the input", 2, DF_MAX_RANK), weights = df_onnx_optional(call, 2);
  df_value targets = scores ? df_onnx_operand(call, 1, "the target", scores->rank - 1, scores->rank - 1) : NULL;
  if (!targets || (weights && !df_onnx_has_rank(call, weights, "the weight", 1, 1))) return NULL;
  for (int axis = 0; axis < targets->rank; axis++)
    df_graph_require(g, targets->shape[axis], DF_EQ, scores->shape[axis + (axis > 0)], "the target does not fit");
  df_value logs = df_widen(g, scores), zero = df_real_like(g, logs, 0), ignored = df_integer(g, DF_BOOL, 0);
  if (call->op->variant) {
    logs = df_log_softmax(g, logs, 1, (int[]){1});
    df_onnx_give(call, 1, df_convert(g, logs, scores->dtype));
  }
  df_value classes = df_convert(g, targets, DF_I64);
  if (df_onnx_attribute(call, "ignore_index", ONNX_INTEGER))
    ignored = df_binary(g, DF_OP_EQ, classes, df_integer(g, DF_I64, df_onnx_integer(call, "ignore_index", 0)));
  classes = df_where(g, ignored, df_integer(g, DF_I64, 0), classes);
  df_value weight = weights ? df_widen(g, df_take(g, weights, classes, 0)) : df_real_like(g, logs, 1);
  df_value picked = df_squeeze(g, df_gather(g, logs, df_unsqueeze(g, classes, DF_AXIS(1)), 1), DF_AXIS(1));
  df_value loss = df_where(g, ignored, zero, df_mul(g, df_unary(g, DF_OP_NEG, picked), weight));

  int reduction = df_onnx_choice(call, "reduction", "mean sum none");
  uint32_t all = df_onnx_axes_from(0, targets->rank).set;
  if (reduction != NONE) loss = df_reduce_over(g, DF_SUM, loss, all, false);
  if (reduction == MEAN) {
    weight = df_broadcast(g, df_where(g, ignored, zero, weight), targets->rank, targets->shape);
    loss = df_div(g, loss, df_reduce_over(g, DF_SUM, weight, all, false));
  }
  return df_convert(g, loss, scores->dtype);
}

const onnx_op df_onnx_loss_ops[] = {
    {"NegativeLogLikelihoodLoss", likelihood_loss, 2, 3, false, 0},
    {"SoftmaxCrossEntropyLoss", likelihood_loss, 2, 3, true, 0},
    {0},
};
