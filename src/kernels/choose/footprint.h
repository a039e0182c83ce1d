/* What an access touches in a box of the nest: the sectors or cache lines of a warp, of a block, or of a whole kernel.
 */
#pragma once

#include "kernels/choose/order.h"

/* How far a box reaches along each axis. */
typedef struct df_reach {
  double of[DF_MOST_AXES];
} df_reach;

/* The box that so many neighbouring rows and columns usually make. */
df_reach df_reach_of(const df_order *order, double rows, double columns);
df_reach df_reach_of_nest(const df_nest *nest);

/* The bytes of the aligned granules that hold any of those elements, on average over the places of the box. The granule
 * is a power of two, up to a line. Guards are left out of account. */
double df_footprint(const df_nest *nest, const df_nest_access *access, const df_reach *reach, int granule);

/* About how many pages, or other large granules, they lie in. */
double df_pages(const df_nest_access *access, const df_reach *reach, double page_bytes);

/* The elements of a box. */
double df_volume(const df_nest *nest, const df_reach *reach);
