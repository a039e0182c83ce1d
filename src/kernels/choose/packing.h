/* A packing: how many elements a thread moves at once, along which variable, and how they then lie in each tensor. */
#pragma once

#include "kernels/choose/order.h"

/* How a kernel makes one of its nest's accesses. */
typedef struct df_access_choice {
  uint8_t class, pairs;
  bool held;
  uint8_t pack_quotients, element_quotients; /* that its offset needs anew for each pack, and for each element */
} df_access_choice;

typedef struct df_packing {
  int width;
  bool outer;  /* packs lie along the rows, as in an outer reduction; otherwise along the columns */
  bool ragged; /* a pack may hang over an end */
  bool masked; /* and that end may be a tile's, in the middle of the loop */
  /* Row r is peeled: its first pack starts head_per_row * r + head elements early, which aligns its packs. */
  int head_per_row, head;
  const df_access_choice *accesses; /* by the nest's */
  const bool *uniform;              /* by instruction: the same for all elements of a pack */
} df_packing;

typedef struct df_packing_limits {
  int widest;
  bool outer;
  bool may_peel;
  bool exact; /* the width is `widest`, whatever it costs */
} df_packing_limits;

/* The width and the peeling that cost least. `accesses` is NULL on failure. */
df_packing df_choose_packing(const df_nest *nest, const df_order *order, df_packing_limits limits);

/* As many elements as the narrowest type in bulk has in a vector. */
int df_natural_width(const df_nest *nest);

/* Whether the variable's quotient by the product of its first so many digits is the same throughout each pack. */
bool df_quotient_is_uniform(const df_packing *packing, const df_order *order, df_variable variable, int digits);

/* Whether an affine index, or if `as_guard` its sign, is. */
bool df_affine_is_uniform(const df_packing *packing, const df_order *order, const df_affine *index, bool as_guard);
