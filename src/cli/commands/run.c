/* dimfuse run: runs a graph once, and writes or checks its outputs. */
#include "cli/runner.h"

enum { SHOWN_ELEMENTS = 4 };

static void print_output(cli_call *cli, const cli_tensor *output) {
  printf("output  %s", cli_tensor_text(cli, output));
  for (int64_t i = 0; i < output->count && i < SHOWN_ELEMENTS; i++)
    printf("%s%s", i ? ", " : " = ", cli_element_text(cli, output, i));
  puts(output->count > SHOWN_ELEMENTS ? ", ..." : "");
}

static cli_exit run_plan(cli_runner *runner) {
  cli_call *cli = runner->cli;
  const char *argument;
  for (int n = 0; (argument = cli_nth_value(cli, "outputs", n)); n++)
    if (!cli_check_tensor_argument(cli, argument, cli_graph_outputs(cli, runner->graph))) return CLI_ERROR;

  cli_buffers buffers;
  cli_tensors inputs = cli_run_inputs(runner, INT64_MAX, &buffers);
  if (cli_failed(cli)) return CLI_ERROR;
  cli_tensors outputs = cli_download(runner, &buffers), wanted = {0};
  if (cli_flag(cli, "check")) wanted = runner->info->ordinal == DF_CPU ? outputs : cli_evaluate(runner, inputs);
  for (int n = 0; (argument = cli_nth_value(cli, "outputs", n)) && !cli_failed(cli); n++)
    cli_write_tensors(cli, argument, outputs);
  if (!cli_close_outputs(cli)) return CLI_ERROR;

  cli_print_setting(runner, inputs);
  for (int i = 0; i < outputs.count; i++) print_output(cli, &outputs.items[i]);
  if (wanted.items == outputs.items) {
    puts("check   nothing to compare: the device is the reference");
    return CLI_YES;
  }
  cli_exit status = CLI_YES;
  for (int i = 0; i < wanted.count; i++) {
    const cli_tensor *output = &outputs.items[i];
    df_dtype precision =
        output->dtype == DF_F32 && cli_flag(cli, "allow-tf32") ? DF_F16 : output->dtype; /* as many bits */
    cli_tolerance tolerance = cli_tolerance_for(runner->graph, df_plan_step_count(runner->plan), precision);
    cli_comparison comparison = cli_compare(cli, output, &wanted.items[i], tolerance);
    if (comparison.text) printf("check   %s %s\n", cli_quote(cli, output->name), comparison.text);
    if (comparison.wrong_count) status = CLI_NO;
  }
  return status;
}

static cli_exit run(cli_call *cli) {
  cli_runner runner;
  cli_exit status = cli_start(cli, &runner) ? run_plan(&runner) : CLI_ERROR;
  cli_stop(&runner);
  return status;
}

const cli_command cli_run = {
    .name = "run",
    .usage = "GRAPH [--inputs FILE] [--outputs FILE] [--device DEVICE] [--check]",
    .summary = "run a graph on a GPU, or on the CPU by the reference evaluator",
    .description = "Runs a graph once. Tensor files are keyed by the graph's own names. Without\n"
                   "--inputs, the inputs are seeded random numbers of the sizes that --dims gives;\n"
                   "a symbol that it leaves out is 32, where the constraints allow.\n\n"
                   "--check runs the reference evaluator too, and exits with 1 if they differ. A\n"
                   "real may be off by t * (its size + its tensor's root mean square) + 1e-6, where\n"
                   "t is 5e-5 for f32, 2e-3 for f16, 1.6e-2 for bf16, and 1e-11 (+ 1e-14) for f64.\n"
                   "The coarsest type on the way counts, and a plan of n steps gets sqrt(n) times\n"
                   "as much. Integers, bools, infinities and NaN must be the same.\n",
    .operand = "GRAPH",
    .takes_graph = true,
    .options = (const cli_option[]){CLI_RUNNER_OPTIONS,
                                    {"outputs", "FILE", ".npz, .safetensors or NAME=FILE.npy", 0, true},
                                    {"check", NULL, "compare with the reference evaluator", 0, false},
                                    {0}},
    .run = run,
};
