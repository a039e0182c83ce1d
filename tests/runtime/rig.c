#include "rig.h"

#include "base/dtype.h"
#include "graph/ir.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

void rig_complete(rig *r, int ordinal, const df_executable_options *options) {
  if (!r->plan) r->plan = df_plan_new(r->graph, NULL);
  if (!r->device)
    r->device = ordinal == OFFLINE ? df_device_new_offline(r->context, 0, 0) : df_device_new(r->context, ordinal, NULL);
  if (!r->executable) r->executable = df_executable_new(r->plan, r->device, options);
  if (!r->call) r->call = df_call_new(r->context, r->executable);
}

rig rig_parse(const char *text) {
  df_context *context = df_context_new(NULL);
  return (rig){context, .graph = df_graph_parse(context, text, NULL)};
}

rig rig_open(const char *text, int ordinal, const df_executable_options *options) {
  rig r = rig_parse(text);
  rig_complete(&r, ordinal, options);
  ASSERT_CLEAR(&r);
  return r;
}

rig rig_build(void (*build)(df_graph *graph), int ordinal, const df_executable_options *options) {
  rig r = {.context = df_context_new(NULL)};
  build(r.graph = df_graph_new(r.context));
  rig_complete(&r, ordinal, options);
  ASSERT_CLEAR(&r);
  return r;
}

rig rig_share(const rig *r) {
  rig shared = *r;
  shared.context = df_context_new(NULL);
  shared.call = df_call_new(shared.context, r->executable);
  shared.plan = NULL;
  return shared;
}

/* In the order of making, to show that any will do. A shared rig is the one with an executable but no plan. */
void rig_close(rig *r) {
  df_context_free(r->context);
  if (r->plan || !r->executable) {
    df_graph_free(r->graph);
    df_plan_free(r->plan);
    df_device_free(r->device);
    df_executable_free(r->executable);
  }
  df_call_free(r->call);
}

void rig_bind_symbols(const rig *r, const char *dims) {
  while (*dims) {
    char name[32], *end;
    int length = (int)strcspn(dims, "=");
    snprintf(name, sizeof name, "%.*s", length, dims);
    df_call_set_symbol(r->call, name, strtoll(dims + length + 1, &end, 10));
    dims = end + (*end == ',');
  }
  df_call_bind_symbols(r->call);
}

/* Elements from the first to just past the last. */
static size_t span(const df_tensor *tensor) {
  int64_t last = 0;
  for (int axis = 0; axis < tensor->rank; axis++) {
    if (!tensor->shape[axis]) return 0;
    last += (tensor->shape[axis] - 1) * tensor->strides[axis];
  }
  return (size_t)last + 1;
}

static void *small_numbers(df_dtype dtype, size_t count, int seed) {
  char *data = malloc(count * df_dtype_size(dtype) + 1);
  uint32_t state = (uint32_t)seed;
  for (size_t i = 0; i < count; i++) {
    state = state * 1664525 + 1013904223;
    int64_t number = (int64_t)(state >> 16) % 7 - 3;
    df_number_store(dtype, data + i * df_dtype_size(dtype),
                    df_dtype_is_real(dtype) ? (df_number){.real = (double)number} : (df_number){.integer = number});
  }
  return data;
}

static df_tensor make_tensor(const rig *r, const df_tensor *like, int64_t layout[2][DF_MAX_RANK], size_t skew,
                             int seed) {
  static const union {
    float real;
    int64_t room;
  } scalar = {2};
  if (!like) return (df_tensor){0};
  df_tensor tensor = *like;
  tensor.shape = memcpy(layout[0], like->shape, (size_t)like->rank * sizeof(int64_t));
  tensor.strides = memcpy(layout[1], like->strides, (size_t)like->rank * sizeof(int64_t));
  if (seed < MOST_TENSORS && df_graph_input(r->graph, seed)->by_value) {
    tensor.data = (void *)&scalar;
    return tensor;
  }
  size_t bytes = span(like) * df_dtype_size(like->dtype);
  char *memory = df_device_allocate(r->context, r->device, bytes + skew);
  tensor.data = memory ? memory + skew : NULL;
  void *numbers = small_numbers(like->dtype, span(like), seed);
  df_device_write(r->context, r->device, tensor.data, numbers, bytes, NULL);
  free(numbers);
  return tensor;
}

void tensors_make(const rig *r, const char *dims, size_t skew, tensors *t) {
  *t = (tensors){df_graph_input_count(r->graph), df_graph_output_count(r->graph), .skew = skew};
  rig_bind_symbols(r, dims);
  for (int i = 0; i < t->input_count; i++)
    t->inputs[i] = make_tensor(r, df_call_input(r->call, i), t->layouts[i], skew, i);
  for (int i = 0; i < t->output_count; i++)
    t->outputs[i] = make_tensor(r, df_call_output(r->call, i), t->layouts[MOST_TENSORS + i], skew, MOST_TENSORS + i);
  t->workspace_bytes = df_call_workspace_bytes(r->call);
  t->workspace = df_device_allocate(r->context, r->device, t->workspace_bytes);
}

df_status tensors_run(const rig *r, const tensors *t, void *stream) {
  df_call_bind(r->call, t->input_count, t->inputs);
  return df_call_run(r->call, t->output_count, t->outputs, t->workspace, t->workspace_bytes, stream);
}

void tensors_free(const rig *r, tensors *t) {
  for (int i = 0; i < t->input_count; i++)
    if (t->inputs[i].data && !df_graph_input(r->graph, i)->by_value)
      df_device_release(r->device, (char *)t->inputs[i].data - t->skew);
  for (int i = 0; i < t->output_count; i++)
    if (t->outputs[i].data) df_device_release(r->device, (char *)t->outputs[i].data - t->skew);
  df_device_release(r->device, t->workspace);
}

double tensors_digest(const rig *r, const tensors *t, void *stream) {
  double digest = 0;
  for (int i = 0; i < t->output_count && !df_context_status(r->context); i++) {
    df_dtype dtype = t->outputs[i].dtype;
    size_t count = span(&t->outputs[i]), size = df_dtype_size(dtype);
    char *data = calloc(count + 1, size);
    df_device_read(r->context, r->device, data, t->outputs[i].data, count * size, stream);
    for (size_t j = 0; j < count; j++) {
      df_number number = df_number_load(dtype, data + j * size);
      digest += (df_dtype_is_real(dtype) ? number.real : (double)number.integer) * (2 + sin((double)j + i));
    }
    free(data);
  }
  return digest;
}

double rig_digest(const rig *r, const char *dims, void *stream) {
  tensors t;
  tensors_make(r, dims, 0, &t);
  tensors_run(r, &t, stream);
  double digest = tensors_digest(r, &t, stream);
  tensors_free(r, &t);
  return digest;
}

typedef struct execution {
  const rig *r;
  tensors t;
  int temporary_count;
  void *temporaries[MOST_TENSORS];
} execution;

static void *allocate_tensor(void *user, int output, const df_tensor *like) {
  execution *self = user;
  if (output == DF_TEMPORARY)
    return self->temporaries[self->temporary_count++] =
               df_device_allocate(self->r->context, self->r->device, span(like));
  self->t.outputs[output] =
      make_tensor(self->r, like, self->t.layouts[MOST_TENSORS + output], 0, MOST_TENSORS + output);
  return self->t.outputs[output].data;
}

/* A size of an input is a number, or a symbol that `dims` has. */
static int64_t size_in(const char *dims, df_dim dim) {
  int64_t size = 0;
  return df_dim_is_constant(dim, &size) ? size
                                        : strtoll(strchr(strstr(dims, df_symbol_of(dim)->name), '=') + 1, NULL, 10);
}

double rig_execute(const rig *r, const char *dims) {
  if (df_context_status(r->context)) return 0;
  execution run = {
      r, {df_graph_input_count(r->graph), df_graph_output_count(r->graph), .skew = 0}, .temporary_count = 0};
  for (int i = 0; i < run.t.input_count; i++) {
    df_value value = df_graph_input(r->graph, i)->value;
    int64_t shape[DF_MAX_RANK], strides[DF_MAX_RANK], stride = 1;
    for (int axis = df_value_rank(value) - 1; axis >= 0; stride *= shape[axis--]) {
      shape[axis] = size_in(dims, df_value_shape(value)[axis]);
      strides[axis] = stride;
    }
    df_tensor like = {
        NULL, df_device_describe(r->device)->ordinal, df_value_dtype(value), df_value_rank(value), shape, strides};
    run.t.inputs[i] = make_tensor(r, &like, run.t.layouts[i], 0, i);
  }
  df_call_execute(r->call, run.t.input_count, run.t.inputs, allocate_tensor, &run, NULL);
  double digest = tensors_digest(r, &run.t, NULL);
  tensors_free(r, &run.t);
  for (int i = 0; i < run.temporary_count; i++) df_device_release(r->device, run.temporaries[i]);
  return digest;
}

bool digests_agree(double a, double b) { return fabs(a - b) <= 1e-3 + 1e-7 * fabs(b); }

void assert_same_as(const rig *gpu, const rig *cpu, const char *dims) {
  double got = rig_digest(gpu, dims, NULL), expected = rig_digest(cpu, dims, NULL);
  ASSERT_CLEAR(gpu);
  ASSERT_CLEAR(cpu);
  ck_assert_msg(digests_agree(got, expected), "at %s: %.10g, not %.10g", dims, got, expected);
}

void close_both(rig *gpu, rig *cpu) {
  rig_close(gpu);
  rig_close(cpu);
  ck_assert_int_eq(emulator_live_objects(), 0);
}

int rig_count_commands(const rig *r, const char *dims, df_command_kind kind) {
  rig_bind_symbols(r, dims);
  int count = 0;
  for (int i = df_call_choose(r->call, 0, NULL) - 1; i >= 0; i--)
    count += df_call_command(r->call, i)->kind == kind && !df_call_command(r->call, i)->setup;
  ASSERT_CLEAR(r);
  return count;
}

df_value small_constant(df_graph *graph, df_dtype dtype, int64_t rows, int64_t columns, int seed) {
  void *data = small_numbers(dtype, (size_t)(rows * columns), 100 + seed);
  df_value constant = df_constant(graph, dtype, 2, (int64_t[]){rows, columns}, data);
  free(data);
  return constant;
}

void build_layer(df_graph *graph) {
  df_scope *scope = df_graph_scope(graph);
  df_value ids =
      df_input(graph, "ids", DF_I32, 2, (df_dim[]){df_dim_symbol(scope, "B"), df_dim_symbol(scope, "S")}, NULL);
  df_value x = df_take(graph, small_constant(graph, DF_F32, 9, 12, 0), ids, 0);
  df_value folded = df_add(graph, small_constant(graph, DF_F32, 12, 8, 1), small_constant(graph, DF_F32, 12, 8, 2));
  df_value query = df_matmul(graph, x, folded), key = df_matmul(graph, x, small_constant(graph, DF_F32, 12, 8, 3));
  df_value value = df_matmul(graph, x, small_constant(graph, DF_F32, 12, 8, 4));
  df_value scores = df_matmul(graph, query, df_transpose(graph, key, 3, (int[]){0, 2, 1}));
  df_value best = df_reduce(graph, DF_MAX, scores, 1, (int[]){-1}, true);
  df_value weights = df_cast(graph, df_elementwise(graph, "eq", 2, (df_value[]){scores, best}), DF_F32);
  df_output(graph, "y", df_mul(graph, df_matmul(graph, weights, value), df_input_scalar(graph, "scale", DF_F32)), NULL);
}
