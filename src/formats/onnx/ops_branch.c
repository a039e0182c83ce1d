/* The shapes of an If that sizes do not decide: what its two branches have in common. */
#include "formats/onnx/parts.h"
#include "formats/onnx/trial.h"

enum { THEN, ELSE };

/* The forms of a branch's results, or NULL where it cannot run. `condition` may be NULL. */
static onnx_form *try_branch(const onnx_call *call, onnx_trial *trial, int side, df_dim condition) {
  if (!df_onnx_trial_open(trial, call, side == THEN ? "then_branch" : "else_branch", 0, call->result_count))
    return NULL;
  df_dim zero = df_onnx_number(call, 0);
  if (condition)
    df_assume(trial->scope, df_condition_compare(trial->scope, condition, side == THEN ? DF_NE : DF_EQ, zero));
  if (!df_onnx_trial_run(trial)) return NULL;
  onnx_form *forms = DF_NEW(&call->frame->importer->arena, onnx_form, call->result_count);
  for (int i = 0; forms && i < call->result_count; i++) forms[i] = df_onnx_trial_form(trial, i);
  return df_onnx_failed(call) ? NULL : forms;
}

/* Where one branch's size is also right under the other's condition, both take it. */
static void reconcile(const onnx_trial *trials, df_type *then, df_type *otherwise) {
  for (int axis = 0; then->rank == otherwise->rank && axis < then->rank; axis++) {
    df_dim *a = &then->shape[axis], *b = &otherwise->shape[axis];
    if (!*a || !*b) continue;
    if (df_same_dim(trials[THEN].scope, *a, *b)) *a = *b;
    if (df_same_dim(trials[ELSE].scope, *a, *b)) *b = *a;
  }
}

/* One size or the other: exactly, if the condition is a dim. */
static df_dim either(const onnx_call *call, df_dim condition, df_dim then, df_dim otherwise) {
  df_scope *scope = call->scope;
  if (condition) return df_dim_add(scope, otherwise, df_dim_mul(scope, condition, df_dim_sub(scope, then, otherwise)));
  df_dim size = df_onnx_data_size(call, df_dim_max(scope, then, otherwise));
  df_graph_require(call->graph, size, DF_GE, df_dim_min(scope, then, otherwise), "a branch's size is out of bounds");
  return size;
}

static void join(const onnx_call *call, df_dim condition, onnx_form *form, const onnx_form *other) {
  df_type then = form->type;
  df_onnx_meet_forms(call->scope, form, other);
  for (int axis = 0; then.rank == other->type.rank && axis < form->type.rank; axis++)
    if (!form->type.shape[axis] && then.shape[axis] && other->type.shape[axis])
      form->type.shape[axis] = either(call, condition, then.shape[axis], other->type.shape[axis]);
}

static df_value undecided_if(onnx_call *call) {
  df_dim condition = call->operands[0]->dtype == DF_BOOL ? df_onnx_operand_dim(call, 0) : NULL;
  onnx_trial trials[2];
  onnx_form *then = try_branch(call, &trials[THEN], THEN, condition);
  call->frame->importer->inlining_left = trials[THEN].importer.inlining_left;
  onnx_form *otherwise = try_branch(call, &trials[ELSE], ELSE, condition);
  for (int i = 0; then && otherwise && i < call->result_count; i++)
    reconcile(trials, &then[i].type, &otherwise[i].type);
  df_onnx_trial_close(&trials[THEN]);
  df_onnx_trial_close(&trials[ELSE]);
  if (!then && !otherwise) return df_graph_fail(call->graph, DF_ERROR_SHAPE, "the shapes fit neither of its branches");
  for (int i = 0; then && otherwise && i < call->result_count; i++) join(call, condition, &then[i], &otherwise[i]);
  return df_onnx_opaque_forms(call, then ? then : otherwise);
}

const onnx_op df_onnx_branch_ops[] = {
    {"If", undecided_if, 1, 1, 0, ONNX_TAKES_UNKNOWN},
    {0},
};
