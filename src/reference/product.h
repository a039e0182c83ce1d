/* The meaning of a matrix product. */
#pragma once

#include "reference/array.h"

#include <dimfuse/graph.h>

/* `operands` are the two factors, and then the bias if there is an epilogue. All arrays are dense. */
void df_reference_product(df_env *env, df_epilogue epilogue, const df_array *operands, const df_array *result);
