/* A plan as JSON. */
#include "reports/plan_report.h"

#include <inttypes.h>

static void write_source(df_text *text, const df_source *source) {
  if (source->name)
    df_text_quote(text, source->name);
  else
    df_text_printf(text, "\"#%" PRId64 "\"", source->id);
}

static void write_step(df_text *text, const df_step *step) {
  df_text_printf(text, "{\"kind\": \"%s\"", df_step_kind_name(step->kind));
  if (step->kind >= DF_STEP_OPAQUE) {
    df_text_put(text, ", \"op\": ");
    df_text_quote(text, df_node_op_name(step->nodes[0]));
  }
  if (df_report_reason(step)) {
    df_text_put(text, ", \"reason\": ");
    df_text_quote(text, df_report_reason(step));
  }
  df_text_put(text, ", \"nodes\": [");
  for (int i = 0; i < step->source_count; i++) {
    if (i) df_text_put(text, ", ");
    write_source(text, step->sources[i]);
  }
  df_text_put(text, "]}");
}

static void write_party(df_report *report, const char *key, df_value node, int step) {
  df_text_printf(&report->text, ", \"%s\": {\"step\": %d, \"node\": ", key, step - report->plan->setup_count);
  if (node->origin)
    write_source(&report->text, node->origin->source);
  else
    df_text_put(&report->text, "null");
  df_text_put(&report->text, "}");
}

static void write_verdict(df_report *report, const df_kept_verdict *kept) {
  df_text *text = &report->text;
  const df_verdict *verdict = &kept->verdict;
  df_text_printf(text, "{\"fused\": %s, \"policy\": \"%s\"", verdict->fused ? "true" : "false", verdict->policy);
  write_party(report, "upstream", kept->upstream, verdict->upstream_step);
  write_party(report, "downstream", kept->downstream, verdict->downstream_step);
  df_text_put(text, ", \"reason\": ");
  df_text_quote(text, verdict->reason);
  if (verdict->assumption) {
    df_text_put(text, ", \"assumption\": ");
    df_text_quote(text, verdict->assumption);
  }
  df_text_put(text, "}");
}

static void write_json(df_report *report) {
  df_text *text = &report->text;
  df_text_put(text, "{\"version\": 1,\n \"steps\": [");
  for (int i = 0; i < report->step_count; i++) {
    df_text_put(text, i ? ",\n  " : "\n  ");
    write_step(text, &report->steps[i]);
  }
  if (report->options.explain) df_text_put(text, "],\n \"verdicts\": [");
  for (int i = 0, written = 0; report->options.explain && i < report->plan->verdict_count; i++) {
    if (!df_report_shows(report, &report->plan->verdicts[i].verdict)) continue;
    df_text_put(text, written++ ? ",\n  " : "\n  ");
    write_verdict(report, &report->plan->verdicts[i]);
  }
  df_text_put(text, "]}\n");
}

char *df_plan_json(df_plan *plan, const df_report_options *options) {
  return df_report_write(plan, options, write_json);
}
