#include "support/trial.h"

#include "base/context.h"
#include "base/dtype.h"
#include "cli/runner.h"
#include "emulator/emulator.h"
#include "support/wanted.h"

#include <dimfuse/code.h>
#include <dimfuse/formats.h>

#include <check.h>
#include <getopt.h>
#include <math.h>
#include <string.h>

static const char *gpu_of(const trial *setting) { return setting->gpu ? setting->gpu : "h100"; }

static void require(const trial *setting, const cli_runner *runner, bool holds, const char *what) {
  const cli_call *cli = runner->cli;
  ck_assert_msg(holds, "%.2400s%.500s\n  on %s%s, at %s, in: %.900s", what,
                cli->failure ? cli->failure : df_context_message(cli->context), gpu_of(setting),
                setting->misaligned ? ", misaligned" : "", setting->dims, setting->text);
}

static void take_candidates(const trial *setting, cli_runner *runner) {
  df_text seen = {.env = &runner->cli->context->env};
  df_text_printf(&seen, "no candidate says '%s' among:\n", setting->wanted);
  bool found = take_wanted(runner, setting->wanted, &seen);
  require(setting, runner, found, df_text_string(&seen));
  df_text_free(&seen);
}

static void add_specials(cli_tensor *tensor, uint64_t state) {
  static const double specials[] = {NAN, INFINITY, -INFINITY, 0.0, -0.0, 2, 2, -2};
  for (int64_t i = 0; cli_is_real(tensor->dtype) && i < tensor->count; i++) {
    state = state * 6364136223846793005 + 1442695040888963407;
    if (state >> 60 == 0)
      df_number_store(tensor->dtype, tensor->data + (size_t)i * df_dtype_size(tensor->dtype),
                      (df_number){.real = specials[(state >> 40) % CLI_COUNT(specials)]});
  }
}

static cli_tensors make_inputs(const trial *setting, cli_runner *runner) {
  int limit = setting->integer_limit ? setting->integer_limit : 100;
  cli_tensors inputs = cli_random_inputs(runner, setting->seed, limit, INT64_MAX);
  require(setting, runner, !cli_failed(runner->cli), "");
  for (int i = 0; setting->specials && i < inputs.count; i++)
    add_specials(&inputs.items[i], setting->seed + (uint64_t)i);
  if (setting->edit) setting->edit(inputs);
  return inputs;
}

static void list_variants(cli_runner *runner, const cli_buffers *buffers, trial_result *result) {
  result->launches = df_call_choose(runner->call, buffers->output_count, buffers->tensors + buffers->input_count);
  for (int i = 0; i < result->launches; i++) {
    const df_command *command = df_call_command(runner->call, i);
    size_t used = strlen(result->variants);
    snprintf(result->variants + used, sizeof result->variants - used, "%s\n",
             command->kind == DF_COMMAND_KERNEL ? command->variant : "matmul");
  }
}

static void count_traffic(const cli_buffers *buffers, trial_result *result) {
  for (int i = 0; i < buffers->input_count + buffers->output_count; i++) {
    emulator_traffic traffic = emulator_traffic_at(buffers->spans[i].start);
    int64_t size = (int64_t)df_dtype_size(buffers->tensors[i].dtype);
    int output = i - buffers->input_count;
    if (output < 0 && i < TRIAL_MOST_TENSORS) {
      result->loaded[i] = traffic.loaded_bytes / size;
      result->loads[i] = traffic.loads;
    } else if (output >= 0 && output < TRIAL_MOST_TENSORS) {
      result->stored[output] = traffic.stored_bytes / size;
      result->stores[output] = traffic.stores;
    }
  }
}

static cli_tensors run_on(const trial *setting, cli_runner *runner, cli_tensors inputs, trial_result *result) {
  cli_buffers buffers;
  require(setting, runner, cli_upload(runner, inputs, &buffers), "");
  for (int i = 0; result && i < buffers.input_count + buffers.output_count; i++)
    if (buffers.spans[i].start) emulator_confine(buffers.spans[i].start, buffers.spans[i].bytes);
  if (result && !df_executable_reads_data(runner->executable)) list_variants(runner, &buffers, result);
  if (result && setting->counts) emulator_start_counting();
  require(setting, runner, cli_launch_and_wait(runner, &buffers) == setting->status,
          result ? result->variants : "the reference: ");
  if (result && setting->counts) result->counters = emulator_stop_counting();
  df_context_clear(runner->cli->context);
  if (result) count_traffic(&buffers, result);
  return cli_download(runner, &buffers);
}

static void compare(const trial *setting, cli_runner *runner, cli_tensors got, cli_tensors wanted,
                    const char *variants) {
  cli_call *cli = runner->cli;
  require(setting, runner, !cli_failed(cli), "");
  for (int i = 0; i < got.count; i++) {
    cli_tolerance tolerance = cli_tolerance_for(runner->graph, df_plan_step_count(runner->plan), got.items[i].dtype);
    if (setting->tolerance) tolerance.relative = setting->tolerance;
    if (setting->exact) tolerance = (cli_tolerance){0};
    require(setting, runner, got.items[i].count == wanted.items[i].count, "the sizes differ");
    cli_comparison comparison = cli_compare(cli, &got.items[i], &wanted.items[i], tolerance);
    require(setting, runner, !comparison.wrong_count,
            cli_format(cli, "%s %s; by %s", got.items[i].name, comparison.text, variants));
  }
}

trial_result trial_run(const trial *setting) {
  cli_call cli = {.command = &(cli_command){.takes_graph = true}, .context = df_context_new(NULL)};
  optind = 1;
  ck_assert(cli_parse(&cli, 3, (char *[]){"trial", "--dims", (char *)(setting->dims ? setting->dims : ""), NULL}));
  cli_runner gpu = {.cli = &cli, .graph = df_graph_parse(cli.context, setting->text, NULL)};
  require(setting, &gpu, gpu.graph && (gpu.sizes = cli_given_sizes(&cli, gpu.graph)), "");
  cli_complete_sizes(&cli, gpu.graph, gpu.sizes);
  gpu.plan = df_plan_new(gpu.graph, NULL);
  cli_runner cpu = gpu;
  gpu.misaligns = setting->misaligned;
  int ordinal = emulator_ordinal(gpu_of(setting));
  require(setting, &gpu, ordinal >= 0, "there is no such GPU");
  df_executable_options options = {.size = sizeof options, .native_commands = true, .allow_tf32 = setting->allow_tf32};
  require(setting, &gpu, cli_runner_open(&gpu, df_device_new(cli.context, ordinal, NULL), &options), "");
  require(setting, &cpu, cli_runner_open(&cpu, df_device_new(cli.context, DF_CPU, NULL), NULL), "");
  if (setting->wanted) take_candidates(setting, &gpu);

  trial_result result = {0};
  cli_tensors inputs = make_inputs(setting, &gpu), got = run_on(setting, &gpu, inputs, &result);
  compare(setting, &gpu, got, run_on(setting, &cpu, inputs, NULL), result.variants);
  if (setting->inspect) setting->inspect(inputs, got);

  cli_runner_close(&cpu);
  cli_runner_close(&gpu);
  df_plan_free(gpu.plan);
  df_graph_free(gpu.graph);
  cli_finish(&cli, CLI_YES);
  return result;
}
