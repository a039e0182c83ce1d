/* The cost model: how long a candidate takes, from what it moves, issues and waits for. */
#pragma once

#include "kernels/choose/candidate.h"

/* Of each thread, and the blocks that then fit on a multiprocessor. Neither needs the grid. */
double df_estimate_registers(const df_candidate *c);
int df_estimate_resident(const df_candidate *c);

df_estimate df_estimate_kernel(const df_candidate *c);

/* Microseconds that no kernel for the nest can beat. `follows` is as in a candidate. */
double df_least_time(const df_nest *nest, bool follows);
