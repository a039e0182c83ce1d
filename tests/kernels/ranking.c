/* What a person can see of a choice, and what holds for any choice. */
#include "kernels/expect.h"

#include "base/context.h"
#include "runtime/executable.h"
#include "support/scarce.h"

#include <dimfuse/dimfuse.h>

#include <stdlib.h>

typedef struct offline {
  df_context *context;
  df_executable *executable;
  df_call *call;
} offline;

static const char softmax[] = "input x: f32[M, N]; y = softmax(x); output y";

/* A failure stays in the context. */
static offline bind_offline(df_context *context, const char *text, int64_t rows, int64_t columns) {
  df_graph *graph = df_graph_parse(context, text, NULL);
  df_plan *plan = df_plan_new(graph, NULL);
  df_device *device = df_device_new_offline(context, 90, 0);
  offline it = {context, df_executable_new(plan, device, NULL), NULL};
  it.call = df_call_new(context, it.executable);
  df_call_set_symbol(it.call, "M", rows);
  df_call_set_symbol(it.call, "N", columns);
  df_call_bind_symbols(it.call);
  df_device_free(device);
  df_plan_free(plan);
  df_graph_free(graph);
  return it;
}

static void close_offline(offline *it) {
  df_call_free(it->call);
  df_executable_free(it->executable);
  df_context_free(it->context);
}

static void assert_says(const char *text, const char *words) {
  ck_assert_msg(text && variants_say(text, words), "expected '%s' in: %.3000s", words, text ? text : "nothing");
}

TEST(a_family_prints_its_tensors_routes_and_programs) {
  offline it = bind_offline(df_context_new(NULL), softmax, 1, 1);
  df_text text = {.env = &it.context->env};
  df_family_print(&text, it.executable->steps[0].family);
  assert_says(text.bytes, "tensor0: * f32*\ntensor1: ");
  assert_says(text.bytes, "route as written: program0\n");
  assert_says(text.bytes, "route with one-pass states: program1\n");
  assert_says(text.bytes,
              "program0: rows %*= f32 load tensor0 %*by row and column\n*reduce max*reduce sum*store tensor1");
  assert_says(text.bytes, "program1: *reduce exponentials*about");
  df_text_free(&text);
  close_offline(&it);
}

TEST(a_ranking_starts_with_the_choice_and_its_times_rise) {
  offline it = bind_offline(df_context_new(NULL), softmax, 4096, 1000);
  ck_assert_int_gt(df_call_choose(it.call, 0, NULL), 0);
  char *ranking = df_call_explain(it.call, 0, 5), *rest = ranking;
  assert_says(strsep(&rest, "\n"), "nest ?4096 kept, 1000 reduced?, * candidates");
  double last = 0;
  for (int place = 0; place < 5; place++) {
    const char *line = strsep(&rest, "\n");
    assert_says(line, place ? " us  * blocks*bound by " : df_call_command(it.call, 0)->variant);
    ck_assert_double_ge(strtod(line, NULL), last);
    last = strtod(line, NULL);
  }
  ck_assert_ptr_null(strstr(rest, " us "));
  assert_says(rest, "map declines: ");
  df_string_free(it.context, ranking);
  close_offline(&it);
}

TEST(the_nest_has_the_fewest_axes_that_describe_the_call) {
  const char *text = "input x: f32[M, 2, 3, N]; y = sum(reshape(x, [2 * M, 3 * N]), axes=[0]); output y";
  offline it = bind_offline(df_context_new(NULL), text, 50, 7);
  char *ranking = df_call_explain(it.call, 0, 0);
  assert_says(ranking, "nest ?100 reduced, 21 kept?, ");
  df_string_free(it.context, ranking);
  close_offline(&it);
}

TEST(only_a_fused_step_has_a_ranking) {
  offline it = bind_offline(df_context_new(NULL), "input x: f32[M, N]; y = exp(x @ transpose(x)); output y", 0, 4);
  for (int step = -1; step <= 2; step++) {
    char *ranking = df_call_explain(it.call, step, 5);
    ck_assert_pstr_eq(ranking, step == 1 ? "nothing to do\n" : NULL);
    ck_assert_int_eq(df_context_status(it.context), step == 1 ? DF_OK : DF_ERROR_ARGUMENT);
    df_string_free(it.context, ranking);
    df_context_clear(it.context);
  }
  close_offline(&it);
}

/* ---- Each allocation fails in turn */

/* Between them their rankings have every schedule and route. */
static const struct {
  const char *text;
  int64_t rows, columns;
} subjects[] = {
    {softmax, 3, 100001},
    {"input x: f16[M, N]; y = transpose(layer_norm(x)); output y", 5000, 49},
    {"input x: f32[M, N]; y = x - mean(x, axes=[1], keep=true); s = sum(y * y, axes=[0]); output y, s", 900, 5},
    {"input x: f32[M, N]; y = transpose(cumsum(x, axis=1)); output y", 70, 9000},
};

/* A hash of the ranking and of the first kernel's text. */
static uint64_t choose_and_emit(const offline *it) {
  char *texts[] = {df_call_explain(it->call, 0, 4), NULL};
  if (df_call_choose(it->call, 0, NULL) > 0) texts[1] = df_call_source(it->call, 0);
  uint64_t hash = 0;
  for (int i = 0; i < DF_COUNT(texts); i++) {
    for (const char *letter = texts[i]; letter && *letter; letter++) hash = hash * 31 + (uint64_t)*letter;
    df_string_free(it->context, texts[i]);
  }
  return hash;
}

TEST_EACH(memory_runs_out_in_lowering_choosing_and_emitting, 4) {
  uint64_t expected = 0;
  int nth = 0;
  for (bool came = true; came; nth++) {
    df_context *context = scarce_context();
    scarce.countdown = nth;
    offline it = bind_offline(context, subjects[_i].text, subjects[_i].rows, subjects[_i].columns);
    bool was_bound = df_context_status(context) == DF_OK;
    uint64_t hash = choose_and_emit(&it);
    came = scarce.countdown <= 0;
    scarce.countdown = 0;
    ck_assert_msg(df_context_status(context) == (nth && came ? DF_ERROR_MEMORY : DF_OK), "allocation %d: %s", nth,
                  df_context_message(context));
    df_context_clear(context);
    if (!nth) expected = hash;
    if (was_bound) ck_assert_msg(choose_and_emit(&it) == expected, "another choice after allocation %d failed", nth);
    close_offline(&it);
    ck_assert_msg(scarce.live == 0, "a leak when allocation %d fails", nth);
  }
  ck_assert_int_gt(nth, 20);
}

/* ---- Any choice */

/* The workspace is laid out before any address is known. */
TEST_EACH(a_choice_at_any_alignment_fits_the_scratch_memory_of_the_aligned_one, 4) {
  static const int64_t sizes[] = {1, 3, 8, 49, 256, 1000, 1024, 4099, 32768, 100001, 1 << 21};
  offline it = bind_offline(df_context_new(NULL), subjects[_i].text, 1, 1);
  df_target target = df_step_target(it.executable, 0);
  for (int i = 0; i < DF_COUNT(sizes) * DF_COUNT(sizes); i++) {
    int64_t symbols[] = {sizes[i / DF_COUNT(sizes)], sizes[i % DF_COUNT(sizes)]};
    df_chooser chooser = df_chooser_new(&it.context->env);
    df_chooser_aim(&chooser, symbols);
    const df_choice *aligned = df_choose(&chooser, it.executable->steps[0].family, &target, NULL);
    for (uintptr_t skews = 1; skews < 16; skews++) {
      uintptr_t addresses[] = {skews % 4 * 4, skews / 4 * 4, skews % 3 * 4};
      const df_choice *choice = df_choose(&chooser, it.executable->steps[0].family, &target, addresses);
      ck_assert_msg(choice && choice->scratch_bytes <= aligned->scratch_bytes, "%lld by %lld: %s",
                    (long long)symbols[0], (long long)symbols[1], df_context_message(it.context));
    }
    df_chooser_free(&chooser);
  }
  close_offline(&it);
}

static uint64_t bits_seen;

static void hash_outputs(cli_tensors inputs, cli_tensors outputs) {
  (void)inputs;
  bits_seen = 0;
  for (const cli_tensor *output = outputs.items; output < outputs.items + outputs.count; output++)
    for (size_t i = 0; i < cli_tensor_bytes(output); i++) bits_seen = bits_seen * 31 + (uint64_t)output->data[i];
}

TEST(the_same_call_gives_the_same_bits) {
  const char *text =
      "input x: f32[M, N]; y = layer_norm(x); s = sum(y * x, axes=[0]); c = cumsum(s, axis=0); output y, c";
  trial_result first = TRIAL(text, "M=301,N=203", .gpu = "few", .inspect = hash_outputs);
  uint64_t first_bits = bits_seen;
  ck_assert_str_eq(TRIAL(text, "M=301,N=203", .gpu = "few", .inspect = hash_outputs).variants, first.variants);
  ck_assert_uint_eq(bits_seen, first_bits);
}

TEST(twenty_gradients_are_clipped_by_their_global_norm) {
  enum { GRADIENTS = 20 };
  df_env env;
  df_env_init(&env, NULL);
  df_text text = {.env = &env};
  for (int i = 0; i < GRADIENTS; i++) df_text_printf(&text, "input g%d: f32[N + %d]\n", i, i);
  df_text_put(&text, "scale = min(1 / (sqrt(");
  for (int i = 0; i < GRADIENTS; i++) df_text_printf(&text, "%ssum(g%d * g%d)", i ? " + " : "", i, i);
  df_text_put(&text, ") + 1e-6), 1)\n");
  for (int i = 0; i < GRADIENTS; i++) df_text_printf(&text, "c%d = g%d * scale; output c%d\n", i, i, i);
  TRIAL(text.bytes, "N=30");
  df_text_free(&text);
}
