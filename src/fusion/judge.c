/* The relative judge: whether a root can run in a reduction's loop at all, and whether that pays.
 *
 * It is legal where every use of the group's reductions reads the row being computed. That is so just where their
 * loop shapes pass through every node on the way to the root, and agree wherever two meet. Whether it pays is then a
 * matter of comparing the root's columns with the reduction's, as dim expressions. */
#include "fusion/planner.h"

static const df_loop_shape unrelated = {0}; /* of a value that reads none of the group's reductions */

static void say(df_planner *planner, const char *words) { df_text_put(&planner->reason, words); }

/* ---- Legality */

static const df_loop_shape *follow(df_planner *planner, df_value node, int operand, const df_loop_shape *loop_shape) {
  if (node->operand_count > 1) return df_loop_shape_follow(&planner->relations, node, operand, loop_shape);
  df_value_state *state = df_state(planner, node);
  if (state->from != loop_shape || !state->to)
    state->to = df_loop_shape_follow(&planner->relations, node, operand, loop_shape);
  state->from = loop_shape;
  return state->to;
}

/* A scan has each of its sums for a moment only, so whatever follows must want it just there. Loop shapes do not say in
 * what order several columns are joined, so there has to be one. */
static bool keeps_scans_order(df_value node, int operand, const df_loop_shape *loop_shape) {
  int columns = 0;
  for (int i = 0; i < loop_shape->rank; i++) columns += !loop_shape->axes[i].kept;
  bool is_elementwise = node->kind == DF_NODE_ELEMENTWISE && node->operands[operand]->rank == node->rank;
  return columns <= 1 && (is_elementwise || node->kind == DF_NODE_RESHAPE || node->kind == DF_NODE_TRANSPOSE);
}

/* The loop shape of a value in the cone, or NULL at an obstacle. The depth is within the limit on a group's nodes. */
static const df_loop_shape *relate(df_planner *planner, const df_loop_shape **loop_shapes, df_value value, bool scans) {
  const df_value_state *state = df_state(planner, value);
  if (planner->cone.uses[state->use].loaded || df_is_immediate(value)) return &unrelated;
  if (state->closes) {
    planner->relations.obstacle = (df_obstacle){.kind = DF_OBSTACLE_CLOSED, .node = value};
    return NULL;
  }
  if (df_is_loops_own(value)) return state->loop_shape;
  if (loop_shapes[state->use]) return loop_shapes[state->use];
  const df_loop_shape *own = &unrelated;
  for (int i = 0; i < value->operand_count; i++) {
    const df_loop_shape *loop_shape = relate(planner, loop_shapes, value->operands[i], scans);
    if (loop_shape == &unrelated) continue;
    if (!loop_shape || !(loop_shape = follow(planner, value, i, loop_shape))) return NULL;
    if (scans && !keeps_scans_order(value, i, loop_shape)) {
      planner->relations.obstacle = (df_obstacle){.kind = DF_OBSTACLE_SHUFFLED, .node = value};
      return NULL;
    }
    if (own == &unrelated) own = loop_shape;
    if (!df_loop_shapes_agree(planner->scope, own, loop_shape)) {
      planner->relations.obstacle = (df_obstacle){.kind = DF_OBSTACLE_TWO_ROWS, .node = value};
      return NULL;
    }
  }
  return loop_shapes[state->use] = own;
}

static bool refuse_at_obstacle(df_planner *planner) {
  const df_obstacle *obstacle = &planner->relations.obstacle;
  if (df_failed(planner->env)) return false;
  const char *op = df_node_op_name(obstacle->node);
  df_rule(planner, false, df_relative_judge, "");
  df_text *reason = &planner->reason;
  switch (obstacle->kind) {
  case DF_OBSTACLE_MOVES_ROWS:
    df_text_printf(reason, "its %s along axis %d moves elements between rows", op, obstacle->axis);
    break;
  case DF_OBSTACLE_UNDECIDED:
    df_text_printf(reason, "axis %d is kept, and a broadcast may stretch it at run time", obstacle->axis);
    break;
  case DF_OBSTACLE_UNSPLIT:
    df_text_printf(reason, "the rows are not proved to split as its %s of ", op);
    df_sizes_print(reason, obstacle->node->operands[0]->rank, obstacle->node->operands[0]->shape);
    say(planner, " needs");
    break;
  case DF_OBSTACLE_CLOSED: df_text_printf(reason, "it needs the %s that closes the group", op); break;
  case DF_OBSTACLE_SHUFFLED: df_text_printf(reason, "its %s moves the running sums", op); break;
  case DF_OBSTACLE_TWO_ROWS: df_text_printf(reason, "its %s reads another row's result", op); break;
  }
  planner->assumption = obstacle->remedy;
  return false;
}

bool df_judge_relates(df_planner *planner, const df_group *group, df_group_root *root) {
  bool scans = group->kind == DF_STEP_SCAN;
  if (scans && root->kind != DF_ROOT_STORE)
    return df_rule(planner, false, df_relative_judge, "only stores follow a scan");
  const df_loop_shape *loop_shapes[DF_CONE_MOST_USES];
  for (int i = 0; i < planner->cone.use_count; i++) loop_shapes[i] = NULL;
  const df_loop_shape *loop_shape =
      relate(planner, loop_shapes, root->kind == DF_ROOT_STORE ? root->value : root->value->operands[0], scans);
  if (!loop_shape) return refuse_at_obstacle(planner);
  if (loop_shape == &unrelated)
    return df_rule(planner, false, df_relative_judge, "it reads none of the group's reductions");
  root->loop_shape = loop_shape;
  if (root->kind == DF_ROOT_STORE) return true;

  df_crossing crossing = df_loop_shape_reduce(&planner->relations, root->value, loop_shape, &root->loop_shape);
  root->kind = crossing == DF_ACROSS_ROWS ? DF_ROOT_CLOSE : DF_ROOT_REDUCE;
  if (crossing != DF_ASKEW) return true;
  df_rule(planner, false, df_relative_judge, "it reduces neither just the rows ");
  df_loop_shape_print(&planner->reason, loop_shape, true);
  say(planner, " nor just the columns ");
  df_loop_shape_print(&planner->reason, loop_shape, false);
  return false;
}

/* ---- Whether it pays */

static df_dim columns_of(df_planner *planner, const df_loop_shape *loop_shape) {
  return df_loop_shape_product(planner->scope, loop_shape, false);
}

static void say_failed_proof(df_planner *planner, df_dim a, const char *comparison, df_dim b) {
  df_size_print(&planner->reason, a);
  say(planner, comparison);
  df_size_print(&planner->reason, b);
}

static void suggest_equal(df_planner *planner, df_dim a, df_dim b) {
  if (df_size_is_readable(a) && df_size_is_readable(b) && !df_proves(planner->scope, a, DF_NE, b))
    planner->assumption = df_condition_compare(planner->scope, a, DF_EQ, b);
}

/* The axes of U and of R that share the loop, the fake reduce axes, and the products of those that are left. */
typedef struct pairing {
  int count;
  df_dim fake_reduce_axes[DF_MOST_LOOP_AXES];
  df_dim rest, unused;
} pairing;

static void pair_axes(df_scope *scope, const df_loop_shape *loop, const df_loop_shape *loop_shape, pairing *pairs) {
  uint32_t taken = 0;
  pairs->count = 0;
  pairs->rest = pairs->unused = df_dim_constant(scope, 1);
  for (const df_loop_axis *axis = loop_shape->axes; axis < loop_shape->axes + loop_shape->rank; axis++) {
    if (axis->kept) continue;
    int i = 0;
    while (i < loop->rank &&
           (loop->axes[i].kept || taken >> i & 1 || !df_same_dim(scope, axis->extent, loop->axes[i].extent)))
      i++;
    if (i == loop->rank) {
      pairs->rest = df_dim_mul(scope, pairs->rest, axis->extent);
    } else {
      taken |= 1u << i;
      pairs->fake_reduce_axes[pairs->count++] = axis->extent;
    }
  }
  for (int i = 0; i < loop->rank; i++)
    if (!loop->axes[i].kept && !(taken >> i & 1))
      pairs->unused = df_dim_mul(scope, pairs->unused, loop->axes[i].extent);
}

static void say_axes(df_planner *planner, const df_loop_shape *loop, const df_loop_shape *loop_shape) {
  say(planner, "the group keeps ");
  df_loop_shape_print(&planner->reason, loop, true);
  say(planner, " and reduces ");
  df_loop_shape_print(&planner->reason, loop, false);
  say(planner, ", and the value's other axes are ");
  df_loop_shape_print(&planner->reason, loop_shape, false);
}

/* Reduce, then trivial. */
static bool judge_store(df_planner *planner, const df_group *group, const df_loop_shape *loop,
                        const df_loop_shape *loop_shape) {
  df_scope *scope = planner->scope;
  pairing pairs;
  pair_axes(scope, loop, loop_shape, &pairs);
  bool all_paired = df_dim_is(pairs.rest, 1);
  if (pairs.rest == pairs.unused ||
      (!all_paired && df_same_dim(scope, columns_of(planner, loop_shape), columns_of(planner, loop)))) {
    df_rule(planner, true, df_relative_judge, all_paired ? "by rule A: " : "by rule A, on products: ");
    say_axes(planner, loop, loop_shape);
    return true;
  }

  /* With every axis of U paired, what is left of D is K, or a slice of it. */
  df_dim outside = all_paired ? NULL : df_dim_mul(scope, df_loop_shape_product(scope, loop_shape, true), pairs.rest);
  bool passes = all_paired || df_proves(scope, outside, DF_LE, group->rows);
  if (passes && !all_paired && !df_proves(scope, pairs.rest, DF_LE, pairs.unused) &&
      !df_proves(scope, pairs.rest, DF_LE, df_dim_constant(scope, 1)))
    return df_rule(planner, false, df_cost, "a few rows would do the work of all");
  df_rule(planner, passes, df_relative_judge, passes ? "by rule B: " : "");
  say_axes(planner, loop, loop_shape);
  if (pairs.count) {
    say(planner, ", with the fake reduce axes ");
    df_sizes_print(&planner->reason, pairs.count, pairs.fake_reduce_axes);
  }
  if (passes) return true;
  say(planner, "; sharing the loop needs ");
  say_failed_proof(planner, pairs.rest, " == ", pairs.unused);
  say(planner, ", fitting in the rows needs ");
  say_failed_proof(planner, outside, " <= ", group->rows);
  say(planner, ", and neither is proved");
  suggest_equal(planner, pairs.rest, pairs.unused);
  return false;
}

/* Whether the two reductions are both small beside one that the second waits for, being its rows and its columns. Then
 * a launch is all that they cost. */
static bool are_minor(df_planner *planner, const df_group *group, df_dim columns, df_dim other_columns) {
  df_scope *scope = planner->scope;
  df_dim both = df_dim_mul(scope, group->rows, df_dim_mul(scope, columns, other_columns));
  for (const df_use *use = planner->cone.uses; use < planner->cone.uses + planner->cone.use_count; use++) {
    const df_group *major = use->loaded ? df_provider(planner, use->value) : NULL;
    if (major && major->kind == DF_STEP_REDUCE &&
        df_same_dim(scope, both, df_dim_mul(scope, major->rows, columns_of(planner, major->roots.items[0].loop_shape))))
      return true;
  }
  return false;
}

/* Reduce, then reduce. */
static bool judge_reduction(df_planner *planner, const df_group *group, const df_loop_shape *loop,
                            const df_group_root *root) {
  df_dim first = columns_of(planner, loop), second = columns_of(planner, root->loop_shape);
  bool equal = df_same_dim(planner->scope, first, second) || df_dim_is(second, 1);
  if (equal && root->kind == DF_ROOT_CLOSE) {
    df_rule(planner, true, df_relative_judge, "it closes the group, reducing the kept axes ");
    df_loop_shape_print(&planner->reason, loop, true);
    return true;
  }
  if (equal) {
    df_rule(planner, true, df_relative_judge, "both keep ");
    df_loop_shape_print(&planner->reason, loop, true);
    say(planner, " and reduce ");
    df_loop_shape_print(&planner->reason, loop, false);
    return true;
  }
  if (root->kind == DF_ROOT_REDUCE && are_minor(planner, group, first, second))
    return df_rule(planner, true, df_cost, "the extents differ, but both are small beside the reduction before them");
  df_rule(planner, false, df_relative_judge, "");
  say_axes(planner, loop, root->loop_shape);
  say(planner, "; the loops are shared only if ");
  say_failed_proof(planner, second, " == ", first);
  say(planner, ", which is not proved");
  suggest_equal(planner, second, first);
  return false;
}

bool df_judge_consents(df_planner *planner, const df_group *group, const df_group_root *root) {
  if (group->kind == DF_STEP_SCAN)
    return df_rule(planner, true, df_relative_judge, "it uses each running sum in its place");
  const df_loop_shape *tried = NULL;
  for (int i = group->roots.count - 1; i >= 0; i--) {
    const df_loop_shape *loop = group->roots.items[i].loop_shape;
    if (group->roots.items[i].kind != DF_ROOT_REDUCE || (tried && df_loop_shapes_agree(planner->scope, tried, loop)))
      continue;
    if (root->kind == DF_ROOT_STORE ? judge_store(planner, group, loop, root->loop_shape)
                                    : judge_reduction(planner, group, loop, root))
      return true;
    tried = loop;
  }
  return false;
}

bool df_judge_pairs(df_planner *planner, const df_group *group, const df_group *sibling) {
  const df_loop_shape *loop = group->roots.items[0].loop_shape;
  if (group->kind != DF_STEP_REDUCE || sibling->kind != DF_STEP_REDUCE) return false;
  if (!df_loop_shapes_agree(planner->scope, loop, sibling->roots.items[0].loop_shape)) return false;
  df_rule(planner, true, df_relative_judge, "siblings: both keep ");
  df_loop_shape_print(&planner->reason, loop, true);
  say(planner, " and reduce ");
  df_loop_shape_print(&planner->reason, loop, false);
  return true;
}
