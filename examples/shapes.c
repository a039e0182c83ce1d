/* Depth 1, shapes only. The host keeps its own IR, and asks about the sizes of its values under its own ids. */
#include <dimfuse/shape.h>
#include <stdio.h>

enum { MY_PROGRAM = 7 };
enum { HIDDEN, HEADS, TOKENS }; /* the host's value ids */

int main(void) {
  df_context *context = df_context_new(NULL);
  df_analysis *analysis = df_analysis_new(context, MY_PROGRAM);
  df_scope *scope = df_analysis_scope(analysis);
  df_dim batch = df_dim_symbol(scope, "B"), length = df_dim_symbol(scope, "S"), width = df_dim_symbol(scope, "H");
  df_dim head_size = df_dim_constant(scope, 64), head_count = df_dim_floordiv(scope, width, head_size);

  df_analysis_set_shape(analysis, HIDDEN, 3, (df_dim[]){batch, length, width});
  df_analysis_set_shape(analysis, HEADS, 4, (df_dim[]){batch, length, head_count, head_size});
  df_analysis_set_shape(analysis, TOKENS, 2, (df_dim[]){df_dim_mul(scope, batch, length), width});

  bool same_rows = df_analysis_products_equal(analysis, HIDDEN, 2, (int[]){0, 1}, TOKENS, 1, (int[]){0});
  bool before = df_analysis_numels_equal(analysis, HIDDEN, HEADS);
  df_assume(scope, df_condition_parse(scope, "H % 64 == 0"));
  bool after = df_analysis_numels_equal(analysis, HIDDEN, HEADS);

  /* Failure flows through the calls above, so one check serves. */
  bool failed = df_context_status(context) != DF_OK;
  if (failed) {
    fprintf(stderr, "%s\n", df_context_message(context));
  } else {
    printf("the rows of the two matrices are equal: %s\n", same_rows ? "proved" : "not proved");
    printf("splitting into heads keeps every element: %s\n", before ? "proved" : "not proved");
    printf("the same, given H %% 64 == 0: %s\n", after ? "proved" : "not proved");
  }
  df_analysis_free(analysis);
  df_context_free(context);
  return failed || !same_rows || before || !after;
}
