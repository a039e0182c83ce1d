/* Depth 3, code. dimfuse gives CUDA text, arguments and geometry, and the host compiles and launches them. Only the
 * host touches CUDA here, so link with -lcuda -lnvrtc. */
#include <dimfuse/dimfuse.h>
#include <stdio.h>
#include <stdlib.h>

/* From cuda.h and nvrtc.h, so that this example builds without them. */
typedef unsigned long long address;
int cuInit(unsigned), cuDevicePrimaryCtxRetain(void **, int), cuCtxPushCurrent_v2(void *);
int cuDeviceGetAttribute(int *, int, int), cuMemAlloc_v2(address *, size_t), cuStreamSynchronize(void *);
int cuMemcpyHtoDAsync_v2(address, const void *, size_t, void *), cuMemcpyDtoHAsync_v2(void *, address, size_t, void *);
int cuModuleLoadData(void **, const void *), cuModuleGetFunction(void **, void *, const char *), cuModuleUnload(void *);
int cuLaunchKernel(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **,
                   void **);
int nvrtcCreateProgram(void **, const char *, const char *, int, const char *const *, const char *const *);
int nvrtcCompileProgram(void *, int, const char *const *), nvrtcDestroyProgram(void **);
int nvrtcGetCUBINSize(void *, size_t *), nvrtcGetCUBIN(void *, char *);
enum { MULTIPROCESSOR_COUNT = 16, CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76 };

#define MUST(call) must((call) == 0, #call)
static void must(bool holds, const char *what) {
  if (holds) return;
  fprintf(stderr, "failed: %s\n", what);
  exit(1);
}

static int attribute(int which) {
  int value;
  MUST(cuDeviceGetAttribute(&value, which, 0));
  return value;
}

static void *compile(const char *source, int architecture) {
  void *program, *module;
  char target[32];
  size_t bytes;
  snprintf(target, sizeof target, "--gpu-architecture=sm_%d", architecture);
  MUST(nvrtcCreateProgram(&program, source, "group.cu", 0, NULL, NULL));
  MUST(nvrtcCompileProgram(program, 2, (const char *[]){target, "--std=c++17"}));
  MUST(nvrtcGetCUBINSize(program, &bytes));
  char *image = malloc(bytes);
  MUST(nvrtcGetCUBIN(program, image));
  MUST(cuModuleLoadData(&module, image));
  nvrtcDestroyProgram(&program);
  free(image);
  return module;
}

/* This graph has one input and one output, so one address for each region is enough. An argument is a little-endian
 * integer of at most 8 bytes. Rows this short need no cluster, and little shared memory. */
static void launch(const df_command *command, void *module, const address *regions) {
  address values[512];
  void *arguments[512], *function;
  MUST(cuModuleGetFunction(&function, module, command->kernel));
  for (int i = 0; i < command->operand_count; i++) {
    values[i] = regions[command->operands[i].region] + (address)command->operands[i].offset;
    arguments[i] = &values[i];
  }
  MUST(cuLaunchKernel(function, command->blocks, 1, 1, command->threads, 1, 1, command->shared_bytes, NULL, arguments,
                      NULL));
}

int main(void) {
  void *primary;
  MUST(cuInit(0));
  MUST(cuDevicePrimaryCtxRetain(&primary, 0));
  MUST(cuCtxPushCurrent_v2(primary));
  int architecture = 10 * attribute(CAPABILITY_MAJOR) + attribute(CAPABILITY_MINOR);

  df_context *context = df_context_new(NULL);
  df_graph *graph = df_graph_parse(context, "input x: f32[B, N]\ny = x / sum(x, axes=[1], keep=true)\noutput y", NULL);
  df_plan *plan = df_plan_new(graph, NULL);
  df_device *device = df_device_new_offline(context, architecture, attribute(MULTIPROCESSOR_COUNT));
  df_executable *executable = df_executable_new(plan, device, NULL);
  df_call *call = df_call_new(context, executable);
  df_call_set_symbol(call, "B", 2);
  df_call_set_symbol(call, "N", 4);
  df_call_bind_symbols(call);
  int command_count = df_call_choose(call, 0, NULL);
  must(command_count > 0, df_context_message(context));

  float x[2][4] = {{1, 1, 2, 4}, {1, 1, 1, 1}}, y[2][4];
  address regions[DF_REGION_SCALAR + 1] = {0};
  MUST(cuMemAlloc_v2(&regions[DF_REGION_INPUT], sizeof x));
  MUST(cuMemAlloc_v2(&regions[DF_REGION_OUTPUT], sizeof y));
  if (df_call_workspace_bytes(call)) MUST(cuMemAlloc_v2(&regions[DF_REGION_WORKSPACE], df_call_workspace_bytes(call)));
  MUST(cuMemcpyHtoDAsync_v2(regions[DF_REGION_INPUT], x, sizeof x, NULL));
  for (int i = 0; i < command_count; i++) {
    const df_command *command = df_call_command(call, i);
    char *source = df_call_source(call, i);
    must(source != NULL, df_context_message(context));
    printf("%s<<<%u, %u>>>: %s\n", command->kernel, command->blocks, command->threads, command->variant);
    void *module = compile(source, architecture);
    launch(command, module, regions);
    MUST(cuStreamSynchronize(NULL));
    MUST(cuModuleUnload(module));
    df_string_free(context, source);
  }
  MUST(cuMemcpyDtoHAsync_v2(y, regions[DF_REGION_OUTPUT], sizeof y, NULL));
  MUST(cuStreamSynchronize(NULL));
  printf("y[0] = %g %g %g %g\n", y[0][0], y[0][1], y[0][2], y[0][3]);

  df_call_free(call);
  df_executable_free(executable);
  df_device_free(device);
  df_plan_free(plan);
  df_graph_free(graph);
  df_context_free(context);
  return !(y[0][3] > 0.499F && y[0][3] < 0.501F && y[1][0] > 0.249F && y[1][0] < 0.251F);
}
