/* Making a plan: runs the passes, and writes their groups out as steps. Also the public calls that read a plan. */
#include "fusion/chain.h"
#include "graph/symbols.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

struct writer {
  df_planner *planner;
  df_arena *arena;
  df_buffer *buffers;
  int *steps; /* by node id: the first step that computes it, plus 1 */
};

static void use_buffer(struct writer *writer, int index, int step) {
  df_buffer *buffer = &writer->buffers[index];
  if (buffer->first_step < 0) buffer->first_step = step;
  buffer->last_step = step;
}

/* A map's loop shape is the value's shape. */
static const df_loop_axis *axes_of_map(struct writer *writer, df_value value, int rank) {
  df_loop_axis *axes = DF_NEW(writer->arena, df_loop_axis, rank);
  for (int axis = 0; axes && axis < rank; axis++)
    axes[axis] = (df_loop_axis){.extent = value->shape[axis], .order = axis};
  return axes;
}

static df_root write_root(struct writer *writer, const df_group *group, const df_group_root *from) {
  df_root root = {.kind = from->kind, .value = from->value};
  root.rank = from->loop_shape ? from->loop_shape->rank : df_known_rank(from->value);
  root.axes = from->loop_shape
                  ? df_arena_copy(writer->arena, from->loop_shape->axes, (size_t)root.rank, sizeof *root.axes)
                  : axes_of_map(writer, from->value, root.rank);
  if (!from->store) return root;
  root.place = from->store->place;
  use_buffer(writer, root.place.buffer, group->step);
  if (from->store->value != root.value && from->store->dense) { /* a closing reduction, perhaps reshaped */
    df_dim *strides = DF_NEW(writer->arena, df_dim, root.value->rank);
    if (strides) df_dense_strides(writer->planner->scope, root.value, NULL, strides);
    root.place.strides = strides;
  }
  return root;
}

static void write_fused(struct writer *writer, const df_group *group, df_step *step) {
  df_value *values = DF_NEW(writer->arena, df_value, group->uses.count);
  df_root *roots = DF_NEW(writer->arena, df_root, group->roots.count);
  if (!values || !roots) return;
  for (const df_use *use = group->uses.items; use < group->uses.items + group->uses.count; use++) {
    values[use->loaded ? group->uses.count - ++step->load_count : step->node_count++] = use->value;
    if (use->loaded) use_buffer(writer, df_state(writer->planner, use->value)->stored->place.buffer, group->step);
  }
  qsort(values, (size_t)step->node_count, sizeof *values, df_compare_nodes);
  step->nodes = values;
  step->loads = values + step->node_count;
  step->rows = group->rows;
  step->carries = group->carries;
  step->products = group->products;
  step->root_count = group->roots.count;
  step->roots = roots;
  for (int i = 0; i < step->root_count; i++) roots[i] = write_root(writer, group, &group->roots.items[i]);
  if (group->kind != DF_STEP_CHAIN) return;
  step->chain = df_state(writer->planner, group->first)->chain->chain;
  for (int i = 0; i < DF_RESULT_MATRIX; i++) use_buffer(writer, step->chain->matrices[i].place.buffer, group->step);
}

static void write_boundary(struct writer *writer, const df_group *group, df_step *step) {
  const df_planner *planner = writer->planner;
  df_value node = group->first;
  step->nodes = &planner->graph->nodes.items[node->id];
  step->node_count = 1 + (node->kind == DF_NODE_OPAQUE ? node->as.opaque->result_count : 0);
  for (int i = node->kind == DF_NODE_OPAQUE; i < step->node_count; i++)
    use_buffer(writer, df_state(planner, step->nodes[i])->stored->place.buffer, group->step);
  df_place *places = DF_NEW(writer->arena, df_place, node->operand_count);
  for (int i = 0; places && i < node->operand_count; i++) {
    places[i] = df_state(planner, node)->operands[i].place;
    use_buffer(writer, places[i].buffer, group->step);
  }
  step->operand_places = places;
}

/* Equal work of several source nodes is one node. The first step that computes it stands for them all. */
static void write_sources(struct writer *writer, const df_group *group, df_step *step) {
  df_planner *planner = writer->planner;
  int mark = ++planner->stamp;
  planner->sources.count = 0;
  for (int i = 0; i < step->node_count; i++) {
    int *first_step = &writer->steps[step->nodes[i]->id];
    df_list_sources(planner, step->nodes[i], mark, !*first_step);
    if (!*first_step) *first_step = group->step + 1;
  }
  for (const df_group_root *root = group->roots.items; root < group->roots.items + group->roots.count; root++)
    for (df_value value = root->store ? root->store->value : root->value; value != root->value;
         value = value->operands[0])
      df_list_sources(planner, value, mark, true);
  if (!planner->sources.count && group->first->origin) /* a mere copy */
    (void)DF_PUSH(&planner->scratch, &planner->sources, group->first->origin->source);
  step->info = (df_step_info){group->kind, group->setup, df_source_ids(planner, writer->arena)};
  step->sources =
      df_arena_copy(writer->arena, planner->sources.items, (size_t)planner->sources.count, sizeof *step->sources);
  step->source_count = planner->sources.count;
}

static void write_verdicts(struct writer *writer, df_plan *plan) {
  const df_planner *planner = writer->planner;
  df_kept_verdict *verdicts = DF_NEW(writer->arena, df_kept_verdict, planner->verdicts.count);
  plan->verdicts = verdicts;
  for (int i = 0; verdicts && i < planner->verdicts.count; i++) {
    const df_pending_verdict *pending = &planner->verdicts.items[i];
    df_kept_verdict kept = pending->kept;
    df_verdict *verdict = &kept.verdict;
    verdict->upstream = df_host_id(kept.upstream);
    verdict->downstream = df_host_id(kept.downstream);
    verdict->upstream_step =
        df_group_now(pending->upstream ? pending->upstream : df_storing_group(planner, kept.upstream))->step;
    verdict->downstream_step =
        pending->downstream ? df_group_now(pending->downstream)->step : writer->steps[kept.downstream->id] - 1;
    /* A refusal that a later merge overturned is no longer true. */
    if (verdict->downstream_step >= 0 && verdict->fused == (verdict->upstream_step == verdict->downstream_step))
      verdicts[plan->verdict_count++] = kept;
  }
}

static void write_plan(df_planner *planner) {
  df_plan *plan = planner->plan;
  int node_count = plan->graph->nodes.count;
  struct writer writer = {planner, &plan->arena, NULL, DF_NEW(&planner->scratch, int, node_count)};
  writer.buffers =
      df_arena_copy(writer.arena, planner->buffers.items, (size_t)planner->buffers.count, sizeof(df_buffer));
  df_step *steps = DF_NEW(writer.arena, df_step, planner->order.count);
  int *use_counts = DF_NEW(writer.arena, int, node_count), *step_counts = DF_NEW(writer.arena, int, node_count);
  const df_place **places = DF_NEW(writer.arena, const df_place *, node_count);
  for (int i = 0; i < planner->order.count && !df_failed(planner->env); i++) {
    const df_group *group = planner->order.items[i];
    steps[i].kind = group->kind;
    (df_is_boundary(group->first) && !group->roots.count ? write_boundary : write_fused)(&writer, group, &steps[i]);
    write_sources(&writer, group, &steps[i]);
    for (int k = 0; k < steps[i].node_count && !df_failed(planner->env); k++) step_counts[steps[i].nodes[k]->id]++;
    plan->setup_count += group->setup;
  }
  for (int i = 0; i < node_count && !df_failed(planner->env); i++) {
    const df_value_state *state = &planner->states[i];
    if (state->stored) places[i] = df_arena_copy(writer.arena, &state->stored->place, 1, sizeof(df_place));
    use_counts[i] = state->users;
  }
  if (df_failed(planner->env)) return;
  write_verdicts(&writer, plan);
  plan->buffer_count = planner->buffers.count;
  plan->buffers = writer.buffers;
  plan->places = places;
  plan->use_counts = use_counts;
  plan->step_counts = step_counts;
  plan->step_count = planner->order.count;
  plan->steps = steps;
}

static void run_passes(df_planner *planner) {
  static void (*const passes[])(df_planner *) = {df_lay_out, df_form_groups, df_order_groups, df_find_rounding,
                                                 write_plan};
  planner->states = DF_NEW(&planner->scratch, df_value_state, planner->graph->nodes.count);
  planner->source_marks = DF_NEW(&planner->scratch, int, planner->graph->source_count);
  for (int i = 0; i < DF_COUNT(passes) && !df_failed(planner->env); i++) passes[i](planner);
}

/* Takes the graph, which may be NULL. `planner` has only its options or its hints so far. */
static df_plan *plan_of(df_graph *graph, const df_plan *general, df_planner *planner) {
  df_plan *plan = graph ? df_allocate(graph->env, 1, sizeof *plan) : NULL;
  if (!plan) {
    df_graph_free(graph);
    return NULL;
  }
  df_env *env = graph->env;
  *plan = (df_plan){graph, graph->scope, .has_policy = planner->options.policy, .general = general, .references = 1};
  planner->env = planner->scratch.env = planner->reason.env = plan->arena.env = env;
  planner->scope = graph->scope;
  planner->graph = graph;
  planner->plan = plan;
  planner->relations = (df_relations){.scope = graph->scope, .arena = &planner->scratch};
  run_passes(planner);
  if (!general) plan->scope = df_graph_freeze(graph); /* the other's scope is its own, and within a frozen one */
  df_text_free(&planner->reason);
  df_arena_free(&planner->scratch);
  if (!df_failed(env)) return plan;
  df_plan_free(plan);
  return NULL;
}

df_plan *df_plan_new(df_graph *graph, const df_plan_options *given) {
  if (!graph || df_failed(graph->env)) return NULL;
  df_env *env = graph->env;
  df_plan_options options;
  if (DF_READ_SIZED(env, df_plan_options, &options, given)) return NULL;
  if (!graph->outputs.count) {
    df_fail(env, DF_ERROR_ARGUMENT, "the graph has no outputs");
    return NULL;
  }
  if (!df_graph_check_unsigned(graph) || !df_graph_check_spelling(graph, NULL)) return NULL;
  df_graph *clean = df_graph_clean(graph, graph->scope, !options.policy); /* a host is asked of each merge */
  return plan_of(clean, NULL, &(df_planner){.options = options});
}

df_plan *df_plan_with_hints(df_graph *graph, const df_plan *general, int count, const df_hint *hints) {
  return plan_of(df_graph_retain(graph), general, &(df_planner){.hint_count = count, .hints = hints});
}

df_plan *df_plan_retain(const df_plan *plan) {
  df_plan *retained = (df_plan *)plan;
  atomic_fetch_add(&retained->references, 1);
  return retained;
}

void df_plan_free(df_plan *plan) {
  if (!plan || atomic_fetch_sub(&plan->references, 1) > 1) return;
  df_graph *graph = plan->graph; /* it keeps the context alive */
  df_arena_free(&plan->arena);
  df_release(graph->env, plan);
  df_graph_free(graph);
}

int df_plan_step_count(const df_plan *plan) { return plan ? plan->step_count : 0; }
int df_plan_verdict_count(const df_plan *plan) { return plan ? plan->verdict_count : 0; }

const df_step_info *df_plan_step(const df_plan *plan, int index) {
  return index >= 0 && index < df_plan_step_count(plan) ? &plan->steps[index].info : NULL;
}

const df_verdict *df_plan_verdict(const df_plan *plan, int index) {
  return index >= 0 && index < df_plan_verdict_count(plan) ? &plan->verdicts[index].verdict : NULL;
}

const char *df_step_kind_name(df_step_kind kind) {
  static const char *const names[] = {"map", "reduce", "scan", "matmul", "opaque", "library", "chain"};
  return (unsigned)kind < (unsigned)DF_COUNT(names) ? names[kind] : "unknown";
}
