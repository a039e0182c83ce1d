/* Where last bits show. A half value is held in f32 for as long as nobody can tell, and a function may be a unit or two
 * off. One pass backwards finds the values for which that would change a comparison, a whole number or a test for
 * overflow. It looks at the whole graph, so that a value has the same bits in every step that computes it. */
#include "fusion/planner.h"
#include "graph/build.h"

#include <math.h>

/* What becomes of a value. */
enum {
  SELECTED_FOR_MEMORY = 1, /* a stored value is selected from it */
  SEEN = 2,                /* it is compared or made whole, as it is */
  FEEDS_SEEN = 4,          /* the same, perhaps after more arithmetic */
  FEEDS_OVERFLOW_TEST = 8,
};

/* Whether each of a node's elements is one of its operands'. */
static bool only_selects(df_value node) {
  if (node->kind == DF_NODE_REDUCE) return node->as.reduce.kind == DF_MAX || node->as.reduce.kind == DF_MIN;
  if (node->kind != DF_NODE_ELEMENTWISE) return df_is_trivial(node);
  return node->as.op == DF_OP_MAX || node->as.op == DF_OP_MIN || node->as.op == DF_OP_WHERE;
}

static bool is_stepwise(df_value node) {
  return node->kind == DF_NODE_ELEMENTWISE && df_ops[node->as.op].traits & DF_STEPWISE;
}

static bool is_infinity(df_value x) {
  df_number number;
  return df_dtype_is_real(x->dtype) && df_uniform_number(x, &number) && isinf(number.real);
}

static bool tests_for_overflow(df_value node) {
  if (df_is_op(node, DF_OP_ISINF) || df_is_op(node, DF_OP_ISNAN)) return true;
  if (!is_stepwise(node) || node->operand_count != 2) return false;
  return node->operands[0] == node->operands[1] || is_infinity(node->operands[0]) || is_infinity(node->operands[1]);
}

/* What becomes of a node's real operands, given what becomes of the node. */
static unsigned fate_of_operands(df_value node, unsigned fate) {
  if (df_is_boundary(node)) return 0;
  unsigned passed = FEEDS_OVERFLOW_TEST;
  if (node->kind != DF_NODE_REDUCE && node->kind != DF_NODE_SCAN) passed |= FEEDS_SEEN;
  if (only_selects(node)) passed |= SELECTED_FOR_MEMORY | SEEN | FEEDS_SEEN;
  if (df_is_op(node, DF_OP_CAST) || df_is_op(node, DF_OP_NEG) || df_is_op(node, DF_OP_ABS)) passed |= SEEN;
  fate &= passed;
  if (tests_for_overflow(node)) return fate | FEEDS_OVERFLOW_TEST;
  return is_stepwise(node) || !df_dtype_is_real(node->dtype) ? fate | SEEN | FEEDS_SEEN : fate;
}

void df_find_rounding(df_planner *planner) {
  df_plan *plan = planner->plan;
  int count = planner->graph->nodes.count;
  unsigned char *fates = DF_NEW(&planner->scratch, unsigned char, count);
  bool *rounded = DF_NEW(&plan->arena, bool, count), *precise = DF_NEW(&plan->arena, bool, count);
  if (df_failed(planner->env)) return;
  for (int id = count - 1; id >= 0; id--) {
    df_value node = planner->graph->nodes.items[id];
    const df_value_state *state = df_state(planner, node);
    unsigned fate = fates[id];
    if (df_dtype_is_half(node->dtype)) {
      /* `p == max(p)` must hold somewhere, whichever of the two is stored. */
      bool has_twin = fate & SELECTED_FOR_MEMORY && state->users > 1;
      rounded[id] = state->stored || has_twin || fate & (SEEN | FEEDS_OVERFLOW_TEST);
      if (state->stored) fate |= SELECTED_FOR_MEMORY;
    }
    precise[id] = fate & FEEDS_SEEN;
    /* A chain's test for a wholly masked row is not worth rounding each score for. */
    fate = state->between && tests_for_overflow(node) ? 0 : fate_of_operands(node, fate);
    for (int i = 0; i < node->operand_count; i++)
      if (df_dtype_is_real(node->operands[i]->dtype)) fates[node->operands[i]->id] |= fate;
  }
  plan->rounded = rounded;
  plan->precise = precise;
}
