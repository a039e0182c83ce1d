/* Tensors in the host's memory: their elements, their files, random ones, and comparing two. */
#pragma once

#include "cli/cli.h"

/* Dense and row-major. Its memory lasts until the command ends. */
typedef struct cli_tensor {
  const char *name;
  const char *path; /* of the file that it was read from, or NULL */
  df_dtype dtype;
  int rank;
  int64_t shape[DF_MAX_RANK];
  int64_t count;
  bool has_default; /* it need not be given */
  char *data;       /* NULL until it is read or made */
} cli_tensor;

/* A graph's inputs or outputs, in its order. */
typedef struct cli_tensors {
  int count;
  cli_tensor *items;
} cli_tensors;

/* ---- tensors.c */

/* Each has a name and the graph's type, and nothing else yet. */
cli_tensors cli_graph_inputs(cli_call *cli, const df_graph *graph);
cli_tensors cli_graph_outputs(cli_call *cli, const df_graph *graph);

/* The inputs, and then those that a default stands for. */
cli_tensors cli_possible_inputs(cli_call *cli, const df_graph *graph);

cli_tensor *cli_find_tensor(cli_tensors tensors, const char *name, size_t length);

/* Sets the shape and the count. Fails for a negative size, or more bytes than can be addressed. */
bool cli_shape_tensor(cli_call *cli, cli_tensor *tensor, int rank, const int64_t *shape);
bool cli_allocate_tensor(cli_call *cli, cli_tensor *tensor);

static inline size_t cli_tensor_bytes(const cli_tensor *tensor) {
  return (size_t)tensor->count * df_dtype_size(tensor->dtype);
}

static inline bool cli_is_real(df_dtype dtype) { return dtype >= DF_F16 && dtype <= DF_F64; }

/* Copy between a tensor and the elements at `first` that have these strides. */
void cli_gather(cli_tensor *to, const char *first, const int64_t *strides);
void cli_scatter(const cli_tensor *from, char *first, const int64_t *strides);

/* An element of a real type; and one of any type, as text. */
double cli_real_at(const cli_tensor *tensor, int64_t index);
const char *cli_element_text(cli_call *cli, const cli_tensor *tensor, int64_t index);

/* Such as "[2, 3]". Never NULL. */
const char *cli_list_text(cli_call *cli, int count, const int64_t *numbers);

/* Reals lie around 0, within 2 of it, and integers from 0 to below `integer_limit`. Past `period` elements they repeat.
 */
void cli_randomise(cli_tensor *tensor, uint64_t seed, int integer_limit, int64_t period);

/* ---- files.c */

/* `argument` is a .npz or .safetensors file, NAME=file.npy, or file.npy where there is one tensor. Reading fills in
 * the tensors whose names the file has, and skips its others. */
bool cli_read_tensors(cli_call *cli, const char *argument, cli_tensors tensors);
bool cli_write_tensors(cli_call *cli, const char *argument, cli_tensors tensors);

/* Fails if cli_write_tensors would not understand the argument. */
bool cli_check_tensor_argument(cli_call *cli, const char *argument, cli_tensors tensors);

/* For the readers below: takes what a file says of a tensor, checks it against the graph's type and the `bytes` of
 * data that the file has for it, and allocates. `file_type` is the file's own word, for a `dtype` of DF_NO_DTYPE. */
bool cli_accept_tensor(cli_call *cli, cli_tensor *tensor, df_dtype dtype, const char *file_type, int rank,
                       const int64_t *shape, size_t bytes);

/* ---- numpy.c and safetensors.c. Their messages do not name the file. */

bool cli_parse_npy(cli_call *cli, const char *bytes, size_t length, cli_tensor *tensor);
bool cli_parse_npz(cli_call *cli, const char *bytes, size_t length, cli_tensors tensors);
bool cli_parse_safetensors(cli_call *cli, const char *bytes, size_t length, cli_tensors tensors);

bool cli_print_npy(cli_call *cli, FILE *stream, const cli_tensor *tensor);
bool cli_print_npz(cli_call *cli, FILE *stream, cli_tensors tensors);
bool cli_print_safetensors(cli_call *cli, FILE *stream, cli_tensors tensors);

/* ---- compare.c */

/* A real is right within `relative` * (its size + the root mean square of its tensor) + `absolute`. */
typedef struct cli_tolerance {
  double relative, absolute;
} cli_tolerance;

/* For an output of that type, from a plan of so many steps. */
cli_tolerance cli_tolerance_for(const df_graph *graph, int step_count, df_dtype dtype);

typedef struct cli_comparison {
  int64_t wrong_count;
  double worst; /* the largest error, as a share of what is allowed */
  const char *text;
} cli_comparison;

/* Integers, infinities and NaN must be the same. The text says how close the two are, or where they differ most. */
cli_comparison cli_compare(cli_call *cli, const cli_tensor *got, const cli_tensor *wanted, cli_tolerance tolerance);
