/* Disjoint sets of the numbers from 0 up, by union-find. Each set is known by one of its members, its leader. */
#pragma once

#include "base/arena.h"

/* So many sets of one number each. NULL on failure. */
static inline int *df_sets_new(df_arena *arena, int count) {
  int *sets = DF_NEW(arena, int, count);
  for (int i = 0; sets && i < count; i++) sets[i] = i;
  return sets;
}

static inline int df_set_leader(int *sets, int member) {
  while (sets[member] != member) {
    sets[member] = sets[sets[member]];
    member = sets[member];
  }
  return member;
}

/* The leader of b's set leads both. */
static inline void df_sets_join(int *sets, int a, int b) {
  int leader = df_set_leader(sets, b);
  sets[df_set_leader(sets, a)] = leader;
}

static inline bool df_in_same_set(int *sets, int a, int b) { return df_set_leader(sets, a) == df_set_leader(sets, b); }
