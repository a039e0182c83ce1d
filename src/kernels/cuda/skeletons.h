/* The schedules as text: the body of each kernel, around the statements of its program. */
#pragma once

#include "kernels/cuda/statements.h"

/* `kernel` counts the kernels of the writer's program. */
void df_write_body(df_writer *w, int kernel);
