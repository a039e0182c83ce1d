/* A file's tensors are laid out with the strides that the graph declares. This gives their symbols values: those that
 * the tensors' sizes imply, and else the least that the constraints allow and that keep the elements apart. */
#include "cli/runner.h"

/* Whether a call that is allowed to fail did not. */
static bool attempt(cli_call *cli, df_status status) {
  if (status != DF_ERROR_MEMORY) df_context_clear(cli->context);
  return status == DF_OK;
}

static bool try_assuming(cli_call *cli, df_scope *scope, df_dim a, df_comparison comparison, df_dim b) {
  return attempt(cli, df_assume(scope, df_condition_compare(scope, a, comparison, b)));
}

static bool has_value(cli_runner *runner, df_dim dim) {
  df_scope *scope = df_graph_scope(runner->graph);
  return attempt(runner->cli, df_dim_evaluate(scope, dim, df_scope_symbol_count(scope), runner->sizes, &(int64_t){0}));
}

/* The number of strides that an input declares, where its tensor has the right rank. */
static int stride_count(const df_named_value *declared, const cli_tensor *input) {
  return declared->strides && input->rank == df_value_rank(declared->value) ? input->rank : 0;
}

static bool has_open_stride(cli_runner *runner, cli_tensors inputs) {
  for (int i = 0; i < inputs.count; i++) {
    const df_named_value *declared = df_graph_input(runner->graph, i);
    for (int axis = 0; axis < stride_count(declared, &inputs.items[i]); axis++)
      if (!has_value(runner, declared->strides[axis])) return true;
  }
  return false;
}

static void assume_shape(cli_call *cli, df_scope *scope, const df_named_value *declared, const cli_tensor *input) {
  if (input->rank != df_value_rank(declared->value)) return;
  if (declared->dim && input->dtype == DF_I64)
    try_assuming(cli, scope, declared->dim, DF_EQ, df_dim_constant(scope, *(const int64_t *)input->data));
  for (int axis = 0; axis < input->rank && !cli_failed(cli); axis++) {
    df_dim size = df_value_shape(declared->value)[axis];
    if (!try_assuming(cli, scope, size, DF_EQ, df_dim_constant(scope, input->shape[axis])) && !cli_failed(cli))
      cli_fail(cli, "input %s: axis %d is %lld, but must be %s", cli_quote(cli, input->name), axis,
               (long long)input->shape[axis], df_dim_text(scope, size));
  }
}

static df_dim magnitude(df_scope *scope, df_dim dim) {
  df_dim zero = df_dim_constant(scope, 0);
  return df_proves(scope, dim, DF_LE, zero) ? df_dim_sub(scope, zero, dim) : dim;
}

/* Each stride that is still free steps over those that are not, and over the free ones of later axes. */
static void keep_apart(cli_call *cli, df_scope *scope, const df_named_value *declared, const cli_tensor *input) {
  int count = stride_count(declared, input);
  bool is_free[DF_MAX_RANK];
  for (int axis = 0; axis < count; axis++)
    is_free[axis] = !df_dim_is_constant(df_dim_simplify(scope, declared->strides[axis]), NULL);
  df_dim span = df_dim_constant(scope, 1);
  for (int pass = 0; pass < 2; pass++)
    for (int axis = count - 1; axis >= 0; axis--) {
      if (is_free[axis] != pass || input->shape[axis] < 2) continue;
      df_dim step = magnitude(scope, declared->strides[axis]);
      if (is_free[axis]) try_assuming(cli, scope, step, DF_GE, span);
      span = df_dim_add(scope, span, df_dim_mul(scope, step, df_dim_constant(scope, input->shape[axis] - 1)));
    }
}

/* Gives each symbol of a dim that lacks a value the least that it can have. */
static void take_least(cli_runner *runner, df_scope *scope, df_dim dim) {
  df_parts parts;
  int64_t least;
  if (cli_failed(runner->cli) || has_value(runner, dim) || df_dim_parts(scope, dim, &parts)) return;
  if (parts.kind != DF_PART_SYMBOL) {
    take_least(runner, scope, parts.a);
    take_least(runner, scope, parts.b);
  } else if (df_dim_bounds(scope, dim, &least, NULL) == DF_OK) {
    runner->sizes[parts.value] = least;
    try_assuming(runner->cli, scope, dim, DF_EQ, df_dim_constant(scope, least));
  }
}

bool cli_settle_strides(cli_runner *runner, cli_tensors inputs) {
  cli_call *cli = runner->cli;
  if (!has_open_stride(runner, inputs)) return !cli_failed(cli);
  df_scope *scope = df_scope_new(df_graph_scope(runner->graph));
  for (int i = 0; i < df_scope_symbol_count(scope); i++)
    if (runner->sizes[i] >= 0)
      try_assuming(cli, scope, df_scope_symbol(scope, i), DF_EQ, df_dim_constant(scope, runner->sizes[i]));
  for (int i = 0; i < inputs.count && !cli_failed(cli); i++)
    assume_shape(cli, scope, df_graph_input(runner->graph, i), &inputs.items[i]);
  for (int i = 0; i < inputs.count && !cli_failed(cli); i++)
    keep_apart(cli, scope, df_graph_input(runner->graph, i), &inputs.items[i]);
  for (int i = 0; i < inputs.count; i++) {
    const df_named_value *declared = df_graph_input(runner->graph, i);
    for (int axis = stride_count(declared, &inputs.items[i]) - 1; axis >= 0; axis--)
      take_least(runner, scope, declared->strides[axis]);
  }
  df_scope_free(scope);
  return !cli_failed(cli);
}
