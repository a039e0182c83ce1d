/* Einsum, as matrix products of one operand after another. A label is a letter, or one of the axes that "..." stands
 * for; those are numbered below the letters, so that the last is DF_MAX_RANK - 1. */
#include "formats/onnx/parts.h"

#include <string.h>

enum { MOST_EQUATION_BYTES = 4096, LABELS = 128 };

/* A value, with a label for each axis. */
typedef struct term {
  df_value value;
  int rank;
  unsigned char labels[2 * DF_MAX_RANK];
} term;

typedef struct equation {
  df_graph *graph;
  df_dim sizes[LABELS];
  int uses[LABELS]; /* by the operands that are yet to be taken in, and by the result */
} equation;

/* ---- Reading */

/* The equation without spaces, and with each "..." as one dot. */
static char *read_equation(const onnx_call *call) {
  const onnx_attribute *given = df_onnx_attribute(call, "equation", ONNX_TEXT);
  ProtobufCBinaryData text = given ? given->text : (ProtobufCBinaryData){0};
  if (text.len > MOST_EQUATION_BYTES)
    df_graph_fail(call->graph, DF_ERROR_LIMIT, "its equation is longer than %d bytes", MOST_EQUATION_BYTES);
  if (df_onnx_failed(call)) return NULL;
  char *letters = DF_NEW(&call->frame->importer->arena, char, text.len + 1), *end = letters;
  for (size_t i = 0; letters && i < text.len; i++) {
    if (text.data[i] == ' ') continue;
    *end++ = (char)text.data[i];
    if (text.len - i >= 3 && !memcmp(text.data + i, "...", 3)) i += 2;
  }
  return letters;
}

static bool is_letter(char letter) { return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z'); }

/* Labels the axes, of which a dot stands for `hidden`. False for text that is no term. */
static bool read_labels(const char *text, size_t length, int hidden, term *result) {
  for (size_t i = 0; i < length; i++) {
    int count = text[i] == '.' ? hidden : 1;
    if ((text[i] != '.' && !is_letter(text[i])) || count < 0 || result->rank + count > DF_MAX_RANK) return false;
    for (int k = 0; k < count; k++)
      result->labels[result->rank++] = (unsigned char)(text[i] == '.' ? DF_MAX_RANK - count + k : text[i]);
    if (text[i] == '.') hidden = -1;
  }
  return true;
}

static bool read_operand(equation *all, const char *text, size_t length, term *operand) {
  df_value x = operand->value;
  if (!read_labels(text, length, x->rank + 1 - (int)length, operand) || operand->rank != x->rank) return false;
  for (int axis = 0; axis < x->rank; axis++) {
    int label = operand->labels[axis];
    df_type size = {.rank = all->uses[label]++ > 0, .shape = {all->sizes[label]}};
    df_broadcast_shapes(all->graph, &size.rank, size.shape, 1, &x->shape[axis]);
    all->sizes[label] = size.shape[0];
  }
  return true;
}

static int axis_of(const term *x, int label) {
  const unsigned char *found = memchr(x->labels, label, (size_t)x->rank);
  return found ? (int)(found - x->labels) : -1;
}

/* Without an arrow, the result has the ellipsis and then the letters that are used once, in order. */
static bool read_result(equation *all, const char *text, term *result) {
  int hidden = 0;
  while (hidden < DF_MAX_RANK && all->uses[DF_MAX_RANK - 1 - hidden]) hidden++;
  bool fits = *text ? !strncmp(text, "->", 2) && read_labels(text + 2, strlen(text + 2), hidden, result)
                    : read_labels(".", 1, hidden, result);
  for (int letter = 'A'; fits && !*text && letter <= 'z'; letter++)
    if (all->uses[letter] == 1) fits = read_labels(&(char){(char)letter}, 1, 0, result);
  for (int axis = 0; fits && axis < result->rank; axis++)
    fits = all->uses[result->labels[axis]]++ && axis_of(result, result->labels[axis]) == axis;
  return fits;
}

/* ---- Building */

static void drop_axis(term *x, int axis) {
  memmove(&x->labels[axis], &x->labels[axis + 1], (size_t)(--x->rank - axis));
}

/* Gives an operand its labels' sizes, and takes the diagonal of axes that have the same label. */
static void take_in(equation *all, term *x) {
  df_graph *g = all->graph;
  df_dim shape[DF_MAX_RANK];
  for (int axis = 0; axis < x->rank; axis++) {
    shape[axis] = all->sizes[x->labels[axis]];
    all->uses[x->labels[axis]]--;
  }
  x->value = df_broadcast(g, x->value, x->rank, shape);
  for (int axis = x->rank - 1; axis > 0 && x->value; axis--) {
    int first = axis_of(x, x->labels[axis]);
    if (first == axis) continue;
    df_type diagonal = df_onnx_type_of(x->value);
    diagonal.shape[axis] = df_dim_constant(g->scope, 1);
    df_value at = df_broadcast(g, df_onnx_positions(g, shape[first], first, x->rank), x->rank, diagonal.shape);
    x->value = df_take(g, df_gather(g, x->value, at, axis), df_integer(g, DF_I64, 0), axis);
    drop_axis(x, axis);
  }
}

/* Sums over the labels that neither `other` nor anything later has. */
static void sum_unused(const equation *all, term *x, const term *other) {
  int axes[DF_MAX_RANK], count = 0;
  for (int axis = x->rank - 1; axis >= 0; axis--)
    if (!all->uses[x->labels[axis]] && axis_of(other, x->labels[axis]) < 0) {
      axes[count++] = axis;
      drop_axis(x, axis);
    }
  x->value = df_reduce(all->graph, DF_SUM, x->value, count, axes, false);
}

static df_value in_order(const equation *all, const term *x, const term *wanted) {
  int order[DF_MAX_RANK];
  for (int axis = 0; axis < x->rank; axis++) order[axis] = axis_of(x, wanted->labels[axis]);
  return df_transpose(all->graph, x->value, x->rank, order);
}

/* Adds the labels of `part` to `whole`, and returns the product of their sizes. */
static df_dim append(const equation *all, term *whole, const term *part) {
  df_dim size = df_dim_constant(all->graph->scope, 1);
  for (int axis = 0; axis < part->rank; axis++) {
    whole->labels[whole->rank++] = part->labels[axis];
    size = df_dim_mul(all->graph->scope, size, all->sizes[part->labels[axis]]);
  }
  return size;
}

static df_value as_matrices(const equation *all, const term *x, const term *batch, const term *rows,
                            const term *columns) {
  term wanted = {0};
  df_dim shape[3];
  shape[0] = append(all, &wanted, batch);
  shape[1] = append(all, &wanted, rows);
  shape[2] = append(all, &wanted, columns);
  return df_reshape(all->graph, in_order(all, x, &wanted), 3, shape);
}

static term contract(const equation *all, term a, term b) {
  df_graph *g = all->graph;
  sum_unused(all, &a, &b);
  sum_unused(all, &b, &a);
  term batch = {0}, rows = {0}, summed = {0}, columns = {0}, result = {0};
  for (int axis = 0; axis < a.rank; axis++) {
    term *part = axis_of(&b, a.labels[axis]) < 0 ? &rows : all->uses[a.labels[axis]] ? &batch : &summed;
    part->labels[part->rank++] = a.labels[axis];
  }
  for (int axis = 0; axis < b.rank; axis++)
    if (axis_of(&a, b.labels[axis]) < 0) columns.labels[columns.rank++] = b.labels[axis];
  df_value left = as_matrices(all, &a, &batch, &rows, &summed), right = as_matrices(all, &b, &batch, &summed, &columns);
  append(all, &result, &batch);
  append(all, &result, &rows);
  append(all, &result, &columns);
  df_dim shape[2 * DF_MAX_RANK];
  for (int axis = 0; axis < result.rank; axis++) shape[axis] = all->sizes[result.labels[axis]];
  result.value = df_reshape(g, (summed.rank ? df_matmul : df_mul)(g, left, right), result.rank, shape);
  return result;
}

static df_value einsum(onnx_call *call) {
  equation all = {.graph = call->graph};
  const char *at = read_equation(call);
  term *operands = DF_NEW(&call->frame->importer->arena, term, call->operand_count), wanted = {0};
  bool fits = at && operands;
  for (int i = 0; fits && i < call->operand_count; i++) {
    operands[i].value = call->operands[i];
    fits = i == 0 || *at++ == ',';
    size_t length = fits ? strcspn(at, ",-") : 0;
    fits = fits && read_operand(&all, at, length, &operands[i]);
    at += length;
  }
  if (!fits || !read_result(&all, at, &wanted))
    return ONNX_REFUSE(call, "the equation of Einsum does not fit its inputs");
  term result = operands[0];
  take_in(&all, &result);
  for (int i = 1; i < call->operand_count && result.value; i++) {
    take_in(&all, &operands[i]);
    result = contract(&all, result, operands[i]);
  }
  if (df_onnx_failed(call)) return NULL;
  sum_unused(&all, &result, &wanted);
  return in_order(&all, &result, &wanted);
}

const onnx_op df_onnx_einsum_ops[] = {
    {"Einsum", einsum, 1, ONNX_MANY, 0, ONNX_GIVES_COMMON},
    {0},
};
