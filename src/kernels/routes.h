/* A family from the inside: the programs that a group was lowered to, and the ways to do its work with them. */
#pragma once

#include "kernels/family.h"
#include "kernels/lower/lower.h"
#include "shape/formulas.h"

enum { DF_MOST_ROUTES = 9, DF_MOST_TENSORS = 128 };

/* Programs that do the group's work when they run in turn. */
typedef struct df_route {
  const char *name;
  int count;
  int programs[2 * DF_GROUP_MOST_REDUCTIONS + 1];
  bool needs_columns; /* it is wrong for a loop that has none */
  bool are_apart;     /* its programs do not read the same */
  int jammed_rows;    /* of the plainest route's, in each of its own; or 0. It is wrong where some are left over. */
} df_route;

typedef struct df_family_program {
  df_program program;
  int collector; /* for one with closing reductions: the program that stores their results; otherwise -1 */
} df_family_program;

struct df_family {
  df_env env; /* a copy, for its allocator */
  df_arena arena;
  DF_LIST(df_family_program) programs;
  bool is_chain; /* it has one program, and no route */
  bool carries;  /* its step does, which is a plain map at any size */
  bool overlaps; /* it is one of the many short kernels of a plan for few rows, which start before earlier ones end */
  bool follows;  /* it is a map, and the last reader of a temporary that the step before it wrote */
  int route_count;
  df_route routes[DF_MOST_ROUTES];
  df_tensor_uses tensors;
  df_formulas formulas;
  DF_LIST(int) sizes;      /* the entries of the formulas that its programs and tensors use */
  DF_LIST(int) sliding;    /* those of the symbols that only slide its accesses: see sliding.h */
  uint8_t *size_uses;      /* by entry: what sliding.c found that it goes into */
  uint64_t fingerprint[2]; /* equal for families that make the same choice from the same symbols */
};
