/* An executable reading of plan.h, which needs no compiler and so can check plans by the thousand. An element is a hash
 * of the op and the elements that it came from, so a plan that reads any wrong element gives a wrong output. Like the
 * kernels, it takes a group's reduction to be this row's, whatever the index. */
#include "plans.h"

#include <string.h>

enum { MOST_ELEMENTS = 8000, REMEMBERED_DIMS = 61 };

typedef struct point {
  int64_t at[DF_MAX_RANK];
} point;

typedef struct tensor {
  int64_t shape[DF_MAX_RANK], count;
  uint64_t *expected;
  int step;          /* the last that computed it, plus 1 */
  uint64_t *by_row;  /* a reduction's results there; or a scan's, by place in the loop */
  int64_t row, flat; /* the element that was last computed, */
  uint64_t element;  /* and its hash */
} tensor;

typedef struct memory {
  int64_t length;
  uint64_t *elements;
  int *writers; /* for each element: -1 if it is given, else the step plus 1, or 0 */
} memory;

typedef struct simulation {
  const df_plan *plan;
  const int64_t *symbols;
  df_arena arena;
  tensor *tensors;
  memory *buffers;
  int step; /* -1 while the graph is evaluated */
  int64_t row, place_in_loop;
  const char *fault;
  df_dim dims[REMEMBERED_DIMS];
  int64_t numbers[REMEMBERED_DIMS];
} simulation;

static bool require(simulation *run, bool holds, const char *fault) {
  if (!holds && !run->fault) run->fault = fault;
  return holds;
}

static int64_t number(simulation *run, df_dim dim) {
  size_t slot = (uintptr_t)dim % REMEMBERED_DIMS;
  if (run->dims[slot] == dim) return run->numbers[slot];
  df_scope *scope = run->plan->graph->scope;
  require(run, !df_dim_evaluate(scope, dim, df_scope_symbol_count(scope), run->symbols, &run->numbers[slot]),
          "a dim is undefined at sizes that meet the constraints");
  run->dims[slot] = dim;
  return run->numbers[slot];
}

static point unflatten(const simulation *run, df_value value, int64_t flat) {
  point index = {{0}};
  for (int axis = value->rank - 1; axis >= 0; flat /= run->tensors[value->id].shape[axis--])
    index.at[axis] = flat % run->tensors[value->id].shape[axis];
  return index;
}

static int64_t flatten(const simulation *run, df_value value, const point *index) {
  int64_t flat = 0;
  for (int axis = 0; axis < value->rank; axis++) flat = flat * run->tensors[value->id].shape[axis] + index->at[axis];
  return flat;
}

/* ---- Memory */

static int64_t locate(simulation *run, df_value value, const df_place *place, int64_t flat) {
  point index = unflatten(run, value, flat);
  int64_t offset = number(run, place->offset);
  for (int axis = 0; axis < value->rank; axis++) offset += index.at[axis] * number(run, place->strides[axis]);
  return require(run, offset >= 0 && offset < run->buffers[place->buffer].length, "out of bounds") ? offset : 0;
}

static memory *touch(simulation *run, const df_place *place) {
  const df_buffer *buffer = &run->plan->buffers[place->buffer];
  if (run->step < 0 || run->step == run->plan->step_count) return &run->buffers[place->buffer];
  require(run, buffer->first_step <= run->step && run->step <= buffer->last_step, "used outside its lifetime");
  require(run,
          run->step >= run->plan->setup_count || buffer->kind == DF_BUFFER_CONSTANT || buffer->kind == DF_BUFFER_FOLDED,
          "the set-up touches a call's memory");
  return &run->buffers[place->buffer];
}

static uint64_t load(simulation *run, df_value value, const df_place *place, int64_t flat) {
  if (!require(run, place, "an operand has no place")) return 0;
  const memory *buffer = touch(run, place);
  int64_t offset = locate(run, value, place, flat);
  require(run, buffer->writers[offset] && buffer->writers[offset] != run->step + 1,
          "read before an earlier step wrote it");
  return buffer->elements[offset];
}

static void store(simulation *run, df_value value, const df_place *place, int64_t flat, uint64_t element) {
  memory *buffer = touch(run, place);
  int64_t offset = locate(run, value, place, flat);
  df_buffer_kind kind = run->plan->buffers[place->buffer].kind;
  require(run, run->step < 0 || !buffer->writers[offset], "written twice");
  require(run, run->step < 0 || (kind == DF_BUFFER_FOLDED) == (run->step < run->plan->setup_count), "folded by a call");
  buffer->elements[offset] = element;
  buffer->writers[offset] = run->step < 0 ? -1 : run->step + 1;
}

/* ---- Elements */

static uint64_t element_of(simulation *run, df_value value, int64_t flat);

static uint64_t element_at(simulation *run, df_value value, const point *index) {
  return element_of(run, value, flatten(run, value, index));
}

static uint64_t compute_moved(simulation *run, df_value node, int64_t flat) {
  point index = unflatten(run, node, flat), from = index;
  df_value operand = node->operands[0];
  const int64_t *shape = run->tensors[operand->id].shape;
  if (node->kind == DF_NODE_TRANSPOSE) {
    for (int axis = 0; axis < node->rank; axis++) from.at[node->as.permutation[axis]] = index.at[axis];
  } else if (node->kind == DF_NODE_BROADCAST) {
    for (int axis = 0; axis < operand->rank; axis++)
      from.at[axis] = shape[axis] == 1 ? 0 : index.at[axis + node->rank - operand->rank];
  } else if (node->kind == DF_NODE_WINDOW) {
    int axis = node->as.window.axis;
    for (int later = axis + 1; later < operand->rank; later++) from.at[later] = index.at[later + 1];
    from.at[axis] = index.at[axis] * node->as.window.stride + index.at[axis + 1] * node->as.window.dilation;
  } else if (node->kind == DF_NODE_SLICE) {
    from.at[node->as.slice.axis] =
        number(run, node->as.slice.start) + index.at[node->as.slice.axis] * node->as.slice.step;
  } else if (node->kind == DF_NODE_PAD) {
    int64_t at = from.at[node->as.pad.axis] -= number(run, node->as.pad.before);
    if (at < 0 || at >= shape[node->as.pad.axis]) return element_of(run, node->operands[1], 0);
  } else if (node->kind == DF_NODE_CONCAT) {
    for (int i = 1; from.at[node->as.axis] >= run->tensors[operand->id].shape[node->as.axis]; i++) {
      from.at[node->as.axis] -= run->tensors[operand->id].shape[node->as.axis];
      operand = node->operands[i];
    }
  } else {
    if (!shape[node->as.axis]) return 0;
    from.at[node->as.axis] = (int64_t)(element_of(run, node->operands[1], flat) % (uint64_t)shape[node->as.axis]);
  }
  return element_at(run, operand, &from);
}

/* Of a trivial node, or one with no operands. */
static uint64_t compute(simulation *run, df_value node, int64_t flat) {
  if (!node->operand_count) return scramble((uint64_t)node->id, (uint64_t)flat);
  if (node->kind == DF_NODE_RESHAPE || (node->kind == DF_NODE_ELEMENTWISE && node->as.op == DF_OP_CAST))
    return element_of(run, node->operands[0], flat);
  if (node->kind != DF_NODE_ELEMENTWISE) return compute_moved(run, node, flat);
  uint64_t hash = node->as.op;
  for (int i = 0; i < node->operand_count; i++)
    hash = scramble(hash, element_of(run, node->operands[i], node->operands[i]->rank ? flat : 0));
  return hash;
}

static uint64_t element_of(simulation *run, df_value value, int64_t flat) {
  tensor *state = &run->tensors[value->id];
  if (run->step < 0 || df_is_immediate(value)) return state->expected[flat];
  if (state->step != run->step + 1) return load(run, value, run->plan->places[value->id], flat);
  if (value->kind == DF_NODE_REDUCE)
    return require(run, state->by_row, "a result is used before its row has it") ? state->by_row[run->row] : 0;
  if (value->kind == DF_NODE_SCAN)
    return require(run, state->by_row, "a sum is used before its scan") ? state->by_row[run->place_in_loop] : 0;
  if (!require(run, df_is_trivial(value), "a group computes what is not trivial")) return 0;
  if (state->row != run->row || state->flat != flat) state->element = compute(run, value, flat);
  state->row = run->row;
  state->flat = flat;
  return state->element;
}

/* What an element adds to a reduction or a scan. Only the search for a position depends on the order. */
static uint64_t term(df_value node, uint64_t element, int64_t column) {
  bool by_position = node->kind == DF_NODE_REDUCE && node->as.reduce.kind >= DF_ARGMAX;
  return scramble(element, by_position ? (uint64_t)column : 0);
}

static uint64_t operand_element(simulation *run, df_value node, int operand, const point *index) {
  df_value value = node->operands[operand];
  if (run->step < 0) return element_at(run, value, index);
  return load(run, value, &run->plan->steps[run->step].operand_places[operand], flatten(run, value, index));
}

/* Of a matrix product, or an opaque op's result. */
static uint64_t compute_boundary(simulation *run, df_value node, int64_t flat) {
  uint64_t hash = 0;
  if (node->kind == DF_NODE_RESULT) {
    df_value op = node->operands[0];
    for (int i = 0; i < op->operand_count; i++)
      for (int64_t j = 0; j < run->tensors[op->operands[i]->id].count; j++) {
        point index = unflatten(run, op->operands[i], j);
        hash = scramble(hash, operand_element(run, op, i, &index));
      }
    return scramble(hash, (uint64_t)flat);
  }
  point left = unflatten(run, node, flat), right = left;
  int last = node->rank - 1, right_last = node->operands[1]->rank - 1;
  right.at[right_last] = left.at[last];
  for (int64_t k = 0; k < run->tensors[node->operands[0]->id].shape[last]; k++) {
    left.at[last] = right.at[right_last - 1] = k;
    hash += scramble(operand_element(run, node, 0, &left), operand_element(run, node, 1, &right));
  }
  return hash;
}

/* ---- The graph */

static void evaluate_reduction(simulation *run, df_value node) {
  df_value operand = node->operands[0];
  for (int64_t flat = 0; flat < run->tensors[operand->id].count; flat++) {
    point index = unflatten(run, operand, flat), kept = {{0}};
    int64_t column = 0;
    for (int axis = 0, rank = 0; axis < operand->rank; axis++)
      *(node->as.reduce.axes >> axis & 1 ? &column : &kept.at[rank++]) = index.at[axis];
    run->tensors[node->id].expected[flatten(run, node, &kept)] += term(node, element_of(run, operand, flat), column);
  }
}

static bool evaluate(simulation *run, df_value node) {
  tensor *state = &run->tensors[node->id];
  state->count = node->kind != DF_NODE_OPAQUE;
  for (int axis = 0; axis < node->rank; axis++)
    if ((state->count *= state->shape[axis] = number(run, node->shape[axis])) > MOST_ELEMENTS) return false;
  state->expected = DF_NEW(&run->arena, uint64_t, state->count);
  if (node->kind == DF_NODE_REDUCE) evaluate_reduction(run, node);
  for (int64_t flat = 0; flat < state->count && node->kind != DF_NODE_REDUCE; flat++) {
    if (node->kind == DF_NODE_SCAN) {
      point before = unflatten(run, node, flat);
      state->expected[flat] = term(node, element_of(run, node->operands[0], flat), 0);
      if (before.at[node->as.axis]--) state->expected[flat] += element_at(run, node, &before);
    } else {
      state->expected[flat] = (node->kind >= DF_NODE_MATMUL ? compute_boundary : compute)(run, node, flat);
    }
  }
  return true;
}

/* ---- The plan */

static int64_t count_of(simulation *run, const df_root *root, bool kept) {
  int64_t count = 1;
  for (const df_loop_axis *axis = root->axes; axis < root->axes + root->rank; axis++)
    if (axis->kept == kept) count *= number(run, axis->span ? axis->span : axis->extent);
  return count;
}

/* Takes an element of the view apart into its row and its column. */
static int64_t column_of(simulation *run, const df_root *root, int64_t flat) {
  int64_t digits[2][DF_MOST_LOOP_AXES] = {{0}}, bases[2][DF_MOST_LOOP_AXES] = {{0}}, index[2] = {0};
  for (int i = root->rank - 1; i >= 0; i--) {
    const df_loop_axis *axis = &root->axes[i];
    int64_t extent = number(run, axis->extent), digit = flat % extent;
    flat /= extent;
    require(run, !bases[axis->kept][axis->order], "two axes have one order");
    digits[axis->kept][axis->order] = axis->span ? number(run, axis->start) + digit * axis->step : digit;
    bases[axis->kept][axis->order] = axis->span ? number(run, axis->span) : extent;
  }
  for (int kept = 0; kept < 2; kept++)
    for (int order = 0; order < DF_MOST_LOOP_AXES && bases[kept][order]; order++)
      index[kept] = index[kept] * bases[kept][order] + digits[kept][order];
  run->row = index[true];
  return index[false];
}

static void run_root(simulation *run, const df_root *root, int64_t rows) {
  df_value value = root->value, walked = root->kind == DF_ROOT_STORE ? value : value->operands[0];
  int64_t count = 1, columns = count_of(run, root, false);
  for (int i = 0; i < root->rank; i++) count *= number(run, root->axes[i].extent);
  if (!require(run, count == run->tensors[walked->id].count, "a view is no reshape of its value") ||
      !require(run, count_of(run, root, true) == rows, "a view has other rows than its group") ||
      !require(run, root->kind != DF_ROOT_CLOSE || columns == run->tensors[value->id].count, "a closing view is askew"))
    return;
  uint64_t *sums = DF_NEW(&run->arena, uint64_t, root->kind == DF_ROOT_CLOSE ? columns : rows);
  uint64_t *running = DF_NEW(&run->arena, uint64_t, root->kind == DF_ROOT_SCAN ? count : 0);
  for (int64_t flat = 0; flat < count && !run->fault; flat++) {
    int64_t column = column_of(run, root, flat);
    run->place_in_loop = run->row * columns + column;
    if (!require(run, run->row >= 0 && run->row < rows, "an element is in no row")) return;
    uint64_t element = element_of(run, walked, flat);
    if (root->kind != DF_ROOT_STORE)
      element = sums[root->kind == DF_ROOT_CLOSE ? column : run->row] += term(value, element, column);
    if (root->kind == DF_ROOT_STORE) store(run, value, &root->place, flat, element);
    if (root->kind == DF_ROOT_SCAN) running[run->row * columns + column] = element;
  }
  if (root->kind == DF_ROOT_REDUCE) run->tensors[value->id].by_row = sums;
  if (root->kind == DF_ROOT_SCAN) run->tensors[value->id].by_row = running;
  for (int64_t flat = 0; root->kind == DF_ROOT_CLOSE && flat < columns; flat++)
    store(run, value, &root->place, flat, sums[flat]);
}

static void run_group(simulation *run, const df_step *step) {
  int accesses = step->load_count, reductions = 0;
  for (int i = 0; i < step->root_count; i++) {
    accesses += df_root_stores(&step->roots[i]);
    reductions += step->roots[i].kind == DF_ROOT_REDUCE || step->roots[i].kind == DF_ROOT_CLOSE;
  }
  require(run,
          step->node_count <= DF_GROUP_MOST_NODES && accesses <= DF_GROUP_MOST_ACCESSES &&
              reductions <= DF_GROUP_MOST_REDUCTIONS,
          "a group is past its limits");
  require(run, (step->kind == DF_STEP_REDUCE) == (reductions > 0), "a step is of the wrong kind");
  int64_t rows = number(run, step->rows);
  for (int i = 0; i < step->node_count; i++) {
    tensor *state = &run->tensors[step->nodes[i]->id];
    state->step = run->step + 1;
    state->flat = -1;
  }
  for (int i = 0; i < step->node_count; i++)
    for (const df_root *root = step->roots; root < step->roots + step->root_count; root++)
      if (!df_root_stores(root) && root->value == step->nodes[i]) run_root(run, root, rows);
  for (const df_root *root = step->roots; root < step->roots + step->root_count; root++)
    if (df_root_stores(root)) run_root(run, root, rows);
}

/* Whether the first `rank` axes step as one, ending in the stride `unit` unless that is -1. */
static bool steps_as_one(simulation *run, df_value value, const df_place *place, int rank, int64_t unit) {
  const int64_t *shape = run->tensors[value->id].shape;
  for (int axis = rank - 1; axis >= 0 && run->tensors[value->id].count; axis--) {
    if (shape[axis] == 1) continue;
    int64_t stride = number(run, place->strides[axis]);
    if (unit >= 0 && stride != unit) return false;
    unit = stride * shape[axis];
  }
  return true;
}

static bool is_matrix(simulation *run, df_value value, const df_place *place, int inner, int outer) {
  const int64_t *shape = run->tensors[value->id].shape;
  return !run->tensors[value->id].count || ((shape[inner] == 1 || number(run, place->strides[inner]) == 1) &&
                                            (shape[outer] == 1 || number(run, place->strides[outer]) >= shape[inner]));
}

static void run_boundary(simulation *run, const df_step *step) {
  df_value node = step->nodes[0];
  for (int i = 0; i < node->operand_count; i++) {
    df_value operand = node->operands[i];
    const df_place *place = &step->operand_places[i];
    int rank = operand->rank;
    if (step->kind == DF_STEP_OPAQUE)
      require(run, steps_as_one(run, operand, place, rank, 1), "an opaque op's operand is not dense");
    else if (rank == 1)
      require(run, steps_as_one(run, operand, place, rank, 1), "a bias is not dense");
    else
      require(run,
              steps_as_one(run, operand, place, rank - 2, -1) && (is_matrix(run, operand, place, rank - 1, rank - 2) ||
                                                                  is_matrix(run, operand, place, rank - 2, rank - 1)),
              "cuBLAS cannot take an operand");
  }
  for (int i = step->kind == DF_STEP_OPAQUE; i < step->node_count; i++) {
    df_value result = step->nodes[i];
    const df_place *place = run->plan->places[result->id];
    require(run, steps_as_one(run, result, place, result->rank, 1), "a result is not dense");
    for (int64_t flat = 0; flat < run->tensors[result->id].count; flat++)
      store(run, result, place, flat, compute_boundary(run, result, flat));
  }
}

static void require_stored(simulation *run, df_value value, const df_place *place) {
  const tensor *state = &run->tensors[value->id];
  for (int64_t flat = 0; flat < state->count; flat++)
    require(run, load(run, value, place, flat) == state->expected[flat], "a chain loads a wrong element");
}

static bool is_among(df_value value, const df_value *values, int count) {
  while (count && values[count - 1] != value) count--;
  return count;
}

/* Hashes cannot follow its algebra. So this only sees that it has all that it needs. */
static void run_chain(simulation *run, const df_step *step) {
  const df_chain *chain = step->chain;
  for (const df_chain_matrix *matrix = chain->matrices; matrix < chain->matrices + DF_RESULT_MATRIX; matrix++) {
    int width = matrix->width_axis;
    require_stored(run, matrix->source, &matrix->place);
    require(run,
            width < 0 || run->tensors[matrix->source->id].shape[width] <= 1 ||
                number(run, matrix->place.strides[width]) == 1,
            "a chain's rows have gaps");
  }
  for (int i = 0; i < step->load_count; i++) require_stored(run, step->loads[i], run->plan->places[step->loads[i]->id]);
  for (const df_value *node = step->nodes; node < step->nodes + step->node_count; node++)
    for (int i = 0; i < (*node)->operand_count; i++) {
      df_value operand = (*node)->operands[i];
      bool is_matrix = false;
      for (const df_chain_matrix *matrix = chain->matrices; matrix < chain->matrices + DF_RESULT_MATRIX; matrix++)
        for (df_value way = matrix->value; way && !is_matrix; way = way == matrix->source ? NULL : df_chain_below(way))
          is_matrix = way == operand;
      require(run,
              is_matrix || df_is_immediate(operand) || is_among(operand, step->nodes, step->node_count) ||
                  is_among(operand, step->loads, step->load_count),
              "a chain lacks an operand");
    }
  const tensor *result = &run->tensors[chain->result->id];
  for (int64_t flat = 0; flat < result->count; flat++)
    store(run, chain->result, &step->roots[0].place, flat, result->expected[flat]);
}

static void run_step(simulation *run, const df_step *step) {
  (step->chain ? run_chain : step->root_count ? run_group : run_boundary)(run, step);
}

static void fill_buffers(simulation *run) {
  for (int i = 0; i < run->plan->buffer_count; i++) {
    const df_buffer *buffer = &run->plan->buffers[i];
    const tensor *value = &run->tensors[buffer->value->id];
    int64_t length = value->count ? number(run, buffer->length) : 0;
    run->buffers[i] = (memory){length, DF_NEW(&run->arena, uint64_t, length + 1), DF_NEW(&run->arena, int, length + 1)};
    for (int64_t flat = 0;
         flat < value->count && (buffer->kind == DF_BUFFER_INPUT || buffer->kind == DF_BUFFER_CONSTANT); flat++)
      store(run, buffer->value, run->plan->places[buffer->value->id], flat, value->expected[flat]);
  }
}

static void check_outputs(simulation *run) {
  int found = 0;
  for (int i = 0; i < run->plan->buffer_count; i++) {
    if (run->plan->buffers[i].kind != DF_BUFFER_OUTPUT) continue;
    const df_named_value *output = run->plan->graph->outputs.items[run->plan->buffers[i].index];
    df_value value = output->value;
    found++;
    df_dim strides[DF_MAX_RANK];
    df_scope *scope = run->plan->graph->scope;
    for (int axis = 0; axis < value->rank; axis++)
      strides[axis] = output->strides ? output->strides[axis]
                                      : df_dim_product(scope, value->rank - axis - 1, value->shape + axis + 1);
    df_place place = {i, df_dim_constant(scope, 0), strides};
    for (int64_t flat = 0; flat < run->tensors[value->id].count; flat++)
      require(run, load(run, value, &place, flat) == run->tensors[value->id].expected[flat], "an output is wrong");
  }
  require(run, found == run->plan->graph->outputs.count, "an output has no buffer");
}

const char *simulate(const df_plan *plan, const int64_t *symbols, bool *ran) {
  const df_graph *graph = plan->graph;
  for (int i = 0; i < df_scope_constraint_count(graph->scope); i++) {
    bool holds = false;
    df_condition_evaluate(graph->scope, df_scope_constraint(graph->scope, i), df_scope_symbol_count(graph->scope),
                          symbols, &holds);
    df_env_clear(graph->env);
    if (!holds) return NULL;
  }
  simulation run = {.plan = plan, .symbols = symbols, .arena = {.env = graph->env}, .step = -1};
  run.tensors = DF_NEW(&run.arena, tensor, graph->nodes.count);
  run.buffers = DF_NEW(&run.arena, memory, plan->buffer_count);
  *ran = true;
  for (int i = 0; i < graph->nodes.count && *ran; i++) *ran = evaluate(&run, graph->nodes.items[i]);
  if (*ran) {
    fill_buffers(&run);
    for (run.step = 0; run.step < plan->step_count; run.step++) run_step(&run, &plan->steps[run.step]);
    check_outputs(&run);
  }
  df_arena_free(&run.arena);
  return run.fault;
}
