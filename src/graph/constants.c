/* Values from nothing: constants, dims as numbers, and iotas. */
#include "base/checked.h"
#include "graph/node.h"

const void *df_constant_data(df_env *env, df_value constant) {
  df_external *external = constant->as.constant.external;
  return constant->as.constant.data ? constant->as.constant.data : external->open(external, env);
}

/* Describes a constant, all but its data, and sets its size in bytes. */
static bool describe(df_graph *graph, df_dtype dtype, int rank, const int64_t *sizes, df_dim *shape,
                     struct df_node *node, int64_t *bytes) {
  if (!df_accept_dtype(graph, dtype) || !df_accept_rank(graph, rank, sizes)) return false;
  *bytes = (int64_t)df_dtype_size(dtype);
  for (int i = 0; i < rank; i++) {
    if (sizes[i] < 0) return df_graph_fail(graph, DF_ERROR_SHAPE, "the size %lld is negative", (long long)sizes[i]);
    if (!df_checked_mul(*bytes, sizes[i], bytes))
      return df_graph_fail(graph, DF_ERROR_LIMIT, "a constant has more than 2^63 bytes");
    shape[i] = df_number_dim(graph, sizes[i]);
  }
  *node = (struct df_node){.kind = DF_NODE_CONSTANT, .dtype = dtype, .rank = rank, .shape = shape};
  return df_graph_ready(graph);
}

static df_value add_constant(df_graph *graph, df_dtype dtype, int rank, const int64_t *sizes, const void *data,
                             df_external *external, bool copy) {
  df_dim shape[DF_MAX_RANK];
  struct df_node node;
  int64_t bytes;
  if (!describe(graph, dtype, rank, sizes, shape, &node, &bytes)) return NULL;
  int64_t count = df_constant_count(&node);
  if (count == 0) data = "";
  if (count == 1 && external) data = external->open(external, graph->env);
  if (!data && !external) return df_graph_fail(graph, DF_ERROR_ARGUMENT, "a constant's data is NULL");
  if (copy && count > DF_MOST_CONTENTS) data = df_arena_copy(&graph->arena, data, (size_t)bytes, 1);
  node.as.constant.data = data;
  node.as.constant.external = data ? NULL : external;
  return df_node_build(graph, &node);
}

df_value df_constant(df_graph *graph, df_dtype dtype, int rank, const int64_t *shape, const void *data) {
  return add_constant(graph, dtype, rank, shape, data, NULL, true);
}

df_value df_constant_borrowed(df_graph *graph, df_dtype dtype, int rank, const int64_t *shape, const void *data) {
  return add_constant(graph, dtype, rank, shape, data, NULL, false);
}

df_value df_constant_external(df_graph *graph, df_dtype dtype, int rank, const int64_t *shape, df_external *external) {
  return add_constant(graph, dtype, rank, shape, NULL, external, false);
}

df_value df_build_numbers(df_graph *graph, df_dtype dtype, int rank, const df_dim *shape, const df_number *numbers) {
  char data[DF_MOST_CONTENTS * sizeof(df_number)];
  struct df_node node = {.kind = DF_NODE_CONSTANT, .dtype = dtype, .rank = rank, .shape = shape};
  int64_t count = df_constant_count(&node);
  for (int64_t i = 0; i < count; i++) df_number_store(dtype, data + (size_t)i * df_dtype_size(dtype), numbers[i]);
  node.as.constant.data = count ? data : "";
  return df_node_build(graph, &node);
}

static df_value scalar(df_graph *graph, df_dtype dtype, df_dtype given, df_number number) {
  if (!df_accept_dtype(graph, dtype)) return NULL;
  number = df_op_apply(DF_OP_CAST, given, dtype, &number);
  return df_build_numbers(graph, dtype, 0, NULL, &number);
}

df_value df_real(df_graph *graph, df_dtype dtype, double number) {
  return scalar(graph, dtype, DF_F64, (df_number){.real = number});
}

df_value df_integer(df_graph *graph, df_dtype dtype, int64_t number) {
  return scalar(graph, dtype, DF_I64, (df_number){.integer = number});
}

df_value df_real_like(df_graph *graph, df_value x, double number) {
  return df_accept(graph, 1, &x) ? df_real(graph, x->dtype, number) : NULL;
}

bool df_uniform_number(df_value value, df_number *number) {
  if (value && value->kind == DF_NODE_BROADCAST) value = value->operands[0];
  if (!value || value->kind != DF_NODE_CONSTANT || df_constant_count(value) != 1) return false;
  *number = df_number_load(value->dtype, value->as.constant.data);
  return true;
}

df_value df_dim_as_value(df_graph *graph, df_dim dim) {
  if (!df_graph_ready(graph)) return NULL;
  dim = df_dim_simplify(graph->scope, dim);
  return df_node_build(graph, &(struct df_node){.kind = DF_NODE_DIM, .dtype = DF_I64, .as.dim = dim});
}

df_value df_dims_as_value(df_graph *graph, int count, const df_dim *dims) {
  if (!df_graph_ready(graph)) return NULL;
  if (count == 0) return df_constant(graph, DF_I64, 1, &(int64_t){0}, NULL);
  df_value *parts = df_allocate(graph->env, (size_t)count, sizeof(df_value));
  for (int i = 0; parts && i < count; i++) parts[i] = df_unsqueeze(graph, df_dim_as_value(graph, dims[i]), 1);
  df_value result = df_concat(graph, count, parts, 0);
  df_release(graph->env, parts);
  return result;
}

df_value df_iota(df_graph *graph, df_dim length) {
  if (!df_accept_shape(graph, 1, &length, &length)) return NULL;
  return df_node_build(graph, &(struct df_node){.kind = DF_NODE_IOTA, .dtype = DF_I64, .rank = 1, .shape = &length});
}
