/* One executable, called from eight threads. These are the tests to run under ThreadSanitizer. */
#include "rig.h"

#include "cuda/device.h"
#include "emulator/internal.h"

#include <stdio.h>

enum { THREADS = 8, SIZES = 6 };

typedef struct worker {
  const rig *shared;
  pthread_barrier_t *start;
  int number;
  double digests[SIZES];
  char failure[DF_MESSAGE_BYTES];
} worker;

static const char *dims_of(char dims[32], int thread, int size) {
  snprintf(dims, 32, "B=%d,S=%d", 1 + thread % 3, 3 + (thread + size) % 5);
  return dims;
}

static df_status add_length(void *user, const char *name, const char *bytes, size_t length) {
  (void)name, (void)bytes;
  *(double *)user += (double)length;
  return DF_OK;
}

/* An offline device has no emulator behind it, whose lock would hide races. Its digest is the length of its files. */
static double digest(const rig *r, const char *dims, void *stream) {
  if (r->device->cuda || df_device_is_cpu(r->device)) return rig_digest(r, dims, stream);
  double length = 0;
  rig_bind_symbols(r, dims);
  df_call_emit(r->call, add_length, &length);
  return length;
}

static void *work(void *argument) {
  worker *self = argument;
  rig r = rig_share(self->shared);
  df_cu_stream stream = NULL;
  bool entered = df_device_enter(NULL, r.device);
  if (entered) cuStreamCreate(&stream, DF_CU_STREAM_NON_BLOCKING);
  pthread_barrier_wait(self->start);
  char dims[32];
  for (int i = 0; i < SIZES; i++) self->digests[i] = digest(&r, dims_of(dims, self->number, i), stream);
  snprintf(self->failure, sizeof self->failure, "%s", df_context_message(r.context));
  if (stream) cuStreamDestroy_v2(stream);
  df_device_leave(r.device, entered);
  rig_close(&r);
  return NULL;
}

TEST_EACH(eight_threads_share_an_executable, 3) {
  int ordinal = (int[]){emulator_ordinal("small75"), DF_CPU, OFFLINE}[_i];
  rig shared = rig_build(build_layer, ordinal, NULL), alone = rig_build(build_layer, ordinal, NULL);
  pthread_barrier_t start;
  pthread_barrier_init(&start, NULL, THREADS);
  pthread_t threads[THREADS];
  worker workers[THREADS];
  for (int i = 0; i < THREADS; i++) {
    workers[i] = (worker){&shared, &start, i, {0}, ""};
    ck_assert(!pthread_create(&threads[i], NULL, work, &workers[i]));
  }
  for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
  int modules = emulator_calls("cuModuleLoadData");
  char dims[32];
  for (int i = 0; i < THREADS; i++) {
    ck_assert_str_eq(workers[i].failure, "");
    for (int j = 0; j < SIZES; j++)
      ck_assert_double_eq(workers[i].digests[j], digest(&alone, dims_of(dims, i, j), NULL));
  }
  ck_assert_int_eq(emulator_calls("cuModuleLoadData"), 2 * modules); /* eight threads loaded no more than one does */
  rig_close(&shared);
  rig_close(&alone);
  ck_assert_int_eq(emulator_live_objects(), 0);
}
