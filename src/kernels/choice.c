/* From a call's symbols and addresses to its variant, launches and arguments. */
#include "kernels/choice.h"

#include "base/checked.h"
#include "kernels/chain/chain.h"
#include "kernels/choose/tuning.h"
#include "kernels/general.h"
#include "kernels/region.h"
#include "kernels/sliding.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

enum {
  MOST_LOOP_BITS = 48,
  BRIEF_BYTES = 512 << 10,    /* for each multiprocessor. Past 20 us or so, an early start gains nothing that counts. */
  REMEMBERED_BYTES = 1 << 20, /* of choices, of older ones, and of regions: a thousand or more of each */
};

/* All that a choice depends on, which is its key among a chooser's. The formulas' values and each tensor's address
 * modulo 16 follow it. */
typedef struct situation {
  uint64_t fingerprint[2];
  df_target target;
  int64_t formulas[];
} situation;

_Static_assert(sizeof(df_target) % 8 == 0, "a situation has no padding");

static void too_large(df_env *env) { df_fail(env, DF_ERROR_LIMIT, "these sizes are too large for a kernel to index"); }

bool df_evaluate_family(df_call_numbers *call, const int64_t *symbols, int64_t *formulas) {
  const df_family *family = call->family;
  bool fits = df_formulas_evaluate(&family->formulas, symbols, formulas);
  call->formulas = formulas;
  for (int i = 0; fits && i < family->programs.count; i++) {
    const df_program *program = &family->programs.items[i].program;
    int64_t rows = df_size_of(call, program, program->rows), columns = df_size_of(call, program, program->columns);
    fits = df_max64(rows, columns) >> MOST_LOOP_BITS <= 0;
  }
  if (!fits) too_large(call->arena->env);
  return fits;
}

/* ---- From a way to a choice */

/* A little room is left for the threads past the end of a loop. */
static int index_bits_of(const df_call_numbers *call, const df_way *way) {
  double reach = 0;
  for (int i = 0; i < way->count; i++)
    for (const df_candidate *c = way->candidates[i]; c; c = c->next) {
      reach = fmax(reach, fmax(df_nest_reach(c->nest), (double)c->partial_rows));
      for (int variable = 0; variable < DF_VARIABLE_COUNT; variable++)
        reach = fmax(reach, (double)c->order->of[variable].total);
    }
  return reach <= call->target->grid_blocks * (63 / 64.0) ? 32 : 64;
}

void df_name_kernel(char name[DF_KERNEL_NAME_BYTES], const df_kernel *kernel, int number) {
  const char *schedule = kernel->program.scan ? "scan" : kernel->head.schedule->name;
  snprintf(name, DF_KERNEL_NAME_BYTES, number ? "df_%s%d" : "df_%s", schedule, number);
}

static bool is_brief(const df_candidate *c) {
  double bytes = 0;
  for (int i = 0; !c->tiling.collects && i < c->nest->access_count; i++) bytes += c->nest->accesses[i].bytes;
  return bytes <= (double)BRIEF_BYTES * c->nest->call->target->multiprocessors;
}

/* Kernels share a multiprocessor only if they divide its memory alike. A product that streams needs the L1 cache for
 * its loads in flight. */
static uint8_t carveout_of(const df_candidate *c) {
  if (!c->tiling.multiplies) return 0;
  if (c->tiling.holding == DF_HOLD_NOTHING) return c->shared_bytes ? DF_STREAMING_CARVEOUT : 0;
  return df_loads_early(c->nest) ? 100 : 0;
}

bool df_bind_way(const df_call_numbers *call, const df_way *way, df_bound_way *bound) {
  int64_t saved_at[DF_MOST_TENSORS], partials_at = df_lay_out_saved(call, way->route, saved_at);
  int index_bits = way->is_general ? 64 : index_bits_of(call, way);
  bound->geometry = !way->is_general;
  for (int i = 0; i < way->count; i++)
    for (const df_candidate *c = way->candidates[i]; c; c = c->next) {
      df_binding b = {.candidate = c, .arena = call->arena, .saved_at = saved_at};
      df_bind_program(&b, index_bits);
      c->schedule->bind(&b);
      if (c->partial_bytes) df_bind_partials(&b, partials_at);
      if (df_failed(call->arena->env) || b.arguments.count > DF_MOST_ARGUMENTS ||
          b.kernel.program.code.count > DF_MOST_WRITTEN)
        return false;
      df_launch launch = {.blocks = (uint32_t)(c->tiles * c->pieces),
                          .threads = c->tiling.block,
                          .cluster_blocks = c->tiling.split == DF_SPLIT_CLUSTER ? (uint32_t)c->pieces : 1,
                          .shared_bytes = (uint32_t)c->shared_bytes,
                          .cooperative = c->tiling.split == DF_SPLIT_GRID,
                          .awaits = !b.moves_loads && is_brief(c),
                          .carveout = carveout_of(c),
                          .first_argument = bound->arguments.count,
                          .argument_count = b.arguments.count};
      df_name_kernel(launch.kernel, &b.kernel, bound->launches.count);
      (void)DF_PUSH(call->arena, &bound->launches, launch);
      if (!bound->arguments.count) DF_MAKE_ROOM(call->arena, &bound->arguments, b.arguments.count);
      for (int k = 0; k < b.arguments.count; k++) (void)DF_PUSH(call->arena, &bound->arguments, b.arguments.items[k]);
      df_kernel_save(&bound->variant, &b.kernel);
      bound->geometry = df_hash_geometry(bound->geometry, c);
    }
  return !df_failed(call->arena->env);
}

/* A variant is large, and is mostly the one that its family had last. */
static df_variant keep_variant(df_chooser *chooser, const df_family *family, df_variant variant) {
  uint64_t key[] = {family->fingerprint[0], family->fingerprint[1], variant.length};
  const void *kept = df_table_find(&chooser->choices, key, sizeof key);
  if (!kept || (variant.length && memcmp(kept, variant.bytes, variant.length) != 0)) {
    kept = df_arena_copy(&chooser->arena, variant.bytes, variant.length / 8, 8);
    if (kept) df_table_set(&chooser->choices, &chooser->arena, key, sizeof key, kept);
  }
  return (df_variant){kept, variant.length};
}

static const df_choice *keep_copy(df_chooser *chooser, const df_family *family, df_choice choice) {
  df_arena *arena = &chooser->arena;
  choice.variant = keep_variant(chooser, family, choice.variant);
  choice.arguments = df_arena_copy(arena, choice.arguments, (size_t)df_argument_count(&choice), sizeof(df_argument));
  choice.launches = df_arena_copy(arena, choice.launches, (size_t)choice.launch_count, sizeof(df_launch));
  if (choice.maps) choice.maps = df_arena_copy(arena, choice.maps, DF_MOST_TENSOR_MAPS, sizeof *choice.maps);
  return df_failed(arena->env) ? NULL : df_arena_copy(arena, &choice, 1, sizeof choice);
}

static const df_choice *keep(df_chooser *chooser, const df_family *family, const df_bound_way *bound,
                             int64_t scratch_bytes) {
  return keep_copy(chooser, family,
                   (df_choice){.variant = {bound->variant.bytes, bound->variant.length},
                               .launch_count = bound->launches.count,
                               .launches = bound->launches.items,
                               .arguments = bound->arguments.items,
                               .scratch_bytes = (size_t)scratch_bytes,
                               .geometry = bound->geometry,
                               .maps = bound->map_count ? bound->maps : NULL});
}

/* ---- Choosing */

/* One choice in the making. */
typedef struct request {
  df_chooser *chooser;
  df_call_numbers call; /* its arena is freed once the choice is made */
  situation *now;
  size_t key_bytes;
  const df_choice *aligned; /* the choice for aligned tensors, whose scratch memory this one has to fit in; or NULL */
  bool only_at_hand;
  bool is_anchor; /* others slide from it */
} request;

static int64_t most_scratch_bytes(const request *r) {
  return r->aligned ? (int64_t)r->aligned->scratch_bytes : INT64_MAX;
}

static const df_choice *recall(const request *r);

/* A host that cannot launch cooperatively has no more workspace than one that can. */
static int64_t scratch_bytes_of(const request *r, const df_way *way) {
  bool cooperates = false;
  for (int i = 0; i < way->count; i++) cooperates |= way->candidates[i]->tiling.split == DF_SPLIT_GRID;
  request apart = *r;
  if (!cooperates || !(apart.now = df_arena_copy(r->call.arena, r->now, 1, r->key_bytes))) return way->scratch_bytes;
  apart.now->target.cooperates = false;
  apart.call.target = &apart.now->target;
  const df_choice *other = recall(&apart);
  return df_max64(way->scratch_bytes, other ? (int64_t)other->scratch_bytes : 0);
}

/* NULL where the way's kernels cannot be made. */
static const df_choice *choice_of(const request *r, const df_way *way) {
  df_env *env = r->call.arena->env;
  df_bound_way bound = {.variant.env = env};
  const df_choice *choice = NULL;
  if (way && way->route && !df_failed(env) && df_bind_way(&r->call, way, &bound))
    choice = keep(r->chooser, r->call.family, &bound, r->aligned ? most_scratch_bytes(r) : scratch_bytes_of(r, way));
  df_text_free(&bound.variant);
  return choice;
}

/* Finding out takes the variant's text, so the answer is remembered. */
static bool is_at_hand(df_chooser *chooser, df_variant variant) {
  static const bool answers[] = {false, true};
  if (!variant.length) return true;
  XXH128_hash_t key = XXH3_128bits(variant.bytes, variant.length);
  const bool *answer = df_table_find(&chooser->regions, &key, sizeof key);
  if (answer) return *answer;
  answer = &answers[chooser->has_kernel(chooser->arena.env, chooser->user, variant)];
  if (!df_failed(chooser->arena.env)) df_table_set(&chooser->regions, &chooser->region_arena, &key, sizeof key, answer);
  return *answer;
}

static bool is_way_at_hand(df_chooser *chooser, df_call_numbers call, const df_way *way) {
  df_arena scratch = {.env = call.arena->env};
  df_bound_way bound = {.variant.env = scratch.env};
  call.arena = &scratch;
  bool is =
      df_bind_way(&call, way, &bound) && is_at_hand(chooser, (df_variant){bound.variant.bytes, bound.variant.length});
  df_text_free(&bound.variant);
  df_arena_free(&scratch);
  return is;
}

/* The first way of a ranking at the numbers of `call` that meets the request, or NULL. */
static const df_way *best_way(const request *r, const df_call_numbers *call, int64_t most_bytes) {
  df_env *env = call->arena->env;
  unsigned place = call->target->place;
  df_ranking ranking = df_failed(env) ? (df_ranking){0} : df_rank(call, most_bytes, place || r->only_at_hand);
  if (!ranking.ways.count || df_failed(env)) return NULL;
  if (!r->only_at_hand) return &ranking.ways.items[place % (unsigned)ranking.ways.count];
  for (int i = 0; i < ranking.ways.count && !df_failed(env); i++)
    if (is_way_at_hand(r->chooser, *call, &ranking.ways.items[i])) return &ranking.ways.items[i];
  return NULL;
}

static const df_pick no_pick;

/* What won the ranking of the call's region, which is made if it is new. NULL for a call that has no region. */
static const df_pick *pick_for_region(const request *r) {
  df_chooser *chooser = r->chooser;
  situation *region = df_arena_copy(r->call.arena, r->now, 1, r->key_bytes);
  if (!region || r->call.target->place || !df_find_region(&r->call, region->formulas)) return NULL;
  XXH128_hash_t key = XXH3_128bits_withSeed(region, r->key_bytes, 1 + r->only_at_hand);
  const df_pick *pick = df_table_find(&chooser->regions, &key, sizeof key);
  if (pick) return pick;
  df_call_numbers call = r->call;
  call.formulas = region->formulas;
  const df_way *way = best_way(r, &call, INT64_MAX);
  pick = way ? df_pick_of(&chooser->region_arena, call.family, way) : &no_pick;
  if (df_failed(call.arena->env)) return NULL;
  return df_table_set(&chooser->regions, &chooser->region_arena, &key, sizeof key, pick) ? pick : NULL;
}

/* The like of its region's pick, or else the first of its own ranking. Where the nest's strides are too many for a
 * kernel's parameters, or no candidate fits, the loop stays flat. */
static const df_choice *choose_best(request r) {
  const df_pick *pick = pick_for_region(&r);
  const df_choice *choice = NULL;
  if (pick == &no_pick && r.only_at_hand) return NULL;
  if (pick && pick != &no_pick) {
    df_way way = df_way_like(&r.call, pick, most_scratch_bytes(&r));
    choice = choice_of(&r, &way);
    if (choice && r.only_at_hand && !is_at_hand(r.chooser, choice->variant)) choice = NULL;
  }
  if (!choice) choice = choice_of(&r, best_way(&r, &r.call, most_scratch_bytes(&r)));
  r.call.flat = true;
  if (!choice && !r.only_at_hand) choice = choice_of(&r, best_way(&r, &r.call, most_scratch_bytes(&r)));
  return choice;
}

static const df_choice *general_choice(const request *r) {
  df_way way = df_failed(r->call.arena->env) ? (df_way){0} : df_general_way(&r->call);
  return choice_of(r, &way);
}

/* Where the general variant is at hand, nothing need be compiled. */
static const df_choice *instead_of(request r, const df_choice *best) {
  const df_choice *general = general_choice(&r);
  if (!general || !is_at_hand(r.chooser, general->variant)) return best;
  r.only_at_hand = true;
  const df_choice *choice = choose_best(r);
  return choice ? choice : general;
}

static const df_choice *chain_choice(const request *r, const df_chain_problem *problem, const df_chain_ranking *ranking,
                                     unsigned place) {
  df_bound_way bound = {.variant.env = r->call.arena->env};
  bool binds = df_bind_chain(problem, &ranking->candidates[place % (unsigned)ranking->count], &bound);
  const df_choice *choice = binds ? keep(r->chooser, r->call.family, &bound, ranking->scratch_bytes) : NULL;
  df_text_free(&bound.variant);
  return choice;
}

/* A chain has few candidates, so it needs no regions. The last is the general one. */
static const df_choice *choose_chain(const request *r, unsigned place) {
  df_chain_problem problem;
  df_chain_ranking ranking;
  if (!df_chain_problem_init(&problem, &r->call)) return NULL;
  if (!df_chain_has_work(&problem) && place != DF_GENERAL_PLACE)
    return keep(r->chooser, r->call.family, &(df_bound_way){0}, 0);
  df_rank_chain(&problem, &ranking);
  unsigned last = (unsigned)ranking.count - 1;
  const df_choice *best = chain_choice(r, &problem, &ranking, place == DF_GENERAL_PLACE ? last : place);
  if (!best || !r->chooser->has_kernel || is_at_hand(r->chooser, best->variant)) return best;
  const df_choice *general = chain_choice(r, &problem, &ranking, last);
  if (!general || !is_at_hand(r->chooser, general->variant)) return best;
  for (unsigned next = 1; next < last; next++) {
    const df_choice *choice = chain_choice(r, &problem, &ranking, next);
    if (choice && is_at_hand(r->chooser, choice->variant)) return choice;
  }
  return general;
}

static const df_choice *choose_way(const request *r) {
  const df_choice *choice = r->call.target->place == DF_GENERAL_PLACE ? general_choice(r) : NULL;
  if (!choice) choice = choose_best(*r);
  return choice && r->chooser->has_kernel && !is_at_hand(r->chooser, choice->variant) ? instead_of(*r, choice) : choice;
}

static const df_choice *choose_anew(request r) {
  df_arena scratch = {.env = r.chooser->arena.env};
  r.call.arena = &scratch;
  r.call.flat = r.only_at_hand = false;
  const df_choice *choice = r.call.family->is_chain ? choose_chain(&r, r.call.target->place) : choose_way(&r);
  if (!choice) too_large(scratch.env);
  df_arena_free(&scratch);
  return df_failed(scratch.env) ? NULL : choice;
}

const df_choice *df_choose_general(df_arena *arena, const df_family *family, const df_target *target) {
  df_chooser chooser = {.arena = *arena};
  df_target unlimited = *target;
  unlimited.grid_blocks = INT32_MAX;
  request r = {&chooser, df_made_up_call(&(df_call_numbers){&chooser.arena, family, &unlimited, NULL, NULL, true}),
               .now = NULL};
  const df_choice *choice = family->is_chain ? choose_chain(&r, DF_GENERAL_PLACE) : general_choice(&r);
  *arena = chooser.arena;
  return choice;
}

/* ---- Remembering */

static const df_choice *recall_anchor(request r, situation *there) {
  r.now = there;
  r.call.formulas = there->formulas;
  r.is_anchor = true;
  return recall(&r);
}

/* NULL where no symbol slides. */
static const df_choice *slide(const request *r) {
  df_env *env = r->chooser->arena.env;
  if (!r->call.family->sliding.count || r->is_anchor || r->call.target->place) return NULL;
  situation *far = df_allocate_unset(env, 1, r->key_bytes), *near = df_allocate_unset(env, 1, r->key_bytes);
  const df_choice *choice = NULL;
  int64_t steps;
  if (far && near) {
    memcpy(far, r->now, r->key_bytes);
    memcpy(near, r->now, r->key_bytes);
  }
  if (far && near && df_find_slide(&r->call, far->formulas, near->formulas, &steps)) {
    const df_choice *first = recall_anchor(*r, far);
    choice = df_slide(&r->chooser->arena, first, recall_anchor(*r, near), steps);
  }
  df_release(env, far);
  df_release(env, near);
  return choice;
}

static const df_choice *recall(const request *r) {
  df_chooser *chooser = r->chooser;
  const df_choice *choice = df_table_find(&chooser->choices, r->now, r->key_bytes);
  if (choice) return choice;
  const df_choice *older = df_table_find(&chooser->older_choices, r->now, r->key_bytes);
  choice = older ? keep_copy(chooser, r->call.family, *older) : slide(r);
  if (!choice && !df_failed(chooser->arena.env)) choice = choose_anew(*r);
  return choice && df_table_set(&chooser->choices, &chooser->arena, r->now, r->key_bytes, choice) ? choice : NULL;
}

const df_choice *df_choose(df_chooser *chooser, const df_family *family, const df_target *target,
                           const uintptr_t *addresses) {
  df_env *env = chooser->arena.env;
  size_t formula_count = (size_t)family->formulas.steps.count;
  size_t key_bytes = sizeof(situation) + formula_count * sizeof(int64_t) + (size_t)family->tensors.count;
  situation *now = df_failed(env) ? NULL : df_allocate(env, 1, key_bytes);
  if (!now) return NULL;
  memcpy(now->fingerprint, family->fingerprint, sizeof now->fingerprint);
  now->target = *target;
  uint8_t *misalignments = (uint8_t *)(now->formulas + formula_count);
  request r = {chooser, {&chooser->arena, family, target, .misalignments = misalignments}, now, .key_bytes = key_bytes};
  const df_choice *choice = df_evaluate_family(&r.call, chooser->symbols, now->formulas) ? recall(&r) : NULL;

  bool is_aligned = true;
  for (int i = 0; addresses && i < family->tensors.count; i++) {
    int buffer = family->tensors.items[i].buffer;
    misalignments[i] = buffer < 0 ? 0 : addresses[buffer] % DF_VECTOR_SIZE;
    is_aligned &= !misalignments[i];
  }
  r.aligned = choice;
  if (choice && !is_aligned) choice = recall(&r);
  df_release(env, now);
  return choice;
}

/* Choices have two generations, so that one which every call needs is never made again. */
void df_chooser_aim(df_chooser *chooser, const int64_t *symbols) {
  chooser->symbols = symbols;
  if (chooser->arena.total > REMEMBERED_BYTES) {
    df_arena_free(&chooser->older_arena);
    chooser->older_arena = chooser->arena;
    chooser->older_choices = chooser->choices;
    chooser->arena = (df_arena){.env = chooser->arena.env};
    chooser->choices = (df_table){0};
  }
  if (chooser->region_arena.total > REMEMBERED_BYTES) {
    df_arena_free(&chooser->region_arena);
    chooser->regions = (df_table){0};
  }
}

void df_chooser_free(df_chooser *chooser) {
  df_arena_free(&chooser->arena);
  df_arena_free(&chooser->older_arena);
  df_arena_free(&chooser->region_arena);
}
