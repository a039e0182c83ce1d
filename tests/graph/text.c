/* The .df language: reading, messages and printing. */
#include "helpers.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>

#define X "input x: f32[B, H]; "

/* The graph as it prints, or the whole message. For free(). */
static char *printed(const char *text) {
  df_context *context = df_context_new(NULL);
  df_graph *graph = df_graph_parse(context, text, NULL);
  char *result = df_graph_text(graph), *copy = strdup(result ? result : df_context_message(context));
  df_string_free(context, result);
  df_graph_free(graph);
  df_context_free(context);
  return copy;
}

static void expect_printed(const char *text, const char *wanted) {
  char *got = printed(text);
  EXPECT(got, wanted);
  free(got);
}

static char *read_file(const char *path) {
  FILE *file = fopen(path, "r");
  char *text = NULL;
  ck_assert(file && getdelim(&text, &(size_t){0}, '\0', file) > 0);
  fclose(file);
  return text;
}

TEST(operators_bind_as_in_python) {
  EXPECT(ELEMENTS("input x: f32[1]; y = -2 * x ** 2 ** 3 + 7 // 2 - -x % 3 / 4", 0), "0.5");
  EXPECT(ELEMENTS("input x: i32[3]; y = ~(x < 2) & (x | 4 ^ 1 != 6)", 0), "0 1 1");
  EXPECT(type_of(X "y = 0 < x < 1"), "comparisons do not chain: write (a < b) & (b < c)");
}

TEST(numbers_and_symbols_take_the_type_that_they_meet) {
  EXPECT(cleaned("input x: f64[H]; y = x * (1 / sqrt(4)) / H"), "y = x * 0.5 / f64(dim(H))");
  EXPECT(type_of(X "y = where(x > 0, 1, 0.5)"), "f32[B, H]");
  EXPECT(type_of("y: u8[] = 200"), "u8[]");
  EXPECT(type_of("input x: u8[1]; y = x + 256"), "this number does not fit in u8");
  EXPECT(type_of("input x: f16[1]; y = x / 100000"), "this number does not fit in f16");
  EXPECT(type_of("input x: f16[1]; y = x + 1e-12"), "this number does not fit in f16");
  EXPECT(type_of("input x: f16[1]; y = max(x + 1e-6, -inf) * 65504"), "f16[1]");
  EXPECT(type_of("input x: i32[1]; y = x * 0.5"), "a real number cannot be i32");
  EXPECT(ELEMENTS("y = constant(i64[2], [-9223372036854775808, 9223372036854775807])", 0),
         "-9223372036854775808 9223372036854775807");
}

TEST(whole_arithmetic_on_symbols_takes_the_type_that_it_meets) {
  EXPECT(type_of(X "y = x / (B * H - 1)"), "f32[B, H]");
  EXPECT(type_of(X "y = (H - 1) / 2"), "f32[]");
  EXPECT(type_of(X "y = -H // 2"), "i64[]");
  EXPECT(cleaned(X "y = x * H ** -1"), "y = x * f32(dim(H)) ** -1.0");
  EXPECT(type_of(X "y = x / H ** 2"), "f32[B, H]");
  EXPECT(type_of(X "y = x * 2 ** H"), "mul takes operands of one type, not f32 and i64");
}

TEST(a_name_keeps_a_number_or_a_size_as_it_is) {
  EXPECT(ELEMENTS("k = 4; $k = k; y = f32(1 / k) + 1 / $k", 0), "0.5");
  EXPECT(cleaned("input x: f64[H]; e = 0.1; y = x + e"), "y = x + 0.1");
  EXPECT(type_of(X "n = H; y = n / 2"), "f32[]");
  EXPECT(type_of("input n: dim; y = 1 / n"), "f32[]");
  EXPECT(type_of(X "y = x * (1 / dim(x, 0)) / numel(x)"), "f32[B, H]");
  EXPECT(type_of("k: i64[] = 3; y = k / 2"), "i64[]");
  EXPECT(type_of("$k = 3; \"$k\" = i8(3); y = \"$k\" + $k"), "i8[]");
}

TEST(whole_division_of_sizes_prints_as_such) {
  const char *text = "version 1\ninput n: dim(n)\ninput m: dim(m)\ny = i64(n) / m\nz = i64(n) ** -1\noutput y\n";
  expect_printed(text, text);
}

TEST(whole_numbers_stay_whole_until_they_would_wrap) {
  EXPECT(ELEMENTS("y = 2 ** 62 + 3 ** 0", 0), "4611686018427387905");
  EXPECT(ELEMENTS("y = 2 ** -2 + 2 ** 64 / 2 ** 63", 0), "2.25");
  EXPECT(type_of("input x: i64[1]; y = x + 4294967296 * 4294967296"), "a real number cannot be i64");
}

TEST(a_size_is_not_cut_down_to_a_narrow_type) {
  EXPECT(cleaned("input x: u8[H]; y = x < H"), "y = i64(x) < dim(H)");
  EXPECT(cleaned("input x: u8[H]; y = x % H"), "y = u8(i64(x) % dim(H))");
  EXPECT(cleaned("input x: f16[H]; y = x / H"), "y = f16(f32(x) / f32(dim(H)))");
  EXPECT(cleaned("input x: bf16[H]; y = x < H"), "y = f32(x) < f32(dim(H))");
}

TEST(a_dim_may_name_the_sizes_of_a_value) {
  EXPECT(cleaned(X "y = dim(x, -1)"), "y = dim(H)");
  EXPECT(type_of(X "y = iota(numel(x) + dim(x, 0))"), "i64[B*H + B]");
}

TEST(no_word_is_reserved) {
  EXPECT(cleaned("input input: f32[N]; sum = sum(input); output = sum; opaque = output; y = opaque"),
         "y = sum(input, axes=[0]); sum = y; output = y; opaque = y");
}

TEST(a_message_has_a_caret) {
  expect_printed("input x: f32[B]\ny = 1 +\tsofmax(x)\n", "<text>:2:9: unknown op 'sofmax'\n"
                                                          "  y = 1 + sofmax(x)\n"
                                                          "          ^");
  expect_printed("input \"\xC3\xA9\x1B\": f32[2], b: f32[3]\r\ny = (b\r\n  , 1)", "<text>:3:3: expected ')'\n"
                                                                                  "    , 1)\n"
                                                                                  "    ^");
  expect_printed("input \"\xC3\xA9\x1B\": f32[2]; y = z", "<text>:1:25: \"z\" is not defined\n"
                                                          "  input \"??\": f32[2]; y = z\n"
                                                          "                          ^");
}

static const char *const mistakes[][2] = {
    {"# nothing", "the text has no statement"},
    {"version 2", "needs a newer dimfuse"},
    {"version one", "expected a version"},
    {X "x = 1", "\"x\" is already defined"},
    {X "inf = x", "as a name it goes in double quotes"},
    {X "\xC3\xA9 = x", "put a name that has it in double quotes"},
    {X "y = x.sum()", "a value has no methods"},
    {X "y = x > 0 and x < 1", "joined by & and |"},
    {X "y = sum(x, keep=True)", "write true or false"},
    {"input x: f32[...]; y = numel(x)", "whose rank is known"},
    {X "\"\" = x", "a name is empty"},
    {X "\"y = x", "never closed"},
    {X "\"\\ud800\" = x", "stands for no character"},
    {X "y = x +", "expected a value, but the text ends"},
    {"x: f32[B]", "expected '=', or 'input' before the name"},
    {X "y = x x", "expected the end of the line"},
    {X "y = 1x", "this is not a number"},
    {X "y = 1e999", "too large for f64"},
    {X "y = 99999999999999999999", "does not fit in 64 bits"},
    {X "y = exp(x, x)", "exp takes 1 operand, not 2"},
    {X "y = sum(x, dims=[1])", "no such parameter: sum takes (x, axes, keep)"},
    {X "y = silu(x, 1)", "too many arguments"},
    {X "y = sum(x, 1, axis=1)", "axes is given twice"},
    {X "y = sum(x, keep=1)", "expected true or false"},
    {X "y = max(x, x, keep=true)", "two values, or axes"},
    {X "y = dim(x, 2)", "axis 2 is out of range"},
    {X "y = sum(x, 99)", "at most 16 axes"},
    {X "y = cumsum(x)", "cumsum needs axis"},
    {X "y = cumsum(x, [0, 1])", "expected one axis"},
    {X "y = reshape(x, [B, h])", "unknown symbol 'h'"},
    {X "y = x[0, 0, 0]", "too many subscripts"},
    {X "y = x[::B]", "step must be a number"},
    {X "y = x[::0]", "step is 0"},
    {X "y: f16[B, H] = x", "the value is f32[B, H]"},
    {X "y: f32[B + 1, H] = x", "the value has another shape"},
    {X "a, b = x", "only an opaque op has several results"},
    {X "y = -opaque(\"A\", x)", "needs a statement of its own"},
    {X "y = constant(f32[2], [1])", "expected 2 elements, not 1"},
    {X "y = constant(f32[B], [1])", "sizes that are numbers"},
    {X "y = constant(u8[1], \"0g\")", "pairs of the digits"},
    {X "output z", "\"z\" is not defined"},
    {X "$1 = x; output $1", "cannot have a $ name"},
    {"input x: float[2]", "expected a type"},
    {"input x: f32[2] strides [1, 2]", "one stride for each axis"},
    {"input x: f32[-1]", "the size -1 is negative"},
    {"input x: f32[1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1]", "past the limit of 16"},
    {"assume A > 2, A < 2", "A < 2 cannot hold"},
};

TEST_EACH(a_mistake_is_named, DF_COUNT(mistakes)) { EXPECT_PART(type_of(mistakes[_i][0]), mistakes[_i][1]); }

TEST(nesting_is_limited) {
  char text[4096] = "y = ";
  memset(text + 4, '(', sizeof text - 5);
  EXPECT(type_of(text), "expressions nest more than 200 deep");
}

TEST(files_read_as_people_save_them) {
  char *clean = printed("input x: f32[B]\ny = sum(x, axes=[0])\noutput y\n");
  expect_printed("\xEF\xBB\xBFinput\tx:\tf32[B]\r\n\r\ny = sum(x, # why\r\n\taxes=[0],\r\n)\r\noutput y", clean);
  expect_printed("input x: f32[B]\routput y = sum(x) # done", clean);
  free(clean);
}

TEST(names_stay_text) {
  expect_printed(
      "input \"a\\\"\\n*/ \\ud83d\\ude00\\u00e9\": f32[1]; output \"true\" = -\"a\\\"\\n*/ \xF0\x9F\x98\x80\xC3\xA9\"",
      "version 1\ninput \"a\\\"\\n*/ \xF0\x9F\x98\x80\xC3\xA9\": f32[1]\n"
      "\"true\" = -\"a\\\"\\n*/ \xF0\x9F\x98\x80\xC3\xA9\"\noutput \"true\"\n");
}

/* Released text, which uses every kind of statement and node. It must read the same for ever. */
TEST(version_1_reads_as_it_always_has) {
  char *text = read_file(SOURCE_ROOT "/tests/graph/version1.df");
  expect_printed(text, text);
  free(text);
}

TEST(the_examples_print_and_read_back) {
  glob_t found;
  ck_assert_int_eq(glob(SOURCE_ROOT "/data/*.df", 0, NULL, &found), 0);
  for (size_t i = 0; i < found.gl_pathc; i++) {
    char *text = read_file(found.gl_pathv[i]), *once = printed(text);
    EXPECT_PART(once, "\noutput ");
    expect_printed(once, once);
    free(once);
    free(text);
  }
  globfree(&found);
}

TEST(the_manual_lists_every_elementwise_op) {
  char *manual = read_file(SOURCE_ROOT "/docs/df.md"), word[32];
  for (int op = DF_OP_CAST + 1; op < DF_OP_COUNT; op++) {
    snprintf(word, sizeof word, "`%s`", df_ops[op].name);
    ck_assert_msg(strstr(manual, word), "docs/df.md lacks %s", word);
  }
  free(manual);
}
