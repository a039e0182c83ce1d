/* What each step reads, writes and loops over. Planning has no use for it, so it is worked out when first asked for. */
#include "reports/plan_report.h"

typedef struct describer {
  const df_plan *plan;
  df_arena *arena;
  df_scope *scope;    /* the caller's graph's, in which a host can print and walk dims */
  const char **names; /* by node id */
  int *listed;        /* by buffer: the number of the last list that took it */
  int list_count;
  DF_LIST(df_work_tensor) list;
  df_dim bytes; /* of the step so far */
} describer;

static void start_list(describer *d) {
  d->list_count++;
  d->list.items = NULL;
  d->list.count = d->list.capacity = 0;
}

/* A view is told as the tensor that it is a view of, so that what a step reads is what an earlier one wrote. */
static void list_tensor(describer *d, const df_place *place) {
  if (d->listed[place->buffer] == d->list_count) return;
  d->listed[place->buffer] = d->list_count;
  const df_buffer *buffer = &d->plan->buffers[place->buffer];
  const df_graph *graph = d->plan->graph;
  const df_named_value *port = buffer->kind == DF_BUFFER_INPUT    ? graph->inputs.items[buffer->index]
                               : buffer->kind == DF_BUFFER_OUTPUT ? graph->outputs.items[buffer->index]
                                                                  : NULL;
  df_value value = port ? port->value : buffer->value;
  df_work_tensor tensor = {place->buffer,     port ? port->name : d->names[value->id],
                           df_host_id(value), value->dtype,
                           value->rank,       value->shape};
  (void)DF_PUSH(d->arena, &d->list, tensor);
}

static void list_inputs(describer *d, const df_step *step, df_step_work *work) {
  start_list(d);
  for (int i = 0; i < step->load_count; i++) list_tensor(d, d->plan->places[step->loads[i]->id]);
  for (int i = 0; !step->root_count && i < step->nodes[0]->operand_count; i++) list_tensor(d, &step->operand_places[i]);
  work->input_count = d->list.count;
  work->inputs = d->list.items;
}

static void list_outputs(describer *d, const df_step *step, df_step_work *work) {
  start_list(d);
  for (int i = 0; i < step->root_count; i++)
    if (df_root_stores(&step->roots[i])) list_tensor(d, &step->roots[i].place);
  for (int i = 0; !step->root_count && i < step->node_count; i++)
    if (step->nodes[i]->kind != DF_NODE_OPAQUE) list_tensor(d, d->plan->places[step->nodes[i]->id]);
  work->output_count = d->list.count;
  work->outputs = d->list.items;
}

static void describe_chain(describer *d, const df_chain *chain, df_step_work *work) {
  df_dim keys = df_chain_keys(chain);
  work->kept = chain->second->shape;
  work->kept_count = chain->second->rank - 1;
  work->reduced = df_arena_copy(d->arena, &keys, 1, sizeof keys);
  work->reduced_count = 1;
}

static void describe_loop(describer *d, const df_step *step, df_step_work *work) {
  const df_root *root = step->roots;
  while (step->kind == DF_STEP_REDUCE && root->kind != DF_ROOT_REDUCE) root++;
  df_dim *kept = DF_NEW(d->arena, df_dim, root->rank), *reduced = DF_NEW(d->arena, df_dim, root->rank);
  for (int axis = 0; kept && reduced && axis < root->rank; axis++) {
    if (root->axes[axis].kept || step->kind == DF_STEP_MAP)
      kept[work->kept_count++] = root->axes[axis].extent;
    else
      reduced[work->reduced_count++] = root->axes[axis].extent;
  }
  work->kept = kept;
  work->reduced = reduced;
}

static void add_bytes(void *user, df_value shaped, df_dtype dtype) {
  describer *d = user;
  df_dim element_bytes = df_dim_constant(d->scope, (int64_t)df_dtype_size(dtype));
  if (!d->bytes || shaped->rank == DF_UNKNOWN_RANK || dtype == DF_NO_DTYPE)
    d->bytes = NULL;
  else
    d->bytes = df_dim_add(d->scope, d->bytes,
                          df_dim_mul(d->scope, element_bytes, df_dim_product(d->scope, shaped->rank, shaped->shape)));
}

static df_dim count_bytes(describer *d, const df_step *step) {
  if (df_failed(d->arena->env)) return NULL;
  d->bytes = df_dim_constant(d->scope, 0);
  df_visit_traffic(d->plan, step, add_bytes, d);
  if (d->arena->env->status == DF_ERROR_LIMIT) df_env_clear(d->arena->env);
  return d->bytes;
}

static const df_step_work *describe_steps(df_plan *plan) {
  df_arena scratch = {.env = plan->arena.env};
  describer d = {.plan = plan,
                 .arena = &plan->arena,
                 .scope = plan->graph->original->scope,
                 .names = df_report_names(&scratch, plan->graph),
                 .listed = DF_NEW(&scratch, int, plan->buffer_count)};
  df_step_work *work = DF_NEW(&plan->arena, df_step_work, plan->step_count);
  for (int i = 0; i < plan->step_count && !df_failed(scratch.env); i++) {
    const df_step *step = &plan->steps[i];
    list_inputs(&d, step, &work[i]);
    list_outputs(&d, step, &work[i]);
    if (step->chain)
      describe_chain(&d, step->chain, &work[i]);
    else if (step->root_count)
      describe_loop(&d, step, &work[i]);
    work[i].bytes = count_bytes(&d, step);
    if (!step->root_count) work[i].op = df_node_op_name(step->nodes[0]);
    work[i].reason = df_report_reason(step);
  }
  df_arena_free(&scratch);
  return df_failed(plan->arena.env) ? NULL : work;
}

const df_step_work *df_plan_step_work(df_plan *plan, int index) {
  if (!df_plan_step(plan, index)) return NULL;
  if (!plan->work) plan->work = describe_steps(plan);
  return plan->work ? &plan->work[index] : NULL;
}
