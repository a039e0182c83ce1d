/* Host tensors: their shapes, their elements, and random contents. */
#include "cli/tensors/tensors.h"

#include <dimfuse/formats.h>

#include <fp16.h>
#include <inttypes.h>
#include <string.h>

static cli_tensors list_values(cli_call *cli, const df_graph *graph, int count,
                               const df_named_value *value_at(const df_graph *, int)) {
  cli_tensor *items = cli_allocate(cli, (size_t)count, sizeof *items);
  if (!items) return (cli_tensors){0};
  for (int i = 0; i < count; i++)
    items[i] = (cli_tensor){.name = value_at(graph, i)->name, .dtype = df_value_dtype(value_at(graph, i)->value)};
  return (cli_tensors){count, items};
}

cli_tensors cli_graph_inputs(cli_call *cli, const df_graph *graph) {
  return list_values(cli, graph, df_graph_input_count(graph), df_graph_input);
}

cli_tensors cli_graph_outputs(cli_call *cli, const df_graph *graph) {
  return list_values(cli, graph, df_graph_output_count(graph), df_graph_output);
}

static const df_named_value *possible_input(const df_graph *graph, int index) {
  int count = df_graph_input_count(graph);
  return index < count ? df_graph_input(graph, index) : df_graph_default(graph, index - count);
}

cli_tensors cli_possible_inputs(cli_call *cli, const df_graph *graph) {
  int count = 0;
  while (possible_input(graph, count)) count++;
  cli_tensors inputs = list_values(cli, graph, count, possible_input);
  for (int i = df_graph_input_count(graph); i < inputs.count; i++) inputs.items[i].has_default = true;
  return inputs;
}

cli_tensor *cli_find_tensor(cli_tensors tensors, const char *name, size_t length) {
  for (cli_tensor *tensor = tensors.items; tensor < tensors.items + tensors.count; tensor++)
    if (strnlen(tensor->name, length + 1) == length && memcmp(tensor->name, name, length) == 0) return tensor;
  return NULL;
}

bool cli_shape_tensor(cli_call *cli, cli_tensor *tensor, int rank, const int64_t *shape) {
  int64_t bytes = (int64_t)df_dtype_size(tensor->dtype); /* as if no size were 0, so that strides fit too */
  tensor->rank = rank;
  tensor->count = 1;
  for (int axis = 0; axis < rank; axis++) {
    if (shape[axis] < 0 || __builtin_mul_overflow(bytes, shape[axis] ? shape[axis] : 1, &bytes)) {
      cli_fail(cli, "%s cannot have the shape %s", cli_quote(cli, tensor->name), cli_list_text(cli, rank, shape));
      return false;
    }
    tensor->count *= tensor->shape[axis] = shape[axis];
  }
  return true;
}

bool cli_allocate_tensor(cli_call *cli, cli_tensor *tensor) {
  tensor->data = cli_allocate(cli, cli_tensor_bytes(tensor), 1);
  if (!tensor->data)
    cli_fail_within(cli, "%s takes %zu bytes: ", cli_quote(cli, tensor->name), cli_tensor_bytes(tensor));
  return tensor->data != NULL;
}

/* Steps to the next position in row-major order, and returns how far that moves an offset with these strides. */
static int64_t advance(const cli_tensor *tensor, int64_t *position, const int64_t *strides) {
  int64_t move = 0;
  for (int axis = tensor->rank - 1; axis >= 0; axis--) {
    if (++position[axis] < tensor->shape[axis]) return move + strides[axis];
    move -= (position[axis] - 1) * strides[axis];
    position[axis] = 0;
  }
  return move;
}

void cli_gather(cli_tensor *to, const char *first, const int64_t *strides) {
  int64_t position[DF_MAX_RANK] = {0}, size = (int64_t)df_dtype_size(to->dtype);
  for (int64_t i = 0; i < to->count; i++, first += advance(to, position, strides) * size)
    memcpy(to->data + i * size, first, (size_t)size);
}

void cli_scatter(const cli_tensor *from, char *first, const int64_t *strides) {
  int64_t position[DF_MAX_RANK] = {0}, size = (int64_t)df_dtype_size(from->dtype);
  for (int64_t i = 0; i < from->count; i++, first += advance(from, position, strides) * size)
    memcpy(first, from->data + i * size, (size_t)size);
}

double cli_real_at(const cli_tensor *tensor, int64_t index) {
  const void *data = tensor->data;
  switch (tensor->dtype) {
  case DF_F16: return fp16_ieee_to_fp32_value(((const uint16_t *)data)[index]);
  case DF_BF16: return fp32_from_bits((uint32_t)((const uint16_t *)data)[index] << 16);
  case DF_F32: return ((const float *)data)[index];
  default: return ((const double *)data)[index];
  }
}

static const char *or_empty(const char *text) { return text ? text : ""; }

const char *cli_element_text(cli_call *cli, const cli_tensor *tensor, int64_t index) {
  df_dtype dtype = tensor->dtype;
  size_t size = df_dtype_size(dtype), spare_bits = 64 - 8 * size;
  int digits = dtype == DF_F64 ? 15 : dtype == DF_F32 ? 6 : 4;
  if (cli_is_real(dtype)) return or_empty(cli_format(cli, "%.*g", digits, cli_real_at(tensor, index)));
  uint64_t bits = 0;
  memcpy(&bits, tensor->data + (size_t)index * size, size);
  if (dtype == DF_BOOL) return bits ? "true" : "false";
  if (dtype >= DF_U8) return or_empty(cli_format(cli, "%" PRIu64, bits));
  return or_empty(cli_format(cli, "%" PRId64, (int64_t)(bits << spare_bits) >> spare_bits));
}

const char *cli_list_text(cli_call *cli, int count, const int64_t *numbers) {
  char text[DF_MAX_RANK * sizeof ", -9223372036854775808"] = "", *end = text;
  for (int i = 0; i < count; i++) end += sprintf(end, "%s%" PRId64, i ? ", " : "", numbers[i]);
  return or_empty(cli_format(cli, "[%s]", text));
}

/* SplitMix64 */
static uint64_t mix(uint64_t bits) {
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

void cli_randomise(cli_tensor *tensor, uint64_t seed, int integer_limit, int64_t period) {
  void *data = tensor->data;
  size_t size = df_dtype_size(tensor->dtype), fresh = (size_t)(tensor->count < period ? tensor->count : period);
  uint64_t state = mix(seed + 1);
  for (size_t i = 0; i < fresh; i++) {
    uint64_t bits = mix(state += 0x9e3779b97f4a7c15), integer = (bits >> 32) * (uint64_t)integer_limit >> 32;
    double real = ((double)(bits >> 32) - (double)(uint32_t)bits) * 0x1p-31;
    switch (tensor->dtype) {
    case DF_BOOL: ((uint8_t *)data)[i] = bits & 1; break;
    case DF_F16: ((uint16_t *)data)[i] = fp16_ieee_from_fp32_value((float)real); break;
    case DF_BF16: ((uint16_t *)data)[i] = fp32_to_bits((float)real) >> 16; break;
    case DF_F32: ((float *)data)[i] = (float)real; break;
    case DF_F64: ((double *)data)[i] = real; break;
    default: memcpy(tensor->data + i * size, &integer, size); break;
    }
  }
  for (size_t done = fresh * size, all = cli_tensor_bytes(tensor); done < all; done += fresh * size)
    memcpy(tensor->data + done, data, all - done < fresh * size ? all - done : fresh * size);
}
