/* Storing against computing again: what a value costs, and the thresholds that weigh it. */
#include "fusion/planner.h"

/* Work is counted in cheap instructions for one element. */
enum {
  COSTLY_WORK = 4, /* such as exp, or a division */
  SLOW_WORK = 16,  /* such as sin */
  WORK_OF_A_LOAD = 8,
  WORK_OF_A_ROUND_TRIP = 32,  /* a store and a load, at which arithmetic starts to bound a kernel */
  WORK_OF_A_TABLE = 16,       /* repeated along a broadcast axis, this outweighs one more launch */
  WORK_OF_A_SHARED_TABLE = 6, /* the same, where the layers of a model would each repeat it */
  WORK_UNDER_WINDOWS = 6,     /* a norm and a ReLU, whose statistics each tap would load again; not a bias and one */
  FEW_ELEMENTS = 1 << 18,     /* whose sectors take no longer than a launch */
  MOST_PROBED_NODES = 64,
};

/* One that takes whole rows, as an embedding does, still loads vectors. */
static int work_of_gather(df_value gather) {
  df_value indices = gather->operands[1];
  int last = indices->kind == DF_NODE_BROADCAST ? indices->operands[0]->rank - 1 : -1;
  return last >= 0 && indices->as.broadcast.stretched >> last & 1 ? COSTLY_WORK : WORK_OF_A_LOAD;
}

int df_work_of(df_value node) {
  if (node->kind != DF_NODE_ELEMENTWISE) return node->kind == DF_NODE_GATHER ? work_of_gather(node) : !df_is_view(node);
  unsigned traits = df_ops[node->as.op].traits;
  return traits & DF_SLOW ? SLOW_WORK : traits & DF_COSTLY ? COSTLY_WORK : 1;
}

/* Whether it is a broadcast that repeats elements at all but the smallest sizes. */
bool df_expands(df_value node) {
  if (node->kind != DF_NODE_BROADCAST) return false;
  for (int axis = 0, from = node->operands[0]->rank - node->rank; axis < node->rank; axis++, from++)
    if ((from < 0 || node->as.broadcast.stretched >> from & 1) && !df_dim_is(node->shape[axis], 1)) return true;
  return false;
}

/* Whether it is a window that may take an element more than once. */
bool df_overlaps(df_value node) {
  int64_t size;
  if (node->kind != DF_NODE_WINDOW) return false;
  return !df_dim_is_constant(node->shape[node->as.window.axis + 1], &size) || size > node->as.window.stride ||
         (size > 1 && node->as.window.dilation > 1);
}

/* What computing one element of a value costs, from what is in memory. Broadcast operands are free. */
typedef struct df_effort {
  int bytes, work;
  bool follows_reduction;
} df_effort;

struct probe {
  df_planner *planner;
  int stamp, nodes;
  df_effort effort;
};

static void probe_operands(struct probe *probe, df_value node) {
  probe->effort.work += df_work_of(node);
  if (node->kind == DF_NODE_GATHER) probe->effort.bytes += (int)df_dtype_size(node->dtype);
  if (df_expands(node)) return;
  for (int i = node->kind == DF_NODE_GATHER; i < node->operand_count; i++) {
    df_value operand = node->operands[i];
    df_value_state *state = df_state(probe->planner, operand);
    if (state->probe == probe->stamp || df_is_immediate(operand) || (!operand->rank && node->rank)) continue;
    state->probe = probe->stamp;
    probe->effort.follows_reduction |= operand->kind == DF_NODE_REDUCE;
    if (state->stores || !df_is_trivial(operand))
      probe->effort.bytes += (int)df_dtype_size(operand->dtype);
    else if (++probe->nodes > MOST_PROBED_NODES)
      probe->effort.work += WORK_OF_A_ROUND_TRIP;
    else
      probe_operands(probe, operand);
  }
}

static df_effort effort_of(df_planner *planner, df_value value) {
  struct probe probe = {.planner = planner, .stamp = ++planner->stamp};
  probe_operands(&probe, value);
  return probe.effort;
}

/* Of a value that is in memory anyway. */
bool df_worth_loading(df_planner *planner, df_value value) {
  df_effort effort = effort_of(planner, value);
  return effort.work >= WORK_OF_A_LOAD || (effort.work && effort.bytes >= (int)df_dtype_size(value->dtype));
}

/* Of a value that one group computes and a later one needs. */
bool df_worth_storing(df_planner *planner, df_value value) {
  df_effort effort = effort_of(planner, value);
  return effort.work >= WORK_OF_A_ROUND_TRIP || effort.bytes >= 2 * (int)df_dtype_size(value->dtype);
}

/* Of work on constants alone. What is cheap to make from indices and broadcasts would only cost a load. */
bool df_worth_folding(df_planner *planner, df_value value) {
  df_effort effort = effort_of(planner, value);
  return effort.bytes || effort.work >= WORK_OF_A_LOAD;
}

/* Of a value that is read across its last axis. No tile can bring a gather's elements, so each would take a sector. */
bool df_worth_storing_to_turn(df_value value) {
  int64_t count = df_constant_count(value);
  return value->kind == DF_NODE_GATHER && work_of_gather(value) == WORK_OF_A_LOAD &&
         (count < 0 || count > FEW_ELEMENTS);
}

/* Of what a broadcast or windows repeat, such as masks and position tables. What follows a reduction is done once in a
 * row anyway. */
bool df_worth_tabulating(df_planner *planner, df_value value) {
  const df_value_state *state = df_state(planner, value);
  df_effort effort = effort_of(planner, value);
  if (state->table_for->kind == DF_NODE_WINDOW && effort.work >= WORK_UNDER_WINDOWS) return true;
  if (effort.follows_reduction) return false;
  bool narrows = effort.bytes > (int)df_dtype_size(value->dtype) && !df_is_view(value) && value->kind != DF_NODE_GATHER;
  return effort.work >= WORK_OF_A_TABLE ||
         (state->first_use < state->last_use && (narrows || effort.work >= WORK_OF_A_SHARED_TABLE));
}
