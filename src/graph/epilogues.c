/* Work after a product that cuBLASLt can do as it stores: a bias, and then perhaps GELU in its tanh form. It is handed
 * over where that saves a kernel, so where nothing else is computed from the result before a library reads it. In f16
 * the bias always is, since a product that is rounded first can overflow where the sum does not.
 *
 * Exporters spell GELU in several ways. So each function of a biased product x is followed as a formula,
 * p(x) + q(x) * sigmoid(u(x)) with cubics p, q and u, and its coefficients are compared. */
#include "graph/products.h"

#include <math.h>

enum { TERMS = 4 };

typedef struct cubic {
  double of[TERMS]; /* by power */
} cubic;

typedef struct formula {
  cubic p, q, u;
} formula;

typedef struct state {
  int uses;
  bool is_fixed;
  bool is_computed_on; /* a fused group would compute something from it */
  bool needs_memory;   /* it or a view has a reader other than attention's products, which take over a factor */
  bool is_output;      /* it or a view */
  df_value sum;        /* the biased product that it is a function of, */
  const formula *is;   /* and which */
  int formula_uses;    /* those of its uses that are such functions too */
  int exits;           /* of a sum: how many of its functions have another use, */
  df_value exit;       /* and the last of those */
} state;

/* ---- Formulas */

static bool is_zero(cubic a) { return a.of[0] == 0 && a.of[1] == 0 && a.of[2] == 0 && a.of[3] == 0; }

static cubic plus(cubic a, double factor, cubic b) {
  for (int i = 0; i < TERMS; i++) a.of[i] += factor * b.of[i];
  return a;
}

/* Adds a * b. False where that is no cubic. */
static bool add_product(cubic *sum, cubic a, cubic b) {
  for (int i = 0; i < TERMS; i++)
    for (int j = 0; j < TERMS; j++) {
      if (a.of[i] == 0 || b.of[j] == 0) continue;
      if (i + j >= TERMS) return false;
      sum->of[i + j] += a.of[i] * b.of[j];
    }
  return true;
}

/* False where the result has no such formula. */
static bool apply(df_op op, formula a, formula b, formula *result) {
  *result = (formula){.u = is_zero(a.q) ? b.u : a.u};
  if (!is_zero(a.q) && !is_zero(b.q)) return false;
  switch (op) {
  case DF_OP_CAST: *result = a; return true;
  case DF_OP_ADD:
  case DF_OP_SUB:
    result->p = plus(a.p, op == DF_OP_ADD ? 1 : -1, b.p);
    result->q = plus(a.q, op == DF_OP_ADD ? 1 : -1, b.q);
    return true;
  case DF_OP_MUL:
    return add_product(&result->p, a.p, b.p) && add_product(&result->q, a.p, b.q) && add_product(&result->q, a.q, b.p);
  case DF_OP_SIGMOID: *result = (formula){.q = {{1}}, .u = a.p}; return is_zero(a.q);
  case DF_OP_TANH: *result = (formula){{{-1}}, {{2}}, plus(a.p, 1, a.p)}; return is_zero(a.q);
  default: return false;
  }
}

static bool is_near(cubic a, cubic b, double tolerance) {
  for (int i = 0; i < TERMS; i++)
    if (!(fabs(a.of[i] - b.of[i]) <= tolerance * fabs(b.of[i]))) return false;
  return true;
}

/* A file's constants may be rounded to the type. cuBLASLt's tanh is approximate, so f32 keeps ours. */
static bool is_gelu(const formula *f, df_dtype dtype) {
  double slope = 2 * sqrt(2 / M_PI), tolerance = dtype == DF_F16 ? 0x1p-10 : 0x1p-7;
  return df_dtype_is_half(dtype) && is_zero(f->p) && is_near(f->q, (cubic){{0, 1}}, 0) &&
         is_near(f->u, (cubic){{0, slope, 0, slope * 0.044715}}, tolerance);
}

/* ---- Uses */

static bool only_scales(df_value node) {
  if (node->kind != DF_NODE_ELEMENTWISE) return false;
  if (node->as.op == DF_OP_CAST) return true;
  if (node->as.op == DF_OP_MUL && !node->operands[0]->rank) return true;
  return (node->as.op == DF_OP_MUL || node->as.op == DF_OP_DIV) && !node->operands[1]->rank;
}

static void pass_uses_on(state *states, df_value node) {
  const state *own = &states[node->id];
  for (int i = 0; i < node->operand_count; i++) {
    state *operand = &states[node->operands[i]->id];
    operand->uses++;
    if (df_is_view(node)) {
      operand->is_computed_on |= own->is_computed_on;
      operand->is_output |= own->is_output;
      operand->needs_memory |= own->needs_memory;
    } else if (node->kind >= DF_NODE_MATMUL) {
      operand->needs_memory |= node->kind != DF_NODE_MATMUL || node->operands[1]->rank == 2;
    } else {
      operand->is_computed_on |= !only_scales(node) || own->is_computed_on || own->needs_memory;
    }
  }
}

/* ---- Sums */

static df_value product_in(const state *states, df_value value) {
  df_value product = value->kind == DF_NODE_RESHAPE ? value->operands[0] : value;
  if (product->kind != DF_NODE_MATMUL || product->operands[1]->rank != 2 || product->dtype == DF_F64 || !value->rank ||
      states[value->id].uses != 1 || states[product->id].uses != 1 || states[product->id].is_fixed)
    return NULL;
  int64_t columns;
  if (product->dtype != DF_F16 && df_dim_is_constant(product->shape[product->rank - 1], &columns) &&
      columns % (DF_VECTOR_SIZE / (int64_t)df_dtype_size(product->dtype)))
    return NULL;
  return value->shape[value->rank - 1] == product->shape[product->rank - 1] ? product : NULL;
}

/* One that is in memory already. */
static df_value bias_in(const state *states, df_value value) {
  df_value bias = value->kind == DF_NODE_BROADCAST ? value->operands[0] : value;
  if (!bias->rank || bias->shape[bias->rank - 1] != value->shape[value->rank - 1]) return NULL;
  for (int axis = 0; axis < bias->rank - 1; axis++)
    if (!df_dim_is(bias->shape[axis], 1)) return NULL;
  df_value source = bias->kind == DF_NODE_RESHAPE ? bias->operands[0] : bias;
  return states[bias->id].is_fixed || source->kind == DF_NODE_INPUT ? bias : NULL;
}

/* Its `product` is NULL unless the node adds a bias to one. */
static df_finished_product as_sum(const state *states, df_value node) {
  for (int i = 0; node->kind == DF_NODE_ELEMENTWISE && node->as.op == DF_OP_ADD && i < 2; i++) {
    df_value product = product_in(states, node->operands[i]);
    df_value bias = product ? bias_in(states, node->operands[1 - i]) : NULL;
    if (bias) return (df_finished_product){product, bias, DF_EPILOGUE_BIAS, {0}};
  }
  return (df_finished_product){0};
}

static void follow(df_arena *arena, state *states, df_value node) {
  bool is_op = node->kind == DF_NODE_ELEMENTWISE && node->operand_count <= 2 && df_dtype_is_real(node->dtype);
  formula operands[2] = {0}, result;
  df_value sum = NULL;
  for (int i = 0; (is_op || node->kind == DF_NODE_RESHAPE) && i < node->operand_count; i++) {
    const state *operand = &states[node->operands[i]->id];
    df_number number;
    if (operand->sum && (!sum || operand->sum == sum)) {
      sum = operand->sum;
      operands[i] = *operand->is;
    } else if (df_dtype_is_real(node->operands[i]->dtype) && df_uniform_number(node->operands[i], &number)) {
      operands[i].p.of[0] = number.real;
    } else {
      return;
    }
  }
  if (!sum || (node->dtype != sum->dtype && node->dtype != DF_F32) ||
      !apply(is_op ? node->as.op : DF_OP_CAST, operands[0], operands[1], &result))
    return;
  if (!(states[node->id].is = df_arena_copy(arena, &result, 1, sizeof result))) return;
  states[node->id].sum = sum;
  for (int i = 0; i < node->operand_count; i++) states[node->operands[i]->id].formula_uses++;
}

/* The last function of a sum that cuBLASLt could give in its place, or NULL. */
static df_value finish(const state *states, df_value sum) {
  const state *own = &states[sum->id], *last = &states[own->exit->id];
  if (!own->is_computed_on) return sum;
  bool fits = own->exits == 1 && own->exit->dtype == sum->dtype && is_gelu(last->is, sum->dtype);
  if (fits && !last->is_computed_on && !last->is_output) return own->exit;
  return sum->dtype == DF_F16 ? sum : NULL;
}

static void hand_over(df_arena *arena, const df_graph *graph, const state *states, df_value sum,
                      df_finished_product *finished) {
  df_value last = finish(states, sum);
  if (!last) return;
  df_finished_product *found = &finished[last->id];
  *found = as_sum(states, sum);
  if (last != sum) found->epilogue = DF_EPILOGUE_BIAS_GELU;
  (void)DF_PUSH(arena, &found->replaced, found->product);
  (void)DF_PUSH(arena, &found->replaced, sum);
  for (int id = sum->id + 1; id <= last->id; id++)
    if (states[id].sum == sum) (void)DF_PUSH(arena, &found->replaced, graph->nodes.items[id]);
}

const df_finished_product *df_graph_epilogues(df_arena *arena, const df_graph *graph, const bool *needed,
                                              const bool *fixed) {
  static const formula identity = {.p = {{0, 1}}};
  const df_value *nodes = graph->nodes.items;
  int count = graph->nodes.count;
  df_finished_product *finished = DF_NEW(arena, df_finished_product, count);
  state *states = DF_NEW(arena, state, count);
  if (!finished || !states) return NULL;
  for (int i = 0; i < graph->outputs.count; i++) {
    state *output = &states[graph->outputs.items[i]->value->id];
    output->uses++;
    output->is_output = output->needs_memory = true;
  }
  for (int id = count - 1; id >= 0; id--) {
    states[id].is_fixed = fixed[id];
    if (needed[id]) pass_uses_on(states, nodes[id]);
  }
  for (int id = 0; id < count; id++) {
    if (!needed[id]) continue;
    if (as_sum(states, nodes[id]).product) {
      states[id].sum = nodes[id];
      states[id].is = &identity;
    } else {
      follow(arena, states, nodes[id]);
    }
  }
  for (int id = 0; id < count; id++) {
    if (!states[id].sum || states[id].formula_uses == states[id].uses) continue;
    states[states[id].sum->id].exits++;
    states[states[id].sum->id].exit = nodes[id];
  }
  for (int id = 0; id < count && !df_failed(arena->env); id++)
    if (states[id].sum == nodes[id]) hand_over(arena, graph, states, nodes[id], finished);
  return finished;
}
