/* Small sizes would seldom choose some candidates, so most steps take one from anywhere in their ranking. Each kind is
 * as likely as any other, however few candidates it has. */
#include "random.h"

#include "runtime/call.h"

#include <fnmatch.h>
#include <string.h>

enum { MOST_CANDIDATES = 256 };

/* A hash of the first kernel's words that have no value, such as "team inner shared cluster". */
static uint64_t kind_of(char *line) {
  uint64_t kind = 0;
  char *rest = strstr(line, " us ");
  for (const char *word; (word = strsep(&rest, " ")) && *word != '(' && strcmp(word, "then") != 0;)
    for (const char *letter = word; !strchr(word, '=') && *letter; letter++) kind = kind * 31 + (uint64_t)*letter;
  return kind;
}

/* -1 if none matches the pattern. */
static int draw_place(char *ranking, const char *pattern, uint64_t *state) {
  uint64_t salt = draw(state), highest = 0;
  int chosen = -1, equals = 0;
  strsep(&ranking, "\n");
  char *line;
  for (int place = 0; (line = strsep(&ranking, "\n")) && strstr(line, " us "); place++) {
    if (pattern && fnmatch(pattern, line, 0) != 0) continue;
    uint64_t lot = draw(&(uint64_t){kind_of(line) ^ salt});
    if (lot < highest) continue;
    equals = lot > highest ? 1 : equals + 1;
    highest = lot;
    if (one_in(state, equals)) chosen = place;
  }
  return chosen;
}

/* The variant that a saved model falls back on is in no ranking. */
static bool takes_general(const trial *setting, uint64_t *state) {
  return setting->wanted ? !strcmp(setting->wanted, "general") : one_in(state, 16);
}

void set_sizes(df_call *call, const int64_t *sizes) {
  for (int i = 0; i < SYMBOL_COUNT; i++) df_call_set_symbol(call, (char[]){SYMBOLS[i], '\0'}, sizes[i]);
}

bool draw_candidates(df_context *context, df_executable *executable, const trial *setting) {
  if (!executable->steps) return true;
  bool found = !setting->wanted;
  uint64_t state = ~setting->seed;
  df_call *call = df_call_new(context, executable);
  set_sizes(call, setting->sizes);
  df_call_bind_symbols(call);
  executable = call->executable; /* few rows have their own */
  for (int step = executable->plan->setup_count; step < executable->plan->step_count; step++) {
    df_lowered_step *lowered = &executable->steps[step];
    bool draws = lowered->family && (setting->wanted || !one_in(&state, 6));
    char *ranking = draws ? df_call_explain(call, df_public_step(executable->plan, step), MOST_CANDIDATES) : NULL;
    int place = ranking ? draw_place(ranking, setting->wanted, &state) : -1;
    lowered->place = place < 0 ? 0 : (unsigned)place;
    found |= place >= 0;
    if (draws && takes_general(setting, &state)) {
      lowered->place = DF_GENERAL_PLACE;
      found = true;
    }
    df_string_free(context, ranking);
  }
  df_call_free(call);
  return found;
}
