/* The context behind the public handle. Whatever outlives a call retains it. */
#pragma once

#include "base/env.h"

#include <stdatomic.h>

struct df_context {
  df_env env;
  atomic_int references;
  struct df_analysis *analyses; /* by program id; src/shape keeps the table, and each analysis retains the context */
};

/* Undone by df_context_free. */
df_context *df_context_retain(df_context *context);
