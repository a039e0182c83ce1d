/* Modules and launches: loads what compiler.c made, and holds each launch against the GPU's limits. */
#include "internal.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_ARGUMENT_BYTES = 4096, PLAIN_SHARED_BYTES = 48 << 10, PORTABLE_CLUSTER_BLOCKS = 8 };

struct CUfunc_st {
  df_cu_function next;
  df_cu_context context;
  const emulated_kernel *kernel;
  int static_bytes, most_dynamic_bytes;
  bool allows_large_clusters;
};

struct CUmod_st {
  df_cu_context context;
  void *object;
  df_cu_function functions;
};

/* A launch with a copy of its arguments, packed. */
typedef struct packed_launch {
  df_cu_function function;
  emulated_launch launch;
  char arguments[MOST_ARGUMENT_BYTES];
} packed_launch;

int cuModuleLoadData(df_cu_module *module, const void *image) {
  ENTER(OUT_OF_MEMORY);
  NEED_CONTEXT();
  if (emulator_breaks_capture(__func__, false)) return CAPTURE_UNSUPPORTED;
  if (strncmp(image, IMAGE_HEADING, strlen(IMAGE_HEADING)) != 0) return INVALID_IMAGE;
  char *source, *log = NULL;
  int architecture = (int)strtol((const char *)image + strlen(IMAGE_HEADING), &source, 10);
  if (*source++ != '\n') return INVALID_IMAGE;
  if (architecture != context->gpu->architecture)
    return emulator_complain(NO_BINARY_FOR_GPU, "a cubin for sm_%d is loaded on %s", architecture, context->gpu->name);
  char *path = emulator_compile(source, &log);
  void *object = path ? dlopen(path, RTLD_NOW) : NULL;
  if (!object) emulator_complain(0, "%s", path ? dlerror() : log);
  free(path);
  free(log);
  if (!object) return INVALID_IMAGE;
  emulator_record(source, architecture);
  *module = emulator_object_new(sizeof **module);
  **module = (struct CUmod_st){context, object, NULL};
  return 0;
}

int cuModuleUnload(df_cu_module module) {
  ENTER_TO_FREE();
  NEED_CONTEXT();
  if (!module) return emulator_complain(INVALID_HANDLE, "a null module is unloaded");
  for (df_cu_function function = module->functions, next; function; function = next) {
    next = function->next;
    emulator_object_free(function);
  }
  dlclose(module->object);
  emulator_object_free(module);
  return 0;
}

/* The module's static shared memory, less that of its other kernels. Each of theirs has its own tiling in its name. */
static int static_shared_bytes(const emulated_kernel *kernel) {
  char own[32];
  const char *number = kernel->name + strcspn(kernel->name, "0123456789");
  snprintf(own, sizeof own, "Kernel%sTiling", *number ? number : "0");
  Dl_info object;
  dladdr(kernel, &object);
  return (int)(kernel->shared_end - kernel->shared_start) - emulator_variable_bytes(object.dli_fname, "Tiling", own);
}

int cuModuleGetFunction(df_cu_function *function, df_cu_module module, const char *name) {
  ENTER(OUT_OF_MEMORY);
  char symbol[256];
  snprintf(symbol, sizeof symbol, "emulated_%s", name);
  const emulated_kernel *kernel = dlsym(module->object, symbol);
  if (!kernel) return NOT_FOUND;
  for (*function = module->functions; *function; *function = (*function)->next)
    if ((*function)->kernel == kernel) return 0;
  *function = emulator_object_new(sizeof **function);
  int fixed = static_shared_bytes(kernel);
  **function = (struct CUfunc_st){module->functions, module->context, kernel, fixed, PLAIN_SHARED_BYTES - fixed, false};
  module->functions = *function;
  return 0;
}

int cuFuncGetAttribute(int *value, int attribute, df_cu_function function) {
  ENTER(UNKNOWN_ERROR);
  switch (attribute) {
  case DF_CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: *value = function->static_bytes; return 0;
  case DF_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: *value = function->most_dynamic_bytes; return 0;
  default: return emulator_complain(INVALID_VALUE, "function attribute %d is not emulated", attribute);
  }
}

int cuFuncSetAttribute(df_cu_function function, int attribute, int value) {
  ENTER(UNKNOWN_ERROR);
  const emulated_gpu *gpu = function->context->gpu;
  int fixed = function->static_bytes;
  switch (attribute) {
  case DF_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
    if (value < 0 || value > gpu->block_shared_bytes - fixed)
      return emulator_complain(INVALID_VALUE, "%s asks for %d + %d bytes of shared memory, and %s has %d",
                               function->kernel->name, fixed, value, gpu->name, gpu->block_shared_bytes);
    function->most_dynamic_bytes = value;
    return 0;
  case DF_CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT: return value >= -1 && value <= 100 ? 0 : INVALID_VALUE;
  case DF_CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED:
    function->allows_large_clusters = value;
    return gpu->cluster_blocks > 1 ? 0 : emulator_complain(INVALID_VALUE, "%s has no clusters", gpu->name);
  default: return emulator_complain(INVALID_VALUE, "function attribute %d is not emulated", attribute);
  }
}

static unsigned largest_cluster(df_cu_function function, df_cu_stream stream) {
  unsigned blocks = (unsigned)emulator_stream_context(stream)->cluster_blocks;
  return blocks > PORTABLE_CLUSTER_BLOCKS && !function->allows_large_clusters ? PORTABLE_CLUSTER_BLOCKS : blocks;
}

/* Whether all its blocks fit at once, which they never do in a green context. */
static bool is_resident(const emulated_gpu *gpu, const emulated_launch *launch, int64_t shared_bytes,
                        df_cu_stream stream) {
  const struct CUctx_st *context = emulator_stream_context(stream);
  int64_t each = (launch->blocks + (unsigned)gpu->multiprocessors - 1) / (unsigned)gpu->multiprocessors;
  int64_t reserved = gpu->multiprocessor_shared_bytes > gpu->block_shared_bytes ? 1024 : 0;
  return context->primary == context && each <= 2 &&
         each * (shared_bytes + reserved) <= gpu->multiprocessor_shared_bytes;
}

static void make_cooperative(emulated_launch *launch) {
  launch->is_cooperative = true;
  launch->cluster_blocks = launch->blocks;
}

/* The limit that a launch is past, or NULL. */
static const char *broken_limit(df_cu_function function, const emulated_launch *launch, df_cu_stream stream) {
  const emulated_gpu *gpu = function->context->gpu;
  int64_t shared_bytes = (int64_t)launch->shared_bytes + function->static_bytes;
  if (launch->blocks < 1 || launch->blocks > (unsigned)gpu->grid_blocks) return "the size of a grid";
  if (launch->threads < 1 || launch->threads > (unsigned)gpu->block_threads) return "the size of a block";
  if (launch->threads > (unsigned)function->kernel->most_threads) return "its launch bounds";
  if (shared_bytes > gpu->block_shared_bytes) return "the shared memory of a block";
  if ((int)launch->shared_bytes > function->most_dynamic_bytes) return "the shared memory that was asked for";
  if (launch->starts_early && (gpu->architecture < 90 || launch->is_cooperative))
    return "the rules of dependent launch";
  if (launch->is_cooperative) return is_resident(gpu, launch, shared_bytes, stream) ? NULL : "a cooperative launch";
  if (launch->cluster_blocks < 1 || launch->cluster_blocks > largest_cluster(function, stream))
    return "the size of a cluster";
  if (launch->blocks % launch->cluster_blocks) return "a whole number of clusters";
  return NULL;
}

static int run_packed(void *work) {
  static void *arguments[MOST_ARGUMENT_BYTES];
  packed_launch *packed = work;
  const int *bytes = packed->launch.kernel->argument_bytes;
  for (int i = 0, offset = 0; bytes[i]; offset += bytes[i++]) arguments[i] = packed->arguments + offset;
  emulator_kernels++;
  emulator_early_starts += packed->launch.starts_early;
  return emulator_run_grid(&packed->launch, arguments);
}

/* Checks a launch, and sets `bytes_used` to how much of `packed` it takes. */
static int pack(const df_cu_launch_config *config, df_cu_function function, void **arguments, void **extra,
                packed_launch *packed, size_t *bytes_used) {
  NEED_CONTEXT();
  const char *name = function->kernel->name;
  if (function->context != context) return emulator_complain(INVALID_HANDLE, "%s is of another context", name);
  if (extra || !config->grid[1] || config->grid[2] != 1 || config->block[1] != 1 || config->block[2] != 1)
    return emulator_complain(INVALID_VALUE, "only an array of arguments and a grid along x and y are emulated");
  packed->function = function;
  packed->launch = (emulated_launch){function->kernel,     config->grid[0],          config->block[0], 1,
                                     config->shared_bytes, .layers = config->grid[1]};
  for (unsigned i = 0; i < config->attribute_count; i++) {
    const unsigned *cluster = config->attributes[i].value.cluster;
    if (config->attributes[i].id == DF_CU_LAUNCH_ATTRIBUTE_COOPERATIVE) make_cooperative(&packed->launch);
    if (config->attributes[i].id == DF_CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
      packed->launch.starts_early = config->attributes[i].value.starts_early;
    if (config->attributes[i].id != DF_CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) continue;
    if (context->gpu->cluster_blocks == 1 || cluster[1] != 1 || cluster[2] != 1)
      return emulator_complain(INVALID_CLUSTER_SIZE, "%s has no such clusters", context->gpu->name);
    packed->launch.cluster_blocks = cluster[0];
  }
  const char *limit = broken_limit(function, &packed->launch, config->stream);
  if (limit)
    return emulator_complain(INVALID_VALUE, "%s<<<%u, %u, %d + %u bytes>>> in clusters of %u on %s breaks %s", name,
                             config->grid[0], config->block[0], function->static_bytes, config->shared_bytes,
                             packed->launch.cluster_blocks, context->gpu->name, limit);
  size_t packed_bytes = 0, aligned_bytes = 0;
  for (int i = 0; function->kernel->argument_bytes[i]; i++) {
    size_t bytes = (size_t)function->kernel->argument_bytes[i], alignment = bytes % 8 ? bytes & -bytes : 8;
    aligned_bytes = (aligned_bytes + alignment - 1) / alignment * alignment + bytes;
    if (aligned_bytes > MOST_ARGUMENT_BYTES) return emulator_complain(INVALID_VALUE, "%s has too many arguments", name);
    memcpy(packed->arguments + packed_bytes, arguments[i], bytes);
    packed_bytes += bytes;
  }
  *bytes_used = offsetof(packed_launch, arguments) + packed_bytes;
  return 0;
}

static int launch_kernel(const df_cu_launch_config *config, df_cu_function function, void **arguments, void **extra) {
  packed_launch packed;
  size_t bytes = 0;
  int status = pack(config, function, arguments, extra, &packed, &bytes);
  return status ? status : emulator_submit(config->stream, run_packed, &packed, bytes);
}

static int pack_node(const df_cu_kernel_node *parameters, packed_launch *packed) {
  df_cu_launch_config config = {.shared_bytes = parameters->shared_bytes};
  memcpy(config.grid, parameters->grid, sizeof config.grid);
  memcpy(config.block, parameters->block, sizeof config.block);
  size_t bytes = 0;
  return pack(&config, parameters->function, parameters->arguments, parameters->extra, packed, &bytes);
}

static int check_node(const packed_launch *packed) {
  const char *limit = broken_limit(packed->function, &packed->launch, NULL);
  return limit ? emulator_complain(INVALID_VALUE, "a node breaks %s", limit) : 0;
}

/* A node is its packed launch, with room for any other's arguments. */
int cuGraphAddKernelNode_v2(df_cu_graph_node *node, df_cu_graph graph, const df_cu_graph_node *after,
                            size_t after_count, const df_cu_kernel_node *parameters) {
  ENTER(OUT_OF_MEMORY);
  packed_launch packed = {0};
  int status = pack_node(parameters, &packed);
  if (status) return status;
  *node = after_count > 1 ? NULL
                          : emulator_add_node(graph, after_count ? *after : NULL, run_packed, &packed, sizeof packed);
  return *node ? 0 : emulator_complain(INVALID_VALUE, "a node does not follow the one before it");
}

int cuGraphAddDependencies_v2(df_cu_graph graph, const df_cu_graph_node *from, const df_cu_graph_node *to,
                              const df_cu_graph_edge *edges, size_t count) {
  ENTER(OUT_OF_MEMORY);
  if (count != 1 || edges->from_port != DF_CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC || edges->to_port ||
      edges->type != DF_CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC || !emulator_link_node(graph, *from, *to))
    return emulator_complain(INVALID_VALUE, "only one programmatic edge, between neighbours, is emulated");
  packed_launch *packed = (packed_launch *)*to;
  packed->launch.starts_early = true;
  return check_node(packed);
}

/* The node keeps its attributes and its edge. */
int cuGraphExecKernelNodeSetParams_v2(df_cu_graph_exec exec, df_cu_graph_node node,
                                      const df_cu_kernel_node *parameters) {
  ENTER(UNKNOWN_ERROR);
  packed_launch *packed = emulator_launchable_node(exec, node);
  if (!packed) return emulator_complain(INVALID_VALUE, "a node is set that is not of the graph, or no longer");
  emulated_launch before = packed->launch;
  int status = pack_node(parameters, packed);
  packed->launch.cluster_blocks = before.cluster_blocks;
  packed->launch.starts_early = before.starts_early;
  if (before.is_cooperative) make_cooperative(&packed->launch);
  return status ? status : check_node(packed);
}

int cuGraphKernelNodeSetAttribute(df_cu_graph_node node, int attribute, const df_cu_attribute_value *value) {
  ENTER(UNKNOWN_ERROR);
  packed_launch *packed = (packed_launch *)node;
  if (attribute == DF_CU_LAUNCH_ATTRIBUTE_COOPERATIVE)
    make_cooperative(&packed->launch);
  else if (attribute == DF_CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION && value->cluster[1] == 1 && value->cluster[2] == 1)
    packed->launch.cluster_blocks = value->cluster[0];
  else
    return emulator_complain(INVALID_VALUE, "a node may only be cooperative, or have clusters along x");
  return check_node(packed);
}

int cuLaunchKernelEx(const df_cu_launch_config *config, df_cu_function function, void **arguments, void **extra) {
  ENTER(LAUNCH_FAILED);
  return launch_kernel(config, function, arguments, extra);
}

int cuLaunchKernel(df_cu_function function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                   unsigned block_y, unsigned block_z, unsigned shared_bytes, df_cu_stream stream, void **arguments,
                   void **extra) {
  ENTER(LAUNCH_FAILED);
  df_cu_launch_config config = {{grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes, stream, NULL, 0};
  return launch_kernel(&config, function, arguments, extra);
}

int cuOccupancyMaxPotentialClusterSize(int *blocks, df_cu_function function, const df_cu_launch_config *config) {
  ENTER(UNKNOWN_ERROR);
  *blocks = (int)largest_cluster(function, config->stream);
  return 0;
}
