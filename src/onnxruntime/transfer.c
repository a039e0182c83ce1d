/* Copies and streams. A copy and a group both wait for their own work before they return: ONNX Runtime frees their
 * tensors at once, and the pool may hand those to another stream. So only an application leaves work on a stream. */
#include "onnxruntime/memory.h"

#include <stdlib.h>

enum { COPY_ALIGNMENT = 16 }; /* of df_device_copy */

/* ---- Copies */

static bool is_within_reach(const OrtMemoryDevice *memory) {
  return gpu_holding(memory) || ort.MemoryDevice_GetDeviceType(memory) == MEMORY_CPU;
}

static bool can_copy(const OrtDataTransferImpl *transfer, const OrtMemoryDevice *from, const OrtMemoryDevice *to) {
  (void)transfer;
  return (gpu_holding(from) || gpu_holding(to)) && is_within_reach(from) && is_within_reach(to);
}

static df_device *device_holding(job *work, const OrtValue *tensor) {
  gpu *owner = gpu_holding(ort.Value_GetMemoryDevice(tensor));
  return owner ? gpu_device(work, owner) : NULL;
}

static void copy_tensor(job *work, df_context *context, const OrtValue *from, OrtValue *to, void *stream) {
  df_device *giver = device_holding(work, from), *taker = device_holding(work, to);
  const void *read;
  void *written;
  size_t bytes;
  if (!ORT(work, GetTensorData, from, &read) || !ORT(work, GetTensorMutableData, to, &written) ||
      !ORT(work, GetTensorSizeInBytes, from, &bytes) || !bytes || read == written)
    return;
  if (!read || !written) {
    job_fail(work, CODE_FAIL, "the GPU has no room for a tensor of %zu bytes", bytes);
  } else if (!giver) {
    df_device_write(context, taker, written, read, bytes, stream);
  } else if (!taker) {
    df_device_read(context, giver, written, read, bytes, stream);
  } else if (giver == taker && ((uintptr_t)read | (uintptr_t)written) % COPY_ALIGNMENT == 0) {
    df_device_copy(context, giver, written, read, bytes, stream);
    df_device_synchronize(context, giver, stream);
  } else {
    char *on_host = SCRATCH(work, char, bytes); /* the stream may be either GPU's, and the default ones wait for it */
    df_device_read(context, giver, on_host, read, bytes, NULL);
    df_device_write(context, taker, written, on_host, bytes, NULL);
  }
}

static OrtStatus *copy_tensors(OrtDataTransferImpl *transfer, const OrtValue **from, OrtValue **to,
                               OrtSyncStream **streams, size_t count) {
  (void)transfer;
  job work = {0};
  df_context *context = df_context_new(NULL);
  for (size_t i = 0; job_check(&work, context) && i < count; i++)
    copy_tensor(&work, context, from[i], to[i], streams && streams[i] ? ort.SyncStream_GetHandle(streams[i]) : NULL);
  df_context_free(context);
  return job_end(&work);
}

static void keep_transfer(OrtDataTransferImpl *transfer) { (void)transfer; }

OrtDataTransferImpl *data_transfer(void) {
  static ort_transfer transfer = {ORT_OLDEST_VERSION, keep_transfer, can_copy, copy_tensors};
  return (OrtDataTransferImpl *)&transfer;
}

/* ---- Streams. A notification stands for its whole stream, so each stream has just one. */

typedef struct stream {
  ort_stream entries;
  ort_notification notification;
  df_device *device;
  void *handle;
} stream;

static OrtStatus *flush(OrtSyncStreamImpl *given) {
  const stream *flushed = (const stream *)given;
  job work = {0};
  df_context *context = df_context_new(NULL);
  df_device_synchronize(context, flushed->device, flushed->handle);
  job_check(&work, context);
  df_context_free(context);
  return job_end(&work);
}

static OrtStatus *wait_on_host(OrtSyncNotificationImpl *notification) {
  return flush((OrtSyncStreamImpl *)((char *)notification - offsetof(stream, notification)));
}

static OrtStatus *wait_on_device(OrtSyncNotificationImpl *notification, OrtSyncStream *waiting) {
  (void)waiting;
  return wait_on_host(notification);
}

static OrtStatus *activate(OrtSyncNotificationImpl *notification) {
  (void)notification;
  return NULL;
}

static void keep_notification(OrtSyncNotificationImpl *notification) { (void)notification; }

static OrtStatus *give_notification(OrtSyncStreamImpl *given, OrtSyncNotificationImpl **notification) {
  *notification = (OrtSyncNotificationImpl *)&((stream *)given)->notification;
  return NULL;
}

static OrtStatus *end_run(OrtSyncStreamImpl *given) {
  (void)given;
  return NULL;
}

static void *handle_of(OrtSyncStreamImpl *given) { return ((stream *)given)->handle; }

static void free_stream(OrtSyncStreamImpl *given) {
  stream *freed = (stream *)given;
  df_stream_free(freed->device, freed->handle);
  free(freed);
}

OrtSyncStreamImpl *new_stream(job *work, gpu *owner) {
  df_device *device = gpu_device(work, owner);
  df_context *context = df_context_new(NULL);
  void *handle = df_stream_new(context, device);
  stream *made = job_check(work, context) ? malloc(sizeof *made) : NULL;
  df_context_free(context);
  if (!made) {
    df_stream_free(device, handle);
    job_fail_for_memory(work);
    return NULL;
  }
  *made = (stream){{ORT_OLDEST_VERSION, free_stream, handle_of, give_notification, flush, end_run},
                   {ORT_OLDEST_VERSION, keep_notification, activate, wait_on_device, wait_on_host},
                   device,
                   handle};
  return (OrtSyncStreamImpl *)made;
}
