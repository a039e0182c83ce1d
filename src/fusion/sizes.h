/* Sizes in words, for verdicts and reports. A dim that is too long to read is written as "...". */
#pragma once

#include "fusion/plan.h"

bool df_size_is_readable(df_dim size);
void df_size_print(df_text *text, df_dim size);

/* "[B, S]" */
void df_sizes_print(df_text *text, int count, const df_dim *sizes);

/* The same for the extents of the kept axes, or of the others. */
void df_axes_print(df_text *text, int count, const df_loop_axis *axes, bool kept);
