/* Sequences and optionals. Where a sequence's items are known, the ops that read it are only those values, or slices of
 * what was split. Where they are not, it still has a length and a type for its items. */
#include "formats/onnx/notes.h"
#include "formats/onnx/parts.h"

#include <string.h>

static const onnx_note *note_at(const onnx_call *call, int index) {
  return df_onnx_note_of(call->frame->importer, df_onnx_optional(call, index));
}

/* Leaves the making of the sequence to the host, should anybody need it. `length` may be NULL. */
static df_value make(onnx_call *call, df_dim length, onnx_note note) {
  note.kind = ONNX_SEQUENCE;
  note.presence = ONNX_PRESENT;
  call->reason = "it makes a sequence";
  return df_onnx_add_note(call->frame->importer, df_onnx_opaque(call, 1, &(df_type){DF_NO_DTYPE, 1, {length}}), note);
}

static void admit(df_scope *scope, onnx_note *note, df_value item) {
  df_type type = df_onnx_type_of(item);
  if (note->is_vacant) note->item = type;
  df_onnx_meet_types(scope, &note->item, &type);
  note->is_vacant = false;
}

/* What is known of the first operand, with its length; -1 unless its items are known. */
static onnx_note sequence_in(const onnx_call *call, df_dim *length, int64_t *count) {
  onnx_note note = *note_at(call, 0);
  if (note.kind != ONNX_SEQUENCE) note = (onnx_note){.item.rank = DF_UNKNOWN_RANK};
  *length = note.kind == ONNX_SEQUENCE ? call->operands[0]->shape[0] : NULL;
  if (!note.items || !df_dim_is_constant(*length, count)) *count = -1;
  return note;
}

/* ---- Making */

static df_value construct(onnx_call *call) {
  onnx_note note = {.is_vacant = true};
  note.item = (df_type){.dtype = df_onnx_element(call, "dtype", DF_F32), .rank = DF_UNKNOWN_RANK};
  for (int i = 0; i < call->operand_count; i++) admit(call->scope, &note, call->operands[i]);
  if (call->operand_count <= ONNX_MOST_ITEMS) note.items = call->operands;
  return make(call, df_onnx_number(call, call->operand_count), note);
}

/* The item at a position from the front, of a sequence that was split. */
static df_value cut(const onnx_call *call, const onnx_note *note, df_dim position) {
  df_graph *g = call->graph;
  df_scope *scope = call->scope;
  if (!note->part)
    return df_squeeze(g, df_onnx_part(g, note->whole, note->axis, position, df_onnx_number(call, 1)),
                      DF_AXIS(note->axis));
  df_dim start = df_dim_mul(scope, position, note->part),
         left = df_dim_sub(scope, note->whole->shape[note->axis], start);
  return df_onnx_part(g, note->whole, note->axis, start, df_dim_simplify(scope, df_dim_min(scope, note->part, left)));
}

static df_value split_unevenly(onnx_call *call, onnx_note note) {
  df_value x = note.whole;
  onnx_list lengths = df_onnx_list(call, 1, NULL);
  df_value *items = lengths.known && lengths.count <= ONNX_MOST_ITEMS && x->dtype != DF_NO_DTYPE
                        ? DF_NEW(&call->frame->importer->arena, df_value, lengths.count + 1)
                        : NULL;
  df_dim start = df_onnx_number(call, 0);
  for (int i = 0; items && i < lengths.count; start = df_dim_add(call->scope, start, lengths.items[i++]))
    items[i] = df_onnx_part(call->graph, x, note.axis, start, lengths.items[i]);
  if (items) df_graph_require(call->graph, start, DF_EQ, x->shape[note.axis], "the parts do not add up to the whole");
  note.item.shape[note.axis] = NULL;
  note.whole = NULL;
  note.items = items;
  return make(call, df_value_rank(call->operands[1]) == 1 ? call->operands[1]->shape[0] : NULL, note);
}

static df_value split(onnx_call *call) {
  df_scope *scope = call->scope;
  df_value x = call->operands[0], given = df_onnx_optional(call, 1);
  onnx_note note = {.item = df_onnx_type_of(x)};
  if (x->rank == DF_UNKNOWN_RANK) return make(call, NULL, note);
  note.whole = x;
  note.axis = df_onnx_axis(call, df_onnx_integer(call, "axis", 0), x->rank);
  note.part = given && !given->rank ? df_onnx_operand_dim(call, 1) : NULL;
  if (df_onnx_failed(call)) return NULL;
  if (given && !note.part) return split_unevenly(call, note);

  df_dim size = x->shape[note.axis], one = df_onnx_number(call, 1), zero = df_onnx_number(call, 0);
  if (!given && df_onnx_integer(call, "keepdims", 1)) note.part = one;
  if (note.part) {
    df_graph_require(call->graph, note.part, DF_GE, one, "a part is empty");
    note.item.shape[note.axis] = df_proves(scope, df_dim_mod(scope, size, note.part), DF_EQ, zero) ? note.part : NULL;
  } else {
    df_onnx_drop_axis(&note.item, note.axis);
  }
  df_dim length = df_dim_simplify(scope, df_dim_ceildiv(scope, size, note.part ? note.part : one));
  int64_t count;
  if (x->dtype == DF_NO_DTYPE) note.whole = NULL;
  if (note.whole && df_dim_is_constant(length, &count) && count <= ONNX_MOST_ITEMS) {
    df_value *items = DF_NEW(&call->frame->importer->arena, df_value, count + 1);
    for (int i = 0; items && i < count; i++) items[i] = cut(call, &note, df_onnx_number(call, i));
    note.items = items;
  }
  return make(call, length, note);
}

/* That operand as a position from the front, below `limit`. NULL where it depends on data. */
static df_dim position_at(const onnx_call *call, int index, df_dim length, df_dim limit) {
  df_scope *scope = call->scope;
  df_dim given = df_onnx_operand_dim(call, index), zero = df_onnx_number(call, 0);
  if (!given || !length) return NULL;
  if (df_proves(scope, given, DF_LT, zero))
    given = df_dim_add(scope, given, length);
  else if (!df_proves(scope, given, DF_GE, zero))
    return NULL;
  df_graph_require(call->graph, given, DF_GE, zero, "a position is before the sequence");
  df_graph_require(call->graph, given, DF_LT, limit, "a position is past the sequence");
  return df_onnx_failed(call) ? NULL : df_dim_simplify(scope, given);
}

/* `variant` is the change in length: 1 to insert and -1 to erase. */
static df_value edit(onnx_call *call) {
  df_dim length, changed = NULL;
  int64_t count, at;
  onnx_note note = sequence_in(call, &length, &count);
  bool inserts = call->op->variant > 0;
  if (length) changed = df_dim_add(call->scope, length, df_onnx_number(call, call->op->variant));
  df_dim position = inserts ? length : changed;
  if (df_onnx_optional(call, 1 + inserts))
    position = position_at(call, 1 + inserts, length, inserts ? changed : length);
  if (changed) df_graph_require(call->graph, changed, DF_GE, df_onnx_number(call, 0), "the sequence is empty");
  if (df_onnx_failed(call)) return NULL;
  df_value *items = NULL;
  if (count >= 0 && count < ONNX_MOST_ITEMS && df_dim_is_constant(position, &at))
    items = DF_NEW(&call->frame->importer->arena, df_value, count + 1);
  if (items) {
    memcpy(items, note.items, (size_t)at * sizeof(df_value));
    if (inserts) items[at] = call->operands[1];
    memcpy(items + at + inserts, note.items + at + !inserts, (size_t)(count - at - !inserts) * sizeof(df_value));
    call->frame->importer->inlining_left -= count;
  }
  if (inserts) admit(call->scope, &note, call->operands[1]);
  note.items = items;
  note.whole = NULL;
  return make(call, changed, note);
}

/* ---- Reading */

static df_value length_of(onnx_call *call) {
  df_dim length;
  int64_t count;
  sequence_in(call, &length, &count);
  return length ? df_dim_as_value(call->graph, length) : df_onnx_opaque(call, 1, &(df_type){.dtype = DF_I64});
}

static df_value item_at(onnx_call *call) {
  df_dim length;
  int64_t count, at;
  onnx_note note = sequence_in(call, &length, &count);
  df_dim position = position_at(call, 1, length, length);
  if (count >= 0 && df_dim_is_constant(position, &at)) return note.items[at];
  if (note.whole && position) return cut(call, &note, position);
  if (note.whole && !note.part && df_onnx_is_known(call->operands[1]))
    return df_take(call->graph, note.whole, df_reshape(call->graph, call->operands[1], 0, NULL), note.axis);
  call->reason = "it takes an item that is not known";
  return df_onnx_opaque(call, 1, &note.item);
}

static df_value concatenate(onnx_call *call) {
  df_graph *g = call->graph;
  df_dim length;
  int64_t count;
  onnx_note note = sequence_in(call, &length, &count);
  int64_t given = df_onnx_integer(call, "axis", 0);
  bool stacks = df_onnx_integer(call, "new_axis", 0);
  call->reason = "it joins items that are not known";
  if (note.item.rank == DF_UNKNOWN_RANK) return df_onnx_opaque(call, 1, &note.item);
  int axis = df_onnx_axis(call, given, note.item.rank + stacks);
  if (df_onnx_failed(call)) return NULL;
  if (note.whole && !note.part && stacks) return df_onnx_move_axis(g, note.whole, note.axis, axis);
  if (note.whole && note.part && !stacks && axis == note.axis) return note.whole;
  if (count > 0 && note.item.dtype != DF_NO_DTYPE) {
    df_value *parts = DF_NEW(&call->frame->importer->arena, df_value, count);
    for (int i = 0; parts && i < count; i++) parts[i] = df_unsqueeze(g, note.items[i], (uint32_t)stacks << axis);
    return df_concat(g, (int)count, parts, axis);
  }
  df_dim *size = &note.item.shape[axis];
  if (stacks)
    df_onnx_insert_axis(call, &note.item, axis, length);
  else
    *size = *size && length ? df_dim_mul(call->scope, *size, length) : NULL;
  return df_onnx_opaque(call, 1, &note.item);
}

/* ---- Optionals */

static df_value optional(onnx_call *call) {
  if (call->operand_count) return call->operands[0];
  call->reason = "it makes an empty optional";
  return df_onnx_add_note(call->frame->importer, df_onnx_opaque(call, 1, &(df_type){0}),
                          (onnx_note){.presence = ONNX_ABSENT});
}

static df_value has_element(onnx_call *call) {
  df_value x = df_onnx_optional(call, 0);
  onnx_presence presence = x ? note_at(call, 0)->presence : ONNX_ABSENT;
  if (presence == ONNX_ABSENT || (presence == ONNX_PRESENT && x->rank != DF_UNKNOWN_RANK))
    return df_integer(call->graph, DF_BOOL, presence == ONNX_PRESENT);
  call->reason = "its optional may or may not be empty";
  return df_onnx_opaque(call, 1, &(df_type){.dtype = DF_BOOL});
}

static df_value get_element(onnx_call *call) {
  if (note_at(call, 0)->presence != ONNX_ABSENT) return call->operands[0];
  return df_graph_fail(call->graph, DF_ERROR_SHAPE, "its optional is empty");
}

const onnx_op df_onnx_sequence_ops[] = {
    {"ConcatFromSequence", concatenate, 1, 1, 0, ONNX_TAKES_UNKNOWN},
    {"Optional", optional, 0, 1, 0, ONNX_TAKES_UNKNOWN},
    {"OptionalGetElement", get_element, 1, 1, 0, ONNX_TAKES_UNKNOWN},
    {"OptionalHasElement", has_element, 0, 1, 0, ONNX_TAKES_UNKNOWN},
    {"SequenceAt", item_at, 2, 2, 0, ONNX_TAKES_UNKNOWN},
    {"SequenceConstruct", construct, 1, ONNX_MANY, 0, ONNX_TAKES_UNKNOWN},
    {"SequenceEmpty", construct, 0, 0, 0, ONNX_TAKES_UNKNOWN},
    {"SequenceErase", edit, 1, 2, -1, ONNX_TAKES_UNKNOWN},
    {"SequenceInsert", edit, 2, 3, 1, ONNX_TAKES_UNKNOWN},
    {"SequenceLength", length_of, 1, 1, 0, ONNX_TAKES_UNKNOWN},
    {"SplitToSequence", split, 1, 2, 0, ONNX_TAKES_UNKNOWN},
    {0},
};
