/* Reductions that are better done in two steps.
 *
 * A norm's loop has rows and columns. A reduction of the same elements over all of its columns and some of its rows, or
 * the other way round, fits neither, and would read them all again. Its first step, over just the columns or just the
 * rows, does fit; and its second reads little. That is how a weight's gradient joins a backward pass, whatever axis the
 * weight lies along. */
#include "base/sets.h"
#include "graph/build.h"
#include "graph/node.h"

typedef struct relative {
  bool is_spread; /* a broadcast repeats it, perhaps after elementwise ops and reshapes */
  df_value norm;  /* of the leader of a kin: the first reduction of that kin whose result is spread */
} relative;

/* A value's kin are those that elementwise ops tie to it. Returns them as sets of ids, or NULL on failure. */
static int *find_kin(df_arena *arena, const df_graph *graph, const bool *needed) {
  int *kin = df_sets_new(arena, graph->nodes.count);
  for (int id = 0; kin && id < graph->nodes.count; id++) {
    df_value node = graph->nodes.items[id];
    for (int i = 0; needed[id] && node->kind == DF_NODE_ELEMENTWISE && i < node->operand_count; i++) {
      df_value operand = node->operands[i];
      if (operand->kind != DF_NODE_BROADCAST && operand->rank == node->rank) df_sets_join(kin, operand->id, id);
    }
  }
  return kin;
}

static void find_norms(const df_graph *graph, const bool *needed, int *kin, relative *all) {
  for (int id = graph->nodes.count - 1; id >= 0; id--) {
    df_value node = graph->nodes.items[id];
    if (!needed[id]) continue;
    bool passes_on = node->kind == DF_NODE_ELEMENTWISE || node->kind == DF_NODE_RESHAPE;
    for (int i = 0; i < node->operand_count; i++)
      all[node->operands[i]->id].is_spread |= node->kind == DF_NODE_BROADCAST || (passes_on && all[id].is_spread);
    if (node->kind == DF_NODE_REDUCE && all[id].is_spread) all[df_set_leader(kin, node->operands[0]->id)].norm = node;
  }
}

static uint32_t first_axes_of(df_value reduction, df_value norm) {
  df_value operand = reduction->operands[0];
  uint32_t long_axes = 0;
  for (int axis = 0; axis < operand->rank; axis++) long_axes |= (uint32_t)!df_dim_is(operand->shape[axis], 1) << axis;
  uint32_t own = reduction->as.reduce.axes & long_axes;
  uint32_t columns = norm->as.reduce.axes & long_axes, rows = long_axes & ~columns;
  if (!rows || !columns || own == columns || own == rows) return 0;
  if ((own & columns) == columns) return columns;
  return (own & rows) == rows ? rows : 0;
}

uint32_t *df_graph_first_axes(df_arena *arena, const df_graph *graph, const bool *needed) {
  uint32_t *first_axes = DF_NEW(arena, uint32_t, graph->nodes.count);
  relative *all = DF_NEW(arena, relative, graph->nodes.count);
  int *kin = find_kin(arena, graph, needed);
  if (!first_axes || !all || !kin) return NULL;
  find_norms(graph, needed, kin, all);
  for (int id = 0; id < graph->nodes.count; id++) {
    df_value node = graph->nodes.items[id];
    if (!needed[id] || node->kind != DF_NODE_REDUCE || all[id].is_spread) continue;
    df_value norm = all[df_set_leader(kin, node->operands[0]->id)].norm;
    if (norm && node->as.reduce.kind != DF_ARGMAX && node->as.reduce.kind != DF_ARGMIN)
      first_axes[id] = first_axes_of(node, norm);
  }
  return first_axes;
}

df_value df_reduce_in_two_steps(df_graph *graph, df_reduction kind, df_value x, uint32_t axes, uint32_t first_axes) {
  if (!x) return NULL;
  uint32_t rest = 0;
  df_dim count = df_number_dim(graph, 1);
  for (int axis = 0, left = 0; axis < x->rank; axis++) {
    if (!(first_axes >> axis & 1)) rest |= (axes >> axis & 1) << left++;
    if (axes >> axis & 1) count = df_dim_mul(graph->scope, count, x->shape[axis]);
  }
  df_reduction each = kind == DF_MEAN ? DF_SUM : kind; /* a mean of means would round where one mean is exact */
  df_value part = df_reduce_over(graph, each, df_widen(graph, x), first_axes, false);
  df_value whole = df_reduce_over(graph, each, part, rest, false);
  if (kind == DF_MEAN)
    whole = df_div(graph, whole, df_cast(graph, df_dim_as_value(graph, count), df_value_dtype(whole)));
  return df_convert(graph, whole, x->dtype);
}
