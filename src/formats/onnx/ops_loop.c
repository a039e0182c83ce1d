/* Loop, Scan and SequenceMap. Each runs a body again and again, on values that it carries from pass to pass and on an
 * item of each of some others, and collects an item of each further result.
 *
 * A few passes of a known count are written out. Otherwise the op is the host's, and the body is tried until the forms
 * of the carried values no longer change. */
#include "formats/onnx/parts.h"
#include "formats/onnx/trial.h"

enum { LOOP, SCAN, MAP };

typedef struct loop {
  onnx_call *call;
  int leading;         /* the body's inputs before the carried ones: a Loop's count and condition */
  int carried, walked; /* how many operands of each kind; they come in that order */
  df_value *operands;  /* the first of those */
  df_dim passes;       /* how many, or how many at most; or NULL */
  bool may_stop;       /* before that */
} loop;

static int collected(const loop *it) { return it->call->result_count - it->carried; }
static int input_count(const loop *it) { return it->leading + it->carried + it->walked; }

/* A Loop's body gives its condition first. */
static int first_output(const loop *it) { return it->leading ? 1 : 0; }
static int output_count(const loop *it) { return first_output(it) + it->call->result_count; }

/* One of a Scan's axes or directions. */
static int64_t setting(const loop *it, const char *name, int index) {
  const onnx_attribute *list = df_onnx_attribute(it->call, name, ONNX_INTEGERS);
  if (list && (size_t)index >= list->n_integers) ONNX_REFUSE(it->call, "the attribute '%s' is too short", name);
  return list && !df_onnx_failed(it->call) ? list->integers[index] : 0;
}

static int walked_axis(const loop *it, int index) {
  return df_onnx_axis(it->call, setting(it, "scan_input_axes", index), it->operands[it->carried + index]->rank);
}

/* ---- Writing the passes out */

static df_value walked_item(const loop *it, int index, int64_t pass) {
  df_graph *g = it->call->graph;
  df_value whole = it->operands[it->carried + index];
  if (it->call->op->variant == MAP) {
    const onnx_note *note = df_onnx_note_of(it->call->frame->importer, whole);
    return note->kind == ONNX_SEQUENCE ? note->items[pass] : whole;
  }
  int64_t at = setting(it, "scan_input_directions", index) ? -1 - pass : pass;
  return df_take(g, whole, df_integer(g, DF_I64, at), walked_axis(it, index));
}

static df_value collect(const loop *it, int index, df_value *items, int count) {
  df_graph *g = it->call->graph;
  if (it->call->op->variant == MAP) return df_onnx_delegate(it->call, "SequenceConstruct", count, items);
  int axis = df_onnx_axis(it->call, setting(it, "scan_output_axes", index), df_value_rank(items[0]) + 1);
  for (int i = 0; i < count; i++) items[i] = df_unsqueeze(g, items[i], DF_AXIS(axis));
  df_value stacked = df_concat(g, count, items, axis);
  return setting(it, "scan_output_directions", index) ? df_flip(g, stacked, axis) : stacked;
}

static df_value unroll(const loop *it, int passes) {
  onnx_call *call = it->call;
  df_graph *g = call->graph;
  df_value *items = DF_NEW(&call->frame->importer->arena, df_value, (size_t)collected(it) * (size_t)passes);
  for (int i = 0; i < it->carried; i++) call->results[i] = it->operands[i];
  for (int pass = 0; pass < passes && !df_onnx_failed(call); pass++) {
    onnx_frame frame;
    const onnx_graph *body = df_onnx_body(call, "body", input_count(it), output_count(it), &frame);
    frame.is_repeated = true;
    for (int i = -it->leading; body && i < it->carried + it->walked; i++) {
      df_value value = i == -2           ? df_integer(g, DF_I64, pass)
                       : i == -1         ? df_integer(g, DF_BOOL, 1)
                       : i < it->carried ? call->results[i]
                                         : walked_item(it, i - it->carried, pass);
      df_onnx_define(&frame, body->inputs[it->leading + i]->name, value);
    }
    if (body) df_onnx_import_body(&frame, body);
    for (int i = 0; body && !df_onnx_failed(call) && i < call->result_count; i++) {
      df_value *place = i < it->carried ? &call->results[i] : &items[(size_t)(i - it->carried) * passes + pass];
      *place = df_onnx_output(&frame, body->outputs[first_output(it) + i]->name);
    }
  }
  for (int i = 0; i < collected(it) && !df_onnx_failed(call); i++)
    call->results[it->carried + i] = collect(it, i, items + (size_t)i * passes, passes);
  return call->results[0];
}

/* ---- Trying the body */

static onnx_form walked_form(const loop *it, int index) {
  onnx_form form = df_onnx_form_of(it->call->frame->importer, it->operands[it->carried + index]);
  if (it->call->op->variant == MAP) return form.note.kind == ONNX_SEQUENCE ? (onnx_form){.type = form.note.item} : form;
  if (form.type.rank != DF_UNKNOWN_RANK) df_onnx_drop_axis(&form.type, walked_axis(it, index));
  return form;
}

/* One try. Widens the carried `forms`, and sets the others to those of one item. Returns whether to try again. */
static bool try_pass(loop *it, onnx_trial *trial, onnx_form *forms) {
  if (it->leading) {
    df_onnx_trial_input(trial, 0, &(onnx_form){.type.dtype = DF_I64});
    df_onnx_define(&trial->frame, trial->body->inputs[1]->name, df_integer(trial->graph, DF_BOOL, 1));
  }
  for (int i = 0; i < it->carried + it->walked; i++) {
    onnx_form form = i < it->carried ? forms[i] : walked_form(it, i - it->carried);
    df_onnx_trial_input(trial, it->leading + i, &form);
  }
  bool runs = !df_onnx_failed(it->call) && df_onnx_trial_run(trial), changed = false;
  for (int i = 0; i < it->call->result_count; i++) {
    onnx_form form = runs ? df_onnx_trial_form(trial, first_output(it) + i) : (onnx_form){.type.rank = DF_UNKNOWN_RANK};
    if (i < it->carried)
      changed |= df_onnx_meet_forms(trial->scope, &forms[i], &form);
    else
      forms[i] = form;
  }
  df_number goes_on = {0};
  if (runs && it->leading) df_uniform_number(df_onnx_trial_value(trial, 0), &goes_on);
  it->may_stop |= it->leading && !goes_on.integer;
  return runs && changed;
}

static onnx_form *try_body(loop *it) {
  onnx_call *call = it->call;
  onnx_form *forms = DF_NEW(&call->frame->importer->arena, onnx_form, call->result_count);
  for (int i = 0; forms && i < it->carried; i++) forms[i] = df_onnx_form_of(call->frame->importer, it->operands[i]);
  for (bool again = true; again && forms;) {
    onnx_trial trial;
    again = df_onnx_trial_open(&trial, call, "body", input_count(it), output_count(it)) && try_pass(it, &trial, forms);
    df_onnx_trial_close(&trial);
  }
  return df_onnx_failed(call) ? NULL : forms;
}

/* Whether every pass can be built of primitives' values. */
static bool can_unroll(const loop *it, const onnx_form *forms, int64_t passes) {
  bool can = !it->may_stop && passes >= 1 && passes <= ONNX_MOST_UNROLLED;
  for (int i = it->carried; i < it->carried + it->walked; i++) {
    const onnx_note *note = df_onnx_note_of(it->call->frame->importer, it->operands[i]);
    can &= note->kind == ONNX_SEQUENCE ? note->items != NULL : df_onnx_is_known(it->operands[i]);
  }
  for (int i = it->carried; i < it->call->result_count; i++)
    can &= forms[i].type.dtype != DF_NO_DTYPE && forms[i].type.rank != DF_UNKNOWN_RANK;
  return can;
}

static df_value repeat(loop *it) {
  onnx_call *call = it->call;
  if (it->carried < 0 || collected(it) < 0) return ONNX_REFUSE(call, "its inputs and outputs do not pair up");
  for (int i = 0; i < it->carried + it->walked; i++)
    if (!it->operands[i]) return ONNX_REFUSE(call, "%s cannot do without a value that its body takes", call->node->op);
  onnx_form *forms = try_body(it);
  int64_t passes;
  if (!forms) return NULL;
  if (df_dim_is_constant(it->passes, &passes) && can_unroll(it, forms, passes)) return unroll(it, (int)passes);

  df_dim count = it->passes;
  if (collected(it) && (!count || it->may_stop)) count = df_onnx_data_size(call, count);
  for (int i = 0; i < collected(it); i++) {
    onnx_form *form = &forms[it->carried + i];
    if (call->op->variant == MAP)
      *form = (onnx_form){{DF_NO_DTYPE, 1, {count}}, {.kind = ONNX_SEQUENCE, .item = form->type}};
    else
      df_onnx_insert_axis(call, &form->type, setting(it, "scan_output_axes", i), count);
  }
  call->reason = "it may make more than 64 passes, or stop early";
  return df_onnx_opaque_forms(call, forms);
}

/* ---- The ops */

static df_value counted_loop(onnx_call *call) {
  loop it = {call, .leading = 2, .carried = call->operand_count > 2 ? call->operand_count - 2 : 0};
  it.operands = call->operands + (it.carried ? 2 : 0);
  df_dim most = df_onnx_operand_dim(call, 0), starts = df_onnx_operand_dim(call, 1), zero = df_onnx_number(call, 0);
  if (most) it.passes = df_dim_simplify(call->scope, df_dim_max(call->scope, most, zero));
  it.may_stop = df_onnx_optional(call, 1) && !(starts && df_proves(call->scope, starts, DF_NE, zero));
  return repeat(&it);
}

static void count_passes(loop *it, df_dim length) {
  if (it->passes) df_graph_require(it->call->graph, it->passes, DF_EQ, length, "its inputs differ in length");
  it->passes = df_dim_simplify(it->call->scope, length);
}

/* In opset 8 each tensor has a batch axis in front, and the first operand has each batch's length. */
static df_value batched_scan(onnx_call *call, loop it) {
  df_graph *g = call->graph;
  df_dim batch = NULL;
  df_value *firsts = DF_NEW(&call->frame->importer->arena, df_value, it.carried + it.walked);
  for (int i = 0; firsts && i < it.carried + it.walked; i++) {
    df_value x = df_onnx_operand(call, 1 + i, "a batch", 1 + (i >= it.carried), DF_MAX_RANK);
    if (!x || x->dtype == DF_NO_DTYPE) return df_onnx_opaque(call, 0, NULL);
    batch = x->shape[0];
    if (i >= it.carried) count_passes(&it, x->shape[1]);
    firsts[i] = df_broadcast(g, df_real_like(g, x, 0), x->rank - 1, x->shape + 1);
  }
  it.operands = firsts;
  onnx_form *forms = df_onnx_failed(call) ? NULL : try_body(&it);
  for (int i = 0; forms && i < call->result_count; i++) {
    if (i >= it.carried) df_onnx_insert_axis(call, &forms[i].type, 0, it.passes);
    df_onnx_insert_axis(call, &forms[i].type, 0, batch);
  }
  call->reason = "it scans batches, as in opset 8";
  return df_onnx_opaque_forms(call, forms);
}

static df_value scan(onnx_call *call) {
  bool has_batch = call->opset < 9;
  loop it = {call, .walked = (int)df_onnx_count(call, "num_scan_inputs"), .operands = call->operands};
  it.carried = call->operand_count - has_batch - it.walked;
  if (it.carried < 0 || collected(&it) < 0) return ONNX_REFUSE(call, "its inputs and outputs do not pair up");
  if (has_batch) return df_onnx_first_unknown(call) < 0 ? batched_scan(call, it) : df_onnx_opaque(call, 0, NULL);
  for (int i = 0; i < it.walked; i++) {
    df_value whole = it.operands[it.carried + i];
    if (!whole || whole->rank == DF_UNKNOWN_RANK) continue;
    int axis = walked_axis(&it, i);
    if (!df_onnx_failed(call)) count_passes(&it, whole->shape[axis]);
  }
  return df_onnx_failed(call) ? NULL : repeat(&it);
}

static df_value map_sequences(onnx_call *call) {
  loop it = {call, .walked = call->operand_count, .operands = call->operands};
  if (df_onnx_note_of(call->frame->importer, call->operands[0])->kind != ONNX_SEQUENCE)
    return df_onnx_opaque(call, 0, NULL);
  for (int i = 0; i < it.walked; i++)
    if (df_onnx_note_of(call->frame->importer, call->operands[i])->kind == ONNX_SEQUENCE)
      count_passes(&it, call->operands[i]->shape[0]);
  return repeat(&it);
}

const onnx_op df_onnx_loop_ops[] = {
    {"Loop", counted_loop, 0, ONNX_ANY, LOOP, ONNX_TAKES_UNKNOWN},
    {"Scan", scan, 0, ONNX_ANY, SCAN, ONNX_TAKES_UNKNOWN},
    {"SequenceMap", map_sequences, 1, ONNX_MANY, MAP, ONNX_TAKES_UNKNOWN},
    {0},
};
