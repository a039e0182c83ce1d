/* Values that are more than a tensor of dimfuse's types: sequences, optionals, and tensors of 4-bit integers or 8-bit
 * floats. Each is the result of an opaque op, so that a host can make it, and has a note of what it holds. The ops that
 * read the note have no use for the value, and it then drops out of the plan. */
#pragma once

#include "formats/onnx/import.h"

/* The most items that are followed one by one: of a sequence, or passes of a loop. */
enum { ONNX_MOST_ITEMS = 1024, ONNX_MOST_UNROLLED = 64 };

typedef enum onnx_note_kind { ONNX_PLAIN, ONNX_NARROW, ONNX_SEQUENCE } onnx_note_kind;

/* Of an optional, which is otherwise simply the value that it holds. */
typedef enum onnx_presence { ONNX_PRESENT, ONNX_ABSENT, ONNX_PERHAPS } onnx_presence;

typedef struct onnx_note {
  onnx_note_kind kind;
  onnx_presence presence;

  /* A narrow tensor */
  int element_type; /* ONNX's number for it */
  df_value wide;    /* the same numbers as i8, u8 or f32; NULL where only the host has them */

  /* A sequence. As a value it has one axis, its length, and no element type. */
  df_type item;          /* what all its items have in common, with NULL for a size in which they may differ */
  bool is_vacant;        /* it has never held one, so `item` has at most the element type */
  const df_value *items; /* NULL unless they are known */
  df_value whole;        /* or NULL: its items are this, cut along `axis` into parts of `part` and a shorter last one */
  int axis;
  df_dim part; /* NULL for parts of 1 that lack the axis */
} onnx_note;

/* Never NULL. */
const onnx_note *df_onnx_note_of(const onnx_importer *importer, df_value value);

/* Returns the value. */
df_value df_onnx_add_note(onnx_importer *importer, df_value value, onnx_note note);

/* The wide form of a narrow tensor, or else the value itself. */
df_value df_onnx_readable(const onnx_importer *importer, df_value value);

/* Keeps of `type` only what `other` has too. Returns whether that changed it. */
bool df_onnx_meet_types(df_scope *scope, df_type *type, const df_type *other);

/* ---- Narrow types (narrow.c) */

typedef struct onnx_narrow_type {
  int bits;
  df_dtype wide;
  double lowest, highest;
  int mantissa_bits, bias; /* of a real */
} onnx_narrow_type;

/* NULL for an element type that is not one. */
const onnx_narrow_type *df_onnx_narrow_type(int64_t element_type);

/* The numbers of `bits` bits in each u8, lowest first, along a last axis that grows to hold them. */
df_value df_onnx_unpack_bits(df_graph *g, df_value bytes, int bits);

/* The numbers that codes of that type stand for. */
df_value df_onnx_decode_narrow(df_graph *g, df_value codes, int element_type);

/* The nearest numbers of that type, in its wide form. What is too large becomes the largest. */
df_value df_onnx_saturate_narrow(df_graph *g, df_value x, const onnx_narrow_type *type);
