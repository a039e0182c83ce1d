/* Constraints as a person would write them, and what is said of sizes that break them. */
#include "shape/dim.h"
#include "shape/fixture.h"

/* Assumes conditions that are separated by semicolons. */
static fixture assuming(const char *conditions) {
  fixture f = fixture_new(NULL);
  for (df_dim_reader reader = {.at = conditions}; *reader.at; reader.at += *reader.at == ';')
    ck_assert_msg(!df_assume(f.scope, df_condition_read(f.scope, &reader)), "%s", df_context_message(f.context));
  return f;
}

static const char *const plain[][2] = {
    {"2*((H + 3) // 4) == (H + 1) // 2; 4*((H + 3) // 4) == H", "H % 4 == 0"},
    {"2*(H // 4) == H // 2; 2*(W // 4) == W // 2; 2*(H // 2) == H; 2*(W // 2) == W", "H % 4 == 0; W % 4 == 0"},
    {"2*((H - 1) // 2) + 1 == H; (H - 1) // 2 == 2*((H - 1) // 4)", "H % 4 == 1"},
    {"2*(H // 4) == H // 2", "H % 4 == 0 or H % 4 == 1"},
    {"(H + 1) // 4 == H // 4", "H % 4 != 3"},
    {"(H + 1) // 2 == 2*((H + 3) // 4) or (H + 1) // 2 == 1; H == 4*((H + 3) // 4) or H == 1", "H % 4 == 0 or H == 1"},
    {"H % 4 == 0 or H == 1; H >= 3", "H % 4 == 0; H >= 3"},
    {"H % 4 == 0 or H >= 100", "H % 4 == 0 or H >= 100"},
    {"H % 4 == 0 and H != 8", "H % 4 == 0 and H != 8"},
    {"H % 8 == 0; H % 6 == 0", "H % 24 == 0"},
    {"H // 4 >= 2; H // 8 >= 2; 3*H < 100", "H >= 16; H <= 33"},
    {"max(B - 2, 0) >= 1; min(S, 512) >= 4; min(S // 2, 512) <= 100", "B >= 3; S >= 4; S <= 201"},
    {"16*((H + 3) // 4)*W >= 1", "H >= 1; W >= 1"},
    {"H // 2 == H // 3", "H // 2 == H // 3"},
    {"fits_f32(H*W)", "fits_f32(H*W)"},
};

TEST_EACH(constraints_are_listed_plainly, DF_COUNT(plain)) {
  fixture f = assuming(plain[_i][0]);
  df_text text = {.env = df_scope_env(f.scope)};
  int count;
  const df_requirement *const *requirements = df_scope_requirements(f.scope, &count);
  for (int i = 0; i < count; i++)
    df_text_printf(&text, "%s%s", i ? "; " : "", df_condition_text(f.scope, requirements[i]->condition));
  ck_assert_str_eq(df_text_string(&text), plain[_i][1]);
  df_text_free(&text);
  fixture_free(f);
}

TEST(equalities_of_quotients_simplify_as_a_divisor_does) {
  fixture f = assuming("2*((H + 3) // 4) == (H + 1) // 2; 2*((H + 1) // 2) == H");
  const char *forms[][2] = {{"(H + 3) // 4", "H // 4"}, {"(H + 1) // 2", "H // 2"}, {"4*((H + 3) // 4)", "H"}};
  for (int i = 0; i < DF_COUNT(forms); i++)
    ck_assert_str_eq(df_dim_text(f.scope, df_dim_simplest(f.scope, df_dim_parse(f.scope, forms[i][0]))), forms[i][1]);
  fixture_free(f);
}

static const struct {
  const char *conditions;
  int64_t sizes[3];
  const char *message;
} broken[] = {
    {"2*(H // 4) == H // 2; 2*(H // 2) == H; W % 8 == 0",
     {30, 61},
     "H % 4 == 0, where H is 30; the nearest sizes that work are H=28,W=56 and H=32,W=64"},
    {"H % 8 == 0; H >= 20", {3}, "H % 8 == 0, where H is 3; the nearest sizes that work are H=24"},
    {"S <= 512; S % 5 == 0", {100000}, "S <= 512, where S is 100000; the nearest sizes that work are S=510"},
    {"P + S == T", {7, 2, 10}, "P + S == T, where P is 7, S is 2, T is 10; the nearest sizes that work are T=9"},
    {"N <= K; N % 2 == 0", {3, -1}, "N % 2 == 0, where N is 3; the nearest sizes that work are N=2 and N=4"},
    {"fits_f32(N)", {(1 << 24) + 1}, "fits_f32(N), where N is 16777217"},
};

TEST_EACH(sizes_that_break_a_constraint_get_the_nearest_that_work, DF_COUNT(broken)) {
  fixture f = assuming(broken[_i].conditions);
  ck_assert_int_eq(df_check_sizes(df_scope_env(f.scope), f.scope, broken[_i].sizes, NULL, NULL), DF_ERROR_SHAPE);
  ck_assert_str_eq(df_context_message(f.context) + strlen("the sizes break the constraint "), broken[_i].message);
  fixture_free(f);
}

TEST(an_f32_holds_exactly_what_fits) {
  fixture f = fixture_new(NULL);
  df_condition fits = df_condition_parse(f.scope, "fits_f32(N - 5)");
  for (int64_t scale = 1; scale <= 1 << 22; scale *= 2)
    for (int64_t n = (scale << 24) - 9; n < (scale << 24) + 9; n++)
      for (int64_t size = n; size <= n + 4 * scale; size += 2 * scale) {
        bool holds;
        ck_assert_int_eq(df_condition_evaluate(f.scope, fits, 1, (int64_t[]){size + 5}, &holds), DF_OK);
        ck_assert_msg(holds == ((int64_t)(float)size == size), "%lld", (long long)size);
      }
  fixture_free(f);
}
