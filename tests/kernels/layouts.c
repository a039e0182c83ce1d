/* Seeded formulas on layouts drawn at random: permuted, gapped, with thin and odd axes. Whatever the cost model ranks
 * first has to touch few more sectors than the tensors have, and to meet few bank conflicts. */
#include "kernels/expect.h"

#include <math.h>
#include <stdlib.h>

enum { CASES = 40, MOST_RANK = 4, LEAST_ELEMENTS = 60000, SECTOR_BYTES = 32 };

/* Sectors touched over sectors needed. A pack that is loaded element by element touches each several times, which the
 * L1 cache serves, and the model takes that where it is cheapest. A transpose with no staging has 4.5 to 8.5. */
static const double MOST_IN_ONE = 5, MOST_IN_ALL = 1.55; /* the second is a geometric mean */
static const double MOST_CONFLICTS = 1.5;                /* for each staged access, over all cases */

typedef struct layout {
  int rank;
  int64_t shape[MOST_RANK], strides[MOST_RANK];
} layout;

static int below(uint64_t *state, int limit) {
  *state = *state * 6364136223846793005 + 1442695040888963407;
  return (int)(*state >> 33) % limit;
}

static void shuffle(uint64_t *state, int count, int *order) {
  for (int i = 0; i < count; i++) {
    int j = below(state, i + 1);
    order[i] = j == i ? i : order[j];
    order[j] = i;
  }
}

/* The first axis takes what the others leave. */
static layout draw_shape(uint64_t *state) {
  static const int sizes[] = {2, 3, 5, 7, 8, 12, 17, 32, 49, 64, 77, 128, 197, 256, 577, 1000};
  for (;;) {
    layout it = {.rank = 2 + below(state, MOST_RANK - 1)};
    int64_t elements = 1;
    for (int axis = 1; axis < it.rank; axis++) elements *= it.shape[axis] = sizes[below(state, CLI_COUNT(sizes))];
    it.shape[0] = LEAST_ELEMENTS / elements + 1;
    if (it.shape[0] >= 4) return it;
  }
}

/* With a gap, the innermost axis is a third of a wider one. */
static layout draw_strides(uint64_t *state, layout it, bool has_gap) {
  int order[MOST_RANK] = {0, 1, 2, 3};
  if (below(state, 2)) shuffle(state, it.rank, order);
  int64_t stride = 1;
  for (int i = it.rank - 1; i >= 0; i--) {
    it.strides[order[i]] = stride;
    stride *= it.shape[order[i]] * (has_gap && i == it.rank - 1 ? 3 : 1);
  }
  return it;
}

static int64_t count_sectors(const layout *it, int element_bytes) {
  int64_t count = 1, span = 1, sectors = 0;
  for (int axis = 0; axis < it->rank; axis++) {
    count *= it->shape[axis];
    span += (it->shape[axis] - 1) * it->strides[axis];
  }
  bool *seen = calloc((size_t)span, sizeof *seen);
  for (int64_t flat = 0; flat < count; flat++) {
    int64_t offset = 0, rest = flat;
    for (int axis = 0; axis < it->rank; rest /= it->shape[axis++]) offset += rest % it->shape[axis] * it->strides[axis];
    bool *sector = &seen[offset * element_bytes / SECTOR_BYTES];
    sectors += !*sector;
    *sector = true;
  }
  free(seen);
  return sectors;
}

static void print_list(FILE *file, int count, const int64_t *numbers) {
  for (int i = 0; i < count; i++) fprintf(file, "%s%lld", i ? ", " : "[", (long long)numbers[i]);
  fputs("]", file);
}

/* Returns the sectors that its tensors have. */
static int64_t draw_case(uint64_t seed, FILE *text) {
  static const char *const formulas[] = {"x * x + 1", "max(x, axes=[%d], keep=true)", "softmax(x, axes=[%d])",
                                         "layer_norm(x, axes=[%d])", "cumsum(x, axis=%d)"};
  uint64_t state = seed * 0x9e3779b97f4a7c15;
  int formula = (int)(seed % CLI_COUNT(formulas)), element_bytes = below(&state, 2) ? 2 : 4;
  layout x = draw_shape(&state), y = x;
  int axis = below(&state, x.rank);
  if (formula == 1) y.shape[axis] = 1;
  x = draw_strides(&state, x, !below(&state, 4));
  y = draw_strides(&state, y, false);
  fprintf(text, "input x: %s", element_bytes == 2 ? "bf16" : "f32");
  print_list(text, x.rank, x.shape);
  fputs(" strides ", text);
  print_list(text, x.rank, x.strides);
  fputs("; y = ", text);
  fprintf(text, formulas[formula], axis);
  fputs("; output y strides ", text);
  print_list(text, y.rank, y.strides);
  return count_sectors(&x, element_bytes) + count_sectors(&y, element_bytes);
}

TEST(random_layouts_move_few_more_sectors_than_they_have) {
  double logarithms = 0;
  int64_t accesses = 0, conflicts = 0;
  for (int seed = 0; seed < CASES; seed++) {
    char text[300];
    FILE *file = fmemopen(text, sizeof text, "w");
    int64_t needed = draw_case((uint64_t)seed, file);
    fclose(file);
    trial_result result = TRIAL(text, "", .gpu = "few", .counts = true, .tolerance = 0.02);
    double moved = (double)(result.counters.loaded_sectors + result.counters.stored_sectors) / (double)needed;
    ck_assert_msg(moved >= 1 && moved <= MOST_IN_ONE, "%.2f times the sectors, for %s, by %s", moved, text,
                  result.variants);
    logarithms += log(moved);
    accesses += result.counters.shared_accesses;
    conflicts += result.counters.bank_conflicts;
  }
  ck_assert_double_le(exp(logarithms / CASES), MOST_IN_ALL);
  ck_assert_double_le((double)conflicts / (double)accesses, MOST_CONFLICTS);
}
