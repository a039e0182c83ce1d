/* The .safetensors format: the length of a JSON header, the header, and the tensors' bytes at the offsets it gives. */
#include "cli/tensors/tensors.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

enum { LENGTH_BYTES = 8, DATA_ALIGNMENT = 8, MOST_HEADER_BYTES = 100 * 1000 * 1000 /* the format's own limit */ };

static const char *const codes[] = {
    [DF_BOOL] = "BOOL", [DF_I8] = "I8",   [DF_I16] = "I16", [DF_I32] = "I32", [DF_I64] = "I64",
    [DF_U8] = "U8",     [DF_U16] = "U16", [DF_U32] = "U32", [DF_U64] = "U64", [DF_F16] = "F16",
    [DF_BF16] = "BF16", [DF_F32] = "F32", [DF_F64] = "F64"};

static df_dtype find_dtype(const char *code) {
  for (int i = DF_BOOL; i < CLI_COUNT(codes); i++)
    if (strcmp(code, codes[i]) == 0) return (df_dtype)i;
  return DF_NO_DTYPE;
}

static bool read_entry(cli_call *cli, json_t *entry, const char *data, size_t data_bytes, cli_tensor *tensor) {
  const char *code, *name = cli_quote(cli, tensor->name);
  json_t *sizes;
  json_int_t start, end;
  if (json_unpack(entry, "{s:s, s:o, s:[II!]}", "dtype", &code, "shape", &sizes, "data_offsets", &start, &end) != 0 ||
      !json_is_array(sizes))
    return cli_refuse(cli, "%s lacks its dtype, shape or data_offsets", name);
  if (start < 0 || end < start || (size_t)end > data_bytes)
    return cli_refuse(cli, "%s is at bytes %lld to %lld of the data, but there are %zu", name, start, end, data_bytes);
  int64_t shape[DF_MAX_RANK + 1];
  int rank = 0;
  for (json_t *size; rank <= DF_MAX_RANK && (size = json_array_get(sizes, (size_t)rank)); rank++)
    shape[rank] = json_is_integer(size) ? json_integer_value(size) : -1;
  if (!cli_accept_tensor(cli, tensor, find_dtype(code), code, rank, shape, (size_t)(end - start))) return false;
  memcpy(tensor->data, data + start, (size_t)(end - start));
  return true;
}

bool cli_parse_safetensors(cli_call *cli, const char *bytes, size_t length, cli_tensors tensors) {
  uint64_t header_bytes = UINT64_MAX;
  if (length >= LENGTH_BYTES) memcpy(&header_bytes, bytes, LENGTH_BYTES);
  if (header_bytes > MOST_HEADER_BYTES) return cli_refuse(cli, "this is not a .safetensors file");
  size_t data_start = LENGTH_BYTES + header_bytes;
  if (data_start > length) return cli_refuse(cli, "the file ends within its header");
  json_error_t error;
  json_t *header = json_loadb(bytes + LENGTH_BYTES, header_bytes, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &error);
  if (!header) return cli_refuse(cli, "byte %d of the header: %s", error.position, error.text);
  if (!json_is_object(header)) cli_fail(cli, "the header is not a JSON object");
  for (cli_tensor *tensor = tensors.items; tensor < tensors.items + tensors.count && !cli_failed(cli); tensor++) {
    json_t *entry = json_object_get(header, tensor->name);
    if (entry) read_entry(cli, entry, bytes + data_start, length - data_start, tensor);
  }
  json_decref(header);
  return !cli_failed(cli);
}

static json_t *describe(const cli_tensor *tensor, size_t offset) {
  json_t *sizes = json_array();
  for (int axis = 0; axis < tensor->rank; axis++)
    if (json_array_append_new(sizes, json_integer(tensor->shape[axis])) != 0) {
      json_decref(sizes);
      return NULL;
    }
  return json_pack("{s:s, s:o, s:[II]}", "dtype", codes[tensor->dtype], "shape", sizes, "data_offsets",
                   (json_int_t)offset, (json_int_t)(offset + cli_tensor_bytes(tensor)));
}

/* The widest elements go first, so that each tensor is aligned with no gap, which the format forbids. */
static const cli_tensor **order_by_width(cli_call *cli, cli_tensors tensors) {
  const cli_tensor **ordered = cli_allocate(cli, (size_t)tensors.count + 1, sizeof *ordered), **next = ordered;
  for (size_t size = DATA_ALIGNMENT; ordered && size; size /= 2)
    for (int i = 0; i < tensors.count; i++)
      if (df_dtype_size(tensors.items[i].dtype) == size) *next++ = &tensors.items[i];
  return ordered;
}

bool cli_print_safetensors(cli_call *cli, FILE *stream, cli_tensors tensors) {
  const cli_tensor **ordered = order_by_width(cli, tensors);
  if (!ordered) return false;
  json_t *header = json_object();
  size_t offset = 0;
  for (const cli_tensor **at = ordered; *at; offset += cli_tensor_bytes(*at++))
    if (strcmp((*at)->name, "__metadata__") == 0 ||
        json_object_set_new(header, (*at)->name, describe(*at, offset)) != 0)
      cli_fail(cli, "the format cannot hold the name %s", cli_quote(cli, (*at)->name));
  char *text = json_dumps(header, JSON_COMPACT);
  json_decref(header);
  if (!text) return cli_refuse(cli, "out of memory");
  uint64_t header_bytes = (strlen(text) + DATA_ALIGNMENT - 1) / DATA_ALIGNMENT * DATA_ALIGNMENT;
  fwrite(&header_bytes, LENGTH_BYTES, 1, stream);
  fprintf(stream, "%-*s", (int)header_bytes, text);
  free(text);
  for (const cli_tensor **at = ordered; *at; at++) fwrite((*at)->data, 1, cli_tensor_bytes(*at), stream);
  return !cli_failed(cli);
}
