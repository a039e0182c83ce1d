#include "formats/onnx/notes.h"

const onnx_note *df_onnx_note_of(const onnx_importer *importer, df_value value) {
  static const onnx_note none = {.item.rank = DF_UNKNOWN_RANK};
  const onnx_note *note = df_table_find(&importer->notes, &value, sizeof(df_value));
  return note ? note : &none;
}

df_value df_onnx_add_note(onnx_importer *importer, df_value value, onnx_note note) {
  if (value && (note.kind != ONNX_PLAIN || note.presence != ONNX_PRESENT))
    df_table_set(&importer->notes, &importer->arena, &value, sizeof(df_value),
                 df_arena_copy(&importer->arena, &note, 1, sizeof note));
  return value;
}

df_value df_onnx_readable(const onnx_importer *importer, df_value value) {
  df_value wide = df_onnx_note_of(importer, value)->wide;
  return wide ? wide : value;
}

bool df_onnx_meet_types(df_scope *scope, df_type *type, const df_type *other) {
  bool changed = type->dtype != other->dtype && type->dtype != DF_NO_DTYPE;
  if (changed) type->dtype = DF_NO_DTYPE;
  if (type->rank != other->rank && type->rank != DF_UNKNOWN_RANK) {
    type->rank = DF_UNKNOWN_RANK;
    changed = true;
  }
  for (int i = 0; i < type->rank; i++)
    if (type->shape[i] && !(other->shape[i] && df_same_dim(scope, type->shape[i], other->shape[i]))) {
      type->shape[i] = NULL;
      changed = true;
    }
  return changed;
}
