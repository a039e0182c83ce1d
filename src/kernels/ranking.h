/* Ranking the ways to run a group at one call: each route, with a candidate for each of its programs. */
#pragma once

#include "kernels/schedules/schedule.h"

typedef struct df_way {
  const df_route *route;
  int count; /* leaves out a program that has nothing to do */
  const df_candidate *candidates[2 * DF_GROUP_MOST_REDUCTIONS + 1];
  double microseconds;
  int64_t scratch_bytes;
  bool is_general; /* see general.h */
} df_way;

/* Why a schedule has no candidate for a program. */
typedef struct df_refusal {
  const df_route *route;
  int program; /* within the route */
  const char *schedule, *reason;
} df_refusal;

typedef struct df_ranking {
  DF_LIST(df_way) ways; /* from the quickest; empty where nothing fits the device */
  DF_LIST(df_refusal) refusals;
} df_ranking;

/* Finds the quickest way alone, or with `is_whole` also each that differs from a route's best in one candidate. */
df_ranking df_rank(const df_call_numbers *call, int64_t most_scratch_bytes, bool is_whole);

/* The first that is right for any loop. */
const df_route *df_plainest_route(const df_family *family);

bool df_has_work(const df_nest *nest);

/* What a way leaves to other sizes: enough to find the like of it there without a ranking. */
typedef struct df_pick {
  int route, count;
  df_likeness programs[];
} df_pick;

/* NULL on failure. */
const df_pick *df_pick_of(df_arena *arena, const df_family *family, const df_way *way);

/* The way that is most like the pick, whose time means nothing. Its route is NULL where these sizes have none like it.
 */
df_way df_way_like(const df_call_numbers *call, const df_pick *pick, int64_t most_scratch_bytes);

/* Scratch memory has each saved tensor that a route uses, and then the partial results of one candidate at a time. Sets
 * the places of the former, and returns that of the latter. */
int64_t df_lay_out_saved(const df_call_numbers *call, const df_route *route, int64_t *saved_at);
