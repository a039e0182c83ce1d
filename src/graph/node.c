/* Appending nodes. They are interned, so that equal work is done once. */
#include "graph/node.h"
#include "base/checked.h"

#include <string.h>

const char *const df_reduction_names[] = {"sum", "mean", "product", "max", "min", "any", "all", "argmax", "argmin"};

const char *df_node_op_name(df_value node) {
  static const char *const names[] = {
      [DF_NODE_INPUT] = "input",         [DF_NODE_CONSTANT] = "constant", [DF_NODE_DIM] = "dim",
      [DF_NODE_IOTA] = "iota",           [DF_NODE_RESHAPE] = "reshape",   [DF_NODE_TRANSPOSE] = "transpose",
      [DF_NODE_BROADCAST] = "broadcast", [DF_NODE_SLICE] = "narrow",      [DF_NODE_PAD] = "pad",
      [DF_NODE_CONCAT] = "concat",       [DF_NODE_GATHER] = "gather",     [DF_NODE_SCAN] = "cumsum",
      [DF_NODE_MATMUL] = "matmul",       [DF_NODE_WINDOW] = "window",
  };
  switch (node->kind) {
  case DF_NODE_ELEMENTWISE: return df_is_host_op(node) ? node->as.host->name : df_ops[node->as.op].name;
  case DF_NODE_REDUCE: return df_reduction_names[node->as.reduce.kind];
  case DF_NODE_LIBRARY: return df_library_work_name(node->as.library);
  case DF_NODE_OPAQUE: return node->as.opaque->name;
  case DF_NODE_RESULT: return node->operands[0]->as.opaque->name;
  default: return names[node->kind];
  }
}

int64_t df_constant_count(df_value value) {
  int64_t count = 1, size;
  for (int i = 0; i < value->rank; i++)
    if (!df_dim_is_constant(value->shape[i], &size) || !df_checked_mul(count, size, &count)) return -1;
  return value->rank == DF_UNKNOWN_RANK ? -1 : count;
}

/* The bytes of a constant that is small enough to be known by its elements; else 0. */
static size_t small_data_bytes(const struct df_node *node) {
  if (node->kind != DF_NODE_CONSTANT || !node->as.constant.data) return 0;
  int64_t count = df_constant_count(node);
  return count <= DF_MOST_CONTENTS ? (size_t)count * df_dtype_size(node->dtype) : 0;
}

typedef struct node_key {
  uint64_t words[4 + DF_MAX_RANK + DF_MOST_CONCAT_OPERANDS + DF_MOST_CONTENTS];
  size_t count;
} node_key;

static void add_word(node_key *key, uint64_t word) { key->words[key->count++] = word; }

static void add_attributes(node_key *key, const struct df_node *node) {
  size_t bytes = small_data_bytes(node);
  switch (node->kind) {
  case DF_NODE_CONSTANT:
    add_word(key, bytes ? 0 : (uintptr_t)node->as.constant.data | (uintptr_t)node->as.constant.external);
    if (!bytes) break;
    key->words[key->count + (bytes - 1) / 8] = 0;
    memcpy(&key->words[key->count], node->as.constant.data, bytes);
    key->count += (bytes + 7) / 8;
    break;
  case DF_NODE_DIM: add_word(key, (uintptr_t)node->as.dim); break;
  case DF_NODE_ELEMENTWISE: add_word(key, df_is_host_op(node) ? (uintptr_t)node->as.host : node->as.op); break;
  case DF_NODE_TRANSPOSE:
    for (int i = 0; i < node->rank; i++) add_word(key, (uint64_t)node->as.permutation[i]);
    break;
  case DF_NODE_SLICE:
    add_word(key, (uint64_t)node->as.slice.axis);
    add_word(key, (uintptr_t)node->as.slice.start);
    add_word(key, (uint64_t)node->as.slice.step);
    break;
  case DF_NODE_WINDOW:
    add_word(key, (uint64_t)node->as.window.axis);
    add_word(key, (uint64_t)node->as.window.stride);
    add_word(key, (uint64_t)node->as.window.dilation);
    break;
  case DF_NODE_PAD:
    add_word(key, (uint64_t)node->as.pad.axis);
    add_word(key, (uintptr_t)node->as.pad.before);
    break;
  case DF_NODE_CONCAT:
  case DF_NODE_GATHER:
  case DF_NODE_SCAN: add_word(key, (uint64_t)node->as.axis); break;
  case DF_NODE_MATMUL: add_word(key, node->as.epilogue); break;
  case DF_NODE_LIBRARY:
    memcpy(&key->words[key->count], node->as.library, sizeof *node->as.library);
    key->count += sizeof *node->as.library / sizeof key->words[0];
    break;
  case DF_NODE_REDUCE: add_word(key, (uint64_t)node->as.reduce.kind << 32 | node->as.reduce.axes); break;
  default: break;
  }
}

/* Leaves the key empty for a node that equals no other. */
static void make_key(node_key *key, const struct df_node *node) {
  key->count = 0;
  if (node->kind == DF_NODE_INPUT || node->kind == DF_NODE_OPAQUE || node->kind == DF_NODE_RESULT) return;
  add_word(key, node->kind | node->dtype << 8 | (unsigned)node->rank << 16 | (unsigned)node->operand_count << 24);
  for (int i = 0; i < node->operand_count; i++) add_word(key, (uintptr_t)node->operands[i]);
  for (int i = 0; node->kind != DF_NODE_ELEMENTWISE && i < node->rank; i++) add_word(key, (uintptr_t)node->shape[i]);
  add_attributes(key, node);
}

/* Numbers and dims are shared too widely to belong to any source. */
static bool has_origin(const struct df_node *node) {
  return node->kind != DF_NODE_CONSTANT && node->kind != DF_NODE_DIM;
}

static void merge_origin(df_graph *graph, struct df_node *node) {
  if (!has_origin(node) || node->origin == graph->origin) return;
  for (const df_origin *origin = graph->origin; origin; origin = origin->next) {
    if (node->origin && node->origin->source == origin->source) continue;
    df_origin *link = df_arena_copy(&graph->arena, &(df_origin){origin->source, node->origin}, 1, sizeof *link);
    if (link) node->origin = link;
  }
}

static const df_dim *copy_shape(df_graph *graph, const struct df_node *node) {
  if (node->rank == DF_UNKNOWN_RANK) return NULL;
  size_t bytes = (size_t)node->rank * sizeof(df_dim);
  for (int i = 0; i < node->operand_count; i++) {
    df_value operand = node->operands[i];
    if (operand->rank == node->rank && (!bytes || memcmp(operand->shape, node->shape, bytes) == 0))
      return operand->shape;
  }
  return df_arena_copy(&graph->arena, node->shape, (size_t)node->rank, sizeof(df_dim));
}

static struct df_node *copy_node(df_graph *graph, const struct df_node *node) {
  df_arena *arena = &graph->arena;
  struct df_node *copy = df_arena_copy(arena, node, 1, sizeof *node);
  if (!copy) return NULL;
  copy->graph = graph;
  copy->origin = has_origin(node) ? graph->origin : NULL;
  copy->shape = copy_shape(graph, node);
  copy->operands = df_arena_copy(arena, node->operands, (size_t)node->operand_count, sizeof(df_value));
  if (node->contents)
    copy->contents = df_arena_copy(arena, node->contents, (size_t)df_constant_count(node), sizeof(df_dim));
  if (node->kind == DF_NODE_TRANSPOSE)
    copy->as.permutation = df_arena_copy(arena, node->as.permutation, (size_t)node->rank, sizeof(int));
  if (node->kind == DF_NODE_LIBRARY)
    copy->as.library = df_arena_copy(arena, node->as.library, 1, sizeof *node->as.library);
  size_t bytes = small_data_bytes(node);
  if (bytes) copy->as.constant.data = df_arena_copy(arena, node->as.constant.data, bytes, 1);
  return df_failed(graph->env) ? NULL : copy;
}

static bool append(df_graph *graph, struct df_node *node) {
  if (graph->nodes.count == DF_MOST_NODES)
    return df_graph_fail(graph, DF_ERROR_LIMIT, "the graph has more than %d nodes", DF_MOST_NODES);
  if (!DF_PUSH(&graph->arena, &graph->nodes, node)) return false;
  node->id = graph->nodes.count - 1;
  return true;
}

df_value df_node_add(df_graph *graph, const struct df_node *node) {
  if (df_failed(graph->env)) return NULL;
  node_key key;
  make_key(&key, node);
  size_t length = key.count * sizeof key.words[0];
  struct df_node *found = length ? df_table_find(&graph->interned, key.words, length) : NULL;
  if (found && found->id >= 0) { /* one that clean-up dropped has no position */
    merge_origin(graph, found);
    return df_failed(graph->env) ? NULL : found;
  }
  struct df_node *copy = copy_node(graph, node);
  if (!copy || !append(graph, copy)) return NULL;
  return !length || df_table_set(&graph->interned, &graph->arena, key.words, length, copy) ? copy : NULL;
}
