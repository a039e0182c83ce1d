/* The meaning of the library ops of graph/library.h. */
#pragma once

#include "graph/library.h"
#include "reference/array.h"

/* All arrays are dense, and of their nodes' types. Returns false if an index was out of range. */
bool df_reference_library(df_env *env, const df_library_work *work, const df_array *operands, const df_array *result);
