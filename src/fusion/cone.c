/* Drafts of groups: walking the cone of their roots, which decides what is computed and what is loaded, and making a
 * draft real. A walk counts a value once for each index that it is used at, as lowering will. */
#include "fusion/planner.h"

#include <string.h>

/* A stand-in for an index: uses that came from equal loop shapes through equal layout nodes have equal paths. */
typedef struct visit {
  uint64_t path;
  int earlier; /* the visit of the same value before this, or -1 */
} visit;

struct walker {
  df_planner *planner;
  const df_draft *draft;
  df_cone *cone;
  int visit_count;
  visit visits[DF_CONE_MOST_USES];
  int latest[DF_CONE_MOST_USES]; /* each use's latest visit */
};

static const df_loop_shape whole = {
    0}; /* the loop shape of a map's root, for telling what is read element for element with it */

void df_draft_start(df_draft *draft, int level) {
  draft->group_count = draft->root_count = 0;
  draft->level = level;
  draft->last = false;
}

bool df_draft_add_root(df_draft *draft, df_group_root root) {
  if (draft->root_count == DF_DRAFT_MOST_ROOTS) return false;
  draft->roots[draft->root_count++] = root;
  return true;
}

bool df_draft_add_group(df_draft *draft, df_group *group) {
  if (draft->group_count == DF_DRAFT_MOST_GROUPS) return false;
  draft->groups[draft->group_count++] = group;
  if (group->level > draft->level) draft->level = group->level;
  for (int i = 0; i < group->roots.count; i++)
    if (!df_draft_add_root(draft, group->roots.items[i])) return false;
  return true;
}

/* ---- Walking */

static uint64_t mix(uint64_t path, uint64_t more) {
  path = (path ^ more) * 0x9E3779B97F4A7C15u + 1;
  return path ^ path >> 29;
}

static uint64_t path_through(uint64_t path, df_value node, int operand) {
  if (node->kind == DF_NODE_GATHER && operand == 1) return path;
  if (!node->operands[operand]->rank) return 0;
  path = node->kind == DF_NODE_ELEMENTWISE || node->kind == DF_NODE_RESHAPE ? path : mix(path, node->kind);
  switch (node->kind) {
  case DF_NODE_ELEMENTWISE:
  case DF_NODE_RESHAPE: return path;
  case DF_NODE_TRANSPOSE:
    for (int axis = 0; axis < node->rank; axis++) path = mix(path, (uint64_t)node->as.permutation[axis]);
    break;
  case DF_NODE_BROADCAST: break;
  default: return mix(mix(path, (uint64_t)node->id), (uint64_t)operand);
  }
  for (int axis = 0; axis < node->rank; axis++) path = mix(path, (uintptr_t)node->shape[axis]);
  for (int axis = 0; axis < node->operands[0]->rank; axis++)
    path = mix(path, (uintptr_t)node->operands[0]->shape[axis]);
  return path;
}

static uint64_t path_of_root(const df_group_root *root) {
  uint64_t path = 1;
  for (int i = 0; root->loop_shape && i < root->loop_shape->rank; i++) {
    const df_loop_axis *axis = &root->loop_shape->axes[i];
    path = mix(mix(path, (uintptr_t)axis->extent), (uint64_t)axis->order * 2 + axis->kept);
    path = mix(mix(path, (uintptr_t)axis->start), (uint64_t)axis->step);
  }
  return path;
}

static bool fits(const df_bulk *bulk) {
  return bulk->nodes <= DF_GROUP_MOST_NODES && bulk->accesses <= DF_GROUP_MOST_ACCESSES &&
         bulk->reductions <= DF_GROUP_MOST_REDUCTIONS && bulk->sizes <= DF_GROUP_MOST_SIZES;
}

static int sizes_of(df_value node) {
  switch (node->kind) {
  case DF_NODE_INPUT:
  case DF_NODE_DIM: return 1;
  case DF_NODE_RESHAPE: return 2 * node->rank;
  case DF_NODE_WINDOW:
  case DF_NODE_SLICE:
  case DF_NODE_PAD:
  case DF_NODE_GATHER: return 2;
  case DF_NODE_CONCAT: return 2 * node->operand_count;
  default: return 0;
  }
}

static void count_store(df_bulk *bulk, df_value value, const df_loop_shape *loop_shape) {
  bulk->accesses++;
  bulk->sizes += value->rank + 2 * (loop_shape && loop_shape != &whole ? loop_shape->rank : value->rank);
}

/* Whether the draft may wait for a group at no cost. Until the order is known, one of its own level may be a sibling.
 */
static bool comes_before(const df_draft *draft, const df_group *group) {
  return draft->last ? group->step >= 0 : group->level < draft->level;
}

/* Asks the first group that computes a value to store it. */
static bool asks_for_store(struct walker *walker, df_value value) {
  df_planner *planner = walker->planner;
  const df_value_state *state = df_state(planner, value);
  df_group *group = df_group_now(state->computer);
  if (!group || !comes_before(walker->draft, group) || !df_worth_storing(planner, value)) return false;
  df_bulk bulk = group->walk == planner->walk ? group->promised : group->bulk;
  count_store(&bulk, value, state->loop_shape);
  if (!fits(&bulk)) return false;
  group->walk = planner->walk;
  group->promised = bulk;
  return true;
}

/* What a group of the draft computes or loads already, it goes on doing; only the last walk may turn to loading. */
static bool is_loaded(struct walker *walker, df_value value) {
  df_planner *planner = walker->planner;
  const df_value_state *state = df_state(planner, value);
  if (df_is_immediate(value)) return false;
  if (state->member == planner->walk) {
    if (!walker->draft->last || !df_is_trivial(value)) return false;
  } else if (state->loaded == planner->walk || !df_is_trivial(value) ||
             (state->stored && (state->cut || state->fused))) {
    return true;
  }
  if (state->stored)
    return comes_before(walker->draft, df_storing_group(planner, value)) && df_worth_loading(planner, value);
  return asks_for_store(walker, value);
}

static int add_use(struct walker *walker, df_value value, bool loaded) {
  df_value_state *state = df_state(walker->planner, value);
  state->walk = walker->planner->walk;
  state->use = walker->cone->use_count++;
  walker->cone->uses[state->use] = (df_use){.value = value, .loaded = loaded};
  walker->latest[state->use] = -1;
  return state->use;
}

/* The depth of this recursion is within the limit on nodes. `repeats` is set below a broadcast. */
static void walk_value(struct walker *walker, df_value value, uint64_t path, const df_loop_shape *loop_shape,
                       bool repeats) {
  df_cone *cone = walker->cone;
  if (!cone->fits) return;
  const df_value_state *state = df_state(walker->planner, value);
  int index = state->walk == walker->planner->walk ? state->use : add_use(walker, value, is_loaded(walker, value));
  df_use *use = &cone->uses[index];
  int earlier = walker->latest[index];
  for (int i = earlier; i >= 0; i = walker->visits[i].earlier)
    if (walker->visits[i].path == path) return;
  if (!use->loop_shape) use->loop_shape = loop_shape;
  if (!use->loaded && !df_is_trivial(value) && !df_is_immediate(value)) return; /* a root of its own */
  walker->visits[walker->visit_count] = (visit){path, earlier};
  walker->latest[index] = walker->visit_count++;

  cone->bulk.accesses += use->loaded;
  cone->bulk.nodes += !use->loaded;
  cone->bulk.sizes += use->loaded ? value->rank : sizes_of(value);
  cone->fits = fits(&cone->bulk);
  if (use->loaded || df_is_immediate(value)) return;
  if (earlier >= 0 && !repeats && !df_is_view(value)) {
    cone->repeated_work += df_work_of(value);
    if (!cone->last_repeated || value->id > cone->last_repeated->id) cone->last_repeated = value;
  }
  repeats = repeats || df_expands(value);
  for (int i = 0; i < value->operand_count; i++) {
    df_value operand = value->operands[i];
    bool in_step =
        value->kind == DF_NODE_RESHAPE || (value->kind == DF_NODE_ELEMENTWISE && operand->rank == value->rank);
    walk_value(walker, operand, path_through(path, value, i), in_step ? loop_shape : NULL, repeats);
  }
}

static void count_root(struct walker *walker, const df_group_root *root) {
  df_planner *planner = walker->planner;
  const df_value_state *state = df_state(planner, root->value);
  df_bulk *bulk = &walker->cone->bulk;
  if (root->kind != DF_ROOT_STORE) {
    if (state->walk != planner->walk) add_use(walker, root->value, false);
    bulk->nodes++;
    bulk->reductions += root->kind != DF_ROOT_SCAN;
    bulk->sizes += 2 * (root->loop_shape ? root->loop_shape->rank : root->value->operands[0]->rank);
  } else if (state->walk != planner->walk && df_is_trivial(root->value) && !state->stored) {
    add_use(walker, root->value, false);
  }
  /* A reduction or a scan keeps room for its result, which a later group may ask for. */
  if (root->kind == DF_ROOT_STORE || root->kind == DF_ROOT_CLOSE || !state->stored)
    count_store(bulk, root->value, root->loop_shape);
  walker->cone->fits = fits(bulk);
}

bool df_walk(df_planner *planner, const df_draft *draft) {
  df_cone *cone = &planner->cone;
  planner->walk = ++planner->stamp;
  cone->use_count = cone->repeated_work = 0;
  cone->bulk = (df_bulk){0};
  cone->last_repeated = NULL;
  cone->fits = true;
  for (int i = 0; i < draft->group_count; i++)
    for (const df_use *use = draft->groups[i]->uses.items;
         use < draft->groups[i]->uses.items + draft->groups[i]->uses.count; use++)
      *(use->loaded ? &df_state(planner, use->value)->loaded : &df_state(planner, use->value)->member) = planner->walk;

  struct walker walker;
  walker.planner = planner;
  walker.draft = draft;
  walker.cone = cone;
  walker.visit_count = 0;
  for (int i = 0; i < draft->root_count && cone->fits; i++) count_root(&walker, &draft->roots[i]);
  for (const df_group_root *root = draft->roots; root < draft->roots + draft->root_count; root++)
    walk_value(&walker, root->kind == DF_ROOT_STORE ? root->value : root->value->operands[0], path_of_root(root),
               root->loop_shape ? root->loop_shape : &whole, false);
  return cone->fits;
}

/* ---- Making a draft real */

df_group *df_group_new(df_planner *planner, df_step_kind kind, df_value first, int level) {
  df_group *group = DF_NEW(&planner->scratch, df_group, 1);
  if (!group || !DF_PUSH(&planner->scratch, &planner->groups, group)) return NULL;
  *group = (df_group){
      .kind = kind, .first = first, .level = level, .number = planner->groups.count, .setup = level < 0, .step = -1};
  return group;
}

void df_group_waits_for(df_planner *planner, df_group *group, df_group *earlier) {
  earlier = df_group_now(earlier);
  if (!earlier || earlier->step >= 0) return;
  int count = earlier->dependents.count;
  if (!count || earlier->dependents.items[count - 1] != group)
    (void)DF_PUSH(&planner->scratch, &earlier->dependents, group);
}

df_group *df_provider(const df_planner *planner, df_value value) {
  const df_value_state *state = df_state(planner, value);
  return state->stored ? df_storing_group(planner, value) : df_group_now(state->computer);
}

void df_close_into(df_planner *planner, df_group *group, df_value reduction, df_store *store) {
  for (df_group_root *root = group->roots.items; root < group->roots.items + group->roots.count; root++)
    if (root->kind == DF_ROOT_CLOSE && root->value == reduction) root->store = store;
  store->writer = group;
  df_value_state *state = df_state(planner, store->value);
  state->stored = store;
  state->cut = true;
}

/* Has the group that computes a value store it too. */
static void store_for_others(df_planner *planner, df_value value) {
  df_value_state *state = df_state(planner, value);
  df_group *group = df_group_now(state->computer);
  df_store *store = df_first_store(planner, value);
  if (!store || !group) return;
  if (state->closes) {
    df_close_into(planner, group, value, store);
    return;
  }
  df_group_root root = {DF_ROOT_STORE, value, group->kind == DF_STEP_MAP ? NULL : state->loop_shape, store};
  if (!DF_PUSH(&planner->scratch, &group->roots, root)) return;
  if (!df_is_loops_own(value)) count_store(&group->bulk, value, root.loop_shape);
  store->writer = group;
  state->stored = store;
}

void df_offer_members(df_planner *planner, df_group *group) {
  for (const df_use *use = group->uses.items; use < group->uses.items + group->uses.count; use++) {
    df_value_state *state = df_state(planner, use->value);
    if (use->loaded || !df_is_trivial(use->value) || state->constant != group->setup || state->stores) continue;
    if (state->computer && df_group_now(state->computer) != group) continue;
    state->computer = use->loop_shape ? group : NULL;
    state->loop_shape = use->loop_shape;
  }
}

static df_step_kind kind_of_step(df_root_kind kind) {
  return kind == DF_ROOT_STORE ? DF_STEP_MAP : kind == DF_ROOT_SCAN ? DF_STEP_SCAN : DF_STEP_REDUCE;
}

static void absorb(df_planner *planner, df_group *group, df_group *other) {
  other->merged_into = group;
  group->chained |= other->chained;
  for (int i = 0; i < other->dependents.count; i++)
    (void)DF_PUSH(&planner->scratch, &group->dependents, other->dependents.items[i]);
}

df_group *df_commit(df_planner *planner, const df_draft *draft) {
  const df_cone *cone = &planner->cone;
  const df_group_root *first = &draft->roots[0];
  df_group *group = draft->group_count ? draft->groups[0]
                                       : df_group_new(planner, kind_of_step(first->kind), first->value, draft->level);
  const df_use *uses = df_arena_copy(&planner->scratch, cone->uses, (size_t)cone->use_count, sizeof *uses);
  if (!group || !uses) return NULL;
  for (int i = 1; i < draft->group_count; i++) absorb(planner, group, draft->groups[i]);
  if (!group->rows)
    group->rows = first->loop_shape ? df_loop_shape_product(planner->scope, first->loop_shape, true)
                                    : df_dim_constant(planner->scope, 1);
  group->level = draft->level;
  group->uses = (df_uses){cone->use_count, uses};
  group->bulk = cone->bulk;

  group->roots.count = 0;
  for (const df_group_root *root = first; root < first + draft->root_count; root++) {
    if (!DF_PUSH(&planner->scratch, &group->roots, *root)) return NULL;
    group->products |= root->kind == DF_ROOT_REDUCE ? df_state(planner, root->value)->products : 0;
    if (!root->store) continue;
    root->store->writer = group;
    df_value_state *state = df_state(planner, root->store->value);
    if (root->store == state->stores) state->stored = root->store;
  }
  for (const df_use *use = uses; use < uses + cone->use_count; use++) {
    if (!use->loaded) continue;
    if (!df_state(planner, use->value)->stored) store_for_others(planner, use->value);
    df_group_waits_for(planner, group, df_storing_group(planner, use->value));
  }
  if (!group->setup) df_group_waits_for(planner, group, planner->sizer);
  return df_failed(planner->env) ? NULL : group;
}
