/* The planner's working state, shared by its passes.
 *
 * A group is known by its roots: the values that it stores or reduces. What it computes is their cone, found by walking
 * back until values are in memory. So inlining a trivial producer is the default, and planning is a matter of choosing
 * which values are stored, and which roots share a group. The passes, in order:
 *
 *   layout.c    which values must be in memory, and with what strides; it has chain.c find the chains first
 *   grouping.c  gives each root a group, in the graph's order
 *   order.c     orders the groups, and merges siblings as they become ready
 *   plan.c      writes out the steps
 *
 * The middle two try a merge by walking a draft of it (cone.c), and asking the policies (policies.c, judge.c). */
#pragma once

#include "fusion/relation.h"

typedef struct df_group df_group;

/* One copy of a value in memory, wanted or already placed. */
typedef struct df_store {
  df_value value;
  df_place place;
  df_group *writer; /* NULL for an input or a constant, and until it is placed */
  bool dense;
  struct df_store *next;
} df_store;

/* Where a matrix product or an opaque op finds an operand: a view of a store. */
typedef struct df_operand_layout {
  const df_store *store;
  df_place place;
} df_operand_layout;

/* What a node is for, in a plan for few rows. */
typedef enum df_role {
  DF_ROLE_BORROWED = 1, /* a constant that lies in a buffer of the general plan */
  DF_ROLE_STORED = 2,  /* what a product starts from: it is stored, and its readers do not join the loop that does so */
  DF_ROLE_WEIGHTS = 4, /* the broadcast of a product's right operand, which is never worth a table */

} df_role;

typedef struct df_hint {
  df_value value;
  df_role role;
  const df_place *loan; /* of one that is borrowed */
  unsigned products;    /* of a sum, as a step has them */
} df_hint;

typedef struct df_value_state {
  unsigned roles, products; /* from its hints */

  /* Set by the layout pass. A level counts the matrix products and opaque ops on the longest path to a value. */
  int level;
  int first_use, last_use; /* the levels of the roots that need it */
  int users;
  df_value last_user;
  bool between;                   /* it is one of a chain's products, or comes of the first and leads to the second */
  bool inner;                     /* only chains need it, and they compute it */
  struct df_planned_chain *chain; /* whose result it is */
  int inner_axis;                 /* along which its sources are contiguous; -1 if they are broadcast */
  int sizers;                     /* how many nodes up to it may give a size that depends on data */
  bool unpacks;                   /* weights that stay packed, so it is no constant */
  bool constant;
  df_value table_for;   /* a broadcast of it, where that makes it worth storing */
  df_value repeated_by; /* a broadcast of it, or of cheap work on it */
  bool turned;          /* a transpose moves its last axis, or that of cheap work on it */
  df_store *stores;
  const df_store *added; /* of an output that grows: where its new part goes */
  const df_operand_layout *operands;

  bool cut;         /* whoever needs it loads it */
  bool fused;       /* it was stored from the loop of a reduction that it depends on */
  bool closes;      /* it is the result of a closing reduction */
  df_store *stored; /* where to load it from */

  /* The first group that computes it at a loop shape where it could store it too; for a reduction or a scan, its own.
   */
  df_group *computer;
  const df_loop_shape *loop_shape;

  int weight, unchecked; /* estimates of its cone: all of it, and the part since it was last walked */

  int walk, use;                  /* its place among the uses of that walk */
  int member, loaded;             /* the last walk in whose draft a group computed it, or loaded it */
  int probe;                      /* the last estimate of effort that saw it */
  const df_loop_shape *from, *to; /* the last relation that was followed through it */
} df_value_state;

typedef struct df_group_root {
  df_root_kind kind;
  df_value value;
  const df_loop_shape *loop_shape; /* NULL in a map */
  df_store *store; /* NULL for DF_ROOT_REDUCE and DF_ROOT_SCAN, and for DF_ROOT_CLOSE until someone needs the result */
} df_group_root;

/* A value in a cone. */
typedef struct df_use {
  df_value value;
  const df_loop_shape *loop_shape; /* a root's, where the value is read element for element with that root; else NULL */
  bool loaded;
} df_use;

typedef struct df_uses {
  int count;
  const df_use *items;
} df_uses;

/* To be held against the limits of plan.h. */
typedef struct df_bulk {
  int nodes, accesses, reductions, sizes;
} df_bulk;

struct df_group {
  df_step_kind kind;
  bool setup;
  bool carries;      /* as a step does */
  bool chained;      /* one of its reductions reads another's result */
  unsigned products; /* as a step has them */
  int level, number;
  df_value first; /* its first root, matrix product or opaque node */
  df_dim rows;
  DF_LIST(df_group_root) roots;
  df_uses uses;
  df_bulk bulk;

  df_group *merged_into;
  df_group *follower;             /* where the last root that it refused went */
  DF_LIST(df_group *) dependents; /* perhaps repeated, or merged since */
  int waiting;                    /* for so many of those edges */
  int step;                       /* -1 until it is ordered */

  int walk;         /* the last that asked it for more stores, */
  df_bulk promised; /* and its bulk with those */
  int needed, seen; /* marks of the topology policy */
};

enum {
  DF_DRAFT_MOST_GROUPS = DF_GROUP_MOST_REDUCTIONS,
  DF_DRAFT_MOST_ROOTS = DF_GROUP_MOST_ACCESSES + DF_GROUP_MOST_REDUCTIONS,
  DF_CONE_MOST_USES = DF_GROUP_MOST_NODES + DF_GROUP_MOST_ACCESSES + DF_DRAFT_MOST_ROOTS + 1,
};

/* A group as it would be: some groups merged, the first of which would live on, and perhaps a new root. */
typedef struct df_draft {
  int group_count, root_count;
  df_group *groups[DF_DRAFT_MOST_GROUPS];
  df_group_root roots[DF_DRAFT_MOST_ROOTS];
  int level;
  bool last; /* every earlier step is final, so it may load whatever they can store */
} df_draft;

/* What the latest walk found. It stops early where the draft does not fit. */
typedef struct df_cone {
  int use_count;
  df_use uses[DF_CONE_MOST_USES];
  df_bulk bulk;
  bool fits;
  int repeated_work;      /* on values that are computed at several indices */
  df_value last_repeated; /* the latest of those */
} df_cone;

typedef struct df_pending_verdict {
  df_kept_verdict kept;
  df_group *upstream, *downstream; /* NULL where only the node is known */
} df_pending_verdict;

typedef struct df_planner {
  df_env *env;
  df_scope *scope;
  df_graph *graph;
  df_plan *plan;
  df_plan_options options;
  int hint_count;
  const df_hint *hints;
  df_arena scratch;
  df_relations relations;

  df_value_state *states; /* by node id */
  DF_LIST(df_store *) constant_outputs;
  DF_LIST(df_buffer) buffers;
  DF_LIST(df_group *) groups; /* in the order of making */
  DF_LIST(df_group *) order;
  df_group *sizer; /* the latest opaque op that gave a new symbol, for which all later work waits */

  int stamp; /* the last that was handed out */
  int walk;
  df_cone cone;
  DF_LIST(const df_source *) sources;
  int *source_marks; /* by the index of a source node */

  /* What the last policy had to say. */
  const char *policy;
  df_text reason;
  df_condition assumption;
  DF_LIST(df_pending_verdict) verdicts;
} df_planner;

static inline df_value_state *df_state(const df_planner *planner, df_value value) {
  return &planner->states[value->id];
}

/* Whether the later value's shape is sure to be known when the earlier is made. */
static inline bool df_sized_together(const df_planner *planner, df_value later, df_value earlier) {
  return df_state(planner, later)->sizers == df_state(planner, earlier)->sizers;
}

static inline df_group *df_group_now(df_group *group) {
  while (group && group->merged_into) group = group->merged_into;
  return group;
}

/* Only the group whose root it is computes it, and that stores it if anyone asks. */
static inline bool df_is_loops_own(df_value value) {
  return value->kind == DF_NODE_REDUCE || value->kind == DF_NODE_SCAN;
}

static inline df_group *df_storing_group(const df_planner *planner, df_value value) {
  const df_store *store = df_state(planner, value)->stored;
  return store ? df_group_now(store->writer) : NULL;
}

/* ---- layout.c */

enum { DF_MOST_VIEWS = 16 }; /* in a row, that are looked through; past them a copy is made */

void df_lay_out(df_planner *planner);
void df_lay_out_operands(df_planner *planner, df_value user); /* operands.c */

/* The value's first store: where it has none, a new dense one. NULL on failure. */
df_store *df_first_store(df_planner *planner, df_value value);

/* Another store of the value, within a buffer that is there already. NULL on failure. */
df_store *df_store_at(df_planner *planner, df_value value, df_place place);

/* A new store, dense with its axes in `order`, or in their own for NULL. */
df_store *df_add_temporary(df_planner *planner, df_value value, const int *order);

/* Whether it is in memory by its nature, with no root to store it. */
bool df_is_given(const df_planner *planner, df_value value);

/* The last axis of size other than 1, or -1. */
int df_last_long_axis(df_value value);

/* The last axis of size other than 1 whose stride is 1, or -1. */
int df_unit_stride_axis(df_value value, const df_dim *strides);

/* ---- growth.c */

/* For an output that has just been given its store. Sets its `added` if it grows. */
void df_lay_out_growth(df_planner *planner, const df_named_value *output);

/* In place of placing that store. */
void df_group_growth(df_planner *planner, df_value node);

/* ---- strides.c */

/* A place, and whether distinct elements are known to lie apart wherever no stride is 0. */
typedef struct df_strided {
  df_dim offset, strides[DF_MAX_RANK];
  bool regular;
} df_strided;

/* Dense, with the axes in `order` from the outermost; NULL for row-major. */
void df_dense_strides(df_scope *scope, df_value value, const int *order, df_dim *strides);
bool df_strides_are_dense(df_scope *scope, df_value value, const df_dim *strides);

/* Turns the place of a view's operand into the view's own. False where strides cannot say it. */
bool df_strides_follow(df_scope *scope, df_value view, df_strided *place);

/* As plan.h promises of a matrix product's operands. */
bool df_strides_suit_product(df_scope *scope, df_value value, const df_strided *place);

/* ---- cone.c */

void df_draft_start(df_draft *draft, int level);

/* Each is false where the draft has no room. */
bool df_draft_add_root(df_draft *draft, df_group_root root);
bool df_draft_add_group(df_draft *draft, df_group *group);

/* Fills `planner->cone`, and returns whether it fits. Changes no group. */
bool df_walk(df_planner *planner, const df_draft *draft);

/* The group that stores a value which the cone loads, or will store it; NULL for an input or a constant. */
df_group *df_provider(const df_planner *planner, df_value value);

/* Makes the draft that was walked last a group, which is new if it had none. Has other groups store what it loads. */
df_group *df_commit(df_planner *planner, const df_draft *draft);

/* A level of -1 is the set-up. */
df_group *df_group_new(df_planner *planner, df_step_kind kind, df_value first, int level);
void df_group_waits_for(df_planner *planner, df_group *group, df_group *earlier);

/* Gives a closing reduction its store, which is of the reduction or of df_converted_reduction's value. */
void df_close_into(df_planner *planner, df_group *group, df_value reduction, df_store *store);

/* Notes what the group could store for later ones. */
void df_offer_members(df_planner *planner, df_group *group);

/* ---- unpacking.c */

/* The value under a right operand's views, if it is unpacked from integers; else NULL. */
df_value df_unpacked_source(df_value weights);

/* Sets `unpacks`, before anything is found to be constant. */
void df_find_unpacking(df_planner *planner);

/* Has the group that unpacks a product's weights at each call wait for the left operand. */
void df_delay_unpacking(df_planner *planner, df_value product);

/* ---- effort.c */

int df_work_of(df_value node);
bool df_expands(df_value node);
bool df_overlaps(df_value node);

bool df_worth_loading(df_planner *planner, df_value value);
bool df_worth_storing(df_planner *planner, df_value value);
bool df_worth_folding(df_planner *planner, df_value value);
bool df_worth_storing_to_turn(df_value value);
bool df_worth_tabulating(df_planner *planner, df_value value);

/* ---- policies.c and judge.c. Each returns whether it consents, and leaves its reason in the planner. */

/* Of the draft that was walked last. */
bool df_topology_consents(df_planner *planner, const df_draft *draft);
bool df_limits_consent(df_planner *planner);

/* Relates a root of that draft to the loop of its groups, and sets the root's loop shape and kind. */
bool df_judge_relates(df_planner *planner, const df_group *group, df_group_root *root);
bool df_judge_consents(df_planner *planner, const df_group *group, const df_group_root *root);
bool df_judge_pairs(df_planner *planner, const df_group *group, const df_group *sibling);

bool df_host_consents(df_planner *planner, df_uses group, df_uses joining);

/* Starts the reason of a policy, and returns `consents`. */
bool df_rule(df_planner *planner, bool consents, const char *policy, const char *reason);
extern const char df_topology[], df_relative_judge[], df_cost[], df_host[];

/* Keeps what the last policy said. */
void df_keep_verdict(df_planner *planner, bool fused, df_group *group, df_value upstream, df_value downstream);

/* ---- The passes */

/* Plans a graph as it is, for few_rows.c. */
df_plan *df_plan_with_hints(df_graph *graph, const df_plan *general, int count, const df_hint *hints);

void df_form_groups(df_planner *planner);
void df_order_groups(df_planner *planner);
void df_find_rounding(df_planner *planner);

/* The reduction that could write a store by itself: the stored value is that, or its only use through reshapes and one
 * cast from f32 or f64 to a real. Otherwise NULL. */
df_value df_converted_reduction(const df_planner *planner, const df_store *store);

/* Adds to the planner's `sources` those of a node that lack the mark: all of them, or the latest. */
void df_list_sources(df_planner *planner, df_value node, int mark, bool all);

/* Sorts the planner's `sources`, and gives their ids. */
df_node_ids df_source_ids(df_planner *planner, df_arena *arena);
