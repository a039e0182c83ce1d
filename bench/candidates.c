/* Times each candidate kernel of some graphs, to hold the cost model against a GPU.
 *
 *   candidates MOST compile FILE.df...    only fills the cache; run several at once
 *   candidates MOST compile=I/N FILE.df...    or time=I/N: only every Nth candidate, from the Ith
 *   candidates MOST time FILE.df...
 *
 * The graphs have fixed sizes; bench/candidates.py writes them and reads the output. For each step, the first MOST
 * candidates by the model take turns, with the other steps at their first. A line has the file, the step, the place,
 * the microseconds of the whole graph and of a plain copy of as many bytes, the registers and spilled bytes of the
 * step's first kernel, how far the outputs are from those of the first choice, and the ranking's own line. */
#include "runtime/call.h"

#include <dimfuse/dimfuse.h>

#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
  MOST_TENSORS = 16,
  LEAST_SETS = 4,
  MOST_SETS = 16,
  REPEATS = 3,
  POOL_BYTES = 2000000000,
  ROTATED_BYTES = 300000000
};
enum { REGISTERS = 4, LOCAL_BYTES = 3 }; /* of CUfunction_attribute */

static df_context *context;
static df_device *device;
static char *pools[DF_F64 + 1], *outputs, *first_outputs, *workspace; /* the first have numbers of each real type */
static bool only_compiles;
static int share, share_count = 1;

static void check(bool holds, const char *what) {
  if (holds && df_context_status(context) == DF_OK) return;
  fprintf(stderr, "%s: %s\n", what, df_context_message(context));
  exit(1);
}

static df_call *call_for(df_graph *graph) {
  df_plan *plan = df_plan_new(graph, NULL);
  df_executable_options options = {.size = sizeof options, .no_replay = true, .most_fused_rows = INT32_MAX};
  df_executable *executable = df_executable_new(plan, device, &options);
  df_call *call = df_call_new(context, executable);
  df_executable_free(executable);
  df_plan_free(plan);
  return call;
}

/* ---- Small jobs, which dimfuse does itself */

static df_call *helper_for(df_call **known, const char *format, df_dtype dtype) {
  char text[256];
  snprintf(text, sizeof text, format, df_dtype_name(dtype), df_dtype_name(dtype));
  if (*known) return *known;
  df_graph *graph = df_graph_parse(context, text, NULL);
  *known = call_for(graph);
  df_graph_free(graph);
  return *known;
}

static char *pool_of(df_dtype dtype) {
  if (only_compiles) return outputs; /* only its alignment matters */
  if (pools[dtype]) return pools[dtype];
  pools[dtype] = df_device_allocate(context, device, POOL_BYTES);
  df_call *call = NULL;
  bool is_real = dtype == DF_F32 || dtype == DF_F16 || dtype == DF_BF16;
  helper_for(&call,
             is_real ? "assume N >= 0; y = %s(2 * sin(f32(iota(N) * 7919 %% 10007))); output y"
                     : "assume N >= 0; y = %s(iota(N) %% 2); output y",
             dtype);
  df_call_set_symbol(call, "N", POOL_BYTES / (int64_t)df_dtype_size(dtype));
  df_call_bind(call, 0, NULL);
  df_tensor filled = *df_call_output(call, 0);
  filled.data = pools[dtype];
  check(!df_call_run(call, 1, &filled, NULL, 0, NULL) && !df_call_check(call, NULL), "filling");
  df_call_free(call);
  return pools[dtype];
}

/* The norm of the difference over the norm of the second. */
static double distance(df_dtype dtype, char *a, char *b, int64_t count) {
  static df_call *known[DF_F64 + 1];
  df_call *call = helper_for(&known[dtype],
                             "input a: %s[N]; input b: %s[N]; d = f32(a) - f32(b)\n"
                             "y = sqrt(sum(d * d) / sum(f32(b) * f32(b))); output y",
                             dtype);
  df_tensor pair[] = {{a, 0, dtype, 1, &count, NULL}, {b, 0, dtype, 1, &count, NULL}};
  df_call_bind(call, 2, pair);
  df_tensor result = {workspace + POOL_BYTES / 2, 0, DF_F32, 0, NULL, NULL};
  float value = NAN;
  df_call_run(call, 1, &result, workspace, df_call_workspace_bytes(call), NULL);
  df_device_read(context, device, &value, result.data, sizeof value, NULL);
  return value;
}

/* ---- One graph */

typedef struct job {
  df_call *call;
  int input_count, output_count, sets;
  df_tensor tensors[MOST_TENSORS];
  size_t starts[MOST_TENSORS], input_bytes, output_bytes, moved_bytes; /* within one set */
  int64_t counts[MOST_TENSORS];
} job;

static void lay_out(job *j, df_graph *graph) {
  *j = (job){call_for(graph), df_graph_input_count(graph), df_graph_output_count(graph), .sets = 1};
  check(j->input_count + j->output_count <= MOST_TENSORS && !df_call_bind_symbols(j->call), "binding");
  for (int i = 0; i < j->input_count + j->output_count; i++) {
    bool is_input = i < j->input_count;
    df_tensor tensor = *(is_input ? df_call_input(j->call, i) : df_call_output(j->call, i - j->input_count));
    int64_t span = 1, count = 1;
    for (int axis = 0; axis < tensor.rank; axis++) {
      span += (tensor.shape[axis] - 1) * tensor.strides[axis];
      count *= tensor.shape[axis];
    }
    size_t *end = is_input ? &j->input_bytes : &j->output_bytes, size = df_dtype_size(tensor.dtype);
    j->tensors[i] = tensor;
    j->counts[i] = count;
    j->starts[i] = *end;
    *end += (size_t)df_aligned(span * (int64_t)size);
    j->moved_bytes += (size_t)count * size;
  }
  size_t sets = ROTATED_BYTES / j->moved_bytes,
         most = POOL_BYTES / (j->input_bytes > j->output_bytes ? j->input_bytes : j->output_bytes);
  sets = sets < LEAST_SETS ? LEAST_SETS : sets > MOST_SETS ? MOST_SETS : sets;
  j->sets = (int)(sets < most ? sets : most);
}

static void bind_set(job *j, int set, char *results) {
  for (int i = 0; i < j->input_count + j->output_count; i++)
    j->tensors[i].data = j->starts[i] + (i < j->input_count ? pool_of(j->tensors[i].dtype) + set * j->input_bytes
                                                            : results + set * j->output_bytes);
  df_call_bind(j->call, j->input_count, j->tensors);
}

static df_status run_set(job *j, int set, char *results, void *stream) {
  bind_set(j, set, results);
  return df_call_run(j->call, j->output_count, j->tensors + j->input_count, workspace, POOL_BYTES / 2, stream);
}

static df_status run_sets(void *user, void *stream) {
  job *j = user;
  for (int set = 0; set < j->sets; set++) run_set(j, set, outputs, stream);
  return df_context_status(context);
}

static df_status copy_sets(void *user, void *stream) {
  const job *j = user;
  size_t bytes = j->moved_bytes / 2 / 256 * 256;
  for (int set = 0; set < j->sets; set++)
    df_device_copy(context, device, outputs + set * bytes, pool_of(DF_F32) + set * bytes, bytes, stream);
  return df_context_status(context);
}

static double microseconds_of(job *j, df_status (*work)(void *, void *)) {
  double seconds = 0;
  check(!df_device_time(context, device, work, j, REPEATS, &seconds), "timing");
  return 1e6 * seconds / j->sets;
}

static int attribute_of(const job *j, int step, int which) {
  int (*get)(int *, int, void *);
  int value = -1;
  *(void **)&get = dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "cuFuncGetAttribute");
  const df_known_variant *known = j->call->executable->steps[step].variants;
  if (get && known && known->module) get(&value, which, known->module->kernels[0]);
  return value;
}

/* Equal layers take the same candidate. */
static void set_place(df_executable *executable, int step, int place) {
  for (int s = step; s < executable->plan->step_count; s++)
    if (executable->steps[s].twin == step) executable->steps[s].place = (unsigned)place;
}

static void try_candidate(const char *path, job j, int step, int place, double floor, const char *line) {
  df_executable *executable = j.call->executable;
  df_call *call = j.call =
      df_call_new(context, j.call->general); /* the first has bound the sizes at the first choice */
  set_place(executable, step, place);
  if (only_compiles) {
    bind_set(&j, 0, outputs);
    check(!df_call_prepare(call, j.output_count, j.tensors + j.input_count), path);
  } else {
    check(!run_set(&j, 0, outputs, NULL) && !df_call_check(call, NULL), line);
    double worst = 0;
    for (int i = j.input_count; i < j.input_count + j.output_count; i++) {
      double apart = distance(j.tensors[i].dtype, outputs + j.starts[i], first_outputs + j.starts[i], j.counts[i]);
      worst = apart <= worst ? worst : apart;
    }
    printf("%s\t%d\t%d\t%.2f\t%.2f\t%d\t%d\t%.1e\t%s\n", path, step, place, microseconds_of(&j, run_sets), floor,
           attribute_of(&j, step, REGISTERS), attribute_of(&j, step, LOCAL_BYTES), worst, line);
  }
  fflush(stdout);
  df_call_free(call);
  set_place(executable, step, 0);
}

static void survey(const char *path, int most) {
  df_graph *graph = df_graph_load(context, path, NULL);
  check(graph, path);
  job j;
  lay_out(&j, graph);
  double floor = 0;
  if (!only_compiles) {
    pool_of(DF_F32);
    check(!run_set(&j, 0, first_outputs, NULL), path);
    floor = microseconds_of(&j, copy_sets);
  }
  const df_executable *executable = j.call->executable;
  for (int step = executable->plan->setup_count; step < executable->plan->step_count; step++) {
    if (executable->steps[step].twin != step || (executable->general && !executable->plan->steps[step].products))
      continue;
    df_text text = {.env = j.call->env};
    df_target target = df_step_target(executable, step);
    int count = df_explain_choice(&text, executable->steps[step].family, &target, j.call->bound->symbols, most);
    char *rest = text.bytes;
    strsep(&rest, "\n");
    for (int place = 0; place < count && place < most; place++) {
      const char *line = strsep(&rest, "\n");
      if (place && strtod(line, NULL) < 0.1 * floor) break; /* a small step beside a large one */
      if (place % share_count == share) try_candidate(path, j, step, place, floor, line);
    }
    df_text_free(&text);
  }
  fflush(stdout);
  df_call_free(j.call);
  df_graph_free(graph);
}

int main(int count, char **arguments) {
  if (count < 4) return fputs("usage: candidates MOST compile|time FILE.df...\n", stderr), 2;
  only_compiles = strncmp(arguments[2], "compile", strlen("compile")) == 0;
  char *rest = strchr(arguments[2], '=');
  if (rest) share = (int)strtol(rest + 1, &rest, 10);
  if (rest && *rest == '/') share_count = (int)strtol(rest + 1, NULL, 10);
  if (share_count < 1) return fputs("a share is I/N, with N from 1\n", stderr), 2;
  context = df_context_new(NULL);
  device = df_device_new(context, 0, NULL);
  check(device, "opening the GPU");
  outputs = df_device_allocate(context, device, only_compiles ? 1 : 2L * POOL_BYTES);
  if (!only_compiles) {
    first_outputs = df_device_allocate(context, device, POOL_BYTES);
    workspace = df_device_allocate(context, device, POOL_BYTES);
  }
  if (!only_compiles)
    printf("# %s, memory speed and cache: %d %d\n", device->name, device->target.memory_speed,
           device->target.cache_bytes);
  for (int i = 3; i < count; i++) survey(arguments[i], (int)strtol(arguments[1], NULL, 10));
  return 0;
}
