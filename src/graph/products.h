/* What the clean-up pass does to matrix products for cuBLAS's sake. Arrays are by the ids of the graph that is cleaned.
 * A node is `fixed` where it depends on constants alone. */
#pragma once

#include "graph/node.h"

typedef struct df_finished_product {
  df_value product, bias;
  df_epilogue epilogue;
  DF_LIST(df_value) replaced; /* the nodes whose work it does, in order */
} df_finished_product;

/* ---- epilogues.c */

/* For each node, the product that can give it at once; its `product` is NULL where there is none. NULL on failure. */
const df_finished_product *df_graph_epilogues(df_arena *arena, const df_graph *graph, const bool *needed,
                                              const bool *fixed);

/* ---- padding.c */

/* a times b, with that bias unless it is NULL. Odd sizes are padded, where that pays. */
df_value df_aligned_product(df_graph *graph, df_value a, df_value b, bool b_is_fixed, df_value bias,
                            df_epilogue epilogue);

/* ---- widening.c */

/* The same elements: with no pad, where it only restores what a slice of the last axis took off; else `pad` itself. */
df_value df_pad_by_widening(df_graph *graph, df_value pad);
