/* Running a group.
 *
 * ONNX Runtime does not hold inputs to the names of their sizes, nor values to a file's notes on them, and many files
 * are wrong about both. So inputs that the foreseen version refuses get another: first one in which no two sizes are
 * related, and failing that one for their very sizes. What that refuses too is a mistake of the caller's. */
#include "onnxruntime/group.h"

#include <stdlib.h>

enum { MOST_VERSIONS = 4 }; /* each has its own weights on the GPU */

/* One thread's use of a version. */
typedef struct runner {
  struct runner *next;
  version *of;
  df_context *context;
  df_call *call;
} runner;

/* ---- Versions */

static void free_runner(runner *freed) {
  df_call_free(freed->call);
  df_context_free(freed->context);
  free(freed);
}

static void free_version(version *freed) {
  for (runner *idle = freed->idle, *next; idle; idle = next) {
    next = idle->next;
    free_runner(idle);
  }
  df_executable_free(freed->executable);
  df_plan_free(freed->plan);
  df_context_free(freed->context);
  arena_free(&freed->memory);
  free(freed);
}

static version *blank_version(job *work) {
  version *made = work->status ? NULL : calloc(1, sizeof *made);
  if (made) made->context = df_context_new(NULL);
  if (made && made->context) return made;
  free(made);
  job_fail_for_memory(work);
  return NULL;
}

static void plan_version(job *work, const group *owner, version *planned) {
  df_graph *graph = import_model(work, planned->context, &owner->nodes, planned->inputs);
  planned->plan = df_plan_new(graph, NULL);
  planned->executable = df_executable_new(planned->plan, owner->on->device, &owner->on->options);
  df_graph_free(graph);
  if (df_context_status(planned->context) == DF_ERROR_MEMORY) job_check(work, planned->context);
}

const version *group_plan(job *work, group *planned) {
  planned->versions = blank_version(work);
  if (!planned->versions) return NULL;
  planned->versions->inputs = planned->nodes.inputs;
  plan_version(work, planned, planned->versions);
  return work->status ? NULL : planned->versions;
}

/* A size stays a number where it was foreseen as that number. */
static size loosen(const size *foreseen, int64_t number, bool exact) {
  bool stays = exact || number < 0 || (foreseen && !foreseen->text && foreseen->number == number);
  return stays ? (size){.number = number} : (size){.text = ""};
}

static port declare_as_given(job *work, arena *memory, const port *foreseen, const argument *given, bool exact) {
  port input = {.name = foreseen->name, .type = given->type, .element_count = given->element_count};
  input.type.shape = NEW(work, memory, size, input.type.rank);
  if (input.element_count) input.elements = NEW(work, memory, size, input.element_count);
  if (work->status) return input;
  bool same_rank = foreseen->type.rank == input.type.rank, same_count = foreseen->element_count == input.element_count;
  for (int axis = 0; axis < input.type.rank; axis++)
    input.type.shape[axis] =
        loosen(same_rank ? &foreseen->type.shape[axis] : NULL, given->tensor.shape[axis], exact || input.elements);
  for (int i = 0; i < input.element_count; i++)
    input.elements[i] = loosen(same_count ? &foreseen->elements[i] : NULL, given->elements[i], exact);
  return input;
}

static version *version_for(job *work, const group *owner, const argument *arguments, bool exact) {
  version *made = blank_version(work);
  if (!made) return NULL;
  port *inputs = NEW(work, &made->memory, port, owner->nodes.input_count);
  for (int i = 0; i < owner->nodes.input_count && !work->status; i++)
    inputs[i] = declare_as_given(work, &made->memory, &owner->nodes.inputs[i], &arguments[i], exact);
  made->inputs = inputs;
  if (!work->status) plan_version(work, owner, made);
  return made;
}

/* The oldest of the others make room, unless they are running. */
static void add_version(group *owner, version *added) {
  int count = 1;
  for (const version *known = owner->versions; known; known = known->next) count++;
  version **link = &owner->versions->next;
  while (*link) {
    version *known = *link;
    if (count > MOST_VERSIONS && !known->running) {
      *link = known->next;
      free_version(known);
      count--;
    } else {
      link = &known->next;
    }
  }
  *link = added;
}

static runner *take_runner(job *work, version *of) {
  runner *taken = of->idle;
  if (taken) {
    of->idle = taken->next;
  } else if ((taken = malloc(sizeof *taken))) {
    *taken = (runner){.of = of, .context = df_context_new(NULL)};
    taken->call = df_call_new(taken->context, of->executable);
    if (!job_check(work, taken->context)) {
      free_runner(taken);
      return NULL;
    }
  } else {
    job_fail_for_memory(work);
    return NULL;
  }
  of->running++;
  return taken;
}

static void return_runner(runner *returned) {
  version *of = returned->of;
  returned->next = of->idle;
  of->idle = returned;
  of->running--;
}

/* ---- Running */

/* Memory from the pool, until the run's end. */
typedef struct loan {
  struct loan *next;
  void *memory;
} loan;

typedef struct run {
  job *work;
  group *owner;
  OrtKernelContext *kernel;
  void *stream;
  argument *arguments;
  loan *loans;
  bool has_outputs;      /* ONNX Runtime has been told a shape, so no other version can be tried */
  const char *complaint; /* of the first version that refused the arguments' sizes */
} run;

static void *borrow(run *now, size_t bytes) {
  loan *taken = SCRATCH(now->work, loan, 1);
  if (!taken) return NULL;
  *taken = (loan){now->loans, gpu_take(now->work, now->owner->on->memory, bytes)};
  now->loans = taken;
  return taken->memory;
}

static void *allocate(void *user, int index, const df_tensor *tensor) {
  run *now = user;
  job *work = now->work;
  if (index == DF_TEMPORARY) return borrow(now, (size_t)tensor->shape[0]);
  const port *output = &now->owner->nodes.outputs[index];
  OrtValue *made = NULL;
  void *memory = NULL;
  now->has_outputs = true;
  if (!ORT(work, KernelContext_GetOutput, now->kernel, output->position, tensor->shape, (size_t)tensor->rank, &made) ||
      !ORT(work, GetTensorMutableData, made, &memory))
    return NULL;
  if (memory && !is_on(now->owner->on, made))
    job_fail(work, CODE_FAIL, "the output '%s' is not in the GPU's memory", output->name);
  return work->status ? NULL : memory;
}

/* Returns false where another version may be tried. */
static bool try_runner(run *now, runner *tried) {
  job *work = now->work;
  const port *inputs = tried->of->inputs;
  int input_count = now->owner->nodes.input_count, room = 0, count = 0;
  for (int i = 0; i < input_count; i++) room += 1 + inputs[i].element_count;
  df_tensor *tensors = SCRATCH(work, df_tensor, room);
  for (int i = 0; i < input_count; i++) {
    int listed = tensors ? list_tensors(work, &inputs[i], &now->arguments[i], tensors + count) : -1;
    if (listed < 0) return false;
    count += listed;
  }
  df_status status = df_call_execute(tried->call, count, tensors, allocate, now, now->stream);
  bool refused = status == DF_ERROR_SHAPE && !now->has_outputs;
  if (refused && !now->complaint)
    now->complaint = job_print(work, &work->scratch, "%s", df_context_message(tried->context));
  if (refused) df_context_clear(tried->context);
  job_check(work, tried->context);
  df_call_check(tried->call, now->stream); /* after a failure too, since some of the work may have been queued */
  job_check(work, tried->context);
  return !refused;
}

static bool try_known_versions(run *now) {
  group *owner = now->owner;
  bool ran = false;
  pthread_mutex_lock(&owner->lock);
  for (version *known = owner->versions; known && !ran && !now->work->status; known = known->next) {
    runner *taken = take_runner(now->work, known); /* which also keeps the version in the list */
    if (!taken) break;
    pthread_mutex_unlock(&owner->lock);
    ran = try_runner(now, taken);
    pthread_mutex_lock(&owner->lock);
    return_runner(taken);
  }
  pthread_mutex_unlock(&owner->lock);
  return ran;
}

static bool try_new_version(run *now, bool exact) {
  job *work = now->work;
  version *made = version_for(work, now->owner, now->arguments, exact);
  if (!made) return false;
  if (exact) job_check(work, made->context); /* this names the node, and the very sizes */
  runner *taken = made->executable ? take_runner(work, made) : NULL;
  bool ran = taken && try_runner(now, taken);
  if (taken) return_runner(taken);
  if (!ran || work->status) {
    free_version(made);
    return ran;
  }
  pthread_mutex_lock(&now->owner->lock);
  add_version(now->owner, made);
  pthread_mutex_unlock(&now->owner->lock);
  job_log(work, exact ? LOG_WARNING : LOG_INFO, "a group is planned again, for %s: %s",
          exact ? "these sizes alone" : "unrelated sizes",
          now->complaint ? now->complaint : "it has other sizes as an input");
  return true;
}

static OrtStatus *compute(OrtNodeComputeInfo *info, void *state, OrtKernelContext *kernel) {
  (void)state;
  group *owner = (group *)info;
  const model *nodes = &owner->nodes;
  job work = {.logger = owner->on->logger};
  run now = {&work, owner, kernel, .arguments = SCRATCH(&work, argument, nodes->input_count)};
  (void)ORT(&work, KernelContext_GetGPUComputeStream, kernel, &now.stream);
  for (int i = 0; i < nodes->input_count && !work.status; i++)
    now.arguments[i] = read_argument(&work, owner->on, &nodes->inputs[i], kernel, now.stream);
  if (!try_known_versions(&now) && !try_new_version(&now, false) && !try_new_version(&now, true))
    job_fail(&work, CODE_INVALID_ARGUMENT, "%s", now.complaint ? now.complaint : "the inputs do not fit the model");
  for (const loan *taken = now.loans; taken; taken = taken->next) gpu_give_back(owner->on->memory, taken->memory);
  for (int i = 0; now.arguments && i < nodes->input_count; i++) gpu_give_back(owner->on->memory, now.arguments[i].copy);
  return job_end(&work);
}

/* ---- The group */

static OrtStatus *create_state(OrtNodeComputeInfo *info, OrtNodeComputeContext *context, void **state) {
  (void)context;
  *state = info;
  return NULL;
}

static void release_state(OrtNodeComputeInfo *info, void *state) { (void)info, (void)state; }

group *group_new(job *work, const target *on, const source *from, int phase) {
  group *made = malloc(sizeof *made);
  if (!made) {
    job_fail_for_memory(work);
    return NULL;
  }
  *made = (group){.entries = {ORT_OLDEST_VERSION, create_state, compute, release_state}, .on = on};
  pthread_mutex_init(&made->lock, NULL);
  write_model(work, &made->nodes, from, phase);
  return made;
}

void group_free(group *freed) {
  for (group *next; freed; freed = next) {
    next = freed->next;
    for (version *known = freed->versions, *later; known; known = later) {
      later = known->next;
      free_version(known);
    }
    arena_free(&freed->nodes.memory);
    pthread_mutex_destroy(&freed->lock);
    free(freed);
  }
}
