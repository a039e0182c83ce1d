/* An ONNX file, decoded. The graph that is made from it keeps it, since constants point into it. */
#pragma once

#include "base/table.h"
#include "formats/onnx/schema.pb-c.h"

typedef DfOnnx__Attribute onnx_attribute;
typedef DfOnnx__Function onnx_function;
typedef DfOnnx__Graph onnx_graph;
typedef DfOnnx__Info onnx_info;
typedef DfOnnx__Node onnx_node;
typedef DfOnnx__Sparse onnx_sparse;
typedef DfOnnx__Tensor onnx_tensor;
typedef DfOnnx__TensorType onnx_tensor_type;

/* A whole file of external data. */
typedef struct onnx_data_file {
  const char *location;
  const void *bytes;
  size_t length;
} onnx_data_file;

typedef struct onnx_model {
  df_arena arena; /* holds this struct too */
  int references;
  ProtobufCBinaryData bytes; /* of the file, where weights and subgraphs stay */
  bool borrows_bytes;
  size_t budget; /* the bytes that decoding may still take */
  const DfOnnx__Model *root;
  df_table subgraphs; /* those unpacked so far, by the address of their bytes */

  const char *folder;        /* where external data is, as a real path; NULL for nowhere */
  const char *linked_folder; /* where the file itself really is, which differs if it is a symbolic link; or NULL */
  df_table files;            /* mappings of external data, by real path */
  struct onnx_mapping *mappings;
  const void *(*find_data)(void *user, const char *location, size_t *length); /* the host's, in place of files */
  void *user;
  DF_LIST(onnx_data_file) opened; /* so far, each once */
  df_table opened_locations;

  /* Of a saved model: what holds its bytes, which goes when it does, and its kernels. */
  void *lender;
  void (*release_lender)(df_env *env, void *lender);
  const struct df_saved_kernels *kernels;
} onnx_model;

/* Decodes bytes from df_allocate, and takes them, even on failure. The model has exactly one graph. */
onnx_model *df_onnx_decode(df_env *env, void *bytes, size_t length);

/* The same for bytes that outlast the model. */
onnx_model *df_onnx_decode_borrowed(df_env *env, const void *bytes, size_t length);

/* The same model in another environment, which shares only what never changes. It must be freed first. */
onnx_model *df_onnx_decode_again(df_env *env, const onnx_model *first);

/* Each graph that is made of a model has a reference to it. */
onnx_model *df_onnx_retain(onnx_model *model);
void df_onnx_free(onnx_model *model);

const onnx_graph *df_onnx_subgraph(onnx_model *model, const ProtobufCBinaryData *bytes);

#define ONNX_LFS_POINTER "version https://git-lfs"

/* What the bytes are, such as "a Git LFS pointer...", if they are a kind of file that is mistaken for a model. */
const char *df_onnx_impostor(const void *bytes, size_t length);

/* From ONNX's number for an element type, and back. DF_NO_DTYPE and 0 stand for what the other side lacks. */
df_dtype df_onnx_dtype(int64_t element_type);
int df_onnx_element_type(df_dtype dtype);

/* NULL unless the value is declared as a tensor. */
const onnx_tensor_type *df_onnx_tensor_type(const onnx_info *info);

static inline const char *df_onnx_sparse_name(const onnx_sparse *sparse) {
  return sparse->n_values ? sparse->values[0]->name : "";
}

/* ---- wire.c */

/* As protobuf_c_message_unpack, but long fields of bytes point into `bytes`. */
const void *df_onnx_unpack(df_env *env, ProtobufCAllocator *allocator, const ProtobufCMessageDescriptor *type,
                           ProtobufCBinaryData bytes);

/* The size that the outermost fields claim, up to the first that does not fit; 0 unless they look like a model's. */
uint64_t df_onnx_claimed_size(const uint8_t *bytes, size_t length);

/* ---- external.c */

/* Where a tensor's external data is said to be. */
typedef struct onnx_extent {
  const char *tensor, *location;
  int64_t offset, length;
} onnx_extent;

/* Reads and checks a tensor's note, touching no file. `length` is what its shape and type call for. */
bool df_onnx_locate(df_env *env, const onnx_tensor *tensor, int64_t length, onnx_extent *extent);

/* The bytes, valid until df_onnx_unmap. */
const void *df_onnx_map(onnx_model *model, const onnx_extent *extent);
void df_onnx_unmap(onnx_model *model);
