/* Streams, events and graphs. Work runs as it is submitted, unless its stream is being captured. */
#include "internal.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

typedef struct graph_node {
  struct graph_node *next;
  int (*run)(void *work);
  size_t bytes;
  bool is_loose;      /* it does not yet follow the one before it */
  const void *origin; /* in an executable graph, the work that it is a copy of */
  max_align_t work[];
} graph_node;

/* An executable graph is a copy of one. */
struct CUgraph_st {
  graph_node *first, *last;
  df_cu_graph source, next_launchable; /* of an executable one; the first is NULL once it is destroyed */
};

struct CUstream_st {
  df_cu_context context;
  df_cu_graph capture;
  int mode; /* of the capture, as are the rest */
  bool is_broken;
  pthread_t thread;
  df_cu_stream next;
};

struct CUevent_st {
  bool is_recorded, is_captured;
  struct timespec time;
};

enum { GLOBAL_MODE, MOST_CHILD_NODES = 4, MOST_CHILD_BYTES = 1024 };

static df_cu_stream capturing;  /* a list */
static df_cu_graph launchables; /* a list */
static _Thread_local int thread_mode;

/* NULL, CU_STREAM_LEGACY and CU_STREAM_PER_THREAD are small numbers. */
static bool is_default(df_cu_stream stream) { return (uintptr_t)stream <= 2; }
static bool is_captured(df_cu_stream stream) { return !is_default(stream) && stream->capture; }

static int break_capture(df_cu_stream stream, const char *function) {
  stream->is_broken = true;
  return emulator_complain(CAPTURE_UNSUPPORTED, "%s is called during a capture", function);
}

bool emulator_breaks_capture(const char *function, bool even_relaxed) {
  bool breaks = false;
  for (df_cu_stream stream = capturing; stream; stream = stream->next) {
    bool forbids =
        pthread_equal(stream->thread, pthread_self())
            ? stream->mode != DF_CU_STREAM_CAPTURE_MODE_RELAXED && thread_mode != DF_CU_STREAM_CAPTURE_MODE_RELAXED
            : stream->mode == GLOBAL_MODE && thread_mode == GLOBAL_MODE;
    if (forbids || even_relaxed) breaks = break_capture(stream, function);
  }
  return breaks;
}

int cuThreadExchangeStreamCaptureMode(int *mode) {
  ENTER_TO_FREE();
  int before = thread_mode;
  thread_mode = *mode;
  *mode = before;
  return 0;
}

df_cu_context emulator_stream_context(df_cu_stream stream) {
  return is_default(stream) ? emulator_current() : stream->context;
}

int cuStreamGetCtx(df_cu_stream stream, df_cu_context *context) {
  ENTER_TO_FREE();
  *context = emulator_stream_context(stream);
  return *context ? 0 : INVALID_CONTEXT;
}

int cuStreamGetGreenCtx(df_cu_stream stream, df_cu_green_context *green) {
  ENTER_TO_FREE();
  df_cu_context context = emulator_stream_context(stream);
  *green = context && context != context->primary ? (df_cu_green_context)context : NULL;
  return context ? 0 : INVALID_CONTEXT;
}

static void append(df_cu_graph graph, int (*run)(void *work), const void *work, size_t bytes) {
  graph_node *node = malloc(sizeof *node + bytes);
  if (!node) abort();
  *node = (graph_node){.run = run, .bytes = bytes};
  memcpy(node->work, work, bytes);
  *(graph->last ? &graph->last->next : &graph->first) = node;
  graph->last = node;
}

void *emulator_add_node(df_cu_graph graph, const void *after, int (*run)(void *work), const void *work, size_t bytes) {
  if (after && (!graph->last || after != graph->last->work)) return NULL;
  append(graph, run, work, bytes);
  graph->last->is_loose = !after && graph->first != graph->last;
  return graph->last->work;
}

bool emulator_link_node(df_cu_graph graph, const void *after, const void *node) {
  graph_node *earlier = graph->first;
  while (earlier && earlier->work != after) earlier = earlier->next;
  if (!earlier || !earlier->next || earlier->next->work != node || !earlier->next->is_loose) return false;
  earlier->next->is_loose = false;
  return true;
}

void *emulator_launchable_node(df_cu_graph_exec exec, const void *node) {
  df_cu_graph launchable = (df_cu_graph)exec;
  for (graph_node *copy = launchable->source ? launchable->first : NULL; copy; copy = copy->next)
    if (copy->origin == node) return copy->work;
  return NULL;
}

/* A child graph is one node, which holds copies of its own. */
typedef struct child_graph {
  int count;
  struct {
    int (*run)(void *work);
    max_align_t work[MOST_CHILD_BYTES / sizeof(max_align_t)];
  } nodes[MOST_CHILD_NODES];
} child_graph;

static int run_child(void *work) {
  child_graph *child = work;
  int status = 0;
  for (int i = 0; i < child->count && !status; i++) status = child->nodes[i].run(child->nodes[i].work);
  return status;
}

static bool copy_child(child_graph *copy, df_cu_graph child) {
  copy->count = 0;
  for (const graph_node *node = child->first; node; node = node->next) {
    if (copy->count == MOST_CHILD_NODES || node->bytes > MOST_CHILD_BYTES) return false;
    copy->nodes[copy->count].run = node->run;
    memcpy(copy->nodes[copy->count++].work, node->work, node->bytes);
  }
  return true;
}

int cuGraphAddChildGraphNode(df_cu_graph_node *node, df_cu_graph graph, const df_cu_graph_node *after,
                             size_t after_count, df_cu_graph child) {
  ENTER(OUT_OF_MEMORY);
  child_graph copy = {0};
  if (after_count > 1 || !copy_child(&copy, child))
    return emulator_complain(INVALID_VALUE, "such a child graph is not emulated");
  *node = emulator_add_node(graph, after_count ? *after : NULL, run_child, &copy, sizeof copy);
  return *node ? 0 : emulator_complain(INVALID_VALUE, "a node does not follow the one before it");
}

int cuGraphExecChildGraphNodeSetParams(df_cu_graph_exec exec, df_cu_graph_node node, df_cu_graph child) {
  ENTER(UNKNOWN_ERROR);
  child_graph *copy = emulator_launchable_node(exec, node);
  int count = copy ? copy->count : -1;
  return copy && copy_child(copy, child) && copy->count == count
             ? 0
             : emulator_complain(INVALID_VALUE, "a child graph is set to one of another shape");
}

int cuGraphCreate(df_cu_graph *graph, unsigned flags) {
  ENTER(OUT_OF_MEMORY);
  if (flags) return INVALID_VALUE;
  *graph = emulator_object_new(sizeof **graph);
  return 0;
}

static int free_graph(df_cu_graph graph) {
  if (!graph) return emulator_complain(INVALID_VALUE, "a null graph is destroyed");
  for (df_cu_graph *link = &launchables; *link;) {
    if ((*link)->source == graph) (*link)->source = NULL;
    if (*link == graph)
      *link = graph->next_launchable;
    else
      link = &(*link)->next_launchable;
  }
  for (graph_node *node = graph->first, *next; node; node = next) {
    next = node->next;
    free(node);
  }
  emulator_object_free(graph);
  return 0;
}

int emulator_submit(df_cu_stream stream, int (*run)(void *work), void *work, size_t bytes) {
  NEED_CONTEXT();
  if (!is_default(stream) && stream->context->primary != context)
    return emulator_complain(INVALID_HANDLE, "work is given to a stream of another context");
  if (!is_captured(stream)) return run(work);
  if (stream->is_broken) return CAPTURE_INVALIDATED;
  append(stream->capture, run, work, bytes);
  return 0;
}

int cuStreamCreate(df_cu_stream *stream, unsigned flags) {
  ENTER(OUT_OF_MEMORY);
  NEED_CONTEXT();
  if (flags > DF_CU_STREAM_NON_BLOCKING) return INVALID_VALUE;
  *stream = emulator_object_new(sizeof **stream);
  (*stream)->context = emulator_current();
  return 0;
}

int cuStreamDestroy_v2(df_cu_stream stream) {
  ENTER_TO_FREE();
  if (is_default(stream) || stream->capture)
    return emulator_complain(INVALID_HANDLE, "that stream cannot be destroyed");
  emulator_object_free(stream);
  return 0;
}

int cuStreamSynchronize(df_cu_stream stream) {
  ENTER(UNKNOWN_ERROR);
  if (is_default(stream) && !emulator_context(__func__)) return INVALID_CONTEXT;
  if (is_captured(stream)) return break_capture(stream, __func__);
  return emulator_breaks_capture(__func__, false) ? CAPTURE_UNSUPPORTED : 0;
}

int cuStreamIsCapturing(df_cu_stream stream, int *status) {
  ENTER(UNKNOWN_ERROR);
  if (is_default(stream) && !emulator_context(__func__)) return INVALID_CONTEXT;
  *status = is_captured(stream) ? 1 + stream->is_broken : DF_CU_STREAM_CAPTURE_STATUS_NONE;
  return 0;
}

int cuStreamBeginCapture_v2(df_cu_stream stream, int mode) {
  ENTER(UNKNOWN_ERROR);
  if (is_default(stream)) return emulator_complain(CAPTURE_UNSUPPORTED, "the default stream cannot be captured");
  if (stream->capture) return emulator_complain(ILLEGAL_STATE, "the stream is being captured already");
  stream->capture = emulator_object_new(sizeof *stream->capture);
  stream->mode = mode;
  stream->thread = pthread_self();
  stream->is_broken = false;
  stream->next = capturing;
  capturing = stream;
  return 0;
}

int cuStreamEndCapture(df_cu_stream stream, df_cu_graph *graph) {
  ENTER_TO_FREE();
  if (!is_captured(stream)) return emulator_complain(ILLEGAL_STATE, "the stream is not being captured");
  *graph = stream->capture;
  stream->capture = NULL;
  df_cu_stream *link = &capturing;
  while (*link != stream) link = &(*link)->next;
  *link = stream->next;
  if (!stream->is_broken && !emulator_is_to_fail(__func__)) return 0;
  free_graph(*graph);
  *graph = NULL;
  return CAPTURE_INVALIDATED;
}

int cuGraphInstantiateWithFlags(df_cu_graph_exec *exec, df_cu_graph graph, unsigned long long flags) {
  ENTER(OUT_OF_MEMORY);
  NEED_CONTEXT();
  if (!graph || flags) return INVALID_VALUE;
  if (emulator_breaks_capture(__func__, false)) return CAPTURE_UNSUPPORTED;
  for (const graph_node *node = graph->first; node; node = node->next)
    if (node->is_loose) return emulator_complain(INVALID_VALUE, "a node does not follow the one before it");
  df_cu_graph copy = emulator_object_new(sizeof *copy);
  for (const graph_node *node = graph->first; node; node = node->next) {
    append(copy, node->run, node->work, node->bytes);
    copy->last->origin = node->work;
  }
  copy->source = graph;
  copy->next_launchable = launchables;
  launchables = copy;
  *exec = (df_cu_graph_exec)copy;
  return 0;
}

int cuGraphLaunch(df_cu_graph_exec exec, df_cu_stream stream) {
  ENTER(LAUNCH_FAILED);
  if (is_captured(stream)) return break_capture(stream, __func__);
  int status = 0;
  for (graph_node *node = ((df_cu_graph)exec)->first; node && !status; node = node->next)
    status = emulator_submit(stream, node->run, node->work, node->bytes);
  return status;
}

int cuGraphDestroy(df_cu_graph graph) {
  ENTER_TO_FREE();
  return free_graph(graph);
}

int cuGraphExecDestroy(df_cu_graph_exec exec) {
  ENTER_TO_FREE();
  return emulator_breaks_capture(__func__, false) ? CAPTURE_UNSUPPORTED : free_graph((df_cu_graph)exec);
}

int cuEventCreate(df_cu_event *event, unsigned flags) {
  (void)flags;
  ENTER(OUT_OF_MEMORY);
  NEED_CONTEXT();
  *event = emulator_object_new(sizeof **event);
  return 0;
}

/* An event that is recorded during a capture only orders the graph, and gets no time. */
int cuEventRecord(df_cu_event event, df_cu_stream stream) {
  ENTER(UNKNOWN_ERROR);
  event->is_captured = is_captured(stream);
  event->is_recorded = !event->is_captured;
  clock_gettime(CLOCK_MONOTONIC, &event->time);
  return 0;
}

int cuEventSynchronize(df_cu_event event) {
  ENTER_TO_FREE();
  if (event->is_captured) return emulator_complain(CAPTURE_UNSUPPORTED, "an event of a capture is waited for");
  return emulator_breaks_capture(__func__, false) ? CAPTURE_UNSUPPORTED : 0;
}

int cuEventElapsedTime(float *milliseconds, df_cu_event start, df_cu_event end) {
  ENTER(UNKNOWN_ERROR);
  if (!start->is_recorded || !end->is_recorded) return emulator_complain(INVALID_HANDLE, "an event has no time");
  *milliseconds = (float)(1e3 * (double)(end->time.tv_sec - start->time.tv_sec) +
                          1e-6 * (double)(end->time.tv_nsec - start->time.tv_nsec));
  return 0;
}

int cuEventDestroy_v2(df_cu_event event) {
  ENTER_TO_FREE();
  if (!event) return emulator_complain(INVALID_HANDLE, "a null event is destroyed");
  emulator_object_free(event);
  return 0;
}
