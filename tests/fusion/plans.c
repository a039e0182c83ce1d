#include "plans.h"

#include <stdio.h>
#include <string.h>

int simulate_at_some_sizes(const df_plan *plan, uint64_t seed, int count, const char *label) {
  static const int64_t sizes[] = {2, 3, 2, 4, 3, 4, 5, 6, 1, 0};
  enum { MOST_SYMBOLS = 16, MOST_TRIES = 100 };
  int symbol_count = df_scope_symbol_count(plan->scope), ran_count = 0;
  ck_assert_int_le(symbol_count, MOST_SYMBOLS);
  for (int try = 0; try < MOST_TRIES && ran_count < count; try++) {
    int64_t symbols[MOST_SYMBOLS] = {0};
    for (int i = 0; i < symbol_count; i++) symbols[i] = sizes[(seed = scramble(seed, 1)) % DF_COUNT(sizes)];
    bool ran = false;
    const char *fault = simulate(plan, symbols, &ran);
    if (fault) {
      fprintf(stderr, "%s\nat", label);
      for (int i = 0; i < symbol_count; i++) fprintf(stderr, " %d", (int)symbols[i]);
      ck_abort_msg("%s", fault);
    }
    ran_count += ran;
  }
  return ran_count;
}

df_plan *plan_of(const char *text, const char *assumption) {
  df_context *context = df_context_new(NULL);
  df_load_options assuming = {.size = sizeof assuming, .assumptions = &assumption, .assumption_count = !!assumption};
  df_graph *graph = df_graph_parse(context, text, &assuming);
  df_plan *plan = df_plan_new(graph, NULL);
  ck_assert_msg(plan, "%s", df_context_message(context));
  df_graph_free(graph);
  df_context_free(context);
  ck_assert_msg(simulate_at_some_sizes(plan, 0, 6, text) > 0, "no small sizes suit %.200s", text);
  return plan;
}

const char *kinds_of(const df_plan *plan) {
  static char kinds[512];
  kinds[0] = '\0';
  for (int i = plan->setup_count; i < plan->step_count; i++)
    snprintf(kinds + strlen(kinds), sizeof kinds - strlen(kinds), "%s%s", kinds[0] ? " " : "",
             df_step_kind_name(plan->steps[i].kind));
  return kinds;
}

void expect_steps(const char *text, const char *assumption, const char *kinds) {
  df_plan *plan = plan_of(text, assumption);
  if (strcmp(kinds_of(plan), kinds) != 0)
    ck_abort_msg("expected %s of %.600s\n%.1200s", kinds, text,
                 df_plan_text(plan, &(df_report_options){.size = sizeof(df_report_options), .explain = true}));
  df_plan_free(plan);
}

const df_verdict *refusal_of(const df_plan *plan) {
  for (int i = 0; i < df_plan_verdict_count(plan); i++)
    if (!df_plan_verdict(plan, i)->fused) return df_plan_verdict(plan, i);
  ck_abort_msg("nothing was refused");
  return NULL;
}

bool fused_because(const df_plan *plan, const char *words) {
  for (int i = 0; i < df_plan_verdict_count(plan); i++)
    if (df_plan_verdict(plan, i)->fused && strstr(df_plan_verdict(plan, i)->reason, words)) return true;
  return false;
}
