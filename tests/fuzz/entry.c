/* libFuzzer's way in to the target that the build names. */
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length) {
  FUZZ_TARGET(bytes, length);
  return 0;
}
