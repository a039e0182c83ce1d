/* The functions and their rewritten forms, against float64 over each one's range, in units of the last place of the
 * type that is stored. */
#include "base/dtype.h"
#include "kernels/expect.h"

#include <float.h>
#include <math.h>

enum { MOST_UNITS = 4 };

static double logistic(double x) { return 1 / (1 + exp(-x)); }
static double shifted_tanh(double x) { return 2 * logistic(2 * x); }
static double silu(double x) { return x * logistic(x); }
static double shifted_erf(double x) { return erfc(-x); }
static double gelu(double x) { return x * erfc(-x / sqrt(2)) / 2; }
static double third(double x) { return x / 3; }
static double inverse(double x) { return 3 / x; }

static const struct function {
  const char *formula;
  double (*exact)(double);
  double low, high;
} functions[] = {
    {"exp(x)", exp, -104, 89},
    {"sigmoid(x)", logistic, -104, 90},
    {"1 + tanh(x)", shifted_tanh, -52, 45},
    {"x * sigmoid(x)", silu, -87, 90},
    {"x / (1 + exp(-x))", silu, -87, 90},
    {"x / 3", third, -FLT_MAX, FLT_MAX},
    {"3 / x", inverse, -FLT_MAX, FLT_MAX},
};

static const struct format {
  const char *name;
  int digits, least_exponent;
} formats[] = {{"f16", 11, -13}, {"bf16", 8, -125}, {"f32", 24, -125}};

static const struct function *function;
static const struct format *format;

/* Bit patterns at even steps, so that every magnitude is met: all of a half type's. */
static void spread(cli_tensors inputs) {
  cli_tensor *x = inputs.items;
  size_t size = df_dtype_size(x->dtype);
  for (int64_t i = 0; i < x->count; i++) {
    uint32_t bits = size == 2 ? (uint32_t)i : (uint32_t)i * 65537U;
    double value = df_number_load(x->dtype, &bits).real;
    df_number_store(x->dtype, x->data + i * size,
                    (df_number){.real = value >= function->low && value <= function->high ? value : 1});
  }
}

static void compare(cli_tensors inputs, cli_tensors outputs) {
  df_dtype dtype = inputs.items->dtype;
  size_t size = df_dtype_size(dtype);
  for (int64_t i = 0; i < inputs.items->count; i++) {
    double x = df_number_load(dtype, inputs.items->data + i * size).real, exact = function->exact(x);
    double got = df_number_load(dtype, outputs.items->data + i * size).real;
    uint32_t rounded;
    df_number_store(dtype, &rounded, (df_number){.real = exact});
    int exponent;
    frexp(exact, &exponent);
    double unit = ldexp(1, (exponent < format->least_exponent ? format->least_exponent : exponent) - format->digits);
    if (got != df_number_load(dtype, &rounded).real && !(fabs(got - exact) <= MOST_UNITS * unit))
      ck_abort_msg("%s in %s at %g is %g, should be %g", function->formula, format->name, x, got, exact);
  }
}

TEST_EACH(functions_are_within_a_few_units, 21) {
  char text[200];
  function = &functions[_i / 3];
  format = &formats[_i % 3];
  snprintf(text, sizeof text, "input x: %s[N]; y = %s; output y", format->name, function->formula);
  TRIAL(text, "N=65536", .edit = spread, .inspect = compare);
}

/* In a half type it is a polynomial, which has no cancellation for negative arguments. Below this range, where the
 * result is under 1e-6, only its absolute error is small. */
TEST_EACH(one_plus_erf_is_within_a_few_units_of_a_half_type, 4) {
  static const struct function shifted[] = {{"1 + erf(x)", shifted_erf, -3.5, FLT_MAX},
                                            {"gelu(x)", gelu, -4.9, FLT_MAX}};
  char text[200];
  function = &shifted[_i / 2];
  format = &formats[_i % 2];
  snprintf(text, sizeof text, "input x: %s[N]; y = %s; output y", format->name, function->formula);
  TRIAL(text, "N=65536", .edit = spread, .inspect = compare);
}

static void every_half(cli_tensors inputs) {
  for (int64_t i = 0; i < inputs.items->count; i++) ((uint16_t *)inputs.items->data)[i] = (uint16_t)i;
}

static void expect_a_small_tail(cli_tensors inputs, cli_tensors outputs) {
  for (int64_t i = 0; i < inputs.items->count; i++) {
    double x = cli_real_at(inputs.items, i), got = cli_real_at(outputs.items, i);
    if (x < -3.5 && !(fabs(got - shifted_erf(x)) < 1e-8)) ck_abort_msg("1 + erf(%g) is %g", x, got);
  }
}

TEST(one_plus_erf_keeps_its_limits_and_nan) {
  TRIAL("input x: bf16[N]; y = 1 + erf(x); output y", "N=65536", .edit = every_half, .inspect = expect_a_small_tail);
}

static void spread_divisors(cli_tensors inputs) {
  float *x = (float *)inputs.items[0].data, *by = (float *)inputs.items[1].data;
  for (int row = 0; row < 280; row++) {
    by[row] = row == 0 ? 0 : ldexpf(49, row - 155);
    for (int column = 0; column < 64; column++) x[64 * row + column] = by[row] * (float)(column - 8) / 16;
  }
}

TEST(a_division_by_a_value_of_the_row_is_exact_at_any_magnitude) {
  TRIAL("input x: f32[M, N]; input by: f32[M, 1]; y = x / by; s = max(x, axes=[1]); output y, s", "M=280,N=64",
        .edit = spread_divisors, .exact = true);
}

TEST(a_product_with_several_uses_has_the_same_bits_at_each) {
  TRIAL("input x: f32[M, N]; p = x * 12345.678; y = p - max(p, axes=[1], keep=true); output y", "M=9,N=40",
        .exact = true);
}

TEST(a_product_under_a_view_has_the_same_bits_in_a_closing_reduction) {
  TRIAL("input x: f32[M, N]; p = reshape(x * 1.37e12, [M, N, 1])\n"
        "y = sum(exp(p - max(p, axes=[1], keep=true)), axes=[0]); output y",
        "M=30,N=41");
}

TEST(a_quotient_has_the_same_bits_in_a_closing_reduction) {
  TRIAL("input x: f32[M, N]; p = x * 1e12 / 0.7\n"
        "y = bf16(sum(exp(p - max(p, axes=[1], keep=true)), axes=[0])); output y",
        "M=30,N=41");
}

TEST(a_value_has_the_same_bits_in_each_step_that_computes_it) {
  TRIAL("input x: f32[M, N]; p = x * 1.37 + 0.3\n"
        "y = (p == max(p, axes=[0], keep=true)) & (p == max(p, axes=[1], keep=true)); output y",
        "M=30,N=40");
}

TEST(a_value_that_only_the_loop_compares_has_the_same_bits_in_a_closing_reduction) {
  TRIAL("input x: f32[M, N]; p = x * 1.37e6 + 3e5; m = max(p, axes=[1], keep=true)\n"
        "k = p == m; y = sum(sqrt(m - p), axes=[0]); output y, k",
        "M=30,N=41");
}

TEST(a_value_has_the_same_bits_at_each_index) {
  TRIAL("input x: f32[M, N]; p = x * 1.37e6 + 3e5; y = sqrt(max(p, axes=[1], keep=true) - p[:, :1]); output y",
        "M=300,N=2", .exact = true);
}

static void expect_a_match_in_each_row(cli_tensors inputs, cli_tensors outputs) {
  (void)inputs;
  for (int64_t row = 0; row < outputs.items->count; row++) ck_assert(outputs.items->data[row]);
}

TEST(a_half_value_equals_its_largest_though_only_that_is_stored) {
  TRIAL("input x: f16[M, N]; p = x * 1.37; m = max(p, axes=[1], keep=true); k = any(p == m, axes=[1]); output k, m",
        "M=30,N=41", .inspect = expect_a_match_in_each_row);
}

TEST(a_floored_quotient_of_0_has_the_sign_of_the_quotient) {
  TRIAL("input x: f32[N]; k = 1 / (x * 0 // 2) == 1 / (x * 0); output k", "N=30",
        .inspect = expect_a_match_in_each_row);
}

TEST(a_quotient_in_a_half_type_stays_inside_the_domain_of_a_root) {
  TRIAL("input x: f16[N]; y = sqrt(7 - x * 7 / x); output y", "N=999");
}

static const char *const operations[] = {"a / b",       "a // b",     "a % b",     "fmod(a, b)",       "abs(a - b)",
                                         "sign(a - b)", "min(a, -b)", "a * b + a", "pow(a, b % 5 - 1)"};
static const char *const types[] = {"i8", "u32", "i64", "f64"};

TEST_EACH(arithmetic_and_casts_agree_in_each_kind_of_type, 4) {
  char text[1000];
  int length = snprintf(text, sizeof text, "input x: %s[N]; input y: %s[N]; input r: f32[N]; a = x - 50; b = y - 3\n",
                        types[_i], types[_i]);
  for (int i = 0; i < 9; i++)
    length += snprintf(text + length, sizeof text - length, "z%d = %s; output z%d\n", i, operations[i], i);
  snprintf(text + length, sizeof text - length, "c = %s(r * 1e10); d = f16(a); e = bool(b); output c, d, e", types[_i]);
  TRIAL(text, "N=999", .specials = true);
}

TEST(a_sum_of_powers_below_the_largest_keeps_the_accuracy_of_f32) {
  TRIAL("input x: f32[M, N]; y = x * 9; z = sum(exp(y - max(y, axes=[1], keep=true)), axes=[1]); output z", "M=9,N=900",
        .tolerance = 4 * FLT_EPSILON);
}

TEST(a_literal_factor_joins_that_of_an_exponential) {
  TRIAL("input x: bf16[N]; y = exp(x * -3) + sigmoid(1.702 * x); output y", "N=999", .specials = true);
}

TEST(literals_at_the_ends_of_their_types_are_written_exactly) {
  TRIAL("input x: f32[N]; input k: i64[N]; a = where(x > 1, nan, where(x > 0, inf, -inf)); b = f64(x) + -inf\n"
        "c = min(k, -9223372036854775807 - 1); output a, b, c",
        "N=40", .exact = true);
}
