/* Decoding without copying weights. protobuf-c copies each field of bytes, so it is given a message in which every
 * long one is a short note of where it lies, and the decoded fields are then pointed there. */
#include "formats/onnx/model.h"

#include "base/text.h"

#include <string.h>

enum { WIRE_VARINT, WIRE_64_BITS, WIRE_BYTES, WIRE_32_BITS = 5, LENGTH_BYTES = 5 };

typedef struct note {
  uint64_t offset, length;
} note;

/* Leaves `at` past `length` if the bytes end first. */
static uint64_t read_varint(const uint8_t *bytes, size_t length, uint64_t *at) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && (*at)++ < length; shift += 7) {
    value |= (uint64_t)(bytes[*at - 1] & 0x7f) << shift;
    if (bytes[*at - 1] < 0x80) break;
  }
  return value;
}

uint64_t df_onnx_claimed_size(const uint8_t *bytes, size_t length) {
  enum { IR_VERSION_TAG = 8 };
  if (!length || bytes[0] != IR_VERSION_TAG) return 0;
  uint64_t at = 0;
  while (at < length) {
    uint64_t wire = read_varint(bytes, length, &at) & 7, value = read_varint(bytes, length, &at);
    if (wire == WIRE_BYTES && value <= INT32_MAX)
      at += value;
    else if (wire != WIRE_VARINT)
      return 0;
  }
  return at;
}

/* Fills in the length of all that follows `start`, where there is room for a varint of the longest kind. */
static void write_length(df_text *message, size_t start) {
  size_t length = message->length - start - LENGTH_BYTES;
  for (int i = 0; i < LENGTH_BYTES && !df_failed(message->env); i++, length >>= 7)
    message->bytes[start + (size_t)i] = (char)((length & 0x7f) | (i + 1 < LENGTH_BYTES ? 0x80 : 0));
}

/* Appends the message at `within`, with notes. False if it is damaged. The schema has no cycle, so it bounds the depth.
 */
static bool lighten(df_text *light, const ProtobufCMessageDescriptor *type, const uint8_t *bytes, note within) {
  for (uint64_t at = within.offset, end = at + within.length; at < end && !df_failed(light->env);) {
    uint64_t start = at, tag = read_varint(bytes, end, &at), tag_end = at, wire = tag & 7;
    uint64_t value = wire == WIRE_VARINT || wire == WIRE_BYTES ? read_varint(bytes, end, &at) : 0;
    note content = {at, wire == WIRE_BYTES ? value : wire == WIRE_64_BITS ? 8 : wire == WIRE_32_BITS ? 4 : 0};
    if (at > end || content.length > end - at) return false;
    at += content.length;
    const ProtobufCFieldDescriptor *field = protobuf_c_message_descriptor_get_field(type, (unsigned)(tag >> 3));
    bool is_message = field && field->type == PROTOBUF_C_TYPE_MESSAGE && wire == WIRE_BYTES;
    bool is_bytes = field && field->type == PROTOBUF_C_TYPE_BYTES && (wire == WIRE_BYTES || wire == WIRE_32_BITS);
    if (!is_message && !is_bytes) {
      df_text_append(light, (const char *)bytes + start, at - start);
      continue;
    }
    df_text_append(light, &(char){(char)((bytes[start] & ~7) | WIRE_BYTES)}, 1); /* a lone float is a run of one */
    df_text_append(light, (const char *)bytes + start + 1, tag_end - start - 1);
    size_t length_at = light->length;
    df_text_append(light, (char[LENGTH_BYTES]){0}, LENGTH_BYTES);
    if (is_bytes && content.length >= sizeof content)
      df_text_append(light, (const char *)&content, sizeof content);
    else if (is_bytes)
      df_text_append(light, (const char *)bytes + content.offset, content.length);
    else if (!lighten(light, field->descriptor, bytes, content))
      return false;
    write_length(light, length_at);
  }
  return true;
}

static bool follow_note(ProtobufCBinaryData *field, ProtobufCBinaryData whole) {
  note place;
  if (field->len != sizeof place) return true;
  memcpy(&place, field->data, sizeof place);
  if (place.offset > whole.len || place.length > whole.len - place.offset) return false;
  *field = (ProtobufCBinaryData){place.length, whole.data + place.offset};
  return true;
}

/* In the schema each field that holds a message is repeated. */
static bool follow_notes(ProtobufCMessage *message, ProtobufCBinaryData whole) {
  bool sound = true;
  for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
    const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
    void *items = (char *)message + field->offset;
    size_t count = 1;
    if (field->label == PROTOBUF_C_LABEL_REPEATED) {
      memcpy(&count, (char *)message + field->quantifier_offset, sizeof count);
      items = *(void **)items;
    }
    for (size_t k = 0; field->type == PROTOBUF_C_TYPE_MESSAGE && k < count; k++)
      sound &= follow_notes(((ProtobufCMessage **)items)[k], whole);
    for (size_t k = 0; field->type == PROTOBUF_C_TYPE_BYTES && k < count; k++)
      sound &= follow_note((ProtobufCBinaryData *)items + k, whole);
  }
  return sound;
}

const void *df_onnx_unpack(df_env *env, ProtobufCAllocator *allocator, const ProtobufCMessageDescriptor *type,
                           ProtobufCBinaryData bytes) {
  df_text light = {.env = env};
  ProtobufCMessage *message = NULL;
  if (lighten(&light, type, bytes.data, (note){0, bytes.len}) && !df_failed(env))
    message = protobuf_c_message_unpack(type, allocator, light.length, (const uint8_t *)df_text_string(&light));
  df_text_free(&light);
  return message && follow_notes(message, bytes) ? message : NULL;
}
