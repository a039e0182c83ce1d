/* Making an executable, and keeping the variants that its calls choose. */
#include "runtime/executable.h"

#include "base/context.h"
#include "base/entropy.h"

#include <string.h>

/* Now, on the context's thread, so that calls only read what is open. */
static void open_constants(df_env *env, const df_graph *graph) {
  for (int id = 0; id < graph->nodes.count && !df_failed(env); id++)
    if (graph->nodes.items[id]->kind == DF_NODE_CONSTANT) df_constant_data(env, graph->nodes.items[id]);
}

static void lower_step(df_executable *executable, int index, df_table *products) {
  const df_plan *plan = executable->plan;
  const df_step *step = &plan->steps[index];
  df_lowered_step *lowered = &executable->steps[index];
  if (step->root_count) {
    lowered->family = df_family_new(executable->arena.env, plan, index, products);
    if (lowered->family && step->products)
      df_table_set(products, &executable->arena, df_family_fingerprint(lowered->family), 2 * sizeof(uint64_t),
                   lowered->family);
    int count = lowered->family ? df_family_tensor_count(lowered->family) : 0;
    int *buffers = DF_NEW(&executable->arena, int, count);
    for (int i = 0; buffers && i < count; i++) buffers[i] = df_family_buffer(lowered->family, i);
    lowered->buffers = buffers;
    return;
  }
  df_value node = step->nodes[0];
  df_access *accesses = DF_NEW(&executable->arena, df_access, df_tensor_count(node));
  lowered->library = df_library_of(node);
  lowered->accesses = accesses;
  for (int i = 0; accesses && i < df_tensor_count(node); i++) {
    df_value value = df_operand_or_result(node, i);
    const df_place *place = i < node->operand_count ? &step->operand_places[i] : plan->places[value->id];
    const df_dim *strides = lowered->library->takes_strides ? place->strides : NULL;
    accesses[i] = (df_access){df_form_new(&executable->formulas, value, strides), place->buffer,
                              df_formulas_add(&executable->formulas, place->offset)};
  }
  bool reads = df_is_library_op(node, DF_LIBRARY_READ_SIZE);
  lowered->size = reads ? df_formulas_add(&executable->formulas, node->as.library->symbol) : -1;
}

df_tensor df_step_tensor(df_arena *arena, const df_executable *executable, int step, int index,
                         const int64_t *entries) {
  df_tensor tensor = {0};
  df_form_evaluate(arena, &executable->steps[step].accesses[index].form, entries, &tensor);
  tensor.device = executable->device->info.ordinal;
  return tensor;
}

df_job df_step_job(df_arena *arena, const df_executable *executable, int step, const int64_t *entries) {
  const df_lowered_step *lowered = &executable->steps[step];
  df_value node = executable->plan->steps[step].nodes[0];
  df_job job = {.arena = arena,
                .target = &executable->device->target,
                .node = node,
                .tensors = DF_NEW(arena, df_tensor, df_tensor_count(node)),
                .size = lowered->size < 0 ? 0 : entries[lowered->size],
                .siblings = lowered->siblings,
                .weight_stride = lowered->weight_stride,
                .bias_stride = lowered->bias_stride};
  for (int i = 0; job.tensors && i < df_tensor_count(node); i++)
    job.tensors[i] = df_step_tensor(arena, executable, step, i, entries);
  return job;
}

static void lower(df_env *env, df_executable *executable) {
  const df_plan *plan = executable->plan;
  if (df_device_is_cpu(executable->device)) return;
  executable->steps = DF_NEW(&executable->arena, df_lowered_step, plan->step_count);
  df_table products = {0};
  for (int i = 0; i < plan->step_count && !df_failed(env); i++) lower_step(executable, i, &products);
  if (!df_failed(env)) df_storage_plan(executable);
  if (!df_failed(env)) df_find_twins(executable);
  if (!df_failed(env)) df_find_reuses(executable);
  if (!df_failed(env)) df_find_few_rows(executable);
}

static df_executable *new_executable(df_plan *plan, df_device *device, const df_executable_options *options) {
  if (!plan) return NULL;
  df_env *env = plan->graph->env;
  if (!device) df_fail(env, DF_ERROR_ARGUMENT, "the device is null");
  df_executable *executable = device && !df_failed(env) ? df_allocate(env, 1, sizeof *executable) : NULL;
  if (!executable) return NULL;
  atomic_init(&executable->references, 1);
  pthread_mutex_init(&executable->lock, NULL);
  executable->arena.env = env;
  executable->allocator = env->allocator;
  executable->formulas.arena = &executable->arena;
  executable->plan = df_plan_retain(plan);
  executable->device = df_device_retain(device);
  DF_READ_SIZED(env, df_executable_options, &executable->options, options);
  executable->options.size = sizeof executable->options; /* they are handed on to its outcomes */
  return executable;
}

static void fill_in(df_executable *executable) {
  df_env *env = executable->arena.env;
  const df_device *device = executable->device;
  if (df_failed(env) || df_check_opaque_ops(env, executable) ||
      df_signature_init(&executable->signature, &executable->formulas, executable->plan, device->info.ordinal,
                        executable->general ? &executable->general->signature : NULL))
    return;
  const df_graph *graph = executable->plan->graph;
  for (int id = 0; id < graph->nodes.count; id++)
    executable->draws_seed |= df_is_library_op(graph->nodes.items[id], DF_LIBRARY_RANDOM_SEED);
  if (executable->draws_seed) executable->first_seed = df_new_seed(env);
  lower(env, executable);
  if (!executable->general && (device->cuda || df_device_is_cpu(device))) open_constants(env, graph);
}

static df_executable *unless_failed(df_executable *executable) {
  if (!executable || !df_failed(executable->arena.env)) return executable;
  df_executable_free(executable);
  return NULL;
}

df_executable *df_executable_of_plan(df_plan *plan, df_device *device, const df_executable_options *options) {
  df_executable *executable = new_executable(plan, device, options);
  if (executable) fill_in(executable);
  return unless_failed(executable);
}

df_executable *df_executable_beside(const df_executable *general, df_plan *plan) {
  df_executable *executable = new_executable(plan, general->device, &general->options);
  if (!executable) return NULL;
  executable->general = general;
  executable->is_outcome = general->is_outcome;
  fill_in(executable);
  return unless_failed(executable);
}

df_executable *df_executable_new(df_plan *plan, df_device *device, const df_executable_options *options) {
  df_executable *executable = unless_failed(new_executable(plan, device, options));
  if (!executable) return NULL;
  df_env *env = executable->arena.env;
  if (df_check_host_ops(env, device, plan->graph)) return unless_failed(executable);
  bool is_of_model = df_plan_can_be_read_again(plan);
  if (is_of_model) executable->inheritance = df_inheritance_of(&executable->arena, plan);
  if (df_check_cudnn(env, executable) == DF_ERROR_DEVICE && is_of_model && executable->options.run_opaque) {
    df_env_clear(env); /* a host that has a callback is given the convolutions */
    df_executable *other = df_executable_again(env, executable, &(df_rereading){.host_op = "Conv"});
    df_executable_free(executable);
    return other;
  }
  executable->branches =
      is_of_model && plan->graph->original->outcomes.question && (device->cuda || df_device_is_cpu(device));
  fill_in(executable);
  if (executable->branches && env->status == DF_ERROR_UNSUPPORTED) {
    df_env why = *env;
    df_env_clear(env);
    executable->refusal = df_arena_string(&executable->arena, why.message, strlen(why.message));
    executable->signature = (df_signature){.symbol_count = df_scope_symbol_count(plan->scope)};
  }
  return unless_failed(executable);
}

bool df_executable_reads_data(const df_executable *executable) {
  return executable && (executable->branches || executable->signature.sizers.count);
}

void df_executable_free(df_executable *executable) {
  if (!executable || atomic_fetch_sub(&executable->references, 1) > 1) return;
  df_env *env = executable->arena.env;
  df_plan *plan = executable->plan, *lender = executable->lender;
  df_outcome_list_free(env, executable->outcomes);
  df_executable_free(executable->few_rows.second);
  for (int i = 0; executable->steps && i < plan->step_count; i++) {
    df_lowered_step *step = &executable->steps[i];
    if (step->family) df_family_free(step->family);
    for (df_known_variant *known = step->variants, *older; known; known = older) {
      older = known->older;
      df_release(env, known);
    }
  }
  df_device_release(executable->device, executable->constants);
  df_device_free(executable->device);
  df_arena_free(&executable->arena);
  pthread_mutex_destroy(&executable->lock);
  df_release(env, executable);
  df_plan_free(plan);
  df_plan_free(lender);
}

static bool has_kernel(df_env *env, const void *user, df_variant variant) {
  const df_executable *executable = user;
  df_text source = {.env = env};
  df_variant_emit(&source, variant);
  bool is_saved = !df_failed(env) && df_is_saved(executable->device, df_executable_kernels(executable), &source);
  df_text_free(&source);
  return is_saved;
}

bool df_has_general_kernels(df_env *env, const df_executable *executable) {
  df_arena arena = {.env = env};
  bool has_all = true;
  for (int s = 0; s < executable->plan->step_count && has_all && !df_failed(env); s++) {
    const df_lowered_step *step = &executable->steps[s];
    const df_choice *choice =
        step->family && step->twin == s ? df_choose_general(&arena, step->family, &executable->device->target) : NULL;
    has_all = !choice || !choice->launch_count || has_kernel(env, executable, choice->variant);
  }
  df_arena_free(&arena);
  return has_all;
}

df_chooser df_executable_chooser(df_env *env, const df_executable *executable) {
  df_chooser chooser = df_chooser_new(env);
  chooser.has_kernel = df_executable_kernels(executable) ? has_kernel : NULL;
  chooser.user = executable;
  return chooser;
}

/* One allocation, from the executable's allocator: the record, its launches, its variant, then its description. */
static df_known_variant *new_variant(df_env *env, const df_executable *executable, const df_choice *choice) {
  _Static_assert(sizeof(df_launch) % 8 == 0, "the variant's bytes are aligned");
  df_env own;
  df_env_init(&own, &executable->allocator);
  df_text description = {.env = &own};
  if (executable->general) df_text_put(&description, "few rows: ");
  df_variant_describe(&description, choice->variant);
  size_t launch_bytes = (size_t)choice->launch_count * sizeof(df_launch), variant_bytes = choice->variant.length;
  size_t bytes = sizeof(df_known_variant) + launch_bytes + variant_bytes + description.length + 1;
  df_known_variant *known = df_failed(&own) ? NULL : df_allocate(&own, 1, bytes);
  if (known) {
    char *variant = (char *)known->launches + launch_bytes;
    known->launch_count = choice->launch_count;
    memcpy(known->launches, choice->launches, launch_bytes);
    known->variant = (df_variant){memcpy(variant, choice->variant.bytes, variant_bytes), variant_bytes};
    known->description = memcpy(variant + variant_bytes, df_text_string(&description), description.length);
  }
  df_text_free(&description);
  df_fail_from(env, &own);
  return known;
}

/* Two threads may add the same variant at once. That is harmless: both records come to name one module. */
df_known_variant *df_executable_variant(df_env *env, const df_executable *executable, int step,
                                        const df_choice *choice) {
  df_lowered_step *lowered = &executable->steps[executable->steps[step].twin];
  df_known_variant *newest = lowered->variants;
  for (df_known_variant *known = newest; known; known = known->older)
    if (known->variant.length == choice->variant.length &&
        !memcmp(known->variant.bytes, choice->variant.bytes, choice->variant.length))
      return known;
  df_known_variant *added = new_variant(env, executable, choice);
  if (!added) return NULL;
  do added->older = newest;
  while (!atomic_compare_exchange_weak(&lowered->variants, &newest, added));
  return added;
}
