#include "base/context.h"

df_context *df_context_new(const df_allocator *allocator) {
  df_env env;
  df_env_init(&env, NULL);
  if (allocator) DF_READ_SIZED(&env, df_allocator, &env.allocator, allocator);
  if (!env.allocator.allocate || !env.allocator.release) return NULL;
  df_context *context = df_allocate(&env, 1, sizeof *context);
  if (!context) return NULL;
  context->env = env;
  atomic_init(&context->references, 1);
  return context;
}

df_context *df_context_retain(df_context *context) {
  atomic_fetch_add(&context->references, 1);
  return context;
}

void df_context_free(df_context *context) {
  if (context && atomic_fetch_sub(&context->references, 1) == 1) df_release(&context->env, context);
}

df_status df_context_status(const df_context *context) { return context ? context->env.status : DF_ERROR_ARGUMENT; }

const char *df_context_message(const df_context *context) {
  return context ? context->env.message : "the context is null";
}

void df_context_clear(df_context *context) {
  if (context) df_env_clear(&context->env);
}

void df_string_free(df_context *context, char *string) {
  if (context) df_release(&context->env, string);
}

const char *df_version(void) { return DF_VERSION; }
