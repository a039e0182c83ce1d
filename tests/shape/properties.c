/* Random claims, simplifications and printed dims, held against brute force. DIMFUSE_TEST_SCALE multiplies the number
 * of cases, and DIMFUSE_TEST_SEED draws others. */
#include "base/checked.h"
#include "shape/fixture.h"
#include "shape/formulas.h"
#include "shape/random.h"
#include "shape/scope.h"

#include <stdio.h>

enum { MOST_FACTS = 3 };

typedef struct draw {
  forest trees;
  int fact_count;
  const tree *facts[MOST_FACTS];
  bool allowed[POINTS];
  df_env env;
  df_text story; /* what was drawn, for a failure's message */
} draw;

static draw drawn;

static void start(int case_number) {
  df_env_init(&drawn.env, NULL);
  drawn.story = (df_text){.env = &drawn.env};
  forest_plant(&drawn.trees, case_number);
  drawn.fact_count = forest_draw(&drawn.trees, MOST_FACTS + 1);
  for (int i = 0; i < drawn.fact_count; i++) drawn.facts[i] = random_fact(&drawn.trees);
  for (int i = 0; i < POINTS; i++) drawn.allowed[i] = trees_hold(drawn.fact_count, drawn.facts, drawn.trees.points[i]);
}

static void tell(const tree *subject) {
  drawn.story.length = 0;
  tree_print(&drawn.story, subject);
  for (int i = 0; i < drawn.fact_count; i++) {
    df_text_put(&drawn.story, i ? ", " : " given ");
    tree_print(&drawn.story, drawn.facts[i]);
  }
}

/* A passing ck_assert writes to a pipe, which is too slow for every point. */
#define REQUIRE(condition, what)                                                                                       \
  do {                                                                                                                 \
    if (!(condition)) ck_abort_msg("%s: %s: %s", #condition, what, df_text_string(&drawn.story));                      \
  } while (0)

/* Counts the allowed points at which a condition is false, and true. */
static void count_points(const tree *condition, int counts[2]) {
  int64_t value;
  counts[0] = counts[1] = 0;
  for (int i = 0; i < POINTS; i++)
    if (drawn.allowed[i] && tree_evaluate(condition, drawn.trees.points[i], &value)) counts[value]++;
}

static bool is_witness(const tree *claim, const df_answer *answer, bool expected) {
  int64_t point[SYMBOLS] = {0}, value;
  for (int i = 0; i < answer->symbol_count; i++) {
    point[answer->symbols[i][0] - 'A'] = (expected ? answer->true_at : answer->false_at)[i];
    if (point[answer->symbols[i][0] - 'A'] < 0) return false;
  }
  return trees_hold(drawn.fact_count, drawn.facts, point) && tree_evaluate(claim, point, &value) && value == expected;
}

TEST(answers_agree_with_brute_force) {
  fixture f = fixture_new(NULL);
  int cases = cases_to_draw(5000), answers[4] = {0};
  for (int n = 0, answered = 0; answered < cases; n++) {
    start(n);
    const tree *claim = random_condition(&drawn.trees, 1 + n % 3);
    tell(claim);
    int counts[2];
    count_points(claim, counts);
    df_answer *answer = df_prove_claim(f.scope, df_text_string(&drawn.story), NULL, NULL);
    if (answer) {
      REQUIRE(answer->truth != DF_ALWAYS || !counts[false], answer->text);
      REQUIRE(answer->truth != DF_NEVER || !counts[true], answer->text);
      REQUIRE(answer->truth != DF_SOMETIMES || (is_witness(claim, answer, true) && is_witness(claim, answer, false)),
              answer->text);
      answers[answer->truth]++;
      answered++;
    } else {
      REQUIRE(df_context_status(f.context) == DF_ERROR_SHAPE && !counts[false] && !counts[true],
              df_context_message(f.context));
      df_context_clear(f.context);
    }
    df_answer_free(answer);
    df_text_free(&drawn.story);
  }
  printf("# %d claims: %d always, %d never, %d sometimes, %d unknown\n", cases, answers[DF_ALWAYS], answers[DF_NEVER],
         answers[DF_SOMETIMES], answers[DF_UNKNOWN]);
  ck_assert(answers[DF_ALWAYS] > cases / 10 && answers[DF_NEVER] > cases / 10 && answers[DF_SOMETIMES] > cases / 10);
  ck_assert_int_lt(answers[DF_UNKNOWN], cases / 100);
  fixture_free(f);
}

TEST(huge_numbers_give_no_wrong_answer) {
  drawn.trees.has_huge_numbers = true;
  for (int n = 0, cases = cases_to_draw(2000); n < cases; n++) {
    start(n);
    fixture f = fixture_new(NULL);
    const tree *claim = random_condition(&drawn.trees, 1 + n % 3);
    tell(claim);
    int counts[2];
    count_points(claim, counts);
    df_answer *answer = df_prove_claim(f.scope, df_text_string(&drawn.story), NULL, NULL);
    if (answer)
      REQUIRE((answer->truth != DF_ALWAYS || !counts[false]) && (answer->truth != DF_NEVER || !counts[true]),
              answer->text);
    else
      REQUIRE(df_context_status(f.context) == DF_ERROR_LIMIT || (!counts[false] && !counts[true]),
              df_context_message(f.context));
    df_answer_free(answer);
    fixture_free(f);
    df_text_free(&drawn.story);
  }
  drawn.trees.has_huge_numbers = false;
}

/* Thin triangles, which hold a whole point or just miss one: the cases that the Omega test must split. */
TEST(linear_claims_are_decided_exactly) {
  enum { SIDE = 24, ROWS = 3 };
  fixture f = fixture_new(NULL);
  for (int n = 0, cases = cases_to_draw(3000); n < cases; n++) {
    start(n);
    int rows[ROWS][3] = {0}, x = forest_draw(&drawn.trees, SIDE), y = forest_draw(&drawn.trees, SIDE);
    df_text_printf(&drawn.story, "A < %d and B < %d", SIDE, SIDE);
    for (int i = 0; i < ROWS; i++) {
      for (int k = 0; k < 2; k++) rows[i][k] = i < 2 ? forest_draw(&drawn.trees, 31) - 15 : -rows[0][k] - rows[1][k];
      rows[i][2] = forest_draw(&drawn.trees, 16) - 4 - rows[i][0] * x - rows[i][1] * y;
      df_text_printf(&drawn.story, " and %d*A + %d*B + %d >= 0", rows[i][0], rows[i][1], rows[i][2]);
    }
    bool found = false;
    for (int point = 0; !found && point < SIDE * SIDE; point++) {
      found = true;
      for (int i = 0; i < ROWS; i++)
        found &= rows[i][0] * (point / SIDE) + rows[i][1] * (point % SIDE) + rows[i][2] >= 0;
    }
    df_answer *answer = df_prove_claim(f.scope, df_text_string(&drawn.story), NULL, NULL);
    REQUIRE(answer && answer->truth == (found ? DF_SOMETIMES : DF_NEVER), answer ? answer->text : "no answer");
    df_answer_free(answer);
    df_text_free(&drawn.story);
  }
  fixture_free(f);
}

static fixture with_symbols(void) {
  fixture f = fixture_new(NULL);
  df_dim_parse(f.scope, "A + B + C");
  return f;
}

/* Wherever the facts hold and the expression is defined, the dim is too, and has its value, within its range. */
static void require_equal(df_scope *scope, const tree *expression, df_dim dim) {
  df_arena arena = {.env = &drawn.env};
  df_formulas formulas = {.arena = &arena};
  int slot = df_formulas_add(&formulas, dim), checked = 0;
  int64_t *slots = DF_NEW(&arena, int64_t, formulas.steps.count), expected;
  df_range range = df_poly_range(scope, dim);
  for (int i = 0; i < POINTS; i++) {
    const int64_t *point = drawn.trees.points[i];
    if (!drawn.allowed[i] || !tree_evaluate(expression, point, &expected)) continue;
    REQUIRE(dim, df_scope_env(scope)->message);
    if (!df_formulas_evaluate(&formulas, point, slots)) continue;
    REQUIRE(slots[slot] == expected && range.low <= expected && expected <= range.high, df_dim_text(scope, dim));
    REQUIRE(checked++ > 3 || !df_dim_evaluate(scope, dim, SYMBOLS, point, NULL), df_scope_env(scope)->message);
  }
  df_arena_free(&arena);
  df_env_clear(df_scope_env(scope));
}

static bool meets_requirements(df_scope *scope, const int64_t *point) {
  int count;
  const df_requirement *const *requirements = df_scope_requirements(scope, &count);
  bool holds = true;
  for (int i = 0; holds && i < count; i++)
    if (df_condition_evaluate(scope, requirements[i]->condition, SYMBOLS, point, &holds)) holds = false;
  df_env_clear(df_scope_env(scope));
  return holds;
}

/* The listed constraints allow exactly the points that the assumed conditions do. */
static void require_same_constraints(df_scope *scope, const df_condition *assumed) {
  for (int i = 0; i < POINTS; i += 1 + forest_draw(&drawn.trees, 24)) {
    bool listed = true, given = true;
    for (int k = 0; listed && k < df_scope_constraint_count(scope); k++)
      REQUIRE(df_condition_evaluate(scope, df_scope_constraint(scope, k), SYMBOLS, drawn.trees.points[i], &listed) ==
                  DF_OK,
              df_scope_env(scope)->message);
    for (int k = 0; given && k < drawn.fact_count; k++)
      given &= df_condition_evaluate(scope, assumed[k], SYMBOLS, drawn.trees.points[i], &given) == DF_OK && given;
    df_env_clear(df_scope_env(scope));
    REQUIRE(listed == meets_requirements(scope, drawn.trees.points[i]), "the requirements");
    REQUIRE(listed == given && (listed || !drawn.allowed[i]), "the constraints");
  }
}

/* The first fact goes to the outermost scope, and the others to a child, as in a kernel. NULL if they contradict. */
static df_scope *assume_facts(fixture f) {
  df_condition assumed[MOST_FACTS] = {0};
  df_scope *scope = drawn.fact_count ? f.scope : df_scope_new(f.scope);
  for (int i = 0; i < drawn.fact_count; i++) {
    assumed[i] = tree_condition(scope, drawn.facts[i]);
    df_assume(scope, assumed[i]);
    if (!i) scope = df_scope_new(f.scope);
  }
  if (df_context_status(f.context) == DF_OK) {
    require_same_constraints(scope, assumed);
    return scope;
  }
  for (int i = 0; i < POINTS; i++) REQUIRE(!drawn.allowed[i], df_context_message(f.context));
  df_scope_free(scope);
  return NULL;
}

TEST(simplifying_and_proving_under_facts_agree_with_brute_force) {
  for (int n = 0, cases = cases_to_draw(3000); n < cases; n++) {
    start(n);
    fixture f = with_symbols();
    const tree *expression = random_expression(&drawn.trees, 2 + n % 3),
               *question = random_condition(&drawn.trees, 1 + n % 2);
    tell(expression);
    df_dim early = tree_dim(f.scope, expression);
    require_equal(f.scope, expression, early);
    df_scope *scope = assume_facts(f);
    if (scope) {
      require_equal(scope, expression, tree_dim(scope, expression));
      require_equal(scope, expression, df_dim_simplify_quickly(scope, early));
      require_equal(scope, expression, df_dim_simplify(scope, early));

      /* Asked last, so it would see anything that the divisions above had let become a fact. */
      tell(question);
      int counts[2];
      count_points(question, counts);
      df_truth truth = df_prove(scope, tree_condition(scope, question));
      REQUIRE((truth != DF_ALWAYS || !counts[false]) && (truth != DF_NEVER || !counts[true]), "df_prove");
      bool proved =
          question->kind == COMPARE &&
          df_proves(scope, tree_dim(scope, question->a), (df_comparison)question->value, tree_dim(scope, question->b));
      REQUIRE(!proved || !counts[false], "df_proves");
    }
    df_scope_free(scope);
    fixture_free(f);
    df_text_free(&drawn.story);
  }
}

/* With each symbol below 6, the points are all that there are, so a bound is seen to be the tightest too. */
TEST(the_simplest_form_and_the_bounds_agree_with_brute_force) {
  int asked = 0, tight = 0;
  for (int n = 0, cases = cases_to_draw(1000); n < cases; n++) {
    start(n);
    fixture f = with_symbols(), bare = with_symbols();
    const tree *expression = random_expression(&drawn.trees, 2 + n % 3);
    tell(expression);
    bool is_boxed = n % 2;
    if (is_boxed) assume(f.scope, "A < 6 and B < 6 and C < 6");
    int64_t least = INT64_MAX, greatest = INT64_MIN, value;
    for (int i = 0; i < POINTS; i++) {
      const int64_t *point = drawn.trees.points[i];
      drawn.allowed[i] &= !is_boxed || (point[0] < 6 && point[1] < 6 && point[2] < 6);
      if (!drawn.allowed[i] || !tree_evaluate(expression, point, &value)) continue;
      least = df_min64(least, value);
      greatest = df_max64(greatest, value);
    }
    df_answer *simplest = df_ask_simplest(f.scope, df_text_string(&drawn.story), NULL, NULL);
    df_answer *bounds = df_ask_bounds(f.scope, df_text_string(&drawn.story), NULL, NULL);
    if (least <= greatest) {
      REQUIRE(simplest && bounds, df_context_message(f.context));
      require_equal(bare.scope, expression, df_dim_parse(bare.scope, simplest->text));
      REQUIRE(bounds->low <= least && greatest <= bounds->high, bounds->text);
      asked += is_boxed;
      tight += is_boxed && bounds->low == least && bounds->high == greatest;
    }
    df_answer_free(simplest);
    df_answer_free(bounds);
    fixture_free(f);
    fixture_free(bare);
    df_text_free(&drawn.story);
  }
  printf("# %d of %d bounds are the tightest\n", tight, asked);
  ck_assert_int_ge(100 * (int64_t)tight, 98 * (int64_t)asked);
}

TEST(what_is_printed_reads_back) {
  for (int n = 0, cases = cases_to_draw(5000); n < cases; n++) {
    start(n);
    fixture f = with_symbols();
    const tree *condition = random_condition(&drawn.trees, 2 + n % 3);
    drawn.fact_count = 0;
    tell(condition);
    df_condition made = tree_condition(f.scope, condition);
    const char *text = df_condition_text(f.scope, made);
    REQUIRE(!made || df_condition_parse(f.scope, text) == made, text);
    fixture_free(f);
    df_text_free(&drawn.story);
  }
}
