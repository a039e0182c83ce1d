/* Random expressions and conditions as plain trees, with an evaluator that shares nothing with src/shape. */
#pragma once

#include "base/text.h"

#include <dimfuse/dim.h>

enum { SYMBOLS = 3, MOST_TREES = 2048, POINTS = 6 * 6 * 6 + 100 };

typedef struct tree {
  enum { NUMBER, SYMBOL, ADD, SUB, MUL, FLOORDIV, MOD, CEILDIV, MIN, MAX, BROADCAST, COMPARE, AND, OR } kind;
  int64_t value; /* a number, a symbol's number or a comparison */
  const struct tree *a, *b;
} tree;

typedef struct forest {
  uint64_t state;
  bool has_huge_numbers; /* near the ends of 32 and 64 bits; set by the caller */
  int count;
  tree trees[MOST_TREES];
  int64_t points[POINTS][SYMBOLS]; /* every small one, and some that are not */
} forest;

/* How many cases a test draws: `usual`, times DIMFUSE_TEST_SCALE if that is set. */
int cases_to_draw(int usual);

/* The same case number gives the same forest, for one DIMFUSE_TEST_SEED. */
void forest_plant(forest *trees, int case_number);
int forest_draw(forest *trees, int count);

/* These reuse earlier expressions often, so that the parts of a claim are related. */
const tree *random_expression(forest *trees, int depth);
const tree *random_condition(forest *trees, int depth);

/* The kinds of fact that graphs and kernels state, and others. */
const tree *random_fact(forest *trees);

/* False where a part is undefined, or the value leaves 64 bits. A condition's value is 1 or 0. */
bool tree_evaluate(const tree *node, const int64_t *point, int64_t *value);
bool trees_hold(int count, const tree *const *conditions, const int64_t *point);
void tree_print(df_text *text, const tree *node);

/* The symbols are named A, B and C. */
df_dim tree_dim(df_scope *scope, const tree *node);
df_condition tree_condition(df_scope *scope, const tree *node);
