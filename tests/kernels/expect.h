/* Runs .df text on an emulated GPU, holds it against the reference evaluator, and checks what kind of variant ran. */
#pragma once

#include "support/test.h"
#include "support/trial.h"

#include <stdio.h>
#include <string.h>

#define EXPECT(variant, ...) expect_variant(TRIAL(__VA_ARGS__), variant)

static inline trial_result expect_variant(trial_result result, const char *variant) {
  ck_assert_msg(strstr(result.variants, variant), "expected '%s' in: %s", variant, result.variants);
  return result;
}
