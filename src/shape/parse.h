/* Reading a question: a claim or a dim, and what is given. */
#pragma once

#include "shape/scope.h"

/* A condition that a question takes for granted, and where in the text it comes from. */
typedef struct df_premise {
  df_condition condition;
  const char *at;
} df_premise;

typedef struct df_question {
  df_condition condition; /* of a claim */
  df_dim dim;             /* of any other question */
  /* That each part as written is defined, inner parts first, and each `given` after its parts. */
  DF_LIST(df_premise) premises;
} df_question;

/* Reads the whole of the reader's text, in the scope's arena. False on failure, as for df_dim_read. */
bool df_question_read(df_scope *scope, df_dim_reader *reader, bool is_claim, df_question *question);

/* Puts "column N: " before the message of a failure, counting characters from `text` to `at`. */
void df_fail_at_column(df_env *env, const char *text, const char *at);
