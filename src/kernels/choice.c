/* From a call's symbols and addresses to its variant, launches and arguments. */
#include "kernels/choice.h"

#include "base/checked.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { MOST_LOOP_BITS = 48 };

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

bool df_bind_way(const df_call_numbers *call, const df_way *way, df_bound_way *bound) {
  int64_t saved_at[DF_MOST_TENSORS], partials_at = df_lay_out_saved(call, way->route, saved_at);
  int index_bits = index_bits_of(call, way);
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
                          .first_argument = bound->arguments.count,
                          .argument_count = b.arguments.count};
      df_name_kernel(launch.kernel, &b.kernel, bound->launches.count);
      (void)DF_PUSH(call->arena, &bound->launches, launch);
      for (int k = 0; k < b.arguments.count; k++) (void)DF_PUSH(call->arena, &bound->arguments, b.arguments.items[k]);
      df_kernel_save(&bound->variant, &b.kernel);
    }
  return !df_failed(call->arena->env);
}

static const df_choice *choose_anew(df_arena *arena, df_call_numbers call, const df_choice *aligned);

/* A host that cannot launch cooperatively has no more workspace than one that can. */
static int64_t scratch_bytes_of(const df_call_numbers *call, const df_way *way) {
  bool cooperates = false;
  for (int i = 0; i < way->count; i++) cooperates |= way->candidates[i]->tiling.split == DF_SPLIT_GRID;
  if (!cooperates) return way->scratch_bytes;
  df_target apart = *call->target;
  apart.cooperates = false;
  df_call_numbers other_call = *call;
  other_call.target = &apart;
  const df_choice *other = choose_anew(call->arena, other_call, NULL);
  return df_max64(way->scratch_bytes, other ? (int64_t)other->scratch_bytes : 0);
}

static const df_choice *keep(df_arena *arena, const df_bound_way *bound, int64_t scratch_bytes) {
  df_choice choice = {.launch_count = bound->launches.count, .scratch_bytes = (size_t)scratch_bytes};
  choice.variant.length = bound->variant.length;
  choice.variant.bytes = df_arena_copy(arena, bound->variant.bytes, bound->variant.length / 8, 8);
  choice.launches = df_arena_copy(arena, bound->launches.items, (size_t)bound->launches.count, sizeof(df_launch));
  choice.arguments = df_arena_copy(arena, bound->arguments.items, (size_t)bound->arguments.count, sizeof(df_argument));
  return df_failed(arena->env) ? NULL : df_arena_copy(arena, &choice, 1, sizeof choice);
}

/* `aligned` is the choice for aligned tensors, whose scratch memory this one has to fit in; or NULL if this is it.
 * Where the nest's strides are too many for a kernel's parameters, or no candidate fits, the loop stays flat. */
static const df_choice *choose_anew(df_arena *arena, df_call_numbers call, const df_choice *aligned) {
  const df_choice *choice = NULL;
  for (int attempt = 0; attempt < 2 && !choice && !df_failed(arena->env); attempt++) {
    df_arena scratch = {.env = arena->env};
    df_bound_way bound = {.variant.env = arena->env};
    call.arena = &scratch;
    call.flat = attempt;
    df_ranking ranking = df_rank(&call, aligned ? (int64_t)aligned->scratch_bytes : INT64_MAX, call.target->place);
    const df_way *way =
        ranking.ways.count ? &ranking.ways.items[call.target->place % (unsigned)ranking.ways.count] : NULL;
    if (way && !df_failed(arena->env) && df_bind_way(&call, way, &bound))
      choice = keep(arena, &bound, aligned ? (int64_t)aligned->scratch_bytes : scratch_bytes_of(&call, way));
    df_text_free(&bound.variant);
    df_arena_free(&scratch);
  }
  if (!choice) too_large(arena->env);
  return choice;
}

/* ---- Remembering */

static const df_choice *recall(df_chooser *chooser, df_call_numbers call, const void *key, size_t key_bytes,
                               const df_choice *aligned) {
  const df_choice *choice = df_table_find(&chooser->choices, key, key_bytes);
  if (choice) return choice;
  choice = choose_anew(chooser->arena, call, aligned);
  return choice && df_table_set(&chooser->choices, chooser->arena, key, key_bytes, choice) ? choice : NULL;
}

const df_choice *df_choose(df_chooser *chooser, const df_family *family, const df_target *target,
                           const uintptr_t *addresses) {
  df_env *env = chooser->arena->env;
  size_t formula_count = (size_t)family->formulas.steps.count;
  size_t key_bytes = sizeof(situation) + formula_count * sizeof(int64_t) + (size_t)family->tensors.count;
  situation *now = df_failed(env) ? NULL : df_allocate(env, 1, key_bytes);
  if (!now) return NULL;
  memcpy(now->fingerprint, family->fingerprint, sizeof now->fingerprint);
  now->target = *target;
  uint8_t *misalignments = (uint8_t *)(now->formulas + formula_count);
  df_call_numbers call = {chooser->arena, family, target, .misalignments = misalignments};
  const df_choice *choice =
      df_evaluate_family(&call, chooser->symbols, now->formulas) ? recall(chooser, call, now, key_bytes, NULL) : NULL;

  bool is_aligned = true;
  for (int i = 0; addresses && i < family->tensors.count; i++) {
    int buffer = family->tensors.items[i].buffer;
    misalignments[i] = buffer < 0 ? 0 : addresses[buffer] % DF_VECTOR_SIZE;
    is_aligned &= !misalignments[i];
  }
  if (choice && !is_aligned) choice = recall(chooser, call, now, key_bytes, choice);
  df_release(env, now);
  return choice;
}
