/* A plan for Graphviz: a box for each step, and an edge, with its type and shape, for each value that passes through
 * memory. Constants are left out. */
#include "reports/plan_report.h"

enum { OPS_WIDTH = 48 };

/* Writes what has been put in `label` as an attribute, and empties it. Nothing in it keeps a meaning to Graphviz. */
static void write_label(df_text *text, df_text *label) {
  df_text_put(text, "label=\"");
  for (const char *at = df_text_string(label); at < df_text_string(label) + label->length; at++) {
    if (*at == '"' || *at == '\\') df_text_put(text, "\\");
    if (*at == '\n' || *at == '&')
      df_text_put(text, *at == '&' ? "&amp;" : "\\n");
    else
      df_text_append(text, at, 1);
  }
  df_text_put(text, "\"];\n");
  label->length = 0;
}

static void write_edge(df_report *report, df_text *label, int from_buffer, df_value value, char to, int index) {
  const df_buffer *buffer = &report->plan->buffers[from_buffer];
  if (buffer->kind == DF_BUFFER_CONSTANT || buffer->kind == DF_BUFFER_FOLDED) return;
  bool is_input = buffer->kind == DF_BUFFER_INPUT;
  df_text_printf(&report->text, "  %c%d -> %c%d [", is_input ? 'i' : 's',
                 is_input ? buffer->index : buffer->first_step - report->plan->setup_count, to, index);
  df_text_printf(label, " %s", df_dtype_name(value->dtype));
  if (value->rank >= 0) df_sizes_print(label, value->rank, value->shape);
  write_label(&report->text, label);
}

static void write_step(df_report *report, df_text *label, int index) {
  static const char *const colours[] = {"#dcf0dc", "#d6e6f8", "#e8def4", "#fdecd2", "#e6e6e6", "#fbdcd6", "#d2f0ee"};
  _Static_assert(DF_COUNT(colours) == DF_STEP_CHAIN + 1, "one for each kind of step");
  const df_step *step = &report->steps[index];
  df_text_printf(&report->text, "  s%d [fillcolor=\"%s\", ", index, colours[step->kind]);
  df_text_printf(label, "%d: ", index);
  df_report_heading(label, step);
  if (step->root_count) df_text_put(label, "\n");
  df_report_ops(label, step, OPS_WIDTH);
  write_label(&report->text, label);
  for (int i = 0; i < step->load_count; i++)
    write_edge(report, label, report->plan->places[step->loads[i]->id]->buffer, step->loads[i], 's', index);
  for (int i = 0; !step->root_count && i < step->nodes[0]->operand_count; i++)
    write_edge(report, label, step->operand_places[i].buffer, step->nodes[0]->operands[i], 's', index);
}

static void write_ends(df_report *report, df_text *label) {
  const df_plan *plan = report->plan;
  for (int i = 0; i < plan->buffer_count; i++) {
    const df_buffer *buffer = &plan->buffers[i];
    if (buffer->kind != DF_BUFFER_INPUT && buffer->kind != DF_BUFFER_OUTPUT) continue;
    bool is_input = buffer->kind == DF_BUFFER_INPUT;
    const df_named_value *named = (is_input ? plan->graph->inputs.items : plan->graph->outputs.items)[buffer->index];
    df_text_printf(&report->text, "  %c%d [shape=ellipse, fillcolor=white, ", is_input ? 'i' : 'o', buffer->index);
    df_text_name(label, named->name);
    write_label(&report->text, label);
    if (!is_input) write_edge(report, label, i, named->value, 'o', buffer->index);
  }
}

static void write_refusals(df_report *report, df_text *label) {
  const df_plan *plan = report->plan;
  for (int i = 0; i < plan->verdict_count; i++) {
    const df_verdict *verdict = &plan->verdicts[i].verdict;
    if (verdict->fused || !df_report_shows(report, verdict)) continue;
    df_text_printf(&report->text, "  s%d -> s%d [style=dashed, color=firebrick, fontcolor=firebrick, arrowhead=tee, ",
                   verdict->upstream_step - plan->setup_count, verdict->downstream_step - plan->setup_count);
    df_text_printf(label, " refused: %s", verdict->policy);
    if (verdict->assumption) df_text_printf(label, "\n unless %s", verdict->assumption);
    write_label(&report->text, label);
  }
}

static void write_dot(df_report *report) {
  df_text label = {.env = report->env};
  df_text_put(&report->text, "digraph plan {\n"
                             "  node [shape=box, style=\"filled,rounded\", fontname=Helvetica, fontsize=11];\n"
                             "  edge [fontname=Helvetica, fontsize=9];\n");
  for (int i = 0; i < report->step_count; i++) write_step(report, &label, i);
  write_ends(report, &label);
  if (report->options.explain) write_refusals(report, &label);
  df_text_put(&report->text, "}\n");
  df_text_free(&label);
}

char *df_plan_dot(df_plan *plan, const df_report_options *options) { return df_report_write(plan, options, write_dot); }
