/* Reading a claim. */
#pragma once

#include "shape/scope.h"

/* A condition that a claim takes for granted, and where in the text it comes from. */
typedef struct df_premise {
  df_condition condition;
  const char *at;
} df_premise;

typedef struct df_claim {
  df_condition condition;
  /* That each part as written is defined, inner parts first, and each `given` after its parts. */
  DF_LIST(df_premise) premises;
} df_claim;

/* Reads the whole of the reader's text, in the scope's arena. False on failure, as for df_dim_read. */
bool df_claim_read(df_scope *scope, df_dim_reader *reader, df_claim *claim);

/* Puts "column N: " before the message of a failure, counting characters from `text` to `at`. */
void df_fail_at_column(df_env *env, const char *text, const char *at);
