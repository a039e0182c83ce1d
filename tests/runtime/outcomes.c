/* Models that are read again: for each outcome of a question, and for a host that runs convolutions. Their files are
 * written by tests/formats/write_seeds.py. */
#include "rig.h"

#include "runtime/call.h"
#include "support/scarce.h"

#include <stdio.h>
#include <stdlib.h>

/* y is -x if x has one row, and else x's largest element times x; y1 is the sum of x over axis `rows % 2`. */
static const char branching[] = SOURCE_ROOT "/tests/fuzz/cases/onnx/seed_outcomes";
static const char convolving[] = SOURCE_ROOT "/tests/fuzz/cases/onnx/seed_convolution";

static rig open_model(df_context *context, const char *path, const df_load_options *how, int ordinal,
                      const df_executable_options *options) {
  rig r = {.context = context, .graph = df_graph_load(context, path, how)};
  rig_complete(&r, ordinal, options);
  ASSERT_CLEAR(&r);
  return r;
}

static double expected_at(int rows) {
  char text[160], dims[32];
  snprintf(text, sizeof text, "input x: f32[A, 3]; output y = %s; output y1 = sum(x, axes=[%d])",
           rows == 1 ? "-x" : "max(x) * x", rows % 2);
  snprintf(dims, sizeof dims, "A=%d", rows);
  rig plain = rig_open(text, DF_CPU, NULL);
  double digest = rig_digest(&plain, dims, NULL);
  rig_close(&plain);
  return digest;
}

static double execute_at(const rig *r, int rows) {
  char dims[32];
  snprintf(dims, sizeof dims, "A=%d", rows);
  return rig_execute(r, dims);
}

TEST_EACH(each_outcome_is_planned_once_and_sizes_answer_with_no_wait, 2) {
  rig r = open_model(df_context_new(NULL), branching, NULL, _i ? DF_CPU : emulator_ordinal("small75"), NULL);
  for (int rows = 1; rows < 8; rows++) ck_assert(digests_agree(execute_at(&r, rows), expected_at(rows)));
  ck_assert_int_eq(r.executable->outcomes->count, 1 + 2 + 3); /* one first question, two second ones, three plans */
  int reads = emulator_calls("cuMemcpyDtoHAsync_v2");
  execute_at(&r, 2);
  ck_assert_int_eq(emulator_calls("cuMemcpyDtoHAsync_v2"), reads + (_i ? 0 : 2)); /* the digest's own */
  df_call_bind_symbols(r.call);
  ASSERT_FAILED(&r, DF_ERROR_UNSUPPORTED, "only df_call_execute can run it");
  rig_close(&r);
  ck_assert_int_eq(emulator_live_objects(), 0);
}

TEST(an_outcome_is_held_to_what_the_host_has_given_and_assumed) {
  rig r = {.context = df_context_new(NULL)};
  r.graph = df_graph_load(r.context, branching, NULL);
  df_graph_assume(r.graph, df_condition_parse(df_graph_scope(r.graph), "A <= 5"));
  rig_complete(&r, DF_CPU, NULL);
  execute_at(&r, 6);
  ASSERT_FAILED(&r, DF_ERROR_SHAPE, "A <= 5");
  df_call_set_symbol(r.call, "A", 3);
  ck_assert(digests_agree(execute_at(&r, 3), expected_at(3)));
  execute_at(&r, 2);
  ASSERT_FAILED(&r, DF_ERROR_SHAPE, "where A is 3");
  df_call_set_symbol(r.call, "A", -1);
  ck_assert(digests_agree(execute_at(&r, 2), expected_at(2)));
  rig_close(&r);
}

TEST(outcomes_whose_weights_crowd_the_device_are_let_go) {
  rig r = open_model(df_context_new(NULL), branching, NULL, emulator_ordinal("small75"), NULL);
  execute_at(&r, 2);
  df_executable *first = r.executable->outcomes->items[0].executable;
  first->constant_bytes = (int64_t)r.device->info.memory_bytes / 2 + 1;
  ck_assert(digests_agree(execute_at(&r, 3), expected_at(3)));
  ck_assert_int_eq(r.executable->outcomes->count, 1);
  ck_assert_int_eq(r.call->outcomes->count, 3); /* the two questions were asked more lately */
  ck_assert(digests_agree(execute_at(&r, 2), expected_at(2)));
  rig_close(&r);
  ck_assert_int_eq(emulator_live_objects(), 0);
}

typedef struct worker {
  rig r;
  double digests[4];
} worker;

static void *work(void *argument) {
  worker *self = argument;
  for (int i = 0; i < 4; i++) self->digests[i] = execute_at(&self->r, i + 1);
  return NULL;
}

TEST(threads_share_the_outcomes) {
  rig shared = open_model(df_context_new(NULL), branching, NULL, emulator_ordinal("small75"), NULL);
  worker workers[4];
  pthread_t threads[4];
  for (int i = 0; i < 4; i++) workers[i].r = rig_share(&shared);
  for (int i = 0; i < 4; i++) ck_assert(!pthread_create(&threads[i], NULL, work, &workers[i]));
  for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
  ck_assert_int_eq(shared.executable->outcomes->count, 6);
  rig_close(&shared);
  for (int i = 0; i < 4; i++) {
    for (int j = 0; j < 4; j++) ck_assert(digests_agree(workers[i].digests[j], expected_at(j + 1)));
    rig_close(&workers[i].r);
  }
  ck_assert_int_eq(emulator_live_objects(), 0);
}

TEST(memory_runs_out_while_an_outcome_is_made) {
  double expected = expected_at(3);
  int nth = 1;
  for (bool came = true; came; nth += 1 + nth / 32) { /* under ASan each object is an allocation */
    rig r = open_model(scarce_context(), branching, NULL, DF_CPU, NULL);
    scarce.countdown = nth;
    execute_at(&r, 3);
    came = scarce.countdown <= 0;
    scarce.countdown = 0;
    if (came) ASSERT_FAILED(&r, DF_ERROR_MEMORY, "memory");
    ck_assert(digests_agree(execute_at(&r, 3), expected));
    rig_close(&r);
    ck_assert_msg(scarce.live == 0, "a leak when allocation %d fails", nth);
  }
  ck_assert_int_gt(nth, 50);
}

/* The model's window is the identity. */
static df_status convolve(void *user, const df_opaque_call *op) {
  const rig *r = user;
  const df_tensor *x = op->inputs;
  ck_assert(!strcmp(op->op->name, "Conv") && strstr(op->op->attributes, "\"group\": 2") && op->input_count == 2);
  ck_assert(x->rank == 3 && x->shape[1] == 2 && x->strides[2] == 1);
  return df_device_copy(r->context, r->device, op->outputs->data, x->data, 4 * (size_t)df_element_count(x), op->stream);
}

TEST(a_host_that_asks_for_convolutions_gets_them_as_onnx_has_them) {
  rig r, cpu = open_model(df_context_new(NULL), convolving, NULL, DF_CPU, NULL);
  r = open_model(
      df_context_new(NULL), convolving,
      &(df_load_options){.size = sizeof(df_load_options), .host_ops = (const char *[]){"Conv"}, .host_op_count = 1}, 0,
      &(df_executable_options){.size = sizeof(df_executable_options), .run_opaque = convolve, .user = &r});
  assert_same_as(&r, &cpu, "A=3");
  ck_assert(emulator_calls("cudnnCreate") == 0 && df_context_status(r.context) == DF_OK);
  close_both(&r, &cpu);
}

/* A folder that has cuDNN's first library, and none of its parts. */
TEST(so_does_one_that_has_a_callback_and_no_cudnn) {
  char folder[] = "/tmp/dimfuse-XXXXXX", command[512];
  ck_assert(mkdtemp(folder));
  snprintf(command, sizeof command, "cp \"$DIMFUSE_BUILD/tests/emulator/libcudnn.so.9\" %s", folder);
  ck_assert(!system(command));
  rig r = {.context = df_context_new(NULL)}, cpu = open_model(df_context_new(NULL), convolving, NULL, DF_CPU, NULL);
  r.graph = df_graph_load(r.context, convolving, NULL);
  r.device =
      df_device_new(r.context, 0, &(df_device_options){.size = sizeof(df_device_options), .library_path = folder});
  rig_complete(&r, 0, NULL);
  ASSERT_FAILED(&r, DF_ERROR_DEVICE, "convolutions need cuDNN 9");
  rig_complete(&r, 0,
               &(df_executable_options){.size = sizeof(df_executable_options), .run_opaque = convolve, .user = &r});
  assert_same_as(&r, &cpu, "A=3");
  rig_close(&r);
  rig_close(&cpu);
  snprintf(command, sizeof command, "rm -r %s", folder);
  ck_assert(!system(command));
}
