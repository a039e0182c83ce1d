/* The host's work to choose a decoder's commands at sizes that it has not seen, and its memory. It needs no GPU.
 *
 *     new_size DECODER.onnx CALLS [CACHE_ROOM]      with an export of decode.py's
 *
 * Instructions for each size are the difference between two counts by callgrind, over that between their CALLS. */
#include <dimfuse/dimfuse.h>

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { FIRST_LENGTH = 600, REPORTS = 5 };

int main(int count, char **arguments) {
  int calls = count == 3 || count == 4 ? atoi(arguments[2]) : 0;
  if (calls < REPORTS) return fprintf(stderr, "usage: new_size DECODER.onnx CALLS [CACHE_ROOM]\n"), 2;
  df_context *context = df_context_new(NULL);
  df_load_options options = {.size = sizeof options, .cache_room = count == 4 ? atoll(arguments[3]) : 0};
  df_plan *plan = df_plan_new(df_graph_load(context, arguments[1], &options), NULL);
  df_call *call = df_call_new(context, df_executable_new(plan, df_device_new_offline(context, 90, 0), NULL));
  df_call_set_symbol(call, "batch", 1);
  df_call_set_symbol(call, "length", 1);
  for (int past = FIRST_LENGTH, report = 0; report < REPORTS; report++) {
    clock_t start = clock();
    int commands = 0, each = calls / REPORTS;
    for (int i = 0; i < each; i++) {
      df_call_set_symbol(call, "past", past++);
      df_call_bind_symbols(call);
      commands = df_call_choose(call, 0, NULL);
    }
    if (commands < 0) return fprintf(stderr, "%s\n", df_context_message(context)), 1;
    struct mallinfo2 heap = mallinfo2();
    printf("up to %d: %d commands, %.1f us a size, %.1f MB in use of a heap of %.1f MB\n", past, commands,
           (double)(clock() - start) * 1e6 / CLOCKS_PER_SEC / each, (double)(heap.uordblks + heap.hblkhd) / 1e6,
           (double)(heap.arena + heap.hblkhd) / 1e6);
  }
  return 0;
}
