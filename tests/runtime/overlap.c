/* Which tensors share memory, against a count of every byte. */
#include "rig.h"

#include "runtime/call.h"
#include "support/draw.h"

enum { MEMORY_BYTES = 4096 };

typedef struct view {
  df_tensor tensor;
  int64_t shape[3], strides[3];
} view;

static void draw_view(uint64_t *state, view *v, char *memory) {
  df_dtype dtype = (df_dtype[]){DF_U8, DF_F16, DF_F32}[below(state, 3)];
  v->tensor = (df_tensor){memory + MEMORY_BYTES / 2 + below(state, 40) * df_dtype_size(dtype),
                          0,
                          dtype,
                          below(state, 4),
                          v->shape,
                          v->strides};
  for (int axis = 0; axis < 3; axis++) {
    v->shape[axis] = below(state, 40) ? 1 + below(state, 5) : 0;
    v->strides[axis] = below(state, 41) - 15;
  }
}

/* Adds `bit` to each of the tensor's bytes. Returns the bits that any of them had before. */
static int mark(const df_tensor *tensor, int axis, char *at, int bit) {
  int64_t size = (int64_t)df_dtype_size(tensor->dtype);
  int before = 0;
  for (int64_t i = 0; axis < tensor->rank && i < tensor->shape[axis]; i++)
    before |= mark(tensor, axis + 1, at + i * tensor->strides[axis] * size, bit);
  for (int64_t i = 0; axis == tensor->rank && i < size; i++) {
    before |= at[i];
    at[i] = (char)(at[i] | bit);
  }
  return before;
}

TEST(random_views_overlap_exactly_where_they_share_a_byte) {
  uint64_t state = 1;
  int shared = 0, wrong = 0;
  for (int i = 0; i < 20000; i++) {
    char memory[MEMORY_BYTES] = {0};
    view a, b;
    draw_view(&state, &a, memory);
    draw_view(&state, &b, memory);
    bool with_itself = mark(&a.tensor, 0, a.tensor.data, 1), between = mark(&b.tensor, 0, b.tensor.data, 2) & 1;
    wrong += df_overlap_with_itself(&a.tensor) != (with_itself ? DF_OVERLAPS : DF_APART);
    wrong += df_overlap_between(&a.tensor, &b.tensor) != (between ? DF_OVERLAPS : DF_APART);
    shared += between;
  }
  ck_assert(!wrong && shared > 2000 && shared < 18000);
}

TEST(huge_interleaved_views_are_told_apart) {
  int64_t billions = INT64_C(1) << 36;
  df_tensor fourths = {(void *)4096, 0, DF_F32, 1, &billions, (int64_t[]){4}};
  df_tensor sixths = {(void *)4100, 0, DF_F32, 1, &billions, (int64_t[]){6}};
  ck_assert_int_eq(df_overlap_between(&fourths, &sixths), DF_APART);
  sixths.data = (void *)4104;
  ck_assert_int_eq(df_overlap_between(&fourths, &sixths), DF_OVERLAPS);
  df_tensor left = {(void *)4096, 0, DF_F16, 3, (int64_t[]){1 << 20, 1 << 20, 64}, (int64_t[]){192 << 20, 192, 1}};
  df_tensor right = left;
  right.data = (void *)(4096 + 128);
  ck_assert_int_eq(df_overlap_between(&left, &right), DF_APART);
}

TEST_EACH(what_is_written_may_overlap_nothing, 2) {
  int ordinal = _i ? DF_CPU : 0;
  rig r = rig_open("input a: f32[N]; input b: f32[N] strides [s]; y = a + b; z = a - b; output y, z", ordinal, NULL);
  float *memory = df_device_allocate(r.context, r.device, 64 * sizeof(float));
  const struct {
    int at[4]; /* of a, b, y and z */
    int64_t stride;
    const char *words;
  } cases[] = {{{0, 2, 8, 12}, 1, NULL},
               {{12, 12, 8, 4}, 1, NULL},
               {{40, 0, 1, 9}, 8, NULL},
               {{40, 0, 1, 13}, 8, "output \"z\" overlaps input \"b\""},
               {{0, 8, 3, 12}, 1, "output \"y\" overlaps input \"a\""},
               {{20, 11, 0, 8}, 1, "input \"b\" overlaps output \"z\""},
               {{0, 0, 8, 11}, 1, "output \"z\" overlaps output \"y\""}};
  for (int i = 0; i < DF_COUNT(cases); i++) {
    df_tensor t[4];
    const int64_t length = 4;
    for (int j = 0; j < 4; j++) t[j] = (df_tensor){memory + cases[i].at[j], ordinal, DF_F32, 1, &length, NULL};
    t[1].strides = &cases[i].stride;
    df_call_bind(r.call, 2, t);
    df_call_run(r.call, 2, t + 2, NULL, 0, NULL);
    if (cases[i].words) ASSERT_FAILED(&r, DF_ERROR_ARGUMENT, cases[i].words);
    ASSERT_CLEAR(&r);
  }
  df_device_release(r.device, memory);
  rig_close(&r);
}

TEST(an_output_with_gaps_may_still_overlap_itself) {
  rig r = rig_open("input x: f32[M, 3]; y = x + x; output y strides [8, 4]", OFFLINE, NULL);
  rig_bind_symbols(&r, "M=1");
  ASSERT_CLEAR(&r);
  rig_bind_symbols(&r, "M=2");
  ASSERT_FAILED(&r, DF_ERROR_SHAPE, "several elements one address");
  rig_close(&r);
}
