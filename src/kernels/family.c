/* Making a family: lower the group, derive the programs of each route, and compile their sizes for the host. */
#include "kernels/choose/tuning.h"
#include "kernels/routes.h"
#include "kernels/sliding.h"

#include "kernels/chain/chain.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

enum { MOST_SCHEDULE_PARAMETERS = 16 }; /* that a kernel takes beside its program's, where it takes fewest */
enum { MOST_JAMMED_INSTRUCTIONS = DF_MOST_INSTRUCTIONS / 2, MOST_JAMMED_STATE_BYTES = 64 };

typedef struct maker {
  df_family *family;
  df_arena scratch;
  const df_plan *plan;
  const df_step *step;
  df_scope *scope;
  df_lowered lowered;
  int closings[DF_GROUP_MOST_REDUCTIONS]; /* their numbers among the family's programs */
} maker;

/* A tensor is its address and its length, and a divisor is two numbers. */
static int count_parameters(const df_program *program, int tensor_count) {
  int count = MOST_SCHEDULE_PARAMETERS + 2 * tensor_count;
  DF_EACH_INSTRUCTION(program, it) {
    bool divides = it->kind == DF_CODE_QUOTIENT && df_code_at(program, it->operands[1])->entry >= 0;
    count += 2 * divides + ((it->kind == DF_CODE_SIZE && it->entry >= 0) || it->kind == DF_CODE_SCALAR);
  }
  return count;
}

/* Gives the family a copy that is free of the plan, and returns its number. */
static int keep(maker *m, df_program program) {
  df_family *family = m->family;
  df_instruction *code = df_failed(&family->env) ? NULL
                                                 : df_arena_copy(&family->arena, program.code.items,
                                                                 (size_t)program.code.count, sizeof(df_instruction));
  if (!code) return 0;
  program.code.items = code;
  program.arena = NULL;
  program.interned = (df_table){0};
  for (df_instruction *it = code + 1; it < code + program.code.count; it++) {
    bool is_formula = it->kind == DF_CODE_SIZE && !df_dim_is_constant(it->dim, &it->number.integer);
    it->entry = is_formula ? df_formulas_add(&family->formulas, it->dim) : -1;
    it->dim = NULL;
  }
  if (program.code.count > DF_MOST_INSTRUCTIONS)
    df_fail(&family->env, DF_ERROR_LIMIT, "a group has more than %d instructions", DF_MOST_INSTRUCTIONS);
  if (count_parameters(&program, m->lowered.tensors.count) > DF_MOST_ARGUMENTS)
    df_fail(&family->env, DF_ERROR_LIMIT, "a group has too many sizes for one kernel's parameters");
  return DF_PUSH(&family->arena, &family->programs, (df_family_program){program, -1}) ? family->programs.count - 1 : 0;
}

/* The closing programs follow `programs`, but for the one that is `swept`. */
static void add_route(maker *m, df_route route, const df_program *programs, int count, int swept) {
  df_family *family = m->family;
  for (int i = 0; i < count; i++) route.programs[route.count++] = keep(m, programs[i]);
  for (int i = 0; i < m->lowered.closing_count; i++)
    if (i != swept) route.programs[route.count++] = m->closings[i];
  if (df_failed(&family->env)) return;
  if (swept >= 0) family->programs.items[route.programs[0]].collector = m->closings[swept];
  family->routes[family->route_count++] = route;
}

static void add_split_route(maker *m, const df_program *program, bool needs_columns) {
  df_tensor_uses *tensors = &m->lowered.tensors;
  df_program passes[DF_GROUP_MOST_REDUCTIONS + 1];
  int tensor_count = tensors->count;
  if (df_failed(&m->family->env) || program->pass_count < 2) return;
  df_program_split(program, tensors, &m->scratch, passes);
  bool fits = tensors->count <= DF_MOST_TENSORS && !df_failed(&m->family->env);
  for (int i = 0; fits && i < program->pass_count; i++) fits = 2 * passes[i].code.count < DF_MOST_ARGUMENTS;
  if (fits)
    add_route(m, (df_route){.name = "a kernel for each pass", .needs_columns = needs_columns}, passes,
              program->pass_count, -1);
  else
    tensors->count = tensor_count;
}

static void add_route_by_size(maker *m) {
  df_route route = {.name = "a kernel for each size", .are_apart = true};
  df_program parts[DF_COUNT(route.programs)];
  int count = df_lower_by_size(&m->lowered, m->plan, m->step, m->scope, DF_COUNT(parts), parts);
  for (int i = 0; i < count && !df_failed(&m->family->env); i++) parts[i] = df_program_rewrite(&parts[i], &m->scratch);
  if (count && !df_failed(&m->family->env)) add_route(m, route, parts, count, -1);
}

/* Weights that lie along the sum share their left operand between outputs. Packed ones that lie across it share their
 * scales between terms. Several rows share the weights. */
static void add_jammed_routes(maker *m) {
  const df_program plain = m->family->programs.items[0].program;
  static const df_jam by_column[] = {{1, 2, 1}, {1, 4, 1}, {2, 4, 1}, {3, 2, 1}, {4, 2, 1},
                                     {5, 2, 1}, {7, 2, 1}, {8, 2, 1}, {0}};
  static const df_jam by_row[] = {{2, 1, 1}, {3, 1, 1}, {4, 1, 1}, {5, 1, 1}, {7, 1, 1}, {8, 1, 1}, {0}};
  static const df_jam packed_by_row[] = {{1, 1, 4}, {1, 1, 8}, {2, 1, 4}, {3, 1, 4}, {4, 1, 4}, {0}};
  unsigned products = m->step->products;
  const df_jam *jam = products & DF_WEIGHTS_BY_COLUMN ? by_column
                      : products & DF_WEIGHTS_PACKED  ? packed_by_row
                                                      : by_row;
  for (df_program jammed; jam->rows && !df_failed(&m->family->env); jam++) {
    int rows = jam->rows * jam->outputs;
    if (plain.code.count * rows * jam->terms > MOST_JAMMED_INSTRUCTIONS ||
        plain.largest_state_bytes * rows > MOST_JAMMED_STATE_BYTES ||
        !df_lower_jammed(&m->lowered, m->plan, m->step, m->scope, *jam, &jammed) || df_failed(&m->family->env))
      continue;
    jammed = df_program_factor(&jammed);
    if (!df_failed(&m->family->env)) jammed = df_program_rewrite(&jammed, &m->scratch);
    if (!df_failed(&m->family->env) && count_parameters(&jammed, m->lowered.tensors.count) <= DF_MOST_ARGUMENTS / 2)
      add_route(m, (df_route){.name = "jammed", .jammed_rows = rows}, &jammed, 1, -1);
  }
}

static void add_routes(maker *m) {
  df_lowered *lowered = &m->lowered;
  df_env *env = &m->family->env;
  for (int i = 0; i < lowered->closing_count && !df_failed(env); i++)
    m->closings[i] = keep(m, df_program_rewrite(&lowered->closings[i], &m->scratch));
  if (m->step->products && !df_failed(env)) lowered->main = df_program_factor(&lowered->main);
  df_program main = df_failed(env) ? (df_program){0} : df_program_rewrite(&lowered->main, &m->scratch), merged;
  if (lowered->swept >= 0 && !df_failed(env)) {
    df_program closed = df_program_closed(&main, &lowered->tensors, lowered->closing_count > 1, &m->scratch);
    add_route(m, (df_route){.name = "closing as it goes", .needs_columns = true}, &closed, 1, lowered->swept);
  }
  if (df_failed(env)) return;
  df_program whole = df_program_unclosed(&main, &m->scratch);
  add_route(m, (df_route){.name = "as written"}, &whole, 1, -1);
  if (m->step->products) return;
  if (m->step->kind == DF_STEP_MAP && !m->step->carries && !df_failed(env)) add_route_by_size(m);

  bool merges = !df_failed(env) && df_program_merge_passes(&lowered->main, &merged);
  if (merges && !df_failed(env)) merged = df_program_rewrite(&merged, &m->scratch);
  if (merges && !df_failed(env)) {
    whole = df_program_unclosed(&merged, &m->scratch);
    add_route(m, (df_route){.name = "with one-pass states", .needs_columns = true}, &whole, 1, -1);
  }
  add_split_route(m, &whole, merges);
}

static void keep_tensors(df_family *family, const df_tensor_uses *tensors) {
  if (tensors->count > DF_MOST_TENSORS) df_fail(&family->env, DF_ERROR_LIMIT, "a group has too many tensors");
  for (int i = 0; i < tensors->count && !df_failed(&family->env); i++) {
    df_tensor_use tensor = tensors->items[i];
    tensor.length_entry = df_formulas_add(&family->formulas, tensor.length);
    tensor.before_entry = tensor.before ? df_formulas_add(&family->formulas, tensor.before) : -1;
    tensor.length = tensor.before = NULL;
    (void)DF_PUSH(&family->arena, &family->tensors, tensor);
  }
}

static bool spends_last_result(const df_family *family, const df_plan *plan, int step) {
  for (int i = 0; i < family->tensors.count && plan->steps[step].kind == DF_STEP_MAP; i++) {
    const df_buffer *buffer =
        family->tensors.items[i].buffer < 0 ? NULL : &plan->buffers[family->tensors.items[i].buffer];
    if (buffer && buffer->kind == DF_BUFFER_TEMPORARY && buffer->first_step == step - 1 && buffer->last_step == step)
      return true;
  }
  return false;
}

void df_family_print(df_text *text, const df_family *family) {
  for (int i = 0; i < family->tensors.count; i++) {
    const df_tensor_use *tensor = &family->tensors.items[i];
    df_text_printf(text, "tensor%d: %s %s[$%d]", i, df_tensor_role(tensor), df_dtype_name(tensor->dtype),
                   tensor->length_entry);
    if (tensor->before_entry >= 0) df_text_printf(text, ", after $%d more", tensor->before_entry);
    df_text_put(text, "\n");
  }
  for (const df_route *route = family->routes; route < family->routes + family->route_count; route++) {
    df_text_printf(text, "route %s:", route->name);
    for (int i = 0; i < route->count; i++) df_text_printf(text, " program%d", route->programs[i]);
    df_text_put(text, "\n");
  }
  for (int i = 0; i < family->programs.count; i++) {
    df_text_printf(text, "\nprogram%d: ", i);
    df_program_print(text, &family->programs.items[i].program);
  }
}

static void list_sizes(df_family *family, df_arena *scratch) {
  bool *is_used = DF_NEW(scratch, bool, family->formulas.steps.count);
  if (!is_used) return;
  for (int i = 0; i < family->programs.count; i++)
    DF_EACH_INSTRUCTION(&family->programs.items[i].program, it)
      if (it->entry >= 0) is_used[it->entry] = true;
  for (int i = 0; i < family->tensors.count; i++) is_used[family->tensors.items[i].length_entry] = true;
  for (int entry = 0; entry < family->formulas.steps.count; entry++)
    if (is_used[entry]) (void)DF_PUSH(&family->arena, &family->sizes, entry);
}

static void take_fingerprint(df_family *family) {
  df_text text = {.env = &family->env};
  df_family_print(&text, family);
  if (family->carries) df_text_put(&text, "carries");
  if (family->follows) df_text_put(&text, "follows");
  df_formulas_print(&text, &family->formulas);
  for (int i = 0; i < family->programs.count; i++) /* the one thing that is not printed */
    DF_EACH_INSTRUCTION(&family->programs.items[i].program, it) df_text_put(&text, it->nonnegative ? "+" : "?");
  if (family->overlaps) df_text_put(&text, "overlaps");
  bool preloads = family->overlaps || family->programs.items[0].program.multiplies;
  for (int i = 0; preloads && i < family->tensors.count; i++)
    df_text_put(&text, family->tensors.items[i].is_constant ? "c" : "v");
  XXH128_hash_t hash = XXH3_128bits(df_text_string(&text), text.length);
  family->fingerprint[0] = hash.low64;
  family->fingerprint[1] = hash.high64;
  df_text_free(&text);
}

/* The routes of one with the same fingerprint serve as they are. */
static void share_routes(df_family *family, const df_family *like) {
  df_family own = *family;
  *family = *like;
  family->env = own.env;
  family->arena = own.arena;
  family->tensors = own.tensors;
}

df_family *df_family_new(df_env *env, const df_plan *plan, int step, const df_table *products) {
  df_family *family = df_allocate(env, 1, sizeof *family);
  if (!family) return NULL;
  df_env_init(&family->env, &env->allocator);
  family->carries = plan->steps[step].carries;
  family->overlaps = plan->general && plan->step_count >= DF_FEWEST_OVERLAPPING_STEPS;
  family->arena.env = &family->env;
  family->formulas.arena = &family->arena;

  df_scope *scope = df_scope_new_in(plan->scope, &family->env);
  maker m = {family, {.env = &family->env}, plan, &plan->steps[step], .scope = scope};
  family->is_chain = plan->steps[step].chain;
  if (scope)
    (family->is_chain ? df_lower_chain : df_lower_step)(&m.lowered, plan, &plan->steps[step], scope, &m.scratch);
  if (!df_failed(&family->env) && family->is_chain) keep(&m, df_program_rewrite(&m.lowered.main, &m.scratch));
  if (!df_failed(&family->env) && !family->is_chain) add_routes(&m);
  if (!df_failed(&family->env)) keep_tensors(family, &m.lowered.tensors);
  family->follows = spends_last_result(family, plan, step);
  if (!df_failed(&family->env)) take_fingerprint(family);
  const df_family *like = products ? df_table_find(products, family->fingerprint, sizeof family->fingerprint) : NULL;
  if (like) share_routes(family, like);
  if (!df_failed(&family->env) && !like && m.step->products) add_jammed_routes(&m);
  if (!df_failed(&family->env) && !like) list_sizes(family, &m.scratch);
  if (!df_failed(&family->env) && !like && !family->is_chain) df_find_sliding(family, &m.scratch);
  df_scope_free(scope);
  df_arena_free(&m.scratch);
  if (!df_failed(&family->env)) return family;
  df_fail(env, family->env.status, "%s", family->env.message);
  df_family_free(family);
  return NULL;
}

int df_family_tensor_count(const df_family *family) { return family->tensors.count; }
int df_family_buffer(const df_family *family, int tensor) { return family->tensors.items[tensor].buffer; }

const uint64_t *df_family_fingerprint(const df_family *family) { return family->fingerprint; }

void df_family_free(df_family *family) {
  if (!family) return;
  df_arena_free(&family->arena);
  df_release(&family->env, family);
}
