/* Random graphs, rich in reductions and layout nodes on few symbols, each planned and simulated. FUSION_GRAPHS sets
 * how many there are in each batch. */
#include "plans.h"

#include "graph/build.h"

#include <stdlib.h>

enum { MOST_VALUES = 80, MOST_RANK = 4, BATCHES = 4, GRAPHS = 250 };

typedef struct maker {
  uint64_t seed;
  df_context *context;
  df_graph *graph;
  df_scope *scope;
  int count;
  df_value values[MOST_VALUES];
} maker;

static int below(maker *make, int limit) { return (int)((make->seed = scramble(make->seed, 0)) % (uint64_t)limit); }
static df_dim number(maker *make, int64_t value) { return df_dim_constant(make->scope, value); }

static df_dim some_size(maker *make) {
  static const char *const sizes[] = {"A", "A", "B", "B", "C", "2", "3", "4", "1"};
  return df_dim_parse(make->scope, sizes[below(make, DF_COUNT(sizes))]);
}

/* Mostly a recent one. */
static df_value some_value(maker *make) {
  int reach = below(make, 3) && make->count > 3 ? 3 : make->count;
  return make->values[make->count - 1 - below(make, reach)];
}

static void shuffle(maker *make, int rank, int *order) {
  for (int i = 0; i < rank; i++) {
    int j = below(make, i + 1);
    order[i] = j < i ? order[j] : i;
    order[j] = i;
  }
}

/* Dense in a random order of axes, perhaps with gaps; or NULL. */
static const df_dim *some_strides(maker *make, int rank, const df_dim *shape, df_dim *strides) {
  int order[DF_MAX_RANK];
  shuffle(make, rank, order);
  df_dim stride = number(make, 1 + !below(make, 4));
  for (int i = 0; i < rank; i++) stride = df_dim_mul(make->scope, strides[order[i]] = stride, shape[order[i]]);
  return below(make, 4) ? NULL : strides;
}

static df_value new_input(maker *make, int rank, const df_dim *shape) {
  static const float data[256] = {1, 2};
  int64_t sizes[DF_MAX_RANK], count = 1;
  for (int i = 0; i < rank; i++) count *= df_dim_is_constant(shape[i], &sizes[i]) ? sizes[i] : 1000;
  if (count && count <= DF_COUNT(data) && below(make, 2)) return df_constant(make->graph, DF_F32, rank, sizes, data);
  char name[] = {'x', (char)('a' + make->graph->inputs.count % 26), (char)('a' + make->graph->inputs.count / 26), 0};
  df_dim strides[DF_MAX_RANK];
  return df_input(make->graph, name, DF_F32, rank, shape, some_strides(make, rank, shape, strides));
}

/* One that broadcasts against x at every size. */
static df_value partner_of(maker *make, df_value x) {
  for (int try = 0; try < 12; try++) {
    df_value y = some_value(make);
    bool suits = y != x;
    for (int i = 1; i <= x->rank && i <= y->rank; i++) {
      df_dim a = x->shape[x->rank - i], b = y->shape[y->rank - i];
      suits &= a == b || a == number(make, 1) || b == number(make, 1);
    }
    if (suits || !below(make, 60)) return y;
  }
  return new_input(make, x->rank, x->shape);
}

static df_value some_reshape(maker *make, df_value x, int axis) {
  df_dim shape[DF_MAX_RANK];
  int way = below(make, 4), rank = 0;
  for (int try = 0; way == 0 && try < 8; try++) {
    df_value y = make->values[below(make, make->count)];
    if (df_dim_product(make->scope, x->rank, x->shape) == df_dim_product(make->scope, y->rank, y->shape))
      return df_reshape(make->graph, x, y->rank, y->shape);
  }
  for (int i = 0; i < x->rank; i++) {
    if (i == axis && way == 1 && i + 1 < x->rank) {
      shape[rank++] = df_dim_mul(make->scope, x->shape[i], x->shape[i + 1]);
      i++;
    } else if (i == axis && way == 2) {
      shape[rank++] = number(make, 2);
      shape[rank++] = df_dim_floordiv(make->scope, x->shape[i], number(make, 2));
    } else {
      if (i == axis) shape[rank++] = number(make, 1);
      shape[rank++] = x->shape[i];
    }
  }
  return df_reshape(make->graph, x, rank, shape);
}

static df_value some_layout(maker *make, df_value x, int axis) {
  df_graph *graph = make->graph;
  int order[DF_MAX_RANK];
  switch (below(make, 10)) {
  case 0:
  case 1: shuffle(make, x->rank, order); return df_transpose(graph, x, x->rank, order);
  case 2:
    return df_slice(graph, x, axis, number(make, below(make, 2)), number(make, below(make, 2) ? -1 : INT64_MAX),
                    1 + !below(make, 4));
  case 3:
    return below(make, 2) ? df_flip(graph, x, axis) : df_narrow(graph, x, axis, number(make, 0), number(make, 1), 1);
  case 4: {
    df_value fill = some_value(make);
    return df_pad(graph, x, axis, number(make, 1), number(make, 0), fill->rank ? df_real(graph, DF_F32, 0) : fill);
  }
  case 5: return df_concat(graph, 2, (df_value[]){x, df_add(graph, x, partner_of(make, x))}, axis);
  case 6: return df_gather(graph, x, df_cast(graph, df_add(graph, x, partner_of(make, x)), DF_I64), axis);
  case 7: return df_window(graph, x, axis, number(make, 2), 1 + below(make, 2), 1);
  default: return some_reshape(make, x, axis);
  }
}

static df_value some_boundary(maker *make, df_value x) {
  if (x->rank >= 2 && below(make, 3)) {
    if (below(make, 2))
      return df_matmul(make->graph, x, df_swap_axes(make->graph, df_add(make->graph, x, partner_of(make, x)), -1, -2));
    df_dim depth = x->shape[x->rank - 1];
    return df_matmul(make->graph, x, new_input(make, 2, (df_dim[]){depth, depth}));
  }
  df_type type = {DF_F32, x->rank, {0}};
  for (int i = 0; i < x->rank; i++) type.shape[i] = x->shape[i];
  df_value result = NULL;
  df_opaque(make->graph, &(df_opaque_op){sizeof(df_opaque_op), "Op", NULL, 1, .types = &type}, 1, &x, &result);
  return result;
}

static df_value some_node(maker *make) {
  df_graph *graph = make->graph;
  df_value x = some_value(make);
  int choice = below(make, 100), axis = x->rank ? below(make, x->rank) : 0;
  if (choice < 6) return df_unary(graph, below(make, 3) ? DF_OP_EXP : DF_OP_SIN, x);
  if (choice < 8) return df_cast(graph, df_cast(graph, x, DF_F16), DF_F32);
  if (choice < 40 || !x->rank) return df_mul(graph, x, partner_of(make, x));
  uint32_t last = 1u << (x->rank - 1), axes = below(make, 2)   ? last
                                              : below(make, 2) ? last - 1
                                                               : (uint32_t)below(make, (int)(2 * last));
  if (choice < 55) return df_reduce_over(graph, DF_SUM, x, axes, below(make, 3));
  if (choice < 65) return df_sub(graph, x, df_reduce_over(graph, DF_MAX, x, axes, true));
  if (choice < 67) return df_cast(graph, df_reduce_over(graph, DF_ARGMAX, x, 1u << axis, below(make, 2)), DF_F32);
  if (choice < 69) return df_cumsum(graph, x, axis, false, false);
  return choice < 93 ? some_layout(make, x, axis) : some_boundary(make, x);
}

static void make_graph(maker *make) {
  df_dim shape[DF_MAX_RANK], strides[DF_MAX_RANK];
  int rank = 1 + below(make, 3), count = 3 + below(make, below(make, 4) ? 16 : MOST_VALUES - 3);
  for (int i = 0; i < rank; i++) shape[i] = some_size(make);
  make->values[make->count++] = new_input(make, rank, shape);
  for (int try = 0; try < 3 * count && make->count < count; try++) {
    df_graph_origin(make->graph, NULL, try);
    df_value value = some_node(make);
    if (value && value->rank <= MOST_RANK) make->values[make->count++] = value;
    df_context_clear(make->context);
  }
  for (int i = 0; i < make->count; i++) {
    df_value value = i + 1 < make->count ? some_value(make) : make->values[i];
    if (below(make, 2)) value = make->values[i];
    if (!below(make, 4)) value = df_cast(make->graph, value, DF_F16);
    char name[] = {'y', (char)('a' + i % 26), (char)('a' + i / 26), 0};
    if (i + 1 == make->count || !below(make, 4))
      df_output(make->graph, name, value, some_strides(make, value->rank, value->shape, strides));
  }
}

/* Cuts graphs in places where nothing else would. */
static const char *refuse_at_random(void *user, const df_merge *merge) { return merge && below(user, 8) ? NULL : "no"; }

TEST_EACH(random_plans_compute_their_graphs, BATCHES) {
  const char *setting = getenv("FUSION_GRAPHS");
  int graphs = setting ? (int)strtol(setting, NULL, 10) : GRAPHS, simulated = 0, closed = 0, narrowed = 0;
  for (int i = 0; i < graphs; i++) {
    maker make = {.seed = scramble((uint64_t)_i, (uint64_t)i), .context = df_context_new(NULL)};
    make.graph = df_graph_new(make.context);
    make.scope = df_graph_scope(make.graph);
    make_graph(&make);
    char *text = df_graph_text(make.graph);
    df_plan *plan =
        df_plan_new(make.graph, &(df_plan_options){sizeof(df_plan_options), i % 3 ? NULL : refuse_at_random, &make});
    if (!plan) ck_abort_msg("%s\n%.3000s", df_context_message(make.context), text);
    simulated += simulate_at_some_sizes(plan, make.seed, 3, text) > 0;
    for (const df_step *step = plan->steps; step < plan->steps + plan->step_count; step++)
      for (const df_root *root = step->roots; root < step->roots + step->root_count; root++) {
        closed += root->kind == DF_ROOT_CLOSE;
        narrowed += root->rank && root->axes[0].span;
      }
    df_string_free(make.context, text);
    df_plan_free(plan);
    df_graph_free(make.graph);
    df_context_free(make.context);
  }
  ck_assert_int_gt(simulated, graphs * 3 / 4);
  ck_assert_int_gt(closed, graphs / 50);
  ck_assert_int_gt(narrowed, graphs / 500);
}
