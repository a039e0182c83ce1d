#include "formats/onnx/trial.h"

#include "base/checked.h"

#include <stdio.h>

/* How far back the work on a small value is copied, so that sizes computed around a subgraph are known within it. */
enum { MOST_MIRRORED_DEPTH = 24 };

/* ---- Forms */

onnx_form df_onnx_form_of(const onnx_importer *importer, df_value value) {
  onnx_form form = {value ? df_onnx_type_of(value) : (df_type){.rank = DF_UNKNOWN_RANK},
                    *df_onnx_note_of(importer, value)};
  form.note.wide = form.note.whole = NULL;
  form.note.items = NULL;
  return form;
}

bool df_onnx_meet_forms(df_scope *scope, onnx_form *form, const onnx_form *other) {
  onnx_note *note = &form->note;
  bool changed = note->presence != other->note.presence && note->presence != ONNX_PERHAPS;
  if (note->presence == ONNX_ABSENT) *form = *other;
  if (changed) note->presence = ONNX_PERHAPS;
  if (other->note.presence == ONNX_ABSENT) return changed;
  changed |= df_onnx_meet_types(scope, &form->type, &other->type);
  if (note->kind != other->note.kind && note->kind != ONNX_PLAIN) {
    note->kind = ONNX_PLAIN;
    return true;
  }
  if (note->kind != ONNX_SEQUENCE || other->note.is_vacant) return changed;
  if (!note->is_vacant) return df_onnx_meet_types(scope, &note->item, &other->note.item) || changed;
  note->item = other->note.item;
  note->is_vacant = false;
  return true;
}

df_value df_onnx_opaque_forms(onnx_call *call, const onnx_form *forms) {
  df_type *types = df_onnx_failed(call) ? NULL : DF_NEW(&call->frame->importer->arena, df_type, call->result_count);
  if (!types) return NULL;
  for (int i = 0; i < call->result_count; i++) types[i] = forms[i].type;
  df_onnx_opaque(call, call->result_count, types);
  for (int i = 0; i < call->result_count; i++) df_onnx_add_note(call->frame->importer, call->results[i], forms[i].note);
  return call->results[0];
}

/* ---- Values from outside */

static df_value stand_in(onnx_importer *importer, const onnx_form *form) {
  df_graph *graph = importer->graph;
  df_type type = form->type;
  char name[16];
  snprintf(name, sizeof name, "%d", graph->inputs.count);
  for (int i = 0; i < type.rank; i++)
    if (!type.shape[i]) type.shape[i] = df_dim_fresh(graph->scope, "varying");
  return df_onnx_add_note(importer, df_input(graph, name, type.dtype, type.rank, type.shape, NULL), form->note);
}

static bool is_worth_copying(df_value value, int depth) {
  if (value->kind == DF_NODE_CONSTANT) return true;
  int64_t count = df_constant_count(value);
  bool is_plain = value->kind >= DF_NODE_DIM && value->kind <= DF_NODE_REDUCE;
  return is_plain && count >= 0 && count <= DF_MOST_CONTENTS && depth < MOST_MIRRORED_DEPTH;
}

static df_value mirror(onnx_importer *importer, df_value value, int depth) {
  df_value copy = df_table_find(&importer->mirrors, &value, sizeof(df_value));
  if (copy) return copy;
  if (is_worth_copying(value, depth)) {
    df_value operands[DF_MOST_CONCAT_OPERANDS];
    struct df_node node = *value;
    node.operands = operands;
    for (int i = 0; i < node.operand_count; i++) operands[i] = mirror(importer, value->operands[i], depth + 1);
    copy = df_failed(importer->env) ? NULL : df_node_add(importer->graph, &node);
  } else {
    const onnx_importer *owner = importer->outer;
    while (owner->graph != value->graph) owner = owner->outer;
    onnx_form form = df_onnx_form_of(owner, value);
    copy = stand_in(importer, &form);
  }
  df_table_set(&importer->mirrors, &importer->arena, &value, sizeof(df_value), copy);
  return copy;
}

df_value df_onnx_mirror(onnx_importer *importer, df_value value) { return mirror(importer, value, 0); }

/* ---- Trials */

bool df_onnx_trial_open(onnx_trial *trial, const onnx_call *call, const char *name, int inputs, int outputs) {
  onnx_importer *outer = call->frame->importer;
  *trial = (onnx_trial){.call = call};
  trial->body = df_onnx_body(call, name, inputs, outputs, &trial->frame);
  trial->graph = trial->body ? df_graph_new_in(call->graph->analysis) : NULL;
  trial->scope = trial->graph ? df_scope_new(call->scope) : NULL;
  trial->importer = (onnx_importer){.graph = trial->graph,
                                    .env = outer->env,
                                    .model = outer->model,
                                    .reading = outer->reading,
                                    .outer = outer,
                                    .arena = {.env = outer->env},
                                    .ops = outer->ops,
                                    .functions = outer->functions,
                                    .inlining_left = outer->inlining_left};
  if (!trial->scope) return false;
  trial->graph->scope = trial->scope;
  trial->graph->loading = true;
  trial->frame.importer = &trial->importer;
  return true;
}

void df_onnx_trial_close(onnx_trial *trial) {
  trial->call->frame->importer->inlining_left = trial->importer.inlining_left;
  df_arena_free(&trial->importer.arena);
  df_graph_free(trial->graph);
  df_scope_free(trial->scope);
}

void df_onnx_trial_input(onnx_trial *trial, int index, const onnx_form *form) {
  df_onnx_define(&trial->frame, trial->body->inputs[index]->name, stand_in(&trial->importer, form));
}

bool df_onnx_trial_run(onnx_trial *trial) {
  df_env *env = trial->importer.env;
  df_onnx_import_body(&trial->frame, trial->body);
  if (env->status != DF_ERROR_SHAPE) return !df_failed(env);
  df_env_clear(env);
  return false;
}

df_value df_onnx_trial_value(onnx_trial *trial, int output) {
  return df_onnx_output(&trial->frame, trial->body->outputs[output]->name);
}

/* A size that has a symbol of the trial's own is lost. */
static void carry_out(const onnx_trial *trial, df_type *type) {
  df_scope *outer = trial->call->scope;
  for (df_dim *size = type->shape; size < type->shape + df_max64(type->rank, 0); size++)
    if (*size && (*size)->scope == trial->scope)
      *size =
          (*size)->newest < df_scope_symbol_count(outer) ? df_dim_parse(outer, df_dim_text(trial->scope, *size)) : NULL;
}

onnx_form df_onnx_trial_form(onnx_trial *trial, int output) {
  onnx_form form = df_onnx_form_of(&trial->importer, df_onnx_trial_value(trial, output));
  form.note.part = NULL;
  carry_out(trial, &form.type);
  carry_out(trial, &form.note.item);
  return form;
}
