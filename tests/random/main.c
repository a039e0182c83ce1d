/* The program. Devices are only opened in child processes, so a crash, a hang or a lost CUDA context is a failure like
 * any other: it is shrunk and printed, and the run goes on. */
#include "random.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { MOST_GPUS = 8, SECONDS_PER_GRAPH = 300 };

static const char usage[] =
    "usage: random_graphs [--seed FIRST] [--count GRAPHS] [--seconds LIMIT] [--jobs PROCESSES]\n"
    "                     [--elements MOST] [--gpus COUNT] [--one-size] [--no-shrink] [--print]\n"
    "                     [--wanted PATTERN]\n"
    "Graphs take turns on the first COUNT GPUs. With 0, plans run on the CPU.\n"
    "--wanted runs only the sizes with a candidate that matches, such as '*tile*cluster*', or is 'general'.\n";

static struct {
  long long seed, count, seconds, jobs, elements, gpus, one_size, no_shrink, print;
  const char *wanted;
} options = {.count = 100, .seconds = 1 << 30, .jobs = 1, .elements = 1 << 16, .gpus = 1};

/* What a child is working on, which outlives it. */
typedef struct job {
  long long seed;
  program code;
  trial trials[TRIALS_PER_GRAPH];
  int trial_count, failed_trial, has_chain;
  char why[DF_MESSAGE_BYTES];
} job;

static tally *totals;
static job *current;
static time_t deadline;

static void *shared(size_t bytes) {
  return mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
}

/* Every second emulated GPU is small, with too little shared memory for a chain. */
static int ordinal(void) { return options.gpus ? (int)(current->seed % options.gpus) & ~current->has_chain : DF_CPU; }

static bool run_job(const program *code, const trial *trials, int count, tally *counts) {
  static df_context *context;
  static df_device *devices[MOST_GPUS + 1];
  if (!context) context = df_context_new(NULL);
  df_device **device = &devices[ordinal() + 1];
  if (!*device) *device = df_device_new(context, ordinal(), NULL);
  snprintf(current->why, sizeof current->why, "%s", *device ? "it crashed or hung" : df_context_message(context));
  alarm(SECONDS_PER_GRAPH);
  current->failed_trial = *device ? run_trials(code, trials, count, *device, counts, current->why) : 0;
  return current->failed_trial < 0;
}

static bool succeeds(pid_t child) {
  int status;
  return waitpid(child, &status, 0) == child && status == 0;
}

static bool fails(const program *code, const trial *attempt) {
  static tally ignored;
  pid_t child = fork();
  if (child) return !succeeds(child);
  if (!freopen("/dev/null", "w", stderr)) _exit(0);
  _exit(!run_job(code, attempt, 1, &ignored));
}

static void prepare_job(void) {
  snprintf(current->why, sizeof current->why, "it crashed or hung while it was being made");
  current->trial_count = 0;
  current->failed_trial = -1;
  alarm(SECONDS_PER_GRAPH);
  generate(&current->code, (uint64_t)current->seed);
  df_context *context = df_context_new(NULL);
  df_graph *graph = program_parse(context, &current->code);
  current->has_chain = graph && has_chain(graph);
  for (int i = 0; graph && i < TRIALS_PER_GRAPH; i++)
    current->trial_count +=
        choose_trial(graph, (uint64_t)current->seed, i, options.elements, &current->trials[current->trial_count]);
  for (int i = 0; i < current->trial_count; i++) current->trials[i].wanted = options.wanted;
  if ((current->code.fixed || options.one_size) && current->trial_count) {
    uint64_t state = current->trials[0].seed; /* the largest reaches most schedules */
    current->trials[0] =
        current->trials[one_in(&state, 2) ? current->trial_count - 1 : below(&state, current->trial_count)];
    current->trial_count = 1;
  }
  df_graph_free(graph);
  df_context_free(context);
}

static void print_case(const program *code, const trial *setting) {
  printf("# seed %lld on device %d: %s\n", current->seed, ordinal(), current->why);
  for (int i = 0; setting && i < SYMBOL_COUNT; i++)
    printf("%s%c=%lld", i ? "," : "# --dims ", SYMBOLS[i], (long long)setting->sizes[i]);
  if (setting)
    printf("%s%s%s\n", setting->misaligned ? ", misaligned" : "", setting->specials ? ", with NaN and infinities" : "",
           code->reprinted ? ", printed and read back" : "");
  printf("%s\n", program_text(code, setting && code->fixed ? setting->sizes : NULL, true));
  fflush(stdout);
}

/* Takes seeds until they run out, or one fails. */
static int work(void) {
  while (time(NULL) < deadline && (current->seed = totals->next_seed++) < options.seed + options.count) {
    prepare_job();
    current->why[0] = '\0';
    if (options.print) print_case(&current->code, NULL);
    if (!current->trial_count) continue;
    if (!run_job(&current->code, current->trials, current->trial_count, totals)) return 1;
    totals->graphs++;
  }
  return 0;
}

static void report_failure(void) {
  static program code;
  code = current->code;
  totals->failures++;
  int index = current->failed_trial;
  for (int i = 0; index < 0 && i < current->trial_count; i++)
    if (fails(&code, &current->trials[i])) index = i;
  trial failing = current->trials[index < 0 ? 0 : index];
  if (index >= 0 && !options.no_shrink && fails(&code, &failing)) {
    shrink(&code, &failing, fails);
    fails(&code, &failing);
  }
  print_case(&code, index < 0 ? NULL : &failing);
}

static int supervise(void) {
  current = shared(sizeof *current);
  for (;;) {
    pid_t child = fork();
    if (!child) exit(work());
    if (succeeds(child)) return 0;
    report_failure();
  }
}

static bool read_options(int count, char **arguments) {
  static const struct option known[] = {{"seed", required_argument, NULL, 0},
                                        {"count", required_argument, NULL, 0},
                                        {"seconds", required_argument, NULL, 0},
                                        {"jobs", required_argument, NULL, 0},
                                        {"elements", required_argument, NULL, 0},
                                        {"gpus", required_argument, NULL, 0},
                                        {"one-size", no_argument, NULL, 0},
                                        {"no-shrink", no_argument, NULL, 0},
                                        {"print", no_argument, NULL, 0},
                                        {"wanted", required_argument, NULL, 'w'},
                                        {0}};
  long long *fields[] = {&options.seed, &options.count,    &options.seconds,   &options.jobs, &options.elements,
                         &options.gpus, &options.one_size, &options.no_shrink, &options.print};
  for (int found, index; (found = getopt_long(count, arguments, "", known, &index)) != -1;) {
    if (found == '?') return false;
    if (found == 'w')
      options.wanted = optarg;
    else
      *fields[index] = optarg ? strtoll(optarg, NULL, 10) : 1;
  }
  return optind == count && options.gpus >= 0 && options.gpus <= MOST_GPUS && options.seed >= 0;
}

static int by_text(const void *a, const void *b) { return strcmp(a, b); }

int main(int count, char **arguments) {
  if (!read_options(count, arguments)) return fputs(usage, stderr), 2;
  totals = shared(sizeof *totals);
  totals->next_seed = options.seed;
  deadline = time(NULL) + options.seconds;
  for (int i = 0; i < options.jobs; i++)
    if (!fork()) return supervise();
  for (int status; wait(&status) > 0;) totals->failures += status != 0;

  double percent = 100 / ((double)totals->elements + 1e-9);
  printf("%lld graphs passed and %lld failed, in %lld runs\n", totals->graphs, totals->failures, totals->trials);
  printf("%lld elements: %.1f%% held to exact equality, %.1f%% too sensitive to check\nreached:", totals->elements,
         (double)totals->exact_elements * percent, (double)totals->unchecked_elements * percent);
  qsort(totals->words, (size_t)totals->word_count, sizeof totals->words[0], by_text);
  for (int i = 0; i < totals->word_count; i++) printf(" %s (%lld)", totals->words[i].text, totals->words[i].count);
  printf("\n");
  return totals->failures || !totals->graphs;
}
