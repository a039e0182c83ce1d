/* A call of our own kernels is a sequence of graph nodes. The driver lets a node take another function, grid and
 * arguments between launches, without disturbing those in flight. So one graph serves all sizes and addresses that come
 * to as many kernels, with the same clusters, and a call sets only the nodes that differ from the last one's.
 *
 * A product of cuBLAS's is a child graph, which takes a capture whenever it changes. So a list with products shares a
 * graph only with those whose products have the same sizes and places in the same workspace, as a decoder's tokens do.
 *
 * The launches of one graph run one after another, so each stream has a graph of its own. */
#include "runtime/call.h"

#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

enum { MOST_WORDS = 3 + 2 * DF_MOST_ARGUMENTS }; /* of a launch: its 4,096 bytes of arguments take 4 at least, each */

typedef struct df_sequence_node {
  df_cu_graph_node handle;
  XXH128_hash_t setting;
} sequence_node;

static void destroy_graph(df_device *device, void *graph) { device->cuda->cuGraphDestroy(graph); }
static const df_resource_kind graph_kind = {NULL, destroy_graph};

static XXH128_hash_t hash_more(XXH128_hash_t hash, int count, const int64_t *words) {
  hash.high64 ^= XXH3_64bits_withSeed(words, (size_t)count * sizeof *words, hash.low64);
  hash.low64 ^= XXH3_64bits_withSeed(words, (size_t)count * sizeof *words, hash.high64);
  return hash;
}

static XXH128_hash_t hash_product(XXH128_hash_t hash, const df_task *task) {
  const df_product *p = task->command.product;
  int64_t words[] = {(intptr_t)task->library,
                     p->dtype,
                     p->batch,
                     p->m,
                     p->n,
                     p->k,
                     p->transposed[0],
                     p->transposed[1],
                     p->leading[0],
                     p->leading[1],
                     p->leading[2],
                     p->batch_strides[0],
                     p->batch_strides[1],
                     p->batch_strides[2],
                     p->epilogue,
                     p->bias_stride,
                     p->accumulates,
                     task->scratch.offset,
                     (int64_t)task->scratch_bytes};
  hash = hash_more(hash, DF_COUNT(words), words);
  for (const df_operand *it = task->command.operands; it < task->command.operands + task->command.operand_count; it++)
    hash = hash_more(hash, 3, (int64_t[]){it->region, it->index, it->offset});
  return hash;
}

void df_call_link_tasks(df_call *call, df_task_list *list) {
  const df_device *device = call->executable->device;
  list->number = ++call->clock;
  if (list->tasks.count < DF_FEWEST_GRAPH_TASKS || (list->uses_libraries && !call->executable->options.allow_capture))
    return;
  bool can_start_early =
      !list->uses_libraries && device->info.architecture >= 90 && device->cuda->cuGraphAddDependencies_v2;
  XXH128_hash_t pattern = {(uint64_t)list->tasks.count, 0};
  for (int i = 0; i < list->tasks.count; i++) {
    df_task *task = &list->tasks.items[i];
    if (task->library && !task->command.product) return;
    if (task->library) pattern = hash_product(pattern, task);
    task->starts_early = can_start_early && i && task->awaits && task[-1].awaits;
    uint64_t traits = (uint64_t)task->command.cluster_blocks << 2 | task->command.cooperative << 1 | task->starts_early;
    if (traits != (1 << 2 | 1)) pattern = hash_more(pattern, 2, (int64_t[]){i, (int64_t)traits});
  }
  list->is_sequence = true;
  list->pattern[0] = pattern.low64;
  list->pattern[1] = pattern.high64;
}

/* ---- Kernels */

static df_cu_kernel_node parameters_of(const df_task *task, df_kernel_call *launch) {
  return (df_cu_kernel_node){.function = task->kernel,
                             .grid = {task->command.blocks, 1, 1},
                             .block = {task->command.threads, 1, 1},
                             .shared_bytes = task->command.shared_bytes,
                             .arguments = launch->arguments};
}

static XXH128_hash_t setting_of(const df_task *task, const df_kernel_call *launch) {
  const df_command *command = &task->command;
  uint64_t words[MOST_WORDS], *next = words;
  *next++ = (uintptr_t)task->kernel;
  *next++ = (uint64_t)command->blocks << 32 | command->threads;
  *next++ = command->shared_bytes;
  for (int i = 0; i < command->operand_count; i++) {
    const uint64_t *argument = launch->arguments[i];
    for (int byte = 0; byte < command->operands[i].bytes; byte += sizeof *words) *next++ = *argument++;
  }
  return XXH3_128bits(words, (size_t)(next - words) * sizeof *words);
}

static void add_kernel(df_call *call, df_cu_graph graph, sequence_node *node, df_task *task, bool is_first) {
  static const df_cu_graph_edge early = {.from_port = DF_CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                                         .type = DF_CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
  const df_driver *cuda = call->executable->device->cuda;
  df_kernel_call launch;
  df_kernel_call_init(&launch, call, task, NULL);
  df_cu_kernel_node parameters = parameters_of(task, &launch);
  node->setting = setting_of(task, &launch);
  const df_cu_graph_node *after = is_first || task->starts_early ? NULL : &node[-1].handle;
  if (!DF_CUDA(call->env, cuda, cuGraphAddKernelNode_v2, &node->handle, graph, after, after != NULL, &parameters))
    return;
  if (launch.config.attribute_count > task->starts_early)
    (void)DF_CUDA(call->env, cuda, cuGraphKernelNodeSetAttribute, node->handle, launch.attributes[0].id,
                  &launch.attributes[0].value);
  if (task->starts_early)
    (void)DF_CUDA(call->env, cuda, cuGraphAddDependencies_v2, graph, &node[-1].handle, &node->handle, &early, 1);
}

static void set_kernel(df_call *call, df_cu_graph_exec launchable, sequence_node *node, df_task *task) {
  df_kernel_call launch;
  df_kernel_call_init(&launch, call, task, NULL);
  XXH128_hash_t setting = setting_of(task, &launch);
  if (XXH128_isEqual(setting, node->setting)) return;
  df_cu_kernel_node parameters = parameters_of(task, &launch);
  node->setting = setting;
  (void)DF_CUDA(call->env, call->executable->device->cuda, cuGraphExecKernelNodeSetParams_v2, launchable, node->handle,
                &parameters);
}

/* ---- Products */

static XXH128_hash_t addresses_of(const df_call *call, const df_task *task) {
  XXH128_hash_t hash = {0};
  for (int i = 0; i < task->command.operand_count; i++)
    hash = hash_more(hash, 1, &(int64_t){(int64_t)df_operand_value(call, &task->command.operands[i])});
  return hash;
}

typedef struct capture {
  df_call *call;
  df_task *task;
} capture;

static void queue_task(void *user, void *stream) {
  const capture *captured = user;
  df_call_launch(captured->call, &(df_task_list){.tasks = {captured->task, 1, 1}}, stream);
}

static void add_product(df_call *call, df_cu_graph graph, sequence_node *node, df_task *task, bool is_first) {
  const df_device *device = call->executable->device;
  df_cu_graph child = df_device_record(call->env, device, queue_task, &(capture){call, task});
  node->setting = addresses_of(call, task);
  (void)DF_CUDA(call->env, device->cuda, cuGraphAddChildGraphNode, &node->handle, graph,
                is_first ? NULL : &node[-1].handle, !is_first, child);
  if (child) device->cuda->cuGraphDestroy(child);
}

static void set_product(df_call *call, df_cu_graph_exec launchable, sequence_node *node, df_task *task) {
  const df_device *device = call->executable->device;
  XXH128_hash_t setting = addresses_of(call, task);
  if (XXH128_isEqual(setting, node->setting)) return;
  df_cu_graph child = df_device_record(call->env, device, queue_task, &(capture){call, task});
  node->setting = setting;
  (void)DF_CUDA(call->env, device->cuda, cuGraphExecChildGraphNodeSetParams, launchable, node->handle, child);
  if (child) device->cuda->cuGraphDestroy(child);
}

/* ---- Graphs */

static size_t value_bytes(const df_call *call) {
  return (size_t)(call->executable->signature.port_count + DF_OTHER_VALUES) * sizeof *call->values;
}

static void drop_graph(const df_call *call, df_sequence *sequence) {
  df_resource_give_back(call->executable->device, sequence->launchable);
  df_resource_give_back(call->executable->device, sequence->graph);
  df_release(call->env, sequence->nodes);
  sequence->launchable = sequence->graph = NULL;
  sequence->nodes = NULL;
}

void df_call_drop_sequences(df_call *call) {
  for (int i = 0; i < DF_RECENT_SEQUENCES; i++) drop_graph(call, &call->sequences[i]);
}

/* The graph stays beside what is made of it, since it owns the nodes' handles. */
static void build(df_call *call, df_sequence *sequence, const df_task_list *list) {
  df_device *device = call->executable->device;
  sequence->nodes = df_allocate(call->env, 1, (size_t)list->tasks.count * sizeof(sequence_node) + value_bytes(call));
  sequence->graph = df_resource_take(call->env, device, &graph_kind);
  sequence->launchable = df_resource_take(call->env, device, &df_launchable_graph);
  df_cu_graph graph = NULL;
  df_cu_graph_exec launchable = NULL;
  if (df_failed(call->env) || !DF_CUDA(call->env, device->cuda, cuGraphCreate, &graph, 0)) return;
  sequence->graph->handle = graph;
  sequence->values = (uint64_t *)(sequence->nodes + list->tasks.count);
  for (int i = 0; i < list->tasks.count && !df_failed(call->env); i++)
    (list->tasks.items[i].library ? add_product : add_kernel)(call, graph, &sequence->nodes[i], &list->tasks.items[i],
                                                              i == 0);
  if (DF_CUDA(call->env, device->cuda, cuGraphInstantiateWithFlags, &launchable, graph, 0))
    sequence->launchable->handle = launchable;
}

/* A graph only saves time, so a failure to make or set one is not the call's. */
static void build_or_set(df_call *call, df_sequence *sequence, const df_task_list *list) {
  const df_device *device = call->executable->device;
  df_chore chore = df_chore_begin(call->env, device);
  if (!sequence->nodes)
    build(call, sequence, list);
  else
    for (int i = 0; i < list->tasks.count && !df_failed(call->env); i++)
      (list->tasks.items[i].library ? set_product : set_kernel)(call, sequence->launchable->handle, &sequence->nodes[i],
                                                                &list->tasks.items[i]);
  df_chore_end(device, chore);
  if (df_failed(call->env)) {
    df_env_clear(call->env);
    drop_graph(call, sequence);
    return;
  }
  sequence->list_number = list->number;
  memcpy(sequence->values, call->values, value_bytes(call));
}

static uint64_t workspace_of(const df_call *call, const df_task_list *list) {
  return list->uses_libraries ? *call->regions[DF_REGION_WORKSPACE] : 0;
}

/* The record of the list's pattern on that stream, or else one that was made ahead; or NULL. */
static df_sequence *find(df_call *call, const df_task_list *list, void *stream, bool on_any_stream) {
  df_sequence *found = NULL;
  for (df_sequence *it = call->sequences; it < call->sequences + DF_RECENT_SEQUENCES; it++) {
    if (memcmp(it->pattern, list->pattern, sizeof it->pattern) != 0 || it->workspace != workspace_of(call, list))
      continue;
    if (it->has_stream && it->stream == stream) return it;
    if (!it->has_stream || on_any_stream) found = it;
  }
  return found;
}

/* A new record, in place of the stalest. */
static df_sequence *add(df_call *call, const df_task_list *list) {
  df_sequence *stalest = call->sequences;
  for (df_sequence *it = call->sequences; it < call->sequences + DF_RECENT_SEQUENCES; it++)
    if (it->last_use < stalest->last_use) stalest = it;
  drop_graph(call, stalest);
  *stalest = (df_sequence){
      .pattern = {list->pattern[0], list->pattern[1]}, workspace_of(call, list), .last_use = ++call->clock};
  return stalest;
}

/* Its nodes get addresses that are never used, but that a tensor map can be made of. */
void df_call_prepare_sequence(df_call *call, const df_task_list *list) {
  if (list->uses_libraries || !df_call_may_replay(call, list) || find(call, list, NULL, true)) return;
  for (int i = 0; i <= call->executable->signature.port_count + DF_WORKSPACE_VALUE; i++)
    call->values[i] = DF_DEVICE_ALIGNMENT;
  df_sequence *sequence = add(call, list);
  sequence->sightings = DF_SIGHTINGS_TO_BUILD;
  build_or_set(call, sequence, list);
}

df_status df_call_replay_sequence(df_call *call, const df_task_list *list, void *stream) {
  df_sequence *sequence = find(call, list, stream, false);
  if (!sequence) sequence = add(call, list);
  sequence->has_stream = true;
  sequence->stream = stream;
  sequence->last_use = ++call->clock;
  bool is_due = sequence->sightings < DF_SIGHTINGS_TO_BUILD && ++sequence->sightings == DF_SIGHTINGS_TO_BUILD;
  if (is_due || (sequence->nodes && (sequence->list_number != list->number ||
                                     memcmp(sequence->values, call->values, value_bytes(call)) != 0)))
    build_or_set(call, sequence, list);
  if (!sequence->nodes) return df_call_launch(call, list, stream);
  (void)DF_CUDA(call->env, call->executable->device->cuda, cuGraphLaunch, sequence->launchable->handle, stream);
  return call->env->status;
}
