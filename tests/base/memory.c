#include "base/table.h"
#include "support/test.h"

TEST(lists_and_tables_keep_what_they_are_given) {
  df_env env;
  df_env_init(&env, NULL);
  df_arena arena = {.env = &env};
  DF_LIST(int) squares = {0};
  df_table table = {0};
  for (int i = 0; i < 1000; i++) ck_assert(DF_PUSH(&arena, &squares, i * i));
  for (int i = 0; i < 1000; i++) ck_assert(df_table_set(&table, &arena, &i, sizeof i, &squares.items[i]));
  ck_assert_int_eq(*(int *)df_table_find(&table, &(int){999}, sizeof(int)), 998001);
  ck_assert_ptr_null(df_table_find(&table, &(int){1000}, sizeof(int)));
  df_arena_free(&arena);
}

TEST(the_first_failure_is_kept) {
  df_env env;
  df_env_init(&env, NULL);
  df_arena arena = {.env = &env};
  ck_assert_ptr_null(df_arena_allocate(&arena, SIZE_MAX / 2, 4));
  ck_assert_int_eq(df_fail(&env, DF_ERROR_IO, "later"), DF_ERROR_MEMORY);
  df_fail_within(&env, "%s: ", "a.df");
  ck_assert_str_eq(env.message, "a.df: out of memory");
}

TEST(an_older_struct_is_filled_with_zeros_and_a_newer_one_refused) {
  typedef struct options {
    size_t size, first, added;
  } options;
  df_env env;
  df_env_init(&env, NULL);
  options copy = {1, 1, 1};
  ck_assert(!DF_READ_SIZED(&env, options, &copy, ((size_t[]){2 * sizeof(size_t), 7})));
  ck_assert(copy.first == 7 && copy.added == 0);
  ck_assert_int_eq(DF_READ_SIZED(&env, options, &copy, (size_t[4]){4 * sizeof(size_t)}), DF_ERROR_ARGUMENT);
  ck_assert_ptr_nonnull(strstr(env.message, "newer"));
}
