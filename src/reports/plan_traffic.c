/* The launches and bytes that a plan saves. Each load counts the whole value once, but a gather only what it takes. */
#include "reports/plan_report.h"

/* The bytes for each element, summed over the values of one shape. A model has few shapes, so few dims are made. */
typedef struct tally {
  df_value example;
  int64_t unfused, fused;
} tally;

struct counter {
  df_arena arena;
  df_table by_shape;
  DF_LIST(tally *) tallies;
  tally **by_node;
  tally spare; /* for when memory runs out */
};

static tally *tally_of(struct counter *counter, df_value value) {
  tally **known = &counter->by_node[value->id];
  if (*known) return *known;
  df_value like = value->kind == DF_NODE_ELEMENTWISE ? value->operands[0] : value;
  if (like->rank == value->rank && counter->by_node[like->id]) return *known = counter->by_node[like->id];
  const void *key = value->rank > 0 ? (const void *)value->shape : "";
  size_t length = (size_t)df_known_rank(value) * sizeof *value->shape;
  if ((*known = df_table_find(&counter->by_shape, key, length))) return *known;
  tally *fresh = DF_NEW(&counter->arena, tally, 1);
  if (!fresh || !df_table_set(&counter->by_shape, &counter->arena, key, length, fresh)) return &counter->spare;
  fresh->example = value;
  return DF_PUSH(&counter->arena, &counter->tallies, fresh) ? *known = fresh : &counter->spare;
}

static int64_t bytes_of(df_value value) { return (int64_t)df_dtype_size(value->dtype); }

static df_value source_of_view(df_value value, int most) {
  for (; most && df_is_view(value); most--) value = value->operands[0];
  return value;
}

static void count_unfused(struct counter *counter, df_value node) {
  tally_of(counter, node)->unfused += bytes_of(node);
  for (int i = 0; i < node->operand_count; i++) {
    df_value read = node->kind == DF_NODE_GATHER && !i ? node : node->operands[i];
    if (read->kind == DF_NODE_BROADCAST) read = read->operands[0];
    if (!df_is_immediate(read) && (!i || node->operands[i] != node->operands[i - 1]))
      tally_of(counter, read)->unfused += bytes_of(read);
  }
}

/* What has the shape of all that a step takes from a value that it loads: the value, or the last gather from it. */
static df_value part_taken(const df_step *step, df_value load) {
  for (int i = step->node_count - 1; i >= 0; i--) {
    df_value node = step->nodes[i];
    if (node->kind == DF_NODE_GATHER && source_of_view(node->operands[0], step->node_count) == load) return node;
  }
  return load;
}

void df_visit_traffic(const df_plan *plan, const df_step *step, df_traffic_visitor *visit, void *user) {
  for (int i = 0; i < step->load_count; i++) visit(user, part_taken(step, step->loads[i]), step->loads[i]->dtype);
  for (const df_root *root = step->roots; root < step->roots + step->root_count; root++)
    if (df_root_stores(root)) visit(user, root->value, plan->buffers[root->place.buffer].value->dtype);
  if (step->root_count) return;
  for (int i = 0; i < step->nodes[0]->operand_count; i++) {
    df_value operand = step->nodes[0]->operands[i];
    visit(user, operand->kind == DF_NODE_BROADCAST && step->kind == DF_STEP_MATMUL ? operand->operands[0] : operand,
          operand->dtype);
  }
  for (int i = 0; i < step->node_count; i++)
    if (step->nodes[i]->kind != DF_NODE_OPAQUE) visit(user, step->nodes[i], step->nodes[i]->dtype);
}

static void count_fused(void *counter, df_value shaped, df_dtype dtype) {
  tally_of(counter, shaped)->fused += (int64_t)df_dtype_size(dtype);
}

/* A copy is needed with or without fusion. */
static void count_copies(struct counter *counter, const df_step *step, df_traffic *traffic) {
  for (const df_root *root = step->roots; root < step->roots + step->root_count; root++) {
    df_value value = root->value;
    if (root->kind != DF_ROOT_STORE || (!df_is_view(value) && value->operand_count)) continue;
    traffic->unfused_launches++;
    tally_of(counter, value)->unfused += 2 * bytes_of(value);
  }
}

df_traffic df_measure_traffic(const df_plan *plan, df_scope *scope) {
  int node_count = plan->graph->nodes.count;
  struct counter counter = {.arena = {.env = df_scope_env(scope)}};
  counter.by_node = DF_NEW(&counter.arena, tally *, node_count);
  bool *counted = DF_NEW(&counter.arena, bool, node_count);
  df_traffic traffic = {.unfused_bytes = df_dim_constant(scope, 0), .bytes = df_dim_constant(scope, 0)};
  for (int i = plan->setup_count; i < plan->step_count && !df_failed(counter.arena.env); i++) {
    const df_step *step = &plan->steps[i];
    if (!step->root_count) continue;
    traffic.launches++;
    for (const df_value *node = step->nodes; node < step->nodes + step->node_count; node++) {
      if (counted[(*node)->id] || df_is_view(*node) || df_is_immediate(*node)) continue;
      counted[(*node)->id] = true;
      traffic.unfused_launches++;
      count_unfused(&counter, *node);
    }
    count_copies(&counter, step, &traffic);
    df_visit_traffic(plan, step, count_fused, &counter);
  }
  for (int i = 0; i < counter.tallies.count; i++) {
    const tally *sum = counter.tallies.items[i];
    df_dim elements = df_dim_product(scope, df_known_rank(sum->example), sum->example->shape);
    traffic.unfused_bytes =
        df_dim_add(scope, traffic.unfused_bytes, df_dim_mul(scope, elements, df_dim_constant(scope, sum->unfused)));
    traffic.bytes = df_dim_add(scope, traffic.bytes, df_dim_mul(scope, elements, df_dim_constant(scope, sum->fused)));
  }
  df_arena_free(&counter.arena);
  return traffic;
}
