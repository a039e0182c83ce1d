/* Builders of library ops: scatters, sorting, and sizes that depend on data. Each op has one plain form, and the views
 * and maps that bring the operands to it fuse with what is around them. Convolution has a file of its own. */
#include "graph/node.h"

#include <string.h>

const char *df_library_work_name(const df_library_work *work) {
  static const char *const names[] = {"convolution", "put", "argsort", "search_sorted", "read_size", "random_seed"};
  static const char *const puts[] = {"put", "put_sum", "put_product", "put_max", "put_min"};
  return work->op == DF_LIBRARY_PUT ? puts[work->combination] : names[work->op];
}

df_value df_build_library(df_graph *graph, const df_library_work *work, int count, const df_value *operands,
                          df_dtype dtype, int rank, const df_dim *shape) {
  return df_node_add(graph, &(struct df_node){.kind = DF_NODE_LIBRARY,
                                              .dtype = dtype,
                                              .rank = rank,
                                              .shape = shape,
                                              .operand_count = count,
                                              .operands = operands,
                                              .as.library = work});
}

static df_dim count_of(df_graph *graph, df_value x) { return df_dim_product(graph->scope, x->rank, x->shape); }

static df_value flattened(df_graph *graph, df_value x) {
  return x ? df_reshape(graph, x, 1, (df_dim[]){count_of(graph, x)}) : NULL;
}

/* ---- Scatters */

static bool accept_scatter(df_graph *graph, df_value x, df_value indices, df_value updates, df_combination how) {
  if (!df_accept(graph, 3, (df_value[]){x, indices, updates})) return false;
  if ((unsigned)how > DF_COMBINE_MIN)
    return df_graph_fail(graph, DF_ERROR_ARGUMENT, "%d is no way to combine updates", (int)how);
  if (!df_dtype_is_integer(indices->dtype))
    return df_graph_fail(graph, DF_ERROR_SHAPE, "indices are %s, not integers", df_dtype_name(indices->dtype));
  return (x->rank && updates->dtype == x->dtype) ||
         df_graph_fail(graph, DF_ERROR_SHAPE, "cannot scatter updates of %s into %s%s", df_dtype_name(updates->dtype),
                       df_dtype_name(x->dtype), df_show_shape(graph, x->rank, x->shape));
}

static df_dtype combined_type(df_dtype dtype, df_combination how) {
  if (how == DF_REPLACE || dtype == DF_U64) return dtype;
  if (df_dtype_is_real(dtype)) return dtype == DF_F64 ? DF_F64 : DF_F32;
  return DF_I64;
}

df_value df_put(df_graph *graph, df_value x, df_value indices, df_value updates, df_combination how) {
  if (!accept_scatter(graph, x, indices, updates, how)) return NULL;
  bool fits = updates->rank == indices->rank + x->rank - 1;
  for (int i = 0; fits && i < updates->rank; i++)
    fits = df_constrain(graph, updates->shape[i], DF_EQ,
                        i < indices->rank ? indices->shape[i] : x->shape[i - indices->rank + 1]);
  if (!fits)
    return df_graph_fail(graph, DF_ERROR_SHAPE, "cannot put updates of shape %s into %s at indices of shape %s",
                         df_show_shape(graph, updates->rank, updates->shape), df_show_shape(graph, x->rank, x->shape),
                         df_show_shape(graph, indices->rank, indices->shape));
  df_dim rows[DF_MAX_RANK];
  memcpy(rows, x->shape, (size_t)x->rank * sizeof *rows);
  rows[0] = count_of(graph, indices);
  df_dtype wide = combined_type(x->dtype, how);
  df_value operands[] = {df_convert(graph, x, wide), flattened(graph, indices),
                         df_convert(graph, df_reshape(graph, updates, x->rank, rows), wide)};
  df_library_work work = {.op = DF_LIBRARY_PUT, .combination = how};
  return df_convert(graph, df_build_library(graph, &work, 3, operands, wide, x->rank, x->shape), x->dtype);
}

df_value df_flat_position(df_graph *graph, int count, const df_value *indices, const df_dim *sizes) {
  df_value zero = df_integer(graph, DF_I64, 0), position = zero, inside = df_integer(graph, DF_BOOL, true);
  for (int i = 0; i < count; i++) {
    df_value index = df_convert(graph, indices[i], DF_I64), size = df_dim_as_value(graph, sizes[i]);
    if (df_value_dtype(indices[i]) != DF_U64)
      index = df_where(graph, df_binary(graph, DF_OP_LT, index, zero), df_add(graph, index, size), index);
    inside = df_binary(graph, DF_OP_AND, inside, df_binary(graph, DF_OP_GE, index, zero));
    inside = df_binary(graph, DF_OP_AND, inside, df_binary(graph, DF_OP_LT, index, size));
    position = df_add(graph, df_mul(graph, position, size), index);
  }
  return df_where(graph, inside, position, df_dim_as_value(graph, df_dim_product(graph->scope, count, sizes)));
}

/* How many leading axes tell the targets apart. Along the others the indices are only repeated, and cover x. */
static int deciding_axes(df_graph *graph, df_value x, df_value indices, int axis) {
  int count = x->rank;
  while (count > axis + 1 && indices->kind == DF_NODE_BROADCAST) {
    int from = count - 1 - (indices->rank - indices->operands[0]->rank);
    if (from >= 0 && !df_has_axis(indices->as.broadcast.stretched, from)) break;
    if (!df_same_dim(graph->scope, indices->shape[count - 1], x->shape[count - 1])) break;
    count--;
  }
  return count;
}

df_value df_scatter(df_graph *graph, df_value x, df_value indices, df_value updates, int axis, df_combination how) {
  if (!accept_scatter(graph, x, indices, updates, how) || (axis = df_axis(graph, axis, x->rank)) < 0) return NULL;
  bool fits = indices->rank == x->rank && updates->rank == x->rank;
  for (int i = 0; fits && i < x->rank; i++)
    fits = df_constrain(graph, indices->shape[i], DF_EQ, updates->shape[i]) &&
           (i == axis || df_constrain(graph, indices->shape[i], DF_LE, x->shape[i]));
  if (!fits)
    return df_graph_fail(graph, DF_ERROR_SHAPE, "cannot scatter %s into %s at indices of shape %s along axis %d",
                         df_show_shape(graph, updates->rank, updates->shape), df_show_shape(graph, x->rank, x->shape),
                         df_show_shape(graph, indices->rank, indices->shape), axis);

  int count = deciding_axes(graph, x, indices, axis);
  df_value coordinates[DF_MAX_RANK];
  for (int i = 0; i < count; i++)
    coordinates[i] = df_unsqueeze(graph, df_iota(graph, indices->shape[i]), ((1U << count) - 1) & ~(1U << i));
  coordinates[axis] = indices;
  if (count < x->rank) {
    df_value repeated = df_unsqueeze(graph, indices->operands[0], (1U << (x->rank - indices->operands[0]->rank)) - 1);
    coordinates[axis] = df_squeeze(graph, repeated, (1U << x->rank) - (1U << count));
  }
  df_value targets = count == 1 ? coordinates[0] : df_flat_position(graph, count, coordinates, x->shape);
  df_dim rows[DF_MAX_RANK] = {df_dim_product(graph->scope, count, x->shape)};
  memcpy(rows + 1, x->shape + count, (size_t)(x->rank - count) * sizeof *rows);
  df_value result = df_put(graph, df_reshape(graph, x, 1 + x->rank - count, rows),
                           df_broadcast(graph, targets, count, indices->shape), updates, how);
  return df_reshape(graph, result, x->rank, x->shape);
}

/* ---- Order */

df_value df_argsort(df_graph *graph, df_value x, int axis, bool descending, df_dim length) {
  if (!df_accept(graph, 1, &x) || (axis = df_axis(graph, axis, x->rank)) < 0) return NULL;
  if (!length) length = x->shape[axis];
  df_value rows = df_swap_axes(graph, x, axis, -1);
  df_dim shape[DF_MAX_RANK];
  if (!rows || !df_graph_require(graph, length, DF_LE, x->shape[axis], "more are asked for than the axis holds"))
    return NULL;
  memcpy(shape, rows->shape, (size_t)x->rank * sizeof *shape);
  if (!df_accept_shape(graph, 1, &length, &shape[x->rank - 1])) return NULL;
  df_library_work work = {.op = DF_LIBRARY_ARGSORT, .descending = descending};
  return df_swap_axes(graph, df_build_library(graph, &work, 1, &rows, DF_I64, x->rank, shape), axis, -1);
}

df_value df_search_sorted(df_graph *graph, df_value sorted, df_value values) {
  const df_value operands[] = {sorted, values};
  if (!df_accept(graph, 2, operands)) return NULL;
  if (sorted->rank != 1 || sorted->dtype != DF_I64 || values->dtype != DF_I64)
    return df_graph_fail(graph, DF_ERROR_SHAPE, "a search takes an i64 of rank 1, and i64 values to look for");
  df_library_work work = {.op = DF_LIBRARY_SEARCH_SORTED};
  return df_build_library(graph, &work, 2, operands, DF_I64, values->rank, values->shape);
}

/* ---- Random numbers */

df_value df_random_seed(df_graph *graph) {
  return df_build_library(graph, &(df_library_work){.op = DF_LIBRARY_RANDOM_SEED}, 0, NULL, DF_U64, 0, NULL);
}

/* ---- Sizes that depend on data */

df_value df_read_size_into(df_graph *graph, df_value value, df_dim symbol) {
  if (!df_accept(graph, 1, &value)) return NULL;
  if (!df_dtype_is_integer(value->dtype) || df_constant_count(value) != 1)
    return df_graph_fail(graph, DF_ERROR_SHAPE, "a size is one integer, not %s%s", df_dtype_name(value->dtype),
                         df_show_shape(graph, value->rank, value->shape));
  if (!symbol || !df_symbol_of(symbol)) return df_graph_fail(graph, DF_ERROR_ARGUMENT, "a size is read into a symbol");
  df_value scalar = df_convert(graph, df_reshape(graph, value, 0, NULL), DF_I64);
  df_library_work work = {.op = DF_LIBRARY_READ_SIZE, .symbol = symbol};
  return df_build_library(graph, &work, 1, &scalar, DF_I64, 1, (df_dim[]){df_number_dim(graph, 0)});
}

df_dim df_read_size(df_graph *graph, df_value value, const char *hint) {
  if (!df_accept(graph, 1, &value)) return NULL;
  df_dim known = df_constant_count(value) == 1 && value->contents ? value->contents[0] : NULL;
  if (known) return df_graph_require(graph, known, DF_GE, df_number_dim(graph, 0), "a size is negative") ? known : NULL;
  df_value scalar = df_constant_count(value) == 1 && df_dtype_is_integer(value->dtype)
                        ? df_convert(graph, df_reshape(graph, value, 0, NULL), DF_I64)
                        : value;
  if (!scalar) return NULL;
  /* The same value is read once, so that all that it sizes is known to agree. The key is shorter than any node's. */
  df_value earlier = df_table_find(&graph->interned, &scalar->id, sizeof scalar->id);
  df_value read = earlier ? earlier : df_read_size_into(graph, scalar, df_dim_fresh(graph->scope, hint));
  if (!read || !df_table_set(&graph->interned, &graph->arena, &scalar->id, sizeof scalar->id, read)) return NULL;
  return read->as.library->symbol;
}

/* The element that is the nth to count is the first at which the running count passes n. */
df_value df_nonzero(df_graph *graph, df_value x) {
  if (!df_accept(graph, 1, &x)) return NULL;
  df_value counted = df_cast(graph, df_cast(graph, flattened(graph, x), DF_BOOL), DF_I64);
  df_dim count = df_read_size(graph, df_reduce_over(graph, DF_SUM, counted, DF_AXIS(0), false), "NonZero");
  if (!count || !df_graph_require(graph, count, DF_LE, count_of(graph, x), "there are too many")) return NULL;
  df_value rest = df_search_sorted(graph, df_cumsum(graph, counted, 0, false, false), df_iota(graph, count));
  df_value rows[DF_MAX_RANK];
  rest = df_unsqueeze(graph, rest, DF_AXIS(0));
  if (!x->rank) return df_narrow(graph, rest, 0, df_number_dim(graph, 0), df_number_dim(graph, 0), 1);
  for (int axis = x->rank - 1; axis > 0; axis--) {
    df_value size = df_dim_as_value(graph, x->shape[axis]);
    rows[axis] = df_binary(graph, DF_OP_FMOD, rest, size);
    rest = df_div(graph, rest, size);
  }
  rows[0] = rest;
  return df_concat(graph, x->rank, rows, 0);
}
