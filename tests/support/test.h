/* Check tests that register themselves: write `TEST(name) { ... }` in any file of a module's program. Each file is a
 * Check test case, so CK_RUN_CASE=arena runs the tests of arena.c. */
#pragma once

#include <check.h>

/* Runs the body `count` times, with `_i` from 0. */
#define TEST_EACH(name, count)                                                                                         \
  static void name##_body(int _i);                                                                                     \
  START_TEST(name) { name##_body(_i); }                                                                                \
  END_TEST                                                                                                             \
  __attribute__((constructor)) static void name##_register(void) { test_register(__FILE__, name, count); }             \
  static void name##_body(int _i __attribute__((unused)))

#define TEST(name) TEST_EACH(name, 1)

void test_register(const char *file, const TTest *test, int count);
