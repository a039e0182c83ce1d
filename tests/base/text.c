#include "base/text.h"
#include "support/test.h"

TEST(quoted_names_are_json_and_safe_on_a_terminal) {
  df_env env;
  df_env_init(&env, NULL);
  df_text text = {.env = &env};
  df_text_quote(&text, "a\"\\\n\x1b\xc2\x9b\xff\xd0\xb6");
  ck_assert_str_eq(df_text_string(&text), "\"a\\\"\\\\\\n\\u001b\\u009b\\ufffd\xd0\xb6\"");
  df_text_free(&text);
}

TEST(reals_print_short_and_read_back) {
  df_env env;
  df_env_init(&env, NULL);
  df_text text = {.env = &env};
  df_text_real(&text, 0.1F, true);
  df_text_put(&text, " ");
  df_text_real(&text, 100, false);
  df_text_put(&text, " ");
  df_text_real(&text, 0.1 + 0.2, false);
  ck_assert_str_eq(df_text_string(&text), "0.1 100.0 0.30000000000000004");
  df_text_free(&text);
}
