/* What every part of the API shares: the context, statuses and element types.
 *
 * Failure. A call that can fail returns a status, or a handle that is NULL. The context keeps the first failure and
 * its message until df_context_clear. A call that is given a NULL handle fails too, so a chain of calls needs one
 * check, at its end. Clear a failure before using the context again: until then, any call may repeat it.
 *
 * Threads. A context, and everything made from it, is for one thread at a time, except where a header says otherwise.
 * Separate contexts share nothing.
 *
 * Ownership. What a function named _new returns is the caller's, to be given to the matching _free, which accepts
 * NULL. Objects keep alive what they depend on, so they may be freed in any order.
 *
 * Growth. An enum may gain values at its end. A struct that starts with `size` may gain fields at its end: set `size`
 * to its sizeof, and zero the fields that you do not use. A library that is older than your headers refuses one that
 * has grown. A struct that the library hands you by pointer may gain fields too, unless it says that it never grows. */
#ifndef DIMFUSE_CONTEXT_H
#define DIMFUSE_CONTEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define DF_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

#define DF_MAX_RANK 16

typedef enum df_status {
  DF_OK,
  DF_ERROR_MEMORY,      /* an allocation failed, on the host or the device */
  DF_ERROR_ARGUMENT,    /* a null or foreign handle, or a value that the function does not take */
  DF_ERROR_FORMAT,      /* text or a file that does not parse */
  DF_ERROR_SHAPE,       /* shapes, types or constraints that do not agree */
  DF_ERROR_UNSUPPORTED, /* valid, but not something that dimfuse does */
  DF_ERROR_LIMIT,       /* past a limit of docs/limits.md, or an overflow */
  DF_ERROR_IO,          /* a file cannot be read or written */
  DF_ERROR_DEVICE,      /* no GPU, or CUDA reported an error */
  DF_ERROR_INDEX,       /* a gather index was out of range */
  DF_ERROR_EXPIRED,     /* the analysis behind a weak reference is gone */
  DF_ERROR_HOST         /* a callback of the host's failed */
} df_status;

typedef enum df_dtype {
  DF_NO_DTYPE, /* unknown, or not a type that dimfuse computes with */
  DF_BOOL,
  DF_I8,
  DF_I16,
  DF_I32,
  DF_I64,
  DF_U8,
  DF_U16,
  DF_U32,
  DF_U64,
  DF_F16,
  DF_BF16,
  DF_F32,
  DF_F64
} df_dtype;

/* The name that .df files and JSON use, such as "bf16", in static storage. "unknown" for any other value. */
DF_API const char *df_dtype_name(df_dtype dtype);

/* The type of that name, or DF_NO_DTYPE. */
DF_API df_dtype df_dtype_named(const char *name);

/* Bytes in one element; 0 for DF_NO_DTYPE. */
DF_API size_t df_dtype_size(df_dtype dtype);

/* Host memory, in place of malloc and free. Both may be called from several threads at once. `allocate` returns
 * memory aligned as malloc's is, or NULL. */
typedef struct df_allocator {
  size_t size;
  void *(*allocate)(void *user, size_t bytes);
  void (*release)(void *user, void *memory);
  void *user;
} df_allocator;

typedef struct df_context df_context;

/* A new context, or NULL when memory runs out or `allocator` is incomplete. That is copied; NULL means malloc. */
DF_API df_context *df_context_new(const df_allocator *allocator);
DF_API void df_context_free(df_context *context);

/* The first failure since the context was made or cleared. DF_ERROR_ARGUMENT for a NULL context. */
DF_API df_status df_context_status(const df_context *context);

/* That failure in words, or "". Valid until the context is cleared or freed. */
DF_API const char *df_context_message(const df_context *context);

/* Forgets the failure. Objects that were made before it remain usable. */
DF_API void df_context_clear(df_context *context);

/* Frees a string or bytes that a function of this context returned as the caller's. */
DF_API void df_string_free(df_context *context, char *string);

/* The library's version, such as "0.2.0", in static storage. */
DF_API const char *df_version(void);

#ifdef __cplusplus
}
#endif
#endif
