/* Importing a subgraph only to learn the types of its results. It may never run, so what it requires of the sizes must
 * not become a constraint: it goes into a graph and a scope of its own, which are then thrown away. */
#pragma once

#include "formats/onnx/call.h"
#include "formats/onnx/notes.h"

/* What is known of a value short of its elements. A size that is not known is NULL, and the note names no values. */
typedef struct onnx_form {
  df_type type;
  onnx_note note;
} onnx_form;

onnx_form df_onnx_form_of(const onnx_importer *importer, df_value value);

/* Keeps of `form` only what `other` has too. Returns whether that changed it. */
bool df_onnx_meet_forms(df_scope *scope, onnx_form *form, const onnx_form *other);

/* Makes the node an opaque op whose results have these forms. */
df_value df_onnx_opaque_forms(onnx_call *call, const onnx_form *forms);

/* It must not move while it is open, and meanwhile the call's own scope must gain no symbol or fact. */
typedef struct onnx_trial {
  const onnx_call *call;
  const onnx_graph *body;
  onnx_importer importer;
  onnx_frame frame;
  df_graph *graph;
  df_scope *scope;
} onnx_trial;

/* Prepares for the graph in that attribute, which must have so many inputs and outputs. Close it even on failure. */
bool df_onnx_trial_open(onnx_trial *trial, const onnx_call *call, const char *name, int inputs, int outputs);
void df_onnx_trial_close(onnx_trial *trial);

/* Gives an input of the subgraph a value of that form. */
void df_onnx_trial_input(onnx_trial *trial, int index, const onnx_form *form);

/* Imports the nodes. False on failure, and with none where their shapes cannot agree, so that they never run. */
bool df_onnx_trial_run(onnx_trial *trial);

df_value df_onnx_trial_value(onnx_trial *trial, int output);

/* An output's form, with dims that outlast the trial. */
onnx_form df_onnx_trial_form(onnx_trial *trial, int output);

/* The stand-in, in an importer's own graph, for a value of a graph around it. */
df_value df_onnx_mirror(onnx_importer *importer, df_value value);
