/* The step that gives a run its random seed. */
#include "libraries/rows.h"

static void list(const df_job *job) {
  const df_operand operands[] = {job->command.operands[0], job->seed_counter, job->given_seed};
  df_add_task(job, df_kernel_task(job, DF_NEXT_SEED, 1, DF_COUNT(operands), operands));
}

const df_library df_seed_row = {.list = list, .has_kernels = true};
