/* Dim expressions, the facts that hold about them, and proofs.
 *
 * A dim is an interned polynomial. The same handle means equal; different handles prove nothing, so ask. A dim lives
 * as long as the scope that made it, and may be used there and in that scope's descendants. Each function that makes
 * a dim or a condition returns NULL on failure, as context.h describes. */
#ifndef DIMFUSE_DIM_H
#define DIMFUSE_DIM_H

#include <dimfuse/context.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Symbols and facts. An analysis (shape.h) owns the outermost scope of a program. */
typedef struct df_scope df_scope;
typedef const struct df_dim_node *df_dim;
typedef const struct df_condition_node *df_condition;

typedef enum df_comparison { DF_EQ, DF_NE, DF_LT, DF_LE, DF_GT, DF_GE } df_comparison;
typedef enum df_truth { DF_UNKNOWN, DF_ALWAYS, DF_NEVER, DF_SOMETIMES } df_truth;

/* A scope that sees its parent's symbols and facts, and keeps its own to itself. Once an ancestor gains a symbol or a
 * fact, calls on this scope fail with DF_ERROR_EXPIRED; its dims live on until it is freed. */
DF_API df_scope *df_scope_new(df_scope *parent);
DF_API void df_scope_free(df_scope *scope);

/* The symbols that the scope sees, numbered from 0 in order of making, its ancestors' first. df_dim_text gives a
 * symbol's name. */
DF_API int df_scope_symbol_count(const df_scope *scope);
DF_API df_dim df_scope_symbol(df_scope *scope, int number);

/* The number of the symbol of that name, or -1, which is not a failure. */
DF_API int df_scope_find_symbol(const df_scope *scope, const char *name);

/* The conditions that sizes must meet, its ancestors' first: what was given to df_assume, as it was given, less what
 * was found to follow from earlier ones. */
DF_API int df_scope_constraint_count(const df_scope *scope);
DF_API df_condition df_scope_constraint(df_scope *scope, int index);

/* What sizes must meet, as a person would write it. Together these say what the constraints do: bounds are solved for
 * their symbol, only the tightest is kept, and equalities of quotients become a remainder. The scope owns each, and may
 * add fields at its end. */
typedef struct df_requirement {
  df_condition condition;
  const char *node; /* the name of a graph's node that needs it, or NULL */
} df_requirement;

/* Sets `count`, and gives as many. NULL on failure. */
DF_API const df_requirement *const *df_scope_requirements(df_scope *scope, int *count);

DF_API df_dim df_dim_constant(df_scope *scope, int64_t value);

/* The symbol of that name, made if it is new. It stands for any integer from 0 up. The name is an identifier. */
DF_API df_dim df_dim_symbol(df_scope *scope, const char *name);

/* The same for a symbol that stands for any integer, of either sign. It fails where the name is that of a symbol from 0
 * up. Such a symbol is for proofs, so make it in a child scope: a graph whose scope has one cannot be planned or
 * written. */
DF_API df_dim df_dim_signed_symbol(df_scope *scope, const char *name);

/* A symbol that no other is. Its name is `hint`, made an identifier and unique. */
DF_API df_dim df_dim_fresh(df_scope *scope, const char *hint);

DF_API df_dim df_dim_add(df_scope *scope, df_dim a, df_dim b);
DF_API df_dim df_dim_sub(df_scope *scope, df_dim a, df_dim b);
DF_API df_dim df_dim_mul(df_scope *scope, df_dim a, df_dim b);

/* These round as Python does. They are undefined where b is 0, and are simplified as if it were not; a quotient by the
 * number 0 is 0, so that the index of an empty tensor can be written, and its remainder is a. Text refuses both. */
DF_API df_dim df_dim_floordiv(df_scope *scope, df_dim a, df_dim b);
DF_API df_dim df_dim_ceildiv(df_scope *scope, df_dim a, df_dim b);
DF_API df_dim df_dim_mod(df_scope *scope, df_dim a, df_dim b);

DF_API df_dim df_dim_min(df_scope *scope, df_dim a, df_dim b);
DF_API df_dim df_dim_max(df_scope *scope, df_dim a, df_dim b);

/* Defined where the two are equal or one is 1. Fails with DF_ERROR_SHAPE for two numbers that are neither. */
DF_API df_dim df_dim_broadcast(df_scope *scope, df_dim a, df_dim b);

/* 1 for a count of 0. */
DF_API df_dim df_dim_product(df_scope *scope, int count, const df_dim *dims);

/* The simplest form under the facts that hold now, which may be more than held when the dim was made. */
DF_API df_dim df_dim_simplify(df_scope *scope, df_dim dim);

/* The least and the greatest value, where the facts hold and every part is defined. They are proved, and as tight as a
 * search can make them. INT64_MIN and INT64_MAX stand for no bound. Either pointer may be NULL. */
DF_API df_status df_dim_bounds(df_scope *scope, df_dim dim, int64_t *low, int64_t *high);

/* Whether the dim is a number; if so, and `value` is not NULL, sets it. */
DF_API bool df_dim_is_constant(df_dim dim, int64_t *value);

/* The value at `symbols`, which holds `count` values by symbol number. Fails with DF_ERROR_SHAPE where a part is not
 * defined, and with DF_ERROR_LIMIT on overflow. Does not check the constraints. */
DF_API df_status df_dim_evaluate(df_scope *scope, df_dim dim, int count, const int64_t *symbols, int64_t *value);

/* Reads the language of docs/dims.md, making the symbols that are new. The message of a failure gives the column. */
DF_API df_dim df_dim_parse(df_scope *scope, const char *text);

/* Text that reads back to the same dim, owned by the scope. */
DF_API const char *df_dim_text(df_scope *scope, df_dim dim);

DF_API df_condition df_condition_compare(df_scope *scope, df_dim a, df_comparison comparison, df_dim b);
DF_API df_condition df_condition_and(df_scope *scope, df_condition a, df_condition b);
DF_API df_condition df_condition_or(df_scope *scope, df_condition a, df_condition b);
DF_API df_condition df_condition_not(df_scope *scope, df_condition condition);

/* `a == b or a == 1 or b == 1`, less the cases that cannot be. */
DF_API df_condition df_condition_broadcastable(df_scope *scope, df_dim a, df_dim b);

/* Each is as its counterpart for dims. */
DF_API df_status df_condition_evaluate(df_scope *scope, df_condition condition, int count, const int64_t *symbols,
                                       bool *holds);
DF_API df_condition df_condition_parse(df_scope *scope, const char *text);
DF_API const char *df_condition_text(df_scope *scope, df_condition condition);

/* ---- Dims and conditions as trees, for a host that writes its own code for sizes. Parts are shared, so remember the
 * handles that you have seen. A difference is a sum with a negative number, and `a % b` is `a + -b * (a // b)`. */

typedef enum df_part_kind {
  DF_PART_NUMBER,
  DF_PART_SYMBOL,
  DF_PART_SIGNED_SYMBOL,
  DF_PART_ADD,
  DF_PART_MUL,
  DF_PART_FLOORDIV,
  DF_PART_MIN,
  DF_PART_MAX,
  DF_PART_BROADCAST,
  DF_PART_COMPARE,
  DF_PART_AND,
  DF_PART_OR
} df_part_kind;

/* The outermost operation. This struct never grows. */
typedef struct df_parts {
  df_part_kind kind;
  int64_t value;            /* a number, a symbol's number, or a df_comparison */
  df_dim a, b;              /* the operands of arithmetic and of a comparison */
  df_condition left, right; /* of `and` and `or` */
} df_parts;

DF_API df_status df_dim_parts(df_scope *scope, df_dim dim, df_parts *parts);
DF_API df_status df_condition_parts(df_scope *scope, df_condition condition, df_parts *parts);

/* ---- Facts and proofs */

/* Makes a condition a fact, and with it that its parts are defined: `E % H == 0` also says that H is not 0. Fails with
 * DF_ERROR_SHAPE where it is found to contradict the others. */
DF_API df_status df_assume(df_scope *scope, df_condition condition);

/* Judges a condition over the values where the facts hold and every part is defined. DF_UNKNOWN on failure. */
DF_API df_truth df_prove(df_scope *scope, df_condition condition);

/* Whether a comparison is proved always to hold. Cheaper than df_prove, since it looks for no witnesses. */
DF_API bool df_proves(df_scope *scope, df_dim a, df_comparison comparison, df_dim b);

/* Finds a value's shape for `dim(name, axis)` and `numel(name)` in a claim. Fills `shape`, which has room for
 * DF_MAX_RANK dims, and returns the rank; or returns -1 where no value of that name has a known rank. */
typedef int df_shape_lookup(void *user, const char *name, df_dim *shape);

/* What came of a question in text. The library makes these, and may add fields at the end. */
typedef struct df_answer {
  df_truth truth;
  const char *text; /* one line, such as "always" or "sometimes: true at S=0; false at S=1" */
  int symbol_count; /* of the witnesses; 0 unless the truth is DF_SOMETIMES */
  const char *const *symbols;
  const int64_t *true_at, *false_at;
  int64_t low, high; /* from df_ask_bounds; INT64_MIN and INT64_MAX stand for no bound */
} df_answer;

/* Judges a claim such as "(S // 8) * 8 == S given S % 8 == 0" under the scope's facts, and leaves the scope as it was.
 * `lookup` may be NULL. The answer is the caller's, for df_answer_free. NULL on failure: DF_ERROR_FORMAT for text that
 * does not parse and DF_ERROR_SHAPE for conditions that contradict each other, with a message that starts "column N: ".
 */
DF_API df_answer *df_prove_claim(df_scope *scope, const char *claim, df_shape_lookup *lookup, void *user);

/* The same for a dim and what is given, such as "(S // 8) * 8 given S % 8 == 0". The answer's text is the simplest
 * equal dim that is found, or the bounds, as in "0 63" and "4 inf". Its truth is DF_ALWAYS. */
DF_API df_answer *df_ask_simplest(df_scope *scope, const char *question, df_shape_lookup *lookup, void *user);
DF_API df_answer *df_ask_bounds(df_scope *scope, const char *question, df_shape_lookup *lookup, void *user);

DF_API void df_answer_free(df_answer *answer);

#ifdef __cplusplus
}
#endif
#endif
