/* Quantised weights: the right operands of products that plain arithmetic makes from integers.
 *
 * Work on constants is done once, which would leave each such matrix on the device at its full size. That suits small
 * ones. Large ones of few bits were quantised to save that memory, so each call that needs them whole unpacks them into
 * its workspace, just before their product. */
#include "fusion/planner.h"

enum {
  MOST_UNPACKING_NODES = 64,     /* as a tree counts them */
  MOST_PACKED_PERCENT = 70,      /* of the bytes of the weights; 8-bit codes with their scales take up to 66 */
  MOST_KEPT_BITS = 7,            /* for each weight that stays packed; 4-bit codes with f32 scales take up to 6.25 */
  FEWEST_KEPT_WEIGHTS = 1 << 22, /* below which a launch would cost more than the unpacking */
};

/* Adds up the bytes that a value is made from, as far as `budget` nodes go. False unless that is by plain arithmetic.
 */
static bool count_packed_bytes(df_value value, int *budget, double *bytes, df_value *largest) {
  if (--*budget < 0 || df_constant_count(value) < 0) return false;
  if (df_is_immediate(value)) return true;
  if (value->kind == DF_NODE_CONSTANT || value->kind == DF_NODE_INPUT) {
    if (value != *largest) *bytes += (double)df_constant_count(value) * (double)df_dtype_size(value->dtype);
    if (!*largest || df_constant_count(value) > df_constant_count(*largest)) *largest = value;
    return true;
  }
  bool is_plain = df_is_view(value) || (value->kind == DF_NODE_ELEMENTWISE && df_work_of(value) == 1);
  for (int i = 0; is_plain && i < value->operand_count; i++)
    is_plain = count_packed_bytes(value->operands[i], budget, bytes, largest);
  return is_plain;
}

static df_value source_of(df_value weights, double *bytes) {
  for (int views = 0; df_is_view(weights) && views < MOST_UNPACKING_NODES; views++) weights = weights->operands[0];
  int budget = MOST_UNPACKING_NODES;
  double whole = (double)df_constant_count(weights) * (double)df_dtype_size(weights->dtype);
  df_value largest = NULL;
  bool is_packed = count_packed_bytes(weights, &budget, bytes, &largest) && 100 * *bytes <= MOST_PACKED_PERCENT * whole;
  return is_packed && largest && df_dtype_is_integer(largest->dtype) ? weights : NULL;
}

df_value df_unpacked_source(df_value weights) { return source_of(weights, &(double){0}); }

/* The depth of this recursion is within MOST_UNPACKING_NODES. */
static void mark_unpacking(df_planner *planner, df_value value) {
  if (!value->operand_count) return;
  df_state(planner, value)->unpacks = true;
  for (int i = 0; i < value->operand_count; i++) mark_unpacking(planner, value->operands[i]);
}

void df_find_unpacking(df_planner *planner) {
  const df_graph *graph = planner->graph;
  for (int id = 0; id < graph->nodes.count; id++) {
    df_value node = graph->nodes.items[id];
    double bytes = 0;
    df_value source = node->kind == DF_NODE_MATMUL ? source_of(node->operands[1], &bytes) : NULL;
    int64_t count = source ? df_constant_count(source) : 0;
    if (count >= FEWEST_KEPT_WEIGHTS && 8 * bytes <= MOST_KEPT_BITS * (double)count) mark_unpacking(planner, source);
  }
}

/* Whether nothing else can come to load any stage of the weights. The depth of this recursion is within twice
 * MOST_UNPACKING_NODES. */
static bool is_unshared(const df_planner *planner, df_value value) {
  if (!value->operand_count || df_expands(value)) return true;
  bool is = df_state(planner, value)->users == 1;
  for (int i = 0; is && i < value->operand_count; i++) is = is_unshared(planner, value->operands[i]);
  return is;
}

/* The left operand might itself be waiting for weights that are shared. */
void df_delay_unpacking(df_planner *planner, df_value product) {
  const df_operand_layout *operands = df_state(planner, product)->operands;
  df_value source = df_unpacked_source(product->operands[1]);
  df_group *unpacker = df_group_now(operands[1].store->writer);
  if (source && df_state(planner, source)->unpacks && unpacker && is_unshared(planner, product->operands[1]))
    df_group_waits_for(planner, unpacker, operands[0].store->writer);
}
