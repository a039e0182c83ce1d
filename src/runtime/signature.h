/* What a plan takes and gives, and how its symbols follow from the inputs. A signature never changes once it is made.
 */
#pragma once

#include "fusion/plan.h"
#include "runtime/form.h"

enum { DF_NO_VALUE = -1 };

typedef DF_LIST(const df_atom *) df_symbol_list;

/* An input or an output. */
typedef struct df_port {
  const char *title; /* for messages: input "x" */
  const df_named_value *declared;
  df_form form;
  int device;
  bool by_value;
  bool repeats;   /* the port before it is of its kind and form, as a decoder's caches are */
  int equals;     /* the entry of the dim that a host scalar equals, or -1 */
  int first_step; /* that writes it, for an output; else -1 */
} df_port;

typedef enum df_clue_kind { DF_CLUE_SIZE, DF_CLUE_STRIDE, DF_CLUE_SCALAR, DF_CLUE_EQUALITY } df_clue_kind;

/* A dim whose value a call reveals: `dim` is an input's size, stride or value, or else `dim` equals `other`. */
typedef struct df_clue {
  df_clue_kind kind;
  int input, axis;
  df_dim dim, other;
  int symbol; /* the one that `dim` is, or -1; only then is the rest set */
  df_symbol_list symbols;
  const bool *linear; /* by position in `symbols` */
  df_formulas formulas;
  int dim_entry, other_entry;
} df_clue;

typedef struct df_check {
  df_condition condition;
  int entry;
  df_symbol_list symbols; /* listed only where there are sizers */
} df_check;

typedef struct df_sized_form {
  df_form form;
  df_symbol_list *symbols; /* by axis */
} df_sized_form;

/* A step that gives symbols which no input's shape has: one that reads a size, or an opaque op. */
typedef struct df_sizer {
  int step;
  df_symbol_list symbols;
  df_sized_form *results; /* of an opaque op */
} df_sizer;

typedef enum df_symbol_source { DF_FROM_INPUTS, DF_FROM_HOST_OP, DF_FROM_DATA } df_symbol_source;

typedef struct df_signature {
  int input_count, port_count; /* outputs follow the inputs */
  df_port *ports;
  const df_scope *scope; /* the plan's */
  int symbol_count;
  df_symbol_list needed;
  DF_LIST(df_clue) clues; /* those that are one symbol come first */
  int clue_entries;       /* the most that a clue's formulas have */
  DF_LIST(df_check) checks;
  DF_LIST(df_sizer) sizers;  /* in order */
  df_symbol_source *sources; /* by symbol number */
} df_signature;

/* Adds the ports' dims and the constraints to `formulas`, and lives in its arena. `device` is an ordinal, or DF_CPU.
 * For a plan for few rows, `general` is that of the first plan, since the graph may be growing on another thread. */
df_status df_signature_init(df_signature *signature, df_formulas *formulas, const df_plan *plan, int device,
                            const df_signature *general);

/* Adds to `symbols` those of a dim that are not yet in `seen`. */
void df_symbols_of_dim(df_arena *arena, df_table *seen, df_symbol_list *symbols, df_dim dim);
