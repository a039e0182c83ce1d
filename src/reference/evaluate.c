/* Each node in turn becomes an array, which is dropped after its last use. Layout ops are views, as in numpy. */
#include "reference/evaluate.h"

#include "base/entropy.h"
#include "base/text.h"
#include "reference/library.h"
#include "reference/product.h"
#include "shape/formulas.h"

#include <math.h>
#include <string.h>

typedef struct node_state {
  df_array *array; /* while the value is alive */
  int uses_left;
  bool is_output;
  int *sizes; /* formula entries: the shape, then the node's one other dim */
} node_state;

typedef struct evaluator {
  df_env *env;
  const df_graph *graph;
  const df_reference_call *call;
  df_arena arena;
  node_state *states; /* by node id */
  df_formulas formulas;
  int64_t *dims;
  bool bad_index;
} evaluator;

static const df_array *operand(const evaluator *run, df_value node, int index) {
  return run->states[node->operands[index]->id].array;
}

static int64_t other_dim(const evaluator *run, df_value node) {
  return run->dims[run->states[node->id].sizes[node->rank]];
}

/* With no memory yet, and with the type that the value is computed in. */
static df_array shaped(const evaluator *run, df_value node) {
  df_array array = {.dtype = df_dtype_is_half(node->dtype) ? DF_F32 : node->dtype, .rank = node->rank};
  for (int i = 0; i < node->rank; i++) array.shape[i] = run->dims[run->states[node->id].sizes[i]];
  df_array_make_dense(&array);
  return array;
}

static df_array borrowed(const evaluator *run, df_value node, df_reference_tensor tensor) {
  df_array array = shaped(run, node);
  array.dtype = node->dtype;
  array.data = tensor.data;
  for (int i = 0; tensor.strides && i < node->rank; i++) array.strides[i] = tensor.strides[i];
  return array;
}

/* ---- Layout */

static df_array view(evaluator *run, df_value node) {
  const df_array *x = operand(run, node, 0);
  df_array result = shaped(run, node);
  df_array base = node->kind == DF_NODE_RESHAPE && !df_array_is_dense(x) ? df_array_converted(run->env, x, x->dtype)
                                                                         : df_array_share(x);
  result.dtype = base.dtype;
  result.data = base.data;
  result.memory = base.memory;
  result.offset = base.offset;
  for (int i = 0; i < node->rank; i++) {
    int from = i - (node->rank - x->rank);
    if (node->kind == DF_NODE_TRANSPOSE) result.strides[i] = x->strides[node->as.permutation[i]];
    if (node->kind == DF_NODE_BROADCAST) result.strides[i] = from < 0 || x->shape[from] == 1 ? 0 : x->strides[from];
    if (node->kind == DF_NODE_WINDOW) result.strides[i] = x->strides[i - (i > node->as.window.axis)];
    if (node->kind == DF_NODE_SLICE) result.strides[i] = x->strides[i];
  }
  if (node->kind == DF_NODE_WINDOW) {
    int axis = node->as.window.axis;
    result.strides[axis] *= result.shape[axis] > 1 ? node->as.window.stride : 0;
    result.strides[axis + 1] *= result.shape[axis + 1] > 1 ? node->as.window.dilation : 0;
  }
  if (node->kind == DF_NODE_SLICE && df_array_count(&result)) {
    int axis = node->as.slice.axis;
    result.offset += other_dim(run, node) * x->strides[axis];
    result.strides[axis] *= result.shape[axis] > 1 ? node->as.slice.step : 0;
  }
  return result;
}

static void copy_into(const df_array *part, const df_array *whole, int axis, int64_t start) {
  df_array window = *whole;
  window.shape[axis] = part->shape[axis];
  window.offset += start * whole->strides[axis];
  df_array_copy(part, &window);
}

static void concat(const evaluator *run, df_value node, const df_array *result) {
  int64_t start = 0;
  for (int i = 0; i < node->operand_count; i++) {
    copy_into(operand(run, node, i), result, node->as.axis, start);
    start += operand(run, node, i)->shape[node->as.axis];
  }
}

static void gather(evaluator *run, df_value node, const df_array *result) {
  const df_array *x = operand(run, node, 0), *indices = operand(run, node, 1);
  int axis = node->as.axis;
  df_array firsts = *x; /* for each element of the result, the one of x that index 0 would take */
  firsts.shape[axis] = result->shape[axis];
  firsts.strides[axis] = 0;
  df_cursor first = {.array = &firsts}, index = {.array = indices}, target = {.array = result};
  for (int64_t left = df_array_count(result); left > 0; left -= DF_BLOCK) {
    int count = df_block_length(left);
    int64_t offsets[DF_BLOCK];
    df_number numbers[DF_BLOCK];
    df_cursor_offsets(&first, count, offsets);
    df_cursor_read(&index, count, numbers);
    for (int i = 0; i < count; i++) {
      int64_t at = numbers[i].integer;
      if (at < 0 && indices->dtype != DF_U64) at += x->shape[axis];
      bool inside = at >= 0 && at < x->shape[axis];
      numbers[i] = inside ? df_array_load(x, offsets[i] + at * x->strides[axis]) : (df_number){0};
      run->bad_index |= !inside;
    }
    df_cursor_write(&target, count, numbers);
  }
}

/* ---- Arithmetic */

static void count_from(int64_t first, const df_array *result) {
  for (int64_t i = 0, count = df_array_count(result); i < count; i++) ((int64_t *)result->data)[i] = first + i;
}

static void elementwise(const evaluator *run, df_value node, const df_array *result) {
  int arity = node->operand_count;
  df_dtype given = node->operands[arity - 1]->dtype;
  df_cursor sources[DF_MOST_ARITY], target = {.array = result};
  for (int i = 0; i < arity; i++) sources[i] = (df_cursor){.array = operand(run, node, i)};
  df_number in[DF_MOST_ARITY][DF_BLOCK] = {0}, out[DF_BLOCK];
  for (int64_t left = df_array_count(result); left > 0; left -= DF_BLOCK) {
    int count = df_block_length(left);
    for (int i = 0; i < arity; i++) df_cursor_read(&sources[i], count, in[i]);
    const df_number *operands[] = {in[0], in[1], in[2]};
    if (!df_is_host_op(node))
      df_op_apply_each(node->as.op, given, node->dtype, count, operands, out);
    else if (df_host_op_apply_each(run->env, node, count, operands, out))
      return;
    df_cursor_write(&target, count, out);
  }
}

static df_array with_axes_last(const df_array *array, uint32_t axes) {
  df_array turned = *array;
  for (int last = 0, to = 0; last < 2; last++)
    for (int i = 0; i < array->rank; i++)
      if ((int)(axes >> i & 1) == last) {
        turned.shape[to] = array->shape[i];
        turned.strides[to++] = array->strides[i];
      }
  return turned;
}

typedef struct total {
  df_number value;
  int64_t count, position; /* of the elements so far, and of the extreme among them */
  double lost;             /* what rounding has left out of a real sum, so that the sums of f64 are an oracle too */
} total;

static df_number value_of(const total *so_far) {
  return so_far->lost != 0 && isfinite(so_far->lost) ? (df_number){.real = so_far->value.real + so_far->lost}
                                                     : so_far->value;
}

static total empty_total(df_reduction kind, df_dtype dtype) {
  bool real = df_dtype_is_real(dtype), largest = kind == DF_MAX || kind == DF_ARGMAX;
  if (!largest && kind != DF_MIN && kind != DF_ARGMIN) {
    int one = kind == DF_PRODUCT || kind == DF_ALL;
    return (total){.value = real ? (df_number){.real = one} : (df_number){.integer = one}};
  }
  if (real) return (total){.value.real = largest ? -INFINITY : INFINITY};
  uint64_t most = dtype == DF_BOOL ? 1 : UINT64_MAX >> (64 - 8 * df_dtype_size(dtype) + df_dtype_is_signed(dtype));
  return (total){.value.integer = (int64_t)(!largest ? most : df_dtype_is_signed(dtype) ? ~most : 0)};
}

static inline void take_in(total *so_far, df_reduction kind, df_dtype dtype, df_number x) {
  static const df_op ops[] = {[DF_SUM] = DF_OP_ADD, [DF_MEAN] = DF_OP_ADD,  [DF_PRODUCT] = DF_OP_MUL,
                              [DF_MAX] = DF_OP_MAX, [DF_MIN] = DF_OP_MIN,   [DF_ANY] = DF_OP_OR,
                              [DF_ALL] = DF_OP_AND, [DF_ARGMAX] = DF_OP_LT, [DF_ARGMIN] = DF_OP_GT};
  bool real = df_dtype_is_real(dtype);
  df_dtype wide = real ? DF_F64 : dtype;
  if (real && kind <= DF_MEAN) { /* by far the most common */
    double before = so_far->value.real, after = so_far->value.real += x.real, taken = after - before;
    so_far->lost += (before - (after - taken)) + (x.real - taken);
    so_far->count++;
    return;
  }
  df_number result = df_op_apply(ops[kind], wide, kind >= DF_ARGMAX ? DF_BOOL : wide, (df_number[]){so_far->value, x});
  if (kind < DF_ARGMAX) {
    so_far->value = result;
  } else if (result.integer || (real && isnan(x.real) && !isnan(so_far->value.real))) {
    so_far->value = x;
    so_far->position = so_far->count;
  }
  so_far->count++;
}

static void reduce(const evaluator *run, df_value node, const df_array *result) {
  df_reduction kind = node->as.reduce.kind;
  df_array rows = with_axes_last(operand(run, node, 0), node->as.reduce.axes);
  df_cursor source = {.array = &rows}, target = {.array = result};
  int64_t row_count = df_array_count(result);
  for (int64_t row = 0; row < row_count; row++) {
    total so_far = empty_total(kind, rows.dtype);
    for (int64_t left = df_array_count(&rows) / row_count; left > 0; left -= DF_BLOCK) {
      df_number numbers[DF_BLOCK];
      df_cursor_read(&source, df_block_length(left), numbers);
      for (int i = 0; i < df_block_length(left); i++) take_in(&so_far, kind, rows.dtype, numbers[i]);
    }
    so_far.value = value_of(&so_far);
    if (kind == DF_MEAN) so_far.value.real /= (double)so_far.count;
    if (kind >= DF_ARGMAX) so_far.value.integer = so_far.position;
    df_cursor_write(&target, 1, &so_far.value);
  }
}

static void scan(const evaluator *run, df_value node, const df_array *result) {
  df_array rows = with_axes_last(operand(run, node, 0), 1U << node->as.axis);
  df_array sums = with_axes_last(result, 1U << node->as.axis);
  df_cursor source = {.array = &rows}, target = {.array = &sums};
  total so_far = {0};
  for (int64_t left = df_array_count(result); left > 0; left -= DF_BLOCK) {
    df_number numbers[DF_BLOCK];
    df_cursor_read(&source, df_block_length(left), numbers);
    for (int i = 0; i < df_block_length(left); i++) {
      if (so_far.count == result->shape[node->as.axis]) so_far = (total){0};
      take_in(&so_far, DF_SUM, rows.dtype, numbers[i]);
      numbers[i] = value_of(&so_far);
    }
    df_cursor_write(&target, df_block_length(left), numbers);
  }
}

/* Dense, and rounded to the node's type. */
static df_array factor(evaluator *run, df_value node, int index) {
  const df_array *x = operand(run, node, index);
  return x->dtype == node->dtype && df_array_is_dense(x) ? df_array_share(x)
                                                         : df_array_converted(run->env, x, node->dtype);
}

static void matmul(evaluator *run, df_value node, const df_array *result) {
  df_array factors[DF_MOST_ARITY] = {0};
  for (int i = 0; i < node->operand_count; i++) factors[i] = factor(run, node, i);
  if (!df_failed(run->env)) df_reference_product(run->env, node->as.epilogue, factors, result);
  for (int i = 0; i < node->operand_count; i++) df_array_drop(run->env, &factors[i]);
}

/* ---- Nodes */

static void fail_at_opaque(evaluator *run, df_value node, df_status status, const char *cause) {
  df_text name = {.env = run->env};
  df_text_quote(&name, node->as.opaque->name);
  df_fail(run->env, status, "the opaque op %s %s", df_text_string(&name), cause);
  df_text_free(&name);
}

static df_array *keep(evaluator *run, df_value node, df_array array) {
  df_array *kept = df_allocate(run->env, 1, sizeof *kept);
  if (kept)
    *kept = array;
  else
    df_array_drop(run->env, &array);
  return run->states[node->id].array = kept;
}

static void forget(evaluator *run, node_state *value) {
  if (value->array) df_array_drop(run->env, value->array);
  df_release(run->env, value->array);
  value->array = NULL;
}

static void evaluate_dims(evaluator *run) {
  if (!df_failed(run->env) && !df_formulas_evaluate(&run->formulas, run->call->symbols, run->dims))
    df_fail(run->env, DF_ERROR_LIMIT, "a size overflows 64 bits");
}

static void learn_sizes(evaluator *run, df_value node, const df_reference_tensor *operands) {
  if (!df_failed(run->env) && run->call->learn_sizes && run->call->learn_sizes(run->call->user, node, operands))
    evaluate_dims(run);
}

static void read_size(evaluator *run, df_value node, const df_array *value) {
  learn_sizes(run, node, &(df_reference_tensor){.data = value->data});
  int64_t size = df_array_load(value, 0).integer;
  if (!df_failed(run->env) && size != other_dim(run, node))
    df_fail(run->env, DF_ERROR_SHAPE, DF_WRONG_SIZE_FORMAT, df_symbol_of(node->as.library->symbol)->name,
            (long long)size, (long long)other_dim(run, node));
}

static void give_seed(const evaluator *run, const df_array *result) {
  uint64_t seed = run->call->random_seed ? run->call->random_seed : df_new_seed(run->env);
  memcpy(result->data, &seed, sizeof seed);
}

static void library(evaluator *run, df_value node, const df_array *result) {
  df_array copies[DF_MOST_ARITY] = {0};
  for (int i = 0; i < node->operand_count; i++)
    copies[i] = df_array_converted(run->env, operand(run, node, i), node->operands[i]->dtype);
  if (!df_failed(run->env) && df_is_library_op(node, DF_LIBRARY_READ_SIZE)) read_size(run, node, copies);
  if (df_is_library_op(node, DF_LIBRARY_RANDOM_SEED)) give_seed(run, result);
  if (!df_failed(run->env)) run->bad_index |= !df_reference_library(run->env, node->as.library, copies, result);
  for (int i = 0; i < node->operand_count; i++) df_array_drop(run->env, &copies[i]);
}

static void opaque(evaluator *run, df_value node) {
  int given = node->operand_count, count = given + node->as.opaque->result_count;
  df_array *copies = DF_NEW(&run->arena, df_array, given);
  df_reference_tensor *tensors = DF_NEW(&run->arena, df_reference_tensor, count);
  for (int i = 0; i < count && !df_failed(run->env); i++) {
    df_array *array = &copies[i < given ? i : 0];
    if (i == given) learn_sizes(run, node, tensors);
    if (df_failed(run->env)) break;
    if (i < given) {
      *array = df_array_converted(run->env, operand(run, node, i), node->operands[i]->dtype);
    } else {
      df_value result = run->graph->nodes.items[node->id + 1 + i - given];
      array = keep(run, result, borrowed(run, result, (df_reference_tensor){0}));
      if (array) df_array_allocate(run->env, array);
    }
    if (array) tensors[i] = (df_reference_tensor){array->data, array->strides, array->shape};
  }
  if (!df_failed(run->env) && run->call->run_opaque(run->call->user, node, tensors, tensors + given) != DF_OK)
    fail_at_opaque(run, node, DF_ERROR_HOST, "failed");
  for (int i = 0; copies && i < given; i++) df_array_drop(run->env, &copies[i]);
}

static df_array compute(evaluator *run, df_value node) {
  df_array result = shaped(run, node);
  bool is_chained = node->kind == DF_NODE_MATMUL && run->call->rounded && !run->call->rounded[node->id];
  if (node->kind >= DF_NODE_MATMUL && !is_chained) result.dtype = node->dtype;
  if (!df_array_allocate(run->env, &result)) return result;
  switch (node->kind) {
  case DF_NODE_DIM: count_from(other_dim(run, node), &result); break;
  case DF_NODE_IOTA: count_from(0, &result); break;
  case DF_NODE_ELEMENTWISE: elementwise(run, node, &result); break;
  case DF_NODE_CONCAT: concat(run, node, &result); break;
  case DF_NODE_GATHER: gather(run, node, &result); break;
  case DF_NODE_REDUCE: reduce(run, node, &result); break;
  case DF_NODE_SCAN: scan(run, node, &result); break;
  case DF_NODE_MATMUL: matmul(run, node, &result); break;
  case DF_NODE_LIBRARY: library(run, node, &result); break;
  default:
    df_array_copy(operand(run, node, 1), &result);
    copy_into(operand(run, node, 0), &result, node->as.pad.axis, other_dim(run, node));
  }
  return result;
}

static df_array evaluate(evaluator *run, df_value node) {
  switch (node->kind) {
  case DF_NODE_INPUT: return borrowed(run, node, run->call->inputs[node->as.input.index]);
  case DF_NODE_CONSTANT:
    return borrowed(run, node, (df_reference_tensor){.data = (void *)df_constant_data(run->env, node)});
  case DF_NODE_RESHAPE:
  case DF_NODE_TRANSPOSE:
  case DF_NODE_BROADCAST:
  case DF_NODE_WINDOW:
  case DF_NODE_SLICE: return view(run, node);
  default: return compute(run, node);
  }
}

static void run_node(evaluator *run, df_value node) {
  node_state *value = &run->states[node->id];
  if (node->kind == DF_NODE_OPAQUE)
    opaque(run, node);
  else if (node->kind != DF_NODE_RESULT)
    keep(run, node, evaluate(run, node));
  df_array *array = value->array;
  bool rounded = value->is_output || (run->call->rounded && run->call->rounded[node->id]);
  if (!df_failed(run->env) && array &&
      ((rounded && array->dtype != node->dtype) || (value->is_output && !array->memory))) {
    df_array copy = df_array_converted(run->env, array, node->dtype);
    df_array_drop(run->env, array);
    *array = copy;
  }
  for (int i = 0; i < node->operand_count; i++) {
    node_state *used = &run->states[node->operands[i]->id];
    if (--used->uses_left == 0 && !used->is_output) forget(run, used);
  }
}

/* ---- The whole graph */

static df_dim other_dim_of(df_value node) {
  if (node->kind == DF_NODE_DIM) return node->as.dim;
  if (node->kind == DF_NODE_LIBRARY) return node->as.library->symbol;
  if (node->kind == DF_NODE_SLICE) return node->as.slice.start;
  return node->kind == DF_NODE_PAD ? node->as.pad.before : NULL;
}

static void prepare_node(evaluator *run, df_formulas *formulas, df_value node) {
  if (node->kind == DF_NODE_OPAQUE && !run->call->run_opaque)
    fail_at_opaque(run, node, DF_ERROR_UNSUPPORTED, "can only be run by a host");
  if (node->kind != DF_NODE_OPAQUE && (node->rank == DF_UNKNOWN_RANK || node->dtype == DF_NO_DTYPE))
    df_fail(run->env, DF_ERROR_UNSUPPORTED, "a value of unknown type or rank cannot be computed");
  int *sizes = run->states[node->id].sizes = DF_NEW(&run->arena, int, node->rank + 1);
  if (df_failed(run->env)) return;
  for (int i = 0; i < node->rank; i++) sizes[i] = df_formulas_add(formulas, node->shape[i]);
  if (other_dim_of(node)) sizes[node->rank] = df_formulas_add(formulas, other_dim_of(node));
  for (int i = 0; i < node->operand_count; i++) run->states[node->operands[i]->id].uses_left++;
}

static void run_graph(evaluator *run, const bool *needed) {
  const df_graph *graph = run->graph;
  run->formulas.arena = &run->arena;
  for (int id = 0; id < graph->nodes.count && !df_failed(run->env); id++)
    if (needed[id]) prepare_node(run, &run->formulas, graph->nodes.items[id]);
  for (int i = 0; i < graph->outputs.count; i++) run->states[graph->outputs.items[i]->value->id].is_output = true;
  run->dims = DF_NEW(&run->arena, int64_t, run->formulas.steps.count);
  evaluate_dims(run);

  for (int id = 0; id < graph->nodes.count && !df_failed(run->env); id++)
    if (needed[id]) run_node(run, graph->nodes.items[id]);
  if (!df_failed(run->env) && run->call->place_outputs) run->call->place_outputs(run->call->user);
  for (int i = 0; i < graph->outputs.count && !df_failed(run->env); i++) {
    df_value value = graph->outputs.items[i]->value;
    df_array output = borrowed(run, value, run->call->outputs[i]);
    df_array_copy(run->states[value->id].array, &output);
  }
  if (run->bad_index) df_fail(run->env, DF_ERROR_INDEX, "a gather's index is out of range");
}

df_status df_reference_run(df_env *env, const df_graph *graph, const df_reference_call *call) {
  evaluator run = {.env = env, .graph = graph, .call = call, .arena.env = env};
  bool *needed = df_graph_needed(env, graph);
  run.states = DF_NEW(&run.arena, node_state, graph->nodes.count);
  if (needed && run.states) run_graph(&run, needed);
  for (int id = 0; run.states && id < graph->nodes.count; id++) forget(&run, &run.states[id]);
  df_release(env, needed);
  df_arena_free(&run.arena);
  return env->status;
}
