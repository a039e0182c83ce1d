/* Outputs that lie in the memory of inputs. */
#include "rig.h"

#include "runtime/call.h"

enum { MOST_PLACES = 7 };

/* The answers for each output and each input, as in "10 01". */
static void assert_reuses(const char *text, const char *expected) {
  rig r = rig_open(text, OFFLINE, &by_cublas);
  char answers[MOST_TENSORS * (MOST_TENSORS + 1)], *next = answers;
  for (int output = 0; output < df_graph_output_count(r.graph); output++) {
    for (int input = 0; input < df_graph_input_count(r.graph); input++)
      *next++ = df_executable_may_reuse(r.executable, output, input) ? '1' : '0';
    *next++ = ' ';
  }
  next[-1] = 0;
  ck_assert_msg(!strcmp(answers, expected), "%s for %s", answers, text);
  ck_assert(!df_executable_may_reuse(r.executable, -1, 0) && !df_executable_may_reuse(r.executable, 0, MOST_TENSORS));
  rig_close(&r);
}

TEST(an_output_may_reuse_only_what_is_read_in_time) {
  assert_reuses("input a: f32[M, N]; input b: f32[N]; output y = a + b", "10");
  assert_reuses("input a: f32[N, N]; output y = a + transpose(a)", "0");
  assert_reuses("input a: f32[N]; output y = a + a[::-1]", "0");
  assert_reuses("input a: f16[N]; output y = f32(a)", "0");
  assert_reuses("input a: f32[N] strides [s]; output y = -a", "0");
  assert_reuses("input a: f32[N] strides [s]; y = -a; output y strides [s]", "1");
  assert_reuses("input a: f32[N]; input b: f32[N]; output y = b + 1, z = a + 1", "11 11");
  assert_reuses("input a: f32[M, N]; output y = softmax(a)", "1");
  assert_reuses("input a: f32[M, N]; input w: f32[N, N]; output y = a @ w", "00");
  assert_reuses("input a: f32[M, N]; input w: f32[N, N]; output y = transpose(exp(a @ w))", "11");
  /* Each thread reads the count, and one writes it. */
  assert_reuses("input t: f32[]; input a: f32[N]; output u = t + 1, y = a * t", "00 01");
  assert_reuses("input t: f32[]; input a: f32[N]; output u = t + 1, y = a * 2", "10 01");
  /* A long row is loaded again after the sum is stored. */
  assert_reuses("input a: f32[M, N]; input b: f32[M, N]; s = a + b; output s, y = softmax(s)", "00 11");
}

static const struct {
  const char *text, *dims;
} in_place[] = {
    {"input p: f32[N]; input m: f32[N]; input g: f32[N]; input t: f32[]; n = m * 0.5 + g; output q = p - n, n",
     "N=1001"},
    {"input a: f16[N]; input b: f16[N]; output y = b + 1, z = a * 2", "N=2000"},
    {"input a: f32[M, N]; input b: f32[N, M]; output y = a + transpose(b)", "M=70,N=66"},
    {"input a: f32[M, N]; input w: f32[N]; output y = softmax(a) * w", "M=3,N=3001"},
    {"input a: f32[M, N]; output y = a - mean(a, axis=0, keep=true)", "M=700,N=12"},
    {"input s: f32[M]; input a: f32[M, N]; output y = s * 0.5 + sum(a, axis=1)", "M=5,N=3000"},
    {"input a: f32[M, N]; output y = cumsum(a, axis=1)", "M=2,N=5000"},
};

/* Each output takes the place of the input that has its number. The candidates are spread over the ranking. */
TEST_EACH(a_run_in_place_gives_the_same_bits, DF_COUNT(in_place)) {
  for (unsigned place = 0; place < MOST_PLACES; place++) {
    rig r = rig_open(in_place[_i].text, emulator_ordinal("small"), NULL);
    for (int step = 0; step < r.plan->step_count; step++) r.executable->steps[step].place = place * place;
    tensors apart;
    tensors_make(&r, in_place[_i].dims, 0, &apart);
    tensors_run(&r, &apart, NULL);
    double expected = tensors_digest(&r, &apart, NULL);
    tensors together = apart;
    for (int i = 0; i < together.output_count; i++) together.outputs[i].data = together.inputs[i].data;
    tensors_run(&r, &together, NULL);
    ASSERT_CLEAR(&r);
    ck_assert_msg(tensors_digest(&r, &together, NULL) == expected, "place %u", place * place);
    tensors_free(&r, &apart);
    rig_close(&r);
  }
}

TEST(reuse_that_is_not_proved_is_refused_but_on_the_cpu) {
  const char *text = "input a: f32[N, N]; output y = transpose(a), z = a + transpose(a)";
  for (int ordinal = DF_CPU; ordinal <= 0; ordinal++) {
    rig r = rig_open(text, ordinal, NULL);
    double expected = rig_digest(&r, "N=5", NULL);
    tensors apart;
    tensors_make(&r, "N=5", 0, &apart);
    tensors together = apart;
    together.outputs[0].data = together.inputs[0].data;
    tensors_run(&r, &together, NULL);
    if (ordinal == DF_CPU)
      ck_assert(tensors_digest(&r, &together, NULL) == expected);
    else
      ASSERT_FAILED(&r, DF_ERROR_ARGUMENT, "output \"y\" overlaps input \"a\", which may still be read");
    tensors_free(&r, &apart);
    rig_close(&r);
  }
}

TEST(reuse_is_held_against_every_input_at_that_address) {
  rig r = rig_open("input a: f32[N, N]; input b: f32[N, N]; output y = a + transpose(b)", 0, NULL);
  tensors apart;
  tensors_make(&r, "N=5", 0, &apart);
  tensors together = apart;
  together.outputs[0].data = together.inputs[1].data = together.inputs[0].data;
  tensors_run(&r, &together, NULL);
  ASSERT_FAILED(&r, DF_ERROR_ARGUMENT, "output \"y\" overlaps input \"b\"");
  tensors_free(&r, &apart);
  rig_close(&r);
}

static const char cache[] = "input past: f32[2, P, 4] strides [40, 4, 1]; input x: f32[2, L, 4]; input w: f32[4, 4]\n"
                            "present = concat([past, x @ w + 1], axis=1)\n"
                            "output present strides [40, 4, 1]; output y = sum(present, axis=1)";

TEST_EACH(a_cache_at_its_own_address_is_not_copied, 3) {
  const char *dims = (const char *[]){"P=7,L=1", "P=1,L=9", "P=5,L=0"}[_i];
  rig r = rig_open(cache, 0, NULL), cpu = rig_open(cache, DF_CPU, NULL);
  ck_assert(df_executable_may_reuse(r.executable, 0, 0) && !df_executable_may_reuse(r.executable, 0, 1));
  ck_assert(rig_digest(&r, dims, NULL) == rig_digest(&cpu, dims, NULL));
  tensors t;
  tensors_make(&r, dims, 0, &t);
  void *past = t.inputs[0].data;
  t.inputs[0].data = t.outputs[0].data;
  tensors on_cpu;
  tensors_make(&cpu, dims, 0, &on_cpu);
  void *past_on_cpu = on_cpu.inputs[0].data;
  on_cpu.inputs[0].data = on_cpu.outputs[0].data;
  ck_assert(!tensors_run(&r, &t, NULL) && !tensors_run(&cpu, &on_cpu, NULL));
  ck_assert(tensors_digest(&r, &t, NULL) == tensors_digest(&cpu, &on_cpu, NULL));
  int64_t added = t.inputs[1].shape[1];
  ck_assert_int_eq(emulator_traffic_at(t.outputs[0].data).stored_bytes, 2 * added * 4 * sizeof(float));
  int commands = df_call_choose(r.call, t.output_count, t.outputs);
  ck_assert_int_eq(df_call_choose(r.call, 0, NULL), commands + 1);
  t.inputs[0].data = past;
  on_cpu.inputs[0].data = past_on_cpu;
  tensors_free(&r, &t);
  tensors_free(&cpu, &on_cpu);
  close_both(&r, &cpu);
}
