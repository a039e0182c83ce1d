/* The builders as a host calls them: handles, failures, origins, memory and size. */
#include "helpers.h"

#include "reference/evaluate.h"
#include "support/scarce.h"

#include <dimfuse/shape.h>

#include <stdio.h>
#include <stdlib.h>

typedef struct fixture {
  df_context *context;
  df_graph *graph;
  df_value x;
} fixture;

static fixture start(void) {
  fixture made = {.context = df_context_new(NULL)};
  made.graph = df_graph_parse(made.context, "input x: f32[B, 4]", NULL);
  made.x = df_graph_find(made.graph, "x");
  return made;
}

static void finish(fixture made) {
  ck_assert_msg(df_context_status(made.context) == DF_OK, "%s", df_context_message(made.context));
  df_context_free(made.context);
  df_graph_free(made.graph);
}

static void expect_failure(fixture made, bool failed, df_status status, const char *part) {
  ck_assert(failed);
  EXPECT_PART(df_context_message(made.context), part);
  ck_assert_int_eq(df_context_status(made.context), status);
  df_context_clear(made.context);
}

TEST(the_first_failure_flows_through_a_chain) {
  fixture made = start();
  df_graph *graph = made.graph;
  df_graph_origin(graph, "attn/Add", 7);
  df_value sum = df_add(graph, made.x, df_cast(graph, df_iota(graph, df_dim_constant(graph->scope, 3)), DF_F32));
  df_value y = df_softmax(graph, df_rms_norm(graph, sum, 1, (int[]){-1}, NULL, 0), 1, (int[]){0});
  expect_failure(made, df_output(graph, "y", y, NULL), DF_ERROR_SHAPE,
                 "node \"attn/Add\": cannot broadcast [B, 4] with [3]");
  ck_assert(df_mul(graph, made.x, made.x));
  finish(made);
}

TEST(bad_handles_and_arguments_are_refused) {
  fixture made = start(), other = start();
  df_graph *graph = made.graph;
  df_value x = made.x;
  df_status argument = DF_ERROR_ARGUMENT;
  expect_failure(made, !df_sub(graph, x, other.x), argument, "another graph");
  expect_failure(made, !df_iota(graph, other.x->shape[0]), argument, "");
  expect_failure(made, !df_div(graph, x, NULL), argument, "a value is NULL");
  expect_failure(made, !df_slice(graph, x, 0, NULL, NULL, 1), argument, "");
  expect_failure(made, !df_pad(graph, x, 0, NULL, NULL, df_real(graph, DF_F32, 0)), argument, "");
  expect_failure(made, !df_reshape(graph, x, 1, (df_dim[]){NULL}), argument, "");
  expect_failure(made, !df_reshape(graph, x, 2, NULL), argument, "is NULL");
  expect_failure(made, !df_group_norm(graph, x, NULL, NULL, NULL, 0), argument, "");
  expect_failure(made, !df_input_dim(graph, "n", NULL), argument, "");
  expect_failure(made, !df_concat(graph, 2, NULL, 0), argument, "missing");
  expect_failure(made, !df_elementwise(graph, "frobnicate", 1, &x), argument, "unknown elementwise op");
  expect_failure(made, !df_elementwise(graph, "add", 1, &x), argument, "takes 2 operands");
  expect_failure(made, !df_cast(graph, x, (df_dtype)99), argument, "not an element type");
  expect_failure(made, !df_reduce(graph, (df_reduction)99, x, 0, NULL, false), argument, "not a reduction");
  expect_failure(made, !df_constant(graph, DF_F32, 0, NULL, NULL), argument, "data is NULL");
  expect_failure(made, !df_constant(graph, DF_F32, 1, &(int64_t){INT64_MAX}, ""), DF_ERROR_LIMIT, "2^63");
  expect_failure(made, !df_input_scalar(graph, "x", DF_F32), argument, "given to two values");
  expect_failure(made, df_opaque(graph, &(df_opaque_op){.name = "A"}, 0, NULL, NULL), argument, "`size`");
  ck_assert(!df_graph_new(NULL) && !df_silu(NULL, x) && !df_graph_text(NULL) && !df_graph_input(graph, 1));
  ck_assert_int_eq(df_output(NULL, "y", x, NULL), argument);
  finish(other);
  finish(made);
}

TEST(a_graph_keeps_the_hosts_analysis_alive) {
  df_context *context = df_context_new(NULL);
  df_analysis *analysis = df_analysis_new(context, 42);
  df_dim size = df_dim_symbol(df_analysis_scope(analysis), "N");
  df_graph *graph = df_graph_new_in(analysis);
  df_analysis_free(analysis);
  df_context_free(context);
  ck_assert(df_value_shape(df_iota(graph, size))[0] == size && df_graph_analysis(graph) == analysis);
  df_graph_free(graph);
}

TEST(merged_work_keeps_every_origin_and_name) {
  fixture made = start();
  for (int id = 0; id < 2; id++) {
    df_graph_origin(made.graph, NULL, id);
    df_output(made.graph, id ? "second" : "first", df_elementwise(made.graph, "exp", 1, &made.x), NULL);
  }
  df_graph *clean = df_graph_clean(made.graph, made.graph->scope, false);
  df_value value = df_graph_find(clean, "first");
  ck_assert(value == df_graph_find(clean, "second") && clean->nodes.count == 2);
  ck_assert_int_eq(value->origin->source->id + value->origin->next->source->id, 1);
  EXPECT(df_graph_value(made.graph, 2)->name, "second");
  finish(made);
  df_graph_free(clean);
}

static df_status rows_rule(void *user, df_scope *scope, int operand_count, const df_value *operands, int result_count,
                           df_type *results) {
  ck_assert(scope && operand_count == 1 && result_count == 1);
  *results = (df_type){DF_I32, 1, {df_value_shape(operands[0])[0]}};
  return user ? DF_ERROR_SHAPE : DF_OK;
}

TEST(a_host_gives_the_shapes_of_its_ops) {
  fixture made = start();
  df_opaque_op op = {.size = sizeof op, .name = "Rows", .result_count = 1, .rule = rows_rule};
  df_value first, second;
  df_opaque(made.graph, &op, 1, &made.x, &first);
  df_opaque(made.graph, &op, 1, &made.x, &second);
  ck_assert(first != second && df_value_dtype(first) == DF_I32 && first->shape[0] == made.x->shape[0]);
  df_opaque(made.graph, &op, 1, &second, &second); /* as a host writes x = op(x) */
  ck_assert(second && second->operands[0]->operands[0]->dtype == DF_I32);
  op.user = &op;
  expect_failure(made, df_opaque(made.graph, &op, 1, &made.x, &first), DF_ERROR_HOST, "shape rule of \"Rows\" failed");
  ck_assert(!first);
  finish(made);
}

static int openings;

static const void *open_sizes(df_external *external, df_env *env) {
  static const int64_t sizes[] = {2, 3};
  ck_assert(external && env);
  openings++;
  return sizes;
}

TEST(external_data_is_opened_only_on_demand) {
  fixture made = start();
  df_external external = {open_sizes};
  df_value sizes = df_constant_external(made.graph, DF_I64, 1, &(int64_t){2}, &external);
  df_value doubled = df_add(made.graph, sizes, sizes);
  ck_assert_int_eq(openings, 0);
  EXPECT(df_dim_text(made.graph->scope, df_contents(made.graph, doubled)[1]), "6");
  finish(made);
}

TEST(long_graphs_need_no_deep_recursion) {
  enum { CHAIN = 100000, PARTS = 1000 };
  fixture made = start();
  df_value y = made.x, parts[PARTS];
  for (int i = 0; i < CHAIN; i++) parts[i % PARTS] = y = df_elementwise(made.graph, "sin", 1, &y);
  y = df_concat(made.graph, PARTS, parts, 1);
  EXPECT(df_show_shape(made.graph, y->rank, y->shape), "[B, 4000]");
  df_output(made.graph, "y", y, NULL);
  char *text = df_graph_text(made.graph);
  df_graph *again = df_graph_parse(made.context, text, NULL);
  df_graph *clean = df_graph_clean(again, df_graph_scope(again), false);
  ck_assert_int_eq(clean->nodes.count, made.graph->nodes.count);
  df_string_free(made.context, text);
  df_graph_free(again);
  df_graph_free(clean);
  finish(made);
}

static df_status copy_nothing(void *user, df_value node, const df_reference_tensor *from,
                              const df_reference_tensor *to) {
  return !user && node && from && to ? DF_OK : DF_ERROR_HOST;
}

TEST(every_allocation_may_fail) {
  static const char text[] =
      "input x: f16[B, 4]; \"a b\": f16[B, 4] = opaque(\"A\", x); $1 = softmax(\"a b\"[:, ::-1])\n"
      "output y = take(concat([$1, x], 0) @ constant(f16[4], [1, 2, 3, 4]), iota(B) / 2, 0)";
  for (int allowed = 0, done = false; !done; allowed++) {
    scarce.countdown = allowed + 1;
    df_context *context = scarce_context();
    df_graph *graph = df_graph_parse(context, text, NULL), *clean = df_graph_clean(graph, df_graph_scope(graph), false);
    df_string_free(context, df_graph_text(clean));
    df_reference_tensor tensor = {.data = (uint16_t[8]){0}};
    if (clean && !df_failed(clean->env))
      df_reference_run(clean->env, clean,
                       &(df_reference_call){&(int64_t){2}, &tensor, &tensor, .run_opaque = copy_nothing});
    done = scarce.countdown > 0;
    if (context)
      ck_assert_msg(df_context_status(context) == (done ? DF_OK : DF_ERROR_MEMORY), "%d: %s", allowed,
                    df_context_message(context));
    df_graph_free(clean);
    df_graph_free(graph);
    df_context_free(context);
    ck_assert_int_eq(scarce.live, 0);
  }
}
