/* Writing ONNX's wire format, by which a graph of ONNX Runtime's reaches dimfuse's one importer. */
#pragma once

#include "onnxruntime/job.h"

/* The numbers of the fields in onnx.proto. */
/* clang-format off */
enum {
  MODEL_GRAPH = 7, MODEL_OPSET = 8,
  OPSET_DOMAIN = 1, OPSET_VERSION = 2,
  GRAPH_NODE = 1, GRAPH_INITIALIZER = 5, GRAPH_INPUT = 11, GRAPH_OUTPUT = 12,
  NODE_INPUT = 1, NODE_OUTPUT = 2, NODE_NAME = 3, NODE_OP = 4, NODE_ATTRIBUTE = 5, NODE_DOMAIN = 7,
  SETTING_NAME = 1, SETTING_REAL = 2, SETTING_INTEGER = 3, SETTING_TEXT = 4, SETTING_TENSOR = 5, SETTING_GRAPH = 6,
  SETTING_REALS = 7, SETTING_INTEGERS = 8, SETTING_TEXTS = 9, SETTING_KIND = 20, /* of an attribute */
  TENSOR_SIZE = 1, TENSOR_ELEMENT = 2, TENSOR_NAME = 8, TENSOR_RAW = 9, TENSOR_EXTERNAL = 13, TENSOR_IS_EXTERNAL = 14,
  ENTRY_KEY = 1, ENTRY_VALUE = 2,
  INFO_NAME = 1, INFO_TYPE = 2, TYPE_TENSOR = 1, TYPE_ELEMENT = 1, TYPE_SHAPE = 2,
  SHAPE_SIZE = 1, SIZE_NUMBER = 1, SIZE_TEXT = 2,
};
/* clang-format on */

/* Bytes that grow, in a job's scratch memory. */
typedef struct wire {
  job *work;
  char *bytes;
  size_t length, room;
} wire;

void put_raw(wire *out, const void *bytes, size_t length);
void put_integer(wire *out, int field, int64_t integer);
void put_real(wire *out, int field, float real);
void put_bytes(wire *out, int field, const void *bytes, size_t length);
void put_text(wire *out, int field, const char *text);

/* What is put between these two is a message within that field. */
size_t open_message(wire *out, int field);
void close_message(wire *out, size_t opened);

/* An axis's size, or an element of a tensor of sizes. */
typedef struct size {
  const char *text; /* a name or a formula, or "" for a size like no other; NULL for `number` */
  int64_t number;
} size;

typedef struct tensor_type {
  int element; /* ONNX's number; 0 for what is not a tensor */
  int rank;    /* -1 where it is unknown */
  size *shape;
} tensor_type;

/* A value's name, with its type unless that is NULL. */
void put_info(wire *out, int field, const char *name, const tensor_type *type);

/* A tensor that holds its data or, where `location` is not NULL, says that it is there. */
void put_tensor(wire *out, int field, const char *name, const tensor_type *type, const void *data, size_t length,
                const char *location);
