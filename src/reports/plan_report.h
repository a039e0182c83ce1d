/* What the reports on a plan share. They number steps from 0, and leave out the set-up. */
#pragma once

#include "fusion/sizes.h"

#include <dimfuse/formats.h>

typedef struct df_report {
  df_plan *plan;
  df_report_options options;
  df_env *env;
  df_arena arena;
  df_text text;
  int step_count;
  const df_step *steps;
  const char **names; /* by node id, or NULL */
} df_report;

/* Runs `write`, and returns its text. */
char *df_report_write(df_plan *plan, const df_report_options *options, void (*write)(df_report *report));

/* By node id, the first name of each value, or NULL. */
const char **df_report_names(df_arena *arena, const df_graph *graph);

/* The graph's name for a value, else that of its source node, else NULL. */
const char *df_report_name(const df_report *report, df_value value);

/* Such as "reduce [B, S] x [768]": the kind of step, and its sizes. */
void df_report_heading(df_text *text, const df_step *step);

/* The step's ops, each once and without views, cut short past `width` characters. */
void df_report_ops(df_text *text, const df_step *step, size_t width);

/* Why an opaque step is left to the host, or NULL. */
const char *df_report_reason(const df_step *step);

/* Whether a verdict is about steps that the reports show. */
bool df_report_shows(const df_report *report, const df_verdict *verdict);

/* The work outside matrix products and opaque ops: with a kernel for each op that is not a view, and as planned. */
typedef struct df_traffic {
  int unfused_launches, launches;
  df_dim unfused_bytes, bytes;
} df_traffic;

/* Calls `visit` for each thing that a step loads or stores: elements of `dtype`, as many as `shaped` has. */
typedef void df_traffic_visitor(void *user, df_value shaped, df_dtype dtype);
void df_visit_traffic(const df_plan *plan, const df_step *step, df_traffic_visitor *visit, void *user);

/* Makes its dims in `scope`, where any failure goes. */
df_traffic df_measure_traffic(const df_plan *plan, df_scope *scope);
