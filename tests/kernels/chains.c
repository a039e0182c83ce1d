/* A product, work within its rows, and a product, as one kernel. */
#include "expect.h"

#include <math.h>

#define SCORES "s = f32(matmul(q, transpose(k, [0, 1, 3, 2]))) * 0.25\n"
#define POSITIONS "i = reshape(iota(S), [S, 1]) + (T - S); j = iota(T)\n"

/* The last statement gives the weights. */
static const char *attention(const char *type, const char *inputs, const char *weights) {
  static char text[1024];
  snprintf(text, sizeof text,
           "input q: %s[B, H, S, D], k: %s[B, H, T, D], v: %s[B, H, T, E]\n%s\n" SCORES POSITIONS
           "%s\noutput y = matmul(%s(p), v)",
           type, type, type, inputs, weights, type);
  return text;
}

static const char *const kinds[] = {"warpgroups rows=128 keys=128",
                                    "warpgroups rows=192 keys=128",
                                    "warpgroups rows=256",
                                    "warpgroups *keys=80",
                                    "warps rows=64 keys=64 widths=48,32 stages=2",
                                    "warps rows=128",
                                    "warps rows=16 keys=32x4",
                                    "warps rows=16 keys=32x8",
                                    "wide unaligned index=64"};

TEST_EACH(each_kind_of_kernel_is_one_launch_and_right, sizeof kinds / sizeof *kinds) {
  const char *text = attention(_i % 2 ? "f16" : "bf16", "", "p = softmax(s)");
  ck_assert_int_eq(FORCE(kinds[_i], text, "B=1,H=2,S=150,T=120,D=40,E=24").launches, 1);
}

TEST_EACH(widths_are_padded_to_their_bucket, 5) {
  static const char *const dims[] = {"B=1,H=1,S=70,T=70,D=80,E=48", "B=1,H=1,S=70,T=70,D=96,E=80",
                                     "B=1,H=1,S=70,T=70,D=8,E=96", "B=1,H=1,S=70,T=70,D=192,E=168",
                                     "B=1,H=1,S=70,T=90,D=256,E=256"};
  FORCE("warpgroups", attention("f16", "", "p = softmax(s)"), dims[_i]);
}

TEST(wider_matrices_are_taken_a_part_at_a_time) {
  EXPECT("wide index=32", attention("f16", "", "p = softmax(s)"), "B=1,H=1,S=20,T=70,D=264,E=280");
}

TEST_EACH(single_precision_stays_off_the_tensor_cores, 3) {
  static const char *const plain[] = {"plain rows=64 keys=32", "plain rows=128", "plain rows=16"};
  FORCE(plain[_i], attention("f32", "", "p = softmax(s)"), "B=1,H=2,S=70,T=75,D=20,E=36");
}

TEST_EACH(tf32_takes_the_tensor_cores_where_it_is_allowed, 3) {
  static const char *const words[] = {"warps rows=64", "warps rows=128", "warps rows=16"};
  FORCE(words[_i], attention("f32", "", "p = softmax(where(j <= i, s, -inf))"), "B=1,H=2,S=70,T=75,D=20,E=36",
        .allow_tf32 = true, .tolerance = 4e-3);
}

TEST_EACH(older_gpus_and_odd_addresses_have_a_form, 4) {
  static const struct {
    const char *gpu, *type, *words;
  } cases[] = {
      {"sm75", "f16", "warps rows"}, {"sm75", "bf16", "plain"}, {"sm75", "f32", "plain"}, {"h100", "f16", "unaligned"}};
  EXPECT(cases[_i].words, attention(cases[_i].type, "", "p = softmax(s)"), "B=1,H=2,S=70,T=75,D=16,E=16",
         .gpu = cases[_i].gpu, .misaligned = _i == 3);
}

TEST_EACH(nothing_is_too_small, 6) {
  static const char *const dims[] = {"B=0,H=2,S=3,T=3,D=8,E=8", "B=1,H=2,S=0,T=3,D=8,E=8", "B=1,H=2,S=3,T=0,D=8,E=8",
                                     "B=1,H=2,S=3,T=3,D=0,E=8", "B=1,H=2,S=3,T=3,D=8,E=0", "B=1,H=1,S=1,T=1,D=1,E=1"};
  TRIAL(attention("f16", "", "p = softmax(s)"), dims[_i]);
}

/* ---- Masks */

static const char *const masks[] = {
    "p = softmax(where(j <= i, s, -inf))",
    "p = softmax(where((j > i) | (i - j >= 70), -inf, s))",
    "p = softmax(s + where((j < 4) | (abs(i - j) < 30), 0.0, -inf))",
    "p = softmax(where(j // 64 == i // 64, tanh(s / 5) * 5 + f32(j - i) * 0.01, -inf))",
    "p = where(j <= i, max(s, 0.0), 0.0) / 64",
};

TEST_EACH(masks_of_indices_leave_tiles_out, 3 * sizeof masks / sizeof *masks) {
  static const char *const words[] = {"warpgroups rows=128 *bounded", "warps rows=64 keys=64 *bounded",
                                      "keys=32x4 *bounded"};
  const char *text = attention("f16", "assume D <= 64; assume E <= 64", masks[_i / 3]);
  trial_result masked = FORCE(words[_i % 3], text, "B=1,H=1,S=330,T=384,D=16,E=16");
  int blocks = _i % 3 == 0 ? 3 : _i % 3 == 1 ? 6 : 21;
  ck_assert_int_lt(masked.loaded[1], blocks * 384 * 16 * 9 / 10);
}

TEST_EACH(a_mask_may_be_data, 4) {
  static const char *const inputs[] = {"input m: f16[B, 1, 1, T]", "input m: f16[1, H, S, T]",
                                       "input m: bool[B, 1, S, T]", "input m: i64[B, 1, 1, 1]"};
  static const char *const weights[] = {"p = softmax(s + f32(m))", "p = softmax(s + f32(m))",
                                        "p = softmax(where(m | (j == 0), s, -inf))",
                                        "p = softmax(where(j <= i + m, s, -inf))"};
  const char *text = attention("f16", inputs[_i], weights[_i]);
  FORCE("warpgroups", text, "B=2,H=2,S=70,T=140,D=16,E=16");
  FORCE("warps", text, "B=2,H=2,S=70,T=141,D=16,E=16");
}

static void pad_the_keys(cli_tensors inputs) {
  for (int64_t key = 0; key < inputs.items[3].count; key++) inputs.items[3].data[key] = (char)(key < 200 || key == 500);
}

TEST_EACH(a_mask_of_keys_leaves_tiles_out, 6) {
  static const char *const weights[] = {"p = softmax(where(m, s, -inf))",
                                        "p = softmax(s + where(m & (i >= 0), 0.0, -inf))",
                                        "p = softmax(s + log(f32(m)))"};
  const char *text = attention("f16", "input m: bool[B, 1, 1, T]", weights[_i / 2]);
  trial_result result = FORCE(_i % 2 ? "warpgroups rows=128 *bounded index" : "warps rows=64 *bounded index", text,
                              "B=1,H=1,S=20,T=901,D=16,E=16", .edit = pad_the_keys);
  ck_assert_int_eq(result.loaded[1], (_i % 2 ? 384 : 320) * 16);
}

TEST_EACH(few_blocks_take_their_keys_in_pieces, 4) {
  const char *text = attention("f16", "", _i / 2 ? "p = softmax(s)" : "p = softmax(where(abs(j - i) < 200, s, -inf))");
  trial_result result =
      FORCE(_i % 2 ? "warpgroups *split" : "warps rows=64 *split", text, "B=1,H=2,S=70,T=1100,D=16,E=24");
  ck_assert_int_eq(result.launches, 2);
}

/* The first queries come before all keys. */
TEST_EACH(a_wholly_masked_row_is_as_written, 10) {
  static const char *const weights[] = {
      "p = softmax(where(j <= i, s, -inf))", "p = softmax(where(j <= i, s, -1e30))",
      "p = softmax(s + where(j <= i, 0.0, -3.4028234e38))",
      "w = softmax(where(j <= i, s, -inf)); p = where(isnan(w), 0.0, w)",
      "m = where(j <= i, s, -inf); p = where(max(m, axes=[3], keep=true) == -inf, 0.0, softmax(m))"};
  FORCE(_i % 2 ? "warpgroups rows=128" : "keys=32x4", attention("bf16", "", weights[_i / 2]),
        "B=1,H=1,S=270,T=130,D=16,E=16");
}

TEST(a_position_that_wraps_is_not_bounded) {
  trial_result result =
      TRIAL(attention("f16", "", "p = softmax(where((j * 288230376151711744 >= i) | (j == 0), s, -inf))"),
            "B=1,H=1,S=70,T=200,D=16,E=16");
  ck_assert(!variants_say(result.variants, "bounded"));
}

/* ---- Other work in a row */

TEST_EACH(weights_may_be_scaled_and_have_a_sink, 4) {
  static const char *const weights[] = {
      "p = softmax(s) * f32(m) / 0.9",
      "z = mean(f32(m), axes=[3], keep=true); c = max(max(s, axes=[3], keep=true), z); e = exp(s - c)\n"
      "p = e / (sum(e, axes=[3], keep=true) + exp(z - c))"};
  FORCE(_i % 2 ? "warpgroups" : "keys=32x4", attention("bf16", "input m: f16[B, H, S, T]", weights[_i / 2]),
        "B=1,H=2,S=70,T=75,D=16,E=16");
}

TEST_EACH(factors_keep_the_weights_within_f16, 3) {
  static const char *const weights[] = {"p = softmax(s) * f32(m) / 0.9", "p = where(row, softmax(s), 0.0)",
                                        "p = softmax(s) * (f32(m) + 1) * 1e5 * 1e-5"};
  trial_result result =
      TRIAL(attention("f16", "input m: bool[H, S, T], row: bool[S, 1]", weights[_i]), "B=1,H=2,S=70,T=75,D=16,E=16");
  ck_assert_int_eq(variants_say(result.variants, "chain"), _i < 2);
}

TEST_EACH(any_scale_is_right, 4) {
  static const char *const scales[] = {"-0.5", "0.0", "300.0", "f32(D) ** -0.5"};
  char weights[128];
  snprintf(weights, sizeof weights, "p = softmax(where(j <= i, s * (%s), -inf))", scales[_i]);
  TRIAL(attention("bf16", "", weights), "B=1,H=1,S=70,T=140,D=16,E=16");
}

TEST(what_is_not_finite_spreads_as_written) {
  FORCE("warpgroups", attention("f16", "input m: f32[S, 1]", "p = softmax(s + m)"), "B=1,H=1,S=70,T=1,D=8,E=8",
        .specials = true);
}

/* ---- Layouts */

static const char shared_heads[] =
    "input q: f16[B, S, 6 * 16], k: f16[B, 2, T, 16], v: f16[B, 2, T, 16]\n"
    "keys = reshape(broadcast(reshape(k, [B, 2, 1, T, 16]), [B, 2, 3, T, 16]), [B, 6, T, 16])\n"
    "values = reshape(broadcast(reshape(v, [B, 2, 1, T, 16]), [B, 2, 3, T, 16]), [B, 6, T, 16])\n"
    "queries = transpose(reshape(q, [B, S, 6, 16]), [0, 2, 1, 3]) * 0.5\n"
    "s = matmul(queries, transpose(keys, [0, 1, 3, 2]) / 2)\n" POSITIONS
    "p = softmax(where(j <= i, f32(s) + f32(reshape(iota(6), [6, 1, 1]) * (j - i)) * 0.001, -inf))\n"
    "output y = reshape(transpose(matmul(f16(p), values), [0, 2, 1, 3]), [B, S, 6 * 16])";

TEST(heads_are_split_repeated_and_joined_with_no_copy) {
  ck_assert_int_eq(FORCE("warpgroups", shared_heads, "B=2,S=70,T=70").launches, 1);
}

TEST(heads_that_share_keys_load_them_once) {
  trial_result result = EXPECT("folded", shared_heads, "B=2,S=2,T=50");
  ck_assert_int_eq(result.loaded[1], 2 * 2 * 50 * 16);
  FORCE("rows=64 *folded", shared_heads, "B=2,S=30,T=150");
}

TEST(the_attention_op_is_a_chain_with_fewer_key_heads_too) {
  trial_result result = EXPECT("folded",
                               "input q: f16[B, 6, S, 16], k: f16[B, 2, T, 16], v: f16[B, 2, T, 24]\n"
                               "output y = attention(q, k, v, causal=true)",
                               "B=2,S=5,T=50");
  ck_assert_int_eq(result.launches, 1);
}

TEST(few_queries_split_their_keys) {
  trial_result result = TRIAL(shared_heads, "B=1,S=1,T=6000");
  ck_assert_int_eq(result.launches, 2);
  ck_assert_int_eq(result.loaded[1], 2 * 6000 * 16);
}

TEST(matrices_that_lie_by_columns_are_turned_first) {
  TRIAL("input q: f16[B, 16, S], k: f16[B, 16, S], v: f16[B, 16, S]\n"
        "p = softmax(matmul(transpose(q, [0, 2, 1]), k) / 4)\n"
        "output y = transpose(matmul(p, transpose(v, [0, 2, 1])), [0, 2, 1])",
        "B=2,S=70");
}
