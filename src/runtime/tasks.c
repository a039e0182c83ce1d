/* From a plan's steps to the commands of one call: each group chooses its variant, and each buffer becomes an offset
 * into a region. */
#include "runtime/call.h"

#include "base/checked.h"

#include <string.h>

/* What a step leaves for its later twins. */
typedef struct listed {
  int first_task, end_task;
  const df_choice *choice; /* of a group; NULL where it had to choose again */
  const int *places;       /* see places_to_change */
} listed;

typedef struct lister {
  df_env *env;
  const df_executable *executable;
  df_sizes *sizes;
  df_task_list *list;
  const uintptr_t *addresses; /* by buffer, modulo DF_VECTOR_SIZE */
  int cluster_limit;
  df_chooser *chooser;
  listed *steps;
  bool is_aligned;
  const uint8_t *alignments; /* the call's */
} lister;

static df_operand address_in(df_region region, int index, int64_t offset) {
  return (df_operand){region, index, sizeof(df_cu_address), offset};
}

static df_operand buffer_address(const lister *l, int buffer) {
  const df_home *home = &l->executable->homes[buffer];
  if (home->region == DF_REGION_WORKSPACE) return address_in(home->region, 0, l->sizes->workspace.buffers[buffer]);
  return address_in(home->region, home->index, home->region == DF_REGION_CONSTANTS ? home->offset : 0);
}

static df_task task_for(const lister *l, df_command_kind kind, int step) {
  const df_plan *plan = l->executable->plan;
  return (df_task){.command = {.kind = kind, .step = df_public_step(plan, step), .setup = step < plan->setup_count}};
}

static df_operand scratch_address(const lister *l, int step) {
  if (step < l->executable->plan->setup_count) return address_in(DF_REGION_CONSTANTS, 0, 0);
  return address_in(DF_REGION_WORKSPACE, 0, l->sizes->workspace.scratch[step]);
}

static inline df_operand kernel_operand(const lister *l, int step, df_operand scratch, const df_argument *argument) {
  switch (argument->kind) {
  case DF_ARGUMENT_NUMBER: break;
  case DF_ARGUMENT_TENSOR: {
    df_operand address = buffer_address(l, l->executable->steps[step].buffers[argument->number]);
    address.bytes = argument->bytes;
    return address;
  }
  case DF_ARGUMENT_SCRATCH: return address_in(scratch.region, 0, scratch.offset + argument->number);
  case DF_ARGUMENT_FAULT: return address_in(DF_REGION_FAULT, 0, 0);
  case DF_ARGUMENT_SCALAR: return (df_operand){DF_REGION_SCALAR, (int)argument->number, argument->bytes, 0};
  }
  return (df_operand){DF_REGION_NONE, 0, argument->bytes, argument->number};
}

static int largest_cluster(const df_choice *choice) {
  int64_t blocks = 1;
  for (const df_launch *launch = choice->launches; launch < choice->launches + choice->launch_count; launch++)
    blocks = df_max64(blocks, launch->cooperative ? DF_WHOLE_GRID : launch->cluster_blocks);
  return (int)blocks;
}

/* Chooses a step's variant, and says where its scratch memory is. The workspace has room for that of the first choice.
 */
static const df_choice *choose(const lister *l, int step, df_operand *scratch) {
  const df_family *family = l->executable->steps[step].family;
  df_target target = df_step_target(l->executable, step);
  if (l->executable->plan->steps[step].chain) {
    target.has_maps = l->list->is_native;
    l->list->minds_native = true;
  }
  const df_choice *choice = df_choose(l->chooser, family, &target, l->addresses);
  *scratch = scratch_address(l, step);
  if (!choice || largest_cluster(choice) <= l->cluster_limit) return l->steps[step].choice = choice;
  l->list->cluster_limit = l->cluster_limit;
  target.cluster_blocks = (int)df_min64(target.cluster_blocks, l->cluster_limit);
  target.cooperates = false;
  choice = df_choose(l->chooser, family, &target, l->addresses);
  if (!choice || choice->scratch_bytes <= (size_t)l->sizes->workspace.scratch_bytes[step]) return choice;
  if (choice->scratch_bytes > l->list->spare_bytes) l->list->spare_bytes = choice->scratch_bytes;
  *scratch = address_in(DF_REGION_SPARE, 0, 0);
  return choice;
}

static void add_kernels(const lister *l, int step) {
  df_operand scratch;
  const df_choice *choice = choose(l, step, &scratch);
  if (!choice || !choice->launch_count) return;
  l->list->largest_cluster = (int)df_max64(l->list->largest_cluster, largest_cluster(choice));
  df_task task = task_for(l, DF_COMMAND_KERNEL, step);
  if (!(task.variant = df_executable_variant(l->env, l->executable, step, choice))) return;
  task.command.variant = task.variant->description;
  if (choice->maps)
    task.command.maps = df_arena_copy(&l->list->arena, choice->maps, DF_MOST_TENSOR_MAPS, sizeof *choice->maps);
  for (; task.launch < choice->launch_count; task.launch++) {
    const df_launch *launch = &choice->launches[task.launch];
    if (!launch->blocks) continue;
    df_operand *operands = DF_NEW(&l->list->arena, df_operand, launch->argument_count);
    for (int i = 0; operands && i < launch->argument_count; i++)
      operands[i] = kernel_operand(l, step, scratch, &choice->arguments[launch->first_argument + i]);
    task.command.operands = operands;
    task.command.operand_count = launch->argument_count;
    task.command.kernel = task.variant->launches[task.launch].kernel;
    task.command.blocks = launch->blocks;
    task.command.threads = launch->threads;
    task.command.cluster_blocks = launch->cluster_blocks;
    task.command.cooperative = launch->cooperative;
    task.command.shared_bytes = launch->shared_bytes;
    task.awaits = launch->awaits && !launch->cooperative;
    (void)DF_PUSH(&l->list->arena, &l->list->tasks, task);
  }
}

/* The first element of one of a library step's tensors. */
static df_operand access_address(const lister *l, const df_access *access) {
  df_operand operand = buffer_address(l, access->buffer);
  if (!df_form_is_empty(&access->form, l->sizes->entries))
    operand.offset += l->sizes->entries[access->offset] * (int64_t)df_dtype_size(access->form.dtype);
  return operand;
}

df_tensor df_call_step_tensor(const df_call *call, df_arena *arena, int step, int index) {
  lister l = {.executable = call->executable, .sizes = call->bound};
  df_tensor tensor = df_step_tensor(arena, call->executable, step, index, call->bound->entries);
  df_operand address = access_address(&l, &call->executable->steps[step].accesses[index]);
  tensor.data = (void *)(uintptr_t)df_operand_value(call, &address);
  return tensor;
}

static void add_library_tasks(const lister *l, int index) {
  const df_lowered_step *step = &l->executable->steps[index];
  if (!step->siblings) return;
  df_job job = df_step_job(&l->list->arena, l->executable, index, l->sizes->entries);
  int count = df_tensor_count(job.node);
  df_operand *operands = DF_NEW(job.arena, df_operand, count);
  if (df_failed(l->env)) return;
  for (int i = 0; i < count; i++) {
    operands[i] = access_address(l, &step->accesses[i]);
    job.tensors[i].data =
        (void *)((l->addresses[step->accesses[i].buffer] + (uintptr_t)operands[i].offset) % DF_VECTOR_SIZE);
  }
  job.command = task_for(l, DF_COMMAND_OPAQUE, index).command;
  job.command.operand_count = count;
  job.command.operands = operands;
  job.scratch = scratch_address(l, index);
  job.scratch_bytes = step->library->scratch_bytes ? (size_t)step->library->scratch_bytes(&job) : 0;
  job.seed_counter = address_in(DF_REGION_CONSTANTS, 0, l->executable->seed_offset);
  job.given_seed = l->executable->is_outcome
                       ? address_in(DF_REGION_SEED, 0, 0)
                       : address_in(DF_REGION_NONE, 0, (int64_t)l->executable->options.random_seed);
  job.tasks = &l->list->tasks;
  job.epilogues = l->list->is_native;
  l->list->minds_native |= job.node->kind == DF_NODE_MATMUL && job.node->as.epilogue;
  step->library->list(&job);
  for (int i = 0; i < count; i++) job.tensors[i].data = NULL;
}

/* ---- Equal layers share the work: a step copies its twin's tasks, and changes their addresses. */

static bool is_aligned_alike(const lister *l, int step, int twin) {
  const df_family *own = l->executable->steps[step].family, *other = l->executable->steps[twin].family;
  for (int i = 0; i < df_family_tensor_count(own); i++) {
    int buffer = df_family_buffer(own, i);
    if (buffer >= 0 && l->addresses[buffer] != l->addresses[df_family_buffer(other, i)]) return false;
  }
  return true;
}

/* Returns the copy's operands, or NULL on failure. */
static df_operand *copy_task(const lister *l, int step, int index) {
  df_tasks *tasks = &l->list->tasks;
  if (!DF_PUSH(&l->list->arena, tasks, tasks->items[index])) return NULL;
  df_command *command = &tasks->items[tasks->count - 1].command;
  df_operand *operands =
      df_arena_copy(&l->list->arena, command->operands, (size_t)command->operand_count, sizeof *operands);
  command->step = df_public_step(l->executable->plan, step);
  command->operands = operands;
  return operands;
}

/* The first twin lists the places of the arguments that are no numbers, and ends each launch's with -1. */
static const int *places_to_change(const lister *l, listed *twin) {
  if (twin->places) return twin->places;
  const df_choice *choice = twin->choice;
  int *next = df_arena_unset(&l->list->arena, (size_t)(df_argument_count(choice) + choice->launch_count), sizeof *next);
  twin->places = next;
  for (int index = twin->first_task; next && index < twin->end_task; index++) {
    const df_launch *launch = &choice->launches[l->list->tasks.items[index].launch];
    for (int i = 0; i < launch->argument_count; i++)
      if (choice->arguments[launch->first_argument + i].kind != DF_ARGUMENT_NUMBER) *next++ = i;
    *next++ = -1;
  }
  return twin->places;
}

static void copy_kernels(const lister *l, int step, listed *twin) {
  df_operand scratch = scratch_address(l, step);
  const int *place = places_to_change(l, twin);
  for (int index = twin->first_task; place && index < twin->end_task; index++, place++) {
    const df_launch *launch = &twin->choice->launches[l->list->tasks.items[index].launch];
    const df_argument *arguments = twin->choice->arguments + launch->first_argument;
    df_operand *operands = copy_task(l, step, index);
    if (!operands) return;
    for (; *place >= 0; place++) operands[*place] = kernel_operand(l, step, scratch, &arguments[*place]);
  }
}

/* Whether each of the twin's tasks has an operand for each tensor, and would be the same for this step's alignments. */
static bool may_copy_library_tasks(const lister *l, int step, int twin) {
  const df_access *own = l->executable->steps[step].accesses, *other = l->executable->steps[twin].accesses;
  int count = df_tensor_count(l->executable->plan->steps[step].nodes[0]);
  bool may = true;
  for (int i = 0; i < count && !l->is_aligned; i++) may &= l->addresses[own[i].buffer] == l->addresses[other[i].buffer];
  for (int index = l->steps[twin].first_task; index < l->steps[twin].end_task; index++)
    may &= l->list->tasks.items[index].library && l->list->tasks.items[index].command.operand_count == count;
  return may;
}

static void copy_library_tasks(const lister *l, int step, int twin) {
  const df_access *own = l->executable->steps[step].accesses, *other = l->executable->steps[twin].accesses;
  for (int index = l->steps[twin].first_task; index < l->steps[twin].end_task; index++) {
    df_operand *operands = copy_task(l, step, index);
    if (!operands) return;
    df_task *task = &l->list->tasks.items[l->list->tasks.count - 1];
    task->scratch = scratch_address(l, step);
    for (int i = 0; i < task->command.operand_count; i++) {
      int64_t within = operands[i].offset - buffer_address(l, other[i].buffer).offset;
      operands[i] = buffer_address(l, own[i].buffer);
      operands[i].offset += within;
    }
  }
}

/* ---- Lists */

static void note_traits(df_task_list *list, const df_task *task) {
  list->uses_libraries |= task->library != NULL;
  list->needs_the_host |= task->library && task->library->needs_the_host;
  for (int i = 0; i < task->command.operand_count; i++)
    list->may_fault |= task->command.operands[i].region == DF_REGION_FAULT;
}

static bool has_nothing_to_carry(const lister *l, const df_step *step) {
  const uint8_t *outputs = l->alignments + l->executable->signature.input_count;
  for (int i = 0; i < step->root_count; i++)
    if (!(outputs[l->executable->homes[step->roots[i].place.buffer].index] & DF_IN_PLACE)) return false;
  return true;
}

static void add_step(const lister *l, int step) {
  const df_lowered_step *lowered = &l->executable->steps[step];
  const df_tasks *tasks = &l->list->tasks;
  const df_step *planned = &l->executable->plan->steps[step];
  if (planned->carries && has_nothing_to_carry(l, planned)) return;
  int twin = df_earlier_twin(l->executable, step, l->list->first_step);
  l->steps[step].first_task = tasks->count;
  if (twin >= 0 && lowered->library && may_copy_library_tasks(l, step, twin)) {
    copy_library_tasks(l, step, twin);
  } else if (twin >= 0 && l->steps[twin].choice && (l->is_aligned || is_aligned_alike(l, step, twin))) {
    copy_kernels(l, step, &l->steps[twin]);
  } else {
    (lowered->library ? add_library_tasks : add_kernels)(l, step);
    for (int i = l->steps[step].first_task; i < tasks->count && !df_failed(l->env); i++)
      note_traits(l->list, &tasks->items[i]);
  }
  l->steps[step].end_task = tasks->count;
}

static df_task_list *fill(df_call *call, df_task_list *list, int cluster_limit, int first_step, int end_step) {
  const df_executable *executable = call->executable;
  const df_plan *plan = executable->plan;
  uintptr_t *addresses = df_allocate(call->env, (size_t)plan->buffer_count, sizeof *addresses);
  listed *steps = df_allocate(call->env, (size_t)end_step, sizeof *steps);
  lister l = {call->env,      executable, call->bound,       list, addresses, cluster_limit,
              &call->chooser, steps,      .is_aligned = true};
  l.alignments = call->alignments;
  for (int port = 0; port < executable->signature.port_count; port++)
    l.is_aligned &= !(call->alignments[port] % DF_VECTOR_SIZE);
  for (int b = 0; addresses && !l.is_aligned && b < plan->buffer_count; b++) {
    const df_home *home = &executable->homes[b];
    if (home->region == DF_REGION_INPUT) addresses[b] = call->alignments[home->index];
    if (home->region == DF_REGION_OUTPUT)
      addresses[b] = call->alignments[executable->signature.input_count + home->index] % DF_VECTOR_SIZE;
  }
  list->cluster_limit = DF_WHOLE_GRID;
  list->largest_cluster = 1;
  list->first_step = first_step;
  DF_MAKE_ROOM(&list->arena, &list->tasks, 2 * (end_step - first_step)); /* a reduction in pieces has two */
  df_chooser_aim(&call->chooser, call->bound->symbols);
  for (int s = first_step; s < end_step && !df_failed(call->env); s++) add_step(&l, s);
  df_release(call->env, steps);
  df_release(call->env, addresses);
  for (int i = 0; i < DF_RECENT_ADDRESSES && list->uses_libraries && executable->options.allow_capture; i++)
    list->replays[i].values = DF_NEW(&list->arena, uint64_t, executable->signature.port_count + DF_OTHER_VALUES);
  list->alignments = df_arena_copy(&list->arena, call->alignments, (size_t)executable->signature.port_count, 1);
  if (!df_failed(call->env)) return list;
  df_task_list_clear(executable->device, list);
  return NULL;
}

df_task_list *df_call_tasks(df_call *call, int cluster_limit, bool is_native) {
  df_sizes *sizes = call->bound;
  const df_executable *executable = call->executable;
  for (int i = 0; i < DF_RECENT_ALIGNMENTS; i++) {
    df_task_list *list = &sizes->lists[i];
    bool is_unlimited = list->cluster_limit == DF_WHOLE_GRID && list->largest_cluster <= cluster_limit;
    if (list->alignments && (is_unlimited || list->cluster_limit == cluster_limit) &&
        list->first_step == call->first_step && (list->is_native == is_native || !list->minds_native) &&
        !memcmp(list->alignments, call->alignments, (size_t)executable->signature.port_count))
      return list;
  }
  df_task_list *oldest = &sizes->lists[sizes->next_list];
  sizes->next_list = (sizes->next_list + 1) % DF_RECENT_ALIGNMENTS;
  df_task_list_clear(executable->device, oldest);
  oldest->is_native = is_native;
  return fill(call, oldest, cluster_limit, call->first_step, sizes->horizon);
}

df_task_list *df_call_setup_tasks(df_call *call) {
  if (call->setup.alignments) return &call->setup;
  df_executable *running = call->executable, *general = call->executable = call->general;
  df_sizes *bound = call->bound, sizes = {.symbols = bound->symbols};
  sizes.entries = DF_NEW(&call->setup.arena, int64_t, general->formulas.steps.count);
  if (sizes.entries && !df_formulas_evaluate(&general->formulas, sizes.symbols, sizes.entries))
    df_fail(call->env, DF_ERROR_LIMIT, "with these sizes, a size in the graph overflows 64 bits");
  call->bound = &sizes;
  df_task_list *list = df_failed(call->env) ? NULL : fill(call, &call->setup, 1, 0, general->plan->setup_count);
  call->executable = running;
  call->bound = bound;
  return list;
}

void df_task_source(df_text *text, const df_task *task) {
  if (task->variant)
    df_variant_emit(text, task->variant->variant);
  else
    df_library_source(text);
}

void df_task_list_clear(df_device *device, df_task_list *list) {
  for (int i = 0; i < DF_RECENT_ADDRESSES; i++) df_resource_give_back(device, list->replays[i].graph);
  for (int i = 0; i < list->tasks.count; i++) df_resource_give_back(device, list->tasks.items[i].owned);
  df_arena_free(&list->arena);
  *list = (df_task_list){.arena = list->arena};
}
