/* Writing a kernel's instructions as CUDA statements, for one pack. The schedule around them provides `at`, the pack's
 * place in the loop.
 *
 * What is the same for all of a pack's elements is written once, ahead of a loop over them, and so are the loads. An
 * offset that is a vector's is needed for the first element only. Each statement is written when it is first needed in
 * the current C block. */
#pragma once

#include "kernels/choose/kernel.h"

/* The forms in which an instruction is in scope, as bits. */
enum {
  DF_HAS_FIRST = 1,   /* its value for element 0, which is all there is to a uniform one */
  DF_HAS_ELEMENT = 2, /* its value for element j */
  DF_HAS_ALL = 4,     /* a pack or an array */
};

/* A kernel has its program's instructions, and a few for each of its parameters. */
enum { DF_MOST_WRITTEN = DF_MOST_INSTRUCTIONS + 4 * DF_MOST_ARGUMENTS };

typedef struct df_in_scope {
  uint8_t has[DF_MOST_WRITTEN];
} df_in_scope;

typedef struct df_code_set {
  bool has[DF_MOST_WRITTEN];
} df_code_set;

typedef struct df_source_writer {
  df_text *text;
  const df_kernel *kernel;
  const df_program *program; /* these two are the kernel's */
  const df_tiling *tiling;
  int number; /* of the kernel, among its variant's */
  int indent;
  df_in_scope scope;
} df_source_writer;

#define DF_EACH_CODE(w, each) for (df_code each = 1; (each) < (w)->program->code.count; (each)++)

static inline const df_instruction *df_written(const df_source_writer *w, df_code code) {
  return df_code_at(w->program, code);
}

/* A slot of one element is too little work to branch around. It is computed even if it is empty, to no effect. */
static inline bool df_skips_empty_slots(const df_tiling *tiling) { return tiling->width > 1; }

/* One indented line. Beside %s and %d the format has, each for a df_code: %F, its value for the first element; %J, for
 * element j; %T, the type that it is computed in; %E, the type of its elements in memory; %P, the type of its pack; and
 * for an access %M, its tensor. */
void df_line(df_source_writer *w, const char *format, ...);

/* A line that opens a block, and the end of it, which forgets what was written inside. */
#define df_open(w, ...) (df_line(w, __VA_ARGS__), (w)->indent++, (w)->scope)
void df_close(df_source_writer *w, const df_in_scope *outer, const char *ending);

/* Brings an instruction's value for the first element into scope. */
void df_write_first(df_source_writer *w, df_code code);

/* Makes sure that `x<code>` is the loaded pack, or that the load is on its way to `cells<code>`. */
void df_write_load(df_source_writer *w, df_code code);
void df_write_load_to_cells(df_source_writer *w, df_code code);

/* Starts to bring a load's pack to the L2 cache. */
void df_write_prefetch(df_source_writer *w, df_code code);

/* Takes out of `at` the elements for which a guard is false. */
void df_write_narrowing(df_source_writer *w, df_code guard);

/* Writes the statements that compute `targets`: stores, accumulations and a scan's terms, or values to keep in this
 * block. */
void df_write_targets(df_source_writer *w, const df_code_set *targets);

/* Whether its places are those of device/tile.cuh. */
static inline bool df_is_tiled(const df_source_writer *w) { return w->kernel->boxes.count > 0; }
