/* Times df_prove_claim on each line of standard input, from text to answer, for prover.py. Prints the microseconds and
 * the answer. Every claim starts from an empty scope, so nothing is remembered from one run to the next. */
#include <dimfuse/shape.h>

#include <stdio.h>
#include <time.h>

static double processor_microseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

int main(void) {
  df_context *context = df_context_new(NULL);
  for (char claim[4096]; df_context_status(context) == DF_OK && fgets(claim, sizeof claim, stdin);) {
    double start = processor_microseconds();
    df_analysis *analysis = df_analysis_new(context, DF_NO_PROGRAM);
    df_answer *answer = df_prove_claim(df_analysis_scope(analysis), claim, NULL, NULL);
    df_analysis_free(analysis);
    if (answer) printf("%.2f %s\n", processor_microseconds() - start, answer->text);
    df_answer_free(answer);
  }
  bool failed = df_context_status(context) != DF_OK;
  if (failed) fprintf(stderr, "prover: %s\n", df_context_message(context));
  df_context_free(context);
  return failed;
}
