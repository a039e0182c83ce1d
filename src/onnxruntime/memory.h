/* The GPUs as ONNX Runtime sees them: their memory, copies and streams. They last as long as the process, since a
 * tensor may outlive its session and the plug-in's registration. */
#pragma once

#include "onnxruntime/job.h"

#include <dimfuse/runtime.h>

enum { MOST_GPUS = 8, NVIDIA = 0x10de };

typedef struct gpu gpu;

/* Opens none, and returns how many there are. */
int find_gpus(job *work);

gpu *gpu_numbered(int ordinal);
const OrtMemoryInfo *gpu_memory_info(const gpu *owner);

/* NULL for memory that is not one of these GPUs'. */
gpu *gpu_holding(const OrtMemoryDevice *memory);

/* Memory from the GPU's pool. Give it back only when no work on it is queued. */
void *gpu_take(job *work, gpu *owner, size_t bytes);
void gpu_give_back(gpu *owner, void *memory);

/* Frees what the pool holds and nobody uses. */
void gpu_trim(gpu *owner);

OrtAllocator *gpu_allocator(gpu *owner);
gpu *gpu_of_allocator(OrtAllocator *allocator);

/* The device, which is opened when first asked for. It serves memory and streams; a session compiles on its own. */
df_device *gpu_device(job *work, gpu *owner);

/* ---- transfer.c */

OrtDataTransferImpl *data_transfer(void);
OrtSyncStreamImpl *new_stream(job *work, gpu *owner);
