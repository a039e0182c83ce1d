/* Products of few rows, as reductions. */
#include "expect.h"

#include "base/env.h"

#define GATED                                                                                                          \
  "h = f16(f32(x) * rsqrt(mean(f32(x) * f32(x), axes=[-1], keep=true) + 1e-6)) * gain\n"                               \
  "output y = x + (silu(h @ G) * (h @ U)) @ D"

static const char gated[] =
    "input x: f16[T, 64], gain: f16[64], G: f16[64, 96], U: f16[64, 96], D: f16[96, 64]\n" GATED;
static const char gated_by_column[] =
    "input x: f16[T, 64], gain: f16[64], g: f16[96, 64], u: f16[96, 64], d: f16[64, 96]\n"
    "G = transpose(g); U = transpose(u); D = transpose(d)\n" GATED;

TEST_EACH(a_gated_layer_is_two_kernels_that_read_each_weight_once, 6) {
  const char *dims = (const char *[]){"T=1", "T=2", "T=4"}[_i / 2];
  trial_result result = TRIAL(_i % 2 ? gated_by_column : gated, dims, .gpu = "few");
  ck_assert_msg(result.launches == 2 && !strstr(result.variants, "matmul"), "%s", result.variants);
  for (int weight = 2; weight < 5 && _i < 2; weight++) ck_assert_int_eq(result.loaded[weight], 64 * 96);
}

TEST_EACH(each_way_of_holding_and_cutting_a_sum, 8) {
  static const char *const ways[] = {"registers block", "registers cluster", "rounds block", "rounds cluster"};
  const char *text = _i % 2 ? "input x: f32[T, 8192], w: f32[4, 8192]; output y = layer_norm(x) @ transpose(w)"
                            : "input x: f32[T, 1024], w: f32[1024, 8]; output y = layer_norm(x) @ w";
  FORCE(ways[_i / 2], text, "T=2", .gpu = "small");
}

TEST(a_long_sum_is_cut_without_clusters) {
  FORCE("rounds pieces*collect", "input x: f32[T, 1500], w: f32[1500, 36], b: f32[36]; output y = exp(x @ w / 99 + b)",
        "T=2", .gpu = "small75");
}

TEST_EACH(odd_sizes_and_addresses, 4) {
  const char *text = _i % 2 ? "input x: bf16[T, K], w: bf16[N, K]; output y = rms_norm(x) @ transpose(w)"
                            : "input x: bf16[T, K], w: bf16[K, N]; output y = rms_norm(x) @ w";
  EXPECT("few rows", text, _i / 2 ? "T=2,K=37,N=51" : "T=1,K=40,N=24", .misaligned = _i < 2, .specials = _i == 3);
}

/* The last has an odd address, so that its loads cannot go into the registers of the others. */
TEST_EACH(siblings_of_unequal_widths_are_one_kernel, 3) {
  const char *text = _i == 1 ? "input x: f16[T, 32], q: f16[48, 32], k: f16[16, 32], v: f16[16, 32]; h = rms_norm(x)\n"
                               "output a = h @ transpose(q), b = h @ transpose(k), c = exp(h @ transpose(v) / 9)"
                             : "input x: f16[T, 32], q: f16[32, 48], k: f16[32, 16], v: f16[32, 16]; h = rms_norm(x)\n"
                               "output a = h @ q, b = h @ k, c = exp(h @ v / 9)";
  trial_result result = TRIAL(text, "T=1", .misaligned = _i == 2);
  ck_assert_msg(result.launches == 1, "%s", result.variants);
  ck_assert(_i == 2 || (result.loaded[1] == 48 * 32 && result.loaded[2] == 16 * 32 && result.loaded[3] == 16 * 32));
}

TEST(a_norm_that_is_needed_anyway_is_done_once) {
  trial_result result = TRIAL("input x: f32[T, 32], w: f32[32, 32]; h = layer_norm(x); output y = h + h @ w", "T=1");
  ck_assert(result.launches == 2 && result.loaded[0] <= 3 * 32); /* at most once for each pass */
}

#define NIBBLES "and(shr(b, u8(iota(2)) * 4), 15)"

/* Scales are powers of two, and the rows small whole numbers, so that the sums are exact. */
static const struct {
  const char *text, *access;
  int bytes;
} packed[] = {
    {"input b: u8[16, 4, 16, 1], s: u8[16, 4, 1]; c = f32(reshape(" NIBBLES ", [16, 4, 32])) - 8\n"
     "w = transpose(reshape(c * SCALE, [16, 128]))",
     "pairs", 1024},
    {"input b: u8[16, 4, 16, 1], s: u8[16, 4, 1], z: u8[16, 4, 1]; c = i32(reshape(" NIBBLES
     ", [16, 4, 32])) - i32(z)\n"
     "w = transpose(reshape(f32(c) * SCALE, [16, 128]))",
     "pairs", 1024},
    {"input b: u8[2048, 1], s: u8[4, 1, 32]; c = reshape(xor(i8(" NIBBLES "), 8) + -8, [4, 32, 32])\n"
     "w = reshape(f32(i32(c)) * SCALE, [128, 32])",
     "pairs", 2048},
    {"input b: i8[128, 32], s: u8[32], z: i8[32]; w = f32(i32(b + b) - i32(z)) * SCALE", "vector", 4096},
    {"input b: u8[128, 32], s: u8[32]; w = f32(i8(b) + 100) * SCALE", "vector", 4096},
};

TEST_EACH(packed_weights_are_unpacked_as_they_are_read, 2 * DF_COUNT(packed)) {
  const char *text = packed[_i / 2].text, *scale = strstr(text, "SCALE");
  char whole[1024];
  snprintf(whole, sizeof whole, "%.*sf32(s %% 4 + 1)%s\ninput x: u8[T, 128]; output y = f32(x %% 3) @ w",
           (int)(scale - text), text, scale + strlen("SCALE"));
  trial_result result =
      EXPECT(packed[_i / 2].access, whole, _i % 2 ? "T=2" : "T=1", .exact = true, .integer_limit = 128);
  ck_assert_msg(result.launches == 2 && (_i % 2 || result.loaded[0] == packed[_i / 2].bytes), "%s", result.variants);
}

TEST(weights_that_exceed_the_cache_are_loaded_a_round_ahead) {
  const char *text = "input x: f32[T, 2048], b: i8[2048, 256]; output y = x @ (f32(b) * 0.5)";
  FORCE("rounds*ahead", text, "T=1", .gpu = "small");
}

TEST(a_root_mean_square_in_half_precision_shares_the_pass_of_its_product) {
  trial_result result = TRIAL("input x: f16[T, 64], w: f16[64, 8]; output y = rms_norm(x) @ w", "T=1");
  ck_assert_msg(result.launches == 1 && result.loaded[0] == 64, "%s", result.variants);
}

TEST_EACH(one_exchange_goes_to_the_first_block_of_a_cluster, 4) {
  static const char *const texts[] = {
      "input x: f16[T, 512], g: f16[512, 72], u: f16[512, 72]; h = rms_norm(x); output y = silu(h @ g) * (h @ u)",
      "input x: f16[T, 512], w: f16[512, 72]; output y = rms_norm(x) @ w",
      "input x: f32[T, 512], w: f32[512, 37]; output y = x @ w",
      "input x: f32[T, 4096], w: f32[3, 4096]; output y = x @ transpose(w)"};
  FORCE("cluster", texts[_i], "T=1", .gpu = "small");
}

/* Work on constants is folded, so these weights are constants to a product. There are six kernels, so that they start
 * early. On this GPU 420 KB of weights take too many registers, and 110 KB a pace. The widths leave the last block, and
 * the last slot, partly empty. */
TEST_EACH(constant_weights_arrive_at_a_pace_in_registers_or_shared_memory, 4) {
  char text[1024];
  const char *turn = _i % 2 ? "transpose" : "";
  snprintf(
      text, sizeof text,
      "input x: f16[T, 328]; n = f16(sin(f32(iota(351 * 1024) * 7919 %% 1009)) / 16)\n"
      "G = %s(reshape(n[:%d], [%d, %d])); D = %s(reshape(n[-%d:], [%d, %d])); U = G * G\n"
      "h = rms_norm(x); a = x + (silu(h @ G) * (h @ U)) @ D; i = rms_norm(a); b = a + (silu(i @ G) * (i @ U)) @ D\n"
      "j = rms_norm(b); output y = b + (silu(j @ G) * (j @ U)) @ D",
      turn, 328 * 360, _i % 2 ? 360 : 328, _i % 2 ? 328 : 360, turn, 328 * 360, _i % 2 ? 328 : 360, _i % 2 ? 360 : 328);
  trial_result result = TRIAL(text, _i / 2 ? "T=2" : "T=1", .gpu = "few");
  ck_assert_msg(_i / 2 || (strstr(result.variants, "parked pace") && strstr(result.variants, "8 pace")), "%s",
                result.variants);
}

/* Six kernels start early, and the emulator refuses any access before the wait but a load of a constant. */
TEST(biases_and_tables_are_loaded_while_earlier_kernels_run) {
  const char *text = "input x: f16[T, 32]; n = f16(sin(f32(iota(1024) * 7919 % 1009)) / 8)\n"
                     "w = reshape(n, [32, 32]); b = f16(sin(f32(iota(32) * 7919 % 1009)) / 8)\n"
                     "p = x @ w + b; q = (p + p[:, ::-1] * b) @ w + b; r = (q + q[:, ::-1] * b) @ w + b\n"
                     "output y = (r + r[:, ::-1] * b) @ w";
  ck_assert_int_eq(EXPECT("few rows: map", text, "T=1").launches, 8);
}

TEST_EACH(all_the_outputs_of_a_pack_share_their_norm, 3) {
  FORCE(_i == 2 ? "outer rounds pieces*collect" : "outer",
        "input x: f16[T, 1500], w: f16[1500, N]; output y = rms_norm(x) @ w", _i ? "T=1,N=40" : "T=1,N=37",
        .gpu = "small75", .misaligned = !_i);
}
