/* A planned graph goes on learning, and its earlier plans do not notice. */
#include "rig.h"

#include <pthread.h>

static const char two_widths[] = "input x: f32[B, K], w: f32[B, M]; output y = w * sum(x, axes=[1], keep=true)";

static rig plan_again(const rig *first, df_graph *graph) {
  rig next = {first->context, .graph = graph};
  rig_complete(&next, DF_CPU, NULL);
  ASSERT_CLEAR(&next);
  return next;
}

static void free_plan(rig *r) {
  df_call_free(r->call);
  df_executable_free(r->executable);
  df_plan_free(r->plan);
  df_device_free(r->device);
}

static void *run_often(void *shared) {
  rig r = rig_share(shared);
  double first = rig_digest(&r, "B=2,K=3,M=5", NULL);
  bool same = true;
  for (int i = 0; i < 100; i++) same &= rig_digest(&r, "B=2,K=3,M=5", NULL) == first;
  same &= df_context_status(r.context) == DF_OK;
  rig_close(&r);
  return same ? shared : NULL;
}

TEST(an_assumption_reaches_only_later_plans_while_an_earlier_one_runs) {
  rig first = rig_open(two_widths, DF_CPU, NULL);
  df_scope *scope = df_graph_scope(first.graph);
  pthread_t thread;
  ck_assert(!pthread_create(&thread, NULL, run_often, &first));
  df_graph_assume(first.graph, df_condition_parse(scope, "M == K"));
  for (int i = 0; i < 100; i++) df_dim_fresh(scope, "later");
  rig second = plan_again(&first, first.graph);
  void *ran;
  pthread_join(thread, &ran);
  ck_assert_ptr_nonnull(ran);
  ck_assert(df_plan_step_count(first.plan) == 2 && df_plan_step_count(second.plan) == 1);
  ck_assert_double_eq(rig_digest(&second, "B=2,K=3,M=3", NULL), rig_digest(&first, "B=2,K=3,M=3", NULL));
  rig_bind_symbols(&second, "B=2,K=3,M=5");
  ASSERT_FAILED(&second, DF_ERROR_SHAPE, "break the constraint M == K");
  free_plan(&second);
  rig_close(&first);
}

static void *bind_one_row(void *shared) {
  rig r = rig_share(shared);
  bool is_fused = rig_count_commands(&r, "B=1,K=8,M=16", DF_COMMAND_KERNEL) == 1;
  rig_close(&r);
  return is_fused ? shared : NULL;
}

TEST(the_plan_for_few_rows_is_made_while_its_graph_grows) {
  rig first = rig_open("input x: f32[B, K], w: f32[K, M]; output y = rms_norm(x) @ w", OFFLINE, NULL);
  df_scope *scope = df_graph_scope(first.graph);
  pthread_t thread;
  ck_assert(!pthread_create(&thread, NULL, bind_one_row, &first));
  df_graph_assume(first.graph, df_condition_parse(scope, "B > 100"));
  for (char name[] = "A"; *name <= 'Z'; ++*name)
    df_input(first.graph, name, DF_F32, 1, (df_dim[]){df_dim_fresh(scope, "later")}, NULL);
  void *ran;
  pthread_join(thread, &ran);
  ck_assert_ptr_nonnull(ran);
  ASSERT_CLEAR(&first);
  rig_close(&first);
}

TEST(an_earlier_plan_is_lowered_under_its_own_facts) {
  rig reference = rig_open(two_widths, DF_CPU, NULL), late = rig_parse(two_widths);
  late.plan = df_plan_new(late.graph, NULL);
  df_graph_assume(late.graph, df_condition_parse(df_graph_scope(late.graph), "M == K and B == 1"));
  rig_complete(&late, emulator_ordinal("small75"), NULL);
  assert_same_as(&late, &reference, "B=2,K=3,M=5");
  close_both(&late, &reference);
}

TEST(another_function_of_the_program_needs_only_its_own_sizes) {
  rig first = rig_open("input x: f32[N]; assume N % 4 == 0; output y = -x", DF_CPU, NULL);
  df_graph *graph = df_graph_new_in(df_graph_analysis(first.graph));
  df_scope *scope = df_graph_scope(graph);
  df_value x = df_input(graph, "x", DF_F32, 1, (df_dim[]){df_dim_symbol(scope, "Q")}, NULL);
  df_output(graph, "y", df_add(graph, x, x), NULL);
  df_graph_assume(graph, df_condition_parse(scope, "Q >= 2"));
  rig second = plan_again(&first, graph), again = plan_again(&first, first.graph);
  rig_bind_symbols(&second, "Q=3");
  rig_bind_symbols(&again, "N=8");
  ASSERT_CLEAR(&first);
  rig_bind_symbols(&second, "Q=1");
  ASSERT_FAILED(&second, DF_ERROR_SHAPE, "break the constraint Q >= 2");
  free_plan(&second);
  free_plan(&again);
  df_graph_free(graph);
  rig_close(&first);
}
