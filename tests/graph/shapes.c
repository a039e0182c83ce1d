/* Shape rules: what each builder infers, records and refuses. */
#include "helpers.h"

#include <stdio.h>

#define X "input x: f32[B, S, H]; "

TEST(operands_broadcast) {
  EXPECT(type_of(X "input w: f32[S, 1]; y = x * w"), "f32[B, S, H]");
  EXPECT(type_of("input a: f32[A], b: f32[B]; y = a < b"), "bool[broadcast(A, B)] if A == B or A == 1 or B == 1");
  EXPECT(type_of("input a: f32[A], b: f32[8]; y = a + b"), "f32[8] if A == 8 or A == 1");
  EXPECT(type_of("input a: f32[B, 12], b: f32[B, 8]; y = a + b"),
         "cannot broadcast [B, 12] with [B, 8]: axis 1 is 12 and 8");
  EXPECT(type_of("input a: f32[3]; y = broadcast(a, [2, 4])"), "cannot broadcast [3] to [2, 4]");
}

TEST(a_table_of_positions_limits_the_length) {
  EXPECT(type_of("input x: f32[S], table: f32[512]; y = x + table[:S]"), "f32[S] if S <= 512");
  EXPECT(type_of("input x: f32[S], table: f32[512, 8]; y = take(table, iota(S), 0)"), "f32[S, 8] if S <= 512");
}

TEST(types_are_never_promoted) {
  EXPECT(type_of(X "y = x + i32(x)"), "add takes operands of one type, not f32 and i32");
  EXPECT(type_of(X "y = exp(i32(x))"), "exp does not take i32");
  EXPECT(type_of(X "y = where(x, x, x)"), "the condition of where is f32, not bool");
  EXPECT(type_of(X "y = mean(i32(x))"), "mean does not take i32");
  EXPECT(type_of(X "y = softmax(i32(x))"), "softmax does not take i32");
  EXPECT(type_of(X "y = take(x, x, 0)"), "indices are f32, not integers");
}

TEST(a_reshape_cancels_what_both_shapes_have) {
  EXPECT(type_of(X "y = reshape(x, [B * S, H])"), "f32[B*S, H]");
  EXPECT(type_of(X "y = reshape(x, [B, S, 12, 64])"), "f32[B, S, 12, 64] if H == 768");
  EXPECT(type_of(X "y = reshape(x, [-1, H])"), "f32[B*S, H] if H >= 1");
  EXPECT_PART(type_of(X "y = reshape(x, [B, 32, -1])"), "% 32 == 0");
  EXPECT(type_of("input x: f32[6]; y = reshape(x, [4, -1])"), "cannot reshape [6] to [4, -1]");
  EXPECT(type_of("input x: f32[0]; y = reshape(x, [0, -1])"), "cannot reshape [0] to [0, -1]");
  EXPECT(type_of(X "y = reshape(x, [-1, -1])"), "a reshape may have only one size of -1");
}

TEST(a_size_of_zero_may_copy_an_axis) {
  df_context *context = df_context_new(NULL);
  df_graph *graph = df_graph_parse(context, "input x: f32[B, S, 8]", NULL);
  df_scope *scope = graph->scope;
  df_value x = df_graph_find(graph, "x");
  const df_dim split[] = {df_dim_constant(scope, 0), x->shape[1], df_dim_constant(scope, 2), df_dim_constant(scope, 4)};
  ck_assert(df_reshape_copying(graph, x, 4, split)->shape[0] == x->shape[0]);
  ck_assert_int_eq(df_scope_constraint_count(scope), 0);
  const df_dim joined[] = {df_dim_parse(scope, "B * S"), x->shape[2]};
  ck_assert(df_reshape_copying(graph, x, 2, joined));
  ck_assert(df_proves(scope, joined[0], DF_GT, split[0]));
  df_graph_free(graph);
  df_context_free(context);
}

TEST(slices_have_simple_sizes) {
  EXPECT(type_of(X "y = x[:, ::-1, :]"), "f32[B, S, H]");
  EXPECT(type_of(X "y = x[..., -H:]"), "f32[B, S, H]");
  EXPECT(type_of("input x: f32[2 * D]; y = x[D:]"), "f32[D]");
  EXPECT(type_of("input x: f32[N + 2]; y = x[1:-1]"), "f32[N]");
  EXPECT(type_of(X "y = x[:, 0]"), "f32[B, H] if S >= 1");
  EXPECT(type_of("input x: f32[4]; y = x[4]"), "positions 4 to 4 are out of range for axis 0 of [4]");
  EXPECT(type_of("input x: f32[N]; y = narrow(x, 0, 2, 3)"), "f32[3] if N >= 5");
  EXPECT(type_of("input x: f32[N, C]; y = window(x, 0, 3, dilation=2)"), "f32[N - 4, 3, C] if N >= 5");
  EXPECT(type_of("input x: f32[9]; y = window(x, -1, 4, stride=2)"), "f32[3, 4]");
  EXPECT_PART(type_of("input x: f32[2]; y = window(x, 0, 3)"), "a window is larger than its axis");
  EXPECT_PART(type_of("input x: f32[2]; y = window(x, 0, 0)"), "a window is empty");
  EXPECT_PART(type_of("input x: f32[2]; y = window(x, 0, 1, stride=0)"), "cannot have a stride of 0");
}

static int python_bound(int bound, int size, int step) {
  int low = step > 0 ? 0 : -1, position = bound < 0 ? bound + size : bound;
  return position < low ? low : position > size + low ? size + low : position;
}

/* The bounds are symbolic, and of unknown sign. */
TEST_EACH(slices_are_pythons_at_every_size, 4) {
  int step = (int[]){1, 2, -1, -3}[_i];
  char text[128];
  snprintf(text, sizeof text, "input x: i32[N]; assume P >= 0, Q >= 0; y = x[P - 4:Q - 4:%d]", step);
  for (int size = 0; size < 4; size++)
    for (int start = -4; start <= 4; start++)
      for (int end = -4; end <= 4; end++) {
        char wanted[64] = "";
        for (int i = python_bound(start, size, step); (python_bound(end, size, step) - i) * step > 0; i += step)
          snprintf(wanted + strlen(wanted), 16, "%s%d", *wanted ? " " : "", i + 1);
        EXPECT(ELEMENTS(text, size, start + 4, end + 4), wanted);
      }
}

TEST(pads_concats_and_gathers) {
  EXPECT(type_of(X "y = pad(x, 1, 2, H)"), "f32[B, S + H + 2, H]");
  EXPECT(type_of(X "y = pad(x, 0, -1, 0)"), "f32[B - 1, S, H] if B >= 1");
  EXPECT(type_of(X "input past: f32[C, P, H]; y = concat([past, x], -2)"), "f32[B, S + P, H] if C == B");
  EXPECT(type_of("input a: f32[2, 3], b: f32[2, 4]; y = concat([a, b], 0)"),
         "cannot concat f32[2, 3] with f32[2, 4] along axis 0");
  EXPECT(type_of(X "input i: i32[N, 2]; y = take(x, i, 1)"), "f32[B, N, 2, H]");
  EXPECT(type_of(X "input i: i32[B, N, 4]; y = gather(x, i, 1)"), "f32[B, N, 4] if H >= 4");
  EXPECT_PART(type_of(X "input i: i32[B]; y = gather(x, i, 1)"), "cannot gather from [B, S, H]");
}

TEST(reductions_and_products) {
  EXPECT(type_of(X "y = sum(x, [0, -1], keep=true)"), "f32[1, S, 1]");
  EXPECT(type_of(X "y = argmax(x)"), "i64[B, S]");
  EXPECT(type_of(X "y = sum(x, [0, -3])"), "axis 0 is listed twice");
  EXPECT(type_of(X "y = sum(x, 3)"), "axis 3 is out of range for rank 3");
  EXPECT(type_of(X "input w: f32[K, N]; y = x @ w"), "f32[B, S, N] if H == K");
  EXPECT(type_of(X "input v: f32[S]; y = v @ x"), "f32[B, H]");
  EXPECT(type_of(X "input w: f32[4, 1, H, 2]; y = x @ w"), "f32[4, B, S, 2]");
  EXPECT(type_of("input a: f32[2, 3]; y = a @ a"), "cannot multiply f32[2, 3] by f32[2, 3] as matrices");
}

TEST(a_step_longer_than_any_axis_takes_one_element) {
  EXPECT(type_of(X "y = x[::9223372036854775807]"), "f32[min(B, 1), S, H]");
  EXPECT(type_of(X "y = narrow(x, 0, 0, 1, step=9223372036854775807)"),
         "a slice cannot have a step of 9223372036854775807");
  EXPECT(type_of(X "y = transpose(x, [1, 0])"), "cannot transpose [B, S, H] by 2 axes");
}

TEST(opaque_results_may_be_unknown_or_new) {
  EXPECT(type_of(X "n, y: i64[3, found] = opaque(\"NonZero\", x)"), "i64[3, found]");
  EXPECT(type_of(X "y = opaque(\"Mystery\", x)"), "unknown[...]");
  EXPECT(type_of(X "u: f32[...] = opaque(\"Mystery\", x); y = -u"),
         "only an opaque op can take a value of unknown rank");
}
