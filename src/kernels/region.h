/* Regions of sizes. A ranking costs more host time than a small kernel runs for, so it is made once for each region, at
 * sizes that stand for all of it. Those follow from the call's own, so the choice still depends on nothing else. */
#pragma once

#include "kernels/choose/nest.h"

enum { DF_MOST_EXACT_SYMBOL = 16 }; /* each value up to this is a region of its own */

/* Whether a kernel of the call would take longer than choosing it does, by its loop alone. */
bool df_has_long_loop(const df_call_numbers *call);

/* Fills `formulas` with their values at the sizes that stand for the call's. False for a call that is to be ranked at
 * its own: one that is large, or is alone in its region. */
bool df_find_region(const df_call_numbers *call, int64_t *formulas);
