/* The operands of a product of few rows, as factors of its terms.
 *
 * Weights that the general plan unpacks at its set-up are unpacked here as they are read. A norm of the left operand is
 * repeated for each of the N columns, so that it has the product's rows and shares its loop. What the norm starts from
 * is stored, which makes it the end of the product before. */
#include "fusion/rewriting.h"

enum {
  MOST_NORM_NODES = 96,      /* as a tree counts them; a layer norm has about 40 */
  MOST_COUNTED_ELEMENTS = 8, /* of a constant that is an iota in disguise */
};

/* ---- The right operand */

/* A constant such as the shifts 0, 4 as arithmetic on an index, which a kernel's compiler can see through. Else NULL.
 */
static df_value counted(rewriter *r, df_value old) {
  int64_t count = df_constant_count(old), step = 0;
  if (old->kind != DF_NODE_CONSTANT || !old->as.constant.data || !df_dtype_is_integer(old->dtype) || count < 2 ||
      count > MOST_COUNTED_ELEMENTS)
    return NULL;
  for (int64_t i = 0; i < count; i++) {
    const char *element = (const char *)old->as.constant.data + (size_t)i * df_dtype_size(old->dtype);
    int64_t number = df_number_load(old->dtype, element).integer;
    if (i == 1) step = number;
    if (step < 0 || step > UINT8_MAX || number != i * step) return NULL;
  }
  df_dim length = df_number_dim(r->graph, count);
  if (!length) return NULL;
  df_value places =
      df_node_add(r->graph, &(struct df_node){.kind = DF_NODE_IOTA, .dtype = DF_I64, .rank = 1, .shape = &length});
  places = converted(r, places, old->dtype);
  return reshaped(r, applied(r, DF_OP_MUL, old->dtype, places, df_integer(r->graph, old->dtype, step)), old->rank,
                  old->shape);
}

/* The weights, from what they are packed in. `source` is not rounded to a half type, since it is never stored. */
static df_value unpacked(rewriter *r, df_value old, df_value source) {
  df_value operands[DF_MOST_ARITY] = {0}, places = counted(r, old);
  if (!old->operand_count) return places ? places : r->copies[old->id];
  for (int i = 0; i < old->operand_count; i++) operands[i] = unpacked(r, old->operands[i], source);
  bool rounds = old == source && old->as.op == DF_OP_CAST && df_dtype_is_half(old->dtype);
  return rounds && old->operands[0]->dtype == DF_F32 ? operands[0] : copy_over(r, old, operands, NULL);
}

df_value df_weights_of(rewriter *r, df_value old) {
  df_value source = df_unpacked_source(old);
  return source ? unpacked(r, old, source) : r->copies[old->id];
}

/* ---- The left operand. An old value counts as [M, K], or as [M] where it is known once for a row. */

typedef struct prologue {
  rewriter *r;
  shape terms;
  df_value source; /* the old value that the norm starts from */
  int budget;
} prologue;

static bool reduces_each_row(df_value node, df_dim columns) {
  return node->kind == DF_NODE_REDUCE && node->as.reduce.axes == 1U << node->rank && node->as.reduce.kind < DF_ARGMAX &&
         last_size(node->operands[0]) == columns;
}

static bool repeats_along_rows(df_value node) {
  if (node->kind != DF_NODE_BROADCAST || node->operands[0]->rank < 1 || node->as.broadcast.undecided) return false;
  df_value operand = node->operands[0];
  for (int axis = 0; axis < node->rank - operand->rank; axis++)
    if (!df_dim_is(node->shape[axis], 1)) return false;
  return node->as.broadcast.stretched == 1U << (operand->rank - 1);
}

/* The operands of such a node have its rows. `by_column` says whether it has the columns too, and then whether they do.
 */
static bool keeps_rows(const prologue *p, df_value node, bool *by_column) {
  const df_place *place = p->r->general->places[node->id];
  if (place && p->r->general->buffers[place->buffer].kind == DF_BUFFER_FOLDED) return false;
  if (node->kind == DF_NODE_ELEMENTWISE) return node->rank > 0 || !*by_column;
  if (node->kind == DF_NODE_RESHAPE) return !*by_column || last_size(node->operands[0]) == p->terms.sizes[2];
  bool turns = *by_column ? repeats_along_rows(node) : reduces_each_row(node, p->terms.sizes[2]);
  *by_column ^= turns;
  return turns;
}

/* The latest reduction of its own rows that a value is made from, or else `latest`. The newest operand comes first, so
 * that the search does not follow a residual sum back through all the layers. */
static df_value find_norm(prologue *p, df_value value, bool by_column, df_value latest) {
  if ((latest && value->id <= latest->id) || --p->budget < 0 || !keeps_rows(p, value, &by_column)) return latest;
  if (value->kind == DF_NODE_REDUCE) return value;
  int newest = 0;
  for (int i = 1; i < value->operand_count; i++)
    if (value->operands[i]->id > value->operands[newest]->id) newest = i;
  for (int i = 0; i < value->operand_count; i++) {
    df_value operand = value->operands[(newest + i) % value->operand_count];
    if (operand->rank || !by_column) latest = find_norm(p, operand, by_column, latest);
  }
  return latest;
}

/* The one operand that a cheap op takes element by element, while any others are broadcast; or NULL. */
static df_value operand_in_step(const prologue *p, df_value node) {
  df_value found = NULL;
  if (node->kind == DF_NODE_BROADCAST || !keeps_rows(p, node, &(bool){true}) || df_work_of(node) > 1) return NULL;
  for (int i = 0; i < node->operand_count; i++) {
    df_value operand = node->operands[i];
    if (!operand->rank || operand->kind == DF_NODE_BROADCAST || operand == found) continue;
    if (found) return NULL;
    found = operand;
  }
  return found;
}

/* An old value as [M, N, K] or [M, N], with the reductions that it has of the source done for each of the N columns. */
static df_value spread(prologue *p, df_value old, bool by_column) {
  rewriter *r = p->r;
  shape to = p->terms, from = {3, {to.sizes[0], df_number_dim(r->graph, 1), to.sizes[2]}};
  shape results = {2, {to.sizes[0], to.sizes[1]}};
  if (!by_column) to.rank = from.rank = 2;
  bool operands_by_column = by_column;
  if (old->id <= p->source->id || --p->budget < 0 || !keeps_rows(p, old, &operands_by_column))
    return stretched(r, r->copies[old->id], from, to);
  df_value operands[DF_MOST_ARITY] = {0};
  for (int i = 0; i < old->operand_count; i++) {
    df_value operand = old->operands[i];
    bool is_scalar = old->kind == DF_NODE_ELEMENTWISE && !operand->rank && (old->rank || df_is_immediate(operand));
    operands[i] = is_scalar ? r->copies[operand->id] : spread(p, operand, operands_by_column);
  }
  if (old->kind == DF_NODE_RESHAPE) return operands[0];
  if (old->kind != DF_NODE_BROADCAST) return copy_over(r, old, operands, by_column ? &to : &results);
  return stretched(r, operands[0], (shape){3, {to.sizes[0], to.sizes[1], from.sizes[1]}}, to);
}

/* Has a value stored, or what it is a view of, unless that is in memory anyway. */
static void have_stored(rewriter *r, df_value old) {
  df_value viewed = old;
  for (int views = 0; df_is_view(viewed) && views < MOST_NORM_NODES; views++) {
    viewed = viewed->operands[0];
    if (old->kind == DF_NODE_RESHAPE || old->kind == DF_NODE_TRANSPOSE) old = viewed;
  }
  df_value copy = r->copies[viewed->id];
  if (df_is_trivial(copy) || df_is_loops_own(copy)) hint(r, (df_hint){r->copies[old->id], .role = DF_ROLE_STORED});
}

/* A norm that something else needs is done once, and stored. */
df_value df_left_factor(rewriter *r, df_value old, shape terms) {
  prologue p = {r, terms, old, MOST_NORM_NODES};
  df_value whole = old;
  while (whole->kind == DF_NODE_RESHAPE && feeds_only_products(r, whole)) whole = whole->operands[0];
  df_value norm = feeds_only_products(r, whole) ? find_norm(&p, old, true, NULL) : NULL;
  if (norm) p.source = norm->operands[0];
  for (df_value earlier; norm && p.budget-- > 0 && (earlier = operand_in_step(&p, p.source));) p.source = earlier;
  have_stored(r, p.source);
  p.budget = MOST_NORM_NODES;
  return spread(&p, old, true);
}
