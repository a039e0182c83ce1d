/* dimfuse doctor: says what was found of CUDA, and what to install. */
#include "cli/cli.h"

#include <dimfuse/runtime.h>

static cli_exit doctor(cli_call *cli) {
  bool is_complete = false;
  char *report = df_doctor(cli->context, NULL, &is_complete);
  if (report) printf("dimfuse %s\n%s", df_version(), report);
  df_string_free(cli->context, report);
  return is_complete ? CLI_YES : CLI_NO;
}

const cli_command cli_doctor = {
    .name = "doctor",
    .usage = "",
    .summary = "say which driver, CUDA libraries, GPUs and cache were found",
    .description = "Looks for all that running on a GPU needs, and says what to install where\n"
                   "something is missing. The exit status is 1 if plans cannot run on a GPU.\n"
                   "'prove', 'shapes', 'fuse' and 'run --device cpu' need none of it.\n",
    .run = doctor,
};
