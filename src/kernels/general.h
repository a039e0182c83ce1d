/* The way that is right at any size: see general.c. */
#pragma once

#include "kernels/ranking.h"

/* Its route is NULL on failure, and where the sizes are past even its reach. */
df_way df_general_way(const df_call_numbers *call);

/* The call at sizes that only serve to get the general variant's text. */
df_call_numbers df_made_up_call(const df_call_numbers *call);
