/* The cost model: how long a candidate takes, from what it moves, issues and waits for. */
#pragma once

#include "kernels/choose/candidate.h"

/* Of each thread, and the blocks that then fit on a multiprocessor. Neither needs the grid. */
int df_estimate_registers(const df_candidate *c);
int df_estimate_resident(const df_candidate *c);

/* `warm_bytes` of what it loads are in the L2 cache when it starts. */
df_estimate df_estimate_kernel(const df_candidate *c, double warm_bytes);

/* Microseconds that no kernel for the nest can beat. */
double df_least_time(const df_nest *nest, double warm_bytes);

/* What a kernel leaves in the L2 cache for the next. */
double df_warm_bytes(const df_target *target);
