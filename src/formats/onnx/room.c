/* Spare room in a model's caches. ONNX has no strides, so they are given to its inputs and outputs once it is read. */
#include "formats/onnx/import.h"

#include "graph/build.h"

static bool is_cache(df_value value) {
  if (value->kind != DF_NODE_CONCAT || value->operand_count != 2 || value->as.axis == 0) return false;
  df_value old = value->operands[0];
  return old->kind == DF_NODE_INPUT && !old->as.input.strides && !df_dim_is_constant(old->shape[value->as.axis], NULL);
}

static void give_room(df_graph *graph, df_named_value *output, df_dim room) {
  df_value value = output->value;
  df_dim *strides = DF_NEW(&graph->arena, df_dim, value->rank), stride = df_dim_constant(graph->scope, 1);
  if (!strides || !df_graph_require(graph, value->shape[value->as.axis], DF_LE, room, "a cache's length and its room"))
    return;
  for (int axis = value->rank - 1; axis >= 0; axis--) {
    strides[axis] = stride;
    if (axis) stride = df_dim_mul(graph->scope, stride, axis == value->as.axis ? room : value->shape[axis]);
  }
  struct df_node *old = (struct df_node *)value->operands[0];
  df_named_value *input = (df_named_value *)graph->inputs.items[old->as.input.index];
  output->strides = input->strides = old->as.input.strides = strides;
}

void df_onnx_give_room(df_graph *graph, int64_t room) {
  bool has_cache = false;
  for (int i = 0; i < graph->outputs.count && !df_failed(graph->env); i++) {
    if (!is_cache(graph->outputs.items[i]->value)) continue;
    give_room(graph, (df_named_value *)graph->outputs.items[i], df_dim_constant(graph->scope, room));
    has_cache = true;
  }
  if (!has_cache)
    df_fail(graph->env, DF_ERROR_ARGUMENT,
            "there is no cache to give room: no output is a Concat of an input and one other value, along an axis that "
            "is not the first and has no fixed size");
}
