/* From a plan's steps to the commands of one call: each group chooses its variant, and each buffer becomes an offset
 * into a region. */
#include "runtime/call.h"

#include "base/checked.h"

#include <string.h>

typedef struct lister {
  df_env *env;
  const df_executable *executable;
  const df_sizes *sizes;
  df_task_list *list;
  const uintptr_t *addresses; /* by buffer, modulo DF_VECTOR_BYTES */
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
  return (df_task){.command = {.kind = kind, .step = step, .setup = step < l->executable->plan->setup_count}};
}

static df_operand scratch_address(const lister *l, int step) {
  if (step < l->executable->plan->setup_count)
    return address_in(DF_REGION_CONSTANTS, 0, l->executable->steps[step].scratch_offset);
  return address_in(DF_REGION_WORKSPACE, 0, l->sizes->workspace.scratch[step]);
}

static df_operand kernel_operand(const lister *l, df_operand scratch, const df_argument *argument) {
  switch (argument->kind) {
  case DF_ARGUMENT_NUMBER: break;
  case DF_ARGUMENT_BUFFER: return buffer_address(l, (int)argument->number);
  case DF_ARGUMENT_SCRATCH: return address_in(scratch.region, 0, scratch.offset + argument->number);
  case DF_ARGUMENT_FAULT: l->list->has_gathers = true; return address_in(DF_REGION_FAULT, 0, 0);
  case DF_ARGUMENT_SCALAR: return (df_operand){DF_REGION_SCALAR, (int)argument->number, argument->bytes, 0};
  }
  return (df_operand){DF_REGION_NONE, 0, argument->bytes, argument->number};
}

static int largest_cluster(const df_choice *choice) {
  int64_t blocks = 1;
  for (int i = 0; i < choice->launch_count; i++) blocks = df_max64(blocks, choice->launches[i].cluster_blocks);
  return (int)blocks;
}

/* Chooses a step's variant, and returns where its scratch memory is. The workspace has room for that of the first
 * choice. */
static df_operand choose(const lister *l, int step, df_choice *choice) {
  const df_family *family = l->executable->steps[step].family;
  df_target target = df_step_target(l->executable, step);
  if (df_family_choose(l->env, family, &target, l->sizes->symbols, l->addresses, choice) ||
      largest_cluster(choice) <= l->list->cluster_limit)
    return scratch_address(l, step);
  target.cluster_blocks = l->list->cluster_limit;
  size_t bytes = 0;
  df_family_choose(l->env, family, &target, l->sizes->symbols, l->addresses, choice);
  df_family_scratch(l->env, family, &target, l->sizes->symbols, &bytes);
  if (bytes <= (size_t)l->sizes->workspace.scratch_bytes[step]) return scratch_address(l, step);
  if (bytes > l->list->spare_bytes) l->list->spare_bytes = bytes;
  return address_in(DF_REGION_SPARE, 0, 0);
}

static void add_kernels(const lister *l, int step) {
  df_choice choice;
  df_operand scratch = choose(l, step, &choice);
  if (df_failed(l->env) || !choice.launch_count) return;
  l->list->largest_cluster = (int)df_max64(l->list->largest_cluster, largest_cluster(&choice));
  df_task task = task_for(l, DF_COMMAND_KERNEL, step);
  df_operand *operands = DF_NEW(&l->list->arena, df_operand, choice.argument_count);
  if (!operands || !(task.variant = df_executable_variant(l->env, l->executable, step, &choice))) return;
  for (int i = 0; i < choice.argument_count; i++) operands[i] = kernel_operand(l, scratch, &choice.arguments[i]);
  task.command.operands = operands;
  task.command.operand_count = choice.argument_count;
  task.command.variant = task.variant->description;
  for (; task.launch < choice.launch_count; task.launch++) {
    const df_launch *launch = &choice.launches[task.launch];
    task.command.kernel = task.variant->launches[task.launch].kernel;
    task.command.blocks = launch->blocks;
    task.command.threads = launch->threads;
    task.command.cluster_blocks = launch->cluster_blocks;
    task.command.shared_bytes = launch->shared_bytes;
    (void)DF_PUSH(&l->list->arena, &l->list->tasks, task);
  }
}

/* The first element of each of a step's operands and results. */
static df_operand *access_addresses(const lister *l, const df_lowered_step *step) {
  df_operand *operands = DF_NEW(&l->list->arena, df_operand, step->access_count);
  for (int i = 0; operands && i < step->access_count; i++) {
    const df_access *access = &step->accesses[i];
    operands[i] = buffer_address(l, access->buffer);
    if (!df_form_is_empty(&access->form, l->sizes->slots))
      operands[i].offset += l->sizes->slots[access->offset] * (int64_t)df_dtype_size(access->form.dtype);
  }
  return operands;
}

static void add_product(const lister *l, int step, df_product product, const df_operand *operands) {
  df_task task = task_for(l, DF_COMMAND_MATMUL, step);
  task.command.operand_count = 3;
  task.command.operands = df_arena_copy(&l->list->arena, operands, 3, sizeof *operands);
  task.command.product = df_arena_copy(&l->list->arena, &product, 1, sizeof product);
  l->list->has_products |= product.k > 0;
  (void)DF_PUSH(&l->list->arena, &l->list->tasks, task);
}

/* Siblings are one batch, unless each is a batch already. */
static void add_products(const lister *l, int index) {
  const df_lowered_step *step = &l->executable->steps[index];
  df_product product;
  if (!step->siblings || df_product_describe(l->env, step, l->sizes->slots, &product) || !product.batch) return;
  df_operand *operands = access_addresses(l, step);
  if (!operands) return;
  int64_t size = (int64_t)df_dtype_size(product.dtype);
  int64_t result_stride = df_aligned(product.batch * product.m * product.n * size);
  if (step->siblings > 1 && product.batch == 1) {
    product.batch = step->siblings;
    product.batch_strides[0] = 0;
    product.batch_strides[1] = step->weight_stride / size;
    product.batch_strides[2] = result_stride / size;
    add_product(l, index, product, operands);
    return;
  }
  for (int i = 0; i < step->siblings; i++) {
    add_product(l, index, product, operands);
    operands[1].offset += step->weight_stride;
    operands[2].offset += result_stride;
  }
}

static void add_opaque(const lister *l, int index) {
  const df_lowered_step *step = &l->executable->steps[index];
  df_value node = l->executable->plan->steps[index].nodes[0];
  df_arena *arena = &l->list->arena;
  df_task task = task_for(l, DF_COMMAND_OPAQUE, index);
  task.command.operand_count = step->access_count;
  task.command.operands = access_addresses(l, step);
  task.command.opaque = task.opaque = DF_NEW(arena, df_opaque_call, 1);
  task.tensors = DF_NEW(arena, df_tensor, step->access_count);
  for (int i = 0; i < step->access_count && !df_failed(l->env); i++) {
    df_form dense = step->accesses[i].form;
    dense.strides = NULL;
    df_form_evaluate(arena, &dense, l->sizes->slots, &task.tensors[i]);
    task.tensors[i].device = l->executable->device->info.ordinal;
  }
  if (df_failed(l->env)) return;
  *task.opaque = (df_opaque_call){.op = node->as.opaque,
                                  .id = df_host_id(node),
                                  .input_count = node->operand_count,
                                  .output_count = node->as.opaque->result_count,
                                  .inputs = task.tensors,
                                  .outputs = task.tensors + node->operand_count};
  l->list->has_opaque = true;
  (void)DF_PUSH(arena, &l->list->tasks, task);
}

static df_task_list *fill(df_call *call, df_task_list *list, int cluster_limit, int first_step, int end_step) {
  const df_executable *executable = call->executable;
  const df_plan *plan = executable->plan;
  uintptr_t *addresses = df_allocate(call->env, (size_t)plan->buffer_count, sizeof *addresses);
  for (int b = 0; addresses && b < plan->buffer_count; b++) {
    const df_home *home = &executable->homes[b];
    if (home->region == DF_REGION_INPUT) addresses[b] = call->alignments[home->index];
    if (home->region == DF_REGION_OUTPUT)
      addresses[b] = call->alignments[executable->signature.input_count + home->index];
  }
  list->cluster_limit = cluster_limit;
  list->largest_cluster = 1;
  lister l = {call->env, executable, call->bound, list, addresses};
  for (int s = first_step; s < end_step && !df_failed(call->env); s++) {
    if (plan->steps[s].kind == DF_STEP_MATMUL)
      add_products(&l, s);
    else if (plan->steps[s].kind == DF_STEP_OPAQUE)
      add_opaque(&l, s);
    else
      add_kernels(&l, s);
  }
  df_release(call->env, addresses);
  for (int i = 0; i < DF_RECENT_ADDRESSES; i++)
    list->replays[i].values = DF_NEW(&list->arena, uint64_t, executable->signature.port_count + DF_OTHER_VALUES);
  list->alignments = df_arena_copy(&list->arena, call->alignments, (size_t)executable->signature.port_count, 1);
  if (!df_failed(call->env)) return list;
  df_task_list_clear(executable->device, list);
  return NULL;
}

df_task_list *df_call_tasks(df_call *call, int cluster_limit) {
  df_sizes *sizes = call->bound;
  const df_executable *executable = call->executable;
  for (int i = 0; i < DF_RECENT_ALIGNMENTS; i++) {
    df_task_list *list = &sizes->lists[i];
    if (list->alignments && list->cluster_limit == cluster_limit &&
        !memcmp(list->alignments, call->alignments, (size_t)executable->signature.port_count))
      return list;
  }
  df_task_list *oldest = &sizes->lists[sizes->next_list];
  sizes->next_list = (sizes->next_list + 1) % DF_RECENT_ALIGNMENTS;
  df_task_list_clear(executable->device, oldest);
  return fill(call, oldest, cluster_limit, executable->plan->setup_count, executable->plan->step_count);
}

df_task_list *df_call_setup_tasks(df_call *call) {
  return call->setup.alignments ? &call->setup : fill(call, &call->setup, 1, 0, call->executable->plan->setup_count);
}

void df_task_list_clear(df_device *device, df_task_list *list) {
  for (int i = 0; i < DF_RECENT_ADDRESSES; i++) df_resource_give_back(device, list->replays[i].graph);
  df_arena_free(&list->arena);
  *list = (df_task_list){.arena = list->arena};
}
