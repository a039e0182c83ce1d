/* A value may decide a graph's very structure: the branch of an If, or the axes of a reduction. A reader that does not
 * know it leaves the op opaque, and notes that it has a question. Once a run has found the answer, the model is read
 * again with it. That gives the graph for this outcome, or else one that computes the next question. */
#pragma once

#include <dimfuse/graph.h>

enum { DF_MOST_ANSWER_BYTES = 512 };

/* It has no padding, and unused bytes are 0, so that lists of them can be compared as bytes. */
typedef struct df_reply {
  uint64_t question;
  uint8_t elements[DF_MOST_ANSWER_BYTES]; /* of the value that was asked for */
} df_reply;

/* A reader presumes what nearly always holds, such as that a computed size in a reshape is not 0. These replies, which
 * answer no question, are for sizes that break that. With the first, a dim's name is only a name. The second, plus an
 * input's index, has the input's sizes as int64_t, so that nothing is left to presume. */
#define DF_REPLY_PLAIN_NAMES (UINT64_C(1) << 63)
#define DF_REPLY_SIZES (DF_REPLY_PLAIN_NAMES + 1)

typedef struct df_rereading {
  int answer_count;
  const df_reply *answers;
  bool asks;           /* at a question without an answer it stops, and that value is the graph's one output */
  const char *host_op; /* one more kind of op to leave to the host, with its transposed form; or NULL */
  int assumption_count;
  const char *const *assumptions; /* that the host has made since the first reading */
} df_rereading;

typedef struct df_outcomes {
  uint64_t question; /* the first that has no answer, in the reader's own numbering; 0 for none */
  /* NULL for a graph that was not read from a model. The new graph has the same inputs, and must be freed first. It
   * changes nothing of `graph` or of its context, so any thread may call it. */
  df_graph *(*read_again)(const df_graph *graph, df_context *context, const df_rereading *how);
  int input_count, output_count; /* as it was read; a graph that has gained more is not the model's any longer */
  int constraint_count;          /* later ones are the host's */
  bool trusts_names;             /* a dim's name was taken for a formula */
} df_outcomes;
