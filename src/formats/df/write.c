/* Writes a graph as .df text that reads back to the same work. A value with a name, or with several uses, gets a line;
 * any other is written where it is used, so that the text reads like the formula. */
#include "formats/df/syntax.h"
#include "graph/symbols.h"

#include <dimfuse/formats.h>
#include <math.h>

enum { DEEPEST_INLINE = 8, TIGHTEST = DF_POWER_PRECEDENCE + 1 };

typedef struct name_list {
  const char *name;
  struct name_list *next;
} name_list;

typedef struct entry {
  name_list *names;
  bool wanted, has_line;
  int uses, depth;
  int temporary; /* its number, once it has a line and no name */
} entry;

typedef struct printer {
  df_graph *graph;
  df_text *text;
  entry *entries; /* by node id */
  int temporaries;
} printer;

static void put(printer *out, const char *string) { df_text_put(out->text, string); }

static void put_name(printer *out, const char *name) {
  if (df_is_plain_name(name))
    put(out, name);
  else
    df_text_quote(out->text, name);
}

static void put_dim(printer *out, const char *before, df_dim dim) {
  put(out, before);
  if (dim) df_dim_print(out->text, dim);
}

static void put_dims(printer *out, const char *before, int rank, const df_dim *dims) {
  put(out, before);
  if (rank == DF_UNKNOWN_RANK)
    put(out, "[...]");
  else
    df_shape_print(out->text, rank, dims);
}

/* ---- Constants */

static void put_number(printer *out, df_dtype dtype, df_number number) {
  if (dtype == DF_BOOL)
    put(out, number.integer ? "true" : "false");
  else if (dtype == DF_U64)
    df_text_printf(out->text, "%llu", (unsigned long long)number.integer);
  else if (!df_dtype_is_real(dtype))
    df_text_printf(out->text, "%lld", (long long)number.integer);
  else if (isfinite(number.real))
    df_text_real(out->text, number.real, dtype != DF_F64);
  else
    put(out, isnan(number.real) ? "nan" : number.real < 0 ? "-inf" : "inf");
}

static void put_constant(printer *out, df_value node) {
  const unsigned char *data = df_constant_data(out->graph->env, node);
  size_t count = data ? (size_t)df_constant_count(node) : 0, size = df_dtype_size(node->dtype);
  put(out, "constant(");
  put_dims(out, df_dtype_name(node->dtype), node->rank, node->shape);
  if (count > DF_MOST_CONTENTS) {
    static const char digits[] = "0123456789abcdef";
    put(out, ", \"");
    for (size_t i = 0; i < count * size; i++)
      df_text_append(out->text, (char[]){digits[data[i] >> 4], digits[data[i] & 15]}, 2);
    put(out, "\")");
    return;
  }
  put(out, ", [");
  for (size_t i = 0; i < count; i++) {
    put(out, i ? ", " : "");
    put_number(out, node->dtype, df_number_load(node->dtype, data + i * size));
  }
  put(out, "])");
}

static bool is_scalar(df_value node) { return node->kind == DF_NODE_CONSTANT && node->rank == 0; }

static void put_scalar(printer *out, df_value node) {
  put_number(out, node->dtype, df_number_load(node->dtype, node->as.constant.data));
}

/* ---- Expressions. `precedence` is the loosest operator that needs no parentheses in that place. */

static void put_node(printer *out, df_value node, int precedence);

static void put_value(printer *out, df_value value, int precedence) {
  const entry *known = &out->entries[value->id];
  if (!known->has_line)
    put_node(out, value, precedence);
  else if (known->names)
    put_name(out, known->names->name);
  else
    df_text_printf(out->text, "$%d", known->temporary);
}

/* Whether another operand gives this one its shape, if it is a broadcast, or its type, if it is a number. */
static bool is_implied(const printer *out, df_value node, int index) {
  df_value x = node->operands[index];
  bool stretched = x->kind == DF_NODE_BROADCAST && !x->as.broadcast.undecided;
  int first = node->as.op == DF_OP_WHERE && !stretched;
  if (out->entries[x->id].has_line || (!stretched && !is_scalar(x))) return false;
  for (int i = first; i < node->operand_count; i++) {
    df_value other = node->operands[i];
    if (stretched ? other->kind != DF_NODE_BROADCAST && other->rank : !is_scalar(other)) return true;
  }
  return false;
}

static void put_operand(printer *out, df_value node, int index, int precedence) {
  df_value x = node->operands[index];
  if (!is_implied(out, node, index) || (is_scalar(x) && precedence == TIGHTEST))
    put_value(out, x, precedence);
  else if (is_scalar(x))
    put_scalar(out, x);
  else
    put_value(out, x->operands[0], precedence);
}

static void put_elementwise(printer *out, df_value node, int precedence) {
  df_op op = node->as.op;
  const df_operator *infix = df_operators;
  while (infix->sign && infix->op != op) infix++;
  bool prefix = op == DF_OP_NEG || op == DF_OP_NOT;
  int own = infix->sign ? infix->precedence : prefix ? DF_UNARY_PRECEDENCE : TIGHTEST;
  put(out, own < precedence ? "(" : "");
  if (infix->sign) {
    /* Sizes alone would be read as reals here. */
    bool cast = (op == DF_OP_DIV || op == DF_OP_POW) && node->dtype == DF_I64 && node->rank == 0;
    put(out, cast ? "i64(" : "");
    put_operand(out, node, 0, cast ? 0 : own + (own == DF_COMPARISON_PRECEDENCE || own == DF_POWER_PRECEDENCE));
    put(out, cast ? ")" : "");
    df_text_printf(out->text, " %s ", infix->sign);
    put_operand(out, node, 1, own == DF_POWER_PRECEDENCE ? own : own + 1);
  } else if (prefix) {
    put(out, op == DF_OP_NEG ? "-" : "~");
    put_value(out, node->operands[0], own);
  } else {
    put(out, op == DF_OP_CAST ? df_dtype_name(node->dtype) : df_ops[op].name);
    for (int i = 0; i < node->operand_count; i++) {
      put(out, i ? ", " : "(");
      put_operand(out, node, i, 0);
    }
    put(out, ")");
  }
  put(out, own < precedence ? ")" : "");
}

/* Whether a reshape only gives a reduction its axes back. */
static bool keeps_axes(const printer *out, df_value node) {
  df_value x = node->kind == DF_NODE_RESHAPE ? node->operands[0] : NULL;
  if (!x || x->kind != DF_NODE_REDUCE || out->entries[x->id].has_line || node->rank != x->operands[0]->rank)
    return false;
  df_dim one = df_dim_constant(out->graph->scope, 1);
  for (int i = 0, kept = 0; i < node->rank; i++)
    if (node->shape[i] != (x->as.reduce.axes >> i & 1 ? one : x->shape[kept++])) return false;
  return true;
}

static void put_numbers(printer *out, const char *before, int count, const int64_t *numbers) {
  for (int i = 0; i < count; i++) df_text_printf(out->text, "%s%lld", i ? ", " : before, (long long)numbers[i]);
  put(out, "]");
}

static void put_library_attributes(printer *out, df_value node) {
  const df_library_work *work = node->as.library;
  if (work->op == DF_LIBRARY_READ_SIZE) put_dim(out, ", ", work->symbol);
  if (work->op == DF_LIBRARY_ARGSORT) put_dim(out, ", axis=-1, length=", node->shape[node->rank - 1]);
  if (work->descending) put(out, ", descending=true");
  if (work->op != DF_LIBRARY_CONVOLUTION) return;
  put_numbers(out, ", strides=[", node->rank - 2, work->strides);
  put_numbers(out, ", before=[", node->rank - 2, work->padding);
  put_numbers(out, ", dilations=[", node->rank - 2, work->dilations);
  if (work->groups > 1) df_text_printf(out->text, ", groups=%lld", (long long)work->groups);
  put(out, work->transposed ? ", transposed=true, channels_last=true" : ", channels_last=true");
}

static void put_attributes(printer *out, df_value node) {
  df_scope *scope = out->graph->scope;
  switch (node->kind) {
  case DF_NODE_RESHAPE:
  case DF_NODE_BROADCAST: put_dims(out, ", ", node->rank, node->shape); break;
  case DF_NODE_TRANSPOSE:
    for (int i = 0; i < node->rank; i++) df_text_printf(out->text, "%s%d", i ? ", " : ", [", node->as.permutation[i]);
    put(out, "]");
    break;
  case DF_NODE_WINDOW:
    df_text_printf(out->text, ", axis=%d", node->as.window.axis);
    put_dim(out, ", size=", node->shape[node->as.window.axis + 1]);
    if (node->as.window.stride != 1) df_text_printf(out->text, ", stride=%lld", (long long)node->as.window.stride);
    if (node->as.window.dilation != 1)
      df_text_printf(out->text, ", dilation=%lld", (long long)node->as.window.dilation);
    break;
  case DF_NODE_SLICE:
    df_text_printf(out->text, ", axis=%d", node->as.slice.axis);
    put_dim(out, ", start=", node->as.slice.start);
    put_dim(out, ", length=", node->shape[node->as.slice.axis]);
    if (node->as.slice.step != 1) df_text_printf(out->text, ", step=%lld", (long long)node->as.slice.step);
    break;
  case DF_NODE_PAD: {
    int axis = node->as.pad.axis;
    df_dim added = df_dim_sub(scope, node->shape[axis], node->operands[0]->shape[axis]);
    df_text_printf(out->text, ", axis=%d", axis);
    put_dim(out, ", before=", node->as.pad.before);
    put_dim(out, ", after=", df_dim_simplify(scope, df_dim_sub(scope, added, node->as.pad.before)));
    put(out, ", fill=");
    put_value(out, node->operands[1], 0);
    break;
  }
  case DF_NODE_REDUCE:
    put(out, node->as.reduce.kind >= DF_ARGMAX ? ", axis=" : ", axes=[");
    for (uint32_t left = node->as.reduce.axes; left; left &= left - 1)
      df_text_printf(out->text, "%d%s", __builtin_ctz(left), left & (left - 1) ? ", " : "");
    put(out, node->as.reduce.kind >= DF_ARGMAX ? "" : "]");
    break;
  case DF_NODE_CONCAT:
  case DF_NODE_GATHER:
  case DF_NODE_SCAN: df_text_printf(out->text, ", axis=%d", node->as.axis); break;
  case DF_NODE_LIBRARY: put_library_attributes(out, node); break;
  case DF_NODE_DIM: put_dim(out, "", node->as.dim); break;
  case DF_NODE_IOTA: put_dim(out, "", node->shape[0]); break;
  default: break;
  }
}

static void put_call(printer *out, df_value node) {
  bool keep = keeps_axes(out, node);
  if (keep) node = node->operands[0];
  df_text_printf(out->text, "%s(%s", df_node_op_name(node), node->kind == DF_NODE_CONCAT ? "[" : "");
  for (int i = 0; i < (node->kind == DF_NODE_PAD ? 1 : node->operand_count); i++) {
    put(out, i ? ", " : "");
    put_value(out, node->operands[i], 0);
  }
  put(out, node->kind == DF_NODE_CONCAT ? "]" : "");
  put_attributes(out, node);
  put(out, keep ? ", keep=true)" : ")");
}

static void put_node(printer *out, df_value node, int precedence) {
  if (is_scalar(node)) {
    df_text_printf(out->text, "%s(", df_dtype_name(node->dtype));
    put_scalar(out, node);
    put(out, ")");
  } else if (node->kind == DF_NODE_CONSTANT) {
    put_constant(out, node);
  } else if (node->kind == DF_NODE_ELEMENTWISE) {
    put_elementwise(out, node, precedence);
  } else {
    put_call(out, node);
  }
}

/* ---- Statements */

static void put_target(printer *out, df_value node) {
  if (!out->entries[node->id].names) out->entries[node->id].temporary = ++out->temporaries;
  put_value(out, node, 0);
}

static void put_type(printer *out, df_value node) {
  put(out, ": ");
  put_dims(out, df_dtype_name(node->dtype), node->rank, node->shape);
}

static void put_input(printer *out, df_value node) {
  put(out, "input ");
  put_target(out, node);
  if (node->as.input.dim) {
    put_dim(out, ": dim(", node->as.input.dim);
    put(out, ")");
  } else if (node->as.input.by_value) {
    df_text_printf(out->text, ": scalar %s", df_dtype_name(node->dtype));
  } else {
    put_type(out, node);
  }
  if (node->as.input.strides) put_dims(out, " strides ", node->rank, node->as.input.strides);
  put(out, "\n");
}

static void put_opaque(printer *out, df_value node) {
  const df_opaque_op *op = node->as.opaque;
  for (int i = 1; i <= op->result_count; i++) {
    put_target(out, out->graph->nodes.items[node->id + i]);
    put_type(out, out->graph->nodes.items[node->id + i]);
    put(out, i < op->result_count ? ", " : " = ");
  }
  put(out, "opaque(");
  df_text_quote(out->text, op->name);
  for (int i = 0; i < node->operand_count; i++) {
    put(out, ", ");
    put_value(out, node->operands[i], 0);
  }
  if (op->attributes) {
    put(out, ", attributes=");
    df_text_quote(out->text, op->attributes);
  }
  put(out, ")\n");
}

static void put_definition(printer *out, df_value node) {
  if (node->kind == DF_NODE_OPAQUE) {
    put_opaque(out, node);
  } else if (node->kind != DF_NODE_INPUT && node->kind != DF_NODE_RESULT) {
    put_target(out, node);
    put(out, " = ");
    put_node(out, node, 0);
    put(out, "\n");
  }
  const name_list *names = out->entries[node->id].names;
  for (const name_list *other = names ? names->next : NULL; other; other = other->next) {
    put_name(out, other->name);
    put(out, " = ");
    put_name(out, names->name);
    put(out, "\n");
  }
}

static void note_symbols(bool *declared, int count, const df_dim *dims) {
  for (int i = 0; dims && i < count; i++)
    for (int j = 0; dims[i] && j < dims[i]->term_count; j++)
      for (int k = 0; k < dims[i]->terms[j].degree; k++)
        if (dims[i]->terms[j].atoms[k]->kind == DF_ATOM_SYMBOL) declared[dims[i]->terms[j].atoms[k]->symbol] = true;
}

/* A symbol must be declared before an op uses it, so one that no type shows gets an assumption that says nothing. */
static void put_assumptions(printer *out, bool *declared) {
  df_scope *scope = out->graph->scope;
  for (int i = 0; i < out->graph->inputs.count; i++) {
    const df_named_value *input = out->graph->inputs.items[i];
    note_symbols(declared, input->value->rank, input->value->shape);
    note_symbols(declared, input->value->rank, input->strides);
    note_symbols(declared, 1, &input->dim);
  }
  for (int i = 0; i < df_scope_symbol_count(scope); i++) {
    if (declared[i] || df_symbol_is_only_assumed(scope, i)) continue;
    put_dim(out, "assume ", df_scope_symbol(scope, i));
    put(out, " >= 0\n");
  }
  for (int i = 0; i < df_scope_constraint_count(scope); i++) {
    put(out, "assume ");
    df_condition_print(out->text, df_scope_constraint(scope, i));
    put(out, "\n");
  }
}

static void list_names(printer *out, df_arena *arena) {
  for (int i = out->graph->names.count - 1; i >= 0; i--) {
    const df_named_value *named = out->graph->names.items[i];
    entry *known = &out->entries[named->value->id];
    known->names = df_arena_copy(arena, &(name_list){named->name, known->names}, 1, sizeof(name_list));
  }
}

static void choose_lines(printer *out) {
  const df_value *nodes = out->graph->nodes.items;
  for (int id = out->graph->nodes.count - 1; id >= 0; id--) {
    entry *known = &out->entries[id];
    known->has_line = known->names || nodes[id]->kind >= DF_NODE_LIBRARY;
    known->wanted = known->has_line || known->uses;
    for (int i = 0; known->wanted && i < nodes[id]->operand_count; i++) out->entries[nodes[id]->operands[i]->id].uses++;
  }
  for (int id = 0; id < out->graph->nodes.count; id++) {
    entry *known = &out->entries[id];
    for (int i = 0; i < nodes[id]->operand_count; i++) {
      const entry *operand = &out->entries[nodes[id]->operands[i]->id];
      if (!operand->has_line && operand->depth >= known->depth) known->depth = operand->depth + 1;
    }
    bool brief = is_scalar(nodes[id]) || nodes[id]->kind == DF_NODE_DIM;
    known->has_line |= known->wanted && !brief && (known->uses > 1 || known->depth >= DEEPEST_INLINE);
  }
}

static bool fits_in_text(df_graph *graph) {
  for (int id = 0; id < graph->nodes.count && !df_failed(graph->env); id++)
    if (df_is_host_op(graph->nodes.items[id]))
      df_fail(graph->env, DF_ERROR_UNSUPPORTED, "op \"%.200s\" is the host's own, and text cannot hold it",
              df_node_op_name(graph->nodes.items[id]));
  return !df_failed(graph->env);
}

char *df_graph_text(df_graph *graph) {
  if (!graph || !df_graph_check_unsigned(graph) || !fits_in_text(graph)) return NULL;
  df_arena arena = {.env = graph->env};
  df_text text = {.env = graph->env};
  printer out = {.graph = graph, .text = &text, .entries = DF_NEW(&arena, entry, graph->nodes.count)};
  bool *declared = DF_NEW(&arena, bool, df_scope_symbol_count(graph->scope));
  if (out.entries) list_names(&out, &arena);
  if (out.entries && !df_failed(graph->env)) {
    choose_lines(&out);
    df_text_printf(&text, "version %d\n", DF_TEXT_VERSION);
    for (int i = 0; i < graph->inputs.count; i++) put_input(&out, graph->inputs.items[i]->value);
    put_assumptions(&out, declared);
    for (int id = 0; id < graph->nodes.count; id++)
      if (out.entries[id].has_line) put_definition(&out, graph->nodes.items[id]);
    for (int i = 0; i < graph->outputs.count; i++) {
      const df_named_value *output = graph->outputs.items[i];
      put(&out, "output ");
      put_name(&out, output->name);
      if (output->strides) put_dims(&out, " strides ", output->value->rank, output->strides);
      put(&out, "\n");
    }
  }
  df_arena_free(&arena);
  return df_text_take(&text);
}
