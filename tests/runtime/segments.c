/* Sizes that depend on data. */
#include "rig.h"

#include "support/trial.h"

#include <stdio.h>

static const char *const graphs[] = {
    "input x: f32[B, N]; i = nonzero(x > 0); output i; output y = x + x",
    /* Work is alive across two readings, and the workspace grows at each. */
    "input x: f32[B, N]; m = x @ transpose(x); i = nonzero(x[0] > 0)[0]; p = take(x, i, 1) @ transpose(take(x, i, 1))\n"
    "j = nonzero(m > 0); output y = take(reshape(m + p, [-1]), j[0] * B + j[1], 0); output z = sum(m)",
    "input x: f32[B, N]; assume K >= 0; r = read_size(sum(i64(x > 0)) + 1, K); output y = iota(K) * 2",
    /* A value made before the reading is an output in a shape that is known only after it. */
    "input x: f32[B, N]; m = x @ transpose(x); assume K >= 0; r = read_size(i64(max(x) < inf) * 3, K)\n"
    "output y = reshape(m, [K, B * B // K])",
    "input x: f32[B, N]; output i = nonzero(x > 100); output s = sum(f32(i))",
};

TEST_EACH(a_run_goes_on_with_the_sizes_that_it_reads, DF_COUNT(graphs)) {
  TRIAL(graphs[_i], "B=3,N=50", .gpu = "small75");
  ck_assert_int_eq(emulator_live_objects(), 0);
}

TEST(a_size_that_breaks_a_constraint_or_is_negative_ends_the_run) {
  static const char *const wrong[][2] = {
      {"assume K <= 2; r = read_size(sum(i64(x < 9)), K)", "K <= 2, where K is 5"},
      {"assume K >= 0; r = read_size(-sum(i64(x < 9)), K)", "the size K -5"},
      {"assume K == N + 1; r = read_size(sum(i64(x < 9)), K)", "make K 5, but it must be 6"}};
  for (int i = 0; i < 2 * DF_COUNT(wrong); i++) {
    char text[256];
    snprintf(text, sizeof text, "input x: f32[N]; %s; output y = iota(K)", wrong[i / 2][0]);
    rig r = rig_open(text, i % 2 ? DF_CPU : 0, NULL);
    rig_execute(&r, "N=5");
    ASSERT_FAILED(&r, DF_ERROR_SHAPE, wrong[i / 2][1]);
    rig_close(&r);
  }
  ck_assert_int_eq(emulator_live_objects(), 0);
}

TEST_EACH(a_size_that_the_host_gives_must_be_the_true_one, 2) {
  rig r = rig_open("input x: f32[N]; output y = nonzero(x < 9)", _i ? DF_CPU : 0, NULL);
  ck_assert(df_executable_reads_data(r.executable));
  rig_bind_symbols(&r, "N=5");
  ASSERT_FAILED(&r, DF_ERROR_SHAPE, "it depends on data, so df_call_execute");
  ck_assert_double_eq(rig_digest(&r, "N=5,NonZero=5", NULL), rig_execute(&r, "N=5"));
  ASSERT_CLEAR(&r);
  rig_digest(&r, "N=5,NonZero=4", NULL);
  ASSERT_FAILED(&r, DF_ERROR_SHAPE, "the data make NonZero 5, but it must be 4");
  rig_close(&r);
}

typedef struct host {
  rig r;
  int64_t reported[2]; /* the shape of the first result; -1 for none */
} host;

/* Gives the first rows of its operand, and then all of it. */
static df_status first_rows(void *user, const df_opaque_call *op) {
  const host *self = user;
  ck_assert(op->outputs[0].shape[0] == -1 && op->outputs[0].shape[1] == 4 && !op->outputs[0].data &&
            op->outputs[1].data);
  if (self->reported[0] < 0) return DF_OK;
  const df_tensor *some = df_opaque_output(op, 0, self->reported);
  if (!some) return DF_ERROR_SHAPE;
  df_device_copy(self->r.context, self->r.device, op->outputs[1].data, op->inputs->data,
                 16 * (size_t)op->inputs->shape[0], op->stream);
  return df_device_copy(self->r.context, self->r.device, some->data, op->inputs->data, 16 * (size_t)some->shape[0],
                        op->stream);
}

TEST_EACH(a_callback_reports_a_size, 2) {
  host h;
  h.r = rig_open("input x: f32[N, 4]; a: f32[K, 4], b: f32[N, 4] = opaque(\"First\", x + x); assume K <= N\n"
                 "output y = a * sum(b); output a",
                 _i ? DF_CPU : 0,
                 &(df_executable_options){.size = sizeof(df_executable_options), .run_opaque = first_rows, .user = &h});
  rig plain =
      rig_open("input x: f32[N, 4]; assume K <= N; a = (x + x)[:K]; output y = a * sum(x + x); output a", DF_CPU, NULL);
  for (int k = 0; k < 4; k++) {
    char dims[32];
    snprintf(dims, sizeof dims, "N=6,K=%d", k);
    memcpy(h.reported, (int64_t[]){k, 4}, sizeof h.reported);
    ck_assert(digests_agree(rig_execute(&h.r, "N=6"), rig_digest(&plain, dims, NULL)));
    ASSERT_CLEAR(&h.r);
  }
  static const struct {
    int64_t shape[2];
    df_status status;
    const char *words;
  } wrong[] = {{{2, 5}, DF_ERROR_SHAPE, "axis 1 of the op's result 0 cannot be 5"},
               {{-1, 4}, DF_ERROR_HOST, "by df_opaque_output"}};
  for (int i = 0; i < DF_COUNT(wrong); i++) {
    memcpy(h.reported, wrong[i].shape, sizeof h.reported);
    rig_execute(&h.r, "N=6");
    ASSERT_FAILED(&h.r, wrong[i].status, wrong[i].words);
  }
  rig_close(&h.r);
  rig_close(&plain);
  ck_assert_int_eq(emulator_live_objects(), 0);
}

TEST(a_refusal_counts_the_ops_that_stop_a_graph) {
  rig r = rig_parse("input x: f32[N]; a: f32[N] = opaque(\"A\", x); b: f32[N] = opaque(\"B\", a)\n"
                    "c: f32[N] = opaque(\"A\", b); output c");
  rig_complete(&r, 0, NULL);
  ASSERT_FAILED(&r, DF_ERROR_UNSUPPORTED,
                "only a host can run. In all, 3 ops stop the graph: 2 A, 1 B. Give a callback");
  rig_close(&r);
}
