#include "support/wanted.h"

#include "runtime/call.h"

#include <fnmatch.h>

bool variants_say(const char *variants, const char *words) {
  char pattern[256];
  snprintf(pattern, sizeof pattern, "*%s*", words);
  return fnmatch(pattern, variants, 0) == 0;
}

static const uintptr_t *buffer_addresses(const cli_runner *runner, df_arena *arena) {
  const df_plan *plan = runner->call->executable->plan;
  uintptr_t *addresses = DF_NEW(arena, uintptr_t, plan->buffer_count);
  for (int i = 0; addresses && runner->misaligns && i < plan->buffer_count; i++)
    if (plan->buffers[i].kind == DF_BUFFER_INPUT || plan->buffers[i].kind == DF_BUFFER_OUTPUT)
      addresses[i] = df_dtype_size(plan->buffers[i].value->dtype);
  return addresses;
}

static bool take_in_step(cli_runner *runner, int step, const char *words, df_text *seen) {
  df_lowered_step *lowered = &runner->call->executable->steps[step];
  df_chooser *chooser = &runner->call->chooser;
  const uintptr_t *addresses = buffer_addresses(runner, &chooser->arena);
  df_target target = df_step_target(runner->call->executable, step);
  df_text ranking = {.env = seen->env};
  unsigned count = (unsigned)df_explain_choice(&ranking, lowered->family, &target, chooser->symbols, 0);
  df_text_free(&ranking);
  /* Misaligned tensors have a ranking of their own, which may be longer. Place 0 is the choice for a whole region. */
  for (; target.place <= (runner->misaligns ? 2 * count : count); target.place++) {
    const df_choice *choice = df_choose(chooser, lowered->family, &target, addresses);
    if (!choice) return false;
    size_t start = seen->length;
    df_variant_describe(seen, choice->variant);
    df_text_put(seen, "\n");
    if (!variants_say(seen->bytes + start, words)) continue;
    lowered->place = target.place;
    return true;
  }
  return false;
}

/* It leaves the runner a new call, since the old one has laid out its workspace for the first candidates. */
bool take_wanted(cli_runner *runner, const char *words, df_text *seen) {
  df_call *call = runner->call;
  bool found = false;
  if (df_call_bind_symbols(call)) return false;
  for (int step = 0; step < call->bound->horizon; step++)
    if (call->executable->steps[step].family) found |= take_in_step(runner, step, words, seen);
  runner->call = df_call_new(call->context, runner->executable);
  df_call_free(call);
  return found;
}
