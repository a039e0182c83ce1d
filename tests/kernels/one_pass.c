/* One-pass states: a variance in the pass of its mean, and a softmax's sum in that of its maximum. */
#include "kernels/expect.h"

#include <float.h>
#include <math.h>

static const char *const ways[] = {"team online inner rounds block", "team online inner rounds pieces",
                                   "team online outer rounds", "fold online"};
static const char *const layouts[] = {"[N, 1]", "[N, 1]", "[1, M]", "[1, M]"};

enum { ROWS = 10, COLUMNS = 9001 };

static trial_result try_way(int way, const char *formula, void (*edit)(cli_tensors), double tolerance) {
  char text[200], dims[40];
  snprintf(text, sizeof text, "input x: f32[M, N] strides %s; y = %s; output y", layouts[way], formula);
  snprintf(dims, sizeof dims, "M=%d,N=%d", ROWS, COLUMNS);
  return FORCE(ways[way], text, dims, .edit = edit, .tolerance = tolerance);
}

static float *row_of(cli_tensors inputs, int row) { return (float *)inputs.items->data + row * COLUMNS; }

static void fill(float *from, int count, float value) {
  for (int i = 0; i < count; i++) from[i] = value;
}

static void raise_mean(cli_tensors inputs) {
  for (float *x = row_of(inputs, 0); x < row_of(inputs, ROWS); x++) *x = 1000 + *x / 8;
}

/* The mean of the squares less the square of the mean would have no digit right. */
TEST_EACH(a_large_mean_leaves_a_small_variance_accurate, 4) {
  trial_result result = try_way(_i, "variance(x, axes=[1])", raise_mean, 1e-4);
  ck_assert_int_lt(result.loaded[0], ROWS * COLUMNS * 3 / 2);
}

static void spoil_moments(cli_tensors inputs) {
  row_of(inputs, 0)[0] = INFINITY;
  row_of(inputs, 1)[COLUMNS - 1] = -INFINITY;
  row_of(inputs, 2)[77] = NAN;
  row_of(inputs, 3)[5] = FLT_MAX; /* the mean is finite, and the squares overflow */
  row_of(inputs, 3)[6] = -FLT_MAX;
  fill(row_of(inputs, 4), COLUMNS, 0);
  fill(row_of(inputs, 5), COLUMNS, -3);
}

TEST_EACH(a_variance_is_nan_or_infinite_just_where_two_passes_make_it_so, 4) {
  try_way(_i, "variance(x, axes=[1])", spoil_moments, 0);
}

static void mask(cli_tensors inputs) {
  fill(row_of(inputs, 0), COLUMNS, -INFINITY);
  fill(row_of(inputs, 1), COLUMNS - 1, -INFINITY);
  fill(row_of(inputs, 2) + 1, COLUMNS - 1, -INFINITY);
  fill(row_of(inputs, 3), COLUMNS, -FLT_MAX);
  fill(row_of(inputs, 4), COLUMNS - 3, -FLT_MAX);
  row_of(inputs, 5)[4000] = INFINITY;
  row_of(inputs, 6)[0] = NAN;
  row_of(inputs, 7)[COLUMNS - 1] = NAN;
  row_of(inputs, 8)[9] = FLT_MAX;
  for (int i = 0; i < COLUMNS; i++) row_of(inputs, 9)[i] = (float)i / 16; /* each is a new maximum */
}

TEST_EACH(masks_infinities_and_nan_give_the_sum_that_two_passes_do, 4) {
  try_way(_i, "sum(exp(x - max(x, axes=[1], keep=true)), axes=[1])", mask, 0);
}

TEST(a_cluster_exchanges_one_pass_states) {
  FORCE("online inner shared cluster", "input x: f32[M, N]; y = softmax(x); output y", "M=10,N=9001", .edit = mask);
  FORCE("online inner shared cluster", "input x: f16[M, N]; y = layer_norm(x); output y", "M=2,N=20001");
}

TEST(a_row_that_is_not_held_is_read_twice_and_not_three_times) {
  const char *text = "input x: f16[M, N]; y = layer_norm(x); output y";
  ck_assert_int_eq(FORCE("online inner rounds block", text, "M=2,N=20000").loaded[0], 2 * 2 * 20000);
}

TEST(an_empty_row_has_no_exponentials) {
  TRIAL("input x: f32[M, N]; y = sum(exp(x - max(x, axes=[1], keep=true)), axes=[1]); output y", "M=3,N=0",
        .exact = true);
}
