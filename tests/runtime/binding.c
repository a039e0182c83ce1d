/* From tensors to symbols and output shapes, and each way in which that is refused. */
#include "rig.h"

#include "runtime/call.h"

static _Alignas(256) char memory[256];

#define SIZES(...) ((const int64_t[]){__VA_ARGS__})
#define F32(...) ((df_tensor){memory, 0, DF_F32, DF_COUNT(SIZES(__VA_ARGS__)), SIZES(__VA_ARGS__), NULL})
#define BIND(r, ...) df_call_bind((r)->call, DF_COUNT(((df_tensor[]){__VA_ARGS__})), (df_tensor[]){__VA_ARGS__})

static df_tensor strided(df_tensor tensor, const int64_t *strides) {
  tensor.strides = strides;
  return tensor;
}

static int64_t output_size(const rig *r, int axis) {
  ASSERT_CLEAR(r);
  return df_call_output(r->call, 0)->shape[axis];
}

static const char pair[] = "input x: f32[B, N]; input y: f32[N]; z = x + y; output z";

TEST(outputs_follow_from_inputs) {
  rig r = rig_open(pair, OFFLINE, NULL);
  BIND(&r, F32(3, 5), F32(5));
  const df_tensor *z = df_call_output(r.call, 0);
  ck_assert(z->dtype == DF_F32 && z->rank == 2 && z->device == 0 && !z->data);
  ck_assert(z->shape[0] == 3 && z->shape[1] == 5 && z->strides[0] == 5 && z->strides[1] == 1);
  ck_assert_uint_eq(df_call_workspace_bytes(r.call), 0);
  rig_close(&r);
}

TEST(linear_sizes_are_solved_in_any_order) {
  rig r =
      rig_open("input mask: f32[past + seq]; input x: f32[2 * n, seq * n]; y = iota(past); output y", OFFLINE, NULL);
  BIND(&r, F32(12), F32(6, 15));
  ck_assert_int_eq(output_size(&r, 0), 7);
  BIND(&r, F32(12), F32(7, 15));
  ASSERT_FAILED(&r, DF_ERROR_SHAPE, "input \"x\": axis 0 is 7, but must be 2");
  BIND(&r, F32(2), F32(2, 3));
  ASSERT_FAILED(&r, DF_ERROR_SHAPE, "input \"mask\": axis 0 is 2");
  BIND(&r, F32(12), F32(0, 0));
  ASSERT_FAILED(&r, DF_ERROR_SHAPE, "needs a value");
  rig_close(&r);
}

TEST(a_size_with_several_answers_gives_no_symbol) {
  rig r = rig_open("input x: f32[n // 2]; y = iota(n); output y", OFFLINE, NULL);
  BIND(&r, F32(4));
  ASSERT_FAILED(&r, DF_ERROR_SHAPE, "symbol n needs a value");
  df_call_set_symbol(r.call, "n", 9);
  BIND(&r, F32(4));
  ck_assert_int_eq(output_size(&r, 0), 9);
  BIND(&r, F32(5));
  ASSERT_FAILED(&r, DF_ERROR_SHAPE, "where n is 9");
  df_call_set_symbol(r.call, "n", -1);
  BIND(&r, F32(4));
  ASSERT_FAILED(&r, DF_ERROR_SHAPE, "symbol n needs a value");
  rig_close(&r);
}

TEST(an_equality_gives_a_symbol_and_is_checked) {
  rig r = rig_open("input x: f32[N]; assume N == 2 * M and N <= 100; y = iota(M); output y", OFFLINE, NULL);
  BIND(&r, F32(8));
  ck_assert_int_eq(output_size(&r, 0), 4);
  BIND(&r, F32(9));
  ASSERT_FAILED(&r, DF_ERROR_SHAPE, "N is 9 (from axis 0 of input \"x\"), M is 4 (from N == 2");
  rig_close(&r);
}

TEST(a_broken_constraint_names_the_input_and_the_axis) {
  rig r = rig_open("assume H % 8 == 0; input x: f32[B, H]; y = -x; output y", OFFLINE, NULL);
  BIND(&r, F32(2, 12));
  ASSERT_FAILED(&r, DF_ERROR_SHAPE, "constraint H % 8 == 0, where H is 12 (from axis 1 of input \"x\")");
  ck_assert_ptr_null(df_call_output(r.call, 0));
  ASSERT_FAILED(&r, DF_ERROR_ARGUMENT, "not bound");
  rig_close(&r);
}

TEST(two_symbols_may_broadcast) {
  rig r = rig_open("input x: f32[A]; input y: f32[B]; z = x + y; output z", OFFLINE, NULL);
  BIND(&r, F32(1), F32(0));
  ck_assert_int_eq(output_size(&r, 0), 0);
  BIND(&r, F32(2), F32(3));
  ASSERT_FAILED(&r, DF_ERROR_SHAPE, "break the constraint");
  rig_close(&r);
}

TEST(strides_count_only_where_they_matter) {
  rig r = rig_open(pair, OFFLINE, NULL);
  ck_assert(!BIND(&r, strided(F32(1, 5), SIZES(-77, 1)), F32(5)));
  ck_assert(!BIND(&r, strided(F32(0, 5), SIZES(3, 3)), F32(5)));
  BIND(&r, strided(F32(2, 5), SIZES(8, 1)), F32(5));
  ASSERT_FAILED(&r, DF_ERROR_SHAPE, "input \"x\": the stride of axis 0 is 8, but must be 5");
  rig_close(&r);
}

TEST(an_output_may_not_overlap_itself) {
  rig r = rig_open("input x: f32[B, N]; y = -x; output y strides [4, 1]", OFFLINE, NULL);
  ck_assert(!BIND(&r, F32(3, 4)) && !BIND(&r, F32(1, 5)) && !BIND(&r, F32(0, 5)));
  BIND(&r, F32(3, 5));
  ASSERT_FAILED(&r, DF_ERROR_SHAPE, "output \"y\": its strides give several elements one address");
  rig_close(&r);
}

TEST(strides_give_symbols) {
  rig r = rig_open("input x: f32[B, N] strides [s, 1]; assume s >= N; y = iota(s); output y", OFFLINE, NULL);
  BIND(&r, strided(F32(2, 5), SIZES(8, 1)));
  ck_assert_int_eq(output_size(&r, 0), 8);
  BIND(&r, F32(2, 6));
  ck_assert_int_eq(output_size(&r, 0), 6);
  ck_assert(!BIND(&r, strided(F32(1, 5), SIZES(1, 1))));
  BIND(&r, strided(F32(2, 5), SIZES(4, 1)));
  ASSERT_FAILED(&r, DF_ERROR_SHAPE, "s is 4 (from the stride of axis 0 of input \"x\")");
  rig_close(&r);
}

static void build_with_dim(df_graph *graph) {
  df_dim n = df_dim_symbol(df_graph_scope(graph), "n");
  df_input_dim(graph, "length", n);
  df_output(graph, "y", df_cumsum(graph, df_input(graph, "x", DF_F32, 1, &n, NULL), 0, false, false), NULL);
}

TEST(a_scalar_gives_the_sizes_of_a_tensor_that_has_none) {
  rig r = rig_build(build_with_dim, OFFLINE, NULL);
  df_tensor length = {&(int64_t){6}, DF_CPU, DF_I64, 0, NULL, NULL}, x = {memory, 0, DF_F32, 1, NULL, NULL};
  BIND(&r, length, x);
  ck_assert_int_eq(output_size(&r, 0), 6);
  BIND(&r, length, F32(7));
  ASSERT_FAILED(&r, DF_ERROR_SHAPE, "where n is 6 (from input \"length\")");
  length.data = &(int64_t){-2};
  BIND(&r, length, x);
  ASSERT_FAILED(&r, DF_ERROR_SHAPE, "its value is -2");
  length.data = NULL;
  BIND(&r, length, x);
  ASSERT_FAILED(&r, DF_ERROR_ARGUMENT, "null address");
  rig_close(&r);
}

TEST(wrong_inputs_are_named) {
  rig r = rig_open(pair, OFFLINE, NULL);
  const struct {
    df_tensor y;
    df_status status;
    const char *words;
  } cases[] = {
      {{memory, 0, DF_F16, 1, SIZES(5), NULL}, DF_ERROR_SHAPE, "input \"y\" has type f16, but the graph's is f32"},
      {F32(5, 1), DF_ERROR_SHAPE, "input \"y\" has rank 2, but the graph's is 1"},
      {F32(4), DF_ERROR_SHAPE, "axis 0 is 4, but must be N, where N is 5 (from axis 1 of input \"x\")"},
      {F32(-5), DF_ERROR_SHAPE, "negative size"},
      {{memory, DF_CPU, DF_F32, 1, SIZES(5), NULL}, DF_ERROR_ARGUMENT, "is on the CPU, but must be on GPU 0"},
      {{memory, 1, DF_F32, 1, SIZES(5), NULL}, DF_ERROR_ARGUMENT, "is on GPU 1, but must be on GPU 0"},
      {{NULL, 0, DF_F32, 1, SIZES(5), NULL}, DF_ERROR_ARGUMENT, "input \"y\" has a null address"},
      {{memory + 2, 0, DF_F32, 1, SIZES(5), NULL}, DF_ERROR_ARGUMENT, "not aligned to its 4-byte elements"},
  };
  for (int i = 0; i < DF_COUNT(cases); i++) {
    ck_assert_int_eq(BIND(&r, F32(3, 5), cases[i].y), cases[i].status);
    ASSERT_FAILED(&r, cases[i].status, cases[i].words);
  }
  BIND(&r, F32(3, 5));
  ASSERT_FAILED(&r, DF_ERROR_ARGUMENT, "the graph has 2 inputs, but the call gives 1");
  df_call_bind(r.call, 2, NULL);
  ASSERT_FAILED(&r, DF_ERROR_ARGUMENT, "null");
  BIND(&r, F32(INT64_C(1) << 40, INT64_C(1) << 40), F32(INT64_C(1) << 40));
  ASSERT_FAILED(&r, DF_ERROR_LIMIT, "overflows");
  df_call_set_symbol(r.call, "a\nb", 1);
  ASSERT_FAILED(&r, DF_ERROR_ARGUMENT, "no symbol \"a\\nb\"");
  df_call_set_symbol(r.call, "B", -2);
  ASSERT_FAILED(&r, DF_ERROR_ARGUMENT, "0 or more");
  rig_close(&r);
}

TEST(null_handles_fail) {
  rig r = rig_open(pair, OFFLINE, NULL);
  ck_assert(!df_executable_new(NULL, r.device, NULL) && !df_call_new(NULL, r.executable) && !df_device_describe(NULL));
  ck_assert(df_call_bind(NULL, 0, NULL) && df_call_bind_symbols(NULL) && df_call_set_symbol(NULL, "B", 1));
  ck_assert(df_call_run(NULL, 0, NULL, NULL, 0, NULL) && df_call_prepare(NULL, 0, NULL) && df_call_check(NULL, NULL));
  ck_assert(!df_call_input(NULL, 0) && !df_call_workspace_bytes(NULL) && !df_call_command(NULL, 0));
  ck_assert(df_call_choose(NULL, 0, NULL) < 0 && df_call_constants(NULL, NULL) < 0 && df_call_emit(NULL, NULL, NULL));
  ck_assert(!df_device_new(NULL, 0, NULL) && !df_device_allocate(NULL, r.device, 1) && !df_call_source(NULL, 0));
  ASSERT_CLEAR(&r);
  ck_assert_ptr_null(df_executable_new(r.plan, NULL, NULL));
  ASSERT_FAILED(&r, DF_ERROR_ARGUMENT, "the device is null");
  ck_assert_ptr_null(df_call_new(r.context, NULL));
  ASSERT_FAILED(&r, DF_ERROR_ARGUMENT, "the executable is null");
  ck_assert_ptr_null(df_executable_new(r.plan, r.device, &(df_executable_options){0}));
  ASSERT_FAILED(&r, DF_ERROR_ARGUMENT, "`size`");
  BIND(&r, F32(3, 5), F32(5));
  ck_assert_ptr_null(df_call_output(r.call, 1));
  ASSERT_FAILED(&r, DF_ERROR_ARGUMENT, "no output 1");
  df_call_run(r.call, 1, &F32(3, 5), NULL, 0, NULL);
  ASSERT_FAILED(&r, DF_ERROR_ARGUMENT, "offline");
  rig_close(&r);
}

TEST(what_has_no_shape_gets_no_memory) {
  rig r = {.context = df_context_new(NULL)};
  df_value x = df_input(r.graph = df_graph_new(r.context), "x", DF_F32, 0, NULL, NULL), y;
  df_opaque(r.graph, &(df_opaque_op){.size = sizeof(df_opaque_op), .name = "Odd", .result_count = 1}, 1, &x, &y);
  df_output(r.graph, "y", y, NULL);
  rig_complete(&r, OFFLINE, NULL);
  ASSERT_FAILED(&r, DF_ERROR_UNSUPPORTED, "op \"Odd\" has an operand or a result of unknown type or rank");
  rig_close(&r);
}

TEST(more_sizes_than_are_remembered) {
  rig r = rig_open(pair, OFFLINE, NULL);
  for (int i = 0; i < 10 * DF_RECENT_SIZES; i++) {
    int64_t rows = i * i % (DF_RECENT_SIZES * 3 + 1);
    BIND(&r, F32(rows, 5), F32(5));
    ck_assert_int_eq(output_size(&r, 0), rows);
  }
  rig_close(&r);
}
