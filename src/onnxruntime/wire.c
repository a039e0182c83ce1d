/* Protocol buffers' encoding, and the two messages that several files write. */
#include "onnxruntime/wire.h"

#include <string.h>

enum { WIRE_VARINT = 0, WIRE_BYTES = 2, WIRE_32_BITS = 5 };

/* A message's length is written once it is known, into this much room. A varint may have leading zeros. */
enum { LENGTH_BYTES = 5 };

void put_raw(wire *out, const void *bytes, size_t length) {
  if (length > out->room - out->length) {
    size_t room = 2 * out->length + length + 64;
    char *grown = SCRATCH(out->work, char, room);
    if (!grown) return;
    if (out->length) memcpy(grown, out->bytes, out->length);
    out->bytes = grown;
    out->room = room;
  }
  if (length) memcpy(out->bytes + out->length, bytes, length);
  out->length += length;
}

static void put_varint(wire *out, uint64_t number) {
  for (; number >= 0x80; number >>= 7) put_raw(out, &(uint8_t){(uint8_t)(number | 0x80)}, 1);
  put_raw(out, &(uint8_t){(uint8_t)number}, 1);
}

static void put_tag(wire *out, int field, int kind) { put_varint(out, (uint64_t)(field << 3 | kind)); }

void put_integer(wire *out, int field, int64_t integer) {
  put_tag(out, field, WIRE_VARINT);
  put_varint(out, (uint64_t)integer);
}

void put_real(wire *out, int field, float real) {
  put_tag(out, field, WIRE_32_BITS);
  put_raw(out, &real, sizeof real);
}

void put_bytes(wire *out, int field, const void *bytes, size_t length) {
  put_tag(out, field, WIRE_BYTES);
  put_varint(out, length);
  put_raw(out, bytes, length);
}

void put_text(wire *out, int field, const char *text) { put_bytes(out, field, text, strlen(text)); }

size_t open_message(wire *out, int field) {
  put_tag(out, field, WIRE_BYTES);
  put_raw(out, (char[LENGTH_BYTES]){0}, LENGTH_BYTES);
  return out->length;
}

void close_message(wire *out, size_t opened) {
  if (out->work->status) return;
  size_t length = out->length - opened;
  for (int i = 0; i < LENGTH_BYTES; i++, length >>= 7)
    out->bytes[opened - LENGTH_BYTES + i] = (char)((length & 0x7f) | (i < LENGTH_BYTES - 1 ? 0x80 : 0));
}

static void put_shape(wire *out, const tensor_type *type) {
  size_t shape = open_message(out, TYPE_SHAPE);
  for (const size *axis = type->shape; axis < type->shape + type->rank; axis++) {
    size_t opened = open_message(out, SHAPE_SIZE);
    if (axis->text)
      put_text(out, SIZE_TEXT, axis->text);
    else
      put_integer(out, SIZE_NUMBER, axis->number);
    close_message(out, opened);
  }
  close_message(out, shape);
}

void put_info(wire *out, int field, const char *name, const tensor_type *type) {
  size_t info = open_message(out, field);
  put_text(out, INFO_NAME, name);
  if (type && type->element) {
    size_t outer = open_message(out, INFO_TYPE), inner = open_message(out, TYPE_TENSOR);
    put_integer(out, TYPE_ELEMENT, type->element);
    if (type->rank >= 0) put_shape(out, type);
    close_message(out, inner);
    close_message(out, outer);
  }
  close_message(out, info);
}

void put_tensor(wire *out, int field, const char *name, const tensor_type *type, const void *data, size_t length,
                const char *location) {
  size_t tensor = open_message(out, field);
  put_text(out, TENSOR_NAME, name);
  put_integer(out, TENSOR_ELEMENT, type->element);
  for (int axis = 0; axis < type->rank; axis++) put_integer(out, TENSOR_SIZE, type->shape[axis].number);
  if (location) {
    size_t entry = open_message(out, TENSOR_EXTERNAL);
    put_text(out, ENTRY_KEY, "location");
    put_text(out, ENTRY_VALUE, location);
    close_message(out, entry);
    put_integer(out, TENSOR_IS_EXTERNAL, 1);
  } else {
    put_bytes(out, TENSOR_RAW, data, length);
  }
  close_message(out, tensor);
}
