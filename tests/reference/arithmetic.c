/* The corners of arithmetic, where the evaluator and the kernels could agree and both be wrong. Each text states the
 * right value itself: all its outputs must be true, on the emulator and so on the evaluator too. */
#include "support/test.h"
#include "support/trial.h"

static void expect_all_true(cli_tensors inputs, cli_tensors outputs) {
  (void)inputs;
  for (int i = 0; i < outputs.count; i++)
    for (int64_t k = 0; k < outputs.items[i].count; k++)
      ck_assert_msg(outputs.items[i].data[k], "element %lld of output %d is false", (long long)k, i);
}

#define HOLDS(text, sizes) TRIAL(text, sizes, .inspect = expect_all_true)

TEST(whole_powers_are_exact) {
  HOLDS("input n: dim; x = iota(n) // 12 - 20; e = iota(n) % 12; right = pow(x, e)\n"
        "output a = i64(pow(f64(x), f64(e))) == right\n"
        "output b = (i64(pow(f32(x), f32(e))) == right) | (abs(right) > 16777216)\n"
        "output c = (pow(f64(x), f64(-e)) == 1 / f64(right))",
        "n=492");
}

TEST(powers_of_squares_and_of_two_are_exact) {
  HOLDS("input n: dim; x = iota(n) + 1; half = f64(x) / f64(x + x); e = f64(x - 1070)\n"
        "output a = i64(pow(f64(x * x), half * 3)) == x * x * x\n"
        "output b = i64(f32(x * x) ** 0.5) == x\n"
        "output c = log2(pow(half * 4, e)) == e",
        "n=2090");
}

TEST(logarithms_and_exponentials_that_are_made_whole_are_exact) {
  HOLDS("input n: dim; e = iota(n); p = pow(2, e)\n"
        "output a = i64(log2(f32(p))) == e, b = i64(floor(log2(f64(p)))) == e\n"
        "output c = i64(exp2(f32(e))) == p, d = i64(exp2(f64(e))) == p\n"
        "output f = i64(rsqrt(1 / f32(p * p))) == p",
        "n=30");
}

TEST(the_logarithm_of_a_power_of_ten_counts_its_zeros) {
  HOLDS("input n: dim; e = iota(n); p = pow(10, e)\n"
        "output a = i64(log10(f32(p))) == e, b = i64(log10(f64(p))) == e, c = i64(log10(1 / f64(p))) == -e",
        "n=19");
}

TEST(the_buckets_of_relative_positions_are_the_hosts) {
  TRIAL("input n: dim; output y = i64(log(f32(iota(n) + 8) / 8) / 2.772588722239781 * 8)", "n=2000");
}

TEST(a_power_of_one_half_takes_the_ends_as_c_does) {
  HOLDS("input n: dim; zero = -f32(iota(n) // 9); low = 1 / zero\n"
        "output a = low ** 0.5 == inf, b = low ** -0.5 == 0, c = 1 / zero ** 0.5 == inf, d = zero ** -0.5 == inf",
        "n=3");
}

TEST(a_zero_has_the_sign_that_it_should) {
  HOLDS("input n: dim; x = f32(iota(n) * 3 - 6); zero = f64(iota(n) // 9)\n"
        "output a = 1 / (x % 3) == inf, b = 1 / (x % -3) == -inf, c = 1 / sign(-zero) == inf\n"
        "output d = 1 / max(zero, -zero) == inf, e = 1 / min(-zero, zero) == -inf",
        "n=5");
}

TEST(an_overflow_in_half_precision_is_found_though_it_is_not_stored) {
  HOLDS("input n: dim; x = f16(iota(n) + 60000); s = x + x\n"
        "output a = isinf(s), b = isinf(x * 3 * 0.25), c = isnan(x * 4 - x * 5), d = isinf(f32(x * 6))\n"
        "output e = x * 7 == inf",
        "n=9");
  HOLDS("input n: dim; x = f16(reshape(iota(n * 4) + 30000, [n, 4])); output a = isinf(f32(sum(x, axes=[0])))",
        "n=900");
}

TEST(a_half_value_is_rounded_before_it_is_compared_or_made_whole) {
  HOLDS("input n: dim; one = f16(iota(n) // 9 + 1)\n"
        "output a = one + 0.0001 == one, b = floor(one - 0.0001) == 1, c = i32(one - 0.0002) == 1\n"
        "output d = argmax(f16(iota(n)) * 0.00001 + one) == 0",
        "n=5");
}

TEST(half_precision_attention_scales_before_it_overflows) {
  HOLDS("input n: dim; q = f16(reshape(iota(n * 64) // 9999 + 36, [n, 64])); v = f16(reshape(iota(n), [n, 1]))\n"
        "output a = attention(q, q, v) == 1.5",
        "n=4");
  HOLDS("input n: dim; q = f16(reshape(iota(4 * n) // 9999 + 36, [4, n])); v = f16(reshape(iota(4), [4, 1]))\n"
        "output a = attention(q, q, v) == 1.5",
        "n=64");
}

TEST(a_shift_may_be_by_any_count) {
  HOLDS("input n: dim; k = iota(n) - 3; inside = (k >= 0) & (k < 32); p = pow(2, min(max(k, 0), 40))\n"
        "output a = shl(i32(k * 0 + 3), i32(k)) == i32(where(inside, 3 * p, 0))\n"
        "output b = shr(i32(k * 0 - 999), i32(k)) == i32(where(inside, -999 // p, -1))\n"
        "output c = shr(u8(k * 0 + 200), u8(k)) == u8(where(inside, 200 // p, 0))",
        "n=80");
}

TEST(the_trigonometric_and_hyperbolic_functions_undo_each_other) {
  HOLDS("input n: dim; x = f32(iota(n) + 1) / 10\n"
        "sums = atan(tan(x)) + asin(sin(x)) + acos(cos(x)) + asinh(sinh(x)) + acosh(cosh(x)) + atanh(tanh(x))\n"
        "output a = abs(sums - 6 * x) < 1e-4, b = abs(tan(x) * cos(x) - sin(x)) < 1e-5\n"
        "output c = abs(sinh(x) + cosh(x) - exp(x)) < 1e-5",
        "n=14");
}
