/* One trial. The symbolic graph is planned and run on the device. The same text is read again with every size a number,
 * which gives the real shapes, and that graph goes to the reference evaluator with no planning or clean-up. */
#include "random.h"

#include "base/context.h"
#include "reference/array.h"
#include "reference/evaluate.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { GUARD_BYTES = 64, UNTOUCHED = 0xA5 };

/* The same bytes on the host and on the device. */
typedef struct buffer {
  df_array array; /* on the host */
  char *host, *device;
  size_t start, bytes;
} buffer;

typedef struct session {
  df_context *context;
  df_env *env;
  df_device *device;
  const program *code;
  const trial *setting;
  tally *totals;
  df_graph *graph, *fixed;
  const df_executable *executable;
  df_call *call;
  df_arena arena; /* for one trial */
  uint64_t state;
  int input_count, output_count;
  buffer buffers[2 * MOST_STATEMENTS]; /* the inputs, then the outputs */
  df_tensor tensors[2 * MOST_STATEMENTS];
} session;

#define FAIL(run, ...) df_fail((run)->env, DF_ERROR_HOST, __VA_ARGS__)

/* ---- Tensors */

static df_number random_number(session *run, df_dtype dtype, int special_odds) {
  static const double specials[] = {NAN, INFINITY, -INFINITY, -INFINITY, -0.0};
  uint64_t *state = &run->state;
  if (dtype == DF_BOOL) return (df_number){.integer = below(state, 2)};
  bool special = run->setting->specials && one_in(state, special_odds);
  int small = below(state, 9) - (dtype >= DF_U8 && dtype <= DF_U64 ? 0 : 4);
  if (!df_dtype_is_real(dtype)) return (df_number){.integer = special ? (int64_t)draw(state) : small};
  if (special) return (df_number){.real = ONE_OF(state, specials)};
  return (df_number){.real = run->setting->whole ? small : (double)(draw(state) >> 11) * 0x1p-51 - 2};
}

static void make_tensor(session *run, int index, const df_named_value *port) {
  buffer *memory = &run->buffers[index];
  df_array *array = &memory->array;
  bool input = index < run->input_count;
  *memory = (buffer){.array = {.dtype = port->value->dtype, .rank = port->value->rank}};
  for (int i = 0; i < array->rank; i++)
    array->shape[i] = evaluate(run->graph, port->value->shape[i], run->setting->sizes);
  df_array_make_dense(array);
  int64_t span = 1, before = 0;
  for (int i = 0; i < array->rank; i++) {
    if (port->strides) array->strides[i] = evaluate(run->graph, port->strides[i], run->setting->sizes);
    span += (array->shape[i] - 1) * llabs(array->strides[i]);
    if (array->strides[i] < 0) before -= (array->shape[i] - 1) * array->strides[i];
  }
  if (df_array_count(array) == 0) span = before = 0;
  size_t size = df_dtype_size(array->dtype), guard = input ? 0 : GUARD_BYTES;
  memory->start = guard + (run->setting->misaligned ? size * (size_t)below(&run->state, 4) : 0);
  memory->bytes = memory->start + (size_t)span * size + guard;
  memory->host = memset(DF_NEW(&run->arena, char, memory->bytes), UNTOUCHED, memory->bytes);
  int odds = 8 + below(&run->state, (int)span + 1);
  for (int64_t i = 0; input && i < span; i++)
    df_number_store(array->dtype, memory->host + memory->start + (size_t)i * size,
                    random_number(run, array->dtype, odds));
  memory->start += (size_t)before * size;
  array->data = memory->host + memory->start;

  run->tensors[index] = (df_tensor){array->data, DF_CPU, array->dtype, array->rank, array->shape, array->strides};
  if (input && port->by_value) return;
  memory->device = df_device_allocate(run->context, run->device, memory->bytes);
  if (!memory->device) return;
  df_device_write(run->context, run->device, memory->device, memory->host, memory->bytes, NULL);
  run->tensors[index].data = memory->device + memory->start;
  run->tensors[index].device = df_device_describe(run->device)->ordinal;
}

/* ---- The device */

static void count_word(tally *totals, const char *word) {
  while (atomic_flag_test_and_set(&totals->busy)) continue;
  int i = 0;
  while (i < totals->word_count && strcmp(totals->words[i].text, word) != 0) i++;
  if (i < DF_COUNT(totals->words)) {
    snprintf(totals->words[i].text, sizeof totals->words[i].text, "%s", word);
    totals->words[i].count++;
    totals->word_count += i == totals->word_count;
  }
  atomic_flag_clear(&totals->busy);
}

/* Counts the words of a description, each with its schedule, but for the numbers that only tune a kernel. */
static void count_variant(tally *totals, const char *variant) {
  char copy[512], word[40], *rest = copy;
  const char *schedule = NULL;
  snprintf(copy, sizeof copy, "%s", variant);
  for (char *part; (part = strsep(&rest, " "));) {
    const char *key = strsep(&part, "=,");
    bool tuning = part && *part >= '0' && *part <= '9' && strcmp(key, "index") != 0;
    if (strcmp(key, "then") == 0) {
      schedule = NULL;
    } else if (!schedule) {
      count_word(totals, schedule = key);
    } else if (!part) {
      snprintf(word, sizeof word, "%.15s:%.20s", schedule, key);
      count_word(totals, word);
    }
    for (const char *value; !tuning && (value = strsep(&part, ",")) && *value;) {
      snprintf(word, sizeof word, "%.15s=%.20s", key, value);
      count_word(totals, word);
    }
  }
}

static df_status copy_on_device(void *user, const df_opaque_call *call) {
  session *run = user;
  size_t bytes = df_dtype_size(call->inputs->dtype);
  for (int i = 0; i < call->inputs->rank; i++) bytes *= (size_t)call->inputs->shape[i];
  char *host = DF_NEW(&run->arena, char, bytes);
  if (!bytes) return DF_OK;
  df_device_read(run->context, run->device, host, call->inputs->data, bytes, call->stream);
  return df_device_write(run->context, run->device, call->outputs->data, host, bytes, call->stream);
}

/* Copies an input into an output's memory, if it may lie there, has room, and keeps its alignment and so its kernels.
 */
static bool move_into(session *run, int input, int output, df_tensor *moved) {
  const buffer *from = &run->buffers[input], *to = &run->buffers[run->input_count + output];
  if (moved->data != run->tensors[input].data || !df_array_count(&from->array) || !df_array_count(&to->array) ||
      from->start > to->start || from->bytes - from->start > to->bytes - to->start || (to->start - from->start) % 16 ||
      !df_executable_may_reuse(run->executable, output, input))
    return false;
  moved->data = to->device + to->start;
  return !df_device_write(run->context, run->device, (char *)moved->data - from->start, from->host, from->bytes, NULL);
}

/* Runs again with inputs in the outputs' memory, which must change no bit of a result. */
static void run_in_place(session *run, void *workspace, size_t workspace_bytes) {
  df_tensor inputs[MOST_STATEMENTS];
  memcpy(inputs, run->tensors, (size_t)run->input_count * sizeof *inputs);
  int moved = 0;
  for (int output = 0; output < run->output_count; output++) {
    int input = 0;
    while (input < run->input_count && !move_into(run, input, output, &inputs[input])) input++;
    moved += input < run->input_count;
  }
  if (!moved) return;
  count_word(run->totals, "in_place");
  df_call_bind(run->call, run->input_count, inputs);
  df_call_run(run->call, run->output_count, run->tensors + run->input_count, workspace, workspace_bytes, NULL);
  for (int output = 0; output < run->output_count && !df_failed(run->env); output++) {
    const buffer *memory = &run->buffers[run->input_count + output];
    char *again = DF_NEW(&run->arena, char, memory->bytes);
    df_device_read(run->context, run->device, again, memory->device, memory->bytes, NULL);
    df_cursor cursor = {.array = &memory->array};
    for (int64_t i = 0, offset, size = (int64_t)df_dtype_size(memory->array.dtype); i < df_array_count(&memory->array);
         i++) {
      df_cursor_offsets(&cursor, 1, &offset);
      if (memcmp(again + memory->start + offset * size, memory->array.data + offset * size, (size_t)size) != 0)
        FAIL(run, "element %lld of %s differs in place", (long long)i, df_graph_output(run->graph, output)->name);
    }
  }
}

/* A copy of a tensor as it was before the run. A scalar's is aligned otherwise. */
static char *copy_of(session *run, int index, int row, char **allocation) {
  const buffer *memory = &run->buffers[index];
  size_t shift = memory->array.rank ? 0 : (size_t)row * df_dtype_size(memory->array.dtype);
  char *bytes = index < run->input_count ? memory->host
                                         : memset(DF_NEW(&run->arena, char, memory->bytes), UNTOUCHED, memory->bytes);
  if (!memory->device) return NULL;
  *allocation = df_device_allocate(run->context, run->device, memory->bytes + shift);
  df_device_write(run->context, run->device, *allocation + shift, bytes, memory->bytes, NULL);
  return *allocation + shift + memory->start;
}

/* Runs again as a batch, on copies of the tensors, which must change no bit of a result. */
static void run_as_batch(session *run, void *workspace, size_t workspace_bytes) {
  enum { ROWS = 2 };
  int count = run->input_count + run->output_count;
  char *allocations[ROWS * 2 * MOST_STATEMENTS] = {0};
  void *addresses[ROWS * 2 * MOST_STATEMENTS];
  for (int i = 0; i < ROWS * count; i++) addresses[i] = copy_of(run, i % count, i / count, &allocations[i]);
  count_word(run->totals, "batch");
  df_call_run_batch(run->call, ROWS, addresses, workspace, workspace_bytes, NULL);
  for (int i = 0; i < ROWS * count && !df_failed(run->env); i++) {
    const buffer *memory = &run->buffers[i % count];
    if (i % count < run->input_count || !memory->device) continue;
    char *again = DF_NEW(&run->arena, char, memory->bytes);
    df_device_read(run->context, run->device, again, (char *)addresses[i] - memory->start, memory->bytes, NULL);
    if (memcmp(again, memory->host, memory->bytes) != 0)
      FAIL(run, "%s differs in a batch", df_graph_output(run->graph, i % count - run->input_count)->name);
  }
  for (int i = 0; i < ROWS * count; i++) df_device_release(run->device, allocations[i]);
}

/* Whether a bad index was reported. */
static bool run_on_device(session *run, df_text *variants) {
  const df_tensor *outputs = run->tensors + run->input_count;
  set_sizes(run->call, run->setting->sizes);
  if (df_call_bind(run->call, run->input_count, run->tensors) != DF_OK) return false;
  int command_count = df_call_choose(run->call, run->output_count, outputs);
  for (int i = 0; i < command_count; i++) {
    const df_command *command = df_call_command(run->call, i);
    const char *variant = command->kind == DF_COMMAND_KERNEL ? command->variant
                          : command->product                 ? "matmul"
                                                             : "opaque";
    count_variant(run->totals, variant);
    df_text_printf(variants, "\n#   %s", variant);
  }
  size_t bytes = df_call_workspace_bytes(run->call);
  void *workspace = df_device_allocate(run->context, run->device, bytes);
  char *junk = memset(DF_NEW(&run->arena, char, bytes), 0xFF, bytes);
  df_device_write(run->context, run->device, workspace, junk, bytes, NULL);
  bool bad_index = df_call_run(run->call, run->output_count, outputs, workspace, bytes, NULL) == DF_OK &&
                   df_call_check(run->call, NULL) == DF_ERROR_INDEX;
  if (bad_index) df_context_clear(run->context);
  for (buffer *output = run->buffers + run->input_count; outputs < run->tensors + run->input_count + run->output_count;
       output++, outputs++)
    if (!df_failed(run->env))
      df_device_read(run->context, run->device, output->host, output->device, output->bytes, NULL);
  if (!bad_index && !df_failed(run->env) && command_count <= 1) run_as_batch(run, workspace, bytes);
  if (!bad_index && !df_failed(run->env)) run_in_place(run, workspace, bytes);
  df_device_release(run->device, workspace);
  return bad_index;
}

/* ---- The reference */

static void compare_shapes(session *run) {
  for (int i = 0; i < run->code->count; i++) {
    df_value inferred = program_value(run->graph, i), real = program_value(run->fixed, i);
    for (int axis = 0; inferred && axis < inferred->rank; axis++)
      if (real->rank != inferred->rank || evaluate(run->graph, inferred->shape[axis], run->setting->sizes) !=
                                              evaluate(run->fixed, real->shape[axis], run->setting->sizes)) {
        FAIL(run, "v%d is %s, but was inferred as %s", i, df_show_shape(run->fixed, real->rank, real->shape),
             df_show_shape(run->graph, inferred->rank, inferred->shape));
        return;
      }
  }
}

static df_status copy_on_host(void *user, df_value node, const df_reference_tensor *from,
                              const df_reference_tensor *to) {
  (void)user;
  memcpy(to->data, from->data, (size_t)df_constant_count(node->operands[0]) * df_dtype_size(node->operands[0]->dtype));
  return DF_OK;
}

/* Folding may leave a gather unused at these sizes, and a bad index in it is still one. */
static void keep_gathers(df_graph *graph) {
  df_value total = df_real(graph, DF_F32, 0);
  for (int id = 0, count = graph->nodes.count; id < count; id++) {
    df_value node = graph->nodes.items[id];
    if (node->kind == DF_NODE_GATHER)
      total = df_add(graph, total,
                     df_reduce_over(graph, DF_SUM, df_cast(graph, node, DF_F32), (1U << node->rank) - 1, false));
  }
  df_output(graph, "gathers", total, NULL);
}

/* Gives each output two tensors: its elements and their bounds. Whether a bad index was reported. */
static bool run_reference(session *run, df_reference_tensor *results) {
  df_graph *fixed = run->fixed;
  df_value *bounds = add_bounds(fixed, has_chain(run->graph));
  df_reference_tensor inputs[MOST_STATEMENTS];
  for (int i = 0; i < run->input_count; i++)
    inputs[i] = (df_reference_tensor){.data = run->buffers[i].array.data, .strides = run->buffers[i].array.strides};
  for (int i = 0; i < 2 * run->output_count; i++) {
    df_value value = df_graph_find(fixed, df_graph_output(run->graph, i / 2)->name);
    df_value bound = bounds[value->id] ? bounds[value->id] : df_real(fixed, DF_F64, 0);
    if (df_dtype_is_half(value->dtype)) value = df_cast(fixed, value, DF_F32); /* an output would be rounded */
    char name[24];
    snprintf(name, sizeof name, "result%d", i);
    df_output(fixed, name, i % 2 ? df_broadcast(fixed, bound, df_value_rank(value), df_value_shape(value)) : value,
              NULL);
    results[i] = (df_reference_tensor){
        .data = DF_NEW(&run->arena, double, df_array_count(&run->buffers[run->input_count + i / 2].array))};
  }
  free(bounds);
  keep_gathers(fixed);
  results[2 * run->output_count] = (df_reference_tensor){.data = DF_NEW(&run->arena, float, 1)};
  df_reference_call call = {
      .symbols = run->setting->sizes, .inputs = inputs, .outputs = results, .run_opaque = copy_on_host};
  bool bad_index = !df_failed(run->env) && df_reference_run(run->env, fixed, &call) == DF_ERROR_INDEX;
  if (bad_index) df_context_clear(run->context);
  return bad_index;
}

static bool agrees(df_dtype dtype, df_number got, df_number wanted, double bound) {
  if (isinf(bound)) return true;
  if (!df_dtype_is_real(dtype)) return got.integer == wanted.integer;
  return got.real == wanted.real || (isnan(got.real) && isnan(wanted.real)) || fabs(got.real - wanted.real) <= bound;
}

static double as_real(df_dtype dtype, df_number number) {
  return df_dtype_is_real(dtype) ? number.real : (double)number.integer;
}

static void compare_output(session *run, int index, const df_reference_tensor *results) {
  buffer *memory = &run->buffers[run->input_count + index];
  const char *name = df_graph_output(run->graph, index)->name;
  df_dtype dtype = memory->array.dtype, held = df_dtype_is_half(dtype) ? DF_F32 : dtype;
  df_cursor cursor = {.array = &memory->array};
  int64_t count = df_array_count(&memory->array), exact = 0, unchecked = 0;
  for (int64_t i = 0, offset; i < count; i++) {
    df_cursor_offsets(&cursor, 1, &offset);
    df_number got = df_array_load(&memory->array, offset);
    df_number wanted = df_number_load(held, (char *)results[0].data + (size_t)i * df_dtype_size(held));
    double bound = ((const double *)results[1].data)[i];
    exact += bound == 0;
    unchecked += isinf(bound) != 0;
    if (!agrees(dtype, got, wanted, bound)) {
      FAIL(run, "element %lld of %s is %.17g, not %.17g within %g", (long long)i, name, as_real(dtype, got),
           as_real(dtype, wanted), bound);
      return;
    }
    memset(memory->array.data + offset * (int64_t)df_dtype_size(dtype), UNTOUCHED, df_dtype_size(dtype));
  }
  for (size_t i = 0; i < memory->bytes; i++)
    if ((unsigned char)memory->host[i] != UNTOUCHED)
      FAIL(run, "byte %lld of %s belongs to no element, but was written", (long long)(i - memory->start), name);
  run->totals->elements += count;
  run->totals->exact_elements += exact;
  run->totals->unchecked_elements += unchecked;
}

static void run_trial(session *run, df_text *variants) {
  run->state = run->setting->seed;
  run->fixed = df_graph_parse(run->context, program_text(run->code, run->setting->sizes, false), NULL);
  if (df_fail_within(run->env, "with its sizes fixed: ") == DF_OK) compare_shapes(run);
  int made = 0;
  for (; made < run->input_count + run->output_count && !df_failed(run->env); made++)
    make_tensor(run, made,
                made < run->input_count ? df_graph_input(run->graph, made)
                                        : df_graph_output(run->graph, made - run->input_count));
  df_reference_tensor results[2 * MOST_STATEMENTS + 1];
  bool flagged = !df_failed(run->env) && run_on_device(run, variants);
  if (!df_failed(run->env) && !run_reference(run, results) && flagged)
    FAIL(run, "a bad index was reported, but there is none");
  for (int i = 0; i < run->output_count && !df_failed(run->env); i++) compare_output(run, i, &results[2 * (size_t)i]);
  for (int i = 0; i < made; i++) df_device_release(run->device, run->buffers[i].device);
  df_arena_free(&run->arena);
  df_graph_free(run->fixed);
  run->totals->trials++;
}

static df_graph *load(df_context *context, const program *code, const trial *first) {
  df_graph *graph = df_graph_parse(context, program_text(code, code->fixed ? first->sizes : NULL, true), NULL);
  if (!graph || !code->reprinted) return graph;
  char *text = df_graph_text(graph);
  df_graph_free(graph);
  graph = df_graph_parse(context, text, NULL);
  df_string_free(context, text);
  return graph;
}

static bool sizes_recur(const trial *trials, int index) {
  for (int i = 0; i < index; i++)
    if (memcmp(trials[i].sizes, trials[index].sizes, sizeof trials->sizes) == 0) return true;
  return false;
}

int run_trials(const program *code, const trial *trials, int count, df_device *device, tally *totals,
               char why[DF_MESSAGE_BYTES]) {
  df_context *context = df_context_new(NULL);
  df_env spare;
  df_env_init(&spare, NULL);
  session run = {
      .context = context, .env = &context->env, .device = device, .code = code, .totals = totals, .arena.env = &spare};
  run.graph = load(context, code, trials);
  run.input_count = df_graph_input_count(run.graph);
  run.output_count = df_graph_output_count(run.graph);
  df_plan *plan = df_plan_new(run.graph, NULL);
  df_executable *executable =
      df_executable_new(plan, device,
                        &(df_executable_options){.size = sizeof(df_executable_options),
                                                 .native_commands = true,
                                                 .most_fused_rows = trials->seed % 3 ? INT32_MAX : 0,
                                                 .run_opaque = copy_on_device,
                                                 .user = &run});
  run.executable = executable;
  run.call = df_call_new(context, executable);
  df_text variants = {.env = &spare};
  int index = 0;
  for (; run.call && index < count; index++) {
    run.setting = &trials[index];
    df_text_free(&variants);
    if (!draw_candidates(context, executable, run.setting) && !df_failed(run.env)) continue;
    if (sizes_recur(trials, index)) { /* the call remembers the candidates that they had */
      df_call_free(run.call);
      run.call = df_call_new(context, executable);
    }
    run_trial(&run, &variants);
    if (df_failed(run.env)) break;
  }
  if (!df_failed(run.env)) index = -1;
  snprintf(why, DF_MESSAGE_BYTES, "%.600s%.400s", run.env->message, df_text_string(&variants));
  df_text_free(&variants);
  df_call_free(run.call);
  df_executable_free(executable);
  df_plan_free(plan);
  df_graph_free(run.graph);
  df_context_free(context);
  return index;
}
