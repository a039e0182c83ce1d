/* The emulated GPUs, and their contexts. The small ones let small tensors reach the kernels meant for large ones. */
#include "internal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* clang-format off */
static const emulated_gpu models[] = {
  /* name      sm  SMs  threads  shared/block  shared/SM  registers  cluster  grid       L2       memory */
  {"h100",     90, 132, 1024,    232448,       233472,    65536,     16,      INT32_MAX, 1 << 18, 1693},
  {"small",    90, 4,   256,     8192,         16384,     32768,     4,       16383,     1 << 16, 51},
  {"sm75",     75, 40,  1024,    65536,        65536,     65536,     1,       INT32_MAX, 1 << 18, 200},
  {"small75",  75, 2,   128,     4096,         8192,      16384,     1,       4095,      1 << 16, 10},
  {"few",      90, 4,   1024,    232448,       233472,    65536,     4,       INT32_MAX, 1 << 16, 51},
};
/* clang-format on */

enum { MOST_GPUS = 8, MOST_NESTED_CONTEXTS = 16, CUDA_VERSION = 13000 };

static struct CUctx_st contexts[MOST_GPUS], green_contexts[MOST_GPUS];
static int gpu_count = -1; /* until cuInit */

static _Thread_local df_cu_context nested[MOST_NESTED_CONTEXTS];
static _Thread_local int depth;

static void find_gpus(void) {
  const char *names = getenv("EMULATED_GPUS");
  if (!names) names = "h100,small,sm75,small75,few";
  for (gpu_count = 0; *names && gpu_count < MOST_GPUS; names += *names == ',') {
    size_t length = strcspn(names, ",");
    int i = 0;
    while (i < COUNT(models) && (strlen(models[i].name) != length || strncmp(models[i].name, names, length) != 0)) i++;
    if (i < COUNT(models)) {
      df_cu_context context = &contexts[gpu_count];
      *context = (struct CUctx_st){&models[i], context->references, gpu_count++, models[i].cluster_blocks, context};
    } else {
      emulator_complain(0, "there is no GPU named %.*s", (int)length, names);
    }
    names += length;
  }
}

int emulator_ordinal(const char *name) {
  LOCK();
  find_gpus();
  for (int i = 0; i < gpu_count; i++)
    if (strcmp(name, contexts[i].gpu->name) == 0) return i;
  return -1;
}

void *emulator_green_context(int ordinal, int cluster_blocks) {
  LOCK();
  green_contexts[ordinal] = contexts[ordinal];
  green_contexts[ordinal].cluster_blocks = cluster_blocks;
  return &green_contexts[ordinal];
}

static int check_device(int device) {
  if (gpu_count < 0) return NOT_INITIALIZED;
  return device >= 0 && device < gpu_count ? 0 : INVALID_DEVICE;
}

#define NEED_DEVICE(device)                                                                                            \
  if (check_device(device)) return check_device(device)

int cuInit(unsigned flags) {
  ENTER(UNKNOWN_ERROR);
  if (flags) return INVALID_VALUE;
  find_gpus();
  return gpu_count ? 0 : NO_DEVICE;
}

int cuDriverGetVersion(int *version) {
  ENTER(UNKNOWN_ERROR);
  *version = CUDA_VERSION;
  return 0;
}

int cuDeviceGetCount(int *count) {
  ENTER(UNKNOWN_ERROR);
  if (gpu_count <= 0) return NOT_INITIALIZED;
  *count = gpu_count;
  return 0;
}

int cuDeviceGet(int *device, int ordinal) {
  ENTER(UNKNOWN_ERROR);
  NEED_DEVICE(ordinal);
  *device = ordinal;
  return 0;
}

int cuDeviceGetName(char *name, int capacity, int device) {
  ENTER(UNKNOWN_ERROR);
  NEED_DEVICE(device);
  snprintf(name, (size_t)capacity, "Emulated %s", contexts[device].gpu->name);
  return 0;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
  ENTER(UNKNOWN_ERROR);
  NEED_DEVICE(device);
  const emulated_gpu *gpu = contexts[device].gpu;
  switch (attribute) {
  case DF_CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: *value = gpu->block_threads; break;
  case DF_CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: *value = gpu->grid_blocks; break;
  case DF_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = gpu->multiprocessors; break;
  case DF_CU_DEVICE_ATTRIBUTE_CLOCK_RATE:
  case DF_CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: *value = 1980000; break;
  case DF_CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: *value = 4 * gpu->memory_speed; break; /* bits, twice a cycle */
  case DF_CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH: *value = 1; break;
  case DF_CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: *value = gpu->l2_bytes; break;
  case DF_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = gpu->architecture / 10; break;
  case DF_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = gpu->architecture % 10; break;
  case DF_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: *value = gpu->multiprocessor_shared_bytes; break;
  case DF_CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR: *value = gpu->multiprocessor_registers; break;
  case DF_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: *value = gpu->block_shared_bytes; break;
  case DF_CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH: *value = gpu->cluster_blocks > 1; break;
  default: return emulator_complain(INVALID_VALUE, "device attribute %d is not emulated", attribute);
  }
  return 0;
}

int cuDeviceTotalMem_v2(size_t *bytes, int device) {
  ENTER(UNKNOWN_ERROR);
  NEED_DEVICE(device);
  *bytes = MEMORY_BYTES;
  return 0;
}

int cuDevicePrimaryCtxRetain(df_cu_context *context, int device) {
  ENTER(OUT_OF_MEMORY);
  NEED_DEVICE(device);
  *context = &contexts[device];
  contexts[device].references++;
  emulator_live++;
  return 0;
}

int cuDevicePrimaryCtxRelease_v2(int device) {
  ENTER_TO_FREE();
  NEED_DEVICE(device);
  if (!contexts[device].references) return emulator_complain(INVALID_CONTEXT, "a context is released too often");
  contexts[device].references--;
  emulator_live--;
  return 0;
}

int cuCtxGetCurrent(df_cu_context *context) {
  ENTER_TO_FREE();
  *context = emulator_current();
  return 0;
}

int cuCtxGetDevice(int *device) {
  ENTER_TO_FREE();
  NEED_CONTEXT();
  *device = context->ordinal;
  return 0;
}

int cuCtxPushCurrent_v2(df_cu_context context) {
  ENTER_TO_FREE();
  if (!context || depth == MOST_NESTED_CONTEXTS) return emulator_complain(INVALID_CONTEXT, "cannot push that context");
  nested[depth++] = context;
  return 0;
}

int cuCtxPopCurrent_v2(df_cu_context *context) {
  ENTER_TO_FREE();
  if (!depth) return emulator_complain(INVALID_CONTEXT, "there is no context to pop");
  depth--;
  if (context) *context = nested[depth];
  return 0;
}

df_cu_context emulator_current(void) { return depth ? nested[depth - 1] : NULL; }

df_cu_context emulator_context(const char *function) {
  if (depth && nested[depth - 1]->primary->references) return nested[depth - 1]->primary;
  emulator_complain(0, "%s is called with no live context current", function);
  return NULL;
}
