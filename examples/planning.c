/* Depth 2, planning. The host describes its graph, with an op and a policy of its own, and reads back groups and
 * verdicts in terms of its own node ids. */
#include <dimfuse/fusion.h>
#include <inttypes.h>
#include <stdio.h>

enum { SORT = 100, SOFTMAX, TOTAL, SCALE }; /* the host's node ids */

/* The shape rule of the host's op: the result is like the operand. */
static df_status like_operand(void *user, df_scope *scope, int operand_count, const df_value *operands,
                              int result_count, df_type *results) {
  (void)user, (void)scope, (void)operand_count, (void)result_count;
  results[0].dtype = df_value_dtype(operands[0]);
  results[0].rank = df_value_rank(operands[0]);
  for (int axis = 0; axis < results[0].rank; axis++) results[0].shape[axis] = df_value_shape(operands[0])[axis];
  return DF_OK;
}

static bool holds(df_node_ids nodes, int64_t id) {
  for (int i = 0; i < nodes.count; i++)
    if (nodes.ids[i] == id) return true;
  return false;
}

static const char *keep_scale_apart(void *user, const df_merge *merge) {
  (void)user;
  return holds(merge->joining, SCALE) != holds(merge->group, SCALE) ? "the host wants to time this node alone" : NULL;
}

static void build(df_graph *graph) {
  df_scope *scope = df_graph_scope(graph);
  df_value x = df_input(graph, "x", DF_F32, 2, (df_dim[]){df_dim_symbol(scope, "B"), df_dim_symbol(scope, "N")}, NULL);
  df_opaque_op sort = {.size = sizeof sort, .name = "Sort", .result_count = 1, .rule = like_operand};
  df_value sorted = NULL;
  df_graph_origin(graph, "sort", SORT);
  df_opaque(graph, &sort, 1, &x, &sorted);
  df_graph_origin(graph, "softmax", SOFTMAX);
  df_value weights = df_softmax(graph, sorted, 1, (int[]){-1});
  df_graph_origin(graph, "total", TOTAL);
  df_value total = df_reduce(graph, DF_SUM, df_mul(graph, weights, sorted), 1, (int[]){-1}, true);
  df_graph_origin(graph, "scale", SCALE);
  df_output(graph, "y", df_div(graph, sorted, total), NULL);
}

int main(void) {
  df_context *context = df_context_new(NULL);
  df_graph *graph = df_graph_new(context);
  build(graph);
  df_plan *plan = df_plan_new(graph, &(df_plan_options){.size = sizeof(df_plan_options), .policy = keep_scale_apart});
  if (!plan) fprintf(stderr, "%s\n", df_context_message(context));

  int step_count = df_plan_step_count(plan);
  for (int i = 0; i < step_count; i++) {
    const df_step_info *step = df_plan_step(plan, i);
    printf("step %d, %s:", i, df_step_kind_name(step->kind));
    for (int j = 0; j < step->nodes.count; j++) printf(" %" PRId64, step->nodes.ids[j]);
    printf("\n");
  }
  for (int i = 0; i < df_plan_verdict_count(plan); i++) {
    const df_verdict *verdict = df_plan_verdict(plan, i);
    printf("%" PRId64 " and %" PRId64 ": %s (%s: %s)\n", verdict->upstream, verdict->downstream,
           verdict->fused ? "fused" : "apart", verdict->policy, verdict->reason);
  }
  df_plan_free(plan);
  df_graph_free(graph);
  df_context_free(context);
  return step_count != 3; /* the sort, the softmax with its total, and the scale */
}
