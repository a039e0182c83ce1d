/* What is folded as a graph is built, and what clean-up adds. */
#include "graph/build.h"
#include "helpers.h"

#define X "input x: f32[B, H]; "

TEST(equal_work_is_done_once_and_unused_work_never) {
  EXPECT(cleaned(X "unused = sin(x); y = exp(x) + exp(x)"), "$1 = exp(x); y = $1 + $1");
  EXPECT(cleaned(X "unused = opaque(\"A\", x); opaque(\"Print\", x); y = -x"), "opaque(\"Print\", x); y = -x");
}

TEST(layout_that_changes_nothing_goes) {
  EXPECT(cleaned(X "y = transpose(transpose(reshape(reshape(x, [B * H]), [B, H])))[:, ::-1][:, ::-1]"), "y = x");
  EXPECT(cleaned(X "y = concat([x[:0], pad(x, 0)], 0)"), "y = x");
  EXPECT(cleaned(X "y = transpose(x[None], [1, 0, 2])"), "y = reshape(x, [B, 1, H])");
  EXPECT(cleaned(X "y = sum(x[None], 0)"), "y = x");
  EXPECT(cleaned(X "y = x + transpose(broadcast(f32(2) * 3, [H, B]))"), "y = x + 6.0");
}

TEST(algebra_changes_no_value) {
  EXPECT(cleaned(X "y = where(true, (1 * x - 0) / 1, 0)"), "y = x");
  EXPECT(cleaned(X "y = x + 0"), "y = x + 0.0");
  EXPECT(cleaned(X "y = x ** 2 + x ** 1"), "y = x * x + x");
}

TEST(a_cast_to_a_half_type_always_rounds) {
  EXPECT(cleaned(X "y = f32(f16(x))"), "y = f32(f16(x))");
  EXPECT(cleaned("input x: f16[N]; y = f16(f32(x))"), "y = x");
  EXPECT(cleaned("input x: f16[N]; y = f16(f32(x * x))"), "y = f16(x * x)");
  EXPECT(ELEMENTS("y = f32(f16(2048) + 1)", 0), "2049");
  EXPECT(ELEMENTS("y = f32(f16(f16(2048) + 1))", 0), "2048");
}

TEST(later_facts_decide_earlier_broadcasts) {
  EXPECT(cleaned("input a: f32[A], b: f32[B]; y = a + b; assume A == B"), "y = a + b");
  EXPECT_PART(cleaned("input a: f32[A], b: f32[B]; y = a + b"), "broadcast(a, [broadcast(A, B)])");
}

TEST(a_right_operand_of_rank_two_is_not_repeated) {
  EXPECT(cleaned("input x: f32[B, S, H], w: f32[H, H]; y = x @ w"), "y = matmul(x, w)");
}

/* ---- Contents */

#define SHAPE X "shape = concat([dim(B)[None], dim(H)[None], constant(i64[1], [-1])], 0); "

TEST(arithmetic_on_shapes_dissolves) {
  EXPECT(cleaned(SHAPE "y = product(shape[:2]) * 2"), "y = dim(2*B*H)");
  EXPECT(cleaned(SHAPE "y = where(shape == -1, 1, shape)[1:][::-1][0]"), "y = i64(1)");
  EXPECT(cleaned(SHAPE "y = cumsum(pad(shape, 0, 1, 0, 5), 0)[2]"), "y = dim(B + H + 5)");
  EXPECT(cleaned(SHAPE "y = take(shape, constant(i64[2], [-2, 0]), 0)[0] / 2"), "y = dim(H // 2)");
}

TEST(a_dissolved_value_still_computes) {
  EXPECT(ELEMENTS(SHAPE "y = shape * 2", 3, 4), "6 8 -2");
  EXPECT(ELEMENTS(SHAPE "y = (shape - 10) / 4", 3, 4), "-1 -1 -2");
  EXPECT(ELEMENTS(SHAPE "y = i64(B) / H", 3, 0), "0");
  EXPECT(ELEMENTS(SHAPE "y = i64(u8(shape))", 300, 0), "44 0 255");
}

static const char *demanded(const char *text) {
  static char result[256];
  df_context *context = df_context_new(NULL);
  df_graph *graph = df_graph_parse(context, text, NULL);
  ck_assert_msg(graph, "%s", df_context_message(context));
  ck_assert_int_eq(df_scope_constraint_count(graph->scope), 0);
  const df_dim *contents = df_contents(graph, df_graph_find(graph, "y"));
  strncpy(result, contents ? df_dim_text(graph->scope, contents[0]) : "unknown", sizeof result - 1);
  df_graph_free(graph);
  df_context_free(context);
  return result;
}

TEST(more_is_followed_on_demand) {
  EXPECT(demanded(X "y = i64(B) / H"), "B // H");
  EXPECT(demanded(X "y = i64(i32(dim(B)) + 1)"), "B + 1");
  EXPECT(demanded(X "y = i64(floor(f32(dim(H)) * 0.5 + 2))"), "H // 2 + 2");
  EXPECT(demanded(X "y = i64(ceil(f32(dim(H)) / 3))"), "(H + 2) // 3");
  EXPECT(demanded(X "y = i64(f32(dim(H)) * 0.1)"), "unknown");
  EXPECT(demanded(X "y = i64(f32(dim(H)) / 3 * 3)"), "unknown");
  EXPECT(demanded("input x: f32[1]; y = i64(x)"), "unknown");
}

/* Every integer op on two dims of unknown sign, against the op itself. */
TEST_EACH(contents_are_what_the_op_computes, DF_OP_COUNT) {
  df_op op = (df_op)_i;
  if (op == DF_OP_CAST || op == DF_OP_WHERE || !(df_ops[op].traits & DF_TAKES_INTEGERS)) return;
  df_context *context = df_context_new(NULL);
  df_graph *graph = df_graph_parse(context, "assume A >= 0, B >= 0; a = dim(A - 5); b = dim(B + 1); c = -b", NULL);
  for (int negative = 0; negative < 2; negative++) {
    df_value y =
        df_apply(graph, op, (df_value[]){df_graph_find(graph, "a"), df_graph_find(graph, negative ? "c" : "b")});
    const df_dim *contents = df_contents(graph, y);
    ck_assert_int_eq(df_context_status(context), DF_OK);
    for (int64_t i = 0, got; contents && i < 50; i++) {
      const df_number operands[] = {{.integer = i / 5 - 5}, {.integer = (i % 5 + 1) * (negative ? -1 : 1)}};
      ck_assert_int_eq(df_dim_evaluate(graph->scope, *contents, 2, (int64_t[]){i / 5, i % 5}, &got), DF_OK);
      ck_assert_int_eq(got, df_op_apply(op, DF_I64, y->dtype, operands).integer);
    }
  }
  df_graph_free(graph);
  df_context_free(context);
}

TEST(arithmetic_that_outgrows_a_dim_is_left_to_the_device) {
  EXPECT(ELEMENTS(X "a = dim(B) * 4611686018427387904; y = a * 4 + 1", 3, 0), "1");
}

TEST(indices_that_count_up_from_a_size_are_a_slice) {
  EXPECT(cleaned("input x: f32[P + S], p: f32[P]; y = take(x, dim(P) + iota(S), 0)"),
         "y = narrow(x, axis=0, start=P, length=S)");
}

TEST(a_choice_between_sizes_is_a_size_on_demand) {
  df_context *context = df_context_new(NULL);
  df_graph *graph = df_graph_parse(context, X "y = where(dim(B) > 4, dim(H), 7); output y", NULL);
  const df_dim *contents = df_contents(graph, df_graph_find(graph, "y"));
  ck_assert_ptr_nonnull(contents);
  for (int64_t rows = 0, size; rows < 8; rows++) {
    ck_assert_int_eq(df_dim_evaluate(df_graph_scope(graph), contents[0], 2, (int64_t[]){rows, 20}, &size), DF_OK);
    ck_assert_int_eq(size, rows > 4 ? 20 : 7);
  }
  df_graph_free(graph);
  df_context_free(context);
}
