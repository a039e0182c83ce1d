/* Writing a program's instructions as CUDA statements, for one pack. The schedule around them provides `at`, the pack's
 * place in the loop.
 *
 * What is the same in all lanes is written once, ahead of a loop over the lanes, and so are the loads. An offset that
 * is a vector's is needed at lane 0 only. Each statement is written when it is first needed in the current C block. */
#pragma once

#include "kernels/group.h"

/* The forms in which an instruction is in scope, as bits. */
enum {
  DF_HAS_FIRST = 1, /* its value at lane 0, which is all there is to one that is the same in all lanes */
  DF_HAS_LANE = 2,  /* its value at lane j */
  DF_HAS_ALL = 4,   /* a pack or an array */
};

typedef struct df_scope_state {
  uint8_t has[DF_MOST_INSTRUCTIONS];
} df_scope_state;

typedef struct df_writer {
  df_text *text;
  const df_family *family;
  const df_key *key;
  const df_program *program;
  const df_form *form;
  int index; /* of the program */
  int depth;

  bool uniform[DF_MOST_INSTRUCTIONS];
  df_scope_state scope;
} df_writer;

void df_writer_begin(df_writer *w, int program);

/* One indented line. Beside %s and %d the format has, each for a df_code: %F, its value at lane 0; %L, at lane j; %T,
 * the type that it is computed in; %E, the type of its elements in memory; %P, the type of its pack. */
void df_line(df_writer *w, const char *format, ...);

/* A line that opens a block, and the end of it, which forgets what was written inside. */
#define df_open(w, ...) (df_line(w, __VA_ARGS__), (w)->depth++, (w)->scope)
void df_close(df_writer *w, const df_scope_state *outer, const char *ending);

const char *df_element_type(df_dtype dtype);
const char *df_tensor_role(const df_tensor_use *tensor);

/* Makes sure that `x<code>` is the loaded pack, or that the load is on its way to `staged<code>`. */
void df_write_load(df_writer *w, df_code code);
void df_write_staging(df_writer *w, df_code code);

/* Declares `tile<code>` for a store, or for a load, and then starts to fill it. */
void df_write_tile(df_writer *w, df_code code);

/* Writes the statements that compute `targets`: stores, accumulations and scans, or values to keep in this block. */
void df_write_targets(df_writer *w, const bool *targets);
