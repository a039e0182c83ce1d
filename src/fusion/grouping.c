/* Gives each root a group, in the graph's order. A root joins the loop of a reduction that it reads, where every policy
 * consents, and otherwise starts a group. Trivial nodes are only cut where a cone grows too large or too wasteful. */
#include "fusion/chain.h"

enum {
  CHECK_EVERY = 32,                             /* nodes, as a tree counts them, between two walks of a growing cone */
  MOST_GROWING_NODES = DF_GROUP_MOST_NODES / 2, /* leaves a cone's root room to join a group */
  MOST_REPEATED_WORK = 64,                      /* in one cone; a stencil reaches it in three or four rounds */
  MOST_CANDIDATES = 2 * DF_GROUP_MOST_REDUCTIONS,
};

struct grouper {
  df_planner *planner;
  DF_LIST(df_use) joining;
  df_group *last_opaque;
  bool *symbols_seen;
};

/* The reduce and scan groups whose results a cone reads, the latest first. */
typedef struct candidates {
  int count;
  df_group *groups[MOST_CANDIDATES];
} candidates;

static df_uses cone_uses(const df_planner *planner) { return (df_uses){planner->cone.use_count, planner->cone.uses}; }

static int level_of(const df_planner *planner, const df_group_root *root) {
  const df_value_state *state = df_state(planner, root->value);
  bool is_output = root->store && planner->buffers.items[root->store->place.buffer].kind == DF_BUFFER_OUTPUT;
  return state->constant && is_output ? 0 : state->level;
}

static bool walk_alone(df_planner *planner, df_draft *draft, df_group_root root) {
  df_draft_start(draft, level_of(planner, &root));
  df_draft_add_root(draft, root);
  return df_walk(planner, draft);
}

/* ---- Joining a reduction's loop */

/* Of reductions, only another product of the same operand joins a product. */
static bool may_join(const df_planner *planner, const df_group *group, const df_group_root *root) {
  const df_value_state *state = df_state(planner, root->value);
  return !group->products || root->kind == DF_ROOT_STORE || (state->products && state->level == group->level);
}

static void find_candidates(const df_planner *planner, const df_group_root *root, bool setup, candidates *found) {
  found->count = 0;
  for (const df_use *use = planner->cone.uses; use < planner->cone.uses + planner->cone.use_count; use++) {
    const df_value_state *state = df_state(planner, use->value);
    if (!use->loaded || state->closes || (!df_is_loops_own(use->value) && !state->fused)) continue;
    df_group *group = df_provider(planner, use->value);
    if ((state->roles & DF_ROLE_STORED && state->stored) || !may_join(planner, group, root)) continue;
    int at = 0;
    while (at < found->count && found->groups[at]->first->id > group->first->id) at++;
    if (group->setup != setup || found->count == MOST_CANDIDATES || (at < found->count && found->groups[at] == group))
      continue;
    for (int i = found->count++; i > at; i--) found->groups[i] = found->groups[i - 1];
    found->groups[at] = group;
  }
  /* A root that needs a group's follower cannot join the group, and that verdict has been given. */
  for (int i = found->count - 1; i > 0; i--) {
    bool is_followed = false;
    for (int j = 0; j < i; j++) is_followed |= found->groups[j] == df_group_now(found->groups[i]->follower);
    if (!is_followed) continue;
    found->count--;
    for (int j = i; j < found->count; j++) found->groups[j] = found->groups[j + 1];
  }
}

/* Drafts the groups with the root, and walks them. The root gets its loop shape, unless a policy refuses. */
static bool relates(df_planner *planner, df_draft *draft, int count, df_group *const *groups, df_group_root root) {
  df_draft_start(draft, level_of(planner, &root));
  bool has_room = true;
  for (int i = 0; i < count; i++) has_room = has_room && df_draft_add_group(draft, groups[i]);
  root.loop_shape = groups[0]->roots.items[0].loop_shape; /* the likeliest, for counting */
  planner->cone.fits = has_room && df_draft_add_root(draft, root) && df_walk(planner, draft);
  if (!df_limits_consent(planner) || !df_topology_consents(planner, draft)) return false;
  df_group_root *drafted = &draft->roots[draft->root_count - 1];
  if (!df_judge_relates(planner, groups[0], drafted)) return false;
  if (!df_loop_shapes_equal(drafted->loop_shape, root.loop_shape)) df_walk(planner, draft);
  return df_limits_consent(planner);
}

/* Adds to `groups` each other candidate whose rows are the root's too, as a mean's and a mean square's are. */
static int add_siblings(df_planner *planner, const candidates *found, df_group **groups, df_group_root root) {
  int count = 1;
  df_draft draft;
  for (int i = 0; i < found->count && count < DF_DRAFT_MOST_GROUPS; i++) {
    df_group *sibling = groups[count] = found->groups[i];
    if (sibling == groups[0] || !df_judge_pairs(planner, groups[0], sibling)) continue;
    bool merges = relates(planner, &draft, count + 1, groups, root) &&
                  df_host_consents(planner, sibling->uses, cone_uses(planner)) &&
                  df_judge_pairs(planner, groups[0], sibling);
    df_keep_verdict(planner, merges, sibling, sibling->first, root.value);
    count += merges;
  }
  return count;
}

static df_group *join(df_planner *planner, const candidates *found, df_group *group, df_group_root root) {
  df_draft draft;
  df_group *groups[DF_DRAFT_MOST_GROUPS] = {group};
  bool fuses = relates(planner, &draft, 1, groups, root);
  fuses = fuses && df_judge_consents(planner, group, &draft.roots[draft.root_count - 1]) &&
          df_host_consents(planner, group->uses, cone_uses(planner));
  bool only_stores_result = root.kind == DF_ROOT_STORE && df_is_loops_own(root.value);
  if (!fuses || !only_stores_result) df_keep_verdict(planner, fuses, group, group->first, root.value);
  if (!fuses) return NULL;
  if (found->count > 1 && !relates(planner, &draft, add_siblings(planner, found, groups, root), groups, root))
    return NULL;

  df_value_state *state = df_state(planner, root.value);
  state->fused |= root.kind == DF_ROOT_STORE && root.store == state->stores;
  group->chained |= root.kind != DF_ROOT_STORE;
  return df_commit(planner, &draft);
}

df_value df_converted_reduction(const df_planner *planner, const df_store *store) {
  df_value value = store->value;
  for (bool cast = false; value->kind != DF_NODE_REDUCE; value = value->operands[0]) {
    bool casts = value->kind == DF_NODE_ELEMENTWISE && value->as.op == DF_OP_CAST && df_dtype_is_real(value->dtype) &&
                 df_dtype_is_real(value->operands[0]->dtype) && !df_dtype_is_half(value->operands[0]->dtype);
    if (casts ? cast : value->kind != DF_NODE_RESHAPE || !store->dense) return NULL;
    const df_value_state *operand = df_state(planner, value->operands[0]);
    if (operand->users > 1 || operand->stores) return NULL;
    cast |= casts;
  }
  return value;
}

/* A closing reduction writes its result where it is first wanted. */
static bool closes_into(df_planner *planner, df_store *store) {
  df_value reduction = store == df_state(planner, store->value)->stores ? df_converted_reduction(planner, store) : NULL;
  const df_value_state *state = reduction ? df_state(planner, reduction) : NULL;
  if (!state || !state->closes || state->stored || !df_sized_together(planner, store->value, reduction)) return false;
  df_close_into(planner, df_group_now(state->computer), reduction, store);
  return true;
}

/* For a root whose cone was walked last, alone, and fits. */
static void place_fitting(df_planner *planner, df_draft *alone) {
  df_group_root root = alone->roots[0];
  int first_verdict = planner->verdicts.count;
  candidates found = {0};
  if (root.kind != DF_ROOT_SCAN) find_candidates(planner, &root, alone->level < 0, &found);
  df_group *group = NULL;
  for (int i = 0; i < found.count && !group; i++) group = join(planner, &found, found.groups[i], root);
  if (df_failed(planner->env)) return;
  if (!group) {
    if (found.count) df_walk(planner, alone);
    if (!(group = df_commit(planner, alone))) return;
  }
  for (int i = 0; i < found.count; i++) found.groups[i]->follower = group;
  df_offer_members(planner, group);
  for (int i = first_verdict; i < planner->verdicts.count; i++) planner->verdicts.items[i].downstream = group;
  if (root.kind == DF_ROOT_STORE) return;
  const df_group_root *placed = &group->roots.items[group->roots.count - 1];
  df_value_state *state = df_state(planner, root.value);
  state->computer = group;
  state->closes = placed->kind == DF_ROOT_CLOSE;
  state->loop_shape =
      root.kind == DF_ROOT_SCAN ? placed->loop_shape : df_loop_shape_kept(&planner->relations, placed->loop_shape);
}

/* ---- Cutting */

static bool can_cut(const df_planner *planner, df_value value) {
  return df_is_trivial(value) && !df_state(planner, value)->cut;
}

/* Where to cut the cone of `node`, which was walked last; NULL if it can stay as it is. */
static df_value choose_cut(df_planner *planner, df_value node, int most_nodes) {
  df_cone *cone = &planner->cone;
  if (cone->repeated_work > (cone->fits ? MOST_REPEATED_WORK : MOST_REPEATED_WORK / 8)) {
    df_rule(planner, false, df_cost, "it would be computed again at too many indices");
    return cone->last_repeated;
  }
  cone->fits = cone->fits && cone->bulk.nodes <= most_nodes;
  if (df_limits_consent(planner)) return NULL;
  df_value heaviest = NULL;
  for (int i = 0; i < node->operand_count; i++) {
    df_value operand = node->operands[i];
    if (can_cut(planner, operand) &&
        (!heaviest || df_state(planner, operand)->weight > df_state(planner, heaviest)->weight))
      heaviest = operand;
  }
  bool is_broadcast = heaviest && heaviest->kind == DF_NODE_BROADCAST;
  return is_broadcast && can_cut(planner, heaviest->operands[0]) ? heaviest->operands[0] : heaviest;
}

/* Stores a value, for all that follow to load; or, where its own cone must be cut first, does that. The last policy's
 * reason becomes a verdict. */
static void cut_towards(df_planner *planner, df_value value, df_value user) {
  df_draft draft;
  for (df_value earlier = value; earlier;) {
    value = earlier;
    if (df_state(planner, value)->stored) break;
    walk_alone(planner, &draft, (df_group_root){.kind = DF_ROOT_STORE, .value = value});
    if ((earlier = choose_cut(planner, value, DF_GROUP_MOST_NODES))) user = value;
  }
  df_keep_verdict(planner, false, NULL, value, user);
  df_store *store = df_first_store(planner, value);
  if (store && !df_state(planner, value)->stored && !closes_into(planner, store)) {
    draft.roots[0].store = store;
    place_fitting(planner, &draft);
  }
  df_state(planner, value)->cut = true;
}

/* Walks a root alone, after whatever cuts it needs. */
static bool make_fit(df_planner *planner, df_draft *draft, df_group_root root, int most_nodes) {
  while (!df_failed(planner->env)) {
    walk_alone(planner, draft, root);
    df_value earlier = choose_cut(planner, root.value, most_nodes);
    if (!earlier) return true;
    cut_towards(planner, earlier, root.value);
  }
  return false;
}

static void place(df_planner *planner, df_group_root root) {
  df_draft draft;
  if (make_fit(planner, &draft, root, DF_GROUP_MOST_NODES)) place_fitting(planner, &draft);
}

static void place_store(df_planner *planner, df_store *store) {
  if (!closes_into(planner, store)) place(planner, (df_group_root){DF_ROOT_STORE, store->value, NULL, store});
}

/* Keeps the last policy's refusal to compute a value where `user` needs it, and so stores it. */
static void cut(df_planner *planner, df_value value, df_value user) {
  df_keep_verdict(planner, false, NULL, value, user);
  df_store *store = df_first_store(planner, value);
  if (store && !df_state(planner, value)->stored) place_store(planner, store);
  df_state(planner, value)->cut = true;
}

/* Keeps the cone of a trivial node within bounds as it grows, so that no later walk is long. */
static void watch_growth(df_planner *planner, df_value node) {
  df_value_state *state = df_state(planner, node);
  state->weight = state->unchecked = 1;
  for (int i = 0; i < node->operand_count; i++) {
    const df_value_state *operand = df_state(planner, node->operands[i]);
    bool grows = can_cut(planner, node->operands[i]) && !operand->fused;
    state->weight += grows ? operand->weight : 1;
    state->unchecked += grows ? operand->unchecked : 1;
  }
  if (state->unchecked < CHECK_EVERY || state->stores) return;
  df_draft draft;
  if (!make_fit(planner, &draft, (df_group_root){.kind = DF_ROOT_STORE, .value = node}, MOST_GROWING_NODES)) return;
  state->weight = planner->cone.bulk.nodes + planner->cone.bulk.accesses;
  state->unchecked = 1;
}

/* Asks the host whether a node may take in each of its trivial producers. */
static void ask_host(struct grouper *grouper, df_value node) {
  df_planner *planner = grouper->planner;
  grouper->joining.count = 0;
  (void)DF_PUSH(&planner->scratch, &grouper->joining, (df_use){.value = node});
  for (int i = 0; i < node->operand_count && !df_failed(planner->env); i++) {
    df_value operand = node->operands[i];
    if (!can_cut(planner, operand)) continue;
    df_draft draft;
    df_draft_start(&draft, df_state(planner, operand)->level);
    df_draft_add_root(&draft, (df_group_root){.kind = DF_ROOT_STORE, .value = operand});
    df_walk(planner, &draft);
    if (df_host_consents(planner, cone_uses(planner), (df_uses){grouper->joining.count, grouper->joining.items}))
      for (int j = 0; j < planner->cone.use_count; j++)
        (void)DF_PUSH(&planner->scratch, &grouper->joining, planner->cone.uses[j]);
    else
      cut(planner, operand, node);
  }
}

/* ---- Boundaries */

/* Marks the symbols of a dim, and says whether any is new. The depth of a dim is limited. */
static bool sees_new_symbol(struct grouper *grouper, df_dim dim) {
  bool is_new = false;
  for (const df_term *term = dim->terms; term < dim->terms + dim->term_count; term++)
    for (int i = 0; i < term->degree; i++) {
      const df_atom *atom = term->atoms[i];
      if (atom->kind != DF_ATOM_SYMBOL) {
        is_new |= sees_new_symbol(grouper, atom->a);
        is_new |= sees_new_symbol(grouper, atom->b);
      } else {
        is_new |= !grouper->symbols_seen[atom->symbol];
        grouper->symbols_seen[atom->symbol] = true;
      }
    }
  return is_new;
}

static bool has_new_symbol(struct grouper *grouper, df_value value) {
  bool is_new = value->kind == DF_NODE_INPUT && value->as.input.dim && sees_new_symbol(grouper, value->as.input.dim);
  for (int axis = 0; axis < value->rank; axis++) is_new |= sees_new_symbol(grouper, value->shape[axis]);
  return is_new;
}

static void give_result(df_planner *planner, df_group *group, df_value value) {
  df_store *store = df_first_store(planner, value);
  if (store) store->writer = group;
  df_state(planner, value)->stored = store;
}

static void add_boundary(struct grouper *grouper, df_value node) {
  df_planner *planner = grouper->planner;
  const df_value_state *state = df_state(planner, node);
  bool is_opaque = node->kind == DF_NODE_OPAQUE;
  df_step_kind kind = is_opaque ? DF_STEP_OPAQUE : node->kind == DF_NODE_MATMUL ? DF_STEP_MATMUL : DF_STEP_LIBRARY;
  df_group *group = df_group_new(planner, kind, node, state->level);
  if (!group) return;
  for (int i = 0; i < node->operand_count; i++) df_group_waits_for(planner, group, state->operands[i].store->writer);
  if (!group->setup) df_group_waits_for(planner, group, planner->sizer);
  if (kind == DF_STEP_MATMUL && !group->setup) df_delay_unpacking(planner, node);
  if (is_opaque) {
    df_group_waits_for(planner, group, grouper->last_opaque); /* they may have effects, so they keep their order */
    grouper->last_opaque = group;
  } else {
    give_result(planner, group, node);
  }
  if (!df_is_library_op(node, DF_LIBRARY_READ_SIZE)) return;
  sees_new_symbol(grouper, node->as.library->symbol);
  planner->sizer = group;
}

static void group_node(struct grouper *grouper, df_value node) {
  df_planner *planner = grouper->planner;
  df_relations *relations = &planner->relations;
  bool ends_chain = df_state(planner, node)->chain;
  if (df_state(planner, node)->inner) return;
  if (planner->options.policy && !df_is_boundary(node) && !ends_chain) ask_host(grouper, node);
  if (df_is_trivial(node) && !ends_chain) watch_growth(planner, node);
  if (df_failed(planner->env)) return;

  if (ends_chain) {
    df_add_chain(planner, node);
  } else if (node->kind == DF_NODE_REDUCE) {
    const df_loop_shape *loop_shape = df_loop_shape_new(relations, node->operands[0], node->as.reduce.axes);
    place(planner, (df_group_root){DF_ROOT_REDUCE, node, loop_shape, NULL});
  } else if (node->kind == DF_NODE_SCAN) {
    const df_loop_shape *loop_shape = df_loop_shape_new(relations, node, 1u << node->as.axis);
    place(planner, (df_group_root){DF_ROOT_SCAN, node, loop_shape, NULL});
  } else if (df_is_boundary(node)) {
    add_boundary(grouper, node);
  } else if (node->kind == DF_NODE_RESULT) {
    give_result(planner, grouper->last_opaque, node);
    if (has_new_symbol(grouper, node)) planner->sizer = grouper->last_opaque;
  }

  if (df_state(planner, node)->added) df_group_growth(planner, node);
  for (df_store *store = df_state(planner, node)->stores; store && !df_failed(planner->env); store = store->next)
    if (store != df_state(planner, node)->stored) place_store(planner, store);
  if (df_state(planner, node)->table_for && !df_failed(planner->env)) {
    bool windows = df_state(planner, node)->table_for->kind == DF_NODE_WINDOW;
    df_rule(planner, false, df_cost,
            windows ? "it would be computed again for each window that holds it"
                    : "it would be computed again for each element that it is broadcast to");
    cut(planner, node, df_state(planner, node)->table_for);
  }
}

void df_form_groups(df_planner *planner) {
  const df_graph *graph = planner->graph;
  struct grouper grouper = {.planner = planner};
  grouper.symbols_seen = DF_NEW(&planner->scratch, bool, df_scope_symbol_count(planner->scope));
  for (int i = 0; i < graph->inputs.count && !df_failed(planner->env); i++)
    has_new_symbol(&grouper, graph->inputs.items[i]->value);
  for (int i = 0; i < graph->nodes.count && !df_failed(planner->env); i++) group_node(&grouper, graph->nodes.items[i]);
  planner->sizer = NULL;
  for (int i = 0; i < planner->constant_outputs.count; i++) place_store(planner, planner->constant_outputs.items[i]);
}
