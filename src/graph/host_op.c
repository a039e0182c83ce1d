/* A host's own elementwise op. Its node is like any other elementwise one, with DF_OP_HOST and a definition. */
#include "graph/node.h"

#include <string.h>

/* A lambda gives the operands their names, and keeps the host's text apart from ours. */
static const char *write_cuda(df_graph *graph, const df_elementwise_op *op, const char *type) {
  df_text text = {.env = graph->env};
  for (int i = 0; i < op->arity; i++) df_text_printf(&text, "%s%s %c", i ? ", " : "[](", type, 'a' + i);
  df_text_printf(&text, ") -> %s { return %s\n; }", type, op->cuda); /* it may end in a comment */
  for (int i = 0; i < op->arity; i++) df_text_printf(&text, "%s$%d", i ? ", " : "(", i);
  df_text_put(&text, ")");
  const char *kept = df_arena_string(&graph->arena, df_text_string(&text), text.length);
  df_text_free(&text);
  return kept;
}

/* Equal definitions give one record, so that equal work is merged. */
static const df_host_op *define(df_graph *graph, const df_elementwise_op *op, df_dtype dtype) {
  const char *type = dtype == DF_F64 ? "double" : "float";
  df_text key = {.env = graph->env};
  df_text_printf(&key, "%s %d %zu %s%s", type, op->arity, strlen(op->name), op->name, op->cuda);
  df_text_append(&key, (const char *)&op->evaluate, sizeof op->evaluate);
  df_text_append(&key, (const char *)&op->user, sizeof op->user);
  df_host_op *defined = df_table_find(&graph->host_ops, df_text_string(&key), key.length);
  if (!defined && (defined = DF_NEW(&graph->arena, df_host_op, 1))) {
    *defined = (df_host_op){df_arena_string(&graph->arena, op->name, strlen(op->name)), type,
                            write_cuda(graph, op, type), op->evaluate, op->user};
    if (!df_failed(graph->env)) df_table_set(&graph->host_ops, &graph->arena, key.bytes, key.length, defined);
  }
  df_text_free(&key);
  return df_failed(graph->env) ? NULL : defined;
}

static bool accept_op(df_graph *graph, const df_elementwise_op *op) {
  if (!op->name || !*op->name || !op->cuda || !op->evaluate)
    return df_graph_fail(graph, DF_ERROR_ARGUMENT, "an elementwise op needs a name, CUDA text and a function");
  if (op->arity < 1 || op->arity > DF_MOST_ARITY)
    return df_graph_fail(graph, DF_ERROR_ARGUMENT, "op %s has %d operands, and may have 1 to %d",
                         df_show_name(graph, op->name), op->arity, DF_MOST_ARITY);
  if (strchr(op->cuda, '$'))
    return df_graph_fail(graph, DF_ERROR_ARGUMENT, "op %s has a $ in its CUDA text: its operands are a, b and c",
                         df_show_name(graph, op->name));
  return true;
}

df_value df_host_elementwise(df_graph *graph, const df_elementwise_op *given, const df_value *operands) {
  df_elementwise_op op;
  if (!df_graph_ready(graph) || DF_READ_SIZED(graph->env, df_elementwise_op, &op, given) || !accept_op(graph, &op) ||
      !df_accept(graph, op.arity, operands))
    return NULL;
  df_dtype dtype = operands[0]->dtype;
  for (int i = 0; i < op.arity; i++)
    if (operands[i]->dtype != dtype || !df_dtype_is_real(dtype))
      return df_graph_fail(graph, DF_ERROR_SHAPE, "op %s takes reals of one type, and operand %d is %s",
                           df_show_name(graph, op.name), i, df_dtype_name(operands[i]->dtype));
  struct df_node node = {.dtype = dtype, .operand_count = op.arity, .operands = operands};
  node.as.op = DF_OP_HOST;
  node.as.host = define(graph, &op, dtype);
  return node.as.host ? df_build_elementwise(graph, node) : NULL;
}

df_status df_host_op_apply_each(df_env *env, df_value node, int count, const df_number *const *operands,
                                df_number *results) {
  const df_host_op *op = node->as.host;
  for (int i = 0; i < count; i++) {
    double given[DF_MOST_ARITY] = {0}, result = 0;
    for (int k = 0; k < node->operand_count; k++) given[k] = operands[k][i].real;
    if (op->evaluate(op->user, given, &result) != DF_OK)
      return df_fail(env, DF_ERROR_HOST, "op \"%.200s\": the host's function failed", op->name);
    results[i].real = node->dtype == DF_F64 ? result : (float)result;
  }
  return DF_OK;
}
