/* A host's own ops: elementwise ones that fuse, and opaque ones with layouts. */
#include "rig.h"

#include <stdio.h>

static df_status leaky(void *user, const double *operands, double *result) {
  *result = operands[0] > 0 ? operands[0] : operands[0] * operands[1];
  return user ? DF_ERROR_HOST : DF_OK;
}

static const df_elementwise_op leaky_op = {sizeof leaky_op, "leaky", 2, "a > 0 ? a : a * b // a slope", leaky, NULL};

static df_value apply(const rig *r, df_elementwise_op op, const char *a, const char *b) {
  return df_host_elementwise(r->graph, &op, (df_value[]){df_graph_find(r->graph, a), df_graph_find(r->graph, b)});
}

TEST_EACH(an_elementwise_op_fuses_and_computes_what_its_primitives_do, 4) {
  const char *inputs = (const char *[]){"input x: f32[B, N], s: f32[N]", "input x: f16[B, N], s: f16[N]",
                                        "input x: f64[B, N], s: f64[N]", "input x: f32[B, N], s: f32[N]"}[_i];
  int ordinal = _i == 3 ? DF_CPU : 0;
  char text[200];
  snprintf(text, sizeof text, "%s; y = sum(where(x > 0, x, x * s), axes=[1]); output y", inputs);
  rig plain = rig_open(text, DF_CPU, NULL), r = rig_parse(inputs);
  df_value own = apply(&r, leaky_op, "x", "s");
  ck_assert_ptr_eq(own, apply(&r, leaky_op, "x", "s"));
  df_output(r.graph, "y", df_reduce(r.graph, DF_SUM, own, 1, (int[]){1}, false), NULL);
  rig_complete(&r, ordinal, NULL);
  ASSERT_CLEAR(&r);
  ck_assert_int_eq(df_plan_step_count(r.plan), 1);
  ck_assert_double_eq(rig_digest(&r, "B=3,N=40", NULL), rig_digest(&plain, "B=3,N=40", NULL));
  close_both(&r, &plain);
}

TEST(ops_of_one_name_stay_apart_and_constants_may_be_their_operands) {
  rig r = rig_parse("input x: f32[N]; k = f32(-2); h = f32(3)"),
      plain = rig_open("input x: f32[N]; output y = x - 8", 0, NULL);
  df_elementwise_op other = leaky_op;
  other.cuda = "a";
  df_value both = df_add(r.graph, apply(&r, leaky_op, "k", "h"), apply(&r, other, "k", "h"));
  df_output(r.graph, "y", df_add(r.graph, df_graph_find(r.graph, "x"), both), NULL);
  rig_complete(&r, 0, NULL);
  ck_assert_double_eq(rig_digest(&r, "N=8", NULL), rig_digest(&plain, "N=8", NULL));
  close_both(&r, &plain);
}

TEST(each_failure_names_the_op) {
  rig r = rig_parse("input x: f32[N], i: i32[N]");
  df_elementwise_op op = leaky_op;
  ck_assert_ptr_null(apply(&r, op, "x", "i"));
  ASSERT_FAILED(&r, DF_ERROR_SHAPE, "leaky");
  op.arity = 4;
  ck_assert_ptr_null(apply(&r, op, "x", "x"));
  ASSERT_FAILED(&r, DF_ERROR_ARGUMENT, "leaky");
  op.arity = 2;
  op.cuda = "$0";
  ck_assert_ptr_null(apply(&r, op, "x", "x"));
  ASSERT_FAILED(&r, DF_ERROR_ARGUMENT, "leaky");
  ck_assert_ptr_null(df_host_elementwise(r.graph, NULL, NULL));
  ASSERT_FAILED(&r, DF_ERROR_ARGUMENT, "needs a name");

  op.cuda = "a * undeclared";
  op.user = &r;
  df_output(r.graph, "y", apply(&r, op, "x", "x"), NULL);
  ck_assert_ptr_null(df_graph_text(r.graph));
  ASSERT_FAILED(&r, DF_ERROR_UNSUPPORTED, "op \"leaky\" is the host's own");
  rig_complete(&r, DF_CPU, NULL);
  df_device *gpu = df_device_new(r.context, 0, NULL);
  ck_assert_ptr_null(df_executable_new(r.plan, gpu, NULL));
  ck_assert_msg(strstr(df_context_message(r.context), "undeclared"), "%s", df_context_message(r.context));
  ASSERT_FAILED(&r, DF_ERROR_DEVICE, "op \"leaky\": NVRTC could not compile");
  df_device_free(gpu);
  rig_digest(&r, "N=2", NULL);
  ASSERT_FAILED(&r, DF_ERROR_HOST, "op \"leaky\": the host's function failed");
  rig_close(&r);
}

/* ---- Layouts */

static const int *const channels_last[] = {(const int[]){0, 2, 3, 1}};

/* Adds its channel's number to each element. The emulator's memory is the host's. */
static df_status add_channel(void *user, const df_opaque_call *call) {
  (void)user;
  const int64_t *shape = call->inputs[0].shape;
  for (int64_t i = 0; i < shape[0] * shape[1] * shape[2] * shape[3]; i++)
    ((float *)call->outputs[0].data)[i] = ((const float *)call->inputs[0].data)[i] + (float)(i % shape[3]);
  return DF_OK;
}

static df_value laid_out(df_graph *graph, df_value x, const int *const *result_layouts) {
  df_type type = {DF_F32, 4, {0}};
  for (int axis = 0; x && axis < 4; axis++) type.shape[axis] = df_value_shape(x)[axis];
  df_opaque_op op = {sizeof op,
                     "AddChannel",
                     .result_count = 1,
                     .types = &type,
                     .operand_layouts = channels_last,
                     .result_layouts = result_layouts};
  df_value y = NULL;
  df_opaque(graph, &op, 1, &x, &y);
  return y;
}

TEST_EACH(ops_with_one_layout_need_no_copies_between_them, 4) {
  bool ends_match = _i % 2;
  const char *strides = ends_match ? " strides [H*W*C, 1, W*C, C]" : "";
  char input[100], text[300];
  snprintf(input, sizeof input, "input x: f32[N, C, H, W]%s", strides);
  snprintf(text, sizeof text, "%s; c = reshape(f32(iota(C)), [C, 1, 1]); y = abs(x + c) + c; output y%s", input,
           strides);
  rig plain = rig_open(text, DF_CPU, NULL), r = rig_parse(input);
  df_value first = laid_out(r.graph, df_graph_find(r.graph, "x"), channels_last);
  df_value y = laid_out(r.graph, df_elementwise(r.graph, "abs", 1, &first), channels_last);
  df_output(r.graph, "y", y, df_graph_input(r.graph, 0)->strides);
  rig_complete(&r, _i / 2 ? DF_CPU : 0,
               &(df_executable_options){sizeof(df_executable_options), .run_opaque = add_channel});
  ASSERT_CLEAR(&r);
  ck_assert_int_eq(df_plan_step_count(r.plan), ends_match ? 3 : 5);
  ck_assert_ptr_eq(df_plan_step_work(r.plan, ends_match ? 1 : 2)->bytes,
                   df_dim_parse(df_graph_scope(r.graph), "8*N*C*H*W"));
  ck_assert_double_eq(rig_digest(&r, "N=2,C=3,H=4,W=5", NULL), rig_digest(&plain, "N=2,C=3,H=4,W=5", NULL));
  close_both(&r, &plain);
}

TEST(a_layout_must_list_each_axis_once) {
  rig r = rig_parse("input x: f32[N, C, H, W]");
  ck_assert_ptr_null(laid_out(r.graph, df_graph_find(r.graph, "x"), (const int *const[]){(const int[]){0, 1, 1, 3}}));
  ASSERT_FAILED(&r, DF_ERROR_ARGUMENT, "each axis once");
  rig_close(&r);
}
