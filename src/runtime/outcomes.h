/* An executable whose graph has a question (graph/outcomes.h) hands each call on. The answers so far name an executable
 * that either computes the next question, or is the outcome. Each is made when it is first met. */
#pragma once

#include "graph/outcomes.h"
#include "runtime/signature.h"

#include <dimfuse/runtime.h>

enum { DF_RECENT_OUTCOMES = 32 };

typedef struct df_outcome {
  int answer_count;
  df_reply *answers;
  df_executable *executable; /* in a context of its own */
  df_call *call;             /* in a call's list */
} df_outcome;

/* The latest first. An executable has one, under its lock, and so has each of its calls. */
typedef struct df_outcome_list {
  int count;
  df_outcome items[DF_RECENT_OUTCOMES];
} df_outcome_list;

/* What an executable's outcomes take over from it. */
typedef struct df_inheritance {
  df_symbol_list symbols; /* of the inputs, to which the host may give values */
  DF_LIST(const char *) assumptions;
} df_inheritance;

/* For a plan whose graph can be read again. It uses the plan's context. */
df_inheritance df_inheritance_of(df_arena *arena, const df_plan *plan);

/* Whether the plan's graph can be read again. */
bool df_plan_can_be_read_again(const df_plan *plan);

/* An executable of the plan's model as it is read again, in a context of its own. NULL on failure. */
df_executable *df_executable_again(struct df_env *env, const df_executable *first, const df_rereading *how);

df_status df_call_execute_outcome(df_call *call, int count, const df_tensor *inputs, df_allocator_of_tensors *allocate,
                                  void *user, void *stream);

/* For a call that has just failed to bind these inputs: runs them all the same, if the model takes their sizes and only
 * this reading of it does not. Otherwise the failure stands. */
df_status df_call_execute_unbound(df_call *call, int count, const df_tensor *inputs, df_allocator_of_tensors *allocate,
                                  void *user, void *stream);

/* `list` may be NULL, and is freed. */
void df_outcome_list_free(const struct df_env *env, df_outcome_list *list);
