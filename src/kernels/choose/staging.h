/* Tiles for staged accesses: a box of the nest in which each has long runs, and how those lie in shared memory. */
#pragma once

#include "kernels/choose/candidate.h"

/* A box in the making. */
typedef struct df_tile {
  int64_t extents[DF_MOST_AXES];
  unsigned row_axes; /* the others are columns */
  int64_t most_rows;
} df_tile;

static inline bool df_is_row(const df_tile *tile, int axis) { return tile->row_axes >> axis & 1; }

/* Its rows, or its columns. */
int64_t df_count_along(const df_nest *nest, const df_tile *tile, bool rows);

/* Whether an access has runs that a block can copy whole. */
bool df_can_stage(const df_nest *nest, const df_nest_access *access);

/* Whether it is large too, so that a tile should give it long runs. */
bool df_shapes_tiles(const df_nest *nest, const df_nest_access *access);

/* Widens a tile to about `elements`, each time for the access whose runs are shortest. In a map, the axes that the
 * lead's runs gain become rows. Returns the bytes in the shortest run that could be longer. */
double df_grow_tile(const df_nest *nest, const df_nest_access *lead, const df_axis_list *axes, int64_t elements,
                    df_tile *tile);

/* The axis along which neighbouring tiles store to the same sectors, or -1. */
int df_axis_of_shared_sectors(const df_nest *nest, const df_tile *tile);

/* Lays out a candidate's tile of one access, with the padding under which its warps meet fewest bank conflicts. False
 * where the tile has no runs of it, or too many sides. */
bool df_lay_out_staging(const df_candidate *c, int access, df_staging *staging);
