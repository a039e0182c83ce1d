/* Making a family: lower, rewrite, then compile the sizes for the host and list the kernels' parameters. */
#include "kernels/group.h"

#include <stdio.h>

static void add_parameter(df_family *family, int program, df_parameter parameter) {
  parameter.programs = 1U << program;
  for (int i = 0; i < family->parameters.count; i++) {
    df_parameter *known = &family->parameters.items[i];
    if (known->kind != parameter.kind || known->number != parameter.number) continue;
    known->programs |= parameter.programs;
    return;
  }
  if (!DF_PUSH(&family->arena, &family->parameters, parameter)) return;
  df_parameter *all = family->parameters.items; /* kept in order of kind */
  for (int i = family->parameters.count - 1; i && all[i - 1].kind > parameter.kind; i--) {
    all[i] = all[i - 1];
    all[i - 1] = parameter;
  }
}

static void add_size_parameter(df_family *family, int program, df_code code, df_parameter_kind kind, df_scope *scope) {
  const df_instruction *size = df_code_at(&family->programs[program], code);
  if (size->kind != DF_CODE_SIZE || size->slot < 0) return;
  enum { MOST_TEXT = 72 };
  char text[MOST_TEXT];
  const char *whole = size->dim->size < MOST_TEXT ? df_dim_text(scope, size->dim) : NULL;
  int length = whole ? snprintf(text, sizeof text, "%s", whole) : MOST_TEXT;
  const char *kept = length < MOST_TEXT ? df_arena_string(&family->arena, text, (size_t)length) : NULL;
  add_parameter(family, program, (df_parameter){.kind = kind, .number = size->slot, .text = kept});
}

static void add_parameters(df_family *family, int index, df_scope *scope) {
  const df_program *program = &family->programs[index];
  if (family->kind != DF_STEP_MAP || index) add_size_parameter(family, index, program->rows, DF_PARAMETER_SIZE, scope);
  add_size_parameter(family, index, program->columns, DF_PARAMETER_SIZE, scope);
  for (int i = 1; i < program->code.count; i++) {
    const df_instruction *at = &program->code.items[i];
    int number = (int)at->number.integer;
    if (df_is_access(at)) add_parameter(family, index, (df_parameter){.kind = DF_PARAMETER_TENSOR, .number = number});
    if (at->kind == DF_CODE_LOAD)
      add_parameter(family, index, (df_parameter){.kind = DF_PARAMETER_LENGTH, .number = number});
    if (at->kind == DF_CODE_REPORT) add_parameter(family, index, (df_parameter){.kind = DF_PARAMETER_FAULT});
    if (at->kind == DF_CODE_SCALAR)
      add_parameter(family, index, (df_parameter){.kind = DF_PARAMETER_SCALAR, .number = number, .dtype = at->dtype});
    for (int k = 0; k < DF_COUNT(at->operands); k++) {
      bool divides = at->kind == DF_CODE_QUOTIENT && k == 1;
      add_size_parameter(family, index, at->operands[k], divides ? DF_PARAMETER_MULTIPLIER : DF_PARAMETER_SIZE, scope);
      if (divides) add_size_parameter(family, index, at->operands[k], DF_PARAMETER_SHIFT, scope);
    }
  }
  for (df_parameter_kind kind = DF_PARAMETER_CHUNK; kind <= DF_PARAMETER_PITCH; kind++)
    add_parameter(family, index, (df_parameter){.kind = kind, .number = index});
}

static void compile_sizes(df_family *family, df_program *program) {
  for (int i = 1; i < program->code.count; i++) {
    df_instruction *at = &program->code.items[i];
    at->slot = at->access = -1;
    if (at->kind == DF_CODE_SIZE && !df_dim_is_constant(at->dim, &at->number.integer))
      at->slot = df_formulas_add(&family->formulas, at->dim);
  }
}

/* Loads and stores come first. A quotient or a guard for which no room is left goes lane by lane. */
static void number_classes(df_family *family) {
  int count = 0;
  for (int round = 0; round < 2; round++) {
    for (df_program *program = family->programs; program < family->programs + family->program_count; program++) {
      for (df_instruction *at = program->code.items; at < program->code.items + program->code.count; at++) {
        if (round == 0 ? df_is_access(at) : at->kind == DF_CODE_QUOTIENT || at->kind == DF_CODE_NEGATIVE) {
          if (count < DF_MOST_CLASSED)
            at->access = count++;
          else if (round == 0)
            df_fail(&family->env, DF_ERROR_LIMIT, "a group has too many loads and stores");
        }
      }
    }
  }
}

static void finish(df_family *family, df_scope *scope) {
  df_env *env = &family->env;
  if (family->tensors.count > DF_MOST_TENSORS) df_fail(env, DF_ERROR_LIMIT, "a group has too many tensors");
  family->tensors.items =
      df_arena_copy(&family->arena, family->tensors.items, (size_t)family->tensors.count, sizeof(df_tensor_use));
  for (int i = 0; i < family->tensors.count && !df_failed(env); i++)
    family->tensors.items[i].length_slot = df_formulas_add(&family->formulas, family->tensors.items[i].length);
  for (int i = 0; i < family->program_count && !df_failed(env); i++) {
    family->programs[i] = df_program_rewrite(&family->programs[i], &family->arena);
    if (df_failed(env)) return;
    if (family->programs[i].code.count > DF_MOST_INSTRUCTIONS)
      df_fail(env, DF_ERROR_LIMIT, "a group has more than %d instructions", DF_MOST_INSTRUCTIONS);
    compile_sizes(family, &family->programs[i]);
    add_parameters(family, i, scope);
  }
  if (!df_failed(env)) number_classes(family);
  if (family->parameters.count > DF_MOST_ARGUMENTS)
    df_fail(env, DF_ERROR_LIMIT, "a group has too many sizes for one kernel's parameters");
}

df_family *df_family_new(df_env *env, const df_plan *plan, int step) {
  df_family *family = df_allocate(env, 1, sizeof *family);
  if (!family) return NULL;
  df_env_init(&family->env, &env->allocator);
  family->arena.env = &family->env;
  family->formulas.arena = &family->arena;
  family->kind = plan->steps[step].kind;

  df_arena scratch = {.env = &family->env};
  df_scope *scope = df_scope_new_in(plan->scope, &family->env);
  if (scope) df_lower_step(family, plan, &plan->steps[step], scope, &scratch);
  if (!df_failed(&family->env)) finish(family, scope);
  df_scope_free(scope);
  df_arena_free(&scratch);
  if (!df_failed(&family->env)) return family;
  df_fail(env, family->env.status, "%s", family->env.message);
  df_family_free(family);
  return NULL;
}

void df_family_free(df_family *family) {
  if (!family) return;
  df_arena_free(&family->arena);
  df_release(&family->env, family);
}
