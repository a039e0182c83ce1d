/* Analyses: a program's scope with the shapes and contents of its values, and the value dims that hold one weakly. */
#include "base/context.h"
#include "shape/scope.h"

#include <dimfuse/shape.h>
#include <inttypes.h>

/* The last strong reference releases the scope, and with it the tables. This header stays for the weak ones, among
 * which all the strong ones together count as one. */
struct df_analysis {
  df_context *context;
  uint64_t program;
  df_analysis *next; /* in the context's list, unless it is of no program */
  atomic_int strong, weak;
  df_scope *scope;
  df_table shapes, contents;
  DF_LIST(uint64_t) values; /* the keys of both */
};

struct df_value_dim {
  df_analysis *analysis;
  uint64_t value;
  int axis;
};

typedef struct dims {
  int count;
  df_dim items[];
} dims;

/* Takes over the scope, which may be NULL. */
static df_analysis *new_analysis(df_scope *scope, uint64_t program) {
  df_analysis *analysis = scope ? df_allocate(scope->env, 1, sizeof *analysis) : NULL;
  if (analysis)
    *analysis = (df_analysis){df_context_retain(scope->context), program, .strong = 1, .weak = 1, .scope = scope};
  else
    df_scope_release(scope);
  return analysis;
}

df_analysis *df_analysis_new(df_context *context, uint64_t program) {
  if (!context) return NULL;
  df_analysis *analysis = context->analyses;
  while (analysis && analysis->program != program) analysis = analysis->next;
  if (analysis) return df_analysis_retain(analysis);
  analysis = new_analysis(df_scope_new_outermost(context), program);
  if (!analysis || program == DF_NO_PROGRAM) return analysis;
  analysis->next = context->analyses;
  return context->analyses = analysis;
}

static void copy_entry(df_analysis *clone, df_table *table, const df_table *original, uint64_t value) {
  const dims *known = df_table_find(original, &value, sizeof value);
  if (known) df_table_set(table, &clone->scope->arena, &value, sizeof value, known);
}

df_analysis *df_analysis_clone(df_analysis *analysis) {
  df_analysis *clone = analysis ? new_analysis(df_scope_fork(analysis->scope), DF_NO_PROGRAM) : NULL;
  if (!clone) return NULL;
  for (int i = 0; i < analysis->values.count; i++) {
    (void)DF_PUSH(&clone->scope->arena, &clone->values, analysis->values.items[i]);
    copy_entry(clone, &clone->shapes, &analysis->shapes, analysis->values.items[i]);
    copy_entry(clone, &clone->contents, &analysis->contents, analysis->values.items[i]);
  }
  if (!df_failed(clone->scope->env)) return clone;
  df_analysis_free(clone);
  return NULL;
}

df_analysis *df_analysis_retain(df_analysis *analysis) {
  if (analysis) atomic_fetch_add(&analysis->strong, 1);
  return analysis;
}

static void release_weakly(df_analysis *analysis) {
  if (atomic_fetch_sub(&analysis->weak, 1) != 1) return;
  df_context *context = analysis->context;
  df_release(&context->env, analysis);
  df_context_free(context);
}

void df_analysis_free(df_analysis *analysis) {
  if (!analysis || atomic_fetch_sub(&analysis->strong, 1) != 1) return;
  if (analysis->program != DF_NO_PROGRAM) {
    df_analysis **link = &analysis->context->analyses;
    while (*link != analysis) link = &(*link)->next;
    *link = analysis->next;
  }
  df_scope_release(analysis->scope);
  analysis->scope = NULL;
  release_weakly(analysis);
}

df_scope *df_analysis_scope(df_analysis *analysis) { return analysis ? analysis->scope : NULL; }

static df_status assume_equal(df_scope *scope, const dims *known, int count, const df_dim *items) {
  if (known->count != count)
    return df_fail(scope->env, DF_ERROR_SHAPE, "it was stated with %d dims, not %d", known->count, count);
  df_condition all = NULL;
  for (int i = 0; i < count; i++) {
    df_condition equal = df_condition_compare(scope, known->items[i], DF_EQ, items[i]);
    if (known->items[i] != items[i]) all = all ? df_condition_and(scope, all, equal) : equal;
  }
  return all ? df_assume(scope, all) : df_scope_status(scope);
}

static df_status state(df_analysis *analysis, df_table *table, uint64_t value, int count, const df_dim *items) {
  df_scope *scope = analysis->scope;
  if (!df_scope_enter(scope)) return df_scope_status(scope);
  if (count < 0 || (count && !items))
    return df_fail(scope->env, DF_ERROR_ARGUMENT, "the dims are null, or their count is negative");
  for (int i = 0; i < count; i++)
    if (!df_scope_enter_dims(scope, items[i], items[i])) return df_scope_status(scope);
  df_scope_use_symbols(scope);
  dims *known = df_table_find(table, &value, sizeof value);
  if (known)
    return assume_equal(scope, known, count, items) ? df_fail_within(scope->env, "value %" PRIu64 ": ", value) : DF_OK;
  known = df_arena_allocate(&scope->arena, 1, sizeof *known + (size_t)count * sizeof(df_dim));
  if (!known || !DF_PUSH(&scope->arena, &analysis->values, value)) return df_scope_status(scope);
  for (; known->count < count; known->count++) known->items[known->count] = items[known->count];
  df_table_set(table, &scope->arena, &value, sizeof value, known);
  return df_scope_status(scope);
}

df_status df_analysis_set_shape(df_analysis *analysis, uint64_t value, int rank, const df_dim *shape) {
  if (!analysis) return DF_ERROR_ARGUMENT;
  if (rank > DF_MAX_RANK)
    return df_fail(analysis->scope->env, DF_ERROR_LIMIT, "rank %d is above %d", rank, DF_MAX_RANK);
  for (int axis = 0; shape && axis < rank; axis++)
    if (shape[axis] && df_poly_is_number(shape[axis]) && df_poly_offset(shape[axis]) < 0)
      return df_fail(analysis->scope->env, DF_ERROR_SHAPE, "value %" PRIu64 ": axis %d has a negative size", value,
                     axis);
  return state(analysis, &analysis->shapes, value, rank, shape);
}

df_status df_analysis_set_contents(df_analysis *analysis, uint64_t value, int count, const df_dim *elements) {
  return analysis ? state(analysis, &analysis->contents, value, count, elements) : DF_ERROR_ARGUMENT;
}

df_status df_analysis_forget(df_analysis *analysis, uint64_t value) {
  if (!analysis) return DF_ERROR_ARGUMENT;
  df_table *tables[] = {&analysis->shapes, &analysis->contents};
  for (int i = 0; i < DF_COUNT(tables); i++)
    if (df_table_find(tables[i], &value, sizeof value))
      df_table_set(tables[i], &analysis->scope->arena, &value, sizeof value, NULL);
  return df_scope_status(analysis->scope);
}

int df_analysis_rank(df_analysis *analysis, uint64_t value) {
  const dims *shape = analysis ? df_table_find(&analysis->shapes, &value, sizeof value) : NULL;
  return shape ? shape->count : -1;
}

int df_analysis_contents_count(df_analysis *analysis, uint64_t value) {
  const dims *contents = analysis ? df_table_find(&analysis->contents, &value, sizeof value) : NULL;
  return contents ? contents->count : -1;
}

static const dims *stated(df_analysis *analysis, uint64_t value, bool contents) {
  if (!analysis) return NULL;
  const dims *known = df_table_find(contents ? &analysis->contents : &analysis->shapes, &value, sizeof value);
  if (!known)
    df_fail(analysis->scope->env, DF_ERROR_ARGUMENT, "value %" PRIu64 " has no %s", value,
            contents ? "contents" : "shape");
  return known;
}

static df_dim stated_item(df_analysis *analysis, uint64_t value, bool contents, int index) {
  const dims *known = stated(analysis, value, contents);
  if (!known) return NULL;
  if (index >= -known->count && index < known->count) return known->items[index < 0 ? index + known->count : index];
  df_fail(analysis->scope->env, DF_ERROR_ARGUMENT, "value %" PRIu64 " has no %s %d: it has %d", value,
          contents ? "element" : "axis", index, known->count);
  return NULL;
}

df_dim df_analysis_dim(df_analysis *analysis, uint64_t value, int axis) {
  return df_dim_simplify(df_analysis_scope(analysis), stated_item(analysis, value, false, axis));
}

df_dim df_analysis_element(df_analysis *analysis, uint64_t value, int index) {
  return df_dim_simplify(df_analysis_scope(analysis), stated_item(analysis, value, true, index));
}

df_dim df_analysis_product(df_analysis *analysis, uint64_t value, int count, const int *axes) {
  if (!stated(analysis, value, false)) return NULL;
  df_scope *scope = analysis->scope;
  if (count < 0 || (count && !axes))
    df_fail(scope->env, DF_ERROR_ARGUMENT, "the axes are null, or their count is negative");
  df_dim product = df_dim_constant(scope, 1);
  for (int i = 0; product && axes && i < count; i++)
    product = df_dim_mul(scope, product, stated_item(analysis, value, false, axes[i]));
  return df_dim_simplify(scope, product);
}

df_dim df_analysis_numel(df_analysis *analysis, uint64_t value) {
  const dims *shape = stated(analysis, value, false);
  return shape ? df_dim_simplify(analysis->scope, df_dim_product(analysis->scope, shape->count, shape->items)) : NULL;
}

bool df_analysis_compare(df_analysis *analysis, uint64_t a, int a_axis, df_comparison comparison, uint64_t b,
                         int b_axis) {
  df_dim left = stated_item(analysis, a, false, a_axis), right = stated_item(analysis, b, false, b_axis);
  return df_proves(df_analysis_scope(analysis), left, comparison, right);
}

bool df_analysis_greater_than_one(df_analysis *analysis, uint64_t value, int axis) {
  df_dim size = stated_item(analysis, value, false, axis);
  return size && df_proves(analysis->scope, size, DF_GT, df_dim_constant(analysis->scope, 1));
}

bool df_analysis_products_equal(df_analysis *analysis, uint64_t a, int a_count, const int *a_axes, uint64_t b,
                                int b_count, const int *b_axes) {
  df_dim left = df_analysis_product(analysis, a, a_count, a_axes),
         right = df_analysis_product(analysis, b, b_count, b_axes);
  return df_proves(df_analysis_scope(analysis), left, DF_EQ, right);
}

bool df_analysis_numels_equal(df_analysis *analysis, uint64_t a, uint64_t b) {
  df_dim left = df_analysis_numel(analysis, a), right = df_analysis_numel(analysis, b);
  return df_proves(df_analysis_scope(analysis), left, DF_EQ, right);
}

bool df_analysis_shapes_equal(df_analysis *analysis, uint64_t a, uint64_t b) {
  const dims *left = stated(analysis, a, false), *right = stated(analysis, b, false);
  bool equal = left && right && left->count == right->count;
  for (int axis = 0; equal && axis < left->count; axis++)
    equal = df_proves(analysis->scope, left->items[axis], DF_EQ, right->items[axis]);
  return equal;
}

bool df_analysis_broadcastable(df_analysis *analysis, uint64_t a, uint64_t b) {
  const dims *left = stated(analysis, a, false), *right = stated(analysis, b, false);
  if (!left || !right) return false;
  for (int x = left->count - 1, y = right->count - 1; x >= 0 && y >= 0; x--, y--)
    if (df_prove(analysis->scope, df_condition_broadcastable(analysis->scope, left->items[x], right->items[y])) !=
        DF_ALWAYS)
      return false;
  return true;
}

df_value_dim *df_value_dim_new(df_analysis *analysis, uint64_t value, int axis) {
  if (!stated_item(analysis, value, false, axis)) return NULL;
  df_value_dim *value_dim = df_allocate(&analysis->context->env, 1, sizeof *value_dim);
  if (!value_dim) return NULL;
  atomic_fetch_add(&analysis->weak, 1);
  *value_dim = (df_value_dim){analysis, value, axis};
  return value_dim;
}

void df_value_dim_free(df_value_dim *value_dim) {
  if (!value_dim) return;
  df_analysis *analysis = value_dim->analysis;
  df_release(&analysis->context->env, value_dim);
  release_weakly(analysis);
}

static bool is_alive(const df_value_dim *value_dim) {
  if (!value_dim || value_dim->analysis->scope) return value_dim != NULL;
  df_fail(&value_dim->analysis->context->env, DF_ERROR_EXPIRED, "the analysis of value %" PRIu64 " has been freed",
          value_dim->value);
  return false;
}

df_dim df_value_dim_size(const df_value_dim *value_dim) {
  return is_alive(value_dim) ? df_analysis_dim(value_dim->analysis, value_dim->value, value_dim->axis) : NULL;
}

bool df_value_dim_compare(const df_value_dim *a, df_comparison comparison, const df_value_dim *b) {
  bool a_lives = is_alive(a), b_lives = is_alive(b);
  if (a_lives && b_lives && a->analysis == b->analysis)
    return df_analysis_compare(a->analysis, a->value, a->axis, comparison, b->value, b->axis);
  if (a || b)
    df_fail(&(a ? a : b)->analysis->context->env, DF_ERROR_ARGUMENT, "%s",
            a && b ? "the value dims belong to different analyses" : "a value dim is null");
  return false;
}
