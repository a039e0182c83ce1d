/* Spare room in a model's caches. ONNX has no strides, so they are given to its inputs and outputs once it is read. */
#include "formats/onnx/import.h"

#include "graph/build.h"

/* The concat or pad that lengthens an input to make this output, or NULL. GroupQueryAttention puts each batch's new
 * part at a place of its own, so its present is a choice between the padded past and that. */
static df_value lengthening_of(df_value value, int *axis) {
  bool is_choice = value->kind == DF_NODE_ELEMENTWISE && value->as.op == DF_OP_WHERE;
  df_value longer = is_choice ? value->operands[1] : value;
  if (is_choice ? longer->kind != DF_NODE_PAD || !df_dim_is(longer->as.pad.before, 0)
                : longer->kind != DF_NODE_CONCAT || longer->operand_count != 2)
    return NULL;
  df_value old = longer->operands[0];
  *axis = is_choice ? longer->as.pad.axis : longer->as.axis;
  bool is_cache =
      *axis && old->kind == DF_NODE_INPUT && !old->as.input.strides && !df_dim_is_constant(old->shape[*axis], NULL);
  return is_cache ? longer : NULL;
}

static void give_room(df_graph *graph, df_named_value *output, df_value value, int growing, df_dim room) {
  df_dim *strides = DF_NEW(&graph->arena, df_dim, value->rank), stride = df_dim_constant(graph->scope, 1);
  if (!strides || !df_graph_require(graph, value->shape[growing], DF_LE, room, "a cache's length and its room")) return;
  for (int axis = value->rank - 1; axis >= 0; axis--) {
    strides[axis] = stride;
    if (axis) stride = df_dim_mul(graph->scope, stride, axis == growing ? room : value->shape[axis]);
  }
  struct df_node *old = (struct df_node *)value->operands[0];
  df_named_value *input = (df_named_value *)graph->inputs.items[old->as.input.index];
  output->strides = input->strides = old->as.input.strides = strides;
}

void df_onnx_give_room(df_graph *graph, int64_t room) {
  bool has_cache = false;
  for (int i = 0; i < graph->outputs.count && !df_failed(graph->env); i++) {
    int axis = 0;
    df_value longer = lengthening_of(graph->outputs.items[i]->value, &axis);
    if (!longer) continue;
    give_room(graph, (df_named_value *)graph->outputs.items[i], longer, axis, df_dim_constant(graph->scope, room));
    has_cache = true;
  }
  if (!has_cache)
    df_fail(graph->env, DF_ERROR_ARGUMENT,
            "there is no cache to give room: no output is a GroupQueryAttention's present, or a Concat of an input and "
            "one other value, along an axis that is not the first and has no fixed size");
}
