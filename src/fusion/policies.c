/* The topology, cost and host policies, and the keeping of verdicts. The relative judge is in judge.c. */
#include "fusion/planner.h"

#include <stdlib.h>

/* Edges that the search for a cycle may follow, which keeps planning linear. A group with more behind it takes no more.
 */
enum { MOST_SEARCHED_EDGES = 256 };

const char df_topology[] = "topology", df_relative_judge[] = "relative judge", df_cost[] = "cost", df_host[] = "host";

bool df_rule(df_planner *planner, bool consents, const char *policy, const char *reason) {
  planner->policy = policy;
  planner->assumption = NULL;
  planner->reason.length = 0;
  df_text_put(&planner->reason, reason);
  return consents;
}

void df_keep_verdict(df_planner *planner, bool fused, df_group *group, df_value upstream, df_value downstream) {
  df_arena *arena = &planner->plan->arena;
  df_verdict verdict = {.fused = fused, .policy = planner->policy};
  verdict.reason = df_arena_string(arena, df_text_string(&planner->reason), planner->reason.length);
  if (planner->assumption) verdict.assumption = df_condition_text(planner->scope, planner->assumption);
  (void)DF_PUSH(&planner->scratch, &planner->verdicts,
                (df_pending_verdict){{verdict, upstream, downstream}, group, NULL});
}

/* ---- Topology */

bool df_topology_consents(df_planner *planner, const df_draft *draft) {
  int stamp = ++planner->stamp, count = 0, edges = 0;
  for (const df_use *use = planner->cone.uses; use < planner->cone.uses + planner->cone.use_count; use++) {
    df_group *provider = use->loaded ? df_provider(planner, use->value) : NULL;
    if (provider) provider->needed = stamp;
  }
  if (planner->sizer) planner->sizer->needed = stamp;

  df_group *queue[DF_DRAFT_MOST_GROUPS + MOST_SEARCHED_EDGES];
  for (; count < draft->group_count; count++) {
    queue[count] = draft->groups[count];
    if (queue[count]->needed == stamp)
      return df_rule(planner, false, df_topology, "it needs a result that is only complete when the group ends");
    queue[count]->needed = stamp;
  }
  for (int next = 0; next < count; next++)
    for (int i = 0; i < queue[next]->dependents.count; i++) {
      df_group *later = df_group_now(queue[next]->dependents.items[i]);
      if (later->needed == stamp)
        return df_rule(planner, false, df_topology, "it also needs a step that waits for the group");
      if (++edges > MOST_SEARCHED_EDGES)
        return df_rule(planner, false, df_topology, "too many steps wait for the group to rule out a cycle");
      if (later->seen != stamp) queue[count++] = later;
      later->seen = stamp;
    }
  return true;
}

/* ---- Cost */

bool df_limits_consent(df_planner *planner) {
  return planner->cone.fits || df_rule(planner, false, df_cost, "the group would be too large for one kernel");
}

/* ---- The host */

/* Such as the reshape that keeps a reduction's axes, which belongs with the reduction wherever it is read. */
static bool views_its_sources_work(df_value view) {
  df_value work = view->operands[0];
  return work->operand_count && work->origin && work->origin->source == view->origin->source;
}

void df_list_sources(df_planner *planner, df_value node, int mark, bool all) {
  /* What many nodes made for their own use, such as a broadcast of a shared weight, stands for none of them. */
  if (df_is_immediate(node) || !node->origin) return;
  if (df_is_view(node) && (node->origin->next || views_its_sources_work(node))) return;
  for (const df_origin *origin = node->origin; origin; origin = all ? origin->next : NULL) {
    if (planner->source_marks[origin->source->index] == mark) continue;
    planner->source_marks[origin->source->index] = mark;
    (void)DF_PUSH(&planner->scratch, &planner->sources, origin->source);
  }
}

static int compare_sources(const void *a, const void *b) {
  return (*(const df_source *const *)a)->index - (*(const df_source *const *)b)->index;
}

df_node_ids df_source_ids(df_planner *planner, df_arena *arena) {
  int64_t *ids = DF_NEW(arena, int64_t, planner->sources.count);
  if (!ids) return (df_node_ids){0};
  if (planner->sources.count > 1)
    qsort(planner->sources.items, (size_t)planner->sources.count, sizeof *planner->sources.items, compare_sources);
  int count = 0;
  for (int i = 0; i < planner->sources.count; i++)
    if (!count || ids[count - 1] != planner->sources.items[i]->id) ids[count++] = planner->sources.items[i]->id;
  return (df_node_ids){count, ids};
}

static df_node_ids ids_of(df_planner *planner, df_arena *arena, df_uses uses, int mark) {
  planner->sources.count = 0;
  for (int i = 0; i < uses.count; i++)
    if (!uses.items[i].loaded) df_list_sources(planner, uses.items[i].value, mark, false);
  return df_source_ids(planner, arena);
}

bool df_host_consents(df_planner *planner, df_uses group, df_uses joining) {
  if (!planner->options.policy) return true;
  df_arena arena = {.env = planner->env};
  int mark = ++planner->stamp;
  df_merge merge = {.group = ids_of(planner, &arena, group, mark)};
  merge.joining = ids_of(planner, &arena, joining, mark);
  bool is_news = merge.group.count && merge.joining.count && !df_failed(planner->env);
  const char *refusal = is_news ? planner->options.policy(planner->options.user, &merge) : NULL;
  if (refusal) df_rule(planner, false, df_host, refusal);
  df_arena_free(&arena);
  return !refusal;
}
