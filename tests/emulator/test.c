/* The emulator itself: that it runs correct kernels, and catches each kind of fault that it is trusted to catch. */
#include "support/test.h"
#include "internal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { WORDS = 512 };

/* One source, so one compile. `x` holds 0, 1, 2, ... and `y` takes the results. */
static const char source[] =
    "#define LOAD(p) ({ u32 w; load_if<4>(true, p, &w); w; })\n"
    "#define STORE(p, v) ({ u32 w = v; store_if<4>(true, p, &w); })\n"
    "#define t threadIdx.x\n"
    "#define i (blockIdx.x * blockDim.x + t)\n"
    "template <bool BARRIER> DEV u32 block_sum(u32 v) {\n"
    "  __shared__ u32 partial[2];\n"
    "  for (int m = 16; m; m /= 2) v += shuffle_xor(v, m);\n"
    "  if (t % 32 == 0) partial[t / 32] = v;\n"
    "  if (BARRIER) __syncthreads();\n"
    "  return partial[0] + partial[1];\n"
    "}\n"
    "template <bool FENCE, bool WAIT, bool HASTE = false> DEV u32 product() {\n"
    "  const u64 zeros = 1ull << 62; // a tile at the start of shared memory\n"
    "  float sums[4] = {};\n"
    "  for (u32 at = t; at < 256; at += blockDim.x) ((u32 *)dynamic_shared())[at] = 0;\n"
    "  __syncthreads();\n"
    "  if (FENCE) open_products();\n"
    "  multiply_tiles<f16, 8, false>(sums, zeros, zeros);\n"
    "  close_products();\n"
    "  bool was_ready = sums[0] == 0;\n"
    "  if (WAIT) await_products<0>();\n"
    "  return HASTE ? was_ready : sums[0] == 0;\n"
    "}\n"
    "extern \"C\" __global__ void __launch_bounds__(2 * (32), 1) df_test(const u32 *x, u32 *y, u8 which) {\n"
    "  __shared__ u64 box[2];\n"
    "  __shared__ u32 mail[2][4];\n"
    "  u32 *s = (u32 *)dynamic_shared(), v[4] = {};\n"
    "  switch (which) {\n"
    "  case 's': STORE(y + i, block_sum<true>(LOAD(x + i))); break;\n"
    "  case 'r': STORE(y + i, block_sum<false>(LOAD(x + i))); break;\n"
    "  case 'a': copy_async_if<4>(1, 4 * t, x + i); v[0] = s[t]; await_copies(); STORE(y + i, s[t] - v[0]); break;\n"
    "  case 'o': load_if<1>(i == 0, (char *)(x + 512), v); break;\n"
    "  case 'm': load_if<16>(true, x + 1, v); break;\n"
    "  case 'b': if (t) __syncthreads(); break;\n"
    "  case 'd': if (t) __syncthreads();\n"
    "            else __syncthreads(); break;\n"
    "  case 'l': if (t != 5) shuffle_from(0, 0); break;\n"
    "  case 'w': s[t + 1] = 0; break;\n"
    "  case 'e': mailbox_open(box); mailbox_send<1>(box, 0, mail[0], v); break;\n"
    "  case 'p': v[0] = LOAD(x + i); await_earlier_kernels(); STORE(y + i, v[0]); break;\n"
    "  case 'q': v[0] = LOAD(y + i); await_earlier_kernels(); break;\n"
    "  case 'n': await_earlier_kernels(); load_if<4, READ_ONLY>(true, y + i, v); break;\n"
    "  case 'f': product<false, true>(); break;\n"
    "  case 'u': product<true, false>(); break;\n"
    "  case 'g': STORE(y + i, (product<true, true>())); break;\n"
    "  case 'h': STORE(y + i, (product<true, true, true>())); break;\n"
    "  case 'c':\n"
    "    if (t < 2) mailbox_open(box + t);\n"
    "    cluster_arrive(); cluster_wait();\n"
    "    for (u32 round = 0; round < 9; round++) {\n"
    "      u32 side = round % 2, *from = mail[side];\n"
    "      if (t == 0) mailbox_expect(box + side, 16);\n"
    "      if (t < 4) mailbox_send<1>(box + side, t, from + blockIdx.x % 4, &(v[1] = blockIdx.x * round));\n"
    "      mailbox_wait(box + side, round / 2 % 2);\n"
    "      v[0] += from[0] + from[1] + from[2] + from[3];\n"
    "      __syncthreads();\n"
    "    }\n"
    "    STORE(y + i, v[0]);\n"
    "  }\n"
    "}\n";

static df_cu_module module;
static df_cu_function kernel;
static uint32_t *x, *y;
static FILE *complaints;

static void start(const char *gpu) {
  df_cu_context context;
  char image[sizeof IMAGE_HEADING + sizeof source + 4];
  sprintf(image, IMAGE_HEADING "%d\n%s", strstr(gpu, "75") ? 75 : 90, source);
  unsetenv("EMULATED_RECORD");
  ck_assert(!cuDevicePrimaryCtxRetain(&context, emulator_ordinal(gpu)) && !cuCtxPushCurrent_v2(context));
  ck_assert(!cuModuleLoadData(&module, image) && !cuModuleGetFunction(&kernel, module, "df_test"));
  df_cu_address addresses[2];
  ck_assert(!cuMemAlloc_v2(&addresses[0], 4 * WORDS) && !cuMemAlloc_v2(&addresses[1], 4 * WORDS));
  x = (uint32_t *)addresses[0];
  y = (uint32_t *)addresses[1];
  for (uint32_t i = 0; i < WORDS; i++) x[i] = i;
  complaints = tmpfile();
  dup2(fileno(complaints), STDERR_FILENO);
}

static int launch(char which, unsigned threads, unsigned cluster_blocks, df_cu_stream stream) {
  df_cu_launch_attribute cluster = {DF_CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, {.cluster = {cluster_blocks, 1, 1}}};
  df_cu_launch_config config = {{8, 1, 1}, {threads, 1, 1}, strchr("fugh", which) ? 1024 : 4 * threads,
                                stream,    &cluster,        cluster_blocks > 1};
  return cuLaunchKernelEx(&config, kernel, (void *[]){&x, &y, &which}, NULL);
}

static int wrong_sums(void) {
  int count = 0;
  for (uint32_t i = 0; i < WORDS; i++) count += y[i] != i / 64 * 64 * 64 + 63 * 32;
  return count;
}

TEST(shuffles_and_barriers_give_a_sum_and_traffic_is_counted) {
  start("h100");
  ck_assert_int_eq(launch('s', 64, 1, NULL), 0);
  ck_assert_int_eq(wrong_sums(), 0);
  ck_assert_int_eq(emulator_traffic_at(x).loaded_bytes, 4 * WORDS);
  ck_assert_int_eq(emulator_traffic_at(y).stores, WORDS);
}

TEST(a_missing_barrier_gives_a_wrong_sum) {
  start("h100");
  ck_assert_int_eq(launch('r', 64, 1, NULL), 0);
  ck_assert_int_gt(wrong_sums(), 0);
}

TEST(a_copy_lands_only_when_awaited) {
  start("h100");
  ck_assert_int_eq(launch('a', 64, 1, NULL), 0);
  ck_assert_uint_eq(y[70], 70 - UINT32_MAX);
}

TEST(a_product_lands_only_when_awaited) {
  start("h100");
  ck_assert_int_eq(launch('g', 64, 1, NULL), 0);
  ck_assert_uint_eq(y[70], 1);
  ck_assert_int_eq(launch('h', 64, 1, NULL), 0);
  ck_assert_uint_eq(y[70], 0);
}

/* It follows a kernel that writes `y`. Only the first keeps to the rules. */
TEST_EACH(a_kernel_that_starts_early_must_wait_in_time, 5) {
  start("h100");
  df_cu_launch_attribute early = {DF_CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, {.starts_early = 1}};
  df_cu_launch_config config = {{8, 1, 1}, {64, 1, 1}, 0, NULL, &early, 1};
  ck_assert_int_eq(launch('s', 64, 1, NULL), 0);
  ck_assert_int_eq(cuLaunchKernelEx(&config, kernel, (void *[]){&x, &y, &(char){"pqnsx"[_i]}}, NULL),
                   _i ? LAUNCH_FAILED : 0);
}

TEST(mailboxes_serve_many_rounds) {
  start("small");
  ck_assert_int_eq(launch('c', 64, 4, NULL), 0);
  ck_assert_uint_eq(y[0], (0 + 1 + 2 + 3) * 36);
  ck_assert_uint_eq(y[WORDS - 1], (4 + 5 + 6 + 7) * 36);
}

static const struct {
  const char *gpu;
  char which;
  unsigned threads, cluster_blocks;
  const char *complaint;
} faults[] = {
    {"h100", 'o', 64, 1, "loads 1 bytes at offset 2048 of an allocation of 2048"},
    {"h100", 'm', 64, 1, "misaligned"},
    {"h100", 'b', 64, 1, "hangs at a barrier"},
    {"h100", 'd', 64, 1, "for threads that wait at line"},
    {"h100", 'l', 64, 1, "hangs at a shuffle"},
    {"h100", 'w', 64, 1, "outside the 256 bytes"},
    {"h100", 'e', 64, 2, "sends before"},
    {"h100", 'f', 64, 1, "a product with no fence"},
    {"h100", 'u', 64, 1, "a product under way"},
    {"h100", 's', 96, 1, "launch bounds"},
    {"small", 'c', 64, 8, "the size of a cluster"},
    {"sm75", 'c', 64, 4, "no such clusters"},
};

TEST_EACH(a_fault_is_named, COUNT(faults)) {
  start(faults[_i].gpu);
  ck_assert_int_ne(launch(faults[_i].which, faults[_i].threads, faults[_i].cluster_blocks, NULL), 0);
  char line[256] = "";
  rewind(complaints);
  ck_assert_msg(fgets(line, sizeof line, complaints) && strstr(line, faults[_i].complaint), "got: %s", line);
  ck_assert_int_eq(launch('s', 64, 1, NULL), 0);
  ck_assert_int_eq(wrong_sums(), 0);
}

TEST(captured_work_waits_for_its_graph) {
  start("h100");
  df_cu_stream stream;
  df_cu_graph graph;
  df_cu_graph_exec exec;
  int live = emulator_live_objects();
  ck_assert(!cuStreamCreate(&stream, 0) && !cuStreamBeginCapture_v2(stream, 0) && !launch('s', 64, 1, stream));
  ck_assert(!cuStreamEndCapture(stream, &graph) && !cuGraphInstantiateWithFlags(&exec, graph, 0));
  ck_assert_int_eq(emulator_kernels_run(), 0);
  ck_assert(!cuGraphDestroy(graph) && !cuGraphLaunch(exec, stream) && !cuGraphExecDestroy(exec));
  ck_assert_int_eq(wrong_sums(), 0);
  ck_assert(!cuStreamBeginCapture_v2(stream, 0) && cuStreamSynchronize(stream) && cuStreamEndCapture(stream, &graph));
  ck_assert(!cuStreamDestroy_v2(stream));
  ck_assert_int_eq(emulator_live_objects(), live);
}

TEST(a_call_fails_on_request) {
  start("h100");
  emulator_fail("cuLaunchKernelEx", 2);
  ck_assert(!launch('s', 64, 1, NULL) && !emulator_failed());
  ck_assert(launch('s', 64, 1, NULL) && emulator_failed());
  ck_assert(!launch('s', 64, 1, NULL));
  ck_assert_int_eq(emulator_calls("cuLaunchKernelEx"), 3);
}
