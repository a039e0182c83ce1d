/* Finding devices, and what they offer a host that does not use CUDA. */
#include "runtime/rig.h"

#include "cuda/device.h"

#include <stdlib.h>

TEST(a_missing_gpu_is_named) {
  setenv("EMULATED_GPUS", "", 1);
  rig r = {.context = df_context_new(NULL)};
  ck_assert_ptr_null(df_device_new(r.context, 0, NULL));
  ASSERT_FAILED(&r, DF_ERROR_DEVICE, "no GPU");
  ck_assert_int_eq(df_device_count(r.context), 0);
  ASSERT_FAILED(&r, DF_ERROR_DEVICE, "no GPU");
  bool complete = true;
  char *report = df_doctor(r.context, NULL, &complete);
  ck_assert(!complete && strstr(report, "CUDA Toolkit"));
  df_string_free(r.context, report);

  setenv("EMULATED_GPUS", "sm75", 1);
  ck_assert_int_eq(df_device_count(r.context), 1);
  ck_assert_ptr_null(df_device_new(r.context, 1, NULL));
  ASSERT_FAILED(&r, DF_ERROR_DEVICE, "no GPU 1: the driver finds 1");
  ck_assert_ptr_null(df_device_new(r.context, -3, NULL));
  ASSERT_FAILED(&r, DF_ERROR_ARGUMENT, "ordinal");
  ck_assert_ptr_null(df_device_new_offline(r.context, 70, 0));
  ASSERT_FAILED(&r, DF_ERROR_DEVICE, "needs sm_75");
  df_device_options options = {.size = sizeof options, .library_path = ":/nowhere:", .cache_folder = ""};
  report = df_doctor(r.context, &options, &complete);
  ck_assert_msg(complete && strstr(report, "Emulated sm75, sm_75") && strstr(report, "libnvrtc.so") &&
                    strstr(report, "libcublas.so") && strstr(report, "turned off"),
                "%s", report);
  df_string_free(r.context, report);
  rig_close(&r);
}

TEST_EACH(an_offline_gpu_has_the_limits_of_a_real_one, 2) {
  df_context *context = df_context_new(NULL);
  df_device *real = df_device_new(context, emulator_ordinal(_i ? "sm75" : "h100"), NULL);
  df_device *offline = df_device_new_offline(context, df_device_describe(real)->architecture, 0);
  df_target limits = real->target;
  limits.cache_bytes = (_i ? 4 : 50) << 20; /* the emulator's caches are small */
  ck_assert_mem_eq(&limits, &offline->target, sizeof limits);
  df_device_free(real);
  df_device_free(offline);
  df_context_free(context);
}

typedef struct copying {
  rig r;
  char *to, *from;
  size_t bytes;
} copying;

static df_status copy(void *user, void *stream) {
  const copying *c = user;
  return df_device_copy(c->r.context, c->r.device, c->to, c->from, c->bytes, stream);
}

TEST_EACH(copies_are_whole_and_can_be_timed, 2) {
  enum { BYTES = 16 * 300 + 7 };
  copying c = {.r.context = df_context_new(NULL), .bytes = BYTES};
  df_context *context = c.r.context;
  df_device *device = c.r.device = df_device_new(context, _i ? DF_CPU : emulator_ordinal("small75"), NULL);
  char given[BYTES], taken[BYTES];
  for (int i = 0; i < BYTES; i++) given[i] = (char)(i % 127);
  c.from = df_device_allocate(context, device, BYTES);
  c.to = df_device_allocate(context, device, BYTES);
  df_device_write(context, device, c.from, given, BYTES, NULL);
  double seconds = 0;
  df_device_time(context, device, copy, &c, 3, &seconds);
  df_device_synchronize(context, device, NULL);
  void *stream = df_stream_new(context, device);
  ck_assert_int_eq(stream == NULL, _i);
  df_device_read(context, device, taken, c.to, BYTES, stream);
  df_stream_free(device, stream);
  ASSERT_CLEAR(&c.r);
  ck_assert(seconds > 0 && !memcmp(given, taken, BYTES));

  df_device_time(context, device, copy, &c, 0, &seconds);
  ASSERT_FAILED(&c.r, DF_ERROR_ARGUMENT, "at least one");
  df_device_release(device, c.to);
  c.to = NULL;
  df_device_time(context, device, copy, &c, 3, &seconds);
  ASSERT_FAILED(&c.r, DF_ERROR_ARGUMENT, "an address is null");
  df_device_release(device, c.from);
  rig_close(&c.r);
  ck_assert_int_eq(emulator_live_objects(), 0);
}
