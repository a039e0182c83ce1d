/* The kernels that ranges of sizes need, found by choosing at each size. Where there are too many sizes for that, they
 * are drawn by a fixed sequence, from every octave and alignment alike, until no new kernel has turned up for a while.
 */
#include "runtime/call.h"

#include "base/checked.h"

#include <inttypes.h>
#include <string.h>

enum { MOST_TRIED_SIZES = 1 << 14, QUIET_SIZES = 1000, MOST_ALIGNMENT_BITS = 6 };

static void want(df_wanted *wanted, const df_task *task) {
  df_module *module = df_failed(wanted->arena.env) ? NULL : df_call_module(wanted->call, task);
  uintptr_t key = (uintptr_t)module;
  if (module && !df_table_find(&wanted->seen, &key, sizeof key) &&
      df_table_set(&wanted->seen, &wanted->arena, &key, sizeof key, module))
    (void)DF_PUSH(&wanted->arena, &wanted->modules, module);
}

static void want_tasks(df_wanted *wanted, const df_task_list *list) {
  for (int i = 0; list && i < list->tasks.count; i++)
    if (!list->tasks.items[i].library) want(wanted, &list->tasks.items[i]);
}

static void want_general_variants(df_wanted *wanted, const df_executable *executable) {
  df_call *call = wanted->call;
  for (int s = 0; s < executable->plan->step_count && !df_failed(call->env); s++) {
    const df_lowered_step *step = &executable->steps[s];
    if (step->library && step->library->has_kernels) want(wanted, &(df_task){0});
    if (step->library || step->twin != s) continue;
    const df_choice *choice = df_choose_general(&wanted->arena, step->family, &executable->device->target);
    df_known_variant *known = choice ? df_executable_variant(call->env, executable, s, choice) : NULL;
    if (known && known->launch_count) want(wanted, &(df_task){.variant = known});
  }
}

void df_want_any_size(df_wanted *wanted) {
  const df_executable *general = wanted->call->general;
  want_general_variants(wanted, general);
  if (general->few_rows.second) want_general_variants(wanted, general->few_rows.second);
}

/* ---- Trying sizes */

typedef struct sweep {
  df_wanted *wanted;
  int count;
  const df_size_range *ranges;
  int64_t *tried; /* the last sizes that the graph takes, by range */
  int64_t *sizes;
  bool has_tried;
  df_env refusal; /* of the first sizes that it does not take */
} sweep;

static df_status set_sizes(const sweep *s, const int64_t *sizes) {
  for (int i = 0; i < s->count; i++) df_call_set_symbol(s->wanted->call, s->ranges[i].symbol, sizes[i]);
  return s->wanted->call->env->status;
}

/* Has the bound call take each output that can grow in place to do so, or not to. Returns whether there is any. */
static bool suppose_in_place(df_call *call, bool in_place) {
  bool any = false;
  for (int port = 0; port < call->executable->signature.port_count; port++) {
    any |= call->executable->reuses[port].grows;
    call->alignments[port] = in_place && call->executable->reuses[port].grows ? DF_IN_PLACE : 0;
  }
  return any;
}

static df_task_list *tasks_of(df_call *call) {
  return df_failed(call->env) ? NULL : df_call_tasks(call, df_device_cluster_limit(call->executable->device), true);
}

static void note_pattern(df_wanted *wanted, df_task_list *list, bool in_place) {
  df_call *call = wanted->call;
  if (!list || list->uses_libraries || !df_call_may_replay(call, list) || wanted->example_count == DF_RECENT_SEQUENCES)
    return;
  df_call_link_tasks(call, list);
  for (int i = 0; i < wanted->example_count; i++)
    if (!memcmp(wanted->examples[i].pattern, list->pattern, sizeof list->pattern)) return;
  size_t count = (size_t)call->executable->signature.symbol_count;
  wanted->examples[wanted->example_count++] =
      (struct df_example){{list->pattern[0], list->pattern[1]},
                          df_arena_copy(&wanted->arena, call->bound->symbols, count, sizeof(int64_t)),
                          in_place};
}

static void want_bound_size(df_wanted *wanted) {
  df_call *call = wanted->call;
  want_tasks(wanted, df_call_setup_tasks(call));
  df_task_list *list = tasks_of(call);
  want_tasks(wanted, list);
  if (!call->executable->device->cuda) return;
  df_rehearse_products(&wanted->stage, call, list);
  note_pattern(wanted, list, false);
  if (suppose_in_place(call, true)) note_pattern(wanted, tasks_of(call), true);
}

/* Returns whether the graph takes them. */
static bool try_sizes(sweep *s) {
  df_call *call = s->wanted->call;
  if (set_sizes(s, s->sizes)) return false;
  df_status status = df_call_bind_symbols(call);
  if (status == DF_ERROR_SHAPE || status == DF_ERROR_LIMIT) {
    if (!df_failed(&s->refusal)) s->refusal = *call->env;
    df_env_clear(call->env);
  }
  if (status) return false;
  memcpy(s->tried, s->sizes, (size_t)s->count * sizeof *s->sizes);
  s->has_tried = true;
  if (df_device_is_cpu(call->executable->device) || (s->wanted->only_few_rows && call->executable == call->general))
    return true;
  want_bound_size(s->wanted);
  return true;
}

static void try_all(sweep *s) {
  while (!df_failed(s->wanted->call->env)) {
    try_sizes(s);
    int i = 0;
    for (; i < s->count && s->sizes[i] == s->ranges[i].most; i++) s->sizes[i] = s->ranges[i].least;
    if (i == s->count) return;
    s->sizes[i]++;
  }
}

static uint64_t draw(uint64_t *state, uint64_t count) {
  *state = *state * 6364136223846793005 + 1442695040888963407;
  return (*state >> 32 | *state << 32) % count;
}

static int bits_of(int64_t size) { return size ? 64 - __builtin_clzll((uint64_t)size) : 0; }

static int64_t draw_size(uint64_t *state, const df_size_range *range) {
  int fewest = bits_of(range->least), bits = fewest + (int)draw(state, (uint64_t)(bits_of(range->most) - fewest) + 1);
  if (!bits) return 0;
  int64_t half = INT64_C(1) << (bits - 1), low = df_max64(half, range->least);
  int64_t size = low + (int64_t)draw(state, (uint64_t)(df_min64(half - 1 + half, range->most) - low) + 1);
  int zeros = (int)draw(state, MOST_ALIGNMENT_BITS + 1);
  return df_max64(zeros < bits ? size >> zeros << zeros : size, range->least);
}

static void try_some(sweep *s) {
  uint64_t state = 0;
  for (int i = 0, quiet = 0; i < MOST_TRIED_SIZES && quiet < QUIET_SIZES && !df_failed(s->wanted->call->env); i++) {
    int before = s->wanted->modules.count;
    quiet += try_sizes(s);
    if (s->wanted->modules.count > before) quiet = 0;
    for (int k = 0; k < s->count; k++) s->sizes[k] = i ? draw_size(&state, &s->ranges[k]) : s->ranges[k].most;
  }
}

/* Gives `usual` to each symbol that neither has a value nor follows from the others. */
static void settle_other_symbols(df_call *call, int64_t usual) {
  const df_symbol_list *needed = &call->executable->signature.needed;
  while (df_binder_solve(&call->binder, NULL, false, false) == DF_ERROR_SHAPE && usual != DF_NO_VALUE) {
    const df_atom *const *symbol = needed->items;
    while (call->binder.symbols[(*symbol)->symbol] != DF_NO_VALUE) symbol++;
    call->binder.given[(*symbol)->symbol] = usual;
    df_env_clear(call->env);
  }
}

/* Returns the count of sizes. */
static double check_ranges(df_env *env, int count, const df_size_range *ranges) {
  double total = 1;
  if (count < 0 || (count && !ranges)) df_fail(env, DF_ERROR_ARGUMENT, "the array of ranges is null");
  for (int i = 0; i < count && !df_failed(env); i++) {
    const df_size_range *range = &ranges[i];
    if (!df_accept_strings(env, "the symbol of range", 1, &range->symbol)) break;
    if (range->least < 0 || range->most < range->least)
      df_fail(env, DF_ERROR_ARGUMENT, "symbol %s has no sizes from %" PRId64 " to %" PRId64 ": a symbol is 0 or more",
              range->symbol, range->least, range->most);
    for (int k = 0; k < i; k++)
      if (!strcmp(ranges[k].symbol, range->symbol))
        df_fail(env, DF_ERROR_ARGUMENT, "symbol %s has two ranges", range->symbol);
    total *= (double)range->most - (double)range->least + 1;
  }
  return total;
}

df_status df_want_range(df_wanted *wanted, int count, const df_size_range *ranges, int64_t usual) {
  df_call *call = wanted->call;
  df_env *env = call->env;
  double total = check_ranges(env, count, ranges);
  if (df_failed(env)) return env->status;
  size_t symbol_count = (size_t)call->executable->signature.symbol_count;
  const int64_t *given = df_arena_copy(&wanted->arena, call->binder.given, symbol_count, sizeof *given);
  sweep s = {wanted, count, ranges, .sizes = DF_NEW(&wanted->arena, int64_t, count)};
  s.tried = DF_NEW(&wanted->arena, int64_t, count);
  if (df_failed(env)) return env->status;
  for (int i = 0; i < count; i++) s.sizes[i] = ranges[i].least;
  if (!set_sizes(&s, s.sizes)) settle_other_symbols(call, usual);
  (total <= MOST_TRIED_SIZES ? try_all : try_some)(&s);
  if (!s.has_tried) df_fail_from(env, &s.refusal);
  if (!df_failed(env) && !set_sizes(&s, s.tried)) df_call_bind_symbols(call);
  memcpy(call->binder.given, given, symbol_count * sizeof *given);
  return env->status;
}

static void prepare_sequences(df_wanted *wanted) {
  df_call *call = wanted->call;
  size_t bytes = (size_t)call->executable->signature.symbol_count * sizeof(int64_t);
  const int64_t *given = df_arena_copy(&wanted->arena, call->binder.given, bytes, 1);
  for (int i = 0; i < wanted->example_count && !df_failed(call->env); i++) {
    memcpy(call->binder.given, wanted->examples[i].symbols, bytes);
    if (df_call_bind_symbols(call)) break;
    suppose_in_place(call, wanted->examples[i].in_place);
    df_task_list *list = tasks_of(call);
    if (list && (list->loaded || !df_call_load(call, list))) df_call_prepare_sequence(call, list);
  }
  if (given) memcpy(call->binder.given, given, bytes);
}

static void prepare(df_call *call, int count, const df_size_range *ranges, void (*progress)(void *, int, int),
                    void *user) {
  df_executable *executable = call->executable;
  df_wanted wanted = {.call = call, .arena.env = call->env};
  df_want_range(&wanted, count, ranges, DF_NO_VALUE);
  df_end_rehearsals(&wanted.stage, call);
  df_build *build = df_build_start(call->env, executable->device, wanted.modules.count, wanted.modules.items,
                                   df_executable_kernels(executable));
  if (!df_build_finish(call->env, build, progress, user)) prepare_sequences(&wanted);
  df_arena_free(&wanted.arena);
}

df_status df_call_prepare_range(df_call *call, int count, const df_size_range *ranges,
                                void (*progress)(void *user, int done, int total), void *user) {
  if (!call) return DF_ERROR_ARGUMENT;
  df_env *env = call->env;
  df_device *device = call->executable->device;
  if (call->general->branches)
    df_fail(env, DF_ERROR_UNSUPPORTED, "data decides which plan runs, so its kernels are not known beforehand");
  if (df_device_require_online(env, device)) return env->status;
  int limit = df_device_cluster_limit(device);
  prepare(call, count, ranges, progress, user);
  if (df_retry_without_clusters(env, device, limit)) prepare(call, count, ranges, progress, user);
  if (!df_failed(env) && !df_device_is_cpu(device)) df_call_on_stream(call, false, NULL);
  call->bound = NULL;
  return env->status;
}
