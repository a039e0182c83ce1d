/* See random.h. */
#include "shape/random.h"
#include "support/draw.h"

#include <stdlib.h>

static int setting(const char *name, int otherwise) {
  const char *text = getenv(name);
  return text ? (int)strtol(text, NULL, 10) : otherwise;
}

int cases_to_draw(int usual) { return usual * setting("DIMFUSE_TEST_SCALE", 1); }

int forest_draw(forest *trees, int count) { return below(&trees->state, count); }

void forest_plant(forest *trees, int case_number) {
  trees->state = (uint64_t)setting("DIMFUSE_TEST_SEED", 0) << 32 | (uint64_t)case_number;
  trees->count = 0;
  for (int i = 0; i < POINTS; i++)
    for (int k = 0, digits = i; k < SYMBOLS; k++, digits /= 6)
      trees->points[i][k] = i < 6 * 6 * 6 ? digits % 6 : forest_draw(trees, 2 << forest_draw(trees, 8));
}

static const tree *grow(forest *trees, tree node) {
  if (trees->count == MOST_TREES) abort();
  trees->trees[trees->count] = node;
  return &trees->trees[trees->count++];
}

static const tree *random_number(forest *trees) {
  static const int64_t numbers[] = {0, 1, 1, 2, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 12, 16, 64, -1, -2, -3};
  static const int64_t huge[] = {INT64_MAX,     INT64_MAX - 1, INT64_MIN, INT64_MIN + 1, INT64_MAX / 2 + 1,
                                 INT64_MAX / 3, INT32_MAX,     1LL << 32, 3037000500};
  if (trees->has_huge_numbers && forest_draw(trees, 2))
    return grow(trees, (tree){NUMBER, .value = huge[forest_draw(trees, DF_COUNT(huge))]});
  return grow(trees, (tree){NUMBER, .value = numbers[forest_draw(trees, DF_COUNT(numbers))]});
}

static const tree *random_symbol(forest *trees) {
  return grow(trees, (tree){SYMBOL, .value = forest_draw(trees, SYMBOLS)});
}

static int height(const tree *node) {
  int a = node->a ? height(node->a) + 1 : 0, b = node->b ? height(node->b) + 1 : 0;
  return a > b ? a : b;
}

const tree *random_expression(forest *trees, int depth) {
  static const int kinds[] = {ADD,      ADD,      ADD, SUB, SUB,     MUL, MUL, MUL,      FLOORDIV,
                              FLOORDIV, FLOORDIV, MOD, MOD, CEILDIV, MIN, MAX, BROADCAST};
  const tree *earlier = trees->count ? &trees->trees[forest_draw(trees, trees->count)] : NULL;
  if (earlier && earlier->kind < COMPARE && height(earlier) <= depth && !forest_draw(trees, 3)) return earlier;
  if (!depth || !forest_draw(trees, 6)) return forest_draw(trees, 4) ? random_symbol(trees) : random_number(trees);
  tree node = {.kind = kinds[forest_draw(trees, DF_COUNT(kinds))]};
  node.a = random_expression(trees, depth - 1);
  bool by_number = node.kind >= MUL && node.kind <= CEILDIV && forest_draw(trees, 2);
  node.b = by_number ? random_number(trees) : random_expression(trees, forest_draw(trees, depth));
  return grow(trees, node);
}

const tree *random_condition(forest *trees, int depth) {
  bool is_join = !forest_draw(trees, 8) && depth > 1;
  tree node = {.kind = !is_join ? COMPARE : forest_draw(trees, 2) ? AND : OR};
  node.value = forest_draw(trees, 6);
  node.a = is_join ? random_condition(trees, depth - 1) : random_expression(trees, depth);
  node.b = is_join ? random_condition(trees, depth - 1) : random_expression(trees, depth);
  return grow(trees, node);
}

const tree *random_fact(forest *trees) {
  int kind = forest_draw(trees, 6);
  if (kind == 0) return random_condition(trees, 2);
  const tree *a = forest_draw(trees, 3) ? random_symbol(trees) : random_expression(trees, 1);
  const tree *b = random_expression(trees, kind == 1 ? 2 : 1);
  if (kind == 1) return grow(trees, (tree){COMPARE, DF_EQ, a, b});
  if (kind > 2) return grow(trees, (tree){COMPARE, kind == 3 ? DF_LT : 1 + forest_draw(trees, 5), a, b});
  const tree *remainder = grow(trees, (tree){MOD, 0, a, forest_draw(trees, 2) ? b : random_number(trees)});
  return grow(trees, (tree){COMPARE, DF_EQ, remainder, grow(trees, (tree){.kind = NUMBER})});
}

static __int128 floor_quotient(__int128 a, __int128 b) {
  __int128 quotient = a / b;
  return (b > 0 ? quotient * b > a : quotient * b < a) ? quotient - 1 : quotient;
}

bool tree_evaluate(const tree *node, const int64_t *point, int64_t *value) {
  int64_t a = 0, b = 0;
  if (node->a && !(tree_evaluate(node->a, point, &a) && tree_evaluate(node->b, point, &b))) return false;
  if (node->kind >= FLOORDIV && node->kind <= CEILDIV && !b) return false;
  if (node->kind == BROADCAST && a != b && a != 1 && b != 1) return false;
  __int128 x = a, result = 0;
  switch (node->kind) {
  case NUMBER: result = node->value; break;
  case SYMBOL: result = point[node->value]; break;
  case ADD: result = x + b; break;
  case SUB: result = x - b; break;
  case MUL: result = x * b; break;
  case FLOORDIV: result = floor_quotient(x, b); break;
  case MOD: result = x - b * floor_quotient(x, b); break;
  case CEILDIV: result = -floor_quotient(-x, b); break;
  case MIN: result = a < b ? a : b; break;
  case MAX: result = a > b ? a : b; break;
  case BROADCAST: result = b == 1 ? a : b; break;
  case COMPARE: result = (bool[]){a == b, a != b, (a < b), a <= b, (a > b), a >= b}[node->value]; break;
  case AND: result = a && b; break;
  case OR: result = a || b; break;
  }
  *value = (int64_t)result;
  return *value == result;
}

bool trees_hold(int count, const tree *const *conditions, const int64_t *point) {
  int64_t value = 1;
  for (int i = 0; i < count && value; i++)
    if (!tree_evaluate(conditions[i], point, &value)) return false;
  return value;
}

void tree_print(df_text *text, const tree *node) {
  static const char *const words[] = {"",        "",    " + ", " - ",       " * ", " // ",  " % ",
                                      "ceildiv", "min", "max", "broadcast", "",    " and ", " or "};
  static const char *const signs[] = {" == ", " != ", " < ", " <= ", " > ", " >= "};
  if (node->kind == NUMBER) df_text_printf(text, "%lld", (long long)node->value);
  if (node->kind == SYMBOL) df_text_printf(text, "%c", 'A' + (int)node->value);
  if (!node->a) return;
  bool is_call = node->kind >= CEILDIV && node->kind <= BROADCAST;
  df_text_printf(text, "%s(", is_call ? words[node->kind] : "");
  tree_print(text, node->a);
  df_text_put(text, is_call ? ", " : node->kind == COMPARE ? signs[node->value] : words[node->kind]);
  tree_print(text, node->b);
  df_text_put(text, ")");
}

df_dim tree_dim(df_scope *scope, const tree *node) {
  static df_dim (*const operations[])(df_scope *, df_dim, df_dim) = {[ADD] = df_dim_add, df_dim_sub, df_dim_mul,
                                                                     df_dim_floordiv,    df_dim_mod, df_dim_ceildiv,
                                                                     df_dim_min,         df_dim_max, df_dim_broadcast};
  if (node->kind == NUMBER) return df_dim_constant(scope, node->value);
  if (node->kind == SYMBOL) return df_dim_symbol(scope, (char[]){(char)('A' + node->value), 0});
  df_dim a = tree_dim(scope, node->a);
  return operations[node->kind](scope, a, tree_dim(scope, node->b));
}

df_condition tree_condition(df_scope *scope, const tree *node) {
  if (node->kind == COMPARE) {
    df_dim a = tree_dim(scope, node->a);
    return df_condition_compare(scope, a, (df_comparison)node->value, tree_dim(scope, node->b));
  }
  df_condition left = tree_condition(scope, node->a);
  return (node->kind == AND ? df_condition_and : df_condition_or)(scope, left, tree_condition(scope, node->b));
}
