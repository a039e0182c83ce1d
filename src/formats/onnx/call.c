/* Reading a node's attributes and lists, and handing it to its op's function. */
#include "formats/onnx/call.h"

#include <inttypes.h>
#include <string.h>

bool df_onnx_has_rank(const onnx_call *call, df_value x, const char *role, int least, int most) {
  if (x && (x->rank < least || x->rank > most))
    df_graph_fail(call->graph, DF_ERROR_SHAPE, "%s has rank %d, where %s takes %s%d", role, x->rank, call->node->op,
                  least == most ? "" : (x->rank < least ? "at least " : "at most "), x->rank < least ? least : most);
  return !df_onnx_failed(call);
}

/* ---- Attributes */

static const onnx_attribute *find_named(size_t count, onnx_attribute *const *attributes, const char *name) {
  for (size_t i = 0; i < count; i++)
    if (!strcmp(attributes[i]->name, name)) return attributes[i];
  return NULL;
}

const onnx_attribute *df_onnx_resolve(const onnx_call *call, const onnx_attribute *attribute) {
  const onnx_call *caller = call->frame->caller;
  if (!attribute || !*attribute->reference || !caller) return attribute;
  const onnx_function *function = call->frame->function;
  const onnx_attribute *given =
      df_onnx_resolve(caller, find_named(caller->node->n_attributes, caller->node->attributes, attribute->reference));
  return given ? given : find_named(function->n_defaults, function->defaults, attribute->reference);
}

const onnx_frame *df_onnx_home(const onnx_call *call, const char *name) {
  const onnx_attribute *attribute = find_named(call->node->n_attributes, call->node->attributes, name);
  const onnx_call *caller = call->frame->caller;
  if (!attribute || !*attribute->reference || !caller) return call->frame;
  bool is_given = df_onnx_attribute(caller, attribute->reference, ONNX_ANY_KIND);
  return is_given ? df_onnx_home(caller, attribute->reference) : call->frame;
}

const onnx_attribute *df_onnx_attribute(const onnx_call *call, const char *name, onnx_kind kind) {
  static const char *const kinds[] = {"",         "a float", "an integer",       "a string",
                                      "a tensor", "a graph", "a list of floats", "a list of integers"};
  const onnx_attribute *attribute =
      df_onnx_resolve(call, find_named(call->node->n_attributes, call->node->attributes, name));
  if (!attribute || kind == ONNX_ANY_KIND) return attribute;
  if ((!attribute->kind || attribute->kind == (int)kind) && (kind != ONNX_TENSOR || attribute->n_tensor))
    return attribute;
  ONNX_REFUSE(call, "the attribute '%s' should be %s", name, kinds[kind]);
  return NULL;
}

int64_t df_onnx_integer(const onnx_call *call, const char *name, int64_t otherwise) {
  const onnx_attribute *attribute = df_onnx_attribute(call, name, ONNX_INTEGER);
  return attribute ? attribute->integer : otherwise;
}

double df_onnx_real(const onnx_call *call, const char *name, double otherwise) {
  const onnx_attribute *attribute = df_onnx_attribute(call, name, ONNX_REAL);
  return attribute ? attribute->real : otherwise;
}

df_dtype df_onnx_element(const onnx_call *call, const char *name, df_dtype otherwise) {
  int64_t element_type = df_onnx_integer(call, name, 0);
  return element_type ? df_onnx_dtype(element_type) : otherwise;
}

int df_onnx_choice(const onnx_call *call, const char *name, const char *words) {
  const onnx_attribute *attribute = df_onnx_attribute(call, name, ONNX_TEXT);
  if (!attribute || !attribute->text.len) return 0;
  int index = 0;
  for (const char *word = words; *word; word += strspn(word, " "), index++) {
    size_t length = strcspn(word, " ");
    if (length == attribute->text.len && !memcmp(word, attribute->text.data, length)) return index;
    word += length;
  }
  ONNX_REFUSE(call, "the attribute '%s' is '%.*s', and should be one of: %s", name,
              (int)(attribute->text.len < 64 ? attribute->text.len : 64), (const char *)attribute->text.data, words);
  return 0;
}

int df_onnx_axis(const onnx_call *call, int64_t axis, int rank) {
  if (axis >= -rank && axis < rank) return (int)(axis < 0 ? axis + rank : axis);
  df_graph_fail(call->graph, DF_ERROR_SHAPE, "axis %" PRId64 " is out of range for rank %d", axis, rank);
  return 0;
}

/* ---- Lists */

/* Always false. */
static bool note_undecided(const onnx_call *call, df_value value) {
  if (!call->frame->importer->undecided) call->frame->importer->undecided = value;
  return false;
}

static onnx_list list_of_value(const onnx_call *call, df_value value) {
  int64_t count = value->rank == DF_UNKNOWN_RANK ? -1 : df_constant_count(value);
  onnx_list list = {.given = true, .known = count == 0, .count = count <= INT_MAX ? (int)count : -1};
  if (count == 0 || value->dtype == DF_NO_DTYPE) return list;
  if (df_dtype_is_real(value->dtype)) {
    ONNX_REFUSE(call, "an operand that holds sizes or axes is %s, not an integer", df_dtype_name(value->dtype));
  } else if (list.count > 0) {
    list.items = df_contents(call->graph, value);
    list.known = list.items != NULL;
    if (!list.known) list.items = value->contents;
    if (!list.known) note_undecided(call, value);
  }
  return list;
}

onnx_list df_onnx_list(const onnx_call *call, int operand, const char *attribute) {
  df_value value = df_onnx_optional(call, operand);
  if (value) return list_of_value(call, value);
  const onnx_attribute *numbers = attribute ? df_onnx_attribute(call, attribute, ONNX_INTEGERS) : NULL;
  df_dim *items = numbers ? DF_NEW(&call->frame->importer->arena, df_dim, numbers->n_integers) : NULL;
  if (!items) return (onnx_list){.known = true};
  for (size_t i = 0; i < numbers->n_integers; i++) items[i] = df_onnx_number(call, numbers->integers[i]);
  return (onnx_list){true, !df_onnx_failed(call), (int)numbers->n_integers, items};
}

bool df_onnx_list_number(const onnx_call *call, onnx_list list, int index, int64_t *number) {
  if (!list.known) return false;
  if (df_dim_is_constant(list.items[index], number) ||
      df_dim_is_constant(df_dim_simplify(call->scope, list.items[index]), number))
    return true;
  for (int i = 0; i < call->operand_count; i++)
    if (call->operands[i] && call->operands[i]->contents == list.items) note_undecided(call, call->operands[i]);
  return false;
}

bool df_onnx_known_real(const onnx_call *call, df_value value, int index, double *real) {
  df_number number;
  if (!df_dtype_is_real(value->dtype) || index >= df_constant_count(value)) return false;
  if (!df_uniform_number(value, &number)) {
    const char *data = value->kind == DF_NODE_CONSTANT ? df_constant_data(call->graph->env, value) : NULL;
    if (!data) return note_undecided(call, value);
    number = df_number_load(value->dtype, data + (size_t)index * df_dtype_size(value->dtype));
  }
  *real = number.real;
  return true;
}

bool df_onnx_axes(const onnx_call *call, onnx_list list, int rank, onnx_axes *axes) {
  *axes = (onnx_axes){0};
  for (int i = 0; i < list.count; i++) {
    int64_t number;
    if (!df_onnx_list_number(call, list, i, &number)) return false;
    int axis = df_onnx_axis(call, number, rank);
    if (axes->set >> axis & 1) df_graph_fail(call->graph, DF_ERROR_SHAPE, "axis %d is listed twice", axis);
    if (df_onnx_failed(call)) return false;
    axes->items[axes->count++] = axis;
    axes->set |= 1U << axis;
  }
  return list.known && !df_onnx_failed(call);
}

onnx_axes df_onnx_axes_from(int first, int rank) {
  onnx_axes axes = {0};
  for (int axis = first; axis < rank; axis++) {
    axes.items[axes.count++] = axis;
    axes.set |= 1U << axis;
  }
  return axes;
}

/* ---- Dispatch */

static bool has_its_operands(const onnx_call *call) {
  const onnx_op *op = call->op;
  int count = call->operand_count;
  if (count < op->least || count > op->most)
    ONNX_REFUSE(call, "%s takes %s %d inputs, not %d", op->name, count < op->least ? "at least" : "at most",
                count < op->least ? op->least : op->most, count);
  for (int i = 0; i < count && (i < op->least || op->most == ONNX_MANY); i++)
    if (!call->operands[i]) ONNX_REFUSE(call, "%s cannot do without input %d", op->name, i);
  if (!call->result_count) ONNX_REFUSE(call, "%s has no output", op->name);
  return !df_onnx_failed(call);
}

int df_onnx_first_unknown(const onnx_call *call) {
  for (int i = 0; i < call->operand_count; i++)
    if (call->operands[i] && !df_onnx_is_known(call->operands[i])) return i;
  return -1;
}

/* Where only element types are foreign, as of strings, the op has the shapes that it would have on reals. */
static df_value with_foreign_types(onnx_call *call) {
  df_graph *g = call->graph;
  df_arena *arena = &call->frame->importer->arena;
  onnx_call on_reals = *call;
  on_reals.operands = DF_NEW(arena, df_value, call->operand_count);
  on_reals.results = DF_NEW(arena, df_value, call->result_count);
  on_reals.capture_count = 0;
  df_type *types = DF_NEW(arena, df_type, call->result_count);
  for (int i = 0; !df_onnx_failed(call) && i < call->operand_count; i++) {
    df_value x = on_reals.operands[i] = call->operands[i];
    if (x && x->rank == DF_UNKNOWN_RANK) return df_onnx_opaque_of_rank(call, DF_UNKNOWN_RANK);
    if (x && x->dtype == DF_NO_DTYPE) on_reals.operands[i] = df_broadcast(g, df_real(g, DF_BF16, 0), x->rank, x->shape);
  }
  if (df_onnx_failed(call)) return NULL;
  on_reals.results[0] = call->op->build(&on_reals);
  if (g->env->status == DF_ERROR_SHAPE || g->env->status == DF_ERROR_FORMAT) { /* reals may be what it does not take */
    df_env_clear(g->env);
    return df_onnx_opaque_of_rank(call, DF_UNKNOWN_RANK);
  }
  for (int i = 0; i < call->result_count; i++) {
    types[i] = on_reals.results[i] ? df_onnx_type_of(on_reals.results[i]) : (df_type){.rank = DF_UNKNOWN_RANK};
    if (types[i].dtype == DF_BF16) types[i].dtype = df_onnx_result_dtype(call);
  }
  return df_onnx_opaque(call, call->result_count, types);
}

void df_onnx_build(onnx_call *call) {
  if (!call->op) {
    df_onnx_opaque(call, 0, NULL);
  } else if (has_its_operands(call)) {
    bool composable = call->op->traits & ONNX_TAKES_UNKNOWN || df_onnx_first_unknown(call) < 0;
    if (composable)
      df_onnx_build_deciding(call);
    else
      call->results[0] = with_foreign_types(call);
  }
}
