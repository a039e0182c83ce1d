/* NumPy's files. A .npy file is a magic string, a version, a Python dict that describes the array, and its elements.
 * A .npz file is a zip archive of those. NumPy has no bfloat16: ml_dtypes saves one as two raw bytes, "V2". */
#include "cli/tensors/tensors.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <zip.h>

static const char magic[] = "\x93NUMPY", ending[] = ".npy";

enum {
  MAGIC_BYTES = sizeof magic - 1,
  ENDING_BYTES = sizeof ending - 1,
  HEADER_ALIGNMENT = 64,
  MOST_HEADER_BYTES = 512, /* that we write */
  MOST_DEFLATE_RATIO = 1032
};

static const char *const codes[] = {
    [DF_BOOL] = "b1", [DF_I8] = "i1",  [DF_I16] = "i2", [DF_I32] = "i4", [DF_I64] = "i8",
    [DF_U8] = "u1",   [DF_U16] = "u2", [DF_U32] = "u4", [DF_U64] = "u8", [DF_F16] = "f2",
    [DF_BF16] = "V2", [DF_F32] = "f4", [DF_F64] = "f8"};

typedef struct header {
  char type[32];
  bool has_order, is_fortran;
  int rank; /* -1 until it is read; at most one past the limit */
  int64_t shape[DF_MAX_RANK + 1];
} header;

/* Each of these readers moves `*at` past what it reads, and is false for other text. */
static bool read_word(const char **at, const char *word) {
  *at += strspn(*at, " \t\r\n");
  if (strncmp(*at, word, strlen(word)) != 0) return false;
  *at += strlen(word);
  return true;
}

static bool read_string(const char **at, char *string, size_t capacity) {
  if (!read_word(at, "'") && !read_word(at, "\"")) return false;
  const char *end = strchr(*at, (*at)[-1]);
  if (!end) return false;
  snprintf(string, capacity, "%.*s", (int)(end - *at), *at);
  *at = end + 1;
  return true;
}

/* shape: "(" [NUMBER ["L"] ("," NUMBER ["L"])* [","]] ")" */
static bool read_shape(const char **at, header *self) {
  if (!read_word(at, "(")) return false;
  for (self->rank = 0; !read_word(at, ")");) {
    if (!isdigit((unsigned char)**at)) return false;
    char *end;
    errno = 0;
    int64_t size = strtoll(*at, &end, 10);
    if (errno) return false;
    if (self->rank <= DF_MAX_RANK) self->shape[self->rank++] = size;
    *at = end + (*end == 'L');
    if (!read_word(at, ",")) return read_word(at, ")");
  }
  return true;
}

static bool read_entry(const char **at, header *self) {
  char key[32];
  if (!read_string(at, key, sizeof key) || !read_word(at, ":")) return false;
  if (strcmp(key, "descr") == 0) return read_string(at, self->type, sizeof self->type);
  if (strcmp(key, "shape") == 0) return read_shape(at, self);
  self->is_fortran = read_word(at, "True");
  return self->has_order = strcmp(key, "fortran_order") == 0 && (self->is_fortran || read_word(at, "False"));
}

/* header: "{" entry ("," entry)* [","] "}" */
static bool read_header(const char *at, header *self) {
  *self = (header){.rank = -1};
  if (!read_word(&at, "{")) return false;
  while (!read_word(&at, "}"))
    if (!read_entry(&at, self) || (!read_word(&at, ",") && *at != '}')) return false;
  return *self->type && self->has_order && self->rank >= 0;
}

static df_dtype find_dtype(const char *type) {
  type += strchr("<>|=", *type) != NULL;
  for (int i = DF_BOOL; i < CLI_COUNT(codes); i++)
    if (strcmp(type, codes[i]) == 0) return (df_dtype)i;
  return DF_NO_DTYPE;
}

static void swap_bytes(cli_tensor *tensor) {
  size_t size = df_dtype_size(tensor->dtype);
  for (char *element = tensor->data; element < tensor->data + cli_tensor_bytes(tensor); element += size)
    for (char *low = element, *high = element + size - 1; low < high; low++, high--) {
      char byte = *low;
      *low = *high;
      *high = byte;
    }
}

bool cli_parse_npy(cli_call *cli, const char *bytes, size_t length, cli_tensor *tensor) {
  if (length < MAGIC_BYTES + 6 || memcmp(bytes, magic, MAGIC_BYTES) != 0)
    return cli_refuse(cli, "this is not a .npy file");
  int version = (unsigned char)bytes[MAGIC_BYTES];
  if (version < 1 || version > 3) return cli_refuse(cli, "version %d of the .npy format is not known", version);
  size_t length_bytes = version == 1 ? 2 : 4, start = MAGIC_BYTES + 2 + length_bytes, header_bytes = 0;
  memcpy(&header_bytes, bytes + start - length_bytes, length_bytes);
  if (header_bytes > length - start) return cli_refuse(cli, "the file ends within its header");
  char *text = cli_allocate(cli, header_bytes + 1, 1);
  if (!text) return false;
  header array;
  if (!read_header(memcpy(text, bytes + start, header_bytes), &array))
    return cli_refuse(cli, "the header does not describe a plain array of numbers");
  start += header_bytes;
  if (!cli_accept_tensor(cli, tensor, find_dtype(array.type), array.type, array.rank, array.shape, length - start))
    return false;
  int64_t strides[DF_MAX_RANK];
  for (int axis = 0; axis < array.rank; axis++) strides[axis] = axis ? strides[axis - 1] * array.shape[axis - 1] : 1;
  if (array.is_fortran)
    cli_gather(tensor, bytes + start, strides);
  else
    memcpy(tensor->data, bytes + start, length - start);
  if (*array.type == '>') swap_bytes(tensor);
  return true;
}

/* Asking for one byte more makes libzip see the end, where it checks the CRC. */
static void read_member(cli_call *cli, zip_t *archive, const zip_stat_t *member, size_t archive_bytes,
                        cli_tensor *tensor) {
  char *bytes = member->size / MOST_DEFLATE_RATIO <= archive_bytes ? malloc(member->size + 1) : NULL;
  zip_file_t *file = bytes ? zip_fopen_index(archive, member->index, 0) : NULL;
  if (!bytes)
    cli_fail(cli, "there is no room for the %" PRIu64 " bytes that it claims", member->size);
  else if (!file)
    cli_fail(cli, "%s", zip_strerror(archive));
  else if (zip_fread(file, bytes, member->size + 1) != (zip_int64_t)member->size || zip_fread(file, bytes, 1) != 0)
    cli_fail(cli, "the data is damaged");
  else
    cli_parse_npy(cli, bytes, member->size, tensor);
  cli_fail_within(cli, "member %s: ", cli_quote(cli, member->name));
  if (file) zip_fclose(file);
  free(bytes);
}

/* Takes the source, even on failure. */
static zip_t *open_archive(cli_call *cli, zip_source_t *source, int flags) {
  zip_error_t error;
  zip_error_init_with_code(&error, ZIP_ER_MEMORY);
  zip_t *archive = source ? zip_open_from_source(source, flags, &error) : NULL;
  if (!archive) {
    cli_fail(cli, "cannot open the archive, which may be cut short: %s", zip_error_strerror(&error));
    zip_source_free(source);
  }
  zip_error_fini(&error);
  return archive;
}

bool cli_parse_npz(cli_call *cli, const char *bytes, size_t length, cli_tensors tensors) {
  zip_t *archive = open_archive(cli, zip_source_buffer_create(bytes, length, 0, NULL), ZIP_RDONLY);
  if (!archive) return false;
  for (zip_int64_t i = 0; i < zip_get_num_entries(archive, 0) && !cli_failed(cli); i++) {
    zip_stat_t member;
    if (zip_stat_index(archive, (zip_uint64_t)i, ZIP_FL_ENC_RAW, &member) != 0) continue;
    size_t name_bytes = strlen(member.name);
    if (name_bytes >= ENDING_BYTES && strcmp(member.name + name_bytes - ENDING_BYTES, ending) == 0)
      name_bytes -= ENDING_BYTES;
    cli_tensor *tensor = cli_find_tensor(tensors, member.name, name_bytes);
    if (tensor) read_member(cli, archive, &member, length, tensor);
  }
  zip_discard(archive);
  return !cli_failed(cli);
}

/* Writes all that comes before the elements, in version 1, and returns its length. */
static size_t write_header(char *bytes, const cli_tensor *tensor) {
  bool has_order = df_dtype_size(tensor->dtype) > 1 && tensor->dtype != DF_BF16;
  char *start = bytes + MAGIC_BYTES + 4, *end = start;
  end +=
      sprintf(end, "{'descr': '%c%s', 'fortran_order': False, 'shape': (", has_order ? '<' : '|', codes[tensor->dtype]);
  for (int axis = 0; axis < tensor->rank; axis++) end += sprintf(end, "%" PRId64 ", ", tensor->shape[axis]);
  end += sprintf(end, "), }");
  while ((end + 1 - bytes) % HEADER_ALIGNMENT) *end++ = ' ';
  *end++ = '\n';
  memcpy(bytes, magic, MAGIC_BYTES);
  memcpy(bytes + MAGIC_BYTES, (uint16_t[]){1, (uint16_t)(end - start)}, 4);
  return (size_t)(end - bytes);
}

bool cli_print_npy(cli_call *cli, FILE *stream, const cli_tensor *tensor) {
  char bytes[MOST_HEADER_BYTES];
  fwrite(bytes, 1, write_header(bytes, tensor), stream);
  fwrite(tensor->data, 1, cli_tensor_bytes(tensor), stream);
  return !cli_failed(cli);
}

/* A fixed date, so that the same results give the same file. */
static const time_t MEMBER_DATE = 946728000;

static bool add_member(cli_call *cli, zip_t *archive, const cli_tensor *tensor) {
  char *name = cli_format(cli, "%s%s", tensor->name, ending), *head = cli_allocate(cli, MOST_HEADER_BYTES, 1);
  if (!name || !head) return false;
  zip_buffer_fragment_t parts[] = {{(zip_uint8_t *)head, write_header(head, tensor)},
                                   {(zip_uint8_t *)tensor->data, cli_tensor_bytes(tensor)}};
  zip_source_t *source = zip_source_buffer_fragment(archive, parts, tensor->count ? 2 : 1, 0);
  zip_int64_t index = source ? zip_file_add(archive, name, source, ZIP_FL_ENC_GUESS) : -1;
  if (index < 0) zip_source_free(source);
  return index >= 0 && zip_set_file_compression(archive, (zip_uint64_t)index, ZIP_CM_STORE, 0) == 0 &&
         zip_file_set_mtime(archive, (zip_uint64_t)index, MEMBER_DATE, 0) == 0;
}

static bool copy_source(zip_source_t *source, FILE *stream) {
  if (zip_source_open(source) != 0) return false;
  char bytes[1 << 16];
  zip_int64_t count;
  while ((count = zip_source_read(source, bytes, sizeof bytes)) > 0) fwrite(bytes, 1, (size_t)count, stream);
  return zip_source_close(source) == 0 && count == 0;
}

bool cli_print_npz(cli_call *cli, FILE *stream, cli_tensors tensors) {
  zip_source_t *memory = zip_source_buffer_create(NULL, 0, 0, NULL);
  zip_t *archive = open_archive(cli, memory, ZIP_TRUNCATE);
  if (!archive) return false;
  zip_source_keep(memory);
  int added = 0;
  while (added < tensors.count && add_member(cli, archive, &tensors.items[added])) added++;
  if (added < tensors.count || zip_close(archive) != 0) {
    cli_fail(cli, "cannot write: %s", zip_strerror(archive));
    zip_discard(archive);
  } else if (!copy_source(memory, stream)) {
    cli_fail(cli, "cannot write: %s", zip_error_strerror(zip_source_error(memory)));
  }
  zip_source_free(memory);
  return !cli_failed(cli);
}
