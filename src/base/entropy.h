/* Random bits from the system. */
#pragma once

#include "base/env.h"

#include <unistd.h>

/* Never 0, which stands for no seed. */
static inline uint64_t df_new_seed(df_env *env) {
  uint64_t bits = 0;
  if (getentropy(&bits, sizeof bits) != 0) df_fail(env, DF_ERROR_HOST, "the system gives no random bits for a seed");
  return bits | 1;
}
