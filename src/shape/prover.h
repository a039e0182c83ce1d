/* The deep tier of proof. */
#pragma once

#include "shape/scope.h"

/* Whether `a comparison b` is proved by either tier, remembered. */
bool df_proves_deeply(df_scope *scope, df_dim a, df_comparison comparison, df_dim b);
