/* Operands whose values decide an op's shape or structure, where data decides them.
 *
 * Where such a value is only a size, it is read as one, and one plan serves for all. Anything else is a question, in
 * the sense of graph/outcomes.h: with an answer the operand is a constant, and without one the op is opaque. */
#include "formats/onnx/parts.h"

#include <string.h>

/* ---- Questions */

/* A question is known by the node of the main graph at which it comes, and its place among that node's. */
static uint64_t next_question(onnx_importer *importer) {
  uint64_t first = (uint64_t)(importer->position + 1) << 32;
  return importer->last_question = (importer->last_question >> 32 == first >> 32 ? importer->last_question : first) + 1;
}

static df_value take_answer(onnx_importer *importer, df_value value, const df_reply *answer) {
  df_graph *graph = importer->graph;
  int64_t shape[DF_MAX_RANK];
  for (int axis = 0; axis < value->rank; axis++) df_dim_is_constant(value->shape[axis], &shape[axis]);
  df_value constant = df_constant(graph, value->dtype, value->rank, shape, answer->elements);
  for (int64_t i = 0; constant && value->contents && constant->contents && i < df_constant_count(value); i++)
    if (value->contents[i] && constant->contents[i])
      df_graph_require(graph, value->contents[i], DF_EQ, constant->contents[i], "the sizes changed their answer");
  return constant && df_table_set(&importer->answers, &importer->arena, &value, sizeof value, constant) ? constant
                                                                                                        : NULL;
}

df_value df_onnx_decide(const onnx_call *call, df_value value) {
  onnx_importer *importer = call->frame->importer;
  int64_t count = value && df_onnx_is_known(value) ? df_constant_count(value) : -1;
  if (count < 0 || count > DF_MOST_CONTENTS || df_onnx_failed(call) || df_onnx_is_for_host(call)) return NULL;
  df_value known = df_table_find(&importer->answers, &value, sizeof value);
  if (known || call->graph->outcomes.question || importer->outer) return known;
  const df_rereading *how = &importer->reading->rereading;
  uint64_t question = next_question(importer);
  for (int i = 0; i < how->answer_count; i++)
    if (how->answers[i].question == question) return take_answer(importer, value, &how->answers[i]);
  call->graph->outcomes.question = question;
  if (!how->asks) return NULL;
  importer->asked = value;
  df_fail(importer->env, DF_ERROR_UNSUPPORTED, "the reading stops at a question");
  return NULL;
}

/* ---- Sizes */

typedef enum reading_as {
  SIZES,   /* from 0 up */
  OFFSETS, /* of either sign, and far enough from 64 bits for arithmetic */
  TARGET   /* of a Reshape, where 0 and -1 mean other things */
} reading_as;

static const struct {
  const char *op;
  int operand;
  reading_as kind;
} sized_operands[] = {{"ConstantOfShape", 0, SIZES},
                      {"Expand", 1, SIZES},
                      {"Reshape", 1, TARGET},
                      {"Slice", 1, OFFSETS},
                      {"Slice", 2, OFFSETS},
                      {"Split", 1, SIZES},
                      {"Tile", 1, SIZES},
                      {"TopK", 1, SIZES},
                      {"com.microsoft.GroupQueryAttention", 6, SIZES}};

static df_value clamped(df_graph *graph, df_value x, int64_t least, int64_t most) {
  x = df_binary(graph, DF_OP_MAX, x, df_integer(graph, DF_I64, least));
  return df_binary(graph, DF_OP_MIN, x, df_integer(graph, DF_I64, most));
}

/* NULL where it waits for an answer. */
static df_dim read_element(const onnx_call *call, df_value element, reading_as kind) {
  const int64_t farthest = INT64_C(1) << 48;
  df_graph *g = call->graph;
  const char *hint = call->op->name;
  if (kind == OFFSETS) {
    df_dim forwards = df_read_size(g, clamped(g, element, 0, farthest), hint);
    return df_dim_sub(call->scope, forwards,
                      df_read_size(g, df_unary(g, DF_OP_NEG, clamped(g, element, -farthest, 0)), hint));
  }
  if (kind == SIZES) return df_read_size(g, element, hint);
  df_value sort = df_onnx_decide(call, clamped(g, element, -2, 1));
  if (!sort || !df_dim_is(sort->contents[0], 1)) return sort ? sort->contents[0] : NULL;
  df_dim size = df_read_size(g, element, hint);
  return df_graph_require(g, size, DF_GE, df_onnx_number(call, 1), "the size is not positive") ? size : NULL;
}

/* The same value, with a dim for each element where that can be. */
static df_value read_elements(const onnx_call *call, df_value list, reading_as kind) {
  df_graph *g = call->graph;
  int64_t count = list && df_onnx_is_known(list) && df_dtype_is_integer(list->dtype) ? df_constant_count(list) : -1;
  if (count < 1 || count > DF_MOST_CONTENTS || df_contents(g, list)) return list;
  df_value flat = df_convert(g, df_reshape(g, list, 1, (df_dim[]){df_onnx_number(call, count)}), DF_I64);
  df_dim dims[DF_MOST_CONTENTS];
  for (int i = 0; i < count; i++) {
    dims[i] = list->contents ? list->contents[i] : NULL;
    if (!dims[i])
      dims[i] = read_element(call, df_narrow(g, flat, 0, df_onnx_number(call, i), df_onnx_number(call, 1), 1), kind);
    if (!dims[i]) return list;
  }
  df_value known = df_reshape(g, df_dims_as_value(g, (int)count, dims), list->rank, list->shape);
  return known ? known : list;
}

df_dim df_onnx_range_length(const onnx_call *call, const df_value bounds[3]) {
  df_graph *g = call->graph;
  if (df_onnx_failed(call) || df_onnx_is_for_host(call)) return NULL;
  bool is_real = df_dtype_is_real(bounds[0]->dtype);
  df_value wide[3];
  for (int i = 0; i < 3; i++) wide[i] = df_convert(g, bounds[i], is_real ? bounds[i]->dtype : DF_I64);
  df_value back = df_sub(g, wide[0], wide[1]);
  if (is_real) back = df_div(g, df_convert(g, back, DF_F64), df_convert(g, wide[2], DF_F64));
  back = is_real ? df_convert(g, df_unary(g, DF_OP_FLOOR, back), DF_I64) : df_binary(g, DF_OP_FLOORDIV, back, wide[2]);
  return df_read_size(g, df_unary(g, DF_OP_NEG, clamped(g, back, -INT64_MAX, 0)), call->op->name);
}

/* ---- Building an op */

/* A Squeeze that lists no axes drops those whose size is 1. Returns them, or NULL where that need not or cannot be
 * asked. */
static df_value squeezed_axes(const onnx_call *call) {
  df_graph *g = call->graph;
  df_value x = call->operands[0];
  if (call->operand_count > 1 || !df_onnx_is_known(x) || df_onnx_attribute(call, "axes", ONNX_INTEGERS)) return NULL;
  df_dim one = df_onnx_number(call, 1), axes[DF_MAX_RANK];
  int count = 0;
  for (int axis = 0; axis < x->rank; axis++) {
    bool is_one = df_proves(call->scope, x->shape[axis], DF_EQ, one);
    if (!is_one && !df_proves(call->scope, x->shape[axis], DF_NE, one)) {
      df_value answer =
          df_onnx_decide(call, df_dim_as_value(g, df_dim_min(call->scope, x->shape[axis], df_onnx_number(call, 2))));
      if (!answer) return NULL;
      is_one = df_dim_is(answer->contents[0], 1);
    }
    if (is_one) axes[count++] = df_onnx_number(call, axis);
  }
  return df_dims_as_value(g, count, axes);
}

bool df_onnx_is_for_host(const onnx_call *call) {
  const onnx_reading *reading = call->frame->importer->reading;
  const char *op = call->node->op, *kind = reading->rereading.host_op;
  for (int i = 0; i < reading->options.host_op_count; i++)
    if (!strcmp(op, reading->options.host_ops[i])) return true;
  if (!kind || strncmp(op, kind, strlen(kind)) != 0) return false;
  const char *ending = op + strlen(kind); /* Conv stands for ConvTranspose too */
  return !*ending || !strcmp(ending, "Transpose");
}

/* Whether the op was left opaque, and did not just pass on the result of one that was. */
static bool went_opaque(const onnx_call *call, int first_node) {
  return call->results[0] && call->results[0]->kind == DF_NODE_RESULT && call->results[0]->id >= first_node;
}

void df_onnx_build_deciding(onnx_call *call) {
  onnx_importer *importer = call->frame->importer;
  df_value *given = DF_NEW(&importer->arena, df_value, 2 * (call->operand_count + 1)), *original = call->operands;
  if (!given) return;
  int count = call->operand_count, first_node = call->graph->nodes.count;
  memcpy(given, original, (size_t)count * sizeof *given);
  for (int i = 0; i < DF_COUNT(sized_operands) && !df_onnx_is_for_host(call); i++) {
    int at = sized_operands[i].operand;
    if (at < count && !strcmp(call->op->name, sized_operands[i].op))
      given[at] = read_elements(call, given[at], sized_operands[i].kind);
  }
  if (!strcmp(call->op->name, "Squeeze") && (given[count] = squeezed_axes(call))) call->operand_count++;

  /* Being left opaque changes the operands, so each attempt has a copy. */
  if (!call->capture_count) call->operands = given + count + 1;
  for (bool again = true; again && !df_onnx_failed(call);) {
    memcpy(call->operands, given, (size_t)call->operand_count * sizeof *given);
    importer->undecided = NULL;
    call->results[0] = call->op->build(call);
    df_value answer = went_opaque(call, first_node) ? df_onnx_decide(call, importer->undecided) : NULL;
    again = false;
    for (int i = 0; answer && i < count; i++) {
      again |= given[i] == importer->undecided && given[i] != answer;
      if (given[i] == importer->undecided) given[i] = answer;
    }
    if (again) memset(call->results, 0, (size_t)call->result_count * sizeof *call->results);
  }
  call->operands = original;
  call->operand_count = count;
  if (!df_onnx_failed(call) && df_onnx_is_for_host(call) && !went_opaque(call, first_node))
    call->results[0] = df_onnx_leave(call, call->results[0], "the host asked for it");
}
