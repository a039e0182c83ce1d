/* The arguments that name tensor files, and what the formats' readers share. */
#include "cli/tensors/tensors.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static const char lfs_pointer[] = "version https://git-lfs";

static bool ends_with(const char *text, const char *ending) {
  return strlen(text) >= strlen(ending) && strcmp(text + strlen(text) - strlen(ending), ending) == 0;
}

/* The tensor that a .npy argument is for, and its `path`. Names and paths may both hold "=". */
static cli_tensor *find_npy_tensor(cli_call *cli, const char *argument, cli_tensors tensors, const char **path) {
  for (const char *equals = argument; (equals = strchr(equals, '=')); equals++) {
    cli_tensor *tensor = cli_find_tensor(tensors, argument, (size_t)(equals - argument));
    *path = equals + 1;
    if (tensor) return tensor;
  }
  *path = argument;
  size_t name_length = strcspn(argument, "=/");
  bool is_alone =
      tensors.count == 1 || (tensors.count > 1 && !tensors.items->has_default && tensors.items[1].has_default);
  if (is_alone && argument[name_length] != '=') return tensors.items;
  const char *example = tensors.count ? tensors.items->name : "NAME";
  if (argument[name_length] == '=')
    cli_fail(cli, "%s: the graph has no such tensor; it has %s%s", argument, cli_quote(cli, example),
             tensors.count > 1 ? " and others" : "");
  else
    cli_fail(cli, "%s: say which tensor it is for, as in %s=%s", argument, example, argument);
  return NULL;
}

bool cli_accept_tensor(cli_call *cli, cli_tensor *tensor, df_dtype dtype, const char *file_type, int rank,
                       const int64_t *shape, size_t bytes) {
  const char *name = cli_quote(cli, tensor->name);
  if (tensor->data) cli_fail(cli, "%s is given twice", name);
  if (dtype != tensor->dtype || dtype == DF_NO_DTYPE)
    cli_fail(cli, "%s is %s, but the graph takes %s", name, dtype ? df_dtype_name(dtype) : cli_quote(cli, file_type),
             df_dtype_name(tensor->dtype));
  if (rank > DF_MAX_RANK) cli_fail(cli, "%s has more than %d axes", name, DF_MAX_RANK);
  if (cli_failed(cli) || !cli_shape_tensor(cli, tensor, rank, shape)) return false;
  if (bytes == cli_tensor_bytes(tensor)) return cli_allocate_tensor(cli, tensor);
  cli_fail(cli, "%s is %s%s, which takes %zu bytes, but the file has %zu for it", name, df_dtype_name(dtype),
           cli_list_text(cli, rank, shape), cli_tensor_bytes(tensor), bytes);
  return false;
}

/* NULL for what cannot be mapped, such as a pipe. */
static char *map_file(const char *path, size_t *length) {
  struct stat status;
  if (stat(path, &status) != 0 || !S_ISREG(status.st_mode)) return NULL;
  int descriptor = open(path, O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return NULL;
  *length = (size_t)status.st_size;
  char *bytes = mmap(NULL, *length, PROT_READ, MAP_PRIVATE, descriptor, 0);
  close(descriptor);
  return bytes == MAP_FAILED ? NULL : bytes;
}

/* Any byte but 0 is true to NumPy, while kernels take 0 and 1. */
static void settle(cli_tensor *tensor, const char *path) {
  tensor->path = path;
  for (int64_t i = 0; tensor->dtype == DF_BOOL && i < tensor->count; i++) tensor->data[i] = tensor->data[i] != 0;
}

bool cli_read_tensors(cli_call *cli, const char *argument, cli_tensors tensors) {
  const char *path = argument;
  cli_tensor *single = ends_with(argument, ".npy") ? find_npy_tensor(cli, argument, tensors, &path) : NULL;
  if (cli_failed(cli)) return false;
  size_t length;
  char *mapped = map_file(path, &length), *bytes = mapped ? mapped : cli_read_file(cli, path, &length);
  if (!bytes) return false;
  if (length == 0)
    cli_fail(cli, "the file is empty");
  else if (length >= strlen(lfs_pointer) && memcmp(bytes, lfs_pointer, strlen(lfs_pointer)) == 0)
    cli_fail(cli, "this is a Git LFS pointer, not the tensors themselves; fetch those with `git lfs pull`");
  else if (single)
    cli_parse_npy(cli, bytes, length, single);
  else if (ends_with(path, ".safetensors") || (length > 8 && bytes[8] == '{' && !ends_with(path, ".npz")))
    cli_parse_safetensors(cli, bytes, length, tensors);
  else if (length >= 2 && memcmp(bytes, "PK", 2) == 0)
    cli_parse_npz(cli, bytes, length, tensors);
  else
    cli_fail(cli, "this is not a .npz or .safetensors file");
  if (mapped) munmap(mapped, length);
  for (cli_tensor *tensor = tensors.items; tensor < tensors.items + tensors.count; tensor++)
    if (tensor->data && !tensor->path) settle(tensor, path);
  return cli_fail_within(cli, "%s: ", path) != CLI_ERROR;
}

bool cli_check_tensor_argument(cli_call *cli, const char *argument, cli_tensors tensors) {
  const char *path;
  if (ends_with(argument, ".npy")) return find_npy_tensor(cli, argument, tensors, &path) != NULL;
  if (ends_with(argument, ".npz") || ends_with(argument, ".safetensors")) return true;
  cli_fail(cli, "%s: the name must end in .npz, .safetensors or .npy, to say what to write", argument);
  return false;
}

/* A graph may list one output twice, while a file has each name once. */
static cli_tensors without_repeats(cli_call *cli, cli_tensors tensors) {
  cli_tensors distinct = {0, cli_allocate(cli, (size_t)tensors.count, sizeof *tensors.items)};
  for (const cli_tensor *tensor = tensors.items; distinct.items && tensor < tensors.items + tensors.count; tensor++)
    if (!cli_find_tensor(distinct, tensor->name, strlen(tensor->name))) distinct.items[distinct.count++] = *tensor;
  return distinct;
}

bool cli_write_tensors(cli_call *cli, const char *argument, cli_tensors tensors) {
  if (!cli_check_tensor_argument(cli, argument, tensors)) return false;
  const char *path = argument;
  const cli_tensor *single = ends_with(argument, ".npy") ? find_npy_tensor(cli, argument, tensors, &path) : NULL;
  FILE *stream = cli_create_file(cli, path);
  if (!stream) return false;
  if (single)
    cli_print_npy(cli, stream, single);
  else if (ends_with(path, ".npz"))
    cli_print_npz(cli, stream, without_repeats(cli, tensors));
  else
    cli_print_safetensors(cli, stream, without_repeats(cli, tensors));
  return cli_fail_within(cli, "%s: ", path) != CLI_ERROR;
}
