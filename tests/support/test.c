#include "support/test.h"

#include <stdlib.h>
#include <string.h>

enum { SECONDS_FOR_A_TEST = 120 };

static Suite *suite;
static SRunner *volatile runner; /* where a leak checker finds it, in each test's process */

void test_register(const char *file, const TTest *test, int count) {
  static const char *current_file;
  static TCase *current;
  if (!suite) suite = suite_create("dimfuse");
  if (!current_file || strcmp(file, current_file) != 0) {
    const char *name = strrchr(file, '/') + 1;
    current_file = file;
    current = tcase_create(strndup(name, strcspn(name, ".")));
    tcase_set_timeout(current, SECONDS_FOR_A_TEST);
    suite_add_tcase(suite, current);
  }
  tcase_add_loop_test(current, test, 0, count);
}

int main(void) {
  setenv("DIMFUSE_CACHE", BUILD_ROOT "/tests/cache", 0); /* never the user's own */
  runner = srunner_create(suite);
  srunner_run_all(runner, CK_ENV);
  return srunner_ntests_failed(runner) ? EXIT_FAILURE : EXIT_SUCCESS;
}
