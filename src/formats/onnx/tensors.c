/* A file's tensors as constants. Their data stays where it is: in the decoded model, or in an unopened file. */
#include "base/checked.h"
#include "formats/onnx/notes.h"

#include <inttypes.h>
#include <string.h>

typedef struct layout {
  df_dtype dtype;
  int rank;
  const int64_t *shape;
  int64_t count, bytes;
} layout;

static bool measure(df_env *env, int element_type, size_t rank, const int64_t *shape, layout *result) {
  *result = (layout){df_onnx_dtype(element_type), (int)rank, shape, 1, 0};
  if (rank > DF_MAX_RANK) df_fail(env, DF_ERROR_LIMIT, "its rank of %zu is past the limit of %d", rank, DF_MAX_RANK);
  for (size_t i = 0; i < rank; i++) {
    if (shape[i] < 0) df_fail(env, DF_ERROR_FORMAT, "it has a negative size, %" PRId64, shape[i]);
    if (!df_checked_mul(result->count, shape[i], &result->count) ||
        !df_checked_mul(result->count, (int64_t)df_dtype_size(result->dtype), &result->bytes))
      df_fail(env, DF_ERROR_LIMIT, "its size overflows");
  }
  if (!rank) result->bytes = (int64_t)df_dtype_size(result->dtype);
  return !df_failed(env);
}

static df_value leave_to_host(df_graph *graph, layout form, const char *reason) {
  df_type type = {form.dtype, form.rank, {0}};
  for (int i = 0; i < form.rank; i++) type.shape[i] = df_dim_constant(graph->scope, form.shape[i]);
  df_value value = NULL;
  df_opaque_op op = {sizeof op, "Constant", .result_count = 1, .types = &type, .reason = reason};
  df_opaque(graph, &op, 0, NULL, &value);
  return value;
}

/* ---- External data */

typedef struct external_tensor {
  df_external external;
  onnx_model *model;
  onnx_extent extent;
  const void *data; /* once it is open */
  char pair[2 * sizeof(int64_t)];
} external_tensor;

/* Only the first call that succeeds changes anything, so after it threads may share the tensor. */
static const void *open_external(df_external *external, df_env *env) {
  external_tensor *tensor = (external_tensor *)external;
  if (tensor->data) return tensor->data;
  const void *data = df_onnx_map(tensor->model, &tensor->extent);
  const df_env *own = tensor->model->arena.env;
  if (!data) df_fail(env, own->status, "%s", own->message);
  size_t length = (size_t)tensor->extent.length;
  tensor->data = data && 2 * length <= sizeof tensor->pair ? memcpy(tensor->pair, data, length) : data;
  return tensor->data;
}

static df_value read_external(onnx_importer *importer, const onnx_tensor *source, layout form) {
  df_graph *graph = importer->graph;
  external_tensor *tensor = DF_NEW(&importer->model->arena, external_tensor, 1);
  if (!tensor) return NULL;
  *tensor = (external_tensor){.external = {open_external}, .model = importer->model};
  if (!df_onnx_locate(importer->env, source, form.bytes, &tensor->extent)) return NULL;
  if (form.count != 1) return df_constant_external(graph, form.dtype, form.rank, form.shape, &tensor->external);

  /* A constant of one element would be read at once, so this one is the first of two. */
  df_dim one = df_dim_constant(graph->scope, 1), ones[DF_MAX_RANK];
  for (int i = 0; i < form.rank; i++) ones[i] = one;
  df_value pair = df_constant_external(graph, form.dtype, 1, (int64_t[]){2}, &tensor->external);
  return df_reshape(graph, df_narrow(graph, pair, 0, df_dim_constant(graph->scope, 0), one, 1), form.rank, ones);
}

/* ---- Data in the model */

static const void *join_floats(onnx_model *model, const onnx_tensor *tensor, size_t *count) {
  size_t bytes = 0;
  for (size_t i = 0; i < tensor->n_floats; i++) bytes += tensor->floats[i].len;
  *count = bytes / sizeof(float);
  if (tensor->n_floats == 1) return tensor->floats->data;
  char *joined = DF_NEW(&model->arena, char, bytes), *end = joined;
  for (const ProtobufCBinaryData *run = tensor->floats; joined && end < joined + bytes; end += run++->len)
    if (run->len) memcpy(end, run->data, run->len);
  return joined;
}

/* The elements as a list of numbers, where a type narrower than the list's is in the low bits of each. */
static const void *read_list(onnx_importer *importer, const onnx_tensor *tensor, layout form) {
  struct {
    const void *items;
    size_t count, size;
  } list = {tensor->int32s, tensor->n_int32s, 4};
  switch (form.dtype) {
  case DF_F32: list.items = join_floats(importer->model, tensor, &list.count); break;
  case DF_F64: list.items = tensor->doubles, list.count = tensor->n_doubles, list.size = 8; break;
  case DF_I64: list.items = tensor->int64s, list.count = tensor->n_int64s, list.size = 8; break;
  case DF_U32:
  case DF_U64: list.items = tensor->uint64s, list.count = tensor->n_uint64s, list.size = 8; break;
  default: break;
  }
  if (list.count != (uint64_t)form.count)
    return df_graph_fail(importer->graph, DF_ERROR_FORMAT, "it holds %zu elements, where its shape needs %" PRId64,
                         list.count, form.count);
  size_t size = df_dtype_size(form.dtype);
  if (size == list.size) return list.items;
  char *narrow = df_arena_allocate(&importer->model->arena, list.count, size);
  for (size_t i = 0; narrow && i < list.count; i++)
    memcpy(narrow + i * size, (const char *)list.items + i * list.size, size);
  return narrow;
}

static df_value read_data(onnx_importer *importer, const onnx_tensor *tensor, layout form) {
  df_graph *graph = importer->graph;
  if (!form.count) return df_constant_borrowed(graph, form.dtype, form.rank, form.shape, "");
  if (tensor->is_external) return read_external(importer, tensor, form);
  if (tensor->raw.len && tensor->raw.len != (uint64_t)form.bytes)
    return df_graph_fail(graph, DF_ERROR_FORMAT, "it holds %zu bytes, where its shape needs %" PRId64, tensor->raw.len,
                         form.bytes);
  const void *data = tensor->raw.len ? tensor->raw.data : read_list(importer, tensor, form);
  return df_constant_borrowed(graph, form.dtype, form.rank, form.shape, data);
}

/* The codes are packed into bytes, with no gap between rows. */
static df_value read_narrow(onnx_importer *importer, const onnx_tensor *tensor, layout form, int bits) {
  df_graph *graph = importer->graph;
  int64_t bytes = df_ceil_div(form.count, 8 / bits);
  df_value codes =
      df_onnx_unpack_bits(graph, read_data(importer, tensor, (layout){DF_U8, 1, &bytes, bytes, bytes}), bits);
  df_value value = leave_to_host(graph, form, ONNX_FOREIGN_TYPE);
  if (!value) return NULL;
  codes = df_narrow(graph, codes, 0, df_dim_constant(graph->scope, 0), df_dim_constant(graph->scope, form.count), 1);
  onnx_note note = {.kind = ONNX_NARROW, .element_type = tensor->element_type};
  note.wide = df_onnx_decode_narrow(graph, df_reshape(graph, codes, value->rank, value->shape), tensor->element_type);
  return df_onnx_add_note(importer, value, note);
}

static df_value read_tensor(onnx_importer *importer, const onnx_tensor *tensor) {
  layout form;
  if (!measure(importer->env, tensor->element_type, tensor->n_shape, tensor->shape, &form)) return NULL;
  const onnx_narrow_type *narrow = df_onnx_narrow_type(tensor->element_type);
  if (narrow) return read_narrow(importer, tensor, form, narrow->bits);
  return form.dtype ? read_data(importer, tensor, form) : leave_to_host(importer->graph, form, ONNX_FOREIGN_TYPE);
}

/* What is read in a function's body is read once, however often that is inlined. */
static df_value remember(onnx_importer *importer, uintptr_t address, const char *name, df_value value) {
  if (value) df_table_set(&importer->tensors, &importer->arena, &address, sizeof address, value);
  if (*name) df_fail_within(importer->env, "tensor '%.200s': ", name);
  return value;
}

df_value df_onnx_tensor(onnx_importer *importer, const onnx_tensor *tensor) {
  if (df_failed(importer->env)) return NULL;
  uintptr_t key = (uintptr_t)tensor;
  df_value known = df_table_find(&importer->tensors, &key, sizeof key);
  return known ? known : remember(importer, key, tensor->name, read_tensor(importer, tensor));
}

/* ---- Sparse tensors */

/* The row-major position of element `i`, given as one number or as `width` coordinates. -1 if out of range. */
static int64_t sparse_position(layout form, const char *indices, int64_t i, int64_t width) {
  int64_t position = 0;
  for (int axis = 0; axis < width; axis++) {
    int64_t index = df_number_load(DF_I64, indices + (i * width + axis) * sizeof index).integer;
    int64_t size = width == 1 ? form.count : form.shape[axis];
    if (index < 0 || index >= size) return -1;
    position = position * size + index;
  }
  return position;
}

static df_value read_sparse(onnx_importer *importer, const onnx_sparse *sparse) {
  df_graph *graph = importer->graph;
  layout form;
  const onnx_tensor *listed = sparse->n_values ? sparse->values[0] : NULL;
  bool is_zero = listed && listed->n_shape == 1 && listed->shape[0] == 0; /* and then needs no indices */
  if (!listed || (!sparse->n_indices && !is_zero))
    return df_graph_fail(graph, DF_ERROR_FORMAT, "a sparse tensor lacks its values or its indices");
  if (!measure(importer->env, sparse->values[0]->element_type, sparse->n_shape, sparse->shape, &form)) return NULL;
  if (form.dtype == DF_NO_DTYPE) return leave_to_host(graph, form, ONNX_FOREIGN_TYPE);
  if (is_zero) {
    df_dim shape[DF_MAX_RANK];
    for (int i = 0; i < form.rank; i++) shape[i] = df_dim_constant(graph->scope, form.shape[i]);
    return df_broadcast(graph, df_integer(graph, form.dtype, 0), form.rank, shape);
  }
  if ((uint64_t)form.bytes > importer->model->budget || sparse->values[0]->is_external ||
      sparse->indices[0]->is_external)
    return leave_to_host(graph, form, "it is a sparse tensor that is external, or too large to fill in");
  df_value values = read_tensor(importer, sparse->values[0]), indices = read_tensor(importer, sparse->indices[0]);
  if (!values || !indices) return NULL;
  int64_t count = df_constant_count(values), width = indices->rank == 2 ? form.rank : 1;
  if (indices->dtype != DF_I64 || df_constant_count(indices) != count * width)
    return df_graph_fail(graph, DF_ERROR_FORMAT, "the indices of a sparse tensor do not match its values");
  importer->model->budget -= (size_t)form.bytes;
  size_t size = df_dtype_size(form.dtype);
  char *dense = df_arena_allocate(&importer->model->arena, (size_t)form.count, size);
  for (int64_t i = 0; dense && i < count; i++) {
    int64_t position = sparse_position(form, df_constant_data(importer->env, indices), i, width);
    if (position < 0) return df_graph_fail(graph, DF_ERROR_FORMAT, "an index of a sparse tensor is out of range");
    memcpy(dense + position * size, (const char *)df_constant_data(importer->env, values) + i * size, size);
  }
  return df_constant_borrowed(graph, form.dtype, form.rank, form.shape, dense);
}

df_value df_onnx_sparse(onnx_importer *importer, const onnx_sparse *sparse) {
  if (df_failed(importer->env)) return NULL;
  uintptr_t key = (uintptr_t)sparse;
  df_value known = df_table_find(&importer->tensors, &key, sizeof key);
  return known ? known : remember(importer, key, df_onnx_sparse_name(sparse), read_sparse(importer, sparse));
}
