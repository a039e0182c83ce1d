/* Each question is computed from the inputs by a plan of its own, so what it shares with later ones is computed again.
 */
#include "runtime/call.h"

#include "base/context.h"
#include "base/entropy.h"
#include "reference/evaluate.h"

#include <string.h>

bool df_plan_can_be_read_again(const df_plan *plan) {
  const df_outcomes *outcomes = &plan->graph->original->outcomes;
  return outcomes->read_again && outcomes->input_count == plan->graph->inputs.count &&
         outcomes->output_count == plan->graph->outputs.count;
}

static void list_assumptions(df_arena *arena, const df_plan *plan, df_inheritance *made) {
  const df_graph *read = plan->graph->original;
  if (df_scope_constraint_count(read->scope) == read->outcomes.constraint_count) return;
  df_table models_own = {0};
  for (int i = 0; i < read->outcomes.constraint_count; i++) {
    df_condition condition = df_scope_constraint(read->scope, i);
    df_table_set(&models_own, arena, &condition, sizeof condition, condition);
  }
  for (int i = 0; i < df_scope_constraint_count(plan->scope); i++) {
    df_condition condition = df_scope_constraint(plan->graph->scope, i);
    if (!df_table_find(&models_own, &condition, sizeof condition))
      (void)DF_PUSH(arena, &made->assumptions, df_condition_text(read->scope, condition));
  }
}

df_inheritance df_inheritance_of(df_arena *arena, const df_plan *plan) {
  const df_graph *read = plan->graph->original;
  df_inheritance made = {0};
  df_table seen = {0};
  for (int i = 0; i < read->inputs.count; i++) {
    df_value input = read->inputs.items[i]->value;
    for (int axis = 0; axis < input->rank; axis++) df_symbols_of_dim(arena, &seen, &made.symbols, input->shape[axis]);
  }
  list_assumptions(arena, plan, &made);
  return made;
}

df_executable *df_executable_again(df_env *env, const df_executable *first, const df_rereading *how) {
  const df_graph *read = first->plan->graph->original;
  df_context *context = df_context_new(&first->allocator);
  if (!context) df_fail(env, DF_ERROR_MEMORY, "out of memory");
  df_rereading whole = *how;
  whole.assumption_count = first->inheritance.assumptions.count;
  whole.assumptions = first->inheritance.assumptions.items;
  df_graph *graph = context ? read->outcomes.read_again(read, context, &whole) : NULL;
  df_plan *plan = df_plan_new(graph, NULL);
  df_executable *executable = df_executable_of_plan(plan, first->device, &first->options);
  if (executable) executable->lender = df_plan_retain(first->plan);
  if (executable) executable->is_outcome = how->asks;
  df_plan_free(plan);
  df_graph_free(graph);
  if (context) df_fail_from(env, &context->env);
  df_context_free(context);
  return executable;
}

/* ---- Lists of outcomes */

static void drop(const df_env *env, df_outcome *outcome) {
  df_call_free(outcome->call);
  df_executable_free(outcome->executable);
  df_release(env, outcome->answers);
}

void df_outcome_list_free(const df_env *env, df_outcome_list *list) {
  for (int i = 0; list && i < list->count; i++) drop(env, &list->items[i]);
  df_release(env, list);
}

static df_outcome *put_first(df_outcome_list *list, int from, df_outcome outcome) {
  memmove(list->items + 1, list->items, (size_t)from * sizeof outcome);
  list->items[0] = outcome;
  return list->items;
}

static df_outcome *find(df_outcome_list *list, const df_rereading *key) {
  for (int i = 0; list && i < list->count; i++)
    if (list->items[i].answer_count == key->answer_count &&
        (!key->answer_count ||
         !memcmp(list->items[i].answers, key->answers, (size_t)key->answer_count * sizeof(df_reply))))
      return put_first(list, i, list->items[i]);
  return NULL;
}

static const df_executable *executable_of(const df_outcome *outcome) {
  return outcome->call ? outcome->call->general : outcome->executable;
}

/* Each has its own copy of the weights. */
static bool is_full(const df_outcome_list *list, const df_executable *added) {
  uint64_t bytes = (uint64_t)added->constant_bytes, most = added->device->info.memory_bytes / 2;
  for (int i = 0; i < list->count && bytes <= most; i++)
    bytes += (uint64_t)executable_of(&list->items[i])->constant_bytes;
  return list->count == DF_RECENT_OUTCOMES || bytes > most;
}

/* Takes the outcome's executable and call, even on failure. `env` has the list's allocator. */
static df_outcome *add(df_env *env, df_outcome_list **list, const df_rereading *key, df_outcome outcome) {
  if (!*list && !df_failed(env)) *list = df_allocate(env, 1, sizeof **list);
  outcome.answer_count = key->answer_count;
  outcome.answers = df_failed(env) ? NULL : df_allocate(env, (size_t)key->answer_count, sizeof(df_reply));
  if (!outcome.answers || !*list) {
    drop(env, &outcome);
    return NULL;
  }
  if (key->answer_count) memcpy(outcome.answers, key->answers, (size_t)key->answer_count * sizeof(df_reply));
  while ((*list)->count && is_full(*list, executable_of(&outcome))) drop(env, &(*list)->items[--(*list)->count]);
  return put_first(*list, (*list)->count++, outcome);
}

/* The call's own for those answers. NULL on failure. */
static df_call *call_for(df_call *call, const df_rereading *key) {
  df_outcome *outcome = find(call->outcomes, key);
  if (outcome) return outcome->call;
  df_executable *first = call->general;
  df_env own;
  df_env_init(&own, &first->allocator);
  pthread_mutex_lock(&first->lock);
  outcome = find(first->outcomes, key);
  if (!outcome)
    outcome = add(&own, &first->outcomes, key, (df_outcome){.executable = df_executable_again(&own, first, key)});
  df_fail_from(call->env, &own);
  df_call *made = outcome ? df_call_new(call->context, outcome->executable) : NULL;
  pthread_mutex_unlock(&first->lock);
  outcome = add(call->env, &call->outcomes, key, (df_outcome){.call = made});
  return outcome && !df_failed(call->env) ? made : NULL;
}

static void hand_on_symbols(const df_call *call, df_call *next) {
  const df_symbol_list *symbols = &call->general->inheritance.symbols;
  for (int i = 0; i < symbols->count; i++) {
    int there = df_scope_find_symbol(next->general->plan->scope, symbols->items[i]->name);
    if (there >= 0) next->binder.given[there] = call->binder.given[symbols->items[i]->symbol];
  }
}

/* ---- Questions */

typedef struct asking {
  df_allocator_of_tensors *allocate;
  void *user;
  void *answer;
} asking;

/* To the host, the answer is one more temporary. */
static void *allocate_for_question(void *user, int output, const df_tensor *tensor) {
  asking *self = user;
  if (output == DF_TEMPORARY) return self->allocate(self->user, output, tensor);
  int64_t bytes = DF_MOST_ANSWER_BYTES;
  return self->answer = self->allocate(self->user, DF_TEMPORARY,
                                       &(df_tensor){NULL, tensor->device, DF_U8, 1, &bytes, &(int64_t){1}});
}

/* Whether the plan is a little arithmetic on sizes, which the host can do with no wait. */
static bool needs_only_sizes(const df_plan *plan) {
  for (int id = 0; id < plan->graph->nodes.count; id++) {
    df_value node = plan->graph->nodes.items[id];
    int64_t count = df_constant_count(node);
    if (node->kind == DF_NODE_INPUT ? plan->use_counts[id]
                                    : node->kind >= DF_NODE_MATMUL || count < 0 || count > DF_MOST_CONTENTS)
      return false;
  }
  return true;
}

static void evaluate_sizes(df_call *call, int count, df_reply *answer) {
  df_reference_tensor *unused = df_allocate(call->env, (size_t)count, sizeof *unused);
  df_reference_call given = {
      .symbols = call->bound->symbols, .inputs = unused, .outputs = &(df_reference_tensor){.data = answer->elements}};
  if (unused) df_reference_run(call->env, call->general->plan->graph, &given);
  df_release(call->env, unused);
}

static void find_answer(asking *self, df_call *call, int count, const df_tensor *inputs, void *stream,
                        df_reply *answer) {
  const df_plan *plan = call->general->plan;
  if (needs_only_sizes(plan)) {
    if (!df_call_bind(call, count, inputs)) evaluate_sizes(call, count, answer);
    return;
  }
  df_value value = plan->graph->outputs.items[0]->value;
  bool is_given = value->kind == DF_NODE_INPUT && !call->general->signature.sizers.count;
  if (is_given ? df_call_bind(call, count, inputs)
               : df_call_execute_plan(call, count, inputs, allocate_for_question, self, stream))
    return;
  const void *from = is_given ? inputs[value->as.input.index].data : self->answer;
  size_t bytes = (size_t)df_constant_count(value) * df_dtype_size(value->dtype);
  if (!df_device_read(call->context, call->general->device, answer->elements, from, bytes, stream))
    df_call_report_fault(call, "is out of range");
}

/* ---- Following the answers */

typedef struct request {
  int count;
  const df_tensor *inputs;
  df_allocator_of_tensors *allocate;
  void *user, *stream;
  bool has_outputs; /* the host is asked for each only once, so after that there is no other attempt */
} request;

static void *allocate_noting(void *user, int output, const df_tensor *tensor) {
  request *self = user;
  self->has_outputs |= output != DF_TEMPORARY;
  return self->allocate(self->user, output, tensor);
}

/* How much of what the reader presumed is given up. */
typedef enum retreat { AS_READ, PLAIN_NAMES, REAL_SIZES } retreat;

/* The outcome must see the random numbers that answered its questions. `seed` is 0 until one of them needs it. */
static void hand_on_seed(const df_call *call, df_call *next, uint64_t *seed) {
  if (!call->general->branches || !next->general->draws_seed) return;
  if (!*seed) *seed = df_new_seed(call->env);
  *next->regions[DF_REGION_SEED] = *seed;
}

static void follow(df_call *call, request *work, retreat how) {
  df_arena arena = {.env = call->env};
  DF_LIST(df_reply) answers = {0};
  uint64_t seed = call->general->options.random_seed;
  if (how >= PLAIN_NAMES) (void)DF_PUSH(&arena, &answers, (df_reply){.question = DF_REPLY_PLAIN_NAMES});
  for (int i = 0; how == REAL_SIZES && i < work->count; i++) {
    df_reply sizes = {.question = DF_REPLY_SIZES + (uint64_t)i};
    const df_tensor *input = &work->inputs[i];
    if (input->rank) memcpy(sizes.elements, input->shape, (size_t)input->rank * sizeof(int64_t));
    (void)DF_PUSH(&arena, &answers, sizes);
  }
  for (int i = 0; call->outcomes && i < call->outcomes->count; i++)
    df_call_report_earlier_fault(call->outcomes->items[i].call);
  while (!df_failed(call->env)) {
    df_call *next = call_for(call, &(df_rereading){answers.count, answers.items, .asks = true});
    uint64_t question = next ? next->general->plan->graph->original->outcomes.question : 0;
    if (next) hand_on_symbols(call, next);
    if (next) hand_on_seed(call, next, &seed);
    if (next && !question) df_call_execute_plan(next, work->count, work->inputs, allocate_noting, work, work->stream);
    if (!question || !DF_PUSH(&arena, &answers, (df_reply){.question = question})) break;
    find_answer(&(asking){.allocate = work->allocate, .user = work->user}, next, work->count, work->inputs,
                work->stream, &answers.items[answers.count - 1]);
  }
  df_arena_free(&arena);
}

/* ---- Sizes that break what the reader presumed */

/* Whether an input has exactly that symbol for a size, and this value there. */
static bool is_size_of_input(const df_graph *graph, const request *work, df_dim symbol, int64_t value) {
  for (int i = 0; i < work->count; i++)
    for (int axis = 0; axis < work->inputs[i].rank; axis++)
      if (graph->inputs.items[i]->value->shape[axis] == symbol) return work->inputs[i].shape[axis] == value;
  return false;
}

/* Whether the reading may be at fault: the inputs are of the right kinds, and agree with what the host gave. */
static bool may_retreat(const df_call *call, const request *work) {
  const df_executable *executable = call->general;
  const df_graph *graph = executable->plan->graph->original;
  if (call->env->status != DF_ERROR_SHAPE || work->has_outputs || executable->lender ||
      !df_plan_can_be_read_again(executable->plan))
    return false;
  bool agrees = work->count == graph->inputs.count;
  for (int i = 0; agrees && i < work->count; i++) {
    const df_tensor *given = &work->inputs[i];
    df_value declared = graph->inputs.items[i]->value;
    agrees = given->dtype == declared->dtype && given->rank == declared->rank && (given->shape || !given->rank);
  }
  for (int i = 0; agrees && i < executable->inheritance.symbols.count; i++) {
    const df_atom *symbol = executable->inheritance.symbols.items[i];
    int64_t value = call->binder.given[symbol->symbol];
    agrees = value == DF_NO_VALUE || is_size_of_input(graph, work, symbol->dim, value);
  }
  return agrees;
}

/* Of the failures, the one to keep is the last that speaks of symbols. */
static df_status retreat_until_it_runs(df_call *call, request *work) {
  df_env *env = call->env;
  bool trusts_names = call->general->plan->graph->original->outcomes.trusts_names;
  retreat furthest = call->general->options.hold_shapes ? PLAIN_NAMES : REAL_SIZES;
  for (retreat how = trusts_names ? PLAIN_NAMES : REAL_SIZES; how <= furthest && may_retreat(call, work); how++) {
    df_env before = *env;
    df_env_clear(env);
    follow(call, work, how);
    bool is_about_sizes = env->status == DF_ERROR_SHAPE || env->status == DF_ERROR_ARGUMENT;
    if (is_about_sizes && !work->has_outputs && (how == REAL_SIZES || env->status != DF_ERROR_SHAPE)) *env = before;
  }
  return env->status;
}

df_status df_call_execute_outcome(df_call *call, int count, const df_tensor *inputs, df_allocator_of_tensors *allocate,
                                  void *user, void *stream) {
  if (df_failed(call->env)) return call->env->status;
  request work = {count, inputs, allocate, user, stream, false};
  follow(call, &work, AS_READ);
  return retreat_until_it_runs(call, &work);
}

df_status df_call_execute_unbound(df_call *call, int count, const df_tensor *inputs, df_allocator_of_tensors *allocate,
                                  void *user, void *stream) {
  return retreat_until_it_runs(call, &(request){count, inputs, allocate, user, stream, false});
}
