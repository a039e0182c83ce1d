/* The schedules. Each is one file, and one header in cuda/device/. It offers candidates for a nest or says why it has
 * none, binds the numbers that its device class takes, and writes the body of its kernel. */
#pragma once

#include "kernels/cuda/passes.h"

/* What the candidates for nearby sizes have in common with one. */
typedef struct df_likeness {
  const struct df_schedule *schedule;
  df_tiling tiling;
  unsigned leads; /* bit i: its order may come of lead i */
  int64_t tiles, pieces, across, repeats;
} df_likeness;

/* Gathers the candidates for one program. */
typedef struct df_offers {
  const df_nest *nest;
  const df_nest *closing; /* for a program with closing reductions: that of the program which stores their results */
  df_leads leads;
  bool follows;               /* it reads again what the kernel before it did */
  int64_t most_partial_bytes; /* of scratch memory */
  bool is_later;              /* a schedule before this one has offered, so this one must win by a margin */
  bool keeps_all;
  const df_likeness *like;           /* unless NULL, only such candidates are appraised */
  DF_LIST(const df_candidate *) all; /* only if `keeps_all` */
  const df_candidate *best;
  int count;
  df_candidate collector; /* the last that was made, whose order and packing may serve again */
  const df_order *collected_order;
} df_offers;

typedef struct df_schedule {
  const char *name;
  const char *(*offer)(df_offers *offers); /* returns why it declines, or NULL */
  void (*bind)(df_binding *binding);
  void (*write)(df_source_writer *w);
  const char *const *headers; /* of the device, beside those that all use; ends with NULL */
} df_schedule;

extern const df_schedule df_map_schedule, df_team_schedule, df_fold_schedule, df_tile_schedule, df_sweep_schedule,
    df_collect_schedule;

static inline int64_t df_power_of_two_above(int64_t n) {
  return n <= 1 ? 1 : INT64_C(2) << (63 - __builtin_clzll((uint64_t)n - 1));
}

static inline int64_t df_power_of_two_below(int64_t n) { return df_power_of_two_above(n / 2 + 1); }

static inline int64_t df_round_up(int64_t n, int64_t step) { return (n + step - 1) / step * step; }

static inline int64_t df_clamp(int64_t n, int64_t least, int64_t most) {
  if (n > most) n = most;
  return n < least ? least : n;
}

/* One-pass states cost instructions. Where a row is held they save only a meeting, which pays in a cluster at most. */
static inline bool df_is_held_online(const df_program *program) {
  return program->has_one_pass_state && program->pass_count > 1;
}

/* ---- offers.c */

/* One block of one thread, that holds nothing. */
df_candidate df_candidate_for(const df_offers *offers, const df_schedule *schedule, const df_order *order,
                              df_packing packing);

/* Makes it teams of `lanes` by `across` threads, both powers of two, in blocks of `block` threads. */
void df_form_teams(df_candidate *c, int64_t lanes, int64_t across, int64_t block);

/* Whether a candidate is within the device's limits. If so, gives it its time, and any second kernel that it needs. */
bool df_appraise(df_offers *offers, df_candidate *c);

/* Enters one that has been appraised; or does both. */
void df_enter(df_offers *offers, const df_candidate *c);
void df_offer(df_offers *offers, df_candidate c);

/* The 32-bit words of one pack of an access. */
int df_pack_words(const df_candidate *c, int access);

/* ---- holding.c: candidates that differ only in where a row is held, and in how many threads and blocks share it */

/* Chooses the loads to make ahead, as far as the registers go. False on failure. */
bool df_hold(df_candidate *c, df_holding holding);

/* The same for registers, but with all loads made ahead, also those that one pass takes from a cache. */
bool df_hold_all(df_candidate *c);

/* Cuts the row into the pieces of a cluster, or into one. */
void df_cut_for_cluster(df_candidate *c, int64_t pieces);

/* Whether a reduction's rounding errors grow with its length. */
bool df_has_inexact_state(const df_program *program);

/* Whether values are better handed on in registers than computed again. */
df_reuse df_reuse_in_registers(const df_candidate *c);

/* Gives a candidate about so many threads along the columns of its rows, and sets all that follows from that. */
typedef void df_arranger(df_candidate *c, int64_t threads);

void df_offer_holdings(df_offers *offers, const df_candidate *base, df_arranger *arrange);

/* Those of one that holds nothing, in one block or in pieces that a second kernel collects. */
void df_offer_rounds(df_offers *offers, df_candidate c);

/* The fields of the Loop that those need. */
void df_bind_holding(df_binding *b);

/* ---- team.c */

/* A team's candidate for the nest in one order, with its packing and its count of packs. `order` is NULL on failure. */
df_candidate df_team_candidate(const df_offers *offers, const df_schedule *schedule, const df_axis_list *axes,
                               int widest);

/* The rows, or packs of them, that its blocks share out. */
int64_t df_team_items(const df_candidate *c);

void df_bind_team(df_binding *b);

/* ---- products.c: a team's candidates for a product of few rows, in one order */

void df_offer_products(df_offers *offers, const df_axis_list *axes, df_arranger *arrange);

/* ---- collect.c */

/* The kernel that merges the partial results which `first` publishes, and stores what follows from them. */
df_candidate df_collector_for(df_offers *offers, const df_candidate *first);
