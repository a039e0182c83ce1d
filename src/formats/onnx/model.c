/* Decoding a model under a budget of memory, and saying what is wrong with bytes that are not one. */
#include "formats/onnx/model.h"

#include <inttypes.h>
#include <string.h>

/* Decoded, real models take up to 20 times their size. A crafted one would take hundreds. */
enum { DECODED_BYTES_PER_BYTE = 48, DECODED_BYTES_SPARE = 1 << 20 };

static const df_dtype dtypes[] = {
    [1] = DF_F32,  [2] = DF_U8,   [3] = DF_I8,   [4] = DF_U16,  [5] = DF_I16,  [6] = DF_I32,   [7] = DF_I64,
    [9] = DF_BOOL, [10] = DF_F16, [11] = DF_F64, [12] = DF_U32, [13] = DF_U64, [16] = DF_BF16,
};

df_dtype df_onnx_dtype(int64_t element_type) {
  return element_type >= 0 && element_type < DF_COUNT(dtypes) ? dtypes[element_type] : DF_NO_DTYPE;
}

int df_onnx_element_type(df_dtype dtype) {
  for (int i = 0; i < DF_COUNT(dtypes); i++)
    if (dtypes[i] == dtype) return i;
  return 0;
}

const onnx_tensor_type *df_onnx_tensor_type(const onnx_info *info) {
  return info && info->n_type && info->type[0]->n_tensor ? info->type[0]->tensor[0] : NULL;
}

/* Each of the forms that onnx.save can write as text starts with the version, after at most some punctuation. */
static bool is_model_as_text(const char *text, size_t length) {
  size_t at = 0;
  while (at < length && at < 64 && text[at] && strchr("<{\" \t\r\n", text[at])) at++;
  if (length - at <= strlen("ir_version:")) return false;
  return !memcmp(text + at, "ir_version:", 11) || !memcmp(text + at, "ir_version\"", 11) ||
         !memcmp(text + at, "irVersion\"", 10);
}

const char *df_onnx_impostor(const void *bytes, size_t length) {
  if (is_model_as_text(bytes, length))
    return "an ONNX model as text; read it with onnx.load, and save it with onnx.save under a name that ends in .onnx";
  static const struct {
    size_t offset;
    const char *magic, *what;
  } kinds[] = {
      {0, ONNX_LFS_POINTER, "a Git LFS pointer, not the model itself; fetch that with `git lfs pull`"},
      {0, "PK\3\4", "a zip archive, such as a PyTorch checkpoint, not an ONNX model; make one with torch.onnx.export"},
      {0, "\x80\2", "a pickle, such as a PyTorch checkpoint, not an ONNX model; make one with torch.onnx.export"},
      {0, "\x80\4", "a pickle, such as a PyTorch checkpoint, not an ONNX model; make one with torch.onnx.export"},
      {0, "\x1f\x8b", "compressed with gzip; unpack it first"},
      {0, "GGUF", "a GGUF file, not an ONNX model"},
      {0, "\x89HDF", "an HDF5 file, such as a Keras model, not an ONNX model"},
      {0, "\x93NUMPY", "a NumPy array, not an ONNX model"},
      {0, "<", "a web page or XML, not an ONNX model"},
      {4, "ORTM", "in ONNX Runtime's own format; give the .onnx file that it was made from"},
      {4, "TFL3", "a TensorFlow Lite model, not an ONNX one"},
      {8, "{\"", "a safetensors file, which holds weights and no graph"},
  };
  for (int i = 0; i < DF_COUNT(kinds); i++) {
    size_t size = strlen(kinds[i].magic);
    if (kinds[i].offset + size <= length && !memcmp((const char *)bytes + kinds[i].offset, kinds[i].magic, size))
      return kinds[i].what;
  }
  return NULL;
}

static void explain_refusal(df_env *env, const void *bytes, size_t length) {
  const char *impostor = df_onnx_impostor(bytes, length);
  uint64_t claimed = df_onnx_claimed_size(bytes, length);
  if (!length)
    df_fail(env, DF_ERROR_FORMAT, "the file is empty");
  else if (impostor)
    df_fail(env, DF_ERROR_FORMAT, "this is %s", impostor);
  else if (claimed > length)
    df_fail(env, DF_ERROR_FORMAT, "the model is truncated: it has %zu bytes, of at least %" PRIu64, length, claimed);
  else
    df_fail(env, DF_ERROR_FORMAT, "this is not an ONNX model, or is a damaged one: it does not decode");
}

static void *allocate_within_budget(void *user, size_t size) {
  onnx_model *model = user;
  if (size > model->budget) {
    df_fail(model->arena.env, DF_ERROR_LIMIT, "decoding takes more than %d times the file's size",
            DECODED_BYTES_PER_BYTE);
    return NULL;
  }
  model->budget -= size;
  return df_arena_allocate(&model->arena, 1, size);
}

static void leave_to_arena(void *user, void *memory) { (void)user, (void)memory; }

static const void *unpack(onnx_model *model, const ProtobufCMessageDescriptor *type, ProtobufCBinaryData bytes) {
  ProtobufCAllocator allocator = {allocate_within_budget, leave_to_arena, model};
  return df_onnx_unpack(model->arena.env, &allocator, type, bytes);
}

static onnx_model *decode(df_env *env, void *bytes, size_t length, bool borrows) {
  df_arena arena = {.env = env};
  onnx_model *model = df_failed(env) ? NULL : DF_NEW(&arena, onnx_model, 1);
  if (!model) {
    if (!borrows) df_release(env, bytes);
    return NULL;
  }
  *model = (onnx_model){.arena = arena, .references = 1, .bytes = {length, bytes}, .borrows_bytes = borrows};
  model->budget = DECODED_BYTES_SPARE + DECODED_BYTES_PER_BYTE * length;
  model->root = length ? unpack(model, &df_onnx__model__descriptor, model->bytes) : NULL;
  if (!model->root)
    explain_refusal(env, bytes, length);
  else if (!model->root->n_graph)
    df_fail(env, DF_ERROR_FORMAT, "it holds no graph: this is not an ONNX model, or is a truncated one");
  else if (model->root->n_graph > 1)
    df_fail(env, DF_ERROR_FORMAT, "it holds %zu graphs, where an ONNX model has one", model->root->n_graph);
  if (!df_failed(env)) return model;
  df_onnx_free(model);
  return NULL;
}

onnx_model *df_onnx_decode(df_env *env, void *bytes, size_t length) { return decode(env, bytes, length, false); }

onnx_model *df_onnx_decode_borrowed(df_env *env, const void *bytes, size_t length) {
  return decode(env, (void *)bytes, length, true);
}

onnx_model *df_onnx_decode_again(df_env *env, const onnx_model *first) {
  df_arena arena = {.env = env};
  onnx_model *model = DF_NEW(&arena, onnx_model, 1);
  if (model)
    *model = (onnx_model){.arena = arena,
                          .references = 1,
                          .bytes = first->bytes,
                          .borrows_bytes = true,
                          .budget = DECODED_BYTES_SPARE + DECODED_BYTES_PER_BYTE * first->bytes.len,
                          .root = first->root,
                          .folder = first->folder,
                          .linked_folder = first->linked_folder,
                          .find_data = first->find_data,
                          .user = first->user,
                          .kernels = first->kernels};
  return model;
}

onnx_model *df_onnx_retain(onnx_model *model) {
  model->references++;
  return model;
}

void df_onnx_free(onnx_model *model) {
  if (!model || --model->references) return;
  if (!model->borrows_bytes) df_release(model->arena.env, model->bytes.data);
  df_onnx_unmap(model);
  if (model->lender) model->release_lender(model->arena.env, model->lender);
  df_arena arena = model->arena;
  df_arena_free(&arena);
}

const onnx_graph *df_onnx_subgraph(onnx_model *model, const ProtobufCBinaryData *bytes) {
  uintptr_t key = (uintptr_t)bytes;
  const onnx_graph *graph = df_table_find(&model->subgraphs, &key, sizeof key);
  if (graph) return graph;
  graph = unpack(model, &df_onnx__graph__descriptor, *bytes);
  if (!graph) df_fail(model->arena.env, DF_ERROR_FORMAT, "a subgraph is damaged: it does not decode");
  return graph && df_table_set(&model->subgraphs, &model->arena, &key, sizeof key, graph) ? graph : NULL;
}
