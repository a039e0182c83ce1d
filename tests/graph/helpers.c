#include "helpers.h"

#include "base/context.h"
#include "reference/evaluate.h"

#include <math.h>
#include <stdio.h>

enum { MOST_INPUTS = 4, MOST_ELEMENTS = 512 };

static const char *with_graph(const char *text, const int64_t *sizes,
                              void (*describe)(df_text *out, df_graph *graph, const int64_t *sizes)) {
  static char result[4096];
  df_context *context = df_context_new(NULL);
  df_graph *graph = df_graph_parse(context, text, NULL);
  df_text out = {.env = &context->env};
  if (df_output(graph, "y", df_graph_find(graph, "y"), NULL) == DF_OK) describe(&out, graph, sizes);
  const char *message = df_context_message(context), *cause = graph ? message : strchr(message, ' ') + 1;
  if (*message)
    snprintf(result, sizeof result, "%.*s", (int)strcspn(cause, "\n"), cause);
  else
    snprintf(result, sizeof result, "%s", df_text_string(&out));
  df_text_free(&out);
  df_graph_free(graph);
  df_context_free(context);
  return result;
}

static void describe_type(df_text *out, df_graph *graph, const int64_t *sizes) {
  (void)sizes;
  df_value y = df_graph_find(graph, "y");
  df_text_put(out, df_dtype_name(y->dtype));
  df_text_put(out, y->rank < 0 ? "[...]" : df_show_shape(graph, y->rank, y->shape));
  for (int i = 0; i < df_scope_constraint_count(graph->scope); i++) {
    df_text_put(out, i ? ", " : " if ");
    df_condition_print(out, df_scope_constraint(graph->scope, i));
  }
}

const char *type_of(const char *text) { return with_graph(text, NULL, describe_type); }

static void describe_cleaned(df_text *out, df_graph *graph, const int64_t *sizes) {
  (void)sizes;
  df_graph *clean = df_graph_clean(graph, graph->scope, false);
  char *text = df_graph_text(clean), *rest = text;
  for (const char *line; (line = strsep(&rest, "\n"));)
    if (strstr(line, " = ") || strstr(line, "opaque(")) df_text_printf(out, "%s%s", out->length ? "; " : "", line);
  df_string_free(graph->context, text);
  df_graph_free(clean);
}

const char *cleaned(const char *text) { return with_graph(text, NULL, describe_cleaned); }

static void describe_elements(df_text *out, df_graph *graph, const int64_t *sizes) {
  char data[MOST_INPUTS + 1][MOST_ELEMENTS * sizeof(df_number)];
  df_reference_tensor tensors[MOST_INPUTS + 1];
  for (int i = 0; i <= MOST_INPUTS; i++) tensors[i] = (df_reference_tensor){.data = data[i]};
  for (int i = 0; i < graph->inputs.count; i++) {
    df_dtype dtype = graph->inputs.items[i]->value->dtype;
    for (size_t j = 0; j < MOST_ELEMENTS; j++)
      df_number_store(dtype, data[i] + j * df_dtype_size(dtype),
                      df_op_apply(DF_OP_CAST, DF_I64, dtype, &(df_number){.integer = (int64_t)j + 1}));
  }
  df_value y = df_graph_find(graph, "y");
  int64_t count = 1;
  df_dim_evaluate(graph->scope, df_dim_product(graph->scope, y->rank, y->shape), df_scope_symbol_count(graph->scope),
                  sizes, &count);
  ck_assert_int_le(count, MOST_ELEMENTS);
  df_reference_call call = {.symbols = sizes, .inputs = tensors, .outputs = &tensors[MOST_INPUTS]};
  if (df_reference_run(graph->env, graph, &call) != DF_OK) return;
  for (size_t i = 0; i < (size_t)count; i++) {
    df_number number = df_number_load(y->dtype, data[MOST_INPUTS] + i * df_dtype_size(y->dtype));
    df_text_put(out, i ? " " : "");
    if (df_dtype_is_real(y->dtype))
      df_text_printf(out, "%.5g", isnan(number.real) ? NAN : number.real);
    else
      df_text_printf(out, y->dtype == DF_U64 ? "%llu" : "%lld", (long long)number.integer);
  }
}

const char *elements_at(const char *text, const int64_t *sizes) { return with_graph(text, sizes, describe_elements); }
