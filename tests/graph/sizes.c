/* Sizes that are followed through floats, divisors of either sign and choices. */
#include "graph/helpers.h"

#include <math.h>
#include <stdio.h>

/* The value of `s`, which is followed as a dim of N and K; or INT64_MIN where those sizes break a constraint. */
static int64_t followed(const char *definition, int64_t n, int64_t k) {
  char text[256];
  snprintf(text, sizeof text, "input x: f32[N, K]; n = i64(N); k = i64(K); s = %s", definition);
  df_context *context = df_context_new(NULL);
  df_graph *graph = df_graph_parse(context, text, NULL);
  const df_dim *contents = df_contents(graph, df_graph_find(graph, "s"));
  ck_assert_msg(contents, "%s: %s", definition, df_context_message(context));
  int64_t sizes[] = {n, k}, value = INT64_MIN;
  if (!df_check_sizes(graph->env, graph->scope, sizes, NULL, NULL))
    df_dim_evaluate(graph->scope, *contents, 2, sizes, &value);
  df_graph_free(graph);
  df_context_free(context);
  return value;
}

TEST(a_size_may_be_divided_by_one_of_either_sign) {
  for (int64_t n = 0; n < 9; n += 2)
    for (int64_t k = 1; k < 7; k += 1 + (k == 3)) {
      ck_assert_int_eq(followed("n % -k", n, k), -((k - n % k) % k));
      ck_assert_int_eq(followed("(n - 3) / -k", n, k), (n - 3) / -k);
      ck_assert_int_eq(followed("(n - 3) / (k - 4)", n, k), (n - 3) / (k - 4));
      ck_assert_int_eq(followed("fmod(n - 3, k - 4)", n, k), (n - 3) % (k - 4));
      ck_assert_int_eq(followed("n // (k - 4)", n, k), (int64_t)floor((double)n / (double)(k - 4)));
      ck_assert_int_eq(followed("i64(ceil(f32(n) / f32(k - 4)))", n, k), (int64_t)ceil((double)n / (double)(k - 4)));
    }
  ck_assert_int_eq(followed("n / (k - 4)", 8, 4), INT64_MIN);
}

TEST(sizes_pass_through_floats_wherever_no_rounding_matters) {
  const int64_t frame = 1080 * 1920;
  for (int64_t batch = 5; batch < 100000; batch = 3 * batch + 1)
    if ((int64_t)(float)(batch * frame) == batch * frame)
      ck_assert_int_eq(followed("i64(f32(n * k) / (f32(16 * k) / 4 / 4))", batch, frame), batch);
  ck_assert_int_eq(followed("i64(f32(n) * 0.5)", (1 << 24) - 1, 0), (1 << 23) - 1);
  ck_assert_int_eq(followed("i64(f32(n) * 0.5)", 3000000000, 0), 1500000000);
  ck_assert_int_eq(followed("i64(ceil(f32(n) / 320))", 57600100, 0), 180001);
  ck_assert_int_eq(followed("i64(f64(n) / 3)", (int64_t)1 << 53, 0), ((int64_t)1 << 53) / 3);
}

TEST(a_size_through_floats_is_what_the_floats_give_or_is_refused) {
  int refused = 0;
  for (int64_t n = (1 << 24) - 3; n < 1 << 28; n += n < (1 << 24) + 9 ? 1 : n / 40 * 4) {
    int64_t quotient = followed("i64(f32(n) / f32(k))", n, 3), scaled = followed("i64(f32(n) * 1.5)", n, 0);
    ck_assert(quotient == INT64_MIN ? n > 1 << 24 : quotient == (int64_t)((float)n / 3));
    ck_assert(scaled == INT64_MIN || scaled == (int64_t)((float)n * 1.5F));
    refused += quotient == INT64_MIN;
  }
  ck_assert_int_gt(refused, 0);
}

TEST(a_choice_between_sizes_is_their_minimum) {
  df_context *context = df_context_new(NULL);
  df_graph *graph = df_graph_parse(context, "input x: f32[N]; n = i64(N); s = where(n > 512, 512, n)", NULL);
  EXPECT(df_show_dim(graph, *df_contents(graph, df_graph_find(graph, "s"))), "min(N, 512)");
  df_graph_free(graph);
  df_context_free(context);
}
