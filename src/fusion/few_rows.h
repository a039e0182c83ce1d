/* The second plan of a graph, for calls at which its matrix products have few rows. Such a product is bound by reading
 * its right operand, so it is written as a multiplication and a sum, and fuses like any other reduction. */
#pragma once

#include "fusion/plan.h"

/* The rows of a step that is a product with a plain matrix; NULL for any other step. */
df_dim df_rows_of_product(df_scope *scope, const df_step *step);

/* Whether that product's right operand is unpacked from fewer bytes. */
bool df_has_packed_weights(const df_step *step);

/* The plan in which the products of `steps` are sums. It only reads `general`, which must outlive it, so any thread may
 * make it, in a context of its own. It has no set-up: all its constants are buffers of `general`. NULL on failure. */
df_plan *df_plan_for_few_rows(df_context *context, const df_plan *general, int count, const int *steps);
