/* A symbol *slides* a family's accesses if it is only in their offsets, as a cache's length is for the group that
 * appends to the cache; it may also be added to a position that is used as a value. The loop is then the same at all
 * its values, and a kernel's arguments are linear in it. So they are found at two neighbouring values, once, and any
 * other value costs a product and a sum for each. */
#pragma once

#include "kernels/choose/candidate.h"

/* Fills in the family's `sliding`, once its programs and sizes are complete. */
void df_find_sliding(df_family *family, df_arena *scratch);

/* Fills `far` and `near` with the formulas at two neighbouring values of such a symbol, which follow from the call's,
 * and sets `steps` to how far the call's value is below the first. False where its sizes do not lie on that line. */
bool df_find_slide(const df_call_numbers *call, int64_t *far, int64_t *near, int64_t *steps);

/* Adds to a hash all that decides which thread has which point of the loop. 0 stays 0, and means that it is unknown. */
uint64_t df_hash_geometry(uint64_t hash, const df_candidate *candidate);

/* The choice that is so many steps from `far`, through `near`. NULL unless they differ only in offsets. */
const df_choice *df_slide(df_arena *arena, const df_choice *far, const df_choice *near, int64_t steps);
