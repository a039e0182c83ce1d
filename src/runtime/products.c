/* Matrix products, in the terms that cuBLAS takes: one batch, and matrices with one unit stride.
 *
 * Products such as attention's query, key and value have one left operand and constant right ones. They run as one
 * batch that repeats the left operand, which needs only that the right operands, and the results, lie at equal strides.
 * So no constant is rearranged, and every other step finds each result where the plan says. */
#include "runtime/executable.h"

#include "base/checked.h"

/* What siblings have in common. */
typedef struct kinship {
  df_value left;
  df_dim left_offset, left_strides[DF_MAX_RANK];
  intptr_t left_buffer;
  df_dim columns, offset, strides[2]; /* of the right operand */
} kinship;

static kinship kinship_of(const df_step *step) {
  const df_value *operands = step->nodes[0]->operands;
  const df_place *left = &step->operand_places[0], *right = &step->operand_places[1];
  kinship key = {operands[0],
                 left->offset,
                 {0},
                 left->buffer,
                 operands[1]->shape[1],
                 right->offset,
                 {right->strides[0], right->strides[1]}};
  for (int axis = 0; axis < operands[0]->rank; axis++) key.left_strides[axis] = left->strides[axis];
  return key;
}

void df_products_find_siblings(df_executable *executable) {
  const df_plan *plan = executable->plan;
  df_arena arena = {.env = executable->arena.env};
  df_table youngest = {0};
  for (int s = plan->setup_count; s < plan->step_count; s++) {
    if (plan->steps[s].kind != DF_STEP_MATMUL) continue;
    df_lowered_step *step = &executable->steps[s];
    df_value node = plan->steps[s].nodes[0], right = node->operands[1];
    int result = step->accesses[2].buffer;
    if (right->rank != 2 || df_constant_count(right) <= 0 ||
        executable->homes[step->accesses[1].buffer].region != DF_REGION_CONSTANTS ||
        executable->homes[result].region != DF_REGION_WORKSPACE || plan->buffers[result].value != node)
      continue;

    kinship key = kinship_of(&plan->steps[s]);
    df_lowered_step *elder = df_table_find(&youngest, &key, sizeof key);
    if (elder) elder->next_sibling = s;
    df_table_set(&youngest, &arena, &key, sizeof key, step);
  }
  df_arena_free(&arena);
}

typedef struct run {
  int64_t size, stride;
} run;

/* The axes from `first` up to `end` as one. False where their strides do not allow it. */
static bool join_axes(const df_form *form, const int64_t *slots, int first, int end, run *joined) {
  *joined = (run){1, 0};
  for (int axis = end - 1; axis >= first; axis--) {
    run next = {slots[form->shape[axis]], slots[form->strides[axis]]};
    int64_t span;
    if (next.size == 1) continue;
    if (joined->size == 1)
      *joined = next;
    else if (!df_checked_mul(joined->size, joined->stride, &span) || span != next.stride ||
             !df_checked_mul(joined->size, next.size, &joined->size))
      return false;
  }
  return true;
}

static bool orient(run rows, run columns, bool *transposed, int64_t *leading) {
  bool by_rows = (columns.size == 1 || columns.stride == 1) && (rows.size == 1 || rows.stride >= columns.size);
  run outer = by_rows ? rows : columns, inner = by_rows ? columns : rows;
  *transposed = !by_rows;
  *leading = outer.size == 1 ? inner.size : outer.stride;
  return (inner.size == 1 || inner.stride == 1) && *leading >= inner.size;
}

/* With `as_rows`, a's batch axes join its rows, which makes one large product of many small ones. */
static bool describe(const df_form *a, const df_form *b, const int64_t *slots, bool as_rows, df_product *product) {
  int batch_axes = as_rows ? 0 : a->rank - 2;
  run a_batch, a_rows, a_columns, b_batch, b_rows, b_columns;
  if (!join_axes(a, slots, 0, batch_axes, &a_batch) || !join_axes(a, slots, batch_axes, a->rank - 1, &a_rows) ||
      !join_axes(a, slots, a->rank - 1, a->rank, &a_columns) || !join_axes(b, slots, 0, b->rank - 2, &b_batch) ||
      !join_axes(b, slots, b->rank - 2, b->rank - 1, &b_rows) ||
      !join_axes(b, slots, b->rank - 1, b->rank, &b_columns) || (as_rows && b_batch.stride))
    return false;
  product->batch = a_batch.size;
  product->m = a_rows.size;
  product->leading[2] = product->n;
  product->batch_strides[0] = a_batch.stride;
  product->batch_strides[1] = b_batch.stride;
  product->batch_strides[2] = product->m * product->n;
  return orient(a_rows, a_columns, &product->transposed[0], &product->leading[0]) &&
         orient(b_rows, b_columns, &product->transposed[1], &product->leading[1]);
}

df_status df_product_describe(df_env *env, const df_lowered_step *step, const int64_t *slots, df_product *product) {
  const df_form *a = &step->accesses[0].form, *b = &step->accesses[1].form, *c = &step->accesses[2].form;
  *product = (df_product){.dtype = c->dtype, .n = slots[c->shape[c->rank - 1]], .k = slots[a->shape[a->rank - 1]]};
  if (df_form_is_empty(c, slots)) return env->status;
  if (product->k == 0) {
    run rows;
    join_axes(c, slots, 0, c->rank - 1, &rows);
    product->batch = 1;
    product->m = rows.size;
    product->leading[2] = product->n;
  } else if (!describe(a, b, slots, true, product) && !describe(a, b, slots, false, product)) {
    df_fail(env, DF_ERROR_UNSUPPORTED, "a matrix product's operands have strides that cuBLAS cannot take");
  }
  return env->status;
}
