/* Convolution. It goes to cuDNN, unless an operand is empty, or cuDNN has no engine for it that gives the same bits on
 * every run. Then a direct kernel of our own does it, slowly. */
#include "libraries/rows.h"

#include "base/checked.h"

#include <inttypes.h>
#include <string.h>

enum {
  VECTOR_BYTES = 16,
  SPARE_SCRATCH_BYTES = 16 << 20, /* for engines that split their sums */
  DIRECT_OPERANDS = 9 + 6 * DF_MOST_SPATIAL_AXES
};

typedef struct details {
  df_cudnn_problem problem;
  df_task direct;
} details;

static bool suits_cudnn(const df_job *job) {
  return df_element_count(&job->tensors[0]) && df_element_count(&job->tensors[1]) && df_element_count(&job->tensors[2]);
}

/* Some engines copy each tensor, to another order or with its channels padded to whole vectors. */
static int64_t scratch_bytes(const df_job *job) {
  if (!suits_cudnn(job)) return 0;
  double bytes = SPARE_SCRATCH_BYTES;
  for (int i = 0; i < 3; i++) {
    const df_tensor *tensor = &job->tensors[i];
    int64_t channels = tensor->shape[tensor->rank - 1], pixels = df_element_count(tensor) / channels;
    bytes += (double)pixels * VECTOR_BYTES *
             (double)df_ceil_div(channels * (int64_t)df_dtype_size(tensor->dtype), VECTOR_BYTES);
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
    problem.alignments[i] = misalignment ? misalignment & -misalignment : VECTOR_BYTES;
  }
  for (int i = 0; i < count; i++) {
    problem.strides[added + i] = work->strides[i];
    problem.dilations[added + i] = work->dilations[i];
    problem.padding[added + i] = work->padding[i];
  }
  return problem;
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
  df_operand *next = &operands[DIRECT_OPERANDS - 6 * DF_MOST_SPATIAL_AXES];
  for (int i = 0; i < DF_MOST_SPATIAL_AXES; i++) {
    bool is_real = i + 1 < last;
    for (int j = 0; j < 3; j++) *next++ = df_number_operand(is_real ? tensors[j].shape[i + 1] : 1);
    *next++ = df_number_operand(is_real ? work->strides[i] : 1);
    *next++ = df_number_operand(work->dilations[i]);
    *next++ = df_number_operand(work->padding[i]);
  }
  return df_kernel_task(job, DF_CONVOLVE, count, DIRECT_OPERANDS, operands);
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
  if (df_element_count(&job->tensors[2])) df_add_task(job, suits_cudnn(job) ? cudnn_task(job) : direct_task(job));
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
    .scratch_bytes = scratch_bytes, .list = list, .prepare = prepare, .launch = launch};
