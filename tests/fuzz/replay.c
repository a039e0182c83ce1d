/* Runs each target on the files in its folder under cases/: a few seeds, and every input that once showed a fault. */
#include "base/env.h"
#include "fuzz.h"
#include "support/test.h"

#include <glob.h>
#include <stdio.h>

static const struct {
  const char *files;
  void (*run)(const uint8_t *bytes, size_t length);
} targets[] = {
    {SOURCE_ROOT "/tests/fuzz/cases/dims/*", fuzz_dims},       {SOURCE_ROOT "/tests/fuzz/cases/df/*", fuzz_df},
    {SOURCE_ROOT "/tests/fuzz/cases/onnx/*", fuzz_onnx},       {SOURCE_ROOT "/tests/fuzz/cases/dfx/*", fuzz_dfx},
    {SOURCE_ROOT "/tests/fuzz/cases/tensors/*", fuzz_tensors},
};

TEST_EACH(no_kept_input_shows_a_fault, DF_COUNT(targets)) {
  static uint8_t bytes[1 << 16];
  glob_t found;
  ck_assert_int_eq(glob(targets[_i].files, 0, NULL, &found), 0);
  for (size_t i = 0; i < found.gl_pathc; i++) {
    FILE *file = fopen(found.gl_pathv[i], "rb");
    size_t length = fread(bytes, 1, sizeof bytes, file);
    ck_assert_msg(feof(file), "%s is too long", found.gl_pathv[i]);
    fclose(file);
    targets[_i].run(bytes, length);
  }
  globfree(&found);
}
