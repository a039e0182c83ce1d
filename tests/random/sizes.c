/* Sizes to try a graph at. Kernels change their form at powers of two, so most long axes are at one, or next to one. */
#include "random.h"

static int64_t short_size(uint64_t *state) {
  static const int sizes[] = {1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 8, 9, 12, 16, 17};
  return ONE_OF(state, sizes);
}

static int64_t long_size(uint64_t *state, int64_t most) {
  static const int offsets[] = {-1, 0, 0, 0, 1, 8, -8};
  int bits = 63 - __builtin_clzll((uint64_t)most | 32);
  int64_t power = (int64_t)1 << (one_in(state, 2) ? 4 + below(state, bits - 3) : bits - below(state, 2));
  return one_in(state, 4) ? power - below(state, (int)(power / 2)) : power + ONE_OF(state, offsets);
}

/* Trial 0 is short and ragged, 1 has a 0 or a 1, and the rest have one long axis or two. */
static void draw_sizes(uint64_t *state, int number, int64_t most, int64_t *sizes) {
  enum { AXIS_SYMBOLS = SYMBOL_COUNT - 1 };
  static const int multiples[] = {4, 8, 8, 16, 24, 32};
  bool round = number > 1 && one_in(state, 3);
  for (int i = 0; i < SYMBOL_COUNT; i++) sizes[i] = round ? ONE_OF(state, multiples) : short_size(state);
  if (number == 1) sizes[below(state, SYMBOL_COUNT)] = below(state, 2);
  for (int i = 0; number > 1 && i < 1 + one_in(state, 2); i++) {
    int64_t size = long_size(state, most >> below(state, 8));
    sizes[below(state, AXIS_SYMBOLS)] = round ? size / 8 * 8 : size;
  }
  if (one_in(state, 8)) sizes[below(state, AXIS_SYMBOLS)] = 1;
  while (one_in(state, 3)) {
    int64_t size = sizes[below(state, AXIS_SYMBOLS)];
    sizes[below(state, AXIS_SYMBOLS)] = size;
  }
}

bool choose_trial(df_graph *graph, uint64_t seed, int number, int64_t most_elements, trial *chosen) {
  enum { ATTEMPTS = 300, WANTED = 4 };
  uint64_t state = seed * TRIALS_PER_GRAPH + (uint64_t)number;
  *chosen = (trial){.seed = state = draw(&state)};
  chosen->whole = !one_in(&state, 3);
  chosen->specials = one_in(&state, 4);
  chosen->misaligned = one_in(&state, 3);
  int64_t best = -1, most = number == TRIALS_PER_GRAPH - 1 ? most_elements : most_elements / 16;
  for (int i = 0, found = 0; i < ATTEMPTS && found < (number > 1 ? WANTED : 1); i++) {
    int64_t sizes[SYMBOL_COUNT];
    draw_sizes(&state, number, most, sizes);
    int64_t largest = largest_value(graph, sizes);
    if (largest < 0 || largest > most) continue;
    found++;
    for (int j = 0; largest > best && j < SYMBOL_COUNT; j++) chosen->sizes[j] = sizes[j];
    if (largest > best) best = largest;
  }
  return best >= 0;
}
