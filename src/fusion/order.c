/* Orders the groups, and merges siblings.
 *
 * Groups that are ready at the same time cannot depend on each other, so merging them needs no search for a cycle. The
 * order stays near the graph's, which keeps lifetimes short. Within that reach matrix products go first, then
 * reductions, then maps: so products on one input are neighbours, and the maps after them are ready together. */
#include "fusion/planner.h"

enum {
  MOST_NEAR = 32,      /* ready groups that are looked at together */
  MOST_BOUNDARIES = 8, /* matrix products and opaque ops of the graph that a step may overtake */
};

struct scheduler {
  df_planner *planner;
  int *boundaries_before; /* by node id */
  int ready_count, near_count;
  df_group **ready; /* a heap, with the earliest on top */
  df_group *near[MOST_NEAR];
};

/* ---- The ready groups */

/* A phase ends before the next starts. */
static int phase_of(const df_group *group) { return group->setup ? 0 : group->carries ? 1 : 2; }

static bool is_earlier(const df_group *a, const df_group *b) {
  if (phase_of(a) != phase_of(b)) return phase_of(a) < phase_of(b);
  return a->first->id != b->first->id ? a->first->id < b->first->id : a->number < b->number;
}

static void push_ready(struct scheduler *scheduler, df_group *group) {
  int at = scheduler->ready_count++;
  for (; at && is_earlier(group, scheduler->ready[(at - 1) / 2]); at = (at - 1) / 2)
    scheduler->ready[at] = scheduler->ready[(at - 1) / 2];
  scheduler->ready[at] = group;
}

static df_group *pop_ready(struct scheduler *scheduler) {
  df_group **heap = scheduler->ready, *top = heap[0], *last = heap[--scheduler->ready_count];
  int at = 0;
  for (int child = 1; child < scheduler->ready_count; at = child, child = 2 * at + 1) {
    child += child + 1 < scheduler->ready_count && is_earlier(heap[child + 1], heap[child]);
    if (!is_earlier(heap[child], last)) break;
    heap[at] = heap[child];
  }
  heap[at] = last;
  return top;
}

static void gather_near(struct scheduler *scheduler) {
  const df_group *first = scheduler->ready[0];
  int horizon = scheduler->boundaries_before[first->first->id] + MOST_BOUNDARIES;
  scheduler->near_count = 0;
  while (scheduler->ready_count && scheduler->near_count < MOST_NEAR &&
         phase_of(scheduler->ready[0]) == phase_of(first) &&
         scheduler->boundaries_before[scheduler->ready[0]->first->id] <= horizon)
    scheduler->near[scheduler->near_count++] = pop_ready(scheduler);
}

static const df_store *left_operand(const df_planner *planner, const df_group *group) {
  return group->kind == DF_STEP_MATMUL ? df_state(planner, group->first)->operands[0].store : NULL;
}

/* Lower goes first. */
static int urgency(const df_planner *planner, const df_group *group) {
  const df_group *last = planner->order.count ? planner->order.items[planner->order.count - 1] : group;
  if (group->kind == DF_STEP_MATMUL && left_operand(planner, last) == left_operand(planner, group)) return 0;
  return group->kind == DF_STEP_MAP ? 3 : group->kind == DF_STEP_REDUCE ? 2 : 1;
}

/* ---- Siblings */

/* Finds a value that both groups read element for element with their roots, and gives its loop shape in each. */
static bool share_value(df_planner *planner, const df_group *a, const df_group *b, int *next,
                        const df_loop_shape **in_a, const df_loop_shape **in_b) {
  int stamp = ++planner->stamp;
  for (int i = 0; i < a->uses.count; i++) {
    df_state(planner, a->uses.items[i].value)->walk = stamp;
    df_state(planner, a->uses.items[i].value)->use = i;
  }
  for (; *next < b->uses.count; ++*next) {
    const df_use *use = &b->uses.items[*next];
    const df_value_state *state = df_state(planner, use->value);
    if (state->walk != stamp || !use->loop_shape || !a->uses.items[state->use].loop_shape ||
        df_is_immediate(use->value))
      continue;
    *in_a = a->uses.items[state->use].loop_shape;
    *in_b = use->loop_shape;
    return true;
  }
  return false;
}

static void keep_verdict(df_planner *planner, bool merges, df_group *group, df_group *sibling) {
  df_keep_verdict(planner, merges, group, group->first, sibling->first);
  if (!df_failed(planner->env)) planner->verdicts.items[planner->verdicts.count - 1].downstream = sibling;
}

/* Asks the remaining policies about a draft of two groups, after one has given its reason for it. */
static bool merge(df_planner *planner, const df_draft *draft, bool has_room) {
  df_group *group = draft->groups[0], *sibling = draft->groups[1];
  planner->cone.fits = has_room && df_walk(planner, draft);
  bool merges = df_limits_consent(planner) && df_host_consents(planner, group->uses, sibling->uses);
  keep_verdict(planner, merges, group, sibling);
  return merges && !df_failed(planner->env) && df_commit(planner, draft);
}

static bool start_pair(df_draft *draft, df_group *group, df_group *sibling) {
  df_draft_start(draft, group->level);
  df_draft_add_group(draft, group);
  return df_draft_add_group(draft, sibling);
}

static bool merge_plainly(df_planner *planner, df_group *group, df_group *sibling) {
  df_draft draft;
  bool has_room = start_pair(&draft, group, sibling);
  return merge(planner, &draft, has_room);
}

static bool reads_in_step(const df_group *map, df_value value) {
  for (int i = 0; i < map->uses.count; i++)
    if (map->uses.items[i].value == value) return map->uses.items[i].loop_shape;
  return false;
}

/* A map runs in a reduction's loop where it reads what the reduction does. All its roots have that many elements. */
static bool take_in_map(df_planner *planner, df_group *group, df_group *map) {
  const df_loop_shape *loop_shape, *unused;
  int next = 0;
  if (!share_value(planner, group, map, &next, &loop_shape, &unused)) return false;
  df_draft draft;
  bool has_room = start_pair(&draft, group, map);
  for (int i = group->roots.count; i < draft.root_count; i++) {
    draft.roots[i].loop_shape = loop_shape;
    if (!reads_in_step(map, draft.roots[i].value)) return false;
  }
  df_rule(planner, true, df_cost, "siblings: it reads what the reduction does");
  return merge(planner, &draft, has_room);
}

/* Turns a group of plain reductions, each with one store, into closing reductions over the rows of `group`. */
static bool draft_closing(df_planner *planner, df_draft *draft, df_group *group, df_group *closing) {
  df_draft_start(draft, group->level);
  df_draft_add_group(draft, group);
  draft->groups[draft->group_count++] = closing;
  const df_group_root *roots = closing->roots.items, *end = roots + closing->roots.count;
  for (const df_group_root *root = roots; root < end; root++) {
    if (root->kind != DF_ROOT_REDUCE) continue;
    df_group_root closed = {DF_ROOT_CLOSE, root->value, df_loop_shape_flip(&planner->relations, root->loop_shape),
                            NULL};
    for (const df_group_root *other = roots; other < end; other++)
      if (other->store && df_converted_reduction(planner, other->store) == root->value) closed.store = other->store;
    df_reduction kind = root->value->as.reduce.kind;
    if (!closed.loop_shape || !closed.store || kind == DF_ARGMAX || kind == DF_ARGMIN ||
        !df_same_dim(planner->scope, df_loop_shape_product(planner->scope, closed.loop_shape, true), group->rows) ||
        !df_draft_add_root(draft, closed))
      return false;
  }
  return 2 * (draft->root_count - group->roots.count) == closing->roots.count;
}

static bool reduces_last_axis(const df_group *group) {
  const df_loop_shape *loop = group->roots.items[0].loop_shape;
  return !loop->rank || !loop->axes[loop->rank - 1].kept;
}

/* Whether it only stores the results of reductions that are independent. */
static bool could_close(const df_planner *planner, const df_group *group) {
  for (const df_group_root *root = group->roots.items; root < group->roots.items + group->roots.count; root++)
    if (root->kind == DF_ROOT_STORE && !df_converted_reduction(planner, root->store)) return false;
  return !group->chained;
}

/* Column sums beside row sums of the same elements. Where either could close the other, the last axis is the row's. */
static bool take_in_closing(df_planner *planner, df_group *group, df_group *closing) {
  if (group->products || closing->products) return false;
  if (!could_close(planner, closing) || (could_close(planner, group) && !reduces_last_axis(group))) return false;
  const df_loop_shape *rows, *columns;
  for (int next = 0; share_value(planner, group, closing, &next, &rows, &columns); next++) {
    const df_loop_shape *flipped = df_loop_shape_flip(&planner->relations, columns);
    if (!flipped || !df_loop_shapes_agree(planner->scope, rows, flipped)) continue;
    df_draft draft;
    if (!draft_closing(planner, &draft, group, closing)) return false;
    df_rule(planner, true, df_relative_judge, "siblings: it closes the group, reducing the kept axes ");
    df_loop_shape_print(&planner->reason, rows, true);
    return merge(planner, &draft, true);
  }
  return false;
}

/* Whether a map stores a value along another axis than its sources lie, and is not known to be small. */
static bool transposes(const df_planner *planner, const df_group *map) {
  enum { FEW_ELEMENTS = 1 << 14 };
  for (const df_group_root *root = map->roots.items; root < map->roots.items + map->roots.count; root++) {
    int from = df_state(planner, root->value)->inner_axis;
    int to = df_unit_stride_axis(root->value, root->store->place.strides);
    int64_t count = df_constant_count(root->value);
    if (from >= 0 && to >= 0 && from != to && (count < 0 || count > FEW_ELEMENTS)) return true;
  }
  return false;
}

static bool have_one_shape(const df_group *a, const df_group *b) {
  df_value first = a->roots.items[0].value;
  for (int i = 0; i < a->roots.count + b->roots.count; i++) {
    df_value value = (i < a->roots.count ? a->roots.items[i] : b->roots.items[i - a->roots.count]).value;
    if (value->rank != first->rank) return false;
    for (int axis = 0; axis < value->rank; axis++)
      if (value->shape[axis] != first->shape[axis]) return false;
  }
  return true;
}

/* Maps of several shapes share only a flat index, which no tile can be cut from. */
static bool take_in_sibling_map(df_planner *planner, df_group *group, df_group *sibling) {
  if (have_one_shape(group, sibling) || (!transposes(planner, group) && !transposes(planner, sibling)))
    return df_rule(planner, true, df_cost, "siblings: maps that are ready together share a launch") &&
           merge_plainly(planner, group, sibling);
  df_rule(planner, false, df_cost, "siblings: a map that transposes needs a loop of its own shape");
  keep_verdict(planner, false, group, sibling);
  return false;
}

static bool take_in(df_planner *planner, df_group *group, df_group *sibling) {
  if (group->kind == DF_STEP_MAP && sibling->kind == DF_STEP_MAP) return take_in_sibling_map(planner, group, sibling);
  if (group->kind != DF_STEP_REDUCE) return false;
  if (sibling->kind == DF_STEP_MAP) return take_in_map(planner, group, sibling);
  if (sibling->kind != DF_STEP_REDUCE) return false;
  return df_judge_pairs(planner, group, sibling) ? merge_plainly(planner, group, sibling)
                                                 : take_in_closing(planner, group, sibling);
}

/* Two reductions that each read the same elements leave a verdict. */
static void explain_apart(df_planner *planner, df_group *group, df_group *sibling) {
  const df_loop_shape *own, *other;
  int next = 0;
  if (group->kind != DF_STEP_REDUCE || sibling->kind != DF_STEP_REDUCE) return;
  if (!share_value(planner, group, sibling, &next, &own, &other)) return;
  df_rule(planner, false, df_relative_judge,
          "siblings: they read the same elements, but neither fits in the other's loop; one keeps ");
  df_loop_shape_print(&planner->reason, own, true);
  df_text_put(&planner->reason, " and the other ");
  df_loop_shape_print(&planner->reason, other, true);
  keep_verdict(planner, false, group, sibling);
}

/* Returns the group that they all became. It is another where the first one ends up closing that. */
static df_group *merge_siblings(struct scheduler *scheduler, df_group *group) {
  df_planner *planner = scheduler->planner;
  for (int maps = 0; maps < 2; maps++)
    for (int i = 0; i < scheduler->near_count && !df_failed(planner->env); i++) {
      df_group *sibling = scheduler->near[i];
      if (sibling == group || sibling->merged_into || (sibling->kind == DF_STEP_MAP) != maps) continue;
      int verdicts = planner->verdicts.count;
      planner->cone.fits = true;
      if (take_in(planner, group, sibling)) continue;
      if (!planner->cone.fits) return group;
      if (!maps && group->kind == DF_STEP_REDUCE && sibling->kind == DF_STEP_REDUCE &&
          take_in_closing(planner, sibling, group)) {
        group = sibling;
        i = -1;
      } else if (!maps && planner->verdicts.count == verdicts) {
        explain_apart(planner, group, sibling);
      }
    }
  return group;
}

/* ---- Ordering */

/* Now that the earlier steps are known, loads from them what is cheaper to load. */
static void load_where_cheaper(df_planner *planner, df_group *group) {
  bool may_gain = false;
  for (const df_use *use = group->uses.items; use < group->uses.items + group->uses.count && !may_gain; use++) {
    const df_group *provider = use->loaded || !df_is_trivial(use->value) ? NULL : df_provider(planner, use->value);
    may_gain = provider && provider->step >= 0;
  }
  if (!may_gain || group->kind == DF_STEP_CHAIN) return;
  df_draft draft;
  df_draft_start(&draft, group->level);
  draft.last = true;
  if (df_draft_add_group(&draft, group) && df_walk(planner, &draft)) df_commit(planner, &draft);
}

static void schedule_next(struct scheduler *scheduler) {
  df_planner *planner = scheduler->planner;
  gather_near(scheduler);
  df_group *group = scheduler->near[0];
  for (int i = 1; i < scheduler->near_count; i++)
    if (urgency(planner, scheduler->near[i]) < urgency(planner, group)) group = scheduler->near[i];
  group = merge_siblings(scheduler, group);
  for (int i = 0; i < scheduler->near_count; i++)
    if (scheduler->near[i] != group && !scheduler->near[i]->merged_into) push_ready(scheduler, scheduler->near[i]);

  load_where_cheaper(planner, group);
  group->step = planner->order.count;
  (void)DF_PUSH(&planner->scratch, &planner->order, group);
  df_offer_members(planner, group);
  for (int i = 0; i < group->dependents.count; i++) {
    df_group *later = df_group_now(group->dependents.items[i]);
    if (!--later->waiting) push_ready(scheduler, later);
  }
}

void df_order_groups(df_planner *planner) {
  const df_graph *graph = planner->graph;
  struct scheduler scheduler = {.planner = planner};
  scheduler.boundaries_before = DF_NEW(&planner->scratch, int, graph->nodes.count);
  scheduler.ready = DF_NEW(&planner->scratch, df_group *, planner->groups.count);
  if (df_failed(planner->env)) return;
  for (int i = 0, count = 0; i < graph->nodes.count; i++) {
    scheduler.boundaries_before[i] = count;
    count += df_is_boundary(graph->nodes.items[i]) || planner->states[i].products;
    if (df_is_trivial(graph->nodes.items[i])) planner->states[i].computer = NULL; /* each step offers anew */
  }
  for (int i = 0; i < planner->groups.count; i++) {
    const df_group *group = planner->groups.items[i];
    for (int j = 0; !group->merged_into && j < group->dependents.count; j++)
      df_group_now(group->dependents.items[j])->waiting++;
  }
  for (int i = 0; i < planner->groups.count; i++)
    if (!planner->groups.items[i]->merged_into && !planner->groups.items[i]->waiting)
      push_ready(&scheduler, planner->groups.items[i]);
  while (scheduler.ready_count && !df_failed(planner->env)) schedule_next(&scheduler);
}
