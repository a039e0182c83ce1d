/* What the texts of all variants share. */
#pragma once

#include "kernels/choose/kernel.h"

static inline const char *df_boolean(bool value) { return value ? "true" : "false"; }

/* Appends the device headers that every kernel uses. */
void df_write_common_headers(df_text *text, int index_bits);

/* Appends what stands between a kernel's parentheses. */
void df_write_parameters(df_text *text, const df_kernel *kernel);
