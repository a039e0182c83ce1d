/* The reference evaluator and the composite ops, against numbers worked out apart from them. Inputs hold 1, 2, 3, ...
 */
#include "graph/helpers.h"

#define X "input x: f32[2, N]; "
#define I "input i: i32[N]; "

TEST(layout_ops) {
  EXPECT(ELEMENTS(X "y = reshape(transpose(x), [2, N])[:, ::-2]", 3), "2 1 6 5");
  EXPECT(ELEMENTS(X "y = pad(x, 1, 1, -1, fill=9)", 3), "9 1 2 9 4 5");
  EXPECT(ELEMENTS(X "y = pad(x, 1, 5, -4, fill=9)[0]", 3), "9 9 9 9");
  EXPECT(ELEMENTS(X "y = concat([x, -x[:, :1]], 1)", 2), "1 2 -1 3 4 -3");
  EXPECT(ELEMENTS("input a: f32[A], b: f32[B]; y = a * 10 + b", 1, 3), "11 12 13");
  EXPECT(ELEMENTS("input a: f32[A], b: f32[B]; y = a * 10 + b", 3, 3), "11 22 33");
}

TEST(windows) {
  EXPECT(ELEMENTS(I "y = window(i, 0, 3, stride=2)", 6), "1 2 3 3 4 5");
  EXPECT(ELEMENTS(I "y = window(i, 0, 2, dilation=3)", 5), "1 4 2 5");
  EXPECT(ELEMENTS(X "y = sum(window(transpose(x), 0, N - 1), axes=[1])", 3), "3 9 5 11");
  EXPECT(ELEMENTS("y = window(constant(i8[2, 3], [1, 2, 3, 4, 5, 6]), -1, 2)", 0), "1 2 2 3 4 5 5 6");
}

TEST(gathers) {
  EXPECT(ELEMENTS(X "y = take(x, constant(i8[2, 2], [2, -3, 1, 1]), 1)", 3), "3 1 2 2 6 4 5 5");
  EXPECT(ELEMENTS(X "y = gather(x, constant(i8[1, 2], [1, 0]), 0)", 3), "4 2");
  EXPECT(ELEMENTS(X "y = take(x, argmax(x[0]), 1)", 3), "3 6");
  EXPECT(ELEMENTS(I "y = take(i, i, 0)", 3), "a gather's index is out of range");
}

TEST(integers_wrap_and_never_trap) {
  EXPECT(ELEMENTS(I "y = concat([(i - 8) / 2, (i - 8) // 2, fmod(i - 8, 2), (i - 8) % 2], 0)", 1), "-3 -4 -1 1");
  EXPECT(ELEMENTS(I "y = concat([i / 0, i % 0, (i * -2147483648) / -1], 0)", 1), "0 0 -2147483648");
  EXPECT(ELEMENTS(I "y = concat([(i - 2) ** -3, (i + 1) ** 5], 0)", 4), "-1 0 1 0 32 243 1024 3125");
  EXPECT(ELEMENTS(I "y = u64(-i) / 2", 1), "9223372036854775807");
}

TEST(casts_saturate_from_reals) {
  EXPECT(ELEMENTS("y = i32(constant(f32[4], [1e10, -1e10, nan, -2.9]))", 0), "2147483647 -2147483648 0 -2");
  EXPECT(ELEMENTS("y = u8(constant(f32[2], [257.5, -1]))", 0), "1 255");
  EXPECT(ELEMENTS("y = bool(constant(f32[3], [0.5, -0.0, nan]))", 0), "1 0 1");
}

TEST(real_division_rounds_as_python_does) {
  EXPECT(ELEMENTS("a = constant(f64[2], [1, -1]); y = concat([a // 0.1, a % 0.75, round(a * 2.5)], 0)", 0),
         "9 -10 0.25 0.5 2 -2");
}

#define TIES "t = constant(f32[2, 4], [1, 5, 5, 1, 2, nan, 9, nan]); "

TEST(nan_passes_through_extremes_and_the_first_wins) {
  EXPECT(ELEMENTS(TIES "y = max(t, [1])", 0), "5 nan");
  EXPECT(ELEMENTS(TIES "y = min(t, 3)[1]", 0), "2 nan 3 nan");
  EXPECT(ELEMENTS(TIES "y = concat([argmax(t), argmin(t), argmax(t, last=true)], 0)", 0), "1 1 0 1 2 3");
}

TEST(an_empty_reduction_gives_its_identity) {
  EXPECT(ELEMENTS(X "y = concat([sum(x, 1), product(x, 1), max(x, [1]), mean(x, 1)], 0)[::2]", 0), "0 1 -inf nan");
  EXPECT(ELEMENTS(I "y = concat([max(i)[None], i32(min(u8(i))[None]), i32(all(i < 0))[None]], 0)", 0),
         "-2147483648 255 1");
  EXPECT(ELEMENTS(X "y = argmax(x, last=true)", 0), "0 0");
}

TEST(scans_and_products) {
  EXPECT(ELEMENTS(X "y = cumsum(x, 0)", 2), "1 2 4 6");
  EXPECT(ELEMENTS(X "y = cumsum(x, 1, exclusive=true, reverse=true)", 3), "5 3 0 11 6 0");
  EXPECT(ELEMENTS(X "y = x @ transpose(x)", 3), "14 32 32 77");
  EXPECT(ELEMENTS(X "y = x @ transpose(x)", 0), "0 0 0 0");
  EXPECT(ELEMENTS("input a: i32[2, 1, 2], b: i32[2, 2, 1]; y = a @ b", 0), "5 25");
  EXPECT(ELEMENTS("input a: f16[2, 1, 2], b: f16[2, 2, 1]; y = a @ b", 0), "5 25");
}

TEST(softmax_and_its_kin) {
  EXPECT(ELEMENTS(X "y = softmax(x + 1000)[1]", 3), "0.090031 0.24473 0.66524");
  EXPECT(ELEMENTS(X "y = log_softmax(x)[0]", 3), "-2.4076 -1.4076 -0.40761");
  EXPECT(ELEMENTS(X "y = logsumexp(x, 1)", 3), "3.4076 6.4076");
  EXPECT(ELEMENTS(X "y = concat([softmax(x - inf)[0], logsumexp(x - inf, 1)], 0)", 1), "nan -inf -inf");
}

TEST(norms) {
  EXPECT(ELEMENTS(X "y = variance(x + 1e6, 1, correction=1)", 3), "1 1");
  EXPECT(ELEMENTS(X "y = layer_norm(x, x[0], 1, epsilon=0)[1]", 3), "-0.22474 1 4.6742");
  EXPECT(ELEMENTS("input x: f16[2]; y = rms_norm(x * 1000, epsilon=0)", 0), "0.63232 1.2646");
  EXPECT(ELEMENTS("input x: f32[1, 4, 1], w: f32[4]; y = group_norm(x, 2, w, -w, 0)", 0), "-2 0 -6 0");
}

TEST(activations) {
  EXPECT(ELEMENTS(X "y = concat([gelu(x), gelu(-x, approximate=true), silu(x)], 0)", 1),
         "0.84134 1.9545 -0.15881 -0.045402 0.73106 1.7616");
}

TEST(rotary_embedding_turns_pairs) {
  EXPECT(ELEMENTS("input x: f32[4]; y = rotary(x, 0, 1)", 0), "-3 -4 1 2");
  EXPECT(ELEMENTS("input x: f32[4]; y = rotary(x, 0, 1, interleaved=true)", 0), "-2 1 -4 3");
}

TEST(attention) {
  EXPECT(ELEMENTS("input q: f32[2, 1]; y = attention(q, q, q)", 0), "1.7311 1.8808");
  EXPECT(ELEMENTS("input q: f32[2, 1]; y = attention(q, q, q, causal=true)", 0), "1 1.8808");
  EXPECT(ELEMENTS("input q: f32[2, 1]; y = attention(q, q, q, iota(2) > 0)", 0), "2 2");
  EXPECT(ELEMENTS("input q: f32[4, 1, 1], k: f32[2, 2, 1]; y = attention(q, k, k, scale=0.5)", 0),
         "1.6225 1.7311 3.8176 3.8808");
}

TEST(an_opaque_op_needs_a_host) {
  EXPECT(ELEMENTS(X "y: f32[N] = opaque(\"Conv\", x)", 1), "the opaque op \"Conv\" can only be run by a host");
}

TEST(a_sum_of_f64_keeps_what_rounding_would_lose) {
  EXPECT(ELEMENTS("y = sum(constant(f64[4], [1, 1e100, 1, -1e100]))", 0), "2");
  EXPECT(ELEMENTS("y = cumsum(constant(f64[4], [1e20, 1, -1e20, inf]), 0)[2:]", 0), "1 inf");
}
