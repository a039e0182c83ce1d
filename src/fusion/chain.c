/* Finds chains: a product, work within each row of its result, and a product of that. It starts at each product, and
 * follows the rows of its left operand back. No node between the two products is then stored.
 *
 * A row is seen a tile at a time, so its maximum and its sum are only known at its end. That is enough where the second
 * product's operand is exp(score - maximum) times what is the same along a row, since such a factor can wait. */
#include "fusion/chain.h"

#include "graph/build.h"

enum { MOST_FOLLOWED = 96 }; /* nodes between the two products */

/* What a node is to a chain. */
typedef enum role {
  OUTSIDE, /* it does not come of the first product */
  SCORE,   /* one element of that product, and work on it */
  SHIFTED, /* a score less its row's maximum */
  WEIGHT,  /* the exponential of that, times anything that does not depend on the score */
  ROW,     /* one element for each row, which comes of the row's maximum or sum */
  SPREAD,  /* the same, repeated along the row */
  STRANGE, /* anything else */
} role;

typedef struct finder {
  df_planner *planner;
  df_chain chain;
  int stamp, visits, count;
  df_value members[MOST_FOLLOWED];
  role roles[MOST_FOLLOWED];
  bool meets_softmax, scales_by_key;
} finder;

static bool is_zero(df_value value) {
  df_number number;
  return df_uniform_number(value, &number) && number.real == 0;
}

static bool keeps_elements(df_value node) {
  return node->kind == DF_NODE_RESHAPE || (df_is_op(node, DF_OP_CAST) && df_dtype_is_real(node->dtype));
}

/* Whether it is `wanted`, but for its shape and its precision. */
static bool stands_for(df_value value, df_value wanted) {
  while (value != wanted && (keeps_elements(value) || value->kind == DF_NODE_BROADCAST)) value = value->operands[0];
  return value == wanted;
}

/* The same, or that joined by `op` to one more term, such as a sink's. */
static bool stands_for_or_joins(df_value value, df_value wanted, df_op op) {
  while (value != wanted && (keeps_elements(value) || value->kind == DF_NODE_BROADCAST)) value = value->operands[0];
  return value == wanted ||
         (df_is_op(value, op) && (stands_for(value->operands[0], wanted) || stands_for(value->operands[1], wanted)));
}

/* Whether a value that stands for another, perhaps joined to a term, has lost digits of it on the way. */
static bool is_rounded(df_value value, df_value exact) {
  if (value == exact) return false;
  if (df_is_op(value, DF_OP_CAST) && value->dtype != DF_F32 && value->dtype != exact->dtype) return true;
  return is_rounded(value->operands[df_is_op(value, DF_OP_MAX) && !stands_for(value->operands[0], exact)], exact);
}

/* ---- The first product */

static void look_for_first(finder *f, df_value value) {
  df_value_state *state = df_state(f->planner, value);
  if (state->probe == f->stamp || f->visits++ > MOST_FOLLOWED) return;
  state->probe = f->stamp;
  f->meets_softmax |= df_is_op(value, DF_OP_EXP);
  if (value->kind == DF_NODE_MATMUL && value->operand_count == 2 && !state->between &&
      df_spans_scores(f->planner->scope, &f->chain, value) && (!f->chain.first || value->id > f->chain.first->id))
    f->chain.first = value;
  if (value->kind != DF_NODE_ELEMENTWISE && value->kind != DF_NODE_RESHAPE) return;
  for (int i = 0; i < value->operand_count; i++) look_for_first(f, value->operands[i]);
}

/* ---- Roles */

static role role_of(finder *f, df_value value);

static role role_of_reduction(finder *f, df_value node, role operand) {
  df_chain *chain = &f->chain;
  df_value x = node->operands[0];
  if (node->as.reduce.axes != 1U << (x->rank - 1)) return STRANGE;
  if (node->as.reduce.kind == DF_MAX && operand == SCORE && !chain->largest && df_dtype_is_real(x->dtype))
    chain->largest = node;
  if (node->as.reduce.kind == DF_SUM && operand == WEIGHT && !chain->total && stands_for(x, chain->powers))
    chain->total = node;
  return node == chain->largest || node == chain->total ? ROW : STRANGE;
}

/* Whether a broadcast only repeats each element along the last axis. */
static bool spreads_rows(const finder *f, df_value node) {
  df_value x = node->operands[0];
  return !node->as.broadcast.undecided && x->rank == node->rank &&
         node->as.broadcast.stretched == 1U << (x->rank - 1) && df_spans_scores(f->planner->scope, &f->chain, node);
}

/* A softmax is NaN in all of a row or in none of it. */
static role role_of_nan_test(finder *f, df_value node) {
  df_value shares = node->operands[0];
  while (keeps_elements(shares)) shares = shares->operands[0];
  if (f->chain.nan_test || !df_is_op(shares, DF_OP_DIV) || !stands_for(shares->operands[0], f->chain.powers) ||
      !stands_for_or_joins(shares->operands[1], f->chain.total, DF_OP_ADD))
    return STRANGE;
  f->chain.nan_test = node;
  f->chain.divisor = shares->operands[1];
  return SPREAD;
}

static bool is_factor(role r) { return r == OUTSIDE || r == SPREAD; }

static bool is_same_along_rows(df_value value) {
  while (df_is_op(value, DF_OP_CAST)) value = value->operands[0];
  if (!value->rank || df_dim_is(value->shape[value->rank - 1], 1)) return true;
  if (value->kind != DF_NODE_BROADCAST) return false;
  return value->as.broadcast.stretched >> (value->rank - 1) & 1 || is_same_along_rows(value->operands[0]);
}

static bool is_zero_or_one(df_value value) {
  while (df_is_op(value, DF_OP_CAST) && value->dtype != DF_BOOL) value = value->operands[0];
  return value->dtype == DF_BOOL || (df_is_view(value) && is_zero_or_one(value->operands[0]));
}

/* A weight is rounded before its row's factors are applied. f16 has too little range for that, unless all the others
 * are masks. */
static role role_of_scaling(finder *f, df_value node, int side, role of_factor) {
  df_value factor = node->operands[side];
  if (!is_factor(of_factor)) return STRANGE;
  f->scales_by_key |=
      of_factor == OUTSIDE && !is_same_along_rows(factor) && !(df_is_op(node, DF_OP_MUL) && is_zero_or_one(factor));
  return WEIGHT;
}

static role role_with_weight(finder *f, df_value node, const role *of) {
  const df_value *x = node->operands;
  switch (node->as.op) {
  case DF_OP_CAST: return df_dtype_is_real(node->dtype) ? WEIGHT : STRANGE;
  case DF_OP_MUL: return role_of_scaling(f, node, of[0] == WEIGHT, of[of[0] == WEIGHT]);
  case DF_OP_DIV: return role_of_scaling(f, node, 1, of[1]);
  case DF_OP_WHERE: {
    bool guards_row = of[0] == SPREAD || (of[0] == OUTSIDE && is_same_along_rows(x[0]));
    return guards_row && (is_zero(x[1]) || is_zero(x[2])) ? WEIGHT : STRANGE;
  }
  case DF_OP_ISNAN: return role_of_nan_test(f, node);
  default: return STRANGE;
  }
}

static role role_of_elementwise(finder *f, df_value node, const role *of, unsigned present) {
  df_chain *chain = &f->chain;
  if (present & 1 << WEIGHT) return role_with_weight(f, node, of);
  if (present & 1 << SHIFTED) {
    if (keeps_elements(node)) return SHIFTED;
    if (!df_is_op(node, DF_OP_EXP) || chain->powers) return STRANGE;
    chain->powers = node;
    return WEIGHT;
  }
  if (!(present & 1 << SPREAD)) return present & 1 << ROW ? ROW : SCORE;
  if (df_is_op(node, DF_OP_SUB) && of[0] == SCORE) {
    bool shifts = stands_for(node->operands[0], chain->largest->operands[0]) && !chain->shift &&
                  stands_for_or_joins(node->operands[1], chain->largest, DF_OP_MAX) &&
                  !is_rounded(node->operands[1], chain->largest);
    if (shifts) chain->shift = node->operands[1];
    return shifts ? SHIFTED : STRANGE;
  }
  for (int i = 0; i < node->operand_count; i++)
    if (of[i] != SPREAD && node->operands[i]->rank) return STRANGE;
  return SPREAD;
}

static role find_role(finder *f, df_value node) {
  if (node == f->chain.first) return SCORE;
  bool may_follow = node->kind == DF_NODE_ELEMENTWISE || node->kind == DF_NODE_RESHAPE ||
                    node->kind == DF_NODE_BROADCAST || node->kind == DF_NODE_REDUCE;
  if (node->id < f->chain.first->id || !may_follow || f->visits++ > 4 * MOST_FOLLOWED) return OUTSIDE;
  role of[DF_MOST_ARITY] = {OUTSIDE};
  unsigned present = 0;
  for (int i = 0; i < node->operand_count; i++) {
    of[i] = role_of(f, node->operands[i]);
    present |= 1U << (of[i] == ROW && node->rank && !node->operands[i]->rank ? STRANGE : of[i]);
  }
  if (present == 1 << OUTSIDE) return OUTSIDE;
  if (present & 1 << STRANGE || node->dtype == DF_F64) return STRANGE;
  switch (node->kind) {
  case DF_NODE_REDUCE: return role_of_reduction(f, node, of[0]);
  case DF_NODE_BROADCAST: return of[0] == ROW && spreads_rows(f, node) ? SPREAD : STRANGE;
  case DF_NODE_RESHAPE: return of[0] == ROW || df_spans_scores(f->planner->scope, &f->chain, node) ? of[0] : STRANGE;
  default: return role_of_elementwise(f, node, of, present);
  }
}

static role role_of(finder *f, df_value value) {
  df_value_state *state = df_state(f->planner, value);
  if (state->probe == f->stamp) return state->use < 0 ? OUTSIDE : f->roles[state->use];
  role found = find_role(f, value);
  if (found != OUTSIDE && f->count == MOST_FOLLOWED) return STRANGE;
  state->probe = f->stamp;
  state->use = found == OUTSIDE ? -1 : f->count++;
  if (found == OUTSIDE) return OUTSIDE;
  f->members[state->use] = value;
  return f->roles[state->use] = found;
}

/* ---- Judging */

/* Whether the members have no users but each other and the second product. */
static bool is_closed(finder *f) {
  int users = 0, uses = 1;
  for (int i = 0; i < f->count; i++) {
    users += df_state(f->planner, f->members[i])->users;
    for (int k = 0; k < f->members[i]->operand_count; k++) uses += role_of(f, f->members[i]->operands[k]) != OUTSIDE;
  }
  return users == uses;
}

static bool has_widths(finder *f, df_comparison comparison) {
  df_scope *scope = f->planner->scope;
  df_dim most = df_dim_constant(scope, DF_CHAIN_MOST_WIDTH);
  bool first = df_proves_quickly(scope, df_chain_width(&f->chain), comparison, most);
  bool second = df_proves_quickly(scope, df_chain_value_width(&f->chain), comparison, most);
  return comparison == DF_LE ? first && second : first || second;
}

/* A width that is not known is taken to be a head's, unless the keys are one plain matrix, as a layer's weights are. */
static bool has_own_keys(const df_chain *chain) {
  df_value keys = chain->first->operands[1];
  return keys->rank > 2 || df_is_trivial(keys);
}

static void suggest_narrow_widths(finder *f) {
  df_scope *scope = f->planner->scope;
  df_dim widest = df_dim_max(scope, df_chain_width(&f->chain), df_chain_value_width(&f->chain));
  if (df_size_is_readable(widest))
    f->planner->assumption = df_condition_compare(scope, widest, DF_LE, df_dim_constant(scope, DF_CHAIN_MOST_WIDTH));
}

static bool judge_consents(finder *f) {
  df_planner *planner = f->planner;
  const df_chain *chain = &f->chain;
  f->stamp = ++planner->stamp;
  f->visits = 0;
  role weights = role_of(f, chain->second->operands[0]);
  if (weights != WEIGHT && weights != SCORE)
    return df_rule(planner, false, df_relative_judge,
                   "between the products, an element depends on others in more ways than by its row's softmax");
  if (!is_closed(f)) return df_rule(planner, false, df_topology, "a value between the products is needed elsewhere");
  if (chain->first->dtype != chain->second->dtype || chain->first->dtype == DF_F64)
    return df_rule(planner, false, df_cost, "the products are not both f16, both bf16 or both f32");
  if (f->scales_by_key && chain->first->dtype == DF_F16)
    return df_rule(planner, false, df_cost, "a factor for each key could take the weights out of the range of f16");
  if (has_widths(f, DF_LE) || (weights == WEIGHT && has_own_keys(chain) && !has_widths(f, DF_GT))) return true;
  df_rule(planner, false, df_cost, "the outer matrices may be wider than 256, which is too much to hold");
  if (!has_widths(f, DF_GT)) suggest_narrow_widths(f);
  return false;
}

/* Lists the nodes from the exponential to the second product's operand. */
static void trace_weights(finder *f) {
  df_value path[MOST_FOLLOWED];
  int at = MOST_FOLLOWED;
  for (df_value node = f->chain.second->operands[0]; f->chain.powers && node != f->chain.powers;) {
    path[--at] = node;
    const df_value *operand = node->operands;
    while (role_of(f, *operand) != WEIGHT) operand++;
    node = *operand;
  }
  f->chain.weight_count = MOST_FOLLOWED - at;
  f->chain.weights = df_arena_copy(&f->planner->plan->arena, path + at, (size_t)f->chain.weight_count, sizeof *path);
}

static bool host_consents(df_planner *planner, df_uses uses) {
  for (int i = 1; planner->options.policy && i < uses.count; i++)
    if (!df_host_consents(planner, (df_uses){i, uses.items}, (df_uses){1, uses.items + i})) return false;
  return true;
}

static bool has_empty_axis(df_value value) {
  for (int axis = 0; axis < value->rank; axis++)
    if (df_dim_is(value->shape[axis], 0)) return true;
  return false;
}

static void try_chain(df_planner *planner, df_value second) {
  finder f = {.planner = planner, .chain.second = second, .stamp = ++planner->stamp};
  look_for_first(&f, second->operands[0]);
  df_value first = f.chain.first;
  /* Two layers of weights with an activation between them are no candidate. */
  if (!first || second->operand_count != 2 || has_empty_axis(first) || has_empty_axis(first->operands[0]) ||
      has_empty_axis(second) || df_state(planner, first)->constant ||
      (!f.meets_softmax && (first->operands[1]->rank == 2 || second->operands[1]->rank == 2)))
    return;
  df_uses uses = {0};
  if (judge_consents(&f)) {
    trace_weights(&f);
    uses = df_find_chain_operands(planner, &f.chain, f.count, f.members);
  }
  if (!uses.count || !host_consents(planner, uses)) {
    df_keep_verdict(planner, false, NULL, first, second);
    return;
  }
  df_planned_chain *planned = DF_NEW(&planner->scratch, df_planned_chain, 1);
  if (!planned) return;
  *planned =
      (df_planned_chain){.chain = df_arena_copy(&planner->plan->arena, &f.chain, 1, sizeof f.chain), .uses = uses};
  for (int i = 0; i < f.count; i++) df_state(planner, f.members[i])->between = true;
  df_state(planner, second)->between = true;
  df_state(planner, f.chain.result)->chain = planned;
}

/* A node is inner if only chains need it, and they compute it. */
static void mark_inner(df_planner *planner) {
  const df_graph *graph = planner->graph;
  for (int id = 0; id < graph->nodes.count; id++) {
    df_value node = graph->nodes.items[id];
    planner->states[id].inner = df_is_trivial(node) || node->kind == DF_NODE_REDUCE || node->kind == DF_NODE_MATMUL;
  }
  for (int i = 0; i < graph->outputs.count; i++) df_state(planner, graph->outputs.items[i]->value)->inner = false;
  for (int id = graph->nodes.count - 1; id >= 0; id--) {
    const df_value_state *state = &planner->states[id];
    df_value node = graph->nodes.items[id];
    for (int i = 0; !state->inner && !state->chain && i < node->operand_count; i++)
      df_state(planner, node->operands[i])->inner = false;
    if (!state->chain) continue;
    for (int i = 0; i < state->chain->uses.count; i++)
      if (state->chain->uses.items[i].loaded) df_state(planner, state->chain->uses.items[i].value)->inner = false;
    for (int i = 0; i < DF_RESULT_MATRIX; i++)
      df_state(planner, state->chain->chain->matrices[i].source)->inner = false;
  }
}

void df_find_chains(df_planner *planner) {
  const df_graph *graph = planner->graph;
  for (int id = 0; id < graph->nodes.count && !df_failed(planner->env); id++)
    if (graph->nodes.items[id]->kind == DF_NODE_MATMUL) try_chain(planner, graph->nodes.items[id]);
  if (!df_failed(planner->env)) mark_inner(planner);
}

/* ---- As a group */

static void add_load(df_planner *planner, df_use *uses, int *count, df_value value) {
  df_value_state *state = df_state(planner, value);
  if (state->probe != planner->stamp) uses[(*count)++] = (df_use){.value = value, .loaded = true};
  state->probe = planner->stamp;
}

void df_add_chain(df_planner *planner, df_value result) {
  df_value_state *state = df_state(planner, result);
  const df_planned_chain *planned = state->chain;
  df_chain *chain = planned->chain;
  df_group *group = df_group_new(planner, DF_STEP_CHAIN, result, state->level);
  df_store *store = df_first_store(planner, result);
  df_use *uses = DF_NEW(&planner->scratch, df_use, planned->uses.count + DF_RESULT_MATRIX);
  if (!group || !store || !uses) return;
  store->writer = group;
  state->stored = store;
  state->cut = true;
  chain->matrices[DF_RESULT_MATRIX].place = store->place;
  group->rows = df_dim_constant(planner->scope, 1);
  (void)DF_PUSH(&planner->scratch, &group->roots, (df_group_root){DF_ROOT_STORE, result, NULL, store});

  int count = 0;
  planner->stamp++;
  for (int i = 0; i < DF_RESULT_MATRIX; i++) {
    chain->matrices[i].place = planned->layouts[i].place;
    add_load(planner, uses, &count, planned->layouts[i].store->value);
    df_group_waits_for(planner, group, planned->layouts[i].store->writer);
  }
  for (const df_use *use = planned->uses.items; use < planned->uses.items + planned->uses.count; use++) {
    if (use->loaded)
      add_load(planner, uses, &count, use->value);
    else
      uses[count++] = *use;
  }
  group->uses = (df_uses){count, uses};
  for (int i = 0; i < count; i++)
    if (uses[i].loaded) df_group_waits_for(planner, group, df_storing_group(planner, uses[i].value));
  df_group_waits_for(planner, group, planner->sizer);

  df_rule(planner, true, df_relative_judge, "a row of the second product needs only that row of the first");
  df_keep_verdict(planner, true, group, chain->first, chain->second);
}
