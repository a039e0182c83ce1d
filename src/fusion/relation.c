/* Axis relations. relation.h has the idea. */
#include "fusion/relation.h"

#include "base/checked.h"

#include <string.h>

/* A loop shape in the making. Once it is aligned with a shape, each factor lies in one run of neighbouring axes. Orders
 * need only rank the factors of a sort until `renumber`. */
typedef struct factors {
  int count;
  df_loop_axis at[DF_MOST_LOOP_AXES];
  int run[DF_MOST_LOOP_AXES]; /* the first axis of the factor's run */
  df_dim dividend, divisor;   /* after aligning fails: a division that was not proved exact, or NULL */
} factors;

enum { ORDER_GAP = 2 * DF_MOST_LOOP_AXES }; /* room for new factors between two orders */

static df_dim times(df_scope *scope, df_dim product, df_dim factor) {
  return product ? df_dim_mul(scope, product, factor) : factor;
}

/* a / b where that is proved exact, else NULL. */
static df_dim exact_quotient(df_scope *scope, df_dim a, df_dim b) {
  if (df_dim_is(b, 0)) return NULL;
  df_dim quotient = df_dim_floordiv(scope, a, b);
  return quotient && df_same_dim(scope, df_dim_mul(scope, quotient, b), a) ? quotient : NULL;
}

static bool is_unit(const df_loop_axis *factor) { return df_dim_is(factor->extent, 1); }

static void load(factors *list, const df_loop_shape *loop_shape) {
  list->count = loop_shape->rank;
  if (loop_shape->rank) memcpy(list->at, loop_shape->axes, (size_t)loop_shape->rank * sizeof *loop_shape->axes);
}

static bool insert(factors *list, int index, df_loop_axis factor, int run) {
  if (list->count == DF_MOST_LOOP_AXES) return false;
  for (int i = list->count++; i > index; i--) {
    list->at[i] = list->at[i - 1];
    list->run[i] = list->run[i - 1];
  }
  list->at[index] = factor;
  list->run[index] = run;
  return true;
}

static void erase(factors *list, int index) {
  list->count--;
  for (int i = index; i < list->count; i++) {
    list->at[i] = list->at[i + 1];
    list->run[i] = list->run[i + 1];
  }
}

/* Counts each sort's orders from 0, in steps of `gap`. Ties go by position. */
static void renumber(factors *list, int gap) {
  int orders[DF_MOST_LOOP_AXES];
  for (int i = 0; i < list->count; i++) {
    orders[i] = 0;
    for (int j = 0; j < list->count; j++)
      orders[i] += list->at[j].kept == list->at[i].kept && list->at[j].order < list->at[i].order + (j < i);
  }
  for (int i = 0; i < list->count; i++) list->at[i].order = orders[i] * gap;
}

static const df_loop_shape *finish(df_relations *relations, factors *list) {
  for (int i = list->count - 1; i >= 0; i--)
    if (is_unit(&list->at[i]) && !list->at[i].span) erase(list, i);
  renumber(list, 1);
  df_loop_shape loop_shape = {list->count,
                              df_arena_copy(relations->arena, list->at, (size_t)list->count, sizeof *list->at)};
  return loop_shape.axes ? df_arena_copy(relations->arena, &loop_shape, 1, sizeof loop_shape) : NULL;
}

/* Joins neighbours that act as one digit of the row, and all neighbouring columns; with `by_run`, within runs only. */
static void coalesce(df_scope *scope, factors *list, bool by_run) {
  for (int i = list->count - 1; i > 0; i--) {
    df_loop_axis *outer = &list->at[i - 1], *inner = &list->at[i];
    if (outer->kept != inner->kept || outer->span || inner->span) continue;
    if ((outer->kept && inner->order != outer->order + 1) || (by_run && list->run[i - 1] != list->run[i])) continue;
    outer->extent = df_dim_mul(scope, outer->extent, inner->extent);
    erase(list, i);
  }
  renumber(list, 1);
}

/* ---- Aligning factors with axes */

/* The end of the factors from `first` whose product is `extent`, splitting the last if need be; or -1. */
static int cover(df_scope *scope, factors *list, int first, df_dim extent) {
  for (int proving = 0; proving < 2; proving++) {
    df_dim product = NULL;
    for (int i = first; i < list->count; i++) {
      product = times(scope, product, list->at[i].extent);
      if (proving ? df_same_dim(scope, product, extent) : product == extent) return i + 1;
    }
  }
  df_dim rest = extent;
  for (int i = first; i < list->count; i++) {
    df_loop_axis inner = list->at[i];
    df_dim quotient = inner.span ? NULL : exact_quotient(scope, inner.extent, rest);
    if (quotient) {
      list->at[i].extent = rest;
      inner.extent = quotient;
      if (!insert(list, i + 1, inner, 0)) return -1;
      renumber(list, 1);
      return i + 1;
    }
    quotient = exact_quotient(scope, rest, inner.extent);
    if (!quotient && !list->dividend) {
      bool is_smaller = df_dim_is_constant(rest, NULL);
      list->dividend = is_smaller ? inner.extent : rest;
      list->divisor = is_smaller ? rest : inner.extent;
    }
    if (!quotient) return -1;
    rest = quotient;
  }
  return -1;
}

static bool assign_runs(df_scope *scope, factors *list, df_value value, uint32_t starts) {
  int end_of_shape = value->rank, next = 0;
  while (end_of_shape && df_dim_is(value->shape[end_of_shape - 1], 1)) end_of_shape--;
  for (int axis = 0, end; axis < end_of_shape; axis = end) {
    for (end = axis + 1; end < end_of_shape && !(starts >> end & 1);) end++;
    int last = list->count; /* a run that is the whole value needs no proof */
    if (next || end < end_of_shape) {
      df_dim extent = end == axis + 1 ? value->shape[axis] : df_dim_product(scope, end - axis, value->shape + axis);
      last = df_dim_is(extent, 1) ? next : cover(scope, list, next, extent);
    }
    if (last < 0) return false;
    while (next < last) list->run[next++] = axis;
  }
  for (; next < list->count; next++) {
    if (!is_unit(&list->at[next])) return false;
    list->run[next] = DF_MAX_RANK;
  }
  return true;
}

/* Bit i of `starts` says that a run starts at axis i. */
static bool align(df_scope *scope, factors *list, df_value value, const df_loop_shape *loop_shape, uint32_t starts) {
  list->dividend = list->divisor = NULL;
  load(list, loop_shape);
  if (assign_runs(scope, list, value, starts)) return true;
  load(list, loop_shape);
  coalesce(scope, list, false);
  return list->count < loop_shape->rank && assign_runs(scope, list, value, starts);
}

static const df_loop_shape *obstruct(df_relations *relations, df_obstacle_kind kind, df_value node, int axis,
                                     df_condition remedy) {
  relations->obstacle = (df_obstacle){kind, node, axis, remedy};
  return NULL;
}

/* Aligns the loop shape of an operand of `node`. Where that fails, tries whether a divisibility would mend it. */
static bool align_for(df_relations *relations, factors *list, df_value node, df_value operand,
                      const df_loop_shape *loop_shape, uint32_t starts) {
  df_scope *scope = relations->scope;
  if (align(scope, list, operand, loop_shape, starts)) return true;
  df_condition remedy = NULL;
  if (list->dividend && df_dim_is_constant(list->divisor, NULL) && !df_dim_is(list->divisor, 0)) {
    remedy =
        df_condition_compare(scope, df_dim_mod(scope, list->dividend, list->divisor), DF_EQ, df_dim_constant(scope, 0));
    df_scope *supposed = df_prove(scope, remedy) == DF_SOMETIMES ? df_scope_new(scope) : NULL;
    if (!supposed || df_assume(supposed, remedy) || !align(supposed, list, operand, loop_shape, starts)) remedy = NULL;
    df_scope_free(supposed);
  }
  obstruct(relations, DF_OBSTACLE_UNSPLIT, node, 0, remedy);
  return false;
}

static uint32_t alone(uint32_t axes) { return axes | axes << 1; }

static bool holds_rows(const factors *list, int run) {
  for (int i = 0; i < list->count; i++)
    if (list->run[i] == run && list->at[i].kept && !is_unit(&list->at[i])) return true;
  return false;
}

/* Makes a run one column factor. Its order is that of the columns that it replaces, or follows the column before it. */
static bool set_columns(factors *list, int run, df_dim extent) {
  renumber(list, ORDER_GAP);
  int index = 0, order = -1;
  for (; index < list->count && list->run[index] <= run; index++)
    if (!list->at[index].kept) order = list->at[index].order + 1;
  for (int i = index - 1; i >= 0 && list->run[i] == run; i--)
    if (!list->at[i].kept) {
      erase(list, i);
      index--;
    }
  return insert(list, index, (df_loop_axis){.extent = extent, .order = order}, run);
}

/* ---- Following a loop shape through a node */

static const df_loop_shape *follow_transpose(df_relations *relations, df_value node, const df_loop_shape *loop_shape) {
  const int *permutation = node->as.permutation;
  uint32_t starts = 0;
  for (int i = 0; i < node->rank; i++)
    if (!i || permutation[i] != permutation[i - 1] + 1) starts |= 1u << permutation[i];
  factors before, after;
  if (!align_for(relations, &before, node, node->operands[0], loop_shape, starts)) return NULL;
  after.count = 0;
  for (int axis = 0; axis <= node->rank; axis++)
    for (int i = 0; i < before.count; i++)
      if (before.run[i] == (axis < node->rank ? permutation[axis] : DF_MAX_RANK))
        insert(&after, after.count, before.at[i], axis);
  return finish(relations, &after);
}

/* That a size is not stretched, as a person would say it. */
static df_condition unstretched(df_scope *scope, df_dim size, df_dim extent) {
  const df_atom *atom = extent->term_count == 1 && extent->terms[0].degree == 1 ? extent->terms[0].atoms[0] : NULL;
  if (atom && atom->dim == extent && atom->kind == DF_ATOM_BROADCAST && (atom->a == size || atom->b == size))
    extent = atom->a == size ? atom->b : atom->a;
  return df_condition_compare(scope, size, DF_EQ, extent);
}

/* Also for an operand of rank 0, with no axes to stretch. */
static const df_loop_shape *follow_broadcast(df_relations *relations, df_value node, df_value operand, uint32_t changed,
                                             const df_loop_shape *loop_shape) {
  factors list;
  if (!align_for(relations, &list, node, operand, loop_shape, alone(changed))) return NULL;
  int added = node->rank - operand->rank;
  for (int axis = -added; axis < operand->rank; axis++) {
    if (axis >= 0 && !(changed >> axis & 1)) continue;
    df_dim extent = node->shape[added + axis];
    if (holds_rows(&list, axis))
      return obstruct(relations, DF_OBSTACLE_UNDECIDED, node, added + axis,
                      unstretched(relations->scope, operand->shape[axis], extent));
    if (!set_columns(&list, axis, extent)) return obstruct(relations, DF_OBSTACLE_UNSPLIT, node, 0, NULL);
  }
  return finish(relations, &list);
}

/* Narrows the kept factor that is the sliced axis. */
static bool narrow(df_scope *scope, factors *list, df_value slice) {
  coalesce(scope, list, true);
  df_loop_axis *factor = NULL;
  for (int i = 0; i < list->count; i++) {
    if (list->run[i] != slice->as.slice.axis || is_unit(&list->at[i])) continue;
    if (factor) return false;
    factor = &list->at[i];
  }
  if (!factor) return false;
  if (!factor->span) {
    factor->span = factor->extent;
    factor->start = df_dim_constant(scope, 0);
    factor->step = 1;
  }
  factor->extent = slice->shape[slice->as.slice.axis];
  factor->start =
      df_dim_add(scope, factor->start, df_dim_mul(scope, slice->as.slice.start, df_dim_constant(scope, factor->step)));
  return df_checked_mul(factor->step, slice->as.slice.step, &factor->step);
}

/* For a node that moves elements along one axis. Within a row they may go anywhere. */
static const df_loop_shape *follow_move(df_relations *relations, df_value node, df_value operand, int axis,
                                        const df_loop_shape *loop_shape) {
  factors list;
  if (!align_for(relations, &list, node, operand, loop_shape, alone(1u << axis))) return NULL;
  df_dim extent = node->shape[axis];
  if (node->kind == DF_NODE_WINDOW) extent = df_dim_mul(relations->scope, extent, node->shape[axis + 1]);
  bool passes = holds_rows(&list, axis) ? node->kind == DF_NODE_SLICE && narrow(relations->scope, &list, node)
                                        : set_columns(&list, axis, extent);
  return passes ? finish(relations, &list) : obstruct(relations, DF_OBSTACLE_MOVES_ROWS, node, axis, NULL);
}

const df_loop_shape *df_loop_shape_follow(df_relations *relations, df_value node, int operand,
                                          const df_loop_shape *loop_shape) {
  df_value from = node->operands[operand];
  if (node->kind == DF_NODE_RESHAPE) return loop_shape;
  if (!from->rank && node->rank) return follow_broadcast(relations, node, from, 0, loop_shape);
  switch (node->kind) {
  case DF_NODE_TRANSPOSE: return follow_transpose(relations, node, loop_shape);
  case DF_NODE_BROADCAST:
    return follow_broadcast(relations, node, from, node->as.broadcast.stretched | node->as.broadcast.undecided,
                            loop_shape);
  case DF_NODE_WINDOW: return follow_move(relations, node, from, node->as.window.axis, loop_shape);
  case DF_NODE_SLICE: return follow_move(relations, node, from, node->as.slice.axis, loop_shape);
  case DF_NODE_PAD: return follow_move(relations, node, from, node->as.pad.axis, loop_shape);
  case DF_NODE_CONCAT: return follow_move(relations, node, from, node->as.axis, loop_shape);
  case DF_NODE_GATHER: return operand ? loop_shape : follow_move(relations, node, from, node->as.axis, loop_shape);
  default: return loop_shape;
  }
}

df_crossing df_loop_shape_reduce(df_relations *relations, df_value reduction, const df_loop_shape *loop_shape,
                                 const df_loop_shape **loop) {
  uint32_t reduced = reduction->as.reduce.axes;
  factors list;
  if (!align(relations->scope, &list, reduction->operands[0], loop_shape, reduced ^ reduced << 1)) return DF_ASKEW;
  bool along = true, across = true;
  for (int i = 0; i < list.count; i++) {
    if (list.at[i].span) return DF_ASKEW;
    if (list.at[i].kept == (reduced >> list.run[i] & 1))
      along = false;
    else
      across = false;
  }
  /* Where the column index is part of the result, its digits must come in the operand's order. */
  bool finds_position = reduction->as.reduce.kind == DF_ARGMAX || reduction->as.reduce.kind == DF_ARGMIN;
  if (!along && (!across || finds_position)) return DF_ASKEW;
  for (int i = 0; i < list.count; i++)
    if (!list.at[i].kept && (finds_position || !along)) list.at[i].order = 0;
  *loop = finish(relations, &list);
  return !*loop ? DF_ASKEW : along ? DF_ALONG_ROWS : DF_ACROSS_ROWS;
}

/* ---- Making loop shapes, and asking about them */

const df_loop_shape *df_loop_shape_new(df_relations *relations, df_value value, uint32_t column_axes) {
  factors list;
  list.count = 0;
  for (int axis = 0; axis < value->rank; axis++)
    insert(&list, axis, (df_loop_axis){.extent = value->shape[axis], .kept = !(column_axes >> axis & 1)}, axis);
  return finish(relations, &list);
}

const df_loop_shape *df_loop_shape_kept(df_relations *relations, const df_loop_shape *loop_shape) {
  factors list;
  list.count = 0;
  for (int i = 0; i < loop_shape->rank; i++)
    if (loop_shape->axes[i].kept) insert(&list, list.count, loop_shape->axes[i], 0);
  return finish(relations, &list);
}

const df_loop_shape *df_loop_shape_flip(df_relations *relations, const df_loop_shape *loop_shape) {
  factors list;
  list.count = 0;
  for (int i = 0; i < loop_shape->rank; i++) {
    if (loop_shape->axes[i].span) return NULL;
    insert(&list, i, loop_shape->axes[i], 0);
    list.at[i].kept = !list.at[i].kept;
  }
  return finish(relations, &list);
}

df_dim df_loop_shape_product(df_scope *scope, const df_loop_shape *loop_shape, bool kept) {
  df_dim product = NULL;
  for (int i = 0; i < loop_shape->rank; i++)
    if (loop_shape->axes[i].kept == kept) product = times(scope, product, loop_shape->axes[i].extent);
  return product ? product : df_dim_constant(scope, 1);
}

bool df_loop_shapes_equal(const df_loop_shape *a, const df_loop_shape *b) {
  if (a->rank != b->rank) return false;
  for (const df_loop_axis *x = a->axes, *y = b->axes; x < a->axes + a->rank; x++, y++)
    if (x->extent != y->extent || x->kept != y->kept || x->order != y->order || x->span != y->span ||
        x->start != y->start || x->step != y->step)
      return false;
  return true;
}

static bool same_digit(df_scope *scope, const df_loop_axis *a, const df_loop_axis *b) {
  if (a->kept != b->kept || (a->kept && a->order != b->order) || !a->span != !b->span) return false;
  return df_same_dim(scope, a->extent, b->extent) &&
         (!a->span ||
          (a->step == b->step && df_same_dim(scope, a->span, b->span) && df_same_dim(scope, a->start, b->start)));
}

bool df_loop_shapes_agree(df_scope *scope, const df_loop_shape *a, const df_loop_shape *b) {
  if (df_loop_shapes_equal(a, b)) return true;
  factors first = {0}, second = {0};
  load(&first, a);
  load(&second, b);
  coalesce(scope, &first, false);
  coalesce(scope, &second, false);
  bool agree = first.count == second.count;
  for (int i = 0; agree && i < first.count; i++) agree = same_digit(scope, &first.at[i], &second.at[i]);
  return agree;
}
