/* Saying why a plan cannot run: the first op that stops it, a count of all, and the way on. */
#include "runtime/executable.h"

#include <string.h>

enum { MOST_NAMED_OPS = 8 };

static bool has_known_types(df_value node) {
  for (int i = 0; i < df_tensor_count(node); i++) {
    df_value value = df_operand_or_result(node, i);
    if (value->dtype == DF_NO_DTYPE || value->rank == DF_UNKNOWN_RANK) return false;
  }
  return true;
}

/* The ops that stop a plan, by name, in the order in which they first come. */
typedef struct tally {
  df_value first;
  int total, kind_count, counts[MOST_NAMED_OPS];
  const char *names[MOST_NAMED_OPS];
} tally;

static void count_op(tally *all, df_value node) {
  if (!all->total++) all->first = node;
  int kind = 0;
  while (kind < all->kind_count && strcmp(all->names[kind], node->as.opaque->name) != 0) kind++;
  if (kind == MOST_NAMED_OPS) return;
  if (kind == all->kind_count) all->names[all->kind_count++] = node->as.opaque->name;
  all->counts[kind]++;
}

static void print_node(df_text *text, df_value node) {
  if (node->origin && node->origin->source->name) {
    df_text_put(text, "node ");
    df_text_quote(text, node->origin->source->name);
    df_text_put(text, ": ");
  }
}

static void print_first(df_text *text, df_value node, const char *why) {
  print_node(text, node);
  df_text_put(text, "op ");
  df_text_quote(text, node->as.opaque->name);
  df_text_printf(text, " %s", why);
  if (node->as.opaque->reason) df_text_printf(text, " (%s)", node->as.opaque->reason);
}

static void print_counts(df_text *text, const tally *all) {
  df_text_printf(text, ". In all, %d ops stop the graph: ", all->total);
  int named = 0;
  for (int i = 0; i < all->kind_count; named += all->counts[i++]) {
    df_text_printf(text, "%s%d ", i ? ", " : "", all->counts[i]);
    df_text_name(text, all->names[i]);
  }
  if (named < all->total) df_text_printf(text, " and %d others", all->total - named);
}

df_status df_check_opaque_ops(df_env *env, const df_executable *executable) {
  const df_graph *graph = executable->plan->graph;
  bool lacks_host =
      (executable->device->cuda || df_device_is_cpu(executable->device)) && !executable->options.run_opaque;
  tally all = {0};
  for (int id = 0; id < graph->nodes.count; id++) {
    df_value node = graph->nodes.items[id];
    if (node->kind == DF_NODE_OPAQUE && (lacks_host || !has_known_types(node))) count_op(&all, node);
  }
  if (!all.total) return env->status;
  df_text text = {.env = env};
  print_first(&text, all.first,
              lacks_host ? "is one that only a host can run"
                         : "has an operand or a result of unknown type or rank, so it cannot be given memory");
  if (all.total > 1) print_counts(&text, &all);
  df_fail(env, DF_ERROR_UNSUPPORTED, "%s. %s under ONNX Runtime, with dimfuse as its plug-in", df_text_string(&text),
          lacks_host ? "Give a callback from C or Python, or run the model" : "An ONNX model can still run");
  df_text_free(&text);
  return env->status;
}

df_status df_check_cudnn(df_env *env, const df_executable *executable) {
  const df_graph *graph = executable->plan->graph;
  int id = 0;
  while (id < graph->nodes.count && !df_is_library_op(graph->nodes.items[id], DF_LIBRARY_CONVOLUTION)) id++;
  if (id == graph->nodes.count || !executable->device->cuda) return env->status;
  df_text place = {.env = env};
  print_node(&place, graph->nodes.items[id]);
  if (!df_failed(env) && !df_load_cudnn(env, executable->device->library_path))
    df_fail_within(env, "%s", df_text_string(&place));
  df_text_free(&place);
  return env->status;
}
