/* A plan for a person: what it saves, then its steps. Repeated layers are folded so that a model fits on a screen,
 * unless every verdict is asked for. */
#include "reports/plan_report.h"

#include <string.h>

enum {
  MOST_LINES = 40,   /* of steps, in a summary */
  MOST_PERIOD = 128, /* steps in a layer that repeats */
  HEADING_WIDTH = 34,
  OPS_WIDTH = 40,
  MOST_NAMES = 3,
  NAME_WIDTH = 32,
  BYTES_WIDTH = 96, /* of a formula that is worth reading */
};

static const char *plural(int count) { return count == 1 ? "" : "s"; }

/* ---- Totals */

static void write_counts(df_report *report) {
  int counts[DF_STEP_CHAIN + 1] = {0};
  for (int i = 0; i < report->step_count; i++) counts[report->steps[i].kind]++;
  int groups = counts[DF_STEP_MAP] + counts[DF_STEP_REDUCE] + counts[DF_STEP_SCAN] + counts[DF_STEP_CHAIN];
  df_text *text = &report->text;
  df_text_printf(text, "%d step%s: %d fused group%s", report->step_count, plural(report->step_count), groups,
                 plural(groups));
  if (counts[DF_STEP_MATMUL])
    df_text_printf(text, ", %d matrix product%s", counts[DF_STEP_MATMUL], plural(counts[DF_STEP_MATMUL]));
  if (counts[DF_STEP_LIBRARY])
    df_text_printf(text, ", %d library op%s", counts[DF_STEP_LIBRARY], plural(counts[DF_STEP_LIBRARY]));
  if (counts[DF_STEP_OPAQUE])
    df_text_printf(text, ", %d opaque op%s", counts[DF_STEP_OPAQUE], plural(counts[DF_STEP_OPAQUE]));
  df_text_put(text, "\n");
}

static void write_amount(df_text *text, double bytes) {
  static const char *const units[] = {"bytes", "kB", "MB", "GB", "TB", "PB", "EB"};
  int unit = 0;
  for (; bytes >= 1000 && unit + 1 < DF_COUNT(units); unit++) bytes /= 1000;
  int tenths = (int)(bytes * 10 + 0.5);
  df_text_printf(text, "%d", tenths / 10);
  if (unit) df_text_printf(text, ".%d", tenths % 10);
  df_text_printf(text, " %s", units[unit]);
}

static void write_side(df_report *report, df_scope *scope, const char *label, int launches, df_dim bytes) {
  df_text *text = &report->text;
  df_text_printf(text, "  %-8s %d launch%s, ", label, launches, launches == 1 ? "" : "es");
  const int64_t *sizes = report->options.dims;
  for (int i = 0; sizes && i < df_scope_symbol_count(scope); i++)
    if (sizes[i] >= 0)
      bytes = df_dim_substitute(scope, bytes, df_scope_symbol(scope, i), df_dim_constant(scope, sizes[i]));
  int64_t number;
  size_t start = text->length;
  if (!bytes) {
    df_text_put(text, "more bytes, or sizes, than can be counted");
  } else if (df_dim_is_constant(bytes, &number)) {
    write_amount(text, (double)number);
  } else {
    df_size_print(text, bytes);
    bool is_long = !df_size_is_readable(bytes) || text->length > start + BYTES_WIDTH;
    if (is_long) text->length = start;
    df_text_put(text, is_long ? "bytes by a long formula: --dims counts them" : " bytes");
  }
  df_text_put(text, "\n");
}

/* Counted in a scope of its own, where a sum that overflows is no failure of the report. */
static void write_traffic(df_report *report) {
  df_env env;
  df_env_init(&env, &report->env->allocator);
  df_scope *scope = df_scope_new_in(report->plan->scope, &env);
  df_traffic traffic = scope ? df_measure_traffic(report->plan, scope) : (df_traffic){0};
  if (traffic.launches) {
    write_side(report, scope, "unfused", traffic.unfused_launches, traffic.unfused_bytes);
    write_side(report, scope, "fused", traffic.launches, traffic.bytes);
    if (traffic.launches < report->step_count) df_text_put(&report->text, "  (of the work in fused groups alone)\n");
  }
  if (env.status == DF_ERROR_MEMORY) df_fail(report->env, env.status, "%s", env.message);
  df_scope_free(scope);
}

/* ---- Steps */

static void pad_to(df_text *text, size_t column) {
  df_text_printf(text, "%*s", text->length < column ? (int)(column - text->length) : 1, "");
}

/* What it gives: a step's results, or an output that it writes in another shape. */
static const char *name_of_result(const df_report *report, const df_step *step, int index) {
  const df_root *root = step->root_count ? &step->roots[index] : NULL;
  if (root ? !df_root_stores(root) : step->nodes[index]->kind == DF_NODE_OPAQUE) return NULL;
  const df_place *place = root ? &root->place : report->plan->places[step->nodes[index]->id];
  const df_buffer *buffer = &report->plan->buffers[place->buffer];
  return buffer->kind == DF_BUFFER_OUTPUT ? report->plan->graph->outputs.items[buffer->index]->name
                                          : df_report_name(report, buffer->value);
}

/* A summary keeps the end of a long path, as exporters' names are. */
static void write_name(df_report *report, const char *name) {
  size_t length = strlen(name);
  const char *end = length > NAME_WIDTH && !report->options.explain ? strchr(name + length - NAME_WIDTH, '/') : NULL;
  if (end) df_text_put(&report->text, "...");
  df_text_name(&report->text, end ? end : name);
}

static void write_step(df_report *report, int index, const char *margin) {
  df_text *text = &report->text;
  const df_step *step = &report->steps[index];
  df_text_printf(text, "%4d %s", index, margin);
  size_t start = text->length;
  df_report_heading(text, step);
  pad_to(text, start + HEADING_WIDTH);
  df_report_ops(text, step, OPS_WIDTH);
  if (df_report_reason(step)) df_text_printf(text, "(%s) ", df_report_reason(step));
  int named = 0;
  const char *last = NULL;
  for (int i = 0; i < (step->root_count ? step->root_count : step->node_count) && named <= MOST_NAMES; i++) {
    const char *name = name_of_result(report, step, i);
    if (!name || name == last) continue;
    last = name;
    df_text_put(text, named++ ? ", " : step->root_count ? " -> " : "-> ");
    write_name(report, named > MOST_NAMES ? "..." : name);
  }
  df_text_put(text, "\n");
}

/* ---- The summary */

static uint64_t mix(uint64_t hash, uint64_t more) { return (hash ^ more ^ hash >> 31) * 0x9E3779B97F4A7C15u + 1; }

/* Equal for steps that do the same ops and give the same shapes. */
static uint64_t signature(const df_step *step) {
  uint64_t hash = step->kind;
  for (const df_value *node = step->nodes; node < step->nodes + step->node_count; node++)
    for (const char *op = df_is_view(*node) || df_is_immediate(*node) ? "" : df_node_op_name(*node); *op; op++)
      hash = mix(hash, (unsigned char)*op);
  df_value last = step->root_count ? step->roots[step->root_count - 1].value : step->nodes[step->node_count - 1];
  for (int axis = 0; axis < last->rank; axis++) hash = mix(hash, (uintptr_t)last->shape[axis]);
  return hash;
}

/* The run of repeats from `first` that saves the most lines. Returns its period. */
static int find_repeats(const uint64_t *signatures, int first, int count, int *times) {
  int best = *times = 1;
  for (int period = 1; period <= MOST_PERIOD && first + 2 * period <= count; period++) {
    int matched = 0;
    while (first + period + matched < count && signatures[first + matched] == signatures[first + period + matched])
      matched++;
    int saved = matched / period * period;
    if (saved > 2 && saved > (*times - 1) * best) {
      best = period;
      *times = 1 + matched / period;
    }
  }
  return best;
}

static void write_refusal_count(df_report *report) {
  int count = 0;
  for (int i = 0; i < report->plan->verdict_count; i++) {
    const df_verdict *verdict = &report->plan->verdicts[i].verdict;
    count += !verdict->fused && df_report_shows(report, verdict);
  }
  if (count) df_text_printf(&report->text, "\n%d merge%s refused; --explain says why\n", count, plural(count));
}

static void write_summary(df_report *report) {
  uint64_t *signatures = DF_NEW(&report->arena, uint64_t, report->step_count);
  if (!signatures) return;
  for (int i = 0; i < report->step_count; i++) signatures[i] = signature(&report->steps[i]);
  int next = 0;
  for (int lines = 0, times; next < report->step_count && lines < MOST_LINES;) {
    int period = find_repeats(signatures, next, report->step_count, &times);
    if (times > 1) df_text_printf(&report->text, "     %d times:\n", times);
    for (int i = 0; i < period; i++) write_step(report, next + i, times > 1 ? "| " : " ");
    next += period * times;
    lines += period + (times > 1);
  }
  if (next < report->step_count)
    df_text_printf(&report->text, "     and %d more, which --explain lists\n", report->step_count - next);
  write_refusal_count(report);
}

/* ---- The explanation */

static void write_node(df_report *report, df_value node) {
  df_text_name(&report->text, df_node_op_name(node));
  const char *name = df_report_name(report, node);
  if (!name) return;
  df_text_put(&report->text, " ");
  df_text_quote(&report->text, name);
}

static void write_verdict(df_report *report, const df_kept_verdict *kept) {
  df_text *text = &report->text;
  const df_verdict *verdict = &kept->verdict;
  df_text_put(text, verdict->fused ? "        fused: " : "        refused: ");
  write_node(report, kept->downstream);
  df_text_put(text, " with ");
  write_node(report, kept->upstream);
  if (!verdict->fused) df_text_printf(text, " of step %d", verdict->upstream_step - report->plan->setup_count);
  df_text_printf(text, "\n          %s: ", verdict->policy);
  (strcmp(verdict->policy, "host") ? df_text_put : df_text_quote)(text, verdict->reason);
  if (verdict->assumption) df_text_printf(text, "\n          it would fuse if you assume %s", verdict->assumption);
  df_text_put(text, "\n");
}

static void write_explanation(df_report *report) {
  const df_plan *plan = report->plan;
  /* For each step, a list of its verdicts, by index plus 1. */
  int *first = DF_NEW(&report->arena, int, plan->step_count), *next = DF_NEW(&report->arena, int, plan->verdict_count);
  if (!first || !next) return;
  for (int i = plan->verdict_count - 1; i >= 0; i--) {
    const df_verdict *verdict = &plan->verdicts[i].verdict;
    if (!df_report_shows(report, verdict)) continue;
    next[i] = first[verdict->downstream_step];
    first[verdict->downstream_step] = i + 1;
  }
  for (int step = 0; step < report->step_count; step++) {
    write_step(report, step, " ");
    for (int i = first[plan->setup_count + step]; i; i = next[i - 1]) write_verdict(report, &plan->verdicts[i - 1]);
  }
}

static void write_text(df_report *report) {
  write_counts(report);
  write_traffic(report);
  df_text_put(&report->text, "\n");
  (report->options.explain ? write_explanation : write_summary)(report);
}

char *df_plan_text(df_plan *plan, const df_report_options *options) {
  return df_report_write(plan, options, write_text);
}
