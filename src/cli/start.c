/* From the arguments of `run` or `bench` to a plan that has run once. */
#include "cli/runner.h"

#include <dimfuse/formats.h>

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_LISTED_INPUTS = 8 };

static df_device *open_device(cli_runner *runner) {
  cli_call *cli = runner->cli;
  const char *name = cli_value(cli, "device");
  if (!name || strcmp(name, "auto") == 0) {
    df_device *gpu = df_device_new(cli->context, 0, NULL);
    if (df_context_status(cli->context) != DF_ERROR_DEVICE) return gpu;
    df_context_clear(cli->context);
    runner->device_note = "no GPU was found; see 'dimfuse doctor'";
    name = "cpu";
  }
  if (strcmp(name, "cpu") == 0) return df_device_new(cli->context, DF_CPU, NULL);
  if (strcmp(name, "cuda") == 0) return df_device_new(cli->context, 0, NULL);
  char *end = NULL;
  long ordinal = strncmp(name, "cuda:", 5) == 0 && isdigit((unsigned char)name[5]) ? strtol(name + 5, &end, 10) : 0;
  if (end && !*end && ordinal <= INT32_MAX) return df_device_new(cli->context, (int)ordinal, NULL);
  cli_fail(cli, "--device takes auto, cuda, cuda:N or cpu, not %s", cli_quote(cli, name));
  return NULL;
}

/* An input with a default is a constant of the graph. Where a file has a tensor for one, the model is read again. */
static void read_files(cli_runner *runner) {
  cli_call *cli = runner->cli;
  cli_tensors given = runner->given = cli_possible_inputs(cli, runner->graph);
  const char *argument, **names = cli_allocate(cli, (size_t)given.count, sizeof *names);
  for (int n = 0; (argument = cli_nth_value(cli, "inputs", n)) && !cli_failed(cli); n++)
    cli_read_tensors(cli, argument, given);
  int count = 0;
  bool replaces_default = false;
  for (int i = 0; i < given.count && !cli_failed(cli); i++) {
    cli_tensor *tensor = &given.items[i];
    tensor->name = cli_format(cli, "%s", tensor->name);
    if (tensor->data) names[count++] = tensor->name;
    replaces_default |= tensor->has_default && tensor->data;
  }
  if (!replaces_default || cli_failed(cli)) return;
  df_graph *first = runner->graph;
  runner->graph = df_graph_with_inputs(first, count, names);
  df_graph_free(first);
  cli_fail_within(cli, "%s: ", cli->operand);
}

static uint64_t choose_seed(cli_call *cli) {
  if (cli_flag(cli, "seed")) return (uint64_t)cli_number(cli, "seed", 0, INT64_MAX, 0) << 1 | 1;
  uint64_t bits = 0;
  if (getentropy(&bits, sizeof bits) != 0) cli_fail(cli, "the system gives no random bits for a seed: give --seed");
  return bits | 1;
}

bool cli_start(cli_call *cli, cli_runner *runner) {
  *runner =
      (cli_runner){.cli = cli, .graph = cli_load_graph(cli, cli->operand), .misaligns = cli_flag(cli, "misalign")};
  if (runner->graph && cli_flag(cli, "inputs")) read_files(runner);
  if (cli_failed(cli) || !(runner->sizes = cli_given_sizes(cli, runner->graph))) return false;
  df_device *device = open_device(runner);
  if (!device) return false;
  runner->plan = df_plan_new(runner->graph, NULL);
  runner->random_seed = choose_seed(cli);
  df_executable_options options = {.size = sizeof options,
                                   .allow_tf32 = cli_flag(cli, "allow-tf32"),
                                   .no_replay = true,
                                   .native_commands = true,
                                   .hold_shapes = !cli_flag(cli, "any-sizes"),
                                   .random_seed = runner->random_seed,
                                   .progress = isatty(STDERR_FILENO) ? cli_show_progress : NULL};
  cli_runner_open(runner, device, &options);
  return cli_fail_within(cli, "%s: ", cli->operand) != CLI_ERROR;
}

void cli_stop(cli_runner *runner) {
  if (cli_failed(runner->cli) && isatty(STDERR_FILENO)) cli_show_progress(NULL, 0, 0);
  cli_runner_close(runner);
  df_plan_free(runner->plan);
  df_graph_free(runner->graph);
}

/* Where a dim is a bare symbol that has no size yet. */
static void learn_size(cli_runner *runner, df_dim dim, int64_t size) {
  df_scope *scope = df_graph_scope(runner->graph);
  int number = df_scope_find_symbol(scope, df_dim_text(scope, dim));
  if (number >= 0 && runner->sizes[number] < 0) runner->sizes[number] = size;
}

static void learn_sizes(cli_runner *runner, const df_named_value *declared, const cli_tensor *input) {
  if (input->rank != df_value_rank(declared->value)) return;
  if (declared->dim && input->dtype == DF_I64) learn_size(runner, declared->dim, *(const int64_t *)input->data);
  for (int axis = 0; axis < input->rank; axis++)
    learn_size(runner, df_value_shape(declared->value)[axis], input->shape[axis]);
}

static cli_tensors read_inputs(cli_runner *runner) {
  cli_call *cli = runner->cli;
  cli_tensors inputs = cli_graph_inputs(cli, runner->graph);
  for (cli_tensor *input = inputs.items; input < inputs.items + inputs.count; input++)
    *input = *cli_find_tensor(runner->given, input->name, strlen(input->name));
  for (int i = 0; i < inputs.count && !cli_failed(cli); i++)
    if (inputs.items[i].data)
      learn_sizes(runner, df_graph_input(runner->graph, i), &inputs.items[i]);
    else
      cli_fail(cli,
               "%s takes the input %s, which is not in %s; tensors are found by name, as from numpy.savez(file, x=x)",
               cli->operand, cli_quote(cli, inputs.items[i].name),
               cli_nth_value(cli, "inputs", 1) ? "any of the files" : cli_value(cli, "inputs"));
  return inputs;
}

cli_tensors cli_run_inputs(cli_runner *runner, int64_t period, cli_buffers *buffers) {
  cli_call *cli = runner->cli;
  uint64_t seed = (uint64_t)cli_number(cli, "seed", 0, INT64_MAX, 0);
  cli_tensors inputs = cli_flag(cli, "inputs") ? read_inputs(runner) : (cli_tensors){0};
  if (cli_failed(cli)) return inputs;
  if (!cli_flag(cli, "inputs")) {
    cli_complete_sizes(cli, runner->graph, runner->sizes);
    inputs = cli_run_random_inputs(runner, seed, period, buffers);
  } else if (cli_settle_strides(runner, inputs) && cli_upload(runner, inputs, buffers)) {
    cli_launch_and_wait(runner, buffers);
  }
  cli_fail_within(cli, "%s: ", cli->operand);
  return inputs;
}

const char *cli_tensor_text(cli_call *cli, const cli_tensor *tensor) {
  bool is_plain = true;
  for (const char *at = tensor->name; *at; at++) is_plain &= isalnum((unsigned char)*at) || *at == '_';
  const char *text = cli_format(cli, "%s: %s%s", is_plain ? tensor->name : cli_quote(cli, tensor->name),
                                df_dtype_name(tensor->dtype), cli_list_text(cli, tensor->rank, tensor->shape));
  return text ? text : "";
}

void cli_print_setting(const cli_runner *runner, cli_tensors inputs) {
  const df_device_info *info = runner->info;
  if (info->ordinal == DF_CPU)
    printf("device  the CPU, by the reference evaluator\n");
  else
    printf("device  %s, sm_%d\n", info->name, info->architecture);
  if (runner->device_note) printf("        (%s)\n", runner->device_note);
  for (int i = 0; i < inputs.count && i < MOST_LISTED_INPUTS; i++)
    printf("input   %s%s\n", cli_tensor_text(runner->cli, &inputs.items[i]), inputs.items[i].path ? "" : ", random");
  if (inputs.count > MOST_LISTED_INPUTS) printf("        and %d more\n", inputs.count - MOST_LISTED_INPUTS);
}
