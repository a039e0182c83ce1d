/* Axis relations: which row of a group's loop each element of a value belongs to, and how that passes through a node.
 *
 * A loop shape is a row-major reshape of a value into factors, each kept (a digit of the row) or not (a digit of the
 * column). So a reshape passes a loop shape on untouched, related by the flat offset. Only a node that treats some axes
 * differently from others needs the factors to split exactly, and then only between those axes. */
#pragma once

#include "fusion/sizes.h"

typedef struct df_loop_shape {
  int rank;
  const df_loop_axis *axes; /* none is the number 1, unless it has a span */
} df_loop_shape;

/* Why a loop shape could not pass through a node. */
typedef enum df_obstacle_kind {
  DF_OBSTACLE_MOVES_ROWS, /* a pad, concat, gather, window or slice across kept axes */
  DF_OBSTACLE_UNDECIDED,  /* a broadcast that may stretch a kept axis at run time */
  DF_OBSTACLE_UNSPLIT,    /* the factors do not split where the node needs them to */
  DF_OBSTACLE_CLOSED,     /* the result of a closing reduction, which no row has */
  DF_OBSTACLE_SHUFFLED,   /* a running sum is wanted at another place than its own */
  DF_OBSTACLE_TWO_ROWS,   /* two operands belong to different rows */
} df_obstacle_kind;

typedef struct df_obstacle {
  df_obstacle_kind kind;
  df_value node;
  int axis;
  df_condition remedy; /* an assumption that would remove it, or NULL */
} df_obstacle;

/* What relations are worked out with. A function that returns NULL without a failure has set `obstacle`. */
typedef struct df_relations {
  df_scope *scope;
  df_arena *arena;
  df_obstacle obstacle;
} df_relations;

/* A value's own axes, of which those in `column_axes` are not kept. */
const df_loop_shape *df_loop_shape_new(df_relations *relations, df_value value, uint32_t column_axes);

/* The product of the kept axes' extents, or of the others'. */
df_dim df_loop_shape_product(df_scope *scope, const df_loop_shape *loop_shape, bool kept);

/* Whether two loop shapes of one value put every element in the same row. */
bool df_loop_shapes_agree(df_scope *scope, const df_loop_shape *a, const df_loop_shape *b);

/* Whether they are the same, factor for factor. */
bool df_loop_shapes_equal(const df_loop_shape *a, const df_loop_shape *b);

/* The loop shape of an elementwise or layout node, given that of one operand. */
const df_loop_shape *df_loop_shape_follow(df_relations *relations, df_value node, int operand,
                                          const df_loop_shape *loop_shape);

/* How a reduction stands to the rows of its operand's loop shape. */
typedef enum df_crossing {
  DF_ALONG_ROWS,  /* it reduces the columns, and no more */
  DF_ACROSS_ROWS, /* it reduces the rows, and no more */
  DF_ASKEW,
} df_crossing;

/* Unless it is askew, sets `loop` to the loop shape for the reduction's root. */
df_crossing df_loop_shape_reduce(df_relations *relations, df_value reduction, const df_loop_shape *loop_shape,
                                 const df_loop_shape **loop);

/* The kept axes alone: the loop shape of a reduction's result. */
const df_loop_shape *df_loop_shape_kept(df_relations *relations, const df_loop_shape *loop_shape);

/* Rows for columns, and columns for rows. NULL for a loop shape with spans. */
const df_loop_shape *df_loop_shape_flip(df_relations *relations, const df_loop_shape *loop_shape);

/* "[B, S]": the extents of the kept axes, or of the others. */
static inline void df_loop_shape_print(df_text *text, const df_loop_shape *loop_shape, bool kept) {
  df_axes_print(text, loop_shape->rank, loop_shape->axes, kept);
}
