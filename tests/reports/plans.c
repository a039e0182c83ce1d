/* The plan as text, JSON and DOT. */
#include "fusion/plans.h"

#include <stdio.h>
#include <string.h>

typedef char *writer(df_plan *plan, const df_report_options *options);

/* The report must hold each of the pieces, which end with NULL. */
static void expect_report(const char *graph, writer *write, df_report_options options, const char *const *pieces) {
  df_plan *plan = plan_of(graph, NULL);
  options.size = sizeof options;
  char *report = write(plan, &options);
  for (; *pieces; pieces++) ck_assert_msg(strstr(report, *pieces), "no %s in\n%.1500s", *pieces, report);
  for (const char *at = report; *at; at++) ck_assert((unsigned char)*at >= ' ' || *at == '\n');
  df_string_free(plan->graph->context, report);
  df_plan_free(plan);
}

#define EXPECT(graph, write, options, ...)                                                                             \
  expect_report(graph, write, (df_report_options){options}, (const char *const[]){__VA_ARGS__, NULL})
#define SCALED "input x: f32[B, K]; input y: f32[B, M]; s = sum(x, axes=[1], keep=true); z = s * y; output z"

TEST(the_summary_counts_launches_and_bytes) {
  const char *graph = "input x: f32[N]; y = exp(-x); output y";
  EXPECT(graph, df_plan_text, 0, "1 step: 1 fused group\n", "unfused  2 launches, 16*N bytes", "1 launch, 8*N bytes",
         "neg exp -> y");
  EXPECT(graph, df_plan_text, .dims = (const int64_t[]){1500000}, "24.0 MB", "12.0 MB");
  EXPECT(graph, df_plan_text, .dims = (const int64_t[]){INT64_MAX}, "more bytes");
  EXPECT("input t: f32[V, H]; input i: i64[N]; y = take(t, i, axis=0); output y", df_plan_text, 0,
         "fused    1 launch, 8*H*N + 8*N bytes");
}

TEST(repeated_layers_are_folded) {
  char graph[2048] = "input v0: f32[B, H]; input w: f32[H, H]";
  for (int i = 0; i < 30; i++)
    snprintf(graph + strlen(graph), sizeof graph - strlen(graph), "; v%d = softmax(v%d @ w)", i + 1, i);
  snprintf(graph + strlen(graph), sizeof graph - strlen(graph), "; y: f32[B] = opaque(\"Head\", v30); output y");
  EXPECT(graph, df_plan_text, 0, "61 steps: 30 fused groups, 30 matrix products, 1 opaque op\n",
         "30 times:\n   0 | matmul", "-> v1\n  60  opaque Head");
}

TEST(a_long_summary_is_cut_short) {
  char graph[4096] = "input v0: f32[B]";
  for (int i = 0; i < 45; i++)
    snprintf(graph + strlen(graph), sizeof graph - strlen(graph), "; v%d: f32[B] = opaque(\"Op%d\", v%d)", i + 1, i, i);
  snprintf(graph + strlen(graph), sizeof graph - strlen(graph), "; output v45");
  EXPECT(graph, df_plan_text, 0, "-> v40\n     and 5 more");
  EXPECT("input x: f32[B]; output y = erf(erfc(exp(exp2(expm1(log(log2(log1p(tanh(x)))))))))", df_plan_text, 0,
         "exp erfc ... -> y");
}

TEST(the_summary_keeps_the_end_of_a_long_path) {
  const char *graph = "input x: f32[N]; \"/model/encoder/layer.11/attention/Exp_output_0\" = exp(x)\n"
                      "output \"/model/encoder/layer.11/attention/Exp_output_0\"";
  EXPECT(graph, df_plan_text, 0, "-> .../layer.11/attention/Exp_output_0");
  EXPECT(graph, df_plan_text, .explain = true, "-> /model/encoder");
}

TEST(the_explanation_says_what_would_turn_a_refusal) {
  EXPECT(SCALED, df_plan_text, .explain = true, "refused: mul \"z\" with sum \"s\" of step 0", "assume M == K");
  EXPECT(SCALED, df_plan_json, .explain = true, "\"fused\": false", "\"assumption\": \"M == K\"");
  EXPECT(SCALED, df_plan_dot, .explain = true, "s0 -> s1 [style=dashed", "unless M == K");
}

TEST(the_summary_counts_the_refusals) { EXPECT(SCALED, df_plan_text, 0, "-> z\n\n1 merge refused"); }

TEST(json_lists_the_steps_but_not_the_set_up) {
  EXPECT(
      "input x: f32[B, 3]; c = exp(constant(f32[3], [1, 2, 3])); h = x + c; y: f32[B] = opaque(\"Conv\", h); output y",
      df_plan_json, 0, "{\"version\": 1,\n \"steps\": [\n  {\"kind\": \"map\", \"nodes\": [\"h\"], ",
      "},\n  {\"kind\": \"opaque\", \"op\": \"Conv\", \"nodes\": [\"y\"], ", "\"bytes\": \"16*B\"}]}");
}

TEST(json_has_each_steps_tensors_loop_and_bytes) {
  EXPECT("input x: f16[B, 64]; output y = sum(x, axes=[1])", df_plan_json, 0,
         "\"inputs\": [{\"tensor\": 0, \"name\": \"x\", \"dtype\": \"f16\", \"shape\": [\"B\", 64]}], "
         "\"outputs\": [{\"tensor\": 1, \"name\": \"y\", \"dtype\": \"f16\", \"shape\": [\"B\"]}], "
         "\"loop\": {\"kept\": [\"B\"], \"reduced\": [64]}, \"bytes\": \"130*B\"}");
}

TEST(what_a_step_reads_through_a_view_is_what_an_earlier_one_wrote) {
  df_plan *plan = plan_of("input x: f32[M, K]; input w: f32[M, N]; e = exp(x); output y = transpose(e) @ w", NULL);
  df_scope *scope = df_graph_scope(plan->graph->original);
  const df_step_work *map = df_plan_step_work(plan, 0), *product = df_plan_step_work(plan, 1);
  ck_assert(map->input_count == 1 && map->output_count == 1 && map->kept_count == 2 && !map->reduced_count && !map->op);
  ck_assert_str_eq(map->outputs[0].name, "e");
  ck_assert_int_eq(product->inputs[0].number, map->outputs[0].number);
  ck_assert_int_eq(product->inputs[0].id, df_plan_step(plan, 0)->nodes.ids[0]);
  ck_assert_str_eq(product->op, "matmul");
  ck_assert_ptr_eq(product->bytes, df_dim_parse(scope, "4 * (M*K + M*N + K*N)"));
  ck_assert(!df_plan_step_work(plan, 2) && !df_plan_step_work(NULL, 0));
  df_plan_free(plan);
}

TEST(dot_has_shapes_on_its_edges) { EXPECT(SCALED, df_plan_dot, 0, "i0 -> s0 [label=\" f32[B, K]\"]", "s1 -> o0"); }

TEST(names_stay_text) {
  const char *graph = "input x: f32[B]; \"a\\\"\\n\\\\N&lt;\" = exp(x); y: f32[B] = opaque(\"\\u001b[2J\\\"\", "
                      "\"a\\\"\\n\\\\N&lt;\"); output y";
  EXPECT(graph, df_plan_text, .explain = true, "-> \"a\\\"\\n\\\\N&lt;\"", "opaque \"\\u001b[2J\\\"\"");
  EXPECT(graph, df_plan_json, 0, "[\"a\\\"\\n\\\\N&lt;\"]");
  EXPECT(graph, df_plan_dot, 0, "opaque \\\"\\\\u001b[2J\\\\\\\"\\\"\"]");
}

TEST_EACH(bytes_that_overflow_or_are_unknown_are_no_failure, 2) {
  const char *texts[] = {"input x: f64[2305843009213693952]; output y = -x",
                         "input x: f32[B]; y = opaque(\"Any\", x); output y"};
  df_context *context = df_context_new(NULL);
  df_graph *graph = df_graph_parse(context, texts[_i], NULL);
  df_plan *plan = df_plan_new(graph, NULL);
  char *json = df_plan_json(plan, NULL);
  ck_assert(strstr(json, _i ? "\"shape\": null}], \"bytes\": null" : "\"bytes\": null"));
  ck_assert(!df_plan_step_work(plan, 0)->bytes && df_context_status(context) == DF_OK);
  df_string_free(context, json);
  df_plan_free(plan);
  df_graph_free(graph);
  df_context_free(context);
}
