/* dimfuse run: runs a graph once, and writes or checks its outputs. */
#include "cli/runner.h"

#include <stdlib.h>
#include <string.h>

enum { SHOWN_ELEMENTS = 4 };

static void print_output(cli_call *cli, const cli_tensor *output) {
  printf("output  %s", cli_tensor_text(cli, output));
  for (int64_t i = 0; i < output->count && i < SHOWN_ELEMENTS; i++)
    printf("%s%s", i ? ", " : " = ", cli_element_text(cli, output, i));
  puts(output->count > SHOWN_ELEMENTS ? ", ..." : "");
}

/* Those that the files lack have no data. */
static cli_tensors read_expected(cli_call *cli, cli_tensors outputs) {
  cli_tensors expected = {outputs.count, cli_allocate(cli, (size_t)outputs.count, sizeof *outputs.items)};
  for (int i = 0; expected.items && i < outputs.count; i++)
    expected.items[i] = (cli_tensor){.name = outputs.items[i].name, .dtype = outputs.items[i].dtype};
  const char *argument;
  for (int n = 0, found = 0; (argument = cli_nth_value(cli, "expect", n)) && !cli_failed(cli); n++) {
    int before = found;
    cli_read_tensors(cli, argument, expected);
    found = 0;
    for (int i = 0; i < expected.count; i++) found += expected.items[i].data != NULL;
    if (found == before)
      cli_fail(cli, "%s has none of the graph's outputs, such as %s; tensors are found by name", argument,
               cli_quote(cli, outputs.items->name));
  }
  return expected;
}

/* Prints a line for each output, and returns whether all agree. */
static bool compare(const cli_runner *runner, const char *label, cli_tensors outputs, cli_tensors wanted,
                    double relative) {
  cli_call *cli = runner->cli;
  bool agree = true;
  for (int i = 0; i < wanted.count; i++) {
    const cli_tensor *output = &outputs.items[i], *other = cli_find_tensor(wanted, output->name, strlen(output->name));
    const char *name = cli_quote(cli, output->name);
    if (!other->data) {
      printf("%-8s%s is not in the file\n", label, name);
      continue;
    }
    if (other->rank != output->rank ||
        memcmp(other->shape, output->shape, (size_t)output->rank * sizeof(int64_t)) != 0) {
      printf("%-8s%s has the shape %s, and should have %s\n", label, name,
             cli_list_text(cli, output->rank, output->shape), cli_list_text(cli, other->rank, other->shape));
      agree = false;
      continue;
    }
    df_dtype precision =
        output->dtype == DF_F32 && cli_flag(cli, "allow-tf32") ? DF_F16 : output->dtype; /* as many bits */
    cli_tolerance tolerance = cli_tolerance_for(runner->graph, df_plan_step_count(runner->plan), precision);
    if (relative >= 0) tolerance = (cli_tolerance){relative, 0};
    cli_comparison comparison = cli_compare(cli, output, other, tolerance);
    if (comparison.text) printf("%-8s%s %s\n", label, name, comparison.text);
    agree &= !comparison.wrong_count;
  }
  return agree;
}

/* -1 where it is not given. */
static double given_tolerance(cli_call *cli) {
  const char *text = cli_value(cli, "tolerance");
  char *end = NULL;
  double relative = text ? strtod(text, &end) : -1;
  if (text && (end == text || *end || !(relative >= 0 && relative <= 1)))
    cli_fail(cli, "--tolerance takes a number from 0 to 1, such as 1e-3, not %s", cli_quote(cli, text));
  if (text && !cli_flag(cli, "check") && !cli_flag(cli, "expect"))
    cli_fail(cli, "--tolerance needs --check or --expect");
  return relative;
}

static cli_exit run_plan(cli_runner *runner) {
  cli_call *cli = runner->cli;
  double tolerance = given_tolerance(cli);
  const char *argument;
  for (int n = 0; (argument = cli_nth_value(cli, "outputs", n)); n++)
    if (!cli_check_tensor_argument(cli, argument, cli_graph_outputs(cli, runner->graph))) return CLI_ERROR;

  cli_buffers buffers;
  cli_tensors inputs = cli_run_inputs(runner, INT64_MAX, &buffers);
  if (cli_failed(cli)) return CLI_ERROR;
  cli_tensors outputs = cli_download(runner, &buffers), reference = {0}, expected = {0};
  bool is_reference = runner->info->ordinal == DF_CPU;
  if (cli_flag(cli, "check") && !is_reference) reference = cli_evaluate(runner, inputs);
  if (cli_flag(cli, "expect") && !cli_failed(cli)) expected = read_expected(cli, outputs);
  for (int n = 0; (argument = cli_nth_value(cli, "outputs", n)) && !cli_failed(cli); n++)
    cli_write_tensors(cli, argument, outputs);
  if (!cli_close_outputs(cli)) return CLI_ERROR;

  cli_print_setting(runner, inputs);
  for (int i = 0; i < outputs.count; i++) print_output(cli, &outputs.items[i]);
  if (cli_flag(cli, "check") && is_reference) puts("check   nothing to compare: the device is the reference");
  bool agrees = compare(runner, "check", outputs, reference, tolerance);
  return compare(runner, "expect", outputs, expected, tolerance) && agrees ? CLI_YES : CLI_NO;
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
                   "as much. Integers, bools, infinities and NaN must be the same.\n\n"
                   "--expect compares in the same way with the outputs that a file holds.\n",
    .operand = "GRAPH",
    .takes_graph = true,
    .options = (const cli_option[]){CLI_RUNNER_OPTIONS,
                                    {"outputs", "FILE", ".npz, .safetensors or NAME=FILE.npy", 0, true},
                                    {"check", NULL, "compare with the reference evaluator", 0, false},
                                    {"expect", "FILE", "compare with the outputs in a file", 0, true},
                                    {"tolerance", "T", "the t of both, with nothing added", 0, false},
                                    {0}},
    .run = run,
};
