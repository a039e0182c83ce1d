/* Runs a case of each schedule on GPU 0, and holds it against the reference evaluator. It links neither Check nor the
 * emulator, so that sanitize.sh can run it on a real GPU.
 *
 *   each_schedule PART PARTS    runs every PARTSth case, from number PART
 *   each_schedule               runs nothing, but sees that an H100 has each case's candidate */
#include "support/wanted.h"

#include <dimfuse/code.h>
#include <dimfuse/formats.h>

#include <getopt.h>
#include <stdlib.h>

static const char joined[] = "input x: f16[M, N]; input b: f16[N]; y = concat([x + b, -x[:, 1:]], axis=1); output y";
static const char rotary[] = "input x: f16[M, 2 * N]; input c: f32[N]; y = rotary(x, c, c, interleaved=true); output y";
static const char transposed[] = "input x: f16[M, N]; input y: f16[N, M]; z = x + transpose(y); output z";
static const char norm[] = "input x: bf16[M, N]; input w: bf16[N]; y = layer_norm(x, w); output y";
static const char middle[] = "input x: f32[B, M, N]; y = softmax(x, axes=[1]); output y";
static const char across[] = "input x: f32[M, N]; y = transpose(softmax(x)); output y";
static const char down[] = "input x: bf16[M, N]; y = sum(x, axes=[0]); output y";
static const char planes[] = "input x: f16[B, M, N]; y = layer_norm(x, axes=[0, 2]); output y";
static const char dot[] = "input x: f32[M, N]; input y: f32[N, M]; z = sum(x * transpose(y), axes=[1]); output z";
static const char closed[] =
    "input x: f32[M, N]; y = x - mean(x, axes=[1], keep=true); s = sum(y * y, axes=[0]); output y, s";
static const char closed_down[] =
    "input x: f32[M, N]; y = x - mean(x, axes=[0], keep=true); s = sum(y * y, axes=[1]); output y, s";
static const char scan[] = "input x: f32[M, N]; y = cumsum(x, axis=1) * x; output y";
static const char scan_down[] = "input x: f32[M, N]; y = cumsum(x, axis=0); output y";
static const char scan_across[] = "input x: f32[M, N]; y = transpose(cumsum(x, axis=1)); output y";
static const char gathered[] = /* one address is loaded under three conditions */
    "input x: f32[1, 33]; t = take(x, i64(abs(x[0]) * 9) % 33, 1); output y = concat([t[::-2], t[::-2], t], 0)";
static const char gated[] = "input x: f16[M, 896], a: f16[896, 1000], b: f16[896, 1000]; h = rms_norm(x) / 32\n"
                            "output y = silu(h @ a) * (h @ b)";
static const char deep[] = /* six kernels, so that they start early, with constant weights */
    "input x: f16[M, 896]; g = f16(reshape(f32(iota(896 * 4104) * 7919 % 1009) / 16384 - 0.03, [896, 4104]))\n"
    "u = -g; d = reshape(g, [4104, 896]) / 64; h = rms_norm(x); a = x + (silu(h @ g) * (h @ u)) @ d; i = rms_norm(a)\n"
    "b = a + (silu(i @ g) * (i @ u)) @ d; j = rms_norm(b); output y = b + (silu(j @ g) * (j @ u)) @ d";
static const char thin[] = "input x: f16[M, 2048], w: f16[100, 2048]; output y = x / 32 @ transpose(w)";
#define ATTENTION(type, scores)                                                                                        \
  "input q: " type "[B, M, D], k: " type "[B, N, D], v: " type "[B, N, E]; i = reshape(iota(M), [M, 1]) + (N - M)\n"   \
  "s = f32(matmul(q, transpose(k, [0, 2, 1]))) * 0.125; output y = matmul(" type "(softmax(" scores ")), v)"
static const char plain[] = ATTENTION("bf16", "s"), single[] = ATTENTION("f32", "s");
static const char padded[] = "input m: f32[B, 1, N]\n" ATTENTION("bf16", "s + where(m < -3, -inf, 0.0)");
static const char banded[] = ATTENTION("f16", "where(abs(iota(N) - i) < 99, s + f32(iota(N) - i) / 50, -inf)");

/* The sizes are small and ragged. */
static const struct schedule_case {
  const char *words, *text, *dims;
} cases[] = {
    {"map", joined, "M=37,N=51"},
    {"map *pairs", rotary, "M=37,N=24"},
    {"team inner registers *ragged", norm, "M=9,N=1001"},
    {"team inner registers *slots=5", norm, "M=50,N=257"},
    {"team inner shared block", norm, "M=3,N=9001"},
    {"team inner shared cluster", norm, "M=3,N=50021"},
    {"team online inner shared cluster", norm, "M=3,N=50021"},
    {"team inner overflowing grid", norm, "M=3,N=90001"},
    {"team online outer overflowing grid", planes, "B=3001,M=40,N=1"},
    {"fold online outer overflowing grid", planes, "B=9001,M=5,N=3"},
    {"team inner rounds", norm, "M=3,N=9001"},
    {"team online inner rounds pieces", norm, "M=2,N=50021"},
    {"team outer registers", middle, "B=3,M=21,N=44"},
    {"team outer shared cluster", middle, "B=2,M=601,N=36"},
    {"team outer rounds pieces *shifted", down, "M=3001,N=67"},
    {"team scan inner rounds block", scan, "M=3,N=4001"},
    {"team scan inner rounds pieces", scan, "M=3,N=20001"},
    {"team scan outer rounds block", scan_down, "M=111,N=71"},
    {"team scan outer rounds pieces", scan_down, "M=901,N=71"},
    {"fold outer registers", planes, "B=11,M=40,N=49"},
    {"fold outer shared cluster", planes, "B=301,M=8,N=49"},
    {"fold outer rounds pieces", down, "M=9001,N=5"},
    {"tile *access=vector,staged", transposed, "M=136,N=152"},
    {"tile *access=staged,staged", transposed, "M=137,N=151"},
    {"tile inner registers", norm, "M=170,N=65"},
    {"tile *repeats", norm, "M=3001,N=3"},
    {"tile *cluster", across, "M=37,N=2001"},
    {"tile *rounds block", dot, "M=67,N=301"},
    {"tile *rounds pieces", dot, "M=67,N=301"},
    {"tile scan *registers", scan, "M=301,N=21"},
    {"tile scan *rounds block", scan_across, "M=67,N=301"},
    {"tile scan *pieces", scan_across, "M=67,N=301"},
    {"sweep inner registers block", closed, "M=601,N=520"},
    {"sweep inner *ragged", closed, "M=133,N=1001"},
    {"sweep inner registers cluster", closed, "M=70,N=8200"},
    {"sweep outer", closed_down, "M=21,N=3001"},
    {"map *width=1", gathered, ""},
    {"team outer *cluster", gated, "M=1"},
    {"team outer", gated, "M=3"},
    {"team outer *parked pace", deep, "M=1"},
    {"team inner", thin, "M=2"},
    {"chain warpgroups rows=128 keys=128", banded, "B=2,M=301,N=555,D=128,E=128"},
    {"chain warpgroups rows=192 keys=80", plain, "B=150,M=21,N=333,D=40,E=40"},
    {"chain warpgroups rows=256 keys=64", plain, "B=2,M=301,N=333,D=32,E=64"},
    {"chain warpgroups rows=192 keys=80", banded, "B=1,M=201,N=333,D=96,E=80"},
    {"chain warpgroups", plain, "B=1,M=131,N=170,D=256,E=256"},
    {"chain warpgroups *split", padded, "B=2,M=71,N=1301,D=64,E=64"},
    {"chain warps rows=64 *split", padded, "B=2,M=31,N=1300,D=64,E=64"},
    {"chain warps rows=128", banded, "B=2,M=201,N=333,D=64,E=64"},
    {"chain warps rows=64 *unaligned", plain, "B=2,M=71,N=133,D=37,E=21"},
    {"chain warps rows=16", banded, "B=2,M=3,N=333,D=128,E=128"},
    {"chain warps rows=16 keys=16x2", banded, "B=2,M=1,N=333,D=64,E=64"},
    {"chain warps rows=16", plain, "B=1,M=2,N=9001,D=64,E=64"},
    {"chain warps *wide", plain, "B=1,M=71,N=133,D=272,E=264"},
    {"chain warps plain rows=128", single, "B=2,M=141,N=133,D=64,E=48"},
    {"chain *wide unaligned index=64", single, "B=1,M=71,N=33,D=70,E=70"},
};

static bool agrees_with_reference(cli_runner *runner) {
  cli_buffers buffers;
  cli_tensors inputs = cli_run_random_inputs(runner, 0, INT64_MAX, &buffers);
  if (cli_failed(runner->cli)) return false;
  cli_tensors got = cli_download(runner, &buffers), wanted = cli_evaluate(runner, inputs);
  for (int i = 0; i < got.count && !cli_failed(runner->cli); i++) {
    cli_tolerance tolerance = cli_tolerance_for(runner->graph, df_plan_step_count(runner->plan), got.items[i].dtype);
    cli_comparison comparison = cli_compare(runner->cli, &got.items[i], &wanted.items[i], tolerance);
    if (comparison.wrong_count) cli_fail(runner->cli, "%s %s", got.items[i].name, comparison.text);
  }
  return !cli_failed(runner->cli);
}

static bool passes(const struct schedule_case *it, df_context *context, bool runs) {
  cli_call cli = {.command = &(cli_command){.takes_graph = true}, .context = context};
  optind = 1;
  cli_parse(&cli, 3, (char *[]){"each_schedule", "--dims", (char *)it->dims, NULL});
  cli_runner runner = {.cli = &cli, .graph = df_graph_parse(context, it->text, NULL)};
  runner.sizes = cli_given_sizes(&cli, runner.graph);
  runner.plan = df_plan_new(runner.graph, NULL);
  df_env env;
  df_env_init(&env, NULL);
  df_text seen = {.env = &env};
  bool is_open =
      cli_runner_open(&runner, runs ? df_device_new(context, 0, NULL) : df_device_new_offline(context, 90, 0), NULL);
  if (is_open && !take_wanted(&runner, it->words, &seen)) cli_fail(&cli, "it is none of:\n%s", df_text_string(&seen));
  bool passed = !cli_failed(&cli) && (!runs || agrees_with_reference(&runner));
  printf("%s: %s, at %s\n", passed ? "passed" : "FAILED", it->words, it->dims);
  fflush(stdout);
  df_text_free(&seen);
  cli_runner_close(&runner);
  df_plan_free(runner.plan);
  df_graph_free(runner.graph);
  cli_finish(&cli, CLI_YES);
  return passed;
}

int main(int count, char **arguments) {
  bool runs = count == 3;
  long first = runs ? strtol(arguments[1], NULL, 10) : 0, step = runs ? strtol(arguments[2], NULL, 10) : 1;
  if ((count != 1 && !runs) || first < 0 || step < 1) return fputs("usage: each_schedule [PART PARTS]\n", stderr), 2;
  int failures = 0;
  for (long i = first; i < CLI_COUNT(cases); i += step) failures += !passes(&cases[i], df_context_new(NULL), runs);
  return failures != 0;
}
