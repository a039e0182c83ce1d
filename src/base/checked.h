/* 64-bit integer arithmetic that reports overflow, and division that rounds as Python's does. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Each is false on overflow. */
static inline bool df_checked_add(int64_t a, int64_t b, int64_t *sum) { return !__builtin_add_overflow(a, b, sum); }
static inline bool df_checked_sub(int64_t a, int64_t b, int64_t *rest) { return !__builtin_sub_overflow(a, b, rest); }
static inline bool df_checked_mul(int64_t a, int64_t b, int64_t *product) {
  return !__builtin_mul_overflow(a, b, product);
}

/* For b other than 0, and not INT64_MIN over -1. */
static inline int64_t df_floor_div(int64_t a, int64_t b) { return a / b - (a % b != 0 && (a < 0) != (b < 0)); }
static inline int64_t df_ceil_div(int64_t a, int64_t b) { return a / b + (a % b != 0 && (a < 0) == (b < 0)); }

static inline int64_t df_min64(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t df_max64(int64_t a, int64_t b) { return a > b ? a : b; }
