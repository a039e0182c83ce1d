/* Analyses, their tables, and value dims. */
#include "shape/fixture.h"

static df_status set_shape(df_analysis *analysis, uint64_t value, const char *const *sizes) {
  df_dim shape[DF_MAX_RANK];
  int rank = 0;
  for (; sizes[rank]; rank++) shape[rank] = df_dim_parse(df_analysis_scope(analysis), sizes[rank]);
  return df_analysis_set_shape(analysis, value, rank, shape);
}

#define SET_SHAPE(analysis, value, ...) set_shape(analysis, value, (const char *[]){__VA_ARGS__, NULL})

enum { X, HEADS, FLAT, BIAS, OTHER };

static fixture attention(void) {
  fixture f = fixture_new(NULL);
  SET_SHAPE(f.analysis, X, "B", "S", "E");
  SET_SHAPE(f.analysis, HEADS, "B", "S", "H", "E // H");
  SET_SHAPE(f.analysis, FLAT, "B * S", "E");
  SET_SHAPE(f.analysis, BIAS, "1", "E");
  SET_SHAPE(f.analysis, OTHER, "B", "T", "E");
  return f;
}

TEST(products_and_shapes_compare_under_the_facts) {
  fixture f = attention();
  df_analysis *a = f.analysis;
  ck_assert(df_analysis_numels_equal(a, X, FLAT) && !df_analysis_numels_equal(a, X, HEADS));
  ck_assert(df_analysis_products_equal(a, X, 2, (int[]){0, 1}, FLAT, 1, (int[]){0}));
  ck_assert(df_analysis_compare(a, HEADS, -1, DF_LE, X, -1) && !df_analysis_compare(a, X, 1, DF_EQ, OTHER, 1));
  ck_assert(df_analysis_broadcastable(a, X, BIAS) && !df_analysis_broadcastable(a, X, OTHER));
  ck_assert(!df_analysis_shapes_equal(a, X, OTHER) && !df_analysis_shapes_equal(a, X, FLAT));

  assume(f.scope, "E % H == 0 and T == S and T >= 2");
  ck_assert(df_analysis_greater_than_one(a, X, 1) && !df_analysis_greater_than_one(a, X, 0));
  ck_assert(df_analysis_numels_equal(a, X, HEADS) && df_analysis_shapes_equal(a, X, OTHER));
  ck_assert_str_eq(df_dim_text(f.scope, df_analysis_product(a, HEADS, 2, (int[]){-2, -1})), "E");
  ck_assert_str_eq(df_dim_text(f.scope, df_analysis_dim(a, OTHER, 1)), "S");
  ck_assert_int_eq(df_context_status(f.context), DF_OK);
  fixture_free(f);
}

TEST(stating_a_value_twice_makes_the_two_equal) {
  fixture f = attention();
  ck_assert_int_eq(SET_SHAPE(f.analysis, OTHER, "B", "S", "768"), DF_OK);
  ck_assert_int_eq(prove(f.scope, "S == T and E == 768"), DF_ALWAYS);
  SET_SHAPE(f.analysis, BIAS, "2", "E");
  ASSERT_FAILED(f, DF_ERROR_SHAPE, "value 3: 1 == 2 cannot hold");
  SET_SHAPE(f.analysis, BIAS, "E");
  ASSERT_FAILED(f, DF_ERROR_SHAPE, "stated with 2 dims, not 1");
  fixture_free(f);
}

TEST(a_small_tensor_has_symbolic_contents) {
  fixture f = attention();
  df_dim elements[] = {df_analysis_dim(f.analysis, X, 0), df_dim_constant(f.scope, -1)};
  ck_assert_int_eq(df_analysis_contents_count(f.analysis, 9), -1);
  df_analysis_set_contents(f.analysis, 9, 2, elements);
  ck_assert(df_analysis_contents_count(f.analysis, 9) == 2 && df_analysis_element(f.analysis, 9, 1) == elements[1]);
  df_analysis_element(f.analysis, 9, 2);
  ASSERT_FAILED(f, DF_ERROR_ARGUMENT, "value 9 has no element 2");
  fixture_free(f);
}

TEST(a_bad_value_axis_or_shape_is_named) {
  fixture f = attention();
  ck_assert(df_analysis_rank(f.analysis, 9) == -1 && df_analysis_rank(f.analysis, HEADS) == 4);
  ck_assert(!df_analysis_numels_equal(f.analysis, X, 9));
  ASSERT_FAILED(f, DF_ERROR_ARGUMENT, "value 9 has no shape");
  df_analysis_dim(f.analysis, X, -4);
  ASSERT_FAILED(f, DF_ERROR_ARGUMENT, "value 0 has no axis -4");
  SET_SHAPE(f.analysis, 9, "B", "-1");
  ASSERT_FAILED(f, DF_ERROR_SHAPE, "axis 1 has a negative size");
  df_analysis_set_shape(f.analysis, 9, DF_MAX_RANK + 1, NULL);
  ASSERT_FAILED(f, DF_ERROR_LIMIT, "rank 17");
  ck_assert(!df_analysis_numel(NULL, X) && df_analysis_set_shape(NULL, X, 0, NULL) == DF_ERROR_ARGUMENT);
  fixture_free(f);
}

TEST(a_context_has_one_analysis_for_each_program) {
  fixture f = attention();
  df_analysis *same = df_analysis_new(f.context, 0), *other = df_analysis_new(f.context, 1);
  df_analysis *unnamed[] = {df_analysis_new(f.context, DF_NO_PROGRAM), df_analysis_new(f.context, DF_NO_PROGRAM)};
  ck_assert(same == f.analysis && other != same && unnamed[0] != unnamed[1]);
  assume(f.scope, "S == T");
  df_scope *scope = df_analysis_scope(other);
  ck_assert(df_scope_symbol_count(scope) == 0 && df_analysis_rank(other, X) == -1);
  ck_assert_int_eq(prove(scope, "S == T"), DF_SOMETIMES);
  df_analysis_set_shape(other, X, 1, (df_dim[]){df_dim_symbol(f.scope, "S")});
  ASSERT_FAILED(f, DF_ERROR_ARGUMENT, "belongs to another scope");

  df_analysis_free(same);
  ck_assert_int_eq(df_analysis_rank(f.analysis, X), 3);
  df_analysis_free(f.analysis);
  f.analysis = df_analysis_new(f.context, 0);
  ck_assert_int_eq(df_analysis_rank(f.analysis, X), -1);
  fixture_free(f);
  df_analysis_free(other);
  df_analysis_free(unnamed[0]);
  df_analysis_free(unnamed[1]);
}

TEST(a_value_dim_outlives_its_analysis_and_says_so) {
  fixture f = attention();
  df_value_dim *a = df_value_dim_new(f.analysis, X, -1), *b = df_value_dim_new(f.analysis, FLAT, 1);
  ck_assert(df_value_dim_compare(a, DF_EQ, b) && df_value_dim_size(a) == df_dim_symbol(f.scope, "E"));
  df_analysis_free(f.analysis);
  ck_assert_ptr_null(df_value_dim_size(a));
  ASSERT_FAILED(f, DF_ERROR_EXPIRED, "has been freed");

  f.analysis = df_analysis_new(f.context, 0);
  SET_SHAPE(f.analysis, X, "E");
  ck_assert(!df_value_dim_compare(a, DF_EQ, b));
  ASSERT_FAILED(f, DF_ERROR_EXPIRED, "has been freed");
  fixture_free(f);
  ck_assert_ptr_null(df_value_dim_size(b));
  df_value_dim_free(a);
  df_value_dim_free(b);
}

TEST(value_dims_of_different_programs_do_not_compare) {
  fixture f = attention();
  df_analysis *other = df_analysis_new(f.context, 1);
  SET_SHAPE(other, X, "B");
  df_value_dim *a = df_value_dim_new(f.analysis, X, 0), *b = df_value_dim_new(other, X, 0);
  ck_assert(!df_value_dim_compare(a, DF_EQ, b));
  ASSERT_FAILED(f, DF_ERROR_ARGUMENT, "different analyses");
  df_value_dim_free(a);
  df_value_dim_free(b);
  df_analysis_free(other);
  fixture_free(f);
}
