/* A graph taken all the way to a call, and runs of it on made-up inputs. */
#pragma once

#include "base/env.h"
#include "emulator/emulator.h"
#include "support/test.h"

#include <dimfuse/dimfuse.h>
#include <string.h>

enum { OFFLINE = -2, MOST_TENSORS = 8 }; /* OFFLINE stands for a device's ordinal */

typedef struct rig {
  df_context *context;
  df_device *device;
  df_graph *graph;
  df_plan *plan;
  df_executable *executable;
  df_call *call;
} rig;

/* For tests of cuBLAS's products, which are small enough to be fused. */
static const df_executable_options by_cublas = {.size = sizeof by_cublas, .most_fused_rows = -1};

/* A rig with a graph, and no plan yet. */
rig rig_parse(const char *text);

/* Fills in whatever is NULL after `graph`. A failure stays in the context. */
void rig_complete(rig *r, int ordinal, const df_executable_options *options);

/* These assert that all goes well. */
rig rig_open(const char *text, int ordinal, const df_executable_options *options);
rig rig_build(void (*build)(df_graph *graph), int ordinal, const df_executable_options *options);

/* Another context and call on the same executable, as a thread would have. */
rig rig_share(const rig *r);
void rig_close(rig *r);

#define ASSERT_CLEAR(r) ck_assert_msg(df_context_status((r)->context) == DF_OK, "%s", df_context_message((r)->context))

/* Asserts the context's failure, and words of its message; then clears it. */
#define ASSERT_FAILED(r, status, words)                                                                                \
  do {                                                                                                                 \
    ck_assert_msg(df_context_status((r)->context) == (status) && strstr(df_context_message((r)->context), words),      \
                  "status %d: %s", df_context_status((r)->context), df_context_message((r)->context));                 \
    df_context_clear((r)->context);                                                                                    \
  } while (0)

/* Binds from symbols alone, given as "B=2,N=3". */
void rig_bind_symbols(const rig *r, const char *dims);

/* One run's tensors, on the rig's device. Inputs hold small integers, from -3 to 3, so sums of products are exact. */
typedef struct tensors {
  int input_count, output_count;
  df_tensor inputs[MOST_TENSORS], outputs[MOST_TENSORS];
  int64_t layouts[2 * MOST_TENSORS][2][DF_MAX_RANK];
  void *workspace;
  size_t workspace_bytes, skew;
} tensors;

/* Each tensor starts `skew` bytes into its allocation. Nothing here asserts: a failure stays in the context. */
void tensors_make(const rig *r, const char *dims, size_t skew, tensors *t);
df_status tensors_run(const rig *r, const tensors *t, void *stream);
void tensors_free(const rig *r, tensors *t);

/* A sum of all outputs' elements, weighted by their places. */
double tensors_digest(const rig *r, const tensors *t, void *stream);

/* All four of those. */
double rig_digest(const rig *r, const char *dims, void *stream);

/* The same by df_call_execute, where `dims` gives only what the inputs need. */
double rig_execute(const rig *r, const char *dims);

/* Whether two digests agree as far as rounding lets them. */
bool digests_agree(double a, double b);

/* Runs both, and asserts that neither fails and that their digests agree. */
void assert_same_as(const rig *gpu, const rig *cpu, const char *dims);

/* Asserts that this leaves nothing on any GPU. */
void close_both(rig *gpu, rig *cpu);

/* The chosen commands of one kind, set-up apart. */
int rig_count_commands(const rig *r, const char *dims, df_command_kind kind);

/* A layer with all that a run can hold: constants, set-up work, sibling products, a gather, a reduction, a host scalar
 * and temporaries. Its symbols are B and S. */
void build_layer(df_graph *graph);

/* A constant of small integers. */
df_value small_constant(df_graph *graph, df_dtype dtype, int64_t rows, int64_t columns, int seed);
