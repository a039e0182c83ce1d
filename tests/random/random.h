/* Random graphs, held against the reference evaluator. A graph is .df text with one statement for each value, so a
 * failure shrinks to a file that a person can read. Everything follows from the seed. */
#pragma once

#include "graph/build.h"
#include "support/draw.h"

#include <dimfuse/code.h>
#include <dimfuse/formats.h>

#include <stdatomic.h>

enum { MOST_STATEMENTS = 48, STATEMENT_BYTES = 400, SYMBOL_COUNT = 5, TRIALS_PER_GRAPH = 4 };

/* Four sizes, and one that pads rows or is a stride. */
#define SYMBOLS "ABCDP"

#define ONE_OF(state, array) ((array)[below(state, DF_COUNT(array))])

/* Statement i defines the value `vi`. */
typedef struct statement {
  enum { UNUSED, INPUT, EXPRESSION, OPAQUE } kind;
  char text[STATEMENT_BYTES];    /* a type, an expression, or the type that an opaque copy gives */
  char strides[STATEMENT_BYTES]; /* of an input or an output; may be "" */
  int copied;                    /* the opaque op's operand */
  bool output;
} statement;

typedef struct program {
  int count;
  statement statements[MOST_STATEMENTS];
  bool fixed;     /* plan it with every size a number, for one trial */
  bool reprinted; /* run what it prints as */
} program;

typedef struct trial {
  int64_t sizes[SYMBOL_COUNT];
  uint64_t seed;
  bool whole;      /* reals are small integers, so sums are exact and ties are common */
  bool specials;   /* some reals are NaN or infinite */
  bool misaligned; /* some tensors start off a 16-byte boundary */
  /* Unless NULL, it runs only if a candidate's line matches this pattern, and takes one that does. */
  const char *wanted;
} trial;

/* ---- program.c */

/* With `sizes`, the symbols are fixed. Valid until the next call. */
const char *program_text(const program *code, const int64_t *sizes, bool outputs);
df_graph *program_parse(df_context *context, const program *code);
df_value program_value(const df_graph *graph, int index);
bool mentions(const statement *line, int index);
bool is_used(const program *code, int index);

/* "f32[A, 3]" */
void write_type(char *text, df_graph *graph, df_dtype dtype, int rank, const df_dim *shape);
int64_t evaluate(df_graph *graph, df_dim dim, const int64_t *sizes);

/* The elements of the largest value, or -1 if the sizes break a constraint. */
int64_t largest_value(df_graph *graph, const int64_t *sizes);
bool has_chain(df_graph *graph);

/* ---- generate.c and sizes.c */

void generate(program *code, uint64_t seed);

/* False if no sizes were found that suit the graph. */
bool choose_trial(df_graph *graph, uint64_t seed, int number, int64_t most_elements, trial *chosen);

/* ---- bounds.c */

/* By node id: an f64 value that says how far from the reference a correct kernel may be at each element, which is
 * infinite where anything goes; or NULL where it must be exact. The values are added to the graph. For free(). */
df_value *add_bounds(df_graph *graph, bool chained);

/* ---- candidates.c */

void set_sizes(df_call *call, const int64_t *sizes);

/* Sets which candidate each step takes, for calls that have not yet been bound at the trial's sizes. False if
 * none is the wanted one. */
bool draw_candidates(df_context *context, df_executable *executable, const trial *setting);

/* ---- compare.c */

/* Shared by all processes. */
typedef struct tally {
  atomic_llong next_seed, graphs, failures, trials, elements, exact_elements, unchecked_elements;
  atomic_flag busy;
  int word_count;
  struct {
    char text[40];
    long long count;
  } words[128]; /* from the descriptions of the variants that ran */
} tally;

/* Plans once, and runs each trial. Returns the index of the first that fails, having said why in `why`, or -1. */
int run_trials(const program *code, const trial *trials, int count, df_device *device, tally *totals,
               char why[DF_MESSAGE_BYTES]);

/* ---- shrink.c */

void shrink(program *code, trial *failing, bool (*fails)(const program *code, const trial *attempt));
