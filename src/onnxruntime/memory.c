/* ONNX Runtime allocates and frees on every run, and cuMemFree waits for the whole GPU. So freed blocks are kept, and
 * the one freed last is used first: a run then meets the addresses of the last, and is replayed as a CUDA graph. */
#include "onnxruntime/memory.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>

enum {
  SMALLEST_BLOCK = 512,
  SIZES_PER_DOUBLING = 8, /* so a block is at most an eighth too large */
};

typedef struct block {
  void *memory;
  size_t bytes;
  struct block *older; /* while it is idle */
} block;

struct gpu {
  ort_allocator allocator;
  OrtMemoryInfo *memory_info;
  pthread_mutex_t lock; /* for all that follows */
  df_device *device;
  void *used;  /* a tree of blocks, by address */
  block *idle; /* the latest first */
  size_t used_bytes, most_used_bytes;
};

static gpu gpus[MOST_GPUS];
static int gpu_count;

gpu *gpu_numbered(int ordinal) { return ordinal >= 0 && ordinal < gpu_count ? &gpus[ordinal] : NULL; }
const OrtMemoryInfo *gpu_memory_info(const gpu *owner) { return owner->memory_info; }
OrtAllocator *gpu_allocator(gpu *owner) { return (OrtAllocator *)&owner->allocator; }
gpu *gpu_of_allocator(OrtAllocator *allocator) { return (gpu *)allocator; }

gpu *gpu_holding(const OrtMemoryDevice *memory) {
  for (int i = 0; i < gpu_count; i++)
    if (ort.MemoryDevice_AreEqual(memory, ort.MemoryInfo_GetMemoryDevice(gpus[i].memory_info))) return &gpus[i];
  return NULL;
}

df_device *gpu_device(job *work, gpu *owner) {
  pthread_mutex_lock(&owner->lock);
  if (!owner->device) {
    df_context *context = df_context_new(NULL);
    owner->device = df_device_new(context, (int)(owner - gpus), NULL);
    job_check(work, context);
    df_context_free(context);
  }
  df_device *device = owner->device;
  pthread_mutex_unlock(&owner->lock);
  return device;
}

/* ---- The pool */

static int compare_addresses(const void *a, const void *b) {
  uintptr_t x = (uintptr_t)((const block *)a)->memory, y = (uintptr_t)((const block *)b)->memory;
  return (x > y) - (x < y);
}

static size_t round_up(size_t bytes) {
  size_t step = SMALLEST_BLOCK;
  while (step <= bytes / (2 * SIZES_PER_DOUBLING)) step *= 2;
  return bytes > SIZE_MAX - step ? bytes : bytes ? (bytes + step - 1) / step * step : step;
}

static void free_block(gpu *owner, block *freed) {
  df_device_release(owner->device, freed->memory);
  free(freed);
}

/* Keeps the latest idle blocks, up to so many bytes. */
static void trim_to(gpu *owner, size_t bytes) {
  for (block **link = &owner->idle; *link;) {
    block *idle = *link;
    if (idle->bytes <= bytes) {
      bytes -= idle->bytes;
      link = &idle->older;
    } else {
      *link = idle->older;
      free_block(owner, idle);
    }
  }
}

static block *take_idle(gpu *owner, size_t bytes) {
  block **link = &owner->idle;
  while (*link && (*link)->bytes != bytes) link = &(*link)->older;
  block *found = *link;
  if (found) *link = found->older;
  return found;
}

/* Sizes that keep changing would fill the GPU with idle blocks, so those may be twice the most that was ever in use. */
static block *new_block(job *work, gpu *owner, size_t bytes) {
  trim_to(owner, 2 * owner->most_used_bytes);
  df_context *context = df_context_new(NULL);
  void *memory = df_device_allocate(context, owner->device, bytes);
  if (!memory && owner->idle) {
    trim_to(owner, 0);
    df_context_clear(context);
    memory = df_device_allocate(context, owner->device, bytes);
  }
  block *made = job_check(work, context) ? malloc(sizeof *made) : NULL;
  df_context_free(context);
  if (made)
    *made = (block){.memory = memory, .bytes = bytes};
  else
    df_device_release(owner->device, memory);
  return made;
}

void *gpu_take(job *work, gpu *owner, size_t bytes) {
  if (work->status || !gpu_device(work, owner)) return NULL;
  bytes = round_up(bytes);
  pthread_mutex_lock(&owner->lock);
  block *taken = take_idle(owner, bytes);
  if (!taken) taken = new_block(work, owner, bytes);
  void *memory = taken && tsearch(taken, &owner->used, compare_addresses) ? taken->memory : NULL;
  if (memory) owner->used_bytes += bytes;
  if (owner->used_bytes > owner->most_used_bytes) owner->most_used_bytes = owner->used_bytes;
  if (taken && !memory) free_block(owner, taken);
  pthread_mutex_unlock(&owner->lock);
  if (!memory) job_fail_for_memory(work);
  return memory;
}

void gpu_give_back(gpu *owner, void *memory) {
  if (!memory) return;
  pthread_mutex_lock(&owner->lock);
  block **found = tfind(&(block){.memory = memory}, &owner->used, compare_addresses);
  if (found) {
    block *given = *found;
    tdelete(given, &owner->used, compare_addresses);
    owner->used_bytes -= given->bytes;
    given->older = owner->idle;
    owner->idle = given;
  }
  pthread_mutex_unlock(&owner->lock);
}

void gpu_trim(gpu *owner) {
  pthread_mutex_lock(&owner->lock);
  trim_to(owner, 0);
  owner->most_used_bytes = owner->used_bytes;
  pthread_mutex_unlock(&owner->lock);
}

/* ---- The allocator. It cannot return a status, so whoever meets its NULL reports that memory ran out. */

static void *allocate(OrtAllocator *allocator, size_t bytes) {
  job work = {0};
  void *memory = gpu_take(&work, gpu_of_allocator(allocator), bytes);
  ort.ReleaseStatus(job_end(&work));
  return memory;
}

static void release(OrtAllocator *allocator, void *memory) { gpu_give_back(gpu_of_allocator(allocator), memory); }
static const OrtMemoryInfo *describe(const OrtAllocator *allocator) { return ((const gpu *)allocator)->memory_info; }

int find_gpus(job *work) {
  df_context *context = df_context_new(NULL);
  int found = df_device_count(context);
  df_context_free(context);
  for (; gpu_count < found && gpu_count < MOST_GPUS; gpu_count++) {
    gpu *added = &gpus[gpu_count];
    if (!ORT(work, CreateMemoryInfo_V2, "Cuda", MEMORY_GPU, NVIDIA, gpu_count, MEMORY_DEFAULT, 0, PLAIN_ALLOCATOR,
             &added->memory_info))
      break;
    added->allocator = (ort_allocator){ORT_OLDEST_VERSION, allocate, release, describe, allocate, {0}};
    pthread_mutex_init(&added->lock, NULL);
  }
  return gpu_count;
}
