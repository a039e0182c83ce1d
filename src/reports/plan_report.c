/* What the reports on a plan share: names, and a step in a few words. */
#include "reports/plan_report.h"

#include <string.h>

static void name_values(const char **names, int count, const df_named_value *const *values) {
  for (int i = 0; i < count; i++)
    if (!names[values[i]->value->id]) names[values[i]->value->id] = values[i]->name;
}

const char **df_report_names(df_arena *arena, const df_graph *graph) {
  const char **names = DF_NEW(arena, const char *, graph->nodes.count);
  if (!names) return NULL;
  name_values(names, graph->inputs.count, graph->inputs.items);
  name_values(names, graph->outputs.count, graph->outputs.items);
  name_values(names, graph->names.count, graph->names.items);
  return names;
}

char *df_report_write(df_plan *plan, const df_report_options *options, void (*write)(df_report *report)) {
  if (!plan) return NULL;
  const df_graph *graph = plan->graph;
  df_env *env = graph->env;
  df_report report = {.plan = plan, .env = env, .arena = {.env = env}, .text = {.env = env}};
  DF_READ_SIZED(env, df_report_options, &report.options, options);
  report.step_count = plan->step_count - plan->setup_count;
  report.steps = plan->steps + plan->setup_count;
  report.names = df_report_names(&report.arena, graph);
  if (!df_failed(env)) write(&report);
  df_arena_free(&report.arena);
  return df_text_take(&report.text);
}

const char *df_report_name(const df_report *report, df_value value) {
  return report->names[value->id] ? report->names[value->id] : value->origin ? value->origin->source->name : NULL;
}

bool df_report_shows(const df_report *report, const df_verdict *verdict) {
  return verdict->upstream_step >= report->plan->setup_count && verdict->downstream_step >= report->plan->setup_count;
}

void df_report_heading(df_text *text, const df_step *step) {
  df_text_printf(text, "%s ", df_step_kind_name(step->kind));
  if (step->chain) {
    df_dim keys = df_chain_keys(step->chain);
    df_sizes_print(text, step->chain->second->rank - 1, step->chain->second->shape);
    df_text_put(text, " x ");
    df_sizes_print(text, 1, &keys);
  } else if (step->kind >= DF_STEP_OPAQUE) {
    df_text_name(text, df_node_op_name(step->nodes[0]));
  } else if (step->kind == DF_STEP_MATMUL) {
    df_sizes_print(text, step->nodes[0]->rank, step->nodes[0]->shape);
  } else if (step->kind == DF_STEP_MAP) {
    df_axes_print(text, step->roots[0].rank, step->roots[0].axes, false);
    if (step->root_count > 1) df_text_printf(text, " +%d", step->root_count - 1);
  } else {
    df_axes_print(text, step->roots[0].rank, step->roots[0].axes, true);
    df_text_put(text, " x ");
    df_axes_print(text, step->roots[0].rank, step->roots[0].axes, false);
  }
}

const char *df_report_reason(const df_step *step) {
  return step->kind == DF_STEP_OPAQUE ? step->nodes[0]->as.opaque->reason : NULL;
}

static bool is_work(df_value node) {
  return node->kind == DF_NODE_ELEMENTWISE || (node->kind >= DF_NODE_PAD && node->kind <= DF_NODE_MATMUL);
}

void df_report_ops(df_text *text, const df_step *step, size_t width) {
  if (!step->root_count) return;
  size_t start = text->length;
  for (int i = 0; i < step->node_count; i++) {
    const char *op = df_node_op_name(step->nodes[i]);
    bool is_new = is_work(step->nodes[i]);
    for (int j = 0; j < i && is_new; j++) is_new = strcmp(op, df_node_op_name(step->nodes[j])) != 0;
    if (!is_new) continue;
    if (text->length - start + strlen(op) > width) {
      df_text_put(text, " ...");
      return;
    }
    df_text_printf(text, "%s%s", text->length > start ? " " : "", op);
  }
  if (text->length == start) df_text_put(text, "copy");
}
