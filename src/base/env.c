#include "base/env.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *system_allocate(void *user, size_t bytes) {
  (void)user;
  return malloc(bytes);
}

static void system_release(void *user, void *memory) {
  (void)user;
  free(memory);
}

void df_env_init(df_env *env, const df_allocator *allocator) {
  env->allocator = allocator ? *allocator : (df_allocator){sizeof *allocator, system_allocate, system_release, NULL};
  df_env_clear(env);
}

void df_env_clear(df_env *env) {
  env->status = DF_OK;
  env->message[0] = '\0';
}

df_status df_fail(df_env *env, df_status status, const char *format, ...) {
  if (df_failed(env)) return env->status;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(env->message, sizeof env->message, format, arguments);
  va_end(arguments);
  return env->status = status;
}

df_status df_fail_within(df_env *env, const char *format, ...) {
  if (!df_failed(env)) return DF_OK;
  char place[DF_MESSAGE_BYTES / 2];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(place, sizeof place, format, arguments);
  va_end(arguments);
  size_t length = strlen(place), kept = strnlen(env->message, sizeof env->message - 1 - length);
  memmove(env->message + length, env->message, kept);
  memcpy(env->message, place, length);
  env->message[length + kept] = '\0';
  return env->status;
}

df_status df_read_sized(df_env *env, const char *type, void *copy, size_t size, const void *given) {
  memset(copy, 0, size);
  if (!given) return env->status;
  size_t given_size = *(const size_t *)given;
  if (given_size < sizeof given_size)
    return df_fail(env, DF_ERROR_ARGUMENT, "the `size` of a %s is not set: give sizeof(%s)", type, type);
  if (given_size > size)
    return df_fail(env, DF_ERROR_ARGUMENT,
                   "the `size` of a %s is %zu, not %zu: are the headers newer than the library?", type, given_size,
                   size);
  memcpy(copy, given, given_size);
  return env->status;
}

bool df_accept_strings(df_env *env, const char *what, int count, const char *const *strings) {
  for (int i = 0; !df_failed(env) && i < count; i++)
    if (!strings || !strings[i]) df_fail(env, DF_ERROR_ARGUMENT, "%s %d is NULL", what, i);
  return !df_failed(env);
}

void *df_allocate_unset(df_env *env, size_t count, size_t size) {
  size_t bytes;
  void *memory = NULL;
  if (!__builtin_mul_overflow(count, size, &bytes) && bytes <= PTRDIFF_MAX)
    memory = env->allocator.allocate(env->allocator.user, bytes ? bytes : 1);
  if (!memory) df_fail(env, DF_ERROR_MEMORY, "out of memory");
  return memory;
}

void *df_allocate(df_env *env, size_t count, size_t size) {
  void *memory = df_allocate_unset(env, count, size);
  return memory ? memset(memory, 0, count * size) : NULL;
}

void df_release(const df_env *env, void *memory) {
  if (memory) env->allocator.release(env->allocator.user, memory);
}
