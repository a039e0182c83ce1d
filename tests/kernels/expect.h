/* Trials of one kind of variant. Which candidate is first changes with the cost model, so a test of a schedule asks for
 * its own by FORCE. EXPECT is for what any good first choice has, such as vectors for dense tensors. */
#pragma once

#include "support/test.h"
#include "support/trial.h"
#include "support/wanted.h"

#include <stdio.h>
#include <string.h>

#define EXPECT(words, ...) expect_variant(TRIAL(__VA_ARGS__), words)
#define FORCE(words, ...) EXPECT(words, __VA_ARGS__, .wanted = (words))

static inline trial_result expect_variant(trial_result result, const char *words) {
  ck_assert_msg(variants_say(result.variants, words), "expected '%s' in: %s", words, result.variants);
  return result;
}
