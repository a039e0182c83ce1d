/* Ranges of sizes that are compiled ahead, and models that are saved with their kernels. */
#include "rig.h"

#include "base/context.h"
#include "runtime/executable.h"
#include "support/scarce.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const char centred[] = "input x: i32[M, N]; y = x - max(x, axes=[1], keep=true); output y";

static int compiles(void) { return emulator_calls("nvrtcCreateProgram"); }

/* ---- Ranges */

static void note_total(void *user, int done, int total) {
  if (done == total) *(int *)user = total;
}

TEST(nothing_compiles_within_a_prepared_range) {
  setenv("DIMFUSE_CACHE", "", 1);
  rig gpu = rig_open(centred, 0, NULL), cpu = rig_open(centred, DF_CPU, NULL);
  int total = 0;
  df_call_set_symbol(gpu.call, "M", 3);
  df_call_prepare_range(gpu.call, 1, &(df_size_range){"N", 20, 70}, note_total, &total);
  ASSERT_CLEAR(&gpu);
  ck_assert(total > 1 && total < 10 && compiles() == total);
  for (int columns = 20; columns <= 70; columns++) {
    char dims[32];
    snprintf(dims, sizeof dims, "N=%d,M=3", columns);
    assert_same_as(&gpu, &cpu, dims);
  }
  ck_assert_int_eq(compiles(), total);
  close_both(&gpu, &cpu);
}

TEST(a_range_too_wide_to_try_in_full_is_sampled) {
  setenv("DIMFUSE_CACHE", "", 1);
  const char *text = "assume N % 4 == 0; input x: i32[M, N]; y = x + x; output y";
  rig gpu = rig_open(text, 0, NULL), cpu = rig_open(text, DF_CPU, NULL);
  df_call_prepare_range(gpu.call, 2, (df_size_range[]){{"M", 1, 1000}, {"N", 1, 5000}}, NULL, NULL);
  int total = compiles();
  assert_same_as(&gpu, &cpu, "M=7,N=1236");
  assert_same_as(&gpu, &cpu, "M=1,N=4");
  ck_assert(total > 0 && compiles() == total);
  close_both(&gpu, &cpu);
}

TEST(a_range_that_gives_no_sizes_is_refused) {
  static const struct {
    df_size_range range;
    df_status status;
    const char *words;
  } cases[] = {{{"Q", 1, 2}, DF_ERROR_ARGUMENT, "no symbol \"Q\""},
               {{NULL, 1, 2}, DF_ERROR_ARGUMENT, "NULL"},
               {{"N", 9, 8}, DF_ERROR_ARGUMENT, "no sizes from 9 to 8"},
               {{"N", -1, 8}, DF_ERROR_ARGUMENT, "0 or more"},
               {{"N", 1, 7}, DF_ERROR_SHAPE, "N % 8 == 0"},
               {{"M", 1, 7}, DF_ERROR_SHAPE, "N needs a value"}};
  rig r = rig_open("assume N % 8 == 0; input x: i32[M, N]; y = x + x; output y", 0, NULL);
  df_call_set_symbol(r.call, "M", 2);
  for (int i = 0; i < DF_COUNT(cases); i++) {
    df_call_prepare_range(r.call, 1, &cases[i].range, NULL, NULL);
    ASSERT_FAILED(&r, cases[i].status, cases[i].words);
  }
  rig_bind_symbols(&r, "N=8");
  ck_assert_int_eq(df_call_input(r.call, 0)->shape[0], 2);
  rig_close(&r);
}

/* ---- Saved models */

static df_status write_file(void *user, const char *bytes, size_t length) {
  return fwrite(bytes, 1, length, user) == length ? DF_OK : DF_ERROR_IO;
}

static df_graph *saved_and_loaded(df_context *context, df_graph *graph, const df_save_options *options) {
  FILE *file = tmpfile();
  char path[32];
  snprintf(path, sizeof path, "/proc/self/fd/%d", fileno(file));
  df_graph_save(graph, options, write_file, file);
  fflush(file);
  df_graph *loaded = df_graph_load(context, path, NULL);
  fclose(file);
  return loaded;
}

static rig rig_saved(const rig *source, int ordinal, const df_save_options *options) {
  setenv("DIMFUSE_CACHE", "", 1);
  rig r = {.context = df_context_new(NULL)};
  r.graph = saved_and_loaded(r.context, source->graph, options);
  ASSERT_CLEAR(source);
  rig_complete(&r, ordinal, NULL);
  ASSERT_CLEAR(&r);
  return r;
}

static const char *variant_at(const rig *r, const char *dims) {
  rig_bind_symbols(r, dims);
  return df_call_command(r->call, df_call_choose(r->call, 0, NULL) - 1)->variant;
}

/* Between them: a map, passes over a row, a closing reduction, a scan and a library's kernels. */
static const char *const subjects[] = {
    "input x: i32[M, N]; input b: i32[N]; y = transpose(x + b); output y",
    "input x: i32[M, N]; y = x - max(x, axes=[1], keep=true); s = sum(y, axes=[0]); output y, s",
    "input x: i32[M, N]; y = cumsum(x, axis=0); z = argsort(y, axis=1); output y, z",
};

TEST_EACH(a_saved_model_runs_at_any_size_and_alignment_with_no_compiler, DF_COUNT(subjects)) {
  static const char *const sizes[] = {"M=32,N=32", "M=1,N=1",    "M=0,N=5",  "M=5,N=0",
                                      "M=2,N=2",   "M=3,N=1301", "M=700,N=1"};
  rig cpu = rig_open(subjects[_i], DF_CPU, NULL), gpu = rig_saved(&cpu, 0, NULL);
  int before = emulator_calls("nvrtcVersion");
  for (int i = 0; i < DF_COUNT(sizes); i++) {
    assert_same_as(&gpu, &cpu, sizes[i]);
    tensors skewed;
    tensors_make(&gpu, sizes[i], 8, &skewed);
    tensors_run(&gpu, &skewed, NULL);
    ck_assert(digests_agree(tensors_digest(&gpu, &skewed, NULL), rig_digest(&cpu, sizes[i], NULL)));
    tensors_free(&gpu, &skewed);
  }
  ASSERT_CLEAR(&gpu);
  ck_assert_int_eq(emulator_calls("nvrtcVersion"), before);
  close_both(&gpu, &cpu);
}

TEST(a_graph_that_was_built_is_saved_with_its_weights) {
  rig cpu = rig_build(build_layer, DF_CPU, NULL), gpu = rig_saved(&cpu, 0, NULL);
  int before = compiles();
  assert_same_as(&gpu, &cpu, "B=2,S=5");
  ck_assert_int_eq(compiles(), before);
  close_both(&gpu, &cpu);
}

/* Saved for many rows alone, it leaves few to cuBLAS. */
TEST_EACH(a_saved_product_needs_no_compiler_for_few_rows, 2) {
  df_save_options options = {.size = sizeof options, .range_count = _i, .ranges = &(df_size_range){"T", 40, 40}};
  rig cpu = rig_open("input x: f32[T, 8], w: f32[8, 12]; output y = abs(x @ w)", DF_CPU, NULL);
  rig gpu = rig_saved(&cpu, 0, &options);
  int before = compiles();
  static const char *const sizes[] = {"T=1", "T=3", "T=7"};
  for (int i = 0; i < DF_COUNT(sizes); i++) assert_same_as(&gpu, &cpu, sizes[i]);
  ck_assert_int_eq(compiles(), before);
  ck_assert_int_eq(rig_count_commands(&gpu, "T=1", DF_COMMAND_MATMUL), _i);
  close_both(&gpu, &cpu);
}

TEST(a_saved_model_takes_the_best_kernel_that_it_has) {
  df_save_options options = {.size = sizeof options, .range_count = 2};
  options.ranges = (df_size_range[]){{"M", 4, 4}, {"N", 512, 512}};
  rig plain = rig_open(centred, 0, NULL), gpu = rig_saved(&plain, 0, &options);
  const char *named = variant_at(&plain, "M=4,N=512");
  ck_assert_str_eq(variant_at(&gpu, "M=4,N=512"), named);
  ck_assert_str_ne(variant_at(&plain, "M=4,N=2048"), named);
  ck_assert_str_eq(variant_at(&gpu, "M=4,N=2048"), named);
  ck_assert_ptr_nonnull(strstr(variant_at(&gpu, "M=4,N=5001"), "width=1 index=64"));
  close_both(&gpu, &plain);
}

TEST(on_another_gpu_a_saved_model_is_compiled_again) {
  df_save_options options = {.size = sizeof options, .architectures = (int[]){75, 80, 75}, .architecture_count = 3};
  rig cpu = rig_open(centred, DF_CPU, NULL);
  for (int is_saved = 0; is_saved < 2; is_saved++) {
    rig gpu = rig_saved(&cpu, emulator_ordinal(is_saved ? "sm75" : "h100"), &options);
    int before = compiles();
    assert_same_as(&gpu, &cpu, "M=32,N=32");
    ck_assert_int_eq(compiles() - before, !is_saved);
    rig_close(&gpu);
  }
  rig_close(&cpu);
}

TEST(the_general_variant_has_one_text_at_all_sizes) {
  static const int64_t sizes[] = {0, 1, 2, 3, 4, 16, 4099, 100000};
  rig r = rig_open("input x: f16[M, N] strides [N + 1, 1]; input i: i32[N]; input b: f16[K]\n"
                   "y = softmax(concat([take(x, i, axis=1) + b, x[:, ::2]], axis=1)); s = sum(y * y, axes=[0])\n"
                   "z = reshape(transpose(x), [M * N]) + 1; output y, s, z",
                   OFFLINE, NULL);
  df_target target = r.device->target;
  target.place = DF_GENERAL_PLACE;
  df_chooser chooser = df_chooser_new(&r.context->env);
  df_arena arena = {.env = &r.context->env};
  for (int step = 0; step < r.plan->step_count; step++) {
    const df_family *family = r.executable->steps[step].family;
    df_variant general = df_choose_general(&arena, family, &target)->variant;
    for (int i = 0; i < DF_COUNT(sizes) * DF_COUNT(sizes); i++) {
      int64_t columns = sizes[i % DF_COUNT(sizes)],
              symbols[] = {sizes[i / DF_COUNT(sizes)], columns, i % 3 ? columns : 1};
      df_chooser_aim(&chooser, symbols);
      df_variant chosen = df_choose(&chooser, family, &target, NULL)->variant;
      ck_assert(chosen.length == general.length && !memcmp(chosen.bytes, general.bytes, general.length));
    }
  }
  df_chooser_free(&chooser);
  df_arena_free(&arena);
  rig_close(&r);
}

TEST(memory_runs_out_in_saving_loading_and_choosing) {
  bool came = true;
  for (int nth = 1; came; nth += 1 + nth / 64) {
    rig r = {.context = scarce_context()};
    df_graph *source = df_graph_parse(r.context, "input x: i32[N]; y = x * x; output y", NULL);
    scarce.countdown = nth;
    r.graph = saved_and_loaded(r.context, source, NULL);
    rig_complete(&r, OFFLINE, NULL);
    rig_bind_symbols(&r, "N=101");
    came = scarce.countdown <= 0;
    scarce.countdown = 0;
    if (came) ASSERT_FAILED(&r, DF_ERROR_MEMORY, "out of memory");
    ASSERT_CLEAR(&r);
    df_graph_free(source);
    rig_close(&r);
    ck_assert_msg(scarce.live == 0, "a leak when allocation %d fails", nth);
  }
}
