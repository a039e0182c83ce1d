/* Where a piece of work gets its memory and leaves its first failure. A context has one environment, and so has
 * everything that runs beside it on another thread. Failure is sticky, so a pass can run on and check once. */
#pragma once

#include <dimfuse/context.h>

#define DF_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))
#define DF_COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

enum { DF_MESSAGE_BYTES = 1024 };

typedef struct df_env {
  df_allocator allocator;
  df_status status;
  char message[DF_MESSAGE_BYTES];
} df_env;

/* `allocator` may be NULL, for malloc. */
void df_env_init(df_env *env, const df_allocator *allocator);
void df_env_clear(df_env *env);
static inline bool df_failed(const df_env *env) { return env->status != DF_OK; }

/* Records a failure unless there is one already. Returns the status that is kept. */
df_status df_fail(df_env *env, df_status status, const char *format, ...) DF_PRINTF(3);

/* Puts a place, such as "model.onnx: ", before the message of a failure. Does nothing without one. */
df_status df_fail_within(df_env *env, const char *format, ...) DF_PRINTF(2);

/* Copies a host's struct that starts with `size`, or NULL, over one of this release's, and zeroes the fields that it
 * lacks. A field that is added must make its struct larger, since the padding at the end of an older one is not zero.
 */
df_status df_read_sized(df_env *env, const char *type, void *copy, size_t size, const void *given);
#define DF_READ_SIZED(env, type, copy, given) df_read_sized(env, #type, copy, sizeof(type), given)

/* Fails if any of a host's strings is NULL. `what` names one of them. */
bool df_accept_strings(df_env *env, const char *what, int count, const char *const *strings);

/* Zeroed memory for `count` items, or NULL with the failure recorded. Never NULL for a count of 0. */
void *df_allocate(df_env *env, size_t count, size_t size);
void *df_allocate_unset(df_env *env, size_t count, size_t size); /* not zeroed */
void df_release(const df_env *env, void *memory);
