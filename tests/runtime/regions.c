/* New sizes: what a call remembers of earlier ones, and what equal layers share, never shows in its commands. */
#include "rig.h"

#include "runtime/call.h"
#include "support/draw.h"

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

/* Three equal layers, each of a softmax, a transposing map and a product. */
static const char layers[] = "input x: f32[M, N]; input a: f32[N, M]; input b: f32[N, M]; input c: f32[N, M]\n"
                             "input w: f32[N, N]\n"
                             "p = softmax(x @ w) @ w; q = (p + transpose(a)) @ w\n"
                             "r = softmax(q) @ w; s = (r + transpose(b)) @ w\n"
                             "t = softmax(s) @ w; y = (t + transpose(c)) @ w; output y";

static uint64_t mix(uint64_t hash, int64_t number) { return (hash ^ (uint64_t)number) * 0x100000001b3; }

static uint64_t hash_commands(const rig *r, int count) {
  uint64_t hash = df_call_workspace_bytes(r->call);
  ASSERT_CLEAR(r);
  for (int i = 0; i < count; i++) {
    const df_command *command = df_call_command(r->call, i);
    hash = mix(mix(mix(mix(hash, command->step), command->blocks), command->threads), command->shared_bytes);
    for (const char *letter = command->variant; letter && *letter; letter++) hash = mix(hash, *letter);
    for (const df_operand *it = command->operands; it < command->operands + command->operand_count; it++)
      hash = mix(mix(mix(hash, it->region), it->index), it->offset);
    if (command->product) hash = mix(mix(mix(hash, command->product->m), command->product->n), command->product->k);
  }
  return hash;
}

static int choose_at(const rig *r, int64_t rows, int64_t columns) {
  df_call_set_symbol(r->call, "M", rows);
  df_call_set_symbol(r->call, "N", columns);
  df_call_bind_symbols(r->call);
  return df_call_choose(r->call, 0, NULL);
}

static void part_twins(const rig *r) {
  for (int step = 0; step < r->plan->step_count; step++) r->executable->steps[step].twin = step;
}

TEST(the_commands_are_those_of_a_new_call_that_shares_nothing) {
  rig used = rig_open(layers, OFFLINE, NULL), apart = rig_open(layers, OFFLINE, NULL);
  int twins = 0;
  for (int step = 0; step < used.plan->step_count; step++) twins += used.executable->steps[step].twin != step;
  ck_assert_int_ge(twins, 10);
  part_twins(&apart);
  uint64_t state = 1;
  for (int i = 0; i < 150; i++) {
    int64_t rows = 40 + below(&state, 16), columns = below(&state, i % 2 ? 200 : 20);
    rig fresh = rig_share(&apart);
    ck_assert_msg(hash_commands(&used, choose_at(&used, rows, columns)) ==
                      hash_commands(&fresh, choose_at(&fresh, rows, columns)),
                  "%lld by %lld", (long long)rows, (long long)columns);
    rig_close(&fresh);
  }
  rig_close(&used);
  rig_close(&apart);
}

TEST(a_layer_with_a_misaligned_tensor_does_not_take_its_twins_kernel) {
  rig r = rig_open("input a: f32[N]; input b: f32[N]; input w: f32[N, N]\n"
                   "y = (exp(a) @ w) @ w; z = (exp(b) @ w) @ w; output y, z",
                   0, NULL);
  tensors aligned, skewed;
  tensors_make(&r, "N=32", 0, &aligned);
  tensors_make(&r, "N=32", 4, &skewed);
  tensors_run(&r, &aligned, NULL);
  double expected = tensors_digest(&r, &aligned, NULL);
  tensors mixed = aligned;
  mixed.inputs[1] = skewed.inputs[1];
  tensors_run(&r, &mixed, NULL);
  ck_assert_double_eq(tensors_digest(&r, &mixed, NULL), expected);
  ASSERT_CLEAR(&r);
  tensors_free(&r, &aligned);
  tensors_free(&r, &skewed);
  rig_close(&r);
}

static const struct {
  const char *text;
  bool slides;
} sliding[] = {
    {"input x: f16[3, P + 2, 16]; output y = x[:, P:] * 2", true},
    {"input x: f32[3, 2, 16] strides [32 * P, 16, 1]; output y = sum(x, axis=1)", true},
    {"input x: f32[P + 2, 16]; output y = x[P:] + f32(iota(P + 2)[P:, None])", true},
    {"input x: f32[B, 2, P + 3, 16]; assume B == 3; output y = sum(x[:, :, P:], axis=2)", true},
    /* The axes join at one value of P, and change places at it: first at a value that others would slide from. */
    {"input x: f32[2, 4096] strides [16 * P, 1]; output y = -x", false},
    {"input x: f32[2, 2, 16] strides [16 * P, 4088, 1]; output y = -x", false},
    /* The alignment changes; the size is not linear; the symbol is compared. */
    {"input x: f32[P + 8]; output y = x[P:] * 2", false},
    {"input x: f32[P * P + 1, 16]; output y = x[P * P:] * 2", false},
    {"input x: f32[P + 2, 16]; output y = concat([x[:P], -x[P:]], axis=0)[1:2]", false},
};

TEST_EACH(a_symbol_that_is_only_in_offsets_slides_one_kernel, DF_COUNT(sliding)) {
  rig r = rig_open(sliding[_i].text, 0, NULL), cpu = rig_open(sliding[_i].text, DF_CPU, NULL);
  static const char *const sizes[] = {"P=0", "P=1", "P=2", "P=77", "P=255", "P=256", "P=257"};
  for (int i = 0; i < DF_COUNT(sizes); i++)
    ck_assert_msg(rig_digest(&r, sizes[i], NULL) == rig_digest(&cpu, sizes[i], NULL), "%s", sizes[i]);
  ASSERT_CLEAR(&r);
  if (sliding[_i].slides) ck_assert(!r.executable->steps[0].variants->older);
  close_both(&r, &cpu);
}

/* The emulator's algorithm for 32 rows does not suit 23. */
TEST(a_product_with_a_bias_takes_the_algorithm_of_a_round_count_of_rows) {
  const char *text = "input x: f32[M, 4]; input w: f32[4, 8]; input b: f32[8]; output y = x @ w + b";
  rig r = rig_open(text, 0, NULL), cpu = rig_open(text, DF_CPU, NULL);
  static const struct {
    const char *dims;
    int asked;
  } cases[] = {{"M=15", 15}, {"M=17", 32}, {"M=23", 23}, {"M=32", 32}, {"M=257", 288}, {"M=2049", 2049}};
  for (int i = 0; i < DF_COUNT(cases); i++) {
    ck_assert(rig_digest(&r, cases[i].dims, NULL) == rig_digest(&cpu, cases[i].dims, NULL));
    ck_assert_int_eq(emulator_last_asked_rows, cases[i].asked);
  }
  int products = emulator_calls("cublasLtMatmul"), choices = emulator_calls("cublasLtMatmulAlgoGetHeuristic");
  ck_assert_int_eq(df_call_prepare_range(r.call, 1, &(df_size_range){"M", 40, 59}, NULL, NULL), DF_OK);
  ck_assert(emulator_calls("cublasLtMatmulAlgoGetHeuristic") == choices + 20 &&
            emulator_calls("cublasLtMatmul") == products + 20);
  close_both(&r, &cpu);
}

static size_t live_bytes, most_bytes;

static void *allocate(void *user, size_t bytes) {
  (void)user;
  void *memory = malloc(bytes);
  live_bytes += malloc_usable_size(memory);
  if (live_bytes > most_bytes) most_bytes = live_bytes;
  return memory;
}

static void release(void *user, void *memory) {
  (void)user;
  live_bytes -= malloc_usable_size(memory);
  free(memory);
}

TEST(memory_stays_flat_over_sizes_that_never_recur) {
  rig r = {.context = df_context_new(&(df_allocator){sizeof(df_allocator), allocate, release, NULL})};
  r.graph = df_graph_parse(r.context, "input x: f32[M, N]; y = x + x; output y", NULL);
  rig_complete(&r, OFFLINE, NULL);
  size_t early = 0;
  for (int i = 0; i < 30000; i++) {
    if (i == 10000) early = most_bytes;
    if (choose_at(&r, 1 + i % 100, 1 + i / 100) != 1) ck_abort_msg("%s", df_context_message(r.context));
  }
  ck_assert_uint_le(most_bytes, early + early / 10);
  rig_close(&r);
}
