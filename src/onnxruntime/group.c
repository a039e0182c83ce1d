/* Running a group.
 *
 * ONNX Runtime does not hold inputs to the names of their sizes, nor values to a file's notes on them, and many files
 * are wrong about both. So inputs that the foreseen version refuses get another: first one in which no two sizes are
 * related, and failing that one for their very sizes. What that refuses too is a mistake of the caller's. */
#include "onnxruntime/group.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_VERSIONS = 4 }; /* each has its own weights on the GPU */

/* One thread's use of a version. */
typedef struct runner {
  struct runner *next;
  version *of;
  df_context *context;
  df_call *call;
} runner;

/* An input as it is at one run. */
typedef struct argument {
  tensor_type type;
  df_tensor tensor;
  void *copy;        /* from the pool, of one that came in host memory */
  int element_count; /* 0 unless it holds sizes */
  int64_t *elements;
} argument;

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

/* ---- Binding */

static bool has_shape(const port *input, const argument *given) {
  for (int axis = 0; input->type.rank == given->type.rank && axis < input->type.rank; axis++)
    if (input->type.shape[axis].number != given->tensor.shape[axis]) return false;
  return input->type.rank == given->type.rank;
}

/* Lists the tensors that stand for an input. Returns how many, or -1 where it does not hold the sizes that it should.
 */
static int list_tensors(job *work, const port *input, const argument *given, df_tensor *tensors) {
  if (!input->elements) {
    *tensors = given->tensor;
    return 1;
  }
  int64_t *shapes = SCRATCH(work, int64_t, 2 * input->element_count);
  if (!shapes || !has_shape(input, given)) return -1;
  int count = 0;
  for (int i = 0; i < input->element_count; i++) {
    size element = input->elements[i];
    int64_t *shape = &shapes[2 * i];
    if (!element.text && element.number == given->elements[i]) continue;
    if (!element.text || __builtin_add_overflow(given->elements[i], element.number, shape) || *shape < 0) return -1;
    tensors[count++] = (df_tensor){.device = given->tensor.device, .dtype = DF_U8, .rank = 2, .shape = shape};
  }
  return count;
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

/* A runner that is bound to the arguments, or NULL. The first `complaint` about their sizes is kept. */
static runner *try_version(job *work, const group *owner, version *tried, const argument *arguments,
                           const char **complaint) {
  if (work->status || !tried->executable) return NULL;
  int room = 0, count = 0;
  for (int i = 0; i < owner->nodes.input_count; i++) room += 1 + tried->inputs[i].element_count;
  df_tensor *tensors = SCRATCH(work, df_tensor, room);
  for (int i = 0; i < owner->nodes.input_count; i++) {
    int listed = tensors ? list_tensors(work, &tried->inputs[i], &arguments[i], tensors + count) : -1;
    if (listed < 0) return NULL;
    count += listed;
  }
  runner *taken = take_runner(work, tried);
  df_status status = taken ? df_call_bind(taken->call, count, tensors) : DF_OK;
  if (!status) return taken;
  if (status != DF_ERROR_SHAPE) job_check(work, taken->context);
  if (!*complaint) *complaint = job_print(work, &work->scratch, "%s", df_context_message(taken->context));
  df_context_clear(taken->context);
  return_runner(taken);
  return NULL;
}

static runner *bind_arguments(job *work, group *owner, const argument *arguments) {
  const char *complaint = NULL;
  runner *bound = NULL;
  for (version *known = owner->versions; known && !bound; known = known->next)
    bound = try_version(work, owner, known, arguments, &complaint);
  for (int exact = 0; exact <= 1 && !bound && !work->status; exact++) {
    version *made = version_for(work, owner, arguments, exact);
    if (!made) break;
    bound = try_version(work, owner, made, arguments, &complaint);
    if (exact && !made->executable) job_check(work, made->context); /* this names the node, and the very sizes */
    if (!bound) {
      free_version(made);
      continue;
    }
    add_version(owner, made);
    job_log(work, exact ? LOG_WARNING : LOG_INFO, "a group is planned again, for %s: %s",
            exact ? "these sizes alone" : "unrelated sizes", complaint ? complaint : "it has other sizes as an input");
  }
  if (!bound) job_fail(work, CODE_INVALID_ARGUMENT, "%s", complaint ? complaint : "the inputs do not fit the model");
  return bound;
}

/* ---- Running */

static void read_elements(job *work, df_context *context, df_device *holder, void *stream, argument *given) {
  int64_t count = 1;
  for (int axis = 0; axis < given->tensor.rank; axis++) count *= given->tensor.shape[axis];
  union {
    int64_t wide[MOST_ELEMENTS];
    int32_t narrow[MOST_ELEMENTS];
    uint8_t flags[MOST_ELEMENTS];
  } read;
  if (!count || count > MOST_ELEMENTS) return;
  df_dtype dtype = given->tensor.dtype;
  size_t bytes = (size_t)count * df_dtype_size(dtype);
  if (holder)
    df_device_read(context, holder, &read, given->tensor.data, bytes, stream);
  else
    memcpy(&read, given->tensor.data, bytes);
  given->elements = job_check(work, context) ? SCRATCH(work, int64_t, count) : NULL;
  given->element_count = given->elements ? (int)count : 0;
  for (int i = 0; i < given->element_count; i++)
    given->elements[i] = dtype == DF_I64 ? read.wide[i] : dtype == DF_I32 ? read.narrow[i] : read.flags[i];
}

static bool is_on(const target *on, const OrtValue *tensor) {
  return gpu_holding(ort.Value_GetMemoryDevice(tensor)) == on->memory;
}

/* What one of its own nodes computed ONNX Runtime leaves in host memory, even after the MemcpyFromHost that it adds. */
static void fetch_argument(job *work, const target *on, const port *input, const OrtValue *tensor, void *stream,
                           argument *given) {
  bool is_here = is_on(on, tensor);
  size_t bytes = 0;
  if ((is_here && !input->elements) || !ORT(work, GetTensorSizeInBytes, tensor, &bytes)) return;
  df_context *context = df_context_new(NULL);
  if (input->elements) read_elements(work, context, is_here ? on->device : NULL, stream, given);
  if (!is_here && (given->copy = gpu_take(work, on->memory, bytes))) {
    df_device_write(context, on->device, given->copy, given->tensor.data, bytes, stream);
    given->tensor.data = given->copy;
  }
  job_check(work, context);
  df_context_free(context);
}

static argument read_argument(job *work, const target *on, const port *input, OrtKernelContext *kernel, void *stream) {
  const OrtValue *tensor = NULL;
  const void *data = NULL;
  if (ORT(work, KernelContext_GetInput, kernel, input->position, &tensor) && !tensor)
    job_fail(work, CODE_INVALID_ARGUMENT, "the input '%s' has no value", input->name);
  argument given = {.type = read_tensor_type(work, tensor)};
  if (given.type.rank > DF_MAX_RANK)
    job_fail(work, CODE_FAIL, "the input '%s' has a rank past the limit of %d", input->name, DF_MAX_RANK);
  int64_t *shape = SCRATCH(work, int64_t, given.type.rank);
  if (!ORT(work, GetTensorData, tensor, &data)) return given;
  for (int axis = 0; axis < given.type.rank; axis++) shape[axis] = given.type.shape[axis].number;
  given.tensor = (df_tensor){.data = (void *)data,
                             .device = df_device_describe(on->device)->ordinal,
                             .dtype = dtype_of(given.type.element),
                             .rank = given.type.rank,
                             .shape = shape};
  fetch_argument(work, on, input, tensor, stream, &given);
  return given;
}

static void allocate_output(job *work, const target *on, const port *output, OrtKernelContext *kernel,
                            df_tensor *tensor) {
  OrtValue *made = NULL;
  size_t bytes = 0;
  if (!ORT(work, KernelContext_GetOutput, kernel, output->position, tensor->shape, (size_t)tensor->rank, &made) ||
      !ORT(work, GetTensorMutableData, made, &tensor->data) || !ORT(work, GetTensorSizeInBytes, made, &bytes) || !bytes)
    return;
  if (!is_on(on, made)) job_fail(work, CODE_FAIL, "the output '%s' is not in the GPU's memory", output->name);
  if (!tensor->data) job_fail(work, CODE_FAIL, "the GPU has no room for the %zu bytes of '%s'", bytes, output->name);
}

static void run_bound(job *work, const group *owner, const runner *bound, OrtKernelContext *kernel, void *stream) {
  int count = owner->nodes.output_count;
  df_tensor *outputs = SCRATCH(work, df_tensor, count);
  for (int i = 0; i < count && !work->status; i++) {
    outputs[i] = *df_call_output(bound->call, i);
    allocate_output(work, owner->on, &owner->nodes.outputs[i], kernel, &outputs[i]);
  }
  size_t bytes = df_call_workspace_bytes(bound->call);
  void *workspace = bytes ? gpu_take(work, owner->on->memory, bytes) : NULL;
  if (work->status) return;
  df_call_run(bound->call, count, outputs, workspace, bytes, stream);
  job_check(work, bound->context);
  df_call_check(bound->call, stream); /* after a failure too, since some of the work may have been queued */
  job_check(work, bound->context);
  gpu_give_back(owner->on->memory, workspace);
}

static OrtStatus *compute(OrtNodeComputeInfo *info, void *state, OrtKernelContext *kernel) {
  (void)state;
  group *owner = (group *)info;
  job work = {.logger = owner->on->logger};
  void *stream = NULL;
  (void)ORT(&work, KernelContext_GetGPUComputeStream, kernel, &stream);
  argument *arguments = SCRATCH(&work, argument, owner->nodes.input_count);
  for (int i = 0; i < owner->nodes.input_count && !work.status; i++)
    arguments[i] = read_argument(&work, owner->on, &owner->nodes.inputs[i], kernel, stream);
  pthread_mutex_lock(&owner->lock);
  runner *bound = bind_arguments(&work, owner, arguments);
  pthread_mutex_unlock(&owner->lock);
  if (bound) {
    run_bound(&work, owner, bound, kernel, stream);
    pthread_mutex_lock(&owner->lock);
    return_runner(bound);
    pthread_mutex_unlock(&owner->lock);
  }
  for (int i = 0; arguments && i < owner->nodes.input_count; i++) gpu_give_back(owner->on->memory, arguments[i].copy);
  return job_end(&work);
}

static OrtStatus *create_state(OrtNodeComputeInfo *info, OrtNodeComputeContext *context, void **state) {
  (void)context;
  *state = info;
  return NULL;
}

static void release_state(OrtNodeComputeInfo *info, void *state) { (void)info, (void)state; }

group *group_new(job *work, const target *on, const source *from, int stage) {
  group *made = malloc(sizeof *made);
  if (!made) {
    job_fail_for_memory(work);
    return NULL;
  }
  *made = (group){.entries = {ORT_OLDEST_VERSION, create_state, compute, release_state}, .on = on};
  pthread_mutex_init(&made->lock, NULL);
  write_model(work, &made->nodes, from, stage);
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
