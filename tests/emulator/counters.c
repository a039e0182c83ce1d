/* What a GPU's counters would say of a launch: the sectors that its warps touch, and their bank conflicts.
 *
 * Threads run one after another here, so a warp's access is put together afterwards: it is what its threads did on
 * their nth visit to one place in the code. */
#include "cluster.h"

#include <stdlib.h>

enum { SECTOR_BYTES = 32, BANKS = 32, BANK_BYTES = 4, MOST_PLACES = 256 };

typedef struct touch {
  uintptr_t place, warp_and_visit;
  uintptr_t unit; /* a sector of memory, or a word of shared memory */
  emulated_space space;
  int bytes;
} touch;

static struct {
  touch *touches; /* of the running cluster */
  size_t count, capacity;
  const void *places[MOST_PLACES];
  int place_count;
  uint32_t *visits; /* by place, then by thread of the cluster */
  emulator_counters totals;
} tally;

void emulator_start_counting(void) {
  LOCK();
  machine.is_counting = true;
  tally.totals = (emulator_counters){0};
}

emulator_counters emulator_stop_counting(void) {
  LOCK();
  machine.is_counting = false;
  return tally.totals;
}

static size_t cluster_threads(void) { return (size_t)cluster.launch->threads * cluster.launch->cluster_blocks; }

void count_access(emulated_space space, const void *address, int bytes) {
  const void *place = __builtin_return_address(0);
  int number = 0;
  while (number < tally.place_count && tally.places[number] != place) number++;
  if (number == MOST_PLACES) thread_fault("has too many accesses to count");
  if (number == tally.place_count) tally.places[tally.place_count++] = place;
  if (!tally.visits && !(tally.visits = calloc(MOST_PLACES * cluster_threads(), sizeof *tally.visits))) abort();
  size_t thread = (size_t)(cluster.block - cluster.blocks) * cluster.launch->threads + machine.thread.x;
  uintptr_t visit = tally.visits[number * cluster_threads() + thread]++;
  if (!address) return;
  if (tally.count == tally.capacity &&
      !(tally.touches = reallocarray(tally.touches, tally.capacity = 2 * tally.count + 1024, sizeof(touch))))
    abort();
  uintptr_t unit = (uintptr_t)address / (space == EMULATED_SHARED ? BANK_BYTES : SECTOR_BYTES);
  tally.touches[tally.count++] = (touch){(uintptr_t)place, thread / WARP_LANES << 32 | visit, unit, space, bytes};
}

static bool are_one_access(const touch *a, const touch *b) {
  return a->place == b->place && a->warp_and_visit == b->warp_and_visit;
}

static int compare_touches(const void *first, const void *second) {
  const touch *a = first, *b = second;
  if (a->place != b->place) return a->place < b->place ? -1 : 1;
  if (a->warp_and_visit != b->warp_and_visit) return a->warp_and_visit < b->warp_and_visit ? -1 : 1;
  return (a->unit > b->unit) - (a->unit < b->unit);
}

static void add_up(const touch *first, const touch *end) {
  int in_bank[BANKS] = {0}, units = 0, turns = 0;
  for (const touch *it = first; it < end; it++) {
    if (it > first && it->unit == it[-1].unit) continue;
    units++;
    if (++in_bank[it->unit % BANKS] > turns) turns = in_bank[it->unit % BANKS];
  }
  if (first->space == EMULATED_LOAD) tally.totals.loaded_sectors += units;
  if (first->space == EMULATED_STORE) tally.totals.stored_sectors += units;
  if (first->space != EMULATED_SHARED) return;
  int least_turns = first->bytes > BANK_BYTES ? 2 : 1;
  tally.totals.shared_accesses++;
  tally.totals.bank_conflicts += turns > least_turns ? turns - least_turns : 0;
}

void count_cluster(void) {
  if (tally.count) qsort(tally.touches, tally.count, sizeof(touch), compare_touches);
  for (size_t first = 0, end = 0; first < tally.count; first = end) {
    while (end < tally.count && are_one_access(&tally.touches[first], &tally.touches[end])) end++;
    add_up(&tally.touches[first], &tally.touches[end]);
  }
  free(tally.touches);
  free(tally.visits);
  tally.touches = NULL;
  tally.visits = NULL;
  tally.count = tally.capacity = tally.place_count = 0;
}
