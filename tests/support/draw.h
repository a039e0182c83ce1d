/* Seeded random numbers, by SplitMix64. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

static inline uint64_t draw(uint64_t *state) {
  uint64_t bits = *state += 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

static inline int below(uint64_t *state, int limit) { return (int)(draw(state) % (uint64_t)limit); }
static inline bool one_in(uint64_t *state, int odds) { return below(state, odds) == 0; }

static inline void shuffle(uint64_t *state, int count, int *order) {
  for (int i = 0; i < count; i++) {
    int j = below(state, i + 1);
    order[i] = j == i ? i : order[j];
    order[j] = i;
  }
}
