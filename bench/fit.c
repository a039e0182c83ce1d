/* What fit.py calls: the candidates of some graphs, and their times by a copy of the model whose constants it can set.
 */
#include "base/context.h"
#include "kernels/choice.h"
#include "kernels/choose/model.h"
#include "runtime/call.h"

#include <dimfuse/dimfuse.h>

static df_context *context;
static df_arena arena;
static df_text lines;
static df_ranking ranking;

/* Ranks one step of a graph with fixed sizes, for an sm_90 GPU. Gives the ranking's text, or NULL. */
const char *fit_rank(const char *path, int step, int memory_speed, int cache_bytes);
const df_way *fit_way(int place);

/* For each way: its microseconds, and the registers of its first kernel, negated where its launch bounds limit them. */
void fit_estimate(int count, const df_way *const *ways, double *microseconds, double *registers);

const char *fit_rank(const char *path, int step, int memory_speed, int cache_bytes) {
  if (!context) context = df_context_new(NULL);
  arena.env = &context->env;
  df_plan *plan = df_plan_new(df_graph_load(context, path, NULL), NULL);
  df_executable *executable = df_executable_new(plan, df_device_new_offline(context, 90, 0), NULL);
  if (!executable) return NULL;
  const df_family *family = executable->steps[step].family;
  df_target *target = DF_NEW(&arena, df_target, 1);
  df_call_numbers *call = DF_NEW(&arena, df_call_numbers, 1);
  int64_t *formulas = DF_NEW(&arena, int64_t, family->formulas.steps.count);
  if (df_failed(arena.env)) return NULL;
  *target = df_step_target(executable, step);
  target->memory_speed = memory_speed;
  target->cache_bytes = cache_bytes;
  *call = (df_call_numbers){&arena, family, target, .misalignments = DF_NEW(&arena, uint8_t, family->tensors.count)};
  if (!df_evaluate_family(call, NULL, formulas)) return NULL;
  ranking = df_rank(call, INT64_MAX, true);
  lines = (df_text){.env = arena.env};
  df_explain_choice(&lines, family, target, NULL, ranking.ways.count);
  return lines.bytes;
}

const df_way *fit_way(int place) { return &ranking.ways.items[place]; }

void fit_estimate(int count, const df_way *const *ways, double *microseconds, double *registers) {
  for (int i = 0; i < count; i++) {
    microseconds[i] = 0;
    const df_candidate *first = ways[i]->candidates[0];
    registers[i] = (first->tiling.resident ? -1 : 1) * df_estimate_registers(first);
    for (int k = 0; k < ways[i]->count; k++)
      for (const df_candidate *c = ways[i]->candidates[k]; c; c = c->next)
        microseconds[i] += df_estimate_kernel(c).microseconds;
  }
}
