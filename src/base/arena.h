/* Memory that is freed all at once, and lists that grow in it. */
#pragma once

#include "base/env.h"

/* Start one as `df_arena arena = {.env = env}`. */
typedef struct df_arena {
  df_env *env;
  struct df_arena_block *blocks;
  char *next;
  size_t left, total;
} df_arena;

/* Each returns NULL, with the failure recorded, when memory runs out. New memory is zeroed. */
void *df_arena_allocate(df_arena *arena, size_t count, size_t size);
void *df_arena_copy(df_arena *arena, const void *items, size_t count, size_t size);
char *df_arena_string(df_arena *arena, const char *text, size_t length);
#define DF_NEW(arena, Type, count) ((Type *)df_arena_allocate(arena, (size_t)(count), sizeof(Type)))

/* Memory that is not zeroed, for a caller that fills it. */
void *df_arena_unset(df_arena *arena, size_t count, size_t size);

/* Leaves the arena empty and usable. */
void df_arena_free(df_arena *arena);

/* A zeroed list is empty. Growing moves its items. */
#define DF_LIST(Type)                                                                                                  \
  struct {                                                                                                             \
    Type *items;                                                                                                       \
    int count, capacity;                                                                                               \
  }

/* Appends the last argument; false when memory runs out. `list` is evaluated more than once. */
#define DF_PUSH(arena, list, ...)                                                                                      \
  (((list)->count < (list)->capacity ||                                                                                \
    df_list_reserve(arena, &(list)->items, (list)->count, &(list)->capacity, sizeof *(list)->items)) &&                \
   ((list)->items[(list)->count] = (__VA_ARGS__), ++(list)->count))

/* Gives an empty list room for so many items, so that it need not move as it grows. */
#define DF_MAKE_ROOM(arena, list, room)                                                                                \
  ((list)->items = df_arena_unset(arena, (size_t)(room), sizeof *(list)->items),                                       \
   (list)->capacity = (list)->items ? (room) : 0)

bool df_list_reserve(df_arena *arena, void *items_address, int count, int *capacity, size_t size);
