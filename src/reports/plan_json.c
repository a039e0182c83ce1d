/* A plan as JSON. */
#include "reports/plan_report.h"

#include <inttypes.h>

static void write_source(df_text *text, const df_source *source) {
  if (source->name)
    df_text_quote(text, source->name);
  else
    df_text_printf(text, "\"#%" PRId64 "\"", source->id);
}

/* A number, or a formula as text. */
static void write_size(df_text *text, df_dim size) {
  if (!df_size_is_readable(size)) {
    df_text_put(text, "null");
    return;
  }
  const char *quote = df_dim_is_constant(size, NULL) ? "" : "\"";
  df_text_put(text, quote);
  df_dim_print(text, size);
  df_text_put(text, quote);
}

static void write_sizes(df_text *text, const char *key, int count, const df_dim *sizes) {
  df_text_printf(text, "\"%s\": %s", key, count == DF_UNKNOWN_RANK ? "null" : "[");
  for (int i = 0; i < count; i++) {
    if (i) df_text_put(text, ", ");
    write_size(text, sizes[i]);
  }
  if (count != DF_UNKNOWN_RANK) df_text_put(text, "]");
}

static void write_tensors(df_text *text, const char *key, int count, const df_work_tensor *tensors) {
  df_text_printf(text, ", \"%s\": [", key);
  for (int i = 0; i < count; i++) {
    df_text_printf(text, "%s{\"tensor\": %d, ", i ? ", " : "", tensors[i].number);
    if (tensors[i].name) {
      df_text_put(text, "\"name\": ");
      df_text_quote(text, tensors[i].name);
      df_text_put(text, ", ");
    }
    df_text_printf(text, "\"dtype\": \"%s\", ", df_dtype_name(tensors[i].dtype));
    write_sizes(text, "shape", tensors[i].rank, tensors[i].shape);
    df_text_put(text, "}");
  }
  df_text_put(text, "]");
}

static void write_work(df_text *text, const df_step *step, const df_step_work *work) {
  write_tensors(text, "inputs", work->input_count, work->inputs);
  write_tensors(text, "outputs", work->output_count, work->outputs);
  if (step->root_count) {
    df_text_put(text, ", \"loop\": {");
    write_sizes(text, "kept", work->kept_count, work->kept);
    df_text_put(text, ", ");
    write_sizes(text, "reduced", work->reduced_count, work->reduced);
    df_text_put(text, "}");
  }
  df_text_put(text, ", \"bytes\": ");
  write_size(text, work->bytes);
}

static void write_step(df_text *text, const df_step *step, const df_step_work *work) {
  df_text_printf(text, "{\"kind\": \"%s\"", df_step_kind_name(step->kind));
  if (step->kind == DF_STEP_OPAQUE || step->kind == DF_STEP_LIBRARY) {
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
  df_text_put(text, "]");
  if (work) write_work(text, step, work);
  df_text_put(text, "}");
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
    write_step(text, &report->steps[i], df_plan_step_work(report->plan, report->plan->setup_count + i));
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
