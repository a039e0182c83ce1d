/* Convolution. One of a single tap is a matrix product. A depthwise one has a kernel of our own, since cuDNN must
 * compile its fast ones at each size. Any other goes to cuDNN, unless an operand is empty, or cuDNN has no engine for
 * it that gives the same bits on every run. Then a direct kernel of our own does it, slowly. */
#include "libraries/rows.h"

#include "base/checked.h"

#include <inttypes.h>
#include <string.h>

enum {
  SPARE_SCRATCH_BYTES = 16 << 20, /* for engines that split their sums */
  AXIS_OPERANDS = 6,
  DIRECT_OPERANDS = 9 + AXIS_OPERANDS * DF_MOST_SPATIAL_AXES,
  DEPTHWISE_OPERANDS = 6 + AXIS_OPERANDS * 2,
  MOST_DEPTHWISE_STEP = INT32_MAX / 4, /* in elements, from a tap or a pixel to another */
  FEWEST_LANES = 16,
  STRIP = 8, /* these two are as in depthwise.cuh */
  CHANNELS = 4
};

typedef struct details {
  df_cudnn_problem problem;
  df_task direct;
} details;

static bool has_no_empty_tensor(const df_job *job) {
  return df_element_count(&job->tensors[0]) && df_element_count(&job->tensors[1]) && df_element_count(&job->tensors[2]);
}

static bool is_product(const df_job *job) {
  const df_library_work *work = job->node->as.library;
  bool is = work->groups == 1 && !work->transposed;
  for (int i = 0; i < job->node->rank - 2; i++)
    is &= job->tensors[1].shape[i + 1] == 1 && work->strides[i] == 1 && !work->padding[i];
  return is;
}

/* Some engines copy each tensor, to another order or with its channels padded to whole vectors. */
static int64_t scratch_bytes(const df_job *job) {
  if (!has_no_empty_tensor(job)) return 0;
  if (is_product(job)) return df_product_row.scratch_bytes(job);
  double bytes = SPARE_SCRATCH_BYTES;
  for (int i = 0; i < 3; i++) {
    const df_tensor *tensor = &job->tensors[i];
    int64_t channels = tensor->shape[tensor->rank - 1], pixels = df_element_count(tensor) / channels;
    bytes += (double)pixels * DF_VECTOR_SIZE *
             (double)df_ceil_div(channels * (int64_t)df_dtype_size(tensor->dtype), DF_VECTOR_SIZE);
  }
  return bytes < (double)DF_HUGE_BYTES ? (int64_t)bytes : DF_HUGE_BYTES;
}

/* One spatial axis becomes the second of two. */
static df_cudnn_problem problem_of(const df_job *job) {
  const df_library_work *work = job->node->as.library;
  int count = job->node->rank - 2, added = count == 1;
  df_cudnn_problem problem = {.dtype = job->node->dtype,
                              .rank = count + added + 2,
                              .transposed = work->transposed,
                              .strides = {1},
                              .dilations = {1}};
  for (int i = 0; i < 3; i++) {
    const int64_t *shape = job->tensors[i].shape;
    int64_t *to = problem.shapes[i], misalignment = (int64_t)(uintptr_t)job->tensors[i].data;
    to[0] = shape[0];
    to[1] = shape[count + 1];
    to[2] = 1;
    memcpy(to + 2 + added, shape + 1, (size_t)count * sizeof *to);
    problem.alignments[i] = misalignment ? misalignment & -misalignment : DF_VECTOR_SIZE;
  }
  for (int i = 0; i < count; i++) {
    problem.strides[added + i] = work->strides[i];
    problem.dilations[added + i] = work->dilations[i];
    problem.padding[added + i] = work->padding[i];
  }
  return problem;
}

/* An Axis of convolve.cuh. A spatial axis that the convolution lacks has one place. */
static void put_axis(df_operand *to, const df_job *job, int axis) {
  const df_library_work *work = job->node->as.library;
  bool is_real = axis >= 0 && axis < job->node->rank - 2;
  for (int i = 0; i < 3; i++) *to++ = df_number_operand(is_real ? job->tensors[i].shape[axis + 1] : 1);
  *to++ = df_number_operand(is_real ? work->strides[axis] : 1);
  *to++ = df_number_operand(is_real ? work->dilations[axis] : 1);
  *to = df_number_operand(is_real ? work->padding[axis] : 0);
}

static df_task direct_task(const df_job *job) {
  const df_library_work *work = job->node->as.library;
  const df_tensor *tensors = job->tensors;
  int last = job->node->rank - 1;
  int64_t count = df_element_count(&tensors[2]);
  df_operand operands[DIRECT_OPERANDS] = {job->command.operands[0],
                                          job->command.operands[1],
                                          job->command.operands[2],
                                          df_number_operand(count),
                                          df_type_operand(job->node->dtype),
                                          df_number_operand(work->transposed),
                                          df_number_operand(work->groups),
                                          df_number_operand(tensors[0].shape[last] / work->groups),
                                          df_number_operand(tensors[2].shape[last] / work->groups)};
  for (int i = 0; i < DF_MOST_SPATIAL_AXES; i++)
    put_axis(&operands[DIRECT_OPERANDS - AXIS_OPERANDS * (DF_MOST_SPATIAL_AXES - i)], job, i);
  return df_kernel_task(job, DF_CONVOLVE, count, DIRECT_OPERANDS, operands);
}

/* The kernel counts in ints, and loads CHANNELS elements at once. */
static bool suits_depthwise(const df_job *job) {
  const df_library_work *work = job->node->as.library;
  int last = job->node->rank - 1;
  bool suits = last <= 3 && !work->transposed && job->node->dtype != DF_F64 && work->groups % CHANNELS == 0 &&
               df_element_count(&job->tensors[1]) < MOST_DEPTHWISE_STEP &&
               work->strides[last - 2] < MOST_DEPTHWISE_STEP / work->groups;
  for (int i = 0; i < 3; i += 2)
    suits &= job->tensors[i].shape[last] == work->groups && df_element_count(&job->tensors[i]) < INT32_MAX &&
             (uintptr_t)job->tensors[i].data % (CHANNELS * df_dtype_size(job->node->dtype)) == 0;
  return suits;
}

/* The threads that lie side by side across the channels: the fewest that divide them, and still fill a cache line. */
static int64_t lanes_across(int64_t channels) {
  for (int lanes = FEWEST_LANES; lanes <= 4 * FEWEST_LANES; lanes++)
    if (channels / CHANNELS % lanes == 0) return lanes;
  return channels / CHANNELS;
}

static void list_depthwise(const df_job *job) {
  const df_operand *at = job->command.operands;
  df_dtype dtype = job->node->dtype;
  int last = job->node->rank - 1;
  int64_t channels = job->node->as.library->groups, weights = df_element_count(&job->tensors[1]);
  const df_operand turning[] = {job->scratch, at[1], df_number_operand(channels), df_number_operand(weights / channels),
                                df_type_operand(dtype)};
  df_add_task(job, df_kernel_task(job, DF_TURN_TAPS, weights, DF_COUNT(turning), turning));

  int64_t length = job->tensors[2].shape[last - 1];
  int64_t items = df_element_count(&job->tensors[2]) / length / CHANNELS * df_ceil_div(length, STRIP);
  df_operand operands[DEPTHWISE_OPERANDS] = {at[0],
                                             job->scratch,
                                             at[2],
                                             df_number_operand(items),
                                             df_number_operand(channels),
                                             df_number_operand(lanes_across(channels))};
  for (int i = 0; i < 2; i++) put_axis(&operands[DEPTHWISE_OPERANDS - AXIS_OPERANDS * (2 - i)], job, last - 3 + i);
  int kernel = dtype == DF_F16 ? DF_DEPTHWISE_F16 : dtype == DF_BF16 ? DF_DEPTHWISE_BF16 : DF_DEPTHWISE_F32;
  df_add_task(job, df_kernel_task(job, kernel, items, DEPTHWISE_OPERANDS, operands));
}

/* Pixels by channels, times the transpose of filters by channels. */
static void list_product(const df_job *job) {
  int64_t filters = job->tensors[1].shape[0], channels = job->tensors[1].shape[job->node->rank - 1];
  df_product product = {.dtype = job->node->dtype,
                        .batch = 1,
                        .m = df_element_count(&job->tensors[0]) / channels,
                        .n = filters,
                        .k = channels,
                        .transposed = {false, true},
                        .leading = {channels, channels, filters}};
  df_add_product(job, product, 0, 0);
}

static void print_list(df_text *text, const char *key, int count, const int64_t *numbers) {
  df_text_printf(text, ", \"%s\": [", key);
  for (int i = 0; i < count; i++) df_text_printf(text, "%s%" PRId64, i ? ", " : "", numbers[i]);
  df_text_put(text, "]");
}

static df_task cudnn_task(const df_job *job) {
  const df_library_work *work = job->node->as.library;
  df_text attributes = {.env = job->arena->env};
  df_text_printf(&attributes, "{\"transposed\": %s, \"groups\": %" PRId64, work->transposed ? "true" : "false",
                 work->groups);
  print_list(&attributes, "strides", job->node->rank - 2, work->strides);
  print_list(&attributes, "dilations", job->node->rank - 2, work->dilations);
  print_list(&attributes, "padding", job->node->rank - 2, work->padding);
  df_text_put(&attributes, "}");
  df_task task = df_described_task(job, &df_convolution_row, &attributes);
  task.details = df_arena_copy(job->arena, &(details){problem_of(job), direct_task(job)}, 1, sizeof(details));
  return task;
}

static void list(const df_job *job) {
  if (!df_element_count(&job->tensors[2])) return;
  if (!has_no_empty_tensor(job))
    df_add_task(job, direct_task(job));
  else if (is_product(job))
    list_product(job);
  else if (suits_depthwise(job))
    list_depthwise(job);
  else
    df_add_task(job, cudnn_task(job));
}

static void prepare(df_session *session, df_tasks *tasks, int index) {
  df_task *task = &tasks->items[index];
  const details *own = task->details;
  for (const df_task *earlier = tasks->items; earlier < task && !task->prepared; earlier++)
    if (earlier->library == task->library && earlier->owned &&
        !memcmp(&((const details *)earlier->details)->problem, &own->problem, sizeof own->problem))
      task->prepared = earlier->prepared;
  if (task->prepared) return;
  task->owned = df_cudnn_plan(session, &own->problem, task->scratch_bytes);
  if (task->owned)
    task->prepared = task->owned->handle;
  else if (!df_failed(session->env))
    *task = own->direct;
}

static void launch(df_session *session, const df_task *task) {
  df_cudnn_execute(session, task->prepared, task->tensors);
}

const df_library df_convolution_row = {
    .scratch_bytes = scratch_bytes, .list = list, .prepare = prepare, .launch = launch, .has_kernels = true};
